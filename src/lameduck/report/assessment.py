"""The evidence on one workload, and the conclusions from it that decide its status."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from lameduck.model.findings import Finding, Severity
from lameduck.model.rules.relations import ABOUT_ROUTING, Relation, causes_of
from lameduck.record.digest import StopDigest
from lameduck.report.checked import CheckedWorkload
from lameduck.report.node_shutdown import RunningShutdownGuard
from lameduck.report.prometheus.result import LostRequests
from lameduck.report.rehearsals import SavedRehearsal
from lameduck.report.result import SpecMatch, WorkloadStatus
from lameduck.workload.revisions import Revision

UNCHANGED = (SpecMatch.SAME, SpecMatch.UNSURE)
"""A fault that was seen with such a spec still stands."""
WHAT_CHANGED = {
    SpecMatch.OTHER_SETTINGS: "another grace period, hook, command or guard",
    SpecMatch.OTHER_RELEASE: "another release",
}
"""A phrase for each way in which a spec is known to differ from today's."""


class WorkloadEvidence(Struct, frozen=True):
    """Everything that was read about one workload."""

    workload: CheckedWorkload
    digest: StopDigest | None = None
    """Its recorded stops, or None if it has none."""
    revisions: Sequence[Revision] = ()
    """The versions of its pod template, with the current one last, or none if they are unknown."""
    rehearsals: Sequence[tuple[SavedRehearsal, SpecMatch]] = ()
    """Its saved `rehearse` results, each with how the rehearsed pod compares with today's spec."""
    lost: LostRequests | None = None
    """The requests that its stops lost according to Prometheus, or None if that was not asked."""
    lost_since_change: LostRequests | None = None
    """The part of `lost` that pods with today's grace period, hooks and commands account for.

    This is None if every stop had those settings, or if `lost` shows no sign of a loss.
    """
    shutdown_guard: RunningShutdownGuard | None = None
    """The node-shutdown guard, or None if it is not known to be on."""


@dataclass
class Assessment:
    """The conclusions from one workload's evidence. Each list of texts holds whole sentences."""

    losses: list[str] = field(default_factory=list)
    """Any one of these gives the workload the status `loses-work`."""
    risks: list[str] = field(default_factory=list)
    """Any one of these gives a workload with no loss the status `at-risk`."""
    proofs: list[str] = field(default_factory=list)
    """Any one of these shows that a workload with no loss, risk or doubt is sound."""
    doubts: list[str] = field(default_factory=list)
    """Any one of these gives a workload with no loss or risk the status `unknown`."""
    remarks: list[str] = field(default_factory=list)
    """These are shown but do not affect the status, such as a note that a rehearsal is outdated."""
    seen: list[Finding] = field(default_factory=list)
    """The errors and warnings of recorded or rehearsed stops that still apply, errors first."""
    predicted: list[Finding] = field(default_factory=list)
    """The errors and warnings of `check`, less the warnings that a rehearsal has disproved."""
    needs_a_stop: bool = False
    """Whether only a new stop or rehearsal can show that an earlier spec's fault is cured.

    That is so for a fault that `check` cannot detect in a spec.
    """
    slow_stop: float | None = None
    """The seconds that a stop took which nearly ran out of time, or None if none did."""
    untestable_cure: str | None = None
    """The advice for a stop that no rehearsal can repeat, such as a node's shutdown, or None."""

    @property
    def status(self) -> WorkloadStatus:
        """The workload's status: `loses-work` if it has a loss, or else `at-risk` if it has a risk.

        Otherwise it is `sound` if there is a proof and no doubt, and `unknown` if not.
        """
        if self.losses:
            return WorkloadStatus.LOSES_WORK
        if self.risks:
            return WorkloadStatus.AT_RISK
        return WorkloadStatus.SOUND if self.proofs and not self.doubts else WorkloadStatus.UNKNOWN


def explains(cause: str, symptom: str) -> bool:
    """Return whether a fault that `check` found in a spec accounts for one seen in a stop.

    `cause` is the rule ID of the first, and `symptom` that of the second. The result is true if
    they are the same rule, if both are about routing, or if the first can lead to the second.
    """
    if cause == symptom or {cause, symptom} <= ABOUT_ROUTING:
        return True
    return cause in causes_of(symptom, Relation.EXPLAINS | Relation.FIXES)


def serious_among(findings: Sequence[Finding]) -> list[Finding]:
    """Return the errors and warnings among these findings."""
    return [each for each in findings if each.severity is not Severity.NOTE]


def errors_among(findings: Sequence[Finding]) -> list[Finding]:
    """Return the errors among these findings."""
    return [each for each in findings if each.severity is Severity.ERROR]


def is_still_predicted(seen: Sequence[Finding], found: Assessment) -> bool:
    """Return whether `check` still finds, in today's spec, the cause of an earlier stop's error.

    `seen` are the findings of a recorded or rehearsed stop, and `found.predicted` those of `check`.
    """
    return any(
        explains(one.rule, each.rule) for each in errors_among(seen) for one in found.predicted
    )


def was_predictable(seen: Sequence[Finding]) -> bool:
    """Return whether any finding of a stop is of a kind that `check` can detect in a spec.

    If so, running `check` on a later spec shows whether the fault has been cured.
    """
    in_specs = ABOUT_ROUTING | causes_of(None, Relation.EXPLAINS | Relation.GIVES_CURE)
    return any(each.rule in in_specs for each in seen)


def cited(finding: Finding) -> str:
    """Return a finding's message, followed by its rule's ID."""
    return f"{finding.message} [{finding.rule}]"
