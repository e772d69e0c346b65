"""Answer questions about an image's command and files from the Dockerfile that builds it."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from lameduck.images.dockerfile.layers import BuildContext, absolute, matching_paths
from lameduck.images.dockerfile.stages import BuildStage
from lameduck.images.dockerfile.syntax import UNKNOWN, Instruction
from lameduck.images.repository_files import RepositoryFile, read_file
from lameduck.model.programs import USUAL_PATH
from lameduck.model.shell.dialects import Dialect

_SH_BY_INSTALLER = {
    "apk": Dialect.BUSYBOX,
    **dict.fromkeys(("apt", "apt-get"), Dialect.DASH),
    **dict.fromkeys(("yum", "dnf", "microdnf", "tdnf", "zypper"), Dialect.BASH),
}
_ORDINARY_TOOLS = "sh|bash|ash|dash|sleep|kill|pkill|killall|curl|wget|touch|rm|timeout|cat"
_BRING_NO_BASH = (
    "ca-certificates|tzdata|curl|wget|tini|dumb-init|su-exec|libc6-compat|gcompat|libgcc|"
    r"libstdc\+\+|openssl|jq|nodejs|python3"
)
_MAKE_NO_PROGRAM = (
    "apk|addgroup|adduser|cd|chgrp|chmod|chown|echo|mkdir|rm|set|touch|update-ca-certificates|"
    "npm|yarn|pip|pip3"
)


class BaseImage(Struct, frozen=True):
    """What is known of a Dockerfile's base image from its name in the FROM instruction."""

    reference: str
    """The image's name, or empty if an unknown build argument decides which image it is."""
    entrypoint: tuple[str, ...]
    """The image's ENTRYPOINT, or empty if none is known."""
    sh: Dialect | None
    """Which shell the image's `sh` is, or None if that is not known."""
    has_no_shell: bool
    """If true, the image is known to lack a shell and tools such as `sleep`, as `scratch` does."""
    has_no_bash: bool


class DockerfileContents:
    """The command, variables and files of an image, as its Dockerfile and base image show them.

    A file that is not found here may still come from the base image or a RUN instruction. Only the
    methods `program` and `lacks` can tell that one is absent, and a file that a RUN instruction
    deletes is still found. A relative path in the image starts at its WORKDIR.
    """

    def __init__(
        self, dockerfile: RepositoryFile, context: BuildContext, stage: BuildStage, base: BaseImage
    ) -> None:
        self.dockerfile = dockerfile
        self.context = context.folder
        self.stage = stage
        self._context = context
        self.base = base
        self.environment: Mapping[str, str] = {
            name: value for name, value in stage.environment.items() if UNKNOWN not in value
        }
        self.working_dir = stage.working_dir

    def argv(self, command: tuple[str, ...], args: tuple[str, ...]) -> tuple[str, ...]:
        """Return the command line that the image runs for a container's `command` and `args`.

        The base image is not read, so an inherited CMD is missing from the result, as is an
        inherited ENTRYPOINT that lameduck has no data on. If that would leave only options, such as
        `--port 80`, with no program before them, the result is empty.
        """
        stage = self.stage
        if command:
            return (*command, *args)
        args = args or stage.cmd or ()
        if stage.entrypoint is not None:
            return (*stage.entrypoint, *args)
        # The entrypoints of official images put their own program before options.
        starts_with_option = args and args[0].startswith("-") and not self.base.entrypoint
        return () if starts_with_option else (*self.base.entrypoint, *args)

    def program(self, name: str, search_path: str | None, folder: str) -> str | None:
        """Return the path of the file that a command's name leads to.

        It is None if the image certainly has no such file, and "" if that is not known.
        `search_path` and `folder`, if given, override the image's PATH and working directory.
        """
        own = next(filter(self.stage.files.find, self._places(name, search_path, folder)), None)
        return own or (None if self.lacks(name, search_path, folder) else "")

    def lacks(self, name: str, search_path: str | None = None, folder: str = "") -> bool:
        """Return whether the image certainly has no program with this name.

        That is only ever known of shells and of a few basic tools, such as `sleep` and `curl`.
        `search_path` and `folder`, if given, override the image's PATH and working directory.
        """
        stage = self.stage
        places = list(self._places(name, search_path, folder))
        copied = (f"{each.rstrip('/')}/" for each in stage.unseen)
        if any(f"{place}/".startswith(each) for each in copied for place in places):
            return False
        if any(map(stage.files.find, places)):
            return False
        short = posixpath.basename(name)
        if stage.runs:
            may_install = not all(re.fullmatch(_MAKE_NO_PROGRAM, run.name) for _, run in stage.runs)
            system = (each for _, run in stage.runs if run.name == "apk" for each in run.packages)
            if may_install or not all(re.fullmatch(_BRING_NO_BASH, each) for each in system):
                return False
            return short == "bash" and self.base.has_no_bash
        if re.fullmatch(_ORDINARY_TOOLS, short) and self.base.has_no_shell:
            return True
        return short == "bash" and self.base.has_no_bash

    def text(self, path: str) -> str | None:
        """Return the text of the file at this path of the image, if it is known."""
        found = self.stage.files.find(absolute(path, self.working_dir))
        return found.text if isinstance(found, RepositoryFile) else None

    def file(self, path: str) -> RepositoryFile | None:
        """Return the repository's file that is copied to this path of the image, if one is."""
        found = self.stage.files.find(absolute(path, self.working_dir))
        return found if isinstance(found, RepositoryFile) else None

    def paths(self, glob: str) -> list[str]:
        """Return the image's paths that match `glob`, among the files that the Dockerfile adds."""
        files = self.stage.files
        return list(filter(files.find, matching_paths(files, absolute(glob, self.working_dir))))

    def context_files(self, glob: str) -> list[RepositoryFile]:
        """Return the build context's text files that match, whether or not they are copied.

        Files that `.dockerignore` leaves out are skipped.
        """
        found = map(self._context.find, matching_paths(self._context, absolute(glob)))
        return [each for each in found if isinstance(each, RepositoryFile)]

    @cached_property
    def project(self) -> BuildContext:
        """The whole build context, disregarding `.dockerignore`, for finding the app's source."""
        return BuildContext(self.context, None, read_file)

    @property
    def project_folders(self) -> list[str]:
        """The folders of the build context that may be the root of the app's source code.

        Each is written as if the context were "/". The Dockerfile `api/Dockerfile` in the context
        gives `["/api", "/"]`, and one at the context's root or outside it gives `["/"]`.
        """
        own = Path(self.dockerfile.name).parent
        inside = [own.relative_to(self.context)] if own.is_relative_to(self.context) else []
        return list(dict.fromkeys([*(absolute(each.as_posix()) for each in inside), "/"]))

    @cached_property
    def packages(self) -> frozenset[str]:
        """The packages that RUN instructions install by name, with apt, apk, pip and the like."""
        return frozenset(name for _, run in self.stage.runs for name in run.packages)

    @property
    def run_scripts(self) -> str:
        """The text of the RUN instructions. It may hold credentials, so it must not be shown."""
        return "\n".join(self.stage.scripts)

    def instruction(self, keyword: str) -> tuple[RepositoryFile, Instruction] | None:
        """Return the Dockerfile and the last instruction that has a keyword such as `CMD`.

        That may be the Dockerfile of a base image. The result is None if there is no such line.
        """
        return self.stage.last.get(keyword)

    def instruction_with(self, word: str) -> tuple[RepositoryFile, Instruction] | None:
        """Return the Dockerfile and its ENTRYPOINT or CMD that has `word` as one whole argument.

        In `CMD ["sh", "run.sh"]`, `run.sh` is such an argument. In the shell form `CMD cd /app &&
        run`, the whole of `cd /app && run` is one. Return None if neither instruction has `word`.
        """
        if word in (self.stage.entrypoint or ()):
            return self.instruction("ENTRYPOINT")
        return self.instruction("CMD") if word in (self.stage.cmd or ()) else None

    @property
    def sh(self) -> Dialect | None:
        """Which shell `/bin/sh` is, or None if that is unknown or the Dockerfile replaces it."""
        if self.stage.files.find("/bin/sh") or "dash/sh" in self.run_scripts:
            return None
        installers = (_SH_BY_INSTALLER.get(run.name) for _, run in self.stage.runs)
        return self.base.sh or next(filter(None, installers), None)

    def _places(self, name: str, search_path: str | None, folder: str) -> Iterator[str]:
        search_path = search_path or self.stage.environment.get("PATH")
        folders = (search_path or self.environment.get("PATH", USUAL_PATH)).split(":")
        for each in [""] if "/" in name else folders:
            path = absolute(posixpath.join(each, name), folder or self.working_dir)
            yield path
            # In most images /bin is a link to /usr/bin.
            if path.startswith(("/bin/", "/usr/bin/")):
                yield f"/usr{path}".replace("/usr/usr/", "/")
