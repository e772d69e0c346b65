"""What lameduck knows about servers, images and platforms.

The built-in entries are in the TOML files beside this module, and `schema` explains their keys.
The command line adds the user's own entries with `using` while a command runs, and everything else
reads the result through `current`.
"""

import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import TypeVar

import msgspec
import rtoml

from lameduck.model.errors import LameduckError
from lameduck.model.knowledge import schema
from lameduck.model.knowledge.schema.common import CHECKS_PATTERNS
from lameduck.model.words import closest

E = TypeVar("E", bound=schema.KnowledgeEntry)

SERVER_FILES = ("apps", "proxies", "workers", "stores", "telemetry", "supervisors")
"""The built-in servers are in these TOML files of the folder `servers`, by their role."""


@cache
def built_in(name: str) -> schema.KnowledgeFile:
    """Load one kind of the bundled shutdown facts: `servers`, `images` or `platforms`."""
    files = [f"servers/{each}" for each in SERVER_FILES] if name == "servers" else [name]
    texts = (pkgutil.get_data(__name__, f"{file}.toml") or b"" for file in files)
    # Most commands start by reading these files, for which `tomllib` takes five times as long.
    tables = rtoml.loads(b"\n".join(texts).decode())
    # A test compiles the built-in patterns, of which a command uses only a few.
    token = CHECKS_PATTERNS.set(False)
    try:
        return msgspec.convert(tables, schema.KnowledgeFile)
    finally:
        CHECKS_PATTERNS.reset(token)


class Knowledge:
    """Facts on how known servers, images and kinds of node behave when a pod stops.

    The entries from the user's config file come before the built-in ones. Each built-in TOML file
    is read when it is first needed.
    """

    def __init__(self, added: schema.KnowledgeFile | None = None) -> None:
        self._added = added or schema.KnowledgeFile()

    @cached_property
    def servers(self) -> list[schema.Server]:
        """The known servers, such as nginx: those in the user's config, then the built-in ones."""
        return _merged(self._added.server, built_in("servers").server)

    @cached_property
    def images(self) -> list[schema.ImageFamily]:
        """The known families of container images: the user's own, then the built-in ones."""
        return _merged(self._added.image, built_in("images").image)

    @cached_property
    def platforms(self) -> list[schema.Platform]:
        """The known kinds of node, such as spot nodes: the user's own, then the built-in ones."""
        return _merged(self._added.platform, built_in("platforms").platform)

    def load(self) -> None:
        """Read the built-in files now, rather than when their entries are first needed."""
        for name in ("servers", "images", "platforms"):
            built_in(name)

    @property
    def entries(self) -> list[schema.KnowledgeEntry]:
        """All the known servers, images and platforms."""
        return [*self.servers, *self.images, *self.platforms]

    def entries_named(self, name: str) -> list[schema.KnowledgeEntry]:
        """Return the known servers, images and platforms that have this name or alias.

        If there is none, raise `LameduckError` with a suggestion of a similar name.
        """
        server = self.servers_by_program.get(name)
        found = [e for e in self.entries if e is server or e.name.lower() == name.lower()]
        if found:
            return found
        similar = closest(name, [each.name for each in self.entries])
        hint = f"Did you mean {similar}?" if similar else "`lameduck servers` lists them all."
        raise LameduckError(f"there is no server, image or platform {name!r}", hint=hint)

    @cached_property
    def servers_by_program(self) -> dict[str, schema.Server]:
        """The known servers, by each name of their executables."""
        return {name: server for server in reversed(self.servers) for name in server.programs}

    @cached_property
    def servers_by_image(self) -> dict[str, schema.Server]:
        """The known servers, by each name of their official images."""
        return {name: server for server in reversed(self.servers) for name in server.images}

    @cached_property
    def servers_found_anywhere(self) -> list[schema.Server]:
        """The known servers whose timeout setting is looked for in other programs' containers too.

        Such a setting has a name that no other program uses. It is looked for in each container
        whose own program has no known timing, as when an entrypoint script or `java` starts the
        server.
        """
        return [server for server in self.servers if server.drain_anywhere]

    @cached_property
    def servers_with_a_command(self) -> list[schema.Server]:
        """The servers that are known by a pattern in a command line, such as `artisan horizon`."""
        return [server for server in self.servers if server.command_pattern]

    @cached_property
    def server_titles(self) -> dict[str, str]:
        """A map from the start of a process title, as `ps` shows it, to the server that sets it."""
        return {server.title: server.name for server in self.servers if server.title}

    @cached_property
    def stop_commands(self) -> list[tuple[str, str]]:
        """Pairs of a regex for a command that stops a known server, and what that command sends.

        What it sends is a signal, such as `SIGQUIT` for `nginx -s quit`, or a phrase such as "a
        drain request".
        """
        return [pair for server in self.servers for pair in server.stop_commands.items()]


_current = Knowledge()


def current() -> Knowledge:
    """Return the known servers, images and platforms that this process is using.

    They change inside a `with using(...)` block, so a cache of anything derived from them must
    include the returned object in its key.
    """
    return _current


@contextmanager
def using(knowledge: Knowledge) -> Iterator[None]:
    """Make `current()` return these server, image and platform facts until the `with` block ends.

    The change applies to every thread of this process.
    """
    global _current
    before, _current = _current, knowledge
    try:
        yield
    finally:
        _current = before


def server_named(program: str) -> schema.Server | None:
    """Return what is known of the server whose executable is `program`, or None if nothing is.

    The executable's name may end in a version, as in `php-fpm8.2`.
    """
    servers = _current.servers_by_program
    return servers.get(program) or servers.get(program.rstrip("0123456789."))


def has_graceful_signal(program: str) -> bool:
    """Return whether `program` names a known server that shuts down gracefully on some signal."""
    server = server_named(program)
    return server is not None and bool(server.graceful)


def server_running(program: str, argv: Sequence[str]) -> schema.Server | None:
    """Return the known server that the command line `argv` runs, or None if it runs none.

    `program` is the name of the command's program, such as `php`. The most specific entry wins,
    such as Laravel's for `php artisan queue:work`. For a command that starts another server, such
    as `airflow celery worker`, return that other server.
    """
    named, line = server_named(program), " ".join(argv)
    for server in _current.servers_with_a_command:
        may_be_it = not named or server is named or server.runs_on == named.name
        if may_be_it and re.search(server.command_pattern or "", line):
            return server_named(server.starts) or server
    return None if named and named.starts else named


def _merged(added: tuple[E, ...], built_ins: Iterable[E]) -> list[E]:
    replaced = {entry.name.lower() for entry in added}
    return [*added, *(entry for entry in built_ins if entry.name.lower() not in replaced)]
