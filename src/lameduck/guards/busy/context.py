"""The informers, API requests and clock that the busy-pods guard uses."""

import contextlib
from collections.abc import AsyncIterator, Collection

from lameduck.guards.busy.deletion_cost import MetadataPatch
from lameduck.guards.busy.hold_queue import HoldQueue
from lameduck.guards.busy.hold_state import HoldMachine
from lameduck.guards.busy.objects import WorkerPod
from lameduck.guards.busy.other_webhooks import ValidatingConfiguration, other_webhook_for
from lameduck.guards.busy.probe import HttpProber
from lameduck.guards.busy.signatures import HoldSigner
from lameduck.guards.context import CachedNode, GuardContext
from lameduck.guards.settings import BusySettings
from lameduck.kube import removal, resources
from lameduck.kube.client import Json, decoded
from lameduck.kube.errors import ignoring_status
from lameduck.kube.hold import RemovalKind
from lameduck.kube.informer import Notifier
from lameduck.kube.objects import Meta, Object, PodDisruptionBudget, PodSet
from lameduck.kube.resources import Query
from lameduck.model.annotations import BUSY_GUARD, ENABLED, STATE
from lameduck.model.busy import NEVER_GUARDED
from lameduck.workload.pdb import pdbs_over

_OPTED_IN, _OPTED_OUT = f"{BUSY_GUARD}={ENABLED}", f"{STATE},{BUSY_GUARD}!={ENABLED}"
_OWNERS = {each.kind: each for each in (resources.REPLICA_SETS, resources.STATEFUL_SETS)}
_CATCHES_UP_IN, _OWNERS_ARE_KEPT_FOR = 2.0, 1.0
_COST_WRITES_A_SECOND = 50


class GuardedCluster:
    """The pods, nodes, PDBs and webhook configurations that the busy-pods guard works with.

    The plain methods read caches that may be behind, and the coroutines call the API server.
    """

    def __init__(self, guard: GuardContext) -> None:
        self._client, self._clock, self._nodes = guard.client, guard.clock, guard.nodes
        self._scope = scope = guard.namespace
        self._never = (NEVER_GUARDED, guard.replica.namespace)
        self._changed = Notifier()
        informer_for = guard.informers.informer_for
        self.pods = informer_for(Query(resources.PODS, scope, _OPTED_IN), WorkerPod)
        self.pods.handlers.append(self._on_pod)
        self.opted_out = informer_for(Query(resources.PODS, scope, _OPTED_OUT), Object)
        """The informer of the pods that have opted out and still have the guard's state label."""
        self._namespaces = informer_for(Query(resources.NAMESPACES, labels=_OPTED_IN), Object)
        self._pdbs = informer_for(Query(resources.PDBS, scope), PodDisruptionBudget)
        self._webhooks = informer_for(Query(resources.VALIDATING_WEBHOOKS), ValidatingConfiguration)
        self._owners: dict[str, tuple[float, PodSet]] = {}
        self.queue = HoldQueue()
        self.own_user = ""
        self.has_synced = False

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Run the guard's informers inside `async with`, which is entered once they have synced."""
        async with (
            self._namespaces,
            self._nodes,
            self._pdbs,
            self._webhooks,
            self.opted_out,
            self.pods,
        ):
            self.has_synced = True
            yield

    async def learn_own_user(self) -> None:
        """Ask the API server for the controller's user name, and keep it in `own_user`."""
        body = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        review = decoded(await self._client.send("POST", path, None, body), Json)
        self.own_user = review["status"]["userInfo"]["username"]

    @property
    def is_current(self) -> bool:
        """Whether the watches of guarded pods, namespaces, nodes, PDBs and webhooks all run."""
        informers = (self.pods, self._namespaces, self._nodes, self._pdbs, self._webhooks)
        return self.has_synced and not any(each.interruption for each in informers)

    @property
    def sees_pods(self) -> bool:
        """Whether the watch of guarded pods is running. Delaying a removal needs no other watch."""
        return self.has_synced and not self.pods.interruption

    @property
    def guarded_namespaces(self) -> list[str]:
        """The sorted names of the namespaces in which the guard delays the removal of busy pods."""
        names = (each.metadata.name for each in self._namespaces.objects.values())
        return sorted(filter(self.holds_pods_in, names))

    def has_opted_in(self, namespace: str) -> bool:
        """Return whether a namespace has the guard's opt-in label, and is one that it may guard.

        It may not guard `kube-system`, its own namespace, or one outside the controller's scope.
        """
        is_in_scope = self._scope in (None, namespace) and namespace not in self._never
        return is_in_scope and self._namespaces.named("", namespace) is not None

    def holds_pods_in(self, namespace: str) -> bool:
        """Return whether a namespace has opted in and is not being deleted."""
        found = self._namespaces.named("", namespace)
        return self.has_opted_in(namespace) and not (found and found.metadata.deletion_timestamp)

    def cached_pod(self, namespace: str, name: str) -> WorkerPod | None:
        """Return a pod from the cache, or None if it is gone or not labelled for this guard."""
        return self.pods.named(namespace, name)

    def node_of(self, pod: WorkerPod) -> CachedNode | None:
        """Return a pod's Node from the cache, or None if it has none or that is gone."""
        return self._nodes.named("", pod.spec.node_name)

    def pdbs_over(self, pod: WorkerPod) -> list[PodDisruptionBudget]:
        """Return the cached PodDisruptionBudgets that select a pod."""
        return pdbs_over(pod, self._pdbs.objects.values())

    def other_webhook(self, pod: WorkerPod, kind: RemovalKind, trusted: Collection[str]) -> str:
        """Return the name of another validating webhook that may refuse a pod's removal, or "".

        The webhooks that are named in `trusted` are left out.
        """
        namespace = self._namespaces.named("", pod.metadata.namespace)
        labels = namespace.metadata.labels if namespace else {}
        configurations = self._webhooks.objects.values()
        return other_webhook_for(configurations, kind, labels, pod.metadata.labels, trusted)

    async def get_pod(self, namespace: str, name: str) -> WorkerPod | None:
        """Read a pod from the API server. Return None if it is gone."""
        return await self._client.find(resources.PODS.path(namespace, name), WorkerPod)

    async def get_pdb(self, pdb: Meta) -> PodDisruptionBudget | None:
        """Read a PodDisruptionBudget from the API server. Return None if it is gone."""
        path = resources.PDBS.path(pdb.namespace, pdb.name)
        return await self._client.find(path, PodDisruptionBudget)

    async def get_owner(self, pod: WorkerPod, *, max_age: float) -> PodSet | None:
        """Return the ReplicaSet or StatefulSet that controls a pod, or None if there is none.

        The result may be a cached copy that is up to `max_age` seconds old.
        """
        reference, now = pod.metadata.controller, self._clock.monotonic()
        if not reference or reference.kind not in _OWNERS:
            return None
        if (kept := self._owners.get(reference.uid)) and now < kept[0] + max_age:
            return kept[1]
        path = _OWNERS[reference.kind].path(pod.metadata.namespace, reference.name)
        owner = await self._client.find(path, PodSet)
        if not owner or owner.metadata.uid != reference.uid:
            return None
        self._owners = {u: e for u, e in self._owners.items() if now < e[0] + _OWNERS_ARE_KEPT_FOR}
        self._owners[reference.uid] = (now, owner)
        return owner

    async def count_active_pods(self, owner: PodSet) -> int:
        """Count a ReplicaSet's or StatefulSet's pods that are neither finished nor being deleted.

        They are listed from the API server, so pods that have not opted in to the guard count too.
        """
        query = Query(resources.PODS, owner.metadata.namespace, str(owner.spec.selector.selector))
        pods = await self._client.all(query, WorkerPod)
        return sum(each.is_active and each.owner_uid == owner.metadata.uid for each in pods)

    async def patch(self, pod: Meta, changes: MetadataPatch) -> WorkerPod | None:
        """Patch a pod's metadata, and return the updated pod.

        Return None if the pod is gone or has changed since it was read.
        """
        patch = {"metadata": changes | {"uid": pod.uid, "resourceVersion": pod.resource_version}}
        path = resources.PODS.path(pod.namespace, pod.name)
        with ignoring_status(*removal.ALREADY_GONE):
            return decoded(await self._client.patch(path, patch), WorkerPod)
        return None

    async def catch_up_with(self, pod: WorkerPod) -> bool:
        """Wait up to 2 s for the cache to reach this pod's version. Return whether it does."""
        give_up_at = self._clock.monotonic() + _CATCHES_UP_IN
        while True:
            cached = self.pods.objects.get(pod.metadata.uid)
            if cached and cached.version >= pod.version:
                return True
            if (left := give_up_at - self._clock.monotonic()) <= 0:
                return False
            await self._changed.wait(left)

    async def delete(self, pod: Meta, grace: int | None) -> None:
        """Delete a pod, and do nothing if it is gone, has changed since it was read, or gets a 429.

        `grace` overrides the pod's own grace period unless it is None.
        """
        with ignoring_status(*removal.ALREADY_GONE, 429):
            await removal.delete(self._client, pod, grace=grace, if_unchanged=True)

    async def evict(self, pod: Meta, grace: int | None) -> None:
        """Evict a pod, and do nothing if it is gone or the API server answers 429, as for a PDB.

        `grace` is the grace period in seconds, or None for the pod's own.
        """
        with ignoring_status(*removal.ALREADY_GONE, 429):
            await removal.evict(self._client, pod, grace=grace)

    def _on_pod(self, uid: str, is_listed: bool) -> None:
        self.queue.update(uid, self.pods.objects.get(uid), self._clock.now(), is_listed=is_listed)
        self._changed.notify()


class BusyContext:
    """The cluster, prober, signer, clock and settings that all parts of the busy-pods guard share.

    A test can replace any of them with a simulation.
    """

    def __init__(
        self,
        guard: GuardContext,
        settings: BusySettings,
        cluster: GuardedCluster,
        prober: HttpProber,
        signer: HoldSigner,
    ) -> None:
        self.guard, self.settings, self.cluster, self.prober = guard, settings, cluster, prober
        self.signer, self.clock = signer, guard.clock
        self.is_dry = guard.is_dry
        self.machine = HoldMachine(settings)
        self._second = self._cost_writes = 0

    def now(self) -> float:
        """Return the current Unix time in seconds, rounded to the nearest millisecond."""
        return round(self.clock.now(), 3)

    def may_write_deletion_cost(self) -> bool:
        """Return whether this replica may now patch a pod's `pod-deletion-cost` annotation.

        Each call counts towards a limit of 50 a second over all pods.
        """
        if (second := int(self.clock.monotonic())) != self._second:
            self._second, self._cost_writes = second, 0
        self._cost_writes += 1
        return self._cost_writes <= _COST_WRITES_A_SECOND
