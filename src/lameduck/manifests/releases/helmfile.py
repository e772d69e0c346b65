"""Read the releases of a helmfile, for each of its environments, without running helmfile.

https://helmfile.readthedocs.io/en/latest/#configuration

Inheritance and flags follow state_exec_tmpl.go and state.go:
https://github.com/helmfile/helmfile/tree/main/pkg/state
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lameduck.manifests.fields import Field, field_over
from lameduck.manifests.paths import shown
from lameduck.manifests.releases import go_templates
from lameduck.manifests.releases.charts import ChartReference, oci_chart
from lameduck.manifests.releases.declarations import Declarations, Helmfile, Resolver
from lameduck.manifests.releases.helmfile_state import (
    RELEASE_FIELDS,
    HelmfileState,
    allows_missing_files,
)
from lameduck.manifests.releases.release import NotRenderedError, Release
from lameduck.manifests.releases.values import (
    as_json,
    escaped_for_set,
    file_flag,
    load_yaml,
    merged,
)
from lameduck.manifests.source import Problem
from lameduck.model.errors import LameduckError
from lameduck.model.words import listing

_NOT_APPLIED = ("secrets", "transformers", "dependencies", "postRenderer")
_MOST_INHERITED = 100


def add_helmfile(helmfile: Helmfile, resolver: Resolver, found: Declarations) -> None:
    """Add to `found` the releases, and the further helmfiles, that a helmfile lists.

    A release is left out if it is not installed in `helmfile.environment`, or if its chart is a
    plain folder of manifests. If that environment is None, only a `Helmfile` for each of the file's
    environments is added, to be read later.
    """
    state = HelmfileState(helmfile, resolver)
    if helmfile.environment is None:
        # A helmfile that has environments may well fail in the default one, which nobody uses.
        with contextlib.suppress(LameduckError):
            state.read(helmfile.path)
        names = state.fields["environments"].value
        names = list(names) if isinstance(names, dict) and names else ["default"]
        found.declared += [Helmfile(helmfile.path, str(name)) for name in names]
        return
    try:
        state.read(helmfile.path)
    except LameduckError:
        if state.has_environment:
            raise
    if not state.has_environment:
        return  # helmfile passes over a listed file that has other environments, and not this one.
    for entry in state.fields["helmfiles"]:
        with found.reporting_errors(helmfile.path.as_posix(), None, "a helmfile that it lists"):
            found.declared += state.nested(entry)
    for entry in state.fields["releases"]:
        with found.reporting_errors(
            helmfile.path.as_posix(), None, f"release {entry['name'].text()}"
        ):
            _ReleaseEntry(state, entry).add_to(found, resolver)


class _ReleaseEntry:
    """One entry of a helmfile's `releases`, with the templates that it inherits filled in."""

    def __init__(self, state: HelmfileState, entry: Field) -> None:
        self._state = state
        self._entry = entry = _with_inherited(entry, state.fields)
        labels = entry["labels"].mapping() | state.fields["commonLabels"].mapping()
        self._context: dict[str, Any] = {"Labels": labels}
        keys = dict(zip(RELEASE_FIELDS, ("name", "namespace", "chart", "version"), strict=True))
        self._context |= {name: entry[key].text() for name, key in keys.items()}
        for name, key in keys.items():
            self._context[name] = self._text(key)

    def add_to(self, found: Declarations, resolver: Resolver) -> None:
        """Add the release to `found`, unless it is not installed in the helmfile's environment."""
        state, entry, names = self._state, self._entry, self._context
        if not self._is_installed() or not (chart := self._chart(resolver)):
            return
        may_be_missing = allows_missing_files(entry) or allows_missing_files(state.fields)
        values = [
            layer
            for key in ("valuesTemplate", "values")
            for layer in state.layers(self._list(key), self._context, may_be_missing=may_be_missing)
        ]
        flags = [
            flag
            for key in ("setTemplate", "set", "setString")
            for each in self._list(key)
            for flag in self._set_flags(each, "--set-string" if key == "setString" else "--set")
        ]
        versions = entry["apiVersions"].texts() or state.fields["apiVersions"].texts()
        release = Release(
            chart,
            name=names["Name"],
            namespace=state.fields["namespace"].text() or names["Namespace"],
            values=tuple(values),
            set_flags=(*flags, *(f"--api-versions={each}" for each in versions)),
            kube_version=entry["kubeVersion"].text() or state.fields["kubeVersion"].text() or None,
            declared_in=state.path.as_posix(),
            environment=None if state.environment == "default" else state.environment,
            post_renderers=tuple(self._patches()),
        )
        found.declared.append(release)
        if unread := [f"`{key}`" for key in _NOT_APPLIED if entry[key].value]:
            message = f"release {release.name} is rendered without its {listing(unread)}"
            found.skipped.append(Problem(state.path.as_posix(), None, message))

    def _set_flags(self, entry: Field, flag: str) -> Iterator[str]:
        """Yield Helm's flag for one entry of `set`, or nothing if its value is empty."""
        name = entry["name"].text()
        if value := entry["value"].text():
            yield f"{flag}={name}={escaped_for_set(value)}"
        elif entry["file"]:
            yield file_flag(
                name, self._state.read_file(self._state.path.parent, entry["file"].text())
            )
        elif items := entry["values"].texts():
            yield f"{flag}={name}={{{','.join(map(escaped_for_set, items))}}}"

    def _is_installed(self) -> bool:
        installed = self._text("installedTemplate") or self._text("installed") or "true"
        condition = self._text("conditionTemplate") or self._entry["condition"].text() or "true"
        switch = field_over(condition)
        if "." in condition:
            switch = field_over(self._state.values)
            for key in condition.split("."):
                switch = switch[key]
        return field_over(installed).flag() and switch.flag()

    def _chart(self, resolver: Resolver) -> Path | None:
        """Return the chart, or None for a folder of manifests, which is checked as it is."""
        state, name, version = self._state, self._context["Chart"], self._context["ChartVersion"]
        local = shown(state.path.parent / name)
        if name and local.exists():
            return local if local.is_file() or (local / "Chart.yaml").is_file() else None
        if not name:
            raise NotRenderedError("lameduck found no chart in its entry")
        if name.startswith((".", "/")):
            raise LameduckError(f"there is no chart at {local.as_posix()}")
        if name.startswith("oci://"):
            return resolver.charts.find(oci_chart(name, version), state.path)
        alias, _, chart = name.partition("/")
        urls = {
            each["name"].text(): ("oci://" if each["oci"].flag() else "") + each["url"].text()
            for each in state.fields["repositories"]
        }
        reference = ChartReference(urls.get(alias, f"@{alias}"), chart, version)
        return resolver.charts.find(reference, state.path)

    def _patches(self) -> Iterator[str]:
        state, patches = self._state, []
        for key in ("strategicMergePatches", "jsonPatches"):
            for layer in state.layers(self._list(key), self._context, may_be_missing=False):
                patch = field_over(load_yaml(layer.text))
                if key == "jsonPatches":
                    patches.append(
                        {"target": patch["target"].value, "patch": as_json(patch["patch"].value)}
                    )
                else:
                    patches.append({"patch": layer.text})
        if patches:
            yield as_json({"patches": patches})

    def _text(self, key: str) -> str:
        return self._state.expanded(self._entry[key].text(), self._context).strip()

    def _list(self, key: str) -> Field:
        """Return one of the entry's lists, with the release's own fields filled in."""
        field = self._entry[key]
        if key.endswith("Template"):
            return field_over(go_templates.with_templates_replaced(field.value, self._expanded))
        if "{{" not in as_json(field.value):
            return field
        # In a mapping, only the fields that `read` left are filled in, since the rest may
        # be a template for the chart itself.
        text = as_json(
            [
                self._expanded(each.value) if isinstance(each.value, str) else each.value
                for each in field
            ]
        )
        for name in RELEASE_FIELDS:
            text = text.replace(f"{{{{ .Release.{name} }}}}", as_json(self._context[name])[1:-1])
        return field_over(load_yaml(text))

    def _expanded(self, text: str) -> str:
        return self._state.expanded(text, self._context)


def _with_inherited(entry: Field, helmfile: Field) -> Field:
    """Return a release's entry with the fields of the templates that it inherits from."""
    default = helmfile["defaultInherit"]
    names = (default.text(),) if isinstance(default.value, str) else default.texts()
    named = _parents_of(entry)
    parents = {name: () for name in names if name not in named} | named
    count = 0

    def filled_in(own: Field, parents: dict[str, tuple[str, ...]]) -> dict[str, Any]:
        nonlocal count
        if (count := count + 1) > _MOST_INHERITED:
            raise LameduckError("its templates inherit from each other")
        layers = []
        for name, left_out in parents.items():
            template = helmfile["templates"][name]
            fields = filled_in(template, _parents_of(template))
            layers.append({key: value for key, value in fields.items() if key not in left_out})
        data: dict[str, Any] = {}
        for layer in (*layers, {key: own[key].value for key in own.names()}):
            for key, value in layer.items():
                are_lists = isinstance(value, list) and isinstance(data.get(key), list)
                data[key] = data[key] + value if are_lists else merged(data.get(key), value)
        return data

    return field_over(filled_in(entry, parents)) if parents else entry


def _parents_of(entry: Field) -> dict[str, tuple[str, ...]]:
    """Map each template that an entry inherits from to the fields that it leaves out of that."""
    return {each["template"].text(): each["except"].texts() for each in entry["inherit"]}
