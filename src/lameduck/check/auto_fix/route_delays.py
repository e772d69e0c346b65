"""Find the delay that the user has set for the route by which one Service's traffic comes."""

from collections.abc import Iterator

from msgspec import Struct

from lameduck.check.auto_fix.settings import AutoFixSettings, RouteKind
from lameduck.manifests.fields import Manifest
from lameduck.workload.services import Exposure


class RouteSleep(Struct, frozen=True):
    """The longest preStop sleep that the user has set for any of the routes to one Service.

    A route is an ingress class, a gateway or a load balancer. The user sets these sleeps with the
    auto-fix guard's flag `--auto-fix-sleep-for`.
    """

    seconds: int
    route: str
    """A phrase for the route that has this sleep, such as `the ingress class nginx`."""
    covers_all: bool
    """Whether every route to the Service has a sleep of its own, so that no default applies."""


def route_sleep(exposure: Exposure, settings: AutoFixSettings) -> RouteSleep | None:
    """Return the longest preStop sleep that `settings` gives to any route to one Service.

    `exposure` holds the Service, with the Ingresses, gateway routes and load balancer in front of
    it. Return None if `settings.sleep_for` names none of their ingress classes, gateways or load
    balancers.
    """
    if not settings.sleep_for:
        return None
    sleeps = {(kind, name): seconds for kind, name, seconds in settings.sleep_for}
    ways_in = [names for route in exposure.routes for names in _ways_through(route, exposure)]
    spec = exposure.service.root["spec"]
    if spec["type"].text() == "LoadBalancer" or (exposure.balancer and not exposure.routes):
        own = (RouteKind.LOAD_BALANCER, spec["loadBalancerClass"].text() or "default")
        ways_in.append([*_cloud_of(exposure, exposure.service), own])
    matches = [next((each for each in names if each in sleeps), None) for names in ways_in]
    if not any(matches):
        return None
    kind, name = max(filter(None, matches), key=sleeps.__getitem__)
    return RouteSleep(sleeps[kind, name], f"the {kind.replace('-', ' ')} {name}", all(matches))


def _ways_through(route: Manifest, exposure: Exposure) -> Iterator[list[tuple[RouteKind, str]]]:
    """Yield the names of each of a route's gateways or ingress classes, the most exact first."""
    spec, cloud = route.root["spec"], _cloud_of(exposure, route)
    parents = [(each["namespace"].text(), each["name"].text()) for each in spec["parentRefs"]]
    parents += [each.rpartition("/")[::2] for each in spec["gateways"].texts()]
    for namespace, name in parents:
        names = (f"{namespace or route.namespace}/{name}", name)
        yield [*((RouteKind.GATEWAY, each) for each in names), *cloud]
    if not parents:
        annotated = route.root["metadata"]["annotations"]["kubernetes.io/ingress.class"]
        yield [(RouteKind.INGRESS_CLASS, (spec["ingressClassName"] or annotated).text()), *cloud]


def _cloud_of(exposure: Exposure, way_in: Manifest) -> list[tuple[RouteKind, str]]:
    balancer = exposure.balancer if exposure.via in (way_in, exposure.service) else None
    return [(RouteKind.LOAD_BALANCER, balancer.name)] if balancer else []
