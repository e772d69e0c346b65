"""Decide when a replica copies from each of the others, and how long it waits for them.

Nothing here does I/O. Times are those of a monotonic clock, unless they are called Unix times.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lameduck.kube.objects import Pod

GIVE_UP_AFTER = 60.0
"""A ready replica that sends nothing new for this long no longer keeps this one unready."""
_SOON, _SELDOM, _WHILE_LEAVING = 3.0, 300.0, 1.0
_WAIT_FOR_A_REPLACEMENT, _WAIT_FOR_A_READY_PEER = 2.0, 15.0


@dataclass
class Peer:
    """Another replica of the controller, and how far this one has copied its termination records.

    A replica whose container restarts gets a new `Peer`.
    """

    pod: Pod
    found_at: float
    """The monotonic time at which this replica first saw the other."""
    position: int | None = None
    """A cursor into the other replica's records, from which the next copy resumes. It is None until
    that replica has sent one, which lameduck 0.1.0 never does."""
    copies: int = 0
    """How many copies have ended without an error."""
    failure: str = ""
    """Why the latest copy failed, or an empty string if it did not."""
    progress_at: float = -math.inf
    """The monotonic time at which copying last made progress, or -inf if it never has."""
    _failures: int = 0
    _due_at: float = -math.inf
    _tried_as: tuple[bool, bool] | None = None

    @property
    def is_first_release(self) -> bool:
        """Whether the other replica is known to run lameduck 0.1.0, as it may during an upgrade.

        That release does not copy other replicas' records, or wait at shutdown for its own to be
        copied. It is recognised only after one successful copy.
        """
        return self.copies > 0 and self.position is None

    def is_due(self, now: float) -> bool:
        """Return whether it is time to copy the other replica's termination records.

        The first copy is due at once. A later one is due at the time that `end_copy` scheduled, or
        as soon as the other replica's pod changes its readiness or begins to terminate.
        """
        return now >= self._due_at or self._tried_as != (self.pod.is_ready, self.pod.is_active)

    def begin_copy(self) -> None:
        """Note that this replica is starting to copy the other replica's termination records.

        The state of that replica's pod is remembered, so that a change makes another copy due.
        """
        self._tried_as = (self.pod.is_ready, self.pod.is_active)

    def end_copy(self, now: float, failure: str = "") -> None:
        """Note that a copy of the other replica's records has ended, and schedule the next copy.

        `failure` says why the copy failed, and is empty if it succeeded.
        """
        self.failure = failure
        if failure:
            self._failures += 1
            pause = min(2.0 ** min(self._failures - 1, 10), _SELDOM)
        else:
            self.copies, self._failures, self.progress_at = self.copies + 1, 0, now
            # Once both have been watching for a while, they see the same stops.
            pause = min(max(now - self.found_at, _SOON), _SELDOM) if self.copies > 1 else _SOON
        self._due_at = now + (pause if failure or self.pod.is_active else _WHILE_LEAVING)

    @property
    def is_copied(self) -> bool:
        """Whether the other replica's termination records are copied, so that its pod can go.

        One successful copy is enough. A replica that runs lameduck 0.1.0 needs two, since it exits
        without waiting to be copied, and the first copy may miss terminations that were under way.
        """
        return self.copies >= (2 if self.is_first_release else 1)

    def is_given_up(self, now: float) -> bool:
        """Return whether this replica should become ready without the other replica's records.

        It should if they are not yet copied, the latest attempt failed, and the other replica
        either has sent nothing new for 60 s or is unready and has never answered. Copying is still
        retried.
        """
        if self.is_copied or not self.failure:
            return False
        has_answered = self.progress_at > -math.inf
        is_silent = now > max(self.found_at, self.progress_at) + GIVE_UP_AFTER
        return is_silent or not (self.pod.is_ready or has_answered)


def run_of(pod: Pod) -> tuple[str, int] | None:
    """Return a pod's UID and restart count, which identify one run of its container.

    Return None if no container of the pod is running.
    """
    for status in pod.status.container_statuses:
        if status.state.running and not pod.is_finished:
            return pod.metadata.uid, sum(e.restart_count for e in pod.status.container_statuses)
    return None


def is_unschedulable(pod: Pod) -> bool:
    """Return whether the scheduler has found no node for a pod."""
    return pod.is_active and pod.status.condition("PodScheduled").reason == "Unschedulable"


def patience_for(own: Pod, others: Sequence[Pod]) -> float:
    """Return the seconds for which a stopping replica waits for another to copy its records.

    `own` is the stopping replica's pod, and `others` are the pods of the replicas that could copy.
    The result is 2 if `own` is not being deleted, or if none of `others` will stay. Otherwise it is
    15 if all that stay are ready, and infinite while one is still starting.
    """
    # On the node's network, a replacement may need the very ports that this pod holds.
    staying = [
        each
        for each in others
        if each.is_active and not (own.spec.host_network and is_unschedulable(each))
    ]
    if own.is_active or not staying:
        return _WAIT_FOR_A_REPLACEMENT
    return _WAIT_FOR_A_READY_PEER if all(each.is_ready for each in staying) else math.inf
