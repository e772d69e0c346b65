"""Weigh what a workload's recorded stops show of the spec that it has today."""

from collections.abc import Sequence
from datetime import UTC, datetime

from lameduck.check.ranking import Stake
from lameduck.model.findings import Verdict
from lameduck.model.node_shutdown import CURE_FOR_A_KILL
from lameduck.model.rules import deadlines
from lameduck.model.rules.relations import ABOUT_ROUTING
from lameduck.model.words import count
from lameduck.record.digest import StopDigest
from lameduck.record.store import CLEAN, FAULTY, UNKNOWN
from lameduck.record.termination import (
    JOB_MAY_BE_CUT,
    NO_OTHER_READY_POD,
    WAS_THE_ONLY_POD,
    Termination,
)
from lameduck.report.assessment import (
    UNCHANGED,
    WHAT_CHANGED,
    Assessment,
    WorkloadEvidence,
    cited,
    errors_among,
    explains,
    is_still_predicted,
    serious_among,
    was_predictable,
)
from lameduck.report.changes import match_of_stop, release_of
from lameduck.report.checked import CheckedWorkload
from lameduck.report.node_shutdown import (
    is_unguarded_shutdown,
    left_in_its_services,
    only_a_shutdown_kills,
    shutdown_cure_for,
    was_killed_in_shutdown,
)
from lameduck.report.result import SpecMatch
from lameduck.workload.profile import WorkloadProfile

_BY_CHANCE = 0.05
"""A run of clean stops shows a fix if a workload that was still faulty would have it less often."""
_KEEPS_SERVING = "and its spec keeps it serving until routing has stopped"
_PROOFS = {
    Stake.WORK: "so its programs had the time to save their data",
    Stake.TIME: "and no client or job is known to depend on it",
}


def weigh_stops(
    evidence: WorkloadEvidence, digest: StopDigest, found: Assessment, *, is_rehearsed: bool
) -> None:
    """Add the conclusions from a workload's recorded stops to the assessment `found`.

    `digest` has the stops' totals and a sample of their records. `is_rehearsed` says that a
    rehearsal of today's spec was clean, in which case the faults of earlier releases count as
    cured.
    """
    workload = evidence.workload
    stops = [
        (e, match_of_stop(e, workload.profile, evidence.revisions, workload.groups))
        for e in digest.sample
    ]
    if faulty := [pair for pair in stops if pair[0].verdict is Verdict.FAULTY]:
        _weigh_faulty_stops(evidence, digest, faulty, found, is_rehearsed=is_rehearsed)
    for row in digest.unreadable:
        which = f"The stop of {row.pod} on {datetime.fromtimestamp(row.at, UTC):%Y-%m-%d}"
        if row.verdict == FAULTY:
            found.risks.append(f"{which} was faulty, and its record is unreadable.")
        else:
            found.doubts.append(f"{which} has an unreadable record.")
    for stop, match in stops:
        slow = [each for each in stop.findings if each.rule == deadlines.NEAR_MISS.id]
        if slow and match is not SpecMatch.OTHER_SETTINGS and found.slow_stop is None:
            found.risks.append(f"A stop on {_day(stop)} was slow. {cited(slow[0])}")
            found.seen += slow
            found.slow_stop = stop.stop_seconds
    if doubtful := next((pair for pair in stops if pair[0].verdict is Verdict.INCONCLUSIVE), None):
        _weigh_doubtful_stop(evidence, digest, *doubtful, found)
    clean = next((pair for pair in stops if pair[0].verdict is Verdict.CLEAN), None)
    if (
        clean
        and digest.clean_since_fault
        and not (found.losses or found.risks or digest.unreadable)
    ):
        _weigh_clean_stop(evidence, digest, *clean, found)


def _weigh_faulty_stops(
    evidence: WorkloadEvidence,
    digest: StopDigest,
    faulty: Sequence[tuple[Termination, SpecMatch]],
    found: Assessment,
    *,
    is_rehearsed: bool,
) -> None:
    """Add what the faulty stops of a workload's sample show. The newest of them is first."""
    number, (last, match) = digest.total(FAULTY), faulty[0]
    said = f"{number:,} of {count(digest.total(), 'recorded stop')} "
    said += (
        f"was faulty, on {_day(last)}" if number == 1 else f"were faulty, the last on {_day(last)}"
    )
    standing = [stop for stop, each in faulty if _still_stands(evidence, stop, each, found)]
    share = number / (digest.total(CLEAN, FAULTY) - digest.clean_since_fault)
    is_cured = is_rehearsed or (1 - share) ** digest.clean_since_fault < _BY_CHANCE
    recent = [s for s, m in faulty if m is SpecMatch.OTHER_RELEASE and not _only_lacked_a_delete(s)]
    if not is_cured and len({release_of(each, evidence.revisions) for each in recent}) > 1:
        standing = standing or recent  # It has outlived one release already.
    if standing:
        weight = found.risks if _cost_nothing(standing, evidence) else found.losses
        blamed = _blamed(standing[0])
        if was_killed_in_shutdown(standing[0]):
            blamed = f"On {_day(standing[0])}, a pod was stopped by its node's shutdown. {blamed}"
        weight.append(f"{said}. {blamed}".strip())
        found.seen += (each for stop in standing for each in serious_among(stop.findings))
        if is_unguarded_shutdown(standing[0]) and _only_lacked_a_delete(standing[0]):
            found.untestable_cure = shutdown_cure_for(evidence.workload, evidence.shutdown_guard)
        elif (by_kubelet := left_in_its_services(standing[0])) and len(standing[0].findings) == 1:
            found.untestable_cure = by_kubelet.cure
        elif all(only_a_shutdown_kills(each, evidence.workload) for each in standing):
            found.untestable_cure = CURE_FOR_A_KILL
    elif recent and not is_cured:
        unproved = "That was another release, and nothing shows a fix yet."
        found.risks.append(" ".join(filter(None, (f"{said}.", _blamed(recent[0]), unproved))))
        found.seen += errors_among(recent[0].findings)
    elif _only_lacked_a_delete(last):
        found.remarks.append(
            f"{said}. That was in a node's shutdown, and the node-shutdown guard now covers it."
        )
    else:
        found.remarks.append(f"{said}, but that was with {WHAT_CHANGED[match]}.")
        found.needs_a_stop |= not (is_cured or was_predictable(last.findings))


def _only_lacked_a_delete(stop: Termination) -> bool:
    """Return whether a stop's only error is the one that the node-shutdown guard prevents."""
    return is_unguarded_shutdown(stop) and len(errors_among(stop.findings)) == 1


def _still_stands(
    evidence: WorkloadEvidence, stop: Termination, match: SpecMatch, found: Assessment
) -> bool:
    """Return whether a faulty stop counts against the workload as it is today."""
    if is_still_predicted(stop.findings, found):
        return True
    if not _only_lacked_a_delete(stop):
        return match in UNCHANGED
    guard = evidence.shutdown_guard
    if not (guard and guard.covers(evidence.workload)):
        return True
    return stop.at.timestamp() >= guard.since and match is not SpecMatch.OTHER_SETTINGS


def _weigh_doubtful_stop(
    evidence: WorkloadEvidence,
    digest: StopDigest,
    stop: Termination,
    match: SpecMatch,
    found: Assessment,
) -> None:
    """Add what the last stop that could not be judged shows. A sign of a loss is a doubt."""
    workload = evidence.workload
    outages = (NO_OTHER_READY_POD, WAS_THE_ONLY_POD) if workload.pods < 2 else NO_OTHER_READY_POD
    signs = [each for each in stop.reasons if each.startswith(outages)]
    if signs and not (found.losses or found.risks):
        found.untestable_cure = (
            "Run at least two replicas, on different nodes. No guard can keep a Service up while "
            "its last pod is replaced."
        )
    is_of_today = match is not SpecMatch.OTHER_SETTINGS
    if is_of_today:
        signs += (each for each in stop.reasons if each.startswith(JOB_MAY_BE_CUT))
    # For a guarded worker, any such stop counts, since it may hide an earlier one that cut a job.
    is_guarded = workload.profile is not None and workload.profile.is_held_while_busy
    weight = found.doubts if signs or (is_guarded and is_of_today) else found.remarks
    share = f"{digest.total(UNKNOWN):,} of {count(digest.total(), 'recorded stop')}"
    weight.append(" ".join((f"{share} could not be judged.", *(signs or stop.reasons)[:1])))


def _cost_nothing(stops: Sequence[Termination], evidence: WorkloadEvidence) -> bool:
    """Return whether the stops only risked requests, and Prometheus shows that none failed."""
    lost = evidence.lost
    if not lost or lost.confidence != "high" or lost.high or lost.stops_measured < lost.stops:
        return False
    rules = [{each.rule for each in errors_among(stop.findings)} for stop in stops]
    return not lost.failed and all(each and each <= ABOUT_ROUTING for each in rules)


def _weigh_clean_stop(
    evidence: WorkloadEvidence,
    digest: StopDigest,
    stop: Termination,
    match: SpecMatch,
    found: Assessment,
) -> None:
    """Add what the last clean stop shows.

    A record shows only that the pod exited in time. A program that drops its requests or its job at
    the signal does that too, so something else must show what the program does.
    """
    workload, number = evidence.workload, digest.clean_since_fault
    profile, lost = workload.profile, evidence.lost_since_change or evidence.lost
    said = f"{count(number, 'recorded stop')} ended in time"
    if digest.total(FAULTY):
        said += " after the last faulty one"
    is_measured = lost is not None and lost.shows_no_loss
    if match in WHAT_CHANGED:
        older = "was of an older spec, and does" if number == 1 else "were of an older spec, and do"
        found.remarks.append(f"{count(number, 'clean stop')} {older} not count.")
    elif match is SpecMatch.UNSURE or not profile:
        they_were = "it was" if number == 1 else "they were"
        found.remarks.append(f"{said}, but nothing shows that {they_were} of today's spec.")
    elif is_measured and workload.stake is not Stake.WORK:
        shown = "no more failed requests than usual" if lost and lost.failed else "no request lost"
        if evidence.lost_since_change:
            shown += " since its grace period, hook, command or guard changed"
        found.proofs.append(f"{said}, and Prometheus shows {shown}.")
    elif warnings := serious_among(stop.findings):
        found.remarks.append(f"{said}. {cited(warnings[0])}")
    elif not (is_measured or _spec_keeps_requests(workload, profile)):
        found.remarks.append(f"{said}, but a record cannot show that no request was lost.")
    elif profile.is_held_while_busy:
        found.proofs.append(f"{said}, and the busy-pods guard lets its pods go only between jobs.")
    elif profile.runs_jobs or profile.unknown_programs:
        found.remarks.append(f"{said}, but a record cannot show that no job or data was lost.")
    else:
        found.proofs.append(f"{said}, {_PROOFS.get(workload.stake, _KEEPS_SERVING)}.")


def _spec_keeps_requests(workload: CheckedWorkload, profile: WorkloadProfile) -> bool:
    """Return whether a workload has no clients, or known programs that serve for long enough."""
    has_clients = workload.stake_in_requests is not Stake.TIME
    return profile.outlasts_routing and not (has_clients and profile.unknown_programs)


def _blamed(stop: Termination) -> str:
    """Return what went wrong in a faulty stop and, if its pod's spec showed it, why."""
    if not (errors := errors_among(stop.findings)):
        return ""
    first = errors[0].rule
    causes = [
        e for e in serious_among(stop.findings) if e.rule != first and explains(e.rule, first)
    ]
    return " ".join(map(cited, (errors[0], *causes[:1])))


def _day(stop: Termination) -> str:
    return f"{stop.at:%Y-%m-%d}"
