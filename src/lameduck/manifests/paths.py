"""Say where a file is: in which Git checkout or download, and by which name messages show it."""

import os
import re
from pathlib import Path

DOWNLOAD_PREFIX = "lameduck-download-"
"""The name of each temporary folder that `--fetch` fills begins with this."""


def is_downloaded(path: Path) -> bool:
    """Return whether a path is inside a folder that `--fetch` has filled."""
    return any(part.startswith(DOWNLOAD_PREFIX) for part in path.parts)


def checkout_of(path: Path) -> Path | None:
    """Return the top folder of the Git checkout that holds a path, or None if there is none."""
    real = Path(os.path.realpath(path))
    return next((each for each in (real, *real.parents) if (each / ".git").exists()), None)


def repository_bounds(folder: Path) -> list[Path]:
    """Return the folders within which the files of the repository at `folder` may name others.

    That is its Git checkout. Outside Git, it is `folder` and the working folder. A file anywhere
    else must not be quoted or edited, or a pull request could have a private file printed.
    """
    checkout = checkout_of(folder)
    return [checkout] if checkout else [folder, Path.cwd()]


def is_inside(path: Path, folder: Path) -> bool:
    """Return whether a path is in a folder, once `..` and symbolic links have been followed."""
    try:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
    except ValueError:
        return False  # No path holds a NUL character.


def is_glob(text: str) -> bool:
    """Return whether a path has a wildcard: `*`, `?` or `[`."""
    return re.search(r"[*?[]", text) is not None


def paths_matching(folder: Path, glob: str) -> list[Path]:
    """Return the sorted paths that a user's glob matches, taking it as relative to `folder`.

    Unlike `Path.glob`, this accepts `.`, a leading slash, and `**` inside a name, as in `**.json`.
    """
    parts: list[str] = []
    for part in Path(glob.lstrip("/")).parts:
        if part.startswith("**") and parts[-1:] != ["**"]:
            parts.append("**")
        if part != "**":
            parts.append(re.sub(r"\*+", "*", part))
    return sorted(folder.glob("/".join(parts))) if parts else [folder]


def copy_under(top: Path, path: Path) -> Path:
    """Return the path for a copy of `path` under `top`, and create its parent folders.

    `path` must be absolute. For `/tmp/x` and `/app/a.yaml`, the result is `/tmp/x/app/a.yaml`. The
    file itself is not copied.
    """
    copy = Path(top, *path.parts[1:])
    copy.parent.mkdir(parents=True, exist_ok=True)
    return copy


def shown(path: Path) -> Path:
    """Return a path as messages show it: relative to the working folder if it is inside that."""
    whole = Path(os.path.normpath(path.absolute()))
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole
