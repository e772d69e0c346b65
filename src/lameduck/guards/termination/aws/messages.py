"""Parse the AWS event in an SQS message, whether sent directly or through EventBridge or SNS.

The supported events are those of aws-node-termination-handler, except rebalance recommendations:
https://github.com/aws/aws-node-termination-handler/tree/main/pkg/monitor/sqsevent
"""

import contextlib
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec
from msgspec import Struct

from lameduck.guards.termination.notices import MessageKind, MessageResult, TerminationHook
from lameduck.model.errors import LameduckError

TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"
UNRELATED = MessageResult(MessageKind.UNRELATED, "it is not an event that a node is drained for")
_TEST = "autoscaling:TEST_NOTIFICATION"
_SPOT = "EC2 Spot Instance Interruption Warning"
_STATE_CHANGE = "EC2 Instance State-change Notification"
_HEALTH = "AWS Health Event"
_STOPPED, _TERMINATED = ("stopping", "stopped"), ("shutting-down", "terminated")
_CLOSING_CODES = ("_COMPLETE", "_COMPLETED", "_CANCELED", "_CANCELLED")
_SPOT_NOTICE = 120.0
_SHORTEST_WINDOW = 2 * 3600.0
"""AWS acts some time after a change's start, even where it gives no later end."""
_LONGEST_FIELD = 255
_INSTANCE = re.compile(r"i-[0-9a-z]{1,32}")


class UnreadableMessageError(LameduckError):
    """The body of an SQS message could not be parsed as an AWS event.

    The error never quotes the body, which may hold anything.
    """


class LifecycleHook(TerminationHook, frozen=True):
    """Auto Scaling's event that an instance is waiting in a termination lifecycle hook."""


class SpotInterruption(Struct, frozen=True):
    """EC2's warning that it will stop, hibernate or terminate a spot instance."""

    instance: str
    at: float
    """The Unix time of the warning."""
    action: str
    """What EC2 will do: `stop`, `hibernate` or `terminate`."""

    @property
    def deadline(self) -> float:
        """When the instance stops: two minutes after the warning, or at once for a hibernation."""
        return self.at if self.action == "hibernate" else self.at + _SPOT_NOTICE


class StateChange(Struct, frozen=True):
    """EC2's event that an instance is already stopping or terminating."""

    instance: str
    at: float
    """The Unix time of the event."""
    state: str
    """The new state: `stopping`, `stopped`, `shutting-down` or `terminated`."""

    @property
    def may_return(self) -> bool:
        """Whether the instance is only being stopped, and so can be started again."""
        return self.state in _STOPPED


class ScheduledChange(Struct, frozen=True, kw_only=True):
    """An AWS Health event that schedules maintenance, such as a reboot, for some EC2 instances.

    AWS sends the event again whenever its details change.
    """

    arn: str
    code: str
    """The event's `eventTypeCode`, such as `AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED`."""
    at: float
    """The Unix time of this announcement. The maintenance is between `starts_at` and `ends_at`."""
    starts_at: float
    ends_at: float
    instances: tuple[str, ...]
    resolved: frozenset[str]
    """The instances for which the change is done or cancelled."""


class _Entity(Struct, frozen=True, rename="camel"):
    entity_value: str = ""
    status: str | None = None


AwsEvent = LifecycleHook | SpotInterruption | StateChange | ScheduledChange | MessageResult


def read_message(body: str, sent_at: float) -> AwsEvent:
    """Return the AWS event in an SQS message's body, or a `MessageResult` if no drain is needed.

    `sent_at`, the Unix time at which the message was sent, replaces an event's own time if that is
    missing or later. Raise `UnreadableMessageError` if the body is not an AWS event, or if a field
    that is needed is missing or malformed.
    """
    data = _object_in(body)
    if isinstance(data.get("Message"), str):
        data = _object_in(data["Message"])
    is_event = isinstance(data.get("detail"), dict) and "detail-type" in data
    detail = data["detail"] if is_event else data
    at = _moment(data.get("time") or data.get("Time"), sent_at)
    if detail.get("Event") == _TEST:
        return MessageResult(MessageKind.TEST, "it is the test that AWS sends for a new hook")
    if detail.get("LifecycleTransition") == TERMINATING:
        names = ("AutoScalingGroupName", "LifecycleHookName", "LifecycleActionToken")
        group, name, token = (_text(detail, each) for each in names)
        is_for_reuse = (
            detail.get("Destination") == "WarmPool" or detail.get("Action") == "ReplaceRootVolume"
        )
        instance = _instance(detail, "EC2InstanceId")
        return LifecycleHook(instance, at, group, name, token, is_for_reuse)
    if is_event and data["detail-type"] == _SPOT:
        instance = _instance(detail, "instance-id")
        return SpotInterruption(instance, at, _text(detail, "instance-action"))
    if is_event and data["detail-type"] == _STATE_CHANGE:
        state = _text(detail, "state").lower()
        if state in (*_STOPPED, *_TERMINATED):
            return StateChange(_instance(detail, "instance-id"), at, state)
    if is_event and data["detail-type"] == _HEALTH:
        return _health_event(detail, data.get("resources"), at)
    if is_event or "LifecycleTransition" in data or "Event" in data:
        return UNRELATED
    raise UnreadableMessageError("it is not an event of AWS")


def instance_of(provider_id: str) -> str | None:
    """Return the EC2 instance ID in a Node's provider ID of the form `aws:///ZONE/INSTANCE`.

    Return None if the provider ID is not that of an EC2 instance.
    """
    last = provider_id.rpartition("/")[2]
    return last if provider_id.startswith("aws://") and last.startswith("i-") else None


def _health_event(detail: dict[str, Any], resources: object, at: float) -> AwsEvent:
    """Return the scheduled change to EC2 instances that an AWS Health event announces.

    For any other Health event, return a result that marks the message as unrelated.
    https://docs.aws.amazon.com/health/latest/ug/aws-health-events-eventbridge-schema.html
    """
    if (detail.get("service"), detail.get("eventTypeCategory")) != ("EC2", "scheduledChange"):
        return UNRELATED
    try:
        entities = msgspec.convert(detail.get("affectedEntities") or [], list[_Entity])
        entities = entities or [_Entity(e) for e in msgspec.convert(resources or [], list[str])]
    except msgspec.ValidationError:
        raise UnreadableMessageError("its affectedEntities are malformed") from None
    # An entity is an ID or an ARN, and may be something else, such as a dedicated host.
    by_id = {each.entity_value.rpartition("/")[2]: each for each in entities}
    instances = tuple(filter(_INSTANCE.fullmatch, by_id))
    if not instances:
        return UNRELATED
    code = _text(detail, "eventTypeCode")
    is_closed = detail.get("statusCode") == "closed" or code.endswith(_CLOSING_CODES)
    start = _health_time(detail.get("startTime")) or at
    # With no end, a change that AWS still announces after its start has yet to be made.
    end = _health_time(detail.get("endTime")) or at + _SHORTEST_WINDOW
    return ScheduledChange(
        arn=str(detail.get("eventArn") or code),
        code=code,
        at=at,
        starts_at=start,
        ends_at=max(end, start + _SHORTEST_WINDOW),
        instances=instances,
        resolved=frozenset(e for e in instances if is_closed or by_id[e].status == "RESOLVED"),
    )


def _health_time(value: object) -> float | None:
    """Read a time in AWS Health's form, `Sat, 05 Jun 2027 15:10:09 GMT`, or in ISO 8601."""
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with contextlib.suppress(ValueError, OverflowError):
            moment = parse(str(value)).replace(microsecond=0)
            return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    return None


def _object_in(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        raise UnreadableMessageError("it is not a JSON object") from None


def _text(detail: dict[str, Any], name: str) -> str:
    value = detail.get(name)
    if not (isinstance(value, str) and 0 < len(value) <= _LONGEST_FIELD and value.isprintable()):
        raise UnreadableMessageError(f"its {name} is missing or malformed")
    return value


def _instance(detail: dict[str, Any], name: str) -> str:
    if not _INSTANCE.fullmatch(value := _text(detail, name)):
        raise UnreadableMessageError(f"its {name} names no instance")
    return value


def _moment(value: object, sent_at: float) -> float:
    """Parse an AWS event's time, capped at `sent_at`, the time when its SQS message was sent.

    Without the cap, a time in the future would extend the deadline for draining the node. An
    unreadable time also gives `sent_at`.
    """
    try:
        moment = datetime.fromisoformat(str(value))
        return min(sent_at, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        return sent_at
