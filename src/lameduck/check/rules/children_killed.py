"""Find child processes that die with their work, through the fault of a start script or an init."""

import math
from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.check.script_places import cause_in_image
from lameduck.manifests.edits import Edit
from lameduck.model import remedies
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity
from lameduck.model.programs import program_name
from lameduck.model.shell.invocation import ScriptPosition
from lameduck.model.shell.launch import Obstacle
from lameduck.model.stop import DEFAULT_GRACE
from lameduck.workload.container import Container
from lameduck.workload.edits import Fix
from lameduck.workload.workload import Workload

_MARGIN = 5


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation for each container in which a child process is killed in mid-work.

    There are three causes: a start script exits before a program that it started, a supervisor does
    not wait as long as its program needs, or an init such as dumb-init signals a known server's
    workers directly. A supervisor is not judged if a preStop hook does more than sleep.
    """
    for container in workload.containers:
        yield from _killed_by_a_supervisor(workload, container)
        launch = container.launch
        if (blocker := launch.blocker) and blocker.obstacle is Obstacle.NO_SECOND_WAIT:
            yield _in_script(
                container,
                ScriptPosition(blocker.script, blocker.offset),
                f"The trap forwards the signal and interrupts the script's only `wait`, so "
                f"{blocker.name} exits at once and {container.program} is killed while it drains.",
                remedies.exec_or_forward(container.program),
                workload.severity_of_lost_signal(container, certain=blocker.certain),
            )
        elif launch.group_init:
            yield from _signalled_workers(workload, container, launch.group_init)
        elif stray := launch.stray:
            yield _in_script(
                container,
                ScriptPosition(stray.script, stray.offset),
                f"The script leaves {stray.name} in the background, where it gets no signal and "
                "is killed when the main program exits.",
                f"Give it a container of its own. {remedies.SHELL_FORWARDS_AND_WAITS}",
                workload.severity_of_lost_signal(container, certain=False),
            )


def _in_script(
    container: Container, place: ScriptPosition, message: str, cure: str, severity: Severity
) -> Violation:
    at = container.field_of(place.script)
    offset = place.offset if place.script and at.value == place.script.text else None
    evidence = cause_in_image(container, place)
    return Violation(at, message, container.name, cure, severity, offset, evidence)


def _signalled_workers(workload: Workload, container: Container, init: str) -> Iterator[Violation]:
    server = container.server
    if not (server and server.workers_die_of_signal and container.gets_the_signal):
        return
    if server.runs_jobs_as is not None and not container.runs_jobs:
        return
    yield Violation(
        container.command_field,
        f"{init} sends {container.launch.signal} to its whole process group, so {server.name}'s "
        "workers die with their work while their parent starts to shut down.",
        container.name,
        cure=remedies.single_child(init),
        severity=workload.severity_of_lost_signal(container, certain=False),
        fix=_single_child_fix(container),
    )


def _single_child_fix(container: Container) -> Fix | None:
    """Return a fix that adds `--single-child` to a dumb-init that begins the manifest's command."""
    at = container.at["command"] or container.at["args"]
    words = at.texts()
    # A script's trap may rely on the signal that its children get from the init.
    if program_name(words) != "dumb-init" or container.launch.handled_by_script:
        return None
    return Fix((Edit(at, [words[0], "--single-child", *words[1:]]),), safe=False)


def _killed_by_a_supervisor(workload: Workload, container: Container) -> Iterator[Violation]:
    """Yield a violation for each program that its supervisor kills before the grace period ends.

    A wait that the user set is reported only if the program's own drain time is longer. A default
    wait is also reported if the program runs jobs, or if the pod asks for a long grace period and
    no program's wait is set.
    """
    if not container.supervised or (container.hook and container.hook.may_drain):
        return
    left = workload.grace - (container.hook.analysis.least if container.hook else 0)
    is_unused = left > DEFAULT_GRACE and not any(
        each.wait is None or each.wait.where for each in container.supervised
    )
    for each in container.supervised:
        wait, drain = each.wait, each.program.drain
        if wait is None or wait.seconds >= left - _MARGIN or not each.program.has_work:
            continue
        if drain and drain.seconds > wait.seconds and (drain.where or not wait.where):
            needs = f"though it may need {seconds(drain.seconds)} ({drain.name})"
        elif not drain and not wait.where and (each.program.runs_jobs or is_unused):
            needs, is_unused = "whether or not it has finished its work", False
        else:
            continue
        enough = math.ceil(min(drain.seconds + _MARGIN if drain else left, left - _MARGIN))
        yield Violation(
            wait.where or each.where,
            f"{each.manager.name} kills {each.name} {seconds(wait.seconds)} after asking it to "
            f"stop ({wait.name}), {needs}. The rest of {workload.grace_words} is not used.",
            container.name,
            cure=each.manager.how_to_wait.format(
                program=each.name, seconds=enough, milliseconds=1000 * enough
            ),
            severity=Severity.NOTE if workload.template.is_batch else Severity.WARNING,
        )
