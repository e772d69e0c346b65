"""Find a preStop hook that starts a server's graceful shutdown but does not wait for it to end.

The kubelet then sends the stop signal, which cuts that shutdown short.
"""

from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.check.script_places import cause_in_image
from lameduck.model import remedies
from lameduck.model.findings import Severity
from lameduck.workload.workload import Workload


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation for each preStop hook that tells a server to stop but does not wait for it.

    The kubelet's stop signal then follows at once, and cuts the server's graceful shutdown short.
    Nothing is reported if the server is known to survive that signal, never gets it, or has a start
    script that handles it. A program that is not known is taken to survive the same signal twice.
    """
    for container in workload.containers:
        analysis = container.hook.analysis if container.hook else None
        if not analysis or not analysis.sent or analysis.waits_after_sending:
            continue
        sent, place = analysis.sent
        follows = container.launch.signal
        server = container.server
        if not container.gets_the_signal or container.launch.handled_by_script:
            continue
        if server and not server.second_signal_aborts and not server.drops_work_on(follows):
            if server.graceful or sent == follows:
                continue
        elif not server and (
            container.launch.is_forwarded or sent in (follows, "SIGTSTP", "SIGKILL")
        ):
            continue
        is_known = server is not None and not container.signal_is_assumed
        effect = f" {server.effect_of(follows)}" if server and follows in server.abrupt else ""
        cure = "Follow it with a sleep that is as long as the drain."
        if sent.startswith("SIG") and sent != follows:
            prose = f"{cure} Better, drop it from the hook and set the signal in the image:"
            cure = remedies.stop_signal(prose, sent)
        at, offset = container.place_in_hook(place)
        yield Violation(
            at,
            f"The preStop hook sends {sent} and returns without waiting, so the kubelet's "
            f"{follows} follows at once and cuts the drain short.{effect}",
            container.name,
            offset=offset,
            cure=cure,
            severity=Severity.ERROR if is_known and effect else None,
            evidence=(*cause_in_image(container, place), *container.assumptions),
        )
