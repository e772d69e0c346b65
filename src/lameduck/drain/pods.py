"""A pod as a drain reads it: with its volumes, and the fields that decide where it can run.

`kube.objects.Pod` omits these fields to save memory, since it is used to watch whole clusters.
"""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import cache
from typing import Any

from msgspec import field

from lameduck.drain.options import DrainOptions
from lameduck.kube import objects
from lameduck.kube.hold import RemovalKind, held_by
from lameduck.kube.objects import SYSTEM_CRITICAL, ApiStruct, LabelSelector, Node, Taint
from lameduck.kube.owners import workload_of
from lameduck.kube.resources import PODS, Query
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.selectors import Requirement
from lameduck.model.stop import NEVER, effective_grace, stop_times

_TO_SPARE = 3.0
"""The seconds allowed for a pod's removal request, and for the kubelet to report its end."""
_QUANTITY = re.compile(r"([+-]?[0-9.]+(?:[eE][+-]?[0-9]{1,2})?)(|[numk]|[MGTPE]|[KMGTPE]i)")
_SUFFIXES = {
    **{s: Fraction(1000) ** n for n, s in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{s}i": Fraction(1024) ** n for n, s in enumerate("KMGTPE", 1)},
}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@cache
def thousandths(quantity: str) -> int:
    """Return a resource quantity, such as `250m` or `1.5Gi`, in thousandths of its unit."""
    if not (found := _QUANTITY.fullmatch(quantity)):
        raise LameduckError(f"{quantity!r} is not a resource quantity")
    return math.ceil(Fraction(found[1]) * _SUFFIXES[found[2]] * 1000)


def amounts(quantities: dict[str, str]) -> Counter[str]:
    """Convert resource quantities to thousandths, so `{"cpu": "2"}` gives `{"cpu": 2000}`."""
    return Counter({name: thousandths(each) for name, each in quantities.items()})


class Toleration(ApiStruct, frozen=True):
    """One of a pod's tolerations, which lets it run on nodes with a matching taint."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        """Return whether this toleration matches the taint's key, value and effect."""
        applies = self.effect in ("", taint.effect) and self.key in ("", taint.key)
        return applies and (self.operator == "Exists" or self.value == taint.value)


class NodeSelectorTerm(ApiStruct, frozen=True):
    """Requirements on a node's labels and fields, all of which must hold."""

    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(ApiStruct, frozen=True):
    """The required node affinity of a pod or a PersistentVolume."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, node: Node) -> bool:
        """Return whether the node meets at least one of the node selector's terms."""
        labels, fields = node.metadata.labels, {"metadata.name": node.metadata.name}
        return any(
            (term.match_expressions or term.match_fields)
            and all(_holds(each, labels) for each in term.match_expressions)
            and all(_holds(each, fields) for each in term.match_fields)
            for term in self.node_selector_terms
        )


def _holds(requirement: Requirement, labels: dict[str, str]) -> bool:
    if requirement.operator not in ("Gt", "Lt"):
        return requirement.matches(labels)
    try:
        value, bound = int(labels[requirement.key]), int(requirement.values[0])
    except (LookupError, ValueError):
        return False
    return value > bound if requirement.operator == "Gt" else value < bound


class NodeAffinity(ApiStruct, frozen=True):
    """A pod's `nodeAffinity`, of which only the required part is read."""

    required: NodeSelector | None = field(default=None, name=_REQUIRED)


class PodAffinityTerm(ApiStruct, frozen=True):
    """The pods that an affinity or anti-affinity refers to, and the topology that it spans.

    The API server has already merged any `matchLabelKeys` into the selector.
    """

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(ApiStruct, frozen=True):
    """A pod's `podAffinity` or `podAntiAffinity`, of which only the required part is read."""

    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)


class Affinity(ApiStruct, frozen=True):
    """A pod's `affinity`: to nodes, to other pods, and against other pods."""

    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(ApiStruct, frozen=True):
    """One of a pod's `topologySpreadConstraints`."""

    max_skew: int = 1
    topology_key: str = ""
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class ContainerPort(ApiStruct, frozen=True):
    """A container's port, with the fields that reserve a port on its node."""

    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"

    def conflicts_with(self, other: "ContainerPort") -> bool:
        """Return whether two host ports overlap, so that one node cannot give both."""
        addresses = {self.host_ip, other.host_ip}
        is_one_address = len(addresses) == 1 or bool(addresses & {"", "0.0.0.0"})
        is_one_port = (self.host_port, self.protocol) == (other.host_port, other.protocol)
        return is_one_address and is_one_port


class ResourceRequirements(ApiStruct, frozen=True):
    """The `resources` of a container or a pod, of which only the requests are read."""

    requests: dict[str, str] = field(default_factory=dict)


class DrainContainer(objects.PodContainer, frozen=True):
    """A container, with the resources and host ports that it takes of its node."""

    resources: ResourceRequirements = ResourceRequirements()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container is a native sidecar, which runs as long as its pod."""
        return self.restart_policy == "Always"


class DrainPodSpec(objects.PodSpec, frozen=True):
    """A pod's spec, with its volumes and the fields that the scheduler filters on."""

    node_selector: dict[str, str] = field(default_factory=dict)
    volumes: tuple[dict[str, Any], ...] = ()
    containers: tuple[DrainContainer, ...] = ()
    init_containers: tuple[DrainContainer, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()


class DrainPod(objects.Pod, frozen=True):
    """A pod with all that is needed to drain it, and to plan where its replacement fits."""

    spec: DrainPodSpec = DrainPodSpec()

    @property
    def uid(self) -> str:
        """The pod's UID, which tells it from a successor of the same name."""
        return self.metadata.uid

    @property
    def key(self) -> str:
        """The pod's namespace and name, as `namespace/name`."""
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def workload(self) -> ObjectRef:
        """The top-level workload that the pod belongs to, such as its Deployment."""
        return workload_of(self.metadata)

    @property
    def is_held_for_its_owner(self) -> bool:
        """Whether the pod's ReplicaSet or StatefulSet has asked to delete it, and must wait.

        The busy-pods guard delays such a delete until the pod has finished its job.
        """
        hold = held_by(self.metadata)
        return bool(hold and RemovalKind.OWNER in hold.requests)

    @property
    def has_local_data(self) -> bool:
        """Whether the pod has an emptyDir volume, whose data goes with the pod."""
        return any("emptyDir" in each for each in self.spec.volumes)

    @property
    def shared_claims(self) -> list[str]:
        """The names of the PersistentVolumeClaims that the pod's replacement would use too."""
        sources = (each.get("persistentVolumeClaim") for each in self.spec.volumes)
        return [each["claimName"] for each in sources if each]

    @property
    def claims(self) -> list[str]:
        """The names of all the pod's PersistentVolumeClaims, including ephemeral volumes'."""
        own = (each["name"] for each in self.spec.volumes if "ephemeral" in each)
        return [*self.shared_claims, *(f"{self.metadata.name}-{name}" for name in own)]

    def grace_under(self, options: DrainOptions) -> float:
        """Return the pod's grace period in seconds, after any --grace-period is applied."""
        return effective_grace(self.spec.grace, requested=options.grace)

    def lead_time_under(self, options: DrainOptions) -> float:
        """Return how many seconds before a deadline the pod must be deleted to end in time.

        That is the longest possible time from its deletion to its SIGKILL, plus 3 s to spare.
        `options` may override its grace period.
        """
        return stop_times(self.grace_under(options), hook_takes=NEVER).kill_at + _TO_SPARE

    def stage_under(self, options: DrainOptions) -> int:
        """Return the group in which the pod is evicted, where lower numbers go first.

        Ordinary pods are 0, system-critical pods are 1, and the pod that runs the drain is 2. Later
        groups wait because the earlier pods may need them while they stop.
        """
        if (self.metadata.namespace, self.metadata.name) == options.last_pod:
            return 2
        return int(self.spec.priority >= SYSTEM_CRITICAL)

    @property
    def requests(self) -> Counter[str]:
        """The pod's total resource requests, by resource name, in thousandths of each unit.

        They include one unit of the resource `pods`, for the pod itself. This mirrors `PodRequests`
        in https://github.com/kubernetes/component-helpers/blob/v0.34.0/resource/helpers.go
        """
        sidecars, at_start = Counter[str](), Counter[str]()
        for each in self.spec.init_containers:
            if each.is_sidecar:
                sidecars += amounts(each.resources.requests)
            else:
                at_start |= sidecars + amounts(each.resources.requests)
        running = sum((amounts(each.resources.requests) for each in self.spec.containers), sidecars)
        total = Counter({**(running | at_start), **amounts(self.spec.resources.requests)})
        return total + amounts(self.spec.overhead | {"pods": "1"})

    @property
    def host_ports(self) -> list[ContainerPort]:
        """The ports that the pod's containers and sidecars reserve on its node."""
        sidecars = (each for each in self.spec.init_containers if each.is_sidecar)
        return [p for each in (*self.spec.containers, *sidecars) for p in each.ports if p.host_port]


def pods_on(node: str, labels: str = "") -> Query:
    """Return the query for a node's pods in all namespaces, with an optional label selector."""
    return Query(PODS, None, labels, f"spec.nodeName={node}")
