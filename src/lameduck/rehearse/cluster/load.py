"""Send test requests at a steady rate until told to stop, while a cluster terminates pods.

The length of a termination is not known in advance. `LocalLoad` does the sending, either in
lameduck's own process or in a temporary pod inside the cluster.
"""

import asyncio
import itertools
import math
import socket
import time
from dataclasses import asdict, dataclass

from lameduck.engines.container import Route
from lameduck.rehearse.traffic import sockets
from lameduck.rehearse.traffic.generator import TrafficGenerator, TrafficLog
from lameduck.rehearse.traffic.pacing import Pace
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import RequestCounts
from lameduck.rehearse.waiting import cancel

DEFAULT_RATE = 20.0

_SHORTEST_TIMEOUT = 5.0
_TIMEOUT_IN_LATENCIES = 4
_BASELINE_SECONDS = 1.0


@dataclass
class TrafficStatus(RequestCounts):
    """A running load generator's request counts, and the time since it last had a failure."""

    now: float = 0.0
    """The time of this status on the sender's monotonic clock."""
    sound_for: float = 0.0
    """The seconds since the last failed or overdue request on a new connection was sent.

    If there is none, it is the time since the traffic began.
    """


class LocalLoad:
    """A load generator that sends requests at a steady rate from the current process."""

    def __init__(self) -> None:
        self._generator: _SteadyGenerator | None = None

    async def begin(self, plan: TrafficPlan, host: str, timeout: float) -> None:
        """Start sending requests to `host`, and return once a few have succeeded or one failed.

        `timeout` is the seconds to wait for the first response. Raise `LameduckError` if requests
        cannot begin, as when the host cannot be resolved or the login fails.
        """
        addresses = await sockets.resolve(host, plan.target.port)
        address = min(addresses, key=lambda each: sockets.family_of(each) is not socket.AF_INET)
        self._generator = _SteadyGenerator(plan, Route(address, plan.target.port))
        await self._generator.begin(timeout)

    async def status(self) -> TrafficStatus:
        """Return the request counts so far, and the time since the last failed request."""
        if self._generator is None:
            return TrafficStatus(now=time.monotonic())
        counts = asdict(self._generator.counts)
        return TrafficStatus(**counts, now=time.monotonic(), sound_for=self._generator.sound_for)

    async def end(self) -> TrafficLog:
        """Stop sending requests, wait for those in flight, and return the record of them all.

        Long-lived streams that are still open are closed, and left out of the record.
        """
        assert self._generator is not None
        return await self._generator.end()

    async def aclose(self) -> None:
        """Stop sending requests at once, and close every connection."""
        if self._generator:
            await self._generator.aclose()


def overdue_after(latency: float) -> float:
    """Return the seconds after which an unanswered request is taken to have gone to a dead pod.

    That is 1.5 times `latency`, the seconds that a request normally takes, plus half a second.
    """
    return 1.5 * latency + 0.5


class _SteadyGenerator(TrafficGenerator):
    """A load generator that sends requests at a constant rate between `begin()` and `end()`."""

    async def begin(self, start_timeout: float) -> None:
        """Start sending requests, and return once the first have succeeded or one has failed."""
        await self.warm_up(start_timeout)
        if self.counts.failed:
            return
        # A pod's address goes silent when the pod is gone, so requests need a timeout.
        usual = max(_SHORTEST_TIMEOUT, _TIMEOUT_IN_LATENCIES * self._latency)
        self._timeout = self._timeout or usual
        if self._plan.is_stream:
            await self._hold_streams()
        self._senders = [asyncio.create_task(self._keep_steady())]
        if self._uses_pool:
            self._send_batch()
            self._senders.append(asyncio.create_task(self._keep_pool_sending()))
        await asyncio.sleep(_BASELINE_SECONDS)
        # A request to a dead address fails only at its timeout, which is no fault of the stop.
        baseline = [each for each in self._requests if not each.held]
        while not self.counts.failed and any(each.ended_at == math.inf for each in baseline):
            await asyncio.sleep(0.05)
        self._update_latency(self._requests)

    @property
    def sound_for(self) -> float:
        """The seconds since the last bad request on a new connection was sent.

        A request is bad if it failed or has waited too long for a response. If none is bad, this is
        the time since the traffic began.
        """
        now = time.monotonic()
        is_due = now - overdue_after(self._latency)
        bad = (
            each.sent_at
            for each in reversed(self._requests)
            if not (each.ok or each.held or each.reused)
            if each.ended_at < now or each.sent_at < is_due
        )
        began = self._requests[0].sent_at if self._requests else now
        return now - next(bad, began)

    async def end(self) -> TrafficLog:
        """Stop sending, wait for the open requests, and return the record of all that have ended.

        Long-lived streams that are still open are closed and left out of the record.
        """
        await cancel(*self._senders)
        streams = [each for each in self._requests if each.held]
        while len(self._open) > sum(each.ended_at == math.inf for each in streams):
            await asyncio.sleep(0.05)
        # A stream that is still open was on a pod that nothing stopped.
        self._requests = [each for each in self._requests if each.ended_at < math.inf]
        await self.aclose()
        if self._error:
            raise self._error
        return self.log

    @property
    def _rate(self) -> float:
        return self._plan.rate or DEFAULT_RATE

    async def _keep_steady(self) -> None:
        began = time.monotonic()
        window = max(1.0, 1 / self._rate)
        for number in itertools.count():
            done = await self._send_steadily(began + number * window, window)
            before = self._pace
            self._pace = Pace(
                before.planned + done.planned,
                before.unsent + done.unsent,
                max(before.worst_lag, done.worst_lag),
            )
