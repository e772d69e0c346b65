"""Run the rules on a cluster's workloads as their pods really run, and as new pods would.

The rules first run with the fixes that all of a workload's pods have. Where the auto-fix guard
would add more, they run again with that, which shows the faults that a restart would cure.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.auto_fix.forecast import outlook_of, settings_for
from lameduck.check.auto_fix.installed import AutoFixState, InstalledAutoFix
from lameduck.check.auto_fix.outlook import MAY_BE_FIXED, AutoFixOutlook
from lameduck.check.auto_fix.planner import RULES_THAT_IT_FIXES
from lameduck.check.fault import Fault
from lameduck.check.fixer import Key, errors_and_warnings, key_of
from lameduck.check.runner import RuleResults, RuleRunner
from lameduck.kube.client import Client
from lameduck.kube.config import Target
from lameduck.manifests.differences import SourceChange
from lameduck.manifests.edits import with_edits
from lameduck.model.busy import NEVER_GUARDED
from lameduck.model.findings import ObjectRef, Severity
from lameduck.model.pod_fixes import PodFixes
from lameduck.model.rules.relations import Relation, causes_of
from lameduck.workload.live import ClusterSnapshot, patch_commands, snapshot_of
from lameduck.workload.patches import Patch
from lameduck.workload.running_pods import with_pod_fixes
from lameduck.workload.workload import Workload

_ITS_RULES = frozenset(each.id for each in RULES_THAT_IT_FIXES)


class LiveCluster(Struct, frozen=True):
    """A cluster's objects and its auto-fix guards, as they were read at one moment."""

    snapshot: ClusterSnapshot
    guards: InstalledAutoFix
    target: Target
    """The cluster and the user that the kubeconfig and the connection flags chose."""

    @classmethod
    async def read(cls, client: Client, namespace: str | None, labels: str) -> "LiveCluster":
        """Read the workloads, their related objects and the auto-fix guards from a cluster.

        A `namespace` of None means all namespaces. `labels` is a label selector, or empty for none.
        Workloads that do not match it are read too, and the result's `snapshot.selected` says which
        do match.
        """
        guards = await InstalledAutoFix.read(client, namespace)
        return cls(
            await snapshot_of(client, namespace, labels, guards.opted_in), guards, client.target
        )


class LiveResults(Struct, frozen=True):
    """What the rules find in a cluster's workloads, with the auto-fix guard taken into account."""

    cluster: LiveCluster
    shown: RuleResults
    """The results to report.

    A fault that the guard cures in new pods advises a restart, and has no automatic fix.
    """
    as_run: RuleResults
    """The unadjusted results for the workloads as their pods now run. Patches start from these."""
    outlooks: dict[ObjectRef, AutoFixOutlook]
    """What the guard has added and would add to each workload's pods, for those it concerns.

    Each key is the object that holds the pod template.
    """
    cured: set[Key]
    """The faults that the guard's fixes cure, each as the key that `key_of(fault)` returns."""
    found: set[tuple[ObjectRef, str | None, str]]
    """The object, container and rule ID of each error or warning of a workload in `outlooks`."""

    def leaves_to_the_guard(self, fault: Fault) -> bool:
        """Return whether the auto-fix guard cures this fault in new pods, so no patch is needed."""
        outlook = self.outlooks.get(fault.manifest.ref)
        if outlook is None or outlook.state is not AutoFixState.ACTIVE:
            return False
        # A fix for a lost signal uncovers the need for a delay, which new pods will then get.
        hiding = causes_of(fault.rule, Relation.HIDES) if fault.rule.id in _ITS_RULES else ()
        was_hidden = any((fault.manifest.ref, fault.container, e) in self.found for e in hiding)
        return was_hidden or key_of(fault) in self.cured

    def commands_for(self, change: SourceChange) -> Iterator[Patch]:
        """Yield the `kubectl patch` commands that make the edits in `change` to the live objects.

        Patching a workload replaces its pods. If the auto-fix guard fixed the present pods and is
        known not to fix new ones, the patch also adds its fixes to the pod template, so that they
        are not lost.
        """
        pairs = []
        for old, new in change.manifests:
            running = self.cluster.snapshot.running.get(old.ref)
            if running and running.shared and old.data != new.data:
                outlook = self.outlooks.get(old.ref)
                is_lost = outlook is not None and outlook.is_known_to_be_off
                declared = running.as_declared(new.data, with_fixes=is_lost)
                pairs.append((replace(old, data=running.declared), replace(new, data=declared)))
            else:
                pairs.append((old, new))
        return patch_commands(self.cluster.target, replace(change, manifests=pairs))


def check_live(
    runner: RuleRunner, cluster: LiveCluster, *, previews: bool = False, may_fork: bool = False
) -> LiveResults:
    """Run the rules on a cluster's workloads, and work out what the auto-fix guard does for each.

    The guard's effect is worked out for a workload whose namespace has opted in, or that has a pod
    which the guard has fixed. With `previews`, it is worked out for every workload outside
    kube-system. With `may_fork`, a forked process checks some of the workloads.
    """
    snapshot, opted_in = cluster.snapshot, cluster.guards.opted_in

    def describe(workload: Workload) -> tuple[ObjectRef, AutoFixOutlook | None, Any]:
        ref, outlook = workload.manifest.ref, None
        running = snapshot.running.get(ref)
        is_previewed = previews and ref.namespace != NEVER_GUARDED
        if running and (is_previewed or running.has_fixes or ref.namespace in opted_in):
            status = cluster.guards.status_of(workload)
            settings = settings_for(workload, status)
            if not status.settings:
                ignores = tuple(
                    (e.rule, e.object, e.namespace) for e in runner.ignores if not e.path
                )
                settings = replace(
                    settings, ignores=ignores, annotation_policy=runner.annotation_policy
                )
            outlook = outlook_of(workload, running, status, settings, cluster.target)
        return ref, outlook, runner.describe(workload) if runner.describe else None

    as_run = replace(runner, describe=describe).run(snapshot.manifests, may_fork=may_fork)
    outlooks = {ref: outlook for ref, outlook, _ in as_run.descriptions if outlook}
    descriptions = {ref: own for ref, _, own in as_run.descriptions}
    serious = [e for e in errors_and_warnings(as_run) if e.manifest.ref in outlooks]
    forecast = {ref for ref, each in outlooks.items() if each.is_forecast}
    faulty = {each.manifest.ref for each in serious}
    plans = {ref: e.planned for ref in faulty | forecast if (e := outlooks[ref]).planned != e.fixes}
    plans = {ref: fixes for ref, fixes in plans.items() if fixes}
    # Only what these rules find is compared, so no other rule need run again.
    broken = {each.rule.id for each in serious if each.manifest.ref in plans}
    renewed = _run_with(plans, replace(runner, only_rules=broken), snapshot, may_fork=may_fork)
    remaining = {key_of(each): each for each in errors_and_warnings(renewed)}
    cured = [e for e in serious if e.manifest.ref in plans and key_of(e) not in remaining]
    outlooks |= _with_cures(outlooks, cured)
    descriptions |= {ref: own for ref, own in renewed.descriptions if ref in forecast}
    timelines = {each.workload: each for each in renewed.timelines if each.workload in forecast}
    keys = set(map(key_of, cured))

    def as_shown(fault: Fault) -> Fault | None:
        outlook = outlooks.get(fault.manifest.ref)
        if not outlook or fault.level is Severity.NOTE:
            return fault
        if key_of(fault) in keys:
            return _curable(fault, outlook)
        if outlook.is_forecast and (later := remaining.get(key_of(fault))):
            fault = replace(fault, message=later.message, evidence=later.evidence)
        if fault.rule.id not in _ITS_RULES:
            return fault
        on_the_pods = outlook.on_the_pods
        if not on_the_pods and outlook.state is AutoFixState.LEFT_ALONE:
            on_the_pods = f"The auto-fix guard leaves it alone, since {outlook.reason}."
        notes = (on_the_pods, outlook.on_the_obstacle or outlook.on_falling_short)
        return replace(fault, evidence=(*fault.evidence, *filter(None, notes)))

    shown = replace(
        as_run,
        faults=list(filter(None, map(as_shown, as_run.faults))),
        descriptions=[*descriptions.values()] if runner.describe else [],
        timelines=[timelines.get(each.workload, each) for each in as_run.timelines],
    )
    found = {(each.manifest.ref, each.container, each.rule.id) for each in serious}
    return LiveResults(cluster, shown, as_run, outlooks, keys, found)


def _run_with(
    plans: dict[ObjectRef, PodFixes],
    runner: RuleRunner,
    snapshot: ClusterSnapshot,
    *,
    may_fork: bool,
) -> RuleResults:
    """Run the rules on these workloads with these fixes, and describe those with no pod."""
    if not plans:
        return RuleResults()
    revisions = {
        each.document: with_pod_fixes(snapshot.running[each.ref].declared, plans[each.ref])
        for found in snapshot.manifests.values()
        for each in found
        if each.ref in plans
    }

    def describe(workload: Workload) -> tuple[ObjectRef, Any]:
        ref = workload.manifest.ref
        is_needed = not snapshot.running[ref].groups
        return ref, runner.describe(workload) if runner.describe and is_needed else None

    again = replace(runner, only=plans, describe=describe)
    return again.run(with_edits(snapshot.manifests, revisions), may_fork=may_fork)


def _with_cures(
    outlooks: dict[ObjectRef, AutoFixOutlook], cured: Iterable[Fault]
) -> dict[ObjectRef, AutoFixOutlook]:
    rules = defaultdict(set)
    for fault in cured:
        rules[fault.manifest.ref].add(fault.rule.id)
    return {ref: replace(outlooks[ref], cures=tuple(sorted(ids))) for ref, ids in rules.items()}


def _curable(fault: Fault, outlook: AutoFixOutlook) -> Fault | None:
    """Return a fault that the guard's fixes cure as it is to be shown, or None if no pod has it."""
    if outlook.state is AutoFixState.ACTIVE and not outlook.unfixed_pods:
        return None
    fault = replace(fault, evidence=(*fault.evidence, *filter(None, [outlook.on_the_pods])))
    if cure := outlook.restart_cure:
        return replace(fault, cure=cure, fix=None)
    if outlook.restart:
        restart = outlook.restart.after(MAY_BE_FIXED)
        return replace(fault, cure=f"{restart}\n\nOtherwise: {fault.cure or fault.rule.cure}")
    return fault
