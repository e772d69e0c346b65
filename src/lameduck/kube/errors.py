"""The errors that a request to the API server can end in."""

import contextlib
from collections.abc import Awaitable, Iterator
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from lameduck.model.errors import LameduckError

T = TypeVar("T")

_LONGEST_MESSAGE = 400


class UnreachableError(LameduckError):
    """The API server gave no answer, so the request may or may not have taken effect."""


class _StatusCause(Struct):
    reason: str = ""
    message: str = ""


class _StatusDetails(Struct):
    causes: list[_StatusCause] = []


class _Status(Struct):
    code: int = 0
    message: str = ""
    details: _StatusDetails = field(default_factory=_StatusDetails)


class ApiError(LameduckError):
    """The API server answered a request with an error.

    `body` is the answer, normally a Status object. `code` is the HTTP status, and `retry_after` is
    the seconds of any Retry-After header. The attribute `said` is the Status's message, and
    `causes` maps the reason of each of its causes, such as `DisruptionBudget`, to that cause's
    message.
    """

    def __init__(self, body: bytes, code: int = 0, retry_after: float | None = None) -> None:
        status = _Status()
        with contextlib.suppress(msgspec.DecodeError):
            status = msgspec.json.decode(body, type=_Status)
        self.code = code or status.code
        self.causes = {each.reason: each.message for each in status.details.causes}
        self.retry_after = retry_after
        self.said = " ".join(status.message.split())[:_LONGEST_MESSAGE]
        if self.code == 401:
            message = "the API server does not accept these credentials; they may have expired"
        elif self.code == 403 and self.said:
            message = self.said
        else:
            detail = f": {self.said}" if self.said else ""
            message = f"the API server answered {self.code}{detail}"
        super().__init__(message)

    @property
    def is_retryable(self) -> bool:
        """Whether the error is a 429 or 5xx with Retry-After that a short wait may clear.

        A 429 whose Status lists a cause does not count. It means that a PodDisruptionBudget or the
        busy-pods guard has refused to let a pod go, which can last for hours.
        https://github.com/kubernetes/client-go/blob/master/rest/with_retry.go
        """
        if self.retry_after is None:
            return False
        if self.code == 429:
            return not self.causes
        return self.code >= 500 and "ResourceVersionTooLarge" not in self.causes


@contextlib.contextmanager
def ignoring_status(*codes: int) -> Iterator[None]:
    """Leave the block quietly if the API server answers with one of these HTTP statuses."""
    try:
        yield
    except ApiError as error:
        if error.code not in codes:
            raise


async def if_allowed(request: Awaitable[T]) -> T | None:
    """Return the request's result, or None if the API server forbids the request."""
    with ignoring_status(403):
        return await request
    return None
