"""What `rehearse` prints, for stops whose times are fixed."""

import contextlib
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from lameduck.check.request import CheckRequest, FixMode
from lameduck.check.run import check
from lameduck.engines.container import ContainerSnapshot, Exit, Isolation, Process
from lameduck.model.actions import SleepAction
from lameduck.model.stop import ContainerLifecycle, PodLifecycle, stop_times
from lameduck.output.rehearsal.render import RehearsalPresentation
from lameduck.rehearse.diagnosis import diagnose
from lameduck.rehearse.observation import Observation, ObservedStop
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.proof import Proof
from lameduck.rehearse.result import RehearsalReport
from lameduck.rehearse.traffic.generator import TrafficLog
from lameduck.rehearse.traffic.pacing import Pace
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import Request, RequestOutcome
from lameduck.rehearse.traffic.target import parse_url

COMMAND = ("python", "server.py")
WARM_UP = Request(-3, -2, RequestOutcome.OK, 200)


def stop_of(requests, *, exit_at, sleep=0, latency=1.0, code=0):
    """Diagnose a server that exits with this code, given the requests that it was sent."""
    container = ContainerLifecycle("server", COMMAND, SleepAction(sleep) if sleep else None)
    plan = RehearsalPlan(
        PodLifecycle((container,), 30), TrafficPlan(parse_url("http://127.0.0.1:8000/slow"))
    )
    processes = (Process(1, 0, COMMAND, frozenset({"SIGTERM"})),)
    listening = ContainerSnapshot(-4, processes, frozenset({("127.0.0.1", 8000)}), frozenset())
    due = stop_times(30, hook_takes=sleep)
    killed_at = exit_at if code == 137 else None
    ended = Exit(exit_at, code, None, frozenset())
    stop = ObservedStop(due, None, False, due.signal_at, killed_at, ended)
    traffic = TrafficLog([WARM_UP, *requests], 0, latency, 4, Pace())
    log = ["listening on port 8000", "got SIGTERM"]
    return diagnose(
        Observation(plan, Isolation.PID_NAMESPACE, "", -5, [listening], stop, traffic, log)
    )


def clean(exit_at=2.85, code=0):
    answered = [Request(at, at + 1, RequestOutcome.OK, 200) for at in (-0.5, -0.2, 0.4, 0.9, 1.8)]
    return stop_of(answered, sleep=2, exit_at=exit_at, code=code)


def faulty():
    dropped = [Request(at, 0.01, RequestOutcome.NO_ANSWER) for at in (-0.5, -0.2)]
    refused = [Request(at, at, RequestOutcome.REFUSED) for at in (0.4, 0.9)]
    return stop_of([*dropped, *refused], exit_at=0.01)


def inconclusive():
    failing = [Request(at, at + 0.1, RequestOutcome.BAD_STATUS, 503) for at in (-1.5, -0.5, 0.4)]
    return stop_of(failing, exit_at=1.2)


@pytest.mark.parametrize("form", ["text", "json", "junit", "markdown"])
@pytest.mark.parametrize("stop", [clean, faulty, inconclusive])
def test_report(stop, form, shown, snapshot):
    report = RehearsalReport((stop(),))
    assert report.verdict == stop.__name__
    RehearsalPresentation(form, None).report(report)
    assert re.sub(r'"at": "20\d\d-[-:T\d]+Z"', '"at": "NOW"', shown()) == snapshot


def test_a_server_that_was_already_failing_is_not_said_to_keep_serving(shown):
    RehearsalPresentation("text", 0).report(RehearsalReport((inconclusive(),)))
    text = shown()
    assert "INCONCLUSIVE" in text
    assert "keeps serving" not in text


@pytest.mark.parametrize(
    ("result", "begins"),
    [
        (clean, "CLEAN: no request was lost, of 6 sent. It exited with code 0"),
        (faulty, "FAULTY: 4 of 5 requests lost"),
        (lambda: clean(code=1), "FAULTY: exited with code 1 after 2.85s. No request was lost"),
        (lambda: clean(30, 137), "FAULTY: killed when its 30s grace period ran out. No request"),
        (inconclusive, "INCONCLUSIVE: 2 requests"),
    ],
)
def test_the_first_line_gives_the_verdict_and_its_reason(result, begins, capsys):
    RehearsalPresentation("text", 0).report(RehearsalReport((result(),)))
    assert capsys.readouterr().out.startswith(begins)


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_stop_with_no_work_does_not_approve_the_grace_period(form, capsys):
    seen = clean().observation
    no_port = [ContainerSnapshot(-4, seen.snapshots[0].processes, frozenset(), frozenset())]
    plan = replace(seen.plan, traffic=None)
    idle = diagnose(replace(seen, plan=plan, snapshots=no_port, traffic=None))
    RehearsalPresentation(form, 0).report(RehearsalReport((idle,)))
    text = " ".join(capsys.readouterr().out.replace("\\", "").split())
    assert idle.verdict == "clean"
    assert "will do" not in text
    assert "with no port, give --submit to start a job, and --verify" in text


def test_a_stop_that_could_not_be_judged_gets_no_sleep(capsys):
    report = RehearsalReport((inconclusive(),))
    RehearsalPresentation("json", 0).report(report)
    data = json.loads(capsys.readouterr().out)
    assert data["recommendation"]["pre_stop_seconds"] is None
    assert data["summary"] == data["reasons"][0]
    RehearsalPresentation("text", 0).report(report)
    assert "sleep" not in capsys.readouterr().out


@pytest.mark.parametrize("before_is_shown", [False, True])
def test_terms_are_explained_once_and_findings_point_to_their_rules(before_is_shown, capsys):
    proof = Proof(RehearsalReport((faulty(),)), RehearsalReport((clean(),)))
    if before_is_shown:
        RehearsalPresentation("text", 0).report(proof.before)
    RehearsalPresentation("text", 0).proof(proof, before_is_shown=before_is_shown)
    text = capsys.readouterr().out
    for term in ("grace period", "routing delay", "in flight", "preStop", "PID 1"):
        assert text.count(f"({term}: ") == 1
    assert "rule: `lameduck rules exit-with-work-in-flight`" in text


def test_the_worst_of_several_runs(shown, snapshot):
    RehearsalPresentation("text", 0).report(RehearsalReport((clean(), faulty(), clean())))
    assert shown() == snapshot


@pytest.mark.parametrize("form", ["text", "html"])
def test_proof(form, shown, snapshot):
    with contextlib.chdir(Path(__file__).parents[2] / "examples/shop"):
        edited = check(CheckRequest([Path("web.yaml")], mode=FixMode.DIFF, unsafe_fixes=True))
    proof = Proof(
        RehearsalReport((faulty(),)),
        RehearsalReport((clean(),)),
        edited.changes,
        outcome="With this change it is clean. --fix writes it.",
    )
    RehearsalPresentation(form, 0).proof(proof)
    assert shown() == snapshot
