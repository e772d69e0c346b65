"""The busy-pods guard when its controller restarts, is upgraded, or is partly broken."""

import base64
import json
import time
from pathlib import Path

import pytest

from tests.support.busy_guard import GuardedNamespace, eventually
from tests.support.jobs import pods_of
from tests.support.ports import free_port

HOLD = "lameduck/hold"
RELEASED_METADATA = json.loads(Path(__file__).with_name("holds-0.1.0.json").read_text())


def test_a_restart_keeps_a_hold_and_a_dead_controller_blocks_nothing(guarded):
    cluster = guarded.install().cluster
    (held,), (other,) = guarded.run("held"), guarded.run("other")
    assert guarded.delete(held).returncode
    before = pods_of(cluster, "held")[held]["annotations"][HOLD]
    guarded.stop()
    assert guarded.delete(other).returncode == 0

    guarded.start()
    assert guarded.delete(held).returncode
    assert pods_of(cluster, "held")[held]["annotations"][HOLD] == before
    assert "guard holds it" in cluster.lameduck("why", "pod/held").said


@pytest.mark.stacks
def test_a_scale_in_is_held_though_two_of_its_three_calls_reach_no_replica(guarded):
    cluster, (pod,), (other,) = (
        guarded.install().cluster,
        guarded.run("web", 1),
        guarded.run("other"),
    )
    eventually(lambda: guarded.labelled("web", "busy"))
    dead = [
        {"op": "replace", "path": f"/webhooks/{n}/clientConfig/service/port", "value": free_port()}
        for n in (0, 2)
    ]
    cluster.kubectl("patch", guarded.configuration, "--type=json", f"-p={json.dumps(dead)}")
    # A person's delete has only the first entry, so this shows that the patch is in force.
    eventually(lambda: not guarded.delete(other, "--dry-run=server").stderr)
    cluster.kubectl("scale", "deploy/web", "--replicas=0")
    eventually(lambda: guarded.labelled("web", "held") == {pod})
    guarded.programs[pod].finish_job()
    eventually(lambda: not guarded.running("web"))


def store_as_released(cluster, pod, name):
    """Give a pod what release 0.1.0 wrote, with its UID, and with the times moved up to now."""
    text = json.dumps({"metadata": RELEASED_METADATA[name]})
    text = text.replace("POD-UID", cluster.get(f"pod/{pod}")["metadata"]["uid"])
    now = int(time.time())
    text = text.replace("1700000000", str(now)).replace("1700003600", str(now + 3600))
    cluster.kubectl("patch", "pod", pod, "--type=merge", f"--patch={text}")


def store_the_secret_as_released(guarded):
    secret = ("secret/lameduck-hold", f"--namespace={guarded.own_namespace}")
    stored = json.loads(guarded.cluster.kubectl("get", *secret, "-o=json"))["data"]["identity.json"]
    identity = json.loads(base64.b64decode(stored))
    released = json.dumps({key: identity[key] for key in ("path", "certificates")})
    patch = json.dumps({"stringData": {"identity.json": released}})
    guarded.cluster.kubectl("patch", *secret, "--type=merge", f"--patch={patch}")


def test_a_hold_that_the_guard_did_not_sign_removes_no_pod(guarded):
    cluster, pods = guarded.install().cluster, guarded.run("web", 3, busy=False)
    for pod, name in zip(pods, ("delete", "eviction", "retired"), strict=True):
        store_as_released(cluster, pod, name)
    eventually(lambda: guarded.notes("HoldNotSigned").keys() == set(pods))
    eventually(lambda: not guarded.labelled("web", "held"))
    assert (guarded.running("web"), guarded.paused()) == (set(pods), set())


@pytest.mark.parametrize("name", RELEASED_METADATA)
def test_a_hold_that_the_released_controller_wrote_is_carried_on(guarded, name):
    cluster, gauge = guarded.cluster, {"busy-port": "9412", "busy-gauge": "jobs"}
    guarded.install("guards.busyPods.evictionLapse=5m")
    notes = gauge | {"retire-path": "/retire"} if name == "retired" else {}
    (pod,) = guarded.run("web", 1, notes=notes)
    # While no controller answers, this keeps the ReplicaSet from deleting the pod.
    closed = [{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail"}]
    cluster.kubectl("patch", guarded.configuration, "--type=json", f"-p={json.dumps(closed)}")
    if name == "owner":
        cluster.kubectl("scale", "deploy/web", "--replicas=0")
        eventually(lambda: guarded.labelled("web", "held"))
    guarded.stop()
    store_the_secret_as_released(guarded)
    store_as_released(cluster, pod, name)
    until = json.loads(pods_of(cluster, "web")[pod]["annotations"][HOLD])["until"]

    guarded.start()
    if name != "retired":
        eventually(lambda: guarded.paused() == {pod})
    assert json.loads(pods_of(cluster, "web")[pod]["annotations"][HOLD])["until"] == until
    guarded.programs[pod].finish_job()
    eventually(lambda: pod not in guarded.running("web"))
    assert getattr(guarded.programs[pod], "retire_requests", 0) == 0


def test_of_the_siblings_that_the_released_controller_held_for_one_evictor_one_goes(guarded):
    pods = guarded.install("guards.busyPods.evictionLapse=5m").run("web", 3)
    guarded.stop()
    store_the_secret_as_released(guarded)
    for pod in pods:
        store_as_released(guarded.cluster, pod, "eviction")
    guarded.start()
    (held,) = eventually(lambda: len(found := guarded.labelled("web", "held")) == 1 and found)
    assert eventually(guarded.paused) == {held}


def test_a_dry_run_changes_nothing_and_an_upgrade_turns_it_on(guarded):
    cluster = guarded.install("guards.busyPods.dryRun=true").cluster
    (tried,), (kept,) = guarded.run("tried"), guarded.run("kept")
    eventually(lambda: guarded.controller.count_of("busy_pods") == 2)
    assert "pod-deletion-cost" not in cluster.kubectl("get", "pods", "-o=json")
    assert "would hold it" in guarded.delete(tried).stderr
    eventually(lambda: guarded.notes("WouldHoldPod"))
    eventually(lambda: "is in a dry run" in cluster.lameduck("why", f"pod/{kept}").said)

    guarded.install()
    eventually(lambda: "Your delete is remembered" in guarded.delete(kept).stderr)


def test_the_check_shows_a_webhook_that_the_api_server_reaches(guarded):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web")
    eventually(lambda: guarded.controller.count_of("hold_webhook_up") == 1)
    eventually(lambda: "would hold it" in cluster.lameduck("why", f"pod/{pod}").said)
    assert "busy-guard-misconfigured" not in cluster.lameduck("check", "--cluster").said


def test_a_webhook_that_the_api_server_cannot_reach_is_shown_everywhere(guarded):
    cluster, (pod,) = guarded.install(is_reachable=False).cluster, guarded.run("web")
    eventually(lambda: "\nlameduck_hold_webhook_up 0" in guarded.controller.get("/metrics")[1])
    eventually(lambda: "calls do not reach" in cluster.lameduck("why", f"pod/{pod}").said)
    check = cluster.lameduck("check", "--cluster", "--format=json")
    assert "calls do not reach" in check.finding("busy-guard-misconfigured")["message"]
    assert check.status == 1


def test_a_guard_that_is_gone_or_has_long_been_silent_is_shown(guarded):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web")
    assert guarded.delete(pod).returncode
    guarded.stop()
    old = json.dumps({"at": int(time.time()) - 3600})
    cluster.kubectl(
        "annotate", "--overwrite", guarded.configuration, f"lameduck/webhook-check={old}"
    )
    said = cluster.lameduck("why", f"pod/{pod}").said
    assert "has not checked its webhook for 60m" in said
    assert "A delete by admin is still remembered" in said
    cluster.kubectl("delete", guarded.configuration)
    node = cluster.get(f"pod/{pod}")["spec"]["nodeName"]
    plan = ("drain", node, "--plan", "--force", "--pod-selector=app=web")
    for words in (("why", f"pod/{pod}"), ("check", "--cluster"), plan):
        assert "guard is not installed" in cluster.lameduck(*words).said


def test_a_hold_shows_how_much_of_its_limit_it_has_used_by_workload(guarded):
    (pod,) = guarded.install().run("web", 1, notes={"max-hold": "40s"})
    assert guarded.delete(pod).returncode
    labels = {"namespace": guarded.cluster.namespace, "workload": "Deployment/web"}
    eventually(lambda: 0.02 < guarded.controller.count_of("hold_used_ratio", **labels) < 1)
    guarded.programs[pod].finish_job()
    eventually(lambda: "lameduck_hold_used_ratio{" not in guarded.controller.get("/metrics")[1])


def test_a_write_that_fails_does_not_cut_the_job(guarded):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web")
    take_away(guarded, "pods", "patch")
    refusal = guarded.delete(pod).stderr
    assert ("could not record your request" in refusal, guarded.running("web")) == (True, {pod})
    assert HOLD not in pods_of(cluster, "web")[pod]["annotations"]


def take_away(guarded, resource, verb):
    cluster = guarded.cluster
    role = cluster.get(guarded.cluster_role)
    for rule in [each for each in role["rules"] if each["apiGroups"] == [""]]:
        if resource in rule["resources"] and verb in rule["verbs"]:
            rule["resources"].remove(resource)
            if not rule["resources"]:
                role["rules"].remove(rule)
    cluster.kubectl("replace", "--filename=-", stdin=json.dumps(role))
    account = f"--as=system:serviceaccount:{guarded.own_namespace}:lameduck"
    eventually(lambda: cluster.attempt("auth", "can-i", verb, resource, account).returncode)


def test_a_failed_watch_of_events_leaves_the_guard_ready(own_control_plane, tmp_path):
    with GuardedNamespace(own_control_plane, tmp_path) as guarded:
        (pod,) = guarded.install().run("web")
        take_away(guarded, "events", "watch")
        own_control_plane.stop_api()
        own_control_plane.start_api()
        eventually(lambda: guarded.controller.get("/readyz")[1] == "not watching events\n")
        assert guarded.controller.get("/readyz")[0] == 200
        assert guarded.controller.count_of("ready") == 0
        eventually(lambda: "would hold it" in guarded.delete(pod, "--dry-run=server").stderr)
