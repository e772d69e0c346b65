"""The `lameduck check` command, which finds shutdown faults in manifests or live objects."""

import contextlib
import gc
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from lameduck.check.baseline import read_baseline, write_baseline
from lameduck.check.config import Config
from lameduck.check.ignores import AnnotationPolicy
from lameduck.check.request import CheckRequest, FixMode
from lameduck.cli import params, standard_input
from lameduck.cli.cluster_options import PodScopeFlags, run_with_client
from lameduck.cli.params import Flags, Parsed, option, switch
from lameduck.cli.status import ExitStatus, status_for
from lameduck.forks import working_ahead
from lameduck.manifests.discovery import discover
from lameduck.manifests.loading import load_found_file
from lameduck.manifests.releases.options import HelmOptions
from lameduck.manifests.source import Problem
from lameduck.model import knowledge
from lameduck.model.findings import Severity
from lameduck.model.platforms import PLATFORMS, Platform, parse_platform
from lameduck.model.words import count
from lameduck.output.check import FORMATS
from lameduck.workload.cluster import ClusterFacts

if TYPE_CHECKING:
    from lameduck.check.report import CheckReport

_FEWEST_FILES_TO_FORK = 48


class CheckFlags(Flags, frozen=True):
    """The options and arguments of `lameduck check`."""

    paths: tuple[str, ...] = params.argument(metavar="[PATH]...", nargs=-1)
    cluster: bool = switch(help="Check a cluster's live objects instead of files.")
    kubectl: PodScopeFlags = params.include(PodScopeFlags)
    values: tuple[Path, ...] = option(
        "-f",
        type=params.EXISTING_FILE,
        multiple=True,
        help="Render Helm charts with this values file.",
    )
    sets: tuple[str, ...] = option(
        "--set",
        metavar="KEY=VALUE",
        multiple=True,
        help="Set a chart's value, as `helm --set` does.",
    )
    release_name: str | None = option(
        metavar="NAME",
        help="Use this release name for a chart that no release declares.  [default: release]",
    )
    fetch: bool = switch(help="Download remote charts and dependencies, and read images too.")
    platform: tuple[Platform, ...] = option(
        type=Parsed("name", parse_platform),
        multiple=True,
        help=f"Where the pods run: {', '.join(PLATFORMS)}, or one of your own.",
    )
    kube_version: tuple[int, int] | None = params.kube_version_option()
    routing_delay: float = params.ROUTING_DELAY_OPTION
    inspect_images: bool = switch(help="Read each real image, from an engine or its registry.")
    engine: str | None = params.ENGINE_OPTION
    diff: bool = switch(help="Print what --fix would change.")
    fix: bool = switch(help="Edit the files to fix the findings, and check them again.")
    unsafe_fixes: bool = switch(help="Include fixes that could change behaviour.")
    timeline: bool = switch(help="Draw how each workload uses its grace period.")
    notes: bool = switch(
        help="Print the findings of severity `note`, which are otherwise only counted."
    )
    format: str = params.format_option(*FORMATS)
    fail_on: Severity | None = params.fail_on_option("error")
    ignore_annotations: str = option(
        type=click.Choice([each.value for each in AnnotationPolicy]),
        default=AnnotationPolicy.ALLOW.value,
        help="Whether lameduck/ignore annotations are obeyed.  [default: allow]",
    )
    baseline: Path | None = option(type=params.FILE, help="Leave out the findings in this file.")
    new_baseline: Path | None = option(
        "--write-baseline",
        type=params.FILE,
        help="Save the current findings to this file, for use with --baseline.",
    )
    config: Config = option(
        type=params.EXISTING_FILE,
        is_eager=True,
        callback=params.config_callback(),
        help=f"Read settings from this file.  [default: the nearest {params.CONFIG_FILE}]",
    )


@params.typed_command("check", CheckFlags)
def command(flags: CheckFlags) -> ExitStatus:
    """Find shutdown faults in manifests, charts and kustomizations.

    A PATH is a file, a folder, or - for standard input. With none, it checks what is piped in,
    or else the current folder.

    \b
    Examples:
      lameduck check .
      lameduck check charts/web --values prod.yaml --timeline
      lameduck check --cluster -n shop
      lameduck check k8s/ --fix

    Exit status: 0 no error, 1 errors found, 2 input that could not be checked, or no workload,
    3 no error, but a release or a template was not rendered in full.
    """
    request = _request(flags)
    # Parsed data holds no cycles, and scanning it again and again makes big inputs superlinear.
    gc.disable()
    reads_images = flags.inspect_images or flags.fetch
    report = _check_with_images(request, flags) if reads_images else _check(request, flags)
    report = replace(report, problems=[*report.problems, *report.coverage.malformed_delays])
    _print(report, flags)
    gc.freeze()  # Nor need that data be scanned once more as Python exits.
    if report.problems:
        return ExitStatus.BAD_INPUT
    if flags.new_baseline:
        saved = write_baseline(flags.new_baseline, (each.fault for each in report.diagnostics))
        click.echo(f"Saved {count(saved, 'finding')} in {flags.new_baseline}.", err=True)
        return ExitStatus.CLEAN
    severities = (each.severity for each in report.diagnostics)
    return status_for(severities, flags.fail_on, in_doubt=bool(report.unrendered))


def _print(report: "CheckReport", flags: CheckFlags) -> None:
    from lameduck.output.check.render import CheckPresentation, render

    notes = flags.notes or flags.fail_on is Severity.NOTE
    render(report, CheckPresentation(flags.format, notes, flags.fail_on, only_diff=flags.diff))


def _request(flags: CheckFlags) -> CheckRequest:
    paths = _paths(flags)
    _validate(flags, paths)
    version = flags.kube_version
    baseline = None if flags.new_baseline else flags.baseline
    return CheckRequest(
        paths=[Path(path) for path in paths if path != "-"],
        stdin=standard_input.manifests_stream() if "-" in paths else None,
        cluster=ClusterFacts(flags.platform, version, flags.routing_delay),
        helm=HelmOptions(
            values=tuple(map(str, flags.values)),
            sets=flags.sets,
            kube_version=f"1.{version[1]}.0" if version else None,
            release_name=flags.release_name,
            charts=flags.config.charts,
            may_fetch=flags.fetch,
        ),
        dockerfiles=flags.config.dockerfiles,
        exclude=flags.config.exclude,
        ignores=flags.config.ignores,
        annotation_policy=AnnotationPolicy(flags.ignore_annotations),
        baseline=read_baseline(baseline) if baseline else None,
        mode=FixMode.FIX if flags.fix else FixMode.DIFF if flags.diff else FixMode.CHECK,
        unsafe_fixes=flags.unsafe_fixes,
        timeline=flags.timeline,
        config_file=os.path.relpath(flags.config.file) if flags.config.file else None,
        may_fork=True,
    )


def _validate(flags: CheckFlags, paths: tuple[str, ...]) -> None:
    if flags.cluster and (flags.paths or flags.values or flags.sets):
        raise click.UsageError("give --cluster or files, not both")
    if flags.cluster and flags.fix:
        raise click.UsageError("check never changes a cluster; --diff prints the kubectl commands")
    if not flags.cluster and (given := flags.kubectl.flags_with_values()):
        raise click.UsageError(f"{given[0]} is for --cluster")
    if flags.fix and flags.diff:
        raise click.UsageError("give --diff to see the changes, or --fix to make them")
    if flags.fix and "-" in paths:
        raise click.UsageError("standard input cannot be fixed in place; use --diff")


def _paths(flags: CheckFlags) -> tuple[str, ...]:
    """Return the paths to check: those given, or else `-` for piped input, or else `.`."""
    if flags.paths or flags.cluster:
        return flags.paths
    return ("-",) if standard_input.has_piped_data() else (".",)


def _check(request: CheckRequest, flags: CheckFlags) -> "CheckReport":
    if flags.cluster:
        return _check_cluster(request, flags.kubectl)
    places = [str(path) for path in request.paths]
    if request.stdin:
        places.append("<stdin>")
    inputs = discover(request.paths, request.is_excluded)
    is_worth_a_fork = request.may_fork and len(inputs.found) >= _FEWEST_FILES_TO_FORK
    with working_ahead(load_found_file, inputs.found if is_worth_a_fork else ()) as ahead:
        # The rules take about as long to load as a few hundred files, so both are done at once.
        from lameduck.check.run import check
        from lameduck.output.check.progress import RenderingBar

        knowledge.current().load()
        with contextlib.closing(RenderingBar()) as bar:
            helm = replace(request.helm, on_progress=bar.show)
            report = check(replace(request, helm=helm), inputs, ahead)
    return _require_workloads(report, ", ".join(places))


def _check_with_images(request: CheckRequest, flags: CheckFlags) -> "CheckReport":
    from lameduck.images.inspector import image_inspector

    with image_inspector(flags.engine) as inspector:
        cluster = replace(request.cluster, images=inspector.image)
        # A forked process would share the inspector's connections.
        report = _check(replace(request, cluster=cluster, may_fork=False), flags)
    return replace(report, problems=[*report.problems, *inspector.problems], images_were_read=True)


def _check_cluster(request: CheckRequest, kubectl: PodScopeFlags) -> "CheckReport":
    # This import would bring the network's libraries into the usual start.
    from lameduck.check.cluster import check_cluster

    target = kubectl.target()
    namespace = kubectl.namespace_in(target)
    report = run_with_client(
        target, lambda client: check_cluster(request, client, namespace, kubectl.selector)
    )
    return _require_workloads(report, f"namespace {namespace}" if namespace else target.cluster)


def _require_workloads(report: "CheckReport", place: str) -> "CheckReport":
    """Return the report, with an input error added if `lameduck check` found no workload.

    This keeps a mistyped path from passing the check. `place` names what was searched.
    """
    if report.workloads or report.problems or report.unrendered or report.count(Severity.ERROR):
        return report
    problem = Problem(place, None, "no workload was found, so nothing was checked")
    return replace(report, problems=[problem])
