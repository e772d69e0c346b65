"""Keep the policy guard from quoting a container's environment variables."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from lameduck.check.fault import Fault
from lameduck.guards.policy.change import pod_template_of
from lameduck.kube.client import Json
from lameduck.workload.spec_json import containers_of

_SHORTEST_VALUE = 4
_UNLIKE_A_WORD = 8
"""A value this long is hidden inside a longer word too, as `app-$NAME` would quote it."""


def _code_of(container: Json) -> str:
    return str([container.get(each) for each in ("command", "args", "lifecycle")])


def _parts_of(value: str) -> Iterator[str]:
    """Yield what a message may quote of a value: a word, or a part of a program's name or path."""
    yield from value.split()
    for word in re.findall(r"[^\s;|&()`]+", value):
        if not word.startswith("-"):
            yield from (word, *word.split("/"), *re.findall(r"[\w+-]+", word))


def _pattern_for(part: str) -> str:
    return re.escape(part) if len(part) >= _UNLIKE_A_WORD else rf"(?<!\w){re.escape(part)}(?!\w)"


def without_values(fault: Fault) -> Fault:
    """Return the fault with `$NAME` in place of the values of variables that its pod refers to.

    A fault's message or cure can quote such a value, such as the program that `sh -c "$NAME"` runs,
    and admission warnings end up in CI logs. A variable is hidden only if a command, a hook or
    another variable names it with `$`. A word of its value stays if it has under four characters,
    or is also written out in the command or a hook.
    """
    spec = pod_template_of(fault.manifest.data).get("spec") or {}
    names: dict[str, str] = {}
    for container in containers_of(spec):
        code = _code_of(container)
        given = {each["name"]: each.get("value", "") for each in container.get("env", ())}
        # One variable may be defined by another.
        for name in re.findall(r"\$[({]?(\w+)", " ".join((code, *given.values()))):
            words = _parts_of(given.get(name, ""))
            names |= {e: name for e in words if len(e) >= _SHORTEST_VALUE and e not in code}
    if not names:
        return fault
    values = "|".join(map(_pattern_for, sorted(names, key=len, reverse=True)))
    message, cure = (
        re.sub(values, lambda found: f"${names[found[0]]}", each)
        for each in (fault.message, fault.cure)
    )
    return replace(fault, message=message, cure=cure)
