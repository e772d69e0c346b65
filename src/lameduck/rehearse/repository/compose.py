"""Read from a Docker Compose file which services are built locally, and what they depend on."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lameduck.images.builds.declarations import compose_build
from lameduck.images.builds.loose_yaml import mapping, names, read_mapping, sequence
from lameduck.rehearse.repository.compose_isolation import IsolatedServices
from lameduck.rehearse.repository.proposal import Proposal

FILE_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
"""The names of a Compose file, in the order in which Compose looks for them."""

_OVERRIDE_NAMES = [
    f"{stem}.override.{suffix}"
    for stem in ("compose", "docker-compose")
    for suffix in ("yml", "yaml")
]
_LOCAL_URL = re.compile(
    r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0):([0-9]{1,5})(/[\w./-]*(?![^\s'\"]))?"
)
_SERVICE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


@dataclass(frozen=True)
class ComposeService:
    """The parts of a Compose service that a rehearsal needs."""

    name: str
    context: Path | None
    """The folder from which its image is built, or None if it is not built from a local folder."""
    dockerfile: Path | None
    """The Dockerfile that it is built from, or None if that is inline or `context` is None."""
    image: str
    command: str | list[str]
    port: int | None
    """The first container port that it publishes, exposes or health-checks, or None."""
    health_path: str
    """The path that its health check requests on `port`, or ""."""
    is_published: bool
    """Whether it publishes a port on the host."""
    is_optional: bool
    """Whether it has a profile, so that `docker compose up` leaves it out."""
    depends_on: list[str]
    runs_after: list[str]
    """The services that must have run to their end before this one starts."""
    networks: list[str]
    variables: list[str]
    """The names of its environment variables."""


class ComposeFile:
    """The services of one Compose file, and the commands that start and stop some of them.

    An override file beside it is read too. The commands use a Compose project of their own, named
    after `repository_name`.
    """

    def __init__(self, path: Path, repository_name: str) -> None:
        overrides = (path.with_name(name) for name in _OVERRIDE_NAMES)
        self.path = path
        self._files = [path, *[each for each in overrides if each.is_file()][:1]]
        self._documents = [read_mapping(each) for each in self._files]
        overridden = mapping(self._documents[-1].get("services"))
        self.services = {
            name: _service(name, mapping(fields), mapping(overridden.get(name)), path.parent)
            for name, fields in mapping(self._documents[0].get("services")).items()
            if _SERVICE_NAME.fullmatch(str(name))
        }
        # A project of its own keeps the teardown away from the developer's running containers.
        self._project = "lameduck-" + re.sub("[^a-z0-9]+", "-", repository_name.lower()).strip("-")

    def add_for_container(self, proposal: Proposal, service: ComposeService) -> None:
        """Make a rehearsal that `lameduck init` proposes start the dependencies of `service`.

        `proposal` gets commands that start and stop the Compose services in `depends_on`, and its
        container joins their network. It is left as it is if there are none. It is marked as
        disabled, and so written as a comment, if they could change the developer's own data, as
        through a writable bind mount.
        """
        needed = [self.services[each] for each in service.depends_on if each in self.services]
        if not needed:
            return
        shared = (each for each in service.networks if any(each in one.networks for one in needed))
        network = next(shared, needed[0].networks[0])
        lasting = [each.name for each in needed if each.name not in service.runs_after]
        one_off = [each.name for each in needed if each.name in service.runs_after]
        self._add_commands(proposal, lasting, one_off, Path(), keeps_ports=False)
        proposal.settings["network"] = f"{self._project}_{network}"

    def add_for_command(self, proposal: Proposal, folder: Path) -> None:
        """Add commands that start and stop Compose services to a proposed rehearsal of a program.

        `proposal` is a rehearsal that `lameduck init` will write, for a local command that runs in
        `folder`. The services are those that publish a port, have no profile and are not built from
        the repository, such as a database. If they could reach the developer's own data, `proposal`
        is marked as disabled, and so is written as a comment.
        """
        usual = (each for each in self.services.values() if not each.is_optional)
        if lasting := [each.name for each in usual if each.is_published and not each.context]:
            self._add_commands(proposal, lasting, [], folder, keeps_ports=True)

    def _add_commands(
        self,
        proposal: Proposal,
        lasting: list[str],
        one_off: list[str],
        folder: Path,
        *,
        keeps_ports: bool,
    ) -> None:
        """Give a proposed test `docker compose` commands as its `setup` and `teardown`.

        The setup, run in `folder`, starts the `lasting` services and runs the `one_off` ones to
        completion. The test is disabled if those services could reach the developer's own data.
        With `keeps_ports`, the services still publish their ports on this machine.
        """
        services = IsolatedServices(self._documents, [*lasting, *one_off])
        project = f"docker compose -p {self._project}"
        files = (shlex.quote(os.path.relpath(each, folder)) for each in self._files)
        compose = " -f ".join([project, *files])
        if override := services.override(self._project, keeps_ports=keeps_ports):
            compose = f"echo {shlex.quote(override)} | {compose} -f -"
        setup = [f"{compose} up -d --wait {' '.join(lasting)}"] if lasting else []
        setup += [f"{compose} run --rm {name}" for name in one_off]
        proposal.settings["setup"] = setup[0] if len(setup) == 1 else setup
        # With no -f, Compose removes only what has the project's label. With -f, it would also
        # remove every volume that the file names.
        proposal.settings["teardown"] = f"{project} down -v"
        proposal.why_disabled = services.why_unsafe() or proposal.why_disabled


def _service(
    name: str, fields: dict[str, Any], overridden: dict[str, Any], folder: Path
) -> ComposeService:
    """Return a Compose service from its fields in the Compose file and in the override file.

    The override file's `build` and `command` are ignored, since they are meant for development.
    """
    build = compose_build(name, fields, folder)
    command = fields.get("command") or ""
    ports, more_ports = sequence(fields.get("ports")), sequence(overridden.get("ports"))
    health_check = mapping(fields.get("healthcheck") or overridden.get("healthcheck"))
    checked = _LOCAL_URL.search(str(health_check.get("test")))
    candidates = [*ports, *sequence(fields.get("expose")), checked and checked[1], *more_ports]
    port = next(filter(None, map(_target_port, candidates)), None)
    variables = (each.partition("=")[0] for each in names(fields.get("environment")))
    return ComposeService(
        name=name,
        context=build.context if build else None,
        dockerfile=build.dockerfile if build else None,
        image=str(fields.get("image") or ""),
        command=[str(word) for word in command] if isinstance(command, list) else str(command),
        port=port,
        health_path=(checked[2] or "") if checked and int(checked[1]) == port else "",
        is_published=bool(ports or more_ports),
        is_optional=bool(fields.get("profiles")),
        depends_on=names(fields.get("depends_on")),
        runs_after=[
            other
            for other, how in mapping(fields.get("depends_on")).items()
            if mapping(how).get("condition") == "service_completed_successfully"
        ],
        networks=names(fields.get("networks")) or names(overridden.get("networks")) or ["default"],
        variables=[each for each in variables if each.isidentifier()],
    )


def _target_port(entry: object) -> int | None:
    """Return the container port of a Compose `ports` or `expose` entry, if it is one TCP port."""
    text = str(entry.get("target") if isinstance(entry, dict) else entry)
    found = re.search(r"(?:^|:)([0-9]{1,5})(?:/tcp)?$", text)
    return int(found[1]) if found else None
