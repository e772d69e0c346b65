"""`watch` on the control plane. test_live.py has what only a real kubelet can show."""

import signal
import subprocess

import pytest

from tests.lab.catalogue import summary
from tests.support.cli import Background, lameduck
from tests.support.cluster import workload
from tests.support.routes import service


def causes(run):
    return [(each["cause"], each["verdict"]) for each in run.records]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_rollout_a_scale_in_and_a_delete_are_told_apart(control_plane, kind):
    fast = {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    control_plane.start(workload(control_plane.pod("web"), 3, kind, **fast))
    name = f"{kind}/web"
    assert causes(control_plane.watched("scale", name, "--replicas=2")) == [("scale-in", "clean")]
    rollout = control_plane.watched("rollout", "restart", name)
    assert (rollout.status, causes(rollout)) == (0, [("rollout", "clean")] * 2)
    assert {each["workload"] for each in rollout.records} == {name}
    control_plane.kubectl("rollout", "status", name)
    pod = control_plane.get("pods")["items"][0]["metadata"]["name"]
    # kubectl's own wait can take a StatefulSet's new pod for the old one, and never end.
    delete = control_plane.watched("delete", "pod", pod, "--wait=false")
    assert causes(delete) == [("delete", "clean")]


def test_a_routed_pod_with_no_delay_fails_the_gate_until_its_workload_goes(control_plane, tmp_path):
    sleep = {"lifecycle": {"preStop": {"sleep": {"seconds": 1}}}}
    pods = control_plane.pod("web"), control_plane.pod("api", container=sleep)
    control_plane.start(*(workload(each, 2) for each in pods), service("web"), service("api"))
    assert (
        causes(control_plane.watched("rollout", "restart", "deploy/api"))
        == [("rollout", "clean")] * 2
    )
    # No stop takes as long as this delay, however busy the machine is.
    (config := tmp_path / "lameduck.toml").write_text('routing-delay = "1m"')
    flags = [f"--config={config}"]
    run = control_plane.watched("rollout", "restart", "deploy/web", flags=flags)
    too_soon = ("rollout", "faulty", ["port-closed-while-routed"])
    assert (run.status, list(map(summary, run.records))) == (1, [too_soon] * 2)
    run = control_plane.watched("delete", "deploy/web", "--cascade=foreground", flags=flags)
    assert (run.status, [each["verdict"] for each in run.records]) == (0, ["clean"] * 2)


def test_a_drain_judges_a_routed_pod_as_watch_does(control_plane):
    node = control_plane.add_node()
    control_plane.start(workload(control_plane.pod("web", **node.home)), service("web"))
    run = control_plane.lameduck("drain", node.name, "--allow-downtime", "--routing-delay=1m")
    assert "error[port-closed-while-routed]" in run.said


def test_a_job_s_deadline(control_plane):
    pod = control_plane.pod("job", restartPolicy="Never")
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}}
    control_plane.apply(job | {"spec": {"template": {"spec": pod["spec"]}}})
    control_plane.kubectl("wait", "job/job", "--for=jsonpath={.status.ready}=1", "--timeout=180s")
    with control_plane.watching() as watch:
        control_plane.kubectl("patch", "job/job", '-p={"spec":{"activeDeadlineSeconds":1}}')
        assert watch.await_records(1)[0]["cause"] == "deadline"


def test_a_daemon_set_s_rollout(control_plane):
    control_plane.start(workload(control_plane.pod("agent"), kind="DaemonSet"))
    assert (
        causes(control_plane.watched("rollout", "restart", "ds/agent"))
        == [("rollout", "clean")] * 2
    )


def test_the_gate_waits_for_a_stop_that_began_before_it(control_plane):
    control_plane.start(control_plane.pod("slow", grace=600, stop_seconds=600))
    control_plane.kubectl("delete", "pod/slow", "--wait=false", "--grace-period=300")
    with Background("watch", *control_plane.flags, "--for=0.1").await_words("Watching") as gate:
        with pytest.raises(subprocess.TimeoutExpired):
            gate.wait(timeout=3)
        control_plane.annotate("pod/slow", stop_seconds=0, exit_code=1)
        assert gate.wait().status == 1
    (stored,) = lameduck("history", "--format=json").json["workloads"]
    assert stored["grace_seconds"] == 600


def test_a_misspelt_namespace_does_not_pass_for_a_quiet_one(control_plane):
    control_plane.start(control_plane.pod("misplaced"))
    gate = control_plane.lameduck("watch", "-n", "nowhere", "--for=0.1")
    assert (gate.status, "no namespace nowhere" in gate.said) == (3, True)
    control_plane.lameduck("why", "-n", "nowhere").assert_refused("no namespace nowhere")
    assert (
        f"-n {control_plane.namespace}"
        in control_plane.lameduck("why", "pod/misplaced", "-n", "x").said
    )


def test_with_rights_to_pods_alone_it_says_what_that_costs(control_plane, tmp_path):
    hook = {"lifecycle": {"preStop": {"exec": {"command": ["true"]}}}}
    replica = workload(control_plane.pod("replica"))
    control_plane.start(
        control_plane.pod("hooked", container=hook), control_plane.pod("plain"), replica
    )
    flags = [f"--kubeconfig={control_plane.reader(tmp_path, 'pods')}", "--logs"]
    run = control_plane.watched("delete", "pods", "--all", flags=flags)
    assert {each["workload"]: each["verdict"] for each in run.records} == {
        "Pod/hooked": "unknown",
        "Pod/plain": "clean",
        "Deployment/replica": "unknown",
    }
    assert run.status == 3
    assert "no right to watch events, a pod with a preStop hook is at best unknown" in run.said
    assert "no right to watch services, a pod that may have stopped serving" in run.said
    assert "No logs are kept" in run.said
    refused = control_plane.lameduck("watch", flags[0], "-A")
    refused.assert_refused("forbidden")
    assert refused.stderr.count("\n") == 1


def test_a_gate_does_not_pass_what_it_has_not_seen_end(control_plane):
    control_plane.start(control_plane.pod("slow", stop_seconds=600, grace=600))
    run = control_plane.watched("delete", "pod/slow", "--wait=false", flags=["--settle=2"])
    assert (run.status, "1 stop had not finished: slow" in run.said) == (3, True)
    control_plane.kubectl("delete", "pod/slow", "--force")
    assert control_plane.lameduck("watch", "--for=0.1").status == 0


def test_a_command_that_fails_or_cannot_be_run_fails_the_gate(control_plane):
    assert control_plane.lameduck("watch", "--", "sh", "-c", "exit 9").status == 9
    assert "cannot run no-such-tool" in control_plane.lameduck("watch", "--", "no-such-tool").said


def test_fail_on_sets_what_fails_a_watch(control_plane):
    control_plane.start(control_plane.pod("a", exit_code=143), control_plane.pod("b", exit_code=1))
    assert control_plane.watched("delete", "pod/a", flags=["--fail-on=warning"]).status == 1
    run = control_plane.watched("delete", "pod/b", flags=["--fail-on=never"])
    assert (run.status, run.records[0]["verdict"]) == (0, "faulty")


def test_no_record_is_lost_or_doubled_by_restarts_and_a_rotated_token(own_control_plane, tmp_path):
    cluster, token = own_control_plane, tmp_path / "token"
    cluster.start(*(cluster.pod(name) for name in "abcd"))
    config = cluster.reader(tmp_path, "pods", "events", user={"tokenFile": str(token)})

    def issue_token(secret):
        cluster.kubectl("create", "secret", "generic", secret)
        bound = ("--bound-object-kind=Secret", f"--bound-object-name={secret}")
        token.write_text(cluster.kubectl("create", "token", "reader", *bound))

    issue_token("first")
    with cluster.watching(f"--kubeconfig={config}") as watch, cluster.watching() as twin:
        cluster.kubectl("delete", "pod/a")
        watch.await_records(1)
        issue_token("second")
        cluster.kubectl("delete", "secret/first")
        # While it is frozen, the API server forgets what it missed.
        watch.process.send_signal(signal.SIGSTOP)
        twin.end(signal.SIGKILL)
        cluster.stop_api()
        cluster.start_api()
        cluster.kubectl("delete", "pod/b")
        cluster.stop_api()
        cluster.start_api()
        watch.process.send_signal(signal.SIGCONT)
        watch.await_words("Watching again")
        cluster.kubectl("delete", "pod/c")
        watch.await_records(3)
        assert "has a gap" in watch.end(signal.SIGKILL).said
    cluster.watched("delete", "pod/d")
    stored = lameduck("history", "--records", "--format=json").json["records"]
    verdicts = sorted((each["pod"], each["verdict"]) for each in stored)
    assert verdicts == [("a", "clean"), ("b", "unknown"), ("c", "clean"), ("d", "clean")]
