"""One program in a container: which known server it is, and the time that it needs to stop."""

import re
from collections.abc import Sequence
from functools import cached_property

from lameduck.model import knowledge
from lameduck.model.knowledge.schema import Server, SettingNames, Situation
from lameduck.workload.settings import ContainerSettings, Duration, Setting

INSTALLS_A_HANDLER = r"\btrap\b|\bsignal\(|add_signal_handler"
"""This regex finds Python or Ruby code that installs a signal handler."""


class ConfiguredProgram:
    """A program in a container, together with the settings that decide how it stops.

    It is the container's main program, or one that a process manager such as supervisord runs.
    `server` is lameduck's entry for it, such as that for nginx, or None if there is none.
    `hook_text` is the container's preStop command and the scripts that it runs, and `tag` is the
    image's tag if that gives the server's version.
    """

    def __init__(
        self,
        server: Server | None,
        argv: Sequence[str],
        settings: ContainerSettings,
        hook_text: str = "",
        tag: str = "",
    ) -> None:
        self.settings = settings
        self._argv, self._hook_text, self._tag = argv, hook_text, tag
        self.server = server
        """The server's entry, adjusted for this program's settings, version and hook, or None."""
        for variant in server.variant if server else ():
            if self.server and self.is_in(variant):
                self.server = self.server.in_variant(variant)

    def is_in(self, situation: Situation) -> bool:
        """Return whether the program meets all the conditions in `situation`.

        Those can test its settings, its version and its preStop hook, as in "older than version
        3.4, and without the flag `--graceful`". The result is False if the program is not a known
        server.
        """
        server, settings = self.server, self.settings
        return (
            server is not None
            and (not situation.hook or re.search(situation.hook, self._hook_text) is not None)
            and (not situation.before_version or _is_before(self._tag, situation.before_version))
            and all(settings.meets(server, each) for each in situation.when)
            and not any(settings.meets(server, each) for each in situation.unless)
        )

    def config_traps(self, signal: str) -> bool:
        """Return whether the server's Python or Ruby config file has a handler for `signal`."""
        code = self.settings.config_code(self.server) if self.server else ""
        name = rf"\b(?:SIG)?{signal.removeprefix('SIG')}\b"
        return bool(code and re.search(INSTALLS_A_HANDLER, code) and re.search(name, code))

    @property
    def runs_jobs(self) -> bool:
        """Whether the program is a known job worker, such as `celery worker`."""
        subcommand = self.server.runs_jobs_as if self.server else None
        return subcommand is not None and subcommand in ("", *self._argv)

    @property
    def has_work(self) -> bool:
        """Whether the program may have requests or jobs in progress when it is stopped.

        It is False only for a known job queue tool that is not run as a worker, such as `celery
        beat`.
        """
        return not self.server or self.server.runs_jobs_as is None or self.runs_jobs

    @cached_property
    def delay(self) -> Duration | None:
        """The time for which the program goes on serving after the stop signal, if it is known.

        For a program with no known delay setting, it is guessed from the names of its settings.
        """
        server = self.server
        if server and (server.delay or server.default_delay):
            return self._time(server, server.delay, server.default_delay)
        guess = self.settings.likely_delay()
        return None if guess and self.drain and guess.name == self.drain.name else guess

    @cached_property
    def drain(self) -> Duration | None:
        """The time that the program allows itself to finish its work when stopping, if known.

        It does not include `delay`, the time for which the program first goes on serving. For a
        program with no known timing, it is guessed from the names of its settings. It is None for a
        job queue tool that is not run as a worker, such as `celery beat`.
        """
        if not self.has_work:
            return None
        if server := self._timed_server:
            return self._time(server, server.drain + server.drain_anywhere, server.default_drain)
        for server in knowledge.current().servers_found_anywhere:
            if found := self.settings.duration(server, server.drain_anywhere):
                return found
        for server, _, is_on in self.drain_modes:
            if is_on:
                return self._time(server, server.drain_anywhere, server.default_drain)
        return self.settings.likely_drain()

    @property
    def delay_is_unknown(self) -> bool:
        """Whether the program's shutdown delay is set to a value that cannot be worked out.

        The delay is how long a known server goes on serving after its stop signal. An example of
        such a value is `$DELAY`, when that variable comes from a Secret.
        """
        setting = self.settings.find(self.server, self.server.delay) if self.server else None
        return setting is not None and setting.is_unknown

    @property
    def drain_is_unknown(self) -> bool:
        """Whether the program's shutdown timeout is set to a value that cannot be worked out.

        The timeout is how long a known server waits for its work to finish. An example of such a
        value is `$TIMEOUT`, when that variable comes from a Secret.
        """
        setting = self.settings.find(self.server, self.server.drain) if self.server else None
        return setting is not None and setting.is_unknown

    def _time(self, server: Server, names: SettingNames, default: float | None) -> Duration | None:
        """Return a setting's time, or the default if it is not set. It is None if it is no time."""
        setting = self.settings.find(server, names)
        if setting and setting.value:
            return setting.duration(server.unit)
        return Duration(f"{server.name}'s default", default, None) if default else None

    @cached_property
    def drain_modes(self) -> list[tuple[Server, Setting, bool]]:
        """The program's settings that turn graceful shutdown on or off, such as `server.shutdown`.

        Each item is lameduck's entry for the server that has the setting (such as Spring Boot), the
        setting as the container gives it, and True if its value turns graceful shutdown on.
        """
        own = self._timed_server
        modes = []
        for server in [own] if own else knowledge.current().servers_found_anywhere:
            mode = server.drain_mode
            setting = self.settings.find(server, mode.setting) if mode else None
            if mode and setting and setting.value.lower() in (mode.on.lower(), mode.off.lower()):
                modes.append((server, setting, setting.value.lower() == mode.on.lower()))
        return modes

    @property
    def _timed_server(self) -> Server | None:
        """The known server, if its entry gives a shutdown delay or timeout to look up."""
        server = self.server
        is_timed = server and (server.drain or server.delay or server.default_drain is not None)
        return server if is_timed else None


def _is_before(tag: str, version: str) -> bool:
    """Return whether an image's tag starts with a version that is certainly lower than this one."""
    found = re.match(r"v?([0-9]{1,6}(?:\.[0-9]{1,6})+)", tag)
    given = [int(part) for part in found[1].split(".")] if found else []
    return given < [int(part) for part in version.split(".")][: len(given)]
