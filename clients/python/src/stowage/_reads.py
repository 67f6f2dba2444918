"""The calls of the Storage service that read."""

from dataclasses import replace

from stowage._call import Call
from stowage._values import VIEWS, Page, Result, Seconds, VersionMatch, View, choose, decode, duration
from stowage.v1 import storage_pb2 as pb

PAGE_SIZE = 500
_MATCHES = {
    "": pb.RESOURCE_VERSION_MATCH_UNSPECIFIED,
    "NotOlderThan": pb.RESOURCE_VERSION_MATCH_NOT_OLDER_THAN,
    "Exact": pb.RESOURCE_VERSION_MATCH_EXACT,
}


def get(
    resource: str,
    name: str,
    *,
    namespace: str = "",
    version: str = "",
    subresource: str = "",
    resource_version: str = "",
    view: View = "object",
    timeout: float | None = None,
) -> Call[Result]:
    """Reads one object, or one of its subresources."""
    request = pb.GetRequest(
        resource=resource,
        version=version,
        namespace=namespace,
        name=name,
        subresource=subresource,
        resource_version=resource_version,
        view=choose("view", view, VIEWS),
    )
    return Call("storage.Get", request, lambda answer: Result(decode(answer.object), answer.warnings), timeout)


def list_page(
    resource: str,
    *,
    namespace: str = "",
    version: str = "",
    name: str = "",
    label_selector: str = "",
    field_selector: str = "",
    limit: int = PAGE_SIZE,
    continue_token: str = "",
    resource_version: str = "",
    resource_version_match: VersionMatch = "",
    view: View = "object",
    skip_unreadable: bool = False,
    timeout: float | None = None,
) -> Call[Page]:
    """Reads a collection as of one resource version. `limit` is the size of a page; 0 is everything in one."""
    request = pb.ListRequest(
        resource=resource,
        version=version,
        namespace=namespace,
        name=name,
        label_selector=label_selector,
        field_selector=field_selector,
        limit=limit,
        continue_token=continue_token,
        resource_version=resource_version,
        resource_version_match=choose("resource_version_match", resource_version_match, _MATCHES),
        view=choose("view", view, VIEWS),
        skip_unreadable=skip_unreadable,
    )
    return Call("storage.List", request, _page, timeout)


def _page(answer: pb.ListResponse) -> Page:
    return Page(
        items=[decode(item) for item in answer.items],
        resource_version=answer.resource_version,
        continue_token=answer.continue_token,
        remaining_item_count=answer.remaining_item_count if answer.HasField("remaining_item_count") else None,
        api_version=answer.api_version,
        kind=answer.kind,
        warnings=list(answer.warnings),
        unreadable=list(answer.unreadable),
    )


def next_page(call: Call[Page], page: Page) -> Call[Page] | None:
    if not page.continue_token:
        return None
    request = pb.ListRequest.FromString(call.request.SerializeToString())
    request.continue_token = page.continue_token
    # The token holds the version, and may not come with another.
    request.ClearField("resource_version")
    request.ClearField("resource_version_match")
    return replace(call, request=request)


def open_watch(
    resource: str,
    *,
    namespace: str = "",
    version: str = "",
    name: str = "",
    label_selector: str = "",
    field_selector: str = "",
    resource_version: str = "",
    send_initial_events: bool | None = None,
    allow_bookmarks: bool = False,
    bookmark_interval: Seconds | None = None,
    bookmark_group: str = "",
    send_previous: bool = False,
    view: View = "object",
) -> pb.WatchRequest:
    """One Watch call, which never resumes. Entering it with `with` waits until it is established."""
    return pb.WatchRequest(
        resource=resource,
        version=version,
        namespace=namespace,
        name=name,
        label_selector=label_selector,
        field_selector=field_selector,
        resource_version=resource_version,
        send_initial_events=send_initial_events,
        allow_bookmarks=allow_bookmarks,
        bookmark_interval=duration(bookmark_interval),
        bookmark_group=bookmark_group,
        send_previous=send_previous,
        view=choose("view", view, VIEWS),
    )


def request_bookmark(resource: str, bookmark_group: str = "", *, timeout: float | None = None) -> Call[int]:
    """Makes the open watches of a `bookmark_group` send a bookmark now. Returns how many were asked."""
    request = pb.RequestBookmarkRequest(resource=resource, bookmark_group=bookmark_group)
    return Call("storage.RequestBookmark", request, lambda answer: answer.watches, timeout)


def stats(resource: str, *, timeout: float | None = None) -> Call[pb.StatsResponse]:
    """Reports the size and the current resource version of a resource."""
    return Call("storage.Stats", pb.StatsRequest(resource=resource), lambda answer: answer, timeout)
