"""Fixes of the releases that Argo CD, Flux and helmfile declare, proved with the real tools."""

import pytest

from lameduck.manifests.releases.repositories import Downloads, Repositories
from tests.support.charts import TEMPLATE, application, chart
from tests.support.cli import in_process
from tests.support.manifests import GRACE, as_yaml, deployment, obj, write
from tests.support.needs import need_programs

pytestmark = pytest.mark.slow

CHART = chart("web", values={"grace": 30}) | {
    "web/templates/app.yaml": TEMPLATE.replace(
        "      containers:", f"      {GRACE}: {{{{ .Values.grace }}}}\n      containers:"
    )
}
OWN = {"kind": "GitRepository", "name": "flux-system"}
SLOW = {"sleep": 40}
CURED = {"sleep": 40, "grace": 55}


@pytest.fixture(autouse=True)
def tools():
    need_programs("helm", "kustomize")


def argo(url="", **helm):
    return application(source={"repoURL": url, "path": "web", "helm": helm})


def argo_with_text(values):
    return as_yaml(argo(values="TEXT")).replace(
        "TEXT", "|" + "".join(f"\n        {key}: {value}" for key, value in values.items())
    )


def helm_release(values):
    spec = {"chart": {"spec": {"chart": "./web", "sourceRef": OWN}}, "values": values}
    return obj("HelmRelease", spec, api="helm.toolkit.fluxcd.io/v2")


def helmfile(*releases):
    entries = ({"chart": "./web", "values": [each]} for each in releases)
    return {"releases": [{"name": f"shop-{n}", **each} for n, each in enumerate(entries)]}


def flux(**spec):
    spec = {"path": "./apps", "sourceRef": OWN, "targetNamespace": "eu", **spec}
    return obj("Kustomization", spec, api="kustomize.toolkit.fluxcd.io/v1")


def after_fix(folder, files, *flags):
    """The report, and the new text of each file that changed."""
    write(folder, files)
    report = in_process("check", ".", "--fix", "--format=json", *flags, cwd=folder).json
    texts = {name: (folder / name).read_text() for name in files}
    return report, {name: text for name, text in texts.items() if text != as_yaml(files[name])}


@pytest.mark.parametrize(
    ("name", "holding", "others"),
    [
        ("app.yaml", lambda values: argo(valuesObject=values), {}),
        ("app.yaml", argo_with_text, {}),
        ("eu.yaml", dict, {"app.yaml": argo(valueFiles=["/eu.yaml"])}),
        ("apps/release.yaml", helm_release, {"flux.yaml": flux()}),
        ("helmfile.yaml", helmfile, {}),
        ("web/values-prod.yaml", dict, {}),
    ],
    ids=["valuesObject", "values", "valueFiles", "Flux", "helmfile", "an environment"],
)
def test_values_are_edited_where_the_release_has_them(tmp_path, name, holding, others):
    report, changed = after_fix(tmp_path, CHART | others | {name: holding(SLOW)})
    assert (report["fixed"], changed) == (1, {name: as_yaml(holding(CURED))})


def test_what_every_release_needs_goes_into_the_charts_defaults(tmp_path):
    _, changed = after_fix(tmp_path, CHART | {"helmfile.yaml": helmfile(SLOW, dict(SLOW))})
    assert changed == {"web/values.yaml": as_yaml({"sleep": 1, "grace": 55})}


def test_values_that_a_sound_release_shares_are_printed(tmp_path):
    releases = helmfile("both.yaml", "both.yaml")
    releases["releases"][1]["set"] = [{"name": "sleep", "value": "1"}]
    report, changed = after_fix(tmp_path, CHART | {"helmfile.yaml": releases, "both.yaml": SLOW})
    assert (changed, [each["text"] for each in report["patches"]]) == ({}, ["grace: 55\n"])


def test_values_in_another_repository_are_printed(tmp_path):
    write(tmp_path, {"other/eu.yaml": SLOW, "other/.git/config": ""})
    files = CHART | {"helmfile.yaml": helmfile("../other/eu.yaml", {}), ".git/config": ""}
    report, _ = after_fix(tmp_path / "own", files)
    assert (tmp_path / "other/eu.yaml").read_text() == as_yaml(SLOW)
    assert [each["text"] for each in report["patches"]] == ["grace: 55\n"]


def test_a_download_is_never_edited(tmp_path, monkeypatch):
    files = CHART | {"web/eu.yaml": SLOW}
    download = Downloads(is_allowed=True).folder("other", lambda folder: write(folder, files))
    monkeypatch.setattr(Repositories, "_cloned", lambda *_: download)
    app = argo("https://git.example/other", valueFiles=["eu.yaml"])
    report, _ = after_fix(tmp_path, {"app.yaml": app})
    assert [each["text"] for each in report["patches"]] == ["grace: 55\n"]
    assert all((download / name).read_text() == as_yaml(files[name]) for name in files)


def test_a_folder_that_flux_builds_is_fixed_in_its_plain_file(tmp_path):
    files = {"flux.yaml": flux(namePrefix="eu-"), "apps/web.yaml": deployment(hook=40)}
    assert after_fix(tmp_path, files)[1] == {
        "apps/web.yaml": as_yaml(deployment(hook=40, grace=55))
    }


def test_a_field_that_flux_patches_is_fixed_in_that_patch(tmp_path):
    patch = f"|\n      - {{op: add, path: /spec/template/spec/{GRACE}, value: 35}}"
    text = as_yaml(flux(patches=[{"target": {"kind": "Deployment"}, "patch": "TEXT"}]))
    files = {"flux.yaml": text.replace("TEXT", patch), "apps/web.yaml": deployment(hook=40)}
    assert after_fix(tmp_path, files)[1] == {"flux.yaml": files["flux.yaml"].replace("35", "55")}


@pytest.mark.parametrize(
    "app", [deployment(hook=40, grace="${WAIT}"), helm_release(SLOW | {"grace": "${WAIT}"})]
)
def test_a_variable_of_flux_is_not_written_over(tmp_path, app):
    files = {"flux.yaml": flux(postBuild={"substitute": {"WAIT": "35"}}), "apps/web.yaml": app}
    report, changed = after_fix(tmp_path, CHART | files)
    assert (changed, len(report["patches"])) == ({}, 1)
