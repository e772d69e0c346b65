"""Schedule the requests of a rehearsal: enough to expose faults, but no overload.

First a warm-up measures how long a request takes, and a batch is put in flight. Once the pod is
asked to stop, new connections keep coming for as long as a cluster's proxies would still send them,
and keep-alive connections are used until the server closes them. If requests are too quick to be in
flight at the stop signal, the `holding` module keeps some unfinished on purpose.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median_low

from lameduck.engines.container import Route
from lameduck.model.errors import LameduckError
from lameduck.rehearse.traffic.client import OverloadedError
from lameduck.rehearse.traffic.connection import Connection
from lameduck.rehearse.traffic.exchange import Response
from lameduck.rehearse.traffic.holding import HeldRound, RequestHolder
from lameduck.rehearse.traffic.login import logged_in
from lameduck.rehearse.traffic.pacing import Pace, send_at_rate, weighted_turns
from lameduck.rehearse.traffic.plan import Connections, TrafficPlan
from lameduck.rehearse.traffic.protocols import client_for
from lameduck.rehearse.traffic.request import Request, RequestCounts
from lameduck.rehearse.traffic.tcp import TcpClient
from lameduck.rehearse.waiting import cancel, sleep_until

TOO_QUICK = 0.04
"""A request that takes fewer seconds than this cannot reliably be in flight at the signal."""

_INSTANT = 0.01
_OVERLOADED_IF_LATE_BY = 0.03
_QUICK = 0.25
_MAY_BE_COLD = 2.5
"""A first request that takes more seconds than this is timed again, since advice rests on it."""
_CLEARLY_QUICKER = 0.75
_READ_WITHIN = 0.05
_BASELINE_SECONDS = 0.3
_BATCH_ATTEMPTS = 4
_SLOWEST_RATE, _FASTEST_RATE = 2.0, 20.0
_STILL_STARTING = (None, 502, 503, 504)
_STILL_STARTING_FOR = 3.0
_PROBE_EVERY = 0.1
_REUSE_DELAY = 0.02
_LAST_RESPONSES_WITHIN = 0.5
_MAX_OPEN = 10_000
_STREAMS_OPEN_WITHIN = 5.0

_Send = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class TrafficLog:
    """The record of every request of one rehearsal, with the measured latency and the rate."""

    requests: list[Request] = field(repr=False)
    """The requests in the order sent, of which the first is the warm-up request."""
    probes: int
    """How many requests were sent while waiting for the server to be ready.

    They are not in `requests`.
    """
    latency: float
    """The seconds that a request normally takes, on the slowest path if there are several."""
    rate: float
    """The number of new requests a second that was aimed for."""
    pace: Pace
    """How many requests were not sent, and how late any was, in keeping to `rate`."""
    held: HeldRound | None = field(default=None, repr=False)
    """The requests that were kept unfinished during the shutdown. They are not in `requests`."""

    @property
    def is_slowed_by_the_machine(self) -> bool:
        """Whether requests that do no work may have seemed slow, since this machine was overloaded.

        That is so if lameduck sent some request late, and each path once answered in under 10 ms.
        That such a request was in flight at the stop, and finished, shows no graceful shutdown.
        """
        paths = {each.path_number for each in self.requests if each.ok}
        instant = {e.path_number for e in self.requests if e.ok and e.took < _INSTANT}
        return self.pace.worst_lag > _OVERLOADED_IF_LATE_BY and bool(paths) and instant == paths

    def shift(self, seconds: float) -> None:
        """Add `seconds` to the times of every recorded request, to count from another origin."""
        for request in self.requests:
            request.shift(seconds)
        if self.held:
            self.held.shift(seconds)


class TrafficGenerator:
    """Sends test requests to a server before and during its shutdown, and records each one."""

    def __init__(self, plan: TrafficPlan, route: Route) -> None:
        self._plan = plan
        self._route = route
        self._client = client_for(plan, route)
        self._holder: RequestHolder | None = None
        self._timeout = plan.timeout
        self._uses_pool = plan.connections is not Connections.FRESH
        self._requests: list[Request] = []
        self._open: set[asyncio.Task[None]] = set()
        self._senders: list[asyncio.Task[None]] = []
        self._pace = Pace()
        self._server_gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unsent: set[int] = set()
        self._error: LameduckError | None = None
        self._latency = self._batch_sent_at = 0.0
        self._slowest = 0
        """The index in `plan.paths` of the slowest URL path.

        The requests that are meant to be in flight at the stop are sent to this path.
        """
        self._turns = weighted_turns([each.weight for each in plan.paths] or [1])
        self._probes = 0
        self.counts = RequestCounts()

    @property
    def plan(self) -> TrafficPlan:
        """The settings of the test requests, with any token and cookies that a login has added."""
        return self._plan

    @property
    def log(self) -> TrafficLog:
        """The record of the requests so far, without those that this machine failed to send."""
        sent = [request for request in self._requests if id(request) not in self._unsent]
        kept = replace(self._pace, unsent=self._pace.unsent + len(self._unsent))
        held = self._holder.last_round if self._holder else None
        return TrafficLog(sent, self._probes, self._warm_latency(sent), self._rate, kept, held)

    async def warm_up(self, start_timeout: float) -> Request:
        """Check and time the server with a first request, and return its record even if it failed.

        Before it, wait up to `start_timeout` seconds for the user's --ready-path to answer, and
        send the --login request, if those options were given. Raise `LameduckError` if either
        fails.

        With no --ready-path, the first request is retried for 3 s while the server seems to be
        starting. If the test has several URL paths, each of the others is then requested too. Each
        response is awaited for the user's --timeout, or else for `start_timeout` seconds.
        """
        if path := self._plan.ready_path:
            probe = await self._until_ok(
                lambda request: self._client.probe(request, path), start_timeout, start_timeout
            )
            self._probes += 1
            if not probe.ok:
                raise LameduckError(
                    f"the program never became ready: its --ready-path last gave {probe.ending}",
                    hint="If it needs longer, raise --start-timeout.",
                )
        if self._plan.login:
            await self._log_in(self._plan.timeout or start_timeout)
        if self._plan.is_bare_tcp and not self._plan.is_stream:
            await self._use_idle_clients_unless_greeted()
        request = await self._until_ok(
            lambda request: self._client.send(request, pooled=self._uses_pool),
            retry_for=0.0 if path else _STILL_STARTING_FOR,
            timeout=self._plan.timeout or start_timeout,
            retry_on=_STILL_STARTING,
        )
        self._requests.append(request)
        self._count(request)
        self._latency = request.took
        for number in range(1, len(self._plan.paths)):
            if self.counts.failed:
                break
            other = Request(time.monotonic(), path_number=number)
            send = partial(self._client.send, other, pooled=False)
            await self._start(other, send, self._plan.timeout or start_timeout)
        if self._plan.paths:
            await self._find_slowest_path(start_timeout)
        return request

    async def _use_idle_clients_unless_greeted(self) -> None:
        """Make the test hold idle TCP connections open, instead of waiting for replies on them.

        Do nothing if the server sends a new connection a slow greeting, since that greeting can
        serve as the reply.
        """
        if not await TcpClient(self._plan, self._route).has_slow_greeting():
            self._plan = replace(self._plan, is_stream=True)
            self._client = client_for(self._plan, self._route)

    async def _log_in(self, timeout: float) -> None:
        responses = []

        async def send(request: Request) -> None:
            responses.append(Response())
            await self._client.log_in(request, responses[-1])

        request = await self._until_ok(send, _STILL_STARTING_FOR, timeout, _STILL_STARTING)
        if not request.ok:
            raise LameduckError(
                f"the login failed: it gave {request.ending}",
                hint="Check --login and --login-body.",
            )
        self._plan = logged_in(self._plan, responses[-1])
        self._client.close()
        self._client = client_for(self._plan, self._route)

    async def _find_slowest_path(self, timeout: float) -> None:
        """Find the slowest of the URL paths under test, and remember it and its latency."""
        # Each path has been requested once. The first is timed again, since it met a cold server.
        if self.counts.failed:
            return
        self._send(pooled=False, path_number=0)
        await self._await_open_requests(timeout)
        if later := [each for each in self._requests[1:] if each.ok]:
            slowest = max(later, key=lambda each: each.took)
            self._slowest, self._latency = slowest.path_number, slowest.took

    async def put_work_in_flight(self, sleep: float = 0.0) -> None:
        """Send requests, and return while the server is busy with them, so that it can be stopped.

        If an HTTP server answers too quickly for that, some requests are kept unfinished on purpose
        until after the stop signal. `sleep` is the seconds of preStop sleep before that signal. If
        the test is of long-lived streams (--stream), open --concurrency of those instead.
        """
        if self._plan.is_stream:
            await self._hold_streams()
            return
        if self._latency > _MAY_BE_COLD and not self.counts.failed:
            self._send(pooled=False)
            await self._await_open_requests(2 * self._latency)
            self._update_latency(self._requests)
        await self._send_samples()
        await self._start_batch()
        is_http = self._plan.target.protocol == "http"
        if self._latency < TOO_QUICK and is_http and not self.counts.failed:
            self._holder = RequestHolder(self._plan, self._route, self._server_gone)
            await self._holder.try_out(self._requests[0])
            await self._holder.begin(sleep)

    async def before_signal(self, time_to_exit: float) -> None:
        """Try to have a request in flight at the stop signal, which is sent when this returns.

        SIGKILL follows the stop signal after `time_to_exit` seconds.
        """
        if self._holder:
            await self._holder.before_signal(time_to_exit)
            return
        routing_has_ended = bool(self._senders) and self._senders[0].done()
        is_idle = routing_has_ended and not self._open and not self._plan.is_stream
        if is_idle and TOO_QUICK <= self._latency < time_to_exit / 2:
            request = Request(time.monotonic(), path_number=self._slowest, after_routing=True)
            self._start(request, partial(self._client.send, request, pooled=False), self._timeout)
            await asyncio.sleep(min(_READ_WITHIN, self._head_start))

    async def _send_samples(self) -> None:
        """Send the plan's extra requests for each path, a few at a time, and await the answers."""
        for number in range(len(self._plan.paths) or 1):
            for first in range(0, self._plan.samples, self._plan.concurrency):
                batch = min(self._plan.concurrency, self._plan.samples - first)
                for _ in range(batch):
                    self._send(pooled=False, path_number=number)
                await self._await_open_requests(2 * batch * self._latency + _QUICK)

    async def _start_batch(self) -> None:
        """Send a batch of requests, and return when the server is in the middle of them."""
        has_baseline = False
        for attempts_left in reversed(range(_BATCH_ATTEMPTS)):
            if self._latency < _QUICK and not has_baseline and not self.counts.failed:
                await self._send_baseline()
                has_baseline = True
            if self.counts.failed or self._latency < TOO_QUICK:
                return
            known = len(self._requests)
            self._send_batch()
            done, _ = await asyncio.wait(
                self._open, timeout=self._head_start, return_when=asyncio.FIRST_COMPLETED
            )
            if not done or self.counts.failed or not attempts_left:
                return
            # A cold first request overstates the latency, so measure again.
            await self._await_open_requests(self._latency)
            self._update_latency(self._requests[known:])

    def keep_sending(self, stop_requested_at: float) -> None:
        """Start sending requests in the background while the server stops.

        `stop_requested_at` is the monotonic time at which the pod was asked to stop. From then, new
        connections are made for `plan.routing_delay` seconds, since a cluster's proxies keep using
        a terminating pod for a while. Open keep-alive connections are used until the server exits.
        """
        self._senders = [asyncio.create_task(self._keep_routing(stop_requested_at))]
        if self._uses_pool:
            self._senders.append(asyncio.create_task(self._keep_pool_sending()))

    async def finish(self) -> None:
        """After the server has exited, send the requests that a cluster would still route to it.

        Proxies take a while to learn that a pod is gone, and this imitates them. Then wait a
        limited time for all open requests to end.
        """
        routed, *pooled = self._senders
        await cancel(*pooled)
        self._server_gone.set_result(None)
        await routed
        if self._holder:
            await self._holder.finish()
        await self._await_open_requests(_LAST_RESPONSES_WITHIN)
        if self._error:
            raise self._error

    async def aclose(self) -> None:
        """Stop sending, give up on open requests, and close every connection."""
        await cancel(*self._senders, *self._open)
        if self._holder:
            await self._holder.aclose()
        self._client.close()

    @property
    def _rate(self) -> float:
        sustained = self._plan.concurrency / max(self._latency, TOO_QUICK)
        return self._plan.rate or min(max(sustained, _SLOWEST_RATE), _FASTEST_RATE)

    @property
    def _head_start(self) -> float:
        """The seconds to wait between sending a batch of requests and stopping the server.

        The aim is that the server has begun the requests but has most of the work left.
        """
        return min(0.5, max(self._latency / 4, min(self._latency / 2, 0.1)))

    async def _until_ok(
        self,
        send: Callable[[Request], Awaitable[None]],
        retry_for: float,
        timeout: float,
        retry_on: tuple[int | None, ...] | None = None,
    ) -> Request:
        give_up_at = time.monotonic() + retry_for
        while True:
            request = Request(time.monotonic())
            try:
                await _send_with_timeout(timeout, send(request), request)
            except OverloadedError as error:
                raise LameduckError(f"cannot open a connection: {error.__cause__}") from error
            may_pass = retry_on is None or request.status in retry_on
            if request.ok or not may_pass or time.monotonic() >= give_up_at:
                return request
            self._probes += 1
            await asyncio.sleep(_PROBE_EVERY)

    async def _send_baseline(self) -> None:
        """Send a short stream of requests before the shutdown, to measure a fast server's latency.

        They also show that the server works.
        """
        known = len(self._requests)
        await self._send_steadily(time.monotonic(), _BASELINE_SECONDS)
        await self._await_open_requests(_QUICK)
        self._update_latency(self._requests[known:])

    async def _hold_streams(self) -> None:
        if not self.counts.failed:
            opening = asyncio.gather(*(self._open_stream() for _ in range(self._plan.concurrency)))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(opening, _STREAMS_OPEN_WITHIN + self._latency)

    async def _open_stream(self) -> None:
        """Start a long-lived request, such as a WebSocket, and return once it opens or ends."""
        request = Request(time.monotonic(), held=True)
        is_open = asyncio.Event()
        holding = self._start(request, partial(self._client.hold, request, is_open.set), None)
        holding.add_done_callback(lambda _: is_open.set())
        await is_open.wait()

    def _send_batch(self) -> None:
        size = self._plan.concurrency
        pooled = {Connections.MIXED: size // 2, Connections.FRESH: 0, Connections.POOLED: size}
        self._batch_sent_at = time.monotonic()
        for number in range(size):
            if number < pooled[self._plan.connections]:
                # One pooled connection stays idle, to see what the stop does to it.
                self._send(pooled=True, on=self._client.take_idle(leave=1))
            else:
                self._send(pooled=False)

    def _send_new(self) -> bool:
        if len(self._open) >= _MAX_OPEN:
            return False
        pooled = self._plan.connections is Connections.POOLED
        idle = self._client.take_idle() if pooled else None
        self._send(pooled=pooled, on=idle, path_number=next(self._turns))
        return True

    async def _keep_pool_sending(self) -> None:
        """Keep sending requests on the idle keep-alive connections, until cancelled.

        The requests are staggered so that, whenever the server exits, one has only just begun.
        """
        last_sent_at = self._batch_sent_at or time.monotonic()
        gap = max(self._latency, TOO_QUICK) / max(self._client.pool_size, 1)
        while True:
            await sleep_until(last_sent_at + gap)
            self._client.returned.clear()
            connection = self._client.take_idle()
            if connection is None:
                await self._client.returned.wait()
                # A server that closes right behind its answer has not raced with anyone.
                await asyncio.sleep(min(_REUSE_DELAY, gap / 2))
            else:
                self._send(pooled=True, on=connection, path_number=next(self._turns))
                last_sent_at = time.monotonic()

    def _send(
        self, *, pooled: bool, on: Connection | None = None, path_number: int | None = None
    ) -> None:
        """Start one test request in the background.

        `path_number` picks one of the URL paths under test, and defaults to the slowest. The
        request goes on the connection `on`, or else on a new one, which is kept for reuse if
        `pooled`.
        """
        number = self._slowest if path_number is None else path_number
        request = Request(time.monotonic(), path_number=number)
        send = partial(self._client.send, request, pooled=pooled, on=on)
        self._start(request, send, self._timeout)

    def _start(self, request: Request, send: _Send, timeout: float | None) -> asyncio.Task[None]:
        self._requests.append(request)
        task = asyncio.create_task(self._send_and_count(request, send, timeout))
        self._open.add(task)
        task.add_done_callback(self._open.discard)
        return task

    async def _send_and_count(self, request: Request, send: _Send, timeout: float | None) -> None:
        self.counts.waiting += 1
        try:
            await _send_with_timeout(timeout, send(), request)
        except OverloadedError:
            self._unsent.add(id(request))
        except LameduckError as error:
            self._error = error
        else:
            self._count(request)
        finally:
            self.counts.waiting -= 1

    async def _keep_routing(self, since: float) -> None:
        self._pace = await self._send_steadily(since, self._plan.routing_delay)

    async def _send_steadily(self, since: float, duration: float) -> Pace:
        return await send_at_rate(since, duration, self._rate, self._send_new, self._server_gone)

    async def _await_open_requests(self, timeout: float) -> None:
        if self._open:
            await asyncio.wait(self._open, timeout=timeout)

    def _count(self, request: Request) -> None:
        if request.ok:
            self.counts.ok += 1
        elif not (request.crossed_with_close or request.after_routing):
            self.counts.failed += 1

    def _warm_latency(self, requests: list[Request]) -> float:
        """Return the seconds that a request usually takes, ignoring a slow first request.

        This is normally the latency already measured. If that came from the first of `requests`
        alone, and the later ones were clearly quicker, it is the median of the later ones.
        """
        if not requests or self._latency != requests[0].took or self._latency < _QUICK:
            return self._latency
        first, *later = requests
        same = (first.status, first.size)
        times = [each.took for each in later if each.ok and (each.status, each.size) == same]
        usual = median_low(times or [first.took])
        is_cold = TOO_QUICK <= usual < self._latency * _CLEARLY_QUICKER and not self._plan.is_stream
        return usual if is_cold else self._latency

    def _update_latency(self, requests: list[Request]) -> None:
        timed = (each for each in requests if each.path_number == self._slowest)
        if times := [request.took for request in timed if request.ok]:
            self._latency = median_low(times)


async def _send_with_timeout(
    timeout: float | None, sending: Awaitable[None], request: Request
) -> None:
    try:
        await (sending if timeout is None else asyncio.wait_for(sending, timeout))
    except TimeoutError:
        pass
    finally:
        if request.ended_at == math.inf:
            request.ended_at, request.gave_up = time.monotonic(), True
