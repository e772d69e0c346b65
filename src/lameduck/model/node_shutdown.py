"""Which pods the node-shutdown guard deletes, and what cures a pod that it did not delete."""

from lameduck.model.annotations import DELETE, NODE_SHUTDOWN

# A pod is deleted only if its annotation has one of these values for its owner's kind, so that a
# misspelt value spares it.
_CONSENTING_VALUES = {"ReplicaSet": (None, DELETE), "StatefulSet": (DELETE,)}
_OR_DRAIN = "Or drain a node before it shuts down."
CURE_FOR_A_KILL = (
    "Drain a node before it shuts down, since no guard can delay a shutdown. Or make the pod's "
    "work fit in both its terminationGracePeriodSeconds and the kubelet's shutdownGracePeriod."
)


def consents_to_delete(owner_kind: str, annotation: str | None) -> bool:
    """Return whether the guard may delete a pod, going by the kind of the pod's own controller.

    `annotation` is the pod's `lameduck/node-shutdown`, or None if it has none.
    """
    return annotation in _CONSENTING_VALUES.get(owner_kind, ())


def cure_for_shutdown(
    owner_kind: str, annotation: str | None, *, is_critical: bool, guard_is_on: bool = False
) -> str:
    """Return the advice for a pod that stayed in its Services while its node shut down.

    The first two parameters are those of `consents_to_delete`. `is_critical` says that the pod's
    priority is too high for the guard, and `guard_is_on` that the guard is known to be running.
    """
    if is_critical or owner_kind not in _CONSENTING_VALUES:
        which = "a pod of critical priority" if is_critical else "the pods of this kind of workload"
        return f"Drain a node before it shuts down. The node-shutdown guard never deletes {which}."
    if not consents_to_delete(owner_kind, annotation):
        turn_on = (
            "" if guard_is_on else ", and turn on the chart's guards.nodeShutdown if it is off"
        )
        return (
            f"Annotate the pod template with `{NODE_SHUTDOWN}: {DELETE}`{turn_on}. The "
            f"node-shutdown guard then takes its pods out of their Services in time. {_OR_DRAIN}"
        )
    if guard_is_on:
        return (
            "The node-shutdown guard is on, but did not delete the pod. See the controller's log, "
            f"and whether its priority is under guards.nodeShutdown.belowPriority. {_OR_DRAIN}"
        )
    return (
        "Turn on the chart's guards.nodeShutdown, without dryRun, if it is off. It takes the pods "
        f"of a node that shuts down out of their Services in time. {_OR_DRAIN}"
    )
