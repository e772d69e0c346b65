"""Read the labels that a drain puts on a Deployment that it temporarily scales up (surges).

They give the replica counts before and during the surge, and show whether that drain still runs.
"""

import re

from lameduck.kube.objects import Meta
from lameduck.model.annotations import SURGE, SURGE_RENEWED

RECORD = re.compile(r"from(-?[0-9]*)to(-?[0-9]+)")
"""The value of the `lameduck/surge` label: a field's value before and during the surge."""
RENEW_EVERY = 5.0
SILENT_FOR = 20.0
"""A surge that is watched this long and not renewed is abandoned. Version 0.1 renews every 15 s."""
_EXPIRES_AFTER = 60.0
"""A surge whose renewal is this old is abandoned. This allows for machines' clocks to differ."""


def surge_sizes(deployment: Meta) -> tuple[int, int] | None:
    """Return a Deployment's replica counts before and during a drain's temporary scale-up.

    They are read from its labels. The result is None if the labels record no scale-up.
    """
    record = RECORD.fullmatch(deployment.labels.get(SURGE, ""))
    return (int(record[1]), int(record[2])) if record and record[1] else None


class SurgeLiveness:
    """Detects whether the drain that temporarily scaled up a Deployment is still running.

    A running drain keeps updating a timestamp label on the Deployment, as a heartbeat.
    """

    def __init__(self) -> None:
        self._first_seen: dict[str, tuple[str, float]] = {}
        self._renewed: set[str] = set()

    def is_abandoned(self, deployment: Meta, now: float, wall_time: float) -> bool:
        """Return whether the drain that temporarily scaled up the Deployment seems to have died.

        A running drain keeps updating a timestamp label on the Deployment. Return True if that
        label is missing or malformed, or if repeated calls have seen it unchanged for 20 s. A label
        that was never seen to change also counts if it is over a minute old.

        `now` is the monotonic time, and `wall_time` is the Unix time.
        """
        label = deployment.labels.get(SURGE_RENEWED, "")
        known, since = self._first_seen.setdefault(deployment.uid, (label, now))
        if label != known:
            since = now
            self._first_seen[deployment.uid] = (label, since)
            self._renewed.add(deployment.uid)
        if now >= since + SILENT_FOR or not label.isdecimal():
            return True
        return not self.was_renewed(deployment) and wall_time > int(label) + _EXPIRES_AFTER

    def was_renewed(self, deployment: Meta) -> bool:
        """Return whether the Deployment's heartbeat label was seen to change.

        A change proves that the drain which scaled up the Deployment was still running.
        """
        return deployment.uid in self._renewed

    def forget(self, deployment: Meta) -> None:
        """Forget the heartbeat seen on a Deployment, once its temporary scale-up has ended."""
        self._first_seen.pop(deployment.uid, None)
        self._renewed.discard(deployment.uid)
