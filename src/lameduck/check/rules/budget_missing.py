"""Find a workload that has several replicas and no PodDisruptionBudget."""

from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.workload.template import ControllerType
from lameduck.workload.workload import Workload


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation if the workload has several replicas and no PDB selects them.

    Only kinds that keep a number of replicas count, such as a Deployment or a StatefulSet. An
    autoscaled workload is judged by its minimum.
    """
    template, inventory = workload.template, workload.inventory
    if template.controller_type is not ControllerType.REPLICATED or inventory.pdbs_of(template):
        return
    scale = inventory.scale_of(template)
    if scale and scale.least > 1:
        yield Violation(
            workload.manifest.root["metadata"]["name"],
            "No PodDisruptionBudget that was checked keeps a drain from evicting all "
            f"{scale.least} replicas.",
        )
