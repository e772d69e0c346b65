"""PodDisruptionBudgets: every decision on whether a PDB lets a pod be evicted is made here.

The counting follows the disruption controller, and the decisions follow the eviction API:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/controller/disruption/disruption.go
https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/registry/core/pod/storage/eviction.go
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from lameduck.manifests.fields import Field, Manifest, ShapeError
from lameduck.workload.copies import identity
from lameduck.workload.inventory import Inventory
from lameduck.workload.template import PodTemplate

if TYPE_CHECKING:
    from lameduck.kube.objects import Pod, PodDisruptionBudget


class IntOrPercent(Struct, frozen=True):
    """The value of `minAvailable` or `maxUnavailable`."""

    number: int
    is_percent: bool

    @classmethod
    @lru_cache(maxsize=256)
    def parse(cls, text: str) -> IntOrPercent | None:
        """Read `2` or `50%`. Return None for anything else."""
        found = re.fullmatch(r"([0-9]{1,10})(?:(%)|\.0+)?", text.strip())
        return cls(int(found[1]), bool(found[2])) if found else None

    def of(self, pods: int) -> int:
        """Return the value as a number of pods. A percentage is of the total `pods`, rounded up."""
        return math.ceil(self.number * pods / 100) if self.is_percent else self.number

    def __str__(self) -> str:
        return f"{self.number}%" if self.is_percent else str(self.number)


def disruptions_allowed(
    pods: int, min_available: IntOrPercent | None, max_unavailable: IntOrPercent | None
) -> int:
    """Return how many of `pods` healthy pods a PDB with these limits lets be evicted at once.

    A limit is None if it is not set. `max_unavailable` wins, and with neither the result is 0.
    """
    if max_unavailable is not None:
        return min(pods, max_unavailable.of(pods))
    # A PDB that sets neither field expects no pods, and so allows no eviction.
    return 0 if min_available is None else max(0, pods - min_available.of(pods))


def disruptions_allowed_by(pdb: PodDisruptionBudget, pods: int) -> int:
    """Return how many evictions a live PDB would allow if it had this many healthy pods."""
    amounts = (pdb.spec.min_available, pdb.spec.max_unavailable)
    least, most = (IntOrPercent.parse(str(each)) for each in amounts)
    return disruptions_allowed(pods, least, most)


def selects(pdb: PodDisruptionBudget, pod: Pod) -> bool:
    """Return whether the PDB counts this pod."""
    return (
        pdb.metadata.namespace == pod.metadata.namespace
        and pdb.spec.selector is not None
        and pdb.spec.selector.selector.matches(pod.metadata.labels)
    )


def pdbs_over(pod: Pod, pdbs: Iterable[PodDisruptionBudget]) -> list[PodDisruptionBudget]:
    """Return the PDBs that the API server consults before it evicts this pod.

    There are none for a pod that is Pending, finished or already terminating.
    """
    if pod.status.phase == "Pending" or pod.is_finished or pod.metadata.deletion_timestamp:
        return []
    return [pdb for pdb in pdbs if selects(pdb, pod)]


def is_free_to_evict(pdb: PodDisruptionBudget, pod: Pod) -> bool:
    """Return whether an unready pod may be evicted whatever the PDB's `disruptionsAllowed`.

    It may if the PDB has enough healthy pods, or its policy for unhealthy pods is `AlwaysAllow`.
    The result is False for a ready pod.
    """
    is_met = 0 < pdb.status.desired_healthy <= pdb.status.current_healthy
    return not pod.is_ready and (is_met or pdb.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")


def allows_eviction(pdb: PodDisruptionBudget, pod: Pod, reserved: int = 0) -> bool:
    """Return whether the PDB allows this pod to be evicted now.

    `reserved` is how many of the PDB's `disruptionsAllowed` are already set aside for other pods.
    """
    return is_free_to_evict(pdb, pod) or reserved < pdb.status.disruptions_allowed


def is_stale(pdb: PodDisruptionBudget) -> bool:
    """Return whether the PDB's status has yet to catch up with its spec."""
    return pdb.status.observed_generation < pdb.metadata.generation


class DeclaredPdb(Struct, frozen=True):
    """A PodDisruptionBudget among the manifests, with the pod templates that it selects."""

    manifest: Manifest
    min_available: IntOrPercent | None
    max_unavailable: IntOrPercent | None
    at: Field
    """The `maxUnavailable` or `minAvailable` field, or the PDB's `spec` if it sets neither."""
    selected: list[PodTemplate]

    @property
    def needs_a_scale(self) -> bool:
        """Whether Kubernetes needs the replica count of the pods' owner to evaluate this PDB.

        It does for `maxUnavailable`, and for a `minAvailable` that is a percentage.
        """
        return self.max_unavailable is not None or bool(
            self.min_available and self.min_available.is_percent
        )

    def environments(self) -> list[list[PodTemplate]]:
        """Return the pod templates that the PDB selects, as one list for each environment.

        The files may hold several copies of a workload, such as for dev and prod. Each list has
        only one copy of each, so that their replicas are not added together.
        """
        if len(self.selected) == 1:
            return [self.selected]
        copies: dict[object, list[PodTemplate]] = {}
        for template in self.selected:
            copies.setdefault((identity(template.manifest), template.spec.dotted), []).append(
                template
            )
        most = max(map(len, copies.values()), default=0)
        return [[each[min(n, len(each) - 1)] for each in copies.values()] for n in range(most)]


def declared_pdbs(inventory: Inventory) -> list[DeclaredPdb]:
    """Return the PodDisruptionBudgets among the manifests, each with the templates it selects.

    A PDB is left out if its `minAvailable` or `maxUnavailable` is a placeholder such as `${MIN}`.
    So is a malformed one, which is recorded in `inventory.misshapen`.
    """

    def read(manifest: Manifest) -> Iterator[DeclaredPdb]:
        spec = manifest.root["spec"]
        least, most = spec["minAvailable"], spec["maxUnavailable"]
        if not (least.is_placeholder or most.is_placeholder):
            at, selected = most or least or spec, inventory.selected_by(manifest)
            yield DeclaredPdb(manifest, _amount(least), _amount(most), at, selected)

    return inventory.each(inventory.of_kind("PodDisruptionBudget"), read)


def _amount(field: Field) -> IntOrPercent | None:
    amount = IntOrPercent.parse(field.text())
    if field and amount is None:
        raise ShapeError(field, "a whole number or a percentage")
    return amount
