"""Expand a shell script's variables, arguments and arithmetic, as far as their values are known.

What is not known is left as it is written, so a value is known if it holds no `$` or backquote.
"""

import operator
import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from lameduck.model.shell.syntax import Command

if TYPE_CHECKING:
    import ast

UNKNOWN = "$(unknown)"
"""The value of a variable that is set to something which cannot be worked out."""
CLOCK = "SECONDS"
"""The variable that gives the time. If it is set, `$(date +%s)` has its value too."""

_LONGEST_VALUE = 64 * 1024
_LONGEST_SUM = 200
_LONGEST_TRIMMED = 300
_START = r"\\\$|\$(?:[A-Za-z_]\w*|[0-9@*#]|[{(])|`[^`]*`"
_PARAMETER = r"(?s)(\w+|[@*#])(?:\[[@*0]\])?(:?[-=+?]|##?|%%?|,,|:|$)(.*)"
_ALL_ARGUMENTS = r"\$[@*]|\$\{[@*](?::(\d))?\}"
_UPDATE = r"(\w+) *([-+]?)=(?!=)(.+)|(\w+) *(\+\+|--)|(\+\+|--) *(\w+)"
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.floordiv,
}


def is_known(value: str) -> bool:
    """Return whether an expanded shell word has no unknown variable or command left in it."""
    return "$" not in value and "`" not in value


class ShellValues(Struct, frozen=True):
    """The variables and the arguments that a shell script has at one point."""

    variables: Mapping[str, str]
    arguments: tuple[str, ...] = ()
    uses_defaults: bool = True
    """Whether `${NAME:-default}` gives the default if nothing is known of the variable."""

    def with_variables(self, changed: Mapping[str, str]) -> "ShellValues":
        """Return a copy in which the given variables are set."""
        return replace(self, variables={**self.variables, **changed}) if changed else self

    def merged_with(self, other: "ShellValues") -> "ShellValues":
        """Return the values that are certain after a branch, if one arm gave these and one `other`.

        A value that differs keeps the words with which both begin, and the rest is marked as
        unknown. So `app --web` and `app --worker` give `app $(unknown)`.
        """
        if self == other:
            return self
        variables = {**self.variables, **other.variables}
        for name, _ in self.variables.items() ^ other.variables.items():
            ours, theirs = (each.variables.get(name, UNKNOWN).split() for each in (self, other))
            variables[name] = " ".join(_shared_start(ours, theirs))
        return replace(
            self, variables=variables, arguments=_shared_start(self.arguments, other.arguments)
        )

    def back_in(self, caller: "ShellValues", local: Collection[str]) -> "ShellValues":
        """Return a script's variables and arguments as they are once a shell function has returned.

        `self` has the values at the end of the function, and `caller` those from before the call.
        The arguments, and the variables named in `local`, go back to their values in `caller`.
        """
        variables = {name: value for name, value in self.variables.items() if name not in local}
        variables |= {name: caller.variables[name] for name in local if name in caller.variables}
        return replace(caller, variables=variables)

    def after(self, command: Command) -> "ShellValues":
        """Return the script's variables and arguments as they are after `command` has run.

        Assignments and builtins such as `shift`, `set`, `read` and `let` change them.
        """
        values = self
        for name, value in command.assigns:
            values = values.with_variables({name: values.expand(value)})
        match command.words:
            case ("shift", *_):
                count = self.number(" ".join(command.words[1:]) or "1")
                is_plain = count is not None and all(map(is_known, self.arguments[:count]))
                return replace(values, arguments=self.arguments[count:] if is_plain else (UNKNOWN,))
            case ("set", first, *_) if "--" in command.words or not re.match("[-+].", first):
                words = self.words(command)
                start = words.index("--") + 1 if "--" in command.words else 1
                arguments = words[2 if first == "-" else start :]
                return replace(values, arguments=arguments) if words[1:] != ("-",) else values
            case ("read" | "getopts" | "mapfile" | "readarray", *names):
                return values.with_variables(dict.fromkeys(names, UNKNOWN))
            case ("let", *sums):
                for each in ",".join(sums).split(","):
                    values = values._updated(each.strip())
            case (":" | "true", word) if word.startswith("$(("):
                return values._updated(word[3:-2].strip())
        return values

    def _updated(self, text: str) -> "ShellValues":
        is_short = len(text) <= _LONGEST_SUM
        if not (found := re.match(_UPDATE, text) if is_short else None):
            return self
        name, sign = found[1] or found[4] or found[7], found[2] or found[5] or found[6]
        # A counter need not be set first, and one in lower case does not come from the environment.
        before = "0" if name.islower() and name not in self.variables else name
        result = self.number(f"{before} {sign[0]} ({found[3] or 1})" if sign else found[3])
        return self.with_variables({name: UNKNOWN if result is None else str(result)})

    def words(self, command: Command) -> tuple[str, ...]:
        """Return a command's words after expansion, split where the shell would split them."""
        words: list[str] = []
        quotes = command.quotes or ("",) * len(command.words)
        for word, quote in zip(command.words, quotes, strict=True):
            if quote == "'" or is_known(word):
                words.append(word)
            elif (found := re.fullmatch(_ALL_ARGUMENTS, word)) and not (quote and "*" in word):
                words += self.arguments[max(int(found[1] or 1) - 1, 0) :]
            elif quote and not word.endswith("[@]}"):
                words.append(self.expand(word))
            else:
                # An unknown `$(...)` stays in one piece.
                words += re.findall(r"(?:\$\([^()]*\)|\S)+", self.expand(word))
        return tuple(words)

    def expand(self, word: str) -> str:
        """Return a shell word with its variables, arguments and `$((...))` expanded.

        A part whose value is not known stays as it is written, such as `$PORT`.
        """
        if is_known(word):
            return word
        result, position, start = "", 0, re.compile(_START)
        while len(result) < _LONGEST_VALUE and (found := start.search(word, position)):
            end = _closing(word, found.end() - 1) if found[0][-1] in "{(" else found.end()
            written = word[found.start() : end]
            value = self._value_of(written)
            result += word[position : found.start()] + (written if value is None else value)
            position = end
        return (result + word[position:])[:_LONGEST_VALUE]

    def number(self, text: str) -> int | None:
        """Return the value of arithmetic with `+`, `-`, `*` and `/`, or None if it is unknown."""
        import ast

        text = self.expand(text).strip()
        if len(text) > _LONGEST_SUM or not re.fullmatch(r"[-+*/() \w]+", text, re.ASCII):
            return None
        plain = re.sub(r"[A-Za-z_]\w*", lambda name: self.variables.get(name[0]) or "$", text)
        if len(plain) > _LONGEST_SUM or not re.fullmatch(r"[-+*/() 0-9]+", plain):
            return None
        try:
            return _evaluated(
                ast.parse(re.sub(r"\)\s*\(|(?<=\d)\s*\(", "$", plain), mode="eval").body
            )
        except (SyntaxError, ValueError, ZeroDivisionError):
            return None

    def _value_of(self, written: str) -> str | None:
        if written == "\\$":
            return "$"
        if written.startswith("$(("):
            number = self.number(written[3:-2])
            return UNKNOWN if number is None else str(number)
        if written.startswith(("$(", "`")):
            return self._output_of(self.expand(written[1:-1].removeprefix("(")))
        return self._parameter(written[2:-1] if written[1] == "{" else written[1:])

    def _output_of(self, command: str) -> str:
        """Return what a command prints, for the few that find a script's folder, add or count."""
        output = None
        match re.sub(r"""["']| -- | -P\b| [&2]?> ?(?:/dev/null|&1)""", " ", command).split():
            case ["date", "+%s"]:
                output = self.variables.get(CLOCK)
            case ["dirname", path] if is_known(path):
                output = posixpath.dirname(path) or "."
            case ["basename", path] if is_known(path):
                output = posixpath.basename(path)
            case ["realpath", path] | ["readlink", "-f", path] | ["cd", path, "&&" | ";", "pwd"]:
                output = path
            case ["expr", *terms] if (number := self.number(" ".join(terms))) is not None:
                output = str(number)
        return f"$({command})" if output is None else output

    def _parameter(self, text: str) -> str | None:
        if not (found := re.fullmatch(_PARAMETER, text)):
            return None
        name, operation, operand = found[1], found[2], found[3].strip("\"'")
        value = self._named(name)
        if operation.endswith(("-", "=")):
            is_unset = value is None and self.uses_defaults
            is_empty = value == "" and (operation[0] == ":" or name.isdigit())
            return self.expand(operand) if is_unset or is_empty else value
        if value is None or not operation or operation.endswith("?"):
            return value
        if not is_known(value):
            return UNKNOWN
        if operation.endswith("+"):
            return self.expand(operand) if value else ""
        return _edited(value, operation, self.expand(operand))

    def _named(self, name: str) -> str | None:
        arguments = self.arguments
        if name in ("@", "*"):
            return " ".join(arguments)
        if name == "#":
            return str(len(arguments)) if all(map(is_known, arguments)) else UNKNOWN
        if not re.fullmatch("[1-9]", name):
            return self.variables.get(CLOCK if name == "EPOCHSECONDS" else name)
        if int(name) <= len(arguments):
            return arguments[int(name) - 1]
        return "" if all(map(is_known, arguments)) else UNKNOWN


def _shared_start(ours: Sequence[str], theirs: Sequence[str]) -> tuple[str, ...]:
    """Return the words with which two lists begin, followed by `UNKNOWN` if the lists differ."""
    if ours == theirs:
        return tuple(ours)
    pairs = takewhile(lambda pair: pair[0] == pair[1] != UNKNOWN, zip(ours, theirs, strict=False))
    return (*(word for word, _ in pairs), UNKNOWN)


def _closing(word: str, opening: int) -> int:
    """Return the index after the bracket that closes the one at `opening`, or the word's end."""
    depth = 0
    pair = "[{}]" if word[opening] == "{" else "[()]"
    for bracket in re.compile(pair).finditer(word, opening):
        depth += 1 if bracket[0] == word[opening] else -1
        if depth == 0:
            return bracket.end()
    return len(word)


def _edited(value: str, operation: str, operand: str) -> str:
    """Return a variable's value after an operation such as `${NAME#prefix}` or `${NAME:0:1}`."""
    if operation == ",,":
        return value.lower()
    if operation == ":":
        span = re.fullmatch(r"([0-9]{1,4})(?::([0-9]{1,4}))?", operand)
        return value[int(span[1]) :][: int(span[2] or len(value))] if span else UNKNOWN
    if not is_known(operand) or len(value) > _LONGEST_TRIMMED:
        return UNKNOWN
    cuts: Sequence[int] = range(len(value) + 1)
    for cut in reversed(cuts) if operation in ("##", "%") else cuts:
        head, tail = value[:cut], value[cut:]
        removed, kept = (head, tail) if operation[0] == "#" else (tail, head)
        if fnmatchcase(removed, operand):
            return kept
    return value


def _evaluated(node: "ast.expr") -> int:
    import ast

    match node:
        case ast.Constant(int(value)):
            return value
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluated(operand)
        case ast.BinOp(left, operation, right) if type(operation).__name__ in _OPERATORS:
            return _OPERATORS[type(operation).__name__](_evaluated(left), _evaluated(right))
    raise ValueError(node)
