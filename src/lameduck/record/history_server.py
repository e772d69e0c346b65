"""Serve a controller's records on its pod's loopback address.

Only a port-forward reaches that address, so the API server's RBAC decides who reads the records.
A client sends a `HistoryQuery` as one line of JSON, and gets one record a line, then an empty line.
It answers with an empty line of its own once it has stored them all.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from lameduck.model.errors import LameduckError
from lameduck.record.digest import DigestQuery, StopRange, digests, stop_rows
from lameduck.record.history import Filter, History
from lameduck.record.store import Store

PORT = 9411

_QUERY_TIMEOUT, _READ_TIMEOUT = 10.0, 120.0
_BATCH_SIZE = 200


class PeerRequest(Struct, frozen=True):
    """What one replica of the controller adds to its query for another replica's records."""

    after: int
    """The `position` of the last `Checkpoint` that the asking replica received, or 0 at first.

    Every record that was stored after that is sent, and the query's filters are ignored.
    """
    watched_for: float | None = None
    """How many seconds the asking replica has been recording, or None if it is about to stop."""
    token: str = ""
    """The asking replica's service account token, for a server that answers only other replicas."""


class HistoryQuery(Struct, frozen=True):
    """A request for the records of a controller, which a client sends as one line of JSON.

    `since` and `until` are Unix times. `workload` is a name or `Kind/name`, in which `*` matches
    any text. A field that is None sets no limit.
    """

    since: float = 0
    until: float | None = None
    namespace: str | None = None
    workload: str | None = None
    pod: str | None = None
    limit: int | None = None
    """If this is set, only so many of the newest records are sent."""
    checkpoints: bool = False
    """Whether the records should end with a `Checkpoint`, which says how far back the history goes.

    A controller of release 0.1.0 ignores this field and those below it.
    """
    peer: PeerRequest | None = None
    """This is set when another replica asks for the records that it has not copied yet."""
    digests: bool = False
    """Whether to answer with each workload's totals in place of records.

    This needs `until`, and `workload`, `pod` and `limit` are then ignored.
    """
    ranges: tuple[StopRange, ...] = ()
    """Workloads and time spans whose stops to list in short form, in place of the filters above."""


class Checkpoint(Struct, frozen=True):
    """A JSON line that a controller sends among its records, to say how much they cover."""

    position: int
    """A cursor that another replica sends back as `PeerRequest.after` to get only newer records.

    It is valid until the process that sent it exits.
    """
    begins_at: float
    """The Unix time at which the sender's history begins, or 0 if it spans the retention period."""


class PeerCopy(Struct, frozen=True):
    """How much of this replica's history the controller's other replicas are known to hold.

    Both times are values of `time.monotonic`.
    """

    as_of: float
    """Another replica has copied every record that was stored here before this time."""
    watching_since: float
    """Another replica has been watching pods since this time, and records later stops itself."""


class HistoryServer:
    """A TCP server that answers queries for the records in the controller's history database `db`.

    Its clients are commands such as `history --cluster`, and the controller's other replicas, which
    copy the records. If `admits` is given, it is called with a client's service account token, and
    the client is answered only if it returns True.
    """

    def __init__(self, db: Path, admits: Callable[[str], Awaitable[bool]] | None = None) -> None:
        self._db, self._admits = db, admits
        self.sent_to_peer_at = -math.inf
        """When records were last sent to a replica that is not stopping, by `time.monotonic`."""
        self.peer_copy: PeerCopy | None = None
        """How much of this history other replicas have confirmed that they hold, or None.

        A replica that is stopping does not count, and this is None until one has confirmed.
        """

    @contextlib.asynccontextmanager
    async def serving(self, port: int = PORT) -> AsyncIterator[None]:
        """Listen on loopback while the context is open."""
        try:
            server = await asyncio.start_server(self._handle, "127.0.0.1", port)
        except OSError as error:
            raise LameduckError(f"cannot listen on port {port}: {error.strerror}") from None
        with contextlib.closing(server):
            yield

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        failures = (OSError, ValueError, LameduckError, msgspec.DecodeError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*failures):
            # Before Python 3.12, `asyncio.wait_for` can swallow a cancellation, and delay the exit.
            async with asyncio.timeout(_QUERY_TIMEOUT):
                line = await reader.readline()
            query, asked_at = msgspec.json.decode(line, type=HistoryQuery), time.monotonic()
            peer = query.peer or PeerRequest(0)
            if self._admits and not (peer.token and await self._admits(peer.token)):
                return
            with Store(self._db, writable=False) as store:
                lines = _answer(store, query)
                while batch := await asyncio.to_thread(b"".join, islice(lines, _BATCH_SIZE)):
                    writer.write(batch)
                    async with asyncio.timeout(_READ_TIMEOUT):
                        await writer.drain()
                    if peer.watched_for is not None:
                        self.sent_to_peer_at = time.monotonic()
            writer.write(b"\n")
            # A port-forward may drop what is under way if this end closes first.
            async with asyncio.timeout(_READ_TIMEOUT):
                is_confirmed = await reader.read(1)
            if is_confirmed and peer.watched_for is not None:
                known = self.peer_copy or PeerCopy(-math.inf, math.inf)
                since = min(known.watching_since, asked_at - peer.watched_for)
                self.peer_copy = PeerCopy(max(known.as_of, asked_at), since)


def _answer(store: Store, query: HistoryQuery) -> Iterator[bytes]:
    if query.peer:
        return _lines_after(store, query.peer.after)
    if query.ranges:
        return (_line({"rows": each}) for each in stop_rows(store, None, query.ranges))
    if query.digests and query.until:
        period = DigestQuery(int(query.since), int(query.until), query.namespace)
        return (_line({"digest": each}) for each in digests(store, None, period))
    return _lines(store, query)


def _lines(store: Store, wanted: HistoryQuery) -> Iterator[bytes]:
    until = math.inf if wanted.until is None else wanted.until
    history = History(store, Filter(wanted.since, until, None, wanted.namespace, wanted.workload))
    for _, record in islice(history.records(pod=wanted.pod), wanted.limit):
        yield _line(record)
    yield from _stand_ins(store)
    if wanted.checkpoints:
        yield _line(Checkpoint(0, store.begins_at))


def _lines_after(store: Store, position: int) -> Iterator[bytes]:
    begins_at = store.begins_at
    while True:
        records, position = store.records_after(position)
        yield from map(_line, records)
        yield from _stand_ins(store)
        yield _line(Checkpoint(position, begins_at))
        if not records:
            return


def _stand_ins(store: Store) -> list[bytes]:
    """Return an empty object for each newly skipped record, which the client counts as unread."""
    skipped, store.unreadable = store.unreadable, 0
    return [b"{}\n"] * skipped


def _line(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"
