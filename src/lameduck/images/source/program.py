"""What the reader of each language's source is given, and what it returns."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from lameduck.images.dockerfile.contents import DockerfileContents
from lameduck.images.dockerfile.layers import FileTree, absolute
from lameduck.images.repository_files import RepositoryFile
from lameduck.model.words import count

MOST_FILES = 1500
"""A program with more source files than this is not judged."""

_NOT_THE_APP = r"\..*|node_modules|vendor|venv|site-packages|__pycache__|tests?|__tests__|testdata"
_MOST_FOLDERS = 2000


class StartedProgram(Struct, frozen=True):
    """A container's main program, with the files and variables that it can see."""

    argv: tuple[str, ...]
    signal: str
    """The stop signal that the program gets, such as `SIGTERM`."""
    folder: str
    """The working folder."""
    variables: Mapping[str, str]
    files: FileTree
    """The container's known files: those that the Dockerfile copies, and those of ConfigMaps."""
    build: DockerfileContents | None
    """What the image's Dockerfile shows, or None if no Dockerfile is known."""
    executable: str | None
    """The path of the command's first word in the container, or None if it is not known."""

    def file(self, path: str) -> RepositoryFile | None:
        """Return the container's file at this path, or None if its text is not known."""
        return file_in(self.files, absolute(path, self.folder))


class MissingHandler(Struct, frozen=True):
    """A finding that a program's source has no handler for its stop signal."""

    language: str
    place: str
    """The program's main file, or for Go the file and line at which it asks for other signals."""
    files_read: int
    """The number of the program's own source files that were followed."""
    exits_anyway: bool = False
    """If true, the signal ends the program at once even when it is PID 1, as it does in Go."""
    lacks_extension: str = ""
    """The PHP extension that the program's handlers need and the image lacks, if that is the
    cause. `place` is then the Dockerfile."""

    @property
    def evidence(self) -> str:
        """A sentence for the report on what was read and found to be missing."""
        if self.lacks_extension:
            return f"Its handlers need {self.lacks_extension}, which {self.place} does not install."
        others = self.files_read - 1
        more = f" or the {count(others, 'other file')} that it may load" if others else ""
        return f"No handler is installed in {self.place}{more}."


class UnsureError(Exception):
    """The source does not prove that a program lacks a handler for its stop signal.

    Either a handler was seen, or too little of the source can be read.
    """


def file_in(tree: FileTree, path: str) -> RepositoryFile | None:
    """Return the file at this absolute path, or None if its text is not known."""
    found = tree.find(path)
    return found if isinstance(found, RepositoryFile) else None


def files_below(tree: FileTree, top: str, suffixes: tuple[str, ...]) -> Iterator[RepositoryFile]:
    """Yield the text files with these suffixes in the folder `top`, at any depth.

    Hidden folders, tests and dependencies are skipped. Raise `UnsureError` if there are more than
    1,500 files or 2,000 folders.
    """
    folders, count = [top], 0
    for folder in folders:
        for name in sorted(tree.names_in(folder)):
            path = posixpath.join(folder, name)
            if name.endswith(suffixes) and (file := file_in(tree, path)):
                count += 1
                yield file
            elif not re.fullmatch(_NOT_THE_APP, name) and tree.names_in(path):
                folders.append(path)
            if count > MOST_FILES or len(folders) > _MOST_FOLDERS:
                raise UnsureError


def without_comments(code: str) -> str:
    """Return C-like code with its whole-line comments blanked, and every line where it was."""
    return re.sub(r"(?m)^[ \t]*(?://|/\*(?!.*\*/.*\w)|\*[ /]).*", "", code)
