"""Ways in which a shutdown test passes or fails wrongly. These use the default traffic.

test_cures.py covers the traps of a faulty server that exits 0, and of a clean one that exits 143.
"""

import pytest

from tests.support.cli import best_of_three, exited_in_time
from tests.support.servers import FLASK, GUNICORN, NGINX, NODE, UVICORN

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("command", [f"{NODE} exit", NGINX])
def test_an_idle_server_that_would_cut_its_requests_is_faulty(site, command):
    run = site.rehearse(command, "--pre-stop-sleep=2", "--connections=fresh", path="/")
    assert run.verdict == "faulty"
    assert run.requests["in_flight"]["lost"] == run.requests["lost"] > 0


@pytest.mark.parametrize(("command", "signal"), [(UVICORN, "TERM"), (NGINX, "QUIT")])
def test_finishing_what_is_in_flight_is_not_enough(site, command, signal):
    run = site.rehearse(command, "--signal", signal)
    assert run.requests["in_flight"]["lost"] == 0
    assert run.requests["outcomes"]["refused"] == run.requests["lost"] > 0
    assert run.errors == {"port-closed-while-routed"}


def test_a_handshake_is_not_an_answer(site):
    run = site.rehearse(f"{GUNICORN} --threads 8")
    assert run.requests["in_flight"]["lost"] == run.requests["outcomes"]["refused"] == 0
    assert run.errors == {"accepted-never-answered"}


def test_a_pooled_client_keeps_node_alive_whatever_the_sleep(site):
    run = site.rehearse(f"{NODE} close", "--grace=7", "--pre-stop-sleep=2")
    assert run.container["killed"]
    assert run.errors == {"keepalive-holds-process"}
    assert run.requests["lost"] > 0


def test_only_pid_1_is_signalled(site):
    run = site.rehearse(f"dash -c '{NODE} exit'", "--grace=2")
    assert run.container["killed"]
    assert run.errors == {"signal-swallowed"}


@pytest.mark.parametrize(
    "command", [FLASK, f"{NODE} none", "python -m http.server {port} -b 127.0.0.1"]
)
def test_answering_everything_is_not_graceful(site, command):
    run = site.rehearse(command, "--grace=2", path="/")
    assert run.errors == {"signal-ignored"}
    assert "no handler" in run.finding("signal-ignored")["message"]


def test_202_proves_nothing(site):
    run = site.rehearse(UVICORN, "--pre-stop-sleep=2", path="/later")
    assert run.verdict == "inconclusive"
    assert "202" in run.json["reasons"][0]


def test_a_signal_during_start_up_is_lost_until_an_init_takes_it(site):
    flags = ("--during-startup", "--grace=4")
    # The sleep stands for slow imports, so that no machine is too fast for this test.
    (site.folder / "slow_start.py").write_text(
        "import time, uvicorn\ntime.sleep(0.5)\nuvicorn.main()"
    )
    command = UVICORN.replace("uvicorn", "python slow_start.py")
    # The handler must come after the signal, and before SIGKILL.
    before = best_of_three(
        lambda: site.rehearse(command, *flags), lambda run: "signal-lost-at-startup" in run.errors
    )
    assert before.errors == {"signal-lost-at-startup"}
    assert "`tini -- app`" in before.finding("signal-lost-at-startup")["cure"]
    after = best_of_three(lambda: site.rehearse(f"tini -- {command}", *flags), exited_in_time)
    assert after.verdict == "clean"


def test_a_sleep_does_not_save_pooled_requests_from_the_wrong_signal(site):
    run = site.rehearse(NGINX, "--pre-stop-sleep=4")
    assert run.errors == {"wrong-stop-signal"}


def test_a_sleep_shorter_than_routing_plus_a_request_still_loses(site):
    run = site.rehearse(NGINX, "--pre-stop-sleep=1.5", "--connections=fresh")
    assert run.errors == {"wrong-stop-signal"}
    sleep = run.json["recommendation"]["pre_stop_seconds"]
    covered = site.rehearse(NGINX, "--pre-stop-sleep", sleep, "--connections=fresh")
    assert covered.verdict == "clean"
    assert covered.rules("warning") == {"wrong-stop-signal", "only-sleep-saves-work"}
    assert f"less than {sleep - 1}s" in covered.finding("only-sleep-saves-work")["message"]


def test_143_after_a_full_drain_is_only_a_note(site):
    run = site.rehearse(f"tini -- {UVICORN}", "--pre-stop-sleep=2")
    assert (run.verdict, run.container["exit_code"]) == ("clean", 143)
    assert run.rules("note") == {"exit-by-signal"}


def test_a_helper_that_dies_with_a_known_server_is_not_overlooked(site):
    # A plain child's orphans outlive it, so this is exact on every kernel.
    command = f"bash -c 'python worker.py & exec {GUNICORN}'"
    run = site.rehearse(command, "--no-namespace", "--routing-delay=0", "--concurrency=1")
    assert (run.verdict, run.rules("warning")) == ("clean", {"children-killed"})


def test_a_deadlocked_handler_is_not_told_to_raise_the_grace(site):
    (site.folder / "stuck.py").write_text(
        "import signal, sys, flaskapp, werkzeug.serving as w\n"
        "server = w.make_server('127.0.0.1', int(sys.argv[1]), flaskapp.app, threaded=True)\n"
        "signal.signal(15, lambda *_: server.shutdown())\n"
        "server.serve_forever()"
    )
    run = site.rehearse("python stuck.py {port}", "--grace=4", "--pre-stop-sleep=2", path="/brief")
    assert run.errors == {"hangs-after-drain"}
    assert "stuck" in run.finding("hangs-after-drain")["cure"]
