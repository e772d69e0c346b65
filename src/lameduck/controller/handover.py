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
from collections.abc import Callable, Iterable

from lameduck.controller import peers
from lameduck.controller.log import log
from lameduck.controller.peers import Peer
from lameduck.controller.replica_pods import ReplicaPods
from lameduck.controller.room import RoomCheck
from lameduck.controller.settings import HandoverSettings
from lameduck.guards.settings import Replica
from lameduck.kube.client import Client
from lameduck.kube.tokens import read_token
from lameduck.model.errors import LameduckError
from lameduck.model.words import count
from lameduck.record.archive import Archive
from lameduck.record.evidence import Evidence
from lameduck.record.history_client import read_history
from lameduck.record.history_server import HistoryQuery, HistoryServer, PeerRequest
from lameduck.record.store import on_unreadable

_TICK = 0.2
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
        self._client, self._settings = client, settings
        self._archive, self._server, self._on_loss = archive, server, on_loss
        self.pods = ReplicaPods(client, replica, settings.selector)
        self.room = RoomCheck(client, self.pods)
        self._peers: dict[tuple[str, int], Peer] = {}
        self._watching_since: float | None = None
        self._deleted_at = self._leaving_at = math.inf
        self.has_caught_up = False
        """Whether this replica has copied, or stopped waiting for, every other replica's records.
        Once true, it stays true."""

    def begin_copying(self) -> None:
        """Let `run` start copying the other replicas' termination records.

        Call this once this replica has restored its own stored records and is watching pods, so
        that no termination falls between the copy and the watch.
        """
        self._watching_since = time.monotonic()

    async def run(self) -> None:
        """Keep copying the other replicas' records, until the task is cancelled."""
        async with self.pods.watching(), asyncio.TaskGroup() as tasks:
            tasks.create_task(self.room.run())
            try:
                while True:
                    if (own := self.pods.own) and not own.is_active:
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
        while not self.room.is_stranded and (own := self.pods.own):
            now, copy = time.monotonic(), self._server.peer_copy
            if copy and copy.as_of >= self._leaving_at:
                unseen_before = time.time() - (now - copy.watching_since)
                if not any(self._is_awaited(each, unseen_before) for each in unfinished()):
                    return
            unable = {e.pod.metadata.uid for e in self._peers.values() if e.is_first_release}
            able = [each for each in self.pods.others if each.metadata.uid not in unable]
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
            if time.monotonic() > give_up_at or not any(
                each.is_active for each in self.pods.others
            ):
                break
            await asyncio.sleep(_TICK)
        if self._deleted_at < math.inf:
            log("warning", "no other replica has confirmed that it has all of this one's records")
        return None

    def _is_awaited(self, stop: Evidence, unseen_before: float) -> bool:
        # Replicas that waited for each other's stops, or for a stuck pod's, would wait in vain.
        is_endless = stop.is_reported_stuck or stop.pod.metadata.uid in self.pods
        return stop.noticed_at < unseen_before and not is_endless

    def _deadline(self, share: float) -> float:
        """Return when this share of the pod's grace period is over, which is now if it has gone."""
        if not (own := self.pods.own):
            return time.monotonic()
        grace = own.metadata.deletion_grace_period_seconds
        began = min(self._deleted_at, self._leaving_at)
        return began + share * (own.spec.grace if grace is None else grace)

    def _follow_peers(self, tasks: asyncio.TaskGroup) -> None:
        now = time.monotonic()
        running = {run: pod for pod in self.pods.others if (run := peers.run_of(pod))}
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
