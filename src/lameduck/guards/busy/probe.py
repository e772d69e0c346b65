"""Send HTTP requests to a pod, to ask whether it is busy or to stop it from taking jobs.

They go only to the pod's own address, with no redirect or proxy, and with limits on their time and
on the answer's size.
"""

import ipaddress
from http import HTTPStatus
from types import SimpleNamespace
from typing import Self

import aiohttp
import msgspec
from msgspec import Struct

from lameduck import __version__
from lameduck.guards.busy.activity import Busyness, ProbeResult
from lameduck.guards.busy.objects import WorkerPod
from lameduck.model.busy import BusyProbeConfig, Gauge, HttpEndpoint
from lameduck.model.errors import LameduckError

PAUSE = 10
"""A pause request stops a worker from taking work for this many seconds, unless it is renewed."""
UID_HEADER = "Lameduck-Pod-Uid"
_ANSWER_WITHIN = 2
_LONGEST_REPLY, _LONGEST_EXPOSITION = 4096, 4 << 20


class NotDeliveredError(LameduckError):
    """An HTTP request to a pod certainly had no effect, so it is safe to send it again.

    Either the pod could not be reached, or it answered with a status other than 2xx.
    """


class _ForbiddenError(NotDeliveredError):
    """The pod answered HTTP 403, which a worker does when it cannot verify who is calling."""


class _StalledError(LameduckError):
    """The pod's kernel accepted the connection, and its program did not answer."""


class _WorkerReply(Struct):
    busy: bool


class HttpProber:
    """Asks pods over HTTP whether they are busy, or to take no new jobs for now or for good.

    It works only inside `async with`. Loopback addresses are refused unless `allows_loopback` is
    set.
    """

    def __init__(self, *, allows_loopback: bool = False) -> None:
        self._allows_loopback = allows_loopback

    async def __aenter__(self) -> Self:
        trace = aiohttp.TraceConfig()
        trace.on_connection_create_end.append(_note_connection)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=_ANSWER_WITHIN),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            headers={"User-Agent": f"lameduck/{__version__}", "Accept-Encoding": "identity"},
            trace_configs=[trace],
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def ask(self, pod: WorkerPod, config: BusyProbeConfig, *, pause: bool) -> ProbeResult:
        """Ask a pod whether it is busy.

        With `pause`, also ask it to take no new job for now, which is not possible if the pod only
        reports through a Prometheus gauge.

        A pod that is not running counts as idle, and one that accepts the connection but does not
        answer in 2 s counts as busy. Any other failure gives UNKNOWN.
        """
        if not pod.may_be_at_work:
            return ProbeResult(Busyness.IDLE, takes_no_work=True)
        try:
            if config.gauge:
                return ProbeResult(await self._read_gauge(pod, config.endpoint, config.gauge))
            if pause:
                return await self._pause(pod, config.endpoint)
            return ProbeResult(await self._read_reply("GET", pod, config.endpoint))
        except _StalledError as error:
            # A job that keeps Python's GIL, or blocks Node's event loop, looks just like this.
            return ProbeResult(Busyness.BUSY, error.message)
        except LameduckError as error:
            return ProbeResult(Busyness.UNKNOWN, error.message)

    async def retire(self, pod: WorkerPod, endpoint: HttpEndpoint) -> None:
        """Send a pod the POST request after which it never takes another job.

        Raise `NotDeliveredError` if it certainly had no effect, and another `LameduckError` if it
        failed but may have had one.
        """
        await self._call("POST", pod, endpoint, _LONGEST_EXPOSITION)

    async def _pause(self, pod: WorkerPod, endpoint: HttpEndpoint) -> ProbeResult:
        separator = "&" if "?" in endpoint.path else "?"
        pausing = HttpEndpoint(endpoint.port, f"{endpoint.path}{separator}pause={PAUSE}")
        try:
            return ProbeResult(await self._read_reply("POST", pod, pausing), takes_no_work=True)
        except _ForbiddenError:
            return ProbeResult(await self._read_reply("GET", pod, endpoint), refuses_pause=True)

    async def _read_gauge(self, pod: WorkerPod, endpoint: HttpEndpoint, gauge: Gauge) -> Busyness:
        text = await self._call("GET", pod, endpoint, _LONGEST_EXPOSITION)
        if (is_raised := gauge.is_raised_in(text.decode(errors="replace"))) is None:
            raise LameduckError(f"its metrics have no readable {gauge}")
        return Busyness.BUSY if is_raised else Busyness.IDLE

    async def _read_reply(self, method: str, pod: WorkerPod, endpoint: HttpEndpoint) -> Busyness:
        body = await self._call(method, pod, endpoint, _LONGEST_REPLY)
        try:
            reply = msgspec.json.decode(body, type=_WorkerReply)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise LameduckError('its answer is not JSON such as {"busy": true}') from None
        return Busyness.BUSY if reply.busy else Busyness.IDLE

    async def _call(self, method: str, pod: WorkerPod, endpoint: HttpEndpoint, limit: int) -> bytes:
        url = f"http://{self._host_of(pod)}:{endpoint.port}{endpoint.path}"
        where = f"port {endpoint.port}"
        body = bytearray()
        progress = SimpleNamespace(is_connected=False)
        # The UID keeps out callers that cannot look the pod up, though it is not a secret.
        headers = {UID_HEADER: pod.metadata.uid} if method == "POST" else {}
        try:
            async with self._session.request(
                method, url, headers=headers, allow_redirects=False, trace_request_ctx=progress
            ) as answer:
                if answer.status == HTTPStatus.FORBIDDEN:
                    raise _ForbiddenError(f"{where} answered {answer.status}")
                if not 200 <= answer.status < 300:
                    raise NotDeliveredError(f"{where} answered {answer.status}")
                async for chunk in answer.content.iter_any():
                    body += chunk
                    if len(body) > limit:
                        raise LameduckError(f"{where} answered with over {limit} bytes")
        except TimeoutError:
            if progress.is_connected:
                raise _StalledError(f"{where} did not answer in {_ANSWER_WITHIN}s") from None
            raise NotDeliveredError(f"{where} cannot be reached in {_ANSWER_WITHIN}s") from None
        except aiohttp.ClientConnectorError:
            raise NotDeliveredError(f"{where} cannot be reached") from None
        except (aiohttp.ClientError, OSError):
            raise LameduckError(f"{where} gave no whole HTTP answer") from None
        return bytes(body)

    def _host_of(self, pod: WorkerPod) -> str:
        try:
            address = ipaddress.ip_address(pod.status.address)
        except ValueError:
            raise NotDeliveredError("it has no address yet") from None
        address = getattr(address, "ipv4_mapped", None) or address
        is_own = address.is_unspecified or (address.is_loopback and not self._allows_loopback)
        if is_own or address.is_link_local or address.is_multicast:
            raise NotDeliveredError("its address is not one that a pod can have")
        return f"[{address}]" if address.version == 6 else str(address)


async def _note_connection(_session: object, trace: SimpleNamespace, _details: object) -> None:
    trace.trace_request_ctx.is_connected = True
