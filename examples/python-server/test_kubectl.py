"""The real kubectl against the example. STOWAGE_TEST_ADDRESS is a stowage with nothing stored."""

import http.client
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from apiserver import wire
from stowage import Forbidden, Unauthorized

HERE = Path(__file__).parent
PATIENCE = 120


@dataclass(frozen=True)
class Kubectl:
    address: str
    home: Path
    namespace: str = "default"

    def command(self, line: str, *more: str) -> list[str]:
        settings = [f"--kubeconfig={os.devnull}", f"--cache-dir={self.home}", f"--server=http://{self.address}"]
        return [os.environ["STOWAGE_TEST_KUBECTL"], *settings, "-n", self.namespace, *line.split(), *more]

    def __call__(self, line: str, *more: str, stdin: object = None, fails: bool = False) -> str:
        """All that it prints, with single spaces between the columns."""
        command, text = self.command(line, *more), json.dumps(stdin)
        done = subprocess.run(command, input=text, text=True, capture_output=True, timeout=PATIENCE)
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return "\n".join(" ".join(line.split()) for line in (done.stderr + done.stdout).splitlines())

    def get(self, what: str) -> Any:
        return json.loads(self(f"get {what} -o json"))


@contextmanager
def running(command: list[str]) -> Iterator[Iterator[list[str]]]:
    """The words of each line that a program prints."""
    with subprocess.Popen(command, cwd=HERE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        try:
            yield (line.split() for line in process.stdout)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kubectl]:
    command = [sys.executable, "-m", "apiserver", "--port=0", "--stowage", os.environ["STOWAGE_TEST_ADDRESS"]]
    with running(command) as lines:
        words = next(lines)
        assert words[3:] == ["with", "no", "authentication"] and words[2].startswith("http://127.0.0.1:"), words
        kubectl = Kubectl(words[2].removeprefix("http://"), tmp_path_factory.mktemp("cache"))
        # kubectl caches discovery from before the CRD.
        assert "robots" not in kubectl("api-resources")
        assert kubectl("apply -f", str(HERE / "robots.yaml")).endswith("/robots.example.com created")
        assert kubectl("create -f -", stdin=robot("first")) == "robot.example.com/first created"
        yield kubectl


@pytest.fixture
def kubectl(cluster: Kubectl, request: pytest.FixtureRequest) -> Kubectl:
    """In a namespace of the test's own."""
    return replace(cluster, namespace=request.node.name.replace("_", "-")[5:40].strip("-"))


def robot(name: str, labels: dict[str, str] | None = None, **spec: object) -> dict[str, Any]:
    metadata = {"name": name, "labels": labels} if labels else {"name": name}
    return {"apiVersion": "example.com/v1", "kind": "Robot", "metadata": metadata, "spec": spec}


def test_discovery_and_explain_show_a_new_crd(kubectl: Kubectl) -> None:
    listed = kubectl("api-resources -o wide").splitlines()
    verbs = "create,delete,deletecollection,get,list,patch,update,watch"
    assert f"robots rb example.com/v1 true Robot {verbs} machines" in listed
    assert f"namespaces ns v1 false Namespace {verbs.replace('deletecollection,', '')}" in listed
    assert kubectl("wait --for=condition=Established crd/robots.example.com").endswith("condition met")
    assert "A robot does one chore." in kubectl("explain robots")
    assert "colour <string>\nThe colour of its paint." in kubectl("explain robots.spec")
    assert "image <string>" in kubectl("explain deployment.spec.template.spec.containers")
    reworded = kubectl.home / "robots.yaml"
    reworded.write_text((HERE / "robots.yaml").read_text().replace("its paint", "its shell"))
    assert kubectl("apply -f", str(reworded)).endswith("configured")
    assert "The colour of its shell." in kubectl("explain robots.spec.colour")


def test_get_selects_sorts_and_pages(kubectl: Kubectl) -> None:
    robots = [robot("a", {"job": "mop"}, replicas=3), robot("b", colour="red"), robot("c", {"job": "mop"}, replicas=2)]
    for one in robots:
        kubectl("create -f -", stdin=one)
    table = "NAME COLOUR REPLICAS\na 3\nb red 1\nc 2"
    for line, expected in [
        ("get robots", table),
        ("get rb --chunk-size=1", table),
        ("get machines", table),
        ("get robot b", "NAME COLOUR REPLICAS\nb red 1"),
        ("get robots -l job=mop --no-headers", "a 3\nc 2"),
        ("get robots --sort-by=.spec.replicas --no-headers", "b red 1\nc 2\na 3"),
        ("get robots --chunk-size=2 -o jsonpath={.items[*].metadata.name}", "a b c"),
    ]:
        assert kubectl(line) == expected, line
    everywhere = kubectl("get robots -A").splitlines()
    assert {"NAMESPACE NAME COLOUR REPLICAS", "default first 1", f"{kubectl.namespace} a 3"} <= set(everywhere)


def test_client_side_apply_removes_what_it_set(kubectl: Kubectl) -> None:
    for spec, outcome in [("red", "created"), ("red", "unchanged"), ("", "configured")]:
        applied = robot("a", {"job": "mop"}, **({"colour": spec} if spec else {}))
        assert kubectl("apply -f -", stdin=applied) == f"robot.example.com/a {outcome}"
    assert kubectl.get("robot a")["spec"] == {"replicas": 1}


def test_server_side_apply_has_conflicts(kubectl: Kubectl) -> None:
    apply = "apply --server-side -f - --field-manager"
    assert kubectl(apply, "ann", stdin=robot("a", colour="red")) == "robot.example.com/a serverside-applied"
    assert 'conflict with "ann": .spec.colour' in kubectl(apply, "bob", stdin=robot("a", colour="blue"), fails=True)
    kubectl(apply, "bob", "--force-conflicts", stdin=robot("a", colour="blue"))
    assert kubectl.get("robot a")["spec"]["colour"] == "blue"


def test_a_watch_sees_patch_scale_and_delete(kubectl: Kubectl) -> None:
    kubectl("create -f -", stdin=robot("a", colour="red"))
    with running(kubectl.command(f"get robots -w --output-watch-events --request-timeout={PATIENCE}s")) as events:
        assert [next(events), next(events)] == [["EVENT", "NAME", "COLOUR", "REPLICAS"], ["ADDED", "a", "red", "1"]]
        for line, printed, event in [
            ('patch robot a --type=merge -p {"spec":{"colour":"blue"}}', "patched", "MODIFIED a blue 1"),
            ('patch robot a --type=json -p [{"op":"remove","path":"/spec/colour"}]', "patched", "MODIFIED a 1"),
            ("scale robot a --replicas=4", "scaled", "MODIFIED a 4"),
            ("scale robot a --current-replicas=4 --replicas=5", "scaled", "MODIFIED a 5"),
            ("delete robot a", f"deleted from {kubectl.namespace} namespace", "DELETED a 5"),
        ]:
            assert kubectl(line).endswith(printed)
            assert next(events) == event.split()


def test_wait_ends_with_a_condition_or_a_finalizer(kubectl: Kubectl) -> None:
    held = robot("a")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    kubectl("create -f -", stdin=held)
    assert "timed out" in kubectl("wait robot/a --for=condition=Ready --timeout=1s", fails=True)
    for line, patch, printed in [
        ("wait robot/a --for=condition=Ready", '--subresource=status -p {"status":{"conditions":[READY]}}', "met"),
        ("delete robot a", '-p {"metadata":{"finalizers":null}}', "namespace"),
    ]:
        # At this level of logging, kubectl says when its watch has begun.
        with running(kubectl.command(f"{line} --timeout={PATIENCE}s -v=6")) as lines:
            seen = []
            while "watch=true" not in "".join(words := next(lines)):
                seen.append(words)
            kubectl("patch robot a --type=merge " + patch.replace("READY", '{"type":"Ready","status":"True"}'))
            assert any(words[-1:] == [printed] for words in [*seen, *lines])
    assert kubectl("get robots") == f"No resources found in {kubectl.namespace} namespace."


def test_warnings_and_errors_pass_through(kubectl: Kubectl) -> None:
    warned = kubectl("create --validate=warn -f -", stdin=robot("a", wings=2))
    assert warned == 'Warning: unknown field "spec.wings"\nrobot.example.com/a created'
    for line, stdin, expected in [
        ("create -f -", robot("b", wings=2), 'unknown field "spec.wings"'),
        ("create -f -", robot("b", colour=1), 'The Robot "b" is invalid: spec.colour'),
        ("create -f -", robot("a"), "(AlreadyExists)"),
        ("delete robot b", None, '(NotFound): robots.example.com "b" not found'),
        ('patch robot a -p {"spec":{}}', None, "strategic-merge-patch+json is not supported"),
    ]:
        assert expected in kubectl(line, stdin=stdin, fails=True)
    assert kubectl("delete robot a --dry-run=server").endswith("(server dry run)")
    assert kubectl("get robots -o name") == "robot.example.com/a"


def deployment(*containers: dict[str, Any]) -> dict[str, Any]:
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}


def test_built_in_kinds_take_protobuf_and_strategic_patches(kubectl: Kubectl) -> None:
    assert kubectl("create namespace made") == "namespace/made created"
    assert kubectl("create configmap settings --from-literal=a=b") == "configmap/settings created"
    assert kubectl.get("cm settings")["data"] == {"a": "b"}
    for labels, outcome in [({"a": "b"}, "created"), ({"c": "d"}, "configured")]:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "applied", "labels": labels}}
        assert kubectl("apply -f -", stdin=namespace) == f"namespace/applied {outcome}"
    assert kubectl.get("ns applied")["metadata"]["labels"] == {"c": "d", "kubernetes.io/metadata.name": "applied"}

    a, b, c, d = ({"name": name, "image": "old"} for name in "abcd")
    kubectl("apply -f -", stdin=deployment(a | {"args": ["x", "y"]}, b))
    kubectl("patch deployment web -p", json.dumps({"spec": {"template": {"spec": {"containers": [d]}}}}))
    changed = deployment(c, a | {"image": "new", "args": ["y"]})
    assert kubectl("apply -f -", stdin=changed) == "deployment.apps/web configured"
    assert kubectl("scale deployment web --replicas=2") == "deployment.apps/web scaled"
    spec = kubectl.get("deploy web")["spec"]
    containers = [(it["name"], it["image"], it.get("args")) for it in spec["template"]["spec"]["containers"]]
    assert (spec["replicas"], containers) == (2, [("d", "old", None), ("c", "old", None), ("a", "new", ["y"])])


def test_advice_to_retry_is_a_header(cluster: Kubectl) -> None:
    with closing(http.client.HTTPConnection(cluster.address, timeout=PATIENCE)) as connection:
        connection.request("GET", "/apis/example.com/v1/robots?resourceVersion=999999999")
        response = connection.getresponse()
        assert response.getheader("Retry-After") == str(json.load(response)["details"]["retryAfterSeconds"])


def test_no_part_of_a_request_cancels_an_option_in_another(kubectl: Kubectl) -> None:
    def delete(path: str, body: object) -> None:
        with closing(http.client.HTTPConnection(kubectl.address, timeout=PATIENCE)) as connection:
            robots = f"/apis/example.com/v1/namespaces/{kubectl.namespace}/robots"
            connection.request("DELETE", robots + path, json.dumps(body))
            assert connection.getresponse().status == 200, (path, body)

    kubectl("create -f -", stdin=robot("kept"))
    for path, dry_run in [
        ("/kept?dryRun=All", None),
        ("/kept?dryRun=All", []),
        ("?dryRun=All", None),
        ("/kept?dryRun=&dryRun=All", None),
        ("/kept?dryRun=", ["All"]),
    ]:
        delete(path, {"dryRun": dry_run})
        assert kubectl("get robots -o name") == "robot.example.com/kept", (path, dry_run)
    delete("/kept?propagationPolicy=Orphan", {"propagationPolicy": None})
    assert kubectl.get("robot kept")["metadata"]["finalizers"] == ["orphan"]


def test_a_denial_of_the_server_is_not_the_end_users() -> None:
    for denial, code in [(Unauthorized, 401), (Forbidden, 403)]:
        assert wire.passed_on(denial(wire.status("Failure", code=code)))["code"] == 500


def test_a_bad_request_gets_a_status(cluster: Kubectl) -> None:
    robots, crd = "/apis/example.com/v1/namespaces/default/robots", "/apis/apiextensions.k8s.io/v1"
    strategic = {"Content-Type": "application/strategic-merge-patch+json"}
    for method, path, headers, body, code in [
        ("GET", "/api", {"Host": "example.com"}, b"", 403),
        ("GET", "/nothing", {}, b"", 404),
        ("GET", "/apis/example.com/v9/robots", {}, b"", 404),
        ("GET", f"{robots}?limit=many", {}, b"", 400),
        ("POST", robots, {"Content-Type": "text/plain"}, b"{}", 415),
        ("POST", robots, {"Content-Type": "application/json"}, b"\xff", 400),
        ("POST", f"{robots}/first", {}, b"{}", 405),
        ("DELETE", f"{robots}/first", {}, b'{"dryRun": ["Some"]}', 422),
        ("DELETE", f"{robots}/first", {}, b'{"preconditions": {"uid": "other"}}', 409),
        ("PATCH", f"{crd}/customresourcedefinitions/robots.example.com", strategic, b'{"metadata": 1}', 422),
        ("PATCH", f"{crd}/customresourcedefinitions/robots.example.com", strategic, b'{"spec": 1e999}', 400),
        ("DELETE", f"{robots}/first", {}, rb'{"preconditions": {"uid": "\ud800"}}', 409),
    ]:
        with closing(http.client.HTTPConnection(cluster.address, timeout=PATIENCE)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            assert (response.status, json.load(response)["code"]) == (code, code), f"{method} {path}"
