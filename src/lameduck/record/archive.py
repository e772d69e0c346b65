"""Write records to the history database, and buffer them in memory while it cannot be written."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence

from lameduck.model.errors import LameduckError
from lameduck.model.messages import Notice
from lameduck.record.store import ClusterName, Store, StoreDeletedError, StoredRecord, on_unreadable
from lameduck.record.termination import StopKey, Termination

_RETRY_AFTER = 10.0
_PRUNE_EVERY = 3600.0
_MAX_BUFFERED = 50_000


class Archive:
    """A writer that stores one cluster's records, retries after errors and prunes old records.

    `on_stored` is called once for each record that enters the store. While the store cannot be
    written, it is called as soon as a record begins to wait, so that alerts still fire. `backup`
    is a second database that gets a copy of each record, and from which `restore` fills the first.
    """

    def __init__(
        self,
        store: Store,
        cluster: ClusterName,
        on_stored: Callable[[StoredRecord], object] = lambda _: None,
        backup: Store | None = None,
    ) -> None:
        self._store, self._cluster, self._on_stored = store, cluster, on_stored
        self._backup = backup
        self._one_writer = asyncio.Lock()
        self._buffer: list[Termination] = []
        self._reported_early: set[StopKey] = set()
        self._dropped = 0
        self._next_try = self._next_prune = 0.0
        self._error: LameduckError | None = None
        self._backup_failure = self._reported_backup_failure = ""

    async def restore(self) -> list[Notice]:
        """Replay the stored records at start-up, and copy in those of the backup database, if any.

        The constructor's `on_stored` callback is called for each, so that metrics count them. Call
        this before any other write. Return the messages to show the user, such as that not all the
        records could be read. The list is empty if all went well.
        """
        notices = await self.add([])
        try:
            async for records in _all_in(self._store):
                self._report([StoredRecord(each) for each in records])
            if self._backup:
                async for records in _all_in(self._backup):
                    await self.merge(records)
            await self.extend_back_to((self._backup or self._store).begins_at)
        except LameduckError as error:
            notices.append(Notice(f"Not all earlier records were restored: {error.message}."))
        if unreadable := max(each.unreadable for each in (self._store, self._backup) if each):
            notices.append(Notice(on_unreadable(unreadable)))
        return notices

    async def add(self, records: Sequence[Termination], *, force: bool = False) -> list[Notice]:
        """Write records to the history database, or keep them in memory if that fails.

        Return messages for the user on what has changed: that writing has begun to fail, that it
        works again, or that the backup could not be written. For ten seconds after a failure,
        records are only kept in memory, unless `force` is set. At most 50,000 are kept there, and
        the oldest are dropped.
        """
        self._buffer += records
        now, previous_error = time.time(), str(self._error)
        if force or now >= self._next_try:
            try:
                await self._write(now)
                self._error = None
            except LameduckError as error:
                self._error = error
                self._next_try = time.time() + _RETRY_AFTER
        for record in records if self._buffer else ():
            self._report([StoredRecord(record)])
            self._reported_early.add(record.key)
        self._dropped += max(0, len(self._buffer) - _MAX_BUFFERED)
        self._reported_early -= {each.key for each in self._buffer[:-_MAX_BUFFERED]}
        del self._buffer[:-_MAX_BUFFERED]
        notices = [] if str(self._error) == previous_error else [self._state()]
        if self._backup_failure != self._reported_backup_failure:
            self._reported_backup_failure = self._backup_failure
            notices.append(Notice(f"The backup lacks some records: {self._backup_failure}."))
        return notices

    async def merge(self, records: Sequence[Termination]) -> int:
        """Store another recorder's records, and return how many of them changed the store.

        Records that are older than the retention period are skipped. If the store cannot be
        written, this raises, and the records do not wait in memory.
        """

        def write() -> list[StoredRecord]:
            oldest = time.time() - self._store.retention
            return self._add_to_both([each for each in records if each.at.timestamp() >= oldest])

        async with self._one_writer:
            self._report(stored := await asyncio.to_thread(write))
        return len(stored)

    async def extend_back_to(self, moment: float) -> None:
        """Save in the database and its backup that the history is complete back to `moment`.

        `moment` is a Unix time. Call this after copying in the records of an older history. It has
        no effect if an earlier time is saved already.
        """

        def write() -> None:
            self._store.extend_back_to(moment)
            self._on_backup(lambda backup: backup.extend_back_to(moment))

        async with self._one_writer:
            await asyncio.to_thread(write)

    @property
    def is_storing(self) -> bool:
        """Whether the latest write to the history database succeeded."""
        return self._error is None

    @property
    def is_deleted(self) -> bool:
        """Whether the database's file was deleted, moved or replaced while it was open."""
        return isinstance(self._error, StoreDeletedError)

    @property
    def failure(self) -> str | None:
        """A message that says how many records are not stored and why, or None if all are."""
        if self.is_deleted:
            return f"{self._error}, so it has none of these records. Run the command again"
        unsaved = len(self._buffer) + self._dropped
        cause = self._error or "the history was out of use for too long"
        return f"{unsaved:,} of these records are not stored: {cause}" if unsaved else None

    def _state(self) -> Notice:
        if self.is_deleted:
            return Notice(f"No record can be stored, since {self._error}.")
        if self._error:
            return Notice(f"Records wait in memory, since {self._error}.")
        return Notice("The waiting records are stored.")

    async def _write(self, now: float) -> None:
        self._store.check_file()
        async with self._one_writer:
            if self._buffer:
                self._report(await asyncio.to_thread(self._add_to_both, self._buffer))
                self._buffer = []
                self._reported_early.clear()
            if now >= self._next_prune:
                await asyncio.to_thread(self._prune_both, now)
                self._next_prune = now + _PRUNE_EVERY

    def _add_to_both(self, records: Sequence[Termination]) -> list[StoredRecord]:
        stored = self._store.add(self._cluster, records)
        self._on_backup(lambda backup: backup.add(self._cluster, [e.record for e in stored]))
        return stored

    def _prune_both(self, now: float) -> None:
        self._store.prune(now)
        self._on_backup(lambda backup: backup.prune(now))

    def _on_backup(self, write: Callable[[Store], object]) -> None:
        try:
            if self._backup:
                write(self._backup)
        except LameduckError as error:
            self._backup_failure = error.message

    def _report(self, stored: Sequence[StoredRecord]) -> None:
        for each in stored:
            if each.record.key not in self._reported_early:
                self._on_stored(each)


async def _all_in(store: Store) -> AsyncIterator[list[Termination]]:
    position = 0
    while True:
        records, position = await asyncio.to_thread(store.records_after, position)
        if not records:
            return
        yield records
