"""Propose rehearsals of the commands in a Procfile or a package.json, run with no container."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from lameduck.images.repository_files import text_of
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import HIDDEN, redact, shown_command
from lameduck.rehearse.repository.proposal import Proposal, Setting

HOLDS_A_VALUE = "Its command holds a variable's value or a credential, which was not copied."

_PORT = 8000
_PORT_VARIABLE = re.compile(r"\$PORT\b|\$\{PORT(?::?-[0-9]*)?\}")
_LEADING_ASSIGNMENT = re.compile(r"""(?:env\s+)?([A-Za-z_]\w*)=(?:"[^"]*"|'[^']*'|[^\s"'])*\s+""")
_ANY_ASSIGNMENT = re.compile(r"""(?<![\w.=-])([A-Za-z_]\w*=)(?:"[^"]*"|'[^']*'|[^\s;&|"'])+""")
_DEFAULT_OF_VARIABLE = re.compile(r"(\$\{\w+:?[-=])[^}]+")
_RUNS_ONCE = ("release", "postdeploy", "migrate")
_LOCK_FILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun"}


def from_procfile(path: Path) -> Iterator[Proposal]:
    """Yield a proposed rehearsal for each process of a Procfile that is meant to keep running.

    Those are all but `release`, `postdeploy` and `migrate`. Only `web` is sent requests.
    """
    for name, line in re.findall(r"(?m)^([\w-]+):[ \t]*(\S.*?)\s*$", text_of(path)):
        if name in _RUNS_ONCE:
            continue
        variables = []
        while assignment := _LEADING_ASSIGNMENT.match(line):
            variables.append(assignment[1])
            line = line[assignment.end() :]
        words, hides_a_value = without_values(_words(_PORT_VARIABLE.sub(str(_PORT), line)))
        settings = _settings(path.parent, words, serves=name == "web")
        label = "-".join([*path.parent.parts[-1:], name])
        yield Proposal(
            label, str(path), settings, variables, HOLDS_A_VALUE if hides_a_value else ""
        )


def from_package(path: Path) -> Iterator[Proposal]:
    """Yield a proposed rehearsal of a package.json's `start` script, if it has one.

    Raise `LameduckError` if the file cannot be read, or is not JSON.
    """
    try:
        package = json.loads(text_of(path))
    except (ValueError, RecursionError):
        raise LameduckError("it is not valid JSON") from None
    scripts = package.get("scripts") if isinstance(package, dict) else None
    if isinstance(scripts, dict) and scripts.get("start"):
        locked = (tool for file, tool in _LOCK_FILES.items() if (path.parent / file).exists())
        settings = _settings(path.parent, [next(locked, "npm"), "start"], serves=True)
        yield Proposal(path.parent.name or "web", str(path), settings)


def without_values(words: list[str]) -> tuple[list[str], bool]:
    """Mask the values of environment variables, and what looks like a credential, in a command.

    A word of over 400 characters is also cut short. Return the new words, and whether any changed.
    """
    hidden = shlex.split(shown_command(words))
    for pattern in (_ANY_ASSIGNMENT, _DEFAULT_OF_VARIABLE):
        hidden = [pattern.sub(rf"\g<1>{HIDDEN}", word) for word in hidden]
    if redact(line := shlex.join(hidden), longest=None).count(HIDDEN) > line.count(HIDDEN):
        # Some credentials are recognised only in the whole line.
        hidden = [hidden[0], HIDDEN]
    return hidden, hidden != words


def _words(line: str) -> list[str]:
    """Return the argv that runs a line of shell, wrapped in `sh -c` only if it needs a shell."""
    if re.search(r"[;&|()]", line):
        return ["sh", "-c", line]
    if not re.search(r"[$`<>*?~#]", line):
        try:
            return shlex.split(line.removeprefix("exec "))
        except ValueError:
            return ["sh", "-c", line]
    return ["sh", "-c", f"exec {line.removeprefix('exec ')}"]


def _settings(folder: Path, command: list[str], *, serves: bool) -> dict[str, Setting]:
    settings: dict[str, Setting] = {"directory": str(folder)} if folder.parts else {}
    settings["command"] = command
    if serves:
        settings |= {"env": [f"PORT={_PORT}"], "url": f"http://127.0.0.1:{_PORT}/"}
    return settings
