"""Run `check`'s rules on a cluster's objects, and sort the findings and patches by workload."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lameduck.check.auto_fix.live_check import LiveCluster, LiveResults, check_live
from lameduck.check.auto_fix.outlook import AutoFixOutlook
from lameduck.check.cluster import NEEDED_KINDS, runner_for
from lameduck.check.fault import Fault
from lameduck.check.fixer import apply_fixes, key_of
from lameduck.check.ranking import Stake, stake_of
from lameduck.check.report import Diagnostic
from lameduck.check.request import CheckRequest
from lameduck.check.runner import RuleRunner
from lameduck.manifests.differences import changes_between
from lameduck.model.findings import Finding, ObjectRef, Severity
from lameduck.model.ownership import owner_of
from lameduck.model.rules.relations import ABOUT_ROUTING
from lameduck.model.words import listing
from lameduck.workload.clients import ClientKind
from lameduck.workload.profile import WorkloadProfile, labels_of, profile_of, template_lender
from lameduck.workload.running_pods import PodGroup
from lameduck.workload.workload import Workload


class LivePatch(Struct, frozen=True):
    """A kubectl command that fixes faults in a live object, for the user to run."""

    text: str
    """The command, or a shell comment that says why no command can make the change."""
    rules: frozenset[str]
    """The rule IDs of the faults that it fixes."""
    is_safe: bool
    """Whether the change only gives a stop more time, or adds a delay such as a preStop sleep."""


class CheckedWorkload(Struct):
    """A live workload, with what `check` finds in it and in its PodDisruptionBudgets."""

    ref: ObjectRef
    checked: ObjectRef
    """The object whose pod spec was checked: the workload itself or else its newest pod.

    A pod is used if lameduck does not list objects of the workload's kind.
    """
    pods: int
    labels: dict[str, str] = {}
    owner: str | None = None
    profile: WorkloadProfile | None = None
    """A summary of its pod spec and its clients, or None if the spec could not be read."""
    stake: Stake = Stake.TIME
    """The most that a bad stop of it can lose: only time, or requests, or jobs and data."""
    findings: list[Finding] = []
    """These are sorted with the gravest first."""
    patches: list[LivePatch] = []
    """The kubectl commands that fix faults in the workload or its PDBs, the gravest fault first."""
    unread: str = ""
    """What its check needed but RBAC forbade listing, such as `services`, or else empty."""
    auto_fix: AutoFixOutlook | None = None
    """What the auto-fix guard has changed, or would change, in the workload's pods.

    This is None if its namespace has not opted in to the guard, none of its pods has been fixed,
    and no preview was asked for.
    """
    groups: Sequence[PodGroup] = ()
    """Its pods, grouped by grace period and preStop hooks, if the auto-fix guard has fixed any."""

    @property
    def stake_in_requests(self) -> Stake:
        """How much it matters if requests to this workload fail, judging by who its clients are.

        It is OUTSIDE_REQUESTS for clients outside the cluster, INTERNAL_REQUESTS for clients within
        it, and TIME if it has no known client or is only scraped for metrics.
        """
        clients = self.profile.clients if self.profile else ClientKind.NONE
        if clients is ClientKind.OUTSIDE:
            return Stake.OUTSIDE_REQUESTS
        return Stake.INTERNAL_REQUESTS if clients > ClientKind.SCRAPERS else Stake.TIME

    def stake_in(self, finding: Finding) -> Stake:
        """Return the kind of harm that one of the workload's findings can do, for ranking it.

        A fault in a PDB puts node drains at stake. A fault about routing puts requests at stake, if
        the workload has clients. Any other fault risks the most that a bad stop of the workload can
        lose, such as its jobs or data.
        """
        if finding.object.kind == "PodDisruptionBudget":
            return Stake.DRAINS
        if finding.rule in ABOUT_ROUTING:
            return self.stake_in_requests or self.stake
        return self.stake


class CheckedFleet(Struct, frozen=True):
    """The result of running `check` on a cluster's live workloads, for `lameduck report`."""

    workloads: dict[ObjectRef, CheckedWorkload]
    other_findings: list[Finding]
    """The errors and warnings that belong to no workload, such as a PDB that selects no pod."""
    problems: list[str]
    """Sentences on failures that may hide a workload or a fault, such as Services not listed."""
    skipped: list[str]
    """Sentences on the less important kinds of object that RBAC forbade listing."""


def check_fleet(
    request: CheckRequest,
    cluster: LiveCluster,
    namespace_labels: dict[str, dict[str, str]],
    owner_keys: Sequence[str],
    *,
    previews: bool = False,
) -> CheckedFleet:
    """Check a cluster's workloads, and find the owner of each.

    `namespace_labels` has the labels of each Namespace that could be read, and `owner_keys` the
    label keys that name an owner, or none for the usual ones. With `previews`, the auto-fix guard's
    changes are worked out even where it is not turned on.
    """
    snapshot = cluster.snapshot
    by_object = {
        checked: CheckedWorkload(ref, checked, snapshot.pod_counts.get(ref, 0))
        for ref, checked in snapshot.workloads.items()
    }
    runner, may_fork = runner_for(request, snapshot), request.may_fork
    describing = replace(runner, describe=_describe)
    live = check_live(describing, cluster, previews=previews, may_fork=may_fork)
    results = live.shown
    covered_by = defaultdict(list)
    for ref, profile, stake, pdbs in results.descriptions:
        if own := by_object.get(ref):
            own.profile, own.stake = profile, stake
            own.auto_fix, own.groups = live.outlooks.get(ref), _groups_if_fixed(live, ref)
            for pdb in pdbs:
                covered_by[pdb].append(own)
    patches = _patches(runner, live, may_fork=may_fork)
    others = []
    for fault in sorted(results.faults, key=lambda each: (each.level.rank, -each.stake)):
        ref, finding = fault.manifest.ref, Diagnostic(fault).finding
        affected = [by_object[ref]] if ref in by_object else covered_by.get(ref, [])
        for each in affected:
            each.findings.append(finding)
            each.patches += filter(None, [patches.get(key_of(fault))])
        if not affected and fault.level is not Severity.NOTE:
            others.append(finding)
    needed = [each.file for each in snapshot.unread if each.file in NEEDED_KINDS]
    unread = listing(each for each in needed if each in ("services", "poddisruptionbudgets"))
    for manifest in (each for found in snapshot.manifests.values() for each in found):
        if own := by_object.get(manifest.ref):
            if name := template_lender(manifest):
                _borrow_template(by_object, own, ObjectRef("Deployment", own.ref.namespace, name))
            own.unread, own.labels = unread, labels_of(manifest)
            own.owner = owner_of(
                workload=own.labels,
                pod=own.profile.pod_labels if own.profile else None,
                namespace=namespace_labels.get(own.ref.namespace),
                keys=owner_keys,
            )
    problems = [f"{each.file}: {each.message}" for each in results.problems]
    optional = [each.file for each in snapshot.unread if each.file not in NEEDED_KINDS]
    return CheckedFleet(
        {each.ref: each for each in by_object.values()},
        others,
        [*_no_right(needed, "so workloads or their faults may be missing"), *problems],
        [*_no_right(optional, "so what they would show is missing")],
    )


def _describe(workload: Workload) -> tuple[ObjectRef, WorkloadProfile, Stake, list[ObjectRef]]:
    pdbs = [each.ref for each in workload.inventory.pdbs_of(workload.template)]
    return workload.manifest.ref, profile_of(workload), stake_of(workload), pdbs


def _groups_if_fixed(live: LiveResults, ref: ObjectRef) -> Sequence[PodGroup]:
    running = live.cluster.snapshot.running.get(ref)
    return running.groups if running and running.has_fixes else ()


def _no_right(kinds: Iterable[str], effect: str) -> Iterator[str]:
    if kinds:
        yield f"There is no right to list {listing(kinds, 'or')}, {effect}."


def _borrow_template(
    by_object: dict[ObjectRef, CheckedWorkload], rollout: CheckedWorkload, deployment: ObjectRef
) -> None:
    """Give a Rollout the check of the Deployment whose template it uses, which then has no row."""
    if lender := by_object.get(deployment):
        rollout.profile, rollout.stake = lender.profile, lender.stake
        rollout.findings += lender.findings
        rollout.patches = lender.patches
        rollout.auto_fix, rollout.groups = lender.auto_fix, lender.groups
        if not lender.pods:
            del by_object[deployment]


def _patches(runner: RuleRunner, live: LiveResults, *, may_fork: bool) -> dict[object, LivePatch]:
    """Return the patch for each fault that has one, by `key_of` the fault.

    A fix that could change behaviour is made only for an object's gravest fault.
    """
    snapshot, results = live.cluster.snapshot, live.as_run
    gravest: dict[ObjectRef, Fault] = {}
    for fault in sorted(live.shown.faults, key=lambda each: each.level.rank):
        gravest.setdefault(fault.manifest.ref, fault)
    first = set(map(key_of, gravest.values()))

    def is_wanted(fault: Fault) -> bool:
        is_allowed = fault.fix is not None and (fault.fix.safe or key_of(fault) in first)
        return is_allowed and not live.leaves_to_the_guard(fault)

    # A fix is proved by checking again, which can skip the workloads that no fix can affect.
    wanted = [each for each in results.faults if is_wanted(each)]
    edited = {edit.field.manifest.ref for each in wanted if each.fix for edit in each.fix.edits}
    shared = {each.namespace for each in edited.difference(snapshot.workloads.values())}
    affected = edited | {each for each in snapshot.workloads.values() if each.namespace in shared}
    fixed = apply_fixes(
        replace(runner, only=affected), snapshot.manifests, results, is_wanted, may_fork=may_fork
    )
    applied = defaultdict(list)
    for fault in fixed.applied:
        if fault.fix:
            applied[fault.fix.edits[0].field.manifest.ref].append(fault)
    patches: dict[object, LivePatch] = {}
    for change in changes_between(snapshot.manifests, fixed.manifests):
        for old, new in change.manifests:
            if faults := applied.get(old.ref):
                rules = frozenset(each.rule.id for each in faults)
                is_safe = all(each.fix and each.fix.safe for each in faults)
                for patch in live.commands_for(replace(change, manifests=[(old, new)])):
                    patches |= dict.fromkeys(
                        map(key_of, faults), LivePatch(patch.text, rules, is_safe)
                    )
    return patches
