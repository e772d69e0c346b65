"""Describe one image that a repository builds, and take image references apart."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from lameduck.images.dockerfile.syntax import instructions_in
from lameduck.images.reference import ImageReference
from lameduck.images.repository_files import text_or_nothing

DOCKERFILE_NAMES = ("Dockerfile", "Containerfile")

_DOCKERFILE = r"(?i)(?:(.+)[._-])?(?:docker|container)file(?:[._-](.+))?"
_NOT_A_DOCKERFILE = r"(?i).*\.(?:dockerignore|md|txt|py|go|[jt]s|sh|rb|json|ya?ml|bak|orig)"
_NOT_DEPLOYED = r"dev|devel|develop|development|local|debug|tests?|testing|e2e|ci|lint|docs?|tilt"


class RepositoryBuild(Struct, frozen=True):
    """One way in which the repository builds an image, with any hints about the image's name."""

    dockerfile: Path | None
    """This is None if a tool such as Jib or ko builds the image, or if the Dockerfile is inline."""
    context: Path | None = None
    """The folder whose files the Dockerfile copies. None means that it has to be guessed."""
    images: tuple[str, ...] = ()
    """The names of the images that a Skaffold, Compose, bake or chartpress file gives the build."""
    names: tuple[str, ...] = ()
    """Names that only suggest the image's, such as that of the Compose service."""
    target: str = ""
    """The stage that is built, or "" if none is named."""
    arguments: Mapping[str, str] = {}
    """The build arguments. They may hold credentials, so they must not be shown."""

    def __repr__(self) -> str:
        return f"RepositoryBuild({self.dockerfile!r})"


def is_dockerfile(name: str) -> bool:
    """Return whether a file has a name like `Dockerfile.api` or `api.Dockerfile`."""
    return bool(re.fullmatch(_DOCKERFILE, name)) and not re.fullmatch(_NOT_A_DOCKERFILE, name)


def variant_of(dockerfile: Path) -> str:
    """Return what a Dockerfile's name adds to `Dockerfile`, such as `api` for `Dockerfile.api`.

    It is empty for a plain `Dockerfile` or `Containerfile`, and is the stem of any unrelated name.
    """
    found = re.fullmatch(_DOCKERFILE, dockerfile.name)
    return comparable("-".join(filter(None, found.groups())) if found else dockerfile.stem)


def is_for_development(name: str) -> bool:
    """Return whether a Dockerfile's suffix or a stage's name has a word such as `dev` or `test`."""
    return any(re.fullmatch(_NOT_DEPLOYED, word) for word in comparable(name).split("-"))


def guessed_context(dockerfile: Path, top: Path) -> Path:
    """Guess a Dockerfile's build context: the folder with the most of its COPY and ADD sources.

    The candidates are the Dockerfile's folder and its parents, up to the repository's root, `top`.
    Of equally good folders, the nearest to the Dockerfile is returned, but `COPY . .` is not taken
    to mean a folder that holds only Dockerfiles.
    """
    copies = (
        each.words({})[:-1]
        for each in instructions_in(text_or_nothing(dockerfile))
        if each.keyword in ("COPY", "ADD") and "from" not in each.flags
    )
    words = {posixpath.normpath(word).lstrip("/") for each in copies for word in each}
    sources = [word for word in words if re.fullmatch(r"(?!.*\*\*)\.?/?\.?\w[\w.*/-]{0,200}", word)]
    above = [each for each in dockerfile.parents[1:] if each.is_relative_to(top)]

    def score(folder: Path) -> tuple[int, bool]:
        # `COPY . .` in docker/Dockerfile names no file, and does not mean the Dockerfile's folder.
        is_bare = "." in words and all(is_dockerfile(each.name) for each in folder.glob("[!.]*"))
        return sum(any(folder.glob(each)) for each in sources), not is_bare

    return max([dockerfile.parent, *above], key=score)


def split_reference(reference: str) -> tuple[str, str]:
    """Return an image's repository, with any registry, and its tag or "", both in lower case."""
    parts = ImageReference.parse(reference.lower())
    return parts.repository, parts.tag


def short_name(reference: str) -> str:
    """Return the last part of an image's name, without its tag, in a form that can be compared.

    For example, `ghcr.io/shop/My_App:1.2` gives `my-app`.
    """
    return comparable(split_reference(reference)[0].rpartition("/")[2])


def comparable(name: str) -> str:
    """Return a name in lower case, with one `-` between its words."""
    return re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
