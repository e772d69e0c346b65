"""Handle one cloud instance's termination: drain its node, and then let the cloud proceed.

During the drain, heartbeats to the cloud's lifecycle hook ask it to keep waiting.
"""

import asyncio
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from lameduck.drain import outcome as progress
from lameduck.drain.node import NodeDrain, cordon
from lameduck.drain.options import DrainOptions
from lameduck.drain.outcome import NodeOutcome, PodFate
from lameduck.drain.pacing import UNREACHABLE
from lameduck.drain.pods import DrainPod, pods_on
from lameduck.drain.selection import Selection
from lameduck.drain.shared import DrainContext, SharedState
from lameduck.guards.context import ActionResult, GuardContext
from lameduck.guards.termination import notices
from lameduck.guards.termination.leases import LeaderElector, LeaseStore, TerminationLease
from lameduck.guards.termination.notices import TerminationHook, TerminationNotice
from lameduck.kube import resources
from lameduck.kube.objects import Meta, Node
from lameduck.model.errors import LameduckError
from lameduck.model.words import count, listing

_TICK, _PAUSE = 0.2, 1.0
_YIELDS_FOR = 3.0
"""A replica on the node that is going leaves the Lease to other replicas for this long."""
_LONGEST_HEARTBEAT_INTERVAL = 60.0
_LEAST_TIME = 5.0
"""A notice that came too late still gets this long, so that every pod is sent its stop signal."""
_MOST_NAMED = 5


class TerminationContext(Struct, frozen=True):
    """The objects shared by the handlers of all instance terminations in one cloud.

    They include the source of the cloud's notices, the Leases that store them, and the options for
    draining nodes.
    """

    guard: GuardContext
    source: notices.NoticeSource
    leases: LeaseStore
    drains: SharedState
    """The state that this replica's drains share, such as which nodes are being drained."""
    drain_options: DrainOptions

    @property
    def field_manager(self) -> str:
        """The field manager name, such as `lameduck-aws`, under which lameduck cordons a node.

        The name lets lameduck tell its own cordon from anyone else's.
        """
        return f"lameduck-{self.source.cloud.lower()}"


class TerminationReconciler:
    """Handles one cloud instance's termination on one replica of lameduck's controller.

    Every replica sends heartbeats that ask the cloud to delay the termination, but only the holder
    of the instance's Lease drains the node.
    """

    def __init__(self, context: TerminationContext) -> None:
        self._context, self._guard, self._leases = context, context.guard, context.leases
        self._elector = LeaderElector(context.guard, context.leases)
        self._heartbeats: dict[str, asyncio.Task[None]] = {}
        self._lost: set[str] = set()
        self._work: tuple[TerminationDrain, asyncio.Task[None]] | None = None

    async def run(self, uid: str) -> None:
        """Handle the termination notices in the Lease with this UID, until none is pending.

        This replica asks the cloud to keep waiting, and drains the node if it holds the Lease.
        """
        try:
            async with asyncio.TaskGroup() as tasks:
                while (lease := self._leases.termination(uid)) and lease.pending:
                    self._start_heartbeats(lease, tasks)
                    try:
                        await self._reconcile(lease, tasks)
                    except LameduckError as error:
                        self._guard.recorder.log_error(f"{lease.instance}: {error.message}")
                        await self._guard.clock.sleep(_PAUSE)
                    await self._guard.clock.sleep(_TICK)
                self._stop_work()
                for each in self._heartbeats.values():
                    each.cancel()
        except asyncio.CancelledError:
            await self._elector.release(self._leases.informer.objects.get(uid))
            raise

    async def _reconcile(self, lease: TerminationLease, tasks: asyncio.TaskGroup) -> None:
        # Two holders at once would do no harm.
        is_own_node = self._guard.replica.node == lease.node.name
        if not await self._elector.holds(lease.lease, yields_for=_YIELDS_FOR if is_own_node else 0):
            self._stop_work()
            return
        live = [each for each in lease.pending if each.id not in self._lost]
        if self._work and self._work[0].is_answering:
            drain, task = self._work
            if task.done():
                await self._leases.settle(lease, {each.id for each in drain.notices})
                if not any(each in drain.notices for each in lease.pending):
                    self._work = None
        elif len(live) < len(lease.pending):
            self._stop_work()
            await self._report_lost_hook(lease)
            await self._leases.settle(lease, self._lost)
        elif not self._work or self._work[0].notices != live:
            self._stop_work()
            drain = TerminationDrain(self._context, lease.node, live)
            self._work = drain, tasks.create_task(drain.run())

    def _stop_work(self) -> None:
        if self._work:
            self._work[1].cancel()
        self._work = None

    def _start_heartbeats(self, lease: TerminationLease, tasks: asyncio.TaskGroup) -> None:
        for each in lease.pending:
            if each.hook and each.id not in self._heartbeats:
                self._heartbeats[each.id] = tasks.create_task(self._heartbeat(each, each.hook))

    async def _heartbeat(self, notice: TerminationNotice, hook: TerminationHook) -> None:
        recorder = self._guard.recorder
        interval = min(notice.heartbeat_timeout / 4, _LONGEST_HEARTBEAT_INTERVAL)
        while True:
            try:
                await self._context.source.heartbeat(hook)
            except notices.HookEndedError:
                self._lost.add(notice.id)
                return
            except LameduckError as error:
                recorder.count("HeartbeatFailed")
                recorder.log_error(f"a heartbeat for {hook.instance} failed: {error.message}")
                await self._guard.clock.sleep(max(_PAUSE, interval / 5))
            else:
                recorder.count("Heartbeat")
                await self._guard.clock.sleep(interval)

    async def _report_lost_hook(self, lease: TerminationLease) -> None:
        # With no pod left, the hook was only answered by a replica that then died.
        guard = self._guard
        selection = Selection(guard.client, self._context.drain_options, guard.clock)
        for pod in await guard.client.all(pods_on(lease.node.name), DrainPod):
            if (await selection.outcome_for(pod)).fate is PodFate.LEFT:
                text = (
                    f"The lifecycle action of {lease.instance} ended before the drain did. It "
                    "expired, or something else completed it."
                )
                occasion = min(self._lost)
                guard.record_event(
                    lease.node, "HookLost", text, occasion, result=ActionResult.FAILED
                )
                return


class TerminationDrain:
    """Drains the node of an instance that the cloud will terminate, then lets the cloud proceed.

    The drain must end by the earliest deadline among the instance's termination notices.
    """

    def __init__(
        self, context: TerminationContext, node: Meta, pending: Sequence[TerminationNotice]
    ) -> None:
        self._context, self._guard, self._node, self.notices = context, context.guard, node, pending
        self._first = min(pending, key=lambda each: each.deadline)
        self._retains = all(each.retains for each in pending)
        self.is_answering = False

    async def run(self) -> None:
        """Drain the node, record the outcome as an Event, and answer the cloud's lifecycle hooks.

        The cloud is told to go ahead once the pods are gone, or if the node is unreachable or has
        stopped. If pods remain at the deadline, it is asked to keep the instance if every notice
        `retains`, and otherwise the hooks are left to expire.
        """
        node, id_, record = self._node, self._first.id, self._guard.record_event
        record(node, "DrainStarted", "Draining the node before its instance shuts down.", id_)
        outcome = await self._drain()
        self.is_answering = True
        left = _pods_left(outcome)
        if outcome.drained:
            volumes = listing(outcome.attached_volumes)
            still = f" These volumes are still attached: {volumes}." if volumes else ""
            record(node, "Drained", f"Its pods are gone.{still}", id_, is_warning=bool(still))
            await self._answer_hooks()
        elif (is_unreachable := outcome.failure == UNREACHABLE) or self._first.stopped_at:
            why = "The node is unreachable" if is_unreachable else "The instance has stopped"
            self._warn("DrainUnconfirmed", f"{why}, so {left} could not be seen to stop.", id_)
            await self._answer_hooks()
        elif self._retains:
            await self._answer_hooks(abandons=True)
            text = (
                f"The hook's limit came with {left} still here, so the instance is retained. It "
                "is billed until you drain and terminate it."
            )
            self._warn("InstanceRetained", text, id_)
        else:
            cloud = self._context.source.cloud
            text = f"The deadline came with {left} still here. {cloud} will not wait."
            record(node, "DrainOverran", text, id_, result=ActionResult.FAILED)

    async def _drain(self) -> NodeOutcome:
        name, guard = self._node.name, self._guard
        outcome = NodeOutcome(name)
        while True:
            with guard.logging_errors(f"cannot drain {name}"):
                outcome = await self._drain_once()
            is_over = outcome.drained or outcome.failure == UNREACHABLE
            if is_over or guard.clock.now() >= self._first.deadline:
                return outcome
            await guard.clock.sleep(_PAUSE)

    async def _drain_once(self) -> NodeOutcome:
        name, context, client = self._node.name, self._context, self._guard.client
        try:
            # The client waits out throttling for minutes, and the hook must be answered in time.
            async with asyncio.timeout(self._time_left):
                node = await client.find(resources.NODES.path(name=name), Node)
                if not node or node.metadata.uid != self._node.uid:
                    return NodeOutcome(name, drained=True)
                await cordon(client, name, context.field_manager)
        except TimeoutError:
            raise LameduckError("the API server did not let it be cordoned in time") from None
        options = replace(
            context.drain_options, timeout=self._time_left, deletes_at_deadline=not self._retains
        )
        drain_context = DrainContext(client, options, context.drains, self._on_progress)
        return await NodeDrain(drain_context, node).run()

    @property
    def _time_left(self) -> float:
        return max(self._first.deadline - self._guard.clock.now(), _LEAST_TIME)

    async def _answer_hooks(self, *, abandons: bool = False) -> None:
        for notice in self.notices:
            if notice.hook and await self._answer(notice, notice.hook, abandons) and not abandons:
                text = f"Told {self._context.source.cloud} to go ahead with {notice.hook.instance}."
                self._guard.record_event(self._node, "InstanceReleased", text, notice.id)

    async def _answer(
        self, notice: TerminationNotice, hook: TerminationHook, abandons: bool
    ) -> bool:
        """Tell the cloud to go on terminating the instance, or with `abandons` to keep it running.

        Failures are retried. Return True on success, or False if the cloud has stopped waiting for
        an answer.
        """
        while True:
            try:
                await self._context.source.complete(hook, abandons=abandons)
                return True
            except notices.HookEndedError:
                return False
            except LameduckError as error:
                text = f"Could not answer the hook {hook.name}: {error.message}"
                self._guard.record_event(
                    self._node, "ReleaseFailed", text, notice.id, result=ActionResult.FAILED
                )
                await self._guard.clock.sleep(min(5 * _PAUSE, notice.heartbeat_timeout / 10))

    def _on_progress(self, step: progress.Progress) -> None:
        if isinstance(step, progress.BrokenPdb):
            text = (
                f"Deleted {step.pod} so that it can stop before the instance does. That broke the "
                f"PodDisruptionBudget {step.pdb}."
            )
            self._warn("BudgetBroken", text, step.pod.uid + step.pdb)
        elif isinstance(step, progress.BrokenHold):
            text = f"Deleted {step.pod} while it was busy, since the instance cannot wait."
            self._warn("HoldBroken", text, step.pod.uid)
        elif isinstance(step, progress.Downtime):
            text = (
                f"Removed {step.pod}, the last ready replica of {step.pod.workload}, before a "
                "replacement was ready, since the instance cannot wait."
            )
            self._warn("LastReplicaRemoved", text, step.pod.uid)
        elif not isinstance(step, progress.PodOutcome):
            self._guard.recorder.count("DrainNotice", f"{self._node.name}: {step.text}")
        elif step.is_blocked:
            text = " ".join(f"{step}: {step.reason} {step.cure}".split())
            self._warn("DrainBlocked", text, step.uid)

    def _warn(self, reason: str, text: str, occasion: str) -> None:
        self._guard.record_event(self._node, reason, text, occasion, is_warning=True)


def _pods_left(outcome: NodeOutcome) -> str:
    names = [str(each) for each in outcome.left]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED:] = [count(len(names) - _MOST_NAMED, "other")]
    return listing(names) or "its pods"
