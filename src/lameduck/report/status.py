"""Weigh all the evidence on one workload, and decide its status.

A fault that was seen stands until a change of the workload is shown. A workload is sound only if
something shows it of the spec that it has today.
"""

from lameduck.check.ranking import Stake
from lameduck.model.findings import Finding
from lameduck.model.rules.relations import ABOUT_ROUTING
from lameduck.model.words import count, listing
from lameduck.report.assessment import (
    Assessment,
    WorkloadEvidence,
    cited,
    serious_among,
    was_predictable,
)
from lameduck.report.checked import CheckedWorkload
from lameduck.report.prometheus.result import LostRequests
from lameduck.report.rehearsal_evidence import weigh_rehearsals
from lameduck.report.stop_evidence import weigh_stops


def assess(evidence: WorkloadEvidence) -> Assessment:
    """Return the conclusions from all the evidence on a workload."""
    found = Assessment(predicted=serious_among(evidence.workload.findings))
    is_rehearsed = weigh_rehearsals(evidence, found)
    _weigh_lost_requests(evidence, found, is_rehearsed=is_rehearsed)
    if evidence.digest:
        weigh_stops(evidence, evidence.digest, found, is_rehearsed=is_rehearsed)
    _weigh_spec(evidence.workload, found)
    _weigh_auto_fix(evidence.workload, found)
    unique: dict[tuple[str, str | None], Finding] = {}
    for each in sorted(found.seen, key=lambda each: each.severity.rank):
        unique.setdefault((each.rule, each.container), each)
    found.seen = [*unique.values()]
    return found


def _weigh_lost_requests(
    evidence: WorkloadEvidence, found: Assessment, *, is_rehearsed: bool
) -> None:
    if not (lost := evidence.lost) or not lost.stops:
        return
    sentence = lost.summary
    if lost.confidence:
        sentence += f" The confidence is {lost.confidence}, from the metrics of {lost.source}."
    sentence = " ".join((sentence, *lost.doubts))
    has_cause = any(each.rule in ABOUT_ROUTING for each in found.predicted)
    today = evidence.lost_since_change or lost
    if today.estimate or (lost.estimate and has_cause):
        (found.risks if lost.confidence == "low" else found.losses).append(sentence)
        return
    if evidence.lost_since_change:
        doubts = (each for each in today.doubts if each not in lost.doubts)
        overall = f"Counting the stops before the change too, {sentence[0].lower()}{sentence[1:]}"
        sentence = " ".join((_since_the_change(today), *doubts, overall))
        if today.figure != 0:
            recorded = evidence.digest.sample if evidence.digest else ()
            found.needs_a_stop |= not any(was_predictable(each.findings) for each in recorded)
    # A rehearsal is one stop, so it cannot outweigh real ones with over twice the usual failures.
    is_unusual = 2 * (today.above_usual or 0) > (today.failed or 0)
    is_doubt = today.is_unclear and (is_unusual or not is_rehearsed)
    (found.doubts if is_doubt else found.remarks).append(sentence)
    if is_doubt and is_rehearsed:
        found.untestable_cure = (
            "Its rehearsal was clean, but requests failed during other stops. Routing can take "
            "longer when many pods stop at once, as in a drain, so try a longer preStop sleep."
        )


def _since_the_change(today: LostRequests) -> str:
    """Say what Prometheus shows of the stops with today's settings, which show no clear loss."""
    changed = "Its grace period, hook, command or guard has changed"
    unknown = "Prometheus does not show yet whether its stops since then lose requests."
    if not today.failed:
        return f"{changed}, and {'no loss is seen since.' if today.figure == 0 else unknown}"
    failed = f"{count(today.failed, 'request')} failed during {count(today.stops, 'stop')}"
    if today.above_usual or today.is_unclear:
        return f"{changed}, and {failed} after that. {unknown}"
    return f"{changed}, and {failed} after that, which is no more than usual."


def _weigh_auto_fix(workload: CheckedWorkload, found: Assessment) -> None:
    if not (outlook := workload.auto_fix):
        return
    found.remarks += filter(None, [outlook.on_the_pods])
    if found.predicted:
        found.remarks += filter(None, [outlook.on_the_obstacle])
    # The guard's settings or a measured delay ask for more than `check` does.
    if outlook.restart_cure and not (found.losses or found.risks):
        found.doubts.append("Its pods have less delay or grace than the auto-fix guard now gives.")


def _weigh_spec(workload: CheckedWorkload, found: Assessment) -> None:
    seen = {each.rule for each in found.seen}
    for each in found.predicted:
        about = "" if each.object == workload.checked else f"{each.object}: "
        if each.rule not in seen:
            found.risks.append(f"{about}{cited(each)}")
    profile = workload.profile
    if workload.unread:
        found.doubts.append(
            f"There is no right to list {workload.unread}, so it was only partly checked."
        )
    if not profile:
        found.doubts.append("Its pod spec could not be read, so it was not checked.")
    elif found.losses or found.risks or found.proofs:
        return
    elif found.needs_a_stop:
        found.doubts.append("Nothing shows yet that its last change cured its earlier fault.")
    elif profile.unknown_programs:
        images = listing(profile.unknown_programs)
        found.doubts.append(
            f"It is not known what the program in {images} does when it is stopped."
        )
    elif workload.stake is Stake.WORK:
        found.doubts.append(
            "It runs jobs or keeps data, and its spec does not show whether its grace period is "
            "long enough for them."
        )
    elif not profile.outlasts_routing:
        found.doubts.append("Nothing shows that it keeps serving until routing has stopped.")
    else:
        found.proofs.append("`check` knows how each of its programs stops, and finds no fault.")
