"""The URLs. Each request is one call to stowage."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from typing import Any, TypedDict, get_args

from aiohttp import web

from apiserver import wire
from stowage import (
    AsyncClient,
    Document,
    FieldValidation,
    Object,
    Propagation,
    Result,
    StowageError,
    VersionMatch,
    WriteOptions,
)

DRY_RUN = {"": False, "All": True}
VALIDATIONS: dict[str, FieldValidation] = {"": "Warn", "Warn": "Warn", "Ignore": "Ignore", "Strict": "Strict"}
PROPAGATIONS: dict[str, Propagation] = {name: name for name in get_args(Propagation)}
MATCHES: dict[str, VersionMatch] = {name: name for name in get_args(VersionMatch)}


class Place(TypedDict):
    version: str
    namespace: str


class Selectors(TypedDict):
    label_selector: str
    field_selector: str


@dataclass(frozen=True)
class Target:
    """What a URL names. An empty part is not in it."""

    resource: str
    name: str
    subresource: str
    place: Place

    @staticmethod
    def of(request: web.Request) -> "Target":
        group, parts, namespace = request.match_info.get("group", ""), request.match_info["rest"].split("/"), ""
        is_of_a_namespace = not group and parts[2:] in (["status"], ["finalize"])
        if parts[0] == "namespaces" and len(parts) > 2 and not is_of_a_namespace:
            _, namespace, *parts = parts
        if len(parts) > 3 or "" in parts or "." in parts[0]:
            raise web.HTTPNotFound
        plural, name, subresource = [*parts, "", ""][:3]
        place = Place(version=request.match_info["version"], namespace=namespace)
        return Target(f"{plural}.{group}" if group else plural, name, subresource, place)


def selectors(request: web.Request) -> Selectors:
    query = request.query
    return Selectors(label_selector=query.get("labelSelector", ""), field_selector=query.get("fieldSelector", ""))


def is_dry_run(request: web.Request) -> bool:
    choices = [wire.choice("dryRun", value, DRY_RUN) for value in request.query.getall("dryRun", [])]
    return any(choices)


def write_options(request: web.Request, target: Target) -> WriteOptions:
    query = request.query
    return WriteOptions(
        version=target.place["version"],
        namespace=target.place["namespace"],
        dry_run=is_dry_run(request),
        field_manager=query.get("fieldManager") or request.headers.get("User-Agent", "").partition("/")[0],
        field_validation=wire.choice("fieldValidation", query.get("fieldValidation", ""), VALIDATIONS),
    )


class Objects:
    def __init__(self, client: AsyncClient) -> None:
        self.client = client

    def routes(self) -> list[web.RouteDef]:
        objects = [web.route("*", f"{root}/{{version}}/{{rest:.+}}", self.handle) for root in ("/api", "/apis/{group}")]
        return [*objects, web.get("/{path:.*}", self.discover)]

    async def discover(self, request: web.Request) -> web.Response:
        accept, known = request.headers.get("Accept", ""), request.query.get("hash", "")
        found = await self.client.get_discovery(request.path, accept=accept, hash=known)
        headers = {"Content-Type": found.content_type, "Cache-Control": found.cache_control}
        return web.Response(body=found.body, headers=headers)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        target = Target.of(request)
        resource, name, subresource = target.resource, target.name, target.subresource
        match request.method, bool(name):
            case "GET", _ if wire.flag(request, "watch") and not subresource:
                return await self.watch(request, target)
            case "GET", False:
                return await self.list(request, target)
            case "DELETE", _ if not subresource:
                return await self.delete(request, target)
            case "GET", True:
                at, view = request.query.get("resourceVersion", ""), wire.view(request)
                result = await self.client.get(
                    resource, name, subresource=subresource, resource_version=at, view=view, **target.place
                )
            case "POST", False:
                result = await self.client.create(
                    resource, await wire.document(request), **write_options(request, target)
                )
            case "PUT", True:
                body, options = await wire.document(request), write_options(request, target)
                result = await self.client.replace(resource, body, name=name, subresource=subresource, **options)
            case "PATCH", True:
                result = await self.patch(request, target)
            case _:
                raise wire.refusal(405, "MethodNotAllowed", f"{request.method} is not served at {request.path}")
        return wire.answer(result, result.warnings, 201 if result.created else 200)

    async def list(self, request: web.Request, target: Target) -> web.Response:
        query, view = request.query, wire.view(request)
        page = await self.client.list_page(
            target.resource,
            limit=wire.number(request, "limit"),
            continue_token=query.get("continue", ""),
            resource_version=query.get("resourceVersion", ""),
            resource_version_match=wire.choice("resourceVersionMatch", query.get("resourceVersionMatch", ""), MATCHES),
            view=view,
            **selectors(request),
            **target.place,
        )
        metadata: Object = {"resourceVersion": page.resource_version, "continue": page.continue_token}
        if page.remaining_item_count is not None:
            metadata["remainingItemCount"] = page.remaining_item_count
        items = {"apiVersion": page.api_version, "kind": page.kind, "items": page.items}
        return wire.answer(
            {**(page.items[0] if view.startswith("table") else items), "metadata": metadata}, page.warnings
        )

    async def watch(self, request: web.Request, target: Target) -> web.StreamResponse:
        seconds = wire.number(request, "timeoutSeconds") or None
        async with self.client.open_watch(
            target.resource,
            name=target.name,
            resource_version=request.query.get("resourceVersion", ""),
            send_initial_events=wire.flag(request, "sendInitialEvents")
            if "sendInitialEvents" in request.query
            else None,
            allow_bookmarks=wire.flag(request, "allowWatchBookmarks"),
            view=wire.view(request),
            **selectors(request),
            **target.place,
        ) as events:
            response = web.StreamResponse(headers=wire.warning_headers(events.warnings))
            response.content_type = "application/json"
            await response.prepare(request)

            async def send(kind: str, body: Object) -> None:
                await response.write(json.dumps({"type": kind, "object": body}).encode() + b"\n")

            with contextlib.suppress(TimeoutError, ConnectionError):
                try:
                    async with asyncio.timeout(seconds):
                        async for event in events:
                            await send(event.type, event.object)
                except StowageError as error:
                    await send("ERROR", wire.passed_on(error))
        return response

    async def patch(self, request: web.Request, target: Target) -> Result:
        resource, name, subresource = target.resource, target.name, target.subresource
        body, options = await wire.text(request), write_options(request, target)
        match request.content_type:
            case "application/merge-patch+json":
                return await self.client.merge_patch(resource, name, body, subresource=subresource, **options)
            case "application/json-patch+json":
                return await self.client.json_patch(resource, name, body, subresource=subresource, **options)
            case "application/apply-patch+yaml":
                options["field_manager"], force = request.query.get("fieldManager", ""), wire.flag(request, "force")
                return await self.client.apply(
                    resource, Document(yaml=body), name=name, force=force, subresource=subresource, **options
                )
            case "application/strategic-merge-patch+json":
                return await self.client.strategic_merge_patch(resource, name, body, subresource=subresource, **options)
        raise wire.refusal(415, "UnsupportedMediaType", f"{request.content_type} is not a type of patch")

    async def delete(self, request: web.Request, target: Target) -> web.Response:
        query = request.query
        policy = query.get("propagationPolicy") or ("Orphan" if wire.flag(request, "orphanDependents") else "")
        options: dict[str, Any] = {
            "propagation": wire.choice("propagationPolicy", policy, PROPAGATIONS),
            "dry_run": is_dry_run(request),
            "options": await wire.document(request) if await request.read() else None,
            **target.place,
        }
        if not target.name:
            collection = await self.client.delete_collection(target.resource, **selectors(request), **options)
            return wire.answer(wire.status("Success"), collection.warnings)
        last = await self.client.delete(target.resource, target.name, **options)
        gone = wire.status("Success", details={"name": target.name, "uid": last.get("metadata", {}).get("uid", "")})
        return wire.answer(gone if last.deleted else last, last.warnings)
