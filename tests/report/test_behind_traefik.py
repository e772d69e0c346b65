"""`report` on ten mixed workloads of the lab, behind real Traefik and a real Prometheus."""

import time

import pytest

from lameduck.report.prometheus.episodes import TAIL
from tests.lab.steady_client import Target, steady_requests
from tests.lab.traefik import kubeconfig_inside, traefik
from tests.support.cli import lameduck, wait_until
from tests.support.cluster import workload
from tests.support.ports import free_port
from tests.support.prometheus import Prometheus
from tests.support.routes import ingress, service

LOSERS = ("cart", "search", "checkout")
ROUTED = (*LOSERS, "storefront", "reviews")
SLEEP = {"lifecycle": {"preStop": {"sleep": {"seconds": 10}}}}
# This serves 200 at / and 500 at /cgi-bin/broken, whether or not anything is stopping.
PARTLY_BROKEN = (
    "mkdir -p /tmp/www/cgi-bin; cd /tmp/www; echo ok > index.html; "
    r"printf '#!/bin/sh\necho Status: 500 Broken\necho\n' > cgi-bin/broken; chmod +x cgi-bin/*; "
    "trap 'kill $server; wait $server; exit 0' TERM; httpd -f -p 8080 & server=$!; wait $server"
)


def ten_workloads(lab):
    def serving(name, *command, **more):
        probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5}
        container = {"command": list(command), "readinessProbe": probe, **more}
        return lab.pod(name, grace=30, container=container)

    def running(name, *command):
        return lab.pod(name, container={"command": list(command), "readinessProbe": None})

    return [
        workload(serving("cart", "/bin/app", "exit0"), 2),
        workload(serving("search", "/bin/app", "exit0"), 3),
        workload(serving("checkout", "/bin/app", "drain:2"), 2),
        workload(serving("storefront", "/bin/app", "exit0", **SLEEP), 2),
        workload(serving("reviews", "sh", "-c", PARTLY_BROKEN, **SLEEP), 2),
        workload(serving("accounts", "/bin/app", "exit0", **SLEEP), 2),
        workload(serving("database", "/bin/app", "drain:1"), kind="StatefulSet"),
        workload(running("log-shipper", "sh", "-c", "tail -f /dev/null | cat"), kind="DaemonSet"),
        workload(running("toolbox", "sleep", "3600")),
        workload(running("mailer", "/bin/app", "drain:1")),
        *map(service, (*ROUTED, "accounts")),
        service("database", clusterIP="None"),
        *(ingress(name, name, {"/": name}) for name in ROUTED),
    ]


@pytest.mark.stacks
@pytest.mark.timeout(900)
def test_the_routed_losers_come_first_and_their_lost_requests_match_a_client_s(lab, tmp_path):
    kubeconfig, metrics = kubeconfig_inside(lab, tmp_path), f"127.0.0.1:{free_port()}"
    # As with a ServiceMonitor, the target's own label renames Traefik's to `exported_service`.
    target = {"targets": [metrics], "labels": {"service": "traefik", "namespace": "ingress"}}
    job = {"job_name": "traefik", "static_configs": [target]}
    prometheus = Prometheus(tmp_path, jobs=[job], every=15, prefix=lab.inside)
    with traefik(lab, kubeconfig, metrics) as url, prometheus:
        lab.start(*ten_workloads(lab))

        # The history knows a cluster by its server's URL, so both commands must use the same one.
        where = (f"--kubeconfig={kubeconfig}", f"--namespace={lab.namespace}")

        def inside(command, *arguments):
            return lameduck(command, *where, "--format=json", *arguments, prefix=lab.inside)

        def report():
            run = inside("report", "--no-controller", f"--prometheus={prometheus.url}")
            return {each["workload"].partition("/")[2]: each for each in run.json["workloads"]}

        def await_scrape_after(moment):
            query = f'timestamp(up{{job="traefik"}}) > {moment}'
            wait_until(lambda: prometheus.query(query), timeout=180, every=2)

        targets = {name: Target(url, name) for name in ROUTED}
        targets["reviews"] = Target(url, "reviews", other_path="cgi-bin/broken")
        cache = f"--cache-dir={tmp_path / 'cache'}"
        with steady_requests(lab, targets) as seen:
            began = time.time()
            before = report()
            await_scrape_after(began + 50)
            for _ in range(2):
                restart = ("rollout", "restart", *(f"deploy/{name}" for name in ROUTED))
                rollouts = inside("watch", "--", lab.program, *where, cache, *restart)
                assert len(rollouts.records) == 11, rollouts
            await_scrape_after(time.time() + TAIL)
            after = report()

    for rows in (before, after):
        print([(name, each["status"]) for name, each in rows.items()])
    lost = {name: after[name]["lost_requests"] for name in ROUTED}
    print(seen, *(f"{name}: {each}" for name, each in lost.items()), sep="\n")
    assert len(before) == 10
    assert set(list(before)[:3]) == set(LOSERS)
    assert {before[name]["lost_requests"]["estimate"] for name in ROUTED} == {None}

    assert set(list(after)[:3]) == set(LOSERS)
    for name in LOSERS:
        assert after[name]["status"] == "loses-work"
        assert seen.lost[name] > 0
        assert lost[name]["estimate"] == pytest.approx(seen.lost[name], rel=0.2)
    for name in ("storefront", "reviews"):
        assert (seen.lost[name], lost[name]["estimate"]) == (0, 0)
        assert after[name]["status"] != "loses-work"
    assert lost["reviews"]["failed"] > 30
    assert lost["storefront"]["failed"] == 0
