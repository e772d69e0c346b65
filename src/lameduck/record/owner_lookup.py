"""Find the team that owns a stopped pod, from its workload's and its Namespace's labels too.

Deployments and Namespaces are watched where RBAC allows it, so that a workload's owner is still
known after the workload has been deleted. Anything else is read when one of its pods stops. Only
the one label that names an owner is kept, and no failure here ever costs a record.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lameduck.kube.client import Client
from lameduck.kube.errors import ApiError
from lameduck.kube.objects import Meta, Object
from lameduck.kube.owners import workload_of
from lameduck.kube.resources import NAMESPACES, WORKLOADS, Query, Resource
from lameduck.kube.watching import DELETED, ListPhase, Reflector, WatchEvent, WatchUpdate
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.ownership import Labels, owner_label
from lameduck.record.termination import Termination

_READ_AGAIN_AFTER = 300.0
_PAUSE_AFTER_FAILURE = 30.0
_FORGET_AFTER = 6 * 3600.0
"""A deleted workload's pods may take hours to stop, so its owner is kept for this long."""
_READS_AT_ONCE = 8
_READABLE = {kind: each for kind, each in WORKLOADS.items() if kind != "Pod"}
_READABLE[NAMESPACES.kind] = NAMESPACES


class _KnownLabel(Struct, gc=False):
    """The key and value of the label that names an object's owner, or None if it has none."""

    label: tuple[str, str] | None = None
    good_until: float = 0.0
    """When the object must be read again, which is never while a watch reports on it."""
    is_forbidden: bool = False


class OwnerLookup:
    """A cache of labels on workloads and Namespaces, which tells which team owns a stopped pod.

    `keys` are the label keys that name a team. If it is empty, defaults such as `team` and `owner`
    are used. If `keys` are given, a record has no owner and RBAC forbade reading a kind of object,
    `warn` is called with a message, once for each such kind.
    """

    def __init__(self, client: Client, keys: Sequence[str], warn: Callable[[str], None]) -> None:
        self._client, self._keys, self._warn = client, keys, warn
        self._known: dict[ObjectRef, _KnownLabel] = {}
        self._warned_of: set[str] = set()
        self._next_read = self._next_prune = 0.0

    async def watch(
        self, query: Query, listener: Callable[[WatchUpdate[Object]], None] = lambda _: None
    ) -> None:
        """Watch the workloads or Namespaces that match `query`, and cache the team that each names.

        `listener` is given each update too. This runs until it is cancelled. If the watch cannot
        start, it returns and raises nothing.
        """
        with contextlib.suppress(LameduckError):
            async with contextlib.aclosing(Reflector(self._client, query, Object).run()) as updates:
                async for update in updates:
                    self.on_update(query.resource, update, time.time())
                    listener(update)

    def on_update(self, resource: Resource, update: WatchUpdate[Object], now: float) -> None:
        """Apply one update from a watch on workloads or Namespaces."""
        if isinstance(update, WatchEvent):
            meta = update.object.metadata
            good_until = now if update.type == DELETED else math.inf
            label = owner_label(meta.labels, keys=self._keys)
            ref = ObjectRef(resource.kind, meta.namespace, meta.name)
            self._known[ref] = _KnownLabel(label, good_until)
        elif update is ListPhase.LISTING:
            for ref, known in self._known.items():
                if ref.kind == resource.kind:
                    known.good_until = min(known.good_until, now)
        self._prune(now)

    def owner_of(self, pod: Meta) -> str | None:
        """Return the team that owns a pod, or None if no label names one.

        It uses the pod's labels and the cached ones of its workload and Namespace, with no request.
        """
        label = self._label_for(workload_of(pod), pod.labels)
        return label[1] if label else None

    async def with_owners(self, records: Sequence[Termination], within: float) -> list[Termination]:
        """Return the records with `owner` set to the team that owns each workload, if a label says.

        Labels that are not cached are read from the API server for at most `within` seconds. After
        that, the labels that are known already are used.
        """
        now = time.time()
        refs = {ref for each in records for ref in _sources(_workload_in(each))}
        stale = [ref for ref in refs if self._entry(ref).good_until <= now]
        if stale and now >= self._next_read:
            slots = asyncio.Semaphore(_READS_AT_ONCE)
            try:
                async with asyncio.timeout(within):
                    await asyncio.gather(*(self._read(ref, slots) for ref in stale))
            except TimeoutError:
                self._next_read = time.time() + _PAUSE_AFTER_FAILURE
            self._prune(now)
        return [self._with_owner(each) for each in records]

    def _with_owner(self, record: Termination) -> Termination:
        workload = _workload_in(record)
        if label := self._label_for(workload, record.labels):
            key, owner = label
            return replace(record, owner=owner, labels={key: owner, **(record.labels or {})})
        for ref in _sources(workload):
            # Those who may only read pods need not hear of owners, unless they asked for them.
            if self._keys and self._entry(ref).is_forbidden and ref.kind not in self._warned_of:
                self._warned_of.add(ref.kind)
                plural = _READABLE[ref.kind].plural
                self._warn(f"With no right to get {plural}, an owner label on one is not seen.")
        return record

    def _label_for(self, workload: ObjectRef, pod: Labels | None) -> tuple[str, str] | None:
        return (
            self._entry(workload).label
            or owner_label(pod, keys=self._keys)
            or self._entry(_namespace_of(workload)).label
        )

    def _entry(self, ref: ObjectRef) -> _KnownLabel:
        return self._known.get(ref) or _KnownLabel()

    async def _read(self, ref: ObjectRef, slots: asyncio.Semaphore) -> None:
        """Read an object's labels. If it is gone or cannot be read, its last known owner stays."""
        before = self._entry(ref)
        new = _KnownLabel(before.label, time.time() + _PAUSE_AFTER_FAILURE)
        try:
            async with slots:
                path = _READABLE[ref.kind].path(ref.namespace, ref.name)
                labels = (await self._client.get(path, Object)).metadata.labels
            new = _KnownLabel(owner_label(labels, keys=self._keys), time.time() + _READ_AGAIN_AFTER)
        except LameduckError as error:
            if isinstance(error, ApiError) and error.code == 403:
                new = _KnownLabel(before.label, time.time() + _READ_AGAIN_AFTER, is_forbidden=True)
        # A watch may have brought newer labels meanwhile.
        if self._entry(ref).good_until < math.inf:
            self._known[ref] = new

    def _prune(self, now: float) -> None:
        if now >= self._next_prune:
            self._next_prune = now + _READ_AGAIN_AFTER
            self._known = {
                ref: known
                for ref, known in self._known.items()
                if now < known.good_until + (_FORGET_AFTER if known.label else 0)
            }


def _workload_in(record: Termination) -> ObjectRef:
    kind, _, name = record.workload.partition("/")
    return ObjectRef(kind, record.namespace, name)


def _namespace_of(workload: ObjectRef) -> ObjectRef:
    return ObjectRef(NAMESPACES.kind, "", workload.namespace)


def _sources(workload: ObjectRef) -> list[ObjectRef]:
    """Return the objects other than its pods whose labels may name a workload's owner."""
    return [each for each in (workload, _namespace_of(workload)) if each.kind in _READABLE]
