"""Read a release's values and its chart's templates as they are written, without rendering them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from lameduck.manifests.chart_files import read_chart
from lameduck.manifests.parsing import ParseError, parse
from lameduck.manifests.releases.release import Dependency, Release
from lameduck.manifests.releases.values import merged
from lameduck.model.errors import LameduckError

_MOST_NESTED_ARCHIVES = 4
_IS_WANTED = r"(?:^|/)(?:templates/|charts/[^/]+\.tgz$)"


class ChartTemplate(Struct, frozen=True):
    """The text of one file under the `templates` of a chart, or of one of its dependencies."""

    text: str
    is_in_subchart: bool
    """Whether the file belongs to a dependency, and not to the release's own chart."""


def values_of(release: Release) -> Any:
    """Return the chart's values.yaml with the release's values and `--set` flags on top.

    Every scalar is text. The defaults of subcharts are left out, and a flag that sets an item of a
    list is not applied. Raise `LameduckError` if any of the values cannot be read.
    """
    own = () if release.skips_defaults else read_chart(release.chart, "values.yaml").values()
    texts = [*(each.decode(errors="replace") for each in own), *(v.text for v in release.values)]
    values: Any = {}
    for text in texts:
        try:
            values = merged(values, parse(text) or {})
        except ParseError:
            raise LameduckError("the values are not valid YAML") from None
    for flag in (each for each in release.set_flags if each.startswith("--set")):
        for pair in re.split(r"(?<!\\),", flag.partition("=")[2]):
            path, _, value = pair.partition("=")
            layer: Any = None if value == "null" else value
            for key in reversed(path.split(".")):
                layer = {key: layer}
            values = merged(values, layer)
    return values


def templates_of(release: Release) -> list[ChartTemplate]:
    """Return the templates of the release's chart, and of its dependencies on this machine.

    Raise `LameduckError` if a file cannot be read, or the chart is too large.
    """
    found = []
    for chart in (release.chart, *_folders_and_archives(release.dependencies)):
        for name, data in _templates_in(chart, _MOST_NESTED_ARCHIVES):
            is_own = chart == release.chart and name.startswith("templates/")
            found.append(ChartTemplate(data.decode(errors="replace"), not is_own))
    return found


def _folders_and_archives(dependencies: Sequence[Dependency]) -> Iterator[Path]:
    for each in dependencies:
        if each.chart:
            yield each.chart
        yield from _folders_and_archives(each.dependencies)


def _templates_in(chart: Path | bytes, depth: int) -> Iterator[tuple[str, bytes]]:
    """Yield each template's path and contents, through at most `depth` nested archives."""
    for name, data in read_chart(chart, "templates", "charts", pattern=_IS_WANTED).items():
        if not name.endswith(".tgz"):
            yield name, data
        elif depth:
            yield from ((f"{name}/{path}", each) for path, each in _templates_in(data, depth - 1))
