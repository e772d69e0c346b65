"""`check --inspect-images` with no engine, against a real registry on loopback."""

import base64
import contextlib
import gzip
import io
import json
import shutil
import socket
import sys
import tarfile

import pytest
import yaml

from lameduck.images.registry.crane import download
from lameduck.images.registry.layers import LayeredFileSystem, LayerStore
from lameduck.model.errors import LameduckError
from tests.support.cli import in_process
from tests.support.manifests import container, obj
from tests.support.needs import need_programs
from tests.support.registry import BINARY, PASSWORD, USER, Link, layer, running_registry

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DEBIAN = layer(
    {
        "bin": Link("usr/bin"),
        "usr/bin/dash": BINARY,
        "usr/bin/sh": Link("dash"),
        "usr/bin/sleep": BINARY,
        "usr/sbin/nginx": BINARY,
    }
)
WRONG_SIGNAL = ("wrong-stop-signal", "error")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    need_programs("docker-registry", "crane")
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        running.push("web", DEBIAN, Cmd=["nginx"])
        yield running


@pytest.fixture
def programs(registry, tmp_path, monkeypatch):
    """The folder of a machine that has crane, but no engine and no logins."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "crane").symlink_to(shutil.which("crane"))
    for name in ("DOCKER_HOST", "CONTAINER_HOST", "REGISTRY_AUTH_FILE", "DOCKER_AUTH_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    for name in ("PATH", "HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(folder))
    return folder


@pytest.fixture
def check(programs, tmp_path):
    def run(*containers, flags=("--inspect-images",)):
        pods = (obj("Pod", {"containers": [each]}, name=each["name"]) for each in containers)
        (tmp_path / "pod.yaml").write_text(yaml.safe_dump_all(pods))
        return in_process("check", "pod.yaml", "--format=json", *flags, cwd=tmp_path)

    return run


def serious(run):
    assert run.json["problems"] == []
    found = (each for each in run.json["findings"] if each["severity"] != "note")
    return {each["container"]: (each["rule"], each["severity"]) for each in found}


def problem(run):
    (found,) = run.json["problems"]
    assert run.status == 2
    return found["message"]


def test_the_entrypoint_the_stop_signal_and_a_hook_s_programs(registry, check):
    scripts = {
        "good.sh": '#!/bin/sh\nexec "$@"\n',
        "bad.sh": "#!/bin/sh\ntouch /ran\nnginx -g 'daemon off;'\n",
        "usr/bin/.wh.sleep": "",
    }
    top = layer(scripts, zstd.compress)
    registry.push("app", DEBIAN, top, Entrypoint=["/good.sh"], Cmd=["nginx"], StopSignal="3")
    app, web = f"{registry.host}/app:1", f"{registry.host}/web:1"
    containers = (
        container("quit", app),
        container("script", app, command=["/bad.sh"]),
        container("removed", app, hook=["sleep", "5"]),
        container("term", web, hook=["/bin/sleep", "5"]),
    )
    assert serious(check(*containers, flags=())) == {}
    assert serious(check(*containers)) == {
        "script": ("signal-swallowed", "error"),
        "removed": ("hook-needs-missing-program", "error"),
        "term": WRONG_SIGNAL,
    }


def test_fetch_reads_the_amd64_image_of_an_index_inside_an_index(registry, check):
    quits = registry.push("multi", DEBIAN, Cmd=["nginx"], StopSignal="SIGQUIT")
    terms = registry.push("multi", DEBIAN, Cmd=["nginx"])
    platforms = {"unknown/unknown": quits, "linux/arm64": quits, "linux/amd64": terms}
    registry.push_index("multi", {"linux/amd64": registry.push_index("multi", platforms)})
    by_tag = container("tag", f"{registry.host}/multi:1")
    by_digest = container("digest", f"{registry.host}/multi:1@{quits['digest']}")
    assert serious(check(by_tag, by_digest, flags=["--fetch"])) == {"tag": WRONG_SIGNAL}


def use_helper(programs, host, script):
    (programs / "config.json").write_text(json.dumps({"credHelpers": {host: "vault"}}))
    (programs / "docker-credential-vault").write_text(f"#!/bin/sh\n{script}\n")
    (programs / "docker-credential-vault").chmod(0o755)


def test_a_login_from_a_credential_helper(registry, programs, check):
    private = container(image=f"{registry.private_host}/web:1")
    assert "needs a login" in problem(check(private))
    login = json.dumps({"Username": USER, "Secret": PASSWORD})
    use_helper(programs, registry.private_host, f"echo '{login}'")
    run = check(private)
    assert (serious(run), PASSWORD in run.said) == ({"web": WRONG_SIGNAL}, False)


def test_a_login_from_docker_s_config(registry, programs, check):
    login = {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
    (programs / "config.json").write_text(json.dumps({"auths": {registry.private_host: login}}))
    run = check(container(image=f"{registry.private_host}/web:1"))
    assert serious(run) == {"web": WRONG_SIGNAL}


def test_a_failing_helper_s_output_is_not_shown(registry, programs, check):
    use_helper(programs, registry.private_host, f"echo {PASSWORD}; echo {PASSWORD} >&2; exit 1")
    run = check(container(image=f"{registry.private_host}/web:1"))
    assert ("credential helper failed" in problem(run), PASSWORD in run.said) == (True, False)


def test_an_image_that_cannot_be_read_is_not_passed(registry, check, port):
    registry.push("windows", os="windows")
    registry.push("damaged", DEBIAN[:-40])
    changed = layer({"motd": "one"}, bytes)
    registry.push("changed", changed)
    registry.file_of(changed).write_bytes(changed.replace(b"one", b"two"))
    for image, words in {
        f"{registry.host}/absent:1": "the registry does not have it",
        f"{registry.host}/windows:1": "not an image for Linux",
        f"{registry.host}/damaged:1": "not a whole tar archive",
        f"{registry.host}/changed:1": "does not match its digest",
        f"127.0.0.1:{port}/web:1": "the registry cannot be reached",
        "--help": "not the name of an image",
    }.items():
        assert words in problem(check(container(image=image)))


def test_a_download_that_hangs_is_given_up(programs):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        image = f"127.0.0.1:{silent.getsockname()[1]}/web:1"
        with pytest.raises(LameduckError, match="took more"), download("manifest", image, 0.2):
            pass


def test_with_no_crane_the_manifests_are_still_checked(registry, programs, check):
    (programs / "crane").unlink()
    run = check(container(image=f"{registry.host}/web:1", command=["sleep", "infinity"]))
    assert ("no `crane`" in problem(run), run.errors) == (True, {"signal-ignored"})


def test_a_chosen_engine_is_not_replaced_by_the_registry(registry, check):
    flags = ("--inspect-images", "--engine=docker")
    run = check(container(image=f"{registry.host}/web:1"), flags=flags)
    run.assert_refused("docker is not installed")


def text_at(path, *layers):
    with contextlib.closing(LayerStore()) as store:
        numbers = [store.add(io.BufferedReader(io.BytesIO(each))) for each in layers]
        files = LayeredFileSystem(store, numbers)
        found = files.find(path)
        return found and (files.read(found) or b"unread").decode()


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([{"./a/b": "old"}, {}, {"/a/b": "new"}], "new"),
        ([{"a/b": "old"}, {"a/.wh.b": ""}], None),
        ([{"a/b": "old"}, {".wh.a": ""}, {"a/c": ""}], None),
        ([{"a/b": "old"}, {"a/.wh..wh..opq": ""}], None),
        ([{"a/b": "old"}, {"a/b": "new", "a/.wh..wh..opq": ""}], "new"),
        ([{"a/b": "old"}, {"a": "a file"}, {"a": None}], None),
        ([{"a/b/c": ""}], None),
        ([{"c": "old", "a/b": Link("c", tarfile.LNKTYPE)}, {"c": "new"}], "old"),
        ([{"a": Link("/x/y"), "x/y/b": Link("../c"), "x/c": "linked"}], "linked"),
        ([{"a/b": Link("../../../etc/passwd")}], None),
        ([{"../../a/b": "inside"}], "inside"),
        ([{"a/b": Link("c"), "a/c": Link("b")}], None),
        ([{"a/b": "x" * 300_000}], "unread"),
        ([{"a": Link("node_modules/x"), "node_modules/x/b": "a library"}], "unread"),
        ([{"a": Link("node_modules/x"), "node_modules/x/b": "#!/bin/sh"}], "#!/bin/sh"),
    ],
)
def test_a_path_in_a_stack_of_layers(layers, expected):
    assert text_at("/a/b", *map(layer, layers)) == expected


def test_a_layer_over_a_limit_is_refused_before_it_is_read():
    huge = tarfile.TarInfo("huge")
    huge.size = 17 << 30
    with pytest.raises(LameduckError, match="over 16 GiB"):
        text_at("/a", gzip.compress(huge.tobuf()))
    with pytest.raises(LameduckError, match="header that is too long"):
        text_at("/a", layer({"a" * (2 << 20): ""}))
