#!/usr/bin/env python3
"""Measures start-up with many CRDs: time to ready, resident memory, and the watches open in etcd.

    eval "$(scripts/tools)"; cargo build --release
    $STOWAGE_TEST_PYTHON benches/crds.py [--count 2000] [--crds FOLDER] [--kube-apiserver]

Every server is started here, on loopback ports and a temporary directory. Linux only.
"""

import argparse
import contextlib
import importlib
import json
import os
import random
import re
import socket
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import yaml

Json = dict[str, Any]
PROJECT = Path(__file__).resolve().parent.parent
CRDS = "customresourcedefinitions.apiextensions.k8s.io"
TOKEN = "bench-token"
PATIENCE_SECONDS = 900
SETTLING_SECONDS = 5
WORDS = ["the", "name", "of", "a", "resource", "which", "controller", "selects", "when", "empty", "default", "is"]


def generated_schema(chance: random.Random, depth: int) -> Json:
    node: Json = {"description": " ".join(chance.choices(WORDS, k=chance.randint(8, 60)))}
    if depth == 0:
        leaves: list[Json] = [
            {"type": "string"},
            {"type": "string", "maxLength": 253, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"},
            {"type": "string", "enum": ["Always", "Never"], "default": "Never"},
            {"type": "integer", "format": "int32", "minimum": 0},
            {"type": "boolean"},
        ]
        return node | chance.choice(leaves)
    members = {f"field{n}": generated_schema(chance, chance.randrange(depth)) for n in range(chance.randint(3, 9))}
    node |= {"type": "object", "properties": members}
    if chance.random() < 0.1:
        node["x-kubernetes-validations"] = [{"rule": "has(self.field0) || !has(self.field1)"}]
    return node


def generated_crd(seed: int) -> Json:
    """About 100 kB of YAML on average, as published CRDs are."""
    chance = random.Random(seed)
    parts = {"spec": generated_schema(chance, 5), "status": generated_schema(chance, 2)}
    schema = {"openAPIV3Schema": {"type": "object", "properties": parts}}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}, "schema": schema}
    return {"spec": {"scope": "Namespaced", "versions": [version]}}


def templates(folder: Path | None) -> list[Json]:
    if folder is None:
        return [generated_crd(seed) for seed in range(40)]
    documents = (it for file in sorted(folder.glob("*.y*ml")) for it in yaml.safe_load_all(file.read_bytes()))
    return [it for it in documents if it and it.get("kind") == "CustomResourceDefinition"]


def own_names(node: Json) -> None:
    """Gives each object below the node a member that no other copy has."""
    for child in [*node.get("properties", {}).values(), node.get("items"), node.get("additionalProperties")]:
        if isinstance(child, dict):
            own_names(child)
            if child.get("properties"):
                child["properties"]["ownNUMBER"] = {"type": "string"}


def renamed(template: Json, distinct: bool, unrelated: bool) -> Json:
    """With NUMBER wherever copies differ. `distinct` keeps copies from sharing one compiled schema."""
    spec = json.loads(json.dumps(template["spec"], default=str))
    spec.pop("conversion", None)
    spec |= {"group": "gGROUP.example.com", "names": {"plural": "thingsNUMBER", "kind": "ThingNUMBER"}}
    for version in spec["versions"] if distinct or unrelated else []:
        members = version["schema"]["openAPIV3Schema"].setdefault("properties", {})
        members["ownNUMBER"] = {"type": "string"}
        if unrelated:
            own_names({"properties": {name: it for name, it in members.items() if name != "metadata"}})
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return head | {"metadata": {"name": "thingsNUMBER.gGROUP.example.com"}, "spec": spec}


def copy_of(texts: list[str], number: int) -> str:
    return texts[number % len(texts)].replace("NUMBER", str(number)).replace("gGROUP", f"g{number // 20}")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def tool(name: str) -> str:
    return os.environ.get("STOWAGE_TEST_" + name.upper().replace("-", "_"), name)


class Bench:
    def __init__(self, directory: Path, stowage: Path, count: int) -> None:
        self.directory, self.stowage, self.count = directory, stowage, count
        self.etcd = f"http://127.0.0.1:{free_port()}"
        protos = sorted(str(file) for file in (PROJECT / "proto/stowage").rglob("*.proto"))
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROJECT / 'proto'}", f"--python_out={directory}"]
        subprocess.run(protoc + protos, check=True)
        sys.path.insert(0, str(directory))
        self.api = importlib.import_module("stowage.v1.storage_pb2")

    @contextlib.contextmanager
    def running(self, command: list[str], is_ready: Callable[[], bool]) -> Iterator[tuple[int, float]]:
        """Gives the process's id, and the seconds that it took to be ready."""
        log = self.directory / f"{Path(command[0]).name}.log"
        start = time.monotonic()
        with log.open("w") as out, subprocess.Popen(command, cwd=self.directory, stdout=out, stderr=out) as process:
            try:
                while not is_ready():
                    if process.poll() is not None or time.monotonic() - start > PATIENCE_SECONDS:
                        sys.exit(f"{command[0]} did not get ready:\n{log.read_text()[-2000:]}")
                    time.sleep(0.02)
                yield process.pid, time.monotonic() - start
            finally:
                process.kill()

    def run_etcd(self) -> contextlib.AbstractContextManager[tuple[int, float]]:
        flags = [f"--listen-client-urls={self.etcd}", f"--advertise-client-urls={self.etcd}", "--unsafe-no-fsync"]
        flags += [f"--listen-peer-urls=http://127.0.0.1:{free_port()}", "--data-dir=etcd"]
        return self.running([tool("etcd"), *flags], lambda: "true" in fetch(f"{self.etcd}/health"))

    def call(self, port: int, method: str, **fields: object) -> None:
        request = getattr(self.api, f"{method}Request")(**fields).SerializeToString()
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.use_local_subchannel_pool", 1)]) as channel:
            channel.unary_unary(f"/stowage.v1.Storage/{method}")(request, timeout=PATIENCE_SECONDS)

    def run_stowage(
        self, port: int, flags: list[str], resource: str
    ) -> contextlib.AbstractContextManager[tuple[int, float]]:
        def answers() -> bool:
            try:
                self.call(port, "List", resource=resource, limit=1)
            except grpc.RpcError:
                return False
            return True

        command = [str(self.stowage), "serve", f"--listen=127.0.0.1:{port}", f"--etcd-servers={self.etcd}", *flags]
        return self.running(command, answers)

    def run_kube_apiserver(self, path: str) -> contextlib.AbstractContextManager[tuple[int, float]]:
        port = free_port()
        subprocess.run(["openssl", "genrsa", "-out", "sa.key"], cwd=self.directory, check=True, capture_output=True)
        (self.directory / "tokens").write_text(f"{TOKEN},admin,admin,system:masters\n")
        flags = f"""--etcd-servers={self.etcd} --secure-port={port} --bind-address=127.0.0.1 --cert-dir=.
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens
            --service-account-issuer=https://127.0.0.1:{port} --service-account-key-file=sa.key
            --service-account-signing-key-file=sa.key --service-cluster-ip-range=192.0.2.0/24"""

        def answers() -> bool:
            certificate = self.directory / "apiserver.crt"
            return all(fetch(f"https://127.0.0.1:{port}{it}", certificate) for it in ["/readyz", path])

        return self.running([tool("kube-apiserver"), *flags.split()], answers)

    def report(self, name: str, server: contextlib.AbstractContextManager[tuple[int, float]]) -> None:
        with server as (pid, seconds):
            ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
            cpu = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
            time.sleep(SETTLING_SECONDS)
            status = Path(f"/proc/{pid}/status").read_text()
            now, peak = (number_after(f"{field}:", status) * 1024 / 1e6 for field in ["VmRSS", "VmHWM"])
            watches = number_after("etcd_debugging_mvcc_watcher_total", fetch(f"{self.etcd}/metrics"))
            times = f"{seconds:.2f} s | {cpu:.2f} s"
            print(f"| {name} | {times} | {now:.0f} MB | {peak:.0f} MB | {watches:.0f} |", flush=True)

    def store(self, texts: list[str]) -> None:
        port = free_port()

        def create(number: int) -> None:
            self.call(port, "Create", resource=CRDS, object={"json": copy_of(texts, number)})

        with self.run_stowage(port, [], "configmaps"), ThreadPoolExecutor(4) as pool:
            list(pool.map(create, range(self.count)))


def fetch(url: str, certificate: Path | None = None) -> str:
    """Empty if there is no answer, or one that is no success."""
    try:
        context = ssl.create_default_context(cafile=certificate) if certificate else None
        https = urllib.request.HTTPSHandler(context=context)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)
        opener.addheaders = [("Authorization", f"Bearer {TOKEN}")] if certificate else []
        with opener.open(url, timeout=60) as answer:
            return str(answer.read().decode())
    except OSError:
        return ""


def number_after(label: str, text: str) -> float:
    found = re.search(rf"^{label}\s+(\S+)", text, re.MULTILINE)
    return float(found[1]) if found else float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--crds", type=Path, help="a folder of CRDs to copy under new names; default: generated ones")
    parser.add_argument("--distinct", action="store_true", help="give each copy a schema that no other has")
    parser.add_argument("--unrelated", action="store_true", help="the worst case: copies share only their leaves")
    parser.add_argument("--stowage", type=Path, default=PROJECT / "target/release/stowage")
    parser.add_argument("--kube-apiserver", action="store_true", help="measure it too; it may need many GB")
    options = parser.parse_args()
    crds = [renamed(template, options.distinct, options.unrelated) for template in templates(options.crds)]
    if not crds:
        parser.error(f"{options.crds} has no CRD")
    number = options.count - 1
    plural, group = f"things{number}", f"g{number // 20}.example.com"
    with tempfile.TemporaryDirectory() as name:
        bench, files = Bench(Path(name), options.stowage.resolve(), options.count), Path(name, "crds")
        files.mkdir()
        texts = [yaml.safe_dump(crd) for crd in crds]
        size = sum((files / f"{n}.yaml").write_text(copy_of(texts, n)) for n in range(options.count))
        print(f"{options.count} CRDs, {size / 1e6:.0f} MB of YAML\n")
        print("| Server | Ready | CPU | Resident | Peak | etcd watches |\n|---|---|---|---|---|---|")
        with bench.run_etcd():
            bench.report("stowage, from files", bench.run_stowage(free_port(), ["-c", "crds"], f"{plural}.{group}"))
            bench.store([json.dumps(crd) for crd in crds])
            bench.report("stowage, from stored CRDs", bench.run_stowage(free_port(), [], f"{plural}.{group}"))
            if options.kube_apiserver:
                version = next(it["name"] for it in crds[number % len(crds)]["spec"]["versions"] if it["served"])
                path = f"/apis/{group}/{version}/{plural}"
                # The first start may have to accept the names, and write each CRD's status.
                bench.report("kube-apiserver, first start", bench.run_kube_apiserver(path))
                bench.report("kube-apiserver, second start", bench.run_kube_apiserver(path))


if __name__ == "__main__":
    main()
