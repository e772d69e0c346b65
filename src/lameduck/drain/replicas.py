"""The last-ready-replica rule, which keeps a workload up where no PodDisruptionBudget does.

A drain does not evict a workload's last ready replica while a replacement pod is on its way, even
if an earlier drain evicted the pod that is being replaced. The rule does no I/O and reads no clock.

Two precautions keep it from counting a replica as ready by mistake:

- It allows an eviction only after a recent list of the workload's pods (a `ReplicaSnapshot`). That
  list is a consistent read from the API server, and never comes from a watch's cache.
- Once this process asks to remove a pod, it ignores that pod's readiness in any list that may be
  too old to show the removal.
"""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from msgspec import Struct

from lameduck.kube.hold import held_by
from lameduck.kube.objects import Pod
from lameduck.kube.owners import workload_of
from lameduck.model.findings import ObjectRef
from lameduck.model.grace import DEFAULT_ROUTING_DELAY

FRESH_FOR = 0.5
"""For how many seconds after it arrives a snapshot may let a pod go."""
AUTOSCALER_REACTS_WITHIN = 30.0
"""The seconds to wait for a cluster autoscaler, which by default looks every 10 s or sooner."""
NODE_ARRIVES_WITHIN = 180.0
"""The seconds to wait for a new node when Events, which show an autoscaler, cannot be read."""
CREATED_WITHIN = 30.0
LOST_REQUEST_LANDS_WITHIN = 30.0
_NEXT_POD_APPEARS_WITHIN = 3.0
_STAGGER_BY = 2.0
_FORGET_AFTER = 6 * 3600.0

_NEVER_REPLACE = ("Job", "DaemonSet", "Node")
_ALWAYS_REPLACE = ("ReplicaSet", "StatefulSet", "ReplicationController")


def is_replicated(pod: Pod) -> bool:
    """Return whether the pod is a long-running replica, which its owner would start elsewhere.

    Such a pod is unfinished, has `restartPolicy: Always`, and has a controller other than a Job, a
    DaemonSet or a Node.
    """
    owner = pod.metadata.controller
    if owner is None or owner.kind in _NEVER_REPLACE or pod.is_finished:
        return False
    return pod.spec.restart_policy == "Always"


def is_unschedulable(pod: Pod) -> bool:
    """Return whether the scheduler has tried the pod and found no node for it."""
    scheduled = pod.status.condition("PodScheduled")
    return not pod.spec.node_name and scheduled.reason == "Unschedulable"


def may_be_a_replacement(unready: Pod, last_ready: Pod) -> bool:
    """Return whether the pod `unready` might still be starting, and so is worth waiting for.

    `last_ready` is the last ready replica of the same workload. Return False if `unready` was once
    ready and is no newer than `last_ready`, since it is then a failed pod and not a replacement.
    """
    created = unready.metadata.creation_timestamp
    other_created = last_ready.metadata.creation_timestamp
    started = unready.status.start_time
    changed = unready.status.condition("Ready").last_transition_time
    if not (created and other_created and started and changed):
        return True
    was_ready = (changed - started).total_seconds() > 1
    return created > other_created or not was_ready


class ScaleUp(Enum):
    """Whether a pending pod's Events show that a cluster autoscaler is adding a node for it."""

    UNDER_WAY = auto()
    NOT_SEEN = auto()
    UNREADABLE = auto()


def time_to_be_ready(pod: Pod, scale_up: ScaleUp, timeout: float) -> float:
    """Return how many seconds to wait for the replacement `pod` to become ready.

    This is `timeout`, unless the pod is unschedulable and no preemption is making room for it. Then
    it depends on `scale_up`: `timeout` if a cluster autoscaler is adding a node, at most 30 s if
    none was seen to, and at most 180 s if the Events that would show it could not be read.
    """
    is_preempting = bool(pod.status.nominated_node_name)
    if not is_unschedulable(pod) or is_preempting or scale_up is ScaleUp.UNDER_WAY:
        return timeout
    if scale_up is ScaleUp.UNREADABLE:
        return min(timeout, NODE_ARRIVES_WITHIN)
    return min(timeout, AUTOSCALER_REACTS_WITHIN)


class ReplicaSnapshot(Struct, frozen=True, kw_only=True):
    """A workload's pods, as one list request to the API server returned them.

    `asked_at` and `answered_at` are the monotonic times of the request and its response.
    """

    pods: Sequence[Pod]
    asked_at: float
    answered_at: float
    wall_time: float
    """The Unix time of `answered_at`."""
    desired: int | None = None
    """The workload's `spec.replicas`, or None if that cannot be read."""
    min_ready_seconds: int = 0
    scale_up: ScaleUp = ScaleUp.NOT_SEEN
    """Whether a cluster autoscaler is adding a node for one of the unschedulable pods."""
    drained_by_others: frozenset[str] = frozenset()
    """The nodes outside this drain that have ready replicas, if others may be draining them all.

    A node may be draining if it is cordoned, or an autoscaler is removing it. The set is empty if
    any of those nodes is neither, or if there are more than three.
    """


class Awaiting(Enum):
    """What a pod waits for before its eviction, so that its workload keeps a ready replica."""

    SNAPSHOT = auto()
    """The workload's pods must be listed again before anything is decided."""
    ROUTING = auto()
    """Another replica is ready, but so newly that it may have no traffic yet."""
    OTHER_DRAIN = auto()
    """The other ready replicas are on nodes that someone else may be draining right now."""
    REMOVAL = auto()
    """Another replica is being removed, and has no replacement yet."""
    CREATION = auto()
    """A replacement pod has yet to be created."""
    SCHEDULING = auto()
    """A replacement pod exists, but the scheduler has found no node for it."""
    READINESS = auto()
    """A replacement pod exists, but is not ready yet."""


class ReplicaWait(Struct, frozen=True):
    """Why a pod must stay on its node for now, so that its workload keeps a ready replica."""

    awaiting: Awaiting
    pod: Pod | None = None
    """The other replica that is being waited for, if there is one."""
    limit: float = math.inf
    """The most seconds that the drain waits for this, or infinity for no limit."""
    has_expired: bool = False
    """Whether `limit` has passed, so that the drain may give up on evicting the pod."""

    @property
    def prevents_downtime(self) -> bool:
        """Whether removing the waiting pod now would leave its workload with no ready replica.

        It is False if another replica is ready, or if the workload's pods have yet to be listed.
        """
        return self.awaiting not in (Awaiting.SNAPSHOT, Awaiting.ROUTING, Awaiting.OTHER_DRAIN)


class _WorkloadHistory(Struct):
    """What this process has seen of one workload's pods, and which of them it has removed."""

    snapshot: ReplicaSnapshot | None = None
    seen: set[str] = set()
    ready_since: dict[str, float] = {}
    unready_since: dict[str, float] = {}
    unschedulable_since: dict[str, float] = {}
    in_flight: set[str] = set()
    uncertain_until: dict[str, float] = {}
    """For each pod, a time before which a snapshot may not show that pod's removal."""
    removed: set[str] = set()
    uncreated: int = 0
    """How many of the removed pods have no successor yet."""
    waiting_since: dict[tuple[str, Awaiting], float] = {}
    has_waited: bool = False

    def count_as_removed(self, uid: str) -> None:
        """Record that a pod has been removed, so that a replacement for it is expected."""
        if uid not in self.removed:
            self.removed.add(uid)
            self.uncreated += 1


class LastReplicaRule:
    """Decides whether a workload's last ready replica must wait for a replacement before it goes.

    It protects no workload that wants only one replica. One instance serves every node that a
    process drains, in turn or at once.
    """

    def __init__(self) -> None:
        self._workloads: dict[ObjectRef, _WorkloadHistory] = {}

    def observe(self, workload: ObjectRef, snapshot: ReplicaSnapshot) -> None:
        """Store a new list of a workload's pods, on which to decide whether its pods may go.

        The list is ignored if one that was requested later is already stored.
        """
        history = self._workloads.setdefault(workload, _WorkloadHistory())
        now = snapshot.answered_at
        previous = history.snapshot
        if previous and previous.asked_at > snapshot.asked_at:
            return
        history.snapshot = snapshot
        uids = {pod.metadata.uid for pod in snapshot.pods}
        active = [pod for pod in snapshot.pods if pod.is_active]
        # A removal may show here before its answer comes, and a held pod's has no answer.
        unsure = {uid for uid, until in history.uncertain_until.items() if until > -math.inf}
        for uid in (history.in_flight | unsure) - {pod.metadata.uid for pod in active}:
            history.count_as_removed(uid)
        history.uncreated = max(0, history.uncreated - len(uids - history.seen))
        history.seen |= uids
        history.ready_since = {
            pod.metadata.uid: history.ready_since.get(
                pod.metadata.uid, now if previous else now - _least_time_ready(pod, snapshot)
            )
            for pod in active
            if pod.is_ready
        }
        # A replica that flaps keeps its first time, so that it cannot be waited for without end.
        unready = (
            pod
            for pod in active
            if not pod.is_ready
            or (pod.metadata.uid in history.unready_since and not _is_routed(history, pod))
        )
        history.unready_since = _since(history.unready_since, unready, now)
        # A pod that is stopping may be what keeps its replacement off every node.
        has_stopping = any(_is_stopping(pod) for pod in snapshot.pods)
        pending = () if has_stopping else filter(is_unschedulable, active)
        history.unschedulable_since = _since(history.unschedulable_since, pending, now)

    def forget_idle(self, now: float) -> None:
        """Forget the workloads whose pods were not listed for six hours, to bound memory."""
        self._workloads = {
            workload: history
            for workload, history in self._workloads.items()
            if history.snapshot and now < history.snapshot.answered_at + _FORGET_AFTER
        }

    def has_removed_from(self, workload: ObjectRef) -> bool:
        """Return whether this process has removed any pod of the workload."""
        return workload in self._workloads and bool(self._workloads[workload].removed)

    def note_request(self, pod: Pod) -> None:
        """Record that a pod's removal is about to be requested, so it stops counting as ready.

        Do not `await` between deciding that the pod may go and this call, or another task could
        count on this pod and evict the workload's other ready replica.
        """
        self._history(pod).in_flight.add(pod.metadata.uid)

    def note_accepted(self, pod: Pod) -> None:
        """Record that the API server accepted the pod's eviction or deletion."""
        self._history(pod).count_as_removed(pod.metadata.uid)
        self._end_request(pod, math.inf)

    def note_refused(self, pod: Pod) -> None:
        """Record that the API server refused to remove the pod, so it counts as ready again."""
        self._end_request(pod, -math.inf)

    def note_held(self, pod: Pod, now: float) -> None:
        """Record that lameduck's busy-pods guard has put off the pod's removal until it is idle."""
        # The guard removes the pod itself, and later lists of the workload's pods will show that.
        self._end_request(pod, now)

    def note_unanswered(self, pod: Pod, now: float) -> None:
        """Record that a pod's removal request got no answer, and so may yet take effect."""
        self._end_request(pod, now + LOST_REQUEST_LANDS_WITHIN)

    def _end_request(self, pod: Pod, uncertain_until: float) -> None:
        history = self._history(pod)
        history.in_flight.discard(pod.metadata.uid)
        # The refusal of a retry says nothing of an earlier request that got no answer.
        earlier = history.uncertain_until.get(pod.metadata.uid, -math.inf)
        history.uncertain_until[pod.metadata.uid] = max(earlier, uncertain_until)

    def wait_for(self, pod: Pod, now: float, timeout: float) -> ReplicaWait | None:
        """Return why the pod must stay to keep its workload up, or None if it may be evicted.

        It decides on the list of the workload's pods that `observe` last stored. If there is none,
        or it is over 0.5 s old at the monotonic time `now`, the result says to list them again.
        `timeout` is the most seconds to wait for a replacement pod.
        """
        history = self._history(pod)
        if not history.snapshot or now > history.snapshot.answered_at + FRESH_FOR:
            return ReplicaWait(Awaiting.SNAPSHOT)
        return self.last_known_wait(pod, timeout)

    def last_known_wait(self, pod: Pod, timeout: float) -> ReplicaWait | None:
        """Return why the pod must stay so that its workload keeps a ready replica, or None.

        The answer comes from the latest list of the workload's pods, however old, and is
        `Awaiting.SNAPSHOT` if there is no list. It is None for an unready pod, for a workload that
        wants only one replica, and if no replacement is expected. `timeout` is the most seconds to
        wait for a replacement pod.
        """
        history = self._history(pod)
        uid = pod.metadata.uid
        if not (snapshot := history.snapshot):
            return ReplicaWait(Awaiting.SNAPSHOT)
        # The caller's copy is from a watch, which may not show yet that the pod is ready.
        pod = next((each for each in snapshot.pods if each.metadata.uid == uid), pod)
        is_lone = snapshot.desired is not None and snapshot.desired <= 1
        if is_lone or not (pod.is_ready and pod.is_active):
            return None
        decision = _ReplicaDecision(history, snapshot, pod, timeout)
        wait = decision.wait()
        history.waiting_since = {
            key: since
            for key, since in history.waiting_since.items()
            if key[0] != uid or key[1] in decision.timers
        }
        return wait

    def _history(self, pod: Pod) -> _WorkloadHistory:
        return self._workloads.setdefault(workload_of(pod.metadata), _WorkloadHistory())


class _ReplicaDecision:
    """The decision on whether one ready pod may be evicted, as of one snapshot of its workload."""

    def __init__(
        self, history: _WorkloadHistory, snapshot: ReplicaSnapshot, pod: Pod, timeout: float
    ) -> None:
        self._history = history
        self._snapshot = snapshot
        self._pod = pod
        self._timeout = timeout
        self._now = snapshot.answered_at
        others = [each for each in snapshot.pods if each.metadata.uid != pod.metadata.uid]
        active = [each for each in others if each.is_active]
        self._stopping = [each for each in others if _is_stopping(each)]
        self._leaving = [each for each in active if self._is_leaving(each)]
        self._staying = [each for each in active if not self._is_leaving(each)]
        self.timers: set[Awaiting] = set()
        """The kinds of wait that this decision timed. The pod's other timers are reset."""

    def wait(self) -> ReplicaWait | None:
        """Return what the pod must wait for, or None if its workload can spare it now."""
        ready = [each for each in self._staying if each.is_ready]
        if routed := [each for each in ready if _is_routed(self._history, each)]:
            return self._for_other_drains(routed)
        if ready:
            return ReplicaWait(Awaiting.ROUTING, ready[0])
        if wait := self._for_a_replacement():
            self._history.has_waited = True
            return wait
        if self._snapshot.desired is None:
            # Without the owner, only time tells a scale-down from a pod about to be created.
            quiet_for = self._waited(Awaiting.CREATION)
            if self._history.has_waited and quiet_for < _NEXT_POD_APPEARS_WITHIN:
                return ReplicaWait(Awaiting.CREATION)
        return None

    def _is_leaving(self, pod: Pod) -> bool:
        uid = pod.metadata.uid
        is_uncertain = self._snapshot.asked_at <= self._history.uncertain_until.get(uid, -math.inf)
        return uid in self._history.in_flight or is_uncertain or bool(held_by(pod.metadata))

    def _for_other_drains(self, routed: list[Pod]) -> ReplicaWait | None:
        """Return a short wait if other drains may be about to evict the workload's other replicas.

        `routed` holds those replicas, which are ready and taking traffic. Return None if any of
        them is on a node that no other process seems to be draining, or once the wait is over.
        """
        # Without a wait, two drains could each evict a replica because the other's is still ready.
        # The order of the pods' UIDs sets the length of each wait, so that the later drain sees the
        # earlier one's eviction.
        if any(each.spec.node_name not in self._snapshot.drained_by_others for each in routed):
            return None
        ahead = sum(each.metadata.uid < self._pod.metadata.uid for each in routed)
        if self._waited(Awaiting.OTHER_DRAIN) < _STAGGER_BY * (0.5 + ahead):
            return ReplicaWait(Awaiting.OTHER_DRAIN, routed[0])
        return None

    def _for_a_replacement(self) -> ReplicaWait | None:
        starting = [
            self._for_readiness(each)
            for each in self._staying
            if self._history.removed or may_be_a_replacement(each, self._pod)
        ]
        if in_time := [each for each in starting if not each.has_expired]:
            return in_time[0]
        if self._leaving:
            return ReplicaWait(Awaiting.REMOVAL, self._leaving[0])
        if starting:
            return starting[0]
        return self._for_creation()

    def _for_readiness(self, pod: Pod) -> ReplicaWait:
        uid = pod.metadata.uid
        awaiting = Awaiting.SCHEDULING if is_unschedulable(pod) else Awaiting.READINESS
        limit = time_to_be_ready(pod, self._snapshot.scale_up, self._timeout)
        if self._now >= self._history.unschedulable_since.get(uid, math.inf) + limit:
            return ReplicaWait(awaiting, pod, limit, has_expired=True)
        has_expired = self._now >= self._history.unready_since[uid] + self._timeout
        return ReplicaWait(awaiting, pod, self._timeout if has_expired else limit, has_expired)

    def _for_creation(self) -> ReplicaWait | None:
        owner = self._pod.metadata.controller
        kind = owner.kind if owner else ""
        if self._snapshot.desired is not None:
            is_missing = 1 + len(self._staying) < self._snapshot.desired
        else:
            # A ReplicaSet replaces a pod at once. Other owners may wait until it has gone.
            replaces_later = bool(self._stopping) and kind != "ReplicaSet"
            is_missing = self._history.uncreated > 0 or replaces_later
        if not is_missing:
            return None
        if self._stopping:
            first = self._stopping[0]
            due = first.metadata.deletion_timestamp
            is_stuck = bool(due and self._snapshot.wall_time >= due.timestamp() + self._timeout)
            return ReplicaWait(Awaiting.REMOVAL, first, self._timeout, is_stuck)
        limit = min(CREATED_WITHIN, self._timeout)
        has_expired = self._waited(Awaiting.CREATION) >= limit
        if has_expired and kind not in _ALWAYS_REPLACE:
            # An owner of an unknown kind has shown that it does not replace its pods.
            return None
        return ReplicaWait(Awaiting.CREATION, None, limit, has_expired)

    def _waited(self, awaiting: Awaiting) -> float:
        self.timers.add(awaiting)
        key = (self._pod.metadata.uid, awaiting)
        return self._now - self._history.waiting_since.setdefault(key, self._now)


def _is_stopping(pod: Pod) -> bool:
    return bool(pod.metadata.deletion_timestamp) and not pod.is_finished


def _is_routed(history: _WorkloadHistory, pod: Pod) -> bool:
    assert history.snapshot
    delay = max(DEFAULT_ROUTING_DELAY, history.snapshot.min_ready_seconds)
    return history.snapshot.answered_at >= history.ready_since[pod.metadata.uid] + delay


def _least_time_ready(pod: Pod, snapshot: ReplicaSnapshot) -> float:
    """Return a lower bound on the seconds for which the pod had been ready when it was listed."""
    since = pod.status.condition("Ready").last_transition_time
    # One second is taken off, since the API's timestamps are whole seconds.
    return max(0.0, snapshot.wall_time - since.timestamp() - 1) if since else 0.0


def _since(known: dict[str, float], pods: Iterable[Pod], now: float) -> dict[str, float]:
    return {pod.metadata.uid: known.get(pod.metadata.uid, now) for pod in pods}
