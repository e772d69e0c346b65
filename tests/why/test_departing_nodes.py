"""Nodes that are being removed, on a scripted API server."""

import asyncio
import time

import pytest
from aiohttp import web

from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from lameduck.why.cluster_reader import ClusterReader
from lameduck.why.explain import explain_all, explain_node, explain_pod
from tests.support.api import page, serving
from tests.support.replay import lines_about, pods_in


def explanations(folder, explain, node, **others):
    lists = {"nodes": [node], **others}

    async def answer(request):
        last = request.path.rpartition("/")[2]
        if one := [e for e in (node, *lists.get("pods", ())) if e["metadata"]["name"] == last]:
            return web.json_response(one[0])
        found = lists.get(last, ())
        if request.query.get("fieldSelector") == "spec.nodeName=n1":
            found = [each for each in found if each["spec"]["nodeName"] == "n1"]
        return page(1, *found)

    async def run():
        async with (
            serving(answer, folder) as file,
            Client(target_of(ConfigOverrides(file))) as client,
        ):
            return await explain(ClusterReader(client))

    return asyncio.run(run()).explanations


def states(*arguments, **objects):
    return [each.state for each in explanations(*arguments, **objects)]


def test_an_unreachable_node_s_finalizer_is_explained_too(tmp_path):
    deleted = {"deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": ["example.com/machine"]}
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    node = {"metadata": {"name": "n1", **deleted}, "status": status}
    found = states(tmp_path, lambda reader: explain_node(reader, "n1"), node)
    assert found[:2] == ["node-unreachable", "finalizer"]


def test_a_pdb_counts_on_a_node_that_karpenter_drains_without_a_cordon(tmp_path):
    taint = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
    node = {"metadata": {"name": "n1"}, "spec": {"taints": [taint]}}
    metadata = {"name": "web", "namespace": "shop"}
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    pod = {"metadata": metadata, "spec": {"nodeName": "n1"}, "status": status}
    counts = {"currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}
    pdb = {"metadata": metadata, "spec": {"selector": {}, "minAvailable": 1}, "status": counts}
    objects = {"pods": [pod], "poddisruptionbudgets": [pdb]}
    found = states(tmp_path, lambda reader: explain_all(reader, None, ""), node, **objects)
    assert "budget-blocks" in found


@pytest.mark.parametrize(
    ("labels", "verdict"),
    [({}, "clean"), ({"app": "web"}, "unknown"), ({"lameduck/busy-guard": "enabled"}, "unknown")],
)
def test_an_unrecorded_shutdown_is_clean_only_with_no_clients_or_jobs(tmp_path, labels, verdict):
    pods = pods_in(lines_about("node-shutdown-clean"))
    pod = next(each for each in pods if each["status"]["phase"] in ("Succeeded", "Failed"))
    pod["metadata"] |= {"labels": labels, "name": "web"}
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}
    service = {"metadata": {"name": "web", "namespace": "default", "uid": "s"}, "spec": spec}
    (found,) = explanations(
        tmp_path,
        lambda reader: explain_pod(reader, "web", tmp_path / "none.db", None),
        {"metadata": {"name": "n1"}},
        pods=[pod],
        services=[service],
    )
    assert (found.record.cause, found.record.verdict_name) == ("node-shutdown", verdict)


@pytest.mark.parametrize("has_pdb", [True, False])
@pytest.mark.parametrize(
    ("condition", "age", "stuck"),
    [
        pytest.param({"type": "Ready", "status": "False"}, 0, False, id="starting"),
        pytest.param({"type": "PodScheduled", "status": "False"}, 0, True, id="no room"),
        pytest.param({"type": "Ready", "status": "True"}, 0, None, id="ready"),
        pytest.param({"type": "Ready", "status": "False"}, 3600, None, id="the drain has died"),
    ],
)
def test_a_drain_s_wait_for_its_surge_pod_names_that_pod(tmp_path, has_pdb, condition, age, stuck):
    def pod(name, node, condition):
        owner = {"kind": "ReplicaSet", "name": "web-abc", "controller": True}
        meta = {"name": name, "namespace": "shop", "ownerReferences": [owner]}
        meta["labels"] = {"pod-template-hash": "abc"}
        status = {"phase": "Running", "conditions": [condition]}
        return {"metadata": meta, "spec": {"nodeName": node}, "status": status}

    pods = [pod("old", "n1", {"type": "Ready", "status": "True"}), pod("new", "n2", condition)]
    labels = {"lameduck/surge": "from1to2", "lameduck/surge-renewed": str(int(time.time() - age))}
    meta = {"name": "web", "namespace": "shop", "labels": labels}
    counts = {"currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 2}
    pdb = {"metadata": meta, "spec": {"selector": {}, "minAvailable": 1}, "status": counts}
    found = explanations(
        tmp_path,
        lambda reader: explain_node(reader, "n1"),
        {"metadata": {"name": "n1"}, "spec": {"unschedulable": True}},
        pods=pods,
        deployments=[{"metadata": meta}],
        poddisruptionbudgets=[pdb] if has_pdb else [],
    )
    waits = [(e.object.name, e.stuck) for e in found if "for new to become ready" in e.message]
    assert waits == ([] if stuck is None else [("old", stuck)])
