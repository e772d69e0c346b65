"""The releases of helmfiles, which are read without helmfile."""

import pytest

from tests.support.charts import chart, loaded_from, messages, sleeps

pytestmark = pytest.mark.slow

ENVIRONMENTS = """\
environments:
  dev: {values: [{pause: 2, extra: {enabled: false}}]}
  prod: {values: [prod.yaml]}
---
hooks: [{events: [prepare], command: touch, args: [ran]}]
releases:
- name: shop
  namespace: {{ .Environment.Name }}
  chart: ./web
  values: [values.yaml.gotmpl]
- name: extra
  chart: ./web
  condition: extra.enabled
- name: debug
  chart: ./web
  installed: {{ eq .Environment.Name "dev" }}
  set: [{name: sleep, value: {{ .Values | get "no.such" 9 }}}]
"""


def test_each_environment_has_its_own_releases_and_nothing_is_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    values = """\
sleep: {{ .StateValues.pause }}
token: {{ requiredEnv "TOKEN" }} {{ env "TOKEN" | default "none" }} {{ exec "touch" (list "ran") }}
"""
    files = {**chart("web"), "helmfile.yaml.gotmpl": ENVIRONMENTS, "values.yaml.gotmpl": values}
    loaded = loaded_from(tmp_path, files | {"prod.yaml": {"pause": 5, "extra": {"enabled": True}}})
    assert sleeps(loaded) == ["/debug-web 9", "/extra-web 1", "dev/shop-web 2", "prod/shop-web 5"]
    texts = [values.text for source in loaded.manifests for values in source.release.values]
    assert all("token: ${TOKEN} none ${exec}" in text for text in texts)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "helmfile",
    [
        "releases: [{name: shop, chart: web, values: [{sleep: 2}, values/shop.yaml]}]",
        """\
templates:
  app: {chart: ./web, values: ["values/{{ .Release.Name }}.yaml"]}
releases: [{name: shop, inherit: [{template: app}]}]
""",
        """\
templates:
  app: &app
    chart: ./web
    values: ['values/{{ `{{ .Release.Name }}` }}.yaml']
releases: [{name: shop, <<: *app}]
""",
        """\
bases: [base.yaml]
releases:
- name: shop
  chart: ./web
  values: [{sleep: {{ .Values.app.pause }}}]
""",
        """\
releases:
- name: shop
  chart: ./web
  values: [{{ readFile (printf "values/%s.yaml" "shop") | fromYaml | toJson }}]
""",
        """\
templates: {app: {chart: ./web, values: [{sleep: 4}]}}
defaultInherit: app
releases: [{name: shop}]
""",
        "helmfiles: [{path: apps/helmfile.yaml, values: [{pause: 4}]}]",
    ],
)
def test_the_ways_to_give_a_release_its_values(tmp_path, helmfile):
    files = {**chart("web"), "helmfile.yaml": helmfile, "values/shop.yaml": {"sleep": 4}}
    files["base.yaml"] = {"environments": {"default": {"values": [{"app": {"pause": 4}}]}}}
    if "helmfiles" in helmfile:
        nested = "releases: [{name: shop, chart: ../web, values: [{sleep: {{ .Values.pause }} }]}]"
        files["apps/helmfile.yaml"] = nested
    assert sleeps(loaded_from(tmp_path, files)) == ["/shop-web 4"]


def test_what_cannot_be_rendered_is_listed_and_the_rest_is_checked(tmp_path):
    releases = [
        {"name": "cache", "chart": "stable/cache"},
        {"name": "shop", "chart": "./web"},
        {"name": "spy", "chart": "./web", "values": ["spy.gotmpl"]},
    ]
    helmfile = {
        "environments": {"dev": {}, "gone": {"values": ["gone.yaml"]}},
        "releases": releases,
    }
    files = {**chart("web"), "helmfile.yaml": helmfile, "spy.gotmpl": '{{ readFile "../key" }}'}
    (tmp_path / "key").write_text("sleep: 3")
    loaded = loaded_from(tmp_path / "repository", files)
    assert sleeps(loaded) == ["/shop-web 1"]
    assert messages(loaded.unrendered) == [
        "helmfile.yaml: release cache: its chart is remote, and `--fetch` would download it",
        "helmfile.yaml: release spy: it reads ../key, which is outside the repository",
        "helmfile.yaml: environment gone: its values file gone.yaml is not here",
    ]


@pytest.mark.parametrize(
    ("helmfile", "cause"),
    [
        ("releases: [", "line 1 is not valid YAML"),
        ("releases: !!bool x", "not plain data"),
        ("releases: !!set {a}", "not plain data"),
        (
            "templates: {a: {inherit: [{template: a}]}}\ndefaultInherit: a\nreleases: [{}]",
            "inherit",
        ),
        ("releases: 3", "releases must be a list"),
        ("releases: [{name: shop, chart: ./typo}]", "there is no chart at typo"),
        ("bases: [helmfile.yaml]", "its bases include each other"),
        ("releases: []".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_broken_helmfile_is_a_problem(tmp_path, helmfile, cause):
    (message,) = messages(loaded_from(tmp_path, {"helmfile.yaml": helmfile}).problems)
    assert cause in message


@pytest.mark.parametrize(
    "helmfile",
    ["releases: [{name: shop, chart: ./web, values: [URL]}]", "helmfiles: [URL]", "bases: [URL]"],
)
def test_a_remote_file_is_listed_without_its_credentials(tmp_path, helmfile):
    text = helmfile.replace("URL", "'git::https://me:hunter2@git.example/a.git@b.yaml'")
    loaded = loaded_from(tmp_path, {**chart("web"), "helmfile.yaml": text})
    (message,) = messages([*loaded.unrendered, *loaded.problems])
    assert "https://***@git.example" in message


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ('values: [{sleep: "{{ requiredEnv "PAUSE" | int }}"}]', "${PAUSE}"),
        ('values: [{sleep: "{{ atoi (env "PAUSE") }}"}]', "${PAUSE}"),
        ("set: [{name: sleep, file: pause.txt}]", "6"),
    ],
)
def test_a_number_from_the_environment_is_unknown_and_one_from_a_file_is_read(
    tmp_path, fields, expected
):
    helmfile = f"releases:\n- name: shop\n  chart: ./web\n  {fields}\n"
    files = {**chart("web"), "helmfile.yaml.gotmpl": helmfile, "pause.txt": "6"}
    assert sleeps(loaded_from(tmp_path, files)) == [f"/shop-web {expected}"]


SHOP = "releases: [{name: shop, chart: ./web, %s}]"
PAUSED = SHOP % 'valuesTemplate: [{sleep: "{{ `{{ .Values.pause }}` }}"}]'


@pytest.mark.parametrize(
    ("helmfile", "expected"),
    [
        ("namespace: all\n" + SHOP % "namespace: own", ["all/shop-web 1"]),
        (
            SHOP % "condition: true, installed: yes, set: [{name: sleep, value: ''}]",
            ["/shop-web 1"],
        ),
        (SHOP % "conditionTemplate: 'false'", ["/release-web 1"]),
        (SHOP % "missingFileHandler: Warn, values: [/no/such.yaml]", ["/shop-web 1"]),
        ("releases: [{name: old, chart: ./web}]\n---\n" + SHOP % "", ["/shop-web 1"]),
        (
            "environments: {default: {values: [{pause: 4}]}}\n---\nvalues: [{pause: 2}]\n" + PAUSED,
            ["/shop-web 4"],
        ),
        (
            "environments: {default: {mergeStrategy: fallback, values: [{pause: 4}, {pause: 2}]}}\n"
            + PAUSED,
            ["/shop-web 4"],
        ),
        (
            "templates: {a: {values: [{sleep: 4}]}, b: {inherit: [{template: a}]}}\n"
            + SHOP % "inherit: [{template: b}]",
            ["/shop-web 4"],
        ),
        (
            "commonLabels: {pause: '4'}\n"
            + PAUSED.replace(".Values.pause", ".Release.Labels.pause"),
            ["/shop-web 4"],
        ),
        ("environments: {dev: {}}\nhelmfiles: [prod.yaml]\n" + SHOP % "", ["/shop-web 1"]),
    ],
)
def test_what_overrides_what(tmp_path, helmfile, expected):
    only_prod = "environments: {prod: {}}\nreleases: [{name: other, chart: ./web}]"
    files = {**chart("web"), "helmfile.yaml.gotmpl": helmfile, "prod.yaml": only_prod}
    assert sleeps(loaded_from(tmp_path, files)) == expected


def test_helm_gets_helmfile_s_flags_and_what_is_left_out_is_said(tmp_path):
    fields = "apiVersions: [a/v1], set: [{name: a, value: '{b,c}'}], secrets: [s.yaml]"
    files = {**chart("web"), "helmfile.yaml": "kubeVersion: 1.28.0\n" + SHOP % fields}
    loaded = loaded_from(tmp_path, files)
    (release,) = [source.release for source in loaded.manifests]
    assert release.set_flags == (r"--set=a=\{b\,c\}", "--api-versions=a/v1")
    assert release.kube_version == "1.28.0"
    assert messages(loaded.skipped) == [
        "helmfile.yaml: release shop is rendered without its `secrets`"
    ]


@pytest.mark.parametrize(
    "helmfile", [SHOP % "values: [../key]", "bases: [../key]", "helmfiles: [../k*]"]
)
def test_no_file_outside_the_repository_is_read(tmp_path, helmfile):
    (tmp_path / "key").write_text("sleep: 3")
    loaded = loaded_from(tmp_path / "own", {**chart("web"), "helmfile.yaml": helmfile})
    assert messages(loaded.unrendered)[0].endswith("which is outside the repository")
