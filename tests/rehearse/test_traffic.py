"""The traffic and the verdict, against a small server whose every fault can be chosen."""

import pytest
import trustme

from tests.support.cli import best_of_three, rehearse
from tests.support.servers import toy

pytestmark = pytest.mark.slow

QUICKLY = ("--routing-delay=0.3",)
AFTER_A_SLEEP = (*QUICKLY, "--pre-stop-sleep=1")


@pytest.fixture
def stop(port, url):
    def stop_toy(options="", *flags, url=url):
        return rehearse(toy(port, *options.split()), "--url", url, *flags, "--log-lines=5000")

    return stop_toy


def read_by_server(run):
    return [line for line in run.container["log"] if line.startswith("read ")]


def routed(run):
    """Return how many new requests were sent during the routing delay."""
    return run.json["traffic"]["planned"] - run.json["traffic"]["unsent"]


@pytest.mark.parametrize("connections", ["mixed", "fresh", "pooled"])
def test_a_sound_server_is_clean_and_reads_each_request_once(stop, connections):
    run = stop("", *AFTER_A_SLEEP, "--connections", connections)
    assert (run.verdict, run.json["loss_observed"]) == ("clean", True)
    assert run.requests["ok"] == len(read_by_server(run)) >= 1 + 4 + routed(run)
    assert run.requests["sent"] == run.requests["ok"] + run.requests["keepalive_race"]


@pytest.mark.parametrize("connections", ["mixed", "fresh", "pooled"])
def test_work_is_in_flight_at_the_signal_even_after_a_long_sleep(stop, connections):
    flags = ("--routing-delay=0", "--pre-stop-sleep=3", f"--connections={connections}")
    run = stop("--takes=1.5", *flags)
    assert run.requests["in_flight"]["ok"] > 0


def test_a_servers_own_delay_needs_no_sleep(stop):
    run = stop("--delay=1", *QUICKLY)
    assert run.verdict == "clean"
    assert run.json["recommendation"]["pre_stop_seconds"] == 0


def test_a_request_that_meets_a_closing_connection_is_a_warning_and_is_not_retried(stop):
    # A close counts as a race if it comes within a share of a request's time, so make that long.
    run = stop("--takes=2 --on-stop=race", *AFTER_A_SLEEP)
    assert (run.verdict, run.rules("warning")) == ("clean", {"keepalive-race"})
    assert run.requests["keepalive_race"] == 3, "one for each pooled connection, none reopened"
    assert run.requests["sent"] == len(read_by_server(run))


def test_a_pooled_request_that_the_server_was_working_on_is_lost_not_raced(stop):
    run = stop("--delay=2 --on-stop=exit", *QUICKLY)
    assert run.requests["in_flight"]["lost"] == 0
    assert run.errors == {"exit-with-work-in-flight"}


def test_errors_during_the_drain_are_losses(stop):
    run = stop("--on-stop=reject", *QUICKLY)
    assert run.errors == {"rejects-while-draining"}
    assert run.requests["outcomes"]["bad_status"] == run.requests["lost"]


def test_a_body_with_no_length_is_seen_to_be_cut(stop):
    run = stop("--unframed --takes=2 --on-stop=exit", "--routing-delay=0")
    assert run.requests["outcomes"]["body_cut"] == run.requests["lost"] == 4
    assert stop("--unframed", "--routing-delay=0").verdict == "clean"


def test_a_cold_first_request_does_not_leave_the_server_idle_at_the_stop(stop):
    # The requests must be shorter than lameduck's longest head start, 0.5 s. A stop request that
    # is held up for as long misses them, so there are three tries. With no second batch, all fail.
    run = best_of_three(
        lambda: stop("--first-takes=2 --takes=0.4 --on-stop=exit", "--routing-delay=0"),
        lambda run: run.requests["in_flight"]["lost"] >= 4,
    )
    run.assert_all_in_flight_were("lost")


def test_work_longer_than_the_grace_gets_a_grace_that_fits(stop):
    run = stop("--takes=4", "--routing-delay=0", "--grace=2")
    assert run.errors == {"drain-exceeds-grace"}
    run.assert_all_in_flight_were("lost")
    grace = run.json["recommendation"]["grace_seconds"]
    assert stop("--takes=4", "--routing-delay=0", "--grace", grace).json["findings"] == []


@pytest.mark.parametrize("options", ["--status=404", "--fail-every=3", "--fail-every=5 --takes=0"])
def test_a_server_that_fails_before_the_stop_is_inconclusive(stop, options):
    run = stop(f"{options} --on-stop=exit")
    assert (run.verdict, run.json["findings"], run.requests["lost"]) == ("inconclusive", [], 0)
    assert "before the stop" in run.json["reasons"][0]


def test_a_failure_during_the_sleep_is_not_blamed_on_the_stop(stop):
    run = stop("--fail-every=7", *QUICKLY, "--pre-stop-sleep=2")
    assert (run.verdict, run.requests["lost"]) == ("inconclusive", 0)
    assert run.requests["not_judged"] > 0


def test_a_server_that_never_answers_is_inconclusive(stop):
    run = stop("--takes=60", "--timeout=3.1")
    assert run.verdict == "inconclusive"
    assert "no answer" in run.json["reasons"][0]


@pytest.mark.parametrize("flags", [(), ("--ready-path=/ready",)])
def test_a_server_that_listens_before_it_is_ready_is_waited_for(stop, flags):
    run = stop("--unready-for=2", "--routing-delay=0", *flags)
    assert run.verdict == "clean"
    assert run.json["traffic"]["readiness_probes"] > 0


def test_method_headers_body_and_status_are_the_users(stop, tmp_path):
    (tmp_path / "order.json").write_text('{"item": 1}')
    flags = [
        "-X",
        "put",
        "-H",
        "Host: shop",
        "-H",
        "X-Tenant: a",
        "--body",
        f"@{tmp_path}/order.json",
    ]
    run = stop("--status=418", *flags, "--expect-status=200,4xx", "--routing-delay=0")
    assert run.verdict == "clean"
    for part in ("PUT /slow", "Host: shop", "X-Tenant: a", "application/json", '{"item": 1}'):
        assert all(part in line for line in read_by_server(run))


def test_head_has_no_body_to_cut(stop):
    assert stop("", "-X", "HEAD", "--routing-delay=0").verdict == "clean"


def test_concurrency_and_rate_are_the_users(stop):
    flags = ("--concurrency=9", "--rate=40", "--routing-delay=0.5", "--connections=fresh")
    run = stop("--takes=1.5 --delay=2", *flags)
    assert run.json["traffic"]["planned"] == 20
    # A batch that ends before the stop request is sent again.
    batches, others = divmod(run.requests["sent"] - routed(run), 9)
    assert (batches >= 1, others) == (True, 1), "whole batches, and the warm-up request"


def test_the_generator_says_when_it_falls_behind(stop):
    run = stop("--takes=0.3", "--rate=1000000", "--routing-delay=0.3")
    assert run.json["traffic"]["fell_behind"]
    assert any("fell behind" in each for each in run.json["untested"])


def test_credentials_reach_the_server_and_not_the_report(stop, port):
    url = f"http://me:hunter2@localhost:{port}/slow?token=swordfish"
    run = stop("", "-H", "X-Api-Key: opensesame", "--routing-delay=0", url=url)
    assert "Authorization: Basic ***" in read_by_server(run)[0]
    for secret in ("hunter2", "swordfish", "opensesame"):
        assert secret not in run.stdout + run.stderr


@pytest.fixture
def certificates(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("shop.example", "client"):
        pem = authority.issue_cert(name).private_key_and_cert_chain_pem
        pem.write_to_path(tmp_path / f"{name}.pem")
    return tmp_path


def test_tls_is_verified_unless_told_otherwise(stop, port, certificates):
    server, url = f"--tls={certificates}/shop.example.pem", f"https://127.0.0.1:{port}/slow"
    stop(server, url=url).assert_refused("not trusted", "--cacert")
    run = stop(f"{server} --takes=2 --on-stop=exit", "--insecure", "--routing-delay=0", url=url)
    run.assert_all_in_flight_were("lost")


def test_mutual_tls(stop, port, certificates):
    server = f"--tls={certificates}/shop.example.pem --client-ca={certificates}/ca.pem"
    flags = [f"--cacert={certificates}/ca.pem", "--tls-server-name=shop.example"]
    flags += [f"--cert={certificates}/client.pem", *AFTER_A_SLEEP]
    assert stop(server, *flags, url=f"https://127.0.0.1:{port}/slow").verdict == "clean"


def test_repeat_gives_the_worst_run_and_the_spread(port, url, tmp_path):
    # Only the second of three runs exits without draining.
    script = (
        f'echo >> {tmp_path}/runs; [ $(wc -l < {tmp_path}/runs) = 2 ] && set -- "$@" --on-stop=exit'
    )
    command = ["sh", "-c", f'{script}; exec "$@"', "sh", *toy(port, "--takes=1.5")]
    run = rehearse(command, "--url", url, "--routing-delay=0", "--connections=fresh", "--repeat=3")
    assert (run.verdict, run.requests["lost"]) == ("faulty", 4)
    assert run.json["repeat"]["verdicts"] == {"clean": 2, "inconclusive": 0, "faulty": 1}
    assert run.json["repeat"]["lost"] == {"least": 0, "median": 0, "most": 4}
