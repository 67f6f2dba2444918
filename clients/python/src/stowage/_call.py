"""A call as a value. Each operation is written once, as a function that builds one; a client only runs it."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar

from google.protobuf.message import Message
from grpc import RpcError, StatusCode

from stowage._values import Object, Review, decode, encode
from stowage.errors import TransportError, from_rpc_error, transport_error
from stowage.v1 import storage_pb2 as pb

P = ParamSpec("P")
T = TypeVar("T")
Built = TypeVar("Built")
Owner = TypeVar("Owner")
Function = TypeVar("Function", bound=Callable[..., Any])
Step: TypeAlias = pb.GuaranteedUpdateStreamRequest

#: Returns the new object, or None after changing its argument. Only AsyncClient takes a coroutine function.
Change: TypeAlias = Callable[[Object], Object | Awaitable[Object | None] | None]
#: Raises to refuse the write, and may return warnings.
Reviewer: TypeAlias = Callable[[Review], Iterable[str] | Awaitable[Iterable[str] | None] | None]


@dataclass(frozen=True)
class Dialogue:
    """The caller's side of GuaranteedUpdateStream."""

    start: pb.GuaranteedUpdateRequest
    change: Change | None
    review: Reviewer | None
    default: Object | None

    def ask(self, question: pb.GuaranteedUpdateStreamResponse) -> tuple[Any, Callable[[Any], Step]]:
        """Runs the caller's function. Returns its answer, maybe awaitable, and what makes a message of that."""
        if self.change is not None and question.HasField("current"):
            exists = question.current.HasField("object")
            # Each attempt gets its own copy of the default.
            current = decode(question.current.object if exists else encode(self.default or {}))
            return self.change(current), lambda changed: _proposal(current if changed is None else changed)
        if self.review is not None and question.HasField("review"):
            attempt = question.review
            review = Review(decode(attempt.old_object) or None, decode(attempt.object), attempt.removes)
            return self.review(review), _verdict
        raise RuntimeError(f"the server sent a step that was not asked for: {question.WhichOneof('step')}")


def _proposal(changed: Object) -> Step:
    return Step(proposal=Step.Proposal(object=encode(changed)))


def _verdict(warnings: Iterable[str] | None) -> Step:
    # A reviewer that returns False means to refuse, so that must not pass for "no warnings".
    if isinstance(warnings, bool | str):
        raise TypeError("review must return None or a list of warnings, and raise to refuse the write")
    return Step(verdict=Step.Verdict(allowed=True, warnings=warnings))


@dataclass(frozen=True)
class Call(Generic[T]):
    """`rpc` is a client's stub and its method, as in "storage.Get". A `timeout` of None is the client's."""

    rpc: str
    request: Message
    read: Callable[[Any], T]
    timeout: float | None
    writes: bool = False
    dialogue: Dialogue | None = None


def no_result(writes: bool) -> TransportError:
    return transport_error(StatusCode.INTERNAL, "the update ended without a result", writes)


@contextmanager
def awaiting(writes: bool) -> Iterator[None]:
    """Translates the failure of a wait for grpc.aio, which reports a closed call as if the task were cancelled."""
    task = asyncio.current_task()
    cancellations = task.cancelling() if task else 0
    try:
        yield
    except RpcError as error:
        raise from_rpc_error(error, writes=writes) from None
    except asyncio.CancelledError:
        if task is None or task.cancelling() > cancellations:
            raise
        raise transport_error(StatusCode.CANCELLED, "the client was closed", writes) from None


def method(build: Callable[P, Built], run: Callable[[Owner, Built], T]) -> Callable[Concatenate[Owner, P], T]:
    """A method that takes the arguments of `build`, and gives what that builds to `run`."""

    def call(self: Owner, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(self, build(*args, **kwargs))

    return described(build, call)


def described(build: Callable[..., Any], function: Function) -> Function:
    """Makes `help` show a method with the arguments and the text of its builder."""
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(function)["__signature__"] = inspect.Signature([this, *inspect.signature(build).parameters.values()])
    function.__doc__ = build.__init__.__doc__ if isinstance(build, type) else build.__doc__  # type: ignore[misc]
    return function
