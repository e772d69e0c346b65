"""Write a file in one step, so that a crash or a full disk leaves it either as it was or whole."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from lameduck.model.errors import LameduckError

# The kernel works these out from the file's contents, so the old values would be wrong.
_CHECKSUM_ATTRIBUTES = ("security.ima", "security.evm")
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def write_file(path: Path, data: bytes, *, may_replace: bool = True) -> None:
    """Create or replace a file in one step, or raise `LameduckError` and leave the file as it was.

    A file that exists keeps its owner, group, mode and extended attributes, which include its ACL.
    A symbolic link is followed, and stays a link. If `may_replace` is false, it is an error for the
    path to exist. A pipe or a device, such as /dev/stdout, is written to directly.
    """
    try:
        if not may_replace:
            _create(path, data)
            return
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or a device, such as /dev/stdout, must not be replaced.
            return
        if reason := why_not_replaceable(path):
            raise LameduckError(reason)
        target = Path(os.path.realpath(path))
        with _scratch_beside(target, data) as scratch:
            scratch.replace(target)
    except OSError as error:
        raise LameduckError(error.strerror or str(error)) from None


def _create(path: Path, data: bytes) -> None:
    """Create a file, and fail if the path exists, even if another process has only just made it."""
    try:
        with _scratch_beside(path, data) as scratch:
            try:
                os.link(scratch, path)
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                path.touch(exist_ok=False)  # This claims the name.
                scratch.replace(path)
    except FileExistsError:
        raise LameduckError("it exists already") from None


def why_not_replaceable(path: Path) -> str | None:
    """Return the reason for which `write_file` would refuse to replace a file, or None if none.

    Nothing is written, so a full disk is not foreseen.
    """
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    except OSError as error:
        return error.strerror
    if not status.st_mode & 0o222 or not os.access(path, os.W_OK):
        return "it is read-only"
    if status.st_nlink > 1:
        return "it has other hard links, which would keep the old text if it were replaced"
    folder = Path(os.path.realpath(path)).parent
    if not os.access(folder, os.W_OK):
        return "its folder is read-only, so it cannot be replaced in one step"
    if os.name != "posix" or os.geteuid() == 0:
        return None
    if status.st_uid != os.geteuid():
        return "it belongs to another user, and would become yours if it were replaced"
    inherited = [folder.stat().st_gid] if folder.stat().st_mode & stat.S_ISGID else []
    if status.st_gid not in (os.getegid(), *os.getgroups(), *inherited):
        return "you are not in its group, which it would lose if it were replaced"
    return None


@contextlib.contextmanager
def _scratch_beside(target: Path, data: bytes) -> Iterator[Path]:
    """Yield a temporary file in the target's folder, with `data` and the target's attributes."""
    scratch = target.with_name(f".lameduck-{os.urandom(6).hex()}")
    exists = target.exists()
    # The text may be private, so nobody else can open the copy until it has the old file's mode.
    mode = 0o600 if exists else 0o666
    try:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            if exists:
                _copy_attributes(target, scratch)
            os.fsync(file.fileno())
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def _copy_attributes(old: Path, new: Path) -> None:
    wanted, given = old.stat(), new.stat()
    what = "owner and group"
    try:
        if (wanted.st_uid, wanted.st_gid) != (given.st_uid, given.st_gid):
            os.chown(new, wanted.st_uid, wanted.st_gid)
        kept, inherited = _extended_attributes(old), _extended_attributes(new)
        for name in kept | inherited:
            what = f"extended attribute {name}"
            if name not in kept:
                os.removexattr(new, name)
            elif kept[name] != inherited.get(name):
                os.setxattr(new, name, kept[name])
        what = "mode"
        new.chmod(stat.S_IMODE(wanted.st_mode))  # This comes last, since chown clears setuid.
    except OSError as error:
        raise LameduckError(f"its {what} could not be kept: {error.strerror}") from None


def _extended_attributes(path: Path) -> dict[str, bytes]:
    if not hasattr(os, "listxattr"):
        return {}  # Python can read them only on Linux.
    try:
        names = os.listxattr(path)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    return {name: os.getxattr(path, name) for name in names if name not in _CHECKSUM_ATTRIBUTES}
