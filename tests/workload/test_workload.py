"""A pod spec is read in the same way from a file, from a live object and from an image."""

import msgspec
import pytest

from lameduck.check import rules
from lameduck.check.runner import RuleRunner
from lameduck.kube.objects import PodContainer
from lameduck.manifests.differences import json_patch
from lameduck.manifests.edits import Edit
from lameduck.manifests.loading import load_objects, manifests_of
from lameduck.manifests.source import Origin, Source
from lameduck.model.actions import ExecAction, FailingAction, HttpGetAction, SleepAction
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.edits import Fix, sleep_in
from lameduck.workload.prestop import pre_stop_hooks
from lameduck.workload.selection import SelectedWorkload, workload_of_image
from lameduck.workload.template import templates_in
from tests.support.manifests import as_yaml, deployment, obj, report


def from_a_file(*objects):
    source = Source("web.yaml", as_yaml(list(objects)))
    return SelectedWorkload({source: manifests_of(source)[0]}, 0, ClusterFacts())


def from_a_cluster(*objects):
    return SelectedWorkload(load_objects("lab", Origin.CLUSTER, objects), 0, ClusterFacts())


def http_get(host):
    return {"httpGet": {"port": 8080, "path": "/quit", "host": host}}


@pytest.mark.parametrize("read", [from_a_file, from_a_cluster])
@pytest.mark.parametrize(
    ("hook", "host_network", "action"),
    [
        (5, False, SleepAction(5)),
        (["sleep", "5"], False, ExecAction(("sleep", "5"))),
        (http_get(""), False, HttpGetAction(8080, "/quit")),
        (http_get("127.0.0.1"), True, HttpGetAction(8080, "/quit", loopback_host="127.0.0.1")),
        (
            http_get("127.0.0.1"),
            False,
            FailingAction("to the kubelet, 127.0.0.1 is the node and not the pod"),
        ),
        (http_get("example.test"), False, None),
    ],
)
def test_a_hook_becomes_what_the_kubelet_would_do(read, hook, host_network, action):
    pod = read(deployment(hook=hook, grace=45, pod={"hostNetwork": host_network})).workload
    assert (pod.lifecycle().grace, pod.lifecycle().containers[0].pre_stop) == (45, action)


def test_a_live_pod_s_hooks_go_through_the_same_parser():
    containers = [
        {"name": "a", "lifecycle": {"preStop": {"sleep": {"seconds": 7}}}},
        {"name": "b", "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", "sleep 2m"]}}}},
        {"name": "c"},
    ]
    hooks = pre_stop_hooks(msgspec.convert(containers, list[PodContainer]))
    read = {name: (hook.kind, hook.analysis.least) for name, hook in hooks.items()}
    assert read == {"a": ("sleep", 7), "b": ("exec", 120)}


def test_only_a_literal_value_has_its_variables_expanded():
    from_the_map = {"configMapKeyRef": {"name": "web", "key": "text"}}
    env = [
        {"name": "A", "value": "1"},
        {"name": "LITERAL", "value": "$(A)"},
        {"name": "MAPPED", "valueFrom": from_the_map},
        {"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "web", "key": "text"}}},
    ]
    web = deployment()
    web["spec"]["template"]["spec"]["containers"][0]["env"] = env
    (container,) = from_a_file(web, obj("ConfigMap", data={"text": "$(A)"})).workload.containers
    assert container.environment.variables == {"A": "1", "LITERAL": "1", "MAPPED": "$(A)"}


def test_an_edit_of_a_live_object_keeps_numbers_and_digits_apart():
    before = from_a_cluster(deployment(grace=30))
    workload = before.workload
    edits = (Edit(workload.grace_field, 60), Edit(workload.annotations["example.test/n"], "5"))
    after = before.edited(Fix(edits, safe=True))
    assert json_patch(workload.manifest, after.workload.manifest) == [
        {
            "op": "add",
            "path": "/spec/template/metadata/annotations",
            "value": {"example.test/n": "5"},
        },
        {"op": "replace", "path": "/spec/template/spec/terminationGracePeriodSeconds", "value": 60},
    ]
    assert workload.grace == 30


def test_an_image_becomes_a_pod_whose_arguments_are_not_expanded():
    workload = workload_of_image("example.test/Shop_Web:1", ["echo", "$(HOME)"], [80]).workload
    (container,) = workload.containers
    assert (container.name, container.argv) == ("shop-web", ("echo", "$(HOME)"))
    assert container.ports == {"80": 80}


def test_a_bug_that_one_workload_meets_does_not_end_the_run(monkeypatch):
    def rule_with_a_bug(workload):
        if workload.manifest.ref.name == "odd":
            raise ValueError("hunter2")
        return []

    monkeypatch.setitem(rules.FOR_A_WORKLOAD, "windows-cuts-grace", rule_with_a_bug)
    result = report([deployment(name="odd"), deployment(name="next", grace=0)])
    assert [each.message for each in result.problems] == [
        "Deployment/odd was not checked, because of a bug in lameduck (ValueError). "
        "Please report it."
    ]
    assert ("next", "grace-zero") in {
        (each.finding.object.name, each.finding.rule) for each in result.diagnostics
    }


def test_the_rules_find_the_same_in_a_file_and_in_a_live_object():
    web = deployment(hook=40, grace=30, pod={"hostPID": False})
    for selected in (from_a_file(web), from_a_cluster(web)):
        faults = RuleRunner(ClusterFacts()).run(selected.manifests).faults
        assert "hook-exceeds-grace" in {each.rule.id for each in faults}


CNPG, VICTORIA = "postgresql.cnpg.io/v1", "operator.victoriametrics.com/v1beta1"


@pytest.mark.parametrize(
    ("version", "kind", "spec", "grace"),
    [
        (VICTORIA, "VMAgent", {"replicaCount": 2}, 30),
        (VICTORIA, "VMAlertmanager", {"replicaCount": 2}, 120),
        (CNPG, "Cluster", {"instances": 3}, 1800),
        (CNPG, "Cluster", {"stopDelay": 600}, 600),
        ("acid.zalan.do/v1", "postgresql", {"numberOfInstances": 2}, 300),
    ],
)
def test_the_grace_period_that_an_operator_gives(version, kind, spec, grace):
    (manifests,) = load_objects("lab", Origin.CLUSTER, [obj(kind, spec, api=version)]).values()
    (template,) = templates_in(manifests[0])
    assert (template.grace_field.integer() or template.default_grace) == grace


@pytest.mark.parametrize(
    ("script", "is_replaceable"),
    [
        ("exec sleep 2", True),
        ("sleep 2 || true", True),
        ("sleep 2; exec nginx -s quit", False),
        ("sleep 2 || kill 1", False),
        ("/deregister.sh & sleep 2", False),
        ("nginx -s quit & sleep 2", False),
        ("> /tmp/draining; sleep 2", False),
    ],
)
def test_a_fix_replaces_only_a_hook_that_just_sleeps(script, is_replaceable):
    workload = from_a_file(deployment(hook=script)).workload
    assert (sleep_in(workload, workload.containers, 10) is not None) is is_replaceable


@pytest.mark.parametrize(
    ("init", "script", "survives"),
    [
        ([], "serve; echo done", True),
        (["tini", "--"], "serve; echo done", False),
        (["tini", "--"], "trap 'echo bye' TERM; serve; echo done", True),
    ],
)
def test_a_shell_under_an_init_dies_of_the_signal_unless_it_traps_it(init, script, survives):
    workload = from_a_file(deployment(command=[*init, "sh", "-c", script])).workload
    assert workload.containers[0].ignores_signal is survives
