"""Read what an Argo CD Application deploys.

https://argo-cd.readthedocs.io/en/stable/user-guide/application-specification/

Values, variables and the kind of a source follow `helmTemplate`, `newEnv` and `GetAppSourceType`:
https://github.com/argoproj/argo-cd/blob/master/reposerver/repository/repository.go
"""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from lameduck.manifests.discovery import kustomization_in
from lameduck.manifests.fields import Field
from lameduck.manifests.paths import is_glob, shown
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
    file_flag,
    inline_values,
    load_yaml,
    merged,
    read_text,
    set_flag,
    values_file,
)
from lameduck.model.errors import LameduckError

# Argo CD uses Go's `os.Expand`, in which a digit or one of a shell's special signs is a whole name.
_VARIABLE = r"(?a)\$(?:\{([^{}]+)\}|([*#$@!?0-9-]|\w+))"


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
        self._project = spec["project"].text()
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
        return self._release(source, chart, root=chart)

    def _of_folder(self, source: Field) -> Iterator[Declared]:
        path = source["path"].text().strip("/") or "."
        root = self._root_of(source, path)
        folder = self._resolver.repositories.confined(root / path, root)
        source = self._with_overrides(source, folder, root)
        kustomization = kustomization_in(folder)
        is_chart = (folder / "Chart.yaml").is_file()
        # A folder that has both files is a kustomization, unless the source has Helm's options:
        # https://github.com/argoproj/argo-cd/blob/master/util/app/discovery/discovery.go
        if is_chart and (source["helm"].value or not kustomization):
            yield self._release(source, folder, root)
        elif kustomization:
            yield self._resolver.confined_build(self._build(source, kustomization, root), root)
        elif source["helm"] or not folder.is_dir():
            raise NotRenderedError(f"there is no chart or manifest at its path, {path}")
        elif self._resolver.downloads.holds(folder):
            yield KustomizeBuild(folder, namespace=self._namespace, declared_in=self._file)

    def _with_overrides(self, source: Field, folder: Path, root: Path) -> Field:
        """Return a source with the `.argocd-source` files of its folder merged into it."""
        for name in (".argocd-source.yaml", f".argocd-source-{self._name}.yaml"):
            if (folder / name).is_file():
                file = self._resolver.repositories.confined(folder / name, root)
                overrides = load_yaml(read_text(file)) or {}
                source = replace(source, value=merged(source.value, overrides))
        return source

    def _root_of(self, source: Field, path: str) -> Path:
        url, revision = source["repoURL"].text(), source["targetRevision"].text()
        return self._resolver.repositories.root_of(url, revision, path, Path(self._file))

    def _release(self, source: Field, chart: Path, root: Path) -> Release:
        helm = source["helm"]
        values = self._values_files(source, chart, root)
        # Argo CD ignores `values` if there is a `valuesObject`.
        inline = helm["valuesObject"] or helm["values"]
        if inline or not values:
            values.append(inline_values(inline or helm["valuesObject"]))
        flags = [
            set_flag(
                each["name"].text(),
                self._with_variables(each["value"].text(), source),
                is_string=each["forceString"].flag(),
            )
            for each in helm["parameters"]
        ]
        flags += [
            file_flag(each["name"].text(), read_text(file))
            for each in helm["fileParameters"]
            for file in self._files(each["path"].text(), source, chart, root, may_be_missing=False)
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

    def _values_files(self, source: Field, chart: Path, root: Path) -> list[Values]:
        """Return the layers of `valueFiles`. A file counts once, where it is first named.

        A glob passes over the files that other entries name outright.
        """
        may_be_missing = source["helm"]["ignoreMissingValueFiles"].flag()
        found = {
            name: self._files(name, source, chart, root, may_be_missing=may_be_missing)
            for name in source["helm"]["valueFiles"].texts()
        }
        named = {file for name, files in found.items() if not is_glob(name) for file in files}
        ordered = (
            file
            for name, files in found.items()
            for file in files
            if not (is_glob(name) and file in named)
        )
        return [values_file(file) for file in dict.fromkeys(ordered)]

    def _files(
        self, written: str, source: Field, chart: Path, root: Path, *, may_be_missing: bool
    ) -> list[Path]:
        """Return the files that a path or a glob in a source's Helm options names."""
        reference, _, path = written.partition("/")
        other = next((each for each in self.sources if f"${each['ref'].text()}" == reference), None)
        path = self._with_variables(path if other else written, source)
        if "://" in path:
            raise NotRenderedError("one of its values files is a URL, which is never read")
        if other:
            folder = root = self._root_of(other, path.partition("/")[0] if may_be_missing else path)
        elif not chart.is_dir():
            raise NotRenderedError(f"its values file {path} is inside the chart's archive")
        else:
            folder = root if path.startswith("/") else chart
        path = path.lstrip("/")
        found = self._resolver.repositories.files(root, path, folder)
        if not found and not may_be_missing:
            raise LameduckError(f"there is no values file {shown(folder / path).as_posix()}")
        return found

    def _with_variables(self, text: str, source: Field) -> str:
        """Fill in Argo CD's variables. Those of the commit stay, and any other name is empty."""
        known = {
            "$": "$",
            "ARGOCD_APP_NAME": self._name,
            "ARGOCD_APP_NAMESPACE": self._namespace,
            "ARGOCD_APP_PROJECT_NAME": self._project,
            "ARGOCD_APP_SOURCE_REPO_URL": source["repoURL"].text(),
            "ARGOCD_APP_SOURCE_PATH": source["path"].text(),
            "ARGOCD_APP_SOURCE_TARGET_REVISION": source["targetRevision"].text(),
        }

        def value_of(found: re.Match[str]) -> str:
            name = found[1] or found[2]
            return found[0] if name.startswith("ARGOCD_APP_REVISION") else known.get(name, "")

        return re.sub(_VARIABLE, value_of, text)

    def _build(self, source: Field, kustomization: Path, root: Path) -> KustomizeBuild:
        kustomize = source["kustomize"]
        keys = ("namePrefix", "nameSuffix", "namespace", "commonAnnotations")
        fields: dict[str, object] = {key: kustomize[key].value for key in keys}
        labels = kustomize["commonLabels"].mapping()
        labels = {key: self._with_variables(value, source) for key, value in labels.items()}
        if labels and kustomize["labelWithoutSelector"].flag():
            in_templates = kustomize["labelIncludeTemplates"].flag()
            fields["labels"] = [{"pairs": labels, "includeTemplates": in_templates}]
        else:
            fields["commonLabels"] = labels
        fields["patches"] = [
            self._patch(each, kustomization.parent, root) for each in kustomize["patches"]
        ]
        # A tag that is a commit is unknown, and kustomize takes no `$` in one.
        images = (self._with_variables(each, source) for each in kustomize["images"].texts())
        fields["images"] = [_image(re.sub(r"[${}]", "", each)) for each in images]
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

    def _patch(self, patch: Field, folder: Path, root: Path) -> dict[str, object]:
        fields: dict[str, object] = {key: patch[key].value for key in patch.names()}
        if patch["path"]:
            file = self._resolver.repositories.confined(folder / patch["path"].text(), root)
            fields["path"] = str(file.resolve())
        return fields


def _image(override: str) -> dict[str, str]:
    """Convert an image override such as `old=new:tag` to an entry of a kustomization's `images`."""
    old, _, new = override.rpartition("=")
    name, tag, digest = re.split(r"(?::([\w.-]+))?(?:@(.+))?$", new, maxsplit=1)[:3]
    entry = {"name": old or name, "newName": name, "newTag": tag, "digest": digest}
    return {key: value for key, value in entry.items() if value}
