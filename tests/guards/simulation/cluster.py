"""An API server with one workload, its PDB and its nodes, and the truth about each removal."""

import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from lameduck.guards.busy.objects import WorkerPod
from lameduck.guards.busy.review import Removal
from lameduck.guards.context import CachedNode
from lameduck.kube.hold import RemovalKind
from lameduck.kube.objects import PodDisruptionBudget, PodSet
from lameduck.model.annotations import STATE
from lameduck.workload.pdb import allows_eviction
from tests.guards.simulation.scheduler import EPOCH, sleep
from tests.guards.simulation.workers import ANNOTATIONS, SimulatedWorker

NAMESPACE, NODES = "jobs", ("n1", "n2")
_SELECTOR = {"matchLabels": {"app": "web"}}
_REPEATED_FOR = ("busy", "held", "unknown")
_READY = {"type": "Ready", "status": "True"}


@dataclass
class SimulatedPod:
    stored: WorkerPod
    worker: SimulatedWorker
    refusals: list = field(default_factory=list)
    """The time, the hold that was stored, and the answer, for each."""
    removed_at: float | None = None
    failed_open: bool = False
    cut_job: bool = False

    @property
    def name(self):
        return self.stored.metadata.name


class SimulatedCluster:
    def __init__(self, scheduler, dice, kind, replicas, max_unavailable, new_worker):
        self.scheduler, self.dice, self.kind = scheduler, dice, kind
        self._max_unavailable, self._new_worker = max_unavailable, new_worker
        self.pods, self.all_pods, self.replicas, self.events = {}, [], [], []
        self._versions, self._names = itertools.count(1), itertools.count()
        self.wanted_replicas, self.generation = replicas, 1
        self.strategy, self.revision, self.owner_wakes = "RollingUpdate", "1", 0
        self.nodes = {name: _node(name) for name in NODES}
        self.pdb = None
        for number in range(replicas):
            self.create_pod(number, is_ready=True)

    @property
    def active(self):
        return [pod for pod in self.pods.values() if pod.removed_at is None]

    def create_pod(self, ordinal, *, is_ready=False):
        number, worker = next(self._names), self._new_worker()
        name = f"web-{ordinal if self.kind == 'StatefulSet' else number}"
        labels = {"app": "web", "lameduck/busy-guard": "enabled"}
        owner = {"kind": self.kind, "name": "web", "uid": "owner", "controller": True}
        meta = {"name": name, "namespace": NAMESPACE, "uid": f"uid-{number}"}
        meta |= {"ownerReferences": [owner], "annotations": ANNOTATIONS[worker.kind]}
        meta |= {"labels": labels | {"controller-revision-hash": self.revision}}
        meta["creationTimestamp"] = _timestamp(-60 if is_ready else self.scheduler.now)
        free = [name for name, node in self.nodes.items() if not node.is_being_drained]
        spec, status = {"nodeName": self.dice.choice(free)}, {"phase": "Running"}
        stored = msgspec.convert({"metadata": meta, "spec": spec, "status": status}, WorkerPod)
        self.pods[name] = pod = SimulatedPod(stored, worker)
        self.all_pods.append(pod)
        self.set_ready(pod, is_ready)
        if not is_ready:
            self.scheduler.start(self._become_ready(pod), 3)

    async def _become_ready(self, pod):
        if pod.removed_at is None:
            self.set_ready(pod, True)

    def set_ready(self, pod, is_ready):
        conditions = {"conditions": [_READY] if is_ready else [], "phase": "Running"}
        status = msgspec.convert(conditions, type(pod.stored.status))
        pod.stored = replace(pod.stored, status=status)
        self._write(pod)
        self._count_pdb()

    def patch(self, pod, changes):
        meta = pod.stored.metadata
        merged = {part: getattr(meta, part) | change for part, change in changes.items()}
        kept = {p: {k: v for k, v in m.items() if v is not None} for p, m in merged.items()}
        self._write(pod, **kept)

    def _write(self, pod, **fields):
        meta = replace(pod.stored.metadata, resource_version=str(next(self._versions)), **fields)
        pod.stored = replace(pod.stored, metadata=meta)
        self.owner_wakes += 1
        self._announce("pod", meta.uid, pod.stored)

    def _announce(self, *change):
        for replica in self.replicas:
            replica.deliver(*change)

    def set_node(self, name, **spec):
        self.nodes[name] = _node(name, **spec)
        self._announce("node", name, self.nodes[name])

    def _count_pdb(self):
        if self._max_unavailable is None:
            return
        healthy = sum(pod.stored.is_ready for pod in self.active)
        desired = max(0, self.wanted_replicas - self._max_unavailable)
        status = {"disruptionsAllowed": max(0, healthy - desired), "currentHealthy": healthy}
        pdb = {"metadata": {"name": "web", "namespace": NAMESPACE}, "spec": {"selector": _SELECTOR}}
        pdb["status"] = status | {"desiredHealthy": desired}
        self.pdb = msgspec.convert(pdb, PodDisruptionBudget)
        self._announce("pdb", "web", self.pdb)

    def change_spec(self, **fields):
        vars(self).update(fields)
        self.generation += 1
        self.owner_wakes += 1
        self._count_pdb()

    def owner(self):
        spec = {"replicas": self.wanted_replicas, "selector": _SELECTOR}
        spec["updateStrategy"] = {"type": self.strategy}
        status = {"replicas": len(self.active), "updateRevision": self.revision}
        status["observedGeneration"] = self.generation
        meta = {"uid": "owner", "namespace": NAMESPACE, "generation": self.generation}
        return msgspec.convert({"metadata": meta, "spec": spec, "status": status}, PodSet)

    async def remove(self, pod, kind, user, *, version=None, names_uid=True, **options):
        """Return whether the pod has been removed by this request, or was gone already."""
        await sleep(self.dice.uniform(0.005, 0.05))
        while pod.removed_at is None:
            meta, is_eviction = pod.stored.metadata, kind is RemovalKind.EVICTION
            if version not in (None, meta.resource_version):
                return False
            seen = "" if is_eviction else meta.resource_version
            uid = meta.uid if names_uid else ""
            removal = Removal(kind, NAMESPACE, meta.name, user, uid, seen, **options)
            is_repeated = kind is RemovalKind.OWNER and meta.labels.get(STATE) in _REPEATED_FOR
            answer = await (self._admit_three_times if is_repeated else self._admit)(pod, removal)
            if answer and answer.refusal:
                return False
            # The API server admits a delete again if the pod was written to meanwhile.
            if pod.removed_at is None and (is_eviction or pod.stored.metadata is meta):
                if is_eviction and self.pdb and not allows_eviction(self.pdb, pod.stored):
                    return False
                pod.failed_open = answer is None or "could not hold" in "".join(answer.warnings)
                self._stop(pod)
        return True

    async def _admit(self, pod, removal):
        meta, serving = pod.stored.metadata, [each for each in self.replicas if each.is_serving]
        answer = await self.dice.choice(serving).admit(removal) if serving else None
        if answer and answer.refusal:
            pod.refusals.append((self.scheduler.now, meta, answer))
        return answer

    async def _admit_three_times(self, pod, removal):
        """The API server calls the chart's three entries at once, and any refusal wins."""
        answers = []

        async def call():
            answers.append(await self._admit(pod, removal))

        for _ in range(3):
            self.scheduler.start(call())
        while len(answers) < 3:
            await sleep(0.05)
        return max(filter(None, answers), key=lambda each: bool(each.refusal), default=None)

    def _stop(self, pod):
        pod.removed_at = self.scheduler.now
        self._write(pod, deletion_timestamp=_timestamp(pod.removed_at))
        self._count_pdb()
        self.scheduler.start(self._kill(pod), self.dice.uniform(0.1, 2))

    async def _kill(self, pod):
        pod.cut_job, pod.worker.is_running = pod.worker.job_began_at is not None, False
        del self.pods[pod.name]
        self.owner_wakes += 1
        self._announce("pod", pod.stored.metadata.uid, None)


def _timestamp(moment):
    return datetime.fromtimestamp(EPOCH + moment, UTC)


def _node(name, **spec):
    return msgspec.convert({"metadata": {"name": name}, "spec": spec}, CachedNode)
