"""Choose the one next step for a workload, as a command that can be pasted."""

import json
from collections.abc import Sequence

from msgspec.structs import replace

from lameduck.check.auto_fix.installed import AutoFixState
from lameduck.check.auto_fix.outlook import MAY_BE_FIXED, NEW_PODS_ARE_FIXED
from lameduck.check.ranking import Stake
from lameduck.kube import commands, resources
from lameduck.kube.config import Target
from lameduck.model.findings import Finding, Severity
from lameduck.model.grace import grace_after_seeing
from lameduck.model.ownership import workload_labels
from lameduck.model.rules.relations import ABOUT_ROUTING
from lameduck.model.words import listing
from lameduck.report.assessment import Assessment, explains
from lameduck.report.checked import CheckedWorkload
from lameduck.report.result import NextStep, WorkloadStatus

_NAMING_LABELS = (
    ("app", "component"),
    ("app.kubernetes.io/name", "app.kubernetes.io/component"),
    ("k8s-app",),
)


def next_step(workload: CheckedWorkload, found: Assessment, target: Target) -> NextStep | None:
    """Return the one action that the report suggests for a workload, or None if it is sound.

    That is a kubectl patch if one cures its gravest fault, or a restart if the auto-fix guard cures
    that in new pods. Otherwise it is advice on curing that fault, with a command to test the cure.
    If no fault is known, it is a command that would show whether the workload stops well. `found`
    holds the conclusions about the workload, and the commands are written for the cluster `target`.
    """
    if found.status is WorkloadStatus.SOUND:
        return None
    seen = [each for each in found.seen if each.severity is Severity.ERROR]
    causes = [e for e in found.predicted if any(explains(e.rule, one.rule) for one in seen)]
    if not seen and found.losses:
        causes = [each for each in found.predicted if each.rule in ABOUT_ROUTING]
    # A record lists a symptom before its cause, whose cure is the more exact.
    gravest = [e for e in found.predicted if e.severity is found.predicted[0].severity]
    faults = causes or seen[-1:] or gravest
    step, outlook = _step_for(workload, found, faults, target), workload.auto_fix
    is_dry_run = outlook is not None and outlook.state is AutoFixState.DRY_RUN
    if outlook and is_dry_run and (cured := {e.rule for e in faults}.intersection(outlook.cures)):
        turn_on = (
            f"The auto-fix guard would cure {listing(sorted(cured))} in new pods, but it is in a "
            "dry run. Turn it on with the chart value `guards.autoFix.dryRun=false` and restart "
            "the pods, or change the workload yourself."
        )
        return replace(step, summary=f"{turn_on} {step.summary}")
    return step


def _step_for(
    workload: CheckedWorkload, found: Assessment, faults: Sequence[Finding], target: Target
) -> NextStep:
    """Return the step that cures `faults`, the gravest ones, or a test if there is none."""
    if change := _restart(workload, faults) or _patch(workload, faults, target):
        return change
    if faults and faults[0] in found.predicted:
        return NextStep(f"{faults[0].cure}\n\nThen check it again:", _check(workload, target))
    if found.untestable_cure:
        summary = f"{found.untestable_cure}\n\nA rehearsal cannot test that. Record its next stop:"
        return NextStep(summary, _watch(workload, target))
    if not faults and (more_grace := _more_grace(workload, found, target)):
        return more_grace
    if workload.unread or not workload.profile:
        summary = "Check it with the right to list Services and PodDisruptionBudgets."
        return NextStep(
            summary if workload.unread else "See why it was not checked:", _check(workload, target)
        )
    test = _test(workload, target)
    if cures := [each.cure for each in faults or found.seen]:
        return NextStep(f"{cures[0]}\n\nThen test it. {test.summary}", test.command)
    return test


def _watch(workload: CheckedWorkload, target: Target) -> str:
    words = ["watch", *_selector(_pod_labels(workload))]
    return commands.lameduck(target, workload.ref.namespace, *words)


def _patch(workload: CheckedWorkload, faults: Sequence[Finding], target: Target) -> NextStep | None:
    rules = {each.rule for each in faults}
    if not (patch := next((each for each in workload.patches if each.rules & rules), None)):
        return None
    if patch.text.startswith("#"):
        cure = f"{patch.text.removeprefix('# ')} {faults[0].cure}"
        return NextStep(f"{cure}\n\nThen check it again:", _check(workload, target))
    summary = f"Apply this patch, which cures {listing(sorted(patch.rules))}."
    if not patch.is_safe:
        summary += " It could change how the program behaves, so read it first."
    return NextStep(summary, patch.text, "patch")


def _restart(workload: CheckedWorkload, faults: Sequence[Finding]) -> NextStep | None:
    """Return a restart if old pods lack the guard's fixes, and no patch would cure more than those.

    `faults` are the gravest ones. The fixes must cure one of them, unless there is none.
    """
    outlook = workload.auto_fix
    if not (outlook and outlook.restart and outlook.restart.command):
        return None
    others = {each.rule for each in faults}.difference(outlook.cures)
    if faults and all(each.rule in others for each in faults):
        return None
    if any(each.rules & others for each in workload.patches):
        return None
    lead = NEW_PODS_ARE_FIXED if outlook.restart_cure else MAY_BE_FIXED
    return NextStep(f"{lead} {outlook.restart.summary}", outlook.restart.command)


def _more_grace(workload: CheckedWorkload, found: Assessment, target: Target) -> NextStep | None:
    ref = workload.ref
    if found.slow_stop is None or ref.kind not in ("Deployment", "StatefulSet", "DaemonSet"):
        return None
    grace = grace_after_seeing(found.slow_stop)
    if workload.profile and grace <= workload.profile.grace:
        return None
    patch = {"spec": {"template": {"spec": {"terminationGracePeriodSeconds": grace}}}}
    words = (f"{ref.kind.lower()}.apps", ref.name, "--type=merge", "-p", json.dumps(patch))
    command = commands.kubectl(target, ref.namespace, "patch", *words)
    return NextStep(
        f"Apply this patch, which raises the grace period to {grace}s.", command, "patch"
    )


def _check(workload: CheckedWorkload, target: Target) -> str:
    labels = _pod_labels(workload)
    if not workload.pods:
        # With no pod, only the workload's own labels can select it.
        labels = {key: value for key, value in labels.items() if workload.labels.get(key) == value}
    words = ("check", "--cluster", *_selector(labels))
    return commands.lameduck(target, workload.ref.namespace, *words)


def _test(workload: CheckedWorkload, target: Target) -> NextStep:
    """Return a rehearsal if one can run with no downtime, or else a watch for the next stop."""
    ref, profile = workload.ref, workload.profile
    rolls = workload.pods == 1 and profile is not None and profile.rolls_without_downtime
    if not (workload.pods > 1 or rolls) or ref.kind in ("Job", "CronJob"):
        reason = "a rehearsal would interrupt it" if workload.pods else "it has no pod to rehearse"
        summary = f"Record its next stop, since {reason}:"
        if profile and profile.unknown_programs and not profile.is_held_while_busy:
            summary = (
                "A record can show a fault, but to show that it is sound, rehearse its manifest on "
                f"your machine and give the saved result to `report --rehearsal`. {summary}"
            )
        return NextStep(summary, _watch(workload, target))
    named = ref if ref.kind in resources.WORKLOADS else workload.checked
    words = ["rehearse", f"{named.kind.lower()}/{named.name}"]
    if rolls:
        words.append("--trigger=rollout")
    summary = "Rehearse a stop, which asks before it begins"
    if url := profile.url if profile else None:
        words.append(f"--url={url}")
        summary += ". Change the URL to that of its slowest request"
    elif workload.stake_in_requests is not Stake.TIME:
        summary += ". Add `--url` or `--traffic-image` to count lost requests"
    elif workload.stake is Stake.WORK:
        summary += ". Add `--submit` and `--verify` to see whether work is lost"
    elif profile and profile.unknown_programs:
        summary += ". If it runs jobs, add `--submit` and `--verify` to see whether one is lost"
    summary += ". The result counts here if you save it with `--format json` for `--rehearsal`"
    return NextStep(f"{summary}:", commands.lameduck(target, ref.namespace, *words))


def _pod_labels(workload: CheckedWorkload) -> dict[str, str]:
    return workload_labels(workload.profile.pod_labels) if workload.profile else {}


def _selector(labels: dict[str, str]) -> list[str]:
    """Return `-l` and a short selector for an object with these labels, or nothing for none."""
    naming = next((each for each in _NAMING_LABELS if each[0] in labels), labels)
    keys = [key for key in naming if key in labels]
    return ["-l", ",".join(f"{key}={labels[key]}" for key in keys)] if keys else []
