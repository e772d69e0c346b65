"""The container engine's client, against a stand-in for the engine's API."""

import asyncio
import contextlib
import io
import os
import socket
import subprocess
import sys
import tarfile
import time

from lameduck.engines.container import ContainerSnapshot, Process
from lameduck.engines.oci.container import EngineContainer
from lameduck.engines.oci.volumes import tar_archive
from lameduck.model.sandbox import VolumeFile
from tests.support.needs import need

SERVER = """
import signal, socket, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
signal.pause()
"""


class FakeApi:
    """This engine's one container is a child process of the test."""

    def __init__(self, process):
        self.process = process

    def call(self, method, path, **query):
        pid = self.process.pid
        if path.endswith("/kill"):
            os.kill(pid, int(query["signal"]))
        if path.endswith("/top"):
            rows = [[pid + 2, 0, "hook"], [pid + 1, pid, "worker"], [pid, 0, "app --serve"]]
            return {"Titles": ["PID", "PPID", "CMD"], "Processes": rows}
        return {"State": {"Pid": pid, "ExitCode": self.process.returncode}}

    def open(self, method, path, *_, **__):
        if path.endswith("/wait"):
            self.process.wait()
        return contextlib.nullcontext(io.BytesIO(b"\1\0\0\0\0\0\0\3up\n"))


def run_and_stop(port, container_id):
    """Return the container after SIGTERM, and its last snapshot before that."""

    async def run(process):
        container = EngineContainer(FakeApi(process), container_id, ("app",), tty=False)
        await container.start()
        while not listens_on(port):
            await asyncio.sleep(0.01)
        await container.next_sample()
        snapshot = container.snapshots[-1]
        signalled_at = await container.send_signal("SIGTERM")
        assert await container.died() >= signalled_at
        await container.exited()
        container.close()
        return container, snapshot

    need(sys.platform == "linux", "Linux")
    with subprocess.Popen([sys.executable, "-S", "-c", SERVER, str(port)]) as process:
        try:
            return asyncio.run(run(process))
        finally:
            process.kill()


def listens_on(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_a_container_on_this_kernel_is_sampled_through_proc(port):
    # Every process's mountinfo names /proc, so a container with that ID counts as visible.
    container, snapshot = run_and_stop(port, "/proc")
    assert snapshot.listening == {("127.0.0.1", port)}
    assert "SIGTERM" in snapshot.processes[0].catches
    assert (container.exit.code, container.log()) == (3, ["up"])


def test_a_python_with_no_pidfds_samples_through_the_engine(port, monkeypatch):
    monkeypatch.delattr("os.pidfd_open", raising=False)
    container, snapshot = run_and_stop(port, "/proc")
    assert (snapshot.processes[0].argv, container.exit.code) == (("app", "--serve"), 3)


def test_a_container_in_a_virtual_machine_is_sampled_through_the_engine(port):
    container, snapshot = run_and_stop(port, "0123456789abcdef")
    assert [each.argv for each in snapshot.processes] == [("app", "--serve"), ("worker",)]
    assert (container.exit.code, container.exit.killed_with_it) == (3, None)


def test_the_next_sample_is_one_that_was_begun_after_it_was_asked_for():
    def tree(at, *names):
        processes = tuple(Process(n + 1, n, (name,), None) for n, name in enumerate(names))
        return ContainerSnapshot(at, processes, frozenset(), frozenset())

    async def seen():
        container, loop = EngineContainer(None, "id", (), tty=False), asyncio.get_running_loop()
        container.snapshots.append(stale := tree(time.monotonic(), "sh"))
        loop.call_later(0.01, container._on_sample, stale, False)
        loop.call_later(
            0.3, lambda: container._on_sample(tree(time.monotonic(), "sh", "app"), False)
        )
        await container.next_sample()
        return [process.name for process in container.snapshots[-1].processes]

    assert asyncio.run(seen()) == ["sh", "app"]


def test_an_archive_ends_at_its_end_marker():
    data = tar_archive([VolumeFile("a", b"x" * 600, 0o644)], "top")
    assert len(data) == (2 + 2 + 2) * tarfile.BLOCKSIZE
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        assert archive.extractfile("top/a").read() == b"x" * 600
