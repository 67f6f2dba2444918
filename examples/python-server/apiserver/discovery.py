"""API discovery and OpenAPI, from a copy of the catalog that stowage keeps up to date."""

import asyncio
import logging

import grpc
from aiohttp import web

from apiserver.wire import answer, refusal
from stowage import AsyncClient, Object, from_rpc_error
from stowage.v1 import catalog_pb2 as pb

VERSION = {"major": "1", "minor": "34", "gitVersion": "v1.34.0+stowage"}


async def open_api(client: AsyncClient, group: str, version: str) -> pb.GetOpenApiResponse:
    try:
        return await client.catalog.GetOpenApi(pb.GetOpenApiRequest(group=group, version=version))
    except grpc.RpcError as error:
        raise from_rpc_error(error, writes=False) from None


def api_version(group: str, version: str) -> str:
    return f"{group}/{version}" if group else version


class Discovery:
    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.catalog = pb.WatchResourcesResponse()
        self.loaded = asyncio.Event()

    async def follow(self) -> None:
        while True:
            try:
                async for catalog in self.client.catalog.WatchResources(
                    pb.WatchResourcesRequest(), wait_for_ready=True
                ):
                    # An incomplete one would tell clients that resources are gone.
                    if not (catalog.incomplete and self.loaded.is_set() and not self.catalog.incomplete):
                        self.catalog = catalog
                    self.loaded.set()
            except grpc.RpcError as error:
                logging.warning("cannot follow the catalog: %s", from_rpc_error(error, writes=False))
            await asyncio.sleep(0.5)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/version", self.version),
            web.get("/api", self.core_versions),
            web.get("/apis", self.groups),
            web.get("/apis/{group}", self.group),
            web.get("/api/{version}", self.resources),
            web.get("/apis/{group}/{version}", self.resources),
            web.get("/openapi/v3", self.index),
            web.get("/openapi/v3/api/{version}", self.document),
            web.get("/openapi/v3/apis/{group}/{version}", self.document),
        ]

    async def version(self, _: web.Request) -> web.Response:
        return answer(VERSION)

    async def core_versions(self, _: web.Request) -> web.Response:
        return answer(
            {"kind": "APIVersions", "versions": [it.version for it in self.catalog.group_versions if not it.group]}
        )

    def _groups(self) -> dict[str, Object]:
        groups: dict[str, Object] = {}
        for it in self.catalog.group_versions:
            if it.group:
                version = {"groupVersion": api_version(it.group, it.version), "version": it.version}
                group = groups.setdefault(it.group, {"name": it.group, "preferredVersion": version, "versions": []})
                group["versions"].append(version)
        return groups

    async def groups(self, _: web.Request) -> web.Response:
        return answer({"kind": "APIGroupList", "apiVersion": "v1", "groups": list(self._groups().values())})

    async def group(self, request: web.Request) -> web.Response:
        if (group := self._groups().get(request.match_info["group"])) is None:
            raise web.HTTPNotFound
        return answer({"kind": "APIGroup", "apiVersion": "v1", **group})

    async def resources(self, request: web.Request) -> web.Response:
        group, version = request.match_info.get("group", ""), request.match_info["version"]
        entries: list[Object] = []
        for resource in self.catalog.resources:
            for served in resource.versions:
                if (resource.group, served.name) == (group, version):
                    entries += _entries(resource, served)
        name = api_version(group, version)
        if not entries:
            raise refusal(404, "NotFound", f"nothing is served in {name}")
        return answer({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": name, "resources": entries})

    async def index(self, _: web.Request) -> web.Response:
        urls = {it.path: f"/openapi/v3/{it.path}?hash={it.hash}" for it in self.catalog.group_versions}
        return answer({"paths": {path: {"serverRelativeURL": url} for path, url in urls.items()}})

    async def document(self, request: web.Request) -> web.Response:
        found = await open_api(self.client, request.match_info.get("group", ""), request.match_info["version"])
        # With this, kubectl asks again only when the index shows another hash.
        is_final = found.hash and found.hash == request.query.get("hash")
        caching = "public, immutable, max-age=31536000" if is_final else "no-store"
        return web.json_response(text=found.json, headers={"Cache-Control": caching})


def _entries(resource: pb.Resource, version: pb.Resource.Version) -> list[Object]:
    main = {
        "name": resource.plural,
        "singularName": resource.singular,
        "kind": resource.kind,
        "verbs": list(resource.verbs),
        "shortNames": list(resource.short_names),
        "categories": list(resource.categories),
    }
    subresources = [
        {"name": f"{resource.plural}/{it.name}", "singularName": "", "kind": it.kind, "verbs": list(it.verbs)}
        | ({} if it.group == resource.group else {"group": it.group, "version": it.version})
        for it in version.served_subresources
    ]
    return [{**entry, "namespaced": resource.namespaced} for entry in (main, *subresources)]
