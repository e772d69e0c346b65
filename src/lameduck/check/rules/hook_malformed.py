"""Find a preStop hook that cannot run as it is written, such as one with a shell syntax error."""

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache

from lameduck.check.fault import Violation
from lameduck.manifests.edits import Edit
from lameduck.model.knowledge import server_named
from lameduck.model.platforms import SLEEP_ACTION_SINCE, SLEEP_OF_ZERO_SINCE
from lameduck.model.programs import Role, program_name, role_of
from lameduck.model.shell.hook_commands import sleep_seconds
from lameduck.model.shell.invocation import ScriptPosition, script_of
from lameduck.model.words import listing
from lameduck.workload.container import Container
from lameduck.workload.edits import Fix
from lameduck.workload.prestop import KINDS, Hook
from lameduck.workload.workload import Workload

_OPERATORS = r"&&|\|\||[|&;]|[12&]?>>?(?:&[12]|/\S+)?|<"
_EXPANSION = r"\$[({A-Za-z_]|`"
_BUILT_IN = ("cd", "exec", "source", "export", "trap", "while", "until", "for", "if", "wait", "set")
_BASH_TIMEOUT = 5
_NO_SHELL = "a hook has no shell"
_INTERPRETERS = r"(?i)(?:cmd|powershell|pwsh|python|node|perl|ruby|php|find|awk)[\d.]*(?:\.exe)?"


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation for each preStop hook that Kubernetes would reject or could not run.

    A script's syntax error is reported only if this machine has bash, since `bash -n` is run to
    confirm it. Other rules report a tcpSocket hook, and a program that the image lacks.
    """
    for container in workload.containers:
        hook = container.hook
        if hook is None:
            continue
        if problem := _problem(workload, container, hook):
            message, cure, corrected = problem
            at = hook.command if hook.kind == "exec" else hook.at
            fix = Fix((Edit(at, corrected),), safe=False) if corrected else None
            yield Violation(at, message, container.name, cure=cure, fix=fix)
        else:
            yield from _syntax_errors(container, hook)


_HookProblem = tuple[str, str, list[str] | None]
"""A problem is its message, its cure, and the command as it was meant if that is known."""


def _problem(workload: Workload, container: Container, hook: Hook) -> _HookProblem | None:
    kinds = [kind for kind in KINDS if hook.at[kind]]
    if len(kinds) != 1:
        has = listing(kinds) or "no action"
        cure = "Give it exactly one of exec, sleep and httpGet."
        return f"The preStop hook has {has}, so the API server rejects it.", cure, None
    if hook.kind != "exec":
        return _unusable_action(workload, container, hook)
    if not hook.argv or not hook.argv[0].strip():
        return "The preStop hook has no command.", "Give it one under `exec.command`.", None
    if hook.at["exec"]["args"]:
        cure = "Put every word in `exec.command`."
        return "A hook has no `args`, so those words never reach the command.", cure, None
    if isinstance(hook.command.value, str) or (
        " " in hook.argv[0].strip() and not workload.is_windows
    ):
        return _one_string(container, hook)
    return _misused_shell(container, hook.argv) or _missing_shell(hook.argv)


def _unusable_action(workload: Workload, container: Container, hook: Hook) -> _HookProblem | None:
    if hook.kind == "sleep" and not workload.cluster.has(SLEEP_ACTION_SINCE):
        message = "Before Kubernetes 1.30 the sleep action is off, so the API server rejects it."
        return message, 'Run the program instead: `exec: {command: [sleep, "5"]}`.', None
    if hook.at["sleep"]["seconds"].integer() == 0 and not workload.cluster.has(SLEEP_OF_ZERO_SINCE):
        message = "Before Kubernetes 1.33 the API server rejects a sleep of 0."
        return message, "Drop the hook, or sleep for at least a second.", None
    if hook.kind != "httpGet":
        return None
    path = hook.at["httpGet"]["path"].text().lstrip("/")
    admin = container.server and (server_named(container.server.runs_on) or container.server)
    if admin and path.startswith(admin.post_only_paths):
        port = f"{admin.name.capitalize()}'s admin port"
        message = f"{port} acts only on a POST, and an httpGet hook sends a GET."
        return message, admin.how_to_drain or "", None
    return None


def _one_string(container: Container, hook: Hook) -> _HookProblem:
    try:
        words = [*shlex.split(hook.argv[0]), *hook.argv[1:]]
    except ValueError:
        words = []
    if not words or re.search(r"[;&|<>$`\n]", hook.argv[0]):
        words = [] if container.image.has_no_shell or hook.argv[1:] else ["sh", "-c", hook.argv[0]]
    return (
        f"The preStop command is one string, and {_NO_SHELL} to split it. The runtime looks for a "
        "file with that whole name, so the hook never runs.",
        'Write each word as an item of the list, or use `["sh", "-c", "..."]`.',
        words or None,
    )


def _misused_shell(container: Container, argv: tuple[str, ...]) -> _HookProblem | None:
    script = script_of(argv, container.environment.read)
    if script is None or script.file == argv[0]:
        return None
    if script.file and " " in script.file:
        message = f"{script.shell} takes the preStop script for a file name, since -c is missing."
        return message, "Put `-c` before the script, as an item of its own.", None
    if script.word and (quoted := re.fullmatch(r"""(["'])(\w+ [^"']*)\1\s*""", script.text or "")):
        message = "The preStop script has quotes of its own, so the shell takes it for one name."
        return message, "Remove the inner quotes.", [*argv[: script.word], quoted[2]]
    if script.text is None and script.file is None:
        return f"The preStop hook gives {script.shell} no script.", "Add one after `-c`.", None
    uses_arguments = re.search(r"\$\{?[0-9@*]", script.text or "")
    if script.word is None or not argv[script.word + 1 :] or uses_arguments:
        return None
    simple = all(re.fullmatch(r"[\w./=:-]+", word) for word in argv[script.word :])
    return (
        f"`{script.shell} -c` runs only the next item. The items after it are ignored, so the "
        "preStop hook does not do what it says.",
        "Write the whole script as one item.",
        [*argv[: script.word], " ".join(argv[script.word :])] if simple else None,
    )


def _missing_shell(argv: tuple[str, ...]) -> _HookProblem | None:
    names = [word.rpartition("/")[2] for word in argv]
    if any(role_of(name) is Role.SHELL or re.fullmatch(_INTERPRETERS, name) for name in names):
        return None
    cure = 'Run it in a shell: `["sh", "-c", "..."]`.'
    if argv[0] in _BUILT_IN or re.match(r"\w+=", argv[0]):
        return f"The preStop command begins with shell syntax, but {_NO_SHELL}.", cure, None
    if any(re.fullmatch(_OPERATORS, word) for word in argv):
        return f"The preStop command has shell operators, but {_NO_SHELL} to read them.", cure, None
    if any(re.match(_EXPANSION, word) or "$(" in word for word in argv):
        message = f"The preStop command uses a variable, but {_NO_SHELL}, and the kubelet does not "
        return f"{message}expand $(VAR) in hooks.", cure, None
    if program_name(argv) == "sleep" and sleep_seconds(argv[1:]) is None:
        return "The preStop hook gives `sleep` no valid time.", "Give it a number of seconds.", None
    return None


def _syntax_errors(container: Container, hook: Hook) -> Iterator[Violation]:
    for script in hook.analysis.unreadable:
        if (line := _syntax_error_in(script.text or "")) is not None:
            at, _ = container.place_in_hook(ScriptPosition(script))
            message = (
                f"The preStop script has a syntax error by its line {line}, so the hook fails."
            )
            cure = "Correct it; `sh -n` checks a script without running it."
            yield Violation(at, message, container.name, cure=cure)
    own = script_of(hook.argv, container.environment.read)
    if own and (found := re.search(r"\$\(([A-Z_][A-Z0-9_]*)\)", own.text or "")):
        yield Violation(
            hook.command,
            f"The kubelet does not expand {found[0]} in a hook, so the shell runs it as a command.",
            container.name,
            cure=f"Write ${found[1]}.",
        )


@lru_cache(maxsize=256)
def _syntax_error_in(script: str) -> int | None:
    """Return the line of the script's first syntax error, as `bash -n` finds without running it.

    A real shell confirms the error, since the parser also fails on some valid scripts.
    """
    # Most runs have no script to confirm, and start faster without these.
    import shutil
    import subprocess

    bash = shutil.which("bash")
    if bash is None:
        return None
    try:
        done = subprocess.run(
            [bash, "--norc", "--noprofile", "-O", "extglob", "-n"],
            input=script.encode(errors="replace"),
            capture_output=True,
            env={"LC_ALL": "C"},
            timeout=_BASH_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"line ([0-9]+): (?:syntax error|unexpected)", done.stderr)
    return int(found[1]) if done.returncode and found else None
