"""Run a container's command on this machine, and control it through its supervisor process."""

import asyncio
import contextlib
import io
import os
import signal
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from multiprocessing import Pipe
from typing import Any, TypeVar

from lameduck.engines import python_command
from lameduck.engines.container import Exit, HookExit, Isolation, RunningContainer
from lameduck.engines.local.start_errors import cannot_start, refuse_hook_that_reaches_host
from lameduck.engines.logtail import FLOOD_MIB, FLOOD_SECONDS, LogTail
from lameduck.model import signals
from lameduck.model.actions import ExecAction
from lameduck.model.errors import LameduckError
from lameduck.model.stop import ContainerLifecycle, stop_signal

T = TypeVar("T")


class _NoNamespaceError(LameduckError):
    """The supervisor could not make a PID namespace. The message says why."""


@contextlib.asynccontextmanager
async def run_locally(
    container: ContainerLifecycle, *, isolate: bool = True
) -> AsyncIterator["LocalProcess"]:
    """Run the container's command on this machine for the length of an `async with` block.

    It runs as PID 1 of a new PID namespace if `isolate` is true and the system allows it. All of
    its processes are killed when the block ends. Raise `LameduckError` if it cannot be started, or
    if it gets no namespace and its preStop hook might signal this machine's own processes.
    """
    if os.name != "posix":
        raise LameduckError("rehearsing a command needs Linux or macOS", hint="Use WSL 2.")
    _host_signal_number(stop_signal(container))
    async with contextlib.AsyncExitStack() as stack:
        try:
            if sys.platform != "linux":
                raise _NoNamespaceError("only Linux has them")
            if not isolate:
                raise _NoNamespaceError("it was turned off")
            process = LocalProcess(Isolation.PID_NAMESPACE)
            await process.start(stack, container.command)
        except _NoNamespaceError as reason:
            if isinstance(container.pre_stop, ExecAction):
                refuse_hook_that_reaches_host(container.pre_stop.command, reason.message)
            # A half-made namespace cannot be left again, so this takes a new supervisor.
            process = LocalProcess(Isolation.NONE, reason.message)
            await process.start(stack, container.command)
        yield process


def _host_signal_number(name: str) -> int:
    """Return a signal's number on this system. SIGUSR1 is 10 on Linux, and 30 on macOS."""
    if name in signal.Signals.__members__:
        return signal.Signals[name].value
    if signals.NUMBERS[name] in signal.valid_signals() and name.startswith("SIGRT"):
        return signals.NUMBERS[name]
    raise LameduckError(f"this system has no {name}")


class _OutputPipe:
    """A pipe for a program's output, which is read continuously so that writes never block."""

    def __init__(self, tail: LogTail) -> None:
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        self.reader, self.writer = io.FileIO(reading), io.FileIO(writing, "w")
        self.tail = tail
        self.has_ended = False

    def read(self) -> None:
        """Move the pipe's waiting output to the log buffer, and note if the pipe has ended."""
        # The second read finds the end, if the writers have gone.
        for _ in range(2):
            if data := self.reader.read(1 << 20):
                self.tail.add(data)
            elif data is not None:
                self.has_ended = True
                asyncio.get_running_loop().remove_reader(self.reader)


class LocalProcess(RunningContainer):
    """A command that runs directly on this machine, and is watched and stopped like a container.

    `isolation` says whether it has a PID namespace of its own. If it has none, `why_not_isolated`
    gives the reason for messages, such as "only Linux has them". The methods that wait raise
    `LameduckError` if the supervisor process has died, or if the program floods its output.
    """

    def __init__(self, isolation: Isolation, why_not_isolated: str = "") -> None:
        super().__init__(isolation, why_not_isolated)
        loop = self._loop = asyncio.get_running_loop()
        self._exit = loop.create_future()
        self._started: asyncio.Future[float] = loop.create_future()
        self._hook_exit: asyncio.Future[HookExit] = loop.create_future()
        self._hook_process_exit: HookExit | None = None
        self._sampled: asyncio.Future[None] = loop.create_future()
        self._deliveries: deque[asyncio.Future[float | None]] = deque()
        self._failure: asyncio.Future[LameduckError] = loop.create_future()
        self._output, self._hook_output = _OutputPipe(self._log), _OutputPipe(self._hook_log)

    async def start(self, stack: contextlib.AsyncExitStack, command: Sequence[str]) -> None:
        """Start the command under a supervisor process. Closing `stack` ends them both."""
        for pipe in (self._output, self._hook_output):
            stack.enter_context(pipe.writer)
            stack.enter_context(pipe.reader)
            self._loop.add_reader(pipe.reader, self._read_output, pipe)
            stack.callback(self._loop.remove_reader, pipe.reader)
        self._connection, theirs = Pipe()
        stack.enter_context(self._connection)
        hook_log = self._hook_output.writer.fileno()
        with theirs, self._hook_output.writer:
            supervisor = await asyncio.create_subprocess_exec(
                *python_command("lameduck.engines.local.supervisor", str(theirs.fileno())),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=self._output.writer,
                stderr=self._output.writer,
                pass_fds=(theirs.fileno(), hook_log),
                start_new_session=True,
            )
        # Closing the connection is what ends the supervisor, so that comes before the wait.
        stack.push_async_callback(supervisor.wait)
        stack.callback(self._connection.close)
        self._loop.add_reader(self._connection, self._read_event)
        stack.callback(self._disconnect)
        isolate = self.isolation is Isolation.PID_NAMESPACE
        options = {"environment": dict(os.environ), "isolate": isolate, "hook_log": hook_log}
        self._send(list(command), options)
        self.started_at = await self._unless_failed(self._started)

    async def exited(self) -> Exit:
        """Wait for the command to exit, and return how it did."""
        return await self._unless_failed(self._exit)

    async def next_sample(self) -> None:
        """Wait until the command's processes have been listed afresh, or the command has exited."""
        await self._unless_failed(self._sampled)

    async def send_signal(self, name: str) -> float | None:
        """Send the named signal to the command's first process, which stands in for PID 1.

        Return the time of sending, or None if that process had already exited.
        """
        self._deliveries.append(self._loop.create_future())
        self._send("signal", _host_signal_number(name))
        return await self._unless_failed(self._deliveries[-1])

    async def run_hook(self, command: Sequence[str]) -> HookExit:
        """Run a preStop hook in the tested program's PID namespace, and wait for it to end.

        As in containerd, it has not ended while a background process holds its output open. This
        can be called only once.
        """
        self._send("hook", list(command))
        return await self._unless_failed(self._hook_exit)

    def _send(self, *request: object) -> None:
        # If the supervisor has gone, `_read_event` finds that out and reports it.
        with contextlib.suppress(OSError):
            self._connection.send(request)

    def _read_event(self) -> None:
        try:
            event = self._connection.recv()
        except (EOFError, OSError):
            self._disconnect()
            return
        match event:
            case "started", at:
                self.last_busy_at = at
                self._started.set_result(at)
            case "no-namespace", reason:
                self._fail(_NoNamespaceError(reason))
            case "failed", program, errno:
                self._fail(cannot_start(program, errno))
            case "sample", snapshot, is_busy:
                self._add_sample(snapshot, is_busy)
                self._sampled.set_result(None)
                self._sampled = self._loop.create_future()
            case "signalled", at:
                self._deliveries.popleft().set_result(at)
            case "hook-exited", ending:
                self._end_hook(ending)
            case "exited", ending:
                self._output.read()
                self._exit.set_result(ending)
                self._sampled.set_result(None)

    def _end_hook(self, ending: HookExit) -> None:
        """Record that the preStop hook's process has exited.

        As in containerd, the hook itself does not count as finished while a background process that
        it started holds its output open.
        """
        self._hook_output.read()
        if self._hook_output.has_ended:
            self._hook_exit.set_result(ending)
        else:
            self._hook_process_exit = ending

    def _read_output(self, pipe: _OutputPipe) -> None:
        pipe.read()
        if pipe.has_ended and self._hook_process_exit and not self._hook_exit.done():
            self._hook_exit.set_result(replace(self._hook_process_exit, at=time.monotonic()))
        if pipe.tail.flooded:
            self._loop.remove_reader(pipe.reader)
            writer = "program" if pipe is self._output else "preStop hook"
            message = (
                f"the {writer} writes endless output: over {FLOOD_MIB} MiB in {FLOOD_SECONDS} s, "
                "too much to time anything"
            )
            hint = "Lower its log level, or have it log to a file."
            self._fail(LameduckError(message, hint=hint, log=pipe.tail.lines()))

    def _disconnect(self) -> None:
        self._loop.remove_reader(self._connection)
        message = "the process that supervises the program was ended"
        self._fail(LameduckError(message, log=self.log()))

    def _fail(self, error: LameduckError) -> None:
        if not self._failure.done():
            self._failure.set_result(error)

    async def _unless_failed(self, wanted: asyncio.Future[T]) -> T:
        either: list[asyncio.Future[Any]] = [wanted, self._failure]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._failure.done():
            raise self._failure.result()
        return wanted.result()
