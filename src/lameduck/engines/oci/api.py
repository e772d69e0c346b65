"""Call the Docker API on a Unix socket, with only the standard library so it starts quickly."""

import contextlib
import http.client
import json
import socket
import struct
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from lameduck.model.errors import LameduckError

_TIMEOUT = 120.0
_FRAME = struct.Struct(">4xI")


class EngineError(LameduckError):
    """An error from the Docker or Podman API, with its HTTP status, or 0 if it was unreachable."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """A client for the HTTP API of Docker or Podman.

    `name` says which of the two it is, and `path` is the path of its Unix socket.
    """

    def __init__(self, name: str, path: str) -> None:
        self.name = name
        self.path = path

    def call(self, method: str, path: str, body: object = None, /, **query: str) -> Any:
        """Send a request, and return the JSON of the response, or None if it has no JSON.

        Raise `EngineError` if the engine is unreachable, or answers 400 or above.
        """
        with self.open(method, path, body, query) as response:
            data = response.read()
        return json.loads(data) if data.lstrip().startswith((b"{", b"[")) else None

    def find(self, path: str) -> Any:
        """Return the JSON of the object at an API path, or None if there is no such object."""
        try:
            return self.call("GET", path)
        except EngineError as error:
            if error.status != 404:
                raise
            return None

    @contextlib.contextmanager
    def open(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, str] | None = None,
        timeout: float | None = _TIMEOUT,
    ) -> Iterator[http.client.HTTPResponse]:
        """Send an API request, and yield the response with its body still unread.

        A `body` of bytes is sent as a tar archive, None sends no body, and anything else is sent as
        JSON. Raise `EngineError` if Docker or Podman is unreachable, or answers 400 or above.
        """
        kind = "x-tar" if isinstance(body, bytes) else "json"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        url = quote(path, safe="/:@") + (f"?{urlencode(query)}" if query else "")
        with contextlib.closing(http.client.HTTPConnection("engine")) as connection:
            try:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(timeout)
                connection.sock.connect(self.path)
                connection.request(method, url, data, {"Content-Type": f"application/{kind}"})
                with connection.getresponse() as response:
                    if response.status >= 400:
                        raise EngineError(_error_message(response), response.status)
                    yield response
            except (OSError, http.client.HTTPException) as error:
                reason = getattr(error, "strerror", None) or type(error).__name__
                raise EngineError(f"cannot reach {self.name} at {self.path}: {reason}") from None


def output_of(response: http.client.HTTPResponse, *, is_terminal: bool = False) -> Iterator[bytes]:
    """Yield a container's output from an attach or exec response, less Docker's frame headers.

    `is_terminal` says that the container has a TTY, whose output has no such headers.
    """
    if is_terminal:
        yield from iter(response.read1, b"")
    while len(header := response.read(_FRAME.size)) == _FRAME.size:
        yield response.read(_FRAME.unpack(header)[0])


def _error_message(response: http.client.HTTPResponse) -> str:
    text = response.read().decode(errors="replace")
    with contextlib.suppress(ValueError, KeyError, TypeError):
        text = json.loads(text)["message"]
    return " ".join(text.split()) or f"status {response.status}"
