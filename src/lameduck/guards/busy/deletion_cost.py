"""What the guard writes on a pod: its deletion cost, its hold, and a state label to find it by.

A ReplicaSet deletes the pods with the lowest `controller.kubernetes.io/pod-deletion-cost` first:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/controller/controller_utils.go
"""

import math

import msgspec

from lameduck.guards.busy.activity import Busyness
from lameduck.kube.hold import Hold, HoldState, StateLabel
from lameduck.kube.objects import Meta
from lameduck.model.annotations import DELETION_COST, HOLD, RETIRED, STATE

# An idle pod has no cost, which counts as 0. The values are unusual, so that a cost that someone
# else has set is not taken for one of these.
COSTS = {
    StateLabel.FREE: "-9412",
    StateLabel.HELD: "1412",
    StateLabel.UNKNOWN: "5412",
    StateLabel.BUSY: "9412",
}
_RISING = (None, StateLabel.UNKNOWN, StateLabel.BUSY)
_FIRST_DELAY, _LONGEST_DELAY = 4.0, 256.0

MetadataPatch = dict[str, dict[str, str | None]]
"""This is the `metadata` part of a merge patch, in which None removes a key."""


def metadata_patch(pod: Meta, hold: Hold | None, label: StateLabel | None = None) -> MetadataPatch:
    """Return the patch of the labels and annotations that the busy-pods guard keeps on a pod.

    `hold`, the record of the pod's delayed removal, is stored in the annotation `lameduck/hold`,
    and its `retirement` in `lameduck/retired`. None removes both. The patch is empty if nothing
    needs to change.

    While the hold is in force, the label `lameduck/state` is `held`, or `free` once the pod may go.
    Otherwise the label is `label`, such as `busy`. If `label` is None too, the label is `lapsed` on
    a pod with a hold, and is removed from any other. The `pod-deletion-cost` annotation is set to
    match the label, unless someone else has set it.
    """
    if hold and hold.is_in_force:
        label = StateLabel.FREE if hold.state is HoldState.FREE else StateLabel.HELD
    stored = {HOLD: hold, RETIRED: hold and hold.retirement}
    annotations = {k: msgspec.json.encode(v).decode() if v else None for k, v in stored.items()}
    if pod.annotations.get(DELETION_COST) in (None, *COSTS.values()):
        annotations[DELETION_COST] = COSTS[label] if label else None
    labels: dict[str, str | None] = {STATE: label or (StateLabel.LAPSED if hold else None)}
    changes = {
        "annotations": {k: v for k, v in annotations.items() if pod.annotations.get(k) != v},
        "labels": {k: v for k, v in labels.items() if pod.labels.get(k) != v},
    }
    return {part: change for part, change in changes.items() if change}


class DeletionCostDamper:
    """Keeps a pod's deletion cost from changing too often.

    It raises the cost at once, but lowers it only after a delay, which grows if the pod keeps
    switching between busy and idle.
    """

    def __init__(self) -> None:
        self._delay = _FIRST_DELAY
        self._written: StateLabel | None = None
        self._lower_since, self._fell_at = math.inf, -math.inf

    def label_for(
        self, pod: Meta, state: Busyness, now: float, *, is_urgent: bool
    ) -> StateLabel | None:
        """Return the `lameduck/state` label for a pod whose probe gave `state`.

        The label is `busy` or `unknown`, and None for an idle pod. It decides the pod's
        `pod-deletion-cost`. A change that lowers the cost is delayed unless `is_urgent` is set, and
        until then the current label is returned.
        """
        written = next((m for m in _RISING if m and m == pod.labels.get(STATE)), None)
        if written != self._written:
            self._note_change(written, now)
        wanted = None if state is Busyness.IDLE else StateLabel(state)
        if _RISING.index(wanted) >= _RISING.index(written):
            self._lower_since = math.inf
            return wanted
        self._lower_since = min(self._lower_since, now)
        return wanted if is_urgent or now >= self._lower_since + self._delay else written

    def _note_change(self, written: StateLabel | None, now: float) -> None:
        """Note that the pod's state label, which decides its deletion cost, is now `written`.

        If the cost has risen soon after it fell, the delay before it may fall again is doubled, up
        to a limit. Any other rise resets that delay.
        """
        # This goes by the label that is on the pod, so that all replicas use the same delay.
        if _RISING.index(written) < _RISING.index(self._written):
            self._fell_at = now
        elif now < self._fell_at + max(60.0, 2 * self._delay):
            self._delay = min(2 * self._delay, _LONGEST_DELAY)
        else:
            self._delay = _FIRST_DELAY
        self._written, self._lower_since = written, math.inf
