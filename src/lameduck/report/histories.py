"""Join the local history and those of the controller's replicas, counting each stop once.

Each history gives a digest for each workload. Only where two differ are the workload's stops
listed one by one, and then only for the intervals in which the smaller history has any.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from typing import Protocol

from lameduck.model.findings import ObjectRef
from lameduck.record import digest
from lameduck.record.digest import DigestQuery, StopDigest, StopRange, StopRow
from lameduck.record.store import ClusterName, Store, precedence
from lameduck.record.termination import StopKey, Termination

_CLOCKS_DIFFER_BY = 3600
"""Two observers of one stop may give it times that differ by up to so many seconds."""
_WORKLOADS_AT_A_TIME = 100


class HistorySource(Protocol):
    """A history of one cluster's stops. Its methods raise `LameduckError` if it cannot be read."""

    async def digests(self, query: DigestQuery) -> list[StopDigest]:
        """Return the totals and sample records of each workload that has stops matching `query`."""

    async def rows(self, ranges: Sequence[StopRange]) -> list[list[StopRow]]:
        """Return a list of stops for each of the `ranges`, which name a workload and a period."""


class LocalHistory:
    """One cluster's records in a history database on this machine."""

    def __init__(self, store: Store, cluster: ClusterName) -> None:
        self._store, self._cluster = store, cluster

    async def digests(self, query: DigestQuery) -> list[StopDigest]:
        """Return the totals and sample records of each workload that has stops matching `query`."""
        return list(digest.digests(self._store, self._cluster, query))

    async def rows(self, ranges: Sequence[StopRange]) -> list[list[StopRow]]:
        """Return a list of stops for each of the `ranges`, which name a workload and a period."""
        return list(digest.stop_rows(self._store, self._cluster, ranges))


class JoinedHistory:
    """The union of several histories of one cluster's stops, in which each stop counts once.

    The histories are the local database and those of the controller's replicas. `query` limits them
    to a period and, optionally, a namespace.
    """

    def __init__(self, query: DigestQuery) -> None:
        self._query = query
        self._parts: dict[ObjectRef, dict[HistorySource, StopDigest]] = defaultdict(dict)

    @property
    def workloads(self) -> Collection[ObjectRef]:
        """The workloads that have recorded stops."""
        return self._parts.keys()

    async def add(self, source: HistorySource, found: list[StopDigest] | None = None) -> int:
        """Add a history to the union, and return how many of its stops match the query.

        If the caller has already called `source.digests`, pass the result as `found` to save
        reading it again.
        """
        found = await source.digests(self._query) if found is None else found
        for each in found:
            kind, _, name = each.workload.partition("/")
            parts = self._parts[ObjectRef(kind, each.namespace, name)]
            if not any(
                (e.counts, e.checksum) == (each.counts, each.checksum) and not e.unreadable
                for e in parts.values()
            ):
                parts[source] = each
        return sum(each.total() for each in found)

    def largest(self, workloads: Iterable[ObjectRef]) -> dict[ObjectRef, StopDigest]:
        """Return each workload's totals from the one history that has the most stops for it.

        This reads nothing, but misses stops that only another history has. A workload with no
        recorded stop is left out.
        """
        recorded = (each for each in workloads if each in self._parts)
        return {ref: max(self._parts[ref].values(), key=StopDigest.total) for ref in recorded}

    async def digests(self, workloads: Iterable[ObjectRef]) -> dict[ObjectRef, StopDigest]:
        """Return each workload's totals and sample records, merged from all the histories.

        A stop that several histories hold counts once. A workload with no stop is left out.
        """
        joined = self.largest(workloads)
        ranges = {
            ref: self._range_of(ref, [e for e in self._parts[ref].values() if e is not largest])
            for ref, largest in joined.items()
            if len(self._parts[ref]) > 1
        }
        async for ref, rows in self._rows(ranges):
            largest, parts = joined[ref], self._parts[ref]
            counts = [[*each] for each in largest.counts]
            counted = next(rows[source] for source, each in parts.items() if each is largest)
            sample = digest.merged_sample([*parts.values()])
            for sign, some in ((-1, counted), (1, _union(rows.values(), sample[1]))):
                for row in some:
                    counts[self._query.interval_of(row.at)][row.verdict] += sign
            joined[ref] = StopDigest(ref.namespace, str(ref), counts, largest.checksum, *sample)
        return joined

    async def stops(
        self, workloads: Iterable[ObjectRef]
    ) -> AsyncIterator[tuple[ObjectRef, list[StopRow]]]:
        """Yield each of these workloads that has stops, with all of its stops."""
        since, until = self._query.since, self._query.until
        recorded = (each for each in workloads if each in self._parts)
        ranges = {ref: StopRange(ref.namespace, str(ref), since, until) for ref in recorded}
        async for ref, rows in self._rows(ranges):
            yield ref, _union(rows.values())

    def _range_of(self, ref: ObjectRef, parts: Sequence[StopDigest]) -> StopRange:
        query = self._query
        used = [n for each in parts for n, counts in enumerate(each.counts) if any(counts)]
        since = max(query.start_of(min(used)) - _CLOCKS_DIFFER_BY, query.since)
        until = min(query.start_of(max(used) + 1) + _CLOCKS_DIFFER_BY, query.until)
        return StopRange(ref.namespace, str(ref), since, until)

    async def _rows(
        self, ranges: dict[ObjectRef, StopRange]
    ) -> AsyncIterator[tuple[ObjectRef, dict[HistorySource, list[StopRow]]]]:
        refs = [*ranges]
        for start in range(0, len(refs), _WORKLOADS_AT_A_TIME):
            batch = refs[start : start + _WORKLOADS_AT_A_TIME]
            rows: dict[ObjectRef, dict[HistorySource, list[StopRow]]] = {ref: {} for ref in batch}
            for source in dict.fromkeys(each for ref in batch for each in self._parts[ref]):
                own = [ref for ref in batch if source in self._parts[ref]]
                found = await source.rows([ranges[ref] for ref in own])
                for ref, each in zip(own, found, strict=True):
                    rows[ref][source] = each
            for item in rows.items():
                yield item


def _union(
    histories: Iterable[list[StopRow]], records: Iterable[Termination] = ()
) -> list[StopRow]:
    """Return one row for each stop. A row does not say why it is unknown, but `records` may."""
    losses = {each.key for each in records if each.shows_a_likely_loss}

    def rank(row: StopRow) -> int:
        return precedence(row.verdict, shows_a_loss=row.key in losses)

    rows: dict[StopKey, StopRow] = {}
    for row in (row for each in histories for row in each):
        known = rows.get(row.key)
        if not known or rank(row) > rank(known):
            rows[row.key] = row
    return [*rows.values()]
