"""Find a preStop hook that cannot end, or might not end, within the grace period."""

from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.model import remedies
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity
from lameduck.model.stop import KILL_FLOOR, NEVER
from lameduck.workload import edits
from lameduck.workload.workload import Workload

_TRUSTS_A_LIMIT = "That includes the timeout, or the tries and pauses, given to a program it calls."


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation for each preStop hook that takes, or may take, the whole grace period.

    It is an error if the hook surely takes longer, and does not first tell the program to stop.
    Otherwise it is a warning, or a note for a hook that only waits for as long as the pod may last.
    Other rules report a hook that never ends, and a grace period of zero.
    """
    if not workload.grace_is_known or workload.spec_grace == 0:
        return
    for container, timing in workload.timings:
        hook = container.hook
        if hook is None or timing.hook == NEVER:
            continue
        is_sure = timing.hook >= workload.grace
        takes = timing.hook if is_sure else hook.analysis.most
        if not is_sure and not workload.grace <= takes < NEVER:
            continue
        stop = container.stop_in_hook
        stops_it_first = stop is not None and stop.after is not None and stop.after < workload.grace
        verb, uses = ("takes", "uses") if is_sure else ("may take", "use")
        message = (
            f"The preStop hook {verb} {seconds(takes)} and so {uses} up {workload.grace_words}, "
            f"which leaves {container.program} {seconds(KILL_FLOOR)} to stop."
        )
        if stops_it_first:
            message = (
                f"The preStop hook tells {container.program} to stop and allows "
                f"{seconds(takes)} in all, but a slow stop is killed when {workload.grace_words} "
                "runs out."
            )
        if hook.kind == "sleep" and takes > workload.grace:
            message += " The API server rejects a sleep that is longer than the grace period."
        needs = takes + timing.needs - timing.hook
        cure = edits.raise_grace(workload, needs, remedies.ROOM_FOR_THE_HOOK)
        lingers = hook.analysis.lingers and not is_sure
        # A wait as long as the pod may last takes nothing from a program that is stopping.
        is_helper = not is_sure and container is not workload.mains[0]
        only_waits = takes == workload.grace and (is_helper or stops_it_first)
        severity = Severity.NOTE if only_waits else Severity.WARNING
        evidence = [_TRUSTS_A_LIMIT] if hook.analysis.trusts_a_limit and not is_sure else []
        if timing.hook > workload.grace and not stops_it_first:
            severity = Severity.ERROR
        yield Violation(
            hook.at,
            message,
            container.name,
            cure=remedies.DETACH_THE_JOB if lingers else cure,
            severity=severity,
            evidence=tuple(evidence),
            fix=None if lingers or only_waits else edits.more_grace(workload, needs),
        )
