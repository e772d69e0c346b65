"""Report a running rehearsal's stage and request counts, for a progress display."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from lameduck.rehearse.traffic.request import RequestCounts

_TICK = 0.1


class Stage(Enum):
    """The step that a rehearsal has reached.

    SUBMITTING hands the program a background job. Three occur only in a cluster: CONNECTING starts
    the watch and the traffic, DISRUPTING stops the pods, and RECOVERING waits for new ones.
    """

    STARTING = auto()
    WARMING_UP = auto()
    SUBMITTING = auto()
    CONNECTING = auto()
    DISRUPTING = auto()
    RECOVERING = auto()
    IN_HOOK = auto()
    SIGNALLED = auto()
    EXITED = auto()


@dataclass(frozen=True)
class Progress:
    """What a progress display shows of a running rehearsal.

    `run` is the number of the repetition, counting from 1. `ok`, `failed` and `waiting` count the
    requests that have succeeded, have failed and are still in flight.
    """

    stage: Stage
    run: int
    since_stop: float | None
    """The seconds since the pod was asked to stop, or None until it has been."""
    ok: int
    failed: int
    waiting: int


OnProgress = Callable[[Progress], None]


class ProgressReporter:
    """A context manager that passes a running rehearsal's progress to the callback `on_progress`.

    The callback runs at each change of stage, and ten times a second. `run` is the number of this
    repetition of the rehearsal, counting from 1.
    """

    def __init__(self, on_progress: OnProgress, run: int) -> None:
        self._on_progress = on_progress
        self._run = run
        self._stage = Stage.STARTING
        self.counts = RequestCounts()
        self.requested_at: float | None = None

    def __enter__(self) -> Self:
        self._ticking = asyncio.create_task(self._keep_reporting())
        return self

    def __exit__(self, *_: object) -> None:
        self._ticking.cancel()

    def enter(self, stage: Stage) -> None:
        """Record that the rehearsal has reached the stage, and report its progress at once."""
        self._stage = stage
        since = None if self.requested_at is None else time.monotonic() - self.requested_at
        counts = (self.counts.ok, self.counts.failed, self.counts.waiting)
        self._on_progress(Progress(stage, self._run, since, *counts))

    async def _keep_reporting(self) -> None:
        while True:
            self.enter(self._stage)
            await asyncio.sleep(_TICK)
