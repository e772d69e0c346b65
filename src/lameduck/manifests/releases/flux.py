"""Read what a Flux HelmRelease or Kustomization deploys.

https://fluxcd.io/flux/components/helm/helmreleases/
https://fluxcd.io/flux/components/kustomize/kustomizations/
"""

import contextlib
import hashlib
import re
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from lameduck.manifests.differences import changed_fields
from lameduck.manifests.discovery import files_used_by, kustomization_in
from lameduck.manifests.fields import Field, Manifest, field_over
from lameduck.manifests.kustomize import resources_of, substituted
from lameduck.manifests.loading import manifests_of
from lameduck.manifests.paths import shown
from lameduck.manifests.releases.charts import ChartReference, oci_chart
from lameduck.manifests.releases.declarations import (
    Declarations,
    Resolver,
    environment_of,
    file_of,
)
from lameduck.manifests.releases.release import KustomizeBuild, NotRenderedError, Release, Values
from lameduck.manifests.releases.values import (
    as_json,
    file_flag,
    inline_values,
    load_yaml,
    read_text,
    values_file,
    with_types,
)
from lameduck.manifests.source import Problem, Source
from lameduck.model.errors import LameduckError

_ABOUT_STOPPING = (
    "(?i)grace|pre_?stop|shutdown|drain|sleep|terminat|(?:min|maxun)_?available|disruption|pdb"
)
_LONGEST_RELEASE_NAME = 53


def add_kustomization(root: Field, resolver: Resolver, found: Declarations) -> None:
    """Add to `found` the kustomize build that the Flux Kustomization `root` deploys.

    Nothing is added for a local folder with no kustomization file that Flux applies unchanged,
    since its files are checked as they are. Raise `LameduckError` if the folder is not found.
    """
    manifest, spec = root.manifest, root["spec"]
    path = spec["path"].text().strip("/") or "."
    top = _git_root(spec["sourceRef"], path, resolver)
    folder = resolver.repositories.confined(top / path, top)
    if not folder.is_dir():
        raise LameduckError(f"its repository has no folder {path}")
    overrides = _patches_and_images(spec)
    overrides |= {key: spec[key].text() for key in ("namePrefix", "nameSuffix") if spec[key]}
    if spec["targetNamespace"]:
        overrides["namespace"] = spec["targetNamespace"].text()
    components = [shown(folder / each) for each in spec["components"].texts()]
    if spec["ignoreMissingComponents"].flag():
        components = [each for each in components if each.is_dir()]
    variables = _variables(spec["postBuild"], resolver)
    has_unread = not all(
        _variables_from(each, resolver) for each in spec["postBuild"]["substituteFrom"]
    )
    # With no variable, nothing is substituted, not even a default:
    # https://github.com/fluxcd/pkg/blob/main/kustomize/kustomize_varsub.go
    is_always = spec["postBuild"]["substituteStrategy"].text() == "Always"
    build = KustomizeBuild(
        kustomization_in(folder) or folder,
        as_json(overrides) if overrides else "",
        tuple(components),
        tuple(variables.items()) if variables or has_unread or is_always else None,
        declared_in=file_of(manifest),
        has_unread_variables=has_unread,
        loads_any_file=True,
    )
    changes_it = overrides or components or variables or resolver.downloads.holds(folder)
    if changes_it or not build.path.is_dir():
        found.declared.append(resolver.confined_build(build, top))


def _patches_and_images(holder: Field) -> dict[str, object]:
    """Return the `patches` and `images` of a kustomization, from a spec or a post-renderer.

    The two lists of patches in Flux's beta APIs hold objects where kustomize wants text.
    """
    patches: list[object] = [
        *({"patch": as_json(each.value)} for each in holder["patchesStrategicMerge"]),
        *(
            {"patch": each["patch"].text(), "target": each["target"].value}
            for each in holder["patches"]
        ),
        *(
            {"patch": as_json(each["patch"].value), "target": each["target"].value}
            for each in holder["patchesJson6902"]
        ),
    ]
    fields = {"patches": patches, "images": [each.value for each in holder["images"]]}
    return {key: value for key, value in fields.items() if value}


def add_helm_release(root: Field, resolver: Resolver, found: Declarations) -> None:
    """Add to `found` the Helm release that the Flux HelmRelease `root` deploys.

    Nothing is added if it names no chart source, as in a patch. Values in a Secret are never read.
    Raise `NotRenderedError` if its chart, or a ConfigMap of values that it needs, is not here.
    """
    manifest, spec = root.manifest, root["spec"]
    if not (spec["chartRef"] or spec["chart"]["spec"]["sourceRef"]):
        return  # This is a patch for a HelmRelease, and is read through its kustomization.
    chart, values = _chart(spec, resolver)
    # https://github.com/fluxcd/source-controller/blob/main/internal/helm/chart/metadata.go
    skips_defaults = bool(values) and not any(
        each.file == shown(chart / "values.yaml") for each in values
    )
    written = as_written(manifest)
    flags = []
    is_assumed = _holds_a_default(manifest, "spec", "values")
    for entry in spec["valuesFrom"]:
        name, key = entry["name"].text(), entry["valuesKey"].text() or "values.yaml"
        config_map = _referred_to(entry, resolver) if entry["kind"].text() == "ConfigMap" else None
        text = config_map.root["data"][key] if config_map else None
        is_assumed |= config_map is not None and _holds_a_default(config_map, "data", key)
        if entry["targetPath"]:
            flags.append(_target_flag(entry, text.text() if text else f'"${key}"'))
        elif text:
            values.append(_from_config_map(text))
        elif entry["kind"].text() == "Secret":
            message = f"{manifest} is rendered without the values in its Secret {name}"
            found.skipped.append(Problem(file_of(written), None, message))
        elif not entry["optional"].flag():
            raise NotRenderedError(f"its values are in the ConfigMap {name}, which is not here")
    target = spec["targetNamespace"].text()
    found.declared.append(
        Release(
            chart,
            name=spec["releaseName"].text() or _release_name(target, manifest.ref.name),
            namespace=target or manifest.ref.namespace,
            values=(*values, _inline(spec["values"], written)),
            set_flags=tuple(flags),
            declared_in=file_of(written),
            environment=environment_of(manifest),
            post_renderers=tuple(
                as_json(fields)
                for each in spec["postRenderers"]
                if (fields := _patches_and_images(each["kustomize"]))
            ),
            has_assumed_values=is_assumed or _holds_a_default(manifest, "spec", "postRenderers"),
            skips_defaults=skips_defaults,
        )
    )


def _release_name(target_namespace: str, name: str) -> str:
    """Return a HelmRelease's default release name, which Flux shortens to what Helm allows.

    https://github.com/fluxcd/helm-controller/blob/main/internal/release/name.go
    """
    whole = "-".join(filter(None, [target_namespace, name]))
    if len(whole) <= _LONGEST_RELEASE_NAME:
        return whole
    return f"{whole[:40]}-{hashlib.sha256(whole.encode()).hexdigest()[:12]}"


def _target_flag(entry: Field, value: str) -> str:
    """Return Helm's flag for an entry of `valuesFrom` with a `targetPath`. Quotes make it text.

    https://github.com/fluxcd/pkg/blob/main/chartutil/values.go
    """
    path = entry["targetPath"].text()
    if entry["literal"].flag():
        return file_flag(path, value)
    if value[:1] in ("'", '"') and value.endswith(value[0]):
        return f"--set-string={path}=" + value.strip("'\"")
    return f"--set={path}={value}"


def stops_by_a_default(manifest: Manifest) -> bool:
    """Return whether a variable's default, which may be overridden, affects how pods stop.

    It does if the path of its field, or the line that it is on, names something like a grace
    period, a hook, a drain time or a PodDisruptionBudget.
    """
    for path, value in changed_fields(manifest.data, manifest.written or manifest.data):
        text = " ".join(value) if isinstance(value, list) else str(value)
        words = [*map(str, path), *(line for line in text.splitlines() if "${" in line)]
        if re.search(_ABOUT_STOPPING, " ".join(words)):
            return True
    return False


def _holds_a_default(manifest: Manifest, outer: str, inner: str) -> bool:
    """Return whether a field holds the default of a Flux variable that may be overridden."""
    written = field_over(manifest.written)[outer][inner]
    return bool(written) and written.value != manifest.root[outer][inner].value


def as_written(manifest: Manifest) -> Manifest:
    """Given an object from kustomize's output, return the unpatched object in its source file.

    `manifest` itself is returned if kustomize did not build it, or if the source files do not have
    exactly one object of its kind and name.
    """
    found = [
        each
        for source in _files_built_into(manifest.document.source)
        if manifest.kind in source.text
        for each in manifests_of(source)[0]
        if (each.kind, each.ref.name) == (manifest.kind, manifest.ref.name)
    ]
    return found[0] if len(found) == 1 else manifest


@lru_cache(maxsize=16)
def _files_built_into(source: Source) -> list[Source]:
    build = source.build
    files = files_used_by([*resources_of(build), *build.components]) if build else ()
    sources = []
    for file in sorted(each for each in files if each.suffix in (".yaml", ".yml")):
        # kustomize takes files that are not UTF-8, and the build has already succeeded.
        with contextlib.suppress(LameduckError, OSError):
            sources.append(Source(shown(file).as_posix(), read_text(file)))
    return sources


def _inline(values: Field, written: Manifest) -> Values:
    """Return a HelmRelease's `values`, with their place in its file unless they are patched."""
    deployed, build = inline_values(values), values.manifest.document.source.build
    if written is values.manifest or not build:
        return deployed
    original = inline_values(with_types(written)["spec"]["values"])
    text = substituted(original.text, dict(build.variables or ()))
    # A substitution can turn text into a number, so the two are compared as text.
    is_unpatched = _as_text(load_yaml(text)) == _as_text(values.value or {})
    return replace(original, text=deployed.text) if is_unpatched else deployed


def _as_text(data: object) -> object:
    if isinstance(data, dict):
        return {str(key): _as_text(value) for key, value in data.items()}
    return [_as_text(each) for each in data] if isinstance(data, list) else str(data).lower()


def _from_config_map(text: Field) -> Values:
    """Return values from a ConfigMap, with the file that a generator made it from, if one did."""
    for file in _files_built_into(text.manifest.document.source):
        if file.text == text.text():
            return Values(file.text, Path(file.name))
    return inline_values(text)


def _chart(spec: Field, resolver: Resolver) -> tuple[Path, list[Values]]:
    """Return a HelmRelease's chart, and the values files that its chart template names."""
    near, template = Path(file_of(spec.manifest)), spec["chart"]["spec"]
    if spec["chartRef"]:
        source = _required(spec["chartRef"], resolver)
        template = source["spec"]
        if source.manifest.kind == "OCIRepository":
            # A tag beside a digest names the same chart, and may be found on this machine.
            keys = ("tag", "digest") if template["ref"]["digest"] else ("semver", "tag")
            version = next(filter(None, (template["ref"][key].text() for key in keys)), "")
            return resolver.charts.find(oci_chart(template["url"].text(), version), near), []
    name = template["chart"].text()
    if template["sourceRef"]["kind"].text() == "HelmRepository":
        repository = _referred_to(template["sourceRef"], resolver)
        url = repository.root["spec"]["url"].text() if repository else ""
        reference = ChartReference(url, name, template["version"].text())
        chart = root = resolver.charts.find(reference, near)
    else:
        root = _git_root(template["sourceRef"], name.strip("/"), resolver)
        chart = resolver.repositories.confined(root / name.strip("/"), root)
    names = [each.lstrip("/") for each in template["valuesFiles"].texts()]
    if not chart.is_dir():
        if others := [each for each in names if Path(each) != Path("values.yaml")]:
            raise NotRenderedError(
                f"its `valuesFiles` has {others[0]}, but its chart is an archive"
            )
        return chart, []
    files = [resolver.repositories.confined(root / each, root) for each in names]
    if template["ignoreMissingValuesFiles"].flag():
        files = [each for each in files if each.is_file()]
    return chart, [values_file(each) for each in files]


def _git_root(reference: Field, path: str, resolver: Resolver) -> Path:
    """Return the top folder of the source that a `sourceRef` names.

    A source that is not among the inputs, or is not Git, is taken to hold the user's own checkout
    if that has the path, as the source that `flux bootstrap` makes does.
    """
    source, near = _referred_to(reference, resolver), Path(file_of(reference.manifest))
    if source and source.kind == "GitRepository":
        spec = source.root["spec"]
        # https://github.com/fluxcd/source-controller/blob/main/api/v1/gitrepository_types.go
        keys = ("commit", "name", "semver", "tag", "branch")
        key = next((each for each in keys if spec["ref"][each].text()), "branch")
        revision = "" if key == "semver" else spec["ref"][key].text() or "master"
        root = resolver.repositories.root_of(spec["url"].text(), revision, path, near)
        if key == "semver" and resolver.downloads.holds(root):
            raise NotRenderedError(
                "lameduck cannot choose a Git tag by its source's `semver` range"
            )
        return root
    name = f"{reference['kind'].text()}/{reference['name'].text()}"
    not_here = NotRenderedError(f"its files are in {name}, which is not here")
    if path == "." and reference["name"].text() != "flux-system":
        raise not_here
    try:
        return resolver.repositories.root_of("", "", path, near)
    except LameduckError:
        raise not_here from None


def _variables(post_build: Field, resolver: Resolver) -> dict[str, str]:
    variables: dict[str, str] = {}
    for entry in post_build["substituteFrom"]:
        if config_map := _variables_from(entry, resolver):
            variables |= config_map.root["data"].mapping()
    variables |= post_build["substitute"].mapping()
    return {name: value.replace("\n", "") for name, value in variables.items()}


def _variables_from(entry: Field, resolver: Resolver) -> Manifest | None:
    """Return the ConfigMap that an entry of `substituteFrom` names, or None if it is not read."""
    return _referred_to(entry, resolver) if entry["kind"].text() != "Secret" else None


def _referred_to(reference: Field, resolver: Resolver) -> Manifest | None:
    user = reference.manifest
    namespace = reference["namespace"].text() or user.ref.namespace
    return resolver.object_named(
        reference["kind"].text(), reference["name"].text(), namespace, user
    )


def _required(reference: Field, resolver: Resolver) -> Field:
    if found := _referred_to(reference, resolver):
        return found.root
    name = f"{reference['kind'].text()}/{reference['name'].text()}"
    raise NotRenderedError(f"its chart is in {name}, which is not here")
