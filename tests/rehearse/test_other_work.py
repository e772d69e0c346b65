"""WebSocket, event streams, gRPC and jobs, on real servers."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import rehearse, wait_until
from tests.support.needs import need_programs
from tests.support.servers import toy, worker

pytestmark = pytest.mark.slow

SERVERS = Path(__file__).parents[1] / "servers"
SLEEP = "--pre-stop-sleep=1.5"


def uvicorn(port):
    return ["uvicorn", f"--app-dir={SERVERS}", f"--port={port}", "--lifespan=off", "asgiapp:app"]


def grpc_stop(port, way, method, *flags):
    command = [sys.executable, SERVERS / "grpcapp.py", port, way]
    return rehearse(command, f"--url=grpc://127.0.0.1:{port}/toy/{method}", *flags)


def dropped(run, ending):
    """Return how many requests the finding says that the exit dropped with this ending."""
    message = run.finding("exit-with-work-in-flight")["message"]
    return int(re.search(rf"(\d+) requests \({ending}\)", message)[1])


@pytest.mark.parametrize("method", ["Slow", "Count"])
def test_grpc_with_a_grace_finishes_its_calls_and_refuses_new_ones(port, method):
    run = grpc_stop(port, "grace", method)
    assert (run.errors, run.container["exit_code"]) == ({"port-closed-while-routed"}, 0)
    run.assert_all_in_flight_were("ok")
    assert grpc_stop(port, "grace", method, SLEEP).verdict == "clean"


@pytest.mark.parametrize("method", ["Slow", "Count"])
def test_grpc_with_no_grace_drops_its_calls(port, method):
    run = grpc_stop(port, "nograce", method)
    run.assert_all_in_flight_were("lost")
    assert run.container["exit_code"] == 0
    assert 4 <= dropped(run, "UNAVAILABLE") <= run.requests["lost"]


@pytest.mark.parametrize(
    ("way", "errors"),
    [
        ("farewell", set()),
        ("nograce", {"exit-with-work-in-flight"}),
        ("grace", {"stream-holds-process"}),
    ],
)
def test_an_endless_grpc_stream(port, way, errors):
    is_killed = "stream-holds-process" in errors
    run = grpc_stop(port, way, "Watch", "--stream", SLEEP, f"--grace={4 if is_killed else 30}")
    assert (run.errors, run.verdict) == (errors, "faulty" if errors else "clean")


def test_a_grpc_method_that_is_not_there_is_not_the_stop_s_fault(port):
    run = grpc_stop(port, "grace", "Missing")
    assert (run.verdict, "UNIMPLEMENTED" in run.json["reasons"][0]) == ("inconclusive", True)


def test_uvicorn_closes_a_websocket_with_its_reply_unsent(port):
    run = rehearse(uvicorn(port), f"--url=ws://127.0.0.1:{port}/ws", "--body=hello")
    assert 4 <= dropped(run, "closed with 1012") <= run.requests["lost"]


def test_the_same_close_ends_an_idle_websocket_properly(port):
    run = rehearse(uvicorn(port), f"--url=ws://127.0.0.1:{port}/ws", SLEEP)
    assert (run.verdict, run.requests["in_flight"]["ok"]) == ("clean", 4)


def test_a_websocket_that_is_cut(port):
    run = rehearse(
        uvicorn(port), f"--url=ws://127.0.0.1:{port}/ws", SLEEP, "--signal=WINCH", "--grace=2"
    )
    assert run.verdict == "faulty"
    assert "4 requests (cut with no close frame)" in run.said


def test_an_event_stream_that_is_cut(port):
    url = f"--url=http://127.0.0.1:{port}/events"
    run = rehearse(toy(port, "--on-stop=exit"), url, "--stream", SLEEP)
    assert "dropped 4 streams" in run.finding("exit-with-work-in-flight")["message"]


def test_a_task_dropped_after_a_202(port, tmp_path):
    need_programs("curl")
    submit = f"--submit=curl --noproxy '*' 'http://127.0.0.1:{port}/later?{tmp_path}/done'"
    run = rehearse(uvicorn(port), submit, f"--verify=test -e {tmp_path}/done")
    assert (run.errors, run.json["loss_observed"]) == ({"job-lost"}, True)
    assert not run.container["killed"]


@pytest.fixture
def broker(port, tmp_path):
    need_programs("redis-server")

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as redis:
        wait_until(listens)
        yield f"redis://127.0.0.1:{port}"
        redis.kill()


def test_celery_killed_in_mid_job_is_clean_with_the_recommended_grace(broker, tmp_path):
    def stopped(grace):
        begun = "until [ -e $LAMEDUCK_JOB.begun ]; do sleep 0.1; done"
        return rehearse(
            ["celery", "-A", "celeryapp", "worker", "-c", "1"],
            f"--submit=python -m celeryapp && {begun}",
            "--verify=test -e $LAMEDUCK_JOB",
            f"--grace={grace}",
            cwd=tmp_path,
            env={"BROKER": broker, "PYTHONPATH": str(SERVERS), "C_FORCE_ROOT": "1"},
        )

    run = stopped(2)
    assert (run.errors, run.container["exit_code"]) == ({"job-lost", "drain-exceeds-grace"}, 137)
    again = stopped(run.json["recommendation"]["grace_seconds"])
    assert (again.verdict, again.json["jobs"]["done"]) == ("clean", True)
    assert 8 <= again.json["recommendation"]["min_grace_seconds"] < 30


def test_a_verify_that_cannot_fail_proves_nothing_even_if_it_is_slow_at_first(tmp_path):
    verify = "--verify=test -e warm || { touch warm; sleep 2.2; }"
    assert rehearse(worker(0, 0), "--submit=true", verify, cwd=tmp_path).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("submit", "verify", "words"),
    [("exit 4", "true", "--submit command exited with code 4"), ("true", "nope", "cannot be run")],
)
def test_a_broken_command_is_not_a_lost_job(submit, verify, words):
    rehearse(worker(0, 0), f"--submit={submit}", f"--verify={verify}").assert_refused(words)
