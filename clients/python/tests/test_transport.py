"""Connections that fail, deadlines, TLS and the raw stubs."""

import asyncio
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import stowage
from harness import GADGETS, free_port, gadget, names, until
from stowage.v1 import storage_pb2 as pb


def test_only_a_write_has_an_unknown_outcome(connect, folder):
    client = connect(f"unix:{folder}/absent")
    cases = [
        (False, lambda: client.get(GADGETS, "a")),
        (False, lambda: client.create(GADGETS, gadget("a"), dry_run=True)),
        (True, lambda: client.create(GADGETS, gadget("a"))),
        (True, lambda: client.merge_patch(GADGETS, "a", {})),
        (True, lambda: client.guaranteed_update(GADGETS, "a", lambda item: item)),
        (True, lambda: client.delete(GADGETS, "a")),
        (True, lambda: client.delete_collection(GADGETS)),
    ]
    for unknown, call in cases:
        with pytest.raises(stowage.TransportError) as raised:
            call()
        assert (raised.value.outcome_unknown, raised.value.http_code) == (unknown, 504 if unknown else 503)


def test_a_write_whose_answer_is_lost_is_not_repeated(connect, relay, other, here):
    client = connect(relay.target)
    client.stats(GADGETS)
    relay.mute = True
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(client.create, GADGETS, {**gadget(""), "metadata": {"generateName": "a"}}, **here)
        until(lambda: list(other.list(GADGETS, **here)))
        relay.cut()
        relay.up, relay.mute = True, False
        error = write.exception()
    assert isinstance(error, stowage.TransportError) and error.outcome_unknown
    assert len(list(other.list(GADGETS, **here))) == 1


def test_a_write_that_a_close_ends_has_an_unknown_outcome(connect, relay, other, here):
    client = connect(relay.target)
    client.stats(GADGETS)
    relay.mute = True
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(client.create, GADGETS, gadget("a"), **here)
        until(lambda: list(other.list(GADGETS, **here)))
        client.close()
        error = write.exception()
    assert isinstance(error, stowage.TransportError) and error.outcome_unknown


def test_a_cancelled_task_stays_cancelled(relay):
    async def main():
        async with stowage.AsyncClient(relay.target) as client:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.get(GADGETS, "a"), 0.05)

    relay.mute = True
    asyncio.run(main())


@pytest.mark.parametrize(("of_client", "of_call"), [(0.05, None), (None, 0.05)])
def test_a_call_ends_at_its_deadline(connect, relay, of_client, of_call):
    relay.mute = True
    with pytest.raises(stowage.TransportError) as raised:
        connect(relay.target, timeout=of_client).get(GADGETS, "a", timeout=of_call)
    assert raised.value.grpc_code == grpc.StatusCode.DEADLINE_EXCEEDED


def certificate(folder, name):
    """Self-signed, so it is its own authority."""
    pair = folder / f"{name}.crt", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE", "-out", pair[0], "-keyout", pair[1]]
    subprocess.run(command, check=True, capture_output=True)
    return pair


@pytest.mark.parametrize("mutual", [False, True])
def test_tls_lets_in_only_matching_parties(connect, own_server, folder, here, mutual):
    (ca, server_key), (mine, my_key) = certificate(folder, "server.test"), certificate(folder, "client.test")
    target = f"127.0.0.1:{free_port()}"
    flags = ["--listen", target, "--tls-cert-file", ca, "--tls-private-key-file", server_key]
    own_server(*flags, *(["--client-ca-file", mine] if mutual else []))
    identity = {"certificate": mine, "key": my_key.read_bytes()} if mutual else {}

    client = connect(target, tls=stowage.Tls(ca, server_name="server.test", **identity))
    client.create(GADGETS, gadget("a"), **here)
    assert names(client.list(GADGETS, **here)) == ["a"]

    refused = [None, stowage.Tls(mine, server_name="server.test", **identity), stowage.Tls(ca, **identity)]
    for tls in refused + [stowage.Tls(ca, server_name="server.test")] * mutual:
        with pytest.raises(stowage.TransportError):
            connect(target, tls=tls).stats(GADGETS)


def test_the_error_of_a_raw_stub_can_be_translated(other):
    with pytest.raises(grpc.RpcError) as raised:
        other.storage.Get(pb.GetRequest(resource=GADGETS, namespace="n", name="absent"))
    assert isinstance(stowage.from_rpc_error(raised.value), stowage.NotFound)


def test_both_clients_have_the_same_methods():
    assert public(stowage.Client) == public(stowage.AsyncClient)


def public(kind):
    return {name for name in vars(kind) if not name.startswith("_")}
