"""Cache the objects that show who a pod's clients are: Services, routes, monitors and claims.

A large cluster has tens of thousands of them, so each is kept as short JSON, and is indexed by what
a stopping pod knows of it.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from lameduck.kube import resources
from lameduck.kube.objects import Meta, Object
from lameduck.kube.resources import Resource
from lameduck.kube.watching import DELETED, ListPhase, WatchEvent, WatchUpdate
from lameduck.model.annotations import AUTO_FIX, ENABLED, ROUTING_DELAY, opts_out_of_auto_fix
from lameduck.model.findings import ObjectRef
from lameduck.workload.services import services_behind_route

RELATED = (
    *(resources.SERVICES, resources.NAMESPACES, resources.CLAIMS),
    *(*resources.ROUTES, *resources.MONITORS),
)
"""The resources whose objects the cache takes."""

_IndexKey = tuple[str, ...]
_SERVICE_FIELDS = (
    *("selector", "ports", "type", "clusterIP", "publishNotReadyAddresses", "loadBalancerClass"),
    *("externalTrafficPolicy", "internalTrafficPolicy"),
)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class RelatedObject(Object, frozen=True):
    """An object of any kind, with its metadata and its whole spec."""

    spec: dict[str, Any] = msgspec.field(default_factory=dict)


class _Entry(Struct, gc=False):
    name: str
    json: bytes
    keys: tuple[_IndexKey, ...]
    listing: int
    """This is the number of times that its resource had been listed when it was last seen."""
    selector: dict[str, str] | None = None


class RelatedObjects:
    """A cache of the objects that show who a pod's clients are, which is fed by their watches.

    They are Services, routes such as Ingresses and HTTPRoutes, ServiceMonitors, PodMonitors and
    PersistentVolumeClaims. It also notes which Namespaces are being deleted, and which give a
    routing delay.
    """

    def __init__(self) -> None:
        self._entries: dict[Resource, dict[str, _Entry]] = {each: {} for each in RELATED}
        self._listings = dict.fromkeys(RELATED, 0)
        self._index: dict[_IndexKey, list[_Entry]] = {}
        self.opted_in_to_auto_fix: dict[str, dict[str, str]] = {}
        """The labels of each Namespace that has the auto-fix guard's opt-in label, by its name."""
        self.unread: dict[str | None, set[Resource]] = {}
        """The resources that could not be listed in each namespace, or under None in any."""
        self.opted_out_of_auto_fix: set[ObjectRef] = set()
        """The Deployments that opt out of that guard by a label, which their ReplicaSets lack."""

    def on_deployment(self, update: WatchUpdate[Object]) -> None:
        """Apply one update from the watch on Deployments."""
        if isinstance(update, WatchEvent):
            meta = update.object.metadata
            ref = ObjectRef(resources.DEPLOYMENTS.kind, meta.namespace, meta.name)
            self.opted_out_of_auto_fix.discard(ref)
            if update.type != DELETED and opts_out_of_auto_fix(meta.labels):
                self.opted_out_of_auto_fix.add(ref)

    def on_update(self, resource: Resource, update: WatchUpdate[RelatedObject], _: float) -> None:
        """Apply one update from the watch on `resource`."""
        entries = self._entries[resource]
        if isinstance(update, WatchEvent):
            meta = update.object.metadata
            if resource == resources.NAMESPACES:
                self.opted_in_to_auto_fix.pop(meta.name, None)
                if update.type != DELETED and meta.labels.get(AUTO_FIX) == ENABLED:
                    self.opted_in_to_auto_fix[meta.name] = meta.labels
            uid = meta.uid
            self._forget(entries.pop(uid, None))
            if update.type != DELETED and (entry := self._entry(resource, update.object)):
                entries[uid] = entry
                for key in entry.keys:
                    self._index.setdefault(key, []).append(entry)
        elif update is ListPhase.LISTING:
            self._listings[resource] += 1
        elif update is ListPhase.LISTED:
            for uid in [u for u, e in entries.items() if e.listing != self._listings[resource]]:
                self._forget(entries.pop(uid))

    def service_names(self, pod: Meta) -> list[str]:
        """Return the names of the pod's Services. There are none in a Terminating namespace."""
        return [each.name for each in self._services_of(pod)]

    def unread_in(self, namespace: str) -> set[Resource]:
        """Return the resources whose objects in this namespace could not be listed."""
        return {*self.unread.get(None, ()), *self.unread.get(namespace, ())}

    def of_pod(self, pod: Meta, claims: Iterable[str]) -> tuple[bytes, ...]:
        """Return the shortened JSON of the cached objects that show who the pod's clients are.

        They are the Services that select it, the routes (such as Ingresses) to those, the
        PodMonitors and ServiceMonitors that may select it or them, the PersistentVolumeClaims
        with the names in `claims`, and its Namespace if that gives a routing delay.
        """
        services = self._services_of(pod)
        keys: list[_IndexKey] = [("route", pod.namespace, each.name) for each in services]
        keys += [("claim", pod.namespace, name) for name in claims]
        keys.append(("namespace", pod.namespace))
        if any(self._entries[each] for each in resources.MONITORS):
            metas = (msgspec.json.decode(each.json, type=Object).metadata for each in services)
            keys += [("monitor", *pair) for meta in (pod, *metas) for pair in meta.labels.items()]
            keys.append(("monitor",))
        found = (*services, *(each for key in keys for each in self._index.get(key, ())))
        return tuple(dict.fromkeys(each.json for each in found))

    def _services_of(self, pod: Meta) -> list[_Entry]:
        # Kubernetes empties a namespace of its pods before it deletes the Services.
        if ("terminating", pod.namespace) in self._index:
            return []
        labels = pod.labels.items()
        found = (
            e for pair in labels for e in self._index.get(("service", pod.namespace, *pair), ())
        )
        selecting = (each for each in found if each.selector and each.selector.items() <= labels)
        return sorted(selecting, key=lambda each: each.name)

    def _forget(self, entry: _Entry | None) -> None:
        for key in entry.keys if entry else ():
            if others := [each for each in self._index[key] if each is not entry]:
                self._index[key] = others
            else:
                del self._index[key]

    def _entry(self, resource: Resource, found: RelatedObject) -> _Entry | None:
        """Return what to cache of an object, or None if it can bear on no pod's clients."""
        meta, listing = found.metadata, self._listings[resource]
        if meta.deletion_timestamp:
            entry = _Entry(meta.name, b"", (("terminating", meta.name),), listing)
            return entry if resource == resources.NAMESPACES else None
        data, selector = _shortened(resource, found), None
        keys: Iterable[_IndexKey]
        if resource == resources.SERVICES:
            selector = found.spec.get("selector") or {}
            keys = self._rarest(("service", meta.namespace), selector)
        elif resource == resources.NAMESPACES:
            keys = [("namespace", meta.name)] if ROUTING_DELAY in meta.annotations else []
        elif resource == resources.CLAIMS:
            keys = [("claim", meta.namespace, meta.name)]
        elif resource in resources.MONITORS:
            labels = (found.spec.get("selector") or {}).get("matchLabels") or {}
            keys = self._rarest(("monitor",), labels) or [("monitor",)]
        else:
            keys = [("route", *each) for each in services_behind_route(data)]
        # The copy drops the spare room that the encoder leaves.
        text = bytes(memoryview(msgspec.json.encode(data)))
        return _Entry(meta.name, text, tuple(keys), listing, selector) if keys else None

    def _rarest(self, prefix: _IndexKey, selector: Mapping[str, str]) -> list[_IndexKey]:
        """Return the key for the selector's label that has the fewest entries, if it has any."""
        keys = [(*prefix, *pair) for pair in selector.items()]
        return sorted(keys, key=lambda key: len(self._index.get(key, ())))[:1]


def _shortened(resource: Resource, found: RelatedObject) -> dict[str, Any]:
    meta, spec = found.metadata, found.spec
    metadata: dict[str, Any] = {"name": meta.name, "namespace": meta.namespace}
    if resource == resources.CLAIMS:
        spec = {"accessModes": spec.get("accessModes")}
    elif resource == resources.NAMESPACES:
        metadata["annotations"] = {ROUTING_DELAY: meta.annotations.get(ROUTING_DELAY)}
    elif resource in resources.MONITORS:
        spec = {"selector": spec.get("selector")}
    else:
        annotations = {key: text for key, text in meta.annotations.items() if key != _LAST_APPLIED}
        metadata |= {"uid": meta.uid, "labels": meta.labels, "annotations": annotations}
    if resource == resources.SERVICES:
        spec = {name: spec[name] for name in _SERVICE_FIELDS if name in spec}
    kind = {"apiVersion": resource.api_version, "kind": resource.kind}
    return kind | {"metadata": metadata, "spec": spec}
