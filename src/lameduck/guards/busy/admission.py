"""Answer the API server's admission request for a pod's delete or eviction.

A refusal for a pod's job is recorded on the pod as a hold, which has a deadline. A request may also
be refused because of another pod's hold, a PodDisruptionBudget with no room, or a failure.
"""

import contextlib
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from lameduck.guards.admission.review import AdmissionResponse
from lameduck.guards.busy import callers, messages, removal_requests
from lameduck.guards.busy.activity import RETIRE_SETTLES_IN, Activity, Busyness
from lameduck.guards.busy.context import BusyContext
from lameduck.guards.busy.deletion_cost import metadata_patch
from lameduck.guards.busy.objects import WorkerPod
from lameduck.guards.busy.pod_reconciler import PodReconciler
from lameduck.guards.busy.review import Removal
from lameduck.kube import hold as holds
from lameduck.kube.hold import Hold, HoldState, ReleaseReason, RemovalKind, RemovalRequest
from lameduck.kube.objects import PodSet
from lameduck.model.annotations import BUSY_GUARD, ENABLED
from lameduck.model.busy import BusyProbeConfig
from lameduck.model.errors import LameduckError

_ALLOW = AdmissionResponse()
_MOST_TRIES = 8
_FAILURES_ARE_FORGOTTEN_AFTER = 600.0

PodKey = tuple[str, str]


class AdmissionHandler:
    """Allows a pod's delete or eviction, or refuses it until the pod has finished its job.

    `reconciler_of` takes a pod's UID, and returns the object that probes that pod.
    """

    def __init__(self, context: BusyContext, reconciler_of: Callable[[str], PodReconciler]) -> None:
        self._context, self._reconciler_of = context, reconciler_of
        self._drains = removal_requests.DrainDetector(context)
        self._failures: dict[PodKey, tuple[float, float]] = {}

    async def answer(self, removal: Removal) -> AdmissionResponse:
        """Allow or refuse a delete or an eviction.

        A request that is refused for the pod's own job is stored in its hold. One that is refused
        because of another pod or a PodDisruptionBudget is not. A `LameduckError` is not raised, but
        leads to `answer_after_failure`.
        """
        cluster = self._context.cluster
        # The controller deletes a pod that it has just found idle, or whose node is going.
        is_own_delete = removal.kind is RemovalKind.DELETE and removal.user == cluster.own_user
        if is_own_delete or not cluster.holds_pods_in(removal.namespace):
            return _ALLOW
        try:
            answer = await self._answer(removal)
        except LameduckError as error:
            return self.answer_after_failure(removal, error.message)
        self._failures.pop((removal.namespace, removal.name), None)
        return answer

    def answer_after_failure(self, removal: Removal, problem: str) -> AdmissionResponse:
        """Answer a delete or an eviction when the pod's hold annotation cannot be read or written.

        A guarded pod's removal is refused at first, so that a brief failure interrupts no job. It
        is allowed once the pod's hold has expired, so that a lasting failure does not block it for
        ever. If the pod has no hold, the removal is allowed once the failures have lasted as long
        as the `unknown_hold` or `max_hold` setting, whichever is shorter. It is always allowed in a
        dry run, or if a user has released the pod.
        """
        context, now = self._context, self._context.now()
        context.guard.recorder.log_error(f"pod {removal.namespace}/{removal.name}: {problem}")
        pod = context.cluster.cached_pod(removal.namespace, removal.name)
        # The webhook is asked about every eviction, but only about the deletes of guarded pods.
        is_guarded = (
            self._may_hold(removal, pod) if pod else removal.kind is not RemovalKind.EVICTION
        )
        if not is_guarded or removal.is_dry or context.is_dry:
            return _ALLOW
        self._failures = {
            key: times
            for key, times in self._failures.items()
            if now < times[1] + _FAILURES_ARE_FORGOTTEN_AFTER
        }
        key = (removal.namespace, removal.name)
        since, _ = self._failures.get(key, (now, now))
        self._failures[key] = (since, now)
        settings, hold = context.settings, holds.held_by(pod.metadata) if pod else None
        is_over = now >= since + min(settings.unknown_hold, settings.max_hold)
        if hold and hold.requests:
            is_over = context.machine.has_expired(hold, now)
        if not (is_over or (pod and holds.is_released(pod.metadata))):
            return messages.refusal_for_failure(problem)
        context.guard.recorder.count("AdmissionFailedOpen")
        return AdmissionResponse(
            warnings=(f"lameduck could not hold the pod, so a job may be interrupted: {problem}.",)
        )

    async def _answer(self, removal: Removal) -> AdmissionResponse:
        cluster = self._context.cluster
        pod = cluster.cached_pod(removal.namespace, removal.name)
        is_current = pod is not None and self._is_cached_pod_enough(removal, pod)
        is_drain: bool | None = None
        for _ in range(_MOST_TRIES):
            if not is_current:
                pod = await self._latest(removal)
            if not pod or not self._may_hold(removal, pod):
                return _ALLOW
            try:
                config = pod.probe_config()
            except LameduckError as error:
                warning = f"lameduck does not guard this pod: {error.message}."
                return AdmissionResponse(warnings=(warning,))
            reconciler = self._reconciler_of(pod.metadata.uid)
            if removal.is_dry or self._context.is_dry:
                return await self._answer_dry_run(removal, pod, config, reconciler)
            if is_drain is None:
                is_drain = self._drains.is_drain(removal, pod)
            attempt = _AdmissionDecision(self._context, reconciler, removal, pod, config)
            if answer := await attempt.decide(is_drain=is_drain):
                return answer
            is_current = False
        raise LameduckError("the pod changed each time that its hold was to be written")

    def _is_cached_pod_enough(self, removal: Removal, pod: WorkerPod) -> bool:
        if removal.resource_version:
            return pod.metadata.resource_version == removal.resource_version
        # An eviction names no version. A new hold's write would show that the cache is behind.
        return self._may_hold(removal, pod) and not holds.held_by(pod.metadata)

    async def _latest(self, removal: Removal) -> WorkerPod | None:
        """Return the pod that a delete or an eviction names, or None if the pod is gone.

        It is read from the API server, or from the cache if that fails. An outdated copy is safe,
        since the API server rejects any patch that is based on it.
        """
        cluster = self._context.cluster
        try:
            return await cluster.get_pod(removal.namespace, removal.name)
        except LameduckError:
            if cached := cluster.cached_pod(removal.namespace, removal.name):
                return cached
            raise

    def _may_hold(self, removal: Removal, pod: WorkerPod) -> bool:
        cluster, meta = self._context.cluster, pod.metadata
        node = cluster.node_of(pod)
        if removal.uid not in ("", meta.uid) or meta.labels.get(BUSY_GUARD) != ENABLED:
            return False
        if meta.deletion_timestamp or (node and node.is_shutting_down):
            return False
        is_delete = removal.kind is RemovalKind.DELETE
        if is_delete and callers.cannot_wait(removal.user, pod, node, holds.hold_on(meta)):
            return False
        if holds.held_by(meta):
            return True
        return pod.may_be_at_work and not holds.is_released(meta)

    async def _answer_dry_run(
        self, removal: Removal, pod: WorkerPod, config: BusyProbeConfig, reconciler: PodReconciler
    ) -> AdmissionResponse:
        await reconciler.monitor.probe(pod, config, pause=False)
        history, now = reconciler.monitor.history, self._context.now()
        is_silent = now - (history.silent_since or now) >= self._context.settings.unknown_hold
        if history.busyness is Busyness.IDLE or is_silent or holds.is_released(pod.metadata):
            return _ALLOW
        state = (
            "is busy" if history.busyness is Busyness.BUSY else "does not say whether it is busy"
        )
        text = f"The pod {pod.metadata.name} {state}, so lameduck would hold it until it is idle."
        if not removal.is_dry:
            reconciler.monitor.events.once(pod.metadata, "WouldHoldPod", text, warn=False)
        return AdmissionResponse(warnings=(text,))


class _AdmissionDecision(Struct, frozen=True):
    """The webhook's decision on one request to delete or evict a pod, from one read of that pod.

    A method that answers the request returns None if the pod has changed since it was read.
    """

    context: BusyContext
    reconciler: PodReconciler
    removal: Removal
    pod: WorkerPod
    config: BusyProbeConfig

    async def decide(self, *, is_drain: bool) -> AdmissionResponse | None:
        """Return the answer to the removal, or None if the pod has changed since it was read.

        `is_drain` says that the request is known to be an eviction by a node drain.
        """
        context, pod, kind = self.context, self.pod, self.removal.kind
        hold = holds.held_by(pod.metadata)
        is_due = hold is not None and self._is_due(hold)
        owner = None
        if kind is RemovalKind.OWNER and not is_due:
            owner = await context.cluster.get_owner(pod, max_age=0)
        request = removal_requests.request_for(context, self.removal, pod, owner, is_drain=is_drain)
        if kind is not RemovalKind.OWNER and self.removal.user != context.cluster.own_user:
            other = context.cluster.other_webhook(pod, kind, context.settings.trusted_webhooks)
            request = replace(request, other_webhook=other)
        request = context.signer.signed_request(pod.metadata.uid, kind, request)
        if hold and is_due:
            return await self._decide_when_due(hold, request)
        stored = hold.requests.get(kind) if hold else None
        is_stored = stored is not None and stored.by == request.by
        if sibling := removal_requests.sibling_already_requested(
            context, pod, kind, request, is_stored=is_stored
        ):
            await self._store_moving_on(sibling.pod)
            return messages.refusal_for_sibling(kind, sibling)
        may_move_on = request.one_at_a_time and not is_stored
        if may_move_on and context.cluster.queue.has_missed_a_removal(pod, context.now()):
            return messages.JUST_STARTED
        if kind is RemovalKind.EVICTION and len(context.cluster.pdbs_over(pod)) > 1:
            return _ALLOW  # The API server refuses a pod with several PDBs, in better words.
        if kind is RemovalKind.EVICTION and (pdb := await removal_requests.full_pdb(context, pod)):
            # To let the eviction pass would cut the job if the PDB had room a moment later.
            return messages.refusal_for_pdb(pdb)
        if hold:
            return await self._let_go_if_free(pod, hold, request)
        return await self._decide_without_hold(request, owner)

    async def _decide_when_due(
        self, hold: Hold, request: RemovalRequest
    ) -> AdmissionResponse | None:
        """Answer a delete or an eviction of a pod whose removal no longer needs to be delayed.

        The request may still be refused if an earlier caller is waiting for its turn to remove this
        pod. Return None if the pod has changed since it was read.
        """
        # If that earlier caller found this pod gone, it would remove a second one.
        is_idle = hold.ending in (ReleaseReason.IDLE, ReleaseReason.QUIET)
        has_expired = self.context.machine.has_expired(hold, self.context.now())
        can_wait = self._is_own(request) or (is_idle and not has_expired)
        if can_wait and self._is_kept_for_another(hold, request):
            return messages.KEPT_FOR_ANOTHER_CALLER
        return await self._let_go_if_free(self.pod, hold, request, skips_queue=True)

    def _is_kept_for_another(self, hold: Hold, request: RemovalRequest) -> bool:
        stored = hold.requests.get(self.removal.kind)
        if self._is_own(request):
            # The replica that sent this may not have seen yet that the evictor moves on.
            return stored is not None and callers.is_expected_back(self.removal.kind, stored)
        if not hold.requests or (stored and stored.by == request.by):
            return False
        if request.by == "ReplicaSet":
            others = self.context.cluster.queue.others_held(self.pod)
            return any(e.hold.has_retired and e.pod.owner_uid == self.pod.owner_uid for e in others)
        return request.one_at_a_time

    def _is_own(self, request: RemovalRequest) -> bool:
        """Return whether lameduck's controller sent this request, to carry out a removal that
        another caller asked for earlier. The controller's own node drains do not count.
        """
        return self.removal.user == self.context.cluster.own_user and not request.was_cordoned

    async def _store_moving_on(self, sibling: WorkerPod) -> None:
        """Record on `sibling` that the caller who tried to evict it has moved on to other pods.

        `sibling` is another pod of the same workload, whose eviction lameduck refused earlier. The
        record goes in its hold annotation.
        """
        cluster, kind = self.context.cluster, self.removal.kind
        latest: WorkerPod | None = sibling
        for _ in range(_MOST_TRIES):
            hold = holds.held_by(latest.metadata) if latest else None
            request = hold.requests.get(kind) if hold else None
            if not (latest and hold and request) or kind is not RemovalKind.EVICTION:
                return
            if callers.is_expected_back(kind, request) or not request.one_at_a_time:
                return
            moved_on = replace(request, has_moved_on=True)
            hold = replace(hold, requests=hold.requests | {kind: moved_on})
            if await cluster.patch(latest.metadata, metadata_patch(latest.metadata, hold)):
                return
            latest = await cluster.get_pod(latest.metadata.namespace, latest.metadata.name)

    def _is_due(self, hold: Hold) -> bool:
        """Return whether the pod's hold has ended, expired or been lifted by a user.

        Such a pod need not wait for the other held pods of its workload.
        """
        has_expired = self.context.machine.has_expired(hold, self.context.now())
        return has_expired or hold.state is HoldState.FREE or holds.is_released(self.pod.metadata)

    async def _decide_without_hold(
        self, request: RemovalRequest, owner: PodSet | None
    ) -> AdmissionResponse | None:
        context, reconciler, pod = self.context, self.reconciler, self.pod
        await reconciler.monitor.probe(pod, self.config, pause=False)
        hold = self._with_request(holds.hold_on(pod.metadata), replace(request, admitted=True))
        history = reconciler.monitor.history
        is_freed = reconciler.hold.next_hold(pod, hold, history.activity()).freed_at is not None
        may_be_free = history.busyness is Busyness.IDLE or is_freed
        ahead = removal_requests.siblings_ahead(context, pod) if request.by == "ReplicaSet" else []
        is_extra = bool(
            ahead and owner and not removal_requests.is_unwanted(context, pod, owner, request)
        )
        if is_extra and any(e.hold.has_retired or e.hold.freed_at for e in ahead):
            return messages.NOT_AMONG_THE_SURPLUS
        # An idle pod may go in place of a held sibling, which then works again.
        must_queue = self.removal.kind is RemovalKind.EVICTION or request.one_at_a_time
        if may_be_free and not (must_queue or self.config.retire_endpoint):
            hold = await reconciler.hold.observe(pod, self.config, hold)
            if hold.state is HoldState.FREE:
                return await self._allow_without_queueing(hold)
            may_be_free = False
        if is_extra:
            return messages.NOT_AMONG_THE_SURPLUS
        if not may_be_free:
            return await self._refuse(pod, hold, request)
        # Storing the request gives it its place among those that other replicas are deciding on.
        if not (stored := await reconciler.hold.store(pod, hold)):
            return None
        return await self._let_go_if_free(stored, hold, request)

    async def _allow_without_queueing(self, hold: Hold) -> AdmissionResponse | None:
        """Allow a pod's removal at once, without waiting for other pods whose removal is delayed.

        Unless the pod was idle, `hold` is written to its annotation, as a record that a job may be
        interrupted. Return the admission response, or None if the pod has changed since it was
        read.
        """
        meta = self.pod.metadata
        changes = metadata_patch(meta, None if hold.ending is ReleaseReason.IDLE else hold)
        with contextlib.suppress(LameduckError):
            if changes and not await self.context.cluster.patch(meta, changes):
                return None
        return self._allow(hold)

    async def _let_go_if_free(
        self, pod: WorkerPod, hold: Hold, request: RemovalRequest, *, skips_queue: bool = False
    ) -> AdmissionResponse | None:
        context, reconciler = self.context, self.reconciler.hold
        if not skips_queue:
            if not await context.cluster.catch_up_with(pod):
                raise LameduckError("the controller's watch of pods is lagging")
            valid, _ = await reconciler.judge_requests(pod, hold)
            if hold.requests and not valid:
                return await self._refuse(pod, hold, request)
            if callers.may_retire(hold, valid):
                pod, hold = await reconciler.stop_intake(pod, self.config, hold)
        observed = await reconciler.observe(pod, self.config, hold)
        if self._is_settling(observed):
            await context.clock.sleep(RETIRE_SETTLES_IN)
            observed = await reconciler.observe(pod, self.config, hold)
        if observed.state is not HoldState.FREE:
            return await self._refuse(pod, observed, request)
        # The pod may go even if its ending cannot be stored. Its record is then not clean.
        with contextlib.suppress(LameduckError):
            if not await reconciler.store(pod, observed):
                return None
        self.reconciler.monitor.events.ended(pod.metadata, observed)
        return self._allow(observed)

    def _is_settling(self, hold: Hold) -> bool:
        is_between_jobs = self.reconciler.monitor.history.activity() is not Activity.BUSY
        is_confirmed = hold.state is not HoldState.FREE and hold.retire_confirmed_at is not None
        return is_confirmed and is_between_jobs

    def _allow(self, hold: Hold) -> AdmissionResponse:
        last = self.reconciler.monitor.history.last
        if hold.ending is ReleaseReason.SILENT and last:
            return AdmissionResponse(
                warnings=(f"The pod cannot be asked whether it is busy, so it may go: {last.why}.",)
            )
        return _ALLOW

    async def _refuse(
        self, pod: WorkerPod, hold: Hold, request: RemovalRequest
    ) -> AdmissionResponse | None:
        """Store a delete or an eviction in the pod's hold annotation, and return its refusal.

        A mere repeat of a stored request is not written again. Return None if the pod has changed
        since it was read.
        """
        context, kind = self.context, self.removal.kind
        old, request = hold.requests.get(kind), replace(request, at=context.now())
        # Each write wakes the owner, which would then ask again.
        is_repeat = old is not None and replace(request, at=old.at, interval=old.interval) == old
        if old and is_repeat and kind is RemovalKind.EVICTION:
            is_fresh = request.at < old.at + context.settings.eviction_lapse / 4
            is_repeat = is_fresh and bool(old.interval) == bool(request.interval)
        if not (is_repeat or self._is_own(request)):
            hold = self._with_request(hold, request)
        if not (stored := await self.reconciler.hold.store(pod, hold)):
            return None
        # The caller's next request may be for a sibling, and must find this hold in the cache.
        await context.cluster.catch_up_with(stored)
        return messages.refusal_for_hold(kind, pod.metadata, hold, self.reconciler.monitor.history)

    def _with_request(self, hold: Hold | None, request: RemovalRequest) -> Hold:
        return self.context.machine.on_request(
            hold,
            self.removal.kind,
            request,
            uid=self.pod.metadata.uid,
            restarts=self.pod.restarts,
            max_hold=self.config.max_hold,
            silent_since=self.reconciler.monitor.history.silent_since,
        )
