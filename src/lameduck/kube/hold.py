"""What the busy-pods guard stores on a pod, and what other commands can read from it.

The guard delays a busy pod's removal, and records that in an annotation called a hold. Pods can
carry holds from older versions of lameduck, so add fields only with defaults, and never rename one.
Only `guards/busy/hold_state.py` changes a hold's state.
"""

from datetime import UTC, datetime
from enum import StrEnum

import msgspec
from msgspec import Struct, field

from lameduck.kube.commands import kubectl
from lameduck.kube.config import Target
from lameduck.kube.objects import Meta
from lameduck.kube.owners import workload_of
from lameduck.model.annotations import BUSY_GUARD, ENABLED, HOLD, RELEASE, RETIRED, STATE
from lameduck.model.busy import has_only_a_gauge
from lameduck.model.words import listing

BY_A_HOLD = "LameduckHold"
"""The API server's error has this cause when a hold refused the removal."""
_LAST_MOMENT = 1e11


class StateLabel(StrEnum):
    """A value of the pod label `lameduck/state`, such as `busy`.

    The label is set by the busy-pods guard, which delays the removal of pods that are running a
    job. An idle pod has no such label, unless someone has lately asked to remove it.
    """

    FREE = "free"
    """The pod's removal was delayed, and is now allowed."""
    HELD = "held"
    """The pod's removal is being delayed."""
    UNKNOWN = "unknown"
    """The guard's probes cannot tell whether the pod is running a job."""
    BUSY = "busy"
    """A probe found the pod running a job."""
    LAPSED = "lapsed"
    """The pod's removal was delayed and is no longer wanted, so the pod takes jobs again."""


class RemovalKind(StrEnum):
    """The way in which a caller asks for a pod's removal."""

    DELETE = "delete"
    """A person or a service account deletes the pod."""
    OWNER = "owner"
    """The pod's ReplicaSet or StatefulSet deletes it."""
    EVICTION = "eviction"


class RemovalRequest(Struct, frozen=True, omit_defaults=True):
    """One caller's request to delete or evict a pod, which the busy-pods guard is delaying.

    It is stored in the pod's annotation `lameduck/hold`.
    """

    by: str
    """The caller's user name or, for a delete by the pod's owner, the owner's kind."""
    at: float
    """The Unix time of the request."""
    grace: int | None = None
    """The grace period that the caller asked for, or None for the pod's own."""
    was_cordoned: bool = False
    """Whether the node was being drained, in which case an uncordon ends the request."""
    one_at_a_time: bool = False
    """Whether the caller, if refused, may try another pod of the workload instead.

    The descheduler is such a caller. The guard accepts its request for only one of the workload's
    pods at a time.
    """
    interval: float = 0.0
    """The longest gap, in seconds, between the caller's tries to evict the pod, or 0 if none."""
    has_moved_on: bool = False
    """Whether the caller has tried to evict another pod of the workload since this refusal."""
    admitted: bool = False
    """Whether the guard is letting the request through, and so need not remove the pod itself."""
    owner_generation: int = 0
    """The `observedGeneration` of the StatefulSet that asked, or 0 for any other caller."""
    selector: str = ""
    """A label selector for the pods of the workload, if the pod's owner asked, or else empty.

    It may match other workloads' pods too.
    """
    other_webhook: str = ""
    """The name of another validating webhook that may have refused the request, or else empty.

    If there is one, the guard leaves the pod's removal to the caller's next request.
    """
    signature: str = ""
    """The guard's proof that the API server sent it this request. Release 0.1.0 wrote none."""


class HoldState(StrEnum):
    """The states of a hold, which is the busy-pods guard's delay of a pod's removal.

    `guards.busy.hold_state.TRANSITIONS` lists the allowed changes of state.
    """

    WORKING = "working"
    """The pod has no hold."""
    HELD = "held"
    """The pod's removal is refused, and the pod is asked to take no new job."""
    FREE = "free"
    """The pod may be removed now."""
    RETIRED = "retired"
    """Nobody wants the pod removed any more, but it will never take another job."""
    LAPSED = "lapsed"
    """Nobody wants the pod removed any more, and it takes jobs again.

    The annotation stays for a while, so that the time for which the pod was already held counts
    against the limit of its next hold.
    """


class ReleaseReason(StrEnum):
    """Why the busy-pods guard has stopped delaying a pod's removal."""

    IDLE = "idle"
    """The pod has no job, and takes no new one."""
    QUIET = "quiet"
    """The pod has looked idle for a while, but nothing stops it from taking a job."""
    RELEASED = "released"
    """A user has set the annotation `lameduck/release`."""
    EXPIRED = "expired"
    """The removal has been delayed for the longest time that is allowed."""
    SILENT = "silent"
    """The pod has not answered the guard's probes for too long, and was not known to be busy."""


class Hold(Struct, frozen=True, omit_defaults=True):
    """The busy-pods guard's record that it is delaying a pod's removal.

    It is stored as JSON in the pod's annotation `lameduck/hold`. Its times are Unix times, and an
    optional one is None if it does not apply. The hold lasts from `since` until `until` at most.
    The "retire request" below is the HTTP request by which the guard asks a pod never to take
    another job.
    """

    uid: str
    """The pod's own UID, so that a copy of the annotation on another pod means nothing."""
    since: float
    until: float
    requests: dict[RemovalKind, RemovalRequest] = field(default_factory=dict, name="wishes")
    """The latest request of each kind that still wants the pod removed."""
    retired_at_restart: int | None = None
    """The pod's restart count just before the retire request was sent.

    A higher count means that a container has restarted, and so has forgotten that request.
    """
    freed_at: float | None = None
    """When the guard decided that the pod may be removed."""
    lapsed_at: float | None = None
    """When the last request to remove the pod was withdrawn."""
    unknown_until: float | None = None
    """When the hold ends early, if the guard still cannot tell whether the pod is busy."""
    ending: ReleaseReason | None = None
    """Why the pod became free to go, or None if it has not."""
    retire_claim: str | None = None
    """A random token that ensures that only one controller replica sends the retire request.

    The replica that stored the token is the one that sends it.
    """
    retire_confirmed_at: float | None = None
    """When the pod confirmed the retire request."""
    restarts: int | None = None
    """The pod's restart count when last seen. A change means that a restart ended its job."""
    lapsed_request: RemovalRequest | None = None
    """A withdrawn request from a caller that tries one pod after another, like the descheduler.

    It is kept so that the guard recognises the caller if it asks again.
    """
    retire_signature: str | None = None
    """The guard's proof that it set `retired_at_restart` itself. Release 0.1.0 wrote none."""

    @property
    def has_retired(self) -> bool:
        """Whether the pod has been, or is about to be, asked never to take another job."""
        return self.retired_at_restart is not None

    @property
    def is_in_force(self) -> bool:
        """Whether the pod's removal is still requested, or the pod has stopped work for good."""
        return bool(self.requests) or self.has_retired

    @property
    def state(self) -> HoldState:
        """The current state of the pod whose removal was delayed.

        It is HELD while removal is refused, and FREE once removal is allowed. If nobody wants the
        pod removed any more, it is LAPSED, or RETIRED if the pod will never take another job.
        """
        if not self.is_in_force:
            return HoldState.LAPSED
        if self.freed_at:
            return HoldState.FREE
        return HoldState.HELD if self.requests else HoldState.RETIRED

    @property
    def retirement(self) -> "Hold | None":
        """A reduced copy of this hold that records only that the pod must never take another job.

        It is None if the pod has not been asked to stop work for good. The copy is stored in the
        annotation `lameduck/retired`, so that it survives if a user deletes `lameduck/hold`.
        """
        if not self.has_retired:
            return None
        return Hold(
            self.uid,
            self.since,
            self.until,
            retired_at_restart=self.retired_at_restart,
            retire_confirmed_at=self.retire_confirmed_at,
            lapsed_at=self.since,
            retire_signature=self.retire_signature,
        )

    def __str__(self) -> str:
        """Return a phrase that says who wants the pod removed, and when the delay began.

        The phrase follows the words "The pod is held", and begins "until it is idle".
        It is true only of a hold that is in force.
        """
        words = {
            RemovalKind.DELETE: "the delete that user {} asked for",
            RemovalKind.OWNER: "the delete that its {} asked for",
            RemovalKind.EVICTION: "the eviction that user {} asked for",
        }
        delayed = listing(words[kind].format(each.by) for kind, each in self.requests.items())
        began = f"The hold began at {_utc(self.since)}"
        if not delayed:
            return (
                "until it is idle. It was told to take no more jobs, so it will then be evicted. "
                f"{began}"
            )
        text = f"until it is idle, which delays {delayed}. {began}, and ends by {_utc(self.until)}"
        if self.unknown_until and self.since < self.unknown_until < self.until:
            text += f", or by {_utc(self.unknown_until)} if the pod still does not answer"
        return text


def hold_on(pod: Meta) -> Hold | None:
    """Return the busy-pods guard's record of delaying this pod's removal, from its annotations.

    Return None if there is no valid record. A record is returned even if nobody wants the pod
    removed any more, or the pod is Terminating.
    """
    if not (text := pod.annotations.get(HOLD) or pod.annotations.get(RETIRED)):
        return None
    try:
        hold = msgspec.json.decode(text, type=Hold)
    except (msgspec.DecodeError, RecursionError):
        return None
    return hold if hold.uid == pod.uid and 0 < hold.since <= hold.until < _LAST_MOMENT else None


def held_by(pod: Meta) -> Hold | None:
    """Return the busy-pods guard's record of delaying this pod's removal, if it still applies.

    It applies while someone wants the pod removed, or once the pod has stopped work for good.
    Return None otherwise, and for a pod that has no such record or is already Terminating.
    """
    hold = None if pod.deletion_timestamp else hold_on(pod)
    return hold if hold and hold.is_in_force else None


def is_released(pod: Meta) -> bool:
    """Return whether a user has allowed anyone to remove the pod, even in the middle of a job.

    The user does so with the annotation `lameduck/release`, set to `true`, `yes` or `1`.
    """
    return pod.annotations.get(RELEASE, "").lower() in ("true", "yes", "1")


def is_released_to_its_owner(pod: Meta) -> bool:
    """Return whether a user has let the pod's own workload delete it, even in the middle of a job.

    The user does so by setting the annotation `lameduck/release` to the workload's kind and name,
    such as `Deployment/web`. The busy-pods guard still delays a removal by any other caller.
    """
    return pod.annotations.get(RELEASE) == str(workload_of(pod))


_DOUBTS = {
    ReleaseReason.IDLE: None,
    ReleaseReason.QUIET: "it only looked idle, and could not be told to take no new job",
    ReleaseReason.RELEASED: "it was released from its hold",
    ReleaseReason.EXPIRED: "its hold ran out",
    ReleaseReason.SILENT: "it could not be asked whether it was idle",
}


def why_a_job_may_be_cut(pod: Meta, stopped_at: float) -> str | None:
    """Return a clause that says why stopping this pod might have interrupted one of its jobs.

    An example is "the busy-pods guard last saw it busy". `stopped_at` is the Unix time of the pod's
    stop. Return None if the pod had not opted in to that guard, or if the guard's labels and
    annotations on it give no reason to suspect a job.
    """
    hold, label = hold_on(pod), pod.labels.get(STATE)
    if hold and hold.is_in_force:
        if ending := hold.ending or _ending_by_the_times(pod, hold, stopped_at):
            return _DOUBTS[ending]
        return "it was removed while it was held"
    if pod.labels.get(BUSY_GUARD) != ENABLED:
        return None
    if label == StateLabel.BUSY:
        return "the busy-pods guard last saw it busy"
    if label == StateLabel.UNKNOWN:
        return _DOUBTS[ReleaseReason.SILENT]
    return _DOUBTS[ReleaseReason.QUIET] if has_only_a_gauge(pod.annotations) else None


def _ending_by_the_times(pod: Meta, hold: Hold, stopped_at: float) -> ReleaseReason | None:
    """Infer from the timestamps in `hold` why the busy-pods guard let the pod be removed.

    Return None if the guard was still delaying the removal when the pod stopped, at `stopped_at`.
    """
    if is_released(pod):
        return ReleaseReason.RELEASED
    # The guard lets go just after the limit, and the API server's times are whole seconds.
    moment = hold.freed_at or stopped_at + 1
    if hold.requests and moment >= hold.until:
        return ReleaseReason.EXPIRED
    if hold.unknown_until and moment >= hold.unknown_until:
        return ReleaseReason.SILENT
    if not hold.freed_at:
        return None
    return ReleaseReason.QUIET if has_only_a_gauge(pod.annotations) else ReleaseReason.IDLE


def how_to_release(pod: Meta, target: Target | None = None) -> str:
    """Return the kubectl command that makes the busy-pods guard let a pod go, even in mid-job.

    The command repeats the connection flags of `target`, such as --context.
    """
    words = [pod.name, f"{RELEASE}=true"]
    if RELEASE in pod.annotations:
        words.append("--overwrite")
    return kubectl(target, pod.namespace, "annotate", "pod", *words)


def how_to_release_workload(pod: Meta, hold: Hold, target: Target | None = None) -> str | None:
    """Return the kubectl command that lets a workload delete its pods even during their jobs.

    `hold` is the busy-pods guard's record of who wants `pod` removed. Return None unless that
    includes the pod's ReplicaSet or StatefulSet.

    The command annotates only the pods that exist now, and the guard still delays their evictions.
    It repeats the connection flags of `target`, such as --context.
    """
    request = hold.requests.get(RemovalKind.OWNER)
    if not (request and request.selector):
        return None
    words = (f"--selector={request.selector}", f"{RELEASE}={workload_of(pod)}", "--overwrite")
    return kubectl(target, pod.namespace, "annotate", "pods", *words)


def how_to_keep(pod: Meta, target: Target | None = None) -> str:
    """Return the kubectl command that cancels a pod deletion delayed by the busy-pods guard.

    The command repeats the connection flags of `target`, such as --context.
    """
    return kubectl(target, pod.namespace, "annotate", "pod", pod.name, f"{HOLD}-")


def _utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S} UTC"
