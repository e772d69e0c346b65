"""Informers, which keep the objects of a query in memory, and the factory that shares them.

They follow client-go's shared informers:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/staging/src/k8s.io/client-go/tools/cache/shared_informer.go
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

import msgspec

from lameduck.kube import watching
from lameduck.kube.client import Client
from lameduck.kube.errors import ApiError
from lameduck.kube.objects import Object
from lameduck.kube.resources import Query
from lameduck.kube.watching import ListPhase, WatchEvent, WatchInterruption, WatchUpdate
from lameduck.model.errors import LameduckError

T = TypeVar("T", bound=Object)

_POLL_EVERY = 1.0


class Informer(Generic[T]):
    """A cache of the objects that one query selects, kept up to date inside `async with`.

    Any number of tasks may enter it. The first one starts the watch, and the last to leave ends it.
    Entering waits for the first list, and raises if that fails. Later failures are retried, and
    only set `interruption`. For a user who may list but not watch, it polls.

    Objects are decoded as the type `shape`, and `on_change` is called after every update, including
    a failure of the watch.
    """

    def __init__(
        self,
        client: Client,
        query: Query,
        shape: type[T],
        on_change: Callable[[], object] = lambda: None,
    ) -> None:
        self._client, self._query, self.shape, self._on_change = client, query, shape, on_change
        self._objects: dict[str, T] = {}
        self._uid_by_name: dict[tuple[str, str], str] = {}
        self._listing: dict[str, T] | None = None
        self._has_listed = False
        self._starting = asyncio.Lock()
        self._users = 0
        self._task: asyncio.Task[None] | None = None
        self._subscribers: list[asyncio.Queue[Iterable[WatchUpdate[T]]]] = []
        self.handlers: list[Callable[[str, bool], object]] = []
        """Callbacks that are called as `handler(uid, is_from_a_list)` when the cache changes.

        After a watch event, each is called once, with the object's UID and False. After a full
        list, each is called with True for every object that was or is cached, changed or not.
        """
        self.interruption = ""
        """Why the cache may be out of date. It is empty while the watch is running."""

    async def __aenter__(self) -> Self:
        async with self._starting:
            if not self._task:
                await self._start()
            self._users += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._users -= 1
        if (task := self._task) and not self._users:
            feed, self._task = self._feed, None
            task.cancel()
            await asyncio.wait([task])
            await feed.aclose()

    @property
    def objects(self) -> dict[str, T]:
        """The cached objects, by UID."""
        self._raise_if_crashed()
        return self._objects

    def named(self, namespace: str, name: str) -> T | None:
        """Return the cached object of this name. A cluster-scoped one has an empty namespace."""
        return self.objects.get(self._uid_by_name.get((namespace, name), ""))

    async def subscribe(self) -> AsyncGenerator[WatchUpdate[T]]:
        """Yield a `WatchEvent` for each cached object, and then one for every change.

        As in `Reflector.run`, it also yields a `ListPhase` when a listing begins or ends, and a
        `WatchInterruption` when the watch fails. Each subscriber has its own queue, so a slow one
        delays neither the cache nor the others.
        """
        async with self:
            queue: asyncio.Queue[Iterable[WatchUpdate[T]]] = asyncio.Queue()
            queue.put_nowait(_as_listing(list(self.objects.values())))
            queue.put_nowait([ListPhase.WATCHING])
            if self.interruption:
                queue.put_nowait([WatchInterruption(self.interruption)])
            self._subscribers.append(queue)
            try:
                while True:
                    for update in await queue.get():
                        yield update
                    self._raise_if_crashed()
            finally:
                self._subscribers.remove(queue)

    def _raise_if_crashed(self) -> None:
        if self._task and self._task.done() and not self._task.cancelled():
            self._task.result()  # A watch that has crashed must not pass for a quiet one.

    async def _start(self) -> None:
        self._feed = watching.Reflector(self._client, self._query, self.shape).run()
        self._has_listed = False
        try:
            async for update in self._feed:
                self._take(update)
                if update is ListPhase.WATCHING:
                    break
            self._task = asyncio.create_task(self._watch())
        except ApiError as error:
            if error.code != 403 or not self._has_listed:
                raise
            self._task = asyncio.create_task(self._poll())
        self._task.add_done_callback(lambda _: self._publish())

    async def _watch(self) -> None:
        async with contextlib.aclosing(self._feed):
            async for update in self._feed:
                self._take(update)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_EVERY)
            try:
                found = await self._client.all(self._query, self.shape)
                self._replace({each.metadata.uid: each for each in found})
                self._take(ListPhase.WATCHING)
            except LameduckError as error:
                self._take(WatchInterruption(error.message))

    def _take(self, update: WatchUpdate[T]) -> None:
        if isinstance(update, WatchEvent) and self._listing is not None:
            self._listing[update.object.metadata.uid] = update.object
        elif isinstance(update, WatchEvent):
            self._apply(update)
        elif isinstance(update, WatchInterruption):
            self.interruption = update.reason
            self._publish(update)
        elif update is ListPhase.LISTING:
            self._listing = {}
        elif update is ListPhase.LISTED:
            self._replace(self._listing or {})
        elif self.interruption:
            self.interruption = ""
            self._publish(update)
        self._on_change()

    def _apply(self, event: WatchEvent[T]) -> None:
        meta = event.object.metadata
        if event.type == watching.DELETED:
            self._objects.pop(meta.uid, None)
            self._uid_by_name.pop((meta.namespace, meta.name), None)
        else:
            self._objects[meta.uid] = event.object
            self._uid_by_name[meta.namespace, meta.name] = meta.uid
        for handler in self.handlers:
            handler(meta.uid, False)
        self._publish(event)

    def _replace(self, objects: dict[str, T]) -> None:
        before, self._objects = self._objects, objects
        self._listing = None
        self._has_listed = True
        self._uid_by_name = {(e.metadata.namespace, e.metadata.name): u for u, e in objects.items()}
        for handler in self.handlers:
            for uid in before.keys() | objects.keys():
                handler(uid, True)
        for queue in self._subscribers:
            queue.put_nowait(_as_listing(list(objects.values())))

    def _publish(self, *updates: WatchUpdate[T]) -> None:
        for queue in self._subscribers:
            queue.put_nowait(updates)


def _as_listing(objects: list[T]) -> Iterator[WatchUpdate[T]]:
    yield ListPhase.LISTING
    for each in objects:
        yield WatchEvent(watching.LISTED, each, msgspec.Raw(msgspec.json.encode(each)))
    yield ListPhase.LISTED


class SharedInformerFactory:
    """Gives every part of a process the same informer, and so one watch, for the same query.

    The function `watching.follow`, which streams a query's changes, also reuses these watches when
    it is called with the same client.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._informers: dict[Query, Informer[Any]] = {}

    def informer_for(self, query: Query, shape: type[T]) -> Informer[T]:
        """Return the shared informer for a query, whose objects are decoded as the type `shape`.

        The first caller sets that type, and later callers must ask for it or for one of its base
        classes.
        """
        if query not in self._informers:
            informer = self._informers[query] = Informer(self._client, query, shape)
            watching.SHARED_WATCHES.setdefault(self._client, {})[query] = informer.subscribe
        if not issubclass(self._informers[query].shape, shape):
            raise TypeError(f"the shared cache of {query.resource.plural} holds no {shape}")
        return self._informers[query]


class Notifier:
    """A condition that wakes every task that is waiting for something to change."""

    def __init__(self) -> None:
        self._notified = asyncio.Event()

    def notify(self) -> None:
        """Wake the tasks that are waiting now. One that waits later does not see this call."""
        self._notified.set()
        self._notified = asyncio.Event()

    async def wait(self, at_most: float) -> None:
        """Wait for the next call of `notify`, or until `at_most` seconds have passed."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self._notified.wait()
