"""Compares stowage's HTTP listener with kube-apiserver: one client, the same requests, TLS on both.

For CPU, each server gets a fresh etcd. For the start, each brings its own storage, as in an operator's tests:
kube-apiserver an etcd, and `stowage serve --standalone` its file.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from cost import Figures, check_etcd, lists, single_objects
from etcd import fresh_etcd, preload
from process import Process, knock, running, until
from servers import Kube
from workload import workload

OPERATIONS, OBJECTS, ROUNDS = 2000, 10_000, 3


class StowageOverHttp(Kube):
    def __init__(self, binary: str, folder: Path) -> None:
        super().__init__(folder)
        self.binary, self.folder = binary, folder

    def command(self, etcd: str) -> list[str]:
        return [
            self.binary,
            "serve",
            f"--etcd-servers={etcd}" if etcd else "--standalone",
            f"--data-dir={self.folder}/data",
            f"--listen=unix:{self.folder}/grpc",
            f"--http-listen=127.0.0.1:{self.port}",
            f"--tls-cert-file={self.cert}",
            f"--tls-private-key-file={self.key}",
        ]


@asynccontextmanager
async def serving(server: Kube, etcd: str, folder: Path) -> AsyncIterator[Process]:
    """Yields once the server has taken the CRD, and lists its objects."""
    with running(server.command(etcd), folder / "server.log") as process:
        await until(partial(knock, server.port))
        await until(server.ready)
        yield process
        await server.close()


@asynccontextmanager
async def scratch() -> AsyncIterator[tuple[Path, AsyncExitStack]]:
    async with AsyncExitStack() as stack:
        yield Path(stack.enter_context(tempfile.TemporaryDirectory())), stack


async def measure(make: Callable[[Path], Kube]) -> Figures:
    async with scratch() as (folder, stack):
        server, started = make(folder), time.monotonic()
        etcd = "" if isinstance(server, StowageOverHttp) else await stack.enter_async_context(fresh_etcd(folder))
        await stack.enter_async_context(serving(server, etcd, folder))
        figures = {"start with storage, ms": (time.monotonic() - started) * 1e3}
    async with scratch() as (folder, stack):
        server, etcd = make(folder), await stack.enter_async_context(fresh_etcd(folder))
        process = await stack.enter_async_context(serving(server, etcd, folder))
        sample = await server.create(workload("sample", 0))
        figures |= await single_objects(server, process, OPERATIONS)
    async with scratch() as (folder, stack):
        server, etcd = make(folder), await stack.enter_async_context(fresh_etcd(folder))
        await preload(etcd, sample, OBJECTS)
        return figures | await lists(server, await stack.enter_async_context(serving(server, etcd, folder)), OBJECTS)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stowage", metavar="BINARY", required=True)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write each server's figures here")
    args = parser.parse_args()
    check_etcd()
    rounds = [(await measure(Kube), await measure(partial(StowageOverHttp, args.stowage))) for _ in range(ROUNDS)]
    peer, ours = (
        {name: statistics.median(it[name] for it in runs) for name in runs[0]} for runs in zip(*rounds, strict=True)
    )
    if args.json:
        args.json.write_text(json.dumps({"kube-apiserver": peer, "stowage": ours}, indent=2) + "\n")
    print(f"{'':30}{'kube-apiserver':>15}{'stowage':>12}  ratio of the medians, and of each round")
    for name, figure in peer.items():
        each = " ".join(f"1/{theirs[name] / own[name]:.1f}" for theirs, own in rounds)
        print(f"{name:30}{figure:15.1f}{ours[name]:12.1f}  1/{figure / ours[name]:<8.1f}{each}")


if __name__ == "__main__":
    asyncio.run(main())
