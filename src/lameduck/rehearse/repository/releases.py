"""Find the values with which a repository deploys its charts and kustomizations."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from lameduck.manifests.discovery import Inputs
from lameduck.manifests.loading import Manifests
from lameduck.manifests.paths import shown
from lameduck.manifests.releases.options import ChartSettings, HelmOptions
from lameduck.manifests.releases.release import Release, Values
from lameduck.manifests.releases.undeclared import PRODUCTION
from lameduck.manifests.releases.values import load_yaml
from lameduck.manifests.source import Source
from lameduck.model.errors import LameduckError
from lameduck.workload.inventory import Inventory, load_files
from lameduck.workload.selection import load_to_rehearse


class RepositoryReleases:
    """A repository's charts and kustomizations, rendered as `lameduck check` would render them.

    `charts` are the `[[chart]]` tables of its config file.
    """

    def __init__(self, inputs: Inputs, charts: Sequence[ChartSettings]) -> None:
        self._rendered: Manifests = {}
        if inputs.charts or inputs.kustomizations:
            self._rendered = load_files(inputs, HelmOptions(charts=tuple(charts)), None).manifests
        self._load = cache(lambda file: load_to_rehearse([Path(file)], None, HelmOptions()))

    def of(self, folder: Path) -> Source | None:
        """Return the render of a chart or kustomization, for production if there are several.

        Return None if `folder` is neither, or could not be rendered.
        """
        found = [each for each in self._rendered if _folder_of(each) == folder.resolve()]
        return max(found, key=_is_production, default=None)

    def through_its_declaration(self, source: Source) -> Inventory | None:
        """Return a render's objects, if `rehearse` can get them from the file that declares it.

        Return None if that file alone renders something else, or a workload's name twice.
        """
        if not (file := declared_in(source)) or (loaded := self._load(file)).problems:
            return None
        everything = [each for found in loaded.manifests.values() for each in found]
        names = Counter(str(each.manifest) for each in Inventory(everything).templates)
        own = self._rendered[source]
        is_same = any(_is_same_render(each, source) for each in loaded.manifests)
        return Inventory(own) if is_same and all(names[str(each)] <= 1 for each in own) else None


def declared_in(source: Source) -> str | None:
    """Return the file that tells Argo CD, Flux or helmfile to deploy a render, or None if none."""
    rendered = source.release or source.build
    return rendered.declared_in if rendered else None


def values_files(source: Source) -> list[str]:
    """Return the values files of a Helm release in their order, or none for any other render."""
    layers = source.release.values if source.release else ()
    return [shown(each.file).as_posix() for each in layers if each.file and _is_a_file(each)]


def needs_more_than_files(source: Source) -> bool:
    """Return whether a render has inline values, parameters, patches or variables."""
    if build := source.build:
        return bool(build.overrides or build.components or build.variables)
    release = source.release or Release(Path())
    inline = (each for each in release.values if not _is_a_file(each))
    return bool(release.set_flags or release.post_renderers) or any(map(_sets_anything, inline))


def _is_a_file(values: Values) -> bool:
    return values.file is not None and not values.path


def _sets_anything(values: Values) -> bool:
    try:
        return bool(load_yaml(values.text))
    except LameduckError:
        return True


def _is_same_render(one: Source, other: Source) -> bool:
    return (one.release, one.build) == (other.release, other.build)


def _folder_of(source: Source) -> Path | None:
    if build := source.build:
        return (build.path if build.path.is_dir() else build.path.parent).resolve()
    return source.release.chart.resolve() if source.release else None


def _is_production(source: Source) -> bool:
    environment = source.release.environment if source.release else None
    words = re.split("[-._/]", f"{environment or ''}/{declared_in(source) or ''}".lower())
    return not PRODUCTION.isdisjoint(words)
