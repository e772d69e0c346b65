"""Take the pods of a node that is shutting down out of their Services, by deleting them.

In a graceful node shutdown the kubelet stops pods without deleting them, so they stay in their
EndpointSlices. The guard lists pods and endpoints when it needs them, so it acts on nothing stale.
"""

import asyncio
import contextlib

from lameduck.guards.context import ActionResult, GuardContext
from lameduck.kube import removal, resources
from lameduck.kube.errors import ApiError
from lameduck.kube.objects import SYSTEM_CRITICAL, EndpointSlice, Meta, Node, Pod
from lameduck.kube.watching import DELETED, ListPhase, WatchEvent, WatchInterruption
from lameduck.model.annotations import NODE_SHUTDOWN
from lameduck.model.errors import LameduckError
from lameduck.model.node_shutdown import consents_to_delete
from lameduck.workload.prestop import Hook, pre_stop_hooks

_AT_ONCE = 16
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0


class NodeShutdownGuard:
    """Deletes the pods that a Service routes to, on each node that reports a graceful shutdown.

    It deletes only ready pods whose priority is under `below_priority` and whose grace period is
    not 0. A ReplicaSet's pod can opt out with the annotation `lameduck/node-shutdown: skip`. A
    StatefulSet's pod must opt in with `lameduck/node-shutdown: delete`. Other pods are left alone.
    """

    def __init__(self, context: GuardContext, below_priority: int = SYSTEM_CRITICAL) -> None:
        self._context, self._nodes, self._below_priority = context, context.nodes, below_priority
        self._tasks_by_node: dict[str, asyncio.Task[None]] = {}
        self._deletes = asyncio.Semaphore(_AT_ONCE)
        self.is_watching = False
        self.gauges: dict[str, float] = {}

    async def run(self) -> None:
        """Watch the Nodes, and keep deleting the eligible pods of each while it shuts down."""
        async with (
            asyncio.TaskGroup() as tasks,
            contextlib.aclosing(self._nodes.subscribe()) as feed,
        ):
            async for update in feed:
                if isinstance(update, WatchEvent):
                    is_shutting_down = update.type != DELETED and update.object.is_shutting_down
                    self._on_node(update.object.metadata.name, is_shutting_down, tasks)
                elif update is ListPhase.WATCHING or isinstance(update, WatchInterruption):
                    self.is_watching = update is ListPhase.WATCHING

    def _on_node(self, name: str, is_shutting_down: bool, tasks: asyncio.TaskGroup) -> None:
        task = self._tasks_by_node.get(name)
        if task and not is_shutting_down:
            self._tasks_by_node.pop(name).cancel()
        elif is_shutting_down and (task is None or task.done()):
            self._tasks_by_node[name] = tasks.create_task(self._keep_reconciling(name))

    async def _keep_reconciling(self, node: str) -> None:
        # Later rounds retry what failed, and find any pod that has only just become ready.
        pause = _FIRST_PAUSE
        deleted: set[str] = set()
        while True:
            with self._context.logging_errors(f"cannot look at the pods of node {node}"):
                if not await self._reconcile(node, deleted):
                    return
            await self._context.clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _reconcile(self, name: str, deleted: set[str]) -> bool:
        """Delete a node's pods that are ready endpoints of a Service, and add their UIDs to
        `deleted`. Return False, and delete nothing, if the node is gone or no longer shutting down.
        """
        client = self._context.client
        on_node = resources.Query(
            resources.PODS, self._context.namespace, fields=f"spec.nodeName={name}"
        )
        node, pods = await asyncio.gather(
            client.find(resources.NODES.path(name=name), Node), client.cached(on_node, Pod)
        )
        if not (node and node.is_shutting_down):
            return False
        chosen = [
            pod
            for pod in sorted(pods, key=_deletion_order)
            if pod.metadata.uid not in deleted and _may_delete(pod, self._below_priority)
        ]
        namespaces = dict.fromkeys(pod.metadata.namespace for pod in chosen)
        serving = {each: asyncio.ensure_future(self._ready_endpoints(each)) for each in namespaces}

        async def delete_if_serving(pod: Meta) -> None:
            if pod.uid in await serving[pod.namespace]:
                async with self._deletes:
                    if await self._delete(pod, name):
                        deleted.add(pod.uid)

        await asyncio.gather(*(delete_if_serving(pod.metadata) for pod in chosen))
        return True

    async def _ready_endpoints(self, namespace: str) -> set[str]:
        """Return the UIDs of the pods that are ready endpoints of a Service in the namespace."""
        query = resources.Query(resources.ENDPOINT_SLICES, namespace, "kubernetes.io/service-name")
        slices = []
        with self._context.logging_errors(f"cannot look at the endpoints of {namespace}"):
            slices = await self._context.client.cached(query, EndpointSlice)
        endpoints = (endpoint for each in slices for endpoint in each.endpoints or ())
        return {each.target_ref.uid for each in endpoints if each.conditions.ready is not False}

    async def _delete(self, pod: Meta, node: str) -> bool:
        """Delete a pod, record an Event, and return whether the delete succeeded.

        A dry run only records the Event, and returns True.
        """
        record = self._context.record_event
        what = f"the pod to take it out of its Services, since node {node} is shutting down"
        if self._context.is_dry:
            record(pod, "WouldDeleteForNodeShutdown", f"Would delete {what}.")
            return True
        try:
            await removal.delete(self._context.client, pod)
        except LameduckError as error:
            if not (isinstance(error, ApiError) and error.code in removal.ALREADY_GONE):
                text = f"Could not delete {what}: {error.message}"
                record(pod, "FailedDeleteForNodeShutdown", text, result=ActionResult.FAILED)
            return False
        record(pod, "DeletedForNodeShutdown", f"Deleted {what}.")
        return True


def _may_delete(pod: Pod, below_priority: int) -> bool:
    meta, owner = pod.metadata, pod.metadata.controller
    if not owner or meta.deletion_timestamp or pod.is_finished or not pod.is_ready:
        return False
    consents = consents_to_delete(owner.kind, meta.annotations.get(NODE_SHUTDOWN))
    # The kubelet stops a higher priority later, and a delete would stop it now. With a grace
    # period of 0, a plain delete is a forced one.
    is_safe = pod.spec.priority < below_priority and pod.spec.grace > 0
    return owner.api_version == "apps/v1" and consents and is_safe


def _deletion_order(pod: Pod) -> tuple[int, float]:
    """Return a sort key that puts low-priority pods first, since the kubelet stops them first.

    Among pods of equal priority, those whose preStop hooks give the shortest delay come first.
    https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/kubelet/nodeshutdown/nodeshutdown_manager_linux.go
    """
    hooks = pre_stop_hooks(pod.spec.containers)
    delays = (_least_delay(hooks.get(each.name)) for each in pod.spec.containers)
    return pod.spec.priority, min(delays, default=0.0)


def _least_delay(hook: Hook | None) -> float:
    if hook is None:
        return 0.0
    # Of an unknown command, it is known only that it takes some time.
    return hook.analysis.least or (1.0 if hook.analysis.opaque else 0.0)
