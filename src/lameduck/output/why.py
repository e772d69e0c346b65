"""Print the output of `lameduck why`, which explains why objects are stuck terminating or gone."""

import sys
from collections import defaultdict

import msgspec

from lameduck.model.durations import span
from lameduck.model.findings import Finding
from lameduck.model.words import count, listing
from lameduck.output.findings import print_finding
from lameduck.output.records.record import print_record
from lameduck.output.terminal import Page, print_json
from lameduck.why.explain import WhyReport
from lameduck.why.explanation import Explanation, State


def render_answer(report: WhyReport, *, as_json: bool) -> None:
    """Print the explanations that `lameduck why` found, as text or JSON.

    With text, objects with the same message and advice are listed together, and evidence that they
    do not all share names its object. A node's pods that are stopping on schedule come last, with
    one line each. A note on stderr names what lameduck could not read.
    """
    if as_json:
        print_json({"schema": 1, **msgspec.to_builtins(report)})
        return
    page = Page(sys.stdout)
    # The pods of one dead node or one PDB share an explanation, which is printed once.
    alike: dict[object, list[Explanation]] = defaultdict(list)
    brief = []
    for each in report.explanations:
        if each.object in report.on_schedule and len(report.explanations) > 1:
            brief.append(each)
        else:
            alike[each.message, each.next, each.force_delete_risk].append(each)
    for number, group in enumerate(alike.values()):
        if number:
            page.line()
        _print_group(page, group)
    if alike and brief:
        page.line()
    if brief:
        _print_briefly(page, brief)
    elif not alike:
        page.line("Nothing is stuck.")
    if report.unread:
        sys.stdout.flush()
        note = f"lameduck could not read {listing(report.unread)}, so this may be incomplete."
        Page(sys.stderr).wrapped(note, style="dim")


def _print_briefly(page: Page, pods: list[Explanation]) -> None:
    page.line((f"{count(len(pods), 'pod is', 'pods are')} stopping on schedule:", "bold blue"))
    for each in pods:
        left = each.sigkill_in_seconds
        when = "has exited" if left is None else f"has {span(left)} left until SIGKILL"
        page.wrapped(f"{_name_of(each)} {when}.", lead="  - ")
    page.wrapped("For more on one, run `lameduck why pod/NAME -n NAMESPACE`.", lead="  ")


def _print_group(page: Page, group: list[Explanation]) -> None:
    first = group[0]
    for each in group:
        style = "bold red" if each.stuck or each.state is State.OOM_KILLED else "bold blue"
        page.line((each.state, style), (f": {_name_of(each)}", "bold"))
    page.wrapped(first.message, lead="  ")
    shared = [text for text in first.evidence if all(text in each.evidence for each in group)]
    own = [f"{_name_of(e)}: {text}" for e in group for text in e.evidence if text not in shared]
    for evidence in (*shared, *own):
        page.wrapped(evidence, lead="  seen: ", lead_style="dim")
    for step in first.next:
        code = f"\n    {step.command}" if step.command else ""
        page.with_code(step.purpose + code, lead="  next: ")
    if first.force_delete_risk:
        page.wrapped(
            first.force_delete_risk, lead="  force delete: ", lead_style="yellow", indent=8
        )
    shown: list[Finding] = []
    for finding in (finding for each in group for finding in each.findings):
        if finding not in shown:
            shown.append(finding)
            page.line()
            print_finding(page, finding)
    for each in group:
        if each.record:
            page.line()
            if each.state is not State.ENDED:
                page.line(("The last stop under this name:", "bold"))
            print_record(page, each.record, cures_shown=set())


def _name_of(found: Explanation) -> str:
    where = f" in {found.object.namespace}" if found.object.namespace else ""
    return f"{found.object}{where}"
