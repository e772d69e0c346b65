"""The policy guard behind a real API server, with real kubectl and Helm and the chart's rights."""

import json
import subprocess

import pytest

from tests.support import tools
from tests.support.admission import LocalRelease
from tests.support.chart import AUTO_FIX, BUSY, POLICY
from tests.support.cli import wait_until
from tests.support.needs import need_programs
from tests.support.policy import FAULTY, SOUND, service, workload_running

REFUSED = "denied the request"
IS_AFTER_1_29 = not tools.KUBERNETES_VERSION.startswith("1.29.")


@pytest.fixture
def release(control_plane, tmp_path):
    need_programs("helm")
    with LocalRelease(control_plane, tmp_path) as installed:
        yield installed


def label(cluster, *labels):
    cluster.kubectl("label", "--overwrite", "namespace", cluster.namespace, *labels)


def apply(cluster, *objects, flags=()):
    everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    return cluster.attempt("apply", "--filename=-", *flags, stdin=everything)


def await_revisions(cluster, kind, count):
    wait_until(lambda: len(cluster.get(kind)["items"]) >= count, 120, 0.1)


def helm(cluster, *words):
    return subprocess.run(["helm", *words, *cluster.flags], capture_output=True, text=True)


def helm_upgrade(cluster, folder, *objects):
    (chart := folder / "chart/templates").mkdir(parents=True, exist_ok=True)
    (chart.parent / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    (chart / "all.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    return helm(cluster, "upgrade", "--install", "shop", str(chart.parent))


def test_kubectl_and_helm_are_warned_and_refused_but_can_always_go_back(release, tmp_path):
    cluster = release.cluster
    label(cluster, "lameduck/policy=warn")
    release.apply(POLICY, config='ignore = {object = "*/accepted"}', timeout=30)
    release.start().await_reached("policy")
    web, db = workload_running(FAULTY), workload_running(FAULTY, "db", "StatefulSet")
    shop = workload_running(FAULTY, "shop")
    done = apply(cluster, web, db, workload_running(SOUND, "api"), service("api"))
    assert done.returncode == 0, done.stderr
    for words in (
        "Warning: lameduck: Deployment/web, container app: error[signal-swallowed]: ",
        "Warning: lameduck: StatefulSet/db, container app: cure[signal-swallowed]: ",
        "Deployment/api, container app: warning[port-closed-while-routed]: ",
        "`lifecycle: {preStop: {sleep: {seconds: 5}}}`" if IS_AFTER_1_29 else "`sleep 5`",
    ):
        assert words in done.stderr
    done = helm_upgrade(cluster, tmp_path, shop)
    assert (done.returncode, "error[signal-swallowed]" in done.stderr) == (0, True)
    await_revisions(cluster, "replicasets", 3)
    await_revisions(cluster, "controllerrevisions", 1)

    label(cluster, "lameduck/policy=enforce")
    new, dry = workload_running(FAULTY, "new"), ["--dry-run=server"]
    wait_until(lambda: REFUSED in apply(cluster, new, flags=dry).stderr, 120, 0.1)
    assert "Cure: Put `exec`" in apply(cluster, new).stderr
    assert apply(cluster, workload_running(FAULTY, "accepted")).stderr == ""
    assert cluster.attempt("scale", "deploy/web", "--replicas=1").stderr == ""
    cluster.kubectl("rollout", "restart", "deploy/web")
    await_revisions(cluster, "replicasets", 5)

    mended = workload_running(SOUND), workload_running(SOUND, "db", "StatefulSet")
    assert apply(cluster, *mended).stderr == ""
    assert helm_upgrade(cluster, tmp_path, workload_running(SOUND, "shop")).returncode == 0
    await_revisions(cluster, "replicasets", 7)
    await_revisions(cluster, "controllerrevisions", 2)
    again = [workload_running(FAULTY, *each, tag=2) for each in (["web"], ["db", "StatefulSet"])]
    assert apply(cluster, *again).stderr.count(REFUSED) == 2
    done = helm_upgrade(cluster, tmp_path, workload_running(FAULTY, "shop", tag=2))
    assert (done.returncode, REFUSED in done.stderr) == (1, True)

    cluster.kubectl("rollout", "undo", "statefulset/db")
    assert apply(cluster, web).returncode == 0
    cluster.kubectl("set", "env", "deploy/shop", "ADDED=by-hand")
    done = helm(cluster, "rollback", "shop", "1")
    assert done.returncode == 0, done.stderr
    for each in ("deployment/web", "statefulset/db", "deployment/shop"):
        (container,) = cluster.get(each)["spec"]["template"]["spec"]["containers"]
        assert container["command"] == FAULTY
    assert release.controller.count_of("guard_steps_total", step="WorkloadRefused") >= 4

    release.stop()
    assert apply(cluster, new).returncode == 0


def test_three_guards_share_the_server_and_policy_is_silent_on_what_auto_fix_mends(release):
    cluster = release.cluster
    label(cluster, "lameduck/policy=enforce", "lameduck/busy-guard=enabled")
    release.apply(POLICY, "guards.policy.dryRun=true", AUTO_FIX, BUSY, timeout=30).start()
    release.await_reached("policy", "hold")
    cluster.apply(service("web"))

    def said(command):
        done = apply(cluster, workload_running(command), flags=["--dry-run=server"])
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert "port-closed-while-routed" in said(SOUND)
    label(cluster, "lameduck/auto-fix=enabled")
    release.await_reached("auto_fix")
    wait_until(lambda: said(SOUND) == "", 120, 0.2)
    assert "the policy guard would refuse this for signal-swallowed" in said(FAULTY)
    # The other guards' checks are evictions too, and must not count as the hold's work.
    steps = {"guard": "busy-pods", "step": "AdmissionAllowed"}
    assert release.controller.count_of("guard_steps_total", **steps) == 0
