"""Judge whether an HPA will leave a Deployment at its original size after a temporary scale-up.

A drain may raise a Deployment's `replicas` and its HPA's `minReplicas`, and later restore both. The
HPA controller sometimes then scales the Deployment up again, in one of two ways:

- It still has the raised `minReplicas` in its cache, which lags after an API server restart. If it
  has no metrics, it never scales the Deployment back down. The HPA's status does not change,
  because the controller's write of it has an outdated resourceVersion and fails.
- Its stabilization window still holds a recommendation made during the scale-up. It scales the
  Deployment back down when the window ends. The HPA's status gets a new `lastScaleTime`.

So any change in the HPA's status proves that the controller has seen the restored `minReplicas`.

This module does no I/O. The HPA controller's logic is in `reconcileAutoscaler`:
https://github.com/kubernetes/kubernetes/blob/v1.34.0/pkg/controller/podautoscaler/horizontal.go
"""

from datetime import datetime
from enum import Enum, auto

from lameduck.kube.objects import ApiStruct, Object, OwnerReference

QUIET_FOR = 20.0
"""The seconds within which the HPA controller is sure to sync each HPA. Its period is 15 s."""
CATCHES_UP_WITHIN = 120.0
_STATUS_FOLLOWS_WITHIN = 1.0


class _AutoscalerSpec(ApiStruct, frozen=True):
    scale_target_ref: OwnerReference = OwnerReference()
    min_replicas: int = 1
    max_replicas: int = 1


class _AutoscalerStatus(ApiStruct, frozen=True):
    current_replicas: int = 0
    last_scale_time: datetime | None = None


class Autoscaler(Object, frozen=True):
    """A HorizontalPodAutoscaler (HPA), with its target, its limits and its last scaling."""

    spec: _AutoscalerSpec = _AutoscalerSpec()
    status: _AutoscalerStatus = _AutoscalerStatus()


class HpaVerdict(Enum):
    """What an HPA has done to a Deployment since a drain undid its temporary scale-up."""

    UNDECIDED = auto()
    """It is too soon to tell."""
    SETTLED = auto()
    """The HPA is not enforcing the raised `minReplicas`, so there is nothing to wait for."""
    OWN_DECISION = auto()
    """The HPA has scaled the Deployment, knowing the restored `minReplicas`."""
    STALE = auto()
    """The HPA has scaled up again to the raised `minReplicas`, which it still had in its cache.

    The drain must lower the Deployment's `replicas` again.
    """
    STILL_STALE = auto()
    """As STALE, but two minutes or more after the scale-up was undone, so the drain gives up."""


class HpaCheck:
    """Judges whether an HPA will scale a Deployment up again after a temporary scale-up is undone.

    The HPA controller may do so while its cache still has the `minReplicas` that the drain raised.
    `autoscaler` is the HPA just after that field was restored, at the monotonic time `now`.
    `original` and `surged` are the Deployment's replica counts before and during the scale-up.
    """

    def __init__(self, autoscaler: Autoscaler, original: int, surged: int, now: float) -> None:
        self.autoscaler = autoscaler
        self._original, self._surged = original, surged
        self._began = self._quiet_since = now
        self._raised_at: float | None = None

    def restart(self, now: float) -> None:
        """Restart, at the monotonic time `now`, the 20 s wait for the HPA to scale the Deployment.

        If the HPA does nothing for that long, `judge` concludes that it will leave the Deployment
        alone. Call this after an API server outage, in which the HPA could not act.
        """
        self._quiet_since = now

    def judge(self, autoscaler: Autoscaler, replicas: int, now: float) -> HpaVerdict:
        """Return a verdict on how the HPA has reacted since a temporary scale-up was undone.

        The verdict is that the HPA leaves the Deployment alone, that it has scaled it up from an
        outdated `minReplicas`, that it has scaled it by its own decision, or that it is too soon to
        tell.

        `autoscaler` is the HPA as it is now, and `replicas` is the Deployment's current `replicas`.
        """
        before, status = self.autoscaler.status, autoscaler.status
        if replicas == self._original:
            self._raised_at = None
            has_synced = status != before and status.current_replicas == replicas
            is_quiet = now >= self._quiet_since + QUIET_FOR
            return HpaVerdict.SETTLED if has_synced or is_quiet else HpaVerdict.UNDECIDED
        if status.last_scale_time != before.last_scale_time:
            return HpaVerdict.OWN_DECISION
        if replicas != self._surged or autoscaler.spec.min_replicas >= replicas:
            return HpaVerdict.SETTLED
        if self._raised_at is None:
            self._raised_at = now
        if now < self._raised_at + _STATUS_FOLLOWS_WITHIN:
            return HpaVerdict.UNDECIDED
        self._raised_at = None
        self._quiet_since = now
        is_overdue = now >= self._began + CATCHES_UP_WITHIN
        return HpaVerdict.STILL_STALE if is_overdue else HpaVerdict.STALE
