"""The result of `lameduck report`. Its JSON is these fields, so never rename a field or value."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from lameduck.check.auto_fix.outlook import AutoFixOutlook
from lameduck.model.findings import Finding, Verdict
from lameduck.report.prometheus.result import LostRequests

StakeName = Literal["time", "drains", "internal-requests", "outside-requests", "work"]
CLOCKS_DIFFER_BY = 60
"""A stop that has just happened counts even if the cluster's clock is so many seconds ahead."""
NO_OWNER = "(no owner)"
"""The team of the workloads that no label gives an owner, as shown and as `--owner` takes it."""


class WorkloadStatus(StrEnum):
    """What all the evidence says of how a workload stops, from the worst to the best."""

    LOSES_WORK = "loses-work"
    """A real or rehearsed stop went wrong, and nothing shows that the cause has been removed."""
    AT_RISK = "at-risk"
    """Something suggests a loss but does not prove it, such as a fault in its spec or a slow stop.

    A bad stop of an earlier release counts here, and so does a loss measured with low confidence.
    """
    UNKNOWN = "unknown"
    """No fault is known, and nothing shows that it stops well."""
    SOUND = "sound"


class SpecMatch(StrEnum):
    """How the pod of a recorded or rehearsed stop compares with the workload's spec today."""

    SAME = "same"
    UNSURE = "unsure"
    """No difference is seen, but there is too little to compare."""
    OTHER_RELEASE = "other-release"
    """Its image, environment or the like differs, which may or may not change how it stops."""
    OTHER_SETTINGS = "other-settings"
    """Its grace period, its hooks or its commands differ."""


class NextStep(Struct, frozen=True):
    """The one thing to do next about a workload."""

    summary: str
    """What to do and why. Lines that are indented by four spaces are code to copy."""
    command: str
    kind: Literal["patch", "command"] = "command"
    """`patch` if `command` is a kubectl command that changes the workload, or else `command`.

    Either kind is for the user to run. lameduck never runs it.
    """


class StopCounts(Struct, frozen=True):
    """The number of recorded stops, and how many of them were faulty or could not be judged."""

    total: int = 0
    faulty: int = 0
    unknown: int = 0


class MatchedRehearsal(Struct, frozen=True):
    """A saved result of `rehearse`, as it is listed in the report's row for the workload tested."""

    file: str
    verdict: Verdict
    spec: SpecMatch
    """Whether the rehearsed pod had the spec that the workload has today."""


class WorkloadRow(Struct, frozen=True, kw_only=True):
    """All that is known of how one workload stops."""

    namespace: str
    workload: str
    """Its kind and name, such as `Deployment/web`."""
    owner: str | None
    """Its team, or None if no label names one."""
    status: WorkloadStatus
    stake: StakeName
    """The kind of harm that its faults can do or, if it has none, that a bad stop could do.

    From least to most: a slow stop, stalled node drains, failed requests from inside or outside the
    cluster, and lost jobs or data.
    """
    pods: int
    evidence: tuple[str, ...]
    """These sentences say what the status rests on, with the weightiest first."""
    next_step: NextStep | None
    """This is None only for a sound workload."""
    findings: tuple[Finding, ...]
    """The findings that still apply: those of real or rehearsed stops, then those of `check`."""
    stops: StopCounts
    rehearsals: tuple[MatchedRehearsal, ...]
    lost_requests: LostRequests | None
    """This is None without `--prometheus`, and unless a Service is known to lead to it."""
    auto_fix: AutoFixOutlook | None = None
    """What the auto-fix guard has changed, or would change, in the workload's pods.

    This is None if its namespace has not opted in to the guard, none of its pods has been fixed,
    and no preview was asked for.
    """


class StatusCounts(Struct, frozen=True):
    """The number of workloads with each status."""

    loses_work: int
    at_risk: int
    unknown: int
    sound: int


class TeamTrend(Struct, frozen=True):
    """The percentage of a team's judged stops that were faulty, in each half of the period."""

    direction: Literal["better", "worse", "steady"]
    earlier: float
    later: float


class TeamSummary(Struct, frozen=True, kw_only=True):
    """How one owner's workloads stop."""

    owner: str | None
    """This is None for the workloads that no label gives an owner."""
    score: int
    """From 0, if every workload loses work, to 100, if every one is sound."""
    trend: TeamTrend | None
    """This is None unless both halves of the period have a clean or a faulty stop."""
    workloads: StatusCounts
    stops: StopCounts
    lost_requests: int | None
    """The sum of its workloads' estimates, or None if each is unclear or was not measured."""


class StopInterval(Struct, frozen=True):
    """The stops of all the report's workloads in one part of the period."""

    start: datetime
    end: datetime
    stops: StopCounts


class AutoFixTotals(Struct, frozen=True, kw_only=True):
    """What the auto-fix guard has done to a report's workloads, and what it would do.

    The guard's fixes are a preStop sleep and a longer grace period, which it adds to new pods.
    """

    fixed: int
    """The number of workloads in which every pod has the guard's fixes."""
    to_restart: int
    """The number of workloads with pods that lack the fixes that a new pod should get."""
    unfixed_pods: int
    """The number of pods that lack fixes, in the `to_restart` workloads."""
    would_change: int
    """The number of workloads for which the guard is off or in a dry run, but has fixes to make."""
    would_cure: int
    """How many of the `would_change` workloads would then have no error or warning from `check`."""
    median_rollout_seconds: int
    """The median time that the fixes would add to a rollout of a `would_change` workload."""
    longest_rollout_seconds: int
    """The most time that the fixes would add to a rollout of a `would_change` workload."""
    longest_rollout: str | None
    """The workload whose rollout would grow most, as `shop/StatefulSet/db`.

    This is None if `would_change` is 0.
    """


class FleetReport(Struct, frozen=True, kw_only=True):
    """The workloads of a namespace or a cluster, and their teams, each with the worst first."""

    schema: int = 1
    cluster: str
    namespace: str | None
    """This is None for a report on all namespaces."""
    since: datetime
    until: datetime
    summary: StatusCounts
    workloads: list[WorkloadRow]
    teams: list[TeamSummary]
    intervals: list[StopInterval]
    other_findings: list[Finding]
    """The findings of `check` that belong to no workload, such as a PDB that selects no pod.

    Notes are left out, and the list is empty in a report that is limited by labels or owners.
    """
    sources: list[str]
    """These sentences say what was read, and what there was none of."""
    gaps: list[str]
    """These sentences say what could not be read or used, and what the report lacks for it."""
    is_complete: bool
    """Whether everything was read that could show a fault.

    If not, a report that would have passed exits with the status for an inconclusive result.
    """
    auto_fix: AutoFixTotals | None = None
    """What the auto-fix guard has fixed or would fix, or None if it is not used or previewed."""
