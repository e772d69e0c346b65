"""Turn what the controller observes and does into Kubernetes Events.

Every controller replica writes Events, yet no occurrence is counted twice: the replicas derive the
same name for an Event, an annotation on it lists the occurrences already counted, and each update
is conditional on its resourceVersion.
"""

import asyncio
import hashlib
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct

from lameduck.controller.stuck import Terminating
from lameduck.guards.context import ActionResult, GuardAction
from lameduck.guards.settings import Replica
from lameduck.kube import resources
from lameduck.kube.client import Client, Json
from lameduck.kube.errors import ApiError, if_allowed
from lameduck.kube.objects import Object
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef, Severity
from lameduck.model.rules import RULES
from lameduck.model.rules.deadlines import KILLED_AT_DEADLINE
from lameduck.model.rules.exits import EXIT_BY_SIGNAL
from lameduck.model.rules.relations import certain_cause_of
from lameduck.model.words import listing
from lameduck.output.records.record import summary_of
from lameduck.record.termination import JOB_MAY_BE_CUT, Termination

_COUNTED, _ANNOUNCED = "lameduck/counted", "lameduck/announced-at"
_MOST_REMEMBERED = 1000
_MOST_WAITING = 10_000
_ANNOUNCE_EVERY = 900.0
_LONGEST_NOTE = 1024
_AT_ONCE = 4
_PAUSE, _PAUSE_AFTER_FAILURE = 0.2, 2.0
_LOST_A_RACE = (404, 409)
_CANNOT_EVER_WORK = (400, 403, 422)


class Notification(Struct, frozen=True):
    """One occurrence to report about an object, as an Event and perhaps to the user's webhook.

    Its text never includes a container's log output.
    """

    about: ObjectRef
    reason: str
    """The Event's reason, such as `StuckTerminating`."""
    topic: str
    """Notifications with the same object, reason and topic are counted in one Event."""
    occasion: str
    """A key for this occurrence, which is the same for every replica that sees it."""
    note: str
    """The Event's message."""
    is_warning: bool = True
    uid: str = ""
    """The UID of the object, which is empty if it is not known."""
    owner: str | None = None
    """The team that owns the object, or None if no label names one."""


def of_termination(record: Termination) -> Notification | None:
    """Return the notification, to be written as an Event, that reports a pod's bad termination.

    Return None if lameduck found no fault of warning or error severity in how the pod stopped.
    An exit code of 128 plus the stop signal does not count, since a clean JVM gives it every time.
    """
    faults = (each for each in record.findings if each.rule != EXIT_BY_SIGNAL.id)
    serious = [each for each in faults if each.severity is not Severity.NOTE]
    if not serious:
        return None
    worst = min(serious, key=lambda each: each.severity.rank)
    kind, _, name = record.workload.partition("/")
    rules = ", ".join(dict.fromkeys(each.rule for each in serious))
    what = summary_of(record, f"Pod {record.pod}")
    # The summary has already said that a container got SIGKILL, and when.
    said, cure = "" if worst.rule == KILLED_AT_DEADLINE.id else worst.message, worst.cure
    if cause := certain_cause_of(worst, serious):
        # An Event is one line, which would break a script.
        said = f"{said} {cause.message}"
        cure = RULES[cause.rule].cure if "\n" in cause.cure else cause.cure
    job = " ".join(each for each in record.reasons if each.startswith(JOB_MAY_BE_CUT))
    note = f"[{rules}] {what} {record.cause_message or ''} {said} {job} Cure: {cure}"
    return Notification(
        about=ObjectRef(kind, record.namespace, name),
        reason="FaultyStop" if worst.severity is Severity.ERROR else "RiskyStop",
        topic=worst.rule,
        occasion="/".join(map(str, record.key)),
        note=" ".join(note.split()),
        uid=record.uid if kind == "Pod" else "",
        owner=record.owner,
    )


def of_stuck_pod(pod: Terminating, owner: str | None = None) -> Notification:
    """Return the notification for a pod that is still Terminating well after its grace period.

    `owner` is the team that owns the pod, if that is known.
    """
    held = f" It has stopped, and is held by {listing(pod.held_by)}." if pod.held_by else ""
    note = (
        f"Pod {pod.name} is still Terminating, well after its grace period.{held} To see "
        f"why, run `lameduck why pod/{pod.name} -n {pod.workload.namespace}`."
    )
    uid = pod.uid if pod.workload.kind == "Pod" else ""
    return Notification(pod.workload, "StuckTerminating", "", pod.uid, note, uid=uid, owner=owner)


def of_lost_history(replica: Replica, note: str) -> Notification:
    """Return the notification that `replica` could not copy another replica's termination records.

    `note` is the Event's message.
    """
    about = ObjectRef("Pod", replica.namespace, replica.pod_name)
    return Notification(about, "HistoryNotCopied", note, note, note)


def of_action(action: GuardAction, owner: str | None = None) -> Notification:
    """Return the notification, to be written as an Event, of a guard's action on a pod or a node.

    `owner` is the team that owns the pod, if that is known.
    """
    meta, is_warning = action.about, action.is_warning or action.result is ActionResult.FAILED
    about = ObjectRef("Pod" if meta.namespace else "Node", meta.namespace, meta.name)
    # Each occasion is an Event of its own, since their notes differ.
    occasion = meta.uid + action.occasion
    return Notification(
        about, action.reason, occasion, occasion, action.message, is_warning, meta.uid, owner
    )


class EventWriter:
    """Queues notifications and writes them as Events, counting repeats in an Event's `series`.

    `announce` is called with the notification and its count after this writer creates a Warning
    Event, and at most every 15 minutes while the Event repeats. Nothing is announced unless its
    Event is written. `drop` is called with the reason for each notification that finds the queue
    full, and once for each Event that can never be written.
    """

    def __init__(
        self,
        client: Client,
        announce: Callable[[Notification, int], None] | None,
        drop: Callable[[str], None],
    ) -> None:
        self._client, self._announce, self._drop = client, announce, drop
        self._waiting: dict[tuple[str, str], dict[str, Notification]] = {}

    @property
    def is_idle(self) -> bool:
        """Whether no notification is waiting to be written."""
        return not self._waiting

    def add(self, report: Notification) -> None:
        """Queue a notification to be written as an Event, unless too many are waiting."""
        # Kubernetes keeps a node's Events in the namespace `default`.
        key = (report.about.namespace or "default", _event_name(report))
        if len(self._waiting) >= _MOST_WAITING and key not in self._waiting:
            self._drop("too many are waiting")
        elif len(series := self._waiting.setdefault(key, {})) < _MOST_REMEMBERED:
            series[_digest(report.occasion, 5)] = report
        else:
            self._drop("too many are waiting")

    async def run(self) -> None:
        """Keep writing the queued notifications, until the task is cancelled."""
        while True:
            keys, succeeded = list(self._waiting), True
            while keys and succeeded:
                succeeded = all(await asyncio.gather(*map(self._write, keys[:_AT_ONCE])))
                del keys[:_AT_ONCE]
            await asyncio.sleep(_PAUSE if succeeded else _PAUSE_AFTER_FAILURE)

    async def _write(self, key: tuple[str, str]) -> bool:
        reports, succeeded = dict(self._waiting[key]), True
        try:
            await self._count(*key, reports)
        except LameduckError as error:
            code = error.code if isinstance(error, ApiError) else 0
            if code in _CANNOT_EVER_WORK or (code == 404 and "namespaces" in error.message):
                self._drop(error.message)
            else:
                reports, succeeded = {}, code in _LOST_A_RACE
        # What is left goes to the back, so that one Event that fails holds up no other.
        left = {name: each for name, each in self._waiting.pop(key).items() if name not in reports}
        if left:
            self._waiting[key] = left
        return succeeded

    async def _count(self, namespace: str, name: str, reports: dict[str, Notification]) -> None:
        path = resources.NEW_EVENTS.path(namespace, name)
        event, now = await self._client.find(path, Json), time.time()
        annotations = event["metadata"].get("annotations", {}) if event else {}
        counted = annotations.get(_COUNTED, "").split()
        if not (fresh := [each for each in reports if each not in counted]):
            return
        before = (event.get("series") or {"count": 1})["count"] if event else 0
        last = annotations.get(_ANNOUNCED, "")
        is_due = not last.isdecimal() or now > int(last) + _ANNOUNCE_EVERY
        announce = self._announce if is_due and reports[fresh[0]].is_warning else None
        annotations = {_COUNTED: " ".join([*counted, *fresh][-_MOST_REMEMBERED:])}
        if announce:
            annotations[_ANNOUNCED] = str(int(now))
        total = before + len(fresh)
        moment = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        change: Json = {"metadata": {"name": name, "annotations": annotations}}
        if total > 1:
            change["series"] = {"count": total, "lastObservedTime": moment}
        if event:
            change["metadata"]["resourceVersion"] = event["metadata"]["resourceVersion"]
            await self._client.patch(path, change)
        else:
            body = change | await self._describe(reports[fresh[0]]) | {"eventTime": moment}
            await self._client.send("POST", resources.NEW_EVENTS.path(namespace), None, body)
        if announce:
            announce(reports[fresh[-1]], total)

    async def _describe(self, report: Notification) -> Json:
        about = report.about
        resource = resources.NODES if about.kind == "Node" else resources.WORKLOADS.get(about.kind)
        regarding = {"kind": about.kind, "namespace": about.namespace, "name": about.name}
        if resource:
            regarding["apiVersion"] = resource.api_version
        return {
            "regarding": regarding | {"uid": report.uid or await self._uid_of(about)},
            "type": "Warning" if report.is_warning else "Normal",
            "reason": report.reason,
            "action": "Stop",
            "note": report.note.encode()[:_LONGEST_NOTE].decode(errors="ignore"),
            "reportingController": "lameduck",
            "reportingInstance": socket.gethostname()[:128],
        }

    async def _uid_of(self, about: ObjectRef) -> str:
        """Return a workload's UID from the API server, or an empty string if it cannot be found.

        An Event needs that UID for `kubectl describe` to list it under the workload.
        """
        resource = resources.WORKLOADS.get(about.kind)
        path = resource and resource.path(about.namespace, about.name)
        found = await if_allowed(self._client.find(path, Object)) if path else None
        return found.metadata.uid if found else ""


def _event_name(report: Notification) -> str:
    about = report.about
    topic = "/".join((about.kind, about.name, report.uid, report.reason, report.topic))
    return f"{about.name[:200].rstrip('.-')}.lameduck-{_digest(topic, 8)}"


def _digest(text: str, size: int) -> str:
    return hashlib.blake2s(text.encode(), digest_size=size).hexdigest()
