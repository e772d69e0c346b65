"""Print a rehearsal's report for people, in a form that can be pasted into a pull request."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lameduck.model.actions import ExecAction, HttpGetAction, SleepAction
from lameduck.model.durations import seconds
from lameduck.model.findings import Finding, Verdict
from lameduck.model.redaction import redact, shown_command
from lameduck.model.stop import effective_grace, stop_signal
from lameduck.model.words import count, listing
from lameduck.output.findings import print_finding, rule_command
from lameduck.output.rehearsal.glossary import Glossary
from lameduck.output.rehearsal.summary import further_doubts, summary
from lameduck.output.rehearsal.timeline import timeline
from lameduck.output.terminal import STYLES, Page, last_lines
from lameduck.rehearse.cluster.disruption import Routing
from lameduck.rehearse.judged_requests import Judgement
from lameduck.rehearse.observation import Observation
from lameduck.rehearse.result import Recommendation, RehearsalReport, RunResult, Spread

if TYPE_CHECKING:
    from lameduck.rehearse.proof import Proof

FOR_THE_APP = "Still to fix"
_FIRST_REDIRECT = 300
_FOR_ANOTHER_RUN = ", since another run needed more than the one shown"


def print_report(
    page: Page, report: RehearsalReport, log_lines: int, glossary: Glossary | None = None
) -> None:
    """Print a rehearsal's verdict, timeline, findings, advice and logs.

    If the rehearsal was repeated, its worst run is shown. Each log is cut to its last `log_lines`
    lines. Reports that are printed together share a `glossary`, so that each term is explained
    once.
    """
    glossary = glossary or Glossary()
    result = report.worst
    print_verdict(page, result.verdict, summary(result))
    _print_list(page, "", further_doubts(result))
    _print_terms(page, glossary, [summary(result), *further_doubts(result)], indent=2)
    page.line()
    labelled = list(heading(result))
    for label, text in labelled:
        style = "bold" if label in ("Command", "Workload") else ""
        page.wrapped(text, lead=f"{label:<8} ", lead_style="dim", style=style)
    _print_terms(page, glossary, [text for _, text in labelled[1:]], indent=9)
    if result.observation.stop:
        page.line()
        entries = timeline(result)
        for entry in entries:
            page.wrapped(
                entry.text, lead=f"{entry.at:7.2f}s  ", lead_style="dim", style=entry.style
            )
        _print_terms(page, glossary, [entry.text for entry in entries], indent=10)
    if len(report.runs) > 1:
        _print_list(page, f"The worst of {len(report.runs)} runs", list(spread_of(report)))
    for finding in result.findings:
        page.line()
        _print_with_rule(page, finding, glossary)
    for title, items in closing_lists(result, recommendation_of(report)).items():
        _print_list(page, title, items)
        _print_terms(page, glossary, items, indent=4)
    for title, log in logs_of(result):
        page.log(title, last_lines(log, log_lines))


def print_verdict(page: Page, verdict: Verdict, reason: str) -> None:
    """Print a verdict in capitals, followed by the reason for it."""
    page.wrapped(reason, lead=f"{verdict.upper()}: ", lead_style=STYLES[verdict], indent=2)


def recommendation_of(report: RehearsalReport) -> Recommendation | None:
    """Return the preStop sleep, grace period and stop signal that a rehearsal recommends.

    The result is None if the report recommends nothing. The preStop sleep is left out if the
    verdict is inconclusive.
    """
    advice = report.recommendation
    if advice and report.verdict is Verdict.INCONCLUSIVE:
        return replace(advice, pre_stop_seconds=None)
    return advice


def _print_with_rule(page: Page, finding: Finding, glossary: Glossary) -> None:
    print_finding(page, finding)
    page.line(("  rule: ", "dim"), f"`{rule_command(finding)}`")
    _print_terms(page, glossary, [finding.message, *finding.evidence, finding.cure], indent=2)


def _print_terms(page: Page, glossary: Glossary, lines: Sequence[str], *, indent: int) -> None:
    for explanation in glossary.explain(lines):
        page.wrapped(explanation, lead=" " * indent, style="dim")


def edits_of(proof: "Proof") -> str:
    """Return the edits that `rehearse --fix` tried as one text, which is empty if there were none.

    An edit to a plain manifest is a unified diff. One to a chart, a kustomization or a live object
    is a patch or a command for the user to apply.
    """
    patches = (
        each.text if each.is_command else f"# Make this change through {each.file}\n{each.text}"
        for each in proof.patches
    )
    return "".join([*(change.diff() for change in proof.changes), *patches])


def print_proof(
    page: Page,
    proof: "Proof",
    log_lines: int,
    glossary: Glossary | None = None,
    *,
    before_is_shown: bool = False,
) -> None:
    """Print the result of `rehearse --fix`: the report before the fix, the edits, the report after.

    Each log is cut to its last `log_lines` lines. `before_is_shown` says that the first report was
    printed already, so it is left out. `glossary` remembers which terms have been explained, so
    that each is explained only once. `proof.failure` is not printed, so the caller must report it.
    """
    glossary = glossary or Glossary()
    if before_is_shown:
        # Printing that report explained these terms.
        print_report(Page(io.StringIO()), proof.before, 0, glossary)
    else:
        print_report(page, proof.before, log_lines, glossary)
    if edits := edits_of(proof):
        page.heading("== The change ==")
        if proof.changes:
            page.diff(edits)
        else:
            for line in edits.splitlines():
                page.line(line)
    if proof.after:
        page.heading("== Rehearsed again with it ==")
        print_report(page, proof.after, log_lines, glossary)
    if proof.for_the_app:
        page.heading(f"== {FOR_THE_APP} ==")
        for finding in proof.for_the_app:
            _print_with_rule(page, finding, glossary)
    page.line()
    if proof.after:
        for label, report in (("Before", proof.before), ("After", proof.after)):
            lead = f"{label:<7}{report.verdict.upper()}: "
            page.wrapped(
                summary(report.worst), lead=lead, lead_style=STYLES[report.verdict], indent=7
            )
    page.wrapped(proof.outcome, style="bold")


def heading(result: RunResult) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each line that says what was rehearsed.

    Examples are `("Command", "gunicorn app:app")` and `("Stop", "SIGTERM, grace period 30s")`. The
    first label is always Command, Image or Workload.
    """
    seen = result.observation
    plan = seen.plan
    disruption = seen.disruption
    yield _what_was_run(seen)
    if plan.sandbox_spec and plan.has_a_manifest:
        yield "Image", ", ".join(dict.fromkeys(each.image for each in plan.sandbox_spec.containers))
    settings = [stop_signal(plan.main), f"grace period {seconds(plan.pod.grace)}"]
    if disruption:
        settings[0] = f"{disruption.trigger}, {count(len(disruption.records), 'pod')}"
        if len(disruption.records) > 1:
            settings[0] += " shown on one timeline"
    if isinstance(hook := plan.main.pre_stop, ExecAction):
        settings.append(f"preStop {shown_command(hook.command)}")
    elif isinstance(hook, HttpGetAction):
        settings.append(f"preStop GET {redact(hook.path)}")
    if plan.during_startup:
        settings.append(f"{seconds(-seen.started_at)} after the launch")
    yield "Stop", ", ".join(settings)
    yield from _traffic_lines(result)


def _traffic_lines(result: RunResult) -> Iterator[tuple[str, str]]:
    seen = result.observation
    plan = seen.plan
    disruption = seen.disruption
    if plan.traffic and seen.traffic:
        text = str(plan.traffic)
        if result.loss_observed and not plan.traffic.is_stream:
            text += f", {seconds(seen.traffic.latency)} each"
        if (status := seen.traffic.requests[0].status or 0) >= _FIRST_REDIRECT:
            text += f", status {status}"
        delay = f"routing delay {seconds(plan.traffic.routing_delay)}"
        yield "Traffic", f"{text}, {f'{seen.traffic.rate:g} a second' if disruption else delay}"
    if seen.load:
        load = result.judged_requests.from_load_tool
        yield "Load", f"{count(len(load.entries), 'request')} from --load, {len(load.lost):,} lost"
    if disruption and disruption.routing:
        yield "Routing", _routing(disruption.routing)


def _routing(routing: Routing) -> str:
    if not routing.at_least and routing.at_most is None:
        return "not measured, since only a failed request shows that it reached a stopping pod"
    lasted = f"kept reaching a stopping pod for at least {seconds(routing.at_least)}"
    if routing.at_most is None:
        return f"{lasted}, and perhaps for longer"
    return f"{lasted}, at most {seconds(routing.at_most)}"


def _what_was_run(seen: Observation) -> tuple[str, str]:
    plan = seen.plan
    workload = plan.workload
    if workload is None:
        return "Command", shown_command(plan.main.command)
    if not plan.has_a_manifest:
        return "Image", f"{workload.name} {shown_command(plan.main.command)}".strip()
    if seen.disruption:
        context = f" of {seen.disruption.context}" if seen.disruption.context else ""
        return "Workload", f"{workload} in namespace {workload.namespace}{context}"
    return "Workload", str(workload)


def closing_lists(result: RunResult, advice: Recommendation | None) -> dict[str, Sequence[str]]:
    """Return the three lists of sentences that end a rehearsal's report, keyed by their titles.

    "Recommended" gives the pod settings in `advice`, and is empty if that is None. "Not tested"
    says what the run did not test. "Not reproduced" names the parts of the pod's spec that Docker
    or Podman could not reproduce.
    """
    return {
        "Recommended": list(_advice_lines(result, advice)) if advice else [],
        "Not tested": result.untested,
        "Not reproduced": omissions(result),
    }


def omissions(result: RunResult) -> tuple[str, ...]:
    """Return a sentence for each part of the pod's spec that Docker or Podman did not reproduce."""
    sandbox_spec = result.observation.plan.sandbox_spec
    return sandbox_spec.omissions if sandbox_spec else ()


def logs_of(result: RunResult) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield a title and the lines of each log to show in the report on one test shutdown.

    The container under test, and any other that has a finding, each give their own log and their
    preStop hook's output. The output of the user's `--load` command is shown too, and so is that of
    their `--verify` command if it reported that the test job did not finish.
    """
    seen = result.observation
    blamed = {finding.container for finding in result.findings}
    if seen.jobs and not seen.jobs.is_done:
        yield "Last lines from --verify", seen.jobs.output
    if seen.load:
        yield "Last lines from --load", seen.load.output
    for each in (seen, *(other for other in seen.others if other.plan.main.name in blamed)):
        whose = f" of {each.plan.main.name}" if seen.others else ""
        yield f"Last lines from the preStop hook{whose}", each.hook_log
        yield f"Last log lines{whose}", each.log


def _print_list(page: Page, title: str, items: Sequence[str]) -> None:
    if items and title:
        page.heading(title)
    for item in items:
        page.wrapped(item, lead="  - ")


def spread_of(report: RehearsalReport) -> Iterator[str]:
    """Yield lines that say how the runs of a repeated rehearsal differed.

    They count the runs by verdict and by the rules that they broke, and give ranges such as
    `requests lost: 0 to 4, median 2`.
    """
    yield listing(f"{runs} {verdict}" for verdict, runs in report.verdicts.items() if runs)
    if report.lost:
        yield f"requests lost: {_range(report.lost, '{:g}')}"
    if report.stop_took:
        yield f"stop time: {_range(report.stop_took, '{:.2f}s')}"
    for rule, runs in report.runs_by_rule.items():
        yield f"{rule} in {count(runs, 'run')}"


def _range(spread: Spread, form: str) -> str:
    least, median, most = map(form.format, (spread.least, spread.median, spread.most))
    return f"{least} to {most}, median {median}"


def _advice_lines(result: RunResult, advice: Recommendation) -> Iterator[str]:
    """Yield the recommended preStop sleep, grace period and stop signal, and how to try them."""
    plan = result.observation.plan
    hook = plan.main.pre_stop
    sleep = advice.pre_stop_seconds
    has_unjudged = bool(result.judged_requests.having(Judgement.NOT_JUDGED))
    flags = []
    # `advice` covers every run, whereas the cures that are shown are those of `result` alone.
    own = result.recommendation or advice
    more_sleep = _FOR_ANOTHER_RUN if (sleep or 0) > (own.pre_stop_seconds or 0) else ""
    more_grace = _FOR_ANOTHER_RUN if advice.grace_seconds > own.grace_seconds else ""
    if sleep and isinstance(hook, ExecAction | HttpGetAction):
        yield f"preStop: `sleep {sleep}` before what the hook does{more_sleep}"
    elif sleep and isinstance(hook, SleepAction) and 0 <= sleep - hook.seconds < 1:
        yield f"preStop sleep: {sleep}s, as now"
    elif sleep:
        yield f"preStop sleep: {sleep}s{more_sleep}"
        flags.append(f"--pre-stop-sleep {sleep}")
    elif sleep == 0 and plan.traffic and plan.traffic.routing_delay and not has_unjudged:
        yield "preStop sleep: none; the server keeps serving through the routing delay"

    was_killed = any(each.stop and each.stop.killed for each in result.observation.containers)
    least = f"at least {advice.min_grace_seconds}s"
    if advice.min_grace_seconds > effective_grace(plan.pod.grace):
        guess = " (a guess: the stop was cut short)" if advice.grace_is_a_guess else ""
        yield f"grace period: {least}{guess}{more_grace}"
        flags.append(f"--grace {advice.grace_seconds}")
    elif result.loss_observed and not was_killed:
        present = seconds(plan.pod.grace)
        yield f"grace period: this stop needs {least}, so the present {present} will do"

    if advice.stop_signal != stop_signal(plan.main):
        yield f"stop signal: {advice.stop_signal}"
        flags.append(f"--signal {advice.stop_signal.removeprefix('SIG')}")
    if flags and plan.has_a_manifest:
        yield "`--fix` makes these changes to the manifest where it can, and rehearses again"
    elif flags:
        yield f"apply the cures, and rehearse again with `{' '.join(flags)}`"
