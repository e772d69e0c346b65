"""Tell lameduck's busy-pods guard when a worker is busy. It needs only the standard library.

with Worker() as worker:
    while True:
        with worker.job():
            do_one_job()
"""

import asyncio
import contextlib
import hmac
import json
import os
import re
import selectors
import signal
import socket
import socketserver
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self

__all__ = ["Job", "Stopping", "Worker"]

_PORT = 9412
_PAUSE = re.compile(r"[?&]pause=([0-9]{1,6})(?:&|$)")
_LONGEST_PAUSE, _LOOK_EVERY = 60, 0.05
_UID_HEADER, _UID_VARIABLE = "Lameduck-Pod-Uid", "LAMEDUCK_POD_UID"
_KUBELETS_MOUNT = re.compile(r"/pods/([0-9a-f-]{36})/etc-hosts /etc/hosts ")
_STALL, _CATCH_UP_WITHIN = 0.25, 2.0


class Stopping(Exception):
    """Raised on entering a job once the worker has been told to stop and its jobs have ended.

    It ends the `with Worker()` block, which suppresses it. While that block is open, it also ends
    any other thread without a traceback.
    """


class Worker:
    """Tells lameduck's controller whether this process is in a job, and lets it pause new jobs.

    The `with` block runs an HTTP server for the controller to call, on `port` at `host`, or at
    every address if `host` is empty. If the block is entered in the main thread, SIGTERM calls
    `stop`, unless `handles_sigterm` is false. A request to pause must give the pod's UID. If the
    worker cannot find that UID in `LAMEDUCK_POD_UID` or its mounts, it is never paused.
    """

    def __init__(self, port: int = _PORT, *, host: str = "", handles_sigterm: bool = True) -> None:
        self.port = port
        self._host, self._handles_sigterm = host, handles_sigterm
        self._lock = threading.Lock()
        self._jobs: set[Job] = set()
        self._paused_until = 0.0
        self._is_stopping = False
        self._server: _EndpointServer | None = None
        self._undo = contextlib.ExitStack()

    def job(self, *, looking: bool = False) -> "Job":
        """Return a context manager, sync or async, in which to fetch and do one piece of work.

        Entering it waits while the worker is paused, and after `stop` it waits for the other jobs
        to end and raises `Stopping`. Do not nest jobs. Pass `looking=True` if the fetch might find
        no work. The pod then reports itself idle until `Job.found` is called, but lameduck still
        delays the pod's removal until the block ends.
        """
        return Job(self, is_looking=looking)

    def stop(self) -> None:
        """Make the worker begin no more jobs. Those that are running go on."""
        self._is_stopping = True

    @property
    def is_taking_work(self) -> bool:
        """Whether the worker may begin a job now, being neither paused nor stopping."""
        return not self._is_stopping and time.monotonic() >= self._paused_until

    def __enter__(self) -> Self:
        server = self._server = self._undo.enter_context(
            _EndpointServer(self._host, self.port, self)
        )
        self.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[_LOOK_EVERY], daemon=True).start()
        self._undo.callback(server.shutdown)
        self._undo.callback(setattr, threading, "excepthook", report := threading.excepthook)
        threading.excepthook = lambda end: end.exc_type is Stopping or report(end)
        if self._handles_sigterm and threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: self.stop())
            self._undo.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        self.stop()
        self._undo.close()
        if isinstance(error, BaseExceptionGroup):
            return error.split(Stopping)[1] is None
        return isinstance(error, Stopping)

    def _admits(self, job: "Job") -> bool:
        with self._lock:
            if self.is_taking_work and not (self._server and self._server.is_behind()):
                self._jobs.add(job)
                return True
            # It waits for the other jobs, since an exception in one task cancels its siblings.
            if self._is_stopping and not self._jobs:
                raise Stopping
            return False

    def _end(self, job: "Job") -> None:
        with self._lock:
            self._jobs.discard(job)

    def _is_busy(self, pause: int | None) -> bool:
        """Return whether a job is running.

        If `pause` is given, first block new jobs for at least that many seconds.
        """
        # One lock covers the pause and the answer, so that no job can begin between them.
        with self._lock:
            if pause is None:
                return any(not job.is_looking for job in self._jobs)
            until = time.monotonic() + min(pause, _LONGEST_PAUSE)
            # A pause is never shortened, since the controller may be about to remove the pod.
            self._paused_until = max(self._paused_until, until)
            return bool(self._jobs)


class Job:
    """A context manager for one piece of work. While it is open, the pod's removal is delayed.

    Get one from `Worker.job`. While `is_looking` is true, the job is still fetching work and has
    found none, so it does not make the pod report itself busy.
    """

    def __init__(self, worker: Worker, *, is_looking: bool) -> None:
        self._worker, self.is_looking = worker, is_looking

    def found(self) -> None:
        """Mark the pod as busy, once a job begun with `looking=True` has found work to do."""
        self.is_looking = False

    def __enter__(self) -> Self:
        while not self._worker._admits(self):
            time.sleep(_LOOK_EVERY)
        return self

    def __exit__(self, *_: object) -> None:
        self._worker._end(self)

    async def __aenter__(self) -> Self:
        while not self._worker._admits(self):
            await asyncio.sleep(_LOOK_EVERY)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._worker._end(self)


class _EndpointServer(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    # While a job keeps the GIL, the controller's calls wait here, the last of them included.
    request_queue_size = 4096

    def __init__(self, host: str, port: int, worker: Worker) -> None:
        self.worker, self.pod_uid = worker, _own_pod_uid()
        self._ran_at, self._stalled_at = time.monotonic(), -_CATCH_UP_WITHIN
        self._answering: set[object] = set()
        is_dual = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if is_dual or ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        """Bind the socket, for both IPv4 and IPv6 where the system allows it."""
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def service_actions(self) -> None:
        """Record the time if the server's thread has been kept from running for over 0.25 s.

        A job that holds the GIL can do that. socketserver calls this on each turn of its loop.
        """
        self._note_if_stalled()

    def get_request(self) -> tuple[socket.socket, Any]:
        """Accept a connection, and count it as unanswered until it is closed."""
        # The server stands in for the connection, so it is counted before it leaves the backlog.
        self._answering.add(self)
        try:
            connection, address = super().get_request()
            self._answering.add(connection)
        finally:
            self._answering.discard(self)
        return connection, address

    def close_request(self, request: Any) -> None:
        """Close a connection, and count it as answered."""
        self._answering.discard(request)
        super().close_request(request)

    def is_behind(self) -> bool:
        """Return whether a request to pause the worker may be waiting for this server to read it.

        That can happen for 2 s after a job has kept the server's thread from running, as by holding
        the GIL. No new job begins while this is true.
        """
        # It is true only briefly after such a stall, so that no caller can keep the worker from
        # working by opening connections.
        self._note_if_stalled()
        if time.monotonic() > self._stalled_at + _CATCH_UP_WITHIN:
            return False
        with selectors.DefaultSelector() as selector:
            selector.register(self, selectors.EVENT_READ)
            return bool(selector.select(0) or self._answering)

    def _note_if_stalled(self) -> None:
        if (now := time.monotonic()) > self._ran_at + _STALL:
            self._stalled_at = now
        self._ran_at = now

    def handle_error(self, *_: object) -> None:
        """Ignore an error, since a caller that hangs up is not worth a traceback in the log."""


def _own_pod_uid() -> str | None:
    """Return the UID of the pod that this process runs in, or None if it cannot be found.

    It is read from `LAMEDUCK_POD_UID`, or else from the host path that is mounted at /etc/hosts.
    """
    if given := os.environ.get(_UID_VARIABLE):
        return given
    try:
        found = _KUBELETS_MOUNT.search(Path("/proc/self/mountinfo").read_text(errors="replace"))
    except OSError:
        return None
    return found[1] if found else None


class _Handler(BaseHTTPRequestHandler):
    server: _EndpointServer
    timeout, wbufsize = 5, -1

    def do_GET(self) -> None:
        """Answer whether the worker is busy."""
        self._answer(None)

    def do_POST(self) -> None:
        """Pause the worker if the caller knows the pod's UID, and answer whether it is busy."""
        given, own = self.headers.get(_UID_HEADER, ""), self.server.pod_uid
        if not (own and hmac.compare_digest(ascii(given), ascii(own))):
            self.send_error(HTTPStatus.FORBIDDEN, f"give this pod's UID in {_UID_HEADER}")
        elif pause := _PAUSE.search(self.path):
            self._answer(int(pause[1]))
        else:
            self.send_error(HTTPStatus.BAD_REQUEST, "give ?pause=SECONDS")

    def _answer(self, pause: int | None) -> None:
        body = json.dumps({"busy": self.server.worker._is_busy(pause)}).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        """Log nothing, since the controller calls several times a second."""
