"""Keep requests to a very fast endpoint in flight during a shutdown, by sending them only in part.

The rest of each request is sent a second later. Shortly before that, a complete request checks
whether the server is still serving. If it is, as during a preStop hook, the attempt has shown
nothing and is repeated. The module `rehearse.held_requests` interprets the last attempt.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from lameduck.engines.container import Route
from lameduck.model.errors import LameduckError
from lameduck.rehearse.traffic.client import HttpClient, OverloadedError
from lameduck.rehearse.traffic.exchange import encode_request
from lameduck.rehearse.traffic.pacing import send_at_rate
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import Request, RequestOutcome, Withheld
from lameduck.rehearse.traffic.unread_answers import UnreadAnswers
from lameduck.rehearse.waiting import cancel, done_by

HELD_FOR = 1.0
"""The rest of a partly sent request is sent this many seconds after the stop signal."""

_TRIED_FOR = 0.1
_TAKEN_IN_AT_LEAST = 0.03
_TAKEN_WITHIN = 0.2
_ASKS_BEFORE_RELEASE = 0.2
_ANSWERED_WITHIN = 2.0
_SIGNAL_WAITS_AT_MOST = 0.1
_LEFT_FOR_THE_EXIT = 0.25
"""No new partly sent request begins in this last share of the time from stop signal to SIGKILL."""
_MORE_THAN_THE_WORKERS = 32
_CHECK_EVERY = 0.01
_A_STALL = 0.05
"""If lameduck wakes later than this, the machine is taken to have kept it from running."""
_DENSE_RATE, _DENSE_IN_FLIGHT, _DENSE_FOR = 300, 20, 0.6


@dataclass
class HeldRound:
    """One batch of requests that were kept unfinished on purpose while a server shut down.

    A very fast server has no request in flight at its stop signal. So lameduck sends part of each
    of these `requests` before the signal, and the rest after it.
    """

    requests: list[Request] = field(default_factory=list)
    dense: list[Request] = field(default_factory=list)
    """A burst of ordinary requests, sent in quick succession around the stop signal."""
    released_at: float = 0.0
    """When lameduck sent the rest of the unfinished requests.

    If the server had exited by then, this is when it would have sent them.
    """
    was_stopping: bool = False
    """Whether the server had stopped taking new requests when the unfinished ones were completed.

    If it had not, their success says nothing about how it shuts down.
    """
    occupied_a_worker: bool = False
    """Whether a request with only part of its headers sent was tying up a server worker.

    If so, the server had begun to handle it, and cutting it off counts as dropped work.
    """
    may_have_stalled: bool = False
    """Whether the server, rather than stopping, may only have been waiting for a processor.

    That is so if it neither answered nor refused a new request, and lameduck itself was kept from
    running for half of the pause. It may then have finished requests before it saw the signal.
    """

    def shift(self, seconds: float) -> None:
        """Add `seconds` to every time in this batch of requests, to count from another origin."""
        self.released_at += seconds
        for request in (*self.requests, *self.dense):
            request.shift(seconds)


class RequestHolder:
    """Keeps requests to a very fast server unfinished, so that some are in flight at its shutdown.

    It delays the end of a request's body or headers, or leaves responses unread, whichever the
    server is seen to tolerate. `plan` describes the request, and `route` is the host and port to
    connect to. The caller completes the future `server_gone` once the server has exited.
    """

    def __init__(self, plan: TrafficPlan, route: Route, server_gone: asyncio.Future[None]) -> None:
        self._plan = plan
        self._route = route
        self._client = HttpClient(plan, route)
        self._server_gone = server_gone
        self._parts: list[Withheld] = []
        self._unread: UnreadAnswers | None = None
        self._has_one_worker = self._has_few_workers = self._wants_new_round = False
        self._tasks: set[asyncio.Task[Request]] = set()
        self._background: list[asyncio.Task[None]] = []
        self._dense: list[Request] = []
        self._question: asyncio.Task[Request] | None = None
        self._in_place = asyncio.Event()
        self._placed_at = self._release_at = self._last_round_by = math.inf
        self._stalled_for = 0.0
        self.last_round = HeldRound()

    async def try_out(self, usual: Request) -> None:
        """Find out, before the shutdown, how a request to this server can be kept unfinished.

        This tries delaying the body, delaying the headers, and leaving responses unread. A delay
        works if the server waits and then gives the same status as it gave to `usual`, an ordinary
        request.
        """
        for part in (Withheld.BODY, Withheld.HEADERS):
            release = asyncio.Event()
            held = self._hold(part, release)
            await asyncio.wait([held], timeout=_TAKEN_IN_AT_LEAST)
            other = self._send_whole()
            await asyncio.wait([held, other], timeout=_TRIED_FOR, return_when="FIRST_COMPLETED")
            await asyncio.wait([held], timeout=_TAKEN_IN_AT_LEAST)
            did_wait, blocked_others = not held.done(), not other.done()
            release.set()
            await asyncio.wait([held, other], timeout=_ANSWERED_WITHIN)
            if did_wait and _succeeded(held) and held.result().status == usual.status:
                self._parts.append(part)
                self._has_one_worker |= blocked_others
            await cancel(held, other)
        can_pipeline = self._plan.method == "GET" and not self._route.is_proxied
        if can_pipeline and self._needs_more_than_parts:
            unread = UnreadAnswers(self._client, encode_request(self._plan, keep_alive=True).wire)
            with contextlib.suppress(OverloadedError):
                self._unread = unread if await unread.measure(usual.size) else None
        if self._parts and self._needs_more_than_parts and not self._unread:
            # A busy machine can delay one request, so the test must hold twice.
            self._has_few_workers = await self._runs_out_of_workers()
            self._has_few_workers = self._has_few_workers and await self._runs_out_of_workers()

    async def _runs_out_of_workers(self) -> bool:
        """Return whether partly sent requests can use up all of the server's workers.

        This sends many requests with unfinished headers, and checks whether an ordinary request
        then has to wait. If it does, the server treats such a request as work in progress.
        """
        release = asyncio.Event()
        held = [self._hold(Withheld.HEADERS, release) for _ in range(_MORE_THAN_THE_WORKERS)]
        await asyncio.sleep(_TAKEN_IN_AT_LEAST)
        other = self._send_whole()
        await asyncio.wait([other], timeout=_TAKEN_WITHIN)
        was_blocked = not other.done()
        release.set()
        await asyncio.wait([*held, other], timeout=_ANSWERED_WITHIN)
        await cancel(*held, other)
        return was_blocked and all(map(_succeeded, [*held, other]))

    async def begin(self, sleep: float) -> None:
        """Start keeping requests unfinished, timed so that they are in flight at the stop signal.

        The caller asks the pod to stop as soon as this returns, and the signal follows a preStop
        sleep of `sleep` seconds. If `sleep` is 0, the requests are already in flight on return.
        """
        fills_in = self._unread.fills_in if self._unread else 0.0
        hold_in = max(0.0, sleep - _TAKEN_WITHIN)
        if sleep >= self._plan.routing_delay:
            # A held request must not make routed ones wait for the server's only worker.
            hold_in = max(hold_in, self._plan.routing_delay if self._has_one_worker else 0.0)
        self._background.append(asyncio.create_task(self._run(max(0.0, hold_in - fills_in))))
        if hold_in:
            await asyncio.sleep(max(0.0, fills_in - hold_in))
        else:
            await self._await_in_place(fills_in + _ANSWERED_WITHIN)

    async def before_signal(self, time_to_exit: float) -> None:
        """Make sure that partly sent requests are in flight at the stop signal, which is sent next.

        Also schedule the sending of their remainder, before SIGKILL comes in `time_to_exit`
        seconds.
        """
        if self._question and self._question.done() and not _succeeded(self._question):
            return  # A preStop hook has already made the server stop.
        has_a_queue = self._has_one_worker and time.monotonic() > self._placed_at + _TAKEN_WITHIN
        if self._in_place.is_set() and (self._question or has_a_queue):
            self._in_place.clear()
            self._wants_new_round = True
        await self._await_in_place(_SIGNAL_WAITS_AT_MOST)
        if self._unread:
            self._unread.note_stop_signal()
        now = time.monotonic()
        self._release_at = now + min(HELD_FOR, time_to_exit / 2)
        self._last_round_by = now + time_to_exit * (1 - _LEFT_FOR_THE_EXIT) - HELD_FOR

    async def finish(self) -> None:
        """After the server has exited, wait for the outcome of the requests kept unfinished."""
        await asyncio.gather(*self._background)
        await self.aclose()

    async def aclose(self) -> None:
        """Cancel the requests that are being kept unfinished, and close their connections."""
        await cancel(*self._background, *self._tasks)
        if self._unread:
            await self._unread.aclose()

    @property
    def _needs_more_than_parts(self) -> bool:
        """Whether partly sent requests may be too little to show if this server stops gracefully.

        They are enough if the server waits for a delayed request body, or if each occupies one of
        the server's few workers.
        """
        has_busy_worker = self._has_one_worker or self._has_few_workers
        return Withheld.BODY not in self._parts and not has_busy_worker

    async def _await_in_place(self, timeout: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._in_place.wait(), timeout)

    async def _run(self, delay: float) -> None:
        if await done_by(self._server_gone, time.monotonic() + delay):
            return
        if self._unread:
            await self._leave_answers_unread(self._unread)
        while await self._hold_one_round() and time.monotonic() < self._last_round_by:
            pass
        if self._unread:
            await self._unread.aclose()

    async def _leave_answers_unread(self, unread: UnreadAnswers) -> None:
        with contextlib.suppress(OverloadedError):
            await unread.begin()
        other = self._send_whole()
        await asyncio.wait([other], timeout=HELD_FOR)
        if not other.done():
            # The blocked write has taken the server's only thread, which other requests need.
            await unread.aclose()

    async def _hold_one_round(self) -> bool:
        """Send some requests in part, complete them after a pause, and record how they ended.

        Return whether the server was still answering new requests at the end of the pause.
        """
        release = asyncio.Event()
        self._question, self._wants_new_round, self._stalled_for = None, False, 0.0
        held = [self._hold(part, release) for part in self._parts]
        # Connections are taken in order, so an answer to this one shows that the others were.
        behind = self._send_whole()
        if self._needs_more_than_parts and not self._unread:
            self._background.append(asyncio.create_task(self._send_densely()))
        await asyncio.sleep(_TAKEN_IN_AT_LEAST)
        if not self._has_one_worker:
            await asyncio.wait([behind], timeout=_TAKEN_WITHIN)
        self._placed_at = time.monotonic()
        self._release_at = self._placed_at + HELD_FOR
        self._in_place.set()

        await self._wait_for_release(early_by=_ASKS_BEFORE_RELEASE)
        self._question = question = self._send_whole()
        await self._wait_for_release(early_by=0.0)
        was_cut_short = self._wants_new_round
        has_closed = _succeeded(question) and await self._has_closed_its_port()
        self._in_place.clear()
        outcome = self.last_round = HeldRound(dense=self._dense)
        outcome.released_at = self._release_at if self._server_gone.done() else time.monotonic()
        outcome.occupied_a_worker = self._has_few_workers or (
            self._has_one_worker and not _succeeded(behind)
        )
        outcome.may_have_stalled = not question.done() and self._stalled_for >= HELD_FOR / 2
        release.set()
        is_last = has_closed or not (_succeeded(question) or was_cut_short)
        if is_last and self._unread and (answer := await self._unread.finish()):
            outcome.requests.append(answer)
        await asyncio.wait([*held, question], timeout=_ANSWERED_WITHIN)
        await cancel(*held, question, behind)
        outcome.requests += [each.result() for each in held if not each.cancelled()]
        is_serving = _succeeded(question) and not has_closed
        outcome.was_stopping = is_last and not is_serving
        return is_serving

    async def _has_closed_its_port(self) -> bool:
        """Return whether the server now refuses a new request."""
        request = self._send_whole()
        await asyncio.wait([request], timeout=_TAKEN_IN_AT_LEAST)
        return request.done() and request.result().outcome is RequestOutcome.REFUSED

    async def _wait_for_release(self, *, early_by: float) -> None:
        while not self._wants_new_round and time.monotonic() < self._release_at - early_by:
            due = time.monotonic() + _CHECK_EVERY
            if await done_by(self._server_gone, due):
                return
            if (late := time.monotonic() - due) > _A_STALL:
                self._stalled_for += late

    async def _send_densely(self) -> None:
        sent = self._dense = []

        def send() -> bool:
            if len(self._tasks) < _DENSE_IN_FLIGHT and not self._server_gone.done():
                sent.append(Request(time.monotonic()))
                self._start(sent[-1], partial(self._client.send, pooled=False))
            return True

        await send_at_rate(time.monotonic(), _DENSE_FOR, _DENSE_RATE, send, self._server_gone)

    def _hold(self, part: Withheld, release: asyncio.Event) -> asyncio.Task[Request]:
        send = partial(self._client.send_in_two_parts, release=release)
        return self._start(Request(time.monotonic(), withheld=part), send)

    def _send_whole(self) -> asyncio.Task[Request]:
        return self._start(Request(time.monotonic()), partial(self._client.send, pooled=False))

    def _start(
        self, request: Request, send: Callable[[Request], Awaitable[None]]
    ) -> asyncio.Task[Request]:
        async def send_and_return() -> Request:
            try:
                await send(request)
            except (OverloadedError, LameduckError):
                request.gave_up = True
            return request

        task = asyncio.create_task(send_and_return())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _succeeded(task: asyncio.Task[Request]) -> bool:
    return task.done() and not task.cancelled() and task.result().ok
