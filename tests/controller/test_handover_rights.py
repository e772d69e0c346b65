"""What passing on the history asks of Helm and of a real API server, with the chart's rights."""

import asyncio
import contextlib

import pytest

from lameduck.controller.handover import Handover
from lameduck.controller.replaced import scale_down_replaced
from lameduck.controller.settings import HandoverSettings
from lameduck.guards.settings import Replica
from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from lameduck.kube.tokens import AUDIENCE, is_own_account
from lameduck.model.findings import ObjectRef
from tests.support.chart import CHART, helm
from tests.support.cli import wait_until
from tests.support.needs import need_programs


@pytest.fixture
def install(control_plane):
    need_programs("helm")
    yield lambda values: helm(
        "upgrade", "--install", "lameduck", CHART, *control_plane.flags, f"--set={values}"
    )
    helm("uninstall", "lameduck", "--ignore-not-found", *control_plane.flags)


def as_controller(cluster, folder, act):
    async def run():
        async with Client(target_of(ConfigOverrides(config))) as client:
            return await act(client)

    config = cluster.kubeconfig_of(folder, "lameduck")
    return asyncio.run(run())


def test_turning_persistence_on_keeps_the_old_pods_until_a_new_one_is_ready(
    control_plane, install, tmp_path
):
    cluster = control_plane
    install("replicas=1")
    before = cluster.get("deploy/lameduck")["spec"]
    assert "Deployment lameduck runs until" in install("replicas=1,persistence.enabled=true")
    assert cluster.get("deploy/lameduck")["spec"] == before
    (container,) = cluster.get("statefulsets/lameduck")["spec"]["template"]["spec"]["containers"]
    assert "--replaces=Deployment/lameduck" in container["args"]
    # The StatefulSet's own pod has no volume here, so another one plays its part.
    cluster.start(cluster.pod("new"))

    def is_scaled_down():
        return cluster.get("deploy/lameduck")["spec"]["replicas"] == 0

    async def take_over(client):
        old = ObjectRef("Deployment", cluster.namespace, "lameduck")
        settings = HandoverSettings("app=new")
        handover = Handover(client, Replica(cluster.namespace, "new"), settings, None, None, print)
        running = asyncio.gather(handover.run(), scale_down_replaced(client, old, handover))
        await asyncio.sleep(0.5)
        assert not is_scaled_down()
        handover.begin_copying()
        await asyncio.to_thread(wait_until, is_scaled_down, every=0.1)
        running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await running

    as_controller(cluster, tmp_path, take_over)
    install("replicas=1,persistence.enabled=true")
    wait_until(lambda: not cluster.find("deploy/lameduck"), every=0.2)


def test_it_reaches_and_recognises_only_its_own_replicas(control_plane, install, tmp_path):
    cluster = control_plane
    notes = install("hostNetwork=true,nodeSelector.none=none")
    assert ("may port-forward to any pod" in notes) is (cluster.minor_version < 30)

    def token(account, audience=AUDIENCE):
        return cluster.kubectl("create", "token", account, f"--audience={audience}").strip()

    (own := tmp_path / "token").write_text(token("lameduck"))
    tokens = [token("lameduck"), token("default"), token("lameduck", "other"), "nonsense"]

    async def recognises(client):
        return [await is_own_account(client, own, each) for each in tokens]

    def forwarding_to(pod):
        """No such pod exists, so what is allowed ends in NotFound."""
        path = f"/api/v1/namespaces/{cluster.namespace}/pods/{pod}/portforward"
        user = f"--as=system:serviceaccount:{cluster.namespace}:lameduck"
        return cluster.attempt("get", "--raw", path, user).stderr

    wait_until(lambda: "NotFound" in forwarding_to("lameduck-0"), every=0.3)
    assert as_controller(cluster, tmp_path, recognises) == [True, False, False, False]
    if cluster.minor_version >= 30:
        wait_until(lambda: "only to its own replicas" in forwarding_to("database-0"), every=0.3)
        assert "NotFound" in forwarding_to("lameduck-0")
    # The old pods must still recognise the new ones in the upgrade that turns hostNetwork off.
    for may_review in (True, False):
        notes = install("nodeSelector.none=none,handover.admissionPolicy=false")
        assert "may port-forward to any pod" in notes
        role = cluster.kubectl("get", f"clusterrole/lameduck:{cluster.namespace}", "-o=json")
        assert ("tokenreviews" in role) == may_review
