"""Run the policy guard, which answers the API server about what is applied to a namespace."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from lameduck.check.auto_fix.installed import InstalledAutoFix, MutatingConfiguration
from lameduck.check.fault import Fault
from lameduck.check.ignores import AnnotationPolicy
from lameduck.check.runner import RuleRunner
from lameduck.guards.admission.namespaces import OptedInNamespaces
from lameduck.guards.admission.review import AdmissionRequest, AdmissionResponse
from lameduck.guards.admission.slow_checks import SlowChecks
from lameduck.guards.context import Gauges, GuardContext
from lameduck.guards.policy import messages
from lameduck.guards.policy.change import Change, change_in
from lameduck.guards.policy.findings import PolicyFindings, findings_of
from lameduck.guards.policy.refusals import may_be_a_rollback, new_errors
from lameduck.guards.policy.related import NamespaceReader
from lameduck.kube import resources
from lameduck.kube.client import Json
from lameduck.kube.objects import Meta
from lameduck.model.annotations import ENFORCE, POLICY, WARN

T = TypeVar("T")

_DISCOVER_EVERY = 300.0
_SHARE_FOR_READING = 0.4
"""This share of the API server's timeout may be spent on reading the related objects."""
_CAUSE = "LameduckPolicy"


class PolicyGuard:
    """An admission webhook that runs the rules of `check` on objects as they are applied.

    It returns the findings as warnings, and can refuse a workload that adds an error. `runner` runs
    the rules with the user's settings. `auto_fix` is the name of the auto-fix guard's
    MutatingWebhookConfiguration, or is empty if that guard is off.
    """

    def __init__(self, guard: GuardContext, runner: RuleRunner, auto_fix: str = "") -> None:
        self._guard, self._configured = guard, runner
        query = resources.Query(resources.MUTATING_WEBHOOKS, fields=f"metadata.name={auto_fix}")
        self._auto_fix = (
            guard.informers.informer_for(query, MutatingConfiguration) if auto_fix else None
        )
        self._namespaces = OptedInNamespaces(guard, POLICY, (WARN, ENFORCE))
        self._reader = NamespaceReader(guard.client)
        self._slow_checks = SlowChecks(takes_turns=True)
        self.is_serving = False
        """Whether the guard has started, and so can answer the API server."""

    @property
    def is_watching(self) -> bool:
        """Whether the watch of the namespaces that have opted in is running."""
        return self.is_serving and not self._namespaces.informer.interruption

    @property
    def gauges(self) -> Gauges:
        """The guard has no gauges of its own."""
        return {}

    @property
    def guarded_namespaces(self) -> Sequence[str]:
        """The sorted names of the namespaces that have opted in and that the guard may act in."""
        return self._namespaces.names

    async def run(self) -> None:
        """Watch the opted-in namespaces and regularly repeat API discovery, until cancelled."""
        await self._reader.discover()
        async with self._namespaces.informer, self._auto_fix or contextlib.nullcontext():
            self.is_serving = True
            while True:
                await self._guard.clock.sleep(_DISCOVER_EVERY)
                with self._guard.logging_errors("cannot see which API groups are served"):
                    await self._reader.discover()

    async def admit(self, request: AdmissionRequest) -> AdmissionResponse:
        """Answer the creation or update of an object with the findings of `check`, as warnings.

        In a namespace with the label `lameduck/policy: enforce`, refuse a workload for the errors
        that `new_errors` finds, unless the change may be a rollback or the guard is in a dry run.
        Raise `LameduckError` if the API server refuses a read that is needed.
        """
        if not self._namespaces.may_guard(request.namespace) or not (change := change_in(request)):
            return AdmissionResponse()
        namespace = await self._namespace(request.namespace)
        if (mode := namespace.labels.get(POLICY)) not in (WARN, ENFORCE):
            return AdmissionResponse()
        runner = self._runner()
        found = await self._findings(change, namespace, runner, request.timeout)
        errors = await self._refusable(change, found.faults, runner) if mode == ENFORCE else []
        if not request.dry_run:
            self._count(change, found, errors)
        if not errors or self._guard.is_dry:
            notices = [*([messages.would_refuse(errors)] if errors else []), *found.problems]
            warnings = messages.warnings_for(change.ref, notices, found.faults)
            return AdmissionResponse(warnings=warnings)
        obeys = runner.annotation_policy is not AnnotationPolicy.REFUSE
        others = [each for each in found.faults if not any(each is error for error in errors)]
        return AdmissionResponse(
            messages.refusal_for(change.ref, errors, obeys_annotations=obeys),
            _CAUSE,
            messages.warnings_for(change.ref, found.problems, others),
            code=403,
        )

    def _runner(self) -> RuleRunner:
        cluster = self._configured.cluster
        version = cluster.version or self._reader.version
        return replace(self._configured, cluster=replace(cluster, version=version))

    async def _namespace(self, name: str) -> Meta:
        """Return a Namespace's metadata, from the cache unless that is plainly behind."""
        informer = self._namespaces.informer
        cached = None if informer.interruption else informer.named("", name)
        return cached.metadata if cached else await self._reader.namespace(name)

    async def _findings(
        self, change: Change, namespace: Meta, runner: RuleRunner, timeout: float | None
    ) -> PolicyFindings:
        """Return the findings, of the object alone if the others cannot be read in time.

        `timeout` is how long the API server waits for the whole answer, or None if unknown.
        """
        related: list[Json] | None = None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout and timeout * _SHARE_FOR_READING):
                related = await self._reader.related_to(change)
        metadata = {
            "name": namespace.name,
            "labels": namespace.labels,
            "annotations": namespace.annotations,
        }
        objects = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata},
            *(related or ()),
        ]
        configurations = list(self._auto_fix.objects.values()) if self._auto_fix else []
        auto_fix = InstalledAutoFix(configurations, {namespace.name: namespace.labels})
        found = await self._in_turn(
            partial(findings_of, change, objects, runner, auto_fix), change, objects
        )
        if related is None:
            return replace(found, problems=[*found.problems, messages.CHECKED_ALONE])
        return found

    async def _refusable(
        self, change: Change, faults: Sequence[Fault], runner: RuleRunner
    ) -> list[Fault]:
        """Return the errors for which the change is refused, which a rollback never has."""
        if not (errors := await self._in_turn(partial(new_errors, change, faults, runner), change)):
            return []
        earlier = await self._reader.earlier_templates(change.new)
        work = partial(may_be_a_rollback, change, errors, earlier, runner)
        return [] if await self._in_turn(work, change, earlier) else errors

    async def _in_turn(self, work: Callable[[], T], *objects: object) -> T:
        """Call `work`, which runs the rules on `objects`, without holding up the other webhooks."""
        return await self._slow_checks.run(work, msgspec.json.encode(objects))

    def _count(self, change: Change, found: PolicyFindings, errors: Sequence[Fault]) -> None:
        recorder, what = self._guard.recorder, f"{change.ref} in {change.ref.namespace}"
        if errors and self._guard.is_dry:
            text = f"{what} would have been refused for {messages.rules_in(errors)}."
            recorder.count("WouldRefuseWorkload", text)
        elif errors:
            text = f"{what} was refused for {messages.rules_in(errors)}."
            recorder.count("WorkloadRefused", text)
        elif found.faults:
            text = f"{what} was admitted with warnings of {messages.rules_in(found.faults)}."
            recorder.count("AdmittedWithWarnings", text)
