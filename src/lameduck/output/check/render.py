"""Choose which parts of a check's report go to which stream, and in which format."""

import sys

import click
from msgspec import Struct

from lameduck.check.report import CheckReport, Diagnostic
from lameduck.model.findings import Severity
from lameduck.output.check import text
from lameduck.output.check.coverage import print_problems
from lameduck.output.check.timeline import print_timelines
from lameduck.output.terminal import Page, print_json


class CheckPresentation(Struct, frozen=True):
    """How to print a check's report: the values of --format, --notes, --fail-on and --diff.

    `form` is "text", "json", "sarif", "github" or "junit". `notes` says whether to show findings of
    severity `note`, which JSON always has. `fail_on` is the lowest severity that fails a JUnit
    case, or None if none does. With `only_diff`, the text format prints the fixes in place of the
    findings.
    """

    form: str
    notes: bool
    fail_on: Severity | None
    only_diff: bool


def render(report: CheckReport, how: CheckPresentation) -> None:
    """Print a check's report to stdout, and any input that could not be checked to stderr.

    The closing totals go to stdout in the text format, but to stderr with --diff or any other
    format. They are left out if no workload was checked and nothing was left unrendered.
    """
    out = Page(sys.stdout)
    errors = Page(sys.stderr)
    shown = [each for each in report.ranked() if how.notes or each.severity is not Severity.NOTE]
    if how.form != "text":
        _print_for_programs(report, shown, how)
    elif how.only_diff:
        _print_diffs(out, report)
        text.print_patches(out, report.patches)
    else:
        print_timelines(out, report.timelines)
        text.print_diagnostics(out, shown)
        text.print_patches(out, report.patches)
    sys.stdout.flush()
    print_problems(errors, report)
    if how.only_diff:
        text.print_refusals(errors, report.diagnostics)
    if report.workloads or report.unrendered:
        page = out if how.form == "text" and not how.only_diff else errors
        notes_shown = how.notes or how.form == "json"
        text.print_summary(page, report, notes_shown=notes_shown, is_diff=how.only_diff)


def _print_for_programs(
    report: CheckReport, shown: list[Diagnostic], how: CheckPresentation
) -> None:
    # These are imported here to keep XML and hashing out of the usual start.
    from lameduck.output.check import data, sarif

    if how.form == "json":
        print_json(data.report_as_json(report))
    elif how.form == "sarif":
        print_json(sarif.report_as_sarif(report, shown))
    elif how.form == "junit":
        click.echo(data.report_as_junit(report, shown, how.fail_on))
    else:
        click.echo("\n".join(data.github_annotations(report, shown)))


def _print_diffs(page: Page, report: CheckReport) -> None:
    for change in report.changes:
        if sys.stdout.isatty():
            page.diff(change.diff())
        else:
            # The diff is written byte for byte, so that `patch` can apply it.
            sys.stdout.buffer.write(change.diff().encode())
