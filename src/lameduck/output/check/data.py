"""Render a check's report as JSON, as JUnit XML and as GitHub's workflow annotations.

The JSON fields are a contract with users' programs: add fields, but never rename or remove one.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from lameduck.check.ranking import Stake
from lameduck.check.report import CheckReport, Diagnostic
from lameduck.model.findings import Finding, Severity
from lameduck.output.check.coverage import coverage_lines, describe
from lameduck.output.check.releases import name_of, where_deployed
from lameduck.output.check.timeline import timeline_as_json
from lameduck.output.github import LEVELS, annotation
from lameduck.output.junit import JUnitCase, finding_as_text, junit_xml

_RELEASE_FIELDS = ("name", "environment", "declared_in")


def report_as_json(report: CheckReport) -> dict[str, Any]:
    """Return the data for `check --format json`, with the findings of every severity."""
    coverage = report.coverage
    unknown = coverage.unknown_programs.most_common()
    return {
        "schema": 1,
        "findings": [_finding_as_json(each) for each in report.ranked()],
        "problems": report.problems,
        "skipped": report.skipped,
        "unrendered": report.unrendered,
        "read_in_part": sorted(coverage.partial_files),
        "workloads": report.workloads,
        "containers": coverage.containers,
        "unknown_programs": [{"image": image, "containers": number} for image, number in unknown],
        "unknown_code": [{"object": ref, "container": name} for ref, name in coverage.unknown_code],
        "dockerfiles": [{"image": k, "file": v} for k, v in coverage.dockerfiles.items()],
        "config": report.config_file,
        "ignored": report.ignored,
        "fixed": report.fixed,
        "diffs": [{"file": change.old.name, "diff": change.diff()} for change in report.changes],
        "patches": report.patches,
        "auto_fix": [{"object": ref} | asdict(each) for ref, each in report.auto_fix.items()],
        "timelines": [timeline_as_json(each) for each in report.timelines],
    }


def _finding_as_json(diagnostic: Diagnostic) -> dict[str, Any]:
    release = diagnostic.source.release
    return asdict(diagnostic.finding) | {
        "fix": diagnostic.fix,
        "stake": Stake(diagnostic.fault.stake).name.lower().replace("_", "-"),
        "source": name_of(diagnostic.source),
        "release": release and {key: getattr(release, key) for key in _RELEASE_FIELDS},
        "is_repeat": diagnostic.original is not None,
    }


def without_repeats(shown: Sequence[Diagnostic]) -> Iterator[tuple[Diagnostic, Finding]]:
    """Yield each diagnostic in `shown` with its finding, leaving out duplicates in rendered YAML.

    If several kustomize overlays or Helm releases have the same finding, only one is yielded, and
    its evidence gains a sentence such as "Also in overlays/prod." The evidence also names the
    finding's own Helm release, if a file declares that or it is for a named environment. A
    duplicate in a plain YAML file is yielded too, since that file needs its own edit.
    """
    own: list[Diagnostic] = []
    repeats: dict[int, list[Diagnostic]] = defaultdict(list)
    for each in shown:
        is_folded = each.original and each.fault.manifest.document.is_rendered
        (repeats[id(each.original)] if is_folded else own).append(each)
    for each in own:
        finding = each.finding
        if where := where_deployed(each, repeats.get(id(each.fault), ())):
            finding = replace(finding, evidence=(*finding.evidence, where))
        yield each, finding


def report_as_junit(
    report: CheckReport, shown: Sequence[Diagnostic], fail_on: Severity | None
) -> str:
    """Return JUnit XML with a test case for each finding in `shown` and each input not checked.

    A finding that several kustomize overlays or Helm releases share gets one case. It fails if the
    finding is at least as severe as `fail_on`. If `fail_on` is None, no finding fails, and a chart
    that could not be rendered counts as skipped instead of as an error.
    """
    cases = [
        JUnitCase(each.file, "can be read", problem="error", message=describe(each))
        for each in report.problems
    ]
    for each in report.unrendered:
        case = JUnitCase(each.file, "can be rendered", problem="error", message=describe(each))
        cases.append(case if fail_on else dataclasses.replace(case, problem="skipped"))
    for each in report.skipped:
        cases.append(JUnitCase(each.file, "can be read", problem="skipped", message=describe(each)))
    for diagnostic, finding in without_repeats(shown):
        fails = fail_on is not None and finding.severity.rank <= fail_on.rank
        text = f"{diagnostic.excerpt.file}:{finding.line or 1}: {finding_as_text(finding)}"
        names = (str(diagnostic.fault.manifest), finding.container, finding.rule)
        cases.append(
            JUnitCase(
                group=diagnostic.excerpt.file,
                name=" ".join(filter(None, names)),
                problem="failure" if fails else None,
                kind=finding.rule,
                message=finding.message,
                details=text,
                output="" if fails else text,
            )
        )
    cases = cases or [JUnitCase("lameduck.check", "no shutdown faults")]
    if covered := coverage_text(report):
        cases.append(JUnitCase("lameduck.check", "coverage", output=covered))
    return junit_xml("lameduck check", cases)


def coverage_text(report: CheckReport) -> str:
    """Return lines that say what a check relied on, and what it could not tell.

    An example is `Config: .lameduck.toml`. Others name the Dockerfiles that were read, the
    templates that were read only in part, and the images whose programs are unknown. The text is
    empty if there is nothing to say.
    """
    return "\n".join(f"{label}: {text}" for label, text in coverage_lines(report))


def github_annotations(report: CheckReport, shown: Sequence[Diagnostic]) -> Iterator[str]:
    """Yield a GitHub Actions annotation for each finding in `shown` and each input not checked.

    A finding that several kustomize overlays or Helm releases share gets one annotation. A last
    notice names any config file and Dockerfiles that were used, any templates that were read only
    in part, and any images whose programs are unknown.
    """
    for problem in report.problems:
        yield annotation("error", problem.file, problem.line, "not checked", problem.message)
    for each, finding in without_repeats(shown):
        lines = (f"{each.fault.manifest}: {finding.message}", *finding.evidence, finding.cure)
        level = LEVELS[finding.severity]
        yield annotation(level, finding.file, finding.line, finding.rule, "\n".join(lines))
    for title, problems in (("not rendered", report.unrendered), ("skipped", report.skipped)):
        for problem in problems:
            yield annotation("warning", problem.file, problem.line, title, problem.message)
    if covered := coverage_text(report):
        yield annotation("notice", None, None, "coverage", covered)
