"""The real kubectl."""

import json
import subprocess

import pytest
from processes import program, server

from servers import CRDS, Stowage, crd, custom, deployment, eventually

ROBOTS = crd(
    "robots",
    {"replicas": {"type": "integer", "default": 1, "description": "How many to run."}, "job": {"type": "string"}},
    subresources={
        "status": {},
        "scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"},
    },
    additionalPrinterColumns=[{"name": "Job", "type": "string", "jsonPath": ".spec.job"}],
)


@pytest.fixture
def kubectl(standalone, namespace):
    standalone.send("POST", CRDS, ROBOTS)
    return lambda line, *more, **keywords: standalone.kubectl(f"-n {namespace} {line}", *more, **keywords)


def containers(kubectl):
    return json.loads(kubectl("get deploy web -o json"))["spec"]["template"]["spec"]["containers"]


@pytest.mark.parametrize("side", ["false", "true"])
def test_apply_merges_lists_and_drops_what_it_no_longer_has(kubectl, side):
    apply, env = f"apply --server-side={side} -f -", [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]
    kubectl(apply, stdin=deployment("web", env=env))
    kubectl("set env deploy web C=3")
    changed = deployment("web", env=env[1:])
    assert "- - name: A" in kubectl(f"diff --server-side={side} -f -", stdin=changed, fails=True)
    assert "Warning" not in kubectl(apply, stdin=changed)
    assert [it["name"] for it in containers(kubectl)[0]["env"]] == ["B", "C"]
    assert kubectl(f"diff --server-side={side} -f -", stdin=changed) == ""

    kubectl(apply, stdin=custom("Robot", "mop", {"job": "mop"}))
    kubectl(apply, stdin=custom("Robot", "mop", {"job": "dust"}))
    assert kubectl("get robots") == "NAME JOB\nmop dust"
    assert "spec.jbo" in kubectl(apply, stdin=custom("Robot", "mop", {"jbo": "dust"}), fails=True)


def test_what_get_prints_can_be_applied_again(kubectl):
    kubectl("create configmap a --from-literal k=v")
    assert "configmap/a configured" in kubectl("apply -f -", stdin=kubectl("get configmaps -o json"))


def test_edit_patch_scale_describe_and_wait(kubectl):
    kubectl("create -f -", stdin=deployment("web"))
    kubectl("create -f -", stdin=custom("Robot", "mop", {"job": "mop"}))
    assert "1 desired" in kubectl("describe deploy web")
    assert "Job: mop" in kubectl("describe robot mop")
    kubectl("edit deploy web", KUBE_EDITOR="sed -i s/web:1/web:2/")
    kubectl("edit robot mop", KUBE_EDITOR="sed -i /job:/s/mop/dust/")
    kubectl(
        "patch deploy web -p",
        json.dumps({"spec": {"template": {"spec": {"containers": [{"name": "b", "image": "b"}]}}}}),
    )
    assert [it["image"] for it in containers(kubectl)] == ["b", "web:2"]
    kubectl("patch robot mop --type json -p", '[{"op": "test", "path": "/spec/job", "value": "dust"}]')
    for what in ("deploy/web", "robot/mop"):
        kubectl(f"scale {what} --replicas 0")
        assert kubectl(f"get {what} --subresource scale --no-headers").split()[1:3] == ["0", "0"]
        kubectl(f"scale {what} --replicas 2")
        kubectl(f"scale {what} --current-replicas 2 --replicas 3")
        kubectl(f"patch {what} --subresource status --type merge -p", '{"status": {"replicas": 3}}')
        assert kubectl(f"wait {what} --for jsonpath={{.status.replicas}}=3").endswith("condition met")
    assert kubectl("get deploy --no-headers").startswith("web 0/3 0 0 ")


def test_explain_knows_custom_resources_built_in_kinds_and_crds(kubectl):
    assert "How many to run." in kubectl("explain robots.spec.replicas")
    assert "containers <[]Container>" in kubectl("explain deploy.spec.template.spec")
    assert "scope <string> -required-" in kubectl("explain crd.spec")


def test_a_watch_prints_each_change(standalone, kubectl, namespace):
    kubectl("create -f -", stdin=custom("Robot", "first", {"job": "mop"}))
    command = [program("kubectl", "STOWAGE_TEST_KUBECTL"), "--kubeconfig", standalone.kubeconfig, "-n", namespace]
    command += ["--cache-dir", standalone.home / "cache", "get", "robots", "-w", "--no-headers"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stdout.readline().split() == ["first", "mop"]
            kubectl("create -f -", stdin=custom("Robot", "second", {"job": "dust"}))
            assert watch.stdout.readline().split() == ["second", "dust"]
        finally:
            watch.kill()


def test_deleting_a_namespace_or_a_crd_takes_its_objects(standalone, kubectl, namespace):
    kubectl("apply -f -", stdin=crd("drones"))
    kubectl("wait crd drones.example.com --for condition=Established")
    for manifest in (custom("Drone", "a"), custom("Robot", "a"), deployment("web")):
        kubectl("create -f -", stdin=manifest)
    kubectl("delete crd drones.example.com")
    kubectl("apply -f -", stdin=crd("drones"))
    assert kubectl("get drones").startswith("No resources found")
    kubectl(f"delete namespace {namespace}")
    assert "not found" in kubectl("create configmap a", fails=True)
    kubectl(f"create namespace {namespace}")
    assert kubectl("get robots,deploy").startswith("No resources found")


def test_the_kubeconfig_of_a_running_server_leads_to_its_listener(tmp_path):
    with Stowage(tmp_path) as stowage:
        stowage.kubeconfig.write_bytes(subprocess.check_output([server(), "kubeconfig", "-s", stowage.grpc]))
        assert "Server Version: v1.34.0" in stowage.kubectl("version")
        assert eventually(lambda: stowage.kubectl("get --raw /readyz")) == "ok"


def test_a_tls_listener_is_reached_with_the_files_that_kubeconfig_was_given(tmp_path):
    def certify(name, *extensions):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", *files, *extensions]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    certify("ca")
    leaf = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    certify("server", *leaf, "-addext", "subjectAltName=IP:127.0.0.1")
    certify("alice", *leaf)
    rules = [
        {"identities": ["name:alice"], "verbs": ["list", "discover"], "resources": ["secrets"], "namespaces": ["*"]}
    ]
    policy = {
        "apiVersion": "server.stowage.dev/v1",
        "kind": "AuthorizationPolicy",
        "metadata": {"name": "test"},
        "rules": rules,
    }
    tls = [f"--tls-cert-file={tmp_path}/server.crt", f"--tls-private-key-file={tmp_path}/server.key"]
    with Stowage(tmp_path, *tls, f"--client-ca-file={tmp_path}/ca.crt", config=[policy]) as stowage:
        files = ["--certificate-authority=ca.crt", "--client-certificate=alice.crt", "--client-key=alice.key"]
        printed = subprocess.check_output([server(), "kubeconfig", "-s", stowage.grpc, *files], cwd=tmp_path)
        stowage.kubeconfig.write_bytes(printed)
        for over_http1 in ("", "true"):
            assert "No resources found" in stowage.kubectl("get secrets", DISABLE_HTTP2=over_http1)
        assert "name:alice may not list configmaps" in stowage.kubectl("get configmaps", fails=True)
