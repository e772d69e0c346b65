"""The busy-pods guard's readers and clocks, with no cluster."""

import asyncio
import base64
import json
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lameduck.guards.admission import certificates
from lameduck.guards.admission.certificates import Identity
from lameduck.guards.admission.review import read_review
from lameduck.guards.busy.activity import Busyness
from lameduck.guards.busy.deletion_cost import DeletionCostDamper, metadata_patch
from lameduck.guards.busy.objects import WorkerPod
from lameduck.guards.busy.other_webhooks import ValidatingConfiguration, other_webhook_for
from lameduck.guards.busy.probe import HttpProber
from lameduck.guards.busy.review import removal_in
from lameduck.guards.busy.signatures import UNSIGNED_IS_TRUSTED_FOR, HoldSigner
from lameduck.kube.credentials import load_chain
from lameduck.kube.hold import Hold, RemovalKind, RemovalRequest, hold_on
from lameduck.kube.objects import Meta
from lameduck.model.busy import PROBE_ANNOTATIONS, BusyProbeConfigError, read_probe_config
from lameduck.model.errors import LameduckError

SYSTEM = "system:serviceaccount:kube-system"


def pod_at(address, port, **spec):
    return msgspec.convert(
        {
            "metadata": {"annotations": {"lameduck/busy-port": str(port)}},
            "spec": {"nodeName": "n1", **spec},
            "status": {"podIP": address},
        },
        WorkerPod,
    )


def reading_of(answer, port, *, allows_loopback=True):
    """And the paths that were asked for."""
    asked = []

    async def handle(request):
        asked.append(request.path_qs)
        return answer or await asyncio.Event().wait()

    async def ask():
        runner = web.ServerRunner(web.Server(handle), shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        async with HttpProber(allows_loopback=allows_loopback) as probe:
            pod = pod_at("127.0.0.1", port)
            reading = await probe.ask(pod, pod.probe_config(), pause=True)
        await runner.cleanup()
        return reading

    return asyncio.run(ask()), asked


@pytest.mark.parametrize(
    ("answer", "state", "why"),
    [
        ({"text": '{"busy": true, "more": 1}'}, "busy", ""),
        ({"text": '{"busy": false}'}, "idle", ""),
        ({"text": '{"busy": "hunter2"}'}, "unknown", "is not JSON such as"),
        ({"text": '{"busy": false}', "status": 500}, "unknown", "answered 500"),
        ({"status": 302, "headers": {"Location": "/other"}}, "unknown", "answered 302"),
        ({"text": '{"busy": false}' + " " * 5000}, "unknown", "over 4096 bytes"),
        (None, "busy", "did not answer"),
    ],
)
def test_only_a_plain_answer_counts(answer, state, why, port, monkeypatch):
    if answer:
        monkeypatch.setattr("lameduck.guards.busy.probe._ANSWER_WITHIN", 60)
    reading, asked = reading_of(answer and web.Response(**answer), port)
    assert (reading.state, why in reading.why, asked) == (state, True, ["/lameduck?pause=10"])
    assert "hunter2" not in reading.why


def test_neither_the_controllers_own_address_nor_a_nodes_is_called(port):
    reading, asked = reading_of(web.Response(), port, allows_loopback=False)
    assert (reading.state, asked) == ("unknown", [])
    with pytest.raises(LameduckError, match="hostNetwork"):
        pod_at("127.0.0.1", port, hostNetwork=True).probe_config()


@pytest.mark.parametrize(
    ("gauge", "exposition", "expected"),
    [
        ("jobs", "# HELP jobs 5\njobs_total 9\njobs 0\n", False),
        ("jobs", 'jobs{a="1"} 0\r\njobs{a="2",} 1e0 1700000000\r\n', True),
        ('jobs{state="busy"}', 'jobs{x="} 1",state="busy"} 0\njobs{state="idle"} 3', False),
        ('jobs{state="busy"}', 'jobs{x="state=\\"busy\\""} 1', None),
        ("jobs", "jobs NaN", None),
        ("jobs", "jobs 0\njobs{a=", None),
        ("jobs", "<html>", None),
    ],
)
def test_a_gauge(gauge, exposition, expected):
    config = read_probe_config({"lameduck/busy-gauge": gauge, "lameduck/busy-port": "m"}, {"m": 1})
    assert config.gauge.is_raised_in(exposition) is expected


@given(
    st.dictionaries(
        st.sampled_from(PROBE_ANNOTATIONS), st.text() | st.sampled_from(["80", "/a", "@b/"])
    )
)
def test_no_annotation_can_name_another_host(given):
    try:
        config = read_probe_config(given, {})
    except BusyProbeConfigError as error:
        assert error.annotation in given
    else:
        assert (config.endpoint.path[0], 0 < config.endpoint.port < 65536) == ("/", True)


@pytest.mark.parametrize(
    ("user", "grace", "meta", "kind"),
    [
        ("alice", 30, {}, "delete"),
        ("system:admin", 30, {}, "delete"),
        (f"{SYSTEM}:replicaset-controller", 0, {}, "owner"),
        (f"{SYSTEM}:statefulset-controller", 30, {}, "owner"),
        ("system:serviceaccount:argocd:argocd-server", 30, {}, "delete"),
        (f"{SYSTEM}:some-add-on", 30, {}, "delete"),
        ("system:kube-scheduler", 30, {}, None),
        (f"{SYSTEM}:node-controller", 30, {}, None),
        ("alice", 0, {}, None),
        ("alice", 30, {"deletionTimestamp": "2026-01-01T00:00:00Z"}, None),
        ("system:node:n1", 0, {}, None),
        (f"{SYSTEM}:generic-garbage-collector", 30, {}, None),
        (f"{SYSTEM}:namespace-controller", 30, {}, None),
    ],
)
def test_whose_deletes_may_be_held(user, grace, meta, kind):
    request = {"uid": "1", "operation": "DELETE", "userInfo": {"username": user}}
    request |= {"oldObject": {"metadata": meta, "spec": {"nodeName": "n1"}}}
    request |= {"options": {"gracePeriodSeconds": grace}}
    removal = removal_in(read_review(json.dumps({"request": request}).encode()))
    assert (removal and removal.kind) == kind


TAINTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}


@pytest.mark.parametrize(
    ("owner", "options", "status", "kind"),
    [
        ("ReplicaSet", {}, {}, "owner"),
        ("StatefulSet", {"gracePeriodSeconds": 0}, {}, "owner"),
        ("Job", {}, {}, None),
        ("DaemonSet", {}, {}, None),
        ("ReplicaSet", {"propagationPolicy": "Background"}, {}, None),
        ("ReplicaSet", {}, TAINTED, None),
        ("ReplicaSet", {"gracePeriodSeconds": 0}, {"phase": "Failed"}, None),
    ],
)
def test_of_controllers_that_share_one_name_only_the_owner_is_held(owner, options, status, kind):
    meta = {"ownerReferences": [{"kind": owner, "controller": True}]}
    request = {"uid": "1", "operation": "DELETE", "options": options}
    request |= {"userInfo": {"username": "system:kube-controller-manager"}}
    request |= {"oldObject": {"metadata": meta, "spec": {"nodeName": "n1"}, "status": status}}
    removal = removal_in(read_review(json.dumps({"request": request}).encode()))
    assert (removal and removal.kind) == kind


@pytest.mark.parametrize(
    "text", ["{", '{"uid": "other", "since": 1, "until": 2}', '{"uid":"a","since":1,"until":1e300}']
)
def test_a_copied_or_damaged_hold_is_none(text):
    assert hold_on(Meta(uid="a", annotations={"lameduck/hold": text})) is None


def test_a_signature_is_valid_only_for_its_own_pod_request_and_key():
    signer = HoldSigner(lambda: Identity(signing_key="key"))
    hold = signer.signed(Hold("a", 1, 2, {RemovalKind.EVICTION: RemovalRequest("alice", 1)}, 0))
    request = hold.requests[RemovalKind.EVICTION]
    edited = [
        replace(hold, uid="b"),
        replace(hold, requests={RemovalKind.DELETE: request}),
        replace(hold, requests={RemovalKind.EVICTION: replace(request, by="bob")}),
        replace(hold, requests={RemovalKind.EVICTION: replace(request, grace=1)}),
        replace(hold, retired_at_restart=1),
    ]
    assert [each for each in edited if signer.signed(each) == each] == []
    assert (signer.signed(hold), signer.signed(hold.retirement)) == (hold, hold.retirement)
    assert HoldSigner(lambda: Identity(signing_key="other")).signed(hold) != hold


def test_unsigned_holds_are_trusted_only_just_after_an_upgrade_from_the_first_release():
    def trusts(identity, at):
        return HoldSigner(lambda: identity).trusts_unsigned(at)

    now = time.time()
    later, installed = now + UNSIGNED_IS_TRUSTED_FOR + 1, Identity().renewed("a.b.svc", now)
    upgraded = Identity(installed.path, installed.certificates).renewed("a.b.svc", now)
    assert (trusts(installed, now), trusts(upgraded, now)) == (False, True)
    assert not trusts(upgraded.renewed("a.b.svc", later), later)


def test_a_pod_that_flaps_is_written_to_ever_more_seldom():
    damper, pod, writes = DeletionCostDamper(), Meta(), []
    for now in range(0, 3600, 5):
        state = Busyness.BUSY if now % 30 < 10 else Busyness.IDLE
        label = damper.label_for(pod, state, now, is_urgent=False)
        if changes := metadata_patch(pod, None, label):
            writes.append(now)
            pod = Meta(**{p: {k: v for k, v in c.items() if v} for p, c in changes.items()})
    assert (len(writes) < 10, pod.labels) == (True, {"lameduck/state": "busy"})
    assert damper.label_for(pod, Busyness.IDLE, 3600, is_urgent=True) is None


def test_a_certificate_is_trusted_before_it_is_served_and_the_path_stays():
    def shakes_hands(served, bundle):
        server = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        load_chain(server, served.public, served.private)
        client = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
        client.verify_flags = ssl.VERIFY_DEFAULT
        near, far = socket.socketpair()
        with ThreadPoolExecutor() as pool:
            accepted = pool.submit(server.wrap_socket, far, server_side=True)
            with client.wrap_socket(near, server_hostname="a.b.svc"), accepted.result():
                return True

    now = time.time()
    first = Identity().renewed("a.b.svc", now - certificates.RENEWED_AFTER - 1)
    second = Identity.in_secret(first.as_secret).renewed("a.b.svc", now)
    later = now + certificates.SERVED_AFTER + 1
    assert (second.path, second.renewed("a.b.svc", later)) == (first.path, second)
    assert shakes_hands(second.to_serve(now), first.bundle)
    assert second.to_serve(later) != second.to_serve(now)
    assert shakes_hands(second.to_serve(later), second.bundle)
    assert Identity.in_secret({"identity.json": "!"}) == Identity.in_secret({}) == Identity()


@pytest.mark.parametrize(
    ("rule", "webhook", "kinds"),
    [
        ({"resources": ["pods"]}, {}, ["delete"]),
        ({"resources": ["*"]}, {}, ["delete"]),
        ({"resources": ["pods/eviction"]}, {}, ["eviction"]),
        ({"resources": ["pods/*"]}, {}, ["delete", "eviction"]),
        ({"resources": ["pods/exec", "services"]}, {}, []),
        ({"operations": ["CREATE", "UPDATE"]}, {}, ["eviction"]),
        ({"apiGroups": ["apps"]}, {}, []),
        ({"scope": "Cluster"}, {}, []),
        ({}, {"namespaceSelector": {"matchLabels": {"team": "a"}}}, ["delete", "eviction"]),
        ({}, {"namespaceSelector": {"matchLabels": {"team": "b"}}}, []),
        ({}, {"objectSelector": {"matchLabels": {"app": "web"}}}, ["delete", "eviction"]),
        ({}, {"objectSelector": {"matchLabels": {"app": "db"}}}, ["eviction"]),
        ({}, {"name": "delete.hold.lameduck"}, []),
        ({}, {"name": "trusted.example.com"}, []),
    ],
)
def test_which_other_webhooks_may_refuse_a_removal(rule, webhook, kinds):
    rule = {"operations": ["*"], "apiGroups": ["*"], "resources": ["*/*"]} | rule
    webhooks = [{"name": "other.example.com", "rules": [rule]} | webhook]
    found = msgspec.convert({"metadata": {}, "webhooks": webhooks}, ValidatingConfiguration)
    facts = ({"team": "a"}, {"app": "web"}, ["trusted.example.com"])
    both = (RemovalKind.DELETE, RemovalKind.EVICTION)
    assert [each for each in both if other_webhook_for([found], each, *facts)] == kinds


def test_removing_the_other_webhook_from_a_request_breaks_its_signature():
    signer = HoldSigner(lambda: Identity(signing_key="key"))
    request = RemovalRequest("ann", 1, other_webhook="other.example.com")
    edited = replace(signer.signed_request("uid", RemovalKind.DELETE, request), other_webhook="")
    assert signer.signed_request("uid", RemovalKind.DELETE, edited) != edited
