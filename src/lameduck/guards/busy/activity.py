"""Decide from a series of readings whether a pod is in a job. One idle reading is not enough."""

from enum import StrEnum

from msgspec import Struct

QUIET_FOR, QUIET_READINGS = 10.0, 12
"""A pod that cannot be paused must read idle for this long, and this many times in a row."""
RETIRE_SETTLES_IN = 1.0
"""For this long after a retire request, a fetch that was under way may still bring a job."""


class Busyness(StrEnum):
    """What one probe of a pod showed: that it is idle, that it is busy, or nothing."""

    IDLE = "idle"
    BUSY = "busy"
    UNKNOWN = "unknown"
    """The pod is not known to be busy, and has not been probed or gave no usable answer."""


class ProbeResult(Struct, frozen=True):
    """The result of asking a pod once whether it is busy."""

    state: Busyness
    why: str = ""
    """Why the probe failed, or an empty string. It never includes the pod's response body."""
    takes_no_work: bool = False
    """Whether the pod cannot start a job now, because this probe asked it not to or because it is
    not running."""
    refuses_pause: bool = False
    """Whether the pod answered 403 to a request that it take no new job for now."""


class Activity(StrEnum):
    """Whether a pod is in a job, as judged from its recent probes together."""

    BUSY = "busy"
    """The pod was found or presumed busy, and its job is not known to have ended."""
    IDLE = "idle"
    """The pod has no job and takes none."""
    BETWEEN_JOBS = "between-jobs"
    """The pod has no job this moment, but may be about to take the next."""
    QUIET = "quiet"
    """The pod could take a job, but has read idle for at least 10 s and 12 probes in a row."""
    UNKNOWN = "unknown"


class ProbeHistory:
    """A summary of the answers that one pod has given to this replica's probes."""

    def __init__(self) -> None:
        self.last: ProbeResult | None = None
        self.silent_since: float | None = None
        """When the pod stopped answering, or None if it answers or is known to be busy."""
        self._asked_at = 0.0
        self._busy_at_restart: int | None = None
        self._idle_since, self._idle_readings = 0.0, 0

    @property
    def was_last_seen_busy(self) -> bool:
        """Whether the pod was found or presumed busy, and its job is not known to have ended.

        It stays true through probes that fail. It turns false at a probe that finds the pod idle,
        or that fails after a container has restarted or the node was lost.
        """
        return self._busy_at_restart is not None

    @property
    def busyness(self) -> Busyness | None:
        """Whether the pod is busy, idle or unknown by its latest probe, or None before any probe.

        A pod that a probe found busy, or that another replica labelled busy, stays BUSY until a
        probe finds it idle, or fails after a container has restarted or the node was lost.
        """
        if self.was_last_seen_busy:
            return Busyness.BUSY
        return self.last.state if self.last else None

    def presume_busy(self, restarts: int) -> None:
        """Count the pod as busy until a probe finds it idle, it restarts, or its node is lost.

        This is for a pod that another controller replica has labelled busy. `restarts` is the sum
        of its containers' current restart counts.
        """
        self._busy_at_restart = restarts

    def add(
        self, reading: ProbeResult, asked_at: float, restarts: int, *, is_node_lost: bool
    ) -> None:
        """Add the result of a probe that was sent at `asked_at`.

        `restarts` is the sum of the pod's restart counts then. A pod that was busy and does not
        answer still counts as busy, unless it has restarted or `is_node_lost` says that its node is
        unreachable or gone.
        """
        self.last, self._asked_at = reading, asked_at
        if reading.state is Busyness.BUSY:
            self._busy_at_restart = restarts
        elif reading.state is Busyness.IDLE or is_node_lost or restarts != self._busy_at_restart:
            self._busy_at_restart = None
        if self.busyness is not Busyness.UNKNOWN:
            self.silent_since = None
        elif self.silent_since is None:
            self.silent_since = asked_at
        if reading.state is not Busyness.IDLE:
            self._idle_readings = 0
            return
        if not self._idle_readings:
            self._idle_since = asked_at
        self._idle_readings += 1

    def activity(self, retired_at: float | None = None) -> Activity:
        """Return whether the pod is in a job, as judged from its latest probes.

        One idle answer gives IDLE only if the pod can take no job. Otherwise it gives BETWEEN_JOBS,
        until enough of them in a row give QUIET. `retired_at` is when the pod accepted a request
        never to take another job, if it has.
        """
        if self.was_last_seen_busy:
            return Activity.BUSY
        if not self.last or self.last.state is not Busyness.IDLE:
            return Activity.UNKNOWN
        has_settled = retired_at is not None and self._asked_at >= retired_at + RETIRE_SETTLES_IN
        if self.last.takes_no_work or has_settled:
            return Activity.IDLE
        is_long_enough = self._asked_at >= self._idle_since + QUIET_FOR
        if is_long_enough and self._idle_readings >= QUIET_READINGS and retired_at is None:
            return Activity.QUIET
        return Activity.BETWEEN_JOBS
