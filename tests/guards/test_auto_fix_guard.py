"""What the auto-fix guard learns from a real API server. It runs in this process, with no TLS."""

import asyncio
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace
from unittest.mock import AsyncMock

import msgspec
import pytest
from msgspec.structs import replace

from lameduck.check.auto_fix.installed import AutoFixState, InstalledAutoFix
from lameduck.check.auto_fix.settings import AutoFixSettings, RouteKind
from lameduck.guards.admission.review import AdmissionRequest, GroupVersionKind
from lameduck.guards.auto_fix import related_cache
from lameduck.guards.auto_fix.guard import AutoFixGuard
from lameduck.kube.client import Client
from lameduck.kube.config import ConfigOverrides, target_of
from lameduck.model.errors import LameduckError
from lameduck.record.store import ClusterName, Store
from tests.support.chart import AUTO_FIX, template
from tests.support.cluster import workload
from tests.support.controller import guard_context
from tests.support.manifests import GRACE, autoscaler, container, obj, service
from tests.support.records import stop


def web(owner=None, labels=(), **spec):
    meta = {"generateName": "web-", "labels": {"app": "web", **dict(labels)}}
    if owner:
        kind, name = ("ReplicaSet", "web-abc") if owner == "Deployment" else (owner, "web")
        meta["labels"]["pod-template-hash"] = "abc"
        meta["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return {"metadata": meta, "spec": {"containers": [container()], GRACE: 30, **spec}}


def idle(kind, **metadata):
    """A workload named web that makes no pods."""
    made = workload(obj("Pod", {"containers": [container()]}, meta={"labels": {"a": "b"}}), 0, kind)
    return made | {"metadata": made["metadata"] | metadata}


async def eventually(condition):
    async with asyncio.timeout(120):
        while not await condition():
            await asyncio.sleep(0.05)


@pytest.fixture
def guarding(control_plane, tmp_path):
    namespace = control_plane.namespace
    control_plane.kubectl("label", "namespace", namespace, "lameduck/auto-fix=enabled")

    @asynccontextmanager
    async def running(*, is_dry=False, configuration="none", **settings):
        steps = []
        recorder = SimpleNamespace(count=lambda *words, **_: steps.append(words), log_error=print)
        async with Client(
            target_of(ConfigOverrides(kubeconfig=control_plane.kubeconfig))
        ) as client:
            context = guard_context(client, [], namespace=namespace, own_namespace="default")
            context = replace(context, recorder=recorder, is_dry=is_dry)
            guard = AutoFixGuard(
                context, AutoFixSettings(**settings), configuration, tmp_path / "db"
            )

            async def changes(pod, within=namespace):
                """The value that the patch gives to each field of the spec, by its name."""
                body, kind = msgspec.Raw(msgspec.json.encode(pod)), GroupVersionKind(kind="Pod")
                request = AdmissionRequest("1", kind, "CREATE", namespace=within, object=body)
                patch = (await guard.admit(request)).patch
                edits = (e for e in patch if e["op"] != "test" and e["path"].startswith("/spec"))
                return {each["path"].rpartition("/")[2]: each["value"] for each in edits}

            async def comes_to_change(pod, expected):
                async def is_so():
                    return await changes(pod) == expected

                await eventually(is_so)

            task = asyncio.create_task(guard.run())
            try:
                await eventually(lambda: asyncio.sleep(0, guard.is_serving or task.done()))
                yield SimpleNamespace(
                    changes=changes, comes_to_change=comes_to_change, steps=steps, client=client
                )
            finally:
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task

    return running


USUAL = {"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}, GRACE: 35}


def test_a_new_workloads_pod_waits_for_the_service_and_the_route_that_follow(
    control_plane, guarding, monkeypatch
):
    monkeypatch.setattr(related_cache, "_NEW_FOR", 600)
    control_plane.apply(idle("StatefulSet"))
    slow = ((RouteKind.INGRESS_CLASS, "slow", 12),)
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    spec = {"ingressClassName": "slow", "defaultBackend": backend}

    async def scenario():
        async with guarding(sleep_for=slow) as guard, asyncio.timeout(120):
            assert await guard.changes(web("StatefulSet")) == await guard.changes(web()) == {}
            control_plane.apply(idle("Deployment"))
            waiting = asyncio.create_task(guard.changes(web("Deployment")))
            for each in (service(), obj("Ingress", spec, api="networking.k8s.io/v1")):
                await asyncio.wait([waiting], timeout=0.2)
                assert not waiting.done()
                control_plane.apply(each)
            assert (await waiting)[GRACE] == 42

    asyncio.run(scenario())


def test_the_plan_follows_changes_to_the_owner_and_its_autoscaler(control_plane, guarding):
    control_plane.apply(service(), idle("StatefulSet"), idle("Deployment"))
    scaler = autoscaler()
    scaler["spec"]["scaleTargetRef"] |= {"kind": "StatefulSet", "apiVersion": "apps/v1"}

    async def scenario():
        async with guarding() as guard:
            assert await guard.changes(web("StatefulSet")) == {}
            control_plane.apply(scaler)
            await guard.comes_to_change(web("StatefulSet"), USUAL)
            assert await guard.changes(web("Deployment")) == USUAL
            control_plane.kubectl("label", "deployment/web", "lameduck/auto-fix=disabled")
            await guard.comes_to_change(web("Deployment"), {})
            static = web()
            static["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "a"}
            full = web()
            full["metadata"]["annotations"] = {"a": "b" * (256 * 1024 - 10)}
            for pod in (static, full, web(restartPolicy="Never"), {"spec": {}}, {}):
                assert await guard.changes(pod) == {}
            assert await guard.changes(web(), "kube-system") == {}

    asyncio.run(scenario())


def test_an_opt_out_on_a_bare_replica_set_counts_and_an_unread_one_is_not_overruled(
    control_plane, guarding, monkeypatch
):
    opted_out = idle("Deployment", labels={"lameduck/auto-fix": "disabled"})
    control_plane.apply(service(), opted_out | {"kind": "ReplicaSet"})

    async def scenario():
        async with guarding() as guard:
            assert await guard.changes(web("ReplicaSet")) == {}
            assert await guard.changes(web("DaemonSet")) == USUAL
            monkeypatch.setattr(guard.client, "get", AsyncMock(side_effect=LameduckError("busy")))
            with pytest.raises(LameduckError, match="busy"):
                await guard.changes(web("Deployment"))

    asyncio.run(scenario())


def test_a_pod_gets_only_what_each_node_that_could_take_it_allows(control_plane, guarding):
    control_plane.apply(service())
    virtual = control_plane.add_node(labels={"type": "virtual-kubelet", "azure.com/aci": "a"})
    old = control_plane.add_node()
    control_plane.patch_status(f"node/{old.name}", nodeInfo={"kubeletVersion": "v1.28.9"})
    by_command = {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "5"]}}}, GRACE: 35}

    async def scenario():
        async with guarding() as guard:
            assert await guard.changes(web()) == USUAL
            for node in (virtual, old):
                assert await guard.changes(web(nodeName=node.name)) == {}
                assert await guard.changes(web(tolerations=node.home["tolerations"])) == {}
            nginx = web(nodeName=old.name, containers=[container(image="nginx:1.27")])
            assert await guard.changes(nginx) == by_command
            control_plane.patch_status(f"node/{old.name}", nodeInfo={"kubeletVersion": "v1.30.0"})
            await guard.comes_to_change(web(tolerations=old.home["tolerations"]), USUAL)
            assert {step for step, _ in guard.steps} == {"FixedPod", "CouldNotFixPod"}

    asyncio.run(scenario())


def test_a_near_miss_adds_grace_but_a_stop_that_never_ends_does_not(
    control_plane, guarding, tmp_path
):
    stops = [
        replace(stop(uid, ago=ago), namespace=control_plane.namespace, stop_seconds=took)
        for uid, (took, ago) in enumerate([(3, 0), (27, 60), (31, 60), (29, 40 * 86400)])
    ]
    with Store(tmp_path / "db", writable=True) as store:
        store.add(ClusterName("a", "b"), stops)

    async def scenario():
        async with guarding(near_misses=True) as guard:
            await guard.comes_to_change(web("Deployment"), {GRACE: 40})

    asyncio.run(scenario())


def test_a_dry_run_only_reports_and_commands_learn_its_settings(control_plane, guarding):
    namespace = control_plane.namespace
    objects = template(
        f"--set={AUTO_FIX},watchNamespace={namespace}", f"--namespace={namespace}-own"
    )
    (webhook,) = (each for each in objects if each["kind"] == "MutatingWebhookConfiguration")
    name = webhook["metadata"]["name"]
    control_plane.apply(service(), webhook)

    async def scenario():
        async with guarding(is_dry=True, configuration=name, sleep=7) as guard:
            assert await guard.changes(web("Deployment")) == {}
            assert await guard.changes(web("Deployment")) == {}
            control_plane.kubectl("label", "namespace", namespace, "lameduck/auto-fix-")
            unlabelled = (await InstalledAutoFix.read(guard.client, None)).status_in(namespace)
            control_plane.kubectl("label", "namespace", namespace, "lameduck/auto-fix=enabled")
            return guard.steps, unlabelled, await InstalledAutoFix.read(guard.client, namespace)

    try:
        steps, unlabelled, installed = asyncio.run(scenario())
    finally:
        control_plane.attempt("delete", "mutatingwebhookconfiguration", name)
    said = (
        f"New pods of Deployment/web in {namespace} would get a 7s preStop sleep on web, and a "
        "grace period of 37s, up from 30s."
    )
    assert steps == [("WouldFixPod", said), ("WouldFixPod", "")]
    status = installed.status_in(namespace)
    assert (status.state, status.settings.sleep) == (AutoFixState.DRY_RUN, 7)
    assert (unlabelled.state, unlabelled.settings.sleep) == (AutoFixState.NOT_OPTED_IN, 7)
    opted_out = installed.status_in(namespace, {"lameduck/auto-fix": "disabled"})
    assert opted_out.state is AutoFixState.LEFT_ALONE
