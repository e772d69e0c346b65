"""Cordon, drain and uncordon one node. The node's `managedFields` show who set the cordon."""

import asyncio
from contextlib import AsyncExitStack

from lameduck.drain.evictor import Eviction, Evictor, NodeCache
from lameduck.drain.options import DryRun
from lameduck.drain.outcome import NodeOutcome, PodFate
from lameduck.drain.pacing import NodeDeadline
from lameduck.drain.selection import Selection
from lameduck.drain.shared import DrainContext
from lameduck.drain.surge.plan import plan_surges
from lameduck.drain.surge.surge import Surge
from lameduck.drain.volumes import await_detached
from lameduck.kube import resources
from lameduck.kube.client import MERGE_PATCH, Client, Json, retry_on_conflict
from lameduck.kube.objects import Node
from lameduck.model.findings import ObjectRef
from lameduck.model.words import count

UNCORDONED = "someone else uncordoned it"
_TICK = 0.1


async def cordon(client: Client, node: str, manager: str, *, dry: bool = False) -> None:
    """Cordon the node, with `manager` as the field manager of `spec.unschedulable`.

    If the node is already cordoned, whoever cordoned it remains that field's manager. `dry` asks
    for a server-side dry run.
    """
    parameters = {"fieldManager": manager} | ({"dryRun": "All"} if dry else {})
    patch = {"spec": {"unschedulable": True}}
    await client.send("PATCH", resources.NODES.path(name=node), parameters, patch, MERGE_PATCH)


async def uncordon_own(client: Client, node: str, manager: str) -> bool:
    """Uncordon the node only if this field manager cordoned it. Return whether it did so."""

    def patch_for(found: Json) -> Json | None:
        for entry in found["metadata"].get("managedFields", ()):
            spec = entry.get("fieldsV1", {}).get("f:spec", {})
            if entry.get("manager") == manager and "f:unschedulable" in spec:
                return {"spec": {"unschedulable": None}}
        return None

    return await retry_on_conflict(client, resources.NODES.path(name=node), patch_for)


class NodeDrain:
    """The drain of one cordoned node. Its `outcome` is always current, even if it is cancelled."""

    def __init__(self, context: DrainContext, node: Node) -> None:
        self._context, self._options = context, context.options
        self._node = node.metadata
        self.outcome = NodeOutcome(self._node.name, failure="it was interrupted")
        self._cache = NodeCache(self._context, self._node.name)
        self._selection = Selection(context.client, context.options, context.clock)
        self._had_volumes = bool(node.status.volumes_in_use or node.status.volumes_attached)
        self._known: set[str] = set()
        self._leaving: set[ObjectRef] = set()

    async def run(self) -> NodeOutcome:
        """Remove the node's pods, wait for their volumes to be detached, and return the outcome.

        Pods that `kubectl drain` would skip stay. The wait for volumes is limited by the options,
        and those still attached after it are listed in the outcome, without failing the drain.

        A pod that cannot be removed fails the outcome, but a read that the drain cannot do without
        raises `LameduckError`, perhaps in an exception group. A Deployment may be left scaled up
        for `surge`, and the caller must scale it back.
        """
        shared, clock = self._context.shared, self._context.clock
        outcome = self.outcome
        began = clock.monotonic()
        deadline = NodeDeadline(self._options, began)
        shared.replicas.forget_idle(began)
        shared.nodes.add(outcome.node)
        try:
            async with AsyncExitStack() as stack:
                await self._cache.start(stack)
                outcome.failure = await self._empty(deadline) or ""
            if self._had_volumes and not (outcome.failure or self._options.is_dry):
                outcome.failure = "it was interrupted while volumes were being detached"
                within = min(self._options.detach_timeout, deadline.at - clock.monotonic())
                outcome.attached_volumes = await await_detached(self._context, outcome.node, within)
                outcome.failure = ""
            outcome.drained = not outcome.failure
        finally:
            shared.nodes.discard(outcome.node)
            outcome.seconds = round(clock.monotonic() - began, 2)
        return outcome

    async def _empty(self, deadline: NodeDeadline) -> str | None:
        """Remove the node's pods. Return why that failed, or None if it succeeded."""
        evictions = await self._new_evictions()
        if refused := sum(each.fate is PodFate.REFUSED for each in self.outcome.pods):
            return f"nothing was removed, since {count(refused, 'pod')} may not be"
        surges = await self._surges_for(evictions) if self._options.surge else []
        if self._options.is_dry:
            evictions = self._settle_dry_run(evictions)
            surges = []
        async with asyncio.TaskGroup() as tasks:
            evictor = Evictor(self._context, self._cache, tasks, deadline)
            surging = [tasks.create_task(each.run()) for each in surges]
            try:
                failure = await self._evict(evictor, evictions, deadline)
            finally:
                evictor.cancel()
                for each in surging:
                    each.cancel()
        if not failure and (left := self.outcome.left):
            return f"{count(len(left), 'pod')} could not be removed"
        return failure

    async def _surges_for(self, evictions: list[Eviction]) -> list[Surge]:
        """Return the temporary Deployment scale-ups (surges) that these evictions need, unstarted.

        Each eviction's `surge` is also set to the one that will replace its pod, or to None.
        """
        pods = [each.pod for each in evictions]
        pdbs = list(self._cache.pdbs.objects.values())
        rule = self._context.shared.replicas
        replaced = {pod.workload for pod in pods if rule.has_removed_from(pod.workload)}
        plans = await plan_surges(self._context.client, self._options, pods, pdbs, replaced)
        surges = [Surge(self._context, self._node, plan, self._cache.notifier) for plan in plans]
        for each in evictions:
            each.surge = next((surge for surge in surges if each.pod.uid in surge.pod_uids), None)
        return surges

    async def _evict(
        self, evictor: Evictor, new: list[Eviction], deadline: NodeDeadline
    ) -> str | None:
        """Advance the evictions until every pod has gone or been given up on.

        Return the reason if the drain had to stop early, or else None.
        """
        was_interrupted = False
        while True:
            evictor.evictions += new
            self._had_volumes |= any(each.pod.claims for each in new)
            node = self._cache.node
            if node and not (node.spec.unschedulable or self._options.is_dry):
                return UNCORDONED
            evictor.step()
            if not evictor.unsettled and self._known >= self._cache.pods.objects.keys():
                return None
            if (interruption := self._cache.pods.interruption) and not was_interrupted:
                self._context.notice(f"The watch is interrupted: {interruption}.")
            was_interrupted = bool(interruption)
            now = self._context.clock.monotonic()
            is_unreachable = bool(node and node.is_unreachable)
            if failure := deadline.reason_to_stop(now, is_unreachable=is_unreachable):
                return failure
            await self._cache.notifier.wait(_TICK)
            new = await self._new_evictions()

    async def _new_evictions(self) -> list[Eviction]:
        """Return an eviction for each pod that is newly seen on the node and must leave it.

        A pod can be bound to the node even after the node was cordoned.
        """
        pods = [pod for uid, pod in self._cache.pods.objects.items() if uid not in self._known]
        evictions = []
        for pod in sorted(pods, key=lambda each: (each.metadata.namespace, each.metadata.name)):
            self._known.add(pod.uid)
            outcome = await self._selection.outcome_for(pod)
            if outcome.fate is PodFate.LEFT and pod.workload in self._leaving:
                # Evicting this replacement would only bring another to the same node.
                outcome.fate, outcome.reason = (
                    PodFate.SKIPPED,
                    "it was placed on the node despite the cordon",
                )
            self.outcome.pods.append(outcome)
            if outcome.fate is PodFate.LEFT:
                evictions.append(Eviction(self._context, pod, outcome))
            else:
                self._context.report(outcome)
        self._leaving |= {each.pod.workload for each in evictions}
        return evictions

    def _settle_dry_run(self, evictions: list[Eviction]) -> list[Eviction]:
        """Fill in the outcome of each pod for which a dry run sends no request.

        Return the remaining evictions, which are to be sent to the API server as dry runs.
        """
        remaining = []
        for each in evictions:
            if each.surge and each.surge.wait and each.surge.wait.is_final:
                each.outcome.note(each.surge.wait)
            elif each.surge:
                each.outcome.fate, each.outcome.reason = PodFate.WOULD_GO, "after a surge"
            elif self._options.dry_run is DryRun.CLIENT:
                each.outcome.fate = PodFate.WOULD_GO
            else:
                remaining.append(each)
        return remaining
