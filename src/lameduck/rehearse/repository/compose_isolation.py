"""Keep the Compose services that a rehearsal starts apart from the developer's own.

A separate Compose project is not enough, since a Compose file can give a container, network or
volume a fixed name, publish a port, or mount a folder of the host.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from lameduck.images.builds.loose_yaml import mapping, names, sequence

_REACH_OUTSIDE = ("extends", "external_links", "network_mode", "provider", "volumes_from")
_SEED_SCRIPTS = "/docker-entrypoint-initdb.d"


class IsolatedServices:
    """Some Compose services and all that they depend on, to be run in a separate Compose project.

    `wanted` names the services. `documents` holds the parsed Compose file, followed by its override
    file if it has one.
    """

    def __init__(self, documents: Sequence[dict[str, Any]], wanted: Sequence[str]) -> None:
        self._documents = documents
        self._services = list(wanted)
        for service in self._services:  # The list grows until it holds every dependency.
            for fields in self._definitions("services", service):
                links = [each.partition(":")[0] for each in names(fields.get("links"))]
                others = dict.fromkeys([*names(fields.get("depends_on")), *links])
                self._services += [each for each in others if each not in self._services]

    def override(self, project: str, *, keeps_ports: bool) -> str:
        """Return the text of a Compose override file that isolates these services from the user's.

        With it, they can run as the Compose project `project` while the user's own copies run too.
        It removes fixed container names, and renames each named or external network and volume to
        `PROJECT_KEY`, as in `lameduck-shop_data`. It also removes published ports unless
        `keeps_ports` is true. The text is one line, or "" if there is nothing to change.
        """
        resets = {"container_name": "null"} | ({} if keeps_ports else {"ports": "[]"})
        sections: dict[str, dict[str, str]] = {"services": {}, "networks": {}, "volumes": {}}
        for service in self._services:
            given = self._keys_set("services", service)
            if fields := {key: f"!reset {empty}" for key, empty in resets.items() if key in given}:
                sections["services"][json.dumps(service)] = _flow(fields)
        for kind in ("networks", "volumes"):
            for key in (key for each in self._documents for key in names(each.get(kind))):
                if self._keys_set(kind, key) & {"name", "external"}:
                    own = {"name": json.dumps(f"{project}_{key}"), "external": "false"}
                    sections[kind][json.dumps(key)] = _flow(own)
        filled = {kind: _flow(entries) for kind, entries in sections.items() if entries}
        return _flow(filled) if filled else ""

    def why_unsafe(self) -> str:
        """Return a sentence on why running these Compose services could touch the user's own data.

        An example is that a service has a bind mount that is not read-only. Return "" if no such
        risk is found.
        """
        reasons = (
            f"It could touch your own data, since the Compose service {service} {reason}."
            for service in self._services
            for reason in self._ways_out(service)
        )
        return next(reasons, "")

    def _ways_out(self, service: str) -> Iterator[str]:
        """Yield each way in which a Compose service could reach data outside its own project."""
        definitions = self._definitions("services", service)
        if not definitions:
            yield "is defined in another file"
        for fields in definitions:
            yield from (f"has `{key}`" for key in _REACH_OUTSIDE if fields.get(key))
            for source, target, is_read_only in map(_mount, sequence(fields.get("volumes"))):
                if self._definitions("volumes", source):
                    if "driver_opts" in self._keys_set("volumes", source):
                        yield f"mounts the volume {source}, which has `driver_opts`"
                elif source.endswith(".sock"):
                    yield "mounts a socket of this machine"
                elif source and not is_read_only and not target.startswith(_SEED_SCRIPTS):
                    yield "has a bind mount that is not read-only"

    def _definitions(self, kind: str, key: str) -> list[dict[str, Any]]:
        """Return the fields that each Compose file gives to one service, network or volume."""
        sections = (mapping(each.get(kind)) for each in self._documents)
        return [mapping(section[key]) for section in sections if key in section]

    def _keys_set(self, kind: str, key: str) -> set[str]:
        """Return the fields to which any Compose file gives a value, for one service or volume."""
        return {name for each in self._definitions(kind, key) for name in each if each[name]}


def _mount(entry: object) -> tuple[str, str, bool]:
    """Return the source and target of a Compose `volumes` entry, and whether it is read-only."""
    if isinstance(entry, dict):
        source, target = (str(entry.get(key) or "") for key in ("source", "target"))
        return source, target, entry.get("read_only") is True
    source, *rest = str(entry).split(":")
    if not rest:
        # A variable may expand to SOURCE:TARGET. Any other lone path is an anonymous volume.
        return source if "$" in source else "", source, False
    return source, rest[0], "ro" in rest[-1].split(",")


def _flow(fields: dict[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in fields.items()) + "}"
