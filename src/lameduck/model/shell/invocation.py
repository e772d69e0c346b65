"""Work out what a command line really runs, looking through wrappers such as `env` and shells."""

import re
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from lameduck.model.programs import Role, program_name, role_of

ReadFile = Callable[[str], str | None]
"""A function that returns the text of a file in the container, or None if it is unknown."""

# Each replaces itself with the command that follows, or passes signals to it and waits. The number
# is how many plain words come first.
_WRAPPERS = {
    **dict.fromkeys(("env", "exec", "nice", "nohup", "stdbuf", "setpriv", "command"), 0),
    **dict.fromkeys(("chpst", "ionice", "numactl", "with-contenv"), 0),
    **dict.fromkeys(("chroot", "envdir", "setuidgid", "s6-setuidgid", "taskset"), 1),
    **dict.fromkeys(("ddtrace-run", "opentelemetry-instrument"), 0),
    **dict.fromkeys(("gosu", "su-exec", "newrelic-admin"), 1),
}
_SUBCOMMAND_WRAPPERS = {"bundle": "exec", "poetry": "run", "pipenv": "run", "uv": "run"}
# Each pattern matches the options of a program that take the next word as their value.
_OPTIONS_WITH_VALUE = {
    "bundle": "--gemfile",
    "chpst": "-[uUbe/CnlLmdopfcrt]",
    "chroot": "--userspec|--groups",
    "env": "-i?[uCa]|--unset|--chdir|--argv0",
    "exec": "-a",
    "ionice": "-[cn]|--class(?:data)?",
    "nice": "-n|--adjustment",
    "numactl": "-[imNCpP]|--(?:interleave|membind|cpunodebind|physcpubind|preferred(?:-many)?)",
    "opentelemetry-instrument": "--[^=]+",
    "pipenv": "--python|--pypi-mirror",
    "poetry": "-[CP]|--directory|--project",
    "setpriv": (
        "--(?:(?:r|e|re)[ug]id|groups|(?:inh|ambient)-caps|bounding-set|securebits|pdeathsig"
        "|selinux-label|apparmor-profile)"
    ),
    "stdbuf": "-[ioe]|--input|--output|--error",
    "timeout": "-[sk]|--signal|--kill-after",
    "uv": (
        "-[pwifCP]|--(?:python|directory|project|package|extra|(?:no-|only-)?group|no-extra"
        "|with(?:-editable|-requirements)?|(?:env|config)-file|cache-dir|(?:default-)?index"
        "|(?:extra-)?index-url|find-links|link-mode|color|python-preference|exclude-newer)"
    ),
}
_QUICK = (
    ": . [ basename break cd chmod chown continue cp date declare dirname echo exit export false "
    "grep kill killall let ln local logger ls mkdir mv pgrep pidof pkill printf ps pwd readonly "
    "return rm sed set shift source sync test touch trap true ulimit umask unset"
)
QUICK_COMMANDS = frozenset(_QUICK.split())


class Script(Struct, frozen=True):
    """A shell script that a command line runs, either inline with `sh -c` or from a file."""

    shell: str
    text: str | None
    """The script's text, or None if it is in a file that cannot be read, or comes from stdin."""
    arguments: tuple[str, ...] = ()
    """The words that the script sees as `$1`, `$2` and so on."""
    word: int | None = None
    """The index of the command line's word that holds the script, if it is inline."""
    file: str | None = None
    """The path of the script's file, or None if it is not in a file."""
    name: str | None = None
    """For an inline script, the word after it, which the script sees as `$0`."""
    exits_on_error: bool = False
    """Whether the shell is started with `-e`."""

    @property
    def own_names(self) -> dict[str, str]:
        """The shell variables that hold the script's own name, with that name as their value.

        An example is `{"0": "/start.sh", "BASH_SOURCE": "/start.sh"}`.
        """
        name = self.file or self.name or self.shell
        return {"0": name, "BASH_SOURCE": name}


class ScriptPosition(Struct, frozen=True):
    """The position of a command in a shell script.

    `offset` is the index in the script's text at which the command begins. `script` is None if a
    preStop hook runs the command directly, without a shell.
    """

    script: Script | None
    offset: int = 0

    @property
    def line(self) -> int:
        """The number of the script's line on which the command begins, counted from 1."""
        text = self.script.text if self.script else None
        return (text or "").count("\n", 0, self.offset) + 1


def with_exec(text: str, offsets: Iterable[int]) -> str:
    """Return a shell script with `exec` before each command that begins at one of `offsets`."""
    for offset in sorted(set(offsets), reverse=True):
        text = f"{text[:offset]}exec {text[offset:]}"
    return text


def after_options(argv: Sequence[str], valued: str | None = None) -> int:
    """Return the index in `argv` of the first argument that is not an option or `NAME=value`.

    If there is none, the result is at least `len(argv)`. `valued` is a regex, such as `-u|--user`,
    for the options whose value is the next word, which is skipped too. If it is None, lameduck's
    own list of such options for the program `argv[0]` is used.
    """
    valued = valued or _OPTIONS_WITH_VALUE.get(argv[0].rpartition("/")[2], "")
    index = 1
    while index < len(argv) and re.match(r"-|\w+=", argv[index]):
        if argv[index] == "--":
            return index + 1
        index += 2 if re.fullmatch(valued, argv[index]) else 1
    return index


def unwrapped(argv: Sequence[str]) -> int:
    """Return the index in `argv` of the program that is run, skipping wrappers such as `env`.

    It is the length of `argv` if no program follows the wrappers.
    """
    index = 0
    while index < len(argv):
        rest, name = argv[index:], argv[index].rpartition("/")[2]
        if name == "command" and {"-v", "-V"} & set(rest[1:2]):
            break
        if name in _WRAPPERS:
            index += after_options(rest) + _WRAPPERS[name]
        elif name in _SUBCOMMAND_WRAPPERS:
            at = after_options(rest)
            if _SUBCOMMAND_WRAPPERS[name] not in rest[at : at + 1]:
                break
            index += at + after_options(rest[at:], _OPTIONS_WITH_VALUE[name])
        elif name == "busybox" and len(rest) > 1:
            index += 1
        else:
            break
    return min(index, len(argv))


def script_of(argv: Sequence[str], read: ReadFile) -> Script | None:
    """Return the shell script that a command line runs, inline or from a file, or None if none.

    `read` returns the text of a file in the container. A file that is run without naming a shell
    counts only if it can be read, and its `#!` line names a shell.
    """
    if not argv:
        return None
    name = program_name(argv[:1])
    if role_of(name) is not Role.SHELL or " " in argv[0]:
        text = read(argv[0])
        if text is None or not text.startswith("#!"):
            return None
        interpreter = text[2:].partition("\n")[0].split()
        shell = program_name(interpreter[unwrapped(interpreter) :])
        if role_of(shell) is not Role.SHELL:
            return None
        strict = sets_errexit(interpreter)
        return Script(shell, text, tuple(argv[1:]), file=argv[0], exits_on_error=strict)

    index, inline = 1, False
    while index < len(argv) and re.fullmatch(r"[-+][-\w]*", argv[index]):
        is_short = not argv[index].startswith("--")
        inline |= is_short and "c" in argv[index]
        index += 2 if is_short and "o" in argv[index].lower() else 1
    if index >= len(argv):
        return Script(name, None)
    text, rest, strict = argv[index], tuple(argv[index + 1 :]), sets_errexit(argv[:index])
    if inline:
        own_name = rest[0] if rest else None
        return Script(name, text, rest[1:], word=index, name=own_name, exits_on_error=strict)
    return Script(name, read(text), rest, file=text, exits_on_error=strict)


def sets_errexit(options: Sequence[str]) -> bool:
    """Return whether the command line of a shell, or of `set`, makes a failure end the script.

    `options` must begin with the program's name, as in `["sh", "-e"]`.
    """
    return re.search(r" -(?:[a-zA-Z]*e[a-zA-Z]*|[a-z]*o errexit)\b", " ".join(options)) is not None
