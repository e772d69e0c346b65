"""Find the workload that owns a pod, and whether a workload is in the middle of a rollout."""

from lameduck.kube.objects import Meta, PodSet
from lameduck.model.findings import ObjectRef

_HASH_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
_LATEST_START = 7 * 24 * 3600


def workload_of(pod: Meta) -> ObjectRef:
    """Return the pod's top-level workload, such as its Deployment, from its metadata alone.

    A Deployment, Argo Rollout or CronJob is inferred from the name of the pod's controller. Any
    other controller is returned itself, and a pod with none is its own workload.
    """
    owner = pod.controller
    if owner is None:
        return ObjectRef("Pod", pod.namespace, pod.name)
    stem, _, suffix = owner.name.rpartition("-")
    if owner.kind == "ReplicaSet":
        for label, kind in _HASH_LABELS.items():
            if stem and pod.labels.get(label) == suffix:
                return ObjectRef(kind, pod.namespace, stem)
    # A CronJob names each Job after the minute for which it was scheduled:
    # https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/controller/cronjob/cronjob_controllerv2.go
    if owner.kind == "Job" and stem and suffix.isdecimal() and pod.creation_timestamp:
        late_by = pod.creation_timestamp.timestamp() - 60 * int(suffix)
        if 0 <= late_by <= _LATEST_START:
            return ObjectRef("CronJob", pod.namespace, stem)
    return ObjectRef(owner.kind, pod.namespace, owner.name)


def is_rolling(kind: str, found: PodSet) -> bool:
    """Return whether the workload `found` is in the middle of a rollout or a scale-down.

    `kind` is its kind, such as "Deployment". Return True if its status is behind its spec.
    Otherwise, unless it is paused, return True if it has old or surplus pods that its controller
    will delete, or is a rolling-update DaemonSet with an unavailable pod. Old pods that `OnDelete`
    or a `partition` keeps do not count.
    """
    spec, status = found.spec, found.status
    if status.observed_generation < found.metadata.generation:
        return True
    if spec.paused:
        return False
    is_automatic = spec.update_strategy.type != "OnDelete"
    if kind == "DaemonSet":
        has_old = status.updated_number_scheduled < status.desired_number_scheduled
        return is_automatic and (
            has_old or status.number_available < status.desired_number_scheduled
        )
    kept = spec.update_strategy.rolling_update.partition
    has_old = status.updated_replicas < status.replicas - kept
    return status.replicas > spec.replicas or (is_automatic and has_old)
