"""How much of a grace period a stop may use, and how long a sleep and grace period it needs."""

import math

NEAR_MISS_SHARE = 0.8
"""A stop that uses at least this share of its grace period is a near miss."""
DEFAULT_ROUTING_DELAY = 1.0
"""New connections keep arriving for this many seconds after the stop request, by default."""
LEAST_SLEEP = 5
"""The shortest preStop sleep that lameduck advises for a pod behind a Service, in seconds."""
BUSY_ROUTING_DELAY = 4
"""A busy proxy may go on routing to a terminating pod for this many seconds.

A quiet proxy acts on a change at once, so no measurement of it shows this. A busy one acts in
batches: by default every 2 s for Traefik (`providersThrottleDuration`), and every 3.3 s for
ingress-nginx (`--sync-rate-limit`).
"""


def sleep_for_routing(routing_delay: float) -> int:
    """Return the seconds of preStop sleep to advise for a pod behind an ordinary Service.

    `routing_delay` is the seconds for which proxies keep sending requests to a terminating pod. The
    result is one more than that, rounded up, and at least 5.
    """
    return max(LEAST_SLEEP, math.ceil(routing_delay) + 1)


def is_near_miss(used: float, grace: float) -> bool:
    """Return whether a shutdown that took `used` seconds used 80% or more of its grace period."""
    return used >= NEAR_MISS_SHARE * grace


def grace_after_seeing(stop_took: float) -> int:
    """Return the grace period to recommend for a pod that took `stop_took` seconds to terminate.

    The result leaves a margin, allows for Kubernetes' timestamps being in whole seconds, and is a
    multiple of 5 seconds.
    """
    return math.ceil(grace_for(stop_took + 1) / 5) * 5


def grace_for(stop_takes: float) -> int:
    """Return the shortest grace period that leaves a margin for a stop of `stop_takes` seconds.

    The result is in whole seconds, and the stop uses less than 80% of it.
    """
    grace = math.floor(stop_takes / NEAR_MISS_SHARE) + 1
    return grace + 1 if is_near_miss(stop_takes, grace) else grace
