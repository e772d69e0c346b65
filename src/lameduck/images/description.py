"""Describe a container image: what its name implies, and its contents if it has been inspected."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from lameduck.images.reference import ImageReference
from lameduck.model import knowledge
from lameduck.model.knowledge import Knowledge
from lameduck.model.knowledge.schema import ImageFamily, Server
from lameduck.model.settings import glob_matcher
from lameduck.model.shell.dialects import Dialect
from lameduck.model.signals import SIGTERM

if TYPE_CHECKING:
    from lameduck.images.dockerfile.contents import DockerfileContents

SHELLS = {"busybox": Dialect.BUSYBOX, "dash": Dialect.DASH, "bash": Dialect.BASH}

_OFFICIAL = r"(?:.*library/|docker\.io/)?[a-z0-9-]+(?:[:@].*)?"

T = TypeVar("T")


class ImageContents(Protocol):
    """The configuration and the files of an image, read from the image or from its Dockerfile."""

    def argv(self, command: tuple[str, ...], args: tuple[str, ...]) -> tuple[str, ...]:
        """Return the command line that the image runs for a container's `command` and `args`."""

    def program(self, name: str, search_path: str | None, folder: str) -> str | None:
        """Return the path of the executable with this name, or None if the image lacks it.

        The path is empty if it is not known whether the image has it.
        `search_path` and `folder`, if given, override the image's PATH and working directory.
        """

    def text(self, path: str) -> str | None:
        """Return the text of a file in the image, or None if it cannot be read."""

    @property
    def environment(self) -> Mapping[str, str]:
        """The environment variables that the image sets."""


class Image(Struct, frozen=True):
    """What is known about one container image. A flag is false if its fact is not known."""

    server: Server | None = None
    """The known server that the image runs if a container has no `command`, or else None."""
    stop_signal: str | None = None
    """This is None if the image's STOPSIGNAL is not known, so that SIGTERM has to be assumed."""
    sh: Dialect | None = None
    """Which shell the image's `sh` is, or None if that is not known."""
    runs_args: bool = False
    """If true, the image is known to run a container's `args` as a command."""
    entrypoint: tuple[str, ...] = ()
    """The image's ENTRYPOINT, as its name or Dockerfile tells. It is empty if none is known."""
    has_no_shell: bool = False
    """If true, the image has no `sleep`, and is taken to have no shell or other such tool."""
    has_no_bash: bool = False
    not_servers: tuple[str, ...] = ()
    """The programs in the image that have a known server's name, but are not that server."""
    contents: ImageContents | None = None
    """The image's command and files, or None if neither it nor a Dockerfile of it was read."""
    dockerfile: str | None = None
    """The path of the repository's Dockerfile that builds the image, or None if none is known."""
    build: "DockerfileContents | None" = None
    """What that Dockerfile puts in the image, with the repository's path of each file."""
    without_dockerfile: "Image | None" = None
    """What would be known of the image if that Dockerfile had not been found."""
    is_inferred: bool = False
    """If true, the Dockerfile is only assumed to build the image, since no other image fits it."""
    may_inherit_entrypoint: bool = False
    """If true, the Dockerfile leaves the ENTRYPOINT to a base image that is not known."""


def image_named(reference: str) -> Image:
    """Return what is known of an image from its name alone, such as `nginx:1.27`.

    The facts come from lameduck's built-in list of images and servers, and from the user's config
    file.
    """
    return _described(reference, knowledge.current())


def image_built(reference: str, build: "DockerfileContents") -> Image:
    """Return what is known of the image named `reference` from its Dockerfile and base image."""
    base, stage = image_named(build.base.reference), build.stage
    is_scratch = stage.base == "scratch"
    # The entrypoints of Docker's official images end by running their arguments with `exec`.
    is_official = re.fullmatch(_OFFICIAL, stage.base) is not None
    inherits_no_surprise = is_official or base.runs_args or bool(base.entrypoint)
    return replace(
        base,
        server=base.server or image_named(reference).server,
        stop_signal=stage.stop_signal or (SIGTERM if is_scratch else base.stop_signal),
        sh=build.sh,
        has_no_shell=build.lacks("sh") and build.lacks("sleep"),
        has_no_bash=build.lacks("bash"),
        runs_args=stage.entrypoint == () or (stage.entrypoint is None and base.runs_args),
        may_inherit_entrypoint=stage.entrypoint is None and not inherits_no_surprise,
        entrypoint=base.entrypoint if stage.entrypoint is None else stage.entrypoint,
        contents=build,
        build=build,
        dockerfile=build.dockerfile.name,
    )


@lru_cache(maxsize=4096)
def _described(reference: str, known: Knowledge) -> Image:
    name = ImageReference.parse(reference.lower())
    short_name = name.short_name
    families = _families_of({name.repository, name.full_name, short_name}, known)
    families = [each for each in families if _covers_tag(each, name)]
    server, server_signal = _server_in(known.servers_by_image, short_name, name.tag)
    if not families:
        return Image(server, server_signal)
    if server_name := _first(each.server for each in families):
        server = known.servers_by_program[server_name]
    shell = _first(each.shell for each in families)
    has_bash = _first(each.has_bash for each in families)
    return Image(
        server=server,
        stop_signal=_first(each.stop_signal for each in families) or server_signal,
        sh=SHELLS.get(shell or ""),
        runs_args=bool(_first(each.runs_args for each in families)),
        has_no_shell=shell == "none",
        has_no_bash=shell == "none" or (has_bash is False and shell != "bash"),
        entrypoint=_first(each.entrypoint for each in families) or (),
        not_servers=_first(each.not_servers for each in families) or (),
    )


def _families_of(spellings: Iterable[str], known: Knowledge) -> list[ImageFamily]:
    """Return, in order, the families whose repositories match one of a repository's spellings."""
    index = _by_last_segment(known)
    positions = {
        position
        for spelling in spellings
        for segment in ("*", spelling.rpartition("/")[2])
        for literal, glob, position in index.get(segment, ())
        if literal in spelling and glob_matcher(glob)(spelling)
    }
    return [known.images[position] for position in sorted(positions)]


@lru_cache(maxsize=4)
def _by_last_segment(known: Knowledge) -> dict[str, list[tuple[str, str, int]]]:
    """Index the image families' repository globs by their last segment, or by `*` if it has one.

    Each entry is the glob's longest piece of plain text, which rules most names out quickly, then
    the glob, and then its family's position in `known.images`.
    """
    index: dict[str, list[tuple[str, str, int]]] = {}
    for position, family in enumerate(known.images):
        for glob in family.repositories or (family.name,):
            last, literal = glob.rpartition("/")[2], max(glob.split("*"), key=len)
            index.setdefault("*" if "*" in last else last, []).append((literal, glob, position))
    return index


def _first(facts: Iterable[T | None]) -> T | None:
    return next((fact for fact in facts if fact is not None), None)


def _covers_tag(family: ImageFamily, name: ImageReference) -> bool:
    if family.tags and not re.search(family.tags, name.tag):
        return False
    if family.except_tags and re.search(family.except_tags, name.tag):
        return False
    since, before = family.since_version, family.before_version
    if not (since or before):
        return True
    version = name.version
    if version is None or (since and version < _numbers(since)):
        return False
    return not before or version < _numbers(before)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def _server_in(
    by_image: Mapping[str, Server], repository: str, tag: str
) -> tuple[Server | None, str | None]:
    """Return the known server that an image is named after, and the image's STOPSIGNAL.

    The signal is None unless this is the server's official image. Both are None if no server
    matches.
    """
    parts = repository.split("/")
    names = [*(f"{repository}:{word}" for word in re.split("[-_]", tag)), "/".join(parts[-2:])]
    server = _first(map(by_image.get, names))
    if server is None:
        return by_image.get(parts[-1]), None
    is_too_old = server.tags_without_it and re.match(server.tags_without_it, tag)
    return server, SIGTERM if is_too_old else server.image_stop_signal or SIGTERM
