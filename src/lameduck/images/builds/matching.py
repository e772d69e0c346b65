"""Decide which of a repository's builds makes a container's image, and how sure that is."""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from lameduck.images.builds.build import (
    RepositoryBuild,
    comparable,
    is_for_development,
    short_name,
    split_reference,
    variant_of,
)
from lameduck.images.builds.project import Project, package_names
from lameduck.images.description import image_named
from lameduck.images.reference import ImageReference
from lameduck.images.repository_files import is_file, text_or_nothing

_LONGEST_REFERENCE = 500
PRODUCTION = ("prod", "production", "release", "deploy", "runtime", "final")
"""A Dockerfile's variant or a stage with one of these names is the one that is deployed."""

GENERIC_FOLDERS = (
    *("src", "source", "app", "docker", "dockerfiles", "build", "deploy", "container"),
    *("image", "package", "packaging", "main"),
)
"""A folder with one of these names does not say which image its Dockerfile builds."""

# Third parties give these names to their images too, as in `temporalio/server`.
_COMMON_NAMES = (
    "agent api app backend cli client controller core dashboard frontend gateway manager operator "
    "proxy runner scheduler server ui web webhook worker"
)
_FLAVOURS = r"alpine|debian|ubuntu|ubi[0-9]*|slim|distroless|gpu|cuda|arm(?:64|v7)?|fips"
_PUBLIC_REGISTRY = (
    r"[^./:]+/.*|(?:(?:index\.)?docker\.io|ghcr\.io|quay\.io|public\.ecr\.aws|mcr\.microsoft\.com"
    r"|(?:registry\.)?k8s\.(?:gcr\.)?io|cgr\.dev|nvcr\.io|lscr\.io|docker\.elastic\.co)/.*"
)


class Confidence(IntEnum):
    """How sure it is that an image comes from a build, from the least to the most."""

    UNSURE = 0
    """The names are alike, but the image may be another build's or a third party's."""
    INFERRED = 1
    """Nothing proves that the image is the repository's own, but no other image fits the build."""
    NAMED = 2
    """The image is named after the Dockerfile, its folder, its package or its Compose service."""
    DECLARED = 3
    """A file of Skaffold, Compose, bake or chartpress, or lameduck's config file, names both."""


class BuildMatch(Struct, frozen=True):
    """The build that most likely makes an image."""

    build: RepositoryBuild
    confidence: Confidence


class BuildMatcher:
    """Works out which of a repository's Dockerfiles builds an image, from the image's name.

    `builds` are the candidates. If two fit equally well, the earlier is chosen, and the match is
    UNSURE unless they agree on the Dockerfile and stage. A build is ignored if its Dockerfile is
    missing, or if it is named for development or Windows, as `Dockerfile.dev` is.
    """

    def __init__(self, project: Project, builds: Iterable[RepositoryBuild]) -> None:
        self.project = project
        self._builds = [
            each for each in builds if each.dockerfile is None or is_file(each.dockerfile)
        ]
        self._deployed = [each for each in self._builds if not _is_left_out(each)]

    def match(self, reference: str) -> BuildMatch | None:
        """Return the build that seems to make the image and how sure that is, or None if none does.

        The result is also None if the image is built with no Dockerfile, as by Jib or ko.
        """
        if not self._builds or len(reference) > _LONGEST_REFERENCE or not short_name(reference):
            return None
        found = self._declared(reference) or self._named(reference) or self._only_one(reference)
        if not found or not found.confidence:
            found = self._scripted(reference) or found
        return found if found and found.build.dockerfile else None

    def _scripted(self, reference: str) -> BuildMatch | None:
        builds = [
            each
            for each in self.project.scripted_builds
            if short_name(reference) in map(comparable, each.names) and not _is_left_out(each)
        ]
        return _choice(builds, reference, self._confidence(reference, builds)) if builds else None

    def _declared(self, reference: str) -> BuildMatch | None:
        repository, name = split_reference(reference)[0], short_name(reference)
        alike = [each for each in self._deployed if name in map(short_name, each.images)]
        same = [
            each for each in alike if any(split_reference(i)[0] == repository for i in each.images)
        ]
        if same:
            tagged = [each for each in same if reference in each.images]
            return _choice(tagged or same, reference, Confidence.DECLARED)
        # Skaffold and CI put a registry before the declared name.
        confidence = self._confidence(reference, alike) if alike else Confidence.UNSURE
        return _choice(alike, reference, confidence) if confidence else None

    def _named(self, reference: str) -> BuildMatch | None:
        name = short_name(reference)
        repository, tag = split_reference(reference)
        whole = comparable("-".join(repository.split("/")[-2:]))
        wanted = [f"{name}-{word}" for word in comparable(tag).split("-")] + [whole, name]
        wanted += [name.removeprefix(f"{each}-") for each in self.project.names]
        for each in wanted:
            if builds := self._by_name.get(each):
                return _choice(builds, reference, self._confidence(reference, builds))
        words = name.split("-")
        for ending in ("-".join(words[start:]) for start in range(1, len(words))):
            if builds := self._by_name.get(ending):
                is_sure = self._is_published_here(reference) and not self._has_a_rival(
                    reference, ending
                )
                return _choice(
                    builds, reference, Confidence.NAMED if is_sure else Confidence.UNSURE
                )
        return None

    def _has_a_rival(self, reference: str, ending: str) -> bool:
        """Return whether the repository deploys another image whose name has this ending too."""
        own = split_reference(reference)[0]
        others = {split_reference(each)[0] for each in self.project.references}
        # One name is often written both with and without its registry.
        rivals = (each for each in others if not (own.endswith(each) or each.endswith(own)))
        return any(f"-{short_name(each)}".endswith(f"-{ending}") for each in rivals)

    def _only_one(self, reference: str) -> BuildMatch | None:
        found = _choice(self._deployed, reference, Confidence.INFERRED) if self._deployed else None
        if not found or not found.confidence or image_named(reference).server:
            return None
        build = found.build
        if len({each.dockerfile and each.dockerfile.parent for each in self._deployed}) > 1:
            return None
        references = {reference, *self.project.references}
        unknown = {short_name(each) for each in references if not image_named(each).server}
        own = {short_name(each) for each in references if self._may_be_own(each)}
        has_another_name = self._folder_name(build) or any(each.images for each in self._deployed)
        if own == {short_name(reference)} and not has_another_name and _is_a_service(build):
            return None if _is_built_on(build, reference) else found
        return BuildMatch(build, Confidence.UNSURE) if len(unknown) == 1 else None

    @cached_property
    def _by_name(self) -> dict[str, list[RepositoryBuild]]:
        found: dict[str, list[RepositoryBuild]] = {}
        for build in self._deployed:
            for name in self._names_of(build):
                found.setdefault(name, []).append(build)
        return found

    def _names_of(self, build: RepositoryBuild) -> set[str]:
        """Return the names, in comparable form, that a build's image would be likely to have."""
        names = set(map(comparable, build.names))
        if build.dockerfile is None or build.target:
            return names
        folder = self._folder_name(build)
        own = {folder} if folder else set()
        if not folder and _is_a_service(build):
            own = self.project.names | _names_in(build)
        if build.dockerfile.parent != self.project.top:
            packages = package_names(build.dockerfile.parent)
            own |= {comparable(each.rpartition("/")[2]) for each in packages}
            own.add(comparable(build.dockerfile.parent.name))
        variant = variant_of(build.dockerfile)
        if not variant or variant in PRODUCTION or re.fullmatch(_FLAVOURS, variant):
            return names | own
        return names | {variant} | {f"{each}-{variant}" for each in own}

    def _folder_name(self, build: RepositoryBuild) -> str:
        """Return the nearest telling name among the Dockerfile's folders, or "" if none has one."""
        folder = build.dockerfile.parent if build.dockerfile else self.project.top
        is_inside = folder.is_relative_to(self.project.top)
        names = map(comparable, folder.relative_to(self.project.top).parts if is_inside else ())
        telling = [each for each in names if each not in (*GENERIC_FOLDERS, *PRODUCTION)]
        return telling[-1] if telling else ""

    def _confidence(self, reference: str, builds: Sequence[RepositoryBuild]) -> Confidence:
        """Return how sure it is that an image which has these builds' name is made by one.

        It may only share the name, as `redis:7` or `temporalio/server` may.
        """
        repository, name = split_reference(reference)[0], short_name(reference)
        if any(_is_built_on(each, reference) for each in builds):
            return Confidence.UNSURE
        if _is_well_known(reference):
            is_own = "/" in _without_mirror(reference) and self._is_published_here(repository)
            return Confidence.NAMED if is_own else Confidence.UNSURE
        if name not in _COMMON_NAMES.split() or self._is_published_here(repository):
            return Confidence.NAMED
        return Confidence.UNSURE if self._has_a_rival(reference, name) else Confidence.INFERRED

    def _may_be_own(self, reference: str) -> bool:
        repository, tag = split_reference(reference)
        if _is_well_known(reference):
            return False
        return self._is_published_here(reference) if "/" in repository else not tag[:1].isdigit()

    def _is_published_here(self, reference: str) -> bool:
        """Return whether an image is in a private registry, or in the repository owner's space."""
        repository = split_reference(reference)[0]
        if not re.fullmatch(_PUBLIC_REGISTRY, repository):
            return True
        *spaces, name = repository.split("/")
        if not (self.project.owners | self.project.names).isdisjoint(map(comparable, spaces)):
            return True
        return f"{spaces[-1]}/{name}" in self.project.build_scripts or self._is_one_of_a_set(spaces)

    def _is_one_of_a_set(self, spaces: Sequence[str]) -> bool:
        """Return whether several images of one publisher end in the names of local Dockerfiles."""
        prefix = "/".join([*spaces, ""])
        theirs = {short_name(each) for each in self.project.references if each.startswith(prefix)}
        folders = {
            builds[0].dockerfile
            for name, builds in self._by_name.items()
            if any(f"-{each}".endswith(f"-{name}") for each in theirs)
        }
        return len(folders) > 2


def _choice(
    builds: Sequence[RepositoryBuild], reference: str, confidence: Confidence
) -> BuildMatch:
    """Choose among the builds that fit an image. If they really differ, the match is unsure."""
    tag = comparable(split_reference(reference)[1]).split("-")

    def rank(build: RepositoryBuild) -> tuple[bool, bool, bool]:
        variant = variant_of(build.dockerfile) if build.dockerfile else ""
        marks = {variant, build.target} - {""}
        return not marks.isdisjoint(tag), not marks.isdisjoint(PRODUCTION), not variant

    best = max(builds, key=rank)
    rivals = (each for each in builds if rank(each) == rank(best))
    is_alone = all(
        each.dockerfile == best.dockerfile and each.target in ("", best.target) for each in rivals
    )
    return BuildMatch(best, confidence if is_alone else Confidence.UNSURE)


def _is_well_known(reference: str) -> bool:
    known = image_named(reference)
    return bool(known.server or known.stop_signal)


def _is_left_out(build: RepositoryBuild) -> bool:
    path = build.dockerfile
    marks = (variant_of(path), build.target) if path else ()
    # A Windows container gets no signal, so its Dockerfile says nothing of a Linux one's.
    is_for_windows = re.search("windows|nanoserver|servercore", " ".join((*marks, *build.images)))
    return bool(is_for_windows) or any(map(is_for_development, marks))


def _is_built_on(build: RepositoryBuild, reference: str) -> bool:
    """Return whether the build starts from the image, which is therefore not the build's result."""
    bases = re.findall(r"(?im)^FROM +(?:--\S+ +)*(\S+)(?: +AS +(\S+))?", _text_of(build))
    stages = {name.lower() for _, name in bases}
    repositories = {_without_mirror(base) for base, _ in bases if base.lower() not in stages}
    return _without_mirror(reference) in repositories


def _without_mirror(reference: str) -> str:
    return ImageReference.parse(reference.lower()).short_name


def _names_in(build: RepositoryBuild) -> set[str]:
    """Return each name of several words, like `log-shipper`, in the command or the title label."""
    lines = re.findall(r"(?im)^(?:CMD|ENTRYPOINT) .*|image\.(?:title|source)=\S+", _text_of(build))
    names = re.findall(r"(?i)(?<![\w-])[a-z][a-z0-9]*(?:[-_][a-z0-9]+)+(?![\w/-])", " ".join(lines))
    return set(map(comparable, names))


def _is_a_service(build: RepositoryBuild) -> bool:
    """Return whether a Dockerfile may be a service's, and is not a toolbox for CI or developers."""
    text = _text_of(build)
    tool = r"(?:\S*/)?(?:(?:ba|z)?sh\W*$|(?:make|helm|kubectl|terraform|mkdocs|pytest)\b)"
    is_a_tool = re.search(rf"(?im)^(?:CMD|ENTRYPOINT)[\s[\"]+{tool}", text)
    return not is_a_tool and bool(re.search(r"(?im)^(?:CMD|ENTRYPOINT|COPY|ADD|STOPSIGNAL) ", text))


def _text_of(build: RepositoryBuild) -> str:
    return text_or_nothing(build.dockerfile or Path()).replace("\r", "\n")
