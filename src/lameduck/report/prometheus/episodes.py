"""Choose the stretches of time to read from Prometheus, and pack them into few queries."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter

from msgspec import Struct

from lameduck.model.findings import ObjectRef
from lameduck.report.prometheus.discovery import Feed, Upstream
from lameduck.report.prometheus.request import Span

LEAD = 5.0
"""A stop's window opens this many seconds before it, since clocks differ and times are rounded."""
TAIL = 40.0
"""It closes this long after the stop, since a proxy may wait 30 s to connect to a pod that left."""
BASELINE = 600.0
"""The usual rate of failures is taken from this many seconds before and after the windows."""
MOST_EPISODES = 10_000
_LONGEST_EPISODE = 3600.0
_BATCH_SIZE = 50
_BATCH_SPREAD = 1800.0


class StopWindows:
    """The stops of workloads that share Prometheus series, and a window of time around each stop.

    A window runs from 5 s before a stop to 40 s after it, and those of one workload that overlap
    are joined. A request that fails in a window may have been lost to the stop.
    """

    def __init__(
        self,
        stops: Mapping[ObjectRef, Sequence[Span]],
        lag: float = 0.0,
        ignored: Iterable[Span] = (),
    ) -> None:
        """Take each workload's stops as (begin, end) Unix times, earliest first.

        `lag` adds seconds to the end of each window. `ignored` are other stops, which are not
        measured, but whose windows do not show the usual rate of failures either.
        """
        self.stops = stops
        self.tail = TAIL + lag
        self.ignored_windows = merged((begin - LEAD, end + self.tail) for begin, end in ignored)
        self.windows = {
            workload: merged((begin - LEAD, end + self.tail) for begin, end in spans)
            for workload, spans in stops.items()
        }

    def episodes(self) -> list["Episode"]:
        """Return the groups of stops that are close in time, such as rollouts, latest first.

        A gap of ten minutes between the stops' windows starts a new group, and a group that lasts
        over an hour is split.
        """
        groups: list[list[float]] = []
        for begin, end in merged(each for spans in self.windows.values() for each in spans):
            if groups and begin - groups[-1][1] < BASELINE:
                groups[-1][1] = end
            else:
                groups.append([begin, end])
        pieces = [
            (start, min(start + _LONGEST_EPISODE, end))
            for begin, end in groups
            for number in range(math.ceil((end - begin) / _LONGEST_EPISODE))
            for start in [begin + number * _LONGEST_EPISODE]
        ]
        limits = [*(begin for begin, _ in pieces[1:]), math.inf]
        return [Episode(self, *piece, limit) for piece, limit in zip(pieces, limits, strict=False)][
            ::-1
        ]


class Episode(Struct, frozen=True, eq=False):
    """A stretch of at most an hour in which pods stopped close together, such as a rollout.

    Its failed requests are compared with those of the ten minutes before and after it. Its times
    are Unix times.
    """

    of: StopWindows
    """All the stops of the same workloads, including those of other episodes."""
    begin: float
    end: float
    limit: float
    """When the next episode begins, or infinity if this is the last.

    The requests of a scrape after this time count for the next episode, and not for this one.
    """

    @property
    def reach(self) -> Span:
        """The time range to read samples for: this episode, and ten minutes on either side."""
        return self.begin - BASELINE, self.end + BASELINE

    def windows(self) -> dict[ObjectRef, list[Span]]:
        """Return, for each workload, the time spans in which a failure may be due to its stops.

        Each span is a stop with a margin on both sides. Only those that overlap this episode, or
        the ten minutes before or after it, are returned.
        """
        return {workload: self._in_reach(spans) for workload, spans in self.of.windows.items()}

    def ignored_windows(self) -> list[Span]:
        """Return the windows, in or near this episode, of the stops that are not measured."""
        return self._in_reach(self.of.ignored_windows)

    def _in_reach(self, spans: list[Span]) -> list[Span]:
        begin, end = self.reach
        return spans[bisect_right(spans, begin, key=itemgetter(1)) : _index_of(spans, end)]

    def stops(self, workload: ObjectRef) -> range:
        """Return which of the workload's stops begin in this episode.

        The result holds indexes into the list of all its stops, `self.of.stops[workload]`.
        """
        spans = self.of.stops[workload]
        return range(_index_of(spans, self.begin), _index_of(spans, self.limit))


Reading = tuple[Upstream, Episode]


def merged(spans: Iterable[Span]) -> list[Span]:
    """Return the spans in order, with those that overlap or touch joined into one."""
    joined: list[Span] = []
    for begin, end in sorted(spans):
        if joined and begin <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((begin, end))
    return joined


def plan_readings(
    upstreams: Sequence[Upstream],
    stops: Mapping[ObjectRef, Sequence[Span]],
    ignored: Mapping[ObjectRef, Sequence[Span]] | None = None,
) -> tuple[list[list[Reading]], bool]:
    """Plan the Prometheus queries that read the request counters around the workloads' `stops`.

    An upstream is the set of series that count the requests to some workloads, and an episode is a
    group of stops that are close in time. Return batches of (upstream, episode) pairs, latest
    first, each of which can be read in one query. Also return whether every episode is included. At
    most 10,000 are: the upstreams take turns to add their latest remaining episode. `ignored` has
    any other stops of the workloads, which are only left out of the usual rate of failures.
    """
    queues = []
    for upstream in upstreams:
        lag = max(each.lag for each in upstream.feed.queries)
        others = [span for each in upstream.workloads for span in (ignored or {}).get(each, ())]
        windows = StopWindows({each: stops[each] for each in upstream.workloads}, lag, others)
        queues.append([(upstream, each) for each in windows.episodes()])
    by_feed: dict[Feed, list[Reading]] = defaultdict(list)
    for reading in islice(_in_turn(queues), MOST_EPISODES):
        by_feed[reading[0].feed].append(reading)
    batches = [batch for feed, readings in by_feed.items() for batch in _batches(feed, readings)]
    batches.sort(key=lambda batch: -batch[0][1].begin)
    return batches, sum(map(len, queues)) <= MOST_EPISODES


def _in_turn(queues: list[list[Reading]]) -> Iterator[Reading]:
    turn = 0
    while queues := [each for each in queues if len(each) > turn]:
        yield from (each[turn] for each in queues)
        turn += 1


def _batches(feed: Feed, readings: list[Reading]) -> list[list[Reading]]:
    # An expression cannot be narrowed to some Services, so a smaller batch would save nothing.
    size = math.inf if any(each.is_expression for each in feed.queries) else _BATCH_SIZE
    batches: list[list[Reading]] = []
    for reading in sorted(readings, key=lambda each: each[1].begin):
        last = batches[-1] if batches else []
        if 0 < len(last) < size and reading[1].begin - last[0][1].begin < _BATCH_SPREAD:
            last.append(reading)
        else:
            batches.append([reading])
    return batches


def _index_of(spans: Sequence[Span], time: float) -> int:
    return bisect_left(spans, time, key=itemgetter(0))
