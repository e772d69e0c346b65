"""Evict or delete a pod. Requests carry its UID, so they cannot hit a new pod of the same name.

A request that the API server throttles is not retried unless the caller passes `retries=True`.
After a wait the pod may no longer be safe to remove, so callers check again before each try.
"""

from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.objects import Meta

BY_A_PDB = "DisruptionBudget"
"""The reason in the Status cause when a PodDisruptionBudget refuses an eviction."""
ALREADY_GONE = (404, 409)
"""The codes of the `ApiError` for a pod that has gone, or whose name a new pod has taken."""


async def evict(
    client: Client,
    pod: Meta,
    *,
    grace: int | None = None,
    dry: bool = False,
    retries: bool = False,
    labels: dict[str, str] | None = None,
) -> None:
    """Ask the eviction API to remove the pod, and raise `ApiError` if it refuses, as for a PDB.

    `grace` overrides the pod's own grace period, and `dry` asks for a server-side dry run. With
    `retries`, a temporary refusal by an overloaded API server is tried again, which can take
    minutes. A PDB's refusal is never retried. `labels` go on the Eviction object, where a webhook's
    `objectSelector` sees them. A pod that has gone also raises `ApiError`, with a code in
    `ALREADY_GONE`.
    """
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace, "labels": labels},
        "deleteOptions": _options(pod, grace, dry),
    }
    path = resources.PODS.path(pod.namespace, pod.name, "eviction")
    await client.send("POST", path, {"dryRun": "All"} if dry else None, body, retries=retries)


async def delete(
    client: Client,
    pod: Meta,
    *,
    grace: int | None = None,
    dry: bool = False,
    retries: bool = False,
    if_unchanged: bool = False,
) -> None:
    """Delete the pod, whatever its PDBs say. `grace` overrides the pod's own grace period.

    With `if_unchanged`, the request fails with 409 if the pod has been written since it was read.
    `dry` asks for a server-side dry run. With `retries`, a temporary refusal by an overloaded API
    server is tried again. Raise `ApiError` if the request is refused, or with a code in
    `ALREADY_GONE` if the pod has gone.
    """
    options = _options(pod, grace, dry)
    if if_unchanged:
        options["preconditions"] = {"uid": pod.uid, "resourceVersion": pod.resource_version}
    path = resources.PODS.path(pod.namespace, pod.name)
    await client.send("DELETE", path, None, options, retries=retries)


def _options(pod: Meta, grace: int | None, dry: bool) -> dict[str, object]:
    options: dict[str, object] = {"preconditions": {"uid": pod.uid}}
    if grace is not None:
        options["gracePeriodSeconds"] = grace
    if dry:
        options["dryRun"] = ["All"]
    return options
