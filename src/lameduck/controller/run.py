"""Run the recorder of pod terminations and the guards, with their Events, log and metrics."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Sequence
from functools import partial

from lameduck import __version__
from lameduck.controller.events import EventWriter, of_lost_history, of_stuck_pod, of_termination
from lameduck.controller.guards import new_guards
from lameduck.controller.handover import Handover
from lameduck.controller.log import GuardEventRecorder, log
from lameduck.controller.metrics import Metrics
from lameduck.controller.replaced import scale_down_replaced
from lameduck.controller.server import Health, serving
from lameduck.controller.settings import ControllerSettings
from lameduck.controller.storage import Storage
from lameduck.controller.stuck import StuckPods
from lameduck.controller.webhook import Webhook
from lameduck.guards.context import GuardContext, WebhookGuard
from lameduck.guards.settings import AUTO_FIX
from lameduck.kube.client import Client
from lameduck.kube.informer import SharedInformerFactory
from lameduck.kube.objects import Meta
from lameduck.kube.tokens import is_own_account
from lameduck.model.errors import LameduckError
from lameduck.model.messages import Notice
from lameduck.output.records.record import record_as_json
from lameduck.record.archive import Archive
from lameduck.record.history_server import HistoryServer
from lameduck.record.session import Session, SessionEvent, WatchScope
from lameduck.record.store import ClusterName, StoredRecord
from lameduck.record.termination import Termination

_UPDATE_STATUS_EVERY = 1.0
_GUARDS_OUTSTAY_THE_SIGNAL_BY = 3.0
"""On a node that shuts down, SIGTERM can come before the Node's status shows the shutdown."""
_FLUSH_WITHIN = 5.0
_RETRY_RECORDER_EVERY = 10.0


class Controller:
    """One replica of the controller: the recorder, the guards, and their Events and metrics."""

    def __init__(self, client: Client, storage: Storage, settings: ControllerSettings) -> None:
        self._client, self._settings = client, settings
        cluster = ClusterName.of(client.target)
        self._archive = Archive(storage.store, cluster, self._on_stored, storage.backup)
        self._history_server = self._new_history_server(storage)
        self._handover = self._new_handover()
        self._metrics = Metrics(settings.most_workloads)
        self._health = Health()
        self._stuck = StuckPods(settings.stuck_after)
        self._session = self._new_session()
        url = settings.webhook
        self._webhook = (
            Webhook(url, client.target.cluster, self._on_webhook_result) if url else None
        )
        announce = self._webhook.add if self._webhook else None
        self._events = EventWriter(client, announce, self._on_dropped_event)
        self._informers = SharedInformerFactory(client)
        contexts = {name: self._context_of(name) for name in settings.guards}
        self._guards, self._serving_webhooks = new_guards(settings, contexts)
        self._is_recording = False
        self._gaps = 0

    def _new_history_server(self, storage: Storage) -> HistoryServer | None:
        if self._settings.shares_history:
            return HistoryServer(storage.store.path)
        if (handover := self._settings.handover) and handover.token_file:
            admits = partial(is_own_account, self._client, handover.token_file)
            return HistoryServer(storage.store.path, admits)
        return None

    def _new_handover(self) -> Handover | None:
        settings, replica = self._settings.handover, self._settings.replica
        if not (settings and (server := self._history_server)):
            return None
        return Handover(self._client, replica, settings, self._archive, server, self._on_loss)

    def _context_of(self, name: str) -> GuardContext:
        return GuardContext(
            client=self._client,
            informers=self._informers,
            recorder=GuardEventRecorder(name, self._metrics, self._events, self._owner_of),
            replica=self._settings.replica,
            namespace=self._settings.namespace,
            is_dry=self._settings.guards[name],
        )

    def _owner_of(self, pod: Meta) -> str | None:
        return self._session.owner_lookup.owner_of(pod)

    async def run(self) -> None:
        """Run the recorder of pod terminations and the guards, until SIGINT or SIGTERM.

        Before returning, try to store the pending records, send the queued notifications, and have
        another replica copy the history.
        """
        settings, stop = self._settings, asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        guards = [f"{name}=dry-run" if is_dry else name for name, is_dry in settings.guards.items()]
        log("info", "starting", version=__version__, guards=guards, notifies=bool(self._webhook))
        async with (
            serving(settings.address, settings.port, self._health, self._metrics.registry),
            self._history_server.serving() if self._history_server else contextlib.nullcontext(),
            contextlib.AsyncExitStack() as webhooks,
            asyncio.TaskGroup() as group,
        ):
            await webhooks.enter_async_context(self._serving_webhooks)
            # The guards do not wait for the recorder, whose first listing may take minutes.
            guarding = [group.create_task(each.run()) for each in self._guards.values()]
            parts = (self._events, self._webhook, self._handover)
            tasks = [group.create_task(each.run()) for each in parts if each]
            tasks.append(group.create_task(self._keep_updating_status()))
            if self._handover and settings.handover and (old := settings.handover.replaces):
                scaling = scale_down_replaced(self._client, old, self._handover)
                tasks.append(group.create_task(scaling))
            has_ended = asyncio.Event()
            recording = group.create_task(self._record(has_ended))
            await stop.wait()
            log("info", "stopping")
            guards_stopped = group.create_task(self._stop_guards(guarding, webhooks))
            if self._handover:
                await self._handover.wait_for_a_successor(lambda: self._session.unfinished)
            await guards_stopped
            has_ended.set()
            await self._flush(recording)
            if self._handover:
                await self._handover.wait_for_the_last_copy()
            for task in (*tasks, recording):
                task.cancel()

    async def _stop_guards(
        self, tasks: Sequence[asyncio.Task[None]], webhooks: contextlib.AsyncExitStack
    ) -> None:
        """End the guards soon after the signal, so that another replica can take their Leases."""
        await asyncio.sleep(_GUARDS_OUTSTAY_THE_SIGNAL_BY if tasks else 0)
        await webhooks.aclose()
        for guard in self._guards.values():
            self._metrics.show_gauges(dict.fromkeys(guard.gauges), time.time())
        self._guards = {}
        for task in tasks:
            task.cancel()

    async def _flush(self, recording: asyncio.Task[None]) -> None:
        """Wait until the last records are stored, and then a little for their Events and messages.

        The first wait needs no limit of its own, since each read that the recorder makes has one.
        """
        if self._is_recording:
            await asyncio.wait([recording])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_WITHIN):
                while not (self._events.is_idle and (not self._webhook or self._webhook.is_idle)):
                    await asyncio.sleep(0.05)

    def _new_session(self) -> Session:
        scope = WatchScope(self._settings.namespace, owner_labels=self._settings.owner_labels)
        session = Session(self._client, scope, routing=self._settings.routing)
        session.auto_fix.configuration = self._settings.admission.configurations.get(AUTO_FIX, "")
        session.listeners["pods"] = [self._stuck.on_update]
        return session

    async def _start_session(self, stack: contextlib.AsyncExitStack) -> Session:
        """Start the watches that record pod terminations.

        If any guard is enabled, a failure is logged and retried and not raised, so that the guards
        keep running.
        """
        while True:
            try:
                return await stack.enter_async_context(self._session)
            except LameduckError as error:
                if not self._settings.guards:
                    raise
                log("error", f"the recorder cannot start, and will try again: {error.message}")
            await asyncio.sleep(_RETRY_RECORDER_EVERY)
            self._session = self._new_session()

    async def _record(self, has_ended: asyncio.Event) -> None:
        async with contextlib.AsyncExitStack() as stack:
            session = await self._start_session(stack)
            for notice in await self._archive.restore():
                log("warning", notice.text)
            if self._handover:
                self._handover.begin_copying()
            self._is_recording = True
            self._update_status()
            log("info", "watching")
            async for batch in session.batches():
                await self._store_and_report(batch)
                if has_ended.is_set():
                    break
            await self._store_and_report(await session.collect(at_once=True), is_last=True)

    async def _store_and_report(
        self, batch: Sequence[SessionEvent], *, is_last: bool = False
    ) -> None:
        records = [each for each in batch if isinstance(each, Termination)]
        notices = await self._archive.add(records, force=is_last)
        for notice in (each for each in (*batch, *notices) if isinstance(each, Notice)):
            log("warning", notice.text)
        for record in records:
            self._metrics.observe(record, time.time())
            if report := of_termination(record):
                self._events.add(report)
            if report or record.reasons:
                fields = record_as_json(record, self._client.target.cluster)
                log("warning" if report else "info", "termination", record=fields)

    async def _keep_updating_status(self) -> None:
        while True:
            self._update_status()
            await asyncio.sleep(_UPDATE_STATUS_EVERY)

    def _update_status(self) -> None:
        now, metrics, session = time.time(), self._metrics, self._session
        missing = sorted(session.interrupted) if self._is_recording else ["pods"]
        for name, guard in self._guards.items():
            if not guard.is_watching:
                missing.append(f"for the {name} guard")
            metrics.show_gauges(guard.gauges, now)
        webhooks = [each for each in self._guards.values() if isinstance(each, WebhookGuard)]
        self._health.update(missing, webhooks, self._handover)
        has_history = self._is_recording and (not self._handover or self._handover.has_caught_up)
        metrics.ready.set(has_history and not missing)
        metrics.store_is_up.set(self._archive.is_storing)
        metrics.gaps.inc(session.gaps - self._gaps)
        self._gaps = session.gaps
        metrics.refresh(now, has_history=has_history)
        # Without the watch, a pod that has long gone would look stuck.
        if "pods" not in missing:
            stuck = self._stuck.stuck_at(now)
            metrics.show_stuck(stuck, now)
            for pod in self._stuck.newly_stuck(stuck):
                report = of_stuck_pod(pod, session.owner_of_stopping(pod.uid))
                metrics.show_owner(pod.workload, report.owner, now)
                log("warning", report.note)
                self._events.add(report)

    def _on_stored(self, stored: StoredRecord) -> None:
        self._metrics.count(stored.record, time.time(), stored.replaced)

    def _on_loss(self, text: str) -> None:
        log("error", text)
        self._events.add(of_lost_history(self._settings.replica, text))

    def _on_dropped_event(self, why: str) -> None:
        self._metrics.dropped_events.inc()
        log("error", f"an Event was not written: {why}")

    def _on_webhook_result(self, failure: str | None) -> None:
        self._metrics.messages.labels("failed" if failure else "sent").inc()
        if failure:
            log("error", f"a message did not reach the webhook: {failure}")
