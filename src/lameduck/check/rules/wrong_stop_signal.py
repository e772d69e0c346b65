"""A known server that will get a signal on which it does not drain."""

import re
from collections.abc import Iterator

from lameduck.check.fault import Fault
from lameduck.check.member import Member
from lameduck.check.subject import Subject
from lameduck.model import remedies
from lameduck.model.catalogue import signals
from lameduck.model.findings import Severity
from lameduck.model.servers import Server
from lameduck.model.stop import stop_signal


def faults(subject: Subject) -> Iterator[Fault]:
    for member in subject.members:
        yield from _told_not_to_drain(subject, member)
        server, signal = member.server, member.launch.signal
        if server is None or _is_seen_to(member, server):
            continue
        if not server.drops_work_on(signal):
            yield from _with_no_time_to_drain(subject, member, server)
            continue
        cure = server.how_to_drain or remedies.graceful_signal(
            server.graceful[0], is_official=bool(server.image_stop_signal)
        )
        said = f"The container's stop signal is {signal}."
        at = member.command_field if member.signal_is_assumed else member.at["image"]
        if server.graceful and signal != (sent := stop_signal(member.container)):
            said, at = f"The container's {sent} is rewritten to {signal}.", member.command_field
            cure = f"Rewrite it to {server.graceful[0]} instead."
        yield subject.fault(
            signals.WRONG_STOP_SIGNAL,
            member.at["lifecycle"]["stopSignal"] or at,
            f"{said} {server.effect_of(signal)}",
            member,
            cure=cure,
            severity=_severity(subject, member, server),
            evidence=member.assumptions,
        )


def _told_not_to_drain(subject: Subject, member: Member) -> Iterator[Fault]:
    """The setting names its framework, so it holds for an image of any name."""
    if (spring := member.spring_shutdown) and spring.value.lower() == "immediate":
        yield subject.fault(
            signals.WRONG_STOP_SIGNAL,
            spring.where,
            "Spring Boot drains on no signal while server.shutdown is immediate: it drops the "
            "requests that are running.",
            member,
            cure=remedies.JAVA_SHUTDOWN_HOOK,
            severity=Severity.NOTE if member.hook else Severity.WARNING,
        )


def _with_no_time_to_drain(subject: Subject, member: Member, server: Server) -> Iterator[Fault]:
    """Only a note, since the setting may be in the image."""
    if server.drains_only_if_set and not member.settings.entry(*server.drain):
        yield subject.fault(
            signals.WRONG_STOP_SIGNAL,
            member.command_field,
            f"{server.name} drains for no longer than its {server.drain[0]}, which is 0 unless "
            "set, and no such setting is seen here.",
            member,
            cure=server.how_to_drain or "",
            severity=Severity.NOTE,
        )


def _is_seen_to(member: Member, server: Server) -> bool:
    """Something else starts the drain, or the signal does not get there anyway."""
    if member.launch.handled_by_script or not member.gets_the_signal:
        return True
    if server.runs_jobs_as is not None and not member.runs_jobs:
        return True
    if server.drains_if_given and server.drains_if_given in member.configuration:
        return True
    hook = member.hook
    if server.proxy and not server.graceful:
        # All that can be done for such a proxy is to keep it until the work is over.
        return member.is_native_sidecar or bool(hook and hook.may_wait)
    return hook is not None and not hook.is_only_a_sleep


def _severity(subject: Subject, member: Member, server: Server) -> Severity:
    if subject.workload.is_batch:
        return Severity.NOTE
    if not server.graceful:
        may_be_configured = not member.surroundings.files and re.search(
            r"\.ini\b|die.on.term", member.configuration, re.IGNORECASE
        )
        return Severity.NOTE if may_be_configured else Severity.WARNING
    if not member.signal_is_assumed:
        return Severity.ERROR
    # An image that is named after the server is probably built on the official one.
    derived = server.image_stop_signal and server.name in member.at["image"].text()
    return Severity.NOTE if derived else Severity.WARNING
