"""The guards' webhooks on the control plane, with the chart's own rights, webhooks and flags.

The controller runs as a process on loopback.
"""

import json
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.chart import template
from tests.support.cli import wait_until
from tests.support.controller import Replica
from tests.support.ports import free_port

_LAUNCHER = Path(__file__).parents[1] / "servers/loopback_controller.py"
_GUARDS_FLAGS = ("--guard", "--admission", "--busy", "--auto-fix", "--policy", "--routing")


class LocalRelease(ExitStack):
    """A release of the chart that guards only the test's namespace, which the test labels."""

    def __init__(self, cluster, folder):
        super().__init__()
        self.cluster, self._folder = cluster, folder
        self.own_namespace, self.port = f"{cluster.namespace}-own", free_port()
        self.cluster_role = f"clusterrole/lameduck:{self.own_namespace}"
        self.controller, self._flags, self._cluster_wide = None, [], set()
        cluster.kubectl("create", "namespace", self.own_namespace)
        self.callback(self._uninstall)

    def apply(self, *settings, is_reachable=True, config="", timeout=None):
        """Stop the controller, and apply the chart, less its Deployment.

        A `timeout` of 30 keeps the webhooks from failing open when a process is held up.
        """
        self.stop()
        scope = (f"watchNamespace={self.cluster.namespace}", f"admission.port={self.port}")
        values = f"--set={','.join((*scope, 'handover.admissionPolicy=false', *settings))}"
        objects = template(values, f"--namespace={self.own_namespace}", release="lameduck")
        for each in objects:
            if each["kind"] == "Service":
                each["spec"] = {"type": "ExternalName", "externalName": "localhost"}
            for webhook in each.get("webhooks", ()):
                port = self.port if is_reachable else free_port()
                webhook["clientConfig"]["service"]["port"] = port
                webhook["timeoutSeconds"] = timeout or webhook["timeoutSeconds"]
            if "namespace" not in each["metadata"]:
                self._cluster_wide.add(f"{each['kind']}/{each['metadata']['name']}")
        (deployment,) = (each for each in objects if each["kind"] == "Deployment")
        objects.remove(deployment)
        everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        where = f"--namespace={self.own_namespace}"
        self.cluster.kubectl("apply", "--filename=-", where, stdin=everything)
        arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        self._flags = [each for each in arguments if each.startswith(_GUARDS_FLAGS)]
        (path := self._folder / "controller.toml").write_text(config)
        self._flags.append(f"--config={path}")
        return self

    def start(self):
        kubeconfig = self.cluster.kubeconfig_of(self._folder, "lameduck", self.own_namespace)
        self.controller = Replica(
            self.cluster,
            self._folder / "history.db",
            *(f"--kubeconfig={kubeconfig}", f"--own-namespace={self.own_namespace}", *self._flags),
            prefix=[sys.executable, _LAUNCHER],
        ).__enter__()
        return self

    def await_reached(self, *webhooks):
        """Wait until the API server reaches each of `hold`, `auto_fix` or `policy`."""
        count_of = self.controller.count_of
        wait_until(lambda: all(count_of(f"{each}_webhook_up") for each in webhooks), 120, 0.2)
        return self

    def stop(self):
        if self.controller:
            self.controller.__exit__()
            self.controller = None

    def _uninstall(self):
        self.stop()
        own = (*self._cluster_wide, f"namespace/{self.own_namespace}")
        self.cluster.attempt("delete", *own, "--wait=false", "--ignore-not-found")
