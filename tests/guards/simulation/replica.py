"""One replica of the controller: the real guard, behind late watches and writes that get lost."""

from collections import deque

from lameduck.guards.admission.certificates import Identity
from lameduck.guards.busy.activity import Busyness, ProbeResult
from lameduck.guards.busy.admission import AdmissionHandler
from lameduck.guards.busy.context import BusyContext
from lameduck.guards.busy.hold_queue import HoldQueue
from lameduck.guards.busy.pod_reconciler import PodReconciler
from lameduck.guards.busy.probe import NotDeliveredError
from lameduck.guards.busy.signatures import HoldSigner
from lameduck.guards.context import GuardContext
from lameduck.kube.hold import RemovalKind
from lameduck.model.errors import LameduckError
from lameduck.workload.pdb import pdbs_over
from tests.guards.simulation.scheduler import VirtualClock, sleep

_IDENTITY = Identity(signing_key="key")


class KilledError(Exception):
    """The replica's process ended in the middle of what it was doing."""


class SimulatedReplica:
    """It is the guard's cluster, its prober and its event recorder."""

    own_user = "system:serviceaccount:lameduck:lameduck"

    def __init__(self, cluster, settings, greatest_lag, loss_rate):
        self._cluster, self._dice, self._scheduler = cluster, cluster.dice, cluster.scheduler
        self._greatest_lag, self._loss_rate = greatest_lag, loss_rate
        self._clock = VirtualClock(self._scheduler, self._dice.uniform(-0.1, 0.1))
        guard = GuardContext(
            client=None, informers=None, recorder=self, replica=None, clock=self._clock
        )
        self._context = BusyContext(guard, settings, self, self, HoldSigner(lambda: _IDENTITY))
        self._handler = AdmissionHandler(self._context, self._reconciler_of)
        self.queue, self.is_serving, self._is_alive = HoldQueue(), True, True
        self._cache = {"pod": {}, "node": dict(cluster.nodes), "pdb": {"web": cluster.pdb}}
        self._watches = {kind: deque() for kind in self._cache}
        self._reconcilers, self._polls = {}, {}
        cluster.replicas.append(self)
        for pod in self._dice.sample(list(cluster.pods.values()), len(cluster.pods)):
            self._take_pod(pod.stored.metadata.uid, pod.stored, is_listed=True)

    def kill(self):
        self.is_serving = self._is_alive = False
        self._cluster.replicas.remove(self)

    async def admit(self, removal):
        """Return None where the API server would get no answer, and so would let the pod go."""
        try:
            return await self._handler.answer(removal)
        except KilledError:
            return None

    def deliver(self, kind, key, value):
        """Each kind has a watch of its own, which keeps its order."""
        self._watches[kind].append((key, value))
        lag = self._greatest_lag * self._dice.random() ** 3
        self._scheduler.start(self._take_next(kind), 0.002 + lag)

    async def _take_next(self, kind):
        key, value = self._watches[kind].popleft()
        if kind != "pod":
            self._cache[kind][key] = value
        elif self._is_alive:
            self._take_pod(key, value, is_listed=False)

    def _take_pod(self, uid, pod, *, is_listed):
        was_held = uid in self.queue.held
        self._cache["pod"][uid] = pod
        self.queue.update(uid, pod, self._clock.now(), is_listed=is_listed)
        if not pod:
            return
        self._reconciler_of(uid).on_change(pod)
        is_urgent = not pod.is_active or (uid in self.queue.held and not was_held)
        if uid not in self._polls or (is_urgent and self._polls[uid]):
            self._poll_after(uid, 0 if is_urgent else self._dice.uniform(0, 5))

    def _reconciler_of(self, uid):
        if uid not in self._reconcilers:
            self._reconcilers[uid] = PodReconciler(self._context)
        return self._reconcilers[uid]

    def _poll_after(self, uid, seconds):
        self._polls[uid] = token = object()
        self._scheduler.start(self._poll(uid, token), seconds)

    async def _poll(self, uid, token):
        if self._polls[uid] is not token or not (pod := self._cache["pod"][uid]):
            return
        self._polls[uid], reconciler = None, self._reconcilers[uid]
        try:
            await reconciler.reconcile(pod)
        except LameduckError:
            pass
        except KilledError:
            return
        if self._is_alive and (pod := self._cache["pod"][uid]):
            self._poll_after(uid, reconciler.next_poll_in(pod) * self._dice.uniform(0.8, 1))

    async def _network(self, *, may_fail=True):
        """A request or its answer is on its way."""
        await sleep(self._dice.uniform(0.001, 0.02))
        if not self._is_alive:
            raise KilledError
        if may_fail and self._dice.random() < self._loss_rate:
            raise LameduckError("the connection was closed")

    def _live(self, uid):
        pods = self._cluster.pods.values()
        return next((pod for pod in pods if pod.stored.metadata.uid == uid), None)

    def has_opted_in(self, _namespace):
        return True

    holds_pods_in = has_opted_in

    def cached_pod(self, _namespace, name):
        return next((p for p in self._cache["pod"].values() if p and p.metadata.name == name), None)

    def node_of(self, pod):
        return self._cache["node"][pod.spec.node_name]

    def pdbs_over(self, pod):
        return pdbs_over(pod, filter(None, self._cache["pdb"].values()))

    def other_webhook(self, _pod, _kind, _trusted):
        return ""

    async def get_pod(self, _namespace, name):
        await self._network()
        return pod.stored if (pod := self._cluster.pods.get(name)) else None

    async def get_pdb(self, _pdb):
        await self._network()
        return self._cluster.pdb

    async def get_owner(self, _pod, *, max_age):
        await self._network()
        return self._cluster.owner()

    async def count_active_pods(self, _owner):
        await self._network()
        return len(self._cluster.active)

    async def patch(self, meta, changes):
        await self._network()
        pod = self._live(meta.uid)
        if not pod or pod.stored.metadata.resource_version != meta.resource_version:
            return None
        self._cluster.patch(pod, changes)
        written = pod.stored
        await self._network()
        return written

    async def catch_up_with(self, pod):
        give_up_at = self._scheduler.now + 2
        while self._scheduler.now < give_up_at:
            cached = self._cache["pod"].get(pod.metadata.uid)
            if cached and cached.version >= pod.version:
                return True
            await sleep(0.03)
        return False

    async def delete(self, meta, _grace):
        await self._remove(meta, RemovalKind.DELETE, meta.resource_version)

    async def evict(self, meta, _grace):
        await self._remove(meta, RemovalKind.EVICTION, None)

    async def _remove(self, meta, kind, version):
        await self._network()
        if pod := self._live(meta.uid):
            await self._cluster.remove(pod, kind, self.own_user, version=version)

    async def ask(self, pod, _config, *, pause):
        await self._network(may_fail=False)
        if not (live := self._live(pod.metadata.uid)):
            return ProbeResult(Busyness.UNKNOWN, "it cannot be reached")
        return await live.worker.ask(pause)

    async def retire(self, pod, _endpoint):
        await self._network(may_fail=False)
        if not (live := self._live(pod.metadata.uid)):
            raise NotDeliveredError("it cannot be reached")
        assert not live.worker.is_retired, "a pod was told twice to retire"
        live.worker.is_retired = True
        await self._network()

    def record(self, action):
        assert action.reason != "HoldNotSigned", "the guard wrote a hold that it did not sign"
        self._cluster.events.append((action.about.uid, action.reason))

    def count(self, *_):
        pass

    def log_error(self, _text):
        pass
