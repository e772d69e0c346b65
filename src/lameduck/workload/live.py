"""Read a live cluster's workloads and related objects, and write fixes as kubectl commands."""

import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lameduck.kube import resources
from lameduck.kube.client import Client, decoded
from lameduck.kube.commands import kubectl
from lameduck.kube.config import Target
from lameduck.kube.discovery import served_api_versions
from lameduck.kube.errors import ApiError, if_allowed
from lameduck.kube.hold_coverage import NO_RIGHT_TO_LOOK, Coverage
from lameduck.kube.objects import Meta, Node, Object, Pod, PodDisruptionBudget
from lameduck.kube.owners import workload_of
from lameduck.kube.resources import Query, Resource
from lameduck.kube.version import server_version
from lameduck.manifests.differences import SourceChange, json_patch
from lameduck.manifests.fields import Manifest
from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin, Problem, Source
from lameduck.model.annotations import AUTO_FIX, BUSY_GUARD, opts_out_of_auto_fix
from lameduck.model.findings import ObjectRef
from lameduck.model.platforms import KubeVersion, Platform, platforms_of
from lameduck.model.redaction import redact_code
from lameduck.workload.container import INJECTED
from lameduck.workload.inventory import controller_of
from lameduck.workload.patches import Patch
from lameduck.workload.pdb import selects
from lameduck.workload.running_pods import PodGrouper, RunningPods, without_pod_fixes

Json = dict[str, Any]

_WORKLOADS = (
    *(resources.DEPLOYMENTS, resources.STATEFUL_SETS, resources.DAEMON_SETS, resources.CRON_JOBS),
    resources.ROLLOUTS,
    Resource("keda.sh/v1alpha1", "ScaledJob", "scaledjobs"),
)
_RELATED = (
    *(resources.SERVICES, resources.PDBS, resources.AUTOSCALERS, resources.CLAIMS),
    *(*resources.MONITORS, *resources.ROUTES),
    resources.SCALED_OBJECTS,
    Resource("karpenter.sh/v1", "NodePool", "nodepools", is_namespaced=False),
)
_NAMES_A_CONFIG_MAP = ("configMap", "configMapRef", "configMapKeyRef")
_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class ClusterSnapshot(Struct, frozen=True):
    """All that `check --cluster` reads from a cluster, and what it had no right to read."""

    manifests: dict[Source, list[Manifest]]
    """The objects, grouped as if each namespace were one file. Each pod template also has the
    containers injected into its pods, and the auto-fix guard's changes that all its pods have."""
    version: KubeVersion
    placed: dict[ObjectRef, tuple[Platform, ...]]
    """For each workload that has pods, the known kinds of node, such as spot, on which they run."""
    selected: set[ObjectRef] | None
    """The workloads that match the label selector, or None if there is no selector."""
    unread: list[Problem]
    """A problem for each kind of object that there was no right to list."""
    guard_gaps: dict[str, str]
    """For each namespace in which lameduck's webhook cannot delay the removal of busy pods, a
    message that says why not. Only namespaces with pods that ask for that delay are checked."""
    workloads: dict[ObjectRef, ObjectRef]
    """A map from each workload to the object whose pod spec was read. That is the workload itself,
    or its newest pod if the workload's own object was not listed."""
    pod_counts: Counter[ObjectRef]
    """The number of each workload's pods that are neither finished nor terminating."""
    running: dict[ObjectRef, RunningPods]
    """The pods of each workload, keyed by the object whose pod spec was read. It is empty if there
    was no right to list pods."""


class _PodSummary(Struct):
    newest: dict[ObjectRef, tuple[Any, bytes]] = {}
    counts: Counter[ObjectRef] = msgspec.field(default_factory=Counter)
    alike: defaultdict[ObjectRef, PodGrouper] = msgspec.field(
        default_factory=lambda: defaultdict(PodGrouper)
    )
    opted_in: set[str] = set()
    """The namespaces that have a pod with the busy-pods guard's label."""
    nodes: defaultdict[ObjectRef, set[str]] = msgspec.field(
        default_factory=lambda: defaultdict(set)
    )


async def snapshot_of(
    client: Client, namespace: str | None, labels: str, with_namespaces: Iterable[str] = ()
) -> ClusterSnapshot:
    """List the workloads of one namespace, or of all if None, and the objects related to them.

    `labels` is a label selector, or empty for none. It filters nothing out, and the result's
    `selected` says which workloads match it. The Namespace objects that are fetched are those named
    in `with_namespaces`, and those with a pod labelled `lameduck/busy-guard`. Secrets are never
    read.

    A kind that may not be listed is noted in the result's `unread`. If no workload was found
    either, its `ApiError` is raised instead.
    """
    lister = _ObjectLister(client, namespace)
    version = await server_version(client)
    await lister.discover_groups()
    workloads = {_ref(each): each for kind in _WORKLOADS async for each in lister.objects(kind)}
    pods = await lister.pods()
    for ref, (_, raw) in pods.newest.items():
        pod = without_pod_fixes(_decoded_and_trimmed(resources.PODS, raw))
        if ref in workloads:
            add_injected(workloads[ref], pod)
        else:
            workloads[ref] = pod
            if ref.kind == "ReplicaSet":
                path = resources.REPLICA_SETS.path(ref.namespace, ref.name)
                if owner := await if_allowed(client.find(path, Object)):
                    _add_annotations_of(owner.metadata, pod)
    if not workloads and lister.refusal:
        raise lister.refusal
    others = [each for kind in _RELATED async for each in lister.objects(kind)]
    others += [each async for each in lister.config_maps(list(workloads.values()))]
    others += [each async for each in lister.namespaces_of({*pods.opted_in, *with_namespaces})]
    platforms = {
        node.metadata.name: platforms_of(node.metadata.labels)
        for node in await lister.typed(Query(resources.NODES), Node)
    }
    placed = {
        _ref(workloads[ref]): tuple({p.id: p for n in nodes for p in platforms.get(n, ())}.values())
        for ref, nodes in pods.nodes.items()
    }
    selected = await lister.selected(labels, workloads) if labels else None
    has_pods = all(each.file != resources.PODS.plural for each in lister.unread)
    running = _running_pods(workloads, pods) if has_pods else {}
    judged = [running[_ref(e)].as_run if _ref(e) in running else e for e in workloads.values()]
    manifests = manifests_by_namespace(client.target.cluster, [*judged, *others])
    guard_gaps = await lister.guard_gaps(pods.opted_in)
    refs = {ref: _ref(found) for ref, found in workloads.items()}
    return ClusterSnapshot(
        manifests, version, placed, selected, lister.unread, guard_gaps, refs, pods.counts, running
    )


def _add_annotations_of(replica_set: Meta, pod: Json) -> None:
    """Copy a bare ReplicaSet's `lameduck/` annotations to the pod that is checked in its place.

    The pod's own values win, except over the ReplicaSet's opt-out from the auto-fix guard, which
    may also be a label.
    """
    notes = {k: v for k, v in replica_set.annotations.items() if k.startswith("lameduck/")}
    notes |= pod["metadata"].get("annotations", {})
    for group in (replica_set.labels, replica_set.annotations):
        if opts_out_of_auto_fix(group):
            notes[AUTO_FIX] = group[AUTO_FIX]
    pod["metadata"]["annotations"] = notes


def _running_pods(
    workloads: dict[ObjectRef, Json], pods: _PodSummary
) -> dict[ObjectRef, RunningPods]:
    """Return each workload's pods. An Argo Rollout's go to the Deployment of its `workloadRef`."""
    owners = {ref: ref for ref in workloads}
    for ref in (each for each in pods.alike if each.kind == "Rollout"):
        reference = workloads[ref]["spec"].get("workloadRef") or {}
        lender = ObjectRef(reference.get("kind", ""), ref.namespace, reference.get("name", ""))
        if lender in workloads:
            owners[lender] = owners.pop(ref)
    running = {}
    for ref, owner in owners.items():
        groups = [
            g
            for e in dict.fromkeys((ref, owner))
            if e in pods.alike
            for g in pods.alike[e].groups()
        ]
        running[_ref(workloads[ref])] = RunningPods.of(owner, groups, workloads[ref])
    return running


async def list_pdbs(client: Client, namespace: str | None) -> list[PodDisruptionBudget]:
    """List the PodDisruptionBudgets of one namespace, or of all if None.

    With an integer `minAvailable`, Kubernetes counts even Succeeded and Failed pods in
    `status.expectedPods`. If such a PDB allows no eviction, the returned copy has those pods
    subtracted, so that they are not mistaken for unhealthy replicas.
    """
    found = await client.all(Query(resources.PDBS, namespace), PodDisruptionBudget)
    return [await _without_finished_pods(client, each) for each in found]


async def _without_finished_pods(client: Client, pdb: PodDisruptionBudget) -> PodDisruptionBudget:
    # A whole `minAvailable` expects every pod that it selects, even one that failed long ago.
    status = pdb.status
    is_short = not status.disruptions_allowed and status.current_healthy < status.expected_pods
    if not (is_short and isinstance(pdb.spec.min_available, int)):
        return pdb
    not_live = "status.phase!=Running,status.phase!=Pending"
    query = Query(resources.PODS, pdb.metadata.namespace, fields=not_live)
    pods = await if_allowed(client.all(query, Pod)) or ()
    finished = sum(pod.is_finished and selects(pdb, pod) for pod in pods)
    return replace(pdb, status=replace(status, expected_pods=status.expected_pods - finished))


class _ObjectLister:
    def __init__(self, client: Client, namespace: str | None) -> None:
        self._client, self._namespace = client, namespace
        self._served = {"v1"}
        self.unread: list[Problem] = []
        self.refusal: ApiError | None = None

    async def discover_groups(self) -> None:
        """Ask the API server which API groups it serves, so that later listings skip the others."""
        self._served = await served_api_versions(self._client)

    async def typed(self, query: Query, shape: Any) -> list[Any]:
        return [decoded(raw, shape) async for raw in self._raw(query)]

    async def objects(self, resource: Resource, labels: str = "") -> AsyncIterator[Json]:
        async for raw in self._raw(Query(resource, self._namespace, labels)):
            yield _decoded_and_trimmed(resource, raw)

    async def pods(self) -> _PodSummary:
        pods = _PodSummary()
        async for raw in self._raw(Query(resources.PODS, self._namespace)):
            pod = decoded(raw, Pod)
            if not (pod.is_finished or pod.is_mirror or pod.metadata.deletion_timestamp):
                ref, created = workload_of(pod.metadata), pod.metadata.creation_timestamp
                pods.nodes[ref].add(pod.spec.node_name)
                pods.counts[ref] += 1
                pods.alike[ref].add(pod)
                if BUSY_GUARD in pod.metadata.labels:
                    pods.opted_in.add(ref.namespace)
                if ref not in pods.newest or created > pods.newest[ref][0]:
                    pods.newest[ref] = (created, bytes(raw))
        return pods

    async def config_maps(self, workloads: list[Json]) -> AsyncIterator[Json]:
        """Yield the ConfigMaps that the workloads refer to. Secrets are never read."""
        named = {(_ref(each).namespace, name) for each in workloads for name in _config_maps(each)}
        if named := {each for each in named if each[1] != "kube-root-ca.crt"}:
            async for found in self.objects(resources.CONFIG_MAPS):
                if (_ref(found).namespace, _ref(found).name) in named:
                    yield found

    async def guard_gaps(self, namespaces: set[str]) -> dict[str, str]:
        coverage = Coverage(self._client)
        gaps = {name: await coverage.gap_in_webhook(name) for name in sorted(namespaces)}
        if coverage.was_forbidden:
            self.unread.append(
                Problem(resources.VALIDATING_WEBHOOKS.plural, None, NO_RIGHT_TO_LOOK)
            )
        return {name: gap for name, gap in gaps.items() if gap}

    async def namespaces_of(self, names: set[str]) -> AsyncIterator[Json]:
        for name in sorted(names):
            path = resources.NAMESPACES.path(name=name)
            if found := await if_allowed(self._client.find(path, Json)):
                yield trimmed(resources.NAMESPACES, found)

    async def selected(self, labels: str, workloads: dict[ObjectRef, Json]) -> set[ObjectRef]:
        """Return the workloads that match the label selector, or that have a pod which does."""
        pods = await self.typed(Query(resources.PODS, self._namespace, labels), Pod)
        refs = {workload_of(pod.metadata) for pod in pods} & workloads.keys()
        own = {_ref(each) for kind in _WORKLOADS async for each in self.objects(kind, labels)}
        return own | {_ref(workloads[ref]) for ref in refs}

    async def _raw(self, query: Query) -> AsyncIterator[msgspec.Raw]:
        if query.resource.api_version not in self._served:
            return
        try:
            async for page in self._client.pages(query):
                for item in page.items or ():
                    yield item
        except ApiError as error:
            if error.code not in (403, 404):
                raise
            problem = Problem(query.resource.plural, None, "there is no right to list them")
            if error.code == 403 and problem not in self.unread:
                self.refusal = self.refusal or error
                self.unread.append(problem)


def _ref(found: Json) -> ObjectRef:
    metadata = found["metadata"]
    return ObjectRef(found["kind"], metadata.get("namespace", ""), metadata["name"])


def trimmed(resource: Resource, found: Json) -> Json:
    """Return the object with its `apiVersion` and `kind` filled in, and without bookkeeping.

    Its status, `managedFields` and last-applied annotation are removed, from `found` itself too.
    """
    found.pop("status", None)
    found["metadata"].pop("managedFields", None)
    found["metadata"].get("annotations", {}).pop(_LAST_APPLIED, None)
    return {"apiVersion": resource.api_version, "kind": resource.kind} | found


def _decoded_and_trimmed(resource: Resource, raw: bytes | msgspec.Raw) -> Json:
    """Return what `trimmed` would, without decoding the status and `managedFields` first."""

    def without(name: str, fields: dict[str, msgspec.Raw]) -> Json:
        return {key: msgspec.json.decode(each) for key, each in fields.items() if key != name}

    fields = _RAW_FIELDS.decode(raw)
    metadata = without("managedFields", _RAW_FIELDS.decode(fields.pop("metadata")))
    return trimmed(resource, {"metadata": metadata} | without("status", fields))


def add_injected(workload: Json, pod: Json) -> None:
    """Copy into a workload's pod template the containers that only its live pod has.

    Such containers were injected, as a mesh proxy is. Each gets an extra key that marks it so.
    """
    spec = workload["spec"].get("jobTemplate", workload)["spec"].get("template", {}).get("spec", {})
    groups = ("containers", "initContainers")
    declared = {each["name"] for group in groups for each in spec.get(group, ())}
    if not declared:
        return
    for group in groups:
        added = [each for each in pod["spec"].get(group, ()) if each["name"] not in declared]
        if added:
            spec[group] = [*spec.get(group, ()), *(each | {INJECTED: True} for each in added)]


def _config_maps(data: Any) -> Iterator[str]:
    if isinstance(data, list):
        for each in data:
            yield from _config_maps(each)
    elif isinstance(data, dict):
        for key, value in data.items():
            if key in _NAMES_A_CONFIG_MAP and isinstance(value, dict):
                yield value.get("name", "")
            else:
                yield from _config_maps(value)


def manifests_by_namespace(cluster: str, objects: list[Json]) -> dict[Source, list[Manifest]]:
    """Return live objects as manifests, grouped as if each namespace were one file.

    `cluster` is the cluster's name, and each group's `Source` is named `CLUSTER/NAMESPACE`.
    """
    grouped = defaultdict(list)
    for each in objects:
        grouped[_ref(each).namespace].append(each)
    manifests: dict[Source, list[Manifest]] = {}
    for namespace, found in sorted(grouped.items()):
        manifests |= load_objects(f"{cluster}/{namespace}", Origin.CLUSTER, found)
    return manifests


def patch_commands(target: Target, change: SourceChange) -> Iterator[Patch]:
    """Yield a `kubectl patch` command for each live object that a fix changed in memory.

    `change` holds the objects before and after the fix, and `target` is the cluster that the
    commands address. lameduck never runs them. A shell comment takes the command's place if the
    object has a controller or is a Pod, or if the patch would show a credential.
    """
    for old, new in change.manifests:
        if old.data == new.data:
            continue
        steps = json.dumps(json_patch(old, new), separators=(",", ":"))
        what = f"{old.kind.lower()}.{old.group}".removesuffix(".")
        text = kubectl(
            target, old.namespace, "patch", what, old.ref.name, "--type=json", "-p", steps
        )
        if owner := controller_of(old):
            text = f"# Make the change through {'/'.join(owner)}, which owns it."
        elif old.kind == "Pod":
            text = "# A pod cannot be changed; make it again from a mended manifest."
        elif redact_code(steps) != steps:
            text = "# The change is in a line that holds a credential; make it by hand."
        yield Patch(str(old), "", text, is_command=True)
