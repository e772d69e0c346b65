"""Two active replicas on a real cluster."""

import json
import os
import queue
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.chart import events_in, value_in
from tests.support.cli import lameduck, wait_until
from tests.support.cluster import workload
from tests.support.controller import Replica
from tests.support.pods import named

FAILS = "trap 'exit 1' TERM"


@contextmanager
def webhook(*statuses):
    posted, script = queue.Queue(), iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), next(script, 200)
            self.send_response(status)
            self.end_headers()
            if status == 200:
                posted.put(json.loads(body))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"LAMEDUCK_WEBHOOK_URL": f"http://127.0.0.1:{server.server_port}/T0KEN"}, posted
        server.shutdown()


def stops_seen_by(replica):
    return value_in(replica.get("/metrics")[1], "lameduck_terminations_total")


def test_a_killed_replica_doubles_no_event_and_no_message(cluster, tmp_path):
    cluster.start(
        workload(cluster.pod("web", FAILS), 4, strategy={"rollingUpdate": {"maxSurge": 1}})
    )
    with (
        webhook(503) as (env, posted),
        Replica(cluster, tmp_path / "a", env=env) as first,
        Replica(cluster, tmp_path / "b", env=env) as second,
    ):
        cluster.kubectl("rollout", "restart", "deploy/web")
        message = posted.get(timeout=90)
        first.end(signal.SIGKILL)
        with Replica(cluster, tmp_path / "a", env=env):
            wait_until(lambda: stops_seen_by(second) == 4, 90, 0.3)
        assert second.end(signal.SIGTERM).status == 0
        assert "T0KEN" not in second.so_far.said
    assert events_in(cluster) == [("Deployment/web", "FaultyStop", 4)]
    assert message["text"].startswith("FaultyStop: Deployment/web")
    assert posted.empty()


def test_a_webhook_that_never_answers_slows_nothing_and_a_stuck_pod_is_reported(cluster, tmp_path):
    held = cluster.pod("held", grace=1)
    held["metadata"]["finalizers"] = ["example.com/hold"]
    cluster.start(held, *(cluster.pod(f"bad-{number}", FAILS) for number in range(3)))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"LAMEDUCK_WEBHOOK_URL": f"http://127.0.0.1:{silent.getsockname()[1]}/"}
        with Replica(cluster, tmp_path / "db", "--stuck-after=1", env=env) as replica:
            cluster.kubectl("delete", "pods", "--all", "--wait=false")
            # On a busy node, the held pod's own short stop may get an Event too.
            wanted = {(f"Pod/bad-{number}", "FaultyStop", 1) for number in range(3)}
            wanted.add(("Pod/held", "StuckTerminating", 1))
            wait_until(lambda: wanted <= set(events_in(cluster)), 50, 0.3)

            def shown(name):
                return value_in(replica.get("/metrics")[1], name)

            assert (shown("lameduck_stuck_pods") > 0, shown("lameduck_webhook_messages_total")) == (
                True,
                0,
            )
            cluster.kubectl(
                "patch", "pod/held", "--type=merge", '-p={"metadata":{"finalizers":null}}'
            )
            wait_until(lambda: shown("lameduck_stuck_pods") == 0, every=0.3)
    assert wanted <= set(events_in(cluster))


def test_under_the_chart_no_kill_or_outage_doubles_an_event(lab, chart):
    def status_of(path):
        url = f"http://{chart_pods[0]['status']['podIP']}:9410{path}"
        ask = ["curl", "--noproxy", "*", "-so", os.devnull, "-w", "%{http_code}", url]
        return subprocess.run([*lab.inside, *ask], capture_output=True, text=True).stdout

    def recorded():
        run = lab.lameduck("history", "--cluster", "--records", "--format=json")
        return [each["verdict"] for each in run.json["records"]] if run.status == 0 else []

    chart.install()
    chart_pods = chart.pods
    one_by_one = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    lab.start(workload(lab.pod("web", FAILS), 5, strategy=one_by_one))
    lab.kubectl("rollout", "restart", "deploy/web")
    wait_until(lambda: events_in(lab), 60, 0.1)
    lab.signal(chart_pods[1], "SIGKILL")
    wait_until(lambda: events_in(lab)[0][2] > 1, 60, 0.1)
    lab.stop_api()
    wait_until(lambda: status_of("/readyz") == "503")
    assert status_of("/healthz") == "200"
    lab.start_api()
    wait_until(lambda: status_of("/readyz") == "200", 60, 0.3)
    wait_until(lambda: len(recorded()) == 5, 240, 1)
    # An Event is written after its record is stored, and each replica writes it before it ends.
    faulty = recorded().count("faulty")
    chart.kubectl("delete", "pods", "--all")
    assert events_in(lab) == [("Deployment/web", "FaultyStop", faulty)]


def test_a_volume_keeps_the_history_through_the_pod_s_replacement(lab, chart, tmp_path):
    tmp_path.chmod(0o777)
    place = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}
    volume = {
        "capacity": {"storage": "2Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(tmp_path)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [place]}]}},
    }
    lab.apply(named("PersistentVolume", lab.namespace, spec=volume))
    chart.install("persistence.enabled=true", replicas=1)
    lab.start(lab.pod("web", FAILS))
    lab.kubectl("delete", "pod/web")
    chart.kubectl("delete", "pods", "--all")
    chart.await_replicas(1)
    assert "exited with code 1" in lab.lameduck("why", "pod/web").said


def test_a_bad_set_up_is_one_line(cluster, tmp_path):
    flags = ("--port=0", f"--kubeconfig={cluster.reader(tmp_path, 'events')}")
    run = lameduck("controller", *flags)
    last = json.loads(run.stdout.splitlines()[-1])
    assert (run.status, last["level"], "forbidden" in last["message"], run.stderr) == (
        2,
        "error",
        True,
        "",
    )
    run = lameduck("controller", *flags, env={"LAMEDUCK_WEBHOOK_URL": "hooks.example/T0KEN"})
    run.assert_refused("LAMEDUCK_WEBHOOK_URL is not")
    assert "T0KEN" not in run.said
