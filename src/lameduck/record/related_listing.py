"""Choose which objects to read about pods' clients, and list them for the pods of one node.

A drain cannot wait to list a whole cluster's Services and ReplicaSets. It lists them once for each
namespace in which a ready pod stops.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Raw

from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.discovery import served_api_versions
from lameduck.kube.errors import ApiError
from lameduck.kube.objects import Meta, Object, PodSet
from lameduck.kube.resources import Query, Resource
from lameduck.kube.watching import LISTED, WatchEvent
from lameduck.model.errors import LameduckError
from lameduck.record.recorder import Recorder
from lameduck.record.related import RELATED, RelatedObject


async def served_beside_services(client: Client) -> list[Resource]:
    """Return the resources, besides Services, to read in order to learn who a pod's clients are.

    They are Namespaces, PersistentVolumeClaims and Ingresses, and whichever other kinds of route
    and Prometheus Operator monitor this cluster serves. If the cluster's API groups cannot be read,
    only the first three are returned.
    """
    served = {"v1", "networking.k8s.io/v1"}
    with contextlib.suppress(LameduckError):
        served |= await served_api_versions(client)
    return [each for each in RELATED if each.api_version in served and each != resources.SERVICES]


def is_not_served(error: LameduckError) -> bool:
    """Return whether a list failed because the resource's API group is served without it."""
    return isinstance(error, ApiError) and error.code == 404


def query_in(namespace: str | None, resource: Resource) -> Query:
    """Return the query for a resource's objects in one namespace, or for that Namespace itself.

    With None, the query is for all namespaces.
    """
    if resource == resources.NAMESPACES:
        return Query(resource, fields=f"metadata.name={namespace}" if namespace else "")
    return Query(resource, namespace)


class RelatedLister:
    """Lists the Services, routes and ReplicaSets or other owners of a recorder's stopping pods.

    A drain uses this in place of watches on the whole cluster, which would be slow to start.
    """

    def __init__(self, client: Client, recorder: Recorder) -> None:
        self._client, self._recorder = client, recorder
        self._served: list[Resource] = []
        self._listed: set[Query] = set()
        self._uids: set[str] = set()

    async def catch_up(self) -> None:
        """List the Services, routes and owners of newly stopping pods, for the recorder to use.

        Pods that begin to stop during the call are covered too. A failed request raises nothing,
        since it must not end a drain. A stop whose verdict depends on those objects is `unknown`.
        """
        while pods := self._new_pods():
            self._uids.update(each.uid for each in pods)
            spaces = {each.namespace for each in pods}
            await asyncio.gather(*(self._list_related(resources.SERVICES, each) for each in spaces))
            if selected := list(filter(self._recorder.related.service_names, pods)):
                self._served = self._served or await served_beside_services(self._client)
                await asyncio.gather(*map(self._list_for, selected))

    def _new_pods(self) -> list[Meta]:
        pods = (each.pod.metadata for each in self._recorder.stopping.values() if each.was_ready)
        return [each for each in pods if each.uid not in self._uids]

    async def _list_for(self, pod: Meta) -> None:
        if (owner := pod.controller) and (tracker := self._recorder.tracker_of(owner)):
            query = Query(resources.WORKLOADS[owner.kind], pod.namespace)
            if await self._list(query, PodSet, tracker.on_update):
                tracker.listed_namespaces.add(pod.namespace)
        for each in self._served:
            await self._list_related(each, pod.namespace)

    async def _list_related(self, resource: Resource, namespace: str) -> None:
        handler = partial(self._recorder.related.on_update, resource)
        await self._list(query_in(namespace, resource), RelatedObject, handler)

    async def _list(
        self, query: Query, shape: type[Object], handler: Callable[[Any, float], None]
    ) -> bool:
        """List a query's objects unless that was tried before. Return whether this call did."""
        if query in self._listed:
            return False
        self._listed.add(query)
        try:
            async for found in self._client.each(query, shape):
                handler(WatchEvent(LISTED, found, Raw()), time.time())
        except LameduckError as error:
            if not is_not_served(error):
                self._recorder.related.unread.setdefault(query.namespace, set()).add(query.resource)
            return False
        return True
