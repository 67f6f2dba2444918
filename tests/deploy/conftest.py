"""What a deployment finds around it: a network, certificates and etcd."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from kubelet import Files
from processes import ROOT, program, run
from sandbox import HOSTS, ISTIO_ADDRESS, POD_ADDRESS, Sandbox, has_namespaces

ENCRYPTION = """
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [configmaps]
    providers: [{aesgcm: {keys: [{name: test, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]
"""


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if not has_namespaces():
        terminalreporter.write_line("no private namespaces: mount paths, hosts and ports were replaced")


@pytest.fixture
def sandbox() -> Iterator[Sandbox]:
    with ExitStack() as stack:
        yield Sandbox(stack)


@pytest.fixture(scope="session")
def pki(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A directory with ca.crt, and NAME.crt and NAME.key of a server and three clients."""
    directory = tmp_path_factory.mktemp("pki")
    addresses = [f"IP:{address}" for address in ["127.0.0.1", POD_ADDRESS, ISTIO_ADDRESS]]
    names = {name: f"URI:spiffe://cluster.local/ns/apps/sa/{name}" for name in ["frontend", "stranger"]}
    names["kube-apiserver-etcd-client"] = "DNS:kube-apiserver"
    names["server"] = ",".join([*addresses, *(f"DNS:{host}" for host in HOSTS)])
    for name in ["ca", *names]:
        command = [program("openssl"), "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        if name == "ca":
            command += ["-addext", "keyUsage=critical,keyCertSign"]
        else:
            command += ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
            command += ["-addext", f"subjectAltName={names[name]}"]
        run(command, directory)
    return directory


@pytest.fixture(scope="session")
def provided(pki: Path) -> dict[str, Files]:
    """The Secrets and ConfigMaps that the examples name."""
    ca = {"ca.crt": (pki / "ca.crt").read_text()}
    pair = {f"tls.{part}": (pki / f"server.{part}").read_text() for part in ["crt", "key"]}
    return {
        **dict.fromkeys(["stowage-tls", "etcd-client", "stowage-etcd"], ca | pair),
        **dict.fromkeys(["etcd-ca", "clients-ca", "postgres-ca"], ca),
        "etcd-user": {"username": "root", "password": "for-the-test"},
        "postgres-user": {"password": "for-the-test"},
        "encryption": {"encryption.yaml": ENCRYPTION},
        "crds": {"notes.yaml": (ROOT / "examples/quickstart/notes.yaml").read_text()},
    }
