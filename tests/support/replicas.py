"""Replicas of the controller in this process, and an API server that forwards ports to them."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime

from aiohttp import web

from lameduck.controller.handover import Handover
from lameduck.controller.settings import HandoverSettings
from lameduck.guards.settings import Replica
from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from lameduck.record.archive import Archive
from lameduck.record.history import Filter, History
from lameduck.record.history_server import HistoryServer
from lameduck.record.store import ClusterName, Store
from tests.support import api
from tests.support.ports import free_port

CLUSTER = ClusterName("prod", "https://prod.invalid")
FIELDS_OF_THE_FIRST_RELEASE = ("since", "until", "namespace", "workload", "pod", "limit")


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


class RunningReplica:
    """A replica's store, history server and hand-over, with no recorder."""

    def __init__(self, name, store, client):
        self.name, self.store, self.port = name, store, free_port()
        self.counted, self.losses, self.unfinished = [], [], []
        self.archive = Archive(store, CLUSTER, self.counted.append)
        self.server = HistoryServer(store.path)
        own, settings = Replica("lameduck", name), HandoverSettings("app=lameduck")
        parts = (self.archive, self.server, self.losses.append)
        self.handover = Handover(client, own, settings, *parts)

    @property
    def records(self):
        with Store(self.store.path, writable=False) as store:
            return {each.uid: each for _, each in History(store, Filter()).records()}

    def leave(self):
        """Do what the controller does after SIGTERM, in a task."""

        async def leave():
            await self.handover.wait_for_a_successor(lambda: self.unfinished)
            await self.handover.wait_for_the_last_copy()

        return asyncio.create_task(leave())


class Replicas:
    """The controller's namespace. `forwarded` counts the bytes that port-forwards have carried."""

    def __init__(self, folder):
        self._folder, self._stack = folder, contextlib.AsyncExitStack()
        self._pods, self._changes, self._ports = {}, [], {}
        self.nodes, self.forwarded = [], 0
        self.first_release = set()
        """These pods get queries without the fields that release 0.1.0 ignores."""
        self.cut_after = {}
        """The next link to each of these pods breaks after so many bytes."""

    async def __aenter__(self):
        config = await self._stack.enter_async_context(api.serving(self._answer, self._folder))
        client = Client(target_of(ConfigOverrides(config)))
        self.client = await self._stack.enter_async_context(client)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def set_pod(self, name, *, state="ready", is_deleted=False, grace=600, restarts=0):
        """`state` is `unschedulable`, `pending`, `running` or `ready`."""
        runs = state in ("running", "ready")
        pod = api.pod(name, len(self._changes) + 1)
        owner = {"kind": "ReplicaSet", "controller": True}
        now = f"{datetime.now(UTC):%FT%TZ}"
        pod["metadata"] |= {"namespace": "lameduck", "ownerReferences": [owner]}
        pod["metadata"] |= {"creationTimestamp": now}
        if is_deleted:
            pod["metadata"] |= {"deletionTimestamp": now, "deletionGracePeriodSeconds": grace}
        pod["spec"] = {"nodeName": "n1", "terminationGracePeriodSeconds": grace}
        pod["status"] = {
            "phase": "Running" if runs else "Pending",
            "conditions": [
                {"type": "Ready", "status": str(state == "ready")},
                {"type": "PodScheduled", "reason": state.title()},
            ],
            "containerStatuses": [{"restartCount": restarts, "state": {"running": {}}}] * runs,
        }
        self._pods[name] = pod
        self._changes.append(api.line("MODIFIED", pod))

    async def start(self, name, records=(), *, is_watching=True, **pod):
        """Start a replica with a new store that has these records."""
        path = self._folder / f"{name}-{len(self._changes)}.db"
        store = self._stack.enter_context(Store(path, writable=True))
        store.db.execute("PRAGMA synchronous = OFF")
        store.add(CLUSTER, records)
        replica = RunningReplica(name, store, self.client)
        await self._stack.enter_async_context(replica.server.serving(replica.port))
        await replica.archive.restore()
        self._ports[name] = replica.port
        self.set_pod(name, **pod)
        if name not in self.first_release:
            self._stack.push_async_callback(_end, asyncio.create_task(replica.handover.run()))
            await until(lambda: replica.handover.pods.own)
            if is_watching:
                replica.handover.begin_copying()
        return replica

    async def _answer(self, request):
        if request.path.endswith("/portforward"):
            return await self._forward(request, request.path.split("/")[-2])
        if request.path.endswith("/nodes"):
            return api.page(1, *self.nodes)
        if "watch" not in request.query:
            return api.page(len(self._changes), *self._pods.values())
        await (response := web.StreamResponse()).prepare(request)
        sent = int(request.query["resourceVersion"])
        while True:
            await until(lambda: len(self._changes) > sent)  # noqa: B023
            await response.write(self._changes[sent])
            sent += 1

    async def _forward(self, request, name):
        link = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await link.prepare(request)
        for channel in b"\0\1":
            await link.send_bytes(bytes([channel, 0xC3, 0x24]))
        if name not in self._ports:
            await link.send_bytes(b"\1connection refused")
            return link
        reader, writer = await asyncio.open_connection("127.0.0.1", self._ports[name])
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, TypeError):
            query = json.loads((await link.receive_bytes())[1:])
            if name in self.first_release:
                query = {k: v for k, v in query.items() if k in FIELDS_OF_THE_FIRST_RELEASE}
            writer.write(json.dumps(query).encode() + b"\n")
            limit, answer = self.cut_after.pop(name, None), b""
            while answer != b"\n" and not answer.endswith(b"\n\n"):
                data = await reader.read(30_000)
                answer += data
                if not data or (limit and len(answer) > limit):
                    return link
                self.forwarded += len(data)
                await link.send_bytes(b"\0" + data)
            writer.write((await link.receive_bytes())[1:])
            await reader.read()
        return link


async def _end(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
