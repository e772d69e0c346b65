"""Encode an HTTP/1.1 request, parse its response, and decide how the request ended."""

import time
from dataclasses import dataclass, field, replace

import httptools

from lameduck import __version__
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import UNEXPECTED_BODY, Request, RequestOutcome, Withheld
from lameduck.rehearse.traffic.target import Statuses, as_bytes

_LARGEST_KEPT_BODY = 1 << 20
_FILLER_BODY = b"{}"


@dataclass(frozen=True)
class EncodedRequest:
    """The bytes of an HTTP request, with what is needed to judge the response to it."""

    wire: bytes = field(repr=False)
    """The bytes to write to the socket first, which are normally the whole request."""
    is_head: bool
    """Whether the response is complete as soon as its headers have come."""
    keep_alive: bool
    expect: Statuses
    """The response statuses that count as success."""
    expect_body: bytes | None = field(default=None, repr=False)
    """The bytes that a successful response's body must contain, or None to accept any body."""
    withheld: bytes = field(default=b"", repr=False)
    """The end of the request, which is not in `wire` and is sent only when the caller says."""


@dataclass
class Response:
    """The cookies and the body of an HTTP response, which are kept only for a login request."""

    cookies: list[str] = field(default_factory=list, repr=False)
    """The values of its `Set-Cookie` headers."""
    body: bytearray = field(default_factory=bytearray, repr=False)


def encode_request(plan: TrafficPlan, *, keep_alive: bool, to_hold: bool = False) -> EncodedRequest:
    """Return the test request that `plan` describes, encoded as HTTP/1.1.

    If the response is an endless stream, it counts as complete once its headers arrive, unless
    `to_hold` says to keep reading until the server ends it. Without `keep_alive`, the request asks
    the server to close the connection.
    """
    headers = {"Host": plan.target.authority, "User-Agent": f"lameduck/{__version__}"}
    headers["Accept"] = "text/event-stream, */*" if plan.is_stream else "*/*"
    if plan.target.credentials:
        headers["Authorization"] = f"Basic {plan.target.credentials}"
    if plan.body is not None:
        is_json = plan.body.lstrip().startswith((b"{", b"["))
        headers["Content-Type"] = f"application/{'json' if is_json else 'x-www-form-urlencoded'}"
    if plan.body is not None or plan.method in ("POST", "PUT", "PATCH"):
        headers["Content-Length"] = str(len(plan.body or b""))
    if not keep_alive:
        headers["Connection"] = "close"
    given = {name.lower() for name, _ in plan.headers}
    pairs = [*(pair for pair in headers.items() if pair[0].lower() not in given), *plan.headers]
    lines = [f"{plan.method} {plan.target.path} HTTP/1.1", *map(": ".join, pairs), "", ""]
    wire = as_bytes("\r\n".join(lines)) + (plan.body or b"")
    is_head = plan.method == "HEAD" or (plan.is_stream and not to_hold)
    return EncodedRequest(wire, is_head, keep_alive, plan.expect, plan.expect_body)


def encode_in_two_parts(plan: TrafficPlan, part: Withheld) -> EncodedRequest:
    """Encode the test request in two parts, so that its end can be sent later.

    `part` says whether the split is in the headers or in the body. If it is in the body and the
    request has none, a small body is added, even to a GET.
    """
    if part is Withheld.BODY and not plan.body:
        plan = replace(plan, body=_FILLER_BODY)
    # Go waits for a body that its handler ignores only if the connection is to be kept alive.
    whole = encode_request(plan, keep_alive=True)
    body_size = len(plan.body or b"")
    kept = len(whole.wire) - (body_size + 1) // 2
    if part is Withheld.HEADERS:
        kept = len(whole.wire) - body_size - len(b"\r\n")
    return replace(whole, wire=whole.wire[:kept], withheld=whole.wire[kept:])


class Exchange:
    """A request that is in flight, and as much of its response as has been parsed.

    `encoded` is what was sent, and `request` is the record in which the outcome is written. `keep`,
    if given, is filled with the response's cookies and body, which are otherwise discarded.
    """

    def __init__(
        self, encoded: EncodedRequest, request: Request, keep: Response | None = None
    ) -> None:
        self._keep = keep
        self._encoded = encoded
        self.request = request
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)
        self.begun = self.framed = self.complete = self._keep_alive = False
        self.status: int | None = None
        self._lacks_text = encoded.expect_body is not None
        self._body_tail = b""

    def outcome_after(self, data: bytes) -> RequestOutcome | None:
        """Parse `data`, the next bytes of the response, and return how the request ended.

        Return None if more of the response is to come. `RequestOutcome.OK` means only that the
        response is whole: its status and body are checked later.
        """
        self.begun = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._keep_alive = False
            if not self.complete:
                return RequestOutcome.BODY_CUT if self.status else RequestOutcome.BAD_STATUS
        return RequestOutcome.OK if self.complete else None

    def outcome_of_hang_up(self, *, reset: bool, has_pending_error: bool) -> RequestOutcome:
        """Return how the request ended, now that the server has closed or reset the connection.

        `reset` is true for a TCP reset, and false for a normal close. `has_pending_error` is
        whether a reset followed a normal close, as happens if the server had not read the request.

        If no response had begun, return `RESET` or `NO_ANSWER`. Otherwise return `BODY_CUT`, or
        `OK` for a normal close of a response that has no Content-Length or chunking.
        """
        request = self.request
        if self.begun:
            request.unframed = bool(self.status) and not self.framed and not reset
            return RequestOutcome.OK if request.unframed else RequestOutcome.BODY_CUT
        request.unread = reset or has_pending_error
        return RequestOutcome.RESET if reset else RequestOutcome.NO_ANSWER

    def outcome_of_giving_up(self) -> RequestOutcome:
        """Note that the client has stopped waiting for the request, and return its outcome.

        That is `BODY_CUT` if any of the response had come, and otherwise `NO_ANSWER`.
        """
        self.request.gave_up = True
        return RequestOutcome.BODY_CUT if self.begun else RequestOutcome.NO_ANSWER

    def finish(self, outcome: RequestOutcome) -> None:
        """Write the outcome, the status and the time of its end into the request's record."""
        # Break the cycle with the parser, or the garbage collector would disturb the timing.
        del self._parser
        unexpected = self.status is not None and self.status not in self._encoded.expect
        self.request.outcome = RequestOutcome.BAD_STATUS if unexpected else outcome
        if self.request.ok and self._lacks_text:
            self.request.outcome, self.request.label = RequestOutcome.BODY_CUT, UNEXPECTED_BODY
        self.request.ended_at = time.monotonic()
        self.request.status = self.status
        self.request.kept_alive = self.complete and self._keep_alive and self._encoded.keep_alive

    def on_header(self, name: bytes, value: bytes) -> None:
        """Note a response header that matters to the test. httptools calls this for each header.

        Those are Content-Length, Transfer-Encoding, Server and Set-Cookie.
        """
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self.framed = True
        elif name == b"server":
            self.request.server = value.decode("latin-1")
        elif self._keep and name == b"set-cookie":
            self._keep.cookies.append(value.decode(errors="surrogateescape"))

    def on_headers_complete(self) -> None:
        """Record the response's status, unless it is an interim 1xx. httptools calls this."""
        if not self.complete and self._parser.get_status_code() >= 200:
            self.status = self._parser.get_status_code()
            self._keep_alive = self._parser.should_keep_alive()
            self.complete = self._encoded.is_head

    def on_body(self, body: bytes) -> None:
        """Count a chunk of the response body, and search it for any --expect-body text.

        httptools calls this.
        """
        self.request.size += len(body)
        if self._keep and len(self._keep.body) < _LARGEST_KEPT_BODY:
            self._keep.body += body
        if self._lacks_text and (text := self._encoded.expect_body):
            recent = self._body_tail + body
            self._lacks_text = text not in recent
            self._body_tail = recent[-len(text) :]

    def on_message_complete(self) -> None:
        """Mark the response as complete, unless it was an interim 1xx. httptools calls this."""
        self.complete = self.status is not None
