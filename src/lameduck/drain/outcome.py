"""The progress and the outcome of a drain. They are JSON output, so no field may be renamed."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from lameduck.model.messages import Notice
from lameduck.record.termination import Termination


class PodFate(StrEnum):
    """What a drain did with a pod."""

    EVICTED = "evicted"
    DELETED = "deleted"
    GONE = "gone"
    """The pod was removed by something other than the drain, such as its ReplicaSet."""
    WOULD_GO = "would-go"
    """A dry run found that the pod would be removed."""
    SKIPPED = "skipped"
    """The drain leaves the pod alone on purpose, as it does a static pod."""
    REFUSED = "refused"
    """The pod needs a flag such as --force, so its node's drain fails.

    Nothing on the node is removed, unless this pod arrived after the drain began.
    """
    LEFT = "left"
    """The pod should leave the node, and has not."""


class PodOutcome(Struct, kw_only=True):
    """What became of one pod in a drain, or what it is waiting for while the drain runs."""

    namespace: str
    pod: str
    uid: str
    workload: str
    """The kind and name of the pod's workload, such as `Deployment/web`."""
    fate: PodFate = PodFate.LEFT
    reason: str = ""
    """Why the pod was left or skipped. While the drain runs, this is what the pod waits for."""
    cure: str = ""
    """Advice for the user on what to do about `reason`. It may be empty."""
    is_blocked: bool = False
    """Whether the pod will stay until someone acts."""
    broken_budgets: tuple[str, ...] = ()
    """The names of the PDBs that allowed no disruption when the pod was deleted."""
    is_held: bool = False
    """Whether the busy-pods guard is delaying the pod's removal until the pod is idle."""
    broken_hold: bool = False
    """Whether the pod was deleted in mid-job, despite that guard, to meet the drain's timeout."""
    caused_downtime: bool = False
    """Whether the pod was the last ready replica, and went without waiting for a replacement.

    It is False if there was none to wait for, as when the workload wants only one replica.
    """
    record: Termination | None = None
    """How the pod shut down, or None if that was not recorded."""

    def note(self, wait: "Wait") -> None:
        """Store the latest reason why the pod is still on its node, with the advice for it."""
        self.reason, self.cure = wait.reason, wait.cure
        self.is_blocked = wait.is_final or wait.needs_someone
        self.is_held = wait.is_held

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}"


class NodeOutcome(Struct):
    """The result of draining one node. `failure` says why the node was not drained."""

    node: str
    drained: bool = False
    failure: str = ""
    seconds: float = 0.0
    uncordoned: bool = False
    """Whether the drain undid its own cordon, for --uncordon-on-failure."""
    is_cordoned: bool = False
    pods: list[PodOutcome] = []
    attached_volumes: list[str] = []
    """The PersistentVolumes that were still attached when the drain stopped waiting."""

    @property
    def left(self) -> list[PodOutcome]:
        """The pods that should have left the node and are still on it."""
        return [each for each in self.pods if each.fate in (PodFate.LEFT, PodFate.REFUSED)]


class DrainOutcome(Struct):
    """The result of one `lameduck drain` command, over all its nodes."""

    nodes: list[NodeOutcome] = []
    interrupted: bool = False
    """Whether a signal, such as Ctrl-C, ended the drain early."""
    was_observed: bool = True
    """Whether the drain saw how every pod that it removed shut down."""
    unrestored: list[str] = []
    """A sentence for each temporary scale-up or cordon that the drain could not undo."""

    @property
    def finished(self) -> bool:
        """Whether every node was drained, and the drain undid all that it tried to undo.

        It tries to undo its temporary scale-ups and, with --uncordon-on-failure, its cordons.
        """
        return all(each.drained for each in self.nodes) and not self.unrestored


class Wait(Struct, frozen=True):
    """The reason why a drain cannot remove a pod yet, with advice for the user."""

    reason: str
    cure: str = ""
    """The advice, which may end with a command to copy. It is empty if there is none."""
    is_final: bool = False
    """Whether the drain should give up on the pod, since waiting would not help."""
    needs_someone: bool = False
    """Whether the pod will stay until a person acts, even if the drain keeps waiting."""
    is_held: bool = False
    """Whether the reason is that the busy-pods guard is keeping the pod until it is idle."""


class BrokenPdb(Struct, frozen=True):
    """A report that a pod was deleted although its PodDisruptionBudget allowed no disruption."""

    pod: PodOutcome
    pdb: str


class BrokenHold(Struct, frozen=True):
    """A report that a pod was deleted in mid-job, although lameduck was delaying its removal."""

    pod: PodOutcome


class Downtime(Struct, frozen=True):
    """A report that a workload's last ready replica went before a replacement was ready.

    None is made for a workload that wants only one replica.
    """

    pod: PodOutcome


Progress = PodOutcome | BrokenPdb | BrokenHold | Downtime | Notice
ProgressCallback = Callable[[Progress], None]
