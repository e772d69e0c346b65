"""The busy-pods guard and deletes, by owners, people and programs, on a real API server."""

import json
import re
import shlex

import pytest

from tests.support.busy_guard import eventually
from tests.support.jobs import pods_of

COST, HOLD = "controller.kubernetes.io/pod-deletion-cost", "lameduck/hold"


def costs_in(cluster, app):
    pods = pods_of(cluster, app).items()
    return {name: meta.get("annotations", {}).get(COST) for name, meta in pods}


def test_idle_pods_go_first_and_only_the_surplus_is_held(guarded):
    cluster = guarded.install().cluster
    idle, foreign, *busy = guarded.run("web", 4)
    guarded.programs[idle].finish_job()
    cluster.kubectl("annotate", "--overwrite", f"pod/{foreign}", f"{COST}=99999")
    wanted = {idle: None, foreign: "99999", **dict.fromkeys(busy, "9412")}
    eventually(lambda: costs_in(cluster, "web") == wanted)

    cluster.kubectl("scale", "deploy/web", "--replicas=2")
    (held,) = eventually(
        lambda: len(guarded.running("web")) == 3 and guarded.labelled("web", "held")
    )
    assert (held in busy, idle in guarded.running("web")) == (True, False)
    assert eventually(lambda: guarded.notes("PodHeld")).keys() == {held}
    eventually(lambda: guarded.controller.count_of("held_pods") == 1)

    guarded.programs[held].finish_job()
    eventually(lambda: len(guarded.running("web")) == 2)
    eventually(lambda: guarded.notes("HoldEnded") == {held: "The pod is idle, so it may go."})
    assert guarded.notes("BusyPodRemoved") == {}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_hold_lapses_when_the_autoscaler_changes_its_mind(guarded, kind):
    cluster, pods = guarded.install().cluster, guarded.run("web", 2, kind)
    cluster.kubectl("scale", f"{kind}/web", "--replicas=1")
    eventually(lambda: guarded.notes("PodHeld"))
    cluster.kubectl("scale", f"{kind}/web", "--replicas=2")
    eventually(lambda: guarded.notes("HoldLapsed") and not guarded.labelled("web", "held"))
    assert guarded.running("web") == set(pods)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_one_command_releases_a_workload_that_is_scaled_to_zero(guarded, kind):
    cluster, (bystander,) = guarded.install().cluster, guarded.run("other", 1)
    guarded.run("web", 3, kind)
    cluster.kubectl("scale", f"{kind}/web", "--replicas=0")
    eventually(lambda: len(guarded.notes("PodHeld")) == (3 if kind == "Deployment" else 1))
    pod, note = guarded.notes("PodHeld").popitem()
    command = re.search("`(kubectl annotate pods .*?)`", note)[1]
    assert command in " ".join(eventually(lambda: guarded.notes("FailedDelete")).values())
    assert "--selector=app=web" in cluster.lameduck("why", f"pod/{pod}").said

    cluster.kubectl(*shlex.split(command)[1:])
    eventually(lambda: not guarded.running("web"))
    assert "lameduck/release" not in pods_of(cluster, "other")[bystander]["annotations"]


def release_the_workload(guarded):
    note = next(iter(eventually(lambda: guarded.notes("PodHeld")).values()))
    guarded.cluster.kubectl(*shlex.split(re.search("`(kubectl annotate pods .*?)`", note)[1])[1:])


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_that_command_ends_a_partial_scale_in_and_leaves_the_rest_guarded(guarded, kind):
    cluster = guarded.install().cluster
    guarded.run("web", 4, kind)
    cluster.kubectl("scale", f"{kind}/web", "--replicas=2")
    release_the_workload(guarded)
    eventually(lambda: len(guarded.notes("HoldReleased")) == len(guarded.running("web")) == 2)
    eventually(lambda: "lameduck/release" not in json.dumps(pods_of(cluster, "web")))
    assert guarded.notes("BusyPodRemoved") == {}


def test_that_command_releases_no_pod_of_another_workload_with_the_same_labels(guarded):
    cluster, _ = guarded.install().cluster, guarded.run("web", 1, "StatefulSet")
    (canary,) = guarded.run("canary")
    cluster.kubectl("label", "--overwrite", "pod", canary, "app=web")
    cluster.kubectl("scale", "sts/web", "--replicas=0")
    release_the_workload(guarded)
    assert guarded.delete(canary).returncode
    eventually(lambda: "lameduck/release" not in json.dumps(pods_of(cluster, "web")))
    assert guarded.running("web") == {canary}


def test_why_says_that_a_pod_that_was_released_beforehand_would_not_be_held(guarded):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web")
    cluster.kubectl("annotate", "pod", pod, "lameduck/release=true")
    assert "would not hold it" in cluster.lameduck("why", f"pod/{pod}").said


def test_a_statefulsets_delete_is_held_to_the_limit_whatever_its_reason(guarded):
    """As under an update strategy that the guard does not know, its spec shows no reason."""
    guarded.install("guards.busyPods.maxHold=6s")
    (pod,) = guarded.run("web", 1, "StatefulSet")
    controller = "--as=system:serviceaccount:kube-system:statefulset-controller"
    assert "the delete that its StatefulSet asked for" in guarded.delete(pod, controller).stderr
    # The controller backs off until the pod is written to, which is when its hold ends.
    eventually(lambda: not guarded.labelled("web", "held"))
    assert (guarded.paused(), guarded.delete(pod, controller).returncode) == ({pod}, 0)
    eventually(lambda: guarded.notes("HoldExpired"))


@pytest.mark.stacks
def test_a_controller_manager_that_uses_its_own_name_is_held_as_the_owner(guarded):
    (pod,) = guarded.install().run("web", 1, "StatefulSet")
    manager = ("--as=system:kube-controller-manager", "--as-group=system:masters")
    path = f"/api/v1/namespaces/{guarded.cluster.namespace}/pods/{pod}"
    refusal = guarded.cluster.attempt("delete", "--raw", path, *manager).stderr
    assert "the delete that its StatefulSet asked for" in refusal
    # kubectl sends a propagationPolicy, as the garbage collector does.
    assert guarded.delete(pod, *manager).returncode == 0


def test_a_service_accounts_deletes_are_held_and_then_finished(guarded):
    ci, pods = guarded.install().service_account("ci"), guarded.run("web", 2)
    assert all("Your delete is remembered" in guarded.delete(pod, ci).stderr for pod in pods)
    eventually(lambda: guarded.paused() == set(pods))
    for pod in pods:
        guarded.programs[pod].finish_job()
    eventually(lambda: not guarded.running("web") & set(pods))


def test_an_operator_that_tries_each_pod_gets_one(guarded):
    cluster, pods = guarded.install().cluster, guarded.run("web", 3)
    operator = guarded.service_account("operator")
    for pod in pods:
        path = f"/api/v1/namespaces/{cluster.namespace}/pods/{pod}"
        assert cluster.attempt("delete", "--raw", path, operator).returncode
    assert eventually(guarded.paused) == guarded.labelled("web", "held") == {pods[0]}


def test_only_the_autoscaler_may_delete_from_a_node_that_it_is_taking(guarded):
    cluster, node = guarded.install().cluster, guarded.cluster.add_node()
    one, two = guarded.run("web", 2, spec=node.home)
    cluster.kubectl("taint", "node", node.name, "karpenter.sh/disrupted:NoSchedule")
    ci, karpenter = map(guarded.service_account, ("ci", "karpenter"))
    eventually(lambda: len(guarded.labelled("web", "busy")) == 2)
    assert (guarded.delete(one, karpenter).returncode, guarded.delete(two, ci).returncode) == (0, 1)


@pytest.mark.parametrize("how", ["pod/bare --force", "deploy/web", "namespace"])
def test_a_removal_that_must_pass_does_and_is_reported(guarded, how):
    cluster = guarded.install().cluster
    app = "bare" if "bare" in how else "web"
    (pod,) = guarded.run(app, None if app == "bare" else 1)
    eventually(lambda: guarded.labelled(app, "busy"))
    what = [how, cluster.namespace] if how == "namespace" else how.split()
    cluster.kubectl("delete", *what, "--wait=false")
    eventually(lambda: not guarded.running(app))
    # A namespace that is being deleted takes no more Events.
    if how == "namespace":
        guarded.controller.await_step("BusyPodRemoved")
    else:
        assert "last seen busy" in eventually(lambda: guarded.notes("BusyPodRemoved"))[pod]


def test_a_busy_pod_that_is_taken_unasked_is_not_recorded_as_clean(guarded):
    cluster = guarded.install().cluster
    guarded.run("web", 1)
    eventually(lambda: guarded.labelled("web", "busy"))
    with cluster.watching() as watch:
        cluster.kubectl("delete", "deploy/web")
        (record,) = watch.await_records(1)
    assert (record["verdict"], "last saw it busy" in record["reasons"][0]) == ("unknown", True)


def test_a_pod_that_has_just_become_idle_goes_at_once_and_is_clean(guarded):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web")
    eventually(lambda: guarded.labelled("web", "busy"))
    with cluster.watching() as watch:
        guarded.programs[pod].finish_job()
        assert guarded.delete(pod).returncode == 0
        (record,) = watch.await_records(1)
    assert (record["verdict"], guarded.paused()) == ("clean", {pod})


def test_a_released_pod_goes_and_its_record_says_so(guarded):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web")
    assert guarded.delete(pod).returncode
    with cluster.watching() as watch:
        cluster.kubectl("annotate", "pod", pod, "lameduck/release=true")
        (record,) = watch.await_records(1)
    assert record["reasons"] == ["A job may have been cut, since it was released from its hold."]
    eventually(lambda: guarded.notes("HoldReleased"))


def test_a_delete_can_be_called_off(guarded):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web")
    assert guarded.delete(pod).returncode
    cluster.kubectl("annotate", "pod", pod, f"{HOLD}-")
    guarded.programs[pod].finish_job()
    guarded.await_polls(pod, 4)
    assert (guarded.running("web"), HOLD in json.dumps(pods_of(cluster, "web"))) == ({pod}, False)


def test_a_pod_cannot_raise_the_clusters_limit_and_a_bad_limit_is_the_default(guarded):
    guarded.install("guards.busyPods.maxHold=3s")
    pods = guarded.run("greedy", notes={"max-hold": "9d"})
    pods += guarded.run("misspelt", notes={"max-hold": "45 minutes"})
    eventually(lambda: guarded.notes("MaxHoldIgnored").keys() == set(pods))
    notes = guarded.notes("MaxHoldIgnored")
    assert "more than the controller allows" in notes["greedy"]
    assert "is not a duration" in notes["misspelt"]
    assert all(guarded.delete(pod).returncode for pod in pods)
    eventually(lambda: guarded.notes("HoldExpired").keys() == set(pods))
    eventually(lambda: not guarded.running("greedy") | guarded.running("misspelt"))


def test_a_pod_whose_annotation_cannot_be_read_is_not_held_and_gets_an_event(guarded):
    (pod,) = guarded.install().run("web", notes={"busy-port": "nowhere"})
    eventually(lambda: guarded.notes("PodNotGuarded").keys() == {pod})
    done = guarded.delete(pod)
    assert (done.returncode, "does not guard this pod" in done.stderr) == (0, True)


@pytest.mark.parametrize("what", ["pod", "namespace"])
def test_opting_out_calls_a_delete_off_and_removes_the_guards_metadata(guarded, what):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web")
    assert guarded.delete(pod).returncode
    cluster.kubectl(
        "label", what, pod if what == "pod" else cluster.namespace, "lameduck/busy-guard-"
    )
    eventually(
        lambda: not re.search("lameduck/(hold|state)|-cost", json.dumps(pods_of(cluster, "web")))
    )
    eventually(lambda: guarded.notes("HoldLapsed"))
    assert (guarded.running("web"), guarded.notes("BusyPodRemoved")) == ({pod}, {})
    if what == "namespace":
        lacks = f"the namespace {cluster.namespace} lacks the label `lameduck/busy-guard: enabled`"
        assert lacks in cluster.lameduck("check", "--cluster").said
        assert "its namespace lacks the label" in cluster.lameduck("why", f"pod/{pod}").said


def test_nothing_is_held_on_a_node_that_is_shutting_down(guarded):
    node = guarded.install().cluster.add_node()
    (pod,) = guarded.run("web", spec=node.home)
    assert "would hold it" in guarded.delete(pod, "--dry-run=server").stderr
    node.announce_shutdown()
    eventually(lambda: not guarded.delete(pod, "--dry-run=server").stderr)
    assert guarded.delete(pod).returncode == 0
