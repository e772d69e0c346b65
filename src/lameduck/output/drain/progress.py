"""Print a drain's progress as a log. A terminal also keeps the waiting pods in view below it."""

import asyncio
import shutil
import sys
import time
from typing import Self

from lameduck.drain.outcome import BrokenHold, BrokenPdb, Downtime, PodFate, PodOutcome, Progress
from lameduck.model.durations import span
from lameduck.model.messages import Notice
from lameduck.output.layout import LivePage

_MOST_IN_VIEW = 15
_SAID_ONLY_AT_THE_END = (PodFate.SKIPPED, PodFate.REFUSED, PodFate.WOULD_GO)


class DrainProgress:
    """A log of a drain's progress on stderr, with the waiting pods listed below it on a terminal.

    Inside `async with`, that list is redrawn every second. It is erased when the block ends.
    """

    def __init__(self) -> None:
        self._page = LivePage(sys.stderr)
        self._began = time.monotonic()
        self._waiting: dict[str, tuple[PodOutcome, float]] = {}
        self._cures_shown: set[str] = set()

    async def __aenter__(self) -> Self:
        self._ticker = asyncio.create_task(self._redraw_every_second())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._ticker.cancel()
        self._page.close()

    def report(self, event: Progress) -> None:
        """Log one event of the drain, and redraw the list of the pods that are waiting.

        Only what happens to a pod that the drain really removes is logged. On a terminal, the list
        shows the ordinary waits, so a wait is logged only if a PodDisruptionBudget, a job or the
        like blocks it.
        """
        if isinstance(event, Notice):
            self._log(event.text)
        elif isinstance(event, BrokenPdb):
            broken = f"BREAKS the PodDisruptionBudget {event.pdb}"
            self._log(f"{event.pod} was deleted, which {broken}", "red")
        elif isinstance(event, BrokenHold):
            self._log(f"{event.pod} was deleted while it was BUSY", "red")
        elif isinstance(event, Downtime):
            down = f"{event.pod.workload} is DOWN until a replacement is ready"
            self._log(f"{event.pod} was the last ready replica, so {down}", "red")
        else:
            self._update_pod(event)
        self._redraw()

    def _update_pod(self, pod: PodOutcome) -> None:
        self._waiting.pop(pod.uid, None)
        if pod.fate is PodFate.LEFT:
            self._waiting[pod.uid] = pod, time.monotonic()
            matters = pod.is_blocked or pod.is_held
            if matters or not self._page.is_terminal:
                separator = ": " if pod.is_blocked else " "
                self._log(f"{pod}{separator}{pod.reason}", "yellow" if matters else "")
            if matters and pod.cure and pod.cure not in self._cures_shown:
                self._cures_shown.add(pod.cure)
                self._page.with_code(pod.cure, lead=f"{'cure: ':>15}")
        elif pod.fate not in _SAID_ONLY_AT_THE_END:
            self._log(f"{pod} is gone")

    async def _redraw_every_second(self) -> None:
        while self._page.is_terminal:
            await asyncio.sleep(1)
            self._redraw()

    def _redraw(self) -> None:
        if not self._page.is_terminal:
            return
        now = time.monotonic()
        room = max(1, min(_MOST_IN_VIEW, shutil.get_terminal_size().lines - 3))
        waits = [(pod, since) for pod, since in self._waiting.values() if pod.fate is PodFate.LEFT]
        rows = [f"{span(now - since):>7}  {pod} {pod.reason}" for pod, since in waits[:room]]
        if len(waits) > room:
            rows.append(f"{'':7}  and {len(waits) - room} more")
        self._page.status([(row, "dim") for row in rows])

    def _log(self, text: str, style: str = "") -> None:
        lead = f"{time.monotonic() - self._began:6.1f}s  "
        if self._page.is_terminal:
            self._page.wrapped(text, lead=lead, lead_style="dim", style=style)
        else:
            self._page.line((lead, "dim"), (text, style))
