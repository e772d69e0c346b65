"""The releases of Argo CD Applications and ApplicationSets."""

import pytest

from lameduck.manifests.releases.repositories import Repositories
from tests.support.charts import application, chart, loaded_from, messages, sleeps
from tests.support.manifests import as_yaml, deployment, obj, write

pytestmark = pytest.mark.slow

URL = "https://git.example/team/deploy.git"


def helm(**options):
    return {"repoURL": URL, "path": "charts/web", "helm": options}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "store/shop-web 1"),
        ({"releaseName": "own", "valueFiles": ["big.yaml"]}, "store/own-web 2"),
        ({"valueFiles": ["big.yaml", "/envs/prod.yaml"]}, "store/shop-web 3"),
        ({"valueFiles": ["none.yaml"], "ignoreMissingValueFiles": True}, "store/shop-web 1"),
        ({"valueFiles": ["/$ARGOCD_APP_SOURCE_PATH/bi?.yaml$UNSET"]}, "store/shop-web 2"),
        ({"valueFiles": ["values.yaml", "[bv]*.yaml"]}, "store/shop-web 2"),
        ({"fileParameters": [{"name": "sleep", "path": "pause"}]}, "store/shop-web 8"),
        ({"valueFiles": ["big.yaml"], "values": "sleep: 4"}, "store/shop-web 4"),
        ({"values": "sleep: 4", "valuesObject": {"sleep": 5}}, "store/shop-web 5"),
        (
            {"values": "sleep: 4", "parameters": [{"name": "sleep", "value": "6"}]},
            "store/shop-web 6",
        ),
    ],
)
def test_a_chart_is_judged_by_its_application_alone(tmp_path, options, expected):
    files = {"charts/web/big.yaml": {"sleep": 2}, "envs/prod.yaml": {"sleep": 3}}
    files["charts/web/pause"] = "8"
    files |= {**chart("charts/web"), "argo/shop.yaml": application(source=helm(**options))}
    assert sleeps(loaded_from(tmp_path, files)) == [expected]


def test_inline_values_keep_their_types(tmp_path):
    template = (
        "{{ if .Values.off }}{{ fail `a string` }}{{ end }}{{ if ne .Values.at `22:22` }}x{{ end }}"
    )
    source = helm(valuesObject={"off": False, "at": "AT"})
    files = {**chart("charts/web"), "charts/web/templates/test.yaml": template}
    files["app.yaml"] = as_yaml(application(source=source)).replace("AT", "22:22")
    assert sleeps(loaded_from(tmp_path, files)) == ["store/shop-web 1"]


def test_a_published_chart_of_this_repository_takes_values_from_a_second_source(tmp_path):
    published = {"repoURL": "https://charts.example", "chart": "web", "targetRevision": "1.*"}
    sources = [
        {**published, "helm": {"valueFiles": ["$own/prod.yaml"]}},
        {"repoURL": URL, "ref": "own"},
    ]
    files = {**chart("web"), "prod.yaml": {"sleep": 7}, "app.yaml": application(sources=sources)}
    assert sleeps(loaded_from(tmp_path, files)) == ["store/shop-web 7"]


def app_of_apps():
    template = as_yaml(application(source=helm(values="sleep: SLEEP")))
    return {
        **chart("charts/web"),
        "charts/apps/Chart.yaml": {"apiVersion": "v2", "name": "apps", "version": "1.0.0"},
        "charts/apps/values.yaml": {"sleep": 2},
        "charts/apps/templates/shop.yaml": template.replace("SLEEP", "{{ .Values.sleep }}"),
    }


def test_applications_that_a_chart_renders_are_read_for_each_environment(tmp_path):
    files = {
        f"charts/apps/values-{env}.yaml": {"sleep": n} for env, n in (("prod", 8), ("paris", 9))
    }
    loaded = loaded_from(tmp_path, app_of_apps() | files)
    assert sleeps(loaded) == ["store/shop-web 8", "store/shop-web 9"]
    assert {each.release.environment for each in loaded.manifests} == {"prod", "paris"}


def test_a_root_application_that_renders_itself_replaces_its_own_defaults(tmp_path):
    source = {"repoURL": URL, "path": "charts/apps", "helm": {"values": "sleep: 6"}}
    files = app_of_apps() | {"charts/apps/templates/root.yaml": application("root", source=source)}
    assert sleeps(loaded_from(tmp_path, files)) == ["store/shop-web 6"]


def test_a_base_that_is_deployed_is_built_with_the_applications_changes(tmp_path):
    path = "/spec/template/spec/containers/0/lifecycle/preStop/sleep/seconds"
    patch = {
        "target": {"kind": "Deployment"},
        "patch": f"- {{op: replace, path: {path}, value: 9}}",
    }
    kustomize = {"namePrefix": "eu-", "patches": [patch], "images": ["shop/web=mirror/web:2"]}
    files = {
        "base/web.yaml": deployment(hook=1),
        "base/kustomization.yaml": {"resources": ["web.yaml"]},
        "dev/kustomization.yaml": {"resources": ["../base"], "namespace": "dev"},
        "app.yaml": application(source={"repoURL": URL, "path": "base", "kustomize": kustomize}),
    }
    loaded = loaded_from(tmp_path, files)
    assert sleeps(loaded) == ["dev/web 1", "store/eu-web 9"]
    assert any("mirror/web:2" in source.text for source in loaded.manifests)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (
            {"repoURL": "https://charts.example", "chart": "web", "targetRevision": "2.0.0"},
            "--fetch",
        ),
        (
            {"repoURL": "https://me:hunter2@git.example/other", "path": "charts/web"},
            "***@git.example/other",
        ),
        ({"repoURL": URL, "path": "charts/web", "plugin": {"name": "cue"}}, "plugin"),
    ],
)
def test_a_release_that_cannot_be_had_is_listed_and_replaces_no_chart(tmp_path, source, reason):
    files = {**chart("charts/web"), "app.yaml": application(source=source)}
    loaded = loaded_from(tmp_path, files | {".git/config": f'[remote "origin"]\n url = {URL}\n'})
    assert sleeps(loaded) == ["/release-web 1"]
    (message,) = messages(loaded.unrendered)
    assert message.startswith("app.yaml: Application/shop: ")
    assert reason in message


def test_a_missing_values_file_is_a_problem(tmp_path):
    files = {**chart("charts/web"), "app.yaml": application(source=helm(valueFiles=["no.yaml"]))}
    expected = "app.yaml: Application/shop: there is no values file charts/web/no.yaml"
    assert messages(loaded_from(tmp_path, files).problems) == [expected]


def application_set(generators, name, sleep, **spec):
    template = application(name, source=helm(values=f"sleep: {sleep}"))
    spec = {"generators": generators, "template": template, **spec}
    return obj("ApplicationSet", spec, name="all", api="argoproj.io/v1alpha1")


LISTED = {"list": {"elements": [{"env": "eu", "pause": "2"}, {"env": "us", "pause": "3"}]}}
FOLDERS = {"git": {"repoURL": URL, "directories": [{"path": "envs/*"}]}}
FILES = {"git": {"repoURL": URL, "files": [{"path": "envs/*/config.json"}]}}


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (application_set([LISTED], "{{env}}", "{{ pause }}"), ["eu-web 2", "us-web 3"]),
        (
            application_set([LISTED], "{{ .env }}", "{{ add .pause 1 }}", goTemplate=True),
            ["eu-web 3", "us-web 4"],
        ),
        (
            application_set([LISTED | {"selector": {"matchLabels": {"env": "us"}}}], "{{env}}", 5),
            ["us-web 5"],
        ),
        (application_set([FILES], "{{path.basename}}", "{{app.pause}}"), ["a-web 7"]),
        (
            application_set(
                [{"matrix": {"generators": [LISTED, FOLDERS]}}],
                "{{.env}}-{{.path.basename}}",
                4,
                goTemplate=True,
            ),
            ["eu-a-web 4", "us-a-web 4"],
        ),
    ],
)
def test_an_application_set_makes_a_release_of_each_element(tmp_path, made, expected):
    files = {**chart("charts/web"), "set.yaml": made, "envs/a/config.json": '{"app": {"pause": 7}}'}
    assert sleeps(loaded_from(tmp_path, files)) == [f"store/{each}" for each in expected]


def test_a_generator_that_needs_a_cluster_is_listed_and_stops_no_other(tmp_path):
    made = application_set([{"clusters": {}}, LISTED], "{{env}}", 2)
    loaded = loaded_from(tmp_path, {**chart("charts/web"), "set.yaml": made})
    assert sleeps(loaded) == ["store/eu-web 2", "store/us-web 2"]
    assert "clusters generator" in messages(loaded.unrendered)[0]


def folders(*globs):
    return {"directories": [{"path": g.lstrip("!"), "exclude": g[0] == "!"} for g in globs]}


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"files": [{"path": "envs/**.json"}]}, ["a", "c"]),
        ({"files": [{"path": "envs/*/config.json"}]}, ["a", "c"]),
        ({"files": [{"path": "none/*.json"}]}, []),
        (folders("."), []),
        (folders("envs/**"), ["a", "b"]),
        (folders("envs/*/*", "!envs/b*"), ["c"]),
    ],
    ids=str,
)
def test_a_git_generator_matches_as_argo_cd_does(tmp_path, entries, expected):
    made = application_set([{"git": {"repoURL": URL, **entries}}], "{{path.basenameNormalized}}", 2)
    files = {**chart("charts/web"), "set.yaml": made, ".git/config": f"url = {URL}"}
    files |= {"envs/a/config.json": "{}", "envs/b/_C/config.json": "{}", "envs/.old/d/e": ""}
    found = [f"store/{each}-web 2" for each in expected] or ["/release-web 1"]
    assert sleeps(loaded_from(tmp_path, files)) == found


def test_a_generator_s_template_overrides_only_with_what_it_sets(tmp_path):
    template = {"spec": {"destination": {"namespace": "own"}, "source": {"path": ""}}}
    listed = {"list": {"elements": [{"env": "EU_1"}], "template": template}}
    made = application_set([listed], "{{ normalize .env }}", 2, goTemplate=True)
    files = {**chart("charts/web"), "set.yaml": made}
    assert sleeps(loaded_from(tmp_path, files)) == ["own/eu-1-web 2"]


def test_a_matrix_is_refused_before_it_is_made_whole(tmp_path):
    many = {"list": {"elements": [{"a": n} for n in range(1000)]}}
    made = application_set([{"matrix": {"generators": [many, many]}}], "a", 2)
    (message,) = messages(loaded_from(tmp_path, {"set.yaml": made}).problems)
    assert "more than 5,000 Applications" in message


def test_a_folder_with_a_chart_and_a_kustomization_is_built_with_its_prefix_replaced(tmp_path):
    kustomize = {"namePrefix": "eu-", "commonLabels": {"a": "b"}, "labelWithoutSelector": True}
    files = {
        **chart("web"),
        "web/plain.yaml": deployment(hook=7),
        "web/kustomization.yaml": {"resources": ["plain.yaml"], "namePrefix": "own-"},
        "apps.yaml": [
            application(source={"repoURL": URL, "path": "web"}),
            application("eu", source={"repoURL": URL, "path": "web", "kustomize": kustomize}),
        ],
    }
    loaded = loaded_from(tmp_path, files)
    assert {"store/eu-web 7", "store/own-web 7"} <= set(sleeps(loaded))
    assert sum(source.text.count(" a: b") for source in loaded.manifests if source.build) == 1


@pytest.mark.parametrize(
    "source",
    [
        helm(valueFiles=["../../../private/values.yaml"]),
        helm(valueFiles=["/link/*.yaml"]),
        helm(fileParameters=[{"name": "sleep", "path": "/link/values.yaml"}]),
        {"repoURL": URL, "path": "link"},
    ],
)
def test_nothing_outside_the_repository_is_read(tmp_path, source):
    files = {**chart("charts/web"), "app.yaml": application(source=source)}
    (write(tmp_path / "own", files) / "link").symlink_to(tmp_path / "private")
    write(tmp_path, {"private/values.yaml": {"sleep": 9}})
    (message,) = messages(loaded_from(tmp_path / "own", {}).unrendered)
    assert message.endswith("which is outside the repository")


def test_a_source_that_cannot_be_had_stops_no_other(tmp_path):
    remote = {"repoURL": "https://charts.example", "chart": "db", "targetRevision": "2.0.0"}
    app = application(sources=[remote, helm(values="sleep: 4")])
    loaded = loaded_from(tmp_path, {**chart("charts/web"), "app.yaml": app})
    assert (sleeps(loaded), len(loaded.unrendered)) == (["store/shop-web 4"], 1)


def test_an_unforeseen_error_is_a_problem_that_quotes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(Repositories, "root_of", lambda *_: {}["hunter2"])
    (message,) = messages(loaded_from(tmp_path, {"app.yaml": application(source=helm())}).problems)
    assert "bug in lameduck (KeyError)" in message
    assert "hunter2" not in message


def test_an_override_file_beside_the_chart_is_merged_into_the_source(tmp_path):
    override = {"helm": {"parameters": [{"name": "sleep", "value": "9"}]}}
    files = {**chart("charts/web"), "charts/web/.argocd-source-shop.yaml": override}
    files["apps.yaml"] = [
        application(name, source=helm(values="sleep: 2")) for name in ("shop", "b")
    ]
    assert sleeps(loaded_from(tmp_path, files)) == ["store/b-web 2", "store/shop-web 9"]
