"""The HTTP client that sends test requests, on new or pooled connections, and never retries."""

import asyncio
import errno
import os
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from lameduck.engines.container import Route
from lameduck.model.errors import LameduckError
from lameduck.rehearse.traffic import sockets
from lameduck.rehearse.traffic.connection import Connection
from lameduck.rehearse.traffic.exchange import (
    Response,
    encode_in_two_parts,
    encode_request,
)
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.request import Request, RequestOutcome
from lameduck.rehearse.traffic.target import Statuses
from lameduck.rehearse.waiting import cancel

PROXY_HANGS_UP_WITHIN = 0.15

_LOCAL_LIMITS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM)


class OverloadedError(Exception):
    """Raised when this machine lacks the resources, such as file descriptors, for a connection.

    It is no fault of the server under test.
    """


class HttpClient:
    """An HTTP/1.1 client that sends test requests to one server, and records how each ends.

    `plan` describes the request, and `route` is the host and port to connect to. `new_socket`
    creates each socket, for example in a pod's network namespace. The client keeps a pool of
    keep-alive connections. The WebSocket, gRPC and TCP clients subclass it, and override the
    methods that send one request (`_exchange`) and that keep a stream open (`hold`).
    """

    def __init__(
        self, plan: TrafficPlan, route: Route, new_socket: sockets.SocketFactory = socket.socket
    ) -> None:
        self._new_socket = new_socket
        self._plan = plan
        self._route = route
        self._tls = plan.tls.context() if plan.target.is_encrypted else None
        self._encoded = {
            (number, pooled): encode_request(plan.for_path(number), keep_alive=pooled)
            for number in range(len(plan.paths) or 1)
            for pooled in (False, True)
        }
        self._idle: deque[Connection] = deque()
        self._busy: set[Connection] = set()
        self.returned = asyncio.Event()
        """This event is set whenever a connection comes back to the pool."""

    @property
    def pool_size(self) -> int:
        """How many keep-alive connections are open, whether busy or idle."""
        return len(self._busy) + sum(not connection.closed for connection in self._idle)

    def take_idle(self, *, leave: int = 0) -> Connection | None:
        """Remove an open, idle keep-alive connection from the pool and return it.

        Return None if that would leave fewer than `leave` idle connections.
        """
        while len(self._idle) > leave:
            connection = self._idle.popleft()
            if connection.is_reusable():
                return connection
        return None

    async def send(self, request: Request, *, pooled: bool, on: Connection | None = None) -> None:
        """Send one request, and record in `request` how it ended.

        `on` is an open connection to send it on, and None means to open a new one. If `pooled` is
        true, the connection is kept for reuse. Otherwise the request says `Connection: close`. Only
        the two errors of `open_socket` are raised.
        """
        await self._exchange(request, pooled, on)
        if self._route.is_proxied:
            note_refusal_behind_proxy(request)

    async def hold(self, request: Request, on_open: Callable[[], None]) -> None:
        """Request a long-lived response, such as an event stream, and wait until it ends.

        Call `on_open` whenever part of the response comes, and record in `request` how it ended.
        """
        if connection := await self._connect(request):
            connection.on_response = on_open
            # Ask for keep-alive as a browser does, or the server may not send the body in chunks.
            encoded = encode_request(self._plan, keep_alive=True, to_hold=True)
            await connection.exchange(encoded, request)
            connection.close()

    async def send_in_two_parts(self, request: Request, release: asyncio.Event) -> None:
        """Send a request on a new connection, but keep back the end of it until `release` is set.

        `request.withheld` says whether the end of the headers or of the body is kept back. How the
        request ended is recorded in `request`.
        """
        assert request.withheld is not None
        encoded = encode_in_two_parts(self._plan, request.withheld)
        if not (connection := await self._connect(request)):
            return

        async def send_rest() -> None:
            await release.wait()
            connection.send_rest(encoded)

        finishing = asyncio.create_task(send_rest())
        # A graceful server may end its side of the connection, and then wait for the client's. So
        # keep that open, since only a server that exits without waiting can be blamed.
        kept_open = os.dup(connection.fileno())
        try:
            await connection.exchange(encoded, request)
            if request.unanswered:
                await finishing
        finally:
            os.close(kept_open)
            connection.close()
            await cancel(finishing)

    async def _exchange(self, request: Request, pooled: bool, on: Connection | None) -> None:
        connection = on or await self._connect(request)
        if connection is None:
            return
        if pooled:
            self._busy.add(connection)
        try:
            await connection.exchange(self._encoded[request.path_number, pooled], request)
        finally:
            self._busy.discard(connection)
        if not connection.closed:
            self._idle.append(connection)
            self.returned.set()

    async def probe(self, request: Request, path: str) -> None:
        """Send a GET for `path` on a new connection, and record in `request` how it ended."""
        target = replace(self._plan.target, path=path)
        plan = replace(
            self._plan, target=target, method="GET", body=None, expect=Statuses(), expect_body=None
        )
        if connection := await self._connect(request):
            await connection.exchange(encode_request(plan, keep_alive=False), request)

    async def log_in(self, request: Request, response: Response) -> None:
        """POST the user's --login request, which obtains the cookies or token for later requests.

        Record how it ended in `request`, and its cookies and body in `response`.
        """
        login = self._plan.login
        assert login is not None
        target = replace(self._plan.target, path=login.path)
        # The user's content type describes the body of the other requests.
        headers = tuple(pair for pair in self._plan.headers if pair[0].lower() != "content-type")
        plan = TrafficPlan(target, "POST", headers, login.body)
        if connection := await self._connect(request):
            await connection.exchange(encode_request(plan, keep_alive=False), request, response)

    def close(self) -> None:
        """Close the pool's idle connections."""
        while self._idle:
            self._idle.pop().close()

    async def _connect(self, request: Request) -> Connection | None:
        sock = await self.open_socket(request)
        return Connection(sock) if sock else None

    async def open_socket(
        self, request: Request, new_socket: sockets.SocketFactory | None = None
    ) -> socket.socket | None:
        """Return a socket connected to the server, or record in `request` why not and return None.

        Two failures are raised instead, since they say nothing of the server's stop:
        `OverloadedError` if this machine lacks the resources, and `LameduckError` if the server's
        certificate is not trusted. `new_socket`, if given, creates the socket, for example in a
        pod's network namespace.
        """
        new_socket = new_socket or self._new_socket
        route = self._route
        name = self._plan.tls.server_name or self._plan.target.host
        try:
            return await sockets.connect(route.host, route.port, self._tls, name, new_socket)
        except ssl.SSLCertVerificationError as error:
            raise LameduckError(
                f"the server's certificate is not trusted: {error.verify_message}",
                hint="Give its authority with --cacert, its name with --tls-server-name, or "
                "skip the check with --insecure.",
            ) from error
        except OSError as error:
            if error.errno in _LOCAL_LIMITS and not isinstance(error, ssl.SSLError):
                raise OverloadedError from error
            _note_failure_to_connect(request, error)
            return None


def note_refusal_behind_proxy(request: Request) -> None:
    """Mark a request as refused if it met a closed port behind Docker's or Podman's port proxy.

    The proxy accepts every connection, and hangs up if the pod's port is closed. So the outcome of
    `request` is changed to `REFUSED` if its connection was new, and the other end hung up within
    0.15 s with no response. Any other request is left as it is.
    """
    is_prompt = request.took <= PROXY_HANGS_UP_WITHIN
    if request.unanswered and is_prompt and not (request.reused or request.gave_up):
        request.outcome, request.unread, request.detail = RequestOutcome.REFUSED, True, ""


def _note_failure_to_connect(request: Request, error: OSError) -> None:
    request.ended_at, request.unread = time.monotonic(), True
    if isinstance(error, ConnectionRefusedError):
        request.outcome = RequestOutcome.REFUSED
    elif isinstance(error, ConnectionError):
        request.outcome = RequestOutcome.RESET
    else:
        request.detail = f"TLS: {error.reason}" if isinstance(error, ssl.SSLError) else str(error)
