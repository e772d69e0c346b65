"""Find the commands after which a start script has nothing left to do, on any way through it.

Unlike `tracing`, this decides no condition. Containers with other arguments and variables may run
the same script, so an edit has to be right for all of them.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase

from lameduck.model.shell import syntax
from lameduck.model.shell.invocation import Script
from lameduck.model.signals import signal_named

Code = tuple[syntax.Statement, Script]
ReadSourced = Callable[[Script, syntax.Command], Code | None]
"""A function that returns the file which a script's `source` command runs, or None if unknown."""
Traps = frozenset[str]

_EXPANSION = r"\$\{[^}]*\}|\$\w+|\$[@*]"
# The parser does not look into substitutions, nor keep the names of exported functions.
_UNPARSED = r"[$<>]\((?:[^()]|\([^()]*\))*\)|`[^`\n]*`|\b(?:export|declare) +-\w*f.*"
_NAME = r"[\w./:-]+"


def final_commands(block: syntax.Statement, script: Script, read: ReadSourced) -> set[int]:
    """Return the offsets of a script's commands that `exec` can go before without skipping work.

    Such a command is always the last thing that the script does, and no trap is set when it runs. A
    command in a function counts only if that is true at every call of the function. Commands in
    sourced files never count, since other scripts may source those files too.

    An offset is an index in the script's text. `block` is the parsed `script`, and `read` returns
    the file that a `source` command loads.
    """
    search = _TailSearch(read)
    search.visit_file(block, script, frozenset(), is_last=True)
    for name in search.mentioned & search.functions.keys():
        search.call(name, frozenset(), is_last=False)
    # A function that nothing calls by name is there for `"$@"` to run, which `exec "$@"` cannot.
    uncalled = syntax.functions_in(block).keys() - search.called - search.mentioned
    return {
        each.offset
        for each in syntax.commands_in(block)
        if search.is_last.get((script, each.offset))
        and not any(may_name(each, name) for name in uncalled)
    }


def may_name(command: syntax.Command, function: str) -> bool:
    """Return whether `command` could be a call of the shell function named `function`.

    Variables in its first word may hold anything, so `run_$MODE` could call `run_web`.
    """
    words = (word for word in command.words if word not in ("eval", "time"))
    first = next(words, "").partition(" ")[0]
    return first != "[" and fnmatchcase(function, re.sub(_EXPANSION, "*", first))


class _TailSearch:
    """Visits all that a script may run. Each visit returns the signals that may then be trapped."""

    def __init__(self, read: ReadSourced) -> None:
        self.is_last: dict[tuple[Script, int], bool] = {}
        self.functions: dict[str, set[Code]] = {}
        self.called: set[str] = set()
        self.mentioned: set[str] = set()
        self._read = read
        self._running: list[str | Script] = []
        self._after_calls: dict[object, Traps] = {}

    def visit_file(
        self, block: syntax.Statement, script: Script, traps: Traps, is_last: bool
    ) -> Traps:
        if script in self._running:
            return traps
        self.mentioned.update(re.findall(_NAME, " ".join(re.findall(_UNPARSED, script.text or ""))))
        self._running.append(script)
        traps = self._visit(block, script, traps, is_last)
        self._running.pop()
        return traps

    def call(self, name: str, traps: Traps, is_last: bool) -> Traps:
        key = (name, traps, is_last, sum(map(len, self.functions.values())))
        if key not in self._after_calls:
            self._after_calls[key] = traps
            self._running.append(name)
            for body, script in tuple(self.functions[name]):
                self._after_calls[key] |= self._visit(body, script, traps, is_last)
            self._running.pop()
        return self._after_calls[key]

    def _visit(
        self, statement: syntax.Statement, script: Script, traps: Traps, is_last: bool
    ) -> Traps:
        match statement:
            case syntax.Command():
                return self._command(statement, script, traps, is_last and not statement.negated)
            case syntax.Function(name, (body,)):
                self.functions.setdefault(name, set()).add((body, script))
            case syntax.Block(parts, forks=False):
                for index, part in enumerate(parts, start=1):
                    traps = self._visit(part, script, traps, is_last and index == len(parts))
            case syntax.Chain((first, second)):
                traps = self._visit(first, script, traps, False)
                return traps | self._visit(second, script, traps, is_last)
            case syntax.Branch((tests, *arms)):
                traps = self._visit(tests, script, traps, False)
                # After `;&` or `;;&`, a `case` goes on to another arm.
                is_last = is_last and ";&" not in (script.text or "")
                return Traps().union(*(self._visit(arm, script, traps, is_last) for arm in arms))
            case syntax.Loop(parts):
                return traps | self._visit(syntax.Block(parts), script, traps, False)
            case _:
                for part in statement.parts:
                    self._visit(part, script, traps, False)
        return traps

    def _command(
        self, command: syntax.Command, script: Script, traps: Traps, is_last: bool
    ) -> Traps:
        place = (script, command.offset)
        self.is_last[place] = self.is_last.get(place, True) and is_last and not traps
        match command.words:
            case ("exit", *_) | ("exec", _, *_):
                return Traps()
            case ("trap", *words):
                self.mentioned.update(re.findall(_NAME, " ".join(words)))
                return _after_trap(traps, [word for word in words if word != "--"])
            case ("." | "source", _, *_):
                if sourced := self._read(script, command):
                    return self.visit_file(*sourced, traps, is_last)
                return traps.union(*(self.call(name, traps, False) for name in self._idle()))
            case (name, *_) if name in self.functions:
                self.called.add(name)
                return self.call(name, traps, is_last)
        callees = [name for name in self._idle() if may_name(command, name)]
        return traps.union(*(self.call(name, traps, is_last) for name in callees))

    def _idle(self) -> Iterator[str]:
        """Yield the functions that are defined so far, except those that are being run."""
        return (name for name in tuple(self.functions) if name not in self._running)


def _after_trap(traps: Traps, words: Sequence[str]) -> Traps:
    action, *names = words if words[1:] else ("-", *words)
    signals = {signal_named(name) or name for name in names} - {"ERR"}
    return traps - signals if action == "-" else traps | signals
