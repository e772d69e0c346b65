"""Read what is needed to start and reach a container: its ports, its probes and its image."""

import re

from lameduck.manifests.excerpts import excerpt_of
from lameduck.manifests.fields import Field
from lameduck.model.actions import ExecAction, HttpGetAction, PortAction, ProbeAction

_PROBES = ("readinessProbe", "startupProbe", "livenessProbe")
LOOPBACK = re.compile(r"localhost|127\.[0-9.]+|\[?::1\]?|0\.0\.0\.0")

_VALID_PORTS = range(1, 1 << 16)
_DEFAULT_PERIOD, _DEFAULT_FAILURE_THRESHOLD = 10, 3


def tcp_ports(container: Field) -> dict[int, str]:
    """Return a map from the number to the name of each TCP port that the container declares."""
    tcp = (each for each in container["ports"] if each["protocol"].text() in ("", "TCP"))
    found = {each["containerPort"].integer() or 0: each["name"].text() for each in tcp}
    return {port: name for port, name in found.items() if port in _VALID_PORTS}


def resolve_port(container: Field, name_or_number: str) -> int | None:
    """Return the number of a container's port, given its name or its number as a string.

    Return None if the number is out of range, or if no TCP port of the container has that name.
    """
    if name_or_number.isdecimal():
        return int(name_or_number) if int(name_or_number) in _VALID_PORTS else None
    ports = tcp_ports(container).items()
    return next((port for port, name in ports if name and name == name_or_number), None)


def read_http_get(container: Field, at: Field) -> HttpGetAction | None:
    """Return the request of an httpGet hook or probe, or None if its port does not resolve.

    `at` is the `httpGet` mapping, and `container` is the container whose port it may name.
    """
    port = resolve_port(container, at["port"].text())
    if port is None:
        return None
    headers = tuple((each["name"].text(), each["value"].text()) for each in at["httpHeaders"])
    scheme = "https" if at["scheme"].text().upper() == "HTTPS" else "http"
    path = "/" + at["path"].text().lstrip("/")
    host = at["host"].text()
    return HttpGetAction(port, path, scheme, headers, host if LOOPBACK.fullmatch(host) else "")


def read_probe(container: Field, name: str) -> ProbeAction | None:
    """Return the command, HTTP GET, or TCP or gRPC check that a container's probe performs.

    `name` is the probe's key, such as `readinessProbe`. Return None if the container has no such
    probe, or its port does not resolve.
    """
    at = container[name]
    if command := at["exec"]["command"].texts():
        return ExecAction(command)
    if at["httpGet"]:
        return read_http_get(container, at["httpGet"])
    if port := resolve_port(container, (at["grpc"] or at["tcpSocket"])["port"].text()):
        return PortAction(port, at["grpc"]["service"].text() if at["grpc"] else None)
    return None


def network_probes(container: Field) -> list[HttpGetAction | PortAction]:
    """Return the container's readiness, startup and liveness probes that connect to a port."""
    probes = (read_probe(container, name) for name in _PROBES)
    return [each for each in probes if isinstance(each, HttpGetAction | PortAction)]


def has_readiness_probe(container: Field) -> bool:
    """Return whether the container declares a readiness probe."""
    return bool(container["readinessProbe"])


def time_to_start(container: Field) -> float:
    """Return how many seconds the container's probes allow it to start in.

    That is the longest `initialDelaySeconds` of its probes, plus any startup probe's
    `periodSeconds` times its `failureThreshold`.
    """
    delay = max(container[name]["initialDelaySeconds"].integer() or 0 for name in _PROBES)
    if not (startup := container["startupProbe"]):
        return delay
    period = startup["periodSeconds"].integer() or _DEFAULT_PERIOD
    return delay + period * (startup["failureThreshold"].integer() or _DEFAULT_FAILURE_THRESHOLD)


def image_reference(container: Field) -> str:
    """Return the container's image, as the manifest writes it."""
    return container["image"].text()


def image_pull_secrets(pod_spec: Field) -> list[str]:
    """Return the names of the Secrets with which the pod's images are pulled."""
    return [each["name"].text() for each in pod_spec["imagePullSecrets"]]


def file_and_line(container: Field) -> tuple[str, int | None]:
    """Return the file and the line number at which the container's name is written.

    The line is None if it is not known, as for an object that was read from a cluster.
    """
    excerpt = excerpt_of(container["name"])
    return excerpt.file, excerpt.line
