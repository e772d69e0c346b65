"""Choose the pods that a drain removes, with kubectl's filters in kubectl's order.

https://github.com/kubernetes/kubernetes/blob/v1.31.0/staging/src/k8s.io/kubectl/pkg/drain/filters.go
"""

from lameduck.clock import Clock
from lameduck.drain.options import DrainOptions
from lameduck.drain.outcome import PodFate, PodOutcome
from lameduck.drain.pods import DrainPod
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.errors import ApiError
from lameduck.kube.objects import Object, Pod

PAST_WAITING = "it has been overdue for longer than --skip-wait-for-delete-timeout"

_Exclusion = tuple[PodFate, str, str]
"""The fate, the reason and the cure of a pod that a drain will not remove."""


class Selection:
    """Decides whether a drain removes a pod, skips it, or refuses to remove it.

    A refusal usually means that the user has not passed a flag such as --force.
    """

    def __init__(self, client: Client, options: DrainOptions, clock: Clock) -> None:
        self._client = client
        self._options = options
        self._clock = clock
        self._daemon_sets: dict[str, bool | ApiError] = {}

    async def outcome_for(self, pod: DrainPod) -> PodOutcome:
        """Decide whether the drain will remove a pod, skip it, or refuse to remove it.

        The result's `fate` is SKIPPED or REFUSED, with the reason, or else LEFT, which means that
        the pod must be removed and is still on the node.
        """
        meta = pod.metadata
        owner = str(pod.workload)
        outcome = PodOutcome(namespace=meta.namespace, pod=meta.name, uid=pod.uid, workload=owner)
        if exclusion := await self._exclusion(pod):
            outcome.fate, outcome.reason, outcome.cure = exclusion
        return outcome

    async def _exclusion(self, pod: DrainPod) -> _Exclusion | None:
        if is_past_waiting_for(pod, self._options, self._clock.now()):
            return PodFate.SKIPPED, PAST_WAITING, ""
        if not pod.is_finished and (exclusion := await self._daemon_set_exclusion(pod)):
            return exclusion
        if pod.is_mirror:
            return PodFate.SKIPPED, "it is a static pod, which only its node can stop", ""
        if pod.is_finished:
            return None
        needs = []
        if pod.has_local_data and not self._options.delete_emptydir_data:
            needs.append(("its emptyDir data would be lost", "--delete-emptydir-data"))
        if not pod.metadata.controller and not self._options.force:
            needs.append(("it has no controller, so nothing would replace it", "--force"))
        if not needs:
            return None
        reasons, flags = zip(*needs, strict=True)
        return PodFate.REFUSED, ", and ".join(reasons), f"To accept that, add `{' '.join(flags)}`."

    async def _daemon_set_exclusion(self, pod: DrainPod) -> _Exclusion | None:
        owner = pod.metadata.controller
        if not owner or (owner.api_version, owner.kind) != ("apps/v1", "DaemonSet"):
            return None
        options = self._options
        exists = await self._exists(resources.DAEMON_SETS.path(pod.metadata.namespace, owner.name))
        if exists is False:
            cure = "To remove it all the same, add `--force`."
            return None if options.force else (PodFate.REFUSED, "its DaemonSet is gone", cure)
        if isinstance(exists, ApiError) and not (options.ignore_daemonsets and options.force):
            return PodFate.REFUSED, f"its DaemonSet cannot be read: {exists.message}", ""
        if options.ignore_daemonsets:
            return PodFate.SKIPPED, "it belongs to a DaemonSet", ""
        cure = "To leave such pods running, add `--ignore-daemonsets`."
        return PodFate.REFUSED, "its DaemonSet would start it again at once", cure

    async def _exists(self, path: str) -> bool | ApiError:
        if path not in self._daemon_sets:
            try:
                self._daemon_sets[path] = bool(await self._client.find(path, Object))
            except ApiError as error:
                self._daemon_sets[path] = error
        return self._daemon_sets[path]


def is_past_waiting_for(pod: Pod, options: DrainOptions, now: float) -> bool:
    """Return whether a drain should stop waiting for a pod that has been Terminating too long.

    Return True if --skip-wait-for-delete-timeout is set, and the Unix time `now` is more than that
    many seconds past the end of the pod's grace period.
    """
    due = pod.metadata.deletion_timestamp
    return bool(due and 0 < options.skip_wait_after < int(now - due.timestamp()))
