"""Read the request in an AdmissionReview, and write the review that answers it."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from lameduck.kube.objects import ApiStruct
from lameduck.model.errors import LameduckError

T = TypeVar("T")

_NULL = Raw(b"null")
_MALFORMED = (msgspec.DecodeError, RecursionError, UnicodeError)


class UserInfo(ApiStruct, frozen=True):
    """Who made the request that is being reviewed."""

    username: str = ""


class GroupVersionKind(ApiStruct, frozen=True):
    """The type of the object that is being reviewed. The core group's name is empty."""

    group: str = ""
    version: str = ""
    kind: str = ""


class AdmissionRequest(ApiStruct, frozen=True):
    """A request that the API server is asking about. Decode its objects with `part_of`."""

    uid: str
    kind: GroupVersionKind = GroupVersionKind()
    operation: str = ""
    sub_resource: str = ""
    namespace: str = ""
    name: str = ""
    """The object's name, which is empty while it has only a `generateName`."""
    dry_run: bool | None = None
    user_info: UserInfo = UserInfo()
    options: Raw = _NULL
    object: Raw = _NULL
    """The JSON of the object as it would be stored, which is `null` in a DELETE."""
    old_object: Raw = _NULL
    """The JSON of the object as it is stored now, which is `null` in a CREATE."""
    timeout: float | None = None
    """The seconds for which the API server waits for the answer, or None if it has not said."""


class _Review(ApiStruct, frozen=True):
    request: AdmissionRequest


class AdmissionResponse(Struct, frozen=True):
    """A webhook's answer to a request, which is allowed unless `refusal` is set."""

    refusal: str = ""
    cause: str = ""
    """The reason of the cause in a refusal's Status, by which a client can tell who refused."""
    warnings: Sequence[str] = ()
    """The lines that kubectl and Helm print after `Warning:`."""
    code: int = 429
    """The HTTP status of a refusal. Drainers try again after a 429, and give up after any other."""
    patch: Sequence[Mapping[str, Any]] = ()
    """The JSON Patch operations that a mutating webhook applies to the object."""


def read_review(body: bytes) -> AdmissionRequest:
    """Return the request in an AdmissionReview, or raise `LameduckError` if it is not one."""
    try:
        return msgspec.json.decode(body, type=_Review).request
    except _MALFORMED:
        raise LameduckError("it is not an AdmissionReview") from None


def part_of(raw: Raw, shape: type[T]) -> T | None:
    """Decode a request's `object`, `old_object` or `options`. Return None if it has none.

    Raise `LameduckError`, which quotes none of it, if it does not have that shape.
    """
    try:
        return None if raw == _NULL else msgspec.json.decode(raw, type=shape)
    except _MALFORMED:
        raise LameduckError("an object in the AdmissionReview is malformed") from None


def review_of(uid: str, answer: AdmissionResponse) -> dict[str, Any]:
    """Return the AdmissionReview that carries an answer to the request with this UID."""
    response: dict[str, Any] = {"uid": uid, "allowed": not answer.refusal}
    if answer.refusal:
        text = "\n".join(map(_printable, answer.refusal.split("\n")))
        details = {"causes": [{"reason": answer.cause, "message": text}]}
        response["status"] = {"code": answer.code, "message": text, "details": details}
    elif answer.patch:
        patch = base64.b64encode(msgspec.json.encode(answer.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    if answer.warnings:
        response["warnings"] = [as_one_line(each) for each in answer.warnings]
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def as_one_line(text: str) -> str:
    """Return the text with a space for each run of line breaks and other control characters.

    The API server drops a warning that has one, and a terminal would obey one in a refusal.
    https://github.com/kubernetes/apimachinery/blob/v0.31.0/pkg/util/net/http.go
    """
    return " ".join(_printable(text).split())


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)
