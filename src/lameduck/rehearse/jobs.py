"""Test whether a worker loses a background job when it is stopped.

The user's --submit command queues the job, and the --verify command checks it afterwards.
"""

import asyncio
import contextlib
import os
import secrets
import signal
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lameduck.engines.logtail import LogTail
from lameduck.model.durations import seconds
from lameduck.model.errors import LameduckError

DEFAULT_HEAD_START = 0.5

_BEGINS_WITHIN = 5.0
_VERIFY_EVERY = 0.25
_CANNOT_RUN = (126, 127)


@dataclass(frozen=True)
class JobPlan:
    """The shell commands that give a worker a job before it is stopped, and check the job after."""

    submit: str = field(repr=False)
    verify: str = field(repr=False)
    head_start: float = DEFAULT_HEAD_START
    """The seconds to wait between submitting the job and requesting the stop."""
    done_within: float = 0.0
    """For how many seconds after the stop a failing `verify` command is retried."""


@dataclass(frozen=True)
class JobLog:
    """Whether a background job, given to a worker just before its shutdown, was done in the end."""

    ran_for: float
    """The seconds that passed between submitting the job and requesting the stop."""
    was_pending: bool
    """Whether the user's --verify command failed just before the stop, as it should.

    If it already passed then, its passing after the stop does not show that the job was finished.
    """
    is_done: bool
    output: Sequence[str] = field(default=(), repr=False)
    """The lines that the last run of the --verify command printed."""


class JobRunner:
    """Runs the user's --submit and --verify commands for one background job.

    Both commands get the same random ID for the job, in the environment variable `LAMEDUCK_JOB`.
    They also get `variables`, and each may run for `timeout` seconds.
    """

    def __init__(self, plan: JobPlan, timeout: float, variables: Mapping[str, str]) -> None:
        self._plan = plan
        self._timeout = timeout
        self._environment = {**os.environ, **variables, "LAMEDUCK_JOB": secrets.token_hex(6)}
        self._submitted_at = 0.0
        self._was_pending = False
        self._output: list[str] = []

    async def submit(self) -> None:
        """Run the user's --submit command, and return once the job has had time to begin.

        After the command, wait for the job plan's `head_start` seconds. Then wait up to 5 s more
        for --verify to fail, since it may pass until the worker has taken the job from the queue.
        Raise `LameduckError` if --submit fails or times out.
        """
        code = await self._run(self._plan.submit)
        if code is None:
            raise LameduckError(
                f"the --submit command ran for {seconds(self._timeout)}",
                hint="It should hand the work over and end, not wait for it.",
                log=self._output,
            )
        if code:
            raise LameduckError(f"the --submit command exited with code {code}", log=self._output)
        self._submitted_at = time.monotonic()
        await asyncio.sleep(self._plan.head_start)
        # A command that accepts a job in the queue passes until the worker has taken it.
        give_up_at = time.monotonic() + _BEGINS_WITHIN
        while await self._verifies():
            if time.monotonic() > give_up_at:
                return
            await asyncio.sleep(_VERIFY_EVERY)
        self._was_pending = True

    async def outcome(self, requested_at: float) -> JobLog:
        """Run the user's --verify command after the shutdown, and return a record of the job.

        A command that fails or times out is retried for the plan's `done_within` seconds. Raise
        `LameduckError` if the shell cannot run it. `requested_at` is the monotonic time at which
        the worker was asked to stop.
        """
        give_up_at = time.monotonic() + self._plan.done_within
        while not (is_done := await self._verifies()):
            if time.monotonic() >= give_up_at:
                break
            await asyncio.sleep(_VERIFY_EVERY)
        return JobLog(requested_at - self._submitted_at, self._was_pending, is_done, self._output)

    async def _verifies(self) -> bool:
        code = await self._run(self._plan.verify)
        if code in _CANNOT_RUN:
            raise LameduckError("the --verify command cannot be run", log=self._output)
        return code == 0

    async def _run(self, command: str) -> int | None:
        """Run a shell command, and return its exit code, or None if it timed out."""
        # A pipe would stay open for as long as any background process, so use a file.
        with tempfile.TemporaryFile() as output:
            shell = await asyncio.create_subprocess_shell(
                command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self._environment,
                start_new_session=True,
            )
            try:
                return await asyncio.wait_for(shell.wait(), self._timeout)
            except TimeoutError:
                return None
            finally:
                if shell.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(shell.pid, signal.SIGKILL)
                    await shell.wait()
                output.seek(0)
                tail = LogTail()
                while data := output.read(1 << 20):
                    tail.add(data)
                self._output = tail.lines()
