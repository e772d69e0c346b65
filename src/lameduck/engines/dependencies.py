"""Run the user's setup and teardown commands, for the services that a tested program needs.

The teardown commands run however lameduck ends, even by SIGKILL. A separate shell runs them as soon
as its standard input, a pipe from lameduck, closes. A process that removes containers after
lameduck has died holds that pipe too, so that the teardown comes after its work.
"""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import IO

from lameduck.engines.logtail import last_lines_of
from lameduck.model.durations import seconds
from lameduck.model.errors import LameduckError

# Each line of input is the process group of the setup command that is running, or is empty.
_TEARDOWN_SCRIPT = """
while read -r group; do running=$group; done
[ -z "$running" ] || kill -s KILL -- "-$running" 2>/dev/null
number=0
for line; do
    number=$((number + 1))
    sh -c "$line" </dev/null >&2 || echo "$number $?"
done
"""

TEARDOWN_PIPES: ContextVar[tuple[int, ...]] = ContextVar("teardown_pipes", default=())
"""The file descriptors that a child process inherits to delay the teardown until it has exited."""


@contextlib.contextmanager
def tearing_down(
    teardown: Sequence[str], timeout: float, on_error: Callable[[LameduckError], None]
) -> Iterator[Callable[[str, str], None]]:
    """Run all the `teardown` lines with `sh` when the block ends, however it ends.

    If any fail, or together they take over `timeout` seconds, `on_error` is called once, with an
    error that lists the failures.

    Yield a function that runs one setup line, given the line and its name for messages. That
    function raises `LameduckError` if the line fails, or takes over `timeout` seconds.
    """
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as failures:
        shell = subprocess.Popen(
            ["sh", "-c", _TEARDOWN_SCRIPT, "lameduck-teardown", *teardown],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=failures,
            stderr=output,
            start_new_session=True,
        )
        assert shell.stdin is not None
        token = TEARDOWN_PIPES.set((shell.stdin.fileno(),))
        try:
            yield partial(_run_setup, timeout=timeout, to_teardown=shell.stdin)
        finally:
            TEARDOWN_PIPES.reset(token)
            shell.stdin.close()
            failure = _await_success(shell, timeout)
            failures.seek(0)
            problems = [
                f"{command_name('teardown', int(number), teardown)} exited with code {int(code)}"
                for number, code in map(bytes.split, failures)
            ]
            if failure:
                problems.append(f"the teardown {failure}")
            if problems:
                hint = "What the setup started may still be running."
                on_error(LameduckError("; ".join(problems), hint=hint, log=last_lines_of(output)))


def command_name(stage: str, number: int, lines: Sequence[str]) -> str:
    """Return how messages refer to one setup or teardown line, such as "setup command 2".

    `stage` is "setup" or "teardown", and `number` counts from 1. The number is left out if it is
    the only one of that stage's `lines`.
    """
    return f"{stage} command {number}" if len(lines) > 1 else f"the {stage} command"


def _run_setup(line: str, what: str, timeout: float, to_teardown: IO[bytes]) -> None:
    # A pipe would stay open for as long as any background process, so use a file.
    with tempfile.TemporaryFile() as output:
        shell = subprocess.Popen(
            ["sh", "-c", line],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        to_teardown.write(b"%d\n" % shell.pid)
        failure = _await_success(shell, timeout)
        to_teardown.write(b"\n")
        if failure:
            raise LameduckError(f"{what} {failure}", log=last_lines_of(output))


def _await_success(shell: subprocess.Popen[bytes], timeout: float) -> str | None:
    """Wait for a shell to end, and return how it failed, or None if it did not fail.

    After `timeout` seconds its process group is killed.
    """
    try:
        code = shell.wait(timeout)
    except subprocess.TimeoutExpired:
        os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
        return f"did not end within the setup-timeout of {seconds(timeout)}"
    return f"exited with code {code}" if code else None
