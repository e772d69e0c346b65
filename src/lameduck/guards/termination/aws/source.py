"""Read notices of EC2 terminations from an SQS queue, and answer Auto Scaling lifecycle hooks.

A message is handled if it is about a lifecycle hook that lameduck is configured to answer, or about
a node of this cluster. Any other might be meant for another consumer, so it is put back until the
queue's retention period ends.
"""

import hashlib
import random
from typing import Any

from lameduck.guards.context import GuardContext
from lameduck.guards.settings import AwsSettings
from lameduck.guards.termination import notices
from lameduck.guards.termination.aws import messages
from lameduck.guards.termination.aws.clients import LONG_POLL, call_aws, connect
from lameduck.guards.termination.notices import MessageContent, MessageKind, MessageResult
from lameduck.guards.termination.schedule import Maintenance
from lameduck.kube.objects import Node
from lameduck.model.errors import LameduckError

_WAITING = ("Terminating:Wait", "Warmed:Terminating:Wait", "ReplacingRootVolume:Wait")
_WAITING_FOR_REUSE = "Warmed:Pending:Wait"
_NOT_YET_WAITING = ("InService", "Terminating", "Warmed:Pending", "ReplacingRootVolume")
_STATE_LAGS_BY, _SPOT_IS_OVER_AFTER = 60.0, 120.0
_TIME_TO_ANSWER = 10.0
"""A drain ends this long before its hook's limit, so that the answer reaches AWS in time."""
_DRAIN_FOR_A_STOP = 120.0
"""A stopping instance gets aws-node-termination-handler's default time for a drain."""
_TIME_TO_HANDLE, _LONGEST_VISIBILITY_TIMEOUT = 20, 900


class AwsNoticeSource:
    """Reads AWS's notices about EC2 instances from SQS, and answers Auto Scaling lifecycle hooks.

    The notices are lifecycle hook events, spot interruption warnings, instance state changes and
    scheduled maintenance.
    """

    cloud = "AWS"

    def __init__(self, guard: GuardContext, settings: AwsSettings) -> None:
        self._guard, self._settings = guard, settings
        self._sqs, self.groups = connect(settings.queue_url)

    async def receive(self, *, waits: bool) -> list[notices.QueueMessage]:
        """Return up to ten messages from the SQS queue. With `waits`, it is a long poll."""
        answer = await call_aws(
            self._sqs.receive_message,
            QueueUrl=self._settings.queue_url,
            MaxNumberOfMessages=10,
            WaitTimeSeconds=LONG_POLL if waits else 0,
            VisibilityTimeout=_TIME_TO_HANDLE,
            MessageSystemAttributeNames=["SentTimestamp", "ApproximateReceiveCount"],
        )
        return [
            notices.QueueMessage(
                each["MessageId"],
                each["Body"],
                each["ReceiptHandle"],
                int(each["Attributes"]["SentTimestamp"]) / 1000,
                int(each["Attributes"]["ApproximateReceiveCount"]),
            )
            for each in answer.get("Messages", ())
        ]

    async def read(self, message: notices.QueueMessage) -> MessageContent:
        """Return the termination or maintenance that an SQS message announces.

        If it needs no drain or cannot be handled yet, return a `MessageResult` that says why.

        Outside a dry run, reading a lifecycle hook's event also acts on the hook. If the instance
        has a Node, the hook gets a heartbeat. If the instance belongs to this cluster and certainly
        has no Node, the hook is completed.
        """
        try:
            return await self._content_of(messages.read_message(message.body, message.sent_at))
        except notices.HookEndedError as error:
            return MessageResult(MessageKind.STALE, error.message)
        except messages.UnreadableMessageError as error:
            return MessageResult(MessageKind.POISON, error.message)

    async def acknowledge(
        self, message: notices.QueueMessage, how: notices.Acknowledgement
    ) -> None:
        """Delete an SQS message, or shorten or lengthen the time until its next delivery."""
        url, receipt = self._settings.queue_url, message.receipt
        if how is notices.Acknowledgement.DELETE:
            await call_aws(self._sqs.delete_message, QueueUrl=url, ReceiptHandle=receipt)
            return
        timeout = min(message.deliveries, 5)
        if how is notices.Acknowledgement.LEAVE:
            timeout = visibility_timeout(self._guard.clock.now() - message.sent_at)
        change = self._sqs.change_message_visibility
        await call_aws(change, QueueUrl=url, ReceiptHandle=receipt, VisibilityTimeout=timeout)

    async def heartbeat(self, hook: notices.TerminationHook) -> None:
        """Send a heartbeat for an Auto Scaling lifecycle action, which restarts its timeout."""
        await call_aws(self.groups.client.record_lifecycle_action_heartbeat, **_action_of(hook))

    async def complete(self, hook: notices.TerminationHook, *, abandons: bool = False) -> None:
        """Complete an Auto Scaling lifecycle action with CONTINUE, or with ABANDON if `abandons`.

        AWS terminates the instance in both cases, unless its group is set to retain abandoned
        instances.
        """
        action = _action_of(hook) | {"LifecycleActionResult": "ABANDON" if abandons else "CONTINUE"}
        await call_aws(self.groups.client.complete_lifecycle_action, **action)

    async def is_in_service(self, instance: str) -> bool:
        """Return whether an instance's lifecycle state in its Auto Scaling group is `InService`."""
        return await self.groups.state_of(instance) == "InService"

    async def _content_of(self, event: messages.AwsEvent) -> MessageContent:
        if isinstance(event, MessageResult):
            return event
        if isinstance(event, messages.LifecycleHook) and event.name not in self._settings.hooks:
            return MessageResult(MessageKind.FOREIGN, f"the hook {event.name} is not one of ours")
        cache = self._guard.nodes
        if cache.interruption:
            raise LameduckError(cache.interruption)
        nodes: dict[str | None, Node] = {
            messages.instance_of(each.spec.provider_id): each for each in cache.objects.values()
        }
        if isinstance(event, messages.ScheduledChange):
            return self._scheduled_change(event, nodes)
        node = nodes.get(event.instance)
        if isinstance(event, messages.LifecycleHook):
            return await self._hook(event, node)
        if not node:
            return _not_a_node(event.instance)
        if isinstance(event, messages.StateChange):
            return self._state_change(event, node)
        return self._interruption(event, node)

    def _interruption(self, spot: messages.SpotInterruption, node: Node) -> MessageContent:
        if self._guard.clock.now() > spot.at + _SPOT_IS_OVER_AFTER:
            return MessageResult(MessageKind.STALE, f"the interruption of {spot.instance} is over")
        notice = notices.TerminationNotice(
            id=_id_of(spot.instance, int(spot.at)),
            deadline=spot.deadline,
            may_return=spot.action != "terminate",
        )
        text = f"AWS is removing {spot.instance}, by a spot interruption."
        return notices.InstanceTermination(node.metadata, spot.instance, notice, text)

    def _state_change(self, change: messages.StateChange, node: Node) -> MessageContent:
        if notices.runs_again(node, change.at, self._guard.clock.now()):
            return MessageResult(MessageKind.STALE, f"{change.instance} is running again")
        notice = notices.TerminationNotice(
            id=_id_of(change.instance, change.state, int(change.at)),
            deadline=change.at + _DRAIN_FOR_A_STOP,
            may_return=change.may_return,
            stopped_at=change.at,
        )
        text = f"The state of {change.instance} is {change.state}."
        return notices.InstanceTermination(node.metadata, change.instance, notice, text)

    def _scheduled_change(
        self, change: messages.ScheduledChange, nodes: dict[str | None, Node]
    ) -> MessageContent:
        by_node = [
            Maintenance(
                id=_id_of(change.arn, instance),
                node_name=node.metadata.name,
                node_uid=node.metadata.uid,
                boot_id=node.status.node_info.boot_id,
                code=change.code,
                announced_at=change.at,
                starts_at=change.starts_at,
                ends_at=change.ends_at,
                is_closed=instance in change.resolved,
            )
            for instance in change.instances
            if (node := nodes.get(instance))
        ]
        if not by_node:
            return MessageResult(
                MessageKind.FOREIGN, f"{change.code} is for no node of this cluster"
            )
        is_shared = len(by_node) < len(change.instances)
        if self._guard.clock.now() >= change.ends_at and not change.resolved:
            return MessageResult(MessageKind.STALE, f"{change.code} is over", is_shared)
        return notices.ScheduledMaintenance(by_node, is_shared)

    async def _hook(self, hook: messages.LifecycleHook, node: Node | None) -> MessageContent:
        state = await self.groups.state_of(hook.instance)
        if state not in _WAITING and not (hook.is_for_reuse and state == _WAITING_FOR_REUSE):
            is_recent = self._guard.clock.now() < hook.at + _STATE_LAGS_BY
            may_lag = is_recent and state in _NOT_YET_WAITING
            kind = MessageKind.POSTPONED if may_lag else MessageKind.STALE
            return MessageResult(kind, f"{hook.instance} is {state or 'gone'}")
        if not node:
            return await self._hook_without_node(hook)
        heartbeat_timeout, global_timeout = await self.groups.timeouts_of(hook)
        group = await self.groups.group_of(hook)
        if not self._guard.is_dry:
            # Only a heartbeat shows that it is this very action that is waiting.
            await self.heartbeat(hook)
        notice = notices.TerminationNotice(
            id=_id_of(hook.token),
            deadline=hook.at + global_timeout - _TIME_TO_ANSWER,
            hook=hook,
            heartbeat_timeout=heartbeat_timeout,
            retains=group.retains,
            may_return=hook.is_for_reuse,
        )
        text = f"AWS is removing {hook.instance}, by the hook {hook.name} of {hook.group}."
        return notices.InstanceTermination(node.metadata, hook.instance, notice, text)

    async def _hook_without_node(self, hook: messages.LifecycleHook) -> MessageResult:
        # An instance of this cluster may be in a warm pool, or may never have joined.
        name = self._settings.cluster_name
        tags = (await self.groups.group_of(hook)).tags if name else {}
        if f"kubernetes.io/cluster/{name}" not in tags and tags.get("eks:cluster-name") != name:
            return _not_a_node(hook.instance)
        nodes = self._guard.nodes.objects.values()
        if unknown := next((n for n in nodes if not n.spec.provider_id and not n.is_virtual), None):
            detail = f"{hook.instance} may be {unknown.metadata.name}, which has no provider ID"
            return MessageResult(MessageKind.POSTPONED, detail)
        if not self._guard.is_dry:
            await self.complete(hook)
        detail = f"{hook.instance} has no Node, so there is nothing to drain"
        return MessageResult(MessageKind.NO_NODE, detail)


def visibility_timeout(age: float) -> int:
    """Return the SQS visibility timeout, in seconds, for a message left to another consumer.

    It grows with the message's `age`. A new message reappears within seconds, so that its consumer
    gets it soon. An old one reappears seldom, so that unwanted messages do not slow the queue.
    """
    return min(max(random.randint(2, 8), int(age / 10)), _LONGEST_VISIBILITY_TIMEOUT)


def _action_of(hook: notices.TerminationHook) -> dict[str, Any]:
    """Return the parameters by which Auto Scaling identifies a hook's lifecycle action."""
    return {
        "AutoScalingGroupName": hook.group,
        "LifecycleHookName": hook.name,
        "LifecycleActionToken": hook.token,
        "InstanceId": hook.instance,
    }


def _not_a_node(instance: str) -> MessageResult:
    return MessageResult(MessageKind.FOREIGN, f"{instance} is not a node of this cluster")


def _id_of(*parts: object) -> str:
    """Return a short hash of the arguments, which is safe to show even if one is a secret."""
    return hashlib.blake2s(repr(parts).encode(), digest_size=8).hexdigest()
