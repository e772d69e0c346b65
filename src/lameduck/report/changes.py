"""Tell whether a recorded stop was of the pod spec that its workload has today."""

import re
from collections.abc import Sequence

from lameduck.model.stop import effective_grace
from lameduck.record.termination import Cause, Termination
from lameduck.report.result import SpecMatch
from lameduck.workload.profile import WorkloadProfile
from lameduck.workload.revisions import Revision
from lameduck.workload.running_pods import PodGroup

# Kubernetes makes template hashes and the ends of generated names from these characters:
# https://github.com/kubernetes/apimachinery/blob/master/pkg/util/rand/rand.go
_MADE_BY_A_REPLICA_SET = r"(.+-[b-df-hj-np-tv-xz24-9]{6,10})-[b-df-hj-np-tv-xz24-9]{5}"


def match_of_stop(
    stop: Termination,
    profile: WorkloadProfile | None,
    revisions: Sequence[Revision],
    groups: Sequence[PodGroup] = (),
) -> SpecMatch:
    """Return how the pod of a recorded stop compares with the spec that its workload has today.

    `profile` is a summary of today's spec, or None if that could not be read. `revisions` are the
    versions of the workload's pod template, with the current one last, or none if they are unknown.
    The result is UNSURE if there is too little to compare.

    The auto-fix guard changes pods and not their template. If it has changed any, pass the running
    pods as `groups`, and the stopped pod's grace period and hooks are compared with theirs.
    """
    if groups:
        if not any(_was_like(stop, each) for each in groups):
            return SpecMatch.OTHER_SETTINGS
    elif profile and _shows_other_settings(stop, profile):
        return SpecMatch.OTHER_SETTINGS
    if stop.workload.startswith("Pod/"):
        return SpecMatch.UNSURE
    return match_of_pod(stop.pod, stop.at.timestamp(), revisions, is_rollout=_replaces(stop))


def match_of_pod(
    pod: str, stopped_at: float, revisions: Sequence[Revision], *, is_rollout: bool
) -> SpecMatch:
    """Return whether the stopped pod named `pod` had the spec that its workload has today.

    `stopped_at` is a Unix time. `revisions` are the versions of the workload's pod template, with
    the current one last. With none, the result is UNSURE. `is_rollout` says that the pod was
    stopped to make room for a newer revision.
    """
    if not revisions:
        return SpecMatch.UNSURE
    if own := _revision_of(pod, stopped_at, revisions, is_rollout=is_rollout):
        return _compare(own, revisions[-1])
    # The pod's own revision is no longer kept, but any change that came after it still counts.
    later = [each for each in revisions if each.began_at > stopped_at]
    known = [each for each in revisions if each.began_at <= stopped_at][-1:] + later
    match = _compare(known[0], revisions[-1])
    if match is not SpecMatch.SAME:
        return match
    has_other_hash = revisions[-1].pod_prefix and re.fullmatch(_MADE_BY_A_REPLICA_SET, pod)
    was_replaced = revisions[0].number > 1 and (is_rollout or stopped_at < revisions[0].began_at)
    return SpecMatch.OTHER_RELEASE if has_other_hash or was_replaced else SpecMatch.UNSURE


def release_of(stop: Termination, revisions: Sequence[Revision]) -> object:
    """Return a key that is equal for stops whose pods were made from the same pod template.

    `revisions` are the known versions of the workload's template. If the pod's is among them, the
    key is a hash of that template. Otherwise it is the name of the pod's ReplicaSet, or None if the
    pod's name does not show one.
    """
    own = _revision_of(stop.pod, stop.at.timestamp(), revisions, is_rollout=_replaces(stop))
    if own:
        return own.whole
    by_name = re.fullmatch(_MADE_BY_A_REPLICA_SET, stop.pod)
    return by_name[1] if by_name else None


def _replaces(stop: Termination) -> bool:
    # A stop of unknown cause may have been a rollout's.
    return stop.cause in (Cause.ROLLOUT, Cause.DELETED)


def _revision_of(
    pod: str, stopped_at: float, revisions: Sequence[Revision], *, is_rollout: bool
) -> Revision | None:
    named = [each for each in revisions if each.has_pod(pod)]
    if len(named) == 1:
        return named[0]
    if not named and revisions and revisions[-1].pod_prefix:
        return None
    # A long name is cut before its hash, so that the pods of every revision are named alike.
    begun = [each for each in revisions if each.began_at <= stopped_at]
    candidates = begun[:-1] if is_rollout else begun
    return candidates[-1] if candidates else None


def _compare(old: Revision, current: Revision) -> SpecMatch:
    if old.stop_settings != current.stop_settings:
        return SpecMatch.OTHER_SETTINGS
    return SpecMatch.SAME if old.whole == current.whole else SpecMatch.OTHER_RELEASE


def _spec_grace(stop: Termination) -> float:
    return stop.grace_seconds if stop.spec_grace_seconds is None else stop.spec_grace_seconds


def _was_like(stop: Termination, pods: PodGroup) -> bool:
    ended = (each for each in stop.containers if each.exit_code is not None)
    has_hooks = all(each.hook is not None for each in ended if each.name in pods.delays)
    return has_hooks and _spec_grace(stop) == pods.grace


def _shows_other_settings(stop: Termination, profile: WorkloadProfile) -> bool:
    """Return whether the record's own grace period or hooks differ from the workload's."""
    # A webhook that injects a container may change the pods' grace period and hooks too.
    return not profile.injected and (
        effective_grace(_spec_grace(stop)) != profile.grace
        or any(
            (each.hook is not None) != (each.name in profile.with_hooks)
            for each in stop.containers
            if each.name in profile.images and each.exit_code is not None
        )
    )
