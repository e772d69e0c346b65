"""Read the text of one input, and write an edited file back with nothing else changed."""

import re
import sys
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import IO

from msgspec import Struct

from lameduck.files import write_file
from lameduck.manifests.parsing import Data
from lameduck.manifests.releases.release import KustomizeBuild, Release
from lameduck.model.errors import LameduckError

BOM = "\ufeff"
_MAX_BYTES = 80 * 1024 * 1024


class Origin(Enum):
    """Where a set of Kubernetes objects came from, such as a file, Helm or a cluster."""

    FILE = auto()
    STDIN = auto()
    HELM = auto()
    KUSTOMIZE = auto()
    CLUSTER = auto()
    IMAGE = auto()


class Problem(Struct, frozen=True):
    """A problem says which input could not be checked, and why.

    `line` counts from 1, and is None if the problem is with the whole input.
    """

    file: str
    line: int | None
    message: str


class Source(Struct, frozen=True, eq=False, dict=True):
    """A source is one input: a file, standard input, a renderer's output, or live objects."""

    name: str
    """What messages call the input: a file's path, a chart, a kustomization or `<stdin>`.

    For a chart that is remote or an archive, it is the file that declares the release, if any does.
    """
    text: str
    origin: Origin = Origin.FILE
    has_bom: bool = False
    objects: tuple[Data, ...] = ()
    """A cluster or an image gives objects in place of text."""
    release: Release | None = None
    """The Helm release whose rendered output is `text`, or None if Helm did not make it."""
    build: KustomizeBuild | None = None
    """The kustomization whose built output is `text`, or None if kustomize did not make it."""
    without_defaults: str | None = None
    """A second version of `text`, in which Flux's `${NAME:=default}` is not filled in.

    It shows which findings rest on a default. It is None unless the text used such a default, and
    Flux also takes variables from a Secret or ConfigMap that lameduck did not read.
    """

    def __repr__(self) -> str:
        return f"Source({self.name!r})"  # Its text may hold Secrets.

    @property
    def namespace(self) -> str:
        """The namespace that the Helm release or kustomize build gives to objects that have none.

        It is empty if there is no such namespace, as for a plain file.
        """
        rendered = self.release or self.build
        return rendered.namespace if rendered else ""

    def line_at(self, offset: int) -> int:
        """Return the number, from 1, of the line that holds this offset in the text."""
        return bisect_right(self._line_starts, offset)

    def line_span(self, offset: int) -> tuple[int, int]:
        """Return the start and end of the line that holds this offset, without its line break."""
        line = self.line_at(offset)
        start = self._line_starts[line - 1]
        return start, start + len(self.text[start : self._line_starts[line]].rstrip("\r\n"))

    @cached_property
    def newline(self) -> str:
        """The character that ends a line: LF, or CR if the text has CRs and no LF."""
        return "\r" if "\n" not in self.text and "\r" in self.text else "\n"

    @cached_property
    def _line_starts(self) -> Sequence[int]:
        starts = array("q", [0])
        starts.extend(map(re.Match.end, re.finditer(self.newline, self.text)))
        starts.append(len(self.text) + 1)
        return starts

    @property
    def encoding(self) -> str:
        """The name of the UTF-8 codec that writes a byte order mark only if the input had one."""
        return "utf-8-sig" if self.has_bom else "utf-8"

    def encoded(self) -> bytes:
        """Return the text as the bytes of a file, with a byte order mark if it came with one."""
        return self.text.encode(self.encoding)


def read_bytes(stream: IO[bytes]) -> bytes:
    """Return all of a stream's bytes, or raise `LameduckError` if they are over the size limit."""
    data = bytearray()
    while chunk := stream.read(1 << 16):
        data += chunk
        if len(data) > _MAX_BYTES:
            raise LameduckError(f"it is larger than the limit of {_MAX_BYTES >> 20} MiB")
    return bytes(data)


def decode_source(name: str, data: bytes, origin: Origin = Origin.FILE) -> Source:
    """Decode an input's bytes, or raise `LameduckError` if they are not UTF-8 or are too many."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LameduckError(
            f"line {line} is not UTF-8: the file seems to be in another encoding, such as UTF-16 "
            "or Windows-1252, so save it as UTF-8"
        ) from None
    # Python gives every character of a text as many bytes as its widest one needs.
    width = sys.getsizeof(text) // len(text) if len(text) > _MAX_BYTES // 4 else 1
    if len(text) * width > _MAX_BYTES:
        limit = f"{_MAX_BYTES // width >> 20} MiB"
        wide = "emoji" if width == 4 else "characters beyond Latin-1"
        raise LameduckError(f"it is larger than the limit of {limit} for a text with {wide}")
    return Source(name, text, origin, data.startswith(BOM.encode()))


def write_over(old: Source, new: Source) -> None:
    """Replace the file that `old` was read from with the text of `new`, in one step.

    Raise `LameduckError` if the file has changed since it was read, or cannot be written.
    """
    path = Path(old.name)
    try:
        if not path.is_file():
            raise LameduckError("it is not a regular file")
        if path.read_bytes() != old.encoded():
            raise LameduckError("it changed while it was being checked")
    except OSError as error:
        raise LameduckError(error.strerror or str(error)) from None
    write_file(path, new.encoded())
