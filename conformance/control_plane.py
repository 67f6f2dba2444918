"""Runs a stock kube-apiserver and kube-controller-manager on stowage's etcd listener.

The kube-apiserver must give the recorded answers, and the controllers must work, also across moves.
"""

import argparse
import copy
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import casefile
import controllers
import kube_driver
import manifests
import replay
from cluster import Cluster, cluster
from driver import ApiError
from jsontext import Object
from kube_driver import KubeDriver
from listener import Listener, listener

HERE = Path(__file__).resolve().parent
RECORDED_VERSION = "v1.34.3"
# stowage is told of no CRD. The moves then take each of these one way or the other.
SECOND_AT_FIRST = ["events", "pods", "leases.coordination.k8s.io", "widgets.example.com", "gadgets.example.com"]
SECOND_LATER = ["*.apps", "namespaces", "services", "endpoints", "gadgets.example.com"]
LAYOUTS = {"embedded": None, "routed": SECOND_AT_FIRST}
# The address is only written to the Endpoints of the API. Its reconciler keeps keys with a TTL.
FLAGS = ["--endpoint-reconciler-type=lease", "--advertise-address=198.51.100.1"]
# Cases need these, which are on by default in the recorded version.
FLAGS += ["--feature-gates=WatchList=true,CustomResourceFieldSelectors=true"]

Cases = dict[str, Object]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layout", choices=LAYOUTS, action="append", help="by default, each")
    parser.add_argument("-k", dest="name", default="", help="cases whose topic/name contains this")
    args = parser.parse_args()
    files = sorted((HERE / "cases").glob("*.json"))
    every = {f"{path.stem}/{case['name']}": case for path in files for case in casefile.read(path)}
    cases = {name: case for name, case in every.items() if args.name in name}
    if not cases:
        parser.error("no case is selected")
    program = os.environ.get("STOWAGE_TEST_KUBE_APISERVER", "kube-apiserver")
    version = subprocess.check_output([program, "--version"], text=True).split()[-1]
    crds = manifests.read(HERE / "crds")
    if not version.startswith(RECORDED_VERSION):
        crds, cases = _as_on_etcd(crds, cases, version)

    failed = 0
    for layout in args.layout or LAYOUTS:
        # The answers were recorded without the watch cache, and without a garbage collector.
        for cache in [False, True]:
            title = f"{version}, {layout}, watch cache {'on' if cache else 'off'}"
            with (
                listener(LAYOUTS[layout]) as stowage,
                cluster([*FLAGS, f"--watch-cache={cache}"], stowage.url) as server,
                kube_driver.serving(server, crds) as api,
            ):
                failed += _replay(api, cases, title)
                if cache:
                    _check_controllers(stowage, server, api, title)
    return 1 if failed else 0


def _as_on_etcd(crds: list[Object], cases: Cases, version: str) -> tuple[list[Object], Cases]:
    """The CRDs that this kube-apiserver takes, and their cases with the answers that it gives on a plain etcd."""
    taken, answered = [], copy.deepcopy(cases)
    with cluster([*FLAGS, "--watch-cache=false"]) as server, kube_driver.serving(server, []) as api:
        for crd in crds:
            try:
                api.declare(crd)
                taken.append(crd)
            except ApiError as error:
                unserved = [name for name, case in answered.items() if crd["metadata"]["name"] in _resources(case)]
                answered = {name: case for name, case in answered.items() if name not in unserved}
                print(f"LEFT OUT {len(unserved)} cases: on etcd, {str(error).partition(':')[0]}")
        api.await_served(taken)
        for name, case in list(answered.items()):
            if problems := replay.check(api, case, record=True):
                print(f"LEFT OUT {name}: on etcd, {problems[0]}")
                del answered[name]
    other = sum(case != cases[name] for name, case in answered.items())
    print(f"{version}, etcd: {other} cases have other answers than the recorded ones, and must have them here too")
    return taken, answered


def _resources(case: Object) -> set[str]:
    return {step["request"]["resource"] for step in case["steps"] if "request" in step}


def _replay(api: KubeDriver, cases: Cases, title: str) -> int:
    failed = 0
    for name, case in cases.items():
        if problems := replay.check(api, case, record=False):
            failed += 1
            print(f"FAIL {name}", *problems[: replay.MAX_LINES], sep="\n    ")
    print(f"{title}: {len(cases) - failed} passed, {failed} failed", flush=True)
    return failed


def _check_controllers(stowage: Listener, server: Cluster, api: KubeDriver, title: str) -> None:
    def require(**wanted: str) -> None:
        found = {resource.partition(".")[0]: cluster for resource, cluster in stowage.placements().items()}
        if not wanted.items() <= found.items():
            raise AssertionError(f"wanted {wanted} among the placements {found}")

    def move() -> None:
        require(pods="second", widgets="second", leases="second", deployments="main")
        with _unnoticed(api):
            stowage.move(SECOND_LATER)
        require(pods="main", widgets="main", leases="main", deployments="second")

    with controllers.controller_manager(server, api):
        controllers.check(api)
        print(f"{title}: the controllers work", flush=True)
        if stowage.etcds:
            controllers.check(api, meanwhile=move)
            print(f"{title}: the controllers work across moves", flush=True)


@contextmanager
def _unnoticed(api: KubeDriver) -> Iterator[None]:
    """A widget's version must still be good for an update afterwards, and a watch must go on to show that update."""
    where = {"resource": "widgets.example.com", "namespace": "default"}
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "unnoticed"}}
    before = api.call("Create", where | {"object": widget})["object"]
    with api.watch(where | {"resource_version": before["metadata"]["resourceVersion"]}) as events:
        yield
        change = {"name": "unnoticed", "replace": before | {"spec": {"size": 2}}}
        after = api.call("GuaranteedUpdate", where | change)["object"]
        if (event := next(events, {})).get("object") != after:
            raise AssertionError(f"the watch did not go on: its next event is {event}")


if __name__ == "__main__":
    sys.exit(main())
