"""Drain a node when an SQS message says that AWS will stop or terminate its EC2 instance.

This module also warns if the nodes' Auto Scaling groups have termination lifecycle hooks and
lameduck is configured to answer none of them, since no node is then drained for a scale-in.
"""

import asyncio

from lameduck.guards.context import ActionResult, GuardContext
from lameduck.guards.settings import AwsSettings
from lameduck.guards.termination.aws.messages import instance_of
from lameduck.guards.termination.aws.source import AwsNoticeSource
from lameduck.guards.termination.guard import TerminationGuard
from lameduck.kube.objects import Meta
from lameduck.model.errors import LameduckError
from lameduck.model.words import listing

# The warning is repeated hourly, since Kubernetes drops an Event after an hour.
_AUDIT_EVERY, _AUDIT_AFTER_A_FAILURE = 3600.0, 300.0
_CURE = (
    "Name the hooks to answer in guards.aws.hooks (--aws-hook), or set guards.aws.withoutHooks "
    "(--aws-without-hooks) if none is for lameduck."
)


class AwsGuard(TerminationGuard):
    """Drains nodes whose instances AWS is about to stop or terminate.

    Unless `settings.without_hooks` is set, it warns if the nodes' Auto Scaling groups have
    termination lifecycle hooks and lameduck is configured to answer none of them.
    """

    def __init__(self, guard: GuardContext, settings: AwsSettings) -> None:
        source = AwsNoticeSource(guard, settings)
        super().__init__(guard, source, settings.unreachable_timeout)
        self._settings, self._groups = settings, source.groups
        self._unanswered_hooks = 0

    @property
    def gauges(self) -> dict[str, float]:
        """The values of the Prometheus gauges about AWS instance terminations, by metric name.

        One is `aws_unanswered_hooks`, which counts the termination lifecycle hooks of the nodes'
        Auto Scaling groups. It is 0 if lameduck answers any of them, or `without_hooks` is set.
        """
        return super().gauges | {"aws_unanswered_hooks": self._unanswered_hooks}

    async def run(self) -> None:
        """Drain the nodes whose instances AWS announces it will stop, until the task is cancelled.

        At the start and hourly, also warn if the nodes' Auto Scaling groups have termination
        lifecycle hooks and lameduck is configured to answer none of them.
        """
        async with self._nodes, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_auditing())
            await super().run()

    async def _keep_auditing(self) -> None:
        while not self._settings.without_hooks:
            nodes = {
                instance: node.metadata
                for node in sorted(self._nodes.objects.values(), key=lambda n: n.metadata.name)
                if (instance := instance_of(node.spec.provider_id))
            }
            pause = _AUDIT_EVERY
            try:
                await self._audit(nodes)
            except LameduckError as error:
                self._guard.recorder.log_error(f"cannot list the lifecycle hooks: {error.message}")
                if not self._settings.hooks:
                    self._warn(next(iter(nodes.values())), "No lifecycle hook is named")
                pause = _AUDIT_AFTER_A_FAILURE
            await self._guard.clock.sleep(pause)

    async def _audit(self, nodes: dict[str, Meta]) -> None:
        found: dict[str, Meta] = {}
        for group, instance in sorted((await self._groups.groups_with(list(nodes))).items()):
            for hook in await self._groups.termination_hooks_of(group):
                found.setdefault(hook, nodes[instance])
        self._unanswered_hooks = len(found) if found.keys().isdisjoint(self._settings.hooks) else 0
        if self._unanswered_hooks:
            text = f"None of the termination hooks ({listing(sorted(found))}) is named"
            self._warn(found[min(found)], text)

    def _warn(self, node: Meta, fault: str) -> None:
        text = f"{fault}, so no node is drained for a scale-in. {_CURE}"
        hour = str(int(self._guard.clock.now() // _AUDIT_EVERY))
        self._guard.record_event(
            node, "HooksNotAnswered", text, hour, is_warning=True, result=ActionResult.DONE
        )
