"""`lameduck.worker`, and the two examples as real processes."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from lameduck.worker import Worker
from tests.support.cli import wait_until
from tests.support.jobs import WORKER, Queue
from tests.support.needs import need_programs

UID = "0f5e3a52-7d0c-4c57-9d43-2b1f6a8e9c10"


@pytest.fixture(autouse=True)
def pod_uid(monkeypatch):
    monkeypatch.setenv("LAMEDUCK_POD_UID", UID)


def is_busy(port, pause=None, uid=UID, timeout=30):
    url = f"http://127.0.0.1:{port}/lameduck" + ("" if pause is None else f"?pause={pause}")
    headers = {"Lameduck-Pod-Uid": uid} if uid is not None else {}
    request = Request(url, None if pause is None else b"", headers)
    with build_opener(ProxyHandler({})).open(request, timeout=timeout) as answer:
        return json.load(answer)["busy"]


def assert_only_the_controller_pauses(port):
    for uid in (None, "", "another-pods-uid"):
        for pause in (0, 60):
            with pytest.raises(HTTPError, match="403") as refusal:
                is_busy(port, pause, uid)
            refusal.value.close()


def test_a_pause_needs_the_pods_uid_and_nobody_can_end_it_early():
    with Worker(0, host="127.0.0.1") as worker:
        assert_only_the_controller_pauses(worker.port)
        assert (worker.is_taking_work, is_busy(worker.port, uid=None)) == (True, False)
        is_busy(worker.port, 60)
        assert_only_the_controller_pauses(worker.port)
        is_busy(worker.port, 0)
        assert not worker.is_taking_work


@pytest.mark.parametrize("root", ["/var/lib/kubelet", "", None])
def test_without_the_variable_the_uid_comes_from_the_kubelets_mount(root, monkeypatch):
    mounts = "20 1 0:5 / /proc rw - proc proc rw\n"
    if root is not None:
        mounts += f"21 1 8:1 {root}/pods/{UID}/etc-hosts /etc/hosts rw - ext4 /dev/sda1 rw\n"
    monkeypatch.delenv("LAMEDUCK_POD_UID")
    monkeypatch.setattr(Path, "read_text", lambda *_, **__: mounts)
    with Worker(0, host="127.0.0.1") as worker:
        assert_only_the_controller_pauses(worker.port)
        with suppress(HTTPError):
            is_busy(worker.port, 60)
        assert worker.is_taking_work is (root is None)


@pytest.mark.slow
def test_a_pause_that_came_while_a_job_kept_the_gil_is_obeyed_before_the_next_job(port):
    """The job reads standard input in a C call that keeps the GIL, so the test ends it."""
    program = f"""if True:
        import ctypes
        from lameduck.worker import Worker
        libc, byte = ctypes.PyDLL(None), ctypes.create_string_buffer(1)
        with Worker({port}, host="127.0.0.1") as worker:
            while True:
                with worker.job():
                    libc.write(1, b"job\\n", 4)
                    libc.read(0, byte, 1)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        try:
            assert process.stdout.readline() == b"job\n"
            for pause in [None] * 100 + [60]:
                with pytest.raises(OSError, match="timed out"):
                    is_busy(port, pause, timeout=0.5 if pause else 0.01)
            process.stdin.write(b"x")
            assert not is_busy(port)
            process.terminate()
            assert (process.wait(30), process.stdout.read()) == (0, b"")
        finally:
            process.kill()


def test_looking_for_work_is_idle_but_not_safe_to_remove():
    with Worker(0, host="127.0.0.1") as worker:
        with worker.job(looking=True) as job:
            assert (is_busy(worker.port), is_busy(worker.port, 0)) == (False, True)
            job.found()
            assert is_busy(worker.port)
        assert not is_busy(worker.port, 60)
        assert not worker.is_taking_work
        with pytest.raises(HTTPError, match="400"):
            is_busy(worker.port, "-1")


def test_a_plain_thread_ends_quietly_but_a_failing_one_is_reported(monkeypatch):
    reported = []
    monkeypatch.setattr(threading, "excepthook", reported.append)
    with Worker(0, host="127.0.0.1") as worker:
        worker.stop()
        for work in (worker.job().__enter__, lambda: 1 / 0):
            (thread := threading.Thread(target=work)).start()
            thread.join()
    assert [each.exc_type for each in reported] == [ZeroDivisionError]
    assert threading.excepthook == reported.append


def test_no_thread_begins_a_job_after_it_has_said_that_it_is_idle():
    begun = []

    def work():
        while True:
            with worker.job():
                begun.append(1)
                threading.Event().wait(0.001)

    with Worker(0, host="127.0.0.1") as worker, ThreadPoolExecutor() as pool:
        threads = [pool.submit(work) for _ in range(4)]
        for _ in range(5):
            before = len(begun)
            worker._paused_until = 0.0  # The pause has run out.
            wait_until(lambda before=before: len(begun) > before, every=0.001)
            wait_until(lambda: not is_busy(worker.port, 60), every=0)
            count = len(begun)
            assert (any(is_busy(worker.port) for _ in range(10)), len(begun)) == (False, count)
        worker.stop()
        threads[0].result()
        pytest.fail("Stopping was not raised")


def test_an_idle_task_does_not_cancel_a_busy_one_when_it_stops():
    finished = []

    async def work(seconds):
        while True:
            async with worker.job():
                await asyncio.sleep(seconds)
                worker.stop()
                finished.append(seconds)

    async def main():
        async with asyncio.TaskGroup() as tasks:
            for seconds in (0, 0.2):
                tasks.create_task(work(seconds))

    with Worker(0, host="127.0.0.1") as worker:
        asyncio.run(main())
    assert finished == [0, 0.2]


def test_it_imports_only_the_standard_library():
    code = "import lameduck.worker"
    source = str(WORKER.parents[2] / "src")
    subprocess.run([sys.executable, "-S", "-c", code], env={"PYTHONPATH": source}, check=True)


@pytest.mark.slow
@pytest.mark.parametrize(("program", "suffix"), [(sys.executable, ".py"), ("node", ".js")])
def test_an_example_pauses_resumes_by_itself_and_finishes_on_sigterm(program, suffix, port):
    def is_up():
        with suppress(OSError):
            return not is_busy(port, 1)

    need_programs("node")
    with Queue() as queue:
        env = os.environ | {"QUEUE_URL": f"{queue.url}/jobs/pod", "PORT": str(port)}
        with subprocess.Popen([program, WORKER.with_suffix(suffix)], env=env) as process:
            try:
                wait_until(is_up)
                assert_only_the_controller_pauses(port)
                wait_until(lambda: not is_busy(port, 1))
                queue.supply["jobs"] = lambda _: 1
                wait_until(lambda: is_busy(port))
                process.terminate()
                assert (process.wait(30), queue.unfinished("jobs")) == (0, [])
            finally:
                process.kill()
