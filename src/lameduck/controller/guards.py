"""Make the guards that the settings turn on. Each is imported only then, with its packages."""

import contextlib
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING

from lameduck.controller.settings import ControllerSettings
from lameduck.guards.context import Guard, GuardContext
from lameduck.guards.node_shutdown import NodeShutdownGuard
from lameduck.guards.settings import AUTO_FIX, AWS, BUSY_PODS, NODE_SHUTDOWN, WITH_WEBHOOKS

if TYPE_CHECKING:
    from lameduck.guards.admission.server import WebhookServer
    from lameduck.guards.admission.webhook import AdmissionGuard


def new_guards(
    settings: ControllerSettings, contexts: Mapping[str, GuardContext]
) -> tuple[dict[str, Guard], AbstractAsyncContextManager[None]]:
    """Build the guards, and return them by name with a context manager that serves their webhooks.

    `contexts` has an entry for each guard that is turned on, under its name, such as `busy-pods`.
    If none of them has a webhook, the context manager does nothing.
    """
    guards: dict[str, Guard] = {}
    if AWS in contexts:
        from lameduck.guards.termination.aws.guard import AwsGuard  # It needs boto3.

        guards[AWS] = AwsGuard(contexts[AWS], settings.aws)
    if NODE_SHUTDOWN in contexts:
        guards[NODE_SHUTDOWN] = NodeShutdownGuard(contexts[NODE_SHUTDOWN], settings.below_priority)
    if not (served := [name for name in WITH_WEBHOOKS if name in contexts]):
        return guards, contextlib.nullcontext()

    from lameduck.guards.admission.served import ServedGuard  # These need cryptography.
    from lameduck.guards.admission.server import WebhookServer

    first = contexts[served[0]]
    on_stranger = partial(first.recorder.count, "AdmissionStranger")
    server = WebhookServer(first.client, first.replica.namespace, settings.admission, on_stranger)
    for name in served:
        new_guard = partial(_new_admission_guard, name, contexts[name], settings, server)
        guards[name] = ServedGuard(name, contexts[name], server, new_guard)
    return guards, server.serving()


def _new_admission_guard(
    name: str, context: GuardContext, settings: ControllerSettings, server: "WebhookServer"
) -> "AdmissionGuard":
    if name == AUTO_FIX:
        from lameduck.guards.auto_fix.guard import AutoFixGuard

        configuration = settings.admission.configurations[name]
        return AutoFixGuard(context, settings.auto_fix, configuration, settings.db)
    if name == BUSY_PODS:
        from lameduck.guards.busy.guard import BusyGuard
        from lameduck.guards.busy.signatures import HoldSigner

        return BusyGuard(context, settings.busy, HoldSigner(lambda: server.identity))
    from lameduck.guards.policy.guard import PolicyGuard

    auto_fix = settings.admission.configurations[AUTO_FIX] if AUTO_FIX in settings.guards else ""
    return PolicyGuard(context, settings.policy, auto_fix)
