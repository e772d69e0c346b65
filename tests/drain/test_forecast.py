"""The pool plan's forecast, on virtual time. Every pod starts in 10 s and stops in 3 s."""

import math

import pytest
from msgspec.structs import replace

from lameduck.drain.options import DrainOptions
from lameduck.drain.plan.forecast import Move, Replicas, Simulation
from lameduck.drain.plan.obstacles import NodeFacts, ObstacleFinder
from lameduck.drain.plan.scheduler import SchedulerModel
from lameduck.drain.pods import thousandths
from lameduck.kube.owners import workload_of
from lameduck.model.annotations import RELEASE, STATE
from tests.drain.objects import node, pdb, pod, requesting
from tests.support.drains import REQUIRED


def simulate(
    pods, *, others=("z",), cpu="4", move=(), replicas=(), has_autoscaler=False, **options
):
    pool, workloads = {}, {}
    for each in pods:
        own = Move(pod=each, start_takes=10, stop_takes=3, **dict(move))
        pool.setdefault(each.spec.node_name, []).append(own)
        ref = workload_of(each.metadata)
        ready = sum(workload_of(other.metadata) == ref for other in pods)
        workloads[ref] = Replicas(**{"ready": ready} | dict(replicas))
    nodes = [node(name, cpu) for name in (*pool, *others)]
    scheduler = SchedulerModel(nodes, pods, drained=pool, volumes={}, namespace_labels={})
    return Simulation(pool, workloads, DrainOptions(**options), scheduler, has_autoscaler).run()


def two(second_node="b", **spec):
    return [pod("web-1", "a", **spec), pod("web-2", second_node, **spec)]


@pytest.mark.parametrize("second_node", ["a", "b"])
@pytest.mark.parametrize("at_once", [1, 2])
def test_the_last_replica_goes_once_the_replacement_is_routed_to(second_node, at_once):
    result = simulate(two(second_node), max_unavailable_nodes=at_once)
    assert (result.removed_at, result.down_since) == ({"web-1": 0, "web-2": 11}, {})


def test_a_statefulsets_replacement_starts_only_after_its_pod_has_gone():
    assert simulate(two(kind="StatefulSet")).removed_at["web-2"] == 14


def test_allowing_downtime_shortens_the_drain_and_shows_the_outage():
    result = simulate(two(), allow_downtime=True)
    assert (result.removed_at["web-2"], list(result.down_for.values())) == (3, [7])


def test_a_lone_replica_is_down_until_its_replacement_is_ready():
    assert list(simulate([pod("web-1")]).down_for.values()) == [10]


def test_a_surged_replica_goes_after_its_replacement_and_is_never_down():
    result = simulate([pod("web-1")], move={"is_surged": True})
    assert (result.removed_at, result.down_since) == ({"web-1": 11}, {})


def test_a_pdb_is_shared_by_the_nodes_that_are_drained_at_once():
    pods = [pod(f"web-{name}", name) for name in "abc"]
    result = simulate(pods, move={"pdb": pdb(1)}, max_unavailable_nodes=3)
    assert list(result.removed_at.values()) == [0, 10, 20]


@pytest.mark.parametrize(("at_once", "seconds"), [(1, 9), (2, 6), (3, 3)])
def test_nodes_drained_at_once_end_sooner(at_once, seconds):
    result = simulate([pod(f"{name}-1", name) for name in "abc"], max_unavailable_nodes=at_once)
    assert max(result.node_ended.values()) == seconds


def test_the_pools_pods_compete_for_the_same_room():
    pods = [pod(f"{name}-1", name, containers=[requesting("3")]) for name in "ab"]
    result = simulate(pods)
    assert result.placed_on == {"a-1": "z"}
    assert str(result.unplaced["b-1"]) == "too little cpu on 1 node and a cordon on 2 nodes"


def test_a_pod_that_must_join_another_is_placed_once_that_has_moved():
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "db"}},
    }
    web = pod("web-1", "a", affinity={"podAffinity": {REQUIRED: [term]}})
    result = simulate([web, pod("db-1", "a", kind="StatefulSet")])
    assert (result.placed_on, result.unplaced) == ({"web-1": "z", "db-1": "z"}, {})


def test_with_no_room_the_last_replica_stays_and_its_node_never_ends():
    result = simulate(two(), others=())
    assert (list(result.removed_at), list(result.node_ended)) == (["web-1"], ["a"])


def test_with_an_autoscaler_the_drain_is_taken_to_finish():
    result = simulate(two(), others=(), has_autoscaler=True)
    assert (len(result.unplaced), list(result.node_ended)) == (2, ["a", "b"])


def test_a_deadline_removes_the_last_replica_in_time_and_it_stays_down():
    result = simulate(two(), others=(), timeout=100, deletes_at_deadline=True)
    assert result.removed_at["web-2"] == 3 + 100 - 35
    assert (len(result.down_since), result.down_for) == (1, {})


@pytest.mark.parametrize(("others", "lengths"), [(("z",), [7]), ((), [])])
def test_a_workload_that_goes_down_twice_is_described_by_its_last_outage(others, lengths):
    # web-2 became ready after the replicas were counted, and before its node's pods were listed.
    replicas = {"ready": 1, "starting": [2]}
    result = simulate(two(), others=others, replicas=replicas, allow_downtime=True)
    assert (list(result.down_since.values()), list(result.downed_by.values())) == ([3], ["web-2"])
    assert list(result.down_for.values()) == lengths


def test_an_earlier_runs_unschedulable_replacement_keeps_the_last_replica():
    assert not simulate([pod("web-2")], replicas={"starting": [math.inf]}).removed_at


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [("250m", 250), ("1.5Ki", 1_536_000), ("1e3", 10**6), ("1E", 10**21), ("100u", 1), (".5", 500)],
)
def test_quantities(quantity, expected):
    assert thousandths(quantity) == expected


@pytest.mark.parametrize(("timeout", "warnings"), [(None, 0), (60, 0), (10, 1)])
def test_the_plan_warns_of_a_drain_that_would_outlast_its_timeout(timeout, warnings):
    likely, options = simulate(two("a"), timeout=timeout), DrainOptions(timeout=timeout)
    finder = ObstacleFinder(None, options, [], [], {}, likely, likely, has_autoscaler=False)
    found = finder.find(NodeFacts(node("a"), [], [], [], [], {}))
    message = "Its drain would take about 14s, which is longer than the timeout."
    assert [(each.message, each.blocks) for each in found] == [(message, False)] * warnings


@pytest.mark.parametrize(
    ("state", "annotations", "gap", "expected"),
    [
        ("busy", {}, None, 1),
        ("idle", {}, None, 0),
        ("busy", {RELEASE: "true"}, None, 0),
        ("busy", {}, "the busy-pods guard is in a dry run", 0),
    ],
)
def test_only_pods_that_the_guard_would_hold_count_as_busy(state, annotations, gap, expected):
    worker = pod("worker-1")
    meta = replace(worker.metadata, labels={STATE: state}, annotations=annotations)
    move = Move(pod=replace(worker, metadata=meta), start_takes=10, stop_takes=3)
    assert NodeFacts(node("a"), [], [move], [], [], {worker.uid: gap}).busy_pods == expected
