"""Find a grace period or a preStop hook that is written in the wrong place in a manifest.

The annotation that opts in to the node-shutdown guard is looked for too.
"""

from collections.abc import Iterator
from functools import lru_cache

from lameduck.check.fault import Violation
from lameduck.manifests.edits import Edit
from lameduck.manifests.fields import Field
from lameduck.model.annotations import NODE_SHUTDOWN
from lameduck.model.findings import Severity
from lameduck.model.settings import normalised
from lameduck.workload.container import Container
from lameduck.workload.edits import Fix
from lameduck.workload.prestop import is_stray_hook
from lameduck.workload.template import GRACE, ControllerType
from lameduck.workload.workload import Workload

_LIKE_GRACE = (normalised(GRACE), "terminationgraceperiod", "terminationgraceperiodsecond")
_NOT_READ = "is not a field there, so it is rejected or dropped"


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation for each grace period or preStop hook that is misplaced or misspelt."""
    template = workload.template
    places: list[tuple[Field, Container | None]] = (
        [] if template.pod_set else [(template.spec, None)]
    )
    places.append((template.spec["securityContext"], None))
    if template.controller_type is not ControllerType.CUSTOM:
        outer = template.manifest.root
        for key in template.spec.path[len(outer.path) :]:
            places += [(outer, None), (outer["metadata"], None)]
            outer = outer[str(key)]
    # Liveness and startup probes are left out, since they do have a grace period of their own.
    for each in workload.containers:
        lifecycle = each.at["lifecycle"]
        holders = (each.at, lifecycle, lifecycle["preStop"], each.at["readinessProbe"])
        places += [(holder, each) for holder in holders]
    for holder, container in places:
        for name in filter(_is_like_grace_or_hook, holder.names()):
            if normalised(name) in _LIKE_GRACE and holder[name].path != workload.grace_field.path:
                yield _grace(workload, holder[name], container)
            elif _holds_a_stray_hook(holder, name, container):
                yield Violation(
                    holder[name],
                    f"{holder[name].dotted} {_NOT_READ}, and that hook never runs.",
                    container.name if container else None,
                    cure="Spell it `preStop`."
                    if holder.key == "lifecycle"
                    else "A hook belongs in a container, as `lifecycle.preStop`.",
                )
    yield from _stray_annotation(workload)


def _stray_annotation(workload: Workload) -> Iterator[Violation]:
    own, pods = workload.manifest.root["metadata"], workload.template.at["metadata"]
    for holder in (own["annotations"], own["labels"], pods["labels"]):
        is_there = isinstance(holder.value, dict) and NODE_SHUTDOWN in holder.value
        if is_there and not workload.annotations[NODE_SHUTDOWN]:
            yield Violation(
                holder[NODE_SHUTDOWN],
                f"{NODE_SHUTDOWN} has no effect here. The node-shutdown guard reads it only from a "
                "pod's annotations.",
                cure=f"Move it to `{workload.annotations.dotted}`.",
                severity=Severity.WARNING,
            )
            return


@lru_cache(maxsize=1024)
def _is_like_grace_or_hook(name: str) -> bool:
    return normalised(name) in (*_LIKE_GRACE, "lifecycle", "prestop")


def _holds_a_stray_hook(holder: Field, name: str, container: Container | None) -> bool:
    if container is None:
        inner = holder[name].value
        return name == "lifecycle" and isinstance(inner, dict) and "preStop" in inner
    return is_stray_hook(holder, name)


def _grace(workload: Workload, stray: Field, container: Container | None) -> Violation:
    fix = None
    if not workload.grace_field and stray.text().isdigit() and (wanted := stray.integer()):
        edits = (Edit(stray, None), Edit(workload.grace_field, wanted))
        fix = Fix(edits, safe=wanted >= workload.grace)
    return Violation(
        stray,
        f"{stray.dotted} {_NOT_READ}, and {workload.grace_words} applies.",
        container.name if container else None,
        cure=f"It belongs beside `containers`, as `{workload.grace_field.dotted}`.",
        fix=fix,
    )
