"""Find a sidecar, such as a mesh proxy, that exits while the pod's app still needs it.

The sidecar may be declared in the manifest, or injected when the pod is created.
"""

import math
import re
from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.model.durations import seconds
from lameduck.model.findings import Severity
from lameduck.model.knowledge.schema import Proxy
from lameduck.model.platforms import NATIVE_SIDECARS_SINCE
from lameduck.model.stop import NEVER
from lameduck.workload import edits
from lameduck.workload.container import Container
from lameduck.workload.mesh import InjectedProxy
from lameduck.workload.workload import Workload

_TIME_TO_DRAIN = 5


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation for each sidecar that stops before a container that relies on it.

    Reliance is inferred, as from a proxy's name or a `localhost` address in the other's settings.
    Native sidecars are skipped, since the kubelet stops them last.
    """
    timings = {each: timing for each, timing in workload.timings if not each.is_native_sidecar}
    if workload.injected:
        needed = max(timing.asks_for for timing in timings.values())
        yield from _injected(workload.injected, needed)
    for container, timing in timings.items():
        users = [other for other in timings if other is not container and _uses(other, container)]
        if users and not timing.hook_may_be_longer and not container.ignores_signal:
            slowest = max(users, key=lambda user: timings[user].asks_for)
            yield from _declared(workload, container, slowest)
        yield from _needed_by_a_hook(workload, container)


def _needed_by_a_hook(workload: Workload, container: Container) -> Iterator[Violation]:
    """Yield a violation if a server with no hook stops while another container's hook needs it."""
    pattern = container.server.needed_by_hook if container.server else ""
    if not pattern or container.hook or container.ignores_signal:
        return
    if user := next((c for c in workload.mains if re.search(pattern, c.hook_text.text)), None):
        yield Violation(
            container.at["name"],
            f"{container.name} stops at once, while the preStop hook of {user.name} still needs "
            f"{container.program} in order to hand its work over.",
            container.name,
            cure=f"Give {container.name} a preStop hook that waits until the handover is done.",
        )


def _is_behind(container: Container) -> bool:
    return container.server is not None and container.server.proxy is Proxy.BEHIND


def _uses(user: Container, container: Container) -> bool:
    if _is_behind(user):
        return False
    local = set(re.findall(r"(?:localhost|127\.0\.0\.1):([0-9]+)", user.configuration))
    called = not local.isdisjoint(container.ports.keys() - user.ports.keys())
    server = container.server
    is_proxy = server is not None and server.proxy is not None
    called |= bool(server and server.needs_proxy and user.server and user.server.proxy)
    is_named_so = "proxy" in container.name and "proxy" not in user.name
    return called or is_proxy or (is_named_so and not _guards_metrics(container))


def _guards_metrics(container: Container) -> bool:
    """Return whether a proxy seems only to stand in front of the app's metrics."""
    ports = [each["name"].text() for each in container.at["ports"]]
    is_for_metrics = bool(ports) and all("metrics" in each for each in ports)
    return is_for_metrics or "kube-rbac-proxy" in container.at["image"].text()


def _declared(workload: Workload, container: Container, user: Container) -> Iterator[Violation]:
    timings = dict(workload.timings)
    timing, user_timing = timings[container], timings[user]
    server = container.server
    # Where a signal is known to be abrupt, wrong-stop-signal already says so.
    drains = not server or bool(server.graceful or server.abrupt or server.second_signal_aborts)
    # What drains by itself only has to stay for as long as new work comes.
    in_front = not _is_behind(container)
    needed = user_timing.serves_for if in_front else user_timing.asks_for
    goes_with_it = timing.asks_for <= (0 if in_front else user_timing.serves_for)
    drops_at_once = goes_with_it and not drains and not workload.template.is_batch
    if (timing.asks_for >= needed and not drops_at_once) or needed == NEVER:
        return
    stays = math.ceil(needed) + (0 if in_front and needed else _TIME_TO_DRAIN)
    when = f"{seconds(timing.asks_for)} after the stop request" if timing.asks_for else "at once"
    goes_on = f"goes on for {seconds(needed)}" if needed else "is still finishing its work"
    cure = edits.sleep_cure(workload, stays, f"so that {container.name} outlasts it")
    if workload.cluster.has(NATIVE_SIDECARS_SINCE) and (server is None or server.proxy):
        native = "Make it a native sidecar, which is stopped last: move it to `initContainers` "
        cure = f"{native}with `restartPolicy: Always`. Or {cure[0].lower()}{cure[1:]}"
    fix = edits.sleep_in(workload, [container], stays, keep_grace=True)
    yield Violation(
        container.at["name"],
        f"{container.name} is an ordinary container and stops {when}, while {user.name}, which "
        f"relies on it, {goes_on}.",
        container.name,
        cure=cure,
        fix=fix,
        advised_sleep=stays,
    )


def _injected(proxy: InjectedProxy, needed: float) -> Iterator[Violation]:
    if proxy.awaits_the_app or not proxy.lasts < needed < NEVER:
        return
    when = f"{seconds(proxy.lasts)} after the stop request" if proxy.lasts else "at once"
    yield Violation(
        proxy.at,
        f"The injected {proxy.name} stops carrying traffic {when}, while the app goes on for "
        f"{seconds(needed)}.",
        proxy.name,
        cure=f'Make it a native sidecar with the annotation `{proxy.native_annotation}: "true"`, '
        f"or set {proxy.where_to_set} to at least {math.ceil(needed) + _TIME_TO_DRAIN} seconds.",
        # A time that the user set for the proxy suggests that it is not a native sidecar.
        severity=Severity.NOTE if proxy.native_since and not proxy.is_set else None,
        evidence=(proxy.assumption,),
    )
