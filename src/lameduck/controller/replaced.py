"""Scale down the controller's old workload after persistence has been turned on or off.

That change turns a Deployment into a StatefulSet or back, and Helm keeps the old one running so
that its history can be copied.
"""

import asyncio

from lameduck.controller.handover import Handover
from lameduck.controller.log import log
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import ignoring_status
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef

_TICK, _RETRY_EVERY = 0.2, 10.0


async def scale_down_replaced(client: Client, replaced: ObjectRef, handover: Handover) -> None:
    """Scale the workload `replaced` to 0, once this replica has its history and is ready."""
    while not (handover.has_caught_up and (own := handover.pods.own) and own.is_ready):
        await asyncio.sleep(_TICK)
    path = resources.WORKLOADS[replaced.kind].path(replaced.namespace, replaced.name, "scale")
    while True:
        try:
            with ignoring_status(404):
                await client.patch(path, {"spec": {"replicas": 0}})
                log("info", f"scaled {replaced} to 0, since this replica has taken over")
            return
        except LameduckError as error:
            log("error", f"cannot scale {replaced} to 0, and will try again: {error}")
        await asyncio.sleep(_RETRY_EVERY)
