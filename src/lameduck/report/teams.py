"""Give each team a score for its workloads, and a trend for their stops."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from lameduck.check.ranking import Stake
from lameduck.record.digest import INTERVALS, StopDigest
from lameduck.record.store import CLEAN, FAULTY, UNKNOWN
from lameduck.report.result import (
    StatusCounts,
    StopCounts,
    TeamSummary,
    TeamTrend,
    WorkloadRow,
    WorkloadStatus,
)

POINTS = {
    WorkloadStatus.LOSES_WORK: 0,
    WorkloadStatus.AT_RISK: 25,
    WorkloadStatus.UNKNOWN: 50,
    WorkloadStatus.SOUND: 100,
}
WEIGHT_IF_DEPENDED_ON = 3
"""A workload with clients, jobs or data counts so many times in a score, and any other once."""
_STEADY_WITHIN = 5.0


class RankedWorkload(Struct, frozen=True):
    """A workload's row of the report, with the data needed to sort it and to score its team."""

    row: WorkloadRow
    order: tuple[object, ...]
    """The key by which rows are sorted, with the worst first."""
    stake: Stake
    """The most that a bad stop of it can lose, whatever its faults are."""
    digest: StopDigest | None
    """The totals of its recorded stops, or None if it has none."""


def teams_of(workloads: Iterable[RankedWorkload]) -> list[TeamSummary]:
    """Return a summary for each owner, with the lowest score first."""
    by_owner = defaultdict(list)
    for each in workloads:
        by_owner[each.row.owner].append(each)
    teams = [_summary(owner, own) for owner, own in by_owner.items()]
    return sorted(teams, key=lambda each: (each.score, each.owner is None, each.owner))


def count_statuses(rows: Iterable[WorkloadRow]) -> StatusCounts:
    """Return how many of the rows have each status."""
    counts = Counter(each.status for each in rows)
    return StatusCounts(*(counts[each] for each in WorkloadStatus))


def count_stops(workloads: Iterable[RankedWorkload], intervals: slice = slice(None)) -> StopCounts:
    """Return the totals of these workloads' recorded stops.

    The report's period is divided into 14 equal intervals, and `intervals` chooses which to count.
    For example, `slice(7)` is the first half, and the default is all of them.
    """
    counts = [one for each in workloads if each.digest for one in each.digest.counts[intervals]]
    clean, unknown, faulty = (sum(each[n] for each in counts) for n in (CLEAN, UNKNOWN, FAULTY))
    return StopCounts(clean + unknown + faulty, faulty, unknown)


def _summary(owner: str | None, workloads: Sequence[RankedWorkload]) -> TeamSummary:
    weights = [WEIGHT_IF_DEPENDED_ON if each.stake > Stake.DRAINS else 1 for each in workloads]
    rows = [each.row for each in workloads]
    points = sum(POINTS[row.status] * weight for row, weight in zip(rows, weights, strict=True))
    estimates = [row.lost_requests.figure for row in rows if row.lost_requests]
    measured = [each for each in estimates if each is not None]
    return TeamSummary(
        owner=owner,
        score=points // sum(weights),
        trend=_trend(workloads),
        workloads=count_statuses(rows),
        stops=count_stops(workloads),
        lost_requests=sum(measured) if measured else None,
    )


def _trend(workloads: Sequence[RankedWorkload]) -> TeamTrend | None:
    middle = INTERVALS // 2
    halves = [count_stops(workloads, each) for each in (slice(middle), slice(middle, None))]
    if any(each.total == each.unknown for each in halves):
        return None
    earlier, later = (round(100 * e.faulty / (e.total - e.unknown), 1) for e in halves)
    if abs(later - earlier) < _STEADY_WITHIN:
        return TeamTrend("steady", earlier, later)
    return TeamTrend("worse" if later > earlier else "better", earlier, later)
