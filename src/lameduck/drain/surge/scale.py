"""Temporarily scale up (surge) a Deployment for a drain, in a way that any later drain can undo.

Each patch to the Deployment, its HPA or its pods also stores the old value in a label. Annotations
would not do: a Deployment copies them to its ReplicaSets, and `rollout undo` brings old ones back.
The Deployment is labelled first and unlabelled last, so its label is also a lock between drains.
"""

import math
from collections.abc import Awaitable, Callable
from typing import TypeVar

from lameduck.drain.shared import DrainContext, SharedState
from lameduck.drain.surge.hpa import Autoscaler, HpaCheck, HpaVerdict
from lameduck.drain.surge.labels import RECORD, RENEW_EVERY, surge_sizes
from lameduck.kube.client import Client, Json, retry_on_conflict
from lameduck.kube.errors import ApiError, UnreachableError, if_allowed
from lameduck.kube.objects import Meta, Object, PodSet
from lameduck.kube.resources import AUTOSCALERS, DEPLOYMENTS, PODS, Query, Resource
from lameduck.model.annotations import DELETION_COST, SURGE, SURGE_BY, SURGE_FOR, SURGE_RENEWED
from lameduck.model.errors import LameduckError

T = TypeVar("T")

_LOWEST_COST = -(2**31)
_LOOK_EVERY = 0.5
_API_RETURNS_WITHIN = 60.0
_FIELDS = {
    DEPLOYMENTS: ("spec", "replicas"),
    AUTOSCALERS: ("spec", "minReplicas"),
    PODS: ("metadata", "annotations", DELETION_COST),
}


async def surged_deployments(client: Client) -> list[Meta]:
    """Return the metadata of every Deployment that a drain has temporarily scaled up.

    The list is empty if RBAC forbids listing Deployments.
    """
    found = await if_allowed(client.all(Query(DEPLOYMENTS, labels=SURGE), Object))
    return [each.metadata for each in found or ()]


def is_passing_outage(error: LameduckError) -> bool:
    """Return whether the error is a 429, a 5xx or no answer, as when an API server restarts."""
    if isinstance(error, ApiError):
        return error.code == 429 or error.code >= 500
    return isinstance(error, UnreachableError)


async def through_an_outage(shared: SharedState, attempt: Callable[[], Awaitable[T]]) -> T:
    """Return the result of `attempt`, retrying it after a 429, a 5xx or no answer.

    Such an error is raised once it has lasted for a minute, and any other error at once. `shared`
    gives the clock, and says whether the user has interrupted the drain's clean-up, which also ends
    the retries.
    """
    give_up_at = math.inf
    while True:
        try:
            return await attempt()
        except LameduckError as error:
            now = shared.clock.monotonic()
            give_up_at = min(give_up_at, now + _API_RETURNS_WITHIN)
            if shared.is_hurried or now >= give_up_at or not is_passing_outage(error):
                raise
        await shared.clock.sleep(_LOOK_EVERY)


class TemporaryScale:
    """Temporarily scales up one Deployment for one node's drain, and later undoes that.

    It leaves alone a Deployment that another running drain has scaled up.
    """

    def __init__(self, context: DrainContext, deployment: Meta, node_uid: str) -> None:
        self._client, self._shared, self._notice = context.client, context.shared, context.notice
        self._meta = deployment
        self._holder = {SURGE_FOR: node_uid, SURGE_BY: context.shared.identity}
        self._renewed_at = context.clock.monotonic()
        self._hpa_check: HpaCheck | None = None

    def holds(self, labels: dict[str, str]) -> bool:
        """Return whether a Deployment's labels show that this drain scaled it up for this node."""
        return SURGE in labels and self._holder.items() <= labels.items()

    async def grow(self, old: int, new: int) -> bool:
        """Raise the Deployment's `replicas` from `old` to `new`, and record that in its labels.

        Return True on success. Return False, changing nothing, if the Deployment has gone, no
        longer has `old` replicas, or is already scaled up by a drain.
        """

        def patch(found: Json) -> Json | None:
            if SURGE in _labels(found) or found["spec"]["replicas"] != old:
                return None
            return _recorded(DEPLOYMENTS, found, new, self._holder | self._renewal())

        self._hpa_check = None
        return await self._change(DEPLOYMENTS, self._meta, patch)

    async def take_over(self, abandoned: Meta) -> bool:
        """Relabel a Deployment that a dead drain left scaled up, so this drain may shrink it.

        `abandoned` is the Deployment's metadata as it was when that drain was judged dead. Return
        True on success, or False if the Deployment has gone or another drain has changed its labels
        since.
        """

        def patch(found: Json) -> Json | None:
            keys = (SURGE, SURGE_BY, SURGE_RENEWED)
            if any(_labels(found).get(key) != abandoned.labels.get(key) for key in keys):
                return None
            return {"metadata": {"labels": self._holder | self._renewal()}}

        return await self._change(DEPLOYMENTS, self._meta, patch)

    async def raise_minimum(self, autoscaler: Meta, new: int) -> None:
        """Raise an HPA's `minReplicas` to at least `new`, so that it does not undo the scale-up."""

        def patch(found: Json) -> Json | None:
            if found["spec"].get("minReplicas", 1) >= new:
                return None
            return _recorded(AUTOSCALERS, found, new, {SURGE_FOR: self._meta.uid})

        if await self._change(AUTOSCALERS, autoscaler, patch):
            self._notice(
                f"The minReplicas of {_named(AUTOSCALERS, autoscaler)} is raised to {new} for the "
                "drain, so that it does not remove the extra pod."
            )

    async def lower_deletion_cost(self, pod: Meta) -> None:
        """Give a pod the lowest deletion cost, so that its ReplicaSet removes it first."""

        def patch(found: Json) -> Json | None:
            if SURGE in _labels(found):
                return None
            return _recorded(PODS, found, _LOWEST_COST, {SURGE_FOR: self._meta.uid})

        await self._change(PODS, pod, patch)

    async def renew_if_due(self) -> None:
        """Update the Deployment's heartbeat label, unless that was done in the last 5 s.

        Call this often while the Deployment is scaled up. The label holds a timestamp, which tells
        other drains that this one is still running.
        """

        def patch(found: Json) -> Json | None:
            return {"metadata": {"labels": self._renewal()}} if self.holds(_labels(found)) else None

        if self._shared.clock.monotonic() >= self._renewed_at + RENEW_EVERY:
            await self._change(DEPLOYMENTS, self._meta, patch)
            self._renewed_at = self._shared.clock.monotonic()

    async def scale_back(self) -> None:
        """Undo a temporary scale-up: restore the HPA's `minReplicas`, then the Deployment's size.

        A value that someone else has changed meanwhile is left alone. The labels that record the
        scale-up stay until `restore` removes them.
        """
        deployment = await self._held_deployment()
        if not deployment:
            return
        for each in await self._changed(AUTOSCALERS):
            await self._set_back(AUTOSCALERS, each)
            sizes = surge_sizes(deployment.metadata)
            if sizes and not self._hpa_check and (autoscaler := await self._autoscaler(each)):
                self._hpa_check = HpaCheck(autoscaler, *sizes, self._shared.clock.monotonic())
        await self._set_back(DEPLOYMENTS, self._meta)

    async def restore(self) -> None:
        """Undo the Deployment's temporary scale-up, and report the resulting sizes to the user.

        This also restores its HPA's `minReplicas` and its pods' deletion costs, and removes the
        labels that recorded the scale-up. Raise `LameduckError` if a request keeps failing, or if
        the HPA may still scale the Deployment back up.
        """
        await through_an_outage(self._shared, self._restore)

    async def restore_hpa_and_pods(self) -> None:
        """Restore the HPA's `minReplicas` and the pods' deletion costs after a temporary scale-up.

        The labels that recorded their old values are removed. A value that someone else has changed
        meanwhile is left alone.
        """
        for resource in (PODS, AUTOSCALERS):
            for each in await self._changed(resource):
                await self._set_back(resource, each)
                await self._remove_record(resource, each)

    async def _restore(self) -> None:
        await self.scale_back()
        verdict = await self._await_the_hpa()
        if not await self._held_deployment():
            return
        await self.restore_hpa_and_pods()
        by_the_hpa = verdict is HpaVerdict.OWN_DECISION
        await self._remove_record(DEPLOYMENTS, self._meta, by_the_hpa=by_the_hpa)

    async def _await_the_hpa(self) -> HpaVerdict:
        """Wait until the HPA controller can no longer act on the temporarily raised `minReplicas`.

        Return `HpaVerdict.OWN_DECISION` if the HPA chose a new size for the Deployment from its
        metrics, or else `HpaVerdict.SETTLED`.
        """
        if not (check := self._hpa_check):
            return HpaVerdict.SETTLED
        clock = self._shared.clock
        what = _named(DEPLOYMENTS, self._meta)
        self._notice(
            f"{what} is scaled back down. Waiting to see that its HorizontalPodAutoscaler (HPA) "
            "does not scale it up again."
        )
        check.restart(clock.monotonic())
        while True:
            # The controller scales before it writes its status, so the HPA is read first.
            autoscaler = await self._autoscaler(check.autoscaler.metadata)
            deployment = await self._held_deployment()
            if not (autoscaler and deployment):
                return HpaVerdict.SETTLED
            verdict = check.judge(autoscaler, deployment.spec.replicas, clock.monotonic())
            if verdict in (HpaVerdict.SETTLED, HpaVerdict.OWN_DECISION):
                return verdict
            if verdict is HpaVerdict.STILL_STALE:
                raise LameduckError(
                    "its HPA keeps scaling it up, as if minReplicas were still raised"
                )
            if verdict is HpaVerdict.STALE:
                self._notice(
                    f"{what} was scaled up by its HPA, which had yet to see that minReplicas is "
                    "restored. The drain is scaling it down again."
                )
                await self._set_back(DEPLOYMENTS, self._meta)
            if self._shared.is_hurried:
                raise LameduckError("it is scaled back, but its HPA may yet scale it up again")
            await self.renew_if_due()
            await clock.sleep(_LOOK_EVERY)

    async def _held_deployment(self) -> PodSet | None:
        path = DEPLOYMENTS.path(self._meta.namespace, self._meta.name)
        found = await self._client.find(path, PodSet)
        return found if found and self.holds(found.metadata.labels) else None

    async def _autoscaler(self, meta: Meta) -> Autoscaler | None:
        return await self._client.find(AUTOSCALERS.path(meta.namespace, meta.name), Autoscaler)

    async def _changed(self, resource: Resource) -> list[Meta]:
        query = Query(resource, self._meta.namespace, f"{SURGE_FOR}={self._meta.uid}")
        return [each.metadata for each in await self._client.all(query, Object)]

    async def _set_back(self, resource: Resource, meta: Meta) -> None:
        """Restore a Deployment's `replicas` or an HPA's `minReplicas` after a temporary scale-up.

        The field is left alone if someone else has changed it since the drain raised it.
        """

        def patch(found: Json) -> Json | None:
            record = RECORD.fullmatch(_labels(found).get(SURGE, ""))
            if not record or str(_value(found, resource)) != record[2]:
                return None
            if resource is DEPLOYMENTS and not self.holds(_labels(found)):
                return None
            return _with_value({}, resource, int(record[1]) if record[1] else None)

        await self._change(resource, meta, patch)

    async def _remove_record(
        self, resource: Resource, meta: Meta, *, by_the_hpa: bool = False
    ) -> None:
        field = _FIELDS[resource][-1]
        state = ""

        def patch(found: Json) -> Json | None:
            nonlocal state
            if SURGE not in _labels(found):
                return None
            record = RECORD.fullmatch(_labels(found)[SURGE])
            value = _value(found, resource)
            if record and str(value) == record[1]:
                state = f"is back at `{field}: {value}`"
            elif by_the_hpa:
                state = f"is left at `{field}: {value}`, which its HPA has chosen from its metrics"
            else:
                state = f"is left at `{field}: {value}`, since someone else has changed that value"
            labels = dict.fromkeys((SURGE, SURGE_FOR, SURGE_BY, SURGE_RENEWED))
            return {"metadata": {"labels": labels}}

        if await self._change(resource, meta, patch) and resource is not PODS:
            self._notice(f"{_named(resource, meta)} {state}.")

    def _renewal(self) -> dict[str, str]:
        return {SURGE_RENEWED: str(int(self._shared.clock.now()))}

    async def _change(
        self, resource: Resource, meta: Meta, patch_for: Callable[[Json], Json | None]
    ) -> bool:
        return await retry_on_conflict(
            self._client,
            resource.path(meta.namespace, meta.name),
            lambda found: patch_for(found) if found["metadata"]["uid"] == meta.uid else None,
        )


def _named(resource: Resource, meta: Meta) -> str:
    return f"{resource.kind}/{meta.name} in {meta.namespace}"


def _labels(found: Json) -> dict[str, str]:
    labels: dict[str, str] = found["metadata"].get("labels", {})
    return labels


def _recorded(resource: Resource, found: Json, new: int, labels: dict[str, str]) -> Json:
    """Return a patch that sets a Deployment's `replicas` or an HPA's `minReplicas` to `new`.

    The patch also stores the old value in a label, so that the change can be undone.
    """
    old = _value(found, resource)
    record = {SURGE: f"from{'' if old is None else old}to{new}"}
    return _with_value({"metadata": {"labels": record | labels}}, resource, new)


def _value(found: Json, resource: Resource) -> object:
    *steps, last = _FIELDS[resource]
    for step in steps:
        found = found.get(step, {})
    return found.get(last)


def _with_value(patch: Json, resource: Resource, value: int | None) -> Json:
    *steps, last = _FIELDS[resource]
    inner = patch
    for step in steps:
        inner = inner.setdefault(step, {})
    inner[last] = str(value) if value is not None and resource is PODS else value
    return patch
