"""What the chart and the component render, and what a real kube-apiserver says to it."""

import copy
import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import closing
from http import HTTPStatus
from pathlib import Path

import pytest
import yaml
from processes import ROOT, program, run
from rendering import (
    CHART,
    DEPLOY,
    NAMESPACE,
    VALUES,
    Manifest,
    backup_job,
    chart,
    chart_with,
    helm_template,
    kustomize,
    only,
    static_pod,
)

from cluster import Cluster, cluster

ETCD = {"name": "main", "etcd": {"servers": ["https://etcd.example.com:2379"]}}


def post(apiserver: Cluster, manifest: Manifest, query: str = "dryRun=All") -> tuple[int, str]:
    """The status, and the body with any warnings in front."""
    version, kind = manifest["apiVersion"], manifest["kind"].lower()
    path = f"/{'apis' if '/' in version else 'api'}/{version}"
    path += "" if kind == "namespace" else f"/namespaces/{manifest['metadata'].get('namespace', NAMESPACE)}"
    path += f"/{kind[:-1]}ies" if kind.endswith("y") else f"/{kind}s"
    headers = {"Authorization": f"Bearer {apiserver.token}", "Content-Type": "application/json"}
    with closing(apiserver.connect(timeout=30)) as connection:
        connection.request("POST", f"{path}?fieldValidation=Strict&{query}", json.dumps(manifest), headers)
        answer = connection.getresponse()
        return answer.status, answer.getheader("Warning", "") + answer.read().decode()


def pod_of(manifests: list[Manifest]) -> Manifest:
    template = copy.deepcopy(only(manifests, "Deployment")["spec"]["template"])
    template["metadata"]["name"] = "sample"
    return {"apiVersion": "v1", "kind": "Pod", **template}


def server_configuration(manifests: list[Manifest]) -> Manifest:
    (text,) = (it["data"]["server.yaml"] for it in manifests if "server.yaml" in it.get("data", {}))
    document: Manifest = yaml.safe_load(text)
    return document


@pytest.fixture(scope="module")
def apiserver() -> Iterator[Cluster]:
    program("etcd", "STOWAGE_TEST_ETCD")
    program("kube-apiserver", "STOWAGE_TEST_KUBE_APISERVER")
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}
    with cluster(["--allow-privileged", "--watch-cache=false"]) as started:
        assert post(started, namespace, query="")[0] == HTTPStatus.CREATED
        yield started


@pytest.mark.parametrize("name", [*VALUES, "sidecar"])
def test_kube_apiserver_admits_it_under_restricted_pod_security(apiserver: Cluster, name: str) -> None:
    manifests = kustomize() if name == "sidecar" else chart(name)
    for manifest in [*manifests, pod_of(manifests)]:
        if ".istio.io/" not in manifest["apiVersion"]:
            status, answer = post(apiserver, manifest)
            assert status == HTTPStatus.CREATED and answer.startswith("{"), answer


@pytest.mark.parametrize("name", ["backup", "restore"])
def test_kube_apiserver_admits_the_job_without_a_warning(apiserver: Cluster, name: str) -> None:
    status, answer = post(apiserver, backup_job(name))
    assert status == HTTPStatus.CREATED and answer.startswith("{"), answer


def test_kube_apiserver_admits_the_static_pod(apiserver: Cluster) -> None:
    status, answer = post(apiserver, static_pod())
    assert status == HTTPStatus.CREATED and answer.startswith("{"), answer


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"privileged": True, "allowPrivilegeEscalation": True}, HTTPStatus.FORBIDDEN, "violates PodSecurity"),
        ({"runAsUser": 0}, HTTPStatus.FORBIDDEN, "runAsUser=0"),
        ({"readOnlyRoot": True}, HTTPStatus.BAD_REQUEST, "unknown field"),
    ],
)
def test_that_check_can_fail(apiserver: Cluster, change: Manifest, status: int, cause: str) -> None:
    for pod, containers in [(pod_of(chart("mtls")), "containers"), (pod_of(kustomize()), "initContainers")]:
        pod["spec"][containers][0]["securityContext"] |= change
        answer = post(apiserver, pod)
        assert answer[0] == status and cause in answer[1], answer


@pytest.mark.parametrize(
    ("values", "changes", "cause"),
    [
        (None, {}, "clusters: give at least one"),
        (None, {"clusters": [ETCD]}, "mutual TLS needs a Secret"),
        ("postgres", {"clusters": [{"name": "a", "postgres": {"url": "postgres://a:b@c/d"}}]}, "use passwordSecret"),
        ("embedded", {"replicas": 2}, "an embedded cluster serves one process"),
        ("embedded", {"persistence": {"size": ""}}, "an embedded cluster needs a volume"),
        ("embedded", {"clusters": [{"name": "main", "embedded": {"path": "/tmp/db"}}]}, "path"),
        ("embedded", {"clusters": [ETCD | {"embedded": {}}]}, "oneOf"),
        ("istio", {"clusters": [ETCD, ETCD]}, "main is given twice"),
        ("istio", {"clusters": [ETCD, ETCD | {"name": "other"}]}, "needed with several clusters"),
        ("mtls", {"clusters": [ETCD]}, "there is no cluster events"),
        ("mtls", {"shutdown": {"timeoutSeconds": 24}}, "the drain needs 31"),
        ("mtls", {"authorization": {"rules": []}}, "every call is denied"),
        ("mtls", {"authorization": {"enabled": False}}, "would be ignored"),
        ("mtls", {"authentication": {"mode": "istio"}}, "the proxy does the TLS"),
        ("mtls", {"authentication": {"mode": "none"}}, "mode"),
        ("mtls", {"authentication": {"proxyPeers": ["127.0.0.6"]}}, "only a mesh has a proxy"),
        ("linkerd", {"authentication": {"proxyPeers": []}}, "give the Pods' range"),
        ("mtls", {"etcdListener": {"enabled": True}}, "name who may use it"),
        ("istio", {"etcdListener": {"enabled": True, "identities": ["*"]}}, "needs client certificates"),
        ("kube-apiserver", {"service": {"port": 2389}}, "the port of etcdListener"),
        ("mtls", {"replicaCount": 3}, "replicaCount"),
        ("mtls", {"documents": [{"apiVersion": "v1", "kind": "EncryptionConfiguration"}]}, "documents"),
    ],
)
def test_the_chart_refuses_unsafe_values(values: str | None, changes: Manifest, cause: str) -> None:
    done = helm_template(values, changes)
    assert done.returncode != 0 and cause in done.stderr, done.stderr


def test_the_chart_passes_lint_and_names_this_release() -> None:
    run([program("helm", "STOWAGE_TEST_HELM"), "lint", "--strict", CHART, f"--values={VALUES['mtls'][0]}"], ROOT)
    image = "stowage:" + tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    assert pod_of(chart("mtls"))["spec"]["containers"][0]["image"] == image
    for file in ["sidecar/sidecar.yaml", "compose/compose.yaml"]:
        assert f"image: {image}\n" in (DEPLOY / file).read_text(), file
    assert static_pod()["spec"]["containers"][0]["image"].endswith(f"/{image}")
    for name in ["backup", "restore"]:
        assert backup_job(name)["spec"]["template"]["spec"]["containers"][0]["image"].endswith(f"/{image}"), name


@pytest.mark.parametrize("name", VALUES)
def test_each_selector_finds_the_pods_and_no_rule_lets_everyone_in(name: str) -> None:
    manifests = chart(name)
    labels = pod_of(manifests)["metadata"]["labels"]
    for spec in (manifest.get("spec", {}) for manifest in manifests):
        if selector := spec.get("selector") or spec.get("podSelector"):
            assert selector.get("matchLabels", selector).items() <= labels.items()
    assert all(rule["from"] and rule["ports"] for rule in only(manifests, "NetworkPolicy")["spec"]["ingress"])
    has_budget = any(manifest["kind"] == "PodDisruptionBudget" for manifest in manifests)
    assert has_budget == (only(manifests, "Deployment")["spec"]["replicas"] > 1)


@pytest.mark.parametrize("name", ["mtls", "sidecar"])
def test_the_memory_limit_is_the_only_setting_of_memory(name: str) -> None:
    manifests = kustomize() if name == "sidecar" else chart(name)
    (container,) = pod_of(manifests)["spec"]["initContainers" if name == "sidecar" else "containers"]
    assert container["resources"]["limits"]["memory"]
    assert not any(it.startswith(("--watch-cache-size", "--memory-budget")) for it in container["args"])
    assert not server_configuration(manifests).get("limits")


def test_an_embedded_cluster_has_one_process_and_outlives_the_release() -> None:
    manifests = chart("embedded")
    assert only(manifests, "Deployment")["spec"]["strategy"] == {"type": "Recreate"}
    assert only(manifests, "PersistentVolumeClaim")["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


@pytest.mark.parametrize(("audit", "writes"), [({}, False), ({"writes": True}, True)])
def test_without_authorization_writes_are_audited_only_on_request(audit: Manifest, writes: bool) -> None:
    manifests = chart_with("mtls", {"authorization": {"enabled": False, "rules": []}, "audit": audit})
    assert server_configuration(manifests)["audit"] == {"writes": writes}


@pytest.mark.parametrize(("name", "proxy_ports"), [("linkerd", [4143]), ("istio", []), ("mtls", [])])
def test_the_network_policy_lets_in_linkerds_own_port(name: str, proxy_ports: list[int]) -> None:
    manifests = chart_with(name, {"networkPolicy": {"monitoring": [{"podSelector": {}}]}})
    ports = [[it["port"] for it in rule["ports"]] for rule in only(manifests, "NetworkPolicy")["spec"]["ingress"]]
    assert ports == [[7379, *proxy_ports], [7380, *proxy_ports]]


def test_the_etcd_listener_is_off_by_default_and_has_its_own_clients() -> None:
    assert "2389" not in json.dumps(chart("mtls")) and "[etcd]" not in json.dumps(chart("mtls"))
    rules = only(chart("kube-apiserver"), "NetworkPolicy")["spec"]["ingress"]
    labels = {rule["ports"][0]["port"]: [*rule["from"][0]["podSelector"]["matchLabels"]] for rule in rules}
    assert labels == {7379: ["stowage.dev/client"], 2389: ["stowage.dev/etcd-client"]}


def test_istio_demands_an_identity_and_repeats_no_call() -> None:
    manifests = chart("istio")
    assert only(manifests, "Service")["spec"]["ports"][0]["appProtocol"] == "grpc"
    assert only(manifests, "PeerAuthentication")["spec"]["mtls"] == {"mode": "STRICT"}
    assert only(manifests, "VirtualService")["spec"]["http"][0]["retries"] == {"attempts": 0}


@pytest.mark.parametrize(
    ("changes", "rolls"),
    [
        ({"storage": {"default": {"prefix": "/elsewhere"}}}, False),
        ({"audit": {"writes": False}}, False),
        ({"logging": {"format": "text"}}, True),
        ({"authorization": {"enabled": False, "rules": []}}, False),
    ],
)
def test_pods_roll_only_for_what_is_not_reloaded(changes: Manifest, rolls: bool) -> None:
    assert (pod_of(chart_with("mtls", changes)) != pod_of(chart("mtls"))) == rolls


def test_the_component_changes_only_labelled_workloads_and_keeps_what_they_have(tmp_path: Path) -> None:
    plain = yaml.safe_load((DEPLOY / "sidecar-example/frontend.yaml").read_text())
    labelled = copy.deepcopy(plain) | {"kind": "StatefulSet"}
    other_kind = copy.deepcopy(plain) | {"kind": "DaemonSet"}
    del plain["metadata"]["labels"]
    mount, variable = {"name": "own", "mountPath": "/own"}, {"name": "OWN", "value": "1"}
    given = labelled["spec"]["template"]["spec"]
    given["containers"][0] |= {"volumeMounts": [mount], "env": [variable]}
    given["containers"].append({"name": "other", "image": "other"})
    proxy = {"name": "istio-proxy", "image": "other", "restartPolicy": "Always"}
    given["initContainers"] = [proxy, {"name": "migrate", "image": "other"}]
    given["volumes"] = [{"name": "own", "emptyDir": {}}]
    (tmp_path / "workloads.yaml").write_text(yaml.safe_dump_all([plain, labelled, other_kind]))
    settings = {"resources": ["workloads.yaml"], "components": [os.path.relpath(DEPLOY / "sidecar", tmp_path)]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(settings))

    manifests = kustomize(tmp_path)
    assert only(manifests, "Deployment") == plain and only(manifests, "DaemonSet") == other_kind
    spec = only(manifests, "StatefulSet")["spec"]["template"]["spec"]
    starts = [(container["name"], container.get("restartPolicy")) for container in spec["initContainers"]]
    assert starts == [("istio-proxy", "Always"), ("migrate", None), ("stowage", "Always")]
    frontend, other = spec["containers"]
    assert frontend["volumeMounts"] == [mount, {"name": "stowage-socket", "mountPath": "/run/stowage"}]
    assert frontend["env"][0] == variable and other == given["containers"][1]
    assert given["volumes"][0] in spec["volumes"]


def test_the_sidecar_takes_the_users_image_and_its_source_is_left_out() -> None:
    assert pod_of(kustomize())["spec"]["initContainers"][0]["image"].startswith("registry.example.com/stowage:")
    assert {manifest["kind"] for manifest in kustomize()} == {"ConfigMap", "Deployment"}


def test_the_build_context_holds_what_the_package_does() -> None:
    kept = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    cargo = tomllib.loads((ROOT / "Cargo.toml").read_text())
    needed = {path.lstrip("/") for path in cargo["package"]["include"]} | {"Cargo.toml", "Cargo.lock"}
    assert kept == needed | {f"benches/{bench['name']}" for bench in cargo["bench"]}
    assert f"rust:{cargo['package']['rust-version']}-" in (DEPLOY / "Dockerfile").read_text()
