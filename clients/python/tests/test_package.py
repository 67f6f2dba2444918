"""The package as a user gets it, and the examples of its manual."""

import os
import re
import subprocess
import sys

from harness import ROOT

PACKAGE = ROOT / "clients/python"
QUICKSTART = ["-c", ROOT / "examples/quickstart/widgets.yaml"]


def manual():
    """The Python blocks of the manual, as one program."""
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/python.md").read_text(), re.DOTALL))


def test_the_manual_runs_in_a_fresh_environment(own_server, folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    python = folder / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", PACKAGE], check=True)
    installed = {path.name for path in (folder / "venv").glob("lib/*/site-packages/stowage/**/*")}
    assert {"py.typed", "storage_pb2.pyi", "storage_pb2_grpc.pyi"} <= installed

    program = manual()
    assert "127.0.0.1:7379" in program
    program = program.replace("127.0.0.1:7379", own_server(*QUICKSTART).target)
    subprocess.run([python, "-I", "-W", "error::ResourceWarning", "-c", program], check=True, cwd=folder)


def test_the_manual_passes_a_type_checker_that_catches_mistakes(folder):
    mistakes = ["client.get(WIDGETS, 1)", "client.create(WIDGETS, {}, dryrun=True)", "client.watch(WIDGETS).odd"]
    lines = [*manual().splitlines(), *mistakes]
    (folder / "manual.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--cache-dir", ROOT / ".mypy_cache", folder / "manual.py"]
    environment = {**os.environ, "MYPYPATH": str(PACKAGE / "src")}
    report = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout
    faulty = [lines[int(number) - 1] for number in re.findall(r"manual\.py:(\d+): error", report)]
    assert faulty == mistakes, report
