"""Explain a Namespace that is Terminating, from its conditions and from what is left in it.

The conditions and their messages are those of the namespace controller:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/controller/namespace/deletion/status_condition_utils.go
"""

import re
from collections.abc import Iterator, Sequence

from msgspec import Raw

from lameduck.kube import resources
from lameduck.kube.client import ListPage, decoded
from lameduck.kube.objects import ApiStruct, Condition, Meta, Object
from lameduck.kube.resources import Query, Resource
from lameduck.model.durations import span
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.words import listing
from lameduck.why.cluster_reader import CLAIMS, ClusterReader
from lameduck.why.explanation import Explanation, State, Step
from lameduck.why.finalizers import OUTLASTS_A_FORCE_DELETE, explain_finalizers
from lameduck.why.terminating import explain_terminating
from lameduck.why.volumes import explain_claim

_API_SERVICES = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", False)
_DISCOVERY_FAILURES = (
    "NamespaceDeletionDiscoveryFailure",
    "NamespaceDeletionGroupVersionParsingFailure",
)
_DELETE_FAILURE, _CONTENT_REMAINING = "NamespaceDeletionContentFailure", "NamespaceContentRemaining"
_REMAINING = re.compile(r"([a-z0-9-]+)\.([a-z0-9.-]*) has \d+ resource instances")
# This keeps the data of a Secret from being sent at all.
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_MOST_OF_A_KIND = 5
_LONGEST_WAIT_AFTER_PODS = 3600
"""The namespace controller looks again only after half of its pods' longest grace period."""


class _NamespaceSpec(ApiStruct, frozen=True):
    finalizers: tuple[str, ...] = ()


class _ConditionList(ApiStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _DeletedNamespace(Object, frozen=True):
    spec: _NamespaceSpec = _NamespaceSpec()
    status: _ConditionList = _ConditionList()


class _ApiServiceSpec(ApiStruct, frozen=True):
    service: Meta | None = None


class _ApiService(Object, frozen=True):
    spec: _ApiServiceSpec = _ApiServiceSpec()
    status: _ConditionList = _ConditionList()


async def explain_namespace(reader: ClusterReader, raw: bytes) -> list[Explanation]:
    """Explain what delays the deletion of the Namespace whose JSON is `raw`.

    The Namespace's explanation comes first, and then those of up to five deleted objects of each
    kind that remain in it. Waiting for pods that are within their grace periods does not make it
    stuck, however long those are.
    """
    namespace = decoded(raw, _DeletedNamespace)
    meta, ref = namespace.metadata, ObjectRef("Namespace", "", namespace.metadata.name)
    if not meta.deletion_timestamp:
        return [Explanation(ref, State.RUNNING, "It is not being deleted.")]
    age = reader.now - meta.deletion_timestamp.timestamp()
    is_late = reader.is_stuck(meta.deletion_timestamp.timestamp())
    if meta.finalizers and not namespace.spec.finalizers:
        lead = f"It was deleted {span(age)} ago, and is empty."
        return [explain_finalizers(reader, ref, meta, raw, lead, stuck=is_late)]
    conditions = {e.type: e.message for e in namespace.status.conditions if e.status == "True"}
    remaining = _REMAINING.findall(conditions.get(_CONTENT_REMAINING, ""))
    contents = await _explain_contents(reader, meta.name, remaining)
    is_undiscovered = any(each in conditions for each in _DISCOVERY_FAILURES)
    # A pod that outlives its grace period is reported as a failure too, and is explained itself.
    failure = conditions.get(_DELETE_FAILURE, "")
    is_refused = bool(failure) and "unexpected items still remain" not in failure
    # Where pods are deleted first, as in Kubernetes 1.34, no condition tells of those that remain.
    may_have_waited_for_pods = (
        "kubernetes" in namespace.spec.finalizers
        and remaining in ([], [("pods", "")])
        and not await reader.pods_in(meta.name)
        and age < _LONGEST_WAIT_AFTER_PODS
    )
    is_blocked = is_undiscovered or is_refused or not (contents or may_have_waited_for_pods)
    stuck = any(each.stuck for each in contents) or (is_late and is_blocked)
    evidence = [f"It was deleted {span(age)} ago."]
    evidence += (f"{name}: {message}" for name, message in conditions.items())
    steps: list[Step] = []
    if is_undiscovered:
        for service in await reader.listed("APIServices", Query(_API_SERVICES), _ApiService):
            evidence += _on_api_service(reader, service, steps)
    if is_refused:
        purpose = "Fix what refuses the deletes, which is often a webhook whose pods are gone:"
        kinds = "validatingwebhookconfigurations,mutatingwebhookconfigurations"
        steps.append(Step(purpose, reader.kubectl("", "get", kinds)))
    if others := [each for each in namespace.spec.finalizers if each != "kubernetes"]:
        evidence.append(
            f"Its spec.finalizers has {listing(others)}, which Kubernetes never removes."
        )
    if meta.finalizers:
        evidence.append(f"Once it is empty, it will wait for {listing(meta.finalizers)}.")
    if stuck and not (steps or contents):
        steps.append(_step_to_look(reader, meta.name, remaining, others))
    risk = (
        f"{OUTLASTS_A_FORCE_DELETE} Emptying its spec.finalizers would only hide it: what is left "
        "in it would stay in etcd, and come back with the next namespace of that name."
    )
    message = _what_it_waits_for(is_undiscovered, is_refused, bool(contents), others)
    state = State.NAMESPACE_TERMINATING
    return [Explanation(ref, state, message, stuck, tuple(evidence), tuple(steps), risk), *contents]


def _what_it_waits_for(
    is_undiscovered: bool, is_refused: bool, has_contents: bool, others: Sequence[str]
) -> str:
    reasons = []
    if is_undiscovered:
        reasons.append("an API does not answer, so Kubernetes cannot tell that it is empty")
    if is_refused:
        reasons.append("Kubernetes has failed to delete some of its objects")
    if has_contents:
        reasons.append("some objects in it still exist")
    if others and not reasons:
        reasons.append(f"the controller for {listing(others)} has yet to release it")
    if not reasons:
        return (
            "It is Terminating, and waits for the namespace controller. If that has had to wait "
            "for pods, it looks again only after half of their longest grace period."
        )
    return f"It stays Terminating because {', and because '.join(reasons)}."


def _step_to_look(
    reader: ClusterReader, name: str, remaining: Sequence[tuple[str, str]], others: Sequence[str]
) -> Step:
    if remaining:
        kinds = ",".join(_type_name(*each) for each in remaining)
        return Step("See what is left in it:", reader.kubectl(name, "get", kinds))
    if others:
        purpose = f"See whether the controller for {others[0]} is running, and read its log:"
        return Step(purpose, reader.kubectl("", "get", "deployments", "--all-namespaces"))
    purpose = "See whether kube-controller-manager, which empties namespaces, renews its Lease:"
    return Step(
        purpose, reader.kubectl("kube-system", "describe", "lease", "kube-controller-manager")
    )


def _on_api_service(reader: ClusterReader, api: _ApiService, steps: list[Step]) -> Iterator[str]:
    """Yield a sentence on an APIService if it is not available, and add its cure to `steps`."""
    name, service = api.metadata.name, api.spec.service
    for each in api.status.conditions:
        if service and each.type == "Available" and each.status != "True":
            yield f"The APIService {name} is not available ({each.reason}): {each.message}"
            purpose = f"Bring back the server of {name}, behind the Service {service.name}:"
            steps.append(Step(purpose, reader.kubectl(service.namespace, "get", "services,pods")))
            if each.reason == "ServiceNotFound":
                purpose = "Only if it was uninstalled for good, remove its API from the cluster:"
                steps.append(Step(purpose, reader.kubectl("", "delete", "apiservice", name)))


async def _explain_contents(
    reader: ClusterReader, namespace: str, remaining: Sequence[tuple[str, str]]
) -> list[Explanation]:
    """Explain the deleted objects in a namespace. `remaining` has each kind's plural and group."""
    pods = [e for e in await reader.pods_in(namespace) if e.pod.metadata.deletion_timestamp]
    found = _worst([await explain_terminating(reader, each) for each in pods])
    for plural, group in remaining:
        if (plural, group) == (resources.CLAIMS.plural, ""):
            claims = await reader.deleted(CLAIMS, Query(resources.CLAIMS, namespace))
            found += _worst([(await explain_claim(reader, each))[0] for each in claims])
        elif (plural, group) != (resources.PODS.plural, ""):
            found += await _explain_objects(reader, namespace, plural, group)
    return found


def _worst(found: list[Explanation]) -> list[Explanation]:
    return sorted(found, key=lambda each: not each.stuck)[:_MOST_OF_A_KIND]


async def _explain_objects(
    reader: ClusterReader, namespace: str, plural: str, group: str
) -> list[Explanation]:
    type_name = _type_name(plural, group)
    try:
        resource = await reader.discover(plural, group)
        if resource is None:
            return []
        path, first = resource.path(namespace), {"limit": str(_MOST_OF_A_KIND)}
        page = await reader.client.send("GET", path, first, accept=_METADATA_ONLY, retries=False)
    except LameduckError:
        # The API that keeps the namespace may be the very one that does not answer.
        reader.forbidden.add(type_name)
        return []
    items: list[Raw] = decoded(page, ListPage).items or []
    found = []
    for raw in map(bytes, items):
        meta = decoded(raw, Object).metadata
        if meta.deletion_timestamp and meta.finalizers:
            deleted = meta.deletion_timestamp.timestamp()
            ref = ObjectRef(resource.kind, namespace, meta.name)
            lead = (
                f"It was deleted {span(reader.now - deleted)} ago, and its namespace waits for it."
            )
            stuck = reader.is_stuck(deleted)
            found.append(
                explain_finalizers(reader, ref, meta, raw, lead, stuck=stuck, resource=type_name)
            )
    return found


def _type_name(plural: str, group: str) -> str:
    return f"{plural}.{group}" if group else plural
