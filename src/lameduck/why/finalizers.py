"""Explain a deleted object that only its finalizers keep, and say who should remove each one.

A command that removes a finalizer is the last resort. It is never given for one that is known to
guard data or a cloud resource, nor before the object is stuck.
"""

import json
from typing import Any

import msgspec

from lameduck.kube.objects import Meta
from lameduck.model.findings import ObjectRef
from lameduck.model.words import listing
from lameduck.why.cluster_reader import ClusterReader
from lameduck.why.explanation import Explanation, State, Step

CLAIM_PROTECTION, VOLUME_PROTECTION = "kubernetes.io/pvc-protection", "kubernetes.io/pv-protection"
OUTLASTS_A_FORCE_DELETE = "It would change nothing: a finalizer outlasts a force delete."

_IN_CONTROLLER_MANAGER = {
    "batch.kubernetes.io/job-tracking": "the Job controller in kube-controller-manager",
    "foregroundDeletion": "the garbage collector, once the objects that it owns are gone",
    "orphan": "the garbage collector",
    CLAIM_PROTECTION: "kube-controller-manager, once no pod uses the claim",
    VOLUME_PROTECTION: "kube-controller-manager, once no claim is bound to the volume",
    "kubernetes.io/pv-controller": "kube-controller-manager, once it has deleted the disk",
}
# These are keyed by how the finalizer's name begins.
_IN_OTHER_CONTROLLERS = {
    "external-provisioner.volume.kubernetes.io/": "the CSI driver, once it has deleted the disk",
    "external-attacher/": "the CSI driver, once it has detached the disk from every node",
    "snapshot.storage.kubernetes.io/": "the snapshot controller, once the snapshot is done with",
    "provisioner.storage.kubernetes.io/": "the CSI driver, once it has cloned the claim",
    "service.kubernetes.io/load-balancer-cleanup": "the cloud's controller, once it has deleted "
    "the load balancer",
}
# Removing one of these by hand loses nothing but a Job's count of its pods.
_HARMLESS_TO_REMOVE = ("batch.kubernetes.io/job-tracking",)
# These field managers only copy a finalizer from a manifest, and never remove it.
_DEPLOY_TOOLS = ("kubectl", "helm", "kube-controller-manager", "argocd", "kustomize")


def explain_finalizers(
    reader: ClusterReader,
    ref: ObjectRef,
    meta: Meta,
    raw: bytes,
    lead: str,
    *,
    stuck: bool,
    resource: str = "",
) -> Explanation:
    """Return the explanation for a deleted object that remains only because of its finalizers.

    Its message begins with the sentence `lead`, and its evidence says who probably added each
    finalizer. If `stuck` is true, it also suggests a kubectl command to remove the first finalizer,
    unless the object has one by which Kubernetes or a CSI driver guards other objects, data or a
    load balancer. `resource` is what kubectl calls the object's type, if that is not its kind.
    """
    managed_fields = msgspec.json.decode(raw)["metadata"].get("managedFields", [])
    steps = []
    if outside := [each for each in meta.finalizers if each not in _IN_CONTROLLER_MANAGER]:
        purpose = f"See whether the controller for {outside[0]} is running, and read its log:"
        steps.append(Step(purpose, reader.kubectl("", "get", "deployments", "--all-namespaces")))
    is_guarded = any(_remover_of(e) and e not in _HARMLESS_TO_REMOVE for e in meta.finalizers)
    if stuck and not is_guarded:
        steps.append(_removal(reader, ref, meta, resource or ref.kind.lower()))
    elif stuck:
        purpose = (
            "Leave the finalizers in place, since without them what they guard is lost or left "
            "behind. The object's Events may say why the clean-up fails:"
        )
        about = f"--field-selector=involvedObject.uid={meta.uid}"
        everywhere = () if ref.namespace else ("--all-namespaces",)
        steps.append(
            Step(purpose, reader.kubectl(ref.namespace, "get", "events", about, *everywhere))
        )
    noun = "finalizers" if len(meta.finalizers) > 1 else "finalizer"
    message = f"{lead} It is kept only by the {noun} {listing(meta.finalizers)}."
    evidence = tuple(_origin_of(name, managed_fields) for name in meta.finalizers)
    risk = OUTLASTS_A_FORCE_DELETE
    return Explanation(ref, State.FINALIZER, message, stuck, evidence, tuple(steps), risk)


def _removal(reader: ClusterReader, ref: ObjectRef, meta: Meta, resource: str) -> Step:
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": meta.uid},
        {"op": "test", "path": "/metadata/finalizers/0", "value": meta.finalizers[0]},
        {"op": "remove", "path": "/metadata/finalizers/0"},
    ]
    flags = ("--type=json", "-p", json.dumps(patch, separators=(",", ":")))
    purpose = (
        f"Only if the controller for {meta.finalizers[0]} is gone and cannot be installed again, "
        "remove its finalizer. Whatever it would have cleaned up is then left for you to remove:"
    )
    return Step(purpose, reader.kubectl(ref.namespace, "patch", resource, ref.name, *flags))


def _remover_of(finalizer: str) -> str | None:
    others = (who for start, who in _IN_OTHER_CONTROLLERS.items() if finalizer.startswith(start))
    return _IN_CONTROLLER_MANAGER.get(finalizer) or next(others, None)


def _origin_of(finalizer: str, managed_fields: list[dict[str, Any]]) -> str:
    if remover := _remover_of(finalizer):
        return f"{finalizer} is removed by {remover}."
    guess = f"its likely owner is the controller for {finalizer.partition('/')[0]}."
    for entry in managed_fields:
        owned = entry.get("fieldsV1", {}).get("f:metadata", {}).get("f:finalizers", {})
        if f'v:"{finalizer}"' in owned and (manager := entry.get("manager")):
            if manager.startswith(_DEPLOY_TOOLS):
                return f"{finalizer} came with the manifest, through {manager}; {guess}"
            return f"{finalizer} was added by {manager}, which is its likely owner."
    return f"{finalizer} has no known source; {guess}"
