"""Work out what a check did not cover, so that the report never passes it in silence."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, field

from lameduck.manifests.excerpts import problem_of, template_of
from lameduck.manifests.fields import Manifest, ShapeError
from lameduck.manifests.loading import Manifests
from lameduck.manifests.source import Problem, Source
from lameduck.model.findings import ObjectRef
from lameduck.workload.workload import Workload

_LONG_RUNNING = ("Deployment", "StatefulSet", "DaemonSet", "Rollout", "DeploymentConfig")
_DEFINES_A_WORKLOAD = (
    rf"""(?m)^kind:\s*["']?(?:{"|".join(_LONG_RUNNING)})\b|^kind:\s*\{{\{{(?s:.*)^ +containers:"""
)
_NO_GRACE = (
    "its grace period is a placeholder, so no time was checked against it. Check the rendered "
    "form, or write the number"
)


class CheckCoverage(Struct):
    """How much is known of the files and the long-running containers that were checked."""

    containers: int = 0
    """The number of containers that were checked, less those of Jobs and those with no image."""
    unknown_programs: Counter[str] = field(default_factory=Counter)
    """For each image, the number of its containers whose program is not known."""
    unknown_code: dict[tuple[ObjectRef, str], None] = {}
    """The workload and name of each container with a hook or a signal handler of unknown effect.

    The dict serves as an ordered set.
    """
    dockerfiles: dict[str, str] = {}
    """For each image that was read from a Dockerfile, the path of that Dockerfile."""
    partial_files: set[str] = set()
    """The files that were only partly read.

    They have unrendered template tags, or a placeholder such as `${GRACE}` for a grace period.
    """
    unknown_graces: dict[Problem, None] = {}
    """A problem for each workload whose grace period is a placeholder, as an ordered set."""
    malformed_delays: dict[Problem, None] = {}
    """A problem for each `lameduck/routing-delay` annotation that is not a valid duration.

    The dict serves as an ordered set.
    """

    def add(self, workload: Workload) -> None:
        """Record what is known of a workload's containers.

        A Job's containers are not counted, since they end by themselves, but their Dockerfiles are
        noted.
        """
        if not workload.grace_is_known:
            file = template_of(workload.manifest.document)
            self.partial_files.add(file)
            self.unknown_graces[Problem(file, None, f"{workload.manifest}: {_NO_GRACE}")] = None
        for each in workload.malformed_routing_delays():
            self.malformed_delays[problem_of(ShapeError(each, "a duration, such as 10s"))] = None
        for container in workload.containers:
            image = container.at["image"].text().strip()
            if container.image.dockerfile:
                self.dockerfiles[image] = container.image.dockerfile
            if image and not workload.template.is_batch:
                self.containers += 1
                if not (container.program_is_known or workload.dies_mid_work(container)):
                    self.unknown_programs[image] += 1
                if container.has_unknown_hook or container.has_unknown_handler:
                    self.unknown_code[workload.manifest.ref, container.name] = None

    def extend(self, other: "CheckCoverage") -> None:
        """Add the counts, images and files of `other`, which covers other workloads, to these."""
        self.containers += other.containers
        self.unknown_programs.update(other.unknown_programs)
        self.unknown_code |= other.unknown_code
        self.dockerfiles |= other.dockerfiles
        self.partial_files |= other.partial_files
        self.unknown_graces |= other.unknown_graces
        self.malformed_delays |= other.malformed_delays


def charts_without_their_workloads(manifests: Manifests) -> Iterator[Problem]:
    """Yield a problem for each chart that has workloads of its own, and rendered none of them.

    Such a chart often renders only its database until it is given a host name or a password. A
    chart is not reported if it renders a workload with any one of its values files. Nor is one that
    Argo CD, Flux or helmfile deploys, since its real values were then used.
    """
    charts: dict[Path, Source] = {}
    covered = set()
    for source, found in manifests.items():
        if release := source.release:
            chart = release.chart.resolve()
            charts.setdefault(chart, source)
            if release.declared_in or any(map(_is_own_workload, found)):
                covered.add(chart)
    for chart, source in charts.items():
        if chart not in covered and _defines_a_workload(chart):
            message = (
                "the chart rendered none of its own workloads, so they were not checked. Give "
                "the values that turn them on, with --values or a [[chart]] in the config file"
            )
            yield Problem(source.name, None, message)


def _is_own_workload(manifest: Manifest) -> bool:
    is_of_a_dependency = "/charts/" in (manifest.document.template or "")
    is_workload = manifest.kind in (*_LONG_RUNNING, "CronJob", "CloneSet", "ScaledJob")
    return (is_workload or manifest.group == "serving.knative.dev") and not is_of_a_dependency


def _defines_a_workload(chart: Path) -> bool:
    """Return whether a chart's own templates have a workload, leaving out the partials."""
    from lameduck.manifests.chart_files import readable_texts  # Most runs have no such chart.

    return any(
        re.search(r"/[^_/][^/]*\.ya?ml$", name) and re.search(_DEFINES_A_WORKLOAD, text)
        for name, text in readable_texts(chart, "templates").items()
    )
