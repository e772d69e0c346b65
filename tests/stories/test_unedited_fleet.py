"""Other teams' workloads lose requests whenever they stop, and nobody may edit their manifests."""

import time
from collections import Counter

import pytest

from tests.lab import images
from tests.lab.mixed_fleet import SOURCE, MixedFleet, load_nginx, source, workloads_in
from tests.lab.steady_client import Target, steady_requests
from tests.lab.traefik import kubeconfig_inside, traefik
from tests.support.chart import GUARD
from tests.support.cli import wait_until
from tests.support.cluster import workload
from tests.support.needs import need_programs
from tests.support.routes import ingress, service
from tests.support.shutdown import running_on, server_on
from tests.support.traffic import SERVICE, traffic_to

ROUNDS = 10
ROUTED = ("cart", "search", "checkout", "storefront")
SERVED = (*ROUTED, "pricing", "sessions", "geo", "reviews")
SLEEP = {"sleep": {"seconds": 5}}
HOOKS_AND_GRACE = {
    "cart": ({"app": SLEEP}, 35),
    "search": ({"app": SLEEP}, 8),
    "checkout": ({"app": SLEEP, "proxy": SLEEP}, 35),
    "storefront": ({"nginx": SLEEP}, 35),
    "pricing": ({"app": SLEEP}, 35),
    "sessions": ({"app": SLEEP}, 35),
    "geo": ({"app": SLEEP}, 35),
    "reviews": ({"app": {"exec": {"command": ["sleep", "6"]}}}, 30),
    "mailer": ({}, 30),
    "queue-exporter": ({}, 30),
}
# A request to the address of a pod that is gone may get no answer at all.
REQUEST_TIMEOUT = 15
REVISIONS = ("deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation")


@pytest.fixture
def traefik_url(lab, tmp_path):
    with traefik(lab, kubeconfig_inside(lab, tmp_path)) as url:
        yield url


def requests_to(lab, traefik_url, routed, served):
    targets = {f"{name} by Traefik": Target(traefik_url, name) for name in routed}
    for name in served:
        address = lab.get(f"service/{name}")["spec"]["clusterIP"]
        targets[f"{name} by kube-proxy"] = Target(f"http://{address}/", name)
    return steady_requests(lab, targets, REQUEST_TIMEOUT)


def hooks_and_grace_of(pod):
    spec = pod["spec"]
    containers = (*spec.get("initContainers", ()), *spec["containers"])
    hooks = {e["name"]: e["lifecycle"]["preStop"] for e in containers if "lifecycle" in e}
    return hooks, spec["terminationGracePeriodSeconds"]


def assert_all_are_fixed(fleet):
    pods = fleet.pods
    assert {each["metadata"]["labels"]["app"] for each in pods} == HOOKS_AND_GRACE.keys()
    for pod in pods:
        meta = pod["metadata"]
        assert hooks_and_grace_of(pod) == HOOKS_AND_GRACE[meta["labels"]["app"]], meta["name"]


def stored(fleet):
    """Return the workloads' labels, annotations and specs, less what a restart itself writes."""
    found = {}
    for each in fleet.workloads:
        meta, template = each["metadata"], each["spec"]["template"]["metadata"]
        template.setdefault("annotations", {}).pop("kubectl.kubernetes.io/restartedAt", None)
        for counter in REVISIONS:
            meta["annotations"].pop(counter, None)
        found[meta["name"]] = (meta.get("labels"), meta["annotations"], each["spec"])
    return found


def summary(*outcomes):
    lost, sent = sum(len(e.failures) for e in outcomes), sum(e.sent.total() for e in outcomes)
    return f"{lost} of {sent} requests lost"


@pytest.mark.stacks
@pytest.mark.timeout(1800)
def test_one_label_and_one_restart_end_the_losses_of_ten_workloads(
    lab, chart, traefik_url, record_outcome
):
    need_programs("nginx")
    load_nginx(lab)
    fleet = MixedFleet(lab)
    fleet.start(source())
    as_applied = stored(fleet)
    assert len(as_applied) == len(workloads_in(source())) == 10

    def under_requests(step, *arguments):
        began = time.monotonic()
        with requests_to(lab, traefik_url, ROUTED, SERVED) as outcomes:
            step(*arguments)
        print(f"{step.__name__}: {summary(outcomes)} in {time.monotonic() - began:.0f} s")
        return outcomes

    def drain(node):
        assert fleet.drain(node) >= 4

    before = [under_requests(fleet.restart), under_requests(drain, "n2")]
    lost = sum((each.lost for each in before), Counter())
    print(lost)
    assert all(each.failures for each in before)
    assert {name.partition(" by ")[2] for name in lost} == {"Traefik", "kube-proxy"}

    chart.turn_on_auto_fix()
    fleet.restart()
    assert_all_are_fixed(fleet)
    lab.forget_unanswered_connections()

    after = []
    # The drains also evict the controller's replicas, while pods are being made.
    for node in ["n2"] * (ROUNDS - 1) + ["n1"]:
        for step in ([fleet.restart], [drain, node]):
            after.append(under_requests(*step))
            assert_all_are_fixed(fleet)
            assert after[-1].failures == []
            assert min(after[-1].sent.values()) > 20
    record_outcome(summary(*before), summary(*after))

    assert stored(fleet) == as_applied
    assert lab.kubectl("diff", f"--filename={SOURCE}") == ""


@pytest.mark.stacks
def test_with_both_guards_a_node_s_shutdown_loses_nothing_of_a_workload_with_no_hook(
    lab, chart, traefik_url
):
    def shut_down():
        lab.start(*(server_on(lab, node, sleeps=False) for node in ("n1", "n2")), SERVICE)
        (doomed,) = running_on(lab, "n2").values()
        with requests_to(lab, traefik_url, ["web"], ["web"]) as outcomes:
            lab.announce_shutdown("n2")
            wait_until(lambda: not running_on(lab, "n2"), 60, 0.5)
        lab.announce_shutdown("n2", coming=False)
        lab.await_nodes()
        lab.kubectl("delete", "deployments,services", "--all")
        wait_until(lambda: not lab.get("pods")["items"], 60, 0.3)
        print(summary(outcomes), outcomes.lost)
        return hooks_and_grace_of(doomed)[0], outcomes

    lab.apply(ingress("web", "web", {"/": "web"}))
    hooks, before = shut_down()
    assert (hooks, before.lost.keys()) == ({}, {"web by Traefik", "web by kube-proxy"})

    chart.turn_on_auto_fix(GUARD)
    hooks, after = shut_down()
    assert (hooks, after.failures) == ({"app": SLEEP}, [])
    assert min(after.sent.values()) > 20


def test_the_chart_s_guard_lets_a_pod_with_no_shell_and_no_hook_stop_without_a_loss(lab, own_chart):
    own_chart.turn_on_auto_fix("guards.autoFix.sleep=10s", replicas=1)
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10}
    app = {"image": images.BARE, "command": ["/bin/app", "exit0"], "readinessProbe": probe}
    lab.start(service("web"), workload(lab.pod("web", grace=3, container=app), 2))

    pod, _ = lab.get("pods")["items"]
    assert hooks_and_grace_of(pod) == ({"app": {"sleep": {"seconds": 10}}}, 13)
    assert hooks_and_grace_of(lab.get("deploy/web")["spec"]["template"]) == ({}, 3)
    with traffic_to(lab) as requests:
        lab.kubectl("delete", "pod", pod["metadata"]["name"])
    assert (requests.lost, requests.sent > 50) == (0, True)
