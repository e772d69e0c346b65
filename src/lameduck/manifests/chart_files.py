"""Read the files of a Helm chart as they are written, from its folder or its archive."""

import re
from functools import lru_cache
from io import BytesIO
from pathlib import Path

from lameduck.model.errors import LameduckError

_MOST_BYTES = 50_000_000
_UNREADABLE = "a file of the chart cannot be read"


def read_chart(chart: Path | bytes, *places: str, pattern: str = "") -> dict[str, bytes]:
    """Return the contents of some of a chart's files, by their paths inside the chart.

    `chart` is a folder, an archive, or an archive's contents. Each of `places` is a file or a
    folder in the chart, such as `templates`, and need not exist. If the regex `pattern` is given,
    only the paths in which it is found are read. Raise `LameduckError` if a file cannot be read, or
    if the files are too large.
    """
    try:
        if isinstance(chart, Path) and chart.is_dir():
            paths = (p for each in places for p in (chart / each, *(chart / each).rglob("*")))
            named = {path.relative_to(chart).as_posix(): path for path in paths}
            wanted = {n: p for n, p in named.items() if re.search(pattern, n) and p.is_file()}
            _limit(sum(each.stat().st_size for each in wanted.values()))
            return {name: path.read_bytes() for name, path in wanted.items()}
        files = _unpacked(chart)
    except (OSError, ValueError):
        raise LameduckError(_UNREADABLE) from None
    folders = tuple(f"{each}/" for each in places)
    return {n: d for n, d in files.items() if f"{n}/".startswith(folders) and re.search(pattern, n)}


def readable_texts(chart: Path, place: str) -> dict[str, str]:
    """Return the text of a chart's file, or of each file in one of its folders, by its path.

    The result is empty if they cannot be read, which Helm reports when it renders the chart.
    """
    try:
        files = read_chart(chart, place)
    except LameduckError:
        return {}
    return {name: data.decode("utf-8-sig", "replace") for name, data in files.items()}


@lru_cache(maxsize=4)
def _unpacked(archive: Path | bytes) -> dict[str, bytes]:
    # Most runs read no archive.
    import tarfile
    import zlib

    files, size = {}, 0
    stream = archive.open("rb") if isinstance(archive, Path) else BytesIO(archive)
    try:
        with stream, tarfile.open(fileobj=stream) as members:
            for member in members:
                size += member.size + tarfile.BLOCKSIZE
                _limit(size)
                if member.isfile() and (file := members.extractfile(member)):
                    files[member.name.partition("/")[2]] = file.read()
    except (EOFError, tarfile.TarError, zlib.error):
        raise LameduckError(_UNREADABLE) from None
    return files


def _limit(size: int) -> None:
    if size > _MOST_BYTES:
        raise LameduckError("the chart is too large to read")
