"""Carry out one hold, which is the delay of a busy pod's removal.

The pod is kept from taking new jobs while its removal is requested, and is removed when the hold
ends.
"""

import math
import secrets
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from lameduck.guards.busy.activity import Activity, ProbeHistory, ProbeResult
from lameduck.guards.busy.callers import (
    is_expected_back,
    may_retire,
    may_yet_move_on,
    removes_the_pod_itself,
)
from lameduck.guards.busy.context import BusyContext
from lameduck.guards.busy.deletion_cost import metadata_patch
from lameduck.guards.busy.hold_state import PodObservation, not_retired
from lameduck.guards.busy.messages import HoldEvents
from lameduck.guards.busy.objects import WorkerPod
from lameduck.guards.busy.probe import PAUSE, NotDeliveredError
from lameduck.guards.busy.removal_requests import RequestStatus, request_status, siblings_ahead
from lameduck.kube import hold as holds
from lameduck.kube.hold import Hold, HoldState, RemovalKind, StateLabel
from lameduck.model.annotations import RETIRE_PATH, STATE
from lameduck.model.busy import BusyProbeConfig, HttpEndpoint
from lameduck.model.errors import LameduckError

_WITHDRAW_AFTER_DOUBT_OF = 2.0
_ADMISSION_TAKES, _OWNER_TAKES = 0.3, 1.0
"""The admission handler and the pod's owner each get this long to let the pod go themselves."""
_REMOVE_EVERY, _GIVE_UP_AFTER = 2.0, 60.0


class PodMonitor:
    """Probes one pod, and keeps its answers and the Events that have been recorded on it."""

    def __init__(self, context: BusyContext) -> None:
        self._context = context
        self.history = ProbeHistory()
        self.events = HoldEvents(context)

    async def probe(self, pod: WorkerPod, config: BusyProbeConfig, *, pause: bool) -> ProbeResult:
        """Ask the pod whether it is busy, and remember and return its answer.

        With `pause`, also ask it to take no new job for now.
        """
        context, history = self._context, self.history
        if not history.last and pod.metadata.labels.get(STATE) == StateLabel.BUSY:
            history.presume_busy(pod.restarts)
        asked_at = context.now()
        reading = await context.prober.ask(pod, config, pause=pause)
        history.add(reading, asked_at, pod.restarts, is_node_lost=self.is_node_lost(pod))
        if pause and reading.refuses_pause:
            text = (
                "The pod refused lameduck's request to take no new job, so it may begin one just "
                "as it is removed. Give it its own UID, from the downward API, in the variable "
                "LAMEDUCK_POD_UID."
            )
            self.events.once(pod.metadata, "PauseRefused", text, warn=True)
        return reading

    def is_node_lost(self, pod: WorkerPod) -> bool:
        """Return whether the pod's Node is unreachable or gone."""
        node = self._context.cluster.node_of(pod)
        return node is None or node.is_unreachable


class _RetireRequest(Struct):
    """The progress of an HTTP request that tells a pod never to take another job.

    It is kept in memory, since only the controller replica that sends the request knows how it
    went.
    """

    is_sent: bool = False
    was_not_delivered: bool = False
    confirmed_at: float | None = None


class HoldReconciler:
    """Probes one pod whose removal is being delayed, and has it removed once it may go.

    The admission webhook also calls its methods, to let an idle pod go without refusing the request
    first.
    """

    def __init__(self, context: BusyContext, monitor: PodMonitor) -> None:
        self._context, self._monitor, self._events = context, monitor, monitor.events
        self._valid: set[tuple[float, RemovalKind]] = set()
        self._doubted_since: dict[RemovalKind, float] = {}
        self._removed_at = -math.inf
        self._retire_claims: dict[str | None, _RetireRequest] = {}

    async def reconcile(self, pod: WorkerPod, config: BusyProbeConfig, hold: Hold) -> None:
        """Advance a pod's hold by one step.

        This drops the removal requests that no longer apply, or else probes the pod and keeps it
        from taking jobs. Once the pod may go, it is removed, unless that is left to the caller that
        asked. If it is still there a minute later, its requests are dropped, unless that caller is
        expected back.
        """
        context, began = self._context, self._context.now()
        if abs(began - hold.since) < _ADMISSION_TAKES or not context.signer.has_key:
            return
        if (signed := context.signer.signed(hold)) != hold:
            await self._sign_or_drop(pod, hold, signed)
            return
        valid, withdrawn = await self.judge_requests(pod, hold)
        is_awaited = any(is_expected_back(*each) for each in hold.requests.items())
        if hold.freed_at and began > hold.freed_at + _GIVE_UP_AFTER and not is_awaited:
            await self._give_up(pod, hold)
        elif withdrawn:
            await self.store(pod, context.machine.on_withdrawal(hold, withdrawn, began))
        elif _is_ours_to_advance(hold, valid):
            # Retiring cannot be taken back, so it waits until the evictor is known to mean it.
            is_unsure = all(may_yet_move_on(*each, began) for each in hold.requests.items())
            if (hold.has_retired or not is_unsure) and may_retire(hold, valid):
                pod, hold = await self.stop_intake(pod, config, hold)
            hold = await self.observe(pod, config, hold)
            if not (stored := await self.store(pod, hold)):
                return
            self._events.changed(stored)
            if hold.state is HoldState.HELD and not _are_all_admitted(hold, hold.requests):
                self._events.held(pod.metadata, hold)
            # After a slow write, the pause that found the pod idle may be about to run out.
            elif hold.state is HoldState.FREE and context.now() < began + PAUSE / 2:
                await self._remove(stored, hold, valid)

    async def _sign_or_drop(self, pod: WorkerPod, hold: Hold, signed: Hold) -> None:
        """Remove the parts of a pod's hold that have no valid signature, with a Warning Event.

        `signed` is that hold with every signature. Just after an upgrade from release 0.1.0, which
        signed nothing, it is stored instead.
        """
        context, now = self._context, self._context.now()
        if context.signer.trusts_unsigned(now):
            await self.store(pod, signed)
            return
        unsigned = [kind for kind, each in hold.requests.items() if each != signed.requests[kind]]
        kept = hold if hold.retire_signature == signed.retire_signature else not_retired(hold)
        if await self.store(pod, context.machine.on_withdrawal(kept, unsigned, now)):
            self._events.not_signed(pod.metadata, hold)

    async def judge_requests(
        self, pod: WorkerPod, hold: Hold
    ) -> tuple[set[RemovalKind], set[RemovalKind]]:
        """Return which of a pod's delayed removal requests are still wanted, and which are not.

        Each request in `hold` is named by its kind, such as `EVICTION`. The first set has those
        that their senders still want, and the second has those to drop. A request that looks
        unwanted only in cached objects is in neither set for 2 s, since a cache may be behind.
        """
        now = self._context.clock.monotonic()
        statuses = {}
        for kind, request in hold.requests.items():
            is_first_check = (hold.since, kind) not in self._valid
            statuses[kind] = await request_status(
                self._context, pod, kind, request, is_first_check=is_first_check
            )
        valid = {kind for kind, each in statuses.items() if each is RequestStatus.VALID}
        self._valid = {(hold.since, kind) for kind in valid}
        self._doubted_since = {
            kind: self._doubted_since.get(kind, now)
            for kind, each in statuses.items()
            if each is RequestStatus.IN_DOUBT
        }
        withdrawn = {kind for kind, each in statuses.items() if each is RequestStatus.WITHDRAWN}
        withdrawn |= {
            kind for kind, at in self._doubted_since.items() if now >= at + _WITHDRAW_AFTER_DOUBT_OF
        }
        for kind in withdrawn:
            self._doubted_since.pop(kind, None)
        return valid, withdrawn

    async def stop_intake(
        self, pod: WorkerPod, config: BusyProbeConfig, hold: Hold
    ) -> tuple[WorkerPod, Hold]:
        """Ask the pod never to take another job, and return the updated pod and hold.

        Nothing is sent if the pod has no endpoint for this request, is not running, has changed
        since it was read, or has already been asked. A request that fails is reported in a Warning
        Event, and the next call sends it again only if it certainly had no effect.
        """
        # The request is recorded in the hold before it is sent, since some programs take a second
        # request to mean "stop now".
        if not config.retire_endpoint or not pod.may_be_at_work:
            return pod, hold
        if not hold.has_retired:
            claim = secrets.token_hex(4)
            self._retire_claims[claim] = _RetireRequest()
            claimed = replace(hold, retired_at_restart=pod.restarts, retire_claim=claim)
            claimed = self._context.signer.signed_retirement(claimed)
            if not (stored := await self.store(pod, claimed)):
                del self._retire_claims[claim]
                return pod, hold
            pod, hold = stored, claimed
        request = self._retire_claims.get(hold.retire_claim)
        if not request or hold.retire_confirmed_at:
            return pod, hold
        if not request.is_sent:
            await self._send_retire(pod, config.retire_endpoint, hold, request)
        done = replace(hold, retire_confirmed_at=request.confirmed_at)
        if request.was_not_delivered:
            done = not_retired(hold)
        if not (stored := await self.store(pod, done)):
            return pod, done
        if request.was_not_delivered:
            self._retire_claims.pop(hold.retire_claim, None)
        return stored, done

    async def _send_retire(
        self, pod: WorkerPod, endpoint: HttpEndpoint, hold: Hold, request: _RetireRequest
    ) -> None:
        request.is_sent = True
        try:
            await self._context.prober.retire(pod, endpoint)
            request.confirmed_at = self._context.now()
        except LameduckError as error:
            request.was_not_delivered = isinstance(error, NotDeliveredError)
            text = (
                f"The POST request that tells the pod to take no more jobs failed: "
                f"{error.message}. Check the pod's annotation {RETIRE_PATH}."
            )
            self._events.once(pod.metadata, "RetireFailed", text, str(hold.since), warn=True)

    async def observe(self, pod: WorkerPod, config: BusyProbeConfig, hold: Hold) -> Hold:
        """Ask the pod whether it is busy, and tell it to take no new job for now.

        Return `hold`, the record of the pod's delayed removal, updated with the answer. The result
        is not stored.
        """
        await self._monitor.probe(pod, config, pause=True)
        has_restarted = hold.retired_at_restart != pod.restarts
        activity = self._monitor.history.activity(
            None if has_restarted else hold.retire_confirmed_at
        )
        return self.next_hold(pod, hold, activity)

    def next_hold(self, pod: WorkerPod, hold: Hold, activity: Activity) -> Hold:
        """Return what the pod's hold should now become, without storing it.

        That depends on whether the pod is in a job (`activity`), on its restarts and its
        `lameduck/release` annotation, on whether its node is lost, and on the time.
        """
        meta, lost = pod.metadata, self._monitor.is_node_lost(pod)
        is_owners = RemovalKind.OWNER in hold.requests
        released = holds.is_released(meta) or (is_owners and holds.is_released_to_its_owner(meta))
        seen = PodObservation(activity, pod.restarts, is_released=released, is_node_lost=lost)
        return self._context.machine.on_observation(hold, seen, self._context.now())

    async def store(self, pod: WorkerPod, hold: Hold) -> WorkerPod | None:
        """Write `hold` to the pod's `lameduck/hold` annotation, and return the updated pod.

        Return None if the pod is gone or has changed since it was read. If `pod` has that hold
        already, it is returned with no write.
        """
        if hold == holds.hold_on(pod.metadata):
            return pod
        label = StateLabel.BUSY if self._monitor.history.was_last_seen_busy else None
        return await self._context.cluster.patch(
            pod.metadata, metadata_patch(pod.metadata, hold, label)
        )

    async def _remove(self, pod: WorkerPod, hold: Hold, valid: set[RemovalKind]) -> None:
        context, now = self._context, self._context.clock.monotonic()
        if now < self._removed_at + _REMOVE_EVERY:
            return
        ours = {
            kind: request
            for kind, request in hold.requests.items()
            if kind in valid
            and not removes_the_pod_itself(kind, request)
            and not may_yet_move_on(kind, request, context.now())
        }
        # A grace period of 0 would make it a forced removal.
        if request := ours.get(RemovalKind.DELETE):
            removal = context.cluster.delete(pod.metadata, request.grace or None)
        elif request := ours.get(RemovalKind.EVICTION):
            removal = context.cluster.evict(pod.metadata, request.grace or None)
        elif not hold.requests:
            removal = context.cluster.evict(pod.metadata, None)
        elif RemovalKind.OWNER in ours and await self._is_passed_over(pod, hold):
            removal = context.cluster.delete(pod.metadata, None)
        else:
            return
        self._removed_at = now
        await removal

    async def _is_passed_over(self, pod: WorkerPod, hold: Hold) -> bool:
        """Return whether a scale-in still needs this pod gone, but its ReplicaSet has not deleted
        it in the usual time since its hold ended.

        A ReplicaSet deletes unready pods first, whatever their pod-deletion-cost annotations say,
        so it might never pick this one:
        https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/controller/controller_utils.go
        """
        context, request = self._context, hold.requests[RemovalKind.OWNER]
        if request.by != "ReplicaSet" or context.now() <= (hold.freed_at or 0) + _OWNER_TAKES:
            return False
        if not (owner := await context.cluster.get_owner(pod, max_age=0)):
            return False
        surplus = await context.cluster.count_active_pods(owner) - owner.spec.replicas
        return len(siblings_ahead(context, pod)) < surplus

    async def _give_up(self, pod: WorkerPod, hold: Hold) -> None:
        """Stop trying to remove a pod that has been free to go for a minute and is still there.

        The deletes and evictions stored on the pod are dropped, and a Warning Event is recorded. A
        PDB or another webhook may be refusing the removal, and the pod must not be kept from taking
        jobs for ever.
        """
        context = self._context
        if await self.store(pod, context.machine.on_withdrawal(hold, hold.requests, context.now())):
            self._events.removal_failed(pod.metadata, hold)


def _are_all_admitted(hold: Hold, kinds: Iterable[RemovalKind]) -> bool:
    return all(hold.requests[kind].admitted for kind in kinds)


def _is_ours_to_advance(hold: Hold, valid: set[RemovalKind]) -> bool:
    """Return whether the reconciler may act now on a hold, the record of a pod's delayed removal.

    A hold lists the requests to delete or evict its pod, and `valid` has the kinds of those that
    still apply. The reconciler may act if the hold lists no request. Otherwise a request must still
    apply, and either the webhook has refused that request or the pod is free to go.
    """
    # If the webhook has refused no valid request, it is still deciding or the requester has left.
    if not hold.requests:
        return True
    return bool(valid) and (hold.state is HoldState.FREE or not _are_all_admitted(hold, valid))
