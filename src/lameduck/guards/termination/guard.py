"""Store a cloud's notices that instances will stop, and drain those instances' nodes.

A node is uncordoned if its instance comes back.
"""

import asyncio
import random
from datetime import UTC, datetime

from lameduck.drain.node import uncordon_own
from lameduck.drain.options import DrainOptions
from lameduck.drain.shared import SharedState
from lameduck.guards.context import GuardContext
from lameduck.guards.termination import notices
from lameduck.guards.termination.leases import LeaseStore, TerminationLease
from lameduck.guards.termination.maintenance import MaintenanceReconciler
from lameduck.guards.termination.notices import Acknowledgement, MessageKind, MessageResult
from lameduck.guards.termination.reconciler import TerminationContext, TerminationReconciler
from lameduck.kube.informer import Notifier
from lameduck.kube.objects import Node
from lameduck.model.durations import span
from lameduck.model.errors import LameduckError

_LOOK_FOR_RETURNS_EVERY = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 15.0
_NOT_OURS = (MessageKind.UNRELATED, MessageKind.POISON, MessageKind.FOREIGN)


class TerminationGuard:
    """Drains a node when its cloud announces a termination or maintenance of its instance.

    `source` delivers the cloud's announcements. `unreachable_timeout` is the seconds for which a
    drain waits for the pods of an unreachable node. In a dry run, the guard only records Events,
    and deletes no message.
    """

    def __init__(
        self, guard: GuardContext, source: notices.NoticeSource, unreachable_timeout: float
    ) -> None:
        self._guard, self._nodes, self._source = guard, guard.nodes, source
        self._leases = LeaseStore(guard, source.cloud)
        options = DrainOptions(
            ignore_daemonsets=True,
            delete_emptydir_data=True,
            force=True,
            persists=True,
            unreachable_timeout=unreachable_timeout,
            last_pod=guard.replica.pod,
        )
        drains = SharedState(guard.clock)
        self._context = TerminationContext(guard, source, self._leases, drains, options)
        self._has_listed = self._is_receiving = False

    @property
    def is_watching(self) -> bool:
        """Whether the Kubernetes API watches of Nodes and Leases are running uninterrupted."""
        is_interrupted = self._nodes.interruption or self._leases.informer.interruption
        return self._has_listed and not is_interrupted

    @property
    def gauges(self) -> dict[str, float]:
        """The values of the Prometheus gauges about instance terminations, by metric name.

        For AWS, `aws_queue_up` says whether messages can be received, and `aws_leaving_nodes`
        counts the nodes that have yet to be drained.
        """
        cloud = self._source.cloud.lower()
        leaving = [each for each in self._leases.terminations if each.pending]
        return {f"{cloud}_queue_up": self._is_receiving, f"{cloud}_leaving_nodes": len(leaving)}

    async def run(self) -> None:
        """Receive the cloud's notices that instances will stop, and drain those instances' nodes.

        The notices are stored in Kubernetes Leases, through which the controller's replicas share
        them. This runs until the task is cancelled.
        """
        async with self._nodes, self._leases.informer, asyncio.TaskGroup() as tasks:
            self._has_listed = True
            tasks.create_task(self._keep_receiving())
            if not self._guard.is_dry:
                tasks.create_task(MaintenanceReconciler(self._context).run())
                tasks.create_task(self._keep_looking_for_returns())
                await self._keep_starting_reconcilers(tasks)

    async def _keep_receiving(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            try:
                messages = await self._source.receive(waits=self._is_receiving)
            except LameduckError as error:
                self._is_receiving = False
                self._guard.recorder.log_error(f"cannot read the queue: {error.message}")
                await self._guard.clock.sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                self._is_receiving = True
                pause = _FIRST_PAUSE
                await asyncio.gather(*map(self._handle, messages))

    async def _handle(self, message: notices.QueueMessage) -> None:
        guard, where = self._guard, f"message {message.id}"
        result = MessageResult(MessageKind.POSTPONED)
        with guard.logging_errors(f"{where} will be tried again"):
            content = await self._source.read(message)
            if isinstance(content, notices.InstanceTermination):
                result = await self._accept_termination(content)
            elif isinstance(content, notices.ScheduledMaintenance):
                result = await self._accept_maintenance(content)
            else:
                result = content
        is_left = result.kind in _NOT_OURS or result.is_shared
        is_logged = result.detail and (message.deliveries == 1 or not is_left)
        guard.recorder.count(result.kind, f"{where}: {result.detail}" if is_logged else "")
        how = Acknowledgement.LEAVE if is_left or guard.is_dry else Acknowledgement.DELETE
        if result.kind is MessageKind.POSTPONED:
            how = Acknowledgement.RETRY
        with guard.logging_errors(f"{where} will come again"):
            await self._source.acknowledge(message, how)

    async def _accept_termination(self, termination: notices.InstanceTermination) -> MessageResult:
        node, instance, notice = termination.node, termination.instance, termination.notice
        left = span(max(0, notice.deadline - self._guard.clock.now()))
        if not self._guard.is_dry and not await self._leases.add_notice(node, instance, notice):
            return MessageResult(MessageKind.DUPLICATE, f"{instance} is already being handled")
        text = f"{termination.summary} There is {left} to drain the node."
        self._guard.record_event(node, self._reason("InstanceLeaving"), text, notice.id)
        return MessageResult(MessageKind.ACCEPTED)

    async def _accept_maintenance(self, change: notices.ScheduledMaintenance) -> MessageResult:
        first, cloud = change.by_node[0], self._source.cloud
        if not self._guard.is_dry and not await self._leases.add_maintenance(change.by_node):
            detail = f"{first.code} is known already"
            return MessageResult(MessageKind.DUPLICATE, detail, change.is_shared)
        start = f"{datetime.fromtimestamp(first.starts_at, UTC):%Y-%m-%d %H:%M} UTC"
        text = f"{cloud} has scheduled {first.code} for this node's instance, from {start}."
        reason = self._reason("MaintenanceScheduled")
        for each in change.by_node:
            if not each.is_closed:
                self._guard.record_event(each.node, reason, text, each.id + start)
        return MessageResult(MessageKind.ACCEPTED, is_shared=change.is_shared)

    def _reason(self, usual: str) -> str:
        """Return the `reason` for a Kubernetes Event, which is `usual` except in a dry run.

        In a dry run it is `WouldDrainFor` and the cloud's name, such as `WouldDrainForAws`.
        """
        return f"WouldDrainFor{self._source.cloud.capitalize()}" if self._guard.is_dry else usual

    async def _keep_starting_reconcilers(self, tasks: asyncio.TaskGroup) -> None:
        changed = Notifier()
        self._leases.informer.handlers.append(lambda *_: changed.notify())
        running: dict[str, asyncio.Task[None]] = {}
        while True:
            running = {uid: task for uid, task in running.items() if not task.done()}
            for each in self._leases.terminations:
                if each.pending and (uid := each.lease.metadata.uid) not in running:
                    running[uid] = tasks.create_task(TerminationReconciler(self._context).run(uid))
            await changed.wait(1)

    async def _keep_looking_for_returns(self) -> None:
        while True:
            for lease in self._leases.terminations:
                with self._guard.logging_errors(lease.instance):
                    await self._look_for_return(lease)
            await self._guard.clock.sleep(_LOOK_FOR_RETURNS_EVERY)

    async def _look_for_return(self, lease: TerminationLease) -> None:
        guard, node = self._guard, self._nodes.objects.get(lease.node.uid)
        if lease.pending:
            # An instance that has started again must not lose its pods at the drain's deadline.
            stops = (each for each in lease.pending if each.stopped_at)
            if over := {e.id for e in stops if node and await self._has_returned(lease, e, node)}:
                await self._leases.settle(lease, over)
            return
        for notice in lease.notices:
            if node and not await self._has_returned(lease, notice, node):
                return
        if node and await uncordon_own(
            guard.client, node.metadata.name, self._context.field_manager
        ):
            text = f"{lease.instance} is back in service, so the node is uncordoned."
            guard.record_event(lease.node, "InstanceReturned", text, lease.lease.metadata.uid)
        await self._leases.close(lease)

    async def _has_returned(
        self, lease: TerminationLease, notice: notices.TerminationNotice, node: Node
    ) -> bool:
        if not notice.hook:
            return notices.runs_again(
                node, notice.stopped_at or notice.deadline, self._guard.clock.now()
            )
        return node.ready.status == "True" and await self._source.is_in_service(lease.instance)
