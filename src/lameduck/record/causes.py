"""Work out why a pod was stopped, from its status and from what its owner was doing."""

import math
from datetime import datetime

from msgspec import Struct

from lameduck.kube.objects import ApiStruct, Meta, Object, PodSet
from lameduck.kube.owners import workload_of
from lameduck.kube.watching import DELETED, ListPhase, WatchEvent, WatchUpdate
from lameduck.model.annotations import IGNORE, IGNORE_REASON, ROUTING_DELAY, opts_out_of_auto_fix
from lameduck.model.findings import ObjectRef
from lameduck.model.stop import TIMESTAMP_PRECISION
from lameduck.record.evidence import Evidence, OwnerScale
from lameduck.record.termination import Cause

_BY_CONDITION = {
    "EvictionByEvictionAPI": Cause.EVICTION,
    "PreemptionByScheduler": Cause.PREEMPTION,
    "DeletionByTaintManager": Cause.TAINT,
    "DeletionByDeviceTaintManager": Cause.TAINT,
    "DeletionByPodGC": Cause.NODE_LOST,
}
_BY_RESTART_REASON = {"definition": Cause.ROLLOUT, "resize": Cause.RESIZE}
_BY_STATUS_REASON = {
    "Evicted": Cause.NODE_PRESSURE,
    "Preempting": Cause.PREEMPTION,
    "DeadlineExceeded": Cause.DEADLINE,
    "NodeLost": Cause.NODE_LOST,
}
_DESIRED = ("deployment.kubernetes.io/desired-replicas", "rollout.argoproj.io/desired-replicas")
_MOST = "deployment.kubernetes.io/max-replicas"
_TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"
_USUAL_WATCH_LAG, _WORST_WATCH_LAG = 2.0, 30.0
_MAX_SCALE_DOWNS, _MAX_DELETED_OWNERS = 16, 256


def cause_of(evidence: Evidence) -> Cause | None:
    """Return why the pod or container was stopped, or None if it seems to have ended by itself.

    That is so if it crashed or finished its work, and for any container's restart whose Killing
    Event was not seen.
    """
    if evidence.container:
        restart = evidence.restart
        return _BY_RESTART_REASON.get(restart.restart_reason, Cause.PROBE_KILL) if restart else None
    if by_kubelet := _kubelet_cause(evidence):
        return by_kubelet
    if evidence.ended_undeleted:
        return None
    condition = evidence.pod.status.condition("DisruptionTarget")
    cause = _BY_CONDITION.get(condition.reason) if condition.status == "True" else None
    if cause is Cause.NODE_LOST or (cause is Cause.TAINT and evidence.node.is_unreachable):
        return Cause.NODE_LOST
    if evidence.was_forced and not evidence.node.is_virtual:
        return Cause.FORCE_DELETE
    is_by_owner = evidence.owner_cause in (Cause.ROLLOUT, Cause.SCALE_IN, Cause.DEADLINE)
    if evidence.node.is_shutting_down and not (cause or is_by_owner):
        return Cause.NODE_SHUTDOWN
    return cause or evidence.owner_cause or Cause.DELETED


def _kubelet_cause(evidence: Evidence) -> Cause | None:
    # A pod that exits 0 loses its status's reason, so the condition's message comes first.
    status = evidence.pod.status
    condition = status.condition("DisruptionTarget")
    is_kubelet = condition.reason == "TerminationByKubelet"
    if "node shutdown" in (condition.message if is_kubelet else status.message):
        return Cause.NODE_SHUTDOWN
    if is_kubelet:
        return Cause.PREEMPTION if "preempt" in condition.message.lower() else Cause.NODE_PRESSURE
    by_event = Cause.NODE_PRESSURE if evidence.pod_events.eviction is not None else None
    return _BY_STATUS_REASON.get(status.reason, by_event)


def stateful_set_removal_cause(pod: Meta, stateful_set: PodSet) -> Cause | None:
    """Return why the StatefulSet that owns this pod will delete it, or None if it will not.

    The cause is SCALE_IN if the pod's ordinal is outside the StatefulSet's range. It is ROLLOUT if
    the pod has an old revision, unless the pod is below the rolling update's `partition` or the
    update strategy is OnDelete. This mirrors Kubernetes' `updateStatefulSet`:
    https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/controller/statefulset/stateful_set_control.go
    """
    spec, ordinal = stateful_set.spec, pod.name.rpartition("-")[2]
    index = int(ordinal) - spec.ordinals.start if ordinal.isdecimal() else -1
    if not 0 <= index < spec.replicas:
        return Cause.SCALE_IN
    strategy = spec.update_strategy
    is_updated = strategy.type != "OnDelete" and index >= strategy.rolling_update.partition
    is_outdated = pod.labels.get("controller-revision-hash") != stateful_set.status.update_revision
    return Cause.ROLLOUT if is_updated and is_outdated else None


class _ScaleDown(Struct, gc=False):
    """A lowering of a ReplicaSet's replica count, or several that came in quick succession.

    `pods_left` is how many more pod deletions can be attributed to it.
    """

    cause: Cause
    pods_left: int
    began: float
    ended: float = math.inf


class _TrackedOwner(Struct, gc=False):
    """The few fields that are cached for each ReplicaSet, StatefulSet or DaemonSet."""

    replicas: int
    scale: OwnerScale
    workload: ObjectRef | None = None
    """This is the Deployment or Argo Rollout for which a ReplicaSet keeps pods, if it keeps any."""
    deployment_replicas: int | None = None
    scale_downs: tuple[_ScaleDown, ...] = ()
    stateful_set: PodSet | None = None
    template_generation: str = ""
    """For a DaemonSet with rolling updates, this is the generation that its pods should have."""


class OwnerTracker:
    """A cache of the pod owners of one kind, which says whether and why one deleted a pod.

    The kind is ReplicaSet, StatefulSet or DaemonSet. A pod itself does not say who deleted it.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._owners: dict[str, _TrackedOwner] = {}
        self._by_workload: dict[ObjectRef, list[str]] = {}
        self._not_yet_listed: set[str] = set()
        self._watching_since = math.inf
        self._has_listed = False
        self.listed_namespaces: set[str] = set()
        """The namespaces whose owners were listed one namespace at a time, as in a drain."""
        # A Deployment may delete an old ReplicaSet while that one's last pods are still stopping.
        self._deleted: dict[str, _TrackedOwner] = {}

    def on_update(self, update: WatchUpdate[PodSet], now: float) -> None:
        """Apply one update from the watch on this kind of owner."""
        if isinstance(update, WatchEvent):
            uid = update.object.metadata.uid
            self._not_yet_listed.discard(uid)
            old = self._remove(uid)
            if update.type != DELETED:
                new = self._owners[uid] = self._tracked(update.object, old, now)
                if new.workload:
                    self._by_workload.setdefault(new.workload, []).append(uid)
            elif old and any(each.pods_left for each in old.scale_downs):
                self._deleted[uid] = old
                if len(self._deleted) > _MAX_DELETED_OWNERS:
                    del self._deleted[next(iter(self._deleted))]
        elif update is ListPhase.LISTING:
            self._not_yet_listed = set(self._owners)
        elif update is ListPhase.LISTED:
            self._has_listed = True
            while self._not_yet_listed:
                self._remove(self._not_yet_listed.pop())
        else:
            self._watching_since = now if update is ListPhase.WATCHING else math.inf

    def claim(self, pod: Meta, at: float) -> Cause | None:
        """Return why the pod's owner deleted it at time `at`, or None if no reason is known.

        Call this only once for each deleted pod, since it keeps count: when a ReplicaSet is scaled
        down by N replicas, only N deletions are attributed to that.
        """
        owner = self._owner_of(pod)
        if owner is None:
            return None
        if owner.stateful_set:
            return stateful_set_removal_cause(pod, owner.stateful_set)
        if wanted := owner.template_generation:
            is_outdated = pod.labels.get("pod-template-generation", wanted) != wanted
            return Cause.ROLLOUT if is_outdated else None
        for each in owner.scale_downs:
            is_in_time = each.began - _USUAL_WATCH_LAG <= at <= each.ended + _USUAL_WATCH_LAG
            if each.pods_left and is_in_time:
                each.pods_left -= 1
                return each.cause
        return None

    def rules_out_owner(self, pod: Meta, at: float) -> bool:
        """Return whether it is certain that the pod's controller did not delete it at time `at`.

        Call this only after the `claim` method has found no reason for the controller to do so.
        """
        owner = self._owner_of(pod)
        # A DaemonSet also deletes pods whose node it has stopped selecting.
        may_be_owner = owner is not None and (
            self._kind == "DaemonSet"
            or any(e.pods_left and at <= e.ended + _WORST_WATCH_LAG for e in owner.scale_downs)
        )
        return self._watching_since <= at and not may_be_owner

    def scale_of(self, pod: Meta) -> OwnerScale | None:
        """Return how many replicas the pod's workload wants, and whether its rollouts may surge.

        This is read from the pod's owner, such as its ReplicaSet. If that is gone, it is read from
        another ReplicaSet that keeps pods for the same workload, and with none the count is 0.
        Return None if the owner is unknown because objects of its kind have not been listed.
        """
        if owner := self._owner_of(pod):
            return owner.scale
        # A Deployment makes a new ReplicaSet in place of one that somebody has deleted.
        if others := self._by_workload.get(workload_of(pod)):
            return self._owners[others[-1]].scale
        is_listed = self._has_listed or pod.namespace in self.listed_namespaces
        return OwnerScale(0) if is_listed else None

    def _remove(self, uid: str) -> _TrackedOwner | None:
        old = self._owners.pop(uid, None)
        if workload := old and old.workload:
            self._by_workload[workload].remove(uid)
            if not self._by_workload[workload]:
                del self._by_workload[workload]
        return old

    def _owner_of(self, pod: Meta) -> _TrackedOwner | None:
        uid = pod.controller.uid if pod.controller else ""
        return self._owners.get(uid) or self._deleted.get(uid)

    def _tracked(self, found: PodSet, old: _TrackedOwner | None, now: float) -> _TrackedOwner:
        annotations = found.metadata.annotations
        desired = _number_in(annotations, *_DESIRED)
        new = _TrackedOwner(found.spec.replicas, _scale_of(found, desired))
        if self._kind == "StatefulSet":
            new.stateful_set = PodSet(Meta(), found.spec, found.status)
        elif self._kind == "ReplicaSet":
            if (parent := found.metadata.controller) and new.replicas and new.scale.replicas:
                new.workload = ObjectRef(parent.kind, found.metadata.namespace, parent.name)
            new.deployment_replicas = desired
            new.scale_downs = _scale_downs(old, new, found, now) if old else ()
        elif found.spec.update_strategy.type == "RollingUpdate":
            new.template_generation = annotations.get(_TEMPLATE_GENERATION, "")
        return new


def _number_in(annotations: dict[str, str], *keys: str) -> int | None:
    texts = (annotations.get(key, "") for key in keys)
    return next(map(int, filter(str.isdecimal, texts)), None)


def _scale_of(owner: PodSet, desired: int | None) -> OwnerScale:
    """Return what an owner shows of its workload. `desired` is a Deployment's replica count.

    A Deployment copies its annotations to its ReplicaSets, and notes there how far it may surge.
    """
    annotations = owner.metadata.annotations
    replicas = owner.spec.replicas if desired is None else desired
    surge = owner.spec.update_strategy.rolling_update.max_surge
    may_surge = surge not in (None, 0, "0%") or (_number_in(annotations, _MOST) or 0) > replicas
    is_going = owner.metadata.deletion_timestamp is not None
    has_opted_out = opts_out_of_auto_fix(annotations, owner.metadata.labels)
    ignore, delay = annotations.get(IGNORE, ""), annotations.get(ROUTING_DELAY, "")
    reason = annotations.get(IGNORE_REASON, "")
    return OwnerScale(0 if is_going else replicas, may_surge, ignore, delay, has_opted_out, reason)


def _scale_downs(
    old: _TrackedOwner, new: _TrackedOwner, replica_set: PodSet, now: float
) -> tuple[_ScaleDown, ...]:
    # A pod's deletion may be seen before the step that caused it, and a later pod may then be
    # counted against that step. So steps that are close enough to be confused share one count.
    recently = now - 2 * _USUAL_WATCH_LAG
    pending = [e for e in old.scale_downs if e.pods_left or e.ended > recently][-_MAX_SCALE_DOWNS:]
    if new.replicas < old.replicas:
        # In a rollout the old ReplicaSet shrinks while its Deployment wants as many as before.
        wanted = new.deployment_replicas
        is_rollout = wanted is not None and wanted == old.deployment_replicas
        cause = Cause.ROLLOUT if is_rollout else Cause.SCALE_IN
        if not (pending and pending[-1].cause is cause and pending[-1].ended > recently):
            pending.append(_ScaleDown(cause, 0, now))
        pending[-1].pods_left += old.replicas - new.replicas
        pending[-1].ended = math.inf
    status, generation = replica_set.status, replica_set.metadata.generation
    if status.observed_generation >= generation and status.replicas <= new.replicas:
        for each in pending:
            each.ended = min(each.ended, now)
    return tuple(pending)


class _JobSpec(ApiStruct, frozen=True):
    active_deadline_seconds: int | None = None
    suspend: bool = False


class _JobStatus(ApiStruct, frozen=True):
    start_time: datetime | None = None


class TimedJob(Object, frozen=True):
    """A Job, with only the fields that give its deadline."""

    spec: _JobSpec = _JobSpec()
    status: _JobStatus = _JobStatus()


class JobDeadlines:
    """A cache of the times at which Jobs reach their `activeDeadlineSeconds`.

    The Job controller then deletes the Job's pods, and leaves no sign of its reason on them.
    """

    def __init__(self) -> None:
        self._deadlines: dict[str, float] = {}

    def on_update(self, update: WatchUpdate[TimedJob], _now: float) -> None:
        """Apply one update from the watch on Jobs."""
        if isinstance(update, WatchEvent):
            job = update.object
            allowed, began = job.spec.active_deadline_seconds, job.status.start_time
            if update.type == DELETED or allowed is None or began is None or job.spec.suspend:
                self._deadlines.pop(job.metadata.uid, None)
            else:
                self._deadlines[job.metadata.uid] = began.timestamp() + allowed
        elif update is ListPhase.LISTING:
            self._deadlines.clear()

    def had_passed(self, job_uid: str, at: float) -> bool:
        """Return whether the Job had reached its deadline at `at`, by the API server's clock."""
        return at >= self._deadlines.get(job_uid, math.inf) - TIMESTAMP_PRECISION
