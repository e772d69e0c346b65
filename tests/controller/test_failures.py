"""What the controller says when a part of it cannot work."""

import asyncio
import socket
from types import SimpleNamespace

from lameduck.controller import webhook
from lameduck.controller.events import Notification
from lameduck.controller.server import Health
from lameduck.model.findings import ObjectRef


def test_a_replica_whose_webhooks_are_not_serving_does_not_say_ok():
    health = Health()
    health.update([], [SimpleNamespace(is_serving=False, is_watching=True)])
    assert (health.is_ready, health.summary) == (False, "waiting for its admission webhooks")


def test_a_misspelt_webhook_host_does_not_end_the_controller(monkeypatch):
    look_up = socket.getaddrinfo

    def without_dns(host, port, *_, **__):
        return look_up(host, port, flags=socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", without_dns)
    monkeypatch.setattr(webhook, "_PAUSES", ())
    monkeypatch.setenv("no_proxy", "*")

    async def run():
        ended = asyncio.get_running_loop().create_future()
        poster = webhook.Webhook("http://hooks..invalid/secret", "prod", ended.set_result)
        poster.add(Notification(ObjectRef("Pod", "shop", "web"), "FaultyStop", "", "", ""), 1)
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(poster.run())
            failure = await ended
            task.cancel()
        return failure

    failure = asyncio.run(run())
    assert failure
    assert "secret" not in failure
