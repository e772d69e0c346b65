"""Diagnose a rehearsal in a cluster, in which one or more of a workload's pods were stopped.

The pods are replicas, and `merge.py` has combined their shutdowns into one. Failed requests are
diagnosed here, while problems with container exits come from the `record` package.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from lameduck.model import remedies
from lameduck.model.durations import seconds
from lameduck.model.findings import Finding, Severity, verdict_of
from lameduck.model.knowledge.schema import Server
from lameduck.model.rules import deadlines, exits
from lameduck.model.rules import traffic as traffic_rules
from lameduck.model.words import count
from lameduck.rehearse.cluster import advice as sleeps
from lameduck.rehearse.cluster.disruption import Disruption, Routing, StopTrigger
from lameduck.rehearse.cluster.load import overdue_after
from lameduck.rehearse.cluster.merge import FROM_THE_APP, TIMESTAMP_ERROR, early_exits
from lameduck.rehearse.cluster.reach import Reach
from lameduck.rehearse.diagnosis import losses, result_of, wording
from lameduck.rehearse.diagnosis.facts import Loss, StopFacts
from lameduck.rehearse.diagnosis.recommend import recommend
from lameduck.rehearse.judged_requests import JudgedRequests, Judgement, judge_requests
from lameduck.rehearse.observation import WATCH_LAGS_BY, Observation, ObservedStop
from lameduck.rehearse.result import Recommendation, RunResult
from lameduck.rehearse.traffic.request import PROMPTLY, Request
from lameduck.workload.routing_delays import sleep_that_check_advises
from lameduck.workload.workload import Workload

_CHANCE_OF_A_MISS = 0.01
_FROM_A_PROXY = (502, 503, 504)
_FIRST_REDIRECT = 300
FAILURES_THAT_SHOW_REACH = 3
"""How many requests must fail as a pod stops, to show that they reached it and are not chance."""
_HELPED_BY_A_SLEEP = (
    traffic_rules.PORT_CLOSED_WHILE_ROUTED.id,
    traffic_rules.REJECTS_WHILE_DRAINING.id,
    traffic_rules.EXIT_WITH_WORK_IN_FLIGHT.id,
)


@dataclass(frozen=True, repr=False)
class LiveStop:
    """The raw record of one rehearsal in a cluster, and the pods that its URL leads to."""

    observation: Observation
    workload: Workload
    reach: Reach
    """Which of the workload's pods the URL leads to, going by the Services and Ingresses."""
    pods: int = 0
    """How many pods shared the traffic, counting the one that replaced a stopped pod."""
    sound_for: float = 0.0
    """How many seconds had passed without a failed request when the traffic ended."""
    went_down: bool = False
    """Whether the URL stopped answering when the workload was left with no ready pod."""

    def in_doubt(self, reason: str) -> "LiveStop":
        """Return a copy of this record that cannot be judged clean, and is at best inconclusive.

        `reason` is a sentence for the report that says why.
        """
        doubts = (*self.observation.doubts, reason)
        return replace(self, observation=replace(self.observation, doubts=doubts))


def time_to_hit_a_pod(pods: int, rate: float) -> float:
    """Return the seconds of traffic after which a given pod is 99% sure to have had a request.

    The traffic is `rate` requests a second, spread at random over `pods` pods. If `pods` is less
    than 2, the result is that for 2 pods.
    """
    return math.log(_CHANCE_OF_A_MISS) / math.log(1 - 1 / max(pods, 2)) / rate


class _ClusterStopFacts(StopFacts):
    """The facts derived from a container's shutdown, adapted for a test in a real cluster.

    There lameduck cannot see the container's processes, and exit times are in whole seconds.
    """

    @cached_property
    def server(self) -> Server | None:
        """The known server program, such as nginx, that the container runs. It is always None here.

        lameduck identifies a server by its processes, which it cannot see in a cluster.
        """
        return None

    def containers_stopped_before(self, request: Request) -> list[Observation]:
        """Return the pod's other containers that may have stopped serving when `request` failed.

        Only those that exited before the container being diagnosed are included.
        """
        failed_at = request.ended_at + WATCH_LAGS_BY
        return [other for other, at in early_exits(self.observation) if at <= failed_at]

    def _classify_loss(self, request: Request) -> Loss:
        stop = self.stop
        if request.status == FROM_THE_APP and self.containers_stopped_before(request):
            return Loss.OTHER_CONTAINER
        is_new = request.sent_at >= stop.drain_began_at - WATCH_LAGS_BY
        never_arrived = request.unread or (is_new and request.took > overdue_after(self.latency))
        if never_arrived and not (request.held or request.reused):
            return Loss.PORT_CLOSED
        is_prompt = request.took <= min(PROMPTLY, max(self.latency / 2, 0.05))
        if is_new and is_prompt and not request.held:
            is_own_answer = request.status is not None and request.status not in _FROM_A_PROXY
            return Loss.REJECTED if is_own_answer else Loss.PORT_CLOSED
        if stop.killed and abs(request.ended_at - stop.exit.at) <= TIMESTAMP_ERROR:
            return Loss.SIGKILL
        return Loss.ABANDONED


def diagnose_live(stops: Sequence[LiveStop]) -> list[RunResult]:
    """Return the verdict and the problems for each repetition of a rehearsal in a cluster.

    The repetitions share their evidence. If requests failed when a pod stopped in any one of them,
    the URL is taken to reach the workload in all of them, even if no Service or Ingress shows that.
    Each recommended sleep allows for the longest time for which requests reached a terminating pod
    in any repetition.
    """
    has_failed = any(map(_failed_with_the_stop, stops))
    measured = [_with_routing(each, has_failed=has_failed) for each in stops]
    delay = max(map(_possible_delay, measured), default=0.0)
    return [_diagnose(each, delay) for each in measured]


def _possible_delay(stop: LiveStop) -> float:
    seen = stop.observation
    if not (seen.traffic and seen.disruption and seen.disruption.routing):
        return 0.0
    unseen = time_to_hit_a_pod(stop.pods, seen.traffic.rate)
    return sleeps.possible_delay(seen.disruption.routing, unseen)


def _failed_with_the_stop(stop: LiveStop) -> bool:
    """Return whether failed requests show that the test's traffic was reaching the stopped pod.

    They do if there were enough of them, and they began between the pod's stop signal and its exit.
    They also do if the URL stopped answering while the workload had no ready pod.
    """
    seen = stop.observation
    lost = judge_requests(seen).lost
    if stop.went_down or not (lost and seen.stop):
        return stop.went_down
    began = min(each.stop.drain_began_at for each in seen.containers if each.stop)
    ended = max(each.stop.exit.at for each in seen.containers if each.stop)
    is_in_time = min(each.ended_at for each in lost) >= began - WATCH_LAGS_BY
    is_in_time &= min(each.sent_at for each in lost) <= ended + 2 * TIMESTAMP_ERROR
    return is_in_time and (len(lost) >= FAILURES_THAT_SHOW_REACH or any(each.held for each in lost))


def _why_not_reached(stop: LiveStop) -> str:
    """Return why the test's requests may have missed the stopped pod, as text for the user.

    Return "" if the cluster's Services and Ingresses or other routes show that they reached it.
    """
    reach, seen = stop.reach, stop.observation
    assert seen.disruption is not None
    assert seen.traffic is not None
    stopped = {each.uid for each in seen.disruption.records}
    statuses = {each.status for each in seen.traffic.requests if each.ok and each.status}
    if not reach.pods:
        return f"{reach.why_not}. Give a URL that is known to lead to it, or use --traffic-image"
    if not reach.pods & stopped:
        return f"the pod that stopped is not behind {reach.through}. Name one that is, as pod/NAME"
    if reach.pinned_by and not reach.pods <= stopped:
        return f"{reach.pinned_by} may have kept them from the pod. Use --trigger rollout"
    if reach.is_proxied and min(statuses, default=0) >= _FIRST_REDIRECT:
        return (
            f"the answers had status {min(statuses)}, which the proxy may give by itself. Give a "
            "URL that answers 200"
        )
    return ""


def _with_routing(stop: LiveStop, *, has_failed: bool) -> LiveStop:
    """Return a copy of the test record `stop` that says how requests were routed to the workload.

    The copy says how lameduck knows that requests reached the workload. If there were several pods,
    it also says for how long requests kept reaching a terminating one. If requests are not known to
    have reached the workload, `stop` is returned unchanged.

    `has_failed` is whether stopping a pod made requests fail in any repetition of the test.
    """
    seen = stop.observation
    if not (seen.stop and seen.traffic and seen.disruption):
        return stop
    if not _why_not_reached(stop):
        reached_by = stop.reach.through
    elif _failed_with_the_stop(stop) or (has_failed and not stop.reach.pods):
        reached_by = "requests that failed when a pod stopped"
    else:
        return stop
    assert seen.stop and seen.traffic and seen.disruption
    routing = None
    if stop.pods > 1:
        facts = _ClusterStopFacts(seen, seen.stop, judge_requests(seen))
        certain_after = time_to_hit_a_pod(stop.pods, seen.traffic.rate)
        routing = _measure_routing(facts, certain_after, stop.sound_for)
    disruption = replace(seen.disruption, routing=routing, reached_by=reached_by)
    return replace(stop, observation=replace(seen, disruption=disruption))


def _diagnose(stop: LiveStop, measured_delay: float) -> RunResult:
    seen = stop.observation
    disruption = seen.disruption
    judged_requests = judge_requests(seen)
    assert disruption is not None
    if seen.stop is None:
        return result_of(seen, judged_requests, None, (), (), None)
    doubts = list(dict.fromkeys(reason for each in disruption.records for reason in each.reasons))
    if seen.traffic and not disruption.reached_by:
        return _diagnose_unreached(stop, seen.stop, judged_requests, doubts)
    assumed = seen.plan.traffic.routing_delay if seen.plan.traffic else 0.0
    delay = sleeps.delay_with_margin(measured_delay, assumed)
    if disruption.routing and measured_delay:
        routing = replace(disruption.routing, setting=delay)
        seen = replace(seen, disruption=replace(disruption, routing=routing))
    assert seen.stop is not None
    facts = _ClusterStopFacts(seen, seen.stop, judged_requests)
    if disruption.routing:
        facts.routing_delay = delay
    advice = recommend(facts)
    if seen.traffic:
        advice = sleeps.with_safe_sleep(advice, facts, stop.workload)
    findings, advice = _findings(facts, disruption, advice)
    helped = next((each for each in findings if each.rule in _HELPED_BY_A_SLEEP), None)
    if helped and measured_delay and disruption.routing and advice.pre_stop_seconds:
        why = sleeps.explain_sleep(advice.pre_stop_seconds, measured_delay, facts, stop.workload)
        cure = wording.paragraphs(helped.cure, why)
        findings[findings.index(helped)] = structs.replace(helped, cure=cure)
    result = result_of(seen, judged_requests, facts, findings, doubts, advice)
    if disruption.routing and not judged_requests.lost:
        note = _slower_routing(disruption.trigger, advice, stop.workload, delay)
        return replace(result, untested=(*result.untested, note))
    return result


def _slower_routing(
    trigger: StopTrigger, advice: Recommendation, workload: Workload, delay: float
) -> str:
    """Return a caveat for the report of a rehearsal in which no request failed.

    It says that at busier times, proxies may take longer to stop using a terminating pod.
    """
    note = "Slower routing: proxies fall further behind when other workloads are deployed too"
    if trigger is not StopTrigger.ROLLOUT:
        note += ", and in a rollout, which --trigger rollout tests"
    if advice.pre_stop_seconds == sleep_that_check_advises(workload, delay):
        note += (
            f". The recommended sleep is what `lameduck check` advises for a routing delay of "
            f"{seconds(delay)}"
        )
    return f"{note}."


def _diagnose_unreached(
    stop: LiveStop, observed: ObservedStop, judged_requests: JudgedRequests, doubts: Sequence[str]
) -> RunResult:
    """Diagnose a rehearsal whose requests are not known to have reached the stopped pod.

    The requests are ignored, so only container exits and any background job can show a problem. The
    verdict is at best inconclusive.
    """
    seen = stop.observation
    assert seen.disruption is not None
    doubt = f"Nothing shows that the requests reach {seen.plan.workload}: {_why_not_reached(stop)}."
    if lost := judged_requests.lost:
        doubt += f" {wording.requests(lost)} failed, perhaps for another reason than the stop."
    unjudged = JudgedRequests(
        tuple(
            (request, Judgement.OK if request.ok else Judgement.NOT_JUDGED)
            for request in judged_requests.requests
        )
    )
    facts = _ClusterStopFacts(replace(seen, traffic=None), observed, JudgedRequests())
    findings, advice = _findings(facts, seen.disruption, recommend(facts))
    result = result_of(seen, unjudged, None, findings, doubts, advice)
    return replace(
        result,
        verdict=verdict_of(findings, in_doubt=True),
        doubts=(doubt, *result.doubts),
        recommendation=advice if observed.killed else None,
    )


def _measure_routing(facts: StopFacts, certain_after: float, sound_for: float) -> Routing:
    """Return bounds on how long new connections still reached a pod after it was asked to stop.

    The lower bound is when the last failed request on a new connection was sent. The upper bound is
    that plus `certain_after`, the seconds in which a pod that still gets traffic is almost sure to
    get a request.

    `sound_for` is how many seconds the test kept sending after that last failure. The upper bound
    is None if this is less than `certain_after`, or if no request found the pod's port closed.
    """
    lost = [each for each in facts.judged_requests.lost if not (each.reused or each.held)]
    at_least = max([0.0, *(each.sent_at for each in lost)])
    is_bounded = bool(facts.losses[Loss.PORT_CLOSED]) and sound_for >= certain_after
    return Routing(round(at_least, 2), round(at_least + certain_after, 2) if is_bounded else None)


def _findings(
    facts: StopFacts, disruption: Disruption, advice: Recommendation
) -> tuple[list[Finding], Recommendation]:
    """Return the findings of the pods' records and of the requests, and `advice` to go with them.

    All give one grace period, the longest that any of them advises. A record holds its cures only
    as finished text, so its figure is read from that text and replaced in it.
    """
    recorded = list(_recorded_findings(facts, disruption))
    grace = max((remedies.grace_advised_in(each.cure) for each in recorded), default=0)
    if grace > advice.grace_seconds:
        advice = replace(advice, min_grace_seconds=grace, grace_seconds=grace)
    restated = (
        structs.replace(each, cure=remedies.with_grace_period(each.cure, advice.grace_seconds))
        for each in recorded
    )
    return [*restated, *losses.findings(facts, advice)], advice


def _recorded_findings(facts: StopFacts, disruption: Disruption) -> Iterator[Finding]:
    everything = [finding for record in disruption.records for finding in record.findings]
    times = Counter((each.rule, each.container) for each in everything)
    for key, finding in {(each.rule, each.container): each for each in everything}.items():
        if finding.rule == exits.EXIT_BY_SIGNAL.id and facts.saw_work:
            if facts.judged_requests.lost or facts.lost_a_job:
                continue
            message = f"{finding.message.partition('. ')[0]}. No work was lost."
            finding = structs.replace(finding, severity=Severity.NOTE, message=message)
        if finding.cure == deadlines.KILLED_AT_DEADLINE.cure:
            finding = structs.replace(finding, cure=remedies.READ_THE_KILLED_LOG)
        is_main = finding.container == facts.plan.main.name
        if is_main and finding.rule == deadlines.KILLED_AT_DEADLINE.id:
            finding = structs.replace(finding, message=finding.message + wording.cost(facts))
        if (stopped := len(disruption.records)) > 1:
            seen = f"In {times[key]} of {count(stopped, 'pod')}."
            finding = structs.replace(finding, evidence=(*finding.evidence, seen))
        yield finding
