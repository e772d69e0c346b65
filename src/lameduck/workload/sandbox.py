"""Turn a workload into a pod that an engine can start, and list what cannot be reproduced."""

import re
from collections.abc import Iterator

from lameduck.manifests.fields import Field, ShapeError
from lameduck.model import remedies, sandbox
from lameduck.model.errors import LameduckError
from lameduck.model.stop import ContainerPhase
from lameduck.model.words import listing
from lameduck.workload.container import STOP_SIGNAL_IS_DROPPED
from lameduck.workload.environment import expand_variables
from lameduck.workload.ports import read_probe, tcp_ports
from lameduck.workload.prestop import HookTarget, read_hook
from lameduck.workload.sandbox_data import Overrides, SandboxData, path_in_volume
from lameduck.workload.workload import Workload

_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")
# Both engines give these anyway, so adding one back after `drop: [ALL]` is no privilege.
_ORDINARY = re.compile(
    "CHOWN|DAC_OVERRIDE|FOWNER|FSETID|KILL|NET_BIND_SERVICE|SETFCAP|SETGID|SETPCAP|SETUID"
)
_ALLOW = "--allow-host-access"


def sandbox_spec_of(workload: Workload, overrides: Overrides, main: str) -> sandbox.SandboxSpec:
    """Return a description of the workload's pod from which Docker or Podman can start it.

    `overrides` are the user's command-line changes to the pod, and `main` names the container that
    receives the test traffic. Raise `LameduckError` if a container, volume, ConfigMap or Secret
    that is named does not exist, and `ShapeError` if a field is malformed.
    """
    return _SandboxBuilder(workload, overrides, main).sandbox_spec()


class _SandboxBuilder:
    def __init__(self, workload: Workload, overrides: Overrides, main: str) -> None:
        self._workload, self._overrides, self._main = workload, overrides, main
        self._spec, manifest = workload.template.spec, workload.manifest
        name = manifest.ref.name + ("" if manifest.kind == "Pod" else "-0")
        self._name = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-") or "pod"
        self._data = SandboxData(workload, overrides, self._name)
        self._omissions = self._data.omissions

    def sandbox_spec(self) -> sandbox.SandboxSpec:
        spec, overrides = self._spec, self._overrides
        phases = list(self._workload.template.container_phases())
        self._refuse_unknown_names({each["name"].text() for each, _ in phases})
        containers = tuple(
            self._container(each, phase)
            for each, phase in phases
            if each["name"].text() not in overrides.without
        )
        volumes = tuple(self._volumes({m.volume for each in containers for m in each.mounts}))
        on_host = [name for name in _HOST_NAMESPACES if spec[name].flag()]
        if on_host and not overrides.allows_host:
            self._omissions.append(f"It does not get {listing(on_host)} without {_ALLOW}.")
        self._omissions += self._what_only_a_cluster_has([each for each, _ in phases])
        context = spec["securityContext"]
        return sandbox.SandboxSpec(
            name=self._name,
            containers=containers,
            volumes=volumes,
            shares_processes=self._workload.template.shares_processes,
            host_namespaces=frozenset(on_host if overrides.allows_host else ()),
            fs_group=context["fsGroup"].integer(),
            groups=tuple(each.integer() or 0 for each in context["supplementalGroups"]),
            hosts=tuple(
                (name, alias["ip"].text())
                for alias in spec["hostAliases"]
                for name in alias["hostnames"].texts()
            ),
            network=overrides.network,
            secrets=tuple(self._data.secrets),
            omissions=tuple(dict.fromkeys(self._omissions)),
        )

    def _refuse_unknown_names(self, containers: set[str]) -> None:
        given = {*self._overrides.images, *(n for n in self._overrides.without if "/" not in n)}
        if unknown := given - containers - {""}:
            known = listing(sorted(containers))
            raise LameduckError(f"the pod has no container {min(unknown)}, only {known}")

    def _container(self, at: Field, phase: ContainerPhase) -> sandbox.ContainerSpec:
        name, images = at["name"].text(), self._overrides.images
        if not re.fullmatch("[a-z0-9][a-z0-9-]*", name):
            raise ShapeError(at["name"], "a name of lower-case letters, digits and dashes")
        variables = self._data.environment(at)
        on_host = self._spec["hostNetwork"].flag()
        hooks = {
            each: read_hook(at, each, host_network=on_host) for each in ("postStart", "preStop")
        }
        for each, hook in hooks.items():
            if hook and hook.target is HookTarget.OTHER_HOST:
                self._omissions.append(f"{name}'s {each} hook is for another host, and is not run.")
        return sandbox.ContainerSpec(
            name=name,
            image=images.get(name) or (name == self._main and images.get("")) or at["image"].text(),
            phase=phase,
            command=tuple(expand_variables(word, variables) for word in at["command"].texts()),
            args=tuple(expand_variables(word, variables) for word in at["args"].texts()),
            environment=variables,
            working_dir=at["workingDir"].text(),
            security=self._security(at),
            mounts=tuple(_mount(each, variables) for each in at["volumeMounts"]),
            ports=tuple(tcp_ports(at)),
            post_start=hooks["postStart"].action() if hooks["postStart"] else None,
            startup=read_probe(at, "startupProbe"),
            readiness=read_probe(at, "readinessProbe"),
            may_pull=at["imagePullPolicy"].text() != "Never",
            stdin=at["stdin"].flag(),
            tty=at["tty"].flag(),
        )

    def _security(self, container: Field) -> sandbox.SecurityContext:
        own, pods = container["securityContext"], self._spec["securityContext"]
        added = tuple(
            each.upper().removeprefix("CAP_") for each in own["capabilities"]["add"].texts()
        )
        asked = ["privileged", *added] if own["privileged"].flag() else added
        withheld = [e for e in asked if not (self._overrides.allows_host or _ORDINARY.fullmatch(e))]
        if withheld:
            name = container["name"].text()
            self._omissions.append(f"{name} does not get {listing(withheld)} without {_ALLOW}.")
        escalation = own["allowPrivilegeEscalation"]
        return sandbox.SecurityContext(
            user=(own["runAsUser"] or pods["runAsUser"]).integer(),
            group=(own["runAsGroup"] or pods["runAsGroup"]).integer(),
            non_root=(own["runAsNonRoot"] or pods["runAsNonRoot"]).flag(),
            read_only_root=own["readOnlyRootFilesystem"].flag(),
            no_new_privileges=bool(escalation) and not escalation.flag(),
            privileged=own["privileged"].flag() and self._overrides.allows_host,
            added=tuple(each for each in added if each not in withheld),
            dropped=own["capabilities"]["drop"].texts(),
        )

    def _volumes(self, mounted: set[str]) -> Iterator[sandbox.Volume]:
        declared = {each["name"].text(): each for each in self._spec["volumes"]}
        for claim in self._workload.manifest.root["spec"]["volumeClaimTemplates"]:
            declared[claim["metadata"]["name"].text()] = claim["volume"]
        if unknown := (mounted | self._overrides.volumes.keys()) - declared.keys():
            raise LameduckError(f"the pod has no volume {min(unknown)}")
        return (self._data.volume(name, declared[name]) for name in sorted(mounted))

    def _what_only_a_cluster_has(self, containers: list[Field]) -> Iterator[str]:
        workload = self._workload
        if any(container.loses_its_stop_signal for container in self._workload.containers):
            yield f"It is assumed that {STOP_SIGNAL_IS_DROPPED}. See --signal."
        hooks = {each.name: each.hook for each in workload.containers if each.hook}
        for name in (name for name, hook in hooks.items() if hook.analysis.lingers):
            yield f"{name}'s hook may end sooner here. {remedies.DETACH_THE_JOB}"
        if left_out := sorted(name for name in self._overrides.without if "/" not in name):
            yield f"Left out as asked: {listing(left_out)}."
        if workload.injected:
            yield f"The injected {workload.injected.name} is not there."
        if self._spec["serviceAccountName"]:
            yield "There is no API server, and no token for its service account."
        unapplied = []
        if any(each["resources"]["limits"] for each in containers):
            unapplied.append("resource limits")
        if any(each["livenessProbe"] for each in containers):
            unapplied.append("liveness probes")
        if unapplied:
            yield f"Its {listing(unapplied)} are not applied."
        for exposure in (each for each in workload.exposures if each.balancer):
            yield (
                f"The cloud load balancer of {exposure.via} keeps routing for longer than a "
                "Service. Set --routing-delay, or measure it in the cluster."
            )


def _mount(at: Field, variables: dict[str, str]) -> sandbox.VolumeMount:
    sub_path = at["subPath"].text() or expand_variables(at["subPathExpr"].text(), variables)
    path = "/" + at["mountPath"].text().strip("/")
    return sandbox.VolumeMount(
        at["name"].text(), path, path_in_volume(at["subPath"], sub_path), at["readOnly"].flag()
    )
