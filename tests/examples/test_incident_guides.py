"""The guides for an incident. Each test stages what its page begins with, and runs the page's `console` blocks."""

import base64
import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from pages import follow, on_free_ports, steps
from processes import PATIENCE_SECONDS, ROOT, program, run, running, server

STORED = ROOT / "conformance/stored"
STORAGE = {"apiVersion": "storage.stowage.dev/v1", "kind": "StorageConfiguration"}


class Stage:
    def __init__(self, directory: Path, monkeypatch: pytest.MonkeyPatch, stack: ExitStack) -> None:
        self.directory, self.monkeypatch, self.stack = directory, monkeypatch, stack
        (directory / "config").mkdir()
        (directory / "bin").mkdir()
        (directory / "bin/stowage").symlink_to(server())
        monkeypatch.setenv("PATH", str(directory / "bin"), prepend=os.pathsep)

    def open(self, name: str, *flags: str) -> None:
        """Reads the page, and starts an etcd at its address."""
        text = (ROOT / "docs/how-to" / name).read_text()
        self.page, self.address = on_free_ports(f"http://127.0.0.1:23790 http://127.0.0.1:23800 {text}")
        self.etcd, peer = self.page.split()[:2]
        self.monkeypatch.setenv("STOWAGE_SERVER", self.address)
        command = [program("etcd", "STOWAGE_TEST_ETCD"), f"--listen-peer-urls={peer}", *flags]
        command += [f"--listen-client-urls={self.etcd}", f"--advertise-client-urls={self.etcd}"]
        self.stack.enter_context(running(command, self.directory, "ready to serve client requests"))

    def serve(self, *flags: str) -> ExitStack:
        terminal = self.stack.enter_context(ExitStack())
        terminal.enter_context(
            running(["stowage", "serve", "--listen", self.address, *flags], self.directory, "listening on")
        )
        return terminal

    def apply(self, kind: str, path: str, data: dict[str, str], manager: str = "helm") -> bool:
        metadata = dict(zip(["namespace", "name"], path.split("/"), strict=True))
        text = json.dumps({"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data})
        command = ["stowage", "apply", "-f", "-", "--force-conflicts", "--field-manager", manager]
        return subprocess.run(command, input=text, text=True, timeout=PATIENCE_SECONDS, check=False).returncode == 0

    def call_etcd(self, path: str, request: dict[str, str]) -> list[dict[str, dict[str, str]]]:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.etcd}/v3/{path}", json.dumps(request).encode(), PATIENCE_SECONDS) as answer:
            return [json.loads(line) for line in answer]

    def save_snapshot(self) -> None:
        chunks = (base64.b64decode(chunk["result"]["blob"]) for chunk in self.call_etcd("maintenance/snapshot", {}))
        (self.directory / "snapshot.db").write_bytes(b"".join(chunks))

    def follow(self) -> None:
        assert any(steps(self.page, "console"))
        follow(steps(self.page, "console"), self.directory, self.address)


@pytest.fixture
def stage(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Stage]:
    with ExitStack() as stack:
        yield Stage(tmp_path, monkeypatch, stack)


def test_inspect_a_snapshot_that_kube_apiserver_has_encrypted(stage: Stage) -> None:
    stage.open("inspect-etcd.md")
    for record in map(json.loads, (STORED / "encrypted.jsonl").read_text().splitlines()):
        if record["json"]["kind"] == "Secret":
            stage.call_etcd(
                "kv/put", {"key": base64.b64encode(record["key"].encode()).decode(), "value": record["value"]}
            )
    stage.save_snapshot()
    keys = yaml.safe_load((STORED / "encryption.yaml").read_text())
    keys["resources"][0]["resources"] = ["secrets"]
    (stage.directory / "encryption.yaml").write_text(json.dumps(keys))
    stage.follow()


def test_free_a_full_cluster(stage: Stage) -> None:
    stage.open("free-space.md", "--quota-backend-bytes=8388608")
    stage.serve("--etcd-servers", stage.etcd)
    for index in range(4):
        assert stage.apply("Secret", f"shop/s{index}", {"key": "eHh4" * 100_000})
    turn = 0
    while stage.apply("ConfigMap", "ops/state", {"turn": str(turn), "filler": "x" * 500_000}, "busy-operator"):
        turn += 1
    # etcd raises the alarm after it has refused the write.
    deadline = time.monotonic() + PATIENCE_SECONDS
    while "alarms" not in stage.call_etcd("maintenance/alarm", {})[0]:
        assert time.monotonic() < deadline
    stage.follow()
    assert stage.apply("ConfigMap", "ops/state", {"turn": "again"})


def test_bring_back_a_deleted_object(stage: Stage) -> None:
    stage.open("undelete.md")
    stage.serve("--etcd-servers", stage.etcd)
    assert stage.apply("Secret", "shop/db", {"password": "eA=="})
    assert stage.apply("ConfigMap", "shop/settings", {"mode": "safe"})
    stage.save_snapshot()
    assert stage.apply("ConfigMap", "shop/settings", {"mode": "fast"}, "alice")
    version = run(
        ["stowage", "get", "cm/settings", "-n=shop", "-o=jsonpath={.metadata.resourceVersion}"], stage.directory
    )
    stage.page = re.sub(r"(?<=\s)12(?= )", version, stage.page)
    run(["stowage", "delete", "cm/settings", "secret/db", "-n=shop"], stage.directory)
    stage.follow()


def test_back_up_two_clusters_and_restore_them_into_files(stage: Stage) -> None:
    def configure(main: dict[str, object]) -> None:
        clusters = [{"name": "main"} | main, {"name": "busy", "embedded": {}}]
        rules = {"default": {"cluster": "main"}, "overrides": [{"resource": "secrets", "cluster": "busy"}]}
        (stage.directory / "config/storage.yaml").write_text(json.dumps(STORAGE | {"clusters": clusters} | rules))

    stage.open("back-up.md")
    configure({"etcd": {"servers": [stage.etcd]}})
    shutil.copytree(stage.directory / "config", stage.directory / "saved")
    configure({"embedded": {}})
    with stage.serve("-c", "saved"):
        for kind, path in [("Secret", "shop/db"), ("ConfigMap", "shop/a"), ("ConfigMap", "shop/b")]:
            assert stage.apply(kind, path, {})
        stage.follow()
    stage.serve("-c", "config", "--data-dir", "restored")
    listed = run(["stowage", "get", "cm,secrets", "-A", "-o", "name"], stage.directory)
    assert listed.split() == ["configmap/a", "configmap/b", "secret/db"]


def test_prove_a_key_rotation(stage: Stage) -> None:
    def serve(*names: str) -> ExitStack:
        keys = [{"name": name, "secret": base64.b64encode(name.encode() * 8).decode()} for name in names]
        document = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
        resources = [{"resources": ["secrets"], "providers": [{"aesgcm": {"keys": keys}}]}]
        (stage.directory / "config/keys.yaml").write_text(json.dumps(document | {"resources": resources}))
        return stage.serve("-c", "config", "--etcd-servers", stage.etcd)

    stage.open("rotate-keys.md")
    with serve("key1"):
        assert stage.apply("Secret", "shop/a", {}) and stage.apply("Secret", "shop/b", {})
    serve("key2", "key1")
    stage.follow()
