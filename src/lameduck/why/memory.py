"""Explain a container that the kernel killed for want of memory, which no grace period softens."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from lameduck.kube.client import Json, decoded
from lameduck.kube.objects import Pod
from lameduck.kube.owners import workload_of
from lameduck.model.durations import span
from lameduck.model.words import count, listing
from lameduck.why.cluster_reader import ClusterReader, LivePod, ref_of
from lameduck.why.explanation import Explanation, State, Step

_RECENT = 600
"""This is twice a crash loop's longest pause, so a pod that keeps being killed stays listed."""


class _OomKill(Struct, frozen=True):
    container: str
    ago: float
    restarts: int
    was_replaced: bool
    """Whether the kubelet has moved on to the container's next run, or is waiting to."""


def explain_oom_kill(
    reader: ClusterReader, live: LivePod, *, at_any_age: bool = False
) -> Explanation | None:
    """Explain a pod with a container whose latest exit was an OOM kill, or else return None.

    Only a kill in the last ten minutes counts, unless `at_any_age` is set.
    """
    kills = [e for e in _kills(reader, live.pod) if at_any_age or e.ago <= _RECENT]
    if not kills:
        return None
    ref, last = ref_of(live.pod), min(kills, key=lambda each: each.ago)
    previous = ["--previous"] if last.was_replaced else []
    logs = reader.kubectl(
        ref.namespace, "logs", ref.name, "-c", last.container, *previous, "--tail=20"
    )
    workload = workload_of(live.pod.metadata)
    if _limit_of(live, last.container):
        cure = f"Raise the memory limit of {last.container} in {workload}, or make it use less."
    else:
        cure = (
            f"Give {last.container} in {workload} a memory request that covers what it uses, so "
            "that it is put on a node with room."
        )
    return Explanation(
        ref,
        State.OOM_KILLED,
        f"The kernel killed {listing(each.container for each in kills)} for want of memory. There "
        "was no stop signal, preStop hook or grace period, so any work in flight was lost.",
        evidence=tuple(_describe(live, each) for each in kills),
        next=(Step("See what it was doing:", logs), Step(cure)),
    )


def with_oom_kills(reader: ClusterReader, live: LivePod, found: Explanation) -> Explanation:
    """Return a pod's explanation, with evidence added for each OOM kill that its status shows."""
    notes = (_describe(live, each) for each in _kills(reader, live.pod))
    return replace(found, evidence=(*found.evidence, *notes))


def _kills(reader: ClusterReader, pod: Pod) -> Iterator[_OomKill]:
    for status in pod.statuses:
        end = status.state.terminated or status.last_state.terminated
        if end and end.reason == "OOMKilled" and end.finished_at:
            ago = max(0.0, reader.now - end.finished_at.timestamp())
            yield _OomKill(status.name, ago, status.restart_count, not status.state.terminated)


def _describe(live: LivePod, kill: _OomKill) -> str:
    limit = _limit_of(live, kill.container)
    room = (
        f"Its memory limit is {limit}." if limit else "It has no memory limit, so its node ran out."
    )
    restarts = f", and has had {count(kill.restarts, 'restart')}" if kill.restarts else ""
    return f"{kill.container} was OOM-killed {span(kill.ago)} ago{restarts}. {room}"


def _limit_of(live: LivePod, container: str) -> str | None:
    """Return the memory limit of a container, or else of its whole pod, or None with neither."""
    spec = decoded(live.raw, Json)["spec"]
    containers = (*spec.get("containers", ()), *spec.get("initContainers", ()))
    holders = (*(each for each in containers if each["name"] == container), spec)
    limits = (each.get("resources", {}).get("limits", {}).get("memory") for each in holders)
    return next(filter(None, limits), None)
