"""Pods to drain, and a witness of how many were ready."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.support.cli import Background, wait_until
from tests.support.cluster import budget, workload


def server(lab, name, mode="exit0", *, labels=(), container=(), **spec):
    """Ready about a second after it starts. `mode` is app.c's."""
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 9}
    app = {"command": ["/bin/app", mode], "readinessProbe": probe, **dict(container)}
    pod = lab.pod(name, container=app, **spec)
    pod["metadata"]["labels"] |= dict(labels)
    return pod


def start_on(lab, node, name="web", replicas=1, mode="exit0", *, limit=None, **spec):
    """A Deployment that begins on a spare node, with a budget if `limit` gives its fields."""
    lab.start(workload(server(lab, name, mode, **node.home, **spec), replicas))
    if limit:
        limit_to(lab, budget(name, name, **limit), replicas)


def limit_to(lab, pdb, healthy):
    lab.apply(pdb)
    counted = f"--for=jsonpath={{.status.currentHealthy}}={healthy}"
    lab.kubectl("wait", f"pdb/{pdb['metadata']['name']}", counted, "--timeout=90s")


def drain(lab, node, *flags):
    return lab.lameduck("drain", node.name, "--format=json", *flags)


def draining(lab, node, *flags):
    return Background("drain", *lab.flags, node.name, "--format=json", *flags)


def fates(run):
    pods = (pod for node in run.json["nodes"] for pod in node["pods"])
    return sorted((pod["workload"].partition("/")[2], pod["fate"]) for pod in pods)


@contextmanager
def witness(lab):
    """Afterwards, `fewest` is the least number of pods that were ready and not stopping."""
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
