"""Judge whether a pod stopped serving while its Services could still send it new connections.

The judgement is that of `check`'s rules about routing. They run on a workload that is rebuilt from
the pod and its owner, and are told how long each container was seen to last.
"""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.ignores import AnnotationPolicy, Ignore
from lameduck.check.observed_routing import (
    ContainerLife,
    StoppedPod,
    has_clients,
    routed_until_exit,
    stopped_too_soon,
)
from lameduck.kube import resources
from lameduck.kube.objects import SYSTEM_CRITICAL
from lameduck.kube.owners import workload_of
from lameduck.model import knowledge
from lameduck.model.annotations import IGNORE, IGNORE_REASON, NODE_SHUTDOWN, ROUTING_DELAY
from lameduck.model.findings import Finding, Severity
from lameduck.model.grace import DEFAULT_ROUTING_DELAY
from lameduck.model.node_shutdown import cure_for_shutdown
from lameduck.record.container_stops import ContainerStop
from lameduck.record.evidence import Evidence
from lameduck.record.pod_spec import Json, claims_in, template_of
from lameduck.record.related import RelatedObjects
from lameduck.record.termination import NO_OTHER_READY_POD, WAS_THE_ONLY_POD, Cause
from lameduck.record.unread import possible_objects

_CURES_WITHOUT_A_DELETE = {
    Cause.NODE_PRESSURE: "Keep the kubelet from evicting it: set requests that cover what it uses, "
    "and keep it within its storage limits.",
    Cause.PREEMPTION: "Leave room on the node for its critical pods.",
    Cause.DEADLINE: "Remove activeDeadlineSeconds from a pod that serves requests.",
}
# A drain or a rollout can wait for another pod to be ready, but these stops cannot.
_CANNOT_WAIT = (Cause.NODE_SHUTDOWN, Cause.PREEMPTION, Cause.TAINT)
_SCALE_IS_UNKNOWN = (
    "It may have lost requests. Its owner was not read, so it is not known whether other pods "
    "were meant to go on serving."
)
_LOSS_IS_UNKNOWN = "It may have lost requests. `lameduck rehearse` can test that."


class RoutingOptions(Struct, frozen=True):
    """The settings for judging whether a pod stopped serving while traffic still came to it."""

    delay: float = DEFAULT_ROUTING_DELAY
    """The seconds for which new connections keep arriving after a pod is told to stop."""
    ignores: tuple[Ignore, ...] = ()
    """The config file's `ignore` entries, which silence rules here as they do in `check`."""
    annotation_policy: AnnotationPolicy = AnnotationPolicy.ALLOW
    """Which `lameduck/ignore` annotations are obeyed, here and for faults in the pod's spec."""


DEFAULT_ROUTING = RoutingOptions()


class RoutingResult(Struct, frozen=True):
    """The findings on whether a stopped pod quit serving while traffic was still routed to it."""

    findings: tuple[Finding, ...] = ()
    doubts: tuple[str, ...] = ()
    """These sentences say why the stop cannot be called clean, though it has no error."""


def judge_routing(
    evidence: Evidence,
    cause: Cause,
    stops: Sequence[ContainerStop],
    related: RelatedObjects,
    options: RoutingOptions,
) -> RoutingResult:
    """Judge whether a pod stopped serving while its Services could still send it requests.

    The result has at most one finding. It has none for a container's restart, for a pod that was
    not ready or that no Service selects, or if its Services, namespace or workload are being
    deleted, or its workload was scaled to zero. It also has none if staying up longer would save no
    request, as for a metrics exporter or a database with a single replica.

    It has a doubt if the finding is only a warning, or if the result depends on a kind of object
    that could not be listed. It also has one if a node's shutdown, a preemption or a taint took the
    last ready pod of a Service.
    """
    meta, scale = evidence.pod.metadata, evidence.scale
    # Kubernetes marks a node's pods unready soon after its shutdown begins, often before they stop.
    was_serving = evidence.was_ready or evidence.readiness_changed_since(evidence.node.shutdown_at)
    if evidence.container or not was_serving or (scale and not scale.replicas):
        return RoutingResult()
    services, unread = related.service_names(meta), related.unread_in(meta.namespace)
    if not (services or (resources.SERVICES in unread and meta.labels)):
        return RoutingResult()
    template = template_of(meta, evidence.raw, with_clients=True)
    objects = related.of_pod(meta, claims_in(template["spec"]))
    workload = msgspec.json.encode(_rebuilt_workload(evidence, cause, template))
    machine, known = evidence.machine, knowledge.current()
    seen = StoppedPod(
        workload,
        objects,
        machine.version,
        machine.platforms,
        options.delay,
        options.ignores,
        options.annotation_policy,
        known,
    )
    lasted = tuple(
        ContainerLife(e.spec.name, e.took, e.killed) for e in stops if e.took is not None
    )
    cure = _cure_without_a_delete(evidence, cause) if evidence.ended_undeleted else None

    def finding_in(pod: StoppedPod) -> Finding | None:
        if not evidence.was_ready:
            return None
        return routed_until_exit(pod, cure) if cure else stopped_too_soon(pod, lasted)

    try:
        found = finding_in(seen)
        doubts = [
            doubt
            for doubt, other in possible_objects(meta, template["spec"], services, unread)
            if bool(finding_in(replace(seen, related=(*objects, other)))) != bool(found)
        ]
        if not found and evidence.was_last_ready and cause in _CANNOT_WAIT and has_clients(seen):
            why = WAS_THE_ONLY_POD if scale and scale.replicas == 1 else NO_OTHER_READY_POD
            doubts.append(
                f"{why}, so requests may have failed until a replacement was ready. To prevent "
                "that, run a second replica on another node."
            )
    except Exception as error:
        # One odd pod must not end the recording. The error's text may quote an environment value.
        doubt = (
            "Its routing was not judged, because of a bug in lameduck "
            f"({type(error).__name__}). Please report it."
        )
        return RoutingResult(doubts=(doubt,))
    if found is None:
        return RoutingResult(doubts=tuple(doubts))
    if found.severity is not Severity.ERROR:
        doubts.append(_LOSS_IS_UNKNOWN)
    elif scale is None:
        doubts.append(_SCALE_IS_UNKNOWN)
    severity = Severity.WARNING if doubts else Severity.ERROR
    found = replace(found, object=workload_of(meta), severity=severity)
    return RoutingResult((found,), tuple(doubts))


def _cure_without_a_delete(evidence: Evidence, cause: Cause) -> str | None:
    if cause is not Cause.NODE_SHUTDOWN:
        return _CURES_WITHOUT_A_DELETE.get(cause)
    meta, is_critical = evidence.pod.metadata, evidence.pod.spec.priority >= SYSTEM_CRITICAL
    owner = meta.controller
    kind = owner.kind if owner and owner.api_version == "apps/v1" else ""
    return cure_for_shutdown(kind, meta.annotations.get(NODE_SHUTDOWN), is_critical=is_critical)


def _rebuilt_workload(evidence: Evidence, cause: Cause, template: Json) -> Json:
    """Return a manifest of the pod's workload, with as much of it as the rules read."""
    meta, scale = evidence.pod.metadata, evidence.scale
    ref = workload_of(meta)
    metadata: Json = {"name": ref.name, "namespace": ref.namespace}
    resource = resources.WORKLOADS.get(ref.kind)
    if scale is None or resource is None:
        if meta.controller:
            metadata["ownerReferences"] = [{"kind": ref.kind, "name": ref.name, "controller": True}]
        pod = {"metadata": template["metadata"] | metadata, "spec": template["spec"]}
        return {"apiVersion": "v1", "kind": "Pod"} | pod
    annotations = {
        IGNORE: scale.ignore,
        IGNORE_REASON: scale.ignore_reason,
        ROUTING_DELAY: scale.routing_delay,
    }
    metadata["annotations"] = {name: value for name, value in annotations.items() if value}
    # The pod that a scale-in removed was one of the replicas.
    replicas = scale.replicas + 1 if cause is Cause.SCALE_IN else scale.replicas
    strategy = {"rollingUpdate": {"maxSurge": 1 if scale.may_surge else 0}}
    spec = {"replicas": replicas, "template": template}
    spec |= {"strategy": strategy} if ref.kind == "Deployment" else {"updateStrategy": strategy}
    # A StatefulSet gives its pods the name of its governing Service as their subdomain.
    spec["serviceName"] = template["spec"].get("subdomain", "")
    kind = {"apiVersion": resource.api_version, "kind": ref.kind}
    return kind | {"metadata": metadata, "spec": spec}
