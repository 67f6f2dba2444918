"""The asyncio client's two watches."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Self

from stowage._call import Call, awaiting
from stowage._follower import Follower
from stowage._values import Event, Page, decode_event
from stowage.errors import StowageError
from stowage.v1 import storage_pb2 as pb

if TYPE_CHECKING:
    from stowage.v1.storage_pb2_grpc import StorageAsyncStub


class _Events:
    """An iterator of events. Any task may close it, which ends the iteration without an error.

    A wait for an event may be cancelled, as by `asyncio.timeout`, and loses nothing: the next wait takes it up.
    """

    _events: AsyncIterator[Event]

    def __init__(self, storage: "StorageAsyncStub") -> None:
        self._storage = storage
        self._closed = False
        self._call: Any = None
        self._next: asyncio.Future[Event | None] | None = None

    def close(self) -> None:
        self._closed = True
        if self._next is not None and not self._next.cancel() and not self._next.cancelled():
            # Or asyncio would log an error that nobody is left to read.
            self._next.exception()
        if self._call is not None:
            self._call.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._closed:
            # In a task of its own, because a cancellation inside a generator would end it for good.
            self._next = self._next or asyncio.ensure_future(anext(self._events, None))
            await asyncio.wait([self._next])
        if self._closed or self._next is None:
            raise StopAsyncIteration
        done, self._next = self._next, None
        if (event := done.result()) is None:
            raise StopAsyncIteration
        return event

    async def _responses(self, request: pb.WatchRequest) -> AsyncGenerator[pb.WatchResponse, None]:
        if self._closed:
            return
        call = self._call = self._storage.Watch(request)
        try:
            while True:
                with awaiting(writes=False):
                    response = await call.read()
                if not isinstance(response, pb.WatchResponse):
                    return
                yield response
        except StowageError:
            if not self._closed:
                raise
        finally:
            call.cancel()


class AsyncWatchStream(_Events):
    """One Watch call. After an error, a new one can start from `resume_resource_version`, if that is not empty."""

    def __init__(self, storage: "StorageAsyncStub", request: pb.WatchRequest) -> None:
        super().__init__(storage)
        self.warnings: list[str] = []
        self.resume_resource_version = ""
        self._stream = self._responses(request)
        self._first: pb.WatchResponse | None = None
        self._events = self._read()

    async def __aenter__(self) -> Self:
        await self._establish()
        return self

    async def _establish(self) -> pb.WatchResponse:
        if self._first is None:
            self._first = await anext(self._stream, pb.WatchResponse())
            self.warnings = list(self._first.warnings)
        return self._first

    async def _read(self) -> AsyncIterator[Event]:
        response: pb.WatchResponse | None = await self._establish()
        while response is not None:
            for event in response.events[:-1]:
                yield decode_event(event)
            self.resume_resource_version = response.resume_resource_version or self.resume_resource_version
            for event in response.events[-1:]:
                yield decode_event(event)
            response = await anext(self._stream, None)


class AsyncWatch(_Events):
    """A watch that resumes and relists, until it is closed or meets an error that would only come again."""

    def __init__(
        self, storage: "StorageAsyncStub", pages: Callable[[Call[Page]], AsyncIterator[Page]], follower: Follower
    ) -> None:
        super().__init__(storage)
        self._pages = pages
        self._follower = follower
        self._events = self._follow()

    @property
    def warnings(self) -> list[str]:
        return self._follower.warnings

    async def _follow(self) -> AsyncIterator[Event]:
        follower = self._follower
        while True:
            failure = None
            try:
                if follower.must_list:
                    for event in follower.listed([page async for page in self._pages(follower.list_call)]):
                        yield event
                async with aclosing(self._responses(follower.watch_request())) as responses:
                    async for response in responses:
                        for event in follower.received(response):
                            yield event
            except StowageError as error:
                failure = error
            await asyncio.sleep(follower.interrupted(failure))
