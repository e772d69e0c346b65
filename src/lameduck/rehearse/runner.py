"""Test a command's or a pod's shutdown on this machine: start it, send it work, and stop it."""

import asyncio
import contextlib
import time
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from lameduck.model.actions import SleepAction
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Verdict
from lameduck.model.stop import effective_grace
from lameduck.rehearse.diagnosis import diagnose
from lameduck.rehearse.held_requests import decisive_requests
from lameduck.rehearse.jobs import JobLog, JobRunner
from lameduck.rehearse.kubelet import stop_pod
from lameduck.rehearse.load_tool.command import LoadLog, LoadTool, start_load_tool
from lameduck.rehearse.observation import Observation, ObservedStop
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.progress import OnProgress, ProgressReporter, Stage
from lameduck.rehearse.result import RehearsalReport, RunResult
from lameduck.rehearse.runtimes.base import Runtime
from lameduck.rehearse.runtimes.command import start_command
from lameduck.rehearse.traffic.generator import TrafficGenerator
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import RequestCounts
from lameduck.rehearse.waiting import sleep_until

if TYPE_CHECKING:
    from lameduck.engines.oci.engine import Engine

_DEFAULT_STOP_DURING_STARTUP = 0.1
_EXIT_SHOWS_WITHIN = 0.2
_SAMPLES = 8
_MOST_RETRIES = 2


async def rehearse(
    plan: RehearsalPlan,
    *,
    repeat: int = 1,
    on_progress: OnProgress = lambda _: None,
    engine: "Engine | None" = None,
) -> RehearsalReport:
    """Start the plan's command or pod, stop it under load, and return a report on how it stopped.

    This is done `repeat` times. A pod needs `engine`, a connection to Docker or Podman.

    A run may be redone in two cases. If a response during the shutdown looked unusual but there
    were too few earlier ones to compare it with, the run is redone once with more. If the server is
    so fast that requests had to be kept unfinished on purpose, and they gave no evidence either
    way, it is redone up to twice, since that often depends on timing.
    """
    results = []
    try:
        for number in range(1, repeat + 1):
            result = await _run_once(plan, engine, on_progress, number)
            for _ in range(_MOST_RETRIES):
                if _held_requests_showed_nothing(result):
                    result = await _run_once(plan, engine, on_progress, number)
            if plan.traffic and _needs_more_samples(result):
                plan = replace(plan, traffic=replace(plan.traffic, samples=_SAMPLES))
                again = await _run_once(plan, engine, on_progress, number)
                # A second run must not hide a request that the first one plainly lost.
                only_differed = all(each.usual_answer for each in result.judged_requests.lost)
                result = again if only_differed or again.judged_requests.lost else result
            results.append(result)
    except LameduckError as error:
        error.log = tuple(plan.without_secrets(error.log))
        raise
    return RehearsalReport(tuple(results))


async def _run_once(
    plan: RehearsalPlan, engine: "Engine | None", on_progress: OnProgress, number: int
) -> RunResult:
    with ProgressReporter(on_progress, number) as reporter:
        async with _start_runtime(plan, engine) as runtime:
            observation = await _LocalRun(runtime, reporter).observe()
    return diagnose(observation)


def _held_requests_showed_nothing(result: RunResult) -> bool:
    """Return whether a run of an instant endpoint found no fault, and no proof of a drain."""
    seen = result.observation
    is_instant = bool(seen.traffic and (seen.traffic.held or seen.traffic.is_slowed_by_the_machine))
    return is_instant and result.verdict is Verdict.INCONCLUSIVE and not decisive_requests(seen)


def _needs_more_samples(result: RunResult) -> bool:
    """Return whether a run called answers unusual, but had too few earlier ones to compare with."""
    seen = result.observation
    judged = result.judged_requests
    paths = {
        each.path_number for each in judged.lost if each.usual_answer and not each.from_load_tool
    }
    own = (each for each in judged.requests if not each.from_load_tool)
    before = Counter(each.path_number for each in own if each.ended_at < seen.disturbed_at)
    is_sampled = seen.plan.traffic is not None and seen.plan.traffic.samples > 0
    return not is_sampled and any(before[number] < _SAMPLES for number in paths)


def _start_runtime(
    plan: RehearsalPlan, engine: "Engine | None"
) -> contextlib.AbstractAsyncContextManager[Runtime]:
    if plan.sandbox_spec is None or engine is None:
        return start_command(plan)
    from lameduck.rehearse.runtimes.pod import start_pod

    return start_pod(plan, plan.sandbox_spec, engine)


class _LocalRun:
    """One rehearsal on this machine, which gives running containers work and stops them."""

    def __init__(self, runtime: Runtime, reporter: ProgressReporter) -> None:
        self._runtime = runtime
        self._reporter = reporter
        self._generator: TrafficGenerator | None = None
        self._load_tool: LoadTool | None = None
        self._load: LoadLog | None = None
        self._cleanup = contextlib.AsyncExitStack()
        self._unused_port: int | None = None
        self._stops: dict[str, ObservedStop] = {}
        plan = runtime.plan
        self._jobs = plan.jobs and JobRunner(plan.jobs, plan.start_timeout, runtime.job_variables)

    async def observe(self) -> Observation:
        """Put the containers under load, stop them, and return all that was seen."""
        try:
            await self._load_and_stop()
        except LameduckError as error:
            log = error.log or self._runtime.main.log()
            error.log = tuple(self._runtime.plan.without_secrets(log))
            raise
        finally:
            await self._cleanup.aclose()
        requested_at = self._reporter.requested_at or time.monotonic()
        jobs = await self._jobs.outcome(requested_at) if self._jobs and self._stops else None
        return self._observe_pod(requested_at, jobs)

    async def _load_and_stop(self) -> None:
        await self._runtime.while_running(self._prepare())
        if self._runtime.doubts or (self._generator and self._generator.counts.failed):
            # The stop is called off. If a crash is the reason, wait for it to show and report that.
            await self._runtime.while_running(asyncio.sleep(_EXIT_SHOWS_WITHIN))
            return

        self._reporter.requested_at = requested_at = time.monotonic()
        if self._generator:
            self._generator.keep_sending(requested_at)
        if self._load_tool:
            self._load_tool.note_stop_request(requested_at)
        before_signal = self._generator.before_signal if self._generator else None
        self._stops = await stop_pod(
            self._runtime, requested_at, self._reporter.enter, before_signal
        )
        self._reporter.enter(Stage.EXITED)
        if self._generator:
            await self._generator.finish()
            self._runtime.confirm_port()
        if self._load_tool:
            self._load = await self._load_tool.finish()

    async def _prepare(self) -> None:
        """Wait for the containers to start, and give them the test's requests or background job.

        Return when it is time to stop them.
        """
        runtime = self._runtime
        plan = runtime.plan
        await runtime.main.next_sample()
        if plan.stop_after is not None:
            await sleep_until(runtime.main.started_at + plan.stop_after)
        elif plan.during_startup:
            await sleep_until(runtime.main.started_at + _DEFAULT_STOP_DURING_STARTUP)
        else:
            await runtime.await_readiness()
            # A probe can pass before the program has been seen in the process tree.
            await asyncio.gather(*(each.next_sample() for each in runtime.running.values()))
        # A pod that is not ready yet gets no traffic.
        if plan.traffic and not plan.during_startup:
            await self._warm_up(plan.traffic)
        await runtime.check_pre_stop_hooks()
        if runtime.doubts:
            return
        if self._jobs:
            self._reporter.enter(Stage.SUBMITTING)
            await self._jobs.submit()
        if self._generator:
            hook = runtime.plan.main.pre_stop
            sleep = hook.seconds if isinstance(hook, SleepAction) else 0.0
            await self._generator.put_work_in_flight(min(sleep, effective_grace(plan.pod.grace)))

    async def _warm_up(self, traffic: TrafficPlan) -> None:
        runtime = self._runtime
        route = await runtime.await_port(traffic.target.port)
        self._reporter.enter(Stage.WARMING_UP)
        self._generator = TrafficGenerator(traffic, route)
        self._cleanup.push_async_callback(self._generator.aclose)
        self._reporter.counts = self._generator.counts
        try:
            trial = await self._generator.warm_up(runtime.plan.start_timeout)
        finally:
            # The plan now holds the login's token and cookies, which logs must not show.
            runtime.plan = replace(runtime.plan, traffic=self._generator.plan)
        if traffic.is_guessed and self._generator.counts.failed:
            # A port that the manifest declares need not speak HTTP, which is no fault of the pod.
            runtime.untested.append(
                f"Requests on port {traffic.target.port}: a trial one gave {trial.ending}."
            )
            runtime.plan = replace(runtime.plan, traffic=None)
            self._unused_port = traffic.target.port
            await self._generator.aclose()
            self._generator = None
            self._reporter.counts = RequestCounts()
        elif traffic.load and not self._generator.counts.failed:
            tool = start_load_tool(traffic, route)
            self._load_tool = await self._cleanup.enter_async_context(tool)
            await self._load_tool.await_load(runtime.plan.start_timeout)

    def _observe_pod(self, requested_at: float, jobs: JobLog | None) -> Observation:
        plan = self._runtime.plan
        seen = {name: self._observe_container(name, requested_at) for name in self._runtime.running}
        traffic = self._generator.log if self._generator else None
        if traffic:
            traffic.shift(-requested_at)
        if load := self._load:
            load = replace(load, output=plan.without_secrets(load.output))
            for request in load.requests:
                request.shift(-requested_at)
        return replace(
            seen.pop(plan.main.name),
            plan=plan,
            traffic=traffic,
            load=load,
            jobs=replace(jobs, output=plan.without_secrets(jobs.output)) if jobs else None,
            others=tuple(seen.values()),
            untested=tuple(self._runtime.untested),
            doubts=(*self._runtime.doubts, *(load.doubts if load else ())),
            unused_port=self._unused_port,
        )

    def _observe_container(self, name: str, requested_at: float) -> Observation:
        plan = self._runtime.plan
        running = self._runtime.running[name]
        return Observation(
            plan=plan.for_container(name),
            isolation=running.isolation,
            why_not_isolated=running.why_not_isolated,
            started_at=running.started_at - requested_at,
            snapshots=[replace(each, at=each.at - requested_at) for each in running.snapshots],
            stop=self._stops[name].relative_to(requested_at) if self._stops else None,
            traffic=None,
            log=plan.without_secrets(running.log()),
            hook_log=plan.without_secrets(running.hook_log()),
        )
