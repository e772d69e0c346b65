"""Index the files of images' layers, and look up a path in a stack of layers as a container would.

Nothing is unpacked. The index is a temporary SQLite database, so it takes little memory however
many files there are, and no name in a layer is ever used as a path on this machine.
"""

import gzip
import importlib
import io
import itertools
import posixpath
import re
import sqlite3
import sys
import tarfile
import threading
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import IO, NamedTuple, cast

from lameduck.engines.oci.images import LONGEST_TEXT
from lameduck.images.dockerfile.layers import absolute
from lameduck.model.errors import LameduckError

_MAX_UNPACKED_SIZE = 16 << 30
_MAX_ENTRIES = 1_000_000
_MAX_INDEX_SIZE = 512 << 20
_MAX_HEADER_SIZE = 1 << 20
_MAX_LINKS = 40
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_GZIP, _ZSTD = b"\x1f\x8b", (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
_LIBRARY_FOLDERS = re.compile(
    r"/(?:node_modules|site-packages|dist-packages|gems)/|^/usr/(?:local/)?"
    r"(?:include|go|share/(?:doc|man|locale|i18n|zoneinfo))/"
)
_zstd = importlib.import_module(
    "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
)


class EntryType(IntEnum):
    """What a path in a layer is. Devices and pipes count as files."""

    FILE = 0
    FOLDER = 1
    SYMLINK = 2
    HARD_LINK = 3


class LayerEntry(NamedTuple):
    """One absolute path in a layer."""

    path: str
    type: int
    """This is one of `EntryType`."""
    target: str = ""
    """This is where a link leads."""
    text: bytes | None = None
    """A file's content. It is None if that is binary, over 256 KiB, or a library's source code."""


class LayerStore:
    """A temporary SQLite database of the files in the image layers that have been downloaded.

    Several threads may add layers at once.
    """

    def __init__(self) -> None:
        # With an empty name, SQLite uses a private file that it unlinks as soon as it is made.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode = OFF;"
            "CREATE TABLE entry (layer, path, type, target, text, PRIMARY KEY (layer, path))"
        )
        self._lock = threading.Lock()
        self._numbers = itertools.count()

    def close(self) -> None:
        """Delete all that is stored."""
        self._database.close()

    def add(self, content: io.BufferedReader) -> int:
        """Store the files of an image layer, and return the number by which to look them up.

        `content` is a tar archive, which may be compressed with gzip or zstd. Raise `LameduckError`
        if it is damaged or too large, as with over a million entries or 16 GiB of files.
        """
        layer, size = next(self._numbers), 0
        try:
            for count, (entry, is_implied) in enumerate(_entries(_unpacked(content))):
                size += len(entry.path) + len(entry.target) + len(entry.text or b"")
                if count >= _MAX_ENTRIES or size > _MAX_INDEX_SIZE:
                    raise LameduckError("one of its layers has too many files, or too much text")
                conflict = "IGNORE" if is_implied else "REPLACE"
                insert = f"INSERT OR {conflict} INTO entry VALUES (?, ?, ?, ?, ?)"
                with self._lock:
                    self._database.execute(insert, (layer, *entry))
        except sqlite3.Error as error:
            raise LameduckError(
                f"its files cannot be listed in a temporary file: {error}"
            ) from None
        except (
            *(tarfile.TarError, zlib.error, _zstd.ZstdError),
            *(EOFError, OSError, RecursionError, ValueError),
        ) as error:
            raise LameduckError("one of its layers is not a whole tar archive") from error
        return layer

    def entry(self, layer: int, path: str) -> LayerEntry | None:
        """Return what an image layer has at exactly this path, or None if it has nothing there.

        Links are not followed. `layer` is the number that `LayerStore.add` returned for the layer.
        """
        query = "SELECT path, type, target, text FROM entry WHERE layer = ? AND path = ?"
        with self._lock:
            row = self._database.execute(query, (layer, path)).fetchone()
        return LayerEntry(*row) if row else None


class LayeredFileSystem:
    """The files of one image. `layers` has the numbers from `LayerStore.add`, lowest first."""

    def __init__(self, store: LayerStore, layers: Sequence[int]) -> None:
        self._store = store
        self._from_the_top = layers[::-1]

    def find(self, path: str) -> str | None:
        """Return where a path leads once its symlinks are followed, or None if not to a file."""
        remaining = path.encode(errors="replace").decode().split("/")[::-1]
        real, links, is_folder = "/", 0, True
        while remaining:
            if not is_folder:
                return None
            step = posixpath.normpath(posixpath.join(real, remaining.pop()))
            if step in (real, posixpath.dirname(real)):
                real = step
                continue
            _, entry = self._topmost(step)
            if entry is None or links > _MAX_LINKS:
                return None
            if entry.type == EntryType.SYMLINK:
                links += 1
                real = "/" if entry.target.startswith("/") else real
                remaining += entry.target.split("/")[::-1]
            else:
                real, is_folder = step, entry.type == EntryType.FOLDER
        return None if is_folder else real

    def read(self, real_path: str) -> bytes | None:
        """Return the content of a file that `find` returned, or None if it was not kept."""
        layer, entry = self._topmost(real_path)
        if entry and entry.type == EntryType.HARD_LINK:
            entry = self._store.entry(layer, entry.target)
        return entry.text if entry else None

    def _topmost(self, path: str) -> tuple[int, LayerEntry | None]:
        # https://github.com/opencontainers/image-spec/blob/main/layer.md#whiteouts
        folders = list(_folders_above(path))
        whiteouts = [posixpath.join(each, _OPAQUE) for each in ("/", *folders)]
        for folder, name in map(posixpath.split, (*folders, path)):
            whiteouts.append(posixpath.join(folder, _WHITEOUT + name))
        for layer in self._from_the_top:
            if entry := self._store.entry(layer, path):
                return layer, entry
            above = (self._store.entry(layer, each) for each in folders)
            is_replaced = any(each and each.type != EntryType.FOLDER for each in above)
            if is_replaced or any(self._store.entry(layer, each) for each in whiteouts):
                break
        return -1, None


class _LimitedStream:
    """Refuses to read past `limit` bytes, since tarfile takes a header of any size into memory."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self._position = 0
        self.limit = _MAX_HEADER_SIZE

    def read(self, size: int) -> bytes:
        if self._position > self.limit:
            raise LameduckError("one of its layers has a tar header that is too long")
        data = self._stream.read(size)
        self._position += len(data)
        return data


def _unpacked(content: io.BufferedReader) -> io.BufferedReader:
    start = content.peek(4)
    if start.startswith(_GZIP):
        return cast(io.BufferedReader, gzip.GzipFile(fileobj=content))
    return cast(io.BufferedReader, _zstd.ZstdFile(content)) if start.startswith(_ZSTD) else content


def _entries(unpacked: io.BufferedReader) -> Iterator[tuple[LayerEntry, bool]]:
    """Yield each entry of a tar archive, and whether it is a folder that a path only implies."""
    if not unpacked.peek(1):
        return
    stream, last_folder = _LimitedStream(unpacked), "/"
    with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|", errors="replace") as archive:
        while member := archive.next():
            # tarfile would remember every member.
            archive.members.clear()  # type: ignore[attr-defined]
            if archive.offset > _MAX_UNPACKED_SIZE:
                raise LameduckError(f"one of its layers holds over {_MAX_UNPACKED_SIZE >> 30} GiB")
            stream.limit = archive.offset + _MAX_HEADER_SIZE
            entry = _entry(archive, member)
            if (folder := posixpath.dirname(entry.path)) != last_folder:
                last_folder = folder
                for each in _folders_above(entry.path):
                    yield LayerEntry(each, EntryType.FOLDER), True
            yield entry, False


def _entry(archive: tarfile.TarFile, member: tarfile.TarInfo) -> LayerEntry:
    path = absolute(member.name)
    if member.isdir():
        return LayerEntry(path, EntryType.FOLDER)
    if member.issym():
        return LayerEntry(path, EntryType.SYMLINK, member.linkname)
    if member.islnk():
        return LayerEntry(path, EntryType.HARD_LINK, absolute(member.linkname))
    file = archive.extractfile(member) if member.isfile() and member.size <= LONGEST_TEXT else None
    data = file.read() if file else b"\0"
    is_script = data.startswith(b"#!") or path.endswith(".sh")
    is_wanted = b"\0" not in data and (is_script or not _LIBRARY_FOLDERS.search(path))
    return LayerEntry(path, EntryType.FILE, text=data if is_wanted else None)


def _folders_above(path: str) -> Iterator[str]:
    while (path := posixpath.dirname(path)) != "/":
        yield path
