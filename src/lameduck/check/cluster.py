"""Run `lameduck check` on the workloads of a live cluster, instead of on files.

The cluster is never changed: fixes are printed as kubectl commands.
"""

from msgspec.structs import replace

from lameduck.check.auto_fix.live_check import LiveCluster, LiveResults, check_live
from lameduck.check.fault import Fault
from lameduck.check.fixer import apply_fixes
from lameduck.check.namespace_labels import mistyped_labels
from lameduck.check.report import CheckReport, report_of
from lameduck.check.request import CheckRequest
from lameduck.check.runner import RuleRunner
from lameduck.kube.client import Client
from lameduck.kube.namespaces import labels_of_namespaces
from lameduck.manifests.differences import changes_between
from lameduck.manifests.loading import Loaded
from lameduck.model.findings import ObjectRef
from lameduck.workload.inventory import Inventory
from lameduck.workload.live import ClusterSnapshot

NEEDED_KINDS = (
    *("deployments", "statefulsets", "daemonsets", "cronjobs", "rollouts", "scaledjobs"),
    *("services", "poddisruptionbudgets"),
)
"""Without the right to list these, a pass would say nothing of some workloads, traffic or PDBs."""


async def check_cluster(
    request: CheckRequest, client: Client, namespace: str | None, labels: str
) -> CheckReport:
    """Check a cluster's workloads that match the label selector `labels`, and their PDBs.

    A `namespace` of None means all namespaces, and an empty selector matches every workload. The
    report gives fixes as kubectl commands.
    """
    cluster = await LiveCluster.read(client, namespace, labels)
    snapshot = cluster.snapshot
    loaded = Loaded(snapshot.manifests)
    for problem in snapshot.unread:
        (loaded.problems if problem.file in NEEDED_KINDS else loaded.skipped).append(problem)
    runner = runner_for(request, snapshot)
    selected = snapshot.selected
    request = replace(
        request, only=None if selected is None else _with_their_pdbs(loaded, selected)
    )
    live = check_live(runner, cluster)
    outlooks = {k: v for k, v in live.outlooks.items() if selected is None or k in selected}
    namespaces = cluster.guards.namespaces or await labels_of_namespaces(client, namespace)
    report = replace(
        _report_with_commands(request, loaded, runner, live),
        auto_fix=outlooks,
        mistyped_labels=list(mistyped_labels(namespaces or {})),
    )
    if selected is None:
        return report
    timelines = [each for each in report.timelines if each.workload in selected]
    # The rules ran on every workload, so the selected ones' containers are counted afresh.
    own = replace(runner, only=selected, only_rules=()).run(snapshot.manifests).coverage
    coverage = replace(
        report.coverage,
        containers=own.containers,
        unknown_programs=own.unknown_programs,
        unknown_code=own.unknown_code,
    )
    return replace(report, workloads=len(selected), timelines=timelines, coverage=coverage)


def runner_for(request: CheckRequest, snapshot: ClusterSnapshot) -> RuleRunner:
    """Return a `RuleRunner` with the request's options, for objects read from a live cluster.

    `snapshot` supplies the Kubernetes version, unless the user gave one, and the kinds of node on
    which each workload runs. It also says in which namespaces lameduck's controller would not
    protect busy pods.
    """
    version = request.cluster.version or snapshot.version
    cluster = replace(
        request.cluster, version=version, placed=snapshot.placed, guard_gaps=snapshot.guard_gaps
    )
    return RuleRunner(cluster, request.ignores, request.timeline, request.annotation_policy)


def _report_with_commands(
    request: CheckRequest, loaded: Loaded, runner: RuleRunner, live: LiveResults
) -> CheckReport:
    """Return the report, with kubectl commands for the fixes that the request allows."""

    def is_wanted(fault: Fault) -> bool:
        return request.wants_fix(fault) and not live.leaves_to_the_guard(fault)

    fixed = apply_fixes(runner, loaded.manifests, live.as_run, is_wanted)
    changes = changes_between(loaded.manifests, fixed.manifests)
    commands = [command for change in changes for command in live.commands_for(change)]
    return replace(report_of(request, loaded, live.shown, fixed.refused), patches=commands)


def _with_their_pdbs(loaded: Loaded, workloads: set[ObjectRef]) -> set[ObjectRef]:
    inventory = Inventory([each for found in loaded.manifests.values() for each in found])
    selected = (each for each in inventory.templates if each.manifest.ref in workloads)
    return workloads | {pdb.ref for each in selected for pdb in inventory.pdbs_of(each)}
