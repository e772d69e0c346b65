"""What `check` says it did not cover, how it folds and ranks findings, and its gate on ignores."""

import io
import re
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from lameduck.check import run
from lameduck.images.description import Image
from lameduck.images.repository import RepositoryImages
from lameduck.manifests.source import Problem
from lameduck.output.check.progress import RenderingBar
from tests.support.cli import in_process
from tests.support.manifests import as_yaml, container, deployment, obj, service, write
from tests.support.needs import need_programs

FORMATS = ["text", "json", "sarif", "github", "junit"]
KNOWN = deployment(command=["gunicorn", "app:app"], spec={})
CHART = "apiVersion: v2\nname: {}\nversion: 1.0.0\n"


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_says_what_was_relied_on_and_what_is_not_known(tmp_path, monkeypatch, form):
    def image(self, reference):
        return Image(dockerfile="web/Dockerfile" if reference == "shop/web:1" else None)

    monkeypatch.setattr(RepositoryImages, "image", image)
    web = deployment(container("other", "shop/mystery:2"), command=["gunicorn", "a:b"], spec={})
    job = deployment(kind="Job", name="once", image="shop/migrate:1")
    write(tmp_path, {"web.yaml": [web, job], ".lameduck.toml": 'fail-on = "warning"'})
    run = in_process("check", ".", "--format", form, cwd=tmp_path)
    assert run.status == 0
    if form == "json":
        assert run.json["config"] == ".lameduck.toml"
        assert run.json["containers"] == 2
        assert run.json["unknown_programs"] == [{"image": "shop/mystery:2", "containers": 1}]
        assert run.json["dockerfiles"] == [{"image": "shop/web:1", "file": "web/Dockerfile"}]
    else:
        assert "Config: .lameduck.toml" in run.stdout
        assert "Dockerfile: web/Dockerfile, for shop/web" in run.stdout
        assert "in 1 of 2 containers, from shop/mystery." in words(run.stdout)


@pytest.fixture
def two_unrendered(monkeypatch):
    problems = [Problem(f"apps/{n}.yaml", 1, f"{n} needs --fetch") for n in ("dns", "mail")]
    real = run.check
    monkeypatch.setattr(run, "check", lambda *asked: replace(real(*asked), unrendered=problems))


@pytest.mark.usefixtures("two_unrendered")
@pytest.mark.parametrize("form", FORMATS)
def test_a_release_that_was_not_rendered_is_listed_and_is_no_pass(form):
    run = in_process("check", "-", "--format", form, stdin=as_yaml(KNOWN))
    assert run.status == 3
    assert "apps/mail.yaml" in (run.stderr if form == "text" else run.stdout)
    summary = words(run.stdout if form == "text" else run.stderr)
    assert "2 releases or templates were not rendered in full" in summary
    assert "`--fetch` would download it." in summary


@pytest.mark.usefixtures("two_unrendered")
@pytest.mark.parametrize(
    ("objects", "flags", "status"),
    [(service(), [], 3), (deployment(hook=40), [], 1), (KNOWN, ["--fail-on=never"], 0)],
)
def test_the_status_beside_releases_that_were_not_rendered(objects, flags, status):
    run = in_process("check", "-", *flags, stdin=as_yaml(objects))
    assert run.status == status
    assert run.stderr == (
        "Not rendered: apps/dns.yaml:1: dns needs --fetch\n  Likewise 1 more: apps/mail.yaml:1\n"
    )


def test_a_chart_that_renders_none_of_its_own_workloads_is_no_pass(tmp_path):
    need_programs("helm")
    optional = f"{{{{ if .Values.host }}}}\n{as_yaml(KNOWN)}{{{{ end }}}}\n"
    files = {f"{name}/Chart.yaml": CHART.format(name) for name in ("app", "bare", "umbrella")}
    for name in ("app", "umbrella"):
        files[f"{name}/charts/db/Chart.yaml"] = CHART.format("db")
        files[f"{name}/charts/db/templates/db.yaml"] = deployment(name="db", kind="StatefulSet")
    write(tmp_path, files | {f"{name}/templates/web.yaml": optional for name in ("app", "bare")})
    run = in_process("check", ".", "--format=json", cwd=tmp_path)
    assert (run.status, [each["file"] for each in run.json["problems"]]) == (2, ["app", "bare"])
    assert run.stderr.count("rendered none of its own workloads") == 1
    assert in_process("check", "app", "--set=host=a", cwd=tmp_path).status == 0


def application(name, **source):
    spec = {"source": {"repoURL": "https://charts.example", **source}}
    return obj("Application", spec, name=name) | {"apiVersion": "argoproj.io/v1alpha1"}


def test_releases_with_one_reason_are_each_named_under_it(tmp_path):
    files = {f"{n}.yaml": application(n, chart="far", targetRevision="1.0.0") for n in "abc"}
    files["d/c.yaml"] = files["c.yaml"]
    write(tmp_path, files | {"e.yaml": application("e", path=".", plugin={"name": "x"})})
    run = in_process("check", ".", cwd=tmp_path)
    assert run.status == 3
    assert "  Likewise 3 more: b, c (c.yaml:1), c (d/c.yaml:1)\n" in run.stderr
    assert "Application/e: a plugin renders it" in run.stderr
    assert "`--fetch` would download that for 4 of them." in words(run.stdout)


def test_a_finding_names_its_environments_and_one_of_them_may_run_nothing(tmp_path):
    need_programs("helm")
    template = f"{{{{ if .Values.host }}}}\n{as_yaml(deployment(hook=40, spec={}))}{{{{ end }}}}\n"
    files = {"web/Chart.yaml": CHART.format("web"), "web/templates/web.yaml": template}
    hosts = {"dev": "a", "prod": "b", "qa": "''"}
    write(tmp_path, files | {f"web/values-{k}.yaml": f"host: {v}" for k, v in hosts.items()})
    run = in_process("check", ".", cwd=tmp_path)
    assert (run.status, run.stdout.count("hook-exceeds-grace")) == (1, 1)
    assert "In web for prod and dev." in run.stdout
    found = in_process("check", ".", "--format=json", cwd=tmp_path).json["findings"]
    assert [(each["release"], each["is_repeat"]) for each in found] == [
        ({"name": "release", "environment": "dev", "declared_in": None}, True),
        ({"name": "release", "environment": "prod", "declared_in": None}, False),
    ]


def test_a_workload_in_several_overlays_is_shown_once(tmp_path):
    need_programs("kustomize")
    files = {"base/web.yaml": deployment(hook=40, spec={})}
    files["base/kustomization.yaml"] = "resources: [web.yaml]"
    for name in ("dev", "prod"):
        files[f"{name}/kustomization.yaml"] = f"resources: [../base]\nnamePrefix: {name}-"
    write(tmp_path, files)
    text = in_process("check", ".", cwd=tmp_path).stdout
    assert text.count("hook-exceeds-grace") == 1
    assert "Also in prod/kustomization.yaml." in text
    assert "2 workloads: 1 error. Not counted: 1 repeat in other overlays" in words(text)
    junit = ElementTree.fromstring(in_process("check", ".", "--format=junit", cwd=tmp_path).stdout)
    assert junit.get("failures") == "1"


def test_json_and_the_baseline_keep_each_repeat_and_another_app_is_no_repeat(tmp_path):
    files = {f"{name}/web.yaml": deployment(hook=40, spec={}) for name in ("dev", "prod")}
    write(tmp_path, files | {"x/web.yaml": deployment(hook=40, spec={}, image="blog/blog:1")})
    found = in_process("check", ".", "--format=json", cwd=tmp_path).json["findings"]
    assert [(each["source"], each["is_repeat"]) for each in found] == [
        ("dev/web.yaml", False),
        ("prod/web.yaml", True),
        ("x/web.yaml", False),
    ]
    assert in_process("check", ".", "--format=github", cwd=tmp_path).stdout.count("::error") == 3
    in_process("check", ".", "--write-baseline=known.json", cwd=tmp_path)
    assert in_process("check", ".", "--baseline=known.json", cwd=tmp_path).status == 0


def test_findings_are_ranked_by_what_is_at_stake():
    def app(name, **more):
        return deployment(name=name, labels={"app": name}, hook=40, spec={}, **more)

    def behind(name, **spec):
        return obj("Service", {"selector": {"app": name}, **spec}, name=name)

    objects = [app("inner"), behind("inner"), app("worker", command=["celery", "worker"])]
    objects += [app("idle"), app("public"), behind("public", type="LoadBalancer")]
    found = in_process("check", "-", "--format=json", stdin=as_yaml(objects)).json["findings"]
    assert [(e["object"]["name"], e["stake"]) for e in found if e["severity"] == "error"] == [
        ("worker", "work"),
        ("public", "outside-requests"),
        ("inner", "internal-requests"),
        ("idle", "time"),
    ]
    text = in_process("check", "-", stdin=as_yaml(objects)).stdout
    last_is_gravest = re.findall(r"error\[hook-exceeds-grace\]: Deployment/(\w+)", text)
    assert last_is_gravest == ["idle", "inner", "public", "worker"]


@pytest.mark.parametrize(
    ("policy", "reason", "says"),
    [
        ("allow", "", None),
        ("require-reason", "A test fixture", None),
        ("require-reason", " ", "needs a lameduck/ignore-reason"),
        ("refuse", "A test fixture", "only the config file may ignore it"),
    ],
)
def test_a_gate_can_refuse_an_ignore_or_require_its_reason(tmp_path, policy, reason, says):
    notes = {"lameduck/ignore": "all", "lameduck/ignore-reason": reason}
    write(tmp_path, {"web.yaml": deployment(hook=40, spec={}, notes=notes)})
    by_flag = in_process("check", ".", f"--ignore-annotations={policy}", cwd=tmp_path)
    assert by_flag.status == (1 if says else 0)
    assert (says or "1 ignored") in words(by_flag.stdout)
    write(tmp_path, {".lameduck.toml": f'ignore-annotations = "{policy}"'})
    assert in_process("check", ".", cwd=tmp_path).status == by_flag.status
    write(tmp_path, {".lameduck.toml": f'ignore-annotations = "{policy}"\nignore = "all"'})
    assert in_process("check", ".", cwd=tmp_path).status == 0


@pytest.mark.parametrize(
    ("policy", "own", "declared", "status"),
    [
        ("allow", "60", "1s", 0),
        ("refuse", "60", "1s", 1),
        ("refuse", "9", "1s", 0),
        ("refuse", "9", "90s", 1),
    ],
)
def test_a_gate_that_refuses_annotations_lets_none_shorten_a_drain(
    tmp_path, policy, own, declared, status
):
    command = ["gunicorn", "--graceful-timeout", own]
    write(
        tmp_path, {"web.yaml": deployment(command=command, notes={"lameduck/drain-time": declared})}
    )
    flags = (f"--ignore-annotations={policy}", "--fail-on=warning")
    assert in_process("check", ".", *flags, cwd=tmp_path).status == status


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_progress_bar_is_only_for_a_terminal(monkeypatch, is_terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", stream := Stream())
    bar = RenderingBar()
    bar.show(25, 100)
    bar.close()
    drawn = f"Rendering [{'#' * 6}{'-' * 18}] 25 of 100"
    assert drawn in stream.getvalue() if is_terminal else not stream.getvalue()


def test_a_baseline_does_not_accept_a_finding_that_has_become_more_severe(tmp_path):
    def status(sleep, flag):
        write(tmp_path, {"web.yaml": deployment(hook=sleep)})
        return in_process("check", "web.yaml", flag, "--fail-on=warning", cwd=tmp_path).status

    assert status(30, "--write-baseline=known.json") == 0
    assert [status(each, "--baseline=known.json") for each in (30, 90)] == [0, 1]
    assert status(90, "--write-baseline=known.json") == 0
    assert [status(each, "--baseline=known.json") for each in (30, 90)] == [0, 0]
