"""List the events of one rehearsed stop in the order in which they happened."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from lameduck.engines.container import Isolation
from lameduck.model.actions import ExecAction, HttpGetAction, SleepAction
from lameduck.model.durations import seconds
from lameduck.model.stop import stop_signal
from lameduck.model.words import count
from lameduck.rehearse.judged_requests import Judgement
from lameduck.rehearse.observation import Observation, ObservedStop
from lameduck.rehearse.result import RunResult
from lameduck.rehearse.traffic.request import Request

_SAME_MOMENT = 0.1


@dataclass(frozen=True)
class TimelineEntry:
    """One event of a pod's shutdown, `at` seconds after the pod was told to stop.

    `text` describes it, such as "routing stops". `style` is a terminal style such as "red", or is
    empty for plain text.
    """

    at: float
    text: str
    style: str = ""


def timeline(result: RunResult) -> list[TimelineEntry]:
    """Return a test shutdown's events in order: preStop hooks, signals, responses and exits.

    Requests that ended alike share one entry. Those that ended before the stop request are left
    out, and in a cluster so are all that succeeded.
    """
    seen = result.observation
    moments = list(_answers(result))
    for each in seen.containers:
        lead = f"{each.plan.main.name}: " if seen.others else ""
        if each.stop:
            own = (*_hook_moments(each, each.stop), *_process_moments(result, each, each.stop))
            moments += [replace(moment, text=lead + moment.text) for moment in own]
    request = "stop requested"
    if seen.traffic and seen.plan.traffic:
        request += (
            f", {count(len(result.judged_requests.in_flight_at(0.0).entries), 'request')} in flight"
        )
        if seen.plan.traffic.routing_delay and not seen.disruption:
            moments.append(TimelineEntry(seen.plan.traffic.routing_delay, "routing stops"))
    if seen.jobs:
        request += f", {seconds(seen.jobs.ran_for)} after the job was submitted"
    return sorted([TimelineEntry(0.0, request, "bold"), *moments], key=lambda moment: moment.at)


def _hook_moments(observation: Observation, stop: ObservedStop) -> Iterator[TimelineEntry]:
    hook = observation.plan.main.pre_stop
    if isinstance(hook, SleepAction):
        yield TimelineEntry(0.0, f"preStop sleep of {seconds(hook.seconds)} begins")
    elif hook:
        yield TimelineEntry(0.0, "preStop hook begins")
    if stop.hook_overran:
        yield TimelineEntry(stop.due.hook_until, "preStop hook abandoned: no grace left", "red")
    elif stop.hook and stop.hook.code is None:
        is_local_command = isinstance(hook, ExecAction) and not observation.disruption
        how = "could not be started" if is_local_command else "failed"
        yield TimelineEntry(stop.hook.at, f"preStop hook {how}", "red")
    elif stop.hook and isinstance(hook, HttpGetAction):
        yield TimelineEntry(stop.hook.at, "preStop hook answered")
    elif stop.hook:
        style = "red" if stop.hook.code else ""
        yield TimelineEntry(stop.hook.at, f"preStop hook exited with code {stop.hook.code}", style)


def _process_moments(
    result: RunResult, seen: Observation, stop: ObservedStop
) -> Iterator[TimelineEntry]:
    if stop.signalled_at is not None:
        text = _signal(seen, stop.signalled_at)
        if stop.due.signal_at and seen.traffic and not seen.disruption:
            in_flight = result.judged_requests.in_flight_at(stop.signalled_at)
            text += f", {len(in_flight.entries):,} in flight"
        yield TimelineEntry(stop.signalled_at, text, "bold")
    if seen.port_closed_at is not None:
        yield TimelineEntry(seen.port_closed_at, "port closed")
    if stop.killed_at is not None:
        yield TimelineEntry(stop.killed_at, f"SIGKILL, exit code {stop.exit.code}", "bold red")
    elif stop.code_is_known:
        yield TimelineEntry(stop.exit.at, f"exited with code {stop.exit.code}", "bold")


def _signal(seen: Observation, at: float) -> str:
    if seen.disruption:
        return "stop signal sent (the time is estimated)"
    first = "PID 1"
    if seen.isolation is Isolation.NONE:
        first = "the child"
    elif seen.plan.sandbox_spec and seen.plan.sandbox_spec.shares_processes:
        first = "the first process"
    program = seen.snapshot_at(at).processes[0].name
    return f"{stop_signal(seen.plan.main)} sent to {first} ({program})"


def _answers(result: RunResult) -> Iterator[TimelineEntry]:
    """Yield a timeline entry for each group of requests that ended in the same way.

    Requests that were in flight when the shutdown began are grouped apart from those sent later.
    """
    signalled_at = result.observation.stop.drain_began_at if result.observation.stop else 0.0
    is_live = result.observation.disruption is not None
    groups: dict[tuple[Judgement, str, str], list[Request]] = defaultdict(list)
    for request, judgement in result.judged_requests.entries:
        # In a cluster the answers come from pods that are not stopping.
        if request.ended_at > 0 and not (is_live and judgement is Judgement.OK):
            age = "new " if request.sent_at >= signalled_at else "in-flight "
            is_ageless = request.ended_at <= signalled_at
            ending = "" if judgement is Judgement.KEEPALIVE_RACE else request.ending
            groups[judgement, ending, "" if is_ageless else age].append(request)
    for (judgement, ending, age), requests in groups.items():
        verb, style = {
            Judgement.OK: ("ok", "green"),
            Judgement.LOST: (f"LOST: {ending}", "red"),
            Judgement.KEEPALIVE_RACE: ("met a closing keep-alive connection", "yellow"),
            Judgement.NOT_JUDGED: (f"failed: {ending}", "yellow"),
        }[judgement]
        # A request to a dead address ends only when lameduck gives up, so show when it was sent.
        by_sending = is_live and age == "new "
        moments = [each.sent_at if by_sending else each.ended_at for each in requests]
        last = max(moments)
        until = f" (the last at {last:.2f}s)" if last - min(moments) > _SAME_MOMENT else ""
        noun = "stream" if requests[0].held else f"{age}request"
        yield TimelineEntry(min(moments), f"{count(len(requests), noun)} {verb}{until}", style)
