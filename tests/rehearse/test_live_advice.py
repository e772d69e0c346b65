"""The verdict and the advised sleep for made-up stops in a cluster."""

import io
import json
import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from msgspec import structs

from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin
from lameduck.model import remedies
from lameduck.model.findings import Finding
from lameduck.model.rules.deadlines import KILLED_AT_DEADLINE, NEAR_MISS
from lameduck.output.rehearsal.text import print_proof, print_report
from lameduck.output.terminal import Page
from lameduck.record.termination import Cause, ContainerExit, Termination
from lameduck.rehearse.cluster.diagnosis import LiveStop, diagnose_live
from lameduck.rehearse.cluster.disruption import Disruption, StopTrigger
from lameduck.rehearse.cluster.merge import merge_stops
from lameduck.rehearse.cluster.reach import Reach
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.proof import Proof, hidden_findings
from lameduck.rehearse.result import RehearsalReport
from lameduck.rehearse.traffic.generator import TrafficLog
from lameduck.rehearse.traffic.pacing import Pace
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import Request, RequestOutcome
from lameduck.rehearse.traffic.target import parse_url
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.selection import SelectedWorkload
from tests.support.cli import in_process
from tests.support.cluster import workload
from tests.support.pods import pod_of
from tests.support.routes import service

BY_ITS_SERVICE = Reach(frozenset("ab"), "Service/web")
UNKNOWN = Reach(why_not="no route matches")


def objects(sleep=0, annotations=()):
    hook = {"lifecycle": {"preStop": {"sleep": {"seconds": sleep}}}} if sleep else {}
    web = service("web")
    web["metadata"]["annotations"] = dict(annotations)
    return [workload(pod_of({"name": "app", "image": "shop/web", **hook}), 2), web]


def stop(fails=(0, 0), *, sleep=0, reach=BY_ITS_SERVICE, status=200, annotations=(), **failure):
    """Return an eviction of the pod `a`, in which the requests sent between two times fail."""
    manifests = load_objects("test", Origin.FILE, objects(sleep, annotations))
    web = SelectedWorkload(manifests, 0, ClusterFacts()).workload
    failure = {"outcome": RequestOutcome.BAD_STATUS, "status": 502} | failure
    answer = {"outcome": RequestOutcome.OK, "status": status}
    requests = [
        replace(Request(at, at + 0.002), **(failure if fails[0] < at <= fails[1] else answer))
        for at in (number / 20 for number in range(-20, 400))
    ]
    record = Termination(
        at=datetime.now(UTC),
        **dict.fromkeys(("namespace", "pod", "uid", "workload", "node"), "a"),
        cause=Cause.EVICTION,
        verdict_name="clean",
        grace_seconds=30,
        containers=(ContainerExit("app", 0, stop_seconds=sleep),),
    )
    traffic = TrafficPlan(parse_url("http://shop.test/"))
    plan = RehearsalPlan(web.lifecycle(), traffic, workload=web.manifest.ref)
    disruption = Disruption(StopTrigger.EVICT, "", (record,))
    log = TrafficLog(requests, 0, 0.002, 20, Pace())
    return LiveStop(merge_stops(plan, web, disruption, [0.0], log, None), web, reach, 3, 10.0)


def report(*stops):
    return RehearsalReport(tuple(diagnose_live(stops)))


@pytest.mark.parametrize(
    ("unshown", "words"),
    [
        ({"reach": UNKNOWN}, "no route matches"),
        ({"reach": UNKNOWN, "fails": (0, 0.05)}, "1 request (status 502) failed"),
        ({"reach": UNKNOWN, "fails": (8, 9)}, "20 requests (status 502) failed"),
        ({"reach": UNKNOWN, "fails": (0, 1), "sleep": 5}, "another reason"),
        ({"reach": Reach(frozenset("b"), "Service/web")}, "not behind Service/web"),
        ({"reach": replace(BY_ITS_SERVICE, pinned_by="affinity")}, "--trigger rollout"),
        ({"reach": replace(BY_ITS_SERVICE, is_proxied=True), "status": 308}, "status 308"),
    ],
)
def test_traffic_that_may_have_gone_elsewhere_proves_and_recommends_nothing(unshown, words):
    found = report(stop(**unshown))
    assert (found.verdict, found.recommendation, found.worst.findings) == ("inconclusive", None, ())
    assert words in found.worst.doubts[0]


def test_a_killed_pod_is_not_sent_to_the_command_that_has_just_run():
    live, rule = stop(), KILLED_AT_DEADLINE
    disruption = live.observation.disruption
    killed = Finding(
        rule.id, rule.severity, "It was killed.", rule.cure, live.workload.manifest.ref
    )
    record = structs.replace(disruption.records[0], findings=(killed,))
    seen = replace(live.observation, disruption=replace(disruption, records=(record,)))
    (finding,) = report(replace(live, observation=seen)).worst.findings
    assert "lameduck rehearse" not in finding.cure
    assert "terminationGracePeriodSeconds" in finding.cure


def test_failures_at_a_stop_show_the_reach_for_every_run():
    found = report(stop(reach=UNKNOWN), stop((0, 1), reach=UNKNOWN))
    assert [run.verdict for run in found.runs] == ["clean", "faulty"]


@pytest.mark.parametrize(("sleep", "advised"), [(0, 5), (2, 5), (5, 5), (9, 9)])
def test_a_stop_that_loses_nothing_is_no_reason_for_less_than_check_advises(sleep, advised):
    found = report(stop(sleep=sleep))
    assert (found.verdict, found.recommendation.pre_stop_seconds) == ("clean", advised)
    assert found.recommendation.min_grace_seconds > advised
    assert "--trigger rollout" in found.worst.untested[-1]


@pytest.mark.parametrize(
    ("case", "advised"),
    [
        ({"fails": (0, 0.4)}, 5),
        ({"fails": (0, 2.9)}, 8),
        ({"fails": (3, 3.8), "sleep": 3}, 10),
        ({"fails": (0, 1), "annotations": {"alb.ingress.kubernetes.io/target-type": "ip"}}, 20),
    ],
)
def test_check_gives_the_same_sleep_with_the_printed_setting(case, advised, tmp_path):
    found = report(stop(**case))
    cure = found.worst.findings[0].cure
    assert found.recommendation.pre_stop_seconds == advised
    assert f"advises the same {advised}s" in cure
    total, *parts = re.search(r"sleep is (\d+)s: (\d+)s for routing, and (\d+)s", cure).groups()
    assert int(total) == sum(map(int, parts)) == advised
    (tmp_path / ".lameduck.toml").write_text(re.search("routing-delay = .*", cure)[0])
    manifests = objects(case.get("sleep", 0), case.get("annotations", ()))
    (tmp_path / "web.yaml").write_text("\n---\n".join(map(json.dumps, manifests)))
    assert f"sleep: {{seconds: {advised}}}" in in_process("check", ".", cwd=tmp_path).said


def with_traffic(live, **changes):
    traffic = replace(live.observation.traffic, **changes)
    return replace(live, observation=replace(live.observation, traffic=traffic))


def test_quick_routing_in_a_quiet_cluster_leaves_time_for_a_busy_proxy_and_a_slow_request():
    found = report(with_traffic(stop((-1, 0.07), sleep=5, ended_at=5.02), latency=8))
    assert found.worst.observation.disruption.routing.setting == 4
    assert found.recommendation.pre_stop_seconds == 13
    assert 'routing-delay = "4s"' in found.worst.findings[0].cure


@pytest.mark.parametrize("failure", [{}, {"sleep": 5, "ended_at": 5.02}], ids=["refused", "cut"])
def test_sparse_requests_can_miss_the_pod_and_so_give_a_longer_delay(failure):
    # At 2 requests a second over 3 pods, one pod can get none for 5.7 s.
    found = report(with_traffic(stop((0, 0.5), **failure), rate=2))
    assert found.worst.observation.disruption.routing.setting == 13
    assert found.recommendation.pre_stop_seconds == 14


def test_a_quick_measurement_does_not_undercut_an_annotated_delay():
    found = report(stop((0, 0.4), annotations={"lameduck/routing-delay": "9s"}))
    assert found.recommendation.pre_stop_seconds == 10


def test_every_run_is_advised_for_the_slowest_routing_of_any():
    found = report(stop(sleep=3), stop((3, 3.5), sleep=3), stop((3.7, 3.8), sleep=3))
    assert [run.recommendation.pre_stop_seconds for run in found.runs] == [10, 10, 10]
    assert "sleep: {seconds: 10}" in found.worst.findings[0].cure


@pytest.mark.parametrize(
    ("failure", "advised"),
    [({"fails": (6, 7), "reused": True}, 7), ({"fails": (0, 0.2), "ended_at": 6.1}, None)],
)
def test_a_sleep_that_failed_in_one_run_is_not_endorsed_by_another(failure, advised):
    found = report(stop(sleep=6), stop(sleep=6, **failure))
    assert [run.verdict for run in found.runs] == ["clean", "faulty"]
    assert found.recommendation.pre_stop_seconds == advised


def printed(print_it, *what):
    out = io.StringIO()
    print_it(Page(out), *what, 0)
    return " ".join(out.getvalue().split())


@pytest.mark.parametrize("recorded", [5, 155])
def test_a_cure_from_a_record_and_the_recommendation_give_one_grace_period(recorded):
    live, rule = stop(sleep=26), NEAR_MISS
    disruption = live.observation.disruption
    cure = remedies.grace_period(remedies.MORE_GRACE, recorded)
    slow = Finding(rule.id, rule.severity, "It was slow.", cure, live.workload.manifest.ref)
    record = structs.replace(disruption.records[0], findings=(slow,))
    seen = replace(live.observation, disruption=replace(disruption, records=(record,)))
    text = printed(print_report, report(replace(live, observation=seen)))
    (in_cure, recommended) = re.findall(r"(?:PeriodSeconds:|period: at least) (\d+)", text)
    assert int(in_cure) == int(recommended) >= max(recorded, 33)


def test_advice_from_another_run_than_the_one_shown_says_so():
    (run,) = report(stop((0, 1))).runs
    slower = replace(
        run, findings=(), recommendation=replace(run.recommendation, pre_stop_seconds=9)
    )
    assert "another run" not in printed(print_report, RehearsalReport((run, run)))
    assert "sleep: 9s, since another run" in printed(print_report, RehearsalReport((run, slower)))


def test_a_fault_that_the_new_sleep_hides_is_not_shown_as_a_loss_of_the_clean_run():
    before = report(stop((1, 2), sleep=5, ended_at=5.02))
    proof = Proof(before, report(stop(sleep=13)), hidden=hidden_findings(before))
    left = printed(print_proof, proof).partition("== Still to fix ==")[2]
    assert "warning[exit-with-work-in-flight] The preStop sleep only hides this fault." in left
    assert "Before the change: app abandoned 20 requests" in left
    assert "of the container `app`" in left
    assert "routing-delay" not in left
