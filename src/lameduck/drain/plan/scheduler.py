"""A model of kube-scheduler's filters, to tell whether a replacement has anywhere to go.

Each filter mirrors the plugin that its docstring names, under
https://github.com/kubernetes/kubernetes/tree/v1.34.0/pkg/scheduler/framework/plugins
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial

from msgspec import Struct

from lameduck.drain.pods import ContainerPort, DrainPod, PodAffinityTerm, SpreadConstraint, amounts
from lameduck.drain.volumes import PersistentVolume
from lameduck.kube.objects import LabelSelector, Node, Taint
from lameduck.model.words import count, listing

NOT_MODELLED = (
    "preemption",
    "nodes that an autoscaler adds",
    "the scheduler's preferences and packing order",
    "volume attach limits",
    "dynamic resource claims",
    "other schedulers",
    "quotas",
    "a template that differs from its running pods or sets nodeName",
)
_CORDONED = "a cordon"
_SPREAD, _AFFINITY = "its topology spread", "its pod affinity"
_ANTI_AFFINITY, _OTHERS_ANTI_AFFINITY = "its pod anti-affinity", "another pod's anti-affinity"
_INTER_POD = (_SPREAD, _AFFINITY, _ANTI_AFFINITY, _OTHERS_ANTI_AFFINITY)
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_TOPOLOGY_LABELS = {
    f"{prefix}/{what}": f"topology.kubernetes.io/{what}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for what in ("zone", "region")
}


class NodeInfo:
    """A node in lameduck's model of kube-scheduler, with its free resources and used host ports.

    `is_drained` says that the node is one of those to be drained, so it counts as cordoned.
    Resources are in thousandths of their units, so one CPU is 1000.
    """

    def __init__(self, node: Node, *, is_drained: bool) -> None:
        self.node = node
        self.name, self.labels = node.metadata.name, node.metadata.labels
        self.is_cordoned = is_drained or node.spec.unschedulable
        self.allocatable = amounts(node.status.allocatable)
        self.free = self.allocatable.copy()
        self.ports: list[ContainerPort] = []
        self.taints = [each for each in node.spec.taints if each.effect != "PreferNoSchedule"]
        if self.is_cordoned:
            self.taints.append(_CORDON)


class Unschedulable(Struct, frozen=True):
    """Why no node could take a pod."""

    reasons: Mapping[str, int]
    """The number of nodes that each reason ruled out, such as `{"its pod affinity": 2}`.

    A node is counted only under the first check that it fails.
    """

    @property
    def is_due_to_other_pods(self) -> bool:
        """Whether pod affinity, anti-affinity or topology spread ruled out a node.

        That may change as other pods move. A lack of resources or host ports does not count.
        """
        return any(each.startswith(_INTER_POD) for each in self.reasons)

    def __str__(self) -> str:
        ordered = sorted(self.reasons.items(), key=lambda each: each[0] == _CORDONED)
        return listing(f"{reason} on {count(n, 'node')}" for reason, n in ordered)


_Filter = Callable[[NodeInfo], str | None]
_Bound = tuple[DrainPod, NodeInfo]


class SchedulerModel:
    """The cluster's nodes and bound pods, on which kube-scheduler's filters can be tried."""

    def __init__(
        self,
        nodes: Iterable[Node],
        pods: Iterable[DrainPod],
        drained: Collection[str],
        volumes: Mapping[tuple[str, str], PersistentVolume],
        namespace_labels: Mapping[str, dict[str, str]],
    ) -> None:
        """Bind the unfinished pods to their nodes, and cordon the nodes named in `drained`.

        `volumes` is keyed by each claim's namespace and name, and `namespace_labels` by namespace.
        """
        self._nodes = {
            each.metadata.name: NodeInfo(each, is_drained=each.metadata.name in drained)
            for each in nodes
        }
        self._volumes = volumes
        self._namespace_labels = namespace_labels
        self._by_namespace: defaultdict[str, dict[str, _Bound]] = defaultdict(dict)
        self._with_anti_affinity: dict[str, _Bound] = {}
        for pod in pods:
            if not pod.is_finished and pod.spec.node_name in self._nodes:
                self._bind(pod, self._nodes[pod.spec.node_name])

    def remove(self, pod: DrainPod) -> None:
        """Take a pod off its node in the model, which frees its resources and host ports."""
        self._with_anti_affinity.pop(pod.uid, None)
        if bound := self._by_namespace[pod.metadata.namespace].pop(pod.uid, None):
            node = bound[1]
            node.free.update(pod.requests)
            for port in pod.host_ports:
                node.ports.remove(port)

    def schedule(self, pod: DrainPod) -> str | Unschedulable:
        """Bind the pod to the least allocated node that fits. Return its name, or why none fits."""
        feasible, rejected = self.feasible_nodes(pod)
        if not feasible:
            return Unschedulable(rejected)
        best = max(feasible, key=lambda node: (not node.is_cordoned, _free_share(node)))
        self._bind(pod, best)
        return best.name

    def feasible_nodes(self, pod: DrainPod) -> tuple[list[NodeInfo], Counter[str]]:
        """Return the nodes that could take the pod, and how many were rejected for each reason."""
        claims = ((pod.metadata.namespace, name) for name in pod.shared_claims)
        constraints = pod.spec.topology_spread_constraints
        spreads = [each for each in constraints if each.when_unsatisfiable == "DoNotSchedule"]
        filters: list[_Filter] = [
            partial(_taint_filter, pod),
            partial(_node_affinity_filter, pod),
            partial(_port_filter, pod.host_ports),
            partial(_resource_filter, pod.requests),
            *(partial(_volume_filter, self._volumes[e]) for e in claims if e in self._volumes),
            *(self._spread_filter(pod, e, {s.topology_key for s in spreads}) for e in spreads),
            self._anti_affinity_filter(pod),
            self._affinity_filter(pod),
        ]
        feasible, rejected = [], Counter[str]()
        for node in self._nodes.values():
            for check in filters:
                if reason := check(node):
                    rejected[reason] += 1
                    break
            else:
                feasible.append(node)
        return feasible, rejected

    def _bind(self, pod: DrainPod, node: NodeInfo) -> None:
        node.free.subtract(pod.requests)
        node.ports += pod.host_ports
        self._by_namespace[pod.metadata.namespace][pod.uid] = pod, node
        if pod.spec.affinity.pod_anti_affinity.required:
            self._with_anti_affinity[pod.uid] = pod, node

    def _spread_filter(self, pod: DrainPod, spread: SpreadConstraint, keys: set[str]) -> _Filter:
        """Build the PodTopologySpread plugin's filter for one constraint of the pod.

        A cordoned node still counts as a domain, unless the constraint honours taints.
        """
        key = spread.topology_key
        own_labels = pod.metadata.labels
        eligible = {
            node.name
            for node in self._nodes.values()
            if keys <= node.labels.keys()
            and not (spread.node_affinity_policy == "Honor" and _node_affinity_filter(pod, node))
            and not (spread.node_taints_policy == "Honor" and _taint_filter(pod, node))
        }
        counts = Counter({self._nodes[name].labels[key]: 0 for name in eligible})
        own = 0
        if given := spread.label_selector:
            alike = {k: own_labels[k] for k in spread.match_label_keys if k in own_labels}
            selector = LabelSelector(given.match_labels | alike, given.match_expressions)
            own = int(selector.matches(own_labels))
            counts.update(
                node.labels[key]
                for other, node in self._by_namespace[pod.metadata.namespace].values()
                if (selector.match_labels or selector.match_expressions)
                and node.name in eligible
                and not other.metadata.deletion_timestamp
                and selector.matches(other.metadata.labels)
            )
        least = min(counts.values()) if len(counts) >= spread.min_domains else 0

        def check(node: NodeInfo) -> str | None:
            fits = key in node.labels and counts[node.labels[key]] + own - least <= spread.max_skew
            return None if fits else f"{_SPREAD} over {key}"

        return check

    def _anti_affinity_filter(self, pod: DrainPod) -> _Filter:
        """Build the InterPodAffinity plugin's filter for this pod's and others' anti-affinity."""
        own = {
            (term.topology_key, node.labels.get(term.topology_key))
            for term in pod.spec.affinity.pod_anti_affinity.required
            for _, node in self._selected(pod, term)
        }
        others = {
            (term.topology_key, node.labels.get(term.topology_key))
            for other, node in self._with_anti_affinity.values()
            for term in other.spec.affinity.pod_anti_affinity.required
            if self._selects(other, term, pod)
        }

        def check(node: NodeInfo) -> str | None:
            if own and not own.isdisjoint(node.labels.items()):
                return _ANTI_AFFINITY
            if others and not others.isdisjoint(node.labels.items()):
                return _OTHERS_ANTI_AFFINITY
            return None

        return check

    def _affinity_filter(self, pod: DrainPod) -> _Filter:
        """Build the InterPodAffinity plugin's filter for the pod's required affinity.

        A node passes if it shares each term's topology domain with a pod that matches all the
        terms. If there is no such pod and this one matches its own terms, any node with the
        topology labels passes.
        """
        terms = pod.spec.affinity.pod_affinity.required
        keys = {term.topology_key for term in terms}
        selected = self._selected(pod, terms[0]) if terms else ()
        domains = {
            (key, node.labels[key])
            for other, node in selected
            if all(self._selects(pod, term, other) for term in terms[1:])
            for key in keys & node.labels.keys()
        }
        is_first = not domains and all(self._selects(pod, term, pod) for term in terms)

        def check(node: NodeInfo) -> str | None:
            fits = all(
                k in node.labels and (is_first or (k, node.labels[k]) in domains) for k in keys
            )
            return None if fits else _AFFINITY

        return check

    def _selected(self, owner: DrainPod, term: PodAffinityTerm) -> Iterator[_Bound]:
        if not (selector := term.label_selector):
            return
        for namespace, pods in self._by_namespace.items():
            if self._covers(owner, term, namespace):
                yield from (e for e in pods.values() if selector.matches(e[0].metadata.labels))

    def _selects(self, owner: DrainPod, term: PodAffinityTerm, pod: DrainPod) -> bool:
        if not (term.label_selector and self._covers(owner, term, pod.metadata.namespace)):
            return False
        return term.label_selector.matches(pod.metadata.labels)

    def _covers(self, owner: DrainPod, term: PodAffinityTerm, namespace: str) -> bool:
        if term.namespace_selector is None:
            return namespace in (term.namespaces or (owner.metadata.namespace,))
        labels = self._namespace_labels.get(namespace, {"kubernetes.io/metadata.name": namespace})
        return namespace in term.namespaces or term.namespace_selector.matches(labels)


def _taint_filter(pod: DrainPod, node: NodeInfo) -> str | None:
    """Return why the NodeUnschedulable or TaintToleration plugin rejects the node, if one does."""
    for taint in reversed(node.taints):
        if not any(each.tolerates(taint) for each in pod.spec.tolerations):
            return _CORDONED if taint.key == _CORDON.key else f"the taint {taint.key}"
    return None


def _node_affinity_filter(pod: DrainPod, node: NodeInfo) -> str | None:
    """Return why the NodeAffinity plugin rejects the node for this pod, if it does."""
    if not pod.spec.node_selector.items() <= node.labels.items():
        return "its nodeSelector"
    required = pod.spec.affinity.node_affinity.required
    return "its node affinity" if required and not required.matches(node.node) else None


def _port_filter(wanted: list[ContainerPort], node: NodeInfo) -> str | None:
    """Return why the NodePorts plugin rejects the node for these host ports, if it does."""
    for port in wanted:
        if any(map(port.conflicts_with, node.ports)):
            return f"host port {port.host_port} in use"
    return None


def _resource_filter(requests: Counter[str], node: NodeInfo) -> str | None:
    """Return why the NodeResourcesFit plugin rejects the node for these requests, if it does."""
    for name, amount in requests.items():
        if amount > node.free[name]:
            return "the limit on pods" if name == "pods" else f"too little {name}"
    return None


def _volume_filter(volume: PersistentVolume, node: NodeInfo) -> str | None:
    """Return why the VolumeBinding or VolumeZone plugin rejects the node, if one does."""
    required = volume.spec.node_affinity.required
    if required and not required.matches(node.node):
        return f"the node affinity of its volume {volume.metadata.name}"
    if _TOPOLOGY_LABELS.keys().isdisjoint(node.labels):
        return None
    for key in _TOPOLOGY_LABELS.keys() & volume.metadata.labels.keys():
        allowed = volume.metadata.labels[key].split("__")
        if node.labels.get(key, node.labels.get(_TOPOLOGY_LABELS[key])) not in allowed:
            return f"the zone of its volume {volume.metadata.name}"
    return None


def _free_share(node: NodeInfo) -> float:
    return sum(node.free[name] / (node.allocatable[name] or 1) for name in ("cpu", "memory"))
