"""Work out which app a container's command ends up running, and if the stop signal reaches it."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from lameduck.model.knowledge import has_graceful_signal, server_named, server_running
from lameduck.model.programs import (
    Role,
    program_name,
    role_of,
    signal_forwarded_by,
    signals_whole_group,
)
from lameduck.model.shell import syntax
from lameduck.model.shell.dialects import Dialect, dialects_of, replaces_itself
from lameduck.model.shell.endings import Form, ScriptEnding, ScriptStart, endings_of
from lameduck.model.shell.invocation import (
    ReadFile,
    Script,
    ScriptPosition,
    after_options,
    script_of,
    unwrapped,
)
from lameduck.model.shell.package_scripts import package_script
from lameduck.model.shell.paths import StepKind
from lameduck.model.shell.start_commands import ON_EXIT
from lameduck.model.shell.tracing import locate

_DEEPEST = 8
_MOST_ENDINGS = 12
_TENDS_JOBS = ("trap", "wait", "kill", "pkill", "killall")
_INIT_OPTIONS_WITH_VALUE = "-[rpe]|--rewrite"
_PASS_NO_SIGNAL = (Role.SHELL, Role.LAUNCHER)
_RUNNERS = ("conda", "go", "gradle", "gradlew", "mvn", "mvnw", "script", "strace", "watch", "xargs")
_NAME_OF_A_SCRIPT = r"entry-?point|wrapper|^(?:docker-)?(?:start(?:up)?|run|launch|boot)(?:[-_]|$)"


class Wrapper(Struct, frozen=True):
    """A program such as `su` that stays as its child's parent and mishandles the stop signal."""

    does: str
    """A phrase for messages on what the program does with the signal."""
    other_ways: str = ""
    """Advice on how to do without the program, or empty if there is none."""
    exec_flags: tuple[str, ...] = ()
    """With one of these flags, the program replaces itself with the app instead."""


_CHANGES_USER = Wrapper(
    "passes the signal on, and kills its child 2s later (BusyBox's does not)",
    "To change user, set `runAsUser`, or `exec` it through gosu or setpriv.",
)
_ONLY_WAITS = "waits for its child, and passes no signal on"
MEDDLING_WRAPPERS = {
    "su": _CHANGES_USER,
    "runuser": _CHANGES_USER,
    "time": Wrapper(_ONLY_WAITS),
    "flock": Wrapper(_ONLY_WAITS, "Or give it `--no-fork`.", ("-F", "--no-fork")),
    "xvfb-run": Wrapper(_ONLY_WAITS, "Start Xvfb in the background, and `exec` the app."),
}


class Obstacle(Enum):
    """Why the stop signal does not reach a container's app, such as a shell that is its parent."""

    SHELL = auto()
    """A shell stays as the app's parent, and does not pass the signal on."""
    PIPELINE = auto()
    """The app is one part of a shell's pipeline."""
    LAUNCHER = auto()
    """A launcher such as npm, yarn or make stays above the app."""
    WRAPPER = auto()
    """A program such as `su` or `time` stays as the main program's parent."""
    DROPPED = auto()
    """An init process is configured to drop the signal."""
    NO_SECOND_WAIT = auto()
    """The shell forwards the signal, and exits without waiting for the program."""
    SHELL_IS_THE_PROGRAM = auto()
    """The script only loops or sleeps, and no trap of it acts on the signal."""


class Stray(Struct, frozen=True):
    """A second server that a container's start script leaves running in the background with `&`.

    Only the servers that lameduck has data on are recognised.
    """

    name: str
    script: Script
    offset: int


class Blocker(Struct, frozen=True):
    """A parent process, such as a shell, that keeps the stop signal from a container's app.

    If a shell script is involved, `script` and `offset` give the place in that script.
    """

    obstacle: Obstacle
    name: str
    """The parent's program, such as `sh` or `npm`."""
    script: Script | None = None
    offset: int = 0
    only_if: tuple[Dialect, ...] = ()
    """The shells that would block the signal, if that depends on which one the image's `sh` is.

    It is empty if the choice of shell makes no difference.
    """
    certain: bool = True
    """If false, the signal may arrive after all, as with another shell or another version."""
    lacking_exec: tuple[ScriptPosition, ...] = ()
    """The commands that need `exec` before them, in this script and in those that it runs.

    `exec` before all of them brings the signal to the app, and changes nothing else. It is empty
    if that is not certain.
    """
    is_pid1: bool = True
    """Whether a shell that keeps the signal is the container's first process, as it is not under
    an init such as tini."""
    is_shared: bool = False
    """Whether other code uses the script or function too, so that adding `exec` is not safe."""
    traps: tuple[str, ...] = ()
    """The signals for which the script has a trap."""
    runs: tuple[str, ...] = ()
    """The command line that the parent runs, if it is known."""
    is_in_background: bool = False
    """Whether the script starts the app with `&`."""
    has_more_to_run: bool = False
    """Whether the script has later commands or an EXIT trap, which `exec` would skip."""
    is_conditional: bool = False
    """Whether the signal does reach the app if the script takes another branch."""
    below: "Blocker | None" = None
    """A further process between this one and the app that keeps the signal too."""
    unread_below: str | None = None
    """A script that this parent runs, which lameduck cannot read and which may keep the signal."""


class Launch(Struct, frozen=True):
    """What a container's command ends up running, and whether the stop signal reaches it."""

    argv: tuple[str, ...]
    """The main program's command line. It is empty if the program is unknown."""
    signal: str
    """The signal that the program gets, after any init process has rewritten it."""
    is_pid1: bool = True
    """Whether the program is the container's first process, with no parent such as an init."""
    blocker: Blocker | None = None
    """The process that keeps the signal from the program, or None if none is seen. Of several, it
    is the outermost, unless one is a wrapper such as `su`."""
    handled_by_script: bool = False
    """Whether a shell trap takes the signal, in which case its effect is unknown."""
    is_forwarded: bool = False
    """Whether a shell trap only sends `signal` on to the program, and so has a known effect."""
    group_init: str | None = None
    """The name of the init or supervisor, if it signals a process group and not only its child."""
    stray: Stray | None = None
    """A second server that the start script leaves in the background, or None if none is seen."""
    unread: str | None = None
    """The name of a script file, or likely one, that could not be followed, or None if none."""

    folder: str = ""
    """The folder that a start script changed to before it ran the program, if any."""

    @property
    def name(self) -> str:
        """The base name of the program that the container's command ends up running."""
        return program_name(self.argv)


class Launcher(Struct, frozen=True):
    """Works out which program a container's command ends up running, without running it.

    It uses what is known of the container's `sh`, environment variables and files.
    """

    sh: Dialect | None
    variables: Mapping[str, str]
    read: ReadFile
    """A function that returns the text of a file in the container, or None if it is unknown."""
    folder: str = ""
    """The folder that a script has changed to, if any."""
    within: tuple[str, ...] = ()
    """The script files that led to this command, kept to notice a script that runs itself again."""
    uses_defaults: bool = True
    """Whether `${NAME:-default}` gives the default if NAME is not in `variables`."""

    def follow(self, launch: Launch, depth: int = 0) -> Launch:
        """Work out which app the command line `launch.argv` ends up running.

        This looks through wrappers such as `env`, shell scripts and init processes. The result is a
        copy of `launch` whose `argv` is the app's command line, or is empty if the app is unknown.
        Its `blocker` is the parent process, if any, that keeps the stop signal from the app. If a
        script's conditions lead to different apps and none is blocked, the app is unknown. `depth`
        counts the programs that have been followed so far.
        """
        argv = launch.argv[unwrapped(launch.argv) :]
        launch = replace(launch, argv=argv, folder=self.folder)
        if not argv or depth > _DEEPEST:
            return replace(launch, argv=())
        if script := self._script_of(argv):
            return self._through_script(launch, script, depth)
        name = launch.name
        role = role_of(name)
        if role is Role.INIT:
            start = after_options(argv, _INIT_OPTIONS_WITH_VALUE)
            signal = signal_forwarded_by(argv[:start], launch.signal)
            child = replace(launch, argv=argv[start:], signal=signal or launch.signal)
            if not signal:
                child = replace(child, blocker=Blocker(Obstacle.DROPPED, name))
            group_init = name if signals_whole_group(argv[:start], self.variables) else None
            child = replace(child, is_pid1=False, group_init=group_init)
            return self.follow(child, depth + 1)
        if role is Role.LAUNCHER:
            return self._through_launcher(launch, depth)
        wrapper = MEDDLING_WRAPPERS.get(name)
        if wrapper and set(argv).isdisjoint(wrapper.exec_flags):
            # It stays, whatever is done about a shell above it.
            return replace(launch, blocker=Blocker(Obstacle.WRAPPER, name, certain=False))
        if not launch.is_pid1 and _is_given_a_command(argv):
            inner = self.follow(replace(launch, argv=argv[1:], unread=argv[0]), depth + 1)
            is_new = inner.blocker and not launch.blocker
            return replace(inner, blocker=_doubted(inner.blocker)) if is_new else inner
        return replace(launch, unread=argv[0]) if _may_start_another(argv) else launch

    def _read_here(self, name: str) -> str | None:
        return self.read(locate(name, self.folder, self.read))

    def _script_of(self, argv: Sequence[str]) -> Script | None:
        script = script_of(argv, self._read_here)
        if script and script.file:
            return replace(script, file=locate(script.file, self.folder, self.read))
        return script

    def _through_launcher(self, launch: Launch, depth: int) -> Launch:
        """Follow a command such as `npm start` to the app, through its script in package.json."""
        blocker = Blocker(Obstacle.LAUNCHER, launch.name, certain=False)
        text = package_script(launch.argv, self._read_here)
        start = replace(launch, argv=("sh", "-c", text or ""), is_pid1=False, blocker=None)
        if text is None or not (inner := self.follow(start, depth + 1)).argv:
            return replace(launch, blocker=launch.blocker or blocker)
        # npm passes the signal to the shell that runs its script, and waits. The others do not.
        if launch.name == "npm" and inner.blocker is None:
            return replace(inner, blocker=launch.blocker)
        return replace(inner, blocker=launch.blocker or replace(blocker, runs=inner.argv))

    def _through_script(self, launch: Launch, script: Script, depth: int) -> Launch:
        """Follow a start script to the app. If its conditions leave several, say what is common."""
        dialects = dialects_of(script.shell, self.sh)
        start = ScriptStart(
            script,
            self.variables,
            self.folder,
            self.read,
            dialects,
            launch.signal,
            launch.group_init is not None,
            self.uses_defaults,
        )
        found = self._outcomes(replace(launch, blocker=None), start, depth, presumes_unset=False)
        blocked = [each for each in found if each.blocker]
        if blocked and len(blocked) < len(found):
            likely = self._outcomes(
                replace(launch, blocker=None), start, depth, presumes_unset=True
            )
            found = _without_unlikely_blockers(found, likely or found)
        if not found:
            return replace(launch, argv=(), unread=script.file)
        result = _common_to(found)
        return replace(result, blocker=launch.blocker or result.blocker)

    def _outcomes(
        self, launch: Launch, start: ScriptStart, depth: int, *, presumes_unset: bool
    ) -> list[Launch]:
        endings = endings_of(start, presumes_unset=presumes_unset)
        within = (*self.within, start.script.file or "")
        # Many entrypoints run themselves again as another user, and then take their other way.
        endings = [each for each in endings if not _runs_one_of(each, within)] or endings[:1]
        if len(endings) > _MOST_ENDINGS >> depth:
            endings = endings if len(endings) == 1 else []
        return [self._after(launch, each, start, within, depth) for each in endings]

    def _after(
        self,
        launch: Launch,
        ending: ScriptEnding,
        start: ScriptStart,
        within: tuple[str, ...],
        depth: int,
    ) -> Launch:
        """Return the app that one way through a start script leads to."""
        blocker = _blocker(ending, start)
        is_above = blocker is not None and blocker.obstacle is not Obstacle.SHELL_IS_THE_PROGRAM
        is_trapped = ending.form in (Form.TRAPPED, Form.FORWARDED)
        child = replace(
            launch,
            argv=ending.program.argv if ending.program else (),
            is_pid1=launch.is_pid1 and not is_above and not is_trapped,
            signal=ending.forwards or launch.signal,
            handled_by_script=launch.handled_by_script or (is_trapped and not ending.forwards),
            is_forwarded=launch.is_forwarded or ending.forwards is not None,
            stray=launch.stray or _stray(ending, start.script),
        )
        path = ending.path
        launcher = replace(
            self, variables=path.sure_values.variables, folder=path.folder, within=within
        )
        inner = launcher.follow(child, depth + 1)
        if blocker is None:
            # A trap that does not simply signal its job may well reach the app in another way.
            return replace(inner, blocker=None) if ending.form is Form.TRAPPED else inner
        if inner.blocker and inner.blocker.obstacle is Obstacle.WRAPPER:
            return inner
        further = inner.blocker.lacking_exec if inner.blocker else ()
        is_cured_below = inner.argv and not inner.unread and (further or not inner.blocker)
        blocker = replace(
            blocker,
            lacking_exec=(*blocker.lacking_exec, *further)
            if blocker.lacking_exec and is_cured_below
            else (),
            is_pid1=launch.is_pid1,
            below=inner.blocker,
            unread_below=inner.unread,
        )
        return replace(inner, blocker=blocker)


def _is_given_a_command(argv: Sequence[str]) -> bool:
    """Return whether this is an entrypoint script whose arguments start a shell or a job worker."""
    name = program_name(argv[1:])
    if not re.search("entry-?point", program_name(argv)) or not name:
        return False
    server = server_running(name, argv[1:])
    return role_of(name) is Role.SHELL or (server is not None and server.runs_jobs_as is not None)


def _doubted(blocker: Blocker | None) -> Blocker | None:
    return blocker and replace(blocker, certain=False, lacking_exec=())


def _may_start_another(argv: Sequence[str]) -> bool:
    """Return whether an unread program is likely to be a script, or to run the app as its child."""
    name = program_name(argv)
    if server_named(name):
        return False
    runs_a_script = any(
        word.endswith((".sh", ".bash")) or role_of(word.rpartition("/")[2]) in _PASS_NO_SIGNAL
        for word in argv
    )
    return runs_a_script or name in _RUNNERS or re.search(_NAME_OF_A_SCRIPT, name) is not None


def _runs_one_of(ending: ScriptEnding, files: Sequence[str]) -> bool:
    words = ending.program.argv if ending.program and ending.form is Form.EXEC else ()
    return any(word and word in files for word in words[unwrapped(words) :][:2])


def _without_unlikely_blockers(found: Sequence[Launch], likely: Sequence[Launch]) -> list[Launch]:
    """Choose among the ways through a start script, of which only some keep the stop signal.

    `likely` are the ways that it takes if the variables which the manifest does not give are unset.
    """
    is_always_blocked = all(each.blocker for each in likely)
    blocked = [
        replace(each, blocker=replace(each.blocker, certain=False, is_conditional=True))
        for each in likely
        if each.blocker and (is_always_blocked or has_graceful_signal(each.name))
    ]
    return blocked or [each for each in found if not each.blocker]


def _common_to(launches: Sequence[Launch]) -> Launch:
    """Return what holds on all the ways through a start script, which all block or all do not."""
    if len(launches) == 1 and not launches[0].blocker:
        return launches[0]
    chosen = max(reversed(launches), key=lambda each: has_graceful_signal(each.name))
    others = [each for each in launches if each is not chosen]
    if blocker := chosen.blocker:
        blockers = [each.blocker for each in launches if each.blocker]
        places = [each.lacking_exec for each in blockers]
        blocker = replace(
            blocker,
            certain=all(each.certain for each in blockers),
            has_more_to_run=any(each.has_more_to_run for each in blockers),
            lacking_exec=tuple(dict.fromkeys(chain(*places))) if all(places) else (),
        )
        return replace(chosen, blocker=blocker)
    return replace(
        chosen,
        argv=chosen.argv if all(each.name == chosen.name for each in others) else (),
        is_pid1=all(each.is_pid1 for each in launches),
        handled_by_script=any(e.handled_by_script or e.signal != chosen.signal for e in launches),
        unread=next((each.unread for each in launches if each.unread), None),
    )


def _stray(ending: ScriptEnding, script: Script) -> Stray | None:
    jobs = [job for job in ending.path.jobs if job.is_server and job != ending.program]
    block = syntax.parse(script.text or "") if jobs else None
    if not block or any(each.name in _TENDS_JOBS for each in syntax.commands_in(block)):
        return None
    server = server_named(jobs[0].name)
    return Stray(server.name, jobs[0].script, jobs[0].offset) if server else None


def _blocker(ending: ScriptEnding, start: ScriptStart) -> Blocker | None:
    if ending.form in (Form.EXEC, Form.TRAPPED, Form.FORWARDED, Form.UNKNOWN):
        return None
    obstacle = {
        Form.PIPELINE: Obstacle.PIPELINE,
        Form.NO_SECOND_WAIT: Obstacle.NO_SECOND_WAIT,
        Form.IDLES: Obstacle.SHELL_IS_THE_PROGRAM,
    }.get(ending.form, Obstacle.SHELL)
    script, place, dialects = start.script, ending.place, start.dialects
    stays = dialects
    if ending.form is Form.LAST and (block := syntax.parse(script.text or "")):
        stays = tuple(each for each in dialects if not replaces_itself(each, script, block))
    if not stays:
        return None
    if ending.form is Form.LAST and place.kind is StepKind.IDLE:
        # Whether the shell stays or makes way, PID 1 has no handler.
        return Blocker(Obstacle.SHELL_IS_THE_PROGRAM, script.shell, script, certain=ending.certain)
    return Blocker(
        obstacle,
        script.shell,
        place.script,
        place.offset,
        only_if=() if stays == dialects else stays,
        certain=ending.certain and stays == dialects,
        lacking_exec=(ScriptPosition(place.script, place.offset),)
        if ending.exec_is_harmless
        else (),
        is_shared=ending.is_shared,
        traps=tuple(signal for signal, _ in ending.path.traps if signal.startswith("SIG")),
        runs=ending.program.argv if ending.program else (),
        is_in_background=ending.program in ending.path.jobs,
        has_more_to_run=ending.path.went_on or ON_EXIT in dict(ending.path.traps),
    )
