"""A hook with a wait that nothing limits."""

from collections.abc import Iterator

from lameduck.check.fault import Fault
from lameduck.check.subject import Subject
from lameduck.model import remedies
from lameduck.model.catalogue import hooks
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity
from lameduck.model.stop import KILL_FLOOR, NEVER


def faults(subject: Subject) -> Iterator[Fault]:
    for member in subject.members:
        hook = member.hook
        if hook is None or hook.reading.endless_wait is None or member.hook_awaits_itself:
            continue
        never_ends = hook.reading.least == NEVER
        # A helper that waits for the app is as bounded as the app is.
        is_helper = member is not subject.mains[0] or bool(member.server and member.server.proxy)
        waits_for_app = is_helper and len(subject.members) > 1 and not never_ends
        at, offset = member.place_in_hook(hook.reading.endless_wait)
        yield subject.fault(
            hooks.HOOK_UNBOUNDED,
            at,
            f"The preStop hook {'never ends' if never_ends else 'waits with no time limit'}. It "
            f"can use up {subject.grace_words}, and leave {member.program} "
            f"{seconds(KILL_FLOOR)} to stop.",
            member,
            offset=offset,
            cure=remedies.DETACH_THE_JOB if hook.reading.lingers else "",
            severity=Severity.ERROR if never_ends else Severity.NOTE if waits_for_app else None,
        )
