"""The chart as a subchart, with names that look like numbers, and on each kind of cluster."""

import shutil
from pathlib import Path

import pytest
import yaml

from lameduck.guards.admission.webhook import WEBHOOK_TYPES
from tests.support.chart import AUTO_FIX, AWS, BUSY, CHART, GUARD, POLICY, helm, template
from tests.support.needs import need_programs

pytestmark = pytest.mark.slow

OPENSHIFT = "--api-versions=security.openshift.io/v1"
ON_NODE = f"--set={BUSY},hostNetwork=true"
ALL_GUARDS = f"--set={GUARD},{AWS},{BUSY}"


@pytest.fixture(autouse=True)
def programs():
    need_programs("helm")


def the(kind, objects):
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def pod_of(*flags, **where):
    return the("Deployment", template(*flags, **where))["spec"]["template"]


def container_of(*flags, **where):
    return pod_of(*flags, **where)["spec"]["containers"][0]


def ports_of(container):
    return {each["name"]: each["containerPort"] for each in container["ports"]}


def parent_chart(folder, values, *dependencies):
    shutil.copytree(CHART, folder / "charts/lameduck")
    needs = [{"name": "lameduck", "version": "*"} | each for each in dependencies]
    chart = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": needs}
    (folder / "Chart.yaml").write_text(yaml.safe_dump(chart))
    (folder / "values.yaml").write_text(yaml.safe_dump(values))
    return folder


def test_a_parent_chart_installs_it_under_an_alias(tmp_path):
    values = {"global": {"region": "eu"}, "duck": {"enabled": True, "replicas": 3}}
    chart = parent_chart(tmp_path, values, {"alias": "duck", "condition": "duck.enabled"})
    assert the("Deployment", template(chart=chart))["spec"]["replicas"] == 3


def test_it_installs_nothing_when_disabled_even_with_no_condition(tmp_path):
    on = {"enabled": True}
    values = {"guards": {"busyPods": on}, "networkPolicy": on, "metrics": {"alerts": on}}
    chart = parent_chart(tmp_path, {"lameduck": values | {"enabled": False}}, {})
    assert template(chart=chart) == []


def test_two_aliases_share_no_object_and_no_pod(tmp_path):
    values = {name: {"fullnameOverride": name} for name in "ab"}
    objects = template(chart=parent_chart(tmp_path, values, {"alias": "a"}, {"alias": "b"}))
    assert len({(each["kind"], each["metadata"]["name"]) for each in objects}) == len(objects)
    first, second = (each["spec"]["selector"] for each in objects if each["kind"] == "Deployment")
    assert first != second


def test_the_helpers_of_a_wrapper_chart_called_lameduck_do_not_replace_ours(tmp_path):
    helm("create", tmp_path / "lameduck")
    chart = parent_chart(tmp_path / "parent", {}, {})
    (chart / "templates").mkdir()
    shutil.copy(tmp_path / "lameduck/templates/_helpers.tpl", chart / "templates")
    assert template(chart=chart) == template()


@pytest.mark.parametrize("namespace", ["2024", "1e3", "true", "no", "null"])
def test_a_namespace_stays_text_whatever_it_looks_like(namespace):
    objects = template(ALL_GUARDS, f"--namespace={namespace}")
    places = [each["metadata"] for each in objects if "namespace" in each["metadata"]]
    places += the("ClusterRoleBinding", objects)["subjects"]
    hooks = the("ValidatingWebhookConfiguration", objects)["webhooks"]
    places += [each["clientConfig"]["service"] for each in hooks]
    assert {each["namespace"] for each in places} == {namespace}


def test_numbers_in_a_values_file_become_the_same_digits(tmp_path):
    values = {
        "image": {"tag": 20240101},
        "watchNamespace": 12345678,
        "podLabels": {"team": 7},
        "nodeSelector": {"spot": True},
    }
    (file := tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    pod = pod_of(f"--values={file}")
    (container,) = pod["spec"]["containers"]
    assert container["image"] == "lameduck:20240101"
    assert "--namespace=12345678" in container["args"]
    assert pod["metadata"]["labels"]["team"] == "7"
    assert pod["spec"]["nodeSelector"] == {"spot": "true"}


def test_the_namespace_0_does_not_widen_to_every_namespace():
    assert "--namespace=0" in container_of("--set=watchNamespace=0")["args"]


@pytest.mark.parametrize(
    ("flags", "user"),
    [
        ([], 65532),
        ([OPENSHIFT], None),
        (["--set=openShift=true"], None),
        ([OPENSHIFT, "--set=openShift=false"], 65532),
    ],
)
def test_openshift_picks_the_user_and_the_groups(flags, user):
    context = pod_of(*flags)["spec"]["securityContext"]
    assert {context.get(each) for each in ("runAsUser", "runAsGroup", "fsGroup")} == {user}
    assert context["runAsNonRoot"]


def test_on_openshift_the_history_has_an_empty_dir_that_keeps_no_node_from_scaling_in():
    pod = pod_of(OPENSHIFT, "--set=handover.enabled=false")
    assert pod["spec"]["volumes"] == [{"name": "history", "emptyDir": {}}]
    (container,) = pod["spec"]["containers"]
    assert container["volumeMounts"] == [{"name": "history", "mountPath": "/history"}]
    notes = pod["metadata"]["annotations"]
    assert notes["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"] == "history"


def test_on_openshift_the_hosts_network_brings_the_right_to_use_it():
    rules = the("ClusterRole", template(ON_NODE, OPENSHIFT))["rules"]
    assert [each["resourceNames"] for each in rules if "use" in each["verbs"]] == [
        ["hostnetwork-v2"]
    ]


@pytest.mark.parametrize(
    ("flags", "port"),
    [
        (["--kube-version=v1.33.5-gke.1080000"], 10250),
        (["--kube-version=v1.33.5-eks-113cf36"], 9443),
        (["--set=hostNetwork=true"], 9443),
        (["--set=guards.busyPods.port=8443"], 8443),
        (["--set=admission.port=8444"], 8444),
    ],
)
def test_the_webhooks_port_passes_gkes_firewall_and_avoids_the_kubelet(flags, port):
    container = container_of(f"--set={BUSY}", *flags)
    assert ports_of(container)["hold"] == port
    assert f"--admission-port={port}" in container["args"]


@pytest.mark.parametrize("guards", [[BUSY], [AUTO_FIX], [POLICY], [BUSY, AUTO_FIX, POLICY]])
def test_any_guards_share_one_server_and_every_webhook_fails_open(guards):
    values = f"--set={','.join(guards)},networkPolicy.enabled=true,hostNetwork=true"
    objects = template(values, "--namespace=own", release="lameduck")
    # Release 0.1.0 gave them this name, and its certificate is for it.
    names = {the(kind, objects)["metadata"]["name"] for kind in ("Service", "Secret")}
    assert names == {"lameduck-hold"}
    (container,) = the("Deployment", objects)["spec"]["template"]["spec"]["containers"]
    assert (ports_of(container)["hold"], "preStop" in container["lifecycle"]) == (9443, True)
    assert the("NetworkPolicy", objects)["spec"]["ingress"][-1]["ports"][0]["port"] == 9443
    configurations = [each for each in objects if "webhooks" in each]
    assert len(configurations) == len(guards)
    for each in configurations:
        guard = WEBHOOK_TYPES[
            each["webhooks"][0]["name"].split(".")[1].replace("hold", "busy-pods")
        ]
        assert each["kind"] == guard.configurations.kind
        assert any(a.endswith(f"-webhook={each['metadata']['name']}") for a in container["args"])
        for webhook in each["webhooks"]:
            assert (webhook["failurePolicy"], webhook["sideEffects"]) == ("Ignore", "NoneOnDryRun")
            assert webhook["timeoutSeconds"] == guard.timeout
            assert webhook["clientConfig"]["service"]["name"] == "lameduck-hold"
            left_alone = webhook["namespaceSelector"]["matchExpressions"][-1]
            assert (left_alone["operator"], left_alone["values"]) == (
                "NotIn",
                ["kube-system", "own"],
            )


def test_the_owner_label_reaches_the_controller():
    assert "--owner-label=a.io/unit" in container_of("--set=ownerLabel=a.io/unit")["args"]


@pytest.mark.parametrize("hands_over", [True, False])
def test_the_hand_over_brings_its_own_rights_and_the_pod_has_no_empty_dir(hands_over):
    objects = template(f"--set=hostNetwork=true,handover.enabled={hands_over}")
    rights = {name for e in objects for rule in e.get("rules", ()) for name in rule["resources"]}
    needed = {"pods/portforward", "tokenreviews"}
    assert rights & needed == (needed if hands_over else set())
    spec = the("Deployment", objects)["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    assert any(each.startswith("--peers=") for each in container["args"]) == hands_over
    assert not [each for each in spec.get("volumes", ()) if "emptyDir" in each]
    assert container["securityContext"]["readOnlyRootFilesystem"]


def test_on_the_hosts_network_it_still_resolves_services():
    spec = pod_of(ON_NODE)["spec"]
    assert (spec["hostNetwork"], spec["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")


def test_on_the_hosts_network_only_the_webhook_is_open():
    pod = pod_of(ON_NODE)
    (container,) = pod["spec"]["containers"]
    assert "--address=127.0.0.1" in container["args"]
    assert "--share-history" not in container["args"]
    assert "prometheus.io/scrape" not in pod["metadata"]["annotations"]
    hosts = {container[each]["httpGet"]["host"] for each in ("readinessProbe", "livenessProbe")}
    assert hosts == {"127.0.0.1"}


def test_every_port_that_is_opened_on_a_node_is_declared_to_the_scheduler():
    opened = "--set=exposeOnNode.metrics=true,exposeOnNode.history=true,metrics.port=9500"
    container = container_of(ON_NODE, opened)
    assert ports_of(container) == {"metrics": 9500, "history": 9411, "hold": 9443}
    assert {"--share-history", "--port=9500"} <= set(container["args"])


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("guards.busyPods.port=10250", "is the kubelet's"),
        ("guards.busyPods.port=9410", "must differ from metrics.port"),
        ("metrics.podMonitor.enabled=true", "exposeOnNode.metrics"),
        ("readers[0].kind=Group,readers[0].name=sre", "exposeOnNode.history"),
    ],
)
def test_what_cannot_work_on_the_hosts_network_is_refused(values, complaint):
    with pytest.raises(AssertionError, match=complaint):
        template(ON_NODE, f"--set={values}")


def test_the_network_policy_admits_each_port_and_lets_every_call_out():
    objects = template(f"--set={BUSY},networkPolicy.enabled=true")
    policy, pod = the("NetworkPolicy", objects)["spec"], the("Deployment", objects)["spec"]
    ports = ports_of(pod["template"]["spec"]["containers"][0]).values()
    assert policy["ingress"] == [{"ports": [{"protocol": "TCP", "port": each}]} for each in ports]
    assert (policy["egress"], policy["podSelector"]) == ([{}], pod["selector"])


@pytest.mark.parametrize(("version", "has_policy"), [("1.29.4", False), ("1.30.0-gke.1", True)])
def test_a_plain_render_limits_port_forwards_wherever_kubernetes_can(version, has_policy):
    kinds = {each["kind"] for each in template(f"--kube-version={version}")}
    assert ("ValidatingAdmissionPolicyBinding" in kinds) is has_policy


def test_narrowing_who_may_scrape_leaves_the_webhook_open():
    narrow = '--set-json=networkPolicy={"enabled": true, "metricsFrom": [{"podSelector": {}}]}'
    rules = the("NetworkPolicy", template(f"--set={BUSY}", narrow))["spec"]["ingress"]
    assert [each.get("from") for each in rules] == [[{"podSelector": {}}], None]


@pytest.mark.parametrize("more", ["replicas=2", "hostNetwork=true", "networkPolicy.enabled=true"])
def test_it_renders_the_same_from_the_first_releases_defaults(tmp_path, more):
    """`helm upgrade --reuse-values` puts the installed chart's defaults in place of ours."""
    chart = shutil.copytree(CHART, tmp_path / "lameduck")
    shutil.copy(Path(__file__).with_name("values-0.1.0.yaml"), chart / "values.yaml")
    flags = (ALL_GUARDS, f"--set={POLICY},{more}")
    assert template(*flags, chart=chart) == template(*flags, "--set=guards.busyPods.port=9443")


@pytest.mark.parametrize(
    ("sleep", "most"), [("sleep", "1m30s"), ("sleepFor.gateways.public", "90")]
)
def test_an_auto_fix_sleep_must_fit_in_the_longest_grace_period(sleep, most):
    values = f"--set={AUTO_FIX},guards.autoFix.maxGrace={most},guards.autoFix.{sleep}"
    assert the("MutatingWebhookConfiguration", template(f"{values}=89s"))
    with pytest.raises(AssertionError, match=rf"{sleep} \(2m\) must be shorter than"):
        template(f"{values}=2m")
