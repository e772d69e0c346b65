"""Whether a pod left its Service in time, on a real kubelet's watch stream."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import click
import msgspec
import pytest

from lameduck.check.auto_fix.installed import InstalledAutoFix
from lameduck.check.config import Config
from lameduck.check.ignores import AnnotationPolicy, Ignore
from lameduck.check.runner import RuleRunner
from lameduck.cli.routing_options import routing_options
from lameduck.controller.events import of_termination
from lameduck.kube import resources
from lameduck.kube.objects import Meta, Object, Pod
from lameduck.kube.watching import ListPhase, WatchEvent
from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin
from lameduck.model.annotations import AUTO_FIX
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Finding, ObjectRef, Severity
from lameduck.record.auto_fix import with_guard_advice
from lameduck.record.evidence import Evidence
from lameduck.record.history import Filter, History
from lameduck.record.related import RELATED, RelatedObjects
from lameduck.record.related_listing import RelatedLister
from lameduck.record.routing import RoutingOptions
from lameduck.record.store import ClusterName, scratch_store
from lameduck.record.termination import Termination
from lameduck.workload.cluster import ClusterFacts
from tests.support import fixed_pods
from tests.support.replay import Replay, lines_about, pods_in

CLOSED = "port-closed-while-routed"
LABELS = {"app": "web", "pod-template-hash": "abc"}
DESIRED, MOST = (f"deployment.kubernetes.io/{word}-replicas" for word in ("desired", "max"))
GOING = {"deletionTimestamp": "2026-12-25T09:17:00Z"}
ALB = {"alb.ingress.kubernetes.io/target-type": "ip"}
SLEEP = {"lifecycle": {"preStop": {"sleep": {"seconds": 3}}}}


def named(kind, name="web", spec=None, **metadata):
    metadata = {"name": name, "namespace": "default", "uid": f"{kind}-{name}", **metadata}
    return {"kind": kind, "metadata": metadata, "spec": spec or {}}


def service(metadata=(), **spec):
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}], **spec}
    return named("Service", spec=spec, **dict(metadata))


def ingress(**annotations):
    backend = {"defaultBackend": {"service": {"name": "web"}}}
    return named("Ingress", spec=backend, annotations=annotations)


def replica_set(wanted=3, surge=1, replicas=None, annotations=(), **metadata):
    notes = {DESIRED: str(wanted), MOST: str(wanted + surge), **dict(annotations)}
    spec = {"replicas": wanted if replicas is None else replicas}
    return named("ReplicaSet", "web-abc", spec, annotations=notes, **metadata)


def stop_of(name="clean", owner=None, container=(), later=0, **spec):
    """Return a recorded stop as that of a replica, whose exit came `later` seconds later."""
    lines, owner = lines_about(name), owner or replica_set()
    reference = {"kind": owner["kind"], "controller": True, **owner["metadata"]}
    for line in lines:
        if (pod := line["object"])["kind"] != "Pod":
            continue
        pod["metadata"] |= {"labels": dict(LABELS), "ownerReferences": [reference]}
        pod["spec"] |= spec
        pod["spec"]["containers"][0] |= dict(container)
        if end := pod["status"]["containerStatuses"][0]["state"].get("terminated"):
            at = datetime.fromisoformat(end["finishedAt"]) + timedelta(seconds=later)
            end["finishedAt"], line["seen"] = at.isoformat(), line["seen"] + later
    return lines


def change(found, how="ADDED", seen=0):
    return {"seen": seen, "type": how, "object": found}


def judged(lines, *objects, unread=(), **routing):
    replay = Replay(routing=RoutingOptions(**routing))
    replay.recorder.related.unread[None] = set(unread)
    for tracker in replay.recorder.owners.values():
        tracker.on_update(ListPhase.LISTED, 0)
        tracker.on_update(ListPhase.WATCHING, 0)
    replay.feed(sorted([*map(change, objects), *lines], key=lambda line: line["seen"]))
    (record,) = replay.finish()
    return record


def outcome(record):
    return record["verdict"], [(each["rule"], each["severity"]) for each in record["findings"]]


CLEAN, TOO_SOON = ("clean", []), ("faulty", [(CLOSED, "error")])
UNKNOWN, MAY_BE_TOO_SOON = ("unknown", []), ("unknown", [(CLOSED, "warning")])


def test_a_routed_pod_that_exits_at_once_is_faulty_with_check_s_cure():
    lines = stop_of()
    record = judged(lines, service(), replica_set())
    assert outcome(record) == TOO_SOON
    template = {"metadata": {"labels": LABELS}, "spec": pods_in(lines)[0]["spec"]}
    deployment = named("Deployment", spec={"replicas": 3, "template": template})
    objects = [deployment | {"apiVersion": "apps/v1"}, service() | {"apiVersion": "v1"}]
    faults = RuleRunner(ClusterFacts()).run(load_objects("live", Origin.CLUSTER, objects)).faults
    (finding,) = record["findings"]
    assert [finding["cure"]] == [each.cure for each in faults if each.rule.id == CLOSED]
    assert finding["object"] == {"kind": "Deployment", "namespace": "default", "name": "web"}
    event = of_termination(msgspec.convert(record, Termination))
    assert (event.reason, "seconds: 5" in event.note) == ("FaultyStop", True)


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([replica_set()], id="no Service"),
        pytest.param([service(selector={"app": "web", "v": "2"}), replica_set()], id="selector"),
        pytest.param([service({"namespace": "other"}), replica_set()], id="other namespace"),
        pytest.param([service(GOING), replica_set()], id="Service being deleted"),
        pytest.param([service(), replica_set(), named("Namespace", "default", **GOING)], id="ns"),
        pytest.param([service()], id="workload deleted"),
        pytest.param([service(), replica_set(**GOING)], id="workload being deleted"),
        pytest.param([service(), replica_set(0, 0)], id="scaled to zero"),
        pytest.param([service(), replica_set(1, 0)], id="lone and recreated"),
        pytest.param([service(clusterIP="None", ports=[]), replica_set()], id="only for peers"),
        pytest.param([service(ports=[{"name": "metrics", "port": 1}]), replica_set()], id="port"),
        pytest.param(
            [service(), replica_set(annotations={"lameduck/ignore": CLOSED})], id="ignore"
        ),
    ],
)
def test_a_quick_exit_is_clean_where_no_client_needed_a_delay(objects):
    assert outcome(judged(stop_of(), *objects)) == CLEAN


@pytest.mark.parametrize("gone", [service(), replica_set()], ids=["Service", "ReplicaSet"])
def test_a_deletion_that_its_watch_shows_late_still_counts(gone):
    lines = stop_of()
    lines.append(change(gone, "DELETED", lines[1]["seen"] + 1.5))
    assert outcome(judged(lines, service(), replica_set())) == CLEAN


def test_a_rollout_that_deletes_its_old_replica_set_is_still_judged():
    lines = stop_of()
    at = lines[1]["seen"]
    lines += [change(replica_set(replicas=2), how, at + 0.01) for how in ("MODIFIED", "DELETED")]
    record = judged(lines, service(), replica_set())
    assert (record["cause"], outcome(record)) == ("rollout", TOO_SOON)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        pytest.param({}, TOO_SOON, id="made again"),
        pytest.param({"replicas": 0}, CLEAN, id="an old revision"),
        pytest.param({"namespace": "other"}, CLEAN, id="elsewhere"),
        pytest.param(GOING, CLEAN, id="being deleted"),
    ],
)
def test_a_deleted_replica_set_is_the_workload_s_end_unless_another_goes_on(other, expected):
    deployment = {"ownerReferences": [{"kind": "Deployment", "name": "web", "controller": True}]}
    own, new = replica_set(**deployment), replica_set(uid="new", **deployment, **other)
    lines = [change(own, "DELETED", 1), change(new, seen=1), *stop_of()]
    assert outcome(judged(lines, service(), own)) == expected
    assert outcome(judged([*lines, change(new, "DELETED", 2)], service(), own)) == CLEAN


def test_a_headless_service_s_unseen_clients_leave_a_quick_exit_unknown():
    dns, headless = "delay-too-short-for-dns", service(clusterIP="None")
    assert outcome(judged(stop_of(), headless, replica_set())) == ("unknown", [(dns, "warning")])
    grpc = service(clusterIP="None", ports=[{"name": "grpc", "port": 8080}])
    assert outcome(judged(stop_of(), grpc, replica_set())) == ("faulty", [(dns, "error")])
    assert outcome(judged(stop_of("hook-sleep-action"), headless, replica_set())) == CLEAN
    members = named("StatefulSet", spec={"replicas": 3})
    assert outcome(judged(stop_of(owner=members), headless, members)) == CLEAN


CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
NEG = service({"annotations": {"cloud.google.com/neg": '{"ingress":true}'}})
ONLY_METRICS = {"ports": [{"name": "metrics", "containerPort": 9090}]}


@pytest.mark.parametrize(
    ("unread", "stop", "objects", "expected"),
    [
        ("services", {}, [replica_set()], UNKNOWN),
        ("services", {}, [replica_set(1, 0)], CLEAN),
        ("services", {"name": "hook-sleep-action"}, [replica_set()], CLEAN),
        ("services", {"container": ONLY_METRICS}, [replica_set()], CLEAN),
        ("ingresses", {}, [service(), replica_set()], TOO_SOON),
        ("ingresses", {"name": "hook-sleep-action"}, [service(), replica_set()], CLEAN),
        ("ingresses", {"name": "hook-sleep-action"}, [NEG, replica_set()], UNKNOWN),
        (
            "ingresses targetgroupbindings",
            {"name": "hook-sleep-action"},
            [service(), replica_set()],
            UNKNOWN,
        ),
        ("persistentvolumeclaims", CLAIM, [service(), replica_set(1)], MAY_BE_TOO_SOON),
        ("persistentvolumeclaims", CLAIM, [service(), replica_set(2)], TOO_SOON),
        ("servicemonitors", {}, [service(), replica_set()], TOO_SOON),
        (
            "servicemonitors",
            {"container": {"image": "example.com/queue-exporter:1"}},
            [service(), replica_set()],
            MAY_BE_TOO_SOON,
        ),
    ],
)
def test_a_verdict_that_rests_on_an_unread_kind_is_unknown(unread, stop, objects, expected):
    kinds = [each for each in RELATED if each.plural in unread.split()]
    record = judged(stop_of(**stop), *objects, unread=kinds)
    assert outcome(record) == expected
    said = f"{kinds[0].plural} could not be listed" in " ".join(record["reasons"])
    assert said == (record["verdict"] == "unknown")


@pytest.mark.parametrize("holder", ["pod", "workload", "Service", "Namespace"])
def test_a_routing_delay_annotation_counts_wherever_check_reads_it(holder):
    notes = defaultdict(dict, {holder: {"lameduck/routing-delay": "8s"}})
    lines = stop_of("hook-sleep-action")
    for pod in pods_in(lines):
        pod["metadata"]["annotations"] = notes["pod"]
    objects = (
        service({"annotations": notes["Service"]}),
        replica_set(annotations=notes["workload"]),
        named("Namespace", "default", annotations=notes["Namespace"]),
    )
    assert outcome(judged(lines, *objects)) == TOO_SOON


@pytest.mark.parametrize(("later", "expected"), [(1, TOO_SOON), (0, TOO_SOON), (-60, CLEAN)])
def test_a_pod_that_is_first_seen_stopping_and_unready_may_have_been_ready(later, expected):
    lines = stop_of()[1:]
    deleted = pods_in(lines)[0]["metadata"]
    seconds = later - deleted["deletionGracePeriodSeconds"]
    at = datetime.fromisoformat(deleted["deletionTimestamp"]) + timedelta(seconds=seconds)
    for condition in (each for pod in pods_in(lines) for each in pod["status"]["conditions"]):
        condition |= {"status": "False", "lastTransitionTime": at.isoformat()}
    assert outcome(judged(lines, service(), replica_set())) == expected


def test_a_pod_that_was_not_ready_had_no_clients():
    lines = stop_of()
    for condition in (each for pod in pods_in(lines) for each in pod["status"]["conditions"]):
        condition["status"] = "False"
    assert outcome(judged(lines, service(), replica_set())) == CLEAN


@pytest.mark.parametrize(("replicas", "expected"), [(1, CLEAN), (2, TOO_SOON)])
def test_only_a_lone_store_is_spared(replicas, expected):
    lines = stop_of(container={"image": "redis:7", "command": ["redis-server"]})
    assert outcome(judged(lines, service(), replica_set(replicas))) == expected


@pytest.mark.parametrize(
    ("mode", "expected"), [("ReadWriteOnce", CLEAN), ("ReadWriteMany", TOO_SOON)]
)
def test_a_lone_replica_whose_claim_keeps_its_replacement_waiting_is_spared(mode, expected):
    lines = stop_of(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    claim = named("PersistentVolumeClaim", "data", {"accessModes": [mode]})
    assert outcome(judged(lines, service(), replica_set(1), claim)) == expected


def test_an_exporter_is_spared_if_it_is_only_scraped():
    lines = stop_of(container={"image": "example.com/queue-exporter:1"})
    objects = service({"labels": {"scrape": "yes"}}), replica_set()
    monitor = named("ServiceMonitor", spec={"selector": {"matchLabels": {"scrape": "yes"}}})
    assert outcome(judged(lines, *objects, monitor)) == CLEAN
    assert outcome(judged(lines, *objects)) == TOO_SOON
    assert outcome(judged(lines, *objects, monitor, ingress())) == TOO_SOON


def test_a_sleep_is_measured_against_the_routing_delay_and_the_load_balancer():
    lines, objects = stop_of("hook-sleep-action"), (service(), replica_set())
    assert outcome(judged(lines, *objects, ingress())) == CLEAN
    assert outcome(judged(lines, *objects, delay=3)) == CLEAN
    slow = judged(lines, *objects, delay=8)
    assert (outcome(slow), "seconds: 9" in slow["findings"][0]["cure"]) == (TOO_SOON, True)
    balanced = judged(lines, *objects, ingress(**ALB))
    assert outcome(balanced) == ("faulty", [("delay-too-short-for-load-balancer", "error")])


@pytest.mark.parametrize("command", [["/app"], ["sh", "-c", "trap 'exit 0' TERM; /app & wait"]])
def test_a_sleep_is_not_doubted_because_the_watch_was_held_up(command):
    lines = stop_of("hook-sleep-action", container={"command": command})
    for line in lines[1:4]:
        line["seen"] += 0.9
    assert outcome(judged(lines, service(), replica_set(), delay=3)) == CLEAN


@pytest.mark.parametrize(
    ("container", "later", "expected"),
    [
        ({}, 1, TOO_SOON),
        ({}, 4, MAY_BE_TOO_SOON),
        ({"command": ["gunicorn", "app:app"]}, 4, TOO_SOON),
        ({"lifecycle": {"preStop": {"exec": {"command": ["/drain"]}}}}, 0, TOO_SOON),
        ({"lifecycle": {"preStop": {"exec": {"command": ["/drain"]}}}}, 4, CLEAN),
    ],
)
def test_a_slow_exit_counts_only_if_the_program_may_have_kept_its_port(container, later, expected):
    lines = stop_of(container=container, later=later)
    assert outcome(judged(lines, service(), replica_set())) == expected


def test_a_sleep_that_failed_delayed_nothing():
    lines = stop_of("hook-missing-binary", container=SLEEP)
    record = judged(lines, service(), replica_set())
    assert outcome(record) == ("faulty", [("hook-failed", "error"), (CLOSED, "error")])


def test_a_pod_that_its_node_stops_without_a_delete_is_routed_to_until_the_end():
    lines = stop_of(
        "node-shutdown-clean", container=SLEEP, later=3, terminationGracePeriodSeconds=30
    )
    for pod in pods_in(lines):
        pod["metadata"]["ownerReferences"][0]["apiVersion"] = "apps/v1"
    record = judged(lines, service(), replica_set())
    assert outcome(record) == TOO_SOON
    assert "guards.nodeShutdown" in record["findings"][0]["cure"]
    assert outcome(judged(lines, replica_set())) == CLEAN


@pytest.mark.parametrize(
    ("kind", "annotation", "priority", "cure"),
    [
        ("StatefulSet", None, 0, "Annotate the pod template with `lameduck/node-shutdown: delete`"),
        ("ReplicaSet", "skip", 0, "Annotate the pod template with"),
        ("StatefulSet", "delete", 0, "Turn on the chart's guards.nodeShutdown"),
        ("ReplicaSet", None, 2_000_000_000, "never deletes a pod of critical priority"),
        ("DaemonSet", None, 0, "never deletes the pods of this kind"),
    ],
)
def test_the_cure_for_a_shutdown_is_what_the_pod_lacks(kind, annotation, priority, cure):
    owner = replica_set() if kind == "ReplicaSet" else named(kind, spec={"replicas": 3})
    lines = stop_of("node-shutdown-clean", owner, priority=priority)
    for pod in pods_in(lines):
        pod["metadata"]["ownerReferences"][0]["apiVersion"] = "apps/v1"
        pod["metadata"]["annotations"] = (
            {"lameduck/node-shutdown": annotation} if annotation else {}
        )
    assert cure in judged(lines, service(), owner)["findings"][0]["cure"]


@pytest.mark.parametrize("name", ["clean", "node-shutdown-clean"])
def test_a_busy_pod_is_not_clean_whoever_stops_it(name):
    lines = stop_of(name)
    for pod in pods_in(lines):
        pod["metadata"]["labels"] |= {"lameduck/busy-guard": "enabled"}
    assert outcome(judged(lines, replica_set())) == CLEAN
    for pod in pods_in(lines):
        pod["metadata"]["labels"] |= {"lameduck/state": "busy"}
    record = judged(lines, replica_set())
    assert (outcome(record), "last saw it busy" in record["reasons"][0]) == (UNKNOWN, True)


def test_a_busy_pod_is_not_clean_though_the_guard_takes_its_label_off_once_it_has_ended():
    lines = stop_of("node-shutdown-clean")
    for pod in pods_in(lines):
        pod["metadata"]["labels"] |= {"lameduck/busy-guard": "enabled"}
        if pod["status"]["phase"] == "Running":
            pod["metadata"]["labels"] |= {"lameduck/state": "busy"}
    assert outcome(judged(lines, replica_set())) == UNKNOWN


@pytest.mark.parametrize(
    ("replicas", "other_node", "reason"),
    [(1, None, "only pod"), (2, "n1", "No other ready pod"), (2, "n2", None), (1, "n2", None)],
)
def test_a_shutdown_that_takes_a_service_s_last_ready_pod_is_not_clean(
    replicas, other_node, reason
):
    lines = stop_of(container=SLEEP, later=3, nodeName="n1", terminationGracePeriodSeconds=30)
    ready = {"type": "Ready", "status": "False", "message": "node is shutting down"}
    objects = [service(), replica_set(replicas)]
    if other_node:
        other = lines[0]["object"]
        meta = other["metadata"] | {"uid": "other", "name": "other"}
        objects.append(other | {"metadata": meta, "spec": other["spec"] | {"nodeName": other_node}})
    assert outcome(judged(lines, *objects)) == CLEAN
    record = judged(lines, *objects, named("Node", "n1") | {"status": {"conditions": [ready]}})
    assert (record["cause"], outcome(record)) == ("node-shutdown", UNKNOWN if reason else CLEAN)
    assert not reason or reason in record["reasons"][0]


def stamp(moment):
    return datetime.fromtimestamp(int(moment), UTC).isoformat()


@pytest.mark.parametrize(("unready_after", "expected"), [(0, UNKNOWN), (-60, CLEAN)])
def test_a_lone_pod_that_its_node_s_shutdown_made_unready_is_an_outage(unready_after, expected):
    lines = stop_of(nodeName="n1")
    began, unready = lines[1]["seen"] - 2, {"type": "Ready", "status": "False"}
    for pod in pods_in(lines):
        since = {"lastTransitionTime": stamp(began + unready_after)}
        pod["status"]["conditions"] = [unready | since]
    going = unready | {"message": "node is shutting down", "lastTransitionTime": stamp(began)}
    node = named("Node", "n1") | {"status": {"conditions": [going]}}
    assert outcome(judged(lines, service(), replica_set(1), node)) == expected


def test_a_guarded_pod_that_its_kubelet_stopped_in_a_gap_may_have_been_busy():
    lines = stop_of("node-shutdown-clean")
    for line in lines:
        if line["object"]["kind"] == "Pod" and line is not lines[0]:
            line["object"]["metadata"]["labels"] |= {"lameduck/busy-guard": "enabled"}
            line["type"] = "LISTED"
    record = judged(lines, replica_set())
    assert (outcome(record), "middle of a job" in record["reasons"][0]) == (UNKNOWN, True)


def test_a_container_that_failed_in_the_stop_but_before_the_watch_still_counts():
    lines = [each for each in stop_of()[1:] if each["object"]["kind"] == "Pod"]
    end = pods_in(lines)[-1]["status"]["containerStatuses"][0]["state"]["terminated"]
    failed = {"name": "early", "state": {"terminated": end | {"exitCode": 1, "reason": "Error"}}}
    for pod in pods_in(lines):
        pod["status"]["containerStatuses"].append(failed)
    assert outcome(judged(lines, replica_set())) == ("faulty", [("error-exit", "error")])


def guarded_shutdown(*, starts_late, ready_after, has_peer=False):
    """Return one recorder's record of a pod with a 5 s sleep that the guard deletes from n2.

    Its replacement is made at once, and is ready `ready_after` seconds after the delete. A recorder
    that `starts_late` lists the pods, and then all else, 3 s after the delete.
    """
    sleep = {"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}
    lines = stop_of(container=sleep, later=5, nodeName="n2", terminationGracePeriodSeconds=30)
    for pod in pods_in(lines):
        pod["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
        if grace := (meta := pod["metadata"]).get("deletionGracePeriodSeconds"):
            due = datetime.fromisoformat(meta["deletionTimestamp"]) + timedelta(seconds=30 - grace)
            meta |= {"deletionGracePeriodSeconds": 30, "deletionTimestamp": due.isoformat()}
    running, deleted = lines[:2]
    at, ready = deleted["seen"], {"type": "Ready", "status": "False"}
    node = named("Node", "n2")
    node["status"] = {"conditions": [ready | {"message": "node is shutting down"}]}

    def on_n1(name, **changes):
        pod = running["object"]
        meta, spec = pod["metadata"] | {"uid": name, "name": name}, pod["spec"] | {"nodeName": "n1"}
        return pod | {"metadata": meta, "spec": spec} | changes

    pending = on_n1("new", status={"phase": "Pending"})
    others = [*([on_n1("peer")] if has_peer else []), node, replica_set(1 + has_peer), service()]
    became = {"type": "Ready", "status": "True", "lastTransitionTime": stamp(at + ready_after)}
    new = on_n1("new", status=running["object"]["status"] | {"conditions": [became]})
    rest = [*lines[2:], change(new, "MODIFIED", at + ready_after)]
    if starts_late and ready_after < 3:
        pending = new
    if starts_late:
        first = [change(each, "LISTED", at + 3) for each in (deleted["object"], pending, *others)]
    else:
        first = [running, *(change(each, seen=at - 0.1) for each in others), deleted]
        first.append(change(pending, seen=at))
    return Replay().feed([*first, *sorted(rest, key=lambda line: line["seen"])]).finish()[0]


@pytest.mark.parametrize("ready_after", [2, 4, 9])
@pytest.mark.parametrize("starts_late", [False, True])
@pytest.mark.parametrize(("has_peer", "expected"), [(False, UNKNOWN), (True, CLEAN)])
def test_the_guard_s_delete_of_a_lone_pod_is_an_outage_to_every_recorder(
    starts_late, ready_after, has_peer, expected
):
    record = guarded_shutdown(starts_late=starts_late, ready_after=ready_after, has_peer=has_peer)
    assert (record["cause"], outcome(record)) == ("node-shutdown", expected)
    assert has_peer or "a second replica on another node" in record["reasons"][0]


@pytest.mark.parametrize("order", [1, -1])
def test_a_recorder_that_missed_an_outage_does_not_erase_it(order):
    seen = guarded_shutdown(starts_late=False, ready_after=4)
    views = [seen, seen | {"verdict": "clean", "reasons": []}]
    with scratch_store() as store:
        store.add(ClusterName("lab", ""), msgspec.convert(views[::order], list[Termination]))
        ((_, kept),) = History(store, Filter()).records()
    assert kept.verdict_name == "unknown"


@pytest.mark.parametrize("kind", ["CloneSet", "StatefulSet", "DaemonSet"])
def test_the_pod_of_an_owner_that_is_not_read_is_unknown(kind):
    lines = stop_of(owner=named(kind))
    for pod in pods_in(lines):
        pod["metadata"]["ownerReferences"][0]["apiVersion"] = "apps.kruise.io/v1alpha1"
    record = judged(lines, service())
    assert (record["cause"], outcome(record)) == ("deleted", MAY_BE_TOO_SOON)


@pytest.mark.parametrize("forbidden", [resources.REPLICA_SETS, resources.SERVICES])
def test_a_drain_does_not_take_what_it_cannot_list_in_one_namespace_for_deleted(forbidden):
    async def refuse(*_):
        raise LameduckError("it is forbidden")

    async def each(query, shape):
        if (query.namespace, query.resource) == ("default", forbidden):
            await refuse()
        elif query.resource == resources.SERVICES:
            yield msgspec.convert(service({"namespace": query.namespace, "uid": query.path}), shape)

    elsewhere, replay = stop_of(), Replay()
    for pod in pods_in(elsewhere):
        pod["metadata"] |= {"namespace": "other", "uid": "other"}
    lines = stop_of()
    replay.feed([lines[0], elsewhere[0], lines[1], elsewhere[1]])
    client = SimpleNamespace(each=each, get=refuse, send=refuse)
    asyncio.run(RelatedLister(client, replay.recorder).catch_up())
    records = replay.feed([*lines[2:], *elsewhere[2:]]).finish()
    verdicts = {record["namespace"]: record["verdict"] for record in records}
    assert verdicts == {"default": "unknown", "other": "clean"}


def test_the_config_file_s_ignores_apply():
    objects = service(), replica_set()
    for name, expected in (("Deployment/web", CLEAN), ("Deployment/api", TOO_SOON)):
        assert outcome(judged(stop_of(), *objects, ignores=(Ignore(CLOSED, name),))) == expected


@pytest.mark.parametrize("holder", ["pod", "workload"])
@pytest.mark.parametrize(
    ("policy", "reason", "expected"),
    [
        ("allow", "", CLEAN),
        ("require-reason", "Its clients retry", CLEAN),
        ("require-reason", "", TOO_SOON),
        ("refuse", "Its clients retry", TOO_SOON),
    ],
)
def test_the_config_file_decides_whether_an_annotation_is_obeyed(holder, policy, reason, expected):
    with click.Context(click.Command("watch")) as context:
        context.meta["config"] = Config(options={"ignore_annotations": policy})
        options = msgspec.structs.asdict(routing_options(5))
    annotations = {"lameduck/ignore": CLOSED, "lameduck/ignore-reason": reason}
    lines, owner = stop_of(), replica_set(annotations=annotations if holder == "workload" else ())
    for pod in pods_in(lines) if holder == "pod" else ():
        pod["metadata"]["annotations"] = annotations
    record = judged(lines, service(), owner, **options)
    assert outcome(record) == expected
    assert all("lameduck/ignore" in " ".join(each["evidence"]) for each in record["findings"])


def test_a_refused_annotation_does_not_hide_the_fault_in_the_spec_that_explains_a_kill():
    command = {"command": ["sh", "-c", "echo go; gunicorn app:app; echo done"]}
    lines = stop_of("tini-no-handler", container=command)
    for pod in pods_in(lines):
        pod["metadata"]["annotations"] = {"lameduck/ignore": "all"}
    for policy in (AnnotationPolicy.ALLOW, AnnotationPolicy.REFUSE):
        rules = [each["rule"] for each in judged(lines, annotation_policy=policy)["findings"]]
        assert ("signal-swallowed" in rules) == (policy is AnnotationPolicy.REFUSE)


def test_a_service_that_changes_or_is_missing_from_a_new_listing_is_forgotten():
    moved = service(selector={"app": "green"})
    assert outcome(judged(stop_of(), service(), replica_set(), moved)) == CLEAN
    replay = Replay().feed(map(change, (service(), replica_set())))
    for phase in (ListPhase.LISTING, ListPhase.LISTED):
        replay.recorder.related.on_update(resources.SERVICES, phase, 0)
    assert [outcome(each) for each in replay.feed(stop_of()).finish()] == [CLEAN]


def test_a_misshapen_route_or_annotation_hides_nothing():
    route = named("HTTPRoute", spec={"rules": [{"backendRefs": [{"name": ["web"]}]}]})
    owner = replica_set(annotations={"lameduck/ignore": "no-such-rule"})
    assert outcome(judged(stop_of(), service(), owner, route)) == TOO_SOON


def guarded(lines, *objects, labels=fixed_pods.OPTED_IN, deployments=(), **guard):
    """Return the findings on a stop in a namespace with these labels. `guard` is as installed."""
    replay = Replay()
    for each in deployments:
        replay.recorder.related.on_deployment(each)
    if not guard.pop("is_forbidden", False):
        found = {"configurations": [fixed_pods.configuration(**guard)]}
        replay.recorder.auto_fix = msgspec.convert(found, InstalledAutoFix)
    objects = (named("Namespace", "default", labels=labels), *objects)
    (record,) = replay.feed([*map(change, objects), *lines]).finish()
    return record["findings"]


@pytest.mark.parametrize("policy", [AnnotationPolicy.ALLOW, AnnotationPolicy.REFUSE])
def test_a_refused_annotation_does_not_hide_that_the_guard_s_grace_is_the_cure(policy):
    hook = {"lifecycle": {"preStop": {"sleep": {"seconds": 60}}}}
    lines = stop_of("tini-no-handler", container=hook)
    for pod in pods_in(lines):
        pod["metadata"]["annotations"] = {"lameduck/ignore": "all"}
    evidence = Evidence(msgspec.convert(pod, Pod), msgspec.json.encode(pod), (), 0)
    finding = Finding("hook-exceeds-grace", Severity.ERROR, "", "", ObjectRef("", "", ""))
    related = RelatedObjects()
    related.opted_in_to_auto_fix["default"] = fixed_pods.OPTED_IN
    (advised,) = with_guard_advice([finding], evidence, related, InstalledAutoFix(None), policy)
    assert ("auto-fix guard" in advised.cure) == (policy is AnnotationPolicy.REFUSE)


def test_an_unfixed_pod_s_cure_is_a_restart_and_not_a_patch():
    (finding,) = guarded(stop_of(), service(), replica_set())
    assert (finding["rule"], finding["severity"]) == (CLOSED, "error")
    assert finding["cure"].endswith("kubectl rollout restart deployment/web -n default")
    assert "seconds: 5" not in finding["cure"]
    (doubtful,) = guarded(stop_of(), service(), replica_set(), is_forbidden=True)
    assert doubtful["cure"].startswith("If the auto-fix guard works")
    assert "seconds: 5" in doubtful["cure"].partition("Otherwise:")[2]


@pytest.mark.parametrize(
    ("owner", "pod", "guard"),
    [
        pytest.param({}, {}, {"is_dry_run": True}, id="a dry run"),
        pytest.param({}, {}, {"problem": "it timed out"}, id="not reached"),
        pytest.param({}, {}, {"labels": {}}, id="no label"),
        pytest.param({"lameduck/auto-fix": "disabled"}, {}, {}, id="opted out"),
        pytest.param({}, SLEEP, {}, id="a hook of its own"),
    ],
)
def test_the_usual_cure_stays_where_a_new_pod_would_not_be_fixed(owner, pod, guard):
    objects = (service(), replica_set(annotations=owner))
    found = guarded(stop_of(container=pod), *objects, **guard)
    usual = judged(stop_of(container=pod), *objects)["findings"]
    assert [each["cure"] for each in found] == [each["cure"] for each in usual] != []


def test_an_opt_out_that_is_only_a_label_on_the_deployment_gets_no_advice_to_restart():
    for value, is_advised in (("disabled", False), ("enabled", True)):
        updates = (
            WatchEvent("MODIFIED", Object(Meta("web", "default", labels={AUTO_FIX: each})), b"")
            for each in ("disabled", value)
        )
        (finding,) = guarded(stop_of(), service(), replica_set(), deployments=updates)
        assert ("rollout restart" in finding["cure"]) == is_advised


@pytest.mark.parametrize(("later", "rules"), [(5, []), (0, [CLOSED])])
def test_a_fixed_pod_is_judged_by_its_own_spec_and_how_long_it_lasted(later, rules):
    lines = stop_of(container={"command": ["/bin/app"]}, later=later)
    for pod in pods_in(lines):
        pod |= fixed_pods.fixed(pod, service() | {"apiVersion": "v1"})
    found = [
        each for each in guarded(lines, service(), replica_set()) if each["rule"] != "near-miss"
    ]
    assert [each["rule"] for each in found] == rules
    assert all("which was not enough" in each["evidence"][-1] for each in found)
    assert not any("rollout restart" in each["cure"] for each in found)
