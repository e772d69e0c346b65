"""Report a stopped container's bad exit code, or an exit near the end of its grace period."""

from collections.abc import Iterator

from lameduck.model import messages
from lameduck.model.exits import ExitKind, classify_exit
from lameduck.model.findings import Finding, Severity
from lameduck.model.grace import is_near_miss
from lameduck.model.rules import deadlines, exits, signals, traffic
from lameduck.model.signals import SIGKILL, signal_behind
from lameduck.rehearse.diagnosis import causes, wording
from lameduck.rehearse.diagnosis.facts import StopFacts
from lameduck.rehearse.diagnosis.frameworks import known_server
from lameduck.rehearse.result import Recommendation


def findings(facts: StopFacts, advice: Recommendation) -> Iterator[Finding]:
    """Yield findings about a container's exit code, and about an exit late in its grace period.

    Late means after 80% or more of it, unless a hook overran or a sidecar had to wait that long for
    its signal. An exit code that only reflects the stop signal, such as 143, is reported only if no
    work was lost. Yield nothing if the container was killed because the grace period ran out.
    """
    ending = facts.stop.exit
    stop_signals = (facts.signal, facts.signal_for_app)
    kind = classify_exit(ending.code, stop_signals, killed=facts.stop.killed)
    if kind is ExitKind.KILLED:
        return
    if kind is ExitKind.STOP_SIGNAL:
        if (
            not (facts.judged_requests.lost or facts.lost_a_job)
            and causes.root_cause(facts) is None
        ):
            yield _exit_by_signal(facts)
    elif kind is ExitKind.ERROR:
        yield _error_exit(facts)
    # A sidecar that only waited for the main containers is not what was slow.
    waited = facts.plan.main.sidecar and is_near_miss(facts.stop.due.signal_at, facts.grace)
    if is_near_miss(ending.at, facts.grace) and not (facts.stop.hook_overran or waited):
        message = messages.near_miss(ending.at, facts.grace)
        yield facts.finding(deadlines.NEAR_MISS, message, wording.raise_grace(advice))


def _exit_by_signal(facts: StopFacts) -> Finding:
    code = messages.exited_by_signal(facts.stop.exit.code, signal_behind(facts.stop.exit.code))
    if facts.saw_work:
        work = "request" if facts.has_traffic else "job"
        return facts.finding(exits.EXIT_BY_SIGNAL, f"{code} No {work} was lost.")
    message = f"{code} With no traffic, a graceful stop cannot be told from a sudden death."
    return facts.finding(exits.EXIT_BY_SIGNAL, message, severity=Severity.WARNING)


def _error_exit(facts: StopFacts) -> Finding:
    ending, name = facts.stop.exit, facts.process_chain.pid1.name
    message = messages.exited_with(name, ending.code)
    if ending.signal:
        message = f"{name} died of {ending.signal} (code {ending.code}) while it was stopping."
    if ending.signal == SIGKILL:
        message += " The grace period had not run out, so it may have been short of memory."
    server = known_server(facts)
    as_pid1 = server.pid1_exit if server and facts.isolated else None
    if as_pid1 and as_pid1.code == ending.code and not facts.process_chain.above:
        message += f" It is PID 1, which cannot die of {facts.signal}. {as_pid1.why}"
        cure = as_pid1.cure or wording.how_to_drain(facts)
        if not as_pid1.cure and causes.root_cause(facts) is traffic.EXIT_WITH_WORK_IN_FLIGHT:
            cure = f"The cure for {traffic.EXIT_WITH_WORK_IN_FLIGHT.id} cures this too."
        return facts.finding(exits.ERROR_EXIT, message, cure)
    follows = causes.root_cause(facts) is signals.SIGNAL_SWALLOWED
    cure = f"This follows from {signals.SIGNAL_SWALLOWED.id}; cure that first." if follows else ""
    return facts.finding(exits.ERROR_EXIT, message, cure)
