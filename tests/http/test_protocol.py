"""What the HTTP listener has of its own: media types, URLs, and whom it lets in."""

import json
import re
import socket
import urllib.request
from contextlib import closing

import pytest
import yaml

from servers import APPLY, CRDS, MERGE, NAMESPACES, PROTOBUF, Stowage, crd, custom, eventually

MAPS = "/api/v1/namespaces/default/configmaps"
VERSION = "server.stowage.dev/v1"


def named(name, **data):
    return {"metadata": {"name": name}, "data": data}


@pytest.fixture
def maps(namespace):
    return f"{NAMESPACES}/{namespace}/configmaps"


def test_yaml_goes_in_and_comes_out(standalone, maps):
    as_yaml = {"Accept": "application/yaml"}
    assert yaml.safe_load(standalone.send("GET", maps, headers=as_yaml).bytes)["items"] == []
    standalone.ok("POST", maps, b"\xef\xbb\xbfmetadata: {name: a}\r\ndata: {k: 'yes'}\r\n", "application/yaml")
    standalone.ok(
        "PATCH",
        f"{maps}/b?fieldManager=m",
        named("b", k="one\n\n  two\n\n") | {"apiVersion": "v1", "kind": "ConfigMap"},
        APPLY,
    )
    standalone.ok("POST", maps, named("c", k="x" * 900_000))
    for path in (maps, f"{maps}?limit=2", f"{maps}/b", f"{maps}/missing"):
        answer = standalone.send("GET", path, headers=as_yaml)
        ours, expected = yaml.safe_load(answer.bytes), standalone.send("GET", path).json
        for document in (ours, expected):
            document["metadata"] = document["metadata"].keys()
        assert (answer.headers["Content-Type"], ours) == ("application/yaml", expected)


def test_protobuf_is_given_only_where_there_is_any(standalone, maps):
    either = {"Accept": f"{PROTOBUF}, application/json"}
    assert standalone.send("GET", maps, headers=either).bytes.startswith(b"k8s\0")
    assert standalone.ok("GET", CRDS, headers=either)["kind"] == "CustomResourceDefinitionList"
    standalone.refused(406, "GET", CRDS, headers={"Accept": PROTOBUF})
    assert standalone.ok("GET", maps, headers={"Accept": "text/html, application/yaml;q=0.1, */*;q=0.8"})


def test_a_write_can_answer_with_metadata_and_with_warnings(standalone, maps):
    partial = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
    answer = standalone.send("POST", maps, named("a", k="v") | {"nämé": 1}, headers=partial)
    assert (answer.code, answer.json.keys()) == (201, {"apiVersion", "kind", "metadata"})
    assert (
        answer.json["metadata"]["resourceVersion"] and answer.json["metadata"]["managedFields"][0]["manager"] == "test"
    )
    assert answer.headers["Warning"].encode("latin-1").decode() == '299 - "unknown field \\"nämé\\""'


@pytest.mark.parametrize(
    ("method", "path", "body", "media", "code", "words"),
    [
        ("DELETE", "/", None, "", 400, "ends in a slash"),
        ("DELETE", "//", None, "", 404, "nothing is served"),
        ("DELETE", "?limit=1", None, "", 422, "limit"),
        ("DELETE", "?labelSelector=a+b", None, "", 400, "selector"),
        ("DELETE", "/a?dryRun=true", None, "", 422, "dryRun"),
        ("DELETE", "/a", {"dryRun": "All"}, "", 400, "delete options"),
        ("DELETE", "/a", {"dryRun": ["all"]}, "", 422, "dryRun"),
        ("DELETE", "/a", {"propagationPolicy": "orphan"}, "", 422, "propagationPolicy"),
        ("DELETE", "/a", {"propagationPolicy": "Orphan", "orphanDependents": True}, "", 422, "orphanDependents"),
        ("DELETE", "/a", {"kind": "ConfigMap"}, "", 400, "not DeleteOptions"),
        ("DELETE", "/a", {"preconditions": {"uid": "other"}}, "", 409, "UID"),
        ("DELETE", "/a/status", None, "", 405, "DELETE"),
        ("POST", "/a", {}, "", 405, "POST"),
        ("PUT", "", {}, "", 405, "PUT"),
        ("POST", "", b"a=b", "application/x-www-form-urlencoded", 415, "Content-Type"),
        ("POST", "", b"\xff", "", 400, "UTF-8"),
        ("POST", "", b"", "", 400, "JSON"),
        ("POST", "", b"k8s\0\xff", PROTOBUF, 400, "protobuf"),
        ("POST", "", b" " * (9 << 20), "", 413, "requestBytes"),
        ("POST", "?fieldValidation=strict", named("b"), "", 422, "fieldValidation"),
        ("PATCH", "/a", {}, "application/json", 415, "merge-patch"),
        ("PATCH", "/a", named("a"), APPLY, 422, "fieldManager"),
        ("GET", "?limit=many", None, "", 400, "limit"),
        ("GET", "?watch=1&sendInitialEvents=true", None, "", 422, "NotOlderThan"),
        ("GET", "/a%2Fb", None, "", 400, "/"),
        ("GET", "/%ff", None, "", 404, "nothing is served"),
        ("GET", ".apps", None, "", 404, "nothing is served"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_with_its_cause_and_changes_nothing(standalone, method, path, body, media, code, words):
    standalone.send("POST", MAPS, named("a"))
    before = standalone.ok("GET", MAPS)["items"]
    assert words in standalone.refused(code, method, MAPS + path, body, media)
    assert standalone.ok("GET", MAPS)["items"] == before


def test_a_list_of_many_messages_is_one_document(standalone, maps):
    for number in range(12):
        standalone.ok("POST", maps, named(f"m{number:02}", text="x" * 100_000))
    whole, paged = standalone.ok("GET", maps), standalone.ok("GET", f"{maps}?limit=500")
    assert len(whole["items"]) == 12 and whole["items"] == paged["items"]
    assert whole["metadata"].keys() == {"resourceVersion"} and whole["kind"] == "ConfigMapList"
    assert standalone.ok("GET", f"{maps}?labelSelector=none")["items"] == []


def test_a_dry_run_in_the_query_holds_whatever_the_body_says(standalone, maps):
    standalone.ok("POST", maps, named("a"))
    for path in (maps, f"{maps}/a"):
        standalone.ok("DELETE", f"{path}?dryRun=All", {"dryRun": [], "propagationPolicy": "Background"})
    assert standalone.has(f"{maps}/a")


def test_a_watch_ends_at_its_timeout_and_says_when_it_cannot_go_on(start):
    stowage = start()
    stowage.ok("POST", CRDS, crd("robots"))
    robots = "/apis/example.com/v1/namespaces/default/robots"
    stowage.ok("POST", robots, custom("Robot", "a"))
    for path in (f"{robots}?watch=1&timeoutSeconds=1", "/apis/example.com/v1/watch/robots?timeoutSeconds=1"):
        assert stowage.ok("GET", path)["type"] == "ADDED"
    with closing(stowage.connect()) as connection:
        connection.request("GET", f"{robots}?watch=true")
        events = connection.getresponse()
        assert json.loads(events.readline())["type"] == "ADDED"
        stowage.process.terminate()
        assert [(it["type"], it["object"]["code"]) for it in map(json.loads, events)] == [("ERROR", 503)]
    assert stowage.process.wait(60) == 0


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "example.com"},
        {"Host": "localhost.example.com:80"},
        {"Host": "127.0.0.1.example.com"},
        {"Host": ""},
        {"Impersonate-User": "alice"},
    ],
)
def test_a_web_page_or_an_impersonation_is_refused(standalone, headers):
    standalone.refused(403, "GET", MAPS, headers=headers)
    standalone.refused(403, "POST", MAPS, named("from-a-page"), headers=headers)
    assert not standalone.has(f"{MAPS}/from-a-page")


@pytest.mark.parametrize("headers", [{"Host": "LocalHost:1"}, {"Host": "[::1]:1"}, {"Authorization": "Bearer any"}])
def test_loopback_goes_by_any_of_its_names_and_ignores_a_token(standalone, headers):
    standalone.ok("GET", MAPS, headers=headers)


def test_off_loopback_it_needs_what_grpc_needs(tmp_path):
    with pytest.raises(AssertionError, match="not on loopback, and authenticates no client"):
        Stowage(tmp_path, "--http-listen=0.0.0.0:0")


def test_a_request_that_does_not_arrive_is_given_up(tmp_path):
    limits = {"apiVersion": VERSION, "kind": "ServerConfiguration", "limits": {"requestBodyTimeout": "1s"}}
    with Stowage(tmp_path, config=[limits]) as stowage:
        host, port = stowage.address.split(":")
        with socket.create_connection((host, port), timeout=60) as connection:
            connection.sendall(f"POST {MAPS} HTTP/1.1\r\nHost: {host}\r\nContent-Length: 9\r\n\r\n{{".encode())
            assert connection.recv(4096).startswith(b"HTTP/1.1 504")


def guarded(start, *rules, peers=("127.0.0.1",), flags=()):
    listeners = [{"address": "127.0.0.1:0", "frontProxy": {"peers": peers}}]
    rules = [{"namespaces": ["*"]} | rule for rule in rules]
    server = {"apiVersion": VERSION, "kind": "ServerConfiguration", "httpListeners": listeners}
    return start(
        *flags,
        config=[
            server,
            {"apiVersion": VERSION, "kind": "AuthorizationPolicy", "metadata": {"name": "test"}, "rules": rules},
        ],
    )


def test_a_front_proxy_names_the_user_for_the_policy_the_audit_log_and_the_metrics(start):
    stowage = guarded(
        start,
        {"identities": ["user:alice"], "verbs": ["create", "delete", "deletecollection"], "resources": ["configmaps"]},
        {"identities": ["group:readers"], "verbs": ["list"], "resources": ["configmaps"]},
        flags=["--admin-listen=127.0.0.1:0"],
    )
    alice, reader = {"X-Remote-User": "alice"}, {"X-Remote-User": "bob", "X-Remote-Group": "readers"}
    stowage.refused(401, "GET", MAPS)
    stowage.refused(401, "GET", "/apis")
    assert stowage.ok("GET", "/version")["minor"] == "34"
    eventually(lambda: stowage.send("GET", "/healthz").bytes == b"ok")
    assert "user:bob may not create" in stowage.refused(403, "POST", MAPS, named("a", k="x" * 900_000), headers=reader)
    stowage.ok("POST", MAPS, named("a"), headers=alice)
    stowage.refused(403, "GET", MAPS, headers=alice)
    assert len(stowage.ok("GET", MAPS, headers=reader)["items"]) == 1
    stowage.ok("DELETE", f"{MAPS}/a", {"dryRun": ["All"]}, headers=alice)
    assert stowage.ok("DELETE", MAPS, headers=alice)["items"] == [], "who may not list does not see what went"
    assert stowage.ok("GET", MAPS, headers=reader)["items"] == []

    eventually(lambda: "deleted=1" in stowage.log.read_text())
    log = stowage.log.read_text()
    assert re.search(r'identity="user:alice".*verb="create".*name="a" outcome="OK"', log)
    assert re.search(r'identity="user:alice".*verb="delete".*dry_run=true', log)
    assert re.search(r'identity="user:bob".*verb="create".*outcome="Forbidden"', log)
    admin = re.search(r"admin endpoints on (\S+)", log)[1]

    def lists():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{admin}/metrics") as metrics:
            counts = re.findall(r'^stowage_requests_total\{(.*verb="list".*)\} (\d+)', metrics.read().decode(), re.M)
        return [count for labels, count in counts if 'code="OK"' in labels and "configmaps" in labels]

    # A call is counted once its answer has gone out.
    eventually(lambda: lists() == ["2"])


def test_the_header_of_anybody_but_the_proxy_names_nobody(start):
    stowage = guarded(start, {"identities": ["*"], "verbs": ["*"], "resources": ["*"]}, peers=["127.0.0.6"])
    stowage.refused(401, "GET", MAPS, headers={"X-Remote-User": "alice"})


def test_a_replace_creates_only_for_those_who_may_create(start):
    leases = {"resources": ["leases.coordination.k8s.io"]}
    stowage = guarded(
        start,
        {"identities": ["user:alice"], "verbs": ["update", "create"]} | leases,
        {"identities": ["user:bob"], "verbs": ["update"]} | leases,
    )
    path, lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/a", {"metadata": {"name": "a"}}
    stowage.refused(404, "PUT", path, lease, headers={"X-Remote-User": "bob"})
    created = stowage.send("PUT", path, lease, headers={"X-Remote-User": "alice"})
    assert created.code == 201
    stowage.ok("PUT", path, created.json, headers={"X-Remote-User": "bob"})


def test_a_subresource_of_ones_own_has_its_own_rule(start):
    stowage = guarded(
        start,
        {"identities": ["user:admin"], "verbs": ["*"], "resources": ["*"]},
        {"identities": ["user:author"], "verbs": ["create", "patch"], "resources": ["orders.example.com"]},
        {"identities": ["user:boss"], "verbs": ["patch"], "resources": ["orders.example.com/approve"]},
    )
    orders = crd("orders", annotations={"stowage.dev/subresources": "approve: [.spec.approved]"})
    stowage.ok("POST", CRDS, orders, headers={"X-Remote-User": "admin"})
    author, boss, path = (
        {"X-Remote-User": "author"},
        {"X-Remote-User": "boss"},
        "/apis/example.com/v1/namespaces/a/orders",
    )
    stowage.ok("POST", path, custom("Order", "a"), headers=author)
    patch = {"spec": {"approved": True}}
    stowage.refused(403, "PATCH", f"{path}/a/approve", patch, MERGE, headers=author)
    stowage.refused(403, "PATCH", f"{path}/a", patch, MERGE, headers=boss)
    assert stowage.ok("PATCH", f"{path}/a/approve", patch, MERGE, headers=boss)["spec"] == patch["spec"]
    assert "allows nothing" not in stowage.log.read_text()


def test_runtime_config_chooses_the_built_in_resources(start):
    stowage = start("--standalone", "--runtime-config=api/all=false,v1/secrets,apiextensions.k8s.io/v1=true")
    stowage.ok("POST", CRDS, crd("robots"))
    assert stowage.kubectl("api-resources -o name").split() == [
        "secrets",
        "customresourcedefinitions.apiextensions.k8s.io",
        "robots.example.com",
    ]
    assert stowage.ok("GET", "/openapi/v3")["paths"].keys() == {
        "api/v1",
        "apis/apiextensions.k8s.io/v1",
        "apis/example.com/v1",
    }
    assert "--runtime-config" in stowage.refused(404, "GET", MAPS)
    stowage.ok("POST", "/api/v1/namespaces/any/secrets", named("a"))


def test_with_every_built_in_resource_off_stored_crds_are_still_served(start):
    stowage = start()
    stowage.ok("POST", CRDS, crd("robots"))
    stowage.kill()
    stowage.flags.append("--runtime-config=api/all=false")
    stowage.start()
    assert stowage.kubectl("api-resources -o name") == "robots.example.com"
    assert "apiVersion" in stowage.kubectl("explain robots")
