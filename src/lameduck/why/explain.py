"""The entry points of `lameduck why`: explain one object, or everything that is stuck."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from msgspec import Raw, Struct
from msgspec.structs import replace

from lameduck.kube import commands, resources
from lameduck.kube.client import Client, decoded
from lameduck.kube.errors import ApiError, if_allowed
from lameduck.kube.namespaces import missing_namespace
from lameduck.kube.objects import Node, Object, Pod
from lameduck.kube.resources import Query, Resource
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef, Severity
from lameduck.model.words import listing
from lameduck.record.evidence import Evidence
from lameduck.record.history import Filter, History
from lameduck.record.history_client import NoControllerError, fetch_history
from lameduck.record.history_server import HistoryQuery
from lameduck.record.judging import judge
from lameduck.record.store import ClusterName, Store, scratch_store
from lameduck.record.termination import Termination
from lameduck.why.auto_fix import with_auto_fix
from lameduck.why.blockers import (
    explain_hold,
    explain_node_fault,
    explain_pdb_block,
    notes_on_guard,
)
from lameduck.why.cluster_reader import (
    CLAIMS,
    EVENTS,
    NAMESPACES,
    PDBS,
    VOLUMES,
    ClusterReader,
    LivePod,
    ref_of,
)
from lameduck.why.explanation import Explanation, State, Step
from lameduck.why.finalizers import explain_finalizers
from lameduck.why.memory import explain_oom_kill, with_oom_kills
from lameduck.why.namespaces import explain_namespace
from lameduck.why.scheduling import explain_no_schedulable_node, why_closed
from lameduck.why.surges import explain_surge, surges_for
from lameduck.why.terminating import explain_terminating
from lameduck.why.volumes import explain_claim, explain_volume

_LIST_STOPS_LONGER_THAN = 30
_MACHINE_DELETION_TAKES = 600
_ENDS_BY_ITSELF = (State.STOPPING, State.HOOK_RUNNING, State.CLEANING_UP)
_EXPLAINERS = {
    resources.NAMESPACES: explain_namespace,
    resources.CLAIMS: explain_claim,
    resources.VOLUMES: explain_volume,
}


class WhyReport(Struct, frozen=True):
    """The explanations from one run of `lameduck why`, and what the run could not read."""

    explanations: list[Explanation]
    unread: list[str]
    """The names of what was forbidden or gave no answer, such as `nodes` or `pods outside shop`."""
    on_schedule: list[ObjectRef] = []
    """Which of a node's explained pods have only just begun to stop, and need no attention."""


async def explain_pod(
    reader: ClusterReader, name: str, db: Path, controller_namespace: str | None
) -> WhyReport:
    """Explain the state of a pod in the current namespace, or how the pod ended if it is gone.

    Past stops are looked up in the local database `db`, and in the history kept by lameduck's
    controller in the cluster. If `controller_namespace` is None, the controller is searched for. A
    pod that is neither there nor recorded gets the state `no-trace`. The pod's explanation comes
    first, and one may follow that says that no node is schedulable.
    """
    client = reader.client
    ref = ObjectRef("Pod", client.target.namespace, name)
    raw = await client.find(resources.PODS.path(ref.namespace, name), Raw)
    live = LivePod(decoded(raw, Pod), bytes(raw)) if raw else None
    if live and live.pod.metadata.deletion_timestamp:
        found = with_oom_kills(reader, live, await explain_terminating(reader, live))
        return WhyReport([found], sorted(reader.forbidden))
    records = _records_in(db, client, name)
    gaps, unread = [], []
    # A StatefulSet's pod keeps its name, so the controller may know of a later stop than the file.
    with scratch_store() as store:
        try:
            query = HistoryQuery(namespace=ref.namespace, pod=name, limit=1)
            gaps = await fetch_history(client, controller_namespace, query, store)
        except LameduckError as error:
            if controller_namespace or not isinstance(error, NoControllerError):
                unread.append("the controller's history")
        records += _records_in(store.path, client, name)
    record = max(records, key=lambda each: each.at, default=None)
    if live and live.pod.is_finished:
        found = await _explain_finished(reader, live, record)
    elif live:
        found = await with_auto_fix(reader, live, await _explain_running(reader, live, record))
    elif record:
        found = Explanation(ref, State.ENDED, "It is gone.", record=record)
    else:
        message = "There is no such pod, and the history has no record of one."
        steps = await _steps_to_find(client, name)
        found = Explanation(ref, State.NO_TRACE, message, evidence=tuple(gaps), next=steps)
    explanations = [found]
    if found.state is State.PDB_BLOCKS or (live and not live.pod.spec.node_name):
        explanations += await explain_no_schedulable_node(
            reader, await reader.nodes(), ref.namespace
        )
    return WhyReport(explanations, [*sorted(reader.forbidden), *unread])


async def explain_object(reader: ClusterReader, resource: Resource, name: str) -> WhyReport:
    """Explain what keeps a Namespace, PersistentVolume or PersistentVolumeClaim from going away.

    `resource` says which of these kinds `name` is. A claim is looked for in the current namespace.
    Raise `LameduckError` if there is no such object.
    """
    namespace = reader.client.target.namespace
    raw = await reader.client.find(resource.path(namespace, name), Raw)
    if raw is None:
        where = f" in namespace {namespace}" if resource.is_namespaced else ""
        raise LameduckError(f"there is no {resource.kind} {name!r}{where}")
    found = await _EXPLAINERS[resource](reader, bytes(raw))
    return WhyReport(found, sorted(reader.forbidden))


async def explain_node(reader: ClusterReader, name: str) -> WhyReport:
    """Explain a node's own state, and each pod on it that is Terminating or would delay a drain.

    A pod would delay a drain if a PDB refuses its eviction, or if lameduck's busy-pods guard is
    keeping it until its job ends, or if `lameduck drain --surge` is waiting for its replacement.
    The other pods' recent OOM kills are reported too. Raise `LameduckError` if there is no such
    node, or if RBAC forbids reading it or its pods. The pods that are likely to take longest come
    first.
    """
    raw = await reader.client.find(resources.NODES.path(name=name), Raw)
    if raw is None:
        raise LameduckError(f"there is no node {name!r}")
    node, ref = decoded(raw, Node), ObjectRef("Node", "", name)
    pods = [e async for e in reader.pods(Query(resources.PODS, fields=f"spec.nodeName={name}"))]
    delays, on_schedule = [], []
    surges = await surges_for(reader, node)
    for live in pods:
        each = await _explain_delay(reader, live, is_drained=True)
        if not each or each.state is State.PDB_BLOCKS:
            each = await explain_surge(reader, live.pod, surges, each) or each
        if each:
            delays.append(each)
            if each.state in _ENDS_BY_ITSELF and not _is_pod_worth_listing(reader, live, each):
                on_schedule.append(each.object)
    delays.sort(key=_longest_wait_first)
    found = []
    if fault := explain_node_fault(reader, node):
        # A kubelet that is shutting down deletes nothing, so its pods show as running to the last.
        left = [ref_of(each.pod) for each in pods if not each.pod.is_finished]
        names = listing(f"{each.namespace}/{each.name}" for each in left)
        found.append(
            replace(fault, evidence=(f"These pods have not stopped yet: {names}.",) if left else ())
        )
    if (deleted := node.metadata.deletion_timestamp) and node.metadata.finalizers:
        stuck = not delays and reader.now - deleted.timestamp() > _MACHINE_DELETION_TAKES
        lead = "It has been deleted."
        found.append(explain_finalizers(reader, ref, node.metadata, bytes(raw), lead, stuck=stuck))
    message = f"No pod on it is stopping{_no_pdb_refuses(reader, 'an')}."
    found = (found + delays) or [Explanation(ref, State.RUNNING, message)]
    explained = {each.object for each in found}
    others = [each for each in pods if ref_of(each.pod) not in explained]
    found += filter(None, (explain_oom_kill(reader, each) for each in others))
    if why_closed(node):
        found += await explain_no_schedulable_node(reader, await reader.nodes(), None)
    return WhyReport(found, sorted(reader.forbidden), on_schedule)


def _longest_wait_first(found: Explanation) -> tuple[bool, bool, float]:
    return not found.stuck, found.state in _ENDS_BY_ITSELF, -(found.sigkill_in_seconds or 0)


async def explain_readable(reader: ClusterReader, labels: str) -> WhyReport:
    """Explain the objects whose termination is stuck or delayed, in the whole cluster.

    `labels` is a label selector for the pods. If RBAC forbids listing all pods, explain only those
    in the current namespace.
    """
    if report := await if_allowed(explain_all(reader, None, labels)):
        return report
    namespace = reader.client.target.namespace
    report = await explain_all(reader, namespace, labels)
    return replace(report, unread=[*report.unread, f"pods outside {namespace}"])


async def explain_all(reader: ClusterReader, namespace: str | None, labels: str) -> WhyReport:
    """Explain the pods in `namespace` that match the selector `labels` and are slow to go.

    These are the pods that lameduck's busy-pods guard is keeping until their jobs end, that a PDB
    keeps on a node that is cordoned or being removed, or that are Terminating and either overdue,
    over 30 s into their stop, or have a fault in their spec that may explain it. If `namespace` is
    None, this covers all namespaces, and also the nodes that are unreachable or shutting down.

    It also reports recent OOM kills, and says so if no node is schedulable. Without `labels`, it
    covers the Namespaces, PersistentVolumeClaims and PersistentVolumes that have been Terminating
    for over 30 s too. Raise `LameduckError` if the pods cannot be listed, or if `namespace` does
    not exist.
    """
    nodes = await reader.nodes()
    drained = {node.metadata.name for node in nodes if node.is_being_drained}
    found = [] if namespace else [e for node in nodes if (e := explain_node_fault(reader, node))]
    async for live in reader.pods(Query(resources.PODS, namespace, labels)):
        each = await _explain_delay(reader, live, is_drained=live.pod.spec.node_name in drained)
        if each and _is_pod_worth_listing(reader, live, each):
            found.append(with_oom_kills(reader, live, each))
        elif killed := explain_oom_kill(reader, live):
            found.append(killed)
    if not labels:
        found = _each_once([*await _explain_other_kinds(reader, namespace), *found])
    if namespace and not found and (missing := await missing_namespace(reader.client, namespace)):
        raise LameduckError(missing)
    found += await explain_no_schedulable_node(reader, nodes, namespace)
    return WhyReport(found, sorted(reader.forbidden))


async def _explain_other_kinds(reader: ClusterReader, namespace: str | None) -> list[Explanation]:
    """Explain the Namespaces, claims and volumes that are stuck or slow to go.

    With a `namespace`, this covers only that Namespace and its claims.
    """
    if namespace:
        path = resources.NAMESPACES.path(name=namespace)
        own = await reader.read(NAMESPACES, reader.client.find(path, Raw))
        namespaces, volumes = [bytes(own)] if own else [], []
    else:
        namespaces = await reader.deleted(NAMESPACES, Query(resources.NAMESPACES))
        volumes = await reader.deleted(VOLUMES, Query(resources.VOLUMES))
    claims = await reader.deleted(CLAIMS, Query(resources.CLAIMS, namespace))
    found = []
    for explain, objects in (
        (explain_namespace, namespaces),
        (explain_claim, claims),
        (explain_volume, volumes),
    ):
        for raw in objects:
            if deleted := decoded(raw, Object).metadata.deletion_timestamp:
                chain = await explain(reader, raw)
                if _is_worth_listing(chain[0], reader.now - deleted.timestamp()):
                    found += chain
    return found


def _each_once(found: Iterable[Explanation]) -> list[Explanation]:
    """Return only the first explanation of each object."""
    firsts: dict[ObjectRef, Explanation] = {}
    for each in found:
        firsts.setdefault(each.object, each)
    return list(firsts.values())


def _is_pod_worth_listing(reader: ClusterReader, live: LivePod, found: Explanation) -> bool:
    return _is_worth_listing(found, reader.now - (live.pod.stop_requested_at or reader.now))


def _is_worth_listing(found: Explanation, stopping_for: float) -> bool:
    has_fault = any(each.severity is not Severity.NOTE for each in found.findings)
    is_slow = stopping_for > _LIST_STOPS_LONGER_THAN or found.state in (State.HELD, State.OVERDUE)
    return found.stuck or has_fault or is_slow


async def _explain_delay(
    reader: ClusterReader, live: LivePod, *, is_drained: bool
) -> Explanation | None:
    """Explain what delays a pod's removal, or return None if nothing does.

    A PodDisruptionBudget is considered only with `is_drained`, which means that the pod's node is
    to be drained.
    """
    pod, owner = live.pod, live.pod.metadata.controller
    if pod.metadata.deletion_timestamp:
        return await explain_terminating(reader, live)
    if held := await explain_hold(reader, pod):
        return held
    if not is_drained or pod.is_mirror or (owner and owner.kind == "DaemonSet"):
        return None
    return await explain_pdb_block(reader, pod)


async def _explain_finished(
    reader: ClusterReader, live: LivePod, record: Termination | None
) -> Explanation:
    if not record or record.uid != live.pod.metadata.uid:
        evidence = Evidence(
            live.pod, live.raw, (), reader.now, ended_undeleted=True, was_seen_late=True
        )
        evidence.pod_events = await reader.pod_events(live.pod)
        evidence.has_events = EVENTS not in reader.forbidden
        evidence.infer_readiness()
        evidence.was_last_ready = True  # Nothing shows that another pod was ready at the time.
        related = await reader.services(live.pod.metadata.namespace) if evidence.was_ready else None
        record = judge(evidence, related, reader.judging)
    # The record of one container's restart does not say how the pod ended.
    is_stopped = record is not None and not record.container
    if not is_stopped and (killed := explain_oom_kill(reader, live, at_any_age=True)):
        return killed
    message = "It was stopped, and stays until it is deleted." if record else "It ended by itself."
    return Explanation(ref_of(live.pod), State.ENDED, message, record=record)


async def _explain_running(
    reader: ClusterReader, live: LivePod, record: Termination | None
) -> Explanation:
    pod = live.pod
    node = await reader.node(pod.spec.node_name)
    if node and (fault := explain_node_fault(reader, node)):
        risk = "Its containers may be running still."
        return replace(fault, object=ref_of(pod), force_delete_risk=risk)
    if held := await explain_hold(reader, pod):
        return with_oom_kills(reader, live, held)
    if blocked := await explain_pdb_block(reader, pod):
        return with_oom_kills(reader, live, replace(blocked, record=record))
    if killed := explain_oom_kill(reader, live):
        return replace(killed, record=record)
    message = f"It is not being stopped{_no_pdb_refuses(reader, 'its')}."
    notes = await notes_on_guard(reader, pod.metadata)
    if (scheduled := pod.status.condition("PodScheduled")).status == "False":
        notes += (f"It has no node yet: {scheduled.message or scheduled.reason}",)
    found = Explanation(ref_of(pod), State.RUNNING, message, evidence=notes, record=record)
    return with_oom_kills(reader, live, found)


def _no_pdb_refuses(reader: ClusterReader, which: str) -> str:
    return "" if PDBS in reader.forbidden else f", and no PDB would refuse {which} eviction now"


def _records_in(db: Path, client: Client, pod: str) -> list[Termination]:
    if not db.exists():
        return []
    wanted = Filter(cluster=ClusterName.of(client.target), namespace=client.target.namespace)
    with Store(db, writable=False) as store:
        return [record for _, record in History(store, wanted).records(pod=pod)]


async def _steps_to_find(client: Client, name: str) -> tuple[Step, ...]:
    with contextlib.suppress(ApiError):
        if pods := await client.all(Query(resources.PODS, fields=f"metadata.name={name}"), Object):
            return tuple(
                Step(f"There is one in {meta.namespace}:", commands.why(client.target, meta))
                for meta in (pod.metadata for pod in pods)
            )
    watch = commands.lameduck(client.target, client.target.namespace, "watch")
    return (Step("To record the next termination, keep this running:", watch),)
