"""Test the shutdown of a workload in a cluster. With --fix, patch it and test it again."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import msgspec

from lameduck.check.auto_fix.installed import InstalledAutoFix
from lameduck.kube.client import JSON_PATCH, Client
from lameduck.manifests.differences import merge_patch, patch_operations
from lameduck.model.durations import seconds
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Verdict
from lameduck.model.words import count
from lameduck.rehearse.cluster import auto_fix
from lameduck.rehearse.cluster.diagnosis import LiveStop, diagnose_live
from lameduck.rehearse.cluster.disruption import StopTrigger
from lameduck.rehearse.cluster.live_run import ClusterRequest, LiveRun
from lameduck.rehearse.cluster.live_workload import Json, LiveWorkload, read_workload
from lameduck.rehearse.cluster.network import RouteListing, list_routes
from lameduck.rehearse.cluster.triggers import RESTARTED_AT, ROLLING_KINDS, disruption_for
from lameduck.rehearse.manifest.fixes import with_fixes
from lameduck.rehearse.progress import OnProgress, ProgressReporter, Stage
from lameduck.rehearse.proof import Proof, hidden_findings, nothing_to_edit
from lameduck.rehearse.result import RehearsalReport
from lameduck.workload.inventory import controller_of
from lameduck.workload.live import patch_commands
from lameduck.workload.patches import Patch
from lameduck.workload.rollouts import replaces_every_pod
from lameduck.workload.running_pods import with_pod_annotation

_POLL_EVERY = 0.5
_MAX_PATCHES = 3
_NOT_REPLACED = ("Pod", "Job", "CronJob")


@dataclass(frozen=True)
class Confirmation:
    """The steps that lameduck is about to take in a cluster, for the user to confirm."""

    steps: Sequence[str]
    patch: str = ""
    """The patch to show if the steps apply one, since a patch is confirmed separately."""


Confirm = Callable[[Confirmation], bool]


@dataclass(frozen=True)
class _Offer:
    """A change to a workload that replaces its pods, and the words with which it is offered."""

    edited: Json
    shown: str
    verb: str
    step: str
    if_clean: str


def _can_roll_out(workload: LiveWorkload) -> bool:
    is_owned = controller_of(workload.selected.workload.manifest) is not None
    return workload.ref.kind in ROLLING_KINDS and not is_owned


class ClusterRehearsal:
    """A rehearsal of a workload in a cluster.

    Call `prepare` to plan it, `rehearse` to run it, and optionally `fix` to patch the workload.
    """

    def __init__(self, client: Client, request: ClusterRequest, on_progress: OnProgress) -> None:
        self._client = client
        self._request = request
        self._on_progress = on_progress
        self._run: LiveRun
        self._routes = RouteListing()
        self._stops: list[LiveStop] = []
        self._stopped: list[LiveWorkload] = []
        """The workload as it was before each of `_stops`."""
        self._has_replaced_pods = False

    async def prepare(self) -> Confirmation:
        """Read the workload, and dry-run the API calls that will stop its pods.

        Return a description of the rehearsal's steps, for the user to confirm.
        """
        request = self._request
        traffic = request.plan.traffic
        if traffic and (request.traffic_image or not traffic.is_guessed):
            self._routes = await list_routes(self._client)
        guards = await InstalledAutoFix.read(self._client, self._client.target.namespace)
        stops_one = request.trigger in (StopTrigger.EVICT, StopTrigger.DELETE)
        workload = await read_workload(
            self._client, request.reference, self._routes.objects, guards, stops_one=stops_one
        )
        if request.repeat > 1 and (workload.named_pod or workload.ref.kind in _NOT_REPLACED):
            what = "pod" if workload.named_pod else workload.ref.kind
            raise LameduckError(
                f"--repeat needs a workload that replaces its pods, not a {what}",
                hint="Name a Deployment, a StatefulSet or the like.",
            )
        self._run = LiveRun(self._client, request, workload)
        await self._run.dry_run()
        await self._run.trace_traffic(self._routes)
        again = f"do that {request.repeat} times, waiting each time until every pod is ready"
        return Confirmation([*self._run.steps, *([again] if request.repeat > 1 else [])])

    async def rehearse(self) -> RehearsalReport:
        """Stop the workload's pods while sending it requests, and return a report on the shutdown.

        Call `prepare` first. The test runs --repeat times, or until a run is called off because
        requests fail before the stop. If a later run ends in an error, the earlier runs are still
        reported, and are at best inconclusive.
        """
        first = len(self._stops)
        for number in range(1, self._request.repeat + 1):
            try:
                if number > 1:
                    await self._await_rollout(self._run.workload, number)
                    await self.prepare()
                with ProgressReporter(self._on_progress, number) as reporter:
                    self._stops.append(await self._run.rehearse(reporter))
                    self._stopped.append(self._run.workload)
            except LameduckError as error:
                if number == 1:
                    raise
                doubt = f"Run {number} of {self._request.repeat} failed: {error.message}."
                doubt = f"{doubt} {error.hint}".strip()
                self._stops[first:] = [each.in_doubt(doubt) for each in self._stops[first:]]
                break
            if self._stops[-1].observation.stop is None:
                break
        pairs = [*zip(diagnose_live(self._stops), self._stopped, strict=True)][first:]
        target = self._client.target
        return RehearsalReport(tuple(auto_fix.with_guard_cures(*each, target) for each in pairs))

    async def fix(self, before: RehearsalReport, confirm: Confirm | None) -> Proof:
        """Work out a patch for the problems in the report `before`, try it, and return the outcome.

        The workload is patched and tested again only if lameduck can roll the patch out and the
        callback `confirm` approves. If `confirm` is None, the cluster is not changed. If the patch
        is not enough, as when its preStop sleep proves too short, another is offered, up to three
        in all.
        """
        proof = await self._fix_once(before, confirm)
        for _ in range(_MAX_PATCHES - 1):
            if proof.failure or not proof.after or proof.after.verdict is not Verdict.FAULTY:
                break
            more = await self._fix_once(proof.after, confirm)
            if not more.is_applied:
                break
            patches, hidden = [*proof.patches, *more.patches], [*proof.hidden, *more.hidden]
            after = more.after or proof.after
            proof = replace(more, before=before, after=after, patches=patches, hidden=hidden)
        return proof

    async def _fix_once(self, before: RehearsalReport, confirm: Confirm | None) -> Proof:
        workload = self._run.workload
        patched, refusals = with_fixes(workload.selected, before)
        if not patched.changes_since(workload.selected):
            return nothing_to_edit(before, refusals)
        # If new pods have just come without the guard's fixes, it cannot be relied on.
        has_failed = (
            self._has_replaced_pods and workload.auto_fix and workload.auto_fix.unfixed_pods
        )
        change = auto_fix.declared_change(workload, patched, before, trusts_guard=not has_failed)
        proof = Proof(before, hidden=hidden_findings(before))
        if change.edited == workload.stopped.declared:
            return await self._offer_restart(proof, workload, confirm)
        proof = await self._offer_patch(proof, workload, change.edited, confirm)
        if change.delay:
            keep = auto_fix.how_to_keep(workload, self._client.target, change.delay)
            return replace(proof, outcome=f"{proof.outcome} {keep}".strip())
        return proof

    async def _offer_patch(
        self, proof: Proof, workload: LiveWorkload, edited: Json, confirm: Confirm | None
    ) -> Proof:
        old, new = map(workload.selected_with, (workload.stopped.declared, edited))
        (command,) = patch_commands(self._client.target, new.changes_since(old)[0])
        proof = replace(proof, patches=[command])
        shown = merge_patch(old.workload.manifest, new.workload.manifest)
        if gitops_tool := workload.gitops_tool:
            patch = msgspec.structs.replace(command, text=shown, is_command=False, file=gitops_tool)
            outcome = f"{gitops_tool} would undo a patch, so make this change in its source."
            return replace(proof, patches=[patch], outcome=outcome)
        if not _can_roll_out(workload) or command.text.startswith("#"):
            return replace(proof, outcome="lameduck cannot roll this change out itself.")
        offer = _Offer(
            edited,
            shown,
            "patched",
            f"patch {workload} as above, which replaces its pods; the old ones lack the fix",
            "Make the same change in its source, or the next deploy will undo it",
        )
        return await self._confirm_and_prove(proof, workload, offer, confirm)

    async def _offer_restart(
        self, proof: Proof, workload: LiveWorkload, confirm: Confirm | None
    ) -> Proof:
        """Offer only to replace the pods, since the auto-fix guard gives new ones all they need."""
        restart = auto_fix.restart_of(workload, self._client.target)
        enough = "The auto-fix guard gives new pods what they need, so its source needs no change"
        if not workload.guard_is_known:
            enough = "If the auto-fix guard works, new pods get what they need with no other change"
        if restart.command:
            proof = replace(proof, patches=[Patch(str(workload), "", restart.command, True)])
        rolls = replaces_every_pod(workload.selected.workload.template)
        if workload.gitops_tool or not (rolls and _can_roll_out(workload)):
            return replace(proof, outcome=f"{enough}. {restart.summary.rstrip(':.')}.")
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        offer = _Offer(
            with_pod_annotation(workload.stopped.declared, RESTARTED_AT, now),
            restart.command,
            "restarted",
            f"restart {workload} as above, for the auto-fix guard to fix its new pods; the old "
            "ones lack the fix",
            enough,
        )
        proof = await self._confirm_and_prove(proof, workload, offer, confirm)
        return proof if proof.is_applied else replace(proof, outcome=f"{enough}. {proof.outcome}")

    async def _confirm_and_prove(
        self, proof: Proof, workload: LiveWorkload, offer: _Offer, confirm: Confirm | None
    ) -> Proof:
        try:
            trigger = self._slowest_trigger(workload)
        except LameduckError as error:
            return replace(proof, outcome=f"It was not {offer.verb}: {error.message}.")
        steps = [
            offer.step,
            f"rehearse again, in {count(self._request.repeat, 'run')} with --trigger {trigger}, "
            "and leave the patch in place whatever that shows",
        ]
        if not (confirm and confirm(Confirmation(steps, offer.shown))):
            how = "--fix asks at a terminal, and --yes-patch answers for it."
            return replace(proof, outcome=f"It was not {offer.verb}. {how}")
        self._request = replace(self._request, reference=str(workload), trigger=trigger)
        return await self._patch_and_prove(proof, workload, offer)

    def _slowest_trigger(self, workload: LiveWorkload) -> StopTrigger:
        """Return how to stop pods when testing a patched workload, which is normally by a rollout.

        A rollout is the hardest test, since proxies are then slowest to drop a terminating pod. The
        user's --trigger is kept if no requests are sent, or if a rollout would leave no pod ready.
        Raise an error if the patch would not roll out, or would cause an outage that the user has
        not accepted.
        """
        whole = replace(workload, named_pod=None)
        if not disruption_for(self._client, whole, StopTrigger.ROLLOUT).leaves_none_ready:
            has_traffic = self._stops[-1].observation.traffic is not None
            return StopTrigger.ROLLOUT if has_traffic else self._request.trigger
        if not self._request.allows_downtime:
            raise LameduckError("its rollout leaves no replica ready, which needs --allow-downtime")
        return self._request.trigger

    async def _patch_and_prove(self, proof: Proof, workload: LiveWorkload, offer: _Offer) -> Proof:
        steps = list(patch_operations(workload.stopped.declared, offer.edited, ""))
        same_uid = {"op": "test", "path": "/metadata/uid", "value": workload.uid}
        try:
            await self._await_rollout(workload)
            await self._client.send("PATCH", workload.path, None, [same_uid, *steps], JSON_PATCH)
            proof = replace(proof, is_applied=True, outcome=f"{workload} was {offer.verb}.")
            self._has_replaced_pods = True
            await self._await_rollout(workload)
            # The old pods get traffic for a while yet, which is no fault of the new ones.
            advice = proof.before.recommendation
            await asyncio.sleep((advice and advice.pre_stop_seconds) or 0)
            await self.prepare()
            after = await self.rehearse()
        except LameduckError as error:
            return replace(proof, failure=error.message)
        end = (
            f"is clean in {count(len(after.runs), 'run')} with --trigger {self._request.trigger}. "
            f"{offer.if_clean}"
        )
        if after.verdict is not Verdict.CLEAN:
            end = f"is still {after.verdict}. The patch stays, since undoing it is another rollout"
        return replace(proof, after=after, outcome=f"{workload} was {offer.verb}, and {end}.")

    async def _await_rollout(self, workload: LiveWorkload, run: int = 1) -> None:
        """Wait until all of the workload's pods are new and ready, and no old one is left.

        Raise an error if that takes too long. `run` is the repetition's number, for the progress
        display.
        """
        timeout = self._request.plan.start_timeout + workload.selected.workload.grace
        give_up_at = time.monotonic() + timeout
        seen = set[str]()
        with ProgressReporter(self._on_progress, run) as reporter:
            reporter.enter(Stage.RECOVERING)
            while time.monotonic() < give_up_at:
                current = await read_workload(self._client, str(workload))
                is_available = len(current.ready) == len(current.pods) >= len(workload.ready)
                if is_available and not current.is_stopping and not current.is_rolling:
                    return
                if not seen >= (uids := {pod.metadata.uid for pod in current.ready}):
                    give_up_at = time.monotonic() + timeout
                    seen = seen | uids
                await asyncio.sleep(_POLL_EVERY)
        raise LameduckError(f"{workload}'s new pods never got ready, in {seconds(timeout)}")
