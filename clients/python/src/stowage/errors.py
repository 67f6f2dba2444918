"""An exception for each Kubernetes reason, and one for failures of the transport."""

import json
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc import status_pb2

from stowage.v1.types_pb2 import ApiStatus


class StowageError(Exception):
    """Any failed call. `status` is a v1 Status, which a frontend can send on as it is."""

    def __init__(
        self,
        status: dict[str, Any],
        grpc_code: grpc.StatusCode = grpc.StatusCode.UNKNOWN,
        outcome_unknown: bool = False,
        unknown_resource: bool = False,
        omitted_causes: int = 0,
    ) -> None:
        super().__init__(status)
        self.status = status
        self.reason: str = status.get("reason", "")
        self.message: str = status.get("message", "")
        self.http_code: int = status.get("code", 500)
        self.causes: list[dict[str, str]] = status.get("details", {}).get("causes", [])
        self.grpc_code = grpc_code
        #: The write may have been applied. Read before trying it again.
        self.outcome_unknown = outcome_unknown
        #: It is the resource or its version that was not found, not an object.
        self.unknown_resource = unknown_resource
        self.omitted_causes = omitted_causes

    def __str__(self) -> str:
        return self.message


class TransportError(StowageError):
    """No answer came from stowage: the connection failed, the deadline passed, or gRPC refused the call."""


class ApiError(StowageError):
    """stowage's own answer. Raised as it is for a reason that this client does not know."""


class NotFound(ApiError):
    """There is no such object or, with `unknown_resource`, no such resource."""


class AlreadyExists(ApiError):
    """The name is taken."""


class Conflict(ApiError):
    """A precondition failed, or an apply met fields of another manager."""


class Invalid(ApiError):
    """The object failed validation: see `causes`."""


class BadRequest(ApiError):
    """The request cannot be understood."""


class Unauthorized(ApiError):
    """The caller has no identity, and needs one."""


class Forbidden(ApiError):
    """The request is understood, and refused."""


class MethodNotAllowed(ApiError):
    """The resource does not take this call, as when it is read-only."""


class Expired(ApiError):
    """The resource version is compacted."""

    @property
    def continue_token(self) -> str:
        """For a page of a list: a token that goes on at the latest version, so not in the same snapshot."""
        return str(self.status.get("metadata", {}).get("continue", ""))


class RequestEntityTooLarge(ApiError):
    """The request, the object or the answer is over a limit."""


class TooManyRequests(ApiError):
    """The server is overloaded, or the database is full."""


class ServiceUnavailable(ApiError):
    """The backend cannot be reached. Nothing was written."""


class Timeout(ApiError):
    """The backend did not answer in time: see `outcome_unknown`."""


class ResourceVersionTooLarge(Timeout):
    """The backend has not reached the resource version. List again."""


class StorageReadError(ApiError):
    """A stored value cannot be decoded or decrypted."""


class InternalError(ApiError):
    """The server failed."""


_BY_REASON = {error.__name__: error for error in ApiError.__subclasses__()}


def from_rpc_error(error: grpc.RpcError, *, writes: bool = True) -> StowageError:
    """Translates the error of a raw stub. `writes` says whether the call could have changed anything."""
    code = error.code()
    detail = _api_status(error)
    if detail is None:
        return transport_error(code, error.details() or "", writes)
    answer = json.loads(detail.json)
    kind = _BY_REASON.get(detail.reason, ApiError)
    if any(cause.get("reason") == "ResourceVersionTooLarge" for cause in answer.get("details", {}).get("causes", [])):
        kind = ResourceVersionTooLarge
    return kind(answer, code, detail.outcome_unknown, detail.unknown_resource, detail.omitted_causes)


def transport_error(code: grpc.StatusCode, details: str, writes: bool) -> TransportError:
    # Not 503 for a write: HTTP clients take that as leave to repeat it.
    timed_out = writes or code == grpc.StatusCode.DEADLINE_EXCEEDED
    reason, http_code = ("Timeout", 504) if timed_out else ("ServiceUnavailable", 503)
    message = f"{code.name}: {details}" + ("; the write may have been applied" if writes else "")
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return TransportError({**status, "message": message, "reason": reason, "code": http_code}, code, writes)


def _api_status(error: grpc.RpcError) -> ApiStatus | None:
    trailers: Any = error.trailing_metadata() or ()
    found = ApiStatus()
    for key, value in trailers:
        if key == "grpc-status-details-bin":
            try:
                if any(detail.Unpack(found) for detail in status_pb2.Status.FromString(value).details):
                    return found
            except DecodeError:
                return None
    return None
