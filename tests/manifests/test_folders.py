"""Folders, environments, charts and kustomizations."""

import shutil

import pytest
import yaml

from lameduck.check.request import CheckRequest
from lameduck.check.run import check
from tests.support.cli import in_process, lameduck
from tests.support.manifests import GRACE, budget, deployment, mounting, obj, service, write
from tests.support.needs import need_programs


def by_file(folder):
    result = check(CheckRequest([folder]))
    assert result.problems == []
    found = [each.finding for each in result.diagnostics if each.severity != "note"]
    return {(each.file.removeprefix(f"{folder}/"), each.rule) for each in found}


def test_what_is_not_a_manifest_is_passed_over(tmp_path):
    others = {
        "package.json": '{"name": "x"}',
        "compose.yaml": "services: {web: {image: x}}",
        "values.yml": "not: [valid",
        "photo.json": b"\xff\xd8\xff\x00",
        "node_modules/x/pod.yaml": deployment(hook=99),
        ".git/pod.yaml": deployment(hook=99),
    }
    write(tmp_path, {**others, "k8s/web.yml": deployment(hook=40)})
    assert by_file(tmp_path) == {("k8s/web.yml", "hook-exceeds-grace")}


def test_templates_and_patches_are_skipped_aloud_and_an_unchecked_workload_is_not_clean(tmp_path):
    template = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {{ name }}\n"
    patch = obj("Deployment", {"replicas": 5}, api="apps/v1")
    settings = "apiVersion: v1\nkind: ConfigMap\n{{ include 'settings' . }}\ndata: [\n"
    write(tmp_path, {"web.yaml": deployment(), "settings.yaml": settings, "more.yaml": patch})
    run = in_process("check", ".", cwd=tmp_path)
    assert run.status == 0
    assert "Skipped: settings.yaml" in run.stderr
    assert "Skipped: more.yaml" in run.stderr
    run = in_process("check", cwd=write(tmp_path, {"pod.yaml": template}))
    assert (run.status, "Not rendered: pod.yaml:4" in run.stderr) == (3, True)
    in_process("check", "pod.yaml", cwd=tmp_path).assert_refused("it is a template")


def test_objects_in_different_folders_are_related(tmp_path):
    write(tmp_path, {"deployments/web.yaml": deployment(), "services/web.yaml": service()})
    assert by_file(tmp_path) == {("deployments/web.yaml", "port-closed-while-routed")}


@pytest.mark.parametrize("layout", ["{env}/{kind}.yaml", "{kind}-{env}.yaml", "{kind}/{env}.yaml"])
def test_environments_do_not_contaminate_each_other(tmp_path, layout):
    files = {
        ("dev", "web"): deployment(spec={"replicas": 1}),
        ("dev", "pdb"): budget(maxUnavailable=1),
        ("prod", "web"): deployment(spec={"replicas": 5}, hook=5),
        ("prod", "pdb"): budget(minAvailable=3),
        ("prod", "svc"): service(),
    }
    write(
        tmp_path, {layout.format(env=env, kind=kind): each for (env, kind), each in files.items()}
    )
    assert by_file(tmp_path) == set()


def test_environments_may_share_labels_and_not_names(tmp_path):
    for env in ("dev", "prod"):
        write(tmp_path, {f"{env}.yaml": [deployment(name=env), budget(env, maxUnavailable=1)]})
    assert by_file(tmp_path) == set()


def test_copies_under_one_budget_do_not_add_up(tmp_path):
    two = deployment(spec={"replicas": 2})
    write(
        tmp_path, {"a/web.yaml": two, "b/web.yaml": two, "common/pdb.yaml": budget(minAvailable=2)}
    )
    assert by_file(tmp_path) == {("common/pdb.yaml", "budget-blocks-eviction")}


def test_each_environment_reads_its_own_script(tmp_path):
    for env, sleep in (("dev", 5), ("prod", 50)):
        script, web = mounting({"stop.sh": f"sleep {sleep}"}, hook=["sh", "/etc/web/stop.sh"])
        write(tmp_path, {f"{env}/script.yaml": script, f"{env}/web.yaml": web})
    assert by_file(tmp_path) == {("prod/web.yaml", "hook-exceeds-grace")}


@pytest.fixture
def overlays(tmp_path):
    patch = obj("Deployment", {"template": {"spec": {GRACE: 60}}}, api="apps/v1")
    return write(
        tmp_path,
        {
            "base/web.yaml": deployment(hook=40),
            "base/kustomization.yaml": {"resources": ["web.yaml"]},
            "dev/kustomization.yaml": {"resources": ["../base"]},
            "prod/kustomization.yaml": {
                "resources": ["../base"],
                "patches": [{"path": "grace.yaml"}],
            },
            "prod/grace.yaml": patch,
        },
    )


def test_a_base_is_checked_through_each_overlay(overlays):
    need_programs("kustomize")
    found = in_process("check", ".", "--format=json", cwd=overlays).json["findings"]
    assert [(e["source"], e["file"]) for e in found if e["rule"] == "hook-exceeds-grace"] == [
        ("dev/kustomization.yaml", "base/web.yaml")
    ]


@pytest.mark.costly
def test_kubectl_stands_in_for_kustomize(overlays, tmp_path_factory):
    need_programs("kustomize")
    folder = tmp_path_factory.mktemp("bin")
    script = f'#!/bin/sh\n[ "$1" = kustomize ] && exec {shutil.which("kustomize")} build "$2"\n'
    write(folder, {"kubectl": script})
    (folder / "kubectl").chmod(0o755)
    assert lameduck("check", overlays, env={"PATH": str(folder)}).status == 1
    lameduck("check", overlays, env={"PATH": "/nowhere"}).assert_refused(
        "no `kustomize` or `kubectl`"
    )


@pytest.fixture
def chart(tmp_path):
    template = yaml.safe_dump(deployment(hook=999), sort_keys=False).replace(
        "999", "{{ .Values.sleep }}"
    )
    files = {
        "web/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.0.0"},
        "web/values.yaml": {"sleep": 40},
        "web/templates/web.yaml": template,
        "short.yaml": {"sleep": 5},
    }
    return write(tmp_path, files)


def test_a_chart_is_rendered_with_the_users_values(chart):
    need_programs("helm")
    assert by_file(chart) == {("web/templates/web.yaml", "hook-exceeds-grace")}
    assert in_process("check", "web", "--values=short.yaml", cwd=chart).status == 0
    assert in_process("check", "web", "--set=sleep=5", cwd=chart).status == 0


def test_a_chart_gets_a_patch_that_names_its_template_and_is_never_edited(chart):
    need_programs("helm")
    before = (chart / "web/templates/web.yaml").read_bytes()
    run = lameduck("check", "web", "--fix", "--format=json", cwd=chart)
    (patch,) = run.json["patches"]
    assert patch["file"] == "web/templates/web.yaml"
    assert yaml.safe_load(patch["text"])["spec"] == {"template": {"spec": {GRACE: 55}}}
    assert (run.status, (chart / "web/templates/web.yaml").read_bytes()) == (1, before)


@pytest.mark.costly
def test_a_chart_that_does_not_render_is_an_error(chart):
    need_programs("helm")
    write(chart, {"web/templates/bad.yaml": '{{ fail (printf "bad %s" .Values.word) }}'})
    run = lameduck("check", "web", "--set=word=hunter2", cwd=chart)
    run.assert_refused("`helm template` failed", "bad ***")
    write(chart, {"web/values.schema.json": '{"required": ["colour"]}'})
    lameduck("check", "web", cwd=chart).assert_refused("schema", "colour")
    lameduck("check", "web", cwd=chart, env={"PATH": "/nowhere"}).assert_refused("no `helm`")
