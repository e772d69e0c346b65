"""A hook and a server's own drain time that do not fit the grace period together."""

from collections.abc import Iterator

from lameduck.check import mending
from lameduck.check.fault import Fault
from lameduck.check.member import Member
from lameduck.check.subject import Subject
from lameduck.check.time_budget import Lane
from lameduck.model import remedies
from lameduck.model.catalogue import timing
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity
from lameduck.model.stop import KILL_FLOOR


def faults(subject: Subject) -> Iterator[Fault]:
    for member, lane in subject.overruns:
        if subject.is_scaled_in_mid_job(member, lane):
            continue  # scale-in-kills-work says it better.
        timing_at = next((t.where for t in (lane.drain, lane.delay) if t and t.where), None)
        name, needs = member.program if member else lane.name, subject.budget.needs
        yield subject.fault(
            timing.DRAIN_EXCEEDS_GRACE,
            timing_at
            or subject.grace_field
            or (member.command_field if member else subject.workload.spec),
            f"{name} may need {seconds(subject.budget.needed_by(lane))} to stop, which "
            f"{subject.grace_words} does not cover. SIGKILL cuts the drain.",
            member,
            cure=mending.raise_grace(subject, needs, remedies.ROOM_FOR_THE_DRAIN),
            severity=_severity(subject, member, lane),
            evidence=(subject.budget.sum_for(lane),),
            fix=mending.more_grace(subject, needs),
        )


def _severity(subject: Subject, member: Member | None, lane: Lane) -> Severity:
    """A delay is always waited out. A drain is a limit, and a default one was nobody's choice."""
    is_known = member is None or member.server is not None
    if (
        is_known
        and lane.delay
        and lane.delay.where
        and lane.serves_for > subject.grace + KILL_FLOOR
    ):
        return Severity.ERROR
    if lane.is_chosen or (member and member.runs_jobs):
        return Severity.WARNING
    keeps_most = lane.drain is None or subject.grace - lane.serves_for > lane.drain.seconds * 2 / 3
    return Severity.NOTE if keeps_most else Severity.WARNING
