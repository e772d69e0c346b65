"""Print the result of a rehearsal in the format that the user chose."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lameduck.output.rehearsal.data import proof_as_json, report_as_json, report_as_junit
from lameduck.output.rehearsal.github import add_to_job_summary, proof_as_annotations
from lameduck.output.rehearsal.markdown import proof_as_markdown
from lameduck.output.rehearsal.summary import summary
from lameduck.output.rehearsal.text import print_proof, print_report, print_verdict
from lameduck.output.terminal import DEFAULT_LOG_LINES, Page, print_json
from lameduck.rehearse.result import RehearsalReport

if TYPE_CHECKING:
    from lameduck.rehearse.proof import Proof

FORMATS = ("text", "json", "junit", "html", "github", "markdown")


@dataclass
class KeptResults:
    """Stores a rehearsal's result, so that several rehearsals can be printed as one report."""

    proof: "Proof | None" = None
    """The rehearsal's report, with any fix that was tried, or None until there is a report."""
    log_lines: int = 0
    """How many of the last lines of each log to show."""


@dataclass(frozen=True)
class RehearsalPresentation:
    """Prints the reports of `lameduck rehearse`, as its `--format` and `--log-lines` ask.

    `form` is "text", "json", "junit", "html", "github" or "markdown". The "github" format prints
    annotations, and also appends the report to the job's summary.
    """

    form: str
    lines_asked_for: int | None
    """The value of --log-lines, or None if it was not given."""
    kept: KeptResults | None = None
    """Where to save the result, so that it can be printed later with those of other rehearsals.

    Only the verdict is then printed, to stderr. If this is None, the result is printed at once.
    """

    @property
    def log_lines(self) -> int:
        """The number of lines of the program's log to include in the report.

        Unless --log-lines is given, only the text format includes any, because logs may hold
        secrets and reports in other formats tend to be stored.
        """
        usual = DEFAULT_LOG_LINES if self.form == "text" else 0
        return usual if self.lines_asked_for is None else self.lines_asked_for

    def report(self, report: RehearsalReport) -> None:
        """Print the report of one rehearsal to stdout, in the format that `--format` chose.

        When several named rehearsals run together, the report is instead saved for their common
        summary, and only its verdict is printed, to stderr.
        """
        if self.kept or self.form in ("html", "github", "markdown"):
            # Importing this late keeps the manifests' libraries out of a plain command's start.
            from lameduck.rehearse.proof import Proof

            self.proof(Proof(report))
        elif self.form == "json":
            print_json(report_as_json(report, self.log_lines))
        elif self.form == "junit":
            print(report_as_junit(report, self.log_lines))
        else:
            print_report(Page(sys.stdout), report, self.log_lines)
        sys.stdout.flush()

    def proof(self, proof: "Proof", *, before_is_shown: bool = False) -> None:
        """Print the reports from before and after a fix to stdout, in the format of `--format`.

        `before_is_shown` says that the earlier report was printed already, so the text format
        leaves it out. JUnit shows one report: the later if the fix was applied, or else the
        earlier.

        When several rehearsals from the config file run together, the reports are instead saved for
        their common summary, and only the verdict is printed, to stderr.
        """
        if self.kept:
            self.kept.proof = proof
            self.kept.log_lines = self.log_lines
            # The user may be asked about a patch before the whole report is printed.
            print_verdict(Page(sys.stderr), proof.current.verdict, summary(proof.current.worst))
        elif self.form == "json":
            print_json(proof_as_json(proof, self.log_lines))
        elif self.form == "markdown":
            print(proof_as_markdown(proof, self.log_lines))
        elif self.form == "github":
            print("\n".join(proof_as_annotations(proof)))
            add_to_job_summary(proof_as_markdown(proof, self.log_lines))
        elif self.form == "junit":
            self.report(proof.current)
        elif self.form == "html":
            from lameduck.output.rehearsal.html import proof_as_html

            sys.stdout.buffer.write(proof_as_html(proof, self.log_lines).encode(errors="replace"))
        else:
            print_proof(Page(sys.stdout), proof, self.log_lines, before_is_shown=before_is_shown)
        sys.stdout.flush()
