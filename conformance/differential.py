"""Replays a recording against stowage, and reports the differences by kind, each with its shortest case."""

import argparse
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import casefile
import grpc_driver
import jsontext
import recording
from compare import differences
from driver import Driver, ProtocolError
from excuses import Excuses
from jsontext import Object
from runner import play

MAX_LINES = 6
MAX_REQUEST = 600


@dataclass
class Difference:
    case: Object  # Up to the step that differs.
    lines: list[str]


class Report:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.kinds: dict[str, list[Difference]] = defaultdict(list)

    def check(self, driver: Driver, case: Object) -> None:
        """Stops at a difference after which the two servers may hold different objects."""
        excuses = Excuses()
        with closing(play(driver, case)) as answers:
            for number, step in enumerate(case["steps"], start=1):
                expected = step["expect"]
                try:
                    answer = next(answers)
                    lines = excuses.sift(step, answer, differences(expected, answer, ()), self.counts)
                except ProtocolError as error:
                    answer, lines = {}, [f"broken: {error}"]
                if not lines:
                    self.counts["reads agree" if step["rpc"] == "Get" else "writes agree"] += 1
                    self.counts["refusals among them"] += "error" in answer
                    continue
                self.counts["differ"] += 1
                sides = [("kube-apiserver", expected), ("stowage", answer)]
                messages = [f"{who}: {side['error']['message']}" for who, side in sides if "error" in side]
                found = Difference(case | {"steps": case["steps"][:number]}, lines[:MAX_LINES] + messages)
                self.kinds[f"{_verb(step)}: {_symptom(expected, answer, lines[0])}"].append(found)
                if len(messages) < len(sides):
                    self.counts["not reached"] += len(case["steps"]) - number
                    return

    def show(self, save: Path | None) -> None:
        shortest = []
        for kind, found in sorted(self.kinds.items(), key=lambda entry: -len(entry[1])):
            first = min(found, key=lambda difference: len(difference.case["steps"]))
            steps = first.case["steps"]
            shortest.append(first.case)
            print(f"{len(found)} x {kind}\n    {first.case['name']}, step {len(steps)}")
            print("    " + jsontext.dumps(steps[-1]["request"])[:MAX_REQUEST], *first.lines, sep="\n    ")
        if save:
            casefile.write(save, shortest)
        print(", ".join(f"{count} {what}" for what, count in sorted(self.counts.items(), reverse=True)))


def compare(server: str, cases: Iterable[Object], save: Path | None = None) -> int:
    """Prints the report, and returns the exit status."""
    report = Report()
    with grpc_driver.connect(server) as driver:
        for case in cases:
            report.check(driver, case)
    report.show(save)
    return 1 if report.kinds or not report.counts else 0


def _verb(step: Object) -> str:
    request = step["request"]
    verb = "Apply" if "apply" in request else step["rpc"].removeprefix("Guaranteed")
    return f"{verb} {request.get('subresource', '')}".strip()


def _symptom(expected: Object, answer: Object, line: str) -> str:
    """A difference without the names that are particular to its case."""
    reasons = [side.get("error", {}).get("reason", "success") for side in (expected, answer)]
    if reasons[0] != reasons[1]:
        return " became ".join(reasons)
    if "error" in expected:
        left, right = ({tuple(cause) for cause in side["error"]["causes"]} for side in (expected, answer))
        return f"causes lack {sorted({c[1] for c in left - right})}, add {sorted({c[1] for c in right - left})}"
    path = re.sub(r"/\d+", "", line.partition(":")[0]).split("/")
    return "/".join(path[: 5 if "metadata" in path[:3] else 3])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="what record.py wrote")
    parser.add_argument("--server", metavar="HOST:PORT", required=True, help="a stowage with -c DIRECTORY/crds")
    parser.add_argument("-k", dest="name", default="", help="cases whose name matches this regular expression")
    parser.add_argument("--save", metavar="FILE", type=Path, help="write the shortest cases, as those in cases/")
    args = parser.parse_args()
    cases = (case for case in recording.read(args.directory) if re.search(args.name, case["name"]))
    return compare(args.server, cases, args.save)


if __name__ == "__main__":
    sys.exit(main())
