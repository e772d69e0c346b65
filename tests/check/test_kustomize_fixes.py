"""Fixes of kustomizations, which go into bases and patches and are proved with real builds."""

import json
import re

import pytest
import yaml

from lameduck.manifests.drafts import Drafts
from lameduck.manifests.kustomize import render_kustomization
from lameduck.manifests.kustomize_layers import KustomizeTree
from lameduck.manifests.loading import manifests_of
from lameduck.manifests.releases.release import KustomizeBuild
from tests.support.cli import in_process
from tests.support.manifests import GRACE, as_yaml, deployment, mounting, obj, write
from tests.support.needs import need_programs

BASE = {
    "base/web.yaml": deployment(hook=40),
    "base/kustomization.yaml": {"resources": ["web.yaml"]},
}
OVERLAY = {"resources": ["../base"], "namePrefix": "eu-"}
PATCH = obj("Deployment", {"template": {"spec": {GRACE: 35}}}, api="apps/v1")
OPERATION = {"op": "add", "path": f"/spec/template/spec/{GRACE}", "value": 35}


@pytest.fixture(autouse=True)
def kustomize():
    need_programs("kustomize")


def check(repo, *flags, path="prod"):
    return in_process("check", path, "--format=json", *flags, cwd=repo).json


def edited(report):
    return [each["file"] for each in report["diffs"]]


def inline(patch):
    body = "".join(f"    {line}" for line in yaml.safe_dump(patch).splitlines(keepends=True))
    return f"{as_yaml(OVERLAY)}patches:\n- target: {{kind: Deployment}}\n  patch: |-\n{body}"


def test_a_base_is_edited_once_for_all_its_overlays(tmp_path):
    write(tmp_path, BASE | {f"{name}/kustomization.yaml": OVERLAY for name in ("dev", "prod")})
    report = check(tmp_path, "--fix", path=".")
    assert edited(report) == ["base/web.yaml"]
    assert (tmp_path / "base/web.yaml").read_text() == as_yaml(deployment(hook=40, grace=55))
    assert {each["severity"] for each in report["findings"]} <= {"note"}


@pytest.mark.costly
@pytest.mark.parametrize(
    ("overlay", "file"),
    [
        (OVERLAY | {"patches": [{"path": "grace.yaml"}]}, "prod/grace.yaml"),
        (inline(PATCH), "prod/kustomization.yaml"),
        (inline([OPERATION]), "prod/kustomization.yaml"),
    ],
    ids=["a file", "inline", "a JSON patch"],
)
def test_a_field_is_edited_in_the_patch_that_sets_it(tmp_path, overlay, file):
    write(tmp_path, BASE | {"prod/kustomization.yaml": overlay, "prod/grace.yaml": PATCH})
    before = (tmp_path / file).read_text()
    assert edited(check(tmp_path, "--fix")) == [file]
    assert (tmp_path / file).read_text() == before.replace("35", "55")


def patch_for(target, patch):
    return {"target": target, "patch": json.dumps(patch)}


def test_only_the_patch_whose_selector_matches_is_edited(tmp_path):
    base = {"resources": ["web.yaml"], "labels": [{"pairs": {"tier": "web"}}]}
    patches = [
        {"path": f"{e}.yaml", "target": {"labelSelector": f"tier={e}"}} for e in ("web", "db")
    ]
    files = {"prod/web.yaml": PATCH, "prod/db.yaml": PATCH, "base/kustomization.yaml": base}
    write(tmp_path, BASE | files | {"prod/kustomization.yaml": OVERLAY | {"patches": patches}})
    assert {e["file"] for e in check(tmp_path)["findings"]}.isdisjoint({"prod/db.yaml"})
    assert edited(check(tmp_path, "--fix")) == ["prod/web.yaml"]


TARGETS = [
    *({key: each} for key in ("labelSelector", "annotationSelector") for each in ("a", "!a")),
    *({"labelSelector": each} for each in ("a=1", "a in (2,3)", "a!=2,own")),
    *({"name": each} for each in ("web", "b-web", "m-b-web", "p-m-b-web", "w.*", "we")),
    *({"namespace": each} for each in ("default", "shop", "other")),
    *({"group": each, "version": "v1"} for each in ("apps", "batch")),
    {"version": "v2"},
]
LABELLED = {"labels": [{"pairs": {"a": "2"}}], "commonAnnotations": {"a": "2"}, "namespace": "shop"}
WEB = {"name": "web"}


def relabelled(target):
    metadata = {"name": "b-web", "labels": {"a": "1", "own": None}}
    return {
        "patches": [patch_for(target, obj("Deployment", api="apps/v1") | {"metadata": metadata})]
    }


def operations(*each):
    listed = [{"op": op, "path": f"/metadata/{path}", "value": value} for op, path, value in each]
    return {"patches": [patch_for(WEB, listed)]}


@pytest.mark.parametrize(
    ("below", "own", "key"),
    [
        pytest.param({}, LABELLED, "patches", id="its own labels come later"),
        pytest.param({}, LABELLED, "patchesJson6902", id="but before this kind of patch"),
        pytest.param({}, LABELLED, "overrides", id="and after the patches of Flux"),
        pytest.param(LABELLED, {}, "patches", id="a base's labels"),
        pytest.param({"commonLabels": {"a": "1"}}, {}, "patches", id="commonLabels"),
        pytest.param({}, relabelled(None), "patches", id="a null removes a label"),
        pytest.param({}, relabelled(WEB), "patches", id="unless its patch has a target"),
        pytest.param(
            LABELLED,
            operations(("remove", "annotations/a", None), ("replace", "labels", {"a": "3"})),
            "patches",
            id="JSON patches",
        ),
        pytest.param(operations(("add", "namespace", "other")), {}, "patches", id="moved"),
    ],
)
def test_a_patch_is_traced_to_an_object_only_if_kustomize_applies_it(tmp_path, below, own, key):
    # Each patch adds a field of its own, so one build shows which of them were applied.
    probes = [
        patch_for({"name": ".*"} | target, [{"op": "add", "path": f"/probe{index}", "value": "x"}])
        for index, target in enumerate(TARGETS)
    ]
    web = deployment()
    web["metadata"] = {"name": "web", "labels": {"own": "yes"}}
    top = {"resources": ["../mid"], "namePrefix": "p-"} | own
    overrides = json.dumps({"patches": probes}) if key == "overrides" else ""
    if not overrides:
        top[key] = [*top.get(key, ()), *probes]
    files = {
        "base/web.yaml": web,
        "base/kustomization.yaml": {"resources": ["web.yaml"], "namePrefix": "b-"},
        "mid/kustomization.yaml": {"resources": ["../base"], "namePrefix": "m-"} | below,
        "prod/kustomization.yaml": top,
    }
    build = KustomizeBuild(write(tmp_path, files) / "prod/kustomization.yaml", overrides=overrides)
    (built,) = manifests_of(render_kustomization(build))[0]
    traced = KustomizeTree(build, Drafts()).trace(built)
    applied = {each for each in built.data if each.startswith("probe")}
    assert 0 < len(applied) < len(TARGETS)
    assert {key for e in traced.layers for key in e.pointer if key.startswith("probe")} == applied


def test_a_patch_with_no_target_is_for_the_object_in_its_own_namespace(tmp_path):
    def in_namespace(name, manifest):
        return manifest | {"metadata": {"name": "web", "namespace": name}}

    config = {"resources": ["web.yaml"], "patches": [{"path": "a.yaml"}, {"path": "b.yaml"}]}
    files = {f"prod/{each}.yaml": in_namespace(each, PATCH) for each in "ab"}
    files["prod/web.yaml"] = [
        in_namespace("a", deployment(hook=40)),
        in_namespace("b", deployment()),
    ]
    write(tmp_path, files | {"prod/kustomization.yaml": config})
    assert edited(check(tmp_path, "--fix")) == ["prod/a.yaml"]


def test_a_patch_that_selects_a_transformer_s_label_is_still_edited(tmp_path):
    transformer = obj("LabelTransformer", api="builtin")
    transformer |= {
        "labels": {"a": "1"},
        "fieldSpecs": [{"path": "metadata/labels", "create": True}],
    }
    patches = [{"path": "grace.yaml", "target": {"labelSelector": "a=1"}}]
    files = {
        "base/kustomization.yaml": {"resources": ["web.yaml"], "transformers": ["labels.yaml"]},
        "base/labels.yaml": transformer,
        "prod/grace.yaml": PATCH,
        "prod/kustomization.yaml": OVERLAY | {"patches": patches},
    }
    assert edited(check(write(tmp_path, BASE | files), "--fix")) == ["prod/grace.yaml"]


def test_a_generated_base_is_not_promised_and_gets_a_patch(tmp_path):
    generated = f"# Generated by `make base`. Do not edit.\n{as_yaml(deployment(hook=40))}"
    write(tmp_path, BASE | {"base/web.yaml": generated, "prod/kustomization.yaml": OVERLAY})
    assert {each["fix"] for each in check(tmp_path)["findings"]} == {None}
    report = check(tmp_path, "--fix")
    assert (edited(report), len(report["patches"])) == ([], 1)


def test_a_base_is_left_alone_if_its_edit_would_break_an_overlay_that_was_not_checked(tmp_path):
    test = {"op": "test", "path": f"/spec/template/spec/{GRACE}", "value": 30}
    files = {"prod/kustomization.yaml": OVERLAY, "dev/kustomization.yaml": inline([test])}
    write(
        tmp_path, BASE | files | {"base/web.yaml": deployment(hook=40, grace=30), ".git/HEAD": ""}
    )
    report = check(tmp_path, "--fix")
    assert (edited(report), len(report["patches"])) == ([], 1)


def test_a_script_is_edited_in_the_file_that_its_config_map_is_generated_from(tmp_path):
    generator = {"name": "web", "files": ["start.sh"]}
    files = {
        "prod/web.yaml": mounting({}, command=["sh", "/etc/web/start.sh"])[1],
        "prod/start.sh": "migrate\ngunicorn app:app\n",
        "prod/kustomization.yaml": {"resources": ["web.yaml"], "configMapGenerator": [generator]},
    }
    check(write(tmp_path, files), "--fix", "--unsafe-fixes")
    assert (tmp_path / "prod/start.sh").read_text() == "migrate\nexec gunicorn app:app\n"


SWALLOWS = ["sh", "-c", "migrate; gunicorn app:app"]
COMMAND = "/spec/template/spec/containers/0/command"


def swallowed_at(repo):
    """Return the file that a `signal-swallowed` finding points at, and the text of its line."""
    (found,) = (each for each in check(repo)["findings"] if each["rule"] == "signal-swallowed")
    lines = (repo / found["file"]).read_text().splitlines()
    return found["file"], found["line"] and lines[found["line"] - 1]


def test_a_finding_points_at_the_base_and_names_its_overlay(tmp_path):
    base = {"base/web.yaml": mounting({}, command=SWALLOWS)[1]}
    write(tmp_path, BASE | base | {"prod/kustomization.yaml": OVERLAY})
    text = in_process("check", "prod", cwd=tmp_path).stdout
    assert re.search(r"--> base/web.yaml:\d+:\d+\n.*gunicorn.*\n.*\n +In prod/kustomization", text)
    (tmp_path / ".lameduck.toml").write_text('[[ignore]]\npath = "base/*"\nreason = "known"')
    assert "signal-swallowed" not in {each["rule"] for each in check(tmp_path)["findings"]}


@pytest.mark.parametrize("is_json_patch", [True, False])
def test_a_finding_points_at_the_patch_that_replaces_the_base_s_value(tmp_path, is_json_patch):
    sound = mounting({}, command=["gunicorn", "app:app"])[1]
    operations = [{"op": "replace", "path": COMMAND, "value": SWALLOWS}]
    patch = operations if is_json_patch else mounting({}, command=SWALLOWS)[1]
    write(tmp_path, BASE | {"base/web.yaml": sound, "prod/kustomization.yaml": inline(patch)})
    file, line = swallowed_at(tmp_path)
    assert (file, SWALLOWS[2] in line) == ("prod/kustomization.yaml", True)


def test_a_finding_points_into_the_script_that_a_config_map_is_generated_from(tmp_path):
    generator = {"name": "web", "files": ["start.sh"]}
    files = {
        "prod/web.yaml": mounting({}, command=["sh", "/etc/web/start.sh"])[1],
        "prod/start.sh": "migrate\ngunicorn app:app\n",
        "prod/kustomization.yaml": {"resources": ["web.yaml"], "configMapGenerator": [generator]},
    }
    assert swallowed_at(write(tmp_path, files)) == ("prod/start.sh", "gunicorn app:app")


def test_a_value_that_no_base_or_patch_holds_is_shown_as_rendered(tmp_path):
    base = mounting({}, command=["sh", "-c", "exec gunicorn app:app"], args=[SWALLOWS[2]])[1]
    at = "spec.template.spec.containers.0"
    copy = {
        "source": {"kind": "Deployment", "fieldPath": f"{at}.args.0"},
        "targets": [{"select": {"kind": "Deployment"}, "fieldPaths": [f"{at}.command.2"]}],
    }
    overlay = OVERLAY | {"replacements": [copy]}
    write(tmp_path, BASE | {"base/web.yaml": base, "prod/kustomization.yaml": overlay})
    assert swallowed_at(tmp_path) == ("prod/kustomization.yaml", None)


def test_an_alert_keeps_its_fingerprint_when_the_field_moves_to_a_patch(tmp_path):
    def alert(overlay):
        write(tmp_path, BASE | {"prod/kustomization.yaml": overlay})
        run = in_process("check", "prod", "--format=sarif", cwd=tmp_path).json["runs"][0]
        (found,) = (each for each in run["results"] if each["ruleId"] == "hook-exceeds-grace")
        place = found["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
        return place, found["partialFingerprints"]

    before, after = alert(OVERLAY), alert(inline(deployment(hook=41)))
    assert (before[0], after) == ("base/web.yaml", ("prod/kustomization.yaml", before[1]))
