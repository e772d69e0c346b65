"""Run the rules on a large object in a thread, so that the other admission requests are answered.

A usual object takes a few milliseconds, and is checked in the event loop, since a busy thread slows
every socket call.
"""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from lameduck.threads import in_thread

T = TypeVar("T")

_MOST_BYTES, _MOST_CONTAINERS = 64 << 10, 20


def is_slow_to_check(objects: bytes) -> bool:
    """Return whether the JSON of some objects is too much to run the rules on in the event loop.

    Containers are counted too, since a rule compares each container of a pod with every other.
    """
    return len(objects) > _MOST_BYTES or objects.count(b'"image":') > _MOST_CONTAINERS


class SlowChecks:
    """Runs the rules in the event loop on usual objects, and in a thread on large ones.

    With `takes_turns`, only one check of usual objects runs in each turn of the event loop, so that
    a burst of them does not hold up the other webhooks. Without it, such a check runs at once.
    """

    def __init__(self, *, takes_turns: bool = False) -> None:
        self._takes_turns = takes_turns
        self._running, self._turn = asyncio.Lock(), asyncio.Lock()

    async def run(self, work: Callable[[], T], objects: bytes) -> T:
        """Call `work`, which runs the rules on the JSON in `objects`, and return its result."""
        if is_slow_to_check(objects):
            return await self._run_in_thread(work)
        if not self._takes_turns:
            return work()
        async with self._turn:
            await asyncio.sleep(0)
            return work()

    async def _run_in_thread(self, work: Callable[[], T]) -> T:
        """Call `work` in a thread once the earlier calls have ended, and return its result.

        If the caller is cancelled while it waits for its turn, `work` is never called. A call that
        has begun cannot be stopped, and keeps the next one waiting until it ends.
        """
        await self._running.acquire()
        try:
            call = in_thread(work)
        except RuntimeError:
            self._running.release()  # No thread could be started.
            raise
        call.add_done_callback(self._on_end)
        await asyncio.wait([call])  # From Python 3.14, `asyncio.shield` would log its error.
        return call.result()

    def _on_end(self, call: asyncio.Future[Any]) -> None:
        self._running.release()
        call.exception()  # If nobody reads it, asyncio logs its text, which may quote a secret.
