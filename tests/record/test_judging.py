"""Whose fault an exit is, how long the kubelet allowed, and which owner deleted a pod."""

import asyncio
from datetime import datetime, timedelta

import msgspec
import pytest

from lameduck.controller.events import of_termination
from lameduck.kube.watching import ListPhase
from lameduck.record.logs import LogCollector
from lameduck.record.termination import Termination
from tests.lab.catalogue import summary
from tests.support.replay import Replay, lines_about, pods_in

STORAGE = "Pod ephemeral local storage usage exceeds the total limit of containers 1Mi."
MEMORY = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 90Mi."
STOPPED_AT = datetime.fromisoformat("2026-12-25T09:17:06Z")


def at(seconds):
    return (STOPPED_AT + timedelta(seconds=seconds)).isoformat()


def added(found, seen=0):
    return {"seen": seen, "type": "ADDED", "object": found}


def only(lines):
    (record,) = Replay().feed(lines).finish()
    return record


def event_for(record):
    return of_termination(msgspec.convert(record, Termination))


def evicted(message, *, took, sleep=0, code=0, kubelet="v1.34.1"):
    """Return the stream of a pod that the kubelet evicts. It is not deleted, and has no reason."""
    running, _, killing, _, stopped, *_ = lines = lines_about("clean")
    for pod in pods_in(lines):
        pod["spec"]["terminationGracePeriodSeconds"] = 30
        if sleep:
            pod["spec"]["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": sleep}}}
    pod = stopped["object"]
    pod["metadata"] = running["object"]["metadata"]
    end = pod["status"]["containerStatuses"][0]["state"]["terminated"]
    end |= {"finishedAt": at(took), "exitCode": code}
    stopped["seen"] += took
    reason = killing["object"] | {"type": "Warning", "reason": "Evicted", "message": f"{message} "}
    info = {"nodeInfo": {"kubeletVersion": kubelet}}
    node = {"kind": "Node", "metadata": {"name": "n1"}, "status": info}
    return [added(node), running, killing | {"object": reason}, killing, stopped]


@pytest.mark.parametrize("message", [STORAGE, MEMORY])
def test_a_sleep_that_an_eviction_cut_is_not_ok(message):
    record = only(evicted(message, took=1, sleep=6))
    assert summary(record) == ("node-pressure", "faulty", ["grace-cut-short"])
    assert (record["grace_seconds"], record["spec_grace_seconds"]) == (1, 30)
    assert (record["containers"][0]["hook"], record["cause_message"]) == ("overran", message)
    assert message in event_for(record).note


@pytest.mark.parametrize(
    ("message", "stop", "grace", "rules"),
    [
        (STORAGE, {"took": 0}, 1, []),
        (STORAGE, {"took": 2}, 1, []),
        (STORAGE, {"took": 2, "code": 137}, 1, ["grace-cut-short"]),
        (STORAGE, {"took": 3, "code": 137, "sleep": 6}, 1, ["grace-cut-short"]),
        (STORAGE, {"took": 0, "kubelet": "v1.29.4"}, 30, []),
        (STORAGE, {"took": 6, "sleep": 6, "kubelet": "v1.30.0"}, 30, []),
        (MEMORY, {"took": 3, "sleep": 3}, 30, []),
        (MEMORY, {"took": 12}, 30, []),
        (MEMORY, {"took": 10, "sleep": 20}, 30, ["grace-cut-short"]),
        (MEMORY, {"took": 10, "code": 137}, 30, ["grace-cut-short"]),
    ],
)
def test_an_eviction_is_judged_by_the_time_that_it_allowed(message, stop, grace, rules):
    record = only(evicted(message, **stop))
    assert (record["grace_seconds"], summary(record)[2]) == (grace, rules)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"activeDeadlineSeconds": 20}, "deadline"),
        ({"activeDeadlineSeconds": 60}, "deleted"),
        ({"activeDeadlineSeconds": 20, "suspend": True}, "deleted"),
        ({}, "deleted"),
    ],
)
def test_a_job_s_deadline_is_the_cause_once_it_has_passed(spec, cause):
    lines = lines_about("clean")
    for pod in pods_in(lines):
        pod["metadata"]["ownerReferences"] = [{"kind": "Job", "uid": "j", "controller": True}]
    job = {"kind": "Job", "metadata": {"uid": "j"}, "spec": spec, "status": {"startTime": at(-20)}}
    assert only([added(job), *lines])["cause"] == cause


def after_a_crash(*, ran, code=1, crashed_after=5):
    """Return a stop that ends with code 1 after `ran` seconds, of a container that had crashed."""
    lines = lines_about("exit-1")
    ended = pods_in(lines)[-1]["status"]["containerStatuses"][0]["state"]["terminated"]
    began = (datetime.fromisoformat(ended["finishedAt"]) - STOPPED_AT).total_seconds() - ran
    times = {"startedAt": at(began - 10 - crashed_after), "finishedAt": at(began - 10)}
    for pod in pods_in(lines):
        status = pod["status"]["containerStatuses"][0]
        status["lastState"] = {"terminated": {"exitCode": code, "reason": "Error", **times}}
        status["restartCount"] = 1
        next(iter(status["state"].values()))["startedAt"] = at(began)
    return lines


def test_a_container_in_a_crash_loop_is_not_blamed_for_its_exit():
    record = only(after_a_crash(ran=5))
    assert (summary(record)[1:], event_for(record)) == (("unknown", []), None)
    assert "was failing by itself" in record["reasons"][0]


@pytest.mark.parametrize(
    "history", [{"ran": 5, "code": 2}, {"ran": 120}, {"ran": 3600, "crashed_after": 86400}]
)
def test_an_unrelated_crash_does_not_excuse_an_error_exit(history):
    assert summary(only(after_a_crash(**history)))[1:] == ("faulty", ["error-exit"])


def test_an_exit_that_came_before_the_delete_is_not_the_stop_s_fault():
    lines = [line for line in lines_about("clean") if line["object"]["kind"] == "Pod"]
    for pod in pods_in(lines):
        end = pod["status"]["containerStatuses"][0]["state"].get("terminated", {})
        end |= {"exitCode": 1, "finishedAt": at(-1)}
    assert "exited before the pod was deleted" in only(lines)["reasons"][0]


@pytest.mark.parametrize(
    ("command", "severities", "reason"),
    [
        (["java", "-jar", "app.jar"], ["note"], None),
        ([], ["warning"], None),
        (["tini", "--", "sh", "-c", "java -jar app.jar; echo done"], ["warning"] * 2, "RiskyStop"),
    ],
)
def test_143_alone_raises_no_event(command, severities, reason):
    lines = lines_about("tini-no-handler")
    for pod in pods_in(lines):
        pod["spec"]["containers"][0]["command"] = command
    record = only(lines)
    assert [each["severity"] for each in record["findings"]] == severities
    assert (record["verdict"], getattr(event_for(record), "reason", None)) == ("clean", reason)


def test_the_event_for_a_faulty_stop_says_that_the_pod_was_released():
    record = only(lines_about("exit-1"))
    released = "A job may have been cut, since it was released from its hold."
    assert released in event_for(record | {"reasons": [released]}).note
    assert "job" not in event_for(record).note


def test_a_pod_that_is_seen_to_go_before_its_replica_set_shrinks_is_part_of_the_rollout():
    """If each later pod is counted against the step before its own, none is left for the first."""

    def step(wanted, present, seen):
        notes = {"deployment.kubernetes.io/desired-replicas": "9"}
        owner = {"kind": "ReplicaSet", "metadata": {"uid": "set", "annotations": notes}}
        return added(owner | {"spec": {"replicas": wanted}, "status": {"replicas": present}}, seen)

    stream = [step(5, 5, 0)]
    for number in range(5):
        lines = [line for line in lines_about("near-miss") if line["object"]["kind"] == "Pod"]
        for line in lines:
            owner = {"kind": "ReplicaSet", "uid": "set", "controller": True}
            line["object"]["metadata"] |= {"uid": str(number), "ownerReferences": [owner]}
            line["seen"] += number
        shrunk = lines[1]["seen"] + (-0.01 if number else 0.01)
        left = 4 - number
        stream += [*lines, step(left, left + 1, shrunk), step(left, left, shrunk + 0.05)]
    replay = Replay()
    replay.recorder.owners["ReplicaSet"].on_update(ListPhase.WATCHING, 0)
    records = replay.feed(sorted(stream, key=lambda line: line["seen"])).finish()
    assert [each["cause"] for each in records] == ["rollout"] * 5


def test_the_cure_for_an_error_exit_names_watch_logs_unless_that_is_running():
    record = msgspec.convert(only(lines_about("exit-1")), Termination)
    assert "`lameduck watch --logs`" in record.findings[0].cure
    with_logs = asyncio.run(LogCollector(None, 10, print).attach_to(record))
    assert "log lines" in with_logs.findings[0].cure
    assert "--logs" not in with_logs.findings[0].cure


def test_the_event_of_a_swallowed_signal_says_the_kill_once_and_gives_the_cure_of_its_cause():
    note = event_for(only(lines_about("shell-stays-pid1"))).note
    assert (note.count("got SIGKILL"), "Cure: Put `exec` before" in note) == (1, True), note
    assert "rehearse" not in note


@pytest.mark.parametrize(
    ("hook", "said"),
    [
        ({"exec": {"command": ["/drain", "hunter22"]}}, "It runs `/drain`."),
        ({"exec": {"command": ["sh", "-c", "PW=hunter22\n/drain"]}}, "runs `sh` and `/drain`."),
        ({"exec": {"command": ["/drain hunter22"]}}, "failed at once."),
        ({"httpGet": {"port": 80, "path": "/stop?a=hunter22"}}, "It requests /stop on port 80."),
        ({"tcpSocket": {"port": 80}}, "failed at once."),
    ],
)
def test_a_failed_hook_is_named_without_its_credentials(hook, said):
    lines = lines_about("hook-missing-binary")
    for pod in pods_in(lines):
        pod["spec"]["containers"][0]["lifecycle"] = {"preStop": hook}
    record = only(lines)
    assert record["findings"][0]["message"].endswith(said)
    assert "hunter22" not in str(record)


@pytest.mark.parametrize("is_shutdown", [True, False])
def test_a_rehearsal_is_not_the_cure_for_a_kill_in_a_shutdown(is_shutdown):
    ready = {"type": "Ready", "status": "False", "message": "node is shutting down"}
    lines = lines_about("shell-stays-pid1")
    meta = {"name": pods_in(lines)[0]["spec"]["nodeName"] if is_shutdown else "another"}
    node = {"kind": "Node", "metadata": meta, "status": {"conditions": [ready]}}
    cure = only([added(node), *lines])["findings"][0]["cure"]
    assert ("Drain a node" in cure, "rehearse" in cure) == (is_shutdown, not is_shutdown)
