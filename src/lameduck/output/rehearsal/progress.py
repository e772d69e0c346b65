"""Show which stage a rehearsal has reached, and how its requests are faring."""

import sys

from lameduck.output.layout import LivePage
from lameduck.rehearse.progress import Progress, Stage

_WORDS = {
    Stage.STARTING: "Starting the program",
    Stage.WARMING_UP: "Warming up",
    Stage.SUBMITTING: "Submitting the work",
    Stage.CONNECTING: "Getting ready to watch, and to send traffic",
    Stage.DISRUPTING: "Stop requested; waiting for the pods to end",
    Stage.RECOVERING: "Waiting until all of the workload's pods are ready",
    Stage.IN_HOOK: "Stop requested; in the preStop hook",
    Stage.SIGNALLED: "Signalled; waiting for it to exit",
    Stage.EXITED: "Exited",
}


class ProgressLine(LivePage):
    """A callback that shows on stderr which stage a rehearsal has reached, such as `Warming up`.

    `runs` is the value of --repeat. If it is more than 1, the line begins like `Run 2 of 3:`.
    """

    def __init__(self, runs: int) -> None:
        super().__init__(sys.stderr)
        self._runs = runs
        self._shown: tuple[int, Stage] | None = None

    def __call__(self, progress: Progress) -> None:
        """Redraw the status line on a terminal. Anywhere else, print each new stage as a line.

        If there are several runs, only the start of each gets such a line.
        """
        text = _WORDS[progress.stage]
        if self._runs > 1:
            text = f"Run {progress.run} of {self._runs}: {text}"
        if self.is_terminal:
            self.status([text + _figures(progress)])
        elif self._shown != (progress.run, progress.stage):
            self._shown = (progress.run, progress.stage)
            if self._runs == 1 or progress.stage is Stage.STARTING:
                self.line(text)


def _figures(progress: Progress) -> str:
    clock = "" if progress.since_stop is None else f"  {progress.since_stop:.1f}s"
    if not progress.ok + progress.failed + progress.waiting:
        return clock
    return f"{clock}  {progress.ok} ok, {progress.failed} failed, {progress.waiting} in flight"
