"""Records kube-apiserver's answers to generated CRDs and operations, for `differential.py`."""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from random import Random

import kube_driver
import recording
from driver import ApiError
from generate import schemas
from generate.operations import Life
from generate.schemas import Kind
from jsontext import Object
from kube_driver import KubeDriver

WRITES_PER_OBJECT = 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where to put the recording; it must not hold one")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--operations", type=int, default=2000, help="writes; some reads come on top")
    parser.add_argument("--crds", type=int, default=20)
    args = parser.parse_args()
    with kube_driver.fresh_server() as driver:
        kinds = _declare(driver, args.seed, args.crds)
        crds = [kind.crd for kind in kinds]
        driver.await_served(crds)
        recording.write(args.directory, crds, _cases(driver, kinds, args.seed, args.operations))


def _declare(driver: KubeDriver, seed: int, count: int) -> list[Kind]:
    kinds: list[Kind] = []
    refusal = None
    for number in range(4 * count + 10):
        kind = schemas.kind(Random(f"{seed} crd {number}"), f"g{number}.example.com")
        try:
            driver.declare(kind.crd)
            kinds.append(kind)
        except ApiError as error:
            refusal = error
        if len(kinds) == count:
            print(f"{count} CRDs, and {number + 1 - count} that kube-apiserver refused", flush=True)
            return kinds
    raise RuntimeError("kube-apiserver refuses most generated CRDs") from refusal


def _cases(driver: KubeDriver, kinds: list[Kind], seed: int, operations: int) -> Iterator[Object]:
    for number in range(math.ceil(operations / WRITES_PER_OBJECT)):
        life = Life(Random(f"{seed} object {number}"), kinds[number % len(kinds)])
        yield recording.answered(driver, f"object-{number}", life.play(WRITES_PER_OBJECT))


if __name__ == "__main__":
    main()
