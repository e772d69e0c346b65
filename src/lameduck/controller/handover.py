"""Pass the history from one replica of the controller to the next, so that it needs no volume.

Each replica copies the others' records through a port-forward, as `history --cluster` does:

1. A new replica begins to watch, and only then copies, so that no stop falls between the two.
2. It is not ready until it has copied, so a rollout or a PodDisruptionBudget keeps the old pods.
3. A replica whose pod is deleted goes on recording until one that stays has confirmed a copy.

A stop has one key wherever it is recorded, so copying twice does no harm.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable

from lameduck.controller import peers
from lameduck.controller.log import log
from lameduck.controller.peers import Peer
from lameduck.controller.settings import HandoverSettings
from lameduck.guards.settings import Replica
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import ignoring_status
from lameduck.kube.informer import Informer
from lameduck.kube.objects import Node, Pod
from lameduck.kube.resources import Query
from lameduck.kube.tokens import read_token
from lameduck.model.errors import LameduckError
from lameduck.model.words import count
from lameduck.record.archive import Archive
from lameduck.record.evidence import Evidence
from lameduck.record.history_client import read_history
from lameduck.record.history_server import HistoryQuery, HistoryServer, PeerRequest
from lameduck.record.store import on_unreadable

_TICK, _RETRY_EVERY = 0.2, 10.0
_LONGEST_STOP = 3600.0
_RECORDS_FOR, _WAITS_FOR = 0.7, 0.75
"""These shares of its grace period keep a replica's own stop from being a near miss."""
_LAST_COPY_WITHIN = 10.0


class Handover:
    """Copies the other replicas' termination records, and at shutdown waits for them to copy ours.

    This lets the history survive a rollout of the controller without a volume. `on_loss` is called
    with a message when this replica stops waiting for the records of a ready replica.
    """

    def __init__(
        self,
        client: Client,
        replica: Replica,
        settings: HandoverSettings,
        archive: Archive,
        server: HistoryServer,
        on_loss: Callable[[str], object],
    ) -> None:
        self._client, self._replica, self._settings = client, replica, settings
        self._archive, self._server, self._on_loss = archive, server, on_loss
        query = Query(resources.PODS, replica.namespace, settings.selector)
        self._pods = Informer(client, query, Pod)
        self._peers: dict[tuple[str, int], Peer] = {}
        self._has_tried_listing = False
        self._watching_since: float | None = None
        self._deleted_at = self._leaving_at = self._crowded_at = math.inf
        self.has_caught_up = False
        """Whether this replica has copied, or stopped waiting for, every other replica's records.
        Once true, it stays true."""
        self.is_stranded = False
        """Whether this is the last ready replica, on a cordoned node, with no node to move to."""

    @property
    def is_alone(self) -> bool:
        """Whether no other replica of the controller is ready, not counting Terminating ones.

        It is False until the first attempt to list the replicas, and True if that attempt fails.
        """
        is_served = any(each.is_ready and each.is_active for each in self._others)
        return self._has_tried_listing and not is_served

    def begin_copying(self) -> None:
        """Let `run` start copying the other replicas' termination records.

        Call this once this replica has restored its own stored records and is watching pods, so
        that no termination falls between the copy and the watch.
        """
        self._watching_since = time.monotonic()

    async def run(self) -> None:
        """Keep copying the other replicas' records, until the task is cancelled."""
        async with self._watching_pods(), asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_checking_for_room())
            tasks.create_task(self._scale_down_the_replaced())
            try:
                while True:
                    if (own := self._own) and not own.is_active:
                        self._deleted_at = min(self._deleted_at, time.monotonic())
                    if self._watching_since is not None:
                        self._follow_peers(tasks)
                    await asyncio.sleep(_TICK)
            finally:
                # This ends a copying task even if closing its link has swallowed its cancellation.
                self._peers.clear()

    async def wait_for_a_successor(self, unfinished: Callable[[], Iterable[Evidence]]) -> None:
        """After SIGTERM, wait until another replica has copied this one's termination records.

        `unfinished` returns the pod terminations that are still under way. If one began before the
        other replica started watching, also wait until this replica has recorded it. The wait ends
        early if no replica is coming, or once 70% of this pod's grace period is used.
        """
        waiting_since = self._leaving_at = time.monotonic()
        while not self.is_stranded and (own := self._own):
            now, copy = time.monotonic(), self._server.peer_copy
            if copy and copy.as_of >= self._leaving_at:
                unseen_before = time.time() - (now - copy.watching_since)
                if not any(self._is_awaited(each, unseen_before) for each in unfinished()):
                    return
            unable = {e.pod.metadata.uid for e in self._peers.values() if e.is_first_release}
            able = [each for each in self._others if each.metadata.uid not in unable]
            if (patience := peers.patience_for(own, able)) == math.inf:
                waiting_since = now
            waiting_since = max(waiting_since, self._server.sent_to_peer_at)
            if now > min(waiting_since + patience, self._deadline(_RECORDS_FOR)):
                return
            await asyncio.sleep(_TICK)

    async def wait_for_the_last_copy(self) -> None:
        """At shutdown, wait up to 10 s for another replica to copy the last termination records.

        Call this after they are stored. It returns at once if no replica has copied from this one
        since its shutdown began.
        """
        ended_at = time.monotonic()
        give_up_at = min(ended_at + _LAST_COPY_WITHIN, self._deadline(_WAITS_FOR))
        while (copy := self._server.peer_copy) and copy.as_of >= self._leaving_at:
            if copy.as_of >= ended_at:
                return log("info", "another replica has taken over the history")
            # In an uninstall, the replica that has just copied is deleted a moment later.
            if time.monotonic() > give_up_at or not any(each.is_active for each in self._others):
                break
            await asyncio.sleep(_TICK)
        if self._deleted_at < math.inf:
            log("warning", "no other replica has confirmed that it has all of this one's records")
        return None

    def _is_awaited(self, stop: Evidence, unseen_before: float) -> bool:
        # Replicas that waited for each other's stops, or for a stuck pod's, would wait in vain.
        is_endless = stop.is_reported_stuck or stop.pod.metadata.uid in self._pods.objects
        return stop.noticed_at < unseen_before and not is_endless

    @property
    def _own(self) -> Pod | None:
        return self._pods.named(self._replica.namespace, self._replica.pod_name)

    @property
    def _others(self) -> list[Pod]:
        return [e for e in self._pods.objects.values() if e.metadata.name != self._replica.pod_name]

    def _deadline(self, share: float) -> float:
        """Return when this share of the pod's grace period is over, which is now if it has gone."""
        if not (own := self._own):
            return time.monotonic()
        grace = own.metadata.deletion_grace_period_seconds
        began = min(self._deleted_at, self._leaving_at)
        return began + share * (own.spec.grace if grace is None else grace)

    @contextlib.asynccontextmanager
    async def _watching_pods(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            while True:
                try:
                    await stack.enter_async_context(self._pods)
                    break
                except LameduckError as error:
                    log("error", f"cannot list the other replicas, and will try again: {error}")
                finally:
                    self._has_tried_listing = True
                await asyncio.sleep(_RETRY_EVERY)
            yield

    def _follow_peers(self, tasks: asyncio.TaskGroup) -> None:
        now = time.monotonic()
        running = {run: pod for pod in self._others if (run := peers.run_of(pod))}
        for run in self._peers.keys() - running.keys():
            del self._peers[run]
        for run, pod in running.items():
            if run not in self._peers:
                self._peers[run] = Peer(pod, now)
                tasks.create_task(self._keep_copying(run, self._peers[run]))
            self._peers[run].pod = pod
        missing = [each for each in self._peers.values() if not each.is_copied]
        if not self.has_caught_up and all(each.is_given_up(now) for each in missing):
            self.has_caught_up = True
            for each in (each for each in missing if each.pod.is_ready):
                self._on_loss(
                    f"The history of {each.pod.metadata.name} could not be copied: {each.failure}. "
                    "The records that only that replica has will be lost when its pod goes."
                )

    async def _keep_copying(self, run: tuple[str, int], peer: Peer) -> None:
        # It ends by itself, since cancelling it could interrupt a write to the store.
        while self._peers.get(run) is peer:
            if peer.is_due(time.monotonic()):
                peer.begin_copy()
                try:
                    await self._copy(peer)
                    peer.end_copy(time.monotonic())
                except LameduckError as error:
                    if error.message != peer.failure and peer.pod.is_ready and peer.pod.is_active:
                        name = peer.pod.metadata.name
                        log("warning", f"cannot copy from {name}, and will try again: {error}")
                    peer.end_copy(time.monotonic(), error.message)
            await asyncio.sleep(_TICK)

    async def _copy(self, peer: Peer) -> None:
        name, begins_at = peer.pod.metadata.name, peer.pod.metadata.created_at
        added = unreadable = 0
        batches = read_history(self._client, peer.pod, self._query_for(peer))
        async with contextlib.aclosing(batches):
            async for batch in batches:
                new, position = await self._archive.merge(batch.records), peer.position
                if batch.checkpoint:
                    peer.position, begins_at = batch.checkpoint.position, batch.checkpoint.begins_at
                if new or peer.position != position:
                    peer.progress_at = time.monotonic()
                added, unreadable = added + new, unreadable + batch.unreadable
        if not peer.copies:
            await self._archive.extend_back_to(begins_at)
        if added or not peer.copies:
            log("info", f"copied {count(added, 'new record')} from {name}")
        if unreadable:
            log("warning", f"{name}: {on_unreadable(unreadable)}")

    def _query_for(self, peer: Peer) -> HistoryQuery:
        now = time.monotonic()
        watched_for = now - (self._watching_since or now)
        is_staying = self._deleted_at == self._leaving_at == math.inf
        token = read_token(self._settings.token_file) if self._settings.token_file else ""
        request = PeerRequest(peer.position or 0, watched_for if is_staying else None, token)
        # Release 0.1.0 has no positions, and can only leave out the stops that began long ago.
        since = time.time() - watched_for - _LONGEST_STOP if peer.is_first_release else 0
        return HistoryQuery(since, checkpoints=True, peer=request)

    async def _keep_checking_for_room(self) -> None:
        """Keep `is_stranded` up to date. It allows one grace period for a node to come."""
        while True:
            now, own, others = time.monotonic(), self._own, self._others
            if not (own and self.is_alone and any(map(peers.is_unschedulable, others))):
                self._crowded_at, self.is_stranded = math.inf, False
            elif now < self._crowded_at + own.spec.grace:
                self._crowded_at = min(self._crowded_at, now)
            else:
                with contextlib.suppress(LameduckError):
                    nodes = await self._client.cached(Query(resources.NODES), Node)
                    self.is_stranded = peers.has_no_other_node(own, nodes)
                await asyncio.sleep(_RETRY_EVERY)
            await asyncio.sleep(_TICK)

    async def _scale_down_the_replaced(self) -> None:
        """Scale the workload that this replica's own replaces to 0, once this replica is ready."""
        if not (replaced := self._settings.replaces):
            return
        while not (self.has_caught_up and (own := self._own) and own.is_ready):
            await asyncio.sleep(_TICK)
        path = resources.WORKLOADS[replaced.kind].path(replaced.namespace, replaced.name, "scale")
        while True:
            try:
                with ignoring_status(404):
                    await self._client.patch(path, {"spec": {"replicas": 0}})
                    log("info", f"scaled {replaced} to 0, since this replica has taken over")
                return
            except LameduckError as error:
                log("error", f"cannot scale {replaced} to 0, and will try again: {error}")
            await asyncio.sleep(_RETRY_EVERY)
