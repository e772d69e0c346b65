"""Decide why a stopping container got SIGKILL or dropped its work. Other modules word the report.

The signals that a process catches are weak evidence. Node, the JVM, npm and a shell with a trap all
catch SIGTERM without shutting down gracefully, and tini forwards it without catching it. So
observed behaviour decides, and the mask of caught signals is used only to show that there is no
handler.
"""

import re
from itertools import pairwise

from lameduck.engines.container import Process
from lameduck.model.findings import Rule
from lameduck.model.programs import Role, role_of
from lameduck.model.rules import deadlines, signals, traffic
from lameduck.rehearse.diagnosis import managers
from lameduck.rehearse.diagnosis.facts import Loss, StopFacts
from lameduck.rehearse.diagnosis.processes import is_app

_SAMPLED_WITHIN = 0.2
_STALLED_AFTER_LATENCIES = 1.5


def root_cause(facts: StopFacts) -> Rule | None:
    """Return the kind of problem that explains why the container got SIGKILL or dropped its work.

    An example is a stop signal that was ignored. Dropped work here means requests that the server
    had taken, or processes that died with PID 1. Return None if there was neither that nor SIGKILL,
    even if new connections were refused or a background job was lost.
    """
    return _cause_of_kill(facts) if facts.stop.killed else _cause_of_abandoned_work(facts)


def _cause_of_kill(facts: StopFacts) -> Rule:
    if _handler_came_late(facts):
        return signals.SIGNAL_LOST_AT_STARTUP
    if facts.app_at_the_end and swallowing_shell(facts):
        return signals.SIGNAL_SWALLOWED
    if gets_wrong_signal(facts) and facts.port_closed_at is None:
        return signals.WRONG_STOP_SIGNAL
    if waits_for_idle_clients(facts) or _reloaded(facts):
        return signals.WRONG_STOP_SIGNAL
    if not _acted_on_signal(facts):
        return signals.SIGNAL_IGNORED
    if any(request.held for request in facts.losses[Loss.SIGKILL]):
        return traffic.STREAM_HOLDS_PROCESS
    if _held_by_keep_alive(facts):
        return traffic.KEEPALIVE_HOLDS_PROCESS
    if facts.saw_work and not (facts.losses[Loss.SIGKILL] or facts.lost_a_job):
        return deadlines.HANGS_AFTER_DRAIN
    return deadlines.DRAIN_EXCEEDS_GRACE


def _cause_of_abandoned_work(facts: StopFacts) -> Rule | None:
    killed_children = killed_with_pid1(facts)
    if facts.app.pid in {child.pid for child in killed_children} and swallowing_shell(facts):
        return signals.SIGNAL_SWALLOWED
    if managers.timed_out(facts):
        return signals.CHILDREN_KILLED
    if facts.losses[Loss.ABANDONED] and facts.process_chain.manager:
        is_the_signal = bool(managers.wrongly_signalled(facts))
        return signals.WRONG_STOP_SIGNAL if is_the_signal else traffic.EXIT_WITH_WORK_IN_FLIGHT
    if facts.losses[Loss.ABANDONED] and gets_wrong_signal(facts):
        return signals.WRONG_STOP_SIGNAL
    if killed_children:
        return signals.CHILDREN_KILLED
    return traffic.EXIT_WITH_WORK_IN_FLIGHT if facts.losses[Loss.ABANDONED] else None


def was_stopped_too_early(facts: StopFacts) -> bool:
    """Return whether lameduck sent the stop signal by mistake while the program was still starting.

    It is no mistake if the user chose the moment, with --during-startup or --stop-after.
    """
    was_requested = facts.plan.during_startup or facts.plan.stop_after is not None
    return not was_requested and root_cause(facts) is signals.SIGNAL_LOST_AT_STARTUP


def swallowing_shell(facts: StopFacts) -> Process | None:
    """Return the shell that seems not to have passed the stop signal to the application, or None.

    Going down from PID 1 to the application, that is the first shell that has no handler for the
    signal, or shows no sign of forwarding it. It is None if no signal was sent, if the application
    reacted by closing its port, or if it ran under a process manager and exited before the
    container did.
    """
    if facts.port_closed_at is not None or facts.stop.signalled_at is None:
        return None
    # A process manager that PID 1 has signalled stops its programs by itself.
    if facts.process_chain.manager and facts.app_at_the_end is None:
        return None
    shells = facts.process_chain.having(Role.SHELL)
    return next((shell for shell in shells if not _may_forward(facts, shell)), None)


def gets_wrong_signal(facts: StopFacts) -> bool:
    """Return whether the application got a stop signal on which it does not shut down gracefully.

    An example is SIGTERM to nginx, which needs SIGQUIT. This is only true of a server whose
    graceful signals lameduck knows. It is false if no signal was sent, for a tool such as `celery`
    that is run without its `worker` subcommand, and under a process manager, which chooses its own
    signal. It is also false if no request was dropped and a parent shell's `trap` may have sent the
    application a different signal.
    """
    server = facts.server
    shells = facts.process_chain.having(Role.SHELL)
    if not server or not server.graceful or facts.stop.signalled_at is None:
        return False
    if facts.process_chain.manager or server.runs_jobs_as not in (None, "", *facts.app.argv):
        return False
    # A trap may well send another signal than the one it got.
    if any(_may_forward(facts, shell) for shell in shells) and not facts.losses[Loss.ABANDONED]:
        return False
    return facts.signal_for_app not in server.graceful


def waits_for_idle_clients(facts: StopFacts) -> bool:
    """Return whether the server got SIGKILL while it waited for idle clients to disconnect.

    On certain stop signals, some known servers do not exit until every client has disconnected.
    If lameduck sent traffic, one of its clients must still have been connected at SIGKILL. If it
    sent none, any clients are the user's own and cannot be seen, so they are presumed.
    """
    waits_on = facts.server.waits_for_clients_on if facts.server else ()
    if not (facts.stop.killed and managers.signal_received(facts) in waits_on):
        return False
    if facts.plan.traffic is None:
        return True
    return any(each.held for each in facts.losses[Loss.SIGKILL]) or _kept_a_client_alive(facts)


def _reloaded(facts: StopFacts) -> bool:
    """Return whether the server kept running after the stop signal, as if told to reload.

    It kept its port open, and served new connections or started new processes. This is only checked
    for known servers that by default have no signal for a graceful shutdown.
    """
    server = facts.server
    if not server or server.graceful or facts.signal_for_app not in server.abrupt:
        return False
    took_new_work = any(each.ok and not each.reused for each in facts.sent_while_draining)
    restarted = not {*facts.last.processes} <= {*facts.before.processes}
    return facts.port_closed_at is None and (took_new_work or restarted)


def killed_with_pid1(facts: StopFacts) -> list[Process]:
    """Return the application processes that were killed because PID 1 exited before them.

    If the kernel did not report which processes it killed, this is a guess: those that were still
    running in the last snapshot, provided that there is a second sign, such as dropped requests.
    The list is empty if PID 1 is a server with its own shutdown timeout and it dropped requests,
    since that timeout is then taken to have ended its workers.
    """
    seen_last = [process for process in facts.last.processes[1:] if is_app(process)]
    if facts.server and facts.server.drain_limit and not facts.process_chain.above:
        if facts.losses[Loss.ABANDONED]:
            return []  # Its own drain timeout ended its workers, and is the thing to change.
        seen_last = [process for process in seen_last if process.name != facts.app.name]
    certain = facts.stop.exit.killed_with_it
    if certain is not None:
        return [process for process in seen_last if process.pid in certain]
    # The last sample may show a child that then exited properly, so ask for a second sign.
    above = [role_of(process.name) for process in facts.process_chain.above]
    if facts.process_chain.manager or (above and set(above) == {Role.INIT}):
        return []
    left_at_once = facts.stop.exit.at - facts.stop.drain_began_at < _SAMPLED_WITHIN
    interrupted = Role.SHELL in above and facts.stop.exit.code != 0
    suspect = facts.losses[Loss.ABANDONED] or (
        interrupted and (left_at_once or swallowing_shell(facts))
    )
    return seen_last if suspect else []


def lacks_handler(facts: StopFacts) -> bool:
    """Return whether the application is known to have no handler for the stop signal."""
    if not _may_catch(facts.app, managers.signal_received(facts)):
        return True
    # Node's own handler removes itself and raises the signal again, which PID 1 survives.
    process = facts.app_at_the_end or facts.app
    catches_by_default = facts.server is not None and facts.server.catches_unasked
    return catches_by_default and not _may_catch(process, managers.signal_received(facts))


def _may_catch(process: Process, signal: str) -> bool:
    return process.catches is None or signal in process.catches


def _may_forward(facts: StopFacts, shell: Process) -> bool:
    if not _may_catch(shell, facts.signal):
        return False
    for flag, script in pairwise(shell.argv):
        if re.fullmatch(r"-[a-z]*c[a-z]*", flag):
            return re.search(r"kill\b|\btrap\b.*\s-s\s", script) is not None
    # The shell reads its script from a file, so only the application's behaviour can tell.
    return not (facts.stop.killed and facts.has_traffic) or _changed_behaviour(facts)


def _handler_came_late(facts: StopFacts) -> bool:
    began = facts.stop.drain_began_at
    if facts.signal not in (facts.last.processes[0].catches or ()) or facts.has_traffic:
        return False
    early = [each for each in facts.observation.snapshots if 0 < each.at - began < _SAMPLED_WITHIN]
    unhandled = any(
        not _may_catch(each.processes[0], facts.signal) for each in (facts.before, *early)
    )
    listened_later = bool(facts.last.listening) and not facts.before.listening
    return unhandled or (listened_later and not facts.process_chain.above)


def _acted_on_signal(facts: StopFacts) -> bool:
    if facts.port_closed_at is not None:
        return True
    if lacks_handler(facts):
        return False
    if facts.server and facts.signal_for_app in facts.server.graceful:
        return True
    return _changed_behaviour(facts) or not any(each.ok for each in facts.sent_while_draining)


def _changed_behaviour(facts: StopFacts) -> bool:
    """Return whether the server visibly reacted to the stop signal.

    It did if it then stalled, rejected requests, or stopped keeping connections alive.
    """
    began = facts.stop.drain_began_at
    usual = facts.latency * _STALLED_AFTER_LATENCIES + 0.2
    stalled = any(
        request.sent_at < began or request.took > usual
        for request in (*facts.losses[Loss.SIGKILL], *facts.losses[Loss.QUEUED])
    )
    return stalled or _ends_keep_alive(facts) or bool(facts.losses[Loss.REJECTED])


def _ends_keep_alive(facts: StopFacts) -> bool:
    answers = facts.judged_requests.in_flight_at(facts.stop.drain_began_at).requests
    return any(
        request.reused and request.status and not request.kept_alive
        for request in (*answers, *facts.sent_while_draining)
    )


def _held_by_keep_alive(facts: StopFacts) -> bool:
    cut = facts.losses[Loss.SIGKILL]
    began = facts.stop.drain_began_at
    if cut:
        closes_them = facts.server is not None and facts.signal_for_app in facts.server.graceful
        if closes_them or _ends_keep_alive(facts):
            return False  # One more request on each connection is part of a proper drain.
        return all(request.reused and request.sent_at >= began for request in cut)
    return _kept_a_client_alive(facts)


def _kept_a_client_alive(facts: StopFacts) -> bool:
    """Return whether the server left a connection open after a response just before its exit."""
    lately = facts.stop.exit.at - facts.latency - _SAMPLED_WITHIN
    return any(each.kept_alive and each.ended_at >= lately for each in facts.sent_while_draining)
