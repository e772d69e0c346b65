"""What is known of the programs that remove pods, and so how each is to be answered.

After a refusal, a drainer asks for the same pod again, since it wants every pod of its node:

- kubectl drain, every 5 s.
- cluster-autoscaler, every 10 s for two minutes (`evictPod` in core/scaledown/actuation/drain.go).
- Karpenter, at most 10 s apart. At a node's deadline it deletes instead:
  https://github.com/kubernetes-sigs/karpenter/blob/2266468/pkg/controllers/node/termination/terminator/eviction.go

Other evictors want only some pods, and move on to the next one. They come back in a later pass:

- Argo Rollouts' restart, after 30 s:
  https://github.com/argoproj/argo-rollouts/blob/9f8d111/rollout/restart.go
- The VPA updater, after a minute:
  https://github.com/kubernetes/autoscaler/blob/55c37cd/vertical-pod-autoscaler/pkg/updater/logic/updater.go
- The descheduler, at its own interval. It counts only the evictions that succeed:
  https://github.com/kubernetes-sigs/descheduler/blob/7d2b28b/pkg/descheduler/evictions/evictions.go
"""

from collections.abc import Collection

from lameduck.guards.busy.objects import WorkerPod
from lameduck.guards.context import CachedNode
from lameduck.kube.hold import Hold, RemovalKind, RemovalRequest
from lameduck.kube.objects import Pod

DRAINERS_RETRY_WITHIN = 25.0
_MOVES_ON_WITHIN = 3.5

_SERVICE_ACCOUNT = "system:serviceaccount:"
_CONTROLLER = f"{_SERVICE_ACCOUNT}kube-system:"
OWNERS = (f"{_CONTROLLER}replicaset-controller", f"{_CONTROLLER}statefulset-controller")
CONTROLLER_MANAGER = "system:kube-controller-manager"
"""Without `--use-service-account-credentials`, all of Kubernetes' controllers use this name."""
# These remove a pod whose node, owner or namespace is going, or whose place another pod has been
# given. A refusal would save no job, or would stall Kubernetes. Their rights are in
# https://github.com/kubernetes/kubernetes/blob/v1.34.0/plugin/pkg/auth/authorizer/rbac/bootstrappolicy/controller_policy.go
MUST_PASS = (
    f"{_CONTROLLER}cronjob-controller",
    f"{_CONTROLLER}daemon-set-controller",
    f"{_CONTROLLER}device-taint-eviction-controller",
    f"{_CONTROLLER}generic-garbage-collector",
    f"{_CONTROLLER}job-controller",
    f"{_CONTROLLER}namespace-controller",
    f"{_CONTROLLER}node-controller",
    f"{_CONTROLLER}pod-garbage-collector",
    "system:kube-scheduler",
)
# Kubelets and the control planes of EKS and AKS take the node whatever the answer is.
_MUST_PASS_PREFIXES = ("system:node:", "eks:", "aksService")
_AUTOSCALERS = ("karpenter", "cluster-autoscaler")
_BUILT_IN_OWNERS = ("DaemonSet", "Job", "ReplicaSet", "StatefulSet")


def is_service_account(user: str) -> bool:
    """Return whether a Kubernetes user name is that of a service account."""
    return user.startswith(_SERVICE_ACCOUNT)


def kind_of_delete(user: str, pod: Pod, *, sets_propagation: bool) -> RemovalKind | None:
    """Return OWNER if a pod's ReplicaSet or StatefulSet is deleting it, and otherwise DELETE.

    Return None if the delete must never be held, since it comes from a kubelet, the control plane
    of EKS or AKS, or a part of Kubernetes in `MUST_PASS`, such as the scheduler. Where all
    controllers share the name `CONTROLLER_MANAGER`, only an owner's delete is held.
    `sets_propagation` is whether the delete has a propagationPolicy.
    """
    if user == CONTROLLER_MANAGER:
        # The garbage collector and the namespace controller send a propagationPolicy. Before they
        # delete a pod, the taint controllers mark it as disrupted, and the pod collector as failed.
        owner = pod.metadata.controller
        is_marked = pod.is_finished or pod.status.condition("DisruptionTarget").status == "True"
        is_owned = owner is not None and owner.kind in ("ReplicaSet", "StatefulSet")
        return RemovalKind.OWNER if is_owned and not (sets_propagation or is_marked) else None
    if user in MUST_PASS or user.startswith(_MUST_PASS_PREFIXES):
        return None
    return RemovalKind.OWNER if user in OWNERS else RemovalKind.DELETE


def cannot_wait(user: str, pod: WorkerPod, node: CachedNode | None, hold: Hold | None) -> bool:
    """Return whether `user`'s delete of a pod must be allowed even if the pod is busy.

    That is so only if `user` is a service account, and either the scheduler has preempted the pod,
    or `user` is a node autoscaler and the pod's `node` is being removed. A user counts as an
    autoscaler if it has a known autoscaler's name, or if `hold`, the record of the pod's delayed
    removal, shows that the same user has tried to evict the pod.
    """
    eviction = hold.requests.get(RemovalKind.EVICTION, hold.lapsed_request) if hold else None
    has_been_evicting = eviction is not None and eviction.by == user
    is_autoscaler = has_been_evicting or any(name in user for name in _AUTOSCALERS)
    is_preempted = pod.status.condition("DisruptionTarget").reason == "PreemptionByScheduler"
    is_at_deadline = is_autoscaler and node is not None and node.is_being_removed
    return is_service_account(user) and (is_preempted or is_at_deadline)


def may_delete_another(user: str, pod: WorkerPod, *, sets_propagation: bool) -> bool:
    """Return whether `user` might delete a different pod if its delete of `pod` is refused.

    A Kubernetes operator might. `user` is taken for one if it is a service account, and either the
    pod's owner is not a built-in kind or the delete has no propagationPolicy. `sets_propagation` is
    whether the delete has a propagationPolicy.
    """
    # kubectl and Argo CD, which delete only the pods that a person named, always send a
    # propagationPolicy.
    owner = pod.metadata.controller
    has_an_operator = owner is not None and owner.kind not in _BUILT_IN_OWNERS
    return is_service_account(user) and (has_an_operator or not sets_propagation)


def removes_the_pod_itself(kind: RemovalKind, request: RemovalRequest) -> bool:
    """Return whether lameduck must leave a pod's removal to the caller that sent `request`.

    Normally the guard itself removes a pod whose job has ended. It must not if it allowed the
    request, if another webhook may have refused it, or if the caller is an evictor, such as the
    descheduler, that tries other pods when refused and comes back later.
    """
    # Such an evictor counts only its own successes, so it would evict a second pod if the guard
    # evicted this one.
    return request.admitted or bool(request.other_webhook) or is_expected_back(kind, request)


def may_retire(hold: Hold, valid: Collection[RemovalKind]) -> bool:
    """Return whether the guard may tell a held pod never to take another job.

    `valid` has the kinds of the hold's requests that still apply. The guard has to evict a pod that
    has retired, so it does not retire one only for a delete that another webhook may have refused.
    """
    # An eviction is enough even then, or no drain could move a pod that has a backlog of jobs.
    delete = hold.requests.get(RemovalKind.DELETE)
    is_in_doubt = delete is not None and bool(delete.other_webhook)
    return hold.has_retired or not is_in_doubt or any(e is not RemovalKind.DELETE for e in valid)


def may_yet_move_on(kind: RemovalKind, request: RemovalRequest, now: float) -> bool:
    """Return whether a client whose eviction of a pod was refused may evict another pod instead.

    While this is True, the guard does nothing to the pod that cannot be undone. It turns False when
    the client asks for the same pod again. It also turns False 3.5 s after the request if the
    client is not a service account and has tried no other pod. It is always False for a delete, and
    for an eviction by a node drain.
    """
    if kind is not RemovalKind.EVICTION or not request.one_at_a_time or request.interval:
        return False
    return is_expected_back(kind, request) or now < request.at + _MOVES_ON_WITHIN


def is_expected_back(kind: RemovalKind, request: RemovalRequest) -> bool:
    """Return whether a refused request is an eviction by a program that will ask again later.

    Such a program, like the descheduler, is not draining a node, and tries other pods when it is
    refused. It is known by being a service account, or by having retried or tried another pod.
    """
    is_a_program = is_service_account(request.by) or request.has_moved_on or request.interval > 0
    return kind is RemovalKind.EVICTION and request.one_at_a_time and is_a_program
