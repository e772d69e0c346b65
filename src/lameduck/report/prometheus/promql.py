"""Write PromQL in which every name stays text, and tell which kind of query a user gave."""

import json
import math
import re
from collections.abc import Iterable

from msgspec import Struct

from lameduck.model.durations import duration_or_none
from lameduck.model.errors import LameduckError

LABEL_NAME = r"[a-zA-Z_][a-zA-Z0-9_]*"
SUBQUERY_STEP = 15
"""An expression that is not a plain selector is evaluated once in this many seconds."""

_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)"""
_MATCHER = rf"{LABEL_NAME}\s*(?:=~|!~|!=|=)\s*{_STRING}"
_SELECTOR = rf"([a-zA-Z_:][a-zA-Z0-9_:]*)\s*(?:\{{\s*((?:{_MATCHER}\s*(?:,\s*|(?=\}})))*)\}})?"
_LONGEST_SCRAPE_INTERVAL = 60.0
_EXAMPLE = """Give counters, as in 'http_requests_total{code=~"5.."}', or a rate() of them."""


def equals(label: str, value: str) -> str:
    """Return a matcher for the series whose label has exactly this value."""
    return f"{label}={_quoted(value)}"


def one_of(label: str, values: Iterable[str], suffix: str = "") -> str:
    """Return a PromQL matcher for a label with any of these values, such as `job=~"api|web"`.

    The values are matched literally. `suffix` is a regex that must match the rest of the label.
    """
    choices = "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", v) for v in sorted(set(values)))
    return f"{label}=~{_quoted(f'(?:{choices}){suffix}' if suffix else choices)}"


def selector(metric: str, matchers: Iterable[str]) -> str:
    """Return a selector for the series of a metric that meet all the matchers."""
    return f"{metric}{{{','.join(matchers)}}}"


def over(query: str, seconds: float, step: float | None = None) -> str:
    """Return a PromQL query for the last `seconds` of `query`, such as `up[60s]`.

    Without `step`, `query` must be a selector, and its raw samples are read. With `step`, it may be
    any expression, and a subquery evaluates it every `step` seconds.
    """
    length = max(1, math.ceil(seconds))
    # The line break ends any comment in a user's expression.
    return f"({query}\n)[{length}s:{math.ceil(step)}s]" if step else f"{query}[{length}s]"


def _quoted(text: str) -> str:
    # PromQL reads the escapes of Go, which include all that this writes.
    return json.dumps(text, ensure_ascii=False)


class CounterQuery(Struct, frozen=True):
    """A query for counts of requests: a metric with label matchers, or a user's expression."""

    text: str
    """The metric's name, or else the whole expression."""
    matchers: tuple[str, ...] = ()
    is_expression: bool = False
    is_rate: bool = False
    """Whether the values are requests a second, rather than running totals."""
    lag: float = 0.0
    """The seconds by which the expression's values may trail the requests that they count."""


def parse_query(text: str, flag: str) -> CounterQuery:
    """Parse the PromQL that the user gave, which is a selector or else an expression.

    Raise `LameduckError` if it is empty or its values would not be counts or rates of requests, as
    with a ratio. `flag` is the option to name in that error, such as `--prometheus-query`.
    """
    if found := re.fullmatch(_SELECTOR, text.strip()):
        return CounterQuery(found[1], tuple(re.findall(_MATCHER, found[2] or "")))
    code = re.sub(rf"{_STRING}|#.*", " ", text)
    is_rate = re.search(r"\bi?rate\s*\(", code) is not None
    problem = None
    if not code.strip():
        problem = "is empty"
    elif re.search(r"\b(?:increase|i?delta)\s*\(", code):
        problem = "counts each request at many moments, as increase() does"
    elif "/" in code:
        problem = "is a ratio, which does not say how many requests there were"
    elif not is_rate and re.search(r"\b(?:sum|avg|min|max|count)\b", code):
        problem = "adds counters up, so a pod's restart would look like a burst of requests"
    if problem:
        raise LameduckError(f"the query of {flag} {problem}", hint=_EXAMPLE)
    ranges = [duration_or_none(each) or 0.0 for each in re.findall(r"\[([^\]:]+)", code)]
    lag = max(ranges, default=0.0) + _LONGEST_SCRAPE_INTERVAL
    return CounterQuery(text, is_expression=True, is_rate=is_rate, lag=lag)


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    """Read the NAME=VALUE pairs of --prometheus-label. Raise `LameduckError` for another form."""
    labels = {}
    for pair in pairs:
        found = re.fullmatch(rf'({LABEL_NAME})=(?:"(.*)"|(?!~)(.*))', pair, re.DOTALL)
        if not found:
            raise LameduckError(f"--prometheus-label {pair!r} is not of the form NAME=VALUE")
        labels[found[1]] = found[2] or found[3] or ""
    return labels
