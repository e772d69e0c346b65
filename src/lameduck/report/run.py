"""Make a report from start to finish: read each source, and join what they say by workload.

Only the cluster's workloads are needed. A history that does not exist is noted in the report's
sources, and most of what cannot be read in its gaps. `make_report` says what is an error instead.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from lameduck.check.auto_fix.live_check import LiveCluster
from lameduck.check.namespace_labels import mistyped_labels
from lameduck.check.request import CheckRequest
from lameduck.forks import working_ahead
from lameduck.kube.client import Client
from lameduck.kube.errors import if_allowed
from lameduck.kube.namespaces import labels_of_namespaces
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.words import count, listing
from lameduck.record.digest import INTERVALS, DigestQuery, StopDigest, digests, recorded_clusters
from lameduck.record.history_client import ON_HOST_NETWORK, NoControllerError, controller_pods
from lameduck.record.store import ClusterName, Store, default_path, on_unreadable
from lameduck.report import rehearsals
from lameduck.report.assessment import WorkloadEvidence
from lameduck.report.auto_fix import auto_fix_gaps, auto_fix_totals
from lameduck.report.checked import CheckedWorkload, check_fleet
from lameduck.report.controller_history import ControllerHistory
from lameduck.report.histories import JoinedHistory, LocalHistory
from lameduck.report.losses import FleetLosses, measure_losses, with_their_neighbours
from lameduck.report.node_shutdown import is_unguarded_shutdown, read_shutdown_guard
from lameduck.report.prometheus import LossReport, PrometheusSettings
from lameduck.report.result import NO_OWNER, FleetReport, StopInterval
from lameduck.report.rows import ranked_workload
from lameduck.report.teams import count_statuses, count_stops, teams_of
from lameduck.workload.revisions import REVISIONS_OF, Revision, list_revisions

_LARGE_HISTORY = 20_000_000
_NO_REVISIONS = "so a stop cannot be shown to be of today's spec, nor always of an earlier one"


@dataclass(frozen=True, kw_only=True)
class ReportRequest:
    """The options of one run of `report`."""

    check: CheckRequest
    period: DigestQuery
    """The time in which stops count, and the namespace to report on."""
    selector: str = ""
    """A label selector for the workloads or their pods, or empty for all of them."""
    owners: Collection[str] = ()
    """If any are given, only the workloads of these teams are reported."""
    owner_keys: Sequence[str] = ()
    """The label keys that name a team. If empty, defaults such as `team` and `owner` are used."""
    db: Path | None = None
    """The local history, or None for the one in the user's data folder, if there is one."""
    controller_namespace: str | None = None
    """The namespace of lameduck's controller, or None to search for it."""
    reads_controller: bool = True
    rehearsals: Sequence[str] = ()
    """The `--rehearsal` arguments: paths of saved results, each with an optional `KIND/NAME=`."""
    prometheus: PrometheusSettings | None = None
    previews_auto_fix: bool = False
    """Whether to show what the auto-fix guard would change, even where it is not turned on."""


async def make_report(request: ReportRequest, client: Client) -> FleetReport:
    """Return the report on a cluster's workloads.

    Raise `LameduckError` if no workload is selected, if one of the `owners` has none, or if the
    cluster, Prometheus or an existing `db` cannot be read. Raise it too if `controller_namespace`
    has no controller. A bad `--rehearsal` argument raises as in `rehearsals.read_saved`.
    """
    with contextlib.ExitStack() as stack:
        return await _ReportRun(request, client, stack).report()


@contextlib.contextmanager
def _own_threads() -> Iterator[None]:
    """End with the block the threads in which asyncio resolves names, since they prevent a fork."""
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor() as threads:
        loop.set_default_executor(threads)
        try:
            yield
        finally:
            loop.set_default_executor(ThreadPoolExecutor())


@dataclass
class _ReportRun:
    request: ReportRequest
    client: Client
    stack: contextlib.ExitStack
    sources: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """These gaps may have hidden a fault."""

    async def report(self) -> FleetReport:
        request, target = self.request, self.client.target
        period = request.period
        saved, skipped = rehearsals.read_saved(request.rehearsals)
        history = JoinedHistory(period)
        with self._summing_up_ahead() as summed_up:
            with _own_threads():
                cluster = await LiveCluster.read(self.client, period.namespace, request.selector)
                labels = await self._namespace_labels()
            fleet = check_fleet(
                request.check,
                cluster,
                labels,
                request.owner_keys,
                previews=request.previews_auto_fix,
            )
            await self._read_local_history(history, summed_up(period))
        everything = [*fleet.workloads.values()]
        chosen = self._chosen(everything, cluster.snapshot.selected)
        refs = [each.ref for each in chosen]
        self.sources.insert(0, f"`check` ran on {count(len(chosen), 'live workload')}.")
        self.missing += fleet.problems
        self.gaps += [*fleet.skipped, *auto_fix_gaps(chosen)]
        if request.reads_controller:
            await self._read_controller_history(history)
        stops = await self._digests(history, refs, fleet.workloads)
        self.missing += (
            f"{ref} in {ref.namespace}: {on_unreadable(len(digest.unreadable))}"
            for ref, digest in stops.items()
            if digest.unreadable
        )
        matched, unmatched = rehearsals.match_to_workloads(
            saved, [*fleet.workloads], target.context, period.namespace
        )
        self.gaps += [*skipped, *unmatched]
        if request.rehearsals:
            used = sum(len(matched.get(ref, ())) for ref in refs)
            self.sources.append(f"{used:,} of {count(len(saved), 'saved rehearsal')} matched.")
        has_evidence = (ref for ref in refs if ref in stops or ref in matched)
        revisions = await self._revisions({*(refs if request.prometheus else has_evidence)})
        shutdowns = {
            ref: max(times)
            for ref, digest in stops.items()
            if (times := [e.at.timestamp() for e in digest.sample if is_unguarded_shutdown(e)])
        }
        guard = None
        if shutdowns:
            guard = await read_shutdown_guard(self.client, request.controller_namespace)
        guarded_after = {
            ref: at
            for ref, at in shutdowns.items()
            if guard and at < guard.since and guard.covers(fleet.workloads[ref])
        }
        measured = with_their_neighbours(chosen, everything)
        losses = await self._losses(measured, history, revisions, guarded_after)

        def evidence_on(each: CheckedWorkload) -> WorkloadEvidence:
            own = revisions.get(each.ref, ())
            rehearsed = [
                (one, rehearsals.match_of_rehearsal(one, each, own, target.context))
                for one in matched.get(each.ref, ())
            ]
            lost, since = losses.report.workloads.get(each.ref), losses.since_change.get(each.ref)
            return WorkloadEvidence(each, stops.get(each.ref), own, rehearsed, lost, since, guard)

        ranked = [ranked_workload(evidence_on(each), target) for each in chosen]
        rows = [each.row for each in sorted(ranked, key=lambda each: each.order)]
        bounds = [datetime.fromtimestamp(period.start_of(n), UTC) for n in range(INTERVALS + 1)]
        return FleetReport(
            cluster=target.cluster,
            namespace=period.namespace,
            since=bounds[0],
            until=bounds[-1],
            summary=count_statuses(rows),
            workloads=rows,
            teams=teams_of(ranked),
            intervals=[
                StopInterval(bounds[n], bounds[n + 1], count_stops(ranked, slice(n, n + 1)))
                for n in range(INTERVALS)
            ],
            other_findings=[] if request.selector or request.owners else fleet.other_findings,
            sources=self.sources,
            gaps=[*self.missing, *self.gaps],
            is_complete=not self.missing,
            auto_fix=auto_fix_totals(chosen),
        )

    def _chosen(
        self, workloads: list[CheckedWorkload], selected: set[ObjectRef] | None
    ) -> list[CheckedWorkload]:
        request = self.request
        namespace = request.period.namespace
        place = f"namespace {namespace}" if namespace else self.client.target.cluster
        if not workloads:
            hint = "Name another namespace with -n, or all with -A." if namespace else ""
            raise LameduckError(f"there is no workload in {place}", hint=hint)
        workloads = [each for each in workloads if selected is None or each.checked in selected]
        if not workloads:
            raise LameduckError(f"no workload in {place} matches -l {request.selector}")
        owners = {each.owner or NO_OWNER for each in workloads}
        if unknown := [each for each in request.owners if each not in owners]:
            hint = f"The owners are {listing(sorted(owners))}."
            if owners == {NO_OWNER}:
                hint = "Name the label that holds the owner with --owner-label."
            raise LameduckError(f"no workload in {place} is owned by {unknown[0]}", hint=hint)
        return [e for e in workloads if (e.owner or NO_OWNER) in (request.owners or owners)]

    async def _namespace_labels(self) -> dict[str, dict[str, str]]:
        found = await labels_of_namespaces(self.client, self.request.period.namespace)
        if found is None:
            self.gaps.append("There is no right to read Namespaces, so their labels name no owner.")
        self.gaps += mistyped_labels(found or {})
        return found or {}

    def _summing_up_ahead(
        self,
    ) -> contextlib.AbstractContextManager[Callable[[DigestQuery], list[StopDigest] | None]]:
        """Have a second core work out the digests of a large local history during the block."""
        path, cluster = self.request.db or default_path(), ClusterName.of(self.client.target)

        def sum_up(period: DigestQuery) -> list[StopDigest]:
            with Store(path, writable=False) as store:
                return list(digests(store, cluster, period))

        is_large = path.exists() and path.stat().st_size > _LARGE_HISTORY
        may_fork = is_large and self.request.check.may_fork
        return working_ahead(sum_up, [self.request.period] if may_fork else [])

    async def _read_local_history(
        self, history: JoinedHistory, summed_up: list[StopDigest] | None
    ) -> None:
        path, cluster = self.request.db or default_path(), ClusterName.of(self.client.target)
        if not path.exists():
            self.sources.append(f"There is no local history at {path}; `lameduck watch` makes it.")
            return
        try:
            store = self.stack.enter_context(Store(path, writable=False))
            stops = await history.add(LocalHistory(store, cluster), summed_up)
            others = recorded_clusters(store) - {cluster}
        except LameduckError as error:
            if self.request.db:
                raise
            self.missing.append(f"The local history was not read: {error.message.rstrip('.')}.")
            return
        sentence = f"The local history {path} has {count(stops, 'stop')} of this period."
        if others:
            sentence += f" Its records of {count(len(others), 'other cluster')} were left out."
        self.sources.append(sentence)

    async def _read_controller_history(self, history: JoinedHistory) -> None:
        namespace = self.request.controller_namespace
        try:
            pods = await controller_pods(self.client, namespace)
        except NoControllerError as error:
            if namespace:
                hint = (
                    "Correct --controller-namespace or LAMEDUCK_CONTROLLER_NAMESPACE, or give "
                    "--no-controller."
                )
                raise LameduckError(error.message, hint=hint) from None
            self.sources.append(f"No controller's history was read: {error.message}.")
            return
        except LameduckError as error:
            reason = f"{error.message.rstrip('.')}. {error.hint}".strip()
            self.missing.append(f"The controller's history was not read: {reason}")
            return
        for pod in pods:
            whose = f"The history of the controller's pod {pod.metadata.name}"
            try:
                stops = await history.add(ControllerHistory(self.client, pod, self.stack))
                self.sources.append(f"{whose} has {count(stops, 'stop')} of this period.")
            except LameduckError as error:
                hint = ON_HOST_NETWORK if pod.spec.host_network else error.hint
                self.missing.append(f"{whose} was not read: {error.message}. {hint}".strip())

    async def _digests(
        self, history: JoinedHistory, refs: Sequence[ObjectRef], live: Collection[ObjectRef]
    ) -> dict[ObjectRef, StopDigest]:
        if gone := sum(each not in live for each in history.workloads):
            self.sources.append(
                f"There are also stops of {count(gone, 'workload')} with no row here, such as a "
                "deleted one or a finished Job. `lameduck history` shows them."
            )
        try:
            return await history.digests(refs)
        except LameduckError as error:
            self.missing.append(
                f"The histories could not be joined: {error.message.rstrip('.')}. Each workload's "
                "stops are those of the history that has most of them."
            )
            return history.largest(refs)

    async def _revisions(self, wanted: set[ObjectRef]) -> dict[ObjectRef, list[Revision]]:
        found: dict[ObjectRef, list[Revision]] = {}
        for resource in dict.fromkeys(REVISIONS_OF.values()):
            own = {each for each in wanted if REVISIONS_OF.get(each.kind) is resource}
            if not own:
                continue
            first, *others = {each.namespace for each in own}
            namespace = None if others else first
            listed = await if_allowed(list_revisions(self.client, resource, namespace, own))
            if listed is None:
                self.gaps.append(f"There is no right to list {resource.plural}, {_NO_REVISIONS}.")
            found |= listed or {}
        return found

    async def _losses(
        self,
        workloads: Sequence[CheckedWorkload],
        history: JoinedHistory,
        revisions: dict[ObjectRef, list[Revision]],
        guarded_after: dict[ObjectRef, float],
    ) -> FleetLosses:
        settings, period = self.request.prometheus, self.request.period
        if not settings:
            return FleetLosses(LossReport({}), {})
        span = (period.since, period.until)
        losses = await measure_losses(settings, workloads, history, revisions, span, guarded_after)
        self.sources += losses.report.notes
        self.missing += losses.report.warnings
        return losses
