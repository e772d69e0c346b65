"""Notice when the last ready replica has no node to move to, so that it does not block a drain."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable

from lameduck.controller.peers import is_unschedulable
from lameduck.controller.replica_pods import ReplicaPods
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.objects import Node, Pod
from lameduck.kube.resources import Query
from lameduck.model.errors import LameduckError

_TICK, _LIST_NODES_EVERY = 0.2, 10.0


class RoomCheck:
    """Keeps checking whether cordons leave no node for a replacement of this replica."""

    def __init__(self, client: Client, pods: ReplicaPods) -> None:
        self._client, self._pods = client, pods
        self.is_stranded = False
        """Whether this is the last ready replica, on a cordoned node, with no node to move to."""

    async def run(self) -> None:
        """Keep `is_stranded` up to date until cancelled.

        It is set only after another replica has been unschedulable for this pod's grace period,
        which gives a new node time to join.
        """
        pods, crowded_at = self._pods, math.inf
        while True:
            now, own = time.monotonic(), pods.own
            if not (own and pods.is_alone and any(map(is_unschedulable, pods.others))):
                crowded_at, self.is_stranded = math.inf, False
            elif now < crowded_at + own.spec.grace:
                crowded_at = min(crowded_at, now)
            else:
                with contextlib.suppress(LameduckError):
                    nodes = await self._client.cached(Query(resources.NODES), Node)
                    self.is_stranded = has_no_other_node(own, nodes)
                await asyncio.sleep(_LIST_NODES_EVERY)
            await asyncio.sleep(_TICK)


def has_no_other_node(own: Pod, nodes: Iterable[Node]) -> bool:
    """Return whether all the nodes are cordoned, so that no pod could replace the pod `own`.

    A node with the control plane's taint need not be cordoned, unless `own` runs on it.
    """
    return all(
        each.spec.unschedulable
        or (each.metadata.name != own.spec.node_name and each.has_control_plane_taint)
        for each in nodes
    )
