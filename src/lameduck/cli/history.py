"""The `lameduck history` command, which reports on the pod terminations recorded so far."""

import math
import sys
from functools import partial
from pathlib import Path

import click

from lameduck.cli import params
from lameduck.cli.cluster_options import (
    CONTROLLER_NAMESPACE_OPTION,
    DB_OPTION,
    ConnectionFlags,
    run_with_client,
    selector_option,
)
from lameduck.cli.params import Flags, option, switch
from lameduck.cli.status import ExitStatus
from lameduck.model.kinds import spelled_out
from lameduck.model.selectors import parse_selector
from lameduck.model.words import count, some_of
from lameduck.output.records.history import FORMATS, render_ranking, render_records
from lameduck.output.terminal import Page
from lameduck.record.history import Filter, History
from lameduck.record.store import ClusterName, Store, default_path, on_unreadable, scratch_store


class HistoryFlags(Flags, frozen=True):
    """The options and arguments of `lameduck history`."""

    name: str | None = params.argument(metavar="[WORKLOAD]", required=False)
    kubectl: ConnectionFlags = params.include(ConnectionFlags)
    all_namespaces: bool = switch("-A", help="Cover every namespace, which is the default.")
    workload: str | None = option(metavar="NAME", help="The same as WORKLOAD.")
    selector: str = selector_option(
        "Show only the workloads whose pods last matched this label selector."
    )
    owner: str | None = option(metavar="TEAM", help="Show only this team's workloads.")
    since: float | None = option(
        type=params.TIME, help="Count only stops after this time, such as 24h, 7d or 2026-01-31."
    )
    until: float | None = option(
        type=params.TIME, help="Count only stops before this time, written as for --since."
    )
    records: bool = switch(help="List the terminations, newest first.")
    limit: int | None = option(
        type=click.IntRange(1),
        help="Show at most this many workloads or records.  [default: 20 in text]",
    )
    format: str = params.format_option(*FORMATS)
    cluster: bool = switch(help="Read the controller's history instead of this machine's.")
    controller_namespace: str | None = CONTROLLER_NAMESPACE_OPTION
    db: Path | None = DB_OPTION


@params.typed_command("history", HistoryFlags)
def command(flags: HistoryFlags) -> ExitStatus:
    """Rank workloads by how badly they have stopped, from what `watch` and `drain` recorded.

    WORKLOAD is a name or KIND/NAME, and may hold `*`. It covers every cluster, each apart, unless
    --context or --kubeconfig names one.

    \b
    Examples:
      lameduck history --since 7d
      lameduck history deploy/web -n shop --records
      lameduck history -l 'tier in (web,api),!canary'
      lameduck history --cluster --since 24h
      lameduck history --format html > report.html
    """
    if flags.records and flags.format == "html":
        raise click.UsageError("--records is for text, json and csv")
    cluster = None
    if flags.kubectl.context or flags.kubectl.kubeconfig:
        cluster = ClusterName.of(flags.kubectl.target())
    workload = flags.name or flags.workload
    wanted = Filter(
        flags.since or 0,
        math.inf if flags.until is None else flags.until,
        cluster,
        None if flags.all_namespaces else flags.kubectl.namespace,
        spelled_out(workload) if workload else None,
        parse_selector(flags.selector) if flags.selector.strip() else None,
        flags.owner or None,
    )
    db = scratch_store() if flags.cluster else Store(flags.db or default_path(), writable=False)
    with db as store:
        if flags.cluster:
            _copy_from_controller(flags, wanted, store)
        render = render_records if flags.records else render_ranking
        history = History(store, wanted)
        render(history, flags.format, flags.limit)
    if store.unreadable:
        sys.stdout.flush()
        Page(sys.stderr).wrapped(on_unreadable(store.unreadable), style="yellow")
    if unreadable := sorted(history.with_unreadable_record):
        sys.stdout.flush()
        Page(sys.stderr).wrapped(
            f"The newest record of {count(len(unreadable), 'workload')} is unreadable: "
            f"{some_of(unreadable)}. Such a stop still counts in the ranking, but the workload's "
            "labels and owner come from an earlier record, if there is one.",
            style="yellow",
        )
    if history.unlabelled:
        sys.stdout.flush()
        Page(sys.stderr).wrapped(
            f"This leaves out {count(history.unlabelled, 'workload')} whose last stop was recorded "
            "by an older lameduck, which stored no labels. A workload's records can be selected by "
            "its name now, and by its labels or owner after its next stop.",
            style="yellow",
        )
    return ExitStatus.CLEAN


def _copy_from_controller(flags: HistoryFlags, wanted: Filter, into: Store) -> None:
    # These are imported here to keep the network's libraries out of the usual start.
    from lameduck.record.history_client import fetch_history
    from lameduck.record.history_server import HistoryQuery

    until = None if wanted.until == math.inf else wanted.until
    # Labels are matched here, so the controller must not cut its answer short before that.
    limit = flags.limit if flags.records and not (wanted.selector or wanted.owner) else None
    query = HistoryQuery(wanted.since, until, wanted.namespace, wanted.workload, limit=limit)
    read = partial(fetch_history, namespace=flags.controller_namespace, wanted=query, into=into)
    for warning in run_with_client(flags.kubectl.target(), read):
        Page(sys.stderr).wrapped(warning, style="yellow")
