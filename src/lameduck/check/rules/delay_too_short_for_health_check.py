"""Find a pod that closes its port before a load balancer's health check has failed its node."""

from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity
from lameduck.model.words import count
from lameduck.workload import edits
from lameduck.workload.health_checks import health_check_of
from lameduck.workload.workload import Workload


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation if the pod stops serving while a load balancer still sends to its node.

    That happens behind a Service with `externalTrafficPolicy: Local`, until the node has failed
    enough health checks. The violation is only a note, with no fix, if the cloud is unknown, or if
    a preStop delay would save no request, as when the clients only scrape metrics.
    """
    for exposure in workload.exposures:
        if not (check := health_check_of(exposure, workload.placements)):
            continue
        if not (early := workload.first_to_close(exposure, within=check.takes)):
            continue
        container, serves_for = early
        sleep = check.advised_sleep(workload.cluster.routing_delay)
        doubt = workload.clients.why_no_delay
        if not (doubt or check.cloud_is_known):
            doubt = "No annotation or --platform names the cloud, so the quickest one is assumed."
        stops = f"after {seconds(serves_for)}" if serves_for else "at once"
        yield Violation(
            container.hook.at if container.hook else container.at["name"],
            f"The pod stops listening {stops}, but {check.title} may send to its node for "
            f"{seconds(check.takes)}, and the node passes traffic only to its own pods.",
            container.name,
            cure=edits.sleep_cure(
                workload, sleep, "so that the node's health check fails first", container
            ),
            severity=Severity.NOTE if doubt else None,
            evidence=(
                f"{exposure.service} has externalTrafficPolicy: Local. A node is dropped after "
                f"{count(check.failures, 'failed check')}, {seconds(check.interval)} apart.",
                *filter(None, [doubt]),
            ),
            fix=None if doubt else edits.sleep_before_stopping(workload, container, sleep),
            advised_sleep=sleep,
        )
        return
