"""Run every rule over loaded manifests."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import chain
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from lameduck.check import doubts, rules
from lameduck.check.coverage import CheckCoverage
from lameduck.check.dockerfile_faults import with_their_dockerfiles
from lameduck.check.fault import Fault, fault_in
from lameduck.check.ignores import AnnotationPolicy, Ignore, ignore_annotations, unless_ignored
from lameduck.check.ranking import Stake, stake_of
from lameduck.forks import working_ahead
from lameduck.manifests.excerpts import Span, problem_of, span_of, template_of
from lameduck.manifests.fields import Field, Manifest, ShapeError
from lameduck.manifests.loading import Manifests, template_problem
from lameduck.manifests.source import Origin, Problem
from lameduck.model.findings import ObjectRef, Severity
from lameduck.model.rules import RULES
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.inventory import Inventory
from lameduck.workload.template import ControllerType, PodTemplate
from lameduck.workload.timeline import ShutdownTimeline
from lameduck.workload.workload import Scope, Workload

# Each rule runs on this many objects in a row, since its code then stays in the processor's caches.
_BATCH = 12
_FEWEST_TO_FORK = 48


class RuleResults(Struct):
    """The faults that the rules found, and the objects that they could not check.

    `ignored` has the object of each fault that an annotation or the config file hides, and
    `workloads` counts the workloads that were found.
    """

    faults: list[Fault] = []
    ignored: list[ObjectRef] = []
    problems: list[Problem] = []
    """These objects could not be checked, as when a field has the wrong type."""
    skipped: list[Problem] = []
    """These objects have an unrendered template tag in place of fields that the rules need."""
    workloads: int = 0
    timelines: list[ShutdownTimeline] = []
    descriptions: list[Any] = []
    """A caller's own data on each workload, from the callback `RuleRunner.describe`.

    The list is empty if the caller set no callback.
    """
    coverage: CheckCoverage = field(default_factory=CheckCoverage)
    spans: dict[tuple[Field, int | None], Span | None] = {}
    """Where some faults are in their files, by each one's `at` and `offset`, to save a search."""


class RuleRunner(Struct, frozen=True):
    """Runs every rule of `check` on manifests, and drops the findings that the user ignores.

    `cluster` holds what is known of the target cluster, such as its Kubernetes version. With
    `keep_timelines`, the results hold each workload's shutdown timeline.
    """

    cluster: ClusterFacts
    ignores: Sequence[Ignore] = ()
    keep_timelines: bool = False
    annotation_policy: AnnotationPolicy = AnnotationPolicy.ALLOW
    only: Container[ObjectRef] | None = None
    """If this is given, the rules about a single workload run only on these."""
    only_rules: Container[str] = frozenset(RULES)
    """Only the rules with these IDs are run. By default, all are."""
    describe: Callable[[Workload], Any] | None = None
    """If this is given, the results hold what it returns for each workload, which must pickle."""
    uses_defaults: bool = True
    """If false, nothing is reported that rests on a variable which an unread `envFrom` may set."""

    def run(self, manifests: Manifests, *, may_fork: bool = False) -> RuleResults:
        """Run the rules on the manifests, and return the faults in the order of the files.

        Each rendered chart or kustomization is checked by itself, and all other inputs together.
        With `may_fork`, a forked process checks some of the workloads, with the same result.
        """
        result = RuleResults()
        for group in _applied_together(manifests):
            self._run_in_scope(group, result, may_fork)
        order = {source: number for number, source in enumerate(manifests)}
        result.faults.sort(
            key=lambda each: (order[each.manifest.document.source], each.manifest.document.start)
        )
        return result

    def _run_in_scope(self, manifests: list[Manifest], result: RuleResults, may_fork: bool) -> None:
        inventory = Inventory(manifests)
        faults = self._faults_in(inventory, result, may_fork=may_fork)
        faults = [doubts.in_release(fault) for fault in faults]
        if any(each.written for each in manifests):
            faults = doubts.with_parameter_defaults(
                faults, manifests, lambda others: self._faults_in(Inventory(others), RuleResults())
            )
        if partial := [each for each in manifests if each.document.is_partial]:
            faults = [doubts.in_partial_document(fault, inventory) for fault in faults]
            read = (each for each in partial if each not in inventory.misshapen)
            result.coverage.partial_files.update(each.document.source.name for each in read)
        holders = [each.manifest for each in inventory.templates]
        holders += [fault.manifest for fault in faults]
        annotated = dict(
            inventory.each(
                dict.fromkeys(holders),
                lambda manifest: [(manifest, ignore_annotations(inventory, manifest))],
            )
        )
        for fault in faults:
            found = annotated.get(fault.manifest, ())
            if kept := unless_ignored(fault, found, self.annotation_policy, self.ignores):
                result.faults.append(kept)
            else:
                result.ignored.append(fault.manifest.ref)
        result.workloads += len(inventory.operated)
        for manifest, error in inventory.misshapen.items():
            if manifest.document.is_partial:
                result.skipped.append(template_problem(manifest.document))
            else:
                result.problems.append(problem_of(error))

    def _faults_in(
        self, inventory: Inventory, result: RuleResults, *, may_fork: bool = False
    ) -> list[Fault]:
        may_shorten = self.annotation_policy is not AnnotationPolicy.REFUSE
        scope = replace(
            Scope.of(inventory, self.cluster),
            annotation_may_shorten=may_shorten,
            uses_defaults=self.uses_defaults,
        )
        known = len(inventory.misshapen)
        every = dict.fromkeys(template.manifest for template in inventory.templates)
        holders = tuple(each for each in every if self.only is None or each.ref in self.only)
        batches = [holders[at : at + _BATCH] for at in range(0, len(holders), _BATCH)]
        forked = batches if may_fork and len(holders) >= _FEWEST_TO_FORK else []

        def faults_of(batch: Sequence[Manifest], into: RuleResults) -> list[Fault]:
            found = self._faults_of_batch(batch, scope, into)
            if not forked:
                return found
            # Finding a fault's line takes a second parse, which two processes can share only now.
            for each in found:
                if each.level is not Severity.NOTE:
                    into.spans[each.at, each.offset] = span_of(each.at, each.offset)
            return found

        def in_the_fork(batch: Sequence[Manifest]) -> RuleResults | None:
            own = RuleResults()
            own.faults += faults_of(batch, own)
            # What a forked process notes in its inventory is lost, so this one must find it too.
            return own if len(inventory.misshapen) == known else None

        faults: list[Fault] = []
        shared = chain(RULES.values(), inventory.manifests)
        with working_ahead(in_the_fork, forked, shared) as ahead:
            between_objects = list(_run_scope_rules(scope, self.only_rules))
            for batch in batches:
                if done := ahead(batch):
                    faults += done.faults
                    result.problems += done.problems
                    result.workloads += done.workloads
                    result.timelines += done.timelines
                    result.descriptions += done.descriptions
                    result.coverage.extend(done.coverage)
                    result.spans |= done.spans
                else:
                    faults += faults_of(batch, result)
        return [*faults, *between_objects]

    def _faults_of_batch(
        self, batch: Sequence[Manifest], scope: Scope, result: RuleResults
    ) -> list[Fault]:
        inventory, wanted = scope.inventory, self.only_rules
        try:
            templates = [each for one in batch for each in inventory.templates_of(one)]
            ran = _run_rules(scope, templates, wanted)
        except Exception:
            ran = {}  # Each workload is then run alone, which shows the one that raises the error.

        def of_workloads(manifest: Manifest) -> Iterator[Fault]:
            for template in inventory.templates_of(manifest):
                try:
                    workload, found = (ran or _run_rules(scope, [template], wanted))[template]
                    yield from self._completed(found, workload, scope, result)
                except ShapeError:
                    raise
                except Exception as error:
                    # The error's own text is left out, since it may quote an environment value.
                    message = (
                        f"{manifest} was not checked, because of a bug in lameduck "
                        f"({type(error).__name__}). Please report it."
                    )
                    result.problems.append(Problem(template_of(manifest.document), None, message))

        return inventory.each(batch, of_workloads)

    def _completed(
        self, found: list[Fault], workload: Workload, scope: Scope, result: RuleResults
    ) -> list[Fault]:
        """Return a workload's faults with their stakes and doubts, and count it in `result`."""

        def run_again(other: Scope) -> list[Fault]:
            return _run_rules(other, [workload.template], self.only_rules)[workload.template][1]

        faults = list(with_their_dockerfiles(found, workload, scope, run_again))
        faults = doubts.with_unread_variables(
            faults, workload, lambda: run_again(replace(scope, uses_defaults=False))
        )
        faults = [replace(fault, stake=stake_of(workload)) for fault in faults]
        result.coverage.add(workload)
        if self.keep_timelines:
            result.timelines.append(workload.timeline)
        if self.describe:
            result.descriptions.append(self.describe(workload))
        result.workloads += 1
        if workload.template.controller_type is ControllerType.CUSTOM:
            return [doubts.in_custom_resource(fault, workload.template) for fault in faults]
        return faults


def _run_rules(
    scope: Scope, templates: Sequence[PodTemplate], wanted: Container[str]
) -> dict[PodTemplate, tuple[Workload, list[Fault]]]:
    """Return each pod template's workload, with the faults that the rules find in it."""
    ran = {template: (Workload(scope, template), list[Fault]()) for template in templates}
    for rule, find in rules.FOR_A_WORKLOAD.items():
        for workload, faults in ran.values() if rule in wanted else ():
            for violation in find(workload):
                faults.append(fault_in(workload, RULES[rule], violation))
    return ran


def _run_scope_rules(scope: Scope, wanted: Container[str]) -> Iterator[Fault]:
    for rule, find in rules.FOR_A_SCOPE.items():
        for each in find(scope) if rule in wanted else ():
            yield Fault(
                **asdict(each), rule=RULES[rule], manifest=each.at.manifest, stake=Stake.DRAINS
            )


def _applied_together(manifests: Manifests) -> Iterator[list[Manifest]]:
    """Yield the objects in groups: one for each chart or kustomization, and one for the rest."""
    plain = []
    for source, found in manifests.items():
        if source.origin not in (Origin.HELM, Origin.KUSTOMIZE):
            plain += found
        else:
            yield found
    yield plain
