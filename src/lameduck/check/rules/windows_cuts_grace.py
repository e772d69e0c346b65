"""A Windows container that counts on a long grace period after its stop event."""

from collections.abc import Iterator

from lameduck.check.fault import Fault
from lameduck.check.subject import Subject
from lameduck.model.catalogue import platforms
from lameduck.model.pod import DEFAULT_GRACE

_WINDOWS_WAITS = 5


def faults(subject: Subject) -> Iterator[Fault]:
    if not subject.is_windows:
        return
    for member, lane in subject.lanes:
        waits_in_hook = member.hook is not None and member.hook.may_wait
        asks_for_more = lane.asks_for - lane.hook > _WINDOWS_WAITS
        if asks_for_more or (subject.grace > DEFAULT_GRACE and not waits_in_hook):
            yield subject.fault(
                platforms.WINDOWS_CUTS_GRACE,
                subject.grace_field or member.at["name"],
                "A Windows container gets a shutdown event, not SIGTERM. With Docker, or a Server "
                f"Core image on containerd before 1.6.19, it ends {_WINDOWS_WAITS}s later, well "
                f"within {subject.grace_words}.",
                member,
            )
            return
