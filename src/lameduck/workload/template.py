"""Find the pod templates in workloads of built-in and custom kinds."""

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum, auto

from msgspec import Struct

from lameduck.manifests.fields import Field, Manifest, ShapeError
from lameduck.manifests.parsing import Data
from lameduck.model.stop import DEFAULT_GRACE, ContainerPhase
from lameduck.workload.operators import OperatorPodSet, pod_sets_of

GRACE = "terminationGracePeriodSeconds"
STOP_FIELDS = (GRACE, "shareProcessNamespace", "hostPID", "hostNetwork")
"""The fields of a pod's spec, besides its containers, that decide how those containers stop."""


class ControllerType(Enum):
    """How a workload's controller manages its pods."""

    REPLICATED = auto()
    """The controller keeps a number of replicas, which PDBs and autoscalers can read."""
    PER_NODE = auto()
    """The controller runs one pod on each node, as a DaemonSet does."""
    BATCH = auto()
    """The pods are meant to run to completion, as a Job's are."""
    NONE = auto()
    """The object is itself a Pod."""
    CUSTOM = auto()
    """An operator makes the pods, and may add to their template."""


_TEMPLATE = ("spec", "template")
_APPS = ("apps", "extensions")
_KINDS = {
    "Deployment": (_APPS, ControllerType.REPLICATED, _TEMPLATE),
    "ReplicaSet": (_APPS, ControllerType.REPLICATED, _TEMPLATE),
    "StatefulSet": ((*_APPS, "apps.kruise.io"), ControllerType.REPLICATED, _TEMPLATE),
    "ReplicationController": (("",), ControllerType.REPLICATED, _TEMPLATE),
    "DaemonSet": ((*_APPS, "apps.kruise.io"), ControllerType.PER_NODE, _TEMPLATE),
    "Job": (("batch",), ControllerType.BATCH, _TEMPLATE),
    "CronJob": (("batch",), ControllerType.BATCH, ("spec", "jobTemplate", *_TEMPLATE)),
    "Pod": (("",), ControllerType.NONE, ()),
    "PodTemplate": (("",), ControllerType.CUSTOM, ("template",)),
    "Rollout": (("argoproj.io",), ControllerType.REPLICATED, _TEMPLATE),
    "CloneSet": (("apps.kruise.io",), ControllerType.REPLICATED, _TEMPLATE),
    "DeploymentConfig": (("apps.openshift.io", ""), ControllerType.REPLICATED, _TEMPLATE),
    "ScaledJob": (("keda.sh",), ControllerType.BATCH, ("spec", "jobTargetRef", "template")),
}
# These hold patterns of pods or values for charts, not pods.
_NOT_WORKLOADS = re.compile(
    r"^policy$|^autoscaling$|kyverno\.io$|gatekeeper\.sh$|fluxcd\.io$|k8s\.io$"
)
_BUILT_IN_GROUPS = ("", "batch", "policy", *_APPS)
_OFTEN_BESIDE_THEM = ("Service", "ConfigMap", "PodDisruptionBudget")
_DEEPEST_TEMPLATE = 10
# Knative copies a revision's `timeoutSeconds` into its pods' grace period:
# https://github.com/knative/serving/blob/main/pkg/reconciler/revision/resources/deploy.go
_KNATIVE, _KNATIVE_DEFAULT_TIMEOUT = "serving.knative.dev", 300.0


class PodTemplate(Struct, frozen=True, eq=False):
    """A pod template, or a bare pod, inside a manifest."""

    manifest: Manifest
    controller_type: ControllerType
    at: Field
    """The mapping that holds the pod's `metadata` and `spec`."""
    spec: Field
    labels: dict[str, str]
    pod_set: OperatorPodSet | None = None
    """If the manifest is a known operator's custom resource, this says where it describes these
    pods, and `spec` may be a missing field. It is None for any other object."""

    @property
    def grace_field(self) -> Field:
        """The field that sets the pods' grace period, which may be missing."""
        if self.manifest.group == _KNATIVE:
            return self.spec["timeoutSeconds"]
        own = self.pod_set.grace if self.pod_set else None
        return self.spec[GRACE] if own is None else own

    @property
    def default_grace(self) -> float:
        """The grace period in seconds that the pods get if the manifest sets none.

        It is 30, unless Knative or the pods' operator has a default of its own.
        """
        if self.manifest.group == _KNATIVE:
            return _KNATIVE_DEFAULT_TIMEOUT
        return self.pod_set.kind.default_grace if self.pod_set else DEFAULT_GRACE

    @property
    def is_batch(self) -> bool:
        """Whether the pod is meant to end by itself, as a Job's pod is."""
        is_job = self.controller_type is ControllerType.BATCH
        return is_job or self.spec["restartPolicy"].text() in ("Never", "OnFailure")

    @property
    def shares_processes(self) -> bool:
        """Whether the pod sets `shareProcessNamespace` or `hostPID`, so no container has PID 1."""
        return self.spec["shareProcessNamespace"].flag() or self.spec["hostPID"].flag()

    def container_phases(self) -> Iterator[tuple[Field, ContainerPhase]]:
        """Yield every container in start order, with whether it is an init, sidecar or app one."""
        for container in self.spec["initContainers"]:
            is_sidecar = container["restartPolicy"].text() == "Always"
            yield container, ContainerPhase.SIDECAR if is_sidecar else ContainerPhase.INIT
        for container in self.spec["containers"]:
            yield container, ContainerPhase.MAIN
        if self.pod_set and (main := self.pod_set.container):
            yield main, ContainerPhase.MAIN

    def container_fields(self) -> Iterator[tuple[Field, bool]]:
        """Yield each app container and native sidecar, paired with True if it is a sidecar."""
        for container, phase in self.container_phases():
            if phase is not ContainerPhase.INIT:
                yield container, phase is ContainerPhase.SIDECAR


def templates_in(manifest: Manifest) -> list[PodTemplate]:
    """Return the pod templates in the object. A custom resource may have several.

    A Rollout with a `workloadRef` has none. Raise `ShapeError` if a built-in kind is misspelt or
    has no containers.
    """
    groups, controller_type, path = _KINDS.get(manifest.kind, ((), ControllerType.CUSTOM, ()))
    if manifest.group not in groups:
        _refuse_if_misspelt(manifest)
        if not manifest.group or _NOT_WORKLOADS.search(manifest.group):
            return []
        if (sets := pod_sets_of(manifest)) is not None:
            custom = ControllerType.CUSTOM
            return [PodTemplate(manifest, custom, e.template, e.spec, e.labels(), e) for e in sets]
        found = _templates_below(manifest.root["spec"], _DEEPEST_TEMPLATE)
        return [_template(manifest, ControllerType.CUSTOM, *each) for each in found]
    template = manifest.root
    for key in path:
        template = template[key]
    if manifest.kind == "Rollout" and manifest.root["spec"]["workloadRef"]:
        return []
    if not list(template["spec"]["containers"]):
        raise ShapeError(template["spec"]["containers"], "a list of containers")
    return [_template(manifest, controller_type, template, template["spec"])]


def is_patch(manifest: Manifest) -> bool:
    """Return whether the object is only a patch to a workload, since it names no image."""
    groups, _, path = _KINDS.get(manifest.kind, ((), ControllerType.CUSTOM, ()))
    data: Data = manifest.data
    for key in (*path, "spec", "containers"):
        if not isinstance(data, dict):
            break
        data = data.get(key)
    has_image = isinstance(data, list) and any(isinstance(c, dict) and "image" in c for c in data)
    is_whole = has_image or not isinstance(data, list | None) or manifest.kind == "Rollout"
    return manifest.group in groups and not is_whole


def _refuse_if_misspelt(manifest: Manifest) -> None:
    """Raise `ShapeError` for a built-in kind that is misspelt or in the wrong API group."""
    if manifest.group in _BUILT_IN_GROUPS and manifest.kind not in _OFTEN_BESIDE_THEM:
        plain = re.sub(r"\W", "", unicodedata.normalize("NFKC", manifest.kind)).lower()
        for kind in (*_KINDS, *_OFTEN_BESIDE_THEM):
            if kind.lower() in (plain, plain.removesuffix("s")) and kind != manifest.kind:
                raise ShapeError(manifest.root["kind"], f"spelt {kind}")
        if manifest.kind in _KINDS:
            group = _KINDS[manifest.kind][0][0]
            raise ShapeError(manifest.root["apiVersion"], f"in the group {group or 'v1'}")


def _template(
    manifest: Manifest, controller_type: ControllerType, template: Field, spec: Field
) -> PodTemplate:
    return PodTemplate(
        manifest, controller_type, template, spec, template["metadata"]["labels"].mapping()
    )


def _templates_below(field: Field, depth: int) -> Iterator[tuple[Field, Field]]:
    value = field.value
    if depth == 0 or not isinstance(value, dict | list):
        return
    for child in field if isinstance(value, list) else map(field.__getitem__, value):
        names_a_pod = re.search("template|pod", f"{field.key}{child.key}", re.IGNORECASE)
        if names_a_pod and _is_pod_spec(child):
            yield field, child
        else:
            yield from _templates_below(child, depth - 1)


def _is_pod_spec(field: Field) -> bool:
    containers = field.value.get("containers") if isinstance(field.value, dict) else None
    if not isinstance(containers, list):
        return False
    return any(isinstance(each, dict) and "image" in each for each in containers)
