"""Answer the API server's review of each new pod, and keep what the answers need up to date."""

import asyncio
import hashlib
from collections import OrderedDict
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from lameduck.check.auto_fix.installed import PublishedAutoFix
from lameduck.check.auto_fix.new_pod import (
    Json,
    NewPod,
    SlowestStop,
    as_raw,
    template_of_pod,
    why_left_alone,
)
from lameduck.check.auto_fix.planner import PodFixPlan, plan_for_pod
from lameduck.check.auto_fix.settings import AutoFixSettings
from lameduck.guards.admission.namespaces import OptedInNamespaces
from lameduck.guards.admission.review import AdmissionRequest, AdmissionResponse, part_of
from lameduck.guards.admission.slow_checks import SlowChecks
from lameduck.guards.auto_fix.near_misses import slowest_stops
from lameduck.guards.auto_fix.node_limits import NodeIndex, NodeLimits, PodScheduling
from lameduck.guards.auto_fix.patch import patch_for
from lameduck.guards.auto_fix.related_cache import CachedOwner, RelatedCache
from lameduck.guards.auto_fix.sleep_action import SleepActionSupport, find_support
from lameduck.guards.context import ActionResult, GuardContext
from lameduck.kube import resources
from lameduck.kube.objects import ApiStruct, Meta, Object
from lameduck.kube.owners import workload_of
from lameduck.model.annotations import AUTO_FIX, AUTO_FIX_SETTINGS, ENABLED
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.pod_fixes import PodFixes, without_shared_sleeps

K = TypeVar("K")
V = TypeVar("V")

_REFRESH_EVERY = 10.0
_READ_HISTORY_EVERY = 30.0
_MOST_PLANS = 8192
_EXAMPLE = {
    "spec": {"containers": [{"name": "web", "image": "nginx", "command": ["sh", "-c", "a"]}]}
}


class _PodUnderReview(ApiStruct, frozen=True):
    metadata: Meta = Meta()
    spec: PodScheduling = PodScheduling()


class AutoFixGuard:
    """Gives new pods preStop sleeps and longer grace periods, in namespaces that have opted in.

    `configuration` names the guard's MutatingWebhookConfiguration, which it annotates with its
    settings for lameduck's commands to read. `history` is the controller's database of
    terminations. It is read only if `settings.near_misses` is set, to find the workloads whose pods
    nearly ran out of their grace period.
    """

    def __init__(
        self, context: GuardContext, settings: AutoFixSettings, configuration: str, history: Path
    ) -> None:
        self._context, self._settings = context, settings
        self._configuration, self._history = configuration, history
        self._namespaces = OptedInNamespaces(context, AUTO_FIX, [ENABLED])
        self._related, self._nodes = RelatedCache(context), NodeIndex(context.nodes)
        self._support = SleepActionSupport()
        self._slowest: dict[ObjectRef, SlowestStop] = {}
        self._plans: OrderedDict[bytes, PodFixPlan] = OrderedDict()
        self._slow_checks = SlowChecks()
        self._logged: OrderedDict[str, None] = OrderedDict()
        self.is_serving = False
        self.gauges: dict[str, float] = {}

    @property
    def is_watching(self) -> bool:
        """Whether the watches of Services and Namespaces are running."""
        is_live = self._related.is_watching and not self._namespaces.informer.interruption
        return self.is_serving and is_live

    @property
    def guarded_namespaces(self) -> list[str]:
        """The sorted names of the namespaces that have opted in and that the guard may act in."""
        return self._namespaces.names

    async def run(self) -> None:
        """Watch the objects on which the fixes of new pods depend, until the task is cancelled.

        Every 10 s, also check that the cluster accepts the preStop `sleep` action, and update the
        annotation on the webhook's configuration from which commands read the guard's settings.
        """
        async with self._namespaces.informer, self._context.nodes, asyncio.TaskGroup() as group:
            with self._nodes.following():
                group.create_task(self._related.run())
                if self._settings.near_misses:
                    group.create_task(self._keep_reading_history())
                # The first plan loads the data on servers and images, for which no pod should wait.
                plan_for_pod(
                    NewPod(ObjectRef("Pod", "", "a"), template_of_pod(_EXAMPLE)), self._settings
                )
                await self._related.has_listed.wait()
                while True:
                    await self._find_support()
                    with self._context.logging_errors("cannot publish the guard's settings"):
                        await self._publish()
                    self.is_serving = True
                    await self._context.clock.sleep(_REFRESH_EVERY)

    async def admit(self, request: AdmissionRequest) -> AdmissionResponse:
        """Allow the request, with a patch if its new pod needs fixes and has not opted out.

        There is no patch if the guard is in a dry run. The pod of a new workload may wait up to 1.5
        s for its Service or route. Raise `LameduckError` if the pod or its workload cannot be read.
        """
        is_new_pod = request.operation == "CREATE" and request.kind.kind == "Pod"
        if not (is_new_pod and self._namespaces.may_guard(request.namespace)):
            return AdmissionResponse()
        pod, seen = part_of(request.object, Json), part_of(request.object, _PodUnderReview)
        if not (pod and seen and pod.get("spec", {}).get("containers")) or why_left_alone(pod):
            return AdmissionResponse()
        name = seen.metadata.name or pod.get("metadata", {}).get("generateName", "")
        meta = replace(seen.metadata, name=name, namespace=request.namespace)
        workload = workload_of(meta)
        owner = await self._related.owner(workload)
        if owner.json and why_left_alone(pod, msgspec.json.decode(owner.json)):
            return AdmissionResponse()
        settings = self._settings_on(self._nodes.limits_for(seen.spec))
        plan = await self._plan(self._new_pod(pod, meta, owner), settings)
        while self._may_be_too_early(plan) and await self._related.changes_while_new(owner):
            plan = await self._plan(self._new_pod(pod, meta, owner), settings)
        if (patch := patch_for(pod, plan.fixes)) is None:
            plan = PodFixPlan(obstacle="its annotations have no room for the guard's")
        # A pod that has fixes already is being reviewed again, after another webhook's change.
        if not (request.dry_run or PodFixes.on(pod)):
            self._report(workload, plan)
        return AdmissionResponse(patch=() if self._context.is_dry else patch or ())

    def _may_be_too_early(self, plan: PodFixPlan) -> bool:
        """Return whether a Service or a route that is about to be made could change the plan."""
        routes_matter = bool(self._settings.sleep_for) or self._related.has_seen_a_balancer
        return plan.may_get_a_service or (plan.may_get_a_route and routes_matter)

    def _new_pod(self, pod: Json, meta: Meta, owner: CachedOwner) -> NewPod:
        workload, template = workload_of(meta), template_of_pod(without_shared_sleeps(pod))
        sources = (each.get("persistentVolumeClaim") for each in template["spec"]["volumes"])
        claims = [each.get("claimName", "") for each in sources if each]
        related = self._related.of_pod(meta, workload, claims)
        if found := self._namespaces.informer.named("", meta.namespace):
            own = found.metadata
            metadata = {"name": own.name, "labels": own.labels, "annotations": own.annotations}
            related.append(as_raw({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
        return NewPod(workload, template, owner.json, tuple(related), self._slowest.get(workload))

    async def _plan(self, pod: NewPod, settings: AutoFixSettings) -> PodFixPlan:
        """Return the pod's plan, which is cached under a hash of all that it depends on."""
        inputs = msgspec.json.encode((pod, settings))
        key = hashlib.blake2b(inputs, digest_size=16).digest()
        if (plan := self._plans.get(key)) is None:
            plan = await self._slow_checks.run(partial(plan_for_pod, pod, settings), inputs)
        _remember(self._plans, key, plan)
        return plan

    def _settings_on(self, nodes: NodeLimits) -> AutoFixSettings:
        return replace(
            self._settings,
            platforms=tuple(dict.fromkeys((*self._settings.platforms, *nodes.platforms))),
            version=self._support.version,
            has_sleep_action=self._support.works_with(nodes.oldest_kubelet),
        )

    def _report(self, workload: ObjectRef, plan: PodFixPlan) -> None:
        """Count the pod in the metrics, and log what happens to it unless that was just logged."""
        count, pods = (
            self._context.recorder.count,
            f"New pods of {workload} in {workload.namespace}",
        )
        if plan.fixes and self._context.is_dry:
            text = self._once(f"{pods} would get {plan.fixes.summary}.")
            count("WouldFixPod", text, result=ActionResult.DRY_RUN)
        elif plan.fixes:
            text = self._once(f"{pods} get {plan.fixes.summary}.")
            count("FixedPod", text, result=ActionResult.DONE)
        if plan.obstacle:
            text = self._once(f"{pods} go without a preStop sleep, since {plan.obstacle}.")
            count("CouldNotFixPod", text)

    def _once(self, text: str) -> str:
        """Return the text if it has not been logged lately, and otherwise an empty one."""
        is_new = text not in self._logged
        _remember(self._logged, text, None)
        return text if is_new else ""

    async def _find_support(self) -> None:
        context = self._context
        try:
            self._support = await find_support(context.client, context.replica.namespace)
        except LameduckError as error:
            if self._support.version:
                return  # The last answer stands while the API server is in trouble.
            problem = f"the sleep action is not used, since it cannot be tried: {error.message}"
            if text := self._once(problem):
                context.recorder.log_error(text)

    async def _publish(self) -> None:
        """Store the settings on the webhook's configuration, where commands read them."""
        settings = self._settings_on(self._nodes.of_ordinary_nodes)
        current, client = PublishedAutoFix(settings, self._context.is_dry), self._context.client
        path = resources.MUTATING_WEBHOOKS.path(name=self._configuration)
        if PublishedAutoFix.on((await client.get(path, Object)).metadata) != current:
            text = msgspec.json.encode(current).decode()
            await client.patch(path, {"metadata": {"annotations": {AUTO_FIX_SETTINGS: text}}})

    async def _keep_reading_history(self) -> None:
        clock = self._context.clock
        while True:
            with self._context.logging_errors("cannot read the history for near misses"):
                arguments = (self._history, set(self.guarded_namespaces), clock.now())
                self._slowest = await asyncio.to_thread(slowest_stops, *arguments)
            await clock.sleep(_READ_HISTORY_EVERY)


def _remember(cache: OrderedDict[K, V], key: K, value: V) -> None:
    """Put an entry in a cache, from which the least recently used one goes when it is full."""
    cache[key] = value
    cache.move_to_end(key)
    if len(cache) > _MOST_PLANS:
        cache.popitem(last=False)
