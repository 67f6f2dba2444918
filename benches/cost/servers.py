"""kube-apiserver and stowage behind one interface, both over TLS."""

import asyncio
import importlib
import json
import re
import ssl
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Protocol

import aiohttp
import grpc
import yaml

from process import free_port, program
from workload import CRD, GROUP, PLURAL, VERSION, Json

MANAGER = "bench"
# Among which stowage's watchers are spread.
CONNECTIONS = 50


class Server(Protocol):
    port: int

    def command(self, etcd: str) -> list[str]: ...
    async def ready(self) -> None: ...
    async def create(self, obj: Json) -> Json: ...
    async def replace(self, obj: Json) -> Json: ...
    async def apply(self, obj: Json) -> Json: ...
    async def get(self, namespace: str, name: str) -> Json: ...
    async def count(self, selector: str = "") -> int:
        """Lists all namespaces from the cache (resource version 0), and counts the items received."""

    def watch(self, namespace: str) -> AsyncIterator[int]:
        """Yields 0 once established, then the number of events in each message."""

    async def close(self) -> None: ...


def certificate(folder: Path) -> tuple[str, str]:
    cert, key = str(folder / "tls.crt"), str(folder / "tls.key")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", "/CN=bench"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


class Kube:
    """Its best case: no priority queues, admission, RBAC, audit or compression."""

    def __init__(self, folder: Path) -> None:
        self.port, self.tokens = free_port(), folder / "tokens.csv"
        self.cert, self.key = certificate(folder)
        self.crd: Json = yaml.safe_load(CRD.read_text())
        self.tokens.write_text("bench,bench,bench,system:masters\n")
        self.http = aiohttp.ClientSession(
            f"https://127.0.0.1:{self.port}",
            connector=aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=self.cert)),
            headers={"Authorization": "Bearer bench", "Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(total=None),
            raise_for_status=True,
        )

    def command(self, etcd: str) -> list[str]:
        return [
            program("kube-apiserver"),
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.cert}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={self.tokens}",
            "--service-account-issuer=https://example.com",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=AlwaysAllow",
            "--enable-priority-and-fairness=false",
            "--request-timeout=10m",
            "--disable-admission-plugins=NamespaceLifecycle,ResourceQuota,LimitRanger,"
            "MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ValidatingAdmissionPolicy",
        ]

    async def ready(self) -> None:
        await self._send("GET", "/readyz")
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{PLURAL}.{GROUP}"
        await self._send("PATCH", path, self.crd, "application/apply-patch+yaml")
        await self._send("GET", f"{self._path('none')}?resourceVersion=0")

    async def create(self, obj: Json) -> Json:
        return await self._json("POST", self._path(obj["metadata"]["namespace"]), obj)

    async def replace(self, obj: Json) -> Json:
        return await self._json("PUT", self._path_of(obj), obj)

    async def apply(self, obj: Json) -> Json:
        return await self._json("PATCH", self._path_of(obj), obj, "application/apply-patch+yaml")

    async def get(self, namespace: str, name: str) -> Json:
        return await self._json("GET", f"{self._path(namespace)}/{name}")

    async def count(self, selector: str = "") -> int:
        marker, found, tail = b'"kind":"Workload",', 0, b""
        params = {"labelSelector": selector, "resourceVersion": "0"}
        async with self.http.get(f"/apis/{GROUP}/{VERSION}/{PLURAL}", params=params) as reply:
            async for chunk in reply.content.iter_any():
                joined = tail + chunk
                found, tail = found + joined.count(marker), joined[1 - len(marker) :]
        return found

    async def watch(self, namespace: str) -> AsyncIterator[int]:
        """kube-apiserver ends a watch that falls behind, so this resumes it, as a real client does."""
        version, tail = "0", b""
        while True:
            params = {"watch": "true", "resourceVersion": version}
            async with self.http.get(self._path(namespace), params=params) as reply:
                if version == "0":
                    yield 0
                async for chunk in reply.content.iter_any():
                    tail = (tail + chunk[-4096:])[-4096:]
                    if lines := chunk.count(b"\n"):
                        yield lines
            version = re.findall(rb'"resourceVersion":"(\d+)"', tail)[-1].decode()

    async def close(self) -> None:
        await self.http.close()

    def _path(self, namespace: str) -> str:
        return f"/apis/{GROUP}/{VERSION}/namespaces/{namespace}/{PLURAL}"

    def _path_of(self, obj: Json) -> str:
        return f"{self._path(obj['metadata']['namespace'])}/{obj['metadata']['name']}"

    async def _json(self, method: str, path: str, body: Json | None = None, media: str = "application/json") -> Json:
        return dict(json.loads(await self._send(method, path, body, media)))

    async def _send(self, method: str, path: str, body: Json | None = None, media: str = "application/json") -> bytes:
        data, params = (json.dumps(body), {"fieldManager": MANAGER}) if body else (None, None)
        async with self.http.request(method, path, data=data, params=params, headers={"Content-Type": media}) as reply:
            return await reply.read()


class Stowage:
    resource = f"{PLURAL}.{GROUP}"

    def __init__(self, folder: Path, binary: str) -> None:
        self.binary, self.port = binary, free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.cert, self.key = certificate(folder)
        sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
        self.pb, services = grpc.protos_and_services("stowage/v1/storage.proto")
        self.types = importlib.import_module("stowage.v1.types_pb2")
        trust = grpc.ssl_channel_credentials(Path(self.cert).read_bytes())
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100),
        ]
        self.channels = [grpc.aio.secure_channel(self.address, trust, options) for _ in range(CONNECTIONS)]
        self.stubs = [services.StorageStub(channel) for channel in self.channels]
        self.stub, self.watches = self.stubs[0], 0

    def command(self, etcd: str) -> list[str]:
        tls = [f"--tls-cert-file={self.cert}", f"--tls-private-key-file={self.key}"]
        return [self.binary, "serve", "-c", str(CRD), f"--listen={self.address}", f"--etcd-servers={etcd}", *tls]

    async def ready(self) -> None:
        await self.stub.List(self.pb.ListRequest(resource=self.resource, namespace="none"))

    async def create(self, obj: Json) -> Json:
        request = self.pb.CreateRequest(resource=self.resource, object=self._document(obj), options=self._options())
        return self._object(await self.stub.Create(request))

    async def replace(self, obj: Json) -> Json:
        return await self._update("replace", obj)

    async def apply(self, obj: Json) -> Json:
        return await self._update("apply", obj)

    async def get(self, namespace: str, name: str) -> Json:
        request = self.pb.GetRequest(resource=self.resource, namespace=namespace, name=name)
        return self._object(await self.stub.Get(request))

    async def count(self, selector: str = "") -> int:
        query = self.pb.ListRequest(resource=self.resource, label_selector=selector, resource_version="0")
        request = self.pb.StreamListRequest(list=query)
        return sum([len(reply.page.items) async for reply in self.stub.StreamList(request)])

    async def watch(self, namespace: str) -> AsyncIterator[int]:
        self.watches += 1
        request = self.pb.WatchRequest(resource=self.resource, namespace=namespace, resource_version="0")
        async for reply in self.stubs[self.watches % len(self.stubs)].Watch(request):
            yield len(reply.events)

    async def close(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self.channels))

    async def _update(self, change: str, obj: Json) -> Json:
        where = {key: obj["metadata"][key] for key in ("namespace", "name")}
        request = self.pb.GuaranteedUpdateRequest(
            resource=self.resource, options=self._options(), **where, **{change: self._document(obj)}
        )
        return self._object(await self.stub.GuaranteedUpdate(request))

    def _document(self, obj: Json) -> Any:
        return self.types.Document(json=json.dumps(obj))

    def _options(self) -> Any:
        return self.pb.WriteOptions(field_manager=MANAGER)

    def _object(self, reply: Any) -> Json:
        return dict(json.loads(reply.object.json))
