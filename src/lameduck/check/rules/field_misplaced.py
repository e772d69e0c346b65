"""The grace period or a hook at a level where Kubernetes does not look for it."""

from collections.abc import Iterator
from functools import lru_cache

from lameduck.check.fault import Fault, Fix
from lameduck.check.hook import is_stray_hook
from lameduck.check.member import Member
from lameduck.check.subject import GRACE, Subject
from lameduck.manifests.edits import Edit
from lameduck.manifests.fields import Field
from lameduck.manifests.workloads import Style
from lameduck.model.catalogue import timing
from lameduck.model.settings import normalised

_LIKE_GRACE = (normalised(GRACE), "terminationgraceperiod", "terminationgraceperiodsecond")
_NOT_READ = "is not a field there, so it is rejected or dropped"


def faults(subject: Subject) -> Iterator[Fault]:
    workload = subject.workload
    places = [(workload.spec, None), (workload.spec["securityContext"], None)]
    if workload.style is not Style.CUSTOM:
        outer = workload.manifest.root
        for key in workload.spec.path[len(outer.path) :]:
            places += [(outer, None), (outer["metadata"], None)]
            outer = outer[str(key)]
    for holder, member in (*places, *(pair for each in subject.members for pair in _within(each))):
        for name in holder.names():
            if not _may_be_one(name):
                continue
            if normalised(name) in _LIKE_GRACE and holder[name].path != subject.grace_field.path:
                yield _grace(subject, holder[name], member)
            elif _holds_a_stray_hook(holder, name, member):
                yield subject.fault(
                    timing.FIELD_MISPLACED,
                    holder[name],
                    f"{holder[name].dotted} {_NOT_READ}, and that hook never runs.",
                    member,
                    cure="Spell it `preStop`."
                    if holder.key == "lifecycle"
                    else "A hook belongs in a container, as `lifecycle.preStop`.",
                )


@lru_cache(maxsize=1024)
def _may_be_one(name: str) -> bool:
    return normalised(name) in (*_LIKE_GRACE, "lifecycle", "prestop")


def _within(member: Member) -> Iterator[tuple[Field, Member]]:
    """Liveness and startup probes do have a grace period of their own."""
    at = member.at
    for holder in (at, at["lifecycle"], at["lifecycle"]["preStop"], at["readinessProbe"]):
        yield holder, member


def _holds_a_stray_hook(holder: Field, name: str, member: Member | None) -> bool:
    if member is None:
        inner = holder[name].value
        return name == "lifecycle" and isinstance(inner, dict) and "preStop" in inner
    return is_stray_hook(holder, name)


def _grace(subject: Subject, stray: Field, member: Member | None) -> Fault:
    fix = None
    if not subject.grace_field and stray.text().isdigit() and (wanted := stray.integer()):
        edits = (Edit(stray, None), Edit(subject.grace_field, wanted))
        fix = Fix(edits, safe=wanted >= subject.grace)
    return subject.fault(
        timing.FIELD_MISPLACED,
        stray,
        f"{stray.dotted} {_NOT_READ}, and {subject.grace_words} applies.",
        member,
        cure=f"It belongs beside `containers`, as `{subject.grace_field.dotted}`.",
        fix=fix,
    )
