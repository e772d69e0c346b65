"""Serve the controller's health probes and metrics, but no records of pod terminations."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from lameduck.controller.handover import Handover
from lameduck.guards.context import STARTS_WITHIN, WebhookGuard
from lameduck.kube.listening import listening
from lameduck.model.words import listing

_RESTART_HELPS_AFTER = 900.0
"""Liveness fails this late, since a restart mends no outage and loses the stops under way."""
_ALONE_WAITS_FOR = 15.0
"""With no other replica to answer, this is how long a guard that can waits for the others."""


class Health:
    """The controller's readiness and liveness, which follow from the state of its watches."""

    def __init__(self) -> None:
        self.missing: Sequence[str] = ("pods",)
        """The names of the watches that are not running."""
        self.is_ready = False
        self._reason = ""
        self._sound_at = self._started_at = time.monotonic()
        self._has_waited = False

    def update(
        self,
        missing: Sequence[str],
        webhooks: Sequence[WebhookGuard],
        handover: Handover | None = None,
    ) -> None:
        """Update the replica's readiness and liveness. `missing` names the watches that are down.

        `webhooks` are the guards that serve admission webhooks. If there are none, a watch that is
        down makes the replica unready at once, and fails its liveness probe after 15 minutes. If
        there are some, the replica is ready while any of them is serving, and alive while any is
        watching. At start-up, it first waits a limited time for all of them to serve.

        `handover`, which copies termination records between replicas, adds two reasons to be
        unready. One is that the first copies are unfinished, unless the replica has webhooks and is
        already ready or has no ready peer. The other is that this is the last ready replica, every
        node is cordoned, and no busy pod's removal is being delayed. Turning unready then lets the
        replica be evicted despite its PodDisruptionBudget.
        """
        self.missing = missing
        is_ready = self._can_serve(webhooks, handover) if webhooks else not missing
        self._reason = "waiting for its admission webhooks" if webhooks and not is_ready else ""
        if handover and not handover.has_caught_up:
            if not (webhooks and (handover.pods.is_alone or self.is_ready)):
                self._reason = "still copying the other replicas' history"
        elif handover and handover.room.is_stranded and not any(map(_is_holding, webhooks)):
            self._reason = "every node is cordoned, so this replica lets itself be evicted"
        self.is_ready = is_ready and not self._reason
        if any(each.is_watching for each in webhooks) if webhooks else not missing:
            self._sound_at = time.monotonic()

    def _can_serve(self, webhooks: Sequence[WebhookGuard], handover: Handover | None) -> bool:
        serving = [each.is_serving for each in webhooks]
        wait = _ALONE_WAITS_FOR if handover and handover.pods.is_alone else STARTS_WITHIN
        self._has_waited |= all(serving) or time.monotonic() > self._started_at + wait
        return self._has_waited and any(serving)

    @property
    def summary(self) -> str:
        """What is wrong with this replica, such as which watches are down, or else `ok`."""
        return f"not watching {listing(self.missing)}" if self.missing else self._reason or "ok"

    @property
    def is_alive(self) -> bool:
        """Whether the liveness probe passes.

        It fails once some watch has been down for 15 minutes. If any guards serve admission
        webhooks, it fails only once none of those guards has been watching for that long.
        """
        return time.monotonic() < self._sound_at + _RESTART_HELPS_AFTER


def _is_holding(guard: WebhookGuard) -> bool:
    return bool(guard.gauges.get("held_pods"))


@contextlib.asynccontextmanager
async def serving(
    address: str, port: int, health: Health, registry: CollectorRegistry
) -> AsyncIterator[None]:
    """Serve `/healthz`, `/readyz` and `/metrics` inside `async with`."""
    one_scrape = asyncio.Lock()

    async def probe(request: web.Request) -> web.Response:
        is_well = health.is_alive if request.path == "/healthz" else health.is_ready
        return web.Response(text=f"{health.summary}\n", status=200 if is_well else 503)

    async def metrics(_request: web.Request) -> web.Response:
        # It runs in a thread, since thousands of series would hold up a guard.
        async with one_scrape:
            body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", probe), web.get("/readyz", probe), web.get("/metrics", metrics)]
    )
    async with listening(app, address, port, drain=1):
        yield
