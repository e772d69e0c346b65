"""Read from a cluster the Ingresses, pods and addresses that decide where a URL's requests go."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import if_allowed, ignoring_status
from lameduck.kube.objects import Pod
from lameduck.kube.resources import Query
from lameduck.model.errors import LameduckError
from lameduck.rehearse.cluster.live_workload import LiveWorkload
from lameduck.rehearse.cluster.reach import ClusterNetwork, routed_request
from lameduck.rehearse.cluster.routes import (
    ROUTE_RESOURCES,
    Json,
    matches_for,
    published_addresses,
)
from lameduck.rehearse.traffic import sockets
from lameduck.rehearse.traffic.plan import TrafficPlan

_RESOLVES_WITHIN = 5.0


@dataclass(repr=False)
class RouteListing:
    """A cluster's Ingresses, HTTPRoutes and similar objects, and the kinds that RBAC hid."""

    objects: list[Json] = field(default_factory=list)
    forbidden: list[str] = field(default_factory=list)
    """The resources, such as `ingresses`, that there is no right to list."""
    only_in_namespace: list[str] = field(default_factory=list)
    """The kinds, such as `Ingress`, that could be listed only in the client's namespace."""


async def list_routes(client: Client) -> RouteListing:
    """List the cluster's Ingresses, HTTPRoutes and similar objects in all namespaces.

    If RBAC forbids listing a kind in all namespaces, list it in the client's namespace only. If
    that is forbidden too, leave the kind out. The result names the kinds that RBAC restricted.
    """
    groups = (await client.get("/apis", Json)).get("groups", [])
    served = {each["groupVersion"] for group in groups for each in group["versions"]}
    listing = RouteListing()
    for resource in (each for each in ROUTE_RESOURCES if each.api_version in served):
        with ignoring_status(404):
            found = await if_allowed(client.all(Query(resource), Json))
            if found is None:
                found = await if_allowed(client.all(Query(resource, client.target.namespace), Json))
                if found is None:
                    listing.forbidden.append(resource.plural)
                else:
                    listing.only_in_namespace.append(resource.kind)
            kind = {"apiVersion": resource.api_version, "kind": resource.kind}
            listing.objects += [each | kind for each in found or ()]
    return listing


async def read_network(
    client: Client, live: LiveWorkload, routes: RouteListing, traffic: TrafficPlan, host: str
) -> ClusterNetwork:
    """Gather the Services, pods and addresses that show whether requests reach the workload `live`.

    `traffic` describes the requests, and `host` is the name or IP address that they connect to.
    """
    url = traffic.target
    services = live.services or []
    matches = matches_for(routed_request(traffic), routes.objects)
    published = await _resolve_all({one for each in matches for one in each.addresses})
    own_addresses = await _resolve(host)
    all_services: list[Json] = []
    if matches and not any(own_addresses & each for each in published.values()):
        all_services = await if_allowed(client.all(Query(resources.SERVICES), Json)) or []
    ports = [(s, port) for s in (*services, *all_services) for port in s["spec"].get("ports", ())]
    names = {a for s, port in ports if port["port"] == url.port for a in published_addresses(s)}
    resolved = published | await _resolve_all(names) | {url.host: own_addresses}
    is_node_port = any(port.get("nodePort") == url.port for _, port in ports)
    own = {pod.metadata.uid for pod in live.pods}
    pods = await client.all(Query(resources.PODS, live.ref.namespace), Pod)
    containers = live.selected.workload.containers
    return ClusterNetwork(
        live.ref,
        live.ready,
        services,
        all_services,
        routes.objects,
        other_pods=[each for each in pods if each.is_ready and each.metadata.uid not in own],
        port_names=frozenset(name for each in containers for name in each.ports),
        node_addresses=await _node_addresses(client) if is_node_port else frozenset(),
        resolved={name: found for name, found in resolved.items() if found},
        forbidden=[*(["services"] if live.services is None else []), *routes.forbidden],
        only_in_namespace=routes.only_in_namespace,
    )


async def _resolve_all(hosts: set[str]) -> dict[str, frozenset[str]]:
    return dict(zip(hosts, await asyncio.gather(*map(_resolve, hosts)), strict=True))


async def _resolve(host: str) -> frozenset[str]:
    with contextlib.suppress(LameduckError, TimeoutError):
        return frozenset(await asyncio.wait_for(sockets.resolve(host, 0), _RESOLVES_WITHIN))
    return frozenset()


async def _node_addresses(client: Client) -> frozenset[str]:
    nodes = await if_allowed(client.all(Query(resources.NODES), Json)) or ()
    return frozenset(a["address"] for each in nodes for a in each["status"].get("addresses", ()))
