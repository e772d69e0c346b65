"""OpenShift Templates, files with template lines, Knative Services and operators' objects."""

import pytest
import yaml

from tests.support.cli import in_process
from tests.support.manifests import write

WEB = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
      - name: web
        image: shop/web:1
        lifecycle:
          preStop:
            sleep:
              seconds: 45
        env:
        - name: MODE
          value: hunter2
"""
HOOK = "hook-exceeds-grace"
BLOCKS = "budget-blocks-eviction"


@pytest.fixture
def check(tmp_path):
    def run(*documents, flags=("--format=json",)):
        texts = (each if isinstance(each, str) else yaml.safe_dump(each) for each in documents)
        write(tmp_path, {"app.yaml": "---\n".join(texts)})
        return in_process("check", ".", *flags, cwd=tmp_path)

    return run


def loud(run):
    assert run.json["problems"] == []
    return [(e["severity"], e["rule"]) for e in run.json["findings"] if e["severity"] != "note"]


def custom(version, kind, spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "a"}, "spec": spec}


def pdb(least, labels):
    spec = {"minAvailable": least, "selector": {"matchLabels": labels}}
    return custom("policy/v1", "PodDisruptionBudget", spec)


def with_grace(text, value):
    line = f"      terminationGracePeriodSeconds: {value}\n"
    return text.replace("      containers:\n", f"{line}      containers:\n")


def openshift(*objects, **defaults):
    return {
        "apiVersion": "template.openshift.io/v1",
        "kind": "Template",
        "objects": [yaml.safe_load(e) if isinstance(e, str) else e for e in objects],
        "parameters": [{"name": name, "value": value} for name, value in defaults.items()],
    }


@pytest.mark.parametrize(
    ("default", "found"), [("20", [("warning", HOOK)]), ("90", []), (None, [])]
)
def test_a_finding_that_needs_a_parameters_default_is_no_error(check, default, found):
    run = check(openshift(with_grace(WEB, "${{GRACE}}"), GRACE=default))
    assert loud(run) == found
    assert not any(each["fix"] for each in run.json["findings"])
    assert run.json["read_in_part"] == ([] if default else ["app.yaml"])


def test_a_finding_that_holds_for_any_parameters_is_an_error_and_is_fixed(check, tmp_path):
    web = WEB.replace(": web", ": ${NAME}").replace("hunter2", "${MODE}")
    template = openshift(web, pdb(1, {"app": "${NAME}"}), NAME="shop", MODE="hunter2")
    run = check(template)
    assert loud(run) == [("error", HOOK)]
    assert run.json["findings"][0]["object"]["name"] == "shop"
    assert "hunter2" not in check(template, flags=["--diff", "--unsafe-fixes"]).stdout
    assert check(template, flags=["--fix", "--unsafe-fixes"]).status == 0
    fixed = yaml.safe_load((tmp_path / "app.yaml").read_text())["objects"][0]
    assert fixed["metadata"]["name"] == "${NAME}"
    assert fixed["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] > 45


@pytest.mark.parametrize(
    "text",
    [
        WEB + "{{ if .Verbose }}\n        - {name: A, value: {{ .A }}}\n{{ end }}\n",
        WEB + "{% for a in all %}\n        - name: {{ a }}\n{% endfor %}\n",
        WEB + "<% if a %>\n        - name: <%= a %>\n<% end %>\n",
        WEB + "        {{- toYaml .Env | nindent 8 }}\n",
        WEB + "        resources:\n{{ toYaml .Resources | indent 10 }}\n",
        WEB + "        volumeMounts: {{ .Mounts | toJson }}\n",
        WEB + "        envFrom:\n${MORE}\n",
        WEB.replace("shop/web:1", '{{ printf "%s:%s" .Image .Tag }}'),
        WEB.replace("replicas: 2", "replicas: #@ data.values.replicas"),
        "{{/* A comment\nof two lines */}}\n{{- if .On }}\n" + WEB + "{{- end }}\n",
        with_grace(WEB, "10\n{{ else }}\n      terminationGracePeriodSeconds: 90\n{{ end }}"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_fixed_parts_of_a_template_give_warnings_at_their_own_lines(check, text, newline):
    run = check(text.replace("\n", newline))
    assert loud(run) == [("warning", HOOK)]
    finding = run.json["findings"][0]
    assert (finding["fix"], run.json["read_in_part"]) == (None, ["app.yaml"])
    assert text.splitlines()[finding["line"] - 1].strip() in ("preStop:", "sleep:", "seconds: 45")


@pytest.mark.parametrize(
    "grace", ["{{ .Grace }}", "{{ if .A }}10{{ else }}90{{ end }}", "<%= a %>", "#@ a", "__GRACE__"]
)
def test_a_placeholder_for_the_grace_period_gives_no_finding_and_is_named(check, grace):
    run = check(with_grace(WEB, grace), flags=[])
    assert (run.status, HOOK in run.stdout) == (3, False)
    assert "Read in part: app.yaml." in run.stdout


@pytest.mark.parametrize(
    "text",
    [
        WEB + '      {{- include "pod" . | nindent 6 }}\n',
        WEB.replace("        app: web\n", '        {{- include "labels" . | nindent 8 }}\n'),
        WEB.replace("        env:", "        {{ toYaml .More }}\n        env:"),
    ],
)
def test_an_object_is_skipped_if_a_tag_prints_fields_that_matter_and_others_are_not(check, text):
    run = check(text, WEB.replace("web", "api"))
    assert loud(run) == [("error", HOOK)]
    assert (run.json["workloads"], len(run.json["unrendered"])) == (1, 1)


def test_equal_placeholders_match_and_a_pdb_over_a_template_is_no_error(check):
    web = WEB.replace("app: web", "env: {{ .Env }}").replace("45", "5")
    budget = yaml.safe_dump(pdb(2, {"env": "X"})).replace("X", "{{.Env}}")
    assert loud(check(web, budget)) == [("warning", BLOCKS)]


@pytest.mark.parametrize(("timeout", "drain", "is_short"), [(60, 90, True), (None, 90, False)])
def test_a_knative_services_timeout_is_its_grace_period(check, timeout, drain, is_short):
    container = {"image": "a:1", "command": ["gunicorn", f"--graceful-timeout={drain}", "a:b"]}
    spec = {"timeoutSeconds": timeout, "containers": [container]}
    run = check(custom("serving.knative.dev/v1", "Service", {"template": {"spec": spec}}))
    assert loud(run) == ([("warning", "drain-exceeds-grace")] if is_short else [])
    assert ("timeoutSeconds: " in run.stdout) == is_short
    assert "terminationGracePeriodSeconds" not in run.stdout


PROMETHEUS, KAFKA = "monitoring.coreos.com/v1", "kafka.strimzi.io/v1beta2"
ELASTIC, OTEL = "elasticsearch.k8s.elastic.co", "opentelemetry.io/v1beta1"
APP = "app.kubernetes.io"


@pytest.mark.parametrize(
    ("version", "kind", "spec", "labels"),
    [
        (PROMETHEUS, "Prometheus", {"shards": 3}, {"prometheus": "a"}),
        (
            PROMETHEUS,
            "Alertmanager",
            {"replicas": 3, "podMetadata": {"labels": {"x": "y"}}},
            {"x": "y"},
        ),
        ("postgresql.cnpg.io/v1", "Cluster", {"instances": 3}, {"cnpg.io/cluster": "a"}),
        (KAFKA, "Kafka", {"kafka": {"replicas": 3}}, {"strimzi.io/name": "a-kafka"}),
        (KAFKA, "KafkaNodePool", {"replicas": 3}, {"strimzi.io/pool-name": "a"}),
        (
            f"{ELASTIC}/v1",
            "Elasticsearch",
            {"nodeSets": [{"name": "hot", "count": 1}, {"name": "warm", "count": 2}]},
            {f"{ELASTIC}/cluster-name": "a"},
        ),
        ("rabbitmq.com/v1beta1", "RabbitmqCluster", {"replicas": 3}, {f"{APP}/name": "a"}),
        (OTEL, "OpenTelemetryCollector", {"replicas": 3}, {f"{APP}/instance": "default.a"}),
    ],
)
def test_a_pdb_is_judged_by_the_pods_that_an_operator_makes(check, version, kind, spec, labels):
    assert loud(check(custom(version, kind, spec), pdb(3, labels))) == [("warning", BLOCKS)]
    assert loud(check(custom(version, kind, spec), pdb(2, labels))) == []


def test_an_operators_object_need_not_list_its_main_container(check):
    sidecar = {"name": "proxy", "image": "envoy", "restartPolicy": "Always"}
    prometheus = custom("monitoring.coreos.com/v1", "Prometheus", {"initContainers": [sidecar]})
    assert loud(check(prometheus)) == []


@pytest.mark.parametrize("seconds", [100, 200])
def test_a_hook_in_an_operators_object_has_the_operators_grace_period(check, seconds):
    lifecycle = {"preStop": {"exec": {"command": ["sleep", str(seconds)]}}}
    template = {"spec": {"containers": [{"name": "elasticsearch", "lifecycle": lifecycle}]}}
    sets = {"nodeSets": [{"name": "hot", "count": 3, "podTemplate": template}]}
    collector = {"lifecycle": lifecycle, "terminationGracePeriodSeconds": 180, "args": {"a": "b"}}
    run = check(
        custom(f"{ELASTIC}/v1", "Elasticsearch", sets),
        custom(OTEL, "OpenTelemetryCollector", collector),
        pdb(1, {f"{ELASTIC}/node-master": "true"}),
    )
    assert loud(run) == ([("warning", HOOK)] * 2 if seconds > 180 else [])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_dockerfile_is_read_with_any_line_ends(check, tmp_path, newline):
    lines = ["FROM node:22-slim", "COPY server.js .", "CMD node \\", "  server.js", ""]
    write(tmp_path, {"web/server.js": "process.on('SIGTERM', stop)"})
    (tmp_path / "web/Dockerfile").write_bytes(newline.join(lines).encode())
    run = check(WEB.replace("45", "5"))
    assert [rule for _, rule in loud(run)] == ["signal-swallowed"]
