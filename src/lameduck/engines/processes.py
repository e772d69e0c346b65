"""Sample the processes of a container that runs on this kernel, and learn how they died."""

import contextlib
import fcntl
import os
import re
import signal
import struct
import time
from collections.abc import Collection, Sequence
from pathlib import Path

import psutil

from lameduck.engines.container import ContainerSnapshot, Process
from lameduck.engines.listeners import Listeners
from lameduck.model.signals import NAMES

_MAX_ARGUMENTS = 64
_MAX_ARGUMENT_LENGTH = 4096
_SIGNAL_MASKS = re.compile(rb"^Sig(Blk|Cgt):\s*([0-9a-f]+)", re.MULTILINE)
# These come from linux/pidfd.h. Of `struct pidfd_info`, only the mask and the exit code are read.
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 1 << 3
_PIDFD_INFO = struct.Struct("=Q52xi")


class ProcessTree:
    """Tracks the process whose PID is `root`, and its descendants.

    With no `root`, it tracks the descendants of the current process. `listeners` finds the
    addresses on which the tracked processes listen.
    """

    def __init__(self, listeners: Listeners, root: int | None = None) -> None:
        self._listeners = listeners
        self._root = root
        self._seen: set[psutil.Process] = set()
        self._pidfds: dict[int, int] = {}
        self._cpu_time = 0.0

    def alive(self, hooks: Collection[int] = ()) -> list[psutil.Process]:
        """Return the tracked processes that are still running, even those whose parent exited.

        `hooks` holds the session IDs of preStop or postStart hooks, whose processes are left out.
        Raise `psutil.NoSuchProcess` if the root process has gone.
        """
        root = psutil.Process(self._root)
        self._seen.update(root.children(recursive=True))
        if self._root:
            self._seen.add(root)
        self._seen = set(filter(_is_alive, self._seen))
        found = (process for process in self._seen if _session(process) not in hooks)
        return sorted(found, key=lambda process: process.pid)

    def sample(
        self, pid1: int, hooks: Collection[int] = ()
    ) -> tuple[ContainerSnapshot, bool] | None:
        """Return a snapshot of a container's processes and ports, and whether it is busy.

        Busy means that a process is using CPU now, or has used some since the last snapshot. `pid1`
        is the PID of the container's first process. If that process has exited, return None.
        `hooks` holds the session IDs of preStop or postStart hooks, whose processes are left out.
        """
        at = time.monotonic()
        described = {}
        cpu_time = 0.0
        is_running = False
        try:
            processes = self.alive(hooks)
            for process in processes:
                with contextlib.suppress(psutil.Error, OSError), process.oneshot():
                    cpu_time += sum(process.cpu_times()[:4])
                    is_running |= process.status() in (
                        psutil.STATUS_RUNNING,
                        psutil.STATUS_DISK_SLEEP,
                    )
                    # A process loses its command line as soon as it begins to exit.
                    if (description := _describe(process)).argv:
                        described[process.pid] = description
            own, foreign = self._listeners.sample(processes)
            if pid1 not in described or not psutil.Process(pid1).cmdline():
                return None
        except (psutil.Error, OSError):
            return None
        is_busy = is_running or cpu_time != self._cpu_time
        self._cpu_time = cpu_time
        self._keep_pidfds(described.keys())
        ordered = dict.fromkeys(
            [*top_down(described[pid1], described.values()), *described.values()]
        )
        return ContainerSnapshot(at, tuple(ordered), frozenset(own), frozenset(foreign)), is_busy

    def killed(self) -> frozenset[int] | None:
        """Return the PIDs of the processes in the latest snapshot that have since died of SIGKILL.

        Return None if that cannot be known, as before Linux 6.15. This reads each exit status from
        a pidfd, since snapshots cannot tell a killed worker from one that had just finished.
        """
        statuses = {pid: _wait_status(pidfd) for pid, pidfd in self._pidfds.items()}
        if not statuses or None in statuses.values():
            return None
        return frozenset(pid for pid, status in statuses.items() if status == signal.SIGKILL)

    def kill_all(self) -> None:
        """Send SIGKILL to all the tracked processes.

        This is repeated until none is left, since a process can fork just before it is killed. A
        process that may not be signalled is left running.
        """
        unkillable: set[psutil.Process] = set()
        while remaining := set(self.alive()) - unkillable:
            for process in remaining:
                try:
                    process.kill()
                except psutil.Error:
                    unkillable.add(process)
            time.sleep(0.005)

    def close(self) -> None:
        """Close the Linux pidfds that were opened to read the tracked processes' exit statuses."""
        self._keep_pidfds(set())

    def _keep_pidfds(self, pids: Collection[int]) -> None:
        for gone in self._pidfds.keys() - pids:
            os.close(self._pidfds.pop(gone))
        if hasattr(os, "pidfd_open"):
            for pid in pids - self._pidfds.keys():
                with contextlib.suppress(OSError):
                    self._pidfds[pid] = os.pidfd_open(pid)


def top_down(root: Process, processes: Collection[Process]) -> Sequence[Process]:
    """Return the root and its descendants among the processes, each parent before its children."""
    ordered = [root]
    for parent in ordered:
        ordered += [each for each in processes if each.parent == parent.pid and each is not root]
    return ordered


def _describe(process: psutil.Process) -> Process:
    argv = tuple(word[:_MAX_ARGUMENT_LENGTH] for word in process.cmdline()[:_MAX_ARGUMENTS])
    return Process(process.pid, process.ppid(), argv, _handled_signals(process.pid))


def _handled_signals(pid: int) -> frozenset[str] | None:
    """Return the signals that a process catches, or blocks in order to read from a signalfd."""
    if not psutil.LINUX:
        return None
    with contextlib.suppress(OSError):
        # While a process is in sigwait, the signals that it waits for show in no mask.
        if b"sigtimedwait" in Path(f"/proc/{pid}/wchan").read_bytes():
            return None
    masks = dict(_SIGNAL_MASKS.findall(Path(f"/proc/{pid}/status").read_bytes()))
    blocked, caught = (int(masks.get(name, b"0"), 16) for name in (b"Blk", b"Cgt"))
    # Shells and libc block everything, even SIGSEGV, for a moment around each fork.
    is_forking = blocked >> (signal.SIGSEGV - 1) & 1
    mask = caught if is_forking else caught | blocked
    return frozenset(name for number, name in NAMES.items() if mask >> (number - 1) & 1)


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has ended looks like a zombie while the others work.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return not ended and process.is_running()
    except psutil.Error:
        return False


def _session(process: psutil.Process) -> int | None:
    try:
        return os.getsid(process.pid)
    except OSError:
        return None


def _wait_status(pidfd: int) -> int | None:
    try:
        reply = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
    except OSError:
        return None
    mask, status = _PIDFD_INFO.unpack(reply)
    return int(status) if mask & _PIDFD_INFO_EXIT else None
