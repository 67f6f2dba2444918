"""Runs kube-controller-manager, and checks that its controllers do their work."""

import json
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from cluster import HOST, Cluster, running
from driver import ApiError
from jsontext import Object
from kube_driver import KubeDriver

PATIENCE_SECONDS = 120
MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}
LEADER = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager"


@contextmanager
def controller_manager(server: Cluster, api: KubeDriver) -> Iterator[None]:
    """Yields once it is the leader. It exits if it cannot renew its lease."""
    with tempfile.TemporaryDirectory(prefix="controllers-") as directory:
        kubeconfig = Path(directory, "kubeconfig")
        address = {"server": f"https://{HOST}:{server.port}", "certificate-authority": str(server.ca_file)}
        settings = {
            "clusters": [{"name": "test", "cluster": address}],
            "users": [{"name": "test", "user": {"token": server.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        kubeconfig.write_text(json.dumps(settings))
        command = [
            os.environ.get("STOWAGE_TEST_KUBE_CONTROLLER_MANAGER", "kube-controller-manager"),
            f"--kubeconfig={kubeconfig}",
            "--secure-port=0",
            f"--flex-volume-plugin-dir={directory}/volumes",
        ]
        with running(command, Path(directory, "log"), lambda: _find(api, LEADER) is not None):
            yield


def check(api: KubeDriver, meanwhile: Callable[[], None] = lambda: None) -> None:
    """Takes a namespace through its life. `meanwhile` runs when it has a Deployment with Pods."""
    name = "n" + secrets.token_hex(4)
    core, apps, custom = (f"{root}/namespaces/{name}" for root in ["/api/v1", "/apis/apps/v1", "/apis/example.com/v1"])

    def create(url: str, body: Object) -> Object:
        return api.send("POST", url, body)[0]

    def count(url: str) -> int:
        return len(api.send("GET", url)[0]["items"])

    def has_pods(number: int) -> bool:
        status = api.send("GET", f"{apps}/deployments/web")[0]["status"]
        return count(f"{core}/pods") == int(status.get("replicas", 0)) == number

    create("/api/v1/namespaces", {"metadata": {"name": name}})
    _await("a namespace gets its ServiceAccount", lambda: count(f"{core}/serviceaccounts") == 1)
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}}
    spec = {"replicas": 3, "selector": {"matchLabels": labels}, "template": template}
    deployment = create(f"{apps}/deployments", {"metadata": {"name": "web"}, "spec": spec})
    _await("a Deployment gets its Pods", lambda: has_pods(3))
    _await("controllers record Events", lambda: count(f"{core}/events") > 0)
    service = create(
        f"{core}/services", {"metadata": {"name": "web"}, "spec": {"selector": labels, "ports": [{"port": 80}]}}
    )
    _await("a Service gets Endpoints", lambda: bool(service["spec"]["clusterIP"]) and count(f"{core}/endpoints") == 1)
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": deployment["metadata"]["uid"]}
    for metadata in [{"name": "owned", "ownerReferences": [owner]}, {"name": "free"}]:
        create(f"{custom}/widgets", {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata})

    meanwhile()

    api.send("PATCH", f"{apps}/deployments/web", {"spec": {"replicas": 5}}, MERGE_PATCH)
    _await("a Deployment is scaled", lambda: has_pods(5))
    api.send("DELETE", f"{apps}/deployments/web")
    left = {f"{apps}/replicasets": 0, f"{core}/pods": 0, f"{custom}/widgets": 1}
    _await("garbage is collected", lambda: all(count(url) == number for url, number in left.items()))
    api.send("DELETE", core)
    _await("a namespace is deleted", lambda: _find(api, core) is None)
    _await("its objects go with it", lambda: count(f"{custom}/widgets") == count(f"{core}/services") == 0)
    if api.send("GET", LEADER)[0]["spec"].get("leaseTransitions"):
        raise AssertionError("the controller manager lost its lease")


def _find(api: KubeDriver, url: str) -> Object | None:
    try:
        return api.send("GET", url)[0]
    except ApiError as error:
        if error.status["code"] != HTTPStatus.NOT_FOUND:
            raise
        return None


def _await(claim: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise AssertionError(f"not true after {PATIENCE_SECONDS} seconds: {claim}")
        time.sleep(0.2)
