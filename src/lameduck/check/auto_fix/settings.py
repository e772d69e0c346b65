"""The settings by which the auto-fix guard plans a pod's fixes."""

from enum import StrEnum

from msgspec import Struct

from lameduck.check.ignores import AnnotationPolicy
from lameduck.model.grace import DEFAULT_ROUTING_DELAY
from lameduck.model.platforms import SLEEP_ACTION_SINCE, KubeVersion


class RouteKind(StrEnum):
    """A kind of route to a Service, for which the user can set the length of the preStop sleep.

    The values are those that the auto-fix guard's flag `--auto-fix-sleep-for` accepts.
    """

    INGRESS_CLASS = "ingress-class"
    GATEWAY = "gateway"
    LOAD_BALANCER = "load-balancer"


class AutoFixSettings(Struct, frozen=True, kw_only=True, rename="camel"):
    """The user's settings for the auto-fix guard, and what the guard has learned of the cluster.

    Times are in seconds. The guard publishes these, so that commands predict what it will do.
    """

    sleep: int = 5
    """The preStop sleep for a container behind a Service, unless its route needs another."""
    sleep_for: tuple[tuple[RouteKind, str, int], ...] = ()
    """The preStop sleeps for particular routes, such as `(INGRESS_CLASS, "nginx", 15)`."""
    max_grace: int = 600
    """No grace period is raised above this. A pod's own longer one stays."""
    near_misses: bool = False
    """Whether to add grace for a workload whose recorded stops nearly ran out of time."""
    routing_delay: float = DEFAULT_ROUTING_DELAY
    """How long new connections keep arriving after a pod is told to stop."""
    ignores: tuple[tuple[str, str, str], ...] = ()
    """The rule, the object's glob and the namespace's glob of each `ignore` in the config file."""
    annotation_policy: AnnotationPolicy = AnnotationPolicy.ALLOW
    platforms: tuple[str, ...] = ()
    """The IDs of the kinds of node, such as `gke`, on which the pods are taken to run."""
    version: KubeVersion | None = None
    """The API server's version, or None to assume a current one."""
    has_sleep_action: bool = True
    """Whether the API server accepts the native sleep action, and the pods' kubelets run it."""

    @classmethod
    def assumed_for(
        cls, version: KubeVersion | None, routing_delay: float, platforms: tuple[str, ...]
    ) -> "AutoFixSettings":
        """Return the auto-fix guard's default settings, for use when its real ones are not known.

        The arguments describe the cluster: its Kubernetes version (None for a current one), the
        seconds for which connections keep arriving at a stopping pod, and its kinds of node, such
        as `gke`.
        """
        return cls(
            routing_delay=routing_delay,
            platforms=platforms,
            version=version,
            has_sleep_action=version is None or version >= SLEEP_ACTION_SINCE,
        )
