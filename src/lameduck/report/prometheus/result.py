"""The count of the requests that each workload's stops cost. It is part of `report`'s JSON."""

from typing import Literal

from msgspec import Struct

from lameduck.model.findings import ObjectRef
from lameduck.report.prometheus.request import PodStop

Confidence = Literal["high", "medium", "low"]


class LostRequests(Struct, frozen=True, kw_only=True):
    """How many more requests failed during one workload's stops than usually fail."""

    summary: str
    """One sentence for the user, such as "Its 14 stops cost about 410 requests (395 to 412)."."""
    estimate: int | None = None
    """The requests lost. It is 0 if chance explains the failures, and None if not measured."""
    low: int | None = None
    high: int | None = None
    """The true count is very likely from `low` to `high`. Both are None if it was not measured."""
    confidence: Confidence | None = None
    doubts: tuple[str, ...] = ()
    """These sentences say why the confidence is not high."""
    stops: int = 0
    stops_measured: int = 0
    """The figures cover only this many of the stops."""
    stops_from: Literal["history", "kube-state-metrics"] = "history"
    failed: int | None = None
    """All the requests that failed during the measured stops, with those that usually would."""
    above_usual: int | None = None
    """How many of `failed` the usual rate does not account for, even if chance could explain them.

    Where the usual rate is unknown, every failure counts. It is None if nothing was measured.
    """
    source: str | None = None
    """Whose metrics gave the figures, such as `Traefik`, or None if none has any."""

    @property
    def is_unclear(self) -> bool:
        """Whether requests may have been lost, but the samples neither show nor rule out a loss."""
        return self.estimate == 0 and bool(self.high) and self.confidence == "low"

    @property
    def shows_no_loss(self) -> bool:
        """Whether it is sure that no more requests failed during the stops than usually do."""
        return self.estimate == 0 and self.confidence == "high" and not self.above_usual

    @property
    def figure(self) -> int | None:
        """The estimated number of lost requests, or None if a bare number would mislead.

        It is None if nothing was measured, or if the estimate is 0 with low confidence and a loss
        is not ruled out.
        """
        return None if self.is_unclear else self.estimate


class LossReport(Struct, frozen=True):
    """How many requests each workload lost when its pods stopped, according to Prometheus."""

    workloads: dict[ObjectRef, LostRequests]
    """There is an entry for each workload that was asked about."""
    notes: tuple[str, ...] = ()
    """Sentences for the user on how reliable the metrics are that the figures come from."""
    warnings: tuple[str, ...] = ()
    """These sentences say what could not be read, and what to do about it."""
    unrecorded_stops: dict[ObjectRef, list[PodStop]] = {}
    """The stops that kube-state-metrics shows, for workloads with none in lameduck's history.

    Each is a pod's name and the (begin, end) Unix times between which it stopped.
    """
