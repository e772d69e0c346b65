"""Find a rollout strategy that leaves a Service with no ready pod."""

from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.manifests.edits import Edit
from lameduck.model.findings import Severity
from lameduck.model.knowledge.schema import ServerRole
from lameduck.model.words import count
from lameduck.workload.clients import ClientKind
from lameduck.workload.edits import Fix
from lameduck.workload.rollouts import claim_names, is_recreated, rolling_update_of
from lameduck.workload.workload import Workload

_OUTAGE = "before a new one is ready, and its clients are refused until then"


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation if a rollout may stop all of a workload's pods while it has clients.

    Only clients that go through a Service count, and scrapers of metrics do not. A single replica
    with the Recreate strategy is skipped. So is a workload whose old and new pods cannot run
    together, because it is a data store or has a PVC or a host port, unless it is a DaemonSet.
    """
    if workload.clients.kind < ClientKind.DNS:
        return
    template, manifest = workload.template, workload.manifest
    if manifest.kind == "DaemonSet":
        at = manifest.root["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"]
        if at.text() == "100%":
            message = f"A rollout stops the pod on every node {_OUTAGE}."
            yield Violation(at, message, cure="Set maxUnavailable to 1, or to a small percentage.")
        return
    update = rolling_update_of(template, workload.inventory)
    stops_all = update.may_stop_every_pod if update else is_recreated(template)
    scale = workload.inventory.scale_of(template) if stops_all else None
    if not scale or _cannot_run_beside_its_successor(workload):
        return
    if update:
        edits = [Edit(update.at["maxUnavailable"], 0)]
        if not update.max_surge:
            edits.append(Edit(update.at["maxSurge"], 1))
        pods = "the only pod" if update.replicas == 1 else f"all {update.replicas} pods"
        when = f" at the minimum of {scale.autoscaler}" if scale.autoscaler else ""
        # `maxSurge: 0` with one replica is the usual way to ask that two never run together.
        is_singleton = scale.most == 1 and not update.max_surge
        yield Violation(
            update.at["maxUnavailable"] or update.at["maxSurge"],
            f"maxUnavailable comes to {count(update.max_unavailable, 'pod')}{when}, so a rollout "
            f"stops {pods} {_OUTAGE}.",
            severity=Severity.NOTE if scale.is_assumed or is_singleton else None,
            fix=None if is_singleton else Fix(tuple(edits), safe=False),
        )
    elif scale.most > 1:
        yield Violation(
            manifest.root["spec"]["strategy"]["type"],
            f"The Recreate strategy stops every pod {_OUTAGE}.",
            cure="Use a rolling update, unless two versions must never run together.",
            severity=Severity.NOTE,
        )


def _cannot_run_beside_its_successor(workload: Workload) -> bool:
    """Return whether the pod holds data or a node's port that a new pod would need too."""
    containers = workload.containers
    return (
        bool(claim_names(workload.template))
        or workload.template.spec["hostNetwork"].flag()
        or any(port["hostPort"] for each in containers for port in each.at["ports"])
        or any(each.role is ServerRole.STORE for each in containers[:1])
    )
