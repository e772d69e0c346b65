"""Decide which errors a workload may be refused for: those that are certain, and that are new.

Each template is judged with no other object in view. So no refusal rests on a Service, a budget or
an autoscaler, which the same apply may create or change a moment later.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from lameduck.check.fault import Fault
from lameduck.check.runner import RuleRunner
from lameduck.guards.policy.change import Change, pod_template_of, with_pod_template
from lameduck.guards.policy.findings import run_rules
from lameduck.kube.client import Json
from lameduck.model.annotations import IGNORE
from lameduck.model.findings import Severity
from lameduck.workload.revisions import REVISIONS_OF

_RESTORED_BY_VELERO = "velero.io/restore-name"
_IGNORES_THE_SIGNAL = "signal-ignored"

_ErrorKey = tuple[str, str | None]


def new_errors(change: Change, faults: Sequence[Fault], runner: RuleRunner) -> list[Fault]:
    """Return the errors among `faults` that a create or an update adds to a pod template.

    A rollback must never be refused, so the result is empty if the change might be a rollback and
    there is no revision history to check. That covers a restore by Velero, and an update of a
    CronJob, a ReplicaSet, or a workload that keeps no revisions.

    For a bare Pod, the error that it ignores its stop signal is left out, since debugging pods and
    CI agents often run `sleep`.
    """
    errors = [e for e in faults if e.level is Severity.ERROR and e.manifest.ref == change.ref]
    if change.ref.kind == "Pod":
        errors = [each for each in errors if each.rule.id != _IGNORES_THE_SIGNAL]
    if not (errors and change.is_of_a_workload) or _may_be_an_unseen_rollback(change):
        return []
    certain = _errors_in(change.new, runner)
    errors = [each for each in errors if (each.rule.id, each.container) in certain]
    return _not_in(pod_template_of(change.old), errors, change, runner) if change.old else errors


def is_rollback(
    change: Change, errors: Sequence[Fault], earlier: Sequence[Json], runner: RuleRunner
) -> bool:
    """Return whether a change restores an earlier pod template that had all of `errors` too.

    `earlier` has the templates of the workload's past revisions. Only the pod specs are compared,
    since a template's labels and annotations record restarts, hashes and versions of charts.
    """
    spec = pod_template_of(change.new).get("spec")
    current = pod_template_of(change.old).get("spec") if change.old else None
    restored = (each for each in earlier if _restores(spec, each.get("spec"), current))
    return any(not _not_in(each, errors, change, runner) for each in restored)


def _may_be_an_unseen_rollback(change: Change) -> bool:
    if not change.old:
        return _RESTORED_BY_VELERO in change.new["metadata"].get("labels", {})
    keeps_none = change.old["spec"].get("revisionHistoryLimit") == 0
    return keeps_none or change.ref.kind not in REVISIONS_OF


def _not_in(
    template: Json, errors: Sequence[Fault], change: Change, runner: RuleRunner
) -> list[Fault]:
    """Return the errors that the workload would not have with this other pod template.

    An error that was ignored there was still there, and so was one whose container is renamed.
    """
    other = with_pod_template(_without_ignores(change.new), _without_ignores(template))
    known = _errors_in(other, replace(runner, ignores=()))
    spec = pod_template_of(change.new)["spec"]
    names = {e["name"] for group in ("containers", "initContainers") for e in spec.get(group, ())}
    renamed = Counter(rule for rule, container in known if container and container not in names)
    new = []
    for each in (each for each in errors if (each.rule.id, each.container) not in known):
        renamed[each.rule.id] -= 1
        if renamed[each.rule.id] < 0:
            new.append(each)
    return new


def _errors_in(workload: Json, runner: RuleRunner) -> set[_ErrorKey]:
    faults = run_rules(runner, [workload]).faults
    return {(each.rule.id, each.container) for each in faults if each.level is Severity.ERROR}


def _without_ignores(holder: Json) -> Json:
    metadata = holder.get("metadata") or {}
    kept = {k: v for k, v in (metadata.get("annotations") or {}).items() if k != IGNORE}
    return holder | {"metadata": metadata | {"annotations": kept}}


def _restores(new: Any, earlier: Any, current: Any) -> bool:
    """Return whether `new` is `earlier`, but for fields that it keeps from `current`.

    `helm rollback` and `kubectl apply` merge: they keep what was added by hand, by a webhook, or
    as a default of a later version of Kubernetes.
    """
    if new == earlier:
        return True
    new, earlier, current = map(_by_name, (new, earlier, current))
    if not (isinstance(new, dict) and isinstance(earlier, dict) and earlier.keys() <= new.keys()):
        return False
    current = current if isinstance(current, dict) else {}
    return all(
        _restores(value, earlier[key], current.get(key))
        if key in earlier
        else value == current.get(key)
        for key, value in new.items()
    )


def _by_name(value: Any) -> Any:
    """Return a list of named items, such as containers, as a map. Return anything else as it is."""
    is_named = isinstance(value, list) and all(isinstance(e, dict) and "name" in e for e in value)
    return {each["name"]: each for each in value} if is_named else value
