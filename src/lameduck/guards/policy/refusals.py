"""Decide which errors a workload may be refused for: those that are certain, and that are new.

Each template is judged with no other object in view. So no refusal rests on a Service, a budget or
an autoscaler, which the same apply may create or change a moment later.
"""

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
from lameduck.workload.spec_json import containers_of, hook_may_use_config

_RESTORED_BY_VELERO = "velero.io/restore-name"
_IGNORES_THE_SIGNAL = "signal-ignored"
_ABOUT_A_HOOKS_LENGTH = ("hook-exceeds-grace", "hook-unbounded", "hook-waits-for-pid1")
_DEFAULT_HISTORY = 10
"""This is the default of `revisionHistoryLimit`, and of Helm's `--history-max`."""

_ErrorKey = tuple[str, str | None]


def new_errors(change: Change, faults: Sequence[Fault], runner: RuleRunner) -> list[Fault]:
    """Return the errors among `faults` that a create or an update adds to a pod template.

    An error counts only if the workload has it with no other object in view. It does not count in a
    container from which the same update removes another error, or if it is about the length of a
    hook that uses a ConfigMap or a Secret. A bare Pod may ignore its stop signal, since CI agents
    often run `sleep`.

    The result is empty for a Pod that is made for debugging, and for a possible rollback with no
    revision history to check: a restore by Velero, or an update of a CronJob, a ReplicaSet or a
    workload that keeps no revisions. `may_be_a_rollback` checks the history of any other.
    """
    errors = [e for e in faults if e.level is Severity.ERROR and e.manifest.ref == change.ref]
    if change.ref.kind == "Pod":
        if any(map(_is_for_debugging, _containers_by_name(change.new).values())):
            return []
        errors = [each for each in errors if each.rule.id != _IGNORES_THE_SIGNAL]
    if not (errors and change.is_of_a_workload) or _may_be_an_unseen_rollback(change):
        return []
    certain = _errors_in(change.new, runner)
    errors = [e for e in errors if (e.rule.id, e.container) in certain and not _is_half_read(e)]
    return _not_in(pod_template_of(change.old), errors, change, runner) if change.old else errors


def may_be_a_rollback(
    change: Change, errors: Sequence[Fault], earlier: Sequence[Json], runner: RuleRunner
) -> bool:
    """Return whether a change may restore an earlier pod template that had all of `errors` too.

    `earlier` has the templates of the workload's revisions, including the current one. Only the pod
    specs are compared, since a template's labels and annotations record restarts, hashes and
    versions of charts.

    Once a workload has as many revisions as it keeps, the one that is restored may be gone. It is
    then enough that any of the others had the errors, or that fewer than the usual 10 are kept.
    """
    spec = pod_template_of(change.new).get("spec")
    current = pod_template_of(change.old).get("spec") if change.old else None
    if not change.old or len(earlier) <= _revisions_kept(change.old):
        earlier = [each for each in earlier if _restores(spec, each.get("spec"), current)]
    elif _revisions_kept(change.old) < _DEFAULT_HISTORY:
        return True
    return any(not _not_in(each, errors, change, runner) for each in earlier)


def _is_for_debugging(container: Json) -> bool:
    # `kubectl debug --copy-to` copies a running pod with all its errors, and does not mark it.
    return bool(container.get("stdin")) or container.get("name", "").startswith("debugger-")


def _revisions_kept(workload: Json) -> int:
    limit = workload.get("spec", {}).get("revisionHistoryLimit")
    return limit if isinstance(limit, int) else _DEFAULT_HISTORY


def _is_half_read(fault: Fault) -> bool:
    """Return whether a fault is about the length of a hook that uses a ConfigMap or a Secret.

    The guard reads neither, and a script in one may stop the program, which ends the hook.
    """
    if fault.rule.id not in _ABOUT_A_HOOKS_LENGTH:
        return False
    template = pod_template_of(fault.manifest.data)
    return hook_may_use_config(template["spec"], _containers_by_name(template)[fault.container])


def _containers_by_name(template: Json) -> dict[str | None, Json]:
    return {each.get("name"): each for each in containers_of(template.get("spec") or {})}


def _may_be_an_unseen_rollback(change: Change) -> bool:
    if not change.old:
        return _RESTORED_BY_VELERO in change.new["metadata"].get("labels", {})
    return _revisions_kept(change.old) == 0 or change.ref.kind not in REVISIONS_OF


def _not_in(
    template: Json, errors: Sequence[Fault], change: Change, runner: RuleRunner
) -> list[Fault]:
    """Return the errors that the workload would not have with this other pod template.

    An error that was ignored there was still there. No error is new in a container that has lost
    another, since one fault can hide the next, and a step towards a fix must not be refused. That
    covers a faulty container that has been renamed, too.
    """
    unignored, runner = _without_ignores(change.new), replace(runner, ignores=())
    now = pod_template_of(change.new)
    before, after = (
        _errors_in(with_pod_template(unignored, _without_ignores(each)), runner)
        for each in (template, now)
    )
    mended = {container for _, container in before - after}
    new = [e for e in errors if (e.rule.id, e.container) not in before]
    new = [each for each in new if each.container not in mended]
    gone = mended - {None} - _containers_by_name(now).keys()
    earlier = _containers_by_name(template)
    added = dict.fromkeys(e.container for e in new if e.container not in earlier)
    renamed = list(filter(None, added))[: len(gone)]
    return [each for each in new if each.container not in renamed]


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
