"""Find the long-running program that a container's start script runs, and how the shell runs it."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from lameduck.model.shell import syntax
from lameduck.model.shell.dialects import Dialect
from lameduck.model.shell.expansion import ShellValues, is_known
from lameduck.model.shell.hook_commands import signal_sent
from lameduck.model.shell.invocation import ReadFile, Script
from lameduck.model.shell.paths import Effect, Flow, ScriptPath, ScriptStep, StepKind
from lameduck.model.shell.start_commands import ANY_SIGNAL, LAST_JOB, ON_EXIT, effects_of
from lameduck.model.shell.tails import final_commands
from lameduck.model.shell.tracing import ScriptTracer, TooComplexError

_SIGNALLING = (Effect.SIGNALS, Effect.SIGNALS_BY_NAME)

Functions = Mapping[str, tuple[syntax.Statement, Script]]


class Form(Enum):
    """How a container's start script runs its app, such as with `exec` or as a child process."""

    EXEC = auto()
    """The script replaces the shell with the program."""
    LAST = auto()
    """The program is the script's last command, which some shells replace themselves with."""
    CHILD = auto()
    """The program runs as a child of the shell, which does not forward the signal."""
    PIPELINE = auto()
    """The program is one part of a pipeline, so the shell stays as its parent."""
    IDLES = auto()
    """The script loops or waits with no trap, so the shell is itself the program."""
    NO_SECOND_WAIT = auto()
    """A trap forwards the signal, and the shell then exits without waiting."""
    FORWARDED = auto()
    """A trap sends a signal to the script's background job, and waits for it."""
    TRAPPED = auto()
    """A trap handles the signal in some other way."""
    UNKNOWN = auto()
    """The script runs shell code that cannot be read, which may decide how the app runs."""


class ScriptEnding(Struct, frozen=True):
    """The long-running program of a container's start script, and how the shell runs it."""

    form: Form
    path: ScriptPath
    """The script's variables, traps and background jobs at its end."""
    place: ScriptStep
    """The command or loop that a finding about this script should point to."""
    program: ScriptStep | None = None
    """The command that starts the app, or None if the script runs none that can be seen."""
    certain: bool = True
    """If false, `form` or `program` rests on a guess, such as what an unknown variable holds."""
    exec_is_harmless: bool = False
    """Whether `exec` before the program would only make it replace the shell, and skip nothing."""
    is_shared: bool = False
    """Whether the app's command comes last, but other code uses it too, so `exec` is not safe.

    That is so if the command is in a sourced file, or in a function that is also called earlier.
    """
    forwards: str | None = None
    """The signal that a trap sends to the app at once. It is None if the trap may do more."""


class ScriptStart(Struct, frozen=True):
    """A container's start script, with what is known of the conditions in which it starts."""

    script: Script
    variables: Mapping[str, str]
    folder: str
    """The folder that an earlier script has changed to, or empty for the container's own."""
    read: ReadFile
    """A function that returns the text of a file in the container, or None if it is unknown."""
    dialects: tuple[Dialect, ...]
    """The shells that may be the one which runs the script."""
    signal: str
    """The stop signal that the script's shell is sent."""
    signals_group: bool
    """Whether an init process sends that signal to the shell's children too."""
    uses_defaults: bool = True
    """Whether `${NAME:-default}` gives the default if NAME is not in `variables`."""


def endings_of(start: ScriptStart, *, presumes_unset: bool = False) -> list[ScriptEnding]:
    """Return the programs that a start script may end up running, and how the shell runs each.

    There is an item for each outcome of the script's `if` and `case` statements. An outcome that
    exits with an error, or runs more commands after its last program, is left out if another does
    not. The list is empty if the script cannot be parsed, is too complex or runs nothing
    long-running. With `presumes_unset`, conditions take an unknown environment variable to be
    empty.
    """
    script = start.script
    if not (block := syntax.parse(script.text or "")):
        return []
    values = ShellValues(
        {**start.variables, **script.own_names}, script.arguments, start.uses_defaults
    )
    first = ScriptPath(
        values, replace(values, uses_defaults=False), start.folder, script.exits_on_error
    )
    tracer = ScriptTracer(start.read, presumes_unset=presumes_unset)
    try:
        paths = _likeliest(tracer.trace(block, script, first))
        return [_ending(path, path.last, start, tracer) for path in paths if path.last]
    except (TooComplexError, RecursionError):
        return []


def _likeliest(paths: Sequence[ScriptPath]) -> list[ScriptPath]:
    """Return the ways through a start script that are likeliest to keep its container running.

    A way that ends in an error, or goes on after its last program, counts only if no other does.
    """

    def rank(path: ScriptPath) -> int:
        return (path.flow is not Flow.FAILS or path.is_waiting) + (not path.has_moved_on)

    lasting = [path for path in paths if path.last]
    if len(lasting) < 2:
        return lasting
    best = max(map(rank, lasting))
    return [path for path in lasting if rank(path) == best]


def _ending(
    path: ScriptPath, last: ScriptStep, start: ScriptStart, tracer: ScriptTracer
) -> ScriptEnding:
    ending = ScriptEnding(Form.UNKNOWN, path, last, certain=last.certain)
    if last.kind is StepKind.UNSEEN:
        return ending
    if last.kind is StepKind.EXEC:
        return replace(ending, form=Form.EXEC, program=last)
    traps = dict(path.traps)
    trap = traps.get(start.signal, traps.get(ANY_SIGNAL))
    on_exit = _effects_of_trap(traps.get(ON_EXIT, ""), tracer.functions, path.values)
    # Unlike dash and BusyBox, bash runs its EXIT trap at once on a fatal signal, even as PID 1.
    exits_at_once = trap is None and ON_EXIT in traps and Dialect.BASH in start.dialects
    if exits_at_once and start.dialects != (Dialect.BASH,):
        exits_at_once, ending = False, replace(ending, certain=False)
    if last.kind not in (StepKind.IDLE, StepKind.WAIT, StepKind.LOOP):
        is_handled = exits_at_once and not {*_SIGNALLING, Effect.RUNS_UNKNOWN}.isdisjoint(on_exit)
        if is_handled or (trap is not None and start.signals_group):
            return replace(ending, form=Form.TRAPPED, program=last)
        return _in_foreground(ending, start.script, tracer)
    if trap is None and path.has_unseen_code:
        return ending
    job = max(reversed(path.jobs), key=lambda each: each.is_server, default=None)
    if exits_at_once:
        return _after_trap(ending, job, on_exit, start)
    # A trap runs only when the foreground command has ended, which `tail -f` never does.
    is_deferred = last.kind is StepKind.IDLE and not start.signals_group
    if trap and not is_deferred:
        effects = (*_effects_of_trap(trap, tracer.functions, path.values), *path.after_wait)
        before_exit = takewhile(lambda each: each is not Effect.EXITS, effects)
        ending = _after_trap(ending, job, (*before_exit, *on_exit), start)
        is_plain = ending.form is Form.FORWARDED and ending.certain and len(path.jobs) == 1
        if is_plain and last.kind is StepKind.WAIT and effects[0] is Effect.SIGNALS:
            return replace(ending, forwards=_only_signal_sent(trap, tracer.functions, effects))
        return ending
    return _untrapped(ending, job, has_trap=trap is not None)


def _untrapped(ending: ScriptEnding, job: ScriptStep | None, *, has_trap: bool) -> ScriptEnding:
    """Return how a start script ends that waits or idles, and runs no trap on the stop signal."""
    path, last = ending.path, ending.place
    if job:
        return replace(ending, form=Form.CHILD, place=job, program=job, certain=job.certain)
    if last.argv and last.kind is StepKind.IDLE and not path.went_on and not has_trap:
        return replace(ending, form=Form.LAST, program=last)
    return replace(ending, form=Form.IDLES, program=last if last.argv else None)


def _in_foreground(ending: ScriptEnding, script: Script, tracer: ScriptTracer) -> ScriptEnding:
    """Return how a start script runs its app, if the shell runs it in the foreground."""
    path, last = ending.path, ending.place
    is_last = last.kind is StepKind.FOREGROUND and not path.went_on
    form = Form.PIPELINE if last.kind is StepKind.PIPELINE else Form.LAST if is_last else Form.CHILD
    # With an `exec`, a trap would never run.
    has_traps = any(signal != "ERR" for signal, _ in path.traps)
    ending = replace(ending, form=form, program=last)
    block = syntax.parse(script.text or "")
    if not (block and is_last and last.takes_exec) or has_traps:
        return ending
    is_final = last.script == script and last.offset in final_commands(
        block, script, tracer.sourced_by
    )
    return replace(ending, exec_is_harmless=is_final, is_shared=not is_final)


def _after_trap(
    ending: ScriptEnding, job: ScriptStep | None, effects: Sequence[Effect], start: ScriptStart
) -> ScriptEnding:
    """Return how a start script treats its background job, given what it does on the signal."""
    ending = replace(ending, form=Form.TRAPPED, program=job)
    if start.signals_group:
        effects = (Effect.SIGNALS_BY_NAME, *effects)
    if job is None or Effect.RUNS_UNKNOWN in effects:
        return ending
    ending = replace(ending, certain=job.certain and not ending.path.has_unseen_code)
    signalled_at = next((at for at, each in enumerate(effects) if each in _SIGNALLING), None)
    if signalled_at is None:
        may_tell_by_file = Effect.WRITES in effects and Effect.WAITS in effects
        return ending if may_tell_by_file else replace(ending, form=Form.CHILD, place=job)
    if Effect.WAITS not in effects[signalled_at:]:
        return replace(ending, form=Form.NO_SECOND_WAIT)
    if Effect.SIGNALS_BY_NAME in effects:
        return ending
    if job.kind in (StepKind.PIPELINE, StepKind.SUBSHELL):
        # `$!` is then the pipeline's last command or the subshell, and not the app.
        form = Form.PIPELINE if job.kind is StepKind.PIPELINE else Form.CHILD
        return replace(ending, form=form, place=job, certain=False)
    return replace(ending, form=Form.FORWARDED)


def _only_signal_sent(trap: str, functions: Functions, effects: Sequence[Effect]) -> str | None:
    """Return the signal that a trap sends, if its script signals once and otherwise only waits."""
    if effects.count(Effect.SIGNALS) > 1 or Effect.WRITES in effects:
        return None
    block = syntax.parse(trap)
    commands = list(syntax.commands_in(block)) if block else []
    called = [functions[each.name][0] for each in commands if each.name in functions]
    commands += [each for body in called for each in syntax.commands_in(body)]
    kills = (each.words[1:] for each in commands if each.name == "kill")
    sent = {signal_sent("kill", w) if all(map(is_known, w[:-1])) else "" for w in kills} - {None}
    return (sent.pop() or None) if len(sent) == 1 else None


def _effects_of_trap(code: str, functions: Functions, values: ShellValues) -> tuple[Effect, ...]:
    block = syntax.parse(code)
    return tuple(_effects_in(block, functions, values, True)) if block else (Effect.RUNS_UNKNOWN,)


def _words_in_trap(command: syntax.Command, values: ShellValues) -> list[str]:
    """Return a trap's command as it is written, but with `$!` for each variable set from that."""
    return ["$!" if values.expand(word) in LAST_JOB else word for word in command.words]


def _effects_in(
    statement: syntax.Statement, functions: Functions, values: ShellValues, certain: bool
) -> Iterator[Effect]:
    """Yield what a trap's statement does, in order. An `exit` counts only if it is `certain`."""
    match statement:
        case syntax.Command((name, *_)) if name in functions:
            others = {each: body for each, body in functions.items() if each != name}
            yield from _effects_in(functions[name][0], others, values, certain)
        case syntax.Command(("exit", *_)):
            yield from [Effect.EXITS] if certain else []
        case syntax.Command(redirected=redirected):
            yield from effects_of(_words_in_trap(statement, values), is_redirected=redirected)
        case syntax.Block(parts, forks=False):
            for part in parts:
                yield from _effects_in(part, functions, values, certain)
        case syntax.Chain((first, second), "&&") if isinstance(first, syntax.Command):
            yield from _effects_in(first, functions, values, certain)
            yield from _effects_in(second, functions, values, certain and first.name != "test")
        case _:
            for part in statement.parts:
                yield from _effects_in(part, functions, values, False)
            if isinstance(statement, syntax.Loop) and not statement.over:
                yield Effect.WAITS
