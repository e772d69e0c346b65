"""The estimate of lost requests, on simulated counters whose true loss is known."""

import math
from random import Random

import pytest

from lameduck.model.findings import ObjectRef
from lameduck.report.prometheus import episodes
from lameduck.report.prometheus.conclusion import conclude
from lameduck.report.prometheus.counters import CounterSeries, intervals_of
from lameduck.report.prometheus.discovery import Feed, Upstream
from lameduck.report.prometheus.measuring import measure
from lameduck.report.prometheus.promql import CounterQuery
from lameduck.report.prometheus.sources import known_sources
from tests.support.request_counters import HOUR, NOW, Traffic, losing, poisson, rollout

CART, CANARY = ObjectRef("Deployment", "shop", "cart"), ObjectRef("Deployment", "shop", "canary")
TRAEFIK, NGINX = (Feed(s, s.labels, CounterQuery(s.metrics[0])) for s in known_sources()[:2])
STOPS = rollout(NOW)
THRICE = [each for day in range(3) for each in rollout(NOW + day * 24 * HOUR)]


def losses_of(traffic, stops, seed=0, feed=TRAEFIK, edit=lambda counters: counters, ignored=()):
    upstream, random = Upstream(feed, (), tuple(stops)), Random(seed)
    losses = {each: [] for each in stops}
    for episode in episodes.StopWindows(stops, ignored=ignored).episodes():
        counters = [
            CounterSeries({"instance": f"10.0.0.{number}:9100"}, samples, is_failure, True)
            for number, pair in enumerate(traffic.scraped(random, *episode.reach))
            for samples, is_failure in zip(pair, (False, True), strict=True)
        ]
        counters = [each for each in edit(counters) if each.samples]
        for workload, loss in measure(intervals_of(counters, episode.reach), episode).items():
            losses[workload].append((upstream, loss))
    return losses


def estimated(traffic, stops=STOPS, **more):
    return conclude(CART, len(stops), losses_of(traffic, {CART: stops}, **more)[CART])


def only(is_kept):
    """Return an edit that keeps the samples whose time passes the test."""
    return lambda counters: [
        CounterSeries(c.labels, [s for s in c.samples if is_kept(s[0])], c.counts_failures, True)
        for c in counters
    ]


def between(begin, end, inside, outside=0.0):
    return lambda at: inside if NOW + begin <= at < NOW + end else outside


@pytest.mark.parametrize("every", [15, 30, 60])
@pytest.mark.parametrize("replicas", [1, 3])
def test_every_failure_counts_once_though_its_series_begins_with_it(every, replicas):
    lost = estimated(Traffic(bursts=losing(THRICE, 46), every=every, replicas=replicas), THRICE)
    assert (lost.estimate, lost.high, lost.failed, lost.confidence) == (414, 414, 414, "high")
    assert lost.summary == f"Its 9 stops cost about 414 requests ({lost.low} to 414)."
    assert lost.low > 400


def test_stops_that_lose_nothing_are_shown_to():
    lost = estimated(Traffic())
    assert (lost.estimate, lost.low, lost.high, lost.confidence) == (0, 0, 0, "high")
    assert lost.summary == "No request failed during its 3 stops."


def test_one_occasion_may_be_a_coincidence():
    lost = estimated(Traffic(bursts=losing(STOPS, 30)))
    assert (lost.estimate, lost.confidence) == (90, "medium")
    assert "close together, starting at about 2025-10-09 08:53 UTC" in lost.doubts[0]


def test_a_proxy_that_restarts_neither_adds_nor_hides_failures():
    traffic = Traffic(share_failing=0.001, restarts=[NOW], replicas=1)
    assert estimated(traffic).estimate == 0
    traffic.bursts = losing(STOPS, 50)
    assert estimated(traffic).estimate == pytest.approx(150, abs=5)


def test_the_lifetime_count_of_a_replica_that_is_first_scraped_during_a_stop_is_no_loss():
    def late(counters):
        return [*counters[:2], *only(lambda at: at > NOW)(counters[2:])]

    assert estimated(Traffic(share_failing=0.01), edit=late).estimate == 0


def test_a_new_replica_counts_from_its_first_scrape():
    new = {"instance": "10.0.0.9:9100"}
    samples = [(NOW + 10, 40), (NOW + 40, 40)]
    lost = estimated(Traffic(), edit=lambda old: [*old, CounterSeries(new, samples, True, True)])
    assert lost.estimate == 40


@pytest.mark.parametrize("label", ["job", "prometheus_replica"])
def test_a_replica_that_is_scraped_twice_counts_once(label):
    def twice(counters):
        return [
            CounterSeries({**c.labels, label: name}, c.samples, c.counts_failures, True)
            for c in counters
            for name in "ab"
        ]

    assert estimated(Traffic(bursts=losing(STOPS, 30)), edit=twice).estimate == 90


def test_stops_older_than_the_retention_are_not_measured():
    traffic = Traffic(bursts=losing(THRICE, 10))
    lost = estimated(traffic, THRICE, edit=only(lambda at: at > NOW + HOUR))
    assert (lost.estimate, lost.stops, lost.stops_measured) == (60, 9, 6)
    assert lost.summary.startswith("The 6 of its 9 stops that could be measured cost about 60")
    assert estimated(traffic, edit=only(lambda at: at > NOW + 60)) is None


def test_stops_while_prometheus_was_down_are_not_measured():
    traffic = Traffic(bursts=losing(STOPS, 10))
    assert estimated(traffic, edit=only(lambda at: abs(at - NOW) > 200)) is None


def test_a_stop_whose_failures_may_not_all_be_scraped_yet_is_doubted():
    lost = estimated(Traffic(every=15), edit=only(lambda at: at < NOW + 35))
    assert lost.confidence == "medium"
    assert "too soon" in lost.doubts[0]


def test_stops_with_no_traffic_show_nothing():
    lost = estimated(Traffic(rate=0))
    assert (lost.estimate, lost.confidence) == (None, None)
    assert "counted no request to it during its stops" in lost.summary


def test_stops_with_little_traffic_do_not_rule_out_a_loss():
    lost = estimated(Traffic(rate=0.2))
    assert (lost.estimate, lost.confidence) == (0, "medium")
    assert "too few to rule out a loss" in lost.doubts[0]


def test_an_outage_that_traefik_does_not_count_widens_the_range():
    traffic = Traffic(rate=between(0, 45, 0, 20), every=15)
    lost = estimated(traffic)
    assert (lost.estimate, lost.confidence) == (0, "low")
    assert 750 < lost.high < 1050
    assert "fewer requests than usual" in lost.doubts[0]
    assert estimated(traffic, feed=NGINX).high == 0


@pytest.mark.parametrize("missing", [22, 7, 0])
def test_an_outage_of_a_few_seconds_shows_in_steady_traffic(missing):
    samples, total = [], 0
    for at in range(-600, 700, 5):
        total += 20 + (at % 15 == 0) - {10: min(missing, 11), 15: max(missing - 11, 0)}.get(at, 0)
        total += {30: -15, 35: 15, 300: 40}.get(at, 0)  # Slow answers, and a surge, lose nothing.
        samples.append((NOW + at, total))
    lost = estimated(Traffic(), edit=lambda _: [CounterSeries({}, samples, False, True)])
    assert (lost.estimate, lost.is_unclear) == (0, missing > 0)
    assert lost.high == pytest.approx(missing, abs=missing / 2)


def test_a_few_failures_of_a_service_that_never_fails_are_not_called_usual():
    traffic = Traffic(rate=4, replicas=1, every=5, bursts=[(NOW + 2, 5)])
    lost = estimated(traffic, STOPS[:2], edit=only(lambda at: -55 < at - NOW < 70))
    assert (lost.failed, lost.figure, lost.confidence) == (5, None, "low")
    assert "unclear" in lost.summary
    assert lost.doubts[0].startswith("No request failed at other times")


def test_the_failures_of_stops_that_are_not_measured_are_not_taken_for_the_usual():
    earlier = rollout(NOW - 300)
    traffic = Traffic(every=15, bursts=[*losing(earlier, 25), (NOW + 2, 4)])
    assert estimated(traffic).above_usual == 0
    lost = estimated(traffic, ignored=earlier)
    assert (lost.failed, lost.above_usual, lost.shows_no_loss) == (4, 4, False)
    assert lost.figure != 0
    assert estimated(Traffic(every=15, bursts=losing(earlier, 25)), ignored=earlier).shows_no_loss


def test_failures_that_last_until_a_slow_replacement_is_ready_all_count():
    lost = estimated(Traffic(share_failing=between(0, 150, 1.0), every=15))
    assert lost.estimate == pytest.approx(3000, rel=0.1)
    assert any("went on for some minutes" in each for each in lost.doubts)


def test_an_incident_near_one_rollout_does_not_hide_what_the_others_lose():
    lost = estimated(Traffic(bursts=[(NOW - 400, 20_000), *losing(THRICE, 40)]), THRICE)
    assert 200 < lost.low <= lost.estimate <= 360 == lost.high


def test_a_workload_that_never_ceases_to_stop_has_no_usual_rate_to_be_blamed_against():
    stops = [(NOW + 30 * number, NOW + 30 * number + 5) for number in range(300)]
    lost = estimated(Traffic(share_failing=0.01), stops, edit=only(lambda at: 0 < at - NOW < 9000))
    assert (lost.estimate, lost.confidence) == (0, "low")
    assert lost.high == lost.failed == pytest.approx(20 * 9000 * 0.01, rel=0.1)


def test_each_of_two_workloads_behind_a_service_gets_the_failures_of_its_own_stops():
    stops = {CART: STOPS, CANARY: rollout(NOW + 300)}
    losses = losses_of(Traffic(bursts=losing(stops[CANARY], 30)), stops)
    assert [conclude(each, 3, losses[each]).estimate for each in stops] == [0, 90]


def test_two_workloads_that_stop_together_share_the_failures_and_neither_is_shown_to_lose():
    stops = {CART: STOPS, CANARY: STOPS}
    lost = conclude(CART, 3, losses_of(Traffic(bursts=losing(STOPS, 30)), stops)[CART])
    assert (lost.low, lost.estimate, lost.high, lost.confidence) == (0, 45, 90, "low")
    assert "Deployment/canary in shop" in lost.doubts[0]


def test_two_sources_that_may_see_the_same_requests_are_not_added():
    losses = [
        each
        for feed, size in ((TRAEFIK, 30), (NGINX, 20))
        for each in losses_of(Traffic(bursts=losing(THRICE, size)), {CART: THRICE}, feed=feed)[CART]
    ]
    lost = conclude(CART, 9, losses)
    assert (lost.source, lost.estimate, lost.high) == ("Traefik", 270, 450)
    assert lost.confidence == "medium"


def test_a_large_fleet_is_read_in_few_queries_with_the_latest_stops_of_every_workload():
    random = Random(1)
    refs = [ObjectRef("Deployment", "shop", f"app{number}") for number in range(5000)]
    stops = {
        ref: [
            (at, at + 5)
            for day in range(3)
            for at in [NOW + (day * 48 + random.random() * 40) * HOUR]
        ]
        for ref in refs
    }
    batches, is_whole = episodes.plan_readings([Upstream(NGINX, (), (r,)) for r in refs], stops)
    readings = [each for batch in batches for each in batch]
    assert (is_whole, len(readings)) == (False, episodes.MOST_EPISODES)
    assert {upstream.workloads[0] for upstream, _ in readings} == set(refs)
    assert min(episode.begin for _, episode in readings) > NOW + 47 * HOUR
    assert len(batches) < 400


def random_fleet_member(random):
    """Return the stops and the usual traffic of a Service with errors that no stop causes."""
    times = [NOW + day * 24 * HOUR + random.uniform(0, HOUR) for day in range(random.randint(1, 5))]
    rate, share = 10 ** random.uniform(0, 2.5), 10 ** random.uniform(-4, -1)
    traffic = Traffic(rate, replicas=random.randint(1, 3), every=random.choice([15, 30, 60]))
    kind = random.choice(["steady", "surge", "clock", "bursty", "rollback", "bad release"])

    def near(begin, end, inside, outside):
        return lambda at: inside if any(begin <= at - each < end for each in times) else outside

    traffic.share_failing = share
    if kind == "surge":  # The traffic, and its usual failures, treble during each rollout.
        traffic.rate = near(-20, 80, 3 * rate, rate)
    elif kind == "clock":
        traffic.rate = lambda at: rate * (1 + 0.7 * math.sin(at / 100))
        traffic.share_failing, traffic.failures_a_second = 0.0, rate * share
    elif kind == "bursty":
        traffic.bursts = [
            (at + random.uniform(-700, 700), random.randint(5, 40))
            for at in times
            for _ in range(poisson(random, 12))
        ]
    elif kind == "rollback":
        traffic.share_failing = near(-180, 10, 0.3, share)
    elif kind == "bad release":
        traffic.share_failing = near(0, HOUR, 0.3, share)
    return kind, [each for at in times for each in rollout(at, random.randint(1, 6))], traffic


@pytest.mark.parametrize(
    "seeds",
    [pytest.param(150, marks=pytest.mark.slow), pytest.param(1500, marks=pytest.mark.stacks)],
)
def test_other_errors_are_rarely_blamed_on_stops_and_the_range_holds_the_true_loss(seeds):
    blamed, missed, sure, close = [], [], 0, 0
    for seed in range(seeds):
        random = Random(seed)
        kind, stops, traffic = random_fleet_member(random)
        if estimated(traffic, stops, seed=seed).estimate:
            blamed.append((seed, kind))
        each = random.randint(5, 100)
        traffic.bursts += losing(stops, each)
        lost, truth = estimated(traffic, stops, seed=seed), each * len(stops)
        if not lost.low <= truth <= lost.high:
            missed.append((seed, kind))
        if lost.estimate and lost.confidence == "high":
            sure += 1
            close += abs(lost.estimate - truth) <= 0.2 * truth
    print(f"{seeds} Services: {len(blamed)} blamed, {len(missed)} out of range, {close} of {sure}")
    assert len(blamed) <= 0.01 * seeds, blamed
    assert len(missed) <= 0.02 * seeds, missed
    assert close >= 0.98 * sure > 0.3 * seeds
