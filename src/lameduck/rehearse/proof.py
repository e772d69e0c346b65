"""Test a fix for --diff and --fix: test a pod's shutdown, edit its manifest, and test it again."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from lameduck.manifests.differences import SourceChange
from lameduck.manifests.generated import why_generated
from lameduck.manifests.source import Origin, write_over
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Finding, Severity, Verdict
from lameduck.model.rules import signals, traffic
from lameduck.rehearse.diagnosis.wording import without_the_sleep
from lameduck.rehearse.manifest.fixes import with_fixes
from lameduck.rehearse.result import RehearsalReport
from lameduck.workload.patches import Patch, rendered_patches
from lameduck.workload.selection import SelectedWorkload

_MAX_ROUNDS = 3
"""The most times to edit a manifest and test it again, since one fix can uncover another fault."""
# A sleep can hide these from a rehearsal, and leaves them there for any slower request.
_ONLY_HIDDEN = (traffic.EXIT_WITH_WORK_IN_FLIGHT.id, signals.WRONG_STOP_SIGNAL.id)
_IS_CLEAN = "With this change it is clean"


@dataclass(frozen=True)
class Proof:
    """An attempt to fix a workload: the manifest edits, and the rehearsals before and after."""

    before: RehearsalReport
    after: RehearsalReport | None = None
    """The report from after the edits, or None if they were not rehearsed."""
    changes: Sequence[SourceChange] = ()
    """The edits to manifests, each as the old and the new text of its source."""
    patches: Sequence[Patch] = ()
    """The edits to a chart, a kustomization or a live object, which have no file to write to."""
    is_applied: bool = False
    """Whether the edits were written to their files, or patched into the cluster."""
    outcome: str = ""
    """A sentence that says what was done with the edits, or why nothing was."""
    hidden: Sequence[Finding] = ()
    """The findings that a preStop sleep hides from a rehearsal without curing them."""
    failure: str | None = None
    """The error that ended the attempt after it already had results to show."""

    @property
    def current(self) -> RehearsalReport:
        """The test report from after the manifest edits if they were applied, else from before."""
        return self.after if self.after and self.is_applied else self.before

    @property
    def for_the_app(self) -> list[Finding]:
        """The problems that must be fixed in the application, since no manifest edit fixed them.

        They are the findings of severity `error` in the latest rehearsal, and the findings that a
        preStop sleep hides without curing. Once the edits have been rehearsed, the hidden ones are
        warnings that say so. The errors are left out if manifest edits were proposed but never
        rehearsed, since those edits may fix them.
        """
        is_untried = not self.after and (self.changes or self.patches)
        left = () if is_untried else (self.after or self.before).worst.findings
        errors = [each for each in left if each.severity is Severity.ERROR]
        hidden = map(_as_hidden, self.hidden) if self.after else self.hidden
        return list({(f.rule, f.container): f for f in (*hidden, *errors)}.values())


def _as_hidden(finding: Finding) -> Finding:
    """Restate a finding of the first rehearsal, so that it is not taken for a loss in the last."""
    is_only_a_drain = finding.rule == traffic.EXIT_WITH_WORK_IN_FLIGHT.id
    return structs.replace(
        finding,
        severity=Severity.WARNING,
        message="The preStop sleep only hides this fault. It lets the test's requests end before "
        "the stop signal, but a slower request would still be lost.",
        evidence=(f"Before the change: {finding.message}",),
        cure=without_the_sleep(finding.cure) if is_only_a_drain else finding.cure,
    )


def hidden_findings(report: RehearsalReport) -> list[Finding]:
    """Return the problems in the report's worst run that a preStop sleep would hide but not fix.

    Those are a wrong stop signal, and an exit with requests still in flight. A sleep lets the
    test's requests end before the signal, but the application would still drop slower ones.
    """
    return [each for each in report.worst.findings if each.rule in _ONLY_HIDDEN]


def nothing_to_edit(report: RehearsalReport, refusals: Sequence[str]) -> Proof:
    """Return the result of an attempt to fix a workload in which no manifest was edited.

    The result holds the rehearsal's `report`, and a sentence that says why there was no edit.
    `refusals` holds the reason for each edit that was wanted but could not be made. If there are
    none, the sentence depends on the verdict, as in "There is nothing to fix."
    """
    outcome = {
        Verdict.CLEAN: "There is nothing to fix.",
        Verdict.INCONCLUSIVE: "Nothing was changed, since the rehearsal proved no fault.",
        Verdict.FAULTY: "lameduck has no edit of the manifest that cures this.",
    }[report.verdict]
    return Proof(report, outcome=f"It could not be edited: {refusals[0]}." if refusals else outcome)


async def prove(
    original: SelectedWorkload,
    rehearse: Callable[[SelectedWorkload], Awaitable[RehearsalReport]],
    *,
    writes: bool,
) -> Proof:
    """Rehearse the workload, edit its manifest to fix what was found, and rehearse it again.

    This goes on for up to three rounds of edits, since one fix can uncover another fault. With
    `writes`, the edits are written if the last rehearsal is clean and all of them are to plain
    files. A chart, a kustomization, a generated file and standard input are never written.

    An error in the first rehearsal is raised. One in a later rehearsal, or in writing, becomes the
    result's `failure`.
    """
    before = await rehearse(original)
    selected = original
    report = before
    proof = Proof(before)
    for _ in range(_MAX_ROUNDS):
        patched, refusals = with_fixes(selected, report)
        if not patched.changes_since(selected):
            if proof.after is None:
                return nothing_to_edit(before, refusals)
            break
        selected = patched
        hidden = [*proof.hidden, *hidden_findings(report)]
        try:
            report = await rehearse(selected)
        except LameduckError as error:
            failure = f"the patched pod could not be rehearsed: {error.message}"
            return replace(_with_edits(proof, selected, original), after=None, failure=failure)
        proof = Proof(before, report, hidden=hidden)
    proof = _write_if_clean(_with_edits(proof, selected, original), writes=writes)
    if refusals and report.verdict is not Verdict.CLEAN:
        return replace(proof, outcome=f"{proof.outcome} An edit was not made: {refusals[0]}.")
    return proof


def _with_edits(proof: Proof, selected: SelectedWorkload, original: SelectedWorkload) -> Proof:
    changes = selected.changes_since(original)
    rendered = [c for c in changes if any(old.document.is_rendered for old, _ in c.manifests)]
    return replace(
        proof,
        changes=[each for each in changes if each not in rendered],
        patches=[patch for each in rendered for patch in rendered_patches(each)],
    )


def _write_if_clean(proof: Proof, *, writes: bool) -> Proof:
    assert proof.after is not None
    if proof.after.verdict is not Verdict.CLEAN:
        return replace(proof, outcome=f"Nothing was written: it is {proof.after.verdict} even so.")
    if proof.patches or any(each.old.origin is not Origin.FILE for each in proof.changes):
        return replace(proof, outcome=f"{_IS_CLEAN}. There is no file to write it to.")
    if reason := next(filter(None, (why_generated(each.old) for each in proof.changes)), None):
        return replace(proof, outcome=f"{_IS_CLEAN}. It was not written: {reason}.")
    if not writes:
        return replace(proof, outcome=f"{_IS_CLEAN}. --fix writes it.")
    for change in proof.changes:
        try:
            write_over(change.old, change.new)
        except LameduckError as error:
            return replace(proof, failure=f"{change.old.name} was not written: {error.message}")
    names = ", ".join(each.old.name for each in proof.changes)
    return replace(proof, is_applied=True, outcome=f"{_IS_CLEAN}, so it was written to {names}.")
