"""Split a Dockerfile into instructions, and expand the variables in their words.

This follows BuildKit's parser and its shell lexer:
https://github.com/moby/buildkit/tree/master/frontend/dockerfile

The libraries on PyPI misread valid files: dockerfile-parse has no heredocs, and
tree-sitter-containerfile fails on an empty line inside an instruction and on quoted paths.
"""

import json
import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

UNKNOWN = "\ufffd"
"""This stands in a word for the value of a variable that is not known."""

_ESCAPE_DIRECTIVE = r"(?i)\A(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*`"
_HEREDOC = r"""(?<!\S)\d*<<(-?)(["']?)([\w.-]+)\2"""
_QUOTED = r""""(?:\\.|[^"\\])*"|'[^']*'"""
_WORD = rf"""(?:{_QUOTED}|\$\{{[^}}]{{0,1000}}+\}}|\\.|\S)+"""
_VARIABLE = r"\$(\w+)|\$\{(\w+)((?:[^{}]|\{[^{}]*\})*)\}"
_LONGEST_WORD = 64 * 1024


class Heredoc(Struct, frozen=True):
    """The lines that follow an instruction such as `COPY <<EOF /start.sh`."""

    name: str
    text: str
    line: int
    """The number of its first line in the Dockerfile."""
    expands: bool
    """Whether variables are expanded in it, which they are unless its name is quoted."""


class Instruction(Struct, frozen=True):
    """One instruction of a Dockerfile, with its continued lines joined."""

    keyword: str
    """The instruction's name in upper case, such as `COPY`."""
    flags: Mapping[str, str]
    """The options that come before its arguments, such as `from` for `--from=build`."""
    text: str
    """The arguments as they are written, without the keyword and the `flags`."""
    line: int
    last_line: int
    heredocs: tuple[Heredoc, ...] = ()

    @property
    def exec_form(self) -> tuple[str, ...] | None:
        """The arguments if they are a JSON list of strings, or None if they are in shell form."""
        try:
            words = json.loads(self.text) if self.text.startswith("[") else None
        except (ValueError, RecursionError):
            return None
        is_list = isinstance(words, list) and all(isinstance(each, str) for each in words)
        return tuple(words) if is_list and words is not None else None

    def words(self, variables: Mapping[str, str]) -> list[str]:
        """Return the arguments as words, without their quotes and with variables expanded."""
        return [expand(each, variables) for each in self.exec_form or re.findall(_WORD, self.text)]


def instructions_in(text: str) -> Iterator[Instruction]:
    """Yield the instructions of a Dockerfile."""
    escape = "`" if re.match(_ESCAPE_DIRECTIVE, text) else "\\"
    lines = enumerate(re.split(r"\r?\n" if "\n" in text else "\r", text), start=1)
    code = ((n, line) for n, line in lines if line.strip() and line.lstrip()[0] != "#")
    for first, line in code:
        parts, last = [line], first
        while parts[-1].rstrip().endswith(escape):
            parts[-1] = parts[-1].rstrip()[:-1]
            last, following = next(code, (last, ""))
            parts.append(following)
        keyword, rest = [*"".join(parts).split(maxsplit=1), "", ""][:2]
        keyword, flags = keyword.upper(), {}
        while flag := re.match(r"--([\w-]+)(?:=(\S*))?\s+", rest):
            flags[flag[1]], rest = flag[2] or "", rest[flag.end() :]
        heredocs = tuple(_heredocs(rest, lines)) if keyword in ("RUN", "COPY", "ADD") else ()
        yield Instruction(keyword, flags, rest.strip(), first, last, heredocs)


def _heredocs(arguments: str, lines: Iterator[tuple[int, str]]) -> Iterator[Heredoc]:
    for word in re.findall(_WORD, arguments) if "<<" in arguments else ():
        if not (opening := re.match(_HEREDOC, word)):
            continue
        strips_tabs, quote, name = opening.groups()
        body, number = [], 0
        for number, written in lines:  # noqa: B007
            line = written.lstrip("\t") if strips_tabs else written
            if line == name:
                break
            body.append(f"{line}\n")
        yield Heredoc(name, "".join(body), number - len(body), expands=not quote)


def expand(word: str, variables: Mapping[str, str]) -> str:
    """Return a word without its quotes and escapes, and with its variables expanded."""

    def replaced(found: re.Match[str]) -> str:
        text = found[0]
        if text[0] == '"':
            return substitute(text[1:-1], variables).replace('\\"', '"')
        if text[0] == "$":
            return substitute(text, variables)
        return text[1:-1] if text[0] == "'" else text[1]

    return re.sub(rf"{_QUOTED}|\\.|{_VARIABLE}", replaced, word)[:_LONGEST_WORD]


def substitute(text: str, variables: Mapping[str, str]) -> str:
    """Expand `$NAME`, `${NAME:-default}` and `${NAME:+other}` in a text, and leave its quotes.

    A plain variable that is not in `variables` may be set by the base image, so it becomes the
    placeholder `UNKNOWN` (U+FFFD). With `:-` or `:+` it counts as unset. Any other form, such as
    `${NAME%suffix}`, becomes that placeholder too.
    """
    room = _LONGEST_WORD

    def value(found: re.Match[str]) -> str:
        nonlocal room
        if found[0] == "\\$":
            return "$"
        known, modifier = variables.get(found[1] or found[2]), (found[3] or "").removeprefix(":")
        result = UNKNOWN if known is None or modifier[:1] not in ("", "?") else known
        if modifier.startswith("-"):
            result = known if known and known != UNKNOWN else expand(modifier[1:], variables)
        elif modifier.startswith("+"):
            result = expand(modifier[1:], variables) if known and known != UNKNOWN else ""
        room -= len(result)
        return result if room >= 0 else UNKNOWN

    return re.sub(rf"\\\$|{_VARIABLE}", value, text)
