from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from lameduck.controller import hourly_counts
from lameduck.controller.metrics import OTHER, Metrics
from lameduck.record.termination import ContainerExit, Termination
from tests.support.replay import Replay, lines_about
from tests.support.stops import stops

CLEAN, FAULTY = (
    msgspec.convert(Replay().feed(lines_about(name)).finish()[0], Termination)
    for name in ("clean", "exit-1")
)
HOUR, DAY = 3600, 86400


def samples_of(metrics, name=""):
    families = (e for e in metrics.registry.collect() if e.name.startswith(f"lameduck_{name}"))
    return [sample for each in families for sample in each.samples]


def values_of(label, metrics, name=""):
    return {each.labels[label] for each in samples_of(metrics, name) if label in each.labels}


def metrics_of(records, now, most_workloads=10):
    metrics = Metrics(most_workloads)
    for record in records:
        metrics.count(record, now)
    return metrics


def test_labels_are_bounded_and_room_is_kept_for_faults_and_for_newcomers():
    metrics, now = Metrics(4), max(CLEAN.at, FAULTY.at).timestamp()

    def see(record):
        metrics.count(record, now)
        metrics.observe(record, now)

    for number in range(50):
        see(replace(CLEAN, workload=f"Job/run-{number}"))
        see(replace(CLEAN, workload=f"Deployment/sound-{number}"))
    for number in range(50):
        see(replace(FAULTY, workload=f"Deployment/bad-{number}", owner=f"team-{number}"))
    metrics.refresh(now)
    kept = {"Job/*", "Deployment/sound-0", "Deployment/bad-0", "Deployment/bad-1"}
    assert values_of("workload", metrics) == {*kept, OTHER[1]}
    assert values_of("owner", metrics) == {"team-0", "team-1", ""}
    now += 100_000
    metrics.refresh(now)
    see(*stops(1, now, name="new"))
    assert values_of("workload", metrics) == {"Deployment/new", OTHER[1]}


def test_old_records_take_no_place_from_a_workload_that_stops_now():
    old = [each for n in range(9) for each in stops(1, 0, "error-exit", name=f"old-{n}")]
    metrics = metrics_of(old + stops(1, 2 * DAY, "error-exit"), 2 * DAY, most_workloads=2)
    assert values_of("workload", metrics, "last_") == {"Deployment/web"}


@pytest.mark.parametrize("order", [1, -1])
def test_only_whole_hours_are_dropped_to_bound_the_series_and_the_oldest_go(order, monkeypatch):
    monkeypatch.setattr(hourly_counts, "_MOST_SERIES", 10)
    records = [
        stops(1, hour * HOUR + 9, namespace=name)[0] for name in "abc" for hour in range(1, 9)
    ]
    metrics = metrics_of(records[::order], 9 * HOUR)
    hours = [each.labels["hour"] for each in samples_of(metrics, "hourly")]
    assert sorted(hours) == sorted([f"1970-01-01T0{hour}Z" for hour in (6, 7, 8)] * 3)


@pytest.mark.parametrize("order", [1, -1])
def test_the_latest_stop_gives_the_time_and_the_owner_in_any_order(order):
    records = stops(1, 100, "error-exit", owner="old") + stops(1, 200, "error-exit", owner="new")
    metrics = metrics_of(records[::order], 5000)
    assert [each.value for each in samples_of(metrics, "last_finding")] == [200]
    assert values_of("owner", metrics, "workload_owner") == {"new"}


@pytest.mark.parametrize("seen_to_take", [2.0, 2.04, 2.5, 2.99, 3.4])
def test_a_stop_that_ends_on_the_hour_is_in_that_hour_however_a_replica_timed_it(seen_to_take):
    lines = lines_about("hook-sleep-action")
    for line in lines[1:]:
        is_over = line["object"].get("status", {}).get("phase") == "Succeeded"
        line["seen"] = 100 + (seen_to_take if is_over else 0)
    lines.sort(key=lambda line: line["seen"])
    record = msgspec.convert(Replay().feed(lines).finish()[0], Termination)
    assert record.stop_seconds == pytest.approx(min(seen_to_take, 3), abs=0.11)
    metrics = metrics_of([replace(record, at=datetime.fromtimestamp(HOUR - 3, UTC))], HOUR)
    assert values_of("hour", metrics, "hourly") == {"1970-01-01T01Z"}


def test_a_long_stop_that_was_not_timed_is_dated_by_its_sigkill():
    killed = (ContainerExit("app", killed=True),)
    records = stops(1, 0, "killed-at-deadline", took=None, grace_seconds=HOUR, containers=killed)
    assert [each.value for each in samples_of(metrics_of(records, HOUR), "last_fault")] == [HOUR]


@pytest.mark.parametrize(
    ("errors", "faults"),
    [
        ("killed-at-deadline", "killed-at-deadline"),
        ("killed-at-deadline signal-swallowed", "signal-swallowed"),
        ("killed-at-deadline signal-swallowed drain-exceeds-grace", "signal-swallowed"),
        ("hook-exceeds-grace killed-at-deadline", "hook-exceeds-grace"),
        ("hook-exceeds-grace hook-waits-for-pid1 killed-at-deadline", "hook-waits-for-pid1"),
        ("hook-failed hook-malformed error-exit", "hook-malformed error-exit"),
    ],
)
def test_each_separate_fault_has_one_series(errors, faults):
    metrics = metrics_of(stops(1, 0, *errors.split()), 0)
    assert values_of("rule", metrics, "last_fault") == set(faults.split())
    assert values_of("rule", metrics, "last_finding") == set(errors.split())
