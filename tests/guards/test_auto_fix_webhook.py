"""The auto-fix guard as the chart sets it up, called by a real API server.

A request that is held up is allowed unchanged, so the tests repeat one until the guard has seen it.
"""

import base64
import json
import os
import signal
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import tools
from tests.support.admission import LocalRelease
from tests.support.api import AUTHORITY
from tests.support.chart import AUTO_FIX
from tests.support.cli import wait_until
from tests.support.cluster import workload
from tests.support.manifests import GRACE, container, obj
from tests.support.random_pods import FIXED, assert_only_lengthened, random_pod, services

SEEDS = range(int(os.environ.get("LAMEDUCK_TEST_RANDOM_PODS", "100")))
UNSEEN = {FIXED: "The guard replaces or removes this, which shows that it has seen the pod."}
SETTINGS = ("guards.autoFix.sleep=6", "guards.autoFix.sleepFor.loadBalancers.aws=25s")


def admitted(cluster, pod):
    """Return the pod as a dry run of its creation gives it, once the guard has reviewed it."""
    notes = pod["metadata"].get("annotations", {}) | UNSEEN

    def if_seen():
        made = cluster.dry_create(pod | {"metadata": pod["metadata"] | {"annotations": notes}})
        return made["metadata"].get("annotations", {}).get(FIXED) != UNSEEN[FIXED] and made

    return wait_until(if_seen, 120, 0.1)


def as_new(pod):
    """A copy of an admitted pod, with none of the metadata that the API server sets."""
    kept = {k: v for k, v in pod["metadata"].items() if k in ("name", "labels", "annotations")}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": kept, "spec": pod["spec"]}


def server_pod(name, **labels):
    spec = {"containers": [container(image="nginx:1.27")]}
    return obj("Pod", spec, name=name, meta={"labels": labels})


def sleeps_in(pod):
    said = json.loads(pod["metadata"].get("annotations", {}).get(FIXED, "{}"))
    return {each["container"]: each["seconds"] for each in said.get("sleeps", ())}


_DRY_CREATE = ("create", "--dry-run=server", "--output=json", "--filename=-")
_CHANGES = {
    "meshed": ("containers/0", container("istio-proxy", "envoyproxy/envoy:v1.30")),
    "hooked": ("containers/0/lifecycle/preStop/httpGet", {"port": 80}),
    "hurried": (GRACE, 5),
}


class _Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        path, value = _CHANGES[request["object"]["metadata"]["name"]]
        patch = json.dumps([{"op": "add", "path": f"/spec/{path}", "value": value}])
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(patch.encode()).decode()
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def later_webhook(cluster):
    """A webhook that is called after the guard's, and changes a pod as its name says."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    AUTHORITY.issue_cert("127.0.0.1").configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Injector) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"]}
        webhook = {
            "name": "inject.mesh.example",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "rules": [rule | {"resources": ["pods"]}],
            "namespaceSelector": {
                "matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}
            },
            "objectSelector": {"matchLabels": {"mesh": "yes"}},
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/",
                "caBundle": base64.b64encode(AUTHORITY.cert_pem.bytes()).decode(),
            },
        }
        name, kind = f"mesh.{cluster.namespace}", "MutatingWebhookConfiguration"
        cluster.apply(
            obj(kind, name=name, api="admissionregistration.k8s.io/v1", webhooks=[webhook])
        )
        try:
            yield
        finally:
            cluster.attempt("delete", kind, name)
            server.shutdown()


@pytest.fixture
def release(control_plane, tmp_path):
    cluster = control_plane
    cluster.kubectl("label", "namespace", cluster.namespace, "lameduck/auto-fix=enabled")
    cluster.apply(*services())
    with LocalRelease(cluster, tmp_path) as installed:
        yield installed.apply(AUTO_FIX, *SETTINGS).start().await_reached("auto_fix")


def test_every_mutated_pod_is_accepted_and_a_second_pass_changes_nothing(release):
    cluster, hooks = release.cluster, set()
    for seed in SEEDS:
        print("seed", seed)
        pod = random_pod(seed, has_sleep_action=tools.HAS_SLEEP_ACTION)
        labels = pod["metadata"]["labels"] | {"lameduck/auto-fix": "disabled"}
        plain = cluster.dry_create(pod | {"metadata": pod["metadata"] | {"labels": labels}})
        # The second request has the defaults and the token's volume of the first.
        once = admitted(cluster, pod | {"spec": plain["spec"]})
        assert_only_lengthened(plain, once)
        twice = cluster.dry_create(as_new(once))
        assert as_new(twice) == as_new(once)
        changed = (each for each in once["spec"]["containers"] if each["name"] in sleeps_in(once))
        hooks.update(kind for each in changed for kind in each["lifecycle"]["preStop"])
    assert hooks == {"sleep" if tools.HAS_SLEEP_ACTION else "exec"}
    assert "hunter2" not in release.controller.so_far.said
    assert "a bug" not in release.controller.so_far.said


def test_pods_are_fixed_while_the_controller_runs_and_start_when_it_does_not(release):
    cluster, controller = release.cluster, release.controller
    source = workload(server_pod("web", plain="yes"), 2)
    cluster.start(source)

    def fixed_replica():
        pods = cluster.get("pods", "--selector=plain=yes")["items"]
        if not (found := next(filter(sleeps_in, pods), None)):
            cluster.kubectl("delete", "pods", "--selector=plain=yes")
        return found

    pod = wait_until(fixed_replica, 120, 0.5)
    assert (sleeps_in(pod), pod["spec"][GRACE]) == ({"web": 6}, 36)
    template = cluster.get("deployment/web")["spec"]["template"]
    assert template["spec"][GRACE] == 30
    assert "lifecycle" not in template["spec"]["containers"][0]
    assert controller.messages_of("FixedPod") == [
        f"New pods of Deployment/web in {cluster.namespace} get a 6s preStop sleep on web, and a "
        "grace period of 36s, up from 30s."
    ]
    assert sleeps_in(admitted(cluster, server_pod("a", balanced="yes"))) == {"web": 25}
    if tools.HAS_SLEEP_ACTION:
        with later_webhook(cluster):
            meshed, hooked, hurried = (server_pod(e, plain="yes", mesh="yes") for e in _CHANGES)
            both = {"web": 6, "istio-proxy": 6}
            wait_until(lambda: sleeps_in(cluster.dry_create(meshed)) == both, 120, 0.2)

            def comes_to_have(pod, handlers, grace):
                def has_them():
                    done = cluster.attempt(*_DRY_CREATE, stdin=json.dumps(pod))
                    spec = json.loads(done.stdout)["spec"] if done.returncode == 0 else None
                    hook = spec and spec["containers"][0].get("lifecycle", {}).get("preStop", {})
                    return spec and (list(hook), spec[GRACE]) == (handlers, grace)

                wait_until(has_them, 120, 0.2)

            comes_to_have(hooked, ["httpGet"], 36)
            comes_to_have(hurried, [], 5)

    def assert_starts_unfixed(name):
        cluster.start(server_pod(name, plain="yes"))
        assert not sleeps_in(cluster.get(f"pod/{name}"))

    controller.process.send_signal(signal.SIGSTOP)
    assert_starts_unfixed("while-hung")
    release.stop()
    assert_starts_unfixed("while-dead")
    release.close()
    assert_starts_unfixed("once-uninstalled")
