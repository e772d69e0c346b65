"""The base class for running a program under test, as a local process or as a pod.

It also has the helpers that tell when the program has started and where it listens.
"""

import asyncio
import ipaddress
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable, Mapping, Sequence

from lameduck.engines.container import Address, HookExit, Isolation, Route, RunningContainer
from lameduck.model.actions import HttpGetAction
from lameduck.model.durations import seconds
from lameduck.model.errors import LameduckError
from lameduck.model.words import listing
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.waiting import cancel

MORE_TIME = "If it needs longer, raise --start-timeout."

_STAY = "It must stay in the foreground, as in a container: no daemon mode, no trailing &."
_SETTLES_IN_AT_LEAST = 0.8
_QUIET_FOR = 0.25
_WORKER_QUIET_FOR = 1.5
"""The seconds for which a job worker's CPU must be idle before the worker counts as started.

Celery idles for a second, looking for other workers, before it takes a job.
"""
_BUSY_FOR_AT_MOST = 5.0


class Runtime(ABC):
    """The base class for a started program under test: its containers, and how to connect to them.

    Subclasses run a local command, or a pod in Docker or Podman.
    """

    running: Mapping[str, RunningContainer]
    """The containers that are to be stopped, by name."""

    def __init__(self, plan: RehearsalPlan) -> None:
        self.plan = plan
        """The rehearsal's settings, updated with what was learnt in starting the program.

        An example is the stop signal that each container's image declares.
        """
        self.job_variables: dict[str, str] = {}
        """The environment variables that --submit and --verify are given."""
        self.untested: list[str] = []
        """The things that this run cannot test, which do not affect its verdict."""
        self.doubts: list[str] = []
        """A sentence on each reason why stopping the program here would prove nothing.

        If there is any, the stop is not rehearsed, and the run is inconclusive.
        """

    @property
    def main(self) -> RunningContainer:
        """The container under test, which is the one that gets any test requests."""
        return self.running[self.plan.main.name]

    @abstractmethod
    async def await_readiness(self) -> None:
        """Wait until the containers have started, even if the port for requests is not yet open."""

    @abstractmethod
    async def await_port(self, port: int) -> Route:
        """Wait until the program listens on the port, and return where to connect to it."""

    async def run_http_hook(self, hook: HttpGetAction) -> HookExit:
        """Send the request of an httpGet lifecycle hook, and return how the hook ended.

        This default always reports a failure, since a local command has no pod address.
        """
        return HookExit(time.monotonic(), None, "a plain command has no pod address")

    async def check_pre_stop_hooks(self) -> None:
        """Check that each preStop hook can be run on this machine as the kubelet would run it.

        A subclass adds a sentence to `self.doubts` for each that cannot, which makes the test
        inconclusive. This default does nothing.
        """
        return

    def confirm_port(self) -> None:
        """Raise an error if another program listens on the port that test requests are sent to.

        This default does nothing, since only a local command shares its ports with other programs.
        """
        return

    async def while_running(self, work: Coroutine[object, object, None]) -> None:
        """Await `work`, but cancel it and raise an error if any container exits first."""
        task = asyncio.create_task(work)
        exits = {name: asyncio.ensure_future(each.exited()) for name, each in self.running.items()}
        try:
            await asyncio.wait([task, *exits.values()], return_when=asyncio.FIRST_COMPLETED)
            if exited := [name for name, ending in exits.items() if ending.done()]:
                # An engine that ended the program itself has raised an error that says why.
                exits[exited[0]].result()
                raise self.early_exit_error(exited[0])
            task.result()
        finally:
            await cancel(task, *exits.values())

    def early_exit_error(self, name: str) -> LameduckError:
        """Return the error for the named container, which exited before it was asked to stop."""
        running = self.running[name]
        ending = running.exit
        assert ending is not None
        what = f"container {name}" if running.isolation is Isolation.CONTAINER else "program"
        how = f"died of {ending.signal}" if ending.signal else f"exited with code {ending.code}"
        return LameduckError(
            f"the {what} {how} after {seconds(ending.at - running.started_at)}, before it was "
            "asked to stop",
            hint="" if ending.code else _STAY,
            log=running.log(),
        )


async def wait_until_settled(running: RunningContainer, *, is_worker: bool = False) -> None:
    """Wait until a program seems to have finished starting, because it has stopped using the CPU.

    This is for a program with no port or readiness probe to check. It must have run for 0.8 s and
    be idle for 0.25 s, or idle for 1.5 s if `is_worker` says that it will be given a background
    job. The wait also ends if it exits, or has run for 5 s.
    """
    while not running.exit:
        await running.next_sample()
        now = time.monotonic()
        age = now - running.started_at
        quiet = now - running.last_busy_at >= (_WORKER_QUIET_FOR if is_worker else _QUIET_FOR)
        if age >= _BUSY_FOR_AT_MOST or (age >= _SETTLES_IN_AT_LEAST and quiet):
            return


def served_address(listeners: Iterable[Address], addresses: Sequence[str], port: int) -> str | None:
    """Return the first IP address in `addresses` on which `port` is being listened to, or None.

    `listeners` holds the host and port of each listening socket. A socket on 0.0.0.0 serves every
    IPv4 address, and one on `::` is taken to serve every address.
    """
    bound = {ipaddress.ip_address(host) for host, its_port in listeners if its_port == port}
    bound |= {mapped for each in bound if (mapped := getattr(each, "ipv4_mapped", None))}
    anywhere = {each.version for each in bound if each.is_unspecified}
    for address in addresses:
        parsed = ipaddress.ip_address(address)
        if parsed in bound or parsed.version in anywhere:
            return address
    # A socket on [::] usually takes IPv4 as well.
    return addresses[0] if 6 in anywhere else None


def listening_hint(listeners: Iterable[Address]) -> str | None:
    """Return a sentence for an error message that lists the addresses the program listens on.

    Return None if there are none.
    """
    places = [f"{host} port {port}" for host, port in sorted(listeners)]
    return f"It listens on {listing(places)}." if places else None
