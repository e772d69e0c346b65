"""Say what the auto-fix guard changed in a pod, or that the pod lacks its fixes."""

import msgspec
from msgspec.structs import replace

from lameduck.check.auto_fix.installed import InstalledAutoFix
from lameduck.check.auto_fix.live_check import LiveCluster, check_live
from lameduck.check.auto_fix.outlook import AutoFixOutlook
from lameduck.check.runner import RuleRunner
from lameduck.kube.objects import Pod
from lameduck.kube.owners import workload_of
from lameduck.model.pod_fixes import PodFixes
from lameduck.model.words import listing
from lameduck.why.cluster_reader import PODS, ClusterReader, LivePod
from lameduck.why.explanation import Explanation, Step
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.live import snapshot_of


def notes_on_fixes(live: LivePod) -> tuple[str, ...]:
    """Return a sentence on what the auto-fix guard added to a pod and why, in a tuple of one.

    The guard may have added a preStop sleep or a longer grace period. If the pod has neither from
    it, the tuple is empty.
    """
    fixes = PodFixes.on(msgspec.json.decode(live.raw))
    if not fixes:
        return ()
    on_grace = [fixes.grace.reason] if fixes.grace else []
    reasons = " ".join(dict.fromkeys([*(each.reason for each in fixes.sleeps), *on_grace]))
    return (f"The auto-fix guard gave it {fixes.summary}. {reasons}",)


async def with_auto_fix(reader: ClusterReader, live: LivePod, found: Explanation) -> Explanation:
    """Return `found`, a running pod's explanation, with evidence on the auto-fix guard added.

    The evidence says which preStop sleep or grace period the guard gave the pod, and whether the
    pod lacks any that it should have. If a restart would fix the workload's pods, that is added as
    a next step.
    """
    notes, steps = list(notes_on_fixes(live)), found.next
    if outlook := await _outlook_for(reader, live.pod, is_fixed=bool(notes)):
        is_unfixed = live.pod.metadata.name in outlook.unfixed_pods
        if is_unfixed:
            faults = f" It therefore has {listing(outlook.cures)}." if outlook.cures else ""
            notes.append(f"It lacks fixes that the auto-fix guard has for it.{faults}")
        if outlook.unfixed_pods:
            owner = workload_of(live.pod.metadata)
            notes.append(f"{owner}: {outlook.on_the_pods}")
        elif outlook.fixes:
            notes.append(outlook.on_new_pods)
        notes.append(outlook.on_the_obstacle or "")
        if outlook.restart:
            steps += (Step(outlook.restart.summary, outlook.restart.command),)
    return replace(found, evidence=(*found.evidence, *filter(None, notes)), next=steps)


async def _outlook_for(reader: ClusterReader, pod: Pod, *, is_fixed: bool) -> AutoFixOutlook | None:
    """Return the guard's part in the pod's workload, or None if it has none or cannot be read."""
    client, namespace = reader.client, pod.metadata.namespace
    guards = await InstalledAutoFix.read(client, namespace)
    if pod.is_mirror or not (is_fixed or namespace in guards.opted_in):
        return None
    snapshot = await reader.read(PODS, snapshot_of(client, namespace, "", guards.opted_in))
    if snapshot is None:
        return None
    reader.forbidden.update({PODS, "services"}.intersection(e.file for e in snapshot.unread))
    owner = workload_of(pod.metadata)
    own = {ref for ref, each in snapshot.running.items() if each.owner == owner}
    settings = guards.status_in(namespace).settings
    facts = ClusterFacts(version=snapshot.version, placed=snapshot.placed)
    if settings:
        facts = replace(facts, routing_delay=settings.routing_delay)
    judging = reader.judging
    runner = RuleRunner(
        facts, judging.ignores, annotation_policy=judging.annotation_policy, only=own
    )
    results = check_live(runner, LiveCluster(snapshot, guards, client.target))
    return next(iter(results.outlooks.values()), None)
