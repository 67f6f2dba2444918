"""Measures how long a small get takes while one heavy call runs again and again.

    python fairness.py --stowage BINARY

The gets come from a process of their own, on a fixed schedule. Each is timed from the moment when it was due, so a
stall counts for every get that it holds up.
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from etcd import fresh_etcd, preload
from process import free_port, knock, running, until
from servers import MANAGER, Stowage
from workload import GROUP, PLURAL, VERSION, Json, workload

SECONDS, GET_INTERVAL = 4, 0.005
BLOBS, SUMS = f"blobs.{GROUP}", f"sums.{GROUP}"
DENSE_MEMBERS = 50_000
UNLIMITED = [("grpc.max_receive_message_length", -1)]
Call = Callable[[], Awaitable[object]]


def probe(address: str, certificate: bytes, request: bytes, seconds: float) -> list[float]:
    with grpc.secure_channel(address, grpc.ssl_channel_credentials(certificate)) as channel:
        get: Any = channel.unary_unary("/stowage.v1.Storage/Get")
        get(request)
        start = time.monotonic()
        waits: list[float] = []
        while (due := start + len(waits) * GET_INTERVAL) < start + seconds:
            time.sleep(max(0, due - time.monotonic()))
            get(request)
            answered = time.monotonic()
            while (due := start + len(waits) * GET_INTERVAL) <= answered:
                waits.append(answered - due)
        return sorted(waits)


def heavy_calls(server: Stowage, channel: Any, etcd_api: Any, objects: int) -> dict[str, Call]:
    """Answers stay bytes, so that the client takes little of the machine."""
    pb, types, turns = server.pb, server.types, itertools.count()

    def unary(method: str, request: Any) -> Awaitable[object]:
        reply: Awaitable[object] = channel.unary_unary(f"/stowage.v1.Storage/{method}")(request.SerializeToString())
        return reply

    def listing(**options: Any) -> Call:
        return lambda: unary("List", pb.ListRequest(resource=server.resource, **options))

    def update(resource: str, name: str, change: str, text: str) -> Awaitable[object]:
        options = pb.WriteOptions(field_manager=MANAGER)
        request = pb.GuaranteedUpdateRequest(resource=resource, namespace="heavy", name=name, options=options)
        getattr(request, change).CopyFrom(types.Document(json=text))
        return unary("GuaranteedUpdate", request)

    def applying(resource: str, kind: str, name: str, content: Json) -> Call:
        metadata = {"name": name, "labels": {"turn": "TURN"}}
        whole = {"apiVersion": f"{GROUP}/{VERSION}", "kind": kind, "metadata": metadata} | content
        text = json.dumps(whole, separators=(",", ":"))
        return lambda: update(resource, name, "apply", text.replace("TURN", str(next(turns))))

    async def initial_events() -> None:
        request = pb.WatchRequest(resource=server.resource, send_initial_events=True, allow_bookmarks=True)
        watch = channel.unary_stream("/stowage.v1.Storage/Watch")(request.SerializeToString())
        async for reply in watch:
            if b"k8s.io/initial-events-end" in reply[-1000:]:
                watch.cancel()
                return

    async def whole_range() -> None:
        start = f"/registry/{GROUP}/{PLURAL}/".encode()
        request = b"".join(bytes([tag, len(start)]) + key for tag, key in ((10, start), (18, start[:-1] + b"0")))
        await etcd_api.unary_unary("/etcdserverpb.KV/Range")(request)

    dense: Json = {"spec": {f"{index:x}": {} for index in range(DENSE_MEMBERS)}}
    as_yaml = pb.GetRequest(resource=BLOBS, namespace="heavy", name="dense", format=types.FORMAT_YAML)
    long_selector = ",".join(f"k{index:x}!=v" for index in range(25_000)) + ",shard>98"
    return {
        "Nothing": lambda: asyncio.sleep(0.1),
        f"A list of {objects:,}": listing(),
        f"A list of {objects // 20:,} as YAML": listing(namespace="ns-1", format=types.FORMAT_YAML),
        f"A list of {objects:,} with a selector of 25,000 terms": listing(label_selector=long_selector),
        f"A watch's {objects:,} initial events": initial_events,
        f"A Range of {objects:,} through etcd's API": whole_range,
        f"An apply of {DENSE_MEMBERS:,} fields": applying(BLOBS, "Blob", "dense", dense),
        "A small patch of that object": lambda: update(BLOBS, "dense", "merge_patch", f'{{"n":{next(turns)}}}'),
        "A get of that object as YAML": lambda: unary("Get", as_yaml),
        "A small write with an expensive CEL rule": applying(SUMS, "Sum", "sum", {"terms": list(range(300))}),
    }


async def measure(folder: Path, binary: str, url: str, objects: int) -> Json:
    server, etcd_port = Stowage(folder, binary), free_port()
    certificate = Path(server.cert).read_bytes()
    more = ["-c", str(Path(__file__).with_suffix(".yaml")), f"--etcd-listen=127.0.0.1:{etcd_port}"]
    figures: Json = {}
    with running([*server.command(url), *more], folder / "server.log"):
        await until(partial(knock, server.port))
        await until(server.ready)
        await preload(url, await server.create(workload("small", 0)), objects)
        get = server.pb.GetRequest(resource=server.resource, namespace="small", name="w-000000").SerializeToString()
        trust = grpc.ssl_channel_credentials(certificate)
        channel = grpc.aio.secure_channel(server.address, trust, UNLIMITED)
        etcd_api = grpc.aio.secure_channel(f"127.0.0.1:{etcd_port}", trust, UNLIMITED)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as prober:
            for name, call in heavy_calls(server, channel, etcd_api, objects).items():
                await call()
                probing = prober.submit(probe, server.address, certificate, get, SECONDS)
                start, calls = time.monotonic(), 0
                while not probing.done():
                    await call()
                    calls += 1
                waits = probing.result()
                figures[name] = {
                    "call, ms": (time.monotonic() - start) * 1e3 / calls,
                    "p50, ms": waits[len(waits) // 2] * 1e3,
                    "p99, ms": waits[len(waits) * 99 // 100] * 1e3,
                }
                print(f"{name:60}", *(f"{key} {value:8.1f}  " for key, value in figures[name].items()), flush=True)
        await asyncio.gather(server.close(), channel.close(), etcd_api.close())
    return figures


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stowage", metavar="BINARY", required=True)
    parser.add_argument("--hundreds", type=int, default=1000, help="objects to list, in hundreds")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        async with fresh_etcd(Path(name)) as url:
            figures = await measure(Path(name), args.stowage, url, 100 * args.hundreds)
    if args.json:
        args.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
