"""What calls take and return, and its form on the wire."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypeVar

from google.protobuf.duration_pb2 import Duration

from stowage.v1 import storage_pb2 as pb
from stowage.v1 import types_pb2 as types

T = TypeVar("T")

Object: TypeAlias = dict[str, Any]
#: A `str` is JSON text, and is sent as it is. A `Document` may hold any encoding, such as YAML.
Body: TypeAlias = Object | list[Any] | str | types.Document
Seconds: TypeAlias = float | timedelta
View: TypeAlias = Literal["object", "metadata", "table", "table_with_objects", "table_cells_only"]
VersionMatch: TypeAlias = Literal["", "NotOlderThan", "Exact"]
FieldValidation: TypeAlias = Literal["Warn", "Ignore", "Strict"]
Propagation: TypeAlias = Literal["", "Background", "Foreground", "Orphan"]

VIEWS = {
    "object": types.VIEW_UNSPECIFIED,
    "metadata": types.VIEW_METADATA,
    "table": types.VIEW_TABLE,
    "table_with_objects": types.VIEW_TABLE_WITH_OBJECTS,
    "table_cells_only": types.VIEW_TABLE_CELLS_ONLY,
}
_EVENT_TYPES = {number: name.removeprefix("EVENT_TYPE_") for name, number in pb.EventType.items()}


class Result(dict[str, Any]):
    """An object, with what the call said about it as attributes."""

    def __init__(
        self, members: Object, warnings: Iterable[str] = (), created: bool = False, deleted: bool = False
    ) -> None:
        super().__init__(members)
        self.warnings = list(warnings)
        self.created = created
        #: The object is gone. After a delete, false means that it is terminating.
        self.deleted = deleted


@dataclass(frozen=True)
class Page:
    """One page of a list. In a table view, `items` is a single Table."""

    items: list[Object]
    resource_version: str
    continue_token: str
    remaining_item_count: int | None
    api_version: str
    kind: str
    warnings: list[str]
    unreadable: list[pb.UnreadableValue]


@dataclass(frozen=True)
class DeletedCollection:
    """What `delete_collection` did. `items` is empty without `return_items`."""

    deleted: int
    terminating: int
    items: list[Object]
    warnings: list[str]


@dataclass(frozen=True)
class Event:
    """A change: ADDED, MODIFIED or DELETED. Only on request: BOOKMARK, or SYNCED, whose object is empty."""

    type: str
    object: Object
    resource_version: str
    previous: Object | None = None


@dataclass(frozen=True)
class Review:
    """What an update is about to commit. `old_object` is None where it creates."""

    old_object: Object | None
    object: Object
    removes: bool


def encode(body: Body) -> types.Document:
    if isinstance(body, types.Document):
        return body
    if isinstance(body, str):
        return types.Document(json=body)
    return types.Document(json=json.dumps(body, separators=(",", ":"), ensure_ascii=False, allow_nan=False))


def decode(document: types.Document) -> Object:
    decoded: Object = json.loads(document.json) if document.json else {}
    return decoded


def decode_event(event: pb.Event) -> Event:
    kind = _EVENT_TYPES.get(event.type, "UNSPECIFIED")
    return Event(kind, decode(event.object), event.resource_version, decode(event.previous) or None)


def duration(seconds: Seconds | None) -> Duration | None:
    if seconds is None:
        return None
    message = Duration()
    message.FromTimedelta(seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds))
    return message


def choose(argument: str, value: str, choices: Mapping[str, T]) -> T:
    if value not in choices:
        raise ValueError(f"{argument} is {value!r}, and must be one of {', '.join(map(repr, choices))}")
    return choices[value]
