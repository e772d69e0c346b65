"""Decide when a drain requests each eviction, and when it gives up.

This does no I/O. The API server alone decides what a PodDisruptionBudget (PDB) allows. This module
only avoids requests that would be refused, and lets one be sent as soon as the PDB allows a
disruption.
"""

import math
from collections import defaultdict

from lameduck.drain.options import DrainOptions
from lameduck.drain.pods import DrainPod
from lameduck.kube import removal
from lameduck.kube.errors import ApiError
from lameduck.kube.objects import Pod, PodDisruptionBudget
from lameduck.model.durations import span
from lameduck.model.errors import LameduckError
from lameduck.workload.pdb import allows_eviction, is_free_to_evict, is_stale

UNREACHABLE = "it is unreachable, so its pods cannot be seen to stop"

_ASK_ANYWAY_AFTER = 30.0
"""A PDB that looks full is still tried this often, in case its watch has died in silence."""
_VERSIONS_KEPT = 4
_KUBECTL_RETRY, _QUICK_RETRY = 5.0, 1.0
_TEMPORARY_CODES = (429, 502, 503, 504)


class Pacer:
    """Predicts whether a PDB would refuse an eviction, so that a drain need not request it.

    A PDB's status lags behind evictions, so this counts those requested since its last update.
    """

    def __init__(self) -> None:
        # For each PDB, these are the pods whose eviction was requested at each resourceVersion.
        # Each node has its own watch, so several versions are in use at once.
        self._asked_at_version: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)
        self._last_asked_at: dict[str, float] = {}

    def has_room(self, pdb: PodDisruptionBudget, pod: Pod) -> bool:
        """Return whether the PDB would allow this eviction, after those already requested.

        The answer is no while the PDB's status is behind its spec.
        """
        return not is_stale(pdb) and allows_eviction(pdb, pod, len(self._asked(pdb)))

    def may_ask(self, pdb: PodDisruptionBudget, pod: Pod, now: float) -> bool:
        """Return whether to request the pod's eviction now.

        The answer is yes if the PodDisruptionBudget would allow it, or if no eviction under that
        budget has been tried in the 30 s before the monotonic time `now`.
        """
        is_due = now > self._last_asked_at.get(pdb.metadata.uid, -math.inf) + _ASK_ANYWAY_AFTER
        return is_due or self.has_room(pdb, pod)

    def note_asking(self, pdb: PodDisruptionBudget, pod: Pod, now: float) -> None:
        """Record that the pod's eviction is being requested.

        If the eviction would use up one of the disruptions that `pdb` allows, count that disruption
        as used until `pdb` is next updated.
        """
        self._last_asked_at[pdb.metadata.uid] = now
        if not is_free_to_evict(pdb, pod):
            self._asked(pdb).add(pod.metadata.uid)

    def refund(self, pdb: PodDisruptionBudget, pod: Pod) -> None:
        """Stop counting this pod's eviction request against the PodDisruptionBudget.

        This is for a request that used up none of the budget's allowed disruptions.
        """
        self._asked(pdb).discard(pod.metadata.uid)

    def _asked(self, pdb: PodDisruptionBudget) -> set[str]:
        by_version = self._asked_at_version[pdb.metadata.uid]
        asked = by_version.setdefault(pdb.metadata.resource_version, set())
        if len(by_version) > _VERSIONS_KEPT:
            del by_version[next(iter(by_version))]
        return asked


def retry_pause(error: LameduckError, *, is_paced: bool) -> float:
    """Return the seconds to wait after a failed eviction or delete, before the next try.

    `is_paced` means that the caller itself waits until the pod's PodDisruptionBudget allows a
    disruption, so a refusal by that budget needs no pause.
    """
    if not isinstance(error, ApiError):
        return _QUICK_RETRY
    if is_paced and removal.BY_A_PDB in error.causes and is_temporary(error):
        return 0.0
    return _KUBECTL_RETRY if error.retry_after is None else error.retry_after


def is_temporary(error: LameduckError) -> bool:
    """Return whether a failed eviction or delete is worth trying again.

    Return True if there was no answer, or if the answer was 429, 502, 503, 504, another 5xx with
    Retry-After, 404 or 409 (the pod has probably gone), or that the namespace is being deleted.
    """
    if not isinstance(error, ApiError):
        return True
    # After a 404 or a 409 the pod has most likely gone, which its watch will show.
    is_passing = error.code in (*_TEMPORARY_CODES, *removal.ALREADY_GONE)
    return is_passing or error.is_retryable or "NamespaceTerminating" in error.causes


class NodeDeadline:
    """Says when one node's drain must give up, and when it must delete pods to finish in time.

    `began` is the monotonic time at which that drain began. The timeouts come from `options`.
    """

    def __init__(self, options: DrainOptions, began: float) -> None:
        self._options = options
        self.at = math.inf if options.timeout is None else began + options.timeout
        self._unreachable_since = math.inf

    def deletion_time(self, pod: DrainPod) -> float:
        """Return the monotonic time at which to delete a pod, so that it stops by the timeout.

        The result is infinity if the drain has no timeout, or if its option `deletes_at_deadline`
        is off.
        """
        if not self._options.deletes_at_deadline:
            return math.inf
        return self.at - pod.lead_time_under(self._options)

    def reason_to_stop(self, now: float, *, is_unreachable: bool) -> str | None:
        """Return why the node's drain must give up now, or None if it still has time.

        It gives up once its timeout has passed, or once the node has stayed unreachable for as long
        as the drain's options allow. Call this repeatedly, with the monotonic time `now` and
        whether the node is unreachable at that time.
        """
        self._unreachable_since = min(self._unreachable_since, now) if is_unreachable else math.inf
        limit = self._options.unreachable_timeout
        if limit is not None and now >= self._unreachable_since + limit:
            return UNREACHABLE
        if now >= self.at:
            return f"the timeout of {span(self._options.timeout or 0)} passed"
        return None
