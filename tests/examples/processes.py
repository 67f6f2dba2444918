"""Runs the server, and other programs, for the tests of the examples and guides."""

import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 60
BUILD_SECONDS = 1200

Command = Sequence[str | Path]


def server() -> Path:
    return Path(os.environ.get("STOWAGE_TEST_SERVER", ROOT / "target/debug/stowage")).resolve()


def program(name: str, variable: str = "") -> str:
    """Finds a program by its variable or on the PATH. Without it the test is skipped, or fails in CI."""
    if found := shutil.which(os.environ.get(variable, name)):
        return found
    lacks(name)


def lacks(what: str) -> NoReturn:
    """Skips the test, or fails it in CI."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI may not skip a test, and this one needs {what}")
    pytest.skip(f"needs {what}")


def free_port() -> int:
    """It is left in TIME_WAIT, so for a minute no suite beside this one gets it by asking for any port."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def run(command: Command, directory: Path, seconds: int = PATIENCE_SECONDS) -> str:
    """The standard output of a command that must succeed."""
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=seconds, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@contextmanager
def running(command: Command, directory: Path, ready: str) -> Iterator[re.Match[str]]:
    """Keeps a command running, and yields once its output matches `ready`."""
    log = directory / f"{time.monotonic_ns()}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (match := re.search(ready, log.read_text())):
            assert process.poll() is None and time.monotonic() < deadline, f"{command}\n{log.read_text()}"
            time.sleep(0.05)
        yield match
    finally:
        process.kill()
        process.wait()
