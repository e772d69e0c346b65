"""Explain a pod that has been deleted and is still in the API."""

from collections.abc import Iterator

from msgspec.structs import replace

from lameduck.kube.objects import Pod, PodContainer
from lameduck.kube.owners import workload_of
from lameduck.model.durations import span
from lameduck.model.rules import deadlines, hooks
from lameduck.model.rules.relations import Relation, causes_of
from lameduck.model.stop import NEVER, effective_grace, stop_times
from lameduck.model.words import listing
from lameduck.record.evidence import run_of
from lameduck.record.pod_spec import findings_in_spec
from lameduck.record.stuck import deadline_of
from lameduck.why.auto_fix import notes_on_fixes
from lameduck.why.blockers import explain_node_fault
from lameduck.why.cluster_reader import ClusterReader, LivePod, ref_of
from lameduck.why.explanation import Explanation, State, Step
from lameduck.why.finalizers import explain_finalizers
from lameduck.workload.prestop import pre_stop_hooks

_KUBELET_REPORTS_WITHIN = 15
_RULES_ON_LONG_HOOKS = causes_of(hooks.HOOK_EXCEEDS_GRACE, Relation.EXPLAINS | Relation.FORETELLS)
_RULES_ON_LOST_SIGNALS = causes_of(deadlines.GRACE_CUT_SHORT, Relation.EXPLAINS)


async def explain_terminating(reader: ClusterReader, live: LivePod) -> Explanation:
    """Explain what a Terminating pod is waiting for, and say whether it is stuck."""
    pod, meta = live.pod, live.pod.metadata
    stuck = reader.is_stuck(deadline_of(pod))
    is_released = meta.deletion_grace_period_seconds == 0 and not _running_containers(pod)
    if meta.finalizers and (pod.is_finished or is_released):
        lead = _how_it_exited(pod)
        return explain_finalizers(reader, ref_of(pod), meta, live.raw, lead, stuck=stuck)
    node = await reader.node(pod.spec.node_name)
    if node and node.is_unreachable and (fault := explain_node_fault(reader, node)):
        risk = f"Its containers may be running still, behind a broken network.{_identity_risk(pod)}"
        return replace(fault, object=ref_of(pod), force_delete_risk=risk)
    elapsed = reader.now - (pod.stop_requested_at or reader.now)
    grace = effective_grace(meta.deletion_grace_period_seconds or 0)
    is_overdue = elapsed > stop_times(grace, hook_takes=NEVER).kill_at + _KUBELET_REPORTS_WITHIN
    if pod.is_finished or is_overdue or stuck:
        return await _explain_wait_for_kubelet(reader, pod, elapsed - grace, stuck=stuck)
    found = await _explain_grace_period(reader, live, elapsed, grace)
    if node and node.is_shutting_down:
        sooner = "Its node is shutting down, so SIGKILL may come sooner."
        return replace(found, evidence=(sooner, *found.evidence))
    return found


async def _explain_grace_period(
    reader: ClusterReader, live: LivePod, elapsed: float, grace: float
) -> Explanation:
    pod, ref = live.pod, ref_of(live.pod)
    failures = (await reader.pod_events(pod)).hook_failures
    failed = [name for name, each in failures.items() if each.at >= reader.now - elapsed - 1]
    running = {
        name: hook.analysis
        for name, hook in pre_stop_hooks(_running_containers(pod)).items()
        if name not in failed and (hook.analysis.opaque or hook.analysis.most > elapsed)
    }
    longest = max((NEVER if hook.opaque else hook.most for hook in running.values()), default=0.0)
    kill_in = max(0.0, stop_times(grace, hook_takes=longest).kill_at - elapsed)
    is_sure = any(hook.least > elapsed or hook.waits_for_pid1 for hook in running.values())
    doing = "Its program has had the stop signal, and has not exited yet."
    if running:
        verb = "is" if is_sure else "may be"
        doing = f"The preStop hook of {listing(running)} {verb} still running."
    rules = _RULES_ON_LONG_HOOKS if running else _RULES_ON_LOST_SIGNALS
    logs = reader.kubectl(ref.namespace, "logs", ref.name, "--all-containers", "--tail=20")
    timeout = f"--timeout={kill_in + _KUBELET_REPORTS_WITHIN:.0f}s"
    wait = reader.kubectl(ref.namespace, "wait", "--for=delete", f"pod/{ref.name}", timeout)
    return Explanation(
        ref,
        State.HOOK_RUNNING if running else State.STOPPING,
        f"It has been stopping for {span(elapsed)} of its {span(grace)} grace period. {doing} "
        f"SIGKILL is due in {span(kill_in)}.",
        evidence=(
            *_notes(pod, failed, is_guess=bool(running) and not is_sure),
            *notes_on_fixes(live),
        ),
        next=(Step("See what it is still doing:", logs), Step("Let it finish:", wait)),
        force_delete_risk="It would not hurry the stop. The pod would only leave the API, run on "
        f"unseen until the same SIGKILL, and never report how it ended.{_identity_risk(pod)}",
        sigkill_in_seconds=round(kill_in, 1),
        findings=tuple(
            findings_in_spec(pod.metadata, live.raw, rules, reader.judging.annotation_policy)
        ),
    )


async def _explain_wait_for_kubelet(
    reader: ClusterReader, pod: Pod, overdue: float, *, stuck: bool
) -> Explanation:
    node = pod.spec.node_name
    state = State.OVERDUE
    message = f"Its grace period ended {span(overdue)} ago, and {node} has not reported it stopped."
    risk = f"A process that cannot be killed would stay on the node, unseen.{_identity_risk(pod)}"
    if pod.is_finished:
        state = State.CLEANING_UP
        message = f"{_how_it_exited(pod)} The kubelet has yet to release its volumes and network."
        risk = "A volume that is still mounted there could then be attached elsewhere."
    warnings = [each for each in await reader.events(pod) if each.reason.startswith("FailedKill")]
    evidence = tuple(f"{each.reason}: {each.message}" for each in warnings[-1:])
    purpose = "Look at the node's kubelet and container runtime, and for a hung mount:"
    look = Step(purpose, reader.kubectl("", "describe", "node", node))
    steps = (look,) if stuck or state is State.OVERDUE else ()
    return Explanation(ref_of(pod), state, message, stuck, evidence, steps, risk)


def _running_containers(pod: Pod) -> list[PodContainer]:
    return [pod.container(each.name) for each in pod.statuses if run_of(each).is_running]


def _notes(pod: Pod, failed_hooks: list[str], *, is_guess: bool) -> Iterator[str]:
    if failed_hooks:
        yield f"The preStop hook of {listing(failed_hooks)} has failed."
    if is_guess:
        yield "Kubernetes reports a hook's failure, but never its success."
    if pod.metadata.finalizers:
        yield f"Afterwards it will wait for {listing(pod.metadata.finalizers)}."


def _how_it_exited(pod: Pod) -> str:
    ends = [
        f"{each.name} with code {each.state.terminated.exit_code}"
        for each in pod.status.container_statuses
        if each.state.terminated
    ]
    return (
        f"Its containers have exited: {listing(ends)}."
        if ends
        else "None of its containers is running."
    )


def _identity_risk(pod: Pod) -> str:
    risk = (
        " Its StatefulSet would start a second pod with the same identity, which can corrupt data."
    )
    return risk if workload_of(pod.metadata).kind == "StatefulSet" else ""
