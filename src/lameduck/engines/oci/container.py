"""Start, watch and signal one container on Docker or Podman.

If the container runs on this machine's kernel, its processes are read from /proc. If it runs in a
virtual machine, Docker or Podman lists them, but without their signal handlers and ports.
"""

import asyncio
import contextlib
import os
import select
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lameduck.engines.container import (
    ContainerSnapshot,
    Exit,
    HookExit,
    Isolation,
    Process,
    RunningContainer,
)
from lameduck.engines.listeners import Listeners
from lameduck.engines.logtail import LogTail
from lameduck.engines.oci.api import Api, EngineError, output_of
from lameduck.engines.processes import ProcessTree, top_down
from lameduck.model.signals import NUMBERS, SIGKILL, exit_code_for
from lameduck.threads import in_thread

_PROC_INTERVAL = 0.08
_TOP_INTERVAL = 0.4
_SAMPLE_TIMEOUT = 5.0
_LOG_END_TIMEOUT = 1.0
_MAX_EXEC_STATUS_LAG = 1.0
_NOT_STARTED = ("OCI runtime exec failed", "OCI runtime attempted to invoke")


def is_visible(pid: int, container_id: str) -> bool:
    """Return whether the container's process can be seen in this machine's /proc as `pid`.

    `pid` is the process ID that Docker or Podman reports. The result is false when containers run
    in a virtual machine.
    """
    # An engine in a virtual machine gives numbers that mean other processes here.
    for name in ("cgroup", "mountinfo"):
        with contextlib.suppress(OSError):
            if container_id in Path(f"/proc/{pid}/{name}").read_text(errors="replace"):
                return True
    return False


class EngineContainer(RunningContainer):
    """A container that has been created on Docker or Podman.

    `argv` is the command line of its PID 1, and `tty` says whether it has a terminal.
    """

    def __init__(self, api: Api, container_id: str, argv: tuple[str, ...], *, tty: bool) -> None:
        super().__init__(Isolation.CONTAINER)
        self._api = api
        self._id = container_id
        self._argv = argv
        self._tty = tty
        self._path = f"/containers/{container_id}"
        self._loop = asyncio.get_running_loop()
        self._log_ended, self._closed = threading.Event(), threading.Event()
        self._died_at: float | None = None
        self._exit = self._loop.create_future()
        self._death: asyncio.Future[None] = self._loop.create_future()
        self._background: list[asyncio.Future[Any]] = []
        self._sampled_at = 0.0

    async def start(self) -> None:
        """Start the container, and begin to collect its output and watch its processes."""
        attached: asyncio.Future[None] = self._loop.create_future()
        self._background.append(in_thread(lambda: self._copy_log(attached)))
        await asyncio.wait([attached, *self._background], return_when=asyncio.FIRST_COMPLETED)
        await in_thread(lambda: self._api.call("POST", f"{self._path}/start"))
        pid = int((await in_thread(self._state))["Pid"])
        self.started_at = time.monotonic()
        pid1 = Process(pid, 0, self._argv, None)
        self._add_sample(
            ContainerSnapshot(self.started_at, (pid1,), frozenset(), frozenset()), True
        )
        self._exit = in_thread(lambda: self._watch_until_exit(pid))
        self._background.append(self._exit)

    def close(self) -> None:
        """Stop watching the container, without stopping the container itself."""
        self._closed.set()
        for future in self._background:
            if not future.cancel() and not future.cancelled():
                future.exception()

    async def exited(self) -> Exit:
        """Wait until the engine reports the container's exit, and return that exit."""
        return await asyncio.shield(self._exit)

    async def died(self) -> float:
        """Wait for the container to exit, and return the time of the exit.

        The exit is seen in /proc or reported by Docker or Podman, whichever comes first.
        """
        either: list[asyncio.Future[Any]] = [self._death, self._exit]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return self._died_at or self._exit.result().at

    async def next_sample(self) -> None:
        """Wait until the container's processes have been listed afresh.

        Give up if the container exits or five seconds pass.
        """
        asked_at = time.monotonic()
        while self._sampled_at < asked_at and time.monotonic() < asked_at + _SAMPLE_TIMEOUT:
            if (await asyncio.wait([self._exit], timeout=_PROC_INTERVAL / 4))[0]:
                return

    async def send_signal(self, name: str) -> float | None:
        """Ask Docker or Podman to send the named signal to the container's PID 1.

        Return the time of the request, or None if the container had already exited.
        """
        at = time.monotonic()
        number = str(NUMBERS[name])
        if self._died_at is not None:
            return None
        try:
            await in_thread(lambda: self._api.call("POST", f"{self._path}/kill", signal=number))
        except EngineError:
            # An engine refuses to signal a container that has just exited.
            await asyncio.wait([self._exit], timeout=5)
            if not self._exit.done():
                raise
            return None
        return at

    async def run_hook(self, command: Sequence[str]) -> HookExit:
        """Run a preStop hook's command in the container, and keep its output as the hook's log."""
        return await in_thread(lambda: self._exec(command, self._hook_log))

    async def run_aside(self, command: Sequence[str]) -> HookExit:
        """Run an exec probe or a postStart hook in the container, and discard its output."""
        return await in_thread(lambda: self._exec(command, LogTail()))

    def _state(self) -> Any:
        return self._api.call("GET", f"{self._path}/json")["State"]

    def _copy_log(self, attached: asyncio.Future[None]) -> None:
        query = dict.fromkeys(("stream", "stdout", "stderr"), "1")
        try:
            with self._api.open("POST", f"{self._path}/attach", None, query, None) as response:
                self._call_in_loop(attached.set_result, None)
                for data in output_of(response, is_terminal=self._tty):
                    self._log.add(data)
        finally:
            self._log_ended.set()

    def _watch_until_exit(self, pid: int) -> Exit:
        with contextlib.closing(ProcessTree(Listeners(network_of=pid), pid)) as tree:
            # conda's builds of Python lack pidfd_open.
            if hasattr(os, "pidfd_open") and is_visible(pid, self._id):
                # This fails if the process has already gone, or if the kernel has no pidfds.
                with contextlib.suppress(OSError):
                    self._sample_proc_until_death(tree, pid)
            if self._died_at is None:
                threading.Thread(target=self._sample_top_until_death, daemon=True).start()
            with self._api.open("POST", f"{self._path}/wait", timeout=None) as response:
                response.read()
            died_at = self._record_death()
            code = int(self._state()["ExitCode"])
            self._log_ended.wait(_LOG_END_TIMEOUT)
            signal = SIGKILL if code == exit_code_for(SIGKILL) else None
            return Exit(died_at, code, signal, tree.killed())

    def _sample_proc_until_death(self, tree: ProcessTree, pid: int) -> None:
        pidfd = os.pidfd_open(pid)
        poller = select.poll()
        poller.register(pidfd, select.POLLIN)
        while not (poller.poll(_PROC_INTERVAL * 1000) or self._closed.is_set()):
            if sample := tree.sample(pid):
                self._call_in_loop(self._on_sample, *sample)
        self._record_death()
        os.close(pidfd)

    def _sample_top_until_death(self) -> None:
        while self._died_at is None and not self._closed.is_set():
            with contextlib.suppress(EngineError, KeyError, TypeError, ValueError):
                snapshot = self._top()
                if self._died_at is None:
                    self._call_in_loop(self._on_sample, snapshot, True)
            self._closed.wait(_TOP_INTERVAL)

    def _top(self) -> ContainerSnapshot:
        at = time.monotonic()
        table = self._api.call("GET", f"{self._path}/top")
        processes = []
        for row in (dict(zip(table["Titles"], each, strict=False)) for each in table["Processes"]):
            words = (row.get("CMD") or row["COMMAND"]).split()
            argv = self._argv if words == " ".join(self._argv).split() else tuple(words)
            processes.append(Process(int(row["PID"]), int(row["PPID"]), argv, None))
        # A hook has no parent in the container either, but it came later.
        pid1 = min(processes, key=lambda each: each.pid)
        return ContainerSnapshot(at, tuple(top_down(pid1, processes)), frozenset(), frozenset())

    def _on_sample(self, snapshot: ContainerSnapshot, is_busy: bool) -> None:
        self._sampled_at = snapshot.at
        self._add_sample(snapshot, is_busy)

    def _record_death(self) -> float:
        if self._died_at is None:
            self._died_at = time.monotonic()
            self._call_in_loop(self._death.set_result, None)
        return self._died_at

    def _call_in_loop(self, function: Callable[..., None], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            self._loop.call_soon_threadsafe(function, *arguments)

    def _exec(self, command: Sequence[str], output: LogTail) -> HookExit:
        request = {"Cmd": list(command), "AttachStdout": True, "AttachStderr": True}
        try:
            path = f"/exec/{self._api.call('POST', f'{self._path}/exec', request)['Id']}"
            with self._api.open("POST", f"{path}/start", {"Detach": False}, None, None) as response:
                for data in output_of(response):
                    output.add(data)
            at = time.monotonic()
            while (state := self._api.call("GET", f"{path}/json"))["Running"]:
                if self._died_at is not None or self._closed.wait(0.02):
                    return HookExit(at, exit_code_for(SIGKILL))
                # The command may have closed its output long before its end.
                at = max(at, time.monotonic() - _MAX_EXEC_STATUS_LAG)
        except EngineError as error:
            if self._died_at is not None:
                return HookExit(self._died_at, exit_code_for(SIGKILL))
            return HookExit(time.monotonic(), None, error.message)
        first_line = " ".join(output.lines()[:1])
        if any(text in first_line for text in _NOT_STARTED) and state["ExitCode"] != 0:
            return HookExit(at, None, "the image has no such program, or it cannot be run")
        return HookExit(at, state["ExitCode"])
