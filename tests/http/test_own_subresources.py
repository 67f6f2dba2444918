"""Subresources that a CRD declares."""

import pytest

from servers import APPLY, CRDS, MERGE, crd, custom

SPEC = {"item": {"type": "string"}, "approved": {"type": "boolean", "default": False}, "replicas": {"type": "integer"}}
SCALE = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}


def declaring(plural, text):
    return crd(plural, SPEC, {"stowage.dev/subresources": text}, subresources={"status": {}, "scale": SCALE})


@pytest.fixture
def orders(standalone, namespace):
    standalone.send("POST", CRDS, declaring("orders", '{"approve": [".spec.approved", ".status.approval.by"]}'))
    return f"/apis/example.com/v1/namespaces/{namespace}/orders"


def test_it_alone_writes_its_paths_and_nothing_else(standalone, orders):
    everything = {"metadata": {"labels": {"a": "b"}}, "spec": {"item": "yacht", "approved": True}}
    everything["status"] = {"approval": {"by": "boss"}, "other": 1}
    created = standalone.ok("POST", orders, custom("Order", "a", {"item": "pen", "approved": True}))
    assert created["spec"] == {"item": "pen", "approved": False}
    assert standalone.ok("PATCH", f"{orders}/a/status", everything, MERGE)["status"] == {"approval": {}, "other": 1}

    approved = standalone.ok("PATCH", f"{orders}/a/approve", everything, MERGE)
    assert (approved["spec"], approved["status"]) == ({"item": "pen", "approved": True}, everything["status"])
    assert "labels" not in approved["metadata"] and approved["metadata"]["generation"] == 2
    assert standalone.ok("GET", f"{orders}/a/approve") == approved
    standalone.refused(422, "PATCH", f"{orders}/a/approve", {"spec": {"approved": "yes"}}, MERGE)

    assert standalone.ok("PATCH", f"{orders}/a", {"spec": None}, MERGE)["spec"] == {"approved": True}
    assert standalone.ok("PATCH", f"{orders}/a/status", {"status": None}, MERGE)["status"] == {
        "approval": {"by": "boss"}
    }


def test_its_fields_are_owned_through_it(standalone, orders):
    def apply(subresource, manager, spec):
        return standalone.send(
            "PATCH", f"{orders}/a{subresource}?fieldManager={manager}", custom("Order", "a", spec), APPLY
        )

    assert apply("", "author", {"item": "pen", "approved": True}).json["spec"] == {"item": "pen", "approved": False}
    entries = apply("/approve", "boss", {"item": "yacht", "approved": True}).json["metadata"]["managedFields"]
    assert {(it["manager"], it.get("subresource"), *it["fieldsV1"]["f:spec"]) for it in entries} == {
        ("author", None, "f:item"),
        ("boss", "approve", "f:approved"),
    }
    assert apply("/approve", "deputy", {"approved": False}).code == 409
    assert apply("", "author", {"item": "ink", "approved": False}).json["spec"] == {"item": "ink", "approved": True}


def test_it_is_in_discovery(standalone, orders):
    assert "orders/approve" in [it["name"] for it in standalone.ok("GET", "/apis/example.com/v1")["resources"]]
    paths = standalone.ok("GET", "/openapi/v3/apis/example.com/v1")["paths"]
    assert "patch" in paths["/apis/example.com/v1/namespaces/{namespace}/orders/{name}/approve"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("approve", "must be a mapping"),
        ("approve: []", "needs a list"),
        ("Approve: [.spec.item]", "lower-case"),
        ("status: [.spec.item]", "of Kubernetes"),
        ("approve: [spec.item]", "not a path"),
        ("approve: [.metadata.labels]", "metadata"),
        ("approve: [.spec.aproved]", "not in the schema"),
        ("approve: [.spec.replicas]", "scale"),
        ("{a: [.status.a], b: [.status.a.b]}", "overlaps"),
    ],
)
def test_a_wrong_declaration_is_refused(standalone, text, words):
    assert words in standalone.refused(422, "POST", CRDS, declaring("wrongs", text))


@pytest.mark.parametrize("name", ["stowage.dev/subresource", "stowage.dev/subResources", "storage.dev/subresources"])
def test_a_misspelt_annotation_is_refused(standalone, name):
    slip = crd("wrongs", SPEC, {name: "approve: [.spec.approved]"})
    assert "did you mean" in standalone.refused(422, "POST", CRDS, slip)


def test_a_path_inside_an_atomic_map_is_refused(standalone):
    gate = {"type": "object", "x-kubernetes-map-type": "atomic", "properties": {"ok": {"type": "boolean"}}}
    inside, whole = (
        crd("gates", {"gate": gate}, {"stowage.dev/subresources": f"approve: [{path}]"})
        for path in (".spec.gate.ok", ".spec.gate")
    )
    assert "atomic map" in standalone.refused(422, "POST", CRDS, inside)
    standalone.ok("POST", f"{CRDS}?dryRun=All", whole)


def test_a_wrong_type_changes_neither_its_paths_nor_their_managers(standalone, orders):
    standalone.ok("POST", orders, custom("Order", "a", {"item": "pen"}))
    approval = f"{orders}/a/approve?fieldManager=boss"
    approved = standalone.ok("PATCH", approval, custom("Order", "a", {"approved": True}), APPLY)
    for subresource in ("", "/approve", "/status"):
        assert "must be an object" in standalone.refused(
            422, "PATCH", f"{orders}/a{subresource}", {"spec": "oops"}, MERGE
        )
    assert standalone.ok("PATCH", f"{orders}/a", {"spec": {"approved": "yes"}}, MERGE) == approved
    assert standalone.ok("PATCH", approval, custom("Order", "a", {}), APPLY)["spec"] == {
        "item": "pen",
        "approved": False,
    }
