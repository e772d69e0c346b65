"""The annotations and labels that lameduck reads and writes. Users rely on their names."""

IGNORE = "lameduck/ignore"
"""This annotation lists the rule IDs to ignore, separated by commas, or says `all`."""
IGNORE_REASON = "lameduck/ignore-reason"
"""This annotation says why the one beside it ignores those rules."""

DRAIN_TIME = "lameduck/drain-time"
"""This annotation says how long the pod's program needs after the stop signal."""

NODE_SHUTDOWN = "lameduck/node-shutdown"
"""This pod annotation opts in to the node-shutdown guard with `delete`, or out with `skip`."""
DELETE = "delete"

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
"""A ReplicaSet that scales in deletes the pods with the lowest value of this annotation first."""

SURGE, SURGE_FOR = "lameduck/surge", "lameduck/surge-for"
SURGE_RENEWED = "lameduck/surge-renewed"
"""The surge labels record what `drain --surge` scaled, for which node, and when it last ran."""
SURGE_BY = "lameduck/surge-by"
"""This label on a surged Deployment names the run of `drain` that holds the surge."""

BUSY_GUARD, ENABLED = "lameduck/busy-guard", "enabled"
"""A pod opts in to the busy-pods guard if both it and its namespace have this label and value."""

BUSY_PORT, BUSY_PATH = "lameduck/busy-port", "lameduck/busy-path"
BUSY_GAUGE = "lameduck/busy-gauge"
RETIRE_PORT, RETIRE_PATH = "lameduck/retire-port", "lameduck/retire-path"
MAX_HOLD = "lameduck/max-hold"
"""These annotations say how to ask whether a pod is busy, how to retire it, and how long to hold
it.
"""

RELEASE = "lameduck/release"
"""With `true`, `yes` or `1`, a pod is not held, however busy. With the name of its workload, such
as `Deployment/web`, it is not held against the scale-in or rollout that is under way."""

HOLD, RETIRED, STATE = "lameduck/hold", "lameduck/retired", "lameduck/state"
"""The busy-pods guard writes these two annotations and this label on the pods that it holds."""

AUTO_FIX, DISABLED = "lameduck/auto-fix", "disabled"
"""A namespace opts in to the auto-fix guard with this label set to `enabled`. A pod or its workload
opts out with a label or an annotation of this name set to `disabled`."""
OPTS_OUT = (DISABLED, "disable", "false", "off", "no")
"""Each of these values of `lameduck/auto-fix`, in any case, means the same as `disabled`."""

AUTO_FIXED = "lameduck/auto-fixed"
"""The auto-fix guard writes this annotation on a pod, to say what it changed and why."""

AUTO_FIX_SETTINGS = "lameduck/auto-fix-settings"
"""The auto-fix guard publishes its settings in this annotation on its webhook's configuration."""

ROUTING_DELAY = "lameduck/routing-delay"
"""This annotation says how long requests keep reaching a terminating pod."""

POLICY, WARN, ENFORCE = "lameduck/policy", "warn", "enforce"
"""A namespace opts in to the policy guard with this label, set to either of these values."""

WEBHOOK_CHECK = "lameduck/webhook-check"
"""This annotation on the guard's webhook configuration records when the API server last reached it.
"""


def opts_out_of_auto_fix(*groups: dict[str, str]) -> bool:
    """Return whether any of these sets of labels or annotations turns the auto-fix guard off."""
    return any(each.get(AUTO_FIX, "").lower() in OPTS_OUT for each in groups)
