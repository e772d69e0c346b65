"""Run `lameduck watch`: until it is interrupted, for a set time, or around a deploy command."""

import asyncio
import contextlib
import math
import subprocess
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence

from msgspec import Struct, field

from lameduck.interrupts import ENDING
from lameduck.kube.client import Client
from lameduck.kube.errors import UnreachableError, if_allowed
from lameduck.kube.namespaces import missing_namespace
from lameduck.kube.objects import PodSet
from lameduck.kube.owners import is_rolling
from lameduck.kube.resources import DAEMON_SETS, DEPLOYMENTS, STATEFUL_SETS, Query
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Severity, Verdict
from lameduck.model.messages import Notice
from lameduck.model.words import count, listing
from lameduck.record.archive import Archive
from lameduck.record.routing import DEFAULT_ROUTING, RoutingOptions
from lameduck.record.session import Session, SessionEvent, WatchScope
from lameduck.record.termination import Termination

_POLL_STOPS_EVERY, _POLL_ROLLOUTS_EVERY = 0.2, 1.5
_MAX_NAMES = 5
_STDERR = 2


class WatchPlan(Struct, frozen=True):
    """The options of one run of `lameduck watch`: which pods it watches, and when it ends."""

    scope: WatchScope
    duration: float | None = None
    """The seconds to watch, after any `command` has ended. With neither, the run has no end."""
    command: Sequence[str] = ()
    """The deploy command to run while watching, if any."""
    settle: float = 300.0
    """At its end, the run waits at most this many seconds for rollouts and stops under way."""
    log_lines: int = 0
    """How many log lines to keep from a container whose stop goes wrong."""
    command_to_stderr: bool = False
    """Whether the command's stdout goes to stderr, so that it does not mix with JSON output."""
    routing: RoutingOptions = DEFAULT_ROUTING
    """The settings for judging whether a pod stopped serving while traffic still came to it."""


class Summary(Struct):
    """The totals of one run of `lameduck watch`, from which its exit status follows."""

    verdicts: Counter[Verdict] = field(default_factory=Counter)
    severities: set[Severity] = set()
    """These are the severities that occur among the records' findings."""
    faulty_workloads: Counter[str] = field(default_factory=Counter)
    """This counts the faulty stops by workload, with keys such as `Deployment/web in shop`."""
    doubts: list[str] = []
    """Each of these sentences says how a stop may have ended badly without getting a record."""
    command_status: int = 0
    """The exit status of the user's deploy command, or 0 if there was none."""
    was_interrupted: bool = False
    storage_failure: str | None = None
    """This says how many records were not stored and why, or is None if none was lost."""


class Watch:
    """One run of `lameduck watch`, which stores each record and then passes it to `show`."""

    def __init__(
        self,
        client: Client,
        plan: WatchPlan,
        archive: Archive | None,
        show: Callable[[SessionEvent], None],
    ) -> None:
        self._client, self._plan, self._archive, self._show = client, plan, archive, show
        self._session = Session(client, plan.scope, plan.log_lines, plan.routing)
        self._summary = Summary()
        self._forbidden: list[str] = []

    async def run(self) -> Summary:
        """Run `lameduck watch`, and return the totals of the stops that it recorded.

        It runs until the user's deploy command and the `--for` duration are over, and then waits a
        limited time for rollouts and stopping pods. With neither, it has no end of its own. A
        signal such as SIGINT interrupts it, and so does the deletion of the history, unless there
        is a deploy command.
        """
        scope, summary = self._plan.scope, self._summary
        async with self._session as session:
            where = f"namespace {scope.namespace}" if scope.namespace else "all namespaces"
            end = asyncio.create_task(self._wait_for_the_end())
            for number in ENDING:
                asyncio.get_running_loop().add_signal_handler(number, end.cancel)
            try:
                await self._publish(await session.collect())
                self._show(Notice(f"Watching {where} of {self._client.target.cluster}."))
                if not session.recorder.pod_count:
                    labelled = f" with the labels {scope.labels}" if scope.labels else ""
                    self._show(Notice(f"It has no pod{labelled} now."))
                async for batch in session.batches():
                    await self._publish(batch)
                    # A deploy command is never cut short for the history's sake.
                    if self._archive and self._archive.is_deleted and not self._plan.command:
                        end.cancel()
                    if end.done():
                        break
            finally:
                end.cancel()
                await asyncio.wait([end])
            await self._publish(await session.collect(at_once=True), is_last=True)
        summary.was_interrupted = end.cancelled()
        if not end.cancelled():
            summary.doubts = end.result()
        elif pods := [each.pod.metadata.name for each in session.unfinished]:
            self._show(Notice(_had_not_finished("stop", pods)))
        if session.gaps or "pods" in session.interrupted:
            summary.doubts.append("The watch had a gap, in which stops may have been missed.")
        summary.storage_failure = self._archive.failure if self._archive else None
        return summary

    async def _publish(self, batch: Sequence[SessionEvent], *, is_last: bool = False) -> None:
        # The records are stored first, so that what has been shown survives a crash.
        records = [each for each in batch if isinstance(each, Termination)]
        notices = await self._archive.add(records, force=is_last) if self._archive else []
        for each in (*batch, *notices):
            self._show(each)
        for record in records:
            self._summary.verdicts[record.verdict] += 1
            self._summary.severities.update(each.severity for each in record.findings)
            if record.verdict is Verdict.FAULTY:
                self._summary.faulty_workloads[f"{record.workload} in {record.namespace}"] += 1

    async def _wait_for_the_end(self) -> list[str]:
        """Wait until `lameduck watch` should end, and return any reasons to doubt its result.

        It runs the user's deploy command and waits out the `--for` duration, and then waits for
        rollouts and stopping pods. If neither a command nor `--for` was given, it waits forever.
        """
        plan = self._plan
        generations: dict[str, int] = {}
        if plan.command:
            generations = {
                e.metadata.uid: e.metadata.generation async for _, e in self._workloads()
            }
            self._summary.command_status = await _run_command(plan)
        if plan.duration is not None or not plan.command:
            await asyncio.sleep(math.inf if plan.duration is None else plan.duration)
        give_up_at = time.monotonic() + plan.settle
        rollouts = await self._wait_for_rollouts(generations, give_up_at) if plan.command else []
        unfinished = {"rollout": rollouts, "stop": await self._wait_for_stops(give_up_at)}
        doubts = [_had_not_finished(noun, names) for noun, names in unfinished.items() if names]
        if kinds := listing(self._forbidden):
            text = f"With no right to list {kinds}, their rollouts were not awaited."
            if plan.duration is None:
                doubts.append(f"{text} --for says how long to wait instead.")
            else:
                self._show(Notice(text))
        session, namespace = self._session, plan.scope.namespace
        is_empty = not (session.recorder.pod_count or self._summary.verdicts or session.unfinished)
        if namespace and is_empty and (missing := await missing_namespace(self._client, namespace)):
            doubts.append(missing)
        return doubts

    async def _wait_for_rollouts(self, generations: dict[str, int], give_up_at: float) -> list[str]:
        """Wait for rollouts to end, and return `KIND/NAME` for each one unfinished at `give_up_at`.

        `generations` holds each workload's metadata.generation from before the deploy, by UID, and
        only workloads that have changed since are waited for. The wait is needed because `kubectl
        apply` returns before any pod has stopped.
        """
        rolling: list[str] = []
        while time.monotonic() < give_up_at:
            # The pause also lets the garbage collector start on what the command deleted.
            await asyncio.sleep(_POLL_ROLLOUTS_EVERY)
            with contextlib.suppress(UnreachableError):
                rolling = [
                    f"{kind}/{each.metadata.name}"
                    async for kind, each in self._workloads()
                    if each.metadata.generation > generations.get(each.metadata.uid, 1)
                    and is_rolling(kind, each)
                ]
                if not rolling:
                    break
        return rolling

    async def _wait_for_stops(self, give_up_at: float) -> list[str]:
        """Wait for the pods that are stopping now, but not past the monotonic time `give_up_at`.

        Return the names of those that have not ended by then.
        """
        await asyncio.sleep(_POLL_STOPS_EVERY)
        # In a busy cluster some pod is always stopping, so later ones are not waited for.
        awaited = {each.key for each in self._session.unfinished}
        stopping = self._session.recorder.stopping
        while (left := awaited & stopping.keys()) and time.monotonic() < give_up_at:
            await asyncio.sleep(_POLL_STOPS_EVERY)
        return [stopping[key].pod.metadata.name for key in left if stopping[key].ended_at is None]

    async def _workloads(self) -> AsyncIterator[tuple[str, PodSet]]:
        for resource in (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS):
            if resource.plural not in self._forbidden:
                query = Query(resource, self._plan.scope.namespace)
                if (found := await if_allowed(self._client.all(query, PodSet))) is None:
                    self._forbidden.append(resource.plural)
                for each in found or ():
                    yield resource.kind, each


def _had_not_finished(noun: str, names: list[str]) -> str:
    shown = sorted(names)
    if len(names) > _MAX_NAMES:
        shown[_MAX_NAMES:] = ["others"]
    return f"{count(len(names), noun)} had not finished: {listing(shown)}."


async def _run_command(plan: WatchPlan) -> int:
    try:
        output = _STDERR if plan.command_to_stderr else None
        process = await asyncio.create_subprocess_exec(*plan.command, stdout=output)
    except (OSError, subprocess.SubprocessError) as error:
        reason = getattr(error, "strerror", error)
        raise LameduckError(f"cannot run {plan.command[0]}: {reason}") from None
    try:
        status = await process.wait()
    except asyncio.CancelledError:
        # A deploy tool needs the chance to release its locks.
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
        raise
    return status if status >= 0 else 128 - status
