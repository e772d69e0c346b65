"""`drain --plan`, on the control plane. Where it predicts a drain, the drain is then run."""

import json

import pytest

from tests.drain.objects import requesting
from tests.support.cli import wait_until
from tests.support.cluster import budget, workload
from tests.support.drains import (
    REQUIRED,
    apart,
    drain,
    draining,
    limit_to,
    pods_of,
    start_on,
    start_on_two_nodes,
    with_kubectls_rights,
)
from tests.support.pods import named
from tests.support.subsets import commonest

ZONE = "topology.kubernetes.io/zone"


def text_of_plan(cluster, nodes, *flags):
    return cluster.lameduck("drain", *(each.name for each in nodes), "--plan", *flags).said


def waves(run):
    steps = (step for node in run.json["nodes"] for step in node["order"])
    return [(each["wave"], each["pod"].partition("-")[0]) for each in steps]


def test_it_names_each_blocker_and_changes_nothing(control_plane, node):
    start_on(control_plane, node, "web", 2, limit={"minAvailable": 2})
    scratch = [{"name": "x", "emptyDir": {}}]
    control_plane.start(control_plane.pod("bare", nodeName=node.name, volumes=scratch))
    run = drain(control_plane, node, "--plan")
    (plan,) = run.json["nodes"]
    assert (run.status, plan["estimate"], node.is_cordoned) == (1, None, False)
    bare, blocked = (each for each in plan["obstacles"] if each["blocks"])
    assert "--delete-emptydir-data --force" in bare["cure"]
    assert (blocked["rule"], len(blocked["pods"])) == ("budget-blocks-eviction", 2)


def test_it_gives_what_check_finds_in_the_pods_that_would_stop(control_plane, node):
    start_on(control_plane, node, grace=0)
    (plan,) = drain(control_plane, node, "--plan").json["nodes"]
    assert [each["rule"] for each in plan["findings"]] == ["grace-zero"]


def test_waves_follow_pdbs_and_put_critical_pods_last(control_plane, node):
    start_on(control_plane, node, "plain")
    start_on(control_plane, node, "vital", priorityClassName="system-cluster-critical")
    start_on(control_plane, node, "web", 2, limit={"minAvailable": 1})
    run = drain(control_plane, node, "--plan")
    assert waves(run) == [(1, "plain"), (1, "web"), (2, "web"), (3, "vital")]
    assert 0 < run.json["estimate"]["likely_seconds"] < run.json["estimate"]["slowest_seconds"]


def test_it_warns_that_a_short_deadline_would_break_a_pdb(control_plane, node):
    start_on(control_plane, node, "web", 2, limit={"minAvailable": 1})
    hurried = text_of_plan(control_plane, [node], "--timeout=4s", "--on-deadline=delete")
    assert "before the PodDisruptionBudget web allows an eviction" in hurried


def test_a_gate_fails_on_a_plan_that_breaks_a_pdb_with_no_outage(control_plane):
    node, _ = start_on_two_nodes(control_plane)
    limit_to(control_plane, budget("web", "web", minAvailable=2), 2)
    run = drain(control_plane, node, "--plan", "--disable-eviction", "--fail-on=error")
    (plan,) = run.json["nodes"]
    assert [each["breaks_pdb"] for each in plan["obstacles"]] == [True]
    assert (run.status, run.json["blocked"], run.json["down"]) == (1, False, [])


def test_a_gate_fails_on_a_plan_with_an_outage(control_plane, node):
    start_on(control_plane, node)
    gate = ("--plan", "--fail-on=error")
    run = drain(control_plane, node, *gate)
    assert (run.status, run.json["blocked"], len(run.json["down"])) == (1, False, 1)
    assert drain(control_plane, node, *gate, "--surge").status == 0
    assert drain(control_plane, node, "--plan").status == 0


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_lone_replica_would_be_down(control_plane, node, kind):
    control_plane.start(workload(control_plane.pod("web", **node.home), kind=kind))
    said = text_of_plan(control_plane, [node])
    assert f"{kind}/web would be down, since its only ready pod is on this node" in said
    assert ("Add `--surge`" in said) is (kind == "Deployment")


def test_a_pod_that_its_owner_waits_to_remove_is_not_this_drains_outage(control_plane, node):
    start_on(control_plane, node)
    (meta,) = (each["metadata"] for each in node.pods().values())
    requests = {"owner": {"by": "ReplicaSet", "at": 1}}
    hold = json.dumps({"uid": meta["uid"], "since": 1, "until": 2, "wishes": requests})
    control_plane.kubectl("annotate", "pod", meta["name"], f"lameduck/hold={hold}")
    assert drain(control_plane, node, "--plan").json["down"] == []


def test_two_replicas_would_be_down_only_with_allow_downtime(control_plane):
    nodes = start_on_two_nodes(control_plane)
    flags = ("--plan", "--max-unavailable-nodes=2")
    assert drain(control_plane, nodes, *flags).json["down"] == []
    (down,) = drain(control_plane, nodes, *flags, "--allow-downtime").json["down"]
    assert down["workload"] == "Deployment/web"


def test_the_waves_and_the_estimate_include_the_wait_for_a_replacement(control_plane):
    nodes = start_on_two_nodes(control_plane, start_seconds=4)
    plan = drain(control_plane, nodes, "--plan")
    assert waves(plan) == [(1, "web"), (2, "web")]
    assert plan.json["estimate"]["likely_seconds"] >= 4 + 1
    with draining(control_plane, nodes) as run:
        run.await_words(f"{plan.json['nodes'][1]['order'][0]['pod']} is the last ready replica")


def test_it_is_blocked_where_the_drain_would_fail_for_want_of_a_node(control_plane):
    nodes = start_on_two_nodes(control_plane, has_room=False)
    plan = drain(control_plane, nodes, "--plan")
    (blocker,) = (e for node in plan.json["nodes"] for e in node["obstacles"] if e["blocks"])
    assert (plan.status, plan.json["has_room"], plan.json["estimate"]) == (1, False, None)
    run = drain(control_plane, nodes, "--replacement-timeout=1s")
    left = [f"{e['namespace']}/{e['pod']}" for e in pods_of(run) if e["fate"] == "left"]
    assert blocker["pods"] == left


def test_it_is_blocked_where_a_pdb_would_wait_for_a_pod_with_no_node(control_plane):
    (node,) = control_plane.add_pool(1).nodes
    start_on(control_plane, node, replicas=3)
    limit_to(control_plane, budget("web", "web", maxUnavailable=1), 3)
    assert "The PodDisruptionBudget web would not allow the eviction" in text_of_plan(
        control_plane, [node]
    )


def test_a_lack_of_room_does_not_block_where_an_autoscaler_adds_nodes(own_control_plane):
    nodes = start_on_two_nodes(own_control_plane, has_room=False)
    own_control_plane.kubectl("label", "node/n1", "karpenter.sh/nodepool=default")
    plan = drain(own_control_plane, nodes, "--plan")
    assert (plan.status, plan.json["has_room"]) == (0, False)


def assert_room_as_the_scheduler_finds(cluster, nodes, *reasons):
    """The plan gives these reasons, and the drain then leaves as many pods without a node."""
    plan = drain(cluster, nodes, "--plan", "--allow-downtime").json
    assert (plan["has_room"], len(plan["unplaced"])) == (not reasons, len(reasons))
    for each, reason in zip(plan["unplaced"], reasons, strict=True):
        assert reason in each["reason"]
    assert drain(cluster, nodes, "--allow-downtime").status == 0

    def decisions():
        pods = [each["status"].get("conditions", ()) for each in cluster.get("pods")["items"]]
        found = [c["status"] for each in pods for c in each if c["type"] == "PodScheduled"]
        return found if len(found) == sum(len(each["order"]) for each in plan["nodes"]) else None

    assert wait_until(decisions, every=0.1).count("False") == len(reasons)


def test_each_node_would_fit_alone_and_the_pool_does_not(control_plane):
    pool = control_plane.add_pool(3, allocatable={"cpu": "4"})
    old = pool.nodes[:2]
    for name, node in zip("ab", old, strict=True):
        start_on(control_plane, node, name, container=requesting("3"))
    assert [drain(control_plane, each, "--plan").json["has_room"] for each in old] == [True, True]
    assert_room_as_the_scheduler_finds(control_plane, old, "too little cpu on 1 node")


@pytest.mark.parametrize(("cpu", "reasons"), [("1100m", []), ("1099m", ["too little cpu"])])
def test_sidecars_init_containers_and_overhead_count(control_plane, cpu, reasons):
    pool, name = control_plane.add_pool(1), control_plane.namespace
    pool.add_node(allocatable={"cpu": cpu})
    runtime = {"apiVersion": "node.k8s.io/v1", "handler": "x"}
    control_plane.apply(
        named("RuntimeClass", name, overhead={"podFixed": {"cpu": "100m"}}, **runtime)
    )
    starters = [
        requesting("300m", name="sidecar", image="x", restartPolicy="Always"),
        requesting("700m", name="migrate", image="x"),
    ]
    spec = {"container": requesting("500m"), "initContainers": starters, "runtimeClassName": name}
    try:
        start_on(control_plane, pool.nodes[0], **spec)
        assert_room_as_the_scheduler_finds(control_plane, pool.nodes[:1], *reasons)
    finally:
        control_plane.kubectl("delete", "runtimeclass", name)


@pytest.mark.parametrize("zone", ["a", "b"])
@pytest.mark.parametrize("bound_by", commonest(["node affinity", "zone"], "node affinity"))
def test_a_volume_keeps_its_pod_in_its_zone(control_plane, bound_by, zone):
    pool, name = control_plane.add_pool(1, labels={ZONE: "a"}), control_plane.namespace
    size, alike = {"storage": "1Mi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    spec = alike | {"capacity": size, "hostPath": {"path": "/tmp"}}
    volume = named("PersistentVolume", name, spec=spec)
    if bound_by == "zone":
        volume["metadata"]["labels"] = {ZONE: "a"}
    else:
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    claim = alike | {"volumeName": name, "resources": {"requests": size}}
    control_plane.apply(volume, named("PersistentVolumeClaim", "data", spec=claim))
    uses = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    try:
        control_plane.kubectl("wait", "pvc/data", "--for=jsonpath={.status.phase}=Bound")
        start_on(control_plane, pool.nodes[0], volumes=uses)
        pool.add_node(labels={ZONE: zone})
        reasons = [f"the {bound_by} of its volume"] if zone == "b" else []
        assert_room_as_the_scheduler_finds(control_plane, pool.nodes[:1], *reasons)
    finally:
        control_plane.kubectl("delete", "persistentvolume", name, "--wait=false")


def test_an_emptied_node_still_counts_in_a_topology_spread(control_plane):
    pool = control_plane.add_pool(2)
    spread = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    constraints = [spread | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    pod = control_plane.pod("web", topologySpreadConstraints=constraints, **pool.home)
    control_plane.start(workload(pod, 2))
    old = list(pool.nodes)
    pool.add_node()
    assert_room_as_the_scheduler_finds(control_plane, old, "its topology spread")


def test_an_anti_affinity_reaches_the_namespaces_that_it_selects(control_plane):
    pool = control_plane.add_pool(2)
    control_plane.kubectl("label", "namespace", control_plane.namespace, f"own={pool.name}")
    spec = apart("web")
    (term,) = spec["affinity"]["podAntiAffinity"][REQUIRED]
    term["namespaceSelector"] = {"matchLabels": {"own": pool.name}}
    control_plane.start(workload(control_plane.pod("web", **pool.home, **spec), 2))
    old = list(pool.nodes)
    pool.add_node()
    assert_room_as_the_scheduler_finds(control_plane, old, "its pod anti-affinity on 1 node")


def test_it_says_what_it_does_not_model(control_plane, node):
    assert "does not allow for preemption" in text_of_plan(control_plane, [node])


def test_it_needs_no_more_rights_than_kubectl_and_says_what_it_lacks(control_plane, node, tmp_path):
    start_on(control_plane, node, replicas=2, limit={"maxUnavailable": 1})
    with with_kubectls_rights(control_plane, tmp_path) as user:
        run = drain(control_plane, node, "--plan", user)
    assert (run.status, waves(run), run.json["has_room"]) == (0, [(1, "web"), (2, "web")], None)
    unread = " ".join(run.json["unread"])
    assert "no right to list PodDisruptionBudgets" in unread
    assert "no right to list nodes" in unread
