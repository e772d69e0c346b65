"""Make a workload's row from its evidence, and rank it by what is at stake."""

from typing import cast

from lameduck.check.ranking import Stake
from lameduck.kube.config import Target
from lameduck.model.findings import Severity
from lameduck.record.store import FAULTY, UNKNOWN
from lameduck.report.assessment import Assessment, WorkloadEvidence
from lameduck.report.next_step import next_step
from lameduck.report.result import (
    MatchedRehearsal,
    StakeName,
    StopCounts,
    WorkloadRow,
    WorkloadStatus,
)
from lameduck.report.status import assess
from lameduck.report.teams import RankedWorkload

_STATUSES = list(WorkloadStatus)


def ranked_workload(evidence: WorkloadEvidence, target: Target) -> RankedWorkload:
    """Judge a workload, and return its row of the report with the key by which rows are sorted.

    The command that the row suggests gets the flags, such as `--context`, that reach the cluster
    `target`.
    """
    workload, digest, found = evidence.workload, evidence.digest, assess(evidence)
    status, stake = found.status, _stake(evidence, found)
    stops = StopCounts()
    if digest:
        stops = StopCounts(digest.total(), digest.total(FAULTY), digest.total(UNKNOWN))
    seen = {(each.rule, each.container) for each in found.seen}
    notes = [each for each in workload.findings if each.severity is Severity.NOTE]
    checked = [e for e in (*found.predicted, *notes) if (e.rule, e.container) not in seen]
    proofs = found.proofs if status is WorkloadStatus.SOUND else []
    row = WorkloadRow(
        namespace=workload.ref.namespace,
        workload=str(workload.ref),
        owner=workload.owner,
        status=status,
        stake=cast(StakeName, stake.name.lower().replace("_", "-")),
        pods=workload.pods,
        evidence=(*found.losses, *found.risks, *found.doubts, *proofs, *found.remarks),
        next_step=next_step(workload, found, target),
        findings=(*found.seen, *checked),
        stops=stops,
        rehearsals=tuple(
            MatchedRehearsal(each.file, each.result.verdict, match)
            for each, match in evidence.rehearsals
        ),
        lost_requests=evidence.lost,
        auto_fix=workload.auto_fix,
    )
    has_fault = bool(found.losses or found.risks)
    order = (
        not has_fault,
        has_fault and stake <= Stake.DRAINS,
        _STATUSES.index(status),
        -(evidence.lost.estimate or 0) if evidence.lost and found.losses else 0,
        -stake,
        min((each.severity.rank for each in row.findings), default=len(Severity)),
        -stops.faulty if has_fault else 0,
        -workload.pods,
        row.namespace,
        row.workload,
    )
    return RankedWorkload(row, order, workload.stake, digest)


def _stake(evidence: WorkloadEvidence, found: Assessment) -> Stake:
    workload = evidence.workload
    stakes = [workload.stake_in(each) for each in (*found.seen, *found.predicted)]
    if found.losses and evidence.lost and evidence.lost.estimate:
        stakes.append(max(workload.stake_in_requests, Stake.INTERNAL_REQUESTS))
    return max(stakes, default=workload.stake)
