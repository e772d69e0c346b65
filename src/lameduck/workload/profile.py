"""Sum up a workload in the few facts that `lameduck report` needs of its spec."""

import re

from msgspec import Struct

from lameduck.manifests.fields import Manifest, ShapeError
from lameduck.model.annotations import NODE_SHUTDOWN
from lameduck.model.stop import ContainerLifecycle
from lameduck.workload.clients import ClientKind
from lameduck.workload.inventory import controller_of
from lameduck.workload.rollouts import rolling_update_of
from lameduck.workload.services import Exposure
from lameduck.workload.template import ControllerType
from lameduck.workload.workload import Workload

_PLAIN_HOST = r"[a-z0-9][a-z0-9.-]*"
_NAMES_A_CERTIFICATE = "certificate|ssl-policy|pre-shared-cert"
_PLAIN_PATH = r"/[\w./-]*"


class WorkloadProfile(Struct, frozen=True, kw_only=True):
    """A summary of a workload's spec: how its pods stop, and which clients depend on them."""

    clients: ClientKind
    exposures: tuple[Exposure, ...]
    """The Services through which its clients come."""
    grace: float
    containers: tuple[ContainerLifecycle, ...]
    images: dict[str, str]
    """The image of each container, by the container's name."""
    with_hooks: frozenset[str]
    """The names of the containers that have a preStop hook."""
    injected: frozenset[str]
    """The names of the containers that live pods have and the template lacks, such as a mesh
    proxy."""
    unknown_programs: tuple[str, ...]
    """The images of the containers whose response to their stop signal is not known."""
    runs_jobs: bool
    """Whether it is a Job or the like, runs a known job worker, or is guarded while busy."""
    is_held_while_busy: bool
    """Whether its pods opt in to the busy-pods guard."""
    node_shutdown: str | None
    """Its pods' annotation `lameduck/node-shutdown`, or None if they have none."""
    is_critical: bool
    """Whether its pods have one of Kubernetes' own two critical PriorityClasses."""
    outlasts_routing: bool
    """Whether a stopping pod is known to accept connections for as long as its Services still send
    new ones. It is also True if the workload's clients need no such delay."""
    pod_labels: dict[str, str]
    rolls_without_downtime: bool
    """Whether it is a Deployment whose rollout keeps a pod ready, even if it has only one."""

    @property
    def url(self) -> str | None:
        """The first URL at which an Ingress leads to the workload, such as `https://a.example/api`.

        It is None if no Ingress rule for the workload's Services has a literal host and path.
        """
        for exposure in self.exposures:
            for route in (each for each in exposure.routes if each.kind == "Ingress"):
                if url := _url_in(route, exposure.service.ref.name):
                    return url
        return None


def profile_of(workload: Workload) -> WorkloadProfile:
    """Return a summary of how a live workload's pods stop, and of which clients depend on them.

    Raise `ShapeError` if a field of its manifest is malformed.
    """
    clients, containers = workload.clients, workload.containers
    delay = workload.cluster.routing_delay
    servers = [each for exposure in clients.exposures for each in workload.serving(exposure)]
    update = rolling_update_of(workload.template, workload.inventory)
    is_rolled = (
        workload.manifest.kind == "Deployment"
        and not workload.manifest.root["spec"]["paused"].flag()
    )
    images = {each.name: each.at["image"].text() for each in containers}
    unknown = (
        images[each.name]
        for each in containers
        if not each.program_is_known or each.has_unknown_handler
    )
    return WorkloadProfile(
        clients=clients.kind,
        exposures=clients.exposures,
        grace=workload.grace,
        containers=workload.lifecycle().containers,
        images=images,
        with_hooks=frozenset(each.name for each in containers if each.hook),
        injected=frozenset(each.name for each in containers if each.is_injected),
        unknown_programs=tuple(dict.fromkeys(unknown)),
        runs_jobs=runs_jobs(workload),
        is_held_while_busy=workload.is_held_while_busy,
        node_shutdown=workload.annotations[NODE_SHUTDOWN].text() or None,
        is_critical=workload.template.spec["priorityClassName"].text().startswith("system-"),
        outlasts_routing=not clients.need_a_delay
        or all((workload.keeps_serving(each) or 0) >= delay for each in servers),
        pod_labels=workload.template.labels,
        rolls_without_downtime=is_rolled and update is not None and not update.max_unavailable,
    )


def runs_jobs(workload: Workload) -> bool:
    """Return whether a stop can cut a job short, as in a Job, a CronJob or a known job worker.

    A workload that opts in to the busy-pods guard says by that that it runs jobs.
    """
    owner = controller_of(workload.manifest)
    return (
        workload.template.controller_type is ControllerType.BATCH
        or (owner is not None and owner[0] == "Job")
        or workload.is_held_while_busy
        or any(each.runs_jobs for each in workload.containers)
    )


def labels_of(manifest: Manifest) -> dict[str, str]:
    """Return an object's `metadata.labels`, or an empty dict if they are malformed."""
    try:
        return manifest.root["metadata"]["labels"].mapping()
    except ShapeError:
        return {}


def template_lender(manifest: Manifest) -> str | None:
    """Return the name of the Deployment whose pod template an Argo Rollout uses, if it uses one."""
    reference = manifest.root["spec"]["workloadRef"] if manifest.kind == "Rollout" else None
    is_deployment = reference is not None and reference["kind"].text() == "Deployment"
    return reference["name"].text() if reference and is_deployment else None


def _url_in(ingress: Manifest, service: str) -> str | None:
    spec = ingress.root["spec"]
    annotations = ingress.root["metadata"]["annotations"].names()
    # A cloud's load balancer takes its certificate from an annotation.
    has_tls = any(spec["tls"]) or any(re.search(_NAMES_A_CERTIFICATE, e) for e in annotations)
    for rule in spec["rules"]:
        host = rule["host"].text()
        for entry in rule["http"]["paths"]:
            path = entry["path"].text() or "/"
            is_plain = re.fullmatch(_PLAIN_HOST, host) and re.fullmatch(_PLAIN_PATH, path)
            if is_plain and entry["backend"]["service"]["name"].text() == service:
                return f"{'https' if has_tls else 'http'}://{host}{path}"
    return None
