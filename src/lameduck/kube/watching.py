"""List and watch objects, so that the caller sees every change or learns that it missed some."""

import asyncio
import io
import random
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from enum import Enum, auto
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import aiohttp
import msgspec
from msgspec import Raw, Struct

from lameduck.kube.client import Client, ListPage, decoded
from lameduck.kube.errors import ApiError, UnreachableError
from lameduck.kube.objects import Object
from lameduck.kube.resources import Query
from lameduck.model.errors import LameduckError

T = TypeVar("T", bound=Object)

LISTED, DELETED = "LISTED", "DELETED"


class WatchEvent(Struct, Generic[T], gc=False):
    """One object of a listing, or one change to an object that a watch reports."""

    type: str
    """The type is LISTED for an object of a listing, and otherwise ADDED, MODIFIED or DELETED."""
    object: T
    raw: Raw
    """The object's JSON, as a view of a larger buffer, so a caller that keeps it must copy it.

    In a listing that comes from an informer's cache, it has only the fields that were decoded.
    """


class ListPhase(Enum):
    """A step of list-and-watch: a listing begins, the listing ends, or the watch is running."""

    LISTING = auto()
    """An event for each existing object follows. A second listing means changes were missed."""
    LISTED = auto()
    """Every existing object has been reported."""
    WATCHING = auto()
    """The watch has connected, or has reconnected after a failure."""


class WatchInterruption(Struct, frozen=True):
    """A notice that a watch has failed and is being retried, with the reason for the failure."""

    reason: str


class Backoff(Struct, frozen=True):
    """The timeouts of a watch and the pauses between attempts to resume it, in seconds."""

    watch_for: int = 30
    """The `timeoutSeconds` after which the API server is asked to end each watch.

    It is short so that a dead connection is noticed within 75 s. For that long, the server is sure
    to keep the changes that were missed, so no new list is needed.
    """
    overdue_after: float = 15
    """A watch that is silent for this long beyond `watch_for` counts as dead."""
    first_pause: float = 0.1
    """The first pause before reconnecting. It doubles each time, up to `longest_pause`."""
    longest_pause: float = 5


class _Line(Struct, gc=False):
    type: str
    object: Raw


_USUAL_ENVELOPE = re.compile(rb'\{"type":"([A-Z]+)","object":')
_USUAL = Backoff()


WatchUpdate = WatchEvent[T] | ListPhase | WatchInterruption
"""One item of a watch: a change to an object, a step of a listing, or an interruption."""

_Subscribe = Callable[[], AsyncGenerator[Any]]
SHARED_WATCHES: WeakKeyDictionary[Client, dict[Query, _Subscribe]] = WeakKeyDictionary()
"""For each client, the queries that have a shared informer, and how to subscribe to each."""


def follow(
    client: Client, query: Query, shape: type[T], *, skips_listing: bool = False
) -> AsyncGenerator[WatchUpdate[T]]:
    """Return an async generator of the objects that match a query, and then of each change to them.

    Each comes as a `WatchEvent` whose object is decoded as `shape`. A `ListPhase` marks the start
    and end of a listing and the start of the watch, and a `WatchInterruption` reports a failure
    that is being retried.

    It reuses the watch of a shared informer if the client has one for the query, and the objects
    then have that informer's type in place of `shape`. With `skips_listing`, it opens its own watch
    and omits the objects that already exist.
    """
    subscribe = SHARED_WATCHES.get(client, {}).get(query)
    if subscribe and not skips_listing:
        return subscribe()
    return Reflector(client, query, shape).run(skips_listing=skips_listing)


class Reflector(Generic[T]):
    """Lists a query's objects and then watches them for ever, as client-go's reflector does.

    Objects are decoded as the type `shape`. `backoff` sets the watch's timeouts, and the pauses
    before it reconnects.

    https://github.com/kubernetes/kubernetes/blob/v1.31.0/staging/src/k8s.io/client-go/tools/cache/reflector.go
    """

    def __init__(
        self, client: Client, query: Query, shape: type[T], backoff: Backoff = _USUAL
    ) -> None:
        self._client, self._query, self._shape, self._backoff = client, query, shape, backoff
        self._is_watching = self._has_watched = False
        self._version = ""

    async def run(self, *, skips_listing: bool = False) -> AsyncGenerator[WatchUpdate[T]]:
        """Yield a `WatchEvent` for each existing object, and then for each change, for ever.

        With `skips_listing`, the objects that exist at the start are left out. A `ListPhase` is
        yielded when a listing begins or ends, and when the watch connects.

        An error before the watch first connects is raised. A later error is yielded as a
        `WatchInterruption`, and the watch reconnects. If its resourceVersion has expired, the
        objects are listed again.
        """
        query, backoff = self._query, self._backoff
        if skips_listing:
            first = await self._client.send("GET", query.path, query.parameters | {"limit": "1"})
            self._version = decoded(first, ListPage).metadata.version
        pause = backoff.first_pause
        while True:
            began = time.monotonic()
            try:
                async for update in self._resume():
                    yield update
            except LameduckError as error:
                if isinstance(error, ApiError) and _has_expired(error):
                    self._version = ""
                elif not self._has_watched:
                    raise
                self._is_watching = False
                yield WatchInterruption(error.message)
            if time.monotonic() - began > min(backoff.longest_pause, backoff.watch_for / 2):
                pause = backoff.first_pause
            else:
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, backoff.longest_pause)

    async def _resume(self) -> AsyncIterator[WatchEvent[T] | ListPhase]:
        if not self._version:
            yield ListPhase.LISTING
            async for page in self._client.pages(self._query):
                for item in page.items or ():
                    yield WatchEvent(LISTED, decoded(item, self._shape), item)
            self._version = page.metadata.version
            del page
            yield ListPhase.LISTED
        parameters = self._query.parameters | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(self._backoff.watch_for),
        }
        silence = self._backoff.watch_for + self._backoff.overdue_after
        async with self._client.open(
            "GET", self._query.path, parameters, silence=silence
        ) as answer:
            if not self._is_watching:
                self._is_watching = self._has_watched = True
                yield ListPhase.WATCHING
            async for lines in lines_of(answer):
                for line in lines:
                    if change := self._change(line):
                        yield change

    def _change(self, text: bytes) -> WatchEvent[T] | None:
        try:
            line = _read_envelope(text)
        except msgspec.DecodeError:
            raise UnreachableError("the watch was cut in the middle of an object") from None
        if line.type == "ERROR":
            raise ApiError(bytes(line.object))
        if line.type == "BOOKMARK":
            # A bookmark is an empty object of the kind, with nulls where a real one may have none.
            self._version = decoded(line.object, Object).metadata.resource_version or self._version
            return None
        found = decoded(line.object, self._shape)
        self._version = found.metadata.resource_version or self._version
        return WatchEvent(line.type, found, line.object)


def _has_expired(error: ApiError) -> bool:
    return error.code == 410 or "ResourceVersionTooLarge" in error.causes


def _read_envelope(text: bytes) -> _Line:
    """Return the event type and the undecoded object from one line of a watch response."""
    envelope = _USUAL_ENVELOPE.match(text)
    if envelope and text.endswith(b"}}\n"):
        return _Line(envelope[1].decode(), Raw(memoryview(text)[envelope.end() : -2]))
    return msgspec.json.decode(text, type=_Line)


async def lines_of(answer: aiohttp.ClientResponse) -> AsyncIterator[list[bytes]]:
    """Yield a streamed response's whole lines, with their newlines, in one list for each chunk."""
    rest = b""
    async for chunk in answer.content.iter_any():
        # This finds the ends of long lines several times as fast as `bytes.split` does.
        lines = io.BytesIO(rest + chunk).readlines()
        rest = b"" if chunk.endswith(b"\n") else lines.pop()
        yield [line for line in lines if line != b"\n"]
        await asyncio.sleep(0)  # A busy stream must not starve the others.
