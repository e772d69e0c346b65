"""The `lameduck drain` command, which empties nodes and accepts kubectl drain's flags."""

import math
import os
import re
import sys
from functools import partial
from pathlib import Path

import click

from lameduck.cli import params
from lameduck.cli.cluster_options import (
    DB_OPTION,
    NO_DB_OPTION,
    OWNER_LABEL_OPTION,
    RETENTION_OPTION,
    ConnectionFlags,
    run_with_client,
    selector_option,
)
from lameduck.cli.params import Flags, Parsed, option, switch
from lameduck.cli.routing_options import CONFIG_WITH_ROUTING_OPTION, routing_options
from lameduck.cli.status import ExitStatus, status_for
from lameduck.clock import Clock
from lameduck.drain.options import DrainOptions, DryRun
from lameduck.drain.outcome import DrainOutcome
from lameduck.drain.plan.planner import Planner
from lameduck.drain.plan.result import DrainPlan
from lameduck.drain.records import BackgroundArchive
from lameduck.drain.run import Drain, select_nodes
from lameduck.kube.client import Client
from lameduck.model.durations import parse_duration
from lameduck.model.findings import Severity, Verdict
from lameduck.model.kinds import kind_named
from lameduck.output.drain.outcome import render_outcome
from lameduck.output.drain.plan import render_plan
from lameduck.output.drain.progress import DrainProgress
from lameduck.record.store import ClusterName, default_path

_TRUE = ("true", "t", "1")
_FALSE = ("false", "f", "0")


def _parse_seconds(text: str) -> int | None:
    """Parse a duration, and round it up to whole seconds.

    Return None for a negative integer, which in kubectl's flags means that no value is set.
    """
    return None if re.fullmatch(r"-[0-9]+", text) else math.ceil(parse_duration(text))


_SECONDS = Parsed("duration", _parse_seconds)


class _LikeKubectl(click.Command):
    """A command that accepts kubectl's spellings of its flags."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, accepting kubectl's `--FLAG=true` and `--FLAG=false` for switches.

        A bare `--dry-run` means `--dry-run=client`, so a node's name after it is not read as its
        value.
        """
        options = (each for each in self.params if isinstance(each, click.Option))
        flags = {name for each in options if each.is_flag for name in each.opts}
        words: list[str] = []
        for word in args:
            name, _, value = word.partition("=")
            if name == "--dry-run" and value.lower() in ("", *_TRUE, *_FALSE):
                words.append(f"{name}={'none' if value.lower() in _FALSE else 'client'}")
            elif name in flags and value.lower() in _TRUE:
                words.append(name)
            elif name in flags and value.lower() in _FALSE:
                words = [each for each in words if each != name]  # The last one given counts.
            else:
                words.append(word)
        return super().parse_args(ctx, words)


class DrainFlags(Flags, frozen=True):
    """The options and arguments of `lameduck drain`."""

    nodes: tuple[str, ...] = params.argument(metavar="[NODE]...", nargs=-1)
    selector: str = selector_option("Drain the nodes that match this label selector.")
    pod_selector: str = option(
        metavar="LABELS", default="", help="Remove only the pods that match this label selector."
    )
    ignore_daemonsets: bool = switch(help="Leave DaemonSets' pods running.")
    delete_emptydir_data: bool = switch(
        help="Also remove pods with emptyDir volumes, whose data is then lost."
    )
    force: bool = switch(help="Also remove pods that have no controller.")
    grace_period: int | None = option(
        type=_SECONDS, help="Give every pod this grace period in place of its own."
    )
    timeout: float = option(
        type=params.DURATION,
        default="0",
        help="The time limit for draining each node.  [default: none]",
    )
    on_deadline: str = option(
        type=click.Choice(["stop", "delete"]),
        default="stop",
        show_default=True,
        help="`stop` gives up at --timeout. `delete` deletes the remaining pods in time for "
        "it, even if that breaks a PodDisruptionBudget.",
    )
    disable_eviction: bool = switch(
        help="Delete pods instead of evicting them, which bypasses PodDisruptionBudgets."
    )
    max_unavailable_nodes: int = option(
        type=click.IntRange(min=1),
        metavar="N",
        default=1,
        show_default=True,
        help="Drain this many nodes at once.",
    )
    allow_downtime: bool = switch(
        help="Evict a workload's last ready replica without waiting for a replacement.",
    )
    replacement_timeout: float = params.duration_option(
        "10m", "How long a pod waits for a replacement to be ready; 0 for no limit."
    )
    skip_wait_for_delete_timeout: int | None = option(
        type=_SECONDS, help="Do not wait for a pod whose deletionTimestamp is older than this."
    )
    dry_run: str = option(
        type=click.Choice([each.value for each in DryRun]),
        default="none",
        help="Change nothing. With =server, also ask the API server whether it would allow "
        "each eviction.",
    )
    plan: bool = switch(
        help="Change nothing, and predict the order of evictions, what blocks them, whether "
        "replacements fit, and how long the drain takes."
    )
    surge: bool = switch(
        help="Scale a Deployment up first, if evicting its pod would cause an outage or be "
        "refused by a PodDisruptionBudget."
    )
    uncordon_on_failure: bool = switch(
        help="If the drain fails, uncordon the nodes that this run cordoned."
    )
    detach_timeout: float = params.duration_option(
        "2m", "How long to wait for volumes to detach, once the pods are gone."
    )
    routing_delay: float = params.ROUTING_DELAY_OPTION
    fail_on: Severity | None = params.fail_on_option("never")
    format: str = params.format_option("text", "json")
    owner_labels: tuple[str, ...] = OWNER_LABEL_OPTION
    db: Path | None = DB_OPTION
    no_db: bool = NO_DB_OPTION
    retention: float | None = RETENTION_OPTION
    # kubectl has this flag, so scripts may pass it. It has no effect here.
    chunk_size: int | None = option(type=int, hidden=True)
    kubectl: ConnectionFlags = params.include(ConnectionFlags)


@params.typed_command("drain", DrainFlags, CONFIG_WITH_ROUTING_OPTION, cls=_LikeKubectl)
def command(flags: DrainFlags) -> ExitStatus:
    """Empty nodes, as `kubectl drain` does, and report how each pod ended.

    It evicts a pod as soon as its PodDisruptionBudget allows, but keeps a workload's last ready
    replica until a replacement is ready. It is done when the pods are gone and their volumes
    detached. If it is interrupted, run it again. As with kubectl, it ignores -n.

    \b
    Examples:
      lameduck drain n2 --ignore-daemonsets --plan
      lameduck drain n2 --ignore-daemonsets --delete-emptydir-data --surge
      lameduck drain -l pool=old --ignore-daemonsets --max-unavailable-nodes 3
      lameduck drain -l pool=old --ignore-daemonsets --timeout 10m --on-deadline delete

    Exit status: 0 drained, 1 not drained (or, with --plan, blocked), 2 bad usage or environment,
    3 a stop that --fail-on could not judge, 130 interrupted.
    """
    names = _node_names(flags)
    options = _options(flags)
    result = run_with_client(flags.kubectl.target(), partial(_run, names, options, flags))
    if isinstance(result, DrainPlan):
        render_plan(result, as_json=flags.format == "json")
        if result.is_blocked:
            return ExitStatus.FAULTY
        status = status_for(result.severities, flags.fail_on, in_doubt=bool(result.unread))
        if status is ExitStatus.FAULTY:
            click.echo(
                f"Nothing would block the drain, but --fail-on {flags.fail_on} was reached. An "
                "outage or a broken PodDisruptionBudget counts as an error.",
                err=True,
            )
        return status
    status = _status(result, flags.fail_on)
    try:
        render_outcome(result, options, as_json=flags.format == "json")
        if status is ExitStatus.FAULTY and result.finished:
            click.echo(f"The drain finished, but --fail-on {flags.fail_on} was reached.", err=True)
        sys.stdout.flush()
    except BrokenPipeError:
        # The status must still say whether the nodes are empty.
        os._exit(status)
    return status


def _node_names(flags: DrainFlags) -> list[str]:
    if bool(flags.nodes) == bool(flags.selector):
        raise click.UsageError("give the nodes either by name or with -l")
    names = []
    for word in flags.nodes:
        kind, _, name = word.rpartition("/")
        if not name.strip(".") or (kind and kind_named(kind) != "Node"):
            raise click.UsageError(f"{word!r} is not a node's name")
        names.append(name)
    return names


def _options(flags: DrainFlags) -> DrainOptions:
    if flags.on_deadline == "delete" and not flags.timeout:
        raise click.UsageError("--on-deadline delete needs a --timeout")
    if flags.surge and flags.disable_eviction:
        raise click.UsageError("--surge relies on evictions, so leave out --disable-eviction")
    return DrainOptions(
        ignore_daemonsets=flags.ignore_daemonsets,
        delete_emptydir_data=flags.delete_emptydir_data,
        force=flags.force,
        routing=routing_options(flags.routing_delay),
        pod_selector=flags.pod_selector,
        grace=flags.grace_period,
        disable_eviction=flags.disable_eviction,
        skip_wait_after=flags.skip_wait_for_delete_timeout or 0,
        dry_run=DryRun(flags.dry_run),
        timeout=flags.timeout or None,
        deletes_at_deadline=flags.on_deadline == "delete",
        max_unavailable_nodes=flags.max_unavailable_nodes,
        allow_downtime=flags.allow_downtime,
        replacement_timeout=flags.replacement_timeout or math.inf,
        surge=flags.surge,
        detach_timeout=flags.detach_timeout,
        owner_labels=flags.owner_labels,
        uncordon_on_failure=flags.uncordon_on_failure,
    )


async def _run(
    names: list[str], options: DrainOptions, flags: DrainFlags, client: Client
) -> DrainPlan | DrainOutcome:
    nodes = await select_nodes(client, names, flags.selector)
    if flags.plan:
        return await Planner(client, options, Clock()).plan(nodes)
    async with DrainProgress() as progress:
        drain = partial(Drain, client, nodes, options, progress.report, Clock())
        if flags.no_db or options.is_dry:
            return await drain().run()
        db, cluster = flags.db or default_path(), ClusterName.of(client.target)
        async with BackgroundArchive(db, flags.retention, cluster, progress.report) as archive:
            return await drain(archive.add).run()


def _status(outcome: DrainOutcome, fail_on: Severity | None) -> ExitStatus:
    if outcome.interrupted:
        return ExitStatus.INTERRUPTED
    if not outcome.finished:
        return ExitStatus.FAULTY
    pods = [pod for node in outcome.nodes for pod in node.pods]
    records = [each.record for each in pods if each.record]
    severities = [finding.severity for each in records for finding in each.findings]
    if any(each.broken_budgets or each.broken_hold or each.caused_downtime for each in pods):
        severities.append(Severity.ERROR)
    if any(each.attached_volumes for each in outcome.nodes):
        severities.append(Severity.WARNING)
    in_doubt = not outcome.was_observed or any(e.verdict is Verdict.INCONCLUSIVE for e in records)
    return status_for(severities, fail_on, in_doubt=in_doubt)
