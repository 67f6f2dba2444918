"""The Node, Java and Rust examples, built from proto/ and run against the server."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from processes import BUILD_SECONDS, ROOT, program, run, running, server

LIFE_OF_A_WIDGET = """\
created demo replicas=1
got demo replicas=1
listed demo replicas=1
updated demo replicas=2
deleted demo replicas=2
event MODIFIED demo replicas=2
event DELETED demo replicas=2
error NotFound 404
"""


@pytest.fixture
def address(tmp_path: Path) -> Iterator[str]:
    serve = [str(server()), "serve", "-c", str(ROOT / "examples/quickstart"), "--listen", "127.0.0.1:0"]
    with running(serve, tmp_path, r"listening on (\S+)\s") as listening:
        yield listening[1]


def test_the_node_example_prints_the_life_of_a_widget(address: str) -> None:
    program("node")
    npm, directory = program("npm"), ROOT / "examples/node"
    run([npm, "ci"], directory, BUILD_SECONDS)
    run([npm, "run", "build"], directory, BUILD_SECONDS)
    assert run([npm, "start", "--silent", address], directory) == LIFE_OF_A_WIDGET


def test_the_java_example_prints_the_life_of_a_widget(address: str) -> None:
    program("javac")
    command = [program("mvn"), "--batch-mode", "--quiet", "compile", "exec:java", f"-Dexec.args={address}"]
    printed = run(command, ROOT / "examples/java", BUILD_SECONDS)
    # Debian's Maven resets the colours even in batch mode.
    assert re.sub(r"\x1b\[0?m", "", printed) == LIFE_OF_A_WIDGET


def test_the_rust_example_prints_the_life_of_a_widget(address: str) -> None:
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
    command = [program("cargo", "CARGO"), "run", "--locked", "--quiet", "--target-dir", str(target), address]
    assert run(command, ROOT / "examples/rust", BUILD_SECONDS) == LIFE_OF_A_WIDGET
