"""Give a live pod's spec to the rules of `check`.

The rules get only the fields that bear on a stop and that replicas share, so that a workload's
replicas share one cached result.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.ignores import AnnotationPolicy
from lameduck.check.runner import RuleRunner
from lameduck.kube.objects import Meta
from lameduck.kube.owners import workload_of
from lameduck.manifests.loading import Manifests, load_objects
from lameduck.manifests.source import Origin
from lameduck.model import knowledge
from lameduck.model.annotations import BUSY_GUARD, DRAIN_TIME, IGNORE, IGNORE_REASON, ROUTING_DELAY
from lameduck.model.durations import duration_or_none
from lameduck.model.findings import Finding
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.inventory import Inventory
from lameduck.workload.template import STOP_FIELDS, PodTemplate
from lameduck.workload.workload import Scope, Workload

Json = dict[str, Any]

_CONTAINER_FIELDS = (
    *("name", "image", "command", "args", "lifecycle", "ports", "restartPolicy", "env", "envFrom"),
)
_POD_FIELDS_ON_CLIENTS = ("restartPolicy", "serviceAccountName", "subdomain")
_PROBES = ("readinessProbe", "livenessProbe")
_ANNOTATIONS = (IGNORE, IGNORE_REASON, DRAIN_TIME, ROUTING_DELAY, "prometheus.io/scrape")


class _WholePod(Struct):
    spec: Json = {}


def template_of(meta: Meta, pod_json: bytes, *, with_clients: bool = False) -> Json:
    """Return a pod template with the fields of a live pod that bear on how it stops.

    With `with_clients`, it also has those that show who the pod's clients are: all its labels, its
    probes, its service account, and its claims and `hostPath` volumes.
    """
    of_servers = (server.config_annotation for server in knowledge.current().servers)
    annotations = _pick(meta.annotations, (*_ANNOTATIONS, *filter(None, of_servers)))
    # A malformed drain time would keep every rule from running.
    if DRAIN_TIME in annotations and duration_or_none(annotations[DRAIN_TIME]) is None:
        del annotations[DRAIN_TIME]
    whole = msgspec.json.decode(pod_json, type=_WholePod).spec
    spec, labels = _pick(whole, STOP_FIELDS), _pick(meta.labels, [BUSY_GUARD])
    fields = (*_CONTAINER_FIELDS, *_PROBES) if with_clients else _CONTAINER_FIELDS
    for group in ("containers", "initContainers"):
        spec[group] = [_container(each, fields) for each in whole.get(group, ())]
    if with_clients:
        volumes = whole.get("volumes", ())
        spec |= _pick(whole, _POD_FIELDS_ON_CLIENTS)
        spec["volumes"] = [e for e in volumes if "hostPath" in e or "persistentVolumeClaim" in e]
        labels = meta.labels
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def claims_in(spec: Json) -> list[str]:
    """Return the names of the PersistentVolumeClaims that a pod's spec has among its volumes.

    The spec must have the key `volumes`, as one from `template_of(with_clients=True)` does.
    """
    sources = (each.get("persistentVolumeClaim") for each in spec["volumes"])
    return [each["claimName"] for each in sources if each]


def _container(container: Json, fields: Iterable[str]) -> Json:
    mounts = [_pick(each, ["mountPath"]) for each in container.get("volumeMounts", ())]
    return _pick(container, fields) | {"volumeMounts": mounts}


def _pick(fields: Json, names: Iterable[str]) -> Json:
    return {name: fields[name] for name in names if name in fields}


def findings_in_spec(
    meta: Meta, pod_json: bytes, rules: set[str], policy: AnnotationPolicy
) -> list[Finding]:
    """Return what the rules of `check` with the IDs in `rules` find in a live pod's spec.

    The rules see only the fields that bear on a stop, such as commands, hooks and the grace period,
    and no other object. `lameduck/ignore` on the pod silences a rule, if `policy` obeys it.
    """
    found = _run_rules(_as_bare_pod(meta, pod_json), policy, knowledge.current())
    return [replace(each, object=workload_of(meta)) for each in found if each.rule in rules]


def exits_by_signal_after_draining(meta: Meta, pod_json: bytes, container: str) -> bool:
    """Return whether a container's program exits with 128 plus the signal after a graceful stop.

    That is so for the JVM and for some known servers. It is False if the pod's spec does not show
    the program, as when only the image names it.
    """
    return container in _reraising_containers(_as_bare_pod(meta, pod_json), knowledge.current())


def _as_bare_pod(meta: Meta, pod_json: bytes) -> bytes:
    template = template_of(meta, pod_json)
    template["metadata"]["name"] = "pod"
    return msgspec.json.encode({"apiVersion": "v1", "kind": "Pod"} | template)


def _loaded(pod_json: bytes) -> Manifests:
    return load_objects("pod", Origin.CLUSTER, [msgspec.json.decode(pod_json)])


@lru_cache(maxsize=64)
def _run_rules(
    pod_json: bytes, policy: AnnotationPolicy, _known: knowledge.Knowledge
) -> tuple[Finding, ...]:
    """Return what the rules of `lameduck check` find in a pod's JSON.

    `_known` is lameduck's current data on servers, images and platforms. It is passed only so that
    cached results are not reused when that data changes.
    """
    return tuple(
        Finding(
            fault.rule.id,
            fault.level,
            fault.message,
            fault.cure or fault.rule.cure,
            fault.manifest.ref,
            fault.container,
            evidence=("Read from the pod's spec.", *fault.evidence),
        )
        for fault in RuleRunner(ClusterFacts(), annotation_policy=policy)
        .run(_loaded(pod_json))
        .faults
    )


@lru_cache(maxsize=64)
def _reraising_containers(pod_json: bytes, _known: knowledge.Knowledge) -> list[str]:
    def reraising(template: PodTemplate) -> Iterable[str]:
        for each in Workload(Scope.of(inventory, ClusterFacts()), template).containers:
            server = each.server
            is_java = server is not None and "java" in (server.name, server.runs_on)
            if server and (is_java or server.reraises) and each.gets_the_signal:
                yield each.name

    (manifests,) = _loaded(pod_json).values()
    inventory = Inventory(manifests)
    return inventory.each(inventory.templates, reraising)
