"""Follow a container's start script through its conditions, functions and sourced files."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from msgspec.structs import replace

from lameduck.model.shell import conditions, polls, syntax
from lameduck.model.shell.expansion import UNKNOWN, is_known
from lameduck.model.shell.hook_commands import sleep_seconds
from lameduck.model.shell.invocation import ReadFile, Script
from lameduck.model.shell.paths import Effect, Flow, ScriptPath, ScriptStep, StepKind, merged
from lameduck.model.shell.start_commands import BRIEF_SLEEP, after_command, running

_MOST_STEPS = 10_000
_DEEPEST_CALL = 16
_MOST_ARGUMENTS = 32
_NEVER_RETURNS = r"(?:queue:)?work(?:er)?|(?:\w+:)?consume|horizon|serve"
_ONLY_SETS_VARIABLES = r"(?:^|[/._-])(?:activate|env|environment|profile|bashrc)(?:\.sh)?$"
_FROM_THE_ENVIRONMENT = r"\$[A-Z][A-Z0-9_]*\b|\$\{[A-Z][A-Z0-9_]*(?:,,)?\}"
# `exec` cannot run the shell's own words, and as PID 1 setsid forks and exits.
_NO_EXEC_BEFORE = ("command", "builtin", "time", "coproc", "setsid")
_PROGRAMS = (StepKind.EXEC, StepKind.FOREGROUND, StepKind.SUBSHELL, StepKind.PIPELINE)


class TooComplexError(Exception):
    """A start script has more steps or deeper calls than lameduck follows."""


def locate(name: str, folder: str, read: ReadFile) -> str:
    """Return the path of the file that a script means by `name`, after a `cd` to `folder`.

    `read` returns the text of a file in the container, or None. A name with no `/` that is not
    found in the folder is returned unchanged, so that the caller can look for it on the PATH.
    """
    path = posixpath.normpath(posixpath.join(folder, name)) if folder else name
    # A bare name that is not in the folder is looked up on the PATH.
    return path if path == name or "/" in name or read(path) is not None else name


class ScriptTracer:
    """Finds the ways through a start script, and what keeps the container running on each.

    A condition that cannot be decided is followed both ways. With `presumes_unset`, an environment
    variable that the manifest does not give is taken to be empty, so fewer ways are found.
    """

    def __init__(self, read: ReadFile, *, presumes_unset: bool = False) -> None:
        self.functions: dict[str, tuple[syntax.Statement, Script]] = {}
        self._read = read
        self._presumes_unset = presumes_unset
        self._ended: list[ScriptPath] = []
        self._depth = 0
        self._sourced: dict[tuple[Script, int], tuple[syntax.Statement, Script]] = {}
        self._is_tested = False
        self._steps = 0

    def trace(self, block: syntax.Statement, script: Script, start: ScriptPath) -> list[ScriptPath]:
        """Follow each branch of a script without running it, and return the states it can end in.

        States that differ only in details, such as a variable's value, are merged into one. `block`
        is the parsed `script`, or a part of it, and `start` is the state before `block`. Raise
        `TooComplexError` after 10,000 steps or 16 nested calls.
        """
        outer, self._ended = self._ended, []
        paths = self._each(block, script, [start])
        ended, self._ended = self._ended, outer
        return merged((*ended, *paths))

    def sourced_by(
        self, script: Script, command: syntax.Command
    ) -> tuple[syntax.Statement, Script] | None:
        """Return the file that a `source` command in `script` loads, both parsed and as a `Script`.

        Return None if it cannot be read or parsed. If the file's name has a variable in it, the
        file is found only if an earlier call of `trace` reached the command. A missing file with a
        name such as `env.sh` or `activate` is assumed only to set variables, and is returned as
        empty.
        """
        if traced := self._sourced.get((script, command.offset)):
            return traced
        name = command.words[1]
        text = self._read(name) if is_known(name) else None
        text = "" if text is None and re.search(_ONLY_SETS_VARIABLES, name) else text
        block = None if text is None else syntax.parse(text)
        return None if block is None else (block, Script(script.shell, text, file=name))

    def _each(
        self, statement: syntax.Statement, script: Script, paths: Iterable[ScriptPath]
    ) -> list[ScriptPath]:
        going_on: list[ScriptPath] = []
        for path in paths:
            for each in self._run(statement, script, path) if path.flow is Flow.RUNS else [path]:
                (self._ended if each.flow in (Flow.ENDS, Flow.FAILS) else going_on).append(each)
        return merged(going_on) if len(going_on) > 1 else going_on

    def _run(
        self, statement: syntax.Statement, script: Script, path: ScriptPath
    ) -> list[ScriptPath]:
        self._count_a_step()
        match statement:
            case syntax.Command():
                paths = self._command(statement, script, path)
                return [_negated(each) for each in paths] if statement.negated else paths
            case syntax.Block(parts, forks=False):
                return reduce(lambda paths, part: self._each(part, script, paths), parts, [path])
            case syntax.Block(parts):
                return [self._forked(StepKind.SUBSHELL, [syntax.Block(parts)], script, path)]
            case syntax.Pipeline(parts):
                return [self._forked(StepKind.PIPELINE, parts, script, path)]
            case syntax.Chain():
                return self._chain(statement, script, path)
            case syntax.Branch():
                return self._branch(statement, script, path)
            case syntax.Loop():
                return self._loop(statement, script, path)
            case syntax.Background((job,)):
                return [self._in_background(job, script, path)]
            case syntax.Function(name, (body,)):
                self.functions[name] = (body, script)
        return [path]

    def _count_a_step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS or self._depth > _DEEPEST_CALL:
            raise TooComplexError

    def _command(
        self, command: syntax.Command, script: Script, path: ScriptPath
    ) -> list[ScriptPath]:
        argv, sure_argv = path.values.words(command), path.sure_values.words(command)
        if command.words[:1] in (("test",), ("[",), ("let",)):
            succeeded = self._decide(command, path)
            return [replace(_assigning(path, command).then(), succeeded=succeeded)]
        path = _assigning(path, command)
        if argv and argv[0] in self.functions:
            return self._call(argv, sure_argv, path)
        if argv[:1] in ((".",), ("source",)) and argv[1:]:
            return self._source(argv[1], ScriptStep(StepKind.UNSEEN, script, command.offset), path)
        takes_exec = bool(argv) and argv[0] not in _NO_EXEC_BEFORE and not command.negated
        step = ScriptStep(StepKind.FOREGROUND, script, command.offset, argv, takes_exec=takes_exec)
        if argv[:1] == ("eval",):
            if not (words := _evaluated(argv[1:], path)):
                return [path.doing(replace(step, kind=StepKind.UNSEEN))]
            step = replace(step, argv=words, certain=script.file is not None, takes_exec=False)
        elif argv == ("cat",) and command.redirected:
            return [path.then()]
        return [after_command(path, step, is_tested=self._is_tested or command.negated)]

    def _decide(self, test: syntax.Command, path: ScriptPath) -> bool | None:
        values = path.values if self._presumes_unset else path.sure_values
        if test.name == "let":
            found = list(conditions.comparisons_in(test))
            is_simple = len(found) == 1 and not re.search(r"&&|\|\||\+\+|--", " ".join(test.words))
            difference = found[0].difference(values) if is_simple else None
            return None if difference is None else found[0].holds(difference)
        words = [values.expand(word) for word in test.words[1:] if word != "]"]
        if self._presumes_unset and not path.has_unseen_code:
            words = [re.sub(_FROM_THE_ENVIRONMENT, "", word) for word in words]
        return conditions.decide(words)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1

    def _call(
        self, argv: tuple[str, ...], sure_argv: tuple[str, ...], path: ScriptPath
    ) -> list[ScriptPath]:
        body, script = self.functions[argv[0]]
        inside = replace(
            path,
            values=replace(path.values, arguments=argv[1:]),
            sure_values=replace(path.sure_values, arguments=sure_argv[1:]),
        )
        with self._nested():
            paths = self._each(body, script, [inside])
        own = {
            name for each in syntax.commands_in(body) if each.is_local for name, _ in each.assigns
        }
        return [
            replace(
                each,
                values=each.values.back_in(path.values, own),
                sure_values=each.sure_values.back_in(path.sure_values, own),
                flow=Flow.RUNS,
            )
            for each in paths
        ]

    def _source(self, name: str, step: ScriptStep, path: ScriptPath) -> list[ScriptPath]:
        file = locate(name, path.folder, self._read)
        text = self._read(file) if is_known(file) else None
        block = None if text is None else syntax.parse(text)
        if block is None:
            if re.search(_ONLY_SETS_VARIABLES, name):
                return [path.then()]
            return [replace(path.doing(step), has_unseen_code=True)]
        sourced = Script(step.script.shell, text, file=file)
        self._sourced[step.script, step.offset] = (block, sourced)
        with self._nested():
            inside = _with(path, {"BASH_SOURCE": file})
            paths = self._each(block, sourced, [inside])
        outside = {"BASH_SOURCE": step.script.own_names["BASH_SOURCE"]}
        return [replace(_with(each, outside), flow=Flow.RUNS) for each in paths]

    def _tested(
        self, test: syntax.Statement, script: Script, paths: Sequence[ScriptPath]
    ) -> tuple[list[ScriptPath], list[ScriptPath], list[ScriptPath]]:
        """Return the paths on which a condition holds, on which it fails, and that leave it."""
        was_tested, self._is_tested = self._is_tested, True
        after = self._each(test, script, paths)
        self._is_tested = was_tested
        running_on = [each.then() for each in after if each.flow is Flow.RUNS]
        return (
            [replace(each, succeeded=True) for each in running_on if each.succeeded is not False],
            [replace(each, succeeded=False) for each in running_on if each.succeeded is not True],
            [each for each in after if each.flow is not Flow.RUNS],
        )

    def _chain(self, chain: syntax.Chain, script: Script, path: ScriptPath) -> list[ScriptPath]:
        holds, fails, gone = self._tested(chain.parts[0], script, [path])
        if chain.operator == "||":
            fallbacks = (
                _after_a_failure(each, failed.last if failed.last != path.last else None)
                for failed in fails
                for each in self._each(chain.parts[1], script, [failed])
            )
            return [*gone, *holds, *fallbacks]
        return [*gone, *fails, *self._each(chain.parts[1], script, holds)]

    def _branch(self, branch: syntax.Branch, script: Script, path: ScriptPath) -> list[ScriptPath]:
        tests, *arms = branch.parts
        done, left = [], [path]
        for test, arm in zip(tests.parts, arms, strict=False):
            holds, left, gone = self._tested(test, script, left)
            holds, left = (_after_a_check(each, path) for each in (holds, left))
            done += [*gone, *self._each(arm, script, holds)]
        return [*done, *self._each(arms[-1], script, left)]

    def _loop(self, loop: syntax.Loop, script: Script, path: ScriptPath) -> list[ScriptPath]:
        if loop.over:
            path = _with(path, {loop.over.words[0]: UNKNOWN})
        done: list[ScriptPath] = []
        paths = [path]
        # A loop that shifts its way through known arguments is followed round by round.
        for _ in range(_MOST_ARGUMENTS):
            holds, fails, gone = self._tested(loop.parts[0], script, paths)
            entering, skipping = (fails, holds) if loop.is_until else (holds, fails)
            if loop.over:
                entering = skipping = paths
            if not entering:
                return [*done, *gone, *skipping]
            with self._nested():
                after = self._each(loop.parts[1], script, entering)
            done += [*gone, *(each for each in after if each.flow is Flow.RETURNS)]
            done += [replace(each, flow=Flow.RUNS) for each in after if each.flow is Flow.BREAKS]
            before = min(len(each.values.arguments) for each in paths)
            again = (each for each in after if each.flow in (Flow.RUNS, Flow.CONTINUES))
            paths = [replace(each, flow=Flow.RUNS) for each in again]
            if skipping or any(len(each.values.arguments) >= before for each in paths):
                break
        rounds = [_looping(loop, script, path, each) for each in paths or skipping]
        if polls.is_endless(loop) and not polls.can_leave(loop):
            return [replace(each, flow=Flow.ENDS) for each in rounds]
        return [*done, *rounds]

    def _lasting_step_in(
        self, statement: syntax.Statement, script: Script, path: ScriptPath
    ) -> ScriptStep | None:
        """Return the step that may last in a statement which a subshell runs, if there is one."""
        start = replace(path, traps=(), jobs=(), last=None, after_wait=())
        paths = self.trace(statement, script, start)
        steps = [(not each.has_moved_on, each.last) for each in paths if each.last]
        if not steps:
            return None
        is_last, step = max(steps, key=lambda each: (each[0], each[1].offset))
        stays_above = step.kind is StepKind.FOREGROUND and not is_last
        return replace(step, kind=StepKind.SUBSHELL) if stays_above else step

    def _forked(
        self, kind: StepKind, parts: Sequence[syntax.Statement], script: Script, path: ScriptPath
    ) -> ScriptPath:
        """Return the state of a start script after a subshell, or a pipeline of these parts."""
        steps = [step for part in parts if (step := self._lasting_step_in(part, script, path))]
        path = replace(path, succeeded=None)
        if program := next((each for each in steps if each.kind in _PROGRAMS), None):
            certain = program.certain and kind is StepKind.PIPELINE
            return running(path, replace(program, kind=kind, certain=certain, takes_exec=False))
        # After a pipe, a bare `cat` only copies.
        lasting = (each for each in steps if each.argv != ("cat",))
        idle = next((each for each in lasting if each.kind is not StepKind.WAIT), None)
        return path.doing(idle).then() if idle else path.then()

    def _in_background(self, job: syntax.Statement, script: Script, path: ScriptPath) -> ScriptPath:
        # `( ... ) &` makes only one subshell.
        job = replace(job, forks=False) if isinstance(job, syntax.Block) else job
        step = self._lasting_step_in(job, script, path)
        if step is None or step.kind not in (*_PROGRAMS, StepKind.UNSEEN):
            return path.then()
        jobs = (*(each for each in path.jobs if each != step), step)
        return replace(path, jobs=jobs, last=None, went_on=False, after_wait=(), succeeded=None)


def _with(path: ScriptPath, variables: dict[str, str]) -> ScriptPath:
    values, sure_values = (
        each.with_variables(variables) for each in (path.values, path.sure_values)
    )
    return replace(path, values=values, sure_values=sure_values)


def _assigning(path: ScriptPath, command: syntax.Command) -> ScriptPath:
    values, sure_values = path.values.after(command), path.sure_values.after(command)
    return replace(path, values=values, sure_values=sure_values)


def _negated(path: ScriptPath) -> ScriptPath:
    return path if path.succeeded is None else replace(path, succeeded=not path.succeeded)


def _after_a_check(paths: Sequence[ScriptPath], before: ScriptPath) -> list[ScriptPath]:
    """Return the paths after an `if`'s condition, whose program is a check and not the app."""
    return [
        replace(each, succeeded=None)
        if each.last is None or each.is_waiting or each.last.is_server
        else replace(each, last=before.last, after_wait=before.after_wait, succeeded=None)
        for each in paths
    ]


def _after_a_failure(path: ScriptPath, failed: ScriptStep | None) -> ScriptPath:
    """Return the state after `a || b`, where `failed` is the program that `a` ran, if any."""
    if failed is None or path.last is None or path.last == failed or path.last.is_server:
        return path
    if failed.is_server:
        return path.doing(failed).then()
    # The app may be either program, so `exec` before the second might only hide the fault.
    return replace(path, last=replace(path.last, takes_exec=False))


def _evaluated(words: Sequence[str], path: ScriptPath) -> tuple[str, ...]:
    """Return the command line that `eval` makes of these words, or () if it is not a plain one."""
    block = syntax.parse(" ".join(words)) if words and is_known(words[0][:1]) else None
    match block:
        case syntax.Block((syntax.Command() as command,)):
            return path.values.words(command)
    return ()


def _looping(loop: syntax.Loop, script: Script, before: ScriptPath, path: ScriptPath) -> ScriptPath:
    """Return the state of a start script after any number of rounds of a loop.

    `before` is its state before the loop, and `path` its state after one round.
    """
    path = replace(
        path,
        values=path.values.merged_with(before.values),
        sure_values=path.sure_values.merged_with(before.sure_values),
        succeeded=None,
    )
    last = path.last
    if loop.over or any(each.name == "read" for each in syntax.commands_in(loop.parts[0])):
        waits = last is not None and last.kind is StepKind.WAIT
        return path.then(Effect.WAITS) if waits else _after_a_check([path.then()], before)[0]
    if last and last.kind is StepKind.WAIT:
        step = last if path.jobs else replace(last, certain=False)
        return replace(path, last=step).then(Effect.WAITS)
    if last and last != before.last and last.kind in _PROGRAMS:
        restarts = last.is_server and polls.is_endless(loop)
        if restarts or any(re.fullmatch(_NEVER_RETURNS, word) for word in last.argv[1:]):
            return path.doing(
                replace(last, kind=StepKind.SUBSHELL, certain=False, takes_exec=False)
            )
    sleeps = (path.values.words(each) for each in syntax.commands_in(loop) if each.name == "sleep")
    longest = max((sleep_seconds(words[1:]) or 0 for words in sleeps), default=0)
    # A trap does not run until a sleep in the foreground has ended.
    kind = StepKind.IDLE if longest > BRIEF_SLEEP and polls.is_endless(loop) else StepKind.LOOP
    return path.doing(ScriptStep(kind, script, loop.offset, certain=False)).then(Effect.WAITS)
