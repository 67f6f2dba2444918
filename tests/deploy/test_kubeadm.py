"""The static Pod, with the certificates that kubeadm makes, and under kubeadm's check of an external etcd."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from etcds import Flags, call, encoded, start_etcd
from processes import lacks, program, server
from rendering import DEPLOY, Manifest, image_instruction, static_pod
from sandbox import POD_ADDRESS, Container, Mount, Running, Sandbox, has_namespaces

CLUSTER_CONFIGURATION = (DEPLOY / "kubeadm/kubeadm.yaml").read_text()
EXTERNAL = yaml.safe_load(CLUSTER_CONFIGURATION)["etcd"]["external"]
ADDRESS = EXTERNAL["endpoints"][0].removeprefix("https://")


@dataclass(frozen=True)
class Node:
    sandbox: Sandbox
    root: Path

    def path(self, on_host: str) -> Path:
        return self.root / on_host.lstrip("/")

    def kubeadm(self, phase: list[str], cluster: Manifest) -> str:
        """Runs a phase of `kubeadm init`, which is told enough to look nothing up and to pull no image."""
        version = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
        node = {"name": "localhost", "criSocket": f"unix://{self.root}/no-runtime.sock", "imagePullPolicy": "Never"}
        init = {"kind": "InitConfiguration", "localAPIEndpoint": {"advertiseAddress": POD_ADDRESS}}
        cluster = cluster | {"kind": "ClusterConfiguration", "kubernetesVersion": "v1.34.3"}
        cluster |= {"certificatesDir": str(self.path("/etc/kubernetes/pki")), "encryptionAlgorithm": "ECDSA-P256"}
        file = self.root / "kubeadm.yaml"
        file.write_text(yaml.safe_dump_all([version | init | {"nodeRegistration": node}, version | cluster]))
        kubeadm = Path(program("kubeadm", "STOWAGE_TEST_KUBEADM"))
        done = self.sandbox.run([kubeadm, "init", "phase", *phase, "--config", file, "--v=1"])
        return done.stdout + done.stderr

    def start(self, arguments: list[str]) -> Running:
        """Starts the image as the static Pod's container."""
        spec = static_pod()["spec"]
        (container,) = spec["containers"]
        volumes = {volume["name"]: volume["hostPath"] for volume in spec["volumes"]}
        mounts = []
        for mount in container["volumeMounts"]:
            volume = volumes[mount["name"]]
            source = self.path(volume["path"])
            if volume["type"] == "DirectoryOrCreate":
                source.mkdir(parents=True, exist_ok=True)
            assert source.is_file() if volume["type"] == "File" else source.is_dir(), source
            mounts.append(Mount(source, mount["mountPath"], writable=not mount.get("readOnly")))
        command = [*json.loads(image_instruction("ENTRYPOINT")), *arguments]
        environment = {variable["name"]: variable["value"] for variable in container["env"]}
        user = spec["securityContext"]["runAsUser"]
        return self.sandbox.start(Container(server(), command, mounts, user, environment))

    def certificate(self, cert: str, key: str) -> Flags:
        return ["-cacert", self.path(EXTERNAL["caFile"]), "-cert", self.path(cert), "-key", self.path(key)]


@pytest.fixture
def node(sandbox: Sandbox) -> Node:
    """A control plane node with kubeadm's certificates, its etcd and the static Pod, whose probes have passed."""
    if not has_namespaces():
        lacks("a private network, for kubeadm's checks of a node")
    node = Node(sandbox, sandbox.directory())
    for name in ["etcd-ca", "etcd-server", "etcd-healthcheck-client", "apiserver-etcd-client"]:
        assert "Generating" in (output := node.kubeadm(["certs", name], {})), output
    shutil.copytree(DEPLOY / "kubeadm/config", node.path("/etc/kubernetes/stowage"))
    etcd_flags = ["--client-cert-auth", "--trusted-ca-file=/pki/ca.crt"]
    start_etcd(sandbox, node.path("/etc/kubernetes/pki/etcd"), 2379, etcd_flags)
    (container,) = static_pod()["spec"]["containers"]
    running = node.start(container["args"])
    probes = [container[f"{name}Probe"]["httpGet"] for name in ["startup", "readiness", "liveness"]]
    running.until(lambda: all(sandbox.fetch("http://{host}:{port}{path}".format(**probe)) for probe in probes))
    return node


def test_the_static_pod_serves_only_kube_apiserver_and_root(sandbox: Sandbox, node: Node) -> None:
    apiserver, key = node.certificate(EXTERNAL["certFile"], EXTERNAL["keyFile"]), "/registry/secrets/default/a"
    assert "revision" in call(sandbox, apiserver, ADDRESS, "Put", key=key, value="secret")
    assert encoded("secret") in call(sandbox, apiserver, "127.0.0.1:2379", "Range", key=key)
    other = node.certificate(*(f"/etc/kubernetes/pki/etcd/healthcheck-client.{part}" for part in ["crt", "key"]))
    assert "PermissionDenied" in call(sandbox, other, ADDRESS, "Range", key=key)
    assert "secrets" in node.start(["placement"]).finish()


def test_kubeadm_takes_it_for_an_external_etcd(node: Node) -> None:
    etcd = yaml.safe_load(CLUSTER_CONFIGURATION.replace("/etc/kubernetes", str(node.path("/etc/kubernetes"))))
    output = node.kubeadm(["preflight"], etcd)
    # Other checks fail, since this is no node.
    assert "validating the external etcd version" in output and "[ERROR " in output, output
    assert "ExternalEtcd" not in output, output
