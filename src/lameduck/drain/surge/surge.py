"""Move a Deployment's pods off a node by starting their replacements first (a surge).

The Deployment is scaled up, its old pods go once a new one is ready, and it is scaled back down.
"""

from collections.abc import Callable

from lameduck.drain.outcome import Wait
from lameduck.drain.replica_reader import read_scale_up, replacement_failure
from lameduck.drain.replicas import CREATED_WITHIN, is_unschedulable, time_to_be_ready
from lameduck.drain.shared import DrainContext
from lameduck.drain.surge.hpa import QUIET_FOR
from lameduck.drain.surge.labels import surge_sizes
from lameduck.drain.surge.plan import SurgePlan, own_replicas
from lameduck.drain.surge.scale import TemporaryScale, is_passing_outage
from lameduck.kube.commands import kubectl
from lameduck.kube.informer import Informer, Notifier
from lameduck.kube.objects import Meta, Pod, PodSet
from lameduck.kube.owners import is_rolling
from lameduck.kube.resources import DEPLOYMENTS, PODS, Query
from lameduck.model.annotations import SURGE, SURGE_FOR
from lameduck.model.durations import span
from lameduck.model.errors import LameduckError
from lameduck.model.grace import DEFAULT_ROUTING_DELAY
from lameduck.model.words import with_code

_FOR_THE_REPLACEMENT = "waits for its replacement"
_TICK = 1.0


class Surge:
    """Replaces one Deployment's pods on a node by scaling the Deployment up and back down.

    `plan` names the Deployment and those pods, and says how many replicas to add. The tasks that
    wait on `notifier` are woken when the Deployment, its pods or `self.wait` change.
    """

    def __init__(
        self, context: DrainContext, node: Meta, plan: SurgePlan, notifier: Notifier
    ) -> None:
        self._context = context
        self._node = node
        self._plan = plan
        self._notifier = notifier
        meta = plan.deployment.metadata
        named = Query(DEPLOYMENTS, meta.namespace, fields=f"metadata.name={meta.name}")
        self._deployments = Informer(context.client, named, PodSet, notifier.notify)
        own = Query(PODS, meta.namespace, str(plan.deployment.spec.selector.selector))
        self._pods = Informer(context.client, own, Pod, notifier.notify)
        self._scale = TemporaryScale(context, meta, node.uid)
        self.pod_uids = {pod.uid for pod in plan.pods}
        self._wanted = 0
        self._since: dict[str, float] = {}
        self._next_check_at = 0.0
        self.wait: Wait | None = Wait(_FOR_THE_REPLACEMENT)
        """What the Deployment's pods on the node are waiting for, or None once they may go."""
        if plan.refusal:
            self._give_up(plan.refusal_in_full)

    async def run(self) -> None:
        """Scale the Deployment up, let its pods leave the node, and scale it back down.

        If that is not possible or fails, the reason is stored in `self.wait`, and nothing is
        raised. After a failure or a cancellation, the drain's final clean-up scales the Deployment
        back.
        """
        if self._plan.refusal:
            return
        try:
            async with self._deployments, self._pods:
                while self._old_pods:
                    try:
                        await self._replace()
                    except LameduckError as error:
                        if not is_passing_outage(error):
                            raise
                        await self._context.clock.sleep(_TICK)
        except LameduckError as error:
            reason = f"the surge of {self._plan.ref} failed: {error.message}"
            try:
                await self._restore_what_is_left()
            except LameduckError as other:
                reason += f". The minReplicas of its HPA may still be raised: {other.message}"
            self._give_up(reason)

    async def _restore_what_is_left(self) -> None:
        """Restore the HPA's `minReplicas` and the pods' deletion costs, if the Deployment has been
        deleted or has lost the labels that record its scale-up. The drain's final clean-up searches
        by those labels, so it would miss these changes.
        """
        found = self._deployments.objects.get(self._plan.deployment.metadata.uid)
        if self._wanted and not (found and SURGE in found.metadata.labels):
            await self._scale.restore_hpa_and_pods()

    async def _replace(self) -> None:
        clock = self._context.clock
        if not await self._grow():
            return
        await self._await_replacement()
        await clock.sleep(DEFAULT_ROUTING_DELAY)
        await self._await_replacement()
        if self._plan.by_scale_in and self._old_pods:
            await self._scale.lower_deletion_cost(self._old_pods[0].metadata)
            # The ReplicaSet controller reads deletion costs from a cache, which needs a moment.
            await clock.sleep(_TICK)
            await self._await_replacement()
            await self._scale.scale_back()
            await self._until(self._has_shrunk)
        else:
            self._set(None)
            await self._until(self._replica_set_saw_the_evictions)
        await self._scale.restore()
        await self._until(lambda: not self._scale.holds(self._deployment.metadata.labels))

    async def _grow(self) -> bool:
        """Scale the Deployment up, after waiting for any other drain's scale-up of it to end.

        Return True once it is scaled up, or False if its pods have left the node meanwhile.
        """
        while self._old_pods:
            deployment = self._deployment
            meta = deployment.metadata
            replicas = own_replicas(deployment)
            self._wanted = replicas + self._plan.extra
            if SURGE not in meta.labels:
                self._context.shared.surges.forget(meta)
                if await self._scale.grow(replicas, self._wanted):
                    self._context.notice(
                        f"Deployment/{meta.name} in {meta.namespace} is scaled up from {replicas} "
                        f"to {self._wanted} replicas for the drain, since {self._plan.why}."
                    )
                    await self._raise_minimum()
                    await self._await_a_generation_after(meta)
                    self._since.clear()
                    return True
            elif not self._scale.holds(meta.labels):
                await self._await_the_other_drain(meta)
            elif deployment.spec.replicas == self._wanted:
                await self._raise_minimum()
                return True
            else:
                await self._scale.restore()
            await self._notifier.wait(_TICK)
        return False

    async def _raise_minimum(self) -> None:
        if autoscaler := self._plan.autoscaler:
            await self._scale.raise_minimum(autoscaler.metadata, self._wanted)

    async def _await_a_generation_after(self, seen: Meta) -> None:
        await self._until(lambda: self._deployment.metadata.generation > seen.generation)

    async def _await_the_other_drain(self, meta: Meta) -> None:
        clock = self._context.clock
        if self._context.shared.surges.is_abandoned(meta, clock.monotonic(), clock.now()):
            await self._scale.take_over(meta)
        elif meta.labels.get(SURGE_FOR) == self._node.uid:
            self._set(Wait("waits, since another drain of this node has scaled up its Deployment"))
        else:
            self._set(Wait("waits until another node's drain has scaled its Deployment back down"))

    async def _await_replacement(self) -> None:
        while not self._is_replaced():
            await self._fail_if_overdue()
            await self._pause()

    def _is_replaced(self) -> bool:
        deployment = self._deployment
        if not self._old_pods:
            return True
        self._fail_if_undone()
        elsewhere = self._elsewhere
        here = sum(pod.is_ready for pod in self._active) - sum(pod.is_ready for pod in elsewhere)
        available = deployment.status.available_replicas
        is_whole = available >= self._wanted
        if self._plan.by_scale_in:
            is_whole = is_whole and not is_rolling("Deployment", deployment)
        is_served = available > here and any(pod.is_ready for pod in elsewhere)
        if is_served and (is_whole or not self._plan.is_for_a_pdb):
            return True
        self._set(self._wait_for(elsewhere))
        return False

    def _fail_if_undone(self) -> None:
        deployment = self._deployment
        if not self._scale.holds(deployment.metadata.labels):
            raise LameduckError("someone else removed the lameduck/surge labels or took them over")
        # An HPA may shrink the Deployment once, before it sees its higher minimum.
        limit = 2 * QUIET_FOR if self._plan.autoscaler else 0
        if self._has_lasted("shrunk", deployment.spec.replicas < self._wanted, limit):
            raise LameduckError("something else, such as a GitOps tool, scaled it down again")

    async def _fail_if_overdue(self) -> None:
        now = self._context.clock.monotonic()
        if now < self._next_check_at:
            return
        self._next_check_at = now + 2 * _TICK
        timeout = self._context.options.replacement_timeout
        is_short = len(self._active) < self._wanted <= self._deployment.spec.replicas
        if self._has_lasted("short", is_short, limit := min(CREATED_WITHIN, timeout)):
            raise LameduckError(f"no replacement was created in {span(limit)}")
        unready = [pod for pod in self._elsewhere if not pod.is_ready]
        scale_up = await read_scale_up(self._context.client, unready)
        for pod in unready:
            limit = time_to_be_ready(pod, scale_up, timeout)
            is_overdue = self._has_lasted(pod.metadata.uid, True, limit)
            if is_overdue and (self._plan.is_for_a_pdb or pod is unready[-1]):
                raise LameduckError(replacement_failure(pod, limit))
            if not (is_overdue or self._plan.is_for_a_pdb):
                return

    def _has_lasted(self, state: str, is_so: bool, limit: float) -> bool:
        if not is_so:
            self._since.pop(state, None)
            return False
        now = self._context.clock.monotonic()
        return now >= self._since.setdefault(state, now) + limit

    def _wait_for(self, elsewhere: list[Pod]) -> Wait:
        if not elsewhere:
            if len(self._active) >= self._wanted:
                raise LameduckError("the extra pod was placed on this node too, despite the cordon")
            return Wait(_FOR_THE_REPLACEMENT)
        unready = next((pod for pod in elsewhere if not pod.is_ready), None)
        if not unready:
            return Wait("waits until its Deployment counts the replacement as available")
        meta = unready.metadata
        state = ", which fits on no node" if is_unschedulable(unready) else " to be ready"
        describe = kubectl(
            self._context.client.target, meta.namespace, "describe", "pod", meta.name
        )
        return Wait(
            f"{_FOR_THE_REPLACEMENT} {meta.name}{state}", with_code("See its progress:", describe)
        )

    def _replica_set_saw_the_evictions(self) -> bool:
        """Return whether the ReplicaSet has noticed that the old pods were evicted.

        Until it has, scaling the Deployment back down could delete the new pod.
        """
        if self._old_pods:
            self._fail_if_undone()
            return False
        remaining = self.pod_uids & self._pods.objects.keys()
        return self._deployment.status.ready_replicas < self._wanted or not remaining

    def _has_shrunk(self) -> bool:
        """Return whether to stop waiting for the Deployment to shrink after a temporary scale-up.

        The wait ends when `replicas` has been lowered and the surplus pods are Terminating or gone,
        or when `replicas` has stayed at the raised value for a while.
        """
        deployment = self._deployment
        sizes = surge_sizes(deployment.metadata)
        is_lowered = not sizes or deployment.spec.replicas != sizes[1]
        if self._has_lasted("not lowered", not is_lowered, QUIET_FOR):
            return True
        return is_lowered and len(self._active) <= deployment.spec.replicas

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._pause()

    async def _pause(self) -> None:
        await self._scale.renew_if_due()
        await self._notifier.wait(_TICK)

    @property
    def _deployment(self) -> PodSet:
        if found := self._deployments.objects.get(self._plan.deployment.metadata.uid):
            return found
        raise LameduckError("the Deployment has been deleted")

    @property
    def _active(self) -> list[Pod]:
        return [pod for pod in self._pods.objects.values() if pod.is_active]

    @property
    def _elsewhere(self) -> list[Pod]:
        return [pod for pod in self._active if pod.spec.node_name != self._node.name]

    @property
    def _old_pods(self) -> list[Pod]:
        return [pod for pod in self._active if pod.metadata.uid in self.pod_uids]

    def _give_up(self, reason: str) -> None:
        self._set(Wait(reason, self._plan.cure, is_final=True))

    def _set(self, wait: Wait | None) -> None:
        if wait != self.wait:
            self.wait = wait
            self._notifier.notify()
