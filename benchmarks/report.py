"""`report -A` on 5,000 workloads and a million records, against a script that only reads them.

Each Deployment has three pods, three ReplicaSets, a Service and a PDB, with the bookkeeping that a
real API server adds. One in four has no preStop delay, and so gets a patch. All the records are in
the report's period, and one in twenty is faulty.
"""

import json
import os
import random
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import psutil
import yaml
from msgspec.structs import replace

from benchmarks import history
from benchmarks.fleet import app
from benchmarks.harness import Figure
from lameduck.record.store import ClusterName
from lameduck.record.termination import ContainerExit, Termination
from tests.support.cli import LAMEDUCK
from tests.support.credentials import kubeconfig
from tests.support.listings import Listings
from tests.support.replay import lines_about, pods_in

WORKLOADS, NAMESPACES, SPAN = 5000, 50, 13 * 86400
MOST_SECONDS, MOST_MEGABYTES = 10, 400
HASHES = ("5d8f7b6c94", "6c9b8d7f45", "7d9f8b6c5d")
VARIANTS = ("--format=text", "--format=json", "--format=html", "--preview-auto-fix")

_PEER = """
import json, sqlite3, sys, urllib.request
url, db = sys.argv[1:]
for path in ("api/v1/pods", "api/v1/services", "apis/apps/v1/deployments",
             "apis/apps/v1/replicasets", "apis/policy/v1/poddisruptionbudgets"):
    rest = "0"
    while rest:
        page = json.load(urllib.request.urlopen(f"{url}/{path}?limit=500&continue={rest}"))
        rest = page["metadata"]["continue"]
sqlite3.connect(db).execute(
    "SELECT count(*), max(verdict) FROM terminations NOT INDEXED GROUP BY workload").fetchall()
"""


def _fields_of(data: object) -> dict:
    """The `fieldsV1` that the API server keeps for an object."""
    if isinstance(data, list):
        return {f"k:{n}": _fields_of(e) for n, e in enumerate(data) if isinstance(e, dict)}
    return {f"f:{k}": _fields_of(v) for k, v in data.items()} if isinstance(data, dict) else {}


def _live(found: dict) -> dict:
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(found)}
    meta = found["metadata"]
    is_applied = "ownerReferences" not in meta
    bookkeeping = {
        "uid": "0b6f4c1e-58a7-4d0e-9c1b-000000000000",
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "annotations": meta.get("annotations", {}) | (applied if is_applied else {}),
        "managedFields": [{"manager": "kubectl", "fieldsV1": _fields_of(found)}],
    }
    return found | {"metadata": meta | bookkeeping}


def _objects_of_one(*, has_delay: bool) -> str:
    """The JSON of the workload `app1` in the namespace `shop`, and of all that goes with it."""
    deployment, *related = yaml.safe_load_all(app(1))
    template = deployment["spec"]["template"]
    container = template["spec"]["containers"][0]
    container["env"] += [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(10)]
    if not has_delay:
        del container["lifecycle"]

    def owned(kind: str, name: str, owner: tuple[str, str], **meta: object) -> dict:
        reference = {"kind": owner[0], "name": owner[1], "controller": True}
        meta |= {"name": name, "namespace": "shop", "ownerReferences": [reference]}
        return {"kind": kind, "metadata": meta}

    sets = [
        owned(
            "ReplicaSet",
            f"app1-{each}",
            ("Deployment", "app1"),
            annotations={"deployment.kubernetes.io/revision": str(number)},
        )
        | {"spec": deployment["spec"]}
        for number, each in enumerate(HASHES, start=1)
    ]
    current, status = f"app1-{HASHES[-1]}", pods_in(lines_about("clean"))[0]["status"]
    labels = template["metadata"]["labels"] | {"pod-template-hash": HASHES[-1]}
    pods = [
        owned("Pod", f"{current}-bcdf{each}", ("ReplicaSet", current), labels=labels)
        | {"spec": template["spec"] | {"nodeName": "n1"}, "status": status}
        for each in "ghj"
    ]
    return json.dumps([*map(_live, (deployment, *related, *sets, *pods))])


def listings() -> Listings:
    found, forms = Listings(), [_objects_of_one(has_delay=each) for each in (False, True)]
    for number in range(WORKLOADS):
        text = forms[number % 4 > 0].replace("app1", f"app{number}")
        found.add(*json.loads(text.replace("shop", f"team-{number % NAMESPACES}")))
    return found


@contextmanager
def serving(found: Listings) -> Iterator[str]:
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            if self.path not in answers:
                answers[self.path] = found.answer(url.path, dict(parse_qsl(url.query)))
            status, body = answers[self.path]
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def fill(db: Path, cluster: ClusterName) -> None:
    (clean, faulty), chance = history.real_records(), random.Random(1)
    start = time.time() - SPAN

    def record(number: int) -> Termination:
        own = chance.randrange(WORKLOADS)
        is_faulty = own % 5 == 0 and chance.random() < 0.25
        return replace(
            faulty if is_faulty else clean,
            at=datetime.fromtimestamp(start + number * SPAN / history.RECORDS, UTC),
            uid=f"{chance.getrandbits(128):036x}",
            pod=f"app{own}-{HASHES[3 * number // history.RECORDS]}-{number % 100_000:05}",
            namespace=f"team-{own % NAMESPACES}",
            workload=f"Deployment/app{own}",
            grace_seconds=45,
            stop_seconds=round(chance.uniform(10, 16), 1),
            containers=(
                ContainerExit(f"app{own}", int(is_faulty), hook="ok" if own % 4 else None),
            ),
        )

    history.store_records(db, cluster, record)


def _megabytes(process: psutil.Process) -> float:
    """The memory of a process and of its forks together, with shared pages counted once."""
    with suppress(psutil.Error):
        return sum(each.memory_full_info().pss for each in (process, *process.children())) / 1e6
    return 0


def run(command: Sequence[object]) -> tuple[float, float, float, str]:
    """One run's seconds, its CPU seconds on all cores, its most memory in MB, and its output."""
    with tempfile.TemporaryFile("w+") as output:
        began, before, peak = time.monotonic(), os.times(), 0.0
        with psutil.Popen([*map(str, command)], stdout=output) as process:
            while process.poll() is None:
                peak = max(peak, _megabytes(process))
                time.sleep(0.1)
        seconds, after = time.monotonic() - began, os.times()
        assert process.returncode == 0
        output.seek(0)
        return seconds, sum(after[2:4]) - sum(before[2:4]), peak, output.read()


def cost(*command: object, runs: int) -> tuple[float, float, float, str]:
    """The least seconds and CPU seconds of several runs, their most memory, and the last output."""
    seconds, cpu, peaks, outputs = zip(*(run(command) for _ in range(runs)), strict=True)
    return min(seconds), min(cpu), max(peaks), outputs[-1]


def figures(url: str, config: Path, db: Path, runs: int = 3) -> Iterator[Figure]:
    peer, peer_cpu, _, _ = cost(sys.executable, "-c", _PEER, url, db, runs=runs)
    yield Figure("a script that reads the same", f"{peer:.1f} s, {peer_cpu:.1f} s of CPU")
    for variant in VARIANTS:
        flags = ("-A", f"--kubeconfig={config}", f"--db={db}", variant)
        seconds, cpu, peak, output = cost(LAMEDUCK, "report", *flags, runs=runs)
        said = " ".join(output.split())
        assert f"{history.RECORDS:,} stops" in said
        if variant == "--format=json":
            report = json.loads(output)
            assert sum(each["stops"]["total"] for each in report["workloads"]) == history.RECORDS
            assert [*report["summary"].values()] == [1000, 1000, 0, 3000], report["summary"]
        value = f"{seconds:.1f} s, {seconds / peer:.1f} of that; {cpu:.1f} s of CPU; {peak:.0f} MB"
        met = seconds <= MOST_SECONDS and peak <= MOST_MEGABYTES
        yield Figure(f"report {variant}", value, f"{MOST_SECONDS} s and {MOST_MEGABYTES} MB", met)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, serving(listings()) as url:
        config, db = Path(folder, "kubeconfig"), Path(folder, "history.db")
        config.write_text(json.dumps(settings := kubeconfig(url, b"", {})))
        fill(db, ClusterName(settings["clusters"][0]["name"], url))
        yield from figures(url, config, db)
