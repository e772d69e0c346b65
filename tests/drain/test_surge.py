"""`drain --surge`, on the control plane."""

import json
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.cli import best_of_three, wait_until
from tests.support.cluster import budget, workload
from tests.support.drains import (
    apart,
    counting_ready_pods,
    drain,
    draining,
    fates,
    limit_to,
    make_ready,
    pods_of,
    start_on,
    start_with_unready_successors,
)
from tests.support.pods import named
from tests.support.subsets import commonest

BEFORE = {"D/web": (1, False), "H/web": (1, False)}
GROWN = {"D/web": (2, True), "H/web": (2, True)}


def autoscaler(name, most, least=1):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": most}
    return named("HorizontalPodAutoscaler", name, apiVersion="autoscaling/v2", spec=spec)


def sizes(cluster):
    """The size of each Deployment and HPA, and whether it has a surge's labels."""
    return {
        f"{each['kind'][0]}/{each['metadata']['name']}": (
            each["spec"].get("minReplicas") or each["spec"]["replicas"],
            any("lameduck" in label for label in each["metadata"].get("labels", ())),
        )
        for each in cluster.get("deployments,hpa")["items"]
    }


def start_lone_replica(cluster, node):
    start_with_unready_successors(cluster, cluster.pod("web", **node.home), 1)
    cluster.apply(autoscaler("web", most=9))


def surging(cluster, node):
    """Return a drain that waits for its replacement, once the HPA controller has seen it."""
    run = draining(cluster, node, "--surge").await_words(" to be ready")
    cluster.kubectl("wait", "hpa/web", "--for=jsonpath={.status.currentReplicas}=2")
    return run


@pytest.fixture
def web(control_plane, node):
    start_lone_replica(control_plane, node)


def test_a_lone_replica_goes_only_once_its_replacement_is_ready(control_plane, node, web):
    with counting_ready_pods(control_plane) as seen, surging(control_plane, node) as run:
        assert sizes(control_plane) == GROWN
        make_ready(control_plane)
        assert run.wait().status == 0
        assert "Deployment/web in" in run.so_far.said.partition("is back at `replicas: 1`")[0]
    assert (seen.fewest, sizes(control_plane), node.pods()) == (1, BEFORE, {})


@pytest.mark.parametrize(
    ("limit", "fate"), [({"minAvailable": 2}, "evicted"), ({"maxUnavailable": 0}, "gone")]
)
def test_it_gets_past_a_pdb_that_never_allows_an_eviction(control_plane, node, limit, fate):
    start_on(control_plane, node, "web", 2, limit=limit)
    with counting_ready_pods(control_plane) as seen:
        run = drain(control_plane, node, "--surge", "--timeout=2m")
    assert (run.status, fates(run), seen.fewest) == (0, [("web", fate)] * 2, 2)
    assert sizes(control_plane) == {"D/web": (2, False)}
    assert "lameduck/" not in control_plane.kubectl("get", "all", "-o=json")


@pytest.mark.parametrize("limit", [{"minAvailable": 2}, {"maxUnavailable": 0}])
def test_nodes_drained_at_once_surge_one_after_the_other(control_plane, limit):
    pool = control_plane.add_pool(2)
    control_plane.start(workload(control_plane.pod("web", **pool.home, **apart("web")), 2))
    limit_to(control_plane, budget("web", "web", **limit), 2)
    old = list(pool.nodes)
    pool.add_node(), pool.add_node()
    with counting_ready_pods(control_plane) as seen:
        run = drain(control_plane, old, "--surge", "--max-unavailable-nodes=2", "--timeout=2m")
    assert (run.status, seen.fewest, sizes(control_plane)) == (0, 2, {"D/web": (2, False)})
    assert run.said.count("scaled up from 2 to 3") == 2


@pytest.mark.parametrize("flag", ["--plan", "--dry-run=server"])
def test_a_plan_or_a_dry_run_surges_nothing(control_plane, node, flag):
    start_on(control_plane, node, limit={"maxUnavailable": 0})
    assert drain(control_plane, node, "--surge", flag).status == 0
    assert (sizes(control_plane), node.is_cordoned) == ({"D/web": (1, False)}, False)


def test_it_refuses_where_two_copies_must_not_run(control_plane, node):
    name, size = control_plane.namespace, {"requests": {"storage": "1Mi"}}
    alike = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = alike | {"capacity": size["requests"], "hostPath": {"path": "/tmp"}}
    claim = alike | {"volumeName": name, "resources": size}
    control_plane.apply(
        named("PersistentVolume", name, spec=volume),
        named("PersistentVolumeClaim", "data", spec=claim),
        autoscaler("capped", most=1),
    )
    uses = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    control_plane.start(
        workload(control_plane.pod("single", **node.home), strategy={"type": "Recreate"}),
        workload(control_plane.pod("stored", **node.home, volumes=uses)),
        workload(control_plane.pod("capped", **node.home)),
    )
    run = drain(control_plane, node, "--surge")
    control_plane.kubectl("delete", "persistentvolume", name, "--wait=false")
    assert (run.status, {fate for _, fate in fates(run)}, len(node.pods())) == (1, {"left"}, 3)
    for words in ("Recreate", "ReadWriteOnce", "allows at most 1"):
        assert words in run.stdout
    assert set(sizes(control_plane).values()) == {(1, False)}


def test_it_fails_and_is_undone_if_the_replacement_has_no_node(control_plane):
    (node,) = control_plane.add_pool(1).nodes
    start_on(control_plane, node)
    # The replacement must be created, and tried by the scheduler, within that second.
    run = best_of_three(
        lambda: drain(control_plane, node, "--surge", "--replacement-timeout=1s"),
        lambda run: "cannot be scheduled" in run.said,
    )
    assert (run.status, sizes(control_plane)) == (1, {"D/web": (1, False)})
    assert "cannot be scheduled" in pods_of(run)[0]["reason"]


def test_it_is_undone_on_an_interrupt(control_plane, node, web):
    with surging(control_plane, node) as run:
        assert (run.end().status, sizes(control_plane)) == (130, BEFORE)


def test_it_is_undone_at_the_timeout(control_plane, node):
    start_with_unready_successors(control_plane, control_plane.pod("web", **node.home), 1)
    run = best_of_three(
        lambda: drain(control_plane, node, "--surge", "--timeout=3s"),
        lambda run: "is scaled up from" in run.said,
    )
    assert (run.status, sizes(control_plane)) == (1, {"D/web": (1, False)})
    assert "scaled up from 1 to 2" in run.said


def test_the_next_drain_of_the_node_undoes_it_after_a_kill(control_plane, node, web):
    with surging(control_plane, node) as run:
        run.end(signal.SIGKILL)
    assert sizes(control_plane) == GROWN
    assert drain(control_plane, node, "--pod-selector=app=other").status == 0
    assert sizes(control_plane) == BEFORE


def test_someone_elses_change_to_the_size_is_kept(control_plane, node, web):
    with surging(control_plane, node) as run:
        control_plane.kubectl("scale", "deploy/web", "--replicas=3")
        assert "someone else has changed" in run.end().said
    assert sizes(control_plane) == BEFORE | {"D/web": (3, False)}


@pytest.mark.parametrize("flags", ["--pod-selector=app=other", "--surge --timeout=1s"])
def test_a_second_drain_of_the_node_leaves_a_live_surge_alone(control_plane, node, web, flags):
    with surging(control_plane, node) as first:
        drain(control_plane, node, *flags.split())
        assert sizes(control_plane) == GROWN
        make_ready(control_plane)
        assert (first.wait().status, sizes(control_plane)) == (0, BEFORE)


def test_it_fails_and_restores_the_hpa_if_its_surge_is_undone_under_it(control_plane, node, web):
    with surging(control_plane, node) as run:
        labels = [f"lameduck/surge{each}-" for each in ("", "-for", "-by", "-renewed")]
        control_plane.kubectl("label", "deploy/web", *labels)
        ended = run.wait(60)
    assert (ended.status, sizes(control_plane)["H/web"]) == (1, (1, False))
    assert "failed: someone else removed the lameduck/surge labels" in pods_of(ended)[0]["reason"]


@contextmanager
def outdated_hpa_cache(cluster):
    """Restart the API server, and keep the controller manager from watching HPAs again."""
    name = "clusterrole/system:kube-controller-manager"
    role = cluster.get(name)
    cluster.kubectl(
        "annotate", "--overwrite", name, "rbac.authorization.kubernetes.io/autoupdate=false"
    )
    rules = json.dumps(role["rules"]).replace('"apiGroups": ["*"]', '"apiGroups": ["", "apps"]')
    cluster.kubectl("patch", name, "--type=merge", f'--patch={{"rules": {rules}}}')
    cluster.stop_api()
    cluster.start_api()
    yield
    cluster.kubectl(
        "patch", name, "--type=merge", f"--patch={json.dumps({'rules': role['rules']})}"
    )


def test_an_hpa_that_lags_after_an_api_server_restart_does_not_keep_the_surge(own_control_plane):
    cluster, node = own_control_plane, own_control_plane.add_node()
    start_lone_replica(cluster, node)
    with surging(cluster, node) as run:
        with outdated_hpa_cache(cluster):
            run.process.send_signal(signal.SIGINT)
            rescales = ("events", "--field-selector=reason=SuccessfulRescale")
            wait_until(lambda: cluster.get(*rescales)["items"], 120, 0.2)
        ended = run.wait()
    assert (ended.json["unrestored"], sizes(cluster)) == ([], BEFORE)
    assert ended.said.index("was scaled up by its HPA") < ended.said.index(
        "is back at `replicas: 1`"
    )


def test_a_second_interrupt_reports_the_restore_as_unconfirmed(control_plane, node, web):
    with surging(control_plane, node) as run:
        # The controller now syncs another target, so it will never confirm this one's size.
        control_plane.kubectl("patch", "hpa/web", '-p={"spec":{"scaleTargetRef":{"name":"x"}}}')
        run.process.send_signal(signal.SIGINT)
        ended = run.await_words("does not scale it up again").end()
    assert "its HPA may yet scale it up again" in ended.json["unrestored"][0]
    assert sizes(control_plane) == {"D/web": (1, True), "H/web": (1, True)}


def leave_the_surge_of_version_0_1(cluster, node):
    """Patch in what a drain by commit 6815867 had written when it was killed."""
    start_on(cluster, node, limit={"maxUnavailable": 0})
    cluster.apply(autoscaler("web", most=9))
    (pod,) = node.pods()
    cluster.kubectl("cordon", node.name)
    written = (Path(__file__).parent / "surge-0.1.0.json").read_text()
    for name, what in (("NODE", f"node/{node.name}"), ("DEPLOYMENT", "deploy/web")):
        written = written.replace(f"{name}_UID", cluster.get(what)["metadata"]["uid"])
    for kind, patch in json.loads(written).items():
        name = pod if kind == "Pod" else "web"
        cluster.kubectl("patch", kind, name, "--type=merge", f"--patch={json.dumps(patch)}")
    cluster.kubectl("wait", "hpa/web", "--for=jsonpath={.status.currentReplicas}=2")


@pytest.mark.parametrize("flags", commonest(["--pod-selector=app=other", "--surge"], "--surge"))
def test_a_surge_left_by_version_0_1_is_undone_or_carried_on(own_control_plane, flags):
    # Any drain in the cluster would undo a surge this old, so the test needs a cluster of its own.
    cluster, node = own_control_plane, own_control_plane.add_node()
    leave_the_surge_of_version_0_1(cluster, node)
    run = drain(cluster, node, flags)
    assert (run.status, sizes(cluster)) == (0, BEFORE), run.said
    everything = cluster.kubectl("get", "all", "-o=json")
    assert ("lameduck/" in everything, "pod-deletion-cost" in everything) == (False, False)
