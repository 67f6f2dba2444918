"""The manual's commands for a snapshot file, run as printed, on values that kube-apiserver encrypted."""

import base64
import json
import re
import shlex
import shutil
import socket
import subprocess
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from processes import PATIENCE_SECONDS, ROOT, program, run, running, server

GUIDE = (ROOT / "docs/how-to/inspect-etcd.md").read_text()
STORED = ROOT / "conformance/stored"
ETCD_READY = "serving client traffic"
STOWAGE_READY = "listening on"


def printed(heading: str, ports: dict[str, int]) -> list[list[str]]:
    """The commands under a heading, with the tests' programs and free ports."""
    text = GUIDE.split(f"\n## {heading}\n")[1].split("\n## ")[0].replace("\\\n", "")
    text = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(ports[port[0]]), text)
    lines = [line for block in re.findall(r"```sh\n(.*?) *```", text, re.DOTALL) for line in block.splitlines()]
    return [[locate(name), *arguments] for name, *arguments in map(shlex.split, lines)]


def locate(name: str) -> str:
    return str(server()) if name == "stowage" else program(name, f"STOWAGE_TEST_{name.upper()}")


def call_etcd(port: int, path: str, request: dict[str, str]) -> list[Any]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/v3/{path}", json.dumps(request).encode(), PATIENCE_SECONDS) as answer:
        return [json.loads(line) for line in answer]


def recorded_secrets() -> list[Any]:
    records = map(json.loads, (STORED / "encrypted.jsonl").read_text().splitlines())
    return [record for record in records if record["json"]["kind"] == "Secret"]


@pytest.fixture
def serve(tmp_path: Path) -> Iterator[list[str]]:
    """Takes a snapshot, and restores it as the guide says. Yields the guide's command that serves it."""
    with socket.create_server(("127.0.0.1", 0)) as client, socket.create_server(("127.0.0.1", 0)) as peer:
        port = client.getsockname()[1]
        restore, etcd, stowage = printed("Open a snapshot file", {"23790": port, "23800": peer.getsockname()[1]})

    with running([argument.replace("restored", "original") for argument in etcd], tmp_path, ETCD_READY):
        for secret in recorded_secrets():
            call_etcd(
                port, "kv/put", {"key": base64.b64encode(secret["key"].encode()).decode(), "value": secret["value"]}
            )
        chunks = call_etcd(port, "maintenance/snapshot", {})
    (tmp_path / "snapshot.db").write_bytes(b"".join(base64.b64decode(chunk["result"]["blob"]) for chunk in chunks))
    shutil.copy(STORED / "encryption.yaml", tmp_path)

    run(restore, tmp_path)
    with running(etcd, tmp_path, ETCD_READY):
        yield stowage


def get_secret(name: str) -> list[str]:
    """The guide's command, for a recorded Secret."""
    return [{"db": name, "default": "demo"}.get(argument, argument) for argument in printed("Read objects", {})[-1]]


def test_a_restored_snapshot_gives_its_secrets_decrypted(serve: list[str], tmp_path: Path) -> None:
    with running(serve, tmp_path, STOWAGE_READY):
        backends, resources, table = (run(command, tmp_path) for command in printed("Read objects", {})[:-1])
        assert serve[serve.index("--etcd-servers") + 1] in backends
        assert "secrets" in resources.split()
        for provider, secret in zip(["aescbc", "aesgcm", "secretbox"], recorded_secrets(), strict=True):
            assert provider in table.split()
            assert json.loads(run(get_secret(provider), tmp_path))["data"] == secret["json"]["data"]


def test_without_the_keys_a_read_names_the_key_that_it_needs(serve: list[str], tmp_path: Path) -> None:
    with running(serve[: serve.index("--encryption-provider-config")], tmp_path, STOWAGE_READY):
        (dry_run,) = printed("Find what is damaged or outdated", {})
        for command in [dry_run, get_secret("aesgcm")]:
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
            assert done.returncode == 1
            assert "aesgcm-1" in done.stdout + done.stderr
