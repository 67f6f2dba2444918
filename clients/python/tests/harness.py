"""What the tests run against: servers, a relay that can be cut, and a blocking face for the asyncio client."""

import asyncio
import inspect
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

import stowage

ROOT = Path(__file__).parents[3]
GADGETS = "gadgets.example.org"


def program(variable):
    if path := os.environ.get(variable):
        return path
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{variable} is not set: run scripts/test")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition):
    """Waits for a true answer. The limit only keeps a failure from hanging."""
    limit = time.monotonic() + 60
    while not (answer := condition()):
        assert time.monotonic() < limit, "the condition never came true"
        time.sleep(0.02)
    return answer


def gadget(name, labels=None, **spec):
    metadata = {"name": name, "labels": labels} if labels else {"name": name}
    return {"apiVersion": "example.org/v1", "kind": "Gadget", "metadata": metadata, "spec": spec}


def names(objects):
    return [item["metadata"]["name"] for item in objects]


def take(watch, count):
    events = [next(watch) for _ in range(count)]
    return [(event.type, event.object.get("metadata", {}).get("name")) for event in events]


class Server:
    def __init__(self, folder, *arguments):
        self.folder = folder
        self.socket = folder / "s"
        self.target = f"unix:{self.socket}"
        self.arguments = ["-c", Path(__file__).with_name("resources.yaml"), "--listen", self.target, *arguments]
        self.start()

    def start(self, data="data"):
        command = [program("STOWAGE_TEST_SERVER"), "serve", "--data-dir", self.folder / data, *self.arguments]
        self.process = subprocess.Popen(command)
        try:
            until(self._serves)
        except BaseException:
            self.kill()
            raise

    def _serves(self):
        assert self.process.poll() is None, "the server ended"
        with stowage.Client(self.target) as client, suppress(stowage.TransportError, stowage.ServiceUnavailable):
            return client.stats(GADGETS) and not client.list_resources().incomplete

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.socket.unlink(missing_ok=True)


class Relay:
    """Forwards one Unix socket to another. While `mute`, it drops what the server sends."""

    def __init__(self, path, server):
        self.target = f"unix:{path}"
        self.up = True
        self.mute = False
        self.dropped = b""
        self._server = str(server.socket)
        self._sockets = []
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if not self.up:
                    near.close()
                    continue
                far = socket.socket(socket.AF_UNIX)
                far.connect(self._server)
                self._sockets += [near, far]
                threading.Thread(target=self._copy, args=(near, far, False), daemon=True).start()
                threading.Thread(target=self._copy, args=(far, near, True), daemon=True).start()

    def _copy(self, source, sink, answers):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if answers and self.mute:
                    self.dropped += data
                else:
                    sink.sendall(data)

    def cut(self):
        self.up = False
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        for end in [self._listener, *self._sockets]:
            end.close()


def on_loop(loop, function, *args, **kwargs):
    async def call():
        answer = function(*args, **kwargs)
        return await answer if inspect.isawaitable(answer) else answer

    answer = asyncio.run_coroutine_threadsafe(call(), loop).result()
    return Blocking(loop, answer) if hasattr(answer, "__anext__") or isinstance(answer, stowage.AsyncClient) else answer


class Blocking:
    """Drives an AsyncClient, or one of its iterators, from another thread, so that one test serves both clients."""

    def __init__(self, loop, inner):
        self._loop = loop
        self._inner = inner

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        return (lambda *args, **kwargs: on_loop(self._loop, member, *args, **kwargs)) if callable(member) else member

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return on_loop(self._loop, anext, self._inner)
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self):
        return on_loop(self._loop, self._inner.__aenter__)

    def __exit__(self, *error):
        on_loop(self._loop, self._inner.__aexit__, *error)
