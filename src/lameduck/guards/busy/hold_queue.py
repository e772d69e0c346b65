"""Track the order in which pods' removals were delayed (held), and each owner's active pods."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from lameduck.guards.busy.objects import WorkerPod
from lameduck.kube.hold import Hold, HoldState, held_by
from lameduck.kube.owners import workload_of
from lameduck.model.findings import ObjectRef

PASS_ENDS_WITHIN = 10.0
"""An evictor that was refused may go on through the pod's siblings for this long."""


class QueuedPod(Struct, frozen=True):
    """An entry in the queue of the pods whose removal the busy-pods guard is delaying."""

    pod: WorkerPod
    hold: Hold
    workload: ObjectRef
    arrival: int
    """A sequence number for the order in which the pod watch delivered the holds. It is 0 for a
    hold that was first seen in a list of pods, which shows no such order."""

    @property
    def place(self) -> tuple[bool, int, float, str]:
        """The key by which held pods are sorted into the order in which they may be removed.

        Pods that are free to go come first, and then those that have been held the longest.
        """
        return self.hold.state is not HoldState.FREE, self.arrival, self.hold.since, self.hold.uid


class HoldQueue:
    """The held pods of each namespace, in the order in which they may be removed.

    Pods that are free to go come first, and then the rest in the order in which their holds
    arrived. Every replica's watch has the same order, so they agree with no lock. The queue also
    counts each owner's active pods, and remembers the latest removals.
    """

    def __init__(self) -> None:
        self.held: dict[str, QueuedPod] = {}
        self._by_namespace: defaultdict[str, dict[str, QueuedPod]] = defaultdict(dict)
        self._removed: list[tuple[float, QueuedPod]] = []
        self._missed: dict[ObjectRef, float] = {}
        self._arrivals = itertools.count(1)
        self._owner_of: dict[str, str] = {}
        self._active_of: defaultdict[str, int] = defaultdict(int)
        self._held_of: defaultdict[str, int] = defaultdict(int)

    def update(self, uid: str, pod: WorkerPod | None, now: float, *, is_listed: bool) -> None:
        """Update the queue with a pod's new version, or with None when the pod is gone.

        `is_listed` says that the version came from a list and not from the watch, so the order in
        which its hold arrived is unknown.
        """
        if pod and is_listed and uid not in self._owner_of:
            self._note_missed_removal(pod, now)
        before = self._discard(uid)
        if not (pod and pod.is_active):
            if before:
                self._removed = [*self._recently_removed(now), (now, before)]
            return
        self._owner_of[uid] = pod.owner_uid
        self._active_of[pod.owner_uid] += 1
        if hold := held_by(pod.metadata):
            arrival = before.arrival if before else 0 if is_listed else next(self._arrivals)
            entry = QueuedPod(pod, hold, workload_of(pod.metadata), arrival)
            self.held[uid] = self._by_namespace[pod.metadata.namespace][uid] = entry
            self._held_of[pod.owner_uid] += 1

    def active_pods_of(self, owner_uid: str) -> int:
        """Return how many pods of the owner with this UID have opted in to the busy-pods guard and
        are neither finished nor being deleted.
        """
        return self._active_of.get(owner_uid, 0)

    def has_held_sibling(self, pod: WorkerPod) -> bool:
        """Return whether the guard is delaying the removal of any pod with the same owner as `pod`.

        `pod` itself counts. Return False if it has no owner.
        """
        return bool(pod.owner_uid) and pod.owner_uid in self._held_of

    def others_held(self, pod: WorkerPod) -> Iterator[QueuedPod]:
        """Yield the other pods in `pod`'s namespace whose removal the guard is delaying."""
        held = self._by_namespace.get(pod.metadata.namespace, {})
        return (each for uid, each in held.items() if uid != pod.metadata.uid)

    def ahead_of(self, pod: WorkerPod) -> Iterator[QueuedPod]:
        """Yield the pods in `pod`'s namespace whose delayed removal comes before that of `pod`.

        If `pod` is not in the queue, yield every pod of its namespace that is.
        """
        if not (own := self.held.get(pod.metadata.uid)):
            return self.others_held(pod)
        place = own.place
        return (each for each in self.others_held(pod) if each.place < place)

    def just_removed(self, now: float) -> Iterator[QueuedPod]:
        """Yield the pods whose removal the guard delayed, and that were removed in the last 10 s.

        A client that was refused such a pod's eviction may still be trying its workload's other
        pods.
        """
        return (each for _, each in self._recently_removed(now))

    def has_missed_a_removal(self, pod: WorkerPod, now: float) -> bool:
        """Return whether the watch may have missed the recent removal of a pod of `pod`'s workload.

        Pods are listed at start-up and after a gap in the watch. The answer is True if such a list
        showed a previously unknown pod of the workload that was created or deleted in the 10 s
        before the Unix time `now`.
        """
        return now < self._missed.get(workload_of(pod.metadata), 0.0) + PASS_ENDS_WITHIN

    def _note_missed_removal(self, pod: WorkerPod, now: float) -> None:
        """If `pod` was created or deleted in the last few seconds, note that its workload may have
        lost a pod while the watch on pods was down.

        This is called for a pod that was found by listing pods, and that the watch had never shown.
        """
        moment = pod.stop_requested_at or pod.metadata.created_at
        if now < moment + PASS_ENDS_WITHIN:
            self._missed = {k: at for k, at in self._missed.items() if now < at + PASS_ENDS_WITHIN}
            workload = workload_of(pod.metadata)
            self._missed[workload] = max(min(moment, now), self._missed.get(workload, 0.0))

    def _recently_removed(self, now: float) -> list[tuple[float, QueuedPod]]:
        return [each for each in self._removed if now < each[0] + PASS_ENDS_WITHIN]

    def _discard(self, uid: str) -> QueuedPod | None:
        if (owner := self._owner_of.pop(uid, None)) is None:
            return None
        _decrement(self._active_of, owner)
        if entry := self.held.pop(uid, None):
            _decrement(self._held_of, owner)
            namespace = entry.pod.metadata.namespace
            del self._by_namespace[namespace][uid]
            if not self._by_namespace[namespace]:
                del self._by_namespace[namespace]
        return entry


def _decrement(counts: dict[str, int], key: str) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
