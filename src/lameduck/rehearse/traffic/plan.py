"""The description of the traffic that a rehearsal sends."""

import base64
from dataclasses import dataclass, field, replace
from enum import StrEnum
from urllib.parse import parse_qsl

from lameduck.model.grace import DEFAULT_ROUTING_DELAY
from lameduck.model.redaction import is_secret_name
from lameduck.model.words import count
from lameduck.rehearse.traffic.target import Statuses, Url
from lameduck.rehearse.traffic.tls import Tls

DEFAULT_CONCURRENCY = 4
DEFAULT_LOAD_HEAD_START = 1.0


class Connections(StrEnum):
    """Whether requests use new connections, a keep-alive pool, or half of each."""

    MIXED = "mixed"
    FRESH = "fresh"
    POOLED = "pooled"


@dataclass(frozen=True)
class WeightedPath:
    """One of several URL paths that a test sends requests to, and its share of the requests."""

    path: str = field(repr=False)
    weight: int


@dataclass(frozen=True)
class Login:
    """A POST that is sent once, and whose cookies or token every later request carries."""

    path: str = field(repr=False)
    body: bytes = field(repr=False)
    token_field: str | None = None
    """The dotted path of the token in the JSON answer.

    None means `access_token`, `accessToken`, `token` or `jwt`.
    """


@dataclass(frozen=True)
class LoadPlan:
    """The shell command that runs the user's own load tool, such as k6, during a rehearsal."""

    command: str = field(repr=False)
    head_start: float = DEFAULT_LOAD_HEAD_START
    """The seconds between the end of the tool's first request and the request to stop the pod."""


@dataclass(frozen=True)
class TrafficPlan:
    """The request that a rehearsal repeats, and how often and for how long it is sent."""

    target: Url
    method: str = "GET"
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    body: bytes | None = field(default=None, repr=False)
    expect: Statuses = field(default_factory=Statuses)
    """The response statuses that count as success."""
    tls: Tls = field(default_factory=Tls)
    is_stream: bool = False
    """Whether the response is a long-lived stream, which is kept open while the pod stops."""
    is_guessed: bool = False
    """Whether the user gave no URL, so that the target was guessed from the manifest."""
    ready_path: str | None = None
    """A path that must answer before any test request is sent, or None if there is none."""
    routing_delay: float = DEFAULT_ROUTING_DELAY
    """The seconds for which new connections keep coming after the pod is asked to stop."""
    concurrency: int = DEFAULT_CONCURRENCY
    """How many requests are in flight when the stop is requested."""
    rate: float | None = None
    """How many new requests to send a second.

    None means 20 in a cluster. Elsewhere it means the rate that keeps `concurrency` requests in
    flight, but at least 2 and at most 20.
    """
    connections: Connections = Connections.MIXED
    timeout: float | None = None
    """The seconds to wait for a response.

    None means until the program ends, or in a cluster a limit that lameduck chooses.
    """
    expect_body: bytes | None = field(default=None, repr=False)
    """The bytes that the body of every successful response contains."""
    paths: tuple[WeightedPath, ...] = ()
    """The URL paths to request, with their weights, of which the first is that of `target`.

    It is empty if `target`'s path is the only one.
    """
    login: Login | None = None
    """The request that gets cookies or a token before the test (--login), or None."""
    login_secrets: tuple[str, ...] = field(default=(), repr=False)
    """The password that the login sends, and the token and cookies that it was given."""
    load: LoadPlan | None = None
    """The user's own load tool to run beside lameduck's requests (--load), or None."""
    samples: int = 0
    """How many more times to ask for each path before the stop, to see how its answers vary."""

    def for_path(self, number: int) -> "TrafficPlan":
        """Return a copy of these request settings whose URL has the path `self.paths[number]`."""
        if not number:
            return self
        return replace(self, target=replace(self.target, path=self.paths[number].path))

    @property
    def is_bare_tcp(self) -> bool:
        """Whether the URL is tcp://, with no message to send and no reply to expect."""
        return self.target.protocol == "tcp" and self.body is None and self.expect_body is None

    def __str__(self) -> str:
        verb = f"{self.method} " if self.target.protocol == "http" else ""
        others = f" and {count(len(self.paths) - 1, 'other path')}" if self.paths else ""
        return f"{verb}{self.target}{others}{', held open' if self.is_stream else ''}"

    @property
    def secrets(self) -> list[str]:
        """The credentials in the requests, which must be masked in any log.

        They are the URL's password, plain and as base64 `user:password`; the password, token and
        cookies of any --login request; and the values of the headers and query parameters whose
        names suggest a secret.
        """
        paths = [each.path for each in (self.target, *self.paths, self.login) if each]
        query = "&".join(path.partition("?")[2] for path in paths)
        as_sent = (each.partition("=")[::2] for each in query.split("&"))
        pairs = [*self.headers, *parse_qsl(query), *as_sent]
        values = [value for name, value in pairs if is_secret_name(name)]
        # The last word is the token of "Bearer token".
        tokens = [*values, *(value.rpartition(" ")[2] for value in values)]
        cookies = ";".join(value for name, value in self.headers if name.lower() == "cookie")
        tokens += filter(None, (each.partition("=")[2].strip() for each in cookies.split(";")))
        tokens += self.login_secrets
        if encoded := self.target.credentials:
            password = base64.b64decode(encoded).decode(errors="replace").partition(":")[2]
            tokens += [encoded, password]
        return tokens
