"""The history database, and the `history` command."""

import asyncio
import csv
import itertools
import sqlite3
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from lameduck.model.errors import LameduckError
from lameduck.model.findings import Finding, ObjectRef, Severity
from lameduck.record import store as store_module
from lameduck.record.archive import Archive
from lameduck.record.history import Filter, History, Period
from lameduck.record.store import ClusterName, Store, StoredRecord, scratch_store
from lameduck.record.termination import Cause, ContainerExit, Termination
from tests.support.browser import opened
from tests.support.cli import in_process, lameduck

PROD, DAY = ClusterName("prod", "https://prod.invalid"), 86400
HOSTILE = "=cmd|<script>document.title='x'</script>\x1b[2J"


def record(uid, name="web", took=1.0, *, days_ago=0, namespace="shop", killed=False):
    found = Finding("killed-at-deadline", Severity.ERROR, "m", "c", ObjectRef("", "", ""))
    return Termination(
        at=datetime.fromtimestamp(int(time.time() - days_ago * DAY), UTC),
        namespace=namespace,
        pod=f"{name}-{uid}",
        uid=f"{namespace}-{name}-{uid}",
        workload=f"Deployment/{name}",
        node="n1",
        cause=Cause.ROLLOUT,
        verdict_name="faulty" if killed else "unknown" if took is None else "clean",
        grace_seconds=30,
        stop_seconds=took,
        containers=(ContainerExit("app", 137 if killed else 0, killed),),
        findings=(found,) if killed else (),
    )


@pytest.fixture
def db(tmp_path):
    with Store(tmp_path / "h.db", writable=True) as store:
        web = [record(n, took=took) for n, took in enumerate([1, 2, 27, None])]
        jobs = [record(n, "jobs", 30, days_ago=n, killed=True) for n in range(3)]
        store.add(PROD, [*web, *jobs, record(0, "api", namespace=HOSTILE, days_ago=9)])
        store.add(ClusterName("prod", "https://other.invalid"), [record(9, took=5)])
    return tmp_path / "h.db"


def ranking(db, *flags):
    return in_process("history", "--db", db, "--format=json", *flags).json["workloads"]


def stored(db):
    with Store(db, writable=False) as store:
        return [each for _, each in History(store, Filter()).records()]


def test_the_worst_come_first_and_clusters_stay_apart(db):
    jobs, web, other, _ = ranking(db)
    assert (jobs["faulty"], jobs["top_rule"], jobs["recommended_grace_seconds"]) == (
        3,
        "killed-at-deadline",
        None,
    )
    figures = ("stops", "unknown", "median_seconds", "worst_seconds", "recommended_grace_seconds")
    assert [web[name] for name in figures] == [4, 1, 2, 27, 40]
    assert (other["workload"], other["stops"]) == (web["workload"], 1)
    text = lameduck("history", "--db", db).said
    assert "raise the grace period to 40s" in text
    assert "prod at https://other.invalid" in text


@pytest.mark.parametrize(
    ("flags", "stops"),
    [
        (["--since=36h"], 7),
        (["--until=36h"], 2),
        (["--since=2000-01-01", "-n", "shop"], 8),
        (["deploy/j*"], 3),
        (["--workload=web"], 5),
        (["sts/web"], 0),
    ],
)
def test_filters(db, flags, stops):
    assert sum(each["stops"] for each in ranking(db, *flags)) == stops
    assert (
        len(in_process("history", "--db", db, "--records", "--format=json", *flags).json["records"])
        == stops
    )


@pytest.mark.parametrize("flags", [[], ["--records"]])
def test_hostile_text_stays_text(db, flags):
    assert "\x1b" not in lameduck("history", "--db", db, *flags).stdout
    rows = list(
        csv.DictReader(lameduck("history", "--db", db, "--format=csv", *flags).stdout.splitlines())
    )
    assert rows[-1]["namespace"].startswith("'=cmd")


@pytest.mark.slow
def test_the_page_in_chromium(db, tmp_path):
    (tmp_path / "h.html").write_text(lameduck("history", "--db", db, "--format=html").stdout)
    with opened(tmp_path / "h.html", viewport={"width": 400, "height": 800}) as page:
        assert page.title() == "How pods stopped"
        rows = page.locator("tbody tr").all_inner_texts()
        assert ("Deployment/jobs" in rows[0], "<script>" in rows[-1]) == (True, True)
        bars = [bar.bounding_box() for bar in page.locator("#periods .faulty").all()]
        assert [bar["height"] > 5 for bar in bars] == [True] * 3
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_periods_count_each_verdict_and_skip_other_workloads(tmp_path):
    def at(minute, **fields):
        return replace(record(minute, **fields), at=datetime.fromtimestamp(60 * minute + 5, UTC))

    with Store(tmp_path / "h.db", writable=True) as store:
        store.add(PROD, [at(0, name="api"), at(1), at(2, took=None), at(4, killed=True)])
        store.add(PROD, [at(9, name="api")])
        periods = History(store, Filter(workload="web")).periods()
    assert periods == [
        Period(60, 120, clean=1, unknown=0, faulty=0),
        Period(120, 180, clean=0, unknown=1, faulty=0),
        Period(180, 240, clean=0, unknown=0, faulty=0),
        Period(240, 300, clean=0, unknown=0, faulty=1),
    ]


def test_no_records_make_no_periods(db):
    with Store(db, writable=False) as store:
        assert History(store, Filter(workload="nothing")).periods() == []


def test_a_record_is_stored_once_and_only_doubt_is_replaced(tmp_path):
    unknown, faulty = record(1, took=None), record(1, killed=True)
    with Store(tmp_path / "h.db", writable=True) as store:
        store.add(PROD, [unknown, faulty, unknown, record(1)])
        store.add(PROD, [replace(faulty, container="app", restart_count=n) for n in (1, 2, 2)])
    assert [each.verdict for each in stored(tmp_path / "h.db")] == ["faulty"] * 3


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_observers_agree_on_the_record_that_tells_most_in_any_order(order):
    faulty = record(1, killed=True)
    views = [record(1, took=None), record(1), replace(faulty, cause=Cause.DELETED), faulty]
    with scratch_store() as store:
        changes = store.add(PROD, [views[each] for each in order])
        assert store.records_after(0)[0] == [faulty]
    kept = [views[each] for each in dict.fromkeys(itertools.accumulate(order, max))]
    assert changes == list(map(StoredRecord, kept, [None, *kept]))


def test_retention_stays_with_the_file(db):
    for retention, left in ((None, 9), (5 * DAY, 8), (None, 8), (1.5 * DAY, 7)):
        with Store(db, writable=True) as store:
            if retention:
                store.keep_for(retention)
            store.prune(time.time())
        assert len(stored(db)) == left


def damage(db, how):
    if how == "text":
        db.write_text("not a database, but somebody's notes\n" * 99)
    elif how == "corrupt":
        db.write_bytes(db.read_bytes()[:4096] + b"\xff" * (db.stat().st_size - 4096))
    else:
        with sqlite3.connect(db) as connection:
            connection.execute(how)
        connection.close()


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("text", "is not a database"),
        ("corrupt", "is corrupt"),
        ("PRAGMA user_version = 99", "from a newer lameduck"),
        ("PRAGMA application_id = 0", "some other program's database"),
    ],
)
def test_a_database_that_cannot_be_used_is_left_as_it_is(db, how, words):
    damage(db, how)
    before = db.read_bytes()
    in_process("history", "--db", db).assert_refused(words)
    with pytest.raises(LameduckError, match=words), Store(db, writable=True) as store:
        store.add(PROD, [record(77)])
    assert db.read_bytes() == before


@pytest.mark.parametrize("body", [b'{"owner":"\xff"}', b"{"])
def test_an_unreadable_newest_record_is_named_and_hides_no_stop(tmp_path, body):
    web = [replace(record(n, days_ago=n, killed=not n), labels={}, owner="a") for n in range(2)]
    with Store(tmp_path / "h.db", writable=True) as store:
        store.add(PROD, [*web, record(0, "jobs", killed=True)])
        store.db.execute("UPDATE terminations SET record = ? WHERE killed", (body,))
    for flags in ((), ("--owner=a",)):
        run = in_process("history", f"--db={store.path}", "--format=json", *flags)
        rows = {e["workload"]: (e["stops"], e["faulty"], e["owner"]) for e in run.json["workloads"]}
        assert rows == {"Deployment/web": (2, 1, "a"), "Deployment/jobs": (1, 1, None)}
        assert "2 workloads is unreadable: Deployment/jobs in shop and Deployment/web" in run.said


@pytest.mark.parametrize("fault", ["is locked", "the disk is full"])
def test_records_wait_until_the_store_takes_them(db, monkeypatch, fault):
    monkeypatch.setattr(store_module, "_LOCK_TIMEOUT", 0.05)
    with Store(db, writable=True) as store, Store(db, writable=True) as rival:
        if fault == "is locked":
            rival.db.execute("BEGIN IMMEDIATE")
        else:
            store.db.execute("PRAGMA max_page_count = 1")
        archive = Archive(store, PROD, (reported := []).append)
        (notice,) = asyncio.run(archive.add([record(n, "new") for n in range(200)]))
        assert fault in notice.text
        assert "200 of these records are not stored" in archive.failure
        assert (len(stored(db)), len(reported)) == (9, 200)
        rival.db.rollback()
        store.db.execute("PRAGMA max_page_count = 100000")
        asyncio.run(archive.add([], force=True))
    assert (archive.failure, len(stored(db)), len(reported)) == (None, 209, 200)


def test_a_flood_is_stored_whole(db, monkeypatch):
    monkeypatch.setattr("lameduck.record.archive._MAX_BUFFERED", 10)
    with Store(db, writable=True) as store:
        archive = Archive(store, PROD)
        asyncio.run(archive.add([record(n, "new") for n in range(200)]))
    assert (archive.failure, len(stored(db))) == (None, 209)


def test_there_is_no_history_yet():
    in_process("history").assert_refused("there is no history", "`lameduck watch` makes it")
    in_process("history", "--since=soon").assert_refused("is not a time")


@pytest.mark.parametrize("other", [Cause.NODE_SHUTDOWN, Cause.ROLLOUT])
def test_kills_that_were_all_in_shutdowns_get_no_advice_to_rehearse(tmp_path, other):
    causes = (Cause.NODE_SHUTDOWN, other)
    kills = [replace(record(n, took=30, killed=True), cause=each) for n, each in enumerate(causes)]
    with Store(tmp_path / "h.db", writable=True) as store:
        store.add(PROD, [*kills, record(9)])
    said = in_process("history", "--db", store.path).said
    is_shutdown = other is Cause.NODE_SHUTDOWN
    assert ("drain nodes first" in said, "rehearse" in said) == (is_shutdown, not is_shutdown)
