"""Find the TCP addresses on which a set of processes listens, without connecting to any."""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path

import psutil

from lameduck.engines.container import Address

# These come from linux/sock_diag.h and linux/inet_diag.h, which `ss -l` uses too. psutil reads
# /proc/net/tcp, which walks every connection on the machine, and would hold up the signal.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_DUMP_REQUEST = 0x301
_NLMSG_DONE = 3
_ONLY_LISTENING = 1 << 10
_HEADER = struct.Struct("=IHH8x")
_REQUEST = struct.Struct("=BB2xI48x")
# Of each reply, only the socket's port, address and inode are read.
_REPLY = struct.Struct("=4x2s2x16s44xI")
_STATE_LISTEN = "0A"
# A search misses even the program's own socket, if that closes or passes to a child meanwhile.
_MISSES_UNTIL_FOREIGN = 3


class Listeners:
    """Tracks which listening sockets are a program's own, and which are other programs'.

    Create it before the program starts, so that it can ignore the sockets that are older. For a
    container with a network namespace of its own, give the PID of any process in that namespace as
    `network_of`.
    """

    def __init__(self, network_of: int | None = None) -> None:
        self._network_of = network_of
        self._older: set[int] | None = None
        with contextlib.suppress(OSError):
            self._older = set() if network_of else set(_host_sockets())
        self._own: set[int] = set()
        self._misses: dict[int, int] = {}
        self._searched: set[int] = set()

    def sample(self, processes: Sequence[psutil.Process]) -> tuple[set[Address], set[Address]]:
        """Return the addresses on which these processes listen, and those on which others do.

        The second set is for sockets that other programs opened after this object was created. A
        socket counts as another program's only after three calls have not found it among
        `processes`. Where the kernel cannot list sockets, as on macOS, the second set is empty.
        """
        if self._older is None:
            return listening_by_psutil(processes), set()
        sockets = _container_sockets(self._network_of) if self._network_of else _host_sockets()
        unclaimed = sockets.keys() - self._older - self._own
        pids = {process.pid for process in processes}
        if unclaimed and (pids != self._searched or unclaimed - self._foreign()):
            self._searched = pids
            self._own |= _held_by(pids, unclaimed)
            self._misses = {each: self._misses.get(each, 0) + 1 for each in unclaimed - self._own}
        own = {sockets[inode] for inode in self._own & sockets.keys()}
        return own, {sockets[inode] for inode in self._foreign() & sockets.keys()}

    def _foreign(self) -> set[int]:
        return {inode for inode, misses in self._misses.items() if misses >= _MISSES_UNTIL_FOREIGN}


def listening_by_psutil(processes: Sequence[psutil.Process]) -> set[Address]:
    """Return the TCP addresses on which the processes listen, using psutil: portable but slow."""
    found: set[Address] = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found.update(
                (connection.laddr.ip, connection.laddr.port)
                for connection in process.net_connections("tcp")
                if connection.status == psutil.CONN_LISTEN
            )
    return found


def _container_sockets(pid: int) -> dict[int, Address]:
    """Return the listening sockets in the network namespace of the process `pid`, by inode."""
    found = {}
    for name, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with (
            contextlib.suppress(FileNotFoundError),
            Path(f"/proc/{pid}/net/{name}").open() as table,
        ):
            rows = map(str.split, islice(table, 1, None))
            # The listeners come first, and the rest can be long.
            for row in takewhile(lambda row: row[3] == _STATE_LISTEN, rows):
                host, _, port = row[1].partition(":")
                # The kernel prints each 32-bit word of the address in the host's byte order.
                words = struct.iter_unpack(">I", bytes.fromhex(host))
                packed = b"".join(struct.pack("=I", *word) for word in words)
                found[int(row[9])] = (socket.inet_ntop(family, packed), int(port, 16))
    return found


def _host_sockets() -> dict[int, Address]:
    """Return the listening sockets in the calling process's network namespace, by inode."""
    return {
        inode: (socket.inet_ntop(family, host[:size]), int.from_bytes(port))
        for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16))
        for port, host, inode in map(_REPLY.unpack_from, _sock_diag(family))
    }


def _sock_diag(family: socket.AddressFamily) -> Iterator[bytes]:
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
    """Return those of the sockets, given by inode, that any of these processes has open."""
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
