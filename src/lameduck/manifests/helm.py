"""Render a Helm release with the user's own `helm`, without changing the chart's folder."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lameduck.manifests.commands import output_of
from lameduck.manifests.kustomize import post_rendered
from lameduck.manifests.releases.release import Dependency, Release
from lameduck.manifests.releases.values import load_yaml
from lameduck.manifests.source import Origin, Source, decode_source
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import is_secret_name, redact, without

_NEVER_COPIED = (".git", "node_modules", ".venv")
# An empty chart with this one template takes the place of a dependency that is not here. Helm
# then decides, by its own conditions and tags, whether the dependency is switched on.
_STAND_IN = """\
apiVersion: lameduck.invalid/v1
kind: MissingDependency
metadata: {name: "{{ sha1sum .Template.Name }}"}
missingChart: %s
"""


def render_release(release: Release) -> Source:
    """Return what `helm template` prints for the release, or raise `LameduckError`.

    Its post-renderers are applied too. A dependency that is not on this machine renders only a
    marker, which `missing_dependencies` finds. To try other values, pass
    `release.with_values(text)`. Any thread may call this.
    """
    with tempfile.TemporaryDirectory(prefix="lameduck-") as folder:
        chart = release.chart.resolve()
        if release.dependencies or release.skips_defaults:
            chart = _copy_with(chart, release.dependencies, Path(folder, chart.name))
        if release.skips_defaults:
            (chart / "values.yaml").write_text("")
        command = ["helm", "template", f"--namespace={release.namespace or 'default'}"]
        if release.kube_version:
            command.append(f"--kube-version={release.kube_version}")
        shown_as = {str(chart): release.chart.as_posix()}
        for number, values in enumerate(release.values):
            file = Path(folder, f"{number}.values.yaml")
            file.write_text(values.text, "utf-8")
            command.append(f"--values={file}")
            shown_as[str(file)] = values.file.as_posix() if values.file else "the release's values"
        try:
            output = output_of([*command, *release.set_flags, "--", release.name, str(chart)])
            for kustomization in release.post_renderers:
                output = post_rendered(output, kustomization)
        except LameduckError as error:
            message = error.message
            for temporary, own in shown_as.items():
                message = message.replace(temporary, own)
            raise LameduckError(redact(without(_secrets_in(release), message), None)) from None
    is_the_users = release.chart.is_dir() and not release.is_remote
    name = release.chart.as_posix() if is_the_users else release.declared_in
    source = decode_source(name or release.chart.as_posix(), output, Origin.HELM)
    return replace(source, release=release)


def missing_dependencies(rendered: Source) -> set[str]:
    """Return the names of the enabled subcharts that were left out of Helm's output.

    They were left out because they are not on this machine. The set is empty for a source that Helm
    did not render.
    """
    if not (rendered.release and rendered.release.dependencies):
        return set()
    return set(re.findall(r"""(?m)^missingChart: ["']?([^"'\s]+)""", rendered.text))


def _copy_with(chart: Path, dependencies: Sequence[Dependency], copy: Path) -> Path:
    """Copy a chart's folder to `copy`, with the dependencies in its `charts` folder."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        # A link that leads nowhere does not exist, and cannot be copied.
        return [name for name in names if name in _NEVER_COPIED or not Path(folder, name).exists()]

    # Only the contents are copied, so that the copy of a read-only chart can be added to.
    shutil.copytree(chart, copy, ignore=left_out, copy_function=shutil.copyfile)
    for folder in (copy, *copy.glob("charts")):
        folder.chmod(0o700)
    (copy / "charts").mkdir(exist_ok=True)
    for number, each in enumerate(dependencies):
        place = copy / "charts" / f"dependency-{number}"
        if each.chart is None:
            _write_stand_in(each, place)
        elif each.chart.is_file():
            shutil.copyfile(each.chart, place.with_suffix(".tgz"))
        else:
            if each.chart.parent == chart / "charts":
                shutil.rmtree(copy / "charts" / each.chart.name)
            _copy_with(each.chart, each.dependencies, place)
    return copy


def _write_stand_in(dependency: Dependency, folder: Path) -> None:
    # Helm applies an alias only to a version in the range, so this takes the range's lowest.
    lowest = re.search(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?(-[\w.-]+)?", dependency.version)
    major, minor, patch, suffix = lowest.groups("") if lowest else ("1", "", "", "")
    version = f"{major}.{minor or 0}.{patch or 0}{suffix}"
    (folder / "templates").mkdir(parents=True)
    metadata = {"apiVersion": "v2", "name": dependency.name, "version": version}
    (folder / "Chart.yaml").write_text(json.dumps(metadata))
    (folder / "templates/missing.yaml").write_text(_STAND_IN % json.dumps(dependency.name))


def _secrets_in(release: Release) -> Iterator[str]:
    """Yield the release's values that Helm's error must not repeat."""
    for flag in release.set_flags:
        yield from (pair.partition("=")[2] for pair in flag.partition("=")[2].split(","))
    for values in release.values:
        # Helm 4 reads every document: https://github.com/helm/helm/blob/main/pkg/chart/v2/loader/load.go
        for document in re.split(r"(?m)^---(?=\s)", values.text):
            try:
                yield from _secret_texts(load_yaml(document), is_secret=False)
            except LameduckError:
                continue  # Helm says where such a file is broken, and quotes none of it.


def _secret_texts(data: Any, *, is_secret: bool) -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            is_private = is_secret_name(str(key)) or "env" in str(key).lower()
            yield from _secret_texts(value, is_secret=is_secret or is_private)
    elif isinstance(data, list):
        for item in data:
            yield from _secret_texts(item, is_secret=is_secret)
    elif is_secret:
        yield str(data)
