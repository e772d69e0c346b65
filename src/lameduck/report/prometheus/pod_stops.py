"""Find when pods stopped from the metrics of kube-state-metrics, for workloads with no history.

`kube_pod_deletion_timestamp` is not enough: a pod that exits at once, which is the kind that loses
requests, is usually gone before a scrape sees it terminating. So a stop is dated by the last sample
of the pod's `kube_pod_owner`, and begins earlier if the pod was seen terminating.
https://github.com/kubernetes/kube-state-metrics/blob/main/internal/store/pod.go
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from lameduck.model.findings import ObjectRef
from lameduck.report.prometheus import promql
from lameduck.report.prometheus.client import PrometheusClient
from lameduck.report.prometheus.reading import CLUSTER_LABELS, refuse_several_clusters
from lameduck.report.prometheus.request import PodStop, Span

MOST_WORKLOADS = 1000
_OWNER, _DELETION = "kube_pod_owner", "kube_pod_deletion_timestamp"
_STEP = 30
_UNSEEN = 60.0 + _STEP
"""A pod can change this long before a sample shows it: the longest scrape interval, and a step."""
_WORKLOAD_DAYS = 140
"""One query covers this many days of one workload, such as a week of twenty workloads."""
_LARGEST_BATCH = 100


async def stops_from_metrics(
    client: PrometheusClient, workloads: Sequence[ObjectRef], scope: Sequence[str], period: Span
) -> dict[ObjectRef, list[PodStop]] | None:
    """Return the stops of each workload's pods, or None without kube-state-metrics.

    `scope` has the label matchers that every series must meet. A workload that was not read, as
    when there are too many, has no entry. A pod counts as stopped only if another pod in the same
    query was seen later, so the last stops of a workload that was scaled to zero may be missed.
    """
    owners = promql.selector(_OWNER, scope)
    if not await client.label_values("owner_kind", owners, period):
        return None
    is_renamed = await client.label_values("exported_namespace", owners, period)
    namespace = "exported_namespace" if is_renamed else "namespace"
    is_renamed = is_renamed and await client.label_values(
        "exported_namespace", promql.selector(_OWNER, [*scope, 'exported_pod!=""']), period
    )
    pod = "exported_pod" if is_renamed else "pod"
    by = ",".join((namespace, pod, "uid", "owner_kind", "owner_name", *CLUSTER_LABELS))
    stops: dict[ObjectRef, list[PodStop]] = {}

    def identity(labels: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(labels.get(each, "") for each in (namespace, pod, "uid"))

    async def read(batch: Sequence[ObjectRef]) -> None:
        names = [each.name for each in batch]
        within = [*scope, promql.one_of(namespace, (each.namespace for each in batch))]

        def seen(extreme: str, metric: str, matcher: str) -> str:
            times = f"timestamp({promql.selector(metric, [*within, matcher])})"
            values = promql.over(times, period[1] - period[0], _STEP)
            return f"{extreme} by ({by}) ({extreme}_over_time({values}))"

        owned = seen("max", _OWNER, promql.one_of("owner_name", names, "(?:-[a-z0-9]+)?"))
        pods = await client.query(owned, period[1])
        deleted = seen("min", _DELETION, promql.one_of(pod, names, "-.*"))
        terminating = {
            identity(each.metric): float(each.value[1])
            for each in await client.query(deleted, period[1])
        }
        # A pod has gone only if others were seen later, since the scraping may have ended instead.
        latest = max((float(each.value[1]) for each in pods), default=0.0)
        by_owner = defaultdict(list)
        for each in pods:
            by_owner[_owner(each.metric, namespace)].append(each)
        for workload in batch:
            is_replicated = workload.kind in ("Deployment", "Rollout")
            own = by_owner[
                "" if is_replicated else workload.kind, workload.namespace, workload.name
            ]
            refuse_several_clusters([each.metric for each in own])
            stops[workload] = []
            for each in own:
                if (last := float(each.value[1])) < latest - _UNSEEN:
                    first = terminating.get(identity(each.metric))
                    span = first - _UNSEEN if first else last, last + _UNSEEN
                    stops[workload].append((each.metric.get(pod, ""), span))

    days = max(1.0, (period[1] - period[0]) / 86400)
    size = min(_LARGEST_BATCH, max(1, int(_WORKLOAD_DAYS / days)))
    chosen = sorted(workloads[:MOST_WORKLOADS], key=lambda each: (each.namespace, each.name))
    await client.read_each([chosen[at : at + size] for at in range(0, len(chosen), size)], read)
    return stops


def _owner(labels: Mapping[str, str], namespace: str) -> tuple[str, str, str]:
    """Return the kind, namespace and name of a pod's workload. A ReplicaSet's has an empty kind."""
    kind, name = labels.get("owner_kind", ""), labels.get("owner_name", "")
    if kind == "ReplicaSet":
        kind, name = "", name.rpartition("-")[0]
    return kind, labels.get(namespace, ""), name
