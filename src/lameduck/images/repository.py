"""Describe the images that a repository builds, from its Dockerfiles."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from lameduck.images.builds.build import RepositoryBuild, split_reference
from lameduck.images.builds.matching import BuildMatch, BuildMatcher, Confidence
from lameduck.images.builds.project import Project, tops_around
from lameduck.images.description import Image, image_built
from lameduck.images.repository_files import RepositoryFile, normalised, read_file
from lameduck.manifests.source import Problem
from lameduck.model.errors import LameduckError
from lameduck.model.settings import glob_matcher

if TYPE_CHECKING:
    from lameduck.images.dockerfile.contents import DockerfileContents

_MOST_BASES = 5


class RepositoryImages:
    """Describes each image from the Dockerfile that builds it, in the repository around `paths`.

    `dockerfiles` maps a glob of image names to a Dockerfile, as set in lameduck's config file. If
    such a Dockerfile cannot be read, that is reported in the attribute `problems`. Files and
    folders for which `is_excluded` is true are not searched.

    `otherwise` is a function that describes an image without a Dockerfile, from its name or by
    pulling it. What it reads from a pulled image takes priority, and the Dockerfile is then used
    only to find the program's source code.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        dockerfiles: Mapping[str, Path],
        is_excluded: Callable[[Path], bool],
        otherwise: Callable[[str], Image],
    ) -> None:
        self._paths = paths
        self._configured = {glob: _as_shown(path) for glob, path in dockerfiles.items()}
        self._is_excluded = is_excluded
        self._otherwise = otherwise
        self._images: dict[str, Image] = {}
        self._edited: Mapping[Path, str] = {}
        self.problems: list[Problem] = []

    def with_edits(self, texts: Mapping[Path, str]) -> "RepositoryImages":
        """Return a copy that describes the images as if some of the repository's files were edited.

        `texts` maps each such file's path, with symlinks resolved, to its new text.
        """
        edited = copy.copy(self)
        edited._edited, edited._images, edited.problems = texts, {}, []
        return edited

    def image(self, reference: str) -> Image:
        """Return what is known of the image with this name.

        A Dockerfile is used only if it is readable, and is the one clear match for the name.
        """
        if reference not in self._images:
            self._images[reference] = self._described(reference)
        return self._images[reference]

    def _described(self, reference: str) -> Image:
        other = self._otherwise(reference)
        found = self._match(reference)
        contents = self._contents(reference, *found, depth=0) if found else None
        if not found or not contents:
            return other
        if other.contents:
            built = replace(other, build=contents, dockerfile=contents.dockerfile.name)
        else:
            built = image_built(reference, contents)
        return replace(
            built, without_dockerfile=other, is_inferred=found[0].confidence < Confidence.NAMED
        )

    def _read(self, path: Path) -> RepositoryFile | None:
        file = read_file(path)
        text = self._edited.get(Path(os.path.realpath(path))) if self._edited else None
        return file if file is None or text is None else replace(file, text=text)

    def _match(self, reference: str) -> tuple[BuildMatch, Path] | None:
        """Return the image's build and the top of its repository, or None if it is not sure."""
        names = (reference, split_reference(reference)[0])
        for glob, path in self._configured.items():
            if any(map(glob_matcher(glob), names)):
                build = RepositoryBuild(path)
                return BuildMatch(build, Confidence.DECLARED), tops_around(path)[-1]
        matches = ((each.match(reference), each.project.top) for each in self._matchers)
        sure = [(match, top) for match, top in matches if match and match.confidence]
        return sure[0] if len(sure) == 1 else None

    def _contents(
        self, reference: str, match: BuildMatch, top: Path, depth: int
    ) -> "DockerfileContents | None":
        from lameduck.images.dockerfile.reading import read_build  # Most images have no build.

        def built_base(base: str) -> "DockerfileContents | None":
            found = self._match(base) if depth < _MOST_BASES else None
            if not found or found[0].confidence < Confidence.NAMED:
                return None
            is_itself = found[0].build.dockerfile == match.build.dockerfile
            return None if is_itself else self._contents(base, *found, depth + 1)

        try:
            return read_build(match.build, reference, top, built_base, self._read)
        except LameduckError as error:
            if match.build.dockerfile in self._configured.values():
                message = f"[dockerfiles] in the config file names it, but {error.message}"
                self.problems.append(Problem(str(match.build.dockerfile), None, message))
            return None

    @cached_property
    def _matchers(self) -> list[BuildMatcher]:
        """One matcher for each repository that holds one of the paths, and has a Dockerfile."""
        projects: dict[Path, Project] = {}
        chosen = []
        existing = (each for each in self._paths if each.exists())
        for folder in dict.fromkeys(each if each.is_dir() else each.parent for each in existing):
            around = (
                projects.setdefault(top, Project(top, self._is_excluded))
                for top in tops_around(folder)
            )
            chosen.append(next((each for each in around if each.dockerfiles), None))
        return [BuildMatcher(each, each.builds()) for each in dict.fromkeys(chosen) if each]


def _as_shown(path: Path) -> Path:
    """Return a path relative to the current folder, if it is inside that folder."""
    here = Path.cwd()
    return normalised(path.relative_to(here) if path.is_relative_to(here) else path)
