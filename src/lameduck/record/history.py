"""Query the database of recorded pod terminations, for the records or for their totals.

Totals are read from the database's indexes, so only each workload's newest record is decoded.
"""

import math
from collections.abc import Iterator
from fnmatch import fnmatchcase

import msgspec
from msgspec import Struct

from lameduck.model.grace import grace_after_seeing, is_near_miss
from lameduck.model.selectors import Selector
from lameduck.record.store import CLEAN, FAULTY, UNKNOWN, ClusterName, Store
from lameduck.record.termination import Cause, Termination

_SPANS = (60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400)
_MAX_PERIODS = 100


class Filter(Struct, frozen=True):
    """The time range and the workloads to which a history query is limited.

    `since` and `until` are Unix times, and `until` is exclusive. A field that is None sets no
    limit.
    """

    since: float = 0
    until: float = math.inf
    cluster: ClusterName | None = None
    namespace: str | None = None
    workload: str | None = None
    """This is a workload's name or `Kind/name`, in which `*` matches any text."""
    selector: Selector | None = None
    """This selects workloads by the labels in their newest record. If that record is from a release
    that stored no labels, the workload is left out."""
    owner: str | None = None
    """This selects workloads by the owner in their newest record."""

    def matches(self, cluster: ClusterName, namespace: str, workload: str) -> bool:
        """Return whether a workload has the wanted cluster, namespace and name.

        `workload` is given as `Kind/name`. The times, `selector` and `owner` are not tested here.
        """
        pattern = (self.workload or "*").lower()
        name = workload.lower() if "/" in pattern else workload.partition("/")[2]
        return (
            self.cluster in (None, cluster)
            and self.namespace in (None, namespace)
            and fnmatchcase(name, pattern)
        )


class WorkloadSummary(Struct, frozen=True, kw_only=True):
    """The number, verdicts and durations of one workload's recorded stops."""

    cluster: str
    server: str
    """The URL of the cluster's API server."""
    namespace: str
    workload: str
    stops: int
    faulty: int
    unknown: int
    killed: int
    """This counts the stops that needed SIGKILL, or in which a preStop hook ran out of time."""
    median_seconds: float | None
    """This and `worst_seconds` are None if no stop's duration is known."""
    worst_seconds: float | None
    grace_seconds: float
    """This is the grace period in the spec of the pod that stopped last, in any time range."""
    recommended_grace_seconds: int | None
    """This is None if the grace period is enough, or if SIGKILL hid how long a stop needs."""
    top_rule: str | None
    """This is the ID of the rule most often to blame, with errors first, or None if none is."""
    owner: str | None = None
    """This is the team that the newest record names as the workload's owner, or None."""
    killed_only_in_shutdowns: bool = False
    """Whether `killed` is above 0, and each of those stops was in a node's shutdown."""


class _Labelling(Struct, frozen=True):
    """The labels and the owner in a record, which are decoded without the rest of it."""

    labels: dict[str, str] | None = None
    owner: str | None = None


class Period(Struct, frozen=True):
    """The number of stops with each verdict between two Unix times."""

    start: int
    end: int
    clean: int
    unknown: int
    faulty: int


class History:
    """A consistent, read-only view of the stored records that match a filter.

    It begins a transaction that lasts until the store is closed, so a `Store` can have only one
    view, and cannot be written afterwards.

    `unlabelled` counts the workloads with a record in the time range that the filter's selector or
    owner left out only because their newest record is from a release that stored no labels.

    `with_unreadable_record` fills as the view is read. It names the workloads whose newest record
    cannot be decoded, and whose labels and owner therefore come from an earlier one. A selector or
    an owner does not leave out a workload that has no readable record at all.
    """

    def __init__(self, store: Store, wanted: Filter) -> None:
        self._store, self._wanted = store, wanted
        self._times = (wanted.since, wanted.until)
        with store.translating_errors():
            store.db.execute("BEGIN")  # One transaction lets every query see the same records.
            query = "SELECT id, cluster, server, namespace, name, grace FROM workloads"
            rows = store.db.execute(query).fetchall()
        self._workloads = {
            row[0]: row[1:] for row in rows if wanted.matches(ClusterName(*row[1:3]), *row[3:5])
        }
        self.unlabelled = 0
        self.with_unreadable_record: set[str] = set()
        if wanted.selector or wanted.owner:
            with store.translating_errors():
                self._select_by_labels()
        self._where = "WHERE at >= ? AND at < ?"
        if len(self._workloads) < len(rows):
            # A unary plus keeps SQLite from choosing the index on that column.
            self._where += f" AND +workload IN ({','.join(map(str, self._workloads))})"

    def ranking(self) -> list[WorkloadSummary]:
        """Return a summary of each workload with a matching record, most faulty stops first.

        Raise `LameduckError` if the store cannot be read. A damaged record is still counted.
        """
        with self._store.translating_errors():
            return sorted(filter(None, map(self._summary_of, self._workloads)), key=_rank)

    def periods(self) -> list[Period]:
        """Divide the records' time range into up to about 100 periods, and count their stops."""
        db, rows = self._store.db, f"FROM terminations INDEXED BY by_time {self._where}"
        with self._store.translating_errors():
            (first,) = db.execute(f"SELECT min(at) {rows}", self._times).fetchone()
            (last,) = db.execute(f"SELECT max(at) {rows}", self._times).fetchone()
            if first is None:
                return []
            span = next((e for e in _SPANS if (last - first) / e < _MAX_PERIODS), _SPANS[-1])
            totals = ", ".join(f"total(verdict = {each})" for each in (CLEAN, UNKNOWN, FAULTY))
            periods = []
            for start in range(first - first % span, last + 1, span):
                times = (max(start, self._wanted.since), min(start + span, self._wanted.until))
                counts = db.execute(f"SELECT {totals} {rows}", times).fetchone()
                periods.append(Period(start, start + span, *map(int, counts)))
        return periods

    def records(self, *, pod: str | None = None) -> Iterator[tuple[ClusterName, Termination]]:
        """Yield each record with its cluster, newest first. `pod` limits them to one pod name.

        A record that cannot be decoded is skipped, and counted in the store's `unreadable`. With
        `pod` it raises an error, since an earlier pod of that name would pass for the last one.
        """
        # The unary plus makes SQLite use the index on pods, and not the one on times.
        rest = "AND pod = ? ORDER BY +at DESC" if pod else "ORDER BY at DESC"
        query = f"SELECT workload, record FROM terminations {self._where} {rest}"
        arguments = (*self._times, pod) if pod else self._times
        with self._store.translating_errors():
            for workload_id, body in self._store.db.execute(query, arguments):
                record = (
                    msgspec.json.decode(body, type=Termination) if pod else self._store.decode(body)
                )
                if record:
                    yield ClusterName(*self._workloads[workload_id][:2]), record

    def _select_by_labels(self) -> None:
        selector, owner = self._wanted.selector or Selector(()), self._wanted.owner
        in_range = (
            "SELECT 1 FROM terminations INDEXED BY by_seconds "
            "WHERE workload = ? AND at >= ? AND at < ? LIMIT 1"
        )
        for each in list(self._workloads):
            if (newest := self._newest_labelling(each)) is None:
                continue
            if newest.labels is None:
                self.unlabelled += len(
                    self._store.db.execute(in_range, (each, *self._times)).fetchall()
                )
            elif selector.matches(newest.labels) and owner in (None, newest.owner):
                continue
            del self._workloads[each]

    def _newest_labelling(self, workload_id: int) -> _Labelling | None:
        """Return the labels and the owner in a workload's newest readable record, of any time.

        Return None if it has no record that can be decoded.
        """
        for body in self._newest_first(workload_id):
            try:
                return msgspec.json.decode(body, type=_Labelling)
            except (msgspec.DecodeError, UnicodeError):
                _, _, namespace, name, _ = self._workloads[workload_id]
                self.with_unreadable_record.add(f"{name} in {namespace}")
        return None

    def _newest_first(self, workload_id: int) -> Iterator[bytes]:
        """Yield a workload's records, some of them twice. The first is found with no sorting."""
        for rows in (
            "by_time WHERE workload = ?1 AND at = (SELECT last_at FROM workloads WHERE id = ?1)",
            # `last_at` can be a second off, if two observers timed the last stop differently.
            "by_seconds WHERE workload = ?1",
        ):
            query = f"SELECT rowid FROM terminations INDEXED BY {rows} ORDER BY at DESC, rowid DESC"
            for row in self._store.db.execute(query, (workload_id,)):
                one = self._store.db.execute("SELECT record FROM terminations WHERE rowid = ?", row)
                yield one.fetchone()[0]

    def _summary_of(self, workload_id: int) -> WorkloadSummary | None:
        db = self._store.db
        where = "WHERE workload = ?"
        arguments: list[float] = [workload_id]
        # Without a time limit there is nothing to test for each row.
        if self._times != (0, math.inf):
            where += " AND at >= ? AND at < ?"
            arguments += self._times
        own = f"FROM terminations INDEXED BY by_seconds {where}"
        ((stops, timed),) = db.execute(f"SELECT count(*), count(seconds) {own}", arguments)
        if not stops:
            return None
        ((unknown, faulty, killed),) = db.execute(
            f"SELECT total(verdict = {UNKNOWN}), total(verdict = {FAULTY}), total(killed) "
            f"{own} AND verdict != {CLEAN}",
            arguments,
        )

        def seconds(order: str, skip: int = 0, condition: str = "") -> float | None:
            query = f"SELECT seconds {own} AND seconds >= 0 {condition} ORDER BY seconds {order}"
            row = db.execute(f"{query} LIMIT 1 OFFSET ?", (*arguments, skip)).fetchone()
            return row[0] if row else None

        rule = db.execute(
            f"SELECT rule FROM terminations INDEXED BY by_rule {where} AND rule IS NOT NULL "
            "GROUP BY rule ORDER BY max(verdict) DESC, count(*) DESC LIMIT 1",
            arguments,
        ).fetchone()
        # This ends at the first match, and a record's JSON has no spaces between its tokens.
        other_kill = f"""SELECT 1 {own} AND killed
            AND NOT instr(record, CAST('"cause":"{Cause.NODE_SHUTDOWN}"' AS BLOB)) LIMIT 1"""
        only_shutdowns = killed > 0 and not db.execute(other_kill, arguments).fetchall()
        cluster, server, namespace, name, grace = self._workloads[workload_id]
        return WorkloadSummary(
            cluster=cluster,
            server=server,
            namespace=namespace,
            workload=name,
            stops=stops,
            faulty=int(faulty),
            unknown=int(unknown),
            killed=int(killed),
            median_seconds=seconds("ASC", timed // 2),
            worst_seconds=seconds("DESC"),
            grace_seconds=grace,
            recommended_grace_seconds=_recommended_grace(
                seconds("DESC", condition="AND NOT killed"), grace, were_killed=killed > 0
            ),
            top_rule=rule[0] if rule else None,
            owner=(self._newest_labelling(workload_id) or _Labelling()).owner,
            killed_only_in_shutdowns=only_shutdowns,
        )


def _recommended_grace(longest: float | None, grace: float, *, were_killed: bool) -> int | None:
    """Return a longer grace period for a workload whose stops nearly run out of time, or None.

    `grace` is its current grace period, and `longest` is the duration of its slowest stop that
    needed no SIGKILL. The result is None unless `longest` is at least 80% of `grace`. `were_killed`
    says that other stops did need SIGKILL, and makes the result at least twice `grace`. All times
    are in seconds.
    """
    if longest is None or not is_near_miss(longest, grace):
        return None
    # The stops that were killed needed more than any that finished, by an unknown amount.
    return max(grace_after_seeing(longest), math.ceil(2 * grace) if were_killed else 0)


def _rank(each: WorkloadSummary) -> tuple[object, ...]:
    share = (each.worst_seconds or 0) / max(each.grace_seconds, 1)
    return -each.faulty, -each.unknown, -share, each.cluster, each.namespace, each.workload
