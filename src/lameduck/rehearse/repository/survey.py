"""Propose one rehearsal for each service in a repository.

To be as close to production as possible, a Kubernetes manifest is preferred to an image alone, and
an image to a plain command.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lameduck.images.builds.build import DOCKERFILE_NAMES, RepositoryBuild
from lameduck.images.builds.declarations import skaffold_builds
from lameduck.images.builds.matching import BuildMatcher
from lameduck.images.builds.project import Project
from lameduck.images.repository_files import text_of
from lameduck.manifests.releases.options import ChartSettings
from lameduck.model.errors import LameduckError
from lameduck.rehearse.repository import commands, compose
from lameduck.rehearse.repository.compose import ComposeFile
from lameduck.rehearse.repository.files import files_under
from lameduck.rehearse.repository.images import BuiltImage, built_images
from lameduck.rehearse.repository.proposal import Proposal, give_unique_names
from lameduck.rehearse.repository.workloads import DeclaredWorkload, declared_workloads


@dataclass
class Survey:
    """The rehearsals proposed for a repository, and the files that could not be read."""

    proposals: list[Proposal] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """Each item names a file, and says why it could not be read."""

    @contextlib.contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Within this context, record a failure to read the file instead of raising it."""
        try:
            yield
        except LameduckError as error:
            self.unread.append(f"{path}: {error.message}")


def survey_repository(top: Path, charts: Sequence[ChartSettings] = ()) -> Survey:
    """Scan the repository at `top`, and return the rehearsals to propose for its services.

    The paths in the result are relative to `top`. The process's working directory is changed to
    `top` during the call. `charts` are the config file's `[[chart]]` tables.
    """
    survey = Survey()
    name = top.resolve().name
    with contextlib.chdir(top):
        files = list(files_under(Path()))
        composes = list(_compose_files(files, name, survey))
        artifacts = list(_skaffold_artifacts(files, survey))
        images = list(built_images(_readable_dockerfiles(files, survey), composes, artifacts, name))
        workloads = declared_workloads(survey.unread, charts)
        survey.proposals += _for_workloads_and_images(workloads, images)
        has_an_image = {each.dockerfile.parent for each in images}
        has_an_image |= {each.context for each in images}
        _add_commands([each for each in files if each.parent not in has_an_image], composes, survey)
    survey.proposals.sort(key=lambda each: bool(each.why_disabled))
    give_unique_names(survey.proposals)
    return survey


def _compose_files(files: Sequence[Path], name: str, survey: Survey) -> Iterator[ComposeFile]:
    """Yield the one Compose file that Compose itself would use in each folder."""
    for folder in dict.fromkeys(each.parent for each in files if each.name in compose.FILE_NAMES):
        path = next(folder / each for each in compose.FILE_NAMES if (folder / each).is_file())
        with survey.reading(path):
            yield ComposeFile(path, name)


def _skaffold_artifacts(files: Sequence[Path], survey: Survey) -> Iterator[RepositoryBuild]:
    for path in (each for each in files if each.name in ("skaffold.yaml", "skaffold.yml")):
        with survey.reading(path):
            yield from skaffold_builds(path)


def _readable_dockerfiles(files: Sequence[Path], survey: Survey) -> list[Path]:
    readable = []
    for path in (each for each in files if each.name in DOCKERFILE_NAMES):
        with survey.reading(path):
            text_of(path)
            readable.append(path)
    return readable


def _for_workloads_and_images(
    workloads: Sequence[DeclaredWorkload], images: Sequence[BuiltImage]
) -> Iterator[Proposal]:
    """Yield a proposed rehearsal for each workload, and each image that no workload runs."""
    matcher = BuildMatcher(Project(Path()), (each.build for each in images))
    own_images = {each.reference: each.own_image(images, matcher) for each in workloads}
    for workload in workloads:
        proposal = workload.proposal(own_images[workload.reference])
        if any(own_images.values()) and not own_images[workload.reference]:
            proposal.why_disabled = "Its image does not seem to be built in this repository."
        yield proposal
    used = [pair[1] for pair in own_images.values() if pair]
    yield from (image.proposal() for image in images if image not in used)


def _add_commands(files: Sequence[Path], composes: Sequence[ComposeFile], survey: Survey) -> None:
    for path in files:
        proposals: list[Proposal] = []
        with survey.reading(path):
            if path.name == "Procfile":
                proposals += commands.from_procfile(path)
            elif path.name == "package.json" and path.with_name("Procfile") not in files:
                proposals += commands.from_package(path)
        above = [each for each in composes if each.path.parent in path.parents]
        for proposal in proposals:
            if above:
                above[-1].add_for_command(proposal, path.parent)
            survey.proposals.append(proposal)
