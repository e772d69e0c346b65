"""The `lameduck init` command, which writes a .lameduck.toml for a repository.

The file gets one shutdown test, called a rehearsal, for each service that is found there.
"""

import os
import re
import sys
from pathlib import Path

import click

from lameduck.check.config import read_config
from lameduck.cli import params
from lameduck.cli.params import CONFIG_FILE, Flags, switch
from lameduck.cli.status import ExitStatus
from lameduck.files import write_file
from lameduck.model.errors import LameduckError
from lameduck.model.words import count
from lameduck.output.terminal import Page
from lameduck.rehearse.repository.proposal import Proposal, as_toml
from lameduck.rehearse.repository.survey import survey_repository


class InitFlags(Flags, frozen=True):
    """The options and arguments of `lameduck init`."""

    folder: Path = params.argument(
        metavar="[DIR]", type=click.Path(exists=True, file_okay=False, path_type=Path), default="."
    )
    only_print: bool = switch(
        "--print", help="Print the rehearsals that .lameduck.toml lacks, and write nothing."
    )


@params.typed_command("init", InitFlags)
def command(flags: InitFlags) -> ExitStatus:
    """Write .lameduck.toml, with a rehearsal for each service.

    It reads the manifests, charts, Dockerfiles, Compose files, Procfiles and package.json files
    under DIR. It never overwrites a file, and copies no value of an environment variable.

    \b
    Examples:
      lameduck init
      lameduck init --print >> .lameduck.toml

    Exit status: 0 written, 2 the file exists, or nothing to rehearse was found.
    """
    path = flags.folder / CONFIG_FILE
    if os.path.lexists(path) and not flags.only_print:
        raise LameduckError(
            f"{path} exists already, and was left as it is",
            hint="`lameduck init --print` shows the rehearsals that it lacks, for you to append.",
        )
    charts = read_config(path.absolute()).charts if path.is_file() else ()
    survey = survey_repository(flags.folder, charts)
    errors = Page(sys.stderr)
    for problem in survey.unread:
        errors.line(("Not read: ", "bold yellow"), problem)
    if not survey.proposals:
        raise LameduckError(
            f"nothing to rehearse was found in {flags.folder}",
            hint="lameduck looks for a workload's manifest or chart, a Dockerfile, a Compose "
            "service that is built, a Procfile, and a package.json with a start script.",
        )
    if flags.only_print:
        _print_missing(survey.proposals, path)
        return ExitStatus.CLEAN
    try:
        write_file(path, as_toml(survey.proposals).encode(), may_replace=False)
    except LameduckError as error:
        raise LameduckError(f"{path} was not written: {error.message}") from None
    page = Page(sys.stdout)
    enabled = sum(not each.why_disabled for each in survey.proposals)
    page.line((f"Wrote {count(enabled, 'rehearsal')} to {path}.", "bold"))
    for each in survey.proposals:
        left_out = f" It is commented out. {each.why_disabled}" if each.why_disabled else ""
        page.wrapped(f"{each.name}, from {each.source}.{left_out}", lead="  - ")
    page.wrapped("Read the file, since it holds commands, and then run `lameduck rehearse`.")
    return ExitStatus.CLEAN


def _print_missing(proposals: list[Proposal], path: Path) -> None:
    """Print as TOML the proposed rehearsals whose names the config file at `path` lacks."""
    taken, text = set(), ""
    if path.is_file():
        taken = {each.name for each in read_config(path).rehearsals}
        text = path.read_text(encoding="utf-8")
        taken.update(re.findall(r'(?m)^# name = "(.*)"$', text))
    if missing := [each for each in proposals if each.name not in taken]:
        # The empty line ends the last line of a file that this is appended to.
        sys.stdout.buffer.write(f"\n{as_toml(missing, has_header=not text)}".encode())
    else:
        Page(sys.stderr).line(f"{path} has every rehearsal that was found.")
