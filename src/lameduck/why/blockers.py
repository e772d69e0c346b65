"""Explain what keeps a pod from being removed: its node, the busy-pods guard or a PDB."""

from collections.abc import Iterator

from lameduck.drain.blockers import blocker_of
from lameduck.kube import hold as holds
from lameduck.kube.hold import RemovalKind, StateLabel, held_by, is_released
from lameduck.kube.hold_coverage import NO_RIGHT_TO_LOOK, not_held_since
from lameduck.kube.objects import Meta, Node, Pod
from lameduck.model.annotations import BUSY_GUARD, ENABLED, RELEASE, STATE
from lameduck.model.durations import span
from lameduck.model.findings import ObjectRef
from lameduck.model.rules.budgets import BUDGETS_OVERLAP
from lameduck.why.cluster_reader import ClusterReader, ref_of
from lameduck.why.explanation import Explanation, State, Step

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
_CONTROLLER_ENDS_A_HOLD_WITHIN = 10


def explain_node_fault(reader: ClusterReader, node: Node) -> Explanation | None:
    """Explain a node that is shutting down or unreachable. Return None for any other node."""
    name, since = node.metadata.name, node.ready.last_transition_time
    ref = ObjectRef("Node", "", name)
    duration = span(reader.now - since.timestamp()) if since else "some time"
    look = Step("Find out what has become of it:", reader.kubectl("", "describe", "node", name))
    if node.is_shutting_down:
        message = (
            f"Node {name} has been shutting down for {duration}. Its kubelet stops the pods within "
            "its own time limit, and ignores PDBs and holds. A stopping pod is still sent traffic "
            "unless something deletes it."
        )
        return Explanation(ref, State.NODE_SHUTTING_DOWN, message, next=(look,))
    if not node.is_unreachable:
        return None
    release = Step(
        "Only once you know that it is powered off, let Kubernetes remove its pods and volumes:",
        reader.kubectl("", "taint", "node", name, _OUT_OF_SERVICE),
    )
    message = (
        f"Node {name} has been unreachable for {duration}. Only its kubelet can confirm that a pod "
        "has stopped, so pods there stay Terminating until it returns or is declared dead."
    )
    return Explanation(ref, State.NODE_UNREACHABLE, message, stuck=True, next=(look, release))


async def explain_pdb_block(reader: ClusterReader, pod: Pod) -> Explanation | None:
    """Explain why a PodDisruptionBudget would refuse the pod's eviction.

    Return None if none would, or if RBAC forbids listing them.
    """
    blocker = blocker_of(reader.client.target, pod, await reader.pdbs(pod.metadata.namespace))
    if not blocker:
        return None
    state = State.PDBS_OVERLAP if blocker.rule is BUDGETS_OVERLAP else State.PDB_BLOCKS
    steps = tuple(Step(*each) for each in blocker.options)
    risk = (
        "Any delete, forced or not, bypasses the PodDisruptionBudget, and so risks the outage "
        "that it is there to prevent."
    )
    return Explanation(ref_of(pod), state, blocker.message, True, (), steps, risk)


async def explain_hold(reader: ClusterReader, pod: Pod) -> Explanation | None:
    """Explain that lameduck's busy-pods guard is delaying the pod's removal until it is idle.

    Return None if the pod's annotations show no such delay, or if the guard is known not to be
    active in the pod's namespace.
    """
    meta, target = pod.metadata, reader.client.target
    if not (hold := held_by(meta)) or await reader.coverage.gap_for(meta):
        return None
    steps = [
        Step("To remove it now, even if its job is cut short:", holds.how_to_release(meta, target))
    ]
    if whole := holds.how_to_release_workload(meta, hold, target):
        steps.append(Step("Or do so for all the pods that its workload is removing:", whole))
    if RemovalKind.DELETE in hold.requests:
        steps.append(Step("Or cancel the delete:", holds.how_to_keep(meta, target)))
    message = f"lameduck's busy-pods guard holds it {hold}."
    evidence = []
    if hold.requests and reader.now > hold.until + _CONTROLLER_ENDS_A_HOLD_WITHIN:
        evidence.append("That time has passed, so the controller may be down.")
    if reader.coverage.was_forbidden:
        evidence.append(NO_RIGHT_TO_LOOK)
    stuck = bool(hold.requests) and reader.is_stuck(hold.until)
    risk = "It bypasses the guard, and interrupts the job that the pod is finishing."
    return Explanation(ref_of(pod), State.HELD, message, stuck, tuple(evidence), tuple(steps), risk)


async def notes_on_guard(reader: ClusterReader, meta: Meta) -> tuple[str, ...]:
    """Return sentences on whether lameduck's busy-pods guard would delay this pod's removal.

    The guard refuses to let a pod be removed in the middle of a job. Call this for a pod that the
    guard is not holding back already. The result is empty if there is nothing to say.
    """
    if gap := await reader.coverage.gap_for(meta):
        return (not_held_since(gap), *_notes_on_pending_delete(reader, meta))
    if meta.labels.get(BUSY_GUARD) != ENABLED:
        return ()
    if is_released(meta):
        return (f"It has the annotation {RELEASE}, so the busy-pods guard would not hold it.",)
    if reader.coverage.was_forbidden:
        return (NO_RIGHT_TO_LOOK,)
    note = {
        StateLabel.BUSY.value: "It is busy, so the busy-pods guard would hold it.",
        StateLabel.UNKNOWN.value: "The busy-pods guard cannot ask it, so it may go in mid-job. "
        "Unless it is only starting, a PodUnknown Event says why.",
    }.get(meta.labels.get(STATE, ""))
    return (note,) if note else ()


def _notes_on_pending_delete(reader: ClusterReader, meta: Meta) -> Iterator[str]:
    request = hold.requests.get(RemovalKind.DELETE) if (hold := held_by(meta)) else None
    if request and not request.other_webhook:
        yield (
            f"A delete by {request.by} is still remembered, and a running controller finishes it. "
            f"To call it off: `{holds.how_to_keep(meta, reader.client.target)}`."
        )
