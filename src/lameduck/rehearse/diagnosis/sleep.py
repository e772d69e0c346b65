"""Work out how long a preStop sleep must be, from what a rehearsal measured."""

import math

from lameduck.model.actions import ExecAction, HttpGetAction, SleepAction
from lameduck.model.grace import BUSY_ROUTING_DELAY
from lameduck.rehearse.diagnosis.facts import Loss, StopFacts
from lameduck.rehearse.traffic.request import RequestOutcome

_MARGIN = 1
_EXIT_TAKES = 0.5


def sleep_needed(facts: StopFacts) -> int | None:
    """Return how many seconds the preStop hook should sleep before it does anything else.

    If no request was lost and SIGKILL was not needed, that is the container's present sleep, or 0
    if it has none. Otherwise it is at least enough to outlast the time for which proxies still send
    requests to a terminating pod. A sleep that must grow is raised to the plan's `least_sleep`.

    Return None if the test sent no requests, or if the container has an exec or httpGet hook and no
    request was refused or left unread in a queue.
    """
    if not facts.has_traffic:
        return None
    hook = facts.plan.main.pre_stop
    losses = facts.losses
    present = math.ceil(hook.seconds) if isinstance(hook, SleepAction) else 0
    signal_was_early = bool(losses[Loss.PORT_CLOSED] or losses[Loss.QUEUED])
    if not signal_was_early and isinstance(hook, ExecAction | HttpGetAction):
        return None
    covers_routing = math.ceil(facts.routing_delay) + _MARGIN if facts.routing_delay else 0
    if not facts.judged_requests.lost and not facts.stop.killed:
        return present
    needed = [covers_routing, present + 1 if signal_was_early else present]
    if losses[Loss.ABANDONED] and facts.routing_delay:
        # A server that does not drain must be done with the last routed request by the signal.
        needed.append(math.ceil(routing_to_allow_for(facts) + facts.latency + _EXIT_TAKES))
    if losses[Loss.QUEUED]:
        needed.append(math.ceil(_queue_empties_at(facts)) + _MARGIN)
    return max(*needed, facts.plan.least_sleep) if max(needed) > present else present


def routing_to_allow_for(facts: StopFacts) -> float:
    """Return the seconds of routing that a sleep must cover before the last request begins.

    That is the rehearsal's routing delay. For a pod in a container engine, whose sleep `--fix`
    writes, it is at least the 4 s that a busy proxy may take.
    """
    return max(facts.routing_delay, BUSY_ROUTING_DELAY if facts.plan.least_sleep else 0)


def _queue_empties_at(facts: StopFacts) -> float:
    """Estimate when the server would have begun its last queued request, had it kept running.

    Return the seconds since the pod was asked to stop, or 0 if the requests waited because of the
    stop signal rather than for a free worker.
    """
    queued = facts.losses[Loss.QUEUED]
    sent_after_signal = all(each.sent_at >= facts.stop.drain_began_at for each in queued)
    if facts.offers_keep_alive and sent_after_signal:
        return 0.0  # They waited because of the signal, not for want of workers.
    load = [
        each
        for each in facts.judged_requests.requests
        if each.ended_at > 0 and not each.reused
        # A load tool sends far more requests to a closed port than it would to a busy server.
        if not (each.from_load_tool and each.outcome is RequestOutcome.REFUSED)
    ]
    begun = [each for each in load if not each.unread]
    first_sent_at = min((each.sent_at for each in load), default=0.0)
    busy_for = max((each.ended_at for each in begun), default=0.0) - first_sent_at
    workers = max(1, len(begun) // max(1, round(busy_for / facts.latency)))
    return first_sent_at + (math.ceil(len(load) / workers) - 1) * facts.latency
