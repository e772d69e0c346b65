"""A credential plugin runs only where kubectl's preferences allow it."""

import asyncio
import os

import pytest
import yaml

from lameduck.kube.config import ClusterConfig, ExecConfig, ExecEnvVar
from lameduck.kube.plugin import run_plugin
from lameduck.model.errors import LameduckError
from tests.support.api import AUTHORITY
from tests.support.cli import lameduck
from tests.support.credentials import kubeconfig

VERSION = "client.authentication.k8s.io/v1"
DENY = {"credentialPluginPolicy": "DenyAll"}


def preference(version="v1beta1", **fields):
    header = {"apiVersion": f"kubectl.config.k8s.io/{version}", "kind": "Preference"}
    return yaml.safe_dump(header | fields)


def allowing(*entries):
    return preference(credentialPluginPolicy="Allowlist", credentialPluginAllowlist=list(entries))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """It has `bin/login-to` on PATH, and `other/login-to`. Each leaves a file when it runs."""
    for folder in ("bin", "other", ".kube"):
        (tmp_path / folder).mkdir()
    for program in (tmp_path / "bin/login-to", tmp_path / "other/login-to"):
        answer = f'{{"status": {{"token": "{program.parent.name}"}}}}'
        program.write_text(f"#!/bin/sh\n: > {tmp_path}/ran\necho '{answer}'\n")
        program.chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("KUBERC")
    monkeypatch.delenv("KUBECTL_KUBERC", raising=False)
    return tmp_path


def log_in(command="login-to", flag=None, **plugin):
    return asyncio.run(
        run_plugin(ExecConfig(command, VERSION, **plugin), ClusterConfig(), flag)
    ).token


@pytest.mark.parametrize(
    "kuberc",
    [
        "",
        "# Nothing yet.",
        preference(aliases=[]),
        preference(credentialPluginPolicy="AllowAll"),
        allowing({"command": "login-to"}),
        allowing({"name": "login-to"}),
        allowing({"command": "gone"}, {"command": "HOME/bin/login-to"}),
    ],
)
@pytest.mark.parametrize("command", ["login-to", "HOME/bin/login-to"])
def test_an_allowed_plugin_runs(home, kuberc, command):
    (home / ".kube/kuberc").write_text(kuberc.replace("HOME", str(home)))
    assert log_in(command.replace("HOME", str(home))) == "bin"


@pytest.mark.parametrize(
    ("kuberc", "why"),
    [
        (preference(**DENY), "is DenyAll"),
        (preference("v1alpha1", **DENY), "is DenyAll"),
        (f"{preference('v9')}---\n{preference(**DENY)}", "is DenyAll"),
        (allowing({"command": "aws"}), "not in the credentialPluginAllowlist"),
        (allowing({"command": "HOME/other/login-to"}), "not in the credentialPluginAllowlist"),
        (allowing(), "lists nothing"),
        (allowing({}), "has no command"),
        (allowing({"name": "a", "command": "login-to"}), "a different command"),
        (allowing({"command": "HOME/bin/../bin/login-to"}), "not normalized"),
        (preference(credentialPluginAllowlist=[{"command": "login-to"}]), "is not Allowlist"),
        (preference(credentialPluginPolicy="denyall"), "malformed"),
        (preference(credentialPluginsPolicy="DenyAll"), "unknown field"),
        (yaml.safe_dump(DENY), "has no Preference"),
        ("kind: [", "not valid YAML"),
    ],
)
def test_a_policy_that_forbids_it_or_cannot_be_read_runs_nothing(home, kuberc, why):
    (home / ".kube/kuberc").write_text(kuberc.replace("HOME", str(home)))
    with pytest.raises(LameduckError, match=why):
        log_in()
    assert not (home / "ran").exists()


def test_an_allowed_name_does_not_allow_another_program_of_that_name(home):
    (home / ".kube/kuberc").write_text(allowing({"command": "login-to"}))
    with pytest.raises(LameduckError, match="not in the credentialPluginAllowlist"):
        log_in(f"{home}/other/login-to")


def test_the_plugins_own_path_does_not_choose_the_program(home):
    assert log_in(env=[ExecEnvVar("PATH", f"{home}/other")]) == "bin"


def test_a_kuberc_that_is_named_and_missing_runs_nothing(home, monkeypatch):
    monkeypatch.setenv("KUBERC", str(home / "missing"))
    with pytest.raises(LameduckError, match="cannot read the kuberc"):
        log_in()


def test_the_flag_comes_before_the_variable(home, monkeypatch):
    (home / "strict").write_text(preference(**DENY))
    (home / "lax").write_text(preference())
    monkeypatch.setenv("KUBERC", str(home / "strict"))
    assert log_in(flag=home / "lax") == "bin"


@pytest.mark.parametrize(("name", "value"), [("KUBERC", "off"), ("KUBECTL_KUBERC", "false")])
def test_it_can_be_turned_off(home, monkeypatch, name, value):
    (home / ".kube/kuberc").write_text(preference(**DENY))
    monkeypatch.setenv(name, value)
    assert log_in() == "bin"


@pytest.mark.costly
def test_a_command_says_which_file_forbids_its_plugin(home, port):
    user = {"exec": {"command": "login-to", "apiVersion": VERSION}}
    config = kubeconfig(f"https://127.0.0.1:{port}", AUTHORITY.cert_pem.bytes(), user)
    (home / "config").write_text(yaml.safe_dump(config))
    (home / "strict").write_text(preference(**DENY))
    run = lameduck("why", "--kubeconfig=config", "--kuberc=strict", cwd=home)
    run.assert_refused("login-to was not run: credentialPluginPolicy is DenyAll in strict")
    assert not (home / "ran").exists()
