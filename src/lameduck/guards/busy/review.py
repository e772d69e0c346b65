"""Read an admission request as a request to remove a pod."""

from msgspec import Struct

from lameduck.guards.admission.review import AdmissionRequest, part_of
from lameduck.guards.busy import callers
from lameduck.kube.hold import RemovalKind
from lameduck.kube.objects import ApiStruct, Meta, Pod

_LONGEST_NAME = 200


class _Preconditions(ApiStruct, frozen=True):
    uid: str | None = None


class _Options(ApiStruct, frozen=True):
    grace_period_seconds: int | None = None
    dry_run: tuple[str, ...] | None = None
    preconditions: _Preconditions | None = None
    propagation_policy: str | None = None


class _ReviewedEviction(ApiStruct, frozen=True):
    delete_options: _Options | None = None


class Removal(Struct, frozen=True):
    """A delete or an eviction that the API server is asking about."""

    kind: RemovalKind
    namespace: str
    name: str
    user: str
    uid: str = ""
    """The pod's UID, which is empty for an eviction that has no precondition."""
    resource_version: str = ""
    """The version of the pod that a delete is for. It is empty for an eviction."""
    grace: int | None = None
    """The grace period in the request, or None. A delete that gave none has the pod's own."""
    is_dry: bool = False
    sets_propagation: bool = False
    """Whether the request has a `propagationPolicy`, as kubectl's deletes do."""


def removal_in(request: AdmissionRequest) -> Removal | None:
    """Return the delete or eviction that an admission request asks about.

    Return None for any other operation, and for a delete that is never held: one that is forced, is
    of an unscheduled or Terminating pod, or comes from a part of Kubernetes that cannot wait, such
    as a kubelet.
    """
    user, operation = request.user_info.username, (request.operation, request.sub_resource)
    if operation == ("CREATE", "eviction") and (body := part_of(request.object, _ReviewedEviction)):
        kind, options = RemovalKind.EVICTION, body.delete_options or _Options()
        meta = Meta(request.name, uid=(options.preconditions or _Preconditions()).uid or "")
    elif operation == ("DELETE", "") and (pod := part_of(request.old_object, Pod)):
        options, meta = part_of(request.options, _Options) or _Options(), pod.metadata
        sets_propagation = bool(options.propagation_policy)
        if not (found := callers.kind_of_delete(user, pod, sets_propagation=sets_propagation)):
            return None
        kind = found
        # The server has put the pod's own grace period in by now, so an owner's 0 is not force.
        is_forced = kind is RemovalKind.DELETE and options.grace_period_seconds == 0
        is_running = pod.spec.node_name and not meta.deletion_timestamp
        if is_forced or not is_running:
            return None
    else:
        return None
    return Removal(
        kind,
        request.namespace,
        meta.name,
        user[:_LONGEST_NAME],
        meta.uid,
        meta.resource_version,
        options.grace_period_seconds,
        # kubectl's dry eviction shows only in its options.
        is_dry=bool(request.dry_run or options.dry_run),
        sets_propagation=bool(options.propagation_policy),
    )
