"""Send requests at a steady rate whether or not responses come, and measure any falling behind."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lameduck.rehearse.waiting import done_by

_LAST_BEFORE_END = 0.05
_TOLERANCE = 0.02
_BURST = 16
"""The sender yields after this many requests, since its event loop also times the signal."""
_BEHIND_BY_SECONDS = 0.1
_BEHIND_BY_SHARE = 0.02


@dataclass(frozen=True)
class Pace:
    """How well the load generator kept to its request rate.

    `planned` is how many requests the rate called for, and `unsent` is how many of those were not
    sent. `worst_lag` is the most seconds by which a request was sent late.
    """

    planned: int = 0
    unsent: int = 0
    worst_lag: float = 0.0

    @property
    def fell_behind(self) -> bool:
        """Whether over 2% of the requests were not sent, or any was over 0.1 s late."""
        return self.unsent > self.planned * _BEHIND_BY_SHARE or self.worst_lag > _BEHIND_BY_SECONDS


def weighted_turns(weights: Sequence[int]) -> Iterator[int]:
    """Yield indexes into `weights` for ever, each in proportion to its weight and evenly spread.

    For example, the weights [2, 1] give 0, 1, 0, 0, 1, 0 and so on.
    """
    owed = [0] * len(weights)
    while True:
        owed = [due + weight for due, weight in zip(owed, weights, strict=True)]
        turn = owed.index(max(owed))
        owed[turn] -= sum(weights)
        yield turn


async def send_at_rate(
    start: float,
    duration: float,
    rate: float,
    send: Callable[[], bool],
    server_gone: asyncio.Future[None],
) -> Pace:
    """Call `send` `rate` times a second for `duration` seconds from the monotonic time `start`.

    `send` returns whether it sent a request. Once the future `server_gone` is done, the remaining
    calls are made without waiting. Calls that are still due when the time is up are dropped. Return
    how well the rate was kept: the number of requests planned, the number not sent, and the most
    seconds by which one was late.
    """
    if duration <= 0:
        return Pace()
    interval = 1 / rate
    # The last call comes just before the end, so that a preStop sleep that is slightly too short
    # makes a request fail.
    last = duration - min(_LAST_BEFORE_END, interval / 2, duration / 2)
    planned = math.floor(last * rate) + 1
    sent = 0
    worst_lag = 0.0
    for remaining in reversed(range(planned)):
        due = start + last - remaining * interval
        await done_by(server_gone, due)
        now = time.monotonic()
        worst_lag = max(worst_lag, now - due)
        if now > start + duration + _TOLERANCE:
            break  # Routing has stopped, so a refusal now would not be the server's fault.
        sent += send()
        if remaining % _BURST == 0:
            await asyncio.sleep(0)
    return Pace(planned, planned - sent, worst_lag)
