"""Call SQS and Auto Scaling, through boto3 and its usual chain of credentials."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from msgspec import Struct

from lameduck.guards.termination.aws.messages import TERMINATING, LifecycleHook
from lameduck.guards.termination.notices import HookEndedError
from lameduck.model.errors import LameduckError, missing_extra
from lameduck.threads import in_thread

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError:
    raise missing_extra("the aws guard needs boto3", "aws") from None

if TYPE_CHECKING:
    from types_boto3_autoscaling import AutoScalingClient
    from types_boto3_sqs import SQSClient

P = ParamSpec("P")
T = TypeVar("T")

LONG_POLL = 20
_MOST_IDS = 50
_REGION = re.compile(r"//sqs(?:-fips)?\.([a-z0-9-]+)\.(?:amazonaws|api\.aws)")
_NO_ACTION = "No active Lifecycle Action found"


class AutoScalingGroup(Struct, frozen=True):
    """The tags of an Auto Scaling group, and what it does with an abandoned instance."""

    retains: bool
    """Whether it keeps an instance running when a termination lifecycle hook ends with ABANDON."""
    tags: dict[str, str]


def connect(queue_url: str) -> tuple["SQSClient", "AutoScalingGroups"]:
    """Return clients of SQS and Auto Scaling, for the region that a queue's URL names.

    If it names none, boto3's default region is used. Raise `LameduckError` if there is no default
    either, or if boto3's configuration is invalid.
    """
    named = _REGION.search(queue_url)

    def config(answers_within: int) -> Config:
        # The tries are few and short, since callers try again and a heartbeat must not be late.
        return Config(
            connect_timeout=3,
            read_timeout=answers_within,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=50,
        )

    try:
        session = boto3.Session(region_name=named[1] if named else None)
        sqs: SQSClient = session.client("sqs", config=config(LONG_POLL + 10))
        scaling: AutoScalingClient = session.client("autoscaling", config=config(5))
    except (BotoCoreError, ValueError) as error:
        hint = "The region comes from the queue's URL, or else from AWS_DEFAULT_REGION."
        raise LameduckError(f"cannot set up AWS: {error}".rstrip("."), hint=hint) from None
    return sqs, AutoScalingGroups(scaling)


class AutoScalingGroups:
    """Reads Auto Scaling groups, their lifecycle hooks and the states of their instances."""

    def __init__(self, client: "AutoScalingClient") -> None:
        self.client = client

    async def state_of(self, instance: str) -> str | None:
        """Return an instance's lifecycle state, or None if it is in no group."""
        answer = await call_aws(self.client.describe_auto_scaling_instances, InstanceIds=[instance])
        return next((each["LifecycleState"] for each in answer["AutoScalingInstances"]), None)

    async def groups_with(self, instances: Sequence[str]) -> dict[str, str]:
        """Return the Auto Scaling groups that these instances are in.

        The result maps each group's name to the ID of one of the given instances in it.
        """
        groups: dict[str, str] = {}
        for start in range(0, len(instances), _MOST_IDS):
            ids = instances[start : start + _MOST_IDS]
            answer = await call_aws(self.client.describe_auto_scaling_instances, InstanceIds=ids)
            for each in answer["AutoScalingInstances"]:
                groups.setdefault(each["AutoScalingGroupName"], each["InstanceId"])
        return groups

    async def termination_hooks_of(self, group: str) -> list[str]:
        """Return the names of a group's lifecycle hooks for terminating instances."""
        answer = await call_aws(self.client.describe_lifecycle_hooks, AutoScalingGroupName=group)
        hooks = answer["LifecycleHooks"]
        return [e["LifecycleHookName"] for e in hooks if e["LifecycleTransition"] == TERMINATING]

    async def timeouts_of(self, hook: LifecycleHook) -> tuple[float, float]:
        """Return a lifecycle hook's heartbeat timeout and global timeout, in seconds.

        Raise `HookEndedError` if the hook has been deleted.
        """
        describe, group = self.client.describe_lifecycle_hooks, hook.group
        answer = await call_aws(
            describe, AutoScalingGroupName=group, LifecycleHookNames=[hook.name]
        )
        if not (found := answer["LifecycleHooks"]):
            raise HookEndedError(f"the hook {hook.name} has been deleted")
        return found[0]["HeartbeatTimeout"], found[0]["GlobalTimeout"]

    async def group_of(self, hook: LifecycleHook) -> AutoScalingGroup:
        """Return the Auto Scaling group that a lifecycle hook belongs to.

        Raise `HookEndedError` if the group has been deleted.
        """
        describe = self.client.describe_auto_scaling_groups
        answer = await call_aws(describe, AutoScalingGroupNames=[hook.group])
        if not (found := answer["AutoScalingGroups"]):
            raise HookEndedError(f"the group {hook.group} has been deleted")
        triggers = found[0].get("InstanceLifecyclePolicy", {}).get("RetentionTriggers", {})
        tags = {tag["Key"]: tag["Value"] for tag in found[0].get("Tags", ())}
        return AutoScalingGroup(triggers.get("TerminateHookAbandon") == "retain", tags)


async def call_aws(method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a boto3 method in a thread, and raise any failure as a `LameduckError`.

    That is a `HookEndedError` if AWS says that the lifecycle action is no longer active.
    """
    try:
        return await in_thread(partial(method, *args, **kwargs))
    except ClientError as error:
        detail = error.response.get("Error", {})
        said = detail.get("Message") or ""
        if said.startswith(_NO_ACTION):
            raise HookEndedError("AWS has no such lifecycle action any more") from None
        text = f"AWS answered {error.operation_name} with {detail.get('Code')}: {said}"
        raise LameduckError(text) from None
    except BotoCoreError as error:
        # Its text may quote a proxy's URL, or what a credential process printed.
        raise LameduckError(f"cannot ask AWS: {type(error).__name__}") from None
