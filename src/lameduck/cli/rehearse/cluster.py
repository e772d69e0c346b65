"""Run `rehearse KIND/NAME` in a cluster, asking the user before each change."""

import asyncio
import contextlib
import sys
from functools import partial

import click

from lameduck.cli.rehearse.options import ClusterFlags, RehearseFlags, ResultFlags
from lameduck.cli.status import ExitStatus
from lameduck.interrupts import ENDING
from lameduck.kube.client import Client
from lameduck.kube.config import Target
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Verdict
from lameduck.output.rehearsal.progress import ProgressLine
from lameduck.output.terminal import Page
from lameduck.rehearse.cluster.disruption import StopTrigger
from lameduck.rehearse.cluster.live_run import ClusterRequest
from lameduck.rehearse.cluster.runner import ClusterRehearsal, Confirmation
from lameduck.rehearse.result import RehearsalReport
from lameduck.rehearse.traffic.plan import Connections

_START_TIMEOUT = 300.0
_VERIFY_WITHIN = 30.0


def rehearse_in_cluster(flags: RehearseFlags) -> ExitStatus:
    """Stop pods of a workload in a cluster once the user has confirmed, and print the result.

    The result says which requests or jobs failed because of the shutdown, and why. With --dry-run,
    only the steps are printed. With --fix, a patch is offered too, and then tested. Raise
    `LameduckError` if the user does not confirm the stop, or if there is neither a terminal nor
    --yes.
    """
    cluster = flags.cluster
    if cluster.traffic_image and flags.traffic.cert:
        raise click.UsageError(
            "a client certificate is not sent into the cluster; give --url alone"
        )
    traffic = flags.traffic.plan(is_pod=True, connections=Connections.FRESH)
    request = ClusterRequest(
        reference=flags.workload or "",
        plan=flags.plan(traffic, _START_TIMEOUT, _VERIFY_WITHIN),
        trigger=StopTrigger(cluster.trigger),
        traffic_image=cluster.traffic_image,
        port=flags.pod.port,
        allows_downtime=cluster.allow_downtime,
        log_lines=_log_lines(flags.result),
        repeat=flags.result.repeat,
    )
    # Off a terminal, a progress line for several runs would print none of a cluster's stages.
    runs = request.repeat if sys.stderr.isatty() else 1
    with contextlib.closing(ProgressLine(runs)) as progress:
        try:
            return asyncio.run(_run(cluster.kubectl.target(), request, flags, progress))
        except (asyncio.CancelledError, click.Abort):
            progress.close()
            if cluster.traffic_image or request.trigger is StopTrigger.SCALE_IN:
                Page(sys.stderr).line("The replica count is as it was, and no traffic pod is left.")
            raise KeyboardInterrupt from None


def _log_lines(result: ResultFlags) -> int:
    """Return how many lines of a stopped pod's log to read from the cluster for the report.

    A log may hold secrets, so the number is 0 if the report does not go to a terminal, unless
    --log-lines asks for some.
    """
    is_wanted = result.log_lines is not None or sys.stdout.isatty()
    return result.presentation.log_lines if is_wanted else 0


async def _run(
    target: Target, request: ClusterRequest, flags: RehearseFlags, progress: ProgressLine
) -> ExitStatus:
    result = flags.result
    confirm = partial(_confirm, target, flags.cluster)
    _cancel_once_on_signal()
    async with Client(target) as client:
        rehearsal = ClusterRehearsal(client, request, progress)
        question = await rehearsal.prepare()
        if flags.cluster.dry_run:
            _print_steps(target, question, "would")
            Page(sys.stderr).line("The API server allows that. Nothing was changed.")
            return ExitStatus.CLEAN
        if not confirm(question):
            hint = "" if sys.stdin.isatty() else "There is no terminal to ask at; give --yes."
            raise LameduckError("it was not confirmed, so nothing was done", hint=hint)
        before = await rehearsal.rehearse()
        progress.close()
        is_withheld = result.log_lines is None and not request.log_lines
        if is_withheld and _has_a_faulty_exit(before):
            Page(sys.stderr).wrapped("A pod's log may hold secrets; --log-lines N includes it.")
        if result.format == "text" or not result.wants_patch:
            result.presentation.report(before)
        if not result.wants_patch:
            return result.status_of(before)
        proof = await rehearsal.fix(before, confirm if result.fix else None)
    progress.close()
    result.presentation.proof(proof, before_is_shown=True)
    return result.status_after(proof)


def _has_a_faulty_exit(report: RehearsalReport) -> bool:
    disruption = report.worst.observation.disruption
    records = disruption.records if disruption else ()
    return any(each.verdict is Verdict.FAULTY for each in records)


def _print_steps(target: Target, question: Confirmation, verb: str) -> None:
    page = Page(sys.stderr)
    if question.patch:
        for line in ["", *question.patch.splitlines(), ""]:
            page.line(line)
    context = f"context {target.context}" if target.context else "this pod's own cluster"
    where = f"{context} ({target.shown_url}), namespace {target.namespace}"
    page.wrapped(f"In {where}, lameduck {verb}:", style="bold")
    for step in question.steps:
        page.wrapped(step, lead="  - ")


def _confirm(target: Target, flags: ClusterFlags, question: Confirmation) -> bool:
    is_given = flags.yes_patch if question.patch else flags.yes
    _print_steps(target, question, "will" if is_given else "would")
    if is_given or not sys.stdin.isatty():
        return is_given
    # Nothing is under way during the prompt, so Ctrl-C may end the process on the spot.
    for number in ENDING:
        asyncio.get_running_loop().remove_signal_handler(number)
    answer = click.confirm("Go ahead?", err=True)
    _cancel_once_on_signal()
    return answer


def _cancel_once_on_signal() -> None:
    """Install signal handlers that cancel the current task at the first Ctrl-C, SIGTERM or SIGHUP.

    Further signals are ignored, so that the task can finish cleaning up.
    """
    task = asyncio.current_task()

    def cancel() -> None:
        if task and not task.cancelling():
            task.cancel()

    for number in ENDING:
        asyncio.get_running_loop().add_signal_handler(number, cancel)
