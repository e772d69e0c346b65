"""Read a helmfile's parts, bases and state values for one environment, and expand its templates.

The order of the layers follows create.go: https://github.com/helmfile/helmfile/tree/main/pkg/state
"""

import contextlib
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lameduck.manifests.fields import Field, field_over
from lameduck.manifests.paths import checkout_of
from lameduck.manifests.releases import go_templates
from lameduck.manifests.releases.declarations import Helmfile, Resolver
from lameduck.manifests.releases.release import NotRenderedError, Values
from lameduck.manifests.releases.values import (
    as_json,
    load_yaml,
    merged,
    read_text,
)
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import redact

_PART_BREAK = re.compile(r"(?m)^---[ \t]*\r?$")
_ENVIRONMENT_BLOCK = re.compile(r"(?m)^(?:bases|environments|values):.*\n(?:[ \t#-].*\n|\r?\n)*")
_LISTS = ("releases", "repositories", "helmfiles", "values")
RELEASE_FIELDS = ("Name", "Namespace", "Chart", "ChartVersion")
"""The fields of `.Release` that a template may use before the release is known."""
_MOST_BASES = 100


class HelmfileState:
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
        """The helmfile's top-level fields, merged with those of its bases."""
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
        release = {name: f"{{{{ .Release.{name} }}}}" for name in RELEASE_FIELDS}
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
        may_be_missing = allows_missing_files(environment)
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


def allows_missing_files(holder: Field) -> bool:
    """Return whether a helmfile, environment or release lets a values file be missing."""
    return holder["missingFileHandler"].text() not in ("", "Error")
