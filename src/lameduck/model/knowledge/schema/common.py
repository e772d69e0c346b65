"""The keys, types and checks that every kind of entry shares."""

import re
import warnings
from contextvars import ContextVar
from typing import Annotated, Literal

from msgspec import Meta, Struct

from lameduck.model.settings import glob_matcher
from lameduck.model.signals import NUMBERS

TimeLimit = Annotated[int, Meta(ge=0, le=10**9)] | Annotated[float, Meta(ge=0, le=1e9)]
Text = Annotated[str, Meta(min_length=1)]
SettingNames = tuple[Text, ...]
"""The names of one setting: `--flag`, `$VARIABLE`, or `dotted.key` in a config file.

The first name that the container sets wins, and `*` stands for any text.
"""
ConfigFormat = Literal["yaml", "json", "toml", "ini", "properties", "python", "ruby", "directives"]
CHECKS_PATTERNS = ContextVar("CHECKS_PATTERNS", default=True)
"""Whether each regular expression of an entry is compiled, to check it, as the entry is read."""


class StrictTable(
    Struct, frozen=True, eq=False, rename="kebab", forbid_unknown_fields=True, omit_defaults=True
):
    """A TOML table in which an unknown key is an error."""


class KnowledgeEntry(StrictTable, frozen=True):
    """The TOML keys shared by all entries that describe a known server, image or platform."""

    name: Text
    """This identifies the entry. A user's entry replaces a built-in one of the same name."""
    source: str = ""
    """This says where the entry's facts were read or measured."""


class Configurable(KnowledgeEntry, frozen=True):
    """The base of the entries that describe a program with settings, such as a server.

    Its fields say where the program reads those settings, such as in config files or annotations.
    """

    flag_variables: tuple[Text, ...] = ()
    """The program reads more flags from the environment variables that match these globs."""
    config_files: dict[Text, ConfigFormat] = {}
    """The program reads the mounted files whose paths end in these globs, each in its format:
    `yaml`, `json`, `toml`, `ini`, `properties`, `python`, `ruby`, or `directives` as in nginx."""
    config_paths: tuple[Text, ...] = ()
    """In an image, the program reads the files that match these globs unasked. A relative path
    starts in the working folder. Each file must also match one of `config-files`."""
    config_sources: tuple[Text, ...] = ()
    """These config files of a project, beside its Dockerfile, are built into the program."""
    config_flags: tuple[Annotated[str, Meta(pattern="^[-$]")], ...] = ()
    """These flags name one more config file, which has the first format in `config-files`."""
    config_annotation: str = ""
    """The program reads config keys from the YAML in this annotation of its pod."""
    config_map_flag: Annotated[str, Meta(pattern="^[-$]")] = ""
    """The program reads config keys from the ConfigMap that this flag names."""
    relaxed_names: bool = False
    """If true, the program ignores case and punctuation in the names of its settings."""
    unit: TimeLimit = 1.0
    """A setting that is a bare number counts in units of this many seconds. The defaults in this
    entry are always in seconds."""

    def format_of(self, path: str) -> ConfigFormat | None:
        """Return the format in which the program reads a file, or None if it does not read it."""
        globs = self.config_files.items()
        forms = (form for glob, form in globs if glob_matcher(f"*/{glob.lstrip('/')}")(f"/{path}"))
        return next(forms, None)


def check_signals(*names: str | None) -> None:
    """Raise `ValueError` for a name that is not a signal's, such as SIGTERM. None is skipped."""
    for name in names:
        if name is not None and name not in NUMBERS:
            raise ValueError(f"{name!r} is not a signal; write it like SIGTERM or SIGQUIT")


def check_setting_names(*names: str) -> None:
    """Raise `ValueError` for a setting's name that has a value in it, or lacks a variable's `$`."""
    for name in names:
        if re.search(r"[{}()=\s]", name):
            raise ValueError(f"{name!r} is more than a name; write it like --linger or $LINGER")
        if re.fullmatch(r"[A-Z0-9]+(?:_[A-Z0-9]+)+", name) and f"${name}" not in names:
            raise ValueError(f"{name!r} looks like an environment variable; write it as ${name}")


def check_patterns(*patterns: str | None) -> None:
    """Raise `ValueError` for a text that is not a regular expression. None is skipped."""
    if not CHECKS_PATTERNS.get():
        return
    for pattern in filter(None, patterns):
        try:
            # Python only warns of a POSIX class such as `[[:digit:]]`, and reads it as other text.
            with warnings.catch_warnings(action="error"):
                re.compile(pattern)
        except (re.error, OverflowError, RecursionError, Warning) as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
