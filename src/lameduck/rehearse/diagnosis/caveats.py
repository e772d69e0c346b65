"""List the limits of what a rehearsal has shown, for its report.

`doubts` gives the ones that make the verdict inconclusive. `untested` gives the ones that are only
mentioned.
"""

from collections.abc import Iterator

from lameduck.engines.container import Isolation
from lameduck.model.actions import ExecAction, SleepAction
from lameduck.model.durations import seconds
from lameduck.model.shell.hook_analysis import analyse_hook
from lameduck.model.words import listing
from lameduck.rehearse.diagnosis import causes, wording
from lameduck.rehearse.diagnosis.facts import StopFacts
from lameduck.rehearse.judged_requests import JudgedRequests, Judgement
from lameduck.rehearse.observation import Observation
from lameduck.rehearse.traffic.generator import TOO_QUICK, TrafficLog
from lameduck.rehearse.traffic.holding import HELD_FOR
from lameduck.rehearse.traffic.plan import Connections, TrafficPlan

_OUTLASTS_A_SUDDEN_EXIT = 0.015
_TOO_LATE = 0.5
_ACCEPTED, _FIRST_REDIRECT, _FIRST_ERROR = 202, 300, 400


def doubts(
    observation: Observation, judged_requests: JudgedRequests, facts: StopFacts | None
) -> Iterator[str]:
    """Yield a sentence for each reason why a rehearsal is inconclusive.

    An example is that no request was in flight when the program was stopped. `facts` is None if the
    pod was never stopped, as when requests failed beforehand, or if in a cluster nothing shows that
    the requests reached the workload.
    """
    not_judged = judged_requests.having(Judgement.NOT_JUDGED)
    if failed := [each for each in not_judged if each.ended_at < observation.disturbed_at]:
        detail = next((f" ({request.detail})" for request in failed if request.detail), "")
        advice = "Check the URL, or see --expect-status and --ready-path."
        if observation.plan.traffic and observation.plan.traffic.target.protocol != "http":
            advice = "Check the URL's path, and --body."
        if (plan := observation.plan.traffic) and plan.paths:
            advice = f"The first was for {plan.for_path(failed[0].path_number).target}. {advice}"
        if failed[0].from_load_tool:
            advice = "The first came from --load. Lighten that load, or see --expect-status."
        if failed[0].gave_up:
            detail = f" (lameduck gave up after {seconds(failed[0].took)})"
            advice = "Use a request that ends, or --stream, or raise --timeout and --start-timeout."
        if plan and plan.target.protocol == "tcp":
            advice = "Give a --body that the server replies to, and check --expect-body."
        yield (
            f"{wording.requests(failed)} failed before the stop reached the server{detail}, so "
            f"the stop cannot be judged. {advice}"
        )
    elif facts and observation.traffic:
        yield from _doubts_about_traffic(facts, observation.traffic)
    if observation.jobs and not observation.jobs.was_pending and observation.jobs.is_done:
        yield (
            "--verify passed before the stop too, so the work was over by then or had not begun, "
            "or else the command cannot fail. Submit a longer job, and have --verify fail at once "
            "while the job is running."
        )
    if facts and not observation.disruption:
        yield from _doubts_about_the_stop(facts)
    yield from observation.doubts


def _doubts_about_traffic(facts: StopFacts, traffic: TrafficLog) -> Iterator[str]:
    statuses = {request.status for request in facts.judged_requests.requests if request.ok} - {None}
    if statuses == {_ACCEPTED} and not facts.observation.jobs:
        yield (
            "The server answered only 202 Accepted. The work comes after the answer, so its loss "
            "cannot be seen. Use --submit and --verify, or a URL that answers when it is done."
        )
    elif _was_idle(facts) and not _slow_requests_are_optional(facts):
        yield _why_idle(facts, traffic)
    yield from _doubts_about_statuses(facts)
    if traffic.pace.planned and traffic.pace.unsent >= traffic.pace.planned:
        yield "This machine was too busy to send any new request during the routing delay."


def _doubts_about_statuses(facts: StopFacts) -> Iterator[str]:
    """Yield a doubt if a login or a load tool seems never to have reached the intended handler."""
    plan = facts.plan.traffic
    if plan is None or plan.expect.is_chosen:
        return
    answers = [(each.from_load_tool, each.status) for each in facts.judged_requests.requests]
    own = [status for from_tool, status in answers if status and not from_tool]
    if plan.login and min(own, default=0) >= _FIRST_REDIRECT:
        yield (
            f"Every answer after the login had status {own[0]} or the like, so the login may have "
            "failed. Check --login-body, or accept that status with --expect-status."
        )
    loaded = [status for from_tool, status in answers if status and from_tool]
    if min(loaded, default=0) >= _FIRST_ERROR:
        yield (
            f"Every answer to --load had status {loaded[0]} or the like. Check its paths, or "
            "accept that status with --expect-status."
        )


def _why_idle(facts: StopFacts, traffic: TrafficLog) -> str:
    if facts.plan.traffic and facts.plan.traffic.target.protocol == "tcp":
        return (
            "No work was in flight at the stop. Send a --body that takes a second or two to "
            "answer, or give --stream to keep idle clients connected."
        )
    slower = "Point --url at a request that takes a second or two, or whose handler reads a --body."
    if traffic.is_slowed_by_the_machine or (traffic.held and traffic.held.may_have_stalled):
        return (
            "This machine was too busy to show whether running requests are finished. Rehearse "
            f"again when it is quieter. {slower}"
        )
    if traffic.held:
        return (
            f"Nothing showed whether running requests are finished: one takes only "
            f"{seconds(traffic.latency)}, and this server ended those that were held open in a way "
            f"that sound servers do too. {slower}"
        )
    return (
        f"No work was in flight at the stop, since a request takes only "
        f"{seconds(traffic.latency)}. Point --url at a slower request, best of a second or two."
    )


def _was_idle(facts: StopFacts) -> bool:
    if facts.judged_requests.held_open:
        return False
    had_work = _had_work_at(facts, 0.0) or _had_work_at(facts, facts.stop.drain_began_at)
    is_stream = facts.plan.traffic is not None and facts.plan.traffic.is_stream
    traffic = facts.observation.traffic
    is_instant = facts.latency < TOO_QUICK or bool(traffic and traffic.is_slowed_by_the_machine)
    return not had_work or (is_instant and not is_stream)


def _slow_requests_are_optional(facts: StopFacts) -> bool:
    """Return whether a rehearsal is useful even if no request was in flight at the stop signal.

    That is so if it tests a background job, or if it ran in a cluster.
    """
    return bool(facts.observation.jobs or facts.observation.disruption)


def unused_port(observation: Observation) -> Iterator[str]:
    """Yield a sentence for the report if the program listened on a port but got no requests or job.

    Such a test is inconclusive, since it could not have seen requests fail. Nothing is yielded if
    the stop was called off, or came during start-up on purpose.
    """
    plan = observation.plan
    if observation.traffic or observation.jobs or plan.during_startup or not observation.stop:
        return
    seen = sorted({port for _, port in observation.snapshot_at(0.0).listening})
    if ports := [observation.unused_port] if observation.unused_port else seen:
        url = f"--url http://127.0.0.1:{ports[0]}/ (or tcp://, if it does not speak HTTP)"
        if plan.sandbox_spec:
            url = f"--port {ports[0]} --url / (or tcp:///, if it does not speak HTTP)"
        yield (
            f"The program listens on port {listing(map(str, ports))} and got no traffic, so a loss "
            f"of requests could not be seen. Give it requests with {url}, or a job with --submit "
            "and --verify."
        )


def lingering_hook(observation: Observation) -> Iterator[str]:
    """Yield a sentence for the report if a pod's preStop hook would last longer in a cluster.

    containerd waits until a hook's background jobs have closed its output. Docker and Podman do
    not, so a stop in them says nothing about such a hook.
    """
    for each in observation.containers:
        hook = each.plan.main.pre_stop
        if not (each.isolation is Isolation.CONTAINER and isinstance(hook, ExecAction)):
            continue
        if analyse_hook(hook.command, {}, lambda _: None).lingers:
            yield (
                f"{each.plan.main.name}'s preStop hook leaves a background job that keeps its "
                "output open. containerd waits for that job, and Docker and Podman do not. End the "
                "job's command with `>/dev/null 2>&1 &`, or rehearse in a cluster."
            )


def _had_work_at(facts: StopFacts, moment: float) -> bool:
    plan = facts.plan.traffic
    # An idle TCP client never ends by chance, so it counts however soon the server closes it.
    holds_idle_clients = plan is not None and plan.is_stream and plan.target.protocol == "tcp"
    margin = 0.0 if holds_idle_clients else _OUTLASTS_A_SUDDEN_EXIT
    return any(
        not request.ok or request.ended_at > moment + margin
        for request in facts.judged_requests.in_flight_at(moment).requests
    )


def _doubts_about_the_stop(facts: StopFacts) -> Iterator[str]:
    stop = facts.stop
    if stop.signalled_at is None and facts.observation.disturbed_at > stop.exit.at:
        yield "The program exited by itself before it was signalled, so no stop was seen."
    if causes.was_stopped_too_early(facts):
        yield "The program looked idle but was still starting. Give it longer with --stop-after."
    late = max(stop.drain_began_at - stop.due.signal_at, stop.exit.at - stop.due.kill_at)
    if late > _TOO_LATE and not stop.killed:
        yield f"lameduck was held up for {seconds(late)}, which gave the program too much time."
    reraises = facts.server is not None and facts.server.reraises
    if not facts.isolated and stop.exit.signal == facts.signal and not reraises:
        yield (
            f"It died of {facts.signal}, which a PID 1 cannot: in a container, a program with no "
            "handler ignores the signal until SIGKILL."
        )


def untested(observation: Observation, facts: StopFacts | None) -> Iterator[str]:
    """Yield a sentence for each thing that a rehearsal did not cover, such as PID 1 behaviour.

    The sentences appear in the report, but do not change its verdict. `facts` describes the
    shutdown, and is None if there is none to judge, as when the pod was never stopped.
    """
    plan = observation.plan
    yield from observation.untested
    if observation.isolation is Isolation.NONE:
        yield (
            f"PID 1 behaviour: there was no PID namespace ({observation.why_not_isolated}), so "
            "the program ran as a plain child. As PID 1 it would ignore a signal that it has no "
            "handler for, and a hook would see it as process 1."
        )
    if plan.during_startup:
        yield "Loss of requests: a pod that is still starting gets no traffic."
        if facts and facts.before.listening:
            yield "Start-up itself: it was already listening. Try a shorter --stop-after."
    elif plan.traffic is None and plan.jobs is None:
        yield (
            "Loss of work: with no --url and no job, only the signal, the time and the exit code "
            "are judged. A stop with work to finish may need a longer grace period. For a server, "
            "give --url. For a program with no port, give --submit to start a job, and --verify "
            "to check that it was done."
        )
    elif facts and plan.traffic and observation.traffic:
        yield from _untested_traffic(facts, plan.traffic, observation.traffic)


def _untested_traffic(facts: StopFacts, plan: TrafficPlan, traffic: TrafficLog) -> Iterator[str]:
    if (pace := traffic.pace).fell_behind:
        yield (
            f"The full rate: the generator fell behind {traffic.rate:,.0f} requests a second. It "
            f"sent {max(0, pace.planned - pace.unsent):,} of {pace.planned:,}, up to "
            f"{seconds(pace.worst_lag)} late."
        )
    if _was_idle(facts) and _slow_requests_are_optional(facts):
        yield (
            f"Draining slow requests: these took only {seconds(traffic.latency)}. Point --url at "
            "one that takes a second or two."
        )
    held_open = facts.judged_requests.held_open
    if held_open and all(each.ok for each in held_open):
        longest = max(min(each.took, HELD_FOR) for each in held_open)
        yield (
            f"Requests longer than {seconds(longest)}: the server finished those in flight, but "
            "its own drain timeout may cut slower ones. To see that, point --url at your slowest."
        )
    if plan.target.protocol == "tcp" and plan.is_stream:
        yield "Running work: the connections were idle at the stop. Send a slow --body to test it."
    if not plan.routing_delay and not facts.observation.disruption:
        yield "New traffic after the stop request: the routing delay is 0."
    if plan.connections is Connections.FRESH and plan.target.protocol == "http":
        yield "Keep-alive clients: every request had its own connection."
    slept = isinstance(facts.plan.main.pre_stop, SleepAction) or facts.stop.hook is not None
    was_busy = not _was_idle(facts) and _had_work_at(facts, 0.0)
    was_shown = held_open or facts.judged_requests.cut_after_routing
    if slept and was_busy and not (was_shown or _had_work_at(facts, facts.stop.drain_began_at)):
        yield "Draining on the signal: every request had ended during the preStop hook."
