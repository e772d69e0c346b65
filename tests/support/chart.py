"""lameduck's chart, installed by real Helm, and what its controller says."""

import json
import subprocess
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.lab.images import OWN
from tests.support.cli import wait_until
from tests.support.pods import named
from tests.support.tools import KUBERNETES_VERSION

CHART = Path(__file__).parents[2] / "charts/lameduck"
NAMESPACE = "lameduck"
GUARD = "guards.nodeShutdown.enabled=true"
AWS = "guards.aws.enabled=true,guards.aws.queueUrl=https://queue.example/1/a"
BUSY = "guards.busyPods.enabled=true"
OPT_IN_TO_AUTO_FIX = "lameduck/auto-fix=enabled"
AUTO_FIX = "guards.autoFix.enabled=true"
POLICY = "guards.policy.enabled=true"


def helm(*arguments):
    done = subprocess.run(["helm", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def template(*flags, release="x", chart=CHART):
    """The objects that Helm renders."""
    text = helm("template", release, chart, f"--kube-version={KUBERNETES_VERSION}", *flags)
    return [each for each in yaml.safe_load_all(text) if each]


def value_in(exposition, name, **labels):
    samples = (s for each in text_string_to_metric_families(exposition) for s in each.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def events_in(cluster, reason=None):
    """lameduck's own, as (object, reason, count)."""
    events = cluster.get("events.events.k8s.io")["items"]
    return sorted(
        (
            f"{each['regarding']['kind']}/{each['regarding']['name']}",
            each["reason"],
            each.get("series", {"count": 1})["count"],
        )
        for each in events
        if each.get("reportingController") == "lameduck" and reason in (None, each["reason"])
    )


class Release:
    def __init__(self, lab, *, is_alone=True):
        """One that is not alone on the lab sees only the test's namespace."""
        self._lab, self.namespace = lab, NAMESPACE if is_alone else f"{lab.namespace}-own"
        self._scope = [] if is_alone else [f"watchNamespace={lab.namespace}"]
        self._where = (f"--kubeconfig={lab.kubeconfig}", f"--namespace={self.namespace}")

    def __enter__(self):
        self._lab.attempt("create", "namespace", self.namespace)
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        self._lab.kubectl("label", "namespace", self.namespace, restricted)
        return self

    def __exit__(self, *_):
        self.uninstall()
        if self._scope:
            self._lab.kubectl("delete", "namespace", self.namespace, "--wait=false")
        else:
            self.kubectl("delete", "pods,persistentvolumeclaims", "--all", "--timeout=90s")

    @property
    def log(self):
        logs = ("logs", "--selector=app.kubernetes.io/name", "--tail=100")
        return self._lab.attempt(f"--namespace={self.namespace}", *logs).stdout

    def uninstall(self):
        helm("uninstall", "lameduck", "--ignore-not-found", *self._where)

    def install(self, *settings, replicas=2, chart=CHART, image=OWN, reuses_values=False, **more):
        repository, _, tag = image.partition(":")
        values = ",".join(
            [
                f"image.repository={repository}",
                f"image.tag={tag}",
                f"replicas={replicas}",
                *self._scope,
                *settings,
            ]
        )
        flags = [f"--set={values}", *(f"--set-json={k}={json.dumps(v)}" for k, v in more.items())]
        flags += ["--reuse-values"] if reuses_values else []
        helm("upgrade", "--install", "lameduck", chart, *flags, *self._where)
        self.await_replicas(replicas)

    def upgrade(self, setting):
        """Change one value of the installed release, and do not wait for its pods."""
        helm("upgrade", "lameduck", CHART, "--reuse-values", f"--set={setting}", *self._where)

    def persistence_in(self, folder):
        """Make one volume of a folder, on n1, and return the settings that use it."""
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
        name = self._lab.namespace
        place = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}
        volume = {
            "capacity": {"storage": "2Gi"},
            "storageClassName": name,
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [place]}]}},
        }
        self._lab.apply(named("PersistentVolume", name, spec=volume))
        return "persistence.enabled=true", f"persistence.storageClassName={name}"

    def await_replicas(self, count):
        def are_all_new_and_ready():
            found = json.loads(self.kubectl("get", "deploy,sts", "-o=json"))["items"]
            workload, *replaced = (each for each in found if each["spec"]["replicas"])
            status = workload["status"]
            is_current = status.get("observedGeneration") == workload["metadata"]["generation"]
            counts = {status.get(each) for each in ("replicas", "updatedReplicas", "readyReplicas")}
            return is_current and not replaced and counts == {count} == {len(self.pods)}

        wait_until(are_all_new_and_ready, timeout=180, every=0.5)

    def turn_on_auto_fix(self, *settings, replicas=2):
        """Install that guard, label the test's namespace, and wait until pods there get fixed."""
        self.install(AUTO_FIX, *settings, replicas=replicas)
        self._lab.kubectl("label", "namespace", self._lab.namespace, OPT_IN_TO_AUTO_FIX)
        wait_until(lambda: self.count_of("auto_fix_webhook_up") == replicas, 120, 0.5)

    def kubectl(self, *arguments):
        return self._lab.kubectl(f"--namespace={self.namespace}", *arguments)

    @property
    def pods(self):
        pods = json.loads(self.kubectl("get", "pods", "-o=json"))["items"]
        return [each for each in pods if each["status"]["phase"] in ("Pending", "Running")]

    @property
    def objects(self):
        """By kind: all that is in its namespace or named after it, less what Kubernetes adds."""
        kinds = ",".join(self.kubectl("api-resources", "--verbs=list", "-o=name").split())
        return {
            each["kind"].lower(): meta["name"]
            for each in json.loads(self.kubectl("get", kinds, "-o=json"))["items"]
            if self.namespace in (meta := each["metadata"]).get("namespace", meta["name"])
            and each["kind"] not in ("Event", "Namespace")
            and meta["name"] not in ("default", "kube-root-ca.crt")
        }

    def count_of(self, name, **labels):
        """Summed over the replicas."""
        return sum(
            value_in(self.metrics_of(pod), f"lameduck_{name}", **labels) for pod in self.pods
        )

    def metrics_of(self, pod):
        path = (
            f"/api/v1/namespaces/{self.namespace}/pods/{pod['metadata']['name']}:9410/proxy/metrics"
        )
        return self.kubectl("get", "--raw", path)
