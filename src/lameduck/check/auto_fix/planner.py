"""Plan the preStop sleeps and the grace period that the auto-fix guard gives a new pod.

A plan is made in steps, and the rules of `check` run again after each: a sleep for each route, the
grace that the app needs, and a longer sleep for each sidecar that the app relies on. It is always
made for the pod as it was before the guard saw it, so that a second call, as after a mesh's
injector, adds nothing twice.
"""

import math
import re
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lameduck.check import rules
from lameduck.check.auto_fix.new_pod import NewPod, new_pod_of, pod_in, why_left_alone
from lameduck.check.auto_fix.route_delays import route_sleep
from lameduck.check.auto_fix.settings import AutoFixSettings
from lameduck.check.fault import Fault, fault_in
from lameduck.check.ignores import AnnotationPolicy, Ignore, ignore_annotations
from lameduck.manifests.fields import ShapeError
from lameduck.model import knowledge
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Rule, Severity
from lameduck.model.grace import grace_after_seeing, is_near_miss
from lameduck.model.platforms import SLEEP_ACTION_SINCE
from lameduck.model.pod_fixes import AddedGrace, AddedSleep, PodFixes, grace_of
from lameduck.model.rules import RULES, traffic
from lameduck.workload import edits
from lameduck.workload.clients import seems_an_exporter
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.container import Container
from lameduck.workload.inventory import Inventory
from lameduck.workload.services import Exposure
from lameduck.workload.spec_json import containers_of
from lameduck.workload.workload import Scope, Workload

_ROUTING = (
    traffic.DELAY_TOO_SHORT_FOR_LOAD_BALANCER,
    traffic.DELAY_TOO_SHORT_FOR_HEALTH_CHECK,
    traffic.DELAY_TOO_SHORT_FOR_DNS,
    traffic.PORT_CLOSED_WHILE_ROUTED,
)
_SIDECARS = RULES["sidecar-exits-first"]
_GRACE_IS_FOR = {
    RULES["drain-exceeds-grace"]: "the time that {} takes to drain",
    RULES["scale-in-kills-work"]: "the longest job of {}",
    RULES["hook-exceeds-grace"]: "the preStop hook of {}",
}
RULES_THAT_IT_FIXES = (*_ROUTING, _SIDECARS, *_GRACE_IS_FOR)
"""The guard adds a sleep or grace only where one of these rules asks for it."""
_BEFORE_THE_SLEEP_ACTION = (1, 29)
_NAME_OF_A_WORKER = r"(?:^|-)(?:worker|consumer)(?:-|$)"


class PodFixPlan(Struct, frozen=True):
    """The preStop sleeps and the grace period that the auto-fix guard chooses for a new pod."""

    fixes: PodFixes = PodFixes()
    """The sleeps and the grace period, including any that the guard has already given the pod."""
    obstacle: str | None = None
    """A clause on why a needed sleep is not added, or None if none is missing."""
    may_get_a_service: bool = False
    """Whether no Service selects the pod yet, so that one created soon could call for a sleep.

    It is false for a known job worker, which is not expected to get a Service.
    """
    may_get_a_route: bool = False
    """Whether an Ingress, gateway or load balancer created soon could change the pod's sleep.

    That is so if the pod gets a sleep, and its Services have none of those in front of them yet.
    """


def plan_for_workload(
    workload: Workload, settings: AutoFixSettings, *, added: PodFixes | None = None
) -> PodFixPlan:
    """Return the sleeps and grace that the auto-fix guard would give the workload's next pod.

    There are none for a Job, a Knative Service, a known operator's resource, a workload that has
    opted out, or one whose grace period is 0 or a placeholder. The namespace is assumed to have
    opted in, and the workload's recorded stops are not used.

    If the caller has copied the running pods' fixes into the workload's template, it passes them as
    `added`, and they are taken out first. Raise `ShapeError` if a field has the wrong type.
    """
    template = workload.template
    if template.pod_set or template.is_batch or not workload.grace_is_known:
        return PodFixPlan()
    if why_left_alone(pod_in(workload), workload.manifest.data):
        return PodFixPlan()
    virtual = (each.platform.id for each in workload.placements if each.platform.rejects_hooks)
    settings = replace(settings, platforms=(*settings.platforms, *virtual))
    pod = new_pod_of(workload)
    if added:
        pod = replace(pod, template=added.removed_from(pod.template))
    return _plan(pod, settings)


def plan_for_pod(pod: NewPod, settings: AutoFixSettings) -> PodFixPlan:
    """Return the preStop sleeps and the grace period that the auto-fix guard gives a new pod.

    The caller must first rule out the pods that the guard skips, with `why_left_alone`. A pod gets
    no fixes if its grace period is 0, or if it lacks a name, an image or unique container names.
    Raise `LameduckError` if a field has the wrong type.

    If the pod's annotation shows fixes from an earlier call, those are kept or made longer. They
    are cut back only where the pod could no longer start with them, as when another webhook has
    shortened its grace period.
    """
    try:
        return _plan(pod, settings)
    except ShapeError as error:
        raise LameduckError(f"{error.field.manifest} is malformed: {error}") from None


def _plan(pod: NewPod, settings: AutoFixSettings) -> PodFixPlan:
    earlier = PodFixes.on(pod.template)
    if grace_of(pod.template) <= 0 or _is_invalid(pod):
        return PodFixPlan()
    bare = replace(pod, template=earlier.removed_from(pod.template))
    given = PodFixes.claimed_by(pod.template).grace
    if earlier.sleeps and given and grace_of(pod.template) < given.after:
        # Another webhook has cut the grace period. It may do so again after this call, which is the
        # guard's last, and the API server refuses a sleep that is longer than the grace period.
        cap = min(settings.max_grace, grace_of(pod.template))
        return _PlanBuilder(bare, replace(settings, max_grace=cap)).plan()
    planner = _PlanBuilder(bare, settings)
    plan = planner.plan()
    # Another webhook may since have cut the pod's own grace period, or sent it to a virtual node.
    grace = grace_of(_longer_of(earlier, plan.fixes).applied_to(pod.template))
    valid = (each for each in earlier.sleeps if each.seconds <= grace and planner.allows_hooks)
    return replace(plan, fixes=_longer_of(replace(earlier, sleeps=tuple(valid)), plan.fixes))


def _is_invalid(pod: NewPod) -> bool:
    # The API server validates a pod only after the mutating webhooks have been called.
    containers = containers_of(pod.template["spec"])
    names = {each.get("name") for each in containers if each.get("name") and each.get("image")}
    return len(names) < len(containers) or not pod.workload.name


def _longer_of(earlier: PodFixes, planned: PodFixes) -> PodFixes:
    sleeps = {each.container: each for each in earlier.sleeps}
    for each in planned.sleeps:
        if each.container not in sleeps or each.seconds > sleeps[each.container].seconds:
            sleeps[each.container] = each
    graces = filter(None, (earlier.grace, planned.grace))
    return PodFixes(tuple(sleeps.values()), max(graces, key=lambda e: e.after, default=None))


class _PlanBuilder:
    """Builds the plan for one pod that has no fixes yet."""

    def __init__(self, pod: NewPod, settings: AutoFixSettings) -> None:
        self._pod, self._settings = pod, settings
        self._cluster = _facts_in(settings)
        self._ignores = [Ignore(*each) for each in settings.ignores]
        self._fixes = PodFixes()
        self._obstacle: str | None = None
        self._original = self._read(self._fixes)
        self._workloads = {self._fixes: self._original}
        try:
            self._annotations = ignore_annotations(
                self._original.inventory, self._original.manifest
            )
        except ShapeError:
            self._annotations = []  # One that names an unknown rule hides nothing.
        self.allows_hooks = not self._original.hooks_are_rejected
        cap = self._original.timeline.cap
        self._cap = int(min(settings.max_grace, cap[1] if cap else math.inf))

    def plan(self) -> PodFixPlan:
        """Return the plan. Sleeps that would make the pod's stop worse are left out."""
        original = self._original
        for exposure in original.clients.exposures:
            self._delay_for(exposure)
        self._finish()
        if self._fixes.sleeps and (harm := self._harm()):
            # A sidecar's sleep may do no harm by itself, so the rest is planned once more.
            self._fixes, self._obstacle = PodFixes(), harm
            self._finish()
            if self._fixes.sleeps and self._harm():
                self._fixes = PodFixes()
                self._add_grace()
        is_worker = all(each.runs_jobs for each in original.mains)
        has_service = bool(original.inventory.services_of(original.template))
        is_routed = any(each.routes or each.balancer for each in original.exposures)
        return PodFixPlan(
            self._fixes,
            self._obstacle,
            may_get_a_service=not (has_service or is_worker),
            may_get_a_route=bool(has_service and self._fixes.sleeps) and not is_routed,
        )

    def _finish(self) -> None:
        if len(self._original.mains) > 1:
            # The app's drain gets its margin first, which the grace for a sidecar's sleep lacks.
            self._add_grace()
        self._keep_sidecars()
        self._add_grace()

    @property
    def _workload(self) -> Workload:
        """The workload with the fixes so far. Reading one is most of the work of a plan."""
        if self._fixes not in self._workloads:
            self._workloads[self._fixes] = self._read(self._fixes)
        return self._workloads[self._fixes]

    def _read(self, fixes: PodFixes) -> Workload:
        manifests = self._pod.manifests(fixes.applied_to(self._pod.template))
        inventory = Inventory(manifests)
        if error := inventory.misshapen.get(manifests[0]):
            raise error
        may_shorten = self._settings.annotation_policy is not AnnotationPolicy.REFUSE
        scope = replace(Scope.of(inventory, self._cluster), annotation_may_shorten=may_shorten)
        workload = Workload(scope, inventory.templates_of(manifests[0])[0])
        # The guard is called again after a mesh's injector, and can then give the proxy a sleep,
        # unless that needs a program or Linkerd has given it a hook.
        proxy = workload.injected
        has_hook = proxy is not None and proxy.is_set and proxy.name == "linkerd-proxy"
        if self._settings.has_sleep_action and not has_hook:
            workload.injected = None
        return workload

    def _faults(self, workload: Workload, *wanted: Rule) -> Iterator[Fault]:
        """Yield the errors and warnings of these rules that the user does not ignore."""
        policy = self._settings.annotation_policy
        manifest = replace(workload.manifest, ref=self._pod.workload)
        for rule in wanted:
            for violation in rules.FOR_A_WORKLOAD[rule.id](workload):
                fault = replace(fault_in(workload, rule, violation), manifest=manifest)
                obeyed = (each for each in self._annotations if each.refusal(policy) is None)
                is_ignored = any(e.covers(fault) for e in obeyed) or any(
                    e.covers(fault) for e in self._ignores
                )
                if fault.level is not Severity.NOTE and not is_ignored:
                    yield fault

    def _delay_for(self, exposure: Exposure) -> None:
        """Add the sleep that one Service's traffic needs, if a rule about routing asks for one."""
        original, settings = self._original, self._settings
        measured, own = original.measured_delay(exposure), route_sleep(exposure, settings)
        delay = max(settings.routing_delay, measured or 0)
        alone = original.reached_only_through(exposure, max(delay, own.seconds - 1 if own else 0))
        if not (fault := next(self._faults(alone, *_ROUTING), None)):
            return
        advised = fault.advised_sleep
        if fault.rule is traffic.PORT_CLOSED_WHILE_ROUTED:
            advised = 0
        seconds, through = max(advised, settings.sleep, math.ceil(delay) + 1), ""
        if own and (own.covers_all or own.seconds > seconds):
            seconds = max(own.seconds, math.ceil(measured or 0) + 1)
            through = f" through {own.route}"
        reason = f"Requests for {exposure.service} keep arriving{through} after a stop begins."
        servers = [
            each
            for each in original.serving(exposure)
            if (serves_for := original.keeps_serving(each)) is not None and serves_for < seconds
        ]
        self._sleep_in(servers, seconds, fault.rule, reason)

    def _sleep_in(self, servers: Sequence[Container], seconds: int, rule: Rule, why: str) -> None:
        """Give a sleep to the servers that have no hook, and to the containers they may need."""
        original = self._original
        free = [each for each in original.mains if not each.hook]
        others = [each for each in free if each not in servers and not _is_bystander(each)]
        sleepers = [each for each in servers if each in free]
        if any(each.is_native_sidecar for each in servers):
            # The kubelet stops a native sidecar last, so it serves for as long as the app sleeps.
            sleepers, others = [*sleepers, *(others or free[:1])], []
        if not sleepers:
            self._obstacle = "its server has a preStop hook of its own, which is never replaced"
            return
        fix = edits.sleep_in(original, [*sleepers, *others], seconds)
        if not (fix and fix.safe) or edits.proxy_gone_within(original, seconds):
            self._obstacle = self._why_no_sleep(seconds, [*sleepers, *others])
            return
        needed = f"It stays for as long as {sleepers[0].name} serves, which may need it."
        self._add(
            [self._sleep(each.name, seconds, rule, why) for each in sleepers]
            + [self._sleep(each.name, seconds, _SIDECARS, needed) for each in others],
            fix,
        )

    def _why_no_sleep(self, seconds: int, sleepers: Sequence[Container]) -> str:
        original = self._original
        if original.hooks_are_rejected:
            return "it may run on a virtual node that rejects hooks"
        if proxy := edits.proxy_gone_within(original, seconds):
            return f"the injected {proxy.name} would stop before a {seconds}s sleep ends"
        unsure = [each.name for each in sleepers if each.image.sh is None or original.is_windows]
        if unsure and not self._settings.has_sleep_action:
            return (
                "the sleep action may be switched off for it, and the image of "
                f"{unsure[0]} is not known to have a `sleep` program"
            )
        return f"its platform allows too little time for a {seconds}s sleep"

    def _keep_sidecars(self) -> None:
        """Make each sidecar that has no hook of its own outlast the containers that rely on it."""
        own = {each.name for each in self._original.containers if each.hook}
        # One sidecar may rely on another, whose turn then comes in a later round.
        for _ in self._original.mains[1:]:
            before = self._fixes
            for fault in list(self._faults(self._workload, _SIDECARS)):
                name, fix = fault.container or "", fault.fix
                if fix and fix.safe and name not in own:
                    reason = "Another container relies on it until that one has stopped."
                    self._add([self._sleep(name, fault.advised_sleep, _SIDECARS, reason)], fix)
            if self._fixes == before:
                break

    def _add_grace(self) -> None:
        """Raise the grace period for a known drain time, a long hook, and a recorded near miss."""
        # Under a cap `check` offers no fix, but as much time as is allowed is better than none.
        uncapped = self._workload.without_a_cap()
        for fault in list(self._faults(uncapped, *_GRACE_IS_FOR)):
            if fault.fix:
                what = _GRACE_IS_FOR[fault.rule].format(fault.container or "the mesh's proxy")
                reason = f"The longer grace period covers {what} ({fault.rule.id})."
                self._raise_grace(_grace_in(fault.fix), reason)
        if slowest := self._pod.slowest_stop:
            took = slowest.seconds + (0 if slowest.had_hook else self._fixes.longest_sleep)
            if is_near_miss(took, self._workload.grace):
                reason = (
                    "A recorded stop would use 80% or more of a shorter grace period (near-miss)."
                )
                self._raise_grace(grace_after_seeing(took), reason)

    def _harm(self) -> str | None:
        """Return a clause on how the sleeps would make the pod's stop worse, or None if not."""
        original, workload = self._original, self._workload
        slept = {each.container: each.seconds for each in self._fixes.sleeps}
        for container, timing in original.timings:
            # A timeout that comes from a ConfigMap or a Secret may be as long as the grace period.
            asks_for = math.inf if container.main.drain_is_unknown else timing.asks_for_after_hook
            needs = min(max(asks_for, edits.TIME_TO_EXIT), original.grace)
            if container.name in slept and workload.grace - slept[container.name] < needs:
                return (
                    f"a {slept[container.name]}s sleep would leave {container.name} too little of "
                    f"a grace period that is capped at {self._cap}s"
                )
        watched = (_SIDECARS, *_GRACE_IS_FOR, RULES["platform-caps-grace"])
        if not (left := list(self._faults(workload, *watched))):
            return None
        known = set(map(_harm_in, self._faults(original, *watched)))
        caused = (each.rule.id for each in left if _harm_in(each) not in known)
        return next((f"a sleep would cause {each}" for each in caused), None)

    def _sleep(self, container: str, seconds: int, rule: Rule, reason: str) -> AddedSleep:
        return AddedSleep(container, seconds, rule.id, reason, not self._settings.has_sleep_action)

    def _add(self, sleeps: Sequence[AddedSleep], fix: edits.Fix) -> None:
        """Add the sleeps that are longer than those planned so far, and the grace in their fix."""
        grace = self._capped(_grace_in(fix), "The longer grace period covers the preStop sleep.")
        self._take(PodFixes(tuple(sleeps), grace))

    def _raise_grace(self, seconds: int, reason: str) -> None:
        self._take(PodFixes(grace=self._capped(seconds, reason)))

    def _capped(self, seconds: int, reason: str) -> AddedGrace | None:
        before, after = grace_of(self._pod.template), min(seconds, self._cap)
        if after < seconds:
            reason = f"It is capped at {after}s, so a slow stop may still be cut short."
        return AddedGrace(before, after, reason) if after > before else None

    def _take(self, more: PodFixes) -> None:
        self._fixes = _longer_of(self._fixes, more)


def _facts_in(settings: AutoFixSettings) -> ClusterFacts:
    """Return the cluster's facts, with a version that has the sleep action only if pods do."""
    version = settings.version
    if not settings.has_sleep_action:
        version = _BEFORE_THE_SLEEP_ACTION
    elif version:
        version = max(version, SLEEP_ACTION_SINCE)
    platforms = tuple(e for e in knowledge.current().platforms if e.id in settings.platforms)
    return ClusterFacts(platforms, version, settings.routing_delay)


def _harm_in(fault: Fault) -> tuple[str | None, str | None]:
    # More grace can turn one rule's finding about too little time into another's.
    return None if fault.rule in _GRACE_IS_FOR else fault.rule.id, fault.container


def _is_bystander(container: Container) -> bool:
    """Return whether a server's requests plainly do not depend on this other container of its pod.

    That is an exporter, a job worker, or a program that ignores its stop signal and so stays
    anyway. Any other may be the app behind a proxy, or may ship the server's last log lines.
    """
    if seems_an_exporter(container) or container.runs_jobs or container.ignores_signal:
        return True
    may_serve = container.server or container.ports
    return not may_serve and bool(re.search(_NAME_OF_A_WORKER, container.name))


def _grace_in(fix: edits.Fix) -> int:
    """Return the grace period that a fix sets, or 0 if it leaves that alone."""
    values = (e.value for e in fix.edits if e.field.key == "terminationGracePeriodSeconds")
    return msgspec.convert(next(values, 0), int)
