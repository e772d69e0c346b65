"""A proxy or sidecar, declared or injected, that is gone while the app still needs it."""

import math
import re
from collections.abc import Iterator

from lameduck.check import mending
from lameduck.check.fault import Fault
from lameduck.check.member import Member
from lameduck.check.mesh import Injected
from lameduck.check.subject import Subject
from lameduck.check.time_budget import Lane
from lameduck.model.catalogue import traffic
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity
from lameduck.model.platforms import NATIVE_SIDECARS_SINCE
from lameduck.model.servers import Proxy
from lameduck.model.stop import NEVER

_TIME_TO_DRAIN = 5


def faults(subject: Subject) -> Iterator[Fault]:
    lanes = [(member, lane) for member, lane in subject.lanes if not member.is_native_sidecar]
    if subject.injected:
        yield from _injected(subject, subject.injected, max(lane.asks_for for _, lane in lanes))
    for member, lane in lanes if len(lanes) > 1 else ():
        users = [
            (other, its) for other, its in lanes if other is not member and _uses(other, member)
        ]
        if users and not lane.hook_may_be_longer and not member.ignores_signal:
            yield from _declared(
                subject, member, lane, *max(users, key=lambda user: user[1].asks_for)
            )


def _is_behind(member: Member) -> bool:
    return member.server is not None and member.server.proxy is Proxy.BEHIND


def _uses(user: Member, member: Member) -> bool:
    if _is_behind(user):
        return False
    local = set(re.findall(r"(?:localhost|127\.0\.0\.1):([0-9]+)", user.configuration))
    called = not local.isdisjoint(member.ports.keys() - user.ports.keys())
    is_proxy = member.server is not None and member.server.proxy is not None
    # FastCGI is of no use but to the web server beside it.
    called |= member.program == "php-fpm" and bool(user.server and user.server.proxy)
    return called or is_proxy or ("proxy" in member.name and "proxy" not in user.name)


def _declared(
    subject: Subject, member: Member, lane: Lane, user: Member, user_lane: Lane
) -> Iterator[Fault]:
    server = member.server
    # Where a signal is known to be abrupt, wrong-stop-signal already says so.
    drains = not server or bool(server.graceful or server.abrupt or server.second_signal_aborts)
    # What drains by itself only has to stay for as long as new work comes.
    in_front = not _is_behind(member)
    needed = user_lane.serves_for if in_front else user_lane.asks_for
    goes_with_it = lane.asks_for <= (0 if in_front else user_lane.serves_for)
    drops_at_once = goes_with_it and not drains and not subject.workload.is_batch
    if (lane.asks_for >= needed and not drops_at_once) or needed == NEVER:
        return
    stays = math.ceil(needed) + (0 if in_front else _TIME_TO_DRAIN)
    when = f"{seconds(lane.asks_for)} after the stop request" if lane.asks_for else "at once"
    goes_on = f"goes on for {seconds(needed)}" if needed else "is still finishing its work"
    cure = mending.sleep_cure(subject, stays, f"so that {member.name} outlasts it")
    if subject.cluster.has(NATIVE_SIDECARS_SINCE) and (server is None or server.proxy):
        native = "Make it a native sidecar, which is stopped last: move it to `initContainers` "
        cure = f"{native}with `restartPolicy: Always`. Or {cure[0].lower()}{cure[1:]}"
    fix = mending.sleep_in(
        subject, [member], stays, keep_grace=stays + _TIME_TO_DRAIN <= subject.grace
    )
    yield subject.fault(
        traffic.SIDECAR_EXITS_FIRST,
        member.at["name"],
        f"{member.name} is an ordinary container and stops {when}, while {user.name}, which "
        f"relies on it, {goes_on}.",
        member,
        cure=cure,
        fix=fix,
    )


def _injected(subject: Subject, proxy: Injected, needed: float) -> Iterator[Fault]:
    if proxy.awaits_the_app or not proxy.lasts < needed < NEVER:
        return
    when = f"{seconds(proxy.lasts)} after the stop request" if proxy.lasts else "at once"
    yield Fault(
        traffic.SIDECAR_EXITS_FIRST,
        subject.manifest,
        proxy.at,
        f"The injected {proxy.name} stops carrying traffic {when}, while the app goes on for "
        f"{seconds(needed)}.",
        cure=f'Make it a native sidecar with the annotation `{proxy.native_annotation}: "true"`, '
        f"or set {proxy.where_to_set} to at least {math.ceil(needed) + _TIME_TO_DRAIN} seconds.",
        container=proxy.name,
        severity=Severity.NOTE if proxy.native_since else None,
        evidence=(
            f"This holds only before {proxy.native_since}."
            if proxy.native_since
            else "Assumed: the mesh's own configuration does not already do either.",
        ),
    )
