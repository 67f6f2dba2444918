"""A real etcd in the sandbox, and a client of etcd's API."""

import base64
import json
from pathlib import Path

from processes import ROOT, program
from sandbox import POD_ADDRESS, Container, Mount, Running, Sandbox

Flags = list[str | Path]


def etcd_program() -> Path:
    return Path(program("etcd", "STOWAGE_TEST_ETCD"))


def start_etcd(sandbox: Sandbox, pki: Path, port: int, flags: list[str]) -> Running:
    command = ["/usr/local/bin/etcd", "--data-dir=/data", "--unsafe-no-fsync", *flags]
    command += [f"--listen-client-urls=https://0.0.0.0:{port}", f"--advertise-client-urls=https://{POD_ADDRESS}:{port}"]
    command += [f"--listen-peer-urls=http://127.0.0.1:{port + 1}", "--heartbeat-interval=10", "--election-timeout=50"]
    command += ["--cert-file=/pki/server.crt", "--key-file=/pki/server.key"]
    mounts = [Mount(pki, "/pki"), Mount(sandbox.directory(), "/data", writable=True)]
    running = sandbox.start(Container(etcd_program(), command, mounts, user=0))
    running.until(lambda: "serving client traffic" in running.log.read_text())
    return running


def call(sandbox: Sandbox, flags: Flags, address: str, method: str, **fields: str) -> str:
    """The answer to a call of etcd's KV service whose fields are all bytes, or the refusal."""
    request = json.dumps({name: encoded(text) for name, text in fields.items()})
    grpcurl: Flags = [Path(program("grpcurl", "STOWAGE_TEST_GRPCURL")), "-protoset", ROOT / "build/etcd.binpb"]
    done = sandbox.run([*grpcurl, *flags, "-d", request, address, f"etcdserverpb.KV/{method}"])
    return done.stdout + done.stderr


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
