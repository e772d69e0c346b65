"""The admission webhooks' TLS certificates, secret URL path and signing key, kept in a Secret.

Each certificate is self-signed. A new one is added to the webhook's `caBundle` a while before it is
served, so that the API server already trusts it.
"""

import base64
import secrets
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from lameduck.model.errors import missing_extra

try:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec
except ImportError:
    raise missing_extra(
        "the busy-pods, auto-fix and policy guards need cryptography", "busy"
    ) from None

_DAY = 86400
LASTS, RENEWED_AFTER, SERVED_AFTER = 365 * _DAY, 180 * _DAY, 600
_KEY = "identity.json"


class Certificate(Struct, frozen=True):
    """A self-signed serving certificate for the webhook's Service, with its key, in PEM."""

    host: str
    made_at: float
    public: str
    private: str


class Identity(Struct, frozen=True):
    """The webhook's secret URL path, certificates and signing key, which all replicas share."""

    path: str = ""
    certificates: tuple[Certificate, ...] = ()
    """The certificates that the API server is to trust, with the oldest first."""
    signing_key: str = ""
    """The key with which the busy-pods guard signs the removals that it stores on pods."""
    upgraded_at: float = 0.0
    """The Unix time at which that key was added to the Secret of release 0.1.0, which has none.
    It is 0 if the Secret has had a key from the start."""

    @classmethod
    def in_secret(cls, data: dict[str, str]) -> "Identity":
        """Return the webhook's URL path and certificates, as stored in a Secret's `data`.

        If they are missing or cannot be decoded, return an `Identity` with no path and no
        certificates.
        """
        try:
            return msgspec.json.decode(base64.b64decode(data.get(_KEY, "")), type=cls)
        except (ValueError, msgspec.DecodeError):
            return cls()

    @property
    def as_secret(self) -> dict[str, str]:
        """The `data` of a Secret that stores this identity."""
        return {_KEY: base64.b64encode(msgspec.json.encode(self)).decode()}

    @property
    def bundle(self) -> str:
        """The `caBundle` by which the API server trusts all of the certificates."""
        return base64.b64encode("".join(e.public for e in self.certificates).encode()).decode()

    def renewed(self, host: str, now: float) -> "Identity":
        """Return a copy that has a URL path, a signing key and a certificate for `host`.

        A new certificate is added once the newest is 180 days old. At most two are kept, and none
        that is for another host or expires within a day.
        """
        kept = [e for e in self.certificates if e.host == host and now < e.made_at + LASTS - _DAY]
        if not kept or now > kept[-1].made_at + RENEWED_AFTER:
            kept.append(_made(host, now))
        return Identity(
            self.path or f"/admit/{secrets.token_hex(24)}",
            tuple(kept[-2:]),
            self.signing_key or secrets.token_hex(32),
            now if self.path and not self.signing_key else self.upgraded_at,
        )

    def to_serve(self, now: float) -> Certificate:
        """Return the certificate that the webhook should present now.

        It is the newest one that has been in the `caBundle` long enough for the API server to have
        loaded it, or the oldest if none has.
        """
        trusted = [each for each in self.certificates if now > each.made_at + SERVED_AFTER]
        return trusted[-1] if trusted else self.certificates[0]


def _made(host: str, now: float) -> Certificate:
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"lameduck-{int(now)}")])
    begins, ends = (datetime.fromtimestamp(now + each, UTC) for each in (-_DAY, LASTS))
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), begins, ends
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Certificate(host, now, certificate.public_bytes(pem).decode(), private.decode())
