"""Two active replicas of the controller."""

import json
import queue
import signal
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.chart import events_in, value_in
from tests.support.cli import lameduck, wait_until
from tests.support.cluster import workload
from tests.support.controller import Replica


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


def test_a_killed_replica_doubles_no_event_and_no_message(control_plane, tmp_path):
    control_plane.start(
        workload(
            control_plane.pod("web", exit_code=1), 4, strategy={"rollingUpdate": {"maxSurge": 1}}
        )
    )
    control_plane.kubectl("label", "deploy/web", "team=cart")
    with (
        webhook(503) as (env, posted),
        Replica(control_plane, tmp_path / "a", env=env) as first,
        Replica(control_plane, tmp_path / "b", env=env) as second,
    ):
        control_plane.kubectl("rollout", "restart", "deploy/web")
        message = posted.get(timeout=90)
        first.end(signal.SIGKILL)
        with Replica(control_plane, tmp_path / "a", env=env):
            wait_until(lambda: stops_seen_by(second) == 4, 90, 0.3)
        assert second.end(signal.SIGTERM).status == 0
        assert "T0KEN" not in second.so_far.said
    assert events_in(control_plane) == [("Deployment/web", "FaultyStop", 4)]
    assert message["text"].startswith("FaultyStop: Deployment/web")
    assert (message["lameduck"]["owner"], "owned by cart" in message["text"]) == ("cart", True)
    assert posted.empty()


def test_a_silent_webhook_slows_nothing_and_a_stuck_pod_is_reported(control_plane, tmp_path):
    held = control_plane.pod("held", grace=1)
    held["metadata"]["finalizers"] = ["example.com/hold"]
    control_plane.start(
        held, *(control_plane.pod(f"bad-{number}", exit_code=1) for number in range(3))
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"LAMEDUCK_WEBHOOK_URL": f"http://127.0.0.1:{silent.getsockname()[1]}/"}
        with Replica(control_plane, tmp_path / "db", "--stuck-after=1", env=env) as replica:
            control_plane.kubectl("delete", "pods", "--all", "--wait=false")
            # On a busy machine, the held pod's own short stop may get an Event too.
            wanted = {(f"Pod/bad-{number}", "FaultyStop", 1) for number in range(3)}
            wanted.add(("Pod/held", "StuckTerminating", 1))
            wait_until(lambda: wanted <= set(events_in(control_plane)), 50, 0.3)

            def shown(name):
                return value_in(replica.get("/metrics")[1], name)

            assert (shown("lameduck_stuck_pods") > 0, shown("lameduck_webhook_messages_total")) == (
                True,
                0,
            )
            control_plane.kubectl(
                "patch", "pod/held", "--type=merge", '-p={"metadata":{"finalizers":null}}'
            )
            wait_until(lambda: shown("lameduck_stuck_pods") == 0, every=0.3)
    assert wanted <= set(events_in(control_plane))


def verdicts_in(*dbs):
    """By pod, from whichever replica saw the pod end."""
    verdicts = {}
    for db in dbs:
        for each in lameduck("history", f"--db={db}", "--records", "--format=json").json["records"]:
            if verdicts.get(each["pod"]) != "faulty":
                verdicts[each["pod"]] = each["verdict"]
    return verdicts


def test_no_kill_or_api_outage_doubles_an_event(own_control_plane, tmp_path):
    cluster, dbs = own_control_plane, (tmp_path / "a", tmp_path / "b")
    one_by_one = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    pod = cluster.pod("web", exit_code=1, start_seconds=2)
    cluster.start(workload(pod, 5, strategy=one_by_one))
    with Replica(cluster, dbs[0]) as survivor, Replica(cluster, dbs[1]) as killed:
        cluster.kubectl("rollout", "restart", "deploy/web")
        wait_until(lambda: events_in(cluster), 60, 0.1)
        killed.end(signal.SIGKILL)
        with Replica(cluster, dbs[1]) as restarted:
            wait_until(lambda: events_in(cluster)[0][2] > 1, 60, 0.1)
            cluster.stop_api()
            wait_until(lambda: survivor.get("/readyz")[0] == 503, 60, 0.1)
            assert survivor.get("/healthz")[0] == 200
            cluster.start_api()
            wait_until(lambda: survivor.get("/readyz")[0] == 200, 60, 0.3)
            wait_until(lambda: len(verdicts_in(*dbs)) == 5, 180, 2)
            # Each replica writes the Events of its records before it ends.
            for replica in (survivor, restarted):
                replica.end(signal.SIGTERM)
    faulty = list(verdicts_in(*dbs).values()).count("faulty")
    assert events_in(cluster) == [("Deployment/web", "FaultyStop", faulty)]


def test_a_volume_keeps_the_history_through_the_pod_s_replacement(lab, own_chart, tmp_path):
    own_chart.install(*own_chart.persistence_in(tmp_path), replicas=1)
    lab.start(lab.pod("web", "trap 'exit 1' TERM"))
    lab.kubectl("delete", "pod/web")
    uids = ("get", "pods", "--output=jsonpath={.items[*].metadata.uid}")
    old = own_chart.kubectl(*uids)
    # kubectl's own wait can take a StatefulSet's new pod for the old one, and never end.
    own_chart.kubectl("delete", "pods", "--all", "--wait=false")
    wait_until(lambda: old not in own_chart.kubectl(*uids), 120, 0.3)
    own_chart.await_replicas(1)
    run = lab.lameduck("why", "pod/web", f"--controller-namespace={own_chart.namespace}")
    assert "exited with code 1" in run.said


def test_a_bad_set_up_is_one_line(control_plane, tmp_path):
    flags = ("--port=0", f"--kubeconfig={control_plane.reader(tmp_path, 'events')}")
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
