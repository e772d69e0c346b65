"""The `lameduck report` command, which ranks a cluster's workloads by how badly they stop."""

import gc
import math
import time
from functools import partial
from pathlib import Path

import click

from lameduck.check.config import Config
from lameduck.check.ignores import AnnotationPolicy
from lameduck.check.request import CheckRequest
from lameduck.cli import params
from lameduck.cli.cluster_options import (
    CONTROLLER_NAMESPACE_OPTION,
    DB_OPTION,
    OWNER_LABEL_OPTION,
    PodScopeFlags,
    run_with_client,
)
from lameduck.cli.params import Flags, Parsed, option, switch
from lameduck.cli.status import ExitStatus
from lameduck.model.findings import Severity
from lameduck.model.platforms import Platform, parse_platform
from lameduck.output.report.render import FORMATS, render
from lameduck.record.digest import DigestQuery
from lameduck.record.store import require_history
from lameduck.report.prometheus import PrometheusSettings
from lameduck.report.result import CLOCKS_DIFFER_BY, FleetReport, WorkloadRow, WorkloadStatus
from lameduck.report.run import ReportRequest, make_report
from lameduck.workload.cluster import ClusterFacts

_GATES = ("loses-work", "error", "at-risk", "warning", "unknown", "never")


class PrometheusFlags(Flags, frozen=True):
    """The options with which `lameduck report` counts lost requests."""

    prometheus: str | None = option(
        metavar="URL",
        envvar="LAMEDUCK_PROMETHEUS",
        help="Ask this Prometheus how many requests failed while each workload's pods stopped.",
    )
    prometheus_token_file: Path | None = option(
        type=params.EXISTING_FILE, help="Read the bearer token for Prometheus from this file."
    )
    prometheus_ca_file: Path | None = option(
        type=params.EXISTING_FILE, help="Verify Prometheus with the CA certificates in this file."
    )
    prometheus_header: tuple[str, ...] = option(
        metavar="'NAME: VALUE'", multiple=True, help="Send this header to Prometheus."
    )
    prometheus_label: tuple[str, ...] = option(
        metavar="NAME=VALUE", multiple=True, help="Read only the series with this label."
    )
    prometheus_query: str | None = option(
        metavar="PROMQL", help="A query for your own counters of failed requests."
    )
    prometheus_total_query: str | None = option(
        metavar="PROMQL", help="A query for your own counters of all requests."
    )
    prometheus_service_label: str | None = option(
        metavar="NAME",
        help="The label of those counters that names a Service or workload.  [default: service]",
    )

    def settings(self) -> PrometheusSettings | None:
        """Return how to reach and query Prometheus, or None if --prometheus was not given.

        Any other of these options without --prometheus raises a usage error.
        """
        if self.prometheus is None:
            if given := self.flags_with_values():
                raise click.UsageError(f"{given[0]} is for --prometheus")
            return None
        return PrometheusSettings(
            self.prometheus,
            token_file=self.prometheus_token_file,
            ca_file=self.prometheus_ca_file,
            headers=self.prometheus_header,
            labels=self.prometheus_label,
            query=self.prometheus_query,
            total_query=self.prometheus_total_query,
            service_label=self.prometheus_service_label or PrometheusSettings.service_label,
        )


class ReportFlags(Flags, frozen=True):
    """The options of `lameduck report`."""

    kubectl: PodScopeFlags = params.include(PodScopeFlags)
    owner: tuple[str, ...] = option(
        metavar="TEAM", multiple=True, help="Show only this team's workloads."
    )
    owner_label: tuple[str, ...] = OWNER_LABEL_OPTION
    since: float = option(
        type=params.TIME,
        default="14d",
        show_default=True,
        help="Count only stops after this time, such as 24h or 2026-01-31.",
    )
    db: Path | None = DB_OPTION
    controller_namespace: str | None = CONTROLLER_NAMESPACE_OPTION
    no_controller: bool = switch(help="Do not read the controller's history.")
    rehearsal: tuple[str, ...] = option(
        metavar="[WORKLOAD=]PATH",
        multiple=True,
        help="A saved `rehearse --format json`, or a folder of them.",
    )
    metrics: PrometheusFlags = params.include(PrometheusFlags)
    preview_auto_fix: bool = switch(
        help="Show what the auto-fix guard would change, even before it is installed."
    )
    format: str = params.format_option(*FORMATS)
    limit: int | None = option(
        type=click.IntRange(1),
        help="Show at most this many workloads.  [default: 20 in text, or all]",
    )
    fail_on: str = option(
        type=click.Choice(_GATES),
        default="never",
        show_default=True,
        help="The mildest result that gives exit status 1.",
    )
    platform: tuple[Platform, ...] = option(
        type=Parsed("name", parse_platform),
        multiple=True,
        help="The kind of node that the pods run on, as for `lameduck check`.",
    )
    routing_delay: float = params.ROUTING_DELAY_OPTION
    config: Config = option(
        type=params.EXISTING_FILE,
        is_eager=True,
        callback=params.config_callback("platform", "routing_delay"),
        help=f"The config file.  [default: the nearest {params.CONFIG_FILE}]",
    )


@params.typed_command("report", ReportFlags)
def command(flags: ReportFlags) -> ExitStatus:
    """Rank a cluster's workloads, each with its evidence and its next step.

    It joins `check --cluster`, the local and the controller's history, saved rehearsals and
    Prometheus. It needs none of them but the first, and changes nothing.

    \b
    Examples:
      lameduck report -A
      lameduck report -A --owner payments --format markdown
      lameduck report -n shop --prometheus http://localhost:9090
      lameduck report -A --preview-auto-fix
      lameduck report -A --format html > report.html

    Exit status: 0 unless --fail-on is given. Then 1 a workload reaches it, 3 none does but
    something could not be read. 2 bad input, or no workload.
    """
    until = math.ceil(time.time()) + CLOCKS_DIFFER_BY
    if flags.since >= until - CLOCKS_DIFFER_BY:
        raise click.UsageError("--since must be in the past")
    prometheus = flags.metrics.settings()
    if flags.db:
        require_history(flags.db, named_by="" if params.was_typed("db") else "LAMEDUCK_DB")
    target = flags.kubectl.target()
    policy = flags.config.options.get("ignore_annotations", AnnotationPolicy.ALLOW.value)
    request = ReportRequest(
        check=CheckRequest(
            paths=[],
            cluster=ClusterFacts(flags.platform, None, flags.routing_delay),
            ignores=flags.config.ignores,
            annotation_policy=AnnotationPolicy(str(policy)),
            may_fork=True,
        ),
        period=DigestQuery(max(int(flags.since), 0), until, flags.kubectl.namespace_in(target)),
        selector=flags.kubectl.selector,
        owners=flags.owner,
        owner_keys=flags.owner_label,
        db=flags.db,
        controller_namespace=flags.controller_namespace,
        reads_controller=not flags.no_controller,
        rehearsals=flags.rehearsal,
        prometheus=prometheus,
        previews_auto_fix=flags.preview_auto_fix,
    )
    # Listed objects hold no cycles, and scanning them again and again makes a big fleet slow.
    gc.disable()
    report = run_with_client(target, partial(make_report, request))
    render(report, flags.format, flags.limit)
    gc.freeze()
    return _exit_status(report, flags.fail_on)


def _exit_status(report: FleetReport, fail_on: str) -> ExitStatus:
    if fail_on == "never":
        return ExitStatus.CLEAN
    if any(_reaches(row, fail_on) for row in report.workloads):
        return ExitStatus.FAULTY
    if fail_on != "loses-work":
        least = Severity.ERROR if fail_on == "error" else Severity.WARNING
        if any(each.severity.rank <= least.rank for each in report.other_findings):
            return ExitStatus.FAULTY
    return ExitStatus.CLEAN if report.is_complete else ExitStatus.INCONCLUSIVE


def _reaches(row: WorkloadRow, fail_on: str) -> bool:
    if row.status is WorkloadStatus.LOSES_WORK:
        return True
    if fail_on == "error":
        return any(each.severity is Severity.ERROR for each in row.findings)
    if fail_on == "unknown":
        return row.status is not WorkloadStatus.SOUND
    return fail_on != "loses-work" and row.status is WorkloadStatus.AT_RISK
