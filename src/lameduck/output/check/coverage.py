"""Word what a check did not cover, and what it relied on, for every output format."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from lameduck.check.report import CheckReport
from lameduck.images.reference import ImageReference
from lameduck.manifests.source import Problem
from lameduck.model.words import count, listing
from lameduck.output.terminal import Page

_MOST_NAMED = 3
# A problem with a release opens with its name, such as `HelmRelease/web: ` or `release web: `.
_SUBJECT = r"(?:[A-Z]\w+/(\S+)|release (\S+(?: in \S+)?)|(environment \S+)): "


def describe(problem: Problem) -> str:
    """Say which input could not be checked, and why, as `FILE:LINE: MESSAGE`.

    If the problem has no line number, the result is `FILE: MESSAGE`.
    """
    return f"{_place(problem)}: {problem.message}"


def _place(problem: Problem) -> str:
    return problem.file if problem.line is None else f"{problem.file}:{problem.line}"


def print_problems(page: Page, report: CheckReport) -> None:
    """Print each file, chart or Helm release that `check` skipped or could not read or render.

    Of several with the same reason, the first is printed with that reason, and the rest are only
    named below it.
    """
    kinds = (
        (("Skipped: ", "bold yellow"), report.skipped),
        (("Not rendered: ", "bold yellow"), report.unrendered),
        (("Error: ", "bold red"), report.problems),
    )
    for label, problems in kinds:
        for first, *others in _by_reason(problems):
            page.line(label, describe(first))
            if others:
                names = ", ".join(_short_names([first, *others])[1:])
                page.wrapped(f"Likewise {len(others):,} more: {names}", lead="  ", has_paths=True)


def _split(problem: Problem) -> tuple[str | None, str]:
    """Return the name of the release that a problem is about, if it has one, and its reason."""
    found = re.match(_SUBJECT, problem.message)
    if found is None:
        return None, problem.message
    return found[1] or found[2] or found[3], problem.message[found.end() :]


def _by_reason(problems: Sequence[Problem]) -> list[list[Problem]]:
    """Group the problems whose messages differ only in the name of their own file or release."""
    groups: dict[str, list[Problem]] = defaultdict(list)
    for problem in problems:
        own = "|".join(map(re.escape, (problem.file, PurePosixPath(problem.file).stem)))
        groups[re.sub(rf"(?<![\w-])(?:{own})(?![\w-])", "", _split(problem)[1])].append(problem)
    return list(groups.values())


def _short_names(problems: Sequence[Problem]) -> list[str]:
    """Name each problem by its release, and by its file only where that would not tell it apart."""
    releases = [_split(each)[0] for each in problems]
    uses = Counter(releases)
    names = []
    for problem, release in zip(problems, releases, strict=True):
        if release is None or release.startswith("environment "):
            names.append(_place(problem) + (f" ({release})" if release else ""))
        else:
            names.append(release if uses[release] == 1 else f"{release} ({_place(problem)})")
    return names


def coverage_lines(report: CheckReport) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each line on what a check relied on, or could not tell.

    The labels are "Config" (the config file's path), "Dockerfile" (one for each that was read),
    "Read in part" (files with unfilled placeholders or template lines), "Not known" (images whose
    program lameduck does not recognise, and hooks and handlers that it cannot follow), "Auto-fix"
    (the auto-fix guard's part in a live cluster's result) and "Mistyped label" (a Namespace that
    fails to opt in to a guard). A line with nothing to say is left out.
    """
    coverage = report.coverage
    if report.config_file:
        yield "Config", report.config_file
    images: dict[str, list[str]] = defaultdict(list)
    for image, dockerfile in coverage.dockerfiles.items():
        images[dockerfile].append(_untagged(image))
    for dockerfile in sorted(images):
        yield "Dockerfile", f"{dockerfile}, for {a_few_of(list(dict.fromkeys(images[dockerfile])))}"
    if partial := sorted(coverage.partial_files):
        advice = "Placeholders and template lines are unknown, so check the rendered form too."
        yield "Read in part", f"{a_few_of(partial)}. {advice}"
    if unknown := coverage.unknown_programs:
        untagged = Counter(map(_untagged, unknown.elements()))
        commonest = a_few_of([image for image, _ in untagged.most_common()])
        advice = "Describe the program in a [[server]] table of the config file"
        if not report.images_were_read:
            advice += ", check its Dockerfile too, or give `--inspect-images`"
        share = f"{unknown.total():,} of {count(coverage.containers, 'container')}"
        yield "Not known", f"how the program stops in {share}, from {commonest}. {advice}."
    if names := list(dict.fromkeys(str(ref) for ref, _ in coverage.unknown_code)):
        what = f"what the preStop hook or the signal handler does in {a_few_of(names)}"
        yield "Not known", f"{what}. `lameduck rehearse` shows whether such a stop loses work."
    yield from (("Auto-fix", text) for text in _on_auto_fix(report))
    yield from (("Mistyped label", text) for text in report.mistyped_labels)


def _on_auto_fix(report: CheckReport) -> Iterator[str]:
    """Yield what the auto-fix guard has done, and any of its gaps that no finding tells of."""
    fixed, forecast, reasons = [], [], defaultdict(list)
    for ref, each in report.auto_fix.items():
        name = f"{ref.namespace}/{ref}"
        if each.is_forecast:
            forecast.append(name)
        elif each.fixes:
            fixed.append(name)
        if each.fixes and each.on_new_pods:
            reasons[each.on_new_pods].append(name)
        if each.restart and not each.cures:
            advice = f"{each.restart.summary} {each.restart.command}".rstrip()
            yield f"{name}: {each.on_the_pods} {advice}"
    if fixed:
        yield f"These are judged with the fixes that all their pods have: {a_few_of(fixed)}."
    if forecast:
        lead = "These have no pod, and are judged by what the guard would give one"
        yield f"{lead}: {a_few_of(forecast)}."
    for sentence, names in reasons.items():
        yield f"{sentence} That concerns {a_few_of(names)}."


def _untagged(image: str) -> str:
    return ImageReference.parse(image).repository


def a_few_of(names: Sequence[str]) -> str:
    """Return the names as an English list. Of five or more, it gives three and counts the rest."""
    if len(names) <= _MOST_NAMED + 1:
        return listing(names)
    return listing([*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED:,} more"])


def gaps_in(report: CheckReport) -> Iterator[str]:
    """Yield sentences that count what `check` left unchecked, such as `2 inputs were skipped.`

    They cover charts that were not rendered in full, unreadable inputs and skipped inputs.
    """
    if unrendered := len(report.unrendered):
        releases = count(unrendered, "release or template was", "releases or templates were")
        yield f"{releases} not rendered in full, and what is missing was not checked."
        if remote := sum("--fetch" in each.message for each in report.unrendered):
            which = "it" if remote == unrendered else f"that for {remote:,} of them"
            yield f"`--fetch` would download {which}."
    if report.problems:
        yield f"{count(len(report.problems), 'problem')} kept some input from being checked."
    if report.skipped:
        yield f"{count(len(report.skipped), 'input was', 'inputs were')} skipped."
