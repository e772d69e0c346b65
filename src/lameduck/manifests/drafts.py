"""Hold edits to the user's files in memory, so that they can be proved before any is written."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from lameduck.files import why_not_replaceable
from lameduck.manifests.differences import SourceChange
from lameduck.manifests.documents import Document, documents_in
from lameduck.manifests.edits import CannotEditError, Value, edited_text
from lameduck.manifests.generated import why_generated
from lameduck.manifests.nodes import Key, nodes_of
from lameduck.manifests.parsing import Data, ParseError, parse
from lameduck.manifests.paths import is_downloaded, shown
from lameduck.manifests.source import Source, decode_source, read_bytes
from lameduck.model.errors import LameduckError


class YamlPlace(Struct, frozen=True):
    """The position of some data in a YAML file, such as the values inside a HelmRelease."""

    file: Path
    document: int = 0
    """This is the index of the document in the file."""
    block: tuple[Key, ...] = ()
    """The keys that lead to a string of YAML that holds the data, such as an inline patch.

    It is empty if the data is not inside a string.
    """
    path: tuple[Key, ...] = ()
    """The keys that lead to the data, from the top of the document or of that string's YAML."""


class Drafts:
    """The user's files as they would be after the fixes so far. Nothing here writes to the disk.

    `is_excluded` says which files the user's config leaves out, and these are never edited.
    """

    def __init__(self, is_excluded: Callable[[Path], bool] = lambda path: False) -> None:
        self._is_excluded = is_excluded
        self._on_disk: dict[Path, Source] = {}
        self.edited: dict[Path, SourceChange] = {}
        """Each edited file's old and new text, by the file's real path.

        To try an edit, save a copy of this dict first, and assign the copy here to undo the edit.
        """

    def source(self, file: Path) -> Source:
        """Return a file's text with the edits so far, or raise `CannotEditError` if unreadable."""
        real = Path(os.path.realpath(file))
        if real in self.edited:
            return self.edited[real].new
        if real not in self._on_disk:
            name = shown(real).as_posix()
            if not real.is_file():
                raise CannotEditError(f"{name} is not a file")
            try:
                with real.open("rb") as stream:
                    self._on_disk[real] = decode_source(name, read_bytes(stream))
            except (OSError, LameduckError):
                raise CannotEditError(f"{name} cannot be read") from None
        return self._on_disk[real]

    def documents(self, file: Path) -> Iterator[tuple[YamlPlace, Data]]:
        """Yield the position and the parsed data of each YAML document in a file, as edited so far.

        A document that cannot be parsed is skipped, and an unreadable file yields nothing.
        """
        try:
            found = _documents(self.source(file))
        except CannotEditError:
            return
        for index, document in enumerate(found):
            if document:
                yield YamlPlace(file, index), document.data

    def index_of_document(self, file: Path, start: int) -> int:
        """Return the index of a file's first non-empty YAML document at or after offset `start`.

        The offset is in the file's text before any edits. The result is 0 if there is no such
        document. Raise `CannotEditError` if the file cannot be read.
        """
        current, change = self.source(file), self.edited.get(Path(os.path.realpath(file)))
        found = enumerate(_documents(change.old if change else current))
        # A values file may open with comments and `---`, which make an empty first document.
        return next((n for n, each in found if each and each.start >= start and each.data), 0)

    def add(self, change: SourceChange) -> None:
        """Record a change to a manifest file, in place of any earlier edit of that file.

        Unlike `set_text`, this does not test whether the file may be edited.
        """
        self.edited[Path(os.path.realpath(change.old.name))] = change

    def why_not_editable(self, file: Path) -> str | None:
        """Return the reason for which a fix must leave a file alone, or None if there is none."""
        if is_downloaded(file):
            return f"{file.name} is in another repository"
        try:
            source = self.source(file)
        except CannotEditError as error:
            return str(error)
        if self._is_excluded(file):
            return f"{source.name} is excluded"
        return why_not_written(source)

    def value_at(self, place: YamlPlace, path: Sequence[Key]) -> Data:
        """Return a value in a YAML file as edited so far, or None if it is not there.

        `place` names the file and a position in it, and `path` is the keys that lead on from there.
        Raise `CannotEditError` if the file cannot be read as plain YAML.
        """
        return data_at(self.document(place).data, (*place.path, *path))

    def set_field(
        self, place: YamlPlace, path: Sequence[Key], value: Value | None, *, at_end: bool = False
    ) -> None:
        """Set a field in the in-memory copy of a YAML file, or remove it if `value` is None.

        `place` names the file and a position in it, and `path` is the keys that lead from there to
        the field. With `at_end`, a new key goes last in its mapping. Raise `CannotEditError` if the
        file may not be edited, or if the edit would change something else.
        """
        document, whole = self.document(place), (*place.path, *path)
        old = data_at(document.data, whole)
        if value is None and old is None:
            return
        if isinstance(value, list) and isinstance(old, list) and len(old) == len(value):
            # Editing single items keeps the layout and the quoting of the list.
            for index, (before, after) in enumerate(zip(old, value, strict=True)):
                if before != after:
                    self.set_field(place, (*path, index), after)
            return
        text = document.source.text
        edited = edited_text(document, whole, value, old, at_end=at_end)
        text = text[: document.start] + edited + text[document.end :]
        self.set_text(place.file, text, is_yaml=True)

    def replace_lines(self, file: Path, line: int, old: str, new: str) -> None:
        """Replace `old` with `new` at the start of line number `line`, in a file that is not YAML.

        Lines count from 1, and `old` may span several. Raise `CannotEditError` if `old` is not
        there, or if the file may not be edited.
        """
        source = self.source(file)
        *above, rest = source.text.split("\n", line - 1)
        if not rest.startswith(old):
            raise CannotEditError(f"{source.name}:{line} is not written as the image has it")
        self.set_text(file, "\n".join([*above, new + rest.removeprefix(old)]))

    def set_text(self, file: Path, text: str, *, is_yaml: bool = False) -> None:
        """Replace the whole text of a file, or raise `CannotEditError` if it may not be edited.

        With `is_yaml`, the file's diff is made document by document, with private values masked.
        """
        if reason := self.why_not_editable(file):
            raise CannotEditError(reason)
        real, current = Path(os.path.realpath(file)), self.source(file)
        old = self.edited[real].old if real in self.edited else current
        if text != current.text:
            self.edited[real] = SourceChange(old, replace(old, text=text), [], is_yaml)

    def document(self, place: YamlPlace) -> Document:
        """Return the YAML document, or the string of YAML, that holds `place`, as edited so far.

        Raise `CannotEditError` if it cannot be read as plain YAML.
        """
        source = self.source(place.file)
        document = next(iter(_documents(source)[place.document :]), None)
        if document is None:
            raise CannotEditError(f"{source.name} is not plain YAML")
        if not place.block:
            return document
        node = nodes_of(document.text).nearest(place.block)[1]
        header = re.compile(r"\|[^\r\n]*\r?\n").match(document.text, node.start, node.end)
        if not header:
            raise CannotEditError(f"the YAML is inside a string of {source.name} that is not `|`")
        # The lines of a literal block are all indented alike, so they parse as they stand.
        start, end = document.start + header.end(), document.start + node.end
        try:
            return Document(source, start, end, parse(source.text[start:end]))
        except ParseError:
            raise CannotEditError(f"{source.name} is not plain YAML") from None


def why_not_written(source: Source) -> str | None:
    """Return why a file is generated or cannot be replaced, or None if a fix may write to it."""
    if reason := why_not_replaceable(Path(source.name)):
        return f"{source.name} cannot be written: {reason}"
    return why_generated(source)


@lru_cache(maxsize=256)
def _documents(source: Source) -> list[Document | None]:
    return [each if isinstance(each, Document) else None for each in documents_in(source)]


def data_at(data: Data, path: Sequence[Key]) -> Data:
    """Return the part of parsed data that a path of keys and indexes leads to, or else None."""
    for key in path:
        if isinstance(data, dict) and isinstance(key, str):
            data = data.get(key)
        elif isinstance(data, list) and isinstance(key, int) and key < len(data):
            data = data[key]
        else:
            return None
    return data


def text_at(data: Data, *path: str) -> str:
    """Return the string that a path of keys leads to in parsed data, or "" if there is none."""
    found = data_at(data, path)
    return found if isinstance(found, str) else ""
