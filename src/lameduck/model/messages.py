"""Sentences that describe shutdown faults, shared by the commands that report those faults.

The advice on how to fix the faults is in the `remedies` module.
"""

from msgspec import Struct

from lameduck.model.durations import seconds
from lameduck.model.stop import KILL_FLOOR


def does_not_forward(shell: str, program: str, signal: str) -> str:
    """Return a sentence saying that a shell is a program's parent and does not forward a signal."""
    return f"{shell} runs {program} as a child process, and does not pass {signal} on to it."


def has_no_handler(program: str, signal: str) -> str:
    """Return the clause "PROGRAM has no handler for SIGNAL", with no full stop."""
    return f"{program} has no handler for {signal}"


def hook_waits_for(target: str) -> str:
    """Return a sentence saying that a preStop hook waits for the process `target` to exit."""
    return f"The preStop hook waits for {target} to exit."


def hook_overran(grace: float, program: str) -> str:
    """Return a sentence saying that a preStop hook used up a grace period of `grace` seconds.

    It also says how little time that left for `program`, the container's app, to stop.
    """
    return (
        f"The preStop hook was still running when the {seconds(grace)} grace period ended, which "
        f"left {program} {seconds(KILL_FLOOR)} to stop."
    )


def exited_with(program: str, code: int | None) -> str:
    """Return a sentence saying that a program exited with this code when it was stopped."""
    return f"{program} exited with code {code} when it was stopped."


def exited_by_signal(code: int | None, signal: str | None) -> str:
    """Return a sentence saying that an exit code is 128 plus the number of this signal."""
    return f"The exit code is {code}, which is 128 plus {signal}."


def near_miss(took: float, grace: float) -> str:
    """Return a sentence saying how much of its grace period a stop used."""
    return f"The stop took {seconds(took)} of the {seconds(grace)} grace period."


class Notice(Struct, frozen=True):
    """A message for the user about a command's progress, as opposed to a finding."""

    text: str
