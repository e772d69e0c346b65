"""A workload with all that is known of how it stops. Rules and rehearsals read it."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from itertools import zip_longest
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from lameduck.manifests.fields import Field, Manifest, ShapeError
from lameduck.model import annotations
from lameduck.model.durations import duration_or_none
from lameduck.model.findings import Severity
from lameduck.model.platforms import WINDOWS
from lameduck.model.stop import PodLifecycle, effective_grace
from lameduck.workload.clients import ClientKind, Clients, clients_of, receivers
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.container import Container, first_app_container
from lameduck.workload.environment import DataSources
from lameduck.workload.inventory import Inventory
from lameduck.workload.mesh import injected_proxy_of
from lameduck.workload.pdb import DeclaredPdb, declared_pdbs
from lameduck.workload.placement import Placement, placements_of
from lameduck.workload.services import Exposure, Routes
from lameduck.workload.settings import Duration
from lameduck.workload.template import ControllerType, PodTemplate
from lameduck.workload.timeline import ContainerTiming, ShutdownTimeline, timings_of

T = TypeVar("T")


class Scope(Struct, frozen=True, dict=True):
    """A set of Kubernetes objects that are applied together, with facts about their cluster."""

    inventory: Inventory
    routes: Routes
    cluster: ClusterFacts
    annotation_may_shorten: bool = True
    """Whether a `lameduck/drain-time` annotation counts even if it is shorter than the program's
    own timeout for finishing its work."""
    uses_defaults: bool = True
    """Whether a variable is taken to have its default, although an unread `envFrom` may set it."""

    @classmethod
    def of(cls, inventory: Inventory, cluster: ClusterFacts) -> "Scope":
        """Return a `Scope` for the inventory's objects in the given cluster."""
        return cls(inventory, Routes(inventory), cluster)

    @cached_property
    def _pdbs(self) -> list[DeclaredPdb]:
        return declared_pdbs(self.inventory)

    def for_each_pdb(self, read: Callable[[DeclaredPdb], Iterable[T]]) -> list[T]:
        """Call `read` on each PodDisruptionBudget, and return all the results in one list.

        A PDB is skipped if `read` meets a field of the wrong type, which is recorded in
        `inventory.misshapen`.
        """
        return self.inventory.each(self._pdbs, read)


class Workload:
    """One pod template, with its containers, Services, mesh proxy and possible kinds of node."""

    def __init__(self, scope: Scope, template: PodTemplate) -> None:
        self.inventory, self.cluster = scope.inventory, scope.cluster
        self.routes = scope.routes
        self._annotation_may_shorten = scope.annotation_may_shorten
        self.template = template
        self.manifest = template.manifest
        self.annotations = template.at["metadata"]["annotations"]
        sources = DataSources(scope.inventory, template, uses_defaults=scope.uses_defaults)
        self.containers = [
            Container(sources, container, sidecar, scope.cluster.images)
            for container, sidecar in template.container_fields()
        ]
        self.grace_field = template.grace_field
        self.spec_grace = self.grace_field.integer()
        """The grace period in the manifest, in seconds, or None if it is unset or a placeholder."""
        self._asked_grace = template.default_grace if self.spec_grace is None else self.spec_grace
        self.grace = effective_grace(self._asked_grace)
        """The grace period in seconds that the kubelet applies, ignoring limits such as a spot
        node's. If the manifest has a placeholder, it is the default."""
        self.grace_is_known = not self.grace_field.is_placeholder
        given = (*self.cluster.platforms, *self.cluster.placed.get(self.manifest.ref, ()))
        self.placements = placements_of(template, scope.inventory, given)
        # An operator gives its pods hooks of its own, so a missing delay cannot be told.
        is_unrouted = template.is_batch or template.pod_set
        self.exposures = [] if is_unrouted else list(scope.routes.exposures_of(template))
        """The Services that route to the pods. It is empty for a Job, and for a known operator's
        pods."""
        self.injected = injected_proxy_of(template, scope.inventory, scope.cluster)
        """The proxy that a service mesh will add to the pods, or None if there is none."""
        self._routing_delays = self._routing_delay_fields(self.exposures)
        measured = _longest(self._routing_delays) if self.exposures else None
        if measured and measured > self.cluster.routing_delay:
            self.cluster = replace(self.cluster, routing_delay=measured)

    def measured_delay(self, exposure: Exposure) -> float | None:
        """Return how many seconds the user says that a Service goes on routing to a stopping pod.

        That is the longest `lameduck/routing-delay` annotation on the workload, its pod template,
        the Service, its routes or the Namespace. Return None if none of them has one that is a
        duration above zero.
        """
        return _longest(self._routing_delay_fields([exposure]))

    def malformed_routing_delays(self) -> list[Field]:
        """Return the workload's `lameduck/routing-delay` annotations that are not durations.

        They are looked for on the workload, its pod template, its Services, their routes and its
        Namespace. A placeholder, such as `${DELAY}`, is not counted as malformed.
        """
        return [
            each
            for each in self._routing_delays
            if not each.is_placeholder and duration_or_none(each.text()) is None
        ]

    def _routing_delay_fields(self, exposures: Iterable[Exposure]) -> list[Field]:
        manifest = self.manifest
        spaces = self.inventory.named("Namespace", manifest.namespace, manifest)
        routing = (each for exposure in exposures for each in (exposure.service, *exposure.routes))
        holders = (self.template.at, *(each.root for each in (manifest, *routing, *spaces)))
        fields = (each["metadata"]["annotations"][annotations.ROUTING_DELAY] for each in holders)
        return list(filter(None, fields))

    @property
    def mains(self) -> list[Container]:
        """The containers that are not native sidecars."""
        return [container for container in self.containers if not container.is_native_sidecar]

    @property
    def is_windows(self) -> bool:
        """Whether the pods certainly run on Windows nodes."""
        return any(each.platform.id == WINDOWS.id and each.certain for each in self.placements)

    @property
    def is_held_while_busy(self) -> bool:
        """Whether the pods have the label that asks lameduck to delay their removal while busy."""
        label = self.template.at["metadata"]["labels"][annotations.BUSY_GUARD]
        return label.value == annotations.ENABLED

    @property
    def hooks_are_rejected(self) -> bool:
        """Whether the pods may run on a platform that rejects lifecycle hooks."""
        return any(each.platform.rejects_hooks for each in self.placements)

    @cached_property
    def capping(self) -> Placement | None:
        """Of the platforms on which the pod may run, the one with the lowest grace period limit.

        It is None if none of them limits the grace period.
        """
        capped = [each for each in self.placements if each.platform.cap]
        return min(capped, key=lambda each: each.platform.cap or 0, default=None)

    @cached_property
    def timeline(self) -> ShutdownTimeline:
        """The grace period, and the time that each container needs within it.

        Reading it raises `ShapeError` if the `lameduck/drain-time` annotation is not a duration.
        """
        platform = self.capping.platform if self.capping else None
        return ShutdownTimeline(
            self.manifest.ref,
            self.grace,
            self.cluster.routing_delay if self.exposures else None,
            (platform.title, platform.cap) if platform and platform.cap else None,
            timings_of(self.containers, self.injected, self._declared_drain()),
        )

    @cached_property
    def timings(self) -> list[tuple[Container, ContainerTiming]]:
        """Each container in the manifest, paired with the time that each step of its stop takes."""
        return list(zip(self.containers, self.timeline.timings, strict=False))

    @cached_property
    def clients(self) -> Clients:
        """Who sends the pods their traffic, and whether a delay before a stop would help them."""
        return clients_of(
            self.template, self.containers, self.exposures, self.routes, self.inventory
        )

    def serving(self, exposure: Exposure) -> list[Container]:
        """Return the containers that receive a Service's traffic."""
        return receivers(self.containers, exposure)

    def reached_only_through(self, exposure: Exposure, routing_delay: float) -> "Workload":
        """Return a copy of the workload that gets its traffic through just this one Service.

        This lets the rules about routing judge that Service alone. `routing_delay` is the seconds
        for which the Service goes on sending new connections to a stopping pod. The copy keeps the
        original's `clients.kind`, such as whether traffic comes from outside the cluster.
        """
        one = copy(self)
        one.cluster = replace(self.cluster, routing_delay=routing_delay)
        one.exposures = [each for each in self.exposures if each is exposure]
        one.clients = replace(self.clients, exposures=(exposure,))
        return one

    def without_a_cap(self) -> "Workload":
        """Return a copy whose `timeline` ignores any limit that nodes put on the time to stop.

        Spot nodes, for example, can end a pod before its grace period is over.
        """
        free = copy(self)
        free.timeline = replace(self.timeline, cap=None)
        return free

    def dies_mid_work(self, container: Container) -> bool:
        """Return whether the stop signal ends a container at once while it has requests or jobs.

        It is False if the container has a preStop hook that may wait for the work.
        """
        if container.hook and container.hook.may_drain:
            return False
        if not container.dies_of_signal or not (container.server or container.missing_handler):
            return False
        serves = any(container in self.serving(each) for each in self.clients.exposures)
        return container.runs_jobs or (serves and self.clients.kind >= ClientKind.DNS)

    def first_to_close(self, exposure: Exposure, within: float) -> tuple[Container, float] | None:
        """Return a container that stops accepting a Service's connections too soon, or None.

        Too soon is less than `within` seconds after its pod is deleted. The result is the first
        such container, and the seconds for which it does accept them. A container for which that
        time is not known is skipped.
        """
        for container in self.serving(exposure):
            serves_for = self.keeps_serving(container)
            if serves_for is not None and serves_for < within:
                return container, serves_for
        return None

    def keeps_serving(self, container: Container) -> float | None:
        """Return how many seconds the container still accepts connections once its pod is deleted.

        Return None if that is not known, or if the container ignores its stop signal.
        """
        timings = {each.name: timing for each, timing in self.timings}
        timing = timings[container.name]
        if (stop := container.stop_in_hook) and not timing.delay:
            return stop.after
        before = self.mains if container.is_native_sidecar else []
        unknown = any(timings[each.name].hook_may_be_longer for each in (container, *before))
        unknown = unknown or container.handler_sleeps
        unknown |= container.main.delay_is_unknown
        if unknown or container.ignores_signal or container.launch.handled_by_script:
            return None
        turn_at = max((timings[each.name].serves_for for each in before), default=0.0)
        return max(timing.hook, turn_at) + (timing.delay.seconds if timing.delay else 0.0)

    @cached_property
    def overruns(self) -> list[tuple[Container | None, ContainerTiming]]:
        """The containers whose shutdown settings need more time than the grace period leaves them.

        Each item is a container and its timing. For a mesh proxy that no manifest declares, None
        takes the container's place. The list is empty if the grace period is 0 or a placeholder.
        """
        if not self.grace_is_known or self.spec_grace == 0:
            return []
        pairs = zip_longest(self.containers, self.timeline.timings)
        return [pair for pair in pairs if self.timeline.cuts_short(pair[1])]

    @cached_property
    def autoscaler(self) -> Manifest | None:
        """The HorizontalPodAutoscaler or KEDA ScaledObject that scales the workload, if any."""
        is_scaled = self.template.controller_type is ControllerType.REPLICATED
        scale = self.inventory.scale_of(self.template) if is_scaled else None
        return scale.autoscaler if scale else None

    def is_scaled_in_mid_job(self, container: Container | None, timing: ContainerTiming) -> bool:
        """Return whether an autoscaler's scale-in could stop this container in the middle of a job.

        It could if the workload has an autoscaler, the container is a known job worker or its pod
        has no Service, and `timing.drain` gives it a time to finish its work after the stop signal.
        The result is False if `container` is None, which stands for an injected mesh proxy.
        Protection by the busy-pods guard is not considered.
        """
        is_worker = container is not None and (container.runs_jobs or not self.exposures)
        return is_worker and timing.drain is not None and self.autoscaler is not None

    def severity_of_lost_signal(self, container: Container, *, certain: bool) -> Severity:
        """Return the severity to report if the stop signal does not reach the container's program.

        It is a note if the pod ends by itself, as a Job's does, or if the preStop hook might stop
        the program. Otherwise it is an error if the caller is `certain` that the signal is lost and
        the container's entrypoint is known. In any other case it is a warning.
        """
        hook, blocker = container.hook, container.launch.blocker
        if self.template.is_batch or (hook and hook.may_end(blocker.script if blocker else None)):
            return Severity.NOTE
        is_sure = certain and not container.entrypoint_is_unknown
        return Severity.ERROR if is_sure else Severity.WARNING

    @property
    def grace_words(self) -> str:
        """A phrase for messages, such as `the default 30s grace period`."""
        the = "the" if self.grace_field else "the default"
        return f"{the} {self.grace:.0f}s grace period"

    def lifecycle(self) -> PodLifecycle:
        """Return the hooks, signals and grace period with which the kubelet would stop the pod.

        The images' STOPSIGNALs are left out. Raise `ShapeError` if the file is an unrendered
        template, or the grace period is a placeholder.
        """
        if self.manifest.document.is_partial:
            raise ShapeError(self.template.spec, "rendered first, since the file is a template")
        if not self.grace_is_known:
            raise ShapeError(self.grace_field, "a number, not a placeholder")
        containers = tuple(
            replace(
                each.lifecycle,
                command=(*each.at["command"].texts(), *each.at["args"].texts()),
                pre_stop=each.hook.action() if each.hook else None,
                image_stop_signal=None,
            )
            for each in self.containers
        )
        return PodLifecycle(containers, self._asked_grace)

    def _declared_drain(self) -> Duration | None:
        own = self.manifest.root["metadata"]["annotations"]
        field = self.annotations[annotations.DRAIN_TIME] or own[annotations.DRAIN_TIME]
        if not field or field.is_placeholder:
            return None
        seconds = duration_or_none(field.text())
        if seconds is None:
            raise ShapeError(field, "a duration, such as 90s")
        configured = (
            None if self._annotation_may_shorten else first_app_container(self.containers).drain
        )
        if configured and configured.seconds >= seconds:
            return None
        return Duration(annotations.DRAIN_TIME, seconds, field)


def _longest(durations: Iterable[Field]) -> float | None:
    return max(filter(None, (duration_or_none(each.text()) for each in durations)), default=None)
