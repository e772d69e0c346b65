"""Find a program's settings in its container's flags, environment variables and config files.

For a program that lameduck knows, a setting is looked up by its exact name. For any other, it is
guessed from names that suggest a shutdown delay or a time limit for finishing work. Only names and
durations are ever reported, never other values.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from lameduck.images.description import Image
from lameduck.manifests.fields import Field
from lameduck.model.durations import duration_or_none
from lameduck.model.knowledge.schema import (
    ConfigFormat,
    Configurable,
    SettingCondition,
    SettingNames,
)
from lameduck.model.settings import glob_matcher, normalised
from lameduck.model.shell.expansion import UNKNOWN
from lameduck.workload.computed_settings import ReadVariable
from lameduck.workload.config_files import CODE_FORMATS, config_entries
from lameduck.workload.environment import Environment

_UNIT = "(?:duration|period|time)?(?:in)?(?:s|sec|secs|seconds|ms|millis)?$"
_LIKE_A_DELAY = (
    f"(?:(?:shutdown|drain|sigterm|termination)(?:delay|sleep)|lameduck|preshutdownwait){_UNIT}"
)
_LIKE_A_DRAIN = (
    "(?:(?:shutdown|drain|gracefulstop|gracefultermination)(?:timeout|grace)|draintime"
    "|graceful(?:shutdown|timeout)|(?:job|task)(?:timeout|timelimit)"
    f"|max(?:job|task)(?:duration|time)){_UNIT}"
)
_WORTH_PARSING = "shut|drain|sigterm|termination|lame|graceful|job|task"
# A controller's settings for how it drains nodes say nothing of its own stop.
_ABOUT_OTHERS = "node(?:drain|shutdown|termination)|evict|kured"
_MORE_LIKELY_MILLISECONDS = 1000
_ANY_PROGRAM = Configurable(
    "any",
    flag_variables=("*_OPTS", "*_OPTIONS", "*_ARGS", "*_FLAGS"),
    config_files={
        "*.y*ml": "yaml",
        "*.json": "json",
        "*.toml": "toml",
        "*.ini": "ini",
        "*.properties": "properties",
        "*.py": "python",
        "*.rb": "ruby",
        "*": "directives",
    },
)


class Duration(Struct, frozen=True):
    """A setting that is a time, with its name as the user wrote it and the field that sets it."""

    name: str
    seconds: float
    where: Field | None
    """The field that sets the time, or None if the time is only a default."""


class Setting(Struct, frozen=True):
    """A flag, an environment variable or a config key, with its value and the field that has it."""

    name: str
    value: str
    where: Field

    @property
    def is_unknown(self) -> bool:
        """Whether the value still has a `$` or `{{` in it, which could not be expanded."""
        return "$" in self.value or "{{" in self.value

    def duration(self, unit: float = 1.0) -> Duration | None:
        """Return the setting's value as a duration, or None if it is not one.

        A bare number is multiplied by `unit` to give seconds, so `unit` is 0.001 for milliseconds.
        """
        if unit != 1 and re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", self.value):
            seconds = duration_or_none(f"{float(self.value) * unit:f}")
        else:
            # Spring Boot also takes ISO 8601, as in PT1M30S.
            seconds = duration_or_none(self.value.lower().removeprefix("pt"))
        return None if seconds is None else Duration(self.name, seconds, self.where)


class ConfigFile(Struct, frozen=True):
    """A config file that a program reads. Its text may hold credentials, so it is never shown."""

    path: str
    text: str
    form: ConfigFormat
    where: Field
    """The field that holds the text, or that of the container's command for a file in its image."""
    variable: ReadVariable | None = None
    """This reads the environment variables that the file uses. If it is None, none is known."""

    def settings(self) -> dict[str, Setting]:
        """Return the file's settings by key. Nested keys are joined with dots."""
        entries = config_entries(self.text, self.form, self.variable)
        return {".".join(path): Setting(path[-1], value, self.where) for path, value in entries}


def flags_in(
    argv: Sequence[str], where: Field, words: Mapping[str, Field] = {}
) -> dict[str, Setting]:
    """Return a command line's flags as settings, keyed by name without the leading dashes.

    `words` maps each argument to the manifest field that holds it. A flag that is not in `words` is
    attributed to the field `where`. A flag that is given no value has the value `true`.
    """
    flags = {}
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        if word.startswith("-"):
            name, *own = re.split("[= ]", word, maxsplit=1)
            is_bare = not following or re.match("-[^0-9]", following)
            value = own[0] if own else "true" if is_bare else following
            flags[name.lstrip("-")] = Setting(name, value, words.get(word, where))
    return flags


def keys_in(file: Field, form: ConfigFormat) -> dict[str, Setting]:
    """Parse the config file whose text is in a manifest field, and return its settings by key.

    Nested keys are joined with dots, as in `server.shutdown`.
    """
    return ConfigFile("", file.text(), form, file).settings()


class ContainerSettings:
    """Looks up a program's settings in its flags, environment variables and config files.

    `argv` is the program's command line, and `words` maps each argument to the manifest field that
    holds it. A setting from any other argument, or from the image, is reported at the field `at`.
    `start_text` returns the shell commands that run before the program, which may set variables.
    """

    def __init__(
        self,
        argv: Sequence[str],
        environment: Environment,
        image: Image,
        at: Field,
        words: Mapping[str, Field] = {},
        start_text: Callable[[], str] = str,
    ) -> None:
        self._start_text = start_text
        self._argv, self._at, self._words = argv, at, words
        self._environment, self._image = environment, image
        self._files: dict[str, list[ConfigFile]] = {}

    def find(self, program: Configurable, names: SettingNames) -> Setting | None:
        """Return one of `program`'s settings as the container sets it, or None if it is unset.

        `names` are the setting's alternative names, and the first that is set wins. Each is a flag
        (`--timeout`), a variable (`$TIMEOUT`) or a key in a config file. `program` is lameduck's
        entry for a known program, which says where that program reads its settings.
        """
        for name in names:
            for given in self._places_for(program, name):
                if given and (found := _lookup(given, name.lstrip("-$"), program.relaxed_names)):
                    return found
        return None

    def duration(self, program: Configurable, names: SettingNames) -> Duration | None:
        """Return the duration that the container sets for one of `program`'s settings.

        `names` are the setting's alternative names, such as `--timeout` and `$TIMEOUT`, and the
        first that is set wins. Return None if none is set, or if the value is not a duration.
        """
        setting = self.find(program, names)
        return setting.duration(program.unit) if setting else None

    def meets(self, program: Configurable, condition: SettingCondition) -> bool:
        """Return whether one of `program`'s settings has a value in `condition.values`.

        The setting is looked up by the names in `condition.setting`, such as `--pool`. In the
        values, `*` matches any text. The value `""` matches only if the setting is certainly unset,
        and so not if it might be in a file that lameduck cannot read.
        """
        if setting := self.find(program, condition.setting):
            return bool(setting.value) and glob_matcher(*condition.values)(setting.value.lower())
        return "" in condition.values and self.is_unset(program, condition.setting)

    def is_unset(self, program: Configurable, names: SettingNames) -> bool:
        """Return whether the program is known not to be given the setting that has these `names`.

        The result is False if the setting is found, or might be in a command line or config file
        that lameduck cannot read, such as one in an image with no known Dockerfile. An `envFrom`
        that cannot be read is assumed not to set it.
        """
        if self.find(program, names) or not (self._argv or self._image.build):
            return False
        if self.names_unread_file(program):
            return False
        reads_its_image = program.config_paths or program.config_sources
        return not reads_its_image or self._dockerfile_shows_all(program, names)

    def names_unread_file(self, program: Configurable) -> bool:
        """Return whether a flag gives the program a config file that cannot be read."""
        named = self.find(program, program.config_flags)
        files = self.config_files(program)
        return named is not None and not any(_is_path(file.path, named.value) for file in files)

    def config_code(self, program: Configurable) -> str:
        """Return the text of the program's Python and Ruby config files, less comment lines.

        It may hold credentials, so it must never be shown.
        """
        files = self.config_files(program)
        return without_comment_lines("\n".join(f.text for f in files if f.form in CODE_FORMATS))

    def _dockerfile_shows_all(self, program: Configurable, names: SettingNames) -> bool:
        """Return whether the image's config files are seen, and no RUN step writes the setting."""
        build, environment = self._image.build, self._environment
        if build is None or any(name.lstrip("-$") in build.run_scripts for name in names):
            return False
        if program.config_sources:
            return any(map(build.context_files, program.config_sources))
        folders = [posixpath.dirname(glob) for glob in program.config_paths]
        is_hidden = any(
            posixpath.dirname(mount) in folders or any(map(environment.is_mounted, folders))
            for mount in environment.mount_paths
            if not any(path.startswith(mount) for path in environment.files)
        )
        return not (is_hidden or self._image.may_inherit_entrypoint)

    def config_files(self, program: Configurable) -> list[ConfigFile]:
        """Return the config files of `program` that can be read, with the mounted ones first."""
        if not (self._environment.files or self._image.build or program.config_annotation):
            return []
        if program.name not in self._files:
            files = self._config_files(program)
            self._files[program.name] = [replace(f, variable=self._variable) for f in files]
        return self._files[program.name]

    def likely_delay(self) -> Duration | None:
        """Guess how long the program goes on serving after the stop signal.

        Return the value of the first setting with a name like `--shutdown-delay`, or None.
        """
        return self._guess(_LIKE_A_DELAY)

    def likely_drain(self) -> Duration | None:
        """Guess how long the program allows itself to finish its work when it is stopping.

        Return the value of the first setting with a name like `--shutdown-timeout`, or None.
        """
        return self._guess(_LIKE_A_DRAIN)

    def _guess(self, pattern: str) -> Duration | None:
        """Return the first duration among the settings whose names match the regular expression.

        Flags are searched first, then variables, then config files. Whether a bare number is in
        seconds or milliseconds is guessed from its name and size.
        """
        for key, setting in self._all:
            if _is_named_like(key, pattern):
                is_large = (duration_or_none(setting.value) or 0) >= _MORE_LIKELY_MILLISECONDS
                in_seconds = key.endswith(("seconds", "secs", "sec"))
                in_milliseconds = key.endswith(("ms", "millis")) or (is_large and not in_seconds)
                if found := setting.duration(0.001 if in_milliseconds else 1.0):
                    return found
        return None

    def _variable(self, name: str) -> str | None:
        """Return a variable's value for the program, `UNKNOWN`, or None if nothing sets it."""
        if f"{name}=" in self._start_text():
            return UNKNOWN
        if name in self._variables:
            return self._variables[name].value
        build = self._image.build
        is_build_argument = build is not None and name in build.stage.environment
        return UNKNOWN if is_build_argument or self._environment.has_unread_source else None

    @cached_property
    def _flags(self) -> dict[str, Setting]:
        return flags_in(self._argv, self._at, self._words)

    @cached_property
    def _variables(self) -> dict[str, Setting]:
        values, fields = self._environment.shell_variables, self._environment.defined_at
        return {
            name: Setting(name, value, fields.get(name, self._at)) for name, value in values.items()
        }

    @cached_property
    def _all(self) -> list[tuple[str, Setting]]:
        places = [*self._flag_sets(_ANY_PROGRAM), self._variables]
        for file in self.config_files(_ANY_PROGRAM):
            if re.search(_WORTH_PARSING, file.text.lower()) and not self._is_shared(file.path):
                places.append(file.settings())
        return [(normalised(each.name), each) for given in places for each in given.values()]

    def _is_shared(self, path: str) -> bool:
        """Return whether a file's volume is also mounted by a container that is listed earlier.

        The file is then taken to be that container's, as when a sidecar watches it for changes.
        """
        own = self._at.item_of("containers") or self._at.item_of("initContainers")
        if own is None:
            return False
        containers = self._environment.sources.template.spec["containers"]
        earlier = takewhile(lambda each: each.value is not own.value, containers)
        theirs = {mount["name"].text() for each in earlier for mount in each["volumeMounts"]}
        mounts = (each for each in own["volumeMounts"] if each["name"].text() in theirs)
        return any(path.startswith(each["mountPath"].text()) for each in mounts)

    def _places_for(self, program: Configurable, name: str) -> Iterator[dict[str, Setting]]:
        if name.startswith("-"):
            yield from self._flag_sets(program)
        elif name.startswith("$"):
            yield self._variables
        else:
            for file in self.config_files(program):
                # Most files cannot hold the key, and are not worth parsing.
                if re.split(r"[\W_]", name.lower())[-1] in file.text.lower():
                    yield file.settings()
            if program.config_map_flag and (flag := self.find(program, (program.config_map_flag,))):
                data = self._environment.sources.config_map(flag.value.rpartition("/")[2])
                if data:
                    yield {key: Setting(key, data[key].text(), data[key]) for key in data.names()}

    def _flag_sets(self, program: Configurable) -> Iterator[dict[str, Setting]]:
        yield self._flags
        for name, variable in self._variables.items():
            if "-" in variable.value and glob_matcher(*program.flag_variables)(name):
                yield flags_in(variable.value.split(), variable.where)

    def _config_files(self, program: Configurable) -> Iterator[ConfigFile]:
        if program.config_annotation:
            metadata = self._environment.sources.template.at["metadata"]
            annotation = metadata["annotations"][program.config_annotation]
            yield ConfigFile("", annotation.text(), "yaml", annotation)
        named = self.find(program, program.config_flags)
        usual = next(iter(program.config_files.values()), None)
        for path, file in self._environment.files.items():
            is_named = named and _is_path(path, named.value)
            if form := program.format_of(path) or (usual if is_named else None):
                yield ConfigFile(path, file.text(), form, file)
        if usual:
            for path, text in self._files_in_image(program, named.value if named else ""):
                yield ConfigFile(path, text, program.format_of(path) or usual, self._at)

    def _files_in_image(self, program: Configurable, named: str) -> Iterator[tuple[str, str]]:
        """Yield the path and text of each config file that the image's Dockerfile provides.

        `named` is the file that a flag names. It takes the place of the program's main file.
        """
        if (build := self._image.build) is None:
            return
        globs = [each for each in program.config_paths if not named or "*" in each]
        # Of the files in one folder, the last in the alphabet wins.
        for path in (path for glob in (named, *globs) if glob for path in build.paths(glob)[::-1]):
            if not self._environment.is_mounted(path) and (text := build.text(path)):
                yield path, text
        for glob in program.config_sources:
            yield from ((file.name, file.text) for file in build.context_files(glob))


def without_comment_lines(text: str) -> str:
    """Return a config file's text with each line that begins with `#` or `;` blanked."""
    return re.sub(r"(?m)^[ \t]*[#;].*", "", text)


@lru_cache(maxsize=4096)
def _is_named_like(key: str, pattern: str) -> bool:
    return re.search(pattern, key) is not None and not re.search(_ABOUT_OTHERS, key)


def _is_path(path: str, written: str) -> bool:
    """Return whether a file's path could be the one that a flag gives, which may be relative."""
    return f"/{path}".endswith(f"/{written.lstrip('./')}")


def _lookup(given: dict[str, Setting], name: str, is_relaxed: bool) -> Setting | None:
    if is_relaxed:
        given, name = {normalised(key): each for key, each in given.items()}, normalised(name)
    if "*" not in name:
        return given.get(name)
    return next((each for key, each in given.items() if glob_matcher(name)(key)), None)
