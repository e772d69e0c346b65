"""The types and the interface for a running container, be it a local command, Docker or Podman."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from lameduck.engines.logtail import LogTail

if TYPE_CHECKING:
    from asyncio import Future

Address = tuple[str, int]

_SNAPSHOTS_KEPT = 5000


@dataclass(frozen=True)
class Route:
    """The host and port to connect to, in order to reach one of a pod's ports."""

    host: str
    port: int
    is_proxied: bool = False
    """Whether a proxy accepts each connection before it knows whether the pod will."""


class Isolation(StrEnum):
    """How a program under test is isolated from this machine's other processes, if at all.

    NONE is a plain child process. PID_NAMESPACE is a local command that runs as PID 1, CONTAINER is
    Docker or Podman, and CLUSTER is a pod in a real cluster.
    """

    PID_NAMESPACE = "pid-namespace"
    NONE = "none"
    CONTAINER = "container"
    CLUSTER = "cluster"


@dataclass(frozen=True)
class Process:
    """One process of a container, as it was at one moment."""

    pid: int
    parent: int
    argv: tuple[str, ...] = field(repr=False)
    catches: frozenset[str] | None
    """The process catches or waits for these signals. It is None where the system does not say."""

    @property
    def name(self) -> str:
        """The name of the process's program, such as `gunicorn` for `python -m gunicorn`."""
        # The supervisor imports this module, and would start more slowly with the known servers.
        from lameduck.model.programs import program_name

        return program_name(self.argv)


@dataclass(frozen=True)
class ContainerSnapshot:
    """A container's processes and listening addresses at one moment.

    Two snapshots that differ only in their time are equal.
    """

    at: float = field(compare=False)
    processes: tuple[Process, ...]
    """PID 1 comes first, and each parent before its children. A hook's processes are left out."""
    listening: frozenset[Address]
    """The IP address and port of each TCP socket on which these processes listen.

    It is empty where sockets cannot be seen, as in a virtual machine or a cluster.
    """
    foreign: frozenset[Address]
    """The addresses on which other programs have begun to listen since the container started."""


@dataclass(frozen=True)
class Exit:
    """When and how a container's PID 1 exited."""

    at: float
    """The time of the exit, as a reading of `time.monotonic()`."""
    code: int
    """The exit code. For a death by signal, it is 128 plus the signal's number."""
    signal: str | None
    """The signal that killed it, such as "SIGKILL", or None if it exited by itself.

    Docker and Podman report only a code, so there 137 gives SIGKILL and any other gives None.
    """
    killed_with_it: frozenset[int] | None = None
    """The PIDs of the other processes that were still running, and got SIGKILL, when it exited.

    It is None where the system does not say.
    """


@dataclass(frozen=True)
class HookExit:
    """When and how a lifecycle hook or an exec probe ended."""

    at: float
    code: int | None
    """The command's exit code, or 0 for an httpGet hook that got a response.

    It is None if the hook could not be run or got no response, and `error` then says why.
    """
    error: str = ""


class RunningContainer(ABC):
    """The interface to watch a started container, signal it and run its preStop hook."""

    _exit: "Future[Exit]"

    def __init__(self, isolation: Isolation, why_not_isolated: str = "") -> None:
        self.isolation = isolation
        self.why_not_isolated = why_not_isolated
        self.started_at = self.last_busy_at = 0.0
        self.snapshots: deque[ContainerSnapshot] = deque(maxlen=_SNAPSHOTS_KEPT)
        """The container's processes and listening ports over time, with one item for each change.

        Only the last 5,000 are kept. Once the container has exited, the last item is from just
        before the exit.
        """
        self._log, self._hook_log = LogTail(), LogTail()

    @property
    def exit(self) -> Exit | None:
        """When and how the container exited, or None while it runs."""
        return self._exit.result() if self._exit.done() else None

    @abstractmethod
    async def exited(self) -> Exit:
        """Wait for the container to exit, and return when and how it exited."""

    async def died(self) -> float:
        """Wait for the container to exit, and return the time of the exit.

        This can return sooner than `exited`, which also waits for the exit code.
        """
        return (await self.exited()).at

    @abstractmethod
    async def next_sample(self) -> None:
        """Wait until the container's processes have been listed afresh, or it has exited."""

    @abstractmethod
    async def send_signal(self, name: str) -> float | None:
        """Signal PID 1 alone. Return the time of sending, or None if PID 1 had already exited."""

    @abstractmethod
    def run_hook(self, command: Sequence[str]) -> Awaitable[HookExit]:
        """Run a preStop hook's command in the container, and wait for the command to end."""

    def log(self) -> list[str]:
        """Return the container's recent output, at least the last 256 KiB, as non-blank lines.

        Credentials in it are not masked.
        """
        return self._log.lines()

    def hook_log(self) -> list[str]:
        """Return the last lines of the preStop hook's output, with no credentials masked."""
        return self._hook_log.lines()

    def _add_sample(self, snapshot: ContainerSnapshot, is_busy: bool) -> None:
        if not self.snapshots or snapshot != self.snapshots[-1]:
            self.snapshots.append(snapshot)
        if is_busy:
            self.last_busy_at = snapshot.at
