"""Choose the preStop sleep to recommend for a workload in a cluster, and explain the figure.

The sleep must cover the routing delay, the time for which proxies still send requests to a
terminating pod. A measured delay is only a lower bound, since proxies are slower in a rollout and
when busy. So the sleep keeps a margin, and is never shorter than `lameduck check` advises.
"""

import math
from dataclasses import replace

from lameduck.model.durations import seconds
from lameduck.model.grace import BUSY_ROUTING_DELAY, NEAR_MISS_SHARE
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


def possible_delay(routing: Routing, unseen: float) -> float:
    """Return the seconds for which a terminating pod may have been sent requests in one test run.

    That is the measurement's upper bound. If it has none, it is the lower bound plus `unseen`, the
    seconds for which the test's requests can all have missed a pod that was still routed to. It is
    0 if nothing was measured, as when no request failed.
    """
    return routing.at_most or (routing.at_least + unseen if routing.at_least else 0.0)


def delay_with_margin(measured: float, assumed: float) -> int:
    """Return how many seconds to assume that proxies keep sending requests to a terminating pod.

    That is twice the `measured` time, or the configured time `assumed` if more, rounded up. It is
    at least 4, since a quiet proxy's delay says nothing of how it batches changes when busy.
    """
    return math.ceil(max(_MARGIN_FACTOR * measured, assumed, BUSY_ROUTING_DELAY))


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

    `measured` is the seconds for which requests may still have reached a terminating pod, and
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
        f"Routing may have taken {seconds(measured)} here. It is given at least twice that, and "
        f"never less than {BUSY_ROUTING_DELAY}s, since proxies are slower when many pods "
        "change.\n\n"
        "To have `lameduck check` allow for the same routing delay, put the line below in "
        f".lameduck.toml. {then} lameduck's chart takes that file as "
        "`--set-file config=.lameduck.toml`.",
        f'routing-delay = "{delay}s"',
    )
