"""Cloud-neutral types for notices that an instance will stop, and the interface to receive them."""

from collections.abc import Sequence
from enum import Enum, StrEnum, auto
from typing import Protocol

from msgspec import Struct

from lameduck.guards.termination.schedule import Maintenance
from lameduck.kube.objects import Meta, Node
from lameduck.model.errors import LameduckError

_STOP_SHOWS_WITHIN = 300.0
"""A stopped instance's node ceases to be Ready within a minute, after the system's shutdown."""


class TerminationHook(Struct, frozen=True):
    """A lifecycle hook in which a cloud waits for lameduck before it terminates an instance.

    An example is an AWS Auto Scaling termination hook. This record is stored in a Lease.
    """

    instance: str
    at: float
    """The Unix time at which the cloud began to wait."""
    group: str
    """The name of the instance's group, such as an Auto Scaling group, which has the hook."""
    name: str
    token: str
    """The secret with which the source identifies this hook to its cloud. It is never shown."""
    is_for_reuse: bool = False
    """Whether the instance may come back, as when it goes to a warm pool or gets a new root
    volume."""


class HookEndedError(LameduckError):
    """The cloud no longer delays an instance's termination to wait for lameduck.

    The lifecycle hook that caused the delay has expired, or something else has completed it.
    """


class TerminationNotice(Struct, frozen=True, kw_only=True):
    """A cloud's notice that an instance will stop by a deadline.

    It is stored in a Lease, so a field may be added, with a default, but never renamed.
    """

    id: str
    deadline: float
    hook: TerminationHook | None = None
    """The lifecycle hook to complete after the drain, or None if the cloud does not wait."""
    heartbeat_timeout: float = 0.0
    """The seconds for which the hook waits without a heartbeat, or 0 if there is no hook."""
    retains: bool = False
    """Whether the cloud keeps the instance if lameduck completes the hook with ABANDON."""
    may_return: bool = False
    """Whether the instance may run again, as when it is only stopped or goes to a warm pool."""
    is_settled: bool = False
    """Whether the drain is over, and the notice is kept only until the instance returns."""
    stopped_at: float | None = None
    """The Unix time at which the instance began to stop, or None if the notice came before that."""


class QueueMessage(Struct, frozen=True):
    """One delivery of a message from a cloud's queue, such as SQS.

    The format of `body` and `receipt` depends on the cloud, so only its `NoticeSource` reads them.
    """

    id: str
    body: str
    receipt: str = ""
    """The handle by which this delivery is acknowledged, such as an SQS receipt handle."""
    sent_at: float = 0.0
    deliveries: int = 1
    """How many times the queue has delivered the message, including this time."""


class MessageKind(StrEnum):
    """How a message from a cloud's queue was classified, such as accepted, duplicate or stale.

    The values are used as the `step` label of a Prometheus metric.
    """

    ACCEPTED = "MessageAccepted"
    DUPLICATE = "MessageDuplicate"
    TEST = "MessageTest"
    STALE = "MessageStale"
    """What the message announces is over."""
    NO_NODE = "MessageWithoutNode"
    """The instance belongs to this cluster, but has no Node to drain."""
    UNRELATED = "MessageUnrelated"
    """The message is of a kind that no node is drained for."""
    POISON = "MessagePoison"
    """The message cannot be parsed."""
    FOREIGN = "MessageForeign"
    """The message is about another cluster's instance, or a hook that lameduck does not answer."""
    POSTPONED = "MessagePostponed"
    """The message cannot be handled yet, and will be delivered again."""


class MessageResult(Struct, frozen=True):
    """How a message from a cloud's queue was classified, with a detail for the log."""

    kind: MessageKind
    detail: str = ""
    is_shared: bool = False
    """Whether the message is also about an instance outside this cluster, and so must stay in the
    queue for other consumers."""


class InstanceTermination(Struct, frozen=True):
    """The content of a message that announces the termination of one node's instance."""

    node: Meta
    instance: str
    notice: TerminationNotice
    summary: str
    """A sentence for the Event, which says why the instance is going."""


class ScheduledMaintenance(Struct, frozen=True):
    """A cloud's announcement or update of a maintenance event, with an entry for each node."""

    by_node: Sequence[Maintenance]
    is_shared: bool = False
    """Whether the maintenance also affects an instance that is not a node of this cluster."""


MessageContent = InstanceTermination | ScheduledMaintenance | MessageResult
"""What a source finds in a message. A `MessageResult` means that there is nothing to drain now."""


class Acknowledgement(Enum):
    """What to do with a message from a cloud's queue: delete it, retry it soon, or leave it."""

    DELETE = auto()
    RETRY = auto()
    """The message is to be delivered again within seconds."""
    LEAVE = auto()
    """The message may be another consumer's, so it is to stay available."""


class NoticeSource(Protocol):
    """The interface through which lameduck learns that a cloud will stop instances, and answers it.

    Any method may raise `LameduckError`.
    """

    cloud: str
    """The cloud's name in Events, such as `AWS`. In lower case, it names Leases and gauges."""

    async def receive(self, *, waits: bool) -> Sequence[QueueMessage]:
        """Return the next messages from the cloud's queue of notices about instances.

        If `waits` is true and the queue is empty, wait a while for a message.
        """

    async def read(self, message: QueueMessage) -> MessageContent:
        """Return the termination or maintenance that a message announces for this cluster's nodes.

        If it needs no drain or cannot be handled yet, return a `MessageResult` that says why.
        """

    async def acknowledge(self, message: QueueMessage, how: Acknowledgement) -> None:
        """Delete a message from the cloud's queue, or make it available again, as `how` says."""

    async def heartbeat(self, hook: TerminationHook) -> None:
        """Ask the cloud to go on delaying an instance's termination.

        Raise `HookEndedError` if the cloud's lifecycle hook is no longer waiting for lameduck.
        """

    async def complete(self, hook: TerminationHook, *, abandons: bool = False) -> None:
        """Tell the cloud to go on terminating an instance, or with `abandons` to keep the instance.

        The cloud keeps it only if the notice's `retains` is set. Raise `HookEndedError` if the
        cloud's lifecycle hook is no longer waiting for this answer.
        """

    async def is_in_service(self, instance: str) -> bool:
        """Return whether a cloud instance is in service, as after its return from a warm pool."""


def runs_again(node: Node, stopped_at: float, now: float) -> bool:
    """Return whether a Node shows that its instance is running again after a stop at `stopped_at`.

    It does if it is Ready and became so after the stop. It also does if it is still Ready five
    minutes after the stop, since an instance can restart so quickly that its Node never turns
    NotReady.
    """
    if node.ready.status != "True":
        return False
    since = node.ready.last_transition_time
    return bool(since and since.timestamp() > stopped_at) or now > stopped_at + _STOP_SHOWS_WITHIN
