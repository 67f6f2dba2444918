"""The same requests for built-in kinds go to stowage and to kube-apiserver, and must get the same answers."""

import json
import random
import re
from pathlib import Path

import pytest
import yaml
from processes import program

import cluster
from servers import APPLY, CRDS, MERGE, NAMESPACES, STRATEGIC, Api, crd

CASES = list(yaml.safe_load_all(Path(__file__).with_name("built_in.yaml").read_text()))
TABLE = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}
# What admission adds is no part of a kind.
ADMISSION = "NamespaceLifecycle,ServiceAccount,DefaultTolerationSeconds,Priority,StorageObjectInUseProtection"
# These depend on the cluster's network.
ALLOCATED = ("ipFamilies", "ipFamilyPolicy")


class Kube(Api):
    def __init__(self, started):
        super().__init__(None, None)
        self.started, self.headers = started, {"Authorization": f"Bearer {started.token}"}

    def connect(self):
        return self.started.connect(60)


@pytest.fixture(scope="session")
def kube():
    program("kube-apiserver", "STOWAGE_TEST_KUBE_APISERVER")
    with cluster.cluster([f"--disable-admission-plugins={ADMISSION}", "--watch-cache=false"]) as started:
        yield Kube(started)


def comparable(answer):
    body = answer.json
    if answer.code >= 400:
        causes = {(it.get("field"), it.get("reason")) for it in body.get("details", {}).get("causes", [])}
        return answer.code, body.get("reason"), causes
    if body["kind"] == "Table":
        columns = [(it["name"], it["type"], it["priority"]) for it in body["columnDefinitions"]]
        body = {"columns": columns, "cells": [row["cells"] for row in body["rows"]]}
        uid = answer.json["rows"][0]["object"]["metadata"]["uid"]
    else:
        uid = body["metadata"].pop("uid", "no uid")
        body["metadata"].pop("resourceVersion", None)
        # They come in the order of their times, which depends on when a second ends.
        entries = body["metadata"].get("managedFields", [])
        entries.sort(key=lambda it: (it["operation"], it["manager"], it.get("subresource", "")))
        body["spec"] = {name: value for name, value in body.get("spec", {}).items() if name not in ALLOCATED}
        if body["kind"] == "CustomResourceDefinition":
            # kube-apiserver's controllers fill these in a moment later.
            del body["status"], body["metadata"]["managedFields"]
    text = json.dumps(body).replace(uid, "UID")
    return answer.code, json.loads(re.sub(r'"(20[2-9]\d-[\d:T-]+Z|\d+s)"', '"TIME"', text))


def differences(ours, theirs, path=""):
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in ours | theirs:
            yield from differences(ours.get(name, "absent"), theirs.get(name, "absent"), f"{path}/{name}")
    elif isinstance(ours, list | tuple) and isinstance(theirs, list | tuple) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif ours != theirs:
        yield f"{path}: {str(ours)[:300]}, but kube-apiserver has {str(theirs)[:300]}"


def assert_same(ours, theirs, *context):
    if found := list(differences(ours, theirs)):
        pytest.fail("\n".join([*found[:12], *map(json.dumps, context)]), pytrace=False)


def collection_of(api, example, namespace):
    root = ("/api/" if example["apiVersion"] == "v1" else "/apis/") + example["apiVersion"]
    (resource,) = (
        it for it in api.ok("GET", root)["resources"] if it["kind"] == example["kind"] and "/" not in it["name"]
    )
    return (
        f"{root}/namespaces/{namespace}/{resource['name']}" if resource["namespaced"] else f"{root}/{resource['name']}"
    )


def play(api, case, namespace):
    """Gives each answer, and leaves nothing of the object behind."""
    text = json.dumps(case).replace("NAMESPACE", namespace).replace("HUGE", "x" * (1 << 19) + "yyyy")
    case = json.loads(text)
    given = case["object"]
    collection = collection_of(api, given, namespace)
    path = f"{collection}/{given['metadata']['name']}"
    answers = {"create": comparable(api.send("POST", collection, given))}
    if answers["create"][0] == 201:
        answers["apply"] = comparable(api.send("PATCH", f"{path}?fieldManager=other&force=true", given, APPLY))
        if given["kind"] != "Job":
            answers["replace without a version"] = comparable(api.send("PUT", path, given))
        for number, step in enumerate(case.get("then", [])):
            ((kind, patch),) = step.items()
            media, subresource = {"merge": (MERGE, ""), "status": (MERGE, "/status"), "strategic": (STRATEGIC, "")}[
                kind
            ]
            answers[f"step {number}"] = comparable(api.send("PATCH", path + subresource, patch, media))
            if case.get("table", True):
                answers[f"table {number}"] = comparable(api.send("GET", path, headers=TABLE))
        if case.get("table", True):
            answers["table"] = comparable(api.send("GET", path, headers=TABLE))
        api.ok("PATCH", path, {"metadata": {"finalizers": None}}, MERGE)
        api.ok("DELETE", path, {"propagationPolicy": "Background", "gracePeriodSeconds": 0})
    missing = given | {"metadata": given["metadata"] | {"name": given["metadata"]["name"] + "x"}}
    answers["replace of a missing one"] = comparable(api.send("PUT", f"{path}x?dryRun=All", missing))[0]
    missing["metadata"]["resourceVersion"] = "5"
    answers["replace of a missing one at a version"] = comparable(api.send("PUT", f"{path}x?dryRun=All", missing))[0]
    return answers


RECORDED = {}


@pytest.mark.parametrize(
    "number", range(len(CASES)), ids=[f"{it['object']['kind']}-{it['object']['metadata']['name'][:30]}" for it in CASES]
)
def test_a_built_in_kind_is_answered_as_by_kube_apiserver(kube, standalone, number):
    namespace = CASES[number].get("namespace", f"case-{number}")
    if namespace != "default":
        standalone.namespace(namespace)
    if number not in RECORDED:
        kube.send("POST", NAMESPACES, {"metadata": {"name": namespace}})
        RECORDED[number] = play(kube, CASES[number], namespace)
    ours = play(standalone, CASES[number], namespace)
    assert_same(ours, RECORDED[number])


def random_list(rng, make, directives):
    """A list in a patch, with the directives that go beside it."""
    names = rng.sample("abcdef", rng.randint(0, 4))
    items = [make(name) for name in names]
    deleted = [name for name in "abcdef" if name not in names and rng.random() < 0.2]
    order = names.copy()
    for name in "abcdef":
        if name not in names + deleted and rng.random() < 0.4:
            order.insert(rng.randint(0, len(order)), name)
    return directives(items, deleted, order if rng.random() < 0.5 else None)


def random_patch(rng):
    def keyed(member, make):
        def directives(items, deleted, order):
            items += [{"name": name, "$patch": "delete"} for name in deleted]
            if order is None and rng.random() < 0.1:
                items.append({"$patch": "replace"})
            ordered = {f"$setElementOrder/{member}": [{"name": name} for name in order]} if order else {}
            return {member: items} | ordered

        return random_list(rng, make, directives)

    def finalizers(items, deleted, order):
        ordered = {"$setElementOrder/finalizers": [f"a.io/{name}" for name in order]} if order else {}
        return {"finalizers": items, "$deleteFromPrimitiveList/finalizers": [f"a.io/{it}" for it in deleted]} | ordered

    def volume(name):
        kind, source = rng.choice([("emptyDir", {}), ("configMap", {"name": name}), ("hostPath", {"path": "/a"})])
        return {"name": name, kind: source, "$retainKeys": ["name", kind]}

    container = {"name": "main", "args": rng.sample("xyz", 2)}
    container |= keyed("env", lambda name: {"name": name, "value": rng.choice(["1", "2", None])})
    selector = rng.choice([None, {"$patch": "replace", "k": "v"}, {"$patch": "delete"}, {"l": "w", "k": None}])
    spec = {"containers": [container], "nodeSelector": selector} | keyed("volumes", volume)
    return {"metadata": random_list(rng, lambda name: f"a.io/{name}", finalizers), "template": {"spec": spec}}


def test_strategic_merge_patches_have_the_results_of_kube_apiserver(kube, standalone, namespace):
    rng, path = random.Random(1), f"/api/v1/namespaces/{namespace}/podtemplates"
    template = {"metadata": {"name": "a"}, "template": {"spec": {"containers": [{"name": "main", "image": "a:1"}]}}}
    for api in (kube, standalone):
        api.ok("POST", path, template)
    for _ in range(300):
        before, patch = standalone.ok("GET", f"{path}/a"), random_patch(rng)
        theirs, ours = (api.send("PATCH", f"{path}/a", patch, STRATEGIC) for api in (kube, standalone))
        assert theirs.code == 200, theirs.bytes
        assert_same(
            comparable(ours), comparable(theirs), before["template"], before["metadata"].get("finalizers"), patch
        )


@pytest.mark.parametrize(
    "patch",
    [
        {"$patch": "merge"},
        {"metadata": {"$retainKeys": "name"}},
        {"metadata": {"$retainKeys": ["name"], "labels": {}}},
        {"metadata": {"$setElementOrder": []}},
        {"metadata": {"$setElementOrder/finalizers": ["a.io/b", "a.io/a"], "finalizers": ["a.io/a", "a.io/b"]}},
        {"secrets": [{"namespace": "no name"}]},
        {"secrets": [{"name": "a", "$patch": "other"}]},
        {"secrets": [["a"]]},
    ],
)
def test_a_malformed_strategic_merge_patch_is_refused(kube, standalone, namespace, patch):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    for api in (kube, standalone):
        api.ok("POST", path, {"metadata": {"name": "a", "finalizers": ["a.io/a"]}, "secrets": [{"name": "a"}]})
    assert kube.send("PATCH", f"{path}/a", patch, STRATEGIC).code >= 400
    assert "strategic merge patch" in standalone.refused(400, "PATCH", f"{path}/a", patch, STRATEGIC)


def test_a_custom_resource_takes_no_strategic_merge_patch(standalone):
    standalone.ok("POST", CRDS, crd("plains"))
    standalone.refused(415, "PATCH", "/apis/example.com/v1/namespaces/default/plains/a", {}, STRATEGIC)
    patched = standalone.ok("PATCH", f"{CRDS}/plains.example.com", {"metadata": {"labels": {"a": "b"}}}, STRATEGIC)
    assert patched["metadata"]["labels"] == {"a": "b"}
