"""Read the source of a container's main program, from the repository and from ConfigMaps."""

import posixpath
import re

from lameduck.images.description import Image
from lameduck.images.dockerfile.layers import FileTree, Found, Layers, absolute
from lameduck.images.repository_files import RepositoryFile
from lameduck.images.source import go, node, php, python
from lameduck.images.source.program import MissingHandler, StartedProgram, UnsureError
from lameduck.model.shell.launch import Launch
from lameduck.workload.environment import Environment

# The shell reader looks through these, but they stay as PID 1 or give the program a handler.
_TAKE_THE_SIGNAL = r"ddtrace-run|\buv +run\b"


class ContainerFiles:
    """The files that a container sees: its image's files, with its volumes mounted on top."""

    def __init__(self, environment: Environment, image: FileTree) -> None:
        self._environment = environment
        self._image = image

    def find(self, path: str) -> Found:
        """Return the container's file at this absolute path, or None if no such file is known.

        The result is `Unreadable` if the file exists but its text is unknown. A mounted volume
        hides the image's files below its mount path.
        """
        if field := self._environment.files.get(path):
            return RepositoryFile(path, field.text())
        return None if self._environment.is_mounted(path) else self._image.find(path)

    def names_in(self, folder: str) -> set[str]:
        """Return the names of the known files and folders that are directly in this folder."""
        prefix = f"{folder.rstrip('/')}/"
        below = (each for each in self._environment.files if each.startswith(prefix))
        mounted = {each.removeprefix(prefix).partition("/")[0] for each in below}
        return mounted | self._image.names_in(folder)


def missing_handler_in(
    launch: Launch, image: Image, environment: Environment, working_dir: str, command: str
) -> MissingHandler | None:
    """Return evidence from a program's source code that it does not handle its stop signal.

    `launch` is the program and the signal that it gets. The result is None if it has a handler, or
    if the source is inconclusive. `working_dir` is the container's `workingDir`, and `command` is
    the text of its whole command line and start script.
    """
    if re.search(_TAKE_THE_SIGNAL, command):
        return None
    program = _started(launch, image, environment, working_dir)
    try:
        return next(
            filter(None, (each.missing_handler(program) for each in (python, node, php, go))), None
        )
    except UnsureError:
        return None


def handler_sleeps_in(
    launch: Launch, image: Image, environment: Environment, working_dir: str
) -> bool:
    """Return whether the program's handler for its stop signal sleeps before it shuts down.

    `launch` is the program and the signal that it gets. Only the main module of a Python program is
    read. The result is False for other languages, and if the source is inconclusive.
    """
    try:
        return python.sleeps_on_its_signal(_started(launch, image, environment, working_dir))
    except (UnsureError, RecursionError):
        return False


def _started(
    launch: Launch, image: Image, environment: Environment, working_dir: str
) -> StartedProgram:
    build = image.build
    folder = absolute(launch.folder, working_dir or (build.working_dir if build else "/"))
    first = launch.argv[0]
    return StartedProgram(
        launch.argv,
        launch.signal,
        folder,
        environment.shell_variables,
        ContainerFiles(environment, build.stage.files if build else Layers()),
        build,
        posixpath.join(folder, first) if "/" in first else environment.path_in_image(first),
    )
