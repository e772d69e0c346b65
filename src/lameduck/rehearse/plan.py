"""The settings of a rehearsal: the pod to stop, and the requests or job to give it first."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from lameduck.model.findings import ObjectRef
from lameduck.model.redaction import redact, without
from lameduck.model.sandbox import SandboxSpec
from lameduck.model.stop import ContainerLifecycle, PodLifecycle
from lameduck.rehearse.jobs import JobPlan
from lameduck.rehearse.traffic.plan import TrafficPlan

DEFAULT_START_TIMEOUT = 30.0
IMAGE = "Image"
"""The workload kind that reports show for a rehearsal of an image with no manifest."""


@dataclass(frozen=True)
class RehearsalPlan:
    """The settings of one rehearsal: what to run, its requests or job, and time limits."""

    pod: PodLifecycle
    """The grace period, and each container's command, hook and stop signal."""
    traffic: TrafficPlan | None = None
    """The requests to send, or None to send none."""
    start_timeout: float = DEFAULT_START_TIMEOUT
    """The seconds that each step of starting may take."""
    stop_after: float | None = None
    """The seconds to let the program start, in place of waiting until it is ready, or None.

    Any requests or job begin only then, and the stop follows them.
    """
    during_startup: bool = False
    """Whether to stop the program while it is still starting, and send it no requests."""
    isolate: bool = True
    """Whether to run a local command as PID 1 of a PID namespace, where the system allows it."""
    jobs: JobPlan | None = None
    """The background job to give the program, or None to give none."""
    focus: str | None = None
    """The name of the container under test. None means the first one that is not a sidecar."""
    sandbox_spec: SandboxSpec | None = None
    """The pod to start in a container engine. It is None for a command or a live workload."""
    workload: ObjectRef | None = None
    """The object or image under test, or None for a local command."""
    places: Mapping[str, tuple[str, int | None]] = field(default_factory=dict)
    """The file and line at which each container is declared, by container name."""
    least_sleep: int = 0
    """The shortest preStop sleep to advise, in seconds, if the pod needs a longer one than it has.

    For a pod in a container engine it is what `lameduck check` advises, since a shorter sleep can
    pass here and lose requests behind real proxies.
    """

    @property
    def main(self) -> ContainerLifecycle:
        """The container under test: the one named by the plan's `focus` field, if that is set.

        Otherwise it is the pod's first container that is not a sidecar.
        """
        return self.pod.container(self.focus) if self.focus else self.pod.mains[0]

    @property
    def has_a_manifest(self) -> bool:
        """Whether what is tested is a Kubernetes object, rather than a command or a bare image."""
        return self.workload is not None and self.workload.kind != IMAGE

    def for_container(self, name: str) -> "RehearsalPlan":
        """Return a copy of these test settings in which the container `name` is the one under test.

        The copy has no requests or background job to send. It is used to diagnose the shutdown of
        each of a pod's containers separately.
        """
        return replace(self, focus=name, traffic=None, jobs=None)

    def without_secrets(self, log: Iterable[str]) -> list[str]:
        """Return the lines of the tested program's log, with the plan's credentials masked.

        Those are the ones in its requests and its pod. Any other text that looks like a credential
        is masked too.
        """
        secrets = [*self.traffic.secrets] if self.traffic else []
        secrets += self.sandbox_spec.secrets if self.sandbox_spec else ()
        return [redact(without(secrets, line), longest=None) for line in log]
