"""A CI agent's preStop hook signals PID 1 and waits for it, and long builds are killed."""

import json

from tests.support.cli import lameduck, wait_until
from tests.support.cluster import workload
from tests.support.jobs import AGENT, Queue, guard, worker

HOOK = ["sh", "-c", "kill -USR2 1; while kill -0 1; do sleep 1; done"]
CURE = {
    "busy-port": "9412",
    "busy-gauge": 'agent_jobs{state="running"}',
    "retire-path": "/retire",
}
# On a busy machine, `why` needs several seconds to see the hook while it still runs.
GRACE, BUILD = 15, 25


def test_a_long_build_is_killed_and_with_the_cure_it_finishes(
    lab, own_chart, tmp_path, record_outcome
):
    def agents(name, **how):
        pod = worker(lab, queue, name, program=AGENT, grace=GRACE, **how)
        (tmp_path / f"{name}.json").write_text(json.dumps(made := workload(pod, 1, "StatefulSet")))
        return made

    def hooks_failed(pod):
        fields = f"--field-selector=reason=FailedPreStopHook,involvedObject.name={pod}"
        return bool(lab.get("events", fields)["items"])

    guard(lab, own_chart, replicas=1)
    with Queue(lab.listener()) as queue, lab.watching("-l=app in (stuck,cured)") as watch:
        hooked = {"lifecycle": {"preStop": {"exec": {"command": HOOK}}}}
        lab.start(
            *(agents(name, guarded=False, container=hooked) for name in ("stuck", "rehearsed")),
            agents("cured", notes=CURE),
        )
        finding = lameduck("check", tmp_path, "--format=json").json["findings"]
        assert {(each["object"]["name"], each["rule"]) for each in finding} == {
            (name, "hook-waits-for-pid1") for name in ("stuck", "rehearsed")
        }
        assert "busy-pods guard" in finding[0]["cure"]
        run = lab.lameduck(
            "rehearse", "sts/rehearsed", "--yes", "--allow-downtime", "--format=json"
        )
        assert "hook-waits-for-pid1" in run.errors

        queue.give("stuck", ["stuck-0"], BUILD)
        lab.kubectl("delete", "pod/stuck-0", "--wait=false")
        (why,) = lab.lameduck("why", "pod/stuck-0", "--format=json").json["explanations"]
        assert (why["state"], why["findings"][0]["rule"]) == ("hook-running", "hook-waits-for-pid1")

        queue.give("cured", ["cured-0"], BUILD)
        refusal = lab.attempt("delete", "pod/cured-0")
        assert (refusal.returncode, "Your delete is remembered" in refusal.stderr) == (1, True)
        assert "the delete that user admin asked for" in lab.lameduck("why", "pod/cured-0").said

        ends = {each["pod"]: each["containers"][0]["exit_code"] for each in watch.await_records(2)}
        assert ends == {"stuck-0": 1, "cured-0": 0}
        (killed,) = (each for each in watch.await_records(2) if each["pod"] == "stuck-0")
        assert not any("Make the hook exit 0" in each["cure"] for each in killed["findings"])
        assert (queue.unfinished("stuck"), queue.unfinished("cured")) == (["stuck-0"], [])
        wait_until(lambda: hooks_failed("stuck-0"))
        assert not hooks_failed("cured-0")
    record_outcome(
        f"build killed, exit {ends['stuck-0']}", f"build finished, exit {ends['cured-0']}"
    )
