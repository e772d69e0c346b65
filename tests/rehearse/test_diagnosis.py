"""Properties that the diagnosis of any observation must have."""

import io
import json
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lameduck.engines.container import ContainerSnapshot, Exit, HookExit, Isolation, Process
from lameduck.model.actions import ExecAction, SleepAction
from lameduck.model.findings import Severity, Verdict
from lameduck.model.signals import signal_behind
from lameduck.model.stop import ContainerLifecycle, PodLifecycle, stop_times
from lameduck.output.rehearsal.data import report_as_json, report_as_junit
from lameduck.output.rehearsal.text import print_report
from lameduck.output.terminal import Page
from lameduck.rehearse.diagnosis import diagnose
from lameduck.rehearse.observation import Observation, ObservedStop
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.result import RehearsalReport
from lameduck.rehearse.traffic.generator import TrafficLog
from lameduck.rehearse.traffic.pacing import Pace
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import Request, RequestOutcome
from lameduck.rehearse.traffic.target import parse_url

COMMANDS = [
    "app",
    "nginx",
    "gunicorn",
    "node",
    "npm",
    "tini",
    "sleep",
    "sh",
    "sh -c kill",
    "\x1b[2J",
]
moments = st.integers(-10, 60).map(lambda tenths: tenths / 10)


@st.composite
def snapshots(draw, at):
    catches = st.sampled_from([None, frozenset(), frozenset({"SIGTERM"})])
    commands = draw(st.lists(st.sampled_from(COMMANDS), min_size=1, max_size=4))
    processes = tuple(
        Process(pid, draw(st.integers(0, 4)), tuple(command.split()), draw(catches))
        for pid, command in enumerate(commands, start=1)
    )
    return ContainerSnapshot(
        at, processes, draw(st.frozensets(st.just(("127.0.0.1", 80)))), frozenset()
    )


@st.composite
def requests(draw):
    sent_at, outcome = (
        draw(moments),
        draw(st.sampled_from([*RequestOutcome, *[RequestOutcome.OK] * 4])),
    )
    status = {
        RequestOutcome.OK: 200,
        RequestOutcome.BODY_CUT: 200,
        RequestOutcome.BAD_STATUS: 503,
    }.get(outcome)
    flags = {name: draw(st.booleans()) for name in ("reused", "unread", "gave_up", "kept_alive")}
    return Request(sent_at, sent_at + abs(draw(moments)), outcome, status, **flags)


@st.composite
def observations(draw):
    hook = draw(st.sampled_from([None, SleepAction(1), ExecAction(("sh", "-c", "kill -0 1"))]))
    due = stop_times(4, hook_takes=1 if hook else 0)
    killed = draw(st.booleans())
    code = 137 if killed else draw(st.sampled_from([0, 1, 137, 143]))
    exit_at = due.kill_at if killed else due.signal_at + draw(st.sampled_from([0.01, 1, 2.9]))
    killed_with_it = draw(st.none() | st.frozensets(st.integers(2, 4)))
    stop = ObservedStop(
        due,
        HookExit(1, draw(st.sampled_from([0, 1, 137]))) if isinstance(hook, ExecAction) else None,
        hook_overran=False,
        signalled_at=due.signal_at if killed or draw(st.integers(0, 5)) else None,
        killed_at=due.kill_at if killed else None,
        exit=Exit(exit_at, code, signal_behind(code), killed_with_it),
    )
    traffic = log = None
    if draw(st.integers(0, 3)):
        traffic = TrafficPlan(parse_url("http://127.0.0.1/"))
        sent = [Request(-4, -2, RequestOutcome.OK, 200), *draw(st.lists(requests(), max_size=6))]
        log = TrafficLog(sent, 0, draw(st.sampled_from([0.001, 2])), 2, Pace())
    plan = RehearsalPlan(PodLifecycle((ContainerLifecycle("app", ("app",), hook),), 4), traffic)
    seen = [draw(snapshots(at)) for at in (-1, 0.5, 1.1)[: draw(st.integers(1, 3))]]
    isolation = draw(st.sampled_from(Isolation))
    return Observation(plan, isolation, "refused", -5, seen, stop, log, [draw(st.text())])


@pytest.mark.slow
@settings(max_examples=500)
@given(observations())
def test_loss_sigkill_a_failed_hook_and_an_error_exit_are_always_faulty(observation):
    result, stop = diagnose(observation), observation.stop
    hook_failed = stop.hook is not None and stop.hook.code != 0
    if any("still starting" in doubt for doubt in result.doubts):
        assert result.verdict is not Verdict.CLEAN
    elif (
        result.judged_requests.lost or stop.killed or hook_failed or stop.exit.code not in (0, 143)
    ):
        assert result.verdict is Verdict.FAULTY
    else:
        # With none of those, only a main program that died with PID 1 is a certain fault.
        errors = {each.rule for each in result.findings if each.severity is Severity.ERROR}
        assert errors <= {"signal-swallowed", "children-killed"}
    rules = [finding.rule for finding in result.findings]
    assert len(rules) == len(set(rules))
    assert all(finding.cure for finding in result.findings)


@pytest.mark.costly
@given(observations())
def test_every_format_takes_any_observation(observation):
    report, stream = RehearsalReport((diagnose(observation),) * 2), io.StringIO()
    print_report(Page(stream), report, 10)
    assert all(len(line) <= 80 and line.isprintable() for line in stream.getvalue().split("\n"))

    counts = json.loads(json.dumps(report_as_json(report, 10), allow_nan=False))["requests"]
    judgements = [counts[judgement] for judgement in ("ok", "lost", "keepalive_race", "not_judged")]
    assert counts["sent"] == sum(judgements) == sum(counts["outcomes"].values())

    suite = ElementTree.fromstring(report_as_junit(report, 10))
    passed = suite.get("failures") == suite.get("errors") == "0"
    assert passed is (report.verdict is Verdict.CLEAN)
