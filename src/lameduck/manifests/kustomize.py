"""Build a kustomization with the user's own `kustomize` or `kubectl`, as it is deployed."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lameduck.manifests.commands import output_of
from lameduck.manifests.discovery import (
    KUSTOMIZATIONS,
    files_used_by,
    helm_charts_of,
    kustomization_in,
    read_config,
)
from lameduck.manifests.fields import field_over
from lameduck.manifests.paths import copy_under
from lameduck.manifests.releases.release import KustomizeBuild, NotRenderedError
from lameduck.manifests.releases.values import load_yaml, merged, read_text
from lameduck.manifests.source import Origin, Source, decode_source
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import redact

# Every `$$` becomes `$`: https://github.com/fluxcd/pkg/blob/main/envsubst/parse/scan.go
_VARIABLE = re.compile(r"\$\$|\$\{(\w+)(?::?[=-]([^{}]*))?\}")
_NOT_SUBSTITUTED = "kustomize.toolkit.fluxcd.io/substitute: disabled"


def render_kustomization(build: KustomizeBuild) -> Source:
    """Return what `kustomize build` prints for the build, or raise `LameduckError`.

    Flux's variables are then filled in, if the build has any. The error is a `NotRenderedError` if
    the build needs a remote Helm chart that may not be downloaded.
    """
    try:
        output = _build(build, [])
    except LameduckError as error:
        if "--enable-helm" not in error.message:
            raise
        output = _build_with_helm(build)
    source = decode_source(build.path.as_posix(), output, Origin.KUSTOMIZE)
    if build.variables is None:
        return replace(source, build=build)
    variables = dict(build.variables)

    def filled_in(*, uses_defaults: bool) -> str:
        return "\n---\n".join(
            each
            if _NOT_SUBSTITUTED in each
            else substituted(each, variables, uses_defaults=uses_defaults)
            for each in source.text.split("\n---\n")
        )

    text = filled_in(uses_defaults=True)
    sure = filled_in(uses_defaults=not build.has_unread_variables)
    return replace(source, text=text, build=build, without_defaults=sure if sure != text else None)


def substituted(text: str, variables: Mapping[str, str], *, uses_defaults: bool = True) -> str:
    """Return the text with `${NAME}` and `${NAME:=default}` replaced, as Flux does after a build.

    A name that is not in `variables` is replaced by its default. If it has no default, or if
    `uses_defaults` is false, it is left as written, since a Secret may hold its value. Each `$$`
    becomes `$`.
    """

    def value_of(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name is None:
            return "$"
        if default is not None and (uses_defaults or name in variables):
            return variables.get(name) or default
        return variables.get(name, found[0])

    return _VARIABLE.sub(value_of, text)


def post_rendered(manifests: bytes, kustomization: str) -> bytes:
    """Run kustomize on Helm's YAML output `manifests`, and return the resulting YAML.

    `kustomization` is the JSON of the kustomization to apply, without its `resources`.
    """
    with tempfile.TemporaryDirectory(prefix="lameduck-") as folder:
        Path(folder, "rendered.yaml").write_bytes(manifests)
        return _build_over(
            Path(folder), {**json.loads(kustomization), "resources": ["rendered.yaml"]}, []
        )


def resources_of(build: KustomizeBuild) -> list[Path]:
    """Return the kustomization files and the plain files that a build starts from.

    For a folder with no kustomization file, Flux takes every manifest in it, and every
    kustomization below it: https://github.com/fluxcd/pkg/blob/main/kustomize/kustomize_generator.go
    """
    return list(_scanned(build.path)) if build.path.is_dir() else [build.path]


def _scanned(top: Path) -> Iterator[Path]:
    for name, folders, files in os.walk(top):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        if (kustomization := kustomization_in(Path(name))) or "Chart.yaml" in files:
            yield from filter(None, [kustomization])
            folders.clear()
            continue
        for file in (Path(name, each) for each in sorted(files)):
            is_yaml = file.suffix in (".yaml", ".yml") and file.is_file()
            if is_yaml and re.search(rb"(?m)^kind:", file.read_bytes()):
                yield file


def _build(build: KustomizeBuild, flags: list[str]) -> bytes:
    unrestricted = [*flags, "--load-restrictor=LoadRestrictionsNone"]
    if not (build.overrides or build.components or build.path.is_dir()):
        return _kustomize(build.path.parent, unrestricted if build.loads_any_file else flags)
    with tempfile.TemporaryDirectory(prefix="lameduck-") as name:
        folder = Path(name).resolve()

        def reference(path: Path) -> str:
            # kustomize refuses an absolute path to a folder.
            return os.path.relpath(
                (path.parent if path.name in KUSTOMIZATIONS else path).resolve(), folder
            )

        if build.path.is_dir():
            own: Any = {"resources": [reference(each) for each in resources_of(build)]}
            if not (own["resources"] or build.components):
                return b""
        else:
            text = read_text(build.path)
            own, folder = load_yaml(text), _linked_copy(build.path, text, folder)
        overrides = json.loads(build.overrides or "{}")
        overrides["components"] = [reference(each) for each in build.components]
        return _build_over(folder, _edited(own, overrides), unrestricted)


def _linked_copy(kustomization: Path, text: str, top: Path) -> Path:
    """Make a folder under `top` from which a kustomization's relative paths lead to the same files.

    The folder has a link to all that is beside the kustomization, and so has each folder above it,
    as far up as a `..` in the kustomization's `text` leads.
    """
    folder = kustomization.parent.resolve()
    copy = copy_under(top, folder / kustomization.name).parent
    levels = max((word.count("..") for word in text.split()), default=0)
    pairs = zip((folder, *folder.parents), (copy, *copy.parents), strict=False)
    for real, linked in islice(pairs, levels + 1):
        for each in real.iterdir():
            is_replaced = real == folder and each.name in KUSTOMIZATIONS
            if not (is_replaced or (linked / each.name).exists()):
                (linked / each.name).symlink_to(each)
    return copy


def _edited(kustomization: Any, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a kustomization with the fields that Flux or Argo CD writes into it before a build.

    A text such as `namePrefix` replaces its own, a list is added to its own, and an entry of
    `images` changes the one of the same name.
    https://github.com/fluxcd/pkg/blob/main/kustomize/kustomize_generator.go
    https://github.com/argoproj/argo-cd/blob/master/util/kustomize/kustomize.go
    """
    own = field_over(kustomization)
    edited: dict[str, Any] = {key: own[key].value for key in own.names()}
    for key, value in overrides.items():
        is_list = isinstance(value, list)
        edited[key] = (
            [*(each.value for each in own[key]), *value]
            if is_list
            else merged(own[key].value, value)
        )
    if "images" in overrides:
        images: dict[str, dict[str, Any]] = {}
        for each in field_over(edited)["images"]:
            image = images.setdefault(each["name"].text(), {})
            if each["newTag"] or each["digest"]:
                image |= {"newTag": None, "digest": None}
            image |= {key: each[key].value for key in each.names()}
        edited["images"] = list(images.values())
    return edited


def _build_over(folder: Path, kustomization: Mapping[str, object], flags: list[str]) -> bytes:
    (folder / KUSTOMIZATIONS[0]).write_text(json.dumps(kustomization, ensure_ascii=False), "utf-8")
    return _kustomize(folder, flags)


def _build_with_helm(build: KustomizeBuild) -> bytes:
    """Build a kustomization that has `helmCharts`, in a copy, since kustomize saves charts."""
    files = files_used_by([*resources_of(build), *build.components])
    charts = [
        chart
        for file in files
        if file.name in KUSTOMIZATIONS
        for chart in helm_charts_of(file, read_config(file))
    ]
    remote = sorted(chart.name for chart in charts if not chart.is_dir())
    if remote and not build.may_fetch:
        raise NotRenderedError(f"its chart {remote[0]} is remote, and `--fetch` would download it")
    with tempfile.TemporaryDirectory(prefix="lameduck-") as folder:

        def copy_of(path: Path) -> Path:
            return copy_under(Path(folder), path.resolve())

        for file in files:
            shutil.copyfile(file, copy_of(file))
        for chart in filter(Path.is_dir, charts):
            shutil.copytree(chart, copy_of(chart), dirs_exist_ok=True)
        components = tuple(map(copy_of, build.components))
        copy = replace(build, path=copy_of(build.path), components=components)
        return _build(copy, ["--enable-helm"])


def _kustomize(folder: Path, flags: list[str]) -> bytes:
    if not (shutil.which("kustomize") or shutil.which("kubectl")):
        raise LameduckError(
            "there is no `kustomize` or `kubectl` on PATH to build this kustomization"
        )
    program = ["kustomize", "build"] if shutil.which("kustomize") else ["kubectl", "kustomize"]
    try:
        return output_of([*program, str(folder.resolve()), *flags])
    except LameduckError as error:
        raise LameduckError(redact(error.message, None)) from None
