"""The state of a container's start script on one way through it: its programs, traps and jobs."""

from collections.abc import Iterable
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from lameduck.model.knowledge import has_graceful_signal
from lameduck.model.programs import program_name
from lameduck.model.shell.expansion import ShellValues
from lameduck.model.shell.invocation import Script, unwrapped


class StepKind(Enum):
    """How a start script runs something that may last for as long as its container does."""

    EXEC = auto()
    FOREGROUND = auto()
    SUBSHELL = auto()
    PIPELINE = auto()
    IDLE = auto()
    """A command such as `sleep infinity` or `tail -f` runs in the foreground."""
    WAIT = auto()
    """The script runs `wait`, for its background jobs."""
    LOOP = auto()
    """The script runs a loop that is not seen to start a server."""
    UNSEEN = auto()
    """The script runs shell code that cannot be read, which may well end in an `exec`."""


class Effect(Enum):
    """Something that a start script does after the stop signal has arrived."""

    SIGNALS = auto()
    """The script signals a background job by its `$!`."""
    SIGNALS_BY_NAME = auto()
    """The script signals any other target, as with `pkill`, `kill 0` or a PID file."""
    WAITS = auto()
    WRITES = auto()
    """The script changes a file, which the app might be watching."""
    RUNS_UNKNOWN = auto()
    EXITS = auto()


class Flow(Enum):
    """Whether a start script goes on to its next statement, and if not, why."""

    RUNS = auto()
    RETURNS = auto()
    BREAKS = auto()
    CONTINUES = auto()
    ENDS = auto()
    """The script has exited, has been replaced with `exec`, or loops for ever."""
    FAILS = auto()
    """The script has exited with an error code."""


class ScriptStep(Struct, frozen=True):
    """A command or a loop of a start script that may last for as long as its container does."""

    kind: StepKind
    script: Script
    offset: int
    """The index in the script's text at which the command or loop begins."""
    argv: tuple[str, ...] = ()
    """The command's expanded words. It is empty for a loop, and for a file that is not read."""
    certain: bool = True
    """If false, it is only a guess that this step is what keeps the container running."""
    takes_exec: bool = False
    """Whether `exec` could be put before the command.

    It is false if the command may not be a program, or if another command may be the real app.
    """

    @property
    def name(self) -> str:
        """The name of the program that the step runs, looking through wrappers such as `env`."""
        return program_name(self.argv[unwrapped(self.argv) :])

    @property
    def is_server(self) -> bool:
        """Whether the step runs a server, such as nginx, that is known to drain on some signal.

        It is false for a plain interpreter, such as `python`.
        """
        return has_graceful_signal(self.name)


class ScriptPath(Struct, frozen=True):
    """The state of a container's start script, for one choice of its `if` and `case` branches."""

    values: ShellValues
    """The script's variables, taking `${NAME:-default}` to give the default if NAME is unknown."""
    sure_values: ShellValues
    """The script's variables, with no such assumption about defaults."""
    folder: str = ""
    """The folder that the script has changed to, if any."""
    exits_on_error: bool = False
    """Whether `set -e` is in force."""
    traps: tuple[tuple[str, str], ...] = ()
    """Each trapped signal, or `EXIT`, with the trap's shell code."""
    jobs: tuple[ScriptStep, ...] = ()
    """The programs that the script has started in the background with `&`."""
    last: ScriptStep | None = None
    """The latest foreground command or loop that may keep the container running.

    It is None if there has been none, or none since the latest background job was started.
    """
    went_on: bool = False
    """Whether the script has run further commands since the one in `last`."""
    after_wait: tuple[Effect, ...] = ()
    """What the script does next, if `last` is a `wait` or a loop and a trap interrupts it."""
    has_unseen_code: bool = False
    """Whether the script has sourced a file that cannot be read, which may set traps."""
    succeeded: bool | None = None
    """Whether the latest command succeeded, or None if that is unknown."""
    flow: Flow = Flow.RUNS

    @property
    def is_waiting(self) -> bool:
        """Whether the latest step that could keep the script running is a `wait` or a loop."""
        return self.last is not None and self.last.kind in (StepKind.WAIT, StepKind.LOOP)

    @property
    def has_moved_on(self) -> bool:
        """Whether the script ran more commands after the latest program that could be its app.

        If so, that program may only be set-up, as in `migrate; echo done`. It is false if the
        script's latest long-running step is a `wait` or a loop.
        """
        return self.went_on and not self.is_waiting

    def doing(self, step: ScriptStep) -> "ScriptPath":
        """Return the script's state once it runs `step`, which may keep the container running."""
        return replace(self, last=step, went_on=False, after_wait=(), succeeded=None)

    def then(self, *effects: Effect) -> "ScriptPath":
        """Return the script's state after it runs a quick command, such as `echo` or `kill`.

        `effects` is what the command does, such as signalling a background job. They are recorded
        only if the command follows a `wait` or a loop, since it then runs after a stop signal has
        interrupted that wait.
        """
        new = effects if self.is_waiting and self.after_wait[-1:] != effects else ()
        return replace(self, went_on=True, after_wait=self.after_wait + new)


def merged(paths: Iterable[ScriptPath]) -> list[ScriptPath]:
    """Merge the states in which a start script's branches end, where only details differ.

    States stay apart if they differ in, for example, their traps, their background jobs or the
    server that they run. In a merged state, a variable whose values differ becomes unknown.
    """
    alike: dict[object, ScriptPath] = {}
    for path in paths:
        is_set_up = path.last is None or (path.has_moved_on and not path.last.is_server)
        last = None if is_set_up else (path.last, path.went_on, path.after_wait)
        key = (path.flow, path.traps, path.jobs, last, path.values.arguments[:1])
        other = alike.get(key)
        alike[key] = path if other is None else _joined(other, path)
    return list(alike.values())


def _joined(one: ScriptPath, other: ScriptPath) -> ScriptPath:
    latest = max(one, other, key=lambda each: each.last.offset if each.last else -1)
    return replace(
        latest,
        values=one.values.merged_with(other.values),
        sure_values=one.sure_values.merged_with(other.sure_values),
        exits_on_error=one.exits_on_error and other.exits_on_error,
        has_unseen_code=one.has_unseen_code or other.has_unseen_code,
        succeeded=one.succeeded if one.succeeded == other.succeeded else None,
    )
