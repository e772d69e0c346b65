"""Work out how long a cloud load balancer goes on sending to a node whose pod is stopping.

With `externalTrafficPolicy: Local`, a node passes traffic only to its own pods. Its health check
starts to fail when the last of them is deleted, but the load balancer needs several failures:
https://kubernetes.io/blog/2022/12/30/advancements-in-kubernetes-traffic-engineering/
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from lameduck.manifests.fields import Field
from lameduck.model.durations import duration_or_none
from lameduck.model.knowledge import built_in
from lameduck.model.knowledge.schema import HealthCheck
from lameduck.workload.placement import Placement
from lameduck.workload.services import Exposure

# These announce the address from the nodes themselves, and have no health check to wait for.
_WITHOUT_HEALTH_CHECKS = ("metallb", "cilium", "kube-vip")

_MARGIN = 5
"""The seconds by which a sleep should outlast a load balancer's health checks of the node."""


class NodeHealthCheck(Struct, frozen=True):
    """The health check by which one Service's load balancer learns that a node has no ready pod."""

    title: str
    """The phrase by which messages refer to the load balancer."""
    interval: float
    """The seconds between two checks."""
    failures: int
    """The number of checks that must fail before the node gets no more traffic."""
    cloud_is_known: bool
    """Whether the cloud was identified. If not, the quickest known cloud's timing is assumed."""

    @property
    def takes(self) -> float:
        """The seconds for which the load balancer may still send to a node that has no ready pod.

        That is the time between two health checks, times the number of checks that must fail.
        """
        return self.interval * self.failures

    def advised_sleep(self, routing_delay: float) -> int:
        """Return the seconds of preStop sleep that outlast these checks, with a margin.

        The sleep also outlasts `routing_delay`, the seconds for which the cluster's own proxies
        keep sending requests to a terminating pod.
        """
        return math.ceil(max(self.takes, routing_delay)) + _MARGIN


def health_check_of(exposure: Exposure, placements: Sequence[Placement]) -> NodeHealthCheck | None:
    """Return the health check of a LoadBalancer Service with `externalTrafficPolicy: Local`.

    The timing depends on the cloud. That is identified from the Service's annotations and
    `loadBalancerClass`, or else from `placements`, the kinds of node on which the pod may run.
    Return None for any other Service, if the load balancer targets the pods' own IPs, or if it is
    MetalLB, Cilium or kube-vip, which have no such check.
    """
    spec = exposure.service.root["spec"]
    is_local = spec["externalTrafficPolicy"].text() == "Local"
    if not is_local or spec["type"].text() != "LoadBalancer" or exposure.balancer:
        return None
    annotations = exposure.service.root["metadata"]["annotations"]
    names = " ".join((*annotations.names(), spec["loadBalancerClass"].text()))
    if any(each in names for each in _WITHOUT_HEALTH_CHECKS):
        return None
    checks = built_in("platforms").health_check
    platforms = [each.platform.id for each in placements]
    found = [each for each in checks if any(mark in names for mark in each.marks)] or [
        each for each in checks if any(name.startswith(each.platforms) for name in platforms)
    ]
    if found:
        return _as_annotated(found[0], annotations)
    quickest = min(checks, key=lambda each: each.default_interval * each.default_failures)
    return NodeHealthCheck(
        "a cloud's load balancer", quickest.default_interval, quickest.default_failures, False
    )


def _as_annotated(check: HealthCheck, annotations: Field) -> NodeHealthCheck:
    interval, failures = (
        next(filter(None, (annotations[name].text() for name in names)), "")
        for names in (check.interval, check.failures)
    )
    return NodeHealthCheck(
        check.title,
        (duration_or_none(interval) or 0) * check.unit or check.default_interval,
        int(failures) if failures.isdecimal() and len(failures) < 5 else check.default_failures,
        True,
    )
