"""Set up a rehearsal of a manifest's pod or an image, and choose the port for its requests."""

import re
from dataclasses import replace
from functools import partial

from msgspec import structs

from lameduck.check.runner import RuleRunner
from lameduck.engines.oci.engine import Engine
from lameduck.engines.oci.images import ImageConfig
from lameduck.images.description import Image, image_named
from lameduck.images.inspector import ImageInspector, files_in_engine
from lameduck.model.actions import HttpGetAction
from lameduck.model.errors import LameduckError
from lameduck.model.findings import ObjectRef
from lameduck.model.grace import DEFAULT_ROUTING_DELAY
from lameduck.model.rules.traffic import DELAY_TOO_SHORT_FOR_DNS
from lameduck.model.stop import PodLifecycle
from lameduck.model.words import listing
from lameduck.rehearse.plan import DEFAULT_START_TIMEOUT, IMAGE, RehearsalPlan
from lameduck.rehearse.traffic.plan import Connections, TrafficPlan
from lameduck.rehearse.traffic.protocols import has_grpc
from lameduck.rehearse.traffic.target import FOUND_LATER, GRPC_HEALTH, Statuses, Url
from lameduck.rehearse.traffic.tls import Tls
from lameduck.workload import ports
from lameduck.workload.container import Container
from lameduck.workload.routing_delays import load_balancer_delay, sleep_that_check_advises
from lameduck.workload.sandbox import sandbox_spec_of
from lameduck.workload.sandbox_data import Overrides
from lameduck.workload.selection import SelectedWorkload, refusing_misshapen, workload_of_image
from lameduck.workload.workload import Workload

_NOT_FOR_USERS = re.compile("metric|prom|telemetry|health|probe|admin|debug|pprof|manage", re.I)
_ANY_ANSWER = Statuses(frozenset(range(200, 500)))


def plan_for_manifest(
    selected: SelectedWorkload, base: RehearsalPlan, overrides: Overrides
) -> RehearsalPlan:
    """Return the plan for rehearsing the pod of a workload that was read from a manifest.

    `base` is a rehearsal plan with the user's traffic, job and timing options, to which the pod is
    added. `overrides` holds the user's changes to the pod, and choice of container and port.

    If the user gave no URL, a request is guessed, but in two cases none is sent. One is that the
    pod has no port. The other is that the manifests have Services, none selects this pod, and the
    user gave no --port. The default routing delay gives way to that of a known cloud load balancer,
    or of a `lameduck/routing-delay` annotation, if it is longer.
    """
    workload = selected.workload
    traffic = base.traffic
    wanted_port = str(traffic.target.port) if traffic and traffic.target.port else overrides.port
    with refusing_misshapen():
        main, port = find_server(workload, overrides.container, wanted_port, overrides.without)
        # Where the files have Services, a port that none of them routes to gets no traffic.
        is_unrouted = not workload.exposures and workload.inventory.of_kind("Service")
        if traffic and traffic.is_guessed and is_unrouted and not overrides.port:
            traffic = None
        routing_delay = traffic.routing_delay if traffic else 0.0
        if traffic and routing_delay == DEFAULT_ROUTING_DELAY:
            longer = max(
                routing_delay, workload.cluster.routing_delay, load_balancer_delay(workload)
            )
            traffic = replace(traffic, routing_delay=longer)
        allowed = max(ports.time_to_start(each.at) for each in workload.containers)
        return replace(
            base,
            pod=_with_overrides(workload.lifecycle(), main.name, overrides),
            traffic=traffic and _with_port(traffic, main, port),
            start_timeout=base.start_timeout or max(DEFAULT_START_TIMEOUT, allowed),
            focus=main.name,
            sandbox_spec=sandbox_spec_of(workload, overrides, main.name),
            workload=workload.manifest.ref,
            places={each.name: ports.file_and_line(each.at) for each in workload.containers},
            least_sleep=_least_sleep(selected, routing_delay),
        )


def _least_sleep(selected: SelectedWorkload, routing_delay: float) -> int:
    """Return the sleep that `check` advises for proxies, or for cached DNS records if longer."""
    workload, rule = selected.workload, DELAY_TOO_SHORT_FOR_DNS
    runner = RuleRunner(selected.cluster, only={workload.manifest.ref}, only_rules={rule.id})
    by_dns = (each.advised_sleep for each in runner.run(selected.manifests).faults if each.fix)
    return max([sleep_that_check_advises(workload, routing_delay), *by_dns])


def plan_for_image(
    image: str,
    config: ImageConfig,
    args: tuple[str, ...],
    base: RehearsalPlan,
    overrides: Overrides,
) -> RehearsalPlan:
    """Return the plan for rehearsing an image with no manifest, run as `docker run` would run it.

    `base` is a rehearsal plan with the user's traffic, job and timing options, to which a pod with
    that one container is added. `args` replace the image's CMD, and `overrides` holds the user's
    other changes, such as variables and the port.
    """
    # With several exposed ports, there is no telling which one takes the traffic.
    exposed = config.ports if len(config.ports) == 1 else ()
    plan = plan_for_manifest(workload_of_image(image, args, exposed), base, overrides)
    pod = structs.replace(plan.pod, containers=(structs.replace(plan.main, command=args),))
    return replace(plan, pod=pod, workload=ObjectRef(IMAGE, "", image), places={})


def inspected(selected: SelectedWorkload, plan: RehearsalPlan, engine: Engine) -> SelectedWorkload:
    """Return a copy of the workload whose images will be inspected through Docker or Podman.

    Fixes to the manifest can then take account of the real images that the test runs.
    """
    assert plan.sandbox_spec is not None
    inspector = ImageInspector(partial(files_in_engine, engine))
    used = {each.name: each.image for each in plan.sandbox_spec.containers}
    containers = (each for each in selected.workload.containers if each.name in used)
    real = {ports.image_reference(each.at): used[each.name] for each in containers}

    def image(reference: str) -> Image:
        return inspector.image(real[reference]) if reference in real else image_named(reference)

    return replace(selected, cluster=structs.replace(selected.cluster, images=image))


def find_server(
    workload: Workload, name: str | None, port: str | None, without: frozenset[str] = frozenset()
) -> tuple[Container, int | None]:
    """Return the container that takes the workload's traffic, and its port if it has one.

    `name` chooses the container, and `port` chooses the port by name or number. Otherwise the port
    is a Service's target, or the first declared one that is not for metrics or administration. The
    containers named in `without` are left out. Raise `LameduckError` if none is left, or if there
    is no container or port of the given name.
    """
    containers = [each for each in workload.containers if each.name not in without]
    containers.sort(key=lambda each: each.is_native_sidecar)
    if not containers or containers[0].is_native_sidecar:
        raise LameduckError("--without leaves the pod with no container")
    if name and not (containers := [each for each in containers if each.name == name]):
        names = listing(each.name for each in workload.containers)
        raise LameduckError(f"the pod has no container {name} to stop, only {names}")
    for wanted in [port] if port else [one for each in workload.exposures for one in each.ports]:
        for container in containers:
            if (number := ports.resolve_port(container.at, wanted)) in ports.tcp_ports(
                container.at
            ):
                return container, number
        if number := ports.resolve_port(containers[0].at, wanted):
            return containers[0], number
    declared = [(each, *pair) for each in containers for pair in ports.tcp_ports(each.at).items()]
    if port:
        known = listing(label or str(number) for _, number, label in declared) or "none"
        raise LameduckError(f"the pod has no port {port}; it has {known}")
    public = (
        (each, number) for each, number, label in declared if not _NOT_FOR_USERS.search(label)
    )
    return next(public, (containers[0], None))


def guess_traffic(traffic: TrafficPlan, container: Container, port: int) -> TrafficPlan:
    """Return the test request to use when the user gave no --url: `GET /` or a gRPC health check.

    It is the latter if `port` has a gRPC probe and grpcio is installed. Any status below 500 counts
    as success, unless the user chose the statuses. The readiness probe's path is not used, since it
    fails on purpose during a graceful shutdown. If the port's name or probe shows HTTPS, that is
    used, and the certificate is not verified.
    """
    scheme = "https" if "https" in ports.tcp_ports(container.at).get(port, "") else "http"
    path = "/"
    for probe in ports.network_probes(container.at):
        if probe.port != port:
            continue
        if isinstance(probe, HttpGetAction):
            scheme = probe.scheme
        elif probe.grpc_service is not None and has_grpc():
            scheme = "grpc"
            path = GRPC_HEALTH
    return replace(
        traffic,
        target=Url(scheme, traffic.target.host, port, path),
        expect=traffic.expect if traffic.expect.is_chosen else _ANY_ANSWER,
        tls=Tls(insecure=True) if scheme == "https" else traffic.tls,
        connections=Connections.FRESH if scheme == "grpc" else traffic.connections,
    )


def _with_overrides(pod: PodLifecycle, main: str, overrides: Overrides) -> PodLifecycle:
    containers = {each.name: each for each in pod.containers if each.name not in overrides.without}
    containers[main] = structs.replace(
        containers[main],
        pre_stop=overrides.hook or containers[main].pre_stop,
        stop_signal=overrides.signal or containers[main].stop_signal,
    )
    grace = pod.grace if overrides.grace is None else overrides.grace
    return PodLifecycle(tuple(containers.values()), grace)


def _with_port(traffic: TrafficPlan, main: Container, port: int | None) -> TrafficPlan | None:
    """Return the traffic plan with its URL pointed at the port of the container `main`.

    If no port is known, return None when the user gave no URL, and otherwise raise an error.
    """
    if traffic.target.host == FOUND_LATER:
        traffic = replace(traffic, target=replace(traffic.target, host="localhost"))
    if traffic.is_guessed:
        return guess_traffic(traffic, main, port) if port else None
    port = port or next((probe.port for probe in ports.network_probes(main.at)), None)
    if not port:
        raise LameduckError(
            "--url needs a port, and the pod declares none, or several", hint="Give it with --port."
        )
    return replace(traffic, target=replace(traffic.target, port=port))
