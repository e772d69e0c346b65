"""Run one pod on Docker or Podman: its pause container, and the containers that join it."""

import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any

from lameduck.engines.container import Route
from lameduck.engines.oci import janitor
from lameduck.engines.oci.api import EngineError
from lameduck.engines.oci.container import EngineContainer, is_visible
from lameduck.engines.oci.engine import Engine
from lameduck.engines.oci.images import ImageConfig
from lameduck.engines.oci.pause import pause_program
from lameduck.engines.oci.volumes import Volumes, tar_archive
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import without
from lameduck.model.sandbox import POD_IP, ContainerSpec, SandboxSpec, VolumeFile
from lameduck.threads import in_thread

_PAUSE = ".lameduck-pause"
_POD_LABEL = "lameduck.pod"
_LOOPBACK = "127.0.0.1"


@contextlib.asynccontextmanager
async def sandbox_for(
    engine: Engine,
    sandbox_spec: SandboxSpec,
    images: Mapping[str, ImageConfig],
    ports: Collection[int],
) -> AsyncIterator["Sandbox"]:
    """Yield a started pod sandbox, and remove its containers and volumes when the block ends.

    `images` is keyed by container name, and `ports` are those that lameduck will connect to.
    """
    sandbox = Sandbox(engine, sandbox_spec, images)
    try:
        await in_thread(lambda: sandbox.open(ports))
        yield sandbox
    finally:
        for container in sandbox.containers:
            container.close()
        await in_thread(lambda: janitor.remove(engine.api, f"{_POD_LABEL}={sandbox.name}"))


class Sandbox:
    """A pod's network and volumes, which a pause container keeps alive as it does in Kubernetes.

    `images` is keyed by container name.
    """

    def __init__(
        self, engine: Engine, sandbox_spec: SandboxSpec, images: Mapping[str, ImageConfig]
    ) -> None:
        self._engine = engine
        self._api = engine.api
        self._spec = sandbox_spec
        self._images = images
        self.name = f"lameduck-{secrets.token_hex(5)}"
        self._labels = engine.labels | {_POD_LABEL: self.name}
        self._volumes = Volumes(engine, sandbox_spec, self.name)
        self._pause = ""
        self._published: dict[int, int] = {}
        self.containers: list[EngineContainer] = []
        self.address = _LOOPBACK
        self.is_visible = False
        """Whether the pod's processes and ports can be seen through this machine's /proc."""

    def open(self, ports: Collection[int]) -> None:
        """Create the volumes, start the pause container, and make these ports reachable."""
        try:
            self._volumes.create(self._labels)
            self._pause = self._create("pause", self._pause_config(ports))
            program = VolumeFile(_PAUSE, pause_program(self._engine.architecture), 0o755)
            path = f"/containers/{self._pause}"
            self._api.call("PUT", f"{path}/archive", tar_archive([program]), path="/")
            self._api.call("POST", f"{path}/start")
            self._volumes.fill(self._pause)
            self._find_routes(self._api.call("GET", f"{path}/json"))
        except EngineError as error:
            raise LameduckError(f"{self._api.name} cannot make the pod: {error.message}") from None

    def route_to(self, port: int) -> Route:
        """Return the host and port at which this machine can reach one of the pod's ports.

        Only a port that was given to `open` is sure to be reachable there.
        """
        if port in self._published:
            return Route(_LOOPBACK, self._published[port], is_proxied=True)
        return Route(self.address, port)

    async def start(self, spec: ContainerSpec) -> EngineContainer:
        """Create one of the pod's containers in the sandbox, and start it.

        Raise `LameduckError` if it cannot start, or if the kubelet would refuse it for
        runAsNonRoot.
        """
        words = self._images[spec.name].argv(spec.command, spec.args)
        argv = tuple(word.replace(POD_IP, self.address) for word in words)
        if not argv:
            raise LameduckError(f"neither {spec.name} nor its image has a command")
        try:
            container_id = await in_thread(
                lambda: self._create(spec.name, self._container_config(spec, argv))
            )
            self.containers.append(EngineContainer(self._api, container_id, argv, tty=spec.tty))
            await self.containers[-1].start()
        except EngineError as error:
            reason = without(self._spec.secrets, error.message)
            raise LameduckError(f"{self._api.name} cannot start {spec.name}: {reason}") from None
        return self.containers[-1]

    def _create(self, role: str, config: dict[str, Any]) -> str:
        config |= {"Labels": self._labels, "Healthcheck": {"Test": ["NONE"]}}
        # A log on the engine's disk could hold secrets, and an init would take PID 1's place.
        config["HostConfig"] |= {"LogConfig": {"Type": "none"}, "Init": False}
        name = f"{self.name}.{role}" if role == "pause" else f"{self.name}-{role}"
        return str(self._api.call("POST", "/containers/create", config, name=name)["Id"])

    def _pause_config(self, ports: Collection[int]) -> dict[str, Any]:
        pod = self._spec
        on_host = "hostNetwork" in pod.host_namespaces
        published = [] if on_host else [f"{port}/tcp" for port in ports]
        return {
            "Image": self._images[pod.containers[0].name].id,
            "Entrypoint": [f"/{_PAUSE}"],
            "User": "65535:65535",
            "WorkingDir": "/",
            "Hostname": "" if on_host else pod.name[:63],
            "ExposedPorts": {port: {} for port in published},
            "HostConfig": {
                "NetworkMode": "host" if on_host else pod.network or "bridge",
                "IpcMode": "host" if "hostIPC" in pod.host_namespaces else "shareable",
                "PortBindings": {port: [{"HostIp": _LOOPBACK}] for port in published},
                "ExtraHosts": [f"{name}:{address}" for name, address in pod.hosts],
                "Mounts": self._volumes.pause_mounts,
                "CapDrop": ["ALL"],
            },
        }

    def _container_config(self, spec: ContainerSpec, argv: tuple[str, ...]) -> dict[str, Any]:
        pod = self._spec
        security = spec.security
        image = self._images[spec.name]
        pause = f"container:{self._pause}"
        pid_mode = pause if pod.shares_processes else ""
        user = image.user if security.user is None else str(security.user)
        name = user.partition(":")[0]
        # https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/kubelet/kuberuntime/security_context_others.go
        if security.non_root and not (name.isdecimal() and int(name)):
            raise LameduckError(
                f"the kubelet would not start {spec.name}: it has runAsNonRoot, and its user "
                f"({name or 'root'}) is not a number above 0"
            )
        if security.group is not None:
            user = f"{name or 0}:{security.group}"
        environment = {"HOSTNAME": pod.name, **spec.environment}
        groups = (*pod.groups, pod.fs_group)
        return {
            "Image": image.id,
            "Entrypoint": argv[:1],
            "Cmd": argv[1:],
            "Env": [f"{k}={v.replace(POD_IP, self.address)}" for k, v in environment.items()],
            "WorkingDir": spec.working_dir or image.working_dir,
            "User": user,
            "OpenStdin": spec.stdin,
            "Tty": spec.tty,
            "HostConfig": {
                "NetworkMode": "host" if "hostNetwork" in pod.host_namespaces else pause,
                "IpcMode": "host" if "hostIPC" in pod.host_namespaces else pause,
                "PidMode": "host" if "hostPID" in pod.host_namespaces else pid_mode,
                "Mounts": self._volumes.mounts_of(spec),
                "GroupAdd": [str(group) for group in groups if group is not None],
                "ReadonlyRootfs": security.read_only_root,
                "Privileged": security.privileged,
                "CapAdd": security.added,
                "CapDrop": security.dropped,
                "SecurityOpt": ["no-new-privileges"] if security.no_new_privileges else [],
            },
        }

    def _find_routes(self, pause: dict[str, Any]) -> None:
        """Decide whether to reach the pod by its IP address or through ports published on the host.

        `pause` is the engine's description of the pause container. The IP address is preferred
        where this machine can reach it, since a published port's proxy accepts connections even
        when the pod is not listening.
        """
        if not pause["State"]["Running"]:
            raise EngineError(f"its pause container exited with code {pause['State']['ExitCode']}")
        self.is_visible = is_visible(pause["State"]["Pid"], self._pause)
        settings = pause["NetworkSettings"]
        network: dict[str, Any] = next(iter((settings.get("Networks") or {}).values()), {})
        self.address = network.get("IPAddress") or _LOOPBACK
        is_direct = self.is_visible and not self._engine.is_rootless
        if not (is_direct and _is_local_address(network.get("Gateway", ""))):
            self._published = {
                int(port.partition("/")[0]): int(bindings[0]["HostPort"])
                for port, bindings in (settings.get("Ports") or {}).items()
                if bindings
            }


def _is_local_address(address: str) -> bool:
    try:
        with socket.socket() as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return bool(address)
