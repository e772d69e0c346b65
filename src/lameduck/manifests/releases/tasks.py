"""Do one step of rendering a repository: read a declaration, or render a release or a build."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from lameduck.manifests.fields import Manifest
from lameduck.manifests.helm import missing_dependencies, render_release
from lameduck.manifests.kustomize import render_kustomization
from lameduck.manifests.loading import manifests_of
from lameduck.manifests.releases import flux
from lameduck.manifests.releases.application_sets import ApplicationSet
from lameduck.manifests.releases.argo_cd import Application
from lameduck.manifests.releases.declarations import (
    Declarations,
    Declared,
    Helmfile,
    Resolver,
    file_of,
)
from lameduck.manifests.releases.helmfile import add_helmfile
from lameduck.manifests.releases.options import HelmOptions
from lameduck.manifests.releases.release import (
    Dependency,
    KustomizeBuild,
    Release,
)
from lameduck.manifests.releases.values import with_types
from lameduck.manifests.source import Problem, Source
from lameduck.model.errors import LameduckError
from lameduck.model.words import listing

Task = Declared | Manifest | Source
"""A task is something to render, an object that declares such things, or a file already read."""

_Place = tuple[str, int | None, str]
_WITH_DEFAULTS = (
    "it is built with the defaults of Flux's variables, and without the Secret or ConfigMap in "
    "`substituteFrom` that may override them"
)


class TaskResult(Struct):
    """What one step of rendering a repository produced.

    `found` holds the further releases that it declares, and what went wrong. `source` is the
    rendered text, or None if the step failed or only read a declaration. The Secrets in that text
    are in `secrets`, and the other objects in `manifests`.
    """

    found: Declarations = field(default_factory=Declarations)
    source: Source | None = None
    manifests: list[Manifest] = []
    secrets: list[Manifest] = []


def run_task(task: Declared | Manifest, resolver: Resolver, options: HelmOptions) -> TaskResult:
    """Render a Helm release or a kustomization, or find what another kind of task deploys.

    The other kinds are a helmfile, and the `Manifest` of an Argo CD or Flux object. An error is not
    raised, but recorded in the result's `found.problems` or `found.unrendered`. Any thread may call
    this.
    """
    result = TaskResult()
    found, place = result.found, _place_of(task)
    with found.reporting_errors(*place):
        if isinstance(task, Manifest):
            _read_declaration(task, place, resolver, found)
        elif isinstance(task, Helmfile):
            add_helmfile(task, resolver, found)
        elif isinstance(task, KustomizeBuild):
            result.source = render_kustomization(replace(task, may_fetch=options.may_fetch))
        else:
            is_remote = resolver.downloads.holds(task.chart) or bool(
                task.declared_in and task.chart.is_file()
            )
            version = options.kube_version or task.kube_version
            release = replace(task, is_remote=is_remote, kube_version=version)
            result.source = _render_with_dependencies(release, resolver, found)
        if result.source:
            result.manifests, problems = manifests_of(result.source, result.secrets)
            found.problems += problems
            if result.source.without_defaults:
                _note_defaults(result.source, result.manifests, found)
    return result


def _note_defaults(source: Source, manifests: Sequence[Manifest], found: Declarations) -> None:
    """Record that a build used the defaults of Flux variables, which the cluster may override."""
    if names := [str(each) for each in manifests if flux.stops_by_a_default(each)]:
        message = (
            f"{_WITH_DEFAULTS}. One of them sets how pods stop in {listing(names)}, so put that "
            "variable in `postBuild.substitute`, or write its value"
        )
        found.unrendered.append(Problem(source.name, None, message))
    else:
        found.skipped.append(Problem(source.name, None, _WITH_DEFAULTS))


def _place_of(task: Declared | Manifest) -> _Place:
    """Return the file and the line at which to report a task's error, and the task's name."""
    if isinstance(task, Manifest):
        written = flux.as_written(task) if task.kind == "HelmRelease" else task
        document = written.document
        line = None if document.is_rendered else document.source.line_at(document.start)
        return file_of(written), line, str(task)
    if isinstance(task, KustomizeBuild):
        return task.path.as_posix(), None, ""
    if isinstance(task, Helmfile):
        is_named = task.environment not in (None, "default")
        return task.path.as_posix(), None, f"environment {task.environment}" if is_named else ""
    if task.declared_in:
        environment = f" in {task.environment}" if task.environment else ""
        return task.declared_in, None, f"release {task.name}{environment}"
    return (
        task.chart.as_posix(),
        None,
        f"environment {task.environment}" if task.environment else "",
    )


def _read_declaration(
    manifest: Manifest, place: _Place, resolver: Resolver, found: Declarations
) -> None:
    root = with_types(manifest)
    if manifest.kind == "HelmRelease":
        flux.add_helm_release(root, resolver, found)
    elif manifest.kind == "Kustomization":
        flux.add_kustomization(root, resolver, found)
    elif manifest.kind == "Application":
        application = Application(root, resolver)
        for source in application.sources:
            with found.reporting_errors(*place):
                found.declared += application.declared_by(source)
    else:
        application_set = ApplicationSet(root, resolver)
        file, line, _ = place
        for generator in application_set.generators:
            with found.reporting_errors(*place):
                for each in application_set.applications(generator):
                    with found.reporting_errors(file, line, str(each)):
                        _read_declaration(each, (file, line, str(each)), resolver, found)


def _render_with_dependencies(release: Release, resolver: Resolver, found: Declarations) -> Source:
    """Render a release, and download only the dependencies that it turns out to need."""
    release = replace(release, dependencies=resolver.charts.dependencies_of(release.chart))
    needed, may_fetch = set(_missing(release.dependencies)), resolver.downloads.is_allowed
    try:
        source = _render(release)
        needed = missing_dependencies(source)
    except LameduckError as error:
        if not (needed and may_fetch):
            raise LameduckError(error.message + _advice_on(needed)) from None
    if needed and may_fetch:
        dependencies = resolver.charts.dependencies_of(release.chart, fetch=needed)
        return _render(replace(release, dependencies=dependencies))
    for name in sorted(needed):
        message = f"its dependency {name} is remote, and `--fetch` would download it"
        found.unrendered.append(Problem(release.chart.as_posix(), None, message))
    return source


def _render(release: Release) -> Source:
    """Render a release, and pass over its chart's schema if that cannot judge the values.

    It cannot if they hold a placeholder, or if the schema refers to a URL that is out of reach.
    """
    try:
        return render_release(release)
    except LameduckError as error:
        texts = (*(each.text for each in release.values), *release.set_flags)
        cannot_judge = "failing loading" in error.message or any("$" in text for text in texts)
        if "schema" not in error.message or not cannot_judge:
            raise
    return render_release(
        replace(release, set_flags=(*release.set_flags, "--skip-schema-validation"))
    )


def _missing(dependencies: Sequence[Dependency]) -> Iterator[str]:
    for each in dependencies:
        yield from _missing(each.dependencies) if each.chart else [each.name]


def _advice_on(missing: set[str]) -> str:
    if not missing:
        return ""
    return f". It was rendered without {listing(sorted(missing))}, which `--fetch` would download"
