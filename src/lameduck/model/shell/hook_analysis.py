"""Analyse a preStop hook's command for how long it takes, what it signals and what it waits for."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from lameduck.model.durations import duration_or_none
from lameduck.model.shell import hook_commands, polls, syntax
from lameduck.model.shell.expansion import CLOCK, UNKNOWN, ShellValues
from lameduck.model.shell.hook_commands import StopRequest
from lameduck.model.shell.invocation import (
    QUICK_COMMANDS,
    ReadFile,
    Script,
    ScriptPosition,
    after_options,
    script_of,
    unwrapped,
)
from lameduck.model.stop import NEVER

_MOST_STEPS = 5000
_DEEPEST_CALL = 8
_DO_NOTHING = (":", "true", "exit")
WATCHES_PID1 = re.compile(
    r"/proc/1\b(?!/fd/)|\bkill +(?:-0|-s +0|-n +0) +1\b|\bps +(?:-p *)?1\b|--pid[= ]1\b"
)
_WATCHES_BY_NAME = r"(?:\b(?:pgrep|pidof|killall|pkill|ps)\b|\bkill +-0\b|\.pid\b).*"
_COUNTS = r"\(\(|\blet\b|\bexpr\b|\bSECONDS\b|date +['\"]?\+%s|\bread\b"
_MAY_REDIRECT_ALL = "2>|&>|>&"
_WRITES_A_FILE = r"""> *["']?((?:/(?!dev/|proc/)|\$\{?)[\w./-]+)"""
_ENDS_A_JOB = r"kill\b.* (?:\$!|%|\$\(jobs)|pkill\b.* (?:-P|sleep\b|tail\b)"

Seconds = tuple[float, float]
"""The least and the most seconds that a command takes."""
_INSTANT = (0.0, 0.0)


class HookAnalysis(Struct):
    """What an exec preStop hook's command shows, without being run, about its duration and effects.

    Times are in seconds.
    """

    least: float = 0.0
    """The shortest that the hook takes. Unknown programs count as instant."""
    most: float = 0.0
    """The longest that the hook takes, or infinity. An unknown program counts only for the time
    limit that it is given, if any."""
    opaque: bool = False
    """Whether the hook runs a program whose duration is unknown."""
    does_more_than_sleep: bool = False
    """Whether the hook is seen to run any other program, even in a branch or in the background."""
    acts_in_background: bool = False
    """Whether a background job may signal a process, or run an unknown program, before the hook
    ends."""
    lingers: bool = False
    """Whether a background job keeps the hook's output open, which containerd waits for."""
    endless_wait: ScriptPosition | None = None
    """The position of the first wait that has no time limit, or None if there is none."""
    waits_for_pid1: ScriptPosition | None = None
    """The position of a command that waits for PID 1 to exit, or None if there is none."""
    waits_for_process: tuple[str, ScriptPosition] | None = None
    """The shell text and the position of a wait for a named process to exit, or None if none.

    The text is the command that a loop polls with, or one such as `killall -w nginx`.
    """
    sent: tuple[str, ScriptPosition] | None = None
    """The first signal that the hook sends, and the position of the command that sends it."""
    delay_before_sending: float | None = None
    """How long the hook sleeps before its first signal, or None if unknown or it sends none."""
    waits_after_sending: bool = False
    """Whether the hook waits, or runs an unknown program, after its first signal."""
    stop_requests: list[StopRequest] = []
    """The hook's commands that signal a process or tell a server to stop, and when each acts."""
    trusts_a_limit: bool = False
    """Whether `most` includes a timeout that is given to a program which lameduck cannot read."""
    changed_files: list[str] = []
    """The absolute paths in the hook's `touch`, `rm`, `mv` and `>`, which the app might watch."""
    programs: list[str] = []
    """The first word of each command that the hook is sure to run in the foreground. That may be a
    wrapper, such as `env` or `exec`."""
    unreadable: list[Script] = []
    """The hook's scripts whose text is known, but cannot be parsed."""


class _BackgroundJob(Struct, frozen=True):
    ends_at: float
    endless_wait: ScriptPosition | None
    holds_output: bool


_end_of = attrgetter("ends_at")


def analyse_hook(
    argv: Sequence[str], variables: Mapping[str, str], read: ReadFile, *, uses_defaults: bool = True
) -> HookAnalysis:
    """Return how long a preStop hook's command takes, what it signals and what it waits for.

    The command is not run. `variables` is the container's environment, and `read` reads the
    container's files. `uses_defaults` says whether `${NAME:-default}` gives the default if NAME is
    not in `variables`.
    """
    analyser = _HookAnalyser(ShellValues({**variables, CLOCK: "0"}, (), uses_defaults), read)
    analysis = analyser.analysis
    try:
        analysis.least, analysis.most = analyser.run(
            tuple(argv), ScriptPosition(None), certain=True, depth=0
        )
    except RecursionError:
        # Nesting and calls are each bounded, but they multiply.
        return HookAnalysis(opaque=True)
    last = max((job for job in analyser.jobs if job.holds_output), default=None, key=_end_of)
    if last and last.ends_at > analysis.most:
        analysis.most, analysis.lingers = last.ends_at, True
        analysis.endless_wait = analysis.endless_wait or last.endless_wait
    if last or analysis.opaque or analysis.most > 0:
        for job in analyser.in_background:
            _add_effects(job, analysis)
    return analysis


def _add_effects(job: HookAnalysis, hook: HookAnalysis) -> None:
    """Add what a background job does to its hook's analysis, unless the hook has ended by then."""
    hook.changed_files += job.changed_files
    hook.acts_in_background |= job.opaque and not job.stop_requests
    for request in job.stop_requests:
        after = request.after
        hook.acts_in_background |= after is None or hook.opaque or after <= hook.most
        if after is not None and (hook.opaque or after <= hook.least):
            hook.stop_requests.append(request)
            hook.stop_requests.sort(key=lambda each: NEVER if each.after is None else each.after)


class _HookAnalyser:
    def __init__(self, values: ShellValues, read: ReadFile) -> None:
        self.analysis = HookAnalysis()
        self.jobs: list[_BackgroundJob] = []
        self.in_background: list[HookAnalysis] = []
        self._may_be_redirected = False
        self._values = values
        self._read = read
        self._functions: dict[str, tuple[syntax.Statement, Script]] = {}
        self._steps = 0
        self._slept = 0.0
        self._may_have_waited = False
        self._may_have_left = False

    def run(
        self, argv: tuple[str, ...], place: ScriptPosition, *, certain: bool, depth: int
    ) -> Seconds:
        if certain and argv:
            self.analysis.programs.append(argv[0])
        argv = argv[unwrapped(argv) :]
        self._steps += 1
        if not argv:
            return _INSTANT
        if depth > _DEEPEST_CALL or self._steps > _MOST_STEPS:
            return self._unknown()
        if argv[0] in self._functions:
            return self._call(argv, certain, depth + 1)
        if argv[0] in (".", "source") and argv[1:] and (text := self._read(argv[1])) is not None:
            sourced = Script(place.script.shell if place.script else "sh", text, file=argv[1])
            return self._text_of(sourced, certain, depth + 1)
        if script := script_of(argv, self._read):
            return self._script(script, certain, depth + 1)
        name = argv[0].rpartition("/")[2]
        if name == "timeout":
            return self._timeout(argv, place, certain, depth)
        return self._program(name, argv, place, certain)

    def _call(self, argv: tuple[str, ...], certain: bool, depth: int) -> Seconds:
        body, script = self._functions[argv[0]]
        arguments = self._values.arguments
        self._values = replace(self._values, arguments=argv[1:])
        seconds = self._statement(body, script, certain, depth)
        self._values = replace(self._values, arguments=arguments)
        return seconds

    def _program(
        self, name: str, argv: tuple[str, ...], place: ScriptPosition, certain: bool
    ) -> Seconds:
        line = " ".join((name, *argv[1:]))
        seconds = hook_commands.interpreted_sleep(line)
        if name == "sleep":
            seconds = hook_commands.sleep_seconds(argv[1:])
        if seconds is not None:
            if certain:
                self._slept += seconds
                self._values = polls.later(self._values, seconds)
            self._may_have_waited |= not certain
            return self._wait(seconds, seconds, place)
        self.analysis.does_more_than_sleep |= name not in _DO_NOTHING
        if name == "tail" and re.search(r" -\w*[fF]", line):
            if WATCHES_PID1.search(line):
                self.analysis.waits_for_pid1 = place
            return self._wait(0.0 if "--pid" in line else NEVER, NEVER, place)
        if self.jobs and re.match(_ENDS_A_JOB, line):
            self.jobs = []
            return _INSTANT
        request = hook_commands.stop_request(name, argv[1:])
        if request and self._note_request(request, name, argv, place):
            return _INSTANT
        self._may_have_left |= name in ("exit", "return")
        if name in ("touch", "rm", "mv"):
            self.analysis.changed_files += [word for word in argv[1:] if word.startswith("/")]
        if name in QUICK_COMMANDS - {".", "source"}:
            return _INSTANT
        self._unknown()
        limit = hook_commands.stated_limit(name, argv[1:]) or 0.0
        self.analysis.trusts_a_limit |= limit > 0
        return 0.0, limit + ((request and request.after) or 0.0)

    def _note_request(
        self, request: StopRequest, name: str, argv: tuple[str, ...], place: ScriptPosition
    ) -> bool:
        """Record a hook's signal or order to stop, and return whether its command ends at once."""
        analysis = self.analysis
        now = None if analysis.opaque or self._may_have_waited else self._slept
        after = None if now is None or request.after is None else now + request.after
        analysis.stop_requests.append(replace(request, after=after))
        if request.signal and not analysis.sent:
            analysis.sent, analysis.delay_before_sending = (request.signal, place), after
        if name == "killall" and {"-w", "--wait"} & set(argv):
            analysis.waits_for_process = (" ".join((name, *argv[1:])), place)
            return False
        return request.signal is not None and request.after == 0

    def _timeout(
        self, argv: tuple[str, ...], place: ScriptPosition, certain: bool, depth: int
    ) -> Seconds:
        index = after_options(argv)
        limit = duration_or_none(argv[index]) if index < len(argv) else None
        endless_before, opaque_before = self.analysis.endless_wait, self.analysis.opaque
        self.analysis.opaque = False
        least, most = self.run(argv[index + 1 :], place, certain=certain, depth=depth + 1)
        most = NEVER if self.analysis.opaque else most
        self.analysis.endless_wait = endless_before
        self.analysis.opaque |= opaque_before
        return (min(least, limit), min(most, limit)) if limit else self._unknown()

    def _script(self, script: Script, certain: bool, depth: int) -> Seconds:
        outer = self._values
        self._values = replace(outer, arguments=script.arguments).with_variables(script.own_names)
        seconds = self._text_of(script, certain, depth)
        self._values = polls.later(outer, seconds[0])
        return seconds

    def _text_of(self, script: Script, certain: bool, depth: int) -> Seconds:
        block = syntax.parse(script.text) if script.text is not None else None
        if block is None:
            if script.text:
                self.analysis.unreadable.append(script)
            return self._unknown()
        self._may_be_redirected |= bool(re.search(_MAY_REDIRECT_ALL, script.text or ""))
        self.analysis.changed_files += re.findall(_WRITES_A_FILE, script.text or "")
        self._functions |= {
            name: (body, script) for name, body in syntax.functions_in(block).items()
        }
        return self._statement(block, script, certain, depth)

    def _statement(
        self, statement: syntax.Statement, script: Script | None, certain: bool, depth: int
    ) -> Seconds:
        def each(parts: Sequence[syntax.Statement], sure: bool) -> list[Seconds]:
            return [self._statement(part, script, certain and sure, depth) for part in parts]

        match statement:
            case syntax.Command():
                return self._command(statement, script, certain, depth)
            case syntax.Block() | syntax.Branch():
                steps = statement.parts if isinstance(statement, syntax.Block) else [statement]
                return self._block(steps, script, certain, depth)
            case syntax.Chain(parts, "&&") if not _is_guarded(statement):
                return _in_sequence(each(parts, True))
            case syntax.Chain((syntax.Command(name="sleep") as first, second), "||"):
                # The second is for an image that lacks the first.
                return max(each([first], True)[0], (0.0, each([second], False)[0][1]))
            case syntax.Chain((first, second)):
                return _in_sequence([*each([first], True), (0.0, each([second], False)[0][1])])
            case syntax.Pipeline(parts):
                times = each(_without_xargs(parts), True)
                return max(least for least, _ in times), max(most for _, most in times)
            case syntax.Loop():
                return self._loop(statement, script, depth)
            case syntax.Background((job,)):
                self._in_background(job, script, certain, depth)
        return _INSTANT

    def _block(
        self, parts: Sequence[syntax.Statement], script: Script | None, certain: bool, depth: int
    ) -> Seconds:
        # The time of an arm that ends in `exit` is not added to that of the statements after it.
        total, leaving_early = _INSTANT, 0.0
        for part in parts:
            if isinstance(part, syntax.Branch):
                conditions, *arms = part.parts
                total = _in_sequence([total, self._statement(conditions, script, certain, depth)])
                times = self._arms(arms, script, depth)
                leaving_early = max(leaving_early, total[1] + max(most for _, most in times))
                staying = [
                    most
                    for arm, (_, most) in zip(arms, times, strict=True)
                    if not _always_leaves(arm)
                ]
                seconds = min(times)[0], max((min(times)[0], *staying))
            else:
                seconds = self._statement(part, script, certain, depth)
            total = _in_sequence([total, seconds])
        return total[0], max(total[1], leaving_early)

    def _arms(
        self, arms: Sequence[syntax.Block], script: Script | None, depth: int
    ) -> list[Seconds]:
        before, times, afterwards = self._values, [], []
        for arm in arms:
            self._values = before
            times.append(self._statement(arm, script, False, depth))
            afterwards += [] if _always_leaves(arm) else [self._values]
        self._values = reduce(ShellValues.merged_with, afterwards or [before])
        return times

    def _in_background(
        self, job: syntax.Statement, script: Script | None, certain: bool, depth: int
    ) -> None:
        """Record what a job that a hook's script starts with `&` does, and when it would end."""
        inner = _HookAnalyser(self._values, self._read)
        inner._functions, inner._steps = dict(self._functions), self._steps + 1
        inner._slept = self._slept
        inner._may_have_waited = self._may_have_waited or self.analysis.opaque
        _, most = inner._statement(job, script, certain, depth)
        self.in_background += [inner.analysis, *inner.in_background]
        self._steps = inner._steps
        self.analysis.does_more_than_sleep |= (
            inner.analysis.does_more_than_sleep or inner.analysis.opaque
        )
        holds_output = not (self._may_be_redirected or inner._may_be_redirected)
        self.jobs.append(
            _BackgroundJob(self._slept + most, inner.analysis.endless_wait, holds_output)
        )

    def _await_jobs(self, command: syntax.Command, script: Script | None) -> Seconds:
        """Return the least and most seconds that the shell's `wait` waits for background jobs."""
        jobs, self.jobs = self.jobs, []
        self._unknown()
        if not jobs or (command.words[1:] and len(jobs) > 1):
            return _INSTANT
        last = max(jobs, key=_end_of)
        place = last.endless_wait or ScriptPosition(script, command.offset)
        return self._wait(0.0, max(0.0, last.ends_at - self._slept), place)

    def _command(
        self, command: syntax.Command, script: Script | None, certain: bool, depth: int
    ) -> Seconds:
        words = self._values.words(command)
        self._values = self._values.after(command)
        if command.name == "wait":
            return self._await_jobs(command, script)
        may_be_skipped = self._may_have_left
        place = ScriptPosition(script, command.offset)
        least, most = self.run(words, place, certain=certain and not may_be_skipped, depth=depth)
        return 0.0 if may_be_skipped else least, most

    def _loop(self, loop: syntax.Loop, script: Script | None, depth: int) -> Seconds:
        place, before = ScriptPosition(script, loop.offset), self._values
        if loop.over:
            self._values = before.with_variables({loop.over.words[0]: UNKNOWN})
        least, most = _in_sequence(
            [self._statement(each, script, False, depth) for each in loop.parts]
        )
        self._values = self._values.merged_with(before)
        if watching := WATCHES_PID1.search(loop.text):
            self.analysis.waits_for_pid1 = ScriptPosition(script, loop.offset + watching.start())
        elif watching := re.search(_WATCHES_BY_NAME, loop.text):
            self.analysis.waits_for_process = (watching[0], place)
        can_leave = polls.can_leave(loop)
        if (rounds := polls.rounds_of(loop, before)) is not None:
            least, most = (each * rounds if rounds else 0.0 for each in (least, most))
            return self._wait(0.0 if can_leave else least, most, place)
        if (limit := polls.longest_poll(loop, before, most)) is not None:
            self._values = polls.later(self._values, limit)
            self._may_have_waited = True
            return self._wait(0.0, limit, place)
        if loop.over or re.search(_COUNTS, loop.text):
            return self._unknown()
        self._may_have_waited = True
        return self._wait(NEVER if polls.is_endless(loop) and not can_leave else 0.0, NEVER, place)

    def _wait(self, least: float, most: float, place: ScriptPosition) -> Seconds:
        self.analysis.waits_after_sending |= self.analysis.sent is not None and most > 0
        if most == NEVER:
            self.analysis.endless_wait = self.analysis.endless_wait or place
        return least, most

    def _unknown(self) -> Seconds:
        self.analysis.opaque = True
        self.analysis.waits_after_sending |= self.analysis.sent is not None
        return _INSTANT


def _is_guarded(statement: syntax.Statement) -> bool:
    """Return whether the statement is an `&&` or `||` list whose left side tests something.

    An example is `test -f x && sleep 5`.
    """
    if not isinstance(statement, syntax.Chain):
        return False
    return any(
        c.name in ("test", "[", "let", "grep", "pgrep")
        for c in syntax.commands_in(statement.parts[0])
    )


def _without_xargs(pipeline: Sequence[syntax.Statement]) -> Sequence[syntax.Statement]:
    """Return the parts of a pipeline, with `pgrep app | xargs kill` as `kill $(pgrep app)`."""
    last = pipeline[-1]
    if not (isinstance(last, syntax.Command) and last.name == "xargs" and "kill" in last.words):
        return pipeline
    before = syntax.commands_in(syntax.Block(tuple(pipeline[:-1])))
    target = " ".join(word for each in before for word in each.words)
    words = (*last.words[last.words.index("kill") :], f"$({target})")
    return [syntax.Command(words, last.offset, quotes=("'",) * len(words))]


def _in_sequence(times: Sequence[Seconds]) -> Seconds:
    return sum(least for least, _ in times), sum(most for _, most in times)


def _always_leaves(arm: syntax.Block) -> bool:
    """Return whether an arm of an `if` or `case` ends with `exit` or `return`."""
    last = arm.parts[-1] if arm.parts else None
    return isinstance(last, syntax.Command) and last.name in ("exit", "return")
