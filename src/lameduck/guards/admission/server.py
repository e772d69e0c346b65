"""Serve every guard's webhook on one port, with the certificate that is kept in one Secret.

The Helm chart owns the Secret and the webhook configurations, so uninstalling removes them.
"""

import asyncio
import hmac
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

import msgspec
from aiohttp import web
from msgspec.structs import replace

from lameduck.guards.admission.certificates import Certificate, Identity
from lameduck.guards.admission.review import (
    AdmissionRequest,
    AdmissionResponse,
    read_review,
    review_of,
)
from lameduck.guards.admission.webhook import WebhookType
from lameduck.guards.settings import AdmissionSettings
from lameduck.kube import resources
from lameduck.kube.client import Client, Json
from lameduck.kube.credentials import load_chain
from lameduck.kube.listening import listening
from lameduck.model.durations import duration_or_none
from lameduck.model.errors import LameduckError

_LARGEST_REVIEW = 8 << 20

Handler = Callable[[AdmissionRequest], Awaitable[AdmissionResponse]]


class WebhookServer:
    """The HTTPS server to which the API server sends its admission reviews.

    `namespace` is the controller's own. Every webhook's URL path begins with a secret, which the
    API server gets from the webhook's configuration. `on_stranger` is called for each request that
    lacks the secret.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        settings: AdmissionSettings,
        on_stranger: Callable[[], None],
    ) -> None:
        self._client, self._namespace, self._on_stranger = client, namespace, on_stranger
        self.settings = settings
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._served: Certificate | None = None
        self.identity = Identity()
        """What the Secret held when it was last read. It is empty until then."""
        self._reading_secret = asyncio.Lock()
        self._handlers: dict[str, Handler] = {}

    def add(self, webhook: WebhookType, handler: Handler) -> None:
        """Have `handler` answer the requests that come to a webhook's path."""
        self._handlers[webhook.subpath] = handler

    def serving(self) -> AbstractAsyncContextManager[None]:
        """Listen inside `async with`. No call succeeds before `register` has been called."""
        app = web.Application(client_max_size=_LARGEST_REVIEW)
        app.router.add_post("/{path:.*}", self._review)
        return listening(app, "", self.settings.port, drain=3, tls=self._tls)

    async def register(self, webhook: WebhookType, configuration: str) -> None:
        """Write the server's `caBundle` and secret URL path into the named webhook configuration.

        The certificate is renewed first if it is due. Raise `ApiError` with the code 409 if another
        replica has written first.
        """
        async with self._reading_secret:
            identity = await self._identity()
        path = webhook.configurations.path(name=configuration)
        found = await self._client.get(path, Json)
        is_stale = False
        for each in found.get("webhooks", ()):
            config = each["clientConfig"]
            service = config.get("service", {}) | {"path": identity.path + webhook.subpath}
            each["clientConfig"] = config | {"caBundle": identity.bundle, "service": service}
            is_stale |= each["clientConfig"] != config
        if is_stale:
            await self._patch(path, found, {"webhooks": found["webhooks"]})

    async def _identity(self) -> Identity:
        name, now = self.settings.service, time.time()
        path = resources.SECRETS.path(self._namespace, name)
        secret = await self._client.get(path, Json)
        found = Identity.in_secret(secret.get("data", {}))
        identity = found.renewed(f"{name}.{self._namespace}.svc", now)
        if identity != found:
            await self._patch(path, secret, {"data": identity.as_secret})
        if (due := identity.to_serve(now)) != self._served:
            load_chain(self._tls, due.public, due.private)
        self._served, self.identity = due, identity
        return identity

    async def _patch(self, path: str, found: Json, change: Json) -> None:
        as_read = {"metadata": {"resourceVersion": found["metadata"]["resourceVersion"]}}
        await self._client.patch(path, change | as_read)

    async def _review(self, call: web.Request) -> web.Response:
        own = self.identity.path
        secret, subpath = call.path[: len(own)], call.path[len(own) :]
        is_known = own and hmac.compare_digest(ascii(secret), ascii(own))
        if not is_known:
            self._on_stranger()
            raise web.HTTPNotFound
        if subpath not in self._handlers:
            return _ask_another_replica()
        try:
            request = read_review(await call.read())
        except LameduckError as error:
            raise web.HTTPBadRequest(text=error.message) from None
        request = replace(request, timeout=duration_or_none(call.query.get("timeout", "")))
        review = review_of(request.uid, await self._handlers[subpath](request))
        return web.Response(body=msgspec.json.encode(review), content_type="application/json")


def _ask_another_replica() -> web.Response:
    """Return an answer that makes the API server call again at once, on a new connection.

    While an upgrade turns a guard on, the old replicas get its requests too. The API server would
    allow those unchecked, and would keep using the connection until the replica had exited.
    https://github.com/kubernetes/client-go/blob/v0.34.0/rest/with_retry.go
    """
    response = web.Response(status=503, headers={"Retry-After": "0"})
    response.force_close()
    return response
