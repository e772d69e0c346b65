"""Add up what the episodes show of one workload, and say how sure the result is."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from lameduck.model.findings import ObjectRef
from lameduck.model.words import count, listing
from lameduck.report.prometheus.discovery import Upstream
from lameduck.report.prometheus.measuring import EpisodeLoss, Excess
from lameduck.report.prometheus.result import Confidence, LostRequests

Losses = Sequence[tuple[Upstream, EpisodeLoss]]
_Doubt = tuple[Confidence, str]
"""The most confidence that a doubt leaves, and a sentence that states it."""

_LEVELS: tuple[Confidence, ...] = ("low", "medium", "high")
_FEWEST_REQUESTS = 200
"""With fewer in all the windows, a pod could refuse requests for a second and be sent none."""
_TOO_LITTLE_CALM_TRAFFIC = (
    "No request failed at other times, but few were counted then, which makes the range wide."
)


def not_measured(reason: str, stops: int = 0, source: str | None = None) -> LostRequests:
    """Return the result for a workload whose lost requests are unknown.

    `reason` completes the sentence "Its lost requests were not measured: ...". `stops` is how many
    stops the workload had, and `source` names the proxy whose metrics were read, if any.
    """
    summary = f"Its lost requests were not measured: {reason}."
    return LostRequests(summary=summary, stops=stops, source=source)


def conclude(workload: ObjectRef, stops: int, losses: Losses) -> LostRequests | None:
    """Add up the requests that a workload lost in all its stops, and say how sure the total is.

    `stops` is how many stops it had. `losses` has a measurement for each group of stops, such as a
    rollout, from each proxy that counts its requests. Return None if Prometheus has samples for
    none of the stops.

    Two proxies may see the same request, so the larger count is the estimate, and the other only
    raises the upper bound. If one proxy's metrics are scraped twice, the smaller count is ignored.
    """
    views: dict[object, list[tuple[Upstream, EpisodeLoss]]] = defaultdict(list)
    for upstream, loss in losses:
        views[upstream.feed.source, upstream.feed.labels].append((upstream, loss))
    results = [_from_one_source(workload, stops, each) for each in views.values()]
    ranked = sorted(filter(None, results), key=_weight, reverse=True)
    if not ranked:
        return None
    best = ranked[0]
    others = {
        each.source or "": each.high or 0
        for each in reversed(ranked)
        if each.source != best.source and each.estimate
    }
    if others:
        doubt = (
            f"Failures at its stops also show in the metrics of {listing(others)}. They may be "
            "the same requests, so they are only added to the top of the range."
        )
        best = replace(best, high=(best.high or 0) + sum(others.values()))
        best = _doubting(best, [("medium", doubt)])
    return best if best.estimate is None else replace(best, summary=_summary(best))


def _weight(result: LostRequests) -> tuple[int, ...]:
    is_measured = result.estimate is not None
    return is_measured, result.estimate or 0, result.stops_measured, result.high or 0


def _from_one_source(workload: ObjectRef, stops: int, losses: Losses) -> LostRequests | None:
    feed, episodes = losses[0][0].feed, [loss for _, loss in losses]
    measured = len({index for each in episodes for index in each.stops})
    if not measured:
        return None
    whole = sum((each.whole for each in episodes), Excess())
    uncounted = sum(each.uncounted for each in episodes) if feed.source.misses_outages else 0.0
    has_requests = any(each.requests for each in episodes)
    # A user's counter may count only failures, so that one which stands still shows a clean stop.
    may_count_only_failures = feed.failures and not any(each.counts_requests for each in episodes)
    if not (has_requests or whole.failed or uncounted or may_count_only_failures):
        reason = f"{feed.source.name} counted no request to it during its stops"
        return not_measured(reason, stops, feed.source.name)
    is_shown = _least([each.whole for each in episodes]) > 0
    low = math.ceil(_least([each.alone for each in episodes]))
    likely = sum(each.share for each in episodes)
    if is_shown and not whole.least:
        likely = sum(max(0.0, each.share) for each in episodes)
    estimate = max(low, round(likely)) if is_shown or low else 0
    above_usual = sum(e.whole.likely if e.has_baseline else e.whole.failed for e in episodes)
    result = LostRequests(
        summary="",
        estimate=estimate,
        low=low,
        high=max(estimate, round(whole.most + uncounted)),
        confidence="high",
        stops=stops,
        stops_measured=measured,
        failed=round(whole.failed),
        above_usual=max(0, round(above_usual)),
        source=feed.source.name,
    )
    doubts = [*_doubts_of_cause(workload, result, losses), *_doubts_of_count(result, losses)]
    if uncounted:
        text = (
            f"{feed.source.name} counted about {_rounded(uncounted):,} fewer requests than usual "
            "during the stops. It counts none while a Service has no ready pod, so those may "
            "have been lost too."
        )
        doubts.append(("low" if uncounted > estimate / 2 else "medium", text))
    return _doubting(result, doubts)


def _least(excesses: Sequence[Excess]) -> float:
    """Return the fewest requests that the episodes may have lost together.

    One incident near one episode must not hide a loss that most of the others show by themselves.
    """
    shown = [each.least for each in excesses if each.least]
    repeats = len(shown) > max(1, len(excesses) / 2)
    return max(sum(excesses, Excess()).least, sum(shown) if repeats else 0.0)


def _doubts_of_cause(workload: ObjectRef, result: LostRequests, losses: Losses) -> Iterator[_Doubt]:
    """Yield the reasons why the failures may not be due to this workload's stops."""
    if not result.estimate:
        return
    sharers = {
        f"{other} in {other.namespace}"
        for upstream, loss in losses
        if loss.whole.likely - loss.alone.likely > 0.1 * result.estimate / len(losses)
        for other in upstream.workloads
        if other != workload
    }
    if sharers:
        text = (
            f"The metrics do not tell it from {listing(sorted(sharers))}, so what was lost while "
            "their stops overlapped is split equally."
        )
        yield "medium" if result.low else "low", text
    worst, at = max(loss.worst for _, loss in losses)
    if worst > 0.8 * sum(max(0.0, loss.whole.likely) for _, loss in losses):
        text = (
            "Most of the failed requests came close together, starting at about "
            f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M} UTC. So their cause may be another "
            "incident at that time, and not the stops."
        )
        yield "medium", text
    if any(loss.outlasted_stops for _, loss in losses):
        yield "medium", "The count includes failures that went on for some minutes after a stop."


def _doubts_of_count(result: LostRequests, losses: Losses) -> Iterator[_Doubt]:
    """Yield the reasons why the number may be far from the truth."""
    whole = sum((loss.whole for _, loss in losses), Excess())
    requests = sum(loss.requests for _, loss in losses)
    spread = whole.most - _least([loss.whole for _, loss in losses])
    if any(loss.whole.failed and not loss.has_baseline for _, loss in losses):
        text = (
            "Near some stops there was no time with traffic and without stops, so it is not known "
            "how many requests usually failed then."
        )
        yield "low" if spread > (result.estimate or 0) else "medium", text
    elif result.estimate and spread > result.estimate / 2 + 5:
        level: Confidence = "low" if spread > 1.5 * result.estimate else "medium"
        text = "Its requests also fail at other times, which makes the range wide."
        yield level, text if whole.most_usual else _TOO_LITTLE_CALM_TRAFFIC
    elif not result.estimate and whole.likely > max(whole.usual, 2 * math.sqrt(whole.usual)):
        usual = "Far fewer requests" if whole.most_usual else "No request"
        yield "low", f"{usual} failed at other times, but so few failures could still be chance."
    elif not result.estimate and spread > max(5, requests / 500):
        level = "low" if requests and spread > requests / 20 else "medium"
        yield level, "Its requests also fail at other times, which could hide a loss."
    if not result.estimate and 0 < requests < _FEWEST_REQUESTS:
        few = count(round(requests), "request")
        yield "medium", f"Only {few} arrived during its stops, too few to rule out a loss."
    if any(loss.is_incomplete for _, loss in losses):
        yield "medium", "The samples end too soon after a stop to show all of its failures."
    if any(each.is_rate for each in losses[0][0].feed.queries):
        yield "medium", "rate() misses the failures with which a new series begins."


def _doubting(result: LostRequests, doubts: Sequence[_Doubt]) -> LostRequests:
    levels = (result.confidence or "high", *(level for level, _ in doubts))
    texts = (*result.doubts, *(text for _, text in doubts))
    return replace(result, confidence=min(levels, key=_LEVELS.index), doubts=texts)


def _summary(result: LostRequests) -> str:
    stops = "its one stop" if result.stops == 1 else f"its {result.stops:,} stops"
    if result.stops_measured < result.stops:
        stops = f"the {result.stops_measured:,} of {stops} that could be measured"
    if result.estimate:
        lost = count(_rounded(result.estimate, result.low, result.high), "request")
        text = f"{stops} cost about {lost} ({result.low:,} to {result.high:,})."
        return text[0].upper() + text[1:]
    if not result.high and not result.failed:
        return f"No request failed during {stops}."
    failed = f"{count(result.failed or 0, 'request')} failed during {stops}"
    if not result.failed:
        failed = f"No failure was counted during {stops}"
    if result.confidence == "low":
        return f"{failed}, and it is unclear how many the stops cost (0 to {result.high:,})."
    return f"{failed}, which is not clearly more than usual (0 to {result.high:,} more)."


def _rounded(number: float, low: int | None = None, high: int | None = None) -> int:
    """Return the number with two significant digits, unless that would leave its range."""
    whole = round(number)
    rough = round(whole, min(0, 2 - len(str(whole))))
    return rough if (low or 0) <= rough <= (high or rough) else whole
