"""Runs a page of the manual as it is printed. docs/internals/testing.md says how its blocks are read."""

import re
import subprocess
import textwrap
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from processes import PATIENCE_SECONDS, free_port, running

DEFAULT_ADDRESS = "127.0.0.1:7379"
ADDRESS = re.compile(r"127\.0\.0\.1:\d+")
# The reader leaves these running, each in a terminal of its own.
LEFT_RUNNING = ("stowage serve ", "stowage watch ", "etcd ")


@dataclass(frozen=True)
class Step:
    command: str
    shown: str


def steps(page: str, only: str = r"\w+") -> Iterator[Step]:
    """Those in the blocks whose language matches `only`."""
    for language, indented in re.findall(rf"```({only})\n(.*?) *```", page, re.DOTALL):
        block = textwrap.dedent(indented)
        if language == "sh":
            yield Step(block, "")
            continue
        assert language == "console" and block.startswith("$ "), block
        for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            yield Step(*entry.split("\n", 1))


def pattern(shown: str) -> str:
    """What a page shows, as a regular expression. The width of a table's columns does not count."""

    def of_line(line: str) -> str:
        parts = (" +".join(map(re.escape, re.split(" +", part))) for part in line.split("..."))
        return r"(?:.*\n)*?" if line == "..." else ".*".join(parts) + r" *\n"

    return "".join(map(of_line, shown.splitlines()))


def on_free_ports(page: str) -> tuple[str, str]:
    """The page with a free port in place of each of its own, and the address that stands for the default one."""
    free = {address: f"127.0.0.1:{free_port()}" for address in {DEFAULT_ADDRESS, *ADDRESS.findall(page)}}
    return ADDRESS.sub(lambda address: free[address[0]], page), free[DEFAULT_ADDRESS]


def check(step: Step, variables: str, directory: Path) -> None:
    """Runs a command to its end. Only one that the page shows with an error may fail, and that one must."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        done = subprocess.run(
            ["sh", "-ec", variables + step.command],
            cwd=directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        output = done.stdout.removesuffix("\n") + "\n" if done.stdout else ""
        fails = any(line.startswith("stowage: ") for line in step.shown.splitlines())
        if re.fullmatch(pattern(step.shown), output) and bool(done.returncode) == fails:
            return
        # A page asks `explain` whether the server has reloaded, and a reader would ask again.
        waits = step.command.startswith("stowage explain ") and "--server" in step.command
        assert waits and time.monotonic() < deadline, (
            f"$ {step.command}\nexited with {done.returncode}, and printed:\n{output}\nThe page shows:\n{step.shown}"
        )
        time.sleep(0.05)


def follow(all_steps: Iterable[Step], directory: Path, default_address: str) -> None:
    variables = ""
    with ExitStack() as terminals:
        for step in all_steps:
            if re.match(r"\w+=", step.command):
                variables += step.command + "\n"
            elif step.command.startswith(LEFT_RUNNING):
                is_default = step.command.startswith("stowage serve ") and "--listen" not in step.command
                command = f"exec {step.command}" + (f" --listen {default_address}" if is_default else "")
                # Other lines of a log may come between those that the page shows.
                shown = "".join(f"...\n{line}\n" for line in step.shown.splitlines())
                terminals.enter_context(running(["sh", "-c", command], directory, r"\A" + pattern(shown)))
            else:
                check(step, variables, directory)
