"""The blocking client's two watches."""

import threading
from collections.abc import Generator, Iterator
from typing import Any, Self, cast

import grpc

from stowage._call import Call
from stowage._follower import Follower
from stowage._reads import next_page
from stowage._values import Event, Page, decode_event
from stowage.errors import StowageError, from_rpc_error
from stowage.v1 import storage_pb2 as pb
from stowage.v1.storage_pb2_grpc import StorageStub


class _Events:
    """An iterator of events. Any thread may close it, which ends the iteration without an error."""

    _events: Iterator[Event]

    def __init__(self, storage: StorageStub) -> None:
        self._storage = storage
        self._closed = threading.Event()
        self._call: Any = None

    def close(self) -> None:
        self._closed.set()
        if self._call is not None:
            self._call.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if self._closed.is_set():
            raise StopIteration
        try:
            return next(self._events)
        except ValueError:
            # What gRPC raises for a call on a channel that another thread has just closed.
            if self._closed.is_set():
                raise StopIteration from None
            raise

    def _responses(self, request: pb.WatchRequest) -> Generator[pb.WatchResponse, None, None]:
        if self._closed.is_set():
            return
        call = self._call = self._storage.Watch(request)
        try:
            # A close may have come before there was a call to cancel.
            if not self._closed.is_set():
                yield from call
        except grpc.RpcError as error:
            if not self._closed.is_set():
                raise from_rpc_error(error, writes=False) from None
        finally:
            call.cancel()


class WatchStream(_Events):
    """One Watch call. After an error, a new one can start from `resume_resource_version`, if that is not empty."""

    def __init__(self, storage: StorageStub, request: pb.WatchRequest) -> None:
        super().__init__(storage)
        self.warnings: list[str] = []
        self.resume_resource_version = ""
        self._stream = self._responses(request)
        self._first: pb.WatchResponse | None = None
        self._events = self._read()

    def __enter__(self) -> Self:
        self._establish()
        return self

    def _establish(self) -> pb.WatchResponse:
        if self._first is None:
            self._first = next(self._stream, pb.WatchResponse())
            self.warnings = list(self._first.warnings)
        return self._first

    def _read(self) -> Iterator[Event]:
        response: pb.WatchResponse | None = self._establish()
        while response is not None:
            yield from map(decode_event, response.events[:-1])
            self.resume_resource_version = response.resume_resource_version or self.resume_resource_version
            yield from map(decode_event, response.events[-1:])
            response = next(self._stream, None)


class Watch(_Events):
    """A watch that resumes and relists, until it is closed or meets an error that would only come again."""

    def __init__(self, storage: StorageStub, timeout: float | None, follower: Follower) -> None:
        super().__init__(storage)
        self._timeout = timeout
        self._follower = follower
        self._events = self._follow()

    @property
    def warnings(self) -> list[str]:
        return self._follower.warnings

    def _list(self) -> list[Page]:
        """Not the client's own paging, which a close could not cancel."""
        pages: list[Page] = []
        call: Call[Page] | None = self._follower.list_call
        while call:
            answer = self._call = self._storage.List.future(cast(pb.ListRequest, call.request), timeout=self._timeout)
            if self._closed.is_set():
                answer.cancel()
            try:
                pages.append(call.read(answer.result()))
            except grpc.RpcError as error:
                raise from_rpc_error(error, writes=False) from None
            call = next_page(call, pages[-1])
        return pages

    def _follow(self) -> Iterator[Event]:
        follower = self._follower
        while not self._closed.is_set():
            failure = None
            try:
                if follower.must_list:
                    yield from follower.listed(self._list())
                for response in self._responses(follower.watch_request()):
                    yield from follower.received(response)
            except grpc.FutureCancelledError:
                return
            except StowageError as error:
                failure = error
            if not self._closed.is_set():
                self._closed.wait(follower.interrupted(failure))
