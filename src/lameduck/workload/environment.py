"""The one reader of what a container is given: its environment variables and mounted files.

Variables are resolved in the order of the kubelet's `makeEnvironmentVariables`:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/kubelet/kubelet_pods.go
"""

import posixpath
import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from lameduck.images.description import ImageContents
from lameduck.manifests.fields import Field
from lameduck.model.shell.expansion import UNKNOWN
from lameduck.workload.inventory import Inventory
from lameduck.workload.template import PodTemplate

_REFERENCE = re.compile(r"\$\$|\$\(([^()]*)\)")
_LONGEST_VALUE = 256 * 1024


def expand_variables(word: str, variables: Mapping[str, str]) -> str:
    """Expand `$(VAR)` as the kubelet does: in one pass, leaving unknown names as they are."""
    if "$" not in word:
        return word
    room = _LONGEST_VALUE

    def value(found: re.Match[str]) -> str:
        nonlocal room
        text = "$" if found[1] is None else variables.get(found[1], found[0])[: max(room, 0)]
        room -= len(text)
        return text

    return _REFERENCE.sub(value, word)


class ProjectedFile(Struct, frozen=True):
    """One file of a configMap, secret, downwardAPI or projected volume."""

    path: str
    """The file's path inside the volume."""
    content: bytes
    at: Field
    """The field that holds the file's content."""
    item: Field
    """The volume's entry that asks for the file, which may give it a mode."""


class DataSources:
    """Looks up the variables and volume files that a pod takes from other objects.

    It uses the ConfigMaps among the manifests, and never reads a Secret. The subclass `SandboxData`
    reads Secrets too, for a pod that is really started.

    An `envFrom` that cannot be read may set any variable. With `uses_defaults`, it is assumed to
    set none. Otherwise each value that it could override counts as unknown: that of the image, of
    an earlier `envFrom`, or of a script's `${NAME:-default}`.
    """

    def __init__(
        self, inventory: Inventory, template: PodTemplate, *, uses_defaults: bool = True
    ) -> None:
        self.inventory, self.template, self.uses_defaults = inventory, template, uses_defaults

    def config_map(self, name: str) -> Field | None:
        """Return the `data` field of the named ConfigMap, or None if it is not in the manifests.

        The result is also None if several files define the ConfigMap with different data, and it is
        unclear which of them the pod uses.
        """
        found = self.inventory.named("ConfigMap", name, self.template.manifest) if name else []
        alike = all(each.data.get("data") == found[0].data.get("data") for each in found)
        return found[0].root["data"] if found and alike else None

    def entries(self, kind: str, reference: Field) -> dict[str, Field]:
        """Map each key of a ConfigMap to the manifest field that holds its value.

        `reference` is the part of the pod spec that names the object, such as a `configMapRef`. The
        map is empty if the ConfigMap is unknown, or if `kind` is "Secret" rather than "ConfigMap",
        since this class never reads Secrets.
        """
        data = self.config_map(reference["name"].text()) if kind == "ConfigMap" else None
        return {key: data[key] for key in data.names()} if data else {}

    def entry(self, kind: str, reference: Field, key: str) -> Field | None:
        """Return the manifest field that holds the value of `key` in a ConfigMap.

        `reference` is the part of the pod spec that names the object, such as a `configMapKeyRef`.
        Return None if the ConfigMap or the key is unknown, or if `kind` is "Secret" rather than
        "ConfigMap", since this class never reads Secrets.
        """
        data = self.config_map(reference["name"].text()) if kind == "ConfigMap" else None
        return data[key] if data and data[key] else None

    def content(self, entry: Field) -> bytes:
        """Return the bytes that a key of a ConfigMap or Secret holds."""
        return entry.text().encode()

    def downward_value(self, container: Field, selector: Field) -> str | None:
        """Return None, since manifests alone do not give the value of a downward API reference.

        `selector` is a `fieldRef` or `resourceFieldRef` of the container. The subclass
        `SandboxData` overrides this method to supply values for a pod that is really started.
        """
        return None

    def variables(
        self, container: Field, overrides: Mapping[str, str] = {}
    ) -> tuple[dict[str, str], dict[str, Field]]:
        """Return two maps from the names of a container's environment variables.

        The first gives each value, and the second the manifest field that defines it. Variables
        whose values are not known are left out. `overrides` holds the user's own values, which
        replace those of the manifest.
        """
        values: dict[str, str] = {}
        defined_at: dict[str, Field] = {}
        for source in container["envFrom"]:
            kind = "Secret" if source["secretRef"] else "ConfigMap"
            reference = source["secretRef"] or source["configMapRef"]
            if not (self.uses_defaults or self.can_read(source)):
                kept = (name for name in values if not name.startswith(source["prefix"].text()))
                values = {name: values[name] for name in kept}
            for key, at in self.entries(kind, reference).items():
                name = source["prefix"].text() + key
                values[name], defined_at[name] = self._text(at), at
        values |= overrides
        for entry in container["env"]:
            name = entry["name"].text()
            value = None if name in overrides else self._value(container, entry, values)
            if value is not None:
                values[name], defined_at[name] = value, entry["name"]
            elif name not in overrides and not self._may_be_left_out(entry):
                values.pop(name, None)  # An unknown value overrides the one from `envFrom`.
        return values, {name: at for name, at in defined_at.items() if name in values}

    def can_read(self, source: Field) -> bool:
        """Return whether an entry of `envFrom` names a ConfigMap that is among the manifests."""
        return bool(self.config_map(source["configMapRef"]["name"].text()))

    def _may_be_left_out(self, entry: Field) -> bool:
        """Return whether an `env` entry is optional, and is assumed to set nothing."""
        reference = entry["valueFrom"]["secretKeyRef"] or entry["valueFrom"]["configMapKeyRef"]
        return self.uses_defaults and reference["optional"].flag()

    def files(self, volume: Field) -> Iterator[ProjectedFile]:
        """Yield each file that a pod's volume would hold, if the file's content is known."""
        for source in (volume, *volume["projected"]["sources"]):
            kind = "Secret" if source["secret"] else "ConfigMap"
            reference = source["secret"] or source["configMap"]
            if reference and not list(reference["items"]):
                for key, at in self.entries(kind, reference).items():
                    yield ProjectedFile(key, self.content(at), at, reference)
            for item in reference["items"]:
                if found := self.entry(kind, reference, item["key"].text()):
                    yield ProjectedFile(item["path"].text(), self.content(found), found, item)
            for item in source["downwardAPI"]["items"]:
                first = next(iter(self.template.spec["containers"]), self.template.spec)
                if (value := self.downward_value(first, item)) is not None:
                    yield ProjectedFile(item["path"].text(), value.encode(), item, item)

    def _value(self, container: Field, entry: Field, earlier: Mapping[str, str]) -> str | None:
        source = entry["valueFrom"]
        if not source:
            return expand_variables(entry["value"].text(), earlier)
        if reference := source["secretKeyRef"] or source["configMapKeyRef"]:
            kind = "Secret" if source["secretKeyRef"] else "ConfigMap"
            found = self.entry(kind, reference, reference["key"].text())
            return self._text(found) if found else None
        return self.downward_value(container, source)

    def _text(self, entry: Field) -> str:
        return self.content(entry).decode(errors="replace")


class Environment:
    """The variables and files that one container can see, as far as they are known."""

    def __init__(self, sources: DataSources, container: Field, image: ImageContents | None) -> None:
        self.sources = sources
        self._image = image
        self._container = container
        self.variables, self.defined_at = sources.variables(container)
        self.uses_defaults = sources.uses_defaults or not self.has_unread_source
        """Whether a variable that the manifests do not set is taken to have its default."""
        self.mount_paths = [mount["mountPath"].text() for mount in container["volumeMounts"]]
        self.files = dict(self._mounted_files()) if self.mount_paths else {}
        """A map from the path of each mounted file of known content to the field that has it."""

    @property
    def shell_variables(self) -> dict[str, str]:
        """The variables that a script in the container starts with, including the image's.

        An `env` entry whose value is not known, as when a Secret gives it, has the value
        `$(unknown)`. The variables of an `envFrom` source that cannot be read are left out.
        """
        names = (entry["name"].text() for entry in self._container["env"] if entry["valueFrom"])
        from_image = self._image.environment if self._image and self.uses_defaults else {}
        return {**from_image, **dict.fromkeys(names, UNKNOWN), **self.variables}

    @property
    def has_unread_source(self) -> bool:
        """Whether an `envFrom` may set more variables, from a Secret or an unknown ConfigMap."""
        return not all(map(self.sources.can_read, self._container["envFrom"]))

    def file_at(self, path: str) -> Field | None:
        """Return the manifest field with the text of the file mounted at this path, if any."""
        if not self.files:
            return None
        folder = self._container["workingDir"].text() or "/"
        return self.files.get(posixpath.normpath(posixpath.join(folder, path)))

    def read(self, path: str) -> str | None:
        """Return the text of a mounted file, or of a file in the image, or None if it is unknown.

        A bare name is looked up on the image's PATH, and then in the working folder.
        """
        if field := self.file_at(path):
            return field.text()
        if not self._image or self.is_mounted(path):
            return None
        # A shell looks for its script in the working folder, and a runtime on the PATH.
        found = self._in_image(path) or self._in_image(f"./{path}")
        return self._image.text(found) if found and not self.is_mounted(found) else None

    def path_in_image(self, name: str) -> str | None:
        """Return the path of the file in the image to which a script's name or path refers.

        A bare name is looked up on the image's PATH, and then in the working folder. Return None if
        no such file is known, or if a volume is mounted over it.
        """
        found = (
            None if self.is_mounted(name) else self._in_image(name) or self._in_image(f"./{name}")
        )
        return found if found and not self.is_mounted(found) else None

    def lacks(self, program: str) -> bool:
        """Return whether the program is certainly in neither the image nor a volume.

        It is False unless the image, or its Dockerfile, has been read.
        """
        if not self._image:
            return False
        search_path = self.variables.get("PATH") or self._image.environment.get("PATH", "")
        places = [program] if "/" in program else search_path.split(":")
        is_relative = "/" in program and not program.startswith("/")
        may_be_mounted = any(map(self.is_mounted, places)) or (is_relative and self.mount_paths)
        return not may_be_mounted and self._in_image(program) is None

    def is_mounted(self, path: str) -> bool:
        """Return whether a volume is mounted at this path or above it."""
        return any(f"{path}/".startswith(f"{mount.rstrip('/')}/") for mount in self.mount_paths)

    def _in_image(self, name: str) -> str | None:
        if not self._image:
            return None
        folder = self._container["workingDir"].text()
        return self._image.program(name, self.variables.get("PATH"), folder)

    def _mounted_files(self) -> Iterator[tuple[str, Field]]:
        volumes = {each["name"].text(): each for each in self.sources.template.spec["volumes"]}
        for mount in self._container["volumeMounts"]:
            if not (volume := volumes.get(mount["name"].text())):
                continue
            sub_path = posixpath.normpath("/" + mount["subPath"].text())
            for file in self.sources.files(volume):
                relative = posixpath.relpath(posixpath.normpath(f"/{file.path}"), sub_path)
                if not relative.startswith(".."):
                    path = posixpath.join("/", mount["mountPath"].text(), relative)
                    yield posixpath.normpath(path), file.at
