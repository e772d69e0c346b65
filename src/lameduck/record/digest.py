"""Sum up each workload's recorded stops in a digest, which is all that `lameduck report` needs.

A digest is read from the database's indexes, and holds only a few whole records. So a controller
can send the digests of a million records through a port-forward.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lameduck.model.findings import Verdict
from lameduck.record.store import (
    CLEAN,
    FAULTY,
    UNKNOWN,
    VERDICTS,
    ClusterName,
    Store,
    precedence,
    tells_more,
)
from lameduck.record.termination import StopKey, Termination

INTERVALS = 14
"""A period is divided into this many equal intervals, whose stops are counted apart."""

_ROW = "uid, container, restart_count, pod, at, verdict, seconds"
_OF_ONE = "WHERE workload = :id AND at >= :since AND at < :until"
_OWN = f"FROM terminations INDEXED BY by_seconds {_OF_ONE}"
_WITH_A_RULE = f"FROM terminations INDEXED BY by_rule {_OF_ONE} AND rule IS NOT NULL"
# Sorting one packed number for each stop in Python takes a third of the time of a GROUP BY.
_PER_VERDICT = 1 << 40
_PACKED_STOPS = f"SELECT json_group_array(verdict * {_PER_VERDICT} + at) {_OWN}"
# Beside a single min() or max(), SQLite takes a bare column from the row that has that value:
# https://www.sqlite.org/lang_select.html#bareagg
_SAMPLE = f"""
SELECT record, {_ROW} FROM terminations WHERE rowid IN (
    SELECT id FROM (SELECT rowid AS id, min(at) {_WITH_A_RULE} GROUP BY rule, verdict)
    UNION SELECT id FROM (SELECT rowid AS id, max(at) {_WITH_A_RULE} GROUP BY rule, verdict)
    UNION SELECT (
        SELECT max(rowid) FROM terminations INDEXED BY by_time
        WHERE (at, workload, verdict) = (value % {_PER_VERDICT}, :id, value / {_PER_VERDICT})
    ) FROM json_each(:latest))
ORDER BY at DESC, rowid DESC"""


class DigestQuery(Struct, frozen=True):
    """The stops to sum up: those from `since` to just before `until`, which are Unix times.

    A `namespace` of None means all namespaces.
    """

    since: int
    until: int
    namespace: str | None = None

    def interval_of(self, at: int) -> int:
        """Return which of the period's 14 equal intervals (0 to 13) holds the Unix time `at`."""
        return (at - self.since) * INTERVALS // (self.until - self.since)

    def start_of(self, interval: int) -> int:
        """Return the Unix time at which one of the period's 14 equal intervals begins.

        They are numbered from 0, and passing 14 gives the end of the period.
        """
        return self.since - (-interval * (self.until - self.since) // INTERVALS)


class StopRow(Struct, frozen=True, array_like=True, gc=False):
    """A short form of one stop's record, which is enough to merge histories and to count stops."""

    key: StopKey
    """The pod's UID, a container's name and restart count, or `(uid, "", 0)` for a whole pod."""
    pod: str
    at: int
    """The Unix time of the stop."""
    verdict: int
    """This is 0 for clean, 1 for unknown and 2 for faulty."""
    seconds: float | None
    """How long the stop took, or None if that is not known."""


class StopDigest(Struct, gc=False):
    """The totals of one workload's stops in a period, with a sample of their records."""

    namespace: str
    workload: str
    counts: list[list[int]]
    """A `[clean, unknown, faulty]` count of stops for each of the period's 14 equal intervals."""
    checksum: int
    """A sum of the stops' times, which tells whether two histories hold the same stops."""
    clean_since_fault: int
    """The number of clean stops after the last faulty one, or of all clean stops with no fault."""
    sample: list[Termination]
    """A few whole records without their logs and labels, newest first.

    They are the last stop with each verdict, and the first and last stop blamed on each rule.
    """
    unreadable: list[StopRow] = []
    """The stops that belong in `sample`, but whose records are damaged or from a newer lameduck.

    They are counted in `counts`.
    """

    def total(self, *verdicts: int) -> int:
        """Return the number of stops with any of these verdicts, or of all stops if none is given.

        A verdict is one of the store's constants `CLEAN`, `UNKNOWN` and `FAULTY`.
        """
        wanted = verdicts or (CLEAN, UNKNOWN, FAULTY)
        return sum(each[verdict] for each in self.counts for verdict in wanted)


class StopRange(Struct, frozen=True, array_like=True):
    """One workload's stops from `since` to just before `until`, which are Unix times."""

    namespace: str
    workload: str
    since: int
    until: int


def digests(store: Store, cluster: ClusterName | None, query: DigestQuery) -> Iterator[StopDigest]:
    """Yield the totals and sample records of each workload that has stops matching `query`.

    Only the records of `cluster` are read. None reads them all, which suits the controller's store,
    since that holds only one cluster's. Raise `LameduckError` if the store cannot be read.
    """
    bounds = [query.start_of(each) for each in range(INTERVALS + 1)]
    with store.translating_errors():
        for (namespace, name), ids in _workload_ids(store, cluster).items():
            if query.namespace in (None, namespace):
                found = (_digest(store, each, namespace, name, bounds) for each in ids)
                if parts := [each for each in found if each]:
                    yield _joined(parts)


def stop_rows(
    store: Store, cluster: ClusterName | None, ranges: Sequence[StopRange]
) -> Iterator[list[StopRow]]:
    """Yield a list of stops for each of the `ranges`, which name a workload and a period.

    Only the records of `cluster` are read or, with None, those of every cluster in the store.
    """
    query = f"SELECT {_ROW} {_OWN}"
    with store.translating_errors():
        ids = _workload_ids(store, cluster)
        for each in ranges:
            yield [
                StopRow(row[:3], *row[3:])
                for id_ in ids.get((each.namespace, each.workload), ())
                for row in store.db.execute(
                    query, {"id": id_, "since": each.since, "until": each.until}
                )
            ]


def recorded_clusters(store: Store) -> set[ClusterName]:
    """Return the clusters of which the store has records."""
    with store.translating_errors():
        rows = store.db.execute("SELECT DISTINCT cluster, server FROM workloads")
        return {ClusterName(*row) for row in rows}


def merged_sample(parts: Sequence[StopDigest]) -> tuple[int, list[Termination], list[StopRow]]:
    """Merge the summaries that several history databases have of one workload's stops.

    Return the number of clean stops since the latest faulty one, the union of the summaries' sample
    records, newest first, and the unreadable stops for which that union has no record as telling.
    The databases may hold the same stops, so their counts are not added. The largest count is
    taken, from the summaries that include the latest faulty stop, or from all if none was faulty.
    """
    records: dict[StopKey, Termination] = {}
    for record in (record for each in parts for record in each.sample):
        known = records.get(record.key)
        if not known or tells_more(record, known):
            records[record.key] = record
    sample = sorted(records.values(), key=lambda each: each.at, reverse=True)
    fault = next((each.key for each in sample if each.verdict is Verdict.FAULTY), None)
    knowing = [e for e in parts if fault is None or any(r.key == fault for r in e.sample)]
    unreadable = {
        row.key: row
        for each in parts
        for row in each.unreadable
        if row.key not in records
        or precedence(row.verdict) > precedence(VERDICTS[records[row.key].verdict])
    }
    return max(each.clean_since_fault for each in knowing), sample, [*unreadable.values()]


def _workload_ids(store: Store, cluster: ClusterName | None) -> dict[tuple[str, str], list[int]]:
    ids: dict[tuple[str, str], list[int]] = {}
    rows = store.db.execute("SELECT id, cluster, server, namespace, name FROM workloads")
    for id_, name, server, namespace, workload in rows.fetchall():
        if cluster in (None, ClusterName(name, server)):
            ids.setdefault((namespace, workload), []).append(id_)
    return ids


def _digest(
    store: Store, id_: int, namespace: str, name: str, bounds: Sequence[int]
) -> StopDigest | None:
    """Return a workload's digest, or None if it has no stop between the bounds of the intervals."""
    values = {"id": id_, "since": bounds[0], "until": bounds[-1]}
    ((packed,),) = store.db.execute(_PACKED_STOPS, values)
    if not (stops := sorted(msgspec.json.decode(packed, type=list[int]))):
        return None
    edges = {
        verdict: [bisect_left(stops, verdict * _PER_VERDICT + each) for each in bounds]
        for verdict in (CLEAN, UNKNOWN, FAULTY)
    }
    counts = [[own[n + 1] - own[n] for own in edges.values()] for n in range(INTERVALS)]
    latest = {verdict: stops[own[-1] - 1] for verdict, own in edges.items() if own[-1] > own[0]}
    last_fault = latest.get(FAULTY, 0) % _PER_VERDICT
    clean = edges[CLEAN][-1] - bisect_right(stops, CLEAN * _PER_VERDICT + last_fault)
    sample, unreadable = [], []
    for row in store.db.execute(_SAMPLE, {**values, "latest": str([*latest.values()])}):
        if record := store.decode(row[0]):
            sample.append(_without_bulk(record))
        else:
            unreadable.append(StopRow(row[1:4], *row[4:]))
    return StopDigest(namespace, name, counts, sum(stops) % _PER_VERDICT, clean, sample, unreadable)


def _without_bulk(record: Termination) -> Termination:
    containers = tuple(replace(each, log=()) if each.log else each for each in record.containers)
    return replace(record, containers=containers, labels=None)


def _joined(parts: Sequence[StopDigest]) -> StopDigest:
    """Add up the digests of one workload that a store has under several names for one cluster."""
    if len(parts) == 1:
        return parts[0]
    intervals = zip(*(each.counts for each in parts), strict=True)
    counts = [[*map(sum, zip(*each, strict=True))] for each in intervals]
    checksum = sum(each.checksum for each in parts)
    return StopDigest(
        parts[0].namespace, parts[0].workload, counts, checksum, *merged_sample(parts)
    )
