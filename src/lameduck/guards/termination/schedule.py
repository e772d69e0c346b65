"""Decide when to drain and uncordon nodes for a cloud's scheduled maintenance. This does no I/O.

A cloud announces maintenance days ahead, often for many instances at once, and it may be only a
reboot. These rules keep the drains from doing more harm than the maintenance would:

- While a node's maintenance is over two hours away, the node is drained only if no other node is
  cordoned for maintenance.
- In the last two hours, nodes are drained one after another, and at most half of all nodes are
  cordoned.
- A node is uncordoned when its maintenance ends, or if no other node can take its evicted pods.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, StrEnum

from msgspec import Struct
from msgspec.structs import replace

from lameduck.kube.objects import Meta, Node
from lameduck.model.annotations import BUSY_GUARD

NEAR = 2 * 3600.0
"""A change is near from this long before its start."""
IMMINENT = 15 * 60.0
"""From this long before a change's start, Jobs are no longer left to finish."""
BLOCKED_DRAIN_WAIT = 10 * 60.0
"""A drain that is blocked keeps the next node of a near change waiting for this long."""
_NOT_OF_A_JOB = "!job-name"


class MaintenancePhase(StrEnum):
    """Whether a scheduled maintenance is waiting, has its node cordoned, or has ended."""

    WAITING = "waiting"
    CORDONED = "cordoned"
    ENDED = "ended"
    """The maintenance stays stored until its end time, so a repeated message cannot restart it."""


class Maintenance(Struct, frozen=True, kw_only=True):
    """A cloud's scheduled maintenance of one node's instance, such as a reboot or a retirement.

    It is stored in a Lease, so a field may be added, with a default, but never renamed.
    """

    id: str
    node_name: str
    node_uid: str
    boot_id: str
    """The node's boot ID when the maintenance was announced, by which a reboot is noticed."""
    code: str
    """The cloud's name for the kind of maintenance, such as
    `AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED`."""
    announced_at: float
    starts_at: float
    ends_at: float
    is_closed: bool = False
    """Whether the cloud has completed or cancelled the maintenance."""
    phase: MaintenancePhase = MaintenancePhase.WAITING
    cordoned_at: float = 0.0
    workloads: tuple[str, ...] = ()
    """While the node is cordoned, this names the workloads that had a pod on it."""
    waits_until_near: bool = False
    """Whether the node was drained early and then uncordoned again. It is then not drained again
    until two hours before `starts_at`."""

    @property
    def node(self) -> Meta:
        """The name and UID of the node whose instance the maintenance is for."""
        return Meta(name=self.node_name, uid=self.node_uid)

    @property
    def ends_the_instance(self) -> bool:
        """Whether the maintenance stops, retires or terminates the instance, unlike a reboot."""
        return any(word in self.code for word in ("RETIREMENT", "STOP", "TERMINATION"))

    def is_near(self, now: float) -> bool:
        """Return whether the maintenance starts within two hours, or has started."""
        return now >= self.starts_at - NEAR

    def is_imminent(self, now: float) -> bool:
        """Return whether the maintenance starts within 15 minutes, or has started."""
        return now >= self.starts_at - IMMINENT

    def pod_selector(self, now: float) -> str:
        """Return a label selector of the pods to evict now for this maintenance. Empty means all.

        So that their work can finish, pods labelled for lameduck's busy-pod protection are left out
        until two hours before the maintenance starts, and the pods of Jobs until 15 minutes before.
        """
        if self.is_imminent(now):
            return ""
        if self.is_near(now):
            return _NOT_OF_A_JOB
        # Evicting a busy pod would start its hold, at whose limit its job is cut.
        return f"{_NOT_OF_A_JOB},{BUSY_GUARD}!=enabled"

    def updated_by(self, update: "Maintenance") -> "Maintenance":
        """Return this maintenance, updated from another of the cloud's announcements about it.

        It is returned unchanged unless `update` is the later announcement.
        """
        is_later = (update.announced_at, update.is_closed) > (self.announced_at, self.is_closed)
        if not is_later:
            return self
        if self.phase is MaintenancePhase.ENDED and update.starts_at != self.starts_at:
            return update
        return replace(
            self,
            announced_at=update.announced_at,
            starts_at=update.starts_at,
            ends_at=update.ends_at,
            is_closed=update.is_closed,
        )


class Reason(Enum):
    """Why a node's scheduled maintenance moves to another phase, such as cordoned or ended.

    The values are phrases for the messages of Kubernetes Events.
    """

    NEXT = "this node is next"
    NODE_GONE = "the node is gone or going"
    FORGOTTEN = "it has ended, and so has its window"
    CLOSED = "{cloud} has completed or cancelled the change"
    WINDOW_OVER = "the change's window is over"
    RESTARTED = "the instance has restarted"
    UNCORDONED = "someone else uncordoned the node"
    NO_ROOM = "pods that left it have found no other node"
    DISPLACED = "another node's change comes first"


class Transition(Struct, frozen=True):
    """A move of a node's scheduled maintenance to another phase, such as cordoned, and why."""

    before: Maintenance
    after: Maintenance | None
    """The changed maintenance, or None if it is dropped, which leaves its node as it is."""
    reason: Reason


class ClusterState(Struct, frozen=True, kw_only=True):
    """The facts about the cluster that decide which node to cordon or uncordon for maintenance."""

    now: float
    nodes: Mapping[str, Node]
    """All the cluster's Nodes, by UID."""
    stopping: Collection[str] = ()
    """The UIDs of the nodes whose instances the cloud has announced it will stop or terminate."""
    terminating: Collection[str] = ()
    """The UIDs of those nodes in `stopping` whose instances will never run again."""
    unsettled: Collection[str] = ()
    """The IDs of maintenances that are still draining, or whose pods still wait for a node."""
    stranded: Collection[str] = ()
    """The IDs of maintenances whose evicted pods have waited too long for a node."""


def next_transition(schedule: Sequence[Maintenance], state: ClusterState) -> Transition | None:
    """Return the next change of phase among the scheduled maintenances, or None if none is due.

    Ending a maintenance, which uncordons its node, comes before beginning one, which cordons it.
    """
    in_order = sorted(schedule, key=lambda each: (each.starts_at, each.id))
    for each in in_order:
        if transition := _ending(each, state):
            return transition
    cordoned = [each for each in in_order if each.phase is MaintenancePhase.CORDONED]
    far = [each for each in cordoned if not each.is_near(state.now)]
    if len(far) > 1:  # The cloud has put off a change that was near.
        return _displacing(far[-1])
    for each in in_order:
        if each.phase is MaintenancePhase.WAITING and (
            transition := _beginning(each, cordoned, state)
        ):
            return transition
    return None


def _ending(each: Maintenance, state: ClusterState) -> Transition | None:
    node, is_over = state.nodes.get(each.node_uid), state.now >= each.ends_at
    if node is None or each.node_uid in state.terminating:
        return Transition(each, None, Reason.NODE_GONE)
    if each.phase is MaintenancePhase.ENDED:
        return Transition(each, None, Reason.FORGOTTEN) if is_over else None
    if each.node_uid in state.stopping:
        return None
    ended = replace(each, phase=MaintenancePhase.ENDED, workloads=())
    if each.is_closed:
        return Transition(each, ended, Reason.CLOSED)
    if is_over:
        return Transition(each, ended, Reason.WINDOW_OVER)
    if node.status.node_info.boot_id != each.boot_id and node.ready.status == "True":
        return Transition(each, ended, Reason.RESTARTED)
    if each.phase is MaintenancePhase.CORDONED and not node.spec.unschedulable:
        return Transition(each, ended, Reason.UNCORDONED)
    if each.phase is MaintenancePhase.CORDONED and each.id in state.stranded:
        postponed = replace(ended, phase=MaintenancePhase.WAITING, waits_until_near=True)
        return Transition(each, ended if each.is_near(state.now) else postponed, Reason.NO_ROOM)
    return None


def _beginning(
    each: Maintenance, cordoned: list[Maintenance], state: ClusterState
) -> Transition | None:
    now, others = state.now, [other for other in cordoned if other.node_uid != each.node_uid]
    has_other_node = any(
        uid != each.node_uid and node.ready.status == "True" and not node.spec.unschedulable
        for uid, node in state.nodes.items()
    )
    if each.node_uid in state.stopping:
        return None
    if not each.is_near(now) and (cordoned or each.waits_until_near):
        return None
    if any(
        other.id in state.unsettled and now < other.cordoned_at + BLOCKED_DRAIN_WAIT
        for other in cordoned
    ):
        return None
    if len({other.node_uid for other in others}) >= len(state.nodes) // 2 or not has_other_node:
        far = [other for other in others if not other.is_near(now)]
        return _displacing(far[0]) if far else None
    return Transition(
        each, replace(each, phase=MaintenancePhase.CORDONED, cordoned_at=now), Reason.NEXT
    )


def _displacing(each: Maintenance) -> Transition:
    postponed = replace(each, phase=MaintenancePhase.WAITING, workloads=(), waits_until_near=True)
    return Transition(each, postponed, Reason.DISPLACED)
