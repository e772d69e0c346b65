"""Where a set of processes listens, found without connecting to anything."""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

Address = tuple[str, int]

# From linux/sock_diag.h and linux/inet_diag.h. It is how `ss -l` asks. Reading /proc/net/tcp, as
# psutil does, walks every connection on the machine, and would hold up the signal.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_NLMSG_DONE = 3
_ONLY_LISTENING = 1 << 10
_HEADER = struct.Struct("=IHH8x")
_REQUEST = struct.Struct("=BB2xI48x")
_REPLY = struct.Struct("=4x2s2x16s44xI")
"""A socket's port, address and inode."""

_MISSES_OF_A_STRANGER = 3
"""A search misses even the program's own socket, if it closes or passes to a child meanwhile."""


class Listeners:
    """Create it before the program starts, so that it knows which sockets are not new."""

    def __init__(self, in_container: Callable[[], dict[int, Address]] | None = None) -> None:
        """`in_container` lists another network's sockets by inode. None of those is older."""
        self._sockets = in_container or _listening_sockets
        self._older: set[int] | None = None
        with contextlib.suppress(OSError):
            self._older = set() if in_container else set(_listening_sockets())
        self._own: set[int] = set()
        self._misses: dict[int, int] = {}
        self._searched: set[int] = set()

    def sample(self, processes: Sequence[psutil.Process]) -> tuple[set[Address], set[Address]]:
        """Where these processes listen, and where others have begun to."""
        if self._older is None:
            return listening_by_psutil(processes), set()
        sockets = {
            inode: address for inode, address in self._sockets().items() if inode not in self._older
        }
        unclaimed, pids = sockets.keys() - self._own, {process.pid for process in processes}
        if unclaimed and (pids != self._searched or unclaimed - self._strangers()):
            self._searched = pids
            self._own |= _held_by(pids, unclaimed)
            self._misses = {each: self._misses.get(each, 0) + 1 for each in unclaimed - self._own}
        own = {sockets[inode] for inode in self._own & sockets.keys()}
        return own, {sockets[inode] for inode in self._strangers() & sockets.keys()}

    def _strangers(self) -> set[int]:
        return {inode for inode, misses in self._misses.items() if misses >= _MISSES_OF_A_STRANGER}


def listening_by_psutil(processes: Sequence[psutil.Process]) -> set[Address]:
    """The portable way."""
    found: set[Address] = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found.update(
                (connection.laddr.ip, connection.laddr.port)
                for connection in process.net_connections("tcp")
                if connection.status == psutil.CONN_LISTEN
            )
    return found


def _listening_sockets() -> dict[int, Address]:
    return {
        inode: (socket.inet_ntop(family, host[:size]), int.from_bytes(port))
        for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16))
        for port, host, inode in map(_REPLY.unpack_from, _ask_kernel(family))
    }


def _ask_kernel(family: socket.AddressFamily) -> Iterator[bytes]:
    if sys.platform != "linux":
        raise OSError("only Linux has sock_diag")
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ONLY_LISTENING)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        unread = b""
        while True:
            unread = unread or kernel.recv(1 << 16)
            length, kind, _ = _HEADER.unpack_from(unread)
            body, unread = unread[_HEADER.size : length], unread[(length + 3) & ~3 :]
            if kind == _NLMSG_DONE and not any(body[:4]):
                return
            if kind != _SOCK_DIAG_BY_FAMILY:
                raise OSError("the kernel has no sock_diag for TCP")
            yield body


def _held_by(pids: set[int], inodes: set[int]) -> set[int]:
    links: set[str] = set()
    unreadable = False
    for pid in pids:
        try:
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    links.add(os.fspath(descriptor.readlink()))
        except PermissionError:
            unreadable = True
        except OSError:
            continue
    # A process that hides its descriptors, as one with file capabilities does, may hold any.
    return inodes if unreadable else {inode for inode in inodes if f"socket:[{inode}]" in links}
