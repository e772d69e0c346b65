"""Whether a cluster's Services and routes show that a URL leads to a workload."""

import pytest

from lameduck.kube.objects import Meta, Pod
from lameduck.model.findings import ObjectRef
from lameduck.rehearse.cluster.reach import ClusterNetwork, reach_of
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.target import parse_url
from tests.support.pods import named
from tests.support.routes import ingress, service

HERE, ELSEWHERE = "192.0.2.1", "192.0.2.2"
URL = "http://shop.test"


def pod(uid, **labels):
    return Pod(Meta(uid=uid, labels=labels))


def reach(url, *routes, headers=(), web=(), **network):
    for each in routes:
        each["metadata"].setdefault("namespace", "shop")
    node_port = [{"port": 80, "nodePort": 30080}]
    services = [
        service("web", **{"clusterIPs": ["10.0.0.1"], "ports": node_port, **dict(web)}),
        service("cart", clusterIPs=["10.0.0.2"]),
    ]
    resolved = {"shop.test": frozenset([HERE])}
    fields = {
        "services": services,
        "all_services": [proxy_at(HERE)],
        "resolved": resolved,
    } | network
    own = [pod("a", app="web"), pod("b", app="web")]
    cluster = ClusterNetwork(ObjectRef("Deployment", "shop", "web"), own, routes=routes, **fields)
    return reach_of(TrafficPlan(parse_url(url), headers=headers), cluster)


def proxy_at(address):
    """Return the Service of an ingress controller."""
    found = published(service("proxy"), address)
    found["metadata"]["namespace"] = "ingress"
    return found


def published(found, address):
    return found | {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}


@pytest.mark.parametrize(
    ("url", "is_reached"),
    [
        ("http://10.0.0.1/", True),
        ("http://web/", True),
        ("http://web.shop.svc.cluster.local/", True),
        (f"http://{HERE}:30080/", True),
        (f"http://{ELSEWHERE}:30080/", False),
        ("http://10.0.0.1:81/", False),
        ("http://10.0.0.2/", False),
        ("http://cart.shop.svc/", False),
        ("http://web.staging.svc/", False),
        (URL, False),
    ],
)
def test_a_service_is_known_by_its_own_addresses(url, is_reached):
    found = reach(url, node_addresses=frozenset([HERE]))
    assert (bool(found.pods), bool(found.why_not)) == (is_reached, not is_reached)


def test_a_service_may_share_pin_or_miss_the_pods():
    others = [pod("c", app="web"), pod("d", app="cart")]
    assert reach("http://web/", other_pods=others).other_pods == 1
    assert "sessionAffinity" in reach("http://web/", web={"sessionAffinity": "ClientIP"}).pinned_by
    assert not reach("http://web/", web={"externalTrafficPolicy": "Local"}).pinned_by
    assert not reach("http://web/", web={"selector": None}).pods
    assert not reach("http://web/", web={"ports": [{"port": 80, "targetPort": "admin"}]}).pods


@pytest.mark.parametrize(
    ("path_type", "own", "path", "is_reached"),
    [
        ("Prefix", "/api", "/api/items?all=1", True),
        ("Prefix", "/api/", "/api", True),
        ("Prefix", "/api", "/apiary", False),
        ("Prefix", "/api", "/", False),
        ("Exact", "/api", "/api", True),
        ("Exact", "/api", "/api/items", False),
        ("ImplementationSpecific", "/api/*", "/api/items", True),
        ("ImplementationSpecific", "/api(/|$)(.*)", "/api/items", True),
        ("ImplementationSpecific", "/api", "/apiary", False),
        ("ImplementationSpecific", "/api/v[12]", "/api/v3", False),
    ],
)
def test_the_most_specific_path_decides(path_type, own, path, is_reached):
    rest = ingress("rest", "shop.test", {"/": "cart"})
    found = reach(URL + path, ingress("own", "shop.test", {own: "web"}, path_type), rest)
    assert found.through == ("Ingress/own and Service/web" if is_reached else "")
    assert ("by Ingress/rest, it leads to Service/cart" in found.why_not) is not is_reached


def test_another_route_that_wins_or_ties_is_a_reason_to_doubt():
    own = ingress("own", "shop.test", {"/": "web"})
    foreign = ingress("theirs", "shop.test", {"/api": "web"})
    foreign["metadata"]["namespace"] = "other"
    assert "in namespace other" in reach(f"{URL}/api", own, foreign).why_not
    assert reach(URL, own, foreign, ingress("any", "*.test", {"/": "cart"})).pods
    assert not reach(URL, own, ingress("canary", "shop.test", {"/": "cart"})).pods


def test_a_route_counts_only_where_the_url_can_be_this_cluster():
    own = ingress("own", "shop.test", {"/": "web"})
    assert reach(URL, published(own, HERE), all_services=[]).pods
    assert "another cluster" in reach(URL, published(own, HERE), resolved={}).why_not
    assert reach("http://proxy.ingress.svc", own, headers=(("Host", "shop.test"),)).pods
    assert "another cluster" in reach(URL, published(own, ELSEWHERE)).why_not
    direct = reach(f"http://{HERE}", published(own, HERE), headers=(("Host", "Shop.test:80"),))
    assert direct.pods == {"a", "b"}
    any_host = ingress("own", "", {"/": "web"})
    assert (bool(reach(URL, any_host).pods), bool(reach(URL, published(any_host, HERE)).pods)) == (
        False,
        True,
    )


def test_missing_rights_are_named():
    own = published(ingress("own", "shop.test", {"/": "web"}), HERE)
    assert reach(URL, forbidden=["ingresses"]).why_not == "there is no right to list ingresses"
    assert "no right to list" in reach(URL, own, services=[], forbidden=["services"]).why_not
    assert "a more specific Ingress" in reach(URL, own, only_in_namespace=["Ingress"]).why_not
    assert reach(URL, own, only_in_namespace=["Gateway"]).pods


def http_route(accepted="True"):
    def rule(backend, **match):
        return {"matches": [match], "backendRefs": [{"name": backend, "port": 80}]}

    api = {"type": "PathPrefix", "value": "/api"}
    beta = rule("cart", path=api, headers=[{"name": "Beta", "value": "1"}])
    spec = {"hostnames": ["shop.test"], "rules": [rule("cart"), rule("web", path=api), beta]}
    status = {"parents": [{"conditions": [{"type": "Accepted", "status": accepted}]}]}
    return named("HTTPRoute", "own", spec=spec, status=status)


def traefik_route():
    rules = {"Host(`shop.test`)": "cart", "Host(`shop.test`) && PathPrefix(`/api`)": "web"}
    routes = [{"match": k, "services": [{"name": v, "port": 80}]} for k, v in rules.items()]
    return named("IngressRoute", "own", spec={"routes": routes})


def virtual_service():
    api = {"match": [{"uri": {"prefix": "/api"}}], "route": [{"destination": {"host": "web.shop"}}]}
    rest = {"route": [{"destination": {"host": "cart"}}]}
    return named("VirtualService", "own", spec={"hosts": ["shop.test"], "http": [api, rest]})


def openshift_route():
    return named("Route", "own", spec={"host": "shop.test", "path": "/api", "to": {"name": "web"}})


@pytest.mark.parametrize("make", [http_route, traefik_route, virtual_service, openshift_route])
def test_each_kind_of_route_is_followed(make):
    route = make()
    assert reach(f"{URL}/api/items", route).through == f"{route['kind']}/own and Service/web"
    assert not reach(URL, route).pods
    assert not reach("http://blog.test/api", route).pods


def plain_ingress():
    return ingress("own", "shop.test", {"/api": "web"})


@pytest.mark.parametrize("proxies", [[], [ELSEWHERE]])
@pytest.mark.parametrize(
    "make", [plain_ingress, http_route, traefik_route, virtual_service, openshift_route]
)
def test_a_route_with_no_address_is_no_evidence_unless_a_service_has_the_url_s(make, proxies):
    found = reach(f"{URL}/api/items", make(), all_services=list(map(proxy_at, proxies)))
    assert (found.pods, "may be another cluster's" in found.why_not) == (set(), True)


def test_an_openshift_route_s_address_is_its_router_s_name():
    route = openshift_route() | {
        "status": {"ingress": [{"routerCanonicalHostname": "router.test"}]}
    }
    resolved = dict.fromkeys(("shop.test", "router.test"), frozenset([HERE]))
    assert reach(f"{URL}/api", route, all_services=[], resolved=resolved).pods


def test_an_http_route_must_be_accepted_and_its_headers_count():
    assert not reach(f"{URL}/api", http_route(accepted="False")).pods
    assert not reach(f"{URL}/api", http_route(), headers=(("beta", "1"),)).pods
    assert reach(f"{URL}/api", http_route(), headers=(("beta", "0"),)).pods
