"""Propose rehearsals of the workloads in a repository's YAML, charts and kustomizations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lameduck.images.builds.matching import BuildMatcher
from lameduck.manifests.discovery import discover
from lameduck.manifests.releases.options import ChartSettings, HelmOptions
from lameduck.model.errors import LameduckError
from lameduck.rehearse.repository import releases
from lameduck.rehearse.repository.files import is_not_a_service
from lameduck.rehearse.repository.images import BuiltImage
from lameduck.rehearse.repository.proposal import Proposal
from lameduck.workload import ports
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.inventory import Inventory, load_files
from lameduck.workload.selection import refusing_misshapen, select_workload


@dataclass(frozen=True)
class DeclaredWorkload:
    """A long-running workload in a repository's manifests, and the path that it is loaded from."""

    path: Path
    kind: str
    name: str
    images: dict[str, str]
    """The image of each of its main containers, by the container's name."""
    values: tuple[str, ...] = ()
    """The values files with which its chart is deployed."""
    why_disabled: str = ""
    """Why `path` and `values` do not give the workload as it is deployed, or empty if they do."""

    @property
    def reference(self) -> str:
        """The workload as KIND/NAME."""
        return f"{self.kind.lower()}/{self.name}"

    def own_image(
        self, images: Sequence[BuiltImage], matcher: BuildMatcher
    ) -> tuple[str, BuiltImage] | None:
        """Find the workload's container whose image best matches one of the repository's `images`.

        `matcher` says which of the repository's Dockerfiles builds a given image name, and how sure
        that is. Return the container's name and the built image, or None if none matches. An unsure
        match is accepted, since the user reviews what `lameduck init` writes before running it.
        """
        found = [
            ((match.confidence, image.name == self.name, image.build == match.build), name, image)
            for name, reference in self.images.items()
            if (match := matcher.match(reference))
            for image in images
            if image.dockerfile == match.build.dockerfile
        ]
        return max(found, key=lambda each: each[0])[1:] if found else None

    def proposal(self, own_image: tuple[str, BuiltImage] | None) -> Proposal:
        """Return a proposed rehearsal of this workload, for `lameduck init` to write.

        `own_image`, if given, is a container's name and the image to build for that container. If
        it is None, nothing is built, and the manifest's images are run.
        """
        proposal = Proposal(
            self.name, str(self.path), {"filename": str(self.path), "workload": self.reference}
        )
        proposal.why_disabled = self.why_disabled
        if self.values:
            proposal.settings["values"] = list(self.values)
        if own_image:
            container, image = own_image
            image.add_to(proposal, container if len(self.images) > 1 else "")
        return proposal


def declared_workloads(
    unread: list[str], charts: Sequence[ChartSettings]
) -> list[DeclaredWorkload]:
    """Return the long-running workloads in the manifests and charts under the current folder.

    Jobs, other pods that are meant to end, and folders of dependencies, tests, examples or docs are
    left out. If a kind and name appear twice, the first is kept. A sentence about each input that
    could not be read is added to `unread`. `charts` are the config file's `[[chart]]` tables.
    """
    inputs = discover([Path()], is_not_a_service)
    paths = [*inputs.charts, *(each.parent for each in inputs.kustomizations), *inputs.found]
    found: dict[str, DeclaredWorkload] = {}
    deployed = releases.RepositoryReleases(inputs, charts)
    for path in paths:
        try:
            for workload in _as_deployed(path, deployed):
                found.setdefault(workload.reference, workload)
        except LameduckError:
            unread.append(f"{path}: `lameduck check {path}` says why")
    return list(found.values())


def _as_deployed(path: Path, deployed: releases.RepositoryReleases) -> list[DeclaredWorkload]:
    """Return the workloads of a file, chart or kustomization, with the values of its release.

    Inline values may be credentials, so they are never copied. The workload is then loaded from
    the file that holds them.
    """
    source = deployed.of(path)
    values, why_disabled = tuple(releases.values_files(source)) if source else (), ""
    if source and releases.needs_more_than_files(source):
        file = releases.declared_in(source)
        if file and (inventory := deployed.through_its_declaration(source)):
            return list(_workloads_of(inventory, lambda _: Path(file)))
        why_disabled = (
            f"{file or 'The config file'} deploys it with more settings, which were not copied. "
            "Add those that change the pod, as with `values` or `set`."
        )
    found = _workloads_of(_load(path, values), partial(_with_neighbours, path))
    return [replace(each, values=values, why_disabled=why_disabled) for each in found]


def _load(path: Path, values: tuple[str, ...]) -> Inventory:
    inputs = discover([path], lambda _: False)
    # A file that was only found may be anything, and is no error if it is not a manifest.
    inputs.found += inputs.named
    inputs.named = []
    loaded = load_files(inputs, HelmOptions(values, finds_releases=False), None)
    if problems := [*loaded.problems, *loaded.skipped]:
        raise LameduckError(problems[0].message)
    return Inventory([each for found in loaded.manifests.values() for each in found])


def _workloads_of(
    inventory: Inventory, path_for: Callable[[str], Path]
) -> Iterator[DeclaredWorkload]:
    for template in inventory.templates:
        if template.is_batch:
            continue
        with refusing_misshapen():
            containers = template.spec["containers"]
            images = {each["name"].text(): ports.image_reference(each) for each in containers}
        ref = template.manifest.ref
        yield DeclaredWorkload(path_for(str(ref)), ref.kind, ref.name, images)


def _with_neighbours(path: Path, workload: str) -> Path:
    """Return the path from which to load a workload: its manifest's whole folder, if that works.

    The folder may hold the workload's Service and ConfigMaps. If the workload cannot be loaded from
    the folder, or `path` is a folder already, return `path` itself.
    """
    if path.is_dir():
        return path
    try:
        select_workload([path.parent], None, HelmOptions(), ClusterFacts(), workload)
    except LameduckError:
        return path
    return path.parent
