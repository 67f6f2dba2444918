"""The decisions of a watch that resumes and relists. It does no I/O: each client has a small loop around it."""

import json
import logging
import random
import time
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias

from grpc import StatusCode

from stowage import errors
from stowage._call import Call
from stowage._reads import PAGE_SIZE, list_page, open_watch
from stowage._values import Event, Object, Page, decode_event, encode
from stowage.v1 import storage_pb2 as pb

Key: TypeAlias = tuple[str, str]

_log = logging.getLogger("stowage")
_FIRST_DELAY = 0.05
_LONGEST_DELAY = 5.0
_PASSING = (errors.ServiceUnavailable, errors.TooManyRequests, errors.Timeout, errors.InternalError)
# What a proxy or another kind of server answers, and would answer again.
_LASTING_CODES = {
    StatusCode.INVALID_ARGUMENT,
    StatusCode.PERMISSION_DENIED,
    StatusCode.RESOURCE_EXHAUSTED,
    StatusCode.UNAUTHENTICATED,
    StatusCode.UNIMPLEMENTED,
}


class Follower:
    """Knows what the consumer holds, and turns lists and watch responses into the events that it lacks."""

    def __init__(
        self,
        resource: str,
        *,
        namespace: str = "",
        version: str = "",
        label_selector: str = "",
        field_selector: str = "",
        view: Literal["object", "metadata"] = "object",
        known: Iterable[Object] | None = None,
        resource_version: str = "",
        mark_synced: bool = False,
        limit: int = PAGE_SIZE,
    ) -> None:
        """Follows a collection across broken connections, restarts and compactions.

        `known` is what the consumer already holds. If that is the collection as of some `resource_version`, give
        both, and the first list is saved. With `mark_synced`, a SYNCED event follows the events of each list.
        """
        if view not in ("object", "metadata"):
            raise ValueError(f"view is {view!r}, and must be 'object' or 'metadata'; open_watch has tables")
        if resource_version and known is None:
            raise ValueError("resource_version needs known, the objects as of that version, to tell what a gap deleted")
        scope: dict[str, Any] = {
            "namespace": namespace,
            "version": version,
            "label_selector": label_selector,
            "field_selector": field_selector,
        }
        self.list_call: Call[Page] = list_page(resource, view=view, limit=limit, **scope)
        self._request = open_watch(resource, view=view, allow_bookmarks=True, **scope)
        self._mark_synced = mark_synced
        # As text, which is smaller, and which the consumer cannot change.
        self._held = {_key(item): encode(item).json for item in known or ()}
        # "0" names no state, so nothing can be resumed from it.
        self._version = "" if resource_version == "0" else resource_version
        self._pending: list[pb.Event] = []
        self._delay = _FIRST_DELAY
        self._calm_from = 0.0
        self.warnings: list[str] = []

    @property
    def must_list(self) -> bool:
        return not self._version

    def listed(self, pages: list[Page]) -> Iterator[Event]:
        """The events that lead from what the consumer holds to this snapshot."""
        version = pages[0].resource_version
        self.warnings = pages[0].warnings
        listed = {_key(item): item for page in pages for item in page.items}
        for key in [key for key in self._held if key not in listed]:
            yield Event("DELETED", json.loads(self._held.pop(key)), version)
        for key, item in listed.items():
            held = json.loads(self._held[key]) if key in self._held else None
            # By content: a backend that was restored gives old versions to new states.
            if held == item:
                continue
            if held is not None and held.get("metadata", {}).get("uid") != item["metadata"].get("uid"):
                yield Event("DELETED", held, version)
                held = None
            self._held[key] = encode(item).json
            yield Event("ADDED" if held is None else "MODIFIED", item, item["metadata"]["resourceVersion"])
        self._version = version
        if self._mark_synced:
            yield Event("SYNCED", {}, version)

    def watch_request(self) -> pb.WatchRequest:
        self._pending.clear()
        self._request.resource_version = self._version
        return self._request

    def received(self, response: pb.WatchResponse) -> Iterator[Event]:
        """Holds events back until the watch can resume after them, so that none is delivered twice."""
        self.warnings = list(response.warnings) or self.warnings
        self._pending.extend(response.events)
        if not response.resume_resource_version:
            return
        ready, self._pending = self._pending, []
        self._version = response.resume_resource_version
        for message in ready:
            event = decode_event(message)
            if event.type == "DELETED":
                self._held.pop(_key(event.object), None)
            elif event.type in ("ADDED", "MODIFIED"):
                self._held[_key(event.object)] = message.object.json
            else:
                continue
            yield event

    def interrupted(self, error: errors.StowageError | None) -> float:
        """Returns the seconds to wait before the next attempt, or raises an error that no attempt would mend."""
        if isinstance(error, errors.Expired | errors.ResourceVersionTooLarge):
            self._version = ""
        elif isinstance(error, errors.TransportError):
            if error.grpc_code in _LASTING_CODES:
                raise error
        elif error is not None and not isinstance(error, _PASSING):
            raise error
        # Only a calm spell resets the delay: a server that accepts a watch and drops it must not be hammered.
        now = time.monotonic()
        if now > self._calm_from:
            self._delay = _FIRST_DELAY
        delay = self._delay * random.uniform(0.5, 1)
        self._delay = min(2 * self._delay, _LONGEST_DELAY)
        self._calm_from = now + delay + 2 * _LONGEST_DELAY
        _log.warning("the watch of %s goes on in %.2f s: %s", self._request.resource, delay, error or "it ended")
        return delay


def _key(item: Object) -> Key:
    metadata = item.get("metadata", {})
    return metadata.get("namespace", ""), metadata.get("name", "")
