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
    # Compiling a pattern is slow, so the globs with no `*` after their start stay out of it.
    endings = tuple(glob[1:] for glob in globs if glob.rfind("*") == 0)
    wild = [_glob_regex(glob) for glob in globs if "*" in glob[1:]]
    if not wild:
        return lambda text: text in globs or text.endswith(endings)
    regex = "|".join(wild)
    return lambda text: text in globs or text.endswith(endings) or bool(re.fullmatch(regex, text))


def _glob_regex(glob: str) -> str:
    first, *middle, last = map(re.escape, glob.split("*"))
    # Without the atomic groups, a glob with many `*` takes exponential time to fail.
    return first + "".join(f"(?>.*?{each})" for each in middle) + f".*{last}"
