"""`why` on pods whose eviction a PodDisruptionBudget would refuse."""

import json
import time

from tests.support.cli import wait_until
from tests.support.cluster import budget, workload
from tests.support.why import follow, why


def apply_and_await(cluster, pdb, status):
    cluster.apply(pdb)
    name = f"pdb/{pdb['metadata']['name']}"
    cluster.kubectl("wait", name, f"--for=jsonpath={status}", "--timeout=90s")


def start_lone_replica(cluster, **spec):
    """Return the name of a Deployment's one pod, which a PDB protects."""
    cluster.start(workload(cluster.pod("web", **spec)))
    apply_and_await(cluster, budget("all", "web", minAvailable=1), "{.status.currentHealthy}=1")
    return cluster.get("pods")["items"][0]["metadata"]["name"]


def test_a_pdb_that_never_allows_an_eviction_does_after_the_printed_command(control_plane):
    name = start_lone_replica(control_plane)
    (found,), status = why(control_plane, name)
    assert (status, found["state"], "never will" in found["message"]) == (1, "budget-blocks", True)
    assert ["scale" in each["command"] for each in found["next"]] == [True, False]
    follow(found["next"][0])
    wait_until(lambda: why(control_plane, name)[1] == 0, 120)
    control_plane.evict(name)


def test_a_blocked_pod_is_in_the_way_of_its_node(control_plane):
    node = control_plane.add_node()
    name = start_lone_replica(control_plane, **node.home)
    assert why(control_plane, f"node/{node.name}") == why(control_plane, name)


def test_a_blocked_pod_comes_before_the_node_s_pods_that_are_only_stopping(control_plane):
    node = control_plane.add_node()
    name = start_lone_replica(control_plane, **node.home)
    control_plane.start(control_plane.pod("api", grace=600, stop_seconds=600, **node.home))
    began = time.monotonic()
    control_plane.kubectl("delete", "pod/api", "--wait=false")
    report = control_plane.lameduck("why", f"node/{node.name}", "--format=json").json
    assert [each["object"]["name"] for each in report["explanations"]] == [name, "api"]
    if time.monotonic() - began < 25:  # After 30s, a stop is slow enough to be explained in full.
        assert [each["name"] for each in report["on_schedule"]] == ["api"]


def test_a_blocked_pod_counts_as_stuck_only_once_its_node_is_cordoned(control_plane):
    node = control_plane.add_node()
    start_lone_replica(control_plane, **node.home)
    assert why(control_plane) == ([], 0)
    control_plane.kubectl("cordon", node.name)
    (found,), status = why(control_plane)
    assert (status, found["state"]) == (1, "budget-blocks")


def test_two_pdbs_over_one_pod_overlap(control_plane):
    name = start_lone_replica(control_plane)
    control_plane.apply(budget("second", "web", maxUnavailable=1))
    assert why(control_plane, name)[0][0]["state"] == "budgets-overlap"


def test_a_pdb_that_waits_for_an_unready_replica_says_so(control_plane):
    control_plane.start(workload(control_plane.pod("web"), 2))
    ill, well = (each["metadata"]["name"] for each in control_plane.get("pods")["items"])
    control_plane.annotate(f"pod/{ill}", ready=False)
    pdb = budget("web", "web", maxUnavailable=1)
    apply_and_await(control_plane, pdb, "{.status.currentHealthy}=1")
    (found,), _ = why(control_plane, well)
    assert "1 of its 2 pods to stay ready, and only 1 is ready now" in found["message"]
    follow(found["next"][0])


def test_a_failed_pod_does_not_make_a_pdb_look_passable(control_plane):
    failed = control_plane.pod("left", ignored=True, restartPolicy="Never")
    failed["metadata"]["labels"] = {"app": "web"}
    control_plane.apply(failed)
    control_plane.patch_status("pod/left", phase="Failed")
    control_plane.start(control_plane.pod("web"))
    pdb = budget("web", "web", minAvailable=1)
    apply_and_await(control_plane, pdb, "{.status.expectedPods}=2")
    assert "never will" in why(control_plane, "web")[0][0]["message"]


def test_a_pdb_over_a_pod_whose_owner_has_no_scale_cannot_count(control_plane):
    control_plane.start(control_plane.pod("web"), control_plane.pod("bare"))
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "web", "controller": True}
    owner["uid"] = control_plane.get("pod/web")["metadata"]["uid"]
    patch = json.dumps({"metadata": {"ownerReferences": [owner]}})
    control_plane.kubectl("patch", "pod/bare", f"--patch={patch}")
    pdb = budget("bare", "bare", maxUnavailable=1)
    apply_and_await(control_plane, pdb, "{.status.conditions[0].reason}=SyncFailed")
    assert "cannot count its pods" in why(control_plane, "bare")[0][0]["message"]
