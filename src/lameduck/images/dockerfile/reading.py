"""Read the Dockerfile of a build, and choose the stage that becomes the deployed image."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lameduck.images.builds.build import (
    RepositoryBuild,
    comparable,
    guessed_context,
    is_for_development,
    short_name,
    split_reference,
)
from lameduck.images.builds.matching import PRODUCTION
from lameduck.images.description import image_named
from lameduck.images.dockerfile.contents import BaseImage, DockerfileContents
from lameduck.images.dockerfile.layers import BuildContext
from lameduck.images.dockerfile.stages import BuildStage, stages_of
from lameduck.images.dockerfile.syntax import UNKNOWN
from lameduck.images.repository_files import ReadRepositoryFile, read_file
from lameduck.model.errors import LameduckError


def read_build(
    build: RepositoryBuild,
    reference: str,
    top: Path,
    built_base: Callable[[str], DockerfileContents | None],
    read: ReadRepositoryFile = read_file,
) -> DockerfileContents:
    """Read the Dockerfile of `build`, and return the command, variables and files of its image.

    `reference` is the image's name, and `top` is the repository's root. Unless the build names a
    target stage, the stage is chosen by the names of the stages and of the image. `built_base`
    takes a base image's name, and returns its contents if the repository builds it too, or else
    None. Raise `LameduckError` if the Dockerfile cannot be read, or it is unclear which stage is
    deployed.
    """
    dockerfile = read(build.dockerfile) if build.dockerfile else None
    if not build.dockerfile or not dockerfile:
        raise LameduckError("it is missing, or is not a text file of at most 1 MiB")
    folder = build.context or guessed_context(build.dockerfile, top)
    context = BuildContext(folder, build.dockerfile, read)

    def base_stage(base: str) -> BuildStage | None:
        contents = built_base(base)
        return contents.stage if contents else None

    stages = stages_of(dockerfile, context, build.arguments, base_stage)
    stage = _deployed_stage(stages, build.target, reference)
    # A tag that a build argument chooses may be Debian's or Alpine's.
    is_known = UNKNOWN not in stage.base or "-" in stage.base.rpartition(UNKNOWN)[2]
    return DockerfileContents(dockerfile, context, stage, _base(stage.base if is_known else ""))


def _base(reference: str) -> BaseImage:
    image = image_named(reference)
    return BaseImage(reference, image.entrypoint, image.sh, image.has_no_shell, image.has_no_bash)


def _deployed_stage(stages: Sequence[BuildStage], target: str, reference: str) -> BuildStage:
    if target:
        named = [each for each in stages if each.name == target.lower()]
        if not named:
            raise LameduckError("it has no stage with the name of the build's target")
        return named[0]
    runnable = [each for each in stages if each.sets_command and not is_for_development(each.name)]
    words = f"-{short_name(reference)}-{comparable(split_reference(reference)[1])}-"
    called = [each for each in runnable if each.name and f"-{comparable(each.name)}-" in words]
    called = called or [each for each in stages if each.name in PRODUCTION]
    final = [each for each in called if not any(each is one.parent for one in called)]
    last = stages[-1]
    if len(final) == 1 and (final[0].sets_command or is_for_development(last.name)):
        return last if last.parent is final[0] and not last.name else final[0]
    leaves = [each for each in runnable if not any(each is one.parent for one in stages)]
    others = [each for each in leaves if each is not last and each not in last.sources]
    if is_for_development(last.name) or (last.name and others):
        raise LameduckError("it is unclear which of its stages is deployed")
    return last
