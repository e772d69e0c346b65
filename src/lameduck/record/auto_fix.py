"""Advise a restart, and not an edit, for a stopped pod that lacked the auto-fix guard's fixes.

A stop is always judged by the pod's own spec. Only the advice depends on the guard.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from lameduck.check.auto_fix.installed import AutoFixState, AutoFixStatus, InstalledAutoFix
from lameduck.check.auto_fix.new_pod import NewPod, template_of_pod, why_left_alone
from lameduck.check.auto_fix.outlook import (
    MAY_BE_FIXED,
    NEW_PODS_ARE_FIXED,
    RESTARTED_BY_KUBECTL,
    restart_advice,
)
from lameduck.check.auto_fix.planner import plan_for_pod
from lameduck.check.auto_fix.settings import AutoFixSettings
from lameduck.check.ignores import AnnotationPolicy
from lameduck.kube.client import Client
from lameduck.kube.owners import workload_of
from lameduck.model.annotations import AUTO_FIXED
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Finding, ObjectRef, Severity
from lameduck.model.pod_fixes import PodFixes
from lameduck.model.rules import traffic
from lameduck.model.rules.relations import ABOUT_ROUTING, CURED_BY_MORE_GRACE
from lameduck.record.evidence import Evidence
from lameduck.record.pod_spec import findings_in_spec
from lameduck.record.related import RelatedObjects

_READ_AGAIN_AFTER, _READ_WITHIN = 30.0, 2.0
_CURED_BY_A_SLEEP = ABOUT_ROUTING - {traffic.SERVICE_KEEPS_STOPPING_PODS.id}
_NOT_READ = InstalledAutoFix(None)


class AutoFixReader:
    """Reads the MutatingWebhookConfigurations of lameduck's auto-fix guard, and caches them.

    They show whether the guard, which adds a preStop sleep or a longer grace period to new pods, is
    installed, and with which settings.
    """

    def __init__(self, client: Client) -> None:
        self._client, self._read_at = client, -_READ_AGAIN_AFTER
        self._guards = _NOT_READ
        self.configuration = ""
        """The name of the one MutatingWebhookConfiguration to read, or empty for all of them."""

    async def current(self) -> InstalledAutoFix:
        """Return the auto-fix guard's webhook configurations, which are cached for 30 s.

        If they cannot be read within 2 s, the result's `configurations` is None. Its `namespaces`
        is always empty, so the caller must add the labels of any Namespace that it asks about.
        """
        if time.monotonic() >= self._read_at + _READ_AGAIN_AFTER:
            self._guards = _NOT_READ
            with contextlib.suppress(LameduckError, TimeoutError):
                async with asyncio.timeout(_READ_WITHIN):
                    self._guards = await InstalledAutoFix.read_guards(
                        self._client, self.configuration
                    )
            self._read_at = time.monotonic()
        return self._guards


def with_guard_advice(
    findings: Sequence[Finding],
    evidence: Evidence,
    related: RelatedObjects,
    guards: InstalledAutoFix,
    policy: AnnotationPolicy,
) -> tuple[Finding, ...]:
    """Return a stop's findings, with their advice adjusted for lameduck's auto-fix guard.

    The guard adds a preStop sleep or a longer grace period to new pods. If this pod lacked a fix
    that would cure a finding, the advice becomes to restart the workload, unless the guard is known
    not to be working. If the pod had the guard's fixes and they were not enough, the evidence says
    so. Nothing changes for a pod that ended without being deleted.

    `related` holds the cluster's Services and Namespace labels, and `guards` the guard's webhook
    configurations. `policy` says which of the pod's `lameduck/ignore` annotations are obeyed.
    """
    meta = evidence.pod.metadata
    curable = _CURED_BY_A_SLEEP | CURED_BY_MORE_GRACE
    if evidence.ended_undeleted or not any(each.rule in curable for each in findings):
        return tuple(findings)
    labels = related.opted_in_to_auto_fix.get(meta.namespace)
    if labels is None and AUTO_FIXED not in meta.annotations:
        return tuple(findings)
    pod = msgspec.json.decode(evidence.raw)
    has = PodFixes.on(pod)
    has_opted_out = why_left_alone(pod) or (evidence.scale and evidence.scale.has_opted_out)
    has_opted_out = has_opted_out or workload_of(meta) in related.opted_out_of_auto_fix
    status, wanted = None, PodFixes()
    if labels is not None and not has_opted_out:
        status = replace(guards, namespaces={meta.namespace: labels}).status_in(
            meta.namespace, meta.labels
        )
        if status.state is not AutoFixState.LEFT_ALONE and (status.settings or not has):
            planned = _plan_for(evidence, has.removed_from(pod), related, status, policy)
            wanted = planned.missing_from(pod)

    def advised(finding: Finding) -> Finding:
        if status and _cures(wanted, finding, evidence, pod, policy):
            return _as_unfixed(finding, evidence, status)
        if has and finding.rule in curable and finding.severity is Severity.ERROR:
            note = f"The auto-fix guard had given it {has.summary}, which was not enough."
            return replace(finding, evidence=(*finding.evidence, note))
        return finding

    return tuple(map(advised, findings))


def _plan_for(
    evidence: Evidence,
    pod: Mapping[str, object],
    related: RelatedObjects,
    status: AutoFixStatus,
    policy: AnnotationPolicy,
) -> PodFixes:
    meta, machine = evidence.pod.metadata, evidence.machine
    assumed = AutoFixSettings.assumed_for(machine.version, AutoFixSettings().routing_delay, ())
    settings = status.settings or replace(assumed, annotation_policy=policy)
    settings = replace(settings, platforms=(*settings.platforms, *machine.platforms))
    template = msgspec.json.encode(template_of_pod(dict(pod)))
    return _planned(workload_of(meta), template, related.of_pod(meta, ()), settings)


@lru_cache(maxsize=64)
def _planned(
    workload: ObjectRef, template: bytes, related: tuple[bytes, ...], settings: AutoFixSettings
) -> PodFixes:
    """Return the fixes for a pod with this template. A workload's replicas share the result."""
    pod = NewPod(workload, msgspec.json.decode(template), related=tuple(map(msgspec.Raw, related)))
    try:
        return plan_for_pod(pod, settings).fixes
    except Exception:
        return PodFixes()  # One odd pod must not end the recording, and it keeps the usual advice.


def _cures(
    fixes: PodFixes,
    finding: Finding,
    evidence: Evidence,
    pod: Mapping[str, object],
    policy: AnnotationPolicy,
) -> bool:
    if finding.rule in _CURED_BY_A_SLEEP:
        return any(each.container == finding.container for each in fixes.sleeps)
    if not fixes.grace:
        return False
    meta, fixed = evidence.pod.metadata, msgspec.json.encode(fixes.applied_to(pod))
    before, after = (
        findings_in_spec(meta, e, {finding.rule}, policy) for e in (evidence.raw, fixed)
    )
    return bool(before) and not after


def _as_unfixed(finding: Finding, evidence: Evidence, status: AutoFixStatus) -> Finding:
    meta = evidence.pod.metadata
    workload = workload_of(meta)
    note = "Its namespace has opted in to the auto-fix guard, and it lacked the guard's fixes."
    if status.state not in (AutoFixState.ACTIVE, AutoFixState.UNKNOWN):
        note += f" New pods are not fixed either, since {status.gap}."
        return replace(finding, evidence=(*finding.evidence, note))
    lead = NEW_PODS_ARE_FIXED if status.state is AutoFixState.ACTIVE else MAY_BE_FIXED
    lead += " `lameduck check --cluster` shows which pods still lack the fixes."
    # The stopped pod is gone, so only a command for the whole workload can be given.
    has_command = workload.kind in (*RESTARTED_BY_KUBECTL, "Rollout")
    cure = restart_advice(None, workload, meta.name).after(lead) if has_command else lead
    if status.state is AutoFixState.UNKNOWN:
        cure += f"\n\nOtherwise: {finding.cure}"
    return replace(finding, cure=cure, evidence=(*finding.evidence, note))
