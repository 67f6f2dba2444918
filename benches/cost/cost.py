"""Measures a server's own CPU time and memory for each kind of work.

    python cost.py                       kube-apiserver alone
    python cost.py --stowage BINARY      both, and their ratio

While tuning, save kube-apiserver's figures once with --json and give that file to --reuse.
Figures to publish come from one run of both.

Each server gets a fresh etcd, which must be 3.6 or later.
The client is too slow to measure throughput or latency.
"""

import argparse
import asyncio
import json
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from etcd import fresh_etcd, preload, put, write_steadily
from floor import send_micros
from process import Process, knock, program, running, until
from servers import CONNECTIONS, Kube, Server, Stowage
from workload import SELECTOR, Json, workload

CLIENTS, WATCHERS, EVENTS = 8, 1000, 100
RAPID_EVENTS, EVENTS_A_SECOND = 300, 1000
Figures = dict[str, float]


async def cpu_micros(process: Process, times: int, operation: Callable[[int], Awaitable[object]]) -> float:
    async def client(first: int) -> None:
        for index in range(first, times, CLIENTS):
            await operation(index)

    before = process.cpu_seconds()
    await asyncio.gather(*(client(first) for first in range(CLIENTS)))
    return (process.cpu_seconds() - before) * 1e6 / times


async def single_objects(server: Server, process: Process, times: int) -> Figures:
    latest: dict[int, Json] = {}

    async def create(index: int) -> None:
        latest[index] = await server.create(workload("ops", index))

    async def update(index: int) -> None:
        latest[index]["spec"]["replicas"] = 2
        assert (await server.replace(latest[index]))["metadata"]["generation"] == 2

    async def apply(index: int) -> None:
        assert (await server.apply(workload("applied", index, replicas=3)))["metadata"]["generation"] == 2

    async def get(index: int) -> None:
        assert (await server.get("ops", f"w-{index % times:06}"))["spec"]["replicas"] == 2

    await cpu_micros(process, times, lambda index: server.apply(workload("applied", index)))
    return {
        "create, CPU us": await cpu_micros(process, times, create),
        "update, CPU us": await cpu_micros(process, times, update),
        "apply, CPU us": await cpu_micros(process, times, apply),
        "get, CPU us": await cpu_micros(process, 4 * times, get),
    }


async def fan_out(server: Server, process: Process, url: str, sample: Json) -> Figures:
    streams = [server.watch("watched") for _ in range(WATCHERS)]
    for stream in streams:
        await anext(stream)
    before = process.cpu_seconds()
    # One event at a time, so that neither server gains by batching.
    for index in range(EVENTS):
        await server.create(workload("watched", index))
        assert set(await asyncio.gather(*(anext(stream) for stream in streams))) == {1}
    figures = {"event per watcher, CPU us": (process.cpu_seconds() - before) * 1e6 / (WATCHERS * EVENTS)}

    async def receive(stream: AsyncIterator[int]) -> None:
        events = 0
        while events < RAPID_EVENTS:
            events += await anext(stream)
        assert events == RAPID_EVENTS

    puts = [put(sample, "watched", EVENTS + index) for index in range(RAPID_EVENTS)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer:
        before = process.cpu_seconds()
        written = asyncio.wrap_future(writer.submit(write_steadily, url, puts, EVENTS_A_SECOND))
        await asyncio.gather(written, *map(receive, streams))
    seconds = process.cpu_seconds() - before
    return figures | {"rapid event per watcher, CPU us": seconds * 1e6 / (WATCHERS * RAPID_EVENTS)}


def floors(event_bytes: int) -> Figures:
    watchers = WATCHERS // CONNECTIONS
    return {
        "event per watcher, CPU us": send_micros(CONNECTIONS, watchers, event_bytes, EVENTS),
        "rapid event per watcher, CPU us": send_micros(CONNECTIONS, 10 * watchers, event_bytes, RAPID_EVENTS // 10),
    }


async def lists(server: Server, process: Process, objects: int) -> Figures:
    async def expect(selector: str, wanted: int) -> None:
        assert await server.count(selector) == wanted

    await expect("", objects)
    figures = {
        "list, CPU us per object": await cpu_micros(process, CLIENTS, lambda _: expect("", objects)) / objects,
        "selected list, CPU us": await cpu_micros(process, 25 * CLIENTS, lambda _: expect(SELECTOR, objects // 100)),
    }
    return figures | {"peak memory after lists, MB": process.megabytes("VmHWM")}


async def measure(make: Callable[[Path], Server], operations: int, objects: int) -> Figures:
    figures: Figures = {}
    sample: Json = {}
    for phase in ("operations", "lists"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            async with fresh_etcd(folder) as url:
                if phase == "lists":
                    await preload(url, sample, objects)
                server = make(folder)
                started = time.monotonic()
                with running(server.command(url), folder / "server.log") as process:
                    # A gRPC channel that was refused waits before it tries again.
                    await until(partial(knock, server.port))
                    await until(server.ready)
                    if phase == "lists":
                        figures |= await lists(server, process, objects)
                    else:
                        figures["start to ready, ms"] = (time.monotonic() - started) * 1e3
                        figures["idle memory, MB"] = process.megabytes("VmRSS")
                        sample = await server.create(workload("sample", 0))
                        figures |= await single_objects(server, process, operations)
                        figures |= await fan_out(server, process, url, sample)
                        figures["object, bytes"] = len(json.dumps(sample, separators=(",", ":")))
                    await server.close()
    return figures


def check_etcd() -> None:
    """With an older etcd, kube-apiserver may serve no consistent read from its cache."""
    version = subprocess.run([program("etcd"), "--version"], check=True, capture_output=True, text=True).stdout.split()[
        2
    ]
    if [int(part) for part in version.split(".")[:2]] < [3, 6]:
        raise SystemExit(f"etcd is {version}, and 3.6 is needed; name one in STOWAGE_TEST_ETCD (see scripts/tools)")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stowage", metavar="BINARY")
    parser.add_argument("--operations", type=int, default=2000)
    parser.add_argument("--hundreds", type=int, default=100, help="objects to list, in hundreds")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write each server's figures here")
    parser.add_argument(
        "--reuse", type=Path, metavar="FILE", help="take kube-apiserver's figures from an earlier --json"
    )
    args = parser.parse_args()
    check_etcd()
    size = args.operations, 100 * args.hundreds
    peer = json.loads(args.reuse.read_text())["kube-apiserver"] if args.reuse else await measure(Kube, *size)
    ours = await measure(lambda folder: Stowage(folder, args.stowage), *size) if args.stowage else {}
    floor = floors(int(peer["object, bytes"]))
    if args.json:
        args.json.write_text(json.dumps({"kube-apiserver": peer, "stowage": ours, "floor": floor}, indent=2) + "\n")
    print(f"{'':30}{'kube-apiserver':>15}" + (f"{'stowage':>12}{'ratio':>8}" if ours else ""))
    for name, figure in peer.items():
        print(f"{name:30}{figure:15.1f}" + (f"{ours[name]:12.1f}{ours[name] / figure:8.3f}" if ours else ""))
    print("The floor of plain sockets:", floor)


if __name__ == "__main__":
    asyncio.run(main())
