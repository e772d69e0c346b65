"""Turn the record of a rehearsal into a list of problems and a verdict.

Each failed request and each SIGKILL is attributed to one cause.
"""

from collections.abc import Iterable
from dataclasses import replace

from lameduck.model.findings import Finding, verdict_of
from lameduck.rehearse.diagnosis import caveats, exits, hooks, losses, signals
from lameduck.rehearse.diagnosis.facts import StopFacts
from lameduck.rehearse.diagnosis.recommend import recommend
from lameduck.rehearse.judged_requests import JudgedRequests, judge_requests
from lameduck.rehearse.observation import Observation
from lameduck.rehearse.result import Recommendation, RunResult


def diagnose(observation: Observation) -> RunResult:
    """Return the verdict, problems and advice for a rehearsal that ran on this machine.

    The result covers all of the pod's containers.
    """
    doubts = [*caveats.unused_port(observation), *caveats.lingering_hook(observation)]
    needs = (_recommendation_for(each) for each in observation.others)
    grace = max((each.grace_seconds for each in needs if each), default=0)
    return _diagnose(observation, doubts, grace)


def _recommendation_for(container: Observation) -> Recommendation | None:
    if not container.stop:
        return None
    return recommend(StopFacts(container, container.stop, judge_requests(container)))


def _diagnose(observation: Observation, doubts: list[str], grace: int) -> RunResult:
    """Diagnose a container and its `others`, whose cures must all advise one grace period.

    `grace` is the longest that any other container of the pod needs.
    """
    judged_requests = judge_requests(observation)
    findings: list[Finding] = []
    facts = advice = None
    if observation.stop:
        facts = StopFacts(observation, observation.stop, judged_requests)
        advice = recommend(facts)
        grace = max(grace, advice.grace_seconds)
        for module in (hooks, signals, losses, exits):
            findings += module.findings(facts, replace(advice, grace_seconds=grace))
    for other in (_diagnose(each, [], grace) for each in observation.others):
        findings += other.findings
        doubts += [f"{other.observation.plan.main.name}: {doubt}" for doubt in other.doubts]
        advice = _with_grace_for(advice, other.recommendation)
    return result_of(observation, judged_requests, facts, findings, doubts, advice)


def result_of(
    observation: Observation,
    judged_requests: JudgedRequests,
    facts: StopFacts | None,
    findings: Iterable[Finding],
    more_doubts: Iterable[str],
    advice: Recommendation | None,
) -> RunResult:
    """Return the result of one rehearsal run, with its verdict and its findings by severity.

    The result also lists what was not tested, and any reasons to call the run inconclusive,
    including the sentences in `more_doubts`. `facts` is None if the pod was never stopped, as when
    requests failed beforehand, or if in a cluster nothing shows that the requests reached the
    workload.
    """
    in_order = tuple(sorted(findings, key=lambda finding: finding.severity.rank))
    doubts = (*caveats.doubts(observation, judged_requests, facts), *more_doubts)
    return RunResult(
        observation=observation,
        judged_requests=judged_requests,
        verdict=verdict_of(in_order, in_doubt=bool(doubts)),
        findings=in_order,
        doubts=doubts,
        untested=tuple(caveats.untested(observation, facts)),
        recommendation=advice,
    )


def _with_grace_for(
    own: Recommendation | None, other: Recommendation | None
) -> Recommendation | None:
    """Return a copy of `own` with the grace period from `other`, if `other` needs a longer one.

    Otherwise return `own`. They are the recommendations for two containers of one pod, which must
    share one grace period.
    """
    if not own or not other or other.min_grace_seconds <= own.min_grace_seconds:
        return own
    return replace(
        own,
        min_grace_seconds=other.min_grace_seconds,
        grace_seconds=other.grace_seconds,
        grace_is_a_guess=own.grace_is_a_guess or other.grace_is_a_guess,
    )
