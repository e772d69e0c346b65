"""Decide a shell script's `[ ... ]` and `(( ... ))` tests, where their operands are known."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct

from lameduck.model.shell.expansion import ShellValues, is_known
from lameduck.model.shell.syntax import Command

_BY_NUMBER: dict[str, Callable[[int, int], bool]] = {
    "-lt": operator.lt,
    "-le": operator.le,
    "-gt": operator.gt,
    "-ge": operator.ge,
    "-eq": operator.eq,
    "-ne": operator.ne,
}
_IN_ARITHMETIC = {"<": "-lt", "<=": "-le", ">": "-gt", ">=": "-ge", "==": "-eq", "!=": "-ne"}
_ARITHMETIC_COMPARISON = r"([^<>=!]+)([<>]=?|[=!]=)([^<>=!]+)"


class Comparison(Struct, frozen=True):
    """A comparison of two numbers in a shell script, such as `$tries -lt 20`."""

    left: str
    relation: str
    """The operator as `test` spells it, such as `-lt`."""
    right: str

    def difference(self, values: ShellValues) -> int | None:
        """Return the left number minus the right one, or None if either is unknown."""
        left, right = values.number(self.left), values.number(self.right)
        return None if left is None or right is None else left - right

    def holds(self, difference: int) -> bool:
        """Return whether the comparison is true, given its left number minus its right number.

        For `$tries -lt 20`, it is true of any `difference` below 0.
        """
        return _BY_NUMBER[self.relation](difference, 0)


def comparisons_in(command: Command) -> Iterator[Comparison]:
    """Yield the comparisons of numbers in a `test` or `(( ... ))` command, and none for others."""
    words = command.words
    if command.name == "let":
        for clause in re.split(r"&&|\|\|", re.sub(r"\+\+|--", "", " ".join(words[1:]))):
            if found := re.fullmatch(_ARITHMETIC_COMPARISON, clause):
                yield Comparison(found[1], _IN_ARITHMETIC[found[2]], found[3])
    elif command.name in ("test", "["):
        triples = zip(words, words[1:], words[2:], strict=False)
        yield from (Comparison(*each) for each in triples if each[1] in _BY_NUMBER)


def decide(words: Sequence[str]) -> bool | None:
    """Return whether the shell's `test` command succeeds, or None if that is not known.

    `words` are its arguments with their variables expanded, such as `["web", "=", "worker"]`.
    """
    if "(" in words:
        return None
    for joiners, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        at = next((i for i, word in enumerate(words) if i and word in joiners), None)
        # In `[ "$1" = -a ]`, the word is an operand.
        if at is not None and words[at - 1] not in ("=", "==", "!=") and words[at + 1 :]:
            sides = {decide(words[:at]), decide(words[at + 1 :])}
            return decisive if decisive in sides else None if None in sides else not decisive
    match words:
        case [_, "==", "*"]:
            return True
        case ["!", *rest] if rest:
            result = decide(rest)
            return None if result is None else not result
    return _decide_one(words) if all(map(is_known, words)) else None


def _decide_one(words: Sequence[str]) -> bool | None:
    """Return the result of a single test whose words are all known, such as `-n text`."""
    match words:
        case [value] | ["-n", value]:
            return bool(value)
        case ["-z", value]:
            return not value
        case [left, "=" | "==" | "!=" as relation, right]:
            return (left == right or fnmatchcase(left, right)) == (relation != "!=")
        case [left, relation, right] if relation in _BY_NUMBER:
            are_numbers = all(re.fullmatch(r"-?[0-9]{1,18}", each) for each in (left, right))
            return _BY_NUMBER[relation](int(left), int(right)) if are_numbers else None
    return None
