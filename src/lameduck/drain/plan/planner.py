"""Plan the drain of a node pool: the order of its pods, its obstacles, downtime and duration.

This needs only the RBAC permissions of `kubectl drain`. It reads more where it is allowed to, and
the plan lists what it was forbidden to read.
"""

import math
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from lameduck.check.auto_fix.outlook import AutoFixOutlook
from lameduck.check.cluster import check_cluster
from lameduck.check.request import CheckRequest
from lameduck.clock import Clock
from lameduck.drain.options import DrainOptions
from lameduck.drain.outcome import PodFate
from lameduck.drain.plan import result
from lameduck.drain.plan.forecast import Forecast, Move, Replicas, Simulation, start_time, stop_time
from lameduck.drain.plan.obstacles import NodeFacts, ObstacleFinder
from lameduck.drain.plan.scheduler import NOT_MODELLED, SchedulerModel
from lameduck.drain.pods import DrainPod, pods_on
from lameduck.drain.replica_reader import read_replica_count
from lameduck.drain.replicas import is_replicated, is_unschedulable, may_be_a_replacement
from lameduck.drain.selection import Selection
from lameduck.drain.surge.plan import SurgePlan, plan_surges
from lameduck.drain.surge.scale import surged_deployments
from lameduck.drain.volumes import Claim, PersistentVolume
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import if_allowed, ignoring_status
from lameduck.kube.hold_coverage import Coverage
from lameduck.kube.objects import Node, Object, PodDisruptionBudget
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Finding, ObjectRef, Severity
from lameduck.model.rules import FAMILIES
from lameduck.model.rules.deadlines import LIVENESS_KILLS_BUSY_PROCESS
from lameduck.model.rules.platforms import SCALE_IN_KILLS_WORK
from lameduck.model.rules.relations import Relation, causes_of
from lameduck.workload.live import list_pdbs
from lameduck.workload.pdb import is_free_to_evict, pdbs_over
from lameduck.workload.running_pods import PodGroup

T = TypeVar("T")

_ALL_NODES = resources.Query(resources.NODES)
_UNFINISHED = resources.Query(resources.PODS, fields="status.phase!=Succeeded,status.phase!=Failed")
_AUTOSCALER_STATUS = resources.CONFIG_MAPS.path("kube-system", "cluster-autoscaler-status")
_KARPENTER_LABEL = "karpenter.sh/nodepool"
_NOT_OF_A_STOP = (*FAMILIES["Budgets"], SCALE_IN_KILLS_WORK, LIVENESS_KILLS_BUSY_PROCESS)


class Planner:
    """Predicts what a drain of some nodes would do, without changing anything."""

    def __init__(self, client: Client, options: DrainOptions, clock: Clock) -> None:
        self._client = client
        self._options = options
        self._coverage = Coverage(client)
        self._selection = Selection(client, options, clock)
        self._pdbs: list[PodDisruptionBudget] = []
        self._unread: list[str] = []
        self._pods: defaultdict[ObjectRef, list[DrainPod]] = defaultdict(list)
        self._findings: dict[str, list[Finding]] = {}
        self._auto_fix: dict[ObjectRef, AutoFixOutlook] = {}
        self._workloads: dict[ObjectRef, Replicas] = {}

    async def plan(self, nodes: Sequence[Node]) -> result.DrainPlan:
        """Read the cluster, simulate draining these nodes in order, and return the plan."""
        if not nodes:
            return result.DrainPlan([], [])
        without_it = "With no right to list PodDisruptionBudgets, it plans as if there were none."
        self._pdbs = await self._optional(list_pdbs(self._client, None), without_it) or []
        surged = await surged_deployments(self._client)
        all_pods = await self._client.all(_UNFINISHED, DrainPod)
        for pod in all_pods:
            self._pods[pod.workload].append(pod)
        without_it = "With no right to list nodes, it cannot tell whether the others have room."
        all_nodes = await self._optional(self._client.all(_ALL_NODES, Node), without_it)
        pool = {each.metadata.name: await self._read_node(each) for each in nodes}
        moves = {name: facts.moves for name, facts in pool.items()}
        going = [move.pod for each in moves.values() for move in each]
        scheduler = None
        if all_nodes is not None:
            volumes = await self._volumes_of(going)
            labels = await self._namespace_labels(all_pods)
            scheduler = SchedulerModel(all_nodes, all_pods, pool.keys(), volumes, labels)
        has_autoscaler = await self._has_autoscaler(all_nodes or ())
        likely, slowest, with_no_deadline = self._simulate(moves, scheduler, has_autoscaler)
        finder = ObstacleFinder(
            self._client.target,
            self._options,
            self._pdbs,
            surged,
            self._workloads,
            likely,
            with_no_deadline,
            has_autoscaler,
        )
        plans = [self._node_plan(each, finder, slowest) for each in pool.values()]
        estimate = None
        if all(each.estimate for each in plans):
            estimate = _estimate(
                max(likely.node_ended.values()),
                max(slowest.node_ended.values()),
                sum(each.busy_pods for each in pool.values()),
            )
        return result.DrainPlan(
            plans,
            list(dict.fromkeys(self._unread)),
            has_room=not likely.unplaced if scheduler else None,
            unplaced=[
                result.UnplacedPod(*_names_of(pod), str(likely.unplaced[pod.uid]))
                for pod in going
                if pod.uid in likely.unplaced
            ],
            not_modelled=list(NOT_MODELLED),
            down=[
                result.WorkloadDown(ref.namespace, str(ref), _rounded(likely.down_for.get(ref)))
                for ref in likely.down_since
            ],
            estimate=estimate,
        )

    async def _read_node(self, node: Node) -> NodeFacts:
        options = self._options
        pods = await self._client.all(pods_on(node.metadata.name, options.pod_selector), DrainPod)
        outcomes = [await self._selection.outcome_for(pod) for pod in pods]
        going = [p for p, o in zip(pods, outcomes, strict=True) if o.fate is PodFate.LEFT]
        surges = await self._surges_for(going)
        possible = [each for each in surges if options.surge and not each.refusal]
        surged = {pod.uid for each in possible for pod in each.pods}
        for pod in filter(is_replicated, going):
            if pod.workload not in self._workloads:
                self._workloads[pod.workload] = await self._replicas_of(pod)
        findings = await self._findings_on(going)
        # The pods of a workload with one of these findings run until SIGKILL.
        slow = {f.object for f in findings if f.rule in causes_of(None, Relation.FORETELLS)}
        moves = [
            Move(
                pod=pod,
                start_takes=start_time(pod),
                stop_takes=stop_time(pod, options, is_slow=pod.workload in slow),
                pdb=self._pdb_of(pod),
                is_surged=pod.uid in surged,
            )
            for pod in going
        ]
        hold_gaps = {pod.uid: await self._coverage.gap_for(pod.metadata) for pod in going}
        return NodeFacts(node, outcomes, moves, surges, findings, hold_gaps)

    async def _surges_for(self, pods: list[DrainPod]) -> list[SurgePlan]:
        # A workload is known by now only if it has a pod on an earlier node.
        surges = plan_surges(self._client, self._options, pods, self._pdbs, self._workloads)
        if self._options.surge:
            # The drain itself would fail without these rights.
            return await surges
        without_it = "With no right to read Deployments and HPAs, it cannot tell what could surge."
        return await self._optional(surges, without_it) or []

    async def _replicas_of(self, pod: DrainPod) -> Replicas:
        count = await read_replica_count(self._client, pod)
        pods = self._pods[pod.workload]
        active = [each for each in pods if each.is_active]
        ready = [each for each in active if each.is_ready]
        starting = [
            math.inf if is_unschedulable(each) else start_time(ready[0])
            for each in active
            if ready and not each.is_ready and may_be_a_replacement(each, ready[0])
        ]
        # A missing replica comes once a stopping pod has gone. With none, something forbids it.
        missing_takes = start_time(pod) if len(pods) > len(active) else math.inf
        starting += [missing_takes for _ in range(len(active), count.desired or 0)]
        is_lone = count.desired is not None and count.desired <= 1
        return Replicas(
            # A pod that its owner is waiting to remove is not this drain's outage.
            ready=len(ready) + sum(each.is_held_for_its_owner for each in ready),
            is_lone=is_lone or len(ready) + len(starting) <= 1,
            min_ready_seconds=count.min_ready_seconds,
            starting=starting,
        )

    async def _optional(self, request: Awaitable[T], without_it: str) -> T | None:
        """Return a request's result, or None if RBAC forbids the request.

        In that case, the text `without_it` is added to the plan's list of what could not be read.
        """
        with ignoring_status(403):
            return await request
        self._unread.append(without_it)
        return None

    async def _has_autoscaler(self, nodes: Sequence[Node]) -> bool:
        """Return whether the cluster seems to run Karpenter or cluster-autoscaler.

        The signs are a node with Karpenter's label, and cluster-autoscaler's status ConfigMap.
        """
        if any(_KARPENTER_LABEL in each.metadata.labels for each in nodes):
            return True
        return bool(await if_allowed(self._client.find(_AUTOSCALER_STATUS, Object)))

    async def _volumes_of(self, pods: list[DrainPod]) -> dict[tuple[str, str], PersistentVolume]:
        """Return the volumes that the pods' replacements need, by claim namespace and name."""
        volumes = {}
        without_it = "With no right to get claims and volumes, it ignores volumes' zones."
        for key in {(pod.metadata.namespace, name) for pod in pods for name in pod.shared_claims}:
            path = resources.CLAIMS.path(*key)
            claim = await self._optional(self._client.find(path, Claim), without_it)
            if claim and claim.spec.volume_name:
                path = resources.VOLUMES.path(name=claim.spec.volume_name)
                request = self._client.find(path, PersistentVolume)
                volumes[key] = await self._optional(request, without_it)
        return {key: volume for key, volume in volumes.items() if volume}

    async def _namespace_labels(self, pods: list[DrainPod]) -> dict[str, dict[str, str]]:
        """Return each namespace's labels, by the namespace's name.

        The result is empty if no pod's affinity or anti-affinity selects namespaces by label, or if
        RBAC forbids listing namespaces.
        """
        terms = (
            term
            for affinity in (pod.spec.affinity for pod in pods)
            for term in (*affinity.pod_affinity.required, *affinity.pod_anti_affinity.required)
        )
        selectors = filter(None, (term.namespace_selector for term in terms))
        if not any(each.selector.requirements for each in selectors):
            return {}
        found = await self._optional(
            self._client.all(resources.Query(resources.NAMESPACES), Object),
            "With no right to list namespaces, it cannot follow an affinity's namespaceSelector.",
        )
        return {each.metadata.name: each.metadata.labels for each in found or ()}

    def _pdb_of(self, pod: DrainPod) -> PodDisruptionBudget | None:
        pdbs = [] if self._options.disable_eviction else pdbs_over(pod, self._pdbs)
        return next((each for each in pdbs if not is_free_to_evict(each, pod)), None)

    def _simulate(
        self, moves: dict[str, list[Move]], scheduler: SchedulerModel | None, has_autoscaler: bool
    ) -> tuple[Forecast, Forecast, Forecast]:
        """Return three forecasts of the drain.

        The first is the likely one. In the second, every pod runs until SIGKILL. In the third, no
        pod is deleted to meet the drain's timeout. With `has_autoscaler`, every replacement pod is
        taken to find a node.
        """
        options = self._options
        with_room = {
            ref: replace(each, starting=[t if t < math.inf else 0 for t in each.starting])
            for ref, each in self._workloads.items()
        }
        workloads = with_room if has_autoscaler else self._workloads
        slow_moves = {
            name: [replace(e, stop_takes=stop_time(e.pod, options, is_slow=True)) for e in own]
            for name, own in moves.items()
        }
        return (
            Simulation(moves, workloads, options, scheduler, has_autoscaler).run(),
            Simulation(slow_moves, with_room, options).run(),
            Simulation(moves, with_room, replace(options, deletes_at_deadline=False)).run(),
        )

    def _node_plan(
        self, facts: NodeFacts, finder: ObstacleFinder, slowest: Forecast
    ) -> result.NodePlan:
        name = facts.node.metadata.name
        obstacles = finder.find(facts)
        both = (finder.likely, slowest)
        estimate = None
        if all(name in each.node_ended for each in both) and not any(e.blocks for e in obstacles):
            usual, longest = (each.node_ended[name] - each.node_began[name] for each in both)
            estimate = _estimate(usual, longest, facts.busy_pods)
        skipped = [each for each in facts.outcomes if each.fate is PodFate.SKIPPED]
        order = self._order(facts, finder.likely)
        return result.NodePlan(name, order, skipped, obstacles, facts.findings, estimate)

    def _order(self, facts: NodeFacts, likely: Forecast) -> list[result.PlanStep]:
        times = [likely.removed_at.get(each.pod.uid, math.inf) for each in facts.moves]
        waves = sorted({likely.node_began[facts.node.metadata.name], *times})
        steps = []
        for move, time in zip(facts.moves, times, strict=True):
            notes = []
            if move.pod.stage_under(self._options):
                notes.append("critical")
            if move.is_surged:
                notes.append("after a surge")
            if move.pdb:
                notes.append(f"PDB {move.pdb.metadata.name}")
            if move.pod.uid in likely.waited_for_a_replacement:
                notes.append("after a replacement is ready")
            wave = waves.index(time) + 1
            fits_on = likely.placed_on.get(move.pod.uid)
            steps.append(result.PlanStep(wave, *_names_of(move.pod), ", ".join(notes), fits_on))
        return sorted(steps, key=lambda step: step.wave)

    async def _findings_on(self, pods: list[DrainPod]) -> list[Finding]:
        """Return the errors and warnings that `check` finds in how these pods' workloads stop."""
        refs = {pod.workload for pod in pods if not pod.is_finished}
        namespaces = sorted({ref.namespace for ref in refs})
        for namespace in (each for each in namespaces if each not in self._findings):
            self._findings[namespace] = await self._checked(namespace)
        found = (f for each in namespaces for f in self._findings[each] if f.object in refs)
        return [each for each in found if not self._is_fixed_in(pods, each)]

    def _is_fixed_in(self, pods: list[DrainPod], finding: Finding) -> bool:
        """Return whether the auto-fix guard has cured a finding in these pods, if not in all."""
        outlook = self._auto_fix.get(finding.object)
        if not (outlook and outlook.unfixed_pods and finding.rule in outlook.cures):
            return False
        own = (pod for pod in pods if pod.workload == finding.object and not pod.is_finished)
        return not any(PodGroup.of(pod).lacks(outlook.planned) for pod in own)

    async def _checked(self, namespace: str) -> list[Finding]:
        try:
            report = await check_cluster(CheckRequest([]), self._client, namespace, "")
        except LameduckError as error:
            self._unread.append(f"{namespace} was not checked: {error.message}")
            return []
        self._auto_fix |= report.auto_fix
        for each in report.problems:
            self._unread.append(f"{each.file} in {namespace}: {each.message}")
        serious = (each for each in report.diagnostics if each.severity is not Severity.NOTE)
        return [each.finding for each in serious if each.fault.rule not in _NOT_OF_A_STOP]


def _names_of(pod: DrainPod) -> tuple[str, str, str]:
    return pod.metadata.namespace, pod.metadata.name, str(pod.workload)


def _estimate(likely: float, slowest: float, busy_pods: int) -> result.Estimate:
    return result.Estimate(round(likely), round(max(likely, slowest)), busy_pods)


def _rounded(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds)
