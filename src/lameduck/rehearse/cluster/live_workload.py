"""Read a live workload with its pods and Services, and choose where to send test requests."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from lameduck.check.auto_fix.forecast import outlook_of, settings_for
from lameduck.check.auto_fix.installed import AutoFixState, InstalledAutoFix
from lameduck.check.auto_fix.outlook import AutoFixOutlook
from lameduck.check.auto_fix.settings import AutoFixSettings
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import if_allowed
from lameduck.kube.objects import Meta, Pod, PodSet
from lameduck.kube.owners import is_rolling, workload_of
from lameduck.kube.resources import Query, Resource
from lameduck.kube.version import server_version
from lameduck.manifests.edits import with_edits
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.kinds import kind_named
from lameduck.model.words import listing
from lameduck.rehearse.manifest.planning import find_server, guess_traffic
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.target import FOUND_LATER, LOOPBACK
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.live import add_injected, manifests_by_namespace, trimmed
from lameduck.workload.running_pods import PodGrouper, RunningPods, without_pod_fixes
from lameduck.workload.selection import SelectedWorkload, refusing_misshapen
from lameduck.workload.services import cluster_ip, service_port
from lameduck.workload.workload import Workload

Json = dict[str, Any]

_GITOPS_PREFIXES = {
    "argocd.argoproj.io/": "Argo CD",
    "kustomize.toolkit.fluxcd.io/": "Flux",
    "helm.toolkit.fluxcd.io/": "Flux",
}


@dataclass(frozen=True, repr=False)
class LiveWorkload:
    """A workload in a cluster, with its pods as they were when it was read."""

    resource: Resource
    """The API resource of the workload's kind, such as `deployments`."""
    ref: ObjectRef
    found: Json
    """The workload's object, as the API server returned it."""
    pods: list[Pod]
    """The workload's pods that are running and not yet terminating."""
    selected: SelectedWorkload
    """The workload as a manifest that can be checked and edited, with its Services and routes.

    If the auto-fix guard, lameduck's mutating webhook, gave the same fix to every pod that may be
    stopped, such as a preStop sleep, this manifest's pod template has that fix too.
    """
    named_pod: Pod | None
    """The pod that the user named, or None if the user named the workload."""
    services: list[Json] | None
    """The Services of the namespace, or None if there is no right to list them."""
    is_stopping: bool
    """Whether any pod of the workload is terminating."""
    stopped: RunningPods
    """The running pods that the rehearsal may stop: one for an eviction or deletion, else all."""
    auto_fix: AutoFixOutlook | None = None
    """The fixes that the auto-fix guard gave the running pods, and would give a new one.

    It is None if no pod has such a fix and the namespace has not opted in to the guard, or if the
    guard was not looked for.
    """
    guard_settings: AutoFixSettings | None = None
    """The auto-fix guard's settings, or its defaults if those could not be read.

    It is None whenever `auto_fix` is None.
    """

    def __str__(self) -> str:
        return str(self.ref)

    @property
    def may_be_fixed(self) -> bool:
        """Whether the auto-fix guard, lameduck's mutating webhook, may fix the workload's new pods.

        It is true if the guard is known to be active for them. It is also true if that cannot be
        checked, as when RBAC forbids it, but the namespace has opted in or a running pod has a fix.
        """
        return self.auto_fix is not None and not self.auto_fix.is_known_to_be_off

    @property
    def guard_is_known(self) -> bool:
        """Whether the auto-fix guard is known for certain to be active for the workload's new pods.

        That guard is lameduck's mutating webhook, which adds fixes such as a preStop sleep. This is
        false if the guard is off, and also if its state could not be read.
        """
        return self.auto_fix is not None and self.auto_fix.state is AutoFixState.ACTIVE

    def selected_with(self, workload: Json) -> SelectedWorkload:
        """Return a copy of the workload's manifests in which `workload` replaces its own object.

        `workload` is a whole object, such as an edited Deployment. The Services and routes stay the
        same, and nothing in the cluster changes.
        """
        revisions = {self.selected.workload.manifest.document: workload}
        return replace(self.selected, manifests=with_edits(self.selected.manifests, revisions))

    @property
    def path(self) -> str:
        """The API path of the workload's object."""
        return self.resource.path(self.ref.namespace, self.ref.name)

    @property
    def uid(self) -> str:
        """The UID of the workload's object.

        Each patch gives it as a precondition, so that a recreated object is never changed.
        """
        return str(self.found["metadata"]["uid"])

    @property
    def is_rolling(self) -> bool:
        """Whether the workload's controller has old or surplus pods left to delete."""
        return is_rolling(self.ref.kind, msgspec.convert(self.found, PodSet))

    @property
    def ready(self) -> list[Pod]:
        """The workload's pods that are ready and not yet terminating."""
        return [pod for pod in self.pods if pod.is_ready]

    @property
    def selector(self) -> str:
        """The workload's `matchLabels`, as a label selector for a list or a watch.

        `matchExpressions` are left out, so it may select other pods too. With no `matchLabels` it
        is "".
        """
        return _label_selector(self.found)

    @property
    def gitops_tool(self) -> str | None:
        """The tool that seems to manage the workload, "Argo CD" or "Flux", or None if neither does.

        Such a tool would undo a patch. The signs are its labels, annotations and field managers.
        """
        meta = self.found["metadata"]
        keys = [*meta.get("labels", ()), *meta.get("annotations", ())]
        for prefix, name in _GITOPS_PREFIXES.items():
            if any(key.startswith(prefix) for key in keys):
                return name
        writers = " ".join(each.get("manager", "") for each in meta.get("managedFields", ()))
        if "argocd" in writers:
            return "Argo CD"
        return "Flux" if "kustomize-controller" in writers or "helm-controller" in writers else None


async def read_workload(
    client: Client,
    reference: str,
    routes: Sequence[Json] = (),
    guards: InstalledAutoFix | None = None,
    *,
    stops_one: bool = False,
) -> LiveWorkload:
    """Read from the cluster the workload that `reference` names as KIND/NAME, with its pods.

    If `reference` names a pod of a Deployment or another supported workload, read that workload.
    `routes` are the cluster's Ingresses, HTTPRoutes and similar objects, which show whether a load
    balancer is in front of it. `guards` describes the installed auto-fix webhooks, and is used to
    predict their changes to new pods; None skips that. `stops_one` says that the rehearsal will
    stop only one pod: the named one, or else the newest ready one.
    """
    word, _, name = reference.partition("/")
    namespace = client.target.namespace
    resource = resources.WORKLOADS.get(kind_named(word) or "")
    if not resource or not name.strip(".") or "/" in name:
        kinds = listing((kind.lower() for kind in resources.WORKLOADS), "or")
        raise LameduckError(f"{reference!r} is not KIND/NAME, where KIND is {kinds}")
    found = await client.find(resource.path(namespace, name), Json)
    if found is None:
        raise LameduckError(f"there is no {resource.kind} {name} in namespace {namespace}")
    ref = ObjectRef(resource.kind, namespace, name)
    named_pod = None
    if resource is resources.PODS:
        named_pod = msgspec.convert(found, Pod)
        owner = workload_of(named_pod.metadata)
        owner_resource = resources.WORKLOADS.get(owner.kind)
        if owner_resource and (
            owner_object := await client.find(owner_resource.path(namespace, owner.name), Json)
        ):
            resource, ref, found = owner_resource, owner, owner_object
    owner_ref = workload_of(named_pod.metadata) if named_pod else ref
    listed = await client.all(Query(resources.PODS, namespace, _label_selector(found)), Json)
    pairs = [(msgspec.convert(each, Pod), each) for each in listed]
    pairs = [(pod, raw) for pod, raw in pairs if _owns(owner_ref, pod.metadata)]
    is_stopping = any(pod.metadata.deletion_timestamp and not pod.is_finished for pod, _ in pairs)
    running = [(pod, raw) for pod, raw in pairs if _is_running(pod)]
    services = await if_allowed(client.all(Query(resources.SERVICES, namespace), Json))
    related = [trimmed(resources.SERVICES, copy.deepcopy(each)) for each in services or ()]
    related += [each for each in routes if each["metadata"]["namespace"] == namespace]
    if guards and namespace in guards.opted_in:
        space = await if_allowed(client.find(resources.NAMESPACES.path(name=namespace), Json))
        related += [trimmed(resources.NAMESPACES, space)] if space else []
    pods = [pod for pod, _ in running]
    declared = _as_declared(resource, found, [raw for _, raw in running])
    one = named_pod or newest_ready(pods)
    to_stop = [one] if one and stops_one else pods
    stopped = RunningPods.of(owner_ref, PodGrouper(to_stop).groups(), declared)
    selected = await _select(client, stopped.as_run, related)
    live = LiveWorkload(
        resource, ref, found, pods, selected, named_pod, services, is_stopping, stopped
    )
    return _with_outlook(live, guards, client) if guards else live


def newest_ready(pods: Sequence[Pod]) -> Pod | None:
    """Return the pod to evict or delete if the user names none, or None if no pod is ready."""
    ready = (pod for pod in pods if pod.is_ready)
    return max(ready, key=lambda pod: str(pod.metadata.creation_timestamp), default=None)


def _with_outlook(live: LiveWorkload, guards: InstalledAutoFix, client: Client) -> LiveWorkload:
    every = RunningPods.of(
        live.stopped.owner, PodGrouper(live.pods).groups(), live.stopped.declared
    )
    if not (every.has_fixes or live.ref.namespace in guards.opted_in):
        return live
    workload = live.selected_with(every.as_run).workload
    with refusing_misshapen():
        status = guards.status_of(workload)
        settings = settings_for(workload, status)
        outlook = outlook_of(workload, every, status, settings, client.target)
    return replace(live, auto_fix=outlook, guard_settings=settings)


def _is_running(pod: Pod) -> bool:
    return pod.status.phase == "Running" and not pod.metadata.deletion_timestamp


def _owns(ref: ObjectRef, pod: Meta) -> bool:
    owner = pod.controller
    is_direct = (ref.kind, ref.name) in (("Pod", pod.name), owner and (owner.kind, owner.name))
    return is_direct or workload_of(pod) == ref


def _label_selector(found: Json) -> str:
    selector = (found["spec"].get("selector") or {}).get("matchLabels") or {}
    return ",".join(f"{key}={value}" for key, value in selector.items())


def _as_declared(resource: Resource, found: Json, pods: list[Json]) -> Json:
    """Return the workload with its pods' injected containers, and none of the guard's fixes."""
    manifest = trimmed(resource, copy.deepcopy(found))
    if resource is resources.PODS:
        return without_pod_fixes(manifest)
    if pods:
        add_injected(manifest, without_pod_fixes(pods[0]))
    return manifest


async def _select(client: Client, manifest: Json, related: list[Json]) -> SelectedWorkload:
    manifests = manifests_by_namespace(client.target.cluster, [manifest, *related])
    version = await server_version(client)
    selected = SelectedWorkload(manifests, 0, ClusterFacts(version=version))
    if not selected.inventory.templates:
        raise LameduckError(f"this {manifest['kind']} has no pod template; name one of its pods")
    return selected


@dataclass(frozen=True)
class TrafficTarget:
    """The plan for rehearsing a workload in a cluster, and the host to send its requests to."""

    plan: RehearsalPlan
    host: str = ""
    """The name or IP address to connect to, or "" if no requests are to be sent."""
    untested: tuple[str, ...] = ()
    """A sentence on each thing that the test will not cover. They do not affect its verdict."""
    doubts: tuple[str, ...] = ()
    """The reasons, known before it starts, why the rehearsal cannot be called clean."""


def target_traffic(
    live: LiveWorkload, base: RehearsalPlan, *, from_a_pod: bool, port: str | None
) -> TrafficTarget:
    """Return the settings for rehearsing a live workload, and the host to send requests to.

    The settings are the user's options in `base`, with the workload's pod spec added. `from_a_pod`
    is true if the requests will come from a pod in the cluster, and so can reach a Service. `port`
    is the name or number of the Service's port, or None to let lameduck choose.

    If the user gave no URL, requests go to the Service if `from_a_pod` is true, and otherwise none
    are sent. Raise `LameduckError` if the requests need a Service and none can be reached, or if
    the URL is a `kubectl port-forward`.
    """
    workload = live.selected.workload
    traffic = base.traffic
    main, _ = find_server(workload, base.focus, None)
    plan = replace(base, pod=workload.lifecycle(), focus=main.name, workload=live.ref)
    if traffic is None:
        return TrafficTarget(plan)
    if traffic.target.host != FOUND_LATER:
        return _target_url(plan, traffic, workload, from_a_pod=from_a_pod)
    exposed = service_port(workload.exposures, port)
    if traffic.is_guessed and not (from_a_pod and exposed):
        if from_a_pod:
            raise LameduckError(_why_no_service(live), hint="Give --url, or no --traffic-image.")
        plan = replace(plan, traffic=None)
        if not exposed:
            return TrafficTarget(plan)
        if plan.jobs:
            missed = f"Requests through {exposed.service}: give --url or --traffic-image."
            return TrafficTarget(plan, untested=(missed,))
        doubt = (
            f"{live} is behind {exposed.service} and got no traffic, so a loss of requests could "
            "not be seen. Give --url or --traffic-image."
        )
        return TrafficTarget(plan, doubts=(doubt,))
    if not from_a_pod:
        raise LameduckError(
            "a --url that is only a path needs --traffic-image, to reach the Service"
        )
    if not exposed:
        raise LameduckError(_why_no_service(live), hint="Give the whole URL.")
    service = exposed.service
    if traffic.is_guessed:
        container, inner = find_server(workload, None, exposed.target_port)
        traffic = guess_traffic(traffic, container, inner or 0)
    name = f"{service.ref.name}.{service.namespace}.svc"
    traffic = replace(traffic, target=replace(traffic.target, host=name, port=exposed.port))
    return TrafficTarget(replace(plan, traffic=traffic), cluster_ip(service) or name)


def _target_url(
    plan: RehearsalPlan, traffic: TrafficPlan, workload: Workload, *, from_a_pod: bool
) -> TrafficTarget:
    host = traffic.target.host
    for service in workload.inventory.of_kind("Service"):
        full_name = f"{service.ref.name}.{service.namespace}.svc.cluster.local."
        if from_a_pod and full_name.startswith(f"{host}."):
            return TrafficTarget(plan, cluster_ip(service) or host)
    if host in LOOPBACK:
        _refuse_port_forward(traffic.target.port)
    return TrafficTarget(plan, host)


def _refuse_port_forward(port: int) -> None:
    import psutil

    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or ()
        if "port-forward" in words and any(w.partition(":")[0] == str(port) for w in words):
            raise LameduckError(
                f"port {port} is a port-forward, which is tied to one pod and bypasses the Service",
                hint="Give the ingress's or load balancer's URL, or --traffic-image.",
            )


def _why_no_service(live: LiveWorkload) -> str:
    if live.services is None:
        return "there is no right to list Services"
    ports = [port for each in live.selected.workload.exposures for port in each.ports]
    if ports:
        return f"no Service of {live} has such a port; they target {listing(ports)}"
    return f"no Service selects {live}"
