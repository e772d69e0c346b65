"""Run the rules about routing on a workload whose containers have been seen to stop.

The rules normally take from the spec how long a container goes on serving. Here they are given what
the spec and the time to the container's exit show together. Results are cached, since replicas stop
alike.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lameduck.check import rules
from lameduck.check.fault import Fault, fault_in
from lameduck.check.ignores import AnnotationPolicy, Ignore, ignore_annotations, unless_ignored
from lameduck.manifests.fields import ShapeError
from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin
from lameduck.model import knowledge
from lameduck.model.durations import seconds
from lameduck.model.findings import Finding, Severity
from lameduck.model.platforms import KubeVersion
from lameduck.model.rules import traffic
from lameduck.model.stop import TIMESTAMP_PRECISION
from lameduck.workload.clients import ClientKind
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.container import Container
from lameduck.workload.inventory import Inventory
from lameduck.workload.workload import Scope, Workload

_RULES = (
    traffic.SERVICE_KEEPS_STOPPING_PODS,
    traffic.DELAY_TOO_SHORT_FOR_LOAD_BALANCER,
    traffic.DELAY_TOO_SHORT_FOR_HEALTH_CHECK,
    traffic.PORT_CLOSED_WHILE_ROUTED,
    traffic.DELAY_TOO_SHORT_FOR_DNS,
)


class StoppedPod(Struct, frozen=True):
    """What the rules about routing need to know of a pod that has stopped.

    It holds nothing that differs between replicas, and is hashable, so they share cached results.
    """

    workload: bytes
    """This is the JSON of the workload that was rebuilt from the pod and its owner."""
    related: tuple[bytes, ...]
    """This is the JSON of each of its Services, their routes and monitors, and its PVCs."""
    version: KubeVersion | None
    """This is its kubelet's version, or None if that is not known."""
    platforms: tuple[str, ...]
    """These are lameduck's IDs for the kind of node that it ran on, such as `gke-spot`."""
    routing_delay: float
    """The seconds for which new connections keep arriving after a pod is told to stop."""
    ignores: tuple[Ignore, ...]
    annotation_policy: AnnotationPolicy
    known: knowledge.Knowledge
    """This is lameduck's data on servers, images and kinds of node."""


class ContainerLife(Struct, frozen=True):
    """How long one container lasted after its stop began."""

    name: str
    took: float
    """The seconds from the start of its stop to its exit."""
    killed: bool
    """Whether it ended by SIGKILL, when its time ran out."""


class _StoppedWorkload(Workload):
    """A workload whose containers served for the times in `served`, whatever its spec says."""

    served: dict[str, float | None]

    def planned(self, container: Container) -> float | None:
        """Return how long the spec has the container go on serving, or None if it does not show."""
        return super().keeps_serving(container)

    def keeps_serving(self, container: Container) -> float | None:
        """Return how long the container went on serving, or None if that is not known."""
        return self.served.get(container.name)


@lru_cache(maxsize=64)
def _workload_in(seen: StoppedPod) -> _StoppedWorkload:
    objects = [msgspec.json.decode(each) for each in (seen.workload, *seen.related)]
    (manifests,) = load_objects("cluster", Origin.CLUSTER, objects).values()
    inventory = Inventory(manifests)
    platforms = tuple(each for each in seen.known.platforms if each.id in seen.platforms)
    cluster = ClusterFacts(platforms, seen.version, seen.routing_delay)
    may_shorten = seen.annotation_policy is not AnnotationPolicy.REFUSE
    scope = replace(Scope.of(inventory, cluster), annotation_may_shorten=may_shorten)
    return _StoppedWorkload(scope, inventory.templates_of(manifests[0])[0])


@lru_cache(maxsize=256)
def stopped_too_soon(seen: StoppedPod, lasted: tuple[ContainerLife, ...]) -> Finding | None:
    """Return an error if a pod stopped serving while traffic was still being routed to it.

    `lasted` says how long each container took to exit, and any other container is not judged. The
    finding is a warning if nothing in the spec delays the stop, but the times do not prove that the
    port closed early, or if nothing shows that its headless Service has clients. Return None if the
    pod served for long enough, if a preStop delay would save its clients no request, or if the user
    ignores the rule.
    """
    workload, by_name = _workload_in(seen), {each.name: each for each in lasted}

    def first_fault(
        served: Callable[[Container, float | None, ContainerLife], float | None],
    ) -> Fault | None:
        ended = (each for each in workload.containers if each.name in by_name)
        workload.served = {e.name: served(e, workload.planned(e), by_name[e.name]) for e in ended}
        return next(_faults(workload, seen), None)

    severity, fault = Severity.ERROR, first_fault(_served_at_most)
    if fault is None:
        severity = Severity.WARNING
        fault = first_fault(lambda _, planned, each: None if each.killed else planned)
    if fault is None or not lasted:
        return None
    message, notes = fault.message, fault.evidence
    if each := by_name.get(fault.container or ""):
        notes += (f"The container exited {seconds(each.took)} after its stop began.",)
    if fault.rule is traffic.PORT_CLOSED_WHILE_ROUTED:
        delay = seconds(workload.cluster.routing_delay)
        message = (
            "It closed its port while its Service still sent it traffic. Routing takes "
            f"{delay} to move away from a stopping pod."
        )
    if severity is Severity.WARNING:
        message = (
            "Nothing in its spec delays its stop until routing has stopped, and the API does not "
            "show whether it kept its port open until it exited."
        )
    if fault.level is Severity.NOTE:
        severity = Severity.WARNING
    cure = fault.cure or fault.rule.cure
    ref = fault.manifest.ref
    return Finding(fault.rule.id, severity, message, cure, ref, fault.container, evidence=notes)


def _served_at_most(container: Container, planned: float | None, lasted: ContainerLife) -> float:
    """Return the longest that a container can have gone on taking new connections.

    `planned` is that time by its spec. The time to its exit is good only to a second, so the spec
    decides where the two are as close as that.
    """
    hook = container.hook.analysis.least if container.hook else 0.0
    if lasted.killed or lasted.took < (hook if planned is None else planned) - TIMESTAMP_PRECISION:
        return lasted.took
    if planned is None:
        return max(hook, lasted.took)
    server = container.server
    # Any other program may go on listening after the signal, by its code or a file that is unseen.
    closes_on_signal = server is not None and container.program_is_known and not server.delay
    return planned if closes_on_signal else max(planned, lasted.took - TIMESTAMP_PRECISION)


def _faults(workload: Workload, seen: StoppedPod) -> Iterator[Fault]:
    for rule in _RULES:
        for violation in rules.FOR_A_WORKLOAD[rule.id](workload):
            fault = fault_in(workload, rule, violation)
            counts = fault.level is not Severity.NOTE or _may_have_dns_clients(fault, workload)
            if counts and (kept := _unless_ignored(fault, workload, seen)):
                yield kept


def _may_have_dns_clients(note: Fault, workload: Workload) -> bool:
    """Return whether `check` would make a warning of this note if another object named the Service.

    The other workloads and their ConfigMaps are not read here, so that cannot be ruled out.
    """
    delay, exposures = workload.cluster.routing_delay, workload.clients.exposures
    return note.rule is traffic.DELAY_TOO_SHORT_FOR_DNS and any(
        workload.first_to_close(each, within=delay) for each in exposures
    )


def _unless_ignored(fault: Fault, workload: Workload, seen: StoppedPod) -> Fault | None:
    try:
        annotations = ignore_annotations(workload.inventory, workload.manifest)
    except ShapeError:
        annotations = []  # One that names an unknown rule hides nothing.
    return unless_ignored(fault, annotations, seen.annotation_policy, seen.ignores)


def has_clients(seen: StoppedPod) -> bool:
    """Return whether requests would fail if the pod's Services had no ready pod.

    They would not if it is only scraped for metrics, or if its clients find it by name.
    """
    return _workload_in(seen).clients.kind >= ClientKind.SERVICE


@lru_cache(maxsize=64)
def routed_until_exit(seen: StoppedPod, cure: str) -> Finding | None:
    """Return an error for a pod that had clients, and that its kubelet stopped without deleting.

    The caller must know that the pod was stopped in that way. It then has no `deletionTimestamp`,
    so its Service routes to it until its containers have exited:
    https://github.com/kubernetes/kubernetes/issues/116965

    `cure` is the advice to put in the finding. Return None if no client would lose a request, or if
    the user ignores the rule `port-closed-while-routed`.
    """
    workload, rule = _workload_in(seen), traffic.PORT_CLOSED_WHILE_ROUTED
    if not workload.clients.need_a_delay:
        return None
    service = workload.clients.exposures[0].service
    message = (
        f"The kubelet stopped it without deleting it, so {service} went on sending it new "
        "connections until after it had exited. No preStop delay prevents that."
    )
    fault = Fault(workload.manifest.root, message, rule=rule, manifest=workload.manifest)
    if not (kept := _unless_ignored(fault, workload, seen)):
        return None
    ref = workload.manifest.ref
    return Finding(rule.id, Severity.ERROR, message, cure, ref, evidence=kept.evidence)
