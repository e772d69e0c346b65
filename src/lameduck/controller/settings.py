"""The controller's settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lameduck.check.auto_fix.settings import AutoFixSettings
from lameduck.check.runner import RuleRunner
from lameduck.guards.settings import AdmissionSettings, AwsSettings, BusySettings, Replica
from lameduck.model.findings import ObjectRef
from lameduck.record.routing import RoutingOptions


@dataclass(frozen=True)
class HandoverSettings:
    """How a replica finds the other replicas, whose history it copies."""

    selector: str
    """The label selector of the replicas' pods, in the controller's own namespace."""
    token_file: Path | None = None
    """A projected service account token, by which the replicas recognise each other."""
    replaces: ObjectRef | None = None
    """A Deployment or StatefulSet of earlier replicas, to scale to 0 once this one is ready."""


@dataclass(frozen=True)
class ControllerSettings:
    """The settings of `lameduck controller`, from its flags and its environment."""

    db: Path
    backup_db: Path | None
    """A small second database with the newest records, from which `db` is refilled if it is lost.
    None keeps no backup."""
    retention: float | None
    """The seconds for which records are kept, or None to keep the database's own setting."""
    namespace: str | None
    """The only namespace to watch and guard, or None for all of them."""
    address: str
    """With `port`, where health checks and metrics are served. Empty means every interface."""
    port: int
    shares_history: bool
    """Whether `lameduck history` and `lameduck why` may read the records through a port-forward."""
    handover: HandoverSettings | None
    """How to find the replicas whose records this one copies, or None to copy from none."""
    stuck_after: float
    """The seconds past its deadline after which a Terminating pod counts as stuck."""
    routing: RoutingOptions
    """The settings by which the stop of a pod behind a Service is judged."""
    most_workloads: int
    """The most workloads that get metric series of their own."""
    guards: Mapping[str, bool]
    """The name of each guard that is turned on maps to whether it is in a dry run."""
    below_priority: int
    """The node-shutdown guard deletes only pods whose priority is lower than this."""
    replica: Replica
    aws: AwsSettings
    admission: AdmissionSettings
    auto_fix: AutoFixSettings
    busy: BusySettings
    policy: RuleRunner
    """The settings with which the policy guard runs the rules of `check`."""
    webhook: str | None = field(repr=False)
    """The URL to which warnings are posted, or None to post none."""
    owner_labels: tuple[str, ...] = ()
    """The label keys that name the team that owns a workload, or none for the usual ones."""
