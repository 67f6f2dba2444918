"""Writes, their options and their errors."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest

import stowage
from harness import GADGETS, gadget, names, until


@pytest.mark.parametrize("spec", [{"serial": 2**63 - 1}, {"serial": -(2**53) - 1}, {"text": 'é\U0001f600"\\\n'}])
def test_values_come_back_exactly(client, here, spec):
    created = client.create(GADGETS, gadget("a", **spec), **here)
    assert created.created and created["spec"] == spec
    assert client.get(GADGETS, "a", **here) == created


def test_text_and_yaml_are_sent_as_they_are(client, here):
    text = '{"apiVersion":"example.org/v1","kind":"Gadget","metadata":{"name":"a"},"spec":{"count":1,"count":2}}'
    assert client.create(GADGETS, text, **here).warnings == ['duplicate field "spec.count"']
    yaml = stowage.Document(yaml="apiVersion: example.org/v1\nkind: Gadget\nmetadata: {name: b}\nspec: {count: 3}")
    assert client.apply(GADGETS, yaml, name="b", field_manager="m", **here)["spec"] == {"count": 3}


def test_each_kind_of_update_changes_the_object(client, here):
    first = client.create(GADGETS, gadget("a", count=1), **here)
    assert client.replace(GADGETS, {**first, "spec": {"count": 2}})["spec"] == {"count": 2}
    assert client.merge_patch(GADGETS, "a", {"spec": {"text": "x"}}, **here)["spec"] == {"count": 2, "text": "x"}
    assert client.json_patch(GADGETS, "a", [{"op": "remove", "path": "/spec/count"}], **here)["spec"] == {"text": "x"}
    assert client.replace(GADGETS, gadget("a", count=4), unconditional=True, **here)["spec"] == {"count": 4}
    assert client.replace(GADGETS, gadget("b"), allow_create=True, **here).created


def test_apply_conflicts_unless_forced(client, here):
    assert client.apply(GADGETS, gadget("a", count=1), field_manager="one", **here).created
    with pytest.raises(stowage.Conflict) as raised:
        client.apply(GADGETS, gadget("a", count=2), field_manager="two", **here)
    assert [cause["field"] for cause in raised.value.causes] == [".spec.count"]
    forced = client.apply(GADGETS, gadget("a", count=2), field_manager="two", force=True, **here)
    assert not forced.created and [entry["manager"] for entry in forced["metadata"]["managedFields"]] == ["two"]


def test_subresources(client, here):
    client.create(GADGETS, gadget("a", count=1), **here)
    client.merge_patch(GADGETS, "a", {"status": {"count": 7}}, subresource="status", **here)
    client.guaranteed_update(GADGETS, "a", lambda scale: scale["spec"].update(replicas=3), subresource="scale", **here)
    scale = client.get(GADGETS, "a", subresource="scale", **here)
    assert (scale["kind"], scale["spec"]["replicas"], scale["status"]["replicas"]) == ("Scale", 3, 7)


def test_a_dry_run_stores_nothing(client, here):
    stored = client.create(GADGETS, gadget("a", count=1), **here)
    dry = {"dry_run": True, **here}
    assert client.create(GADGETS, gadget("b"), **dry).created
    assert client.merge_patch(GADGETS, "a", {"spec": {"count": 2}}, **dry)["spec"] == {"count": 2}
    assert client.guaranteed_update(GADGETS, "a", lambda item: item.update(spec={}), **dry)["spec"] == {}
    assert client.delete(GADGETS, "a", **dry).deleted
    assert client.delete_collection(GADGETS, **dry).deleted == 1
    assert list(client.list(GADGETS, **here)) == [stored]


def test_an_object_goes_when_its_ttl_ends(server, here):
    with stowage.Client(server.target) as client:
        client.create(GADGETS, gadget("stays"), **here)
        client.create(GADGETS, gadget("goes"), ttl=1, **here)
        until(lambda: names(client.list(GADGETS, **here)) == ["stays"])


def test_warnings_belong_to_their_call(client, here):
    assert client.create(GADGETS, gadget("a", odd=1), **here).warnings == ['unknown field "spec.odd"']
    assert client.create(GADGETS, gadget("b", odd=1), field_validation="Ignore", **here).warnings == []
    old = {"version": "v1beta1", **here}
    assert client.get(GADGETS, "a", **old).warnings == ["use v1"]
    assert client.list_page(GADGETS, **old).warnings == ["use v1"]
    with client.open_watch(GADGETS, **old) as watch:
        assert watch.warnings == ["use v1"]
    assert client.delete(GADGETS, "a", **old).warnings == ["use v1"]


def test_deletion_waits_for_finalizers(client, here):
    client.create(GADGETS, gadget("a"), **here)
    terminating = client.delete(GADGETS, "a", propagation="Orphan", **here)
    assert not terminating.deleted and terminating["metadata"]["finalizers"] == ["orphan"]
    assert client.merge_patch(GADGETS, "a", {"metadata": {"finalizers": None}}, **here).deleted


def test_delete_collection_takes_what_is_selected(client, here):
    for name, team in ["ax", "by", "cx"]:
        client.create(GADGETS, gadget(name, {"team": team}), **here)
    gone = client.delete_collection(GADGETS, label_selector="team=x", return_items=True, **here)
    assert (gone.deleted, gone.terminating, sorted(names(gone.items))) == (2, 0, ["a", "c"])
    assert names(client.list(GADGETS, **here)) == ["b"]


def test_each_reason_has_its_exception(client, here):
    client.create(GADGETS, gadget("a"), **here)
    cases = [
        (stowage.NotFound, 404, client.get, ["b"], {}),
        (stowage.AlreadyExists, 409, client.create, [gadget("a")], {}),
        (stowage.Conflict, 409, client.merge_patch, ["a", {}], {"resource_version": "1"}),
        (stowage.Conflict, 409, client.delete, ["a"], {"uid": "another"}),
        (stowage.Invalid, 422, client.create, [gadget("b", count="x")], {}),
        (stowage.BadRequest, 400, client.create, [gadget("b", odd=1)], {"field_validation": "Strict"}),
        (stowage.RequestEntityTooLarge, 413, client.create, [gadget("b", text="x" * (2 << 20))], {}),
        (stowage.NotFound, 404, client.guaranteed_update, ["b", lambda item: item], {}),
    ]
    for kind, code, call, arguments, options in cases:
        with pytest.raises(kind) as raised:
            call(GADGETS, *arguments, **options, **here)
        error = raised.value
        assert (error.reason, error.http_code, error.status["kind"]) == (kind.__name__, code, "Status")
        assert str(error) == error.status["message"]
        assert not error.outcome_unknown and not error.unknown_resource


def test_an_error_keeps_its_details_even_when_pickled(client, here):
    with pytest.raises(stowage.NotFound) as missing:
        client.get("nothings.example.org", "a")
    copy = pickle.loads(pickle.dumps(missing.value))
    assert copy.unknown_resource and copy.grpc_code == grpc.StatusCode.NOT_FOUND
    with pytest.raises(stowage.Invalid) as invalid:
        client.create(GADGETS, gadget("a", {f"!{number}": "" for number in range(60)}), **here)
    assert invalid.value.causes[0]["field"] == "metadata.labels" and invalid.value.omitted_causes > 0


def test_a_mistaken_argument_is_refused_before_anything_is_sent(client, here):
    cases = [
        (TypeError, "dryrun", gadget("a"), {"dryrun": True}),
        (ValueError, "'Strict'", gadget("a"), {"field_validation": "strict"}),
        (ValueError, "JSON", gadget("a", count=float("nan")), {}),
    ]
    for kind, text, body, options in cases:
        with pytest.raises(kind, match=text):
            client.create(GADGETS, body, **options, **here)
    assert list(client.list(GADGETS, **here)) == []


def increment(item):
    item["spec"]["count"] += 1


def test_no_increment_is_lost_under_contention(client, here):
    def count(_):
        return client.guaranteed_update(GADGETS, "a", increment, default=gadget("a", count=0), **here)

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(count, range(30)))
    assert sorted(result["spec"]["count"] for result in results) == list(range(1, 31))
    assert sum(result.created for result in results) == 1


def test_a_lost_race_calls_the_function_again(client, other, here):
    client.create(GADGETS, gadget("a", count=0), **here)
    seen = []

    def change(item):
        seen.append(item["spec"]["count"])
        if len(seen) == 1:
            other.merge_patch(GADGETS, "a", {"spec": {"count": 10}}, **here)
        return {**item, "spec": {"count": item["spec"]["count"] + 1}}

    assert client.guaranteed_update(GADGETS, "a", change, **here)["spec"]["count"] == 11
    assert seen == [0, 10]


@pytest.mark.parametrize("error", [KeyError("mine"), grpc.RpcError("of another call")])
def test_an_exception_in_the_function_propagates_and_writes_nothing(client, here, error):
    stored = client.create(GADGETS, gadget("a", count=0), **here)

    def change(item):
        increment(item)
        raise error

    with pytest.raises(type(error)) as raised:
        client.guaranteed_update(GADGETS, "a", change, **here)
    assert raised.value is error
    assert client.get(GADGETS, "a", **here) == stored


def test_an_invalid_proposal_gets_the_servers_error(client, here):
    client.create(GADGETS, gadget("a"), **here)
    with pytest.raises(stowage.Invalid):
        client.guaranteed_update(GADGETS, "a", lambda item: item.update(spec={"count": "x"}), **here)


def test_a_review_has_the_last_word(client, here):
    client.create(GADGETS, gadget("a", count=1), **here)

    def review(attempt):
        if attempt.object["spec"]["count"] < attempt.old_object["spec"]["count"]:
            raise PermissionError
        return ["grown"]

    assert client.guaranteed_update(GADGETS, "a", increment, review=review, **here).warnings == ["grown"]
    for refuser, kind in [(review, PermissionError), (lambda _: False, TypeError)]:
        with pytest.raises(kind):
            client.merge_patch(GADGETS, "a", {"spec": {"count": 0}}, review=refuser, **here)
    assert client.get(GADGETS, "a", **here)["spec"] == {"count": 2}


def test_a_coroutine_function_is_awaited_and_can_be_cancelled(server, here):
    async def main():
        thinking = asyncio.Event()

        async def quick(item):
            await asyncio.sleep(0)
            increment(item)

        async def endless(item):
            increment(item)
            thinking.set()
            await asyncio.Future()

        async with stowage.AsyncClient(server.target) as client:
            await client.guaranteed_update(GADGETS, "a", quick, default=gadget("a", count=0), **here)
            update = asyncio.create_task(client.guaranteed_update(GADGETS, "a", endless, **here))
            await thinking.wait()
            update.cancel()
            with suppress(asyncio.CancelledError):
                await update
            assert update.cancelled()
            assert (await client.get(GADGETS, "a", **here))["spec"] == {"count": 1}

    asyncio.run(main())
