"""What a soak knows when it has ended. Every time is a Unix time, and every pod is named."""

from dataclasses import dataclass, field
from datetime import UTC, datetime


def clock(moment: float | None) -> str:
    """Return the time of day in UTC, as the audit log has it, or `never` for None."""
    if moment is None:
        return "never"
    return f"{datetime.fromtimestamp(moment, UTC):%H:%M:%S.%f}"[:-4]


@dataclass(frozen=True)
class Span:
    what: str
    start: float
    end: float

    def covers(self, moment: float, slack: float = 0) -> bool:
        return self.start - slack <= moment <= self.end + slack

    def __str__(self) -> str:
        return f"{self.what} from {clock(self.start)} to {clock(self.end)}"


@dataclass(frozen=True)
class Ask:
    """The soak's request, which lasts until its step ends, that at most `most` of `pods` stop."""

    at: float
    pods: frozenset[str]
    most: int
    empties_node: bool = False


@dataclass
class Actions:
    """What the soak itself did to the cluster."""

    steps: list[Span] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)
    api_kills: list[float] = field(default_factory=list)
    replica_kills: list[Span] = field(default_factory=list)
    """Each names a pod of the controller, and lasts until that pod was ready again."""
    shutdowns: list[Span] = field(default_factory=list)
    """Each names a node, and lasts until its shutdown was called off."""
    megabytes: list[int] = field(default_factory=list)
    """The memory of the larger replica, after each step."""
    failure: str | None = None
    """The traceback of a step that could not be finished, which ended the soak early."""

    def step_at(self, moment: float) -> Span | None:
        """Return the last step that had begun by then, or None if none had."""
        return next((each for each in reversed(self.steps) if each.start <= moment), None)


@dataclass(frozen=True)
class ApiCall:
    """A request that created, deleted or evicted a pod, or tried to."""

    verb: str
    user: str
    at: float
    ended_at: float
    code: int | None
    """The status of the answer, or None if the API server was killed before it answered."""
    failed_webhook: str | None = None
    """The webhook that the API server went on without, or None if a replica answered."""

    def __str__(self) -> str:
        return f"the {self.verb} by {self.user.rpartition(':')[2]} at {clock(self.at)}"


@dataclass
class PodHistory:
    """One pod's life, as the audit log tells it. A time is None if that never happened."""

    name: str
    seen_at: float
    app: str = ""
    node: str = ""
    ip: str = ""
    sleep: int = 0
    """The seconds of its preStop `sleep` action."""
    creation: ApiCall | None = None
    """The call that created it, or None if that call was never answered."""
    removals: list[ApiCall] = field(default_factory=list)
    """Every delete and eviction of it, including those that were refused."""
    has_run: bool = False
    restarts: int = 0
    deleted_at: float | None = None
    """When it became Terminating, in whole seconds."""
    exited_at: float | None = None
    """When its container exited for the last time, in whole seconds."""
    was_shut_down: bool = False
    """Whether its kubelet reported that it stopped the pod for the node's shutdown."""
    unlisted_at: float | None = None
    """When its EndpointSlice last stopped listing it as ready."""

    @property
    def stopped_at(self) -> float | None:
        """When it was deleted or it exited, whichever came first."""
        return min(filter(None, (self.deleted_at, self.exited_at)), default=None)

    @property
    def removal(self) -> ApiCall | None:
        """The call that stopped the pod, or None if no call came before it had exited."""
        if self.deleted_at is None or self.deleted_at != self.stopped_at:
            return None
        allowed = (each for each in self.removals if each.code in (200, 201, None))
        return next((e for e in allowed if e.at - 1 <= self.deleted_at <= e.ended_at), None)


@dataclass(frozen=True)
class Watch:
    """A watch that stayed open. `program` is the first word of the client's user agent."""

    program: str
    address: str
    query: str
    """The path and the selectors."""
    at: float


@dataclass
class ApiLog:
    pods: dict[str, PodHistory] = field(default_factory=dict)
    watches: list[Watch] = field(default_factory=list)
    webhook_errors: list[tuple[float, str, str]] = field(default_factory=list)
    """The time, the webhook and the API server's reason, for each call that failed open."""
    no_endpoints: list[Span] = field(default_factory=list)
    """When the Service `web` had no ready endpoint."""
    marked_unready: list[float] = field(default_factory=list)
    """When the node controller marked a pod unready, having had no heartbeat from its node."""


@dataclass(frozen=True)
class Request:
    at: float
    port: int
    """The source port."""
    took: float
    error: str | None = None
    """Why it was lost, or None if it was answered with status 200."""
    resent: int = 0
    """How many packets the kernel had to send again."""
    backend: str | None = None
    """The address that kube-proxy's rules chose, or None if conntrack made no new entry for it."""


@dataclass(frozen=True)
class Evidence:
    actions: Actions
    api: ApiLog
    requests: list[Request]
    jobs: int
    cut_jobs: list[str]
    """For each job that was begun and never finished, the pod that had it."""
    records: list[dict]
    """The controller's history, which is the only part that comes from lameduck."""
