"""What `drain --plan` finds. These structs are JSON output, so no field may be renamed."""

from msgspec import Struct

from lameduck.drain.outcome import PodOutcome
from lameduck.model.findings import Finding, Severity


class PlanStep(Struct, frozen=True):
    """One pod's place in the planned order of its node's drain."""

    wave: int
    """The number of the group of pods that are evicted at the same moment as this one.

    Wave 1 goes as soon as the node's drain begins, and higher numbers go later.
    """
    namespace: str
    pod: str
    workload: str
    note: str
    """What may delay the pod's eviction, or an empty string.

    For example, `PDB web` means that the PodDisruptionBudget `web` covers the pod, and `after a
    surge` means that its Deployment is scaled up first.
    """
    fits_on: str | None = None
    """A node with room for the pod's replacement, though the real scheduler may choose another.

    It is None if the pod is not replaced, if no node has room, or if nodes cannot be listed.
    """


class PlanObstacle(Struct, frozen=True):
    """Something that would block or delay a drain or cause an outage, with its cure."""

    pods: list[str]
    """The affected pods as `namespace/name`. It is empty for an obstacle of the node itself."""
    message: str
    cure: str
    rule: str | None = None
    """The ID of the rule that a PodDisruptionBudget breaks, or None for any other obstacle."""
    blocks: bool = True
    """Whether the drain would fail. If not, this is a warning, as of a delay or an outage."""
    breaks_pdb: bool = False
    """Whether the drain would delete the pods although their PodDisruptionBudget forbids it."""


class Estimate(Struct, frozen=True):
    """How long a drain is expected to take, in seconds."""

    likely_seconds: int
    slowest_seconds: int
    """The time that the drain takes if every pod uses its whole grace period."""
    busy_pods: int = 0
    """How many pods the busy-pods guard holds or would hold. Neither time includes that wait."""


class NodePlan(Struct, frozen=True):
    """The plan for one node's drain: the order of evictions, the obstacles, and the duration."""

    node: str
    order: list[PlanStep]
    skipped: list[PodOutcome]
    obstacles: list[PlanObstacle]
    findings: list[Finding]
    """The errors and warnings of `lameduck check` on how the leaving pods' workloads stop."""
    estimate: Estimate | None
    """The time that the node's drain needs, even if over its timeout, or None if it is blocked."""


class UnplacedPod(Struct, frozen=True):
    """A pod whose replacement no remaining node could take."""

    namespace: str
    pod: str
    workload: str
    reason: str


class WorkloadDown(Struct, frozen=True):
    """A workload that the drain would leave with no ready replica, and for how long."""

    namespace: str
    workload: str
    seconds: int | None
    """The length of the outage, or None if it would not end because no node has room."""


class DrainPlan(Struct, frozen=True):
    """What a drain of some nodes would do, as `lameduck drain --plan` predicts it."""

    nodes: list[NodePlan]
    unread: list[str]
    """A sentence for each thing that could not be read, as when RBAC forbids listing nodes."""
    has_room: bool | None = None
    """Whether every replacement fits on the remaining nodes, or None if that is unknown."""
    unplaced: list[UnplacedPod] = []
    not_modelled: list[str] = []
    """The parts of scheduling that the plan ignores, such as preemption."""
    down: list[WorkloadDown] = []
    estimate: Estimate | None = None
    """The time to drain all the nodes, or None if one of them has no estimate."""

    @property
    def is_blocked(self) -> bool:
        """Whether some obstacle would make the drain fail."""
        return any(each.blocks for node in self.nodes for each in node.obstacles)

    @property
    def severities(self) -> list[Severity]:
        """The severity of each problem in the plan, which `--fail-on` is compared with.

        An outage or a broken PodDisruptionBudget is an error, and any other obstacle a warning.
        """
        found = [each.severity for node in self.nodes for each in node.findings]
        for each in (obstacle for node in self.nodes for obstacle in node.obstacles):
            found.append(Severity.ERROR if each.breaks_pdb else Severity.WARNING)
        return found + [Severity.ERROR for _ in self.down]
