"""Read the releases of a helmfile, for each of its environments, without running helmfile.

https://helmfile.readthedocs.io/en/latest/#configuration

Layers, inheritance and flags follow create.go, state_exec_tmpl.go and state.go:
https://github.com/helmfile/helmfile/tree/main/pkg/state
"""

import contextlib
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lameduck.manifests.fields import Field, field_over
from lameduck.manifests.paths import checkout_of, shown
from lameduck.manifests.releases import go_templates
from lameduck.manifests.releases.charts import ChartReference, oci_chart
from lameduck.manifests.releases.declarations import Declarations, Helmfile, Resolver
from lameduck.manifests.releases.release import NotRenderedError, Release, Values
from lameduck.manifests.releases.values import (
    as_json,
    escaped_for_set,
    file_flag,
    load_yaml,
    merged,
    read_text,
)
from lameduck.manifests.source import Problem
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import redact
from lameduck.model.words import listing

_PART_BREAK = re.compile(r"(?m)^---[ \t]*\r?$")
_ENVIRONMENT_BLOCK = re.compile(r"(?m)^(?:bases|environments|values):.*\n(?:[ \t#-].*\n|\r?\n)*")
_LISTS = ("releases", "repositories", "helmfiles", "values")
_RELEASE_FIELDS = ("Name", "Namespace", "Chart", "ChartVersion")
_NOT_APPLIED = ("secrets", "transformers", "dependencies", "postRenderer")
_MOST_BASES = 100
_MOST_INHERITED = 100


def add_helmfile(helmfile: Helmfile, resolver: Resolver, found: Declarations) -> None:
    """Add to `found` the releases, and the further helmfiles, that a helmfile lists.

    A release is left out if it is not installed in `helmfile.environment`, or if its chart is a
    plain folder of manifests. If that environment is None, only a `Helmfile` for each of the file's
    environments is added, to be read later.
    """
    state = _HelmfileState(helmfile, resolver)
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


class _HelmfileState:
    """A helmfile's fields and state values, as far as its parts and bases have been read."""

    def __init__(self, helmfile: Helmfile, resolver: Resolver) -> None:
        self.path = helmfile.path
        self._repositories = resolver.repositories
        self.environment = helmfile.environment or "default"
        self.values: dict[str, Any] = load_yaml(helmfile.overrides or "{}")
        self.is_plain = True
        """Whether the helmfile is one part with no template or base, so that a fix can edit it."""
        self._overrides = self.values
        self._defaults: dict[str, Any] = {}
        self._of_environment: dict[str, Any] = {}
        self._data: dict[str, Any] = {}
        self._files_read = 0

    @property
    def fields(self) -> Field:
        return field_over(self._data)

    @property
    def has_environment(self) -> bool:
        """Whether its environment is `default` or one that it defines, or it defines none."""
        defined = self._data.get("environments")
        if self.environment == "default" or not (isinstance(defined, dict) and defined):
            return True
        return self.environment in map(str, defined)

    def read(self, file: Path) -> None:
        """Read each part of a helmfile or a base, with the state values of those before it."""
        self._files_read += 1
        if self._files_read > _MOST_BASES:
            raise LameduckError("its bases include each other")
        text = read_text(file)
        parts = [part for part in _PART_BREAK.split(text) if part.strip()]
        is_whole = self._files_read == 1 and len(parts) == 1
        self.is_plain = is_whole and "{{" not in text and "inherit:" not in text.lower()
        # A part leaves `.Release` alone, so that each release can fill it in later.
        release = {name: f"{{{{ .Release.{name} }}}}" for name in _RELEASE_FIELDS}
        starts = self._lengths()
        for part in parts:
            if "{{" in part and "releases:" in part:
                # Before version 1, a part could use the values that it defines itself.
                self._read_environment_of(part)
            try:
                part = self.expanded(part, release)
            except LameduckError:
                # Since version 1, only a .gotmpl file is a template as a whole.
                if file.suffix == ".gotmpl" or not _is_yaml(part):
                    raise
            earlier = self._lengths()
            self._add(load_yaml(part))
            # A part's list is added to those of its bases, and replaces those of earlier parts.
            for key in _LISTS:
                if len(self._data[key]) > earlier[key]:
                    del self._data[key][starts[key] : earlier[key]]

    def _lengths(self) -> dict[str, int]:
        return {key: len(self._data.get(key, ())) for key in _LISTS}

    def _read_environment_of(self, part: str) -> None:
        blocks, before = "".join(_ENVIRONMENT_BLOCK.findall(part)), self._data
        with contextlib.suppress(LameduckError):
            self._add(load_yaml(self.expanded(blocks, {})))
        self._data = before | {"environments": self._data.get("environments")}

    def _add(self, data: Any) -> None:
        part = field_over(data)
        for base in part["bases"].texts():
            _refuse_remote(base)
            self.read(
                self._repositories.confined(self.path.parent / base, self._repository_of(base))
            )
        lists = {
            key: [each.value for side in (self.fields, part) for each in side[key]]
            for key in _LISTS
        }
        self._data = merged(self._data, data or {}) | lists
        environment = part["environments"][self.environment]
        may_be_missing = _may_be_missing(environment)
        for layer in self.layers(part["values"], {}, may_be_missing=may_be_missing):
            self._defaults = merged(self._defaults, _mapping_in(layer))
            self._merge_values()
        first_wins = environment["mergeStrategy"].text() == "fallback"
        before = self._of_environment
        own: dict[str, Any] = {}
        for layer in self.layers(environment["values"], {}, may_be_missing=may_be_missing):
            own = merged(_mapping_in(layer), own) if first_wins else merged(own, _mapping_in(layer))
            self._of_environment = merged(before, own)
            self._merge_values()

    def _merge_values(self) -> None:
        self.values = merged(merged(self._defaults, self._of_environment), self._overrides)

    def expanded(self, text: str, release: dict[str, Any], file: Path | None = None) -> str:
        """Return a template's text, expanded with the state values and a release's fields.

        What it reads is relative to `file`, which is the helmfile unless another is given.
        """
        environment = {"Name": self.environment, "Values": self.values}
        context: dict[str, object] = {"Environment": environment, "Release": release}
        context |= {
            "Namespace": self.fields["namespace"].text(),
            "Values": self.values,
            "StateValues": self.values,
        }
        read_file = partial(self.read_file, (file or self.path).parent)
        return go_templates.expand([(text, context)], read_file)[0]

    def read_file(self, folder: Path, name: str) -> str:
        """Return the text of a file in a folder, or raise if it is outside the repository."""
        return read_text(self._repositories.confined(folder / name, self.path.parent))

    def layers(
        self, entries: Field, release: dict[str, Any], *, may_be_missing: bool
    ) -> Iterator[Values]:
        """Yield the layers of a list of values, each a mapping, a file or a glob of files."""
        for entry in entries:
            if not isinstance(entry.value, str):
                text = as_json(entry.value or {})
                yield Values(text, self.path, path=entry.path) if self.is_plain else Values(text)
                continue
            files = self._files(entry.text())
            if not files and not may_be_missing:
                raise NotRenderedError(f"its values file {entry.text()} is not here")
            for file in files:
                if file.suffix == ".hcl":
                    raise NotRenderedError(f"lameduck cannot read the HCL of {file.as_posix()}")
                text = read_text(file)
                is_template = file.suffix == ".gotmpl" and "{{" in text
                yield (
                    Values(self.expanded(text, release, file))
                    if is_template
                    else Values(text, file)
                )

    def nested(self, entry: Field) -> list[Helmfile]:
        """Return the helmfiles that one entry of `helmfiles` names."""
        is_name = isinstance(entry.value, str)
        name = (entry if is_name else entry["path"]).text()
        overrides: Any = {}
        for layer in () if is_name else self.layers(entry["values"], {}, may_be_missing=False):
            overrides = merged(overrides, _mapping_in(layer))
        if not (files := self._files(name)):
            raise NotRenderedError(f"{name} is not here")
        return [Helmfile(file, self.environment, as_json(overrides)) for file in files]

    def _files(self, name: str) -> list[Path]:
        _refuse_remote(name)
        return self._repositories.files(self._repository_of(name), name, self.path.parent)

    def _repository_of(self, name: str) -> Path:
        """Return the folder whose repository must hold a file that the helmfile names.

        helmfile lets a file be anywhere. Here it may be in another Git checkout, unless it is
        hidden there, as credentials are in a home folder that is kept in Git.
        """
        file = Path(os.path.realpath(self.path.parent / name))
        top = checkout_of(file)
        is_visible = top and not any(each.startswith(".") for each in file.relative_to(top).parts)
        return top if top and is_visible else self.path.parent


class _ReleaseEntry:
    """One entry of a helmfile's `releases`, with the templates that it inherits filled in."""

    def __init__(self, state: _HelmfileState, entry: Field) -> None:
        self._state = state
        self._entry = entry = _with_inherited(entry, state.fields)
        labels = entry["labels"].mapping() | state.fields["commonLabels"].mapping()
        self._context: dict[str, Any] = {"Labels": labels}
        keys = dict(zip(_RELEASE_FIELDS, ("name", "namespace", "chart", "version"), strict=True))
        self._context |= {name: entry[key].text() for name, key in keys.items()}
        for name, key in keys.items():
            self._context[name] = self._text(key)

    def add_to(self, found: Declarations, resolver: Resolver) -> None:
        """Add the release to `found`, unless it is not installed in the helmfile's environment."""
        state, entry, names = self._state, self._entry, self._context
        if not self._is_installed() or not (chart := self._chart(resolver)):
            return
        may_be_missing = _may_be_missing(entry) or _may_be_missing(state.fields)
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
        for name in _RELEASE_FIELDS:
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


def _mapping_in(layer: Values) -> dict[str, Any]:
    values = load_yaml(layer.text) or {}
    if not isinstance(values, dict):
        raise LameduckError(f"{layer.file or 'an entry of `values`'} must hold a mapping")
    return values


def _refuse_remote(name: str) -> None:
    if "\0" in name:
        raise LameduckError("the name of one of its files holds a NUL character")
    if "://" in name:
        raise NotRenderedError(f"it needs the remote file {redact(name)}, which is never read")


def _is_yaml(text: str) -> bool:
    try:
        load_yaml(text)
    except LameduckError:
        return False
    return True


def _may_be_missing(holder: Field) -> bool:
    return holder["missingFileHandler"].text() not in ("", "Error")
