"""Explain a pod that `lameduck drain --surge` keeps until an extra replica is ready."""

from lameduck.drain.surge.labels import SurgeLiveness, surge_sizes
from lameduck.kube.errors import if_allowed
from lameduck.kube.objects import Meta, Node, Object, Pod
from lameduck.kube.owners import workload_of
from lameduck.kube.resources import DEPLOYMENTS, Query
from lameduck.model.annotations import SURGE_FOR
from lameduck.model.findings import ObjectRef
from lameduck.model.words import listing
from lameduck.why.cluster_reader import ClusterReader, ref_of
from lameduck.why.explanation import Explanation, State, Step


async def surges_for(reader: ClusterReader, node: Node) -> dict[ObjectRef, Meta]:
    """Return the Deployments that a running drain of this node has temporarily scaled up.

    The result is empty if RBAC forbids listing Deployments.
    """
    if not node.is_being_drained:
        return {}
    query = Query(DEPLOYMENTS, labels=f"{SURGE_FOR}={node.metadata.uid}")
    found = await if_allowed(reader.client.all(query, Object))
    return {
        ObjectRef(DEPLOYMENTS.kind, meta.namespace, meta.name): meta
        for meta in (each.metadata for each in found or ())
        if not SurgeLiveness().is_abandoned(meta, 0, reader.now)
    }


async def explain_surge(
    reader: ClusterReader, pod: Pod, surges: dict[ObjectRef, Meta], blocked: Explanation | None
) -> Explanation | None:
    """Explain that a drain is waiting for a new replica of the pod's Deployment to become ready.

    `surges` is the result of `surges_for`, and `blocked` explains the PDB that would refuse the
    pod's eviction, or is None if none would. Return None if no drain waits for such a replica.
    """
    workload = workload_of(pod.metadata)
    if not (pod.is_active and workload in surges and (sizes := surge_sizes(surges[workload]))):
        return None
    every = (each.pod for each in await reader.pods_in(workload.namespace))
    replicas = [each for each in every if each.is_active and workload_of(each.metadata) == workload]
    if sum(each.is_ready for each in replicas) >= sizes[1]:
        return None
    new = [
        each for each in replicas if not each.is_ready and each.spec.node_name != pod.spec.node_name
    ]
    names = [each.metadata.name for each in new]
    awaited = f"{listing(names)} to become ready" if new else "a new pod to be created"
    unscheduled = [
        f"{each.metadata.name} has no node yet: {condition.message or condition.reason}"
        for each in new
        if (condition := each.status.condition("PodScheduled")).status == "False"
    ]
    subject = ("pod", *names) if new else ("deployment", workload.name)
    look = reader.kubectl(workload.namespace, "describe", *subject)
    return Explanation(
        ref_of(pod),
        blocked.state if blocked else State.RUNNING,
        f"`lameduck drain --surge` has scaled {workload} from {sizes[0]} to {sizes[1]} replicas, "
        f"and is waiting for {awaited}. It will then remove this pod.",
        stuck=bool(unscheduled),
        evidence=(*unscheduled, *([blocked.message] if blocked else ())),
        next=(Step("If that takes too long, find out why:", look),),
        force_delete_risk=blocked.force_delete_risk if blocked else None,
    )
