"""Print the findings of `lameduck check` as text, with source lines, evidence and advice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from lameduck.check.ranking import Stake
from lameduck.check.report import CheckReport, Diagnostic
from lameduck.manifests.excerpts import Excerpt
from lameduck.model.findings import Severity
from lameduck.model.rules import traffic
from lameduck.model.words import count, listing
from lameduck.output.check.coverage import coverage_lines, gaps_in
from lameduck.output.check.releases import where_deployed
from lameduck.output.findings import label_of, print_evidence_and_cure
from lameduck.output.terminal import STYLES, Page, printable
from lameduck.workload.patches import Patch

_ARROW = ("  --> ", "blue")
_HOW_TO_FIX = {"safe": "--fix", "unsafe": "--fix --unsafe-fixes"}
_AT_STAKE: dict[int, str] = {
    Stake.INTERNAL_REQUESTS: ", with requests inside the cluster at stake",
    Stake.OUTSIDE_REQUESTS: ", with requests from outside at stake",
    Stake.WORK: ", with jobs or data at stake",
}

_Repeats = Mapping[int, list[Diagnostic]]
"""This maps the `id` of a fault to the findings that repeat it."""


def print_diagnostics(page: Page, ranked: Sequence[Diagnostic]) -> None:
    """Print the findings with their source lines, the gravest last so that it stays in view.

    `ranked` has the gravest first. Equal findings on several workloads share one block. If a
    workload has the same finding in other kustomize overlays or Helm releases, those are only
    named.
    """
    groups: dict[object, list[Diagnostic]] = defaultdict(list)
    repeats: dict[int, list[Diagnostic]] = defaultdict(list)
    for each in ranked:
        fault = each.fault
        if each.original:
            repeats[id(each.original)].append(each)
        else:
            # The evidence for a missing delay names each workload's own Service.
            evidence = fault.evidence[1:] if _is_a_missing_delay(each) else fault.evidence
            key = (fault.rule.id, fault.level, fault.stake, fault.message, fault.cure, evidence)
            groups[key].append(each)
    for group in sorted(groups.values(), key=lambda g: (-g[0].severity.rank, g[0].fault.stake)):
        _print_group(page, group, repeats)
        page.line()


def _is_a_missing_delay(diagnostic: Diagnostic) -> bool:
    return diagnostic.fault.rule is traffic.PORT_CLOSED_WHILE_ROUTED


def _print_places(page: Page, group: list[Diagnostic], repeats: _Repeats) -> None:
    """Print where each of these equal findings is. Only the first has its source line quoted."""
    for each in group:
        name = f"  {_object_name(each)}" if len(group) > 1 else ""
        if each.is_live:
            page.line(_ARROW, f"{each.fault.at.manifest} {each.fault.at.dotted}", name)
        elif name and (each is not group[0] or _is_a_missing_delay(each)):
            page.line(_ARROW, _place(each.excerpt, column=False), name)
        else:
            page.line(_ARROW, _place(each.excerpt), name)
            _print_excerpt(page, each.excerpt, STYLES[each.severity])
        if where := where_deployed(each, repeats.get(id(each.fault), ())):
            page.wrapped(where, lead="      ", style="dim", has_paths=True)


def _print_group(page: Page, group: list[Diagnostic], repeats: _Repeats) -> None:
    first = group[0]
    finding = first.finding
    about = _object_name(first)
    if len(group) > 1:
        about = count(len(group), "finding") + _AT_STAKE.get(first.fault.stake, "")
    page.line(label_of(finding), (f": {about}", "bold"))
    page.wrapped(finding.message, lead="  ")
    _print_places(page, group, repeats)
    if len(group) > 1 and _is_a_missing_delay(first):
        finding = replace(finding, evidence=finding.evidence[1:])
    print_evidence_and_cure(page, finding)
    for kind, flags in _HOW_TO_FIX.items():
        if fixable := sum(each.fix == kind for each in group):
            every = {1: "this", 2: "both"}.get(fixable, f"all {fixable}")
            what = every if fixable == len(group) else f"{fixable} of these"
            how = f"`{flags}` {_what_fix_does(first)} {what}."
            if first.is_live:
                where = "`--unsafe-fixes` adds" if kind == "unsafe" else "Below is"
                how = f"{where} a command for {what}."
            page.wrapped(how, lead="  fix:  ", lead_style="green")
    for reason in dict.fromkeys(each.fix_refused for each in group if each.fix_refused):
        page.wrapped(f"not applied: {reason}.", lead="  fix:  ", lead_style="yellow")


def _what_fix_does(diagnostic: Diagnostic) -> str:
    document, fix = diagnostic.fault.manifest.document, diagnostic.fault.fix
    if fix and fix.files:
        return f"edits {listing(sorted({each.file for each in fix.files}))} to fix"
    if document.source.release:
        return "looks for the chart's values that fix"
    if document.is_rendered and document.template:
        return "prints a patch for"
    return "edits the manifest to fix"


def _object_name(diagnostic: Diagnostic) -> str:
    manifest = diagnostic.fault.manifest
    container = diagnostic.fault.container
    namespace = f" in {manifest.ref.namespace}" if manifest.ref.namespace else ""
    inner = f", container {container}" if container and container != manifest.ref.name else ""
    return f"{manifest}{namespace}{inner}"


def _place(excerpt: Excerpt, *, column: bool = True) -> str:
    place = excerpt.file if excerpt.line is None else f"{excerpt.file}:{excerpt.line}"
    if excerpt.is_live:
        return place
    if excerpt.rendered:
        return f"{place} (as rendered)"
    return f"{place}:{excerpt.column}" if column else place


def _print_excerpt(page: Page, excerpt: Excerpt, style: str) -> None:
    number = str(excerpt.line or "")
    gutter = " " * len(number)
    line, marked = excerpt.quote()
    start, end = (len(printable(line[:offset])) for offset in marked)
    text = printable(line)
    room = page.width - len(gutter) - 5
    # Drop the indentation, and more if that is what it takes to show the underlined part.
    skip = min(start, max(len(text) - len(text.lstrip()), min(start - 8, len(text) - room)))
    text = text[skip : skip + room]
    page.line((f"  {number} | ", "blue"), text)
    carets = "^" * max(1, min(end - skip, len(text)) - (start - skip))
    page.line((f"  {gutter} | ", "blue"), " " * (start - skip), (carets, style))


def print_refusals(page: Page, diagnostics: Sequence[Diagnostic]) -> None:
    """Print the reason for each fix that lameduck declined to make."""
    for each in diagnostics:
        if each.fix_refused:
            what = f"{each.fault.rule.id} in {each.fault.manifest}"
            page.line(("No fix: ", "bold yellow"), f"{what}: {each.fix_refused}")


def print_patches(page: Page, patches: Sequence[Patch]) -> None:
    """Print the fixes that lameduck cannot write to a file, for the user to apply.

    They are for objects in a cluster, and for manifests that a tool such as Helm generated.
    """
    for patch in patches:
        if patch.is_command:
            rolls = " This starts a rollout." if "/spec/template/" in patch.text else ""
            page.line((f"# To fix {patch.target}.{rolls}", "bold"))
        elif patch.is_values:
            page.line("---")
            page.line((f"# To fix {patch.target}, add these values to {patch.file}", "bold"))
        else:
            page.line("---")
            heading = f"# {patch.target} is rendered. Make this change through {patch.file}"
            page.line((heading, "bold"))
        for line in patch.text.splitlines():
            page.line(line)


def print_summary(page: Page, report: CheckReport, *, notes_shown: bool, is_diff: bool) -> None:
    """Print the totals of `lameduck check`, such as how many errors it found and fixed.

    With `is_diff`, it says "Would fix" instead of "Fixed". `notes_shown` says whether findings of
    severity `note` were printed. If they were not, it tells the user how to see them.
    """
    for label, text in coverage_lines(report):
        page.wrapped(text, lead=f"{label}: ", lead_style="bold", indent=2, has_paths=True)
    shown = tuple(Severity) if notes_shown else (Severity.ERROR, Severity.WARNING)
    totals = [count(number, str(level)) for level in Severity if (number := report.count(level))]
    faults = report.count(Severity.ERROR) + report.count(Severity.WARNING)
    found = listing(totals if faults else ["no fault found", *totals])
    checked = f"Checked {count(report.workloads, 'workload')}"
    sentences = [f"{checked}: {found}." if report.workloads or faults else f"{checked}."]
    if report.fixed:
        fixed = f"{count(report.fixed, 'finding')} in {count(len(report.changes), 'file')}"
        sentences.insert(0, f"Would fix {fixed}." if is_diff else f"Fixed {fixed}.")
    elif is_diff and faults and not report.patches:
        fixes = (each.fault.fix for each in report.diagnostics if not each.fix_refused)
        has_unsafe = any(fix and not fix.safe for fix in fixes)
        sentences.append(
            "Only `--unsafe-fixes` would change a file." if has_unsafe else "None has a fix."
        )
    if repeats := sum(e.original is not None for e in report.diagnostics if e.severity in shown):
        sentences.append(f"Not counted: {count(repeats, 'repeat')} in other overlays or releases.")
    sentences += gaps_in(report)
    if report.ignored:
        sentences.append(f"{report.ignored:,} ignored.")
    if report.count(Severity.NOTE) and not notes_shown:
        sentences.append("`--notes` shows the notes.")
    page.wrapped(" ".join(sentences), style="bold")
