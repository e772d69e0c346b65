"""Validate and run one `lameduck rehearse` command line.

Its options decide whether a command, an image, a manifest's pod or a live workload is tested.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePath

import click

from lameduck.cli.params import was_typed
from lameduck.cli.rehearse.options import ModalOption, RehearsalMode, RehearseFlags
from lameduck.cli.status import ExitStatus
from lameduck.model.redaction import redact
from lameduck.model.stop import DEFAULT_GRACE, ContainerLifecycle, PodLifecycle
from lameduck.model.words import listing
from lameduck.output.rehearsal.progress import ProgressLine
from lameduck.rehearse.plan import DEFAULT_START_TIMEOUT
from lameduck.rehearse.runner import rehearse

_MODE_NAMES = {
    RehearsalMode.COMMAND: "-- COMMAND",
    RehearsalMode.IMAGE: "--image",
    RehearsalMode.FILES: "-f",
    RehearsalMode.CLUSTER: "KIND/NAME",
}
_EXCLUSIVE = (("--fix", "--diff"), ("--during-startup", "--submit"), ("--during-startup", "--load"))
_NEEDS = {
    "--submit": "--verify",
    "--verify": "--submit",
    "--verify-within": "--verify",
    "--dockerfile": "--build",
    "--yes-patch": "--fix",
}


def mode_of(flags: RehearseFlags, program: tuple[str, ...]) -> RehearsalMode | None:
    """Return whether the user asked to test a command, an image, a manifest or a live workload.

    `program` holds the words after `--`. Return None if the command line names nothing to test.
    Raise a usage error if it gives a program as well as a manifest or a live workload.
    """
    if program and (flags.pod.filename or flags.workload):
        raise click.UsageError("a workload runs its own command, so give none after --")
    if flags.pod.filename:
        return RehearsalMode.FILES
    if flags.workload:
        return RehearsalMode.CLUSTER
    if flags.pod.image or flags.pod.build:
        return RehearsalMode.IMAGE
    return RehearsalMode.COMMAND if program and program[0] else None


def run_rehearsal(
    flags: RehearseFlags, program: tuple[str, ...], mode: RehearsalMode
) -> ExitStatus:
    """Run the rehearsal that the validated options describe, and print its result.

    `program` holds the words after `--`. `mode` says whether a command, an image, a manifest or a
    live workload is rehearsed.
    """
    if mode is RehearsalMode.COMMAND:
        with _environment_with(dict(flags.pod.env)):
            return _rehearse_command(flags, program)
    if mode is RehearsalMode.CLUSTER:
        from lameduck.cli.rehearse.cluster import rehearse_in_cluster

        return rehearse_in_cluster(flags)
    from lameduck.cli.rehearse.engine import rehearse_in_engine

    return rehearse_in_engine(flags, program)


@contextlib.contextmanager
def _environment_with(variables: Mapping[str, str]) -> Iterator[None]:
    """Within this context, give these variables to every program that lameduck starts."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def validate(command: click.Command, mode: RehearsalMode) -> None:
    """Raise a usage error if the options on the command line do not go together.

    Each option must also suit `mode`, which says whether a command, an image, a manifest or a live
    workload is rehearsed.
    """
    given = set()
    for option in command.params:
        if isinstance(option, ModalOption) and was_typed(option.name):
            given.add(flag := option.opts[-1])
            if mode not in option.modes:
                suited = listing((_MODE_NAMES[each] for each in option.modes), "or")
                is_built = mode is RehearsalMode.IMAGE and was_typed("build")
                typed = "--build" if is_built else _MODE_NAMES[mode]
                raise click.UsageError(f"{flag} goes with {suited}, not {typed}")
    if "--load" in given and mode is RehearsalMode.CLUSTER:
        raise click.UsageError("--load is for a program on this machine, not for KIND/NAME")
    _validate_together(given)


def _validate_together(given: set[str]) -> None:
    if given >= {"--pre-stop", "--pre-stop-sleep"}:
        raise click.UsageError(
            "a container has one preStop hook: give --pre-stop or --pre-stop-sleep, or begin the "
            "command with `sleep N;`"
        )
    if "--head-start" in given and not given & {"--submit", "--load"}:
        raise click.UsageError("--head-start needs --submit or --load")
    for one, other in _EXCLUSIVE:
        if one in given and other in given:
            raise click.UsageError(f"give {one} or {other}, not both")
    for flag, needed in _NEEDS.items():
        if flag in given and needed not in given:
            raise click.UsageError(f"{flag} needs {needed}")


def _rehearse_command(flags: RehearseFlags, program: tuple[str, ...]) -> ExitStatus:
    name = PurePath(redact(program[0])).name
    container = ContainerLifecycle(name, program, flags.stop.hook, flags.stop.signal)
    grace = DEFAULT_GRACE if flags.stop.grace is None else flags.stop.grace
    plan = flags.plan(flags.traffic.plan(is_pod=False), DEFAULT_START_TIMEOUT)
    plan = replace(plan, pod=PodLifecycle((container,), grace))
    with contextlib.closing(ProgressLine(flags.result.repeat)) as progress:
        report = asyncio.run(rehearse(plan, repeat=flags.result.repeat, on_progress=progress))
    flags.result.presentation.report(report)
    return flags.result.status_of(report)
