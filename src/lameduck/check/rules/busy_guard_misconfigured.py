"""Find mistakes in the labels and annotations that turn on the busy-pods guard.

That guard is the part of lameduck that holds off a pod's removal while the pod reports that it is
busy.
"""

from collections.abc import Iterator

from lameduck.check.fault import Violation
from lameduck.manifests.fields import Field
from lameduck.model import annotations as names
from lameduck.model import busy
from lameduck.model.annotations import BUSY_GUARD, ENABLED
from lameduck.model.busy import PROBE_ANNOTATIONS
from lameduck.model.findings import Severity
from lameduck.model.words import closest
from lameduck.workload.workload import Workload

_Problem = tuple[Field, str]
_SOUND = (
    *PROBE_ANNOTATIONS,
    BUSY_GUARD,
    names.DRAIN_TIME,
    names.HOLD,
    names.RELEASE,
    names.RETIRED,
)


def violations(workload: Workload) -> Iterator[Violation]:
    """Yield a violation for each mistake that keeps lameduck from delaying a busy pod's removal.

    An example is a `lameduck/` label or annotation that is misplaced, invalid or missing.
    """
    own, pods = workload.manifest.root["metadata"], workload.template.at["metadata"]
    parts = (each[part].value for each in (own, pods) for part in ("labels", "annotations"))
    if not any(str(n).startswith("lameduck/") for p in parts if isinstance(p, dict) for n in p):
        return
    label = pods["labels"][BUSY_GUARD]
    if label.is_placeholder:
        return
    problems = [*_misplaced(own, pods)]
    if workload.is_held_while_busy:
        problems += [*_unguardable(workload), *_unreadable(workload)]
    for at, text in problems:
        yield Violation(at, f"{text}.")
    if problems:
        return
    gaps = workload.cluster.guard_gaps
    if missing := _missing_label(workload, label):
        yield Violation(*missing, severity=Severity.WARNING)
    elif workload.is_held_while_busy and (gap := gaps.get(workload.manifest.namespace)):
        yield Violation(
            label,
            f"The pod would not be held: {gap}.",
            cure="Run lameduck's chart with guards.busyPods.enabled and without dryRun, and let "
            "the API server reach its pods on admission.port.",
        )
    if workload.is_held_while_busy and busy.has_only_a_gauge(workload.annotations.names()):
        yield Violation(
            workload.annotations[names.BUSY_GAUGE],
            "A gauge cannot stop the pod from taking a job. While jobs are queued, the "
            "pod stays busy until its longest hold runs out, and is then stopped in "
            "mid-job. A job that begins just as the pod is removed is interrupted too.",
            cure=f"Add {names.RETIRE_PATH}, a path on which a POST makes the program take no "
            "more work. Or serve lameduck's protocol, which `lameduck.worker` does for Python.",
            severity=Severity.WARNING,
        )


def _misplaced(own: Field, pods: Field) -> Iterator[_Problem]:
    annotations, label = pods["annotations"], pods["labels"][BUSY_GUARD]
    for holder in (annotations, own["labels"], own["annotations"]):
        if (stray := holder[BUSY_GUARD]) and not label:
            yield stray, f"{BUSY_GUARD} must be a label of the pod's template"
            return
    if label and label.text() not in (ENABLED, "disabled"):
        yield label, f"Only the value `{ENABLED}` opts in"
    for name in PROBE_ANNOTATIONS:
        if label and own["annotations"][name] and not annotations[name]:
            yield own["annotations"][name], f"{name} must be on the pod's template"
    for name in (each for each in annotations.names() if each.startswith("lameduck/")):
        meant = closest(name[9:], [each[9:] for each in PROBE_ANNOTATIONS], 0.8)
        if meant and name not in _SOUND:
            yield annotations[name], f"Nothing reads {name}. It may be lameduck/{meant}"


def _unguardable(workload: Workload) -> Iterator[_Problem]:
    if (network := workload.template.spec["hostNetwork"]).flag():
        yield network, f"The pod is not held: {busy.ON_THE_HOSTS_NETWORK}"
    if workload.manifest.namespace == busy.NEVER_GUARDED:
        yield (
            workload.manifest.root["metadata"]["namespace"],
            f"{busy.NEVER_GUARDED} is never guarded",
        )


def _unreadable(workload: Workload) -> Iterator[_Problem]:
    given = {name: field for name in PROBE_ANNOTATIONS if (field := workload.annotations[name])}
    if any(each.is_placeholder for each in given.values()):
        return
    # A port whose number is a placeholder is still a port.
    ports = {name: port or 1 for each in workload.containers for name, port in each.ports.items()}
    try:
        busy.read_probe_config({name: field.text() for name, field in given.items()}, ports)
    except busy.BusyProbeConfigError as error:
        yield given[error.annotation], error.message


def _missing_label(workload: Workload, label: Field) -> _Problem | None:
    """Return the field at fault and a message if a label that protects busy pods is missing.

    lameduck delays a busy pod's removal only if both the pod and its Namespace have the label. A
    pod without the label is reported only if its annotations say how to ask whether it is busy.
    """
    if not label:
        own = workload.manifest.root["metadata"]["annotations"]
        for name in (n for n in PROBE_ANNOTATIONS if own[n] and not workload.annotations[n]):
            opt_in = f"which also needs the label `{BUSY_GUARD}: {ENABLED}`"
            return own[name], f"{name} must be on the pod's template, {opt_in}."
        given = next(filter(None, (workload.annotations[n] for n in PROBE_ANNOTATIONS)), None)
        return (given, f"The pod lacks the label `{BUSY_GUARD}: {ENABLED}`.") if given else None
    if not workload.is_held_while_busy:
        return None
    for each in workload.inventory.near("Namespace", workload.manifest):
        theirs = each.root["metadata"]["labels"][BUSY_GUARD]
        is_off = not theirs.is_placeholder and theirs.value != ENABLED
        if each.ref.name == workload.manifest.namespace and is_off:
            lacks = f"the namespace {each.ref.name} lacks the label `{BUSY_GUARD}: {ENABLED}`"
            return label, f"The pod would not be held, since {lacks}."
    return None
