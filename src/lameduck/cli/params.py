"""Declare a command's options as the typed fields of a frozen struct.

A command subclasses `Flags`, and gives each field an `option`, a `switch`, an `argument` or the
`include` of another such struct. An option is named after its field, so `dry_run` is `--dry-run`,
unless it gives another long name. `typed_command` hands the declarations to click, and calls the
command's function with the struct filled in. The options that commands share are here too.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource
from msgspec import Struct
from msgspec.structs import FieldInfo, fields

from lameduck.model import knowledge
from lameduck.model.durations import duration_or_none, parse_duration
from lameduck.model.errors import LameduckError
from lameduck.model.findings import Severity
from lameduck.model.grace import DEFAULT_ROUTING_DELAY
from lameduck.model.platforms import parse_kube_version

if TYPE_CHECKING:
    from lameduck.check.config import Config

CONFIG_FILE = ".lameduck.toml"


class Flags(Struct, frozen=True):
    """A base class for the parsed options and arguments of a command, or a group of them.

    A subclass declares each as a field. For example, `dry_run: bool = switch(help="...")` gives the
    command a --dry-run option, and holds its value after parsing.
    """

    def flags_with_values(self) -> list[str]:
        """Return the long name, such as `--namespace`, of each option whose value is truthy.

        Every field of the class must be an option, and not an argument or an included group.
        """
        return [_names_of(each)[-1] for each in fields(self) if getattr(self, each.name)]

    def flags_typed(self) -> list[str]:
        """Return the long name, such as `--url`, of each of these options that the user typed.

        While a `[[rehearsal]]` table is validated or run, its keys count as typed. This does not
        look inside a field that is itself a `Flags` object.
        """
        return [_names_of(each)[-1] for each in fields(self) if was_typed(each.name)]


def was_typed(name: str) -> bool:
    """Return whether the user typed an option, rather than leaving it to a default or a variable.

    `name` is its Python name, such as "dry_run" for --dry-run. While a `[[rehearsal]]` table is
    validated or run, its keys count as typed.
    """
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


class _Declaration(Struct, frozen=True):
    kind: type[click.Parameter] | type[Flags]
    names: tuple[str, ...]
    settings: dict[str, Any]


def _names_of(field: FieldInfo) -> tuple[str, ...]:
    """Return the names of the option that a field declares, with the long name last."""
    names: tuple[str, ...] = field.default.names
    if names and names[-1].startswith("--"):
        return names
    return (*names, f"--{field.name.replace('_', '-')}")


F = TypeVar("F", bound=Flags)


def option(*names: str, **settings: Any) -> Any:
    """Declare a field of `Flags` as an option. The arguments are those of `click.option`."""
    return _Declaration(click.Option, names, settings)


def switch(*names: str, **settings: Any) -> Any:
    """Declare a field of `Flags` as an option that takes no value, and is true if it is given."""
    return option(*names, is_flag=True, **settings)


def argument(**settings: Any) -> Any:
    """Declare a field of `Flags` as a positional argument, with `click.argument`'s settings."""
    return _Declaration(click.Argument, (), settings)


def include(group: type[Flags], **settings: Any) -> Any:
    """Declare a field of `Flags` that adds all the options of `group` to the command.

    `settings` are default keyword arguments for click, which apply to each of those options.
    """
    return _Declaration(group, (), settings)


def typed_command(
    name: str, flags: type[F], *extra: click.Option, **settings: Any
) -> Callable[[Callable[[F], int]], click.Command]:
    """Return a decorator that turns a function into a click command.

    The function receives the parsed options as an instance of `flags`, and returns an exit status.
    `extra` are further options, whose values reach only their own callbacks. `settings` go to the
    click command.
    """

    def decorate(function: Callable[[F], int]) -> click.Command:
        def callback(**parsed: object) -> None:
            click.get_current_context().exit(function(filled(flags, parsed)))

        params = [*_parameters(flags, {}), *extra]
        cls: type[click.Command] = settings.pop("cls", click.Command)
        return cls(name, callback=callback, params=params, help=function.__doc__, **settings)

    return decorate


def _parameters(flags: type[Flags], defaults: dict[str, Any]) -> Iterator[click.Parameter]:
    for field in fields(flags):
        declared: _Declaration = field.default
        settings = defaults | declared.settings
        if issubclass(declared.kind, Flags):
            yield from _parameters(declared.kind, settings)
        elif declared.kind is click.Argument:
            yield click.Argument([field.name], **settings)
        else:
            yield settings.pop("cls", click.Option)([*_names_of(field), field.name], **settings)


def filled(flags: type[F], parsed: Mapping[str, object]) -> F:
    """Return an instance of the class `flags` that holds a command line's parsed values.

    `parsed` is what click passes to a command, such as `{"dry_run": True}`. A field that is itself
    a group of options is filled from the same mapping.
    """

    def value(name: str, kind: type) -> object:
        return filled(kind, parsed) if issubclass(kind, Flags) else parsed[name]

    return flags(*(value(field.name, field.default.kind) for field in fields(flags)))


class Parsed(click.ParamType[Any]):
    """A click parameter type that converts an option's text with the function `parse`.

    A `LameduckError` from that function becomes a usage error.
    """

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Parse the text of an option. A default that is not text is returned as it is."""
        try:
            return self._parse(value) if isinstance(value, str) else value
        except LameduckError as error:
            self.fail(error.message, param, ctx)


def _parse_timeout(text: str) -> float:
    if not (timeout := parse_duration(text)):
        raise LameduckError("it must be longer than 0")
    return timeout


def _parse_time(text: str) -> float:
    if (ago := duration_or_none(text)) is not None:
        return time.time() - ago
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        forms = "24h, 7d, 2026-01-31 or 2026-01-31T09:00Z"
        raise LameduckError(f"{text!r} is not a time; write it like {forms}") from None


TIME = Parsed("time", _parse_time)
DURATION = Parsed("duration", parse_duration)
TIMEOUT = Parsed("duration", _parse_timeout)
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

ROUTING_DELAY_OPTION = option(
    type=DURATION,
    default=DEFAULT_ROUTING_DELAY,
    help="How long a terminating pod is still sent new connections.  [default: 1s]",
)
ENGINE_OPTION = option(
    type=click.Choice(["docker", "podman"]),
    envvar="LAMEDUCK_ENGINE",
    help="The container engine to use.  [default: Docker if it answers]",
)


def duration_option(default: str, meaning: str, kind: Parsed = DURATION) -> Any:
    """Declare an option that takes a duration, which is parsed into seconds.

    `meaning` is its help text, and the help also shows the default. `kind` is the click type that
    parses it: `DURATION` accepts 0, and `TIMEOUT` does not.
    """
    return option(type=kind, default=default, show_default=True, help=meaning)


def format_option(*formats: str) -> Any:
    """Declare `--format`, which takes one of `formats` and is `text` by default."""
    meaning = "How to print the result.  [default: text]"
    return option(type=click.Choice(formats), default="text", help=meaning)


def kube_version_option(**settings: Any) -> Any:
    """Declare `--kube-version`, whose value is a major and a minor version, or None."""
    meaning = "The cluster's Kubernetes version, such as 1.29.  [default: 1.30 or newer]"
    return option(type=Parsed("version", parse_kube_version), help=meaning, **settings)


def fail_on_option(default: str) -> Any:
    """Declare `--fail-on`, the lowest severity of problem that makes the command exit with 1.

    Its parsed value is a `Severity`, or None for `never`.
    """
    return option(
        type=click.Choice([*(level.value for level in Severity), "never"]),
        default=default,
        show_default=True,
        callback=lambda _ctx, _option, value: None if value == "never" else Severity(value),
        help="The mildest finding that gives exit status 1.",
    )


def load_config(ctx: click.Context, _param: click.Parameter, path: Path | None) -> "Config | None":
    """Return the config file at `path`, or else the nearest .lameduck.toml, or else None.

    This is a click callback for --config. Any server programs, images and platforms that the file
    describes are added to lameduck's built-in list of them until the command ends. The config is
    kept in `ctx.meta["config"]`.
    """
    if ctx.resilient_parsing or not (path := path or nearest_config()):
        return None
    # This import would slow the start of a command that reads no manifest.
    from lameduck.check.config import read_config

    ctx.meta["config"] = config = read_config(path)
    ctx.find_root().with_resource(knowledge.using(config.knowledge))
    return config


def config_callback(
    *shared: str,
) -> "Callable[[click.Context, click.Parameter, Path | None], Config]":
    """Return a click callback for --config, which also takes options' defaults from the file.

    `shared` names those options, as in `routing_delay`. With no names, all of the file's options
    are taken. The callback returns the config, which is empty if there is no file, and keeps it in
    `ctx.meta["config"]`. The --config option must be eager.
    """

    def callback(ctx: click.Context, param: click.Parameter, path: Path | None) -> "Config":
        from lameduck.check.config import Config

        ctx.meta["config"] = config = load_config(ctx, param, path) or Config()
        ctx.default_map = {k: v for k, v in config.options.items() if k in shared or not shared}
        return config

    return callback


def nearest_config() -> Path | None:
    """Return the path of the nearest .lameduck.toml, or None if there is none.

    The search goes from the current folder up to the top of the Git repository, or of the file
    system if it is in none.
    """
    # A folder that has been removed, or that may not be searched, has no config file.
    with contextlib.suppress(OSError):
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (folder / CONFIG_FILE).is_file():
                return folder / CONFIG_FILE
            if (folder / ".git").exists():
                break
    return None


CONFIG_OPTION = click.Option(
    ["--config"],
    type=EXISTING_FILE,
    expose_value=False,
    callback=load_config,
    help=f"Your own servers, images and platforms.  [default: the nearest {CONFIG_FILE}]",
)
