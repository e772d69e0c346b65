"""Choose where a release's new values are written: a values file, a declaration or the chart."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from lameduck.check.request import CheckRequest
from lameduck.manifests import chart_values
from lameduck.manifests.chart_values import ValuePath
from lameduck.manifests.drafts import Drafts, YamlPlace, data_at
from lameduck.manifests.edits import CannotEditError, Value
from lameduck.manifests.parsing import Data
from lameduck.manifests.paths import checkout_of, shown
from lameduck.manifests.releases.release import Release, Values
from lameduck.manifests.source import Source

_HANDLER_FIELDS = (("sleep", "seconds"), ("exec", "command"))
_DEFAULTS = -1
"""This is the index of a chart's own values.yaml, which is below all of a release's layers."""

Settings = dict[ValuePath, Value | None]


class ValuesEditor:
    """Writes new Helm values into `drafts`, the in-memory copies of the user's files.

    `sources` are all the checked inputs. `settings` maps a release's rendered output to the values
    that it needs, such as `{("web", "gracePeriod"): 60}`, where None removes a value. A values file
    that several releases share is edited only if they all need the same edit.
    """

    def __init__(
        self,
        request: CheckRequest,
        drafts: Drafts,
        sources: Iterable[Source],
        settings: Mapping[Source, Settings],
    ) -> None:
        self._request, self._drafts, self._settings = request, drafts, settings
        self._readers: dict[object, list[Source]] = defaultdict(list)
        for source in sources:
            if release := source.release:
                for layer in (_defaults_of(release), *release.values):
                    self._readers[_identity(layer)].append(source)

    def edit(self, source: Source) -> None:
        """Put the new Helm values for the rendered output `source` into a file, in memory.

        The values are those in the constructor's `settings`, and the file is one that the release
        takes values from. Raise `CannotEditError`, with the reason, if no file can take them.
        """
        release, settings, drafts = source.release, self._settings[source], self._drafts
        assert release
        layers = _layers(release, self._request)
        # One edit of the chart's defaults is better than the same edit for each environment.
        if _DEFAULTS in layers and len(self._readers[_identity(layers[_DEFAULTS])]) > 1:
            layers[_DEFAULTS] = layers.pop(_DEFAULTS)
        reasons = [why_none_is_editable(release, self._request, drafts)]
        for index, layer in reversed(layers.items()):
            before = dict(drafts.edited)
            try:
                self._edit_layer(release, settings, index, layer)
            except CannotEditError as error:
                drafts.edited = before
                reasons.append(str(error))
            else:
                return
        raise CannotEditError(next(filter(None, reasons)))

    def _edit_layer(self, release: Release, settings: Settings, index: int, layer: Values) -> None:
        assert layer.file
        drafts, name = self._drafts, self._drafts.source(layer.file).name
        if reason := _why_not_the_users(layer.file, release, self._request):
            raise CannotEditError(reason)
        if any(self._settings.get(each) != settings for each in self._readers[_identity(layer)]):
            raise CannotEditError(f"another release, which needs no such edit, also reads {name}")
        every = [chart_values.parsed_values(each.text) for each in release.values]
        if any(_overrides(data, path) for data in every[index + 1 :] for path in settings):
            raise CannotEditError(f"other values override those in {name}")
        *below, own = [chart_values.defaults_of(release.chart), *every[: index + 1]]
        if index == _DEFAULTS:
            _refuse_second_handler(release, settings, drafts)
        place = _place_of(layer, drafts)
        for path, value in settings.items():
            if value is None and any(data_at(data, path) for data in below):
                raise CannotEditError(f"{'.'.join(path)} must be set to null")
            written = drafts.value_at(place, path)
            if "${" in str(written) and written not in (value, data_at(own, path)):
                raise CannotEditError(f"a variable fills in {'.'.join(path)}")
            drafts.set_field(place, path, value, at_end=True)


def why_none_is_editable(release: Release, request: CheckRequest, drafts: Drafts) -> str | None:
    """Return None if a fix may edit one of a release's values files, or else the reason why not."""
    files = (each.file for each in _layers(release, request).values() if each.file)
    reasons = [
        drafts.why_not_editable(file) or _why_not_the_users(file, release, request)
        for file in files
    ]
    if not reasons:
        return "the release has no plain values file to edit"
    return reasons[-1] if all(reasons) else None


def _why_not_the_users(file: Path, release: Release, request: CheckRequest) -> str | None:
    """Return a reason if a declaration's file is outside its repository and the checked paths."""
    top = checkout_of(Path(release.declared_in)) if release.declared_in else None
    if top is None or checkout_of(file) == top or _is_checked(file, request):
        return None
    return f"{shown(file).as_posix()} is in another repository"


def _is_checked(path: Path, request: CheckRequest) -> bool:
    return any(
        path.resolve().is_relative_to(each.parent if each.name == "Chart.yaml" else each)
        for each in map(Path.resolve, request.paths)
    )


def _layers(release: Release, request: CheckRequest) -> dict[int, Values]:
    """Return the layers of values that have a file, by index. The last overrides the others.

    The chart's defaults are among them only if its other releases were checked too, which they
    are not when the chart is outside the checked paths or the user has chosen its values.
    """
    layers = {index: each for index, each in enumerate(release.values) if each.file}
    is_checked = _is_checked(release.chart, request) and release.chart.is_dir()
    is_chosen = release.values and not (release.declared_in or release.environment)
    if is_checked and not (is_chosen or release.is_remote or release.skips_defaults):
        return {_DEFAULTS: _defaults_of(release), **layers}
    return layers


def _defaults_of(release: Release) -> Values:
    return Values("", release.chart / "values.yaml")


def _identity(layer: Values) -> object:
    """Return a key that is equal for layers of values that are written in the same place."""
    return layer.file and layer.file.resolve(), layer.document_start, layer.path


def _overrides(values: Data, path: ValuePath) -> bool:
    """Return whether a layer of values sets the value at `path`, or replaces a mapping above it."""
    if not isinstance(values, dict) or path[0] not in values:
        return False
    inner = values[path[0]]
    return len(path) == 1 or not isinstance(inner, dict) or _overrides(inner, path[1:])


def _refuse_second_handler(release: Release, settings: Settings, drafts: Drafts) -> None:
    """Raise `CannotEditError` if a new default hook would clash with a values file of the chart.

    Helm merges mappings, and the API server refuses a hook that has both `sleep` and `exec`.
    """
    hooks = {path[:-2]: path[-2] for path in settings if path[-2:] in _HANDLER_FIELDS}
    files = (*release.chart.glob("*values*.y*ml"), *release.chart.glob("ci/*.y*ml"))
    for file in (each for each in sorted(files) if hooks and each.name != "values.yaml"):
        for _, data in drafts.documents(file):
            for path, handler in hooks.items():
                if isinstance(hook := data_at(data, path), dict) and hook.keys() - {handler}:
                    name = drafts.source(file).name
                    raise CannotEditError(f"Helm would merge a default hook with the one in {name}")


def _place_of(layer: Values, drafts: Drafts) -> YamlPlace:
    assert layer.file
    document = drafts.index_of_document(layer.file, layer.document_start)
    if layer.is_string:
        return YamlPlace(layer.file, document, block=layer.path)
    return YamlPlace(layer.file, document, path=layer.path)
