"""How long load balancers send requests to a terminating pod, and the sleep that covers that."""

from collections.abc import Iterator

from lameduck.model.grace import sleep_for_routing
from lameduck.workload.health_checks import NodeHealthCheck, health_check_of
from lameduck.workload.workload import Workload


def load_balancer_delay(workload: Workload) -> float:
    """Return the least seconds for which a known cloud load balancer sends to a terminating pod.

    Return 0 if the workload's Services and Ingresses show no such load balancer.
    """
    direct = (each.balancer.least_delay for each in workload.exposures if each.balancer)
    return max([0.0, *direct, *(each.takes for each in _health_checks(workload))])


def sleep_that_check_advises(workload: Workload, routing_delay: float) -> int:
    """Return the seconds of preStop sleep that `lameduck check` advises for the workload.

    `routing_delay` is the seconds for which proxies keep sending requests to a terminating pod,
    unless a `lameduck/routing-delay` annotation gives more. The result is one more than that,
    rounded up. It is at least 5, and at least what any load balancer in front of the workload
    needs.
    """
    routing_delay = max(routing_delay, workload.cluster.routing_delay)
    direct = (each.balancer.advised_delay for each in workload.exposures if each.balancer)
    by_node = (each.advised_sleep(routing_delay) for each in _health_checks(workload))
    return max([sleep_for_routing(routing_delay), *direct, *by_node])


def _health_checks(workload: Workload) -> Iterator[NodeHealthCheck]:
    checks = (health_check_of(each, workload.placements) for each in workload.exposures)
    return (each for each in checks if each and each.cloud_is_known)
