"""Find a pod that closes its port while clients still have its address from a headless Service."""

from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity
from lameduck.workload import edits
from lameduck.workload.clients import ClientKind
from lameduck.workload.services import Exposure
from lameduck.workload.workload import Workload

# https://github.com/kubernetes/kubernetes/blob/v1.31.0/cluster/addons/dns/coredns/coredns.yaml.base
_DNS_CACHE = 30
_ADVISED_SLEEP = 35


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation if the pod stops listening before cached DNS records have expired.

    Only a pod whose Services are all headless is judged, and a Service that publishes unready pods
    is skipped. The violation is a warning if the pod stops listening within `--routing-delay`, and
    the Service seems to have clients: it has a gRPC port, or another object uses its address.
    Otherwise it is at most a note. A StatefulSet gets only a note, and only if another object uses
    the address.
    """
    clients = workload.clients
    if clients.kind is not ClientKind.DNS or clients.why_no_delay:
        return
    for exposure in clients.exposures:
        if exposure.publishes_stopping_pods:
            continue  # The pods stay in DNS until they are gone, which is how peers are found.
        if not (early := workload.first_to_close(exposure, within=_DNS_CACHE)):
            continue
        container, serves_for = early
        sign = _sign_of_clients(workload, exposure)
        # Every StatefulSet has a headless Service, whether or not anything uses it.
        is_stateful = workload.manifest.kind == "StatefulSet"
        if not sign and (is_stateful or not exposure.ports):
            continue
        is_likely = bool(sign) and not is_stateful and serves_for < workload.cluster.routing_delay
        stops = f"after {seconds(serves_for)}" if serves_for else "at once"
        fix = edits.sleep_before_stopping(workload, container, _ADVISED_SLEEP)
        yield Violation(
            container.hook.at if container.hook else container.at["name"],
            f"The pod stops listening {stops}, but clients of the headless {exposure.service} may "
            f"get its address from a DNS cache for {seconds(_DNS_CACHE)}.",
            container.name,
            cure=edits.sleep_cure(workload, _ADVISED_SLEEP, "so that cached records expire first"),
            severity=None if is_likely else Severity.NOTE,
            evidence=(sign or "Nothing that was checked shows who its clients are.",),
            fix=fix if is_likely else None,
            advised_sleep=_ADVISED_SLEEP,
        )
        return


def _sign_of_clients(workload: Workload, exposure: Exposure) -> str:
    """Return a sentence on what shows that a headless Service has clients, or an empty text."""
    if caller := workload.routes.caller_of(exposure.service, other_than=workload.manifest):
        return f"{caller} names the Service as an address."
    ports = exposure.service.root["spec"]["ports"]
    if workload.manifest.kind != "StatefulSet" and any(
        "grpc" in port[key].text() for port in ports for key in ("name", "appProtocol")
    ):
        return "It has a gRPC port, and gRPC clients balance their calls over the DNS records."
    return ""
