"""Read what an Argo CD Application deploys.

https://argo-cd.readthedocs.io/en/stable/user-guide/application-specification/
"""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from lameduck.manifests.discovery import kustomization_in
from lameduck.manifests.fields import Field
from lameduck.manifests.paths import paths_matching, shown
from lameduck.manifests.releases.charts import ChartReference, oci_chart
from lameduck.manifests.releases.declarations import (
    Declared,
    Resolver,
    environment_of,
    file_of,
)
from lameduck.manifests.releases.release import KustomizeBuild, NotRenderedError, Release, Values
from lameduck.manifests.releases.values import (
    as_json,
    inline_values,
    load_yaml,
    merged,
    read_text,
    set_flag,
    values_file,
)
from lameduck.model.errors import LameduckError


class Application:
    """An Argo CD Application, from which the charts and folders that it deploys can be read.

    `root` is the whole object, with its numbers and booleans kept as such, and `resolver` finds the
    charts and repositories that it names. The attribute `sources` lists its `spec.sources`, or else
    its one `spec.source`.
    """

    def __init__(self, root: Field, resolver: Resolver) -> None:
        self._resolver = resolver
        self._manifest = root.manifest
        self._file = file_of(root.manifest)
        self._name = root["metadata"]["name"].text()
        spec = root["spec"]
        self._namespace = spec["destination"]["namespace"].text()
        self.sources = list(spec["sources"]) or [
            spec["source"] or spec["sourceHydrator"]["drySource"]
        ]

    def declared_by(self, source: Field) -> Iterator[Declared]:
        """Yield the Helm release or the kustomize build that one of `sources` deploys.

        Nothing is yielded for a source that only lends values files to another, or for a local
        folder of plain manifests, whose files are checked as they are. Raise `NotRenderedError` if
        a plugin renders the source, or if it is remote and may not be downloaded.
        """
        url, version = source["repoURL"].text(), source["targetRevision"].text()
        if source["plugin"]:
            raise NotRenderedError("a plugin renders it, so pipe the plugin's output instead")
        if url.startswith("oci://") and not source["chart"]:
            yield self._of_remote_chart(source, oci_chart(url, version))
        elif source["chart"]:
            url = url if "://" in url else f"oci://{url}"
            reference = ChartReference(url, source["chart"].text(), version)
            yield self._of_remote_chart(source, reference)
        elif source["path"] or (url and not source["ref"]):
            yield from self._of_folder(source)

    def _of_remote_chart(self, source: Field, reference: ChartReference) -> Release:
        chart = self._resolver.charts.find(reference, Path(self._file))
        return self._release(source["helm"], chart, root=chart)

    def _of_folder(self, source: Field) -> Iterator[Declared]:
        path = source["path"].text().strip("/") or "."
        root = self._root_of(source, path)
        folder = shown(root / path)
        source = self._with_overrides(source, folder)
        kustomization = kustomization_in(folder)
        is_chart = (folder / "Chart.yaml").is_file()
        if is_chart and not (source["kustomize"] and kustomization):
            yield self._release(source["helm"], folder, root)
        elif kustomization:
            yield self._build(source["kustomize"], kustomization)
        elif source["helm"] or not folder.is_dir():
            raise NotRenderedError(f"there is no chart or manifest at its path, {path}")
        elif self._resolver.downloads.holds(folder):
            yield KustomizeBuild(folder, namespace=self._namespace, declared_in=self._file)

    def _with_overrides(self, source: Field, folder: Path) -> Field:
        """Return a source with the `.argocd-source` files of its folder merged into it."""
        for name in (".argocd-source.yaml", f".argocd-source-{self._name}.yaml"):
            if (folder / name).is_file():
                overrides = load_yaml(read_text(folder / name)) or {}
                source = replace(source, value=merged(source.value, overrides))
        return source

    def _root_of(self, source: Field, path: str) -> Path:
        url, revision = source["repoURL"].text(), source["targetRevision"].text()
        return self._resolver.repositories.root_of(url, revision, path, Path(self._file))

    def _release(self, helm: Field, chart: Path, root: Path) -> Release:
        values = [layer for name in helm["valueFiles"] for layer in self._files(name, chart, root)]
        # Argo CD ignores `values` if there is a `valuesObject`.
        inline = helm["valuesObject"] or helm["values"]
        if inline or not values:
            values.append(inline_values(inline or helm["valuesObject"]))
        flags = [
            set_flag(
                each["name"].text(),
                self._with_variables(each["value"].text()),
                is_string=each["forceString"].flag(),
            )
            for each in helm["parameters"]
        ]
        flags += [f"--api-versions={each}" for each in helm["apiVersions"].texts()]
        if helm["skipSchemaValidation"].flag():
            flags.append("--skip-schema-validation")
        return Release(
            chart,
            name=helm["releaseName"].text() or self._name,
            namespace=helm["namespace"].text() or self._namespace,
            values=tuple(values),
            set_flags=tuple(flags),
            kube_version=helm["kubeVersion"].text() or None,
            declared_in=self._file,
            environment=environment_of(self._manifest),
        )

    def _files(self, entry: Field, chart: Path, root: Path) -> list[Values]:
        """Return the layers that one entry of `valueFiles` names, which may be a glob."""
        name = self._with_variables(entry.text())
        if "://" in name:
            raise NotRenderedError("one of its values files is a URL, which is never read")
        reference, _, path = name.partition("/")
        other = next((each for each in self.sources if f"${each['ref'].text()}" == reference), None)
        assert entry.parent and entry.parent.parent
        may_be_missing = entry.parent.parent["ignoreMissingValueFiles"].flag()
        if other is not None:
            folder = self._root_of(other, path.partition("/")[0] if may_be_missing else path)
        elif not chart.is_dir():
            raise NotRenderedError(f"its values file {name} is inside the chart's archive")
        else:
            folder, path = (root, path) if name.startswith("/") else (chart, name)
        files = paths_matching(folder, path) if "*" in path else [folder / path]
        found = [shown(file) for file in files if file.is_file()]
        if not found and not may_be_missing:
            raise LameduckError(f"there is no values file {shown(folder / path).as_posix()}")
        return [values_file(file) for file in found]

    def _with_variables(self, text: str) -> str:
        known = {"NAME": self._name, "NAMESPACE": self._namespace}
        return re.sub(r"\$\{?ARGOCD_APP_(NAMESPACE|NAME)\b\}?", lambda name: known[name[1]], text)

    def _build(self, kustomize: Field, kustomization: Path) -> KustomizeBuild:
        keys = ("namePrefix", "nameSuffix", "namespace", "commonLabels", "commonAnnotations")
        fields: dict[str, object] = {key: kustomize[key].value for key in keys}
        fields["patches"] = [_patch(each, kustomization.parent) for each in kustomize["patches"]]
        fields["images"] = [_image(each) for each in kustomize["images"].texts()]
        fields["replicas"] = [
            {"name": each["name"].text(), "count": each["count"].integer()}
            for each in kustomize["replicas"]
        ]
        overrides = {key: value for key, value in fields.items() if value}
        components = [kustomization.parent / each for each in kustomize["components"].texts()]
        if kustomize["ignoreMissingComponents"].flag():
            components = [each for each in components if each.is_dir()]
        return KustomizeBuild(
            kustomization,
            as_json(overrides) if overrides else "",
            tuple(components),
            namespace=self._namespace,
            declared_in=self._file,
        )


def _patch(patch: Field, folder: Path) -> dict[str, object]:
    fields: dict[str, object] = {key: patch[key].value for key in patch.names()}
    if patch["path"]:
        fields["path"] = str((folder / patch["path"].text()).resolve())
    return fields


def _image(override: str) -> dict[str, str]:
    """Convert an image override such as `old=new:tag` to an entry of a kustomization's `images`."""
    old, _, new = override.rpartition("=")
    name, tag, digest = re.split(r"(?::([\w.-]+))?(?:@(.+))?$", new, maxsplit=1)[:3]
    entry = {"name": old or name, "newName": name, "newTag": tag, "digest": digest}
    return {key: value for key, value in entry.items() if value}
