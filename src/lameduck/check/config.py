"""Read `.lameduck.toml`: shared settings, rehearsals, and the user's own servers and images."""

import re
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Struct

from lameduck.check.ignores import EVERY_RULE, AnnotationPolicy, Ignore, PathPattern
from lameduck.check.rehearsal_tables import NamedRehearsal, read_rehearsals
from lameduck.manifests.releases.options import ChartSettings
from lameduck.model.durations import parse_duration
from lameduck.model.errors import LameduckError
from lameduck.model.knowledge import Knowledge, schema
from lameduck.model.platforms import parse_kube_version, parse_platform
from lameduck.model.rules import rule_named
from lameduck.model.words import closest

T = TypeVar("T")


class Config(Struct, frozen=True):
    """The settings that were read from a `.lameduck.toml` file, with its paths resolved."""

    options: dict[str, str | list[str]] = {}
    """Defaults for the flags of `check` and `rehearse`, such as `{"routing_delay": "5s"}`.

    Each value is text, as it would be typed on the command line, or a list for a repeated flag.
    """
    exclude: tuple[PathPattern, ...] = ()
    ignores: tuple[Ignore, ...] = ()
    knowledge: Knowledge = msgspec.field(default_factory=Knowledge)
    """The known servers, images and platforms, with those that the file defines."""
    rehearsals: tuple[NamedRehearsal, ...] = ()
    charts: tuple[ChartSettings, ...] = ()
    dockerfiles: dict[str, Path] = {}
    """The Dockerfile that builds each image, by a glob for the image's repository."""
    file: str = ""
    """The path of the config file, as messages show it."""


class _IgnoreTable(schema.StrictTable, frozen=True):
    rule: str | None = None
    object: str | None = None
    namespace: str | None = None
    path: str | None = None
    reason: str = ""


class _ChartTable(schema.StrictTable, frozen=True):
    path: str
    values: str | tuple[str, ...] = ()
    set: str | tuple[str, ...] = ()
    release_name: str | None = None
    namespace: str | None = None


class _ConfigTables(schema.StrictTable, frozen=True):
    platform: str | tuple[str | schema.Platform, ...] = ()
    """A name chooses a platform, and a table defines one."""
    platforms: str | tuple[str, ...] = ()
    """This chooses platforms in a file where `[[platform]]` tables have taken the other key."""
    kube_version: str | float | None = None
    routing_delay: str | float | None = None
    fail_on: Literal["error", "warning", "note", "never"] | None = None
    baseline: str | None = None
    exclude: str | tuple[str, ...] = ()
    ignore: str | _IgnoreTable | tuple[str | _IgnoreTable, ...] = ()
    ignore_annotations: AnnotationPolicy | None = None
    server: tuple[schema.Server, ...] = ()
    image: tuple[schema.ImageFamily, ...] = ()
    rehearsal: tuple[dict[str, Any], ...] = ()
    chart: tuple[_ChartTable, ...] = ()
    dockerfiles: dict[str, str] = msgspec.field(default_factory=dict)


_TABLES: dict[str, type[Struct]] = {
    "": _ConfigTables,
    "ignore": _IgnoreTable,
    "chart": _ChartTable,
    "server": schema.Server,
    "image": schema.ImageFamily,
    "platform": schema.Platform,
}


# Each pattern finds a common mistake in msgspec's "PATH: PROBLEM".
_ADVICE = (
    (
        r"^(server|image|rehearsal|chart): Expected `array`",
        "write its heading with two pairs of brackets",
    ),
    (r"^platforms.*got `object`", "write its heading as [[platform]]"),
    (r"\[\.\.\.\]: Expected `str`, got `object`", "put a key that has a dot in quotes"),
    (r"Expected `int \| float.*got `str`", "write a number of seconds, with no quotes or unit"),
    (r"shell: Invalid enum", "it is dash, bash, busybox or none"),
    (r"^ignore-annotations: ", f"it is one of {', '.join(AnnotationPolicy)}"),
    (r"config-files.*Invalid enum", f"it is one of {', '.join(get_args(schema.ConfigFormat))}"),
)


def read_config(path: Path) -> Config:
    """Read and validate a config file.

    Raise `OSError` if it cannot be read. If it is invalid, raise a `LameduckError` that names the
    file and the cause. The options in a `[[rehearsal]]` table are left for `lameduck rehearse` to
    validate.
    """
    try:
        return _config(_decoded(path.read_text(encoding="utf-8-sig")), path)
    except UnicodeError as error:
        raise LameduckError(f"{path}: it is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise LameduckError(f"{path}: {error}") from error
    except LameduckError as error:
        raise LameduckError(f"{path}: {error.message}", hint=error.hint) from error


def _decoded(text: str) -> _ConfigTables:
    import tomllib  # Many repositories have no config file.

    if "\n[[platform]]" in text and re.search(r"(?m)^platform *=", text):
        raise LameduckError("beside [[platform]] tables, write `platforms = ...` to choose some")
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise LameduckError(str(error), hint=_quoting_hint(text, str(error))) from error
    try:
        return msgspec.convert(data, _ConfigTables)
    except msgspec.ValidationError as error:
        raise LameduckError(_explained(str(error), data)) from error


def _quoting_hint(text: str, error: str) -> str:
    """Return advice to add quotes, if a TOML syntax error is on a line with an unquoted value."""
    place = re.search(r"at line ([0-9]+)", error)
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    unquoted = re.match(r"""\s*([\w-]+)\s*=\s*(?!(?:true|false|[0-9.]+)\s*(?:#|$))[^\s"']""", line)
    if not unquoted or re.search("[\"']", line):
        return ""
    return f'Put the value of {unquoted[1]} in quotes. TOML needs them around text, such as "30s".'


def _explained(error: str, data: dict[str, Any]) -> str:
    """Reword a msgspec validation error to name the config file's setting that is at fault."""
    problem, _, path = error.partition(" - at `$.")
    path = path.removesuffix("`")
    table = re.sub(r"\[[0-9]+\]$", "", path)
    if (unknown := re.search("unknown field `(.*)`", problem)) and table in _TABLES:
        known = _TABLES[table].__struct_encode_fields__
        similar = closest(unknown[1], known) if table else None
        advice = f"did you mean {similar}?" if similar else f"there are {', '.join(known)}"
        problem = f"there is no setting {unknown[1]!r}; {advice}"
        if table and unknown[1] in _ConfigTables.__struct_encode_fields__:
            problem = f"{unknown[1]!r} belongs at the top of the file, above every table"
    elif advice := next(
        (text for form, text in _ADVICE if re.search(form, f"{path}: {problem}")), ""
    ):
        problem = f"{problem}; {advice}"
    if entry := re.match(r"(server|image|platform)\[([0-9]+)\]\.?(.*)", path):
        given = data[entry[1]][int(entry[2])]
        name = given.get("name") if isinstance(given, dict) else None
        label = repr(name) if name else f"number {int(entry[2]) + 1}"
        path = f"[[{entry[1]}]] {label}: {entry[3]}".removesuffix(": ")
    return f"{path}: {problem}" if path else problem


def _config(file: _ConfigTables, path: Path) -> Config:
    base = path.resolve().parent
    platforms = [*_listed(file.platform), *_listed(file.platforms)]
    defined = tuple(each for each in platforms if isinstance(each, schema.Platform))
    knowledge = Knowledge(schema.KnowledgeFile(file.server, file.image, defined))
    _check_names(file, knowledge)
    chosen = [parse_platform(each, knowledge).id for each in platforms if isinstance(each, str)]
    options: dict[str, str | list[str]] = {"platform": chosen}
    if isinstance(file.kube_version, float):
        raise LameduckError("kube-version must be quoted, or 1.30 would read as 1.3")
    for name, parse in (("kube_version", parse_kube_version), ("routing_delay", parse_duration)):
        if (value := getattr(file, name)) is not None:
            options[name] = str(value)
            try:
                parse(str(value))
            except LameduckError as error:
                raise LameduckError(f"{name.replace('_', '-')}: {error.message}") from error
    if file.fail_on:
        options["fail_on"] = file.fail_on
    if file.ignore_annotations:
        options["ignore_annotations"] = file.ignore_annotations.value
    if file.baseline:
        options["baseline"] = str(base / file.baseline)
    exclude = tuple(PathPattern(base, glob) for glob in _listed(file.exclude))
    ignores = file.ignore if isinstance(file.ignore, tuple) else [file.ignore]
    ignored = tuple(_ignore(each, base) for each in ignores)
    rehearsals = read_rehearsals(file.rehearsal, base)
    charts = tuple(_chart(each, base) for each in file.chart)
    dockerfiles = {image: base / name for image, name in file.dockerfiles.items()}
    return Config(options, exclude, ignored, knowledge, rehearsals, charts, dockerfiles, str(path))


def _chart(table: _ChartTable, base: Path) -> ChartSettings:
    values = tuple(base / each for each in _listed(table.values))
    sets = tuple(map(str, _listed(table.set)))
    return ChartSettings(base / table.path, values, sets, table.release_name, table.namespace)


def _check_names(file: _ConfigTables, knowledge: Knowledge) -> None:
    """Raise `LameduckError` if a config file defines a server twice, or refers to an unknown one.

    A server is known if it is built in, or if the file defines it in a `[[server]]` table.
    """
    names = [server.name for server in file.server]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise LameduckError(f"there are two [[server]] entries named {repeated!r}")
    references = [(f"[[image]] {each.name!r}", each.server) for each in file.image]
    references += [(f"[[server]] {each.name!r}", each.runs_on) for each in file.server]
    references += [(f"[[server]] {each.name!r}", each.starts) for each in file.server]
    for entry, server in references:
        if server and server not in knowledge.servers_by_program:
            problem = f"{entry}: there is no server {server!r}"
            raise LameduckError(problem, hint="Add it as a [[server]], or see `lameduck servers`.")


def _ignore(entry: str | _IgnoreTable, base: Path) -> Ignore:
    table = _IgnoreTable(rule=entry) if isinstance(entry, str) else entry
    parts = {"rule": table.rule, "object": table.object, "namespace": table.namespace}
    given = {key: value for key, value in parts.items() if value is not None}
    if not given and table.path is None:
        raise LameduckError("an `ignore` that names nothing would hide everything")
    if table.rule is not None and table.rule != EVERY_RULE:
        rule_named(table.rule)
    return Ignore(**given, path=None if table.path is None else PathPattern(base, table.path))


def _listed(value: str | tuple[T, ...]) -> tuple[str | T, ...]:
    return (value,) if isinstance(value, str) else value
