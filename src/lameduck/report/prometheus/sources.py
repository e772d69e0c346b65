"""The proxies whose metrics are known, and the names that each gives to a Service."""

import hashlib
import pkgutil
import re
from collections.abc import Iterator, Mapping
from functools import cache

import msgspec
from msgspec import Struct

from lameduck.workload.services import Exposure, port_names, rules_leading_to


class Naming(Struct, frozen=True, forbid_unknown_fields=True):
    """One way in which a proxy's metrics name a Service."""

    template: str
    """The name that the proxy gives a Service, such as `{namespace}-{service}-{port}@kubernetes`.

    If several labels identify the Service, their values are joined by `/`. The placeholders are the
    Service's `namespace`, `service` and `port`. With `route_kinds` there are also `route_kind` in
    lower case, `route_namespace`, `route`, the indexes `rule` and `backend`, and `match_hash`,
    which is the start of the SHA-256 of the rule's `match`.
    """
    route_kinds: tuple[str, ...] = ()
    """The kinds of route, such as `HTTPRoute`, for a proxy that names its series after routes.

    `template` then gives one name for each rule of such a route that leads to the Service.
    """
    only_backend: bool = False
    """Whether the name applies only to a route's rule whose one backend is this Service."""
    pattern: str | None = None
    """A regex for a name with parts that cannot be predicted, such as a hash.

    The regex's groups are joined, and the result is compared with the filled-in `template`.
    """


class MetricSource(Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """A proxy, such as Traefik, whose Prometheus metrics count the requests to each Service."""

    name: str
    labels: tuple[str, ...]
    """The labels that say which Service a series is about. A namespace comes first."""
    naming: tuple[Naming, ...] = ()
    metrics: tuple[str, ...] = ()
    """Its request counters. A Service is read from the first one that has series for it."""
    ceiling: str | None = None
    """A counter of the proxy's final responses to all clients, or None if none is needed.

    Its failures cap those of a Service, which may include attempts that the proxy retried.
    """
    failed: tuple[dict[str, str], ...] = ()
    """A series counts failures if its labels match any of these, such as `{"code": "5..|499"}`."""
    matchers: tuple[str, ...] = ()
    """These PromQL label matchers are added to every query."""
    joins_with_dashes: bool = False
    """Whether each run of dots and dashes in a name becomes one dash."""
    misses_outages: bool = False
    """Whether requests go uncounted while a Service has no endpoint."""
    tested: str = ""
    """A sentence for the user on how far the reading of these metrics was tested."""
    url: str = ""
    """A link to the source of these facts."""

    def is_failure(self, labels: Mapping[str, str]) -> bool:
        """Return whether the series with these labels counts requests that failed."""
        return any(
            all(re.fullmatch(pattern, labels.get(name, "")) for name, pattern in each.items())
            for each in self.failed
        )

    def names_of(self, exposure: Exposure) -> Iterator[str]:
        """Yield each name that this proxy's metrics may give the Service in `exposure`.

        An example is `shop-web-80@kubernetes`. Parts that cannot be predicted, such as hashes, are
        left out, so pass a name from the metrics through `plain_name` before comparing.
        """
        service, rules = exposure.service.ref, list(rules_leading_to(exposure))
        for naming in self.naming:
            routes: list[dict[str, object]] = [
                {
                    "route_kind": rule.route.kind.lower(),
                    "route_namespace": rule.route.namespace,
                    "route": rule.route.name,
                    "rule": rule.index,
                    "backend": rule.backend_index,
                    "match_hash": hashlib.sha256(rule.match.encode()).hexdigest()[:20],
                }
                for rule in rules
                if rule.route.kind in naming.route_kinds
                and (rule.backends == 1 or not naming.only_backend)
            ]
            for fields in routes if naming.route_kinds else [{}]:
                for port in port_names(exposure) if "{port}" in naming.template else [""]:
                    name = naming.template.format(
                        namespace=service.namespace, service=service.name, port=port, **fields
                    )
                    yield self._joined(name)

    def plain_name(self, name: str) -> str:
        """Return a Service's name from this proxy's metrics in the form that lameduck can predict.

        Parts such as a hash are removed. For a proxy that needs it, such as Traefik, each run of
        dots and dashes becomes one dash.
        """
        for naming in self.naming:
            if naming.pattern and (found := re.fullmatch(naming.pattern, name)):
                return self._joined("".join(found.groups()))
        return self._joined(name)

    def _joined(self, name: str) -> str:
        return re.sub(r"[.-]+", "-", name) if self.joins_with_dashes else name


class _SourcesFile(Struct, forbid_unknown_fields=True):
    source: tuple[MetricSource, ...]


@cache
def known_sources() -> tuple[MetricSource, ...]:
    """Return the proxies whose request metrics lameduck can read, such as Traefik and Envoy.

    They are described in `sources.toml`, which is beside this module.
    """
    text = pkgutil.get_data(__package__, "sources.toml") or b""
    return msgspec.toml.decode(text, type=_SourcesFile).source
