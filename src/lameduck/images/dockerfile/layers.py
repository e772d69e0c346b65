"""The files of an image that has not been built, as far as its Dockerfile shows them.

A lookup goes back through the COPY instructions to a file of the repository, so that a large build
context is never listed. Paths are absolute and normalised, and a build context's root is `/`.
"""

import os
import posixpath
import re
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from lameduck.images.repository_files import (
    ReadRepositoryFile,
    RepositoryFile,
    is_file,
    text_or_nothing,
)

_LONGEST_PATH = 1000


class Unreadable(Struct, frozen=True):
    """A file of the image whose text is not known, such as one that a RUN instruction wrote."""


Found = RepositoryFile | Unreadable | None
"""The result of looking for a file. None means that no such file is known, not that none exists."""


class FileTree(Protocol):
    """Files that can be looked up by path."""

    def find(self, path: str) -> Found:
        """Return the file at this absolute path, or None if no such file is known.

        A file that exists but whose text is not known is returned as an `Unreadable`.
        """

    def names_in(self, folder: str) -> set[str]:
        """Return the names of the known files and folders that are directly in this folder."""


class BuildContext:
    """The files of a folder of the repository, less those that its `.dockerignore` leaves out.

    `dockerfile` is the path of the Dockerfile, which may have an ignore file of its own. If it is
    None, nothing is left out.
    """

    def __init__(self, folder: Path, dockerfile: Path | None, read: ReadRepositoryFile) -> None:
        self.folder = folder
        self._dockerfile = dockerfile
        # Each COPY looks again through those before it.
        self._read, self._local = cache(read), cache(self._local_path)
        self._names = cache(self._listed)

    def find(self, path: str) -> Found:
        """Return the file at this path, or None if it is missing, ignored or outside the folder."""
        local = self._local(path)
        if local is None or not is_file(local):
            return None
        return self._read(local) or Unreadable()

    def names_in(self, folder: str) -> set[str]:
        """Return the names that are directly in this folder, including those of ignored files."""
        return self._names(folder)

    def _listed(self, folder: str) -> set[str]:
        local = self._local(folder, may_be_ignored=True)
        try:
            return {each.name for each in local.iterdir()} if local else set()
        except OSError:
            return set()

    def _local_path(self, path: str, *, may_be_ignored: bool = False) -> Path | None:
        relative = path.lstrip("/")
        matching = (
            keeps for pattern, keeps in self._ignored[::-1] if _is_matched(relative, pattern)
        )
        if "\0" in path or not (may_be_ignored or next(matching, True)):
            return None
        local = self.folder / relative
        # Docker does not follow a link out of the context, and what is there may be private.
        return local if Path(os.path.realpath(local)).is_relative_to(self._real) else None

    @cached_property
    def _real(self) -> str:
        return os.path.realpath(self.folder)

    @cached_property
    def _ignored(self) -> list[tuple[list[str], bool]]:
        """Each pattern of the `.dockerignore`, and whether it keeps the files that it matches."""
        if self._dockerfile is None:
            return []
        own = text_or_nothing(Path(f"{self._dockerfile}.dockerignore"))
        lines = map(str.strip, (own or text_or_nothing(self.folder / ".dockerignore")).splitlines())
        return [(_ignore_pattern(each), each[0] == "!") for each in lines if each[:1] not in "#"]


def _ignore_pattern(line: str) -> list[str]:
    """Split a line of a `.dockerignore` into a glob for each name of a path, or `**` for any."""
    glob = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/").replace("[^", "[!")
    return re.sub(r"(?<![^/])\*\*+(?=[^*/])", "**/*", glob[:_LONGEST_PATH]).split("/")


def _is_matched(path: str, pattern: list[str]) -> bool:
    """Return whether a pattern matches a path, or a folder above it.

    A regular expression would take exponential time over a pattern with many wildcards.
    """
    names, reached = path.split("/"), {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], part)}
        if not reached:
            return False
    return True


class OneFile(Struct, frozen=True):
    """A layer that adds or replaces one file."""

    path: str
    file: RepositoryFile | Unreadable

    def find(self, path: str) -> Found:
        """Return this layer's one file if `path` is its path, or else None."""
        return self.file if path == self.path else None

    def names_in(self, folder: str) -> set[str]:
        """Return the entry of `folder` that is or holds this layer's file, as a set of at most one.

        For the file `/app/bin/run`, the folder `/app` gives `{"bin"}` and `/etc` an empty set.
        """
        return _first_name(_below(self.path, folder))


class CopiedFiles(Struct, frozen=True):
    """A layer that stands for one source of a COPY or ADD instruction.

    `source` is the path of a file or folder in `tree`, which is the build context or another stage.
    `destination` is the path in the image that gets the file, or the folder's contents.
    """

    tree: FileTree
    source: str
    destination: str
    into_folder: bool
    """Whether a source that is a file goes inside the destination, and keeps its name."""

    def find(self, path: str) -> Found:
        """Return the file that this copy puts at `path` in the image, or None if it puts none."""
        relative = _below(path, self.destination)
        if relative is None:
            return None
        if not relative:
            return None if self.into_folder else self.tree.find(self.source)
        is_the_file = self.into_folder and relative == posixpath.basename(self.source)
        found = self.tree.find(self.source) if is_the_file else None
        return found or self.tree.find(posixpath.join(self.source, relative))

    def names_in(self, folder: str) -> set[str]:
        """Return the names that the copy puts directly in this folder."""
        relative = _below(folder, self.destination)
        if relative is None:
            return _first_name(_below(self.destination, folder))
        if not relative and self.into_folder and self.tree.find(self.source):
            return {posixpath.basename(self.source)}
        return self.tree.names_in(posixpath.normpath(posixpath.join(self.source, relative)))


class Layers:
    """The files of a build stage at one point: those of its last layer, over the earlier ones."""

    def __init__(self, layers: tuple[FileTree, ...] = ()) -> None:
        self._layers = layers
        self._found: dict[str, Found] = {}
        self._names: dict[str, set[str]] = {}

    def plus(self, layer: FileTree) -> "Layers":
        """Return these layers with one more on top."""
        return Layers((layer, *self._layers))

    def find(self, path: str) -> Found:
        """Return the file at this path from the last layer that has one, or None if none has."""
        if path not in self._found:
            self._found[path] = next(filter(None, (each.find(path) for each in self._layers)), None)
        return self._found[path]

    def names_in(self, folder: str) -> set[str]:
        """Return the names of the known files and folders that are directly in this folder."""
        if folder not in self._names:
            self._names[folder] = {name for each in self._layers for name in each.names_in(folder)}
        return self._names[folder]


def matching_paths(tree: FileTree, glob: str) -> list[str]:
    """Return the paths of the files and folders that may match an absolute glob.

    Only the parts with a wildcard are looked up, so a returned path need not exist.
    """
    paths = ["/"]
    for part in filter(None, glob.split("/")):
        is_glob = len(part) <= _LONGEST_PATH and re.search(r"[*?[]", part)
        paths = [
            posixpath.join(folder, name)
            for folder in paths
            for name in (sorted(tree.names_in(folder)) if is_glob else [part])
            if not is_glob or fnmatchcase(name, part)
        ]
    return paths


def absolute(path: str, folder: str = "/") -> str:
    """Return a path as a normalised absolute one, taking a relative path to be in `folder`."""
    return "/" + posixpath.normpath(posixpath.join("/", folder, path)).lstrip("/")


def _below(path: str, folder: str) -> str | None:
    """Return a path relative to a folder, which is empty for the folder, or None if outside it."""
    prefix = f"{folder.rstrip('/')}/"
    return "" if path == folder else path[len(prefix) :] if path.startswith(prefix) else None


def _first_name(relative: str | None) -> set[str]:
    return {relative.partition("/")[0]} if relative else set()
