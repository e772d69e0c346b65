"""Post notifications to the user's webhook URL, as JSON that Slack accepts.

The URL is a secret, so it never appears in an error or a log line.
"""

import asyncio
import html
from collections.abc import Callable

import aiohttp
import msgspec

from lameduck.controller.events import Notification

_MOST_WAITING = 100
_PAUSES = (1.0, 4.0, 15.0)
_LONGEST_PAUSE = 60.0
_ANSWERS_WITHIN = 10.0


class Webhook:
    """Posts notifications to a URL that the user gave, such as Slack's, one at a time.

    `cluster` is the cluster's name, which is sent in each message. `on_end` is called once for each
    message: with None if it was delivered, and otherwise with the reason why it was not.
    """

    def __init__(self, url: str, cluster: str, on_end: Callable[[str | None], None]) -> None:
        self._url, self._cluster, self._on_end = url, cluster, on_end
        self._waiting: asyncio.Queue[dict[str, object]] = asyncio.Queue(_MOST_WAITING)
        self._is_sending = False

    @property
    def is_idle(self) -> bool:
        """Whether no message is waiting or being sent."""
        return self._waiting.empty() and not self._is_sending

    def add(self, report: Notification, count: int) -> None:
        """Queue a message for a notification that has occurred `count` times so far."""
        about, times = report.about, f" ({count} so far)" if count > 1 else ""
        where = f" in {about.namespace}" if about.namespace else ""
        owned = f", owned by {report.owner}" if report.owner else ""
        text = f"{report.reason}: {about}{where}{owned}{times}. {report.note}"
        details = {"schema": 1, "cluster": self._cluster, "reason": report.reason, "count": count}
        details |= {
            "object": msgspec.to_builtins(about),
            "owner": report.owner,
            "note": report.note,
        }
        try:
            # Slack would read &, < and > as markup, such as <!channel>.
            self._waiting.put_nowait({"text": html.escape(text, quote=False), "lameduck": details})
        except asyncio.QueueFull:
            self._on_end("too many are waiting")

    async def run(self) -> None:
        """Keep posting the queued messages, until the task is cancelled."""
        timeout = aiohttp.ClientTimeout(total=_ANSWERS_WITHIN)
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
            while True:
                message = await self._waiting.get()
                self._is_sending = True
                self._on_end(await self._deliver(session, message))
                self._is_sending = False

    async def _deliver(self, session: aiohttp.ClientSession, message: object) -> str | None:
        """Post a message, with retries. Return why it did not arrive, or None if it did."""
        for pause in (*_PAUSES, None):
            wait = ""
            try:
                async with session.post(self._url, json=message, allow_redirects=False) as answer:
                    if answer.status < 300:
                        return None
                    failure = f"status {answer.status}"
                    wait = answer.headers.get("Retry-After", "")
                    if answer.status < 500 and answer.status != 429:
                        break
            # A host name such as `a..b` raises UnicodeError.
            except (aiohttp.ClientError, OSError, UnicodeError) as error:
                failure = type(error).__name__
            if pause:
                await asyncio.sleep(min(float(wait), _LONGEST_PAUSE) if wait.isdecimal() else pause)
        return failure
