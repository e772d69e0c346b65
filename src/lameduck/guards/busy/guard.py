"""Run the busy-pods guard, which delays the removal of pods that are in a job.

It answers admission reviews, and runs a reconciler for each pod and a loop that removes the guard's
labels and annotations from pods that no longer have its opt-in label.
"""

import asyncio
import random
from collections import Counter

from lameduck.guards.admission.review import AdmissionRequest, AdmissionResponse
from lameduck.guards.busy.activity import Busyness
from lameduck.guards.busy.admission import AdmissionHandler
from lameduck.guards.busy.context import BusyContext, GuardedCluster
from lameduck.guards.busy.pod_reconciler import PodReconciler, remove_guard_metadata
from lameduck.guards.busy.probe import HttpProber
from lameduck.guards.busy.review import removal_in
from lameduck.guards.busy.signatures import HoldSigner
from lameduck.guards.context import Gauges, GuardContext
from lameduck.guards.settings import BusySettings
from lameduck.model.findings import ObjectRef

_SWEEP_EVERY, _RETRY_EVERY = 1.0, 5.0
_ANSWER_WITHIN = 8.0
"""A review is answered within this time, since the API server lets the pod go after 10 s."""


class BusyGuard:
    """Holds back the delete or eviction of an opted-in pod until the pod has finished its job."""

    def __init__(self, guard: GuardContext, settings: BusySettings, signer: HoldSigner) -> None:
        self._guard, self._cluster = guard, GuardedCluster(guard)
        self._cluster.pods.handlers.append(lambda uid, _is_listed: self._on_pod(uid))
        self._context = BusyContext(guard, settings, self._cluster, HttpProber(), signer)
        self._handler = AdmissionHandler(self._context, self._reconciler_of)
        self._reconcilers: dict[str, PodReconciler] = {}
        self._tasks = asyncio.TaskGroup()
        self._is_running = False

    @property
    def is_watching(self) -> bool:
        """Whether the guard's watches are running."""
        return self._cluster.is_current

    @property
    def is_serving(self) -> bool:
        """Whether the guard's caches have been filled once.

        Answering from outdated caches is safe, and better than letting every removal through.
        """
        return self._cluster.has_synced

    @property
    def gauges(self) -> Gauges:
        """The values of the guard's Prometheus gauges, by a name such as `busy_pods`."""
        now, held = self._context.now(), self._cluster.queue.held.values()
        states = Counter(each.monitor.history.busyness for each in self._reconcilers.values())
        used: dict[ObjectRef, float] = {}
        for each in held:
            if each.hold.requests and not each.hold.freed_at:
                limit = self._context.machine.deadline(each.hold) - each.hold.since
                ratio = (now - each.hold.since) / limit if limit else 1.0
                used[each.workload] = max(ratio, used.get(each.workload, 0.0))
        return {
            **{f"{state}_pods": states[state] for state in Busyness},
            "held_pods": len(held),
            "oldest_hold_seconds": max((now - each.hold.since for each in held), default=0),
            "hold_used_ratio": used,
        }

    @property
    def guarded_namespaces(self) -> list[str]:
        """The sorted names of the namespaces in which the guard delays the removal of busy pods."""
        return self._cluster.guarded_namespaces

    async def admit(self, request: AdmissionRequest) -> AdmissionResponse:
        """Allow or refuse a pod's delete or eviction. Any other request is allowed."""
        if not (removal := removal_in(request)):
            return AdmissionResponse()
        try:
            async with asyncio.timeout(_ANSWER_WITHIN):
                return await self._handler.answer(removal)
        except TimeoutError:
            return self._handler.answer_after_failure(removal, "the API server is too slow")

    async def run(self) -> None:
        """Reconcile the guarded pods until the task is cancelled."""
        await self._learn_own_user()
        async with self._context.prober, self._cluster.watching(), self._tasks:
            self._is_running = True
            try:
                for uid in self._cluster.pods.objects:
                    self._on_pod(uid)
                await self._keep_sweeping()
            finally:
                self._is_running = False

    async def _learn_own_user(self) -> None:
        while True:
            with self._guard.logging_errors("cannot learn its own name"):
                return await self._cluster.learn_own_user()
            await self._guard.clock.sleep(_RETRY_EVERY)

    def _on_pod(self, uid: str) -> None:
        pod = self._cluster.pods.objects.get(uid)
        if not self._is_running or not (pod or uid in self._reconcilers):
            return
        reconciler = self._reconciler_of(uid)
        # A pod that opts out leaves the watch just as one that is deleted does.
        if pod:
            reconciler.on_change(pod)
        else:
            self._tasks.create_task(reconciler.on_leaving_the_cache())
        is_urgent = not pod or not pod.is_active or uid in self._cluster.queue.held
        if is_urgent and not reconciler.is_urgent:
            reconciler.notifier.notify()
        reconciler.is_urgent = is_urgent

    def _reconciler_of(self, uid: str) -> PodReconciler:
        if uid not in self._reconcilers:
            self._reconcilers[uid] = PodReconciler(self._context)
            if self._is_running:
                self._tasks.create_task(self._keep_reconciling(uid))
        return self._reconcilers[uid]

    async def _keep_reconciling(self, uid: str) -> None:
        reconciler, pods = self._reconcilers[uid], self._cluster.pods
        share = random.random()
        while pod := pods.objects.get(uid):
            await reconciler.notifier.wait(reconciler.next_poll_in(pod) * share)
            # Uneven gaps keep the readings from falling between a regular series of jobs.
            share = random.uniform(0.8, 1.0)
            if (pod := pods.objects.get(uid)) and self._cluster.sees_pods:
                meta = pod.metadata
                with self._guard.logging_errors(f"pod {meta.namespace}/{meta.name}"):
                    await reconciler.reconcile(pod)
        del self._reconcilers[uid]

    async def _keep_sweeping(self) -> None:
        while True:
            with self._guard.logging_errors("cannot tidy a pod that opted out"):
                for each in list(self._cluster.opted_out.objects.values()):
                    await remove_guard_metadata(self._context, each.metadata)
            await self._context.clock.sleep(_SWEEP_EVERY)
