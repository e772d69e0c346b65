"""The record of one termination. Users store and parse it, so never rename a field or value."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field

from lameduck.model.findings import Finding, Verdict

StopKey = tuple[str, str, int]
"""A stop is identified by its pod's UID and, for a restart, the container and its restart count."""


# `report` knows three of a record's reasons by these first words, so never change them.
JOB_MAY_BE_CUT = "A job may have been cut"
WAS_THE_ONLY_POD = "It was its workload's only pod"
NO_OTHER_READY_POD = "No other ready pod was seen behind its Service"


class Cause(StrEnum):
    """Why a pod or one of its containers was stopped."""

    ROLLOUT = "rollout"
    SCALE_IN = "scale-in"
    DELETE = "delete"
    """The pod has no owner, or it was deleted by somebody other than its owner."""
    DELETED = "deleted"
    """The pod was deleted, and it is not known by whom."""
    FORCE_DELETE = "force-delete"
    EVICTION = "eviction"
    PREEMPTION = "preemption"
    TAINT = "taint"
    NODE_SHUTDOWN = "node-shutdown"
    NODE_PRESSURE = "node-pressure"
    NODE_LOST = "node-lost"
    PROBE_KILL = "probe-kill"
    """The kubelet restarted a container whose liveness or startup probe failed."""
    RESIZE = "resize"
    """The kubelet restarted a container to change its resources."""
    DEADLINE = "deadline"
    """The pod or its Job reached its `activeDeadlineSeconds`."""


VerdictName = Literal["clean", "unknown", "faulty"]
VERDICT_NAMES: dict[Verdict, VerdictName] = {
    Verdict.CLEAN: "clean",
    Verdict.INCONCLUSIVE: "unknown",
    Verdict.FAULTY: "faulty",
}
"""Records spell each verdict like this in the history database, in JSON and in metrics."""
_VERDICTS_BY_NAME = {name: verdict for verdict, name in VERDICT_NAMES.items()}


class ContainerExit(Struct, frozen=True):
    """How one container of a stopped pod ended."""

    name: str
    exit_code: int | None = None
    """The exit code is None unless a container runtime really reported one."""
    killed: bool = False
    """Whether the kubelet sent the container SIGKILL because its time had run out."""
    oom_killed: bool = False
    stop_seconds: float | None = None
    """This is the time from the start of the stop to the exit, or None if it is not known."""
    hook: str | None = None
    """The preStop hook's result is `ok`, `failed`, `overran` or `unknown`, or None with no hook."""
    log: tuple[str, ...] = ()
    """These are the container's last log lines, if logs are kept and its stop had an error."""


class Termination(Struct, frozen=True, kw_only=True):
    """The record of one pod's stop or one container's restart, with its cause and its verdict."""

    at: datetime
    """This is when the stop began or, if that is not known, when it was noticed."""
    namespace: str
    pod: str
    uid: str
    workload: str
    """This is the kind and name of the pod's workload, such as `Deployment/web`."""
    node: str
    cause: Cause
    cause_message: str | None = None
    """This is the kubelet's reason for evicting the pod, or None for any other cause."""
    verdict_name: VerdictName = field(name="verdict")
    reasons: tuple[str, ...] = ()
    """These sentences say why the stop cannot be called clean, even if it has no error."""
    grace_seconds: float
    spec_grace_seconds: float | None = None
    """This is the grace period in the pod's spec, if the stop was given a different one."""
    stop_seconds: float | None = None
    """This is how long the slowest container took, or None unless every one's time is known."""
    container: str | None = None
    """This names a container if only that container was stopped, and the pod stayed."""
    restart_count: int = 0
    """This is the restart count of the run of `container` that was stopped, or else 0."""
    containers: tuple[ContainerExit, ...] = ()
    findings: tuple[Finding, ...] = ()
    labels: dict[str, str] | None = None
    """These are the pod's labels, less those that Kubernetes sets for one replica or revision.

    If the label that names the owner is only on the workload or its Namespace, it is here too.
    This is None in a record from a release that stored no labels.
    """
    owner: str | None = None
    """This is the team that owns the workload, or None if no label that was read names one."""

    @property
    def verdict(self) -> Verdict:
        """The verdict on this stop.

        A clean verdict means only that the containers stopped in time, since the Kubernetes API
        cannot show whether they lost work.
        """
        return _VERDICTS_BY_NAME[self.verdict_name]

    @property
    def shows_a_likely_loss(self) -> bool:
        """Whether the recorder saw this stop take a busy pod, or a Service's last ready pod."""
        signs = (JOB_MAY_BE_CUT, WAS_THE_ONLY_POD, NO_OTHER_READY_POD)
        return any(each.startswith(signs) for each in self.reasons)

    @property
    def key(self) -> StopKey:
        """The pod's UID, a container's name and its restart count, which identify this stop.

        The name is empty for the stop of a whole pod.
        """
        return self.uid, self.container or "", self.restart_count
