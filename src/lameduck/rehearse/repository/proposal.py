"""The rehearsals that `lameduck init` proposes, and their rendering as .lameduck.toml."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

Setting = str | int | list[str]

_HEADER = """\
# Rehearsals for lameduck. `lameduck rehearse` runs them all, and `lameduck rehearse NAME` runs one.
# A rehearsal takes any option of `lameduck rehearse --help` as a key, such as url = "/orders".
"""
_WIDTH = 100
_LONGEST_NAME = 56


@dataclass
class Proposal:
    """A rehearsal that `lameduck init` proposes, to be written as a `[[rehearsal]]` table."""

    name: str
    source: str
    """The Dockerfile, manifest or other file or folder in which the program was found."""
    settings: dict[str, Setting]
    """The table's keys and values, such as `{"filename": "k8s", "workload": "deployment/web"}`."""
    variables: list[str] = field(default_factory=list)
    """The names of the environment variables that the repository gives the program."""
    why_disabled: str = ""
    """If this is not empty, the table is written as a comment, and this sentence says why."""
    advice: str = ""
    """A sentence on what the user may have to add, which is written as a comment."""


def give_unique_names(proposals: Sequence[Proposal]) -> None:
    """Rename the proposed tests so that each name is unique, and valid in a config file."""
    taken: set[str] = set()
    for proposal in proposals:
        stem = re.sub("[^A-Za-z0-9_]+", "-", proposal.name)[:_LONGEST_NAME].strip("-_") or "app"
        proposal.name = stem
        number = 1
        while proposal.name in taken:
            number += 1
            proposal.name = f"{stem}-{number}"
        taken.add(proposal.name)


def as_toml(proposals: Sequence[Proposal], *, has_header: bool = True) -> str:
    """Return the proposed tests as TOML, which can be a new config file or be appended to one.

    With `has_header`, it begins with the comment that explains a new file.
    """
    tables = ["\n".join(_table(each)) + "\n" for each in proposals]
    return "\n".join([_HEADER, *tables] if has_header else tables)


def _table(proposal: Proposal) -> Iterator[str]:
    yield from _comment(f"From {proposal.source}. {proposal.why_disabled}")
    lead = "# " if proposal.why_disabled else ""
    yield f"{lead}[[rehearsal]]"
    for key, value in {"name": proposal.name, **proposal.settings}.items():
        yield f"{lead}{key} = {_value(value)}"
    yield from _comment(proposal.advice)
    if proposal.variables:
        names = ", ".join(dict.fromkeys(proposal.variables))
        yield from _comment(
            f"It may need these variables, whose values were not copied: {names}. In the list "
            '`env`, "NAME=VALUE" sets one, and "NAME" passes on your own.'
        )


def _value(value: Setting) -> str:
    # JSON's strings are valid in TOML, except for the DEL character and undecodable file names.
    text = json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    return text.encode(errors="replace").decode()


def _comment(text: str) -> list[str]:
    plain = "".join(char if char.isprintable() else " " for char in text)
    return [f"# {line}" for line in textwrap.wrap(plain, _WIDTH - 2, break_on_hyphens=False)]
