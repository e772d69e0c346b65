"""Find what would block or delay a drain, or cause an outage, and put it into words."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from lameduck.drain.blockers import blocker_of
from lameduck.drain.options import DrainOptions
from lameduck.drain.outcome import PodFate, PodOutcome
from lameduck.drain.plan.forecast import Forecast, Move, Replicas
from lameduck.drain.plan.result import PlanObstacle
from lameduck.drain.pods import DrainPod
from lameduck.drain.surge.plan import SurgePlan
from lameduck.kube import commands
from lameduck.kube.config import Target
from lameduck.kube.hold import StateLabel, held_by, how_to_release, is_released
from lameduck.kube.hold_coverage import not_held_since
from lameduck.kube.objects import Meta, Node, PodDisruptionBudget
from lameduck.model.annotations import RELEASE, STATE, SURGE_FOR
from lameduck.model.durations import span
from lameduck.model.findings import Finding, ObjectRef
from lameduck.model.words import with_code

_MAKE_ROOM = "Add a node that can take it, or relax what keeps it off the others."
_MAY_SCALE_UP = "The cluster's autoscaler may add a node. The time below does not include that."


class NodeFacts(Struct, frozen=True):
    """What `lameduck drain --plan` has read about one node and the pods that must leave it."""

    node: Node
    outcomes: list[PodOutcome]
    """For each pod on the node, whether the drain would remove, skip or refuse it."""
    moves: list[Move]
    """The pods that the drain would remove, with the times that they take to stop and start."""
    surges: list[SurgePlan]
    """The temporary scale-ups that the pods need, whether or not --surge is given."""
    findings: list[Finding]
    """The errors and warnings of `lameduck check` on how the leaving pods' workloads stop."""
    hold_gaps: dict[str, str | None]
    """By pod UID, why the busy-pods guard would not delay the removal of that pod in mid-job.

    An example is "the busy-pods guard is in a dry run". The value is None if the pod has not opted
    in to the guard, or if no fault was found.
    """

    @property
    def busy_pods(self) -> int:
        """How many of the leaving pods the busy-pods guard holds, or would hold until idle."""
        pods = (move.pod for move in self.moves if not self.why_not_held(move.pod))
        return sum(
            bool(held_by(pod.metadata)) or pod.metadata.labels.get(STATE) == StateLabel.BUSY
            for pod in pods
        )

    def why_not_held(self, pod: DrainPod) -> str | None:
        """Return why the busy-pods guard would not hold a pod that asks for it, or else None."""
        state = pod.metadata.labels.get(STATE)
        if is_released(pod.metadata) and state == StateLabel.BUSY:
            return f"it has the annotation {RELEASE}"
        if self.node.is_shutting_down and state in (StateLabel.BUSY, StateLabel.HELD):
            return "nothing is held on a node that is shutting down"
        return self.hold_gaps[pod.uid]


class ObstacleFinder(Struct, frozen=True):
    """Finds what would block or delay a node's drain, or make it cause an outage.

    It works from objects already read from the cluster, and from two simulations of the drain.
    """

    target: Target
    """The cluster being drained, whose connection flags go into the suggested commands."""
    options: DrainOptions
    pdbs: list[PodDisruptionBudget]
    surged_deployments: list[Meta]
    """The Deployments that another drain has temporarily scaled up, and not yet scaled back."""
    workloads: dict[ObjectRef, Replicas]
    """How many replicas each affected workload has ready or starting, before the drain."""
    likely: Forecast
    """The simulated drain, with the likely time for each pod to stop."""
    with_no_deadline: Forecast
    """A simulation in which every replacement starts, and no pod is deleted to meet the timeout."""
    has_autoscaler: bool
    """Whether the cluster seems to run Karpenter or cluster-autoscaler, which can add nodes."""

    def find(self, facts: NodeFacts) -> list[PlanObstacle]:
        """Return the obstacles to a node's drain, beginning with those that would make it fail.

        An obstacle that several pods share is returned once, and names them all.
        """
        pods: defaultdict[tuple[str, str, str | None, bool, bool], list[str]] = defaultdict(list)
        for each in filter(None, self._candidates(facts)):
            pods[each.message, each.cure, each.rule, each.blocks, each.breaks_pdb] += each.pods
        joined = (PlanObstacle(names, *key) for key, names in pods.items())
        return sorted(joined, key=lambda each: not each.blocks)

    def _candidates(self, facts: NodeFacts) -> Iterator[PlanObstacle | None]:
        for each in facts.outcomes:
            if each.fate is PodFate.REFUSED:
                message = f"{each.reason[:1].upper()}{each.reason[1:]}."
                yield PlanObstacle([str(each)], message, each.cure)
        yield from (self._of_pdbs(move.pod, facts) for move in facts.moves if not move.is_surged)
        for surge in facts.surges:
            if self.options.surge and surge.refusal:
                pods = [pod.key for pod in surge.pods]
                yield PlanObstacle(pods, f"{surge.refusal_in_full}.", surge.cure)
        for move in facts.moves:
            yield self._of_room(move)
            yield self._of_deadline(move)
            yield self._of_downtime(move.pod, facts)
        yield from (self._of_hold(move.pod, facts) for move in facts.moves)
        yield from self._of_the_node(facts)
        yield self._of_timeout(facts.node.metadata.name)

    def _of_pdbs(self, pod: DrainPod, facts: NodeFacts) -> PlanObstacle | None:
        if not (blocker := blocker_of(self.target, pod, self.pdbs)):
            return None
        message, cure = blocker.message, blocker.cure
        if any(each.ref == pod.workload and not each.refusal for each in facts.surges):
            cure += "\n\nOr add `--surge`, which runs one more replica until the pod has moved."
        is_overridden = self.options.disable_eviction or self.options.deletes_at_deadline
        if is_overridden:
            message += " The drain would break it."
        rule = blocker.rule.id if blocker.rule else None
        blocks = bool(rule) and not is_overridden
        return PlanObstacle([pod.key], message, cure, rule, blocks, breaks_pdb=is_overridden)

    def _of_room(self, move: Move) -> PlanObstacle | None:
        """Return the obstacle that a lack of room on other nodes causes for a pod, or None.

        Either no node could take this pod's replacement, or this pod could never be evicted because
        it would wait for another pod's replacement, which cannot start.
        """
        pod, workload = move.pod, move.pod.workload
        is_stuck = pod.uid not in self.likely.removed_at
        if unplaced := self.likely.unplaced.get(pod.uid):
            message = f"No node could take its replacement, because of {unplaced}."
            cure = _MAY_SCALE_UP if self.has_autoscaler else _MAKE_ROOM
            blocks = is_stuck and not self.has_autoscaler
            return PlanObstacle([pod.key], message, cure, blocks=blocks)
        if is_stuck and pod.uid in self.likely.waited_for_its_pdb and move.pdb:
            name = move.pdb.metadata.name
            message = (
                f"The PodDisruptionBudget {name} would not allow the eviction, since no "
                "replacement would be ready."
            )
            return PlanObstacle([pod.key], message, "Make room for the replacements.")
        if is_stuck and pod.uid in self.likely.waited_for_a_replacement:
            message = f"It would be the last ready replica of {workload}, and no other could start."
            cure = "Make room for the replacement, or accept the outage with `--allow-downtime`."
            return PlanObstacle([pod.key], message, cure)
        return None

    def _of_deadline(self, move: Move) -> PlanObstacle | None:
        """Return an obstacle if the drain would violate the pod's PodDisruptionBudget, or None.

        That happens when the drain must delete the pod to finish within its timeout, before the
        budget allows an eviction.
        """
        pod = move.pod
        waits = pod.uid in self.with_no_deadline.waited_for_its_pdb
        if not (waits and move.pdb and self.options.deletes_at_deadline):
            return None
        began = self.with_no_deadline.node_began[pod.spec.node_name]
        wait = self.with_no_deadline.removed_at.get(pod.uid, began) - began
        enough = wait + pod.lead_time_under(self.options)
        if enough < (self.options.timeout or 0):
            return None
        message = (
            f"To get its grace period by the timeout, the pod would be deleted before the "
            f"PodDisruptionBudget {move.pdb.metadata.name} allows an eviction."
        )
        cure = f"Set --timeout well above {span(enough)}."
        return PlanObstacle([pod.key], message, cure, blocks=False, breaks_pdb=True)

    def _of_timeout(self, node: str) -> PlanObstacle | None:
        """Warn of a drain that would outlast its timeout. An estimate is too rough to block it."""
        timeout, ended = self.options.timeout, self.likely.node_ended.get(node)
        if timeout is None or ended is None or self.options.deletes_at_deadline:
            return None
        takes = round(ended - self.likely.node_began[node])
        if takes <= timeout:
            return None
        message = f"Its drain would take about {span(takes)}, which is longer than the timeout."
        return PlanObstacle([], message, f"Set --timeout well above {span(takes)}.", blocks=False)

    def _of_downtime(self, pod: DrainPod, facts: NodeFacts) -> PlanObstacle | None:
        workload = pod.workload
        if self.likely.downed_by.get(workload) != pod.uid:
            return None
        if self.workloads[workload].is_lone:
            why, cure = "its only ready pod is on this node", "Run a second replica."
            if surge := next((each for each in facts.surges if each.ref == workload), None):
                cure = "Add `--surge`, which starts a replacement first."
                if surge.refusal:
                    cure = f"`--surge` cannot start a replacement first, since {surge.refusal}."
            if pod.uid in self.likely.unplaced:
                cure = "Make room for its replacement first."
        elif self.options.accepts_downtime:
            flag = "--allow-downtime" if self.options.allow_downtime else "--disable-eviction"
            why, cure = f"`{flag}` waits for no replacement", f"Leave out `{flag}`."
        else:
            why, cure = "the timeout comes before a replacement is ready", "Give a longer timeout."
        message = f"{workload} would be down, since {why}."
        return PlanObstacle([pod.key], message, cure, blocks=False)

    def _of_hold(self, pod: DrainPod, facts: NodeFacts) -> PlanObstacle | None:
        """Report a pod whose removal lameduck's busy-pods guard would delay until it is idle.

        Also report a pod that asks for this protection and would not get it.
        """
        if gap := facts.why_not_held(pod):
            cure = "Fix that before you drain, or its job may be interrupted."
            return PlanObstacle([pod.key], not_held_since(gap), cure, blocks=False)
        if hold := held_by(pod.metadata):
            message = f"It is held {hold}."
        elif pod.metadata.labels.get(STATE) == StateLabel.BUSY:
            message = "It is busy, so it would be held until it is idle."
        else:
            return None
        cure = with_code(
            "You need do nothing, since the drain waits for the job. To interrupt the job instead:",
            how_to_release(pod.metadata, self.target),
        )
        return PlanObstacle([pod.key], message, cure, blocks=False)

    def _of_the_node(self, facts: NodeFacts) -> Iterator[PlanObstacle]:
        """Report the obstacles that belong to the node itself and not to one of its pods.

        The node may be unreachable, or another drain of it may have left a Deployment temporarily
        scaled up.
        """
        for each in self.surged_deployments:
            if each.labels.get(SURGE_FOR) == facts.node.metadata.uid:
                what = f"Deployment/{each.name} in {each.namespace}"
                message = f"Another drain of this node has temporarily scaled up {what}."
                cure = "If that drain has died, the next drain scales the Deployment back down."
                yield PlanObstacle([], message, cure, blocks=False)
        if facts.node.is_unreachable and facts.moves and not self.options.skip_wait_after:
            why = commands.lameduck(self.target, "", "why", f"node/{facts.node.metadata.name}")
            cure = f"See `{why}`, or add `--skip-wait-for-delete-timeout=60`."
            yield PlanObstacle([], "It is unreachable, so no pod would be seen to go.", cure)
