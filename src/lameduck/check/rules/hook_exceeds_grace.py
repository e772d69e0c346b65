"""A hook that cannot end, or may not end, within the grace period."""

from collections.abc import Iterator

from lameduck.check import mending
from lameduck.check.fault import Fault
from lameduck.check.subject import Subject
from lameduck.model import remedies
from lameduck.model.catalogue import hooks
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity
from lameduck.model.stop import KILL_FLOOR, NEVER


def faults(subject: Subject) -> Iterator[Fault]:
    if not subject.grace_is_known or subject.spec_grace == 0:
        return
    for member, lane in subject.lanes:
        hook = member.hook
        if hook is None or lane.hook == NEVER:
            continue
        is_sure = lane.hook >= subject.grace
        takes = lane.hook if is_sure else hook.reading.most
        if not is_sure and not subject.grace < takes < NEVER:
            continue
        message = (
            f"The preStop hook {'takes' if is_sure else 'may take'} {seconds(takes)} of "
            f"{subject.grace_words}, which leaves {member.program} {seconds(KILL_FLOOR)} to stop."
        )
        if hook.kind == "sleep" and takes > subject.grace:
            message += " The API server rejects a sleep that is longer than the grace period."
        needs = takes + lane.needs - lane.hook
        cure = mending.raise_grace(subject, needs, remedies.ROOM_FOR_THE_HOOK)
        lingers = hook.reading.lingers and not is_sure
        yield subject.fault(
            hooks.HOOK_EXCEEDS_GRACE,
            hook.at,
            message,
            member,
            cure=remedies.DETACH_THE_JOB if lingers else cure,
            severity=Severity.ERROR if lane.hook > subject.grace else Severity.WARNING,
            fix=None if lingers else mending.more_grace(subject, needs),
        )
