"""Run a kubeconfig's credential plugin as client-go does, if kubectl's kuberc file allows it.

The kuberc's policy protects a user from a kubeconfig that runs any program it likes. If the default
kuberc exists but cannot be read, lameduck runs no plugin, whereas kubectl only warns.
https://github.com/kubernetes/kubernetes/blob/v1.31.0/staging/src/k8s.io/client-go/plugin/pkg/client/auth/exec/exec.go
https://github.com/kubernetes/kubectl/blob/master/pkg/kuberc/kuberc.go
"""

import asyncio
import base64
import contextlib
import json
import os
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from lameduck.kube import config
from lameduck.kube.config import ClusterConfig, ExecConfig, RedactedStruct
from lameduck.model.errors import LameduckError

_LONGEST_LOGIN = 300
_VERSIONS = ("kubectl.config.k8s.io/v1beta1", "kubectl.config.k8s.io/v1alpha1")
_FIELDS = {"kind": "credentialPluginPolicy", "allowlist": "credentialPluginAllowlist"}


class ExecCredentialStatus(RedactedStruct, frozen=True, rename="camel"):
    """The token or client certificate that a credential plugin has issued."""

    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Struct):
    status: ExecCredentialStatus


async def run_plugin(
    plugin: ExecConfig, server: ClusterConfig, kuberc: Path | None
) -> ExecCredentialStatus:
    """Run a credential plugin if the kuberc allows it, and return the credentials it prints.

    `kuberc` is the path given with --kuberc, or None for kubectl's default. `server` is described
    to a plugin that sets `provideClusterInfo`. Raise `LameduckError` if the plugin is forbidden,
    fails, or takes over five minutes.
    """
    _refuse_if_forbidden(plugin.command, kuberc)
    name = f"the kubeconfig's credential plugin {Path(plugin.command).name}"
    # As in kubectl, a PATH in the plugin's `env` is not searched: it could bypass the allowlist.
    program = shutil.which(plugin.command)
    if not program:
        message = f"{name} cannot be run: it is missing, or is not executable"
        raise LameduckError(message, hint=plugin.install_hint)
    interactive = plugin.interactive_mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
    if plugin.interactive_mode == "Always" and not interactive:
        raise LameduckError(f"{name} needs a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(server)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    own = {each.name: each.value for each in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            program,
            *plugin.args,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env={**os.environ, **own, "KUBERNETES_EXEC_INFO": json.dumps(request)},
        )
    except OSError as error:
        message = f"{name} cannot be run: {error.strerror}"
        raise LameduckError(message, hint=plugin.install_hint) from None
    except ValueError:
        raise LameduckError(f"{name} cannot be run: its `args` or `env` is malformed") from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _LONGEST_LOGIN)
    except TimeoutError:
        raise LameduckError(f"{name} did not finish in {_LONGEST_LOGIN}s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise LameduckError(f"{name} failed with exit code {process.returncode}")
    with contextlib.suppress(msgspec.DecodeError):
        issued = msgspec.json.decode(output, type=_ExecCredential).status
        if issued.token or issued.client_key_data:
            return issued
    raise LameduckError(f"{name} printed no credentials")


def _cluster_info(server: ClusterConfig) -> dict[str, Any]:
    authority = server.certificate_authority_data
    if server.certificate_authority and not authority:
        try:
            authority = base64.b64encode(Path(server.certificate_authority).read_bytes()).decode()
        except OSError as error:
            what = f"the certificate authority {server.certificate_authority}"
            raise LameduckError(f"cannot read {what}: {error.strerror}") from None
    extensions = {each.name: each.extension for each in server.extensions}
    described = {
        "server": server.server,
        "tls-server-name": server.tls_server_name,
        "insecure-skip-tls-verify": server.insecure_skip_tls_verify,
        "certificate-authority-data": authority,
        "proxy-url": server.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in described.items() if value}


class _AllowlistEntry(Struct, frozen=True):
    command: str = ""
    name: str = ""
    """The older spelling of `command`, from before kubectl 1.36."""

    def __post_init__(self) -> None:
        if not self.program:
            raise ValueError("an entry has no command")
        if self.name and self.name != self.program:
            raise ValueError("an entry has a name and a different command")
        if os.path.normpath(self.program) != self.program:
            raise ValueError(f"the path {self.program!r} is not normalized")

    @property
    def program(self) -> str:
        """The credential plugin that the entry allows, from its `command` or `name` field."""
        return self.command or self.name


class _PluginPolicy(Struct, frozen=True, rename=_FIELDS):
    kind: Literal["", "AllowAll", "DenyAll", "Allowlist"] | None = None
    allowlist: list[_AllowlistEntry] | None = None

    def __post_init__(self) -> None:
        if self.kind == "Allowlist" and not self.allowlist:
            raise ValueError("the policy is Allowlist, but credentialPluginAllowlist lists nothing")
        if self.kind != "Allowlist" and self.allowlist is not None:
            raise ValueError("it has a credentialPluginAllowlist, but the policy is not Allowlist")


def _refuse_if_forbidden(command: str, flag: Path | None) -> None:
    """Raise an error if kubectl's kuberc file forbids the credential plugin `command`.

    `flag` is the path that was given with --kuberc, if any.
    """
    file = _kuberc_file(flag)
    policy = _policy_in(file) if file else _PluginPolicy()
    refusal = f"the kubeconfig's credential plugin {command} was not run"
    if policy.kind == "DenyAll":
        raise LameduckError(f"{refusal}: credentialPluginPolicy is DenyAll in {file}")
    allowed = {_look_up(each.program) for each in policy.allowlist or ()}
    if policy.kind == "Allowlist" and _look_up(command) not in allowed:
        raise LameduckError(f"{refusal}: it is not in the credentialPluginAllowlist of {file}")


def _look_up(command: str) -> str:
    """Return the command's path from PATH, or the command unchanged if it is not found.

    As in kubectl, symbolic links are not resolved.
    """
    return shutil.which(command) or command


def _kuberc_file(flag: Path | None) -> Path | None:
    variable = os.environ.get("KUBERC", "")
    if variable == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        if flag:
            raise LameduckError("--kuberc is given, but KUBERC or KUBECTL_KUBERC turns kuberc off")
        return None
    if flag or variable:
        return flag or Path(variable)
    default = config.in_kube_folder("kuberc")
    return default if config.exists(default) else None


def _policy_in(file: Path) -> _PluginPolicy:
    documents = config.read_documents(file, "kuberc")
    if not documents:
        return _PluginPolicy()
    preference = next(filter(_is_preference, documents), None)
    if preference is None:
        raise LameduckError(f"the kuberc {file} has no Preference of {_VERSIONS[0]}")
    for key in map(str, preference):
        if key.lower().startswith("credential") and key not in _FIELDS.values():
            raise LameduckError(f"the kuberc {file} has the unknown field {key!r}")
    try:
        return msgspec.convert(
            {key: preference.get(key) for key in _FIELDS.values()}, _PluginPolicy
        )
    except msgspec.ValidationError as error:
        raise LameduckError(f"the kuberc {file} is malformed: {error}") from None


def _is_preference(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and document.get("kind") == "Preference"
        and document.get("apiVersion") in _VERSIONS
    )
