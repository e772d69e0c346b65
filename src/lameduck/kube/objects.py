"""The fields of Kubernetes' objects that lameduck reads. The decoder skips all the others.

The recorder and the controller keep every pod of a cluster in memory, so `Pod` must stay small. A
feature that needs more fields of a few pods declares a subclass.
"""

from datetime import datetime
from typing import Any

from msgspec import Struct, field

from lameduck.model.selectors import Requirement, Selector
from lameduck.model.stop import DEFAULT_GRACE

_AUTOSCALERS_TAINTS = ("karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler")
SHUTTING_DOWN = "node is shutting down"
SYSTEM_CRITICAL = 2_000_000_000


class ApiStruct(Struct, frozen=True, gc=False, rename="camel"):
    """The base of the structs that are decoded from the API server's camelCase JSON."""


class OwnerReference(ApiStruct, frozen=True):
    """A link from an object to the object that owns it."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(ApiStruct, frozen=True):
    """An object's `metadata`, which Kubernetes calls ObjectMeta."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()

    @property
    def created_at(self) -> float:
        """When the object was created, in seconds since the epoch, or 0 if that is not given."""
        return self.creation_timestamp.timestamp() if self.creation_timestamp else 0.0

    @property
    def controller(self) -> OwnerReference | None:
        """The owner that manages this object, such as a pod's ReplicaSet, if it has one."""
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(ApiStruct, frozen=True):
    """Any Kubernetes object, of which only the metadata is decoded."""

    metadata: Meta


class Condition(ApiStruct, frozen=True):
    """One entry of an object's `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _HasConditions(ApiStruct, frozen=True):
    conditions: tuple[Condition, ...] = ()

    def condition(self, name: str) -> Condition:
        """Return the status condition of this type, or an empty condition if there is none."""
        for each in self.conditions:
            if each.type == name:
                return each
        return Condition()


class Lifecycle(ApiStruct, frozen=True):
    """A container's `lifecycle`: its preStop hook and its stop signal."""

    pre_stop: dict[str, Any] | None = None
    stop_signal: str = ""


class PodProbe(ApiStruct, frozen=True):
    """A container's liveness or startup probe, which may have its own grace period."""

    termination_grace_period_seconds: int | None = None


class PodContainer(ApiStruct, frozen=True):
    """The fields of a container's spec that decide how it is stopped."""

    name: str = ""
    lifecycle: Lifecycle = Lifecycle()
    liveness_probe: PodProbe = PodProbe()
    startup_probe: PodProbe = PodProbe()


class PodSpec(ApiStruct, frozen=True):
    """The fields of a pod's spec that decide where it runs and how it is stopped."""

    node_name: str = ""
    grace: int = field(default=int(DEFAULT_GRACE), name="terminationGracePeriodSeconds")
    priority: int = 0
    host_network: bool = False
    restart_policy: str = "Always"
    containers: tuple[PodContainer, ...] = ()
    init_containers: tuple[PodContainer, ...] = ()


class Running(ApiStruct, frozen=True):
    """The state of a container that is running."""

    started_at: datetime | None = None


class Terminated(ApiStruct, frozen=True):
    """The state of a container that has exited."""

    exit_code: int = 0
    reason: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None


class Waiting(ApiStruct, frozen=True):
    """The state of a container that has not started, or is waiting to restart."""

    reason: str = ""


class ContainerState(ApiStruct, frozen=True):
    """A container's state, in which at most one of the three fields is set."""

    running: Running | None = None
    terminated: Terminated | None = None
    waiting: Waiting | None = None


class ContainerStatus(ApiStruct, frozen=True):
    """The kubelet's report on one container: its state now, and how it last ended."""

    name: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(_HasConditions, frozen=True):
    """A pod's `status`: its phase, its conditions and its containers' statuses."""

    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    """A pod, with only the fields that show how it starts and stops."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def statuses(self) -> tuple[ContainerStatus, ...]:
        """The statuses of the pod's init containers, and then of its other containers."""
        return self.status.init_container_statuses + self.status.container_statuses

    @property
    def is_finished(self) -> bool:
        """Whether the pod's phase is Succeeded or Failed."""
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_active(self) -> bool:
        """Whether the pod is neither being deleted nor finished, so it counts as a replica."""
        return not (self.metadata.deletion_timestamp or self.is_finished)

    @property
    def is_ready(self) -> bool:
        """Whether the pod's Ready condition is true."""
        return self.status.condition("Ready").status == "True"

    @property
    def is_mirror(self) -> bool:
        """Whether this is a mirror pod, the API's copy of a static pod that a kubelet runs.

        Deleting a mirror pod does not stop the static pod.
        """
        return "kubernetes.io/config.mirror" in self.metadata.annotations

    @property
    def stop_requested_at(self) -> float | None:
        """The Unix time at which the pod's deletion was requested, or None if it has not been.

        It is worked out as `deletionTimestamp` less the grace period. The kubelet's final delete
        rewrites both, so from Kubernetes 1.33 a pod that has stopped may give that later time.
        """
        deadline = self.metadata.deletion_timestamp
        grace = self.metadata.deletion_grace_period_seconds or 0
        return deadline.timestamp() - grace if deadline else None

    def container(self, name: str) -> PodContainer:
        """Return the spec of the pod's container or init container of this name.

        If there is none, return a spec that has this name and default values.
        """
        for each in self.spec.containers + self.spec.init_containers:
            if each.name == name:
                return each
        return PodContainer(name)


class ObjectReference(ApiStruct, frozen=True):
    """A reference to an object, or with `field_path` to a part of one."""

    kind: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""


class Event(Object, frozen=True):
    """A `v1` Event, which a component such as the kubelet has reported about an object."""

    involved_object: ObjectReference = ObjectReference()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int = 1
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    event_time: datetime | None = None

    @property
    def container(self) -> str:
        """The name of the container that the Event is about, or an empty string."""
        return self.involved_object.field_path.partition("{")[2].removesuffix("}")

    @property
    def at(self) -> float:
        """When the Event last occurred, in seconds since the epoch, or 0 if that is not given.

        For an Event that counts its repeats in a `series`, it is the first occurrence.
        """
        moment = self.last_timestamp or self.event_time or self.metadata.creation_timestamp
        return moment.timestamp() if moment else 0.0


class Taint(ApiStruct, frozen=True):
    """A taint on a node, which keeps off the pods that do not tolerate it."""

    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(ApiStruct, frozen=True):
    """A node's `spec`: whether it is cordoned, its taints, and its ID at the cloud provider."""

    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = field(default="", name="providerID")


class NodeSystemInfo(ApiStruct, frozen=True):
    """A node's `status.nodeInfo`, whose boot ID changes at each reboot."""

    boot_id: str = field(default="", name="bootID")
    kubelet_version: str = ""


class NodeStatus(_HasConditions, frozen=True):
    """A node's `status`: its conditions, its boot ID, its allocatable resources and its volumes."""

    node_info: NodeSystemInfo = NodeSystemInfo()
    allocatable: dict[str, str] = {}
    volumes_in_use: tuple[str, ...] = ()
    volumes_attached: tuple[ObjectReference, ...] = ()


class Node(Object, frozen=True):
    """A node, with the fields that show whether it is cordoned, lost or shutting down."""

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> Condition:
        """The node's Ready condition, which is empty if it has not been reported."""
        return self.status.condition("Ready")

    @property
    def is_unreachable(self) -> bool:
        """Whether the node's kubelet has stopped reporting to the control plane."""
        return self.ready.status == "Unknown"

    @property
    def is_being_removed(self) -> bool:
        """Whether the Node is being deleted, or is tainted for removal by an autoscaler.

        The taints of Karpenter and cluster-autoscaler are recognised.
        """
        is_tainted = any(each.key in _AUTOSCALERS_TAINTS for each in self.spec.taints)
        return is_tainted or bool(self.metadata.deletion_timestamp)

    @property
    def is_being_drained(self) -> bool:
        """Whether the node is cordoned or being removed. Karpenter taints and does not cordon."""
        return self.spec.unschedulable or self.is_being_removed

    @property
    def is_shutting_down(self) -> bool:
        """Whether the kubelet reports that a graceful node shutdown is under way."""
        return self.ready.status == "False" and SHUTTING_DOWN in self.ready.message

    @property
    def has_control_plane_taint(self) -> bool:
        """Whether the node has the taint that keeps ordinary pods off control-plane nodes."""
        return any(each.key == "node-role.kubernetes.io/control-plane" for each in self.spec.taints)

    @property
    def is_virtual(self) -> bool:
        """Whether the node has the label `type: virtual-kubelet`, and so no machine of its own."""
        return self.metadata.labels.get("type") == "virtual-kubelet"


class LabelSelector(ApiStruct, frozen=True):
    """A label selector in the API's form, with `matchLabels` and `matchExpressions`."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def selector(self) -> Selector:
        """`matchLabels` and `matchExpressions` as one `Selector`, which prints like `app=web`."""
        return Selector((*Selector.of(self.match_labels).requirements, *self.match_expressions))

    def matches(self, labels: dict[str, str]) -> bool:
        """Return whether an object with these labels is selected."""
        if not self.match_labels.items() <= labels.items():
            return False
        return all(each.matches(labels) for each in self.match_expressions)


class RollingUpdate(ApiStruct, frozen=True):
    """The `rollingUpdate` settings of a workload's update strategy."""

    partition: int = 0
    max_surge: int | str | None = None


class Strategy(ApiStruct, frozen=True):
    """A Deployment's `strategy`, or the `updateStrategy` of a StatefulSet or DaemonSet."""

    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()


class Ordinals(ApiStruct, frozen=True):
    """A StatefulSet's `ordinals`, which give the number of its first pod."""

    start: int = 0


class SetSpec(ApiStruct, frozen=True):
    """The `spec` of a Deployment, ReplicaSet, StatefulSet or DaemonSet, without its template."""

    replicas: int = 1
    paused: bool = False
    min_ready_seconds: int = 0
    selector: LabelSelector = LabelSelector()
    strategy: Strategy = Strategy()
    update_strategy: Strategy = Strategy()
    ordinals: Ordinals = Ordinals()


class SetStatus(_HasConditions, frozen=True):
    """The `status` of a Deployment, ReplicaSet, StatefulSet or DaemonSet."""

    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    update_revision: str = ""
    number_available: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0


class PodSet(Object, frozen=True):
    """A workload that keeps a set of pods: a Deployment, ReplicaSet, StatefulSet or DaemonSet."""

    spec: SetSpec = SetSpec()
    status: SetStatus = SetStatus()


class EndpointConditions(ApiStruct, frozen=True):
    """An endpoint's conditions. Kubernetes takes a missing `ready` to mean ready."""

    ready: bool | None = None


class Endpoint(ApiStruct, frozen=True):
    """One backend of a Service, which is usually a pod."""

    conditions: EndpointConditions = EndpointConditions()
    target_ref: ObjectReference = ObjectReference()


class EndpointSlice(Object, frozen=True):
    """An EndpointSlice, which lists some of the backends of a Service."""

    endpoints: tuple[Endpoint, ...] | None = None


class PdbSpec(ApiStruct, frozen=True):
    """A PodDisruptionBudget's `spec`: the pods that it selects, and how many must stay up."""

    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class PdbStatus(_HasConditions, frozen=True):
    """A PodDisruptionBudget's `status`, as the disruption controller last counted it."""

    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class PodDisruptionBudget(Object, frozen=True):
    """A PodDisruptionBudget (PDB), which limits how many of its pods may be evicted at once."""

    spec: PdbSpec = PdbSpec()
    status: PdbStatus = PdbStatus()
