"""What the auto-fix guard changes in a pod, and the annotation in which the pod says so.

Anyone who can create or edit a pod can write that annotation. So only those of its claims are
believed that the pod's spec bears out, and its sentences are text from a user like any other.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from lameduck.model.annotations import AUTO_FIXED
from lameduck.model.stop import DEFAULT_GRACE

_GRACE = "terminationGracePeriodSeconds"
_Seconds = Annotated[int, Meta(gt=0, le=2**63 - 1)]
_Sentence = Annotated[str, Meta(max_length=1000)]
_Json = Mapping[str, Any]


class AddedSleep(Struct, frozen=True, omit_defaults=True):
    """A preStop sleep for an app container that had no preStop hook."""

    container: str
    seconds: _Seconds
    rule: _Sentence
    """The ID of the rule whose finding the sleep cures or prevents."""
    reason: _Sentence
    is_command: bool = msgspec.field(default=False, name="exec")
    """Whether the hook runs the image's `sleep` program, and is not a native sleep action."""

    @property
    def hook(self) -> dict[str, Any]:
        """The value of the container's `lifecycle.preStop`."""
        if self.is_command:
            return {"exec": {"command": ["sleep", str(self.seconds)]}}
        return {"sleep": {"seconds": self.seconds}}


class AddedGrace(Struct, frozen=True):
    """A longer `terminationGracePeriodSeconds`."""

    before: _Seconds = msgspec.field(name="from")
    after: _Seconds = msgspec.field(name="to")
    reason: _Sentence


class PodFixes(Struct, frozen=True, omit_defaults=True):
    """The preStop sleeps and the longer grace period that the auto-fix guard gives one pod.

    An instance with neither is falsy. The methods take a pod, or a pod template, as the API
    server's JSON.
    """

    sleeps: tuple[AddedSleep, ...] = ()
    grace: AddedGrace | None = None

    def __bool__(self) -> bool:
        return bool(self.sleeps or self.grace)

    @classmethod
    def claimed_by(cls, pod: _Json) -> "PodFixes":
        """Return all that a pod's `lameduck/auto-fixed` annotation says, whether true or not.

        A malformed annotation says nothing.
        """
        text = ((pod.get("metadata") or {}).get("annotations") or {}).get(AUTO_FIXED)
        try:
            return msgspec.json.decode(text, type=cls) if isinstance(text, str) else cls()
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return cls()

    @classmethod
    def on(cls, pod: _Json) -> "PodFixes":
        """Return the changes that a pod's `lameduck/auto-fixed` annotation reports.

        A change that the spec does not show is left out, and a malformed annotation reports none.
        """
        claimed = cls.claimed_by(pod)
        hooks, grace = dict(_pre_stop_hooks(pod)), claimed.grace
        sleeps = {e.container: e for e in claimed.sleeps if hooks.get(e.container) == e.hook}
        is_shown = grace is not None and grace.before < grace.after == grace_of(pod)
        return cls(tuple(sleeps.values()), grace if is_shown else None)

    @property
    def annotation(self) -> str:
        """These fixes as JSON text, for the pod's `lameduck/auto-fixed` annotation."""
        return msgspec.json.encode(self).decode()

    @property
    def longest_sleep(self) -> int:
        """The seconds by which the fixes delay a pod's stop at most, or 0 if they add no sleep."""
        return max((each.seconds for each in self.sleeps), default=0)

    @property
    def summary(self) -> str:
        """A phrase such as `a 5s preStop sleep on web, and a grace period of 35s, up from 30s`."""
        parts = [f"a {each.seconds}s preStop sleep on {each.container}" for each in self.sleeps]
        if grace := self.grace:
            parts.append(f"a grace period of {grace.after}s, up from {grace.before}s")
        return ", and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))

    def applied_to(self, pod: _Json) -> dict[str, Any]:
        """Return a copy of the pod whose spec has these fixes. Its annotations are not changed."""
        hooks = {each.container: each.hook for each in self.sleeps}
        return with_stop_settings(pod, hooks, self.grace.after if self.grace else None)

    def removed_from(self, pod: _Json) -> dict[str, Any]:
        """Return a copy of a pod that has these fixes, with its spec as it was before them."""
        hooks = dict.fromkeys(each.container for each in self.sleeps)
        return with_stop_settings(pod, hooks, self.grace.before if self.grace else None)

    def missing_from(self, pod: _Json) -> "PodFixes":
        """Return those of these fixes that a running pod lacks.

        A sleep is lacking if its container has no preStop hook, or if the auto-fix guard gave that
        container a shorter sleep. The grace period is lacking if the pod's is shorter.
        """
        hooks = dict(_pre_stop_hooks(pod))
        has = {each.container: each.seconds for each in PodFixes.on(pod).sleeps}
        sleeps = tuple(
            each
            for each in self.sleeps
            if hooks.get(each.container, {}) is None
            or has.get(each.container, each.seconds) < each.seconds
        )
        is_short = self.grace is not None and grace_of(pod) < self.grace.after
        return PodFixes(sleeps, self.grace if is_short else None)


def grace_of(pod: _Json) -> int:
    """Return the seconds of a pod's grace period, which are 30 if its spec gives no number."""
    grace = (pod.get("spec") or {}).get(_GRACE)
    return grace if isinstance(grace, int) else int(DEFAULT_GRACE)


def without_shared_sleeps(pod: _Json) -> _Json:
    """Return the pod less each sleep of the auto-fix guard's that shares its hook with a handler.

    That happens when a later webhook merges a preStop hook of its own into the guard's. The API
    server refuses a hook that has two handlers.
    """
    hooks, kept = dict(_pre_stop_hooks(pod)), {}
    for sleep in PodFixes.claimed_by(pod).sleeps:
        hook = hooks.get(sleep.container) or {}
        if len(hook) > 1 and all(hook.get(kind) == own for kind, own in sleep.hook.items()):
            kept[sleep.container] = {k: v for k, v in hook.items() if k not in sleep.hook}
    return with_stop_settings(pod, kept, None) if kept else pod


def _pre_stop_hooks(pod: _Json) -> Iterator[tuple[str, Any]]:
    for container in (pod.get("spec") or {}).get("containers") or ():
        yield container.get("name"), (container.get("lifecycle") or {}).get("preStop")


def with_stop_settings(pod: _Json, hooks: Mapping[str, Any], grace: int | None) -> dict[str, Any]:
    """Return a copy of the pod with the given preStop hooks and grace period.

    `hooks` maps a container's name to its new `lifecycle.preStop`, or to None to remove its hook.
    Other containers are not changed. A `grace` of None leaves the grace period as it is.
    """

    def changed(container: dict[str, Any]) -> dict[str, Any]:
        if container.get("name") not in hooks:
            return container
        lifecycle = (container.get("lifecycle") or {}) | {"preStop": hooks[container["name"]]}
        lifecycle = {name: value for name, value in lifecycle.items() if value is not None}
        others = {name: value for name, value in container.items() if name != "lifecycle"}
        return others | {"lifecycle": lifecycle} if lifecycle else others

    spec = pod["spec"] | {"containers": [changed(each) for each in pod["spec"]["containers"]]}
    return {**pod, "spec": spec if grace is None else spec | {_GRACE: grace}}
