"""Parse a program's config file into its keys and values."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice

from lameduck.manifests.parsing import ParseError, parse
from lameduck.model.knowledge.schema import ConfigFormat
from lameduck.model.shell.expansion import UNKNOWN
from lameduck.workload import computed_settings
from lameduck.workload.computed_settings import ReadVariable

ConfigEntry = tuple[tuple[str, ...], str]
"""The keys that lead to a value, and the value."""

CODE_FORMATS = ("python", "ruby")
"""A config file in one of these formats is a program, which the server runs."""

_PLACEHOLDER = r"\$\{([A-Z][A-Z0-9_]*)(?::-?([^${}]*))?\}"
_LONGEST_FILE = 256 * 1024
_MOST_ENTRIES = 20_000
_DIRECTIVE_TOKEN = r"""#.*|"([^"\n]*)"|'([^'\n]*)'|([^\s;{}()="'#]+)|([;{}\n])"""
_UNIT_WORDS = {"millisecond": "ms", "second": "s", "minute": "m", "hour": "h"}
_PROPERTY = r"(?m)^[ \t]*([^\s#!=:][^\s=:]*)[ \t]*[=:]?(.*)"


def config_entries(
    text: str, form: ConfigFormat, variable: ReadVariable | None = None
) -> list[ConfigEntry]:
    """Parse a config file's text, and return a pair of nested keys and a value for each setting.

    If two pairs have the same keys, the caller should use the later one. The list is empty if the
    text is not valid in the format `form`. Only the first 256 KiB and 20,000 pairs are read.

    `variable` looks up the environment variables that the file uses, and without it none is known.
    A value that the file computes in a way that cannot be followed is `$(unknown)`.
    """
    text, read = text[:_LONGEST_FILE], variable or (lambda _: UNKNOWN)
    if form in CODE_FORMATS:
        return _entries_of_code(text, form, read)
    if form == "yaml" and "<%" in text:
        text = computed_settings.with_erb_filled_in(text, read)
    entries = _parsed(text, form)
    if variable and "${" in text:
        return [(path, _filled_in(value, variable)) for path, value in entries]
    return entries


def _entries_of_code(text: str, form: ConfigFormat, variable: ReadVariable) -> list[ConfigEntry]:
    read = computed_settings.ruby_settings if form == "ruby" else computed_settings.python_settings
    try:
        return [((name,), value) for name, value in islice(read(text, variable), _MOST_ENTRIES)]
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return []


def _filled_in(value: str, variable: ReadVariable) -> str:
    """Return what a value such as Spring Boot's `${NAME:30s}` stands for, or else the value."""
    if not (found := re.fullmatch(_PLACEHOLDER, value)):
        return value
    return variable(found[1]) or (UNKNOWN if found[2] is None else found[2])


@lru_cache(maxsize=256)
def _parsed(text: str, form: ConfigFormat) -> list[ConfigEntry]:
    try:
        return list(islice(_PARSERS[form](text), _MOST_ENTRIES))
    except (ParseError, ValueError, SyntaxError, RecursionError, MemoryError):
        return []


def _toml_entries(text: str) -> Iterator[ConfigEntry]:
    import tomllib  # Few programs have such a file.

    return _flattened(tomllib.loads(text))


def _flattened(data: object, path: tuple[str, ...] = ()) -> Iterator[ConfigEntry]:
    if isinstance(data, dict):
        for key, value in data.items():
            # A key in Ruby's YAML may be a symbol, such as `:timeout`.
            yield from _flattened(value, (*path, key.removeprefix(":")))
    elif isinstance(data, list):
        for item in data:
            yield from _flattened(item, path)
    elif path and data is not None:
        yield path, str(data)


def _yaml(text: str) -> Iterator[ConfigEntry]:
    # The first document wins, since Spring Boot's later ones are for profiles that may be off.
    for document in reversed(re.split(r"(?m)^---\s", text)):
        yield from _flattened(parse(document))


def _ini(text: str) -> Iterator[ConfigEntry]:
    import configparser

    parser = configparser.RawConfigParser(
        strict=False, allow_no_value=True, inline_comment_prefixes=(";", "#")
    )
    try:
        # Keys may come before any section, and indentation does not continue a value.
        # configparser takes quadratic time over a run of spaces.
        parser.read_file(["[ ]", *(" ".join(line.split()) for line in text.splitlines())])
    except configparser.Error as error:
        raise ValueError from error
    for section in parser.sections():
        for key, value in parser.items(section):
            yield (*section.split(), key), re.sub(r"""^(["'])([^"']*)\1$""", r"\2", value or "")


def _properties(text: str) -> Iterator[ConfigEntry]:
    for key, value in re.findall(_PROPERTY, re.sub(r"\\\r?\n[ \t]*", "", text)):
        yield (key,), value.strip()


def _directives(text: str) -> Iterator[ConfigEntry]:
    """Yield the first two words of each statement in a config file, as a key and its value.

    A statement ends at a newline, a semicolon or a brace. A unit of time that follows a number
    joins the value, so Squid's `2 minutes` is `2m`.
    """
    words: list[str] = []
    for *forms, end in re.findall(_DIRECTIVE_TOKEN, text + "\n"):
        if end:
            if len(words) > 2 and words[1][-1].isdigit():
                words[1] += _UNIT_WORDS.get(words[2].removesuffix("s"), "")
            if len(words) > 1:
                yield (words[0].removesuffix(":"),), words[1].removesuffix(",")
            words = []
        elif "".join(forms) not in ("", ":"):
            words.append("".join(forms))


_PARSERS: dict[ConfigFormat, Callable[[str], Iterator[ConfigEntry]]] = {
    "yaml": _yaml,
    "json": lambda text: _flattened(json.loads(text)),
    "toml": _toml_entries,
    "ini": _ini,
    "properties": _properties,
    "directives": _directives,
}
