"""The phrases that every format of a report shares."""

from datetime import timedelta

from msgspec.structs import astuple

from lameduck.model.durations import span
from lameduck.model.words import count
from lameduck.report.result import (
    CLOCKS_DIFFER_BY,
    NO_OWNER,
    FleetReport,
    StatusCounts,
    TeamSummary,
    WorkloadRow,
    WorkloadStatus,
)

STATUSES = {
    WorkloadStatus.LOSES_WORK: "seen to lose work",
    WorkloadStatus.AT_RISK: "at risk",
    WorkloadStatus.UNKNOWN: "unknown",
    WorkloadStatus.SOUND: "sound",
}
STAKES = {
    "work": "jobs or data",
    "outside-requests": "outside requests",
    "internal-requests": "internal requests",
    "drains": "node drains",
    "time": "no known requests, jobs or data",
}
ABOUT_PATCHES = (
    "A patch restarts the pods. If Helm or a GitOps tool manages the workload, make the same "
    "change in its source, where `lameduck check --fix` can make it."
)


def place_of(report: FleetReport) -> str:
    """Return the cluster that a report covers, as `prod` or as `namespace shop of prod`."""
    return (
        f"namespace {report.namespace} of {report.cluster}" if report.namespace else report.cluster
    )


def period_of(report: FleetReport) -> str:
    """Return a sentence with the start and end, in UTC, of the period that a report covers."""
    made_at = report.until - timedelta(seconds=CLOCKS_DIFFER_BY)
    return (
        f"This report covers the pods that stopped between {report.since:%Y-%m-%d %H:%M} and "
        f"{made_at:%Y-%m-%d %H:%M} UTC."
    )


def totals(counts: StatusCounts) -> str:
    """Return a phrase such as `9 workloads: 2 seen to lose work, 3 at risk, 0 unknown, 4 sound`."""
    numbers = astuple(counts)
    parts = (f"{n:,} {label}" for n, label in zip(numbers, STATUSES.values(), strict=True))
    return f"{count(sum(numbers), 'workload')}: {', '.join(parts)}"


def auto_fix_of(report: FleetReport) -> str:
    """Return sentences on how many workloads the auto-fix guard has fixed, and would fix.

    An example is "The auto-fix guard has fixed every pod of 3 workloads." The text is empty if
    `report.auto_fix` is None, as when no namespace uses the guard.
    """
    if not (totals := report.auto_fix):
        return ""
    sentences = []
    if totals.fixed:
        sentences.append(
            f"The auto-fix guard has fixed every pod of {count(totals.fixed, 'workload')}."
        )
    if totals.to_restart:
        pods = count(totals.unfixed_pods, "pod lacks", "pods lack")
        sentences.append(
            f"In {count(totals.to_restart, 'workload')}, {pods} the auto-fix guard's fixes."
        )
    if totals.would_change:
        sentences.append(
            f"Turned on, the auto-fix guard would change the pods of "
            f"{count(totals.would_change, 'workload')}, and leave {totals.would_cure:,} of them "
            "with no fault that `check` can find."
        )
        median, longest = totals.median_rollout_seconds, totals.longest_rollout_seconds
        if longest > median:
            sentences.append(
                f"Their rollouts would take {span(median)} longer (median), and at most "
                f"{span(longest)} longer ({totals.longest_rollout})."
            )
        elif longest:
            sentences.append(f"A rollout of one would take up to {span(longest)} longer.")
    return " ".join(sentences) or "The auto-fix guard has nothing to change."


def trend_of(team: TeamSummary) -> str:
    """Compare a team's share of faulty pod stops in the two halves of the report's period.

    An example is `worse (2% to 40% faulty)`. The result is `-` if no trend is known.
    """
    trend = team.trend
    return f"{trend.direction} ({trend.earlier:g}% to {trend.later:g}% faulty)" if trend else "-"


def name_of(row: WorkloadRow) -> str:
    """Return a workload's namespace, kind and name, such as `shop/Deployment/web`."""
    return f"{row.namespace}/{row.workload}"


def lost_of(row: WorkloadRow) -> int | None:
    """Return how many requests failed because a workload's pods stopped, or None if not known."""
    return row.lost_requests.figure if row.lost_requests else None


def figure(number: int | None) -> str:
    """Return a number as text with commas, such as `12,500`, or `-` for None."""
    return "-" if number is None else f"{number:,}"


def team_table(report: FleetReport) -> list[list[str]]:
    """Return the cells of a report's table of teams: a row of headings, then one row per team.

    The columns are Team, Score, the numbers of workloads by status (Lose work, At risk, Unknown,
    Sound), Lost requests if they were counted for any team, and Trend.
    """
    has_losses = any(each.lost_requests is not None for each in report.teams)
    headings = ["Team", "Score", "Lose work", "At risk", "Unknown", "Sound"]
    table = [[*headings, *(["Lost requests"] if has_losses else []), "Trend"]]
    for team in report.teams:
        numbers = [
            team.score,
            *astuple(team.workloads),
            *([team.lost_requests] if has_losses else []),
        ]
        table.append([team.owner or NO_OWNER, *map(figure, numbers), trend_of(team)])
    return table
