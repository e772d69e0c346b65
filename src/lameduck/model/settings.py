"""Compare settings' names ignoring case and punctuation, and match names against globs."""

import re
from collections.abc import Callable
from functools import lru_cache


@lru_cache(maxsize=4096)
def normalised(name: str) -> str:
    """Return a setting's name in lower case, with only its ASCII letters, its digits and any `*`.

    So `--graceful-timeout` and `GRACEFUL_TIMEOUT` both give `gracefultimeout`.
    """
    return re.sub("[^a-z0-9*]", "", name.lower())


@lru_cache(maxsize=1024)
def glob_matcher(*globs: str) -> Callable[[str], bool]:
    """Return a test of whether a text matches any of these globs, in which `*` is any text."""
    wild = [glob.split("*") for glob in globs if "*" in glob]
    return lambda text: text in globs or any(_has_in_order(text, parts) for parts in wild)


def _has_in_order(text: str, parts: list[str]) -> bool:
    """Return whether `text` is these parts, with any text between each of them and the next."""
    if not (text.endswith(parts[-1]) and text.startswith(parts[0])):
        return False
    position = len(parts[0])
    for part in parts[1:-1]:
        found = text.find(part, position)
        if found < 0:
            return False
        position = found + len(part)
    return position <= len(text) - len(parts[-1])
