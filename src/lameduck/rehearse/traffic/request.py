"""The record of one request: when it was sent, and how it ended."""

import math
from dataclasses import dataclass
from enum import StrEnum

PROMPTLY = 0.25
"""A connection that closes within this many seconds of a request was closing anyway."""

EMPTY_BODY, SHORT_BODY, UNEXPECTED_BODY = "empty body", "short body", "unexpected body"
LESSER_BODIES = (EMPTY_BODY, SHORT_BODY, UNEXPECTED_BODY)
"""These label a response that was well ended, but lacked what the request had asked for."""


class RequestOutcome(StrEnum):
    """How a request ended, as the client saw it.

    REFUSED means that the port was closed. RESET and NO_ANSWER mean that no response began, with
    and without a TCP reset. BAD_STATUS is an unexpected status or a reply in another protocol, and
    BODY_CUT a response that broke off or lacked the expected body.
    """

    OK = "ok"
    REFUSED = "refused"
    RESET = "reset"
    NO_ANSWER = "no_answer"
    BAD_STATUS = "bad_status"
    BODY_CUT = "body_cut"


class Withheld(StrEnum):
    """The part of an HTTP exchange that lameduck delays, to keep a quick request in flight.

    It sends the end of the headers or of the body late, or leaves the response unread.
    """

    HEADERS = "headers"
    BODY = "body"
    ANSWER = "answer"
    """The request was sent whole, and its answer was left unread."""


@dataclass(slots=True)
class Request:
    """The record of one request, which its client fills in as the exchange goes on."""

    sent_at: float
    ended_at: float = math.inf
    outcome: RequestOutcome = RequestOutcome.NO_ANSWER
    status: int | None = None
    """The response's HTTP status, or None if there was none."""
    reused: bool = False
    """Whether the request was sent on a connection that had answered before."""
    unread: bool = False
    """Whether the server never read the request: it reset the connection, or none was made."""
    gave_up: bool = False
    """Whether the client, and not the server, ended the request, as at a timeout."""
    kept_alive: bool = False
    """Whether the response invited another request on the same connection."""
    size: int = 0
    """The bytes received of the response's body, or for gRPC the number of messages."""
    unframed: bool = False
    """Whether the response had no Content-Length or chunking, so only a close could end it."""
    detail: str = ""
    """The text of a connection or TLS error, if there was one."""
    held: bool = False
    """Whether this is a long-lived stream that is kept open while the server stops.

    It succeeds if the server ends it properly, as with a WebSocket close frame.
    """
    label: str = ""
    """The failure in its protocol's own words, such as gRPC's `UNAVAILABLE`."""
    path_number: int = 0
    """The index of its URL path in `TrafficPlan.paths`, or 0 if the test has only one path."""
    withheld: Withheld | None = None
    """The part that lameduck delayed to keep the request in flight, or None if it delayed none."""
    after_routing: bool = False
    """Whether the request was sent only to be in flight at the stop signal, at a time when real
    proxies would no longer send to the pod.
    """
    usual_answer: str = ""
    """What the other responses had, if this one counts as failed only for being unlike them.

    Examples are "status 200" and "at least 512 bytes". It is "" for any other request.
    """
    from_load_tool: bool = False
    """Whether the user's --load command sent it.

    If so, `path_number` is instead an ID that the command's requests share if they have the same
    method, path and query.
    """
    server: str = ""
    """The response's `Server` header."""

    @property
    def ok(self) -> bool:
        """Whether the request got a whole response with an expected status."""
        return self.outcome is RequestOutcome.OK

    @property
    def took(self) -> float:
        """The seconds from sending the request to its end, which are infinite while it is open."""
        return self.ended_at - self.sent_at

    @property
    def unanswered(self) -> bool:
        """Whether no part of a response has come, although the connection was not refused.

        That is so for a request that is still in flight, and for one that ended in a reset, a close
        or a timeout before any response began.
        """
        return self.outcome in (RequestOutcome.RESET, RequestOutcome.NO_ANSWER)

    @property
    def crossed_with_close(self) -> bool:
        """Whether the request was sent on a keep-alive connection just as the server closed it.

        The sign is a reset within 0.25 s, with no response. That can happen at any time, even to a
        server that is not shutting down.
        """
        return self.reused and self.unanswered and self.unread and self.took <= PROMPTLY

    @property
    def ending(self) -> str:
        """A few words for a report on how the request ended, such as "status 503"."""
        if self.label and self.outcome not in (RequestOutcome.OK, RequestOutcome.REFUSED):
            return self.label
        if self.outcome is RequestOutcome.BAD_STATUS:
            return f"status {self.status}" if self.status else "not HTTP"
        return self.outcome.replace("_", " ")

    def shift(self, seconds: float) -> None:
        """Add the seconds to the request's times, to count them from another origin."""
        self.sent_at += seconds
        self.ended_at += seconds


@dataclass
class RequestCounts:
    """How many requests have succeeded, have failed, and are still waiting for a response.

    A failure is left out if the request crossed with a keep-alive close, or is `after_routing`.
    """

    ok: int = 0
    failed: int = 0
    waiting: int = 0
