"""`check` finds the Dockerfile that builds an image, and reads the image from it."""

import pytest

from lameduck.images.builds.declarations import bake_builds, compose_builds
from lameduck.images.dockerfile.syntax import UNKNOWN
from lameduck.model.settings import glob_matcher
from tests.support.manifests import deployment, write
from tests.support.repository import IMAGE, alarms, checked, evidence

APP = 'FROM python:3.12\nCMD ["gunicorn", "app"]\n'
SHELL_FORM = "FROM python:3.12\nCMD gunicorn app\n"
SWALLOWED = ["error signal-swallowed"]
TWO = {"a/Dockerfile": APP, "b/Dockerfile": APP}
BAKE = """
variable "REGISTRY" { default = "registry.example/shop" }
target "_all" {
  dockerfile = "Containerfile"
}
target "x" {
  inherits = ["_all"]
  context = "b"
  tags = ["${REGISTRY}/cart:latest"]
}
"""
DEEP_BAKE = """
variable "DIR" { default = "b" }
target "_root" {
  context = "${DIR}"
}
target "_all" { inherits = ["_root"] }
target "x" {
  inherits = ["_all"]
  tags = ["registry.example/shop/cart"]
}
"""
INLINE = "services: {cart: {image: cart, build: {dockerfile_inline: FROM scratch}}}"


def skaffold(artifact):
    return {"skaffold.yaml": f"build: {{artifacts: [{{image: cart, {artifact}}}]}}"}


def used(report):
    return next((each["file"] for each in report["dockerfiles"]), None)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({**TWO, **skaffold("context: b")}, "b/Dockerfile"),
        ({**TWO, **skaffold("kaniko: {dockerfile: b/Dockerfile}")}, "b/Dockerfile"),
        ({"cart/Dockerfile": APP, **skaffold("context: cart, jib: {}")}, None),
        (
            {**TWO, "compose.yml": f"services: {{x: {{build: a, image: '{IMAGE}'}}}}"},
            "a/Dockerfile",
        ),
        ({**TWO, "compose.yml": "services: {cart: {build: {context: b}}}"}, "b/Dockerfile"),
        ({**TWO, "b/Containerfile": APP, "docker-bake.hcl": BAKE}, "b/Containerfile"),
        ({**TWO, "Dockerfile": APP, "docker-bake.hcl": DEEP_BAKE}, "b/Dockerfile"),
        ({"Dockerfile": APP, "compose.yml": INLINE}, None),
        (
            {**TWO, "chartpress.yaml": "charts: [{images: {cart: {contextPath: a}}}]"},
            "a/Dockerfile",
        ),
        ({**TWO, ".lameduck.toml": '[dockerfiles]\n"*/cart" = "b/Dockerfile"'}, "b/Dockerfile"),
        ({**TWO, "svc/cart/docker/Dockerfile": APP}, "svc/cart/docker/Dockerfile"),
        ({**TWO, "docker/cart.Dockerfile": APP}, "docker/cart.Dockerfile"),
        ({**TWO, "shop-cart/Dockerfile": APP}, "shop-cart/Dockerfile"),
        ({**TWO, "Dockerfile": APP, "go.mod": "module x.example/cart"}, "Dockerfile"),
        ({"cart/Dockerfile": APP, "cart/Dockerfile.prod": APP}, "cart/Dockerfile.prod"),
        ({"cart/Dockerfile": APP, "cart/Dockerfile.dev": APP}, "cart/Dockerfile"),
        ({"Dockerfile": APP, "compose.yml": "]["}, "Dockerfile"),
        (TWO, None),
        ({"one/cart/Dockerfile": APP, "two/cart/Dockerfile": APP}, None),
        ({"billing/Dockerfile": APP}, None),
        ({"Dockerfile": APP, "other.yaml": "image: registry.example/shop/mail:1"}, None),
        ({"Dockerfile": 'FROM alpine\nCOPY . .\nENTRYPOINT ["helm"]'}, None),
        ({"cart/Dockerfile": f"FROM {IMAGE}\nCMD sleep 9"}, None),
        ({"tests/cart/Dockerfile": APP}, None),
        ({"cart/Dockerfile": APP, ".lameduck.toml": 'exclude = ["cart"]'}, None),
    ],
)
def test_an_image_is_matched_only_to_a_sure_dockerfile(tmp_path, files, expected):
    assert used(checked(tmp_path, files)) == expected


@pytest.mark.parametrize(
    ("image", "dockerfile"),
    [
        ("redis:7", "redis/Dockerfile"),
        ("quay.io/vendor/state-metrics:1", "metrics/Dockerfile"),
        ("vendor/tool:1", "Dockerfile"),
    ],
)
def test_a_third_partys_image_is_not_matched(tmp_path, image, dockerfile):
    assert used(checked(tmp_path, {dockerfile: APP}, image=image)) is None


def test_a_public_image_is_matched_if_the_repository_publishes_it(tmp_path):
    files = {
        "server/Dockerfile": SHELL_FORM,
        "Makefile": "all:\n\tdocker build -t acme/server server",
    }
    assert alarms(checked(tmp_path, files, image="acme/server:1")) == SWALLOWED


@pytest.mark.parametrize(
    ("other", "expected"), [("redis", ["warning signal-swallowed"]), ("acme/shop-server", [])]
)
def test_a_public_image_with_a_common_name_is_at_most_assumed(tmp_path, other, expected):
    files = {"server/Dockerfile": SHELL_FORM, "values.yaml": f"repository: {other}"}
    assert alarms(checked(tmp_path, files, image="temporalio/server:1")) == expected


@pytest.mark.parametrize(
    "args", ["{A: 0, B: false, C: true, D: '', E: null}", "[A=0, B=false, C=true, D=, E]"]
)
def test_a_build_argument_is_left_out_only_if_it_has_no_value(tmp_path, args):
    (path := tmp_path / "compose.yml").write_text(f"services: {{x: {{build: {{args: {args}}}}}}}")
    (build,) = compose_builds(path)
    assert build.arguments == {"A": "0", "B": "false", "C": "true", "D": ""}


def test_a_bake_target_s_arguments_are_merged_with_those_that_it_inherits(tmp_path):
    (path := tmp_path / "docker-bake.hcl").write_text(
        'target "a" { args = { A = "a", B = "a", C = "a", D = "a", E = "a" } }\n'
        'target "b" {\n target = "web"\n args = { B = "b", C = "b" }\n}\n'
        'target "x" {\n inherits = ["a", "b"]\n tags = ["cart"]\n target = null\n'
        " args = { C = 3, D = null, E = SOME_VARIABLE }\n}\n"
    )
    (build,) = bake_builds(path)
    assert build.arguments == {"A": "a", "B": "b", "C": "3", "D": "a", "E": UNKNOWN}
    assert build.target == "web"


def test_a_dockerfile_outside_the_checked_folder_is_found(tmp_path):
    assert used(checked(tmp_path, {"cart/Dockerfile": APP}, path="k8s")) == "cart/Dockerfile"


def test_a_missing_dockerfile_in_the_config_is_a_problem(tmp_path):
    report = checked(tmp_path, {".lameduck.toml": '[dockerfiles]\n"*" = "gone"'})
    assert "[dockerfiles] in the config file names it" in report["problems"][0]["message"]


def test_an_inferred_dockerfile_gives_no_error(tmp_path):
    report = checked(tmp_path, {"Dockerfile": SHELL_FORM})
    assert alarms(report) == ["warning signal-swallowed"]
    assert "Assumed: Dockerfile builds the image." in evidence(report)


def test_an_inferred_dockerfile_leaves_the_manifests_own_error(tmp_path):
    report = checked(tmp_path, {"Dockerfile": APP}, command=["sh", "-c", "gunicorn app | tee log"])
    assert alarms(report) == SWALLOWED


@pytest.mark.parametrize(
    ("dockerfile", "expected"),
    [
        (SHELL_FORM, SWALLOWED),
        ("FROM python:3.12-alpine\nCMD gunicorn app", []),
        ("ARG V=3.12\nFROM python:${V}-slim\nCMD gunicorn \\\n# why\n\n  app", SWALLOWED),
        ('FROM python:3.12\nSHELL ["bash", "-c"]\nCMD gunicorn app', []),
        ("FROM python:3.12 AS base\nCMD gunicorn app\nFROM base\nUSER 1", SWALLOWED),
        (f"{SHELL_FORM}{APP}", []),
        ("FROM python:3.12 AS prod\nCMD gunicorn app\nFROM prod AS dev\nCMD exec x", SWALLOWED),
        ("FROM debian AS cart\nCMD gunicorn app\nFROM debian AS mail\nCMD exec x", SWALLOWED),
        ("FROM debian AS a\nCMD exec x\nFROM debian AS b\nCMD gunicorn app", []),
        ("FROM corp.example/base\nCMD cd /x; gunicorn app; true", ["warning signal-swallowed"]),
        ('FROM debian\nCMD ["nginx"]', ["error wrong-stop-signal"]),
        ('FROM debian\rUSER 1\rCMD ["nginx"]\r', ["error wrong-stop-signal"]),
        ('FROM debian\nSTOPSIGNAL 3\nCMD ["nginx"]', []),
        ('FROM nginx:1.27\nCMD ["nginx"]', []),
        ('FROM debian\nCOPY <<EOF /go\n#!/bin/sh\ngunicorn app\nEOF\nCMD ["/go"]', SWALLOWED),
        ("no instruction", []),
        ("FROM\nCOPY\nCMD [\nENV\nRUN '", []),
    ],
)
def test_the_deployed_stage_gives_the_command_and_signal(tmp_path, dockerfile, expected):
    assert alarms(checked(tmp_path, {"cart/Dockerfile": dockerfile})) == expected


@pytest.mark.parametrize(
    ("copies", "expected"),
    [
        ("COPY bin/run.sh /usr/local/bin/start", SWALLOWED),
        ("COPY . /src\nRUN mv /src/bin/run.sh /usr/bin/start", SWALLOWED),
        ("COPY bin /x\nFROM debian\nCOPY --from=0 /x/run.sh /bin/start", SWALLOWED),
        ("COPY bin/run.sh /bin/start\nRUN sed -i 's/^gu/exec gu/' /bin/start", []),
        ("COPY --from=elsewhere /bin/run.sh /bin/start", []),
    ],
)
def test_a_copied_script_is_read_and_named(tmp_path, copies, expected):
    files = {
        "cart/Dockerfile": f'FROM debian\n{copies}\nENTRYPOINT ["start"]',
        "cart/bin/run.sh": "#!/bin/sh\nset -e\ngunicorn app\n",
    }
    report = checked(tmp_path, files)
    assert alarms(report) == expected
    assert ("The cause is at cart/bin/run.sh:3." in evidence(report)) == bool(expected)


def test_a_base_image_of_the_same_repository_is_read(tmp_path):
    files = {"base/Dockerfile": SHELL_FORM, "cart/Dockerfile": "FROM registry.example/shop/base"}
    assert "The cause is at base/Dockerfile:2." in evidence(checked(tmp_path, files))


def test_two_workloads_share_one_image_with_their_own_commands(tmp_path):
    other = deployment(name="jobs", image=IMAGE, args=["celery", "worker"])
    report = checked(tmp_path, {"cart/Dockerfile": SHELL_FORM}, others=[other])
    assert alarms(report) == SWALLOWED


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", ["error hook-needs-missing-program"]),
        ("COPY --from=busybox /bin/sleep /bin/sleep", []),
        ("COPY --from=busybox /bin /bin", []),
    ],
)
def test_a_hooks_program_is_missing_only_if_nothing_may_add_it(tmp_path, lines, expected):
    files = {"cart/Dockerfile": f'FROM gcr.io/distroless/static\n{lines}\nCMD ["/cart"]'}
    assert alarms(checked(tmp_path, files, hook=["sleep", "5"])) == expected


def test_a_link_out_of_the_build_context_is_not_followed(tmp_path):
    (tmp_path / "cart").mkdir()
    (tmp_path / "cart/run").symlink_to("../private")
    dockerfile = 'FROM debian\nCOPY . /\nCMD ["/run"]'
    files = {"private": "#!/bin/sh\ngunicorn app", "cart/Dockerfile": dockerfile}
    assert alarms(checked(tmp_path, files)) == []


@pytest.mark.parametrize(
    ("file", "script", "expected"),
    [
        ("ci/deploy.sh", "docker build --rm=false -t eu.gcr.io/${P}/cart:${V} b", "b/Dockerfile"),
        ("Makefile", "x:\n\tdocker build a --pull \\\n -t $(R)/cart:$(V)", "a/Dockerfile"),
        (".travis.yml", "script: podman build -f b/Dockerfile --tag=cart .", "b/Dockerfile"),
        ("build.sh", "docker build -t cart a\ndocker build -t cart b", None),
        ("build.sh", "cd other\ndocker build -t cart a", None),
        ("build.sh", "# docker build -t cart a", None),
        ("build.sh", "docker build -t cart-$X a; docker build -t 'cart a", None),
        ("build.sh", "docker build -t cart --target $STAGE a", None),
    ],
)
def test_a_build_command_names_the_dockerfile(tmp_path, file, script, expected):
    assert used(checked(tmp_path, {**TWO, file: script})) == expected


@pytest.mark.parametrize("build", ["../other", "link", "{context: ../other, dockerfile: ../own/a}"])
def test_a_build_outside_the_repository_is_not_read(tmp_path, build):
    other = write(tmp_path / "other", {"Dockerfile": SHELL_FORM})
    compose = f"services: {{cart: {{image: {IMAGE}, build: {build}}}}}"
    own = write(tmp_path / "own", {"compose.yaml": compose, "a": APP, "b/Dockerfile.dev": APP})
    (own / "link").symlink_to(other)
    (own / "Dockerfile").symlink_to(other / "Dockerfile")
    assert used(checked(own, {})) is None


@pytest.mark.parametrize(
    ("ignored", "expected"),
    [
        ("**/" * 40 + "x", SWALLOWED),
        ("*a" * 30 + "x", SWALLOWED),
        ("*.sh", SWALLOWED),
        ("**.sh", []),
        ("[a-c]*", []),
        ("a*\n!**/run.sh", SWALLOWED),
    ],
)
def test_any_pattern_of_a_dockerignore_is_matched(tmp_path, ignored, expected):
    script = "a" * 60 + "/a" * 20 + "/run.sh"
    dockerfile = f'FROM python:3.12\nCOPY . /\nENTRYPOINT ["/{script}"]'
    files = {"Dockerfile": dockerfile, script: "#!/bin/sh\ngunicorn app", ".dockerignore": ignored}
    assert alarms(checked(tmp_path, {f"cart/{k}": text for k, text in files.items()})) == expected


def test_a_dockerfile_with_endless_commands_is_not_used(tmp_path):
    assert used(checked(tmp_path, {"cart/Dockerfile": APP + "RUN " + "a;" * 5001})) is None


def test_a_glob_with_many_wildcards_is_matched():
    matches = glob_matcher("*a" * 30 + "*b")
    assert (matches("a" * 60), matches("a" * 60 + "b")) == (False, True)
