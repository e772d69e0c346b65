"""Start the soak's workloads, and do each of its steps, noting which pods it asks to stop."""

import itertools
import json
import random
import time

from benchmarks.soak.evidence import Actions, Ask, Span
from benchmarks.soak.traffic import await_routing
from tests.support.chart import AUTO_FIX, GUARD, OPT_IN_TO_AUTO_FIX, POLICY, value_in
from tests.support.cli import wait_until
from tests.support.cluster import budget, is_pod_ready, workload
from tests.support.drains import server
from tests.support.jobs import guard, pods_of, worker
from tests.support.traffic import SERVICE

# The steps that roll out put pods back on n2, for the next step that empties it.
STEPS = (
    *("drain", "rollout", "aws_hook", "controller_kill"),
    *("node_shutdown", "scale_in", "api_restart", "upgrade"),
)
_APPS = ("web", "jobs")
_ON_N1 = {"nodeSelector": {"kubernetes.io/hostname": "n1"}}
_WEBHOOKS = ("hold", "auto_fix", "policy")


class Soak:
    """No step asks for the pods named `still-`, or for any pod of n1 but through its owner."""

    def __init__(self, lab, chart, aws, queue) -> None:
        self._lab, self._chart, self._aws, self._queue = lab, chart, aws, queue
        self._kills = itertools.count()
        self.actions = Actions()

    def begin(self) -> None:
        """Install the chart with every guard on, and start the workloads."""
        lab, aws = self._lab, self._aws
        lab.start(server(lab, "still-bare", **_ON_N1))
        await_routing(lab, "still-bare")
        lab.kubectl(
            "label", "namespace", lab.namespace, OPT_IN_TO_AUTO_FIX, "lameduck/policy=enforce"
        )
        env = [{"name": name, "value": value} for name, value in aws.env.items()]
        for_aws = f"guards.aws.enabled=true,guards.aws.queueUrl={aws.queue}"
        for_aws += ",guards.aws.hooks={drain}"
        guard(lab, self._chart, for_aws, GUARD, AUTO_FIX, POLICY, extraEnv=env, **_ON_N1)
        self._await_controller()
        # The servers have no preStop hook, and so rely on the auto-fix guard for their delay.
        lab.start(
            SERVICE,
            *(budget(name, name, maxUnavailable=1) for name in _APPS),
            workload(server(lab, "web", labels={"serves": "web"}), 4),
            workload(worker(lab, self._queue, "jobs"), 4),
            workload(server(lab, "still-web", labels={"serves": "web"}, **_ON_N1)),
            workload(worker(lab, self._queue, "still-jobs", **_ON_N1)),
        )
        for name in ("jobs", "still-jobs"):
            self._queue.supply[name] = lambda _: random.uniform(1, 5)

    def run(self, step: str) -> None:
        """Do one of `STEPS`, and wait until the cluster has settled."""
        began = time.time()
        try:
            getattr(self, step)()
            self._settle()
        finally:
            self.actions.steps.append(Span(step, began, time.time()))
        exposed = map(self._chart.metrics_of, self._chart.pods)
        largest = max(value_in(each, "process_resident_memory_bytes") for each in exposed)
        self.actions.megabytes.append(round(largest / 1e6))

    def end(self) -> tuple[list[str], list[dict]]:
        """Return the pod of each job that was never finished, and the controller's records."""
        self._queue.supply.clear()
        # That outlasts any job, and the recorder's wait for late Events.
        time.sleep(20)
        history = self._lab.lameduck("history", "--cluster", "-A", "--records", "--format=json")
        cut = [job.pod for job in self._queue.jobs if not job.done_at]
        return cut, json.loads(history.stdout)["records"]

    def rollout(self) -> None:
        for name in _APPS:
            self._ask(pods_of(self._lab, name))
        self._lab.kubectl("set", "env", *(f"deploy/{name}" for name in _APPS), f"AT={time.time()}")

    def scale_in(self) -> None:
        for name in _APPS:
            self._ask(pods_of(self._lab, name), most=2)
        for replicas in (2, 4):
            self._lab.kubectl("scale", *(f"deploy/{e}" for e in _APPS), f"--replicas={replicas}")
            self._settle()

    def drain(self) -> None:
        self._ask(self._running_on_n2(), empties_node=True)
        assert self._lab.lameduck("drain", "n2", "--timeout=3m", "--no-db").status == 0

    def aws_hook(self) -> None:
        self._ask(self._running_on_n2(), empties_node=True)
        instance = self._lab.get("node/n2")["spec"]["providerID"].rpartition("/")[2]
        action = self._aws.terminate(instance)
        assert wait_until(lambda: action.outcome, 180, 0.5) == "CONTINUE"

    def node_shutdown(self) -> None:
        self._ask(self._running_on_n2(), empties_node=True)
        began = time.time()
        self._lab.announce_shutdown("n2")
        wait_until(lambda: not self._running_on_n2(), 90, 1)
        self._lab.announce_shutdown("n2", coming=False)
        self.actions.shutdowns.append(Span("n2", began, time.time()))
        self._lab.await_nodes()

    def api_restart(self) -> None:
        self._get_a_rollout_under_way()
        self.actions.api_kills.append(time.time())
        self._lab.stop_api()
        self._lab.start_api()
        await_routing(self._lab, "still-bare")
        self._await_controller()

    def controller_kill(self) -> None:
        replica = self._chart.pods[next(self._kills) % 2]
        name = replica["metadata"]["name"]

        def is_back() -> bool:
            pod = self._lab.get(f"pod/{name}", f"--namespace={self._chart.namespace}")
            return _restarts(pod) > _restarts(replica) and is_pod_ready(pod)

        self._get_a_rollout_under_way()
        began = time.time()
        self._lab.signal(replica, "SIGKILL")
        wait_until(is_back, 400, 0.5)  # The kubelet's back-off grows to five minutes.
        self.actions.replica_kills.append(Span(name, began, time.time()))
        self._await_controller()

    def upgrade(self) -> None:
        """Replace the controller's pods with `helm upgrade`, in one rollout after another."""
        old = {each["metadata"]["name"] for each in self._chart.pods}
        self._ask(old)
        self._chart.upgrade(f"podAnnotations.upgraded-at=t{time.time_ns()}")
        while old & {each["metadata"]["name"] for each in self._chart.pods}:
            self.rollout()
            self._settle()
        self._await_controller()

    def _get_a_rollout_under_way(self) -> None:
        self.rollout()
        time.sleep(random.uniform(1, 4))

    def _ask(self, pods, *, most: int | None = None, empties_node: bool = False) -> None:
        self.actions.asks.append(Ask(time.time(), frozenset(pods), most or len(pods), empties_node))

    def _running_on_n2(self) -> list[str]:
        pods = self._lab.get("pods", "--field-selector=spec.nodeName=n2,status.phase=Running")
        return [each["metadata"]["name"] for each in pods["items"]]

    def _settle(self) -> None:
        def is_any_terminating() -> bool:
            return any("deletionTimestamp" in e["metadata"] for e in self._lab.get("pods")["items"])

        self._lab.kubectl("uncordon", "n2")
        for name in _APPS:
            self._lab.kubectl("rollout", "status", f"deploy/{name}", "--timeout=240s")
        wait_until(lambda: not is_any_terminating(), 240, 0.5)

    def _await_controller(self) -> None:
        def is_whole() -> bool:
            gauges = ("ready", *(f"{each}_webhook_up" for each in _WEBHOOKS))
            exposed = [self._chart.metrics_of(pod) for pod in self._chart.pods]
            return all(value_in(each, f"lameduck_{name}") for each in exposed for name in gauges)

        self._chart.await_replicas(2)
        wait_until(is_whole, 120, 1)


def _restarts(pod: dict) -> int:
    return pod["status"]["containerStatuses"][0]["restartCount"]
