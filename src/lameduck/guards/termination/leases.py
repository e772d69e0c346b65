"""Store a cloud's termination and maintenance notices in Kubernetes Leases.

The controller replica that holds a Lease acts on the notices in it. A queue may keep a message for
less time than a drain takes, so the message is deleted once its content is in a Lease.

For AWS, the Lease `lameduck-INSTANCE` has the label `lameduck/aws-instance`, and the instance's
notices in the annotation `lameduck/aws-notices`. The Lease `lameduck-aws-maintenance` has all
scheduled maintenance in the annotation `lameduck/aws-maintenance`.
"""

import asyncio
import contextlib
from collections.abc import Callable, Container, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lameduck.guards.context import GuardContext
from lameduck.guards.termination.notices import TerminationNotice
from lameduck.guards.termination.schedule import Maintenance, Transition
from lameduck.kube import resources
from lameduck.kube.errors import ApiError, ignoring_status
from lameduck.kube.objects import Meta, Object
from lameduck.model.errors import LameduckError

T = TypeVar("T")

_DURATION, _RENEW_EVERY = 10, 2.0
_MOST_TRIES = 10

Notices = tuple[TerminationNotice, ...]
Schedule = list[Maintenance]


class _LeaseSpec(Struct, frozen=True, rename="camel"):
    holder_identity: str | None = None
    renew_time: str | None = None


class Lease(Object, frozen=True):
    """A Lease of `coordination.k8s.io`, with its holder and the time of its last renewal."""

    spec: _LeaseSpec = _LeaseSpec()


class _Record(Struct, frozen=True):
    node: str = ""
    node_uid: str = ""
    notices: Notices = ()


class TerminationLease(Struct, frozen=True):
    """The Kubernetes Lease that stores a cloud's termination notices for one instance."""

    lease: Lease
    instance: str
    node: Meta
    notices: Notices

    @property
    def pending(self) -> list[TerminationNotice]:
        """The termination notices in this Lease for which the node has yet to be drained."""
        return [each for each in self.notices if not each.is_settled]


class LeaseStore:
    """Keeps one cloud's instance termination notices and maintenance schedule in Kubernetes Leases.

    Every write is conditional on the version that was read, so replicas need no other lock.
    """

    def __init__(self, context: GuardContext, cloud: str) -> None:
        self._client, self._namespace = context.client, context.replica.namespace
        self._path = partial(resources.LEASES.path, self._namespace)
        self._instance_label = f"lameduck/{cloud.lower()}-instance"
        self._notices_key = f"lameduck/{cloud.lower()}-notices"
        self._schedule_key = f"lameduck/{cloud.lower()}-maintenance"
        self._schedule_name = f"lameduck-{cloud.lower()}-maintenance"
        query = resources.Query(resources.LEASES, self._namespace)
        self.informer = context.informers.informer_for(query, Lease)

    def termination(self, uid: str) -> TerminationLease | None:
        """Return the cached Lease with this UID, with the instance termination notices in it.

        Return None if there is no such Lease, or if it is not labelled with a cloud instance. If
        its annotation cannot be decoded, the result has no notices and an empty `node`.
        """
        lease = self.informer.objects.get(uid)
        if not lease or not (instance := lease.metadata.labels.get(self._instance_label)):
            return None
        record = _decoded(lease.metadata.annotations.get(self._notices_key, ""), _Record)
        node = Meta(name=record.node, uid=record.node_uid)
        return TerminationLease(lease, instance, node, record.notices)

    @property
    def terminations(self) -> list[TerminationLease]:
        """The cached Leases that store a cloud's termination notices, one for each instance."""
        return list(filter(None, map(self.termination, self.informer.objects)))

    async def add_notice(self, node: Meta, instance: str, notice: TerminationNotice) -> bool:
        """Store a cloud's termination notice in the Lease for that instance.

        Return False if the notice was there already.
        """

        def added(notices: Notices) -> Notices:
            return notices if any(each.id == notice.id for each in notices) else (*notices, notice)

        return await self._update_notices(node, instance, added)

    async def settle(self, lease: TerminationLease, ids: Container[str]) -> None:
        """Record that the node has been drained for the termination notices with these IDs.

        Each such notice is removed from the Lease, unless its instance may start again. In that
        case the notice is kept with `is_settled` set, so that the node can be uncordoned when the
        instance returns.
        """

        def settled(notices: Notices) -> Notices:
            changed = (replace(e, is_settled=True) if e.id in ids else e for e in notices)
            return tuple(each for each in changed if each.may_return or not each.is_settled)

        await self._update_notices(lease.node, lease.instance, settled)

    async def close(self, lease: TerminationLease) -> None:
        """Remove all the termination notices that `lease` lists from the Lease in the cluster.

        A notice that was added since `lease` was read stays. The Lease is deleted if none is left.
        """
        ids = {each.id for each in lease.notices}
        await self._update_notices(
            lease.node, lease.instance, lambda all_: tuple(n for n in all_ if n.id not in ids)
        )

    @property
    def schedule_lease(self) -> Lease | None:
        """The cached Lease that stores all scheduled maintenance, or None if there is none."""
        return self.informer.named(self._namespace, self._schedule_name)

    async def read_schedule(self) -> Schedule:
        """Read the maintenance schedule from the API server, since the cache may be behind."""
        _, text = await self._read(self._schedule_name, self._schedule_key)
        return _decoded(text, Schedule)

    async def add_maintenance(self, announced: Sequence[Maintenance]) -> bool:
        """Add a cloud's announced maintenance to the stored schedule.

        Return False if nothing is new.
        """

        def merged(schedule: Schedule) -> Schedule:
            known = {each.id: each for each in schedule}
            for each in announced:
                known[each.id] = known[each.id].updated_by(each) if each.id in known else each
            return list(known.values())

        return await self._update_schedule(merged)

    async def apply(self, transition: Transition) -> bool:
        """Store the new phase of one scheduled maintenance, or drop it if the transition says so.

        Return False if that maintenance has changed since the transition was decided.
        """

        def applied(schedule: Schedule) -> Schedule:
            changed = (transition.after if e == transition.before else e for e in schedule)
            return [each for each in changed if each]

        return await self._update_schedule(applied)

    async def set_holder(self, lease: Lease, holder: str | None) -> None:
        """Set a Lease's holder and renew it, unless it has changed since it was read.

        A `holder` of None releases the Lease.
        """
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec = {"holderIdentity": holder, "renewTime": now, "leaseDurationSeconds": _DURATION}
        patch = {"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": spec}
        # The caller comes again within seconds, and must meanwhile see whether it is the holder.
        with ignoring_status(404, 409):
            await self._client.patch(self._path(lease.metadata.name), patch, retries=False)

    async def _update_notices(
        self, node: Meta, instance: str, change: Callable[[Notices], Notices]
    ) -> bool:
        def changed(text: str) -> str:
            old = _decoded(text, _Record).notices
            if not (new := change(old)):
                return ""
            record = _Record(node.name, node.uid, new)
            return text if new == old else msgspec.json.encode(record).decode()

        labels = {self._instance_label: instance}
        return await self._update(f"lameduck-{instance}", labels, self._notices_key, changed)

    async def _update_schedule(self, change: Callable[[Schedule], Schedule]) -> bool:
        def changed(text: str) -> str:
            schedule = change(_decoded(text, Schedule))
            return msgspec.json.encode(schedule).decode() if schedule else ""

        key = self._schedule_key
        return await self._update(self._schedule_name, {key: "true"}, key, changed)

    async def _update(
        self, name: str, labels: dict[str, str], key: str, change: Callable[[str], str]
    ) -> bool:
        """Replace a Lease's annotation `key` with `change(old_value)`, and return whether it
        changed. The Lease is created if it does not exist, and deleted if the new value is empty.
        """
        path = self._path(name)
        for _ in range(_MOST_TRIES):
            lease, old = await self._read(name, key)
            if (new := change(old)) == old:
                return False
            meta = {"name": name, "labels": labels, "annotations": {key: new}}
            # A 409, or a 404 for a Lease that was just read, shows another replica's write.
            conflicts = (404, 409) if lease else (409,)
            as_read = {"resourceVersion": lease.metadata.resource_version} if lease else {}
            with ignoring_status(*conflicts):
                if not lease:
                    await self._client.send("POST", self._path(), None, {"metadata": meta})
                elif new:
                    await self._client.patch(path, {"metadata": meta | as_read})
                else:
                    await self._client.send("DELETE", path, None, {"preconditions": as_read})
                return True
        raise ApiError(b"", 409)

    async def _read(self, name: str, key: str) -> tuple[Lease | None, str]:
        lease = await self._client.find(self._path(name), Lease)
        return lease, lease.metadata.annotations.get(key, "") if lease else ""


def _decoded(text: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError:
        return shape()


class LeaderElector:
    """One replica's part in electing the holder of one Lease.

    As in client-go, a Lease has expired when this replica has seen no renewal for its duration:
    https://github.com/kubernetes/kubernetes/blob/v1.31.0/staging/src/k8s.io/client-go/tools/leaderelection/leaderelection.go
    """

    def __init__(self, context: GuardContext, store: LeaseStore) -> None:
        self._store, self._identity, self._clock = store, context.replica.identity, context.clock
        self._seen: _LeaseSpec | None = None
        self._seen_since = self._renewed_at = 0.0

    async def holds(self, lease: Lease, *, yields_for: float = 0.0) -> bool:
        """Return whether `lease` names this replica as its holder, and renew it or try to take it.

        The holder renews the Lease when a renewal is due. Any other replica tries to take it once
        it has been free or expired for `yields_for` seconds, which gives other replicas a head
        start. The call that takes the Lease still returns False.
        """
        now, holder = self._clock.monotonic(), lease.spec.holder_identity
        if lease.spec != self._seen:
            self._seen, self._seen_since = lease.spec, now
        if holder == self._identity:
            if now > self._renewed_at + _RENEW_EVERY:
                self._renewed_at = now
                await self._store.set_holder(lease, holder)
            return True
        if now >= self._seen_since + (_DURATION if holder else 0) + yields_for:
            await self._store.set_holder(lease, self._identity)
        return False

    async def release(self, lease: Lease | None) -> None:
        """Give up a Lease at shutdown, so that the next holder need not wait for its expiry.

        Do nothing if `lease` is None or this replica is not its holder. A failure is ignored.
        """
        if lease and lease.spec.holder_identity == self._identity:
            with contextlib.suppress(LameduckError, TimeoutError):
                async with asyncio.timeout(_RENEW_EVERY):
                    await self._store.set_holder(lease, None)
