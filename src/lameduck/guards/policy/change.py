"""Read an admission request as a change to a workload, a Service or a PodDisruptionBudget."""

from typing import Any

import msgspec
from msgspec import Struct

from lameduck.guards.admission.review import AdmissionRequest, part_of
from lameduck.kube import resources
from lameduck.kube.client import Json
from lameduck.kube.objects import LabelSelector, Object
from lameduck.model.findings import ObjectRef
from lameduck.workload.live import trimmed

_REVIEWED = {
    each.kind: each for each in (*resources.WORKLOADS.values(), resources.SERVICES, resources.PDBS)
}
_SCALE_FIELDS = ("replicas", "parallelism", "completions", "suspend", "paused")
_TEMPLATE_PATHS = {"Pod": (), "CronJob": ("spec", "jobTemplate", "spec", "template")}


class Change(Struct, frozen=True):
    """The new and old versions of an object that an admission request creates or updates.

    They may contain the values of environment variables, which can be secrets.
    """

    new: Json
    old: Json | None = None
    """This is None if the object is being created."""

    @property
    def ref(self) -> ObjectRef:
        """The object's kind, namespace and name."""
        return ref_of(self.new)

    @property
    def is_of_a_workload(self) -> bool:
        """Whether the object runs pods, and is not a Service or a PodDisruptionBudget."""
        return self.new["kind"] in resources.WORKLOADS


def change_in(request: AdmissionRequest) -> Change | None:
    """Return the change that a request makes, or None if the policy guard ignores the request.

    The guard looks only at the creation or update of a workload, a Service or a
    PodDisruptionBudget. It ignores a subresource, an object that is being deleted or that has a
    controller, and an update that only scales, pauses or suspends, or that leaves the spec as it
    was.
    """
    resource = _REVIEWED.get(request.kind.kind)
    if not resource or request.sub_resource or request.operation not in ("CREATE", "UPDATE"):
        return None
    found, new = part_of(request.object, Object), part_of(request.object, Json)
    if not (found and new) or found.metadata.deletion_timestamp or found.metadata.controller:
        return None
    old = part_of(request.old_object, Json)
    if old and _spec_less_scale(old) == _spec_less_scale(new):
        return None
    return Change(trimmed(resource, new), trimmed(resource, old) if old else None)


def _spec_less_scale(found: Json) -> Json:
    return {k: v for k, v in (found.get("spec") or {}).items() if k not in _SCALE_FIELDS}


def ref_of(found: Json) -> ObjectRef:
    """Return the kind, namespace and name of an object from the API server."""
    metadata = found["metadata"]
    return ObjectRef(found["kind"], metadata.get("namespace", ""), metadata.get("name", ""))


def pod_template_of(workload: Json) -> Json:
    """Return a workload's pod template, or a Pod itself. It is empty if the workload has none."""
    for key in _path_in(workload):
        workload = workload.get(key) or {}
    return workload


def with_pod_template(workload: Json, template: Json) -> Json:
    """Return a copy of a workload with another pod template."""

    def replaced(holder: Json, path: tuple[str, ...]) -> Json:
        if not path:
            return holder | template
        return holder | {path[0]: replaced(holder.get(path[0]) or {}, path[1:])}

    return replaced(workload, _path_in(workload))


def _path_in(workload: Json) -> tuple[str, ...]:
    return _TEMPLATE_PATHS.get(workload["kind"], ("spec", "template"))


def pod_labels_of(workload: Json) -> dict[str, str]:
    """Return the labels of a workload's pods."""
    return (pod_template_of(workload).get("metadata") or {}).get("labels") or {}


def label_selector(kind: str, selector: Any) -> LabelSelector | None:
    """Parse `selector`, the `spec.selector` of an object of this `kind`, such as `Service`.

    Return None if the selector is missing, or is a Service's and empty, since it then selects no
    pod.
    """
    if kind == "Service":
        return LabelSelector(selector) if selector else None
    return None if selector is None else msgspec.convert(selector, LabelSelector)
