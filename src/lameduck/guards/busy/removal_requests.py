"""Record the deletes and evictions that lameduck delays, and check whether each still applies.

lameduck's admission webhook refuses to remove a busy pod, and remembers the request so that the pod
is removed later. Remembering every request would pause and remove more pods than were ever meant to
go, because:

- An evictor that is refused may try another pod of the same workload.
- A ReplicaSet may choose a different pod to delete each time that it is refused.
- A PodDisruptionBudget is checked after the webhook, so it never counts a refused eviction.

So each request is judged as if the pods whose removal was delayed before it had already gone.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import chain

from msgspec.structs import replace

from lameduck.guards.busy import callers
from lameduck.guards.busy.context import BusyContext
from lameduck.guards.busy.hold_queue import QueuedPod
from lameduck.guards.busy.hold_state import LAPSE_IS_REMEMBERED_FOR
from lameduck.guards.busy.objects import WorkerPod
from lameduck.guards.busy.review import Removal
from lameduck.kube.hold import HoldState, RemovalKind, RemovalRequest, hold_on
from lameduck.kube.objects import PodDisruptionBudget, PodSet
from lameduck.kube.owners import workload_of
from lameduck.model.annotations import BUSY_GUARD, ENABLED
from lameduck.model.selectors import Requirement
from lameduck.record.causes import stateful_set_removal_cause
from lameduck.workload.pdb import allows_eviction, selects

_ADMITTED_REMOVAL_TAKES = 10.0
_OWNER_IS_FRESH_FOR = 0.25
_SHORTEST_INTERVAL = 1.0
_TEMPLATE_HASHES = ("pod-template-hash", "rollouts-pod-template-hash")


class DrainDetector:
    """Tells the evictions of a node drain from other evictions, mainly by their prompt retries.

    A cordon on the pod's node is not enough to show that an eviction is part of a drain.
    """

    def __init__(self, context: BusyContext) -> None:
        self._context = context
        self._asked_at: dict[tuple[str, str], float] = {}

    def is_drain(self, removal: Removal, pod: WorkerPod) -> bool:
        """Return whether a request to remove a pod is known to be an eviction by a node drain.

        The pod's node must be cordoned or being removed. The eviction must also name the pod's UID,
        repeat one that this method saw in the last 25 s, or come from a user who is already known
        to be draining that node.
        """
        node, now = self._context.cluster.node_of(pod), self._context.now()
        if removal.kind is not RemovalKind.EVICTION or not (node and node.is_being_drained):
            return False
        since = now - callers.DRAINERS_RETRY_WITHIN
        recent = {key: at for key, at in self._asked_at.items() if at > since}
        key = (pod.metadata.uid, removal.user)
        self._asked_at = recent | {key: now}
        # Karpenter and `lameduck drain` name the pod by UID, which no evictor that moves on does.
        is_certain = bool(removal.uid) or key in recent
        return is_certain or _is_draining(self._context, pod, removal.user)


def request_for(
    context: BusyContext, removal: Removal, pod: WorkerPod, owner: PodSet | None, *, is_drain: bool
) -> RemovalRequest:
    """Return the record of a request to delete or evict a busy pod.

    lameduck stores the record on the pod while it delays the removal for the pod's work to end.
    `owner` is the pod's ReplicaSet or StatefulSet, and `is_drain` says that the request is an
    eviction by a node drain.
    """
    now = context.now()
    if removal.kind is RemovalKind.OWNER:
        request, hold = _owners_request(pod, owner, now), hold_on(pod.metadata)
        stored = hold.requests.get(RemovalKind.OWNER) if hold else None
        if stored and removal.resource_version != pod.metadata.resource_version:
            # Another call for the same delete has stored it, and the owner may have changed since.
            return replace(request, owner_generation=stored.owner_generation)
        return request
    if removal.kind is RemovalKind.DELETE:
        may_move_on = callers.may_delete_another(
            removal.user, pod, sets_propagation=removal.sets_propagation
        )
        return RemovalRequest(removal.user, now, removal.grace, one_at_a_time=may_move_on)
    node, hold = context.cluster.node_of(pod), hold_on(pod.metadata)
    is_cordoned = node is not None and node.is_being_drained
    request = RemovalRequest(removal.user, now, removal.grace, was_cordoned=is_cordoned)
    old = hold.requests.get(RemovalKind.EVICTION, hold.lapsed_request) if hold else None
    if not old or old.by != removal.user or old.admitted:
        return replace(request, one_at_a_time=not is_drain)
    gap = round(now - old.at, 3)
    if is_drain or (is_cordoned and gap < callers.DRAINERS_RETRY_WITHIN):
        return request
    interval = max(old.interval, gap) if gap >= _SHORTEST_INTERVAL else old.interval
    return replace(request, one_at_a_time=True, interval=interval, has_moved_on=old.has_moved_on)


def _owners_request(pod: WorkerPod, owner: PodSet | None, now: float) -> RemovalRequest:
    kind = pod.metadata.controller.kind if pod.metadata.controller else "owner"
    if not owner:
        return RemovalRequest(kind, now)
    # Without the hash, it selects the pods of a Deployment's other ReplicaSets too.
    requirements = [
        e for e in owner.spec.selector.selector.requirements if e.key not in _TEMPLATE_HASHES
    ]
    requirements.append(Requirement(BUSY_GUARD, "In", (ENABLED,)))
    generation = owner.status.observed_generation if kind == "StatefulSet" else 0
    return RemovalRequest(
        kind, now, owner_generation=generation, selector=",".join(map(_text_of, requirements))
    )


def _text_of(requirement: Requirement) -> str:
    """Return a label selector's requirement as text, with `key=value` for an `In` of one value."""
    if requirement.operator == "In" and len(requirement.values) == 1:
        return f"{requirement.key}={requirement.values[0]}"
    return str(requirement)


class RequestStatus(Enum):
    """Whether a delete or an eviction that was delayed because its pod was busy still applies."""

    VALID = auto()
    IN_DOUBT = auto()
    """The request seems not to apply, but the cached objects that show this may be out of date."""
    WITHDRAWN = auto()


async def request_status(
    context: BusyContext,
    pod: WorkerPod,
    kind: RemovalKind,
    request: RemovalRequest,
    *,
    is_first_check: bool,
) -> RequestStatus:
    """Return whether a delete or an eviction that was delayed because `pod` was busy still applies.

    With `is_first_check`, the pod's PodDisruptionBudget or owner is read from the API server and
    not from a cache.
    """
    now, entry = context.now(), context.cluster.queue.held.get(pod.metadata.uid)
    if request.admitted and now > request.at + _ADMITTED_REMOVAL_TAKES:
        return RequestStatus.WITHDRAWN
    if sibling_already_requested(context, pod, kind, request, is_stored=True):
        return RequestStatus.WITHDRAWN
    if kind is RemovalKind.OWNER:
        max_age = 0.0 if is_first_check else _OWNER_IS_FRESH_FOR
        owner = await context.cluster.get_owner(pod, max_age=max_age)
        is_valid = owner is not None and is_unwanted(context, pod, owner, request)
    elif kind is RemovalKind.EVICTION:
        lapse = context.settings.eviction_lapse
        if callers.is_expected_back(kind, request):
            # By default, that outlasts the gap between Argo Rollouts' passes, and the VPA's.
            lapse = max(3 * lapse, 2 * request.interval)
        if now > request.at + lapse:
            return RequestStatus.WITHDRAWN
        node = context.cluster.node_of(pod)
        is_called_off = request.was_cordoned and node is not None and not node.is_being_drained
        # The eviction that was admitted has itself taken the PDB's room.
        is_leaving = request.admitted and entry is not None and entry.hold.state is HoldState.FREE
        is_valid = not is_called_off and (
            is_leaving or not await full_pdb(context, pod, is_live=is_first_check)
        )
    else:
        is_valid = True
    return RequestStatus.VALID if is_valid else RequestStatus.IN_DOUBT


def sibling_already_requested(
    context: BusyContext,
    pod: WorkerPod,
    kind: RemovalKind,
    request: RemovalRequest,
    *,
    is_stored: bool,
) -> QueuedPod | None:
    """Return another pod of `pod`'s workload that the sender of `request` is waiting to remove.

    Some clients try a different pod whenever a delete or an eviction is refused, so lameduck lets
    them wait for only one pod at a time. That pod still counts for 10 s after it has gone. Return
    None if the sender is not such a client, or is waiting for no other pod.

    Pass `is_stored` if `request` is already recorded on `pod`. Pods whose removal was delayed later
    than `pod`'s are then ignored.
    """
    if not _may_move_on(kind, request):
        return None
    queue, workload = context.cluster.queue, workload_of(pod.metadata)
    held = queue.ahead_of(pod) if is_stored else queue.others_held(pod)
    for other in chain(_still_queued(context, held), queue.just_removed(context.now())):
        # A pod that has retired goes even after the request for it has lapsed.
        theirs, hold = other.hold.requests.get(kind, other.hold.lapsed_request), other.hold
        if theirs is None or theirs.by != request.by or other.workload != workload:
            continue
        if not theirs.admitted or (hold.has_retired and hold.state is not HoldState.FREE):
            return other
    return None


def _is_draining(context: BusyContext, pod: WorkerPod, user: str) -> bool:
    """Return whether `user` is already known to be draining the node on which `pod` runs.

    That is known if lameduck is delaying the same user's eviction of another pod on that node, and
    recorded that eviction as part of a drain.
    """
    for other in context.cluster.queue.others_held(pod):
        eviction = other.hold.requests.get(RemovalKind.EVICTION)
        is_drain = (
            eviction and not _may_move_on(RemovalKind.EVICTION, eviction) and eviction.by == user
        )
        if is_drain and other.pod.spec.node_name == pod.spec.node_name:
            return True
    return False


def _still_queued(context: BusyContext, held: Iterable[QueuedPod]) -> Iterator[QueuedPod]:
    """Yield the pods in `held` that are still expected to be removed.

    `held` has pods whose removal lameduck has delayed. A pod is left out if nobody requests its
    removal any more and the deadline of its delay is long past.
    """
    # The yielded pods limit how many others may be removed, so a pod whose work never ends must not
    # count for ever.
    long_ago = context.now() - LAPSE_IS_REMEMBERED_FOR
    return (e for e in held if e.hold.requests or context.machine.deadline(e.hold) > long_ago)


def _may_move_on(kind: RemovalKind, request: RemovalRequest) -> bool:
    return request.one_at_a_time or (kind is RemovalKind.EVICTION and not request.was_cordoned)


async def full_pdb(
    context: BusyContext, pod: WorkerPod, *, is_live: bool = False
) -> PodDisruptionBudget | None:
    """Return the PodDisruptionBudget (PDB) that forbids evicting `pod`, or None if none does.

    Busy pods that are ahead of `pod` in lameduck's queue of delayed removals count as already gone.
    If several PDBs select the pod, which forbids any eviction, the first is returned. With
    `is_live`, the PDB is read from the API server and not from the cache.
    """
    pdbs = context.cluster.pdbs_over(pod)
    if len(pdbs) != 1:
        # The API server refuses to evict a pod that has several.
        return pdbs[0] if pdbs else None
    pdb = await context.cluster.get_pdb(pdbs[0].metadata) if is_live else pdbs[0]
    if not pdb:
        return None
    ahead = (each.pod for each in _still_queued(context, context.cluster.queue.ahead_of(pod)))
    reserved = sum(each.is_ready and selects(pdb, each) for each in ahead)
    return None if allows_eviction(pdb, pod, reserved) else pdb


def siblings_ahead(context: BusyContext, pod: WorkerPod) -> list[QueuedPod]:
    """Return the pods with the same owner whose delayed removal comes before that of `pod`.

    A removal is delayed while its pod is busy. A pod that has been told never to take another job
    still has to go, so it counts even if nobody requests its removal any more. It stops counting
    ten minutes after the time limit of its delay.
    """
    ahead = _still_queued(context, context.cluster.queue.ahead_of(pod))
    return [each for each in ahead if each.pod.owner_uid == pod.owner_uid]


def is_unwanted(
    context: BusyContext, pod: WorkerPod, owner: PodSet, request: RemovalRequest
) -> bool:
    """Return whether `owner`, a ReplicaSet or StatefulSet, still wants to delete `pod`.

    `request` is the record of the owner's earlier attempt to delete the pod, which was delayed.
    """
    if request.by == "StatefulSet":
        # A StatefulSet picks one pod, so its request is valid at least until its spec changes.
        is_unchanged = request.owner_generation == owner.metadata.generation
        return is_unchanged or stateful_set_removal_cause(pod.metadata, owner) is not None
    surplus = context.cluster.queue.active_pods_of(pod.owner_uid) - owner.spec.replicas
    # The owner's status lags, but also counts any pod that has not opted in.
    if owner.status.replicas > owner.spec.replicas:
        surplus = max(surplus, 1)
    return len(siblings_ahead(context, pod)) < surplus


def may_be_removed_by(context: BusyContext, pod: WorkerPod, owner: PodSet) -> bool:
    """Return whether a scale-in or a rollout of the pod's `owner` might still delete the pod."""
    if pod.metadata.controller and pod.metadata.controller.kind == "StatefulSet":
        return stateful_set_removal_cause(pod.metadata, owner) is not None
    active = max(context.cluster.queue.active_pods_of(pod.owner_uid), owner.status.replicas)
    return active > owner.spec.replicas
