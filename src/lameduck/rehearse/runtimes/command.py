"""Run the command under test as a local process, and check that only it gets the test requests."""

import asyncio
import contextlib
import ipaddress
import socket
import time
from collections.abc import AsyncIterator, Sequence

from lameduck.engines.container import Route, RunningContainer
from lameduck.engines.local.process import run_locally
from lameduck.model.durations import seconds
from lameduck.model.errors import LameduckError
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.runtimes import base
from lameduck.rehearse.traffic import sockets
from lameduck.rehearse.traffic.target import Url

_CONNECT_TIMEOUT = 1.0
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_USE_LOOPBACK = "Use 127.0.0.1, with -H 'Host: NAME' if the server needs its name."


@contextlib.asynccontextmanager
async def start_command(plan: RehearsalPlan) -> AsyncIterator["CommandRuntime"]:
    """Start the command under test, and end all of its processes when the `async with` ends.

    Raise `LameduckError`, and start nothing, if the URL's host is not this machine or its port is
    already in use.
    """
    addresses: list[str] = []
    if plan.traffic:
        addresses = await _local_addresses(plan.traffic.target)
        await _refuse_if_in_use(addresses, plan.traffic.target.port)
    async with run_locally(plan.main, isolate=plan.isolate) as process:
        yield CommandRuntime(plan, process, addresses)


class CommandRuntime(base.Runtime):
    """A command under test that runs as a local process, and is treated as a one-container pod.

    `addresses` are the local IP addresses that the test URL's host resolves to. The command must
    listen on one of them. There are none if no requests are to be sent.
    """

    def __init__(
        self, plan: RehearsalPlan, process: RunningContainer, addresses: Sequence[str]
    ) -> None:
        super().__init__(plan)
        self.running = {plan.main.name: process}
        self._addresses = addresses

    async def await_readiness(self) -> None:
        """Wait until the command seems to have started, because it has stopped using the CPU.

        Return at once if it is to be sent requests, since `await_port` then does the waiting.
        """
        if not self.plan.traffic:
            await base.wait_until_settled(self.main, is_worker=bool(self.plan.jobs))

    async def await_port(self, port: int) -> Route:
        """Wait until the command itself listens on the port, and return the address it serves.

        Raise `LameduckError` if it exits first, if another program takes the port, or after the
        plan's `start_timeout`.
        """
        process = self.main
        while True:
            await process.next_sample()
            if process.exit:
                raise self.early_exit_error(self.plan.main.name)
            self.confirm_port()
            listening = process.snapshots[-1].listening if process.snapshots else frozenset()
            if address := base.served_address(listening, self._addresses, port):
                return Route(address, port)
            if time.monotonic() > process.started_at + self.plan.start_timeout:
                raise LameduckError(
                    f"the program did not listen on {self._addresses[0]} port {port} within "
                    f"{seconds(self.plan.start_timeout)}",
                    hint=base.listening_hint(listening)
                    or f"Check the URL's port. {base.MORE_TIME}",
                )

    def confirm_port(self) -> None:
        """Raise an error if another program now listens on the port that test requests go to."""
        if self.plan.traffic and self.main.snapshots:
            port = self.plan.traffic.target.port
            if base.served_address(self.main.snapshots[-1].foreign, self._addresses, port):
                raise _port_in_use_error(port)


async def _local_addresses(target: Url) -> list[str]:
    """Return those IP addresses of the URL's host that belong to this machine.

    Raise an error if there are none, since a local command's traffic must not go to another host.
    """
    found = await sockets.resolve(target.host, target.port, hint=_USE_LOOPBACK)
    addresses = [_LOOPBACK_FOR_WILDCARD.get(each, each) for each in found if _is_local(each)]
    if not addresses:
        raise LameduckError(
            f"the URL's host {target.host} is not this machine, where the command runs",
            hint=_USE_LOOPBACK,
        )
    return list(dict.fromkeys(addresses))


def _is_local(address: str) -> bool:
    try:
        with socket.socket(sockets.family_of(address)) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return not ipaddress.ip_address(address).is_multicast


async def _refuse_if_in_use(addresses: Sequence[str], port: int) -> None:
    for address in addresses:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                (await sockets.connect(address, port)).close()
        except TimeoutError:
            pass  # Only a listener with a full queue is silent.
        except OSError:
            continue
        raise _port_in_use_error(port)


def _port_in_use_error(port: int) -> LameduckError:
    return LameduckError(
        f"port {port} is already in use by another program, which would be judged in place of "
        "this one",
        hint=f"Stop that program (`lsof -i :{port}` names it), or use another port.",
    )
