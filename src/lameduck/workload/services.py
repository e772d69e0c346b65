"""Find how traffic reaches a workload: through Services, Ingresses and the likes of HTTPRoute."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct

from lameduck.manifests.fields import Field, Manifest
from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin
from lameduck.model.findings import ObjectRef
from lameduck.model.platforms import AWS_BALANCER, GKE_BALANCER, LoadBalancer
from lameduck.model.selectors import Selector
from lameduck.workload.copies import Identity, identity
from lameduck.workload.inventory import Inventory, selector_of
from lameduck.workload.template import PodTemplate

_ROUTE_KINDS = (
    *("Ingress", "HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute", "Route"),
    *("IngressRoute", "HTTPProxy", "VirtualService", "TargetGroupBinding"),
)
_API_EXTENSIONS = ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "APIService")
_HOLDS_A_BACKEND = ("service", "services", "backendRefs", "serviceRef", "to", "alternateBackends")
_ALB_TARGETS = "alb.ingress.kubernetes.io/target-type"
_AWS = "service.beta.kubernetes.io/aws-load-balancer-"
_MONITORS = {
    **dict.fromkeys(("ServiceMonitor", "VMServiceScrape"), "Service"),
    **dict.fromkeys(("PodMonitor", "VMPodScrape", "PodMonitoring"), "Pod"),
}
_ONLY_SCRAPED = re.compile("metrics|prometheus|telemetry", re.IGNORECASE)
_HOST = r"([a-z][a-z0-9-]{0,62})"
_ADDRESS = (
    rf"(?:dns:///?|dns(?:srv\w*)?\+(?:_[\w-]+\._\w+\.)?|://){_HOST}"
    rf"|(?<![\w./-]){_HOST}(?:\.[a-z0-9-]{{1,63}}\.svc|(?:\.[a-z0-9-]{{1,63}})?:[0-9]{{2,5}}\b)"
)


class Exposure(Struct, frozen=True):
    """A Service that sends traffic to a workload, and the cloud load balancer before it, if any."""

    service: Manifest
    ports: tuple[str, ...]
    """The Service's target ports, by name or number, less those that are named for metrics."""
    balancer: LoadBalancer | None
    """The cloud load balancer that sends straight to the pods' IPs, or None if none is seen."""
    via: Manifest
    """The object, such as an Ingress, that tells `balancer` to send to the pods' IPs. It is the
    Service itself if no other object does, or if there is no balancer."""
    routes: tuple[Manifest, ...] = ()
    """The Ingresses, HTTPRoutes and similar objects in front of the Service."""

    @property
    def is_from_outside(self) -> bool:
        """Whether the Service takes traffic from a route, a load balancer or a node port."""
        is_published = self.service.root["spec"]["type"].text() in ("LoadBalancer", "NodePort")
        return is_published or bool(self.routes or self.balancer)

    @property
    def publishes_stopping_pods(self) -> bool:
        """Whether the Service sets `publishNotReadyAddresses`, so stopping pods stay ready."""
        return self.service.root["spec"]["publishNotReadyAddresses"].flag()


class ServicePort(Struct, frozen=True):
    """One TCP port of a Service, as a client inside the cluster reaches it."""

    service: Manifest
    port: int
    target_port: str
    """The name or number of the pod's port to which the Service sends."""


def service_port(exposures: Iterable[Exposure], wanted: str | None) -> ServicePort | None:
    """Return the first TCP port of these Services whose name, number or `targetPort` is `wanted`.

    Without `wanted`, return the first TCP port that is not just for metrics. Return None if no port
    matches. The Services must come from a cluster, where `protocol` is always filled in, since a
    port without `protocol: TCP` is skipped.
    """
    for exposure in exposures:
        for entry in exposure.service.root["spec"]["ports"]:
            target = (entry["targetPort"] or entry["port"]).text()
            names = (entry["name"].text(), entry["port"].text(), target)
            is_wanted = wanted in names if wanted else target in exposure.ports
            if is_wanted and entry["protocol"].text() == "TCP":
                return ServicePort(exposure.service, entry["port"].integer() or 0, target)
    return None


class RouteRule(Struct, frozen=True):
    """A rule of an Ingress, an HTTPRoute or a similar object that leads to a given Service."""

    route: ObjectRef
    index: int
    """The rule's place among the route's rules, from 0."""
    backend_index: int
    """The Service's place among the rule's backends, from 0."""
    backends: int
    """The number of backends that the rule has."""
    match: str
    """The condition of a Traefik IngressRoute's rule, or an empty text for other kinds."""


def rules_leading_to(exposure: Exposure) -> Iterator[RouteRule]:
    """Yield each routing rule that has the Service as a backend.

    The rules are the entries of `spec.rules` or `spec.routes` in the Ingresses, HTTPRoutes and
    similar objects in front of the Service.
    """
    service = exposure.service
    for route in dict.fromkeys(exposure.routes):
        spec = route.root["spec"]
        for index, rule in enumerate(spec["rules"] or spec["routes"]):
            named = [each for each in rule.descendants() if _backend_name(each)]
            for place, each in enumerate(named):
                namespace = each["namespace"].text() or route.namespace
                if (namespace, _backend_name(each)) == (service.namespace, service.ref.name):
                    yield RouteRule(route.ref, index, place, len(named), rule["match"].text())


def port_names(exposure: Exposure) -> list[str]:
    """Return the numbers and the names by which a route can refer to the Service's ports."""
    ports = exposure.service.root["spec"]["ports"]
    return [text for each in ports for key in ("port", "name") if (text := each[key].text())]


def cluster_ip(service: Manifest) -> str:
    """Return the Service's cluster IP, or an empty text if it is headless or has none yet."""
    return service.root["spec"]["clusterIP"].text().removeprefix("None")


class Routes:
    """An index of the Ingresses, HTTPRoutes and similar objects in front of each Service."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._by_service: dict[Manifest, list[Manifest]] = defaultdict(list)
        routes = [route for kind in _ROUTE_KINDS for route in inventory.of_kind(kind)]
        for service, route in inventory.each(routes, self._backends):
            self._by_service[service].append(route)

    def exposures_of(self, template: PodTemplate) -> Iterator[Exposure]:
        """Yield each Service that sends traffic to the template's pods, with its load balancer.

        Services that only expose metrics are left out, as are ExternalName Services, and headless
        ones with no Ingress or similar object in front of them.
        """
        return (each for each in self._services_of(template) if not _is_only_dns(each))

    def headless_of(self, template: PodTemplate) -> Iterator[Exposure]:
        """Yield each headless Service of the template's pods that has no route in front of it.

        Services that only expose metrics are left out.
        """
        return filter(_is_only_dns, self._services_of(template))

    def is_scraped(self, template: PodTemplate, exposure: Exposure) -> bool:
        """Return whether Prometheus is set to scrape the Service or the template's pods.

        That takes a `prometheus.io/scrape` annotation on either of them, or an object such as a
        ServiceMonitor or PodMonitor that selects them.
        """
        holders = (exposure.service.root["metadata"], template.at["metadata"])
        if any(each["annotations"]["prometheus.io/scrape"].flag() for each in holders):
            return True
        labels = {"Service": holders[0]["labels"].mapping(), "Pod": template.labels}
        return any(selector.matches(labels[target]) for target, selector in self._monitors)

    def caller_of(self, service: Manifest, other_than: Manifest) -> Manifest | None:
        """Return an object that seems to call the Service, or None if none but `other_than` does.

        That is a workload or ConfigMap with the Service's name in an address, or an admission
        webhook or APIService that the Service backs.
        """
        return next(self.callers_of(service, other_than), None)

    def callers_of(self, service: Manifest, other_than: Manifest) -> Iterator[Manifest]:
        """Yield each object, except `other_than`, that seems to call the Service.

        That is a workload or ConfigMap with the Service's name in an address, or an admission
        webhook or APIService that the Service backs.
        """
        names = self._callers.get(service.ref.name, {})
        for name, callers in names.items():
            for each in self._inventory.copies.named(*name, service):
                if each is not other_than and each in callers:
                    yield each

    @cached_property
    def _callers(self) -> dict[str, dict[Identity, set[Manifest]]]:
        """A map from the first label of each host name to the objects whose settings hold it."""
        inventory = self._inventory

        def hosts(manifest: Manifest) -> list[tuple[str, Manifest]]:
            texts = [each.value for each in manifest.root["data"].descendants()]
            for template in inventory.templates_of(manifest):
                for at, _ in template.container_fields():
                    fields = (*at["command"], *at["args"], *(each["value"] for each in at["env"]))
                    texts += [each.value for each in fields]
            found = re.findall(_ADDRESS, "\n".join(each for each in texts if isinstance(each, str)))
            return [(name, manifest) for name in {"".join(each) for each in found}]

        holders = [
            *(each.manifest for each in inventory.templates),
            *inventory.of_kind("ConfigMap"),
        ]
        callers: dict[str, dict[Identity, set[Manifest]]] = defaultdict(lambda: defaultdict(set))
        for name, manifest in inventory.each(holders, hosts):
            callers[name][identity(manifest)].add(manifest)
        extensions = [each for kind in _API_EXTENSIONS for each in inventory.of_kind(kind)]
        for name, manifest in inventory.each(extensions, _services_behind):
            callers[name][identity(manifest)].add(manifest)
        return callers

    @cached_property
    def _monitors(self) -> list[tuple[str, Selector]]:
        """The selector of each ServiceMonitor and the like, with the kind that it selects."""

        def read(monitor: Manifest) -> list[tuple[str, Selector]]:
            selector = selector_of(monitor)
            return [(_MONITORS[monitor.kind], selector)] if selector else []

        monitors = [each for kind in _MONITORS for each in self._inventory.of_kind(kind)]
        return list(dict.fromkeys(self._inventory.each(monitors, read)))

    def _services_of(self, template: PodTemplate) -> Iterator[Exposure]:
        for service in self._inventory.services_of(template):
            spec, routes = service.root["spec"], self._by_service.get(service, [])
            served = [
                port for port in spec["ports"] if not _ONLY_SCRAPED.search(port["name"].text())
            ]
            if spec["type"].text() != "ExternalName" and (served or not list(spec["ports"])):
                ports = tuple((port["targetPort"] or port["port"]).text() for port in served)
                yield Exposure(service, ports, *_balancer(service, routes), tuple(routes))

    def _backends(self, route: Manifest) -> Iterator[tuple[Manifest, Manifest]]:
        for namespace, name in _backends_of(route):
            for service in self._inventory.copies.named("Service", namespace, name, route):
                yield service, route


def services_behind_route(route: dict[str, Any]) -> set[tuple[str, str]]:
    """Return the namespace and name of each Service to which a live Ingress or route leads.

    The result is empty if the object has a field of the wrong type.
    """
    (manifests,) = load_objects("route", Origin.CLUSTER, [route]).values()
    return set(Inventory([]).each(manifests, _backends_of))


def _backends_of(route: Manifest) -> Iterator[tuple[str, str]]:
    """Yield the namespace and name of each Service to which an Ingress or a route sends traffic."""
    spec = route.root["spec"]
    for holder in (spec, *spec.descendants()):
        if name := _backend_name(holder):
            host, _, domain = name.partition(".")
            yield holder["namespace"].text() or domain.partition(".")[0] or route.namespace, host


def _services_behind(extension: Manifest) -> list[tuple[str, Manifest]]:
    holders = (
        extension.root["spec"],
        *(each["clientConfig"] for each in extension.root["webhooks"]),
    )
    return [(each["service"]["name"].text(), extension) for each in holders]


def _is_only_dns(exposure: Exposure) -> bool:
    # Clients of a headless Service choose pods themselves, unless a route stands in front.
    return exposure.service.root["spec"]["clusterIP"].text() == "None" and not exposure.routes


def _backend_name(holder: Field) -> str:
    if not isinstance(holder.value, dict):
        return ""
    key = next(key for key in reversed(holder.path) if isinstance(key, str))
    name = "name" if key in _HOLDS_A_BACKEND else "host" if key == "destination" else "serviceName"
    return holder[name].text()


def _balancer(service: Manifest, routes: list[Manifest]) -> tuple[LoadBalancer | None, Manifest]:
    own = service.root["metadata"]["annotations"]
    if not (own or routes):
        return None, service
    nlb = own[f"{_AWS}nlb-target-type"].text() == "ip" or own[f"{_AWS}type"].text() == "nlb-ip"
    if nlb or own[_ALB_TARGETS].text() == "ip":
        return AWS_BALANCER, service
    neg = own["cloud.google.com/neg"].text()
    # GKE puts {"ingress": true} on every Service, where it means nothing without an Ingress.
    is_automatic = bool(service.root["metadata"]["uid"]) and not routes
    if "exposed_ports" in neg or ("true" in neg and not is_automatic):
        return GKE_BALANCER, service
    has_node_port = service.root["spec"]["type"].text() in ("LoadBalancer", "NodePort")
    for route in routes:
        annotated = route.root["metadata"]["annotations"][_ALB_TARGETS].text()
        target_type = annotated or route.root["spec"]["targetType"].text()
        # A target group of instances needs a node port, so without one its targets are the pods.
        if route.kind == "TargetGroupBinding" and not target_type and not has_node_port:
            target_type = "ip"
        if target_type == "ip" and not own[_ALB_TARGETS]:
            return AWS_BALANCER, route
    return None, service
