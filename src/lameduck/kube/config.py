"""Read kubeconfig files, and choose the cluster, the user and the namespace as kubectl does.

The official Python client is not used for this: with several KUBECONFIG files it can choose another
cluster than kubectl, and it writes embedded keys to temporary files.
https://github.com/kubernetes/kubernetes/blob/v1.31.0/staging/src/k8s.io/client-go/tools/clientcmd/loader.go
"""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import Struct, field
from msgspec.structs import replace

from lameduck.model.errors import LameduckError
from lameduck.model.redaction import redact
from lameduck.model.words import listing

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_MOST_NAMED = 8

T = TypeVar("T")


class ConfigOverrides(Struct, frozen=True):
    """The values of kubectl's connection flags, such as --context and --as."""

    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()
    as_uid: str | None = None
    request_timeout: float | None = None
    """The most seconds that a request may take with its retries, or a stream may take to begin."""
    kuberc: Path | None = None
    """The path given with --kuberc: kubectl's preferences, which may forbid credential plugins."""


class RedactedStruct(Struct, frozen=True, rename="kebab"):
    """A struct that may hold credentials, and so hides its fields from `repr`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class NamedExtension(RedactedStruct, frozen=True):
    """Extra data that a kubeconfig keeps for a cluster, such as a plugin's settings."""

    name: str = ""
    extension: Any = None


class ClusterConfig(RedactedStruct, frozen=True):
    """A kubeconfig's `cluster` entry: where the API server is, and how to trust it."""

    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[NamedExtension] = []


class ExecEnvVar(RedactedStruct, frozen=True):
    """An environment variable that a kubeconfig sets for a credential plugin."""

    name: str = ""
    value: str = ""


class ExecConfig(RedactedStruct, frozen=True, rename="camel"):
    """A kubeconfig user's `exec` entry: the credential plugin to run, and how."""

    command: str
    api_version: str
    args: list[str] = []
    env: list[ExecEnvVar] = []
    install_hint: str = ""
    interactive_mode: str = "IfAvailable"
    provide_cluster_info: bool = False


class AuthProviderConfig(RedactedStruct, frozen=True):
    """A kubeconfig user's `auth-provider` entry, the legacy form of a credential plugin."""

    name: str
    config: dict[str, str] = {}


class AuthInfo(RedactedStruct, frozen=True):
    """A kubeconfig's `user` entry: its credentials, and whom it impersonates."""

    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: ExecConfig | None = None
    auth_provider: AuthProviderConfig | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    def __post_init__(self) -> None:
        # kubectl refuses these too, rather than pick one of two identities.
        if self.token and self.username:
            raise ValueError("it has both a token and a username")
        if self.exec and self.auth_provider:
            raise ValueError("it has both an exec plugin and an auth-provider")


class _KubeContext(Struct, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class Target(Struct, frozen=True):
    """The cluster, user and namespace that the flags and the kubeconfig resolve to."""

    choice: ConfigOverrides
    """The connection flags as the user gave them."""
    context: str
    """The name of the kubeconfig's context, or empty if a pod's service account is used."""
    cluster: str
    """The cluster's name in the kubeconfig, or `in-cluster` if a pod's service account is used."""
    namespace: str
    server: ClusterConfig
    user: AuthInfo

    @property
    def url(self) -> str:
        """The API server's base URL, with a scheme and no trailing slash."""
        address = self.server.server.rstrip("/")
        return address if "://" in address else f"https://{address}"

    @property
    def shown_url(self) -> str:
        """The API server's URL with any password hidden, for messages."""
        return redact(self.url)


def target_of(choice: ConfigOverrides) -> Target:
    """Return the cluster, user and namespace that the flags and the kubeconfig files select.

    If they select no context and this is a pod, return the pod's own cluster and service account.
    Raise `LameduckError` if there is no cluster to use, or if a kubeconfig is unreadable or
    malformed.
    """
    files = _files(choice)
    merged: dict[str, dict[str, Any]] = {section: {} for section in _SECTIONS}
    current = choice.context or ""
    for file in files:
        # kubectl reads only the first document.
        data: object = next(iter(read_documents(file, "kubeconfig")), {})
        if not isinstance(data, dict):
            raise LameduckError(f"{file} is not a kubeconfig")
        current = current or str(data.get("current-context") or "")
        for section, key in _SECTIONS.items():
            merged[section] = _entries(file, data, section, key) | merged[section]
    if not current:
        return _in_cluster(choice, files, list(merged["contexts"]))
    context = _entry(merged, "contexts", current, _KubeContext)
    server = _entry(merged, "clusters", context.cluster, ClusterConfig)
    # kubectl goes on without credentials if the user is missing.
    has_user = context.user in merged["users"]
    user = _entry(merged, "users", context.user, AuthInfo) if has_user else AuthInfo()
    if not server.server:
        raise LameduckError(f"the kubeconfig's cluster {context.cluster!r} has no server")
    namespace = choice.namespace or context.namespace or _default_namespace()
    return Target(choice, current, context.cluster, namespace, server, _impersonating(user, choice))


def in_kube_folder(name: str) -> Path:
    """Return the path of the file with this name in `~/.kube`."""
    # Path.home() would raise for a user with no HOME and no entry in /etc/passwd.
    return Path(os.path.expanduser("~"), ".kube", name)  # noqa: PTH111


def read_documents(file: Path, what: str) -> list[Any]:
    """Return the non-empty YAML documents of a kubeconfig or kuberc file.

    `what` is the name for that kind of file in error messages.
    """
    try:
        return [each for each in yaml.safe_load_all(file.read_bytes()) if each is not None]
    except OSError as error:
        raise LameduckError(f"cannot read the {what} {file}: {error.strerror}") from None
    except yaml.reader.ReaderError:
        raise LameduckError(f"the {what} {file} is not UTF-8 text; save it as UTF-8") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        raise LameduckError(f"the {what} {file} is not valid YAML{line}") from None


def _impersonating(user: AuthInfo, choice: ConfigOverrides) -> AuthInfo:
    """Return the kubeconfig's user, with --as, --as-group and --as-uid applied where given."""
    user = replace(
        user,
        as_user=choice.as_user or user.as_user,
        as_groups=list(choice.as_groups or user.as_groups),
        as_uid=choice.as_uid or user.as_uid,
    )
    if not user.as_user and (user.as_groups or user.as_uid or user.as_user_extra):
        raise LameduckError("a group, a UID or an extra can be impersonated only with --as USER")
    extras = (value for values in user.as_user_extra.values() for value in values)
    if not "".join([user.as_user, user.as_uid, *user.as_groups, *extras]).isprintable():
        raise LameduckError("a name to impersonate holds a character that cannot be printed")
    return user


def _is_in_pod() -> bool:
    has_address = all(os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    return has_address and exists(SERVICE_ACCOUNT / "token")


def _default_namespace() -> str:
    """Return the namespace to use when neither a flag nor the kubeconfig's context names one.

    It is `default`, unless lameduck runs in a pod. Then, as in client-go, it is that pod's
    namespace, even if the kubeconfig points to another cluster.
    https://github.com/kubernetes/client-go/blob/master/tools/clientcmd/merged_client_builder.go
    """
    if not _is_in_pod():
        return "default"
    own = SERVICE_ACCOUNT / "namespace"
    mounted = own.read_text("utf-8").strip() if exists(own) else ""
    return os.environ.get("POD_NAMESPACE") or mounted or "default"


def exists(file: Path) -> bool:
    """Return whether the file exists, or raise `LameduckError` if that cannot be determined.

    Treating a kubeconfig in an unreadable folder as missing could let another kubeconfig select the
    wrong cluster.
    """
    try:
        file.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise LameduckError(f"cannot read {file}: {error.strerror}") from None
    return True


def _files(choice: ConfigOverrides) -> list[Path]:
    if choice.kubeconfig:
        if not exists(choice.kubeconfig):
            raise LameduckError(f"there is no kubeconfig {choice.kubeconfig}")
        return [choice.kubeconfig]
    names = os.environ.get("KUBECONFIG") or str(in_kube_folder("config"))
    return [Path(name) for name in names.split(os.pathsep) if name and exists(Path(name))]


def _entries(file: Path, data: dict[str, Any], section: str, key: str) -> dict[str, Any]:
    """Return a kubeconfig's clusters, users or contexts, as `section` chooses, keyed by name.

    Relative paths in them are resolved against the folder of `file`.
    """
    entries = {}
    folder = file.absolute().parent
    try:
        for entry in data.get(section) or ():
            if (name := str(entry["name"])) in entries:
                raise LameduckError(f"the kubeconfig {file} has two {section} named {name!r}")
            body = entries[name] = _without_nulls(entry.get(key) or {})
            body |= {each: str(folder / body[each]) for each in _PATHS if body.get(each)}
            if os.sep in body.get("exec", {}).get("command", ""):
                body["exec"]["command"] = os.path.normpath(folder / body["exec"]["command"])
    except (TypeError, KeyError, AttributeError):
        raise LameduckError(f"the kubeconfig {file} has malformed {section}") from None
    return entries


def _without_nulls(data: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in data.items()
        if value is not None
    }


def _entry(merged: dict[str, dict[str, Any]], section: str, name: str, shape: type[T]) -> T:
    what = _SECTIONS[section]
    if name not in merged[section]:
        raise LameduckError(f"the kubeconfig has no {what} {name!r}{_others(merged[section])}")
    try:
        return msgspec.convert(merged[section][name], shape)
    except msgspec.ValidationError as error:
        raise LameduckError(f"the kubeconfig's {what} {name!r} is malformed: {error}") from None


def _others(names: list[str] | dict[str, Any]) -> str:
    return f"; it has {listing(sorted(names))}" if 0 < len(names) <= _MOST_NAMED else ""


def _in_cluster(choice: ConfigOverrides, files: list[Path], contexts: list[str]) -> Target:
    if not _is_in_pod():
        if contexts:
            raise LameduckError(f"no context is current, so give --context{_others(contexts)}")
        found = f"{listing(map(str, files))} names none" if files else "there is no kubeconfig"
        raise LameduckError(f"no cluster is configured: {found}. Set KUBECONFIG or --kubeconfig")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    address = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    server = ClusterConfig(address, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))
    user = _impersonating(AuthInfo(token_file=str(SERVICE_ACCOUNT / "token")), choice)
    return Target(choice, "", "in-cluster", choice.namespace or _default_namespace(), server, user)
