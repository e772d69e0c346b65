"""Compare the time that each container needs to stop with the time that the kubelet gives it."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from lameduck.model import stop
from lameduck.model.actions import SleepAction
from lameduck.model.durations import seconds
from lameduck.model.findings import ObjectRef
from lameduck.model.shell.hook_analysis import HookAnalysis
from lameduck.workload.container import Container, first_app_container
from lameduck.workload.mesh import InjectedProxy
from lameduck.workload.settings import Duration


class ContainerTiming(Struct, frozen=True):
    """The time that one container needs for each step of its stop.

    `hook` is for its preStop hook, `delay` for going on serving after the stop signal, and `drain`
    for then finishing its work. `delay` and `drain` are None if the server has no such step, or if
    its length is unknown.
    """

    name: str
    hook: float
    """The least time that the container's preStop hook takes."""
    hook_may_be_longer: bool
    delay: Duration | None
    drain: Duration | None
    ignores_signal: bool = False
    is_native_sidecar: bool = False

    @property
    def serves_for(self) -> float:
        """The seconds after the stop request for which the container takes new connections."""
        return self.hook + (self.delay.seconds if self.delay else 0.0)

    @property
    def needs_after_hook(self) -> float:
        """The seconds that the container needs after the stop signal, by its settings or defaults.

        That is the time for which it goes on serving, plus the time for finishing its work.
        """
        return sum(each.seconds for each in (self.delay, self.drain) if each)

    @property
    def needs(self) -> float:
        """The seconds that the container needs to stop, including its preStop hook.

        It is infinite if the hook never ends.
        """
        return self.hook + self.needs_after_hook

    @property
    def asks_for_after_hook(self) -> float:
        """The seconds that the container needs to exit after the stop signal.

        This is how long the server goes on serving, plus its timeout for finishing its work. That
        timeout is left out if it is only the server's default, and the user did not set it.
        """
        if self.drain and not self.drain.where:
            return self.needs_after_hook - self.drain.seconds
        return self.needs_after_hook

    @property
    def asks_for(self) -> float:
        """The seconds that the container needs to stop, including its preStop hook.

        The server's timeout for finishing its work is included only if the user set that timeout.
        """
        return self.hook + self.asks_for_after_hook

    @property
    def is_chosen(self) -> bool:
        """Whether the user configured how long the program takes to stop.

        That is either how long it goes on serving after the stop signal, or how long it then has to
        finish its work.
        """
        return any(each and each.where for each in (self.delay, self.drain))


class ShutdownTimeline(Struct, frozen=True):
    """A workload's grace period, and the time that each of its containers needs within it."""

    workload: ObjectRef
    grace: float
    routing_delay: float | None
    """The seconds for which traffic keeps arriving after the stop request, or None with no
    Service."""
    cap: tuple[str, float] | None
    """Of the kinds of node on which the pod may run, such as spot nodes, the name of the one that
    allows a stop the least time, and that time in seconds. It is None if none has a limit."""
    timings: tuple[ContainerTiming, ...]

    def predicted(self, grace: float | None = None) -> dict[str, stop.Prediction]:
        """Return when each container would be signalled and would exit, by container name.

        `grace`, if given, replaces the workload's grace period.
        """
        containers = tuple(
            stop.ContainerLifecycle(
                timing.name, pre_stop=SleepAction(timing.hook), sidecar=timing.is_native_sidecar
            )
            for timing in self.timings
        )
        behaviours = {
            each.name: stop.Behaviour(stop.NEVER if each.ignores_signal else each.needs_after_hook)
            for each in self.timings
        }
        return stop.predict(stop.PodLifecycle(containers, self.grace), behaviours, grace=grace)

    def cuts_short(self, timing: ContainerTiming) -> bool:
        """Return whether SIGKILL would come while the program is still shutting down gracefully.

        A shutdown that would end exactly at SIGKILL counts too, if the user configured its length.
        The result is False if the program ignores the signal or has no known timing, or if its hook
        alone uses up the grace period.
        """
        if timing.ignores_signal or timing.hook >= self.grace or not (timing.delay or timing.drain):
            return False
        if timing.needs < self.grace - 1 and not timing.is_native_sidecar:
            return False
        left, takes = self.predicted()[timing.name].times.time_to_exit, timing.needs_after_hook
        return takes > left or (takes == left and timing.is_chosen)

    def needed_by(self, timing: ContainerTiming) -> float:
        """Return the seconds from the stop request until this container can finish stopping.

        That is when the kubelet signals it, plus the time that it then needs. So its hook, and a
        native sidecar's wait for the other containers, count only up to the end of the grace
        period.
        """
        return self.predicted()[timing.name].times.signal_at + timing.needs_after_hook

    def sum_for(self, timing: ContainerTiming) -> str:
        """Format a container's stop as a sum, such as `10s (preStop hook) + 30s (--timeout)`."""
        turn = self.predicted()[timing.name].times.signal_at - timing.hook
        parts = [("preStop hook", timing.hook), ("waiting for the app", turn)]
        parts += [(each.name, each.seconds) for each in (timing.delay, timing.drain) if each]
        return " + ".join(f"{seconds(length)} ({name})" for name, length in parts if length > 0)

    @property
    def needs(self) -> float:
        """The seconds that the whole pod would take to stop if its grace period were long enough.

        Every container is assumed to obey its stop signal, and those whose preStop hook never ends
        are left out.
        """
        timings = [
            replace(timing, ignores_signal=False)
            for timing in self.timings
            if timing.hook < stop.NEVER
        ]
        unhurried = replace(self, timings=tuple(timings))
        enough = stop.effective_grace(sum(timing.needs for timing in timings) + 1)
        return max((each.exited_at for each in unhurried.predicted(enough).values()), default=0.0)


def timings_of(
    containers: Sequence[Container], injected: InjectedProxy | None, declared: Duration | None
) -> tuple[ContainerTiming, ...]:
    """Return how long each container, and any injected mesh proxy, needs for each step of a stop.

    `declared` is the value of the `lameduck/drain-time` annotation, if any. It is used as the time
    that the first app container needs to finish its work, whatever that container's settings say.
    """
    first = first_app_container(containers)
    timings = []
    for container in containers:
        hook = container.hook.analysis if container.hook else HookAnalysis()
        timings.append(
            ContainerTiming(
                container.name,
                hook.least,
                hook.opaque or hook.most > hook.least,
                container.delay,
                declared if declared and container is first else container.drain,
                container.ignores_signal,
                container.is_native_sidecar,
            )
        )
    if injected:
        timings.append(_timing_of_proxy(injected))
    return tuple(timings)


def _timing_of_proxy(proxy: InjectedProxy) -> ContainerTiming:
    if proxy.is_native:
        # A native sidecar is signalled once the app has gone, so it has nothing left to drain.
        return ContainerTiming(proxy.name, 0.0, False, None, None, is_native_sidecar=True)
    where = proxy.at if proxy.is_set else None
    delay = Duration(proxy.setting, proxy.lasts, where) if proxy.lasts else None
    drain = Duration("shutdown-grace-period", proxy.drain, proxy.at) if proxy.drain else None
    return ContainerTiming(proxy.name, 0.0, False, delay, drain)
