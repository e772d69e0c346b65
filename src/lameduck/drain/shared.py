"""What the parts of a drain share: across the nodes of one process, and within one drain."""

import secrets

from msgspec import Struct

from lameduck.clock import Clock
from lameduck.drain.options import DrainOptions
from lameduck.drain.outcome import ProgressCallback
from lameduck.drain.pacing import Pacer
from lameduck.drain.replicas import LastReplicaRule
from lameduck.drain.surge.labels import SurgeLiveness
from lameduck.kube.client import Client
from lameduck.model.messages import Notice


class SharedState:
    """The state that one command or one controller shares between the drains of all its nodes."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.identity = f"lameduck-drain-{secrets.token_hex(4)}"
        """A random name for this process, such as `lameduck-drain-1a2b3c4d`.

        It is the field manager of the process's cordons, and is put in a label on each Deployment
        that the process temporarily scales up.
        """
        self.nodes: set[str] = set()
        """The nodes that this process is draining, or is about to drain."""
        self.pacer = Pacer()
        self.replicas = LastReplicaRule()
        self.surges = SurgeLiveness()
        self.is_hurried = False
        """Whether a signal, such as Ctrl-C, told the drain's final clean-up to stop waiting."""


class DrainContext(Struct, frozen=True):
    """The client, options, shared state and progress callback that each part of a drain uses."""

    client: Client
    options: DrainOptions
    shared: SharedState
    """What the drains of all nodes have in common, such as the clock and the evictions so far."""
    report: ProgressCallback

    @property
    def clock(self) -> Clock:
        """The clock on which the drain measures every wait."""
        return self.shared.clock

    def notice(self, text: str) -> None:
        """Report a line of progress that is not about one pod."""
        self.report(Notice(text))
