"""`rehearse KIND/NAME`, on the lab where traffic or logs matter, and else on the control plane."""

import os
import pty
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.cli import LAMEDUCK, Background, wait_until
from tests.support.cluster import budget, workload
from tests.support.pods import toy_deployment
from tests.support.routes import ingress, publish_on_loopback, service


def serve(lab, replicas=2):
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5}
    app = {"command": ["/bin/app", "exit0"], "readinessProbe": probe}
    lab.start(workload(lab.pod("web", container=app), replicas), service("web"))


def rehearse(cluster, *flags, what="deploy/web"):
    return cluster.lameduck("rehearse", what, "--format=json", *flags)


def pods_of(cluster):
    living = (each["metadata"] for each in cluster.get("pods")["items"])
    return {meta["name"] for meta in living if "deletionTimestamp" not in meta}


@contextmanager
def slow_proxy(lab, lag):
    each = "{{range .endpoints}}{{index .addresses 0}}={{.conditions.ready}} {{end}}\n"
    watching = lab.command("get", "endpointslices", "--watch", f"--output=go-template={each}")
    program = [*lab.inside, sys.executable, Path(__file__).parents[1] / "lab/slow_proxy.py"]
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(watching, stdout=subprocess.PIPE) as feed,
        subprocess.Popen(
            [*program, str(listener.fileno()), str(lag)],
            stdin=feed.stdout,
            stdout=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        ) as proxy,
    ):
        try:
            assert b"routing to 2\n" in proxy.stdout
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            feed.kill()


def test_a_rollout_that_loses_requests_is_found_patched_and_then_loses_none(lab, own_image):
    serve(lab, 3)
    flags = ("--trigger=rollout", f"--traffic-image={own_image}", "--rate=100", "--yes")
    run = rehearse(lab, *flags, "--fix", "--yes-patch")
    before = run.json["fix"]["before"]
    assert (before["verdict"], before["requests"]["lost"] > 0) == ("faulty", True)
    assert before["findings"][0]["rule"] == "port-closed-while-routed"
    assert (run.verdict, run.requests["lost"], len(run.json["cluster"]["pods"])) == ("clean", 0, 3)
    assert run.requests["sent"] > 300
    routing = run.json["cluster"]["routing"]
    assert (routing["at_least"], routing["at_most"]) == (0, None)
    (app,) = lab.get("deploy/web")["spec"]["template"]["spec"]["containers"]
    hook = app["lifecycle"]["preStop"]  # Before 1.30, it runs the sleep program.
    assert int(hook["sleep"]["seconds"] if "sleep" in hook else hook["exec"]["command"][1]) >= 5
    assert len(pods_of(lab)) == 3


@pytest.mark.stacks
def test_a_proxy_that_keeps_routing_for_4_s_is_measured_and_covered(lab):
    serve(lab)
    with slow_proxy(lab, 4) as url:
        run = rehearse(lab, f"--url={url}", "--yes", "--fix", "--yes-patch")
    before = run.json["fix"]["before"]
    routing = before["cluster"]["routing"]
    # A busy machine adds to the 4 s, and widens the gap between the two bounds.
    assert 2 < routing["at_least"] < routing["at_most"]
    assert 4 <= routing["at_most"] < 10
    assert 0 <= routing["setting"] - 2 * routing["at_most"] < 1
    assert 1 <= before["recommendation"]["pre_stop_seconds"] - routing["setting"] <= 2
    assert (run.verdict, run.requests["lost"]) == ("clean", 0)
    assert (before["cluster"]["trigger"], run.json["cluster"]["trigger"]) == ("evict", "rollout")


def test_a_sidecar_that_goes_first_is_blamed_and_not_the_app(lab, own_image):
    deployment, toy = toy_deployment("--delay=4", "--backend=9090", "--takes=0")
    containers = deployment["spec"]["template"]["spec"]["containers"]
    containers[0]["image"] = own_image
    containers.append({"name": "backend", "image": lab.image, "command": ["app", "exit0", "9090"]})
    lab.start(toy, deployment, service("web", ports=[{"port": 8000}]))
    # A rollout stops both pods, and so whichever one has the connections that are kept alive.
    flags = ("--trigger=rollout", "--connections=mixed", "--yes")
    run = rehearse(lab, f"--traffic-image={own_image}", *flags)
    assert run.errors == {"sidecar-exits-first"}, run.stdout


def test_a_silent_error_is_reproduced_with_its_last_lines(cluster):
    cluster.start(workload(cluster.pod("web", "trap 'echo cannot flush; exit 1' TERM")))
    run = cluster.lameduck("rehearse", "deploy/web", "--trigger=rollout", "--yes", "--log-lines=5")
    assert run.status == 1
    for words in ("error[error-exit]", "with code 1", "| cannot flush", "work was not tested"):
        assert words in run.said


def test_a_live_log_is_printed_unasked_only_to_a_terminal(cluster):
    cluster.start(workload(cluster.pod("web", "trap 'echo cannot flush; exit 1' TERM"), 3))
    piped = cluster.lameduck("rehearse", "deploy/web", "--yes")
    assert (piped.status, "cannot flush" in piped.said) == (1, False)
    assert "--log-lines N includes it" in piped.stderr
    ours, theirs = pty.openpty()
    command = [LAMEDUCK, "rehearse", "deploy/web", "--yes", *cluster.flags]
    with subprocess.Popen(command, stdout=theirs, stderr=subprocess.DEVNULL):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # A terminal's end is an error, not an empty read.
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert b"cannot flush" in shown


@pytest.fixture
def steady_url():
    """The URL of a server that answers every request, whatever becomes of the pods."""

    class Steady(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    with ThreadingHTTPServer(("127.0.0.1", 0), Steady) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def behind_an_ingress(control_plane, **spec):
    """Route `/` to the Deployment `web` and `/cart` elsewhere, and return the Host's flag."""
    host = f"{control_plane.namespace}.test"
    routes = ingress("shop", host, {"/": "web", "/cart": "cart"})
    # A script with a trap might delay the stop by itself, and would be advised no sleep.
    web = workload(control_plane.pod("web", container={"command": ["/bin/app"]}), 2, **spec)
    control_plane.start(web, service("web"), service("cart"), routes)
    publish_on_loopback(control_plane, "shop")
    return f"--header=Host: {host}"


def test_a_url_of_another_workload_is_inconclusive_and_fixes_nothing(control_plane, steady_url):
    host = behind_an_ingress(control_plane)
    run = rehearse(control_plane, f"--url={steady_url}/cart", host, "--yes", "--fix", "--yes-patch")
    assert (run.verdict, run.json["recommendation"]) == ("inconclusive", None)
    assert "by Ingress/shop, it leads to Service/cart" in run.json["reasons"][0]
    assert control_plane.get("deploy/web")["metadata"]["generation"] == 1


def test_a_workload_behind_a_service_is_not_clean_without_traffic(control_plane):
    behind_an_ingress(control_plane)
    run = rehearse(control_plane, "--yes")
    assert (run.verdict, "got no traffic" in run.json["reasons"][0]) == ("inconclusive", True)


def test_the_dry_run_says_how_far_the_rights_let_a_url_be_traced(control_plane, tmp_path):
    host = behind_an_ingress(control_plane)
    flags = ("--url=http://127.0.0.1:9/", host, "--trigger=delete", "--dry-run")
    assert "through Ingress/shop and Service/web" in rehearse(control_plane, *flags).said
    reader = control_plane.reader(tmp_path, "pods", "services", "deployments.apps")
    control_plane.kubectl("create", "role", "deleter", "--verb=delete", "--resource=pods")
    account = f"--serviceaccount={control_plane.namespace}:reader"
    control_plane.kubectl("create", "rolebinding", "deleter", "--role=deleter", account)
    run = rehearse(control_plane, *flags, f"--kubeconfig={reader}")
    assert "may not reach Deployment/web: there is no right to list ingresses" in run.said


@pytest.mark.stacks
def test_a_route_with_no_address_counts_only_at_the_address_of_a_service(control_plane, port):
    host = behind_an_ingress(control_plane)
    control_plane.patch_status("ingress/shop", loadBalancer={"ingress": None})
    flags = (f"--url=http://127.0.0.1:{port}/", host, "--dry-run")
    assert "may be another cluster's" in rehearse(control_plane, *flags).said
    control_plane.apply(service("proxy", type="LoadBalancer", ports=[{"port": port}]))
    control_plane.patch_status("service/proxy", loadBalancer={"ingress": [{"ip": "127.0.0.1"}]})
    assert "through Ingress/shop and Service/web" in rehearse(control_plane, *flags).said


def test_a_patch_whose_rollout_is_an_outage_is_not_applied(control_plane, steady_url):
    host = behind_an_ingress(control_plane, strategy={"type": "Recreate"})
    run = rehearse(control_plane, f"--url={steady_url}/", host, "--yes", "--fix", "--yes-patch")
    assert (run.verdict, run.json["recommendation"]["pre_stop_seconds"]) == ("clean", 5)
    assert "--allow-downtime" in run.json["fix"]["outcome"]
    assert control_plane.get("deploy/web")["metadata"]["generation"] == 1


def test_a_rehearsal_is_repeated_once_the_pods_are_replaced(control_plane):
    control_plane.start(workload(control_plane.pod("web"), 2))
    a_pod = f"pod/{min(pods_of(control_plane))}"
    rehearse(control_plane, "--repeat=2", "--yes", what=a_pod).assert_refused("not a pod")
    run = rehearse(control_plane, "--repeat=2", "--yes")
    assert (run.json["repeat"]["verdicts"]["clean"], "do that 2 times" in run.said) == (2, True)


def test_runs_that_could_not_be_made_leave_the_others_inconclusive(control_plane):
    control_plane.apply(workload(control_plane.pod("web", ready=False, grace=3), 2))
    wait_until(lambda: len(pods_of(control_plane)) == 2, every=0.2)
    for name in pods_of(control_plane):
        control_plane.annotate(f"pod/{name}", ready=True)
    control_plane.kubectl("rollout", "status", "deploy/web")
    run = rehearse(control_plane, "--repeat=3", "--yes", "--start-timeout=5")
    assert (run.verdict, run.json["repeat"]["runs"]) == ("inconclusive", 1)
    assert "Run 2 of 3 failed" in run.json["reasons"][0]


@contextmanager
def left_unchanged(cluster):
    """Check that the block stops no pod, and writes nothing to the Deployment `web`."""
    before = pods_of(cluster), cluster.get("deploy/web")["metadata"]["generation"]
    yield
    assert (pods_of(cluster), cluster.get("deploy/web")["metadata"]["generation"]) == before


def test_nothing_is_done_without_a_confirmation_or_in_a_dry_run(control_plane):
    control_plane.start(workload(control_plane.pod("web"), 2))
    with left_unchanged(control_plane):
        rehearse(control_plane).assert_refused(
            "In context", "evict the pod web-", "risk interrupting any job", "give --yes"
        )
        for trigger in ("evict", "delete", "rollout", "scale-in"):
            run = rehearse(control_plane, f"--trigger={trigger}", "--dry-run", "--yes")
            assert (run.status, "Nothing was changed" in run.said) == (0, True)


def test_a_trigger_that_leaves_no_replica_ready_is_refused(control_plane):
    recreated = workload(control_plane.pod("web"), 2)
    recreated["spec"]["strategy"] = {"type": "Recreate"}
    control_plane.start(recreated, workload(control_plane.pod("solo")))
    with left_unchanged(control_plane):
        for trigger in ("evict", "scale-in"):
            solo = rehearse(control_plane, f"--trigger={trigger}", "--yes", what="deploy/solo")
            solo.assert_refused("only ready replica", "--allow-downtime")
        rehearse(control_plane, "--trigger=rollout", "--yes").assert_refused("only ready replicas")


def test_what_the_api_server_refuses_is_explained(control_plane, tmp_path):
    control_plane.start(workload(control_plane.pod("web"), 2))
    with left_unchanged(control_plane):
        rehearse(control_plane, "--yes", what="deploy/none").assert_refused("no Deployment none")
        reader = control_plane.reader(tmp_path, "pods", "deployments.apps")
        forbidden = rehearse(control_plane, "--yes", f"--kubeconfig={reader}")
        forbidden.assert_refused("forbidden", "eviction")
        control_plane.apply(budget("web", "web", maxUnavailable=0))
        control_plane.kubectl("wait", "--for=jsonpath={.status.expectedPods}=2", "pdb/web")
        rehearse(control_plane, "--yes").assert_refused("disruption budget", "lameduck why")


def test_a_named_pod_is_stopped_once_confirmed_at_a_terminal(control_plane):
    control_plane.start(workload(control_plane.pod("web"), 2))
    named_pod, other = sorted(pods_of(control_plane))

    def answering(word):
        ours, theirs = pty.openpty()
        os.write(ours, word)
        command = [
            LAMEDUCK,
            "rehearse",
            f"pod/{named_pod}",
            "--trigger=delete",
            *control_plane.flags,
        ]
        done = subprocess.run(command, stdin=theirs, capture_output=True)
        os.close(ours)
        os.close(theirs)
        return done.returncode, pods_of(control_plane) & {named_pod, other}

    assert answering(b"n\n") == (2, {named_pod, other})
    assert answering(b"y\n") == (0, {other})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_scale_in_puts_everything_back(lab, own_image, number):
    serve(lab)
    slow = '{"name":"app","lifecycle":{"preStop":{"sleep":{"seconds":9}}}}'
    lab.kubectl(
        "patch", "deploy/web", f'-p={{"spec":{{"template":{{"spec":{{"containers":[{slow}]}}}}}}}}'
    )
    lab.kubectl("rollout", "status", "deploy/web")
    flags = ("deploy/web", "--trigger=scale-in", f"--traffic-image={own_image}", "--yes")
    with Background("rehearse", *lab.flags, *flags) as run:
        run.await_words("Stop requested")
        assert lab.get("deploy/web")["spec"]["replicas"] == 1
        assert any(name.startswith("lameduck-traffic") for name in pods_of(lab))
        run.process.send_signal(number)
        assert run.end(number).status in (130, -number)
    assert lab.get("deploy/web")["spec"]["replicas"] == 2
    assert not any(name.startswith("lameduck-traffic") for name in pods_of(lab))


def test_the_only_replica_comes_back_from_a_scale_in(control_plane):
    control_plane.start(workload(control_plane.pod("web")))
    assert (
        rehearse(control_plane, "--trigger=scale-in", "--allow-downtime", "--yes").verdict
        == "clean"
    )
    assert control_plane.get("deploy/web")["spec"]["replicas"] == 1


def test_a_patch_needs_its_own_yes_and_gitops_gets_it_printed(lab):
    serve(lab)
    # With less lag, a slow kubelet's signal comes after routing has stopped, and nothing is lost.
    with slow_proxy(lab, 4) as url:
        unconfirmed = rehearse(lab, f"--url={url}", "--yes", "--fix").json["fix"]
        lab.kubectl("label", "deploy/web", "kustomize.toolkit.fluxcd.io/name=apps")
        lab.kubectl("rollout", "status", "deploy/web")
        managed = rehearse(lab, f"--url={url}", "--yes", "--fix", "--yes-patch").json["fix"]
    assert "kubectl patch" in unconfirmed["change"], unconfirmed["outcome"]
    assert not unconfirmed["applied"]
    assert ("preStop" in managed["change"], "Flux" in managed["outcome"]) == (True, True)
    assert lab.get("deploy/web")["metadata"]["generation"] == 1


def test_what_cannot_work_is_found_before_anything_is_stopped(lab, port):
    serve(lab)
    before = pods_of(lab)
    run = rehearse(lab, "--traffic-image=lab.local/none:1", "--yes")
    run.assert_refused("the traffic pod cannot start")
    assert rehearse(lab, f"--url=http://127.0.0.1:{port}/", "--yes").verdict == "inconclusive"
    with subprocess.Popen(
        lab.command("port-forward", "svc/web", f"{port}:80"), stdout=subprocess.PIPE
    ) as tunnel:
        tunnel.stdout.readline()
        run = rehearse(lab, f"--url=http://127.0.0.1:{port}/", "--yes")
        tunnel.kill()
    run.assert_refused("port-forward")
    assert pods_of(lab) == before


def test_a_rollout_whose_new_pods_never_get_ready_is_left_alone(control_plane):
    control_plane.apply(workload(control_plane.pod("web", ready=False, grace=1)))
    (first,) = wait_until(lambda: pods_of(control_plane), every=0.2)
    control_plane.annotate(f"pod/{first}", ready=True)
    control_plane.kubectl("rollout", "status", "deploy/web")
    run = rehearse(control_plane, "--trigger=rollout", "--yes", "--start-timeout=2")
    run.assert_refused("never get ready")
    assert control_plane.get("deploy/web")["metadata"]["generation"] == 2


def test_a_job_is_followed_through_an_eviction(control_plane, tmp_path):
    control_plane.start(workload(control_plane.pod("web"), 2))
    flags = ("--yes", f"--submit=touch {tmp_path}/job", "--verify=false", "--verify-within=0")
    assert (rehearse(control_plane, *flags).errors, (tmp_path / "job").exists()) == (
        {"job-lost"},
        True,
    )
