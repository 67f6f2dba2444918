"""kube-apiserver's answers in a directory: `crds/`, and `cases.jsonl` with one case on each line."""

import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import jsontext
from driver import Driver
from jsontext import Object
from runner import play

# Under this tag, managedFields are compared.
TAGS = ["managed-fields"]


def answered(driver: Driver, name: str, steps: Iterable[Object]) -> Object:
    """A case. Each step gets its `expect` before the next is drawn, and is `late` after the first second."""
    taken: list[Object] = []

    def draw() -> Iterator[Object]:
        for step in steps:
            taken.append(step)
            yield step

    first_second = int(time.time())
    for answer in play(driver, {"tags": TAGS, "steps": draw()}):
        taken[-1]["expect"] = answer
        if int(time.time()) != first_second:
            taken[-1]["late"] = True
    return {"name": name, "tags": TAGS, "steps": taken}


def write(directory: Path, crds: Iterable[Object], cases: Iterable[Object]) -> None:
    (directory / "crds").mkdir(parents=True)
    for crd in crds:
        (directory / "crds" / f"{crd['metadata']['name']}.yaml").write_text(json.dumps(crd, ensure_ascii=False))
    with (directory / "cases.jsonl").open("w", buffering=1) as lines:
        for case in cases:
            lines.write(jsontext.dumps(case, ascii_only=True) + "\n")


def read(directory: Path) -> Iterator[Object]:
    """The cases that are whole: the recording may still be under way."""
    with (directory / "cases.jsonl").open() as lines:
        yield from (jsontext.loads(line) for line in lines if line.endswith("\n"))
