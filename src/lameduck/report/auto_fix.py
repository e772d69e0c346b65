"""Add up what the auto-fix guard has done to a report's workloads, and what it would do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_low

from lameduck.check.auto_fix.installed import AutoFixState
from lameduck.model.words import some_of
from lameduck.report.assessment import serious_among
from lameduck.report.checked import CheckedWorkload
from lameduck.report.result import AutoFixTotals


def auto_fix_totals(workloads: Sequence[CheckedWorkload]) -> AutoFixTotals | None:
    """Count the workloads whose pods the auto-fix guard has fixed, has yet to fix, or would fix.

    Return None if no workload is in a namespace that has opted in to the guard, has a pod that the
    guard changed, or was checked with a preview of the guard's changes.
    """
    pairs = [(each, each.auto_fix) for each in workloads if each.auto_fix]
    if not pairs:
        return None
    previews = [(each, outlook) for each, outlook in pairs if outlook.is_preview]
    lacking = [e.unfixed_pods for _, e in pairs if e.unfixed_pods and not e.is_preview]
    seconds = {f"{e.ref.namespace}/{e.ref}": outlook.rollout_seconds for e, outlook in previews}
    return AutoFixTotals(
        fixed=sum(bool(each.fixes) and not each.unfixed_pods for _, each in pairs),
        to_restart=len(lacking),
        unfixed_pods=sum(map(len, lacking)),
        would_change=len(previews),
        would_cure=sum(
            all(finding.rule in outlook.cures for finding in serious_among(each.findings))
            for each, outlook in previews
        ),
        median_rollout_seconds=median_low(seconds.values() or [0]),
        longest_rollout_seconds=max(seconds.values(), default=0),
        longest_rollout=max(seconds, key=seconds.__getitem__, default=None),
    )


def auto_fix_gaps(workloads: Sequence[CheckedWorkload]) -> Iterator[str]:
    """Yield a warning for each reason why the auto-fix guard is broken or may not be working.

    Each is a sentence that names the namespaces of the workloads that are affected.
    """
    namespaces = defaultdict(set)
    for each in workloads:
        outlook = each.auto_fix
        if outlook and outlook.state in (AutoFixState.BROKEN, AutoFixState.UNKNOWN):
            namespaces[outlook.on_new_pods].add(each.ref.namespace)
    for sentence, names in namespaces.items():
        yield f"Auto-fix in {some_of(sorted(names))}: {sentence}"
