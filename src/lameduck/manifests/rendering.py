"""Add what Helm and kustomize render to the plain files that have been loaded."""

from lameduck.manifests.discovery import Inputs
from lameduck.manifests.loading import Loaded, declares_releases, refuse_manifest_as_values
from lameduck.manifests.releases.options import HelmOptions
from lameduck.model.errors import LameduckError


def add_rendered(loaded: Loaded, inputs: Inputs, helm: HelmOptions) -> None:
    """Render the inputs' charts and kustomizations, and add the objects and errors to `loaded`.

    The releases that Argo CD, Flux and helmfile declare are rendered too. If Flux patches a plain
    file, the patched objects replace that file's in `loaded`. Raise `LameduckError` if the user
    gave `--values` or `--set` and there is no chart, or if a values file is really a manifest.
    """
    for file in helm.values:
        refuse_manifest_as_values(file)
    if (helm.values or helm.sets) and not inputs.charts:
        raise LameduckError("--values and --set are for a Helm chart, and there is none here")
    manifests = (each for found in loaded.manifests.values() for each in found)
    if (
        inputs.charts
        or inputs.kustomizations
        or inputs.helmfiles
        or any(map(declares_releases, manifests))
    ):
        # Most runs render nothing, and this is slow to import.
        from lameduck.manifests.releases.runner import RenderRunner

        RenderRunner(loaded, inputs, helm).run()
