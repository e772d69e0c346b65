"""Print the output of `lameduck drain --plan`: what draining the nodes would do, and how long."""

import sys

import msgspec

from lameduck.drain.plan.result import DrainPlan, Estimate, NodePlan
from lameduck.model.durations import span
from lameduck.model.words import count, listing
from lameduck.output.drain.outcome import print_alike
from lameduck.output.findings import print_finding
from lameduck.output.terminal import Page, print_json


def render_plan(plan: DrainPlan, *, as_json: bool) -> None:
    """Print a drain's order of evictions, its obstacles and its duration, as text or as JSON."""
    if as_json:
        print_json({"schema": 1, "blocked": plan.is_blocked, **msgspec.to_builtins(plan)})
        return
    page = Page(sys.stdout)
    for node in plan.nodes:
        _print_node(page, node)
    if plan.nodes:
        _print_totals(page, plan)
    for text in plan.unread:
        page.wrapped(text, style="dim")
    page.line("Nothing was changed." if plan.nodes else "No node has those labels.")


def _print_node(page: Page, node: NodePlan) -> None:
    page.line((f"node/{node.node}: {count(len(node.order), 'pod')} to remove", "bold"))
    for step in node.order:
        note = f"  {step.note}" if step.note else ""
        page.line(f"{f'wave {step.wave}':9}{step.namespace}/{step.pod}", (note, "dim"))
    print_alike(page, node.skipped)
    for each in node.obstacles:
        page.line()
        label = "blocker" if each.blocks else "warning"
        label += f"[{each.rule}]" if each.rule else ""
        style = "bold red" if each.blocks else "bold yellow"
        about = ", ".join(each.pods) or node.node
        page.wrapped(about, lead=f"{label}: ", lead_style=style, indent=2)
        page.wrapped(each.message, lead="  ")
        if each.cure:
            page.with_code(each.cure)
    for finding in node.findings:
        page.line()
        print_finding(page, finding, about=f"{finding.object} in {finding.object.namespace}")
    page.line()
    _print_estimate(page, "It", node.estimate)
    page.line()


def _print_totals(page: Page, plan: DrainPlan) -> None:
    if plan.has_room:
        page.line("The remaining nodes have room for every replacement.")
    elif plan.has_room is not None:
        text = f"The remaining nodes have no room for {count(len(plan.unplaced), 'replacement')}."
        page.line((text, "bold yellow"))
    for each in plan.down:
        time = "until there is room" if each.seconds is None else f"for about {span(each.seconds)}"
        text = f"{each.workload} in {each.namespace} would be down {time}."
        page.wrapped(text, style="bold yellow")
    if not (plan.down or plan.is_blocked):
        page.line("No workload with a controller would be down.")
    if len(plan.nodes) > 1:
        _print_estimate(page, f"The drain of the {len(plan.nodes)} nodes", plan.estimate)
    if plan.has_room is not None:
        limits = listing(plan.not_modelled, "or")
        page.wrapped(f"The check that the pods fit does not allow for {limits}.", style="dim")


def _print_estimate(page: Page, what: str, estimate: Estimate | None) -> None:
    if estimate:
        likely, slowest = span(estimate.likely_seconds), span(estimate.slowest_seconds)
        worst = "even" if likely == slowest else f"or {slowest}"
        text = f"{what} would take about {likely}, {worst} if every pod uses its whole grace period"
        if estimate.busy_pods:
            pods = count(estimate.busy_pods, "busy or held pod")
            text += f". That leaves out the wait for {pods} to become idle"
        page.wrapped(f"{text}.", style="bold")
    else:
        page.wrapped(f"{what} would not finish until the blockers are cured.", style="bold red")
