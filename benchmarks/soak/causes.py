"""Name the cause of each lost request, cut job, unfixed pod and record that is not clean.

A cause is named only if the evidence shows every link in it. Nothing here does I/O.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from benchmarks.soak.evidence import ApiCall, Evidence, PodHistory, Request, Span, clock

_SYNC = 2
"""The seconds allowed for a change to pass through a watch, and for a clock of whole seconds."""
_CONNTRACK_KEEPS = 130
"""conntrack keeps an unanswered connection for two minutes, and the sender tries it for 10 s."""
_LONGEST_GAP = 200
"""After repeated failures, client-go waits up to a minute before each try to watch or list."""
_KUBE_PROXY = ("kube-proxy", "10.77.0.11")
_WAS_CLOSED = ("server closed idle connection", "EOF", "reset by peer", "broken pipe")
_NOT_HELD = ("killed-at-deadline", "A job may have been cut")
_WATCH_WAS_DOWN = ("while the watch was interrupted", "the container's end was not seen")


class Cause(StrEnum):
    KUBE_PROXY = "kube-proxy had no watch after the API server was killed"
    ENDPOINTS = "the EndpointSlice controller had no watch after the API server was killed"
    NODE_CONTROLLER = "the node controller took every node for lost after the API server was killed"
    CONNTRACK = "conntrack still had an earlier, lost connection from the same port"
    DEAD_REPLICA = "the API server called the replica that was just killed, and failed open"
    CLOSED_CONNECTION = "the API server reused a connection just as a stopping replica closed it"
    SHUTDOWN = "the kubelet stopped the pod for a node's shutdown, which no webhook is asked about"
    RECORDER = "the pod left the API before the recorder's watch was back"


@dataclass(frozen=True)
class Loss:
    at: float
    what: str
    facts: str
    cause: Cause | None
    """None if the evidence shows no cause that is known."""
    origin: float | None = None
    """The time of the earlier loss that led to this one, which then counts in that one's step."""


def lost_requests(evidence: Evidence) -> Iterator[tuple[Request, Loss]]:
    """Yield each request that was not answered, with what it was sent to and why it was lost."""
    unanswered: dict[int, Loss] = {}
    for request in evidence.requests:
        if request.backend:
            unanswered.pop(request.port, None)
        if not request.error:
            continue
        earlier = unanswered.get(request.port)
        if earlier and request.at < earlier.at + _CONNTRACK_KEEPS:
            facts = "it made no conntrack entry, and its port's last entry was never answered"
            cause = Cause.CONNTRACK if earlier.cause else None
            loss = Loss(request.at, earlier.what, facts, cause, earlier.at)
        elif pod := _pod_at(evidence, request):
            loss = Loss(request.at, pod.name, *_why_unanswered(evidence, request, pod))
        else:
            loss = Loss(request.at, "no pod", *_why_no_endpoint(evidence, request))
        if request.backend:
            unanswered[request.port] = loss
        yield request, loss


def _why_no_endpoint(evidence: Evidence, request: Request) -> tuple[str, Cause | None]:
    for empty in evidence.api.no_endpoints:
        late = (e.end for e in _watch_gaps(evidence, *_KUBE_PROXY) if e.covers(empty.end))
        if not empty.start <= request.at <= max(late, default=empty.end) + _SYNC:
            continue
        for at in evidence.api.marked_unready:
            kills = (each for each in evidence.actions.api_kills if each < at < empty.start)
            if any(empty.start < each + _LONGEST_GAP for each in kills):
                facts = f"{empty}; the node controller marked pods unready at {clock(at)}"
                return facts, Cause.NODE_CONTROLLER
        return str(empty), None
    return f"the Service had a ready endpoint, and conntrack chose {request.backend}", None


def _pod_at(evidence: Evidence, request: Request) -> PodHistory | None:
    pods = (e for e in evidence.api.pods.values() if e.ip == request.backend)
    earlier = (each for each in pods if each.seen_at < request.at)
    return max(earlier, key=lambda each: each.seen_at, default=None)


def _why_unanswered(
    evidence: Evidence, request: Request, pod: PodHistory
) -> tuple[str, Cause | None]:
    facts = (
        f"{_how_it_stopped(pod)}, with a {pod.sleep}s sleep; it left its EndpointSlice at "
        f"{clock(pod.unlisted_at)}, and exited at {clock(pod.exited_at)}"
    )
    if not (pod.deleted_at and pod.exited_at and pod.exited_at <= request.at + request.took + 1):
        return facts, None
    if not pod.sleep:
        why, cause = _why_unfixed(evidence, pod)
        return f"{facts}; {why}", cause
    if pod.exited_at < pod.deleted_at + pod.sleep - 1:
        return facts, None
    if pod.unlisted_at and pod.unlisted_at < request.at:
        for gap in _watch_gaps(evidence, *_KUBE_PROXY):
            if gap.start < pod.unlisted_at + _SYNC and gap.covers(request.at, _SYNC):
                return f"{facts}; {gap}", Cause.KUBE_PROXY
    if not pod.unlisted_at or pod.unlisted_at > request.at - _SYNC:
        for gap in _watch_gaps(evidence, "kube-controller-manager"):
            if gap.covers(pod.deleted_at + _SYNC):
                return f"{facts}; {gap}", Cause.ENDPOINTS
    return facts, None


def _watch_gaps(evidence: Evidence, program: str, address: str = "") -> Iterator[Span]:
    """Yield the time from each kill of the API server until the program had its watches back.

    Only watches of all pods or of EndpointSlices count, and only from `address` if it is given.
    """
    own = [
        each
        for each in sorted(evidence.api.watches, key=lambda each: each.at)
        if each.program == program and address in ("", each.address)
        if each.query == "/api/v1/pods" or "/endpointslices" in each.query
    ]
    for killed_at in evidence.actions.api_kills:
        before = {(each.address, each.query) for each in own if each.at < killed_at}
        back = {}
        for watch in own:
            key = (watch.address, watch.query)
            if key in before and killed_at < watch.at < killed_at + _LONGEST_GAP:
                back.setdefault(key, watch.at)
        if back:
            yield Span(f"{program} had no watch", killed_at, max(back.values()))


def _how_it_stopped(pod: PodHistory) -> str:
    if pod.removal:
        return f"it was removed by {pod.removal}"
    if pod.was_shut_down:
        return f"the kubelet of {pod.node} stopped it with no delete"
    return "nothing is known to have removed it"


def _why_not_judged(evidence: Evidence, call: ApiCall | None) -> tuple[str, Cause | None]:
    """Say whether the API server went on without a guard's answer to this call, and why."""
    if not (call and call.failed_webhook):
        return "no webhook failed open", None
    during = Span("", call.at, call.ended_at)
    errors = evidence.api.webhook_errors
    error = next(
        (e for at, hook, e in errors if hook == call.failed_webhook and during.covers(at)), ""
    )
    facts = f"the call of {call.failed_webhook} failed open ({error})"
    for kill in evidence.actions.replica_kills:
        if kill.start <= call.ended_at and call.at <= kill.end:
            return f"{facts}; {kill.what} was killed at {clock(kill.start)}", Cause.DEAD_REPLICA
    for pod in evidence.api.pods.values():
        # A replica closes its connections after its 5 s preStop sleep, and before it exits.
        is_replica = pod.app == "lameduck" and pod.deleted_at and pod.exited_at
        is_closing = is_replica and pod.deleted_at + 5 <= call.ended_at <= pod.exited_at + 1
        if is_closing and error.endswith(_WAS_CLOSED):
            return f"{facts}; {pod.name} exited at {clock(pod.exited_at)}", Cause.CLOSED_CONNECTION
    return facts, None


def _why_unfixed(evidence: Evidence, pod: PodHistory) -> tuple[str, Cause | None]:
    facts, cause = _why_not_judged(evidence, pod.creation)
    return f"when it was created, {facts}", cause


def _why_not_held(evidence: Evidence, pod: PodHistory) -> tuple[str, Cause | None]:
    facts = f"{_how_it_stopped(pod)}, and it exited at {clock(pod.exited_at)}"
    if pod.was_shut_down and pod.exited_at and not pod.removal:
        for shutdown in evidence.actions.shutdowns:
            if shutdown.what == pod.node and shutdown.covers(pod.exited_at, 1):
                return f"{facts}; the shutdown began at {clock(shutdown.start)}", Cause.SHUTDOWN
    why, cause = _why_not_judged(evidence, pod.removal)
    return f"{facts}; {why}", cause


def cut_jobs(evidence: Evidence) -> Iterator[Loss]:
    """Yield each job that was never finished, with how its pod was removed and by whom."""
    for name in evidence.cut_jobs:
        pod = evidence.api.pods[name]
        yield Loss(_time_of(pod), name, *_why_not_held(evidence, pod))


def unfixed_pods(evidence: Evidence) -> Iterator[Loss]:
    """Yield each server that the auto-fix guard should have given a preStop sleep, and did not."""
    for pod in evidence.api.pods.values():
        if pod.app in ("web", "still-web") and not pod.sleep:
            yield Loss(pod.seen_at, pod.name, *_why_unfixed(evidence, pod))


def unclean_records(evidence: Evidence) -> Iterator[Loss]:
    """Yield each error and each doubt in the records that are faulty or unknown."""
    for record in evidence.records:
        if record["verdict"] == "clean" or not (pod := evidence.api.pods.get(record["pod"])):
            continue
        errors = [each["rule"] for each in record["findings"] if each["severity"] == "error"]
        for complaint in (*errors, *record["reasons"]) or ("no reason is given",):
            facts, cause = _why_recorded(evidence, pod, complaint)
            what = f"{pod.name} is {record['verdict']} ({complaint.rstrip('.')})"
            yield Loss(_time_of(pod), what, facts, cause)


def _why_recorded(evidence: Evidence, pod: PodHistory, complaint: str) -> tuple[str, Cause | None]:
    if complaint == "port-closed-while-routed" and not pod.sleep:
        return _why_unfixed(evidence, pod)
    if pod.app == "jobs" and complaint.startswith(_NOT_HELD):
        return _why_not_held(evidence, pod)
    facts = f"{_how_it_stopped(pod)}, and it exited at {clock(pod.exited_at)}"
    if any(words in complaint for words in _WATCH_WAS_DOWN) and pod.removals:
        left_at = pod.removals[-1].at
        for gap in _watch_gaps(evidence, "lameduck"):
            if gap.covers(left_at):
                return f"{facts}; it left the API at {clock(left_at)}, and {gap}", Cause.RECORDER
    return facts, None


def _time_of(pod: PodHistory) -> float:
    return pod.removal.at if pod.removal else pod.stopped_at or pod.seen_at
