"""Render the record of one termination, in the same way for every command."""

from typing import Any

import msgspec

from lameduck.model.durations import seconds
from lameduck.model.rules.relations import certain_cause_of
from lameduck.model.words import listing
from lameduck.output.findings import label_of, print_evidence, print_evidence_and_cure
from lameduck.output.terminal import STYLES, Page
from lameduck.record.termination import Cause, ContainerExit, Termination

WHAT_CLEAN_MEANS = (
    "`clean` means that a pod stopped in time. The Kubernetes API does not show whether it lost "
    "requests or jobs; test that with `lameduck rehearse`."
)
_WHAT_HAPPENED = {
    Cause.ROLLOUT: "was stopped by a rollout",
    Cause.SCALE_IN: "was stopped by a scale-in",
    Cause.DELETE: "was deleted directly",
    Cause.DELETED: "was deleted",
    Cause.FORCE_DELETE: "was force-deleted",
    Cause.EVICTION: "was evicted",
    Cause.PREEMPTION: "was preempted by a pod of higher priority",
    Cause.TAINT: "was deleted because of a NoExecute taint",
    Cause.NODE_SHUTDOWN: "was stopped because the node shut down",
    Cause.NODE_PRESSURE: "was evicted by the kubelet",
    Cause.NODE_LOST: "was removed because the node was lost",
    Cause.PROBE_KILL: "had a container stopped for failing its liveness or startup probe",
    Cause.RESIZE: "had a container restarted to change its resources",
    Cause.DEADLINE: "was stopped because activeDeadlineSeconds had passed",
}


def record_as_json(record: Termination, cluster: str) -> dict[str, Any]:
    """Return a termination's record, with its cluster's name, as the data for `--format json`."""
    return {"schema": 1, "cluster": cluster, **msgspec.to_builtins(record), "loss_observed": False}


def print_record(
    page: Page,
    record: Termination,
    *,
    cures_shown: set[object],
    time_format: str = "%Y-%m-%d %H:%M:%S",
) -> None:
    """Print the record of one pod's termination, with its findings and logs.

    An empty `time_format` leaves out the time. A rule's evidence and advice are printed only once
    for each workload, and `cures_shown` remembers between calls which have been printed.
    """
    page.line(
        (f"{record.at.astimezone():{time_format}}  " if time_format else "", "dim"),
        (f"{record.verdict_name:9}", STYLES[record.verdict]),
        (f"{record.namespace}/{record.pod}", "bold"),
    )
    page.wrapped(summary_of(record), lead="  ", style="dim")
    if record.cause_message:
        page.wrapped(f"The kubelet's reason: {record.cause_message}", lead="  ")
    for reason in record.reasons:
        page.wrapped(reason, lead="  ")
    for finding in record.findings:
        where = f"{finding.container}: " if finding.container and len(record.containers) > 1 else ""
        label, style = label_of(finding)
        page.wrapped(where + finding.message, lead=f"  {label} ", lead_style=style, indent=4)
        if certain_cause_of(finding, record.findings):
            print_evidence(page, finding, indent="    ")
        elif (key := (record.namespace, record.workload, finding.rule)) not in cures_shown:
            cures_shown.add(key)
            print_evidence_and_cure(page, finding, indent="    ")
    for each in record.containers:
        if each.log:
            page.log(f"  Last log lines of {each.name}", each.log)
            page.line()


def summary_of(record: Termination, subject: str = "This pod") -> str:
    """Say in sentences what stopped a pod, how its containers exited and how long that took.

    `subject` names the pod, and begins the first sentence.
    """
    owner = "" if record.workload.startswith("Pod/") else f" of {record.workload}"
    what = _WHAT_HAPPENED[record.cause]
    return f"{subject}{owner} on node {record.node} {what}. {time_and_exits(record)}"


def time_and_exits(record: Termination) -> str:
    """Say in sentences how a stopped pod's containers exited and, if it is known, how soon."""
    if len(record.containers) > 1 or record.container is not None:
        exits = "Container " + listing(f"{e.name} {_exit(e)}" for e in record.containers)
    else:
        exits = "It " + (listing(map(_exit, record.containers)) or "stopped")
    if record.stop_seconds is None:
        return f"{exits}."
    if len(record.containers) > 1:
        exits += ". The last one ended"
    took, grace = seconds(record.stop_seconds), seconds(record.grace_seconds)
    if record.stop_seconds < record.grace_seconds:
        return f"{exits} after {took} of its {grace} grace period."
    return f"{exits} after {took}, when its {grace} grace period had run out."


def _exit(container: ContainerExit) -> str:
    if container.exit_code is None:
        return "reported no exit code"
    return "got SIGKILL" if container.killed else f"exited with code {container.exit_code}"
