"""Edit a workload's manifest to fix the problems that a rehearsal found.

The edits are those of `lameduck check --fix`, with a preStop sleep and a grace period that come
from the test's measurements.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from lameduck.check.fault import Fault
from lameduck.check.fixer import apply_fixes
from lameduck.check.runner import RuleRunner
from lameduck.manifests.edits import CannotEditError, Edit
from lameduck.model.findings import Severity, Verdict
from lameduck.model.grace import NEAR_MISS_SHARE
from lameduck.model.programs import Role, program_name, role_of
from lameduck.model.rules import relations, traffic
from lameduck.rehearse.result import RehearsalReport
from lameduck.workload import edits
from lameduck.workload.edits import Fix
from lameduck.workload.selection import SelectedWorkload
from lameduck.workload.workload import Workload


def with_fixes(
    selected: SelectedWorkload, report: RehearsalReport
) -> tuple[SelectedWorkload, list[str]]:
    """Return the workload with its manifest edited to fix what a rehearsal found.

    Also return the reason for each edit that was tried and refused. No file is written.

    Each `error` of the worst run gets the edit that `lameduck check --fix` has for its rule, if
    any, even an edit to a container's command. The other containers get a preStop sleep if they
    would exit before the tested one, and the grace period is raised if the shutdown needs that.

    The tested container gets the recommended sleep if requests were lost, or after any conclusive
    rehearsal in a cluster. That edit is refused if it has a hook that is neither a sleep nor a
    `sh -c` script, or if its platform, image or mesh proxy allows no such sleep.

    After a rehearsal on this machine, a sleep that was added or raised is then lengthened if
    `lameduck check` would find it too short, as for a sidecar that must outlast the app's drain.
    """
    original = selected.workload
    selected, refusals = _apply_check_fixes(selected, _fixes_an_error_of(report))
    for make_fix in (_add_pre_stop_sleep, _keep_other_containers, _raise_grace_period):
        try:
            if fix := make_fix(selected.workload, report):
                selected = selected.edited(fix)
        except CannotEditError as error:
            refusals.append(str(error))
    delayed = {name for name, _ in _sleeps(selected.workload) - _sleeps(original)}
    if delayed and not report.worst.observation.disruption:
        selected, refused = _apply_check_fixes(
            selected, lambda fault: fault.advised_sleep > 0 and fault.container in delayed
        )
        refusals += refused
    return selected, refusals


def _sleeps(workload: Workload) -> set[tuple[str, float]]:
    return {(each.name, each.hook.analysis.least) for each in workload.containers if each.hook}


def _fixes_an_error_of(report: RehearsalReport) -> Callable[[Fault], bool]:
    """Return a test of whether a fault's edit cures an error that a rehearsal found."""
    wanted = {
        (rule, finding.container)
        for finding in report.worst.findings
        if finding.severity is Severity.ERROR
        for rule in (finding.rule, *relations.causes_of(finding.rule, relations.Relation.FIXES))
        if rule not in relations.CURED_BY_A_SLEEP
    }
    return lambda fault: (fault.rule.id, fault.container) in wanted


def _apply_check_fixes(
    selected: SelectedWorkload, accepts: Callable[[Fault], bool]
) -> tuple[SelectedWorkload, list[str]]:
    """Apply the edits that `lameduck check --fix` has for the faults that `accepts` is true of.

    Edits marked unsafe are included, since another rehearsal tests them. Return the edited
    workload, and the reason for each edit that could not be made.
    """
    own = selected.workload.manifest

    def is_wanted(fault: Fault) -> bool:
        in_own_file = fault.manifest.document.source.name == own.document.source.name
        is_own = in_own_file and fault.manifest.ref == own.ref
        return is_own and accepts(fault)

    runner = RuleRunner(selected.cluster)
    result = apply_fixes(runner, selected.manifests, runner.run(selected.manifests), is_wanted)
    return replace(selected, manifests=result.manifests), list(result.refused.values())


def _add_pre_stop_sleep(workload: Workload, report: RehearsalReport) -> Fix | None:
    advice = report.recommendation
    name = report.worst.observation.plan.main.name
    # In a cluster, a stop that lost nothing may owe that to routing that happened to be quick.
    is_live = report.worst.observation.disruption is not None
    is_wanted = is_live and report.verdict is not Verdict.INCONCLUSIVE
    has_lost = any(run.judged_requests.lost for run in report.runs)
    if not (advice and advice.pre_stop_seconds and (has_lost or is_wanted)):
        return None
    container = next(each for each in workload.containers if each.name == name)
    hook = container.hook
    seconds = advice.pre_stop_seconds
    if not hook or hook.is_only_a_sleep:
        fix = edits.sleep_before_stopping(workload, container, seconds)
        if fix or (hook and hook.analysis.least >= seconds):
            return fix
        cure = edits.sleep_cure(workload, seconds, "so that routing stops first", container)
        advice_in_words = cure.partition("\n")[0].rstrip(".:")
        raise CannotEditError(f"{name} cannot be given a sleep as the pod is. {advice_in_words}")
    is_script = len(hook.argv) == 3 and role_of(program_name(hook.argv)) is Role.SHELL
    if not is_script or hook.argv[1] != "-c":
        if hook.kind == "exec":
            kind, how = "is not a `sh -c` script", "Run it from a script that begins"
        else:
            kind, how = "runs no command", "Replace it with an exec hook that begins"
        raise CannotEditError(
            f"the preStop hook of {name} {kind}, so no sleep can be put before it. {how} with "
            f"`sleep {seconds}`, and add {seconds}s to the grace period"
        )
    script = list(hook.command)[2]
    gap = "\n" if "\n" in script.text() else "; "
    delayed = Edit(script, f"sleep {seconds}{gap}{script.text()}")
    longer_grace = Edit(workload.grace_field, math.ceil(workload.grace + seconds))
    return Fix((delayed, longer_grace), safe=False)


def _keep_other_containers(workload: Workload, report: RehearsalReport) -> Fix | None:
    """Return an edit that gives the pod's other containers a preStop sleep, so that they outlast
    the container under test. Return None unless the test found that one of them exits too early.
    """
    worst = report.worst
    advice = report.recommendation
    if not advice or all(each.rule != traffic.SIDECAR_EXITS_FIRST.id for each in worst.findings):
        return None
    others = [each for each in workload.mains if each.name != worst.observation.plan.main.name]
    stays = math.ceil(advice.min_grace_seconds * NEAR_MISS_SHARE)
    return edits.sleep_in(workload, others, stays)


def _raise_grace_period(workload: Workload, report: RehearsalReport) -> Fix | None:
    advice = report.recommendation
    is_short = any(each.rule in relations.CURED_BY_MORE_GRACE for each in report.worst.findings)
    if not (advice and is_short and advice.min_grace_seconds > workload.grace):
        return None
    return edits.more_grace(workload, advice.min_grace_seconds * NEAR_MISS_SHARE)
