"""Keep the policy guard from quoting a container's environment variables."""

import re

from msgspec.structs import replace

from lameduck.check.fault import Fault
from lameduck.guards.policy.change import pod_template_of
from lameduck.kube.client import Json

_CONTAINERS = ("containers", "initContainers")
_SHORTEST_VALUE = 4
_PARTS = (r"\S+", r"[^\s/]+", r"[\w+-]+", r"\w+")


def _code_of(container: Json) -> str:
    return str([container.get(each) for each in ("command", "args", "lifecycle")])


def without_values(fault: Fault) -> Fault:
    """Return the fault with `$NAME` in place of any environment variable's value in its text.

    A fault's message or cure can quote such a value, such as the program that `sh -c "$NAME"` runs,
    and admission warnings end up in CI logs. Only the variables that a command or a hook uses,
    directly or through another variable, are hidden.
    """
    spec = pod_template_of(fault.manifest.data).get("spec") or {}
    names: dict[str, str] = {}
    for container in (each for group in _CONTAINERS for each in spec.get(group, ())):
        code = _code_of(container)
        given = {each["name"]: each.get("value", "") for each in container.get("env", ())}
        # One variable may be defined by another.
        for name in re.findall(r"\$[({]?(\w+)", " ".join((code, *given.values()))):
            # A message may quote only a part of a value, such as a program's name with no suffix.
            words = (e for part in _PARTS for e in re.findall(part, given.get(name, "")))
            names |= {e: name for e in words if len(e) >= _SHORTEST_VALUE and e not in code}
    if not names:
        return fault
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    message, cure = (
        re.sub(rf"(?<!\w)(?:{values})(?!\w)", lambda found: f"${names[found[0]]}", each)
        for each in (fault.message, fault.cure)
    )
    return replace(fault, message=message, cure=cure)
