"""Options whose text can be read in more than one way."""

import pytest

from lameduck.cli import drain, params, rehearse
from lameduck.cli.rehearse.options import StopFlags
from lameduck.model.actions import ExecAction, SleepAction


@pytest.mark.parametrize(
    ("words", "is_forced"), [("--force --force=false", False), ("--force=false --force", True)]
)
def test_the_last_value_of_a_drains_switch_counts(words, is_forced):
    with drain.command.make_context("drain", ["n1", *words.split()]) as context:
        assert context.params["force"] is is_forced


@pytest.mark.parametrize(
    ("flag", "hook"),
    [
        ("--pre-stop-sleep=0", SleepAction(0)),
        ('--pre-stop=[ "sleep", "5" ]', ExecAction(("sleep", "5"))),
        ('--pre-stop=[ "$A" = "b,c" ]', ExecAction(("sh", "-c", '[ "$A" = "b,c" ]'))),
    ],
)
def test_the_hook_of_a_rehearsal(flag, hook):
    with rehearse.command.make_context("rehearse", [flag]) as context:
        assert params.filled(StopFlags, context.params).hook == hook
