"""Describe what there is to render: a Helm release, or a build of kustomize."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from lameduck.model.errors import LameduckError


class NotRenderedError(LameduckError):
    """A release cannot be rendered from what is on this machine, though nothing is wrong with it.

    For example, its chart is remote. It is listed as not covered, and not as bad input.
    """


class Values(Struct, frozen=True):
    """One set of Helm values that a release is given, such as a values file, and where it is."""

    text: str
    """The values as YAML, as Helm is given them."""
    file: Path | None = None
    """The file to edit to change them, or None if a template or another program made them."""
    document_start: int = 0
    """The offset in the file's text at which the YAML document that holds them begins."""
    path: tuple[str | int, ...] = ()
    """The keys that lead to them in that document. A values file has none.

    The last key may be missing from the file, as `values` is from a HelmRelease that sets nothing.
    """
    is_string: bool = False
    """Whether they are written as one string of YAML, as Argo CD's `helm.values` are."""

    def __repr__(self) -> str:
        return f"Values({self.file}, {self.path})"  # The text may hold credentials.


class Dependency(Struct, frozen=True):
    """A chart that another chart needs, and that must be put into a copy of that chart."""

    name: str
    version: str
    """The version, or the range of versions, that the parent chart asks for."""
    chart: Path | None = None
    """The dependency's folder or archive, or None if it is not on this machine."""
    dependencies: "tuple[Dependency, ...]" = ()
    """These must in turn be put into a copy of this dependency."""


class Release(Struct, frozen=True):
    """A Helm chart on this machine, with all that is needed to render it as it is deployed."""

    chart: Path
    """The chart's folder or archive. Its own values.yaml is not among `values`."""
    name: str = "release"
    namespace: str = ""
    """The namespace of the objects that name none. Helm is told `default` if this is empty."""
    values: tuple[Values, ...] = ()
    """The values files and inline values. Each overrides those before it."""
    set_flags: tuple[str, ...] = ()
    """More flags for Helm, such as `--set=a=b`, which override everything in `values`."""
    kube_version: str | None = None
    """The value of Helm's `--kube-version`, or None for Helm's default."""
    declared_in: str | None = None
    """The file that declares the release, or None for a chart that nothing is known to deploy."""
    environment: str | None = None
    """A name such as `prod`, from a helmfile or a values file's name, or None if it has none."""
    is_remote: bool = False
    """Whether the chart is not the user's to edit.

    That is so if it was downloaded, or is an archive that Argo CD, Flux or helmfile deploys.
    """
    dependencies: tuple[Dependency, ...] = ()
    """The dependencies that the chart's own `charts` folder lacks."""
    post_renderers: tuple[str, ...] = ()
    """Each is the text of a kustomization, less its `resources`, to apply to Helm's output."""
    has_assumed_values: bool = False
    """Whether the values hold the default of a Flux variable that an unread Secret may set."""
    skips_defaults: bool = False
    """Whether the chart's own values.yaml is left out, as it is with Flux's `valuesFiles`."""

    def __repr__(self) -> str:
        return f"Release({self.name!r}, {self.chart})"

    def with_values(self, text: str) -> "Release":
        """Return a copy of the release with the YAML `text` as its last values file."""
        return replace(self, values=(*self.values, Values(text)))


class KustomizeBuild(Struct, frozen=True):
    """A kustomization to build, with the changes that Flux or Argo CD makes when it deploys it."""

    path: Path
    """The kustomization file, or a folder that has none, which Flux takes as a list of files."""
    overrides: str = ""
    """The JSON of the fields, such as `patches`, that are merged into the kustomization."""
    components: tuple[Path, ...] = ()
    """These are the folders of the kustomize components that are added to it."""
    variables: tuple[tuple[str, str], ...] | None = None
    """The names and values that Flux substitutes for `${NAME}`, or None if it substitutes none."""
    namespace: str = ""
    """The namespace of the objects that name none."""
    declared_in: str | None = None
    """The file of the Flux Kustomization or Argo CD Application, or None if there is none."""
    may_fetch: bool = False
    """Whether the remote charts in a kustomization's `helmCharts` may be downloaded."""
    has_unread_variables: bool = False
    """Whether Flux takes more variables from a Secret, or from a ConfigMap that is not here."""
    loads_any_file: bool = False
    """Whether the kustomization may name files outside its own folder, as Flux allows."""

    def __repr__(self) -> str:
        return f"KustomizeBuild({self.path})"  # The variables may hold credentials.
