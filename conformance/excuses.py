"""The differences that a generated case may show. docs/reference/differences.md explains each."""

import re
import time
from collections import Counter

from jsontext import Object

WRITTEN = re.compile(r"/object/metadata/(resourceVersion|managedFields/\d+/time):")
UNTIDY = re.compile(r"/object/.*: expected (null|\[]|\{}), got nothing$")


class Excuses:
    """Serves one run of one case."""

    def __init__(self) -> None:
        self._first_second = int(time.time())
        self._has_applied = False
        self._versions: set[str] = set()  # Those that stowage has shown.
        self._is_out_of_step = False

    def sift(self, step: Object, answer: Object, lines: list[str], counts: Counter[str]) -> list[str]:
        """The lines that have no excuse."""
        self._has_applied |= "apply" in step["request"]
        version = answer.get("object", {}).get("metadata", {}).get("resourceVersion", "")
        has_written = version not in self._versions
        self._versions.add(version)
        if "apply" in step["request"] and answer.get("deleted") and any(map(UNTIDY.match, lines)):
            counts["excused for an empty member"] += 1
            lines = [line for line in lines if not UNTIDY.match(line)]
        if lines and all(map(WRITTEN.match, lines)) and not self._is_out_of_step:
            if step.get("late") or int(time.time()) != self._first_second:
                counts["excused by the clock"] += 1
            elif self._has_applied and not has_written:
                counts["excused as an idle write"] += 1
            else:
                return lines
            # One side has a version more, so their symbols no longer line up.
            self._is_out_of_step = True
        return [line for line in lines if not (self._is_out_of_step and WRITTEN.match(line))]
