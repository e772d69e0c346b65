"""Simulate the drain of a whole pool on virtual time, under the rules of the real drain.

This gives the time at which each pod goes, the replacements that no node could take, and the
workloads that would be down. It does no I/O.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from lameduck.drain.options import DrainOptions
from lameduck.drain.pacing import NodeDeadline
from lameduck.drain.plan.scheduler import SchedulerModel, Unschedulable
from lameduck.drain.pods import DrainPod
from lameduck.drain.replicas import is_replicated
from lameduck.kube.objects import PodDisruptionBudget
from lameduck.model.findings import ObjectRef
from lameduck.model.grace import DEFAULT_ROUTING_DELAY
from lameduck.model.stop import NEVER, stop_times
from lameduck.workload.pdb import allows_eviction
from lameduck.workload.prestop import pre_stop_hooks

_USUAL_STOP = 1.0
_USUAL_START, _SLOWEST_START = 10.0, 600.0


def stop_time(pod: DrainPod, options: DrainOptions, *, is_slow: bool) -> float:
    """Return an estimate of how many seconds the pod will take to stop once it is evicted.

    It is 0 for a pod that has finished. Otherwise it is the longest time that a preStop hook is
    sure to take, capped at the grace period, plus 1 s. With `is_slow`, it is the time until
    SIGKILL. The hooks of native sidecars are ignored, and `options` may override the grace period.
    """
    grace = pod.grace_under(options)
    hooks = [hook.analysis for hook in pre_stop_hooks(pod.spec.containers).values()]
    if pod.is_finished:
        return 0.0
    if is_slow:
        return stop_times(grace, hook_takes=NEVER if hooks else 0).kill_at
    times = stop_times(grace, hook_takes=max((each.least for each in hooks), default=0))
    return times.signal_at + _USUAL_STOP


def start_time(pod: DrainPod) -> float:
    """Estimate the seconds that a pod's replacement will take to become ready.

    This is the time from the pod's own creation until it last became ready, and at least 1 s. It is
    10 s if the pod is not ready, has had a container restart, or took over 10 minutes.
    """
    created = pod.metadata.creation_timestamp
    ready = pod.status.condition("Ready").last_transition_time
    took = (ready - created).total_seconds() if created and ready and pod.is_ready else NEVER
    is_typical = took <= _SLOWEST_START and not any(each.restart_count for each in pod.statuses)
    return max(1.0, took) if is_typical else _USUAL_START


class Move(Struct, frozen=True, kw_only=True):
    """A pod that must leave its node, in a simulated drain.

    `stop_takes` is the seconds that the pod takes to stop, and `start_takes` is the seconds that
    its replacement takes to become ready.
    """

    pod: DrainPod
    start_takes: float
    stop_takes: float
    pdb: PodDisruptionBudget | None = None
    """The PodDisruptionBudget that the pod's eviction counts against, or None if there is none."""
    is_surged: bool = False
    """Whether the pod goes only after its Deployment has been scaled up to replace it."""

    @property
    def is_a_ready_replica(self) -> bool:
        """Whether the pod is a ready, long-running replica that its owner would start elsewhere."""
        return is_replicated(self.pod) and self.pod.is_active and self.pod.is_ready


class Replicas(Struct, frozen=True, kw_only=True):
    """The state of a workload's replicas in the whole cluster, before the drain."""

    ready: int
    """How many replicas are ready. One that its owner is waiting to delete counts twice, so that
    its removal is not taken for an outage that the drain causes."""
    is_lone: bool = False
    """Whether the workload wants or has at most one replica, so no other can be waited for."""
    min_ready_seconds: int = 0
    starting: Sequence[float] = ()
    """For each replacement pod that is already expected, the seconds until it is ready.

    The time is infinity for one that cannot be scheduled or created.
    """


class Forecast(Struct):
    """The result of a simulated drain.

    Times are seconds from the start, and a pod is given by its UID. For a workload that loses its
    last ready replica more than once, `down_since`, `down_for` and `downed_by` describe the last
    outage.
    """

    node_began: dict[str, float] = {}
    """When each node's drain began, by the node's name."""
    node_ended: dict[str, float] = {}
    """When each node was empty, by its name. A node whose drain is stuck has no entry."""
    removed_at: dict[str, float] = {}
    """When each pod was evicted or deleted. A pod that never could be has no entry."""
    waited_for_a_replacement: set[str] = set()
    """The pods that had to wait because they were their workload's last ready replica."""
    waited_for_its_pdb: set[str] = set()
    """The pods that had to wait for their PodDisruptionBudget to allow a disruption."""
    placed_on: dict[str, str] = {}
    """For each pod whose replacement the scheduler model placed, the name of the new node."""
    unplaced: dict[str, Unschedulable] = {}
    """For each pod whose replacement no existing node could take, the reasons."""
    down_since: dict[ObjectRef, float] = {}
    """For each workload that would have no ready replica, when that outage begins."""
    down_for: dict[ObjectRef, float] = {}
    """The length of each workload's outage. A workload that would stay down has no entry."""
    downed_by: dict[ObjectRef, str] = {}
    """For each workload in `down_since`, the pod whose removal begins the outage."""


class Simulation:
    """Simulates the drain of a pool of nodes, as a queue of events on virtual time.

    `nodes` maps each node's name to the pods that must leave it, in the order in which the nodes
    are drained. `workloads` gives each workload's replicas before the drain.

    `scheduler` finds a node for each replacement pod, and one that fits nowhere does not start. If
    `scheduler` is None, or `has_autoscaler` says that nodes can be added, every replacement is
    assumed to start.
    """

    def __init__(
        self,
        nodes: Mapping[str, Sequence[Move]],
        workloads: Mapping[ObjectRef, Replicas],
        options: DrainOptions,
        scheduler: SchedulerModel | None = None,
        has_autoscaler: bool = False,
    ) -> None:
        self._workloads = workloads
        self._options = options
        self._scheduler, self._has_autoscaler = scheduler, has_autoscaler
        self._result = Forecast()
        self._now = 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._queued = {name: list(moves) for name, moves in nodes.items()}
        self._draining: dict[str, list[Move]] = {}
        self._ready = Counter({ref: each.ready for ref, each in workloads.items()})
        self._routed = self._ready.copy()
        self._awaited = Counter[ObjectRef]()
        self._disrupted = Counter[str]()
        self._pending: dict[ObjectRef, list[Move]] = {}
        self._surging: dict[ObjectRef, Move] = {}
        self._replaced: set[str] = set()
        for ref, replicas in workloads.items():
            self._awaited[ref] = len(replicas.starting)
            for delay in filter(math.isfinite, replicas.starting):
                self._after(delay, partial(self._becomes_ready, ref, None))

    def run(self) -> Forecast:
        """Run the simulated drain until every node is empty or stuck, and return what happened.

        The drain's timeout does not end the simulation. Call this only once, since it moves the
        pods in the scheduler model.
        """
        while True:
            self._step()
            if not self._events:
                for workload in list(self._pending):
                    self._retry(workload)
            if self._events:
                self._now = self._events[0][0]
                while self._events and self._events[0][0] == self._now:
                    heapq.heappop(self._events)[2]()
            elif self._queued:
                # These nodes are stuck. The real drain goes on to the next once it gives up.
                self._draining.clear()
            else:
                return self._result

    def _after(self, delay: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self._now + delay, next(self._order), event))

    def _step(self) -> None:
        for name in [name for name, moves in self._draining.items() if not moves]:
            self._result.node_ended[name] = self._now
            del self._draining[name]
        while self._queued and len(self._draining) < self._options.max_unavailable_nodes:
            self._begin(next(iter(self._queued)))
        for name, moves in self._draining.items():
            deadline = NodeDeadline(self._options, self._result.node_began[name])
            stage = min(each.pod.stage_under(self._options) for each in moves)
            for move in moves:
                if move.pod.uid in self._result.removed_at:
                    continue
                is_its_stage = move.pod.stage_under(self._options) == stage
                is_due = self._now >= deadline.deletion_time(move.pod)
                if is_due or (is_its_stage and self._may_go(move)):
                    self._remove(name, move)

    def _begin(self, node: str) -> None:
        moves = self._queued.pop(node)
        self._result.node_began[node] = self._now
        if not moves:
            self._result.node_ended[node] = self._now
            return
        self._draining[node] = moves
        deadline = NodeDeadline(self._options, self._now)
        for due in {deadline.deletion_time(move.pod) for move in moves} - {math.inf}:
            heapq.heappush(self._events, (max(due, self._now), next(self._order), lambda: None))

    def _may_go(self, move: Move) -> bool:
        pod, workload = move.pod, move.pod.workload
        if move.is_surged:
            if workload not in self._surging:
                self._surging[workload] = move
                self._create_replacement(move)
            return pod.uid in self._replaced
        # Even a PDB that is full now is taken to allow one eviction at a time.
        disrupted = self._disrupted[move.pdb.metadata.uid] if move.pdb else 0
        if move.pdb and disrupted > 0 and not allows_eviction(move.pdb, pod, disrupted):
            self._result.waited_for_its_pdb.add(pod.uid)
            return False
        if self._options.accepts_downtime or not move.is_a_ready_replica:
            return True
        is_last = self._routed[workload] <= 1 and not self._workloads[workload].is_lone
        if is_last and self._awaited[workload]:
            self._result.waited_for_a_replacement.add(pod.uid)
            return False
        return True

    def _remove(self, node: str, move: Move) -> None:
        pod, workload = move.pod, move.pod.workload
        self._result.removed_at[pod.uid] = self._now
        self._after(move.stop_takes, partial(self._has_gone, node, move))
        if move.is_a_ready_replica:
            self._ready[workload] -= 1
            self._routed[workload] -= 1
            if self._ready[workload] <= 0:
                self._result.down_since[workload] = self._now
                self._result.downed_by[workload] = pod.uid
                self._result.down_for.pop(workload, None)
        if self._surging.get(workload) is move:
            del self._surging[workload]
            self._after(0, lambda: None)
            return
        if move.pdb:
            self._disrupted[move.pdb.metadata.uid] += 1
        if workload.kind in ("Pod", "DaemonSet") or not pod.is_active:
            return
        self._awaited[workload] += 1
        # A StatefulSet's replacement has the same name, so it is created only afterwards.
        delay = move.stop_takes if workload.kind == "StatefulSet" else 0
        self._after(delay, partial(self._create_replacement, move))

    def _has_gone(self, node: str, move: Move) -> None:
        if node in self._draining:
            self._draining[node] = [each for each in self._draining[node] if each is not move]
        if self._scheduler:
            self._scheduler.remove(move.pod)
            # Trying every pending pod each time would take minutes on a large pool.
            self._retry(move.pod.workload)

    def _retry(self, workload: ObjectRef) -> None:
        for move in self._pending.pop(workload, ()):
            self._place(move)

    def _create_replacement(self, move: Move) -> None:
        if self._surging.get(move.pod.workload) is move:
            self._awaited[move.pod.workload] += 1
        self._place(move)
        is_placed = move.pod.uid in self._result.placed_on
        if not self._scheduler or (self._has_autoscaler and not is_placed):
            self._start(move)

    def _place(self, move: Move) -> None:
        """Find a node for the pod's replacement in the scheduler model, and start it there."""
        if not self._scheduler:
            return
        pod = move.pod
        replacement = replace(pod, metadata=replace(pod.metadata, uid=f"{pod.uid}'"))
        answer = self._scheduler.schedule(replacement)
        if isinstance(answer, Unschedulable):
            self._result.unplaced[pod.uid] = answer
            if answer.is_due_to_other_pods:
                self._pending.setdefault(pod.workload, []).append(move)
            return
        self._result.placed_on[pod.uid] = answer
        was_taken_as_started = self._result.unplaced.pop(pod.uid, None) and self._has_autoscaler
        if not was_taken_as_started:
            self._start(move)

    def _start(self, move: Move) -> None:
        self._after(move.start_takes, partial(self._becomes_ready, move.pod.workload, move))

    def _becomes_ready(self, workload: ObjectRef, move: Move | None) -> None:
        result = self._result
        self._ready[workload] += 1
        if workload in result.down_since:
            result.down_for.setdefault(workload, self._now - result.down_since[workload])
        if move and move.pdb and not move.is_surged:
            self._disrupted[move.pdb.metadata.uid] -= 1
        replicas = self._workloads.get(workload)
        delay = max(DEFAULT_ROUTING_DELAY, replicas.min_ready_seconds if replicas else 0)
        self._after(delay, partial(self._is_routed_to, workload, move))

    def _is_routed_to(self, workload: ObjectRef, move: Move | None) -> None:
        self._routed[workload] += 1
        self._awaited[workload] -= 1
        if move:
            self._replaced.add(move.pod.uid)
