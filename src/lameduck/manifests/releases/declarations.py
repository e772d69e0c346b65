"""What the readers of Argo CD's, Flux's and helmfile's releases share."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from lameduck.manifests.discovery import Inputs, files_used_by
from lameduck.manifests.excerpts import template_of
from lameduck.manifests.fields import Manifest, ShapeError
from lameduck.manifests.kustomize import resources_of
from lameduck.manifests.releases.charts import ChartFinder
from lameduck.manifests.releases.release import KustomizeBuild, NotRenderedError, Release
from lameduck.manifests.releases.repositories import Downloads, Repositories
from lameduck.manifests.source import Problem
from lameduck.model.errors import LameduckError


class Helmfile(Struct, frozen=True):
    """A request to read one helmfile, which is a file that lists Helm releases."""

    path: Path
    environment: str | None = None
    """The environment whose releases to read, or None to find which environments there are."""
    overrides: str | None = None
    """The JSON of the values that a parent helmfile passes to this one's templates.

    helmfile calls these state values. It is None if there is no parent.
    """


Declared = Release | KustomizeBuild | Helmfile


class Declarations(Struct):
    """What an Argo CD or Flux object or a helmfile deploys, and what went wrong in reading it."""

    declared: list[Declared] = []
    """These are the Helm releases, kustomize builds and further helmfiles that it names."""
    problems: list[Problem] = []
    """These are errors in the user's input."""
    unrendered: list[Problem] = []
    """These releases may be sound, but cannot be rendered here, as when a chart is remote."""
    skipped: list[Problem] = []
    """These say which of a release's values were not read, though it is rendered."""

    @contextlib.contextmanager
    def reporting_errors(self, file: str, line: int | None, subject: str) -> Iterator[None]:
        """Catch any error in the block, and record it as a `Problem` at `file` and `line`.

        A `NotRenderedError`, as for a remote chart, is added to `self.unrendered`, and any other
        error to `self.problems`. The message opens with `subject`, such as a release's name, unless
        that is empty.
        """
        opening = f"{subject}: " if subject else ""
        try:
            yield
        except NotRenderedError as error:
            self.unrendered.append(Problem(file, line, f"{opening}{error}"))
        except (LameduckError, ShapeError) as error:
            self.problems.append(Problem(file, line, f"{opening}{error}"))
        except OSError as error:
            self.problems.append(Problem(file, line, f"{opening}{error.strerror or error}"))
        except MemoryError:
            self.problems.append(Problem(file, line, f"{opening}there is not enough memory"))
        except Exception as error:
            # The error's own text is left out, since it may quote a secret value.
            bug = f"a bug in lameduck ({type(error).__name__}) stopped it. Please report it."
            self.problems.append(Problem(file, line, f"{opening}{bug}"))


class Resolver:
    """Finds what a release refers to: its chart, its repository, and other objects.

    `may_fetch` allows it to download charts and Git repositories.
    """

    def __init__(self, inputs: Inputs, *, may_fetch: bool) -> None:
        self.downloads = Downloads(is_allowed=may_fetch)
        self.charts = ChartFinder([*inputs.charts, *inputs.libraries], self.downloads)
        self.repositories = Repositories(inputs.paths, self.downloads)
        self._objects: dict[tuple[str, str], list[Manifest]] = defaultdict(list)

    def confined_build(self, build: KustomizeBuild, root: Path) -> KustomizeBuild:
        """Return the build, or raise `NotRenderedError` if it uses a file outside its repository.

        `root` is the repository's top folder. kustomize is left to refuse such a file itself where
        its own restriction is on.
        """
        if build.overrides or build.components or build.loads_any_file:
            for each in build.components:
                self.repositories.confined(each, root)
            for each in sorted(files_used_by([*resources_of(build), *build.components])):
                self.repositories.confined(each, root)
        return build

    def use_objects(self, manifests: Iterable[Manifest]) -> None:
        """Replace the objects, such as ConfigMaps of values, in which references are looked up."""
        self._objects.clear()
        for each in manifests:
            self._objects[each.kind, each.ref.name].append(each)

    def object_named(self, kind: str, name: str, namespace: str, user: Manifest) -> Manifest | None:
        """Return the object of this kind and name, or None if the inputs do not have it.

        `user` is the object that refers to it, such as a HelmRelease that names a ConfigMap. An
        object with no namespace fits any `namespace`, and an empty `namespace` fits any object. If
        several fit, as when each cluster has its own, the one whose file is nearest to that of
        `user` is returned.
        """
        source = user.document.source

        def nearness(found: Manifest) -> tuple[bool, int, bool]:
            other = found.document.source
            pairs = zip(Path(other.name).parts, Path(source.name).parts, strict=False)
            shared = next((n for n, (a, b) in enumerate(pairs) if a != b), len(source.name))
            return other is source, shared, found.ref.namespace == namespace

        found = self._objects.get((kind, name), [])
        found = [each for each in found if not namespace or each.ref.namespace in (namespace, "")]
        return max(found, key=nearness, default=None)


def file_of(manifest: Manifest) -> str:
    """Return the name of the file that a user must edit to change an object.

    That is its template if Helm rendered it, and otherwise the file or kustomization it came from.
    """
    return template_of(manifest.document)


def environment_of(manifest: Manifest) -> str | None:
    """Return the deployment environment, such as `prod`, for which Helm rendered an object.

    That is the name of a helmfile's environment, or the suffix of a values file such as
    `values-prod.yaml`. It is None if Helm did not render the object, or if neither named one.
    """
    release = manifest.document.source.release
    return release.environment if release else None
