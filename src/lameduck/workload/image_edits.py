"""The edits of a repository's Dockerfile and start scripts that fix how a container stops.

An image that has been inspected gets none, since checking it again could not prove them.
"""

from collections.abc import Sequence

from lameduck.images.repository_files import LineEdit
from lameduck.model.shell.invocation import Script
from lameduck.workload.container import Container
from lameduck.workload.edits import Fix

_DEFAULT_SHELL = ("/bin/sh", "-c")


def exec_edits(container: Container, script: Script, offsets: Sequence[int]) -> list[LineEdit]:
    """Return the edits to an image's source files that make a start script `exec` its commands.

    `offsets` are the positions of those commands in the script's text. The list is empty unless the
    script is written in the Dockerfile, or is a file that the Dockerfile copies. It is also empty
    if lameduck read the image's contents from the built image rather than from the Dockerfile.
    """
    build = container.image.build
    if build is None or container.image.contents is not build:
        return []
    from lameduck.images.dockerfile import rewriting  # Most images have no Dockerfile.

    if script.file:
        file = container.file_in_repository(script)
        return list(rewriting.exec_in_script(file, offsets)) if file else []
    if container.at["command"] or not (found := build.instruction_with(script.text or "")):
        return []
    edit = rewriting.in_exec_form(*found) if _needs_no_shell(container, script) else None
    edit = edit or rewriting.exec_in_instruction(*found, script.text or "", offsets)
    return [edit] if edit else []


def _needs_no_shell(container: Container, script: Script) -> bool:
    """Return whether the image would run the same command line if its script were in exec form.

    It would not with a SHELL of its own, or with an ENTRYPOINT and arguments, since shell form
    drops those. Only a shell runs a script that has no `#!` line.
    """
    assert container.image.build and script.text
    stage = container.image.build.stage
    whole = (*(stage.entrypoint or ()), *(container.argv or stage.cmd or ()))
    program = container.environment.read(script.text.split()[0])
    return whole == (*_DEFAULT_SHELL, script.text) and (program or "#!").startswith("#!")


def stop_signal_fix(container: Container, signal: str) -> Fix | None:
    """Return a fix that sets STOPSIGNAL in the container's Dockerfile.

    Return None if no Dockerfile is known or it cannot be edited, or if lameduck read the image's
    contents from the built image rather than from the Dockerfile.
    """
    build = container.image.build
    if build is None or container.image.contents is not build:
        return None
    from lameduck.images.dockerfile import rewriting  # Most images have no Dockerfile.

    edit = rewriting.with_stop_signal(build, signal)
    return Fix((), safe=False, files=(edit,)) if edit else None
