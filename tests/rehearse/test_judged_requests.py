"""What held requests and changed answers show, decided on made-up observations."""

import asyncio
import socket
import time
from dataclasses import replace

import pytest

from lameduck.engines.container import ContainerSnapshot, Exit, Isolation, Process, Route
from lameduck.model.stop import ContainerLifecycle, PodLifecycle, stop_times
from lameduck.rehearse.diagnosis import diagnose
from lameduck.rehearse.observation import Observation, ObservedStop
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.traffic.generator import TrafficLog
from lameduck.rehearse.traffic.holding import HeldRound, RequestHolder
from lameduck.rehearse.traffic.pacing import Pace
from lameduck.rehearse.traffic.plan import Login, TrafficPlan
from lameduck.rehearse.traffic.request import Request, RequestOutcome, Withheld
from lameduck.rehearse.traffic.target import parse_statuses, parse_url

PLAN = TrafficPlan(parse_url("http://127.0.0.1/"))
BODY, HEADERS, ANSWER = Withheld.BODY, Withheld.HEADERS, Withheld.ANSWER


def ok(sent_at, ended_at, size=100, status=200, **more):
    return Request(sent_at, ended_at, RequestOutcome.OK, status, size=size, **more)


def judged(requests, latency, *, held=None, exit_at=2.0, program="app", plan=PLAN, lag=0.0):
    """Diagnose a stop whose signal comes at 0, and which ends with exit code 0."""
    stop = ObservedStop(stop_times(30), None, False, 0.0, None, Exit(exit_at, 0, None, frozenset()))
    process = Process(1, 0, (program,), frozenset({"SIGTERM"}))
    seen = [ContainerSnapshot(-1, (process,), frozenset(), frozenset())]
    pod = PodLifecycle((ContainerLifecycle("app", (program,), None),), 30)
    log = TrafficLog(requests, 0, latency, 2, Pace(worst_lag=lag), held)
    return diagnose(
        Observation(RehearsalPlan(pod, plan), Isolation.CONTAINER, "", -9, seen, stop, log)
    )


def finished(part):
    return ok(-0.1, 1.01, withheld=part)


def closed(part, **more):
    return Request(-0.1, 0.01, withheld=part, **more)


@pytest.mark.parametrize(
    ("requests", "exit_at", "program", "verdict"),
    [
        ([finished(BODY), closed(HEADERS)], 1.1, "app", "clean"),
        ([finished(HEADERS)], 1.1, "app", "clean"),
        ([finished(ANSWER), closed(HEADERS)], 1.1, "node", "clean"),
        ([closed(BODY), closed(HEADERS)], 0.01, "app", "faulty"),
        ([closed(HEADERS)], 0.01, "node", "faulty"),
        ([closed(HEADERS, outcome=RequestOutcome.BAD_STATUS, status=500)], 0.1, "app", "faulty"),
        ([closed(ANSWER, outcome=RequestOutcome.BODY_CUT)], 0.01, "app", "faulty"),
        ([closed(HEADERS)], 0.01, "app", "inconclusive"),
        ([closed(HEADERS)], 1.1, "node", "inconclusive"),
        ([closed(HEADERS)], 1.1, "nginx", "faulty"),
        ([closed(ANSWER, outcome=RequestOutcome.BODY_CUT)], 0.01, "bun", "inconclusive"),
        (
            [closed(HEADERS, outcome=RequestOutcome.BAD_STATUS, status=503)],
            1.1,
            "app",
            "inconclusive",
        ),
        ([closed(BODY, unread=True)], 0.01, "app", "inconclusive"),
        ([finished(ANSWER)], 0.01, "app", "inconclusive"),
    ],
)
def test_what_held_requests_show(requests, exit_at, program, verdict):
    held = HeldRound(requests, released_at=1.0, was_stopping=True)
    result = judged([ok(-1, -0.999)], 0.001, held=held, exit_at=exit_at, program=program)
    assert result.verdict == verdict


def test_an_answer_from_a_server_that_still_serves_shows_nothing():
    held = HeldRound([finished(BODY)], released_at=1.0)
    assert judged([ok(-1, -0.999)], 0.001, held=held).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("dense", "verdict"),
    [
        (Request(-0.008, 0.001), "faulty"),
        (Request(-0.008, 0.001, RequestOutcome.RESET, unread=True), "inconclusive"),
        (ok(-0.001, 0.02), "clean"),
    ],
)
def test_dense_traffic_decides_where_held_requests_do_not(dense, verdict):
    held = HeldRound([closed(HEADERS)], [dense], released_at=1.0, was_stopping=True)
    assert judged([ok(-1, -0.99)], 0.01, held=held, exit_at=0.1).verdict == verdict


@pytest.mark.parametrize(
    ("requests", "dense", "verdict"),
    [
        ([finished(BODY)], [], "inconclusive"),
        ([closed(HEADERS)], [ok(-0.001, 0.02)], "inconclusive"),
        ([closed(BODY)], [], "faulty"),
    ],
)
def test_a_server_that_may_have_stalled_can_be_faulty_but_not_clean(requests, dense, verdict):
    held = HeldRound(requests, dense, released_at=1.0, was_stopping=True, may_have_stalled=True)
    result = judged([ok(-1, -0.99)], 0.01, held=held, exit_at=1.1)
    assert result.verdict == verdict
    assert ("too busy" in " ".join(result.doubts)) is (verdict == "inconclusive")


@pytest.mark.parametrize(
    ("quickest", "lag", "verdict"),
    [(0.004, 0.1, "inconclusive"), (0.004, 0.002, "clean"), (0.05, 0.1, "clean")],
)
def test_an_instant_endpoint_that_an_overloaded_machine_slows_is_not_clean(quickest, lag, verdict):
    earlier = ok(-1, -1 + quickest)
    assert judged([earlier, ok(-0.05, 0.05)], 0.1, lag=lag).verdict == verdict
    held = HeldRound([closed(HEADERS)], [ok(-0.001, 0.02)], released_at=1.0, was_stopping=True)
    assert judged([earlier], 0.01, held=held, exit_at=0.1, lag=lag).verdict == verdict


def test_a_held_request_shows_a_drain_although_others_were_sent_late():
    held = HeldRound([finished(BODY)], released_at=1.0, was_stopping=True)
    assert judged([ok(-1, -0.999)], 0.001, held=held, lag=0.1).verdict == "clean"


@pytest.mark.costly
def test_a_silent_server_may_have_stalled_if_lameduck_did():
    async def hold(port):
        holder = RequestHolder(PLAN, Route("127.0.0.1", port), asyncio.Future())
        await holder.begin(0)
        stall = asyncio.get_running_loop().call_later(0.02, time.sleep, 0.6)
        async with asyncio.timeout(60):
            while not holder.last_round.released_at:
                await asyncio.sleep(0.01)
        stall.cancel()
        await holder.aclose()
        return holder.last_round

    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert asyncio.run(hold(silent.getsockname()[1])).may_have_stalled


def test_a_guessed_url_is_judged_as_a_given_one():
    guessed = replace(PLAN, is_guessed=True)
    assert judged([ok(-1, -0.999)], 0.001, plan=guessed).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("answer", "ending"),
    [({"size": 0}, "empty body"), ({"size": 40}, "short body"), ({"status": 302}, "status 302")],
)
def test_a_handler_that_gives_up_politely_loses_its_requests(answer, ending):
    result = judged([ok(-3, -1), *(ok(-0.5, 0.01, **answer) for _ in range(4))], 2)
    assert result.verdict == "faulty"
    assert [each.ending for each in result.judged_requests.lost] == [ending] * 4


@pytest.mark.parametrize(
    "requests",
    [
        [ok(-3, -1), *(ok(-0.5, 1.5, size=10) for _ in range(4))],
        [ok(-3, -1), *(ok(-0.5, 0.5, size=95) for _ in range(4))],
        [ok(-5, -3, size=140), ok(-3, -1), *(ok(-0.5, 0.5, size=60) for _ in range(4))],
        [ok(-3, -1), ok(-0.5, 0.5, size=0), ok(-0.5, 0.6), ok(-0.5, 1.5)],
        [ok(-3, -1), ok(-0.5, 0.2, size=2), ok(-0.5, 0.2, size=2), ok(-0.5, 1.5)],
    ],
)
def test_answers_that_vary_anyway_are_not_lost(requests):
    assert judged(requests, 2).verdict == "clean"


def test_a_request_that_was_nearly_done_when_the_handler_gave_up_is_not_a_usual_one():
    given_up = [ok(sent_at, 0.01, size=0) for sent_at in (-1.9, -1.2, -0.6)]
    result = judged([ok(-5, -3), *given_up], 2)
    assert len(result.judged_requests.lost) == 3
    assert "usual answers have at least 100 bytes" in result.findings[0].evidence[0]


def test_only_redirects_after_a_login_are_not_clean():
    plan = replace(PLAN, login=Login("/login", b""))
    result = judged([ok(-3, -1, status=302), ok(-0.5, 1.5, status=302)], 2, plan=plan)
    assert result.verdict == "inconclusive"
    assert "the login may have failed" in result.doubts[0]


def test_only_errors_from_a_load_tool_are_not_clean():
    missed = ok(-1, -0.9, status=404, from_load_tool=True)
    result = judged([ok(-3, -1), missed, ok(-0.5, 1.5)], 2)
    assert result.verdict == "inconclusive"
    assert "Every answer to --load had status 404" in result.doubts[0]


def test_a_status_that_the_user_expects_is_not_a_change():
    plan = replace(PLAN, expect=parse_statuses("200,302"))
    requests = [ok(-3, -1), *(ok(-0.5, 0.5, status=302) for _ in range(4))]
    assert judged(requests, 2, plan=plan).verdict == "clean"


def test_a_request_sent_after_the_signal_was_not_abandoned_in_flight():
    result = judged([ok(-3, -1), ok(-0.5, 1.5), Request(0.2, 1.5)], 2)
    assert [each.rule for each in result.findings] == ["accepted-never-answered"]
