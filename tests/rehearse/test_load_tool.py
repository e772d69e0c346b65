"""`--load` gives the user's own tool an address that routes as a Service does."""

import os
import shlex
import signal
import sys

import psutil
import pytest

from tests.stacks import programs
from tests.support.cli import Background, in_process, rehearse, wait_until
from tests.support.servers import UVICORN, toy

CURL = "curl -s --noproxy '*' -o /dev/null"
LOOP = f"while :; do {CURL} $LAMEDUCK_URL/slow; done"
THREE_LOOPS = f"{LOOP} & sleep 0.2; {LOOP} & sleep 0.2; {LOOP}"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--load=k6", "--", "true"], "--load needs --url"),
        (["--load=k6", "--url=https://127.0.0.1/", "--", "true"], "--load is for plain HTTP"),
        (["deploy/web", "--load=k6", "--url=http://127.0.0.1/"], "a program on this machine"),
        (["--head-start=1", "--", "true"], "--head-start needs --submit or --load"),
    ],
)
def test_options_that_do_not_suit_it_are_refused(arguments, words):
    in_process("rehearse", *arguments).assert_refused(words)


@pytest.mark.slow
def test_new_connections_reach_the_pod_only_while_it_is_routed(port, url):
    flags = (f"--url={url}", f"--load={THREE_LOOPS}", "--pre-stop-sleep=2", "--log-lines=999")
    run = rehearse(toy(port), *flags)
    load = run.json["load"]["requests"]
    assert (run.verdict, load["lost"]) == ("clean", 0)
    assert load["ok"] == sum("curl/" in line for line in run.container["log"]) > 0


@pytest.mark.slow
def test_the_tool_s_requests_that_are_cut_or_refused_are_counted(port, url):
    # The server waits for the rest of these bodies, so the requests are in flight at its exit.
    unfinished = f"{CURL} -H 'Content-Length: 9' -d x $LAMEDUCK_URL/slow"
    load = f"--load={unfinished} & {unfinished} & {LOOP}"
    run = rehearse(toy(port, "--on-stop=exit"), f"--url={url}", load)
    outcomes = run.json["load"]["requests"]["outcomes"]
    assert run.verdict == "faulty"
    assert outcomes["no_answer"] + outcomes["reset"] >= 2


@pytest.mark.slow
def test_a_tool_that_fails_is_an_error_with_its_output(port, url):
    run = rehearse(toy(port), f"--url={url}", "--load=echo no such script; exit 7")
    run.assert_refused("the --load command exited with code 7 before the stop", "no such script")


@pytest.mark.slow
def test_traffic_that_cannot_be_counted_is_not_clean(port, url):
    send = (
        "import os, socket, time\n"
        "client = socket.create_connection(os.environ['LAMEDUCK_URL'][7:].split(':'))\n"
        "client.sendall(b'PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n'); client.close()\n"
        "time.sleep(60)"
    )
    load = shlex.join([sys.executable, "-c", send])
    run = rehearse(toy(port), f"--url={url}", f"--load={load}", "--pre-stop-sleep=2")
    assert run.verdict == "inconclusive"
    assert "Losses could not be counted on 1 connection" in run.json["reasons"][0]


@pytest.mark.slow
def test_the_tool_ends_even_if_lameduck_is_killed(port, url, tmp_path):
    file = tmp_path / "pid"
    load = f"sleep 600 & echo $! > {file}; wait"
    with Background("rehearse", f"--url={url}", f"--load={load}", "--", *toy(port)) as running:
        tool = psutil.Process(int(wait_until(lambda: file.exists() and file.read_text())))
        os.kill(running.process.pid, signal.SIGKILL)
        wait_until(lambda: not tool.is_running() or tool.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.stacks
@pytest.mark.parametrize("tool", ["hey -z 1m -c 8", "wrk -d 1m -c 8"])
@pytest.mark.parametrize(("limit", "verdict"), [(9, "clean"), (0, "faulty")])
def test_a_real_tool_s_slow_requests_decide(site, tool, limit, verdict):
    flags = (f"--load={tool} $LAMEDUCK_URL/slow", "--pre-stop-sleep=2")
    command = f"{UVICORN} --timeout-graceful-shutdown {limit}"
    run = site.rehearse(command, *flags, path="/", env=programs.environment(["load"]))
    assert (run.verdict, run.json["load"]["requests"]["lost"] > 0) == (verdict, not limit)
