"""The options of `lameduck rehearse`, in one class for each section of its `--help`.

Each option declares what it can be used to test: a command, an image, manifest files or a workload
in a cluster.
"""

import contextlib
import json
import os
import re
from dataclasses import replace
from enum import Flag, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lameduck.cli import params
from lameduck.cli.cluster_options import ConnectionFlags
from lameduck.cli.params import Flags, Parsed, option, switch
from lameduck.cli.rehearse.traffic_options import TrafficFlags
from lameduck.cli.status import ExitStatus, status_for
from lameduck.model.actions import ExecAction, HookAction, SleepAction
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Severity, Verdict
from lameduck.model.signals import parse_stop_signal
from lameduck.model.stop import PodLifecycle
from lameduck.output.rehearsal.render import FORMATS, KeptResults, RehearsalPresentation
from lameduck.rehearse.jobs import DEFAULT_HEAD_START, JobPlan
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.result import RehearsalReport
from lameduck.rehearse.traffic.plan import TrafficPlan

if TYPE_CHECKING:
    from lameduck.rehearse.proof import Proof


class RehearsalMode(Flag):
    """What a rehearsal runs: a command, an image, a manifest's pod or a workload in a cluster.

    COMMAND is a process on this machine. IMAGE (--image) and FILES (a manifest's pod, from -f) run
    in Docker or Podman. CLUSTER is a live workload. The other members are sets of these four, for
    saying which modes an option suits.
    """

    COMMAND = auto()
    IMAGE = auto()
    FILES = auto()
    CLUSTER = auto()
    ENGINE = IMAGE | FILES
    LOCAL = COMMAND | ENGINE
    MANIFEST = FILES | CLUSTER
    ANY = LOCAL | CLUSTER


class ModalOption(click.Option):
    """A click option of `lameduck rehearse` that records when it may be used.

    `modes` says whether it applies to a command, an image, a manifest or a live workload. `section`
    is the title under which `--help` lists it.
    """

    def __init__(self, *args: Any, modes: RehearsalMode, section: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.modes = modes
        self.section = section


def _parse_hook(text: str) -> ExecAction:
    if not text.strip():
        raise LameduckError("the hook is empty")
    # A shell's test, such as `[ "$A" = b ]`, begins like a list but has no comma after its word.
    if not re.match(r'\s*\[(?:["\]]|\s+"[^"]*"\s*,)', text):
        return ExecAction(("sh", "-c", text))
    with contextlib.suppress(ValueError):
        words = json.loads(text)
        if words and all(isinstance(word, str) and "\0" not in word for word in words):
            return ExecAction(tuple(words))
    raise LameduckError('that is not a JSON list of words, such as ["sleep", "5"]')


def _parse_pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise LameduckError("write it as NAME=VALUE")
    return name, value


def _parse_variable(text: str) -> tuple[str, str]:
    """Parse an --env value into a name and a value.

    The text is NAME=VALUE, or a bare NAME, which takes its value from lameduck's own environment.
    """
    if not text.isidentifier():
        return _parse_pair(text)
    if text not in os.environ:
        raise LameduckError(f"{text} is not set here; export it, or write it as NAME=VALUE")
    return text, os.environ[text]


def _parse_build(text: str) -> tuple[str, Path]:
    container, equals, folder = text.partition("=")
    if not equals or Path(text).is_dir():
        container, folder = "", text
    if not folder or not Path(folder).is_dir():
        raise LameduckError(f"there is no folder {folder!r}")
    return container, Path(folder)


def _parse_volume(text: str) -> tuple[str, str]:
    name, folder = _parse_pair(text)
    if not folder or not Path(folder).exists():
        raise LameduckError(f"there is no folder {folder!r}")
    return name, str(Path(folder).absolute())


class StopFlags(Flags, frozen=True):
    """The options that say when and how a rehearsal stops the program."""

    grace: float | None = option(
        type=params.DURATION,
        help="The time from the stop request until SIGKILL, as in "
        "terminationGracePeriodSeconds.  [default: 30s]",
    )
    signal: str | None = option(
        type=Parsed("signal", parse_stop_signal),
        help="The signal that asks the program to stop, as in an image's STOPSIGNAL.  "
        "[default: TERM]",
    )
    pre_stop: ExecAction | None = option(
        type=Parsed("cmd", _parse_hook),
        help="A preStop hook: a line for `sh -c`, or a JSON list to run with no shell.",
    )
    pre_stop_sleep: float | None = option(
        type=params.DURATION,
        help="Wait this long before the stop signal, as a preStop `sleep` action does.",
    )
    start_timeout: float | None = option(
        type=params.TIMEOUT,
        modes=RehearsalMode.ANY,
        help="How long each step of starting may take.  [default: 30s, or what its probes allow; "
        "in a cluster, 5m]",
    )
    stop_after: float | None = option(
        type=params.DURATION,
        help="Let the program run this long before it is stopped.  [default: until ready; "
        "0.1s with --during-startup]",
    )
    during_startup: bool = switch(help="Stop the program while it is still starting.")
    no_namespace: bool = switch(
        modes=RehearsalMode.COMMAND, help="Run COMMAND as an ordinary process, and not as PID 1."
    )

    @property
    def hook(self) -> HookAction | None:
        """The preStop hook that `--pre-stop` or `--pre-stop-sleep` gives, if either does."""
        return self.pre_stop if self.pre_stop_sleep is None else SleepAction(self.pre_stop_sleep)


class JobFlags(Flags, frozen=True):
    """The options that test whether a worker loses a background job when it is stopped.

    They give the shell commands that submit the job beforehand and verify it afterwards.
    """

    submit: str | None = option(
        metavar="CMD", help="A shell command that gives the program a job, and then exits."
    )
    verify: str | None = option(
        metavar="CMD", help="A shell command that exits 0 if that job is done or safely queued."
    )
    head_start: float | None = option(
        type=params.DURATION,
        help="How long to wait before the stop, after --submit or the first answer to "
        "--load.  [default: 0.5s; with --load, 1s]",
    )
    verify_within: float | None = option(
        type=params.DURATION,
        help="Keep trying --verify this long.  [default: 0s; in a cluster, 30s]",
    )

    def plan(self, verify_within: float) -> JobPlan | None:
        """Return the commands and timings for testing that a background job survives a shutdown.

        Return None unless the user gave --submit and --verify. The argument `verify_within` is the
        default for --verify-within.
        """
        if self.submit is None or self.verify is None:
            return None
        if not (self.submit.strip() and self.verify.strip()):
            raise click.UsageError("--submit and --verify each need a command")
        return JobPlan(
            self.submit,
            self.verify,
            DEFAULT_HEAD_START if self.head_start is None else self.head_start,
            verify_within if self.verify_within is None else self.verify_within,
        )


class PodFlags(Flags, frozen=True):
    """The options that describe a pod to run in Docker or Podman."""

    filename: tuple[str, ...] = option(
        "-f",
        metavar="PATH",
        multiple=True,
        modes=RehearsalMode.FILES,
        help="Rehearse the pod in this manifest, folder, chart or kustomization, or - for "
        "standard input. May be repeated.",
    )
    values: tuple[str, ...] = option(
        type=click.Path(exists=True, dir_okay=False),
        multiple=True,
        modes=RehearsalMode.FILES,
        help="Render a Helm chart with this values file.",
    )
    sets: tuple[str, ...] = option(
        "--set",
        metavar="KEY=VALUE",
        multiple=True,
        modes=RehearsalMode.FILES,
        help="Set a chart's value, as `helm --set` does.",
    )
    kube_version: tuple[int, int] | None = params.kube_version_option(modes=RehearsalMode.FILES)
    image: tuple[str, ...] = option(
        metavar="[CONTAINER=]IMAGE",
        multiple=True,
        help="Rehearse this image. With -f, it replaces the manifest's image.",
    )
    build: tuple[tuple[str, Path], ...] = option(
        type=Parsed("[container=]dir", _parse_build),
        multiple=True,
        help="Build this folder's Dockerfile first, and use that image.",
    )
    dockerfile: Path | None = option(
        type=params.EXISTING_FILE,
        help="The Dockerfile that --build uses.  [default: DIR/Dockerfile]",
    )
    engine: str | None = params.ENGINE_OPTION
    container: str | None = option(
        "-c",
        metavar="NAME",
        modes=RehearsalMode.MANIFEST,
        help="The container that serves the requests.",
    )
    port: str | None = option(
        metavar="NAME|NUMBER",
        modes=RehearsalMode.ENGINE | RehearsalMode.CLUSTER,
        help="The port to send requests to.  [default: from the Service or the container]",
    )
    env: tuple[tuple[str, str], ...] = option(
        "-e",
        type=Parsed("name[=value]", _parse_variable),
        multiple=True,
        modes=RehearsalMode.LOCAL,
        help="Set an environment variable, or with no value, pass on yours. It works with a "
        "COMMAND too.",
    )
    volume: tuple[tuple[str, str], ...] = option(
        type=Parsed("name=dir", _parse_volume),
        multiple=True,
        modes=RehearsalMode.FILES,
        help="Mount your folder as one of the pod's volumes.",
    )
    without: tuple[str, ...] = option(
        metavar="NAME",
        multiple=True,
        modes=RehearsalMode.FILES,
        help="Leave out a container, secret/NAME or configmap/NAME.",
    )
    network: str | None = option(
        metavar="NAME", help="Join this Docker or Podman network, for example to reach a database."
    )
    allow_host_access: bool = switch(
        modes=RehearsalMode.FILES,
        help="Give the pod the host paths, host namespaces and privileges that it asks for.",
    )


class ClusterFlags(Flags, frozen=True):
    """The options for rehearsing a workload that runs in a cluster."""

    trigger: str = option(
        type=click.Choice(["evict", "delete", "rollout", "scale-in"]),
        default="evict",
        show_default=True,
        help="How to stop the pods: evict or delete one, restart all, or scale in by one.",
    )
    traffic_image: str | None = option(
        metavar="IMAGE",
        help="Send the requests through the Service, from a temporary pod that runs this "
        "lameduck image.",
    )
    allow_downtime: bool = switch(help="Go ahead even if no replica would be left ready.")
    dry_run: bool = switch(help="Say what would be done, and check that RBAC allows it.")
    yes: bool = switch("-y", help="Do not ask before stopping pods.")
    yes_patch: bool = switch(help="Do not ask before --fix patches the workload.")
    kubectl: ConnectionFlags = params.include(ConnectionFlags)


class ResultFlags(Flags, frozen=True):
    """The options that say what is done with the result of a rehearsal."""

    fix: bool = switch(
        modes=RehearsalMode.MANIFEST,
        help="Patch the workload to fix the findings, and rehearse again.",
    )
    diff: bool = switch(modes=RehearsalMode.MANIFEST, help="Show the patch, and change nothing.")
    repeat: int = option(
        type=click.IntRange(min=1),
        metavar="N",
        default=1,
        help="Rehearse N times; report the worst run and the spread.",
    )
    fail_on: Severity | None = params.fail_on_option("error")
    format: str = params.format_option(*FORMATS)
    log_lines: int | None = option(
        type=click.IntRange(min=0),
        metavar="N",
        help="Show the last N lines of the program's output.  [default: 10 in text, and "
        "none in other formats]",
    )

    @property
    def wants_patch(self) -> bool:
        """Whether the user gave `--fix` or `--diff`, which ask for a patch to the workload."""
        return self.fix or self.diff

    @property
    def presentation(self) -> RehearsalPresentation:
        """The object that prints a rehearsal's result as --format and --log-lines ask."""
        kept = click.get_current_context().find_object(KeptResults)
        return RehearsalPresentation(self.format, self.log_lines, kept)

    def status_of(self, report: RehearsalReport) -> ExitStatus:
        """Return the exit status that `lameduck rehearse` should give for `report`.

        It is FAULTY if any run in the report found a problem at least as severe as --fail-on.
        Otherwise it is INCONCLUSIVE if the rehearsal saw too little to judge, or else CLEAN.
        `--fail-on never` always gives CLEAN.
        """
        severities = (finding.severity for run in report.runs for finding in run.findings)
        return status_for(severities, self.fail_on, in_doubt=report.verdict is Verdict.INCONCLUSIVE)

    def status_after(self, proof: "Proof") -> ExitStatus:
        """Return the exit status after `proof`, an attempt to patch a workload and test it again.

        The status comes from the test after the patch if the patch was applied, or else from the
        test before it. If an error ended the attempt, raise that error.
        """
        if proof.failure:
            raise LameduckError(proof.failure)
        return self.status_of(proof.current)


def _section(group: type[Flags], title: str, modes: RehearsalMode) -> Any:
    return params.include(group, cls=ModalOption, section=title, modes=modes)


class RehearseFlags(Flags, frozen=True):
    """The options and arguments of `lameduck rehearse`, apart from the command after `--`."""

    workload: str | None = params.argument(required=False)
    stop: StopFlags = _section(
        StopFlags, "How the program is stopped (these override a manifest)", RehearsalMode.LOCAL
    )
    traffic: TrafficFlags = _section(TrafficFlags, "Traffic", RehearsalMode.ANY)
    jobs: JobFlags = _section(JobFlags, "Jobs", RehearsalMode.ANY)
    pod: PodFlags = _section(PodFlags, "A pod in Docker or Podman", RehearsalMode.ENGINE)
    cluster: ClusterFlags = _section(ClusterFlags, "A workload in a cluster", RehearsalMode.CLUSTER)
    result: ResultFlags = _section(ResultFlags, "The result", RehearsalMode.ANY)

    def plan(
        self, traffic: TrafficPlan | None, start_timeout: float, verify_within: float = 0
    ) -> RehearsalPlan:
        """Return the settings for the rehearsal that these options describe.

        The result's `pod` has no containers, and the caller must replace it. `traffic` describes
        the requests to send, or is None for none. `start_timeout` and `verify_within` are the
        defaults for --start-timeout and --verify-within.
        """
        if traffic and traffic.load and self.jobs.head_start is not None:
            traffic = replace(traffic, load=replace(traffic.load, head_start=self.jobs.head_start))
        return RehearsalPlan(
            pod=PodLifecycle(()),
            traffic=traffic,
            start_timeout=self.stop.start_timeout or start_timeout,
            stop_after=self.stop.stop_after,
            during_startup=self.stop.during_startup,
            isolate=not self.stop.no_namespace,
            jobs=self.jobs.plan(verify_within),
            focus=self.pod.container,
        )
