"""Signal, hook, time and exit code, judged with no traffic."""

import asyncio
import os
import sys
import time
from types import SimpleNamespace

import pytest

from lameduck.engines.local.process import run_locally
from lameduck.model.stop import ContainerLifecycle, PodLifecycle
from lameduck.rehearse.kubelet import stop_pod
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.runtimes.base import wait_until_settled
from tests.support.cli import Background, best_of_three, exited_in_time, rehearse
from tests.support.needs import need_namespaces, need_programs
from tests.support.servers import worker

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("namespaces")]


@pytest.fixture
def namespaces():
    need_namespaces()


def rehearse_held_back(folder, command, *flags, until):
    """Rehearse a shell that goes on to run the command once lameduck has printed `until`."""
    os.mkfifo(pipe := folder / "go")
    shell = ["sh", "-c", 'read word < "$0"; exec "$@"', pipe, *command]
    with Background("rehearse", "--format=json", *flags, "--", *shell) as run:
        run.await_words(until)
        pipe.write_text("go\n")
        return run.wait()


def python(code):
    return [sys.executable, "-S", "-c", code]


def test_a_clean_stop_with_no_url_says_that_loss_was_not_tested():
    run = rehearse(worker())
    assert (run.verdict, run.json["findings"], run.json["loss_observed"]) == ("clean", [], False)
    assert "no --url" in run.json["untested"][0]
    assert run.container["log"][0].startswith("pid 1 ")


def test_pid_1_ignores_a_signal_that_it_has_no_handler_for():
    run = rehearse(["sleep", "60"], "--grace=0")
    assert (run.errors, run.container["exit_code"]) == ({"signal-ignored"}, 137)
    assert run.container["killed_at"] >= 2, "the floor"


def test_a_handler_for_another_signal_is_pointed_out_and_can_be_used():
    program = worker(0, 0, "SIGUSR2")
    assert "SIGUSR2" in rehearse(program, "--grace=0").finding("signal-ignored")["evidence"][0]
    assert rehearse(program, "--signal=USR2").verdict == "clean"


def test_a_signal_taken_through_sigwait_counts_as_handled():
    code = "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [15]); s.sigwait([15]); s.pause()"
    assert rehearse(python(code), "--grace=0").errors == {"drain-exceeds-grace"}


@pytest.mark.parametrize("code", [1, 137])
def test_an_error_exit_is_not_a_kill(code):
    run = rehearse(worker(0, code))
    assert run.errors == {"error-exit"}
    assert (run.container["exit_code"], run.container["killed"]) == (code, False)


def test_143_is_a_warning_where_loss_cannot_be_seen():
    run = rehearse(worker(0, 143))
    assert (run.verdict, run.rules("warning")) == ("clean", {"exit-by-signal"})


def test_a_near_miss_is_a_warning():
    run = best_of_three(lambda: rehearse(worker(0.8), "--grace=1"), exited_in_time)
    assert (run.verdict, run.rules("warning")) == ("clean", {"near-miss"})
    assert run.json["recommendation"]["grace_seconds"] >= 2


def test_the_hooks_time_is_taken_from_the_grace():
    run = rehearse(worker(60), "--grace=7", "--pre-stop=sleep 3.5")
    assert run.errors == {"drain-exceeds-grace"}
    assert run.container["signalled_at"] >= 3.5
    left = 7 - int(run.container["hook"]["ended_at"])
    assert left - 0.002 <= run.container["killed_at"] - run.container["signalled_at"] < 7
    assert run.json["recommendation"]["grace_is_a_guess"]


def test_a_hook_runs_inside_the_namespace():
    run = rehearse(worker(), "--pre-stop", "tr '\\0' ' ' < /proc/1/cmdline")
    assert run.verdict == "clean"
    assert "worker.py" in run.container["hook"]["log"][0]


@pytest.mark.parametrize(
    ("hook", "says"),
    [("exit 3", "code 3"), ("nosuchprogram", "not found"), ('["sleep 3"]', "could not be started")],
)
def test_a_failed_hook_is_followed_by_the_signal(hook, says):
    run = rehearse(worker(), "--pre-stop", hook)
    assert (run.errors, run.container["exit_code"]) == ({"hook-failed"}, 0)
    assert says in run.finding("hook-failed")["message"]


@pytest.mark.parametrize("hook", ["--pre-stop=sleep 60", "--pre-stop-sleep=60"])
def test_a_hook_that_overruns_is_abandoned(hook):
    run = best_of_three(lambda: rehearse(worker(0), "--grace=1", hook), exited_in_time)
    assert (run.errors, run.container["exit_code"]) == ({"hook-exceeds-grace"}, 0)
    assert 1 <= run.container["signalled_at"] < 30


def test_a_hook_that_waits_for_pid_1_fails_even_when_the_stop_is_clean():
    program = worker(0.5, 0, "SIGUSR2")
    run = rehearse(program, "--pre-stop", "kill -USR2 1; while [ -e /proc/1 ]; do sleep 1; done")
    assert run.errors == {"hook-waits-for-pid1"}
    assert (run.container["exit_code"], run.container["hook"]["exit_code"]) == (0, 137)
    assert "STOPSIGNAL SIGUSR2" in run.finding("hook-waits-for-pid1")["cure"]


def test_a_program_that_ends_by_itself_during_the_sleep_was_never_stopped(tmp_path):
    run = rehearse_held_back(tmp_path, ["true"], "--pre-stop-sleep=20", until="in the preStop")
    assert (run.verdict, run.container["signalled_at"]) == ("inconclusive", None)


PARENT = """
import os, signal, subprocess, sys
child = subprocess.Popen({worker!r})
signal.signal(15, lambda *_: (child.terminate(), {then}, os._exit(0)))
signal.pause()
"""


def test_a_parent_that_waits_is_not_accused_of_killing_its_child():
    run = rehearse(python(PARENT.format(worker=worker(), then="child.wait()")))
    assert run.json["findings"] == []


def test_a_parent_that_does_not_wait_is_warned_of():
    # Exact on every kernel, since a plain child's orphans outlive it and can be counted.
    run = rehearse(python(PARENT.format(worker=worker(60), then="0")), "--no-namespace")
    assert run.rules("warning") == {"children-killed"}


def test_tini_forwards_a_signal_that_it_does_not_catch():
    need_programs("tini")
    assert rehearse(["tini", "--", *worker()]).json["findings"] == []


def test_a_native_sidecar_is_signalled_only_when_the_app_has_exited():
    app, proxy = (
        ContainerLifecycle("app", worker(0.5)),
        ContainerLifecycle("proxy", worker(0), sidecar=True),
    )

    async def stop_both():
        async with run_locally(proxy) as first, run_locally(app) as second:
            await asyncio.gather(wait_until_settled(first), wait_until_settled(second))
            running = {"proxy": first, "app": second}
            runtime = SimpleNamespace(
                plan=RehearsalPlan(PodLifecycle((proxy, app))), running=running
            )
            return await stop_pod(runtime, time.monotonic(), lambda _: None)

    stops = asyncio.run(stop_both())
    assert stops["app"].signalled_at + 0.5 <= stops["app"].exit.at <= stops["proxy"].signalled_at
    assert stops["app"].exit.code == stops["proxy"].exit.code == 0


def test_a_program_that_only_looked_started_is_inconclusive(tmp_path):
    run = rehearse_held_back(tmp_path, worker(), "--grace=4", until="Signalled")
    assert (run.verdict, run.rules("warning")) == ("inconclusive", {"signal-lost-at-startup"})


def test_the_grace_that_is_advised_has_room_for_the_sleep_that_overran():
    run = rehearse(worker(), "--grace=1", "--pre-stop-sleep=5")
    assert run.json["recommendation"]["grace_seconds"] >= 7
