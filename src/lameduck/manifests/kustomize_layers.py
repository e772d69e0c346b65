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
from lameduck.manifests.drafts import Drafts, YamlPlace, data_at, text_at
from lameduck.manifests.edits import CannotEditError
from lameduck.manifests.fields import Manifest
from lameduck.manifests.kustomize import resources_of
from lameduck.manifests.kustomize_targets import ObjectMetadata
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
    them. After a step whose effect on the metadata is not known, such as a transformer plugin, a
    patch is listed whatever its target's namespace and selectors are.
    """

    metadata: ObjectMetadata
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
        overrides = json.loads(build.overrides or "{}")
        self.declared_at = self._place_of_overrides(overrides)
        """Where a Flux or Argo CD object holds the `patches` that it adds to the build.

        It is `NOWHERE`, a place in /dev/null, if there are none or they are in no plain file.
        """
        self._objects: list[TracedObject] = []
        own: list[tuple[YamlPlace, Data]] = []
        for path in resources_of(build):
            if path.name not in KUSTOMIZATIONS:
                self._objects += self._resources(self._path(path.parent.resolve(), path.name))
            elif path == build.path:
                own = self._gather(self.folder, self._objects, ())
            else:
                self._objects += self._build(path.parent.resolve(), [], ())
        for component in build.components:
            self._build(component.resolve(), self._objects, ())
        # Flux and Argo CD write their fields into the kustomization, so both apply in one pass.
        self._transform(self.folder, [*own, (self.declared_at, overrides)], self._objects)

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
            return [text_at(each, "patch") for each in _items(data, "patches")]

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
        of_kind = (each for each in self._objects if each.metadata.kind == manifest.kind)
        found = [each for each in of_kind if each.metadata.names[-1] in names]
        if len(found) > 1:
            found = [e for e in found if e.metadata.namespaces[-1] == manifest.ref.namespace]
        return found[0] if len(found) == 1 else None

    def _build(
        self, folder: Path, objects: list[TracedObject], above: tuple[Path, ...]
    ) -> list[TracedObject]:
        """Apply the kustomization in `folder` to `objects`, which only a component is given."""
        self._transform(folder, self._gather(folder, objects, above), objects)
        return objects

    def _gather(
        self, folder: Path, objects: list[TracedObject], above: tuple[Path, ...]
    ) -> list[tuple[YamlPlace, Data]]:
        """Add the resources, ConfigMaps and components of the kustomization in `folder`.

        Return a list of that kustomization's place and content, which is empty if there is none.
        """
        paths = (self._path(folder, name) for name in KUSTOMIZATIONS)
        file = next((path for path in paths if path in self.files), None)
        documents = self._drafts.documents(file) if file and folder not in above else ()
        found = [(place, data) for place, data in documents if isinstance(data, dict)]
        if not found:
            return []
        place, config = found[0]
        above = (*above, folder)
        for text in _strings_in(config):
            self._path(folder, text.rpartition("=")[2])
        for name in _strings_in([config.get("resources"), config.get("bases")]):
            path = self._path(folder, name)
            objects += self._build(path, [], above) if path.is_dir() else self._resources(path)
        for generator in _items(config, "configMapGenerator"):
            self._generate(folder, generator, config.get("generatorOptions"), objects)
        for name in _strings_in(config.get("components")):
            self._build(self._path(folder, name), objects, above)
        return [(place, config)]

    def _transform(
        self, folder: Path, configs: Sequence[tuple[YamlPlace, Data]], objects: list[TracedObject]
    ) -> None:
        """Apply a kustomization's patches and changes of metadata, in kustomize's order.

        `configs` holds the kustomization, and then any fields that Flux or Argo CD adds to it.
        https://github.com/kubernetes-sigs/kustomize/blob/master/api/internal/target/kusttarget_configplugin.go
        """

        def patch(key: str) -> None:
            for place, config in configs:
                for index, entry in enumerate(_items(config, key)):
                    at = replace(place, block=(*place.path, key, index), path=())
                    self._patch(folder, at, entry, objects)

        patch("patchesStrategicMerge")
        patch("patches")
        _set_metadata([config for _, config in configs], [each.metadata for each in objects])
        patch("patchesJson6902")
        if any(_may_change_metadata(config) for _, config in configs):
            for each in objects:
                each.metadata.is_known = False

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
                found.append(TracedObject(ObjectMetadata(each), [Layer(at, each)]))
        return found

    def _generate(
        self, folder: Path, generator: Data, options: Data, objects: list[TracedObject]
    ) -> None:
        new: Data = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": generator}
        same = (each for each in objects if each.metadata.is_named_by(new))
        if not (target := next(same, None)):
            objects.append(target := TracedObject(ObjectMetadata(new), []))
        target.metadata.merge(options)
        target.metadata.merge(data_at(generator, ["options"]))
        for entry in _strings_in(data_at(generator, ["files"])):
            key, _, file = entry.rpartition("=")
            place, pointer = YamlPlace(self._path(folder, file)), ("data", key or Path(file).name)
            with contextlib.suppress(CannotEditError):
                text = self._drafts.source(place.file).text
                target.layers.append(Layer(place, text, pointer, is_whole_file=True))

    def _patch(self, folder: Path, at: YamlPlace, entry: Data, objects: list[TracedObject]) -> None:
        """Add the patch that one entry of a kustomization gives to the layers of its targets."""
        inline = entry if isinstance(entry, str) else text_at(entry, "patch")
        file = self._path(folder, inline if isinstance(entry, str) else text_at(entry, "path"))
        patches = list(self._drafts.documents(file)) if file in self.files else []
        if not patches:
            block = at.block if isinstance(entry, str) else (*at.block, "patch")
            with contextlib.suppress(ParseError):
                patches = [(replace(at, block=block), parse(inline))]
        target = data_at(entry, ["target"])
        for place, data in patches:
            layers = list(_layers_of_patch(place, data))
            for each in objects if data else ():
                own = each.metadata
                if own.is_named_by(data) if target is None else own.is_selected_by(target):
                    each.layers += layers
                    _patch_metadata(own, data, has_target=target is not None)


def _set_metadata(configs: Sequence[Data], objects: Sequence[ObjectMetadata]) -> None:
    """Give objects the namespace, name affixes, labels and annotations that `configs` set."""
    namespace, prefix, suffix = (
        next(filter(None, (text_at(each, key) for each in reversed(configs))), "")
        for key in ("namespace", "namePrefix", "nameSuffix")
    )
    labels = [data_at(each, ["pairs"]) for config in configs for each in _items(config, "labels")]
    labels += [data_at(each, ["commonLabels"]) for each in configs]
    annotations = [data_at(each, ["commonAnnotations"]) for each in configs]
    added: list[Data] = [{"labels": each} for each in labels if each]
    added += [{"annotations": each} for each in annotations if each]
    for each in objects:
        each.rename(namespace=namespace)
        each.rename(prefix + each.names[-1])
        each.rename(each.names[-1] + suffix)
        for metadata in added:
            each.merge(metadata)


def _may_change_metadata(config: Data) -> bool:
    """Return whether a kustomization's transformers or replacements may change any metadata."""
    replacements = _items(config, "replacements")
    targets = (target for each in replacements for target in _items(each, "targets"))
    paths = _strings_in([data_at(each, ["fieldPaths"]) for each in targets])
    is_unread = _items(config, "transformers") or any(text_at(e, "path") for e in replacements)
    return bool(is_unread) or any(each.startswith("metadata.") for each in paths)


def _patch_metadata(metadata: ObjectMetadata, patch: Data, *, has_target: bool) -> None:
    if not isinstance(patch, list):
        metadata.merge(data_at(patch, ["metadata"]), null_removes=not has_target)
        return
    for each in patch:
        metadata.apply(text_at(each, "op"), _pointer_of(each), data_at(each, ["value"]))


def _layers_of_patch(place: YamlPlace, data: Data) -> Iterator[Layer]:
    if not isinstance(data, list):
        yield Layer(place, data)
        return
    for index, operation in enumerate(data):
        if text_at(operation, "op") in ("add", "replace"):
            value = data_at(operation, ["value"])
            yield Layer(replace(place, path=(index, "value")), value, _pointer_of(operation))


def _pointer_of(operation: Data) -> tuple[Key, ...]:
    keys = text_at(operation, "path").split("/")[1:]
    plain = (key.replace("~1", "/").replace("~0", "~") for key in keys)
    return tuple(int(key) if key.isdecimal() else key for key in plain)


def _items(data: Data, key: str) -> list[Data]:
    found = data_at(data, [key])
    return found if isinstance(found, list) else []


def _strings_in(data: Data) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _strings_in(each)
