"""Merge the shutdowns of a workload's replicas in a cluster into the record of a single pod.

Each request is timed from when the pod that it may have reached was asked to stop.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

from lameduck.engines.container import ContainerSnapshot, Exit, HookExit, Isolation, Process
from lameduck.model import stop as sequence
from lameduck.model.findings import Verdict
from lameduck.model.signals import SIGKILL
from lameduck.model.stop import ContainerLifecycle
from lameduck.record.termination import ContainerExit, Termination
from lameduck.rehearse.cluster.disruption import Disruption
from lameduck.rehearse.cluster.load import overdue_after
from lameduck.rehearse.jobs import JobLog
from lameduck.rehearse.observation import WATCH_LAGS_BY, Observation, ObservedStop
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.traffic.generator import TrafficLog
from lameduck.workload.workload import Workload

TIMESTAMP_ERROR = 1.0
"""A cluster gives times in whole seconds, so a container's exit may be this many seconds out."""
FROM_THE_APP = 500
"""The status with which an app usually answers when a container that it needs has stopped."""


def merge_stops(
    plan: RehearsalPlan,
    workload: Workload,
    disruption: Disruption,
    requested_at: Sequence[float],
    traffic: TrafficLog | None,
    jobs: JobLog | None,
) -> Observation:
    """Combine the shutdowns of several replicas into one record, to be diagnosed as a single pod's.

    `disruption` holds each pod's termination, and the container exits are taken from the one that
    went worst. `requested_at` holds the monotonic time at which each pod was asked to stop. The
    requests in `traffic` are changed in place, so that each one's times count from one of those
    moments. `traffic` and `jobs` are None if no requests or no background job were sent.
    """
    worst = max(disruption.records, key=_rank_by_harm, default=None)

    def observe_container(container: ContainerLifecycle) -> Observation:
        ends = (each for each in (worst.containers if worst else ()) if each.name == container.name)
        end = next(ends, ContainerExit(container.name))
        # A cluster shows no processes, so one with the container's name stands in for them.
        process = Process(1, 0, (container.name,), None)
        return Observation(
            plan=plan.for_container(container.name),
            isolation=Isolation.CLUSTER,
            why_not_isolated="",
            started_at=0.0,
            snapshots=[ContainerSnapshot(0.0, (process,), frozenset(), frozenset())],
            stop=_stop_of(end, worst, _hook_takes(workload, container)) if worst else None,
            traffic=None,
            log=plan.without_secrets(end.log),
            disruption=disruption,
        )

    main = observe_container(plan.main)
    others = tuple(observe_container(each) for each in plan.pod.containers if each is not plan.main)
    merged = replace(main, plan=plan, traffic=traffic, jobs=jobs, others=others)
    if traffic:
        _retime(traffic, sorted(requested_at), merged)
    return merged


def _rank_by_harm(record: Termination) -> tuple[int, bool, float]:
    has_log = any(each.log for each in record.containers)
    return list(Verdict).index(record.verdict), has_log, record.stop_seconds or 0


def _hook_takes(workload: Workload, container: ContainerLifecycle) -> float | None:
    """Return the seconds for which the container's preStop hook delays the stop signal.

    Return None if the manifest does not show this, as for a sidecar or a hook that does more than
    sleep.
    """
    hook = next(each.hook for each in workload.containers if each.name == container.name)
    if container.sidecar or (hook and not hook.is_only_a_sleep):
        return None
    return hook.analysis.least if hook else 0.0


def _stop_of(end: ContainerExit, record: Termination, hook_takes: float | None) -> ObservedStop:
    grace = sequence.effective_grace(record.grace_seconds)
    took = end.stop_seconds or 0.0
    hook_takes = {"overran": math.inf, "failed": None}.get(end.hook or "", hook_takes)
    due = sequence.stop_times(grace, hook_takes=hook_takes or 0.0)
    took = took if hook_takes is None else max(took, due.signal_at)
    return ObservedStop(
        due=due,
        hook=HookExit(0.0, None, "failed") if end.hook == "failed" else None,
        hook_overran=end.hook == "overran",
        signalled_at=None if hook_takes is None else due.signal_at,
        killed_at=took if end.killed else None,
        exit=Exit(took, end.exit_code or 0, SIGKILL if end.killed else None),
        code_is_known=end.exit_code is not None,
    )


def early_exits(pod: Observation) -> list[tuple[Observation, float]]:
    """Return each container that exited before the main one, and when it may have closed its port.

    A cluster does not show a container's ports, so that time is its stop signal. If the signal's
    time is unknown, it is the container's exit.
    """
    if not pod.stop:
        return []
    found = []
    for other in pod.others:
        if other.stop and other.stop.exit.at <= pod.stop.exit.at - TIMESTAMP_ERROR / 2:
            signalled_at, exited_at = other.stop.signalled_at, other.stop.exit.at - TIMESTAMP_ERROR
            found.append((other, exited_at if signalled_at is None else signalled_at))
    return found


def _retime(traffic: TrafficLog, stop_requests: Sequence[float], pod: Observation) -> None:
    """Change each request's times to count from the moment when a pod was asked to stop.

    A test may stop several pods, and `stop_requests` holds the time at which each was asked, in
    order. Each request is timed from the last of those stops that can have affected it.
    `pod` shows how each of them shuts down.
    """
    signalled_at = pod.stop.drain_began_at if pod.stop else 0.0
    sidecar_stops_at = min((at for _, at in early_exits(pod)), default=0.0)
    for request in traffic.requests:
        went_nowhere = not request.held and request.took > overdue_after(traffic.latency)
        moment = request.sent_at if went_nowhere else request.ended_at
        if not request.ok:
            # A pod that is still in its sleep has not caused a failure, if an earlier one can have.
            sleep = signalled_at
            if request.status == FROM_THE_APP:
                sleep = max(sleep, sidecar_stops_at)
            moment += WATCH_LAGS_BY - sleep
        request.shift(-stop_requests[max(0, bisect_right(stop_requests, moment) - 1)])
