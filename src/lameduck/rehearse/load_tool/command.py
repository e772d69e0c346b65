"""Start the user's --load command against a stand-in for a Service, and end it after the stop."""

import asyncio
import contextlib
import os
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

from lameduck.engines.container import Route
from lameduck.engines.logtail import last_lines_of
from lameduck.model.durations import seconds
from lameduck.model.errors import LameduckError
from lameduck.model.words import count
from lameduck.rehearse.load_tool.recording import RequestRecorder
from lameduck.rehearse.load_tool.service import LocalService
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import Request
from lameduck.rehearse.waiting import cancel, done_by

_LAST_RESPONSES_WITHIN = 0.5
_NOTICES_SIGINT_WITHIN = 0.2
_SUMS_UP_WITHIN = 2.0
# The background job ends the whole process group when its input closes, as it does even if
# lameduck gets SIGKILL. The trap has the shell wait for the tool's summary after SIGINT.
_SCRIPT = """
exec 3<&0 </dev/null
(read -r _ <&3; kill -s KILL 0) &
exec 3<&-
trap exit INT
eval "$LAMEDUCK_LOAD"
"""


@dataclass(frozen=True)
class LoadLog:
    """The requests that the user's load tool sent to the pod in one run, and the tool's output."""

    requests: Sequence[Request] = field(repr=False)
    output: Sequence[str] = field(default=(), repr=False)
    doubts: tuple[str, ...] = ()
    """The reasons why the load shows too little for the run to be called clean."""


@contextlib.asynccontextmanager
async def start_load_tool(plan: TrafficPlan, route: Route) -> AsyncIterator["LoadTool"]:
    """Start the traffic plan's --load command, and end all of its processes when the block ends.

    The command's requests are passed on to the pod at `route`.
    """
    assert plan.load is not None
    recorder = RequestRecorder(plan.expect)
    async with contextlib.aclosing(LocalService(route, recorder)) as service:
        variables = {"LAMEDUCK_URL": service.url, "LAMEDUCK_LOAD": plan.load.command}
        with tempfile.TemporaryFile() as output:
            reader, writer = os.pipe()
            with os.fdopen(reader, "rb") as watched, os.fdopen(writer, "wb"):
                shell = await asyncio.create_subprocess_shell(
                    _SCRIPT,
                    stdin=watched,
                    stdout=output,
                    stderr=output,
                    env=os.environ | variables,
                    start_new_session=True,
                )
                tool = LoadTool(plan, shell, output, service, recorder)
                try:
                    yield tool
                finally:
                    await tool.kill()


class LoadTool:
    """The user's running --load command, such as k6, and the record of the requests that it sends.

    `shell` is the process that runs the command, and `output` is the file that it prints to. The
    command sends its requests to `service`, a local relay that passes them on to the pod and adds
    each one to `recorder`.
    """

    def __init__(
        self,
        plan: TrafficPlan,
        shell: asyncio.subprocess.Process,
        output: IO[bytes],
        service: LocalService,
        recorder: RequestRecorder,
    ) -> None:
        assert plan.load is not None
        self._head_start = plan.load.head_start
        self._routing_delay = plan.routing_delay
        self._shell = shell
        self._output = output
        self._service = service
        self._recorder = recorder
        self._exited_at = asyncio.create_task(self._await_exit())

    async def await_load(self, timeout: float) -> None:
        """Wait until the user's --load command has completed a request, and has run a while longer.

        The extra wait is `LoadPlan.head_start` seconds. Raise an error if the command exits
        meanwhile, or if none of its requests ends within `timeout` seconds.
        """
        first = asyncio.create_task(self._recorder.first_ended.wait())
        try:
            await asyncio.wait(
                [first, self._exited_at], timeout=timeout, return_when=asyncio.FIRST_COMPLETED
            )
            if first.done():
                await done_by(self._exited_at, time.monotonic() + self._head_start)
        finally:
            await cancel(first)
        hint = "Have it send requests to $LAMEDUCK_URL until it is interrupted."
        if self._exited_at.done():
            problem = f"exited with code {self._shell.returncode} before the stop"
        elif not self._recorder.first_ended.is_set():
            problem = f"had no request answered within {seconds(timeout)}"
            hint += " Put the command in single quotes, so that your own shell leaves that alone."
        else:
            return
        raise LameduckError(
            f"the --load command {problem}", hint=hint, log=last_lines_of(self._output)
        )

    def note_stop_request(self, requested_at: float) -> None:
        """Record that the pod was asked to stop at the monotonic time `requested_at`.

        The load tool's new connections then reach the pod only for the routing delay, the time for
        which a cluster's proxies would still use a terminating pod.
        """
        self._service.routes_until = requested_at + self._routing_delay

    async def finish(self) -> LoadLog:
        """After the pod has exited, interrupt the tool, and return what it sent and printed."""
        routed_until = min(self._service.routes_until, time.monotonic())
        self._service.routes_until = routed_until
        await self._service.await_open_connections(_LAST_RESPONSES_WITHIN)
        doubts = tuple(self._doubts(routed_until))
        self._signal(signal.SIGINT)
        await done_by(self._exited_at, time.monotonic() + _NOTICES_SIGINT_WITHIN)
        # A tool may print its summary only once its waiting requests have ended.
        await self._service.aclose()
        await done_by(self._exited_at, time.monotonic() + _SUMS_UP_WITHIN)
        return LoadLog(self._recorder.requests, last_lines_of(self._output), doubts)

    async def kill(self) -> None:
        """End every process of the tool at once."""
        self._signal(signal.SIGKILL)
        await self._exited_at

    def _doubts(self, routed_until: float) -> Iterator[str]:
        if self._exited_at.done() and self._exited_at.result() < routed_until:
            yield "The --load command ended while the pod still got traffic. Let it run for longer."
        if unreadable := self._recorder.unreadable:
            yield (
                f"Losses could not be counted on {count(unreadable, 'connection')} of the --load "
                "command. It must send plain HTTP/1.1, with no upgrade and no pipelining."
            )
        if failure := self._service.failure:
            yield f"This machine could not relay all of the --load: {failure.strerror}."

    async def _await_exit(self) -> float:
        await self._shell.wait()
        return time.monotonic()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._shell.pid, number)
