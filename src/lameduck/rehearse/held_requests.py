"""Judge a server's shutdown by the requests that lameduck kept unfinished during it.

To test a very fast endpoint, lameduck sends only part of a request, and the rest after the stop
signal. A response from a server that takes no new requests by then shows a graceful shutdown. A
dropped request counts as a failure only if the server had begun work on it, since correct servers
such as Go's close a connection that has sent half its headers.
"""

import math

from lameduck.model import knowledge
from lameduck.model.knowledge.schema import Server
from lameduck.rehearse.observation import Observation, ObservedStop
from lameduck.rehearse.traffic.holding import HeldRound
from lameduck.rehearse.traffic.request import Request, RequestOutcome, Withheld

_TIMED_OUT, _UNAVAILABLE = 408, 503
_READ_WITHIN = 0.005


def decisive_requests(observation: Observation) -> list[Request]:
    """Return the requests that best show whether a very fast server finishes its work at shutdown.

    Ordinary requests to such a server end too soon to be in flight at the stop signal. So lameduck
    sends only part of some requests before the signal and the rest after it, and may also send a
    burst of whole requests around the signal.

    Return the first of these groups that is not empty: requests that the server cut off while it
    waited for their body; partly sent requests that it answered once it had the rest; other partly
    sent requests that it had begun to handle and then cut off; and requests from the burst. Those
    returned all succeeded or all failed. The list is empty if there is no evidence either way. A
    success is no evidence if the machine was too busy to show that the server had seen the signal.
    """
    traffic, stop = observation.traffic, observation.stop
    if not (traffic and stop and (held := traffic.held) and held.was_stopping):
        return []
    cut = [each for each in held.requests if _was_cut(each, observation.disturbed_at)]
    outlived_them = stop.exit.at > held.released_at
    answered = [each for each in held.requests if each.ok and outlived_them]
    decisive = (
        [each for each in cut if each.withheld is Withheld.BODY]
        or [each for each in answered if each.ended_at >= held.released_at]
        or [each for each in cut if _had_been_taken(each, held, observation, stop)]
        or _decisive_among_dense(held, observation.disturbed_at, stop)
    )
    is_of_the_burst = all(each.withheld is None for each in decisive)
    is_in_doubt = held.may_have_stalled or (is_of_the_burst and traffic.is_slowed_by_the_machine)
    return [each for each in decisive if not (each.ok and is_in_doubt)]


def _was_cut(request: Request, disturbed_at: float) -> bool:
    """Return whether the shutdown made a request fail after the server had read what was sent.

    `disturbed_at` is when the shutdown reached the server. A 408, a 503 and a request that lameduck
    gave up on do not count.
    """
    is_blameless = request.unread or request.gave_up or request.status in (_TIMED_OUT, _UNAVAILABLE)
    return not (request.ok or is_blameless) and request.ended_at >= disturbed_at


def _had_been_taken(
    request: Request, held: HeldRound, observation: Observation, stop: ObservedStop
) -> bool:
    """Return whether the server had begun work on a request that it dropped as it shut down.

    lameduck had kept the request in flight on purpose, by sending only part of its headers or by
    not reading its response. A server may rightly drop such a request if it has not begun work.
    """
    left_early = stop.exit.at < held.released_at
    server = _server_that_answers(observation)
    if request.withheld is Withheld.ANSWER:
        return left_early and not (server and server.drops_unsent_answers)
    failed_inside = request.outcome is RequestOutcome.BAD_STATUS and (request.status or 0) >= 500
    # Where the app's own handler does the drain, a library such as hapi may close the connection.
    is_known = server and server.awaits_headers and (left_early or not server.drains_in_a_handler)
    return failed_inside or held.occupied_a_worker or bool(is_known)


def _server_that_answers(observation: Observation) -> Server | None:
    """Return lameduck's description of the server program under test, or None if it is unknown.

    The program is identified by the `Server` header of its first response. If there is no such
    header, it is identified by the name of the container's newest process.
    """
    assert observation.traffic is not None
    if header := observation.traffic.requests[0].server:
        product = header.partition("/")[0].lower()
        servers = knowledge.current().servers
        return next((each for each in servers if product in each.server_headers), None)
    return knowledge.server_named(observation.snapshot_at(0.0).processes[-1].name)


def _decisive_among_dense(
    held: HeldRound, disturbed_at: float, stop: ObservedStop
) -> list[Request]:
    """Return the requests in `held.dense` that show whether the server finishes work at shutdown.

    `held.dense` is a burst of ordinary requests sent around the stop signal. If the server read and
    then dropped any, return those. Otherwise return the ones that it finished while shutting down,
    or an empty list if the burst shows nothing.
    """
    read = [each for each in held.dense if each.sent_at < stop.drain_began_at - _READ_WITHIN]
    if lost := [each for each in read if each.took < math.inf and _was_cut(each, disturbed_at)]:
        return lost
    if min((each.took for each in held.dense if each.ok), default=0.0) < _READ_WITHIN:
        return []  # Requests that do no work slip through even a server that does not wait.
    # The server closed the request with half its headers at the moment when it began to stop.
    closed = [each.ended_at for each in held.requests if each.unanswered and not each.gave_up]
    began = min(closed, default=held.released_at)
    spanning = [each for each in held.dense if each.sent_at < began < each.ended_at - _READ_WITHIN]
    taken = [each for each in spanning if not each.unread]
    return taken if all(each.ok for each in taken) else []
