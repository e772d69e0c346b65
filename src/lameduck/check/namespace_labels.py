"""Find the mistyped labels of Namespaces that were meant to opt in to a guard.

A guard's webhook selects Namespaces by an exact label, so a mistyped one silently does nothing.
"""

from collections.abc import Iterator, Mapping

from lameduck.model.annotations import (
    AUTO_FIX,
    BUSY_GUARD,
    ENABLED,
    ENFORCE,
    OPTS_OUT,
    POLICY,
    WARN,
)
from lameduck.model.words import closest, listing

_GUARDS = {
    AUTO_FIX: ("auto-fix", (ENABLED,)),
    BUSY_GUARD: ("busy-pods", (ENABLED,)),
    POLICY: ("policy", (WARN, ENFORCE)),
}


def mistyped_labels(namespaces: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    """Yield a warning for each Namespace label that is meant to turn a guard on, but is mistyped.

    An example is `lameduck/autofix=enabled` for `lameduck/auto-fix=enabled`. `namespaces` maps each
    Namespace's name to its labels. A value such as `disabled` or `off` is not reported, and nor is
    a mistyped key in a Namespace that also has the right key.
    """
    for name, labels in sorted(namespaces.items()):
        for key, value in labels.items():
            meant = closest(key.lower(), _GUARDS, 0.85) if "duck" in key.lower() else None
            if not meant or value.lower() in OPTS_OUT or (key != meant and meant in labels):
                continue
            guard, values = _GUARDS[meant]
            if key != meant or value not in values:
                choices = listing((f"`{meant}={each}`" for each in values), "or")
                yield (
                    f"Namespace {name} has the label `{key}={value}`, which does not turn the "
                    f"{guard} guard on. Change it to {choices}."
                )
