"""A pod that is about to be created, reduced to what the auto-fix guard's plan depends on.

The guard builds one from an admission request and its caches, and a command builds one from a
workload. Both leave out ConfigMaps and other workloads, which the guard does not read, so they
get the same plan.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from lameduck.manifests.fields import Manifest
from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin
from lameduck.model import annotations
from lameduck.model.durations import duration_or_none
from lameduck.model.findings import ObjectRef
from lameduck.workload.container import INJECTED
from lameduck.workload.rollouts import claim_names
from lameduck.workload.template import STOP_FIELDS
from lameduck.workload.workload import Workload

Json = dict[str, Any]

OWNER_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Rollout")
"""The guard reads the replicas, the strategy and lameduck's annotations of these kinds."""

_OWNER_FIELDS = ("replicas", "strategy", "updateStrategy")
_OTHER_POD_FIELDS = ("restartPolicy", "nodeName", "nodeSelector", "os", "tolerations")
_MIRROR, _KNATIVE = "kubernetes.io/config.mirror", "serving.knative.dev"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class SlowestStop(Struct, frozen=True):
    """The longest of a workload's recorded stops that ended within its grace period."""

    seconds: float
    had_hook: bool
    """Whether the pod had a preStop hook, whose time `seconds` then includes."""


class NewPod(Struct, frozen=True):
    """The data on a pod being created, from which the auto-fix guard chooses its sleeps and grace.

    Replicas of a workload give equal values, so the guard can choose once for all of them. It holds
    the values of the pod's environment variables, so it must be neither logged nor kept.
    """

    workload: ObjectRef
    template: Json
    """The pod's `metadata` and `spec`, with only the fields that affect how it stops."""
    owner: Raw | None = None
    """The JSON of the pod's workload, with only its replicas, strategy and some metadata.

    It is None unless the workload is a Deployment, StatefulSet, DaemonSet, ReplicaSet or Rollout.
    """
    related: tuple[Raw, ...] = ()
    """The JSON of each other object that the rules read.

    These are the pod's Services, their routes, and its Prometheus monitors, PVCs, autoscaler and
    Namespace.
    """
    slowest_stop: SlowestStop | None = None

    def manifests(self, template: Json) -> list[Manifest]:
        """Return the objects for the rules to check: the pod's workload, then `self.related`.

        The workload has `template` as its pod template. If `self.owner` is None, a Pod stands for
        it.
        """
        ref = self.workload
        if self.owner:
            owner = msgspec.json.decode(self.owner)
            owner["spec"]["template"] = template
        else:
            # Only one pod is seen, so even a bare one is taken to have others beside it.
            controller = {"kind": ref.kind, "name": "", "controller": True}
            own = {"name": ref.name, "namespace": ref.namespace, "ownerReferences": [controller]}
            owner = {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"]}
            owner["metadata"] = template["metadata"] | own
        objects = [owner, *map(msgspec.json.decode, self.related)]
        (manifests,) = load_objects("admission", Origin.CLUSTER, objects).values()
        return manifests


def why_left_alone(pod: Json, owner: Json | None = None) -> str | None:
    """Return why the auto-fix guard never changes this pod or pod template, or None if it may.

    The reason is a clause, such as `it runs to completion, as a Job's pod does`. `owner` is the
    pod's workload, if that is known.
    """
    meta = pod.get("metadata") or {}
    for holder in (meta, (owner or {}).get("metadata") or {}):
        values = (
            (holder.get(each) or {}).get(annotations.AUTO_FIX) for each in ("labels", "annotations")
        )
        if said := next((e for e in values if str(e).lower() in annotations.OPTS_OUT), None):
            return f"it has opted out with `{annotations.AUTO_FIX}: {said}`"
    if _MIRROR in (meta.get("annotations") or {}):
        return "it is a static pod, which its kubelet runs from a file"
    if any(key.startswith(f"{_KNATIVE}/") for key in meta.get("labels") or ()):
        return "Knative delays the stop of its own pods"
    if pod["spec"].get("restartPolicy") in ("Never", "OnFailure"):
        return "it runs to completion, as a Job's pod does"
    return None


def template_of_pod(pod: Mapping[str, Any]) -> Json:
    """Return a pod or pod template cut down to the fields that affect how it stops.

    The result has `metadata` and `spec`. It lacks the pod's name and UID, so that replicas give
    equal results.
    """
    meta, whole = pod.get("metadata") or {}, pod["spec"]
    spec = {name: whole[name] for name in (*STOP_FIELDS, *_OTHER_POD_FIELDS) if name in whole}
    # The API server gives every pod a service account, which a manifest does not show.
    if whole.get("serviceAccountName", "default") != "default":
        spec["serviceAccountName"] = whole["serviceAccountName"]
    if affinity := (whole.get("affinity") or {}).get("nodeAffinity"):
        spec["affinity"] = {"nodeAffinity": _without_node_names(affinity)}
    for group in ("containers", "initContainers"):
        spec[group] = [_container(each) for each in whole.get(group) or ()]
    volumes = whole.get("volumes") or ()
    spec["volumes"] = [e for e in volumes if "hostPath" in e or "persistentVolumeClaim" in e]
    metadata = {"labels": meta.get("labels") or {}, "annotations": _annotations(meta)}
    return {"metadata": metadata, "spec": spec}


def shortened_owner(owner: Json) -> Json:
    """Return a Deployment or the like, cut down to the fields that the auto-fix guard reads.

    These are its API version, kind, name, namespace, replicas, update strategy, and `lameduck/`
    labels and annotations. The pod template is left out.
    """
    meta, spec = owner["metadata"], owner.get("spec") or {}
    metadata = {"name": meta.get("name", ""), "namespace": meta.get("namespace", "")}
    for group, found in (("labels", meta.get("labels") or {}), ("annotations", _annotations(meta))):
        metadata[group] = {k: v for k, v in found.items() if k.startswith("lameduck/")}
    fields = {name: spec[name] for name in _OWNER_FIELDS if name in spec}
    kind = {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
    return kind | {"metadata": metadata, "spec": fields}


def as_raw(data: Mapping[str, Any]) -> Raw:
    """Return a Kubernetes object encoded as JSON bytes, in a `msgspec.Raw`."""
    return Raw(msgspec.json.encode(data)).copy()


def pod_in(workload: Workload) -> Json:
    """Return a workload's pod template as a dict with the keys `metadata` and `spec`.

    For a Knative Service, the metadata holds only a label that marks the pod as Knative's.
    """
    template = workload.template
    pod: Json = {"metadata": template.at["metadata"].value or {}, "spec": template.spec.value or {}}
    if workload.manifest.group == _KNATIVE:
        pod["metadata"] = {"labels": {f"{_KNATIVE}/revision": ""}}
    return pod


def new_pod_of(workload: Workload) -> NewPod:
    """Return the data that the auto-fix guard would have on a pod that the workload made now.

    The workload's recorded stops are not looked up, so the result's `slowest_stop` is None.
    """
    manifest, owner = workload.manifest, None
    if manifest.kind in OWNER_KINDS:
        owner = shortened_owner(manifest.data)
        if scale := workload.inventory.scale_of(workload.template):
            owner["spec"]["replicas"] = scale.most if scale.autoscaler else scale.least
    related = tuple(map(as_raw, _related_to(workload)))
    template = template_of_pod(pod_in(workload))
    return NewPod(manifest.ref, template, as_raw(owner) if owner else None, related)


def _related_to(workload: Workload) -> Iterator[Json]:
    inventory, manifest = workload.inventory, workload.manifest
    others = [workload.autoscaler, *inventory.named("Namespace", manifest.namespace, manifest)]
    for name in claim_names(workload.template):
        others += inventory.named("PersistentVolumeClaim", name.text(), manifest)
    for exposure in workload.clients.exposures:
        service: Json = exposure.service.data
        others += exposure.routes
        if workload.routes.is_scraped(workload.template, exposure):
            # The annotation stands for any monitor, of which a cluster may have thousands.
            notes = _annotations(service["metadata"]) | {"prometheus.io/scrape": "true"}
            service = service | {"metadata": service["metadata"] | {"annotations": notes}}
        yield service
    yield from (each.data for each in dict.fromkeys(others) if each)


def _without_node_names(data: Any) -> Any:
    """Return a node affinity without `matchFields`, in which a DaemonSet names each pod's node."""
    if isinstance(data, dict):
        return {k: _without_node_names(v) for k, v in data.items() if k != "matchFields"}
    return list(map(_without_node_names, data)) if isinstance(data, list) else data


def _container(container: Json) -> Json:
    # A mount's name is left out, since that of the service account's token is random.
    mounts = [{"mountPath": each.get("mountPath")} for each in container.get("volumeMounts") or ()]
    return {k: v for k, v in container.items() if k != INJECTED} | {"volumeMounts": mounts}


def _annotations(meta: Json) -> Json:
    found = {k: v for k, v in (meta.get("annotations") or {}).items() if k != _LAST_APPLIED}
    # A malformed drain time would keep every rule from running.
    if duration_or_none(str(found.get(annotations.DRAIN_TIME))) is None:
        found.pop(annotations.DRAIN_TIME, None)
    return found
