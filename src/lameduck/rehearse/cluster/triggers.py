"""The ways in which a test makes a cluster stop pods: eviction, deletion, rollout and scale-in.

Each raises an error if it would be unsafe for the workload, and can be sent as a dry run.
"""

import contextlib
import math
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from lameduck.kube import commands, removal
from lameduck.kube.client import JSON_PATCH, MERGE_PATCH, Client
from lameduck.kube.commands import kubectl
from lameduck.kube.errors import ApiError
from lameduck.kube.objects import Pod
from lameduck.model.errors import LameduckError
from lameduck.model.words import count
from lameduck.rehearse.cluster.disruption import StopTrigger
from lameduck.rehearse.cluster.live_workload import Json, LiveWorkload, newest_ready

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
ROLLING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
_SCALABLE_KINDS = ("Deployment", "StatefulSet", "ReplicaSet", "Rollout")


class PodDisruption:
    """Stops one pod by evicting or deleting it. Subclasses use a rollout or a scale-in instead."""

    def __init__(self, client: Client, workload: LiveWorkload, trigger: StopTrigger) -> None:
        self._client = client
        self._workload = workload
        self.trigger = trigger
        self._spec: Json = workload.found["spec"]

    @property
    def pods_to_stop(self) -> list[Pod]:
        """The one pod to evict or delete: the one the user named, or else the newest ready one."""
        return list(filter(None, [self._workload.named_pod or newest_ready(self._workload.pods)]))

    @property
    def leaves_none_ready(self) -> bool:
        """Whether stopping the pod leaves the workload with no ready pod for a while."""
        return len(self._workload.ready) == 1

    @property
    def description(self) -> str:
        """A phrase such as "evict the pod web-0", for the user to confirm."""
        warning = "" if self.pods_to_stop[0].metadata.controller else ", which nothing will replace"
        return f"{self.trigger} the pod {self.pods_to_stop[0].metadata.name}{warning}"

    def validate(self) -> None:
        """Raise an error if this way of stopping pods would fail, or would harm the workload.

        This default accepts every workload. The rollout and scale-in subclasses override it.
        """

    @contextlib.asynccontextmanager
    async def applied(self) -> AsyncIterator[None]:
        """Evict or delete the pod on entering the `async with` block.

        A subclass may make another change to stop pods, and undo it when the block ends.
        """
        await self.send(dry_run=False)
        yield

    async def send(self, *, dry_run: bool) -> None:
        """Ask the API server to evict or delete the pod."""
        meta = self.pods_to_stop[0].metadata
        remove = removal.delete if self.trigger is StopTrigger.DELETE else removal.evict
        try:
            await remove(self._client, meta, dry=dry_run, retries=True)
        except ApiError as error:
            if removal.BY_A_PDB in error.causes:
                error.hint = f"See `{commands.why(self._client.target, meta)}`."
            raise

    def _require_steady_workload(self, kinds: tuple[str, ...]) -> None:
        workload = self._workload
        if workload.named_pod or workload.ref.kind not in kinds:
            what = "a single pod" if workload.named_pod else f"a {workload.ref.kind}"
            raise LameduckError(f"--trigger {self.trigger} is not for {what}; use evict or delete")
        if workload.ref.kind in ROLLING_KINDS and workload.is_rolling:
            raise LameduckError(f"{workload} is already rolling out or scaling; wait for that")

    async def _patch(self, path: str, patch: object, patch_type: str, *, dry_run: bool) -> None:
        await self._client.send(
            "PATCH", path, {"dryRun": "All"} if dry_run else {}, patch, patch_type
        )


class _Rollout(PodDisruption):
    """Replaces all of a workload's pods, as `kubectl rollout restart` does."""

    @property
    def pods_to_stop(self) -> list[Pod]:
        """The pods that must stop, which in a rollout are all of the workload's."""
        return self._workload.pods

    @property
    def leaves_none_ready(self) -> bool:
        """Whether the update strategy lets every ready pod stop before a new one is ready."""
        wanted = int(self._spec.get("replicas", len(self._workload.pods)))
        rolling = self._strategy.get("rollingUpdate") or {}
        if self._workload.ref.kind != "Deployment":
            max_unavailable = _pod_count(rolling.get("maxUnavailable", 1), wanted, up=True)
            return len(self._workload.ready) <= max_unavailable
        # If both round to 0, one pod may be unavailable. See ResolveFenceposts in
        # https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/controller/deployment/util/deployment_util.go
        max_unavailable = _pod_count(rolling.get("maxUnavailable", "25%"), wanted, up=False)
        max_surge = _pod_count(rolling.get("maxSurge", "25%"), wanted, up=True)
        if not (max_unavailable or max_surge):
            max_unavailable = 1
        return self._strategy.get("type") == "Recreate" or wanted <= max_unavailable

    @property
    def description(self) -> str:
        """A phrase that says which workload will be restarted, for the user to confirm."""
        pods = count(len(self.pods_to_stop), "pod")
        return f"restart {self._workload}, which replaces its {pods}; this cannot be undone"

    @property
    def _strategy(self) -> Json:
        return self._spec.get("strategy") or self._spec.get("updateStrategy") or {}

    def validate(self) -> None:
        """Raise an error if the workload would not roll out, or is rolling out already."""
        partition = (self._strategy.get("rollingUpdate") or {}).get("partition")
        if self._spec.get("paused") or self._strategy.get("type") == "OnDelete" or partition:
            raise LameduckError(
                f"{self._workload} is paused, partitioned or OnDelete, so it would not roll out"
            )
        self._require_steady_workload(ROLLING_KINDS)

    async def send(self, *, dry_run: bool) -> None:
        """Change an annotation of the pod template, which starts the rollout."""
        annotations = {RESTARTED_AT: datetime.now(UTC).isoformat(timespec="milliseconds")}
        patch = {
            "metadata": {"uid": self._workload.uid},
            "spec": {"template": {"metadata": {"annotations": annotations}}},
        }
        await self._patch(self._workload.path, patch, MERGE_PATCH, dry_run=dry_run)


class _ScaleIn(PodDisruption):
    """Lowers a workload's replica count by one, and raises it again afterwards."""

    @property
    def pods_to_stop(self) -> list[Pod]:
        """The pods that are known in advance to be stopped.

        The list is always empty, since in a scale-in the workload's controller chooses the pod.
        """
        return []

    @property
    def description(self) -> str:
        """A phrase that says how the replica count will change, for the user to confirm."""
        replicas = self._spec["replicas"]
        return f"scale {self._workload} from {replicas} to {replicas - 1}, and then back"

    def validate(self) -> None:
        """Raise an error if the workload cannot be scaled in, or would lose a volume by it."""
        self._require_steady_workload(_SCALABLE_KINDS)
        if "replicas" not in self._spec:
            raise LameduckError(f"{self._workload} has no replica count of its own to scale")
        if self._spec.get("persistentVolumeClaimRetentionPolicy", {}).get("whenScaled") == "Delete":
            raise LameduckError(f"scaling {self._workload} in would delete a pod's volume")

    @contextlib.asynccontextmanager
    async def applied(self) -> AsyncIterator[None]:
        """Scale the workload in, and scale it back when the block ends, however it ends.

        It is not scaled back if someone else has changed its replica count meanwhile.
        """
        # With no response, or on Ctrl-C, the change may still have been made.
        async with contextlib.AsyncExitStack() as undo:
            undo.push_async_callback(self._restore)
            try:
                await self.send(dry_run=False)
            except ApiError:
                undo.pop_all()
                raise
            yield

    async def send(self, *, dry_run: bool) -> None:
        """Lower the workload's replica count by one."""
        await self._scale(self._spec["replicas"], self._spec["replicas"] - 1, dry_run=dry_run)

    async def _scale(self, old: int, new: int, *, dry_run: bool = False) -> None:
        """Change the replica count from `old` to `new`, and fail if someone else has changed it."""
        steps: list[Json] = [{"op": "test", "path": "/metadata/uid", "value": self._workload.uid}]
        # A Scale leaves out a count of 0, and testing for null tests that it is absent.
        steps += [{"op": "test", "path": "/spec/replicas", "value": old or None}]
        steps += [{"op": "add", "path": "/spec/replicas", "value": new}]
        await self._patch(f"{self._workload.path}/scale", steps, JSON_PATCH, dry_run=dry_run)

    async def _restore(self) -> None:
        replicas = self._spec["replicas"]
        ref = self._workload.ref
        try:
            await self._scale(replicas - 1, replicas)
        except LameduckError as error:
            if isinstance(error, ApiError) and error.code == 422:
                return  # Someone else has changed the replica count since.
            words = ("scale", str(self._workload).lower(), f"--replicas={replicas}")
            raise LameduckError(
                f"{self._workload} could not be scaled back: {error.message}",
                hint=f"Run: {kubectl(self._client.target, ref.namespace, *words)}",
            ) from None


def disruption_for(client: Client, workload: LiveWorkload, trigger: StopTrigger) -> PodDisruption:
    """Return an object that stops the workload's pods by eviction, deletion, rollout or scale-in.

    `trigger` chooses among these. Raise an error if the pod to stop is not ready, or if that method
    would not work on this workload or would harm it.
    """
    named = workload.named_pod
    if named and named.metadata.uid not in {pod.metadata.uid for pod in workload.ready}:
        raise LameduckError(f"the pod {named.metadata.name} is not ready, or is already stopping")
    if not workload.ready:
        raise LameduckError(f"{workload} has no pod that is ready")
    kinds = {StopTrigger.ROLLOUT: _Rollout, StopTrigger.SCALE_IN: _ScaleIn}
    action = kinds.get(trigger, PodDisruption)(client, workload, trigger)
    action.validate()
    return action


def _pod_count(value: int | str, replicas: int, *, up: bool) -> int:
    """Return a number or a percentage of the replicas as a count of pods, rounded up or down."""
    if isinstance(value, int):
        return value
    return (math.ceil if up else math.floor)(replicas * int(value.rstrip("%")) / 100)
