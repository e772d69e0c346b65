"""Turn the evidence of one stop into its record.

A record has symptoms, which are the findings that exit codes, times and Events prove. Each symptom
is followed by its explanations, which are the findings of `check`'s rules on the pod's spec. Where
the evidence is incomplete, the record also gives the reasons why the stop cannot be called clean.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from lameduck.check.ignores import AnnotationPolicy
from lameduck.kube.hold import StateLabel, why_a_job_may_be_cut
from lameduck.kube.owners import workload_of
from lameduck.model import messages, remedies
from lameduck.model.actions import HttpGetAction
from lameduck.model.annotations import BUSY_GUARD, ENABLED, STATE
from lameduck.model.durations import seconds
from lameduck.model.exits import ExitKind, classify_exit
from lameduck.model.findings import Finding, Rule, Severity, verdict_of
from lameduck.model.grace import grace_after_seeing, is_near_miss
from lameduck.model.node_shutdown import CURE_FOR_A_KILL
from lameduck.model.ownership import workload_labels
from lameduck.model.rules import deadlines, exits, hooks
from lameduck.model.rules.relations import Relation, causes_of
from lameduck.model.signals import SIGKILL, SIGTERM, exit_code_for, signal_behind
from lameduck.model.stop import KILL_FLOOR, effective_grace
from lameduck.model.words import listing
from lameduck.record.causes import cause_of
from lameduck.record.container_stops import ContainerStop, HookResult, container_stops
from lameduck.record.evictions import eviction_grace, eviction_message
from lameduck.record.evidence import Evidence
from lameduck.record.logs import CURE_WITHOUT_LOGS
from lameduck.record.pod_spec import exits_by_signal_after_draining, findings_in_spec
from lameduck.record.related import RelatedObjects
from lameduck.record.routing import DEFAULT_ROUTING, RoutingOptions, RoutingResult, judge_routing
from lameduck.record.termination import JOB_MAY_BE_CUT, VERDICT_NAMES, Cause, Termination
from lameduck.workload.prestop import pre_stop_hooks

# The image's STOPSIGNAL cannot be seen from the API, and may be one of these.
_OTHER_STOP_SIGNALS = ("SIGINT", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SAME_TIME_WITHIN = 1.0
_MOST_PROGRAMS_NAMED = 4
_NOTES_ON_CODES = {
    exit_code_for(SIGKILL): ("That is SIGKILL's code, but it was too early to be the kubelet's.",),
    255: ("A runtime also gives that code for a container that it lost, as after a reboot.",),
}


def judge(
    evidence: Evidence,
    related: RelatedObjects | None = None,
    routing: RoutingOptions = DEFAULT_ROUTING,
) -> Termination | None:
    """Return the record of a stop, or None if no running container is known to have been stopped.

    So a crash or a finished Job has no record, nor has a container's restart whose Killing Event
    was not seen. `related` holds the cluster's Services and routes, without which it is not judged
    whether the pod left them in time.
    """
    cause = cause_of(evidence)
    if not cause or not (stops := container_stops(evidence, cause)):
        return None
    is_evicted = cause is Cause.NODE_PRESSURE
    if is_evicted:
        evidence = replace(evidence, eviction_grace=eviction_grace(evidence, stops))
        stops = container_stops(evidence, cause)
    routed = judge_routing(evidence, cause, stops, related, routing) if related else RoutingResult()
    symptoms = _symptoms(evidence, cause, stops)
    findings = (
        *_with_explanations(evidence, symptoms, routing.annotation_policy),
        *routed.findings,
    )
    reasons = tuple(dict.fromkeys((*_doubts(evidence, cause, stops), *routed.doubts)))
    starts = [start.at for each in stops if (start := evidence.start_for(each.spec.name))]
    times = [each.took for each in stops if each.took is not None]
    meta, spec = evidence.pod.metadata, evidence.pod.spec
    _, container, restart_count = evidence.key
    return Termination(
        at=datetime.fromtimestamp(int(min(starts, default=evidence.noticed_at)), UTC),
        namespace=meta.namespace,
        pod=meta.name,
        uid=meta.uid,
        workload=str(workload_of(meta)),
        node=spec.node_name,
        cause=cause,
        cause_message=eviction_message(evidence) if is_evicted else None,
        verdict_name=VERDICT_NAMES[verdict_of(findings, in_doubt=bool(reasons))],
        reasons=reasons,
        grace_seconds=evidence.grace,
        spec_grace_seconds=None if spec.grace == evidence.grace else spec.grace,
        stop_seconds=max(times) if len(times) == len(stops) else None,
        container=container or None,
        restart_count=restart_count,
        containers=tuple(each.exit for each in stops),
        findings=findings,
        labels=workload_labels(meta.labels),
    )


def _symptoms(
    evidence: Evidence, cause: Cause, stops: Sequence[ContainerStop]
) -> Iterator[Finding]:
    grace = effective_grace(evidence.grace)
    for stop in stops:
        if stop.hook is HookResult.OVERRAN and _node_cut_hook(evidence, cause, stop):
            if not stop.was_cut_short:
                message = (
                    "The kubelet abandoned the preStop hook before it had ended, though the pod's "
                    f"grace period is {seconds(evidence.pod.spec.grace)}."
                )
                yield _cut_short(evidence, stop, message)
        elif stop.hook is HookResult.OVERRAN:
            message = messages.hook_overran(grace, "the program")
            yield _finding(evidence, hooks.HOOK_EXCEEDS_GRACE, stop, message)
        elif stop.hook is HookResult.FAILED:
            yield _hook_failure(evidence, stop)
        yield from _exit_symptoms(evidence, cause, stop)
    if evidence.pod.spec.grace == 0:
        message = "Its grace period is 0, so it left the API before it had stopped."
        if evidence.ended_undeleted:
            message = "Its grace period is 0, so it was given no time to stop."
        yield _finding(evidence, deadlines.GRACE_ZERO, None, message)
    elif not (
        evidence.eviction_grace or any(e.killed or e.hook is HookResult.OVERRAN for e in stops)
    ):
        slowest = max(stops, key=lambda each: each.took or 0)
        if (took := slowest.took) and is_near_miss(took, max(grace, KILL_FLOOR)):
            found = _finding(
                evidence, deadlines.NEAR_MISS, slowest, messages.near_miss(took, grace)
            )
            cure = remedies.grace_period(remedies.MORE_GRACE, grace_after_seeing(took))
            yield replace(found, cure=cure)


def _node_cut_hook(evidence: Evidence, cause: Cause, stop: ContainerStop) -> bool:
    """Return whether a hook that overran would have had more time in an ordinary stop."""
    spec_grace = evidence.pod.spec.grace
    ended_early = evidence.grace < spec_grace or (stop.took or spec_grace) < spec_grace - 1
    return cause in (Cause.NODE_SHUTDOWN, Cause.NODE_PRESSURE) and ended_early


def _cut_short(evidence: Evidence, stop: ContainerStop, message: str) -> Finding:
    found = _finding(evidence, deadlines.GRACE_CUT_SHORT, stop, message)
    if not evidence.eviction_grace:
        return found
    note = f"The kubelet allows {seconds(evidence.eviction_grace)} in such an eviction."
    cure = (
        "No grace period of the pod's own applies, so prevent the eviction: set requests that "
        "cover what the pod uses, and keep it within its ephemeral-storage and emptyDir limits."
    )
    return replace(found, cure=cure, evidence=(note,))


def _hook_failure(evidence: Evidence, stop: ContainerStop) -> Finding:
    at = stop.hook_failed_at
    when = f"after {seconds(at)}" if at >= _SAME_TIME_WITHIN else "at once"
    message = f"The preStop hook failed {when}.{_what_the_hook_does(stop)}"
    found = _finding(evidence, hooks.HOOK_FAILED, stop, message)
    is_at_exit = stop.took is not None and at >= max(
        _SAME_TIME_WITHIN, stop.took - _SAME_TIME_WITHIN
    )
    note = (
        f"The container exited with code {stop.code} at the same time. A hook that is still "
        "running then dies with PID 1, and is reported as failed."
    )
    return replace(found, evidence=(note,)) if stop.hook_kind == "exec" and is_at_exit else found


def _what_the_hook_does(stop: ContainerStop) -> str:
    """Return a space and a sentence with the first programs that a hook runs, or with its request.

    Arguments and queries are left out, since they may hold credentials, and a record is sent to
    Events and webhooks. The result is empty for any other hook, and for a request to another host.
    """
    hook = pre_stop_hooks([stop.spec])[stop.spec.name]
    programs = dict.fromkeys(hook.analysis.programs)
    if names := [f"`{each}`" for each in programs if re.fullmatch(r"[\w./+-]{1,60}", each)]:
        return f" It runs {listing(names[:_MOST_PROGRAMS_NAMED])}."
    if isinstance(action := hook.action(), HttpGetAction):
        return f" It requests {action.path.partition('?')[0]} on port {action.port}."
    return ""


def _kind_of_exit(stop: ContainerStop) -> ExitKind:
    declared = stop.spec.lifecycle.stop_signal
    stop_signals = (SIGTERM, declared) if declared else (SIGTERM, *_OTHER_STOP_SIGNALS)
    return classify_exit(stop.code or 0, stop_signals, killed=stop.killed, oom_killed=stop.is_oom)


def _failed_by_itself(stop: ContainerStop) -> bool:
    failures = (ExitKind.ERROR, ExitKind.OUT_OF_MEMORY)
    return stop.own_failure is not None and _kind_of_exit(stop) in failures


def _exit_symptoms(evidence: Evidence, cause: Cause, stop: ContainerStop) -> Iterator[Finding]:
    if (code := stop.code) is None or _failed_by_itself(stop):
        return
    declared, kind = stop.spec.lifecycle.stop_signal, _kind_of_exit(stop)
    after = "" if stop.took is None else f" after {seconds(stop.took)}"
    if kind is ExitKind.KILLED and stop.was_cut_short:
        message = (
            f"SIGKILL came{after}, though the pod's grace period is "
            f"{seconds(evidence.pod.spec.grace)}. The delete, eviction or shutdown allowed less."
        )
        yield _cut_short(evidence, stop, message)
    elif kind is ExitKind.KILLED:
        message = f"It was still running{after}, when its grace period ran out, and got SIGKILL."
        found = _finding(evidence, deadlines.KILLED_AT_DEADLINE, stop, message)
        yield replace(found, cure=CURE_FOR_A_KILL) if cause is Cause.NODE_SHUTDOWN else found
    elif kind is ExitKind.OUT_OF_MEMORY:
        message = f"It ran out of memory{after}, before its grace period had ended."
        yield _finding(evidence, exits.OOM_KILLED, stop, message)
    elif kind is ExitKind.STOP_SIGNAL:
        signal = signal_behind(code)
        message = (
            f"{messages.exited_by_signal(code, signal)} From the API, a graceful stop cannot be "
            "told from a sudden death."
        )
        notes = (
            ()
            if signal in (SIGTERM, declared)
            else ("That signal is assumed to be its image's STOPSIGNAL.",)
        )
        found = _finding(evidence, exits.EXIT_BY_SIGNAL, stop, message)
        if exits_by_signal_after_draining(evidence.pod.metadata, evidence.raw, stop.spec.name):
            usual = "Its program gives that code after a graceful stop too."
            yield replace(found, message=f"{messages.exited_by_signal(code, signal)} {usual}")
        else:
            yield replace(found, severity=Severity.WARNING, evidence=notes)
    elif kind is ExitKind.ERROR:
        found = _finding(evidence, exits.ERROR_EXIT, stop, messages.exited_with("It", code))
        yield replace(found, cure=CURE_WITHOUT_LOGS, evidence=_NOTES_ON_CODES.get(code, ()))


def _finding(evidence: Evidence, rule: Rule, stop: ContainerStop | None, message: str) -> Finding:
    workload = workload_of(evidence.pod.metadata)
    container = stop.spec.name if stop else None
    return Finding(rule.id, rule.severity, message, rule.cure, workload, container)


def _with_explanations(
    evidence: Evidence, symptoms: Iterable[Finding], policy: AnnotationPolicy
) -> Iterator[Finding]:
    """Yield each fault seen in a stop, followed by the faults in the pod's spec that explain it.

    A fault in the spec keeps the severity `error` only if the fault that it explains is an error
    too. Otherwise it is yielded as a warning.
    """

    def related(symptom: Finding, relation: Relation) -> list[Finding]:
        rules = causes_of(symptom.rule, relation)
        found = (
            findings_in_spec(evidence.pod.metadata, evidence.raw, rules, policy) if rules else []
        )
        return [each for each in found if each.container == symptom.container]

    for symptom in symptoms:
        cures = related(symptom, Relation.GIVES_CURE)
        yield replace(symptom, cure=cures[0].cure) if cures else symptom
        for found in related(symptom, Relation.EXPLAINS):
            is_sure = found.severity is symptom.severity is Severity.ERROR
            yield replace(found, severity=Severity.ERROR if is_sure else Severity.WARNING)


def _doubts(evidence: Evidence, cause: Cause, stops: Sequence[ContainerStop]) -> Iterator[str]:
    # The kubelet stops a pod or a container with no delete, as when its node shuts down.
    stopped_at = evidence.deletion.at if evidence.deletion else evidence.noticed_at
    meta = evidence.pod.metadata
    if evidence.ended_undeleted and evidence.was_busy:
        # The guard takes its label off a pod that has ended and is not being deleted.
        meta = replace(meta, labels=meta.labels | {STATE: StateLabel.BUSY})
    if how := why_a_job_may_be_cut(meta, stopped_at):
        yield f"{JOB_MAY_BE_CUT}, since {how}."
    elif (
        evidence.ended_undeleted
        and evidence.was_seen_late
        and meta.labels.get(BUSY_GUARD) == ENABLED
    ):
        yield "No watch saw it stop, so it is not known whether it was in the middle of a job."
    for stop in stops:
        if stop.code is None:
            yield _why_no_exit_code(evidence, cause, stop)
        elif _failed_by_itself(stop):
            yield (
                f"{stop.spec.name} was failing by itself: {stop.own_failure}. So its exit code "
                f"{stop.code} does not show how it stops."
            )
        elif stop.hook_doubt:
            yield f"The preStop hook of {stop.spec.name} may have failed: {stop.hook_doubt}."


def _why_no_exit_code(evidence: Evidence, cause: Cause, stop: ContainerStop) -> str:
    reported, node = stop.reported, evidence.pod.spec.node_name
    if evidence.node.is_virtual or (reported and reported.reason in ("NotFound", "Terminated")):
        return f"{node} is a virtual node, which makes up the status of a pod that it stops."
    if reported:
        return (
            f"The node lost track of {stop.spec.name}, so its exit code {reported.exit_code} "
            f"({reported.reason}) is made up."
        )
    if evidence.was_lost_in_gap:
        return "It ended while the watch was interrupted."
    if evidence.node.is_unreachable or cause is Cause.NODE_LOST:
        return f"Node {node} stopped answering, so its containers may even be running still."
    if evidence.pod.spec.grace == 0:
        return "With a grace period of 0, no exit status is ever published."
    if evidence.was_forced:
        return "It was force-deleted while it was running, so no exit status was published."
    return "The pod was removed before its exit status was published."
