"""The rules about a pod whose shutdown does not fit in its grace period."""

from lameduck.model.findings import Rule, Severity

DRAIN_EXCEEDS_GRACE = Rule(
    "drain-exceeds-grace",
    Severity.ERROR,
    title="The drain takes longer than the grace period",
    cause="The program stops properly but needs more time than the grace period leaves after "
    "the preStop hook.",
    evidence="The hook and the server's own drain setting add up to more than the grace period, "
    "or the program was still stopping when SIGKILL came.",
    cure="Raise terminationGracePeriodSeconds to cover the hook and the longest piece of work.",
)

HANGS_AFTER_DRAIN = Rule(
    "hangs-after-drain",
    Severity.ERROR,
    title="The program finishes its requests and does not exit",
    cause="A timer, a thread, slow clean-up or a stuck handler keeps the process alive after its "
    "last request.",
    evidence="It took the signal and no request was running, yet SIGKILL was needed.",
    cure="Exit explicitly once the server has drained. If the time goes to clean-up that must "
    "finish, raise terminationGracePeriodSeconds.",
)

KILLED_AT_DEADLINE = Rule(
    "killed-at-deadline",
    Severity.ERROR,
    title="The container is still running when its grace period ends",
    cause="It never got its stop signal, ignored it, or needs more time. Kubernetes emits no event "
    "for the SIGKILL.",
    evidence="Exit code 137 from the runtime, no sooner than the kubelet's SIGKILL was due. Where "
    "the pod's spec shows why, a second finding says so.",
    cure="Run `lameduck rehearse` on the program to see whether it takes the signal. If it is "
    "only slow, raise terminationGracePeriodSeconds.",
)

GRACE_CUT_SHORT = Rule(
    "grace-cut-short",
    Severity.ERROR,
    title="The container is killed before its own grace period ends",
    cause="A node that shuts down or is under pressure allows only what the kubelet is configured "
    "to, and a delete or an eviction may ask for a shorter grace period.",
    evidence="SIGKILL came before terminationGracePeriodSeconds had passed, in such a stop.",
    cure="Raise the limit of what stopped it (the kubelet's shutdownGracePeriod or "
    "evictionMaxPodGracePeriod, or `--grace-period` of the delete or the drain), drain nodes "
    "before they go, or stop sooner.",
)

NEAR_MISS = Rule(
    "near-miss",
    Severity.WARNING,
    title="The stop uses most of its grace period",
    cause="A slightly slower request or a busier node would have ended in SIGKILL.",
    evidence="The stop took at least 80% of the grace period.",
    cure="Raise terminationGracePeriodSeconds. A pod that stops sooner does not wait for it.",
)

GRACE_ZERO = Rule(
    "grace-zero",
    Severity.WARNING,
    title="The grace period is 0",
    cause="The pod leaves the API at once while its containers still run, and SIGKILL comes after "
    "2 s. A StatefulSet may then run two pods with one identity.",
    evidence="terminationGracePeriodSeconds is 0 or less. It is an error in a StatefulSet.",
    cure="Remove the field, or set it to the time that the stop needs.",
)

FIELD_MISPLACED = Rule(
    "field-misplaced",
    Severity.ERROR,
    title="The grace period or the hook is at the wrong level",
    cause="Unknown fields are rejected or silently dropped, depending on the client, so the "
    "default applies.",
    evidence="terminationGracePeriodSeconds outside the pod's spec and its liveness and startup "
    "probes, or preStop outside a container's `lifecycle`; or either one misspelt. It is a warning "
    "if `lameduck/node-shutdown` is a label, or is on the workload and not on its pod template.",
    cure="Put the grace period beside `containers`, and the hook in a container's `lifecycle`.",
)

LIVENESS_KILLS_BUSY_PROCESS = Rule(
    "liveness-kills-busy-process",
    Severity.WARNING,
    title="The liveness probe kills a process that is only busy or draining",
    cause="A failed liveness probe stops the container in mid-work. The kubelet stops probing a "
    "pod that is being deleted, but not one that is busy or was told to drain.",
    evidence="A server that does one thing at a time for longer than the probe allows, a probe "
    "of a readiness or load path, or a probe whose own grace period is too short.",
    cure="Probe only whether the process is alive, by a path that work and draining do not block.",
)
