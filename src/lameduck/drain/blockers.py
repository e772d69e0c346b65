"""Explain why PodDisruptionBudgets refuse a pod's eviction, and what the user can do about it."""

from collections.abc import Iterable

from msgspec import Struct

from lameduck.kube.commands import kubectl, lameduck
from lameduck.kube.config import Target
from lameduck.kube.objects import Pod, PodDisruptionBudget
from lameduck.kube.owners import workload_of
from lameduck.model.findings import Rule
from lameduck.model.rules import budgets as rules
from lameduck.model.words import count, listing, with_code
from lameduck.workload.pdb import allows_eviction, is_stale, pdbs_over


class PdbBlocker(Struct, frozen=True):
    """Why PodDisruptionBudgets refuse a pod's eviction, with the commands that help."""

    message: str
    options: list[tuple[str, str]]
    """Each way past the refusal, as a sentence and the command that it introduces."""
    rule: Rule | None
    """The lameduck rule that the PDBs break, as when two of them select the same pod.

    It is None if the refusal may end with no change to the PDB, as when other pods become ready.
    """

    @property
    def cure(self) -> str:
        """The advice for a blocked eviction: each option's sentence, and its command to copy."""
        return "\n\n".join(with_code(*each) for each in self.options)


def blocker_of(target: Target, pod: Pod, pdbs: Iterable[PodDisruptionBudget]) -> PdbBlocker | None:
    """Return why these PDBs would refuse the pod's eviction now, or None if they would not.

    Each PDB is judged by its latest status, and is ignored if it does not select the pod. `target`
    gives the connection flags for the suggested command.
    """
    own = pdbs_over(pod, pdbs)
    names = [each.metadata.name for each in own]
    describe = kubectl(target, pod.metadata.namespace, "describe", "pdb", *names)
    if len(own) > 1:
        message = (
            f"The PodDisruptionBudgets {listing(names)} each select this pod, and Kubernetes "
            "refuses to evict a pod that has more than one."
        )
        return PdbBlocker(message, [(rules.BUDGETS_OVERLAP.cure, describe)], rules.BUDGETS_OVERLAP)
    if not own or allows_eviction(own[0], pod):
        return None
    status = own[0].status
    lead = f"The PodDisruptionBudget {names[0]} allows no eviction:"
    # When the disruption controller fails to count, it never updates `observedGeneration`.
    has_failed = status.condition("DisruptionAllowed").reason == "SyncFailed"
    if is_stale(own[0]) and not has_failed:
        message = f"{lead} Kubernetes has yet to count its pods."
        return PdbBlocker(message, [("If this lasts, read its status and Events:", describe)], None)
    if has_failed or not status.expected_pods:
        rule = rules.BUDGET_CANNOT_COUNT_PODS
        return PdbBlocker(f"{lead} it cannot count its pods.", [(rule.cure, describe)], rule)
    needs = (
        f"{lead} it requires {status.desired_healthy} of its "
        f"{count(status.expected_pods, 'pod')} to stay ready"
    )
    if status.desired_healthy < status.expected_pods:
        ready = f"only {count(status.current_healthy, 'is', 'are')}"
        message = f"{needs}, and {ready if status.current_healthy else 'none is'} ready now."
        purpose = "The pod can be evicted once more of them are ready. Find those that are not:"
        pods = kubectl(target, pod.metadata.namespace, "get", "pods", "-o", "wide")
        return PdbBlocker(message, [(purpose, pods)], None)
    message = f"{needs}, so it never will allow one."
    return PdbBlocker(message, _options_for(target, pod, own[0]), rules.BUDGET_BLOCKS_EVICTION)


def _options_for(target: Target, pod: Pod, pdb: PodDisruptionBudget) -> list[tuple[str, str]]:
    """Return a sentence and a command for each way past a PDB which never allows an eviction."""
    workload = workload_of(pod.metadata)
    change = "the PDB to `maxUnavailable: 1`. This prints the patch:"
    check = lameduck(target, workload.namespace, "check", "--cluster", "--unsafe-fixes")
    can_grow = workload.kind in ("Deployment", "StatefulSet")
    if can_grow and isinstance(pdb.spec.min_available, int):
        what = f"{workload.kind.lower()}/{workload.name}"
        replicas = f"--replicas={pdb.status.desired_healthy + 1}"
        scale = kubectl(target, workload.namespace, "scale", what, replicas)
        return [("Add a replica:", scale), (f"Or change {change}", check)]
    return [(f"Change {change}", check)]
