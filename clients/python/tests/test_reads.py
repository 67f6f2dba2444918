"""Lists, views and the catalog."""

import pytest

import stowage
from harness import GADGETS, gadget, names, until


@pytest.fixture
def five(other, here):
    return [other.create(GADGETS, gadget(name, {"vowel": str(name in "ae")}), **here) for name in "abcde"]


def test_a_list_pages_through_one_snapshot(client, here, five):
    items = client.list(GADGETS, limit=2, **here)
    first = next(items)
    client.delete(GADGETS, "e", **here)
    assert [first, *items] == five
    assert names(client.list(GADGETS, limit=1, label_selector="vowel=False", **here)) == ["b", "c", "d"]
    assert names(client.list(GADGETS, field_selector="metadata.name=c", **here)) == ["c"]


def test_a_list_at_an_exact_version_pages_too(client, here, five):
    then = {"resource_version": five[2]["metadata"]["resourceVersion"], "resource_version_match": "Exact"}
    assert list(client.list(GADGETS, limit=1, **then, **here)) == five[:3]


def test_one_page_says_how_to_go_on(client, here, five):
    page = client.list_page(GADGETS, limit=3, **here)
    assert (page.items, page.remaining_item_count, page.kind) == (five[:3], 2, "GadgetList")
    last = client.list_page(GADGETS, limit=3, continue_token=page.continue_token, **here)
    assert (last.items, last.remaining_item_count, last.continue_token) == (five[3:], None, "")


def test_views(client, here, five):
    assert client.get(GADGETS, "a", view="metadata", **here)["kind"] == "PartialObjectMetadata"
    pages = client.list_pages(GADGETS, limit=3, view="table", **here)
    assert [[row["cells"][0] for row in page.items[0]["rows"]] for page in pages] == [["a", "b", "c"], ["d", "e"]]
    assert client.get(GADGETS, "a", view="table_with_objects", **here)["rows"][0]["object"] == five[0]
    assert client.get(GADGETS, "a", view="table_cells_only", **here)["rows"][0]["object"] is None


def test_a_compacted_list_expires_with_a_token(client, here, five):
    token = client.list_page(GADGETS, limit=3, **here).continue_token
    client.compact(GADGETS, client.create(GADGETS, gadget("f"), **here)["metadata"]["resourceVersion"])

    def expired():
        try:
            client.list_page(GADGETS, continue_token=token, **here)
        except stowage.Expired as error:
            return error

    rest = client.list(GADGETS, continue_token=until(expired).continue_token, **here)
    assert names(rest) == ["d", "e", "f"]


def test_an_answer_may_be_larger_than_four_mebibytes(connect, own_server, here):
    client = connect(own_server().target)
    for name in "abcd":
        client.create(GADGETS, gadget(name, text="x" * 1_100_000), **here)
    assert names(client.list_page(GADGETS, limit=0, **here).items) == list("abcd")


def test_the_catalog_describes_resources_and_backends(client, here):
    assert [resource.resource for resource in client.list_resources("gd").resources] == [GADGETS]
    assert client.explain(GADGETS, "a", namespace="n").key == "/registry/example.org/gadgets/n/a"
    assert [backend.healthy for backend in client.list_backends()] == [True]
    before = client.stats(GADGETS).object_count
    client.create(GADGETS, gadget("a"), **here)
    assert client.stats(GADGETS).object_count == before + 1


def test_service_mappings_are_dicts(client):
    assert names(client.list_service_mappings(service_host_name="net.example.net")) == ["net.example.org"]
    assert client.list_service_mappings(generated_only=True) == []
    assert len(client.resolve_resource_config(group="net.example.org", kind="NetAddress")) == 2
    address = {"apiVersion": "net.example.org/v1beta1", "kind": "NetAddress", "spec": {"location": "global"}}
    assert [config["name"] for config in client.resolve_resource_config(body=address)] == ["example_global_address"]
    with pytest.raises(TypeError, match="exclude"):
        client.list_service_mappings(group="net.example.org", generated_only=True)


def test_a_registered_resource_stores_objects(client, here):
    group = f"{here['namespace']}.example.org"
    resource = f"things.{group}"
    assert client.register_resource(resource, "Thing", scope="Cluster", prefix="/own") == f"/own/{group}/things/"
    client.create(resource, {"apiVersion": f"{group}/v1", "kind": "Thing", "metadata": {"name": "a"}})
    assert names(client.list(resource, name="a")) == ["a"]
    client.delete(resource, "a")
    client.unregister_resource(resource)
    with pytest.raises(stowage.NotFound):
        client.list_resources(resource)
