"""Run a recorder on a cluster's watches, and hand its records to the caller in batches."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self

from msgspec import Struct

from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import ApiError
from lameduck.kube.objects import Event, Node, Object, Pod, PodSet
from lameduck.kube.resources import Query, Resource
from lameduck.kube.watching import ListPhase, WatchEvent, WatchInterruption, follow
from lameduck.model.errors import LameduckError
from lameduck.model.messages import Notice
from lameduck.model.words import listing
from lameduck.record.auto_fix import AutoFixReader
from lameduck.record.causes import TimedJob
from lameduck.record.evidence import Evidence
from lameduck.record.logs import LogCollector
from lameduck.record.owner_lookup import OwnerLookup
from lameduck.record.recorder import Recorder
from lameduck.record.related import RelatedObject
from lameduck.record.related_listing import (
    RelatedLister,
    is_not_served,
    query_in,
    served_beside_services,
)
from lameduck.record.routing import DEFAULT_ROUTING, RoutingOptions
from lameduck.record.stuck import is_stuck
from lameduck.record.termination import Termination

_BATCH_INTERVAL = 0.1
_OWNERS_WITHIN, _LAST_OWNERS_WITHIN = 10.0, 3.0
_LOOK_FOR_NEW_KINDS_EVERY = 30.0
_MAX_BACKLOG = 1000
"""With more stops than this under way, the watches pause while a batch is stored and shown."""
_MOST_AWAITING_A_RECORD = 1000
"""With more stops than this that have ended, the watch on pods pauses until they have records.

Each waits about 2 s for the other watches, and keeps its whole pod in memory meanwhile.
"""
_OWNERS = (resources.REPLICA_SETS, resources.STATEFUL_SETS, resources.DAEMON_SETS)
_IF_FORBIDDEN = {
    "events": "a pod with a preStop hook is at best unknown, and probe kills are not seen",
    "nodes": "a lost, virtual or dying node is recognised only where the pod's status shows it",
    **{each.plural: "the cause of their pods' stops is only `deleted`" for each in _OWNERS},
    "jobs": "the cause of a stop at a Job's deadline is only `deleted`",
    "services": "a pod that may have stopped serving too soon is at best unknown",
}
_IF_RELATED_ARE_FORBIDDEN = (
    "a pod behind a Service may be unknown, or judged without a route's longer routing delay"
)


class WatchScope(Struct, frozen=True):
    """The pods to watch, by namespace, label selector and node. One that is unset sets no limit."""

    namespace: str | None = None
    labels: str = ""
    node: str = ""
    """The name of the node whose pods are watched, which `lameduck drain` sets.

    Judging a stop needs the pod's Services. They are usually watched from the start, but with a
    node they are listed when its pods stop, so that the drain need not wait for that watch.
    """
    owner_labels: Sequence[str] = ()
    """The label keys that name a workload's team. If empty, defaults such as `team` are used."""


class StuckPod(Struct, frozen=True):
    """A report that a pod is stuck in Terminating, `by` seconds after its grace period ended."""

    pod: Pod
    by: float


SessionEvent = Termination | Notice | StuckPod
Listener = Callable[[Any, float], None]


class Session:
    """A recorder of pod terminations, together with the Kubernetes watches that feed it.

    Entering it with `async with` starts every watch that RBAC allows. `scope` chooses the pods, and
    `log_lines` is how many log lines to keep from a container whose stop goes wrong. `routing`
    holds the settings by which a pod behind a Service is judged. With None, Services are not read,
    which suits a caller that counts lost requests itself.
    """

    def __init__(
        self,
        client: Client,
        scope: WatchScope,
        log_lines: int = 0,
        routing: RoutingOptions | None = DEFAULT_ROUTING,
    ) -> None:
        self._client, self._scope = client, scope
        self.recorder = Recorder(is_filtered=bool(scope.labels), routing=routing or DEFAULT_ROUTING)
        self._reads_services = routing is not None
        self._lister = RelatedLister(client, self.recorder)
        self.auto_fix = AutoFixReader(client)
        # Extra functions to call with each update, by the resource's plural name, such as `pods`.
        self.listeners: dict[str, list[Listener]] = {}
        # How many times changes to pods were missed.
        self.gaps = 0
        # The names of the watches that are down.
        self.interrupted: set[str] = set()
        # Messages that say what cannot be seen because RBAC forbids it.
        self.missing_rights: list[str] = []
        self._logs = LogCollector(client, log_lines, self._add_handicap) if log_lines else None
        self._notices: list[Notice] = []
        self.owner_lookup = OwnerLookup(
            client, scope.owner_labels, lambda text: self._notices.append(Notice(text))
        )
        self._tasks: list[asyncio.Task[None]] = []
        self._related: set[Resource] = set()
        self._forbidden: set[Resource] = set()
        self._caller_is_idle = asyncio.Event()
        self._caller_is_idle.set()
        self._has_room_for_stops = asyncio.Event()
        self._has_room_for_stops.set()

    async def __aenter__(self) -> Self:
        recorder, namespace, node = self.recorder, self._scope.namespace, self._scope.node
        on_node = f"spec.nodeName={node}" if node else ""
        pods = Query(resources.PODS, namespace, self._scope.labels, on_node)
        events = Query(resources.EVENTS, namespace, fields="involvedObject.kind=Pod")
        nodes = Query(resources.NODES, fields=f"metadata.name={node}" if node else "")
        try:
            await self._start(pods, Pod, recorder.on_pod)
            await self._start(events, Event, recorder.on_event)
            await self._start(nodes, Node, recorder.on_node)
            if not node:
                await self._start_workloads()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._logs:
            self._logs.follow({})
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def unfinished(self) -> list[Evidence]:
        """The evidence so far of each stop that has no record yet.

        A stop that began before the watch is left out if its pod was already stuck in Terminating,
        or if its deadline is unknown.
        """
        return [
            each
            for each in self.recorder.stopping.values()
            if not each.predates_watch
            or (each.deadline and not is_stuck(each.deadline, each.noticed_at))
        ]

    async def batches(self) -> AsyncIterator[Sequence[SessionEvent]]:
        """Yield a batch of new records, notices and stuck pods ten times a second, forever.

        A batch is empty if nothing has happened.
        """
        while True:
            batch = await self.collect()
            self._caller_is_idle.clear()
            try:
                yield batch
            finally:
                self._caller_is_idle.set()
            await asyncio.sleep(_BATCH_INTERVAL)

    async def collect(self, *, at_once: bool = False) -> list[SessionEvent]:
        """Return the messages, termination records and stuck pods that are new since the last call.

        A record normally waits briefly for Kubernetes Events that arrive late. With `at_once`, it
        does not wait.
        """
        for task in self._tasks:
            if task.done():
                task.result()  # A watch that has crashed must not pass for a quiet one.
        if self._scope.node and self._reads_services and not at_once:
            await self._lister.catch_up()
        if opted_in := self.recorder.related.opted_in_to_auto_fix:
            stopping = self.recorder.stopping.values()
            if any(each.pod.metadata.namespace in opted_in for each in stopping):
                self.recorder.auto_fix = await self.auto_fix.current()
        now = time.time()
        if self._logs:
            self._logs.follow(self.recorder.stopping)
        records = self.recorder.records(now, at_once=at_once)
        ended = sum(each.ended_at is not None for each in self.recorder.stopping.values())
        if ended > _MOST_AWAITING_A_RECORD:
            self._has_room_for_stops.clear()
        else:
            self._has_room_for_stops.set()
        if self._logs:
            records = await asyncio.gather(*map(self._logs.attach_to, records))
        within = _LAST_OWNERS_WITHIN if at_once else _OWNERS_WITHIN
        records = await self.owner_lookup.with_owners(records, within)
        notices, self._notices = self._notices, []
        return [*notices, *records, *self._newly_stuck(now)]

    def owner_of_stopping(self, uid: str) -> str | None:
        """Return the team that owns the stopping pod with this UID, or None if that is not known.

        It is also None once the stop has its record.
        """
        evidence = self.recorder.stopping.get((uid, "", 0))
        return self.owner_lookup.owner_of(evidence.pod.metadata) if evidence else None

    async def _start_workloads(self) -> None:
        """Start the watches on the pods' owners, Services and Namespaces."""
        recorder, lookup, namespace = self.recorder, self.owner_lookup, self._scope.namespace
        for each in (resources.STATEFUL_SETS, resources.DAEMON_SETS, resources.NAMESPACES):
            self.listeners.setdefault(each.plural, []).append(partial(lookup.on_update, each))
        deployments = Query(resources.DEPLOYMENTS, namespace)
        self._tasks.append(
            asyncio.create_task(lookup.watch(deployments, recorder.related.on_deployment))
        )
        for each in _OWNERS:
            await self._start(Query(each, namespace), PodSet, recorder.owners[each.kind].on_update)
        await self._start(Query(resources.JOBS, namespace), TimedJob, recorder.jobs.on_update)
        if self._reads_services and await self._start_related(resources.SERVICES):
            await self._start_new_related()
            self._tasks.append(asyncio.create_task(self._keep_starting_new_related()))
        if resources.NAMESPACES not in self._related:
            namespaces = query_in(namespace, resources.NAMESPACES)
            self._tasks.append(asyncio.create_task(lookup.watch(namespaces)))

    def _newly_stuck(self, now: float) -> Iterator[StuckPod]:
        for each in self.recorder.stopping.values():
            is_candidate = not (each.ended_at or each.is_reported_stuck)
            if is_candidate and (deadline := each.deadline) and is_stuck(deadline, now):
                each.is_reported_stuck = True
                yield StuckPod(each.pod, now - deadline)

    def _add_handicap(self, text: str) -> None:
        self.missing_rights.append(text)
        self._notices.append(Notice(text))

    async def _start_related(self, resource: Resource) -> bool:
        """Watch one kind of object that shows who pods' clients are, and return whether it can."""
        related, is_needed = self.recorder.related, resource is resources.SERVICES
        query = query_in(self._scope.namespace, resource)
        handler, unread = (
            partial(related.on_update, resource),
            related.unread.setdefault(None, set()),
        )
        try:
            if await self._start(query, RelatedObject, handler, is_needed=is_needed):
                self._related.add(resource)
        except ApiError as error:
            if is_needed:
                raise
            if is_not_served(error):
                return False
            if error.code == 403:
                self._forbidden.add(resource)
        if resource in self._related:
            unread.discard(resource)
        else:
            unread.add(resource)
        return resource in self._related

    async def _start_new_related(self) -> None:
        """Watch each kind of route, monitor and the like that is served, and not yet watched."""
        before = self.recorder.related.unread_in("")
        for each in await served_beside_services(self._client):
            if each not in self._related and each not in self._forbidden:
                await self._start_related(each)
        if unread := sorted(each.plural for each in self.recorder.related.unread_in("") - before):
            text = f"It cannot watch {listing(unread)}, so {_IF_RELATED_ARE_FORBIDDEN}."
            self._add_handicap(text)

    async def _keep_starting_new_related(self) -> None:
        """Look for kinds that have been installed since the start, or whose first list failed."""
        while True:
            await asyncio.sleep(_LOOK_FOR_NEW_KINDS_EVERY)
            with contextlib.suppress(LameduckError):
                await self._start_new_related()

    async def _start(
        self, query: Query, shape: type[Object], handler: Listener, *, is_needed: bool = True
    ) -> bool:
        """List the objects that `query` selects, and then watch them in a background task.

        Each update is passed to `handler`. If RBAC forbids watching pods, raise an error. If it
        forbids another resource, warn the user of what cannot be seen, and go on without that
        watch. Return whether it was started. Without `is_needed`, every error at the start is
        raised, and a later interruption only leaves the cache out of date.
        """
        plural = query.resource.plural
        skips_list = bool(self._scope.node) and query.resource is resources.EVENTS
        updates = follow(self._client, query, shape, skips_listing=skips_list)
        handlers = [handler, *self.listeners.get(plural, ())]

        async def dispatch(*, is_starting: bool) -> None:
            async for update in updates:
                now = time.time()
                for each in handlers:
                    each(update, now)
                if len(self.recorder.stopping) > _MAX_BACKLOG:
                    await self._wait_for_room(query.resource)
                if is_starting and update is ListPhase.WATCHING:
                    return
                if is_needed and not (is_starting or isinstance(update, WatchEvent)):
                    self._on_watch_state(plural, update)

        async def keep_dispatching() -> None:
            async with contextlib.aclosing(updates):
                await dispatch(is_starting=False)

        try:
            await dispatch(is_starting=True)
            self._tasks.append(asyncio.create_task(keep_dispatching()))
        except ApiError as error:
            if error.code != 403 or plural not in _IF_FORBIDDEN:
                raise
            self._add_handicap(f"With no right to watch {plural}, {_IF_FORBIDDEN[plural]}.")
            return False
        return True

    async def _wait_for_room(self, resource: Resource) -> None:
        await self._caller_is_idle.wait()
        if resource is resources.PODS:
            await self._has_room_for_stops.wait()

    def _on_watch_state(self, plural: str, state: ListPhase | WatchInterruption) -> None:
        if isinstance(state, WatchInterruption):
            if not self.interrupted:
                self._notices.append(Notice(f"The watch is interrupted: {state.reason}."))
            self.interrupted.add(plural)
        elif state is ListPhase.WATCHING:
            self.interrupted.discard(plural)
            if not self.interrupted:
                self._notices.append(Notice("Watching again."))
        elif state is ListPhase.LISTED and plural == "pods":
            self.gaps += 1
            text = "The watch has a gap. A pod that came and went in it has left no trace."
            self._notices.append(Notice(text))
