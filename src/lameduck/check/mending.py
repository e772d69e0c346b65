"""The fixes that several rules share. Each respects the cluster's version and the platform."""

import math
from collections.abc import Iterable

from lameduck.check.fault import Fix
from lameduck.check.hook import is_stray_hook
from lameduck.check.member import Member
from lameduck.check.mesh import Injected
from lameduck.check.subject import Subject
from lameduck.manifests.edits import Edit, Value
from lameduck.model import durations, remedies
from lameduck.model.budget import grace_for
from lameduck.model.platforms import SLEEP_ACTION_SINCE
from lameduck.model.stop import NEVER

_TIME_TO_EXIT = 5
_LONGEST_MARGIN = 60
_LONGEST_SAFE_GRACE = 600
"""Beyond this, a pod that hangs holds up rollouts and drains for long enough to be an outage."""


def grace_needed(subject: Subject, needs: float) -> int:
    """A round figure. The needs are limits already, so a long one takes no long margin."""
    enough = min(max(grace_for(needs), needs + _TIME_TO_EXIT), needs + _LONGEST_MARGIN)
    return max(math.ceil(enough / 5) * 5, math.ceil(subject.grace))


def more_grace(subject: Subject, needs: float) -> Fix | None:
    is_ignored = any(each.platform.ignores_grace for each in subject.placements)
    if needs == NEVER or is_ignored or _cap_against(subject, needs):
        return None
    grace = _grace_allowed(subject, needs)
    fix = Fix((Edit(subject.grace_field, grace),), safe=grace <= _LONGEST_SAFE_GRACE)
    return fix if grace > subject.grace else None


def raise_grace(subject: Subject, needs: float, prose: str) -> str:
    """It never advises more than the platform allows."""
    if cap := _cap_against(subject, needs):
        return f"Shorten the stop, or run it elsewhere: {_limit_of(cap)}."
    return remedies.grace_period(prose, _grace_allowed(subject, needs))


def _cap_against(subject: Subject, needs: float) -> tuple[str, float] | None:
    cap = subject.budget.cap
    return cap if cap and needs >= cap[1] else None


def _cap_against_sleep(subject: Subject, seconds: int) -> tuple[str, float] | None:
    cap = subject.budget.cap
    return cap if cap and seconds + _TIME_TO_EXIT > cap[1] else None


def _limit_of(cap: tuple[str, float]) -> str:
    return f"{cap[0]} allow only {durations.seconds(cap[1])}"


def _grace_allowed(subject: Subject, needs: float) -> int:
    cap = subject.budget.cap
    return int(min(grace_needed(subject, needs), cap[1] if cap else math.inf))


def sleep_cure(subject: Subject, seconds: int, purpose: str) -> str:
    if subject.hooks_are_rejected:
        return f"This platform rejects hooks, so the app must itself wait {seconds}s, {purpose}."
    if cap := _cap_against_sleep(subject, seconds):
        wait = f"it must wait {seconds}s, {purpose}, and then exit"
        return f"Run it elsewhere: {wait}, but {_limit_of(cap)}."
    if not subject.cluster.has(SLEEP_ACTION_SINCE):
        return f"Add a preStop hook that runs `sleep {seconds}`, {purpose}, and as much more grace."
    prose = f"Delay the signal, {purpose}, and add as much to the grace period:"
    if proxy := _proxy_gone_within(subject, seconds):
        drain = math.ceil(max(lane.asks_for - lane.hook for _, lane in subject.lanes))
        prose = f"Set {proxy.where_to_set} to {seconds + drain + _TIME_TO_EXIT}s. {prose}"
    return remedies.pre_stop_sleep(prose, seconds)


def _proxy_gone_within(subject: Subject, seconds: int) -> Injected | None:
    proxy = subject.injected
    return proxy if proxy and not proxy.awaits_the_app and proxy.lasts < seconds else None


def sleep_before_stopping(subject: Subject, server: Member, seconds: int) -> Fix | None:
    """The other containers sleep too, so that they still stop in the same order."""
    if _proxy_gone_within(subject, seconds):
        return None
    others = (each for each in subject.mains if not each.hook or each.hook.is_only_a_sleep)
    return sleep_in(subject, dict.fromkeys((server, *others)), seconds)


def sleep_in(
    subject: Subject, members: Iterable[Member], seconds: int, *, keep_grace: bool = False
) -> Fix | None:
    """Make these containers sleep this long, and leave each the time that it had to drain."""
    native = subject.cluster.has(SLEEP_ACTION_SINCE)
    if subject.hooks_are_rejected or not subject.grace_is_known or subject.spec_grace == 0:
        return None
    if _cap_against_sleep(subject, seconds):
        return None
    edits, added, safe = [], 0.0, True
    for member in members:
        hook = member.hook
        lifecycle = member.at["lifecycle"]
        is_misspelt = any(is_stray_hook(lifecycle, name) for name in lifecycle.names())
        if is_misspelt or (hook and not hook.is_only_a_sleep):
            return None
        if hook and hook.reading.least >= seconds:
            continue
        added = max(added, seconds - (hook.reading.least if hook else 0))
        if hook and hook.kind == "sleep":
            edits.append(Edit(hook.at["sleep"]["seconds"], seconds))
        elif native or not (member.image.has_no_shell or subject.is_windows):
            edits.append(Edit(member.at["lifecycle"]["preStop"], sleep_hook(seconds, native)))
            safe &= native or hook is not None or member.image.sh is not None
        else:
            return None
    grace = math.ceil(subject.grace + (0 if keep_grace else added))
    cap = subject.budget.cap
    if cap and grace > cap[1]:
        grace = math.ceil(max(subject.grace, cap[1]))
    if grace > subject.grace:
        edits.append(Edit(subject.grace_field, grace))
    return Fix(tuple(edits), safe) if edits and seconds < grace else None


def sleep_hook(seconds: int, native: bool) -> dict[str, Value]:
    return (
        {"sleep": {"seconds": seconds}}
        if native
        else {"exec": {"command": ["sleep", str(seconds)]}}
    )
