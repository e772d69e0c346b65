"""Rules, the findings that cite them, and the verdict that findings add up to."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct


class Severity(StrEnum):
    """A finding's level: an error is a certain fault, a warning a likely one, and a note advice."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    @property
    def rank(self) -> int:
        """A sort key that puts errors first and notes last."""
        return list(Severity).index(self)


class Verdict(StrEnum):
    """The overall judgement of a pod's shutdown. The members are declared from best to worst."""

    CLEAN = "clean"
    INCONCLUSIVE = "inconclusive"
    FAULTY = "faulty"


class Rule(Struct, frozen=True):
    """One kind of shutdown fault that lameduck can report, with its explanation and advice.

    A rule has the same ID in every command that reports it.
    """

    id: str
    severity: Severity
    """The usual severity. A finding that is more or less certain may have another."""
    title: str
    cause: str
    evidence: str
    """A description of what lameduck sees when it reports the rule."""
    cure: str


class ObjectRef(Struct, frozen=True):
    """The kind, namespace and name of a Kubernetes object."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class Finding(Struct, frozen=True):
    """One shutdown fault in one Kubernetes object, with its evidence and advice on fixing it."""

    rule: str
    """The rule's ID."""
    severity: Severity
    message: str
    cure: str
    """The advice for the user. Lines that are indented by four spaces are code to copy."""
    object: ObjectRef
    container: str | None = None
    """The name of the container at fault, or None if the finding is not about one container."""
    file: str | None = None
    """With `line`, this is where the fault is written. Each is None if it is not known."""
    line: int | None = None
    evidence: tuple[str, ...] = ()


def verdict_of(findings: Iterable[Finding], *, in_doubt: bool) -> Verdict:
    """Return the overall verdict on a stop, which is FAULTY if any finding is an error.

    Otherwise it is CLEAN, or INCONCLUSIVE if the caller sets `in_doubt` to say that its evidence is
    not enough.
    """
    if any(finding.severity is Severity.ERROR for finding in findings):
        return Verdict.FAULTY
    return Verdict.INCONCLUSIVE if in_doubt else Verdict.CLEAN
