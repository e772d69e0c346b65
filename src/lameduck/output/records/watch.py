"""Print terminations as `lameduck watch` sees them, and the summary when it ends."""

import json
import sys

from lameduck.kube import commands
from lameduck.kube.config import Target
from lameduck.model.durations import span
from lameduck.model.findings import Verdict
from lameduck.model.messages import Notice
from lameduck.model.words import count, listing
from lameduck.output.records.record import WHAT_CLEAN_MEANS, print_record, record_as_json
from lameduck.output.terminal import Page
from lameduck.record.session import SessionEvent, StuckPod
from lameduck.record.termination import VERDICT_NAMES
from lameduck.record.watch import Summary

_MOST_NAMED = 10
_MOST_REMEMBERED = 10_000


class WatchPrinter:
    """Prints the pod terminations that `lameduck watch` sees to stdout, and notices to stderr.

    `target` is the cluster that is watched. With `as_json`, each termination is one line of JSON.
    """

    def __init__(self, target: Target, *, as_json: bool) -> None:
        self._target = target
        self._as_json = as_json
        self._out = Page(sys.stdout)
        self._errors = Page(sys.stderr)
        self._cures_shown: set[object] = set()

    def print_event(self, event: SessionEvent) -> None:
        """Print a pod's termination to stdout, or a message for the user to stderr.

        The message is either a notice about the watch itself, or a warning that a pod is still
        Terminating after its grace period.
        """
        if isinstance(event, Notice):
            self._errors.wrapped(event.text, style="dim")
        elif isinstance(event, StuckPod):
            meta = event.pod.metadata
            self._errors.wrapped(
                f"{meta.name} is still Terminating, {span(event.by)} after its grace period. See "
                f"`{commands.why(self._target, meta)}`",
                style="yellow",
            )
        elif self._as_json:
            print(json.dumps(record_as_json(event, self._target.cluster)))
        else:
            if len(self._cures_shown) > _MOST_REMEMBERED:
                self._cures_shown.clear()
            print_record(self._out, event, time_format="%H:%M:%S", cures_shown=self._cures_shown)
        sys.stdout.flush()

    def print_summary(self, summary: Summary) -> None:
        """Print the totals of pod terminations when `lameduck watch` ends.

        They go to stdout, or to stderr if stdout holds JSON.
        """
        page = self._errors if self._as_json else self._out
        verdicts = summary.verdicts
        seen = [each for each in reversed(Verdict) if verdicts[each]]
        if totals := listing(f"{verdicts[each]:,} {VERDICT_NAMES[each]}" for each in seen):
            page.heading(f"{count(verdicts.total(), 'termination')}: {totals}.")
        else:
            page.heading("No termination was seen, so nothing was judged.")
        for name, number in summary.faulty_workloads.most_common(_MOST_NAMED):
            page.line(f"  {number:,} faulty: {name}")
        for doubt in summary.doubts:
            page.wrapped(doubt, style="yellow")
        if summary.command_status:
            page.wrapped(f"The command failed, with status {summary.command_status}.", style="red")
        if verdicts[Verdict.CLEAN]:
            page.wrapped(WHAT_CLEAN_MEANS, style="dim")
        sys.stdout.flush()
