"""Run a pod in Docker or Podman as the kubelet would, with init containers, probes and hooks."""

import asyncio
import contextlib
import socket
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from lameduck.engines.container import HookExit, Route
from lameduck.engines.oci.container import EngineContainer
from lameduck.engines.oci.engine import Engine
from lameduck.engines.oci.images import image_config
from lameduck.engines.oci.netns import socket_in_network_of
from lameduck.engines.oci.sandbox import Sandbox, sandbox_for
from lameduck.model import actions
from lameduck.model.actions import HttpGetAction, PortAction
from lameduck.model.durations import seconds
from lameduck.model.errors import LameduckError
from lameduck.model.sandbox import ContainerSpec, SandboxSpec
from lameduck.model.stop import ContainerPhase
from lameduck.rehearse.plan import RehearsalPlan
from lameduck.rehearse.runtimes import base
from lameduck.rehearse.traffic import sockets
from lameduck.rehearse.traffic.client import PROXY_HANGS_UP_WITHIN, HttpClient, OverloadedError
from lameduck.rehearse.traffic.plan import TrafficPlan
from lameduck.rehearse.traffic.protocols import has_grpc
from lameduck.rehearse.traffic.request import Request
from lameduck.rehearse.traffic.target import Url, parse_path
from lameduck.rehearse.traffic.tls import Tls
from lameduck.threads import in_thread

_PROBE_EVERY = 0.2
_LOOPBACK_ALIASES = {"localhost": "127.0.0.1", "0.0.0.0": "127.0.0.1"}
_PROXIED = (
    "Queued connections: the traffic went through the engine's port proxy, which hides whether "
    "the pod had read a request that it dropped."
)
_UNSEEN = (
    "Signal handlers and open ports: the engine's processes cannot be seen from here, so causes "
    "rest on behaviour alone."
)


@contextlib.asynccontextmanager
async def start_pod(
    plan: RehearsalPlan, spec: SandboxSpec, engine: Engine
) -> AsyncIterator["PodRuntime"]:
    """Start a pod in Docker or Podman, and yield it for the length of an `async with` block.

    `spec` describes the pod's containers and volumes, and `plan` holds the rehearsal's settings.
    The pod and its volumes are removed when the block ends.
    """
    images = {
        each.name: await in_thread(
            partial(image_config, engine, each.image, may_pull=each.may_pull)
        )
        for each in spec.containers
    }
    containers = tuple(
        structs.replace(each, image_stop_signal=images[each.name].stop_signal)
        for each in plan.pod.containers
    )
    plan = replace(plan, pod=structs.replace(plan.pod, containers=containers))
    async with sandbox_for(engine, spec, images, _ports(plan, spec)) as sandbox:
        runtime = PodRuntime(plan, spec, sandbox)
        await runtime.start()
        yield runtime


def _ports(plan: RehearsalPlan, spec: SandboxSpec) -> set[int]:
    """Return the pod's declared ports, and those that its hooks, probes or test requests use."""
    handlers: list[object] = [each.pre_stop for each in plan.pod.containers]
    for container in spec.containers:
        handlers += [container.post_start, container.startup, container.readiness]
    found = {each.port for each in handlers if isinstance(each, HttpGetAction | PortAction)}
    found |= {port for container in spec.containers for port in container.ports}
    return found | ({plan.traffic.target.port} if plan.traffic else set())


class PodRuntime(base.Runtime):
    """A pod in Docker or Podman, which is started and probed as the kubelet would do it.

    `plan` holds the rehearsal's settings, and `spec` describes the pod's containers and volumes.
    `sandbox` is the pod's network and volumes, already created, which its containers will join.
    """

    def __init__(self, plan: RehearsalPlan, spec: SandboxSpec, sandbox: Sandbox) -> None:
        super().__init__(plan)
        self._spec = spec
        self._sandbox = sandbox
        self.running: dict[str, EngineContainer] = {}
        for port in _ports(plan, spec):
            route = sandbox.route_to(port)
            self.job_variables[f"LAMEDUCK_PORT_{port}"] = f"{route.host}:{route.port}"
        if not sandbox.is_visible:
            self.untested.append(_UNSEEN)

    async def start(self) -> None:
        """Start the pod's containers in order, as the kubelet does.

        Before going on, wait for each init container, postStart hook and sidecar's startup probe.
        Raise `LameduckError` if one fails, or takes longer than the plan's `start_timeout`.
        """
        for spec in self._spec.containers:
            container = await self._sandbox.start(spec)
            if spec.phase is ContainerPhase.INIT:
                await self._await_init_container(spec.name, container)
                continue
            self.running[spec.name] = container
            if spec.post_start and (failure := await self._run_post_start(spec, spec.post_start)):
                reason = f"{spec.name}'s postStart hook failed ({failure})"
                raise _never_ready(reason, log=container.log())
            if spec.phase is ContainerPhase.SIDECAR and spec.startup:
                await self._await_probe(spec.name, "startup", spec.startup)

    async def await_readiness(self) -> None:
        """Wait until each container passes its startup and readiness probes.

        If a container has neither probe, wait until it stops using the CPU. That wait is skipped
        for the container that will get test requests, since `await_port` later waits for its port.
        """
        for name, container in self.running.items():
            spec = self._spec.container(name)
            if spec.startup:
                await self._await_probe(name, "startup", spec.startup)
            if spec.readiness:
                await self._await_probe(name, "readiness", spec.readiness)
            takes_traffic = self.plan.traffic and name == self.plan.main.name
            if not (spec.startup or spec.readiness or takes_traffic):
                await base.wait_until_settled(container, is_worker=bool(self.plan.jobs))

    async def await_port(self, port: int) -> Route:
        """Wait until the pod listens on `port` at its own IP, and return where to connect to it.

        If just one container is seen to listen there, it becomes the container under test. Raise
        `LameduckError` after the plan's `start_timeout`.
        """
        route = self._sandbox.route_to(port)
        if route.is_proxied:
            self.untested.insert(0, _PROXIED)
        deadline = time.monotonic() + self.plan.start_timeout
        while not await self._is_served(port, route):
            if time.monotonic() > deadline:
                raise _never_ready(
                    f"nothing listened on its own address at port {port} within "
                    f"{seconds(self.plan.start_timeout)}",
                    hint=base.listening_hint(self._listeners) or base.MORE_TIME,
                )
            await asyncio.sleep(_PROBE_EVERY / 4)
        return route

    async def run_http_hook(self, hook: HttpGetAction) -> HookExit:
        """Send the request of an httpGet lifecycle hook, and return how the hook ended.

        Any HTTP status counts as success, as it does for the kubelet.
        """
        answer = await self._http_get(hook)
        if answer.status:
            return HookExit(time.monotonic(), 0)
        return HookExit(time.monotonic(), None, f"GET on port {hook.port}: {answer.ending}")

    async def check_pre_stop_hooks(self) -> None:
        """Find the httpGet preStop hooks that lameduck cannot send to the host that they name.

        Such a hook names the pod's localhost, and lameduck cannot enter the pod's network on this
        machine. If the hook's port is also open on the pod's IP address, the hook will be sent
        there instead, and the report says so. Otherwise the rehearsal is marked inconclusive.
        """
        for container in self.plan.pod.containers:
            hook = container.pre_stop
            if not (isinstance(hook, HttpGetAction) and self._is_out_of_reach(hook)):
                continue
            if await _is_open(self._sandbox.route_to(hook.port)):
                self.untested.append(
                    f"Listening on {hook.loopback_host}: {container.name}'s preStop hook was sent "
                    "to the pod's own address instead."
                )
            else:
                self._doubt_hook(f"{container.name}'s preStop", hook)

    def _doubt_hook(self, name: str, hook: HttpGetAction) -> None:
        self.doubts.append(
            f"{name} hook was not tested: it goes to {hook.loopback_host}, and lameduck cannot "
            "reach the pod's loopback interface from here. With an engine on this machine, add "
            "--allow-host-access or run lameduck as root. Or else rehearse in a cluster."
        )

    @property
    def _listeners(self) -> set[tuple[str, int]]:
        return {at for each in self.running.values() for at in each.snapshots[-1].listening}

    def _loopback_socket(self, family: socket.AddressFamily) -> socket.socket:
        """Return a socket that can reach the pod's own localhost, or raise OSError."""
        living = [each for each in self.running.values() if not each.exit]
        if not (self._sandbox.is_visible and living):
            raise ProcessLookupError
        return socket_in_network_of(living[0].snapshots[-1].processes[0].pid, family)

    def _is_out_of_reach(self, action: HttpGetAction) -> bool:
        """Return whether an httpGet action goes to a pod's localhost that lameduck cannot reach."""
        try:
            if action.loopback_host:
                self._loopback_socket(socket.AF_INET).close()
        except OSError:
            return True
        return False

    async def _http_get(self, action: HttpGetAction) -> Request:
        """Send the request of an httpGet hook or probe, and return the record of how it ended.

        It goes to the pod's localhost if the action names that host and lameduck can reach it, and
        otherwise to the pod's IP address.
        """
        host = action.loopback_host.strip("[]") or self._sandbox.address
        target = Url(action.scheme, host, action.port, parse_path(action.path))
        plan = TrafficPlan(target, headers=action.headers, tls=Tls(insecure=True))
        client = HttpClient(plan, self._sandbox.route_to(action.port))
        if action.loopback_host and not self._is_out_of_reach(action):
            address = _LOOPBACK_ALIASES.get(host, host)
            if host == "localhost":
                served = base.served_address(self._listeners, [address, "::1"], action.port)
                address = served or address
            client = HttpClient(plan, Route(address, action.port), self._loopback_socket)
        request = Request(time.monotonic())
        with contextlib.suppress(OverloadedError):
            await client.send(request, pooled=False)
        return request

    async def _is_served(self, port: int, route: Route) -> bool:
        if not self._sandbox.is_visible:
            return await _is_open(route)
        servers = [
            name
            for name, each in self.running.items()
            if base.served_address(each.snapshots[-1].listening, [self._sandbox.address], port)
        ]
        if len(servers) == 1:
            self.plan = replace(self.plan, focus=servers[0])
        return bool(servers)

    async def _await_init_container(self, name: str, container: EngineContainer) -> None:
        try:
            ending = await asyncio.wait_for(container.exited(), self.plan.start_timeout)
            if not ending.code:
                return
            how = f"exited with code {ending.code}"
        except TimeoutError:
            how = f"had not finished after {seconds(self.plan.start_timeout)}"
        hint = f"If it cannot work here, leave it out with `--without {name}`."
        raise _never_ready(f"its init container {name} {how}", hint, container.log())

    async def _run_post_start(self, spec: ContainerSpec, hook: actions.HookAction) -> str | None:
        """Run a postStart hook, and return why it failed, or None if it did not."""
        if isinstance(hook, actions.SleepAction):
            await asyncio.sleep(hook.seconds)
            return None
        if isinstance(hook, actions.FailingAction):
            return hook.reason
        try:
            async with asyncio.timeout(self.plan.start_timeout):
                if isinstance(hook, actions.ExecAction):
                    return await self._run_probe(spec.name, hook)
                failure = (await self.run_http_hook(hook)).error
        except TimeoutError:
            return "it did not end"
        if failure and self._is_out_of_reach(hook):
            self._doubt_hook(f"{spec.name}'s postStart", hook)
            return None
        return failure or None

    async def _await_probe(self, name: str, kind: str, probe: actions.ProbeAction) -> None:
        failure: str | None = "no answer"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.plan.start_timeout):
                while failure := await self._run_probe(name, probe):
                    if self.running[name].exit:
                        raise self.early_exit_error(name)
                    await asyncio.sleep(_PROBE_EVERY)
                return
        reason = f"after {seconds(self.plan.start_timeout)}, {name}'s {kind} probe still gave"
        raise _never_ready(f"{reason} {failure}", base.MORE_TIME, self.running[name].log())

    async def _run_probe(self, name: str, probe: actions.ProbeAction) -> str | None:
        """Run a Kubernetes probe once on the named container, and return why it failed, or None."""
        if isinstance(probe, actions.ExecAction):
            ending = await self.running[name].run_aside(probe.command)
            return ending.error or (f"exit code {ending.code}" if ending.code else None)
        if isinstance(probe, PortAction):
            passed = await _port_probe_passes(probe, self._sandbox.route_to(probe.port))
            return None if passed else f"a failure on port {probe.port}"
        answer = await self._http_get(probe)
        return None if answer.ok else answer.ending


def _never_ready(reason: str, hint: str = "", log: Sequence[str] = ()) -> LameduckError:
    return LameduckError(f"the pod never became ready: {reason}", hint=hint, log=log)


async def _port_probe_passes(probe: PortAction, route: Route) -> bool:
    if probe.grpc_service is None or not has_grpc():
        return await _is_open(route)
    from lameduck.rehearse.traffic.grpc_calls import GrpcClient

    plan = TrafficPlan(Url("grpc", route.host, route.port, "/"))
    return await GrpcClient(plan, route).is_serving(probe.grpc_service)


async def _is_open(route: Route) -> bool:
    """Return whether the pod accepts a TCP connection at the host and port in `route`.

    The port proxy of Docker or Podman accepts every connection, so through one this also waits to
    see whether the proxy hangs up.
    """
    try:
        with (
            await sockets.connect(route.host, route.port) as sock,
            contextlib.suppress(TimeoutError),
        ):
            if route.is_proxied:
                return bool(
                    await asyncio.wait_for(sockets.receive(sock), 2 * PROXY_HANGS_UP_WITHIN)
                )
    except OSError:
        return False
    return True
