"""Print a finding or an error, in the same way for every command."""

from lameduck.model.errors import LameduckError
from lameduck.model.findings import Finding
from lameduck.output.terminal import DEFAULT_LOG_LINES, STYLES, Page


def label_of(finding: Finding) -> tuple[str, str]:
    """Return a finding's label, such as `error[hook-failed]`, and the style for that label."""
    return f"{finding.severity}[{finding.rule}]", STYLES[finding.severity]


def rule_command(finding: Finding) -> str:
    """Return the lameduck command line that a user can run to read about a finding's rule."""
    return f"lameduck rules {finding.rule}"


def print_finding(page: Page, finding: Finding, about: str = "") -> None:
    """Print a finding's label, message, evidence and advice.

    `about` is an optional name of the object that the finding concerns, which is printed after the
    label.
    """
    page.line(label_of(finding), f": {about}" if about else "")
    page.wrapped(finding.message, lead="  ")
    print_evidence_and_cure(page, finding)


def print_evidence(page: Page, finding: Finding, indent: str = "  ") -> None:
    """Print each piece of a finding's evidence after `seen:`."""
    for evidence in finding.evidence:
        page.wrapped(evidence, lead=f"{indent}seen: ", lead_style="dim")


def print_evidence_and_cure(page: Page, finding: Finding, indent: str = "  ") -> None:
    """Print each piece of a finding's evidence after `seen:`, and its advice after `cure:`."""
    print_evidence(page, finding, indent)
    page.with_code(finding.cure, lead=f"{indent}cure: ")


def print_error(page: Page, error: LameduckError) -> None:
    """Print an error's message, its hint, and the last 10 lines of the log that it carries."""
    # The message stays on one line, so that it can be searched for.
    page.line(("Error: ", "bold red"), error.message)
    page.wrapped(error.hint)
    # The cause is often at the end of a long line, after all that wraps it.
    page.log("Last log lines", error.log[-DEFAULT_LOG_LINES:], most_rows=40)
