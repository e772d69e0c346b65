"""`lameduck init`, which writes named rehearsals from what a repository holds."""

import contextlib
import tomllib
from pathlib import Path

import pytest
import yaml

from lameduck.manifests.releases.options import HelmOptions
from lameduck.workload.cluster import ClusterFacts
from lameduck.workload.selection import select_workload
from tests.support.cli import in_process
from tests.support.cluster import workload
from tests.support.manifests import obj
from tests.support.needs import need_programs
from tests.support.pods import pod_of

VALUE = "hunter2"
COMPOSE = f"""
services:
  web:
    build: {{context: ., dockerfile: docker/web}}
    ports: ["127.0.0.1:80:8080"]
    environment: [DATABASE_URL={VALUE}]
    depends_on: {{db: {{}}, migrate: {{condition: service_completed_successfully}}}}
  jobs: {{build: {{dockerfile: docker/web}}, command: celery worker}}
  migrate: {{build: {{dockerfile: docker/web}}}}
  seed: {{build: {{dockerfile: docker/web}}, profiles: [seed]}}
  db: {{image: postgres, environment: {{POSTGRES_PASSWORD: {VALUE}}}}}
"""


def deployment(name, image):
    made = workload(pod_of({"name": "app", "image": image, "env": [{"name": "A", "value": VALUE}]}))
    made["metadata"]["name"] = name
    return yaml.safe_dump(made)


@pytest.fixture
def init(tmp_path):
    """A function that runs `init` on some files, and returns the rehearsals by their names."""
    top = tmp_path / "shop"

    def run(files):
        for name, text in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(text)
        done = in_process("init", top)
        assert done.status == 0, done.stderr
        text = (top / ".lameduck.toml").read_text()
        assert VALUE not in text + done.said
        tables = tomllib.loads(text).get("rehearsal", [])
        if tables:
            assert in_process("rehearse", "--dry-run", cwd=top).status == 0
        return {each.pop("name"): each for each in tables}

    return run


def test_a_dockerfile_is_built_from_the_folder_that_it_copies(init):
    dockerfile = f"FROM a\nEXPOSE 1\nFROM b\nENV A={VALUE}\nCOPY go.mod /\nEXPOSE 9000/tcp\n"
    files = {"api/Dockerfile": dockerfile, "go.mod": "", "tests/Dockerfile": "FROM a"}
    assert init(files) == {"api": {"build": ".", "dockerfile": "api/Dockerfile", "port": 9000}}


def test_compose_gives_the_dependencies(init):
    found = init({"compose.yaml": COMPOSE, "docker/web": "FROM a\nEXPOSE 8080"})
    build = {"build": ".", "dockerfile": "docker/web"}
    compose = "docker compose -p lameduck-shop"
    assert found == {
        "web": {
            **build,
            "port": 8080,
            "setup": [
                f"{compose} -f compose.yaml {each}"
                for each in ("up -d --wait db", "run --rm migrate")
            ],
            "teardown": f"{compose} down -v",
            "network": "lameduck-shop_default",
        },
        "jobs": {**build, "command": ["celery", "worker"]},
    }


def test_a_workload_is_paired_with_its_own_image(init):
    files = {
        "k8s/web.yaml": deployment("web", "acme/shop_web:1"),
        "k8s/db.yaml": deployment("db", "postgres:16"),
        "web/Dockerfile": "FROM a",
    }
    assert init(files) == {"web": {"filename": "k8s", "workload": "deployment/web", "build": "web"}}


def test_a_chart_is_rendered(init):
    need_programs("helm")
    files = {
        "chart/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0",
        "chart/templates/web.yaml": deployment("web", "acme/storefront"),
        "Dockerfile": "FROM a",
    }
    assert init(files) == {"web": {"filename": "chart", "workload": "deployment/web", "build": "."}}


CHART = {
    "chart/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0",
    "chart/values.yaml": "image: default",
    "chart/templates/web.yaml": deployment("web", "{{ .Values.image }}"),
    "envs/prod.yaml": "image: deployed",
    ".git/HEAD": "",
}


def application(name="web", **helm):
    source = {"repoURL": "https://git.example/shop.git", "path": "chart", "helm": helm}
    spec = {"source": source, "destination": {"namespace": name}}
    return yaml.safe_dump(obj("Application", spec, name=name, api="argoproj.io/v1alpha1"))


@pytest.mark.costly
@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"apps.yaml": application(valueFiles=["../envs/prod.yaml"])}, "chart"),
        (
            {"chart/values-dev.yaml": "image: a", "chart/values-prod.yaml": "image: deployed"},
            "chart",
        ),
        ({"apps.yaml": application(valuesObject={"image": "deployed"})}, "apps.yaml"),
        (
            {"apps.yaml": application(parameters=[{"name": "image", "value": "deployed"}])},
            "apps.yaml",
        ),
    ],
    ids=["a values file", "production's file", "inline values", "a parameter"],
)
def test_a_chart_is_rehearsed_with_the_values_of_its_release(init, tmp_path, files, source):
    need_programs("helm")
    (found,) = init(CHART | files).values()
    assert found["filename"] == source
    helm = HelmOptions(tuple(found.get("values", ())))
    with contextlib.chdir(tmp_path / "shop"):
        web = select_workload([Path(source)], None, helm, ClusterFacts(), found["workload"])
    assert web.workload.containers[0].at["image"].text() == "deployed"


def test_a_release_that_cannot_be_rendered_alone_is_left_for_review(init, tmp_path):
    need_programs("helm")
    both = "---\n".join(application(name, valuesObject={"image": VALUE}) for name in "ab")
    assert init(CHART | {"apps.yaml": both}) == {}
    assert "apps.yaml deploys it with more" in (tmp_path / "shop/.lameduck.toml").read_text()


def test_a_procfile_gives_commands_without_their_variables(init):
    procfile = f"""
web: A="{VALUE} x" gunicorn app:app --bind :${{PORT:-5000}}
worker: celery worker -c $WORKERS
release: ./migrate
chained: cd x && lower={VALUE} ./run
flagged: ./run --password {VALUE}
defaulted: ./run ${{A:-{VALUE}}}
cache: redis-cli -a {VALUE} monitor
"""
    found = init({"Procfile": procfile, "package.json": '{"scripts": {"start": "node ."}}'})
    assert {name: each["command"] for name, each in found.items()} == {
        "web": ["gunicorn", "app:app", "--bind", ":8000"],
        "worker": ["sh", "-c", "exec celery worker -c $WORKERS"],
    }
    assert found["web"]["url"] == "http://127.0.0.1:8000/"


def test_a_package_starts_with_its_own_tool_beside_published_services(init):
    files = {
        "site/package.json": f'{{"scripts": {{"start": "A={VALUE} node ."}}}}',
        "site/yarn.lock": "",
        "compose.yaml": "services: {db: {image: postgres, ports: ['5432:5432']}}",
    }
    site = init(files)["site"]
    assert (site["directory"], site["command"]) == ("site", ["yarn", "start"])
    assert site["setup"].endswith("-f ../compose.yaml up -d --wait db")


def test_a_name_cannot_add_a_key_and_a_broken_file_stops_no_other(init):
    odd = 'a"\nsetup = "x'
    files = {f"{odd}/Dockerfile": "FROM a", "compose.yaml": f"a: [{VALUE}", "b/package.json": "{"}
    assert init(files) == {"a-setup-x": {"build": odd}}


def test_nothing_is_overwritten_and_the_printed_text_can_be_appended(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM a")
    (file := tmp_path / ".lameduck.toml").write_text("routing-delay = 3")
    in_process("init", tmp_path).assert_refused("exists already")
    printed = in_process("init", "--print", tmp_path).stdout
    assert file.read_text() == "routing-delay = 3"
    assert tomllib.loads(file.read_text() + printed).keys() == {"routing-delay", "rehearsal"}
    file.write_text(file.read_text() + printed)
    assert in_process("init", "--print", tmp_path).stdout == ""


def test_a_repository_with_no_service_gets_no_file(tmp_path):
    in_process("init", tmp_path).assert_refused("nothing to rehearse")
    assert not list(tmp_path.iterdir())


def with_database(db, rest=""):
    services = f"web: {{build: ., depends_on: [proxy]}}, proxy: {{depends_on: [db]}}, db: {db}"
    return {"Dockerfile": "FROM a", "compose.yaml": f"services: {{{services}}}\n{rest}"}


def test_fixed_names_and_published_ports_are_overridden(init):
    files = with_database(
        "{container_name: db, volumes: ['data:/data', './conf:/conf:ro', /tmp]}",
        "networks: {default: {name: live}}\nvolumes: {data: {external: true}}",
    )
    web = init(files | {"compose.override.yml": "services: {db: {ports: ['1:1']}}"})["web"]
    assert web["setup"] == (
        """echo '{services: {"db": {container_name: !reset null, ports: !reset []}}, """
        """networks: {"default": {name: "lameduck-shop_default", external: false}}, """
        """volumes: {"data": {name: "lameduck-shop_data", external: false}}}' | docker compose """
        "-p lameduck-shop -f compose.yaml -f compose.override.yml -f - up -d --wait proxy"
    )
    assert web["network"] == "lameduck-shop_default"
    assert web["teardown"] == "docker compose -p lameduck-shop down -v"


@pytest.mark.parametrize(
    "db",
    [
        "{volumes: ['./data:/data']}",
        "{volumes: ['${DATA:-./data}:/data']}",
        "{volumes: [{type: bind, source: ./data, target: /data}]}",
        "{volumes: ['nfs:/data']}",
        "{network_mode: host}",
        "{extends: {file: other.yaml, service: db}}",
        "{depends_on: [included]}",
    ],
)
def test_a_dependency_that_could_reach_live_data_is_commented_out(init, tmp_path, db):
    assert init(with_database(db, "volumes: {nfs: {driver_opts: {type: nfs}}}")) == {}
    assert "could touch your own data" in (tmp_path / "shop/.lameduck.toml").read_text()


def test_skaffold_and_the_nearest_telling_folder_name_an_image(init, tmp_path):
    files = {
        "k8s/cart.yaml": deployment("cart", "acme/cart"),
        "skaffold.yaml": "a: 1\n---\nbuild: {artifacts: [{image: acme/cart, context: basket}]}",
        "basket/Dockerfile": "FROM a",
        "src/mail/src/Dockerfile": "FROM a",
    }
    builds = {name: each["build"] for name, each in init(files).items()}
    assert builds == {"cart": "basket", "mail": "src/mail/src"}
    assert "add `port`" in (tmp_path / "shop/.lameduck.toml").read_text()


def test_skaffolds_builder_decides_which_dockerfile_is_used(init):
    jib, kaniko = "{image: a, context: a, jib: {}}", "{image: b, kaniko: {dockerfile: b.docker}}"
    files = {
        "skaffold.yaml": f"build: {{artifacts: [{jib}, {kaniko}]}}",
        "a/Dockerfile": "FROM a",
        "b.docker": "FROM b",
    }
    assert init(files) == {"b": {"build": ".", "dockerfile": "b.docker"}}


def test_a_port_comes_from_the_health_check_or_the_override_file(init):
    check = "{test: [CMD, curl, 'http://localhost:8000/up/']}"
    files = {
        "Dockerfile": "FROM a",
        "compose.yml": f"services: {{a: {{build: ., healthcheck: {check}}}, b: {{build: .}}}}",
        "compose.override.yml": "services: {b: {ports: ['80:81'], command: dev}}",
    }
    assert init(files) == {
        "a": {"build": ".", "port": 8000, "ready-path": "/up/"},
        "b": {"build": ".", "port": 81},
    }
