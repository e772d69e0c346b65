"""The same pods through every command that judges them."""

import json
import re
import shlex

import pytest

from tests.support.cli import Background, best_of_three, exited_in_time, lameduck, rehearse
from tests.support.drains import drain, server
from tests.support.manifests import deployment
from tests.support.servers import worker

WAITS = ["sh", "-c", "kill -USR2 1; while kill -0 1; do sleep 1; done"]
FAULTS = {
    "signal-swallowed": ("exit0", {"command": ["sh", "-c", "/bin/app exit0; echo done"]}),
    "hook-waits-for-pid1": ("retire:2", {"lifecycle": {"preStop": {"exec": {"command": WAITS}}}}),
    "hook-exceeds-grace": (
        "exit0",
        {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "9"]}}}},
    ),
}
HOSTILE = "x\x1b[2J\x07\u202e'; touch pwned #"


def gist(findings, rule):
    """What each command adds from its own evidence comes after these, or is a number."""
    (found,) = [each for each in findings if each["rule"] == rule]
    cure = re.split(r"\n\n(?! {4})|(?<=shell\.) ", found["cure"])[0]
    message = "" if rule == "hook-exceeds-grace" else found["message"].partition(". ")[0]
    return message, re.sub(r"Seconds: \d+", "", cure)


def test_a_fault_has_one_rule_wording_and_cure(lab, engines, spare, tmp_path):
    def pod(rule, **spec):
        mode, app = FAULTS[rule]
        return server(lab, rule, mode, grace=5, container=app, **spec)

    lab.start(*(pod(rule, **spare.home) for rule in FAULTS))
    with lab.watching() as watch:
        (node,) = drain(lab, spare, "--force").json["nodes"]
        watched = {each["pod"]: each for each in watch.await_records(len(FAULTS))}
    drained = {each["record"]["pod"]: each["record"] for each in node["pods"]}
    for rule in FAULTS:
        checked = lameduck("check", "-", "--format=json", stdin=json.dumps(pod(rule))).json
        rehearsed = engines.rehearse(tmp_path, pod(rule)).json
        answers = (checked, rehearsed, watched[rule], drained[rule])
        assert [gist(each["findings"], rule) for each in answers] == [
            gist(checked["findings"], rule)
        ] * len(answers)


def test_a_hook_s_background_job_holds_it_as_on_containerd(lab):
    jobs = {"held": "sleep 4 &", "detached": "sleep 90 >/dev/null 2>&1 &"}
    hooks = {name: {"exec": {"command": ["sh", "-c", job]}} for name, job in jobs.items()}
    lab.start(
        *(lab.pod(n, grace=60, container={"lifecycle": {"preStop": h}}) for n, h in hooks.items())
    )
    real = {r["pod"]: r["stop_seconds"] for r in lab.watched("delete", "pod", *jobs).records}
    assert real["held"] >= 3
    assert real["detached"] < 50
    held, detached = (
        rehearse(worker(0), "--grace=60", f"--pre-stop={job}").container["signalled_at"]
        for job in jobs.values()
    )
    assert 4 <= held < 50
    assert detached < 50


def test_hostile_text_in_a_cluster_stays_text(lab, spare):
    say = f"printf %s {shlex.quote(HOSTILE)}"
    hook = {"preStop": {"exec": {"command": ["sh", "-c", f"{say}; exit 7", HOSTILE]}}}
    trap = shlex.join(["trap", f"{say} | tee /dev/termination-log; exit 1", "TERM"])
    pod = lab.pod("odd", trap, container={"lifecycle": hook}, **spare.home)
    pod["metadata"]["labels"]["lameduck/busy-guard"] = "enabled"
    notes = ("ignore", "busy-port", "busy-gauge", "hold", "state")
    pod["metadata"]["annotations"] = {f"lameduck/{name}": HOSTILE for name in notes}
    pod["metadata"]["finalizers"] = ["example.com/stays"]
    lab.start(pod)
    runs = [lab.lameduck("check", "--cluster", "--notes", "--timeline")]
    runs.append(lab.lameduck("drain", spare.name, "--plan", "--force"))
    with Background("watch", *lab.flags, "--logs").await_words("Watching") as watch:
        runs.append(lab.lameduck("drain", spare.name, "--force", "--timeout=6s"))
        runs += [lab.lameduck("why", each) for each in ("pod/odd", f"node/{spare.name}")]
        lab.kubectl("patch", "pod/odd", "--type=merge", '--patch={"metadata":{"finalizers":null}}')
        runs.append(watch.await_words("error-exit").end())
    assert all("odd" in run.said and "Traceback" not in run.said for run in runs)
    assert r"\x1b[2J" in runs[0].said
    assert "touch pwned" in runs[-1].said
    assert all(line.isprintable() for run in runs for line in (run.stdout + run.stderr).split("\n"))


def test_a_hostile_drain_time_is_refused_and_not_echoed():
    manifest = deployment(notes={"lameduck/drain-time": HOSTILE})
    run = lameduck("check", "-", stdin=json.dumps(manifest))
    run.assert_refused("must be a duration")
    assert "pwned" not in run.said


@pytest.mark.slow
@pytest.mark.parametrize(("level", "status"), [("error", 0), ("warning", 1), ("never", 0)])
def test_fail_on_sets_what_fails_a_rehearsal(level, status):
    flags = ("--grace=1", "--pre-stop-sleep=0.8", f"--fail-on={level}")
    run = best_of_three(lambda: rehearse(worker(0), *flags), exited_in_time)
    assert (run.status, run.json["verdict"], run.rules("warning")) == (
        status,
        "clean",
        {"near-miss"},
    )
