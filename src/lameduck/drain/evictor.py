"""Remove a node's pods, each as soon as it may go, and wait until they have gone."""

from asyncio import Task, TaskGroup
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack

from msgspec.structs import replace

from lameduck.drain.blockers import blocker_of
from lameduck.drain.outcome import BrokenHold, BrokenPdb, Downtime, PodFate, PodOutcome, Wait
from lameduck.drain.pacing import NodeDeadline, is_temporary, retry_pause
from lameduck.drain.pods import DrainPod, pods_on
from lameduck.drain.replica_reader import ReplicaReader, explain
from lameduck.drain.replicas import Awaiting, is_replicated
from lameduck.drain.selection import PAST_WAITING, is_past_waiting_for
from lameduck.drain.shared import DrainContext
from lameduck.drain.surge.surge import Surge
from lameduck.kube import commands, removal
from lameduck.kube.errors import ApiError, if_allowed
from lameduck.kube.hold import BY_A_HOLD, held_by, how_to_release
from lameduck.kube.informer import Informer, Notifier
from lameduck.kube.objects import Node, PodDisruptionBudget
from lameduck.kube.resources import NODES, PDBS, PODS, Query
from lameduck.model.annotations import RELEASE
from lameduck.model.durations import span
from lameduck.model.errors import LameduckError
from lameduck.model.words import listing, with_code
from lameduck.workload.pdb import pdbs_over

_MOST_REQUESTS_AT_ONCE = 20
_LEAST_PAUSE = 0.05
# A pod that goes in any case waits this long for the snapshot that shows if that causes downtime.
_SNAPSHOT_WHEN_DUE, _SNAPSHOT_OTHERWISE = 0.5, 5.0
_SILENT = Wait("")
"""A wait that is too short to be worth reporting."""

_Pdbs = Sequence[PodDisruptionBudget]


class Eviction:
    """Sends the requests that evict or delete one pod, and remembers how they were answered.

    `outcome` is the pod's entry in the drain's result, which `Evictor` keeps up to date.
    """

    def __init__(self, context: DrainContext, pod: DrainPod, outcome: PodOutcome) -> None:
        self._context = context
        self.pod, self.outcome = pod, outcome
        self.surge: Surge | None = None
        self.is_in_flight = self.is_settled = False
        self.is_due = False
        """Whether the pod must be removed now, despite any PDB, to stop by the drain's timeout."""
        self.accepted_as: PodFate | None = None
        """EVICTED or DELETED once the API server has accepted that request, and None before."""
        self.held_as: PodFate | None = None
        """EVICTED or DELETED if the busy-pods guard has ever refused that request, or else None.

        The guard removes the pod itself once the pod is idle.
        """
        self.refusal: Wait | None = None
        """Why the last request failed, or None if it did not."""
        self.not_before = 0.0
        self.was_refused_by_a_pdb = False
        self.unread_since: float | None = None
        """When the drain began to wait for a list of the workload's pods, in monotonic time.

        It is set only for a pod that goes even if it is the last ready replica. The list then
        serves only to report the downtime.
        """
        self.causes_downtime = False
        self._may_have_landed = False

    async def evict(self, *, is_paced: bool) -> None:
        """Ask the API server to evict the pod, and record the answer without raising an error.

        Success sets `self.accepted_as`, and failure stores its reason in `self.refusal`. `is_paced`
        means that the caller waits until the pod's PodDisruptionBudget allows a disruption, so a
        refusal by that budget needs no pause before a retry.
        """
        client, options = self._context.client, self._context.options
        request = removal.evict(client, self.pod.metadata, grace=options.grace, dry=options.is_dry)
        await self._try(request, PodFate.EVICTED, is_paced=is_paced)

    async def delete(self) -> None:
        """Request the pod's deletion, which no PodDisruptionBudget can refuse.

        Success sets `self.accepted_as`. A failure is not raised, and its reason is stored in
        `self.refusal`.
        """
        client, options = self._context.client, self._context.options
        request = removal.delete(client, self.pod.metadata, grace=options.grace, dry=options.is_dry)
        await self._try(request, PodFate.DELETED)

    async def release(self) -> None:
        """Annotate a busy pod so that lameduck's busy-pods guard stops protecting it.

        The guard is an admission webhook that refuses to remove a pod in mid-job. When it sees the
        annotation, it carries out the deletion that it had refused. Success counts as an accepted
        deletion, and a failure is stored in `self.refusal`, not raised.
        """
        meta = self.pod.metadata
        path = PODS.path(meta.namespace, meta.name)
        patch = {"metadata": {"uid": meta.uid, "annotations": {RELEASE: "true"}}}
        request = self._context.client.patch(path, patch)
        await self._try(request, PodFate.DELETED)

    def update_the_replica_rule(self) -> None:
        """Tell the drain's `LastReplicaRule` how the request to remove this pod ended.

        That rule counts a workload's ready replicas, so that the last one is not evicted. Call this
        after each request, whether it was accepted, refused, unanswered or cancelled.
        """
        rule = self._context.shared.replicas
        if self.accepted_as:
            rule.note_accepted(self.pod)
        elif self._may_have_landed or not self.refusal:
            rule.note_unanswered(self.pod, self._context.clock.monotonic())
        elif self.held_as:
            rule.note_held(self.pod, self._context.clock.monotonic())
        else:
            rule.note_refused(self.pod)
        self._may_have_landed = False

    @property
    def wait(self) -> Wait | None:
        """Why the last request to evict or delete the pod failed, or None if it did not.

        If the busy-pods guard is keeping the pod until it is idle, the result says that instead,
        with a command that interrupts the pod's job.
        """
        if not (self.held_as and (hold := held_by(self.pod.metadata))):
            return self.refusal
        cure = with_code(
            "A running drain evicts the pod when its job is done. If the drain has ended, run it "
            "again. The pod can still be evicted shortly after a drain ends (30s by default), "
            "unless you uncordon the node. To interrupt its job instead:",
            how_to_release(self.pod.metadata, self._context.client.target),
        )
        return Wait(f"is held {hold}", cure, is_held=True)

    async def _try(self, request: Awaitable[object], fate: PodFate, is_paced: bool = False) -> None:
        try:
            await request
        except LameduckError as error:
            self._note_failure(error, fate, is_paced)
        else:
            self.accepted_as = fate
            self.refusal = None

    def _note_failure(self, error: LameduckError, fate: PodFate, is_paced: bool) -> None:
        causes = error.causes if isinstance(error, ApiError) else {}
        said = error.said if isinstance(error, ApiError) else None
        if not isinstance(error, ApiError) or error.code in (502, 504, *removal.ALREADY_GONE):
            self._may_have_landed = True
        if BY_A_HOLD in causes:
            self.held_as = fate
        self.was_refused_by_a_pdb = removal.BY_A_PDB in causes
        reason = causes.get(removal.BY_A_PDB) or said or error.message
        persists = self._context.options.persists or self._context.options.deletes_at_deadline
        self.refusal = Wait(f"refused: {reason}", is_final=not (is_temporary(error) or persists))
        pause = retry_pause(error, is_paced=is_paced and not held_by(self.pod.metadata))
        self.not_before = self._context.clock.monotonic() + pause


class NodeCache:
    """The informers of one node's drain: the node, its pods, and every PodDisruptionBudget."""

    def __init__(self, context: DrainContext, node: str) -> None:
        self._context = context
        self.notifier = Notifier()
        client = context.client
        pods = pods_on(node, context.options.pod_selector)
        named = Query(NODES, fields=f"metadata.name={node}")
        self.pods = Informer(client, pods, DrainPod, self.notifier.notify)
        self.pdbs = Informer(client, Query(PDBS), PodDisruptionBudget, self.notifier.notify)
        self._nodes = Informer(client, named, Node, self.notifier.notify)

    async def start(self, stack: AsyncExitStack) -> None:
        """Start watching the node, its pods and every PDB, until `stack` is closed.

        If RBAC forbids listing nodes or PDBs, the drain goes on without them.
        """
        await stack.enter_async_context(self.pods)
        # kubectl needs no right to list PDBs or nodes, so a drain must work without them.
        if await if_allowed(stack.enter_async_context(self.pdbs)) is None:
            self._context.notice(
                "With no right to list PodDisruptionBudgets, an eviction is retried every 5s."
            )
        await if_allowed(stack.enter_async_context(self._nodes))

    @property
    def node(self) -> Node | None:
        """The node being drained, or None if it is gone or RBAC forbids listing nodes."""
        return next(iter(self._nodes.objects.values()), None)


class Evictor:
    """Decides when each of a node's pods may be removed, and starts the requests that do it.

    `cache` holds the watched node, pods and PDBs. The requests run as tasks in `tasks`. `deadline`
    says when a pod must be deleted to meet the drain's timeout.
    """

    def __init__(
        self, context: DrainContext, cache: NodeCache, tasks: TaskGroup, deadline: NodeDeadline
    ) -> None:
        self._context = context
        self._options, self._shared = context.options, context.shared
        self._cache = cache
        self._tasks = tasks
        self._deadline = deadline
        self._replicas = ReplicaReader(context, cache.notifier)
        self._requests: set[Task[None]] = set()
        self.evictions: list[Eviction] = []
        """The pods to remove. The caller adds each pod as it appears on the node."""

    @property
    def unsettled(self) -> list[Eviction]:
        """The evictions whose pods the drain is still removing or waiting for."""
        return [each for each in self.evictions if not each.is_settled]

    def cancel(self) -> None:
        """Cancel every read and every removal request that is still in flight."""
        self._replicas.cancel()
        for request in self._requests:
            request.cancel()

    def step(self) -> None:
        """Request the removal of each pod that may leave the node now, and report on the others.

        The report says what a pod is waiting for, or that it has gone, or that the drain has given
        up on it. This never awaits, so the drain of another node cannot run in the middle of it.
        """
        now = self._shared.clock.monotonic()
        pods = self._cache.pods.objects
        for each in self.unsettled:
            if pod := pods.get(each.pod.uid):
                each.pod = pod
            elif not each.is_in_flight:
                self._settle(each, each.accepted_as or each.held_as or PodFate.GONE)
        for each in self.unsettled:
            wait = None if each.is_in_flight else self._advance(each, now)
            if not wait or wait is _SILENT:
                continue
            if wait.is_final and not self._options.deletes_at_deadline:
                self._settle(each, PodFate.LEFT, wait)
            elif wait.reason != each.outcome.reason:
                each.outcome.note(wait)
                self._context.report(each.outcome)

    def _settle(self, eviction: Eviction, fate: PodFate, why: Wait = _SILENT) -> None:
        eviction.is_settled = True
        eviction.outcome.fate = fate
        eviction.outcome.note(why)
        self._context.report(eviction.outcome)
        self._cache.notifier.notify()

    def _advance(self, eviction: Eviction, now: float) -> Wait | None:
        """Request the pod's removal if it may go now, or else return what it waits for."""
        pod = eviction.pod
        options = self._options
        # As in kubectl, a grace period is also sent for a pod that is already stopping.
        if eviction.accepted_as or (pod.metadata.deletion_timestamp and options.grace is None):
            return self._while_stopping(eviction)
        is_blocked = eviction.outcome.is_blocked
        would_be_due = options.is_dry and options.deletes_at_deadline and is_blocked
        if not eviction.is_due and (now >= self._deadline.deletion_time(pod) or would_be_due):
            eviction.is_due = True
            eviction.not_before = 0.0
            eviction.refusal = None
        pdbs = pdbs_over(pod, self._cache.pdbs.objects.values())
        if eviction.refusal and eviction.refusal.is_final:
            return self._blocker(pod, pdbs, is_final=True) or eviction.refusal
        if not eviction.is_due and (wait := self._wait_before_asking(eviction, pdbs, now)):
            return wait
        if now < eviction.not_before or len(self._requests) >= _MOST_REQUESTS_AT_ONCE:
            return eviction.wait
        if wait := self._wait_for_a_replacement(eviction, now):
            return wait
        self._send(eviction, pdbs, now)
        return None

    def _wait_before_asking(self, eviction: Eviction, pdbs: _Pdbs, now: float) -> Wait | None:
        """Return what must happen before the pod's eviction is requested, or None if nothing.

        The pod may wait for less critical pods to go, for its Deployment to start an extra replica,
        or for its PodDisruptionBudget to allow a disruption.
        """
        pod = eviction.pod
        earliest = min(other.pod.stage_under(self._options) for other in self.unsettled)
        if earliest < pod.stage_under(self._options):
            return Wait(f"waits for the {'other' if earliest else 'ordinary'} pods to go first")
        if eviction.surge and eviction.surge.wait:
            return eviction.surge.wait
        # A hold lapses unless evictions keep coming.
        if self._options.disable_eviction or len(pdbs) != 1 or held_by(pod.metadata):
            return None
        if self._shared.pacer.may_ask(pdbs[0], pod, now):
            return None
        return self._blocker(pod, pdbs) or _room_in(pdbs[0])

    def _wait_for_a_replacement(self, eviction: Eviction, now: float) -> Wait | None:
        """Return why the pod must stay so that its workload keeps a ready replica, or None.

        If a deadline or the user's options force the pod out anyway, mark its eviction as causing
        downtime.
        """
        pod = eviction.pod
        if self._options.is_dry or not (is_replicated(pod) and pod.is_active):
            return None
        wait = self._replicas.wait_for(pod, self._tasks)
        is_unread = wait is not None and wait.awaiting is Awaiting.SNAPSHOT
        if eviction.is_due or self._options.accepts_downtime:
            eviction.unread_since = now if eviction.unread_since is None else eviction.unread_since
            limit = _SNAPSHOT_WHEN_DUE if eviction.is_due else _SNAPSHOT_OTHERWISE
            if is_unread and now < eviction.unread_since + limit:
                return _SILENT
            known = self._shared.replicas.last_known_wait(pod, self._options.replacement_timeout)
            eviction.causes_downtime = bool(known and known.prevents_downtime)
            return None
        if not wait:
            return None
        if is_unread and (error := self._replicas.errors.get(pod.workload)):
            return Wait(f"waits until its other replicas can be read: {error}")
        if is_unread:
            return _SILENT
        explained = explain(wait, pod, self._context.client.target)
        if explained.is_final and self._options.persists:
            return replace(explained, cure="", is_final=False, needs_someone=True)
        return explained

    def _blocker(self, pod: DrainPod, pdbs: _Pdbs, *, is_final: bool = False) -> Wait | None:
        blocker = blocker_of(self._context.client.target, pod, pdbs)
        if not blocker or (is_final and len(pdbs) == 1):
            return None
        if not blocker.rule:
            return _room_in(pdbs[0], blocker.cure)
        is_final = is_final or self._options.is_dry
        return Wait(blocker.message, blocker.cure, is_final, needs_someone=True)

    def _while_stopping(self, eviction: Eviction) -> Wait | None:
        pod = eviction.pod
        if self._options.is_dry:
            self._settle(eviction, PodFate.WOULD_GO)
            return None
        if is_past_waiting_for(pod, self._options, self._shared.clock.now()):
            self._settle(eviction, PodFate.SKIPPED, Wait(PAST_WAITING))
            return None
        cure = f"See `{commands.why(self._context.client.target, pod.metadata)}`."
        if self._cache.node and self._cache.node.is_unreachable:
            return Wait("waits for its node, which is unreachable, to confirm the stop", cure)
        if pod.metadata.finalizers and pod.is_finished:
            return Wait(f"has stopped, and waits for {listing(pod.metadata.finalizers)}", cure)
        if self._options.grace == 0:
            return Wait("is being removed at once")
        grace = span(pod.grace_under(self._options))
        return Wait(f"is stopping, with a grace period of {grace}", cure)

    def _send(self, eviction: Eviction, pdbs: _Pdbs, now: float) -> None:
        pacer = self._shared.pacer
        full = [pdb.metadata.name for pdb in pdbs if not pacer.has_room(pdb, eviction.pod)]
        for pdb in pdbs:
            pacer.note_asking(pdb, eviction.pod, now)
        self._shared.replicas.note_request(eviction.pod)
        eviction.is_in_flight = True
        eviction.refusal = None
        request = self._tasks.create_task(self._remove(eviction, pdbs, full))
        self._requests.add(request)
        request.add_done_callback(lambda task: self._after_request(eviction, task))

    def _after_request(self, eviction: Eviction, request: Task[None]) -> None:
        self._requests.discard(request)
        eviction.update_the_replica_rule()
        now = self._shared.clock.monotonic()
        eviction.not_before = max(eviction.not_before, now + _LEAST_PAUSE)
        eviction.is_in_flight = False
        self._cache.notifier.notify()

    async def _remove(self, eviction: Eviction, pdbs: _Pdbs, full_pdbs: list[str]) -> None:
        if not self._options.disable_eviction:
            await eviction.evict(is_paced=len(pdbs) == 1)
            if eviction.was_refused_by_a_pdb:
                full_pdbs = [pdb.metadata.name for pdb in pdbs] or ["(unreadable)"]
        if self._options.disable_eviction or (eviction.is_due and not eviction.accepted_as):
            await self._delete(eviction, full_pdbs)
        if eviction.accepted_as and eviction.causes_downtime:
            eviction.outcome.caused_downtime = True
            self._context.report(Downtime(eviction.outcome))
        has_used_room = eviction.accepted_as and not self._options.is_dry
        if not (has_used_room or eviction.was_refused_by_a_pdb):
            for pdb in pdbs:
                self._shared.pacer.refund(pdb, eviction.pod)

    async def _delete(self, eviction: Eviction, full_pdbs: list[str]) -> None:
        was_held = bool(eviction.held_as)
        await eviction.delete()
        if eviction.is_due and eviction.held_as is PodFate.DELETED and not eviction.accepted_as:
            was_held = True
            await eviction.release()
        if eviction.accepted_as:
            eviction.outcome.broken_budgets = tuple(full_pdbs)
            eviction.outcome.broken_hold = eviction.is_due and was_held
            for name in full_pdbs:
                self._context.report(BrokenPdb(eviction.outcome, name))
            if eviction.outcome.broken_hold:
                self._context.report(BrokenHold(eviction.outcome))


def _room_in(pdb: PodDisruptionBudget, cure: str = "") -> Wait:
    return Wait(f"waits until the PodDisruptionBudget {pdb.metadata.name} allows an eviction", cure)
