"""`report` on a real control plane."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lameduck import api
from tests.support.cli import in_process, wait_until
from tests.support.cluster import budget, workload

PORTS = {"ports": [{"containerPort": 8080}]}
SLEEP = {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}}}


def app(cluster, name, command, kind="Deployment", replicas=2, team=None, more=(), **options):
    container = {"command": command.split(), **PORTS, **dict(more)}
    pod = cluster.pod(name, container=container, **{"grace": 45} | options)
    found = workload(pod, replicas, kind)
    found["metadata"]["labels"] = {"team": team} if team else {}
    return found


def service(name):
    spec = {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def report(cluster, *flags):
    return in_process("report", *cluster.flags, "--format=json", "--no-controller", *flags)


def rows_of(run):
    return {each["workload"]: each for each in run.json["workloads"]}


def paste(cluster, command):
    path = os.pathsep.join((str(cluster.program.parent), str(Path(sys.executable).parent)))
    env = os.environ | {"PATH": path, "HOME": str(cluster.state)}
    return subprocess.run(command, shell=True, env=env, capture_output=True, text=True, input="")


def test_a_fleet_with_no_history_is_ranked_and_its_patch_works_when_pasted(control_plane, tmp_path):
    cluster = control_plane
    cluster.kubectl("label", "namespace", cluster.namespace, "team=platform")
    operated = cluster.pod("db-1", container={"command": ["mystery"]})
    parent = {"apiVersion": "example.com/v1", "kind": "Database", "name": "db", "uid": "1"}
    operated["metadata"]["ownerReferences"] = [parent | {"controller": True}]
    job = cluster.pod("once", container={"command": ["mystery"]}, restartPolicy="Never")["spec"]
    cluster.start(
        app(cluster, "cart", "gunicorn cart:app", team="shop"),
        app(cluster, "good", "gunicorn good:app", team="shop", more=SLEEP),
        app(cluster, "custom", "mystery", team="shop", more=SLEEP),
        app(cluster, "shipper", "mystery", "DaemonSet", grace=0),
        *map(service, ("cart", "good", "custom")),
        budget("cart", "carts", maxUnavailable=1),
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}}
        | {"spec": {"template": {"spec": job}}},
        cluster.pod("bare", container={"command": ["mystery"]}),
        operated,
    )
    wait_until(lambda: cluster.get("pods", "--selector=job-name=once")["items"])
    run = report(cluster)
    rows = rows_of(run)
    assert [(name, row["status"], row["owner"]) for name, row in rows.items()] == [
        ("Deployment/cart", "at-risk", "shop"),
        ("DaemonSet/shipper", "at-risk", "platform"),
        ("Job/once", "unknown", "platform"),
        ("Deployment/custom", "unknown", "shop"),
        ("Database/db", "unknown", "platform"),
        ("Pod/bare", "unknown", "platform"),
        ("Deployment/good", "sound", "shop"),
    ]
    assert (run.status, run.json["gaps"], run.json["is_complete"]) == (0, [], True)
    assert [each["rule"] for each in run.json["other_findings"]] == ["budget-selects-nothing"]
    assert [*rows_of(report(cluster, "-l", "app in (good,db-1)"))] == [
        "Database/db",
        "Deployment/good",
    ]
    assert len(rows_of(report(cluster, "--owner=shop"))) == 3
    report(cluster, "--owner=shoq").assert_refused("owned by shoq", "platform and shop")
    gates = ("loses-work", "error", "at-risk", "unknown")
    assert [report(cluster, f"--fail-on={each}").status for each in gates] == [0, 0, 1, 1]
    gates = ("at-risk", "unknown")
    assert [report(cluster, "-l", "app=custom", f"--fail-on={e}").status for e in gates] == [0, 1]

    options = {"kubeconfig": cluster.kubeconfig, "namespace": cluster.namespace}
    result = api.report(**options, selector="app=custom", no_controller=True)
    assert result.verdict is api.Verdict.INCONCLUSIVE
    with pytest.raises(AssertionError, match="Deployment/custom is unknown"):
        result.assert_clean()

    rehearsal = paste(cluster, rows["Deployment/custom"]["next_step"]["command"] + " --dry-run")
    assert rehearsal.returncode == 0, rehearsal.stderr
    assert "evict the pod custom-" in rehearsal.stderr
    patch = paste(cluster, rows["Deployment/cart"]["next_step"]["command"])
    assert patch.returncode == 0, patch.stderr
    assert rows_of(report(cluster))["Deployment/cart"]["status"] == "sound"

    # Without Services nothing shows the routing, so nothing is sound and no gate passes.
    reader = cluster.reader(tmp_path, "deployments", "pods")
    limited = report(cluster, f"--kubeconfig={reader}", "-l", "app=good", "--fail-on=at-risk")
    assert (limited.status, limited.json["workloads"][0]["status"]) == (3, "unknown")
    assert "services or poddisruptionbudgets" in limited.json["gaps"][0]


def test_real_stops_count_until_the_spec_that_made_them_has_changed(control_plane, tmp_path):
    cluster = control_plane
    kinds = {"web": "Deployment", "set": "StatefulSet"}
    names = [f"{kind}/{name}" for name, kind in kinds.items()]
    known = "gunicorn app:app"
    cluster.start(*(app(cluster, n, known, kind, 1, exit_code=1) for n, kind in kinds.items()))

    def statuses_after(*change):
        with cluster.watching() as watch:
            cluster.kubectl(*change)
            for name in names:
                cluster.kubectl("rollout", "status", "--timeout=180s", name)
            watch.await_records(len(names))
            watch.end()
        rows = rows_of(report(cluster))
        return [rows[name]["status"] for name in names], rows[names[0]]

    statuses, row = statuses_after("rollout", "restart", *names)
    assert (statuses, row["findings"][0]["rule"]) == (["loses-work"] * 2, "error-exit")
    assert report(cluster, "--fail-on=loses-work").status == 1

    # The rollout of the fix stops the old pods, which fail once more.
    container = {"name": "app", "args": ["--workers=2"]}
    template = {"metadata": {"annotations": {"stand-in/exit-code": "0"}}}
    patch = {"spec": {"template": template | {"spec": {"containers": [container]}}}}
    statuses, row = statuses_after("patch", *names, "-p", json.dumps(patch))
    assert (statuses, row["stops"]["faulty"], row["findings"]) == (["unknown"] * 2, 2, [])

    assert statuses_after("rollout", "restart", *names)[0] == ["sound"] * 2
