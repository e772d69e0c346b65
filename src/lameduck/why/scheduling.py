"""Explain a cluster in which no node takes new pods, so that no stopped pod can be replaced."""

from collections.abc import Sequence

from lameduck.kube import resources
from lameduck.kube.objects import Node, Pod
from lameduck.kube.resources import Query
from lameduck.model.findings import ObjectRef
from lameduck.model.words import count, some_of
from lameduck.why.cluster_reader import PODS, ClusterReader
from lameduck.why.explanation import Explanation, State, Step

_CORDONED = "Cordoned"
_RESERVED = "Only for pods that tolerate their taints"
# Kubernetes and the autoscalers set these for a node's state, and not to reserve it for some pods.
_STATE_TAINTS = ("node.kubernetes.io/", "karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler")


async def explain_no_schedulable_node(
    reader: ClusterReader, nodes: Sequence[Node], namespace: str | None
) -> list[Explanation]:
    """Return one explanation if every worker node is closed to new pods, or else an empty list.

    A node is closed if it is cordoned, not ready, being removed or short of disk or process IDs. If
    some workers have no taint that reserves them for certain pods, only those count. A cluster with
    no worker gets no explanation. The explanation is marked as stuck once a pod in `namespace`, or
    in any if that is None, has waited long for a node.
    """
    workers = [each for each in nodes if not each.has_control_plane_taint]
    general = [each for each in workers if not _is_reserved(each)] or workers
    if not general or not all(map(why_closed, general)):
        return []
    names: dict[str, list[str]] = {}
    for node in nodes:
        names.setdefault(why_closed(node) or _RESERVED, []).append(node.metadata.name)
    evidence = [f"{state}: {some_of(each)}." for state, each in names.items()]
    unplaced = Query(resources.PODS, namespace, fields="spec.nodeName=,status.phase=Pending")
    waiting = [
        each.metadata
        for each in await reader.listed(PODS, unplaced, Pod)
        if each.status.condition("PodScheduled").reason == "Unschedulable"
    ]
    if waiting:
        pods = some_of([f"{each.namespace}/{each.name}" for each in waiting])
        evidence.append(f"{count(len(waiting), 'pod')} cannot be scheduled: {pods}.")
    steps = [Step("See the nodes, and add one or repair one:", reader.kubectl("", "get", "nodes"))]
    if cordoned := [each.metadata.name for each in general if why_closed(each) == _CORDONED]:
        purpose = "Or uncordon a node whose maintenance is over, such as:"
        steps.append(Step(purpose, reader.kubectl("", "uncordon", cordoned[0])))
    found = Explanation(
        ObjectRef("Cluster", "", reader.client.target.cluster),
        State.NO_SCHEDULABLE_NODE,
        "No node is schedulable for an ordinary pod. A pod that stops now gets no replacement, so "
        "rollouts, and drains that wait for a PodDisruptionBudget, cannot finish.",
        any(reader.is_stuck(each.created_at) for each in waiting),
        tuple(evidence),
        tuple(steps),
    )
    return [found]


def why_closed(node: Node) -> str | None:
    """Return why a node takes no new pod, such as `Cordoned`, or None if it takes some."""
    if node.is_being_removed:
        return "Being removed"
    if node.ready.status != "True":
        return "Not ready"
    if node.spec.unschedulable:
        return _CORDONED
    pressures = ("node.kubernetes.io/disk-pressure", "node.kubernetes.io/pid-pressure")
    if any(each.key in pressures for each in node.spec.taints):
        return "Short of disk space or process IDs"
    return None


def _is_reserved(node: Node) -> bool:
    return any(
        each.effect != "PreferNoSchedule" and not each.key.startswith(_STATE_TAINTS)
        for each in node.spec.taints
    )
