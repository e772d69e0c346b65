"""Turn watch events into one record for each termination.

The recorder does no I/O, and is given the time. It notices that a pod has begun to stop, collects
evidence until the pod has ended, waits a little for Events that may be late, and then judges.
"""

import math
import sys
from collections.abc import Hashable, Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec import Struct

from lameduck.check.auto_fix.installed import InstalledAutoFix
from lameduck.kube.hold import StateLabel
from lameduck.kube.objects import Event, Meta, Node, OwnerReference, Pod
from lameduck.kube.owners import workload_of
from lameduck.kube.watching import (
    DELETED,
    LISTED,
    ListPhase,
    WatchEvent,
    WatchInterruption,
    WatchUpdate,
)
from lameduck.model.annotations import STATE
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.ownership import workload_labels
from lameduck.model.platforms import parse_kube_version, platforms_of
from lameduck.record.auto_fix import with_guard_advice
from lameduck.record.causes import JobDeadlines, OwnerTracker
from lameduck.record.container_stops import earlier_ends
from lameduck.record.evidence import (
    ContainerRun,
    EventTime,
    Evidence,
    Machine,
    NodeState,
    PodEvents,
    run_of,
)
from lameduck.record.judging import judge
from lameduck.record.related import RelatedObjects
from lameduck.record.routing import DEFAULT_ROUTING, RoutingOptions
from lameduck.record.termination import Cause, ContainerExit, StopKey, Termination
from lameduck.workload.prestop import pre_stop_hooks

H = TypeVar("H", bound=Hashable)

_OWNER_KINDS = ("ReplicaSet", "StatefulSet", "DaemonSet")
# The watches are not in step, so a record waits for what the others may yet bring.
_SHORT_WAIT, _WAIT, _WAIT_FOR_THE_KUBELET, _LONGEST_WAIT = 0.2, 2.0, 15.0, 60.0
_KUBELET_RETRIES_EVENTS_WITHIN = 12.0
_KEEP_UNMATCHED_EVENTS = 60.0


@lru_cache(maxsize=1 << 14)
def _interned(value: H) -> H:
    """Return a cached object equal to `value`, so that pods with equal values share memory."""
    return value


class _CachedPod(Struct, gc=False):
    """The few fields that are cached for every pod, to notice a change or a disappearance."""

    name: str
    workload: ObjectRef
    grace: int
    node: str = ""
    runs: tuple[ContainerRun, ...] = ()
    labels: bytes = b"{}"
    """These are the labels that the pod had when it was first seen, as JSON that replicas share."""
    listing: int = 0
    """This is the number of times that pods had been listed when this pod was last seen."""
    is_done: bool = False
    """Whether the pod has had its record, or will never need one."""
    is_ready: bool = False
    """Whether the pod was ready when it was last seen with a container running."""
    ready_since: int = 0
    """This is the Unix time at which it last became ready, or 0 if its status does not say."""
    is_busy: bool = False
    """Whether the busy-pods guard had labelled the pod busy at that time."""

    def note_state(self, pod: Pod) -> None:
        """Remember whether the pod, which has a running container, is ready and is busy."""
        ready = pod.status.condition("Ready")
        self.is_ready = ready.status == "True"
        self.is_busy = pod.metadata.labels.get(STATE) == StateLabel.BUSY
        if self.is_ready and ready.last_transition_time:
            self.ready_since = int(ready.last_transition_time.timestamp())


class Recorder:
    """A state machine that is given watch events, and returns a record for each finished stop.

    Set `is_filtered` if the watch on pods has a label selector, since a pod can then leave the
    watch without having been deleted. `routing` holds the settings by which a pod behind a Service
    is judged.
    """

    def __init__(
        self, *, is_filtered: bool = False, routing: RoutingOptions = DEFAULT_ROUTING
    ) -> None:
        self._routing = routing
        self._is_filtered = is_filtered
        self._pods: dict[str, _CachedPod] = {}
        self._listings = 0
        self._pod_events: dict[str, PodEvents] = {}
        self._pruned_at = 0.0
        # This is None until Events are watched, and infinite while that watch is interrupted.
        self._events_complete_from: float | None = None
        self._nodes: dict[str, NodeState] = {}
        self._machines: dict[str, Machine] = {}
        self._vanished: list[Termination] = []
        self.owners = {kind: OwnerTracker(kind) for kind in _OWNER_KINDS}
        self.jobs = JobDeadlines()
        self.related = RelatedObjects()
        self.auto_fix = InstalledAutoFix(None)
        """The auto-fix guard's webhook configurations, unknown until the caller sets this."""
        self.stopping: dict[StopKey, Evidence] = {}

    def on_pod(self, update: WatchUpdate[Pod], now: float) -> None:
        """Apply one update from the watch on pods."""
        if isinstance(update, WatchEvent) and not update.object.is_mirror:
            self._on_pod_change(update, now)
        elif update is ListPhase.LISTING:
            self._listings += 1
        elif update is ListPhase.LISTED:
            for uid in [uid for uid, pod in self._pods.items() if pod.listing != self._listings]:
                self._on_pod_vanished(uid, now)

    def on_event(self, update: WatchUpdate[Event], now: float) -> None:
        """Apply one update from the watch on the pods' Events."""
        if isinstance(update, WatchEvent):
            event = update.object
            if update.type != DELETED and (event.reason == "Killing" or event.type == "Warning"):
                pod_events = self._pod_events.setdefault(event.involved_object.uid, PodEvents())
                pod_events.add(event, now, is_live=update.type != LISTED)
        elif update is ListPhase.WATCHING:
            is_first = self._events_complete_from is None
            self._events_complete_from = now if is_first else now + _KUBELET_RETRIES_EVENTS_WITHIN
        elif isinstance(update, WatchInterruption) and self._events_complete_from is not None:
            self._events_complete_from = math.inf

    def on_node(self, update: WatchUpdate[Node], _now: float) -> None:
        """Apply one update from the watch on nodes.

        The recorder remembers which nodes are unreachable, shutting down or virtual (without a real
        kubelet), since the stops of their pods are judged differently.
        """
        if isinstance(update, WatchEvent):
            node = update.object
            since = node.ready.last_transition_time if node.is_shutting_down else None
            shutdown_at = since.timestamp() if since else None
            state = NodeState(
                node.is_unreachable, node.is_shutting_down, node.is_virtual, shutdown_at
            )
            if update.type == DELETED or state == NodeState():
                self._nodes.pop(node.metadata.name, None)
            else:
                self._nodes[node.metadata.name] = state
            if update.type == DELETED:
                self._machines.pop(node.metadata.name, None)
            else:
                self._machines[node.metadata.name] = _interned(_machine_of(node))

    def records(self, now: float, *, at_once: bool = False) -> list[Termination]:
        """Return the records of the terminations that have finished since the last call.

        A record normally waits briefly for Kubernetes Events that arrive late. With `at_once`, it
        does not wait.
        """
        records, self._vanished = self._vanished, []
        for evidence in list(self.stopping.values()):
            if evidence.ended_at is not None and (at_once or now >= evidence.next_check_at):
                self._refresh(evidence, now)
                due_at = evidence.ended_at + _time_to_wait_for_events(evidence)
                if evidence.scale and not (evidence.owner_cause or _is_disrupted(evidence.pod)):
                    # The owner's watch may yet show a rollout, or that the workload is gone.
                    due_at = max(due_at, evidence.noticed_at + _WAIT)
                evidence.next_check_at = min(due_at, now + _WAIT)
                if (at_once or now >= due_at) and (record := self._finish(evidence)):
                    records.append(record)
        if now > self._pruned_at + _KEEP_UNMATCHED_EVENTS:
            self._prune_events(now)
        return records

    @property
    def pod_count(self) -> int:
        """The number of pods that the watch now shows, not counting mirror pods."""
        return len(self._pods)

    def has_yet_to_judge(self, uids: Iterable[str]) -> bool:
        """Return whether a record may still come for any of the pods with these UIDs."""
        return any(
            not self._pods[uid].is_done if uid in self._pods else (uid, "", 0) in self.stopping
            for uid in uids
        )

    def tracker_of(self, owner: OwnerReference | None) -> OwnerTracker | None:
        """Return the cache of ReplicaSets, StatefulSets or DaemonSets, whichever kind `owner` is.

        `owner` is a pod's controller. Return None if it is None or of any other kind, such as a
        Job.
        """
        # OpenKruise has a StatefulSet and a DaemonSet too. A custom API group's name has a dot.
        return self.owners.get(owner.kind) if owner and "." not in owner.api_version else None

    def _on_pod_change(self, change: WatchEvent[Pod], now: float) -> None:
        pod, meta = change.object, change.object.metadata
        cached = self._pods.get(meta.uid)
        predates_watch = cached is None and (change.type != LISTED or self._listings <= 1)
        if cached is None:
            cached = _CachedPod(meta.name, _interned(workload_of(meta)), pod.spec.grace)
            cached.labels = _interned(msgspec.json.encode(workload_labels(meta.labels)))
            cached.is_ready = pod.is_ready
            cached.is_done = predates_watch and pod.is_finished
            self._pods[meta.uid] = cached
        cached.node = sys.intern(pod.spec.node_name)
        cached.listing = self._listings
        before, runs = cached.runs, tuple(map(run_of, pod.statuses))
        if any(run.is_running for run in runs):
            cached.note_state(pod)
        if runs != before:
            cached.runs = _interned(runs)
        if change.type == DELETED:
            del self._pods[meta.uid]
        if cached.is_done:
            return
        is_deleted = meta.deletion_timestamp is not None
        if runs != before and not is_deleted:
            for run in _newly_ended(before, runs):
                restart = Evidence(pod, bytes(change.raw), before, now, container=run, ended_at=now)
                self.stopping[restart.key] = restart
        # A pod that only stops matching the selector is reported as DELETED too.
        is_gone = change.type == DELETED and (is_deleted or not self._is_filtered)
        if not (is_deleted or is_gone or pod.is_finished):
            return
        evidence = self.stopping.get((meta.uid, "", 0))
        if evidence is None:
            evidence = Evidence(pod, bytes(change.raw), runs if predates_watch else before, now)
            evidence.predates_watch = predates_watch
            evidence.ended_undeleted = not (is_deleted or is_gone)
            evidence.was_ready, evidence.was_busy = cached.is_ready, cached.is_busy
            self._begin(evidence, is_live=change.type != LISTED and not predates_watch)
        _advance(evidence, pod, now, is_gone=is_gone)

    def _on_pod_vanished(self, uid: str, now: float) -> None:
        cached = self._pods.pop(uid)
        running = tuple(ContainerExit(run.name) for run in cached.runs if run.is_running)
        if evidence := self.stopping.get((uid, "", 0)):
            evidence.was_lost_in_gap = True
            evidence.ended_at = evidence.ended_at or now
        elif running and not cached.is_done:
            record = Termination(
                at=datetime.fromtimestamp(int(now), UTC),
                namespace=cached.workload.namespace,
                pod=cached.name,
                uid=uid,
                workload=str(cached.workload),
                node=cached.node,
                cause=Cause.DELETED,
                verdict_name="unknown",
                reasons=("It vanished while the watch was interrupted.",),
                grace_seconds=cached.grace,
                containers=running,
                labels=msgspec.json.decode(cached.labels),
            )
            self._vanished.append(record)

    def _begin(self, evidence: Evidence, *, is_live: bool) -> None:
        pod = evidence.pod
        self.stopping[evidence.key] = evidence
        evidence.earlier_ends = earlier_ends(pod)
        # The node may be back, or gone, by the time that the pod has ended.
        evidence.machine = self._machines.get(pod.spec.node_name, evidence.machine)
        if (node := self._nodes.get(pod.spec.node_name)) and node.is_shutting_down:
            evidence.node = node
        # The kubelet's final delete rewrites both fields, so only an earlier pair means anything.
        grace, requested_at = pod.metadata.deletion_grace_period_seconds, pod.stop_requested_at
        if requested_at is not None and (grace or not pod.is_finished):
            evidence.deletion = EventTime(requested_at, evidence.noticed_at if is_live else None)
            evidence.deletion_grace = grace
        evidence.was_seen_late = not is_live
        evidence.infer_readiness()
        if is_live:
            self._look_for_an_outage(evidence)
        self._ask_about_owner(evidence)

    def _look_for_an_outage(self, evidence: Evidence) -> None:
        pod = evidence.pod
        if evidence.container or evidence.was_last_ready is not None:
            return
        is_evicted = pod.status.condition("DisruptionTarget").reason == "EvictionByEvictionAPI"
        if not is_evicted and (evidence.node.is_shutting_down or _is_disrupted(pod)):
            evidence.was_last_ready = self._is_last_ready(pod.metadata, evidence.began_at or 0)

    def _is_last_ready(self, pod: Meta, at: float) -> bool:
        """Return whether one of the pod's Services has no other ready pod that is staying up.

        Only a pod that has been ready since the Unix time `at` counts.
        """
        unserved, tried = set(self.related.service_names(pod)), set[bytes]()
        for uid, other in self._pods.items():
            if not unserved:
                break
            if other.workload.namespace != pod.namespace or other.labels in tried:
                continue
            is_leaving = other.is_done or (uid, "", 0) in self.stopping or uid == pod.uid
            node = self._nodes.get(other.node)
            was_ready = other.is_ready and other.ready_since <= at
            if was_ready and not is_leaving and not (node and node.is_shutting_down):
                tried.add(other.labels)
                # The cache lacks the labels of one revision, by which a Service may select.
                labels = pod.labels if other.workload == workload_of(pod) else {}
                meta = Meta(
                    namespace=pod.namespace, labels=labels | msgspec.json.decode(other.labels)
                )
                unserved.difference_update(self.related.service_names(meta))
        return bool(unserved)

    def _ask_about_owner(self, evidence: Evidence) -> None:
        meta, deletion = evidence.pod.metadata, evidence.deletion
        if not (owner := meta.controller):
            return
        tracker = self.tracker_of(owner)
        # A rollout may end by deleting the old ReplicaSet, which is not the end of the workload.
        if tracker and not (evidence.scale and evidence.owner_cause is Cause.ROLLOUT):
            evidence.scale = tracker.scale_of(meta)
        if deletion and not (evidence.owner_cause or _is_disrupted(evidence.pod)):
            if tracker:
                evidence.owner_cause = tracker.claim(meta, evidence.noticed_at)
            elif self.jobs.had_passed(owner.uid, deletion.at):
                evidence.owner_cause = Cause.DEADLINE

    def _refresh(self, evidence: Evidence, now: float) -> None:
        evidence.pod_events = self._pod_events.get(evidence.pod.metadata.uid, evidence.pod_events)
        evidence.node = self._nodes.get(evidence.pod.spec.node_name, evidence.node)
        evidence.has_events = self._events_complete_from is not None
        evidence.events_were_late = now < (self._events_complete_from or 0)
        evidence.machine = self._machines.get(evidence.pod.spec.node_name, evidence.machine)
        evidence.infer_readiness()
        # A recorder that started during the stop had not yet listed the Nodes and Services then.
        self._look_for_an_outage(evidence)
        self._ask_about_owner(evidence)

    def _finish(self, evidence: Evidence) -> Termination | None:
        meta = evidence.pod.metadata
        del self.stopping[evidence.key]
        if not evidence.container and (cached := self._pods.get(meta.uid)):
            cached.is_done = True
        if evidence.deletion and not evidence.owner_cause:
            owner, seen_at = meta.controller, evidence.deletion.seen_at
            tracker = self.tracker_of(owner)
            if not owner or (tracker and seen_at and tracker.rules_out_owner(meta, seen_at)):
                evidence.owner_cause = Cause.DELETE
        record = judge(evidence, self.related, self._routing)
        if not (record and record.findings):
            return record
        findings = with_guard_advice(
            record.findings, evidence, self.related, self.auto_fix, self._routing.annotation_policy
        )
        return msgspec.structs.replace(record, findings=findings)

    def _prune_events(self, now: float) -> None:
        self._pruned_at = now
        stopping = {uid for uid, _, _ in self.stopping}
        self._pod_events = {
            uid: pod_events
            for uid, pod_events in self._pod_events.items()
            if uid in stopping
            or now < pod_events.updated_at + _KEEP_UNMATCHED_EVENTS
            or (uid in self._pods and not self._pods[uid].is_done)
        }


def _machine_of(node: Node) -> Machine:
    try:
        version = parse_kube_version(node.status.node_info.kubelet_version)
    except LameduckError:
        version = None
    return Machine(version, tuple(each.id for each in platforms_of(node.metadata.labels)))


def _is_disrupted(pod: Pod) -> bool:
    return pod.status.condition("DisruptionTarget").status == "True"


def _newly_ended(
    before: Iterable[ContainerRun], after: Iterable[ContainerRun]
) -> list[ContainerRun]:
    known = {run.name: run.last_ended for run in before}
    return [run for run in after if run.last_ended > known.get(run.name, run.last_ended)]


def _advance(evidence: Evidence, pod: Pod, now: float, *, is_gone: bool) -> None:
    evidence.pod = pod
    if pod.metadata.deletion_grace_period_seconds == 0 and not pod.is_finished:
        evidence.was_forced = pod.spec.grace > 0
    if evidence.ended_at is None and (pod.is_finished or is_gone):
        evidence.ended_at = now


def _time_to_wait_for_events(evidence: Evidence) -> float:
    running = [evidence.pod.container(run.name) for run in evidence.runs_before if run.is_running]
    has_all = all(evidence.stop_event(each.name) for each in running)
    may_fail = any(hook.kind != "sleep" for hook in pre_stop_hooks(running).values())
    if evidence.has_events and evidence.events_were_late and (may_fail or not has_all):
        return _LONGEST_WAIT
    if evidence.has_events and may_fail and evidence.deletion and not evidence.was_forced:
        # Under load the kubelet's Events lag, and a hook's failure lags as much as the first.
        seen = (each.seen_at or 0 for each in evidence.pod_events.stops.values())
        lag = max(0.0, max(seen, default=0) - evidence.noticed_at)
        return min(_WAIT + lag, _WAIT_FOR_THE_KUBELET) if has_all else _WAIT_FOR_THE_KUBELET
    return _SHORT_WAIT if has_all and evidence.deletion and not may_fail else _WAIT
