"""The result of `lameduck check`, as the data from which every output format is printed."""

from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct, field

from lameduck.check.coverage import CheckCoverage
from lameduck.check.doubts import undecided_errors
from lameduck.check.fault import Fault
from lameduck.check.fixer import Key, key_of
from lameduck.check.ranking import originals_of
from lameduck.check.request import CheckRequest
from lameduck.check.runner import RuleResults
from lameduck.manifests.differences import SourceChange
from lameduck.manifests.excerpts import Excerpt, Span, excerpt_of
from lameduck.manifests.loading import WORKLOAD_IS_A_TEMPLATE, Loaded
from lameduck.manifests.source import Origin, Problem, Source
from lameduck.model.findings import Finding, ObjectRef, Severity
from lameduck.workload.patches import Patch
from lameduck.workload.timeline import ShutdownTimeline

if TYPE_CHECKING:
    from lameduck.check.auto_fix.outlook import AutoFixOutlook


class Diagnostic(Struct, frozen=True, dict=True):
    """A fault as `check` shows it, with its manifest line and whether a fix is on offer."""

    fault: Fault
    fix_refused: str | None = None
    """Why the fault's automatic fix is not made, or None if nothing is known against it."""
    original: Fault | None = None
    """The fault that this one repeats, if its workload is also in another overlay or release."""
    span: Span | None = None
    """The fault's offsets in its input's text, or None if they have yet to be searched for."""

    @property
    def source(self) -> Source:
        """The file, or the output of the chart or kustomization, that holds the faulty object."""
        return self.fault.manifest.document.source

    @property
    def severity(self) -> Severity:
        """Whether the fault is an error, a warning or a note."""
        return self.fault.level

    @property
    def is_live(self) -> bool:
        """Whether the fault is in an object of a live cluster, rather than in a file."""
        return self.fault.manifest.document.source.origin is Origin.CLUSTER

    @cached_property
    def excerpt(self) -> Excerpt:
        """The line that shows the fault. For a kustomization, it is in a base or patch if known."""
        at, offset = self.fault.at, self.fault.offset
        if not at.manifest.document.source.build:
            return excerpt_of(at, offset, self.span)
        from lameduck.manifests.kustomize_origins import excerpt_in_layer  # Start-up time matters.

        return excerpt_in_layer(at, offset) or excerpt_of(at, offset, self.span)

    @property
    def fix(self) -> str | None:
        """The label of the fault's automatic fix, `safe` or `unsafe`, or None if none is offered.

        No fix is offered if applying it failed or caused a new fault, or if the fault is only a
        note.
        """
        fix = self.fault.fix
        if fix is None or self.fix_refused or self.severity is Severity.NOTE:
            return None
        return "safe" if fix.safe else "unsafe"

    @property
    def finding(self) -> Finding:
        """The fault as a `Finding`, the form that every command reports."""
        fault = self.fault
        return Finding(
            rule=fault.rule.id,
            severity=fault.level,
            message=fault.message,
            cure=fault.cure or fault.rule.cure,
            object=fault.manifest.ref,
            container=fault.container,
            file=None if self.is_live else self.excerpt.file,
            line=self.excerpt.line,
            evidence=fault.evidence,
        )


class CheckReport(Struct, frozen=True):
    """Everything that one run of `check` found, changed, skipped or could not read.

    `problems` are inputs that are broken or unreadable, and `skipped` are those passed over with no
    error, such as patches. `workloads` is the number that were checked, plus the custom resources
    whose app container is left to their operator.
    """

    diagnostics: list[Diagnostic]
    problems: list[Problem]
    skipped: list[Problem]
    workloads: int
    ignored: int
    """The number of findings that an annotation, the config file or the baseline hides."""
    timelines: list[ShutdownTimeline]
    fixed: int = 0
    """The number of findings that the edits in `changes` cure, or would cure with --diff."""
    changes: list[SourceChange] = []
    patches: list[Patch] = []
    """These fixes cannot be written to a file, and are printed for the user to apply."""
    unrendered: list[Problem] = []
    """What keeps the check from being called clean, though no input is broken.

    Each is a release or template that was not rendered in full, a grace period that is a
    placeholder, or an error that a Flux variable may prevent.
    """
    coverage: CheckCoverage = field(default_factory=CheckCoverage)
    config_file: str | None = None
    images_were_read: bool = False
    """Whether the real images were read, as `--inspect-images` and `--fetch` ask."""
    auto_fix: "dict[ObjectRef, AutoFixOutlook]" = {}
    """What the auto-fix guard has added and would add to the pods of each live workload."""
    mistyped_labels: list[str] = []
    """A warning for each Namespace label that is meant to turn a guard on, but is mistyped."""

    def count(self, severity: Severity) -> int:
        """Return the number of findings of this severity, without those that repeat another."""
        return sum(each.severity is severity and not each.original for each in self.diagnostics)

    def ranked(self) -> list[Diagnostic]:
        """Return the findings with the gravest first: by severity, and then by what is at stake."""
        return sorted(self.diagnostics, key=lambda each: (each.severity.rank, -each.fault.stake))


def report_of(
    request: CheckRequest, loaded: Loaded, results: RuleResults, refused: dict[Key, str]
) -> CheckReport:
    """Build the `CheckReport` from the loaded inputs and the faults that the rules found.

    A fault counts as ignored if the user's baseline file lists it. It is not counted at all if
    `request.only` limits the check to other objects. `refused` maps `key_of(fault)` to the reason
    why that fault's automatic fix is not made.
    """
    new = [fault for fault in results.faults if request.is_new(fault)]
    objects = [*results.ignored, *(fault.manifest.ref for fault in results.faults)]
    found = sum(request.only is None or each in request.only for each in objects)
    repeats = originals_of(new, lambda fault: bool(refused) and key_of(fault) in refused)
    originals = {id(repeat): original for repeat, original in repeats}
    skipped = [*loaded.skipped, *results.skipped]
    templates = [each for each in skipped if each.message == WORKLOAD_IS_A_TEMPLATE]
    undecided = dict.fromkeys(undecided_errors(new)) | results.coverage.unknown_graces
    return CheckReport(
        diagnostics=[
            Diagnostic(
                fault,
                refused.get(key_of(fault)),
                originals.get(id(fault)),
                results.spans.get((fault.at, fault.offset)),
            )
            for fault in new
        ],
        problems=list(dict.fromkeys([*loaded.problems, *results.problems])),
        skipped=[each for each in skipped if each.message != WORKLOAD_IS_A_TEMPLATE],
        workloads=results.workloads,
        ignored=found - len(new),
        timelines=results.timelines,
        unrendered=[*loaded.unrendered, *templates, *undecided],
        coverage=results.coverage,
        config_file=request.config_file,
    )
