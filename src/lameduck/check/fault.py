"""The types in which a rule reports a problem in a manifest.

A problem names the field at fault, and that field's line number is worked out only if the problem
is shown.
"""

from msgspec import Struct
from msgspec.structs import asdict, replace

from lameduck.manifests.fields import Field, Manifest
from lameduck.model.findings import Rule, Severity
from lameduck.workload.edits import Fix
from lameduck.workload.workload import Workload


class Violation(Struct, frozen=True):
    """A problem that a rule found in one field of a manifest, with advice and an optional fix."""

    at: Field
    """The field at fault.

    It may be in another object, such as the ConfigMap that holds a script.
    """
    message: str
    container: str | None = None
    """The name of the container at fault, or None if the problem is with the whole object."""
    cure: str = ""
    """The advice to the user. If it is empty, the rule's general advice is shown."""
    severity: Severity | None = None
    """The severity, or None for the rule's own."""
    offset: int | None = None
    """The position of the fault inside the field's text, such as one command of a script."""
    evidence: tuple[str, ...] = ()
    """These sentences say what the finding rests on."""
    fix: Fix | None = None
    advised_sleep: int = 0
    """The seconds of preStop sleep that a rule about routing or sidecars advises, or else 0."""


class Fault(Violation, frozen=True, kw_only=True):
    """A problem in a manifest, with the rule that found it and the object it is reported for."""

    rule: Rule
    manifest: Manifest
    stake: int = 0
    """How much a bad stop can lose, from 0 (only time) to 4 (jobs or data).

    It is a value of `ranking.Stake`. Of two equally severe faults, the higher is listed first.
    """
    may_be_an_error: bool = False
    """Whether the fault would be an error, but for an assumption that its evidence states."""

    @property
    def level(self) -> Severity:
        """The fault's severity: that of its rule, unless the fault sets its own."""
        return self.severity or self.rule.severity


def fault_in(workload: Workload, rule: Rule, violation: Violation) -> Fault:
    """Return a `Fault` that ties the violation to its rule and to the workload's manifest.

    A fix that would edit an injected container, such as a mesh proxy, is dropped, and so is one
    that the cluster would reject. A fault in an injected container gains a sentence of evidence
    that tells the user to change the injector's settings instead.
    """
    fault = Fault(**asdict(violation), rule=rule, manifest=workload.manifest)
    if fault.fix and fault.fix.would_be_rejected:
        fault = replace(fault, fix=None)
    for container in (each for each in workload.containers if each.is_injected):
        path = container.at.path
        if fault.fix and any(edit.field.path[: len(path)] == path for edit in fault.fix.edits):
            fault = replace(fault, fix=None)
        if container.name == fault.container:
            note = f"{container.name} is injected, so change it through its injector's settings."
            fault = replace(fault, evidence=(*fault.evidence, note))
    return fault
