"""Count the stored terminations by the hour in which they ended, as Prometheus gauges.

A counter starts at 0 in each new pod, and no query can tell which of two pods' counts overlap. But
every replica that has the same records gives the same count for an hour, whenever it started and
whichever older records it has pruned. A replica that is catching up gives less, never more. So the
true count for an hour is the highest that any replica has given, and hours can be added up.
"""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial

from prometheus_client import CollectorRegistry, Gauge, Metric
from prometheus_client.registry import Collector

_HOUR = 3600
_SHOWN_FOR = 24 * _HOUR
_MOST_SERIES = 10_000


class _Hour:
    """The series that are published for one hour."""

    def __init__(self, start: int) -> None:
        self.label = f"{datetime.fromtimestamp(start, UTC):%Y-%m-%dT%HZ}"
        self.changed_at = 0.0
        self.series: set[tuple[Gauge, tuple[str, ...]]] = set()
        self.namespaces: set[str] = set()


class HourlyCounts(Collector):
    """The Prometheus gauges that count pod terminations and their findings for each hour.

    An hour is published until its counts have not changed for a day. Beyond 10,000 series, the
    oldest hours are dropped sooner, but never the current hour or the one before it. In each hour,
    at most `most_namespaces` namespaces get their own series of terminations. The rest are counted
    together, with the string `other` as their `namespace` label.
    """

    def __init__(self, most_namespaces: int, other: str) -> None:
        self._most_namespaces, self._other = most_namespaces, other
        self.is_published = True
        """While this is False, stops are counted, but a scrape gets none of the gauges."""
        self._registry = CollectorRegistry()
        gauge = partial(Gauge, namespace="lameduck", registry=self._registry)
        self._terminations = gauge(
            "hourly_terminations",
            "Terminations in the history that ended in this hour.",
            ("hour", "namespace", "cause", "verdict"),
        )
        self._findings = gauge(
            "hourly_findings",
            "Warnings and errors in the terminations that ended in this hour.",
            ("hour", "namespace", "workload", "rule", "severity"),
        )
        self._starts = gauge("hour_start_timestamp_seconds", "When this hour began.", ("hour",))
        self._hours: dict[int, _Hour] = {}
        self._series = 0
        self._last_dropped = -math.inf

    def collect(self) -> Iterable[Metric]:
        """Return the gauges for a scrape."""
        return self._registry.collect() if self.is_published else ()

    def add(
        self,
        change: int,
        ended_at: float,
        termination: tuple[str, str, str],
        findings: Iterable[tuple[str, str, str, str]],
        now: float,
    ) -> None:
        """Count a pod termination in the hour of `ended_at`, or with a `change` of -1 uncount it.

        `termination` is its namespace, cause and verdict, and each of `findings` is a namespace,
        workload, rule and severity. Nothing is counted if the series of that hour, or of a later
        one, have been removed from the metrics, since the count would start again from 0.
        """
        if not (hour := self._hour_of(ended_at, now)):
            return
        namespace, cause, verdict = termination
        if len(hour.namespaces) < self._most_namespaces:
            hour.namespaces.add(namespace)
        elif namespace not in hour.namespaces:
            namespace = self._other
        self._change(hour, self._terminations, (namespace, cause, verdict), change)
        for labels in findings:
            self._change(hour, self._findings, labels, change)
        while self._series > _MOST_SERIES and (oldest := min(self._hours)) < now - 2 * _HOUR:
            self._drop(oldest)

    def expire(self, now: float) -> None:
        """Remove the Prometheus series of the hours whose counts have not changed for a day.

        Also set `lameduck_hour_start_timestamp_seconds` for the current hour.
        """
        self._hour_of(now, now)
        for start in sorted(self._hours):
            if now <= self._hours[start].changed_at + _SHOWN_FOR:
                break
            self._drop(start)

    def _hour_of(self, moment: float, now: float) -> _Hour | None:
        start = int(moment // _HOUR) * _HOUR
        if start <= self._last_dropped:
            return None
        if start not in self._hours:
            self._hours[start] = _Hour(start)
            self._starts.labels(self._hours[start].label).set(start)
        self._hours[start].changed_at = now
        return self._hours[start]

    def _change(self, hour: _Hour, gauge: Gauge, labels: tuple[str, ...], change: int) -> None:
        if (gauge, labels) not in hour.series:
            if change < 0:
                return
            hour.series.add((gauge, labels))
            self._series += 1
        gauge.labels(hour.label, *labels).inc(change)

    def _drop(self, start: int) -> None:
        hour = self._hours.pop(start)
        for gauge, labels in hour.series:
            gauge.remove(hour.label, *labels)
        self._starts.remove(hour.label)
        self._series -= len(hour.series)
        self._last_dropped = start
