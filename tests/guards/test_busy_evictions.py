"""The busy-pods guard and the programs that evict, on a real API server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.busy_guard import eventually
from tests.support.cluster import budget
from tests.support.drains import limit_to


@pytest.mark.parametrize("is_cordoned", [False, True])
def test_an_evictor_that_moves_on_costs_only_the_pod_that_it_wanted(guarded, is_cordoned):
    cluster, node = guarded.install().cluster, guarded.cluster.add_node()
    first, *others = pods = guarded.run("web", 4, spec=node.home)
    if is_cordoned:
        cluster.kubectl("cordon", node.name)
    refusals = [guarded.evict(pod).stderr for pod in pods]
    eventually(lambda: first in guarded.paused())
    assert (guarded.labelled("web", "held"), guarded.paused()) == ({first}, {first})
    assert all(f"already asked to remove {first}" in each for each in refusals[1:])

    for pod in pods:
        guarded.programs[pod].finish_job()
    eventually(lambda: guarded.labelled("web", "free"))
    guarded.await_polls(others[0], 4)
    assert (guarded.running("web"), guarded.paused()) == (set(pods), {first})
    # Its next pass gets the one success that it is counting.
    assert guarded.evict(first).returncode == 0
    assert (set(others) <= guarded.running("web"), guarded.paused()) == (True, {first})


def test_a_persons_one_eviction_is_finished_when_the_pod_is_idle(guarded):
    pod, _ = guarded.install().run("web", 2)
    assert guarded.evict(pod).returncode
    guarded.programs[pod].finish_job()
    eventually(lambda: pod not in guarded.running("web"))


def test_an_idle_sibling_does_not_go_as_well(guarded):
    busy, idle = guarded.install().run("web", 2)
    guarded.programs[idle].finish_job()
    assert [guarded.evict(pod).returncode for pod in (busy, idle)] == [1, 1]
    assert idle not in guarded.paused()


def test_a_program_must_come_back_for_its_pod_since_it_may_have_taken_another(guarded):
    descheduler = guarded.install().service_account("descheduler")
    (pod,) = guarded.run("web", 1)
    assert guarded.evict(pod, descheduler).returncode
    guarded.programs[pod].finish_job()
    eventually(lambda: guarded.labelled("web", "free"))
    guarded.await_polls(pod, 4)
    assert pod in guarded.running("web")
    assert guarded.evict(pod, descheduler).returncode == 0


def test_idle_pods_are_evicted_one_after_another_with_no_refusal(guarded):
    pods = guarded.install().run("web", 3, busy=False)
    assert [guarded.evict(pod).stderr for pod in pods] == [""] * 3


@pytest.mark.parametrize("how", ["cordon", "karpenter.sh/disrupted:NoSchedule"])
def test_a_drainer_has_all_the_pods_of_its_node_finish_together(guarded, how):
    cluster, node = guarded.install().cluster, guarded.cluster.add_node()
    drainer, pods = guarded.service_account("drainer"), guarded.run("web", 3, spec=node.home)
    cluster.kubectl(
        *(["cordon", node.name] if how == "cordon" else ["taint", "node", node.name, how])
    )

    def are_all_held():
        assert all(guarded.evict(pod, drainer).returncode for pod in pods)
        return guarded.paused() == set(pods)

    eventually(are_all_held)
    for pod in pods:
        guarded.programs[pod].finish_job()
    eventually(lambda: not guarded.running("web") & set(pods))


def test_no_more_pods_are_paused_than_the_pdb_allows(guarded):
    cluster, node = guarded.install().cluster, guarded.cluster.add_node()
    pods = guarded.run("web", 3, spec=node.home)
    limit_to(cluster, budget("web", "web", maxUnavailable=1), 3)
    cluster.kubectl("cordon", node.name)
    with ThreadPoolExecutor() as pool:
        for _ in range(3):
            assert all(each.returncode for each in pool.map(guarded.evict, pods))
    (held,) = eventually(lambda: len(found := guarded.labelled("web", "held")) == 1 and found)
    assert eventually(lambda: guarded.notes("PodHeld")).keys() == guarded.paused() == {held}

    cluster.kubectl("uncordon", node.name)
    eventually(lambda: guarded.notes("HoldLapsed") and not guarded.labelled("web", "held"))


def test_an_eviction_that_is_not_repeated_lapses(guarded):
    (pod,) = guarded.install("guards.busyPods.evictionLapse=3s").run("web", 1)
    assert guarded.evict(pod).returncode
    eventually(lambda: "takes jobs again" in guarded.notes("HoldLapsed").get(pod, ""))
    assert (guarded.labelled("web", "held"), pod in guarded.running("web")) == (set(), True)


def test_a_dry_run_request_is_warned_and_leaves_no_hold(guarded):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web", 1)
    dry = [cluster.try_evicting(pod, dryRun=["All"]), guarded.delete(pod, "--dry-run=server")]
    assert [(e.returncode, "would hold it" in e.stderr) for e in dry] == [(0, True)] * 2
    assert "lameduck/hold" not in cluster.kubectl("get", "pods", "-o=json")


def test_drain_shows_a_hold_and_breaks_it_only_for_its_deadline(guarded):
    cluster, node = guarded.install().cluster, guarded.cluster.add_node()
    guarded.run("web", 1, spec=node.home | {"grace": 1})
    drain = ("drain", node.name, "--format=json")
    waiting = cluster.lameduck(*drain, "--timeout=8s")
    assert "delays the eviction that user admin asked for" in waiting.said
    assert (waiting.status, "lameduck/release=true" in waiting.said) == (1, True)

    run = cluster.lameduck(*drain, "--timeout=8s", "--on-deadline=delete")
    assert [each["broken_hold"] for each in run.json["nodes"][0]["pods"]] == [True]
    eventually(lambda: not node.pods())
