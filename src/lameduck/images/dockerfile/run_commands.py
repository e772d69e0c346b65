"""Read the commands of a RUN instruction, for the packages and files that they put in an image."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from lameduck.images.dockerfile.syntax import Instruction, expand

_TOKEN = (
    r"""#.*|[0-9]?>>?&?|&&|\|\||[;&|()\n]"""
    r"""|(?:"(?:\\.|[^"\\])*"|'[^']*'|\$\([^()]*\)|\\.|[^\s;&|()>])+"""
)
_SEPARATORS = ("&&", "||", ";", "&", "|", "(", ")", "\n")
_BEFORE_A_COMMAND = r"\w+=.*|sudo|env|exec|then|else|do|if|\{|!"
_INSTALLERS = r"apt|apt-get|apk|yum|dnf|microdnf|tdnf|zypper|pip[0-9.]*|pipx|uv|npm|yarn|pnpm|gem"


class RunCommand(Struct, frozen=True):
    """One simple command of a RUN instruction."""

    words: tuple[str, ...]
    outputs: tuple[str, ...]
    """The files to which its output is redirected."""

    @property
    def name(self) -> str:
        """The program's name without its folder."""
        return self.words[0].rpartition("/")[2] if self.words else ""

    @property
    def operands(self) -> list[str]:
        """The arguments that do not start with `-`, which include the values of options."""
        return [each for each in self.words[1:] if not each.startswith("-")]

    @property
    def packages(self) -> list[str]:
        """The packages that the command names to apt, apk, pip, npm or the like, without versions.

        An option's value, such as the file in `pip install -r FILE`, is listed too.
        """
        words = self.words[2:] if self.words[1:3] == ("-m", "pip") else self.words
        if not words or not re.fullmatch(_INSTALLERS, words[0].rpartition("/")[2]):
            return []
        verb = next((n for n, each in enumerate(words) if each in ("install", "add", "i")), None)
        names = (re.match(r"@?\w[\w./+-]*", each) for each in (words[verb + 1 :] if verb else ()))
        return [each[0].lower() for each in names if each]

    @property
    def written(self) -> list[str]:
        """The paths that the command writes by a redirection, `tee`, `sed -i` or `perl -i`.

        An edit that mentions a carriage return is taken to mend line endings, and is left out.
        """
        edits_in_place = any(re.match(r"-[a-zA-Z]*i|--in-place", each) for each in self.words)
        # A script whose line endings are mended still does the same thing.
        if self.name in ("sed", "perl") and edits_in_place and "\\r" not in " ".join(self.words):
            return [*self.outputs, *self.operands[1:]]
        return [*self.outputs, *(self.operands if self.name == "tee" else ())]


def script_of(instruction: Instruction) -> str:
    """Return the shell script that a RUN instruction runs."""
    if instruction.heredocs and instruction.text.startswith("<<"):
        return instruction.heredocs[0].text
    return "\n".join([instruction.text, *(each.text for each in instruction.heredocs)])


def commands_in(instruction: Instruction, variables: Mapping[str, str]) -> Iterator[RunCommand]:
    """Yield the simple commands of a RUN instruction, whether or not a condition guards them.

    The `variables` in their words are expanded. Leading assignments, `sudo` and `env` are dropped.
    A heredoc is read only in the form `RUN <<EOF`, and not as the input of a command.
    """
    if words := instruction.exec_form:
        yield RunCommand(words, ())
        return
    is_script = instruction.text.startswith("<<")
    script = script_of(instruction).replace("\\\n", "") if is_script else instruction.text
    tokens = iter([*re.findall(_TOKEN, script), ";"])
    found: list[str] = []
    outputs: list[str] = []
    for token in tokens:
        if token in _SEPARATORS:
            if found or outputs:
                yield RunCommand(tuple(found), tuple(outputs))
            found, outputs = [], []
        elif re.fullmatch(r"[0-9]?>>?&?", token):
            target = expand(next(tokens, ""), variables)
            outputs += [] if token.endswith("&") else [target]
        elif token[0] != "#" and (found or not re.fullmatch(_BEFORE_A_COMMAND, token)):
            found.append(expand(token, variables))
