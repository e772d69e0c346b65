"""Find the situations, listed in a known server's entry, in which stopping the server does harm."""

import re
from collections.abc import Callable, Iterator, Sequence

from lameduck.model.knowledge.schema import Pitfall, Server
from lameduck.workload.container import Container
from lameduck.workload.template import ControllerType
from lameduck.workload.workload import Workload

_GOES_WITH_THE_POD = frozenset(
    ("name", "emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI")
)


def pitfalls_in(
    workload: Workload, listed: Callable[[Server], Sequence[Pitfall]]
) -> Iterator[tuple[Container, Pitfall]]:
    """Yield each container whose server has a known harmful configuration, with that `Pitfall`.

    An example is a server that needs a preStop hook and has none. `listed` returns the pitfalls to
    test for a server, as in `lambda server: server.needed_hook`, and only the first that applies is
    yielded. A Job's containers are skipped, since they often run a server's tools and not the
    server.
    """
    for container in workload.containers:
        pitfalls = listed(container.server) if container.server else ()
        if not pitfalls or workload.template.is_batch:
            continue
        if found := next((each for each in pitfalls if _is_in(each, workload, container)), None):
            yield container, found


def _is_in(pitfall: Pitfall, workload: Workload, container: Container) -> bool:
    beside = {each.server.name for each in workload.containers if each.server}
    return (
        container.main.is_in(pitfall)
        and not (pitfall.unless_hook and _may_have_hook(workload, pitfall.unless_hook))
        and not (pitfall.beside and beside.isdisjoint(pitfall.beside))
        and (not pitfall.replicated or _is_replicated(workload))
        and (not pitfall.ephemeral or _keeps_nothing(workload, container))
    )


def _may_have_hook(workload: Workload, pattern: str) -> bool:
    hooks = (each.hook_text for each in workload.containers)
    return any(each.runs_unseen_script or re.search(pattern, each.text) for each in hooks)


def _is_replicated(workload: Workload) -> bool:
    if workload.template.controller_type is not ControllerType.REPLICATED:
        return False
    scale = workload.inventory.scale_of(workload.template)
    return scale is None or not scale.is_at_most_one


def _keeps_nothing(workload: Workload, container: Container) -> bool:
    # A mount with no volume of its name is of a StatefulSet's claim template.
    passing = {
        volume["name"].text()
        for volume in workload.template.spec["volumes"]
        if _GOES_WITH_THE_POD.issuperset(volume.names())
    }
    return all(mount["name"].text() in passing for mount in container.at["volumeMounts"])
