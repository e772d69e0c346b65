"""What the auto-fix guard plans for a workload's pods."""

import json

import pytest
from msgspec.structs import replace

from lameduck.check.auto_fix.new_pod import SlowestStop, new_pod_of
from lameduck.check.auto_fix.planner import plan_for_pod, plan_for_workload
from lameduck.check.auto_fix.settings import AutoFixSettings, RouteKind
from lameduck.check.ignores import AnnotationPolicy
from lameduck.check.rules import port_closed_while_routed
from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin
from lameduck.model.pod_fixes import AddedGrace, AddedSleep, PodFixes
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.inventory import Inventory
from lameduck.workload.workload import Scope, Workload
from tests.support.manifests import LABELS, autoscaler, container, deployment, obj, service

PORT = [{"containerPort": 8080}]
SQL_PROXY = container("sql", "gcr.io/cloud-sql-connectors/cloud-sql-proxy:2.11")
GKE_SPOT = {"nodeSelector": {"cloud.google.com/gke-spot": "true"}}
VIRTUAL = {"tolerations": [{"key": "virtual-kubelet.io/provider", "operator": "Exists"}]}
ALB = {"alb.ingress.kubernetes.io/target-type": "ip"}
CELERY = {"command": ["celery", "worker"]}
UNREAD = {"command": ["gunicorn", "--graceful-timeout=$(FROM_A_CONFIG_MAP)"]}


def workload_of(*objects):
    (manifests,) = load_objects("test", Origin.CLUSTER, objects).values()
    inventory = Inventory(manifests)
    return Workload(Scope.of(inventory, ClusterFacts()), inventory.templates[0])


def plan(*objects, **settings):
    return plan_for_workload(workload_of(*objects), AutoFixSettings(**settings))


def brief(found):
    """The seconds of each container's sleep, and the new grace period."""
    fixes = found.fixes
    return {e.container: e.seconds for e in fixes.sleeps}, fixes.grace and fixes.grace.after


def ingress(name="nginx", notes=None):
    spec = {"ingressClassName": name, "defaultBackend": {"service": {"name": "web"}}}
    meta = {"annotations": notes or {}}
    return obj("Ingress", spec, name=name, api="networking.k8s.io/v1", meta=meta)


def http_route(**parent):
    spec = {"parentRefs": [parent], "rules": [{"backendRefs": [{"name": "web"}]}]}
    return obj("HTTPRoute", spec, api="gateway.networking.k8s.io/v1")


def drains(time, *others, **fields):
    return deployment(*others, notes={"lameduck/drain-time": time}, **fields)


NOTHING, USUAL = ({}, None), ({"web": 5}, 35)
CASES = {
    "a server": (deployment(), USUAL),
    "a shell-less image": (deployment(image="gcr.io/distroless/static"), USUAL),
    "a short grace period": (deployment(grace=2), ({"web": 5}, 7)),
    "a grace period of 0": (deployment(grace=0), NOTHING),
    "a grace period above the cap": (deployment(grace=3600), ({"web": 5}, None)),
    "a sleep of its own": (deployment(hook=2), NOTHING),
    "a hook that does not wait": (deployment(hook=["touch", "/tmp/x"]), NOTHING),
    "a hook that fills the grace period": (deployment(hook=30), ({}, 40)),
    "an exporter": (deployment(image="prom/node-exporter:v1.8.0"), NOTHING),
    "a lone StatefulSet": (deployment(kind="StatefulSet", spec={"replicas": 1}), NOTHING),
    "a Job": (drains("90s", kind="Job", pod={"restartPolicy": "Never"}), NOTHING),
    "a pod of Knative": (
        deployment(labels=LABELS | {"serving.knative.dev/revision": "a"}),
        NOTHING,
    ),
    "an opt-out label": (deployment(labels=LABELS | {"lameduck/auto-fix": "disabled"}), NOTHING),
    "an opt-out in other words": (deployment(notes={"lameduck/auto-fix": "False"}), NOTHING),
    "an opt-out on the workload": (
        deployment(meta={"annotations": {"lameduck/auto-fix": "disabled"}}),
        NOTHING,
    ),
    "an ignored rule": (deployment(notes={"lameduck/ignore": "port-closed-while-routed"}), NOTHING),
    "another ignored rule": (deployment(notes={"lameduck/ignore": "budget-missing"}), USUAL),
    "an unknown ignored rule": (deployment(notes={"lameduck/ignore": "what"}), USUAL),
    "a drain time": (drains("60s"), ({"web": 5}, 85)),
    "a drain time above the cap": (drains("15m"), ({"web": 5}, 600)),
    "a malformed drain time": (drains("soon"), USUAL),
    "a drain that the cap leaves no room beside": (drains("598s", grace=600), NOTHING),
    "a capped platform": (deployment(grace=12, pod=GKE_SPOT), ({"web": 5}, 15)),
    "a drain above a platform's cap": (drains("60s", grace=5, pod=GKE_SPOT), ({}, 15)),
    "a drain and a sleep within a platform's cap": (drains("8s", pod=GKE_SPOT), ({"web": 5}, None)),
    "a drain that fits a platform's cap only with no sleep": (drains("12s", pod=GKE_SPOT), NOTHING),
    "a virtual node": (deployment(pod=VIRTUAL), NOTHING),
    "a proxy in front": (
        deployment(container("app"), image="nginx:1.27", ports=PORT),
        ({"web": 5, "app": 5}, 35),
    ),
    "a proxy that the app calls": (deployment(SQL_PROXY), ({"web": 5, "sql": 10}, 35)),
    "a proxy that a slow app calls": (drains("45s", SQL_PROXY), ({"web": 5, "sql": 55}, 65)),
    "a proxy whose sleep does not fit": (
        drains("20s", SQL_PROXY, hook=5, grace=32),
        ({"sql": 30}, 35),
    ),
    "an unread drain time at a platform's cap": (deployment(pod=GKE_SPOT, **UNREAD), NOTHING),
    "an unread drain time with no cap": (deployment(**UNREAD), USUAL),
    "bystanders": (
        deployment(container("stats", "prom/statsd-exporter:v1"), container("jobs", **CELERY)),
        USUAL,
    ),
    "a native sidecar that the app calls": (
        deployment(pod={"initContainers": [SQL_PROXY | {"restartPolicy": "Always"}]}),
        USUAL,
    ),
    "a native sidecar in front": (
        deployment(pod={"initContainers": [container("in", ports=PORT, restartPolicy="Always")]}),
        USUAL,
    ),
    "a sidecar whose own sleep is too short": (
        deployment(container("my-proxy", hook=2)),
        NOTHING,
    ),
    "a measured delay": (deployment(notes={"lameduck/routing-delay": "8s"}), ({"web": 9}, 39)),
    "a malformed delay": (deployment(notes={"lameduck/routing-delay": "-1"}), USUAL),
}


@pytest.mark.parametrize("name", CASES)
def test_what_a_workload_behind_a_service_gets(name):
    workload, expected = CASES[name]
    assert brief(plan(workload, service())) == expected


def test_a_pod_with_no_clients_gets_only_the_grace_that_it_needs():
    assert brief(plan(deployment())) == NOTHING
    assert brief(plan(drains("60s", **CELERY), autoscaler())) == ({}, 80)
    assert plan(deployment()).may_get_a_service
    assert not plan(deployment(**CELERY)).may_get_a_service


def test_a_sidecar_that_the_app_calls_never_gets_a_sleep_of_zero():
    called = container("stats", "prom/node-exporter:v1.8.0", ports=[{"containerPort": 9100}])
    assert brief(plan(deployment(called, env={"STATS": "localhost:9100"}))) == ({"stats": 5}, None)


def test_a_bare_pod_is_taken_to_have_others_beside_it():
    pod = obj("Pod", {"containers": [container()]}, meta={"labels": LABELS})
    assert brief(plan(pod, service())) == USUAL


SLEEP_FOR = (
    (RouteKind.INGRESS_CLASS, "nginx", 12),
    (RouteKind.INGRESS_CLASS, "quick", 3),
    (RouteKind.GATEWAY, "infra/public", 14),
    (RouteKind.LOAD_BALANCER, "aws", 15),
    (RouteKind.LOAD_BALANCER, "default", 25),
)


@pytest.mark.parametrize(
    ("related", "seconds"),
    [
        ([service(), ingress("other")], 5),
        ([service(), ingress()], 12),
        ([service(), ingress("quick")], 3),
        ([service(), ingress("quick"), ingress("other")], 5),
        ([service(), ingress("quick"), ingress()], 12),
        ([service(), http_route(name="public", namespace="infra")], 14),
        ([service(), http_route(name="public")], 5),
        ([service(), ingress("alb", ALB)], 15),
        ([service(type="LoadBalancer")], 25),
        ([service(), ingress("quick", {"lameduck/routing-delay": "6s"})], 7),
    ],
)
def test_each_route_gets_the_sleep_that_is_set_for_it(related, seconds):
    found = plan(deployment(), *related, sleep_for=SLEEP_FOR)
    assert brief(found) == ({"web": seconds}, 30 + seconds)


def test_with_no_setting_a_route_gets_what_check_advises():
    assert brief(plan(deployment(), service(), ingress("alb", ALB))) == ({"web": 20}, 50)
    assert brief(plan(deployment(), service(), routing_delay=7.5)) == ({"web": 9}, 39)
    assert brief(plan(deployment(), service(), sleep=3)) == ({"web": 3}, 33)


def test_a_sleep_of_its_own_is_never_lengthened():
    found = plan(deployment(hook=5), service(), ingress("alb", ALB))
    assert brief(found) == NOTHING
    assert "never replaced" in found.obstacle


def test_without_the_sleep_action_only_an_image_with_sleep_gets_one():
    (sleep,) = plan(deployment(image="nginx:1.27"), service(), has_sleep_action=False).fixes.sleeps
    assert sleep.hook == {"exec": {"command": ["sleep", "5"]}}
    for image in ("shop/web:1", "gcr.io/distroless/static"):
        found = plan(deployment(image=image), service(), has_sleep_action=False)
        assert brief(found) == NOTHING
        assert "not known to have a `sleep` program" in found.obstacle


def test_the_config_file_decides_what_is_ignored():
    assert brief(plan(deployment(), service(), ignores=(("all", "deployment/w*", "*"),))) == NOTHING
    ignoring = deployment(notes={"lameduck/ignore": "all"})
    assert brief(plan(ignoring, service(), annotation_policy=AnnotationPolicy.REFUSE)) == USUAL


@pytest.mark.parametrize(
    ("stop", "grace"),
    [(SlowestStop(10, False), 35), (SlowestStop(27, False), 45), (SlowestStop(32, True), 45)],
)
def test_a_near_miss_adds_grace_that_does_not_grow_once_the_sleep_is_in_the_history(stop, grace):
    pod = replace(new_pod_of(workload_of(deployment(), service())), slowest_stop=stop)
    assert brief(plan_for_pod(pod, AutoFixSettings())) == ({"web": 5}, grace)


def fixed(workload, *related):
    """The workload with the guard's changes and annotation in its pod template."""
    fixes = plan(workload, *related).fixes
    template = fixes.applied_to(workload["spec"]["template"])
    notes = template["metadata"].get("annotations", {}) | {"lameduck/auto-fixed": fixes.annotation}
    template["metadata"] = template["metadata"] | {"annotations": notes}
    return workload | {"spec": workload["spec"] | {"template": template}}


@pytest.mark.parametrize(
    "proxy",
    [container("istio-proxy", "istio/proxyv2:1.22"), container("linkerd-proxy", "linkerd/proxy:2")],
)
def test_a_proxy_that_is_injected_after_the_first_call_outlasts_the_app(proxy):
    meshed = deployment(notes={"linkerd.io/inject": "enabled"})
    once = fixed(meshed, service())
    once["spec"]["template"]["spec"]["containers"].insert(0, proxy)
    sleeps, grace = brief(plan(once, service()))
    assert sleeps["web"] == 5 <= sleeps[proxy["name"]]
    assert grace == 35


def test_no_sleep_is_added_beside_a_proxy_that_could_not_be_kept():
    notes = {"linkerd.io/inject": "enabled"}
    found = plan(deployment(image="nginx:1.27", notes=notes), service(), has_sleep_action=False)
    assert brief(found) == NOTHING
    assert "linkerd-proxy" in found.obstacle


@pytest.mark.parametrize("change", [{"terminationGracePeriodSeconds": 0}, VIRTUAL])
def test_an_earlier_sleep_goes_if_it_would_now_keep_the_pod_from_starting(change):
    once = fixed(deployment(), service())
    once["spec"]["template"]["spec"] |= change
    assert not plan(once, service()).fixes.sleeps


@pytest.mark.parametrize(("grace", "sleeps"), [(30, {"web": 20}), (20, {}), (10, {})])
def test_a_grace_period_that_another_webhook_has_cut_is_not_raised_again(grace, sleeps):
    related = (service(), ingress("alb", ALB))
    once = fixed(deployment(), *related)
    once["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = grace
    assert brief(plan(once, *related)) == (sleeps, None)


@pytest.mark.parametrize("other", [{"name": "web", "image": "a"}, {"name": "a"}, {"image": "a"}])
def test_a_pod_that_the_api_server_has_yet_to_refuse_gets_nothing(other):
    pod = new_pod_of(workload_of(deployment(), service()))
    nameless = replace(pod, owner=None, workload=replace(pod.workload, kind="Pod", name=""))
    assert brief(plan_for_pod(nameless, AutoFixSettings())) == NOTHING
    pod.template["spec"]["containers"].insert(0, other)
    assert brief(plan_for_pod(pod, AutoFixSettings())) == NOTHING


def test_a_forged_annotation_shortens_nothing():
    forged = PodFixes((AddedSleep("web", 20, "a", "b"),), AddedGrace(1, 300, "c"))
    workload = deployment(hook=20, grace=300, notes={"lameduck/auto-fixed": forged.annotation})
    assert brief(plan(workload, service())) == brief(plan(workload)) == ({"web": 20}, 300)


@pytest.mark.parametrize(
    "text",
    [
        *("", "yes", "[]", '{"sleeps": 1}', "[" * 5000, '{"x":' + "[" * 100_000),
        PodFixes((AddedSleep("web", 9, "a", "b"),), AddedGrace(30, 39, "c")).annotation,
        json.dumps({"grace": {"from": 90, "to": 30, "reason": ""}}),
    ],
    ids=range(8),
)
def test_an_annotation_that_the_spec_does_not_bear_out_claims_nothing(text):
    template = deployment(hook=5, notes={"lameduck/auto-fixed": text})["spec"]["template"]
    assert PodFixes.on(template) == PodFixes()


def test_an_old_pod_lacks_only_what_it_does_not_have():
    behind_alb = plan(deployment(), service(), ingress("alb", ALB)).fixes
    usual = plan(deployment(), service()).fixes
    assert usual.summary == "a 5s preStop sleep on web, and a grace period of 35s, up from 30s"
    pod = fixed(deployment(), service())["spec"]["template"]
    assert usual.missing_from(deployment()["spec"]["template"]) == usual
    assert not usual.missing_from(pod)
    assert behind_alb.missing_from(pod) == behind_alb


@pytest.mark.parametrize(("hook", "advised"), [(None, [13]), (5, [13]), (13, [])])
def test_check_asks_for_the_sleep_that_the_guard_gives_for_an_annotated_delay(hook, advised):
    route = ingress(notes={"lameduck/routing-delay": "12s"})
    workload = workload_of(deployment(hook=hook), service(), route)
    assert [each.advised_sleep for each in port_closed_while_routed.violations(workload)] == advised
