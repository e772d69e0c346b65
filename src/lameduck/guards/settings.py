"""The guards' names and settings, which can be imported without any guard's optional packages."""

import os
import socket
from collections.abc import Mapping

from msgspec import Struct

NODE_SHUTDOWN, AWS = "node-shutdown", "aws"
WITH_WEBHOOKS = BUSY_PODS, AUTO_FIX, POLICY = "busy-pods", "auto-fix", "policy"
NAMES = (NODE_SHUTDOWN, AWS, *WITH_WEBHOOKS)


class Replica(Struct, frozen=True):
    """The namespace, pod and node in which this replica of the controller runs."""

    namespace: str
    """The controller's own namespace, where it keeps its Leases and its Secret."""
    pod_name: str = ""
    node: str = ""

    @property
    def pod(self) -> tuple[str, str] | None:
        """The namespace and name of the controller's pod, or None outside a cluster."""
        return (self.namespace, self.pod_name) if self.pod_name else None

    @property
    def identity(self) -> str:
        """The name under which this controller replica holds Leases.

        In a cluster it is the pod's name, which stays the same when the container restarts.
        """
        return self.pod_name or f"{socket.gethostname()}-{os.getpid()}"


class AwsSettings(Struct, frozen=True, kw_only=True):
    """The settings of the aws guard, from the `--aws-*` flags."""

    queue_url: str
    hooks: tuple[str, ...] = ()
    """The names of the lifecycle hooks to answer. No other hook is touched."""
    without_hooks: bool = False
    """Whether the user means to answer no lifecycle hook, which turns off the warning about it."""
    cluster_name: str = ""
    """The cluster's name, as in the Auto Scaling group tag `eks:cluster-name`. It shows whether an
    instance that has no Node belongs to this cluster."""
    unreachable_timeout: float = 60.0
    """The seconds to wait for the pods of a node that does not answer."""


class AdmissionSettings(Struct, frozen=True, kw_only=True):
    """The settings of the server that the guards' admission webhooks share."""

    service: str = ""
    """The name of the server's Service, and of the Secret that holds its certificate."""
    port: int = 10250
    """The server's port. A private GKE cluster's API server reaches only this one and 443."""
    configurations: Mapping[str, str] = {}
    """The name of each guard's webhook configuration, by the guard's name."""


class BusySettings(Struct, frozen=True, kw_only=True):
    """The settings of the busy-pods guard, from the `--busy-*` flags. Times are in seconds."""

    max_hold: float = 3600.0
    """The longest that a pod's removal is delayed."""
    unknown_hold: float = 60.0
    """The same limit for a pod that does not answer, and is not known to be busy."""
    eviction_lapse: float = 30.0
    """A drainer that has not asked again for this long is taken to have given up. An evictor that
    comes back in passes, such as the descheduler, gets at least three times as long."""
    poll_every: float = 5.0
    """The time between the probes of a pod that is not held."""
    trusted_webhooks: tuple[str, ...] = ()
    """The names of the validating webhooks that answer the controller's removal of a pod as they
    would any user's. The guard carries out no removal that any other webhook may have refused."""
