"""`watch` on a real kubelet."""

import json
import re
from statistics import median

import pytest

from lameduck.model.actions import ExecAction, SleepAction
from lameduck.model.stop import NEVER, Behaviour, ContainerLifecycle, PodLifecycle, predict
from tests.lab.catalogue import CAUSES, PODS, expected, summary, with_time_to_spare
from tests.lab.lab import NODE_SHUTDOWN_GRACE
from tests.support.cli import lameduck, wait_until
from tests.support.cluster import workload
from tests.support.traffic import SERVICE, traffic_to

FAILS = "trap 'echo cannot flush; exit 1' TERM"
EXEC, SIDECAR = (
    ContainerLifecycle("app", pre_stop=ExecAction(())),
    ContainerLifecycle("proxy", sidecar=True),
)
PLAIN = ContainerLifecycle("app")
MODELLED = {
    "slow-drain": (PodLifecycle((PLAIN,), 6), {"app": Behaviour(20)}),
    "pid1-no-handler": (PodLifecycle((PLAIN,), 6), {"app": Behaviour(NEVER)}),
    "grace-1": (PodLifecycle((PLAIN,), 1), {"app": Behaviour(20)}),
    "hook-3-drain-1": (PodLifecycle((EXEC,), 60), {"app": Behaviour(1, hook_takes=3)}),
    "hook-3-drain-5": (PodLifecycle((EXEC,), 10), {"app": Behaviour(9, hook_takes=5)}),
    "hook-overrun-quick-app": (PodLifecycle((EXEC,), 6), {"app": Behaviour(0, hook_takes=60)}),
    "hook-overrun-slow-app": (PodLifecycle((EXEC,), 6), {"app": Behaviour(20, hook_takes=60)}),
    "hook-sleep-action": (
        PodLifecycle((ContainerLifecycle("app", pre_stop=SleepAction(3)),), 60),
        {},
    ),
    "native-sidecar": (PodLifecycle((SIDECAR, PLAIN), 60), {"app": Behaviour(3)}),
    "native-sidecar-starved": (
        PodLifecycle((SIDECAR, PLAIN), 6),
        dict.fromkeys(("app", "proxy"), Behaviour(20)),
    ),
    "node-shutdown-capped": (PodLifecycle((PLAIN,), NODE_SHUTDOWN_GRACE), {"app": Behaviour(300)}),
}


def test_the_33_pods_are_judged_right_and_stop_as_the_model_says(whole_lab):
    lab = whole_lab
    lab.start(*map(with_time_to_spare, PODS))
    with lab.watching() as watch:
        lab.announce_shutdown("n2")
        lab.evict("evicted")
        lab.kubectl("delete", "pod", "force-deleted", "--force")
        deleted = [name for name, cause in CAUSES.items() if cause == "delete"]
        # A few at a time, since a starved kubelet would blur the times.
        for done in range(0, len(deleted), 6):
            lab.kubectl("delete", "pod", "--wait=false", *deleted[done : done + 6])
            watch.await_records(done + 3)
        watch.await_records(len(PODS))
        lab.kubectl(
            "patch", "pod/finalizer-held", "--type=merge", '-p={"metadata":{"finalizers":null}}'
        )
        lab.kubectl("delete", "pods", "--all")
        run = watch.end()
    assert (run.status, len(run.records)) == (1, 33)
    records = {each["pod"]: each for each in run.records}
    assert {name: summary(each)[:2] for name, each in records.items()} == {
        n: expected(n)[:2] for n in PODS
    }
    for name, record in records.items():
        assert set(expected(name)[2]) <= set(summary(record)[2]), record
    delays = {}
    for name, (pod, behaviours) in MODELLED.items():
        predicted = predict(pod, behaviours)
        for each in records[name]["containers"]:
            assert each["killed"] == predicted[each["name"]].killed, name
            delays[name, each["name"]] = each["stop_seconds"] - predicted[each["name"]].exited_at
    # Times are in whole seconds. A busy kubelet makes some stops late, but none early.
    # A pod that was left to finish its 20 s of work would be at least 14 s late.
    assert all(-1 <= each < 14 for each in delays.values()), delays
    assert median(delays.values()) <= 1, delays


def test_a_silent_error_fails_the_gate_and_is_kept_with_its_log(cluster):
    cluster.start(workload(cluster.pod("web", FAILS), strategy={"type": "Recreate"}))
    run = cluster.lameduck(
        "watch", "--logs", "--", *cluster.command("rollout", "restart", "deploy/web")
    )
    assert run.status == 1
    assert re.search(r"of Deployment/web on node \S+ was stopped by a rollout", run.said)
    for words in ("error[error-exit]", "| cannot flush", "1 faulty"):
        assert words in run.said
    (record,) = lameduck("history", "--records", "--format=json").json["records"]
    assert record["containers"][0]["log"] == ["cannot flush"]
    gone = cluster.lameduck("why", f"pod/{record['pod']}")
    assert (gone.status, "exited with code 1" in gone.said) == (1, True)
    cluster.kubectl("rollout", "status", "deploy/web")
    assert "cannot flush" not in cluster.watched("delete", "deploy/web").stdout


def test_a_liveness_kill_is_recorded_but_a_crash_and_a_finished_job_are_not(cluster):
    probe = {
        "exec": {"command": ["test", "!", "-e", "/tmp/sick"]},
        "periodSeconds": 1,
        "timeoutSeconds": 10,
        "failureThreshold": 1,
        "terminationGracePeriodSeconds": 3,
    }
    sick = cluster.pod("sick", "true", container={"livenessProbe": probe})
    job = cluster.pod("job", "trap 'exit 0' USR1", restartPolicy="Never")
    cluster.start(sick, job, cluster.pod("crash", "trap 'exit 7' USR1"))
    with cluster.watching() as watch:
        for name in ("job", "crash"):
            cluster.attempt("exec", name, "--", "kill", "-USR1", "1")
        cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/job")
        cluster.kubectl("delete", "pod/job")
        cluster.kubectl("exec", "sick", "--", "touch", "/tmp/sick")
        watch.await_records(1)
        (record,) = watch.end().records
    assert summary(record)[:2] == ("probe-kill", "faulty")
    assert (record["container"], record["grace_seconds"]) == ("app", 3)
    assert record["containers"][0]["killed"]


def test_a_resize_that_restarts_the_container_is_recorded(cluster):
    cluster.needs_kubernetes(33, "resizing")
    small, large = ({"resources": {"requests": {"memory": size}}} for size in ("16Mi", "32Mi"))
    restarts = {"resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]}
    cluster.start(cluster.pod("grown", container=small | restarts))
    with cluster.watching() as watch:
        patch = json.dumps({"spec": {"containers": [{"name": "app", **large}]}})
        cluster.kubectl("patch", "pod/grown", "--subresource=resize", "--patch", patch)
        watch.await_records(1)
        (record,) = watch.end().records
    assert (record["cause"], record["container"]) == ("resize", "app")


def test_the_kubelet_s_own_deadline(cluster):
    cluster.start(cluster.pod("late"))
    with cluster.watching() as watch:
        cluster.kubectl("patch", "pod/late", '-p={"spec":{"activeDeadlineSeconds":1}}')
        assert summary(watch.await_records(1)[0]) == ("deadline", "clean", [])


@pytest.mark.stacks
def test_an_eviction_for_ephemeral_storage_cuts_the_sleep_short(cluster):
    app = {
        "lifecycle": {"preStop": {"sleep": {"seconds": 20}}},
        "resources": {"limits": {"ephemeral-storage": "1Mi"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    volumes = [{"name": "data", "emptyDir": {}}]
    cluster.start(cluster.pod("full", grace=30, container=app, volumes=volumes))
    with cluster.watching() as watch:
        cluster.kubectl(
            "exec", "full", "--", "dd", "if=/dev/zero", "of=/data/x", "bs=1M", "count=3"
        )
        (record,) = wait_until(lambda: watch.so_far.records, 200, 1)
    assert summary(record) == ("node-pressure", "faulty", ["grace-cut-short"])
    assert (record["grace_seconds"], record["containers"][0]["hook"]) == (1, "overran")
    assert "ephemeral" in record["cause_message"]


@pytest.mark.stacks
@pytest.mark.parametrize(("sleep", "status"), [(0, 1), (5, 0)])
def test_the_gate_fails_a_rollout_that_loses_requests_and_passes_its_cure(lab, sleep, status):
    app = {
        "command": ["/bin/app", "exit0"],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 9},
        "lifecycle": {"preStop": {"sleep": {"seconds": sleep}}} if sleep else {},
    }
    pod = lab.pod("web", container=app, grace=30)
    pod["metadata"]["labels"]["serves"] = "web"
    lab.start(workload(pod, 4), SERVICE)
    with traffic_to(lab) as tally:
        run = lab.watched("rollout", "restart", "deploy/web")
    assert (run.status, tally.lost > 0) == (status, bool(status))
    rules = {rule for each in run.records for rule in summary(each)[2]}
    assert rules == ({"port-closed-while-routed"} if status else set())
