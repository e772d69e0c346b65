"""Replicas pass on their history, here in one process and through a scripted API server."""

import asyncio
import contextlib
import math
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock

import msgspec
import pytest

from lameduck.controller import handover, peers, replaced, room
from lameduck.controller.peers import Peer
from lameduck.controller.server import Health
from lameduck.kube.objects import Node, Pod
from lameduck.model.findings import ObjectRef
from lameduck.record import history_server
from lameduck.record.history import Filter, History
from lameduck.record.history_client import fetch_history
from lameduck.record.history_server import HistoryQuery, HistoryServer, PeerRequest
from lameduck.record.store import Store, scratch_store
from tests.support.records import stop
from tests.support.replicas import CLUSTER, Replicas, until

DAY = 86400


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Run a scenario with short pauses. A wait that must not end in it lasts minutes."""
    monkeypatch.setattr(handover, "_TICK", 0.01)
    monkeypatch.setattr(handover, "_LAST_COPY_WITHIN", 600)
    monkeypatch.setattr(peers, "_SOON", 0.05)
    monkeypatch.setattr(peers, "_WHILE_LEAVING", 0.02)
    monkeypatch.setattr(peers, "_WAIT_FOR_A_READY_PEER", 600)
    monkeypatch.setattr(peers, "_WAIT_FOR_A_REPLACEMENT", 600)

    async def in_cluster(scenario):
        async with Replicas(tmp_path) as cluster, asyncio.timeout(90):
            await scenario(cluster)

    return lambda scenario: asyncio.run(in_cluster(scenario))


async def caught_up(replica):
    await until(lambda: replica.handover.has_caught_up)
    return replica


async def goes_on(task):
    return not (await asyncio.wait([task], timeout=0.1))[0]


def test_a_new_replica_gets_what_any_other_has_and_counts_it_once(play):
    async def scenario(cluster):
        first = await cluster.start("a", [stop(1), stop(2, "unknown"), stop(0, ago=99 * DAY)])
        await cluster.start("b", [stop(1), stop(2, "faulty"), stop(3)])
        new = await caught_up(await cluster.start("c", state="running"))
        verdicts = {uid: each.verdict_name for uid, each in new.records.items()}
        assert verdicts == {"1": "clean", "2": "faulty", "3": "clean"}
        assert sorted(e.record.uid for e in new.counted if not e.replaced) == ["1", "2", "3"]
        await until(lambda: first.records == new.records)

    play(scenario)


def test_it_copies_only_once_it_is_watching(play):
    async def scenario(cluster):
        await cluster.start("old", [stop(1)])
        new = await cluster.start("new", is_watching=False, state="running")
        assert await goes_on(waiting := asyncio.create_task(caught_up(new)))
        assert not new.records
        new.handover.begin_copying()
        assert list((await waiting).records) == ["1"]

    play(scenario)


def test_a_broken_copy_goes_on_where_it_ended(play):
    async def scenario(cluster):
        records = [stop(each) for each in range(1600)]
        size = len(msgspec.json.encode(records))
        await cluster.start("old", records, is_watching=False)
        cluster.cut_after["old"] = size * 0.9
        new = await caught_up(await cluster.start("new", state="running"))
        assert (len(new.counted), new.losses, cluster.cut_after) == (1600, [], {})
        assert cluster.forwarded < 1.7 * size

    play(scenario)


def test_the_first_release_is_copied_again_for_the_stops_that_it_was_judging(play, monkeypatch):
    monkeypatch.setattr(peers, "_SOON", 600)

    async def scenario(cluster):
        cluster.first_release.add("old")
        old = await cluster.start("old", [stop(1, ago=DAY)])
        new = await cluster.start("new", state="running")
        await until(lambda: any(each.copies for each in new.handover._peers.values()))
        await old.archive.add([stop(2, ago=30)])
        assert await goes_on(waiting := asyncio.create_task(caught_up(new)))
        cluster.set_pod("old", is_deleted=True)
        assert set((await waiting).records) == {"1", "2"}

    play(scenario)


def test_a_restarted_container_is_copied_from_its_start(play):
    async def scenario(cluster):
        await cluster.start("a", [stop(1), stop(2)], is_watching=False)
        other = await caught_up(await cluster.start("b"))
        await cluster.start("a", [stop(3)], is_watching=False, restarts=1)
        await until(lambda: set(other.records) == {"1", "2", "3"})

    play(scenario)


@pytest.mark.parametrize("state", ["ready", "running"])
def test_a_dead_replica_is_given_up_and_a_ready_one_is_reported(play, monkeypatch, state):
    monkeypatch.setattr(peers, "GIVE_UP_AFTER", 0.05 if state == "ready" else 600)

    async def scenario(cluster):
        cluster.set_pod("dead", state=state)
        new = await caught_up(await cluster.start("new", state="running"))
        said = [each.partition(". ")[0] for each in new.losses]
        loss = "The history of dead could not be copied: it does not answer"
        assert said == ([loss] if state == "ready" else [])

    play(scenario)


def test_a_lone_replica_stays_until_its_replacement_has_every_record(play):
    async def scenario(cluster):
        cluster.set_pod("new", state="pending")
        old = await cluster.start("old", [stop(1)], is_deleted=True)
        leaving = old.leave()
        await old.archive.add([stop(2)])
        pod = msgspec.convert({"metadata": {"uid": "3"}}, Pod)
        old.unfinished.append(
            SimpleNamespace(pod=pod, noticed_at=time.time() - 600, is_reported_stuck=False)
        )
        assert await goes_on(leaving)
        new = await caught_up(await cluster.start("new", state="running"))
        assert await goes_on(leaving), "only the old replica saw the third stop begin"
        await old.archive.add([stop(3)])
        old.unfinished.clear()
        await leaving
        assert set(new.records) == {"1", "2", "3"}

    play(scenario)


def test_a_copy_by_a_reader_or_by_a_leaving_replica_releases_nobody(play):
    async def scenario(cluster):
        cluster.set_pod("new", state="pending")
        first = await cluster.start("a", [stop(1)], is_deleted=True)
        second = await cluster.start("b", [stop(2)], is_deleted=True)
        leaving = asyncio.gather(first.leave(), second.leave())
        with scratch_store() as store:
            await fetch_history(cluster.client, "lameduck", HistoryQuery(), store)
        await until(lambda: len(first.records) == len(second.records) == 2)
        assert await goes_on(leaving)
        new = await cluster.start("new")
        await leaving
        assert set(new.records) == {"1", "2"}

    play(scenario)


def test_no_replica_waits_for_a_successor_that_is_uninstalled_too(play):
    async def scenario(cluster):
        first = await cluster.start("a", [stop(1)], is_deleted=True)
        second = await cluster.start("b")
        await first.handover.wait_for_a_successor(list)
        cluster.set_pod("b", is_deleted=True)
        await until(lambda: not second.handover.pods.own.is_active)
        await first.handover.wait_for_the_last_copy()
        assert set(second.records) == {"1"}

    play(scenario)


def test_a_replica_whose_replacement_never_starts_leaves_within_its_grace_period(play, capsys):
    async def scenario(cluster):
        cluster.set_pod("new", state="unschedulable")
        began = time.monotonic()
        await (await cluster.start("old", is_deleted=True, grace=1)).leave()
        assert time.monotonic() - began >= 0.7

    play(scenario)
    assert "no other replica has confirmed" in capsys.readouterr().out


def test_the_last_replica_is_stranded_once_every_node_is_cordoned(play, monkeypatch):
    monkeypatch.setattr(room, "_LIST_NODES_EVERY", 0.01)
    monkeypatch.setattr(room, "_TICK", 0.01)

    async def scenario(cluster):
        cluster.nodes = [{"metadata": {"name": "n1"}, "spec": {"unschedulable": True}}]
        cluster.set_pod("other", state="unschedulable")
        last = await cluster.start("last", grace=0)
        await until(lambda: last.handover.room.is_stranded)
        await last.leave()
        cluster.nodes.append({"metadata": {"name": "n2"}})
        await until(lambda: not last.handover.room.is_stranded)

    play(scenario)


def test_the_replaced_workload_is_scaled_down_only_by_a_ready_replica(play, monkeypatch):
    monkeypatch.setattr(replaced, "_TICK", 0.01)

    async def scenario(cluster):
        client, old = SimpleNamespace(patch=AsyncMock()), ObjectRef("Deployment", "lameduck", "old")
        new = await caught_up(await cluster.start("new", state="running"))
        scaling = asyncio.create_task(replaced.scale_down_replaced(client, old, new.handover))
        assert await goes_on(scaling)
        cluster.set_pod("new")
        await scaling
        path = "/apis/apps/v1/namespaces/lameduck/deployments/old/scale"
        client.patch.assert_awaited_once_with(path, {"spec": {"replicas": 0}})

    play(scenario)


def test_history_says_where_the_record_begins_and_not_when_the_pod_did(play):
    async def scenario(cluster):
        first = stop(1, ago=9 * DAY)
        await cluster.start("old", [first], is_watching=False)
        await caught_up(await cluster.start("new"))
        cluster.set_pod("old", state="pending")
        for since, warned in ((0, True), (time.time() - DAY, False)):
            with scratch_store() as store:
                warnings = await fetch_history(
                    cluster.client, "lameduck", HistoryQuery(since), store
                )
            begins = f"The controller's history begins at {first.at:%Y-%m-%d %H:%M} UTC."
            assert warnings[1:] == ([begins] if warned else [])

    play(scenario)


def test_a_record_of_a_newer_lameduck_costs_no_other(play, monkeypatch, capsys):
    def with_a_new_verdict(value, line=history_server._line):
        return line(value).replace(b'"faulty"', b'"dubious"')

    monkeypatch.setattr(history_server, "_line", with_a_new_verdict)

    async def scenario(cluster):
        await cluster.start("newer", [stop(1), stop(2, "faulty"), stop(3)], is_watching=False)
        assert set((await caught_up(await cluster.start("older"))).records) == {"1", "3"}

    play(scenario)
    assert "newer: Skipped 1 record that a newer lameduck wrote" in capsys.readouterr().out


@pytest.mark.parametrize("body", [b'{"verdict": "dubious"}', b"\xff\n\n", b""])
def test_a_stored_record_that_cannot_be_decoded_costs_no_other(play, monkeypatch, capsys, body):
    monkeypatch.setattr("lameduck.record.store._READ_AT_A_TIME", 1)

    async def scenario(cluster):
        old = await cluster.start("old", map(stop, (1, 2, 3)), is_watching=False)
        old.store.db.execute("UPDATE terminations SET record = ? WHERE uid = '2'", (body,))
        with scratch_store() as store:
            warnings = await fetch_history(cluster.client, "lameduck", HistoryQuery(), store)
            assert {each.uid for _, each in History(store, Filter()).records()} == {"1", "3"}
        assert warnings[0].startswith("Skipped 1 record")
        assert [each.text[:16] for each in await old.archive.restore()] == ["Skipped 1 record"]
        assert set((await caught_up(await cluster.start("new"))).records) == {"1", "3"}
        await old.archive.add([stop(2)])
        assert set(old.records) == {"1", "2", "3"}

    play(scenario)
    assert "old: Skipped 1 record" in capsys.readouterr().out


@pytest.mark.parametrize(("token", "is_answered"), [("own", True), ("other", False), ("", False)])
def test_a_closed_server_answers_only_the_token_that_it_admits(tmp_path, port, token, is_answered):
    async def admits(given):
        return given != "other"

    async def ask():
        async with HistoryServer(tmp_path / "h.db", admits).serving(port):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            query = HistoryQuery(peer=PeerRequest(0, token=token) if token else None)
            with contextlib.closing(writer):
                writer.write(msgspec.json.encode(query) + b"\n")
                return await reader.readline()

    with Store(tmp_path / "h.db", writable=True) as store:
        store.add(CLUSTER, [record := stop(1)])
    assert asyncio.run(ask()) == (msgspec.json.encode(record) + b"\n" if is_answered else b"")


def pod(*words):
    conditions = [
        {"type": "Ready", "status": str("ready" in words)},
        {"type": "PodScheduled", "reason": "Unschedulable" if "unschedulable" in words else ""},
    ]
    meta = {"deletionTimestamp": "2026-01-01T00:00:00Z"} if "deleted" in words else {}
    spec = {"hostNetwork": "hostNetwork" in words, "nodeName": "own"}
    return msgspec.convert(
        {"metadata": meta, "spec": spec, "status": {"conditions": conditions}}, Pod
    )


@pytest.mark.parametrize(
    ("own", "others", "seconds"),
    [
        ("deleted", [], 2),
        ("deleted", ["ready deleted"], 2),
        ("restarting", ["pending"], 2),
        ("deleted", ["ready"], 15),
        ("deleted", ["ready", "pending"], math.inf),
        ("deleted", ["unschedulable"], math.inf),
        ("deleted hostNetwork", ["unschedulable"], 2),
    ],
)
def test_a_stopping_replica_waits_only_for_one_that_can_come(own, others, seconds):
    assert peers.patience_for(pod(*own.split()), [pod(*e.split()) for e in others]) == seconds


@pytest.mark.parametrize(
    ("nodes", "is_last"),
    [
        ({"own": "cordoned"}, True),
        ({"own": "cordoned", "master": "node-role.kubernetes.io/control-plane"}, True),
        ({"own": "node-role.kubernetes.io/control-plane"}, False),
        ({"own": "cordoned", "full": "example.com/dedicated"}, False),
    ],
)
def test_only_the_drain_of_the_last_node_strands_a_replica(nodes, is_last):
    def node(name, how):
        spec = {"unschedulable": True} if how == "cordoned" else {"taints": [{"key": how}]}
        return msgspec.convert({"metadata": {"name": name}, "spec": spec}, Node)

    assert room.has_no_other_node(pod(), map(node, nodes, nodes.values())) == is_last


def test_copies_grow_rare_and_resume_when_the_replica_begins_to_stop():
    peer, copied_at = Peer(pod("ready"), found_at=0, position=0), []
    for now in range(1010):
        if now == 1007:
            peer.pod = pod("ready", "deleted")
        if peer.is_due(now):
            peer.begin_copy()
            peer.end_copy(now)
            copied_at.append(now)
    assert copied_at == [0, 3, 6, 12, 24, 48, 96, 192, 384, 684, 984, 1007, 1008, 1009]


def test_a_ready_replica_is_not_given_up_while_its_copy_makes_progress():
    peer = Peer(pod("ready"), found_at=0, progress_at=500)
    peer.end_copy(510, "it broke off its answer")
    assert (peer.is_given_up(559), peer.is_given_up(561)) == (False, True)


@pytest.mark.parametrize(
    ("held_pods", "facts", "is_ready"),
    [
        (None, "", False),
        (None, "is_alone", False),
        (None, "has_caught_up", True),
        (None, "has_caught_up is_alone is_stranded", False),
        (0, "", False),
        (0, "is_alone", True),
        (0, "has_caught_up is_alone is_stranded", False),
        (1, "has_caught_up is_alone is_stranded", True),
    ],
)
def test_readiness_waits_for_the_copy_but_never_keeps_the_webhook_down(held_pods, facts, is_ready):
    guard = SimpleNamespace(is_serving=True, is_watching=True, gauges={"held_pods": held_pods})
    names = ("has_caught_up", "is_alone", "is_stranded")
    state = SimpleNamespace(**{name: name in facts for name in names})
    state.pods = state.room = state
    health, webhooks = Health(), [] if held_pods is None else [guard]
    health.update([], webhooks, state)
    assert (health.is_ready, health.summary == "ok", health.is_alive) == (is_ready, is_ready, True)
    state.is_alone = False
    health.update([], webhooks, state)
    assert health.is_ready == is_ready
