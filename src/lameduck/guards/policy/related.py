"""Read the objects that the rules need beside the one that is being applied.

They are listed for each request, in one namespace, from the API server's watch cache. That costs no
memory between requests, and shows a Service that the same apply made a moment ago. ConfigMaps and
Secrets are never read.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from lameduck.guards.policy.change import (
    Change,
    label_selector,
    pod_labels_of,
    pod_template_of,
    ref_of,
)
from lameduck.kube import resources
from lameduck.kube.client import Client, Json, decoded
from lameduck.kube.discovery import served_api_versions
from lameduck.kube.errors import ignoring_status
from lameduck.kube.objects import ApiStruct, LabelSelector, Meta, Object
from lameduck.kube.resources import Query, Resource
from lameduck.kube.version import server_version
from lameduck.model.platforms import KubeVersion
from lameduck.workload.live import trimmed
from lameduck.workload.revisions import REVISIONS_OF
from lameduck.workload.services import services_behind_route

T = TypeVar("T")

_LASTING = (
    *(resources.DEPLOYMENTS, resources.STATEFUL_SETS, resources.DAEMON_SETS),
    resources.ROLLOUTS,
)
_AUTOSCALERS = (resources.AUTOSCALERS, resources.SCALED_OBJECTS)


class _Named(ApiStruct, frozen=True):
    name: str = ""


class _Labelled(Struct, frozen=True):
    labels: dict[str, str] = {}


class _TemplateLabels(ApiStruct, frozen=True):
    metadata: _Labelled = _Labelled()


class _LinkFields(ApiStruct, frozen=True):
    selector: Any = None
    template: _TemplateLabels = _TemplateLabels()
    scale_target_ref: _Named = _Named()


class _Links(Struct, frozen=True):
    """The few fields by which one object refers to another, which are quick to decode."""

    metadata: _Named = _Named()
    spec: _LinkFields = _LinkFields()


class _Listed(Struct, frozen=True):
    """One object of a listing, which is decoded whole only if it is wanted."""

    resource: Resource
    raw: Raw
    links: _Links
    selector: LabelSelector | None
    """The pods that a Service or a PodDisruptionBudget selects, or None for any other kind."""

    @classmethod
    def of(cls, resource: Resource, raw: Raw) -> "_Listed":
        links, selects = decoded(raw, _Links), resource in (resources.SERVICES, resources.PDBS)
        selector = label_selector(resource.kind, links.spec.selector) if selects else None
        return cls(resource, raw, links, selector)


class NamespaceReader:
    """Reads the objects of a namespace that bear on a change. Call `discover` first.

    Requests that come together, as Helm's do, share each read, so callers must change no result.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._served: set[str] = set()
        self._reading: dict[Hashable, asyncio.Future[Any]] = {}
        self.version: KubeVersion | None = None
        """The API server's version, or None until `discover` has succeeded."""

    async def discover(self) -> None:
        """Ask the API server for its version, and for the API groups that it serves."""
        self._served = await served_api_versions(self._client)
        self.version = await server_version(self._client)

    async def namespace(self, name: str) -> Meta:
        """Return the metadata of the Namespace of this name."""
        path = resources.NAMESPACES.path(name=name)
        return (await self._shared(path, partial(self._client.get, path, Object))).metadata

    async def related_to(self, change: Change) -> list[Json]:
        """Return the other objects that the rules need to judge a created or updated object.

        For a workload, they are its Services, Ingresses and other routes, PodDisruptionBudgets
        (PDBs), autoscalers and PersistentVolumeClaims, and the other workloads under its PDBs. If
        it has a Service, all the namespace's ServiceMonitors and PodMonitors are included.

        For a Service or a PDB, they are the Deployments, StatefulSets, DaemonSets and Rollouts that
        it selects, and the same objects for each of those.
        """
        namespace, new = change.ref.namespace, change.new
        workloads = [new] if change.is_of_a_workload else await self._selected_by(namespace, [new])
        if not workloads:
            return []
        services, pdbs = await asyncio.gather(
            self._selecting(resources.SERVICES, namespace, workloads),
            self._selecting(resources.PDBS, namespace, workloads),
        )
        # A budget is judged by the replicas of all the workloads that it selects.
        workloads += await self._selected_by(namespace, pdbs)
        names = {ref_of(each).name for each in workloads}
        claims = {name for each in workloads for name in _claim_names(each)}
        others = await asyncio.gather(
            self._in_front_of(namespace, [new, *services]),
            self._where(
                _AUTOSCALERS, namespace, lambda e: e.links.spec.scale_target_ref.name in names
            ),
            self._where(
                [resources.CLAIMS] if claims else [],
                namespace,
                lambda e: e.links.metadata.name in claims,
            ),
        )
        found = (*workloads, *services, *pdbs, *(each for some in others for each in some))
        return list({ref_of(e): e for e in found if ref_of(e) != change.ref}.values())

    async def earlier_templates(self, workload: Json) -> list[Json]:
        """Return the pod templates in a workload's ReplicaSets or ControllerRevisions.

        Those of an earlier workload of the same name count too, and so do orphans that it would
        adopt, as after `kubectl delete --cascade=orphan`.
        """
        ref = ref_of(workload)
        selector = label_selector(ref.kind, workload["spec"].get("selector"))
        if ref.kind not in REVISIONS_OF or not selector:
            return []
        query = Query(REVISIONS_OF[ref.kind], ref.namespace, str(selector.selector))
        templates = []
        for raw in await self._client.all(query, Raw):
            owner, found = decoded(raw, Object).metadata.controller, decoded(raw, Json)
            if not owner or (owner.kind, owner.name) == (ref.kind, ref.name):
                templates.append((found.get("data", found).get("spec") or {}).get("template"))
        return [each for each in templates if each]

    async def _selecting(
        self, resource: Resource, namespace: str, workloads: Sequence[Json]
    ) -> list[Json]:
        labels = [pod_labels_of(each) for each in workloads]

        def selects(each: _Listed) -> bool:
            return each.selector is not None and any(map(each.selector.matches, labels))

        return await self._where([resource], namespace, selects)

    async def _selected_by(self, namespace: str, selecting: Sequence[Json]) -> list[Json]:
        given = (label_selector(e["kind"], e.get("spec", {}).get("selector")) for e in selecting)
        selectors: list[LabelSelector] = [each for each in given if each is not None]

        def is_selected(each: _Listed) -> bool:
            return any(one.matches(each.links.spec.template.metadata.labels) for one in selectors)

        return await self._where(_LASTING if selectors else (), namespace, is_selected)

    async def _in_front_of(self, namespace: str, objects: Sequence[Json]) -> list[Json]:
        """Return the routes that lead to the Services among `objects`, and any monitors."""
        if not (names := {ref_of(each).name for each in objects if each["kind"] == "Service"}):
            return []

        def may_bear(each: _Listed) -> bool:
            # Reading a route is slow, so those that nowhere name the Services are skipped.
            text = bytes(each.raw)
            return each.resource in resources.MONITORS or any(e in text for e in quoted)

        def bears(each: Json) -> bool:
            is_monitor = any(each["kind"] == one.kind for one in resources.MONITORS)
            return is_monitor or not services.isdisjoint(services_behind_route(each))

        services = {(namespace, name) for name in names}
        # Istio gives a Service's name as the start of a host name.
        quoted = [f'"{name}{end}'.encode() for name in names for end in '".']
        kinds = (*resources.ROUTES, *resources.MONITORS)
        return list(filter(bears, await self._where(kinds, namespace, may_bear)))

    async def _where(
        self, kinds: Sequence[Resource], namespace: str, is_wanted: Callable[[_Listed], bool]
    ) -> list[Json]:
        queries = (Query(each, namespace) for each in kinds if each.api_version in self._served)
        lists = await asyncio.gather(*(self._shared(e, partial(self._list, e)) for e in queries))
        wanted = (each for found in lists for each in found if is_wanted(each))
        return [trimmed(each.resource, msgspec.json.decode(each.raw)) for each in wanted]

    async def _list(self, query: Query) -> list[_Listed]:
        # A group may be served without this resource.
        with ignoring_status(404):
            return [_Listed.of(query.resource, e) for e in await self._client.cached(query, Raw)]
        return []

    async def _shared(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        """Call `read`, unless a read with this key is under way, and return its result."""
        if key not in self._reading:
            self._reading[key] = asyncio.ensure_future(read())
            self._reading[key].add_done_callback(partial(self._on_read, key))
        reading: asyncio.Future[T] = self._reading[key]
        await asyncio.wait([reading])  # A caller that gives up leaves it running for the others.
        return reading.result()

    def _on_read(self, key: Hashable, read: asyncio.Future[Any]) -> None:
        del self._reading[key]
        if not read.cancelled():
            read.exception()  # If every caller has given up, asyncio would log it as a traceback.


def _claim_names(workload: Json) -> list[str]:
    volumes = (pod_template_of(workload).get("spec") or {}).get("volumes") or ()
    claims = (each.get("persistentVolumeClaim") for each in volumes)
    return [each.get("claimName") for each in claims if each]
