"""Sign the parts of a hold that make the controller remove a pod.

A hold is an annotation, so whoever may patch a pod can write one. Without signatures, the
controller would delete or evict the pod for someone who has no right to. The rest of a hold is not
signed, since changing it achieves no more than the annotation `lameduck/release` does.
"""

import hmac
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from lameduck.guards.admission.certificates import Identity
from lameduck.kube.hold import Hold, RemovalKind, RemovalRequest

UNSIGNED_IS_TRUSTED_FOR = 3600.0
"""Release 0.1.0 signs nothing, and its replicas run beside the new ones during an upgrade."""


class HoldSigner:
    """Signs with the key that all the controller's replicas share.

    `identity` returns what this replica last read from the Secret that holds that key.
    """

    def __init__(self, identity: Callable[[], Identity]) -> None:
        self._identity = identity

    @property
    def has_key(self) -> bool:
        """Whether this replica has read the key. It has before it answers any admission review."""
        return bool(self._identity().signing_key)

    def trusts_unsigned(self, now: float) -> bool:
        """Return whether the Unix time `now` is within an hour of an upgrade from release 0.1.0."""
        return now < self._identity().upgraded_at + UNSIGNED_IS_TRUSTED_FOR

    def signed_request(
        self, uid: str, kind: RemovalKind, request: RemovalRequest
    ) -> RemovalRequest:
        """Return the request with a signature that is valid only on the pod with this UID."""
        facts = (uid, kind, request.by, request.grace, request.other_webhook)
        return replace(request, signature=self._signature(*facts))

    def signed_retirement(self, hold: Hold) -> Hold:
        """Return the hold with a signature of its record that the pod takes no more jobs.

        A hold that has no such record gets no signature.
        """
        signature = None
        if hold.has_retired:
            signature = self._signature(hold.uid, "retired", hold.retired_at_restart)
        return replace(hold, retire_signature=signature)

    def signed(self, hold: Hold) -> Hold:
        """Return the hold with every signature, which equals `hold` if all of its own are valid."""
        requests = {k: self.signed_request(hold.uid, k, each) for k, each in hold.requests.items()}
        return replace(self.signed_retirement(hold), requests=requests)

    def _signature(self, *facts: object) -> str:
        key = self._identity().signing_key.encode()
        return hmac.digest(key, msgspec.json.encode(facts), "sha256")[:16].hex()
