"""The last-ready-replica rule on a stepped clock: single cases, and many seeded histories."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass
from functools import lru_cache, partial

import pytest

from lameduck.drain.replicas import (
    Awaiting,
    LastReplicaRule,
    ReplicaSnapshot,
    ScaleUp,
    is_replicated,
)
from lameduck.kube.owners import workload_of
from tests.drain.objects import EPOCH, pod

TIMEOUT = 600
A, B = pod("web-a", "a"), pod("web-b", "b")
STARTING = pod("web-c", "c", ready=False, created=0, since=0)
PENDING = pod("web-c", "", created=0)


def observe(rule, pods, now, *, asked_at=None, desired=2, **facts):
    snapshot = ReplicaSnapshot(
        pods=pods,
        asked_at=now if asked_at is None else asked_at,
        answered_at=now,
        wall_time=EPOCH + now,
        desired=desired,
        **facts,
    )
    rule.observe(workload_of(pods[0].metadata), snapshot)


def decide(rule, pods, now, **facts):
    """Give the rule a snapshot of these pods, and return what the first must wait for."""
    observe(rule, pods, now, **facts)
    return rule.wait_for(pods[0], now, TIMEOUT)


@pytest.fixture
def rule():
    return LastReplicaRule()


def after_evicting(rule, first, second, desired):
    assert decide(rule, [first, second], 0, desired=desired) is None
    rule.note_request(first)
    rule.note_accepted(first)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"kind": "StatefulSet"}, True),
        ({"kind": "CloneSet"}, True),
        ({"kind": "Workflow", "restartPolicy": "Never"}, False),
        ({"kind": "Job"}, False),
        ({"kind": "DaemonSet"}, False),
        ({"kind": None}, False),
    ],
)
def test_it_covers_only_long_running_pods_that_an_owner_would_move(fields, expected):
    assert is_replicated(pod("web-a", **fields)) is expected


def test_an_old_snapshot_lets_no_pod_go(rule):
    assert decide(rule, [A, B], 0) is None
    assert rule.wait_for(A, 1, TIMEOUT).awaiting is Awaiting.SNAPSHOT


def test_a_snapshot_that_missed_an_eviction_does_not_count_that_pod(rule):
    after_evicting(rule, A, B, 2)
    assert decide(rule, [B, A], 5).awaiting is Awaiting.REMOVAL


def test_a_refused_eviction_leaves_its_pod_counted(rule):
    rule.note_request(A)
    rule.note_refused(A)
    assert decide(rule, [B, A], 0) is None


def test_an_unanswered_eviction_is_taken_to_land_for_half_a_minute(rule):
    rule.note_request(A)
    rule.note_unanswered(A, 0)
    assert decide(rule, [B, A], 29).awaiting is Awaiting.REMOVAL
    assert decide(rule, [B, A], 31) is None


def test_the_refusal_of_a_retry_does_not_clear_an_unanswered_eviction(rule):
    rule.note_unanswered(A, 0)
    rule.note_request(A)
    rule.note_refused(A)
    assert decide(rule, [B, A], 5).awaiting is Awaiting.REMOVAL


def test_an_eviction_that_shows_before_its_answer_comes_needs_a_replacement(rule):
    observe(rule, [A, B], 0, desired=None)
    rule.note_request(A)
    assert decide(rule, [B, pod("web-a", stopping=30)], 1, desired=None).prevents_downtime


def test_a_pod_that_a_late_watch_shows_as_unready_is_still_kept(rule):
    observe(rule, [B, STARTING], 0)
    assert rule.wait_for(pod("web-b", "b", ready=False), 0, TIMEOUT).awaiting is Awaiting.READINESS


@pytest.mark.parametrize(("min_ready_seconds", "delay"), [(0, 1), (15, 15)])
def test_a_replacement_counts_once_traffic_has_had_time_to_reach_it(rule, min_ready_seconds, delay):
    ready, facts = pod("web-c", "c", created=0, since=10), {"min_ready_seconds": min_ready_seconds}
    assert decide(rule, [B, ready], 10, **facts).awaiting is Awaiting.ROUTING
    assert decide(rule, [B, ready], 9.9 + delay, **facts).awaiting is Awaiting.ROUTING
    assert decide(rule, [B, ready], 10 + delay, **facts) is None


def test_a_replica_that_broke_by_itself_is_not_waited_for(rule):
    assert decide(rule, [B, pod("web-a", "a", ready=False, since=-100)], 0) is None


@pytest.mark.parametrize(
    ("replacement", "scale_up", "limit"),
    [
        (PENDING, ScaleUp.NOT_SEEN, 30),
        (PENDING, ScaleUp.UNREADABLE, 180),
        (PENDING, ScaleUp.UNDER_WAY, TIMEOUT),
        (STARTING, ScaleUp.NOT_SEEN, TIMEOUT),
    ],
)
def test_each_wait_for_a_replacement_has_its_limit(rule, replacement, scale_up, limit):
    waits = [decide(rule, [B, replacement], t, scale_up=scale_up) for t in (0, limit - 1, limit)]
    assert [each.has_expired for each in waits] == [False, False, True]


def test_an_unschedulable_replacement_may_need_the_room_of_the_pod_that_is_stopping(rule):
    stopping = pod("web-a", "a", stopping=120)
    assert not any(decide(rule, [B, PENDING, stopping], t).has_expired for t in (0, 100))


def test_a_flapping_replacement_does_not_restart_the_timeout(rule):
    for now in range(0, TIMEOUT, 10):
        decide(rule, [B, STARTING], now)
        assert decide(rule, [B, pod("web-c", "c", created=0, since=now)], now + 5)
    assert decide(rule, [B, STARTING], TIMEOUT).has_expired


def test_a_statefulsets_pod_may_use_a_long_grace_period_but_not_stop_for_ever(rule):
    pods = [pod("db-1", kind="StatefulSet"), pod("db-0", kind="StatefulSet", stopping=3600)]
    waits = [decide(rule, pods, t, desired=None) for t in (0, 3600, 3600 + TIMEOUT)]
    assert [each.has_expired for each in waits] == [False, False, True]


def test_a_replacement_that_is_never_created_is_a_failure(rule):
    after_evicting(rule, A, B, None)
    assert [decide(rule, [B], t, desired=None).has_expired for t in (1, 31)] == [False, True]


def test_an_unknown_owner_that_replaces_nothing_does_not_block(rule):
    first, second = pod("odd-a", kind="Thing"), pod("odd-b", kind="Thing")
    after_evicting(rule, first, second, None)
    assert decide(rule, [second], 1, desired=None).awaiting is Awaiting.CREATION
    assert decide(rule, [second], 31, desired=None) is None


def test_two_processes_that_start_together_evict_at_different_times():
    def eviction_time(own, other):
        rule, others = LastReplicaRule(), frozenset({other.spec.node_name})
        times = (step / 4 for step in range(40))
        return next(t for t in times if not decide(rule, [own, other], t, drained_by_others=others))

    assert (eviction_time(A, B), eviction_time(B, A)) == (1, 3)


def test_a_controller_forgets_a_workload_that_it_drained_hours_ago(rule):
    after_evicting(rule, A, B, 2)
    rule.forget_idle(3600)
    assert rule.has_removed_from(workload_of(A.metadata))
    rule.forget_idle(24 * 3600)
    assert not rule.has_removed_from(workload_of(A.metadata))


cached_pod = lru_cache(pod)


@dataclass
class Replica:
    name: str
    is_on_the_pool: bool
    created: float
    ready_at: float
    deleted_at: float | None = None


class History:
    """One workload, and a drain whose reads are slow and whose requests are late, refused or lost.

    The drain may be killed and run again, and the workload may be scaled down.
    """

    def __init__(self, seed, make_rule):
        self.random, self.make_rule = random.Random(seed), make_rule
        self.now, self.events, self.order = 0.0, [], itertools.count()
        self.kind = self.random.choice(["ReplicaSet", "StatefulSet"])
        self.desired, self.reads_the_owner = self.random.randint(2, 4), self.random.random() < 0.5
        self.replicas = [Replica(f"web-{n}", True, -1000, -900) for n in range(self.desired)]
        self.outages, self.has_failed = [], False
        self.begin_run()
        for _ in range(self.random.randint(0, 2)):
            self.after(self.random.uniform(0, 8), self.kill)
        if self.random.random() < 0.2:
            self.after(self.random.uniform(0, 8), self.scale_down)

    def after(self, delay, event):
        heapq.heappush(self.events, (self.now + delay, next(self.order), event))

    def run(self):
        while any(each.is_on_the_pool for each in self.active) and not self.has_failed:
            assert self.now < 400, "the drain hangs"
            self.now, _, event = heapq.heappop(self.events)
            event()
        return self

    @property
    def active(self):
        return [each for each in self.replicas if each.deleted_at is None]

    def as_pod(self, replica):
        is_ready = self.now >= replica.ready_at
        since = replica.ready_at if is_ready else replica.created
        times = {"since": since, "created": replica.created, "stopping": replica.deleted_at}
        return cached_pod(replica.name, ready=is_ready, kind=self.kind, **times)

    def begin_run(self):
        self.rule, self.in_flight, self.last_landing = self.make_rule(), set(), self.now
        self.read(self.rule)

    def kill(self):
        if self.rule:
            self.rule = None
            self.after(max(0, self.last_landing - self.now) + 1, self.begin_run)

    def scale_down(self):
        self.desired = 1
        for each in sorted(self.active, key=lambda each: each.ready_at)[1:]:
            self.delete(each)

    def read(self, rule):
        asked_at = self.now

        def list_pods():
            pods = [self.as_pod(each) for each in self.replicas]
            desired = self.desired if self.reads_the_owner else None
            self.after(self.random.choice([0.01, 0.3, 3]), partial(answer, pods, desired))

        def answer(pods, desired):
            if rule is self.rule and pods:
                observe(rule, pods, self.now, asked_at=asked_at, desired=desired)
                self.evict_what_may_go(rule)
                self.after(0.25, partial(self.read, rule))

        self.after(self.random.uniform(0, 0.2), list_pods)

    def evict_what_may_go(self, rule):
        for replica in self.random.sample(self.active, len(self.active)):
            is_begun = self.random.random() < 0.8
            if is_begun and replica.is_on_the_pool and replica.name not in self.in_flight:
                wait = rule.wait_for(self.as_pod(replica), self.now, TIMEOUT)
                if not wait:
                    self.evict(rule, replica)
                elif wait.has_expired:
                    self.has_failed = True

    def evict(self, rule, replica):
        named, delay = self.as_pod(replica), self.random.choice([0.01, 0.2, 2])
        fate = self.random.choices(["accepted", "refused", "lost", "late"], [12, 4, 1, 1])[0]
        rule.note_request(named)
        self.in_flight.add(replica.name)

        def answer():
            if fate == "accepted":
                rule.note_accepted(named)
            elif fate == "refused":
                rule.note_refused(named)
            else:
                rule.note_unanswered(named, self.now)
            if rule is self.rule:
                self.in_flight.discard(replica.name)

        if fate in ("accepted", "late"):
            landing = delay + (5 if fate == "late" else 0)
            self.last_landing = max(self.last_landing, self.now + landing)
            self.after(landing, partial(self.land, replica))
        self.after(delay + self.random.uniform(0, 0.5), answer)

    def land(self, replica):
        if replica.deleted_at is None:
            self.delete(replica)
            if self.desired > 1 and not any(self.now >= e.ready_at + 1 for e in self.active):
                self.outages.append(replica.name)
            if self.kind == "ReplicaSet":
                self.after(self.random.uniform(0, 0.5), self.replace)

    def delete(self, replica):
        def has_gone():
            self.replicas.remove(replica)
            self.replace()

        replica.deleted_at = self.now
        self.after(self.random.uniform(0.1, 4), has_gone)

    def replace(self):
        if len(self.replicas if self.kind == "StatefulSet" else self.active) < self.desired:
            name, ready_at = f"web-new{next(self.order)}", self.now + self.random.uniform(0, 8)
            self.replicas.append(Replica(name, False, self.now, ready_at))


@pytest.mark.costly
def test_no_history_loses_the_last_routed_replica_or_hangs():
    for seed in range(1000):
        history = History(seed, LastReplicaRule).run()
        assert not history.outages, seed
        # Without the owner, a scale-down before any replacement was seen looks like a quota.
        assert not history.has_failed or (history.desired == 1 and not history.reads_the_owner), (
            seed
        )


class ForgetsItsRequests(LastReplicaRule):
    def note_request(self, pod):
        pass


class TrustsASilence(LastReplicaRule):
    def note_unanswered(self, pod, now):
        super().note_unanswered(pod, -math.inf)


@pytest.mark.parametrize("broken_rule", [ForgetsItsRequests, TrustsASilence])
def test_the_histories_find_an_outage_when_part_of_the_rule_is_taken_out(broken_rule):
    assert any(History(seed, broken_rule).run().outages for seed in range(1000))
