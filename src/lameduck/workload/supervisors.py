"""List the programs that a supervisor such as supervisord runs, and how it stops each of them."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from lameduck.images.description import Image
from lameduck.manifests.fields import Field
from lameduck.model import knowledge
from lameduck.model.knowledge.schema import ProcessManager, SettingNames
from lameduck.model.shell.launch import Launch, Launcher
from lameduck.model.signals import signal_named
from lameduck.workload.config_files import config_entries
from lameduck.workload.environment import Environment
from lameduck.workload.program import ConfiguredProgram
from lameduck.workload.settings import ContainerSettings, Duration, Setting

_MOST_PROGRAMS = 50
_TRUE = ("true", "yes", "on", "1")


class SupervisedProgram(Struct, frozen=True):
    """A program that a process manager, such as supervisord, runs inside a container.

    The manager's configuration, not the pod spec, decides its stop signal and when it is killed.
    """

    manager: ProcessManager
    name: str
    """The name that the supervisor's configuration gives the program."""
    launch: Launch
    """What the program's command ends up running, and the signal that the supervisor sends it."""
    program: ConfiguredProgram
    wait: Duration | None
    """How long after the signal the supervisor kills the program, or None if never or unknown."""
    where: Field
    """The manifest field at which to report a fault of the program."""

    @property
    def takes(self) -> Duration | None:
        """The time that the program may take to stop, or None if that is not known.

        This is the program's own timeout for finishing its work, if that runs out before the
        supervisor would kill it. Otherwise it is the supervisor's timeout, or else the program's,
        but only one that the user set: a default does not count here.
        """
        drain, wait = self.program.drain, self.wait
        if drain and (wait is None or drain.seconds <= wait.seconds):
            return drain
        if wait and wait.where:
            return wait
        return drain if drain and drain.where else None


class _ListedProgram(Struct, frozen=True):
    name: str
    argv: tuple[str, ...]
    where: Field
    own: Mapping[str, Setting] = {}
    """The supervisor's settings for this program alone."""


class SupervisorReader(Struct, frozen=True):
    """Finds the programs that a process manager, such as supervisord, runs in a container.

    It reads the container's command line, variables and files. `settings` are those of the
    container's main program, `at` is the manifest field of its command, and `launcher` works out
    which program a shell command ends up running.
    """

    launcher: Launcher
    environment: Environment
    image: Image
    settings: ContainerSettings
    at: Field

    def programs(self, argv: tuple[str, ...]) -> list[SupervisedProgram]:
        """Return the programs that the supervisor with this command line is seen to run.

        The list is empty if the command is no known supervisor, or its configuration is not seen.
        Programs with `autostart=false` are left out, as are any after the first 50. If the command
        names some of a Procfile's programs, only those are returned.
        """
        line = " ".join(argv)
        return [
            program
            for manager in knowledge.built_in("servers").process_manager
            if argv[:1] == (manager.entrypoint,) or re.search(manager.command_pattern, line)
            for program in self._run_by(manager, argv)
        ]

    def _run_by(self, manager: ProcessManager, argv: tuple[str, ...]) -> list[SupervisedProgram]:
        listed = list(self._listed(manager))[:_MOST_PROGRAMS]
        if manager.lists_programs_in == "procfile":
            # A word that follows a flag may be its value.
            named = {word for last, word in pairwise(argv) if not re.fullmatch("-[^=]*", last)}
            listed = [each for each in listed if each.name in named] or listed
        programs = [self._supervised(manager, each) for each in listed]
        if manager.waits_from_first_exit and len(programs) == 1:
            return [replace(programs[0], wait=None)]
        return programs

    def _listed(self, manager: ProcessManager) -> Iterator[_ListedProgram]:
        match manager.lists_programs_in:
            case "ini-sections":
                yield from self._in_sections(manager)
            case "service-folders":
                yield from self._in_folders(manager)
            case "procfile":
                for file in self.settings.config_files(manager)[:1]:
                    for name, command in file.settings().items():
                        yield _ListedProgram(name, _words(command.value), file.where)
            case "arguments":
                yield _ListedProgram("the app", (), self.at)

    def _in_sections(self, manager: ProcessManager) -> Iterator[_ListedProgram]:
        sections: dict[str, dict[str, Setting]] = {}
        for file in reversed(self.settings.config_files(manager)):
            for (*section, key), value in config_entries(file.text, file.form):
                kind, _, name = " ".join(section).partition(":")
                if kind == "program":
                    sections.setdefault(name, {})[key] = Setting(key, value, file.where)
        for name, own in sections.items():
            starts = "autostart" not in own or own["autostart"].value.lower() in _TRUE
            if starts and (command := own.get("command")):
                yield _ListedProgram(name, _words(command.value), command.where, own)

    def _in_folders(self, manager: ProcessManager) -> Iterator[_ListedProgram]:
        build = self.image.build
        for script in (path for glob in manager.services if build for path in build.paths(glob)):
            folder = posixpath.dirname(script)
            own = {
                name: Setting(name, text.strip(), self.at)
                for name in (*manager.signal, *manager.wait)
                if (text := self.environment.read(f"{folder}/{name}"))
            }
            yield _ListedProgram(posixpath.basename(folder), ("sh", script), self.at, own)

    def _supervised(self, manager: ProcessManager, listed: _ListedProgram) -> SupervisedProgram:
        def setting(names: SettingNames) -> Setting | None:
            own = next(filter(None, map(listed.own.get, names)), None)
            return own or self.settings.find(manager, names)

        chosen, group = setting(manager.signal), setting(manager.signals_group)
        signal = (signal_named(chosen.value) if chosen else None) or manager.sends
        to_group = group is not None and group.value.lower() in _TRUE
        group_init = manager.name if to_group else None
        start = Launch(listed.argv, signal, is_pid1=False, group_init=group_init)
        launch = self.launcher.follow(start)
        settings = ContainerSettings(launch.argv, self.environment, self.image, listed.where)
        server = knowledge.server_running(launch.name, launch.argv)
        return SupervisedProgram(
            manager,
            listed.name if re.fullmatch(r"[\w .+-]{1,40}", listed.name) else "a program",
            launch,
            ConfiguredProgram(server, launch.argv, settings),
            _wait(manager, setting(manager.wait), setting(manager.last_wait)),
            listed.where,
        )


def _wait(manager: ProcessManager, first: Setting | None, last: Setting | None) -> Duration | None:
    """Add up a supervisor's two waits. Return None if there is no limit, or one cannot be read."""
    total = 0.0
    for given, default in ((first, manager.default_wait), (last, manager.default_last_wait)):
        own = given.duration(manager.unit) if given else None
        length = own.seconds if own else None if given else default
        if length is None:
            return None
        total += length
    if chosen := first or last:
        return Duration(chosen.name, total, chosen.where) if total else None
    return Duration(f"{manager.name}'s default", total, None)


def _words(command: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(command))
    except ValueError:
        return ()
