"""Puts requests to stowage over gRPC, and holds every error to the table in docs/reference/api.md."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2
from grpc_status import rpc_status

import jsontext
import wire
from driver import TIMEOUT_SECONDS, ApiError, ProtocolError
from jsontext import Object

PROTO = Path(__file__).resolve().parent.parent / "proto"
CODES = {
    "NotFound": grpc.StatusCode.NOT_FOUND,
    "AlreadyExists": grpc.StatusCode.ALREADY_EXISTS,
    "Conflict": grpc.StatusCode.ABORTED,
    "Invalid": grpc.StatusCode.INVALID_ARGUMENT,
    "BadRequest": grpc.StatusCode.INVALID_ARGUMENT,
    "Expired": grpc.StatusCode.OUT_OF_RANGE,
    "Unauthorized": grpc.StatusCode.UNAUTHENTICATED,
    "Forbidden": grpc.StatusCode.PERMISSION_DENIED,
    "MethodNotAllowed": grpc.StatusCode.FAILED_PRECONDITION,
    "RequestEntityTooLarge": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "TooManyRequests": grpc.StatusCode.RESOURCE_EXHAUSTED,
    "ServiceUnavailable": grpc.StatusCode.UNAVAILABLE,
    "Timeout": grpc.StatusCode.DEADLINE_EXCEEDED,
    "StorageReadError": grpc.StatusCode.DATA_LOSS,
    "InternalError": grpc.StatusCode.INTERNAL,
}


@contextmanager
def connect(server: str, proto: Path = PROTO) -> Iterator["GrpcDriver"]:
    with grpc.insecure_channel(server, [("grpc.enable_http_proxy", 0)]) as channel:
        yield GrpcDriver(channel, proto)


class GrpcDriver:
    def __init__(self, channel: grpc.Channel, proto: Path) -> None:
        pool = wire.compile_protos(proto)
        self._channel = channel
        self._methods = pool.FindServiceByName(wire.SERVICE).methods_by_name
        self._api_status: Any = GetMessageClass(pool.FindMessageTypeByName("stowage.v1.ApiStatus"))

    def call(self, rpc: str, request: Object) -> Object:
        with self._errors():
            return wire.from_message(self._start(self._channel.unary_unary, rpc, request))

    @contextmanager
    def watch(self, request: Object) -> Iterator[Iterator[Object]]:
        stream = self._start(self._channel.unary_stream, "Watch", request)
        try:
            batches = self._batches(stream)
            established = next(batches, None)
            if established is None:
                raise ProtocolError("the watch ended before its first response")
            yield itertools.chain(established, itertools.chain.from_iterable(batches))
        finally:
            stream.cancel()

    def _start(self, kind: Any, rpc: str, request: Object) -> Any:
        method = self._methods[rpc]
        stub = kind(f"/{wire.SERVICE}/{rpc}", None, GetMessageClass(method.output_type).FromString)
        return stub(wire.to_message(method.input_type, request).SerializeToString(), timeout=TIMEOUT_SECONDS)

    def _batches(self, stream: Any) -> Iterator[list[Object]]:
        with self._errors():
            for response in stream:
                yield wire.from_message(response).get("events", [])

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise ApiError(self._status(error)) from error

    def _status(self, error: Any) -> Object:
        detail, bad_request = self._api_status(), error_details_pb2.BadRequest()
        try:
            rich = rpc_status.from_call(error)
            for packed in rich.details if rich else []:
                packed.Unpack(detail)
                packed.Unpack(bad_request)
            status: Object = jsontext.loads(detail.json)
        except ValueError as cause:
            raise ProtocolError(f"{error.code().name} without a sound ApiStatus: {error.details()}") from cause
        if (detail.reason, detail.http_code) != (status.get("reason"), status.get("code")):
            raise ProtocolError(f"ApiStatus says {detail.reason} {detail.http_code}, its JSON {detail.json}")
        if error.code() != CODES.get(detail.reason):
            raise ProtocolError(f"{detail.reason} came as {error.code().name}: {error.details()}")
        fields = {cause["field"] for cause in status.get("details", {}).get("causes", []) if cause.get("field")}
        if missing := fields - {violation.field for violation in bad_request.field_violations}:
            raise ProtocolError(f"no google.rpc.BadRequest violation for {sorted(missing)}")
        return status
