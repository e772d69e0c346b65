"""Run `lameduck drain`: cordon every node, empty the nodes, and clean up however that ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from lameduck.clock import Clock
from lameduck.drain.node import UNCORDONED, NodeDrain, cordon, uncordon_own
from lameduck.drain.options import DrainOptions, DryRun
from lameduck.drain.outcome import DrainOutcome, NodeOutcome, PodFate, ProgressCallback
from lameduck.drain.pods import pods_on
from lameduck.drain.shared import DrainContext, SharedState
from lameduck.drain.surge.scale import TemporaryScale, surged_deployments, through_an_outage
from lameduck.interrupts import ENDING
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import ignoring_status
from lameduck.kube.objects import Meta, Node, Object
from lameduck.model.annotations import SURGE, SURGE_BY, SURGE_FOR
from lameduck.model.errors import LameduckError, first_of
from lameduck.record.session import Session, WatchScope
from lameduck.record.termination import Termination

_REMOVED = (PodFate.EVICTED, PodFate.DELETED, PodFate.GONE)
_VERDICTS_WITHIN = 3.0
_LOOK_EVERY = 0.05
_SURGE_LOOK_EVERY = _COLLECT_EVERY = 0.5


async def select_nodes(client: Client, names: Sequence[str], selector: str) -> list[Node]:
    """Return the named nodes, or with no names the nodes that match the label selector.

    An empty selector matches every node. Raise `LameduckError` if a named node does not exist.
    """
    if not names:
        return await client.all(resources.Query(resources.NODES, labels=selector), Node)
    nodes = []
    for name in dict.fromkeys(names):
        if not (node := await client.find(resources.NODES.path(name=name), Node)):
            raise LameduckError(f"there is no node {name!r}")
        nodes.append(node)
    return nodes


class Drain:
    """One run of `lameduck drain` over a list of nodes.

    `report` is called with each piece of progress. `keep`, if given, is called with the records of
    how the nodes' pods shut down, as they become known, so that it can store them. It must not
    block.
    """

    def __init__(
        self,
        client: Client,
        nodes: Sequence[Node],
        options: DrainOptions,
        report: ProgressCallback,
        clock: Clock,
        keep: Callable[[Sequence[Termination]], None] | None = None,
    ) -> None:
        self._keep = keep
        self._context = DrainContext(client, options, SharedState(clock), report)
        self._client = client
        self._options = options
        self._shared = self._context.shared
        self._nodes = nodes
        self._cordoned: set[str] = set()
        not_begun = (NodeOutcome(each.metadata.name, failure="it was not begun") for each in nodes)
        self._outcome = DrainOutcome(list(not_begun))

    async def run(self) -> DrainOutcome:
        """Cordon and drain the nodes until done or until a signal comes, and return the outcome.

        A node whose drain fails is reported in the outcome. Raise `LameduckError` if a node cannot
        be cordoned, or the pod selector is refused. However it ends, a run that is not dry scales
        back the Deployments that it, or a drain that has died, temporarily scaled up. Its signal
        handlers stay on the event loop.
        """
        work = asyncio.create_task(self._drain_all())
        for number in ENDING:
            asyncio.get_running_loop().add_signal_handler(number, self._interrupt, work)
        await asyncio.wait([work])
        self._outcome.interrupted = work.cancelled()
        if not self._options.is_dry:
            await self._tidy_up()
        if not work.cancelled():
            work.result()
        return self._outcome

    def _interrupt(self, work: asyncio.Task[None]) -> None:
        """Handle a signal by cancelling the drain.

        If the drain has already ended, make its clean-up stop waiting and retrying.
        """
        if not work.cancel():
            self._shared.is_hurried = True

    async def _drain_all(self) -> None:
        if self._options.pod_selector:
            # A selector that the server refuses must not leave a cordon behind.
            await self._client.cached(pods_on("-", self._options.pod_selector), Object)
        for node in self._nodes:
            await self._cordon(node)
        self._shared.nodes |= {node.metadata.name for node in self._nodes}
        slots = asyncio.Semaphore(self._options.max_unavailable_nodes)
        async with asyncio.TaskGroup() as tasks:
            for number in range(len(self._nodes)):
                await slots.acquire()
                tasks.create_task(self._drain(number)).add_done_callback(lambda _: slots.release())

    async def _cordon(self, node: Node) -> None:
        name = node.metadata.name
        state = "was cordoned already"
        if not node.spec.unschedulable:
            state = "would be cordoned" if self._options.is_dry else "is cordoned"
            if self._options.dry_run is not DryRun.CLIENT:
                await cordon(self._client, name, self._shared.identity, dry=self._options.is_dry)
        if not self._options.is_dry:
            self._cordoned.add(name)
        self._context.notice(f"Node {name} {state}.")

    async def _drain(self, number: int) -> None:
        node = self._nodes[number]
        total = len(self._nodes)
        drain = NodeDrain(self._context, node)
        outcome = self._outcome.nodes[number] = drain.outcome
        is_one_of_many = total > 1 and not self._options.is_dry
        if is_one_of_many:
            self._context.notice(f"Draining node {outcome.node} ({number + 1} of {total}).")
        try:
            async with contextlib.AsyncExitStack() as stack:
                if not self._options.is_dry:
                    await self._record(stack, outcome)
                await drain.run()
        except* LameduckError as errors:
            outcome.failure = first_of(errors).message
        if is_one_of_many:
            done = sum(each.drained for each in self._outcome.nodes)
            state = "is drained" if outcome.drained else f"was not drained: {outcome.failure}"
            self._context.notice(f"Node {outcome.node} {state} ({done} of {total} drained).")
        if is_one_of_many and self._options.surge:
            # Another node may be waiting to surge the same Deployment. A failure here is met
            # again, and reported, when the run tidies up.
            with contextlib.suppress(LameduckError):
                surged = await surged_deployments(self._client)
                here = (e for e in surged if e.labels.get(SURGE_FOR) == node.metadata.uid)
                await asyncio.gather(*(self._restore(e) for e in here if self._is_own(e)))

    async def _record(self, stack: contextlib.AsyncExitStack, outcome: NodeOutcome) -> None:
        """Start watching how the node's pods shut down.

        When `stack` closes, each removed pod's verdict, such as clean or faulty, is added to
        `outcome`.
        """
        options = self._options
        scope = WatchScope(
            labels=options.pod_selector, node=outcome.node, owner_labels=options.owner_labels
        )
        session = Session(self._client, scope, routing=options.routing)
        with ignoring_status(403):
            await stack.enter_async_context(session)
            seen: list[Termination] = []
            stack.push_async_callback(self._last_verdicts, session, outcome, seen)
            await stack.enter_async_context(self._collecting(session, seen))
            return
        self._context.notice("With no right to watch pods, it cannot tell how they end.")
        self._outcome.was_observed = False

    @contextlib.asynccontextmanager
    async def _collecting(self, session: Session, seen: list[Termination]) -> AsyncIterator[None]:
        """Add records to `seen` as they come, so that a drain which is killed has stored them."""
        is_over = asyncio.Event()

        async def keep_collecting() -> None:
            while not is_over.is_set():
                seen.extend(await self._collect(session))
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(is_over.wait(), _COLLECT_EVERY)

        task = asyncio.create_task(keep_collecting())
        try:
            yield
        finally:
            # Cancelling the task could drop the records that it is reading the owners of.
            is_over.set()
            await task

    async def _collect(self, session: Session, *, at_once: bool = False) -> list[Termination]:
        records = [e for e in await session.collect(at_once=at_once) if isinstance(e, Termination)]
        if self._keep:
            self._keep(records)
        return records

    async def _last_verdicts(
        self, session: Session, outcome: NodeOutcome, seen: list[Termination]
    ) -> None:
        """Add to `outcome` a record of how each removed pod shut down. `seen` has those so far.

        This first waits, for a limited time, until all those shutdowns have been seen and judged.
        """
        gone = {each.uid for each in outcome.pods if each.fate in _REMOVED}
        clock = self._shared.clock
        give_up_at = clock.monotonic() + _VERDICTS_WITHIN
        try:
            while clock.monotonic() < give_up_at:
                seen += await self._collect(session)
                if not session.recorder.has_yet_to_judge(gone):
                    break
                await clock.sleep(_LOOK_EVERY)
        finally:
            seen += await self._collect(session, at_once=True)
            self._outcome.was_observed &= not session.recorder.has_yet_to_judge(gone)
            records = {e.uid: e for e in seen if not e.container}
            for each in outcome.pods:
                each.record = records.get(each.uid)

    async def _tidy_up(self) -> None:
        await self._restore_surges()
        identity = self._shared.identity
        for each in self._outcome.nodes:
            if self._options.uncordon_on_failure and not each.drained:
                try:
                    each.uncordoned = await uncordon_own(self._client, each.node, identity)
                except LameduckError as error:
                    failure = f"Node {each.node} is cordoned: {error.message}"
                    self._outcome.unrestored.append(failure)
            is_lifted = each.uncordoned or each.failure == UNCORDONED
            each.is_cordoned = each.node in self._cordoned and not is_lifted

    async def _restore_surges(self) -> None:
        """Scale back the Deployments that this drain, or a drain that was killed, scaled up."""
        try:
            surged = await self._list_surges()
        except LameduckError as error:
            failures = [_unrestored("A temporary scale-up by `--surge`", error)]
        else:
            failures = list(filter(None, await asyncio.gather(*map(self._restore, surged))))
        if self._options.surge:
            self._outcome.unrestored += failures
        else:
            for text in failures:
                self._context.notice(text)

    async def _list_surges(self) -> list[Meta]:
        if not self._options.surge:
            return await surged_deployments(self._client)
        return await through_an_outage(self._shared, partial(surged_deployments, self._client))

    async def _restore(self, deployment: Meta) -> str | None:
        """Undo a Deployment's temporary scale-up, unless another running drain still needs it.

        Return an error message if the undoing failed, or else None.
        """
        node_uid = deployment.labels.get(SURGE_FOR, "")
        scale = TemporaryScale(self._context, deployment, node_uid)
        try:
            if self._is_own(deployment) or (
                await self._is_abandoned(deployment) and await scale.take_over(deployment)
            ):
                await scale.restore()
        except LameduckError as error:
            what = (
                f"The temporary scale-up of Deployment/{deployment.name} in {deployment.namespace}"
            )
            return _unrestored(what, error)
        return None

    def _is_own(self, deployment: Meta) -> bool:
        return deployment.labels.get(SURGE_BY) == self._shared.identity

    async def _is_abandoned(self, deployment: Meta) -> bool:
        """Return whether the drain that temporarily scaled up this Deployment has died.

        If the scale-up was for one of this run's nodes, poll the Deployment's heartbeat label until
        the answer is certain.
        """
        liveness, clock = self._shared.surges, self._shared.clock
        if liveness.is_abandoned(deployment, clock.monotonic(), clock.now()):
            return True
        is_for_our_node = deployment.labels.get(SURGE_FOR) in {n.metadata.uid for n in self._nodes}
        if self._outcome.interrupted or not is_for_our_node:
            return False
        what = f"Deployment/{deployment.name} in {deployment.namespace}"
        self._context.notice(
            f"Another drain has scaled up {what}. Checking whether that drain is still running."
        )
        path = resources.DEPLOYMENTS.path(deployment.namespace, deployment.name)
        while not (liveness.was_renewed(deployment) or self._shared.is_hurried):
            await clock.sleep(_SURGE_LOOK_EVERY)
            if not (found := await self._client.find(path, Object)):
                return False
            if liveness.is_abandoned(found.metadata, clock.monotonic(), clock.now()):
                return SURGE in found.metadata.labels
        self._context.notice(f"{what} stays scaled up, for that other drain to scale back down.")
        return False


def _unrestored(what: str, error: LameduckError) -> str:
    return f"{what} may not have been undone: {error.message}. Run the drain again to undo it."
