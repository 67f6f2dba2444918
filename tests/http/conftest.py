import re
import sys
from contextlib import ExitStack

import pytest
from processes import ROOT, program, running

import cluster
from servers import Api, Stowage


@pytest.fixture(scope="session")
def etcd_url():
    program("etcd", "STOWAGE_TEST_ETCD")
    with cluster.etcd() as url:
        yield url


@pytest.fixture(scope="session", params=["embedded", "etcd"])
def backend(request, tmp_path_factory):
    """Gives the flags for an empty store, anew at each call."""

    def flags():
        if request.param == "embedded":
            return []
        prefix = tmp_path_factory.mktemp("prefix").name
        return ["--etcd-servers", request.getfixturevalue("etcd_url"), f"--etcd-prefix=/{prefix}"]

    return flags


@pytest.fixture
def start(backend, tmp_path):
    """Starts the test's own server."""
    with ExitStack() as stack:
        yield lambda *flags, **keywords: stack.enter_context(Stowage(tmp_path, *backend(), *flags, **keywords))


@pytest.fixture(scope="module")
def standalone(backend, tmp_path_factory):
    with Stowage(tmp_path_factory.mktemp("stowage"), "--standalone", *backend()) as stowage:
        yield stowage


@pytest.fixture(params=["own listener", "python example"])
def frontend(request, start, tmp_path, monkeypatch):
    stowage = start("--standalone")
    if request.param == "own listener":
        yield stowage
        return
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}/clients/python/src:{ROOT}/examples/python-server")
    command = [sys.executable, "-B", "-m", "apiserver", "--port=0", "--stowage", stowage.grpc]
    with running(command, tmp_path, r"serving on http://(\S+)") as serving:
        yield Api(serving[1], tmp_path)


@pytest.fixture
def namespace(standalone, request):
    """The name of a namespace of the test's own."""
    name = re.sub("[^a-z0-9]+", "-", request.node.name[5:].lower())[-60:].strip("-")
    standalone.namespace(name)
    return name
