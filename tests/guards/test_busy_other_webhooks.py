"""The busy-pods guard beside a webhook that refuses only one user, on a real API server."""

import pytest

from tests.support.busy_guard import eventually
from tests.support.refusing_webhook import NAME, refusing_webhook

RETIRES = {"busy-port": "9412", "busy-gauge": "jobs", "retire-path": "/retire"}


@pytest.fixture(autouse=True)
def webhook(guarded):
    with refusing_webhook(guarded.cluster, ":intern"):
        yield


def test_a_delete_that_another_webhook_may_have_refused_is_left_to_its_caller(guarded):
    intern, cluster = guarded.install().service_account("intern"), guarded.cluster
    refused, allowed = guarded.run("web", 2)
    (retires,) = guarded.run("gauge", notes=RETIRES)
    assert all(guarded.delete(each, intern).returncode for each in (refused, retires))
    assert f"whether the admission webhook {NAME} allowed it" in guarded.delete(allowed).stderr
    for pod in (refused, allowed):
        guarded.programs[pod].finish_job()
    eventually(lambda: guarded.labelled("web", "free") == {refused, allowed})
    guarded.await_polls(refused, 4)
    assert {refused, allowed} <= guarded.running("web")
    assert guarded.programs[retires].retire_requests == 0
    assert "finishes it" not in cluster.lameduck("why", f"pod/{refused}").said
    assert "not today" in guarded.delete(refused, intern).stderr
    assert guarded.delete(allowed).returncode == 0


@pytest.mark.stacks
def test_so_is_a_drains_eviction(guarded):
    guarded.install("guards.busyPods.evictionLapse=5m")
    intern, node = guarded.service_account("intern"), guarded.cluster.add_node()
    (pod,) = guarded.run("web", spec=node.home)
    guarded.cluster.kubectl("cordon", node.name)
    assert all(guarded.evict(pod, intern).returncode for _ in range(3))
    guarded.programs[pod].finish_job()
    eventually(lambda: guarded.labelled("web", "free"))
    guarded.await_polls(pod, 4)
    assert guarded.running("web") == {pod}


@pytest.mark.stacks
def test_a_delete_is_carried_out_if_the_other_webhook_is_trusted(guarded):
    (pod,) = guarded.install(f"guards.busyPods.trustedWebhooks[0]={NAME}").run("web")
    assert "Your delete is remembered" in guarded.delete(pod).stderr
    guarded.programs[pod].finish_job()
    eventually(lambda: not guarded.running("web"))
