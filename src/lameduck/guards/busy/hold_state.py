"""The hold's state machine: the transitions between the states of `kube.hold.HoldState`.

A pod is *working* with no hold, *held* while its removal is refused, and *free* once it may go. If
nobody wants it removed any more, it is *lapsed* and takes jobs again, or *retired* if it has
been told never to take another. `TRANSITIONS` lists every change of state, and `HoldMachine`
applies them, with no I/O or clock.

The guard keeps four promises, which tests/guards/simulation checks on thousands of histories:

1. No more pods are paused or removed than would have gone with no guard (see `removal_requests`).
2. No job is cut before its hold's limit (see `activity`).
3. No hold outlasts its limit. Time that a lapsed hold has used counts against the next one.
4. No pod is left paused. A pause runs out unless it is renewed, and a retired pod is replaced.
"""

from collections.abc import Collection
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from lameduck.guards.busy.activity import Activity
from lameduck.guards.settings import BusySettings
from lameduck.kube.hold import Hold, HoldState, ReleaseReason, RemovalKind, RemovalRequest

LAPSE_IS_REMEMBERED_FOR = 600.0
_GREATEST_CLOCK_SKEW = 60.0
_QUIET_IS_TRUSTED_FOR = 2.0
_JOB_IS_OVER = (ReleaseReason.IDLE, ReleaseReason.QUIET)


class HoldEvent(StrEnum):
    """Something that can change the state of a hold, the record of a pod's delayed removal.

    The values label the arrows of the state diagram in docs/architecture.md.
    """

    REQUESTED = "a removal is requested"
    ENDED = "idle, released, silent or at the limit"
    """The pod may go: it is idle, a user let it go, it does not answer, or its time is up."""
    BUSY = "busy"
    CALLED_OFF = "no request stands"
    """Nobody wants the pod removed any more."""
    CALLED_OFF_TOO_LATE = "no request stands, and it has retired"
    """Nobody wants the pod removed any more, but it has been told never to take another job."""
    RESTARTED = "a container restarts"
    FORGOTTEN = "the lapse is old"


TRANSITIONS: dict[tuple[HoldState, HoldEvent], HoldState] = {
    (HoldState.WORKING, HoldEvent.REQUESTED): HoldState.HELD,
    (HoldState.HELD, HoldEvent.ENDED): HoldState.FREE,
    (HoldState.HELD, HoldEvent.CALLED_OFF): HoldState.LAPSED,
    (HoldState.HELD, HoldEvent.CALLED_OFF_TOO_LATE): HoldState.RETIRED,
    (HoldState.FREE, HoldEvent.BUSY): HoldState.HELD,
    (HoldState.FREE, HoldEvent.CALLED_OFF): HoldState.LAPSED,
    (HoldState.FREE, HoldEvent.CALLED_OFF_TOO_LATE): HoldState.RETIRED,
    (HoldState.RETIRED, HoldEvent.REQUESTED): HoldState.HELD,
    (HoldState.RETIRED, HoldEvent.ENDED): HoldState.FREE,
    (HoldState.RETIRED, HoldEvent.RESTARTED): HoldState.LAPSED,
    (HoldState.LAPSED, HoldEvent.REQUESTED): HoldState.HELD,
    (HoldState.LAPSED, HoldEvent.FORGOTTEN): HoldState.WORKING,
}
"""The hold's next state for each state and event. An event that is not listed changes nothing."""


class PodObservation(Struct, frozen=True):
    """The state of a worker pod just after the controller asked it whether it is running a job."""

    activity: Activity
    restarts: int
    """The sum of the restart counts of the pod's containers."""
    is_released: bool = False
    """Whether a user has let the pod go in mid-job, with the annotation `lameduck/release`."""
    is_node_lost: bool = False
    """Whether the pod's Node is unreachable or gone."""


class HoldMachine:
    """The hold's state machine, whose `on_` methods return the hold to store after an event."""

    def __init__(self, settings: BusySettings) -> None:
        self._settings = settings

    def on_request(
        self,
        hold: Hold | None,
        kind: RemovalKind,
        request: RemovalRequest,
        *,
        uid: str,
        restarts: int,
        max_hold: float | None,
        silent_since: float | None,
    ) -> Hold:
        """Return a pod's hold with a delete or an eviction added, or a new hold if it has none.

        The request replaces any earlier one of the same `kind`. `max_hold` is the longest delay
        that the pod itself asks for, in seconds, which the guard's own setting caps. `silent_since`
        is when the pod stopped answering probes, if it has. A new hold records the pod's `uid` and
        its count of `restarts`. A lapsed hold starts again with only the time that it had left,
        unless the pod has been idle since.
        """
        now = request.at
        state = hold.state if hold else HoldState.WORKING
        limit = min(max_hold or self._settings.max_hold, self._settings.max_hold)
        if hold is None or state is HoldState.LAPSED:
            until = now + _time_left(hold, limit)
            hold = Hold(uid, now, until, restarts=restarts)
            if silent_since is not None:
                hold = replace(hold, unknown_until=silent_since + self._settings.unknown_hold)
        elif not hold.requests:
            until = now + _time_left(hold, limit)
            hold = replace(hold, since=now, until=until, lapsed_at=None, lapsed_request=None)
        hold = replace(hold, requests=hold.requests | {kind: request})
        return _enter(TRANSITIONS.get((state, HoldEvent.REQUESTED), state), hold, now)

    def on_withdrawal(self, hold: Hold, kinds: Collection[RemovalKind], now: float) -> Hold:
        """Return a pod's hold without its stored deletes or evictions of the given `kinds`.

        If no request is left, the returned hold records that the pod's removal is no longer wanted.
        """
        rest = {kind: each for kind, each in hold.requests.items() if kind not in kinds}
        if rest:
            return replace(hold, requests=rest)
        event = HoldEvent.CALLED_OFF_TOO_LATE if hold.has_retired else HoldEvent.CALLED_OFF
        return _fire(hold, event, now)

    def on_observation(self, hold: Hold, seen: PodObservation, now: float) -> Hold:
        """Return a pod's hold, the record of its delayed removal, updated with a probe's result.

        If the pod may now be removed, as when it is idle or the delay has reached its limit, the
        returned hold is in the state FREE and its `ending` says why.
        """
        if any(n not in (None, seen.restarts) for n in (hold.restarts, hold.retired_at_restart)):
            hold = self._after_restart(hold, seen, now)
        if seen.activity is not Activity.UNKNOWN:
            hold = replace(hold, unknown_until=None)
        elif seen.is_node_lost and not hold.unknown_until:
            hold = replace(hold, unknown_until=now + self._settings.unknown_hold)
        if not hold.is_in_force:
            return hold
        if ending := self._ending(hold, seen, now):
            return _fire(replace(hold, ending=ending), HoldEvent.ENDED, now)
        if not hold.requests and hold.freed_at:
            return _fire(hold, HoldEvent.CALLED_OFF_TOO_LATE, now)
        return _fire(hold, HoldEvent.BUSY, now)

    def on_lapsed_poll(self, hold: Hold, *, is_idle: bool, now: float) -> Hold | None:
        """Update the hold of a pod that nobody wants removed any more, after a probe of the pod.

        `is_idle` is the probe's result. Return the hold to store on the pod, or None to erase it.
        It is erased once the pod is idle, or ten minutes after its last request was dropped. But if
        an evictor such as the descheduler may ask again, it is kept, even on an idle pod, for ten
        minutes or the `max_hold` setting, whichever is longer.
        """
        remembered_for = LAPSE_IS_REMEMBERED_FOR
        if hold.lapsed_request:
            # The descheduler may come back seldom, and would otherwise never get its pod.
            remembered_for = max(remembered_for, self._settings.max_hold)
        is_old = now > (hold.lapsed_at or 0) + remembered_for
        if is_old or (is_idle and not hold.lapsed_request):
            return None  # This is the event FORGOTTEN, since a working pod has no hold.
        return replace(hold, ending=ReleaseReason.IDLE) if is_idle else hold

    def deadline(self, hold: Hold) -> float:
        """Return the time at which a hold, the delay of a pod's removal, expires.

        It is the expiry time in the pod's annotation, capped at the hold's start plus the
        `max_hold` setting, since anyone who may patch the pod can edit that annotation.
        """
        return min(hold.until, hold.since + self._settings.max_hold)

    def has_expired(self, hold: Hold, now: float) -> bool:
        """Return whether a pod's removal is still wanted and has been delayed for the time allowed.

        A hold whose stored start time is over a minute in the future cannot be right, so it counts
        as having used up that time.
        """
        is_from_the_future = hold.since > now + _GREATEST_CLOCK_SKEW
        return bool(hold.requests) and (now >= self.deadline(hold) or is_from_the_future)

    def _ending(self, hold: Hold, seen: PodObservation, now: float) -> ReleaseReason | None:
        if seen.activity is Activity.IDLE:
            return ReleaseReason.IDLE
        if seen.activity is Activity.QUIET:
            return ReleaseReason.QUIET
        if seen.is_released:
            return ReleaseReason.RELEASED
        if self.has_expired(hold, now):
            return ReleaseReason.EXPIRED
        if hold.unknown_until and now >= hold.unknown_until:
            return ReleaseReason.SILENT
        # Another replica has been reading the pod for longer than this one.
        is_fresh = hold.freed_at and now < hold.freed_at + _QUIET_IS_TRUSTED_FOR
        if is_fresh and seen.activity is Activity.BETWEEN_JOBS:
            return hold.ending
        return None

    def _after_restart(self, hold: Hold, seen: PodObservation, now: float) -> Hold:
        """Update a hold after a container restart.

        The restart ended the pod's job and undid any request to take no more jobs, so the hold
        forgets both.
        """
        unknown_until = hold.unknown_until or now + self._settings.unknown_hold
        if not hold.requests:
            hold = _fire(_fire(hold, HoldEvent.CALLED_OFF_TOO_LATE, now), HoldEvent.RESTARTED, now)
        return replace(not_retired(hold), restarts=seen.restarts, unknown_until=unknown_until)


def _time_left(lapsed: Hold | None, limit: float) -> float:
    if not lapsed or not lapsed.lapsed_at or lapsed.ending in _JOB_IS_OVER:
        return limit
    return max(0.0, min(limit, lapsed.until - lapsed.lapsed_at))


def _fire(hold: Hold, event: HoldEvent, now: float) -> Hold:
    state = TRANSITIONS.get((hold.state, event))
    return _enter(state, hold, now) if state else hold


def _enter(state: HoldState, hold: Hold, now: float) -> Hold:
    """Return a hold with its stored fields set so that `Hold.state` is the given state."""
    if state is HoldState.HELD:
        return replace(hold, freed_at=None, ending=None)
    if state is HoldState.FREE:
        return replace(hold, freed_at=hold.freed_at or now)
    one_at_a_time = (
        each
        for each in hold.requests.values()
        if each.one_at_a_time and (hold.has_retired or not each.admitted)
    )
    hold = replace(
        hold,
        requests={},
        freed_at=None,
        lapsed_at=hold.lapsed_at or now,
        lapsed_request=next(one_at_a_time, hold.lapsed_request),
    )
    if state is HoldState.RETIRED:
        return replace(hold, ending=None)
    return not_retired(hold)


def not_retired(hold: Hold) -> Hold:
    """Return the hold without its record that the pod was asked never to take another job."""
    return replace(
        hold,
        retired_at_restart=None,
        retire_claim=None,
        retire_confirmed_at=None,
        retire_signature=None,
    )
