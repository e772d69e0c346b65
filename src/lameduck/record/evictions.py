"""Work out why the kubelet itself evicted a pod, and how long it allowed the pod to stop.

The kubelet publishes its reason, but not the grace period. That is 1 s for a pod that exceeds a
storage limit of its own, and for a hard threshold of the node. A soft threshold allows the
kubelet's `evictionMaxPodGracePeriod`, whose default gives 1 s as well. This mirrors `synchronize`
and `localStorageEviction`:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/kubelet/eviction/eviction_manager.go
"""

import re
from collections.abc import Sequence

from lameduck.model.stop import MIN_GRACE, NEVER, TIMESTAMP_PRECISION, stop_times
from lameduck.record.container_stops import ContainerStop
from lameduck.record.evidence import Evidence

_OWN_LIMIT = re.compile(r"ephemeral (?:local )?storage (?:limit|usage)|Usage of EmptyDir volume")
# The kubelet used to ask for 0 s, which it then took to mean the pod's own grace period. That was
# mended in 1.31, and in later patches of 1.30.
_MENDED_IN_SOME, _MENDED_IN_ALL = (1, 30), (1, 31)
_LATEST_EXIT = stop_times(MIN_GRACE, hook_takes=NEVER).kill_at + 2 * TIMESTAMP_PRECISION


def eviction_message(evidence: Evidence) -> str | None:
    """Return the kubelet's own words on why it evicted the pod, or None if none were seen.

    Call this only for a pod that the kubelet itself evicted. For any other disruption, the result
    is the message of whatever caused it.
    """
    status = evidence.pod.status
    # A pod that exits 0 loses its status's message, and a storage limit sets no condition.
    said = status.message if status.reason == "Evicted" else ""
    said = said or evidence.pod_events.eviction or status.condition("DisruptionTarget").message
    return " ".join(said.split()) or None


def eviction_grace(evidence: Evidence, stops: Sequence[ContainerStop]) -> int | None:
    """Return 1 if the kubelet evicted this pod with a grace period of only 1 s, or else None.

    Call this for a pod that the kubelet itself evicted, as under node pressure. None means that the
    pod may have had longer, so the grace period in its spec should be assumed. That is so if the
    pod was also deleted, or if the kubelet is older than 1.30. It is also so if a container in
    `stops` ran for too long to have had only 1 s, as under a soft eviction threshold, except that
    from 1.31 a pod that exceeds its own storage limit always gets 1 s.
    """
    version = evidence.machine.version or _MENDED_IN_ALL
    if evidence.deletion or version < _MENDED_IN_SOME:
        return None
    is_sure = version >= _MENDED_IN_ALL and _OWN_LIMIT.search(eviction_message(evidence) or "")
    return int(MIN_GRACE) if is_sure or not any(map(_had_longer, stops)) else None


def _had_longer(stop: ContainerStop) -> bool:
    took = stop.took or 0.0
    return took > _LATEST_EXIT or (MIN_GRACE < stop.hook_needs <= took and not stop.killed)
