"""Work out which Services an Ingress or another route object would send a request to."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lameduck.kube import resources
from lameduck.kube.resources import Resource
from lameduck.model.findings import ObjectRef

Json = dict[str, Any]

ROUTE_RESOURCES = (
    resources.INGRESSES,
    resources.HTTP_ROUTES,
    resources.GRPC_ROUTES,
    Resource("gateway.networking.k8s.io/v1", "Gateway", "gateways"),
    resources.OPENSHIFT_ROUTES,
    resources.INGRESS_ROUTES,
    resources.VIRTUAL_SERVICES,
    resources.TARGET_GROUP_BINDINGS,
)
"""The kinds that say how requests reach a Service, or that a cloud load balancer sends them."""

_ANY_REST = re.compile(r"(\(/\|\$\))?(\(\.\*\)|\.\*|(?<=/)\*)$")
_BEFORE_A_PATTERN = re.compile(r"[^\\^$*+?()\[\]{}|]*")
_TRAEFIK_MATCHER = re.compile(r"\s*(Host|PathPrefix|Path)\(`([^`]*)`\)\s*")


@dataclass(frozen=True)
class RoutedRequest:
    """The parts of an HTTP request by which a proxy chooses where to send it."""

    host: str
    path: str = field(repr=False)
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The request's headers, by their names in lower case."""


@dataclass(frozen=True)
class Backend:
    """A Service that an Ingress or route rule sends requests to, and its port if one is given."""

    namespace: str
    name: str
    port: str = ""


@dataclass(frozen=True)
class RouteMatch:
    """A rule of an Ingress or a similar object that matches a given request, or might match it."""

    route: ObjectRef
    backends: tuple[Backend, ...]
    host: str = ""
    """The host that the rule names, which may be a wildcard. If empty, it takes any host."""
    precedence: tuple[int, ...] = ()
    """The rule's rank. Of the matching rules for one host, a proxy uses the highest."""
    is_certain: bool = True
    """Whether the rule surely matches. It may not if it has a condition such as a regex."""
    addresses: tuple[str, ...] = ()
    """The IP addresses and host names at which the cluster says that the route is served."""


def matches_for(request: RoutedRequest, objects: Sequence[Json]) -> list[RouteMatch]:
    """Return the rules, in the given Ingresses and similar objects, that may handle the request.

    Usually that is only the most specific rule that matches. There are several if rules tie, or if
    a rule with a condition that lameduck cannot evaluate, such as a regex, could come first.
    """
    found = [
        match
        for each in objects
        if each["kind"] in _READERS and each.get("spec")
        for match in _READERS[each["kind"]](request, each, objects)
    ]
    best = max((_rank(each) for each in found if each.is_certain), default=())
    return [
        each
        for each in found
        if _rank(each) >= best or (not each.is_certain and _rank(each)[:2] >= best[:2])
    ]


def published_addresses(found: Json) -> tuple[str, ...]:
    """Return the IP addresses and host names in the status of a Service, Ingress or Gateway."""
    status = found.get("status") or {}
    entries = [*(status.get("loadBalancer") or {}).get("ingress", ()), *status.get("addresses", ())]
    return tuple(
        each[key] for each in entries for key in ("ip", "hostname", "value") if key in each
    )


def _rank(match: RouteMatch) -> tuple[int, ...]:
    is_exact = bool(match.host) and not match.host.startswith("*")
    return is_exact, len(match.host), *match.precedence


def _ref(found: Json) -> ObjectRef:
    return ObjectRef(found["kind"], found["metadata"]["namespace"], found["metadata"]["name"])


def _matching_host(request: RoutedRequest, hosts: Iterable[str]) -> str | None:
    """Return the most specific of `hosts`, which may be wildcards, that matches the request's host.

    `hosts` come from one Ingress or route rule. Return "" if the rule matches only because it
    accepts any host, and None if it does not match.
    """
    named = [each.lower() if each != "*" else "" for each in hosts] or [""]
    if request.host in named:
        return request.host
    wild = (each for each in named if not each or each.startswith("*."))
    return max((each for each in wild if request.host.endswith(each[1:])), key=len, default=None)


def _with_path(match: RouteMatch, path: str, kind: str, value: str) -> Iterator[RouteMatch]:
    """Yield the routing rule `match` if its path, `value`, can match the request's `path`.

    `kind` says how they are compared: `Exact`, `Prefix` (by whole segments) or `Text` (by any
    prefix). Any other kind means that `value` is a regex. The yielded rule has a higher precedence
    the more specific its path is.
    """
    is_certain = True
    if kind == "Exact":
        fits = path == value
    elif kind == "Prefix":
        fits = f"{path}/".startswith(f"{value.rstrip('/')}/")
    elif kind == "Text":
        fits = path.startswith(value)
    else:
        pattern = _ANY_REST.sub("", value.removeprefix("^"))
        literal = _BEFORE_A_PATTERN.findall(pattern)[0]
        is_certain = literal == pattern
        # A quantifier may make the last character optional, and an alternative all of them.
        start = literal if is_certain else "" if "|" in pattern else literal[:-1]
        rest = path.removeprefix(start)
        fits = path.startswith(start)
        is_certain &= not rest or start.endswith("/") or rest.startswith("/")
        value = literal
    if fits:
        precedence = (kind == "Exact", len(value.rstrip("/")), *match.precedence)
        yield replace(match, precedence=precedence, is_certain=match.is_certain and is_certain)


def _ingress(request: RoutedRequest, found: Json, _: Sequence[Json]) -> Iterator[RouteMatch]:
    ref = _ref(found)

    def leading_to(backend: Json, host: str) -> RouteMatch:
        service = backend.get("service") or {}
        port = service.get("port") or {}
        named = str(port.get("name") or port.get("number") or "")
        backends = (Backend(ref.namespace, service["name"], named),) if service else ()
        return RouteMatch(ref, backends, host, addresses=published_addresses(found))

    if default := found["spec"].get("defaultBackend"):
        yield leading_to(default, "")
    for rule in found["spec"].get("rules", ()):
        if (host := _matching_host(request, [rule.get("host", "")])) is not None:
            for each in (rule.get("http") or {}).get("paths", ()):
                match = leading_to(each["backend"], host)
                yield from _with_path(match, request.path, each["pathType"], each.get("path", "/"))


def _gateway_route(
    request: RoutedRequest, found: Json, objects: Sequence[Json]
) -> Iterator[RouteMatch]:
    """Yield the rules of the HTTPRoute or GRPCRoute `found` that can match the request.

    Yield nothing if no Gateway has accepted the route.
    """
    ref, spec = _ref(found), found["spec"]
    parents = {
        ObjectRef("Gateway", each.get("namespace", ref.namespace), each["name"])
        for each in spec.get("parentRefs", ())
    }
    gateways = [each for each in objects if _ref(each) in parents]
    listeners = [one.get("hostname", "") for each in gateways for one in each["spec"]["listeners"]]
    host = _matching_host(request, spec.get("hostnames") or listeners)
    is_accepted = any(
        (condition["type"], condition["status"]) == ("Accepted", "True")
        for parent in (found.get("status") or {}).get("parents", ())
        for condition in parent.get("conditions", ())
    )
    if host is None or not is_accepted:
        return
    addresses = tuple(address for each in gateways for address in published_addresses(each))
    for rule in spec.get("rules", ()):
        backends = tuple(
            Backend(each.get("namespace", ref.namespace), each["name"], str(each.get("port", "")))
            for each in rule.get("backendRefs", ())
            if each.get("weight", 1)
        )
        for conditions in rule.get("matches") or [{}]:
            match = RouteMatch(ref, backends, host, addresses=addresses)
            yield from _with_conditions(match, request, conditions)


def _with_conditions(
    match: RouteMatch, request: RoutedRequest, conditions: Json
) -> Iterator[RouteMatch]:
    """Yield the routing rule `match` if the request can meet `conditions`.

    `conditions` is one entry of the `matches` list of an HTTPRoute's or GRPCRoute's rule.
    """
    path = conditions.get("path") or {}
    kind = path.get("type", "PathPrefix").removeprefix("Path")
    value = path.get("value", "/")
    method = conditions.get("method")
    headers = conditions.get("headers", ())
    exact = [each for each in headers if each.get("type", "Exact") == "Exact"]
    is_certain = len(exact) == len(headers) and not conditions.get("queryParams")
    if isinstance(method, dict):  # A gRPC call's path is /SERVICE/METHOD.
        if method.get("service") and method.get("type", "Exact") == "Exact":
            value = f"/{method['service']}/{method.get('method', '')}"
        else:
            is_certain = False
    elif method not in (None, request.method):
        return
    has_all = all(each["name"].lower() in request.headers for each in headers)
    if has_all and all(request.headers[each["name"].lower()] == each["value"] for each in exact):
        match = replace(match, precedence=(bool(method), len(headers)), is_certain=is_certain)
        yield from _with_path(match, request.path, kind, value)


def _openshift_route(
    request: RoutedRequest, found: Json, _: Sequence[Json]
) -> Iterator[RouteMatch]:
    ref, spec = _ref(found), found["spec"]
    if request.host == spec.get("host"):
        targets = (spec["to"], *spec.get("alternateBackends", ()))
        backends = tuple(Backend(ref.namespace, t["name"]) for t in targets if t.get("weight", 1))
        routers = (found.get("status") or {}).get("ingress") or ()
        names = tuple(filter(None, (each.get("routerCanonicalHostname") for each in routers)))
        match = RouteMatch(ref, backends, request.host, addresses=names)
        yield from _with_path(match, request.path, "Prefix", spec.get("path") or "/")


def _traefik_route(request: RoutedRequest, found: Json, _: Sequence[Json]) -> Iterator[RouteMatch]:
    """Yield the rules of the Traefik IngressRoute `found` that can match the request.

    Only `Host`, `Path` and `PathPrefix` joined by `&&` are evaluated. Any other rule counts as a
    possible match, unless it names only other hosts.
    """
    ref = _ref(found)
    for rule in found["spec"].get("routes", ()):
        text = rule.get("match", "")
        host = _matching_host(request, re.findall(r"(?<!!)\bHost\(`([^`]*)`\)", text))
        if host is None:
            continue
        backends = tuple(
            Backend(each.get("namespace", ref.namespace), each["name"], str(each.get("port", "")))
            for each in rule.get("services", ())
            if each.get("weight", 1)
        )
        parts = [_TRAEFIK_MATCHER.fullmatch(each) for each in text.split("&&")]
        terms = {each[1]: each[2] for each in parts if each and "||" not in text}
        is_certain = len(terms) == len(parts) and not rule.get("priority")
        kind = "Exact" if "Path" in terms else "Text"
        value = terms.get("Path") or terms.get("PathPrefix", "/")
        match = RouteMatch(ref, backends, host, is_certain=is_certain)
        yield from _with_path(match, request.path, kind, value)


def _virtual_service(
    request: RoutedRequest, found: Json, _: Sequence[Json]
) -> Iterator[RouteMatch]:
    """Yield the rules of the Istio VirtualService `found` that can match the request, in order.

    Stop after the first rule that certainly matches, since Istio uses the first match.
    """
    ref, spec = _ref(found), found["spec"]
    if (host := _matching_host(request, spec.get("hosts", ()))) is None:
        return
    for rule in spec.get("http", ()):
        targets = rule.get("route", ())
        weighted = (each for each in targets if len(targets) == 1 or each.get("weight"))
        backends = tuple(_istio_backend(each["destination"], ref.namespace) for each in weighted)
        for conditions in rule.get("match") or [{}]:
            ((kind, value), *_more) = (conditions.get("uri") or {"prefix": "/"}).items()
            match = RouteMatch(ref, backends, host, is_certain=conditions.keys() <= {"uri", "name"})
            kind = {"exact": "Exact", "prefix": "Text"}.get(kind, kind)
            for each in _with_path(match, request.path, kind, value):
                yield each
                if each.is_certain:
                    return


def _istio_backend(destination: Json, namespace: str) -> Backend:
    name, _, domain = destination["host"].partition(".")
    # A subset is some of a Service's pods, so it must not be taken for the Service itself.
    name += f" (subset {destination['subset']})" if "subset" in destination else ""
    port = (destination.get("port") or {}).get("number", "")
    return Backend(domain.partition(".")[0] or namespace, name, str(port))


_READERS: dict[str, Callable[[RoutedRequest, Json, Sequence[Json]], Iterator[RouteMatch]]] = {
    "Ingress": _ingress,
    "HTTPRoute": _gateway_route,
    "GRPCRoute": _gateway_route,
    "Route": _openshift_route,
    "IngressRoute": _traefik_route,
    "VirtualService": _virtual_service,
}
