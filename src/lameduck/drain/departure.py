"""One pod's way off its node: the requests, and what each answer means."""

import time

from lameduck.drain.options import Options
from lameduck.drain.outcome import Fate, PodOutcome, Wait
from lameduck.drain.tenants import Tenant
from lameduck.kube import removal, resources
from lameduck.kube.client import MERGE_PATCH, Client
from lameduck.kube.errors import ApiError
from lameduck.kube.hold import BY_A_HOLD, held_by, how_to_release
from lameduck.model.annotations import RELEASE
from lameduck.model.errors import LameduckError
from lameduck.model.words import with_code

_AGAIN_AFTER, _SOON = 5.0, 1.0
_PASSING = (429, 502, 503, 504)


class Departure:
    def __init__(self, client: Client, options: Options, pod: Tenant, outcome: PodOutcome) -> None:
        self._client, self._options = client, options
        self.pod, self.outcome = pod, outcome
        self.is_asking = self.is_settled = self.is_late = False
        self.accepted_as: Fate | None = None
        self.held_as: Fate | None = None
        """What the busy-pods guard last refused. It does that itself when the pod is idle."""
        self.refusal: Wait | None = None
        self.not_before = 0.0
        self.was_refused_by_a_budget = False

    async def ask(self, *, by_eviction: bool, budget_is_watched: bool) -> None:
        options, remove = self._options, removal.evict if by_eviction else removal.delete
        fate = Fate.EVICTED if by_eviction else Fate.DELETED
        try:
            await remove(self._client, self.pod.metadata, grace=options.grace, dry=options.is_dry)
        except LameduckError as error:
            if isinstance(error, ApiError) and BY_A_HOLD in error.causes:
                self.held_as = fate
            self._note(error, budget_is_watched)
        else:
            self.accepted_as, self.refusal = fate, None

    async def release(self) -> None:
        """The guard then finishes the delete that it remembered."""
        meta = self.pod.metadata
        patch = {"metadata": {"uid": meta.uid, "annotations": {RELEASE: "true"}}}
        try:
            path = resources.PODS.path(meta.namespace, meta.name)
            await self._client.send("PATCH", path, None, patch, MERGE_PATCH)
        except LameduckError as error:
            self._note(error, budget_is_watched=False)
        else:
            self.accepted_as, self.refusal = Fate.DELETED, None

    @property
    def wait(self) -> Wait | None:
        meta = self.pod.metadata
        if not (self.held_as and (hold := held_by(meta))):
            return self.refusal
        cure = with_code(
            "It goes when it is idle. To cut its work instead:",
            how_to_release(meta, self._client.target),
        )
        return Wait(f"is held {hold}", cure, is_held=True)

    def _note(self, error: LameduckError, budget_is_watched: bool) -> None:
        pause, said, is_passing = _SOON, error.message, True
        self.was_refused_by_a_budget = False
        if isinstance(error, ApiError):
            self.was_refused_by_a_budget = removal.BY_A_BUDGET in error.causes
            said = error.causes.get(removal.BY_A_BUDGET) or error.said or said
            pause = _AGAIN_AFTER if error.retry_after is None else error.retry_after
            # On a 404 or a 409 the pod has most likely gone, which its watch will tell.
            is_passing = error.code in (*_PASSING, *removal.ALREADY_GONE)
            is_passing |= "NamespaceTerminating" in error.causes
        is_held = bool(held_by(self.pod.metadata))
        if self.was_refused_by_a_budget and budget_is_watched and is_passing and not is_held:
            pause = 0.0
        persists = self._options.persists or self._options.deletes_at_deadline
        self.refusal = Wait(f"refused: {said}", is_final=not (is_passing or persists))
        self.not_before = time.monotonic() + pause
