"""The binary, started with the arguments and files that the chart, the component and Compose give it."""

import json
import shutil
import stat
from pathlib import Path

import pytest
from etcds import Flags, call, encoded, etcd_program, start_etcd
from kubelet import Files, Pod
from processes import lacks, program, run, server
from rendering import Manifest, backup_job, chart, chart_with, compose_services, image_instruction, kustomize, only
from sandbox import ISTIO_ADDRESS, POD_ADDRESS, Container, Mount, Sandbox, has_namespaces


@pytest.fixture
def etcd(sandbox: Sandbox, pki: Path) -> None:
    """etcd.example.com, which demands a certificate."""
    start_etcd(sandbox, pki, 2379, ["--client-cert-auth", "--trusted-ca-file=/pki/ca.crt"])


@pytest.fixture
def events_etcd(sandbox: Sandbox, pki: Path, provided: dict[str, Files]) -> None:
    """etcd-events.example.com, which demands a password."""
    start_etcd(sandbox, pki, 2479, ["--bcrypt-cost=4"])
    for path, body in [
        ("user/add", {"name": "root", "password": provided["etcd-user"]["password"]}),
        ("user/grant", {"user": "root", "role": "root"}),
        ("enable", {}),
    ]:
        assert sandbox.fetch(f"https://{POD_ADDRESS}:2479/v3/auth/{path}", pki / "ca.crt", body), path


def create(sandbox: Sandbox, flags: Flags, address: str, kind: str = "ConfigMap", name: str = "a") -> str:
    """Answers with "OK", or with the refusal."""
    value = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}
    request = {"resource": f"{kind.lower()}s", "namespace": "default", "object": {"value": value}}
    grpcurl = Path(program("grpcurl", "STOWAGE_TEST_GRPCURL"))
    protos: Flags = ["-import-path", Path(__file__).parents[2] / "proto", "-proto", "stowage/v1/storage.proto"]
    done = sandbox.run([grpcurl, *protos, *flags, "-d", json.dumps(request), address, "stowage.v1.Storage/Create"])
    return "OK" if done.returncode == 0 else done.stderr


def certificate(pki: Path, name: str) -> Flags:
    return ["-cacert", pki / "ca.crt", "-cert", pki / f"{name}.crt", "-key", pki / f"{name}.key"]


def service_port(pod: Pod, manifests: list[Manifest]) -> int:
    return pod.port(only(manifests, "Service")["spec"]["ports"][0]["targetPort"])


@pytest.mark.usefixtures("etcd", "events_etcd")
def test_the_chart_serves_over_mutual_tls_and_drains(sandbox: Sandbox, pki: Path, provided: dict[str, Files]) -> None:
    pod = Pod(sandbox, chart("mtls"), provided)
    running = pod.start()
    address, frontend = f"{POD_ADDRESS}:{service_port(pod, chart('mtls'))}", certificate(pki, "frontend")
    assert create(sandbox, frontend, address) == "OK"
    assert create(sandbox, frontend, address, "Event") == "OK"
    assert "PermissionDenied" in create(sandbox, frontend, address, "Secret")
    assert "PermissionDenied" in create(sandbox, certificate(pki, "stranger"), address)

    running.process.terminate()
    running.until(lambda: not pod.passes("readinessProbe"))
    assert create(sandbox, frontend, address, name="late") == "OK"
    running.finish(pod.spec["terminationGracePeriodSeconds"])


def test_the_chart_keeps_embedded_objects_on_the_volume(
    sandbox: Sandbox, pki: Path, provided: dict[str, Files]
) -> None:
    pod = Pod(sandbox, chart("embedded"), provided)
    address = f"{POD_ADDRESS}:{service_port(pod, chart('embedded'))}"
    for expected in ["OK", "AlreadyExists"]:
        running = pod.start()
        assert expected in create(sandbox, certificate(pki, "frontend"), address)
        running.process.kill()
        running.process.wait()
    assert (pod.volumes["data"] / "main.redb").exists()


def test_the_chart_gives_postgres_its_password_and_its_authority(sandbox: Sandbox, provided: dict[str, Files]) -> None:
    pod = Pod(sandbox, chart("postgres"), provided)
    shown = pod.run(pod.spec["containers"][0], ["config", "view", "--config=/etc/stowage/config"]).finish()
    assert "/secrets/postgres-user/password" in shown and "/secrets/postgres-ca/ca.crt" in shown
    assert {"postgres-user", "postgres-ca"} <= {
        it["secret"]["secretName"] for it in pod.spec["volumes"] if "secret" in it
    }


def test_without_authorization_the_chart_serves_every_certificate(
    sandbox: Sandbox, pki: Path, provided: dict[str, Files]
) -> None:
    manifests = chart_with("embedded", {"authorization": {"enabled": False, "rules": []}})
    pod = Pod(sandbox, manifests, provided)
    pod.start()
    assert create(sandbox, certificate(pki, "stranger"), f"{POD_ADDRESS}:{service_port(pod, manifests)}") == "OK"


@pytest.mark.usefixtures("etcd")
@pytest.mark.parametrize("authorization", [{}, {"rules": []}, {"enabled": False, "rules": []}])
def test_the_charts_etcd_listener_serves_only_its_identities(
    sandbox: Sandbox, pki: Path, provided: dict[str, Files], authorization: Manifest
) -> None:
    manifests = chart_with("kube-apiserver", {"authorization": authorization})
    pod = Pod(sandbox, manifests, provided)
    pod.start()
    (port,) = (it["targetPort"] for it in only(manifests, "Service")["spec"]["ports"] if it["port"] == 2389)
    address, key = f"{POD_ADDRESS}:{pod.port(port)}", "/registry/secrets/default/a"
    apiserver = certificate(pki, "kube-apiserver-etcd-client")
    assert "revision" in call(sandbox, apiserver, address, "Put", key=key, value="secret")
    assert encoded("secret") in call(sandbox, apiserver, f"{POD_ADDRESS}:2379", "Range", key=key)
    assert "PermissionDenied" in call(sandbox, certificate(pki, "frontend"), address, "Range", key=key)
    assert sandbox.fetch(f"https://{address}/version", pki / "ca.crt") is None, "it took a client without a certificate"


def test_the_jobs_save_and_restore_the_volume(sandbox: Sandbox, pki: Path, provided: dict[str, Files]) -> None:
    pod = Pod(sandbox, chart("embedded"), provided)
    pod.volumes |= {"backups": sandbox.directory(), "client": sandbox.directory()}
    for source, key in [("ca.crt", "ca.crt"), ("frontend.crt", "tls.crt"), ("frontend.key", "tls.key")]:
        shutil.copy(pki / source, pod.volumes["client"] / key)
    address, frontend = f"{POD_ADDRESS}:{service_port(pod, chart('embedded'))}", certificate(pki, "frontend")

    def run_job(name: str) -> None:
        (container,) = backup_job(name)["spec"]["template"]["spec"]["containers"]
        pod.run(container, container["args"]).finish()

    running = pod.start()
    assert create(sandbox, frontend, address, name="saved") == "OK"
    run_job("backup")
    assert create(sandbox, frontend, address, name="later") == "OK"
    running.process.kill()
    running.process.wait()
    run_job("restore")
    pod.start()
    assert "AlreadyExists" in create(sandbox, frontend, address, name="saved")
    assert create(sandbox, frontend, address, name="later") == "OK"


@pytest.mark.usefixtures("etcd")
def test_the_server_takes_every_value_of_the_chart(sandbox: Sandbox, pki: Path, provided: dict[str, Files]) -> None:
    pod = Pod(sandbox, chart("everything"), provided)
    running = pod.start()
    address = f"{POD_ADDRESS}:{service_port(pod, chart('everything'))}"
    assert create(sandbox, certificate(pki, "frontend"), address) == "OK"
    arguments = ["config", "view", *(it for it in pod.stowage["args"] if it.startswith(("--config", "--data-dir")))]
    view = pod.run(pod.stowage, arguments).finish()
    assert all(part in view for part in ["tags.example.com", "notes.example.com", "aesgcm"]), view
    running.process.terminate()
    running.finish(pod.spec["terminationGracePeriodSeconds"])


@pytest.mark.usefixtures("etcd")
@pytest.mark.parametrize(
    ("mesh", "proxy", "header"),
    [
        ("istio", ISTIO_ADDRESS, "x-forwarded-client-cert: Hash=00;URI=spiffe://cluster.local/ns/apps/sa/frontend"),
        ("linkerd", POD_ADDRESS, "l5d-client-id: frontend.apps.serviceaccount.identity.linkerd.cluster.local"),
    ],
)
def test_the_chart_believes_only_the_proxy(
    sandbox: Sandbox, provided: dict[str, Files], mesh: str, proxy: str, header: str
) -> None:
    pod = Pod(sandbox, chart(mesh), provided)
    pod.start()
    port, flags = service_port(pod, chart(mesh)), ["-plaintext", "-H", header]
    refusal = create(sandbox, [*flags], f"127.0.0.1:{port}")
    assert "PermissionDenied" in refusal or "Unauthenticated" in refusal, refusal
    if not has_namespaces():
        lacks("a private network, to call from the proxy's address")
    # A connection to a local address comes from that address.
    assert create(sandbox, [*flags], f"{proxy}:{port}") == "OK"


@pytest.mark.usefixtures("etcd")
def test_the_frontend_reaches_its_sidecar(sandbox: Sandbox, provided: dict[str, Files]) -> None:
    pod = Pod(sandbox, kustomize(), provided)
    running = pod.start()
    shared = pod.volumes["stowage-socket"]
    assert stat.S_IMODE((shared / "stowage.sock").stat().st_mode) == 0o666, "the frontend is another user"
    (shared / "a.json").write_text(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}))
    # stowage's own client plays the frontend. It finds the socket by STOWAGE_SERVER.
    assert "configmap/a" in pod.run(pod.spec["containers"][0], ["apply", "-f", "/run/stowage/a.json"]).finish()

    running.process.kill()
    running.process.wait()
    running = pod.start()  # On the socket that the crash left behind.
    assert "configmap/a" in pod.run(pod.spec["containers"][0], ["get", "configmaps", "-o", "name"]).finish()
    running.process.terminate()
    running.finish()


@pytest.mark.usefixtures("etcd")
@pytest.mark.parametrize("name", ["embedded", "sidecar"])
def test_probes_pass_over_ipv6(sandbox: Sandbox, provided: dict[str, Files], name: str) -> None:
    if not has_namespaces():
        lacks("a private network, to listen on every address")
    Pod(sandbox, kustomize() if name == "sidecar" else chart(name), provided).start()
    assert sandbox.fetch("http://[::1]:7380/readyz")


def compose_container(sandbox: Sandbox, service: Manifest) -> Container:
    mounts = []
    for volume in service["volumes"]:
        source = sandbox.directory()
        if volume["type"] == "bind":
            source /= Path(volume["source"]).name
            (shutil.copytree if Path(volume["source"]).is_dir() else shutil.copy)(volume["source"], source)
        mounts.append(Mount(source, volume["target"], writable=not volume.get("read_only")))
    if "build" not in service:
        return Container(etcd_program(), [*service["entrypoint"], *service["command"]], mounts, user=0)
    command = [*json.loads(image_instruction("ENTRYPOINT")), *service["command"]]
    return Container(server(), command, mounts, user=int(image_instruction("USER").split(":")[0]))


def test_compose_leads_stowage_to_its_postgres() -> None:
    services = compose_services("postgres.yaml")
    assert services.keys() == {"stowage", "postgres"} and services["stowage"]["depends_on"].keys() == {"postgres"}
    assert services["postgres"]["networks"].keys() <= services["stowage"]["networks"].keys()
    (storage,) = (it["source"] for it in services["stowage"]["volumes"] if it["target"].endswith("/storage.yaml"))
    user = services["postgres"]["environment"]["POSTGRES_USER"]
    assert f"postgres://{user}@postgres:5432/{user}?" in run([server(), "config", "view", "-c", storage], Path())


def test_compose_stores_in_both_clusters(sandbox: Sandbox) -> None:
    services = compose_services()
    stowage = services["stowage"]
    etcds = {name: sandbox.start(compose_container(sandbox, services[name])) for name in stowage["depends_on"]}
    # There is no etcdctl to run their health checks with, so only the address is taken from those.
    urls = {name: "http://" + services[name]["healthcheck"]["test"][2].removeprefix("--endpoints=") for name in etcds}
    for etcd in etcds.values():
        etcd.until(lambda: all(sandbox.fetch(f"{url}/health") for url in urls.values()))

    container = compose_container(sandbox, stowage)
    running = sandbox.start(container)
    check = Container(server(), stowage["healthcheck"]["test"][1:], [], container.user)
    running.until(lambda: sandbox.start(check).process.wait() == 0)
    assert {port["host_ip"] for port in stowage["ports"]} == {"127.0.0.1"}
    calls, admin = (f"{POD_ADDRESS}:{port['target']}" for port in stowage["ports"])
    running.until(lambda: sandbox.fetch(f"http://{admin}/readyz") is not None)

    for kind, holder in [("ConfigMap", "etcd-main"), ("Event", "etcd-events")]:
        assert create(sandbox, ["-plaintext"], calls, kind) == "OK"
        key = encoded(f"/registry/{kind.lower()}s/default/a")
        assert key in (sandbox.fetch(f"{urls[holder]}/v3/kv/range", body={"key": key}) or "")
    running.process.terminate()
    running.finish(int(stowage["stop_grace_period"].removesuffix("s")))
