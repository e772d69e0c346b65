"""Run `check`'s rules on an object that is being applied, and keep the findings that concern it."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.auto_fix.installed import AutoFixState, InstalledAutoFix
from lameduck.check.auto_fix.planner import plan_for_workload
from lameduck.check.fault import Fault
from lameduck.check.runner import RuleResults, RuleRunner
from lameduck.guards.policy.change import Change, pod_template_of, ref_of, with_pod_template
from lameduck.guards.policy.variables import without_values
from lameduck.kube.client import Json
from lameduck.manifests.loading import load_objects
from lameduck.manifests.source import Origin
from lameduck.model.annotations import DRAIN_TIME, ROUTING_DELAY
from lameduck.model.durations import duration_or_none
from lameduck.model.findings import Severity
from lameduck.workload.workload import Workload

# The workload or the budget that ends these may be the next object of the same apply.
_ABOUT_A_MISSING_OBJECT = ("budget-selects-nothing", "budget-not-rendered")


class PolicyFindings(Struct, frozen=True):
    """What the rules of `check` found in an object that is being created or updated.

    `faults` has the errors, and then the warnings.
    """

    faults: Sequence[Fault] = ()
    problems: Sequence[str] = ()
    """Why the object was checked only in part, such as a malformed annotation of lameduck's."""


def run_rules(runner: RuleRunner, objects: Sequence[Json]) -> RuleResults:
    """Run the rules on objects from the API server, as `check --cluster` does.

    A malformed `lameduck/drain-time` annotation is ignored, since it would otherwise keep every
    rule from running. The guard reads no ConfigMap or Secret, so it trusts no default of a
    variable that an `envFrom` may set.
    """
    cautious = [_without_bad_drain_times(each) for each in objects]
    return replace(runner, uses_defaults=False).run(
        load_objects("admission", Origin.CLUSTER, cautious)
    )


def _annotations_of(holder: Json) -> Json:
    return (holder.get("metadata") or {}).get("annotations") or {}


def _is_malformed(holder: Json, name: str) -> bool:
    text = _annotations_of(holder).get(name)
    return text is not None and duration_or_none(str(text)) is None


def _without_bad_drain_times(found: Json) -> Json:
    def without(holder: Json) -> Json:
        kept = {k: v for k, v in _annotations_of(holder).items() if k != DRAIN_TIME}
        return holder | {"metadata": holder["metadata"] | {"annotations": kept}}

    if _is_malformed(template := pod_template_of(found), DRAIN_TIME):
        found = with_pod_template(found, without(template))
    return without(found) if _is_malformed(found, DRAIN_TIME) else found


def _malformed_durations(found: Json) -> list[str]:
    return [
        f"The annotation {name} has no effect, since it is not a duration, such as 10s."
        for name in (DRAIN_TIME, ROUTING_DELAY)
        if _is_malformed(found, name) or _is_malformed(pod_template_of(found), name)
    ]


def findings_of(
    change: Change, related: Sequence[Json], runner: RuleRunner, auto_fix: InstalledAutoFix
) -> PolicyFindings:
    """Return the findings in a created or updated object, and the new ones it causes in `related`.

    `related` are the objects around it, such as a workload's Services. Only errors and warnings are
    returned. Those that the auto-fix guard will fix are left out, and so are those about a missing
    workload or PodDisruptionBudget, which the same apply may create next.
    """
    objects = [_as_written(change), *related]
    results = run_rules(replace(runner, describe=lambda workload: workload), objects)
    workloads: list[Workload] = results.descriptions
    faults = [each for each in results.faults if _is_worth_saying(each)]
    if any(each.manifest.ref != change.ref for each in faults):
        before = run_rules(runner, [*filter(None, [change.old]), *related]).faults
        known = {_key(each): each.level for each in before if each.manifest.ref != change.ref}
        faults = [each for each in faults if known.get(_key(each)) is not each.level]
    faulty = {each.manifest.ref for each in faults}
    if fixed := _auto_fixed([each for each in workloads if each.manifest.ref in faulty], auto_fix):
        replaced = {ref_of(each): each for each in fixed}
        after = run_rules(runner, [replaced.get(ref_of(each), each) for each in objects]).faults
        faults = list(_remaining(faults, after))
    problems = run_rules(runner, [change.new]).problems if results.problems else []
    faults.sort(key=lambda each: each.level.rank)
    notices = [each.message.removeprefix(f"{change.ref}: ") for each in problems]
    return PolicyFindings(
        [without_values(each) for each in faults], [*_malformed_durations(change.new), *notices]
    )


def _as_written(change: Change) -> Json:
    """Return a new workload without `replicas: 1`, which is what the API server puts for none.

    The rules then allow for an autoscaler, which Helm creates only after its workload.
    """
    spec = change.new.get("spec") or {}
    if change.old or spec.get("replicas") != 1:
        return change.new
    return change.new | {"spec": {k: v for k, v in spec.items() if k != "replicas"}}


def _auto_fixed(workloads: Sequence[Workload], auto_fix: InstalledAutoFix) -> list[Json]:
    """Return each workload whose pods the auto-fix guard changes, with those changes made."""
    fixed = []
    for workload in workloads:
        status, data = auto_fix.status_of(workload), workload.manifest.data
        settings = status.settings if status.state is AutoFixState.ACTIVE else None
        if settings and (fixes := plan_for_workload(workload, settings).fixes):
            fixed.append(with_pod_template(data, fixes.applied_to(pod_template_of(data))))
    return fixed


def _remaining(faults: Sequence[Fault], after: Sequence[Fault]) -> Iterator[Fault]:
    """Yield the faults that are also in `after`, each with the milder of its two severities."""
    levels = {_key(each): each.level for each in after if _is_worth_saying(each)}
    for fault in faults:
        if level := levels.get(_key(fault)):
            yield replace(fault, severity=max(level, fault.level, key=lambda each: each.rank))


def _is_worth_saying(fault: Fault) -> bool:
    return fault.level is not Severity.NOTE and fault.rule.id not in _ABOUT_A_MISSING_OBJECT


def _key(fault: Fault) -> object:
    return fault.manifest.ref, fault.rule.id, fault.container
