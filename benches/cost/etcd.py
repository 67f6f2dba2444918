"""A fresh etcd, and writes that go straight to it, which is much quicker than either server."""

import asyncio
import base64
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from process import free_port, program, running, until
from workload import GROUP, PLURAL, Json, workload


@asynccontextmanager
async def fresh_etcd(folder: Path) -> AsyncIterator[str]:
    url = f"http://127.0.0.1:{free_port()}"
    command = [program("etcd"), f"--data-dir={folder}/etcd", f"--listen-client-urls={url}"]
    command += [f"--advertise-client-urls={url}", f"--listen-peer-urls=http://127.0.0.1:{free_port()}"]
    with running(command, folder / "etcd.log"):
        async with aiohttp.ClientSession(url, raise_for_status=True) as session:
            await until(lambda: transact(session, []))
        yield url


async def transact(etcd: aiohttp.ClientSession, operations: list[Json]) -> None:
    async with etcd.post("/v3/kv/txn", json={"success": operations}) as reply:
        await reply.read()


def put(sample: Json, namespace: str, index: int) -> Json:
    """`sample` is an object that a server has created, and lends its defaults and managed fields."""
    obj = workload(namespace, index)
    obj["spec"]["strategy"] = sample["spec"]["strategy"]
    obj["metadata"] = sample["metadata"] | obj["metadata"] | {"uid": f"00000000-0000-4000-8000-{index:012}"}
    del obj["metadata"]["resourceVersion"]
    key = f"/registry/{GROUP}/{PLURAL}/{namespace}/{obj['metadata']['name']}"
    pair = {"key": key, "value": json.dumps(obj, sort_keys=True, separators=(",", ":")) + "\n"}
    return {"requestPut": {name: base64.b64encode(text.encode()).decode() for name, text in pair.items()}}


async def preload(url: str, sample: Json, objects: int) -> None:
    async with aiohttp.ClientSession(url, raise_for_status=True) as etcd:
        for first in range(0, objects, 100):
            await transact(etcd, [put(sample, f"ns-{index % 20}", index) for index in range(first, first + 100)])


def write_steadily(url: str, puts: list[Json], per_second: int) -> None:
    """For a process of its own. Each write starts on time, whether or not the last has been answered."""

    async def write() -> None:
        async with aiohttp.ClientSession(url, raise_for_status=True) as etcd, asyncio.TaskGroup() as writes:
            start = time.monotonic()
            for index, operation in enumerate(puts):
                await asyncio.sleep(start + index / per_second - time.monotonic())
                writes.create_task(transact(etcd, [operation]))

    asyncio.run(write())
