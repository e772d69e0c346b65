"""The `lameduck rehearse` command, which tests a program by stopping it as the kubelet would.

The modules for Docker, Podman and clusters are imported only when used, to start fast.
"""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lameduck.cli import params
from lameduck.cli.rehearse.invocation import mode_of, run_rehearsal, validate
from lameduck.cli.rehearse.options import RehearseFlags
from lameduck.cli.status import ExitStatus
from lameduck.model.kinds import kind_named
from lameduck.model.redaction import redact
from lameduck.model.words import listing

if TYPE_CHECKING:
    from lameduck.check.config import Config


class _RehearseCommand(click.Command):
    """The click class of `lameduck rehearse`, which takes a program to run after `--`.

    It also groups the options into titled sections in `--help`.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the command line, and keep the words after `--` apart as the program to run.

        A program given without `--` is a usage error, so that its options are never taken for
        lameduck's.
        """
        end = args.index("--") if "--" in args else len(args)
        ctx.allow_interspersed_args = False
        found = self.make_parser(ctx).parse_args(args[:end])[0]
        first = found["workload"] if isinstance(found.get("workload"), str) else ""
        is_workload = ("/" in first and kind_named(first.partition("/")[0])) or "filename" in found
        ctx.allow_interspersed_args = True
        if first and not (is_workload or ctx.resilient_parsing):
            names = self._rehearsal_names(args[:end])
            if first not in names:
                raise click.UsageError(_what_was_meant(redact(first), names), ctx)
            ctx.meta["rehearsal"] = first
        rest = super().parse_args(ctx, args[:end])
        ctx.meta["program"] = tuple(args[end + 1 :])
        ctx.meta["has_separator"] = "--" in args
        return rest

    def _rehearsal_names(self, args: list[str]) -> list[str]:
        """Return the names of the `[[rehearsal]]` tables in the config file.

        That file is the one that --config names in `args`, or else the nearest .lameduck.toml.
        """
        lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
        given = self.make_parser(lenient).parse_args(list(args))[0].get("config")
        path = Path(given) if isinstance(given, str) else params.nearest_config()
        if path is None:
            return []
        from lameduck.check.config import read_config

        return [each.name for each in read_config(path).rehearsals]

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        """Return the usage line, which shows the things that can be rehearsed."""
        return ["[OPTIONS] [NAME | -- COMMAND... | -f PATH | --image IMAGE | KIND/NAME]"]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the options into the help, under the titles of their sections."""
        options = (each for each in self.params if isinstance(each, click.Option))
        for title, group in groupby(options, lambda each: getattr(each, "section", "Config")):
            with formatter.section(title):
                formatter.write_dl([row for each in group if (row := each.get_help_record(ctx))])


def _what_was_meant(word: str, rehearsals: list[str]) -> str:
    if rehearsals:
        return (
            f"there is no rehearsal {word}, only {listing(rehearsals)}; "
            f"or else {_what_was_meant(word, [])}"
        )
    if word.endswith((".yaml", ".yml", ".json")) or Path(word).is_dir():
        return f"give a manifest with -f: -f {word}"
    if kind_named(word) or word.startswith(("svc/", "service/", "ing/", "ingress/")):
        return "name a workload in one word, as in deploy/web, sts/db or pod/web-0"
    return f"put -- before the command: -- {word} ... (or name a workload, as in deploy/web)"


_CONFIG_OPTION = click.Option(
    ["--config"],
    type=params.EXISTING_FILE,
    expose_value=False,
    is_eager=True,
    callback=params.config_callback("routing_delay", "kube_version", "fail_on"),
    help=f"Your rehearsals, settings and servers.  [default: the nearest {params.CONFIG_FILE}]",
)


@params.typed_command("rehearse", RehearseFlags, _CONFIG_OPTION, cls=_RehearseCommand)
def command(flags: RehearseFlags) -> ExitStatus:
    """Stop a program as the kubelet would, and say what was lost and why.

    A COMMAND runs as PID 1 of its own PID namespace, a manifest's pod or an image in Docker or
    Podman, and KIND/NAME in your cluster. With none of these, it runs the rehearsals in
    .lameduck.toml, or only the one called NAME. Durations read 6, 1.5, 90s or 2m.

    \b
    Examples:
      lameduck rehearse
      lameduck rehearse --url http://127.0.0.1:8000/slow -- gunicorn app:app
      lameduck rehearse --submit ./enqueue --verify ./is-done -- python worker.py
      lameduck rehearse -f deploy.yaml --url /slow --fix
      lameduck rehearse deploy/web --trigger rollout --url https://shop.example/

    Exit status: 0 clean, 1 faulty, 2 bad usage, input or environment, 3 inconclusive.
    """
    ctx = click.get_current_context()
    program: tuple[str, ...] = ctx.meta["program"]
    config: Config = ctx.meta["config"]
    name: str | None = ctx.meta.get("rehearsal")
    if name and (program or flags.pod.filename):
        raise click.UsageError(f"{name} is a named rehearsal, so give it no -f and no command")
    if not name and (mode := mode_of(flags, program)):
        validate(ctx.command, mode)
        return run_rehearsal(flags, program, mode)
    # After an empty `--`, a script's command is missing, and running everything would surprise.
    if not config.rehearsals or ctx.meta["has_separator"]:
        raise click.UsageError(
            "give the command to rehearse after --, as in: -- gunicorn app:app; or else -f FILE, "
            "--image IMAGE or deploy/NAME; or run `lameduck init` to write named rehearsals"
        )
    from lameduck.cli.rehearse.named import rehearse_named

    return rehearse_named(flags, config, name)
