"""Decide from a cluster's Services and routes whether a URL leads to a workload's pods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lameduck.kube.objects import Pod
from lameduck.model.findings import ObjectRef
from lameduck.model.words import listing
from lameduck.rehearse.cluster.routes import (
    Backend,
    Json,
    RoutedRequest,
    RouteMatch,
    matches_for,
    published_addresses,
)
from lameduck.rehearse.traffic.plan import TrafficPlan


@dataclass(frozen=True)
class Reach:
    """Which of a workload's pods a URL leads to, going by the cluster's Services and Ingresses.

    If it is not known to lead to any, this holds the reason.
    """

    pods: frozenset[str] = frozenset()
    """The UIDs of the workload's pods that the URL is known to lead to, which may be none."""
    through: str = ""
    """The objects that lead to those pods, such as `Ingress/shop and Service/web`."""
    why_not: str = ""
    """Why the URL is not known to lead to any of the pods, or "" if it is.

    An example is "it leads to Service/web, which selects none of its ready pods".
    """
    is_proxied: bool = False
    """Whether a proxy stands before the Service, and so may answer a request by itself."""
    pinned_by: str = ""
    """The Service's setting that sends one client's requests to only some of the pods, or "".

    An example is `sessionAffinity: ClientIP`.
    """
    other_pods: int = 0
    """How many ready pods of other workloads share the requests."""


@dataclass(frozen=True, repr=False)
class ClusterNetwork:
    """The Services, Ingresses, pods and addresses that decide where a request to a cluster goes."""

    workload: ObjectRef
    pods: Sequence[Pod]
    """The workload's ready pods."""
    services: Sequence[Json] = ()
    """The Services of the workload's namespace."""
    all_services: Sequence[Json] = ()
    """The Services of every namespace, among which an ingress controller has its own.

    They are read only if a route matches the URL, and the route's status lacks the URL's address.
    """
    routes: Sequence[Json] = ()
    """The cluster's Ingresses, HTTPRoutes, Gateways and similar objects."""
    other_pods: Sequence[Pod] = ()
    """The ready pods of the namespace's other workloads."""
    port_names: frozenset[str] = frozenset()
    """The names of the ports that the workload's containers declare."""
    node_addresses: frozenset[str] = frozenset()
    """The addresses of the nodes. They are read only if the URL's port is a Service's node port."""
    resolved: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The IP addresses of the host names that could be resolved."""
    forbidden: Sequence[str] = ()
    """The resources, such as `ingresses`, that there is no right to list."""
    only_in_namespace: Sequence[str] = ()
    """The kinds, such as `Ingress`, that could be listed only in the workload's namespace."""

    def addresses_of(self, *hosts: str) -> set[str]:
        """Return the given host names and IP addresses, with all that the names resolve to."""
        return {address for host in hosts for address in (host, *self.resolved.get(host, ()))}


def routed_request(traffic: TrafficPlan) -> RoutedRequest:
    """Return the host, path, method and headers by which a proxy would route the test request.

    A Host header takes the place of the URL's host. If the test has several URL paths, only the
    first is used.
    """
    headers = {name.lower(): value for name, value in traffic.headers}
    host = headers.get("host", "").partition(":")[0] or traffic.target.host
    path = traffic.target.path.partition("?")[0]
    return RoutedRequest(host.lower().rstrip("."), path, traffic.method, headers)


def reach_of(traffic: TrafficPlan, network: ClusterNetwork) -> Reach:
    """Return which of a workload's pods the test URL leads to, or why it is not known to reach any.

    A URL leads to the pods if it is an address of a Service that selects them, or if every Ingress
    or route rule that may be used for it has only such Services as backends. A rule counts only if
    the URL's address is this cluster's, since another cluster may have the same rule.
    """
    direct = [
        replace(
            _through_service(service, port, network),
            pinned_by=_pinned_by(service, is_node_port=traffic.target.port == port.get("nodePort")),
        )
        for service in network.services
        for port in service["spec"].get("ports", ())
        if port.get("protocol", "TCP") == "TCP" and _is_address_of(service, port, traffic, network)
    ]
    if own := next((each for each in direct if each.pods), None):
        return own
    request = routed_request(traffic)
    matches = matches_for(request, _served_at(traffic.target.host, request, network))
    if matches:
        return _through_routes(matches, traffic, network)
    if direct:
        return direct[0]
    if elsewhere := [each for each in matches_for(request, network.routes) if each.host]:
        route = elsewhere[0]
        return Reach(
            why_not=f"{route.route} is served at {listing(route.addresses)}, and the URL's host "
            "has another address, which may be a CDN or another cluster"
        )
    if network.forbidden:
        return Reach(why_not=f"there is no right to list {listing(network.forbidden)}")
    return Reach(why_not="no Service has that address, and no Ingress or route matches the URL")


def _is_address_of(
    service: Json, port: Json, traffic: TrafficPlan, network: ClusterNetwork
) -> bool:
    """Return whether the test URL points straight at this port of the Service, or its node port."""
    spec, url = service["spec"], traffic.target
    wanted = network.addresses_of(url.host)
    if url.port == port.get("nodePort") and wanted & network.node_addresses:
        return True
    namespace = service["metadata"].get("namespace", network.workload.namespace)
    name = f"{service['metadata']['name']}.{namespace}.svc.cluster.local."
    own = (*spec.get("clusterIPs", ()), *spec.get("externalIPs", ()), *published_addresses(service))
    # A short name that resolves on this machine is some other host's.
    is_named = name.startswith(f"{url.host.rstrip('.')}.") and url.host not in network.resolved
    return url.port == port["port"] and (is_named or bool(wanted & network.addresses_of(*own)))


def _through_service(service: Json, port: Json, network: ClusterNetwork) -> Reach:
    spec, name = service["spec"], f"Service/{service['metadata']['name']}"
    selector = (spec.get("selector") or {}).items()

    def selected(pods: Sequence[Pod]) -> list[Pod]:
        return [pod for pod in pods if selector and selector <= pod.metadata.labels.items()]

    if not (own := selected(network.pods)):
        return Reach(why_not=f"it leads to {name}, which selects none of its ready pods")
    if isinstance(target := port.get("targetPort"), str) and target not in network.port_names:
        return Reach(why_not=f"it leads to {name}'s port {target}, which its pods do not have")
    uids = frozenset(pod.metadata.uid for pod in own)
    return Reach(uids, name, other_pods=len(selected(network.other_pods)))


def _pinned_by(service: Json, *, is_node_port: bool) -> str:
    """Return the Service's setting that sends a client to only some of its pods, or else "".

    An example is `sessionAffinity: ClientIP`. The result is text for the user. `is_node_port` says
    that the client connects from outside the cluster, through a node port.
    """
    policy = "externalTrafficPolicy" if is_node_port else "internalTrafficPolicy"
    for key, value in {"sessionAffinity": "ClientIP", "clusterIP": "None", policy: "Local"}.items():
        if service["spec"].get(key) == value:
            return f"Service/{service['metadata']['name']}'s `{key}: {value}`"
    return ""


def _served_at(host: str, request: RoutedRequest, network: ClusterNetwork) -> list[Json]:
    """Return the Ingresses and similar objects that may handle `request` when it is sent to `host`.

    An object needs a rule that matches the request. It must also list an address of `host` in its
    status. If the addresses cannot be compared, its rule must instead name the request's host,
    rather than accept any. All Gateways are returned too.
    """
    wanted = network.addresses_of(host)
    gateways = [each for each in network.routes if each["kind"] == "Gateway"]

    def is_served(match: RouteMatch) -> bool:
        if wanted & network.addresses_of(*match.addresses):
            return True
        return bool(match.host) and not (match.addresses and host in network.resolved)

    others = (each for each in network.routes if each["kind"] != "Gateway")
    kept = [each for each in others if any(map(is_served, matches_for(request, [each, *gateways])))]
    return [*kept, *gateways]


def _through_routes(
    matches: Sequence[RouteMatch], traffic: TrafficPlan, network: ClusterNetwork
) -> Reach:
    reaches = []
    for match in matches:
        if not match.backends:
            return Reach(why_not=f"{match.route} matches the URL, and sends it to no Service")
        for backend in match.backends:
            reach = _through_backend(backend, network)
            if not reach.pods:
                return replace(reach, why_not=f"by {match.route}, {reach.why_not}")
            reaches.append(reach)
    route = matches[0].route
    if not _is_this_cluster(matches, traffic, network):
        return Reach(
            why_not=f"{route} matches the URL, but the URL's address is neither in its status nor "
            "that of a Service that could be listed, so it may be another cluster's"
        )
    if route.kind in network.only_in_namespace:
        return Reach(
            why_not=f"{route} matches the URL, but another namespace may have a more specific "
            f"{route.kind}, and there is no right to list those in all namespaces"
        )
    return Reach(
        frozenset().union(*(each.pods for each in reaches)),
        listing([str(route), *dict.fromkeys(each.through for each in reaches)]),
        is_proxied=True,
        other_pods=max(each.other_pods for each in reaches),
    )


def _is_this_cluster(
    matches: Sequence[RouteMatch], traffic: TrafficPlan, network: ClusterNetwork
) -> bool:
    """Return whether the URL's address is in a matching route's status, or is that of a Service."""
    published = network.addresses_of(*(one for each in matches for one in each.addresses))
    return bool(network.addresses_of(traffic.target.host) & published) or any(
        _is_address_of(service, port, traffic, network)
        for service in (*network.services, *network.all_services)
        for port in service["spec"].get("ports", ())
    )


def _through_backend(backend: Backend, network: ClusterNetwork) -> Reach:
    if backend.namespace != network.workload.namespace:
        return Reach(why_not=f"it leads to Service/{backend.name} in namespace {backend.namespace}")
    if "services" in network.forbidden:
        return Reach(why_not=f"it leads to Service/{backend.name}, which there is no right to list")
    for service in network.services:
        for port in service["spec"].get("ports", ()):
            is_port = backend.port in ("", port.get("name"), str(port["port"]))
            if service["metadata"]["name"] == backend.name and is_port:
                return _through_service(service, port, network)
    return Reach(why_not=f"it leads to Service/{backend.name}, whose pods are not known")
