"""Every command's view of a workload before and after the real auto-fix guard has fixed it."""

import pytest

from tests.rehearse import test_live
from tests.report.test_report_cluster import app, paste, report, service
from tests.support.admission import LocalRelease
from tests.support.chart import AUTO_FIX
from tests.support.cli import in_process, wait_until
from tests.support.fixed_pods import FIXED
from tests.support.routes import ingress, publish_on_loopback

CLOSED = "port-closed-while-routed"
steady_url = test_live.steady_url


def pods_of(cluster):
    pods = cluster.get("pods", "--selector=app=web")["items"]
    return {each["metadata"]["name"]: each for each in pods}


def turn_on(cluster, release):
    """Start the guard, and wait until it fixes the pods of `web`."""
    cluster.kubectl("label", "namespace", cluster.namespace, "lameduck/auto-fix=enabled")
    release.apply(AUTO_FIX, timeout=30).start().await_reached("auto_fix")
    probe = cluster.pod("web", container={"command": ["/bin/app"]})
    wait_until(
        lambda: FIXED in cluster.dry_create(probe)["metadata"].get("annotations", {}), 120, 0.1
    )


def checked(cluster):
    return in_process("check", "--cluster", *cluster.flags, "--format=json").json


def test_old_pods_are_shown_until_the_printed_restart_has_replaced_them(control_plane, tmp_path):
    cluster, pool = control_plane, control_plane.add_pool(2)
    first, second = pool.nodes
    cluster.kubectl("cordon", second.name)
    cluster.start(app(cluster, "web", "gunicorn web:app", **pool.home), service("web"))
    old = sorted(pods_of(cluster))
    with LocalRelease(cluster, tmp_path) as release:
        turn_on(cluster, release)
        wait_until(lambda: checked(cluster)["auto_fix"][0]["state"] == "active", 120, 0.5)
        cluster.kubectl("cordon", first.name)
        cluster.kubectl("uncordon", second.name)
        (record,) = cluster.watched("delete", f"pod/{old[0]}").records
        assert "kubectl rollout restart deployment/web" in record["findings"][0]["cure"]
        assert "seconds: 5" not in record["findings"][0]["cure"]
        wait_until(second.pods, every=0.1)

        def planned(node):
            run = in_process("drain", node.name, "--plan", "--format=json", *cluster.flags)
            return run.json["nodes"][0]["findings"]

        (finding,) = planned(first)
        assert (finding["rule"], finding["evidence"][-1].endswith(f"{old[1]}.")) == (CLOSED, True)
        assert planned(second) == []
        (row,) = report(cluster).json["workloads"]
        assert paste(cluster, row["next_step"]["command"]).returncode == 0
        wait_until(lambda: old[1] not in pods_of(cluster), every=0.1)
        found = checked(cluster)
    assert [each["rule"] for each in found["findings"] if each["severity"] != "note"] == []
    assert (found["patches"], found["auto_fix"][0]["unfixed_pods"]) == ([], [])
    assert "lifecycle" not in cluster.get("deploy/web")["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.stacks
def test_a_rehearsal_s_fix_is_a_restart_and_then_a_delay_for_the_guard(
    control_plane, tmp_path, steady_url
):
    cluster, host = control_plane, f"{control_plane.namespace}.test"
    routes = ingress("shop", host, {"/": "web"})
    cluster.start(app(cluster, "web", "/bin/app"), service("web"), routes)
    publish_on_loopback(cluster, "shop")

    def fix(*flags):
        flags += (f"--url={steady_url}/", f"--header=Host: {host}", "--yes", "--fix", "--yes-patch")
        found = cluster.lameduck("rehearse", "deploy/web", "--format=json", *flags).json["fix"]
        template = cluster.get("deploy/web")["spec"]["template"]
        assert "lifecycle" not in template["spec"]["containers"][0]
        assert template["spec"]["terminationGracePeriodSeconds"] == 45
        hooks = (e["spec"]["containers"][0]["lifecycle"] for e in pods_of(cluster).values())
        return found["outcome"], {each["preStop"]["sleep"]["seconds"] for each in hooks}

    with LocalRelease(cluster, tmp_path) as release:
        turn_on(cluster, release)
        wait_until(lambda: checked(cluster)["auto_fix"][0]["state"] == "active", 120, 0.5)
        outcome, sleeps = fix()
        assert ("was restarted, and is clean" in outcome, sleeps) == (True, {5})
        outcome, sleeps = fix("--routing-delay=6")
        assert ("was patched, and is clean" in outcome, sleeps) == (True, {7})
        assert "kubectl annotate service/web lameduck/routing-delay=6s" in outcome
