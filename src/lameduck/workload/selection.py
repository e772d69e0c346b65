"""Load workloads from files or from an image, and select one of them to rehearse."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO

from msgspec import structs

from lameduck.images.reference import ImageReference
from lameduck.manifests.differences import SourceChange, changes_between
from lameduck.manifests.discovery import discover
from lameduck.manifests.edits import edited_document, with_edits
from lameduck.manifests.excerpts import problem_of
from lameduck.manifests.fields import Manifest, ShapeError
from lameduck.manifests.loading import Loaded, Manifests, load_objects
from lameduck.manifests.parsing import Data
from lameduck.manifests.releases.options import HelmOptions
from lameduck.manifests.source import Origin, Problem
from lameduck.model.errors import LameduckError
from lameduck.model.kinds import spelled_out
from lameduck.model.words import listing
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.edits import Fix
from lameduck.workload.inventory import Inventory, load_files
from lameduck.workload.workload import Scope, Workload

_MOST_NAMED = 12


@dataclass(frozen=True, repr=False)
class SelectedWorkload:
    """The workload that the user picked to rehearse, with all the manifests loaded beside it."""

    manifests: Manifests
    number: int
    """The workload's index among the manifests' pod templates. Edits do not change it."""
    cluster: ClusterFacts
    secrets: Sequence[Manifest] = ()
    """The Secrets in the files, which `manifests` leaves out."""

    @cached_property
    def inventory(self) -> Inventory:
        """The index of all the manifests, including the Secrets."""
        everything = [each for found in self.manifests.values() for each in found]
        return Inventory([*everything, *self.secrets])

    @cached_property
    def workload(self) -> Workload:
        """The selected workload itself."""
        scope = Scope.of(self.inventory, self.cluster)
        with refusing_misshapen():
            return Workload(scope, self.inventory.templates[self.number])

    def edited(self, fix: Fix) -> "SelectedWorkload":
        """Return a copy of this selection with the fix applied to its manifest, in memory only.

        The fix's edits to a Dockerfile or its scripts are ignored. Raise `CannotEditError` if the
        others cannot be made.
        """
        document = self.workload.manifest.document
        revisions = {document: edited_document(document, fix.edits)}
        return replace(self, manifests=with_edits(self.manifests, revisions))

    def changes_since(self, old: "SelectedWorkload") -> list[SourceChange]:
        """Return the old and new version of each manifest source, such as a file, that changed.

        `old` is this selection as it was before it was edited.
        """
        return changes_between(old.manifests, self.manifests)


def workload_of_image(image: str, args: Sequence[str], ports: Sequence[int]) -> SelectedWorkload:
    """Return a pod that runs the image as `docker run` would, with the given ports declared."""
    stem = ImageReference.parse(image).last_segment.lower()
    name = re.sub("[^a-z0-9]+", "-", stem).strip("-") or "app"
    container: Data = {
        "name": name,
        "image": image,
        "args": [word.replace("$", "$$") for word in args],
        "ports": [{"containerPort": port} for port in ports],
    }
    pod: Data = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"containers": [container]},
    }
    return SelectedWorkload(load_objects(image, Origin.IMAGE, [pod]), 0, ClusterFacts())


@contextlib.contextmanager
def refusing_misshapen() -> Iterator[None]:
    """Within this context, report a malformed manifest field as an error meant for the user.

    A `ShapeError` becomes a `LameduckError` that says where the field is.
    """
    try:
        yield
    except ShapeError as error:
        if error.field.manifest.kind == "Secret":
            raise LameduckError(f"{error.field.manifest}: {error}") from None
        raise _refusal(problem_of(error)) from None


def load_to_rehearse(paths: Sequence[Path], stdin: IO[bytes] | None, helm: HelmOptions) -> Loaded:
    """Load the manifests and Secrets in the files that a rehearsal is given.

    A chart is rendered only with the values in `helm`. If the files hold no workload, the releases
    that they declare for Argo CD, Flux or helmfile are rendered instead.
    """
    inputs = discover(paths, lambda _: False)
    loaded = load_files(inputs, structs.replace(helm, finds_releases=False), stdin, secrets=True)
    manifests = [each for found in loaded.manifests.values() for each in found]
    # Standard input cannot be read twice, and a declared release would ignore --values and --set.
    if stdin or helm.values or helm.sets or loaded.problems or Inventory(manifests).templates:
        return loaded
    return load_files(inputs, helm, None, secrets=True)


def select_workload(
    paths: Sequence[Path],
    stdin: IO[bytes] | None,
    helm: HelmOptions,
    cluster: ClusterFacts,
    name: str,
) -> SelectedWorkload:
    """Load the files and return the workload with this name, such as `web` or `deploy/web`.

    `name` may be empty if the files have only one workload, not counting Helm hooks such as a
    chart's tests. Raise `LameduckError` if a file has a problem, or unless exactly one workload
    matches.
    """
    loaded = load_to_rehearse(paths, stdin, helm)
    selected = SelectedWorkload(loaded.manifests, 0, cluster, loaded.secrets or ())
    if problems := [*loaded.problems, *map(problem_of, selected.inventory.misshapen.values())]:
        raise _refusal(problems[0])
    workloads = selected.inventory.templates
    if not workloads:
        raise LameduckError("there is no workload in these files")
    # A chart's tests are pods too, but nobody means those.
    matching = [
        number
        for number, each in enumerate(workloads)
        if (spelled_out(name) in (str(each.manifest), each.manifest.ref.name))
        or not (name or each.manifest.root["metadata"]["annotations"]["helm.sh/hook"])
    ]
    if len(matching) == 1:
        return replace(selected, number=matching[0])
    names = [str(workloads[number].manifest) for number in matching or range(len(workloads))]
    shown = listing([*names[:_MOST_NAMED], "others"] if len(names) > _MOST_NAMED else names)
    if name and not matching:
        raise LameduckError(f"these files have no workload {name}, only {shown}")
    hint = "Give fewer files." if name else f"Name one, as in: -f FILE {names[0].lower()}"
    raise LameduckError(f"these files have several workloads: {shown}", hint=hint)


def _refusal(problem: Problem) -> LameduckError:
    line = "" if problem.line is None else f":{problem.line}"
    return LameduckError(f"{problem.file}{line}: {problem.message}")
