"""The process that parents the program: it starts, samples, signals and reaps it.

It reads orders from a socket and writes events to it, one JSON object a line. It has one thread,
since a process that has unshared its PID namespace cannot make more.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

from lameduck.engines.local import namespaces
from lameduck.engines.local.deaths import Deaths
from lameduck.engines.local.listeners import Listeners
from lameduck.engines.local.tree import Tree

_SAMPLE_EVERY = 0.02
_REST_PER_SAMPLE_TIME = 4
"""On a crowded machine a sample is slow, and must not take the processor from the program."""


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)
        self._unread = b""

    def send(self, event: str, **fields: Any) -> None:
        self.socket.sendall(json.dumps({"event": event, **fields}).encode() + b"\n")

    def receive(self) -> list[dict[str, Any]]:
        while b"\n" not in self._unread:
            data = self.socket.recv(1 << 16)
            if not data:
                raise ConnectionError("lameduck has gone")
            self._unread += data
        *lines, self._unread = self._unread.split(b"\n")
        return [json.loads(line) for line in lines]


class Supervisor:
    def __init__(self, channel: Channel, order: dict[str, Any]) -> None:
        self._channel = channel
        self._order = order
        self._isolated: bool = order["isolate"]
        self._tree = Tree(Listeners())
        self._deaths = Deaths()
        # Popen objects are kept so that their destructors do not reap what we wait for.
        self._children: list[subprocess.Popen[bytes]] = []
        self._hooks: set[int] = set()
        self._program: int | None = None

    def run(self) -> None:
        wakeups = _wake_on_signals()
        try:
            if self._start():
                self._serve(wakeups)
        finally:
            # In a namespace, our own exit makes the kernel do this.
            if not self._isolated:
                self._kill_everything()

    def _start(self) -> bool:
        try:
            self._program = self._spawn(self._order["command"], self._order["log"])
        except subprocess.SubprocessError:
            self._channel.send("unavailable", reason="/proc cannot be mounted")
        except OSError as error:
            self._channel.send("failed", errno=error.errno)
        else:
            self._channel.send("started", at=time.monotonic())
        return self._program is not None

    def _serve(self, wakeups: int) -> None:
        sample_at = time.monotonic()
        while True:
            wait = None if self._program is None else max(0.0, sample_at - time.monotonic())
            ready, _, _ = select.select([self._channel.socket.fileno(), wakeups], [], [], wait)
            if wakeups in ready and set(os.read(wakeups, 4096)) - {signal.SIGCHLD}:
                return
            self._reap()
            if self._channel.socket.fileno() in ready:
                for order in self._channel.receive():
                    self._obey(order)
            elif self._program is not None and (began := time.monotonic()) >= sample_at:
                self._sample()
                ended = time.monotonic()
                sample_at = ended + max(_SAMPLE_EVERY, (ended - began) * _REST_PER_SAMPLE_TIME)

    def _obey(self, order: dict[str, Any]) -> None:
        if order["order"] == "hook":
            self._start_hook(order["command"])
        elif self._program is None:
            self._channel.send("signalled", at=None)
        else:
            # Read the clock first, so that nothing the signal causes seems to precede it.
            at = time.monotonic()
            os.kill(self._program, order["number"])
            self._channel.send("signalled", at=at)

    def _start_hook(self, command: Sequence[str]) -> None:
        try:
            self._hooks.add(self._spawn(command, self._order["hook_log"]))
        except (OSError, subprocess.SubprocessError) as error:
            reason = error.strerror if isinstance(error, OSError) else str(error)
            self._channel.send("hook-exited", at=time.monotonic(), status=None, error=reason)
        finally:
            os.close(self._order["hook_log"])

    def _spawn(self, command: Sequence[str], log: int) -> int:
        child = subprocess.Popen(
            command,
            env=self._order["environment"],
            stdin=subprocess.DEVNULL,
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
        if self._isolated:
            namespaces.mount_own_proc()
        elif sys.platform == "linux":
            namespaces.die_with_parent()

    def _sample(self) -> None:
        sample = self._tree.sample(self._hooks)
        pids = {process["pid"] for process in sample["processes"] if process["argv"]}
        # A sample that overlaps the exit shows a half-emptied container.
        if self._program and self._program in pids and self._tree.is_whole(self._program):
            self._deaths.follow(pids)
            self._channel.send("sample", first=self._program, **sample)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = reaped
                at = time.monotonic()
                if pid == self._program:
                    self._program = None
                    self._channel.send("exited", at=at, status=status, killed=self._casualties())
                elif pid in self._hooks:
                    self._channel.send("hook-exited", at=at, status=status, error="")

    def _casualties(self) -> list[int] | None:
        if self._isolated:
            return self._deaths.by_sigkill()
        # Do what the kernel does when a PID 1 exits.
        survivors = [process.pid for process in self._tree.of_program(self._hooks)]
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
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return reading


def _take_position(channel: Channel, order: dict[str, Any]) -> None:
    def release() -> None:
        channel.socket.close()
        os.close(order["hook_log"])

    if order["isolate"]:
        namespaces.become_pid1(release)
        namespaces.start_children_in_new_namespace()
    elif sys.platform == "linux":
        namespaces.adopt_orphans()


def main(descriptor: int) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    channel = Channel(descriptor)
    with contextlib.suppress(ConnectionError):
        (order,) = channel.receive()
        try:
            _take_position(channel, order)
        except OSError as error:
            channel.send("unavailable", reason=error.strerror)
        else:
            Supervisor(channel, order).run()
    os._exit(0)
