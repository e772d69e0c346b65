"""One time budget for a workload: what each container needs, played through the model."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.member import Member
from lameduck.check.mesh import Injected
from lameduck.manifests.fields import Field
from lameduck.model.durations import seconds
from lameduck.model.findings import ObjectRef
from lameduck.model.pod import Container, Pod, SleepHook
from lameduck.model.settings import Timing
from lameduck.model.stop import NEVER, Behaviour, Prediction, effective_grace, predict


class Lane(Struct, frozen=True):
    name: str
    hook: float
    """The least that its hook takes."""
    hook_may_be_longer: bool
    delay: Timing[Field | None] | None
    drain: Timing[Field | None] | None
    ignores_signal: bool = False
    is_native_sidecar: bool = False

    @property
    def serves_for(self) -> float:
        return self.hook + (self.delay.seconds if self.delay else 0.0)

    @property
    def needs(self) -> float:
        return self.serves_for + (self.drain.seconds if self.drain else 0.0)

    @property
    def asks_for(self) -> float:
        """`needs`, less a drain that is only some server's default limit."""
        return self.needs if self.drain and self.drain.where else self.serves_for

    @property
    def is_chosen(self) -> bool:
        """Somebody set one of its times; they are not just defaults."""
        return any(each and each.where for each in (self.delay, self.drain))

    def behaviour(self) -> Behaviour:
        timings = (each.seconds for each in (self.delay, self.drain) if each)
        return Behaviour(NEVER if self.ignores_signal else sum(timings))


class TimeBudget(Struct, frozen=True):
    workload: ObjectRef
    grace: float
    routing_delay: float | None
    """None if no Service routes to it."""
    cap: tuple[str, float] | None
    """The platform that allows least, and how much."""
    lanes: tuple[Lane, ...]

    def predicted(self, grace: float | None = None) -> dict[str, Prediction]:
        containers = tuple(
            Container(lane.name, pre_stop=SleepHook(lane.hook), sidecar=lane.is_native_sidecar)
            for lane in self.lanes
        )
        behaviours = {lane.name: lane.behaviour() for lane in self.lanes}
        return predict(Pod(containers, self.grace), behaviours, grace=grace)

    def cuts_short(self, lane: Lane) -> bool:
        """A limit that somebody set to exactly the time left leaves none to exit in."""
        if lane.ignores_signal or lane.hook >= self.grace or not (lane.delay or lane.drain):
            return False
        if lane.needs < self.grace - 1 and not lane.is_native_sidecar:
            return False
        left, takes = self.predicted()[lane.name].times.time_to_exit, lane.needs - lane.hook
        return takes > left or (takes == left and lane.is_chosen)

    def needed_by(self, lane: Lane) -> float:
        return self.predicted()[lane.name].times.signal_at + lane.needs - lane.hook

    def sum_for(self, lane: Lane) -> str:
        """`10s (preStop hook) + 30s (--graceful-timeout)`."""
        turn = self.predicted()[lane.name].times.signal_at - lane.hook
        parts = [("preStop hook", lane.hook), ("waiting for the app", turn)]
        parts += [(each.name, each.seconds) for each in (lane.delay, lane.drain) if each]
        return " + ".join(f"{seconds(length)} ({name})" for name, length in parts if length > 0)

    @property
    def needs(self) -> float:
        """When the last container would exit, if there were no limit and all took their signal."""
        lanes = [replace(lane, ignores_signal=False) for lane in self.lanes if lane.hook < NEVER]
        unhurried = replace(self, lanes=tuple(lanes))
        enough = effective_grace(sum(lane.needs for lane in lanes) + 1)
        return max((each.exited_at for each in unhurried.predicted(enough).values()), default=0.0)


def lanes_of(
    members: Sequence[Member], injected: Injected | None, declared: Timing[Field | None] | None
) -> tuple[Lane, ...]:
    """`declared` is the drain time that the user has annotated, which is the first app's."""
    first = next(each for each in members if not each.is_native_sidecar)
    lanes = [
        Lane(
            member.name,
            member.hook.reading.least if member.hook else 0.0,
            member.hook is not None
            and (
                member.hook.reading.opaque or member.hook.reading.most > member.hook.reading.least
            ),
            member.delay,
            declared if declared and member is first else member.drain,
            member.ignores_signal,
            member.is_native_sidecar,
        )
        for member in members
    ]
    if injected and injected.is_native:
        # It is signalled once the app has gone, so it has nothing left to drain.
        lanes.append(Lane(injected.name, 0.0, False, None, None, is_native_sidecar=True))
    elif injected:
        where = injected.at if injected.is_set else None
        delay = Timing(injected.setting, injected.lasts, where) if injected.lasts else None
        drain = Timing[Field | None]("shutdown-grace-period", injected.drain or 0, injected.at)
        lanes.append(Lane(injected.name, 0.0, False, delay, drain if injected.drain else None))
    return tuple(lanes)
