"""Connect to the user's Docker or Podman for the length of one lameduck command."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lameduck.engines import python_command
from lameduck.engines.dependencies import TEARDOWN_PIPES
from lameduck.engines.oci.api import Api, EngineError
from lameduck.engines.oci.janitor import LABEL, SERVE
from lameduck.model.errors import LameduckError

_SERVICE_START_TIMEOUT = 20.0


@dataclass(frozen=True)
class Engine:
    """A connection to Docker or Podman.

    `run` is a random ID that marks the containers and volumes that this lameduck command creates.
    """

    api: Api
    run: str
    architecture: str
    is_rootless: bool
    is_podman: bool
    """Whether the engine is really Podman, even if it was reached through DOCKER_HOST."""

    @property
    def labels(self) -> dict[str, str]:
        """The labels that mark a container or volume to be removed when lameduck exits."""
        return {LABEL: self.run}


@contextlib.contextmanager
def engine_named(choice: str | None) -> Iterator[Engine]:
    """Connect to "docker" or "podman", as `choice` says, and yield the connection.

    With no choice, try Docker and then Podman. Raise `LameduckError` if no engine can be used.
    Containers and volumes created with the connection's `labels` are removed when the `with` block
    ends, and the same error is raised if any remain.
    """
    reasons = []
    for name in [choice] if choice else ["docker", "podman"]:
        with contextlib.ExitStack() as stack:
            try:
                engine = _connect(stack, name)
            except EngineError as error:
                reasons.append(error.message)
                continue
            yield engine
            return
    raise LameduckError(
        f"no container engine can be used: {'; '.join(reasons)}",
        hint="Start Docker or install Podman. `lameduck rehearse -- COMMAND` needs neither.",
    )


def _connect(stack: contextlib.ExitStack, name: str) -> Engine:
    run = secrets.token_hex(6)
    path = _socket_of(name)
    api = Api(name, path or str(Path(tempfile.mkdtemp(prefix="lameduck-"), "podman.sock")))
    if path:
        api.call("GET", "/_ping")
    stack.enter_context(_janitor(api, run, serves=not path))
    info = api.call("GET", "/info")
    if info.get("OSType", "linux") != "linux":
        raise EngineError(f"{name} runs {info['OSType']} containers, and only Linux ones will do")
    is_rootless = any("rootless" in each for each in info.get("SecurityOptions") or ())
    return Engine(api, run, info["Architecture"], is_rootless, "BuildahVersion" in info)


def _socket_of(name: str) -> str | None:
    """Return the path of Docker's or Podman's API socket.

    Return None for Podman on Linux, which has no daemon.
    """
    host = os.environ.get("DOCKER_HOST" if name == "docker" else "CONTAINER_HOST")
    if not host and not shutil.which(name):
        raise EngineError(f"{name} is not installed")
    if not host and name == "docker":
        host = _first_line_of(name, "context", "inspect", "--format={{.Endpoints.docker.Host}}")
        host = host or "unix:///var/run/docker.sock"
    elif not host and sys.platform != "linux":
        path = _first_line_of(
            name, "machine", "inspect", "--format={{.ConnectionInfo.PodmanSocket.Path}}"
        )
        if not path:
            raise EngineError("podman has no machine")
        host = f"unix://{path}"
    if host and not host.startswith("unix://"):
        raise EngineError(f"{name} is not on a local socket, so its pods would be out of reach")
    return host.removeprefix("unix://") if host else None


def _first_line_of(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return "" if done.returncode else done.stdout.partition("\n")[0].strip()


@contextlib.contextmanager
def _janitor(api: Api, run: str, *, serves: bool) -> Iterator[None]:
    mode = SERVE if serves else "connect"
    with tempfile.TemporaryFile() as stderr:
        janitor = subprocess.Popen(
            python_command("lameduck.engines.oci.janitor", api.name, api.path, run, mode),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
            pass_fds=TEARDOWN_PIPES.get(),
        )
        try:
            deadline = time.monotonic() + _SERVICE_START_TIMEOUT
            while serves and not _is_up(api):
                stderr.seek(0)
                error = stderr.read().decode(errors="replace").partition("Error: ")[2]
                if error or time.monotonic() > deadline:
                    reason = " ".join(error.split()) or "it does not answer"
                    raise EngineError(f"podman's service did not start: {reason}")
                time.sleep(0.02)
            yield
        except BaseException:
            janitor.communicate()
            raise
        janitor.communicate(b"nothing is under way")
    if janitor.returncode:
        raise LameduckError(
            f"{api.name} would not remove all of this run's containers and volumes",
            hint=f"They have the label {LABEL}={run}.",
        )


def _is_up(api: Api) -> bool:
    try:
        api.call("GET", "/_ping")
    except EngineError:
        return False
    return True
