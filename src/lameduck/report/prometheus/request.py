"""What is needed to count lost requests: where Prometheus is, and when each workload stopped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lameduck.model.findings import ObjectRef
from lameduck.workload.services import Exposure

Span = tuple[float, float]
"""A beginning and an end, in Unix seconds."""
PodStop = tuple[str, Span]
"""A pod's name, and the time within which it stopped."""


@dataclass(frozen=True)
class PrometheusSettings:
    """How to reach Prometheus and which of its series to read, as the user's flags give it.

    Credentials may also be in the environment: LAMEDUCK_PROMETHEUS_TOKEN for a bearer token, or
    LAMEDUCK_PROMETHEUS_USER and LAMEDUCK_PROMETHEUS_PASSWORD for basic authentication.
    """

    url: str = field(repr=False)
    """`--prometheus URL`: the server, with any path prefix. It may hold a password."""
    token_file: Path | None = None
    """`--prometheus-token-file FILE`: a file that holds a bearer token."""
    ca_file: Path | None = None
    """`--prometheus-ca-file FILE`: the certificates to trust, in place of the system's."""
    headers: Sequence[str] = field(default=(), repr=False)
    """`--prometheus-header 'NAME: VALUE'`, repeatable: such as Mimir's X-Scope-OrgID."""
    labels: Sequence[str] = ()
    """`--prometheus-label NAME=VALUE`, repeatable: read only series with it, as `cluster=prod`."""
    query: str | None = None
    """`--prometheus-query PROMQL`: the counters of failed requests, in place of a proxy's."""
    total_query: str | None = None
    """`--prometheus-total-query PROMQL`: the counters of all requests, to go with `query`."""
    service_label: str = "service"
    """`--prometheus-service-label NAME`: the label of `query` that names a Service or workload."""


@dataclass(frozen=True)
class WorkloadStops:
    """A workload, the Services that lead to it, and the times at which its pods stopped."""

    workload: ObjectRef
    exposures: Sequence[Exposure]
    """Each Service that selects its pods, with the routes, such as Ingresses, that lead to it."""
    stops: Sequence[Span]
    """When each stop began and ended, as pairs of Unix times in any order.

    For a stop whose end is unknown, give the end of its grace period. If this is empty, the stops
    are looked for in the metrics of kube-state-metrics.
    """
    ignored_stops: Sequence[Span] = ()
    """Other stops of it, which are not measured. Their failures are not taken for the usual."""
