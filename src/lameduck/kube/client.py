"""The API server's client. It renews credentials and waits out throttling for every caller."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec
from msgspec import Raw, Struct

from lameduck.kube.config import Target
from lameduck.kube.credentials import Credentials, RequestAuth
from lameduck.kube.errors import ApiError, UnreachableError, ignoring_status
from lameduck.kube.resources import Query
from lameduck.kube.transport import describe_failure, open_session, proxy_from_environment
from lameduck.model.durations import seconds
from lameduck.model.errors import LameduckError

T = TypeVar("T")

Channels = aiohttp.ClientWebSocketResponse
Json = dict[str, Any]

JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
_PAGE_SIZE = 500
_CONNECT_WITHIN = 10
_ANSWER_WITHIN = 65
_MOST_RETRIES = 10
_MOST_CONFLICTS = 20
_LONGEST_RETRY_AFTER = 32


class _ListMeta(Struct, rename={"version": "resourceVersion", "rest": "continue"}):
    version: str = ""
    rest: str = ""


class ListPage(Struct):
    """One page of the answer to a list request, with its items still undecoded."""

    metadata: _ListMeta
    items: list[Raw] | None = None


def decoded(data: bytes | Raw, shape: type[T]) -> T:
    """Decode JSON from the API server as `shape`, or raise an error that users can read."""
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.DecodeError as error:
        raise LameduckError(f"the answer is not one that Kubernetes gives: {error}") from None


class Client:
    """A connection to one API server as one user. Use it in `async with`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._credentials = Credentials(target)

    async def __aenter__(self) -> Self:
        try:
            proxy = self.target.server.proxy_url or proxy_from_environment(self.target.url)
            hosts = [urlsplit(each).hostname for each in (self.target.url, proxy or "")]
            _check_host_names(*hosts, self.target.server.tls_server_name)
            self._session, self._network_errors = open_session(proxy)
        except ValueError:
            raise LameduckError("the cluster's server or proxy is not a valid URL") from None
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str, shape: type[T]) -> T:
        """Return the object at this API path, decoded as `shape`."""
        return decoded(await self.send("GET", path), shape)

    async def find(self, path: str, shape: type[T]) -> T | None:
        """Return the object at this API path, or None if it does not exist."""
        with ignoring_status(404):
            return await self.get(path, shape)
        return None

    async def pages(self, query: Query) -> AsyncIterator[ListPage]:
        """Yield the pages of one consistent list of the objects that match the query.

        Raise `ApiError` with code 410 if the continue token expires before the last page.
        """
        parameters = query.parameters | {"limit": str(_PAGE_SIZE)}
        while True:
            page = decoded(await self.send("GET", query.path, parameters), ListPage)
            yield page
            if not page.metadata.rest:
                return
            parameters["continue"] = page.metadata.rest

    async def each(self, query: Query, shape: type[T]) -> AsyncIterator[T]:
        """Yield the objects that match the query, with only one page in memory at a time."""
        async for page in self.pages(query):
            for item in page.items or ():
                yield decoded(item, shape)

    async def all(self, query: Query, shape: type[T]) -> list[T]:
        """Return all the objects that match the query, from one consistent list."""
        return [item async for item in self.each(query, shape)]

    async def cached(self, query: Query, shape: type[T]) -> list[T]:
        """List objects from the API server's watch cache, which is quick but may be a bit old."""
        parameters = query.parameters | {"resourceVersion": "0"}
        page = decoded(await self.send("GET", query.path, parameters), ListPage)
        return [decoded(item, shape) for item in page.items or ()]

    async def patch(self, path: str, patch: object, *, retries: bool = True) -> bytes:
        """Apply a JSON merge patch to the object at this API path, and return its new JSON.

        With `retries`, a temporary refusal by an overloaded API server is tried again.
        """
        return await self.send("PATCH", path, None, patch, MERGE_PATCH, retries=retries)

    async def send(
        self,
        method: str,
        path: str,
        parameters: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = JSON,
        *,
        retries: bool = True,
        accept: str = "*/*",
    ) -> bytes:
        """Make a request and return the body of its answer.

        Raise `ApiError` if it is refused, and `UnreachableError` if no answer comes. While an
        overloaded server answers with Retry-After, it waits and tries again up to ten times, which
        can take minutes. A caller with a deadline wraps it in `asyncio.timeout`, or passes
        `retries=False`.
        """
        timeout = self.target.choice.request_timeout
        if timeout:
            parameters = {**(parameters or {}), "timeout": f"{math.ceil(timeout * 1000)}ms"}
        data = None if body is None else msgspec.json.encode(body)
        async with self._request(
            method, path, parameters, timeout or _ANSWER_WITHIN, data, content_type, retries, accept
        ) as (response, _):
            return await response.read()

    @contextlib.asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        parameters: Mapping[str, str] | None = None,
        *,
        silence: float | None = _ANSWER_WITHIN,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request, such as a watch, and yield the response for reading as a stream.

        Reading fails if the server sends nothing for `silence` seconds. None sets no limit. Any
        `OSError` or `TimeoutError` in the block, even the caller's own, becomes an
        `UnreachableError`.
        """
        async with self._request(method, path, parameters, silence) as (response, limit):
            limit.reschedule(None)
            yield response

    @contextlib.asynccontextmanager
    async def channels(self, path: str, parameters: Mapping[str, str]) -> AsyncIterator[Channels]:
        """Open the WebSocket of a pod's `attach` or `portforward` subresource at this API path.

        It uses the protocol `v4.channel.k8s.io`, in which the first byte of each message says which
        stream the message belongs to, such as 1 for the stdout of `attach`.
        """
        auth = await self._credentials.current()
        try:
            async with (
                asyncio.timeout(self.target.choice.request_timeout) as limit,
                self._session.ws_connect(
                    self.target.url + path,
                    params=parameters,
                    protocols=["v4.channel.k8s.io"],
                    headers=list(auth.headers),
                    ssl=auth.tls,
                    server_hostname=self.target.server.tls_server_name or None,
                    max_msg_size=0,
                ) as socket,
            ):
                limit.reschedule(None)
                yield socket
        except aiohttp.WSServerHandshakeError as error:
            right = f"pods/{path.rpartition('/')[2]}"
            why = f"there is no right to `{right}`" if error.status == 403 else error.status
            raise LameduckError(f"the API server refused a link to the pod: {why}") from None
        except self._network_errors as error:
            reason = describe_failure(error)
            raise UnreachableError(f"the link to the pod broke: {reason}") from None

    @contextlib.asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        parameters: Mapping[str, str] | None,
        silence: float | None,
        data: bytes | None = None,
        content_type: str = JSON,
        retries: bool = True,
        accept: str = "*/*",
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, asyncio.Timeout]]:
        """Send a request, and yield the response and the timer that enforces --request-timeout.

        A 401 is retried once with new credentials. If `retries` is true, other temporary refusals
        are retried a limited number of times.
        """
        has_renewed = False
        retries_left = _MOST_RETRIES if retries else 0
        async with self._within_request_timeout() as limit:
            while True:
                auth = await self._credentials_outside(limit)
                async with self._session.request(
                    method,
                    self.target.url + path,
                    params=parameters,
                    data=data,
                    headers=[*auth.headers, ("Content-Type", content_type), ("Accept", accept)],
                    ssl=auth.tls,
                    server_hostname=self.target.server.tls_server_name or None,
                    timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_WITHIN, sock_read=silence),
                    allow_redirects=False,
                ) as response:
                    if response.status < 300:
                        yield response, limit
                        return
                    error = ApiError(await response.read(), response.status, _retry_after(response))
                if error.code == 401 and not has_renewed:
                    self._credentials.invalidate(auth)
                    has_renewed = True
                    continue
                pause = _pause_after(error, method)
                if pause is None or not retries_left or pause >= _time_left(limit):
                    raise error
                retries_left -= 1
                await asyncio.sleep(pause)

    @contextlib.asynccontextmanager
    async def _within_request_timeout(self) -> AsyncIterator[asyncio.Timeout]:
        """Apply --request-timeout, and turn each failure of the network into UnreachableError."""
        timeout = self.target.choice.request_timeout
        try:
            async with asyncio.timeout(timeout) as limit:
                yield limit
        except self._network_errors as error:
            reason = describe_failure(error)
            if timeout and limit.expired():
                reason = f"it did not answer within the --request-timeout of {seconds(timeout)}"
            where = f"the API server at {self.target.shown_url}"
            raise UnreachableError(f"cannot reach {where}: {reason}") from None

    async def _credentials_outside(self, limit: asyncio.Timeout) -> RequestAuth:
        """Return the client's credentials, and pause the request's timeout `limit` meanwhile.

        The timeout is paused because a credential plugin may wait for the user to log in.
        """
        left = _time_left(limit)
        limit.reschedule(None)
        auth = await self._credentials.current()
        if left < math.inf:
            limit.reschedule(asyncio.get_running_loop().time() + left)
        return auth


async def retry_on_conflict(
    client: Client, path: str, patch_for: Callable[[Json], Json | None]
) -> bool:
    """Read the object at `path` and merge-patch it, starting again if it changed in between.

    `patch_for` is given the object and returns the patch. Return True once the object is patched,
    or False if it does not exist or `patch_for` returns no patch. The twentieth conflict is raised
    as an `ApiError`. Modelled on client-go:
    https://github.com/kubernetes/kubernetes/blob/v1.31.0/staging/src/k8s.io/client-go/util/retry/util.go
    """
    for tries_left in reversed(range(_MOST_CONFLICTS)):
        found = await client.find(path, Json)
        if not found or not (patch := patch_for(found)):
            break
        patch.setdefault("metadata", {})["resourceVersion"] = found["metadata"]["resourceVersion"]
        try:
            await client.patch(path, patch)
            return True
        except ApiError as error:
            if error.code not in (404, 409) or not tries_left:
                raise
    return False


def _check_host_names(*names: str | None) -> None:
    """Refuse a name such as `a..b`, for which a connection would raise no network error."""
    for name in filter(None, names):
        try:
            name.encode("idna")
        except UnicodeError:
            raise LameduckError(f"{name!r} is not a valid host name") from None


def _time_left(limit: asyncio.Timeout) -> float:
    end = limit.when()
    return math.inf if end is None else end - asyncio.get_running_loop().time()


def _pause_after(error: ApiError, method: str) -> float | None:
    """Return the seconds to wait before retrying a failed request, or None not to retry."""
    if error.is_retryable:
        return error.retry_after
    # A proxy may throttle without Retry-After, and a read is always safe to repeat.
    return 1 if error.code == 429 and method == "GET" else None


def _retry_after(response: aiohttp.ClientResponse) -> float | None:
    given = response.headers.get("Retry-After", "")
    return min(float(given), _LONGEST_RETRY_AFTER) if given.isdecimal() else None
