"""Ask Prometheus what each workload's stops cost, and whether it has been changed since."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import Struct

from lameduck.model.findings import ObjectRef
from lameduck.model.stop import TIMESTAMP_PRECISION
from lameduck.report.changes import match_of_pod
from lameduck.report.checked import CheckedWorkload
from lameduck.report.histories import JoinedHistory
from lameduck.report.prometheus import (
    LossReport,
    LostRequests,
    PrometheusSettings,
    WorkloadStops,
    count_lost_requests,
)
from lameduck.report.prometheus.conclusion import not_measured
from lameduck.report.prometheus.request import Span
from lameduck.report.result import SpecMatch
from lameduck.workload.revisions import Revision

_LONGEST_ROLLOUT = 3600


class FleetLosses(Struct, frozen=True):
    """The requests that were lost when the reported workloads' pods stopped, from Prometheus."""

    report: LossReport
    since_change: dict[ObjectRef, LostRequests]
    """The cost of only those stops that had today's grace period, hooks and commands.

    A workload has an entry if it may have lost requests, and some of its stops had other settings.
    """


async def measure_losses(
    settings: PrometheusSettings,
    workloads: Sequence[CheckedWorkload],
    history: JoinedHistory,
    revisions: Mapping[ObjectRef, Sequence[Revision]],
    period: Span,
    guarded_after: Mapping[ObjectRef, float],
) -> FleetLosses:
    """Ask Prometheus how many requests each workload behind a Service lost when its pods stopped.

    `history` gives the times of the stops within `period`. `revisions` are the versions of each
    workload's pod template, and are used to count separately the stops that had today's grace
    period, hooks and commands. `guarded_after` has the Unix time of a workload's last unguarded
    node shutdown, if the node-shutdown guard has been turned on since, which counts as a change.
    Raise `LameduckError` if Prometheus cannot be read.
    """
    routed = {e.ref: e.profile for e in workloads if e.profile and e.profile.exposures}
    asked = {ref: WorkloadStops(ref, profile.exposures, ()) for ref, profile in routed.items()}
    of_today: dict[ObjectRef, list[Span]] = {}
    sleeps = {e.ref: e.auto_fix.fixes.longest_sleep for e in workloads if e.auto_fix}
    async for ref, rows in history.stops(routed):
        grace, own = routed[ref].grace, revisions.get(ref, ())
        spans: list[Span] = [
            (e.at, e.at + (grace if e.seconds is None else e.seconds)) for e in rows
        ]
        asked[ref] = replace(asked[ref], stops=spans)
        # No revision shows the auto-fix guard's sleep, but a pod that stopped sooner lacked it.
        shortest = sleeps.get(ref, 0) - TIMESTAMP_PRECISION
        of_today[ref] = [
            span
            for span, row in zip(spans, rows, strict=True)
            if row.at > guarded_after.get(ref, 0)
            if span[1] - span[0] >= shortest and _has_settings_of_today(row.pod, row.at, own)
        ]
    report = await count_lost_requests(settings, [*asked.values()], period)
    for ref, pods in report.unrecorded_stops.items():
        own = revisions.get(ref, ())
        asked[ref] = replace(asked[ref], stops=[span for _, span in pods])
        # Such a span can begin before the rollout that stopped the pod, so its end is used.
        of_today[ref] = [span for pod, span in pods if _has_settings_of_today(pod, span[1], own)]
    since_change = {
        ref: not_measured("no pod with today's settings has stopped")
        for ref, spans in of_today.items()
        if len(spans) < len(asked[ref].stops)
        and (report.workloads[ref].estimate or report.workloads[ref].is_unclear)
    }
    if again := {ref: _only(of_today[ref], asked[ref]) for ref in since_change if of_today[ref]}:
        later = await count_lost_requests(settings, [*(asked | again).values()], period)
        since_change |= {ref: later.workloads[ref] for ref in again}
    return FleetLosses(report, since_change)


def with_their_neighbours(
    chosen: Sequence[CheckedWorkload], everything: Sequence[CheckedWorkload]
) -> list[CheckedWorkload]:
    """Return the workloads in `everything` that are behind a Service of a `chosen` workload.

    That includes each chosen workload that has a Service. The others are needed because a proxy
    counts requests by Service, so their stops show in the same metrics.
    """

    def services(workload: CheckedWorkload) -> set[ObjectRef]:
        return {e.service.ref for e in workload.profile.exposures} if workload.profile else set()

    wanted = {service for each in chosen for service in services(each)}
    return [each for each in everything if not wanted.isdisjoint(services(each))]


def _only(stops: Sequence[Span], workload: WorkloadStops) -> WorkloadStops:
    """Return the workload with only these stops to be measured, and its others to be ignored."""
    return replace(workload, stops=stops, ignored_stops=[*set(workload.stops).difference(stops)])


def _has_settings_of_today(pod: str, stopped_at: float, revisions: Sequence[Revision]) -> bool:
    is_rollout = any(0 <= stopped_at - each.began_at < _LONGEST_ROLLOUT for each in revisions[1:])
    match = match_of_pod(pod, stopped_at, revisions, is_rollout=is_rollout)
    return match is not SpecMatch.OTHER_SETTINGS
