"""Ask Prometheus's HTTP API, within limits on how much is asked, and say why if that fails."""

import asyncio
import base64
import os
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Generic, TypeVar
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import aiohttp
import msgspec
from msgspec import Struct

from lameduck.kube.transport import (
    NetworkErrors,
    describe_failure,
    open_session,
    proxy_from_environment,
)
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import redact, without
from lameduck.report.prometheus.request import PrometheusSettings, Span

T = TypeVar("T")

MOST_QUERIES = 2500
MOST_BYTES = 1 << 30
LARGEST_ANSWER = 16 << 20
_MOST_TIMEOUTS = 4
_AT_ONCE = 4
_TIMEOUT = aiohttp.ClientTimeout(total=60, connect=15)
_RETRY_DELAYS = (0.5, 2.0)
_LONGEST_URL = 4000
_TOKEN, _USER, _PASSWORD = (f"LAMEDUCK_PROMETHEUS_{each}" for each in ("TOKEN", "USER", "PASSWORD"))
_OVER_A_LIMIT = r"too many samples|exceed|\blimit\b"
_URL_HINT = (
    "Give the URL under which /api/v1/query is served, with any prefix, such as "
    "http://localhost:9090 or https://mimir.example.com/prometheus."
)
_LOGIN_HINT = (
    f"Give a bearer token in {_TOKEN} or with --prometheus-token-file, or set {_USER} and "
    f"{_PASSWORD}. Mimir also needs --prometheus-header 'X-Scope-OrgID: TENANT'."
)


class QueryTooLargeError(LameduckError):
    """A query asked for more than Prometheus gives, or than lameduck takes, at one time."""


class Series(Struct):
    """One time series in Prometheus' answer to a query.

    `metric` holds its labels. Each sample is a Unix time and a value, which is written as text.
    """

    metric: dict[str, str]
    values: list[tuple[float, str]] = []
    value: tuple[float, str] = (0.0, "nan")
    """The one sample of an instant query, which has no `values`."""


class _QueryData(Struct):
    result: list[Series] | None = None


class _Answer(Struct, Generic[T]):
    status: str
    data: T | None = None
    error: str = ""
    warnings: list[str] | None = None


class PrometheusClient:
    """A connection to one Prometheus, or to a server with its API, such as Thanos or Mimir.

    A request that fails raises `LameduckError`, which is a `QueryTooLargeError` if it timed out or
    asked for too much.
    """

    def __init__(
        self, endpoint: "_PrometheusEndpoint", session: aiohttp.ClientSession, errors: NetworkErrors
    ) -> None:
        self._endpoint, self._session, self._errors = endpoint, session, errors
        self._queries = self._bytes = self._timeouts = 0
        self.warnings: dict[str, None] = {}
        """Sentences for the user on what could not be read, as the keys of an ordered set."""

    async def query(self, promql: str, at: float) -> list[Series]:
        """Evaluate a query at a Unix time."""
        data = await self._ask("query", [("query", promql), ("time", f"{at:.3f}")], _QueryData)
        return (data and data.result) or []

    async def label_values(self, label: str, selector: str, period: Span) -> list[str]:
        """Return the values of `label` in the series that match the PromQL `selector`.

        `period` is the (begin, end) Unix times to search. The request is cheap, since Prometheus
        reads no samples for it.
        """
        fields = [("match[]", selector), ("start", f"{period[0]:.0f}"), ("end", f"{period[1]:.0f}")]
        return await self._ask(f"label/{label}/values", fields, list[str]) or []

    async def read_each(
        self, batches: Sequence[Sequence[T]], read: Callable[[Sequence[T]], Awaitable[None]]
    ) -> None:
        """Call `read`, which queries Prometheus, on each of the batches, four at a time.

        If it raises `QueryTooLargeError`, the batch is split and each half is tried. A single item
        that is still too large is skipped. So are the batches that remain once this client reaches
        its limit on queries, bytes or timeouts. Either case adds a sentence to `self.warnings`.
        """
        waiting = list(reversed(batches))

        async def work() -> None:
            while waiting and not self._is_spent():
                batch = waiting.pop()
                try:
                    await read(batch)
                except QueryTooLargeError as error:
                    if half := len(batch) // 2:
                        waiting.extend((batch[half:], batch[:half]))
                    else:
                        self.warnings[f"Some stops were not measured: {error.message}."] = None

        failure = None
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(_AT_ONCE):
                    group.create_task(work())
        except* LameduckError as errors:
            failure = errors.exceptions[0]
        if failure:
            raise failure  # Inside `except*`, Python before 3.11.4 would wrap it in a group.
        if waiting:
            self.warnings[
                "Some stops were not measured, since reading them would ask too much of "
                "Prometheus. Report on one namespace, or on a shorter time with --since."
            ] = None

    def _is_spent(self) -> bool:
        return (
            self._queries >= MOST_QUERIES
            or self._bytes >= MOST_BYTES
            or self._timeouts >= _MOST_TIMEOUTS
        )

    async def _ask(self, path: str, fields: list[tuple[str, str]], kind: type[T]) -> T | None:
        status, body = await self._send(path, fields)
        for delay in _RETRY_DELAYS:
            if status in (429, 502, 503) and b"timeout" not in body[:200]:
                await asyncio.sleep(delay)
                status, body = await self._send(path, fields)
        try:
            answer = msgspec.json.decode(body, type=_Answer[kind])  # type: ignore[valid-type]
        except (msgspec.DecodeError, UnicodeDecodeError):
            answer = _Answer("")
        if status != 200 or answer.status != "success":
            raise self._refusal(status, self._safe(answer.error))
        for warning in answer.warnings or ():
            if len(self.warnings) < 10 and not warning.startswith("PromQL info"):
                text = f"Prometheus warned that an answer may be incomplete: {self._safe(warning)}"
                self.warnings[text] = None
        return answer.data

    async def _send(self, path: str, fields: list[tuple[str, str]]) -> tuple[int, bytearray]:
        endpoint = self._endpoint
        self._queries += 1
        is_long = path == "query" and len(urlencode(fields)) > _LONGEST_URL
        body = bytearray()
        try:
            async with self._session.request(
                "POST" if is_long else "GET",
                f"{endpoint.url}/api/v1/{path}",
                params=[*endpoint.parameters, *([] if is_long else fields)],
                data=dict(fields) if is_long else None,
                headers=endpoint.headers,
                ssl=endpoint.tls or True,
                timeout=_TIMEOUT,
                allow_redirects=False,  # The credentials are for the user's URL alone.
            ) as response:
                async for chunk in response.content.iter_any():
                    body += chunk
                    self._bytes += len(chunk)
                    if len(body) > LARGEST_ANSWER:
                        raise QueryTooLargeError("an answer from Prometheus was over 16 MB")
                return response.status, body
        except self._errors as error:
            if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ClientError):
                raise self._timed_out() from None
            is_untrusted = isinstance(error, aiohttp.ClientConnectorCertificateError)
            raise LameduckError(
                f"Prometheus at {endpoint.url} cannot be read: {describe_failure(error)}",
                hint="Name its CA with --prometheus-ca-file." if is_untrusted else _URL_HINT,
            ) from None

    def _timed_out(self) -> QueryTooLargeError:
        self._timeouts += 1
        return QueryTooLargeError(f"Prometheus at {self._endpoint.url} did not answer in time")

    def _refusal(self, status: int, reason: str) -> LameduckError:
        server = f"Prometheus at {self._endpoint.url}"
        if status in (401, 403):
            return LameduckError(f"{server} refused access (HTTP {status})", hint=_LOGIN_HINT)
        if 300 <= status < 400:
            message = f"{server} redirects elsewhere (HTTP {status}), perhaps to a login page"
            return LameduckError(message, hint=f"{_URL_HINT} {_LOGIN_HINT}")
        if status == 504 or re.search("timed out|deadline exceeded", reason):
            return self._timed_out()
        if status == 413 or (status in (400, 422, 500) and re.search(_OVER_A_LIMIT, reason)):
            return QueryTooLargeError(f"{server} refused a query as too large")
        if reason:
            return LameduckError(f"{server} refused a query: {reason}")
        if status >= 500 or status == 429:
            return LameduckError(f"{server} answered HTTP {status}", hint="Try again later.")
        message = f"{self._endpoint.url} does not answer as Prometheus does (HTTP {status})"
        return LameduckError(message, hint=_URL_HINT)

    def _safe(self, text: str) -> str:
        """Return a server's words as one short line, with no credential or control character."""
        hidden = redact(without(self._endpoint.secrets, text))
        return "".join(each if each.isprintable() else " " for each in hidden)


@asynccontextmanager
async def connect_to_prometheus(settings: PrometheusSettings) -> AsyncIterator[PrometheusClient]:
    """Yield a client, or raise `LameduckError` if the URL, a header or a file is unusable."""
    endpoint = _PrometheusEndpoint(settings)
    session, errors = open_session(proxy_from_environment(endpoint.url))
    async with session:
        yield PrometheusClient(endpoint, session, errors)


class _PrometheusEndpoint:
    """The user's settings as parts of a request. Its `url` holds no credential."""

    def __init__(self, settings: PrometheusSettings) -> None:
        try:
            parts = urlsplit(settings.url)
            # An `@` further on means that a password with a `/`, `?` or `#` was cut in two.
            is_whole = "@" not in f"{parts.path}{parts.query}{parts.fragment}"
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = is_whole = False
        if not (is_valid and is_whole):
            message = "the value of --prometheus is not a valid http:// or https:// URL"
            raise LameduckError(message, hint=_URL_HINT)
        prefix = re.sub(r"(?:/api/v1(?:/query(?:_range)?)?)?/*$", "", parts.path, count=1)
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{prefix}"
        self.parameters = parse_qsl(parts.query)
        self.headers = dict(map(_header, settings.headers))
        self.tls = _trusting(settings)
        user, password = os.environ.get(_USER, ""), os.environ.get(_PASSWORD, "")
        token = _token(settings)
        if parts.username is not None:
            user, password = unquote(parts.username), unquote(parts.password or "") or password
        if token and (user or password):
            message = "both a bearer token and a user or password were given for Prometheus"
            raise LameduckError(message, hint=f"Keep one. They may be in {_TOKEN} or {_USER}.")
        if user or password:
            token = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
        if token and "authorization" not in self.headers:
            self.headers["authorization"] = f"{'Basic' if user or password else 'Bearer'} {token}"
        self.secrets = [token, password, *self.headers.values(), *dict(self.parameters).values()]


def _header(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"([A-Za-z0-9_.-]+):[ \t]*([ -~]*)", text.strip())
    if not found:
        raise LameduckError("a --prometheus-header is not one line of the form 'NAME: VALUE'")
    return found[1].lower(), found[2]


def _token(settings: PrometheusSettings) -> str:
    place, token = _TOKEN, os.environ.get(_TOKEN, "").strip()
    if settings.token_file:
        place = str(settings.token_file)
        try:
            token = settings.token_file.read_text(errors="replace").strip()
        except OSError as error:
            raise LameduckError(f"cannot read {place}: {error.strerror}") from None
    if (token or settings.token_file) and not re.fullmatch(r"[!-~]+", token):
        raise LameduckError(f"{place} does not hold a bearer token, which is one word")
    return token


def _trusting(settings: PrometheusSettings) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=settings.ca_file) if settings.ca_file else None
    except ssl.SSLError:
        raise LameduckError(f"{settings.ca_file} holds no certificate in PEM form") from None
    except OSError as error:
        raise LameduckError(f"cannot read {settings.ca_file}: {error.strerror}") from None
