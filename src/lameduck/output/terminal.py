"""Write to a terminal or a pipe, without letting text from outside act as control codes.

This module does not import rich, so that `check` starts fast.
"""

import json
import os
import re
import sys
import textwrap
from collections.abc import Sequence
from functools import lru_cache
from typing import TextIO

import click
import msgspec

from lameduck.model.findings import Severity, Verdict

STYLES: dict[Severity | Verdict, str] = {
    Severity.ERROR: "bold red",
    Severity.WARNING: "bold yellow",
    Severity.NOTE: "bold blue",
    Verdict.FAULTY: "bold red",
    Verdict.INCONCLUSIVE: "bold yellow",
    Verdict.CLEAN: "bold green",
}
DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
DEFAULT_LOG_LINES = 10

_PIPED_WIDTH = 80
_NARROWEST = 40
_WIDEST = 100
_LEAST_ROOM = 10
_ROWS_PER_LOG_LINE = 3
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*m")
_CODE_INDENT = "    "
_TO_BE_TYPED = re.compile(r"`[^`]*`")
_GLUE = "\N{NO-BREAK SPACE}"

Span = str | tuple[str, str]
"""A piece of a line: plain text, or a pair of text and a style such as `bold red`."""


def printable(text: str) -> str:
    """Return text with ANSI colour codes removed, and other control characters escaped.

    A line break becomes a backslash and an `n`, for example. Tabs become spaces.
    """
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode()
        for char in _COLOUR_CODES.sub("", text).expandtabs(4)
    )


def print_json(data: object) -> None:
    """Print indented JSON to standard output. The data may hold structs and dataclasses."""
    sys.stdout.writelines(json.JSONEncoder(indent=2).iterencode(msgspec.to_builtins(data)))
    print()


def last_lines(log: Sequence[str], wanted: int) -> Sequence[str]:
    """Return the last `wanted` lines of a log, or no lines if `wanted` is 0."""
    return log[-wanted:] if wanted else []


def _terminal_width() -> int:
    import shutil  # Output to a pipe starts faster without this.

    return shutil.get_terminal_size().columns


class Page:
    """A writer of styled lines to `stream`, which wraps prose to fit the terminal.

    The width is kept within 40 to 100 columns, and is 80 in a pipe or a file. Colour codes in the
    text are removed, and other control characters are escaped. Styles are shown on a terminal, or
    anywhere if $FORCE_COLOR is set, but never if $NO_COLOR is set.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._encoding = stream.encoding or "utf-8"
        self.is_terminal = stream.isatty() and os.environ.get("TERM") != "dumb"
        wants_colour = self.is_terminal or bool(os.environ.get("FORCE_COLOR"))
        self._coloured = wants_colour and not os.environ.get("NO_COLOR")
        width = _terminal_width() if self.is_terminal else _PIPED_WIDTH
        self.width = min(max(width, _NARROWEST), _WIDEST)

    def line(self, *spans: Span) -> None:
        """Write the spans one after another as one line that is not wrapped, or an empty line.

        Each span is plain text, or a pair of text and a style, such as `("Error: ", "bold red")`.
        """
        self._write_line("".join(map(self._styled, spans)))

    def _write_line(self, text: str) -> None:
        self._stream.write(text + "\n")

    def _styled(self, span: Span) -> str:
        text, style = (span, "") if isinstance(span, str) else span
        text = printable(text).encode(self._encoding, "backslashreplace").decode(self._encoding)
        if not (self._coloured and style and text):
            return text
        words = set(style.split())
        colour = next(iter(words - {"bold", "dim"}), None)
        return click.style(
            text, fg=colour, bold="bold" in words or None, dim="dim" in words or None
        )

    def heading(self, title: str) -> None:
        """Write an empty line, and then the title in bold."""
        self.line()
        self.line((title, "bold"))

    def wrapped(
        self,
        text: str,
        *,
        lead: str = "",
        lead_style: str = "",
        style: str = "",
        indent: int = -1,
        has_paths: bool = False,
    ) -> None:
        """Write `text` after the label `lead`, wrapped to the width of the page.

        `style` and `lead_style` are their styles, such as "bold red". Further lines are indented by
        `indent` columns, or by default as far as the label is wide. If `text` is empty, not even
        the label is written.

        Text in backticks counts as one word. A word that is too long for a line is split, unless
        `has_paths` is true, which keeps file paths whole so they can be copied.
        """
        hang = " " * (len(lead) if indent < 0 else indent)
        for number, line in enumerate(_wrap(text, self.width, len(lead), hang, has_paths)):
            self.line((lead, lead_style) if number == 0 else hang, (line, style))

    def with_code(self, text: str, *, lead: str = "  cure: ") -> None:
        """Write text that mixes prose and code after the label `lead`.

        A line indented by four spaces is code, and is not wrapped as the other lines are. The label
        is written only if the first line is prose.
        """
        hang = " " * len(lead)
        for number, line in enumerate(text.split("\n")):
            if line.startswith(_CODE_INDENT):
                self.line(hang + "  ", (line.removeprefix(_CODE_INDENT), "cyan"))
            elif line:
                self.wrapped(line, lead=hang if number else lead, lead_style="green")
            else:
                self.line()

    def diff(self, text: str, *, indent: str = "") -> None:
        """Write a unified diff, with its added and removed lines in colour."""
        for line in text.splitlines():
            self.line(indent, (line, DIFF_STYLES.get(line[:1], "")))

    def log(self, title: str, lines: Sequence[str], most_rows: int = _ROWS_PER_LOG_LINE) -> None:
        """Write a program's log lines, if any, under a title.

        Each line is wrapped, and is cut short if it needs more than `most_rows` rows.
        """
        if lines:
            self.heading(title)
        room = self.width - len("  | ")
        for line in lines:
            start = printable(line[: self.width * (most_rows + 1)])
            rows = textwrap.wrap(start, room, subsequent_indent="  ", break_on_hyphens=False)
            if len(rows) > most_rows:
                rows = rows[:most_rows]
                rows[-1] = rows[-1][: room - 3] + "..."
            for row in rows:
                self.line("  | ", (row, "dim"))


@lru_cache(maxsize=64)
def _wrap(text: str, width: int, lead: int, hang: str, has_paths: bool) -> list[str]:
    # Text in backticks is to be typed, so it stays on one line.
    glued = _TO_BE_TYPED.sub(lambda found: found[0].replace(" ", _GLUE), printable(text))
    lines = textwrap.wrap(
        glued,
        max(width, lead + _LEAST_ROOM, len(hang) + _LEAST_ROOM),
        initial_indent=" " * lead,
        subsequent_indent=hang,
        break_on_hyphens=False,
        break_long_words=not has_paths,
    )
    return [line.lstrip(" ").replace(_GLUE, " ") for line in lines]
