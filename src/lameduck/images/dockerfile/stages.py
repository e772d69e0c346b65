"""Follow a Dockerfile's instructions, and record what each build stage ends up with."""

import copy
import posixpath
import re
from collections.abc import Callable, Mapping

from lameduck.images.dockerfile import run_commands
from lameduck.images.dockerfile.layers import (
    BuildContext,
    CopiedFiles,
    FileTree,
    Layers,
    OneFile,
    Unreadable,
    absolute,
    matching_paths,
)
from lameduck.images.dockerfile.run_commands import RunCommand
from lameduck.images.dockerfile.syntax import (
    UNKNOWN,
    Instruction,
    expand,
    instructions_in,
    substitute,
)
from lameduck.images.repository_files import RepositoryFile
from lameduck.model.errors import LameduckError
from lameduck.model.programs import USUAL_PATH
from lameduck.model.signals import signal_named

_USUAL_FOLDERS = (*USUAL_PATH.split(":"), "/", "/etc", "/opt", "/srv", "/tmp", "/root", "/home")
_MOST_INSTRUCTIONS = 2000
_MOST_SOURCES = 500
_MOST_STEPS = 5000


class BuildStage:
    """One build stage: its base image, and what its instructions have set and copied."""

    def __init__(self, base: str) -> None:
        self.name = ""
        """The name after `AS`, in lower case, or empty if the stage has none."""
        self.parent: BuildStage | None = None
        """The stage that this one is built on, or None if it starts from an outside image."""
        self.sets_command = False
        """Whether the stage has a CMD or ENTRYPOINT of its own."""
        self.base = base
        """The image that the stage is built on, through any earlier stages."""
        self.environment: dict[str, str] = {}
        self.arguments: dict[str, str] = {}
        """The value of each ARG, by its name. `environment` has those of ENV."""
        self.working_dir = "/"
        self.shell: tuple[str, ...] = ("/bin/sh", "-c")
        self.entrypoint: tuple[str, ...] | None = None
        """The ENTRYPOINT, or None if the stage inherits that of the outside base image."""
        self.cmd: tuple[str, ...] | None = None
        """The CMD, or None if the stage inherits that of the outside base image."""
        self.stop_signal: str | None = None
        """This is None if no STOPSIGNAL names a valid signal, here or in a parent stage."""
        self.last: dict[str, tuple[RepositoryFile, Instruction]] = {}
        """For a keyword such as "CMD", its latest instruction and the Dockerfile that has it.

        The instruction may be in a parent stage.
        """
        self.files = Layers()
        self.folders = frozenset(_USUAL_FOLDERS)
        """The paths that are known to be folders, so that a file copied to one goes inside it."""
        self.unseen: tuple[str, ...] = ()
        """The image's paths that got files which cannot be listed from the repository.

        Examples are a copy from another image, an unpacked archive and a compiler's output.
        """
        self.runs: tuple[tuple[str, RunCommand], ...] = ()
        """The working folder and the command, for each simple command in a RUN instruction."""
        self.scripts: tuple[str, ...] = ()
        """The text of each RUN instruction."""
        self.sources: tuple[BuildStage, ...] = ()
        """The other stages from which this one copies files."""

    @property
    def variables(self) -> dict[str, str]:
        """The variables that the stage's next instruction can use."""
        return {"PATH": USUAL_PATH, **self.arguments, **self.environment}

    def derived(self) -> "BuildStage":
        """Return a new stage that is built on this one."""
        child = copy.copy(self)
        child.environment, child.arguments = dict(self.environment), dict(self.arguments)
        child.last, child.parent, child.sets_command = dict(self.last), self, False
        return child


def stages_of(
    dockerfile: RepositoryFile,
    context: BuildContext,
    arguments: Mapping[str, str],
    base_stage: Callable[[str], BuildStage | None],
) -> list[BuildStage]:
    """Return the stages of a Dockerfile that is built with these build arguments.

    `base_stage` returns the deployed stage of a base image that another Dockerfile of the
    repository builds, or else None. Raise `LameduckError` if the Dockerfile has no stage, or is too
    long.
    """
    reader = _StageReader(dockerfile, context, arguments, base_stage)
    for count, instruction in enumerate(instructions_in(dockerfile.text)):
        if count == _MOST_INSTRUCTIONS:
            raise LameduckError(f"it has more than the limit of {count} instructions")
        reader.read(instruction)
    if not reader.stages:
        raise LameduckError("it has no FROM instruction")
    return reader.stages


class _StageReader:
    def __init__(
        self,
        dockerfile: RepositoryFile,
        context: BuildContext,
        arguments: Mapping[str, str],
        base_stage: Callable[[str], BuildStage | None],
    ) -> None:
        self._base_stage = base_stage
        self._dockerfile = dockerfile
        self._context = context
        self._given = arguments
        self._global = self._stage = BuildStage("")
        self.stages: list[BuildStage] = []
        self._steps = 0

    def read(self, instruction: Instruction) -> None:
        stage, keyword = self._stage, instruction.keyword
        if keyword == "FROM":
            self._start_stage(instruction)
        elif keyword in ("ARG", "ENV"):
            self._set_variables(instruction)
        elif keyword in ("COPY", "ADD"):
            self._copy(instruction)
        elif keyword == "RUN":
            self._run(instruction)
        elif keyword in ("CMD", "ENTRYPOINT"):
            self._set_command(instruction)
        elif keyword == "SHELL":
            stage.shell = instruction.exec_form or stage.shell
        elif keyword == "WORKDIR":
            stage.working_dir = absolute(
                expand(instruction.text, stage.variables), stage.working_dir
            )
            stage.folders |= {stage.working_dir}
        elif keyword == "STOPSIGNAL":
            stage.stop_signal = signal_named(expand(instruction.text, stage.variables))
        self._stage.last[keyword] = (self._dockerfile, instruction)

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise LameduckError(f"it has more than the limit of {_MOST_STEPS} commands and copies")

    def _start_stage(self, instruction: Instruction) -> None:
        words = instruction.words(self._global.arguments) or [UNKNOWN]
        parent = self._stage_named(words[0]) or self._base_stage(words[0])
        self._stage = parent.derived() if parent else BuildStage(words[0])
        self._stage.name = words[2].lower() if len(words) > 2 else ""
        self.stages.append(self._stage)

    def _stage_named(self, name: str) -> BuildStage | None:
        named = (
            each
            for n, each in enumerate(self.stages)
            if name and name.lower() in (each.name, str(n))
        )
        return next(named, None)

    def _set_variables(self, instruction: Instruction) -> None:
        stage = self._stage
        words = instruction.words(stage.variables)
        if instruction.keyword == "ARG":
            for name, has_default, default in (each.partition("=") for each in words):
                value = default if has_default else self._global.arguments.get(name, UNKNOWN)
                stage.arguments[name] = self._given.get(name, value)
        elif words and "=" not in words[0]:
            stage.environment[words[0]] = " ".join(words[1:])
        else:
            stage.environment.update(each.partition("=")[::2] for each in words)

    def _set_command(self, instruction: Instruction) -> None:
        stage, words = self._stage, instruction.exec_form
        if words is None:
            words = (*stage.shell, instruction.text)
        has_own_command, stage.sets_command = stage.sets_command, True
        if instruction.keyword == "CMD":
            stage.cmd = words
            return
        stage.entrypoint = () if words == ("",) else words
        # An ENTRYPOINT drops a CMD that the stage only inherited.
        if not has_own_command:
            stage.cmd = ()

    def _copy(self, instruction: Instruction) -> None:
        stage = self._stage
        *sources, destination = instruction.words(stage.variables) or [""]
        tree: FileTree = self._context
        if "from" in instruction.flags:
            other = self._stage_named(expand(instruction.flags["from"], self._global.arguments))
            tree = other.files if other else Layers()
            stage.sources += (other,) if other and other is not stage else ()
        target = absolute(destination, stage.working_dir)
        into_folder = len(sources) > 1 or self._is_folder(destination, target)
        for heredoc in instruction.heredocs:
            text = substitute(heredoc.text, stage.variables) if heredoc.expands else heredoc.text
            path = absolute(heredoc.name, target) if into_folder else target
            file = RepositoryFile(self._dockerfile.name, text, heredoc.line)
            stage.files = stage.files.plus(OneFile(path, file))
        for source in (each for each in sources if not each.startswith("<<")):
            paths = matching_paths(tree, absolute(source))[:_MOST_SOURCES]
            for path in paths:
                to = absolute(f".{path}", target) if "parents" in instruction.flags else target
                self._add_copy(tree, path, to, into_folder and to == target)
            is_archive = instruction.keyword == "ADD" and re.search(r"\.t(ar|[gx]z)|://", source)
            if is_archive or (not paths and tree is not self._context):
                stage.unseen += (target,)

    def _add_copy(self, tree: FileTree, source: str, target: str, into_folder: bool) -> None:
        self._count_step()
        stage = self._stage
        is_file, is_folder = bool(tree.find(source)), bool(tree.names_in(source))
        as_a_file = absolute(posixpath.basename(source), target) if into_folder else target
        if is_folder or into_folder:
            stage.folders |= {target}
        if not is_file and not is_folder:
            # It is a build's output, which replaces whatever was at its path.
            stage.files = stage.files.plus(OneFile(as_a_file, Unreadable()))
        if not is_file and (tree is not self._context or not is_folder):
            # A program that is copied under its own name is one file, and anything else may be a
            # folder of programs.
            is_program = into_folder and posixpath.basename(source) not in (
                "",
                "bin",
                "sbin",
                "usr",
            )
            stage.unseen += (as_a_file if is_program and not is_folder else target,)
        if is_file or is_folder:
            stage.files = stage.files.plus(CopiedFiles(tree, source, target, into_folder))

    def _is_folder(self, written: str, path: str) -> bool:
        stage = self._stage
        is_marked = posixpath.basename(written) in ("", ".", "..")
        return is_marked or path in stage.folders or bool(stage.files.names_in(path))

    def _run(self, instruction: Instruction) -> None:
        stage = self._stage
        folder = stage.working_dir
        stage.scripts += (run_commands.script_of(instruction),)
        for command in run_commands.commands_in(instruction, stage.variables):
            self._count_step()
            stage.runs += ((folder, command),)
            paths = [absolute(each, folder) for each in command.operands]
            if command.name == "cd" and paths:
                folder = paths[0]
            elif command.name == "mkdir":
                stage.folders |= set(paths)
            elif command.name in ("cp", "mv", "ln", "install") and len(paths) > 1:
                into_folder = self._is_folder(command.operands[-1], paths[-1])
                source, target = paths[-2:]
                if into_folder and not command.operands[-2].endswith(("/.", "*")):
                    target = absolute(posixpath.basename(source), target)
                self._add_copy(stage.files, source.removesuffix("/*") or "/", target, False)
            for written in command.written:
                for path in matching_paths(stage.files, absolute(written, folder))[:_MOST_SOURCES]:
                    self._count_step()
                    stage.files = stage.files.plus(OneFile(path, Unreadable()))
