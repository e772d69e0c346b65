"""Someone else's validating webhook, served on loopback for the test's namespace."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

NAME = "refusal.example.com"


class _Refusal(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        is_allowed = not request["userInfo"]["username"].endswith(self.server.refused)
        answer = {"uid": request["uid"], "allowed": is_allowed, "status": {"message": "not today"}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": answer}).encode())


@contextmanager
def refusing_webhook(cluster, user=""):
    """Refuse the deletes and evictions of pods by each user whose name ends in `user`."""
    name, authority = cluster.namespace, trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(f"hook.{name}.svc").configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Refusal) as server:
        server.socket, server.refused = tls.wrap_socket(server.socket, server_side=True), user
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster.kubectl("create", "service", "externalname", "hook", "--external-name=localhost")
        core = {"apiGroups": [""], "apiVersions": ["v1"]}
        webhook = {
            "name": NAME,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
            "rules": [
                core | {"operations": ["DELETE"], "resources": ["pods"]},
                core | {"operations": ["CREATE"], "resources": ["pods/eviction"]},
            ],
            "clientConfig": {
                "caBundle": base64.b64encode(authority.cert_pem.bytes()).decode(),
                "service": {"namespace": name, "name": "hook", "port": server.server_port},
            },
        }
        kind = "ValidatingWebhookConfiguration"
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
        cluster.apply(head | {"metadata": {"name": name}, "webhooks": [webhook]})
        try:
            yield
        finally:
            cluster.kubectl("delete", kind, name)
            server.shutdown()
