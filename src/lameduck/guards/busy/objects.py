"""A pod, with the extra fields that the busy-pods guard reads."""

from msgspec import field

from lameduck.kube.objects import ApiStruct, Pod, PodContainer, PodSpec, PodStatus
from lameduck.model.annotations import MAX_HOLD
from lameduck.model.busy import ON_THE_HOSTS_NETWORK, BusyProbeConfig, read_probe_config
from lameduck.model.durations import duration_or_none
from lameduck.model.errors import LameduckError

_STARTING = ("ContainerCreating", "PodInitializing")


class _Port(ApiStruct, frozen=True):
    name: str = ""
    container_port: int = 0


class _WorkerContainer(PodContainer, frozen=True):
    ports: tuple[_Port, ...] = ()


class _WorkerPodSpec(PodSpec, frozen=True):
    containers: tuple[_WorkerContainer, ...] = ()
    init_containers: tuple[_WorkerContainer, ...] = ()


class _WorkerPodStatus(PodStatus, frozen=True):
    address: str = field(default="", name="podIP")


class WorkerPod(Pod, frozen=True):
    """A pod with its IP address and named ports, by which the guard can probe it."""

    spec: _WorkerPodSpec = _WorkerPodSpec()
    status: _WorkerPodStatus = _WorkerPodStatus()

    def probe_config(self) -> BusyProbeConfig:
        """Return the settings for asking the pod whether it is busy, read from its annotations.

        Raise `LameduckError` if the pod uses the host's network, or if one of those annotations is
        invalid. The exception is an invalid `lameduck/max-hold`, which is treated as missing.
        """
        if self.spec.host_network:
            raise LameduckError(ON_THE_HOSTS_NETWORK)
        containers = (*self.spec.init_containers, *self.spec.containers)
        ports = {port.name: port.container_port for each in containers for port in each.ports}
        given = self.metadata.annotations
        if MAX_HOLD in given and not duration_or_none(given[MAX_HOLD]):
            # The cluster's limit serves, where giving up on the pod would cut its job.
            given = {name: value for name, value in given.items() if name != MAX_HOLD}
        return read_probe_config(given, {n: p for n, p in ports.items() if n})

    @property
    def may_be_at_work(self) -> bool:
        """Whether one of the pod's main containers, as opposed to its sidecars, might be running.

        One that is reported as starting counts, since a pod's status lags behind its containers.
        """
        states = [each.state for each in self.status.container_statuses]
        may_run = (e.running or (e.waiting and e.waiting.reason in _STARTING) for e in states)
        return bool(self.spec.node_name) and not self.is_finished and (not states or any(may_run))

    @property
    def restarts(self) -> int:
        """The sum of the restart counts of the pod's containers, without its init containers."""
        return sum(each.restart_count for each in self.status.container_statuses)

    @property
    def owner_uid(self) -> str:
        """The UID of the pod's controller, which is empty for a pod that has none."""
        return self.metadata.controller.uid if self.metadata.controller else ""

    @property
    def version(self) -> int:
        """The pod's resourceVersion as a number, which rises with each write to any pod."""
        return int(self.metadata.resource_version or 0)
