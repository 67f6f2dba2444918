"""A throw-away etcd and kube-apiserver, on free loopback ports."""

import http.client
import os
import secrets
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
START_SECONDS = 120


@dataclass(frozen=True)
class Cluster:
    port: int
    token: str
    ca_file: Path
    etcd_url: str

    def connect(self, timeout: float) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self.ca_file)
        return http.client.HTTPSConnection(HOST, self.port, timeout=timeout, context=context)


@dataclass(frozen=True)
class PlainServer:
    """An API server without TLS."""

    address: str
    token: str = "ignored"

    def connect(self, timeout: float) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.address, timeout=timeout)


@contextmanager
def etcd() -> Iterator[str]:
    """Runs an empty etcd and yields its client URL."""
    client_port, peer_port = free_ports(2)
    client, peer = f"http://{HOST}:{client_port}", f"http://{HOST}:{peer_port}"

    def ready() -> bool:
        return answers_ok(lambda: http.client.HTTPConnection(HOST, client_port, timeout=5), "/health", {})

    with tempfile.TemporaryDirectory(prefix="etcd-") as directory:
        command = [
            os.environ.get("STOWAGE_TEST_ETCD", "etcd"),
            f"--data-dir={directory}/data",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        ]
        with running(command, Path(directory, "log"), ready):
            yield client


@contextmanager
def cluster(flags: Sequence[str] = (), etcd_url: str | None = None) -> Iterator[Cluster]:
    """Runs kube-apiserver with extra `flags`, on `etcd_url` or else on an etcd of its own.

    For a second etcd, enter `etcd()` first and name its URL in `--etcd-servers-overrides`.
    """
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apiserver-")))
        etcd_url = etcd_url or stack.enter_context(etcd())
        key, tokens = directory / "accounts.key", directory / "tokens.csv"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (port,) = free_ports(1)
        started = Cluster(port, secrets.token_hex(16), directory / "apiserver.crt", etcd_url)
        tokens.write_text(f"{started.token},admin,admin,system:masters\n")

        def ready() -> bool:
            headers = {"Authorization": f"Bearer {started.token}"}
            return answers_ok(lambda: started.connect(timeout=5), "/readyz", headers)

        command = [
            os.environ.get("STOWAGE_TEST_KUBE_APISERVER", "kube-apiserver"),
            f"--etcd-servers={etcd_url}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={port}",
            f"--cert-dir={directory}",
            f"--token-auth-file={tokens}",
            "--anonymous-auth=false",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=NamespaceLifecycle,ServiceAccount",
            "--service-cluster-ip-range=192.0.2.0/24",
            f"--service-account-issuer=https://{HOST}:{port}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            *flags,
        ]
        stack.enter_context(running(command, directory / "log", ready))
        yield started


@contextmanager
def running(command: list[str], log: Path, ready: Callable[[], bool]) -> Iterator[None]:
    """Keeps a program running, and yields once it is ready."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.2)
        yield
    finally:
        process.kill()  # Its data is about to be thrown away.
        process.wait()


def answers_ok(connect: Callable[[], http.client.HTTPConnection], path: str, headers: dict[str, str]) -> bool:
    try:
        with closing(connect()) as connection:
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status == http.HTTPStatus.OK
    except (OSError, http.client.HTTPException):
        return False


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]
