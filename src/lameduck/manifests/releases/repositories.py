"""Find the folder that a Git source names: in the user's own checkout, or in a download."""

import atexit
import os
import re
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import takewhile
from pathlib import Path

from lameduck.manifests.commands import output_of
from lameduck.manifests.paths import (
    DOWNLOAD_PREFIX,
    checkout_of,
    is_glob,
    is_inside,
    paths_matching,
    repository_bounds,
    shown,
)
from lameduck.manifests.releases.release import NotRenderedError
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import redact

_NETWORK_URL = re.compile(r"(?:https?|ssh|git)://\w|[\w.-]+@\w")


class MissingPathError(LameduckError):
    """A Git source is the user's own repository, and that has nothing at the source's path."""


class Downloads:
    """The charts and repositories that one run has fetched, each once, into temporary folders.

    `is_allowed` says whether the user gave `--fetch`. Callers must test it, since `folder` does
    not.
    """

    def __init__(self, *, is_allowed: bool) -> None:
        self.is_allowed = is_allowed
        self._results: dict[Hashable, Path | LameduckError] = {}
        self._locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def folder(self, key: Hashable, download: Callable[[Path], None]) -> Path:
        """Call `download` to fill a new temporary folder, and return that folder.

        `key` identifies what is downloaded. A later call with the same key downloads nothing: it
        returns the same folder, or raises the same `LameduckError` if the download failed.
        """
        with self._locks[key]:
            if key not in self._results:
                folder = self._results[key] = Path(tempfile.mkdtemp(prefix=DOWNLOAD_PREFIX))
                # Fixes render a release again, so the folder must last as long as the process.
                atexit.register(shutil.rmtree, folder, ignore_errors=True)
                try:
                    download(folder)
                except LameduckError as error:
                    self._results[key] = LameduckError(redact(error.message, None))
        if isinstance(result := self._results[key], LameduckError):
            raise LameduckError(result.message)
        return result

    def holds(self, path: Path) -> bool:
        """Return whether a path is inside a download."""
        folders = (each for each in list(self._results.values()) if isinstance(each, Path))
        return any(is_inside(path, each) for each in folders)


class Repositories:
    """Resolves the Git sources of Argo CD and Flux. `paths` are those that the user named."""

    def __init__(self, paths: Sequence[Path], downloads: Downloads) -> None:
        self._folders = [path for path in paths if path.is_dir()]
        self._named = [path if path.is_dir() else path.parent for path in paths]
        self._downloads = downloads

    def confined(self, path: Path, folder: Path) -> Path:
        """Return `path` as messages show it, or raise `NotRenderedError` if it may not be read.

        `folder` is the folder of the repository from which a release refers to the path. The path
        must be in that repository, or under a path that the user named. Outside Git, the working
        folder counts as the repository. Otherwise a pull request could have a private file printed.
        """
        tops = repository_bounds(folder)
        if not self._downloads.holds(folder):
            tops += self._named
        if not any(is_inside(shown(path), top) for top in tops):
            name = Path(os.path.normpath(path)).as_posix()
            raise NotRenderedError(f"it reads {name}, which is outside the repository")
        return shown(path)

    def files(self, folder: Path, name: str, base: Path) -> list[Path]:
        """Return the files that a path or a glob names, taking it as relative to `base`.

        The list is empty if there is no such file. Raise `NotRenderedError` if what it names exists
        outside the repository that holds `folder`.
        """
        parts = Path(name).parts
        fixed = list(takewhile(lambda part: not is_glob(part), parts))
        start = base.joinpath(*fixed)
        if not start.exists():
            return []
        glob = "/".join(parts[len(fixed) :])
        found = paths_matching(self.confined(start, folder), glob)
        return [self.confined(each, folder) for each in found if each.is_file()]

    def root_of(self, url: str, revision: str, path: str, declared_in: Path) -> Path:
        """Return the top folder of a local copy of the Git repository at `url`.

        `declared_in` is the file that refers to the repository, and `path` is the folder or glob
        that it wants there. The checkout that holds that file is used, whatever the `revision`, if
        `url` is empty or ends in the same name as one of its remotes, on any host and with any
        owner. `MissingPathError` is then raised if it lacks `path`. Local files with no remotes, or
        outside Git, are used for any `url` if they have `path`.

        Otherwise `revision` is downloaded, or `NotRenderedError` is raised if the user did not give
        `--fetch`.
        """
        if Path(os.path.normpath(path)).parts[:1] == ("..",):
            raise LameduckError(f"its path {path} leads out of the repository")
        checkout = checkout_of(declared_in)
        names = _remote_names(checkout) if checkout else set()
        is_here = not (url and names) or _name_of(url) in names
        if is_here:
            # With no .git folder, as in a CI job's archive, the top is wherever the path leads.
            above = declared_in.resolve().parents
            nearby = [each for each in above if not checkout or each.is_relative_to(checkout)]
            for root in [*filter(None, [checkout]), *self._folders, *nearby[:-1]]:
                if (root / path).exists() or (is_glob(path) and paths_matching(root, path)):
                    return shown(root)
        if is_here and (names or not url):
            raise MissingPathError(f"this repository has no path {path}")
        return self._cloned(url, revision)

    def _cloned(self, url: str, revision: str) -> Path:
        if not self._downloads.is_allowed:
            where = f"another repository, {redact(url)}"
            raise NotRenderedError(f"its source is in {where}, and `--fetch` would download it")
        if not _NETWORK_URL.match(url):
            raise LameduckError(f"{redact(url)} is not the address of a remote Git repository")

        def clone(folder: Path) -> None:
            git = [f"--git-dir={folder / '.git'}", f"--work-tree={folder}"]
            output_of(["git", "init", "--quiet", str(folder)])
            output_of(["git", *git, "fetch", "--quiet", "--depth=1", "--", url, revision or "HEAD"])
            # A link in a stranger's repository could lead to one of the user's own files.
            output_of(["git", *git, "-c", "core.symlinks=false", "checkout", "-q", "FETCH_HEAD"])

        return self._downloads.folder((url, revision), clone)


def _remote_names(checkout: Path) -> set[str]:
    def text_of(file: Path) -> str:
        return file.read_text("utf-8", "replace").strip() if file.is_file() else ""

    # In a submodule or a worktree, `.git` is a file that names the real folder. That of a worktree
    # names in turn the folder that has the config.
    git = checkout / (text_of(checkout / ".git").removeprefix("gitdir: ") or ".git")
    config = git / text_of(git / "commondir") / "config"
    urls = re.findall(r"(?m)^[ \t]*url\s*=\s*(\S+)", text_of(config))
    return {_name_of(url) for url in urls if _NETWORK_URL.match(url)}


def _name_of(url: str) -> str:
    """Return a repository's name without its host and owner, which forks and mirrors change."""
    return re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git").lower()
