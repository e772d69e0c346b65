"""Write CSV that a spreadsheet shows as it is, and never runs as a formula."""

import csv
import sys
from collections.abc import Iterable, Sequence

from lameduck.output.terminal import printable


def write_csv(headings: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Print the headings and the rows to standard output.

    None gives an empty cell. In a row's text, control characters are escaped, and `'` is put before
    what a spreadsheet would run as a formula.
    """
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    """Return a value for a CSV cell, with `'` before text that would be read as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
