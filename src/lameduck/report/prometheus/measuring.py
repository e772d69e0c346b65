"""Compare the failures during the stops of one episode with those of the time around them.

Failures are taken to vary as a Poisson count does, times the dispersion that is seen from minute to
minute while nothing stops. So a Service whose errors come in bursts needs more evidence.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median

from msgspec import Struct

from lameduck.model.findings import ObjectRef
from lameduck.report.prometheus.counters import ScrapeInterval
from lameduck.report.prometheus.episodes import BASELINE, Episode, merged
from lameduck.report.prometheus.request import Span

_DEVIATIONS = 3.0
_SKEW = 2.0
"""Small counts have a longer upper tail than a normal curve, by about this many bursts."""
_MINUTE = 60.0
_SHORTEST_BASELINE = 20.0
_FEWEST_SCRAPES = 30
"""It takes this many scrapes with no stop to know how much the traffic varies between scrapes."""
_LONGEST_RECOVERY = 5
"""Failures that end within this many minutes of a stop's window are still counted as its own."""

Intervals = Sequence[ScrapeInterval]


class RequestTally(Struct, frozen=True):
    """The requests that a proxy counted over several Prometheus scrapes, and how many failed."""

    failed: float
    requests: float
    seconds: float
    """The time covered, summed over the proxy's replicas: two replicas for a minute make 120."""

    @classmethod
    def of(cls, intervals: Iterable[ScrapeInterval]) -> "RequestTally":
        """Return the total failures, requests and seconds of these intervals between scrapes."""
        failed = requests = seconds = 0.0
        for each in intervals:
            failed += each.failed
            requests += each.requests
            seconds += each.end - each.begin
        return cls(failed, requests, seconds)

    def scales_to(self, other: "RequestTally") -> tuple[float, float]:
        """Return the ratios `other.requests / self.requests` and `other.seconds / self.seconds`.

        If this tally has no successful request, as when only failures are counted, the ratio of the
        seconds is returned twice.
        """
        by_time = other.seconds / self.seconds
        return other.requests / self.requests if self.requests > self.failed else by_time, by_time

    def is_above(self, usual: "RequestTally") -> bool:
        """Return whether this tally has more failures than chance explains, at the rate of `usual`.

        `usual` is a tally from a time when no pod was stopping. Its failures are scaled up or down
        to this tally's requests or seconds, whichever gives more. If it covers no time, return
        False.
        """
        if not usual.seconds:
            return False
        scale = max(usual.scales_to(self))
        deviation = math.sqrt((usual.failed + 1) * scale * (1 + scale))
        return self.failed > usual.failed * scale + _DEVIATIONS * deviation + _SKEW


class Excess(Struct, frozen=True):
    """The requests that failed while pods were stopping, and how many would have failed anyway."""

    failed: float = 0.0
    usual: float = 0.0
    """The best estimate of how many would have failed anyway, from the time around the stops."""
    least_usual: float = 0.0
    most_usual: float = 0.0
    """This and `least_usual` are the highest and lowest likely values of `usual`.

    They differ because failures may be in proportion either to the traffic or to the time.
    """
    variance: float = 0.0
    """The statistical variance of `failed - usual` if the stops lost nothing."""
    dispersion: float = 0.0
    """About how many failures come together in one burst while no pod is stopping."""

    def __add__(self, other: "Excess") -> "Excess":
        return Excess(
            self.failed + other.failed,
            self.usual + other.usual,
            self.least_usual + other.least_usual,
            self.most_usual + other.most_usual,
            self.variance + other.variance,
            max(self.dispersion, other.dispersion),
        )

    @property
    def likely(self) -> float:
        """The estimated requests that the stops lost, which are the failures above the usual.

        It is negative if, by chance, fewer requests failed than usual.
        """
        return self.failed - self.usual

    @property
    def least(self) -> float:
        """A lower bound on the requests that the stops lost.

        It is 0 if the failures during the stops are within the normal variation of the usual rate.
        """
        chance = _DEVIATIONS * math.sqrt(self.variance) + _SKEW * self.dispersion
        return max(0.0, self.failed - self.most_usual - chance)

    @property
    def most(self) -> float:
        """The most requests that the stops may have lost."""
        most = self.failed - self.least_usual + _DEVIATIONS * math.sqrt(self.variance)
        return max(0.0, min(self.failed, most))


class EpisodeLoss(Struct, frozen=True, kw_only=True):
    """The requests that one workload lost in one group of stops, such as a rollout.

    A window is the time from shortly before a stop to shortly after it. The loss is the number of
    failures in the windows, less the number that usually fail in such a time.
    """

    stops: tuple[int, ...]
    """The stops that Prometheus has samples for, as indexes into the workload's list of stops."""
    whole: Excess
    """The failures in all of the workload's windows, and how many would have failed anyway."""
    alone: Excess
    """The part of `whole` during which no other workload that shares the metrics was stopping."""
    share: float
    """The requests that this workload is estimated to have lost.

    A loss while several workloads with the same metrics were stopping is split equally among them.
    """
    worst: tuple[float, float]
    """The estimated loss in the worst window, and the Unix time at which that window began."""
    requests: float
    """All the requests in the workload's windows, or 0 if only failures are counted."""
    counts_requests: bool
    """Whether any request that succeeded was counted, in the windows or near them."""
    uncounted: float
    """How many fewer requests than usual the proxy counted in the windows.

    They may have been lost without showing as failures. It is 0 if chance explains the drop.
    """
    has_baseline: bool
    """Whether there are enough samples from outside the windows to know the usual failure rate."""
    outlasted_stops: bool
    """Whether a window was made longer, since the failures went on for a while after it."""
    is_incomplete: bool
    """Whether the samples end before a window does."""


class _UsualFailures:
    """The failures of the time near an episode in which nothing was stopping."""

    def __init__(self, calm: Intervals, counts_requests: bool) -> None:
        self._calm, self._all = calm, RequestTally.of(calm)
        has_traffic = self._all.requests > 0 or not counts_requests
        self.is_known = self._all.seconds >= _SHORTEST_BASELINE and has_traffic
        if not self.is_known:
            return
        minutes = defaultdict(list)
        for each in calm:
            minutes[each.end // _MINUTE].append(each)
        tallies = [RequestTally.of(each) for each in minutes.values()]
        by_traffic = by_time = traffic = 0.0
        for minute in tallies:
            scales = self._all.scales_to(minute)
            by_traffic += (minute.failed - self._all.failed * scales[0]) ** 2
            by_time += (minute.failed - self._all.failed * scales[1]) ** 2
            traffic += (minute.requests - self._all.requests * scales[1]) ** 2
        unbiased = len(tallies) / max(1, len(tallies) - 1)
        self._follows_clock = by_time < by_traffic / 2
        self._dispersion = max(1.0, unbiased * min(by_traffic, by_time) / max(1, self._all.failed))
        self._traffic_dispersion = max(1.0, unbiased * traffic / max(1, self._all.requests))

    def excess(self, windows: Sequence[tuple[Span, Intervals]]) -> Excess:
        """Compare the failures of some windows, each given with its intervals, with the usual."""
        whole = RequestTally.of(each for _, intervals in windows for each in intervals)
        if not self.is_known:
            return Excess(whole.failed, whole.failed, 0.0, whole.failed)
        usual = least = most = 0.0
        for window, intervals in windows:
            tally, near = RequestTally.of(intervals), self._near(window)
            numbers = [near.failed * scale for scale in near.scales_to(tally)]
            usual += numbers[self._follows_clock]
            most += max(numbers)
            least += self._all.failed * min(self._all.scales_to(tally))
        scale = max(self._all.scales_to(whole))
        variance = self._dispersion * (most + scale) * (1 + scale)
        return Excess(whole.failed, usual, min(least, usual), most, variance, self._dispersion)

    def uncounted(self, intervals: Intervals) -> float:
        """Return how many fewer requests than usual there were, or 0 if chance explains that."""
        if not self.is_known:
            return 0.0
        during = RequestTally.of(intervals)
        scale = during.seconds / self._all.seconds
        usual = self._all.requests * scale
        chance = (_DEVIATIONS + 1) * math.sqrt(self._traffic_dispersion * usual * (1 + scale))
        missing = usual - during.requests
        return missing if missing > max(chance, usual / 10) else self._short_dips(intervals)

    def _short_dips(self, intervals: Intervals) -> float:
        """Return the requests that are missing from single scrapes, as after seconds of an outage.

        A whole window has too many requests for that to show. A scrape with as clear a surplus is
        set against them, since a slow answer is only counted late.
        """
        rates = [each.requests / (each.end - each.begin) for each in self._calm]
        if len(rates) < _FEWEST_SCRAPES:
            return 0.0
        # Only the usual dips are measured, so that a surge or one odd scrape hides nothing.
        usual = median(rates)
        dips = sorted(usual - each for each in rates if each < usual)[:-1]
        variance = 2 * sum(each**2 for each in dips) / len(rates)
        chance = (_DEVIATIONS + 3) * math.sqrt(variance)
        missing = 0.0
        for each in intervals:
            length = each.end - each.begin
            fewer = usual * length - each.requests
            if abs(fewer) > max(chance * length + _SKEW, usual * length / 10):
                missing += fewer
        return missing if missing > _SKEW else 0.0

    def _near(self, window: Span) -> RequestTally:
        """Return the tally to compare a window with: that of an incident beside it, if any.

        A rollback during an incident, or a release that fails from then on, is not a bad stop.
        """
        sides = (window[0] - 1.5 * _MINUTE, window[0]), (window[1], window[1] + 1.5 * _MINUTE)
        tallies = (RequestTally.of(_during(self._calm, side)) for side in sides)
        raised = (each for each in tallies if each.seconds and each.is_above(self._all))
        return max(raised, key=lambda each: each.failed / each.seconds, default=self._all)


def measure(intervals: Intervals, episode: Episode) -> dict[ObjectRef, EpisodeLoss]:
    """Return the requests lost by each workload that stopped in `episode`, such as a rollout.

    `intervals` hold a proxy's counts of requests and failures between scrapes, during and around
    the episode. Those in which nothing was stopping give the usual failure rate, and only failures
    above that rate count as lost. A workload is left out if no interval overlaps its stops.
    """
    planned = episode.windows()
    calm = _outside(intervals, [*planned.values(), episode.ignored_windows()])
    windows = {
        workload: merged(_until_recovery(each, intervals, calm) for each in spans)
        for workload, spans in planned.items()
    }
    counts_requests = any(each.requests > each.failed for each in intervals)
    usual = _UsualFailures(_outside(calm, windows.values()), counts_requests)
    owned = [each for each in intervals if episode.begin < each.end <= episode.limit]
    covered = merged((each.begin, each.end) for each in intervals)
    grouped = {workload: _by_window(owned, spans) for workload, spans in windows.items()}
    stopping: dict[int, int] = defaultdict(int)
    for groups in grouped.values():
        for each in (each for _, inside in groups for each in inside):
            stopping[id(each)] += 1

    def excess_with(groups: Sequence[tuple[Span, Intervals]], workloads: int) -> Excess:
        parts = [(span, [i for i in own if stopping[id(i)] == workloads]) for span, own in groups]
        return usual.excess([each for each in parts if each[1]])

    losses = {}
    for workload, groups in grouped.items():
        if not groups:
            continue
        spans = episode.of.stops[workload]
        during = [each for _, inside in groups for each in inside]
        parts = {n: excess_with(groups, n) for n in {1, *stopping.values()}}
        losses[workload] = EpisodeLoss(
            stops=tuple(
                index
                for index in episode.stops(workload)
                if _is_within((spans[index][0], min(spans[index][1], episode.end)), covered)
            ),
            whole=usual.excess(groups),
            alone=parts[1],
            share=sum(each.likely / workloads for workloads, each in parts.items()),
            worst=max((usual.excess([each]).likely, each[0][0]) for each in groups),
            requests=RequestTally.of(during).requests,
            counts_requests=counts_requests,
            uncounted=usual.uncounted(during) if counts_requests else 0.0,
            has_baseline=usual.is_known,
            outlasted_stops=windows[workload] != planned[workload],
            is_incomplete=covered[-1][1] < min(groups[-1][0][1], episode.end),
        )
    return losses


def _until_recovery(window: Span, intervals: Intervals, calm: Intervals) -> Span:
    """Return the window, made longer if failures that began in it went on for a few minutes.

    That happens when the pod's replacement is slow to start, or when a proxy is slow to give up.
    """
    before = RequestTally.of(_during(calm, (window[0] - BASELINE, window[0])))
    just_before = RequestTally.of(_during(calm, (window[0] - _MINUTE, window[0])))
    during = RequestTally.of(_during(intervals, window))
    if not during.is_above(before) or just_before.is_above(before):
        return window
    for minutes in range(_LONGEST_RECOVERY + 1):
        end = window[1] + minutes * _MINUTE
        after = RequestTally.of(each for each in calm if end <= each.begin < end + _MINUTE)
        if not after.is_above(before):
            return (window[0], end) if after.seconds else window
    return window


def _during(intervals: Intervals, span: Span) -> list[ScrapeInterval]:
    return [each for each in intervals if each.overlaps(span)]


def _outside(intervals: Intervals, windows: Iterable[Sequence[Span]]) -> Intervals:
    for span in merged(each for spans in windows for each in spans):
        intervals = [each for each in intervals if not each.overlaps(span)]
    return intervals


def _by_window(intervals: Intervals, windows: Sequence[Span]) -> list[tuple[Span, Intervals]]:
    """Give each interval to the first window that it overlaps, and leave out empty windows."""
    groups: dict[Span, list[ScrapeInterval]] = defaultdict(list)
    ends = [end for _, end in windows]
    for each in intervals:
        index = bisect_right(ends, each.begin)
        if index < len(windows) and each.overlaps(windows[index]):
            groups[windows[index]].append(each)
    return sorted(groups.items(), key=lambda each: each[0])


def _is_within(span: Span, covered: Sequence[Span]) -> bool:
    return any(begin <= span[0] and span[1] <= end for begin, end in covered)
