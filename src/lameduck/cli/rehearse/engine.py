"""Run `rehearse -f PATH` and `rehearse --image IMAGE` in Docker or Podman."""

import asyncio
import contextlib
from functools import partial
from pathlib import Path

import click

from lameduck.cli import standard_input
from lameduck.cli.rehearse.options import RehearseFlags
from lameduck.cli.status import ExitStatus
from lameduck.engines.oci.builds import ImageBuild, built, plan_build
from lameduck.engines.oci.engine import engine_named
from lameduck.engines.oci.images import image_config
from lameduck.manifests.releases.options import HelmOptions
from lameduck.output.rehearsal.progress import ProgressLine
from lameduck.rehearse.manifest.planning import inspected, plan_for_image, plan_for_manifest
from lameduck.rehearse.proof import Proof, prove
from lameduck.rehearse.result import RehearsalReport
from lameduck.rehearse.runner import rehearse
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.sandbox_data import Overrides
from lameduck.workload.selection import SelectedWorkload, select_workload

_OVERRIDE_THE_MANIFEST = ("--grace", "--signal", "--pre-stop", "--pre-stop-sleep")


def rehearse_in_engine(flags: RehearseFlags, program: tuple[str, ...]) -> ExitStatus:
    """Run a pod in Docker or Podman, test how it shuts down, and print the result.

    The pod comes from a manifest, or is a single image with `program` as its arguments. With --diff
    or --fix, a manifest is also edited in memory and tested again. --fix writes the edits if that
    test is clean and they are all to plain files, rather than to a chart or a kustomization.
    """
    result = flags.result
    _refuse_overrides_of_a_fix(flags)
    asked = flags.plan(flags.traffic.plan(is_pod=True), start_timeout=0)
    builds = _builds(flags)
    overrides = _overrides(flags, builds)
    selected = _selected(flags) if flags.pod.filename else None
    plan = plan_for_manifest(selected, asked, overrides) if selected else asked
    with (
        engine_named(flags.pod.engine) as engine,
        contextlib.ExitStack() as images,
        contextlib.closing(ProgressLine(result.repeat)) as progress,
    ):
        for build in builds.values():
            progress.line(f"Building {build.dockerfile}")
            images.enter_context(built(engine, build))
        run = partial(rehearse, repeat=result.repeat, on_progress=progress, engine=engine)

        async def of_version(version: SelectedWorkload) -> RehearsalReport:
            return await run(plan_for_manifest(version, asked, overrides))

        if selected is None:
            image = overrides.images[""]
            config = image_config(engine, image, may_pull=True)
            plan = plan_for_image(image, config, program, asked, overrides)
        if selected and result.wants_patch:
            proof = asyncio.run(
                prove(inspected(selected, plan, engine), of_version, writes=result.fix)
            )
        else:
            proof = Proof(asyncio.run(run(plan)))
        progress.close()
        if result.wants_patch:
            result.presentation.proof(proof)
        else:
            result.presentation.report(proof.before)
    return result.status_after(proof)


def validate_pod(flags: RehearseFlags) -> None:
    """Raise an error if the pod's options or manifests are unusable, or a Dockerfile is missing.

    Nothing is built or started. The manifests are not checked if one comes from standard input.
    """
    _refuse_overrides_of_a_fix(flags)
    overrides = _overrides(flags, _builds(flags))
    # Standard input can be read only once.
    if flags.pod.filename and "-" not in flags.pod.filename:
        asked = flags.plan(flags.traffic.plan(is_pod=True), start_timeout=0)
        plan_for_manifest(_selected(flags), asked, overrides)


def _refuse_overrides_of_a_fix(flags: RehearseFlags) -> None:
    overriding = [flag for flag in flags.stop.flags_typed() if flag in _OVERRIDE_THE_MANIFEST]
    if flags.result.wants_patch and overriding:
        raise click.UsageError(
            "--fix and --diff rehearse with the manifest's own settings, so leave out "
            f"{overriding[0]}"
        )


def _selected(flags: RehearseFlags) -> SelectedWorkload:
    pod = flags.pod
    version = pod.kube_version
    return select_workload(
        [Path(path) for path in pod.filename if path != "-"],
        standard_input.manifests_stream() if "-" in pod.filename else None,
        HelmOptions(pod.values, pod.sets, f"1.{version[1]}.0" if version else None),
        ClusterFacts(version=version, routing_delay=flags.traffic.routing_delay),
        flags.workload or "",
    )


def _builds(flags: RehearseFlags) -> dict[str, ImageBuild]:
    """Return the image builds that --build asks for, by the name of the container that runs each.

    The key is "" if --build names no container, which means the container under test.
    """
    pod = flags.pod
    if pod.dockerfile and len(pod.build) > 1:
        raise click.UsageError("--dockerfile goes with a single --build")
    return {container: plan_build(folder, pod.dockerfile) for container, folder in pod.build}


def _overrides(flags: RehearseFlags, builds: dict[str, ImageBuild]) -> Overrides:
    pod = flags.pod
    images = {name: image for name, _, image in (each.rpartition("=") for each in pod.image)}
    if images.keys() & builds.keys() or len(builds) < len(pod.build):
        raise click.UsageError("give a container one --build or one --image, not both or several")
    images |= {name: build.image for name, build in builds.items()}
    if not pod.filename and (len(pod.image) + len(pod.build) > 1 or "" not in images):
        raise click.UsageError("give one --image or --build; CONTAINER= is for a manifest")
    return Overrides(
        container=pod.container,
        port=pod.port,
        images=images,
        environment=dict(pod.env),
        volumes=dict(pod.volume),
        without=frozenset(each.lower() for each in pod.without),
        allows_host=pod.allow_host_access,
        network=pod.network,
        grace=flags.stop.grace,
        signal=flags.stop.signal,
        hook=flags.stop.hook,
    )
