"""The verdict and the advice for made-up stops on this machine."""

import json
import re
from dataclasses import replace

import pytest
import yaml

from lameduck.engines.container import ContainerSnapshot, Exit, HookExit, Isolation, Process
from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin
from lameduck.model.actions import ExecAction
from lameduck.model.stop import ContainerLifecycle, PodLifecycle, stop_times
from lameduck.rehearse.diagnosis import diagnose
from lameduck.rehearse.manifest.fixes import with_fixes
from lameduck.rehearse.manifest.planning import plan_for_manifest
from lameduck.rehearse.observation import Observation, ObservedStop
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.result import RehearsalReport
from lameduck.rehearse.traffic.generator import TrafficLog
from lameduck.rehearse.traffic.pacing import Pace
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import Request, RequestOutcome
from lameduck.rehearse.traffic.target import parse_url
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.sandbox_data import Overrides
from lameduck.workload.selection import SelectedWorkload
from tests.support.cli import in_process
from tests.support.cluster import workload
from tests.support.pods import pod_of
from tests.support.routes import service

EXITS = ObservedStop(stop_times(30), None, False, 0.0, None, Exit(0.4, 0, None))
IS_KILLED = ObservedStop(stop_times(30), None, False, 0.0, 30.0, Exit(30.0, 137, "SIGKILL"))
WARM_UP = Request(-2, -1.5, RequestOutcome.OK, 200)
ALB = {"metadata": {"name": "web", "annotations": {"alb.ingress.kubernetes.io/target-type": "ip"}}}
GKE = {
    "metadata": {"name": "web", "annotations": {"cloud.google.com/l4-rbs": "enabled"}},
    "spec": service("web", type="LoadBalancer", externalTrafficPolicy="Local")["spec"],
}
ANNOTATED = {"metadata": {"name": "web", "annotations": {"lameduck/routing-delay": "9s"}}}
HEADLESS = service("web", clusterIP="None", ports=[{"name": "grpc", "port": 8080}])
REFUSED = Request(0.5, 0.501, RequestOutcome.REFUSED)


def result_of(plan, stop, *requests, program="app", isolation=Isolation.CONTAINER, latency=0.5):
    process = Process(1, 0, (program,), frozenset({"SIGTERM", "SIGINT"}))
    snapshots = [ContainerSnapshot(-1, (process,), frozenset(), frozenset())]
    log = TrafficLog([WARM_UP, *requests], 0, latency, 2, Pace()) if plan.traffic else None
    return diagnose(Observation(plan, isolation, "", -5, snapshots, stop, log))


def planned(service_fields, routing_delay=1.0, beside=(), **app_fields):
    """Return a Deployment with no preStop hook and its Service, as selected, and their plan."""
    app = {"name": "app", "image": "shop/web", "ports": [{"containerPort": 8080}]} | app_fields
    objects = [workload(pod_of(app, *beside), 2), service("web") | service_fields]
    selected = SelectedWorkload(load_objects("test", Origin.FILE, objects), 0, ClusterFacts())
    traffic = TrafficPlan(parse_url("/slow"), routing_delay=routing_delay)
    base = RehearsalPlan(PodLifecycle(()), traffic)
    return objects, selected, plan_for_manifest(selected, base, Overrides())


@pytest.mark.parametrize(
    ("fields", "is_plain"), [({}, True), (ALB, False), (GKE, False), (ANNOTATED, False)]
)
def test_a_pod_s_fix_has_the_sleep_that_check_advises(fields, is_plain):
    objects, selected, plan = planned(fields)
    run = result_of(plan, EXITS, REFUSED)
    fixed, _ = with_fixes(selected, RehearsalReport((run,)))
    sleep = fixed.workload.containers[0].hook.analysis.least
    assert (sleep == 5, plan.traffic.routing_delay == 1) == (is_plain, is_plain)
    checked = in_process("check", "-", stdin="\n---\n".join(map(json.dumps, objects)))
    for advice in (checked.said, run.findings[0].cure):
        assert f"sleep: {{seconds: {sleep:g}}}" in advice


PROXY = {"name": "db", "image": "gcr.io/cloud-sql-connectors/cloud-sql-proxy:2.14.0"}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param({"service_fields": ANNOTATED, "routing_delay": 2}, id="an annotated delay"),
        pytest.param({"service_fields": HEADLESS}, id="clients that cache DNS"),
        pytest.param({"service_fields": {}, "beside": [PROXY]}, id="a sidecar"),
    ],
)
def test_no_sleep_is_shorter_than_the_one_that_check_writes(case, tmp_path):
    objects, selected, plan = planned(**case, command=["gunicorn", "app:app"])
    fixed, _ = with_fixes(selected, RehearsalReport((result_of(plan, EXITS, REFUSED),)))
    (file := tmp_path / "web.yaml").write_text(yaml.safe_dump_all(objects))
    in_process("check", "--fix", "web.yaml", cwd=tmp_path)
    pod = next(yaml.safe_load_all(file.read_text()))["spec"]["template"]["spec"]
    by_check = [each["lifecycle"]["preStop"]["sleep"]["seconds"] for each in pod["containers"]]
    assert max(by_check) > 5
    assert [each.hook.analysis.least for each in fixed.workload.containers] == by_check


def test_a_pod_that_abandons_requests_sleeps_through_a_busy_proxy_s_delay_and_one_request():
    _, _, plan = planned({})
    run = result_of(plan, EXITS, Request(-0.1, 0.4, RequestOutcome.RESET), latency=8)
    assert run.recommendation.pre_stop_seconds == 13
    assert "routing delay (4s behind a busy proxy)" in run.findings[0].cure


@pytest.mark.parametrize(
    ("lifecycle", "words"),
    [
        ({"preStop": {"httpGet": {"port": 8080}}}, "runs no command"),
        ({"preStop": {"exec": {"command": ["/app", "quit"]}}}, "is not a `sh -c` script"),
        ({"prestop": {"sleep": {"seconds": 1}}}, "cannot be given a sleep"),
    ],
)
def test_a_sleep_that_cannot_be_added_is_refused_with_the_reason(lifecycle, words):
    _, selected, plan = planned({}, lifecycle=lifecycle)
    run = result_of(plan, EXITS, REFUSED)
    fixed, (reason,) = with_fixes(selected, RehearsalReport((run,)))
    assert (words in reason, fixed.changes_since(selected)) == (True, [])


def test_a_routing_delay_that_the_user_gives_is_kept_behind_a_load_balancer():
    assert planned(ALB, routing_delay=3)[2].traffic.routing_delay == 3


@pytest.mark.parametrize(
    ("clients", "rule", "signal"),
    [
        (None, "wrong-stop-signal", "SIGINT"),
        ([Request(-0.1, 0.4, RequestOutcome.OK)], "hangs-after-drain", "SIGTERM"),
        ([Request(-0.1, 30.1, RequestOutcome.RESET)], "drain-exceeds-grace", "SIGTERM"),
        ([Request(-0.1, 30.1, RequestOutcome.OK, held=True)], "wrong-stop-signal", "SIGINT"),
    ],
)
def test_a_server_is_not_said_to_wait_for_idle_clients_that_had_all_left(clients, rule, signal):
    traffic = clients and TrafficPlan(parse_url("tcp://127.0.0.1:5432"))
    plan = RehearsalPlan(PodLifecycle((ContainerLifecycle("db"),)), traffic)
    run = result_of(plan, IS_KILLED, *(clients or ()), program="postgres")
    assert [each.rule for each in run.findings] == [rule]
    assert run.recommendation.stop_signal == signal


@pytest.mark.parametrize(
    ("script", "isolation", "verdict"),
    [
        ("sleep 600 &", Isolation.CONTAINER, "inconclusive"),
        ("sleep 600 >/dev/null 2>&1 &", Isolation.CONTAINER, "clean"),
        ("sleep 0.1 &", Isolation.PID_NAMESPACE, "clean"),
    ],
)
def test_an_engine_cannot_clear_a_hook_whose_job_containerd_waits_for(script, isolation, verdict):
    app = ContainerLifecycle("app", pre_stop=ExecAction(("sh", "-c", script)))
    stop = replace(EXITS, hook=HookExit(0.0, 0))
    run = result_of(RehearsalPlan(PodLifecycle((app,))), stop, isolation=isolation)
    assert run.verdict == verdict


@pytest.mark.parametrize("exits_at", [(25, 29), (29, 25)])
def test_every_container_s_cure_gives_the_grace_period_that_the_slowest_needs(exits_at):
    plan = RehearsalPlan(PodLifecycle((ContainerLifecycle("app"), ContainerLifecycle("other"))))
    main, other = (
        result_of(plan.for_container(name), replace(EXITS, exit=Exit(at, 0, None))).observation
        for name, at in zip(("app", "other"), exits_at, strict=True)
    )
    run = diagnose(replace(main, others=(other,)))
    advised = re.findall(r"PeriodSeconds: (\d+)", "".join(each.cure for each in run.findings))
    assert (advised, run.recommendation.grace_seconds) == (["37", "37"], 37)
