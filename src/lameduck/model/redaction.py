"""Keep credentials out of the commands and URLs that lameduck repeats."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

HIDDEN = "***"

_SECRET_WORD = "pass|pwd|secret|token|key|auth|credential|signature|cookie|dsn"
_SECRET_NAME = rf"[\w.-]{{0,80}}(?:{_SECRET_WORD})[\w.-]{{0,80}}"
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s&;'"]+)"""
_SECRET_FLAG = rf"(?i)--?{_SECRET_NAME}"
_WHOLE_ASSIGNMENT = rf"((?:--env=)?[A-Z_][A-Z0-9_]*|--?(?i:{_SECRET_NAME}))=\S*"
_HIDE_AFTER = (
    r"(://)[^/\s]+(?=@)",
    rf"((?<![\w.-])[A-Z_][A-Z0-9_]*=){_VALUE}",
    rf"(?i)((?<![\w.-]){_SECRET_NAME}=){_VALUE}",
    rf"(?i)((?<!\S)--?{_SECRET_NAME}\s+)(?!-){_VALUE}",
    rf"""(?i)((?:-H|--header)[ =]*["']?{_SECRET_NAME}: *)[^"'\n]+""",
    r"(\b(?:Bearer|Basic) +)[\w.~+/=-]{6,}",
    r"""((?<![\w-])(?:-u|--user)["']?[ =,]+["']?[\w.@-]+:)[^\s"',\]]+""",
    r"""(\bredis-cli\b[^;&|\n]{0,200}?(?<![\w-])-a["']?[ ,]+["']?)[^\s"',\]]+""",
    r"""(\b(?:mysql|mariadb)[^;&|\n]{0,200}?(?<![\w-])-p)[^\s"',\]]+""",
)
# Each of those needs one of these. Most lines of a long log have none, and so are passed quickly.
_SIGN_OF_A_CREDENTIAL = rf"=|://|-u|Bearer|Basic|redis-cli|mysql|mariadb|(?i:{_SECRET_WORD})"
# These would garble prose, such as `cannot fetch token: timed out`, so they are only for code.
_SETTING = (
    r"(?<![\w.-])[\w.-]{0,80}(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|dsn"
    r"|(?:api|access|secret|private|license|master|encryption)[_.-]?key|key_base)"
)
_NEXT_WORD = r"""["']?(?:\s*,\s*|[ \t]+)"""
_LITERAL = r"""(?:\\?"(?!\$)[^"\n]*"|'[^'\n]*'|(?![-$<>|\\])[^\s&;,'"\]]+)"""
_HIDE_IN_CODE_AFTER = (
    rf"(?i)(\$\{{{_SECRET_NAME}:?[-=+])(?!\$)[^}}\n]+",
    rf"""(?i)((?<![{{$]){_SETTING}\\?["']?(?::(?![-=?+/])| +=>?) *)"""
    rf"""(?:(?=\\?["']){_LITERAL}|(?![\s$|>{{\[\\])[^"'\n]+)""",
    rf"(?i)((?<![\w-])--?{_SECRET_NAME}{_NEXT_WORD}){_LITERAL}",
    r"(?i)((?<![\w$/{.-])(?:\w{0,80}(?:password|passwd|_key|_secret|_token)|requirepass|masterauth"
    rf"|identified by)[ \t]+)(?!=){_LITERAL}",
    r"(?m)(^[ \t]*(?:ENV|env)[ \t]+[A-Z_][A-Z0-9_]*[ \t]+)\S.*",
    r"((?:\b(?:sshpass|login|mongo\w*)\b[^;&|\n]{0,200}?(?<![\w-])-p"
    r"|\b(?:sqlcmd|bcp|mosquitto_\w+)\b[^;&|\n]{0,200}?(?<![\w-])-P"
    rf"|\bldap\w+\b[^;&|\n]{{0,200}}?(?<![\w-])-w){_NEXT_WORD}){_LITERAL}",
    r"(?i)(\b(?:echo|printf) +)[^;&|>\n]{0,200}[^\s;&|>]"
    rf"(?= *(?:\|[^;&|\n]{{0,200}}(?:passwd|password-stdin)|>>? *\S{{0,200}}(?:{_SECRET_WORD})))",
)
# Each of those needs one of these. For a text with none, they need not even be compiled.
_SIGN_IN_CODE = rf"(?i){_SECRET_WORD}|identified by|env|login|mongo|sqlcmd|bcp|mosquitto|ldap"
_SHORTEST_SECRET = 6
_LONGEST_SHOWN = 400
_MOST_PROGRAMS = 6


def redact(text: str, longest: int | None = _LONGEST_SHOWN) -> str:
    """Return the text with `***` in place of anything that is likely to be a credential.

    That means credentials in URLs, the values in `NAME=value`, values whose names suggest a secret,
    and the passwords of a few common clients. Other secrets are not found. Text longer than
    `longest` characters is cut short, unless that is None.
    """
    if longest and len(text) > longest:
        # Cut at a space, so that no credential is parted from what marks it as one.
        text = text[:longest].rpartition(" ")[0] + " ..."
    if not re.search(_SIGN_OF_A_CREDENTIAL, text):
        return text
    for pattern in _HIDE_AFTER:
        text = re.sub(pattern, rf"\g<1>{HIDDEN}", text)
    return text


def redact_code(text: str, longest: int | None = None) -> str:
    """Return a script, or lines of a Dockerfile or of YAML, with `***` for likely credentials.

    It hides all that `redact` does, and also the likes of `${PASSWORD:=x}`, `password: x`,
    `"--token", "x"` and `ENV NAME x`. Text is cut short at `longest` characters, if that is given.
    """
    text = redact(text, longest)
    if not re.search(_SIGN_IN_CODE, text):
        return text
    for pattern in _HIDE_IN_CODE_AFTER:
        text = re.sub(pattern, rf"\g<1>{HIDDEN}", text)
    return text


def redact_words(words: Sequence[str]) -> list[str]:
    """Return a command's words with likely credentials hidden, such as the one after `--token`."""
    return [
        HIDDEN if is_secret else redact_code(word)
        for word, is_secret in zip(words, _secret_by_position(words), strict=True)
    ]


def _secret_by_position(words: Sequence[str]) -> Iterator[bool]:
    """Yield, for each word of a command, whether only the words before it mark it as a secret."""
    # The program decides what an option such as `-a` means, and it may follow a wrapper.
    programs: list[str] = []
    option = ""
    for word in (each[:_LONGEST_SHOWN] for each in words):
        line = " ".join((*programs, option, shlex.quote(word)))
        is_candidate = (option or word.startswith("-")) and redact_code(word) == word
        yield bool(is_candidate) and redact_code(line).rstrip("'").endswith(HIDDEN)
        option = word if re.fullmatch(r"-[\w.-]+", word) and not _is_script_flag(word) else ""
        name = word.rpartition("/")[2]
        if len(programs) < _MOST_PROGRAMS and re.fullmatch(r"[a-z][\w.-]*", name):
            programs.append(name)


def shown_command(command: Sequence[str]) -> str:
    """Format a command as one shell line, with what looks like a credential hidden.

    A word of more than 400 characters is cut short.
    """
    words, secrets = [], _secret_by_position(command)
    for previous, word, is_secret in zip(["", *command], command, secrets, strict=False):
        assignment = re.match(_WHOLE_ASSIGNMENT, word[:_LONGEST_SHOWN])
        follows_secret_flag = re.fullmatch(_SECRET_FLAG, previous[:_LONGEST_SHOWN])
        if is_secret or (follows_secret_flag and not word.startswith("-")):
            words.append(HIDDEN)
        elif assignment and not _is_script_flag(previous):
            words.append(f"{assignment[1]}={HIDDEN}")
        else:
            words.append(shlex.quote(redact_code(word, _LONGEST_SHOWN)))
    return " ".join(words)


def without(secrets: Iterable[str], text: str) -> str:
    """Return the text with `***` in place of each of these secrets of 6 characters or more."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return text


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    """Return whether a variable or setting of this name probably holds a credential."""
    return re.fullmatch(_SECRET_NAME, name, re.IGNORECASE) is not None


def _is_script_flag(word: str) -> bool:
    return re.fullmatch(r"-[a-z]*c", word) is not None
