"""Turn a kubeconfig's user into request headers and TLS settings, and renew them as they expire."""

import asyncio
import base64
import contextlib
import math
import os
import ssl
import tempfile
import time
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from lameduck.kube.config import AuthInfo, ClusterConfig, RedactedStruct, Target, target_of
from lameduck.kube.plugin import run_plugin
from lameduck.model.errors import LameduckError

_REREAD_FILES_AFTER = 60
_RENEW_EARLY_BY = 10


class RequestAuth(RedactedStruct, frozen=True):
    """The headers and TLS settings that authenticate a request, and when they expire."""

    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    good_until: float
    """The Unix time at which these credentials must be read again or reissued."""


class Credentials:
    """The credentials of one client, which are read again or reissued when they expire."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._user = target.user
        self._auth: RequestAuth | None = None
        # aiohttp reuses a connection only for requests with the same SSLContext.
        self._tls_for = lru_cache(maxsize=1)(partial(_tls_context, target.server))
        self._renewing = asyncio.Lock()

    async def current(self) -> RequestAuth:
        """Return valid credentials. This may read files or run a credential plugin."""
        async with self._renewing:
            if self._auth is None or time.time() >= self._auth.good_until:
                self._auth = await self._renewed()
            return self._auth

    def invalidate(self, auth: RequestAuth) -> None:
        """Drop credentials that got a 401, and reread the kubeconfig in case of a new login.

        Nothing happens if `auth` has been replaced already.
        """
        if auth is not self._auth:
            return
        self._auth = None
        with contextlib.suppress(LameduckError):
            new = target_of(replace(self._target.choice, context=self._target.context))
            # Never send another cluster's credentials here.
            if new.url == self._target.url:
                self._user = new.user

    async def _renewed(self) -> RequestAuth:
        user = self._user
        token = _token_of(user)
        certificate = _content(
            "client certificate", user.client_certificate_data, user.client_certificate
        )
        key = _content("client key", user.client_key_data, user.client_key)
        until = time.time() + _REREAD_FILES_AFTER
        if user.exec and not (token or key or user.username):
            issued = await run_plugin(user.exec, self._target.server, self._target.choice.kuberc)
            token = _checked(issued.token)
            expiry = issued.expiration_timestamp
            until = expiry.timestamp() - _RENEW_EARLY_BY if expiry else math.inf
            certificate, key = issued.client_certificate_data, issued.client_key_data
        # As with kubectl, credentials never travel in the clear, but impersonation does: behind
        # `kubectl proxy`, a request without it would have all the rights of the proxy's user.
        headers = list(_impersonation(user))
        if self._target.url.startswith("https:"):
            headers += _authorization(user, token)
        return RequestAuth(headers, self._tls_for(certificate, key), until)


def _token_of(user: AuthInfo) -> str:
    if provider := user.auth_provider:
        if provider.name != "oidc":
            raise LameduckError(f"the {provider.name} auth-provider is gone; use an exec plugin")
        return _checked(provider.config.get("id-token", ""))
    return _checked(_content("token", "", user.token_file) or user.token)


def _checked(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise LameduckError("the kubeconfig's token holds characters that no token has")
    return token


def _authorization(user: AuthInfo, token: str) -> Iterator[tuple[str, str]]:
    if token:
        yield "Authorization", f"Bearer {token}"
    elif user.username:
        pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        yield "Authorization", f"Basic {pair}"


def _impersonation(user: AuthInfo) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    yield from (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


def _content(what: str, encoded: str, path: str) -> str:
    """Return a kubeconfig credential's text, decoded from base64 `encoded` or read from `path`.

    `encoded` wins if both are given, and the result is empty if neither is. `what` names the
    credential in error messages.
    """
    try:
        if encoded:
            return base64.b64decode(encoded).decode("utf-8-sig")
        return Path(path).read_text("utf-8-sig") if path else ""
    except UnicodeDecodeError:
        raise LameduckError(f"the kubeconfig's {what} is not UTF-8 text") from None
    except OSError as error:
        raise LameduckError(f"cannot read the {what} {path}: {error.strerror}") from None
    except ValueError:
        raise LameduckError(f"the kubeconfig's {what} is malformed") from None


def _tls_context(server: ClusterConfig, certificate: str, key: str) -> ssl.SSLContext:
    what = "certificate authority"
    authority = _content(what, server.certificate_authority_data, server.certificate_authority)
    try:
        # Python takes PEM only as ASCII, but a bundle's comments may name issuers in any script.
        pem = authority.encode("ascii", "replace").decode()
        context = ssl.create_default_context(cadata=pem or None)
        # Go accepts what Python 3.13 calls malformed, as many clusters' certificates are.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if server.insecure_skip_tls_verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate or key:
            what = "client certificate or key"
            load_chain(context, certificate, key)
    except (ssl.SSLError, ValueError, TypeError):
        raise LameduckError(f"the kubeconfig's {what} is not usable PEM") from None
    return context


def load_chain(context: ssl.SSLContext, certificate: str, key: str) -> None:
    """Load a certificate and its private key, each given as PEM text, into a TLS context.

    They never touch a disk if this Python has `os.memfd_create`, as most builds for Linux do.
    Otherwise they pass through a temporary file that only the user can read.
    """
    both = f"{certificate}\n{key}\n".encode()
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(both)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password="")
    else:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "key")).write_bytes(both)
            context.load_cert_chain(file, password="")
