"""The phrases and the advice on fixes that several of the shutdown problem reports share."""

import math
from collections.abc import Sequence

from lameduck.model import remedies
from lameduck.model.actions import ExecAction, HttpGetAction
from lameduck.model.durations import seconds
from lameduck.model.programs import Role, signals_whole_group
from lameduck.model.rules import traffic
from lameduck.model.signals import SIGTERM
from lameduck.model.words import count
from lameduck.rehearse.diagnosis import managers
from lameduck.rehearse.diagnosis.facts import Loss, StopFacts
from lameduck.rehearse.diagnosis.frameworks import known_server
from lameduck.rehearse.diagnosis.recommend import has_had_more_grace
from lameduck.rehearse.diagnosis.sleep import routing_to_allow_for
from lameduck.rehearse.judged_requests import endings
from lameduck.rehearse.result import Recommendation
from lameduck.rehearse.traffic.request import Request

_TIMES_LONGER_TO_MEASURE = 10
_SLEEP_INSTEAD = "If you cannot change the image, a preStop sleep is all that the manifest can do."


def requests(some: Sequence[Request]) -> str:
    """Describe requests by their number and how they ended, as in "3 requests (refused)"."""
    return f"{count(len(some), 'request')} ({endings(some)})"


def killed_after(facts: StopFacts) -> str:
    """Return a clause such as "SIGKILL came 30s later", counting from the stop signal."""
    return f"SIGKILL came {seconds(round(facts.stop.due.time_to_exit, 1))} later"


def cost(facts: StopFacts) -> str:
    """Return a sentence that counts the requests that SIGKILL, or else an early exit, cut off.

    It begins with a space, to follow another sentence. Return "" if there were none.
    """
    abandoned = [] if facts.stop.killed else facts.losses[Loss.ABANDONED]
    cut = facts.losses[Loss.SIGKILL] + abandoned
    return f" That lost {requests(cut)}." if cut else ""


def how_to_drain(facts: StopFacts) -> str:
    """Return advice on making the tested server finish its work before it exits, or "" if unknown.

    The advice also covers the settings of any init or process manager that runs the server.
    """
    server = known_server(facts)
    if server and server.workers_die_of_signal:
        for init in facts.process_chain.having(Role.INIT):
            if signals_whole_group(init.argv):
                return remedies.signal_only_the_child(init.name, server.name)
    own = (server and server.how_to_drain) or ""
    signal = managers.signal_received(facts)
    if server and server.drains_in_a_handler:
        own = own.replace(SIGTERM, signal)
    if manager := facts.process_chain.manager:
        sends = f"{manager.name} stops {facts.app.name} with {signal}, unless set otherwise."
        own = own or _drain_limit(facts) or traffic.EXIT_WITH_WORK_IN_FLIGHT.cure
        return paragraphs(f"{sends} {own}", managers.how_to_wait(facts, manager))
    return own and paragraphs(own, _sleep_instead(facts))


def how_to_exit(facts: StopFacts) -> str:
    """Return advice on making the server exit even though idle clients are still connected.

    Return "" unless it is a known server for which lameduck has such advice. The text also covers
    how to finish the requests in flight, since the same change does both.
    """
    server = known_server(facts)
    return how_to_drain(facts) if server and server.how_to_exit else ""


def how_to_keep_answering(facts: StopFacts) -> str:
    """Return advice for a server that rejects requests while it shuts down, or "" if unknown."""
    server = known_server(facts)
    return (server and server.how_to_keep_answering) or ""


def longer_drain_limit(facts: StopFacts) -> str:
    """Return advice to raise the server's own timeout for finishing requests at shutdown.

    If lameduck knows of no such setting for this server, say so and give general advice.
    """
    # A cluster shows no processes, so the program's name is not known there.
    name = f"the container `{facts.app.name}`" if facts.observation.disruption else facts.app.name
    unknown = f"lameduck knows of no setting of {name} that cures this."
    general = f"{unknown} {traffic.EXIT_WITH_WORK_IN_FLIGHT.cure}"
    return _drain_limit(facts) or paragraphs(general, _sleep_instead(facts))


def _drain_limit(facts: StopFacts) -> str:
    if not facts.server or not facts.server.drain_limit or not facts.has_traffic:
        return ""
    setting = facts.server.drain_limit.format(seconds=managers.time_to_drain(facts))
    return (
        f"Requests take {seconds(facts.latency)}, so give {facts.server.name}'s own drain timeout "
        f"at least `{setting}`."
    )


def _sleep_instead(facts: StopFacts) -> str:
    """Return a paragraph for the user on which dropped requests a preStop sleep would save.

    Return "" if the server dropped no request that it was working on.
    """
    if not facts.losses[Loss.ABANDONED]:
        return ""
    allowed_for = routing_to_allow_for(facts)
    delay = seconds(allowed_for)
    if allowed_for > facts.routing_delay:
        delay += " behind a busy proxy"
    return (
        f"{_SLEEP_INSTEAD} It must last for the routing delay ({delay}) plus your slowest request. "
        "Even then, a request that a keep-alive client sends late is lost."
    )


def without_the_sleep(cure: str) -> str:
    """Return a cure for abandoned requests without its last part, which offers a preStop sleep."""
    return cure.partition(_SLEEP_INSTEAD)[0].rstrip()


def add_sleep(facts: StopFacts, advice: Recommendation, purpose: str) -> str:
    """Return advice to delay the stop signal with a preStop sleep.

    `purpose` is a clause that gives the reason, such as "so that routing stops first". The sleep is
    that of `advice`, or 1 s if it has none. If the container already has an exec or httpGet preStop
    hook, the advice is to put the wait at the start of that hook.
    """
    sleep = advice.pre_stop_seconds or 1
    if isinstance(facts.plan.main.pre_stop, ExecAction):
        return f"Begin the preStop hook with `sleep {sleep}`, {purpose}."
    if isinstance(facts.plan.main.pre_stop, HttpGetAction):
        return f"Have the preStop hook's handler wait {sleep}s before it acts, {purpose}."
    return remedies.pre_stop_sleep(f"Delay the signal, {purpose}:", sleep)


def more_grace_once(facts: StopFacts, advice: Recommendation, more_grace: str) -> str:
    """Return advice for a container that ran out of its grace period.

    This is normally the text `more_grace`, which says to raise the grace period. But if that period
    is already above 30 s, and the one that `advice` recommends is only a guess, the text says to
    rehearse with ten times as long, to see whether the container ever exits.
    """
    if advice.grace_is_a_guess and has_had_more_grace(facts):
        return remedies.measure_the_stop(_TIMES_LONGER_TO_MEASURE * math.ceil(facts.grace))
    return more_grace


def raise_grace(advice: Recommendation, prose: str = remedies.MORE_GRACE) -> str:
    """Return text that tells the user to raise the grace period to the value in `advice`.

    `prose` is the opening explanation. If the value is a guess, the text also says to rehearse
    again.
    """
    again = "Then rehearse again, to see how long the stop really takes."
    cure = remedies.grace_period(prose, advice.grace_seconds)
    return paragraphs(cure, again if advice.grace_is_a_guess else "")


def try_signal(signal: str) -> str:
    """Return a sentence that says how to rehearse with another stop signal."""
    return f"To try that first, rehearse with `--signal {signal.removeprefix('SIG')}`."


def paragraphs(*texts: str) -> str:
    """Join the texts that are not empty, with a blank line between them."""
    return "\n\n".join(text for text in texts if text)
