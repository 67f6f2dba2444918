"""A child process whose CPU time and memory can be read (Linux)."""

import asyncio
import os
import socket
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import grpc


@dataclass(frozen=True)
class Process:
    pid: int

    def cpu_seconds(self) -> float:
        """Reads the clock that clock_getcpuclockid(3) names, since /proc counts only in steps of 10 ms."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def megabytes(self, gauge: str) -> float:
        """VmRSS is resident memory now, VmHWM its peak."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(gauge)) / 1024


@contextmanager
def running(command: Sequence[str], log: Path) -> Iterator[Process]:
    with log.open("ab") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            yield Process(child.pid)
        finally:
            child.kill()
            child.wait()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def program(name: str) -> str:
    """The program that scripts/tools installed, or else the one on PATH."""
    return os.environ.get(f"STOWAGE_TEST_{name.upper().replace('-', '_')}", name)


async def until(attempt: Callable[[], Awaitable[object]], seconds: float = 300) -> None:
    start = time.monotonic()
    while True:
        try:
            await attempt()
            return
        except (aiohttp.ClientError, grpc.RpcError, ConnectionError):
            waited = time.monotonic() - start
            if waited > seconds:
                raise
            # Often enough to time a quick start, and seldom enough not to slow a long one.
            await asyncio.sleep(0.001 + waited / 50)


async def knock(port: int) -> None:
    _, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.close()
