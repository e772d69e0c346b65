"""What `drain` does beyond kubectl, on the control plane."""

import contextlib
import os
import pty
import signal
import subprocess

import pytest

from tests.support.cli import LAMEDUCK, best_of_three, in_process, wait_until
from tests.support.cluster import budget, workload
from tests.support.drains import (
    counting_ready_pods,
    drain,
    draining,
    fates,
    limit_to,
    pods_of,
    start_on,
    with_kubectls_rights,
)
from tests.support.pods import named

NEVER = {"minAvailable": 1}


def six_pods_under_one_pdb(cluster):
    nodes = [cluster.add_node(), cluster.add_node()]
    for name, node in zip("ab", nodes, strict=True):
        start_on(cluster, node, name, 3, labels={"team": "x"}, start_seconds=0.3)
    shared = budget("shared", "", maxUnavailable=1, selector={"matchLabels": {"team": "x"}})
    limit_to(cluster, shared, 6)
    return nodes


def test_two_drains_at_once_keep_one_pdb(control_plane):
    first, second = six_pods_under_one_pdb(control_plane)
    with (
        counting_ready_pods(control_plane) as seen,
        draining(control_plane, first) as one,
        draining(control_plane, second) as two,
    ):
        runs = [one.wait(), two.wait()]
    assert ([each.status for each in runs], seen.fewest) == ([0, 0], 5)
    assert fates(runs[0]) == [("a", "evicted")] * 3
    assert "waits until the PodDisruptionBudget shared allows an eviction" in runs[0].said


def test_nodes_drained_at_once_keep_one_pdb(control_plane):
    nodes = six_pods_under_one_pdb(control_plane)
    with counting_ready_pods(control_plane) as seen:
        run = drain(control_plane, nodes, "--max-unavailable-nodes=2")
    assert (run.status, seen.fewest, [each.pods() for each in nodes]) == (0, 5, [{}, {}])


def test_no_more_nodes_than_asked_are_drained_at_once(control_plane):
    nodes = [control_plane.add_node() for _ in range(3)]
    pods = [control_plane.pod(f"p{n}", nodeName=node.name) for n, node in enumerate(nodes)]
    for pod in pods:
        pod["metadata"]["finalizers"] = ["example.com/keep"]
    control_plane.start(*pods)

    def let_go(name):
        control_plane.kubectl("patch", name, "--type=merge", '-p={"metadata":{"finalizers":null}}')

    with draining(control_plane, nodes, "--force", "--max-unavailable-nodes=2") as run:
        run.await_words("has stopped, and waits", times=2)
        assert "deletionTimestamp" not in control_plane.get("pod/p2")["metadata"]
        let_go("pod/p1")
        run.await_words("has stopped, and waits", times=3)
        assert f"Node {nodes[1].name} is drained (1 of 3 drained)" in run.so_far.said
        let_go("pod/p0")
        let_go("pod/p2")
        assert run.wait().status == 0


def test_critical_pods_go_after_the_others_have_gone(control_plane, node):
    start_on(control_plane, node, "slow", stop_seconds=1)
    start_on(control_plane, node, "vital", stop_seconds=1, priorityClassName="system-node-critical")
    run = drain(control_plane, node)
    slow, vital = (each["pod"] for each in pods_of(run))
    assert run.stderr.index(f"{slow} is gone") < run.stderr.index(f"{vital} is stopping")


def test_each_stop_is_judged_and_a_faulty_one_reaches_fail_on(control_plane, node):
    start_on(control_plane, node, "failing", exit_code=1)
    start_on(control_plane, node, "fine")
    run = drain(control_plane, node, "--fail-on=error")
    assert (run.status, run.json["finished"]) == (1, True)
    assert [each["record"]["verdict"] for each in pods_of(run)] == ["faulty", "clean"]


def test_a_timeout_names_the_pdb_and_undoes_its_own_cordon(control_plane, node):
    start_on(control_plane, node, limit=NEVER)
    run = best_of_three(
        lambda: drain(control_plane, node, "--timeout=1s", "--uncordon-on-failure"),
        lambda run: "PodDisruptionBudget" in run.said or node.is_cordoned,
    )
    assert (run.status, fates(run), node.is_cordoned) == (1, [("web", "left")], False)
    assert "so it never will" in pods_of(run)[0]["reason"]


def test_a_server_dry_run_fails_on_a_pdb_that_never_allows_it(control_plane, node):
    start_on(control_plane, node, limit=NEVER)
    assert (drain(control_plane, node, "--dry-run=server").status, node.is_cordoned) == (1, False)


def test_an_interrupted_drain_leaves_an_earlier_runs_cordon(control_plane, node):
    start_on(control_plane, node, limit=NEVER)
    with draining(control_plane, node).await_words("never will") as first:
        assert first.end().status == 130
    with draining(control_plane, node, "--uncordon-on-failure").await_words("never will") as second:
        assert (second.end(signal.SIGTERM).status, node.is_cordoned) == (130, True)


def test_it_fails_if_someone_uncordons_the_node(control_plane, node):
    start_on(control_plane, node, limit=NEVER)
    with draining(control_plane, node).await_words("never will") as run:
        control_plane.kubectl("uncordon", node.name)
        assert run.wait().json["nodes"][0]["failure"] == "someone else uncordoned it"


def test_a_deadline_deletes_past_a_pdb_in_time_for_the_grace_period(control_plane, node):
    start_on(control_plane, node, limit=NEVER, grace=5, stop_seconds=1)
    run = drain(control_plane, node, "--timeout=13s", "--on-deadline=delete")
    (pod,) = pods_of(run)
    assert (run.status, pod["fate"], pod["broken_budgets"]) == (0, "deleted", ["web"])
    assert (pod["record"]["verdict"], pod["record"]["grace_seconds"]) == ("clean", 5)
    assert run.json["nodes"][0]["seconds"] > 3 + 1
    assert "BREAKS the PodDisruptionBudget web" in run.said


@pytest.fixture
def volume(control_plane, node):
    """The name of a volume that is attached to the node, and that its pods `a` and `b` use."""
    name, size = control_plane.namespace, {"storage": "1Mi"}
    alike = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    made = named("PersistentVolume", name, spec=alike | {"capacity": size})
    made["spec"]["hostPath"] = {"path": "/tmp"}
    claim = alike | {"volumeName": name, "resources": {"requests": size}}
    attachment = named("VolumeAttachment", name, apiVersion="storage.k8s.io/v1")
    source = {"persistentVolumeName": name}
    attachment["spec"] = {"attacher": "example.com", "nodeName": node.name, "source": source}
    control_plane.apply(made, named("PersistentVolumeClaim", "data", spec=claim), attachment)
    uses = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    control_plane.start(*(control_plane.pod(e, nodeName=node.name, volumes=uses) for e in "ab"))
    yield name
    control_plane.attempt("delete", "volumeattachment,persistentvolume", name, "--wait=false")


def test_a_volume_that_another_pod_still_uses_is_not_waited_for(control_plane, node, volume):
    run = drain(control_plane, node, "--force", "--pod-selector=app=a")
    assert (run.status, "detached" in run.stderr) == (0, False)


def test_it_waits_until_a_volume_is_detached(control_plane, node, volume):
    with draining(control_plane, node, "--force").await_words("to be detached") as run:
        assert run.so_far.status is None
        control_plane.kubectl("delete", "volumeattachment", volume)
        assert run.wait().json["nodes"][0]["attached_volumes"] == []


def test_a_volume_that_stays_attached_is_a_warning(control_plane, node, volume):
    run = drain(control_plane, node, "--force", "--detach-timeout=0.5", "--fail-on=warning")
    assert (run.status, run.json["nodes"][0]["attached_volumes"]) == (1, [volume])


def test_it_needs_no_more_rights_than_kubectl(control_plane, node, tmp_path):
    start_on(control_plane, node, replicas=2, limit={"maxUnavailable": 1})
    with with_kubectls_rights(control_plane, tmp_path) as user:
        run = drain(control_plane, node, user, "--fail-on=error")
    assert (run.status, run.json["finished"], fates(run)) == (3, True, [("web", "evicted")] * 2)
    assert "cannot tell how they end" in run.said


def test_a_replacement_that_comes_despite_the_cordon_is_left(control_plane, node):
    pod = control_plane.pod("pinned", nodeName=node.name, grace=600, stop_seconds=600)
    control_plane.start(workload(pod))
    (first,) = node.pods()
    with draining(control_plane, node) as running:
        wait_until(lambda: len(node.pods()) == 2, every=0.1)
        control_plane.annotate(f"pod/{first}", stop_seconds=0)
        run = running.wait()
    assert (run.status, fates(run)) == (0, [("pinned", "evicted"), ("pinned", "skipped")])


def test_a_missing_node_is_refused(control_plane):
    control_plane.lameduck("drain", "nowhere").assert_refused("there is no node 'nowhere'")


def test_a_bad_pod_selector_leaves_no_cordon(control_plane, node):
    drain(control_plane, node, "--pod-selector=a b").assert_refused("400")
    assert not node.is_cordoned


def test_a_terminal_shows_who_waits(control_plane, node):
    start_on(control_plane, node, grace=600, stop_seconds=600)
    (pod,) = node.pods()
    screen, terminal = pty.openpty()
    command = [LAMEDUCK, "drain", node.name, *control_plane.flags]
    with (
        subprocess.Popen(command, stdout=terminal, stderr=terminal, env={"TERM": "xterm"}) as run,
        os.fdopen(screen, "rb", buffering=0) as file,
    ):
        os.close(terminal)
        shown = ""
        try:
            while shown.count(" is stopping") < 2:
                shown += file.read(4096).decode()
        finally:
            control_plane.annotate(f"pod/{pod}", stop_seconds=0)
        with contextlib.suppress(OSError):
            while True:
                shown += file.read(4096).decode()
    assert run.returncode == 0
    assert "1 evicted; 1 clean." in shown.rpartition("\x1b[2K")[2]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "by name or with -l"),
        ("n1 -l a=b", "by name or with -l"),
        ("pod/web", "not a node's name"),
        ("n1 --on-deadline=delete", "needs a --timeout"),
        ("n1 --dry-run=maybe", "client"),
        ("n1 --max-unavailable-nodes=0", "not in the range"),
        ("n1 --replacement-timeout=soon", "not a duration"),
    ],
)
def test_bad_usage(words, complaint):
    in_process("drain", *words.split()).assert_refused(complaint)
