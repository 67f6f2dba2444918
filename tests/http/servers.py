"""stowage with its HTTP listener, and the programs that call it."""

import http.client
import json
import os
import re
import subprocess
import time
from contextlib import closing
from pathlib import Path

from processes import program, server

PATIENCE = 60
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
NAMESPACES = "/api/v1/namespaces"
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"
PROTOBUF = "application/vnd.kubernetes.protobuf"


def eventually(check):
    deadline = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.02)
    return result


class Answer:
    def __init__(self, response):
        self.code, self.headers, self.bytes = response.status, response.headers, response.read()

    @property
    def json(self):
        return json.loads(self.bytes)


class Api:
    """A Kubernetes API server at an address."""

    def __init__(self, address, home):
        self.address, self.home, self.headers = address, home, {}

    def connect(self):
        return http.client.HTTPConnection(self.address, timeout=PATIENCE)

    def send(self, method, path, body=None, media="application/json", headers=None):
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        headers = {"Content-Type": media, "User-Agent": "test/1"} | self.headers | (headers or {})
        with closing(self.connect()) as connection:
            connection.request(method, path, body, headers)
            return Answer(connection.getresponse())

    def ok(self, *arguments, **keywords):
        answer = self.send(*arguments, **keywords)
        assert answer.code in (200, 201), answer.bytes
        return answer.json

    def refused(self, code, *arguments, **keywords):
        answer = self.send(*arguments, **keywords)
        assert (answer.code, answer.json.get("code")) == (code, code), answer.bytes
        return answer.json["message"]

    def has(self, path):
        answer = self.send("GET", path)
        assert answer.code in (200, 404), answer.bytes
        return answer.code == 200

    def namespace(self, name):
        self.ok("POST", NAMESPACES, {"metadata": {"name": name}})
        return f"{NAMESPACES}/{name}"

    @property
    def kubeconfig(self):
        path = self.home / f"kubeconfig-{self.address.rpartition(':')[2]}"
        if not path.exists():
            path.write_bytes(subprocess.check_output([server(), "kubeconfig", "--http-listen", self.address]))
        return path

    def run(self, command, stdin=None, fails=False, cwd=None, **environment):
        """All that a program prints, with single spaces between the columns."""
        own = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.home / "cache")}
        own |= {f"HELM_{name}_HOME": str(self.home / "helm") for name in ("CACHE", "CONFIG", "DATA")}
        text = stdin if isinstance(stdin, str) else json.dumps(stdin)
        environment = os.environ | own | environment
        done = subprocess.run(
            command, input=text, text=True, capture_output=True, timeout=900, env=environment, cwd=cwd
        )
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return "\n".join(" ".join(line.split()) for line in (done.stderr + done.stdout).splitlines())

    def kubectl(self, line, *more, **keywords):
        return self.run([program("kubectl", "STOWAGE_TEST_KUBECTL"), *line.split(), *more], **keywords)

    def helm(self, line, *more, **keywords):
        return self.run([program("helm", "STOWAGE_TEST_HELM"), *line.split(), *more], **keywords)


class Stowage(Api):
    def __init__(self, home, *flags, config=None):
        home.mkdir(exist_ok=True)
        self.flags = ["--data-dir", home / "data", "--listen=127.0.0.1:0", *flags]
        if config:
            (home / "config.yaml").write_text("\n---\n".join(map(json.dumps, config)))
            self.flags += ["-c", home / "config.yaml"]
        if not any("httpListeners" in document for document in config or ()):
            self.flags += ["--http-listen=127.0.0.1:0"]
        super().__init__(None, home)
        self.start()

    def start(self):
        self.log = self.home / f"{time.monotonic_ns()}.log"
        with self.log.open("wb") as output:
            self.process = subprocess.Popen([server(), "serve", *self.flags], stdout=output, stderr=output)

        def listening():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"listening on ([\d.:]+)", self.log.read_text())

        self.grpc = eventually(listening)[1]
        self.address = re.search(r"HTTP API on ([\d.:]+)", self.log.read_text())[1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.log.read_text()[-4000:])
        assert "panicked" not in self.log.read_text()


def crd(plural, spec=None, annotations=None, scope="Namespaced", **version):
    """Of the group example.com, with a status."""
    open_object = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    properties = {"spec": {"type": "object", "properties": spec} if spec else open_object, "status": open_object}
    schema = {"openAPIV3Schema": {"type": "object", "properties": properties}}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": schema,
        "subresources": {"status": {}},
    } | version
    names = {"plural": plural, "kind": plural[:-1].title()}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.example.com", "annotations": annotations or {}},
        "spec": {"group": "example.com", "scope": scope, "names": names, "versions": [version]},
    }


def custom(kind, name, spec=None, **metadata):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec or {}}


def owned_by(*owners, blocks=True):
    """Members of a dependent's metadata."""
    references = [
        {"apiVersion": it["apiVersion"], "kind": it["kind"], "blockOwnerDeletion": blocks}
        | {member: it["metadata"][member] for member in ("name", "uid")}
        for it in owners
    ]
    return {"ownerReferences": references}


def deployment(name, **container):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "image": "web:1", **container}]},
    }
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


HERE = Path(__file__).parent
