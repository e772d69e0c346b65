"""What the busy-pods guard makes of pods that answer little or not at all."""

import itertools
import socket

from tests.support.busy_guard import eventually
from tests.support.cli import wait_until
from tests.support.jobs import pods_of

GAUGE = {"busy-port": "9412", "busy-gauge": "jobs"}
SHORT_SILENCE = "guards.busyPods.unknownHold=2s"


def test_a_pod_that_accepts_a_connection_and_does_not_answer_is_held_as_busy(guarded, monkeypatch):
    """So it is with a job that keeps the GIL, even one that began since the last poll."""
    monkeypatch.setenv("LAMEDUCK_TEST_PROBE_LIMIT", "2")
    cluster = guarded.install(SHORT_SILENCE).cluster
    cluster.start(guarded.pod("web"))
    with socket.create_server((cluster.get("pod/web")["status"]["podIP"], 9412)) as listener:
        assert guarded.delete("web").returncode
        listener.settimeout(60)
        for _ in range(6):
            guarded.enter_context(listener.accept()[0])
        assert (guarded.running("web"), guarded.notes("HoldExpired")) == ({"web"}, {})


def test_a_pod_that_was_last_seen_busy_stays_held_when_it_cannot_be_reached(guarded):
    cluster, (pod,) = guarded.install(SHORT_SILENCE).cluster, guarded.run("web")
    cluster.start(guarded.pod("deaf"))
    assert guarded.delete(pod).returncode
    guarded.programs[pod].__exit__(None, None, None)
    guarded.stop()
    guarded.start()
    guarded.delete("deaf")
    eventually(lambda: guarded.notes("PodUnknown") or not guarded.running("deaf"))
    eventually(lambda: not guarded.running("deaf"))
    assert guarded.labelled("web", "held") == {pod}


def test_a_pod_that_has_never_answered_is_held_only_for_a_while(guarded):
    cluster = guarded.install("guards.busyPods.unknownHold=8s").cluster
    cluster.apply(guarded.pod("deaf"))
    eventually(lambda: cluster.get("pod/deaf")["spec"].get("nodeName"))
    assert "cannot be asked" in guarded.delete("deaf").stderr
    eventually(lambda: not guarded.running("deaf"))
    assert "cannot be asked" in eventually(lambda: guarded.notes("HoldExpired"))["deaf"]


def test_a_gauge_that_falls_between_jobs_is_not_idle(guarded):
    (pod,) = guarded.install().run("web", notes=GAUGE)
    readings = itertools.count()
    guarded.programs[pod].jobs = lambda: int(next(readings) % 3 == 0)
    assert guarded.delete(pod).returncode
    for _ in range(12):
        guarded.delete(pod)
    assert (guarded.running("web"), guarded.notes("HoldEnded")) == ({pod}, {})


def test_a_pod_with_only_a_gauge_goes_once_it_is_quiet_and_is_not_called_clean(guarded):
    cluster, (pod,) = guarded.install().cluster, guarded.run("web", notes=GAUGE)
    assert guarded.delete(pod).returncode
    with cluster.watching() as watch:
        guarded.programs[pod].finish_job()
        (record,) = watch.await_records(1)
    assert (record["verdict"], "only looked idle" in record["reasons"][0]) == ("unknown", True)
    assert "Nothing stops it" in eventually(lambda: guarded.notes("HoldEnded"))[pod]


def test_an_idle_pod_with_a_retire_path_is_retired_and_goes_at_once(guarded):
    cluster = guarded.install().cluster
    (pod,) = guarded.run("web", notes=GAUGE | {"retire-path": "/retire"}, busy=False)
    with cluster.watching() as watch:
        assert guarded.delete(pod).stderr == ""
        (record,) = watch.await_records(1)
    assert (record["verdict"], guarded.programs[pod].retire_requests) == ("clean", 1)


def test_a_pod_that_has_retired_is_replaced_even_if_its_delete_is_called_off(guarded):
    cluster = guarded.install().cluster
    (pod,) = guarded.run("web", notes=GAUGE | {"retire-path": "/retire"})
    assert guarded.delete(pod).returncode
    eventually(
        lambda: (
            "retire_confirmed"
            in pods_of(cluster, "web")[pod]["annotations"].get("lameduck/retired", "")
        )
    )
    cluster.kubectl("annotate", "pod", pod, "lameduck/hold-")
    guarded.programs[pod].finish_job()
    eventually(lambda: not guarded.running("web"))
    assert guarded.programs[pod].retire_requests == 1


def test_a_worker_that_refuses_the_pause_is_held_and_reported(guarded):
    (pod,) = guarded.install().run("web")
    guarded.programs[pod]._server.pod_uid = None
    assert guarded.delete(pod).returncode
    note = wait_until(lambda: guarded.notes("PauseRefused"), 90, 0.2)[pod]
    assert ("LAMEDUCK_POD_UID" in note, guarded.labelled("web", "held")) == (True, {pod})
