"""Hold what the Kubernetes API shows of a pod's stop.

A pod's status says neither when its stop began nor how a preStop hook ended, so both are taken from
the pod's Events. The kubelet sends those Events from its function `killContainer`:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/kubelet/kuberuntime/kuberuntime_container.go
"""

import re

from msgspec import Struct, field

from lameduck.kube.objects import ContainerStatus, Event, Pod, Terminated
from lameduck.model.platforms import KubeVersion
from lameduck.record.termination import Cause, StopKey

_RESTART = re.compile(r"failed (liveness|startup) probe|(definition) changed|(resize) requires")
# The kubelet may send a burst of Events of one type for a pod, and then one in each period:
# https://github.com/kubernetes/kubernetes/blob/v1.31.0/staging/src/k8s.io/client-go/tools/record/events_cache.go
_SPAM_BURST, _SPAM_PERIOD = 25, 300
# Before Kubernetes 1.32, the Normal Events of a pod's start and stop count against the same limit.
_NORMAL_EVENTS = 5
_MAX_WARNINGS = 32


class ContainerRun(Struct, frozen=True, gc=False):
    """Whether a container is running, and what its restart count was when it last exited."""

    name: str
    is_running: bool
    last_ended: int
    """This is the restart count of the latest run that has ended, or -1 if none has."""


def run_of(status: ContainerStatus) -> ContainerRun:
    """Return whether a container is running, and the restart count of its latest run that ended.

    The count is -1 if no run has ended.
    """
    state, count = status.state, status.restart_count
    if state.running and not state.terminated:
        return ContainerRun(status.name, True, count - 1)
    return ContainerRun(status.name, False, count if last_end_of(status) else -1)


def last_end_of(status: ContainerStatus) -> Terminated | None:
    """Return how a container's latest finished run ended, or None if no run has ended."""
    return status.state.terminated or status.last_state.terminated


class NodeState(Struct, frozen=True, gc=False):
    """The facts about a node that change how the stops of its pods are judged."""

    is_unreachable: bool = False
    is_shutting_down: bool = False
    is_virtual: bool = False
    """Whether the node is a virtual kubelet, whose exit codes are not real."""
    shutdown_at: float | None = None
    """This is the Unix time at which the node began to shut down, or None if that is not known."""


class Machine(Struct, frozen=True, gc=False):
    """The facts about a node that do not change while its pods run."""

    version: KubeVersion | None = None
    """This is its kubelet's version, or None if that is not known."""
    platforms: tuple[str, ...] = ()
    """These are the IDs of the known kinds of node, such as EC2 spot, that its labels match."""


class OwnerScale(Struct, frozen=True, gc=False):
    """A workload's size and rollout settings, read from a pod's owner, such as its ReplicaSet."""

    replicas: int
    """The workload wants this many pods. It is 0 if it is being deleted, and 1 for a DaemonSet."""
    may_surge: bool = False
    """Whether a rollout may start a new pod before it stops an old one."""
    ignore: str = ""
    """This is the workload's `lameduck/ignore` annotation."""
    routing_delay: str = ""
    """This is the workload's `lameduck/routing-delay` annotation."""
    has_opted_out: bool = False
    """Whether the owner has the label or annotation that turns the auto-fix guard off for it."""
    ignore_reason: str = ""
    """This is the workload's `lameduck/ignore-reason` annotation."""


class EventTime(Struct, frozen=True, gc=False):
    """When one step of a stop happened, such as a pod's deletion or the kubelet's Killing Event."""

    at: float
    """This is the Unix time by the cluster's clock, which has only whole seconds."""
    seen_at: float | None
    """This is lameduck's own time when a watch delivered the news, or None if a list did."""
    restart_reason: str = ""
    """This is why the kubelet restarted the container, or is empty if the step is no restart.

    It is `liveness` or `startup` for a failed probe, `definition` for a change to the container's
    spec, or `resize` for a change to its resources.
    """


class PodEvents(Struct):
    """A summary of the kubelet's Events about one pod. Containers are keyed by name."""

    updated_at: float = 0.0
    stops: dict[str, EventTime] = {}
    """For each container, this is when the kubelet began to stop it along with the pod."""
    restarts: dict[str, EventTime] = {}
    """For each container, this is when the kubelet last began to stop it for a restart."""
    hook_failures: dict[str, EventTime] = {}
    """For each container, this is when its preStop hook last failed."""
    eviction: str | None = None
    """This is the message of the kubelet's Evicted Event, or None if there was no such Event."""
    warnings: dict[str, tuple[int, float, float]] = {}
    """The other Warning Events about containers, as (count, first time, last time) by Event name.

    They show whether the kubelet's rate limit may have dropped a later Event.
    """

    def add(self, event: Event, now: float, *, is_live: bool) -> None:
        """Add an Event to the summary. `is_live` says that it came from a watch and not a list."""
        self.updated_at = now
        seen_at = now if is_live else None
        if event.reason == "Killing" and (restart := _RESTART.search(event.message)):
            reason = restart[restart.lastindex or 0]
            _keep_latest(self.restarts, event.container, EventTime(event.at, seen_at, reason))
        elif event.reason in ("Killing", "FailedPreStopHook"):
            times = self.stops if event.reason == "Killing" else self.hook_failures
            _keep_latest(times, event.container, EventTime(event.at, seen_at))
        elif event.reason == "Evicted":
            self.eviction = event.message
        elif event.type == "Warning" and event.first_timestamp and event.container:
            first = event.first_timestamp.timestamp()
            self.warnings[event.metadata.name] = (event.count, first, event.at)
            if len(self.warnings) > _MAX_WARNINGS:
                del self.warnings[next(iter(self.warnings))]

    def may_be_rate_limited(self, at: float) -> bool:
        """Return whether the kubelet's rate limit may have dropped an Event about this pod.

        `at` is the Unix time at which the Event would have been sent. The kubelet allows each pod a
        burst of 25 Events, and then one every five minutes. The result is true if the pod's
        Warnings have nearly used up that burst, and the last came under five minutes before `at`.
        """
        series = self.warnings.values()
        if not series or at - max(last for _, _, last in series) >= _SPAM_PERIOD:
            return False
        spent = sum(max(0, count - (last - first) / _SPAM_PERIOD) for count, first, last in series)
        return spent >= _SPAM_BURST - _NORMAL_EVENTS


def _keep_latest(times: dict[str, EventTime], container: str, time: EventTime) -> None:
    if container not in times or times[container].at < time.at:
        times[container] = time


class Evidence(Struct):
    """Everything that has been seen of one pod's stop, or of one container's restart."""

    pod: Pod
    """This is the latest version of the pod."""
    raw: bytes
    """This is the pod's whole JSON, from when the stop was noticed."""
    runs_before: tuple[ContainerRun, ...]
    """These are the states of the pod's containers before the stop."""
    noticed_at: float
    container: ContainerRun | None = None
    """This is set if only one run of one container ended, and the pod stayed."""
    deletion: EventTime | None = None
    """This is when the pod was deleted, by the API server's clock, or None if not known."""
    deletion_grace: int | None = None
    """This is the first delete's grace period. Later deletes do not shorten a stop."""
    ended_undeleted: bool = False
    """Whether the pod ended before any delete, as a Job's does. A later delete stops nothing."""
    was_forced: bool = False
    """Whether the pod was deleted with a grace period of 0, though its spec gives it more."""
    predates_watch: bool = False
    """Whether the pod was already stopping when it was first seen."""
    was_seen_late: bool = False
    """Whether the stop was found in a list, so that no watch showed the pod just before it."""
    is_reported_stuck: bool = False
    """Whether the user has already been told that the pod is stuck in Terminating."""
    ended_at: float | None = None
    """This is when the watch showed that the stop was over."""
    next_check_at: float = 0.0
    """After the stop ends, this is when next to check whether to stop waiting for late Events."""
    was_lost_in_gap: bool = False
    """Whether the pod left the API while the watch on pods was down."""
    owner_cause: Cause | None = None
    """This is why the pod's owner deleted it, `delete` if it did not, or None if unknown."""
    scale: OwnerScale | None = None
    """This is its workload's wanted size, or None if the pod has no owner whose kind was read."""
    was_ready: bool = False
    """Whether the pod was ready, and so among its Services' endpoints, when its stop began."""
    was_busy: bool = False
    """Whether the pod had the busy-pods guard's label `busy` when it was last seen running."""
    was_last_ready: bool | None = None
    """Whether one of its Services had no other ready pod on a node that was staying up.

    This is worked out only for a node's shutdown, or a disruption other than an eviction, and is
    None otherwise. A pod that became ready only after this stop began does not count.
    """
    earlier_ends: dict[str, Terminated] = {}
    """For each container that had exited before the stop was noticed, this is how it last did."""
    eviction_grace: int | None = None
    """This is the grace period if the kubelet evicted the pod and overrode that of its spec."""
    machine: Machine = Machine()
    pod_events: PodEvents = field(default_factory=PodEvents)
    node: NodeState = NodeState()
    has_events: bool = True
    """Whether the Events of pods can be read at all."""
    events_were_late: bool = False
    """Whether the watch on Events was down, or so newly back that some may be missing."""

    @property
    def key(self) -> StopKey:
        """The pod's UID, a container's name and its restart count, which identify this stop.

        For the stop of a whole pod, the last two are "" and 0.
        """
        run = self.container
        return self.pod.metadata.uid, run.name if run else "", run.last_ended if run else 0

    @property
    def grace(self) -> int:
        """The seconds that the pod or container was given to stop. Its node may have allowed less.

        This is normally the pod's terminationGracePeriodSeconds. A delete request can override
        that. So can the kubelet when it evicts the pod, and a liveness or startup probe whose
        failure restarts the container.
        """
        if self.container:
            spec, restart = self.pod.container(self.container.name), self.restart
            probes = {"liveness": spec.liveness_probe, "startup": spec.startup_probe}
            probe = probes.get(restart.restart_reason) if restart else None
            return (probe and probe.termination_grace_period_seconds) or self.pod.spec.grace
        if self.eviction_grace is not None:
            return min(self.eviction_grace, self.pod.spec.grace)
        return self.pod.spec.grace if self.deletion_grace is None else self.deletion_grace

    @property
    def deadline(self) -> float | None:
        """The time at which the pod's grace period ends, or None if no delete was seen."""
        return (self.deletion.seen_at or self.deletion.at) + self.grace if self.deletion else None

    @property
    def began_at(self) -> float | None:
        """The Unix time at which the pod's stop began, or None if nothing shows that.

        It is the earliest of its deletion, its Killing Events and its DisruptionTarget condition.
        With no deletion, the start of its node's shutdown counts too, since the kubelet may publish
        that condition only once the pod has ended.
        """
        steps = (self.deletion, *(self.stop_event(each.name) for each in self.pod.statuses))
        times = [each.at for each in steps if each]
        disruption = self.pod.status.condition("DisruptionTarget")
        if disruption.status == "True" and disruption.last_transition_time:
            times.append(disruption.last_transition_time.timestamp())
        if self.node.shutdown_at and not self.deletion:
            times.append(self.node.shutdown_at)
        return min(times, default=None)

    def readiness_changed_since(self, moment: float | None) -> bool:
        """Return whether the pod's Ready condition last changed at or after a Unix time.

        A pod that is unready now was then ready at that time. The result is false for None.
        """
        changed = self.pod.status.condition("Ready").last_transition_time
        return changed is not None and moment is not None and changed.timestamp() >= moment

    def infer_readiness(self) -> None:
        """Set `was_ready` if the stop was seen late, and may itself have made the pod unready."""
        if self.was_seen_late and self.readiness_changed_since(self.began_at):
            self.was_ready = True

    @property
    def restart(self) -> EventTime | None:
        """When and why the kubelet stopped the container to restart it, from its Killing Event.

        It is None if no such Event was seen, as when the container crashed, or if the Event is not
        from the container's most recent finished run.
        """
        name = self.container.name if self.container else ""
        event, end = self.pod_events.restarts.get(name), last_end_of(self._status_of(name))
        if not (event and end and end.started_at and end.finished_at):
            return None
        is_during_run = end.started_at.timestamp() <= event.at <= end.finished_at.timestamp()
        return event if is_during_run else None

    def stop_event(self, container: str) -> EventTime | None:
        """Return the time of the Killing Event with which the kubelet began to stop this container.

        Return None if no such Event has arrived for the current stop.
        """
        if self.container:
            return self.restart
        event, state = self.pod_events.stops.get(container), self._status_of(container).state
        run = state.terminated or state.running
        # An older Event is about an earlier run, as when the pod's sandbox was created again.
        is_stale = event and run and run.started_at and event.at < run.started_at.timestamp()
        return None if is_stale else event

    def start_for(self, container: str) -> EventTime | None:
        """Return when the container's stop began, or None if that is not known."""
        event, deletion = self.stop_event(container), self.deletion
        # The kubelet's Event is preferred, since the same clock also timed the exit.
        if event and deletion and deletion.seen_at and event.seen_at:
            return EventTime(event.at, min(event.seen_at, deletion.seen_at))
        return event or deletion

    def _status_of(self, name: str) -> ContainerStatus:
        for each in self.pod.statuses:
            if each.name == name:
                return each
        return ContainerStatus()
