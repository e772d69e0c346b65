"""What must be recorded of each pod in pods.yaml. watch.jsonl is a real run of them."""

from copy import deepcopy
from pathlib import Path

import yaml

HERE = Path(__file__).parent
PODS = {
    pod["metadata"]["name"]: pod for pod in yaml.safe_load_all((HERE / "pods.yaml").read_text())
}
CAUSES = {
    **dict.fromkeys(PODS, "delete"),
    "evicted": "eviction",
    "force-deleted": "force-delete",
    "node-shutdown-clean": "node-shutdown",
    "node-shutdown-capped": "node-shutdown",
}
_KILLED, _OVERRAN, _FAILED = "killed-at-deadline", "hook-exceeds-grace", "hook-failed"
FAULTY = {
    "exit-1": ["error-exit"],
    "pid1-no-handler": [_KILLED],
    "shell-stays-pid1": [_KILLED, "signal-swallowed"],
    "slow-drain": [_KILLED],
    "hook-3-drain-5": [_KILLED],
    "hook-overrun-quick-app": [_OVERRAN],
    "hook-overrun-slow-app": [_OVERRAN, _KILLED],
    "hook-waits-pid1-idle": [_FAILED, "hook-waits-for-pid1"],
    "hook-waits-pid1-busy": [_OVERRAN, "hook-waits-for-pid1", "error-exit"],
    "hook-waits-with-timeout": [_FAILED, "hook-waits-for-pid1", "error-exit"],
    "hook-signals-no-wait": ["error-exit", "hook-signals-without-waiting"],
    "hook-missing-binary": [_FAILED],
    "hook-one-string": [_FAILED, "hook-malformed"],
    "hook-http-wrong-port": [_FAILED],
    "hook-tcp-socket": [_FAILED, "hook-uses-tcp-socket"],
    "grace-1": [_KILLED],
    "native-sidecar-starved": [_KILLED, _KILLED],
    "node-shutdown-capped": ["grace-cut-short"],
}
WARNED = {
    "tini-no-handler": ["exit-by-signal"],
    "near-miss": ["near-miss"],
    "grace-0": ["grace-zero"],
}
UNKNOWN = ("grace-0", "force-deleted")

KUBELET = {
    "clean": [(0.0, 0)],
    "exit-1": [(0.0, 1)],
    "pid1-no-handler": [(0.0, 137)],
    "tini-no-handler": [(0.0, 143)],
    "shell-stays-pid1": [(0.0, 137)],
    "shell-execs-last": [(0.0, 0)],
    "slow-drain": [(0.0, 137)],
    "near-miss": [(0.0, 0)],
    "hook-3-drain-1": [(3.1, 0)],
    "hook-3-drain-5": [(3.1, 137)],
    "hook-overrun-quick-app": [(6.0, 0)],
    "hook-overrun-slow-app": [(6.0, 137)],
    "hook-waits-pid1-idle": [(2.1, 0)],
    "hook-waits-pid1-busy": [(6.0, 1)],
    "hook-waits-with-timeout": [(4.1, 1)],
    "hook-signals-no-wait": [(0.1, 1)],
    "init-rewrites-signal": [(0.0, 0)],
    "hook-missing-binary": [(0.0, 0)],
    "hook-one-string": [(0.1, 0)],
    "hook-sleep-action": [(3.0, 0)],
    "hook-http-wrong-port": [(0.0, 0)],
    "hook-http-404": [(0.0, 0)],
    "hook-tcp-socket": [(0.0, 0)],
    "grace-0": [(0.0, 137)],
    "grace-1": [(0.0, 137)],
    "plain-sidecar": [(0.0, 0), (0.0, 0)],
    "native-sidecar": [(0.0, 0), (3.1, 0)],
    "native-sidecar-starved": [(0.0, 137), (6.0, 137)],
    "finalizer-held": [(0.0, 0)],
}
"""For each plainly deleted pod, when a real kubelet signalled app and proxy, and their codes.
It never published grace-0's code, but sent SIGKILL after 2 s."""
FAILED_HOOKS = {name for name, rules in FAULTY.items() if {_FAILED, _OVERRAN} & set(rules)}

# These end long before their grace period does. Six seconds would let a busy kubelet change that.
_UNHURRIED = (
    "hook-waits-pid1-idle",
    "hook-waits-with-timeout",
    "hook-3-drain-1",
    "hook-sleep-action",
    "init-rewrites-signal",
    "native-sidecar",
    "plain-sidecar",
)


def with_time_to_spare(name):
    pod = deepcopy(PODS[name])
    if name in _UNHURRIED:
        pod["spec"]["terminationGracePeriodSeconds"] = 60
    if name == "hook-signals-no-wait":  # Its job must still be running when SIGTERM comes.
        pod["spec"]["containers"][0]["command"] = ["/bin/app", "retire:600"]
    if name == "hook-3-drain-5":  # The drain fits the grace period, but not what the hook leaves.
        pod["spec"]["terminationGracePeriodSeconds"] = 10
        pod["spec"]["containers"][0]["command"] = ["/bin/app", "drain:9"]
        pod["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"] = ["sleep", "5"]
    if name == "near-miss":  # It uses over 80% of its grace period, and still has 4 s left.
        pod["spec"]["terminationGracePeriodSeconds"] = 21
        pod["spec"]["containers"][0]["command"] = ["/bin/app", "drain:17"]
    return pod


def expected(name):
    verdict = "faulty" if name in FAULTY else "unknown" if name in UNKNOWN else "clean"
    return CAUSES[name], verdict, FAULTY.get(name) or WARNED.get(name, [])


def summary(record):
    return record["cause"], record["verdict"], [each["rule"] for each in record["findings"]]
