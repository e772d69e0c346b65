"""Report problems with a container's stop signal, and containers that did not exit in time.

The signal may have been ignored, been the wrong one, or never reached the application.
"""

from collections.abc import Iterator

from lameduck.model import messages, remedies
from lameduck.model.durations import seconds
from lameduck.model.findings import Finding, Severity
from lameduck.model.knowledge.schema import ProcessManager, Server
from lameduck.model.programs import Role, role_of
from lameduck.model.rules import deadlines, signals, traffic
from lameduck.model.words import count, listing
from lameduck.rehearse.diagnosis import causes, managers, wording
from lameduck.rehearse.diagnosis.facts import Loss, StopFacts
from lameduck.rehearse.diagnosis.processes import topmost_apps
from lameduck.rehearse.result import Recommendation

_OTHER_STOP_SIGNALS = ("SIGTERM", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH")


def findings(facts: StopFacts, advice: Recommendation) -> Iterator[Finding]:
    """Yield a finding on why the container got SIGKILL, or how its stop signal made it drop work.

    An example is a shell that did not forward the signal. Also yield one if the application is a
    known server that does not shut down gracefully on that signal, even if no harm was seen. A
    server that got the right signal and still exited with work in flight is reported by `findings`
    in `diagnosis/losses.py` instead. `advice` gives the sleep and grace period to suggest.
    """
    cause = causes.root_cause(facts)
    describe = {
        signals.SIGNAL_IGNORED: _ignored,
        signals.SIGNAL_SWALLOWED: _swallowed,
        signals.SIGNAL_LOST_AT_STARTUP: _lost_at_startup,
        signals.CHILDREN_KILLED: _children_killed,
        traffic.KEEPALIVE_HOLDS_PROCESS: _held_by_keep_alive,
        traffic.STREAM_HOLDS_PROCESS: _held_by_streams,
        deadlines.HANGS_AFTER_DRAIN: _hangs,
    }
    manager = facts.process_chain.manager
    if manager and cause is signals.WRONG_STOP_SIGNAL and managers.wrongly_signalled(facts):
        yield _wrong_signal_from(manager, facts)
    elif manager and cause is signals.CHILDREN_KILLED and managers.timed_out(facts):
        yield _killed_by(manager, facts)
    elif cause in describe:
        yield describe[cause](facts)
    elif cause is deadlines.DRAIN_EXCEEDS_GRACE:
        yield _drain_exceeds_grace(facts, advice)
    elif facts.server and cause is signals.WRONG_STOP_SIGNAL:
        yield _wrong_signal(facts, facts.server, advice, did_harm=True)
    if facts.server and cause is not signals.WRONG_STOP_SIGNAL and causes.gets_wrong_signal(facts):
        yield _wrong_signal(facts, facts.server, advice, did_harm=False)


def _wrong_signal_from(manager: ProcessManager, facts: StopFacts) -> Finding:
    effects = (server.effect_of(manager.sends) for _, server in managers.wrongly_signalled(facts))
    return facts.finding(
        signals.WRONG_STOP_SIGNAL,
        f"{manager.name} stops its programs with {manager.sends}, unless set otherwise. "
        f"{' '.join(dict.fromkeys(effects))}{wording.cost(facts)}",
        wording.paragraphs(
            *managers.how_to_signal(facts, manager), managers.how_to_wait(facts, manager)
        ),
        evidence=[f"Processes: {facts.process_chain}"],
    )


def _killed_by(manager: ProcessManager, facts: StopFacts) -> Finding:
    return facts.finding(
        signals.CHILDREN_KILLED,
        f"{facts.app.name} was cut off {seconds(manager.default_wait or 0)} after the signal, when "
        f"{manager.name} by default kills a program that has not exited.{wording.cost(facts)}",
        wording.how_to_exit(facts) or managers.how_to_wait(facts, manager),
        evidence=[f"Processes: {facts.process_chain}"],
    )


def _ignored(facts: StopFacts) -> Finding:
    name = facts.app.name
    signal = managers.signal_received(facts)
    if causes.lacks_handler(facts):
        what = f"{messages.has_no_handler(name, signal)}, so it carried on"
    else:
        what = f"{name} catches {signal} but kept its port open and went on serving"
    evidence = []
    if served := sum(request.ok for request in facts.sent_while_draining):
        evidence.append(f"It answered {count(served, 'request')} sent after the signal.")
    others = [each for each in _OTHER_STOP_SIGNALS if each in (facts.app.catches or ())]
    if others and signal not in others and not facts.server:
        evidence.append(f"It does catch {listing(others)}: is one of those its stop signal?")
    cure = wording.how_to_drain(facts)
    if role_of(name) is Role.SHELL:
        cure = remedies.trap(signal)
    return facts.finding(
        signals.SIGNAL_IGNORED,
        f"{what}, and {wording.killed_after(facts)}.{wording.cost(facts)}",
        cure,
        evidence=evidence,
    )


def _swallowed(facts: StopFacts) -> Finding:
    pid1 = facts.process_chain.pid1
    shell = causes.swallowing_shell(facts) or pid1
    app = facts.app
    if shell is pid1:
        what = messages.does_not_forward(shell.name, app.name, facts.signal)
    elif role_of(pid1.name) is Role.INIT:
        what = f"{pid1.name} starts {app.name} through {shell.name}, which does not wait for it."
    else:
        what = f"{pid1.name} passed {facts.signal} only to {shell.name}, not to {app.name}."
    end = wording.killed_after(facts)
    if not facts.stop.killed:
        end = f"When {pid1.name} exited, {app.name} was killed"
    cure = f"{remedies.exec_before(app.name)} {remedies.EXEC_SKIPS_THE_REST}"
    if launchers := facts.process_chain.having(Role.LAUNCHER):
        cure = (
            f"{remedies.without_launcher(launchers[0].name)} Or put `exec` before its command in "
            f"the script that {launchers[0].name} runs."
        )
    elif _is_piped(facts):
        cure = remedies.DROP_THE_PIPE
    once_it_arrives = wording.how_to_drain(facts)
    return facts.finding(
        signals.SIGNAL_SWALLOWED,
        f"{what} {end}.{wording.cost(facts)}",
        wording.paragraphs(cure, once_it_arrives and f"Then it must drain. {once_it_arrives}"),
        severity=_severity(facts),
        evidence=[f"Processes: {facts.process_chain}"],
    )


def _is_piped(facts: StopFacts) -> bool:
    beside = (each for each in facts.before.processes if each.parent == facts.app.parent)
    return any(process.name in ("tee", "cat") for process in beside)


def _lost_at_startup(facts: StopFacts) -> Finding:
    age = facts.stop.drain_began_at - facts.observation.started_at
    return facts.finding(
        signals.SIGNAL_LOST_AT_STARTUP,
        f"{facts.signal} came {seconds(age)} after the launch, before {facts.app.name} had a "
        f"handler for it. It went on starting, and {wording.killed_after(facts)}.",
        severity=Severity.WARNING if causes.was_stopped_too_early(facts) else Severity.ERROR,
    )


def _children_killed(facts: StopFacts) -> Finding:
    children = causes.killed_with_pid1(facts)
    pid1 = facts.process_chain.pid1
    names = listing(sorted({child.name for child in children}))
    known = facts.stop.exit.killed_with_it is not None
    cure = wording.how_to_drain(facts) if not facts.process_chain.above else ""
    if facts.process_chain.having(Role.SHELL):
        cure = remedies.exec_or_forward(facts.app.name)
    elif facts.process_chain.having(Role.LAUNCHER):
        cure = remedies.without_launcher(pid1.name)
    return facts.finding(
        signals.CHILDREN_KILLED,
        f"{pid1.name} exited without waiting for {count(len(children), 'process', 'processes')} "
        f"({names}), which {'died' if known else 'seems to have died'} with it."
        f"{wording.cost(facts)}",
        cure,
        severity=_severity(facts),
    )


def _severity(facts: StopFacts) -> Severity:
    """Return the severity to report for processes that were killed while their container stopped.

    It is an error if requests were dropped, the grace period ran out, the application itself was
    killed, or a shell did not pass it the stop signal. Otherwise only a helper process died, which
    is a warning.
    """
    if facts.stop.killed or facts.losses[Loss.ABANDONED]:
        return Severity.ERROR
    killed = facts.stop.exit.killed_with_it or frozenset()
    programs = {process.pid for process in topmost_apps(facts.before)}
    swallowed = causes.swallowing_shell(facts) is not None
    return Severity.ERROR if programs <= killed or swallowed else Severity.WARNING


def _wrong_signal(
    facts: StopFacts, server: Server, advice: Recommendation, *, did_harm: bool
) -> Finding:
    signal = facts.signal_for_app
    message = server.effect_of(signal)
    if did_harm and facts.stop.killed:
        message += f" {wording.killed_after(facts)}."
    cure = server.how_to_drain or ""
    if server.graceful:
        graceful = server.graceful[0]
        in_the_manifest = remedies.signal_from_a_command(facts.signal, graceful)
        if signal in server.waits_for_clients_on and not facts.process_chain.above:
            in_the_manifest = remedies.signal_from_a_hook(graceful, advice.pre_stop_seconds or 0)
        cure = wording.paragraphs(
            cure or remedies.graceful_signal(graceful, is_official=bool(server.image_stop_signal)),
            wording.try_signal(graceful),
            in_the_manifest,
        )
    return facts.finding(
        signals.WRONG_STOP_SIGNAL,
        message + (wording.cost(facts) if did_harm else ""),
        cure,
        severity=Severity.ERROR if did_harm else Severity.WARNING,
    )


def _held_by_keep_alive(facts: StopFacts) -> Finding:
    answered = sum(each.ok and each.reused for each in facts.sent_while_draining)
    return facts.finding(
        traffic.KEEPALIVE_HOLDS_PROCESS,
        f"{facts.app.name} received {facts.signal} but left its keep-alive connections "
        "open, and their clients kept it busy. "
        f"{wording.killed_after(facts)}.{wording.cost(facts)}",
        wording.how_to_exit(facts),
        evidence=[f"It answered {count(answered, 'request')} sent on them after the signal."],
    )


def _held_by_streams(facts: StopFacts) -> Finding:
    return facts.finding(
        traffic.STREAM_HOLDS_PROCESS,
        f"{facts.app.name} received {facts.signal} and then waited for streams that "
        f"never end. {wording.killed_after(facts)}.{wording.cost(facts)}",
    )


def _hangs(facts: StopFacts) -> Finding:
    if not facts.has_traffic:
        message = f"{facts.app.name} finished its job, but was still running when SIGKILL came."
        return facts.finding(deadlines.HANGS_AFTER_DRAIN, message, wording.how_to_exit(facts))
    last_answer = max(
        (each.ended_at for each in facts.judged_requests.requests if each.ok), default=0.0
    )
    idle_for = seconds(facts.stop.exit.at - max(last_answer, facts.stop.drain_began_at))
    did = "closed its port and finished its requests"
    cure = wording.how_to_exit(facts)
    if facts.port_closed_at is None:
        did = f"catches {facts.signal_for_app} and finished its requests"
        stuck = "It never closed its port, so its handler does nothing or is stuck."
        if facts.app.name == "python":
            stuck += (
                " A handler that waits for the thread it has interrupted waits for ever: call "
                "`server.shutdown()` from another thread."
            )
        cure = wording.how_to_drain(facts) or stuck
    return facts.finding(
        deadlines.HANGS_AFTER_DRAIN,
        f"{facts.app.name} {did}, but was still running {idle_for} later, when SIGKILL came.",
        cure,
    )


def _drain_exceeds_grace(facts: StopFacts, advice: Recommendation) -> Finding:
    evidence = []
    more_grace = wording.raise_grace(advice, remedies.ROOM_FOR_THE_DRAIN)
    cure = wording.more_grace_once(facts, advice, more_grace)
    if facts.stop.due.hook_until:
        evidence.append(
            f"The preStop hook used {seconds(facts.stop.due.hook_until)} of the "
            f"{seconds(facts.grace)} grace period."
        )
    if role_of(facts.app.name) is Role.SHELL:
        cure = wording.paragraphs(remedies.SHELL_WAITS_INTERRUPTIBLY, cure)
    elif facts.has_traffic:
        evidence.append(f"A request takes {seconds(facts.latency)}.")
    elif facts.port_closed_at is None and not facts.saw_work:
        evidence.append("It catches the signal; with no --url, what it does then is not seen.")
        if facts.process_chain.having(Role.SHELL):
            cure = wording.paragraphs(cure, remedies.SHELL_FORWARDS_AND_WAITS)
    return facts.finding(
        deadlines.DRAIN_EXCEEDS_GRACE,
        f"{facts.app.name} received {facts.signal} and was still stopping when "
        f"{wording.killed_after(facts)}.{wording.cost(facts)}",
        cure,
        evidence=evidence,
    )
