"""The options that describe the requests that a rehearsal sends."""

import math
from dataclasses import replace
from pathlib import Path

import click

from lameduck.cli import params
from lameduck.cli.params import EXISTING_FILE, TIMEOUT, Flags, Parsed, option, switch
from lameduck.model.errors import LameduckError
from lameduck.rehearse.traffic import target
from lameduck.rehearse.traffic.login import secrets_in
from lameduck.rehearse.traffic.plan import (
    DEFAULT_CONCURRENCY,
    Connections,
    LoadPlan,
    Login,
    TrafficPlan,
    WeightedPath,
)
from lameduck.rehearse.traffic.protocols import require_grpc
from lameduck.rehearse.traffic.tls import Tls, read_authority

_LARGEST_BODY = 16 * 1024 * 1024
# A pod's manifest gives a port to send requests to, so for a pod these need no --url.
_FOR_ANY_POD = {
    "--concurrency",
    "--rate",
    "--connections",
    "--header",
    "--timeout",
    "--expect-status",
    "--expect-body",
    "--ready-path",
}
_FOR_TLS = {"--insecure", "--cacert", "--cert", "--key", "--tls-server-name"}


def _parse_body(text: str) -> bytes:
    if not text.startswith("@"):
        return target.as_bytes(text)
    try:
        with click.open_file(text[1:], "rb") as file:
            body: bytes = file.read(_LARGEST_BODY + 1)
    except OSError as error:
        raise LameduckError(f"cannot read {text[1:]!r}: {error.strerror}") from error
    if len(body) > _LARGEST_BODY:
        raise LameduckError(f"{text[1:]!r} is larger than {_LARGEST_BODY >> 20} MiB")
    return body


def _parse_expected_body(text: str) -> bytes:
    if not text:
        raise LameduckError("it is empty, and every body holds that")
    return target.as_bytes(text)


def _parse_rate(text: str) -> float:
    try:
        rate = float(text.removesuffix("/s"))
    except ValueError:
        rate = math.nan
    if not 0.01 <= rate <= 1_000_000:
        raise LameduckError(f"{text!r} is not a number of requests a second from 0.01 to 1000000")
    return rate


class TrafficFlags(Flags, frozen=True):
    """The options that describe the requests that a rehearsal sends."""

    urls: tuple[tuple[target.Url, int], ...] = option(
        "--url",
        type=Parsed("url", target.parse_weighted_url),
        multiple=True,
        help="Send requests to this URL. Its scheme is http, https, ws, wss, grpc, grpcs or "
        "tcp. For a pod, a path is enough. Repeat it for several paths, each with an "
        "optional weight, as in 3=/cart.",
    )
    """Each --url, with its weight: its share of the requests, relative to the others."""
    stream: bool = switch(help="Hold each request open, for a response that never ends.")
    routing_delay: float = params.ROUTING_DELAY_OPTION
    concurrency: int = option(
        type=click.IntRange(1, 1000),
        metavar="N",
        default=DEFAULT_CONCURRENCY,
        show_default=True,
        help="How many requests are in flight when the stop is requested.",
    )
    rate: float | None = option(
        type=Parsed("n", _parse_rate),
        help="How many new requests to send each second.  [default: what keeps "
        "--concurrency in flight, 2 to 20; in a cluster, 20]",
    )
    connections: str | None = option(
        type=click.Choice([each.value for each in Connections]),
        help="Use a new connection for each request (fresh), keep-alive connections "
        "(pooled), or both (mixed).  [default: mixed; in a cluster, fresh]",
    )
    method: str | None = option(
        "-X",
        type=Parsed("method", target.parse_method),
        help="The HTTP method.  [default: GET, or POST with --body]",
    )
    headers: tuple[tuple[str, str], ...] = option(
        "-H",
        "--header",
        type=Parsed("'name: value'", target.parse_header),
        multiple=True,
        help="Send this header with each request. It may be repeated.",
    )
    body: bytes | None = option(
        type=Parsed("text|@file", _parse_body),
        help="The body of each HTTP request, or the message to send over WebSocket, gRPC or TCP.",
    )
    expect_status: target.Statuses | None = option(
        type=Parsed("codes", target.parse_statuses),
        help="The statuses that count as ok.  [default: 2xx,3xx]",
    )
    expect_body: bytes | None = option(
        type=Parsed("text", _parse_expected_body),
        help="Count a response as failed unless its body contains this text.",
    )
    timeout: float | None = option(
        type=TIMEOUT,
        help="How long a client waits for its answer.  [default: until the program ends]",
    )
    ready_path: str | None = option(
        type=Parsed("path", target.parse_path),
        help="Wait until this path answers, as a readiness probe does.",
    )
    login: str | None = option(
        type=Parsed("path", target.parse_path),
        help="POST to this path first, and send its cookies or token with every request.",
    )
    login_body: bytes | None = option(
        type=Parsed("text|@file", _parse_body), help="The form data or JSON to POST to --login."
    )
    login_token: str | None = option(
        metavar="FIELD",
        help="The token's field in the login's JSON answer, such as data.jwt.  [default: "
        "access_token, accessToken, token or jwt]",
    )
    load: str | None = option(
        metavar="CMD",
        help="A line for `sh` that runs your own k6, hey or wrk against $LAMEDUCK_URL, which "
        "routes as a Service does. Not in a cluster.",
    )
    insecure: bool = switch("-k", help="Do not verify the server's certificate.")
    cacert: Path | None = option(
        type=EXISTING_FILE, help="Verify the server's certificate against this CA certificate."
    )
    tls_server_name: str | None = option(
        metavar="NAME", help="Verify the server's certificate for this host name."
    )
    cert: Path | None = option(type=EXISTING_FILE, help="A client certificate, in PEM.")
    key: Path | None = option(
        type=EXISTING_FILE, help="The private key for --cert, if it is in a separate file."
    )

    @property
    def url(self) -> target.Url | None:
        """The first URL that the user gave, if any."""
        return self.urls[0][0] if self.urls else None

    def plan(
        self, *, is_pod: bool, connections: Connections = Connections.MIXED
    ) -> TrafficPlan | None:
        """Return the requests to send during a rehearsal, or None if there are none to send.

        `is_pod` says that a pod is rehearsed, whose manifest can supply the URL's host and port.
        Otherwise a local command is rehearsed, which gets no requests without --url. `connections`
        is used if the user did not give --connections. Options that do not suit the URL raise a
        usage error.
        """
        given = self.flags_typed()
        if self.url is None:
            # The routing delay describes the cluster, so scripts may pass it with any program.
            allowed = {"--routing-delay", *(_FOR_ANY_POD if is_pod else ())}
            if needless := [flag for flag in given if flag not in allowed]:
                raise click.UsageError(f"{needless[0]} needs --url")
            if not is_pod:
                return None
        elif self.url.host == target.FOUND_LATER and not is_pod:
            raise click.UsageError("for a command, write --url like http://127.0.0.1:8000/slow")
        url = self.url or target.parse_url("/")
        if url.protocol == "grpc":
            require_grpc()
        is_stream = self.stream or (url.protocol == "ws" and self.body is None)
        is_http = url.protocol == "http"
        is_plain = is_http and not is_stream
        suits = {"--connections": is_plain, "--method": is_http, "--expect-status": is_http}
        suits |= {"--expect-body": is_plain or url.protocol == "tcp", "--login": is_http}
        suits |= {"--load": is_http and not url.is_encrypted}
        if url.protocol == "tcp" and self.headers:
            raise click.UsageError("--header cannot go with a tcp:// URL, which sends only --body")
        if self.expect_body and self.method == "HEAD":
            raise click.UsageError("--expect-body cannot go with HEAD, whose answer has no body")
        if unsuited := [flag for flag in given if not suits.get(flag, True)]:
            raise click.UsageError(f"{unsuited[0]} is for plain HTTP requests")
        return TrafficPlan(
            target=url,
            method=self.method or ("GET" if self.body is None else "POST"),
            headers=self.headers,
            body=self.body,
            expect=self.expect_status or target.Statuses(),
            tls=self._tls(url, [flag for flag in given if flag in _FOR_TLS]),
            is_stream=is_stream,
            is_guessed=self.url is None,
            ready_path=self.ready_path,
            routing_delay=self.routing_delay,
            concurrency=self.concurrency,
            rate=self.rate,
            connections=Connections(self.connections or connections)
            if is_plain
            else Connections.FRESH,
            timeout=self.timeout,
            expect_body=self.expect_body,
            paths=self._paths(url, is_plain=is_plain),
            login=self._login(),
            login_secrets=secrets_in(self.login_body or b""),
            load=None if self.load is None else LoadPlan(self.load),
        )

    def _paths(self, first: target.Url, *, is_plain: bool) -> tuple[WeightedPath, ...]:
        if len(self.urls) < 2:
            return ()
        if not is_plain:
            raise click.UsageError("only plain HTTP requests can have more than one --url")
        for url, _ in self.urls[1:]:
            is_a_path = url.host == target.FOUND_LATER and url.scheme in ("http", first.scheme)
            if not is_a_path and replace(url, path=first.path) != first:
                raise click.UsageError(
                    f"{url} is not on the server of the first --url; give only its path"
                )
        return tuple(WeightedPath(url.path, weight) for url, weight in self.urls)

    def _login(self) -> Login | None:
        if self.login:
            return Login(self.login, self.login_body or b"", self.login_token)
        if self.login_body is not None or self.login_token:
            flag = "--login-token" if self.login_token else "--login-body"
            raise click.UsageError(f"{flag} needs --login")
        return None

    def _tls(self, url: target.Url, given: list[str]) -> Tls:
        if given and not url.is_encrypted:
            raise click.UsageError(f"{given[0]} needs an https:// URL, or a wss:// or grpcs:// one")
        if self.key and not self.cert:
            raise click.UsageError("--key needs --cert")
        cacert = self.cacert
        tls = Tls(
            insecure=self.insecure,
            authority=read_authority(str(cacert), cacert.read_bytes()) if cacert else None,
            certificate_file=str(self.cert) if self.cert else None,
            key_file=str(self.key) if self.key else None,
            server_name=self.tls_server_name,
        )
        if given:
            tls.context()  # This reports a bad file before anything is started.
        return tls
