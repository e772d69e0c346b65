"""`check --cluster`, `report` and `why` on pods that the auto-fix guard has or has not fixed."""

import json
import shlex

import pytest

from tests.support import listings
from tests.support.cli import in_process
from tests.support.fixed_pods import FIXED, SERVER, install, run
from tests.support.fleet import DAY, HASHES, ago, spec, stop

CLOSED = "port-closed-while-routed"
RESTART = "kubectl rollout restart deployment/web -n shop"
USUAL = "a 5s preStop sleep on app, and a grace period of 50s, up from 45s"


def check(*flags):
    return in_process("check", "--cluster", "--format=json", *flags).json


def faults(found):
    return [each for each in found["findings"] if each["severity"] != "note"]


def patch_in(found):
    (patch,) = found["patches"]
    words = shlex.split(patch["text"])
    steps = json.loads(words[words.index("-p") + 1])
    return [
        (e["op"], e["path"].split("/spec/")[-1], e["value"]) for e in steps if e["op"] != "test"
    ]


def test_a_workload_whose_pods_are_all_fixed_has_no_finding_and_is_sound(fleet):
    install(fleet)
    run(fleet, "FF")
    found = check("--timeline")
    assert (faults(found), found["patches"]) == ([], [])
    assert found["timelines"][0]["grace_seconds"] == 50
    row = fleet.row()
    assert (row["status"], row["evidence"][-1]) == (
        "sound",
        f"The auto-fix guard gave its pods {USUAL}.",
    )
    assert (
        "fixes that all their pods have: shop/Deployment/web"
        in in_process("check", "--cluster").said
    )


@pytest.mark.parametrize("pods", ["uFu", "uuF", "Fuu"])
def test_old_pods_are_named_and_their_cure_is_a_restart(fleet, pods):
    install(fleet)
    run(fleet, pods)
    old = [f"web-{number}" for number, letter in enumerate(pods) if letter == "u"]
    found = check()
    (fault,) = faults(found)
    assert (fault["rule"], fault["fix"], found["patches"]) == (CLOSED, None, [])
    assert fault["evidence"][-1].endswith(f"({USUAL}): {old[0]} and {old[1]}.")
    assert fault["cure"].endswith(RESTART)
    assert found["auto_fix"][0]["unfixed_pods"] == old
    report = fleet.report().json
    (row,) = report["workloads"]
    assert (row["status"], row["next_step"]["command"]) == ("at-risk", RESTART)
    assert (report["auto_fix"]["to_restart"], report["auto_fix"]["unfixed_pods"]) == (1, 2)


def with_only_the_claim(pod):
    return pod | {"spec": SERVER}


def with_no_claim(pod):
    return pod | {"metadata": pod["metadata"] | {"annotations": {}}}


def with_nonsense(pod):
    return pod | {"metadata": pod["metadata"] | {"annotations": {FIXED: "[" * 9}}, "spec": SERVER}


@pytest.mark.parametrize(
    ("change", "rules"),
    [(with_only_the_claim, [CLOSED]), (with_nonsense, [CLOSED]), (with_no_claim, [])],
)
def test_the_spec_decides_whatever_the_annotation_says(fleet, change, rules):
    install(fleet)
    run(fleet, "FF", change=change)
    assert [each["rule"] for each in faults(check())] == rules


OFF = {
    "it is in a dry run": ({"is_dry_run": True}, "in a dry run"),
    "it is not reached": ({"problem": "the API server timed out"}, "the API server timed out"),
}


@pytest.mark.parametrize(("guard", "reason"), OFF.values(), ids=OFF)
@pytest.mark.parametrize("pods", ["uu", "uF", ""])
def test_no_restart_is_advised_and_nothing_is_assumed_while_the_guard_is_off(
    fleet, guard, reason, pods
):
    install(fleet, **guard)
    run(fleet, pods)
    found = check()
    (fault,) = faults(found)
    assert reason in fault["evidence"][-1]
    assert ("add", "containers/0/lifecycle", {"preStop": {"sleep": {"seconds": 5}}}) in patch_in(
        found
    )
    assert fleet.row()["next_step"]["kind"] == "patch"


def test_fixed_pods_outlive_their_guard_and_the_report_says_that_new_ones_are_not_fixed(fleet):
    install(fleet, problem="the API server timed out")
    run(fleet, "FF")
    assert faults(check()) == []
    said = "New pods are not fixed, since the API server timed out."
    assert said in in_process("check", "--cluster").said
    assert fleet.report().json["gaps"] == [f"Auto-fix in shop: {said}"]


def test_with_no_right_to_read_the_guard_the_restart_is_advised_with_a_doubt(fleet):
    install(fleet)
    fleet.forbidden.add("mutatingwebhookconfigurations")
    run(fleet, "uF")
    run(fleet, "FF", name="done")
    run(fleet, "", name="idle")
    found = {each["object"]["name"]: each["cure"] for each in faults(check())}
    assert found.keys() == {"web", "idle"}
    assert found["web"].startswith("If the auto-fix guard works")
    assert RESTART in found["web"] and "Otherwise: Add a 5s preStop sleep" in found["web"]


def test_a_workload_with_no_pod_is_judged_by_what_the_guard_would_do(fleet):
    install(fleet)
    run(fleet, "")
    found = check("--timeline")
    assert (faults(found), found["patches"], found["timelines"][0]["grace_seconds"]) == ([], [], 50)
    row = fleet.row()
    assert row["status"] == "sound"
    assert row["evidence"][-1].startswith("It has no pod, so it is judged by what the auto-fix")


def test_pods_that_may_not_be_listed_are_not_taken_for_none(fleet):
    install(fleet)
    run(fleet, "uu")
    fleet.forbidden.add("pods")
    assert [each["rule"] for each in faults(check())] == [CLOSED]


def test_what_the_guard_cannot_cure_stays_a_finding_with_the_reason(fleet):
    install(fleet, routing_delay=3)
    run(fleet, "uu", spec("gunicorn app:app", sleep=1))
    found = check("--routing-delay=3")
    (fault,) = faults(found)
    assert "has a preStop hook of its own" in fault["evidence"][-1]
    assert ("replace", "containers/0/lifecycle/preStop/sleep/seconds", 5) in patch_in(found)


def test_a_workload_that_opted_out_keeps_its_patch(fleet):
    install(fleet)
    labels = {"app": "web", "lameduck/auto-fix": "disabled"}
    run(fleet, "uu", template={"metadata": {"labels": labels}, "spec": SERVER})
    found = check()
    assert (faults(found)[0]["fix"], found["auto_fix"][0]["state"]) == ("safe", "left-alone")
    assert "leaves it alone, since it has opted out" in faults(found)[0]["evidence"][-1]


@pytest.mark.parametrize("group", ["labels", "annotations"])
def test_a_bare_replica_set_can_opt_out(fleet, group):
    install(fleet)
    run(fleet, "uu", kind="ReplicaSet")
    assert check()["auto_fix"][0]["state"] == "active"
    fleet.remove_all("replicasets")
    meta = {"name": "web", "namespace": "shop", group: {"lameduck/auto-fix": "disabled"}}
    fleet.add({"kind": "ReplicaSet", "metadata": meta})
    assert check()["auto_fix"][0]["state"] == "left-alone"


def test_only_the_selected_workloads_ignored_findings_are_counted(fleet):
    ignoring = SERVER | {"metadata": {"annotations": {"lameduck/ignore": CLOSED}}}
    for name, pod in (("web", ignoring), ("api", ignoring), ("cart", SERVER)):
        fleet.deploy(name, pod, routed=True)
    selections = ((), ("-l", "app=web"), ("-l", "app=cart"))
    assert [check(*flags)["ignored"] for flags in selections] == [2, 1, 0]


@pytest.mark.parametrize(("policy", "rules"), [("allow", []), ("refuse", ["signal-swallowed"])])
def test_why_obeys_an_annotation_only_if_the_config_file_does(fleet, tmp_path, policy, rules):
    (tmp_path / ".lameduck.toml").write_text(f'ignore-annotations = "{policy}"')
    meta = {"name": "web", "namespace": "shop", "annotations": {"lameduck/ignore": "all"}}
    meta |= {"deletionTimestamp": ago(-1).isoformat(), "deletionGracePeriodSeconds": 2 * DAY}
    app = {"name": "app", "image": "python:3.12", "command": ["sh", "-c", "gunicorn app; echo"]}
    status = {"containerStatuses": [{"name": "app", "state": {"running": {}}}], "phase": "Running"}
    pod_spec = {"nodeName": "n1", "containers": [app]}
    fleet.add({"kind": "Pod", "metadata": meta, "spec": pod_spec, "status": status})
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    fleet.add({"kind": "Node", "metadata": {"name": "n1"}, "status": ready})
    (found,) = in_process("why", "pod/web", "--format=json", cwd=tmp_path).json["explanations"]
    assert [each["rule"] for each in found["findings"]] == rules
    in_process("why", "pod/web", "--db=mistyped").assert_refused("no history at mistyped")


def test_a_longer_sleep_than_the_guard_s_is_patched_into_the_template_as_it_is_declared(fleet):
    install(fleet)
    run(fleet, "FF")
    found = check("--routing-delay=9")
    assert faults(found)[0]["evidence"][-1] == "The guard's fixes do not cure this."
    assert patch_in(found) == [
        ("replace", "terminationGracePeriodSeconds", 55),
        ("add", "containers/0/lifecycle", {"preStop": {"sleep": {"seconds": 10}}}),
    ]


@pytest.mark.parametrize(("guard", "has_sleep"), [({}, False), ({"is_dry_run": True}, True)])
def test_a_patch_for_another_fault_holds_the_sleep_only_if_new_pods_would_lose_it(
    fleet, guard, has_sleep
):
    install(fleet, **guard)
    run(fleet, "FF", strategy={"rollingUpdate": {"maxUnavailable": "100%"}})
    paths = [path for _, path, _ in patch_in(check("--unsafe-fixes"))]
    assert any("maxUnavailable" in each for each in paths)
    assert ("containers/0/lifecycle" in paths) is has_sleep


@pytest.mark.parametrize(
    ("guard", "status"),
    [({"sleep": 10}, "unknown"), ({"notes": {"lameduck/routing-delay": "9s"}}, "at-risk")],
)
def test_pods_that_were_fixed_before_the_sleep_was_raised_are_shown(fleet, guard, status):
    install(fleet, **guard)
    run(fleet, "FF")
    assert f"this once: {RESTART}" in in_process("check", "--cluster").said
    row = fleet.row()
    assert (row["status"], row["next_step"]["command"]) == (status, RESTART)
    assert row["auto_fix"]["planned"]["sleeps"][0]["seconds"] == 10


@pytest.mark.parametrize(
    ("fields", "command"),
    [
        ({"kind": "StatefulSet"}, "rollout restart statefulset/web"),
        ({"kind": "StatefulSet", "updateStrategy": {"type": "OnDelete"}}, "delete pod web-1"),
        ({"paused": True}, "delete pod web-1"),
    ],
)
def test_the_command_is_one_that_would_replace_the_pods(fleet, fields, command):
    install(fleet)
    run(fleet, "Fu", **fields)
    assert fleet.row()["next_step"]["command"] == f"kubectl {command} -n shop"


def test_the_pods_of_an_operator_are_judged_together(fleet):
    install(fleet)
    run(fleet, "uF", kind="Database")
    (fault,) = faults(check())
    assert fault["cure"].endswith("kubectl delete pod web-0 -n shop")


def rolled(**limits):
    return {"updateStrategy": {"rollingUpdate": limits}}


ROLLOUTS = {
    "deploy": ({}, 5),
    "set": ({"kind": "StatefulSet"}, 30),
    "agent": ({"kind": "DaemonSet", **rolled(maxUnavailable="50%")}, 10),
    "surging": ({"kind": "DaemonSet", **rolled(maxUnavailable=0, maxSurge=1)}, 5),
}


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_preview_shows_the_changes_and_how_much_longer_rollouts_would_take(fleet, is_installed):
    for name, (fields, _) in ROLLOUTS.items():
        run(fleet, "uuuuuu", name=name, **fields)
    run(fleet, "uu", spec("gunicorn app:app", sleep=9), name="good")
    flags = [] if is_installed else ["--preview-auto-fix"]
    if is_installed:
        install(fleet, is_dry_run=True)
    else:
        assert fleet.report().json["auto_fix"] is None
    report = fleet.report(*flags).json
    rows = {each["workload"].partition("/")[2]: each for each in report["workloads"]}
    seconds = {name: row["auto_fix"]["rollout_seconds"] for name, row in rows.items()}
    assert seconds == {name: longer for name, (_, longer) in ROLLOUTS.items()} | {"good": 0}
    assert rows["set"]["status"] == "at-risk"
    assert f"would add {USUAL}. A rollout would take 30s longer." in rows["set"]["evidence"][-1]
    for form in ("text", "markdown", "html"):
        said = fleet.report(*flags, form=form).said
        assert "would change the pods of 4 workloads, and leave 4 of them" in said
        assert "at most 30s longer (shop/StatefulSet/set)" in said


def with_a_proxy(pod):
    proxy = {"name": "istio-proxy", "image": "istio/proxyv2", "restartPolicy": "Always"}
    return pod | {"spec": pod["spec"] | {"initContainers": [proxy]}}


@pytest.mark.parametrize("change", [None, with_a_proxy])
def test_a_faulty_stop_of_an_unfixed_pod_stops_counting_once_all_are_fixed(fleet, change):
    install(fleet)
    run(fleet, "FF", change=change)
    fleet.record(stop("web", CLOSED, days_ago=2))
    assert fleet.row()["status"] != "loses-work"
    fleet.record(stop("web", "error-exit", hook="ok", grace_seconds=50))
    assert fleet.row()["status"] == "loses-work"


@pytest.mark.parametrize("pods", ["uF", "Fu"])
@pytest.mark.parametrize("record", [{}, {"hook": "ok", "grace_seconds": 50}])
def test_a_faulty_stop_counts_while_any_pod_is_like_the_one_that_stopped(fleet, pods, record):
    install(fleet)
    run(fleet, pods)
    fleet.record(stop("web", "error-exit", **record))
    assert fleet.row()["status"] == "loses-work"


def why(pod):
    (found,) = in_process("why", f"pod/{pod}", "--format=json").json["explanations"]
    return " ".join(found["evidence"]), [each["command"] for each in found["next"]]


def test_why_says_what_a_pod_got_or_lacks(fleet):
    install(fleet)
    run(fleet, "uF")
    run(fleet, "FF", name="done")
    said, steps = why("web-0")
    assert (f"It therefore has {CLOSED}." in said, steps) == (True, [RESTART])
    said, steps = why("web-1")
    assert f"gave it {USUAL}" in said and "1 of its 2 pods lacks" in said
    said, steps = why("done-0")
    assert (said.endswith("period covers the preStop sleep."), steps) == (True, [])


def test_why_says_nothing_of_the_guard_in_a_namespace_that_has_not_opted_in(fleet):
    install(fleet, labels={})
    run(fleet, "uu")
    assert why("web-0") == ("", [])


def test_a_patch_that_delivers_the_signal_leaves_the_sleep_to_the_guard(fleet):
    install(fleet)
    wrapped = SERVER["containers"][0] | {"command": ["sh", "-c", "migrate && gunicorn app:app"]}
    run(fleet, "uu", SERVER | {"containers": [wrapped]})
    assert [path for _, path, _ in patch_in(check("--unsafe-fixes"))] == ["containers/0/command/2"]


def test_a_rollout_s_pods_count_for_the_deployment_that_lends_it_a_template(fleet, monkeypatch):
    def of_the_rollout(pod):
        labels = {"app": "web", "rollouts-pod-template-hash": HASHES[0]}
        return pod | {"metadata": pod["metadata"] | {"labels": labels}}

    monkeypatch.setattr(listings, "_GROUPS", ("apps/v1", "argoproj.io/v1alpha1"))
    install(fleet)
    run(fleet, "uF", change=of_the_rollout, replicas=0)
    own = {"replicas": 2, "workloadRef": {"kind": "Deployment", "name": "web"}}
    fleet.add({"kind": "Rollout", "metadata": {"name": "web", "namespace": "shop"}, "spec": own})
    row = fleet.row()
    assert (row["workload"], row["auto_fix"]["unfixed_pods"]) == ("Rollout/web", ["web-0"])
    assert row["next_step"]["command"] == "kubectl argo rollouts restart web -n shop"


@pytest.mark.parametrize(
    ("guard", "is_advised"), [({"is_dry_run": True}, True), ({"problem": "it timed out"}, False)]
)
def test_the_next_step_in_a_dry_run_is_to_turn_the_guard_on_or_to_patch(fleet, guard, is_advised):
    install(fleet, **guard)
    run(fleet, "uu")
    step = fleet.row()["next_step"]
    assert ("`guards.autoFix.dryRun=false`" in step["summary"]) is is_advised
    assert step["kind"] == "patch"


@pytest.mark.parametrize(
    ("label", "advice"),
    [
        ("lameduck/policy=enforced", "`lameduck/policy=warn` or `lameduck/policy=enforce`"),
        ("lameduck/auto-fix=true", "`lameduck/auto-fix=enabled`"),
        ("lameduck/autofix=enabled", "`lameduck/auto-fix=enabled`"),
        ("lameduck.io/busy-guard=enabled", "`lameduck/busy-guard=enabled`"),
        ("lameduck/policy=warn", None),
        ("lameduck/auto-fix=disabled", None),
        ("lameduck/team=cart", None),
    ],
)
def test_a_mistyped_label_on_a_namespace_is_named_with_the_right_one(fleet, label, advice):
    install(fleet, labels=dict([label.split("=")]))
    fleet.remove_all("mutatingwebhookconfigurations")
    run(fleet, "uu")
    for said in (in_process("check", "--cluster").said, " ".join(fleet.report().json["gaps"])):
        assert (f"Namespace shop has the label `{label}`" in said) is bool(advice)
        assert not advice or f"Change it to {advice}." in said
