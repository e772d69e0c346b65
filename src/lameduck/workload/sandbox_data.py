"""Supply the variables and volume files for a pod that lameduck starts on Docker or Podman.

They come from ConfigMaps, Secrets, the downward API and the user's command-line options.
"""

import base64
import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lameduck.manifests.fields import Field, ShapeError
from lameduck.model.actions import HookAction
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import is_secret_name
from lameduck.model.sandbox import POD_IP, Volume, VolumeFile
from lameduck.workload.environment import DataSources
from lameduck.workload.workload import Workload

_UNITS = {"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_DEFAULT_MODE = 0o644
_FILE_SOURCES = ("configMap", "secret", "downwardAPI")
_VALUE_IN_A_FILE_OR_URL = re.compile(r"""[:=] *["']?([^\s"',:=@}]+)""")


@dataclass(frozen=True)
class Overrides:
    """The changes that command-line options make to a pod before lameduck starts it for a test.

    A field that is None leaves the manifest's own value, or the default.
    """

    container: str | None = None
    """The container that takes the traffic. Overrides that name no container apply to it."""
    port: str | None = None
    """The name or number of the port that takes the traffic."""
    images: Mapping[str, str] = field(default_factory=dict)
    """The images by container name. An empty name means the container that takes the traffic."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables to set in every container, which replace those of the manifest."""
    volumes: Mapping[str, str] = field(default_factory=dict)
    """The folders of this machine to mount, by the name of the pod's volume."""
    without: frozenset[str] = frozenset()
    """What to leave out: container names, `secret/NAME` and `configmap/NAME`."""
    allows_host: bool = False
    """Whether the pod gets the host paths, host namespaces and privileges that it asks for."""
    network: str | None = None
    """The engine's network that the pod joins."""
    grace: float | None = None
    signal: str | None = None
    hook: HookAction | None = None
    """The preStop hook that replaces that of the container which takes the traffic."""


class SandboxData(DataSources):
    """Looks up the ConfigMap, Secret and downward API data for a pod to run on Docker or Podman.

    It raises an error if data that the pod requires is missing.
    """

    def __init__(self, workload: Workload, overrides: Overrides, pod_name: str) -> None:
        super().__init__(workload.inventory, workload.template)
        self._overrides, self._pod_name = overrides, pod_name
        self.secrets: set[str] = set()
        self.omissions: list[str] = []

    def environment(self, container: Field) -> dict[str, str]:
        """Return a container's environment variables, with the user's `--env` values applied.

        Values that look like credentials are added to `self.secrets`, to be hidden in output. A
        variable that only a cluster could supply is left out, with a note in `self.omissions`.
        """
        found, _ = self.variables(container, self._overrides.environment)
        self.secrets |= {value for name, value in found.items() if is_secret_name(name)}
        for entry in container["env"]:
            name, source = entry["name"].text(), entry["valueFrom"]
            if name not in found and not (source["secretKeyRef"] or source["configMapKeyRef"]):
                self.omissions.append(f"{name} is not set, as only a cluster knows it. See --env.")
        return found

    def volume(self, name: str, at: Field) -> Volume:
        """Return a pod's volume with its files or host folder, ready for Docker or Podman.

        `at` is the volume's entry under `volumes`, and is a missing field for a StatefulSet's
        volume claim. A volume that cannot be reproduced, such as a claim, starts empty, and a
        sentence that tells the user so is added to `self.omissions`.
        """
        if folder := self._overrides.volumes.get(name):
            return Volume(name, host_path=str(Path(folder).resolve()))
        if at["hostPath"] and self._overrides.allows_host:
            return Volume(name, host_path=at["hostPath"]["path"].text())
        kind = next((key for key in at.names() if key != "name"), "emptyDir" if at else "claim")
        if kind in (*_FILE_SOURCES, "projected"):
            for source in at["projected"]["sources"]:
                if not any(source[each] for each in _FILE_SOURCES):
                    self.omissions.append(
                        f"The volume {name} lacks its {' '.join(source.names())}."
                    )
            mode = at[kind]["defaultMode"].integer() or _DEFAULT_MODE
            files = (
                VolumeFile(
                    path_in_volume(each.item["path"] or each.item, each.path),
                    each.content,
                    each.item["mode"].integer() or mode,
                )
                for each in self.files(at)
            )
            return Volume(name, tuple(files))
        if kind != "emptyDir":
            flag = " or --allow-host-access" if kind == "hostPath" else ""
            self.omissions.append(
                f"The volume {name} ({kind}) starts empty. Give it with --volume {name}=DIR{flag}."
            )
        return Volume(name, in_memory=at["emptyDir"]["medium"].text() == "Memory")

    def entries(self, kind: str, reference: Field) -> dict[str, Field]:
        """Map each key of a ConfigMap or Secret to the manifest field that holds its value.

        `kind` is "ConfigMap" or "Secret", and `reference` is the part of the pod spec that names
        the object, such as a `secretRef`. If the object is not in the manifests, raise
        `LameduckError`. Return an empty map instead if the reference is optional, or the user left
        the object out with `--without`.
        """
        name = _name_in(reference)
        found = self.inventory.named(kind, name, self.template.manifest) or [
            each
            for each in self.inventory.of_kind(kind)
            if (each.ref.name, each.ref.namespace) == (name, "")
        ]
        if not found and self._may_be_missing(kind, reference):
            self.omissions.append(f"The {kind} {name} is not in these files, and is left out.")
            return {}
        if not found:
            raise LameduckError(
                f"the pod needs the {kind} {name}, which is not in these files",
                hint=f"Add its file with another -f, or do without it: --without "
                f"{kind.lower()}/{name}. {_other_way(reference)}",
            )
        holders = (found[0].root[key] for key in ("binaryData", "data", "stringData"))
        entries = {key: holder[key] for holder in holders for key in holder.names()}
        if kind == "Secret":
            texts = (self.content(each).decode(errors="replace") for each in entries.values())
            lines = [line for text in texts for line in text.splitlines()]
            self.secrets |= {
                *map(str.strip, lines),
                *_VALUE_IN_A_FILE_OR_URL.findall("\n".join(lines)),
            }
        return entries

    def entry(self, kind: str, reference: Field, key: str) -> Field | None:
        """Return the manifest field that holds the value of one key of a ConfigMap or Secret.

        `kind` is "ConfigMap" or "Secret", and `reference` is the part of the pod spec that names
        the object, such as a `secretKeyRef`. If the object or key is missing, raise
        `LameduckError`. Return None instead if the reference is optional, or the user left the
        object out with `--without`.
        """
        entries = self.entries(kind, reference)
        if key not in entries and not self._may_be_missing(kind, reference):
            raise LameduckError(f"the {kind} {_name_in(reference)} has no key {key}")
        return entries.get(key)

    def content(self, entry: Field) -> bytes:
        """Return the bytes of a ConfigMap's or Secret's key, decoded from base64 if need be."""
        if entry.path[-2] != ("data" if entry.manifest.kind == "Secret" else "binaryData"):
            return super().content(entry)
        try:
            return base64.b64decode("".join(entry.text().split()), validate=True)
        except ValueError:
            raise ShapeError(entry, "base64") from None

    def downward_value(self, container: Field, selector: Field) -> str | None:
        """Return a made-up downward API value for a pod that runs outside any cluster.

        `selector` is a `fieldRef` or `resourceFieldRef`. If only a cluster could supply the value,
        return an empty string for a file in a volume, so that the file is still created, and None
        for an environment variable.
        """
        known = self._downward_value(container, selector)
        # A file that only a cluster could fill is still made, since programs expect it to exist.
        return (known or "") if selector.item_of("volumes") else known

    def _downward_value(self, container: Field, selector: Field) -> str | None:
        if resource := selector["resourceFieldRef"]:
            bound, _, what = resource["resource"].text().partition(".")
            amount = _quantity(container["resources"][bound][what].text())
            divisor = _quantity(resource["divisor"].text()) or 1
            return str(math.ceil(amount / divisor)) if amount else None
        path, template = selector["fieldRef"]["fieldPath"].text(), self.template
        if found := re.fullmatch(r"metadata\.(labels|annotations)(?:\['(.*)'\])?", path):
            pairs = template.at["metadata"][found[1]].mapping()
            whole = "\n".join(f'{key}="{value}"' for key, value in sorted(pairs.items()))
            return whole if found[2] is None else pairs.get(found[2], "")
        return {
            "metadata.name": self._pod_name,
            "metadata.namespace": template.manifest.namespace,
            "metadata.uid": "00000000-0000-4000-8000-000000000000",
            "spec.nodeName": "localhost",
            "spec.serviceAccountName": template.spec["serviceAccountName"].text() or "default",
            "status.podIP": POD_IP,
            "status.podIPs": POD_IP,
        }.get(path)

    def _may_be_missing(self, kind: str, reference: Field) -> bool:
        is_left_out = f"{kind.lower()}/{_name_in(reference)}" in self._overrides.without
        return is_left_out or reference["optional"].flag()


def _other_way(reference: Field) -> str:
    """Return a hint to use `--volume` or `--env` in place of a missing ConfigMap or Secret.

    The hint is empty if `reference` is inside neither a volume nor an `env` entry.
    """
    if volume := reference.item_of("volumes"):
        return f"Or mount a folder with --volume {volume['name'].text()}=DIR."
    if variable := reference.item_of("env"):
        return f"Or set the value with --env {variable['name'].text()}=VALUE."
    return ""


def path_in_volume(at: Field, path: str) -> str:
    """Normalise and return a file's relative path within a volume.

    Raise `ShapeError` for the manifest field `at` if the path is absolute or has a `..` part.
    """
    if path.startswith("/") or ".." in path.split("/"):
        raise ShapeError(at, "a relative path with no `..`")
    return posixpath.normpath(f"/{path}").lstrip("/")


def _name_in(reference: Field) -> str:
    return (reference["secretName"] or reference["name"]).text()


def _quantity(text: str) -> float | None:
    found = re.fullmatch(r"([0-9]*\.?[0-9]+)([A-Za-z]*)", text)
    return float(found[1]) * _UNITS[found[2]] if found and found[2] in _UNITS else None
