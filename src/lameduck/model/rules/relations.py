"""The table of which faults in a pod's spec cause which symptoms when the pod stops.

Faults and symptoms are both rules, and every command takes their relations from this table.
"""

from collections.abc import Sequence
from enum import Flag, auto

from lameduck.model.findings import Finding, Rule, Severity
from lameduck.model.rules import deadlines, exits, hooks, platforms, signals, traffic


class Relation(Flag):
    """How a cause, a fault in a pod's spec, relates to a symptom seen when the pod stops."""

    EXPLAINS = auto()
    """The cause is reported beside the symptom."""
    FIXES = auto()
    """When `rehearse --fix` sees the symptom, it tries the automatic fix for the cause."""
    GIVES_CURE = auto()
    """The advice for the cause is more exact than that for the symptom, and replaces it."""
    HIDES = auto()
    """The cause masks the symptom, so a fix of the cause is not blamed when the symptom appears."""
    FORETELLS = auto()
    """The symptom follows at every stop, so a pod with this cause uses its whole grace period."""


_EXPLAINS, _FIXES, _FORETELLS = Relation.EXPLAINS, Relation.FIXES, Relation.FORETELLS

# Each row has a symptom, one of its causes, and how they relate.
_RELATIONS = (
    (deadlines.KILLED_AT_DEADLINE, signals.SIGNAL_SWALLOWED, _EXPLAINS | _FIXES | _FORETELLS),
    (deadlines.KILLED_AT_DEADLINE, signals.SIGNAL_IGNORED, _EXPLAINS | _FORETELLS),
    (deadlines.KILLED_AT_DEADLINE, deadlines.DRAIN_EXCEEDS_GRACE, _EXPLAINS | _FIXES | _FORETELLS),
    (deadlines.GRACE_CUT_SHORT, signals.SIGNAL_SWALLOWED, _EXPLAINS),
    (deadlines.GRACE_CUT_SHORT, signals.SIGNAL_IGNORED, _EXPLAINS),
    (hooks.HOOK_EXCEEDS_GRACE, hooks.HOOK_EXCEEDS_GRACE, Relation.GIVES_CURE | _FORETELLS),
    (hooks.HOOK_EXCEEDS_GRACE, hooks.HOOK_WAITS_FOR_PID1, _EXPLAINS),
    (hooks.HOOK_EXCEEDS_GRACE, hooks.HOOK_UNBOUNDED, _EXPLAINS),
    (hooks.HOOK_FAILED, hooks.HOOK_WAITS_FOR_PID1, _EXPLAINS | Relation.GIVES_CURE),
    (hooks.HOOK_FAILED, hooks.HOOK_MALFORMED, _EXPLAINS | _FIXES),
    (hooks.HOOK_FAILED, hooks.HOOK_NEEDS_MISSING_PROGRAM, _EXPLAINS | _FIXES),
    (hooks.HOOK_FAILED, hooks.HOOK_MISSES_POD, _EXPLAINS | _FIXES),
    (hooks.HOOK_FAILED, hooks.HOOK_USES_TCP_SOCKET, _EXPLAINS | _FIXES),
    (exits.ERROR_EXIT, hooks.HOOK_SIGNALS_WITHOUT_WAITING, _EXPLAINS | _FIXES),
    (exits.ERROR_EXIT, signals.WRONG_STOP_SIGNAL, _EXPLAINS),
    (exits.EXIT_BY_SIGNAL, signals.SIGNAL_SWALLOWED, _EXPLAINS),
    (exits.EXIT_BY_SIGNAL, signals.CHILDREN_KILLED, _EXPLAINS),
    (signals.WRONG_STOP_SIGNAL, signals.SIGNAL_SWALLOWED, Relation.HIDES),
    (traffic.PORT_CLOSED_WHILE_ROUTED, signals.SIGNAL_SWALLOWED, Relation.HIDES),
    (traffic.DELAY_TOO_SHORT_FOR_DNS, signals.SIGNAL_SWALLOWED, Relation.HIDES),
    (traffic.DELAY_TOO_SHORT_FOR_HEALTH_CHECK, signals.SIGNAL_SWALLOWED, Relation.HIDES),
    (traffic.DELAY_TOO_SHORT_FOR_LOAD_BALANCER, signals.SIGNAL_SWALLOWED, Relation.HIDES),
    (traffic.SERVICE_KEEPS_STOPPING_PODS, signals.SIGNAL_SWALLOWED, Relation.HIDES),
    (deadlines.DRAIN_EXCEEDS_GRACE, signals.SIGNAL_SWALLOWED, Relation.HIDES),
    (platforms.SCALE_IN_KILLS_WORK, signals.SIGNAL_SWALLOWED, Relation.HIDES),
)

CURED_BY_MORE_GRACE = frozenset(
    rule.id
    for rule in (
        deadlines.DRAIN_EXCEEDS_GRACE,
        deadlines.NEAR_MISS,
        deadlines.KILLED_AT_DEADLINE,
        hooks.HOOK_EXCEEDS_GRACE,
        traffic.JOB_LOST,
    )
)
"""The IDs of the symptoms that a longer grace period can cure."""
CURED_BY_A_SLEEP = frozenset((traffic.PORT_CLOSED_WHILE_ROUTED.id, traffic.SIDECAR_EXITS_FIRST.id))
"""The IDs of the symptoms that a preStop sleep cures. A rehearsal measures how long it must be."""
ABOUT_ROUTING = frozenset(
    rule.id
    for rule in (
        traffic.PORT_CLOSED_WHILE_ROUTED,
        traffic.DELAY_TOO_SHORT_FOR_DNS,
        traffic.DELAY_TOO_SHORT_FOR_HEALTH_CHECK,
        traffic.DELAY_TOO_SHORT_FOR_LOAD_BALANCER,
        traffic.SERVICE_KEEPS_STOPPING_PODS,
    )
)
"""The IDs of the faults by which new requests reach a pod that no longer takes them."""


def causes_of(symptom: Rule | str | None, relation: Relation) -> set[str]:
    """Return the IDs of the rules for faults in a pod's spec that are linked to `symptom`.

    `symptom` is the rule, or rule ID, of a fault seen when a pod stops. None means any symptom.
    `relation` is the kind of link: with `Relation.EXPLAINS`, the result is the faults that can
    explain the symptom.
    """
    wanted = symptom.id if isinstance(symptom, Rule) else symptom
    return {
        cause.id
        for each, cause, relations in _RELATIONS
        if relation & relations and wanted in (None, each.id)
    }


def certain_cause_of(symptom: Finding, findings: Sequence[Finding]) -> Finding | None:
    """Return the error among one stop's `findings` that explains `symptom`, or None if none does.

    The error must be in the symptom's container. Callers show the error's cure in place of the
    symptom's, which is only general advice.
    """
    rules = causes_of(symptom.rule, Relation.EXPLAINS)
    errors = (each for each in findings if each.severity is Severity.ERROR)
    return next((e for e in errors if e.rule in rules and e.container == symptom.container), None)


def root_causes(rules: Sequence[str]) -> list[str]:
    """Reduce the IDs of the rules found in one pod's stop to one ID for each separate fault.

    A symptom is dropped if one of its causes is in `rules`, and only the first such cause is kept.
    So `killed-at-deadline` with `signal-swallowed` gives only `signal-swallowed`. If a preStop hook
    used up the grace period, the rules about the SIGKILL that followed are dropped too.
    """
    left_out: set[str] = set()
    for symptom in rules:
        explaining = causes_of(symptom, Relation.EXPLAINS)
        if causes := [each for each in dict.fromkeys(rules) if each in explaining]:
            left_out.update((symptom, *causes[1:]))
    if hooks.HOOK_EXCEEDS_GRACE.id in rules:
        left_out.update((deadlines.KILLED_AT_DEADLINE.id, deadlines.GRACE_CUT_SHORT.id))
    return [each for each in dict.fromkeys(rules) if each not in left_out]
