"""Which container is blamed for the errors of a made-up rollout in a cluster."""

from datetime import UTC, datetime

import pytest

from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin
from lameduck.record.termination import Cause, ContainerExit, Termination
from lameduck.rehearse.cluster.diagnosis import LiveStop, diagnose_live
from lameduck.rehearse.cluster.disruption import Disruption, StopTrigger
from lameduck.rehearse.cluster.merge import merge_stops
from lameduck.rehearse.cluster.reach import Reach
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.traffic.generator import TrafficLog
from lameduck.rehearse.traffic.pacing import Pace
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import Request, RequestOutcome
from lameduck.rehearse.traffic.target import parse_url
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.selection import SelectedWorkload
from tests.support.cluster import workload
from tests.support.pods import pod_of

APP_EXITS_AT = 6


def blamed(*, errors_from, backend_exits_at, backend_hook=None, second_stop_at=20):
    """Return the rules broken by two pods that each answer 500 from some time until they exit.

    The times count from each pod's own stop, except that of the second pod's stop.
    """
    hook = {"lifecycle": {"preStop": backend_hook}} if backend_hook else {}
    pod = pod_of({"name": "app", "image": "shop/web"}, {"name": "db", "image": "shop/db", **hook})
    manifests = load_objects("test", Origin.FILE, [workload(pod, 2)])
    web = SelectedWorkload(manifests, 0, ClusterFacts()).workload
    stops = [0.0, second_stop_at]
    requests = [
        Request(at, at + 0.002, outcome=RequestOutcome.BAD_STATUS, status=500)
        if any(errors_from < at - stop < APP_EXITS_AT for stop in stops)
        else Request(at, at + 0.002, outcome=RequestOutcome.OK, status=200)
        for at in (number / 20 for number in range(-20, 700))
    ]
    records = tuple(
        Termination(
            at=datetime.now(UTC),
            **dict.fromkeys(("namespace", "pod", "uid", "workload", "node"), name),
            cause=Cause.ROLLOUT,
            verdict_name="clean",
            grace_seconds=30,
            containers=(
                ContainerExit("app", 0, stop_seconds=APP_EXITS_AT),
                ContainerExit("db", 0, stop_seconds=backend_exits_at),
            ),
        )
        for name in "ab"
    )
    traffic = TrafficPlan(parse_url("http://shop.test/"))
    plan = RehearsalPlan(web.lifecycle(), traffic, workload=web.manifest.ref)
    disruption = Disruption(StopTrigger.ROLLOUT, "", records)
    log = TrafficLog(requests, 0, 0.002, 20, Pace())
    seen = merge_stops(plan, web, disruption, stops, log, None)
    reach = Reach(frozenset("ab"), "Service/web")
    (result,) = diagnose_live([LiveStop(seen, web, reach, 3, 10.0)])
    return {each.rule for each in result.findings}


def sleep(seconds):
    return {"sleep": {"seconds": seconds}}


WAITS_FOR_A_FILE = {"exec": {"command": ["sh", "-c", "until [ -e /done ]; do sleep 1; done"]}}


@pytest.mark.parametrize("second_stop_at", [1, 2.5, 4, 20])
@pytest.mark.parametrize(
    "backend",
    [
        {"errors_from": 0, "backend_exits_at": 0},
        {"errors_from": 0, "backend_exits_at": 0.9},
        {"errors_from": 0, "backend_exits_at": 4},
        {"errors_from": 3, "backend_exits_at": 3.9, "backend_hook": sleep(3)},
        {"errors_from": 3, "backend_exits_at": 3.9, "backend_hook": WAITS_FOR_A_FILE},
    ],
    ids=["at once", "timestamp is late", "port closes first", "after a sleep", "after a hook"],
)
def test_the_sidecar_alone_is_blamed_however_the_pods_stops_overlap(backend, second_stop_at):
    assert blamed(**backend, second_stop_at=second_stop_at) == {"sidecar-exits-first"}


@pytest.mark.parametrize("hook", [sleep(3), WAITS_FOR_A_FILE])
def test_errors_while_the_sidecar_is_still_in_its_hook_are_blamed_on_the_app(hook):
    assert "rejects-while-draining" in blamed(errors_from=0, backend_exits_at=3, backend_hook=hook)


def test_a_sidecar_that_outlives_the_app_is_not_blamed():
    assert blamed(errors_from=0, backend_exits_at=8) == {"rejects-while-draining"}
