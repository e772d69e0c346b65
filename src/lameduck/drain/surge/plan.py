"""Decide which Deployments a drain must temporarily scale up (surge), and by how many pods.

A plan also says when a Deployment that needs a surge cannot safely have one.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from msgspec import Struct

from lameduck.drain.options import DrainOptions
from lameduck.drain.pods import DrainPod
from lameduck.drain.surge.hpa import Autoscaler
from lameduck.drain.surge.labels import surge_sizes
from lameduck.drain.volumes import Claim
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.objects import PodDisruptionBudget, PodSet
from lameduck.model.findings import ObjectRef
from lameduck.model.words import count
from lameduck.workload.pdb import disruptions_allowed_by, pdbs_over

_MOST_EXTRA = 5
_SHAREABLE = {"ReadWriteMany", "ReadOnlyMany"}
_DISKS = ("awsElasticBlockStore", "azureDisk", "cinder", "fc", "gcePersistentDisk", "iscsi", "rbd")


class SurgePlan(Struct, frozen=True):
    """How one Deployment would be temporarily scaled up so that its pods can leave a node."""

    deployment: PodSet
    pods: list[DrainPod]
    """The Deployment's ready pods that must leave the node."""
    why: str
    """Why the scale-up is needed, as a clause such as "its only ready pod is on this node"."""
    is_for_a_pdb: bool
    """Whether the reason is a PDB that allows no eviction, and not a risk of downtime."""
    extra: int
    """How many replicas are added."""
    by_scale_in: bool
    """Whether the old pod is removed by scaling the Deployment back down, and not by eviction.

    This is done if its PDB would allow no eviction even with 5 more replicas.
    """
    autoscaler: Autoscaler | None
    """The Deployment's HPA, or None if it has none."""
    refusal: str | None
    """Why the Deployment cannot be scaled up, such as a Recreate strategy, or None if it can."""

    @property
    def ref(self) -> ObjectRef:
        """The kind, namespace and name of the Deployment that would be scaled up."""
        return self.pods[0].workload

    @property
    def refusal_in_full(self) -> str:
        """A clause that says why the Deployment needs a scale-up, and why it cannot have one."""
        return f"{self.ref} needs an extra pod, since {self.why}, but {self.refusal}"

    @property
    def cure(self) -> str:
        """A sentence that says how to drain the node if the scale-up is impossible or fails."""
        lead = "Put that right and drain again, or"
        if self.is_for_a_pdb:
            return f"{lead} change the PodDisruptionBudget so that it allows an eviction."
        return f"{lead} leave out `--surge` to evict first, which may take the Deployment down."


def own_replicas(deployment: PodSet) -> int:
    """Return the Deployment's `replicas`, less any that a drain has temporarily added.

    If someone has changed `replicas` since the drain raised it, it is returned as it is.
    """
    sizes = surge_sizes(deployment.metadata)
    return sizes[0] if sizes and sizes[1] == deployment.spec.replicas else deployment.spec.replicas


async def plan_surges(
    client: Client,
    options: DrainOptions,
    pods: Iterable[DrainPod],
    pdbs: list[PodDisruptionBudget],
    being_replaced: Container[ObjectRef],
) -> list[SurgePlan]:
    """Return a plan for each Deployment that must be scaled up before `pods` can leave their node.

    A Deployment needs that if its PDB allows no eviction, or if all its ready pods are among `pods`
    and could be evicted at once. Unready and Terminating pods are ignored, and so is a Deployment
    with several PDBs. If a scale-up is needed but impossible, the plan's `refusal` says why.

    `being_replaced` lists the workloads that already have a replacement pod on its way, because
    another node is being drained. Such a workload needs no scale-up to avoid downtime, since its
    pods can wait for that replacement.
    """
    groups: defaultdict[ObjectRef, list[DrainPod]] = defaultdict(list)
    for pod in pods:
        if pod.is_ready and not (pod.metadata.deletion_timestamp or pod.is_held_for_its_owner):
            groups[pod.workload].append(pod)
    plans = []
    for ref, own in groups.items():
        path = resources.DEPLOYMENTS.path(ref.namespace, ref.name)
        if ref.kind == "Deployment" and (deployment := await client.find(path, PodSet)):
            over = pdbs_over(own[0], pdbs)
            has_replacement = not options.accepts_downtime and ref in being_replaced
            plans.append(await _plan_for(client, deployment, own, over, has_replacement))
    return [each for each in plans if each]


async def _plan_for(
    client: Client,
    deployment: PodSet,
    pods: list[DrainPod],
    pdbs: Sequence[PodDisruptionBudget],
    has_replacement: bool,
) -> SurgePlan | None:
    replicas = own_replicas(deployment)
    if not replicas or len(pdbs) > 1:
        return None
    # A PDB may cover other workloads too.
    added = deployment.spec.replicas - replicas
    size = max(replicas, pdbs[0].status.current_healthy - added) if pdbs else 0
    allowed = disruptions_allowed_by(pdbs[0], size) if pdbs else math.inf
    serving = replicas if has_replacement else min(replicas, deployment.status.ready_replicas)
    extra: int | None = 1
    if not allowed:
        why = f"the PodDisruptionBudget {pdbs[0].metadata.name} allows no eviction"
        sizes = range(1, _MOST_EXTRA + 1)
        extra = next((n for n in sizes if disruptions_allowed_by(pdbs[0], size + n)), None)
    elif serving > len(pods) or allowed < len(pods):
        # Another node has a replica, or the PDB keeps one of these up while the others move.
        return None
    else:
        which = "its only ready pod is" if len(pods) == 1 else "all its ready pods are"
        why = f"{which} on this node"
    meta = deployment.metadata
    autoscalers = await client.all(
        resources.Query(resources.AUTOSCALERS, meta.namespace), Autoscaler
    )
    autoscaler = next((each for each in autoscalers if _scales(each, meta.name)), None)
    refusal = await _why_it_cannot_run_twice(client, deployment, pods[0])
    refusal = refusal or _why_the_hpa_forbids(autoscaler, replicas + (extra or 1))
    return SurgePlan(
        deployment, pods, why, not allowed, extra or 1, extra is None, autoscaler, refusal
    )


def _scales(autoscaler: Autoscaler, deployment: str) -> bool:
    target = autoscaler.spec.scale_target_ref
    return (target.kind, target.name) == ("Deployment", deployment)


async def _why_it_cannot_run_twice(client: Client, deployment: PodSet, pod: DrainPod) -> str | None:
    strategy = deployment.spec.strategy
    if strategy.type == "Recreate":
        return "its Recreate strategy means that an old and a new pod must never run together"
    if strategy.rolling_update.max_surge in (0, "0%"):
        return "its `maxSurge: 0` forbids extra pods"
    if pod.spec.node_selector.get("kubernetes.io/hostname"):
        return "its nodeSelector allows no other node"
    for volume in pod.spec.volumes:
        if any(kind in volume for kind in _DISKS):
            return f"its volume {volume['name']} is a disk, which only one node can attach"
    for name in pod.shared_claims:
        claim = await client.find(resources.CLAIMS.path(pod.metadata.namespace, name), Claim)
        if claim and not _SHAREABLE & set(claim.spec.access_modes):
            modes = ", ".join(claim.spec.access_modes)
            return f"its PersistentVolumeClaim {name} is {modes}, so two nodes cannot mount it"
    return None


def _why_the_hpa_forbids(autoscaler: Autoscaler | None, wanted: int) -> str | None:
    if not autoscaler:
        return None
    name, owner = autoscaler.metadata.name, autoscaler.metadata.controller
    hpa = f"its HorizontalPodAutoscaler {name}"
    if autoscaler.spec.max_replicas < wanted:
        return f"{hpa} allows at most {count(autoscaler.spec.max_replicas, 'replica')}"
    if owner and autoscaler.spec.min_replicas < wanted:
        return f"{owner.kind}/{owner.name} owns {hpa}, and would undo a higher minReplicas"
    return None
