"""The one parser of preStop and postStart hooks, for manifests and for live pods.

It follows the kubelet's handler runner:
https://github.com/kubernetes/kubernetes/blob/v1.31.0/pkg/kubelet/lifecycle/handlers.go
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import TYPE_CHECKING

from msgspec import Struct

from lameduck.images.reference import ImageReference
from lameduck.manifests.fields import Field, field_over
from lameduck.model.actions import ExecAction, FailingAction, HookAction, SleepAction
from lameduck.model.knowledge.schema import Server
from lameduck.model.settings import normalised
from lameduck.model.shell.hook_analysis import HookAnalysis, analyse_hook
from lameduck.model.shell.hook_commands import PID_1, StopRequest
from lameduck.model.shell.invocation import Script
from lameduck.model.shell.launch import Launch
from lameduck.model.signals import SIGKILL, SIGTERM
from lameduck.model.stop import NEVER
from lameduck.workload.environment import Environment
from lameduck.workload.ports import LOOPBACK, read_http_get

if TYPE_CHECKING:
    from lameduck.kube.objects import PodContainer

KINDS = ("exec", "sleep", "httpGet", "tcpSocket")

_ANY_PROCESS = r"^\$\{?\w+\}?$|\.pid\b"
_SLEEP_AND_SHELLS = ("sleep", "sh", "bash", "ash", "dash", "exec")
_EDITS_FILES = ("touch", "rm", "mv", "cp", "ln", "sed", "mkdir", "chmod")


class HookTarget(Enum):
    """Which host receives an httpGet hook's request: the pod, its node or some other host.

    The kubelet sends the request from the node's network, so `localhost` usually means the node.
    """

    POD = auto()
    NODE = auto()
    """The hook names a loopback address, and the pod does not share the node's network."""
    OTHER_HOST = auto()


class Hook(Struct, frozen=True):
    """A lifecycle hook of one container, with an analysis of how long it takes."""

    container: Field
    """The container's entry in the pod spec. `at` is the hook's own field in it."""
    at: Field
    kind: str | None
    """One of `exec`, `sleep`, `httpGet` and `tcpSocket`, or None if the hook has no handler."""
    argv: tuple[str, ...]
    """An exec hook's command. It is empty for any other kind."""
    analysis: HookAnalysis
    target: HookTarget
    """The host that an httpGet hook calls. It is `POD` for any other kind."""

    @property
    def command(self) -> Field:
        """The field that holds an exec hook's command."""
        return self.at["exec"]["command"]

    @property
    def may_wait(self) -> bool:
        """Whether the hook might take time to run, and so delay the stop signal."""
        return self.analysis.opaque or self.analysis.most > 0

    @property
    def is_only_a_sleep(self) -> bool:
        """Whether the hook waits for a fixed time and does nothing else."""
        analysis = self.analysis
        sleeps = all(each.rpartition("/")[2] in _SLEEP_AND_SHELLS for each in analysis.programs)
        acts = analysis.opaque or analysis.does_more_than_sleep or analysis.changed_files
        return sleeps and not acts and 0 < analysis.least == analysis.most < NEVER

    @property
    def may_drain(self) -> bool:
        """Whether the hook might stop the app gracefully, or wait until its work is done.

        It cannot if it only prints and sleeps for a fixed time, in its background jobs too.
        """
        analysis = self.analysis
        is_fixed = analysis.least == analysis.most < NEVER and not analysis.opaque
        names = {each.rpartition("/")[2] for each in analysis.programs}
        acts = (
            analysis.stop_requests or analysis.changed_files or not names.isdisjoint(_EDITS_FILES)
        )
        return bool(acts) or analysis.acts_in_background or not is_fixed

    def first_stop_of(self, launch: Launch, server: Server | None) -> StopRequest | None:
        """Return the hook's first signal or command that makes the container's app stop, if any.

        An example is `nginx -s quit`. `launch` is the program that the container ends up running,
        and `server` is lameduck's entry for that program, or None if there is none.
        """
        if not self.analysis.stop_requests:
            return None
        image = ImageReference.parse(self.container["image"].text()).last_segment
        names = {launch.name or image, *((server.name, *server.programs) if server else ())}
        if launch.unread:
            # An entrypoint that was not read is likely to run its argument, or the image's program.
            names |= {image, *(word for word in launch.argv[1:2] if not word.startswith("-"))}
        graceful = server.graceful if server else ()
        stopping = {None, launch.signal, SIGTERM, "SIGINT", SIGKILL, *graceful}
        stopping |= set(server.abrupt if server else ())
        ports = {f":{port['containerPort'].text()}" for port in self.container["ports"]}
        for request in self.analysis.stop_requests:
            words = re.findall(r"[\w-]+", request.target.lower())
            is_named = request.target in ports or any(name.lower() in words for name in names)
            is_pid1 = request.target == PID_1 and not (launch.blocker or launch.handled_by_script)
            # A plain SIGTERM that names another process says nothing of the server.
            is_meant = request.signal != SIGTERM or re.search(_ANY_PROCESS, request.target)
            if request.signal in graceful and is_meant:
                return request
            if (is_named or is_pid1) and request.signal in stopping:
                return request
        return None

    def may_end(self, script: Script | None) -> bool:
        """Return whether the hook might make the container's app, or its start script, exit.

        It might if it sends a signal, runs an unknown program, or changes a file whose path appears
        in `script`. That is the container's start script, or None if there is none.
        """
        text = (script and script.text) or ""
        tells_by_file = any(path in text for path in self.analysis.changed_files)
        acts = self.analysis.opaque or self.analysis.acts_in_background
        return acts or self.analysis.sent is not None or tells_by_file

    def action(self) -> HookAction | None:
        """Return the hook as an action to perform: a command, a sleep or an HTTP GET.

        A hook that is bound to fail gives a `FailingAction` with the reason. Return None if the
        hook has no handler, or sends its request to another host.
        """
        if self.kind == "exec":
            command = self.command.texts()
            return ExecAction(command) if command else FailingAction("it has no command")
        if self.kind == "sleep":
            return SleepAction(self.analysis.least)
        if self.kind == "tcpSocket":
            return FailingAction("the kubelet cannot run a tcpSocket hook")
        host = self.at["httpGet"]["host"].text()
        if self.target is HookTarget.NODE:
            return FailingAction(f"to the kubelet, {host} is the node and not the pod")
        if self.kind is None or self.target is HookTarget.OTHER_HOST:
            return None
        request = read_http_get(self.container, self.at["httpGet"])
        return request or FailingAction("the container has no port of that name")


def read_hook(
    container: Field,
    name: str = "preStop",
    environment: Environment | None = None,
    *,
    host_network: bool = False,
) -> Hook | None:
    """Parse the container's preStop or postStart hook, or return None if it has no such hook.

    If `environment` is given, the script files that the hook runs are read from it and analysed.
    `host_network` says whether the pod shares the node's network, so that `localhost` reaches it.
    """
    at = container["lifecycle"][name]
    if not at:
        return None
    kind = next((each for each in KINDS if at[each]), None)
    argv: tuple[str, ...] = ()
    analysis, target = HookAnalysis(opaque=kind in ("sleep", "httpGet")), HookTarget.POD
    if kind == "exec":
        command = at["exec"]["command"]
        argv = (command.text(),) if isinstance(command.value, str) else command.texts()
        if environment:
            analysis = analyse_hook(
                argv,
                environment.shell_variables,
                environment.read,
                uses_defaults=environment.uses_defaults,
            )
        else:
            analysis = analyse_hook(argv, {}, lambda _: None)
    elif kind == "sleep" and (seconds := at["sleep"]["seconds"].integer()) is not None:
        analysis = HookAnalysis(max(seconds, 0), max(seconds, 0))
    elif kind == "httpGet" and (host := at["httpGet"]["host"].text()):
        if not LOOPBACK.fullmatch(host):
            target = HookTarget.OTHER_HOST
        elif not host_network:
            target = HookTarget.NODE
    return Hook(container, at, kind, argv, analysis, target)


def pre_stop_hooks(containers: Iterable[PodContainer]) -> dict[str, Hook]:
    """Return the preStop hooks of a live pod's containers, by container name.

    The containers' variables, files and ports are not read, nor is `hostNetwork`. So rely on a
    hook's `kind` and `analysis`, and not on its `target` or `action`.
    """
    hooks = {
        each.name: read_hook(field_over({"lifecycle": {"preStop": each.lifecycle.pre_stop}}))
        for each in containers
        if each.lifecycle.pre_stop
    }
    return {name: hook for name, hook in hooks.items() if hook}


def is_stray_hook(holder: Field, name: str) -> bool:
    """Return whether the key `name` in the mapping `holder` is a misplaced or misspelt `preStop`.

    Kubernetes does not run such a hook. Examples are `preStop` outside `lifecycle`, and `pre_stop`.
    """
    return normalised(name) == "prestop" and (holder.key, name) != ("lifecycle", "preStop")
