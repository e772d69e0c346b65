"""Diagnose work that was dropped because of a process manager, such as supervisord.

The manager may send its programs the wrong stop signal, or kill them too soon.
"""

import math

from lameduck.engines.container import Process
from lameduck.model.knowledge.schema import ProcessManager, Server
from lameduck.rehearse.diagnosis.facts import Loss, StopFacts
from lameduck.rehearse.diagnosis.frameworks import known_server
from lameduck.rehearse.diagnosis.processes import is_proxy_in_front, topmost_apps

_ACTS_WITHIN = 2.5
"""A manager may take this many seconds beyond its own time limit to kill a program."""
_WAIT_FOR_A_JOB = 20


def signal_received(facts: StopFacts) -> str:
    """Return the name of the stop signal that the application's own process gets.

    Under a process manager such as supervisord, that is taken to be the manager's default signal.
    """
    manager = facts.process_chain.manager
    return manager.sends if manager else facts.signal_for_app


def wrongly_signalled(facts: StopFacts) -> list[tuple[Process, Server]]:
    """Return the programs that do not stop gracefully on their process manager's default signal.

    The manager is, for example, supervisord. Each process is paired with lameduck's description of
    the server that it runs.
    """
    manager = facts.process_chain.manager
    programs = topmost_apps(facts.before) if manager else []
    return [
        (process, server)
        for process in programs
        if (server := known_server(facts, process)) and server.graceful and manager
        if manager.sends not in server.graceful or manager.sends in server.waits_for_clients_on
    ]


def timed_out(facts: StopFacts) -> bool:
    """Return whether a process manager, such as supervisord, seems to have killed the application.

    The evidence is that requests began to be dropped just as the manager's default stop timeout ran
    out.
    """
    manager = facts.process_chain.manager
    cut_at = [request.ended_at for request in facts.losses[Loss.ABANDONED]]
    if not (manager and manager.default_wait and cut_at):
        return False
    return 0 <= min(cut_at) - facts.stop.drain_began_at - manager.default_wait <= _ACTS_WITHIN


def how_to_signal(facts: StopFacts, manager: ProcessManager) -> list[str]:
    """Return advice on making a process manager send each program its graceful stop signal.

    Only known servers that need another signal than the manager's default get advice. If a proxy
    such as nginx is in front of the other programs, also advise stopping it first.
    """
    advice = []
    for process, server in wrongly_signalled(facts):
        signal = server.graceful[0].removeprefix("SIG")
        advice.append(manager.how_to_signal.format(program=process.name, signal=signal))
        if server.drains_only_if_set and server.drain_limit:
            setting = server.drain_limit.format(seconds=time_to_drain(facts))
            advice.append(f"{server.name} drains only with `{setting}` in its configuration.")
    if is_proxy_in_front(facts.app) and len(topmost_apps(facts.before)) > 1:
        advice.append(manager.how_to_stop_first.format(program=facts.app.name))
    return advice


def how_to_wait(facts: StopFacts, manager: ProcessManager) -> str:
    """Return advice on setting a process manager's stop timeout so the application can finish.

    Return "" if the manager has no such setting.
    """
    wait = max(time_to_drain(facts), math.ceil(manager.default_wait or 0))
    return manager.how_to_wait.format(
        program=facts.app.name, seconds=wait, milliseconds=1000 * wait
    )


def time_to_drain(facts: StopFacts) -> int:
    """Return how many seconds to allow the application for finishing its work at shutdown.

    That is twice the time that a request normally takes, rounded up, plus 1. If the rehearsal left
    a background job undone, it is instead 20, which is a guess.
    """
    return _WAIT_FOR_A_JOB if facts.lost_a_job else math.ceil(2 * facts.latency) + 1
