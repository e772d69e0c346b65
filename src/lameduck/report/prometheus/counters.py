"""Turn the raw samples of counters into the requests that were counted between two scrapes.

PromQL's increase() would not do. It extrapolates, and it misses the first value of a new series.
A proxy makes a Service's series of 502s at its first 502, so that value is often the whole loss.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from operator import itemgetter
from statistics import median

from msgspec import Struct

from lameduck.report.prometheus.promql import SUBQUERY_STEP
from lameduck.report.prometheus.request import Span

_LONGEST_GAP = 300.0
"""Requests that were counted between two samples further apart than this cannot be dated."""
_FIRST_SCRAPE = 130.0
"""A series that is first seen this soon in the time that was read may be much older."""
_SCRAPER_LABELS = ("job", "prometheus", "prometheus_replica", "replica", "__replica__")

Sample = tuple[float, float]


class CounterSeries(Struct, frozen=True):
    """One Prometheus series of a counter, with its samples as (Unix time, value) pairs.

    The flags say whether its increases are added to the failed requests, to all requests, or to
    both. With neither, the series only shows the times at which its target was scraped.
    """

    labels: Mapping[str, str]
    samples: Sequence[Sample]
    counts_failures: bool
    counts_requests: bool

    @property
    def instance(self) -> str:
        """The address of the proxy's replica that was scraped, or an empty text if unknown."""
        return self.labels.get("instance", "")


class ScrapeInterval(Struct, gc=False):
    """The requests that one replica of a proxy counted between two scrapes, and how many failed."""

    begin: float
    end: float
    failed: float = 0.0
    requests: float = 0.0

    def overlaps(self, span: Span) -> bool:
        """Return whether the time between the two scrapes overlaps `span`, a (begin, end) pair."""
        return self.begin < span[1] and self.end > span[0]


def samples_in(values: Sequence[tuple[float, str]], span: Span, is_rate: bool) -> list[Sample]:
    """Return a Prometheus series' samples within `span`, as (Unix time, counter value) pairs.

    Values that are negative, infinite or NaN are dropped. With `is_rate`, the values are requests
    per second, and are added up into a running total.
    """
    first = bisect_left(values, span[0], key=itemgetter(0))
    last = bisect_right(values, span[1], key=itemgetter(0))
    numbers = [(at, n) for at, text in values[first:last] if 0 <= (n := float(text)) < math.inf]
    if not is_rate:
        return numbers
    samples: list[Sample] = []
    total = 0.0
    for at, rate in numbers:
        if not samples or samples[-1][0] < at - SUBQUERY_STEP:
            samples.append((at - SUBQUERY_STEP, total))
        total += rate * SUBQUERY_STEP
        samples.append((at, total))
    return samples


def first_seen_failing(counters: Sequence[CounterSeries], span: Span) -> set[str]:
    """Return the `instance` labels of the proxy replicas that first appear with failures counted.

    A replica is returned if its earliest sample comes over 130 s into `span` and already shows
    failures. Those may be new, or Prometheus may only just have begun to scrape the replica. The
    caller reads the metric `up` to tell which.
    """
    first: dict[str, float] = {}
    for each in counters:
        first[each.instance] = min(first.get(each.instance, math.inf), each.samples[0][0])
    return {
        each.instance
        for each in counters
        if each.instance and each.counts_failures and each.samples[0][1]
        if each.samples[0][0] == first[each.instance] > span[0] + _FIRST_SCRAPE
    }


def intervals_of(counters: Sequence[CounterSeries], span: Span) -> list[ScrapeInterval]:
    """Return the requests and failures that each proxy replica counted from scrape to scrape.

    The result is in order of time. `span` is the time range that was read from Prometheus. Each of
    the `counters` must have at least one sample, and none outside `span`. What was counted between
    two samples more than five minutes apart is left out.
    """
    intervals: list[ScrapeInterval] = []
    unplaced: list[ScrapeInterval] = []
    for group in _by_instance(counters):
        known: dict[float, ScrapeInterval] = {}
        starts = [(each, start) for each in group for start in _add_increases(each, known)]
        fresh: dict[float, ScrapeInterval] = {}
        for counter, (at, value) in starts:
            # If another series of the replica was there a scrape earlier, this one began at zero.
            interval = known.get(at) or fresh.setdefault(at, ScrapeInterval(at, at))
            _add(interval, counter, value)
        intervals += known.values()
        unplaced += (each for each in fresh.values() if each.end > span[0] + _FIRST_SCRAPE)
    if intervals and unplaced:
        # A new replica's first values are recent. Those of an old one that Prometheus has only
        # now begun to scrape are its lifetime's, and are far more than any scrape adds.
        most = 3 * max(max(each.requests, each.failed) for each in intervals)
        length = median(each.end - each.begin for each in intervals)
        intervals += [
            ScrapeInterval(each.end - length, each.end, each.failed, each.requests)
            for each in unplaced
            if max(each.requests, each.failed) <= most
        ]
    return sorted(intervals, key=lambda each: each.end)


def limit_failures(intervals: Sequence[ScrapeInterval], answers: Sequence[ScrapeInterval]) -> None:
    """Cap the failures in `intervals`, in place, at the number that the proxy's clients saw.

    `intervals` count the requests to one Service, and may include failed attempts that the proxy
    hid by retrying. `answers` count the proxy's final responses to clients, for all Services. An
    interval is left alone if `answers` has none that ends at the same scrape.
    """
    for interval in intervals:
        if interval.failed:
            near = [each for each in answers if each.overlaps((interval.begin, interval.end))]
            if any(each.end == interval.end for each in near):
                interval.failed = min(interval.failed, sum(each.failed for each in near))


def _add_increases(counter: CounterSeries, intervals: dict[float, ScrapeInterval]) -> list[Sample]:
    """Add the counter's increases to the intervals, and return the samples that it starts with."""
    starts = [counter.samples[0]]
    for (before, old), (at, new) in pairwise(counter.samples):
        if at - before > _LONGEST_GAP:
            if new < old:
                starts.append((at, new))
            continue
        interval = intervals.get(at)
        if interval is None:
            interval = intervals[at] = ScrapeInterval(before, at)
        if new != old:
            interval.begin = min(interval.begin, before)
            _add(interval, counter, new - old if new > old else new)
    return starts


def _add(interval: ScrapeInterval, counter: CounterSeries, number: float) -> None:
    if counter.counts_failures:
        interval.failed += number
    if counter.counts_requests:
        interval.requests += number


def _by_instance(counters: Iterable[CounterSeries]) -> Iterable[list[CounterSeries]]:
    """Group the counters by replica. Of two jobs or servers that scrape a replica, keep one."""
    groups: dict[str, dict[object, list[CounterSeries]]] = defaultdict(lambda: defaultdict(list))
    for each in counters:
        scraper = tuple(map(each.labels.get, _SCRAPER_LABELS)) if each.instance else ()
        groups[each.instance][scraper].append(each)

    def size(group: list[CounterSeries]) -> int:
        return sum(len(c.samples) for c in group if c.counts_failures or c.counts_requests)

    return (max(scrapers.values(), key=size) for scrapers in groups.values())
