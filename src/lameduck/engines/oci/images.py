"""Read an image's configuration and files through Docker or Podman, without running the image."""

import base64
import io
import json
import posixpath
import subprocess
import tarfile
from dataclasses import dataclass, field
from functools import cache, cached_property

import msgspec

from lameduck.engines.oci.api import EngineError
from lameduck.engines.oci.engine import Engine
from lameduck.model.errors import LameduckError
from lameduck.model.signals import SIGTERM, signal_named

LONGEST_TEXT = 256 * 1024
"""A file in an image is not read if it has more bytes than this."""
_MAX_LINKS = 16
_IS_DIRECTORY = 1 << 31


class RuntimeSettings(msgspec.Struct, rename="pascal"):
    """The `config` object of an image, in which engines and registries write None for unset."""

    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None
    env: tuple[str, ...] | None = None
    exposed_ports: dict[str, object] | None = None
    stop_signal: str | int | None = None
    user: str | None = None
    working_dir: str | None = None


@dataclass(frozen=True)
class ImageConfig:
    """The part of an image's configuration that decides how its container runs."""

    id: str
    entrypoint: tuple[str, ...]
    cmd: tuple[str, ...]
    stop_signal: str
    user: str
    working_dir: str
    ports: tuple[int, ...]
    """The TCP ports that the image exposes."""
    environment: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, image_id: str, settings: RuntimeSettings) -> "ImageConfig":
        """Return an image's configuration from its ID and its raw `config` object.

        An unset or unknown stop signal becomes SIGTERM, and an unset working directory becomes `/`.
        """
        exposed = (each.partition("/") for each in settings.exposed_ports or ())
        tcp_ports = (port for port, _, kind in exposed if kind in ("", "tcp"))
        return cls(
            id=image_id,
            entrypoint=() if settings.entrypoint == ("",) else settings.entrypoint or (),
            cmd=settings.cmd or (),
            stop_signal=signal_named(str(settings.stop_signal or "")) or SIGTERM,
            user=settings.user or "",
            working_dir=settings.working_dir or "/",
            ports=tuple(int(each) for each in tcp_ports if each.isdecimal() and len(each) <= 5),
            environment=dict(each.partition("=")[::2] for each in settings.env or ()),
        )

    def argv(self, command: tuple[str, ...], args: tuple[str, ...]) -> tuple[str, ...]:
        """Return the command line of a container of this image, given its `command` and `args`.

        As in Kubernetes, `command` replaces both ENTRYPOINT and CMD, and `args` replaces only CMD.
        """
        return (*command, *args) if command else (*self.entrypoint, *(args or self.cmd))


def image_config(engine: Engine, reference: str, *, may_pull: bool) -> ImageConfig:
    """Return an image's configuration. A missing image is pulled first if `may_pull` is true.

    Raise `LameduckError` if the image is still missing.
    """
    name = engine.api.name
    if not reference or reference.startswith("-") or any(c in reference for c in " ${}?#"):
        raise LameduckError(f"{reference!r} is not the name of an image")
    found = engine.api.find(f"/images/{reference}/json")
    reason = "its imagePullPolicy is Never"
    if found is None and may_pull:
        # The engine's own command knows the user's logins, and its API does not.
        pull = [name, "pull", "--quiet", reference]
        try:
            done = subprocess.run(pull, capture_output=True, text=True, stdin=subprocess.DEVNULL)
            last_line = done.stderr.strip().rpartition("\n")[2]
            reason = f"pulling it failed: {last_line}"
        except OSError:
            reason = f"there is no `{name}` command to pull it with"
        found = engine.api.find(f"/images/{reference}/json")
    if found is None:
        raise LameduckError(
            f"{name} has no image {reference}, and {reason}",
            hint="Build or pull it first. If it is in the other engine, choose that with --engine.",
        )
    return ImageConfig.of(found["Id"], msgspec.convert(found.get("Config") or {}, RuntimeSettings))


class EngineFileSystem:
    """Reads an image's files through a container that is created but never started."""

    def __init__(self, engine: Engine, config: ImageConfig) -> None:
        self._engine = engine
        self._config = config
        self._file = cache(self._stat)

    def find(self, path: str) -> str | None:
        """Return where a path leads once its symlinks are followed, or None if not to a file."""
        found = self._file(path)
        return found[0] if found else None

    def read(self, real_path: str) -> bytes | None:
        """Return the content of a file, or None if it is missing, a device or over 256 KiB."""
        found = self._file(real_path)
        if not found or found[1] > LONGEST_TEXT:
            return None
        with self._engine.api.open("GET", self._archive, query={"path": found[0]}) as response:
            packed = response.read()
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            entry = archive.next()
            file = archive.extractfile(entry) if entry and entry.isfile() else None
            return file.read() if file else None

    @cached_property
    def _archive(self) -> str:
        body = {
            "Image": self._config.id,
            "Entrypoint": ["/never-started"],
            "Labels": self._engine.labels,
            "HostConfig": {"NetworkMode": "none"},
        }
        made = self._engine.api.call("POST", "/containers/create", body)
        return f"/containers/{made['Id']}/archive"

    def _stat(self, path: str) -> tuple[str, int] | None:
        """Return a file's real path and size, or None if the image has no such file."""
        for _ in range(_MAX_LINKS):
            try:
                with self._engine.api.open("HEAD", self._archive, query={"path": path}) as response:
                    header = response.headers["X-Docker-Container-Path-Stat"]
            except EngineError as error:
                # A path that leads through a file gives a 500.
                if error.status not in (404, 500):
                    raise
                return None
            stat = json.loads(base64.urlsafe_b64decode(header + "=="))
            target = posixpath.join(posixpath.dirname(path), stat.get("linkTarget") or path)
            if target == path:
                return None if stat["mode"] & _IS_DIRECTORY else (path, stat["size"])
            path = target
        return None
