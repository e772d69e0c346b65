"""The options of a drain. Those that `kubectl drain` also has keep its defaults."""

from enum import StrEnum

from msgspec import Struct

from lameduck.record.routing import DEFAULT_ROUTING, RoutingOptions


class DryRun(StrEnum):
    """The values of --dry-run.

    With `client`, no cordon or removal is sent. With `server`, the API server checks them but
    changes nothing.
    """

    NONE = "none"
    CLIENT = "client"
    SERVER = "server"


class DrainOptions(Struct, frozen=True, kw_only=True):
    """How to drain: the flags of `lameduck drain`, and a few settings of the termination guard."""

    ignore_daemonsets: bool = False
    delete_emptydir_data: bool = False
    force: bool = False
    pod_selector: str = ""
    grace: int | None = None
    """The seconds of --grace-period, or None to use each pod's own."""
    disable_eviction: bool = False
    skip_wait_after: int = 0
    """The seconds of --skip-wait-for-delete-timeout, or 0 to wait for every Terminating pod."""
    dry_run: DryRun = DryRun.NONE
    timeout: float | None = None
    """The seconds that each node's drain may take from its own start, or None for no limit."""
    max_unavailable_nodes: int = 1
    """How many nodes are drained at once."""
    allow_downtime: bool = False
    """Whether to evict a workload's last ready replica without waiting for a replacement.

    A workload that wants only one replica is never waited for, unless `surge` is on.
    """
    replacement_timeout: float = 600.0
    """The most seconds to wait for a replacement pod to become ready.

    The default is that of a Deployment's `progressDeadlineSeconds`.
    """
    deletes_at_deadline: bool = False
    """Whether to delete each pod in time to stop by `timeout`, even if busy or a PDB forbids it."""
    surge: bool = False
    """Whether to scale a Deployment up first, if eviction would break a PDB or cause downtime."""
    detach_timeout: float = 120.0
    """The most seconds to wait for volumes to be detached, once the pods have gone."""
    owner_labels: tuple[str, ...] = ()
    """The label keys that name the team that owns a workload, for the records of pods' stops.

    If it is empty, defaults such as `team` and `owner` are used.
    """
    uncordon_on_failure: bool = False
    persists: bool = False
    """Whether to try again after any refusal, where kubectl would give up."""
    unreachable_timeout: float | None = None
    """The seconds after which to give up on an unreachable node, or None not to give up early."""
    last_pod: tuple[str, str] | None = None
    """The namespace and name of the pod that runs the drain, which goes after all others."""
    routing: RoutingOptions = DEFAULT_ROUTING
    """The settings for judging whether a pod stopped while its Service still sent it traffic."""

    @property
    def is_dry(self) -> bool:
        """Whether this is a client or server dry run, which changes nothing."""
        return self.dry_run is not DryRun.NONE

    @property
    def accepts_downtime(self) -> bool:
        """Whether a workload's last ready replica goes without waiting for a replacement."""
        return self.allow_downtime or self.disable_eviction
