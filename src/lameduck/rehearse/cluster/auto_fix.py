"""Leave to the auto-fix guard what it can add, in a live rehearsal's advice and in its patch.

Where the guard would give the sleep that a rehearsal asks for, old pods only need replacing. Where
it would give less, it is told the measured delay by an annotation, and the pod gets no hook.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from lameduck.check.auto_fix.outlook import (
    MAY_BE_FIXED,
    NEW_PODS_ARE_FIXED,
    RestartAdvice,
    restart_advice,
)
from lameduck.check.auto_fix.planner import plan_for_workload
from lameduck.kube.commands import kubectl
from lameduck.kube.config import Target
from lameduck.model.annotations import ROUTING_DELAY
from lameduck.model.rules import traffic
from lameduck.model.words import with_code
from lameduck.rehearse.cluster.live_workload import Json, LiveWorkload
from lameduck.rehearse.result import RehearsalReport, RunResult
from lameduck.workload.rollouts import replaces_every_pod
from lameduck.workload.running_pods import with_grace, with_pod_annotation, without_hooks
from lameduck.workload.selection import SelectedWorkload

_CURED_BY_ITS_SLEEP = (traffic.PORT_CLOSED_WHILE_ROUTED.id, traffic.ACCEPTED_NEVER_ANSWERED.id)


@dataclass(frozen=True)
class DeclaredChange:
    """The manifest that a live workload should have, to cure the faults that a rehearsal found.

    It may leave out a preStop sleep or grace period that the auto-fix guard, lameduck's mutating
    webhook, will add to new pods.
    """

    edited: Json
    """The whole Deployment, StatefulSet or other object, with the edits made.

    It has no edits if the auto-fix guard already gives new pods all that they need.
    """
    delay: int | None = None
    """The seconds in a `lameduck/routing-delay` annotation that was added to `edited`, or None.

    The auto-fix guard then gives new pods a preStop sleep that is one second longer than this.
    """


def declared_change(
    live: LiveWorkload, patched: SelectedWorkload, report: RehearsalReport, *, trusts_guard: bool
) -> DeclaredChange:
    """Return the manifest that gives a live workload's pods their fixes with the fewest edits.

    `live` is the workload as it runs now, and `patched` is a copy that was edited to fix the faults
    in the rehearsal's `report`.

    If `trusts_guard` is true, the manifest leaves out any preStop sleep or grace period that the
    auto-fix guard, lameduck's mutating webhook, will add to new pods. It may instead get an
    annotation that makes the guard add a longer sleep. If `trusts_guard` is false or the guard is
    off, the manifest holds every fix, even those that the guard gave the present pods.
    """
    stopped, wanted = live.stopped, patched.workload
    if not (trusts_guard and live.may_be_fixed):
        return DeclaredChange(stopped.as_declared(wanted.manifest.data, with_fixes=True))
    declared = live.selected_with(stopped.declared).workload
    free = {each.name for each in declared.mains if not each.hook}
    hooks = {e.name: e.hook for e in wanted.mains if e.name in free and e.hook}
    sleeps = {name: int(e.analysis.least) for name, e in hooks.items() if e.is_only_a_sleep}
    whole = stopped.as_declared(wanted.manifest.data)
    # A fix delays every container, and the guard only those that it finds to be needed.
    main = report.worst.observation.plan.main.name
    has_early_exit = any(e.rule == traffic.SIDECAR_EXITS_FIRST.id for e in report.worst.findings)
    needed = {name: time for name, time in sleeps.items() if name == main or has_early_exit}
    unslept = without_hooks(whole, sleeps)
    forms = [unslept]
    if wanted.grace != declared.grace:
        forms.insert(0, with_grace(unslept, int(declared.grace)))
    found = (_with_the_guard(live, each, needed, wanted.grace) for each in forms)
    return next(filter(None, found), DeclaredChange(whole))


def _with_the_guard(
    live: LiveWorkload, declared: Json, sleeps: Mapping[str, int], grace: float = 0
) -> DeclaredChange | None:
    """Return `declared`, with a routing delay if need be, if the guard then gives pods all this."""
    assert live.guard_settings is not None
    # The guard sleeps for a second more than the delay that it is told.
    delays: list[int | None] = [max(max(sleeps.values()) - 1, 1)] if sleeps else []
    # If its settings could not be read, a pod that it has fixed is all that shows what it gives.
    if live.guard_is_known or not live.stopped.shared:
        delays.insert(0, None)
    for delay in delays:
        edited = with_pod_annotation(declared, ROUTING_DELAY, f"{delay}s") if delay else declared
        workload = live.selected_with(edited).workload
        fixes = plan_for_workload(workload, live.guard_settings).fixes
        given = {each.container: each.seconds for each in fixes.sleeps}
        has_grace = (fixes.grace.after if fixes.grace else workload.grace) >= grace
        if has_grace and all(given.get(name, 0) >= time for name, time in sleeps.items()):
            return DeclaredChange(edited, delay)
    return None


def restart_of(live: LiveWorkload, target: Target) -> RestartAdvice:
    """Return a sentence and a kubectl command that tell the user how to replace a workload's pods.

    The auto-fix guard changes a pod only when it is created, so old pods must be replaced to get
    its fixes. `target` gives the command's connection flags, such as --context.
    """
    rolls = replaces_every_pod(live.selected.workload.template)
    old = live.auto_fix.unfixed_pods if live.auto_fix else ()
    pod = old[0] if old else live.pods[0].metadata.name
    return restart_advice(target, live.stopped.owner, pod, rolls=rolls)


def annotate_command(live: LiveWorkload, target: Target, delay: int) -> str:
    """Return a kubectl command that sets `lameduck/routing-delay` on the workload's Services.

    The annotation's value is `delay`, the seconds for which proxies keep sending requests to a
    terminating pod. The auto-fix guard reads it to choose the preStop sleep of new pods. `target`
    gives the command's connection flags, such as --context.
    """
    exposures = live.selected.workload.clients.exposures
    services = dict.fromkeys(f"service/{each.service.ref.name}" for each in exposures)
    words = ("annotate", *services, f"{ROUTING_DELAY}={delay}s", "--overwrite")
    return kubectl(target, live.ref.namespace, *words)


def how_to_keep(live: LiveWorkload, target: Target, delay: int) -> str:
    """Return advice on getting a longer preStop sleep without editing the workload's manifest.

    The advice is to tell `delay` to the auto-fix guard, which adds the sleep to new pods, by an
    annotation on the Service or by a Helm value. `delay` is the seconds for which proxies keep
    sending requests to a terminating pod. `target` gives the connection flags, such as --context,
    of the kubectl command in the advice.
    """
    return (
        f"The annotation {ROUTING_DELAY} tells the auto-fix guard the measured delay. To leave the "
        "workload's source as it is, put that on its Service, its route or its Namespace instead: "
        f"`{annotate_command(live, target, delay)}`. For a whole ingress class, gateway or load "
        f"balancer, set the chart's guards.autoFix.sleepFor to {delay + 1}s."
    )


def with_guard_cures(result: RunResult, live: LiveWorkload, target: Target) -> RunResult:
    """Return a copy of a rehearsal's result whose advice allows for the auto-fix guard.

    That guard is lameduck's mutating webhook, which adds a preStop sleep to new pods. If it can add
    the sleep that a finding calls for, the finding no longer says to edit the manifest. It says to
    replace the pods, and if the guard's sleep is too short, to annotate the Service first. `target`
    gives the connection flags of those kubectl commands.

    If only pods with the guard's fixes were stopped, any without them are listed as untested.
    """
    outlook, seen = live.auto_fix, result.observation
    if not outlook:
        return result
    stopped = {each.pod for each in seen.disruption.records} if seen.disruption else set()
    if live.stopped.shared and not stopped.issuperset(outlook.unfixed_pods):
        restart = f" `{outlook.restart.command}` replaces them." if outlook.restart else ""
        note = f"Its old pods, which stop differently: {outlook.on_the_pods}{restart}"
        result = replace(result, untested=(*result.untested, note))
    sleep = result.recommendation.pre_stop_seconds if result.recommendation else None
    cure = _cure(live, target, seen.plan.main.name, sleep) if sleep else None
    notes = tuple(filter(None, (outlook.on_the_pods, outlook.on_the_obstacle)))
    findings = (
        structs.replace(each, cure=cure or each.cure, evidence=(*each.evidence, *notes))
        if each.rule in _CURED_BY_ITS_SLEEP
        else each
        for each in result.findings
    )
    return replace(result, findings=tuple(findings))


def _cure(live: LiveWorkload, target: Target, container: str, sleep: int) -> str | None:
    """Return how to get a container this sleep from the guard, or None if it would not give it."""
    if not live.may_be_fixed:
        return None
    if not (change := _with_the_guard(live, live.stopped.declared, {container: sleep})):
        return None
    restart = restart_of(live, target)
    if not change.delay:
        return restart.after(NEW_PODS_ARE_FIXED if live.guard_is_known else MAY_BE_FIXED)
    tell = with_code(
        f"It needs a {sleep}s sleep, which allows for slower routing than was measured. The "
        "auto-fix guard gives less, so tell it the delay:",
        annotate_command(live, target, change.delay),
    )
    return f"{tell}\n\n{restart.after('New pods then get that sleep.')}"
