"""Whom the guard deletes, and when. The API is scripted where the order of events matters."""

import asyncio
import json
from collections import Counter
from contextlib import suppress

import pytest
from aiohttp import web

from lameduck.guards.node_shutdown import NodeShutdownGuard
from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from tests.support.api import line, serving
from tests.support.chart import events_in
from tests.support.cli import wait_until
from tests.support.cluster import workload
from tests.support.controller import Replica, guard_context
from tests.support.pods import named

DOWN = ("False", "container runtime is down, node is shutting down")


def node(name, status="True", message=""):
    ready = {"type": "Ready", "status": status, "message": message}
    meta = {"name": name, "uid": f"uid-{name}", "resourceVersion": "1"}
    return {"metadata": meta, "status": {"conditions": [ready]}}


def pod(name, on="n1", owner="ReplicaSet", *, annotation=None, ready="True", sleeps=0, **spec):
    reference = {"apiVersion": "apps/v1", "kind": owner, "controller": True}
    meta = {"name": name, "namespace": "shop", "uid": f"uid-{name}"}
    meta |= {"ownerReferences": [reference] if owner else []}
    meta |= {"annotations": {"lameduck/node-shutdown": annotation} if annotation else {}}
    app = {"lifecycle": {"preStop": {"sleep": {"seconds": sleeps}}}}
    return {
        "metadata": meta,
        "spec": {"nodeName": on, "containers": [app], **spec},
        "status": {"conditions": [{"type": "Ready", "status": ready}]},
    }


class Api:
    def __init__(self, nodes, pods, *, heard=(), failures=()):
        """`nodes` are as they are now, and `heard` is what the watch still says of them."""
        self.nodes, self.pods, self.heard = {n["metadata"]["name"]: n for n in nodes}, pods, heard
        self.failures, self.deletes, self.looks = list(failures), [], Counter()

    async def answer(self, request):
        name = request.path.rpartition("/")[2]
        if request.method == "DELETE":
            self.deletes.append((name, json.loads(await request.read())))
            return web.json_response({}, status=self.failures.pop() if self.failures else 200)
        if "watch" in request.query:
            stream = web.StreamResponse()
            await stream.prepare(request)
            await stream.write(b"".join(line("MODIFIED", each) for each in self.heard))
            await asyncio.Event().wait()
        if name in self.nodes:
            self.looks[name] += 1
            return web.json_response(self.nodes[name])
        return web.json_response(
            {"metadata": {"resourceVersion": "1"}, "items": self._items(request, name)}
        )

    def _items(self, request, plural):
        if plural == "pods":
            on = request.query["fieldSelector"].partition("=")[2]
            return [each for each in self.pods if each["spec"]["nodeName"] == on]
        served = (each["metadata"]["uid"] for each in self.pods)
        endpoints = [
            {"targetRef": {"uid": uid}, "conditions": {"ready": "withdrawn" not in uid}}
            for uid in served
            if "no-service" not in uid
        ]
        slices = [{"metadata": {}, "endpoints": each} for each in (endpoints, None)]
        return list(self.nodes.values()) if plural == "nodes" else slices


def guarded(api, folder, *, looks=2, **options):
    """Run the guard until it has read each stopping node `looks` times. Return its actions."""
    actions = []
    shutting_down = [
        each["metadata"]["name"]
        for each in (*api.nodes.values(), *api.heard)
        if each["status"]["conditions"][0]["message"] == DOWN[1]
    ]

    async def run():
        async with (
            serving(api.answer, folder) as config,
            Client(target_of(ConfigOverrides(config))) as client,
        ):
            guard = NodeShutdownGuard(
                guard_context(client, actions, on_error=pytest.fail, **options)
            )
            task = asyncio.create_task(guard.run())
            async with asyncio.timeout(90):
                while min(api.looks[name] for name in shutting_down) < looks or not all(
                    each.done() for each in guard._tasks_by_node.values() if looks == 1
                ):
                    await asyncio.sleep(0.01)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    asyncio.run(run())
    return [(each.about.name, each.result) for each in actions]


def test_only_serving_replicas_that_are_stopped_first_are_deleted_and_the_most_urgent_first(
    tmp_path,
):
    spared = [
        *(pod("bare", owner=None), pod("agent", owner="DaemonSet"), pod("db", owner="StatefulSet")),
        *(
            pod("skip", annotation="skip"),
            pod("misspelt", annotation="skpi"),
            pod("unready", ready="False"),
        ),
        *(pod("no-service"), pod("withdrawn"), pod("critical", priority=2_000_000_000)),
        *(
            pod("forced", terminationGracePeriodSeconds=0),
            pod("ill", on="n2"),
            pod("lost", on="n3"),
        ),
    ]
    due = [
        pod("higher", priority=5),
        pod("sleeps", sleeps=5),
        pod("cache", owner="StatefulSet", annotation="delete"),
    ]
    nodes = [node("n1", *DOWN), node("n2", "False", "PLEG is not healthy"), node("n3", "Unknown")]
    guarded(api := Api(nodes, spared + due), tmp_path)
    assert sorted(api.deletes) == [
        (name, {"preconditions": {"uid": f"uid-{name}"}}) for name in ("cache", "higher", "sleeps")
    ]


def test_the_most_urgent_are_in_the_first_wave(tmp_path, monkeypatch):
    monkeypatch.setattr("lameduck.guards.node_shutdown._AT_ONCE", 1)
    pods = [pod("higher", priority=5), pod("sleeps", sleeps=5), pod("sudden")]
    recorded = guarded(Api([node("n1", *DOWN)], pods), tmp_path)
    assert [name for name, _ in recorded] == ["sudden", "sleeps", "higher"]


@pytest.mark.costly
def test_many_nodes_at_once(tmp_path):
    names = [f"n{number}" for number in range(30)]
    api = Api([node(each, *DOWN) for each in names], [pod(each, on=each) for each in names])
    guarded(api, tmp_path, looks=3)
    assert sorted(name for name, _ in api.deletes) == sorted(names)


def test_a_stale_watch_event_of_a_shutdown_that_has_been_called_off_deletes_nothing(tmp_path):
    api = Api([node("n1")], [pod("web")], heard=[node("n1", *DOWN)])
    assert (guarded(api, tmp_path, looks=1), api.deletes) == ([], [])


def test_a_failed_delete_is_reported_and_tried_again(tmp_path):
    api = Api([node("n1", *DOWN)], [pod("web")], failures=[500])
    assert guarded(api, tmp_path, looks=3) == [("web", "failed"), ("web", "done")]


def test_a_dry_run_only_records_events(tmp_path):
    api = Api([node("n1", *DOWN)], [pod("web")])
    assert (guarded(api, tmp_path, looks=3, is_dry=True), api.deletes) == ([("web", "dry-run")], [])


def test_the_controller_deletes_only_a_service_s_replica_on_the_node(control_plane, tmp_path):
    cluster = control_plane
    leaving, staying = cluster.add_pool(2).nodes
    homes = {"web": leaving, "bare": leaving, "worker": leaving, "elsewhere": staying}
    delay = {"lifecycle": {"preStop": {"sleep": {"seconds": 2}}}}  # So that the stop is clean.
    pods = {name: cluster.pod(name, container=delay, **node.home) for name, node in homes.items()}
    for name in ("web", "bare", "elsewhere"):
        pods[name]["metadata"]["labels"]["serves"] = "web"
    service = named("Service", "web", spec={"selector": {"serves": "web"}, "ports": [{"port": 80}]})
    cluster.start(pods.pop("bare"), *map(workload, pods.values()), service)
    before = {**leaving.pods(), **staying.pods()}
    (web,) = (name for name in before if name.startswith("web-"))
    with Replica(cluster, tmp_path / "db", "--guard=node-shutdown") as replica:
        leaving.announce_shutdown()
        wait_until(lambda: events_in(cluster) and replica.count_of("terminations_total"), 90, 0.3)
    assert events_in(cluster) == [(f"Pod/{web}", "DeletedForNodeShutdown", 1)]
    assert before.keys() - {*leaving.pods(), *staying.pods()} == {web}
