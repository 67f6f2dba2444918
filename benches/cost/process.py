"""A child process whose CPU time and memory can be read (Linux)."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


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
