"""Keep the policy guard from trusting, or quoting, a container's environment variables."""

import posixpath
import re

from msgspec.structs import replace

from lameduck.check.fault import Fault
from lameduck.guards.policy.change import pod_template_of, with_pod_template
from lameduck.kube.client import Json

_CONTAINERS = ("containers", "initContainers")
_SHORTEST_VALUE = 4


def with_unread_variables(found: Json) -> Json:
    """Return the workload `found` with the variables that `envFrom` might set marked as unknown.

    If a container has `envFrom`, and its command or a hook uses `${NAME:-default}`, it gets an
    `env` entry for NAME whose value cannot be read, unless it has an entry already. The guard reads
    no ConfigMap or Secret, so the rules would otherwise assume that the default applies.
    """

    def changed(container: Json) -> Json:
        own = container.get("env", [])
        names = set(re.findall(r"\$\{(\w+):?[-=+]", _code_of(container))) - {e["name"] for e in own}
        unread = [{"name": e, "valueFrom": {"secretKeyRef": {"key": e}}} for e in sorted(names)]
        return container | {"env": unread + own} if unread and "envFrom" in container else container

    template = pod_template_of(found)
    if not (spec := template.get("spec")):
        return found
    groups = {each: list(map(changed, spec[each])) for each in _CONTAINERS if each in spec}
    return with_pod_template(found, template | {"spec": spec | groups})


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
            words = (
                e for word in given.get(name, "").split() for e in (word, posixpath.basename(word))
            )
            names |= {e: name for e in words if len(e) >= _SHORTEST_VALUE and e not in code}
    if not names:
        return fault
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    message, cure = (
        re.sub(rf"(?<!\w)(?:{values})(?!\w)", lambda found: f"${names[found[0]]}", each)
        for each in (fault.message, fault.cure)
    )
    return replace(fault, message=message, cure=cure)
