"""What the policy guard answers, in process, over a small store in place of the API server."""

import asyncio
import copy
import json
from types import SimpleNamespace

import msgspec
import pytest

from lameduck.check.ignores import AnnotationPolicy, Ignore
from lameduck.check.runner import RuleRunner
from lameduck.guards.admission.review import read_review, review_of
from lameduck.guards.context import GuardContext
from lameduck.guards.policy.guard import PolicyGuard
from lameduck.guards.settings import Replica
from lameduck.workload.cluster import ClusterFacts
from tests.support.policy import FAULTY, SOUND, service, workload_running

SLEEP = {"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}
HANGS = {"kind": "a listing that never ends"}


class StoredObjects:
    """The client's reads, answered from a list."""

    def __init__(self, objects, mode):
        self._objects, self._mode = objects, mode

    async def get(self, path, shape):
        groups = [{"versions": [{"groupVersion": f"{each}/v1"}]} for each in ("apps", "policy")]
        groups.append({"versions": [{"groupVersion": "autoscaling/v2"}]})
        namespace = {"metadata": {"name": "shop", "labels": {"lameduck/policy": self._mode}}}
        fixed = {"/apis": {"groups": groups}, "/version": {"gitVersion": "v1.34.3"}}
        return msgspec.convert(fixed.get(path, namespace), shape)

    async def cached(self, query, shape):
        if HANGS in self._objects:
            await asyncio.Event().wait()
        return await self.all(query, shape)

    async def all(self, query, _shape):
        found = (each for each in self._objects if each["kind"] == query.resource.kind)
        return [msgspec.Raw(json.dumps(in_shop(each))) for each in found]


def in_shop(found):
    return found and found | {"metadata": found["metadata"] | {"namespace": "shop"}}


def answer(new, old=None, beside=(), *, mode="enforce", is_dry=False, request=(), **settings):
    """Return the review's response, with the guard's log lines under `logged`."""
    logged = []
    context = GuardContext(
        client=StoredObjects(beside, mode),
        informers=SimpleNamespace(informer_for=lambda *_: SimpleNamespace(interruption="down")),
        recorder=SimpleNamespace(count=lambda *each: logged.append(each)),
        replica=Replica("lameduck"),
        is_dry=is_dry,
    )
    asked = {"uid": "1", "namespace": "shop", "kind": {"kind": new["kind"]}}
    asked |= {"operation": "UPDATE" if old else "CREATE"}
    asked |= {"object": in_shop(new), "oldObject": in_shop(old), **dict(request)}

    async def ask():
        guard = PolicyGuard(context, RuleRunner(ClusterFacts(), **settings))
        await guard._reader.discover()
        return await guard.admit(read_review(json.dumps({"request": asked}).encode()))

    response = review_of("1", asyncio.run(ask()))["response"]
    return {"warnings": [], "logged": logged} | response


def rules_of(response):
    cures = (each for each in response["warnings"] if " cure[" in each)
    return {each.split(" cure[")[1].split("]")[0] for each in cures}


def with_metadata(found, **metadata):
    return found | {"metadata": found["metadata"] | metadata}


def revision_of(workload, owner="web"):
    owners = [{"kind": "Deployment", "name": owner, "uid": "1", "controller": True}]
    metadata = {"name": "web-1", "ownerReferences": owners if owner else []}
    return {"kind": "ReplicaSet", "metadata": metadata, "spec": workload["spec"]}


def pdb(app="web", **spec):
    spec |= {"selector": {"matchLabels": {"app": app}}}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    return kind | {"metadata": {"name": app}, "spec": spec}


BAD, GOOD = workload_running(FAULTY), workload_running(SOUND)
IGNORED = with_metadata(BAD, annotations={"lameduck/ignore": "signal-swallowed"})
OWNED = [{"kind": "App", "name": "a", "uid": "1", "controller": True}]
ADDED = {"env": [{"name": "ADDED", "value": "by hand"}]}
KEEPS_TWO = workload_running(SOUND, revisionHistoryLimit=2)


def test_what_a_user_reads(snapshot):
    refused = answer(BAD)
    assert refused["status"]["code"] == 403
    assert refused["status"]["message"] == snapshot
    assert answer(BAD, is_dry=True)["warnings"] == snapshot
    assert answer(GOOD, beside=[service("web")])["warnings"] == snapshot
    assert refused["logged"] == [
        ("WorkloadRefused", "Deployment/web in shop was refused for signal-swallowed.")
    ]
    assert answer(BAD, request={"dryRun": True})["logged"] == []


@pytest.mark.parametrize(
    ("new", "old", "beside"),
    [
        pytest.param(BAD, None, [], id="created"),
        pytest.param(BAD, GOOD, [revision_of(GOOD)], id="broken"),
        pytest.param(workload_running(FAULTY, tag=2), GOOD, [revision_of(BAD)], id="new image"),
        pytest.param(
            workload_running(FAULTY, container=ADDED), GOOD, [revision_of(BAD)], id="new variable"
        ),
        pytest.param(BAD, GOOD, [revision_of(BAD, "other")], id="another's revision"),
        pytest.param(BAD, KEEPS_TWO, [revision_of(GOOD)] * 2, id="no revision is gone"),
        pytest.param(BAD, GOOD, [revision_of(GOOD)] * 11, id="ten sound revisions"),
        pytest.param(
            workload_running(
                FAULTY, container={"lifecycle": {"preStop": {"tcpSocket": {"port": 1}}}}
            ),
            BAD,
            [revision_of(BAD)],
            id="a second error",
        ),
    ],
)
def test_a_new_error_is_refused_only_with_enforce(new, old, beside):
    assert "brings 1 new error" in answer(new, old, beside)["status"]["message"]
    for allowed in (answer(new, old, beside, mode="warn"), answer(new, old, beside, is_dry=True)):
        assert (allowed["allowed"], "signal-swallowed" in rules_of(allowed)) == (True, True)


@pytest.mark.parametrize(
    ("new", "old", "beside"),
    [
        pytest.param(workload_running(FAULTY, tag=2, replicas=9), BAD, [], id="as it was"),
        pytest.param(workload_running(FAULTY, container={"name": "api"}), BAD, [], id="renamed"),
        pytest.param(workload_running(FAULTY, tag=2), IGNORED, [], id="no longer ignored"),
        pytest.param(BAD, GOOD, [revision_of(BAD)], id="rollback"),
        pytest.param(
            workload_running(FAULTY, container=ADDED),
            workload_running(SOUND, container=ADDED),
            [revision_of(BAD)],
            id="rollback that keeps an edit",
        ),
        pytest.param(BAD, None, [revision_of(BAD, None)], id="adopts its orphans"),
        pytest.param(BAD, workload_running(SOUND, revisionHistoryLimit=0), [], id="no revisions"),
        pytest.param(BAD, KEEPS_TWO, [revision_of(GOOD)] * 3, id="a short history is full"),
        pytest.param(
            BAD,
            GOOD,
            [revision_of(workload_running(FAULTY, tag=2)), *[revision_of(GOOD)] * 10],
            id="the oldest revision that is kept had it",
        ),
        pytest.param(BAD | {"kind": "ReplicaSet"}, GOOD | {"kind": "ReplicaSet"}, [], id="nor it"),
        pytest.param(
            with_metadata(BAD, labels={"velero.io/restore-name": "a"}), None, [], id="restored"
        ),
    ],
)
def test_an_error_that_is_not_new_is_only_a_warning(new, old, beside):
    response = answer(new, old, beside)
    assert (response["allowed"], rules_of(response)) == (True, {"signal-swallowed"})


@pytest.mark.parametrize(
    ("new", "old", "request_fields"),
    [
        (workload_running(FAULTY, replicas=9, paused=True), BAD, {}),
        (with_metadata(BAD, finalizers=[]), with_metadata(BAD, finalizers=["a/b"]), {}),
        (with_metadata(BAD, deletionTimestamp="2026-01-01T00:00:00Z"), GOOD, {}),
        (with_metadata(BAD, ownerReferences=OWNED), None, {}),
        (BAD, GOOD, {"subResource": "status"}),
        (BAD, BAD, {"operation": "DELETE", "object": None}),
        (BAD, None, {"namespace": "kube-system"}),
        (BAD, None, {"namespace": "lameduck"}),
        (IGNORED, None, {}),
        (GOOD, None, {}),
        (pdb(minAvailable=1), None, {}),
    ],
)
def test_it_has_nothing_to_say(new, old, request_fields):
    response = answer(new, old, request=request_fields)
    assert (response["allowed"], response["warnings"]) == (True, [])


def test_the_config_decides_what_is_ignored():
    assert answer(BAD, ignores=[Ignore("signal-swallowed", namespace="sh*")])["allowed"]
    assert not answer(BAD, ignores=[Ignore(namespace="other")])["allowed"]
    refused = answer(IGNORED, annotation_policy=AnnotationPolicy.REFUSE)
    assert "Only an `ignore` in the config" in refused["status"]["message"]
    refused = answer(IGNORED, annotation_policy=AnnotationPolicy.REQUIRE_REASON)
    assert "lameduck/ignore-reason" in refused["status"]["message"]


def test_a_workload_that_cannot_be_checked_is_allowed_and_told_so():
    misshapen = copy.deepcopy(BAD)
    misshapen["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = "soon"
    response = answer(misshapen)
    (warning,) = response["warnings"]
    assert (response["allowed"], "terminationGracePeriodSeconds must" in warning) == (True, True)


def test_when_the_api_server_is_slow_the_workload_is_still_judged_alone():
    response = answer(BAD, beside=[HANGS], request={"timeout": 0.01})
    assert (response["allowed"], "checked alone" in response["warnings"][0]) == (False, True)


def test_a_default_that_an_unread_config_map_may_override_is_not_trusted():
    hook = {"lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "sleep ${DELAY:-60}"]}}}}
    assert not answer(workload_running(SOUND, container=hook))["allowed"]
    source = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
    response = answer(workload_running(SOUND, container=hook | source))
    assert (response["allowed"], response["warnings"]) == (True, [])


def test_a_large_object_gets_the_same_answer():
    large = with_metadata(BAD, annotations={"notes": "x" * 100_000})
    assert answer(large)["status"] == answer(BAD)["status"]


def test_a_finding_between_two_objects_is_shown_in_either_order_and_never_refused():
    for first, second, rule in (
        (GOOD, service("web"), "port-closed-while-routed"),
        (GOOD, pdb(minAvailable=2), "budget-blocks-eviction"),
    ):
        for new, other in ((first, second), (second, first)):
            response = answer(new, beside=[other, service("other"), pdb("other", minAvailable=9)])
            assert (response["allowed"], rules_of(response)) == (True, {rule})


def test_a_service_is_not_told_of_faults_that_it_does_not_bring():
    delayed = workload_running(FAULTY, container=SLEEP)
    assert answer(service("web"), beside=[delayed])["warnings"] == []


def test_a_budget_counts_every_workload_that_it_selects_and_their_autoscalers():
    twin = with_metadata(GOOD, name="canary")
    assert answer(GOOD, beside=[pdb(minAvailable=2), twin])["warnings"] == []
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": 3}
    kind = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    autoscaler = kind | {"metadata": {"name": "a"}, "spec": spec | {"maxReplicas": 5}}
    assert answer(GOOD, beside=[pdb(minAvailable=2), autoscaler])["warnings"] == []
    lone = answer(workload_running(SOUND, replicas=1), beside=[pdb(minAvailable=1)])
    assert "unless something else scales it" in lone["warnings"][0]


def test_warnings_fit_the_api_servers_limits_and_count_what_does_not():
    many = copy.deepcopy(with_metadata(BAD, name="w" * 253))
    (app,) = (spec := many["spec"]["template"]["spec"])["containers"]
    spec["containers"] = [app | {"name": f"{number}".zfill(63)} for number in range(30)]
    warnings = answer(many, mode="warn")["warnings"]
    assert (max(map(len, warnings)) <= 256, sum(map(len, warnings)) < 4096) == (True, True)
    shown = sum(" error[signal-swallowed]: ..." not in e and " error[" in e for e in warnings)
    assert f"{30 - shown} more findings did not fit" in warnings[-1]


@pytest.mark.parametrize(
    "container",
    [
        {"command": ["sh", "-c", "gunicorn app:app --name $(NAME); echo $NAME"]},
        {"command": ["sh", "-c", "$(NAME) --serve; echo done"]},
        {"command": ["sh", "-c", "$NAME --serve; echo done"]},
        {"command": ["sh", "-c", "\x1b[2J\u202eapp $(NAME) | tee /log"]},
        {"lifecycle": {"preStop": {"exec": {"command": ["sleep", "$(NAME)"]}}}},
        {"command": ["sh", "-c", "$(PROGRAM) --serve; echo done"]},
        {"command": ["sh", "-c", "$(PIPE) --serve"]},
        {"command": ["sh", "-c", "app$(NAME) --serve; echo done"]},
    ],
)
def test_no_answer_holds_an_environment_value_or_a_control_character(container):
    values = {"NAME": "hunter2-canary", "PROGRAM": "/opt/$(NAME) -v", "PIPE": "a.canary|b"}
    environment = {"env": [{"name": name, "value": value} for name, value in values.items()]}
    workload = workload_running(SOUND, container=container | environment)
    warned, refused = answer(workload, mode="warn"), answer(workload)
    assert warned["warnings"]
    assert "canary" not in json.dumps([warned, refused])
    said = "".join([*warned["warnings"], refused.get("status", {}).get("message", "")])
    assert said.replace("\n", "").isprintable()


@pytest.mark.parametrize("name", ["drain-time", "routing-delay", "ignore"])
@pytest.mark.parametrize("on_the_template", [False, True])
def test_a_malformed_annotation_is_named_once_and_hides_no_error(name, on_the_template):
    bad = copy.deepcopy(BAD)
    holder = bad["spec"]["template"] if on_the_template else bad
    holder["metadata"]["annotations"] = {f"lameduck/{name}": "soon"}
    response = answer(bad)
    assert "error[signal-swallowed]" in response["status"]["message"]
    (warning,) = response["warnings"]
    assert (warning.count("Deployment/web"), warning.count(f"lameduck/{name}")) == (1, 1)
    assert answer(BAD, bad)["allowed"]


def test_a_bare_pod_that_only_sleeps_is_warned_of_and_not_refused():
    def pod(command):
        template = workload_running(command, container={"ports": []})["spec"]["template"]
        return {"apiVersion": "v1", "kind": "Pod", **template, "metadata": {"name": "debug"}}

    response = answer(pod(["sleep", "3600"]))
    assert response["allowed"]
    assert "error[signal-ignored]" in response["warnings"][0]
    assert not answer(pod(FAULTY))["allowed"]
    assert not answer(workload_running(["sleep", "3600"]))["allowed"]


def test_a_pod_for_debugging_is_never_refused():
    (app,) = BAD["spec"]["template"]["spec"]["containers"]
    for containers in ([app | {"stdin": True}], [app, {"name": "debugger-x7k2p", "image": "a"}]):
        pod = {"kind": "Pod", "metadata": {"name": "copy"}, "spec": {"containers": containers}}
        response = answer(pod)
        assert (response["allowed"], rules_of(response)) == (True, {"signal-swallowed"})


@pytest.mark.parametrize("name", ["app", "renamed"])
def test_an_error_that_a_fix_uncovers_is_not_refused(name):
    hidden = workload_running(["sh", "-c", "cd /srv; python -m http.server; echo done"])
    shown = workload_running(
        ["sh", "-c", "cd /srv; exec python -m http.server"], container={"name": name}
    )
    assert "error[signal-swallowed]" in answer(hidden)["status"]["message"]
    assert "error[signal-ignored]" in answer(shown, GOOD)["status"]["message"]
    response = answer(shown, hidden)
    assert (response["allowed"], rules_of(response)) == (True, {"signal-ignored"})
    (app,) = (containers := shown["spec"]["template"]["spec"]["containers"])
    containers.append(app | {"name": "second"})
    assert "1 new error:\n\nerror[signal-ignored], container second" in str(
        answer(shown, hidden)["status"]["message"]
    )


@pytest.mark.parametrize(
    ("script", "is_allowed"),
    [
        ("/hooks/stop.sh; sleep 60", True),
        ("/hooks/stop.sh; sleep infinity", True),
        (". /hooks/settings; sleep ${DELAY:-60}", True),
        ("$STOP; sleep 60", True),
        ("sleep 60", False),
    ],
)
def test_a_hook_that_an_unread_config_map_may_end_is_not_refused(script, is_allowed):
    container = {"lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", script]}}}}
    container["volumeMounts"] = [{"name": "hooks", "mountPath": "/hooks/"}]
    if "STOP" in script:
        source = {"configMapKeyRef": {"name": "hooks", "key": "stop"}}
        container["env"] = [{"name": "STOP", "valueFrom": source}]
    workload = workload_running(SOUND, container=container)
    volume = {"name": "hooks", "configMap": {"name": "hooks"}}
    workload["spec"]["template"]["spec"]["volumes"] = [volume]
    response = answer(workload)
    assert (response["allowed"], "hook-" in str(response)) == (is_allowed, True)


def test_a_warning_leaves_out_a_script_and_splits_no_code():
    name = "w" * 55
    warnings = [
        warning
        for each in (workload_running(FAULTY, name), workload_running(SOUND, name))
        for warning in answer(each, beside=[service(name)], mode="warn")["warnings"]
    ]
    assert "`lameduck check`" in " ".join(warnings)
    assert any("`lifecycle: {preStop: {sleep: {seconds: 5}}}`" in each for each in warnings)
    assert not any("$pid" in each or each.count("`") % 2 for each in warnings)
