"""Mark the faults that were only found by reading a Dockerfile of the repository."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from lameduck.check import doubts
from lameduck.check.fault import Fault
from lameduck.images.description import Image
from lameduck.workload.workload import Scope, Workload


def with_their_dockerfiles(
    faults: Sequence[Fault],
    workload: Workload,
    scope: Scope,
    run_rules: Callable[[Scope], list[Fault]],
) -> Iterator[Fault]:
    """Yield the workload's faults, and name the Dockerfile in the evidence of any that rest on one.

    lameduck reads an image's Dockerfile to learn what the image runs. To tell which faults rest on
    that, `run_rules` is called to check the workload again with a copy of `scope` that has no
    Dockerfiles. If lameduck only guessed that the Dockerfile builds the image, an error that rests
    on it becomes a warning.
    """
    built = {each.name: each.image for each in workload.containers if each.image.dockerfile}
    if not any(fault.container in built for fault in faults):
        yield from faults
        return

    def without_dockerfile(reference: str) -> Image:
        image = scope.cluster.images(reference)
        return image.without_dockerfile or image

    blind = replace(scope, cluster=replace(scope.cluster, images=without_dockerfile))
    found = run_rules(blind)
    anyway = {(each.rule.id, each.container, each.level) for each in found}
    for fault in faults:
        image = built.get(fault.container or "")
        if image is None or (fault.rule.id, fault.container, fault.level) in anyway:
            yield fault
        elif image.is_inferred:
            yield doubts.assuming(fault, f"Assumed: {image.dockerfile} builds the image.")
        else:
            note = f"The image was read from {image.dockerfile}."
            yield replace(fault, evidence=(*fault.evidence, note))
