"""The result of `lameduck why`. Users parse its JSON, so never rename a field or a state."""

from enum import StrEnum

from msgspec import Struct

from lameduck.model.findings import Finding, ObjectRef
from lameduck.record.termination import Termination


class State(StrEnum):
    """Where an object is in its termination, or what keeps it from terminating."""

    RUNNING = "running"
    STOPPING = "stopping"
    HOOK_RUNNING = "hook-running"
    OVERDUE = "overdue"
    """The grace period is over, and the kubelet has not reported that the pod has stopped."""
    CLEANING_UP = "cleaning-up"
    """The containers have exited, and the kubelet has yet to release volumes and the network."""
    FINALIZER = "finalizer"
    NODE_UNREACHABLE = "node-unreachable"
    NODE_SHUTTING_DOWN = "node-shutting-down"
    PDB_BLOCKS = "budget-blocks"
    PDBS_OVERLAP = "budgets-overlap"
    HELD = "held"
    """The busy-pods guard has refused the pod's removal, so that it can finish its job."""
    NAMESPACE_TERMINATING = "namespace-terminating"
    IN_USE = "in-use"
    """A deleted claim is kept by a pod that uses it, or a deleted volume by its claim."""
    OOM_KILLED = "oom-killed"
    NO_SCHEDULABLE_NODE = "no-schedulable-node"
    """The object is then the whole cluster, with the kind `Cluster`."""
    ENDED = "ended"
    NO_TRACE = "no-trace"
    """There is no such pod, and no record of one."""


class Step(Struct, frozen=True):
    """A command that the user can run next, with a sentence that says what it is for.

    The command is empty for a step that no one command takes.
    """

    purpose: str
    command: str = ""


class Explanation(Struct, frozen=True):
    """What `lameduck why` says about one object: its state, the evidence and next steps."""

    object: ObjectRef
    state: State
    message: str
    stuck: bool = False
    """Whether the delay is unlikely to end unless someone acts."""
    evidence: tuple[str, ...] = ()
    next: tuple[Step, ...] = ()
    force_delete_risk: str | None = None
    """What a force delete would do or risk, or None if there is nothing to say."""
    sigkill_in_seconds: float | None = None
    """The time left until SIGKILL, or None unless the pod is in its grace period."""
    findings: tuple[Finding, ...] = ()
    """The faults in the pod's spec that may explain a slow stop."""
    record: Termination | None = None
    """The record of the last stop of a pod of this name, or None if none is shown."""
