"""What the controller gives each guard, and what it expects of one."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Protocol, runtime_checkable

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from lameduck.clock import Clock
from lameduck.guards.settings import Replica
from lameduck.kube import resources
from lameduck.kube.client import Client
from lameduck.kube.informer import Informer, SharedInformerFactory
from lameduck.kube.objects import Meta, Node
from lameduck.model.errors import LameduckError, first_of
from lameduck.model.findings import ObjectRef

Gauges = Mapping[str, float | Mapping[ObjectRef, float] | None]
"""Each gauge's name maps to its value, to a value for each workload, or to None if it has none."""

STARTS_WITHIN = 120.0
"""A guard that cannot answer its webhook after this many seconds is taken to have failed."""


class CachedNode(Node, frozen=True):
    """A Node as the controller's shared informer holds it.

    To save memory, it has no annotations, no allocatable resources and no condition but Ready, and
    it shares the text of its labels with other nodes.
    """

    def __post_init__(self) -> None:
        labels = {sys.intern(key): sys.intern(value) for key, value in self.metadata.labels.items()}
        force_setattr(self, "metadata", replace(self.metadata, labels=labels, annotations={}))
        force_setattr(
            self, "status", replace(self.status, conditions=(self.ready,), allocatable={})
        )


class ActionResult(StrEnum):
    """How a guard's action ended. The values are the `result` label of a metric."""

    DONE = "done"
    DRY_RUN = "dry-run"
    FAILED = "failed"


class GuardAction(Struct, frozen=True):
    """Something that a guard did to a pod or a node, or would have done in a dry run."""

    about: Meta
    """The metadata of the pod, or of the node if it has no namespace."""
    result: ActionResult
    reason: str
    """The reason of the action's Event, such as `DeletedForNodeShutdown`."""
    message: str
    occasion: str = ""
    """A key that tells apart separate actions with the same object and reason, such as the time at
    which a delay began. Every replica must give the same key for the same action."""
    is_warning: bool = False


class EventRecorder(Protocol):
    """Receives a guard's actions and errors, for the controller's Events, log and metrics."""

    def record(self, action: GuardAction) -> None:
        """Write an Event and a log line for an action, and count it in the metrics."""

    def count(self, step: str, text: str = "", *, result: ActionResult | None = None) -> None:
        """Count something that the guard did in the metrics, and log `text` if it is given.

        `step` names it, such as `FixedPod`. No Event is written, so this suits what is frequent or
        concerns no Kubernetes object. If `result` is given, also add one to the count of the
        guard's actions with that result.
        """

    def log_error(self, text: str) -> None:
        """Log an error after which the guard goes on."""


class GuardContext(Struct, frozen=True, kw_only=True):
    """The API client, shared caches, event recorder and common settings that one guard uses."""

    client: Client
    informers: SharedInformerFactory
    recorder: EventRecorder
    replica: Replica
    namespace: str | None = None
    """The only namespace to guard, or None for all of them."""
    is_dry: bool = False
    clock: Clock = Clock()

    @property
    def nodes(self) -> Informer[CachedNode]:
        """The informer of all Nodes, which the guards and the recorder share."""
        return self.informers.informer_for(resources.Query(resources.NODES), CachedNode)

    def record_event(
        self,
        about: Meta,
        reason: str,
        message: str,
        occasion: str = "",
        *,
        is_warning: bool = False,
        result: ActionResult | None = None,
    ) -> None:
        """Write an Event and a log line for an action on a pod or a node, and count it.

        `result` labels the metric, and defaults to `done`, or to `dry-run` in a dry run. `occasion`
        is a key that tells apart separate actions with the same reason.
        """
        result = result or (ActionResult.DRY_RUN if self.is_dry else ActionResult.DONE)
        self.recorder.record(GuardAction(about, result, reason, message, occasion, is_warning))

    @contextlib.contextmanager
    def logging_errors(self, prefix: str) -> Iterator[None]:
        """Log a `LameduckError` that ends the `with` block, after `prefix`, and suppress it."""
        try:
            yield
        except* LameduckError as errors:
            self.recorder.log_error(f"{prefix}: {first_of(errors).message}")


class Guard(Protocol):
    """An opt-in part of the controller that protects pods from one way of being stopped."""

    @property
    def is_watching(self) -> bool:
        """Whether all the watches that the guard needs are running."""

    @property
    def gauges(self) -> Gauges:
        """The current values of the guard's Prometheus gauges."""

    async def run(self) -> None:
        """Run the guard until its task is cancelled."""


@runtime_checkable
class WebhookGuard(Guard, Protocol):
    """A guard that serves an admission webhook.

    While no replica of the controller is ready, the API server allows every request unchecked.
    """

    @property
    def is_serving(self) -> bool:
        """Whether this replica can answer the API server's admission reviews."""
