"""One container of a workload: its program, its stop signal and the time it needs to stop."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import dropwhile
from typing import TYPE_CHECKING

from msgspec.structs import replace

from lameduck.images.description import Image, image_named
from lameduck.images.reference import ImageReference
from lameduck.images.repository_files import RepositoryFile
from lameduck.manifests.fields import Field
from lameduck.manifests.source import Origin
from lameduck.model import knowledge, remedies
from lameduck.model.knowledge import server_running
from lameduck.model.knowledge.schema import Server, ServerRole
from lameduck.model.programs import Role, program_name, role_of
from lameduck.model.shell.hook_commands import StopRequest
from lameduck.model.shell.invocation import Script, ScriptPosition
from lameduck.model.shell.launch import Launch, Launcher, Obstacle
from lameduck.model.signals import SIGTERM, signal_named
from lameduck.model.stop import ContainerLifecycle, stop_signal
from lameduck.workload.environment import DataSources, Environment, expand_variables
from lameduck.workload.hook_text import text_of
from lameduck.workload.mesh import mesh_proxy_named
from lameduck.workload.prestop import read_hook
from lameduck.workload.program import ConfiguredProgram
from lameduck.workload.settings import ContainerSettings, Duration
from lameduck.workload.supervisors import SupervisorReader

if TYPE_CHECKING:
    from lameduck.images.source.program import MissingHandler

INJECTED = "lameduck/injected"
"""This key marks a container that live pods have and their template lacks."""
STOP_SIGNAL_IS_DROPPED = (
    "the cluster drops `lifecycle.stopSignal`, as it does unless ContainerStopSignals is turned on"
)

_ENDS_A_PROGRAM = ("SIGTERM", "SIGINT", "SIGQUIT")
_IDLE_PROGRAMS = ("sleep", "tail", "cat")
_OWN_ENTRYPOINT = r"(?:.*/)?(?:(?:docker-)?entrypoint(?:\.sh)?|run\.sh)"
_NAMES_A_FILE = r"(?:--?[\w-]+=)?([\w./-]+\.(?:ini|ya?ml|json|xml))(?::\w+)?"
_SHELL_STAYS = (Obstacle.SHELL, Obstacle.PIPELINE, Obstacle.SHELL_IS_THE_PROGRAM)
_NOT_AN_ENTRYPOINT_ARGUMENT = ("node", "python", "sleep", "tail", "bundle", "env")


class Container:
    """A container that runs until its pod is stopped, with all that is known of how it stops.

    `at` is its entry in the pod spec, `sidecar` says whether it is a native sidecar, and `images`
    describes an image by its name.
    """

    def __init__(
        self,
        sources: DataSources,
        at: Field,
        sidecar: bool,
        images: Callable[[str], Image] = image_named,
    ) -> None:
        self.at = at
        self.name = at["name"].text()
        self.is_native_sidecar = sidecar
        self.is_injected = bool(at[INJECTED])
        self.image = images(at["image"].text())
        self.environment = Environment(sources, at, self.image.contents)
        on_host = sources.template.spec["hostNetwork"].flag()
        self.hook = read_hook(at, "preStop", self.environment, host_network=on_host)
        self._words = [*at["command"], *at["args"]]
        self.argv = tuple(
            expand_variables(w.text(), self.environment.variables) for w in self._words
        )
        # Without the ContainerStopSignals gate, which is off by default, the API server drops it.
        requested = signal_named(at["lifecycle"]["stopSignal"].text())
        declared = requested if at.manifest.document.source.origin is Origin.CLUSTER else None
        self.loses_its_stop_signal = requested != declared
        """Whether a file sets `lifecycle.stopSignal`, which the API server drops by default."""
        self.lifecycle = ContainerLifecycle(
            self.name, (), None, declared, self.image.stop_signal, sidecar
        )
        self.signal_is_assumed = not declared and (bool(requested) or not self.image.stop_signal)
        """Whether the stop signal is a guess, as when the image's STOPSIGNAL is not known."""

        self.has_own_pid1 = not sources.template.shares_processes
        start = Launch(self._whole_argv, stop_signal(self.lifecycle))
        variables, uses_defaults = self.environment.shell_variables, self.environment.uses_defaults
        launcher = Launcher(
            self.image.sh, variables, self.environment.read, uses_defaults=uses_defaults
        )
        self.launch = launcher.follow(start)
        self.hook_text = text_of(self.hook, self.environment.read)
        self.main = self._main_program()
        self.settings = self.main.settings
        self.server = self.main.server
        """lameduck's entry for the server that the container runs, such as nginx, or else None."""
        reader = SupervisorReader(
            launcher, self.environment, self.image, self.settings, self.command_field
        )
        self.supervised = [] if self.server else reader.programs(self.launch.argv)
        """The programs found under the main one if it is a process manager, such as supervisord."""
        if self.server and self.server.sigterm_variable and self.launch.signal == SIGTERM:
            remapped = variables.get(self.server.sigterm_variable, "")
            self.launch = replace(self.launch, signal=signal_named(remapped) or SIGTERM)

    @property
    def entrypoint_is_unknown(self) -> bool:
        """Whether the container has no `command`, and its image's entrypoint is not known."""
        image = self.image
        is_read = image.contents and not image.may_inherit_entrypoint
        return not (self.at["command"] or image.runs_args or image.entrypoint or is_read)

    @property
    def _whole_argv(self) -> tuple[str, ...]:
        """The command line that the runtime starts, or an empty tuple if it is not known."""
        if contents := self.image.contents:
            own = len(self.at["command"].texts())
            return contents.argv(self.argv[:own], self.argv[own:])
        if self.at["command"]:
            return self.argv
        if self.image.entrypoint:
            return (*self.image.entrypoint, *self.argv)
        # The entrypoints of official images put their own program before options.
        if self.image.runs_args and not "".join(self.argv).startswith("-"):
            return self.argv
        name = program_name(self.argv)
        known = server_running(name, self.argv) or name in _NOT_AN_ENTRYPOINT_ARGUMENT
        return self.argv if known or (name and role_of(name) is not Role.APP) else ()

    @property
    def command_field(self) -> Field:
        """The manifest field at which to report a fault in how the container starts its program.

        It is the first of `command`, `args` and `image` that is set, or else the container itself.
        """
        return self.at["command"] or self.at["args"] or self.at["image"] or self.at

    def _start_text(self) -> str:
        """Return the whole command line, and the text of the start scripts that it names."""
        scripts = (self.environment.read(word) or "" for word in self._whole_argv[:3])
        return " ".join((*self._whole_argv, *scripts))

    def _main_program(self) -> ConfiguredProgram:
        server, argv = self._find_server(), self.launch.argv or self.argv
        server = self._framework_of_project(server) or server
        words = dict(zip(self.argv, self._words, strict=True))
        settings = ContainerSettings(
            argv, self.environment, self.image, self.command_field, words, self._start_text
        )
        # Only an image that is named after the server has the server's version as its tag.
        tag = (
            ImageReference.parse(self.at["image"].text()).tag if server is self.image.server else ""
        )
        return ConfiguredProgram(server, (*argv, *self.argv), settings, self.hook_text.text, tag)

    def _find_server(self) -> Server | None:
        if proxy := mesh_proxy_named(self.name):
            return proxy
        if not self.launch.argv:
            return None if self.at["command"] else self.image.server
        name = self.launch.name
        is_lookalike = name in self.image.not_servers or f"busybox {name}" in " ".join(self.argv)
        # Only BusyBox's httpd, and not Apache's, has the option -p.
        is_lookalike |= name == "httpd" and any(re.match("-[fv]*p", w) for w in self.launch.argv)
        if self.image.server and self._is_own_entrypoint(self.launch.argv[0]):
            return self._server_behind_entrypoint()
        return None if is_lookalike else server_running(name, self.launch.argv)

    def _framework_of_project(self, runtime: Server | None) -> Server | None:
        """Return the framework that the config files beside the image's Dockerfile are for.

        Return None if the container is seen to run anything but that framework's runtime.
        """
        build = self.image.build
        if build is None or (not runtime and self.launch.argv and not self.launch.unread):
            return None
        for server in knowledge.current().servers:
            if server.config_marker and (not runtime or runtime.name == server.runs_on):
                files = (f for glob in server.config_sources for f in build.context_files(glob))
                if any(server.config_marker in file.text for file in files):
                    return server
        return None

    def _is_own_entrypoint(self, path: str) -> bool:
        return bool(re.fullmatch(_OWN_ENTRYPOINT, path)) and not self.environment.is_mounted(path)

    def _server_behind_entrypoint(self) -> Server | None:
        """Return the server that a known image's own entrypoint script starts, if it starts one."""
        arguments = list(dropwhile(self._is_own_entrypoint, self.launch.argv))
        if not arguments or arguments[0].startswith("-"):
            return self.image.server
        return server_running(program_name(arguments), arguments)

    @property
    def program(self) -> str:
        """The name by which messages refer to the container's main program, such as `nginx`.

        If the name is not known, it is the words "the program".
        """
        name = self.server.name if self.server else self.launch.name
        return name if re.fullmatch(r"[\w.+-]{1,40}", name) else "the program"

    @property
    def program_is_known(self) -> bool:
        """Whether lameduck knows what the container's main program does on its stop signal.

        It does for a known server, a program that only idles such as `sleep`, and a shell script
        that is itself the program. For a runtime such as `node` or `java`, it does only if the
        app's source shows that it is PID 1 with no handler. A process manager such as supervisord
        is known if all of its programs are known servers. A server is not known if one of its
        shutdown times is set to a value that cannot be worked out.
        """
        programs = [each.program for each in self.supervised] or [self.main]
        if any(each.drain_is_unknown or each.delay_is_unknown for each in programs):
            return False
        blocker = self.launch.blocker
        is_script = blocker is not None and blocker.obstacle is Obstacle.SHELL_IS_THE_PROGRAM
        is_server = all(each.server and not each.server.app_decides for each in programs)
        is_idle = self.launch.name in _IDLE_PROGRAMS
        if is_server or is_script or is_idle:
            return True
        return self.missing_handler is not None and not self.dies_of_signal

    @property
    def has_unknown_handler(self) -> bool:
        """Whether the stop signal goes to a handler of the user's own, whose effect is not known.

        That is a start script's trap that does more than forward the signal, any trap under a
        supervisor, or a handler in a server's Python or Ruby config file.
        """
        programs = [(self.main, self.launch), *((e.program, e.launch) for e in self.supervised)]
        return any(each.launch.is_forwarded for each in self.supervised) or any(
            launch.handled_by_script or program.config_traps(launch.signal)
            for program, launch in programs
        )

    @property
    def has_unknown_hook(self) -> bool:
        """Whether it is not known how long the preStop hook takes, or what it achieves.

        It is False if there is no hook, if the hook only prints and sleeps for a fixed time, or if
        it is seen to stop the main program and runs no unknown program.
        """
        hook = self.hook
        return (
            hook is not None and hook.may_drain and (hook.analysis.opaque or not self.stop_in_hook)
        )

    @property
    def role(self) -> ServerRole | None:
        """The category of the container's server: data store, broker or metrics exporter.

        It is None for any other program. If the program that the container runs cannot be worked
        out, the server that its image is known for is used.
        """
        server = self.server or (None if self.launch.argv else self.image.server)
        return server.role if server else None

    @property
    def runs_jobs(self) -> bool:
        """Whether the container runs a known job worker, such as `celery worker`."""
        return self.main.runs_jobs or any(each.program.runs_jobs for each in self.supervised)

    @property
    def gets_the_signal(self) -> bool:
        """Whether the stop signal reaches the container's main program, as far as is known.

        It does not if, for example, a shell is the program's parent and does not forward signals.
        """
        return self.launch.blocker is None

    @property
    def has_no_handler(self) -> bool:
        """Whether the main program is PID 1, and is known not to handle the stop signal."""
        return self.has_own_pid1 and self.launch.is_pid1 and self._installs_no_handler

    @property
    def dies_of_signal(self) -> bool:
        """Whether the stop signal kills the main program at once, with no graceful shutdown.

        That happens if the program gets the signal, has no handler for it, and is not PID 1. It is
        not PID 1 under an init such as tini, or in a pod with `shareProcessNamespace`.
        """
        launch = self.launch
        if (self.has_own_pid1 and launch.is_pid1) or launch.blocker:
            return False
        return launch.signal in _ENDS_A_PROGRAM and self._installs_no_handler

    @property
    def _installs_no_handler(self) -> bool:
        launch = self.launch
        if launch.handled_by_script:
            return False
        if self.missing_handler:
            return not self.missing_handler.exits_anyway
        if self.server:
            return self.server.no_handler and set(launch.argv).isdisjoint(self.server.handler_flags)
        return launch.name in _IDLE_PROGRAMS

    @property
    def how_to_handle_signal(self) -> str:
        """Advice on giving the main program a handler for its stop signal, if it has none."""
        missing, signal = self.missing_handler, self.launch.signal
        if missing and missing.lacks_extension:
            return remedies.php_extension(missing.lacks_extension)
        if missing and missing.language == "Python":
            return remedies.python_handler(signal)
        cure = (self.server and self.server.how_to_drain) or remedies.trap(signal)
        return cure.replace("SIGTERM", signal) if missing else cure

    @cached_property
    def missing_handler(self) -> "MissingHandler | None":
        """Evidence from the main program's source code that it does not handle its stop signal.

        It is None if the program has a handler, if the source is unavailable or inconclusive, or if
        the signal does not reach the program.
        """
        launch, server = self.launch, self.server
        is_interpreted = re.fullmatch(r"python|node|php|.*\.(?:py|js|php)", launch.name)
        has_source = self.image.build or (
            is_interpreted and (self.environment.files or "-c" in launch.argv)
        )
        if not (has_source and launch.argv) or launch.blocker or self.entrypoint_is_unknown:
            return None
        if launch.handled_by_script:
            return None
        if server and not server.app_decides:
            extension = server.needs_php_extension
            return self._missing_extension(extension) if extension else None
        from lameduck.workload.app_source import missing_handler_in  # Most containers show none.

        folder = self.at["workingDir"].text()
        return missing_handler_in(launch, self.image, self.environment, folder, self._start_text())

    def _missing_extension(self, extension: str) -> "MissingHandler | None":
        from lameduck.images.source.php import missing_extension

        if not self.image.build or extension in self._start_text() + self.configuration:
            return None
        return missing_extension(self.image.build, extension)

    @cached_property
    def handler_sleeps(self) -> bool:
        """Whether the main program's handler for its stop signal sleeps before it shuts down.

        This is read from the Python source that the image's Dockerfile copies in. It is False for
        other languages, and if no Dockerfile is known.
        """
        if not (self.image.build and self.launch.argv) or self.launch.blocker:
            return False
        from lameduck.workload.app_source import handler_sleeps_in  # Most images have no build.

        folder = self.at["workingDir"].text()
        return handler_sleeps_in(self.launch, self.image, self.environment, folder)

    @property
    def ignores_signal(self) -> bool:
        """Whether the container seems to survive its stop signal, so that only SIGKILL ends it.

        It does if PID 1 has no handler, or if a shell keeps the signal from the app and lives on.
        That includes a shell which only may do so, as when the image's `sh` is not known.
        """
        launch, blocker = self.launch, self.launch.blocker
        if not (blocker and blocker.obstacle in _SHELL_STAYS and self.has_own_pid1):
            return self.has_no_handler
        # Under an init, a shell dies of the signal unless it has a trap.
        return blocker.is_pid1 or (launch.signal in blocker.traps and not launch.group_init)

    def field_of(self, script: Script | None) -> Field:
        """Return the manifest field that holds the text of a script that the container runs.

        That is a ConfigMap key or one word of `command` or `args`. If neither holds the script,
        return the field of the container's command.
        """
        if script and script.file:
            return self.environment.file_at(script.file) or self.command_field
        holders = (
            word
            for word, text in zip(self._words, self.argv, strict=True)
            if script and text == script.text
        )
        return next(holders, self.command_field)

    def file_in_repository(self, script: Script) -> RepositoryFile | None:
        """Return the file in the user's repository that the Dockerfile copies in as this script.

        Return None if the script is not a file of the image, if no Dockerfile is known to copy it,
        or if the two texts differ.
        """
        build = self.image.build
        path = self.environment.path_in_image(script.file) if script.file else None
        file = build.file(path) if build and path else None
        return file if file and file.text == script.text else None

    def place_in_repository(self, script: Script | None, offset: int = 0) -> str | None:
        """Return the file and line, such as `docker/run.sh:4`, of a position in a start script.

        For a script that is written in the Dockerfile, or for no script, that is the line of the
        ENTRYPOINT or CMD. It is None if the script is in a manifest, or no Dockerfile is known.
        """
        build = self.image.build
        if build is None:
            return None
        if script and script.file:
            file = self.file_in_repository(script)
            return file.place(offset) if file else None
        if self.at["command"]:
            return None
        if script:
            found = build.instruction_with(script.text or "")
        else:
            found = None if self.at["args"] else build.instruction("CMD")
            found = build.instruction("ENTRYPOINT") if not build.stage.cmd else found
        return found[0].place_of_line(found[1].line) if found else None

    def place_in_hook(self, place: ScriptPosition) -> tuple[Field, int | None]:
        """Return where a command of the preStop hook is written, as a manifest field and an offset.

        `place` identifies the command within the hook's shell script. The field is the ConfigMap
        key, or the item of the hook's `command`, that holds that script, and the offset is the
        command's index in that text. If no field holds the script, return the whole `command` field
        and None. The container must have a preStop hook.
        """
        assert self.hook is not None
        script, command = place.script, self.hook.command
        holders = [self.environment.file_at(script.file)] if script and script.file else []
        holders += list(command) if isinstance(command.value, list) else []
        holder = next(
            (each for each in holders if each and script and each.value == script.text), None
        )
        return (holder, place.offset) if holder else (command, None)

    @property
    def stop_in_hook(self) -> StopRequest | None:
        """The preStop hook's first signal or command that makes the main program stop, if any.

        It is None for a PID 1 that has no handler, since a signal does not stop that.
        """
        if self.hook is None or self.has_no_handler:
            return None
        return self.hook.first_stop_of(self.launch, self.server)

    @cached_property
    def hook_awaits_itself(self) -> ScriptPosition | None:
        """Where the preStop hook waits for its container's PID 1 to exit, or None if nowhere.

        Such a wait blocks the stop, unless the hook itself ends PID 1, since the kubelet sends the
        stop signal only after the hook. The result is the waiting command's position in the hook's
        script. The command may identify PID 1 by number or by its program's name.
        """
        analysis = self.hook.analysis if self.hook and self.has_own_pid1 else None
        if analysis is None or analysis.waits_for_pid1 or not analysis.waits_for_process:
            return analysis.waits_for_pid1 if analysis else None
        condition, place = analysis.waits_for_process
        names = self.server.programs if self.server else (self.launch.name or self.name,)
        return place if any(name in condition for name in names if name) else None

    @property
    def assumptions(self) -> tuple[str, ...]:
        """Sentences for the report on what lameduck assumed about the container's stop signal."""
        if self.loses_its_stop_signal:
            return (f"Assumed: {STOP_SIGNAL_IS_DROPPED}.",)
        return ("Assumed: the image sets no STOPSIGNAL.",) if self.signal_is_assumed else ()

    @cached_property
    def ports(self) -> dict[str, int | None]:
        """The container's declared port numbers, keyed both by name and by the number as a string.

        An example is `{"http": 8080, "8080": 8080}`. A value is None if the `containerPort` is
        missing or is a placeholder such as `${PORT}`.
        """
        found: dict[str, int | None] = {}
        for port in self.at["ports"]:
            number = port["containerPort"].integer()
            found |= {str(number): number, port["name"].text(): number}
        found.pop("", None)
        return found

    @cached_property
    def configuration(self) -> str:
        """The container's command line, known variable values and ConfigMap files, as one text.

        It includes the command, the variables and the server's config files that the image gives.
        The text may hold credentials, so it must never be shown.
        """
        files = [field.text() for field in self.environment.files.values()]
        if self.server and self.image.contents:
            files += (each.text for each in self.settings.config_files(self.server))
            files += filter(None, map(self.environment.read, self.named_config_files))
        variables = self.environment.shell_variables.values()
        return "\n".join((*self.argv, *self.launch.argv, *variables, *files))

    @property
    def named_config_files(self) -> list[str]:
        """The paths of the INI, YAML, JSON and XML files that the arguments or variables name."""
        words = (*self.launch.argv[1:], *self.environment.shell_variables.values())
        return [found[1] for word in words if (found := re.fullmatch(_NAMES_A_FILE, word))]

    @property
    def delay(self) -> Duration | None:
        """The time for which the program goes on serving after the stop signal, if it is known.

        For a program with no known delay setting, it is guessed from the names of its settings.
        """
        return self.main.delay

    @property
    def drain(self) -> Duration | None:
        """The time that the program allows itself to finish its work when stopping, if known.

        It does not include `delay`, the time for which the program first goes on serving. For a
        supervisor, it is the time of its slowest program.
        """
        if not self.supervised:
            return self.main.drain
        times = filter(None, (each.takes for each in self.supervised))
        return max(times, key=lambda each: each.seconds, default=None)


def first_app_container(containers: Sequence[Container]) -> Container:
    """Return the first container that is neither a native sidecar nor a service mesh's proxy.

    If every container that is not a native sidecar is a mesh proxy, return the first of those.
    """
    mains = [each for each in containers if not each.is_native_sidecar]
    return next((each for each in mains if not mesh_proxy_named(each.name)), mains[0])
