"""The raw record of one rehearsal, before any problems are diagnosed from it.

Times are in seconds from the moment when the pod was asked to stop.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from lameduck.engines.container import ContainerSnapshot, Exit, HookExit, Isolation
from lameduck.model.actions import ExecAction, HttpGetAction
from lameduck.model.stop import NEVER, StopTimes
from lameduck.rehearse.cluster.disruption import Disruption
from lameduck.rehearse.jobs import JobLog
from lameduck.rehearse.load_tool.command import LoadLog
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.traffic.generator import TrafficLog
from lameduck.rehearse.traffic.request import RequestOutcome

WATCH_LAGS_BY = 0.5
"""In a cluster, a stop may take effect this many seconds before the watch reports it."""


@dataclass(frozen=True)
class ObservedStop:
    """The events of one container's stop: its preStop hook, its signals and its exit."""

    due: StopTimes
    """When the signals should be sent by the kubelet's rules, given the preStop hook's duration."""
    hook: HookExit | None
    """How an exec or httpGet preStop hook ended, or None if there was none or no end was seen."""
    hook_overran: bool
    """Whether the preStop hook outlasted the grace period."""
    signalled_at: float | None
    """When the stop signal was sent, or None if the container had exited or it is not known."""
    killed_at: float | None
    """When SIGKILL ended the container, or None if the container exited before that."""
    exit: Exit
    code_is_known: bool = True
    """Whether the exit code is real. A cluster does not always publish one."""

    @property
    def killed(self) -> bool:
        """Whether SIGKILL ended the container when its grace period ran out."""
        return self.killed_at is not None

    @property
    def drain_began_at(self) -> float:
        """When the container got its stop signal, in seconds since the pod was asked to stop.

        It is 0 if no stop signal was seen.
        """
        return 0.0 if self.signalled_at is None else self.signalled_at

    def relative_to(self, requested_at: float) -> "ObservedStop":
        """Return a copy whose times count from `requested_at`, when the pod was asked to stop."""
        return replace(
            self,
            hook=replace(self.hook, at=self.hook.at - requested_at) if self.hook else None,
            signalled_at=None if self.signalled_at is None else self.signalled_at - requested_at,
            killed_at=None if self.killed_at is None else self.killed_at - requested_at,
            exit=replace(self.exit, at=self.exit.at - requested_at),
        )


@dataclass(frozen=True)
class Observation:
    """All that one rehearsal recorded of a container.

    That is its processes, its signals and exit, its logs, and the requests and job that it was
    given. Times are in seconds since the pod was asked to stop. `traffic`, `jobs` and `load` are
    None if there were no requests, no job and no --load command. The last two are also None if the
    stop was called off.
    """

    plan: RehearsalPlan
    isolation: Isolation
    """How the program ran: as a plain process, as PID 1, in a container or in a cluster."""
    why_not_isolated: str
    """Why a local command got no PID namespace, or "" if that does not apply."""
    started_at: float
    """When the container started, which is a negative time. It is 0 in a cluster."""
    snapshots: Sequence[ContainerSnapshot] = field(repr=False)
    """The container's processes and listening ports over time, oldest first."""
    stop: ObservedStop | None
    """The container's stop, or None if it was not stopped, as when requests failed beforehand."""
    traffic: TrafficLog | None
    log: Sequence[str] = field(default=(), repr=False)
    hook_log: Sequence[str] = field(default=(), repr=False)
    jobs: JobLog | None = None
    load: LoadLog | None = None
    others: tuple["Observation", ...] = ()
    """The observations of the pod's other containers, which hold no traffic."""
    untested: tuple[str, ...] = ()
    """A sentence on each thing that this run could not test. They do not affect its verdict."""
    disruption: Disruption | None = None
    """How a live workload was stopped. It is None for a rehearsal on this machine."""
    doubts: tuple[str, ...] = ()
    """The reasons, found while it ran, why this run cannot be called clean."""
    unused_port: int | None = None
    """A port that the program listened on, but that got no test requests, or None.

    That happens when the user gave no URL, and the request that lameduck guessed, such as `GET /`,
    failed.
    """

    @property
    def containers(self) -> tuple["Observation", ...]:
        """The records of all of the pod's containers, beginning with the container under test."""
        return (self, *self.others)

    @property
    def disturbed_at(self) -> float:
        """The earliest time at which stopping the pod can have affected the program.

        In a local run that is the first stop signal, or the start of an exec or httpGet preStop
        hook. In a cluster it is just before lameduck's watch showed the pod as terminating. It is
        infinite if the stop was called off, or if neither a signal nor such a hook was seen.
        """
        if self.stop is None:
            return NEVER
        if self.disruption:
            return -WATCH_LAGS_BY
        if isinstance(self.plan.main.pre_stop, ExecAction | HttpGetAction):
            return 0.0
        own = NEVER if self.stop.signalled_at is None else self.stop.signalled_at
        return min([own, *(other.disturbed_at for other in self.others)])

    @property
    def port_closed_at(self) -> float | None:
        """When the container closed its listening port, in seconds since the pod was asked to stop.

        Where its ports cannot be seen, this is when a request was first refused. It is None if the
        port was not seen to close.
        """
        # The ports are those that were open at the stop request, since a hook may close them.
        ports = {port for _, port in self.snapshot_at(0.0).listening}
        if self.plan.traffic:
            ports &= {self.plan.traffic.target.port}
        if not ports and self.traffic and not self.disruption:
            times = (
                r.ended_at for r in self.traffic.requests if r.outcome is RequestOutcome.REFUSED
            )
        else:
            times = (s.at for s in self.snapshots if not ports <= {port for _, port in s.listening})
        return next((at for at in times if at > 0), None)

    def snapshot_at(self, moment: float) -> ContainerSnapshot:
        """Return the container's processes and listening ports at a given time.

        `moment` is in seconds since the pod was asked to stop. The result is the last snapshot
        taken by then, or the first of all if there is none so early.
        """
        earlier = (each for each in reversed(self.snapshots) if each.at <= moment)
        return next(earlier, self.snapshots[0])
