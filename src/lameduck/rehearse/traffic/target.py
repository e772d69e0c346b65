"""Parse the URL, method, headers and expected statuses that the user gives for test requests.

The error messages never quote a secret.
"""

import base64
import re
from dataclasses import dataclass, field
from typing import NoReturn
from urllib.parse import quote, unquote, urlsplit

from lameduck.model.errors import LameduckError
from lameduck.model.redaction import redact

GRPC_HEALTH = "/grpc.health.v1.Health/Check"
LOOPBACK = ("localhost", "127.0.0.1", "::1")
FOUND_LATER = "pod.invalid"
"""This is the host of a URL that is only a path, until a manifest or a Service gives one."""

_DEFAULT_PORTS = {
    "http": 80,
    "https": 443,
    "ws": 80,
    "wss": 443,
    "grpc": 80,
    "grpcs": 443,
    "tcp": 0,
}
_HEAVIEST = 1000
_TOKEN = r"[-!#$%&'*+.^_`|~0-9a-zA-Z]+"
_EXAMPLE_URL = "http://127.0.0.1:8000/slow"


@dataclass(frozen=True)
class Url:
    """A parsed HTTP, WebSocket, gRPC or TCP URL. Its text form hides any credentials."""

    scheme: str
    host: str
    port: int
    path: str = field(repr=False)
    credentials: str | None = field(default=None, repr=False)
    """The URL's `user:password` in base64, as Basic authentication sends it."""

    @property
    def is_encrypted(self) -> bool:
        """Whether the URL's scheme uses TLS."""
        return self.scheme in ("https", "wss", "grpcs")

    @property
    def protocol(self) -> str:
        """The URL's protocol, ignoring TLS: `http`, `ws`, `grpc` or `tcp`."""
        return self.scheme[:-1] if self.is_encrypted else self.scheme

    @property
    def authority(self) -> str:
        """The host and port as a Host header gives them, with a default port left out."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    def __str__(self) -> str:
        path = "" if self.scheme == "tcp" else self.path
        return redact(f"{self.scheme}://{self.authority}{path}")


@dataclass(frozen=True)
class Statuses:
    """The HTTP statuses that count as success: by default 200 to 399, as for a kubelet's probe."""

    codes: frozenset[int] = frozenset(range(200, 400))
    is_chosen: bool = False
    """Whether the user gave these statuses, with --expect-status."""

    def __contains__(self, status: int) -> bool:
        return status in self.codes


def parse_url(url: str) -> Url:
    """Parse a --url value, or raise an error that says what is wrong with it.

    The value may be only a path, such as `/slow`. The result then has the port 0 and the host
    `pod.invalid`, which the caller replaces once a manifest or a Service gives the real ones.
    """

    def refuse(problem: str) -> NoReturn:
        shown = redact(url if "://" in url else url.rpartition("@")[2])
        raise LameduckError(
            f"{shown!r} {problem}; write it like {_EXAMPLE_URL}, or as a path such as /slow"
        )

    if bare := re.fullmatch(rf"(?:({'|'.join(_DEFAULT_PORTS)})://)?(/(?!/).*)", url.strip()):
        return Url(bare[1] or "http", FOUND_LATER, 0, parse_path(bare[2]))
    try:
        parts = urlsplit(url.strip())
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        refuse("is not a URL")
    if parts.scheme not in _DEFAULT_PORTS:
        refuse(
            "does not begin with http:// or https://, nor with ws://, wss://, grpc://, grpcs:// "
            "or tcp://"
        )
    if not re.fullmatch(r"[\w.:%-]+", host):
        refuse("has no valid host")
    try:
        port = _DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
    except ValueError:
        port = 0
    if not port:
        refuse("needs a port from 1 to 65535")
    login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    credentials = base64.b64encode(as_bytes(login)).decode() if parts.username else None
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Url(parts.scheme, host, port, parse_path(path), credentials)


def parse_weighted_url(text: str) -> tuple[Url, int]:
    """Parse a --url value that may begin with a weight, as `3=/cart` does. The default is 1."""
    if not (found := re.fullmatch(r"\s*([-+]?[0-9.]+)=(.*)", text, re.DOTALL)):
        return parse_url(text), 1
    if not (re.fullmatch("[0-9]{1,4}", found[1]) and 1 <= int(found[1]) <= _HEAVIEST):
        raise LameduckError(f"{found[1]!r} is not a weight from 1 to {_HEAVIEST}")
    return parse_url(found[2]), int(found[1])


def parse_path(path: str) -> str:
    """Return the URL path percent-encoded, or raise an error if it does not begin with a slash."""
    if not path.startswith("/"):
        raise LameduckError(f"{redact(path)!r} is not a path; write it like /healthz")
    return quote(as_bytes(path), safe="/%?&=:@!$'()*+,;[]")


def parse_method(method: str) -> str:
    """Return the HTTP method in upper case, or raise an error if it is malformed or CONNECT."""
    if not re.fullmatch(_TOKEN, method) or method.upper() == "CONNECT":
        raise LameduckError(f"{method!r} is not a method to rehearse; write it like GET or POST")
    return method.upper()


def parse_header(header: str) -> tuple[str, str]:
    """Return the name and the value of a header that is written as "Name: value".

    Raise `LameduckError` if it is malformed, or is one that the user may not set: Connection,
    Content-Length, Transfer-Encoding or Upgrade.
    """
    found = re.fullmatch(rf"({_TOKEN}):[ \t]*(.*?)[ \t]*", header, re.DOTALL)
    if not found:
        raise LameduckError("a header is written 'Name: value'")
    name, value = found.groups()
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
        raise LameduckError(f"the value of {name} holds a line break or a control character")
    if name.lower() == "connection":
        raise LameduckError("lameduck sets Connection itself; choose with --connections")
    if name.lower() in ("content-length", "transfer-encoding", "upgrade"):
        raise LameduckError(f"lameduck frames requests itself, so {name} cannot be set")
    return name, value


def parse_statuses(text: str) -> Statuses:
    """Parse a list of HTTP statuses such as "200,4xx"."""
    codes: set[int] = set()
    for word in map(str.strip, text.lower().split(",")):
        if not re.fullmatch(r"[2-5](?:[0-9]{2}|xx)", word):
            raise LameduckError(f"{word!r} is not a status; write it like 200, 2xx or 200,404")
        codes.update(range(int(word.replace("x", "0")), int(word.replace("x", "9")) + 1))
    return Statuses(frozenset(codes), is_chosen=True)


def as_bytes(argument: str) -> bytes:
    """Return the bytes that were typed for a command-line argument, even if they are not UTF-8."""
    return argument.encode(errors="surrogateescape")
