"""Read the samples around a batch of episodes from Prometheus, and measure each episode."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.words import listing
from lameduck.report.prometheus import promql
from lameduck.report.prometheus.client import PrometheusClient, Series
from lameduck.report.prometheus.counters import (
    CounterSeries,
    first_seen_failing,
    intervals_of,
    limit_failures,
    samples_in,
)
from lameduck.report.prometheus.discovery import Feed, Name, Upstream
from lameduck.report.prometheus.episodes import Reading
from lameduck.report.prometheus.measuring import EpisodeLoss, measure
from lameduck.report.prometheus.promql import CounterQuery
from lameduck.report.prometheus.request import Span

CLUSTER_LABELS = ("cluster", "k8s_cluster_name", "kubernetes_cluster")


class EpisodeReader:
    """Reads request counters from Prometheus, and works out how many requests pods' stops lost.

    An episode is a group of stops that are close in time, such as a rollout. The result for each is
    kept by workload in the attribute `losses`, and the samples are dropped.
    """

    def __init__(self, client: PrometheusClient, labels: Mapping[str, str], now: float) -> None:
        """Read only the series that have these `labels`, and nothing later than `now`.

        A series from the user's own expression is also kept if it lacks a label altogether.
        """
        self._client, self._labels, self._now = client, labels, now
        self.losses: dict[ObjectRef, list[tuple[Upstream, EpisodeLoss]]] = defaultdict(list)

    async def read(self, batch: Sequence[Reading]) -> None:
        """Read the samples around some groups of stops, and add what each lost to `self.losses`.

        Each item of `batch` pairs the series to read with one group of stops. All the items must
        use the same metric and label names, since they are read together.
        """
        feed = batch[0][0].feed
        reaches = [episode.reach for _, episode in batch]
        span = min(each[0] for each in reaches), min(self._now, max(each[1] for each in reaches))
        matchers = feed.matchers_for([name for upstream, _ in batch for name in upstream.names])
        found: dict[Name, list[tuple[CounterQuery, Series]]] = defaultdict(list)
        for query in feed.queries:
            for series in await self._samples(query, matchers, span):
                name = tuple(series.metric.get(each, "") for each in feed.labels)
                found[name].append((query, series))
        counters = [
            _counters(feed, (each for name in upstream.names for each in found[name]), reach)
            for (upstream, _), reach in zip(batch, reaches, strict=True)
        ]
        doubtful = list(map(first_seen_failing, counters, reaches))
        scrapes = await self._scrapes(feed, set[str]().union(*doubtful), span)
        answers = await self._answers(feed, [each for own in counters for each in own], span)
        for (upstream, episode), own, instances in zip(batch, counters, doubtful, strict=True):
            for series in scrapes:
                if series.metric.get("instance") in instances:
                    times = samples_in(series.values, episode.reach, is_rate=False)
                    if zeros := [(at, 0.0) for at, is_up in times if is_up]:
                        own.append(CounterSeries(series.metric, zeros, False, False))
            intervals = intervals_of(own, episode.reach)
            if failing := {each.instance for each in own if each.counts_failures}:
                ceiling = _ceiling(feed, answers, failing, episode.reach)
                limit_failures(intervals, intervals_of(ceiling, episode.reach))
            for workload, loss in measure(intervals, episode).items():
                self.losses[workload].append((upstream, loss))

    async def _samples(
        self, query: CounterQuery, matchers: Sequence[str], span: Span, as_subquery: bool = False
    ) -> list[Series]:
        text = query.text
        if not query.is_expression:
            scope = (promql.equals(*each) for each in self._labels.items())
            text = promql.selector(text, [*query.matchers, *matchers, *scope])
        step = promql.SUBQUERY_STEP if query.is_expression or as_subquery else None
        found = await self._client.query(promql.over(text, span[1] - span[0], step), span[1])
        wanted = self._labels.items()
        return [each for each in found if all(each.metric.get(k, v) == v for k, v in wanted)]

    async def _answers(
        self, feed: Feed, counters: Sequence[CounterSeries], span: Span
    ) -> list[Series]:
        """Return the source's `ceiling` for the replicas that have counted failures, if any."""
        instances = {each.instance for each in counters if each.counts_failures}
        if not (feed.source.ceiling and instances):
            return []
        query = CounterQuery(feed.source.ceiling)
        return await self._samples(query, [promql.one_of("instance", instances)], span)

    async def _scrapes(self, feed: Feed, instances: set[str], span: Span) -> list[Series]:
        """Return the series `up` of these instances, with the times of the feed's samples."""
        if not instances:
            return []
        matchers = [promql.one_of("instance", instances)]
        return await self._samples(
            CounterQuery("up"), matchers, span, as_subquery=feed.queries[-1].is_expression
        )


def _counters(
    feed: Feed, found: Iterable[tuple[CounterQuery, Series]], span: Span
) -> list[CounterSeries]:
    counters = []
    for query, series in found:
        if samples := samples_in(series.values, span, query.is_rate):
            is_failure = query is feed.failures or feed.source.is_failure(series.metric)
            counters.append(
                CounterSeries(series.metric, samples, is_failure, query is feed.requests)
            )
    refuse_several_clusters([each.labels for each in counters])
    return counters


def _ceiling(
    feed: Feed, answers: Sequence[Series], instances: set[str], span: Span
) -> list[CounterSeries]:
    """Return the counters of these replicas' answers to all clients, unless a replica has none."""
    counters = [
        CounterSeries(each.metric, samples, feed.source.is_failure(each.metric), True)
        for each in answers
        if each.metric.get("instance", "") in instances
        if (samples := samples_in(each.values, span, is_rate=False))
    ]
    return counters if {each.instance for each in counters} == instances else []


def refuse_several_clusters(series: Sequence[Mapping[str, str]]) -> None:
    """Raise `LameduckError` if the labels of one workload's series name more than one cluster."""
    for label in CLUSTER_LABELS:
        if len(names := sorted({each[label] for each in series if label in each})) > 1:
            shown = listing(map(repr, names[:5]))
            raise LameduckError(
                f"Prometheus has metrics of the same workload from several clusters: {shown}",
                hint=f"Name the cluster of this report with --prometheus-label {label}=NAME.",
            )
