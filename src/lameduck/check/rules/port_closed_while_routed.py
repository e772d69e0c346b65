"""Find a stopping pod that closes its port while its Service still sends it new connections."""

from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.model.findings import Severity
from lameduck.model.grace import sleep_for_routing
from lameduck.workload import edits
from lameduck.workload.health_checks import health_check_of
from lameduck.workload.workload import Workload


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation if the pod stops listening while its Service still routes to it.

    The violation is only a note, with no fix, if a preStop delay would save no request, as when the
    clients only scrape metrics. A pod is skipped if it is behind a known cloud load balancer that
    needs a delay of its own, since the rules `delay-too-short-for-load-balancer` and
    `delay-too-short-for-health-check` judge it.
    """
    if not workload.exposures or _is_behind_a_cloud_load_balancer(workload):
        return
    routing_delay, clients = workload.cluster.routing_delay, workload.clients
    for exposure in clients.exposures:
        if not (early := workload.first_to_close(exposure, within=routing_delay)):
            continue
        container, helps = early[0], clients.need_a_delay
        sleep = sleep_for_routing(routing_delay)
        yield Violation(
            container.hook.at if container.hook else container.at["name"],
            "Nothing delays the stop for as long as routing takes to catch up, so the server "
            "stops listening while its Service still sends it new connections.",
            container.name,
            cure=edits.sleep_cure(workload, sleep, "so that routing stops first", container),
            severity=Severity.WARNING if helps else Severity.NOTE,
            evidence=(f"It is behind {exposure.service}.", *filter(None, [clients.why_no_delay])),
            fix=edits.sleep_before_stopping(workload, container, sleep) if helps else None,
            advised_sleep=sleep,
        )
        return


def _is_behind_a_cloud_load_balancer(workload: Workload) -> bool:
    """Return whether one of the rules about load balancers asks for a longer delay instead."""
    for exposure in workload.exposures:
        check = health_check_of(exposure, workload.placements)
        is_slower = check and check.cloud_is_known and check.takes >= workload.cluster.routing_delay
        if exposure.balancer or is_slower:
            return True
    return False
