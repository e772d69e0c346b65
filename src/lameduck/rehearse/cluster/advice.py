"""Choose the preStop sleep to recommend for a workload in a cluster, and explain the figure.

The sleep must cover the routing delay, the time for which proxies still send requests to a
terminating pod. A measured delay is only a lower bound, since proxies are slower in a rollout and
when busy. So the sleep keeps a margin, and is never shorter than `lameduck check` advises.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from lameduck.model.durations import seconds
from lameduck.model.grace import NEAR_MISS_SHARE
from lameduck.model.words import with_code
from lameduck.rehearse.cluster.disruption import Routing
from lameduck.rehearse.diagnosis.facts import Loss, StopFacts
from lameduck.rehearse.result import Recommendation
from lameduck.workload.routing_delays import sleep_that_check_advises
from lameduck.workload.workload import Workload

_MARGIN_FACTOR = 2
"""The factor by which to multiply the measured time that requests reach a terminating pod.

Behind Traefik, rollouts beside other deploys lost requests for twice as long as quiet ones.
"""


def longest_delay(routings: Iterable[Routing]) -> float:
    """Return the most seconds for which requests still reached a terminating pod in any test run.

    Each measurement counts by its upper bound, or by its lower bound if it has no upper one.
    """
    return max((each.at_most or each.at_least for each in routings), default=0.0)


def delay_with_margin(measured: float, assumed: float) -> int:
    """Return how many seconds to assume that proxies keep sending requests to a terminating pod.

    That is twice the `measured` time, or the configured time `assumed` if more, rounded up.
    """
    return math.ceil(max(_MARGIN_FACTOR * measured, assumed))


def with_safe_sleep(advice: Recommendation, facts: StopFacts, workload: Workload) -> Recommendation:
    """Return `advice` with its preStop sleep raised, if needed, to what `lameduck check` advises.

    A short sleep can pass one rehearsal by luck, so `lameduck check`'s figure is used as a minimum
    in two cases. One is that the container is known to stop serving sooner than that. The other is
    that `advice` asks for a longer sleep than the container has. The grace period is raised to fit.

    The result's `pre_stop_seconds` is None if no sleep is needed, or if requests were lost although
    the container already sleeps for that long.
    """
    main = next(each for each in workload.containers if each.name == facts.plan.main.name)
    present = main.hook.analysis.least if main.hook else 0.0
    least = sleep_that_check_advises(workload, facts.routing_delay)
    serves_for = workload.keeps_serving(main)
    measured = advice.pre_stop_seconds or 0
    is_short = serves_for is not None and serves_for < least and not workload.hooks_are_rejected
    sleep = max(measured, least) if is_short or measured > math.ceil(present) else measured
    if not sleep or (facts.judged_requests.lost and sleep <= math.ceil(present)):
        return replace(advice, pre_stop_seconds=None)
    grace = advice.min_grace_seconds + math.ceil((sleep - measured) / NEAR_MISS_SHARE)
    return replace(
        advice,
        pre_stop_seconds=sleep,
        min_grace_seconds=grace,
        grace_seconds=max(grace, advice.grace_seconds),
    )


def explain_sleep(sleep: int, measured: float, facts: StopFacts, workload: Workload) -> str:
    """Return text that tells the user how a recommended preStop sleep of `sleep` seconds adds up.

    `measured` is the seconds for which requests still reached a terminating pod, and
    `facts.routing_delay` is that time with a margin. The text ends with the config line that makes
    `lameduck check` assume the same routing delay.
    """
    delay = math.ceil(facts.routing_delay)
    by_check = sleep_that_check_advises(workload, delay)
    is_for_requests = sleep > by_check and facts.losses[Loss.ABANDONED]
    rest = "for the last requests to finish" if is_for_requests else "to spare"
    then = f"It then advises the same {sleep}s."
    if by_check != sleep:
        then = "It cannot see how long requests take, so keep the sleep that is recommended here."
    return with_code(
        f"The recommended sleep is {sleep}s: {delay}s for routing, and {sleep - delay}s {rest}. "
        f"Routing took {seconds(measured)} here, and is given at least twice that, since it can be "
        "slower on a busy day.\n\n"
        "To have `lameduck check` allow for the same routing delay, put the line below in "
        f".lameduck.toml. {then} lameduck's chart takes that file as "
        "`--set-file config=.lameduck.toml`.",
        f'routing-delay = "{delay}s"',
    )
