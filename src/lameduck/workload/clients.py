"""Judge who a workload's clients are, and whether a delay before it stops would save them anything.

The rules about routing take their severity from this judgement, and reports are ranked by it.
"""

import re
from collections.abc import Sequence
from enum import IntEnum

from msgspec import Struct

from lameduck.images.reference import ImageReference
from lameduck.manifests.fields import Manifest
from lameduck.model.knowledge.schema import ServerRole
from lameduck.workload.container import Container, first_app_container
from lameduck.workload.inventory import Inventory, controller_of
from lameduck.workload.rollouts import is_recreated, rolling_update_of, single_node_claims
from lameduck.workload.services import Exposure, Routes
from lameduck.workload.template import ControllerType, PodTemplate

_EXPORTER_NAME = re.compile(r"(?:exporter|metrics)(?:[-_][a-z]+)?$")
_SCRAPE_CONFIG = r"scrape_configs|static_configs|prometheus\.scrape"
_PROMETHEUS_EXPORTER = re.compile(r"prom(?:etheus|/).*exporter")
# https://github.com/prometheus/prometheus/wiki/Default-port-allocations
_EXPORTER_PORTS = frozenset(range(9100, 10000)) - {9200, 9300, 9443}
# Kafka, Redpanda, Pulsar, etcd, Cassandra and Redis Cluster hand clients addresses in this way.
_ADVERTISES_ITSELF = (
    r"(?i)advertised[._-]?(?:listeners|address|kafka)|kafka_advertised|advertise[_-](?:client|kafka)"
    r"|broadcast_rpc_address|cluster[_-]announce|REDIS_NODES|VALKEY_NODES"
)
# These parts of Loki, Mimir, Tempo and Cortex are found through a hash ring, or fetch their work.
_RING_MEMBER = (
    r"-target[= ](?:ingester|compactor|store-gateway|querier|metrics-generator)(?![\w,-])"
)
_CONTROLLER_NAME = r"(?:controller|operator|controller-manager)$"
_CARRIES_TRAFFIC = "ingress|gateway|proxy|webhook|admission|grpc|api"
_WEBHOOK_PORTS = frozenset(("443", "9443"))


class ClientKind(IntEnum):
    """The kinds of client that a workload can have, from the least at stake to the most."""

    NONE = 0
    """No Service leads to the pods, other than through a port that is named for metrics."""
    SCRAPERS = 1
    """The pods are only scraped for metrics, or asked for their health."""
    DIRECT = 2
    """The clients learn the pods' own addresses from the server, as a Kafka broker's do."""
    DNS = 3
    """The clients look the pods up in the DNS records of a headless Service."""
    SERVICE = 4
    """The clients are in the cluster, and connect through an ordinary Service."""
    OUTSIDE = 5
    """The clients come through an Ingress, a route, a load balancer or a node port."""


class Clients(Struct, frozen=True):
    """Who sends a workload its traffic, and whether delaying a pod's stop would help them."""

    kind: ClientKind
    exposures: tuple[Exposure, ...] = ()
    """The Services through which the clients come. Any that are routed from outside are first."""
    why_no_delay: str = ""
    """A sentence on why a preStop delay plainly saves these clients nothing, or else empty."""

    @property
    def need_a_delay(self) -> bool:
        """Whether requests fail if a stopping pod closes its port before routing has caught up."""
        return self.kind >= ClientKind.SERVICE and not self.why_no_delay


def clients_of(
    template: PodTemplate,
    containers: Sequence[Container],
    exposures: Sequence[Exposure],
    routes: Routes,
    inventory: Inventory,
) -> Clients:
    """Return who sends traffic to the template's pods, and whether a preStop delay would help them.

    `exposures` are the Services that route traffic to the pods. If there are none, the pods'
    headless Services count instead, unless the pods run to completion as a Job's do.
    """
    routed = tuple(sorted(exposures, key=lambda each: not each.is_from_outside))
    used = routed or (() if template.is_batch else tuple(routes.headless_of(template)))
    if not used:
        return Clients(ClientKind.NONE)
    servers = list(dict.fromkeys(c for each in used for c in receivers(containers, each)))
    is_from_outside = used[0].is_from_outside
    if not is_from_outside and all(_is_only_scraped(template, containers, e, routes) for e in used):
        reason = "It seems only to be scraped for metrics, and a missed scrape loses no request."
        return Clients(ClientKind.SCRAPERS, used, reason)
    if not is_from_outside and all(_is_status_port(template, containers, e, routes) for e in used):
        reason = "It is a controller or a node's agent, whose port seems only to show its status."
        return Clients(ClientKind.SCRAPERS, used, reason)
    if not is_from_outside and any(_is_broker(template, each) for each in servers):
        reason = "Its clients use the Service only to find the pods, and retry if one is gone."
        return Clients(ClientKind.DIRECT, used, reason)
    kind = ClientKind.SERVICE if routed else ClientKind.DNS
    reason = _why_no_delay(template, servers, used, inventory)
    return Clients(ClientKind.OUTSIDE if is_from_outside else kind, used, reason)


def receivers(containers: Sequence[Container], exposure: Exposure) -> list[Container]:
    """Return the containers that receive a Service's traffic, by the ports that they declare.

    If no container declares a target port of the Service, return the first app container. But if
    all the target ports are names rather than numbers, return an empty list.
    """
    declaring = [each for each in containers if each.ports.keys() & exposure.ports]
    if declaring:
        return declaring
    by_number = not exposure.ports or any(port.isdigit() for port in exposure.ports)
    return [first_app_container(containers)] if by_number else []


def seems_an_exporter(container: Container) -> bool:
    """Return whether the container seems to be a Prometheus metrics exporter.

    It does if it runs a known exporter. So does an unknown program whose container or image has a
    name like `redis-exporter`, provided that each of its ports has `metrics` in its name or a
    number that exporters use, such as 9100.
    """
    names = (container.name, ImageReference.parse(container.at["image"].text()).repository)
    has_only_metrics = all(
        "metrics" in each["name"].text() or each["containerPort"].integer() in _EXPORTER_PORTS
        for each in container.at["ports"]
    )
    is_named_so = not container.server and any(map(_EXPORTER_NAME.search, names))
    return container.role is ServerRole.EXPORTER or (is_named_so and has_only_metrics)


def _is_only_scraped(
    template: PodTemplate, containers: Sequence[Container], exposure: Exposure, routes: Routes
) -> bool:
    """Return whether the only use of a Service's ports seems to be the scraping of metrics."""
    servers = receivers(containers, exposure)
    for server in servers:
        names = _names_of(template, server)
        ports = {server.ports.get(each) for each in exposure.ports if each in server.ports}
        ports = ports or {int(each) for each in exposure.ports if each.isdecimal()}
        probes = (server.at[each] for each in ("readinessProbe", "livenessProbe"))
        # No one sign is enough: many apps are scraped on their only port, and some export PDFs.
        signs = (
            any(map(_EXPORTER_NAME.search, names)),
            any(map(_PROMETHEUS_EXPORTER.search, names)),
            any(probe["httpGet"]["path"].text() == "/metrics" for probe in probes),
        )
        has_usual_port = bool(ports) and ports <= _EXPORTER_PORTS
        is_exporter = server.role is ServerRole.EXPORTER or sum(signs) + has_usual_port > 1
        if not (is_exporter or (any(signs) and routes.is_scraped(template, exposure))):
            return False
    callers = routes.callers_of(exposure.service, other_than=template.manifest)
    return bool(servers) and all(_only_scrapes(each, exposure.service) for each in callers)


def _only_scrapes(caller: Manifest, service: Manifest) -> bool:
    """Return whether an object that has a Service's address uses it only to scrape or to test."""
    if "test" in caller.root["metadata"]["annotations"]["helm.sh/hook"].text():
        return True
    pattern = rf"{_SCRAPE_CONFIG}|{re.escape(service.ref.name)}[\w.:-]{{0,200}}/metrics\b"
    texts = (each.value for each in caller.root.descendants())
    return any(isinstance(each, str) and re.search(pattern, each) for each in texts)


def _is_status_port(
    template: PodTemplate, containers: Sequence[Container], exposure: Exposure, routes: Routes
) -> bool:
    """Return whether a Service's one port belongs to a program that does not serve requests.

    That is a controller with no webhook, or a node's agent whose probes use that port. It is False
    if any other object names the Service.
    """
    servers = receivers(containers, exposure)
    if len(servers) != 1 or len(exposure.ports) != 1:
        return False
    server, spec = servers[0], template.spec
    is_per_node = template.controller_type is ControllerType.PER_NODE
    if not (is_per_node or spec["serviceAccountName"]):
        return False
    names = _names_of(template, server)
    if is_per_node:
        target = server.ports.get(exposure.ports[0])
        probed = server.at["readinessProbe"]["httpGet"]["port"].text()
        reads_node = any(each["hostPath"] for each in spec["volumes"])
        is_passive = reads_node and target is not None and server.ports.get(probed) == target
    else:
        is_passive = any(re.search(_CONTROLLER_NAME, each) for each in names)
    if not is_passive:
        return False
    ports = list(exposure.service.root["spec"]["ports"])
    words = (*names, exposure.service.ref.name, *(each["name"].text() for each in ports))
    return (
        not re.search(_CARRIES_TRAFFIC, " ".join(words))
        and _WEBHOOK_PORTS.isdisjoint((*exposure.ports, *(each["port"].text() for each in ports)))
        and routes.caller_of(exposure.service, other_than=template.manifest) is None
    )


def _names_of(template: PodTemplate, container: Container) -> tuple[str, str]:
    """Return the container's image without its tag, and the workload's name."""
    image = ImageReference.parse(container.at["image"].text()).repository
    return image, template.manifest.ref.name


def _is_broker(template: PodTemplate, container: Container) -> bool:
    """Return whether the container is a cluster's member whose clients learn its own address."""
    if container.role is ServerRole.BROKER:
        return True
    command = " ".join(container.argv)
    if "-target" in command and re.search(_RING_MEMBER, command):
        return True
    if template.manifest.kind != "StatefulSet":
        return False
    texts = (container.configuration, *container.environment.variables)
    return any(re.search(_ADVERTISES_ITSELF, text) for text in texts)


def _why_no_delay(
    template: PodTemplate,
    servers: Sequence[Container],
    exposures: Sequence[Exposure],
    inventory: Inventory,
) -> str:
    """Return a sentence on why a preStop delay would save no request, or an empty text."""
    if servers and all(each.ignores_signal and not each.stop_in_hook for each in servers):
        return "Its PID 1 ignores the stop signal, and so keeps its port open until SIGKILL."
    if _is_never_replaced_first(template, inventory):
        return "Its only pod stops before another can start, so a delay only postpones the outage."
    if any(each.role is ServerRole.STORE for each in servers) and _is_alone(template, inventory):
        return "It is a lone store, so no other pod has its data to take its clients."
    if template.controller_type is ControllerType.PER_NODE:
        policies = {each.service.root["spec"]["internalTrafficPolicy"].text() for each in exposures}
        surge = template.manifest.root["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"]
        is_outside = any(each.is_from_outside for each in exposures)
        if policies == {"Local"} and surge.text() in ("", "0", "0%") and not is_outside:
            return "Clients reach only their own node's pod, which stops before another starts."
    return ""


def _is_alone(template: PodTemplate, inventory: Inventory) -> bool:
    is_replicated = template.controller_type is ControllerType.REPLICATED
    scale = inventory.scale_of(template) if is_replicated else None
    return scale is not None and scale.is_at_most_one


def _is_never_replaced_first(template: PodTemplate, inventory: Inventory) -> bool:
    """Return whether the workload's only pod has to stop before a replacement can run.

    That is so for a bare pod, and for one replica of a StatefulSet, of a Deployment that may not
    surge, or of any workload that mounts a volume which only one node can attach.
    """
    if template.controller_type is ControllerType.NONE:
        return controller_of(template.manifest) is None
    if not _is_alone(template, inventory):
        return False
    update = rolling_update_of(template, inventory)
    return (
        template.manifest.kind == "StatefulSet"
        or is_recreated(template)
        or (update is not None and not update.max_surge)
        or any(single_node_claims(template, inventory))
    )
