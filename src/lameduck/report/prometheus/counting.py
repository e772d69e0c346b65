"""Run the steps that count a fleet's lost requests."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from lameduck.model.findings import ObjectRef
from lameduck.model.words import listing
from lameduck.report.prometheus import promql
from lameduck.report.prometheus.client import connect_to_prometheus
from lameduck.report.prometheus.conclusion import conclude, not_measured
from lameduck.report.prometheus.discovery import Feed, find_upstreams, own_feed
from lameduck.report.prometheus.episodes import BASELINE, plan_readings
from lameduck.report.prometheus.pod_stops import stops_from_metrics
from lameduck.report.prometheus.reading import EpisodeReader
from lameduck.report.prometheus.request import PodStop, PrometheusSettings, Span, WorkloadStops
from lameduck.report.prometheus.result import LossReport, LostRequests
from lameduck.report.prometheus.sources import MetricSource, known_sources

_TOO_MANY_STOPS = (
    "There were too many stops to read from Prometheus, so only each workload's latest were "
    "measured. Report on one namespace, or on a shorter time with --since, to measure them all."
)
_ROUGH_STOPS = (
    "Where no stop was recorded, the stops were taken from kube-state-metrics, which dates them "
    "only to within a minute or two. That was tested only against the form of its metrics."
)


async def count_lost_requests(
    settings: PrometheusSettings, workloads: Sequence[WorkloadStops], period: Span
) -> LossReport:
    """Ask Prometheus how many requests each workload lost when its pods stopped.

    `period` is the (begin, end) Unix times to cover. Include the workloads with no recorded stop,
    since they may share a Service, and so its metrics, with one that has stops. Raise
    `LameduckError` if the settings are wrong or Prometheus cannot be read.
    """
    own, labels = own_feed(settings), promql.parse_labels(settings.labels)
    scope = [promql.equals(*each) for each in labels.items()]
    stops = {each.workload: sorted(each.stops) for each in workloads}
    async with connect_to_prometheus(settings) as client:
        wider = period[0] - BASELINE, period[1]
        upstreams = await find_upstreams(client, workloads, own, scope, wider)
        sources: dict[ObjectRef, dict[MetricSource, None]] = defaultdict(dict)
        for upstream in upstreams:
            for workload in upstream.workloads:
                sources[workload][upstream.feed.source] = None
        unrecorded = [each for each in sources if not stops[each]]
        seen = await stops_from_metrics(client, unrecorded, scope, period) if unrecorded else {}
        stops |= {ref: sorted(span for _, span in pods) for ref, pods in (seen or {}).items()}
        ignored = {each.workload: each.ignored_stops for each in workloads}
        batches, is_whole = plan_readings(upstreams, stops, ignored)
        reader = EpisodeReader(client, labels, time.time())
        await client.read_each(batches, reader.read)
    warnings = [*client.warnings, *([] if is_whole else [_TOO_MANY_STOPS])]
    results = {}
    for each in workloads:
        workload, number = each.workload, len(stops[each.workload])
        result = conclude(workload, number, reader.losses[workload]) or _unmeasured(
            each, number, [source.name for source in sources[workload]], seen, bool(warnings), own
        )
        if seen and seen.get(workload):
            result = replace(result, stops_from="kube-state-metrics")
        results[workload] = result
    used = dict.fromkeys(upstream.feed.source for upstream in upstreams)
    notes = [each.tested for each in used if each.tested]
    if seen and any(seen.values()):
        notes.append(_ROUGH_STOPS)
    if not upstreams:
        warnings.append(_nothing_found(own))
    return LossReport(results, tuple(notes), tuple(warnings), seen or {})


def _unmeasured(
    workload: WorkloadStops,
    stops: int,
    sources: Sequence[str],
    seen: Mapping[ObjectRef, Sequence[PodStop]] | None,
    is_partly_read: bool,
    own: Feed | None,
) -> LostRequests:
    """Say why a workload has no count. `seen` is what `stops_from_metrics` returned."""
    if not sources and own:
        reason = "your query has no series for it or its Services"
    elif not sources and not workload.exposures:
        reason = "no Service leads to it"
    elif not sources:
        reason = "Prometheus has no proxy's metrics of its Services"
    elif stops and is_partly_read:
        reason = "the samples from the time of its stops are missing, or could not be read"
    elif stops:
        reason = (
            "Prometheus has no samples of it from the time of its stops, which may be older than "
            "its retention or newer than its last scrape"
        )
    elif seen is None:
        reason = "no stop was recorded, and Prometheus has no kube-state-metrics to find one in"
    elif workload.workload in seen:
        reason = "neither the history nor kube-state-metrics shows a stop"
    else:
        reason = "no stop was recorded, and there were too many workloads to look for one"
    return not_measured(reason, stops, next(iter(sources), None))


def _nothing_found(own: Feed | None) -> str:
    if own:
        return (
            f"No series of --prometheus-query has the labels {listing(own.labels)} with the name "
            "of one of these Services or workloads. --prometheus-service-label names another label."
        )
    names = listing((each.name for each in known_sources()), "or")
    return (
        f"Prometheus has no metrics of {names} for any of these Services. Have it scrape the "
        "proxy, or name your own counters with --prometheus-query."
    )
