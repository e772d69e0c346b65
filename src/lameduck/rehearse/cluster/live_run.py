"""Run one rehearsal in a cluster: send requests, stop pods, and record what happens."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, replace

from lameduck.kube import commands
from lameduck.kube.client import Client
from lameduck.kube.objects import Pod
from lameduck.kube.resources import PODS
from lameduck.kube.watching import WatchEvent
from lameduck.model.durations import seconds
from lameduck.model.errors import LameduckError
from lameduck.model.words import count
from lameduck.record.session import Session, WatchScope
from lameduck.record.termination import Termination
from lameduck.rehearse.cluster import traffic_pod
from lameduck.rehearse.cluster.diagnosis import (
    FAILURES_THAT_SHOW_REACH,
    LiveStop,
    time_to_hit_a_pod,
)
from lameduck.rehearse.cluster.disruption import Disruption, StopTrigger
from lameduck.rehearse.cluster.live_workload import LiveWorkload, target_traffic
from lameduck.rehearse.cluster.load import DEFAULT_RATE, LocalLoad, TrafficStatus
from lameduck.rehearse.cluster.merge import merge_stops
from lameduck.rehearse.cluster.network import RouteListing, read_network
from lameduck.rehearse.cluster.reach import Reach, reach_of
from lameduck.rehearse.cluster.triggers import disruption_for
from lameduck.rehearse.jobs import JobLog, JobRunner
from lameduck.rehearse.observation import Observation
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.progress import ProgressReporter, Stage
from lameduck.rehearse.traffic.generator import TrafficLog
from lameduck.workload import ports

_TICK = 0.1
_SHORTEST_TAIL, _LONGEST_TAIL = 2.0, 120.0
_FIRST_ANSWER_WITHIN = 30.0

Load = LocalLoad | traffic_pod.PodLoad


@dataclass(frozen=True)
class ClusterRequest:
    """The user's options for a rehearsal in a cluster.

    They say which workload to test, how to stop its pods, and what requests to send.
    """

    reference: str
    """The workload or pod to test, as KIND/NAME."""
    plan: RehearsalPlan
    """The requests, background job and time limits. The workload's pod is added to it later."""
    trigger: StopTrigger = StopTrigger.EVICT
    traffic_image: str | None = None
    """The image of a pod to send the requests from. None means to send them from this machine."""
    port: str | None = None
    """The name or number of the Service's port to use. None means that lameduck chooses."""
    allows_downtime: bool = False
    """Whether the test may leave the workload with no ready pod."""
    log_lines: int = 0
    """How many of the last log lines to read from a container that stopped badly."""
    repeat: int = 1


class LiveRun:
    """One rehearsal in a cluster, which stops a workload's pods and records how they stopped.

    The constructor changes nothing in the cluster, and raises an error if the stop is unsafe, such
    as one that would leave no ready replica without --allow-downtime.
    """

    def __init__(self, client: Client, request: ClusterRequest, workload: LiveWorkload) -> None:
        self._client = client
        self._request = request
        self.workload = workload
        self._action = disruption_for(client, workload, request.trigger)
        if self._action.leaves_none_ready and not request.allows_downtime:
            raise LameduckError(
                f"this would take down {workload}'s only ready "
                f"{'replica' if len(workload.ready) == 1 else 'replicas'}",
                hint="Add a replica, or accept the outage with --allow-downtime.",
            )
        image = request.traffic_image
        self._target = target_traffic(
            workload, request.plan, from_a_pod=bool(image), port=request.port
        )
        self._plan = self._target.plan
        self._traffic_pod = None
        if image and self._plan.traffic:
            secrets = ports.image_pull_secrets(workload.selected.workload.template.spec)
            self._traffic_pod = traffic_pod.manifest(image, secrets)
        self._requested_at: dict[str, float] = {}
        self._records: dict[str, Termination] = {}
        self._status = TrafficStatus()
        self._reach = Reach()

    async def trace_traffic(self, routes: RouteListing) -> None:
        """Work out which pods the test's requests will reach, and remember that for the report.

        This follows the cluster's Services and `routes`, which are its Ingresses and similar
        objects.
        """
        if traffic := self._plan.traffic:
            host = self._target.host
            network = await read_network(self._client, self.workload, routes, traffic, host)
            self._reach = reach_of(traffic, network)

    @property
    def steps(self) -> list[str]:
        """The things that this test will do in the cluster, in words for the user to confirm."""
        steps = []
        if self._traffic_pod:
            steps.append(f"run a pod of {self._request.traffic_image}, and remove it afterwards")
        if traffic := self._plan.traffic:
            way = f"through {self._reach.through}"
            if not self._reach.pods:
                way = f"which may not reach {self.workload}: {self._reach.why_not}"
            steps.append(f"send {traffic} at {traffic.rate or DEFAULT_RATE:g} a second, {way}")
        if self._plan.jobs:
            steps.append("run your --submit and --verify commands")
        outage = ", with no replica ready meanwhile" if self._action.leaves_none_ready else ""
        risk = "risk interrupting any job or request that is running in a pod that it stops"
        return [*steps, self._action.description + outage, risk]

    async def dry_run(self) -> None:
        """Send the API calls that will change the cluster as server-side dry runs.

        RBAC, a PodDisruptionBudget or an admission policy then refuses before anything has changed.
        """
        await self._action.send(dry_run=True)
        if self._traffic_pod:
            path = PODS.path(self._client.target.namespace)
            await self._client.send("POST", path, {"dryRun": "All"}, self._traffic_pod)

    async def rehearse(self, reporter: ProgressReporter) -> LiveStop:
        """Start sending requests, stop the workload's pods, and return a record of the result.

        If a request fails before the stop, no pod is stopped, and the record shows only the
        requests. Raise `LameduckError` if the pods do not all stop in time, as when a rollout
        stalls.
        """
        plan = self._plan
        reporter.enter(Stage.CONNECTING)
        scope = WatchScope(self.workload.ref.namespace, self.workload.selector)
        # The rehearsal counts lost requests, so the recorder need not infer them from Services.
        session = Session(self._client, scope, self._request.log_lines, routing=None)
        session.listeners["pods"] = [self._note_deletion]
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(session)
            load = await self._start_load(stack, reporter)
            if load and self._status.failed:
                seen = self._observe(await load.end(), None)
                return LiveStop(seen, self.workload.selected.workload, self._reach)
            jobs = JobRunner(plan.jobs, plan.start_timeout, {}) if plan.jobs else None
            if jobs:
                reporter.enter(Stage.SUBMITTING)
                await jobs.submit()
            reporter.requested_at = requested_at = time.monotonic()
            async with self._action.applied():
                reporter.enter(Stage.DISRUPTING)
                await self._await_stops(session, load, reporter)
                traffic = await self._end_load(load, reporter) if load else None
            outcome = await jobs.outcome(requested_at) if jobs else None
        return self._result(traffic, outcome, session)

    async def _start_load(
        self, stack: contextlib.AsyncExitStack, reporter: ProgressReporter
    ) -> Load | None:
        plan = self._plan
        if not plan.traffic:
            return None
        load: Load
        if self._traffic_pod:
            starting = traffic_pod.start(self._client, self._traffic_pod, plan.start_timeout)
            load = await stack.enter_async_context(starting)
        else:
            load = await stack.enter_async_context(contextlib.aclosing(LocalLoad()))
        reporter.enter(Stage.WARMING_UP)
        await load.begin(plan.traffic, self._target.host, _FIRST_ANSWER_WITHIN)
        reporter.counts = self._status = await load.status()
        return load

    def _note_deletion(self, event: object, _now: float) -> None:
        if isinstance(event, WatchEvent) and isinstance(event.object, Pod):
            meta = event.object.metadata
            is_ours = any(meta.uid == pod.metadata.uid for pod in self.workload.pods)
            if is_ours and (meta.deletion_timestamp or event.type == "DELETED"):
                self._requested_at.setdefault(meta.uid, time.monotonic())

    async def _await_stops(
        self, session: Session, load: Load | None, reporter: ProgressReporter
    ) -> None:
        wanted = {pod.metadata.uid for pod in self._action.pods_to_stop}
        timeout = self._plan.start_timeout + self._plan.pod.grace
        began = time.monotonic()
        while not (self._records and wanted <= self._records.keys()):
            records = (each for each in await session.collect() if isinstance(each, Termination))
            whole = (each for each in records if not each.container)
            self._records |= {each.uid: each for each in whole if each.uid in self._requested_at}
            if time.monotonic() > max([began, *self._requested_at.values()]) + timeout:
                raise self._stalled_error(timeout)
            await self._tick(load, reporter)

    def _stalled_error(self, timeout: float) -> LameduckError:
        if self._requested_at.keys() - self._records.keys():
            problem = f"a pod is still terminating after {seconds(timeout)}"
            why = commands.lameduck(self._client.target, self.workload.ref.namespace, "why")
            return LameduckError(problem, hint=f"See `{why}`.")
        return LameduckError(
            f"no pod was stopped for {seconds(timeout)}, after {len(self._records)} had been",
            hint="A rollout stalls when its new pods never get ready. It was left as it is.",
        )

    async def _end_load(self, load: Load, reporter: ProgressReporter) -> TrafficLog:
        """End the traffic once requests have stopped failing, and return the record of every
        request. The wait has a time limit. It is needed because a cluster can go on routing
        requests to a pod that has exited.
        """
        assert self._plan.traffic is not None
        traffic = self._plan.traffic
        began = time.monotonic()
        wanted = max(
            _SHORTEST_TAIL,
            time_to_hit_a_pod(self._pods_sharing_traffic, traffic.rate or DEFAULT_RATE) + 1,
        )
        routed_until = max(self._requested_at.values()) + traffic.routing_delay
        while not self._action.leaves_none_ready and time.monotonic() < began + _LONGEST_TAIL:
            now = time.monotonic()
            if now >= routed_until and min(self._status.sound_for, now - began) >= wanted:
                break
            await self._tick(load, reporter)
        return await load.end()

    async def _tick(self, load: Load | None, reporter: ProgressReporter) -> None:
        await asyncio.sleep(_TICK)
        if load:
            reporter.counts = self._status = await load.status()

    @property
    def _pods_sharing_traffic(self) -> int:
        """How many pods share the test's requests: the ready pods behind the URL, plus one for the
        pod that replaces a stopped one.

        It is 1 if the test leaves the workload with no ready pod for a while.
        """
        ready = len(self.workload.ready) + self._reach.other_pods
        return 1 if self._action.leaves_none_ready else ready + 1

    def _observe(self, traffic: TrafficLog | None, jobs: JobLog | None) -> Observation:
        records = tuple(self._records.values())
        disruption = Disruption(self._request.trigger, self._client.target.context, records)
        requested_at = list(self._requested_at.values()) if records else [time.monotonic()]
        workload = self.workload.selected.workload
        return merge_stops(self._plan, workload, disruption, requested_at, traffic, jobs)

    def _result(
        self, traffic: TrafficLog | None, jobs: JobLog | None, session: Session
    ) -> LiveStop:
        untested = list(self._target.untested)
        doubts = list(self._target.doubts)
        failed_while_down = 0
        if traffic and self._action.leaves_none_ready:
            first_stop_at = min(self._requested_at.values())
            kept = [each for each in traffic.requests if each.sent_at < first_stop_at]
            failed_while_down = sum(
                not r.ok for r in traffic.requests if r.sent_at >= first_stop_at
            )
            traffic = replace(traffic, requests=kept)
            untested.append(
                "New requests: with no other replica, each fails however the pod stops."
            )
        elif traffic and traffic.rate * len(self._records) < self._pods_sharing_traffic - 1:
            doubts.append(
                f"Among {count(self._pods_sharing_traffic - 1, 'pod')}, too few requests can "
                "have met the one that stopped. Raise --rate."
            )
        containers = {each.name: each for each in self.workload.selected.workload.containers}
        if traffic and not ports.has_readiness_probe(containers[self._plan.main.name].at):
            untested.append(
                "Whose fault a failure is: with no readiness probe, a new pod gets requests "
                "before it listens."
            )
        if session.gaps:
            doubts.append("The watch had a gap, so a stop's time may be wrong.")
        untested += session.missing_rights
        seen = replace(self._observe(traffic, jobs), untested=tuple(untested), doubts=tuple(doubts))
        return LiveStop(
            seen,
            self.workload.selected.workload,
            self._reach,
            self._pods_sharing_traffic,
            self._status.sound_for,
            went_down=failed_while_down >= FAILURES_THAT_SHOW_REACH,
        )
