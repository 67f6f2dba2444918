"""The blocking client: runs calls and pages on the caller's thread."""

import inspect
import queue
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Concatenate, ParamSpec, Self, TypeVar

import grpc

from stowage import _catalog, _reads, _writes
from stowage._call import Call, Dialogue, Step, described, method, no_result
from stowage._channel import DEFAULT_TIMEOUT, ChannelOptions, Tls, channel_options, deadline
from stowage._follower import Follower
from stowage._sync_watch import Watch, WatchStream
from stowage._values import Object, Page
from stowage.errors import from_rpc_error
from stowage.v1 import admin_pb2_grpc, catalog_pb2_grpc, storage_pb2_grpc
from stowage.v1 import storage_pb2 as pb

P = ParamSpec("P")
T = TypeVar("T")


def _unary(build: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def run(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(build(*args, **kwargs))

    return described(build, run)


class Client:
    """A connection to "host:port" or "unix:/path", made on first use. Threads may share it.

    `timeout` is the default for each call and each page, in seconds; watches have none. `storage`, `catalog` and
    `admin` are the raw stubs.
    """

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
            grpc.secure_channel(target, tls.credentials(), settings) if tls else grpc.insecure_channel(target, settings)
        )
        self.timeout = timeout
        self.storage = storage_pb2_grpc.StorageStub(self.channel)
        self.catalog = catalog_pb2_grpc.CatalogStub(self.channel)
        self.admin = admin_pb2_grpc.AdminStub(self.channel)
        self._watches: weakref.WeakSet[Watch | WatchStream] = weakref.WeakSet()

    def close(self) -> None:
        """Ends the client's watches, and cancels its calls."""
        for watch in tuple(self._watches):
            watch.close()
        self.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call[T]) -> T:
        timeout = deadline(call.timeout, self.timeout)
        if call.dialogue:
            return call.read(self._converse(call.dialogue, timeout, call.writes))
        try:
            return call.read(attrgetter(call.rpc)(self)(call.request, timeout=timeout))
        except grpc.RpcError as error:
            raise from_rpc_error(error, writes=call.writes) from None

    def _converse(self, dialogue: Dialogue, timeout: float | None, writes: bool) -> pb.GuaranteedUpdateResponse:
        steps: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
        steps.put(Step(start=dialogue.start))
        stream = self.storage.GuaranteedUpdateStream(iter(steps.get, None), timeout=timeout)
        try:
            while True:
                # Only the read is guarded: an RpcError of the caller's function is not this call's.
                try:
                    question = next(stream, None)
                except grpc.RpcError as error:
                    raise from_rpc_error(error, writes=writes) from None
                if question is None:
                    raise no_result(writes)
                if question.HasField("result"):
                    # The server counts a call that is not read to its end as cancelled.
                    with suppress(grpc.RpcError):
                        next(stream, None)
                    return question.result
                answer, to_step = dialogue.ask(question)
                if inspect.isawaitable(answer):
                    raise TypeError("a coroutine function needs AsyncClient")
                steps.put(to_step(answer))
        finally:
            stream.cancel()
            steps.put(None)

    def _pages(self, first: Call[Page]) -> Iterator[Page]:
        call: Call[Page] | None = first
        while call:
            page = self._run(call)
            call = _reads.next_page(call, page)
            yield page

    def _items(self, first: Call[Page]) -> Iterator[Object]:
        for page in self._pages(first):
            yield from page.items

    def _open_watch(self, request: pb.WatchRequest) -> WatchStream:
        watch = WatchStream(self.storage, request)
        self._watches.add(watch)
        return watch

    def _watch(self, follower: Follower) -> Watch:
        watch = Watch(self.storage, deadline(None, self.timeout), follower)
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
