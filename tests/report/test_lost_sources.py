"""Every source's queries, on a real Prometheus that holds simulated samples in that source's form.

The names in the samples are written out as each project's source code or tests spell them.
"""

import asyncio
import json
import re
import time
import urllib.request
from collections import defaultdict
from random import Random

import pytest

from lameduck.model.errors import LameduckError
from lameduck.report.prometheus import (
    PrometheusSettings,
    WorkloadStops,
    client,
    count_lost_requests,
    promql,
)
from lameduck.workload.inventory import Inventory
from lameduck.workload.live import manifests_by_namespace
from lameduck.workload.services import Routes
from tests.support.manifests import deployment, obj
from tests.support.prometheus import Prometheus
from tests.support.request_counters import HOUR, NOW, Traffic, losing, rollout
from tests.support.routes import ingress

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("lost_sources")]

STOPS = [*rollout(NOW), *rollout(NOW + HOUR / 2)]
PERIOD = NOW - HOUR, NOW + HOUR
SCRAPED = NOW - 700, NOW + HOUR / 2 + 700
TRAEFIK = "traefik_service_requests_total", {"code": "200"}, {"code": "502"}
ROUTER = "traefik_router_requests_total", *TRAEFIK[1:]
GRPC = TRAEFIK[0], {"protocol": "grpc", "code": "2"}, {"protocol": "grpc", "code": "5"}
NGINX = "nginx_ingress_controller_requests", {"status": "404"}, {"status": "502"}
ENVOY = "envoy_cluster_upstream_rq_xx", *({"envoy_response_code_class": c} for c in "25")
ISTIO = "istio_requests_total", {"response_code": "200"}, {"response_code": "503"}
ISTIO_GRPC = ISTIO[0], *({"response_code": "200", "grpc_response_status": c} for c in ("0", "14"))
OWN = "http_requests_total", {"code": "200"}, {"code": "500"}
RULE = "httproute-shop-store-gw-default-public-ep-web-0-af329269dd38031b03e3"
ODD = 'a"}\\ or up{b=".*|(\n'


def istio(name, reporter):
    where = {"destination_service_namespace": "shop", "destination_service_name": name}
    return {**where, "reporter": reporter}


# Each of these workloads of the namespace `shop` has a Service of its name, and loses 60 requests.
LOSERS = {
    "ingress": (TRAEFIK, {"service": "shop-ingress-80@kubernetes"}),
    "port--name": (TRAEFIK, {"service": "shop-port-name-http@kubernetes"}),
    "relabelled": (
        TRAEFIK,
        {"service": "traefik", "exported_service": "shop-relabelled-80@kubernetes"},
    ),
    "as-nginx": (TRAEFIK, {"service": "shop-site-v1-as-nginx-80@kubernetesingressnginx"}),
    "crd-alone": (TRAEFIK, {"service": "shop-test-route-6b204d94623b3df4370c@kubernetescrd"}),
    "crd-weighted": (TRAEFIK, {"service": "shop-crd-weighted-80@kubernetescrd"}),
    "gateway2": (TRAEFIK, {"service": "shop-gateway2-80@kubernetesgateway"}),
    "gateway3": (TRAEFIK, {"service": "shop-gateway3-http-80@kubernetesgateway"}),
    "grpc": (ISTIO_GRPC, istio("grpc", "source")),
    "gateway37": (
        TRAEFIK,
        {"service": f"{RULE}-svc-shop-gateway37-0@kubernetesgateway"},
    ),
    "nginx": (NGINX, {"namespace": "shop", "service": "nginx"}),
    "pod-monitor": (
        NGINX,
        {"namespace": "ingress", "exported_namespace": "shop", "service": "pod-monitor"},
    ),
    "service-monitor": (
        NGINX,
        {"namespace": "shop", "service": "nginx"}
        | {"exported_namespace": "shop", "exported_service": "service-monitor"},
    ),
    "contour": (ENVOY, {"envoy_cluster_name": "shop_contour_80"}),
    "envoy-gateway": (ENVOY, {"envoy_cluster_name": "httproute/shop/store/rule/1"}),
    "sidecar": (ISTIO, istio("sidecar", "source")),
    "ambient": (ISTIO, istio("ambient", "waypoint")),
}
ROUTES = [
    ingress("site.v1", "shop.test", {"/": "as-nginx"}),
    obj(
        "IngressRoute",
        {
            "routes": [
                {
                    "match": "Host(`foo.com`) && PathPrefix(`/bar`)",
                    "services": [{"name": "crd-alone", "port": 80}],
                },
                {"match": "Path(`/`)", "services": [{"name": "steady", "port": 80}]},
            ]
        },
        name="test.route",
        api="traefik.io/v1alpha1",
    ),
    obj(
        "HTTPRoute",
        {"rules": [{"backendRefs": [{"name": each}]} for each in ("steady", "envoy-gateway")]},
        name="store",
        api="gateway.networking.k8s.io/v1",
    ),
]


class Past:
    """Samples, to be written as OpenMetrics."""

    def __init__(self):
        self._lines, self._random = defaultdict(list), Random(0)

    def add(self, metric, labels, samples):
        text = ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items())
        self._lines[metric] += [f"{metric}{{{text}}} {value} {at:.3f}\n" for at, value in samples]

    def count(self, form, labels, lost=10, **more):
        metric, *kinds = form
        traffic = Traffic(bursts=losing(STOPS, lost), **more)
        for number, pair in enumerate(traffic.scraped(self._random, *SCRAPED)):
            for kind, samples in zip(kinds, pair, strict=True):
                self.add(metric, {**labels, **kind, "instance": f"10.0.0.{number}:80"}, samples)

    def __str__(self):
        return "".join(line for lines in self._lines.values() for line in lines) + "# EOF\n"


def scrapes(begin, end):
    return [(at, 1) for at in range(int(SCRAPED[0]), int(SCRAPED[1]), 30) if begin <= at < end]


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    past = Past()
    for form, labels in LOSERS.values():
        past.count(form, labels)
    past.count(GRPC, {"service": "shop-traefik-grpc-80@kubernetes"})
    past.count(ISTIO, istio("sidecar", "destination"), lost=99)
    past.count(TRAEFIK, {"service": "shop-steady-80@kubernetes"}, lost=0, share_failing=0.05)
    past.count(TRAEFIK, {"service": "shop-retried-80@kubernetes"})
    past.count(ROUTER, {"service": "shop-retried-80@kubernetes"}, lost=0)
    for name in ("hidden", "seen"):
        traffic = Traffic(bursts=losing(STOPS, 10), replicas=1)
        ((good, bad),) = traffic.scraped(Random(0), *SCRAPED)
        for code, samples in (("200", good), ("502", bad)):
            labels = {"instance": f"{name}:80", "code": code}
            past.add(TRAEFIK[0], labels | {"service": f"shop-{name}-80@kubernetes"}, samples)
            if name == "seen" or code == "200":
                past.add("traefik_entrypoint_requests_total", labels, samples)
    past.count(TRAEFIK, {"service": "shop-twice-80@kubernetes"})
    past.count(TRAEFIK, {"service": "traefik", "exported_service": "shop-twice-80@kubernetes"})
    past.count(TRAEFIK, {"service": "shop-eu-web-80@kubernetes"})
    for cluster, lost in (("prod", 10), (ODD, 5)):
        past.count(NGINX, {"namespace": "shop", "service": "global", "cluster": cluster}, lost)
    past.count(OWN, {"namespace": "shop", "service": "own", "app": "worker"})
    for number in range(2):
        past.add("up", {"instance": f"10.0.0.{number}:80"}, scrapes(*SCRAPED))
    failures = [(at, 25) for at, _ in scrapes(NOW + 1, SCRAPED[1])]
    for name, scraped_from in (("first-error", SCRAPED[0]), ("first-scrape", NOW + 1)):
        target = {"instance": f"{name}:80", "job": "apps"}
        past.add("errors_total", {"namespace": "shop", "service": name, **target}, failures)
        past.add("up", target, scrapes(scraped_from, SCRAPED[1]))
    for number, (_, end) in enumerate([*STOPS, (0, SCRAPED[1])]):
        pod = {"namespace": "shop", "pod": f"nginx-5d4f-{number}", "uid": str(number)}
        owner = {"owner_kind": "ReplicaSet", "owner_name": "nginx-5d4f"}
        past.add("kube_pod_owner", pod | owner, scrapes(SCRAPED[0], end))
    # This pod was Terminating for five minutes, and lost its requests at the start.
    for number, end in enumerate((NOW + 300, SCRAPED[1])):
        pod = {"namespace": "shop", "pod": f"contour-77c9-{number}", "uid": f"c{number}"}
        owner = {"owner_kind": "ReplicaSet", "owner_name": "contour-77c9"}
        past.add("kube_pod_owner", pod | owner, scrapes(SCRAPED[0], end))
    past.add(
        "kube_pod_deletion_timestamp",
        pod | {"pod": "contour-77c9-0", "uid": "c0"},
        scrapes(NOW, NOW + 300),
    )
    with Prometheus(tmp_path_factory.mktemp("lost"), past=str(past)) as running:
        yield running


def fleet(stops):
    """Return a Deployment with a Service for each `name` or `namespace/name`, with its stops."""
    objects = [each | {"metadata": each["metadata"] | {"namespace": "shop"}} for each in ROUTES]
    for key in stops:
        namespace, _, name = key.rpartition("/")
        where = {"name": name, "meta": {"namespace": namespace or "shop"}}
        spec = {"selector": {"app": name}, "ports": [{"name": "http", "port": 80}]}
        objects += [deployment(labels={"app": name}, **where), obj("Service", spec, **where)]
    grouped = manifests_by_namespace("test", objects)
    inventory = Inventory([each for found in grouped.values() for each in found])
    routes = Routes(inventory)
    return {
        key: WorkloadStops(ref, list(routes.exposures_of(each)), stops[key])
        for each in inventory.templates
        for ref in [each.manifest.ref]
        for key in [f"{ref.namespace}/{ref.name}".removeprefix("shop/")]
    }


def counted(prometheus, stops, **flags):
    """Return the whole report, and each workload's result by its key in `stops`."""
    workloads = fleet(stops if isinstance(stops, dict) else dict.fromkeys(stops, STOPS))
    settings = PrometheusSettings(prometheus.url, **flags)
    report = asyncio.run(count_lost_requests(settings, list(workloads.values()), PERIOD))
    return report, {key: report.workloads[each.workload] for key, each in workloads.items()}


def estimates(*arguments, **flags):
    return {key: each.estimate for key, each in counted(*arguments, **flags)[1].items()}


def test_traefik_s_grpc_calls_are_not_measured_as_a_success_has_the_code_of_a_failure(prometheus):
    results = counted(prometheus, ["traefik-grpc", "unknown"])[1]
    assert results["traefik-grpc"] == results["unknown"]


def test_each_proxy_s_names_lead_to_the_right_workload(prometheus):
    report, lost = counted(prometheus, [*LOSERS, "steady", "unscraped"])
    found = {name: each.estimate for name, each in lost.items()}
    assert found == dict.fromkeys(LOSERS, 60) | {"steady": 0, "unscraped": None}
    assert {lost[name].confidence for name in LOSERS} == {"high"}
    assert lost["steady"].failed > 100
    assert "not measured" in lost["unscraped"].summary
    assert [("only against" in each, "real" in each) for each in report.notes] == [
        (True, True),
        *[(True, False)] * 3,
    ]
    assert report.warnings == ()


def test_a_failure_that_traefik_retried_is_no_loss_if_routers_or_entry_points_show_it(prometheus):
    found = estimates(prometheus, ["retried", "hidden", "seen"])
    assert found == {"retried": 0, "hidden": 0, "seen": 60}


def test_a_proxy_that_is_scraped_with_and_without_relabelling_counts_once(prometheus):
    lost = counted(prometheus, ["twice"])[1]["twice"]
    assert (lost.estimate, lost.high) == (60, 60)


def test_names_that_dashes_make_alike_are_told_apart_by_the_times_of_their_stops(prometheus):
    apart = {"shop-eu/web": STOPS, "eu-web": rollout(NOW + 400)}
    assert estimates(prometheus, apart) == {"shop-eu/web": 60, "eu-web": 0}
    lost = counted(prometheus, list(apart))[1]["eu-web"]
    assert (lost.low, lost.high, lost.confidence) == (0, 60, "low")
    assert "Deployment/web in shop-eu" in lost.doubts[0]


def test_one_of_several_clusters_must_be_named_and_its_name_stays_text(prometheus):
    with pytest.raises(LameduckError, match="several clusters") as raised:
        counted(prometheus, ["global"])
    assert "--prometheus-label cluster=NAME" in raised.value.hint
    assert estimates(prometheus, ["global"], labels=["cluster=prod"]) == {"global": 60}
    assert estimates(prometheus, ["global"], labels=[f"cluster={ODD}"]) == {"global": 30}
    for value, series in ((ODD, 4), ("pro.", 0), (".*", 0)):
        query = promql.selector(NGINX[0], [promql.one_of("cluster", [value, "other"])])
        assert len(prometheus.query(query, at=NOW + 100)) == series


def test_stops_from_before_the_retention_are_not_measured(prometheus):
    old = rollout(NOW - 0.9 * HOUR)
    _, lost = counted(prometheus, {"nginx": [*old, *STOPS], "contour": old})
    assert (lost["nginx"].estimate, lost["nginx"].stops_measured, lost["nginx"].stops) == (60, 6, 9)
    assert lost["contour"].estimate is None
    assert "retention" in lost["contour"].summary


def test_with_no_history_the_stops_come_from_kube_state_metrics(prometheus):
    report, lost = counted(prometheus, {"nginx": [], "contour": [], "ingress": []})
    found = {name: (each.stops, each.estimate, each.stops_from) for name, each in lost.items()}
    assert found == {
        "nginx": (6, 60, "kube-state-metrics"),
        "contour": (1, 30, "kube-state-metrics"),
        "ingress": (0, None, "history"),
    }
    assert "kube-state-metrics" in report.notes[-1]
    pods = {ref.name: [pod for pod, _ in own] for ref, own in report.unrecorded_stops.items()}
    assert pods["contour"] == ["contour-77c9-0"]


@pytest.mark.parametrize(
    "flags",
    [
        {"query": 'http_requests_total{code=~"5..", }'},
        {"query": "http_requests_total{code='500'}", "total_query": "http_requests_total"},
        {"query": 'http_requests_total{code="500"} or http_requests_total{code="503"} # Both.'},
    ],
)
def test_the_user_s_own_counters_are_read(prometheus, flags):
    assert estimates(prometheus, ["own", "nginx"], **flags) == {"own": 60, "nginx": None}


def test_another_label_may_name_the_workload(prometheus):
    flags = {"query": 'http_requests_total{code="500"}'}
    assert estimates(prometheus, ["worker"], service_label="app", **flags) == {"worker": 60}
    assert "--prometheus-service-label" in counted(prometheus, ["worker"], **flags)[0].warnings[0]


def test_the_user_s_own_rate_is_added_up_and_doubted(prometheus):
    rate = "sum by (namespace, service) (rate(http_requests_total{}[2m]))"
    flags = {"query": rate.replace("{}", '{code="500"}'), "total_query": rate}
    lost = counted(prometheus, {"own": STOPS[3:]}, **flags)[1]["own"]
    assert lost.estimate == pytest.approx(30, abs=2)
    assert "rate() misses" in lost.doubts[-1]


def test_a_counter_s_first_value_is_a_loss_only_if_its_target_was_scraped_before(prometheus):
    stops = dict.fromkeys(["first-error", "first-scrape"], STOPS[:1])
    found = estimates(prometheus, stops, query="errors_total")
    assert found == {"first-error": 25, "first-scrape": None}


def test_a_query_that_prometheus_rejects_is_an_error_with_its_reason(prometheus):
    with pytest.raises(LameduckError, match=r"refused a query: .*parse error"):
        counted(prometheus, ["own"], query="errors_total{code=500}")


def test_an_answer_that_is_too_large_is_asked_for_in_parts(prometheus, monkeypatch):
    names = ["ingress", "crd-weighted", "gateway2", "gateway3"]
    monkeypatch.setattr(client, "LARGEST_ANSWER", 8000)
    assert estimates(prometheus, names) == dict.fromkeys(names, 60)
    monkeypatch.setattr(client, "LARGEST_ANSWER", 1500)
    report, lost = counted(prometheus, names)
    assert {each.estimate for each in lost.values()} == {None}
    assert "Some stops were not measured" in report.warnings[0]


def test_what_is_past_the_limit_of_queries_is_not_measured(prometheus, monkeypatch):
    monkeypatch.setattr(client, "MOST_QUERIES", 1)
    report, lost = counted(prometheus, ["nginx"])
    assert lost["nginx"].estimate is None
    assert "would ask too much" in report.warnings[0]


def test_a_query_that_is_too_long_for_a_url_is_posted(prometheus):
    query = f'http_requests_total{{code="500"}} # {"long " * 1000}'
    assert estimates(prometheus, ["own"], query=query) == {"own": 60}


@pytest.mark.stacks
@pytest.mark.timeout(600)
def test_five_thousand_workloads_take_a_few_hundred_queries(tmp_path):
    past, random, stops = Past(), Random(0), {}
    for number in range(5000):
        at = NOW - random.uniform(0, 7 * 24 * HOUR)
        stops[f"team{number % 100}/app{number}"] = own = rollout(at)
        name = {"service": f"team{number % 100}-app{number}-80@kubernetes"}
        traffic = Traffic(bursts=losing(own, 10 * (number % 2)))
        for replica, pair in enumerate(traffic.scraped(random, at - 660, at + 720)):
            for kind, samples in zip(TRAEFIK[1:], pair, strict=True):
                past.add(TRAEFIK[0], name | kind | {"instance": f"10.0.0.{replica}:80"}, samples)
    workloads = list(fleet(stops).values())
    with Prometheus(tmp_path, past=str(past)) as running:
        settings, began = PrometheusSettings(running.url), time.process_time()
        period = NOW - 7 * 24 * HOUR, NOW + HOUR
        report = asyncio.run(count_lost_requests(settings, workloads, period))
        seconds = time.process_time() - began
        served = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with served.open(f"{running.url}/metrics") as answer:
            counts = re.findall(
                r'http_requests_total\{.*"/api/v1/.*\} (\d+)', answer.read().decode()
            )
    queries = sum(map(int, counts))
    print(f"{queries} queries, {seconds:.1f}s of CPU")
    assert 0 < queries < 700
    assert report.warnings == ()
    for each in workloads:
        is_loser = int(each.workload.name.removeprefix("app")) % 2
        assert report.workloads[each.workload].estimate == 30 * is_loser
