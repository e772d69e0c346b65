"""A chart's values when it has no release, its dependencies, and what --fetch downloads."""

import base64
import functools
import http.server
import subprocess
import threading

import pytest

from lameduck.manifests.releases.options import ChartSettings
from tests.support.charts import application, chart, loaded_from, messages, sleeps
from tests.support.manifests import deployment, write
from tests.support.needs import need_programs

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def own_helm_home(tmp_path_factory, monkeypatch):
    for name in ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path_factory.mktemp("helm")))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["values-prod.yaml", "values.staging.yaml"], [2, 3]),
        (["values/dev.yaml"], [1, 2]),
        (["values-prod.secrets.yaml", "values-example.yaml"], [1]),
    ],
)
def test_values_files_that_are_named_after_environments_are_releases(tmp_path, names, expected):
    files = {f"web/{name}": {"sleep": number} for number, name in enumerate(names, start=2)}
    assert sleeps(loaded_from(tmp_path, chart("web") | files)) == [
        f"/release-web {n}" for n in expected
    ]


def test_the_defaults_are_checked_if_an_environments_file_does_not_render(tmp_path):
    loaded = loaded_from(tmp_path, chart("web") | {"web/values-prod.yaml": "sleep: ["})
    assert sleeps(loaded) == ["/release-web 1"]
    (message,) = messages(loaded.unrendered)
    assert "environment prod" in message
    assert "web/values-prod.yaml" in message


def test_the_config_file_gives_a_chart_its_releases(tmp_path):
    tables = (
        ChartSettings(tmp_path / "web", (tmp_path / "eu.yaml",), (), "eu", "store"),
        ChartSettings(tmp_path / "web", sets=("sleep=3",)),
    )
    files = {**chart("web"), **chart("api", "api"), "eu.yaml": {"sleep": 2}}
    loaded = loaded_from(tmp_path, files, charts=tables)
    assert sleeps(loaded) == ["/release-api 1", "/release-web 3", "store/eu-web 2"]
    assert sleeps(loaded_from(tmp_path, {}, release_name="own")) == ["/own-api 1", "/own-web 1"]


def needing(version="2.x.x", repository="https://charts.example", **fields):
    return [{"name": "cache", "version": version, "repository": repository, **fields}]


@pytest.mark.parametrize(
    ("dependencies", "is_found"),
    [
        (needing(), True),
        (needing(">= 2.1, < 3"), True),
        (needing(repository="file://../lib/cache"), True),
        (needing("3.x.x"), False),
    ],
)
def test_a_dependency_comes_from_the_same_repository_if_its_version_fits(
    tmp_path, dependencies, is_found
):
    files = chart("web", dependencies=dependencies, values={"cache": {"sleep": 7}})
    files |= chart("lib/cache", "cache", "2.4.0")
    loaded = loaded_from(tmp_path, files)
    assert ("/release-cache 7" in sleeps(loaded), not loaded.unrendered) == (is_found, is_found)
    assert "/release-web 1" in sleeps(loaded)
    assert not (tmp_path / "web/charts").exists()


@pytest.mark.parametrize(
    ("fields", "values", "is_needed"),
    [
        ({"condition": "cache.enabled"}, {"cache": {"enabled": False}}, False),
        ({"condition": "ha.enabled", "alias": "ha"}, {"ha": {"enabled": False}}, False),
        ({"tags": ["extras"]}, {"tags": {"extras": False}}, False),
        ({"condition": "cache.enabled"}, {"cache": {"enabled": True}}, True),
    ],
)
def test_a_missing_dependency_is_listed_only_if_it_is_switched_on(
    tmp_path, fields, values, is_needed
):
    loaded = loaded_from(tmp_path, chart("web", dependencies=needing(**fields), values=values))
    assert sleeps(loaded) == ["/release-web 1"]
    listed = ["web: its dependency cache is remote, and `--fetch` would download it"]
    assert messages(loaded.unrendered) == (listed if is_needed else [])


def test_a_chart_that_cannot_render_without_its_library_names_the_flag(tmp_path):
    files = chart("web", dependencies=needing()) | {
        "web/templates/a.yaml": '{{ include "lib.x" . }}'
    }
    (message,) = messages(loaded_from(tmp_path, files).problems)
    assert 'no template "lib.x"' in message
    assert message.endswith("without cache, which `--fetch` would download")


def test_helms_error_keeps_its_cause_and_hides_secret_values(tmp_path):
    files = chart("web") | {"web/templates/a.yaml": "a: {{ .Values.site.region }}"}
    assert "nil pointer" in messages(loaded_from(tmp_path, files).problems)[0]
    files = {
        "web/templates/a.yaml": "{{ fail .Values.db.password }}",
        "own.yaml": "db: {password: hunter2}\n---\nsleep: 2\n",
    }
    (message,) = messages(loaded_from(tmp_path, files, values=("own.yaml",)).problems)
    assert message.endswith(": ***")


def test_linked_folders_are_read_once(tmp_path):
    write(tmp_path / "elsewhere", {"api.yaml": deployment(name="api", hook=2)})
    top = write(tmp_path / "top", {"real/web.yaml": deployment(hook=1)})
    for name, target in (("a", "real"), ("shared", "../elsewhere"), ("real/up", "../..")):
        (top / name).symlink_to(target)
    loaded = loaded_from(top, {})
    assert [source.name for source in loaded.manifests] == ["real/web.yaml", "shared/api.yaml"]


class PrivateRepository(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}":
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *args):
        pass


@pytest.fixture
def repository(tmp_path_factory):
    """A Helm repository on loopback that needs the login which `helm repo add` has stored."""
    need_programs("helm")
    folder = write(tmp_path_factory.mktemp("remote"), chart("source", "cache", "2.4.0"))
    handler = functools.partial(PrivateRepository, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        login = f"repo add own {server.url} --username=me --password=pw"
        for command in ("package source", "repo index .", login):
            subprocess.run(["helm", *command.split()], cwd=folder, check=True, capture_output=True)
        server.paths.clear()
        yield server
        server.shutdown()


def test_only_fetch_downloads_and_only_what_is_switched_on(tmp_path, repository):
    unused = {"name": "unused", "version": "1.0.0", "repository": repository.url, "condition": "on"}
    source = {"repoURL": repository.url, "chart": "cache", "targetRevision": "2.4.0"}
    files = chart(
        "web", dependencies=[*needing(repository=repository.url), unused], values={"on": False}
    )
    files["app.yaml"] = application(source=source | {"helm": {"values": "sleep: 5"}})
    assert (len(loaded_from(tmp_path, files).unrendered), repository.paths) == (2, [])
    loaded = loaded_from(tmp_path, files, may_fetch=True)
    assert sleeps(loaded) == ["/release-cache 1", "/release-web 1", "store/shop-cache 5"]
    assert (loaded.unrendered, set(repository.paths)) == ([], {"/cache-2.4.0.tgz"})


def test_fetch_takes_a_chart_from_another_git_repository(tmp_path, monkeypatch):
    remote = write(tmp_path / "other", chart("web", values={"sleep": 8}))
    for command in ("init", "add .", "-c user.name=a -c user.email=a@example commit -m.", "tag v1"):
        subprocess.run(["git", *command.split()], cwd=remote, check=True, capture_output=True)
    rewrite = {
        "COUNT": "1",
        "KEY_0": f"url.file://{tmp_path}/.insteadOf",
        "VALUE_0": "https://git.example/",
    }
    for name, value in rewrite.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    source = {"repoURL": "https://git.example/other", "path": "web", "targetRevision": "v1"}
    files = {"app.yaml": application(source=source), ".git/config": "url = git@git.example:own"}
    assert sleeps(loaded_from(tmp_path / "own", files, may_fetch=True)) == ["store/shop-web 8"]


def test_a_kustomization_with_a_chart_is_built_if_the_chart_is_here(tmp_path):
    listed = {"name": "web", "releaseName": "own", "valuesInline": {"sleep": 4}}
    files = {**chart("app/charts/web"), "app/kustomization.yaml": {"helmCharts": [listed]}}
    remote = listed | {"repo": "https://charts.example", "version": "1.0.0"}
    loaded = loaded_from(tmp_path, files | {"far/kustomization.yaml": {"helmCharts": [remote]}})
    assert sleeps(loaded) == ["/own-web 4"]
    assert "--fetch" in messages(loaded.unrendered)[0]


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ('{"properties": {"host": {"pattern": "^[a-z.]+$"}}}', "host: ${DOMAIN}"),
        ('{"$ref": "http://127.0.0.1:9/schema.json"}', "host: shop"),
    ],
)
def test_a_schema_that_cannot_judge_the_values_does_not_stop_the_check(tmp_path, schema, values):
    files = chart("web") | {"web/values.schema.json": schema, "own.yaml": values}
    assert sleeps(loaded_from(tmp_path, files, values=("own.yaml",))) == ["/release-web 1"]
