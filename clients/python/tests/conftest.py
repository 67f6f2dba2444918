"""A test that takes `client` runs four times: blocking and asyncio, on the embedded backend and on etcd."""

import asyncio
import signal
import subprocess
import tempfile
import threading
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import stowage
from harness import Relay, Server, free_port, on_loop, program


@contextmanager
def short_folder():
    """pytest's own folders are too long for the path of a socket."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture
def folder():
    with short_folder() as path:
        yield path


@pytest.fixture(autouse=True)
def no_hang():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(120)
    yield
    signal.alarm(0)


@pytest.fixture(scope="session", params=["embedded", "etcd"])
def server(request):
    with short_folder() as folder, ExitStack() as stack:
        arguments = []
        if request.param == "etcd":
            url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
            command = [program("STOWAGE_TEST_ETCD"), f"--data-dir={folder}/etcd", "--log-level=error"]
            command += [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peer}"]
            command += ["--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=100"]
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
            arguments = ["--etcd-servers", url]
        running = Server(folder, *arguments)
        stack.callback(running.kill)
        yield running


@pytest.fixture
def own_server(folder):
    """Starts an embedded server that no other test uses."""
    with ExitStack() as stack:

        def start(*arguments):
            running = Server(folder, *arguments)
            stack.callback(running.kill)
            return running

        yield start


@pytest.fixture(scope="session")
def loop():
    running = asyncio.new_event_loop()
    thread = threading.Thread(target=running.run_forever, daemon=True)
    thread.start()
    yield running
    running.call_soon_threadsafe(running.stop)
    thread.join()


@pytest.fixture(params=["sync", "asyncio"])
def connect(request, loop):
    with ExitStack() as stack:

        def connect(target, **options):
            if request.param == "sync":
                return stack.enter_context(stowage.Client(target, **options))
            return stack.enter_context(on_loop(loop, stowage.AsyncClient, target, **options))

        yield connect


@pytest.fixture
def client(connect, server):
    return connect(server.target)


@pytest.fixture
def other(server):
    """Another writer."""
    with stowage.Client(server.target) as client:
        yield client


@pytest.fixture
def relay(folder, server):
    running = Relay(folder / "relay", server)
    yield running
    running.close()


@pytest.fixture
def here():
    """The keyword that puts a call into this test's own namespace."""
    return {"namespace": f"n{uuid.uuid4().hex}"}
