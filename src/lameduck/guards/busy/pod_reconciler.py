"""Reconcile one guarded pod: advance its hold, or keep its deletion cost up to date."""

from lameduck.guards.busy.activity import Busyness, ProbeHistory
from lameduck.guards.busy.context import BusyContext
from lameduck.guards.busy.deletion_cost import DeletionCostDamper, metadata_patch
from lameduck.guards.busy.hold_reconciler import HoldReconciler, PodMonitor
from lameduck.guards.busy.objects import WorkerPod
from lameduck.guards.busy.probe import PAUSE
from lameduck.guards.busy.removal_requests import may_be_removed_by
from lameduck.kube.hold import RemovalKind, held_by, hold_on, is_released_to_its_owner
from lameduck.kube.informer import Notifier
from lameduck.kube.objects import Meta
from lameduck.model.annotations import MAX_HOLD, RELEASE
from lameduck.model.busy import BusyProbeConfig
from lameduck.model.errors import LameduckError

_POLL_WHILE_HELD, _RENEW_WITHIN = 0.4, PAUSE / 3
_HELD_POLLS_A_SECOND = 300
"""Held pods share this many probes a second, since a replica that falls behind fails open."""


class PodReconciler:
    """Probes whether one pod is busy, and advances its delayed removal or sets its deletion cost.

    Each controller replica has one reconciler for each guarded pod. The state of a delayed removal
    is stored on the pod, so it survives the loss of a reconciler.
    """

    def __init__(self, context: BusyContext) -> None:
        self._context = context
        self.monitor = PodMonitor(context)
        self.hold = HoldReconciler(context, self.monitor)
        self.notifier = Notifier()
        self.is_urgent = False
        """Whether the pod's removal was being delayed, or the pod was stopping, when last seen.
        When this turns true, the pod is probed at once instead of at its next regular time."""
        self._damper = DeletionCostDamper()
        self._last_seen: WorkerPod | None = None

    def on_change(self, pod: WorkerPod) -> None:
        """Take in a new version of the pod, and record any Event that it calls for.

        It calls for one if its hold has ended or lapsed, or if it has begun to stop while busy.
        """
        before, self._last_seen = self._last_seen, pod
        self.monitor.events.changed(pod)
        if before and not _is_being_stopped(before) and _is_being_stopped(pod):
            self.monitor.events.removed(pod, self.monitor.history, is_confirmed=False)

    async def on_leaving_the_cache(self) -> None:
        """Record a Warning if a busy pod has left the informer's cache because it was deleted.

        A pod also leaves the cache when its opt-in label is removed, so the API server is asked
        which happened.
        """
        last = self._last_seen
        if not (last and last.is_active and self.monitor.history.was_last_seen_busy):
            return
        with self._context.guard.logging_errors("cannot tell whether a pod has gone"):
            found = await self._context.cluster.get_pod(last.metadata.namespace, last.metadata.name)
            if not found or found.metadata.uid != last.metadata.uid:
                self.monitor.events.removed(last, self.monitor.history, is_confirmed=False)

    def next_poll_in(self, pod: WorkerPod) -> float:
        """Return the seconds until the pod is next probed, which are fewer while it is held."""
        held, usual = self._context.cluster.queue.held, self._context.settings.poll_every
        if pod.metadata.uid in held:
            return min(max(_POLL_WHILE_HELD, len(held) / _HELD_POLLS_A_SECOND), _RENEW_WITHIN)
        return min(usual, _RENEW_WITHIN) if pod.metadata.deletion_timestamp else usual

    async def reconcile(self, pod: WorkerPod) -> None:
        """Probe whether a pod is busy, and advance its delayed removal or update its deletion cost.

        A Terminating pod is only probed and kept from taking new jobs. If the pod can no longer be
        guarded, the guard's labels and annotations are removed from it instead.
        """
        context, meta = self._context, pod.metadata
        config = self._config_of(pod) if context.cluster.has_opted_in(meta.namespace) else None
        if not config:
            self.monitor.history = ProbeHistory()
            await remove_guard_metadata(context, meta)
        elif meta.deletion_timestamp:
            # Without the pause, it would take a job during its preStop hook.
            reading = await self.monitor.probe(pod, config, pause=not context.is_dry)
            if reading.state is Busyness.BUSY and not reading.why:
                self.monitor.events.removed(pod, self.monitor.history, is_confirmed=True)
        elif not context.is_dry and await self._has_a_spent_release(pod):
            await context.cluster.patch(meta, {"annotations": {RELEASE: None}})
        elif (hold := held_by(meta)) and not context.is_dry:
            await self.hold.reconcile(pod, config, hold)
        else:
            await self._update_deletion_cost(pod, config)

    async def _has_a_spent_release(self, pod: WorkerPod) -> bool:
        """Return whether the pod's `lameduck/release` annotation is obsolete and should be removed.

        When the annotation names a workload, it lets that workload's scale-in or rollout delete the
        pod even while the pod is busy. It is obsolete once the scale-in or rollout is over, or if
        the pod does not belong to the named workload.
        """
        meta, hold = pod.metadata, held_by(pod.metadata)
        if "/" not in meta.annotations.get(RELEASE, ""):
            return False
        if not is_released_to_its_owner(meta):
            return True
        if hold and RemovalKind.OWNER in hold.requests:
            return False
        owner = await self._context.cluster.get_owner(pod, max_age=0)
        return not (owner and may_be_removed_by(self._context, pod, owner))

    async def _update_deletion_cost(self, pod: WorkerPod, config: BusyProbeConfig) -> None:
        context, meta = self._context, pod.metadata
        reading = await self.monitor.probe(pod, config, pause=False)
        now, state = context.now(), self.monitor.history.busyness or reading.state
        silent_for = now - (self.monitor.history.silent_since or now)
        if silent_for >= context.settings.unknown_hold and pod.status.phase == "Running":
            text = (
                "lameduck would not delay this pod's removal, since the pod cannot be asked "
                f"whether it is busy: {reading.why}."
            )
            self.monitor.events.once(meta, "PodUnknown", text, warn=True)
        if context.is_dry:
            return
        # While its siblings are held, an idle pod should go in their place.
        is_urgent = context.cluster.queue.has_held_sibling(pod)
        label = self._damper.label_for(meta, state, context.clock.monotonic(), is_urgent=is_urgent)
        if lapsed := hold_on(meta):
            is_idle = state is Busyness.IDLE
            lapsed = context.machine.on_lapsed_poll(lapsed, is_idle=is_idle, now=now)
        changes = metadata_patch(meta, lapsed, label)
        if changes and (is_urgent or context.may_write_deletion_cost()):
            await context.cluster.patch(meta, changes)

    def _config_of(self, pod: WorkerPod) -> BusyProbeConfig | None:
        try:
            config = pod.probe_config()
        except LameduckError as error:
            text = f"The pod is not guarded, since {error.message}. It may be removed in mid-job."
            self.monitor.events.once(pod.metadata, "PodNotGuarded", text, warn=True)
            return None
        limit = self._context.settings.max_hold
        if MAX_HOLD in pod.metadata.annotations and not 0 < (config.max_hold or 0) <= limit:
            self.monitor.events.max_hold_ignored(pod.metadata, config.max_hold)
        return config


async def remove_guard_metadata(context: BusyContext, pod: Meta) -> None:
    """Remove the hold, deletion cost and state label from a pod that is no longer guarded.

    A deletion cost that someone else has set stays, and a dry run changes nothing.
    """
    if context.is_dry or not (changes := metadata_patch(pod, None)):
        return
    if await context.cluster.patch(pod, changes) and (hold := held_by(pod)):
        text = "The pod is no longer guarded, so lameduck will not carry out the delayed removal."
        if hold.has_retired:
            text += " It has been told to take no more jobs, so delete it to get a working pod."
        context.guard.record_event(
            pod, "HoldLapsed", text, str(hold.since), is_warning=hold.has_retired
        )


def _is_being_stopped(pod: WorkerPod) -> bool:
    was_disrupted = pod.status.condition("DisruptionTarget").status == "True"
    return bool(pod.metadata.deletion_timestamp) or (pod.is_finished and was_disrupted)
