"""The history database, a SQLite file of records. A file that cannot be read is left as it is."""

import contextlib
import math
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
from msgspec import Struct

from lameduck.model.errors import LameduckError
from lameduck.model.findings import Severity, Verdict
from lameduck.model.words import count
from lameduck.record.termination import Cause, Termination

if TYPE_CHECKING:
    from lameduck.kube.config import Target

FORMAT = 1
DEFAULT_RETENTION = 90 * 86400.0
CLEAN, UNKNOWN, FAULTY = range(3)
VERDICTS = {Verdict.CLEAN: CLEAN, Verdict.INCONCLUSIVE: UNKNOWN, Verdict.FAULTY: FAULTY}
"""The database stores each verdict as one of these numbers."""
_APPLICATION = int.from_bytes(b"lduk")
_LOCK_TIMEOUT = 5.0
_PRUNED_AT_A_TIME = 20_000
_READ_AT_A_TIME = 500
_SCHEMA = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE workloads (
    id INTEGER PRIMARY KEY, cluster TEXT NOT NULL, server TEXT NOT NULL, namespace TEXT NOT NULL,
    name TEXT NOT NULL, grace REAL NOT NULL, last_at INTEGER NOT NULL,
    UNIQUE (cluster, server, namespace, name));
CREATE TABLE terminations (
    workload INTEGER NOT NULL REFERENCES workloads, uid TEXT NOT NULL, container TEXT NOT NULL,
    restart_count INTEGER NOT NULL, at INTEGER NOT NULL, pod TEXT NOT NULL,
    verdict INTEGER NOT NULL, seconds REAL, killed INTEGER NOT NULL, rule TEXT,
    record BLOB NOT NULL, UNIQUE (uid, container, restart_count));
CREATE INDEX by_time ON terminations (at, workload, verdict);
CREATE INDEX by_seconds ON terminations (workload, seconds, at, verdict, killed);
CREATE INDEX by_rule ON terminations (workload, rule, at, verdict) WHERE rule IS NOT NULL;
CREATE INDEX by_pod ON terminations (pod);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT}
"""
_ADD_WORKLOAD = """
INSERT INTO workloads (cluster, server, namespace, name, grace, last_at) VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (cluster, server, namespace, name) DO UPDATE
SET last_at = max(last_at, excluded.last_at),
    grace = iif(excluded.last_at >= last_at, excluded.grace, grace)
RETURNING id"""
_FIND = "SELECT record FROM terminations WHERE (uid, container, restart_count) = (?, ?, ?)"
_ADD = """
REPLACE INTO terminations (rowid, workload, uid, container, restart_count, at, pod, verdict,
    seconds, killed, rule, record) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_ERROR_MESSAGES = {
    "SQLITE_FULL": "cannot grow: the disk is full",
    "SQLITE_BUSY": "is locked by another program",
    "SQLITE_CORRUPT": "is corrupt; it was left as it is. Move it away, or give another --db",
    "SQLITE_NOTADB": "is not a database; it was left as it is. Give another --db",
    "SQLITE_READONLY": "is read-only",
    "SQLITE_CANTOPEN": "cannot be opened",
    "SQLITE_IOERR": "cannot be read or written; the disk may be full",
}


class ClusterName(Struct, frozen=True):
    """A cluster's name in the kubeconfig and its API server's URL. Neither is unique alone."""

    name: str
    server: str

    @classmethod
    def of(cls, target: "Target") -> "ClusterName":
        """Return the name and URL of the cluster that the kubeconfig and flags chose."""
        return cls(target.cluster, target.shown_url)


class StoredRecord(Struct, frozen=True):
    """A record that has just entered a history database."""

    record: Termination
    replaced: Termination | None = None
    """The earlier record of the same stop that it took the place of, or None if the stop is new."""


def default_path() -> Path:
    """Return the path of the history database in the user's data folder."""
    import platformdirs

    return platformdirs.user_data_path("lameduck", appauthor=False) / "history.db"


def require_history(path: Path, *, named_by: str = "") -> None:
    """Raise `LameduckError` if there is no file at `path`, where a history database should be.

    `named_by` is the environment variable that gave the path, or is empty if none did.
    """
    if not path.exists():
        hint = "`lameduck watch` makes it."
        if named_by:
            hint += f" Or correct or unset {named_by}, which names that file."
        raise LameduckError(f"there is no history at {path}", hint=hint)


class StoreDeletedError(LameduckError):
    """The file of an open history database has been deleted, moved or replaced."""


class Store:
    """An open history database. With `writable`, the file is created if it does not exist.

    With `max_bytes`, the oldest records are dropped whenever the database outgrows that size.
    """

    def __init__(self, path: Path, *, writable: bool, max_bytes: int | None = None) -> None:
        self.path, self._max_bytes = path, max_bytes
        self._position = 0
        self.unreadable = 0
        """How many records were skipped so far, since they are damaged or from a newer lameduck."""
        if writable:
            create_private(path)
        else:
            require_history(path)
        with self.translating_errors():
            try:
                self._open("mode=rw", writable=writable)
            except sqlite3.OperationalError as error:
                if writable or _error_name(error) not in ("SQLITE_CANTOPEN", "SQLITE_READONLY"):
                    raise
                self._open_in_read_only_folder()
        self._file = _file_id(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn an error from SQLite, or a record that cannot be decoded, into a LameduckError."""
        try:
            yield
        except (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError) as error:
            problem = _ERROR_MESSAGES.get(_error_name(error), f"cannot be used: {error}")
            raise LameduckError(f"the history {self.path} {problem}") from None

    def decode(self, body: bytes) -> Termination | None:
        """Return the record in a row, or count it in `unreadable` and return None."""
        try:
            return msgspec.json.decode(body, type=Termination)
        except (msgspec.DecodeError, UnicodeError):
            self.unreadable += 1
            return None

    def check_file(self) -> None:
        """Raise `StoreDeletedError` if the path no longer leads to the file that was opened.

        SQLite would go on writing to a deleted file, and all would be lost when it is closed.
        """
        if _file_id(self.path) != self._file:
            raise StoreDeletedError(
                f"the history {self.path} was deleted or replaced while lameduck had it open"
            )

    def add(self, cluster: ClusterName, records: Sequence[Termination]) -> list[StoredRecord]:
        """Store the records of a cluster's terminations, and return those that changed the store.

        A stop has one record. A second observer's record replaces the first only if it tells more:
        a verdict in place of `unknown`, a fault or a likely loss in place of `clean`, or the same
        verdict with a cause in place of `deleted`. So stores that exchange records agree, whatever
        the order.

        A record is skipped if it is as old as those that were dropped to stay within `max_bytes`.
        """
        stored = []
        with self._writing():
            ((highest,),) = self.db.execute("SELECT max(rowid) FROM terminations")
            self._position = max(self._position, highest or 0)
            dropped_until = self._setting("dropped_until", -math.inf)
            for record in (each for each in records if each.at.timestamp() >= dropped_until):
                row = self.db.execute(_FIND, record.key).fetchone()
                old = self.decode(row[0]) if row else None
                if old is None or tells_more(record, old):
                    self._insert(cluster, record)
                    stored.append(StoredRecord(record, old))
            while self._max_bytes and self._is_larger_than(self._max_bytes) and self._drop_oldest():
                pass
        return stored

    def _insert(self, cluster: ClusterName, record: Termination) -> None:
        at = int(record.at.timestamp())
        own = record.spec_grace_seconds
        grace = record.grace_seconds if own is None else own
        row = (cluster.name, cluster.server, record.namespace, record.workload, grace, at)
        ((workload_id,),) = self.db.execute(_ADD_WORKLOAD, row).fetchall()
        killed = any(each.killed or each.hook == "overran" for each in record.containers)
        summary = (VERDICTS[record.verdict], record.stop_seconds, killed, _main_rule(record))
        self._position += 1
        identity = (self._position, workload_id, *record.key, at, record.pod)
        self.db.execute(_ADD, (*identity, *summary, msgspec.json.encode(record)))

    def _is_larger_than(self, size: int) -> bool:
        pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        ((pages, free, page_size),) = self.db.execute(f"SELECT * FROM {pragmas}")
        return bool((pages - free) * page_size > size)

    def _drop_oldest(self) -> bool:
        """Delete the oldest twentieth of the records for good, and return whether there was any."""
        row = self.db.execute(
            "SELECT at + 1 FROM terminations ORDER BY at "
            "LIMIT 1 OFFSET (SELECT count(*) / 20 FROM terminations)"
        ).fetchone()
        if row:
            self._set("dropped_until", row[0])
            self.db.execute("DELETE FROM terminations WHERE at < ?", row)
            self.db.execute("DELETE FROM workloads WHERE last_at < ?", row)
        return bool(row)

    def records_after(self, position: int) -> tuple[list[Termination], int]:
        """Return the next few records that were stored after `position`, and the last's position.

        Positions begin above 0, and grow with each record that is stored or replaced for as long as
        the writer has the database open. The list is empty when no record is left. Records that
        cannot be decoded are skipped.
        """
        query = "SELECT rowid, record FROM terminations WHERE rowid > ? ORDER BY rowid LIMIT ?"
        records: list[Termination] = []
        with self.translating_errors():
            while not records:
                if not (rows := self.db.execute(query, (position, _READ_AT_A_TIME)).fetchall()):
                    break
                records = [*filter(None, (self.decode(body) for _, body in rows))]
                position = rows[-1][0]
        return records, position

    def keep_for(self, retention: float) -> None:
        """Set for how many seconds records are kept, and save that setting in the database."""
        with self._writing():
            self._set("retention", retention)

    @property
    def retention(self) -> float:
        """For how many seconds records are kept: 90 days, unless `keep_for` has set another."""
        return self._setting("retention", DEFAULT_RETENTION)

    def extend_back_to(self, moment: float) -> None:
        """Save in the database that its history is complete back to the Unix time `moment`.

        It has no effect if an earlier time is saved already.
        """
        with self._writing():
            self._set("began", min(moment, self._setting("began", moment)))

    @property
    def begins_at(self) -> float:
        """The Unix time at which this history begins.

        Earlier stops were not recorded, or have been dropped. It is 0 if the history goes back as
        far as the retention period allows.
        """
        now = time.time()
        with self.translating_errors():
            ((oldest,),) = self.db.execute("SELECT min(at) FROM terminations")
        began = min(self._setting("began", now), now if oldest is None else oldest)
        began = max(began, self._setting("dropped_until", 0))
        return began if began > now - self.retention else 0

    def prune(self, now: float) -> None:
        """Delete the records that are older than the retention period, in short transactions.

        `now` is a Unix time.
        """
        oldest = now - self.retention
        removed = _PRUNED_AT_A_TIME
        while removed == _PRUNED_AT_A_TIME:
            with self._writing():
                old = f"SELECT rowid FROM terminations WHERE at < ? LIMIT {_PRUNED_AT_A_TIME}"
                delete = f"DELETE FROM terminations WHERE rowid IN ({old})"
                removed = self.db.execute(delete, (oldest,)).rowcount
        with self._writing():
            self.db.execute("DELETE FROM workloads WHERE last_at < ?", (oldest,))

    def _setting(self, name: str, default: float) -> float:
        with self.translating_errors():
            rows = self.db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchall()
        return float(rows[0][0]) if rows else default

    def _set(self, name: str, value: float) -> None:
        self.db.execute("REPLACE INTO settings VALUES (?, ?)", (name, value))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        self.check_file()
        with self.translating_errors(), self.db:
            self.db.execute("BEGIN IMMEDIATE")
            yield

    def _open(self, options: str, *, writable: bool = False, pragma: str = "") -> None:
        uri = f"{self.path.absolute().as_uri()}?{options}"
        self.db = sqlite3.connect(
            uri, timeout=_LOCK_TIMEOUT, uri=True, isolation_level=None, check_same_thread=False
        )
        try:
            self.db.execute(pragma)
            if not self._has_schema() and not writable:
                raise LameduckError(f"the history {self.path} is empty")
            if writable:
                self.db.execute("PRAGMA journal_mode = WAL")
                with self.db:
                    self.db.execute("BEGIN IMMEDIATE")
                    for statement in () if self._has_schema() else _SCHEMA.split(";"):
                        self.db.execute(statement)
        except BaseException:
            self.db.close()
            raise

    def _open_in_read_only_folder(self) -> None:
        """Open the database without the two files that SQLite would create beside it.

        A write-ahead log that was left there may hold the newest records. SQLite reads it with no
        shared-memory file only in its exclusive mode: https://www.sqlite.org/wal.html#noshm
        """
        if Path(f"{self.path.resolve()}-wal").exists():
            self._open("mode=ro&vfs=unix-none", pragma="PRAGMA locking_mode = EXCLUSIVE")
        else:
            self._open("immutable=1")

    def _has_schema(self) -> bool:
        """Return whether the database has any tables.

        Raise an error if a newer version of lameduck, or another program, created it.
        """
        (application, version, tables) = self.db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchall()[0]
        if application == _APPLICATION and version > FORMAT:
            raise LameduckError(
                f"the history {self.path} is from a newer lameduck (format {version}, and this one "
                f"reads {FORMAT}). Upgrade, or give another --db"
            )
        if application != _APPLICATION and tables:
            raise LameduckError(f"{self.path} is some other program's database. Give another --db")
        return bool(tables)


@contextlib.contextmanager
def scratch_store() -> Iterator[Store]:
    """Open a temporary history database, which is deleted afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix="lameduck-") as folder,
        Store(Path(folder, "history.db"), writable=True) as store,
    ):
        store.db.execute("PRAGMA synchronous = OFF")
        yield store


def on_unreadable(number: int) -> str:
    """Return a sentence for the user which says that so many records were skipped, and why."""
    return f"Skipped {count(number, 'record')} that a newer lameduck wrote, or that got damaged."


def create_private(path: Path) -> None:
    """Create a missing database file that only its owner can read, since it may hold logs."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise LameduckError(f"cannot make the history {path}: {error.strerror}") from None


def _file_id(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _error_name(error: Exception) -> str:
    """Return the name of SQLite's primary result code, such as `SQLITE_BUSY`."""
    return "_".join(getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").split("_")[:2])


def precedence(verdict: int, *, shows_a_loss: bool = False) -> int:
    """Return a verdict's rank. Of several recorders' verdicts on one stop, the highest is kept.

    `verdict` is `CLEAN`, `UNKNOWN` or `FAULTY`. Faulty is highest, and clean is above unknown. But
    an unknown stop that `shows_a_loss`, such as that of a busy pod, is above clean, since the
    other recorder may have missed that.
    """
    return {UNKNOWN: 2 if shows_a_loss else 0, CLEAN: 1, FAULTY: 3}[verdict]


def tells_more(record: Termination, other: Termination) -> bool:
    """Return whether `record` should replace `other`, another recorder's record of the same stop.

    It should if its verdict has the higher `precedence`, or if they are level and only it knows the
    cause.
    """

    def rank(each: Termination) -> tuple[int, bool]:
        level = precedence(VERDICTS[each.verdict], shows_a_loss=each.shows_a_likely_loss)
        return level, each.cause is not Cause.DELETED

    return rank(record) > rank(other)


def _main_rule(record: Termination) -> str | None:
    """Return the ID of the rule that best describes what went wrong in a stop.

    That is the rule of the record's last error, or else of its last warning, since a record lists a
    symptom before its more specific causes. Return None if it has no error or warning.
    """
    for severity in (Severity.ERROR, Severity.WARNING):
        if rules := [each.rule for each in record.findings if each.severity is severity]:
            return rules[-1]
    return None
