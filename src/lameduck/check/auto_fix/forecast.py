"""Compare a live workload's pods with what the auto-fix guard would give a new one."""

import math

from msgspec.structs import replace

from lameduck.check import rules
from lameduck.check.auto_fix.installed import AutoFixState, AutoFixStatus
from lameduck.check.auto_fix.outlook import AutoFixOutlook, restart_advice
from lameduck.check.auto_fix.planner import RULES_THAT_IT_FIXES, PodFixPlan, plan_for_workload
from lameduck.check.auto_fix.route_delays import route_sleep
from lameduck.check.auto_fix.settings import AutoFixSettings
from lameduck.kube.config import Target
from lameduck.model.findings import Severity
from lameduck.workload.rollouts import replaces_every_pod, stops_in_a_row
from lameduck.workload.running_pods import RunningPods
from lameduck.workload.workload import Workload


def settings_for(workload: Workload, status: AutoFixStatus) -> AutoFixSettings:
    """Return the auto-fix guard's settings from `status`, or its defaults if `status` has none.

    The defaults are those for the workload's cluster, such as its Kubernetes version.
    """
    if status.settings:
        return status.settings
    cluster = workload.cluster
    return AutoFixSettings.assumed_for(
        cluster.version, cluster.routing_delay, tuple(each.id for each in cluster.platforms)
    )


def outlook_of(
    workload: Workload,
    running: RunningPods,
    status: AutoFixStatus,
    settings: AutoFixSettings,
    target: Target,
) -> AutoFixOutlook:
    """Compare a workload's running pods with what the auto-fix guard would give a new pod.

    The result says which pods lack the guard's fixes, how to restart them in the cluster `target`,
    and how much longer a rollout would take. Its `cures`, the rules that the fixes satisfy, are
    left for the caller to fill in.

    The pod template of `workload` must include the fixes that all its pods already have, as
    `running.as_run` does. Raise `ShapeError` if a field has the wrong type.
    """
    shared = running.shared
    plan = PodFixPlan(shared)
    if status.state is AutoFixState.LEFT_ALONE:
        plan = PodFixPlan()
    elif _may_need_more(workload, settings):
        plan = plan_for_workload(workload, settings, added=shared)
    planned = plan.fixes
    # Only the guard's own settings can show that a pod which it has fixed should have more.
    judged = (each for each in running.groups if status.settings or not each.fixes)
    unfixed = sorted(name for each in judged if each.lacks(planned) for name in each.names)
    outlook = AutoFixOutlook(
        state=status.state,
        reason=status.gap,
        pods=running.count,
        fixes=shared,
        planned=planned,
        unfixed_pods=tuple(unfixed),
        obstacle=plan.obstacle,
    )
    if not planned or (running.count and not unfixed):
        return outlook
    restart = None
    if unfixed and not outlook.is_known_to_be_off:
        rolls = replaces_every_pod(workload.template)
        restart = restart_advice(target, running.owner, unfixed[0], rolls=rolls)
    turns = stops_in_a_row(workload.template, workload.inventory, running.count)
    sleep = max(planned.longest_sleep - shared.longest_sleep, 0)
    grace = math.ceil(planned.grace.after - workload.grace) if planned.grace else 0
    return replace(
        outlook,
        restart=restart,
        rollout_seconds=turns * sleep,
        rollout_seconds_at_most=turns * max(sleep, grace),
    )


def _may_need_more(workload: Workload, settings: AutoFixSettings) -> bool:
    """Return False if the guard plainly has nothing to add, which spares most workloads a plan."""
    for exposure in workload.clients.exposures:
        delay = max(settings.routing_delay, workload.measured_delay(exposure) or 0)
        own = route_sleep(exposure, settings)
        longest = max(settings.sleep, math.ceil(delay) + 1, own.seconds if own else 0)
        if workload.first_to_close(exposure, within=longest):
            return True
    return any(
        (violation.severity or rule.severity) is not Severity.NOTE
        for rule in RULES_THAT_IT_FIXES
        for violation in rules.FOR_A_WORKLOAD[rule.id](workload)
    )
