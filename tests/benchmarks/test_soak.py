"""The soak names a cause only where its evidence shows one, and fails on anything else."""

from dataclasses import replace

import pytest

from benchmarks.soak import accounts, causes
from benchmarks.soak.causes import Cause
from benchmarks.soak.evidence import (
    Actions,
    ApiCall,
    ApiLog,
    Ask,
    Evidence,
    PodHistory,
    Request,
    Span,
    Watch,
)
from benchmarks.soak.figures import figures_of

OWNER = "system:serviceaccount:kube-system:replicaset-controller"
CREATE = ApiCall("create", OWNER, 49.9, 50, 201)
OWNERS_DELETE = ApiCall("delete", OWNER, 110.2, 110.3, 200)
FAILED_OPEN = replace(OWNERS_DELETE, failed_webhook="delete.hold.lameduck")
OWN_DELETE = replace(OWNERS_DELETE, user="system:serviceaccount:lameduck:lameduck")
REFUSED = Request(116, 40000, 0.001, "ECONNREFUSED while connecting", backend="10.78.2.5")
CLEAN = {"pod": "a", "verdict": "clean", "findings": [], "reasons": []}
KILLED = [{"rule": "killed-at-deadline", "severity": "error"}]
FAULTY = CLEAN | {"verdict": "faulty", "findings": KILLED}


def pod(name="a", **changes):
    """A pod that is deleted at 110, leaves its EndpointSlice at once, and exits at 115."""
    usual = PodHistory(name, 50, "web", "n2", "10.78.2.5", 5, CREATE, [OWNERS_DELETE], has_run=True)
    return replace(usual, **{"deleted_at": 110, "unlisted_at": 110.4, "exited_at": 115} | changes)


def soak(*pods, requests=(), watches=(), cut=(), records=(CLEAN,), **actions):
    """A soak of one step, from 100 to 200, in which one of the pods `a` and `b` is asked for."""
    actions = {"asks": [Ask(101, frozenset("ab"), 1)], "steps": [Span("step", 100, 200)]} | actions
    log = ApiLog({each.name: each for each in pods}, list(watches))
    return Evidence(Actions(**actions), log, list(requests), 9, list(cut), list(records))


def back_at(moment, program="kube-proxy", address="10.77.0.11"):
    watches = [Watch(program, address, "/endpointslices", at) for at in (10, moment, moment + 60)]
    return {"api_kills": [109], "watches": watches}


@pytest.mark.parametrize(
    ("backend", "outage", "cause"),
    [
        (pod(), back_at(130), Cause.KUBE_PROXY),
        (pod(unlisted_at=125), back_at(124, "kube-controller-manager"), Cause.ENDPOINTS),
        (pod(), {}, None),
        (pod(), back_at(112), None),
        (pod(), back_at(130, address="10.77.0.12"), None),
        (pod(), back_at(130, "kube-controller-manager"), None),
        (pod(exited_at=111), back_at(130), None),
        (pod(sleep=0), back_at(130), None),
        (pod(deleted_at=None, exited_at=None), back_at(130), None),
    ],
)
def test_a_lost_request_is_blamed_on_a_watch_only_if_that_watch_was_down(backend, outage, cause):
    ((_, loss),) = causes.lost_requests(soak(backend, requests=[REFUSED], **outage))
    assert loss.cause is cause


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({}, Cause.CONNTRACK), ({"port": 40002}, None), ({"at": 300}, None)],
)
def test_conntrack_is_blamed_only_for_a_port_that_lately_lost_a_request(changes, cause):
    later = replace(REFUSED, **{"at": 180, "backend": None} | changes)
    _, (_, loss) = causes.lost_requests(soak(pod(), requests=[REFUSED, later], **back_at(130)))
    assert loss.cause is cause


@pytest.mark.parametrize(
    ("kills", "marked", "empty_until", "cause"),
    [
        ([101], [112], 117, Cause.NODE_CONTROLLER),
        ([], [112], 117, None),
        ([101], [], 117, None),
        ([101], [112], 113.5, None),
    ],
)
def test_an_empty_service_is_blamed_on_the_node_controller(kills, marked, empty_until, cause):
    evidence = soak(pod(), requests=[replace(REFUSED, backend=None)], api_kills=kills)
    evidence.api.marked_unready += marked
    evidence.api.no_endpoints.append(Span("empty", 113, empty_until))
    ((_, loss),) = causes.lost_requests(evidence)
    assert loss.cause is cause


@pytest.mark.parametrize(
    ("worker", "actions", "cause"),
    [
        (pod(removals=[FAILED_OPEN]), {"replica_kills": [Span("c", 110, 120)]}, Cause.DEAD_REPLICA),
        (pod(removals=[FAILED_OPEN]), {"replica_kills": [Span("c", 150, 160)]}, None),
        (pod(), {"replica_kills": [Span("c", 110, 120)]}, None),
        (
            pod(was_shut_down=True, deleted_at=None),
            {"shutdowns": [Span("n2", 110, 120)]},
            Cause.SHUTDOWN,
        ),
        (pod(was_shut_down=True), {"shutdowns": [Span("n2", 110, 120)]}, None),
    ],
)
def test_a_cut_job_and_its_record_need_a_removal_that_no_guard_was_asked_about(
    worker, actions, cause
):
    evidence = soak(replace(worker, app="jobs"), cut="a", records=[FAULTY], **actions)
    losses = (*causes.cut_jobs(evidence), *causes.unclean_records(evidence))
    assert [each.cause for each in losses] == [cause, cause]


@pytest.mark.parametrize(
    ("error", "deleted_at", "cause"),
    [("EOF", 103, Cause.CLOSED_CONNECTION), ("EOF", 108, None), ("connection refused", 103, None)],
)
def test_a_stopping_replica_is_blamed_only_for_a_connection_that_it_closed(
    error, deleted_at, cause
):
    replica = pod("c", app="lameduck", deleted_at=deleted_at)
    evidence = soak(pod(removals=[FAILED_OPEN]), replica, cut="a")
    evidence.api.webhook_errors.append((110.25, "delete.hold.lameduck", error))
    assert [each.cause for each in causes.cut_jobs(evidence)] == [cause]


@pytest.mark.parametrize(
    ("pods", "complaint"),
    [
        ([pod("c")], "no step had asked"),
        ([pod("web-c", creation=None), pod("web-d")], "web-d was stopped"),
        ([pod("c", deleted_at=None)], "no delete"),
        ([pod("a"), pod("b")], "only 1 pods"),
        ([pod(removals=[OWN_DELETE])], "nobody else had tried"),
        ([pod(restarts=1)], "restarted 1 times"),
    ],
)
def test_a_stop_that_nobody_asked_for_is_wrong(pods, complaint):
    (found,) = accounts.wrong_stops(soak(*pods))
    assert complaint in found


@pytest.mark.parametrize(
    ("changes", "missed"),
    [
        ({}, []),
        ({"records": []}, ["terminations"]),
        ({"records": [CLEAN, CLEAN]}, ["terminations"]),
        ({"records": [CLEAN, CLEAN | {"pod": "b"}]}, ["terminations"]),
        ({"records": [FAULTY]}, ["records"]),
        ({"cut": "a"}, ["jobs cut", "terminations"]),
        ({"requests": [REFUSED]}, ["requests lost"]),
        ({"requests": [REFUSED], **back_at(130)}, []),
        ({"asks": []}, ["pods wrongly stopped"]),
    ],
)
def test_the_targets_that_are_missed(changes, missed, tmp_path):
    figures = figures_of(soak(pod(), **changes), tmp_path / "lost.txt")
    assert [each.what for each in figures if each.met is False] == missed
