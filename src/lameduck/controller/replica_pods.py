"""Watch the controller's own pods, to know which other replicas there are."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from lameduck.controller.log import log
from lameduck.guards.settings import Replica
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.informer import Informer
from lameduck.kube.objects import Pod
from lameduck.kube.resources import Query
from lameduck.model.errors import LameduckError

_RETRY_EVERY = 10.0


class ReplicaPods:
    """A cache of the pods in `replica`'s namespace that match the controller's label `selector`."""

    def __init__(self, client: Client, replica: Replica, selector: str) -> None:
        self._replica = replica
        self._pods = Informer(client, Query(resources.PODS, replica.namespace, selector), Pod)
        self._has_tried_listing = False

    def __contains__(self, uid: str) -> bool:
        return uid in self._pods.objects

    @property
    def own(self) -> Pod | None:
        """This replica's pod, or None if it has gone or the pods have not been listed yet."""
        return self._pods.named(self._replica.namespace, self._replica.pod_name)

    @property
    def others(self) -> list[Pod]:
        """The pods of the other replicas, including those that are Pending or Terminating."""
        return [e for e in self._pods.objects.values() if e.metadata.name != self._replica.pod_name]

    @property
    def is_alone(self) -> bool:
        """Whether no other replica of the controller is ready, not counting Terminating ones.

        It is False until the first attempt to list the replicas, and True if that attempt fails.
        """
        is_served = any(each.is_ready and each.is_active for each in self.others)
        return self._has_tried_listing and not is_served

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Keep the cache up to date inside `async with`. Entering retries until a list works."""
        async with contextlib.AsyncExitStack() as stack:
            while True:
                try:
                    await stack.enter_async_context(self._pods)
                    break
                except LameduckError as error:
                    log("error", f"cannot list the other replicas, and will try again: {error}")
                finally:
                    self._has_tried_listing = True
                await asyncio.sleep(_RETRY_EVERY)
            yield
