"""Find the images that a repository builds, from its Dockerfiles and its Compose files."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lameduck.images.builds.build import (
    DOCKERFILE_NAMES,
    RepositoryBuild,
    guessed_context,
    short_name,
)
from lameduck.images.builds.matching import GENERIC_FOLDERS
from lameduck.images.repository_files import text_of
from lameduck.model.errors import LameduckError
from lameduck.rehearse.repository.commands import HOLDS_A_VALUE, without_values
from lameduck.rehearse.repository.compose import ComposeFile, ComposeService
from lameduck.rehearse.repository.proposal import Proposal

_NO_PORT = "No port was found. If it serves requests, add `port` and `url`, or none will be sent."


@dataclass(frozen=True)
class BuiltImage:
    """An image that is built from the repository, with the Compose service that runs it, if any.

    `context` is the folder that is given to `docker build`. `service` is the Compose service, and
    `compose` is the file that defines it.
    """

    name: str
    context: Path
    dockerfile: Path
    compose: ComposeFile | None = None
    service: ComposeService | None = None
    artifact_names: tuple[str, ...] = ()
    """The names that Skaffold gives the image."""

    @property
    def build(self) -> RepositoryBuild:
        """This image's Dockerfile, build context and possible names, such as its Compose `image`.

        They are used to work out which container in the repository's manifests runs this image.
        """
        composed = [self.service.image] if self.service and self.service.image else []
        names = (self.name, self.context.absolute().name)
        return RepositoryBuild(
            self.dockerfile, self.context, (*self.artifact_names, *composed), names
        )

    def add_to(self, proposal: Proposal, container: str = "") -> None:
        """Add the building of this image to `proposal`, a rehearsal that `lameduck init` proposes.

        If a Compose service runs the image, the rehearsal will also start that service's
        dependencies. `container` names the container that runs the image, and is "" if the pod has
        only one.
        """
        settings = proposal.settings
        settings["build"] = f"{container}={self.context}" if container else str(self.context)
        if self.dockerfile not in (self.context / name for name in DOCKERFILE_NAMES):
            settings["dockerfile"] = str(self.dockerfile)
        if self.compose and self.service:
            self.compose.add_for_container(proposal, self.service)

    def proposal(self) -> Proposal:
        """Return a proposed rehearsal of this image alone, with no Kubernetes manifest."""
        source = self.compose.path if self.compose else self.dockerfile
        proposal = Proposal(self.name, str(source), {})
        self.add_to(proposal)
        service = self.service
        # A service with a command of its own, such as a worker, may not use the image's port.
        exposed = None if service and service.command else _exposed_port(self.dockerfile)
        if port := (service and service.port) or exposed:
            proposal.settings["port"] = port
        else:
            proposal.advice = _NO_PORT
        if service and service.health_path:
            # A health check may fail on purpose during a stop, so it cannot be the traffic.
            proposal.settings["ready-path"] = service.health_path
        if service:
            proposal.variables = service.variables
            if command := _words(service.command):
                proposal.settings["command"], hides_a_value = without_values(command)
                if hides_a_value:
                    proposal.why_disabled += f" {HOLDS_A_VALUE}"
                if "$" in str(service.command).replace("$$", ""):
                    proposal.why_disabled += " Its command uses a variable that Compose fills in."
        proposal.why_disabled = proposal.why_disabled.strip()
        return proposal


def built_images(
    files: Sequence[Path],
    composes: Sequence[ComposeFile],
    artifacts: Sequence[RepositoryBuild],
    repository_name: str,
) -> Iterator[BuiltImage]:
    """Yield the images that a repository builds.

    There is one for each Compose service that is built from a local Dockerfile, unless it has a
    profile or another service waits for it to complete. Each Dockerfile that no Compose service
    uses gives one too, whether it is among Skaffold's `artifacts` or only in `files`. An image is
    named `repository_name` if nothing else suggests a name.
    """
    used = set()
    for compose in composes:
        waited_for = {name for each in compose.services.values() for name in each.runs_after}
        for service in compose.services.values():
            if service.context and service.dockerfile and service.dockerfile.is_file():
                used.add(service.dockerfile)
                # A service that others wait to complete, such as a migration, is never stopped.
                if service.name not in waited_for and not service.is_optional:
                    aliases = tuple(
                        a.images[0] for a in artifacts if a.dockerfile == service.dockerfile
                    )
                    yield BuiltImage(
                        service.name, service.context, service.dockerfile, compose, service, aliases
                    )
    for artifact in artifacts:
        dockerfile, context = artifact.dockerfile, artifact.context
        if context and dockerfile is None:
            # Another tool builds the image, so a Dockerfile in its folder is a stray one.
            used.update(context / name for name in DOCKERFILE_NAMES)
        elif context and dockerfile and dockerfile.is_file() and dockerfile not in used:
            used.add(dockerfile)
            name = short_name(artifact.images[0])
            yield BuiltImage(name, context, dockerfile, artifact_names=artifact.images)
    for path in files:
        if path.name in DOCKERFILE_NAMES and path not in used:
            telling = (each for each in path.parent.parts[::-1] if each not in GENERIC_FOLDERS)
            yield BuiltImage(next(telling, repository_name), guessed_context(path, Path()), path)


def _exposed_port(dockerfile: Path) -> int | None:
    """Return the first TCP port that the last stage of a Dockerfile exposes."""
    try:
        last_stage = re.split(r"(?im)^\s*FROM\s", text_of(dockerfile))[-1]
    except LameduckError:
        return None
    found = re.search(r"(?im)^\s*EXPOSE\s+([0-9]{1,5})(?:/tcp)?(?!\S)", last_stage)
    return int(found[1]) if found else None


def _words(command: str | list[str]) -> list[str]:
    """Split a Compose service's `command` into argv, and turn Compose's escape `$$` into `$`."""
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        return []
    return [word.replace("$$", "$") for word in words]
