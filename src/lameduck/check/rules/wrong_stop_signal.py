"""Find a server, such as nginx, whose stop signal is not one that shuts it down gracefully."""

import re
from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.model import messages, remedies
from lameduck.model.findings import Severity
from lameduck.model.knowledge import server_named
from lameduck.model.knowledge.schema import Server
from lameduck.model.stop import stop_signal
from lameduck.workload import image_edits
from lameduck.workload.config_files import CODE_FORMATS
from lameduck.workload.container import Container
from lameduck.workload.edits import Fix
from lameduck.workload.program import INSTALLS_A_HANDLER, ConfiguredProgram
from lameduck.workload.settings import without_comment_lines
from lameduck.workload.workload import Workload

_LOADS_MORE = r"(?m)^[ \t]*(?:require|require_relative|load|eval|instance_eval)\b|import \*"


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation for each known server that its stop signal does not stop gracefully.

    Also reported are a server whose settings turn its drain off or give it no time, a Go program
    whose source handles only SIGINT, and a program that dies at once because it has no handler and
    is not PID 1. The signal is not judged if it never reaches the server, if a start script or the
    server's config file handles it, or if a preStop hook might drain the server.
    """
    for container in workload.containers:
        yield from _with_drain_turned_off(container)
        yield from _under_a_supervisor(workload, container)
        yield from _listening_for_another_signal(workload, container)
        yield from _dying_with_no_handler(workload, container)
        server, signal = container.server, container.launch.signal
        if server is None or _signal_is_irrelevant(container, server):
            continue
        if not server.drops_work_on(signal) and signal not in server.waits_for_clients_on:
            yield from _with_no_time_to_drain(workload, container, container.main)
            continue
        cure = server.how_to_drain or remedies.graceful_signal(
            server.graceful[0], is_official=bool(server.image_stop_signal)
        )
        opening = f"The container's stop signal is {signal}."
        at = container.command_field if container.signal_is_assumed else container.at["image"]
        if server.graceful and container.launch.is_forwarded:
            opening = f"The start script's trap sends {signal} to {server.name}."
            at = container.command_field
            cure = f"In the trap, send it `kill -{server.graceful[0].removeprefix('SIG')}` instead."
        elif server.graceful and signal != (sent := stop_signal(container.lifecycle)):
            opening = f"The container's {sent} is rewritten to {signal}."
            at = container.command_field
            cure = f"Rewrite it to {server.graceful[0]} instead."
        yield Violation(
            container.at["lifecycle"]["stopSignal"] or at,
            f"{opening} {server.effect_of(signal)}",
            container.name,
            cure=cure,
            severity=_severity(workload, container, server),
            evidence=container.assumptions,
            fix=_fix(container, server),
        )


def _fix(container: Container, server: Server) -> Fix | None:
    """Return a fix that sets the image's STOPSIGNAL, or None if that alone is not the cure."""
    is_rewritten = container.launch.signal != stop_signal(container.lifecycle)
    if server.how_to_drain or is_rewritten or container.launch.is_forwarded:
        return None
    return image_edits.stop_signal_fix(container, server.graceful[0])


def _listening_for_another_signal(workload: Workload, container: Container) -> Iterator[Violation]:
    missing, signal = container.missing_handler, container.launch.signal
    if missing and missing.exits_anyway:
        yield Violation(
            container.command_field,
            f"The {missing.language} program listens for os.Interrupt and not for {signal}, which "
            "ends it at once and skips its shutdown code.",
            container.name,
            cure=f"Add `syscall.{signal}` to the signals that it listens for.",
            severity=workload.severity_of_lost_signal(container, certain=False),
            evidence=(f"It asks for its signals at {missing.place}.",),
        )


def _dying_with_no_handler(workload: Workload, container: Container) -> Iterator[Violation]:
    if workload.dies_mid_work(container):
        missing = container.missing_handler
        name = f"The {missing.language} program" if missing else container.program
        yield Violation(
            container.command_field,
            f"{messages.has_no_handler(name, container.launch.signal)} and is not PID 1, so the "
            "signal ends it at once and cuts the work that is running.",
            container.name,
            cure=container.how_to_handle_signal,
            severity=workload.severity_of_lost_signal(container, certain=False),
            evidence=(missing.evidence,) if missing else (),
        )


def _with_drain_turned_off(container: Container) -> Iterator[Violation]:
    for server, setting, is_on in container.main.drain_modes:
        if server.drain_mode and not is_on:
            name, value = server.drain_mode.setting[-1].lstrip("$"), server.drain_mode.off
            yield Violation(
                setting.where,
                f"{server.name} drains on no signal while {name} is {value}: it drops the "
                "requests that are running.",
                container.name,
                cure=(server_named(server.runs_on) or server).how_to_drain or "",
                severity=Severity.NOTE if container.hook else Severity.WARNING,
            )


def _under_a_supervisor(workload: Workload, container: Container) -> Iterator[Violation]:
    """Yield a violation for each server to which its supervisor sends no graceful signal."""
    if container.hook and container.hook.may_drain:
        return  # The hook may stop the programs itself.
    for each in container.supervised:
        server, launch, manager = each.program.server, each.launch, each.manager
        if not server or launch.blocker or launch.handled_by_script or not each.program.has_work:
            continue
        if not server.drops_work_on(launch.signal):
            yield from _with_no_time_to_drain(workload, container, each.program)
        elif server.graceful and not (
            launch.is_forwarded or each.program.config_traps(launch.signal)
        ):
            wanted = server.graceful[0].removeprefix("SIG")
            yield Violation(
                each.where,
                f"{manager.name} stops {each.name} with {launch.signal}, whatever the container's "
                f"stop signal. {server.effect_of(launch.signal)}",
                container.name,
                cure=manager.how_to_signal.format(program=each.name, signal=wanted),
                severity=Severity.NOTE if workload.template.is_batch else Severity.WARNING,
            )


def _with_no_time_to_drain(
    workload: Workload, container: Container, program: ConfiguredProgram
) -> Iterator[Violation]:
    """Yield a violation if a server's graceful shutdown timeout is 0, as its default is.

    It is only a note if the image may set the timeout where lameduck cannot see it, or if the pod
    shows no sign of taking requests.
    """
    server, settings = program.server, program.settings
    if not server or not server.drains_only_if_set:
        return
    given = settings.find(server, server.drain)
    if given and not (program.drain and program.drain.seconds == 0):
        return
    is_seen = given or settings.is_unset(server, server.drain)
    serves = not workload.template.is_batch and (workload.exposures or container.ports)
    yield Violation(
        given.where if given else container.command_field,
        f"{server.name} drains for no longer than its {server.drain[0].removeprefix('-D')}, which "
        + ("is set to 0." if given else "is 0 unless set, and no such setting is seen here."),
        container.name,
        cure=server.how_to_drain or "",
        severity=Severity.WARNING if is_seen and serves else Severity.NOTE,
    )


def _signal_is_irrelevant(container: Container, server: Server) -> bool:
    """Return whether it does not matter which stop signal the container's server is sent.

    For example, a script or a preStop hook might start the server's graceful shutdown, or the
    signal might never reach the server.
    """
    if container.launch.handled_by_script or not container.gets_the_signal:
        return True
    if not container.main.has_work:
        return True
    if server.drains_if_given and server.drains_if_given in _all_that_is_given(container):
        return True
    if container.main.config_traps(container.launch.signal):
        return True
    hook = container.hook
    if server.proxy and not server.graceful:
        # All that can be done for such a proxy is to keep it until the work is over.
        return container.is_native_sidecar or bool(hook and hook.may_wait)
    return hook is not None and hook.may_drain


def _all_that_is_given(container: Container) -> str:
    """Return a container's configuration, and the build steps that may write more of it."""
    steps = container.image.build.run_scripts if container.image.build else ""
    return without_comment_lines(f"{container.configuration}\n{steps}")


def _unseen_code_may_trap(container: Container, server: Server) -> bool:
    """Return whether a server's config is code that is not all read, or that traps some signal."""
    if set(CODE_FORMATS).isdisjoint(server.config_files.values()):
        return False
    code = container.settings.config_code(server)
    is_unread = container.settings.names_unread_file(server)
    return is_unread or bool(re.search(INSTALLS_A_HANDLER, code) or re.search(_LOADS_MORE, code))


def _severity(workload: Workload, container: Container, server: Server) -> Severity:
    if workload.template.is_batch:
        return Severity.NOTE
    if not server.graceful:
        named = container.named_config_files
        is_read = container.environment.files or (
            named and all(map(container.environment.read, named))
        )
        pattern = None if is_read else server.may_drain_if_given
        may_be_configured = pattern and re.search(pattern, container.configuration)
        return Severity.NOTE if may_be_configured else Severity.WARNING
    if container.launch.signal in server.waits_for_clients_on:
        # Whether the wait lasts depends on the clients.
        return Severity.NOTE if container.signal_is_assumed else Severity.WARNING
    if not container.signal_is_assumed:
        # A setting or a version that is not seen may put the server in one of its variants.
        is_unsure = server.variant or _unseen_code_may_trap(container, server)
        return Severity.WARNING if is_unsure else Severity.ERROR
    # An image that is named after the server is probably built on the official one.
    derived = server.image_stop_signal and server.name in container.at["image"].text()
    return Severity.NOTE if derived and not container.launch.is_forwarded else Severity.WARNING
