"""Work out from the evidence of a stop how each container ended, and how its preStop hook did."""

from enum import StrEnum

from msgspec import Struct

from lameduck.kube.objects import ContainerStatus, Pod, PodContainer, Terminated
from lameduck.model.signals import SIGKILL, exit_code_for
from lameduck.model.stop import TIMESTAMP_PRECISION, effective_grace, stop_times
from lameduck.record.evidence import EventTime, Evidence, last_end_of, run_of
from lameduck.record.termination import Cause, ContainerExit
from lameduck.workload.prestop import Hook, pre_stop_hooks

# Any other reason comes from a kubelet that lost the container, or from a virtual kubelet.
_RUNTIME_REASONS = ("Completed", "Error", "OOMKilled", "seccomp killed", "")
# The kubelet forgets a container's crashes once it has run for this long.
_CRASH_LOOP_RESET = 600.0
_CRASHES_VARY_BY = 10.0


class HookResult(StrEnum):
    """How a container's preStop hook ended. Records store these values.

    OVERRAN means that it was still running when the grace period ended.
    """

    OK = "ok"
    FAILED = "failed"
    OVERRAN = "overran"
    UNKNOWN = "unknown"


class ContainerStop(Struct):
    """How one container ended in a stop. Its times are in seconds from the start of the stop."""

    spec: PodContainer
    reported: Terminated | None
    """This is the container's `terminated` state, or None if its end was not seen."""
    code: int | None = None
    """This is the exit code, or None unless a container runtime really reported one."""
    took: float | None = None
    """This is how long it took to exit, or None if the start or the exit is not known."""
    killed: bool = False
    """Whether the kubelet sent it SIGKILL because its time had run out."""
    was_cut_short: bool = False
    """Whether SIGKILL came sooner than the grace period in the pod's spec allows."""
    hook: HookResult | None = None
    """This is how its preStop hook ended, or None if it has none."""
    hook_kind: str | None = None
    """This is the type of its preStop hook, such as `exec` or `sleep`, or None if it has none."""
    hook_needs: float = 0.0
    """This is the least time that its preStop hook can take, such as 5 for `sleep 5`."""
    hook_failed_at: float = 0.0
    hook_doubt: str | None = None
    """If the hook's result is unknown, this says why its failure could have been missed."""
    own_failure: str | None = None
    """If it seems to have failed by itself and not because it was stopped, this says why."""

    @property
    def is_oom(self) -> bool:
        """Whether the container runtime gave the reason OOMKilled."""
        return self.reported is not None and self.reported.reason == "OOMKilled"

    @property
    def exit(self) -> ContainerExit:
        """The facts about this container that are stored in the termination's record."""
        name = self.spec.name
        return ContainerExit(name, self.code, self.killed, self.is_oom, self.took, self.hook)


def container_stops(evidence: Evidence, cause: Cause) -> list[ContainerStop]:
    """Return how each container ended, leaving out those that had ended before the stop.

    If `evidence` is of one container's restart, only that container is returned. `cause` is why the
    pod was stopped, and decides whether exit code 137 counts as the kubelet's SIGKILL. After a node
    shutdown or node pressure it does however early it came, unless the container ran out of memory.
    After a force delete whose start is unknown, it does not.
    """
    stopped = (each for each in evidence.pod.statuses if _was_stopped(evidence, each))
    return [_read_status(evidence, cause, status) for status in stopped]


def _was_stopped(evidence: Evidence, status: ContainerStatus) -> bool:
    if evidence.container:
        return status.name == evidence.container.name
    if run_of(status).is_running or evidence.stop_event(status.name):
        return True
    before = next((each for each in evidence.runs_before if each.name == status.name), None)
    end, start = last_end_of(status), evidence.start_for(status.name)
    finished = end.finished_at.timestamp() if end and end.finished_at else None
    if before and before.is_running:
        # The status may have been stale. Only the node's own clock can show that.
        others = [each.at for each in evidence.pod_events.stops.values()]
        return not (finished and others and finished < min(others) - TIMESTAMP_PRECISION)
    if end is None or finished is None or end.reason not in _RUNTIME_REASONS:
        return False
    if evidence.was_seen_late:
        # It may have exited in the stop, and yet before the pod was first seen.
        return (began_at := evidence.began_at) is not None and finished >= began_at
    # The final status repeats a crash from before the stop, which is not the stop's fault.
    is_new = before is None or run_of(status).last_ended > before.last_ended
    return is_new and start is not None and finished > start.at


def _read_status(evidence: Evidence, cause: Cause, status: ContainerStatus) -> ContainerStop:
    is_running = run_of(status).is_running and not evidence.container
    end = None if is_running else last_end_of(status)
    stop = ContainerStop(evidence.pod.container(status.name), end)
    start, grace = evidence.start_for(status.name), effective_grace(evidence.grace)
    # A node that shuts down or runs short does not say how long it allowed.
    is_by_node = cause in (Cause.NODE_SHUTDOWN, Cause.NODE_PRESSURE)
    # CRI-O gives -1 where it has no code.
    is_real = end and end.reason in _RUNTIME_REASONS and end.exit_code >= 0
    if end and end.finished_at and is_real and not evidence.node.is_virtual:
        stop.code = end.exit_code
        ended = EventTime(end.finished_at.timestamp(), evidence.ended_at)
        stop.took = _seconds_between(start, ended) if start else None
    if stop.code == exit_code_for(SIGKILL):
        kill_at = stop_times(grace).kill_at
        is_due = stop.took is not None and stop.took > kill_at - TIMESTAMP_PRECISION
        is_untimed = is_by_node or (start is None and cause is not Cause.FORCE_DELETE)
        stop.killed = is_due or (is_untimed and not stop.is_oom)
        if is_due:
            stop.was_cut_short = not evidence.container and grace < evidence.pod.spec.grace
        else:
            stop.was_cut_short = is_by_node and stop.killed and start is not None
    if hook := pre_stop_hooks([stop.spec]).get(status.name):
        _read_hook(evidence, stop, hook, start)
        # A node that stops a pod by itself abandons a hook in silence, at a time that it keeps.
        is_cut = stop.took is not None and stop.took <= stop.hook_needs - TIMESTAMP_PRECISION
        if is_cut and is_by_node and stop.hook is not HookResult.FAILED:
            stop.hook, stop.hook_doubt = HookResult.OVERRAN, None
    if end and stop.code and not (stop.killed or evidence.container):
        stop.own_failure = _sign_of_own_failure(evidence, status.name, end)
    return stop


def earlier_ends(pod: Pod) -> dict[str, Terminated]:
    """Return each container's last `terminated` state from before the pod's stop, by name.

    Call this when the stop is first noticed. For a pod that has already finished, only `lastState`
    is read, since `state` shows the stop itself. A container with no earlier exit is left out.
    """
    ends = {
        each.name: each.last_state.terminated if pod.is_finished else last_end_of(each)
        for each in pod.statuses
    }
    return {name: end for name, end in ends.items() if end}


def _sign_of_own_failure(evidence: Evidence, name: str, end: Terminated) -> str | None:
    """Return a clause on what shows that the stop did not cause this exit, or None if nothing does.

    Either the exit came before the delete, or it repeats a crash from a moment ago.
    """
    deletion, earlier = evidence.deletion, evidence.earlier_ends.get(name)
    is_before = deletion and end.finished_at and end.finished_at.timestamp() < deletion.at
    if is_before and not evidence.stop_event(name):
        return "it had exited before the pod was deleted"
    if not earlier or earlier == end or earlier.exit_code != end.exit_code:
        return None
    ran, ran_earlier = _run_time(end), _run_time(earlier)
    restart = evidence.pod_events.restarts.get(name)
    was_stopped_then = (
        restart and earlier.started_at and restart.at >= earlier.started_at.timestamp()
    )
    if ran is None or ran_earlier is None or was_stopped_then or ran >= _CRASH_LOOP_RESET:
        return None
    has_recovered = evidence.was_ready and ran > 2 * ran_earlier + _CRASHES_VARY_BY
    return None if has_recovered else "its previous run had crashed with the same code"


def _run_time(end: Terminated) -> float | None:
    began, ended = end.started_at, end.finished_at
    return (ended - began).total_seconds() if began and ended else None


def _read_hook(
    evidence: Evidence, stop: ContainerStop, hook: Hook, start: EventTime | None
) -> None:
    stop.hook_kind, stop.hook_needs = hook.kind, hook.analysis.least
    grace = effective_grace(evidence.grace)
    failure = evidence.pod_events.hook_failures.get(stop.spec.name)
    if failure and start and failure.at >= start.at - TIMESTAMP_PRECISION:
        stop.hook_failed_at = _seconds_between(start, failure)
        stop.hook = HookResult.OVERRAN if stop.hook_failed_at >= grace else HookResult.FAILED
    elif hook.kind == "sleep" and evidence.has_events and stop.code is not None:
        # The kubelet's own timer cannot fail.
        stop.hook = HookResult.OVERRAN if grace <= hook.analysis.least else HookResult.OK
    else:
        stop.hook_doubt = _why_events_may_be_missing(evidence, stop)
        stop.hook = HookResult.UNKNOWN if stop.hook_doubt else HookResult.OK


def _why_events_may_be_missing(evidence: Evidence, stop: ContainerStop) -> str | None:
    if not evidence.has_events:
        return "Events cannot be read"
    if stop.code is None or stop.reported is None or stop.reported.finished_at is None:
        return "the container's end was not seen"
    if evidence.events_were_late or not evidence.stop_event(stop.spec.name):
        return "the kubelet's Events for this stop did not arrive"
    if evidence.pod_events.may_be_rate_limited(stop.reported.finished_at.timestamp()):
        return "the kubelet drops Events for a pod with so many warnings"
    return None


def _seconds_between(start: EventTime, end: EventTime) -> float:
    """Return the seconds between two steps of a stop, such as its start and a container's exit."""
    stamped = max(0.0, end.at - start.at)
    if start.seen_at is None or end.seen_at is None:
        return stamped
    # Kubernetes timestamps have only whole seconds, so their difference can be a second too long.
    # The time between the two watch updates is finer, and is used if it is up to a second shorter.
    # It stays above that bound, so that rounding it up gives every observer the same time.
    seen, least = end.seen_at - start.seen_at, stamped - TIMESTAMP_PRECISION
    return round(max(seen, least + 0.1), 1) if max(0.0, least) <= seen < stamped else stamped
