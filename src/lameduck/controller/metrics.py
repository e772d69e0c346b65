"""The controller's Prometheus metrics. Their names are a contract, and their labels are bounded.

The counters and histograms hold what this process saw, so `rate()` and `increase()` never take the
records that it inherits for new stops. The gauges that follow the history are the same in every
replica that has the same records, so they outlive its pod.
"""

import math
from collections import Counter as Tally
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from lameduck.controller.hourly_counts import HourlyCounts
from lameduck.controller.stuck import Terminating
from lameduck.guards.context import Gauges
from lameduck.model.findings import ObjectRef, Severity
from lameduck.model.rules.deadlines import NEAR_MISS
from lameduck.model.rules.relations import root_causes
from lameduck.model.stop import effective_grace
from lameduck.record.termination import Termination

OTHER = ("(other)", "(other)")

_WORKLOAD = ("namespace", "workload")
_FINDING = (*_WORKLOAD, "rule", "severity")
_FORGET_AFTER = 24 * 3600.0
_RECENT = 120.0
_SECONDS = (1, 2, 5, 10, 30, 60, 300, 1800)
_SHARES = (0.25, 0.5, 0.8, 0.95)
_OF_GUARDS = {
    "aws_queue_up": "1 while the queue can be read.",
    "aws_leaving_nodes": "Nodes that are being drained for AWS.",
    "aws_unanswered_hooks": "Termination hooks of the nodes' groups, if none of them is named.",
    "idle_pods": "Guarded pods that said that they are idle.",
    "busy_pods": "Guarded pods that said that they are busy.",
    "unknown_pods": "Guarded pods that could not be asked.",
    "held_pods": "Pods that are held.",
    "oldest_hold_seconds": "For how long the longest-held pod has been held.",
    "hold_used_ratio": "The share of its limit that the workload's oldest hold has used.",
    "hold_webhook_up": "1 if the API server reached the webhook in the last check.",
    "auto_fix_webhook_up": "1 if the API server reached the auto-fix webhook in the last check.",
    "policy_webhook_up": "1 if the API server reached the policy webhook in the last check.",
}


Labels = tuple[str, str]


class Metrics:
    """The controller's Prometheus metrics.

    At most `most_workloads` workloads get series of their own, and the rest are counted together.
    Half of those places are kept for workloads that have a problem. A namespace's bare pods count
    as one workload, `Pod/*`, and its Jobs as `Job/*`.
    """

    def __init__(self, most_workloads: int) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._most = most_workloads
        self._last_seen: dict[Labels, float] = {}
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="lameduck", registry=self.registry)
        gauge = self._gauge = partial(Gauge, namespace="lameduck", registry=self.registry)
        histogram = partial(Histogram, namespace="lameduck", registry=self.registry)
        self._terminations = counter(
            "terminations", "Terminations that were judged.", (*_WORKLOAD, "cause", "verdict")
        )
        self._findings = counter("findings", "Warnings and errors found in terminations.", _FINDING)
        self._last_finding = gauge(
            "last_finding_timestamp_seconds", "When each warning or error was last found.", _FINDING
        )
        self._last_fault = gauge(
            "last_fault_timestamp_seconds",
            "When each fault was last found, under the one rule that names its cause best.",
            (*_FINDING, "owner"),
        )
        self._owner = gauge("workload_owner", "1 for a workload's owner.", (*_WORKLOAD, "owner"))
        self._owners: dict[Labels, tuple[float, str]] = {}
        self._hourly = HourlyCounts(most_workloads, OTHER[0])
        self.registry.register(self._hourly)
        self._worst_seconds = gauge(
            "worst_stop_seconds", "How long the slowest stop took.", (*_WORKLOAD, "window")
        )
        self._worst_share = gauge(
            "worst_grace_used_ratio",
            "The largest share of its grace period that a stop used.",
            (*_WORKLOAD, "window"),
        )
        self._recent: deque[tuple[float, Labels, dict[Gauge, float]]] = deque()
        self._highest: dict[Labels, dict[tuple[Gauge, tuple[str, ...]], float]] = {}
        self._seconds = histogram(
            "stop_seconds", "How long a stop took.", _WORKLOAD, buckets=_SECONDS
        )
        self._shares = histogram(
            "grace_used_ratio",
            "The share of its grace period that a stop used.",
            _WORKLOAD,
            buckets=_SHARES,
        )
        self._stuck = gauge("stuck_pods", "Pods long past their grace period.", _WORKLOAD)
        self.ready = gauge("ready", "1 while every watch is running.")
        self.store_is_up = gauge("store_up", "1 while records are being stored.")
        self.gaps = counter("watch_gaps", "Times that changes to pods were missed.")
        self.actions = counter("guard_actions", "What the guards did.", ("guard", "result"))
        self.steps = counter(
            "guard_steps", "What the guards did and saw, by step.", ("guard", "step")
        )
        self.dropped_events = counter("events_dropped", "Events that could not be written.")
        self.messages = counter("webhook_messages", "Messages for the webhook.", ("result",))
        self._of_guards: dict[str, Gauge] = {}
        self._shown: dict[Gauge, set[tuple[str, ...]]] = {}

    def observe(self, record: Termination, now: float) -> None:
        """Add a termination that this replica has just seen to the counters and histograms."""
        serious = _serious_findings(record)
        labels = self._labels(record.namespace, record.workload, now, matters=bool(serious))
        self._terminations.labels(*labels, record.cause, record.verdict_name).inc()
        for finding in serious:
            self._findings.labels(*labels, *finding).inc()
        if times := self._times_of(record):
            self._seconds.labels(*labels).observe(times[self._worst_seconds])
            self._shares.labels(*labels).observe(times[self._worst_share])
            self._recent.append((now, labels, times))

    def count(self, record: Termination, now: float, replaced: Termination | None = None) -> None:
        """Add a termination to the gauges that summarise the stored history, such as hourly counts.

        It is counted at the time when the pod's stop ended. Call this for each record that enters
        the database, in any order: this replica's own, those copied from other replicas, and those
        that were there at the start. `replaced` is the earlier record of the same stop, which was
        counted already, or None if the stop is new. A stop that ended over a day ago changes only
        the hourly counts.
        """
        if replaced:
            self._count_in_its_hour(replaced, -1, now)
        labels = self._count_in_its_hour(record, 1, now)
        if now > (ended_at := _end_of(record)) + _FORGET_AFTER:
            return
        for finding in _serious_findings(record):
            self._raise_to(ended_at, self._last_finding, labels, *finding)
        owner = "" if labels == OTHER else record.owner or ""
        for fault in _faults(record):
            self._raise_to(ended_at, self._last_fault, labels, *fault, owner)
        for gauge, value in self._times_of(record).items():
            self._raise_to(value, gauge, labels, "all")
        self._set_owner(labels, owner, ended_at)

    def _count_in_its_hour(self, record: Termination, change: int, now: float) -> Labels:
        """Change the hourly counts for a record, and return the labels of its workload."""
        ended_at, serious = _end_of(record), _serious_findings(record)
        if now > ended_at + _FORGET_AFTER:
            # It must not take the place of a workload that stops now.
            labels = _name_of(record.namespace, record.workload)
        else:
            labels = self._labels(
                record.namespace, record.workload, ended_at, matters=bool(serious)
            )
        termination = (record.namespace, record.cause, record.verdict_name)
        self._hourly.add(change, ended_at, termination, ((*labels, *e) for e in serious), now)
        return labels

    def _times_of(self, record: Termination) -> dict[Gauge, float]:
        """Return a stop's value for each gauge of the worst stop, or none if it was not timed."""
        if (took := record.stop_seconds) is None:
            return {}
        share = took / effective_grace(record.grace_seconds)
        return {self._worst_seconds: took, self._worst_share: share}

    def _raise_to(self, value: float, gauge: Gauge, workload: Labels, *labels: str) -> None:
        """Set one of a workload's series to `value`, unless it is higher already."""
        highest = self._highest.setdefault(workload, {})
        highest[gauge, labels] = max(value, highest.get((gauge, labels), value))
        gauge.labels(*workload, *labels).set(highest[gauge, labels])

    def show_owner(self, workload: ObjectRef, owner: str | None, now: float) -> None:
        """Set the gauge `lameduck_workload_owner` to say which team owns a workload.

        This is for a workload whose pod is stuck or whose removal is being delayed, and which so
        may have no termination record to name its team. Nothing changes if `owner` is None.
        """
        if owner:
            labels = self._labels(workload.namespace, str(workload), now, matters=True)
            self._set_owner(labels, "" if labels == OTHER else owner, now)

    def _set_owner(self, workload: Labels, owner: str, at: float) -> None:
        """Publish a workload's owner as of the time `at`, unless a later one is known.

        `owner` is empty if the workload had none.
        """
        known_at, known = self._owners.get(workload, (at, ""))
        if at < known_at:
            return
        self._owners[workload] = (at, owner)
        if owner:
            self._owner.labels(*workload, owner).set(1)
        if known and known != owner:
            self._owner.remove(*workload, known)

    def show_stuck(self, pods: Iterable[Terminating], now: float) -> None:
        """Set the gauge of stuck pods, for each workload, from the pods that are stuck now."""
        owners = (each.workload for each in pods)
        counts = Tally(
            self._labels(each.namespace, str(each), now, matters=True) for each in owners
        )
        self._set_all(self._stuck, counts.items())

    def show_gauges(self, values: Gauges, now: float) -> None:
        """Set the Prometheus gauges that a guard reports, from a map of their names to values.

        A gauge whose value is None is unregistered, so that no alert fires on it.
        """
        for name, value in values.items():
            if value is None:
                if gauge := self._of_guards.pop(name, None):
                    self.registry.unregister(gauge)
                continue
            if name not in self._of_guards:
                labels = _WORKLOAD if isinstance(value, Mapping) else ()
                self._of_guards[name] = self._gauge(name, _OF_GUARDS[name], labels)
            if isinstance(value, Mapping):
                self._show_by_workload(self._of_guards[name], value, now)
            else:
                self._of_guards[name].set(value)

    def _show_by_workload(
        self, gauge: Gauge, values: Mapping[ObjectRef, float], now: float
    ) -> None:
        labelled = (
            (self._labels(workload.namespace, str(workload), now, matters=True), value)
            for workload, value in values.items()
        )
        self._set_all(gauge, labelled)

    def _set_all(self, gauge: Gauge, values: Iterable[tuple[tuple[str, ...], float]]) -> None:
        """Set a gauge to the highest value for each set of labels in `values`.

        Remove the other series that the previous call set.
        """
        highest: dict[tuple[str, ...], float] = {}
        for labels, value in values:
            highest[labels] = max(value, highest.get(labels, value))
        for labels in self._shown.get(gauge, set()) - highest.keys():
            gauge.remove(*labels)
        for labels, value in highest.items():
            gauge.labels(*labels).set(value)
        self._shown[gauge] = set(highest)

    def refresh(self, now: float, *, has_history: bool = True) -> None:
        """Update the series that depend on the time. Call this every second or so.

        It removes the series of workloads that were not seen for a day, to make room for others.

        `has_history` is False while the replica is still reading or copying earlier records. Its
        hourly counts are then withheld, since the dashboard would take them for the whole history
        if the other replicas are of release 0.1.0, which has no such counts.
        """
        self._hourly.is_published = has_history
        self._hourly.expire(now)
        while self._recent and now > self._recent[0][0] + _RECENT:
            self._recent.popleft()
        for gauge in (self._worst_seconds, self._worst_share):
            recent = (((*labels, "2m"), times[gauge]) for _, labels, times in self._recent)
            self._set_all(gauge, recent)
        for labels in [key for key, at in self._last_seen.items() if now > at + _FORGET_AFTER]:
            self._forget(labels)

    def _forget(self, workload: Labels) -> None:
        del self._last_seen[workload]
        self._owners.pop(workload, None)
        for gauge, labels in self._highest.pop(workload, {}):
            gauge.remove(*workload, *labels)
        for metric in (
            self._terminations,
            self._findings,
            self._seconds,
            self._shares,
            self._owner,
        ):
            metric.remove_by_labels(dict(zip(_WORKLOAD, workload, strict=True)))

    def _labels(self, namespace: str, workload: str, at: float, *, matters: bool) -> Labels:
        """Return the `namespace` and `workload` label values under which to count a workload.

        Only a limited number of workloads get labels of their own, and for the rest both values are
        "(other)". Pass `matters` for a workload that has a problem, since half of the places are
        reserved for such workloads. A workload keeps its place for a day from the time `at`.
        """
        labels = _name_of(namespace, workload)
        room = self._most if matters else self._most // 2
        if labels not in self._last_seen and len(self._last_seen) >= room:
            return OTHER
        self._last_seen[labels] = max(at, self._last_seen.get(labels, at))
        return labels


def _name_of(namespace: str, workload: str) -> Labels:
    kind = workload.partition("/")[0]
    # Bare pods and Jobs get a new name for each run.
    return namespace, f"{kind}/*" if kind in ("Pod", "Job") else workload


def _end_of(record: Termination) -> float:
    """Return the Unix time at which a stop ended, or else the latest that it is known to reach.

    It is a whole second, as in the pod's status. Replicas time a stop up to a second short of that,
    each by its own watch, and must not count it in different hours.
    """
    times = [record.stop_seconds or 0]
    for each in record.containers:
        if each.stop_seconds is not None:
            times.append(each.stop_seconds)
        elif each.killed or each.hook == "overran":
            times.append(record.grace_seconds)
    return math.floor(record.at.timestamp()) + math.ceil(max(times))


def _serious_findings(record: Termination) -> set[tuple[str, str]]:
    """Return the rule and severity of each warning and error in a record."""
    return {(f.rule, f.severity) for f in record.findings if f.severity is not Severity.NOTE}


def _faults(record: Termination) -> list[tuple[str, str]]:
    """Return the rule and severity of each fault in a record that deserves an alert of its own.

    Those are the root causes of its errors or, if it has no error, a near miss.
    """
    if errors := [each.rule for each in record.findings if each.severity is Severity.ERROR]:
        return [(rule, Severity.ERROR) for rule in root_causes(errors)]
    return [each for each in _serious_findings(record) if each[0] == NEAR_MISS.id]
