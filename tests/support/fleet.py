"""Made-up Deployments with their revisions and their recorded stops, for `report`."""

import itertools
import time
from datetime import UTC, datetime

from msgspec.structs import replace

from lameduck.model.findings import Finding, ObjectRef, Severity
from lameduck.record.store import ClusterName, Store
from lameduck.record.termination import Cause, ContainerExit, Termination
from tests.support.cli import in_process
from tests.support.listings import Listings

CLUSTER = ClusterName("lab", "https://lab.invalid")
DAY = 86400
HASHES = ("5d8f7b6c94", "6c9b8d7f45", "7d9f8b6c5d")
_NUMBERS = itertools.count()


def spec(command="mystery", *, image="app:1", sleep=0, grace=45):
    container = {"name": "app", "image": image, "command": command.split()}
    container["ports"] = [{"containerPort": 8080}]
    if sleep:
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": sleep}}}
    return {"terminationGracePeriodSeconds": grace, "containers": [container]}


def ago(days):
    return datetime.fromtimestamp(int(time.time() - days * DAY), UTC)


def stop(name, rule=None, *, revision=0, days_ago=1, hook=None, namespace="shop", **fields):
    """A record of a pod of that revision, which is faulty if it has a rule that is an error."""
    number = next(_NUMBERS)
    is_error = rule not in (None, "near-miss", "exit-by-signal")
    severity = Severity.ERROR if is_error else Severity.WARNING
    ref = ObjectRef("Deployment", namespace, name)
    finding = Finding(rule, severity, f"It had {rule}.", f"Cure {rule}.", ref, "app")
    usual = {
        "at": ago(days_ago),
        "namespace": namespace,
        "pod": f"{name}-{HASHES[revision]}-bcdfg",
        "uid": f"uid-{number}",
        "workload": str(ref),
        "node": "n1",
        "cause": Cause.ROLLOUT,
        "verdict_name": "faulty" if is_error else "clean",
        "grace_seconds": 45,
        "stop_seconds": 6,
        "containers": (ContainerExit("app", int(is_error), hook=hook),),
        "findings": (finding,) if rule else (),
    }
    return Termination(**usual | fields)


def shutdown(**fields):
    """A record of a pod of `web` that stayed in its Service while its node shut down."""
    record = stop("web", "port-closed-while-routed", cause=Cause.NODE_SHUTDOWN, hook="ok", **fields)
    return replace(record, findings=(replace(record.findings[0], container=None),))


class Fleet(Listings):
    def __init__(self, db):
        super().__init__()
        self.db = db
        self.add({"kind": "Namespace", "metadata": {"name": "shop"}})

    def deploy(self, name, *specs, routed=False, host=None, team=None, namespace="shop", pods=2):
        """A Deployment with a revision for each pod spec. They began 10, 7 and 4 days ago."""
        specs = specs or [spec()]

        def add(kind, own_name, body, owner=None, **meta):
            if owner:
                meta["ownerReferences"] = [{"kind": owner[0], "name": owner[1], "controller": True}]
            meta |= {"name": own_name, "namespace": namespace}
            self.add({"kind": kind, "metadata": meta, "spec": body})

        labels = {"app": name}
        templates = [{"template": {"metadata": {"labels": labels}, "spec": each}} for each in specs]
        for template in (each["template"] for each in templates):
            # A spec's own `metadata` is for its template.
            more = template["spec"].get("metadata", {})
            template["spec"] = {k: v for k, v in template["spec"].items() if k != "metadata"}
            template["metadata"] = more | {"labels": labels | more.get("labels", {})}
        own = {"replicas": pods, "selector": {"matchLabels": labels}} | templates[-1]
        add("Deployment", name, own, labels={"team": team} if team else {})
        for number, template in enumerate(templates):
            add(
                "ReplicaSet",
                current := f"{name}-{HASHES[number]}",
                template,
                ("Deployment", name),
                annotations={"deployment.kubernetes.io/revision": str(number + 1)},
                creationTimestamp=ago(10 - 3 * number).isoformat(),
            )
        for each in range(pods):
            meta = {**template["template"]["metadata"]}
            meta["labels"] = meta["labels"] | {"pod-template-hash": HASHES[len(specs) - 1]}
            meta["creationTimestamp"] = ago(1).isoformat()
            add(
                "Pod",
                f"{current}-bcdf{each}",
                template["template"]["spec"],
                ("ReplicaSet", current),
                **meta,
            )
        if routed or host:
            add("Service", name, {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]})
        if host:
            paths = [{"path": "/", "backend": {"service": {"name": name}}}]
            add("Ingress", name, {"rules": [{"host": host, "http": {"paths": paths}}]})

    def run_controller(self, *args, days_ago):
        labels = {"app.kubernetes.io/name": "lameduck", "app.kubernetes.io/component": "controller"}
        meta = {"name": "lameduck-0", "namespace": "lameduck", "labels": labels}
        meta["creationTimestamp"] = ago(days_ago).isoformat()
        self.add({"kind": "Pod", "metadata": meta, "spec": {"containers": [{"args": args}]}})

    def record(self, *stops, cluster=CLUSTER):
        with Store(self.db, writable=True) as store:
            store.db.execute("PRAGMA synchronous = OFF")
            store.add(cluster, stops)

    def report(self, *flags, form="json"):
        return in_process("report", f"--format={form}", *flags)

    def row(self, *flags):
        (row,) = self.report(*flags).json["workloads"]
        return row
