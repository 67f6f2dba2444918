"""Records what kube-apiserver makes of existing CRDs and objects. With --server, compares stowage at once."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import differential
import kube_driver
import manifests
import recording
from jsontext import Object


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crds", type=Path, help="a directory of CRDs")
    parser.add_argument("objects", type=Path, help="a directory of their objects, valid or not")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--server", metavar="HOST:PORT", help="a stowage that was started with -c CRDS")
    target.add_argument("--record", metavar="DIR", type=Path, help="keep the answers, for differential.py")
    args = parser.parse_args()
    crds = manifests.read(args.crds)
    by_kind = {(crd["spec"]["group"], crd["spec"]["names"]["kind"]): crd for crd in crds}
    lives = []
    for name, document in manifests.named(args.objects):
        crd = by_kind.get((document.get("apiVersion", "").partition("/")[0], document.get("kind")))
        if crd is None:
            parser.error(f"{name}: no CRD declares {document.get('apiVersion')} {document.get('kind')}")
        lives.append((name, _steps(crd, document)))
    with kube_driver.fresh_server(crds) as driver:
        cases = [recording.answered(driver, name, steps) for name, steps in lives]
    if args.server:
        return differential.compare(args.server, cases)
    recording.write(args.record, crds, cases)
    return 0


def _steps(crd: Object, document: Object) -> Iterator[Object]:
    """Creates the object, reads it back, and applies it over itself and afresh."""
    metadata = document.get("metadata", {})
    identity = {"name": metadata.get("name", "unnamed")}
    if crd["spec"]["scope"] == "Namespaced":
        identity["namespace"] = "${case}"
    document = document | {"metadata": metadata | identity}
    target = {"resource": crd["metadata"]["name"], "version": document["apiVersion"].partition("/")[2]} | identity
    collection = {field: value for field, value in target.items() if field != "name"}
    apply = target | {"apply": document, "options": {"field_manager": "applier"}}
    yield {"rpc": "Create", "request": collection | {"object": document, "options": {"field_manager": "creator"}}}
    for _ in range(2):
        yield {"rpc": "Get", "request": target}
        yield {"rpc": "GuaranteedUpdate", "request": apply}
        yield {
            "rpc": "GuaranteedUpdate",
            "request": target
            | {"merge_patch": {"metadata": {"finalizers": None}}, "options": {"field_manager": "creator"}},
        }
        yield {"rpc": "Delete", "request": target}


if __name__ == "__main__":
    sys.exit(main())
