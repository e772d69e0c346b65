"""The supervisor: a helper process that starts, watches, signals and reaps a tested program.

It is the program's parent. It receives requests from lameduck and sends back events, as tuples over
one connection. It has one thread, since a process that has unshared its PID namespace cannot make
more.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection

from lameduck.engines.container import Exit, HookExit
from lameduck.engines.listeners import Listeners
from lameduck.engines.local import namespaces
from lameduck.engines.processes import ProcessTree
from lameduck.model import signals

_SAMPLE_INTERVAL = 0.02
# On a crowded machine a sample is slow, and must not take the processor from the program.
_REST_PER_SAMPLE_TIME = 4


def main(descriptor: str) -> None:
    """Run the supervisor process, which starts one program and controls it for lameduck.

    `descriptor` is the file descriptor of the socket on which lameduck sends its requests.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection = Connection(int(descriptor))
    with contextlib.suppress(ConnectionError, EOFError):
        command, options = connection.recv()
        Supervisor(connection, **options).run(command)
    os._exit(0)


class Supervisor:
    """Runs one program and its preStop hook as child processes, at lameduck's request.

    The requests arrive on `connection`. The children get the variables in `environment`, and if
    `isolate` is true they run in a new PID namespace. The hook's output goes to the file descriptor
    `hook_log`.
    """

    def __init__(
        self, connection: Connection, environment: dict[str, str], isolate: bool, hook_log: int
    ) -> None:
        self._connection = connection
        self._environment = environment
        self._isolate = isolate
        self._hook_log = hook_log
        self._tree = ProcessTree(Listeners())
        # Popen objects are kept so that their destructors do not reap what we wait for.
        self._children: list[subprocess.Popen[bytes]] = []
        self._hooks: set[int] = set()
        self._program: int | None = None

    def run(self, command: Sequence[str]) -> None:
        """Start the command, and serve lameduck's requests until lameduck disconnects.

        Serving also ends if this supervisor process gets a signal. None of the command's processes
        outlives the supervisor.
        """
        try:
            if self._isolate:
                namespaces.become_pid1(close=[self._connection.fileno(), self._hook_log])
                namespaces.start_children_in_new_namespace()
            elif sys.platform == "linux":
                namespaces.adopt_orphans()
        except OSError as error:
            self._send("no-namespace", error.strerror)
            return
        wakeups = _wake_on_signals()
        try:
            self._program = self._spawn(command, sys.stdout.fileno())
        except subprocess.SubprocessError:
            self._send("no-namespace", "/proc cannot be mounted")
        except OSError as error:
            self._send("failed", command[0], error.errno)
        else:
            self._send("started", time.monotonic())
            self._serve(wakeups)
        finally:
            # In a namespace, our own exit makes the kernel do this.
            if not self._isolate:
                self._kill_everything()

    def _send(self, *event: object) -> None:
        self._connection.send(event)

    def _serve(self, wakeups: int) -> None:
        requests = self._connection.fileno()
        sample_at = time.monotonic()
        while True:
            wait = None if self._program is None else max(0.0, sample_at - time.monotonic())
            ready, _, _ = select.select([requests, wakeups], [], [], wait)
            if wakeups in ready and set(os.read(wakeups, 4096)) - {signal.SIGCHLD}:
                return
            self._reap()
            if requests in ready:
                self._handle(self._connection.recv())
            elif self._program is not None and (began := time.monotonic()) >= sample_at:
                if sample := self._tree.sample(self._program, self._hooks):
                    self._send("sample", *sample)
                ended = time.monotonic()
                sample_at = ended + max(_SAMPLE_INTERVAL, (ended - began) * _REST_PER_SAMPLE_TIME)

    def _handle(self, request: object) -> None:
        match request:
            case "signal", int(number) if self._program is not None:
                # Read the clock first, so that nothing the signal causes seems to precede it.
                at = time.monotonic()
                os.kill(self._program, number)
                self._send("signalled", at)
            case "signal", _:
                self._send("signalled", None)
            case "hook", list(command):
                try:
                    self._hooks.add(self._spawn(command, self._hook_log))
                except (OSError, subprocess.SubprocessError) as error:
                    reason = getattr(error, "strerror", None) or str(error)
                    self._send("hook-exited", HookExit(time.monotonic(), None, reason))
                os.close(self._hook_log)

    def _spawn(self, command: Sequence[str], log: int) -> int:
        child = subprocess.Popen(
            command,
            env=self._environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=self._prepare_child,
        )
        self._children.append(child)
        return child.pid

    def _prepare_child(self) -> None:
        # A shell leaves SIGINT and SIGQUIT ignored in a background job; a runtime does not.
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            with contextlib.suppress(OSError):
                signal.signal(number, signal.SIG_DFL)
        if self._isolate:
            namespaces.mount_own_proc()
        elif sys.platform == "linux":
            namespaces.die_with_parent()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = reaped
                at = time.monotonic()
                code, signal_name = _decode_wait_status(status)
                if pid == self._program:
                    self._program = None
                    self._send("exited", Exit(at, code, signal_name, self._killed_with_program()))
                elif pid in self._hooks:
                    self._send("hook-exited", HookExit(at, code))

    def _killed_with_program(self) -> frozenset[int] | None:
        if self._isolate:
            return self._tree.killed()
        # Do what the kernel does when a PID 1 exits.
        survivors = frozenset(process.pid for process in self._tree.alive(self._hooks))
        self._kill_everything()
        return survivors

    def _kill_everything(self) -> None:
        self._tree.kill_all()
        if sys.platform != "linux":
            # With no subreaper, a child orphaned between two samples is known only by its group.
            while self._children:
                with contextlib.suppress(OSError):
                    os.killpg(self._children.pop().pid, signal.SIGKILL)


def _wake_on_signals() -> int:
    """Return a file descriptor from which the number of each signal that arrives can be read."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return reading


def _decode_wait_status(status: int) -> tuple[int, str | None]:
    """Convert a `waitpid` status to an exit code, and the name of the fatal signal or None.

    As in a Linux container, death by a signal gives 128 plus that signal's number on Linux.
    """
    if not os.WIFSIGNALED(status):
        return os.WEXITSTATUS(status), None
    number = os.WTERMSIG(status)
    on_host = (each.name for each in signal.Signals if each == number)
    name = next(on_host, signals.NAMES.get(number, f"signal {number}"))
    return 128 + signals.NUMBERS.get(name, number), name
