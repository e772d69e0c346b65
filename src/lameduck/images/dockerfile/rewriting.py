"""Work out the edits of a Dockerfile or a script that bring the stop signal to the app."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator

from lameduck.images.dockerfile.contents import DockerfileContents
from lameduck.images.dockerfile.syntax import Instruction, instructions_in
from lameduck.images.repository_files import LineEdit, RepositoryFile
from lameduck.model.shell.invocation import with_exec

# With no expansion, redirection, comment or second command, a shell only splits these into words.
_PLAIN_COMMAND = re.compile(r"""[\w./-]+(?:\s(?:[\w\s./:=,@%+-]|"[^"$`\\]*"|'[^']*')*)?""")


def exec_in_script(file: RepositoryFile, offsets: Iterable[int]) -> Iterator[LineEdit]:
    """Yield the edits that put `exec` before the commands at these offsets of a script's text."""
    wanted = with_exec(file.text, offsets).split("\n")
    for index, (old, new) in enumerate(zip(file.text.split("\n"), wanted, strict=True)):
        if old != new:
            yield LineEdit(file.name, file.first_line + index, old.rstrip("\r"), new.rstrip("\r"))


def exec_in_instruction(
    file: RepositoryFile, instruction: Instruction, script: str, offsets: Iterable[int]
) -> LineEdit | None:
    """Return the edit that puts `exec` before some commands of a Dockerfile's CMD or ENTRYPOINT.

    `file` is the Dockerfile, and `script` is the shell code that `instruction` runs. `offsets` are
    the indexes in `script` at which the commands begin. Return None if one of those commands cannot
    be found in the Dockerfile's text.
    """
    old = new = _lines_of(file, instruction)
    for offset in sorted(set(offsets), reverse=True):
        starts = re.finditer(re.escape(json.dumps(script[offset])[1]), new)
        tries = (with_exec(new, [each.start()]) for each in starts)
        script = with_exec(script, [offset])
        if not (new := next((each for each in tries if script in _words_in(each)), "")):
            return None
    return LineEdit(file.name, instruction.line, old, new)


def in_exec_form(file: RepositoryFile, instruction: Instruction) -> LineEdit | None:
    """Return the edit that rewrites an instruction from shell form to exec form.

    The result is None if it is in exec form already, if its command needs a shell, as for a
    variable, or if it is written on several lines, whose layout would be lost.
    """
    old = _lines_of(file, instruction)
    is_one_line = old and "\n" not in old
    if not is_one_line or instruction.exec_form or not _PLAIN_COMMAND.fullmatch(instruction.text):
        return None
    words = json.dumps(shlex.split(instruction.text), ensure_ascii=False)
    return LineEdit(file.name, instruction.line, old, old.replace(instruction.text, words).rstrip())


def with_stop_signal(build: DockerfileContents, signal: str) -> LineEdit | None:
    """Return the edit to a Dockerfile that adds or replaces a line such as `STOPSIGNAL SIGQUIT`.

    Only the stage that becomes the deployed image is changed. Return None if the lines end in a
    bare carriage return, since such a file cannot be edited by line.
    """
    file = build.dockerfile
    if "\r" in file.text and "\n" not in file.text:
        return None
    own = {keyword: each for keyword, (at, each) in build.stage.last.items() if at is file}
    own = {keyword: each for keyword, each in own.items() if each.line >= own["FROM"].line}
    lines, added = file.text.split("\n"), f"STOPSIGNAL {signal}"
    if present := own.get("STOPSIGNAL"):
        return LineEdit(file.name, present.line, _lines_of(file, present), added)
    # It goes above the command and its comments, or else straight after FROM.
    commands = [own[keyword].line for keyword in ("ENTRYPOINT", "CMD") if keyword in own]
    above = min(commands) - 1 if commands else own["FROM"].last_line
    while lines[above - 1].lstrip().startswith("#"):
        above -= 1
    old, newline = lines[above - 1].rstrip("\r"), "\r\n" if "\r\n" in file.text else "\n"
    return LineEdit(file.name, above, old, f"{old}{newline}{added}")


def _lines_of(file: RepositoryFile, instruction: Instruction) -> str:
    lines = file.text.split("\n")[instruction.line - 1 : instruction.last_line]
    return "\n".join(lines).rstrip("\r")


def _words_in(text: str) -> tuple[str, ...]:
    instruction = next(instructions_in(text), None)
    return (instruction.exec_form or (instruction.text,)) if instruction else ()
