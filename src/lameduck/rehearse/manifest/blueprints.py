"""A pod template as a blueprint for an engine, with a list of what cannot be reproduced."""

import re
from collections.abc import Iterator

from lameduck.check.member import STOP_SIGNAL_IS_DROPPED
from lameduck.check.surroundings import substituted
from lameduck.manifests.fields import Field, ShapeError
from lameduck.model import remedies
from lameduck.model.blueprint import Blueprint, Mount, Phase, Recipe, Security, Volume
from lameduck.model.errors import LameduckError
from lameduck.model.words import listing
from lameduck.rehearse.manifest import handlers
from lameduck.rehearse.manifest.chosen import Chosen
from lameduck.rehearse.manifest.overrides import Overrides
from lameduck.rehearse.manifest.supplies import Supplies, inside

_HOST_NAMESPACES = ("hostNetwork", "hostPID", "hostIPC")
# Both engines give these anyway, so adding one back after `drop: [ALL]` is no privilege.
_ORDINARY = re.compile(
    "CHOWN|DAC_OVERRIDE|FOWNER|FSETID|KILL|NET_BIND_SERVICE|SETFCAP|SETGID|SETPCAP|SETUID"
)
_ALLOW = "--allow-host-access"


def blueprint_of(chosen: Chosen, overrides: Overrides, main: str) -> Blueprint:
    return _Drawing(chosen, overrides, main).blueprint()


class _Drawing:
    def __init__(self, chosen: Chosen, overrides: Overrides, main: str) -> None:
        self._subject, self._overrides, self._main = chosen.subject, overrides, main
        self._spec, manifest = chosen.subject.workload.spec, chosen.subject.manifest
        name = manifest.ref.name + ("" if manifest.kind == "Pod" else "-0")
        self._name = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-") or "pod"
        self._supplies = Supplies(chosen, overrides, self._name)
        self._omissions = self._supplies.omissions

    def blueprint(self) -> Blueprint:
        spec, overrides = self._spec, self._overrides
        phases = list(self._phases())
        self._refuse_unknown_names({each["name"].text() for each, _ in phases})
        recipes = tuple(
            self._recipe(each, phase)
            for each, phase in phases
            if each["name"].text() not in overrides.without
        )
        volumes = tuple(self._volumes({m.volume for recipe in recipes for m in recipe.mounts}))
        on_host = [name for name in _HOST_NAMESPACES if spec[name].flag()]
        if on_host and not overrides.allows_host:
            self._omissions.append(f"It does not get {listing(on_host)} without {_ALLOW}.")
        self._omissions += self._what_only_a_cluster_has([each for each, _ in phases])
        context = spec["securityContext"]
        return Blueprint(
            name=self._name,
            recipes=recipes,
            volumes=volumes,
            # Under hostPID, too, the program is not PID 1.
            shares_processes=spec["shareProcessNamespace"].flag() or spec["hostPID"].flag(),
            host_namespaces=frozenset(on_host if overrides.allows_host else ()),
            fs_group=context["fsGroup"].integer(),
            groups=tuple(each.integer() or 0 for each in context["supplementalGroups"]),
            hosts=tuple(
                (name, alias["ip"].text())
                for alias in spec["hostAliases"]
                for name in alias["hostnames"].texts()
            ),
            network=overrides.network,
            secrets=tuple(self._supplies.secrets),
            omissions=tuple(dict.fromkeys(self._omissions)),
        )

    def _phases(self) -> Iterator[tuple[Field, Phase]]:
        for each in self._spec["initContainers"]:
            yield each, Phase.SIDECAR if each["restartPolicy"].text() == "Always" else Phase.INIT
        yield from ((each, Phase.MAIN) for each in self._spec["containers"])

    def _refuse_unknown_names(self, containers: set[str]) -> None:
        given = {*self._overrides.images, *(n for n in self._overrides.without if "/" not in n)}
        for name in sorted(given - containers - {""}):
            raise LameduckError(
                f"the pod has no container {name}, only {listing(sorted(containers))}"
            )

    def _recipe(self, at: Field, phase: Phase) -> Recipe:
        name, images = at["name"].text(), self._overrides.images
        if not re.fullmatch("[a-z0-9][a-z0-9-]*", name):
            raise ShapeError(at["name"], "a name of lower-case letters, digits and dashes")
        variables = self._supplies.environment(at)
        for hook in ("postStart", "preStop"):
            if at["lifecycle"][hook]["httpGet"] and not handlers.hook_of(at, hook):
                self._omissions.append(f"{name}'s {hook} hook is for another host, and is not run.")
        return Recipe(
            name=name,
            image=images.get(name) or (name == self._main and images.get("")) or at["image"].text(),
            phase=phase,
            command=tuple(substituted(word, variables) for word in at["command"].texts()),
            args=tuple(substituted(word, variables) for word in at["args"].texts()),
            environment=variables,
            working_dir=at["workingDir"].text(),
            security=self._security(at),
            mounts=tuple(_mount(each, variables) for each in at["volumeMounts"]),
            ports=tuple(handlers.ports_of(at)),
            post_start=handlers.hook_of(at, "postStart"),
            startup=handlers.probe_of(at, "startupProbe"),
            readiness=handlers.probe_of(at, "readinessProbe"),
            may_pull=at["imagePullPolicy"].text() != "Never",
            stdin=at["stdin"].flag(),
            tty=at["tty"].flag(),
        )

    def _security(self, container: Field) -> Security:
        own, pods = container["securityContext"], self._spec["securityContext"]
        added = tuple(
            each.upper().removeprefix("CAP_") for each in own["capabilities"]["add"].texts()
        )
        withheld = (
            []
            if self._overrides.allows_host
            else [
                *["privileged"] * own["privileged"].flag(),
                *(each for each in added if not _ORDINARY.fullmatch(each)),
            ]
        )
        if withheld:
            name = container["name"].text()
            self._omissions.append(f"{name} does not get {listing(withheld)} without {_ALLOW}.")
        escalation = own["allowPrivilegeEscalation"]
        return Security(
            user=(own["runAsUser"] or pods["runAsUser"]).integer(),
            group=(own["runAsGroup"] or pods["runAsGroup"]).integer(),
            non_root=(own["runAsNonRoot"] or pods["runAsNonRoot"]).flag(),
            read_only_root=own["readOnlyRootFilesystem"].flag(),
            no_new_privileges=bool(escalation) and not escalation.flag(),
            privileged=own["privileged"].flag() and self._overrides.allows_host,
            added=tuple(each for each in added if each not in withheld),
            dropped=own["capabilities"]["drop"].texts(),
        )

    def _volumes(self, mounted: set[str]) -> Iterator[Volume]:
        declared = {each["name"].text(): each for each in self._spec["volumes"]}
        for claim in self._subject.manifest.root["spec"]["volumeClaimTemplates"]:
            declared[claim["metadata"]["name"].text()] = claim["volume"]
        for name in sorted((mounted | self._overrides.volumes.keys()) - declared.keys()):
            raise LameduckError(f"the pod has no volume {name}")
        return (self._supplies.volume(name, declared[name]) for name in sorted(mounted))

    def _what_only_a_cluster_has(self, containers: list[Field]) -> Iterator[str]:
        subject = self._subject
        if any(member.loses_its_stop_signal for member in self._subject.members):
            yield f"It is assumed that {STOP_SIGNAL_IS_DROPPED}. See --signal."
        for member in (each for each in subject.members if each.hook and each.hook.reading.lingers):
            yield f"{member.name}'s hook may end sooner here. {remedies.DETACH_THE_JOB}"
        if left_out := sorted(name for name in self._overrides.without if "/" not in name):
            yield f"Left out as asked: {listing(left_out)}."
        if subject.injected:
            yield f"The injected {subject.injected.name} is not there."
        if self._spec["serviceAccountName"]:
            yield "There is no API server, and no token for its service account."
        unapplied = ["resource limits"] * any(each["resources"]["limits"] for each in containers)
        unapplied += ["liveness probes"] * any(each["livenessProbe"] for each in containers)
        if unapplied:
            yield f"Its {listing(unapplied)} are not applied."
        for exposure in (each for each in subject.exposures if each.balancer):
            yield (
                f"The cloud load balancer of {exposure.via} keeps routing for longer than a "
                "Service. Set --routing-delay, or measure it in the cluster."
            )


def _mount(at: Field, variables: dict[str, str]) -> Mount:
    sub_path = at["subPath"].text() or substituted(at["subPathExpr"].text(), variables)
    path = "/" + at["mountPath"].text().strip("/")
    return Mount(at["name"].text(), path, inside(at["subPath"], sub_path), at["readOnly"].flag())
