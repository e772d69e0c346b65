"""Tell whether the node-shutdown guard has cured a workload that lost requests in a shutdown.

Turning the guard on changes no workload, so its state is read from the controller's pods.
"""

from msgspec import Struct

from lameduck.kube.client import Client
from lameduck.kube.objects import ApiStruct, Meta
from lameduck.kube.resources import PODS, Query
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Finding, Severity
from lameduck.model.node_shutdown import consents_to_delete, cure_for_shutdown
from lameduck.model.rules.deadlines import GRACE_CUT_SHORT, KILLED_AT_DEADLINE
from lameduck.model.rules.traffic import PORT_CLOSED_WHILE_ROUTED
from lameduck.record.history_client import controller_pods
from lameduck.record.termination import Cause, Termination
from lameduck.report.checked import CheckedWorkload

_KILLS = (KILLED_AT_DEADLINE.id, GRACE_CUT_SHORT.id)
_OWNERS_OF_PODS = {"Deployment": "ReplicaSet", "Rollout": "ReplicaSet"}


class _ContainerArguments(ApiStruct, frozen=True):
    args: tuple[str, ...] = ()


class _SpecWithArguments(ApiStruct, frozen=True):
    containers: tuple[_ContainerArguments, ...] = ()


class _PodWithArguments(ApiStruct, frozen=True):
    metadata: Meta
    spec: _SpecWithArguments = _SpecWithArguments()


class RunningShutdownGuard(Struct, frozen=True):
    """The node-shutdown guard of a controller that has it on, and not in a dry run."""

    since: float
    """The Unix time at which the oldest of the controller's pods with the guard was created."""
    namespace: str | None
    """The only namespace that it guards, or None for all."""

    def covers(self, workload: CheckedWorkload) -> bool:
        """Return whether the guard would delete the workload's pods as they are today."""
        profile = workload.profile
        return (
            self.namespace in (None, workload.ref.namespace)
            and profile is not None
            and not profile.is_critical
            and consents_to_delete(_owner_kind(workload), profile.node_shutdown)
        )


async def read_shutdown_guard(client: Client, namespace: str | None) -> RunningShutdownGuard | None:
    """Return the controller's node-shutdown guard, or None unless its pods show that it is on.

    `namespace` is that of the controller, or None to search for it.
    """
    try:
        own = [each.metadata for each in await controller_pods(client, namespace)]
        pods = await client.cached(Query(PODS, own[0].namespace), _PodWithArguments)
    except LameduckError:
        return None
    names = {each.name for each in own if not each.deletion_timestamp}
    for pod in sorted(pods, key=lambda each: each.metadata.created_at):
        words = [word for each in pod.spec.containers for word in each.args]
        if pod.metadata.name in names and "--guard=node-shutdown" in words:
            scopes = (each.partition("=")[2] for each in words if each.startswith("--namespace="))
            return RunningShutdownGuard(pod.metadata.created_at, next(scopes, None))
    return None


def left_in_its_services(stop: Termination) -> Finding | None:
    """Return a stop's finding that the kubelet stopped the pod with no delete, if it has one.

    Unlike the rule's other findings in a record, that one is not about a container.
    """
    found = (e for e in stop.findings if e.rule == PORT_CLOSED_WHILE_ROUTED.id and not e.container)
    return next(found, None)


def is_unguarded_shutdown(stop: Termination) -> bool:
    """Return whether a pod stayed in its Services while its node shut down."""
    return stop.cause is Cause.NODE_SHUTDOWN and left_in_its_services(stop) is not None


def was_killed_in_shutdown(stop: Termination) -> bool:
    """Return whether a pod ran out of time while its node shut down."""
    return stop.cause is Cause.NODE_SHUTDOWN and any(e.rule in _KILLS for e in stop.findings)


def only_a_shutdown_kills(stop: Termination, workload: CheckedWorkload) -> bool:
    """Return whether a stop's only error is a shutdown's kill that an eviction would not repeat.

    That is so if the node cut the grace period short, or if the busy-pods guard holds the pods.
    """
    is_held = workload.profile is not None and workload.profile.is_held_while_busy
    errors = {each.rule for each in stop.findings if each.severity is Severity.ERROR}
    return was_killed_in_shutdown(stop) and errors <= set(
        _KILLS if is_held else [GRACE_CUT_SHORT.id]
    )


def shutdown_cure_for(workload: CheckedWorkload, guard: RunningShutdownGuard | None) -> str:
    """Return what the workload still lacks to get through a node's shutdown, as advice."""
    profile = workload.profile
    return cure_for_shutdown(
        _owner_kind(workload),
        profile.node_shutdown if profile else None,
        is_critical=profile is not None and profile.is_critical,
        guard_is_on=guard is not None and guard.namespace in (None, workload.ref.namespace),
    )


def _owner_kind(workload: CheckedWorkload) -> str:
    return _OWNERS_OF_PODS.get(workload.ref.kind, workload.ref.kind)
