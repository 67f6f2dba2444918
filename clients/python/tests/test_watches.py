"""The plain watch, and the one that resumes and relists."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import stowage
from harness import GADGETS, gadget, take, until
from stowage._follower import Follower
from stowage.errors import transport_error
from stowage.v1 import storage_pb2 as pb

SYNCED = ("SYNCED", None)


def touch(client, name, here):
    return client.merge_patch(GADGETS, name, {"spec": {"text": "touched"}}, **here)


def test_a_plain_watch_delivers_changes_and_says_where_to_resume(client, here):
    client.create(GADGETS, gadget("a"), **here)
    with client.open_watch(GADGETS, **here) as watch:
        version = touch(client, "a", here)["metadata"]["resourceVersion"]
        assert take(watch, 2) == [("ADDED", "a"), ("MODIFIED", "a")]
        assert int(watch.resume_resource_version) >= int(version)
    assert list(watch) == []
    client.delete(GADGETS, "a", **here)
    with client.open_watch(GADGETS, resource_version=watch.resume_resource_version, **here) as watch:
        assert take(watch, 1) == [("DELETED", "a")]


def test_a_plain_watch_has_previous_objects_and_bookmarks(client, here):
    first = client.create(GADGETS, gadget("a"), **here)
    options = {"send_previous": True, "allow_bookmarks": True, "bookmark_interval": 0, "bookmark_group": "g"}
    version = first["metadata"]["resourceVersion"]
    with client.open_watch(GADGETS, name="a", resource_version=version, **options, **here) as watch:
        client.create(GADGETS, gadget("b"), **here)
        touch(client, "a", here)
        assert next(watch).previous == first
        assert client.request_bookmark(GADGETS, "g") >= 1
        assert next(watch).type == "BOOKMARK"


def test_a_plain_watch_fails_on_entry_and_never_resumes(connect, relay, here):
    client = connect(relay.target)
    with pytest.raises(stowage.BadRequest), client.open_watch(GADGETS, label_selector="!!"):
        pytest.fail("entered")
    with client.open_watch(GADGETS, **here) as watch:
        relay.cut()
        with pytest.raises(stowage.TransportError):
            next(watch)


def test_a_watch_resumes_after_a_broken_connection_without_a_list(connect, relay, other, here):
    other.create(GADGETS, gadget("a"), **here)
    with connect(relay.target).watch(GADGETS, mark_synced=True, **here) as watch:
        assert take(watch, 2) == [("ADDED", "a"), SYNCED]
        touch(other, "a", here)
        assert take(watch, 1) == [("MODIFIED", "a")]
        relay.cut()
        other.create(GADGETS, gadget("brief"), **here)
        other.delete(GADGETS, "brief", **here)
        relay.up = True
        assert take(watch, 2) == [("ADDED", "brief"), ("DELETED", "brief")]


def test_a_watch_resumes_after_a_restart(client, server, here):
    with client.watch(GADGETS, mark_synced=True, **here) as watch:
        assert take(watch, 1) == [SYNCED]
        client.create(GADGETS, gadget("a"), **here)
        assert take(watch, 1) == [("ADDED", "a")]
        server.kill()
        with ThreadPoolExecutor(1) as pool:
            events = pool.submit(take, watch, 2)
            server.start()
            with stowage.Client(server.target, options={"grpc.use_local_subchannel_pool": 1}) as writer:
                touch(writer, "a", here)
                writer.delete(GADGETS, "a", **here)
            assert events.result() == [("MODIFIED", "a"), ("DELETED", "a")]


def test_a_watch_delivers_what_a_compacted_gap_changed(client, server, other, here):
    for name in ["changed", "gone", "reborn", "same"]:
        other.create(GADGETS, gadget(name), **here)
    with client.watch(GADGETS, mark_synced=True, limit=2, **here) as watch:
        # The Watch call opens only at the next read, so this is a gap.
        for event in [next(watch) for _ in range(5)]:
            event.object.clear()
        touch(other, "changed", here)
        other.delete(GADGETS, "gone", **here)
        other.delete(GADGETS, "reborn", **here)
        other.create(GADGETS, gadget("reborn"), **here)
        other.compact(GADGETS, other.create(GADGETS, gadget("new"), **here)["metadata"]["resourceVersion"])
        # A watch cache would still have the history.
        server.kill()
        server.start()
        assert take(watch, 6) == [
            ("DELETED", "gone"),
            ("MODIFIED", "changed"),
            ("ADDED", "new"),
            ("DELETED", "reborn"),
            ("ADDED", "reborn"),
            SYNCED,
        ]
        client.delete(GADGETS, "same", **here)
        assert take(watch, 1) == [("DELETED", "same")]


def test_a_watch_relists_when_the_store_has_gone_back(connect, own_server, here):
    server = own_server()
    client = connect(server.target)
    for name in "abc":
        client.create(GADGETS, gadget(name), **here)
    with client.watch(GADGETS, mark_synced=True, **here) as watch:
        assert take(watch, 4)[-1] == SYNCED
        server.kill()
        server.start(data="empty")
        assert take(watch, 4) == [("DELETED", "a"), ("DELETED", "b"), ("DELETED", "c"), SYNCED]


def test_a_watch_starts_from_what_the_consumer_holds(client, here):
    for name in "ab":
        client.create(GADGETS, gadget(name), **here)
    page = client.list_page(GADGETS, **here)
    client.delete(GADGETS, "a", **here)
    with client.watch(GADGETS, known=page.items, mark_synced=True, **here) as watch:
        assert take(watch, 2) == [("DELETED", "a"), SYNCED]
    with client.watch(GADGETS, known=page.items, resource_version=page.resource_version, **here) as watch:
        assert take(watch, 1) == [("DELETED", "a")]
    with pytest.raises(ValueError, match="needs known"):
        client.watch(GADGETS, resource_version=page.resource_version)


def test_a_watch_raises_what_would_only_fail_again(client):
    with pytest.raises(stowage.NotFound):
        next(client.watch("nothings.example.org"))
    with pytest.raises(stowage.BadRequest):
        next(client.watch(GADGETS, field_selector="spec.odd=1"))


@pytest.mark.parametrize("kind", ["watch", "open_watch"])
@pytest.mark.parametrize("closed", ["watch", "client"])
def test_closing_ends_a_waiting_iteration(client, here, kind, closed):
    client.create(GADGETS, gadget("a"), **here)
    watch = getattr(client, kind)(GADGETS, **here)
    seen = []
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(lambda: [seen.append(event) for event in watch])
        until(lambda: seen)
        client.create(GADGETS, gadget("b"), **here)
        until(lambda: len(seen) == 2)
        (watch if closed == "watch" else client).close()
        assert len(reading.result()) == 2


@pytest.mark.parametrize("kind", ["watch", "open_watch"])
def test_closing_ends_a_watch_that_has_no_answer_yet(connect, relay, here, kind):
    def read(watch):
        with watch:
            return list(watch)

    with ThreadPoolExecutor(1) as pool, connect(relay.target, timeout=None) as client:
        client.create(GADGETS, gadget("unseen"), **here)
        relay.mute = True
        watch = getattr(client, kind)(GADGETS, **here)
        reading = pool.submit(read, watch)
        until(lambda: b"unseen" in relay.dropped)
        watch.close()
        assert reading.result(30) == []


@pytest.mark.parametrize("kind", ["watch", "open_watch"])
def test_a_cancelled_wait_loses_no_event(server, here, kind):
    async def main():
        async with stowage.AsyncClient(server.target) as client, getattr(client, kind)(GADGETS, **here) as watch:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(watch), 0.05)
            await client.create(GADGETS, gadget("a"), **here)
            assert (await anext(watch)).type == "ADDED"

    asyncio.run(main())


def test_changes_that_share_a_version_come_once_even_if_the_stream_breaks_amid_them():
    def added(name):
        return pb.Event(type=pb.EVENT_TYPE_ADDED, object={"json": f'{{"metadata":{{"name":"{name}"}}}}'})

    follower = Follower(GADGETS, known=[], resource_version="1")
    assert list(follower.received(pb.WatchResponse(events=[added("a")]))) == []
    assert follower.watch_request().resource_version == "1"
    assert list(follower.received(pb.WatchResponse(events=[added("a")]))) == []
    events = follower.received(pb.WatchResponse(events=[added("b")], resume_resource_version="2"))
    assert take(events, 2) == [("ADDED", "a"), ("ADDED", "b")] and list(events) == []
    assert follower.watch_request().resource_version == "2"


def test_the_delay_grows_to_a_limit_and_a_refusal_ends_the_watch():
    follower = Follower(GADGETS)
    delays = [follower.interrupted(transport_error(grpc.StatusCode.UNAVAILABLE, "", False)) for _ in range(12)]
    assert delays[:7] == sorted(delays[:7]) and delays[0] <= 0.05 and 2.5 <= delays[-1] <= 5
    with pytest.raises(stowage.TransportError):
        follower.interrupted(transport_error(grpc.StatusCode.UNAUTHENTICATED, "", False))
