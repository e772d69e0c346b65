"""Work out how a workload's controller replaces its pods when the pod template changes.

The rounding follows `ResolveFenceposts`:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/controller/deployment/util/deployment_util.go
"""

import math
from collections.abc import Iterator

from msgspec import Struct

from lameduck.manifests.fields import Field
from lameduck.workload.inventory import Inventory
from lameduck.workload.pdb import IntOrPercent
from lameduck.workload.template import PodTemplate

_DEFAULT_AMOUNT = "25%"
_ROLLING_UPDATE_KEYS = {
    "Deployment": "rollingUpdate",
    "DeploymentConfig": "rollingParams",
    "Rollout": "canary",
}
_ONE_NODE, _ONE_POD = "ReadWriteOnce", "ReadWriteOncePod"


class RolloutLimits(Struct, frozen=True):
    """The limits of a workload's rolling update, as numbers of pods."""

    at: Field
    """The mapping that holds `maxSurge` and `maxUnavailable`. It may be missing."""
    replicas: int
    """The replica count, or the autoscaler's minimum. Percentage limits are taken of this."""
    max_surge: int
    max_unavailable: int

    @property
    def may_stop_every_pod(self) -> bool:
        """Whether all the old pods may be stopped before any new one is ready."""
        return self.max_unavailable >= self.replicas


class SingleNodeClaim(Struct, frozen=True):
    """A pod's PersistentVolumeClaim whose access mode lets only one node, or one pod, use it."""

    at: Field
    """The `claimName` in the pod's volume."""
    is_for_one_pod: bool

    @property
    def mode(self) -> str:
        """The claim's access mode, such as `ReadWriteOnce`."""
        return _ONE_POD if self.is_for_one_pod else _ONE_NODE


def is_recreated(template: PodTemplate) -> bool:
    """Return whether the workload's strategy is `Recreate`, which stops every old pod first."""
    manifest = template.manifest
    has_strategy = manifest.kind in _ROLLING_UPDATE_KEYS
    return has_strategy and manifest.root["spec"]["strategy"]["type"].text() == "Recreate"


def rolling_update_of(template: PodTemplate, inventory: Inventory) -> RolloutLimits | None:
    """Return the `maxSurge` and `maxUnavailable` of the workload's rolling update, in pods.

    This covers a Deployment, a DeploymentConfig, and an Argo Rollout with a canary strategy but no
    `trafficRouting`. Return None for any other kind or strategy, if there are no replicas, or if
    the replica count or either limit is a placeholder such as `${COUNT}`.
    """
    key = _ROLLING_UPDATE_KEYS.get(template.manifest.kind)
    scale = inventory.scale_of(template) if key else None
    if not key or not scale or not scale.least or is_recreated(template):
        return None
    at = template.manifest.root["spec"]["strategy"][key]
    # With traffic routing, Argo Rollouts keeps the stable pods whatever these limits are.
    if key == "canary" and (not at or at["trafficRouting"]):
        return None
    surge, unavailable = (
        IntOrPercent.parse(at[name].text() or _DEFAULT_AMOUNT)
        for name in ("maxSurge", "maxUnavailable")
    )
    if surge is None or unavailable is None:
        return None
    extra = surge.of(scale.least)
    missing = unavailable.number
    if unavailable.is_percent:
        missing = unavailable.number * scale.least // 100
    return RolloutLimits(at, scale.least, extra, missing if extra else max(missing, 1))


def replaces_every_pod(template: PodTemplate) -> bool:
    """Return whether a change of the template would make the workload replace all its pods.

    It would not if the workload is paused, has a `partition`, or has the strategy `OnDelete`. The
    kind is not checked, so a Job or a bare Pod gives True.
    """
    spec = template.manifest.root["spec"]
    strategy = spec["updateStrategy"]
    is_partitioned = bool(strategy["rollingUpdate"]["partition"].integer())
    return not (spec["paused"].flag() or is_partitioned or strategy["type"].text() == "OnDelete")


def stops_in_a_row(template: PodTemplate, inventory: Inventory, pods: int) -> int:
    """Return how many batches of old pods a rollout waits for, one batch after another.

    A StatefulSet, or a DaemonSet with no `maxSurge`, stops `maxUnavailable` pods at a time, so 6
    pods with `maxUnavailable: 2` give 3. Any other workload gives 1, since a Deployment either does
    not wait for old pods or stops them all at once. `pods` is the number of running pods, or 0 to
    use the manifest's replica count.
    """
    manifest = template.manifest
    if manifest.kind not in ("StatefulSet", "DaemonSet"):
        return 1
    if not pods:
        scale = inventory.scale_of(template)
        pods = max(scale.least if scale else 1, 1)
    limits = manifest.root["spec"]["updateStrategy"]["rollingUpdate"]
    surge = IntOrPercent.parse(limits["maxSurge"].text())
    if surge and surge.number:
        return 1
    batch = IntOrPercent.parse(limits["maxUnavailable"].text())
    return math.ceil(pods / max(batch.of(pods) if batch else 1, 1))


def claim_names(template: PodTemplate) -> list[Field]:
    """Return the `claimName` of each PersistentVolumeClaim among the pod's volumes."""
    names = (each["persistentVolumeClaim"]["claimName"] for each in template.spec["volumes"])
    return list(filter(None, names))


def single_node_claims(template: PodTemplate, inventory: Inventory) -> Iterator[SingleNodeClaim]:
    """Yield the pod's ReadWriteOnce and ReadWriteOncePod claims that are among the manifests."""
    for name in claim_names(template):
        claims = inventory.named("PersistentVolumeClaim", name.text(), template.manifest)
        modes = {mode for each in claims for mode in each.root["spec"]["accessModes"].texts()}
        if modes and modes <= {_ONE_NODE, _ONE_POD}:
            yield SingleNodeClaim(name, modes == {_ONE_POD})
