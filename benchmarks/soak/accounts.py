"""Check that each pod that stopped was asked to, and that each has exactly one record."""

from collections import Counter
from collections.abc import Iterator

from benchmarks.soak.evidence import Ask, Evidence, PodHistory, clock

_CONTROLLER = "system:serviceaccount:lameduck:lameduck"
_REPLICA_SETS = "system:serviceaccount:kube-system:replicaset-controller"


def terminated_pods(evidence: Evidence) -> list[PodHistory]:
    """Return the pods whose container ran and was then stopped."""
    return [pod for pod in evidence.api.pods.values() if pod.has_run and pod.stopped_at]


def wrong_stops(evidence: Evidence) -> Iterator[str]:
    """Describe each pod that was deleted, stopped or restarted though no step asked for that."""
    used: Counter[Ask] = Counter()
    kills = Counter(each.what for each in evidence.actions.replica_kills)
    # If the API server dies after it has stored a new pod and before it answers, the ReplicaSet
    # creates another, and then has one too many.
    surplus = Counter(_owner_of(pod) for pod in evidence.api.pods.values() if not pod.creation)
    for pod in evidence.api.pods.values():
        if pod.restarts > kills[pod.name]:
            yield f"{pod.name} restarted {pod.restarts} times, and was killed {kills[pod.name]}"
        # A kubelet that is shutting down refuses new pods, which then have never run.
        if not pod.stopped_at or not (pod.has_run or pod.removal):
            continue
        at = pod.removal.at if pod.removal else pod.stopped_at + 1
        how = f"{pod.name} was stopped by {pod.removal or f'no delete, at {clock(at)}'}"
        if not (ask := _ask_for(evidence, pod, at)):
            if surplus[_owner_of(pod)] and pod.removal and pod.removal.user == _REPLICA_SETS:
                surplus[_owner_of(pod)] -= 1
            else:
                yield f"{how}, and no step had asked for it"
            continue
        used[ask] += 1
        if used[ask] > ask.most:
            yield f"{how}, and only {ask.most} pods of its workload were to go"
        elif not ask.empties_node and _is_controllers_own_idea(pod):
            yield f"{how}, and nobody else had tried to remove it"


def _owner_of(pod: PodHistory) -> str:
    return pod.name.rpartition("-")[0]


def _ask_for(evidence: Evidence, pod: PodHistory, at: float) -> Ask | None:
    step = evidence.actions.step_at(at)
    asks = (each for each in evidence.actions.asks if step and step.start <= each.at <= at)
    return next((each for each in asks if pod.name in each.pods), None)


def _is_controllers_own_idea(pod: PodHistory) -> bool:
    removal = pod.removal
    if not removal or removal.user != _CONTROLLER:
        return False
    return not any(each.user != _CONTROLLER and each.at < removal.at for each in pod.removals)


def wrong_records(evidence: Evidence) -> Iterator[str]:
    """Describe each stop with no record or two, each record of no stop, and each false `clean`."""
    counts = Counter(each["pod"] for each in evidence.records)
    for pod in terminated_pods(evidence):
        if (count := counts.pop(pod.name, 0)) != 1:
            yield f"{pod.name} stopped at {clock(pod.stopped_at)}, and has {count} records"
    for name in counts:
        yield f"{name} has a record, and no container of it was stopped"
    for record in evidence.records:
        if record["verdict"] == "clean" and record["pod"] in evidence.cut_jobs:
            yield f"{record['pod']} has a clean record, though its job was cut"
