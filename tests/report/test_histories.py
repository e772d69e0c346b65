"""The local history and the controller's are joined, and each stop is counted once."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from lameduck.check.request import CheckRequest
from lameduck.kube.client import Client
from lameduck.record.digest import DigestQuery
from lameduck.record.store import ClusterName, Store
from lameduck.report.result import StopCounts
from lameduck.report.run import ReportRequest, make_report
from tests.support.fleet import DAY, ago, spec, stop
from tests.support.replicas import Replicas

KILLED = "killed-at-deadline"
REAL_SEND = Client.send


@pytest.fixture
def joined(fleet, tmp_path, monkeypatch):
    """A function that reports with these local records, and a replica for each other list."""
    fleet.deploy("web")
    of_the_fleet = Client.send

    async def send(client, method, path, *rest):
        own = REAL_SEND if "/namespaces/lameduck/" in path else of_the_fleet
        return await own(client, method, path, *rest)

    monkeypatch.setattr(Client, "send", send)

    async def report(local, *of_replicas, old=(), broken=()):
        async with Replicas(tmp_path) as replicas:
            fleet.record(*local, cluster=ClusterName.of(replicas.client.target))
            for number, records in enumerate(of_replicas):
                # This keeps the replicas from copying each other's records.
                replicas.first_release.add(name := f"replica-{number}")
                await replicas.start(name, records)
            replicas.first_release, replicas.cut_after = {*old}, dict.fromkeys(broken, 1)
            now = int(time.time()) + 60
            period = DigestQuery(now - 14 * DAY, now, "shop")
            request = ReportRequest(check=CheckRequest([]), period=period, db=fleet.db)
            return await make_report(request, replicas.client), replicas.forwarded

    return lambda *records, **options: asyncio.run(report(*records, **options))


@pytest.mark.parametrize("old", [(), ["replica-0"]])
def test_a_stop_that_several_histories_have_counts_once(joined, old):
    common = [stop("web", days_ago=each) for each in (9, 5, 1)]
    seen_badly, fault = stop("web", days_ago=3), stop("web", KILLED, days_ago=5)
    # One observer missed the exit, and gave the stop a time in another interval.
    early = replace(seen_badly, at=ago(3 - 0.01))
    local = [*common[1:], replace(early, verdict_name="unknown"), fault]
    report, _ = joined(local, [*common, seen_badly], [*common, stop("web", days_ago=12)], old=old)
    (row,) = report.workloads
    assert (row.stops, row.status, report.gaps) == (StopCounts(6, 1, 0), "loses-work", [])
    assert sum(each.stops.total for each in report.intervals) == 6


def test_totals_cross_the_port_forward_and_not_the_records(joined):
    records = [stop("web", days_ago=number / 50) for number in range(1, 400)]
    report, forwarded = joined(records[:1], records, records)
    assert report.workloads[0].stops.total == len(records)
    assert forwarded < 20 * len(records)


def test_a_replica_that_cannot_be_read_is_a_gap(joined):
    report, _ = joined([], [stop("web", KILLED)], [stop("web")], broken=["replica-0"])
    assert (report.workloads[0].stops.total, report.is_complete) == (1, False)
    assert report.gaps[0].startswith("The history of the controller's pod replica-0 was not read")


def damage(fleet, record):
    with Store(fleet.db, writable=True) as store:
        store.db.execute("UPDATE terminations SET record = x'ff' WHERE uid = ?", (record.uid,))


@pytest.mark.parametrize(("rule", "status"), [(None, "unknown"), (KILLED, "at-risk")])
def test_an_unreadable_record_is_a_gap_and_its_workload_is_not_sound(fleet, rule, status):
    for name in ("web", "api"):
        fleet.deploy(name, spec("gunicorn app:app", sleep=5))
    fleet.record(stop("api", hook="ok"), stop("web", days_ago=2), newest := stop("web", rule))
    damage(fleet, newest)
    run = fleet.report("--fail-on=loses-work")
    rows = {each["workload"]: each["status"] for each in run.json["workloads"]}
    assert (rows, run.status) == ({"Deployment/web": status, "Deployment/api": "sound"}, 3)
    assert run.json["gaps"][0].startswith("Deployment/web in shop: Skipped 1 record")


def test_another_history_s_copy_stands_in_for_an_unreadable_record(fleet, joined, monkeypatch):
    fault, record = stop("web", KILLED), fleet.record
    monkeypatch.setattr(fleet, "record", lambda *a, **k: (record(*a, **k), damage(fleet, fault)))
    report, _ = joined([fault], [fault])
    (row,) = report.workloads
    assert (row.stops, row.status, report.gaps) == (StopCounts(1, 1, 0), "loses-work", [])


@pytest.mark.parametrize("flag", ["--db", "--controller-namespace"])
def test_a_named_source_that_does_not_exist_is_bad_input(fleet, flag):
    fleet.deploy("web")
    run = fleet.report(f"{flag}=mistyped", "--fail-on=error")
    assert (run.status, "mistyped" in run.said) == (2, True)


@pytest.mark.parametrize("variable", ["LAMEDUCK_DB", "LAMEDUCK_CONTROLLER_NAMESPACE"])
def test_a_mistyped_variable_does_not_pass_a_gate(fleet, monkeypatch, variable):
    fleet.deploy("web")
    assert fleet.report("--fail-on=error").status == 0
    monkeypatch.setenv(variable, "mistyped")
    fleet.report("--fail-on=error").assert_refused("mistyped", variable)


def test_a_history_that_nobody_named_may_be_missing(fleet, monkeypatch, tmp_path):
    fleet.deploy("web")
    monkeypatch.delenv("LAMEDUCK_DB")
    monkeypatch.setattr("lameduck.report.run.default_path", lambda: tmp_path / "none.db")
    run = fleet.report("--fail-on=error")
    assert (run.status, "There is no local history" in run.said) == (0, True)
