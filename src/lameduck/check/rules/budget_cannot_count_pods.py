"""Find a PodDisruptionBudget that needs its pods' replica count when their owner has none.

For example, `maxUnavailable` cannot be worked out for the pods of a DaemonSet.
"""

from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.model.findings import Severity
from lameduck.workload.inventory import controller_of
from lameduck.workload.pdb import DeclaredPdb
from lameduck.workload.template import ControllerType
from lameduck.workload.workload import Scope

_WITHOUT_A_SCALE = ("DaemonSet", "Job", "CronJob", "ScaledJob")


def violations_in(scope: Scope) -> list[Violation]:
    """Return a violation for each PDB that needs a replica count, if its pods' owner has none.

    An example is `maxUnavailable` for the pods of a DaemonSet or a Job, or for a bare pod.
    """
    return scope.for_each_pdb(_violations)


def _violations(pdb: DeclaredPdb) -> Iterator[Violation]:
    if not pdb.needs_a_scale:
        return
    for template in pdb.selected:
        manifest, owner = template.manifest, controller_of(template.manifest)
        kind = (
            owner[0] if owner and template.controller_type is ControllerType.NONE else manifest.kind
        )
        if kind in _WITHOUT_A_SCALE:
            effect = f"A {kind} has none, so the budget fails and allows no eviction at all."
        elif kind == "Pod":
            effect = "A pod with no controller has none, so the budget miscounts."
        else:
            continue
        # A drain leaves a DaemonSet's pods alone, so only other pods are held up by them.
        blocks_a_drain = kind != "Pod" and any(
            e.controller_type is not ControllerType.PER_NODE for e in pdb.selected
        )
        yield Violation(
            pdb.at,
            f"{pdb.at.key} as it is given needs a replica count, and the budget selects the "
            f"pods of {manifest}. {effect}",
            severity=None if blocks_a_drain else Severity.WARNING,
        )
        return
