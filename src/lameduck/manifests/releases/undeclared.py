"""Choose the releases of a chart for which no Application, HelmRelease or helmfile is known."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from lameduck.manifests.chart_files import readable_texts
from lameduck.manifests.paths import shown
from lameduck.manifests.releases.options import ChartSettings, HelmOptions
from lameduck.manifests.releases.release import Release
from lameduck.manifests.releases.values import values_file

PRODUCTION = {"prod", "production", "prd", "live"}
_ENVIRONMENTS = PRODUCTION | {
    *("staging", "stage", "stg", "preprod", "nonprod"),
    *("integration", "uat", "qa", "dev", "development"),
}
_NOT_DEPLOYED = {"secret", "secrets", "enc", "sops", "example", "sample", "local", "test", "ci"}
_DECLARES_A_RELEASE = r"""kind: *["']?(?:Application|HelmRelease|Kustomization)"""
_VALUES_FILES = ("values[-._]*.y*ml", "*[-._]values.y*ml", "values/*.y*ml", "env*/*.y*ml")


def default_release(chart: Path, options: HelmOptions) -> Release:
    """Return a chart's release with only the values and the name from the command line."""
    return configured_release(ChartSettings(chart), options, chart)


def configured_release(settings: ChartSettings, options: HelmOptions, chart: Path) -> Release:
    """Return the release of `chart` that a `[[chart]]` table of the config file describes.

    The values and the release name from the command line, in `options`, override the table's.
    """
    files = (*map(shown, settings.values), *map(Path, options.values))
    return Release(
        chart,
        name=options.release_name or settings.release_name or "release",
        namespace=settings.namespace or "",
        values=tuple(map(values_file, files)),
        set_flags=tuple(f"--set={each}" for each in (*settings.sets, *options.sets)),
    )


def assumed_releases(chart: Path, options: HelmOptions) -> Iterator[Release]:
    """Yield the Helm releases of a chart that are probably deployed, going by its values files.

    Each file that is named for an environment, such as `values-prod.yaml`, gives one release. If
    the chart renders Argo CD or Flux objects, a values file with any other suffix does too, since
    those are often named for clusters. Files named as secrets, examples or tests are skipped, and
    all files are skipped if `options.finds_releases` is false. A release with the chart's default
    values comes last, unless a file is named for production alone, as `values-prod.yaml` is and
    `values-prod-eu.yaml` is not.
    """
    default = default_release(chart, options)
    globs = _VALUES_FILES if options.finds_releases else ()
    has_production = False
    files = sorted({each for glob in globs for each in chart.glob(glob)})
    takes_any_name = bool(files) and may_declare_releases(chart)
    for file in files:
        words = [word for word in re.split("[-._]", file.stem.lower()) if word != "values"]
        is_environment = bool(words) and (_ENVIRONMENTS & set(words) or takes_any_name)
        if is_environment and not _NOT_DEPLOYED & set(words) and file.is_file():
            has_production = has_production or (len(words) == 1 and words[0] in PRODUCTION)
            yield replace(default, values=(values_file(file),), environment="-".join(words))
    if not has_production:
        yield default


def may_declare_releases(chart: Path) -> bool:
    """Return whether one of a chart's templates seems to make an Application or a Flux object."""
    templates = readable_texts(chart, "templates").values()
    return any(re.search(_DECLARES_A_RELEASE, each) for each in templates)
