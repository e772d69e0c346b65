"""Find a parent process, such as a shell or npm, that does not pass the stop signal to the app."""

import posixpath
import re
from collections.abc import Iterator

from msgspec.structs import replace

from lameduck.check.fault import Violation
from lameduck.manifests.edits import Edit
from lameduck.model import messages, remedies
from lameduck.model.programs import Role, program_name, role_of
from lameduck.model.shell.hook_commands import PID_1
from lameduck.model.shell.invocation import Script, ScriptPosition, with_exec
from lameduck.model.shell.launch import MEDDLING_WRAPPERS, Blocker, Obstacle
from lameduck.model.words import listing
from lameduck.workload import image_edits
from lameduck.workload.container import Container
from lameduck.workload.edits import Fix
from lameduck.workload.script_users import exec_breaks_others
from lameduck.workload.workload import Workload

_LEFT_TO_OTHER_RULES = (Obstacle.NO_SECOND_WAIT, Obstacle.SHELL_IS_THE_PROGRAM)
_IS_KILLED = "The app is killed without having been told to stop."


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation for each container whose app never gets the stop signal.

    The cause is a parent process, such as a shell, that does not forward the signal. An app that
    its preStop hook signals by name is skipped. So are two cases that other rules report: a start
    script that exits before its app (`children-killed`), and a script that does the container's
    work itself (`signal-ignored`).
    """
    for container in workload.containers:
        blocker = container.launch.blocker
        if blocker is None or blocker.obstacle in _LEFT_TO_OTHER_RULES:
            continue
        if _is_stopped_by_its_hook(container):
            continue
        if shell := _missing_shell(container):
            yield Violation(
                container.command_field,
                f"The command starts {shell}, but the image has no shell, so the container cannot "
                "start. In an image that had one, it could keep the signal from the app.",
                container.name,
                cure=f"Put the app itself in `command`, without {shell}.",
                severity=workload.severity_of_lost_signal(container, certain=False),
            )
            continue
        if any(
            exec_breaks_others(at, container, workload.inventory) for at in blocker.lacking_exec
        ):
            blocker = replace(blocker, lacking_exec=(), is_shared=True)
        message, cure = _message_and_cure(container, blocker)
        yield Violation(
            container.field_of(blocker.script),
            message,
            container.name,
            offset=blocker.offset if _is_in_manifest(container, blocker.script) else None,
            cure=cure,
            severity=workload.severity_of_lost_signal(container, certain=blocker.certain),
            evidence=tuple(_evidence(container, blocker)),
            fix=_exec_fix(container, blocker),
        )


def _is_stopped_by_its_hook(container: Container) -> bool:
    """Return whether the preStop hook stops the app itself, below a shell that waits for it."""
    stop = container.stop_in_hook
    if stop is None or stop.target in (PID_1, "$$") or stop.signal == "SIGKILL":
        return False
    return container.ignores_signal and not _missing_shell(container)


def _missing_shell(container: Container) -> str | None:
    """Return the name of the shell that begins the container's `command`, if its image lacks it."""
    command, environment = container.at["command"].texts(), container.environment
    name = program_name(command[:1])
    if role_of(name) is not Role.SHELL or environment.is_mounted(command[0]):
        return None
    image = container.image
    is_missing = environment.lacks(command[0]) if image.contents else image.has_no_shell
    return name if is_missing else None


def _is_in_manifest(container: Container, script: Script | None) -> bool:
    """Return whether one field of the manifests holds exactly this script's text."""
    return script is not None and container.field_of(script).value == script.text


def _exec_fix(container: Container, blocker: Blocker) -> Fix | None:
    """Return a fix that adds every `exec` that is lacking, or None if not all can be added."""
    places, edits, files = blocker.lacking_exec, [], []
    for script in {each.script.text: each.script for each in places if each.script}.values():
        offsets = [
            each.offset for each in places if each.script and each.script.text == script.text
        ]
        if _is_in_manifest(container, script):
            at = container.field_of(script)
            edits.append(Edit(at, with_exec(at.text(), offsets)))
        elif in_image := image_edits.exec_edits(container, script, offsets):
            files += in_image
        else:
            return None
    # An app that has no handler would still ignore the signal, as PID 1.
    server, has_source = container.server, container.image.build is not None
    needs_trial = (
        server.no_handler or (has_source and not server.graceful) if server else has_source
    )
    fix = Fix(tuple(edits), safe=False, files=tuple(files), needs_trial=needs_trial)
    return fix if places else None


def _evidence(container: Container, blocker: Blocker) -> Iterator[str]:
    script, signal = blocker.script, container.launch.signal
    if place := container.place_in_repository(script, blocker.offset):
        yield f"The cause is at {place}."
    elif script and container.image.contents and not _is_in_manifest(container, script):
        yield (
            f"The cause is in {_place(blocker)}."
            if script.file
            else "The cause is in the image's ENTRYPOINT or CMD."
        )
    if blocker.only_if:
        yield f"This holds if the image's sh is {listing(blocker.only_if, 'or')}."
    if blocker.is_conditional:
        yield f"On another branch of the script's conditions, {signal} does arrive."
    below = blocker.below
    if below and below.obstacle not in _LEFT_TO_OTHER_RULES:
        where = f", in {_place(below)}," if below.script and below.script.file else ""
        yield f"Below it, {below.name}{where} keeps {signal} from the app too."


def _place(blocker: Blocker) -> str:
    """Return a phrase such as `line 4 of /srv/start.sh`, for a blocker that is in a script file."""
    script = blocker.script
    return f"line {ScriptPosition(script, blocker.offset).line} of {script and script.file}"


def _message_and_cure(container: Container, blocker: Blocker) -> tuple[str, str]:
    name, signal = blocker.name, container.launch.signal
    if blocker.obstacle is Obstacle.LAUNCHER:
        return (
            f"The app is started through {name}, which cannot be relied on to pass {signal} to it "
            "and wait: it runs the script in a shell, and exits while the app is still draining.",
            remedies.without_launcher(name),
        )
    if blocker.obstacle is Obstacle.WRAPPER:
        wrapper = MEDDLING_WRAPPERS[name]
        return (
            f"The app is started through {name}, which {wrapper.does}.",
            f"Start the app itself, without {name}. {wrapper.other_ways}".rstrip(),
        )
    if blocker.obstacle is Obstacle.DROPPED:
        return f"{name} is told to drop {signal}, so the app never gets it. {_IS_KILLED}", (
            "Remove that `--rewrite`, or name the signal on which the app drains."
        )
    if blocker.obstacle is Obstacle.PIPELINE:
        return (
            f"{container.program} runs in a pipeline, so {name} remains its parent "
            f"process and does not pass {signal} on. {_IS_KILLED}",
            remedies.DROP_THE_PIPE,
        )
    return _shell_message(container, blocker), _shell_cure(container, blocker)


def _shell_message(container: Container, blocker: Blocker) -> str:
    shell, program, signal = blocker.name, _child_of(container, blocker), container.launch.signal
    if container.launch.group_init:
        return (
            f"{shell} runs {program} as a child process, and the init signals both. "
            f"{shell} exits at once, which ends the container while the program is "
            "still draining."
        )
    if signal not in blocker.traps:
        return f"{messages.does_not_forward(shell, program, signal)} {_IS_KILLED}"
    if blocker.is_in_background:
        return (
            f"The script traps {signal}, but no trap passes it to {program} in time. {_IS_KILLED}"
        )
    return (
        f"The script traps {signal}, but {shell} runs no trap while {program} is in the "
        f"foreground. {_IS_KILLED}"
    )


def _shell_cure(container: Container, blocker: Blocker) -> str:
    program, skips = _child_of(container, blocker), ""
    if blocker.is_in_background:
        skips = " That needs it to be the script's last command, with no `&`."
    elif blocker.has_more_to_run:
        skips = " What the script runs after it would then never run."
    if container.launch.signal in blocker.traps:
        cure = f"Start {program} with `exec` and drop the trap.{skips}"
        return f"{cure} {remedies.SHELL_FORWARDS_AND_WAITS}"
    if blocker.runs[:1] in (("command",), ("setsid",)):
        return (
            f"Replace `{blocker.runs[0]}` with `exec`, so that the app replaces the shell.{skips}"
        )
    if blocker.is_shared:
        return (
            f"Start {program} with `exec`, in a command that only this container reaches. The "
            "present one may have other uses, which `exec` would break."
        )
    cure = remedies.exec_before(program) + skips
    if blocker.unread_below:
        return f"{cure} {program} was not read: if it starts the app, it must use `exec` too."
    if blocker.below and blocker.below.obstacle is Obstacle.LAUNCHER:
        return f"{cure} {remedies.without_launcher(blocker.below.name)}"
    if len(blocker.lacking_exec) > 1:
        return f"{cure} In all, {len(blocker.lacking_exec)} commands need it."
    return cure if blocker.lacking_exec else f"{cure} {remedies.SHELL_FORWARDS_AND_WAITS}"


def _child_of(container: Container, blocker: Blocker) -> str:
    """Return the name of what a shell stays above: a further script, or else the app."""
    below = blocker.below.script if blocker.below else None
    name = posixpath.basename(blocker.unread_below or (below and below.file) or "")
    return name if re.fullmatch(r"[\w.+-]{1,40}", name) else container.program
