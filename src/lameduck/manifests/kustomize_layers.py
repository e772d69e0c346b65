"""Trace the objects that a kustomization builds back to the local files that define them."""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from lameduck.manifests.discovery import KUSTOMIZATIONS
from lameduck.manifests.drafts import Drafts, YamlPlace, data_at
from lameduck.manifests.edits import CannotEditError
from lameduck.manifests.fields import Manifest
from lameduck.manifests.kustomize import resources_of
from lameduck.manifests.nodes import Key
from lameduck.manifests.parsing import Data, ParseError, parse
from lameduck.manifests.releases.release import KustomizeBuild

CONTENT_HASH = re.compile(r"-[a-z0-9]{10}$")
NOWHERE = YamlPlace(Path(os.devnull))
"""This is the place of a patch of Flux's or Argo CD's that is not found in any plain file."""
_LONGEST_PATH = 256
_OVERRIDES_AT = (("spec",), ("spec", "source", "kustomize"))


class Layer(Struct, frozen=True, eq=False):
    """One part of a file from which kustomize builds an object: its definition, or a patch to it.

    `place` says where in which file that part is, and `data` is its parsed content.
    """

    place: YamlPlace
    data: Data
    pointer: tuple[Key, ...] = ()
    """For an operation of a JSON patch, this is the path of the field that `data` is set at."""
    is_whole_file: bool = False
    """Whether `data` is the file's text, as with a file of a `configMapGenerator`."""

    def locate(self, manifest: Manifest, path: Sequence[Key]) -> tuple[tuple[Key, ...], int] | None:
        """Return where a field of kustomize's output is, or would go, in this definition or patch.

        `path` leads to the field in the built object `manifest`. The result's first item is its
        path in `self.data`, which can differ since list items are matched by name. The second is
        how many leading keys of `path` exist here, which is `len(path)` if the field itself does.
        Return None if a list item on the way, such as the container, is missing, or if this is a
        JSON patch operation on another field.
        """
        depth = len(self.pointer)
        if tuple(path[:depth]) != self.pointer:
            return None
        data, own = self.data, list[Key]()
        for position, key in enumerate(path[depth:], start=depth):
            if isinstance(key, int):
                name = data_at(manifest.data, (*path[: position + 1], "name"))
                items = data if isinstance(data, list) else []
                names = [data_at(item, ["name"]) for item in items]
                if name not in names:
                    return None
                key = key if name is None else names.index(name)
            own.append(key)
            data = data_at(data, [key])
            depth += data is not None
        return tuple(own), depth


class TracedObject(Struct, eq=False):
    """An object that a kustomization builds, and the pieces of local files that make it.

    `layers` holds its definition and then its patches, in the order in which kustomize applies
    them. Patches are matched by kind and name only, so one that a label selector or a namespace
    keeps from this object is listed too.
    """

    kind: str
    names: list[str]
    """Its name in its own file, and then after each `namePrefix` or `nameSuffix` is added."""
    namespace: str
    layers: list[Layer]


class KustomizeTree:
    """The local files that one build of kustomize reads, and the objects that they define.

    kustomize is not run, and remote bases are not read. The files are read through `drafts`, so
    they include the fixes that have been made in memory.
    """

    def __init__(self, build: KustomizeBuild, drafts: Drafts) -> None:
        self.build = build
        self._drafts = drafts
        self.files: set[Path] = set()
        """The path of each file that the build reads, with symbolic links resolved."""
        self.links: dict[Path, Path] = {}
        """This maps each path that goes through a symbolic link to its real path."""
        self.folder = (build.path if build.path.is_dir() else build.path.parent).resolve()
        self._objects: list[TracedObject] = []
        for path in resources_of(build):
            if path.name in KUSTOMIZATIONS:
                self._objects += self._build(path.parent.resolve(), [], ())
            else:
                self._objects += self._resources(self._path(path.parent.resolve(), path.name))
        for component in build.components:
            self._build(component.resolve(), self._objects, ())
        overrides = json.loads(build.overrides or "{}")
        self.declared_at = self._place_of_overrides(overrides)
        """Where a Flux or Argo CD object holds the `patches` that it adds to the build.

        It is `NOWHERE`, a place in /dev/null, if there are none or they are in no plain file.
        """
        self._transform(self.folder, self.declared_at, overrides, self._objects)

    def drafted_overrides(self) -> dict[str, Data]:
        """Return the kustomization that Flux or Argo CD applies on top of this build, as a dict.

        Its inline `patches` include the fixes that have been made in memory so far. The dict is
        empty if nothing is applied on top.
        """
        overrides: dict[str, Data] = json.loads(self.build.overrides or "{}")
        for index, entry in enumerate(_items(overrides, "patches")):
            if self.declared_at != NOWHERE and isinstance(entry, dict) and "patch" in entry:
                path = ("patches", index, "patch")
                entry["patch"] = self._drafts.value_at(self.declared_at, path)
        return overrides

    def _place_of_overrides(self, overrides: Data) -> YamlPlace:
        def texts(data: Data) -> list[str]:
            return [_text(each, "patch") for each in _items(data, "patches")]

        if not (self.build.declared_in and texts(overrides)):
            return NOWHERE
        found = [
            replace(place, path=path)
            for place, data in self._drafts.documents(Path(self.build.declared_in).resolve())
            for path in _OVERRIDES_AT
            if texts(data_at(data, path)) == texts(overrides)
        ]
        if len(found) != 1:
            return NOWHERE
        self.files.add(found[0].file)
        return found[0]

    def trace(self, manifest: Manifest) -> TracedObject | None:
        """Return the parts of local files that define and patch `manifest`, an object of the build.

        Local objects are matched by kind and name, and by namespace if several fit. The result is
        None unless that leaves exactly one.
        """
        name = manifest.ref.name
        names = {name, CONTENT_HASH.sub("", name) if manifest.kind == "ConfigMap" else name}
        found = [o for o in self._objects if o.kind == manifest.kind and o.names[-1] in names]
        if len(found) > 1:
            found = [each for each in found if each.namespace == manifest.ref.namespace]
        return found[0] if len(found) == 1 else None

    def _build(
        self, folder: Path, objects: list[TracedObject], above: tuple[Path, ...]
    ) -> list[TracedObject]:
        """Apply the kustomization in `folder` to `objects`, which only a component is given."""
        paths = (self._path(folder, name) for name in KUSTOMIZATIONS)
        file = next((path for path in paths if path in self.files), None)
        documents = self._drafts.documents(file) if file and folder not in above else ()
        found = [(place, data) for place, data in documents if isinstance(data, dict)]
        if not found:
            return objects
        place, config = found[0]
        above = (*above, folder)
        for text in _strings_in(config):
            self._path(folder, text.rpartition("=")[2])
        for name in _strings_in([config.get("resources"), config.get("bases")]):
            path = self._path(folder, name)
            objects += self._build(path, [], above) if path.is_dir() else self._resources(path)
        for generator in _items(config, "configMapGenerator"):
            self._generate(folder, generator, objects)
        for name in _strings_in(config.get("components")):
            objects = self._build(self._path(folder, name), objects, above)
        self._transform(folder, place, config, objects)
        return objects

    def _transform(
        self, folder: Path, place: YamlPlace, config: Data, objects: list[TracedObject]
    ) -> None:
        """Apply the patches, name affixes and namespace of the kustomization at `place`."""
        for key in ("patchesStrategicMerge", "patches", "patchesJson6902"):
            for index, entry in enumerate(_items(config, key)):
                at = replace(place, block=(*place.path, key, index), path=())
                self._patch(folder, at, entry, objects)
        prefix, suffix = _text(config, "namePrefix"), _text(config, "nameSuffix")
        for each in objects:
            each.names.append(f"{prefix}{each.names[-1]}{suffix}")
            each.namespace = _text(config, "namespace") or each.namespace

    def _path(self, folder: Path, name: str) -> Path:
        """Return the real path that a kustomization's string names, and note it if it exists."""
        if not (name and name.isprintable() and len(name.encode()) < _LONGEST_PATH):
            return Path(os.devnull)
        written, real = Path(os.path.normpath(folder / name)), Path(os.path.realpath(folder / name))
        try:
            is_file = stat.S_ISREG(real.stat().st_mode)
        except OSError:
            return Path(os.devnull)
        if written != real:
            self.links[written] = real
        if is_file:
            self.files.add(real)
        return real

    def _resources(self, file: Path) -> list[TracedObject]:
        found = []
        for place, data in self._drafts.documents(file):
            items = enumerate(_items(data, "items"))
            listed = [(replace(place, path=("items", index)), item) for index, item in items]
            for at, each in listed or [(place, data)]:
                name, namespace = (_text(each, "metadata", key) for key in ("name", "namespace"))
                found.append(
                    TracedObject(_text(each, "kind"), [name], namespace, [Layer(at, each)])
                )
        return found

    def _generate(self, folder: Path, generator: Data, objects: list[TracedObject]) -> None:
        name = _text(generator, "name")
        same = (each for each in objects if each.kind == "ConfigMap" and name in each.names)
        if not (target := next(same, None)):
            objects.append(target := TracedObject("ConfigMap", [name], "", []))
        for entry in _strings_in(data_at(generator, ["files"])):
            key, _, file = entry.rpartition("=")
            place, pointer = YamlPlace(self._path(folder, file)), ("data", key or Path(file).name)
            with contextlib.suppress(CannotEditError):
                text = self._drafts.source(place.file).text
                target.layers.append(Layer(place, text, pointer, is_whole_file=True))

    def _patch(self, folder: Path, at: YamlPlace, entry: Data, objects: list[TracedObject]) -> None:
        """Add the patch that one entry of a kustomization gives to the layers of its targets."""
        inline = entry if isinstance(entry, str) else _text(entry, "patch")
        file = self._path(folder, inline if isinstance(entry, str) else _text(entry, "path"))
        patches = list(self._drafts.documents(file)) if file in self.files else []
        if not patches:
            block = at.block if isinstance(entry, str) else (*at.block, "patch")
            with contextlib.suppress(ParseError):
                patches = [(replace(at, block=block), parse(inline))]
        target = data_at(entry, ["target"])
        for place, data in patches:
            kind = _text(target or data, "kind")
            name = _text(target, "name") if target else re.escape(_text(data, "metadata", "name"))
            if data and (target or name):
                layers = list(_layers_of_patch(place, data))
                for each in objects:
                    if _matches(kind, [each.kind]) and _matches(name, each.names):
                        each.layers += layers


def _layers_of_patch(place: YamlPlace, data: Data) -> Iterator[Layer]:
    if not isinstance(data, list):
        yield Layer(place, data)
        return
    for index, operation in enumerate(data):
        if _text(operation, "op") in ("add", "replace"):
            keys = _text(operation, "path").split("/")[1:]
            plain = (key.replace("~1", "/").replace("~0", "~") for key in keys)
            pointer = tuple(int(key) if key.isdecimal() else key for key in plain)
            value = data_at(operation, ["value"])
            yield Layer(replace(place, path=(index, "value")), value, pointer)


def _matches(pattern: str, names: Sequence[str]) -> bool:
    try:
        return not pattern or any(re.fullmatch(pattern, name) for name in names)
    except re.error:
        return False


def _text(data: Data, *path: str) -> str:
    found = data_at(data, path)
    return found if isinstance(found, str) else ""


def _items(data: Data, key: str) -> list[Data]:
    found = data_at(data, [key])
    return found if isinstance(found, list) else []


def _strings_in(data: Data) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _strings_in(each)
