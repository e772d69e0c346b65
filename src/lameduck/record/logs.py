"""Keep the last log lines of stopping containers, since a pod's logs are deleted with it."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from lameduck.kube.client import Client
from lameduck.kube.errors import ApiError
from lameduck.kube.resources import PODS
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Severity
from lameduck.model.rules.exits import ERROR_EXIT
from lameduck.record.evidence import Evidence
from lameduck.record.termination import StopKey, Termination

CURE_WITHOUT_LOGS = (
    "Find the failure in the container's last log lines, and make the program exit 0 when it is "
    "asked to stop. A pod's logs are deleted with it, so run `lameduck watch --logs` during the "
    "next stop to keep them."
)
"""The cure for a recorded `error-exit`, unless the container's logs were being kept."""
_MAX_STREAMS = 128
_MAX_LINE_LENGTH = 2000
_LAST_LINES_WITHIN = 2.0


class LogCollector:
    """Reads the logs of stopping containers, to keep the last lines of any whose stop goes wrong.

    `lines` is how many lines to keep for each container. If RBAC forbids reading logs,
    `on_forbidden` is called once, with a message for the user.
    """

    def __init__(self, client: Client, lines: int, on_forbidden: Callable[[str], None]) -> None:
        self._client, self._lines, self._on_forbidden = client, lines, on_forbidden
        self._streams = asyncio.Semaphore(_MAX_STREAMS)
        self._tails: dict[StopKey, dict[str, tuple[deque[str], asyncio.Task[None]]]] = {}
        self._was_forbidden = False

    def follow(self, stopping: Mapping[StopKey, Evidence]) -> None:
        """Stream the container logs of the pods in `stopping`, and close every other log stream."""
        for key in self._tails.keys() - stopping.keys():
            for _, task in self._tails.pop(key).values():
                task.cancel()
        for key in stopping.keys() - self._tails.keys():
            evidence = stopping[key]
            tails = self._tails[key] = {}
            running = [each for each in evidence.runs_before if each.is_running]
            for run in [evidence.container] if evidence.container else running:
                tail = deque[str](maxlen=self._lines)
                tails[run.name] = (tail, asyncio.create_task(self._read(evidence, run.name, tail)))

    async def attach_to(self, record: Termination) -> Termination:
        """Return a copy of a termination's record with its containers' last log lines added.

        Lines are added only for a container that has a finding of severity `error`. A finding's
        advice to collect logs with `watch --logs` is removed, since they are being collected.
        """
        tails = self._tails.get(record.key, {})
        faulty = {each.container for each in record.findings if each.severity is Severity.ERROR}
        kept = {name: pair for name, pair in tails.items() if name in faulty}
        if kept:
            await asyncio.wait([task for _, task in kept.values()], timeout=_LAST_LINES_WITHIN)
        containers = (
            replace(each, log=tuple(kept[each.name][0])) if each.name in kept else each
            for each in record.containers
        )
        findings = (
            replace(each, cure=ERROR_EXIT.cure) if each.cure == CURE_WITHOUT_LOGS else each
            for each in record.findings
        )
        return replace(record, containers=tuple(containers), findings=tuple(findings))

    async def _read(self, evidence: Evidence, container: str, tail: deque[str]) -> None:
        path = PODS.path(evidence.pod.metadata.namespace, evidence.pod.metadata.name, "log")
        has_restarted = evidence.container is not None and evidence.container.is_running
        query = {"container": container, "tailLines": str(self._lines)}
        query["previous" if has_restarted else "follow"] = "true"
        rest = b""
        try:
            async with self._streams, self._client.open("GET", path, query, silence=None) as answer:
                async for chunk in answer.content.iter_any():
                    *lines, rest = (rest[:_MAX_LINE_LENGTH] + chunk).split(b"\n")
                    tail.extend(map(_decode, lines[-self._lines :]))
        except LameduckError as error:
            if isinstance(error, ApiError) and error.code == 403 and not self._was_forbidden:
                self._was_forbidden = True
                self._on_forbidden(f"No logs are kept: {error.message}")
        if rest:
            tail.append(_decode(rest))


def _decode(line: bytes) -> str:
    return line[:_MAX_LINE_LENGTH].decode(errors="replace").rstrip("\r")
