"""Find a chart by its name and version: in the same repository, in Helm's cache, or remotely."""

import json
import re
import threading
from collections.abc import Container, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path

from msgspec import Struct

from lameduck.manifests.commands import output_of
from lameduck.manifests.discovery import Inputs, read_config, search
from lameduck.manifests.fields import ShapeError, field_over
from lameduck.manifests.paths import checkout_of
from lameduck.manifests.releases.release import Dependency, NotRenderedError
from lameduck.manifests.releases.repositories import Downloads
from lameduck.model.errors import LameduckError


class ChartReference(Struct, frozen=True):
    """The name of a chart in a Helm repository or an OCI registry."""

    repository: str
    """This is a URL, or `@NAME` for a repository that the user has added to Helm."""
    name: str
    version: str = ""
    """This is a version or a range of them, or empty for the latest."""


class ChartFinder:
    """Finds charts and their dependencies, on this machine or else by download.

    `charts` are the chart folders under the checked paths, which are tried first. Then come the
    other charts of the same Git checkout, and Helm's cache. Any thread may use it.
    """

    def __init__(self, charts: Sequence[Path], downloads: Downloads) -> None:
        self._charts = [chart for chart in charts if chart.is_dir()]
        self._downloads = downloads
        self._lock = threading.Lock()
        self._metadata_of = cache(lambda chart: field_over(read_config(chart / "Chart.yaml")))
        self._charts_under = cache(_charts_under)

    def find(self, reference: ChartReference, near: Path) -> Path:
        """Return the folder or archive of the chart for a release declared in the file `near`.

        A chart on this machine is used if its name and version fit. Otherwise, and always if
        `reference` has no version, the chart is downloaded. Raise `NotRenderedError` if that is
        needed and the user did not give `--fetch`.
        """
        # With no version, a chart of the same name is too likely to be another one.
        if reference.version and (chart := self._on_this_machine(reference, near)):
            return chart
        if not self._downloads.is_allowed:
            raise NotRenderedError("its chart is remote, and `--fetch` would download it")
        return self._pulled(reference)

    def dependencies_of(
        self, chart: Path, fetch: Container[str] = (), above: tuple[Path, ...] = ()
    ) -> tuple[Dependency, ...]:
        """Return the dependencies that must be added to a chart's `charts` folder to render it.

        One that is not on this machine is downloaded if its name is in `fetch`, and is otherwise
        returned with None as its `chart`. The result is empty if `chart` is an archive. Leave
        `above` empty: the method's recursive calls use it to detect a cycle.
        """
        chart = chart.resolve()
        if not chart.is_dir() or chart in above:
            return ()
        vendored = {self._name_of(each): each for each in chart.glob("charts/*")}
        found = []
        for reference, locked in self._references_of(chart).items():
            place = vendored.get(reference.name) or self._found(reference, chart)
            if not place and reference.name in fetch:
                place = self._pulled(locked)
            nested = self.dependencies_of(place, fetch, (*above, chart)) if place else ()
            if nested or reference.name not in vendored:
                found.append(Dependency(reference.name, reference.version, place, nested))
        return tuple(found)

    def _references_of(self, chart: Path) -> dict[ChartReference, ChartReference]:
        """Map each dependency, as the chart asks for it, to the same with its locked version."""
        is_v1 = (chart / "requirements.yaml").exists()
        stem = "requirements" if is_v1 else "Chart"
        locked = {each.name: each for each in _references_in(chart / f"{stem}.lock")}
        return {
            each: locked.get(each.name, each) for each in _references_in(chart / f"{stem}.yaml")
        }

    def _found(self, reference: ChartReference, parent: Path) -> Path | None:
        if reference.repository.startswith("file://"):
            folder = (parent / reference.repository.removeprefix("file://")).resolve()
            return folder if (folder / "Chart.yaml").is_file() else None
        if chart := self._on_this_machine(reference, parent):
            return chart.resolve()
        # A repository's charts often pin an older release of the library that sits beside them.
        for chart in self._named(reference.name, parent):
            is_library = self._metadata_of(chart)["type"].value == "library"
            if is_library and _major(self._version_of(chart)) == _major(reference.version):
                return chart.resolve()
        return None

    def _on_this_machine(self, reference: ChartReference, near: Path) -> Path | None:
        for chart in self._named(reference.name, near):
            # A wrapper often takes the name and the version of the chart that it depends on.
            wraps_it = any(each.name == reference.name for each in self._references_of(chart))
            if not wraps_it and _is_in_range(self._version_of(chart), reference.version):
                return chart
        for archive in sorted(self._cached_archives, reverse=True):
            version = archive.stem.removeprefix(f"{reference.name}-")
            if self._name_of(archive) == reference.name and _is_in_range(
                version, reference.version
            ):
                return archive
        return None

    def _named(self, name: str, near: Path) -> list[Path]:
        """Return the charts of this name under the user's paths, or in the repository of `near`."""
        with self._lock:
            checkout = checkout_of(near)
            siblings = [] if checkout else near.resolve().parent.glob("*/Chart.yaml")
            others = (
                self._charts_under(checkout) if checkout else [each.parent for each in siblings]
            )
        return [chart for chart in (*self._charts, *others) if self._name_of(chart) == name]

    def _name_of(self, chart: Path) -> str:
        if chart.suffix == ".tgz":
            return re.sub(r"-v?\d+\.\d+.*", "", chart.stem)
        return str(self._metadata_of(chart)["name"].value)

    def _version_of(self, chart: Path) -> str:
        return str(self._metadata_of(chart)["version"].value)

    @cached_property
    def _cached_archives(self) -> list[Path]:
        try:
            folder = output_of(["helm", "env", "HELM_REPOSITORY_CACHE"]).decode().strip()
        except LameduckError:
            return []  # The render that follows reports a Helm that is missing or broken.
        return list(Path(folder).glob("*.tgz"))

    @cached_property
    def _added_repositories(self) -> dict[str, str]:
        """A map from the URL of each repository that the user has added to Helm, to its name."""
        try:
            listed = json.loads(output_of(["helm", "repo", "list", "--output=json"]) or "[]")
        except (LameduckError, ValueError):
            return {}  # Helm 3 fails when there is none.
        return {each["url"].rstrip("/"): each["name"] for each in listed}

    def _pulled(self, reference: ChartReference) -> Path:
        url, name = reference.repository.rstrip("/"), reference.name
        # Helm uses a repository's stored credentials only if it is called by its name.
        added = self._added_repositories.get(url) or re.sub("^(?:@|alias:)", "", url)
        if url.startswith("oci://"):
            chart = ["--", f"{url}/{name}"]
        elif added != url:
            chart = ["--", f"{added}/{name}"]
        elif url:
            chart = [f"--repo={url}", "--", name]
        else:
            raise LameduckError(f"no repository is given for the chart {name}")

        def pull(folder: Path) -> None:
            version = [f"--version={reference.version}"] if reference.version else []
            output_of(["helm", "pull", f"--destination={folder}", *version, *chart])

        return next(self._downloads.folder(reference, pull).glob("*.tgz"))


def oci_chart(url: str, version: str) -> ChartReference:
    """Split a chart's URL, such as `oci://HOST/PATH/NAME:TAG`, into repository, name and version.

    The URL's tag, if it has one, is used only if `version` is empty. A digest, in the URL or as
    `version`, stays in the name if there is no tag, so that exactly that chart is downloaded.
    """
    repository, _, name = url.rstrip("/").rpartition("/")
    name, _, digest = name.partition("@")
    name, _, tag = name.partition(":")
    if version.startswith("sha256:"):
        version, digest = "", version
    if digest and not (version or tag):
        return ChartReference(repository, f"{name}@{digest}")
    # A tag has `_` for a version's `+`: https://github.com/helm/helm/blob/main/pkg/registry/reference.go
    return ChartReference(repository, name, (version or tag).replace("_", "+"))


def _references_in(file: Path) -> Iterator[ChartReference]:
    dependencies = field_over(read_config(file))["dependencies"]
    try:
        for each in dependencies:
            yield ChartReference(*(each[key].text() for key in ("repository", "name", "version")))
    except ShapeError:
        return  # Helm reports a broken Chart.yaml.


def _charts_under(folder: Path) -> list[Path]:
    inputs = Inputs()
    search(folder, inputs)
    return [*inputs.charts, *inputs.libraries]


def _major(version: str) -> list[str]:
    return re.findall(r"\d+", version)[:1]


def _is_in_range(version: str, wanted: str) -> bool:
    """Return whether a chart's version meets a constraint of Helm's, such as `2.x.x` or `^1.2`."""
    import semantic_version

    # Helm's constraints are npm's, but for commas, a leading v, and spaces after an operator.
    spec = re.sub(r"(?<=[<>=~^])\s+|\bv(?=\d)", "", " ".join(wanted.replace(",", " ").split()))
    try:
        found = semantic_version.Version.coerce(version.removeprefix("v"))
        return found in semantic_version.NpmSpec(spec or "*")
    except ValueError:
        return False
