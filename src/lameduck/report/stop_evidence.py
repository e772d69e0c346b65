"""Weigh what a workload's recorded stops show of the spec that it has today."""

from collections.abc import Sequence

from lameduck.check.ranking import Stake
from lameduck.model.findings import Verdict
from lameduck.model.rules import deadlines
from lameduck.model.rules.relations import ABOUT_ROUTING
from lameduck.model.words import count
from lameduck.record.digest import StopDigest
from lameduck.record.store import CLEAN, FAULTY, UNKNOWN
from lameduck.record.termination import Termination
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
from lameduck.report.result import SpecMatch
from lameduck.workload.profile import WorkloadProfile

_BY_CHANCE = 0.05
"""A run of clean stops shows a fix if a workload that was still faulty would have it less often."""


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
    for stop, match in stops:
        slow = [each for each in stop.findings if each.rule == deadlines.NEAR_MISS.id]
        if slow and match is not SpecMatch.OTHER_SETTINGS and found.slow_stop is None:
            found.risks.append(f"A stop on {_day(stop)} was slow. {cited(slow[0])}")
            found.seen += slow
            found.slow_stop = stop.stop_seconds
    if doubtful := next((s for s, _ in stops if s.verdict is Verdict.INCONCLUSIVE), None):
        share = f"{digest.total(UNKNOWN):,} of {count(digest.total(), 'recorded stop')}"
        found.remarks.append(" ".join((f"{share} could not be judged.", *doubtful.reasons[:1])))
    clean = next((pair for pair in stops if pair[0].verdict is Verdict.CLEAN), None)
    if clean and digest.clean_since_fault and not (found.losses or found.risks):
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
    standing = [s for s, m in faulty if m in UNCHANGED or is_still_predicted(s.findings, found)]
    share = number / (digest.total(CLEAN, FAULTY) - digest.clean_since_fault)
    is_cured = is_rehearsed or (1 - share) ** digest.clean_since_fault < _BY_CHANCE
    recent = [stop for stop, each in faulty if each is SpecMatch.OTHER_RELEASE]
    if not is_cured and len({release_of(each, evidence.revisions) for each in recent}) > 1:
        standing = standing or recent  # It has outlived one release already.
    if standing:
        weight = found.risks if _cost_nothing(standing, evidence) else found.losses
        weight.append(f"{said}. {_blamed(standing[0])}".strip())
        found.seen += (each for stop in standing for each in serious_among(stop.findings))
    elif recent and not is_cured:
        unproved = "That was another release, and nothing shows a fix yet."
        found.risks.append(" ".join(filter(None, (f"{said}.", _blamed(recent[0]), unproved))))
        found.seen += errors_among(recent[0].findings)
    else:
        found.remarks.append(f"{said}, but with {WHAT_CHANGED[match]}.")
        found.needs_a_stop |= not (is_cured or was_predictable(last.findings))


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
    """Add what the last clean stop shows. A record never shows that the port stayed open."""
    workload, number = evidence.workload, digest.clean_since_fault
    said = f"{count(number, 'recorded stop')} ended in time"
    if digest.total(FAULTY):
        said += " since then"
    lost = evidence.lost
    is_measured = lost is not None and lost.estimate == 0 and lost.confidence == "high"
    if match in WHAT_CHANGED:
        found.remarks.append(f"{said}, but with {WHAT_CHANGED[match]}.")
    elif match is SpecMatch.UNSURE or not workload.profile:
        they_were = "it was" if number == 1 else "they were"
        found.remarks.append(f"{said}, but nothing shows that {they_were} of today's spec.")
    elif workload.stake is Stake.WORK:
        _weigh_stop_with_work(workload.profile, stop, said, found)
    elif is_measured:
        found.proofs.append(f"{said}, and Prometheus shows no request lost.")
    elif warnings := serious_among(stop.findings):
        found.remarks.append(f"{said}. {cited(warnings[0])}")
    elif not workload.profile.outlasts_routing:
        found.remarks.append(f"{said}, but a record cannot show that no request was lost.")
    elif workload.stake is Stake.TIME:
        found.proofs.append(f"{said}, and no client or job is known to depend on it.")
    elif workload.profile.with_hooks:
        found.proofs.append(f"{said}, and its spec keeps it serving until routing has stopped.")
    else:
        found.remarks.append(f"{said}, but a record cannot show that no request was lost.")


def _weigh_stop_with_work(
    profile: WorkloadProfile, stop: Termination, said: str, found: Assessment
) -> None:
    """A known database that exits in time has saved its data. A worker may have dropped a job."""
    is_known_store = not (profile.runs_jobs or profile.unknown_programs)
    if is_known_store and profile.outlasts_routing and not serious_among(stop.findings):
        found.proofs.append(f"{said}, so its programs had the time to save their data.")
    else:
        found.remarks.append(f"{said}, but a record cannot show that no job or data was lost.")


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
