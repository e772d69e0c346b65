"""Read workloads' pods for the rule that a drain must not evict a last ready replica.

This module also words that rule's decisions for the user. Only the right to list pods is needed.
The owner, Events and other nodes are read where allowed.
"""

import asyncio
import math
from collections.abc import Sequence

from msgspec import Struct

from lameduck.drain import replicas
from lameduck.drain.outcome import Wait
from lameduck.drain.replicas import Awaiting, ReplicaSnapshot, ReplicaWait, ScaleUp
from lameduck.drain.shared import DrainContext
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.commands import kubectl
from lameduck.kube.config import Target
from lameduck.kube.errors import if_allowed, ignoring_status
from lameduck.kube.informer import Notifier
from lameduck.kube.objects import Event, Node, Pod, PodSet
from lameduck.kube.owners import workload_of
from lameduck.model.durations import span
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.words import with_code

_SCALABLE = ("Deployment", "ReplicaSet", "StatefulSet", "Rollout")
_SCALE_UP_REASONS = ("TriggeredScaleUp", "Nominated")
"""The Events that cluster-autoscaler and Karpenter put on a pod for which they add a node."""
_MOST_READS_AT_ONCE = 10
_MOST_NODES_READ = 3
_LONGEST_PAUSE = 5.0


class ReplicaCount(Struct, frozen=True):
    """A workload's desired number of replicas, its `minReadySeconds` and its pod selector.

    `desired` is None if the number is unknown, as when the workload cannot be read. `selector` is
    text such as `app=web`, and is empty if unknown.
    """

    desired: int | None = None
    min_ready_seconds: int = 0
    selector: str = ""


async def read_replica_count(client: Client, pod: Pod) -> ReplicaCount:
    """Read how many replicas the pod's workload wants. A deleted workload wants none.

    The result's `desired` is None unless the pod's controller is a ReplicaSet or StatefulSet and
    RBAC allows reading the workload.
    """
    workload = workload_of(pod.metadata)
    owner = pod.metadata.controller
    if not owner or workload.kind not in _SCALABLE or not owner.api_version.startswith("apps/"):
        return ReplicaCount()
    with ignoring_status(403):
        # A ReplicaSet whose Deployment was deleted with --cascade=orphan still replaces its pods.
        for kind, name in dict.fromkeys([(workload.kind, workload.name), (owner.kind, owner.name)]):
            path = resources.WORKLOADS[kind].path(workload.namespace, name)
            if found := await client.find(path, PodSet):
                spec = found.spec
                desired = 0 if found.metadata.deletion_timestamp else spec.replicas
                return ReplicaCount(desired, spec.min_ready_seconds, str(spec.selector.selector))
        return ReplicaCount(desired=0)
    return ReplicaCount()


async def read_scale_up(client: Client, pods: Sequence[Pod]) -> ScaleUp:
    """Return whether a cluster autoscaler is adding a node for one of these pods.

    It reads the Events of the first three pods that are unschedulable. The result is UNDER_WAY if
    they show that, NOT_SEEN if they do not, or UNREADABLE if RBAC forbids listing Events.
    """
    for pod in [each for each in pods if replicas.is_unschedulable(each)][:_MOST_NODES_READ]:
        about = f"involvedObject.uid={pod.metadata.uid}"
        query = resources.Query(resources.EVENTS, pod.metadata.namespace, fields=about)
        events = await if_allowed(client.all(query, Event))
        if events is None:
            return ScaleUp.UNREADABLE
        if any(each.reason in _SCALE_UP_REASONS for each in events):
            return ScaleUp.UNDER_WAY
    return ScaleUp.NOT_SEEN


class ReplicaReader:
    """Lists workloads' pods, so that a drain can avoid evicting a workload's last ready replica.

    It reads in background tasks, so that a slow API server cannot make the drain miss a deadline.
    When a read ends, it wakes the tasks that are waiting on `notifier`.
    """

    def __init__(self, context: DrainContext, notifier: Notifier) -> None:
        self._client, self._shared = context.client, context.shared
        self._notifier = notifier
        self._timeout = context.options.replacement_timeout
        self._slots = asyncio.Semaphore(_MOST_READS_AT_ONCE)
        self._reads: dict[ObjectRef, asyncio.Task[None]] = {}
        self._next_read_at: dict[ObjectRef, float] = {}
        self._waiting_since: dict[ObjectRef, float] = {}
        self.errors: dict[ObjectRef, str] = {}
        """Why the latest read of a workload failed, for each workload whose read did fail."""

    def wait_for(self, pod: Pod, tasks: asyncio.TaskGroup) -> ReplicaWait | None:
        """Return why the pod must stay to keep its workload up, or None if it may be evicted.

        While the pod must stay, a call also starts a task in `tasks` that lists the workload's pods
        again, unless such a task is running or has only just ended. A later call uses that list.
        """
        workload = workload_of(pod.metadata)
        now = self._shared.clock.monotonic()
        wait = self._shared.replicas.wait_for(pod, now, self._timeout)
        if not wait:
            self._waiting_since.pop(workload, None)
        elif workload not in self._reads and now >= self._next_read_at.get(workload, -math.inf):
            self._waiting_since.setdefault(workload, now)
            self._reads[workload] = tasks.create_task(self._read(workload, pod))
        return wait

    def cancel(self) -> None:
        """Cancel the reads of workloads that are still in flight."""
        for read in self._reads.values():
            read.cancel()

    async def _read(self, workload: ObjectRef, pod: Pod) -> None:
        try:
            async with self._slots:
                self._shared.replicas.observe(workload, await self._snapshot(workload, pod))
            self.errors.pop(workload, None)
        except LameduckError as error:
            self.errors[workload] = error.message
        now = self._shared.clock.monotonic()
        waited = now - self._waiting_since.get(workload, now)
        pause = max(replicas.FRESH_FOR / 2, waited / 20)
        self._next_read_at[workload] = now + min(pause, _LONGEST_PAUSE)
        del self._reads[workload]
        self._notifier.notify()

    async def _snapshot(self, workload: ObjectRef, pod: Pod) -> ReplicaSnapshot:
        client = self._client
        clock = self._shared.clock
        count = await read_replica_count(client, pod)
        query = resources.Query(resources.PODS, workload.namespace, count.selector)
        asked_at = clock.monotonic()
        pods = [e async for e in client.each(query, Pod) if workload_of(e.metadata) == workload]
        scale_up = await read_scale_up(client, pods)
        drained_by_others = await self._drained_by_others(pods)
        return ReplicaSnapshot(
            pods=pods,
            asked_at=asked_at,
            answered_at=clock.monotonic(),
            wall_time=clock.now(),
            desired=count.desired,
            min_ready_seconds=count.min_ready_seconds,
            scale_up=scale_up,
            drained_by_others=drained_by_others,
        )

    async def _drained_by_others(self, pods: Sequence[Pod]) -> frozenset[str]:
        """Return the names of the nodes of `pods` that another process may be draining.

        Only nodes that run a ready pod and are not part of this drain are considered. If every one
        of them is cordoned or being removed by an autoscaler, they are all returned. Otherwise, or
        if they are too many or cannot be read, the result is empty.
        """
        names = {each.spec.node_name for each in pods if each.is_ready and each.is_active}
        names -= self._shared.nodes
        if len(names) > _MOST_NODES_READ:
            return frozenset()
        for name in names:
            node = await if_allowed(self._client.find(resources.NODES.path(name=name), Node))
            if not (node and node.is_being_drained):
                return frozenset()
        return frozenset(names)


def _state_of(replacement: Pod) -> str:
    """Return why a replacement is not ready, in the scheduler's or the kubelet's words."""
    if not replacement.spec.node_name:
        said = replacement.status.condition("PodScheduled").message
        return said.partition(". ")[0].rstrip(".") or "it has no node yet"
    reasons = [each.state.waiting.reason for each in replacement.statuses if each.state.waiting]
    return reasons[0] if reasons else "its readiness checks have not passed"


def explain(wait: ReplicaWait, pod: Pod, target: Target) -> Wait:
    """Put into words why a pod must stay so that its workload keeps a ready replica.

    `wait` must not be for `Awaiting.SNAPSHOT`. If it is for a replacement, the result includes a
    `kubectl describe` command, and is final once the wait has expired.
    """
    workload = workload_of(pod.metadata)
    name = wait.pod.metadata.name if wait.pod else ""
    if wait.awaiting is Awaiting.ROUTING:
        return Wait(f"waits a moment, since {name} has only just become ready")
    if wait.awaiting is Awaiting.OTHER_DRAIN:
        return Wait(f"waits a moment, since another drain may be evicting {name}")
    owner = pod.metadata.controller
    about = f"{owner.kind.lower()}/{owner.name}" if owner and not name else f"pod/{name}"
    describe = kubectl(target, workload.namespace, "describe", about)
    lead = f"is the last ready replica of {workload}, and"
    if wait.has_expired:
        cure = "Drain again once another replica can start, or add `--allow-downtime`. See why:"
        return Wait(f"it {lead} {_failure(wait)}", with_code(cure, describe), is_final=True)
    awaited = {
        Awaiting.REMOVAL: f"{name} to go and be replaced",
        Awaiting.CREATION: "a replacement to be created",
        Awaiting.SCHEDULING: f"a node that can take the replacement {name}",
        Awaiting.READINESS: f"the replacement {name} to be ready",
    }[wait.awaiting]
    has_limit = wait.awaiting is not Awaiting.REMOVAL and wait.limit < math.inf
    waits = f"waits up to {span(wait.limit)}" if has_limit else "waits"
    return Wait(f"{lead} {waits} for {awaited}", with_code("See its progress:", describe))


def _failure(wait: ReplicaWait) -> str:
    if not wait.pod:
        return f"no replacement was created in {span(wait.limit)}"
    if wait.awaiting is Awaiting.REMOVAL:
        return f"{wait.pod.metadata.name} is stuck stopping, so it has not been replaced"
    return replacement_failure(wait.pod, wait.limit)


def replacement_failure(replacement: Pod, limit: float) -> str:
    """Return a clause that says why a drain has stopped waiting for a replacement pod.

    Either the pod cannot be scheduled, or it was not ready after `limit` seconds.
    """
    name, state = replacement.metadata.name, _state_of(replacement)
    if replicas.is_unschedulable(replacement):
        return f"the replacement {name} cannot be scheduled: {state}"
    return f"the replacement {name} was not ready after {span(limit)}: {state}"
