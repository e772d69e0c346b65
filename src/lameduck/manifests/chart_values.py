"""Find which of a Helm chart's values sets a field of the objects that the chart renders.

The templates and the values suggest candidates. One render then gives each candidate a number of
its own, and the fields in which those numbers appear show what each candidate really sets.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

from msgspec import Struct

from lameduck.manifests.chart_files import readable_texts
from lameduck.manifests.differences import as_yaml, changed_fields
from lameduck.manifests.drafts import data_at
from lameduck.manifests.fields import Manifest
from lameduck.manifests.helm import render_release
from lameduck.manifests.loading import manifests_of
from lameduck.manifests.nodes import FieldPath, Key
from lameduck.manifests.parsing import Data, ParseError, parse
from lameduck.manifests.releases.release import Release
from lameduck.model.errors import LameduckError

ValuePath = tuple[str, ...]
ObjectField = tuple[Manifest, FieldPath]

_GRACE = "terminationGracePeriodSeconds"
_FIRST_MARKER = 73001
_HOOK_LINES = 8
_REFERENCE = re.compile(r"\.Values((?:\.\w+)+)")
_YAML_KEY = re.compile(r"[\s-]*(\w+):")
_NUMBER_NAMES = {
    _GRACE: r"termination.*grace|^(?:pod)?grace_?period",
    "lifecycle": r"pre_?stop.*(?:sleep|delay|wait|sec)|(?:sleep|delay).*pre_?stop",
}


class ValueShape(Enum):
    """What a chart's value holds: a scalar, a list, a preStop hook or a whole `lifecycle`.

    To learn which field a Helm value sets, lameduck puts a unique number in it and looks for that
    in the rendered output. For example, `HOOK` is tried as `{sleep: {seconds: NUMBER}}`.
    """

    SCALAR = auto()
    LIST = auto()
    HOOK = auto()
    LIFECYCLE = auto()


_KEYS_TO_THE_NUMBER: dict[ValueShape, tuple[str, ...]] = {
    ValueShape.SCALAR: (),
    ValueShape.LIST: (),
    ValueShape.HOOK: ("sleep", "seconds"),
    ValueShape.LIFECYCLE: ("preStop", "sleep", "seconds"),
}


class ChartValue(Struct, frozen=True):
    """One of a chart's values, and the rendered fields that it was seen to set.

    `path` is the value's keys, such as `("web", "gracePeriod")`. Each item of `sets` is a rendered
    object and the path of a field in it.
    """

    path: ValuePath
    sets: tuple[ObjectField, ...]
    is_sleep: bool = False
    """Whether the value is only the number of seconds that the preStop hooks in `sets` sleep."""


def setting_name(path: Sequence[Key]) -> str:
    """Return the YAML key to look for in a chart's template, to find the field at this path.

    That is `lifecycle` for anything in a lifecycle hook. Otherwise it is the last key that is not a
    list index, such as `args` for `("containers", 0, "args", 1)`.
    """
    return "lifecycle" if "lifecycle" in path else next(k for k in path[::-1] if isinstance(k, str))


def may_be_settable(release: Release, manifest: Manifest, name: str) -> bool:
    """Return whether a Helm value might set the field `name`, such as `lifecycle`, of an object.

    This reads the object's template and does not run Helm. The result is False only if the template
    writes out the object's spec itself, and either lacks that field or has no `{{` in it. It is
    True for a template that takes its spec from a helper.
    """
    lines = _whole_template(release, manifest)
    if lines is None or manifest.kind == "ConfigMap":
        return True
    near = (lines[number] for number, _ in _lines_for(name, lines))
    return any("{{" in line for line in near)


def values_that_set(
    release: Release, manifests: Sequence[Manifest], fields: Iterable[ObjectField]
) -> list[ChartValue]:
    """Find which of a chart's values control some rendered fields, by rendering with trial values.

    `manifests` are the objects that the release renders, and each of `fields` is one of them with
    the path of a field. A value is tried if its name or the template suggests that it sets one of
    those fields, so some may be missed. Each result lists every field that takes its value
    unchanged, even one that was not asked for. Helm runs at most twice, and the result is empty if
    it fails on the trial values.
    """
    layers = [defaults_of(release.chart), *(parsed_values(each.text) for each in release.values)]
    known = dict(pair for layer in layers for pair in _entries(layer, ()))
    referenced: dict[ValuePath, ValueShape] = {}
    others: dict[ValuePath, ValueShape] = {}
    for manifest, path in fields:
        name = setting_name(path)
        if may_be_settable(release, manifest, name):
            others |= _named_like(name, data_at(manifest.data, path), known)
            if (lines := _whole_template(release, manifest)) is None:
                others |= _usual(name, manifest, known)
            else:
                referenced |= _referenced(name, lines, _subchart_of(manifest), known)
    for candidates in (others | referenced, referenced if others.keys() - referenced else {}):
        # A chart's schema, or a template, may refuse a candidate that is for something else.
        with contextlib.suppress(LameduckError):
            return _probe(release, manifests, candidates) if candidates else []
    return []


def as_values_file(settings: Mapping[ValuePath, object]) -> str:
    """Return the YAML of a Helm values file that gives each path of keys its value."""
    tree: dict[str, Any] = {}
    for path, value in settings.items():
        parent = tree
        for key in path[:-1]:
            if not isinstance(parent.get(key), dict):
                parent[key] = {}
            parent = parent[key]
        parent[path[-1]] = value
    return as_yaml(tree)


def parsed_values(text: str) -> Data:
    """Return the data in the text of a Helm values file, or None if the text is not YAML."""
    try:
        return parse(text)
    except ParseError:
        return None


def defaults_of(chart: Path) -> Data:
    """Return the data in the values.yaml of a chart's folder or archive, or None if unreadable."""
    return parsed_values(_chart_file(chart, "values.yaml"))


def _probe(
    release: Release, manifests: Sequence[Manifest], candidates: dict[ValuePath, ValueShape]
) -> list[ChartValue]:
    markers = {str(number): path for number, path in enumerate(candidates, start=_FIRST_MARKER)}
    settings: dict[ValuePath, object] = {}
    for marker, path in markers.items():
        if (shape := candidates[path]) is ValueShape.LIST:
            settings[path] = [marker]
        else:
            settings[*path, *_KEYS_TO_THE_NUMBER[shape]] = int(marker)
    rendered = manifests_of(render_release(release.with_values(as_values_file(settings))))[0]
    originals = {each.ref: each for each in manifests}
    found: dict[tuple[ValuePath, bool], list[ObjectField]] = {}
    for new in rendered:
        if not (old := originals.get(new.ref)):
            continue
        for field, value in changed_fields(old.data, new.data):
            text = " ".join(value) if isinstance(value, list) else str(value)
            for marker in markers.keys() & set(re.findall(r"\b\d{5}\b", text)):
                shape = candidates[markers[marker]]
                below = _KEYS_TO_THE_NUMBER[shape]
                start = len(field) - len(below)
                is_sleep = field[-2:] == ("sleep", "seconds") or f"sleep {marker}" in text
                if shape is ValueShape.SCALAR and "preStop" in field and is_sleep:
                    hook = field[: field.index("preStop") + 1]
                    found.setdefault((markers[marker], True), []).append((old, hook))
                elif text.strip() == marker and field[start:] == below:
                    found.setdefault((markers[marker], False), []).append((old, field[:start]))
    return [ChartValue(path, tuple(sets), is_sleep) for (path, is_sleep), sets in found.items()]


def _referenced(
    name: str, lines: Sequence[str], prefix: ValuePath, known: Mapping[ValuePath, Data]
) -> Iterator[tuple[ValuePath, ValueShape]]:
    """Yield the `.Values` that a template's lines use where they write the setting `name`."""
    for number, key in _lines_for(name, lines):
        for reference in _REFERENCE.findall(lines[number]):
            path = (*prefix, *reference[1:].split("."))
            if shape := _shape_for(key, known.get(path)):
                yield path, shape


def _lines_for(name: str, lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield the index of each template line that fills in the setting `name`, with its YAML key."""
    for start, line in enumerate(lines):
        if not re.match(rf"[\s-]*{re.escape(name)}:", line):
            continue
        if start and re.search(r"\{\{-?\s*with\b", lines[start - 1]):
            yield start - 1, name
        yield start, name
        key, indent = name, len(line) - len(line.lstrip())
        for number, below in enumerate(lines[start + 1 : start + _HOOK_LINES], start=start + 1):
            is_action = below.lstrip().startswith("{{")
            if not is_action and len(below) - len(below.lstrip(" -")) <= indent:
                break
            key = found[1] if (found := _YAML_KEY.match(below)) else key
            if not re.match(r"\s*\{\{-?\s*(?:if|else|end)\b", below):
                yield number, key


def _shape_for(key: str, value: Data) -> ValueShape | None:
    """Return the shape of a value that a template writes under `key`, if `value` has that shape."""
    keys = set(value) if isinstance(value, dict) else {""} if value else set()
    if key == "lifecycle":
        return ValueShape.LIFECYCLE if keys <= {"preStop", "postStart"} else None
    if key == "preStop":
        return ValueShape.HOOK if keys <= {"exec", "sleep", "httpGet"} else None
    is_number = value in (None, "") or (isinstance(value, str) and value.rstrip("%").isdecimal())
    return ValueShape.SCALAR if is_number else None


def _named_like(
    name: str, rendered: Data, known: Mapping[ValuePath, Data]
) -> Iterator[tuple[ValuePath, ValueShape]]:
    """Yield the values whose keys suggest the setting `name`, or that hold its `rendered` text."""
    numbers = re.compile(_NUMBER_NAMES.get(name, f"^{re.escape(name)}$"), re.IGNORECASE)
    is_text = isinstance(rendered, list) or " " in str(rendered).strip()
    for path, value in known.items():
        shape = None
        if is_text and value == rendered:
            shape = ValueShape.LIST if isinstance(value, list) else ValueShape.SCALAR
        elif name == "lifecycle" and re.search("(?i)lifecycle(?:hooks?)?$", path[-1]):
            shape = _shape_for("lifecycle", value)
        elif name == "lifecycle" and re.search("(?i)^prestop(?:hook)?$", path[-1]):
            shape = None if "lifecycle" in str(path).lower() else _shape_for("preStop", value)
        elif numbers.search(path[-1]):
            shape = _shape_for("", value)
        if shape:
            yield path, shape


def _usual(
    name: str, manifest: Manifest, known: Mapping[ValuePath, Data]
) -> Iterator[tuple[ValuePath, ValueShape]]:
    """Yield the values in which charts usually take a setting, for a template that is unreadable.

    Such a template is in a library chart, or in a dependency that is not in the chart's folder.
    """
    if name not in _NUMBER_NAMES:
        return
    # General-purpose charts, such as bjw-s's app-template, take a mapping of containers.
    containers = [path for path in known if path[-2:-1] == ("containers",)]
    for path in containers:
        if name == _GRACE:
            yield (*path[:-2], "pod", _GRACE), ValueShape.SCALAR
        else:
            yield (*path, "lifecycle"), ValueShape.LIFECYCLE
    component = data_at(manifest.data, ("metadata", "labels", "app.kubernetes.io/component"))
    parts = [(), (component,)] if isinstance(component, str) else [()]
    for prefix in () if containers else [(*_subchart_of(manifest), *part) for part in parts]:
        if name == _GRACE:
            yield (*prefix, _GRACE), ValueShape.SCALAR
        else:
            yield from (((*prefix, key), ValueShape.LIFECYCLE) for key in (name, "lifecycleHooks"))


def _entries(data: Data, path: ValuePath) -> Iterator[tuple[ValuePath, Data]]:
    for key, value in data.items() if isinstance(data, dict) else ():
        yield (*path, key), value
        yield from _entries(value, (*path, key))


def _subchart_of(manifest: Manifest) -> ValuePath:
    """Return the keys under which a release holds the values of the chart that made an object."""
    return tuple((manifest.document.template or "").partition("/templates/")[0].split("/")[2::2])


def _whole_template(release: Release, manifest: Manifest) -> list[str] | None:
    """Return the lines of an object's template, or None unless its spec is written out there."""
    text = _chart_file(release.chart, (manifest.document.template or "").partition("/")[2])
    is_whole = "containers:" in text or manifest.kind == "PodDisruptionBudget"
    has_own_containers = re.search(r"(?m)^[\s-]*image:", text) or "containers:" not in text
    return text.splitlines() if is_whole and has_own_containers and "spec:" in text else None


def _chart_file(chart: Path, name: str) -> str:
    """Return the text of a file in a chart's folder or archive, or "" if it cannot be read."""
    return readable_texts(chart, name).get(name, "") if name else ""
