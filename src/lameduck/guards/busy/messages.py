"""Word the busy-pods guard's refusals of deletes and evictions, and its Events on pods."""

from lameduck.guards.admission.review import AdmissionResponse
from lameduck.guards.busy.activity import QUIET_FOR, Activity, ProbeHistory
from lameduck.guards.busy.callers import is_expected_back, removes_the_pod_itself
from lameduck.guards.busy.context import BusyContext
from lameduck.guards.busy.hold_queue import QueuedPod
from lameduck.guards.busy.objects import WorkerPod
from lameduck.kube import hold as holds
from lameduck.kube.hold import BY_A_HOLD, Hold, HoldState, ReleaseReason, RemovalKind, StateLabel
from lameduck.kube.objects import Meta, PodDisruptionBudget
from lameduck.kube.removal import BY_A_PDB
from lameduck.model.annotations import HOLD, MAX_HOLD, RELEASE, STATE
from lameduck.model.durations import span

NOT_AMONG_THE_SURPLUS = AdmissionResponse(
    "The pod may be running a job. Its ReplicaSet need not delete it, since enough of its other "
    "pods will be removed when their jobs end.",
    BY_A_HOLD,
)
KEPT_FOR_ANOTHER_CALLER = AdmissionResponse(
    "Another client asked to remove this pod first, so lameduck keeps it for that client, which "
    "might otherwise remove a second pod. Try again later.",
    BY_A_HOLD,
)
JUST_STARTED = AdmissionResponse(
    "lameduck removes one pod of a workload at a time for you. Its controller has just started, "
    "and cannot tell yet whether a pod that went a moment ago was that one. Try again in 10s.",
    BY_A_HOLD,
)


def refusal_for_hold(
    kind: RemovalKind, pod: Meta, hold: Hold, history: ProbeHistory
) -> AdmissionResponse:
    """Return the admission response that refuses a pod's removal because it may be in a job.

    Its message says what the pod's probes (`history`) showed, and how a user can let the pod go.
    """
    why = history.last.why if history.last else ""
    state = {
        Activity.UNKNOWN: f"cannot be asked whether it is busy ({why})",
        Activity.BETWEEN_JOBS: "may be about to begin a job",
    }.get(history.activity(), "is running a job or fetching one")
    text = f"The pod {state}, so it is held {hold}."
    request = hold.requests.get(kind)
    if request and request.other_webhook:
        text += (
            f" lameduck will not carry out this {kind} for you, since it cannot tell whether the"
            f" admission webhook {request.other_webhook} allowed it. Keep trying the {kind}, which"
            " lameduck allows once the pod is idle or that time is up."
        )
    elif kind is RemovalKind.DELETE:
        text += (
            " Your delete is remembered, and lameduck carries it out when the pod is idle or that"
            f" time is up. To cancel the delete: `{holds.how_to_keep(pod)}`."
        )
    elif request and is_expected_back(kind, request):
        text += " Try the eviction again later. It will be allowed once the pod is idle."
    return AdmissionResponse(f"{text} {_how_to_release(pod, hold)}", BY_A_HOLD)


def refusal_for_sibling(kind: RemovalKind, sibling: QueuedPod) -> AdmissionResponse:
    """Return the refusal for a caller that is already waiting to remove `sibling`.

    `sibling` is another pod of the same workload.
    """
    cure = "To evict several at once, cordon their node and keep retrying, as a drain does."
    if kind is RemovalKind.DELETE:
        cure = "To delete several at once, send a propagationPolicy, as kubectl does."
    return AdmissionResponse(
        f"You have already asked to remove {sibling.pod.metadata.name}, and lameduck lets you "
        f"remove only one pod of {sibling.workload} at a time. This request is not remembered, so "
        f"try again once that pod has gone. {cure}",
        BY_A_HOLD,
    )


def refusal_for_pdb(pdb: PodDisruptionBudget) -> AdmissionResponse:
    """Return the refusal of an eviction for which a PodDisruptionBudget has no room."""
    text = f"The PodDisruptionBudget {pdb.metadata.name} allows no eviction now"
    if pdb.status.disruptions_allowed:
        text += ", since the disruptions that it allows are reserved for other busy pods"
    return AdmissionResponse(f"{text}.", BY_A_PDB)


def refusal_for_failure(problem: str) -> AdmissionResponse:
    """Return the refusal for when the guard cannot read or write a pod's hold annotation.

    The response quotes `problem`.
    """
    text = (
        "The pod may be running a job, and lameduck could not record your request on it: "
        f"{problem}. Try again."
    )
    return AdmissionResponse(text, BY_A_HOLD)


def _how_to_release(pod: Meta, hold: Hold) -> str:
    one = holds.how_to_release(pod)
    if whole := holds.how_to_release_workload(pod, hold):
        return (
            f"To let the workload remove its pods now, which interrupts their jobs: `{whole}`. "
            f"For this pod alone: `{one}`"
        )
    return f"To let the pod go now, which interrupts its job: `{one}`"


def _what_follows(hold: Hold) -> str:
    """Return a sentence that says what becomes of a pod whose removal is no longer requested."""
    if hold.has_retired:
        return (
            "It has already been told to take no more jobs, which cannot be undone, so lameduck "
            "evicts it once it is idle."
        )
    return "It takes jobs again."


class HoldEvents:
    """Records the Kubernetes Events about one pod's delayed removal, without repeating any.

    Every controller replica that sees the delay end records an Event for it, in case the replica
    that ended it has died. The replicas' copies are merged into one Event.
    """

    def __init__(self, context: BusyContext) -> None:
        self._context = context
        self._recorded: set[tuple[str, str]] = set()
        self._announced_since: float | None = None

    def once(self, pod: Meta, reason: str, text: str, occasion: str = "", *, warn: bool) -> None:
        """Record an Event on the pod, unless this replica has already recorded the same one.

        Two Events are the same if they share `reason` and `occasion`, a key such as the hold's
        start time. `warn` makes it a Warning.
        """
        if (reason, occasion) not in self._recorded:
            self._recorded.add((reason, occasion))
            self._context.guard.record_event(pod, reason, text, occasion, is_warning=warn)

    def held(self, pod: Meta, hold: Hold) -> None:
        """Record the Event `PodHeld`, which says why a pod's removal waits and how to allow it."""
        self._announced_since = hold.since
        selectors = (each.selector for each in hold.requests.values())
        occasion = " ".join([str(hold.since), *sorted(hold.requests), *selectors]).strip()
        text = f"The pod is held {hold}. {_how_to_release(pod, hold)}"
        self.once(pod, "PodHeld", text, occasion, warn=False)

    def removal_failed(self, pod: Meta, hold: Hold) -> None:
        """Record the Warning that the guard has given up on a removal that is being refused."""
        why = "A PodDisruptionBudget or another admission webhook may be refusing its removal."
        if other := max((each.other_webhook for each in hold.requests.values()), default=""):
            why = (
                "lameduck did not remove the pod itself, since it cannot tell whether the "
                f"admission webhook {other} allowed the request. If the pod should go, ask again."
            )
        text = (
            "The pod has been allowed to go for a minute and is still there, so lameduck has "
            f"dropped the request to remove it. {why} {_what_follows(hold)}"
        )
        self.once(pod, "RemovalFailed", text, str(hold.since), warn=True)

    def max_hold_ignored(self, pod: Meta, wanted: float | None) -> None:
        """Record the Warning that the guard's own time limit applies, and not the pod's.

        `wanted` is the pod's longer limit in seconds, or None if its annotation is malformed.
        """
        problem, cure = "is not a duration such as 45m", "Correct it in the pod template."
        if wanted:
            problem = f"asks for {span(wanted)}, which is more than the controller allows"
            cure = "To allow more, raise guards.busyPods.maxHold in lameduck's chart."
        text = (
            f"The pod's annotation {MAX_HOLD} {problem}, so its removal would be delayed for at "
            f"most {span(self._context.settings.max_hold)}, even if its job takes longer. {cure}"
        )
        self.once(pod, "MaxHoldIgnored", text, warn=True)

    def not_signed(self, pod: Meta, hold: Hold) -> None:
        """Record the Warning that a part of `hold` was dropped, since it had no valid signature."""
        text = (
            f"The pod's annotation {HOLD} asked for a removal that lameduck has not signed, so "
            "lameduck will not carry that out. Either someone edited the annotation, or the "
            "controller's Secret has been replaced. If the pod should go, delete it."
        )
        if hold.has_retired:
            text += " It may have been told to take no more jobs."
        self.once(pod, "HoldNotSigned", text, str(hold.since), warn=True)

    def changed(self, pod: WorkerPod) -> None:
        """Record an Event if a pod whose removal was delayed may now go, or no longer has to go.

        The Event that it no longer has to go, `HoldLapsed`, is recorded only by a replica that
        recorded `PodHeld` when the delay began. Nothing is recorded for a pod without the
        annotation `lameduck/hold`.
        """
        if not (hold := holds.hold_on(pod.metadata)):
            return
        if hold.state is HoldState.FREE:
            self.ended(pod.metadata, hold)
        elif not hold.requests and self._announced_since == hold.since:
            text = f"Nothing is waiting to remove the pod any more. {_what_follows(hold)}"
            self.once(pod.metadata, "HoldLapsed", text, str(hold.since), warn=False)

    def removed(self, pod: WorkerPod, history: ProbeHistory, *, is_confirmed: bool) -> None:
        """Record the Warning `BusyPodRemoved` if a pod that is being removed was last seen busy.

        The pod must also be labelled busy or held, unless `is_confirmed` says that it answered
        "busy" after its removal began. Nothing is recorded if a user or a time limit allowed the
        removal, since another Event reports that.
        """
        # The label is checked because another replica may have found the pod idle since.
        hold, label = holds.hold_on(pod.metadata), pod.metadata.labels.get(STATE)
        ending = hold.ending if hold and hold.state is HoldState.FREE else None
        if ending in (ReleaseReason.RELEASED, ReleaseReason.EXPIRED, ReleaseReason.SILENT):
            return
        label_agrees = label in (StateLabel.BUSY, StateLabel.HELD) or self._context.is_dry
        if history.was_last_seen_busy and (is_confirmed or label_agrees):
            text = "The pod is being removed, and was last seen busy, so a job may be interrupted."
            self.once(pod.metadata, "BusyPodRemoved", text, warn=True)

    def ended(self, pod: Meta, hold: Hold) -> None:
        """Record the Event that says why a pod's removal is no longer delayed, as when it is idle.

        If no delete or eviction was ever refused, it is recorded only if a user let the pod go with
        the annotation `lameduck/release`, or the delay reached its time limit.
        """
        if not (ending := hold.ending):
            return
        was_refused = not hold.requests or not all(e.admitted for e in hold.requests.values())
        goes = "it may go"
        if hold.requests and all(removes_the_pod_itself(*each) for each in hold.requests.items()):
            goes = "the next request to remove it will be allowed" if was_refused else goes
        reason, text = {
            ReleaseReason.IDLE: ("HoldEnded", f"The pod is idle, so {goes}."),
            ReleaseReason.QUIET: (
                "HoldEnded",
                f"The pod has looked idle for {span(QUIET_FOR)} or more, so {goes}. Nothing stops "
                "it from taking a job meanwhile, which would be interrupted.",
            ),
            ReleaseReason.RELEASED: (
                "HoldReleased",
                f"Someone has set the annotation {RELEASE} on the pod, so {goes}.",
            ),
            ReleaseReason.EXPIRED: (
                "HoldExpired",
                f"The pod's removal has been delayed up to its time limit, so {goes}, though a job "
                f"may be interrupted. The limit is {MAX_HOLD} or guards.busyPods.maxHold, "
                "whichever is shorter.",
            ),
            ReleaseReason.SILENT: (
                "HoldExpired",
                f"The pod cannot be asked whether it is busy, so {goes}, though a job may be "
                "interrupted.",
            ),
        }[ending]
        if was_refused or ending in (ReleaseReason.RELEASED, ReleaseReason.EXPIRED):
            self.once(pod, reason, text, str(hold.since), warn=reason == "HoldExpired")
