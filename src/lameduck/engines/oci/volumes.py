"""Create a pod's volumes in Docker or Podman, and copy files in through its pause container."""

import io
import posixpath
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lameduck.engines.oci.engine import Engine
from lameduck.model.errors import LameduckError
from lameduck.model.sandbox import ContainerSpec, SandboxSpec, VolumeFile, VolumeMount

# The pause container mounts every volume under this folder, where the engine can copy files to it.
_STAGING = "/.lameduck"
VolumeKey = tuple[str, str]
"""An engine's volume is known by the name of the pod's volume, and a subPath of that volume."""


class Volumes:
    """The Docker or Podman volumes that stand in for one pod's volumes.

    There is none for a hostPath volume, or for one that no container mounts. Each subPath of a
    writable volume gets its own. Their names begin with `prefix`.
    """

    def __init__(self, engine: Engine, sandbox_spec: SandboxSpec, prefix: str) -> None:
        self._engine = engine
        self._fs_group = sandbox_spec.fs_group
        self._volumes = {volume.name: volume for volume in sandbox_spec.volumes}
        mounts = [mount for container in sandbox_spec.containers for mount in container.mounts]
        keys = sorted({self._key(m) for m in mounts if not self._volumes[m.volume].host_path})
        self._names = {key: f"{prefix}-{number}" for number, key in enumerate(keys)}
        self._mountpoints: dict[VolumeKey, str] = {}

    def create(self, labels: dict[str, str]) -> None:
        """Create these volumes in Docker or Podman, empty and with these labels."""
        for key, name in self._names.items():
            volume = self._volumes[key[0]]
            # Secrets stay off the disk, as they do on a node.
            in_memory = volume.in_memory or volume.files is not None
            options = {"type": "tmpfs", "device": "tmpfs"} if in_memory else {}
            if self._engine.is_podman and not in_memory:
                # Podman ignores a mount's NoCopy, and would fill it from the image.
                options["nocopy"] = ""
            request = {"Name": name, "Labels": labels, "Driver": "local", "DriverOpts": options}
            created = self._engine.api.call("POST", "/volumes/create", request)
            self._mountpoints[key] = created["Mountpoint"]

    @property
    def pause_mounts(self) -> list[dict[str, Any]]:
        """The mounts that attach these volumes to the pod's pause container.

        The volumes' files are copied in through that container, before the pod's others start.
        """
        return [_volume_mount(name, f"{_STAGING}/{name}", False) for name in self._names.values()]

    def fill(self, pause: str) -> None:
        """Copy each volume's files into it, through the running pause container with this ID."""
        for key, name in self._names.items():
            archive = tar_archive(self._volumes[key[0]].files or (), name, self._fs_group)
            self._engine.api.call("PUT", f"/containers/{pause}/archive", archive, path=_STAGING)

    def mounts_of(self, container: ContainerSpec) -> list[dict[str, Any]]:
        """Return a container's volumeMounts in the form that the Docker or Podman API takes.

        Raise `LameduckError` if a subPath leads out of a hostPath volume, or is missing from a
        volume of files, such as a ConfigMap.
        """
        # The container's own mounts come last, and so replace a nested one at the same place.
        found = [each for mount in container.mounts for each in self._nested_in(mount)]
        found += map(self._mount, container.mounts)
        return list({each["Target"]: each for each in found}.values())

    def _key(self, mount: VolumeMount) -> VolumeKey:
        # Each subPath of a writable volume gets a separate volume. A bind mount of its host path
        # would be unsafe, since a container could replace it with a symlink to any host file.
        is_writable = self._volumes[mount.volume].files is None
        return mount.volume, mount.sub_path if is_writable else ""

    def _mount(self, mount: VolumeMount) -> dict[str, Any]:
        volume, key = self._volumes[mount.volume], self._key(mount)
        if volume.host_path:
            source = Path(volume.host_path, mount.sub_path).resolve()
            if not source.is_relative_to(Path(volume.host_path).resolve()):
                raise LameduckError(f"a subPath of the volume {volume.name} leads out of it")
            return _bind_mount(str(source), mount.path, mount.read_only)
        if volume.files is None:
            return _volume_mount(self._names[key], mount.path, mount.read_only)
        if not mount.sub_path:
            return _volume_mount(self._names[key], mount.path, True)
        if not any(f"{each.path}/".startswith(f"{mount.sub_path}/") for each in volume.files):
            raise LameduckError(f"the volume {volume.name} has no {mount.sub_path} to mount")
        return _bind_mount(f"{self._mountpoints[key]}/{mount.sub_path}", mount.path, True)

    def _nested_in(self, mount: VolumeMount) -> Iterator[dict[str, Any]]:
        above = f"{mount.sub_path}/".lstrip("/")
        for (volume, folder), name in self._names.items():
            if volume == mount.volume and folder and folder.startswith(above):
                target = posixpath.join(mount.path, folder.removeprefix(above))
                yield _volume_mount(name, target, mount.read_only)


def tar_archive(files: Iterable[VolumeFile], folder: str = "", group: int | None = None) -> bytes:
    """Return a tar archive of a volume's files, inside `folder` if one is given.

    `group` is the pod's fsGroup, if it has one. The permissions are those that Kubernetes gives a
    volume: anyone may write in the folder, and that group may read the files.
    https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/volume/volume_linux.go
    """
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        if folder:
            top = tarfile.TarInfo(folder)
            top.type = tarfile.DIRTYPE
            top.gid = group or 0
            top.mode = 0o777 if group is None else 0o2777
            archive.addfile(top)
        for file in files:
            entry = tarfile.TarInfo(posixpath.join(folder, file.path))
            entry.size = len(file.data)
            entry.gid = group or 0
            entry.mode = file.mode & 0o777 | (0 if group is None else 0o440)
            archive.addfile(entry, io.BytesIO(file.data))
        size = buffer.tell() + 2 * tarfile.BLOCKSIZE
    # Podman stops reading at the end marker, and may fail on any padding (containers/buildah#6573).
    return buffer.getvalue()[:size]


def _volume_mount(name: str, target: str, read_only: bool) -> dict[str, Any]:
    mount = {"Type": "volume", "Source": name, "Target": target, "ReadOnly": read_only}
    return mount | {"VolumeOptions": {"NoCopy": True}}


def _bind_mount(source: str, target: str, read_only: bool) -> dict[str, Any]:
    return {"Type": "bind", "Source": source, "Target": target, "ReadOnly": read_only}
