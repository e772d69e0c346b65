"""Read what `lameduck why` needs from a cluster. What RBAC forbids is noted and left out."""

import time
from collections.abc import AsyncIterator, Awaitable
from typing import Any, TypeVar

from msgspec import Raw, Struct

from lameduck.kube import resources
from lameduck.kube.client import Client, decoded
from lameduck.kube.commands import kubectl
from lameduck.kube.discovery import discover
from lameduck.kube.errors import ApiError
from lameduck.kube.hold_coverage import Coverage
from lameduck.kube.objects import Event, Node, Object, Pod, PodDisruptionBudget
from lameduck.kube.resources import Query, Resource
from lameduck.kube.watching import LISTED, WatchEvent
from lameduck.model.findings import ObjectRef
from lameduck.record.evidence import PodEvents
from lameduck.record.related import RelatedObject, RelatedObjects
from lameduck.record.routing import DEFAULT_ROUTING, RoutingOptions
from lameduck.record.stuck import STUCK_AFTER, is_stuck
from lameduck.workload.live import list_pdbs

T = TypeVar("T")

PDBS, EVENTS = "disruption budgets", "Events"
PODS, NAMESPACES, CLAIMS, VOLUMES = "pods", "namespaces", "volume claims", "volumes"


class LivePod(Struct, frozen=True):
    """A pod from the API server, both decoded and as its whole JSON."""

    pod: Pod
    raw: bytes


def ref_of(pod: Pod) -> ObjectRef:
    """Return the kind, namespace and name of a pod."""
    return ObjectRef("Pod", pod.metadata.namespace, pod.metadata.name)


class ClusterReader:
    """A reader of a cluster's objects for one run of `lameduck why`, which caches most reads.

    If RBAC forbids a read, the objects count as absent, and a name for them such as `nodes` is
    added to the set `self.forbidden`. Only the methods `pods` and `discover` raise in that case.
    `stuck_after` is how many seconds past its deadline a deletion counts as stuck. `judging` holds
    the config file's settings on which findings are ignored.
    """

    def __init__(
        self,
        client: Client,
        stuck_after: float = STUCK_AFTER,
        judging: RoutingOptions = DEFAULT_ROUTING,
    ) -> None:
        self.judging = judging
        self.client, self._stuck_after = client, stuck_after
        self.now = time.time()
        self.coverage = Coverage(client)
        self.forbidden: set[str] = set()
        self._nodes: dict[str, Node | None] = {}
        self._pdbs: dict[str, list[PodDisruptionBudget]] = {}
        self._events: dict[str, list[Event]] = {}
        self._pods: dict[str, list[LivePod]] = {}
        self._lists: dict[Query, list[Any]] = {}
        self._resources: dict[tuple[str, str], Resource | None] = {}

    def is_stuck(self, deadline: float) -> bool:
        """Return whether the Unix time `deadline` is more than `--stuck-after` in the past."""
        return is_stuck(deadline, self.now, self._stuck_after)

    def kubectl(self, namespace: str, *words: str) -> str:
        """Return a kubectl command line for this cluster, for the user to run."""
        return kubectl(self.client.target, namespace, *words)

    async def pods(self, query: Query) -> AsyncIterator[LivePod]:
        """Yield the pods that match a query, reading one page at a time."""
        async for page in self.client.pages(query):
            for raw in page.items or ():
                yield LivePod(decoded(raw, Pod), bytes(raw))

    async def pods_in(self, namespace: str) -> list[LivePod]:
        """Return all the pods in a namespace, or none if RBAC forbids listing them."""

        async def every() -> list[LivePod]:
            return [each async for each in self.pods(Query(resources.PODS, namespace))]

        if namespace not in self._pods:
            self._pods[namespace] = await self.read(PODS, every()) or []
        return self._pods[namespace]

    async def listed(self, what: str, query: Query, shape: type[T]) -> list[T]:
        """Return the objects that match a query, decoded as the type `shape`.

        If RBAC forbids listing them, return an empty list, and add `what` (a name for them, such as
        `pods`) to the things that the user is told could not be read.
        """
        if query not in self._lists:
            self._lists[query] = await self.read(what, self.client.all(query, shape)) or []
        return self._lists[query]

    async def deleted(self, what: str, query: Query) -> list[bytes]:
        """Return the JSON of each object that matches a query and has a `deletionTimestamp`.

        If RBAC forbids listing them, return an empty list, and add `what` (a name for them, such as
        `volumes`) to the things that the user is told could not be read.
        """

        async def every() -> list[bytes]:
            return [
                bytes(raw)
                async for page in self.client.pages(query)
                for raw in page.items or ()
                if decoded(raw, Object).metadata.deletion_timestamp
            ]

        return await self.read(what, every()) or []

    async def discover(self, plural: str, group: str) -> Resource | None:
        """Return the resource with this plural name in an API group, or None if none is served."""
        if (plural, group) not in self._resources:
            self._resources[plural, group] = await discover(self.client, plural, group)
        return self._resources[plural, group]

    async def nodes(self) -> list[Node]:
        """Return all the cluster's nodes, or an empty list if RBAC forbids listing them."""
        nodes = await self.read("nodes", self.client.all(Query(resources.NODES), Node)) or []
        self._nodes |= {node.metadata.name: node for node in nodes}
        return nodes

    async def node(self, name: str) -> Node | None:
        """Return the named node, or None if it does not exist or RBAC forbids reading it."""
        if name and name not in self._nodes:
            request = self.client.find(resources.NODES.path(name=name), Node)
            self._nodes[name] = await self.read("nodes", request)
        return self._nodes.get(name)

    async def pdbs(self, namespace: str) -> list[PodDisruptionBudget]:
        """Return the PodDisruptionBudgets in a namespace, or none if RBAC forbids listing them."""
        if namespace not in self._pdbs:
            self._pdbs[namespace] = await self.read(PDBS, list_pdbs(self.client, namespace)) or []
        return self._pdbs[namespace]

    async def services(self, namespace: str) -> RelatedObjects:
        """Return a cache of a namespace's Services, which says so if RBAC forbids listing them."""
        related, resource = RelatedObjects(), resources.SERVICES
        for each in await self.listed("Services", Query(resource, namespace), RelatedObject):
            related.on_update(resource, WatchEvent(LISTED, each, Raw()), self.now)
        if "Services" in self.forbidden:
            related.unread[namespace] = {resource}
        return related

    async def events(self, pod: Pod) -> list[Event]:
        """Return the Events about a pod, oldest first, or none if RBAC forbids listing them."""
        namespace = pod.metadata.namespace
        if namespace not in self._events:
            query = Query(resources.EVENTS, namespace, fields="involvedObject.kind=Pod")
            self._events[namespace] = await self.read(EVENTS, self.client.all(query, Event)) or []
        own = (e for e in self._events[namespace] if e.involved_object.uid == pod.metadata.uid)
        return sorted(own, key=lambda event: event.at)

    async def pod_events(self, pod: Pod) -> PodEvents:
        """Return a summary of what a pod's Events say about its stop."""
        pod_events = PodEvents()
        for event in await self.events(pod):
            pod_events.add(event, self.now, is_live=False)
        return pod_events

    async def read(self, what: str, request: Awaitable[T]) -> T | None:
        """Await an API request and return its result, or None if RBAC forbids it.

        In that case `what`, a name such as `nodes`, is added to the things that the user is told
        could not be read. Any other error is raised.
        """
        try:
            return await request
        except ApiError as error:
            if error.code != 403:
                raise
            self.forbidden.add(what)
            return None
