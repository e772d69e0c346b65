"""What a count of lost requests does to a row. The count itself is tested on a real Prometheus."""

import pytest

from lameduck.report import losses
from lameduck.report.prometheus import LossReport, LostRequests
from tests.report.test_rehearsals import TRAFFIC, V1, in_cluster, save
from tests.support import fixed_pods
from tests.support.fleet import shutdown, spec, stop

SHORT, LONG = spec(sleep=2), spec(sleep=9)
UNMEASURED = LostRequests(summary="It was not measured.", stops=1)
UNCLEAR = LostRequests(
    summary="It is unclear.", estimate=0, low=0, high=25, failed=25, confidence="low", stops=1
)


@pytest.fixture
def unrecorded():
    """The stops that kube-state-metrics shows of a workload with no history."""
    return []


@pytest.fixture
def costly(monkeypatch, unrecorded):
    """A map from the time of a stop to the requests that it lost. Other stops lost none.

    A stop that maps to UNMEASURED or UNCLEAR gives that result if no other shows a loss.
    """
    costs = {}

    async def count(settings, workloads, _period):
        def lost(stops):
            own = [costs.get(began, 0) for began, _ in stops]
            number = sum(each for each in own if isinstance(each, int))
            if not number and (other := [each for each in own if not isinstance(each, int)]):
                return other[0]
            figures = {"estimate": number, "stops": len(stops), "source": "Traefik"}
            figures["stops_measured"] = len(stops)
            confidence = "low" if settings.query else "high"
            return LostRequests(summary=f"It lost {number}.", confidence=confidence, **figures)

        seen = {each.workload: unrecorded for each in workloads if not each.stops}
        found = {e.workload: lost(e.stops or [span for _, span in unrecorded]) for e in workloads}
        return LossReport(found, unrecorded_stops=seen)

    monkeypatch.setattr(losses, "count_lost_requests", count)
    return costs


def report(fleet, costs, *stops_and_costs, flags=()):
    for record, cost in stops_and_costs:
        fleet.record(record)
        costs[record.at.timestamp()] = cost
    return fleet.report("--prometheus=http://prometheus.invalid", *flags).json


def test_the_most_lost_requests_come_first_though_the_records_are_clean(fleet, costly):
    for name in "abc":
        fleet.deploy(name, SHORT, routed=True, team="shop")
    fleet.deploy("unrouted", team="shop")
    stops = [stop(name, days_ago=number, hook="ok") for number, name in enumerate("abc", start=1)]
    found = report(fleet, costly, *zip(stops, (5, 0, 400), strict=True))
    rows = [(e["workload"].partition("/")[2], e["status"]) for e in found["workloads"]]
    assert rows == [
        ("c", "loses-work"),
        ("a", "loses-work"),
        ("unrouted", "unknown"),
        ("b", "sound"),
    ]
    assert found["teams"][0]["lost_requests"] == 405
    doubtful = report(fleet, costly, flags=["--prometheus-query=errors_total"])
    assert doubtful["workloads"][0]["status"] == "at-risk"


@pytest.mark.parametrize(
    ("later", "status"), [((), "unknown"), ((0,), "sound"), ((7,), "loses-work")]
)
def test_a_loss_counts_only_until_the_hook_that_caused_it_has_changed(fleet, costly, later, status):
    fleet.deploy("web", SHORT, LONG, routed=True)
    since = [(stop("web", revision=1, hook="ok"), each) for each in later]
    found = report(fleet, costly, (stop("web", days_ago=6.99, hook="ok"), 30), *since)
    (row,) = found["workloads"]
    assert (row["status"], row["lost_requests"]["estimate"]) == (status, 30 + sum(later))


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize(
    ("later", "status", "is_cured"),
    [((), "unknown", False), ((0,), "sound", True), ((7,), "loses-work", False)],
)
def test_no_loss_since_a_change_is_claimed_only_if_it_was_measured(
    fleet, costly, unrecorded, is_recorded, later, status, is_cured
):
    fleet.deploy("web", *(spec("gunicorn app:app", sleep=each) for each in (2, 9)), routed=True)
    since = [(stop("web", revision=1, hook="ok"), each) for each in later]
    stops = [(stop("web", days_ago=6.99, hook="ok"), 30), *since]
    for record, cost in stops:
        at = record.at.timestamp()
        costly[at] = cost
        unrecorded.append((record.pod, (at, at + 90)))
    (row,) = report(fleet, costly, *(stops if is_recorded else ()))["workloads"]
    said = " ".join(row["evidence"])
    assert (row["status"], "no loss is seen since" in said) == (status, is_cured)


def test_a_shutdown_s_loss_counts_only_until_the_guard_is_turned_on(fleet, costly):
    fleet.deploy("web", spec("gunicorn app:app", sleep=5), routed=True)
    stops = (shutdown(days_ago=3), 3), (stop("web", hook="ok"), 0)
    assert report(fleet, costly, *stops)["workloads"][0]["status"] == "loses-work"
    fleet.run_controller("--guard=node-shutdown", days_ago=2)
    assert report(fleet, costly, flags=["--no-controller"])["workloads"][0]["status"] == "sound"


@pytest.mark.parametrize("later", [UNMEASURED, UNCLEAR])
def test_a_stop_that_prometheus_cannot_judge_shows_no_cure(fleet, costly, later):
    fleet.deploy("web", SHORT, LONG, routed=True)
    stops = stop("web", days_ago=6.99, hook="ok"), stop("web", revision=1, hook="ok")
    (row,) = report(fleet, costly, *zip(stops, (30, later), strict=True))["workloads"]
    assert "does not show yet whether its stops since then lose" in " ".join(row["evidence"])


def four_failed(above_usual, confidence):
    figures = {"estimate": 0, "low": 0, "high": 4, "failed": 4, "above_usual": above_usual}
    return LostRequests(summary="4 requests failed.", confidence=confidence, stops=2, **figures)


def row_after_a_change(fleet, costly, later):
    fleet.deploy("web", SHORT, LONG, routed=True)
    stops = stop("web", days_ago=6.99, hook="ok"), stop("web", revision=1, hook="ok")
    (row,) = report(fleet, costly, *zip(stops, (30, later), strict=True))["workloads"]
    return row


@pytest.mark.parametrize(("above_usual", "status"), [(0, "sound"), (1, "unknown"), (4, "unknown")])
def test_failures_since_a_change_are_stated_and_are_no_proof_if_above_the_usual(
    fleet, costly, above_usual, status
):
    row = row_after_a_change(fleet, costly, four_failed(above_usual, "high"))
    said = " ".join(row["evidence"])
    assert row["status"] == status
    assert "has changed, and 4 requests failed during 2 stops after that" in said
    assert "shows no request lost" not in said
    assert "no loss is seen" not in said


def test_a_row_says_at_once_which_count_is_since_the_change(fleet, costly):
    proof, count = row_after_a_change(fleet, costly, 0)["evidence"]
    assert proof.endswith("no request lost since its grace period, hook, command or guard changed.")
    assert "seen since. Counting the stops before the change too, it lost 30." in count


def test_the_count_since_a_change_is_told_of_the_earlier_stops(fleet, costly, monkeypatch):
    asked, count = [], losses.count_lost_requests

    async def spy(settings, workloads, period):
        asked.extend(workloads)
        return await count(settings, workloads, period)

    monkeypatch.setattr(losses, "count_lost_requests", spy)
    row_after_a_change(fleet, costly, 0)
    whole, since = asked
    assert [*since.ignored_stops, *since.stops] == sorted(whole.stops)
    assert len(since.stops) == 1


@pytest.mark.parametrize(("above_usual", "status"), [(1, "sound"), (4, "unknown")])
def test_a_clean_rehearsal_does_not_outweigh_unusual_failures(fleet, costly, above_usual, status):
    fleet.deploy("web", V1, routed=True)
    failing = stop("web", hook="ok"), four_failed(above_usual, "low")
    (row,) = report(fleet, costly, failing, flags=[save(**in_cluster(0), **TRAFFIC)])["workloads"]
    assert row["status"] == status
    assert ("longer preStop sleep" in str(row["next_step"])) == (status == "unknown")


def test_failures_that_may_be_a_loss_are_neither_sound_nor_counted_as_none(fleet, costly):
    fleet.deploy("web", LONG, routed=True)
    found = report(fleet, costly, (stop("web", hook="ok"), UNCLEAR))
    (row,), (team,) = found["workloads"], found["teams"]
    assert (row["status"], team["lost_requests"]) == ("unknown", None)
    assert row["next_step"]["command"].startswith("lameduck rehearse")


@pytest.mark.parametrize(
    ("rule", "cost", "status"),
    [
        ("port-closed-while-routed", 0, "at-risk"),
        ("port-closed-while-routed", UNMEASURED, "loses-work"),
        ("port-closed-while-routed", UNCLEAR, "loses-work"),
        ("killed-at-deadline", 0, "loses-work"),
    ],
)
def test_a_port_that_closed_early_is_only_a_risk_if_no_request_failed(
    fleet, costly, rule, cost, status
):
    fleet.deploy("web", routed=True)
    (row,) = report(fleet, costly, (stop("web", rule), cost))["workloads"]
    assert row["status"] == status


@pytest.mark.parametrize(("seconds", "status"), [(0, "unknown"), (5, "loses-work")])
def test_a_loss_does_not_count_if_its_pod_lacked_the_sleep_that_all_now_have(
    fleet, costly, seconds, status
):
    fixed_pods.install(fleet)
    fixed_pods.run(fleet, "FF")
    (row,) = report(fleet, costly, (stop("web", stop_seconds=seconds), 30))["workloads"]
    assert (row["status"], row["lost_requests"]["estimate"]) == (status, 30)
