"""Watch the objects that bear on a new pod's fixes: its Services, routes, owner and autoscaler."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct

from lameduck.check.auto_fix.new_pod import OWNER_KINDS, Json, as_raw, shortened_owner
from lameduck.guards.context import GuardContext
from lameduck.kube import resources
from lameduck.kube.discovery import served_api_versions
from lameduck.kube.errors import ApiError, ignoring_status
from lameduck.kube.informer import Notifier
from lameduck.kube.objects import ApiStruct, Meta, Object
from lameduck.kube.resources import Query, Resource
from lameduck.kube.watching import (
    DELETED,
    LISTED,
    ListPhase,
    Reflector,
    WatchEvent,
    WatchUpdate,
)
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.record.related import RELATED, RelatedObject, RelatedObjects

# Nearly every ReplicaSet is a Deployment's, so the few others are read when they make a pod.
_OWNERS = tuple(resources.WORKLOADS[kind] for kind in OWNER_KINDS if kind != "ReplicaSet")
_WATCHED = (*(e for e in RELATED if e != resources.NAMESPACES), *_OWNERS, resources.AUTOSCALERS)
_DISCOVER_EVERY = 60.0
_READ_AGAIN_AFTER = 10.0
_NEW_FOR = 1.5
"""A pod may wait for its Service or route until this long after its workload was made."""
_BALANCER_ANNOTATIONS = frozenset(
    ("alb.ingress.kubernetes.io/target-type", "cloud.google.com/neg-status")
)


class _ScaleFields(ApiStruct, frozen=True, omit_defaults=True):
    """The parts of a workload's or a HorizontalPodAutoscaler's spec that a plan reads."""

    replicas: int | None = None
    strategy: dict[str, Any] | None = None
    update_strategy: dict[str, Any] | None = None
    scale_target_ref: dict[str, str] | None = None
    min_replicas: int | None = None
    max_replicas: int | None = None


class _OwnerOrAutoscaler(Object, frozen=True):
    spec: _ScaleFields = _ScaleFields()


class CachedOwner(Struct, gc=False):
    """A cached workload or HorizontalPodAutoscaler, cut down to the fields that lameduck reads."""

    json: Raw | None
    """The object's encoded JSON, or None for a workload that was not found."""
    made_at: float = -math.inf
    """The monotonic time at which it was seen to be created, or -inf if that was not seen."""
    uid: str = ""


class _ByWorkload:
    """The objects of one resource, by the workload that each is, or that each scales."""

    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        self.found: dict[ObjectRef, CachedOwner] = {}
        self._keys: dict[str, ObjectRef] = {}
        self._not_listed: set[str] = set()

    def on_update(self, update: WatchUpdate[_OwnerOrAutoscaler], now: float) -> None:
        """Apply one update from the resource's watch."""
        if isinstance(update, WatchEvent):
            meta, target = update.object.metadata, update.object.spec.scale_target_ref or {}
            old = self._forget(meta.uid)
            if update.type != DELETED:
                kind, name = target.get("kind", self._resource.kind), target.get("name", meta.name)
                key = self._keys[meta.uid] = ObjectRef(kind, meta.namespace, name)
                made_at = old.made_at if old else -math.inf if update.type == LISTED else now
                self.found[key] = CachedOwner(self.shortened(update.object), made_at, meta.uid)
        elif update is ListPhase.LISTING:
            self._not_listed = set(self._keys)
        elif update is ListPhase.LISTED:
            for uid in list(self._not_listed):
                self._forget(uid)

    def _forget(self, uid: str) -> CachedOwner | None:
        self._not_listed.discard(uid)
        key = self._keys.pop(uid, None)
        # Another object may have taken the key, as a workload does that is made again.
        is_own = key in self.found and self.found[key].uid == uid
        return self.found.pop(key) if key and is_own else None

    def shortened(self, found: _OwnerOrAutoscaler) -> Raw:
        """Return the JSON to cache of an object."""
        data: Json = msgspec.to_builtins(found)
        kind = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
        short = shortened_owner(kind | data)
        return as_raw(short | {"spec": data["spec"]})


class RelatedCache:
    """Caches the objects that decide a new pod's fixes, such as its workload and its Services.

    They are kept current only while `run` is running.
    """

    def __init__(self, context: GuardContext) -> None:
        self._context, self._clock = context, context.clock
        self._related = RelatedObjects()
        indexed = (*_OWNERS, resources.REPLICA_SETS, resources.AUTOSCALERS)
        self._by_kind = {each.kind: _ByWorkload(each) for each in indexed}
        self._read_directly: dict[ObjectRef, tuple[CachedOwner, float]] = {}
        self._routing_changed = Notifier()
        self._watched: set[Resource] = set()
        self._warned_of: set[Resource] = set()
        self.has_listed = asyncio.Event()
        self.has_seen_a_balancer = False
        """Whether a cloud load balancer that sends traffic directly to pod IPs has been seen."""
        self.is_watching = False
        """Whether the watch of Services is running. While it is not, their cache grows stale."""

    async def run(self) -> None:
        """Watch Services, workloads and the other kinds that affect a pod's fixes, until cancelled.

        A kind whose CRD is installed later is watched from then on. If Services cannot be watched,
        raise an `ExceptionGroup` with a `LameduckError`. If another kind cannot be, pods are fixed
        without it.
        """
        async with asyncio.TaskGroup() as group:
            while True:
                served = {"v1", "apps/v1", "networking.k8s.io/v1", "autoscaling/v2"}
                with contextlib.suppress(LameduckError):
                    served |= await served_api_versions(self._context.client)
                for each in _WATCHED:
                    if each.api_version in served and each not in self._watched:
                        self._watched.add(each)
                        has_started = asyncio.Event()
                        group.create_task(self._watch(each, has_started))
                        await has_started.wait()
                self.has_listed.set()
                await self._clock.sleep(_DISCOVER_EVERY)

    async def _watch(self, resource: Resource, has_started: asyncio.Event) -> None:
        shape: type[Object] = RelatedObject
        handler: Callable[[Any, float], None] = partial(self._related.on_update, resource)
        if index := self._by_kind.get(resource.kind):
            shape, handler = _OwnerOrAutoscaler, index.on_update
        feed = Reflector(self._context.client, Query(resource, self._context.namespace), shape)
        try:
            async with contextlib.aclosing(feed.run()) as updates:
                async for update in updates:
                    handler(update, self._clock.monotonic())
                    if update is ListPhase.WATCHING:
                        has_started.set()
                    if resource == resources.SERVICES or resource in resources.ROUTES:
                        self._on_routing(resource, update)
        except LameduckError as error:
            if resource == resources.SERVICES:
                raise
            self._watched.discard(resource)
            has_started.set()
            # A group may be served without this resource.
            is_absent = isinstance(error, ApiError) and error.code == 404
            if not is_absent and resource not in self._warned_of:
                self._warned_of.add(resource)
                self._context.recorder.log_error(
                    f"pods are fixed with no regard to {resource.plural}, which cannot be "
                    f"watched: {error.message}"
                )

    def _on_routing(self, resource: Resource, update: WatchUpdate[Object]) -> None:
        if isinstance(update, WatchEvent):
            notes = update.object.metadata.annotations
            is_target = resource.kind == "TargetGroupBinding"
            self.has_seen_a_balancer |= is_target or not _BALANCER_ANNOTATIONS.isdisjoint(notes)
            self._routing_changed.notify()
        elif resource == resources.SERVICES and update not in (ListPhase.LISTING, ListPhase.LISTED):
            self.is_watching = update is ListPhase.WATCHING

    async def owner(self, workload: ObjectRef) -> CachedOwner:
        """Return a workload from the cache, or from the API server if it is not cached.

        The result's `json` is None if the workload does not exist, or is of a kind that the guard
        does not read. Raise `LameduckError` if it cannot be read, since it may have opted out.
        """
        if workload.kind not in OWNER_KINDS:
            return CachedOwner(None)
        index, now = self._by_kind[workload.kind], self._clock.monotonic()
        if found := index.found.get(workload):
            return found
        recent = self._read_directly
        if workload in recent and now < recent[workload][1]:
            return recent[workload][0]
        resource, found = resources.WORKLOADS[workload.kind], CachedOwner(None)
        with ignoring_status(404):
            path = resource.path(workload.namespace, workload.name)
            read = await self._context.client.get(path, _OwnerOrAutoscaler)
            made_at = now if resource in self._watched else -math.inf
            found = CachedOwner(index.shortened(read), made_at)
        self._read_directly = {ref: each for ref, each in recent.items() if now < each[1]}
        self._read_directly[workload] = (found, now + _READ_AGAIN_AFTER)
        return found

    def of_pod(self, pod: Meta, workload: ObjectRef, claims: Iterable[str]) -> list[Raw]:
        """Return the JSON of the cached objects that relate to a pod.

        They are its Services, the Ingresses and other routes to those, its ServiceMonitors and
        PodMonitors, the PersistentVolumeClaims named in `claims`, and the HorizontalPodAutoscaler
        of `workload`.
        """
        found = list(map(Raw, self._related.of_pod(pod, claims)))
        autoscaler = self._by_kind[resources.AUTOSCALERS.kind].found.get(workload)
        return [*found, autoscaler.json] if autoscaler and autoscaler.json else found

    async def changes_while_new(self, owner: CachedOwner) -> bool:
        """If the workload `owner` is under 1.5 s old, wait for a Service or a route to change.

        Return True after a change, or when the workload reaches that age. Return False at once if
        it is older. The wait helps because `kubectl apply` and Helm may create a Service or an
        Ingress just after the workload's first pods.
        """
        if (left := owner.made_at + _NEW_FOR - self._clock.monotonic()) > 0:
            await self._routing_changed.wait(left)
        return left > 0
