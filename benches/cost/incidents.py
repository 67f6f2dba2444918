"""Measures `stowage top` and `stowage get --snapshot` beside a plain `etcdctl get` of the same keys.

python incidents.py --stowage BINARY
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from etcd import fresh_etcd, preload
from process import free_port, knock, program, running, until
from servers import Stowage
from workload import CRD, GROUP, PLURAL, Json, workload

ROUNDS = 3
PEER = "etcdctl get"


def timed(command: Sequence[str], output: Path) -> tuple[float, float]:
    """Its seconds, and its peak memory in MiB."""
    with output.open("wb") as file:
        start = time.monotonic()
        child = subprocess.Popen(command, stdout=file)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.monotonic() - start, status
    if status:
        raise SystemExit(f"{command} failed")
    return seconds, usage.ru_maxrss / 1024


async def compare(folder: Path, binary: str, url: str, objects: int) -> Json:
    etcdctl, port, snapshot = [program("etcdctl"), f"--endpoints={url}"], free_port(), folder / "snapshot.db"
    timed([*etcdctl, "snapshot", "save", str(snapshot)], folder / "output")
    top = [binary, "top", "--window=0", "-o=json", f"--server=127.0.0.1:{port}"]
    of_file = [f"--snapshot={snapshot}", f"--config={CRD}"]
    # With a text that the output must have, and how often.
    commands = {
        PEER: (
            [*etcdctl, "--command-timeout=5m", "get", "--prefix", f"/registry/{GROUP}/{PLURAL}/"],
            '"uid"',
            objects + 1,
        ),
        "top": (top, f'"objects": {objects + 1}', 1),
        "top --by object": ([*top, "--by=object"], '"objects": 1,', 20),
        "top --snapshot": ([binary, "top", "-o=json", *of_file], f'"objects": {objects + 1}', 1),
        "get --snapshot": ([binary, "get", f"{PLURAL}.{GROUP}", "-A", *of_file], " w-", objects + 1),
        "get --snapshot -o json": (
            [binary, "get", f"{PLURAL}.{GROUP}", "-A", "-o=json", *of_file],
            '"uid"',
            objects + 1,
        ),
    }
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    serve = [binary, "serve", "--read-only", f"--etcd-servers={url}", f"--config={CRD}", f"--listen=127.0.0.1:{port}"]
    with running(serve, folder / "reader.log") as server:
        await until(partial(knock, port))
        for _ in range(ROUNDS):
            for name, (command, text, times) in commands.items():
                seconds, megabytes = timed(command, folder / "output")
                with (folder / "output").open() as lines:
                    if sum(line.count(text) for line in lines) != times:
                        raise SystemExit(f"{name} gave a wrong answer")
                runs[name].append((seconds, megabytes + (server.megabytes("VmHWM") if top[-1] in command else 0)))
    return {
        name: {"seconds": statistics.median(run[0] for run in own), "peak MiB": max(run[1] for run in own)}
        for name, own in runs.items()
    }


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--stowage", metavar="BINARY", required=True)
    parser.add_argument("--hundreds", type=int, default=1000, help="objects, in hundreds")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, objects = Path(name), 100 * args.hundreds
        async with fresh_etcd(folder) as url:
            writer = Stowage(folder, args.stowage)
            with running(writer.command(url), folder / "writer.log"):
                await until(partial(knock, writer.port))
                await until(writer.ready)
                sample = await writer.create(workload("small", 0))
                await writer.close()
            await preload(url, sample, objects)
            figures = {"With their creation in the history": await compare(folder, args.stowage, url, objects)}
            etcdctl = [program("etcdctl"), f"--endpoints={url}", "--command-timeout=5m"]
            revision = json.loads(subprocess.check_output([*etcdctl, "get", "/", "-w=json"]))["header"]["revision"]
            timed([*etcdctl, "compact", "--physical", str(revision)], folder / "output")
            figures["Compacted"] = await compare(folder, args.stowage, url, objects)
    print(json.dumps(figures, indent=2))
    if args.json:
        args.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
