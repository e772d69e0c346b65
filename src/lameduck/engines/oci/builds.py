"""Build an image with `docker build` or `podman build` for one test, and remove it afterwards."""

import contextlib
import re
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lameduck.engines.logtail import last_lines_of
from lameduck.engines.oci.api import EngineError
from lameduck.engines.oci.engine import Engine
from lameduck.model.errors import LameduckError


@dataclass(frozen=True)
class ImageBuild:
    """An image to build: its context folder, its Dockerfile, and the name that it will have."""

    folder: Path
    dockerfile: Path
    image: str


def plan_build(folder: Path, dockerfile: Path | None) -> ImageBuild:
    """Return how to build an image from a folder.

    If `dockerfile` is None, the folder's Dockerfile or Containerfile is used, and `LameduckError`
    is raised if it has neither. The image gets a tag that was never used, so that an older image
    cannot be rehearsed by mistake.
    """
    usual = (folder / name for name in ("Dockerfile", "Containerfile"))
    dockerfile = dockerfile or next((path for path in usual if path.is_file()), None)
    if dockerfile is None:
        raise LameduckError(f"{folder} has no Dockerfile", hint="Name one with --dockerfile.")
    name = re.sub("[^a-z0-9]+", "-", folder.resolve().name.lower())[:50].strip("-") or "app"
    return ImageBuild(folder, dockerfile, f"localhost/lameduck/{name}:{secrets.token_hex(4)}")


@contextlib.contextmanager
def built(engine: Engine, build: ImageBuild) -> Iterator[None]:
    """Build an image before the block, and remove it afterwards. Its layers stay in the cache."""
    name = engine.api.name
    # The engine's own command knows .dockerignore, BuildKit and the user's logins.
    command = [name, "build", f"--tag={build.image}", f"--file={build.dockerfile.absolute()}"]
    # Without --force-rm, Docker's classic builder leaves the container of a step that failed.
    command.append("--force-rm")
    try:
        _run([*command, str(build.folder.absolute())], f"{name} could not build {build.dockerfile}")
        if engine.api.find(f"/images/{build.image}/json") is None:
            raise LameduckError(
                f"{name} built {build.dockerfile}, but did not load the image",
                hint="Use the default builder, or build it yourself and give --image.",
            )
        yield
    finally:
        with contextlib.suppress(EngineError):
            engine.api.call("DELETE", f"/images/{build.image}", force="1", noprune="1")


def _run(command: list[str], failure: str) -> None:
    with tempfile.TemporaryFile() as output:
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        except FileNotFoundError:
            raise LameduckError(f"there is no `{command[0]}` command to build with") from None
        if done.returncode:
            raise LameduckError(failure, log=last_lines_of(output))
