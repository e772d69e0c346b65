"""Pods to drain, on the lab or the control plane, and a count of how many stayed ready."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.support.cli import Background, wait_until
from tests.support.cluster import budget, is_pod_ready, workload
from tests.support.pods import named

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
KUBECTLS_RIGHTS = {"pods": "get list", "pods/eviction": "create", "nodes": "get patch"}


def server(lab, name, mode="exit0", *, labels=(), container=(), **spec):
    """Return a pod that is ready about a second after it starts. `mode` is app.c's argument."""
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 9}
    app = {"command": ["/bin/app", mode], "readinessProbe": probe, **dict(container)}
    pod = lab.pod(name, container=app, **spec)
    pod["metadata"]["labels"] |= dict(labels)
    return pod


def start_on(lab, node, name="web", replicas=1, mode="exit0", *, limit=None, **spec):
    """Start a Deployment on a spare node, with a PDB if `limit` gives the PDB's fields."""
    lab.start(workload(server(lab, name, mode, **node.home, **spec), replicas))
    if limit:
        limit_to(lab, budget(name, name, **limit), replicas)


def apart(app):
    """Return the pod spec fields that keep any two pods of the app off the same node."""
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


def on_each_of(nodes, app):
    """Return pod spec fields that put a replica on each spare node, and later ones elsewhere."""
    key, names = "kubernetes.io/hostname", [each.name for each in nodes]
    here = {"matchExpressions": [{"key": key, "operator": "In", "values": names}]}
    others = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    return nodes[0].home | {
        "tolerations": [toleration for each in nodes for toleration in each.home["tolerations"]],
        "affinity": {
            "nodeAffinity": {preferred: [{"weight": 100, "preference": here}]},
            "podAntiAffinity": {preferred: [{"weight": 100, "podAffinityTerm": others}]},
        },
    }


def start_with_unready_successors(cluster, pod, replicas, kind="Deployment", **spec):
    """Start a workload on the control plane. Later pods are not ready until the test says so."""
    pod["metadata"].setdefault("annotations", {})["stand-in/ready"] = "false"
    if kind == "StatefulSet":
        spec["podManagementPolicy"] = "Parallel"
    cluster.apply(workload(pod, replicas, kind, **spec))
    app = f"--selector=app={pod['metadata']['name']}"
    wait_until(lambda: len(cluster.get("pods", app)["items"]) == replicas, 60, 0.1)
    make_ready(cluster, app)


def make_ready(cluster, which="--all"):
    """Let the stand-in kubelet report these pods as ready, and wait until it has."""
    annotate = ("annotate", "--overwrite", "--output=name", "pods", which, "stand-in/ready=true")
    names = cluster.kubectl(*annotate).split()
    assert names, f"no pod matches {which}"

    # A running drain removes the old pod as soon as its replacement is ready.
    def are_ready_or_gone():
        pods = (e for e in cluster.get("pods")["items"] if f"pod/{e['metadata']['name']}" in names)
        return all(map(is_pod_ready, pods))

    wait_until(are_ready_or_gone, every=0.1)


def start_on_two_nodes(cluster, kind="Deployment", *, has_room=True, **options):
    """Return two nodes with a replica each, whose replacements are not ready by themselves."""
    pool = cluster.add_pool(2)
    pod = cluster.pod("web", **pool.home, **apart("web"), **options)
    start_with_unready_successors(cluster, pod, 2, kind)
    for _ in range(2 if has_room else 0):
        pool.add_node()
    return pool.nodes[:2]


@contextmanager
def with_kubectls_rights(cluster, folder):
    """Yield the flag for a user who has only the rights that `kubectl drain` needs."""
    rules = [
        {"apiGroups": [""], "resources": [resource], "verbs": verbs.split()}
        for resource, verbs in KUBECTLS_RIGHTS.items()
    ]
    name, rbac = cluster.namespace, "rbac.authorization.k8s.io/v1"
    role = named("ClusterRole", name, apiVersion=rbac, rules=rules)
    cluster.apply(role, named("ServiceAccount", "drainer"))
    whom = (f"--clusterrole={name}", f"--serviceaccount={name}:drainer")
    cluster.kubectl("create", "clusterrolebinding", name, *whom)
    try:
        yield f"--kubeconfig={cluster.kubeconfig_of(folder, 'drainer')}"
    finally:
        cluster.kubectl("delete", "clusterrole,clusterrolebinding", name)


def limit_to(lab, pdb, healthy):
    """Apply a PDB, and wait until it has counted this many healthy pods."""
    lab.apply(pdb)
    counted = f"--for=jsonpath={{.status.currentHealthy}}={healthy}"
    lab.kubectl("wait", f"pdb/{pdb['metadata']['name']}", counted, "--timeout=90s")


def drain(lab, nodes, *flags):
    """Run `lameduck drain` on one node or a list of nodes, with JSON output."""
    return lab.lameduck("drain", *_names(nodes), "--format=json", *flags)


def draining(lab, nodes, *flags):
    """Start `lameduck drain` in the background, with JSON output."""
    return Background("drain", *lab.flags, *_names(nodes), "--format=json", *flags)


def _names(nodes):
    return [each.name for each in (nodes if isinstance(nodes, list) else [nodes])]


def pods_of(run):
    """Return the outcome of every pod in a drain's JSON output."""
    return [pod for node in run.json["nodes"] for pod in node["pods"]]


def fates(run):
    """Return the workload's name and the fate of each pod in a drain, sorted."""
    return sorted((pod["workload"].partition("/")[2], pod["fate"]) for pod in pods_of(run))


@contextmanager
def counting_ready_pods(lab):
    """Watch the pods. Afterwards, `fewest` is the least that were ready and not stopping."""
    seen, count = SimpleNamespace(), len(lab.get("pods")["items"])
    fields = "{.type} {.object.metadata.uid} {.object.status.conditions[?(@.type=='Ready')].status}"
    form = f"-o=jsonpath={fields}{{.object.metadata.deletionTimestamp}}{{'\\n'}}".replace("'", '"')
    watch = lab.command("get", "pods", "--watch", "--output-watch-events", form)
    with tempfile.NamedTemporaryFile() as out:
        process, log = subprocess.Popen(watch, stdout=out), Path(out.name)
        try:
            wait_until(lambda: log.read_text().count("\n") >= count)
            yield seen
            assert process.poll() is None
        finally:
            process.kill()
            process.wait()
        # kubectl writes a line in pieces, so the last may be cut short.
        *lines, _ = log.read_text().split("\n")
    ready, counts = {}, []
    for kind, uid, *state in map(str.split, lines):
        ready[uid] = kind != "DELETED" and state == ["True"]
        counts.append(sum(ready.values()))
    assert len(counts) > count, json.dumps(lines)
    seen.fewest = min(counts[count - 1 :])
