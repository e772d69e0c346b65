"""Run the rehearsals that a config file defines as `[[rehearsal]]` tables.

Each runs between its own setup and teardown shell commands. No other module runs a config file's
commands.
"""

import contextlib
import io
import signal
import sys
from collections.abc import Iterator, Sequence
from types import FrameType

import click

from lameduck.check.config import Config
from lameduck.cli.rehearse.invocation import run_rehearsal
from lameduck.cli.rehearse.named_options import (
    ParsedRehearsal,
    parse_rehearsal,
    typed_options,
    validate_files,
    validate_keys,
)
from lameduck.cli.rehearse.options import RehearsalMode, RehearseFlags
from lameduck.cli.status import ExitStatus
from lameduck.engines.dependencies import command_name, tearing_down
from lameduck.interrupts import ENDING
from lameduck.model.errors import LameduckError
from lameduck.model.redaction import redact
from lameduck.output.findings import print_error
from lameduck.output.rehearsal.render import KeptResults
from lameduck.output.rehearsal.suite import print_suite
from lameduck.output.terminal import Page
from lameduck.rehearse.suite import NamedResult, SuiteReport

_GRAVEST_FIRST = (ExitStatus.BAD_INPUT, ExitStatus.FAULTY, ExitStatus.INCONCLUSIVE)


def rehearse_named(flags: RehearseFlags, config: Config, name: str | None) -> ExitStatus:
    """Run the config file's rehearsal of this name, or all of them if `name` is None.

    The file must have a rehearsal of that name. If a chosen rehearsal is invalid, an error is
    raised before any is run. With --dry-run, they are only described. The exit status is the
    gravest of theirs: BAD_INPUT, then FAULTY, then INCONCLUSIVE.
    """
    ctx = click.get_current_context()
    validate_keys(ctx, config)
    tables = [each for each in config.rehearsals if name in (None, each.name)]
    chosen = [parse_rehearsal(ctx, config, table) for table in tables]
    for option in typed_options(ctx):
        if option.name != "dry_run" and not any(each.mode in option.modes for each in chosen):
            which = f"the rehearsal {name}" if name else f"any rehearsal in {config.file}"
            raise click.UsageError(f"{option.opts[-1]} does not suit {which}")
    if name is None and flags.result.format == "html":
        raise click.UsageError("an HTML page shows one rehearsal, so name one")
    for each in chosen:
        validate_files(config, each)
    if flags.cluster.dry_run:
        return _dry_run(chosen)
    if name is None:
        return _run_all(chosen, config.file, flags.result.format)
    return _run_one(chosen[0], config.file, flags.result.format)


def _run_one(rehearsal: ParsedRehearsal, file: str, form: str) -> ExitStatus:
    """Run one named rehearsal, and print its report, or else its errors, in the format `form`."""
    errors: list[LameduckError] = []
    if form in ("text", "html"):
        status = _run(rehearsal, errors)
        return ExitStatus.BAD_INPUT if errors else status
    report = io.StringIO()
    try:
        with contextlib.redirect_stdout(report):
            status = _run(rehearsal, errors)
    finally:
        print(report.getvalue(), end="", flush=True)
    # JSON and JUnit have room for only one document.
    if errors and (form in ("github", "markdown") or not report.getvalue()):
        result = NamedResult(rehearsal.table.name, rehearsal.table.folder, errors=tuple(errors))
        print_suite(SuiteReport(file, (result,)), form)
    return ExitStatus.BAD_INPUT if errors else status


def _run_all(chosen: Sequence[ParsedRehearsal], file: str, form: str) -> ExitStatus:
    """Run each rehearsal, even after one that fails, and print one report on all of them."""
    page = Page(sys.stderr)
    results = {each.table.name: NamedResult(each.table.name, each.table.folder) for each in chosen}
    statuses = []
    try:
        for number, each in enumerate(chosen, start=1):
            table = each.table
            page.line((f"Rehearsal {number} of {len(chosen)}: {table.name}", "bold"))
            each.context.obj = kept = KeptResults()
            errors: list[LameduckError] = []
            try:
                status = _run(each, errors)
            finally:
                results[table.name] = NamedResult(
                    table.name, table.folder, kept.proof, tuple(errors), kept.log_lines
                )
            statuses.append(ExitStatus.BAD_INPUT if errors else status)
    finally:
        # After an interrupt, this shows the rehearsals that had ended.
        print_suite(SuiteReport(file, tuple(results.values())), form)
    return next((each for each in _GRAVEST_FIRST if each in statuses), ExitStatus.CLEAN)


def _run(rehearsal: ParsedRehearsal, errors: list[LameduckError]) -> ExitStatus:
    """Run one rehearsal of the config file between its setup and teardown commands.

    Return its exit status. Each error is printed and added to `errors`, instead of being raised.
    """

    def record(error: LameduckError) -> None:
        print_error(Page(sys.stderr), error)
        errors.append(error)

    table = rehearsal.table
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_ending_signals_as_interrupts())
            stack.enter_context(contextlib.chdir(table.folder))
            stack.enter_context(rehearsal.context.scope(cleanup=False))
            if table.setup or table.teardown:
                _require_consent_for_commands(rehearsal)
                run_setup = stack.enter_context(
                    tearing_down(table.teardown, table.setup_timeout, record)
                )
                stack.callback(_print_commands, "Teardown", table.teardown)
                for number, line in enumerate(table.setup, start=1):
                    _print_commands("Setup", [line])
                    run_setup(line, command_name("setup", number, table.setup))
            return run_rehearsal(rehearsal.flags, table.command, rehearsal.mode)
        except LameduckError as error:
            record(error)
        except click.UsageError as error:
            record(LameduckError(error.format_message()))
        except OSError as error:
            record(LameduckError(f"{error.filename or table.name}: {error.strerror or error}"))
    return ExitStatus.BAD_INPUT


def _require_consent_for_commands(rehearsal: ParsedRehearsal) -> None:
    """Ask the user before running the setup and teardown commands of a rehearsal in a cluster.

    Those commands may change the cluster. Raise an error unless the user agrees or gave --yes.
    """
    if rehearsal.mode is not RehearsalMode.CLUSTER or rehearsal.flags.cluster.yes:
        return
    table = rehearsal.table
    target = rehearsal.flags.cluster.kubectl.target()
    page = Page(sys.stderr)
    page.wrapped(
        f"To rehearse {table.workload} at {target.shown_url}, namespace {target.namespace}, "
        "lameduck would run these commands, which may change a cluster:",
        style="bold",
    )
    _print_commands("  Setup", table.setup)
    _print_commands("  Teardown", table.teardown)
    if not (sys.stdin.isatty() and click.confirm("Run them?", err=True)):
        hint = "" if sys.stdin.isatty() else "There is no terminal to ask at; give --yes."
        raise LameduckError("it was not confirmed, so nothing was done", hint=hint)


def _dry_run(chosen: Sequence[ParsedRehearsal]) -> ExitStatus:
    """Print what each of the config file's chosen tests would do, without running any of it."""
    page = Page(sys.stderr)
    for each in chosen:
        page.line((f"{each.table.name} would be rehearsed in {each.table.folder}", "bold"))
        _print_commands("  Setup", each.table.setup)
        _print_commands("  Teardown", each.table.teardown)
        if each.mode is RehearsalMode.CLUSTER:
            with contextlib.chdir(each.table.folder), each.context.scope(cleanup=False):
                run_rehearsal(each.flags, (), each.mode)
    return ExitStatus.CLEAN


def _print_commands(label: str, lines: Sequence[str]) -> None:
    for line in lines:
        Page(sys.stderr).line((f"{label}: ", "dim"), redact(line, longest=None))


@contextlib.contextmanager
def _ending_signals_as_interrupts() -> Iterator[None]:
    """Within this context, treat SIGTERM and SIGHUP as Ctrl-C.

    lameduck then waits for a rehearsal's teardown commands instead of dying at once.
    """

    def interrupt(_number: int, frame: FrameType | None) -> None:
        # While an event loop runs, it has a handler of its own, which cancels the rehearsal.
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    before = {each: signal.signal(each, interrupt) for each in ENDING if each != signal.SIGINT}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
