"""The asyncio client: runs calls and pages on the event loop."""

import asyncio
import inspect
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from operator import attrgetter
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

import grpc

from stowage import _catalog, _reads, _writes
from stowage._async_watch import AsyncWatch, AsyncWatchStream
from stowage._call import Call, Dialogue, Step, awaiting, described, method, no_result
from stowage._channel import DEFAULT_TIMEOUT, ChannelOptions, Tls, channel_options, deadline
from stowage._follower import Follower
from stowage._values import Object, Page
from stowage.errors import StowageError
from stowage.v1 import admin_pb2_grpc, catalog_pb2_grpc, storage_pb2_grpc
from stowage.v1 import storage_pb2 as pb

P = ParamSpec("P")
T = TypeVar("T")


def _unary(build: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def run(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(build(*args, **kwargs))

    return described(build, run)


class AsyncClient:
    """`Client` for asyncio. Make it inside the event loop that will use it."""

    def __init__(
        self,
        target: str,
        *,
        tls: Tls | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        options: ChannelOptions | None = None,
    ) -> None:
        settings = channel_options(target, tls, options)
        self.channel = (
            grpc.aio.secure_channel(target, tls.credentials(), settings)
            if tls
            else grpc.aio.insecure_channel(target, settings)
        )
        self.timeout = timeout
        self.storage = cast("storage_pb2_grpc.StorageAsyncStub", storage_pb2_grpc.StorageStub(self.channel))
        self.catalog = cast("catalog_pb2_grpc.CatalogAsyncStub", catalog_pb2_grpc.CatalogStub(self.channel))
        self.admin = cast("admin_pb2_grpc.AdminAsyncStub", admin_pb2_grpc.AdminStub(self.channel))
        self._watches: weakref.WeakSet[AsyncWatch | AsyncWatchStream] = weakref.WeakSet()

    async def close(self) -> None:
        """Ends the client's watches, and cancels its calls."""
        for watch in tuple(self._watches):
            watch.close()
        await self.channel.close(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, call: Call[T]) -> T:
        timeout = deadline(call.timeout, self.timeout)
        if call.dialogue:
            return call.read(await self._converse(call.dialogue, timeout, call.writes))
        with awaiting(call.writes):
            return call.read(await attrgetter(call.rpc)(self)(call.request, timeout=timeout))

    async def _converse(self, dialogue: Dialogue, timeout: float | None, writes: bool) -> pb.GuaranteedUpdateResponse:
        steps: asyncio.Queue[Step | None] = asyncio.Queue()
        steps.put_nowait(Step(start=dialogue.start))

        async def requests() -> AsyncIterator[Step]:
            while (step := await steps.get()) is not None:
                yield step

        stream = self.storage.GuaranteedUpdateStream(requests(), timeout=timeout)
        try:
            while True:
                # Only the read is guarded: an RpcError of the caller's function is not this call's.
                with awaiting(writes):
                    question = await stream.read()
                if not isinstance(question, pb.GuaranteedUpdateStreamResponse):
                    raise no_result(writes)
                if question.HasField("result"):
                    # The server counts a call that is not read to its end as cancelled.
                    with suppress(StowageError), awaiting(writes):
                        await stream.read()
                    return question.result
                answer, to_step = dialogue.ask(question)
                steps.put_nowait(to_step(await answer if inspect.isawaitable(answer) else answer))
        finally:
            stream.cancel()
            steps.put_nowait(None)

    async def _pages(self, first: Call[Page]) -> AsyncIterator[Page]:
        call: Call[Page] | None = first
        while call:
            page = await self._run(call)
            call = _reads.next_page(call, page)
            yield page

    async def _items(self, first: Call[Page]) -> AsyncIterator[Object]:
        async for page in self._pages(first):
            for item in page.items:
                yield item

    def _open_watch(self, request: pb.WatchRequest) -> AsyncWatchStream:
        watch = AsyncWatchStream(self.storage, request)
        self._watches.add(watch)
        return watch

    def _watch(self, follower: Follower) -> AsyncWatch:
        watch = AsyncWatch(self.storage, self._pages, follower)
        self._watches.add(watch)
        return watch

    get = _unary(_reads.get)
    list_page = _unary(_reads.list_page)
    list_pages = method(_reads.list_page, _pages)
    list = method(_reads.list_page, _items)
    watch = method(Follower, _watch)
    open_watch = method(_reads.open_watch, _open_watch)
    request_bookmark = _unary(_reads.request_bookmark)
    stats = _unary(_reads.stats)

    create = _unary(_writes.create)
    replace = _unary(_writes.replace)
    apply = _unary(_writes.apply)
    merge_patch = _unary(_writes.merge_patch)
    strategic_merge_patch = _unary(_writes.strategic_merge_patch)
    json_patch = _unary(_writes.json_patch)
    guaranteed_update = _unary(_writes.guaranteed_update)
    delete = _unary(_writes.delete)
    delete_collection = _unary(_writes.delete_collection)

    list_resources = _unary(_catalog.list_resources)
    register_resource = _unary(_catalog.register_resource)
    unregister_resource = _unary(_catalog.unregister_resource)
    explain = _unary(_catalog.explain)
    get_discovery = _unary(_catalog.get_discovery)
    list_backends = _unary(_catalog.list_backends)
    list_service_mappings = _unary(_catalog.list_service_mappings)
    resolve_resource_config = _unary(_catalog.resolve_resource_config)
    compact = _unary(_catalog.compact)
