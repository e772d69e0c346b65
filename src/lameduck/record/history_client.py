"""Fetch the records of every replica of a cluster's controller, through port-forwards."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from datetime import UTC, datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lameduck.kube.client import Channels, Client
from lameduck.kube.errors import if_allowed
from lameduck.kube.objects import Pod
from lameduck.kube.resources import PODS, Query
from lameduck.model.errors import LameduckError
from lameduck.model.words import listing
from lameduck.record.digest import StopDigest, StopRow
from lameduck.record.history_server import PORT, Checkpoint, HistoryQuery
from lameduck.record.store import ClusterName, Store, on_unreadable
from lameduck.record.termination import Termination

_USUAL_NAMESPACE = "lameduck"
_LABELS = "app.kubernetes.io/name=lameduck,app.kubernetes.io/component=controller"
_READ_TIMEOUT, _CONFIRM_WITHIN = 30.0, 2.0
_BATCH_SIZE = 500
_DATA, _ERRORS = 0, 1
_CHECKPOINT, _DIGEST, _ROWS = b'{"position":', b'{"digest":', b'{"rows":'
ON_HOST_NETWORK = (
    "With hostNetwork, it serves its history only if the chart's exposeOnNode.history is set. "
    "Otherwise, run `lameduck history --db /history/history.db` in the pod with `kubectl exec`."
)


class NoControllerError(LameduckError):
    """No pod of a lameduck controller was found in the cluster."""


class HistoryBatch(Struct):
    """One batch of the answer that a pod of lameduck's controller gives to a history query.

    The query decides what it holds: whole `records`, `digests` with each workload's totals, or
    `rows` with a list of stops for each time range that was asked for.
    """

    records: list[Termination] = []
    digests: list[StopDigest] = []
    rows: list[list[StopRow]] = []
    checkpoint: Checkpoint | None = None
    """The batch's last marker of how much history has been sent, or None if it has no marker."""
    unreadable: int = 0
    """How many records were left out because they are damaged, or a newer lameduck wrote them."""


async def fetch_history(
    client: Client, namespace: str | None, wanted: HistoryQuery, into: Store
) -> list[str]:
    """Copy the matching records of each controller replica into a store, which merges them.

    `namespace` is the controller's. With None, it is looked for in `lameduck`, and then in all
    namespaces. Return a warning for each reason why records may be missing. Raise if no replica can
    be read.
    """
    replicas = await controller_pods(client, namespace)
    cluster, wanted = ClusterName.of(client.target), replace(wanted, checkpoints=True)
    failures, beginnings, unreadable = [], [], 0
    for pod in replicas:
        begins_at = pod.metadata.created_at
        try:
            async with contextlib.aclosing(read_history(client, pod, wanted)) as batches:
                async for batch in batches:
                    into.add(cluster, batch.records)
                    begins_at = batch.checkpoint.begins_at if batch.checkpoint else begins_at
                    unreadable += batch.unreadable
            beginnings.append(begins_at)
        except LameduckError as error:
            failures.append(f"{pod.metadata.name} could not be read: {error.message}")
    if len(failures) == len(replicas):
        hint = ON_HOST_NETWORK if replicas[0].spec.host_network else ""
        raise LameduckError(f"the controller's pod {failures[0]}", hint=hint)
    warnings = [f"{each}. Its records may be missing." for each in failures]
    if unreadable:
        warnings.append(on_unreadable(unreadable))
    owners = (pod.metadata.controller for pod in replicas)
    has_no_volume = any(owner and owner.kind == "ReplicaSet" for owner in owners)
    if has_no_volume and min(beginnings) > wanted.since:
        began = datetime.fromtimestamp(min(beginnings), UTC)
        warnings.append(f"The controller's history begins at {began:%Y-%m-%d %H:%M} UTC.")
    return warnings


async def read_history(
    client: Client, pod: Pod, wanted: HistoryQuery
) -> AsyncGenerator[HistoryBatch]:
    """Query the history of one controller pod through a port-forward, and yield it in batches.

    Once the caller has taken the last batch, the pod is told that its answer arrived, which is how
    it learns that another replica has its records. Raise `LameduckError` if the pod cannot be
    reached, or if its answer breaks off or stalls.
    """
    if pod.status.phase != "Running":
        raise LameduckError("it is not running")
    path = PODS.path(pod.metadata.namespace, pod.metadata.name, "portforward")
    async with contextlib.AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(_READ_TIMEOUT):
                link = await stack.enter_async_context(client.channels(path, {"ports": str(PORT)}))
        except TimeoutError:
            raise LameduckError("its node does not answer") from None
        await link.send_bytes(bytes([_DATA]) + msgspec.json.encode(wanted) + b"\n")
        lines: list[bytes] = []
        rest, opened = b"", set[int]()
        while not lines or lines[-1]:
            if len(lines) >= _BATCH_SIZE:
                yield _batch_of(lines)
                lines = []
            *whole, rest = (rest + await _receive(link, opened, _READ_TIMEOUT)).split(b"\n")
            lines += whole
        yield _batch_of(lines[:-1])
        with contextlib.suppress(OSError, LameduckError):
            await link.send_bytes(bytes([_DATA]) + b"\n")
            if wanted.peer:
                # The replica closes the link, since closing it here could drop the confirmation.
                await _receive(link, opened, _CONFIRM_WITHIN)


async def controller_pods(client: Client, namespace: str | None) -> list[Pod]:
    """Return the pods of lameduck's controller, or raise `NoControllerError` if none is found.

    Finished pods are left out, but the others may not be running yet. If `namespace` is None, they
    are looked for in the namespace `lameduck`, and then in all namespaces, wherever RBAC allows.
    Raise `LameduckError` if that finds controllers in several, or if a named namespace cannot be
    read.
    """

    async def pods_in(scope: str | None) -> list[Pod]:
        request = client.cached(Query(PODS, scope, _LABELS), Pod)
        # A refusal is an error only for a namespace that the user named.
        found = await (request if namespace else if_allowed(request))
        return [pod for pod in found or () if not pod.is_finished]

    pods = await pods_in(namespace or _USUAL_NAMESPACE)
    if not pods and namespace:
        raise NoControllerError(f"there is no lameduck controller in namespace {namespace}")
    pods = pods or await pods_in(None)
    hint = "Name its namespace with --controller-namespace."
    if not pods:
        message = "no lameduck controller was found where you may list pods"
        raise NoControllerError(message, hint=hint)
    if len(places := sorted({pod.metadata.namespace for pod in pods})) > 1:
        raise LameduckError(f"there are controllers in {listing(places)}", hint=hint)
    return pods


async def _receive(link: Channels, opened: set[int], within: float) -> bytes:
    """Return the next data of a port-forward. `opened` has the channels that were heard so far."""
    try:
        # Before Python 3.12, `asyncio.wait_for` can swallow the cancellation of its caller.
        async with asyncio.timeout(within):
            message = await link.receive_bytes()
    except (TypeError, TimeoutError):
        raise LameduckError("it broke off its answer") from None
    # Each channel begins with the port's number.
    channel, data = message[0], message[1 if message[0] in opened else 3 :]
    opened.add(channel)
    if channel == _ERRORS and data:
        raise LameduckError("it does not answer")
    return data


def _batch_of(lines: list[bytes]) -> HistoryBatch:
    batch = HistoryBatch()
    for line in lines:
        try:
            if line.startswith(_CHECKPOINT):
                batch.checkpoint = msgspec.json.decode(line, type=Checkpoint)
            elif line.startswith(_DIGEST):
                batch.digests += msgspec.json.decode(line, type=dict[str, StopDigest]).values()
            elif line.startswith(_ROWS):
                batch.rows += msgspec.json.decode(line, type=dict[str, list[StopRow]]).values()
            else:
                batch.records.append(msgspec.json.decode(line, type=Termination))
        except msgspec.ValidationError:
            batch.unreadable += 1
        except msgspec.DecodeError:
            raise LameduckError("its answer is not a history") from None
    return batch
